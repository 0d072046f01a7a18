#include "base/os/thread.h"

#include <fenv.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/system.h"

/* A stack costs only address space until it is touched. Where even that is limited, a smaller one has to do. */
enum { LARGEST_STACK_BYTES = 256 << 20, SMALLEST_STACK_BYTES = 4 << 20 };

static int start_with_stack(size_t stack_bytes, void *(*body)(void *), void *context, pthread_t *out_thread) {
  pthread_attr_t attributes;
  int reason = pthread_attr_init(&attributes);
  if (reason != 0) return reason;
  reason = pthread_attr_setstacksize(&attributes, stack_bytes);
  if (reason == 0) reason = pthread_create(out_thread, &attributes, body, context);
  pthread_attr_destroy(&attributes);
  return reason;
}

tn_status tn_thread_start(const char *name, void *(*body)(void *), void *context, tn_error *err,
                          pthread_t *out_thread) {
  /* A thread inherits its mask. Faults stay unblocked, so that the host's crash handler still sees them. */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  sigset_t blocked, previous;
  sigfillset(&blocked);
  for (size_t i = 0; i < TN_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  int reason = -1;
  for (size_t stack_bytes = LARGEST_STACK_BYTES; reason != 0 && stack_bytes >= SMALLEST_STACK_BYTES; stack_bytes /= 4) {
    reason = start_with_stack(stack_bytes, body, context, out_thread);
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (reason != 0) {
    return TN_FAIL(err, TN_RESOURCE_EXHAUSTED, "cannot start a thread (%s); check the limits on threads and on memory",
                   strerror(reason));
  }
  pthread_setname_np(*out_thread, name);
  return TN_OK;
}

/* ---- Calls. A few threads stay for the next, since a new one costs 0.1 ms where a kept one costs 0.013. ---- */

typedef struct {
  tn_status (*body)(void *context, tn_error *err);
  void *context;
  tn_error *err;
  tn_status status;
} call;

typedef struct {
  pthread_t thread;
  pid_t process; /* the child of a fork has the struct without the thread */
  sem_t asked, answered;
  call *call; /* NULL to end */
} helper;

enum { MOST_IDLE_HELPERS = 4 }; /* calls nest this deep */
static helper *_Atomic idle_helpers[MOST_IDLE_HELPERS];

static void wait_for(sem_t *semaphore) {
  while (sem_wait(semaphore) != 0) continue;
}

static void *serve(void *context) {
  helper *h = context;
  for (wait_for(&h->asked); h->call; wait_for(&h->asked)) {
    fesetenv(FE_DFL_ENV);
    h->call->status = h->call->body(h->call->context, h->call->err);
    sem_post(&h->answered);
  }
  return NULL;
}

static tn_status take_helper(tn_error *err, helper **out_helper) {
  for (int i = 0; i < MOST_IDLE_HELPERS; i++) {
    helper *h = *out_helper = atomic_exchange(&idle_helpers[i], NULL);
    if (h && h->process == getpid()) return TN_OK;
    free(h);
  }
  helper *h = *out_helper = malloc(sizeof *h);
  if (!h) return TN_FAIL_HOST_MEMORY(err);
  h->process = getpid();
  sem_init(&h->asked, 0, 0);
  sem_init(&h->answered, 0, 0);
  tn_status status = tn_thread_start("tenon-call", serve, h, err, &h->thread);
  if (status != TN_OK) free(h);
  return status;
}

static void release_helper(helper *h) {
  for (int i = 0; i < MOST_IDLE_HELPERS; i++) {
    if (atomic_compare_exchange_strong(&idle_helpers[i], &(helper *){NULL}, h)) return;
  }
  h->call = NULL;
  sem_post(&h->asked);
  pthread_join(h->thread, NULL);
  free(h);
}

tn_status tn_thread_call(tn_status (*body)(void *context, tn_error *err), void *context, tn_error *err) {
  call c = {.body = body, .context = context, .err = err};
  helper *h;
  TN_TRY(take_helper(err, &h));
  tn_system_share_cores(h->thread); /* as a new thread would: the body may count them, or start threads of its own */
  h->call = &c;
  sem_post(&h->asked);
  wait_for(&h->answered);
  release_helper(h);
  return c.status;
}

int64_t tn_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
