/* Our own threads. They have large stacks and block signals, whatever thread the host called us on. */
#ifndef TN_BASE_OS_THREAD_H
#define TN_BASE_OS_THREAD_H

#include <pthread.h>
#include <stdint.h>

#include "base/status.h"

/* `name` has at most 15 characters. The caller joins the thread. */
TN_MUST_USE tn_status tn_thread_start(const char *name, void *(*body)(void *), void *context, tn_error *err,
                                      pthread_t *out_thread);

/* Calls `body` on a thread of ours and waits for it. For the compiler, whose recursion is bounded by limits on
 * nesting and on kernel size rather than by the caller's stack, and for vendors' code. The thread has the caller's
 * cores and the default floating-point environment, and may have served other calls. */
TN_MUST_USE tn_status tn_thread_call(tn_status (*body)(void *context, tn_error *err), void *context, tn_error *err);

/* A monotonic clock. */
int64_t tn_now_ns(void);

#endif
