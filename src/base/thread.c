#include "base/thread.h"

#include <signal.h>
#include <string.h>
#include <time.h>

#include "base/numbers.h"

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

typedef struct {
  tn_status (*body)(void *context, tn_error *err);
  void *context;
  tn_error *err;
  tn_status status;
} call;

static void *make_call(void *context) {
  call *c = context;
  c->status = c->body(c->context, c->err);
  return NULL;
}

tn_status tn_thread_call(tn_status (*body)(void *context, tn_error *err), void *context, tn_error *err) {
  call c = {.body = body, .context = context, .err = err};
  pthread_t thread;
  TN_TRY(tn_thread_start("tenon-call", make_call, &c, err, &thread));
  pthread_join(thread, NULL);
  return c.status;
}

int64_t tn_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
