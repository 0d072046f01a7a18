/* The child of a fork has none of our threads, and perhaps locks that they held. So once a client has been made, calls
 * in a child fail before they take a lock, and destructors there do nothing. */
#ifndef TN_RUNTIME_QUEUE_FORK_H
#define TN_RUNTIME_QUEUE_FORK_H

#include "base/status.h"

/* Starts noticing forks, and fails in the child of one that was noticed. */
TN_MUST_USE tn_status tn_fork_watch(tn_error *err);

/* NULL, except in such a child. */
const tn_error *tn_fork_failure(void);

/* The same, as a status. */
TN_MUST_USE tn_status tn_fork_check(tn_error *err);

/* For a child that will never touch what its parent made: lets it make clients of its own, on the CPU. */
void tn_fork_forget(void);

#endif
