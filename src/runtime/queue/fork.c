#include "runtime/queue/fork.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

static const tn_error failure = {
    TN_FAILED_PRECONDITION,
    "Tenon cannot be used in the child of a fork(), which has lost its threads and devices. Start the child with "
    "spawn or forkserver, or fork before Tenon is first used."};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool is_watching;
static bool is_child; /* written while the process has one thread */

static void enter_child(void) { is_child = true; }
static void start_watching(void) { is_watching = pthread_atfork(NULL, NULL, enter_child) == 0; }

void tn_fork_forget(void) { is_child = false; }

const tn_error *tn_fork_failure(void) { return is_child ? &failure : NULL; }

tn_status tn_fork_check(tn_error *err) {
  if (!is_child) return TN_OK;
  *err = failure;
  return failure.status;
}

tn_status tn_fork_watch(tn_error *err) {
  TN_TRY(tn_fork_check(err));
  pthread_once(&once, start_watching);
  return is_watching ? TN_OK : TN_FAIL_HOST_MEMORY(err);
}
