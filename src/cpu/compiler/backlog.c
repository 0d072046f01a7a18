/* A function joins the backlog when it is hot, or when it is warm and keeps coming back. A batch starts once the
 * backlog as a whole is hot, so a program of hundreds of small kernels waits no longer than one of a single kernel. */
#include "cpu/compiler/backlog.h"

#include "base/os/thread.h"

/* With GCC 12 on Zen 5, a compile takes 40 ms, and then about 4 for each KiB of source. */
enum {
  HOT_NS = 20000000, /* a fraction of what a compile takes, since that runs beside the work */
  WARM_NS = 250000,
  LEAST_WARM_LAUNCHES = 16,
  START_BYTES = 10 << 10, /* of source, that take as long as starting the compiler does */
};

/* What compiling it would have saved so far, against what that costs. */
static double urgency_of(const tn_function *function) {
  return (double)function->unbuilt_ns / (double)function->source_bytes;
}

/* NULL if the backlog is empty. */
static tn_function *find_most_urgent(const tn_cpu_backlog *backlog) {
  tn_function *found = NULL;
  for (tn_link *link = backlog->functions.next; link != &backlog->functions; link = link->next) {
    tn_function *function = TN_MEMBER_OF(link, tn_function, backlog);
    if (!found || urgency_of(function) > urgency_of(found)) found = function;
  }
  return found;
}

static int64_t total_ns_of(const tn_cpu_backlog *backlog) {
  int64_t total_ns = 0;
  for (tn_link *link = backlog->functions.next; link != &backlog->functions; link = link->next)
    total_ns += TN_MEMBER_OF(link, tn_function, backlog)->unbuilt_ns;
  return total_ns;
}

/* One more function delays those in the batch by its own compile, and one more batch delays all the rest by a start.
 * Returns their number, which is 0 once the toolchain has stopped and none is left. */
static size_t take_batch(tn_cpu_backlog *backlog, tn_function **out_functions) {
  pthread_mutex_lock(&backlog->lock);
  while (total_ns_of(backlog) < HOT_NS && !backlog->toolchain->is_stopped)
    pthread_cond_wait(&backlog->has_changed, &backlog->lock);
  size_t count = 0;
  double taken_ns = 0;
  for (tn_function *next; count < TN_MAX_BUILT_TOGETHER && (next = find_most_urgent(backlog));) {
    if (taken_ns * (double)next->source_bytes > (double)total_ns_of(backlog) * START_BYTES) break;
    taken_ns += (double)next->unbuilt_ns;
    tn_link_remove(&next->backlog);
    out_functions[count++] = next;
  }
  pthread_mutex_unlock(&backlog->lock);
  return count;
}

/* Leaves out those that nobody holds any more. Returns false if no compile can succeed. */
static bool build(tn_device *device, tn_function *const *functions, size_t count) {
  tn_function *wanted[TN_MAX_BUILT_TOGETHER];
  size_t wanted_count = 0;
  for (size_t i = 0; i < count; i++) {
    if (tn_function_is_shared(device, functions[i])) wanted[wanted_count++] = functions[i];
  }
  tn_error err;
  if (tn_functions_build(device, wanted, wanted_count, &err) == TN_OK) return true;
  tn_log(device->settings, TN_LOG_INFO, "%s", err.message);
  return err.status != TN_UNAVAILABLE;
}

static void *work(void *context) {
  tn_cpu_backlog *backlog = context;
  tn_device *device = &backlog->toolchain->base;
  tn_function *batch[TN_MAX_BUILT_TOGETHER];
  bool is_usable = true;
  for (size_t count; (count = take_batch(backlog, batch)) > 0;) {
    if (backlog->lender) tn_pool_lend_core(backlog->lender, true);
    is_usable = is_usable && !backlog->toolchain->is_stopped && build(device, batch, count);
    if (backlog->lender) tn_pool_lend_core(backlog->lender, false);
    for (size_t i = 0; i < count; i++) tn_function_unload(device, batch[i]);
  }
  return NULL;
}

static void enlist(tn_cpu_backlog *backlog, tn_function *function) {
  function->is_enlisted = true;
  tn_error ignored;
  if (!backlog->has_thread)
    backlog->has_thread = tn_thread_start("tenon-cc", work, backlog, &ignored, &backlog->thread) == TN_OK;
  if (!backlog->has_thread) return;
  tn_function_retain(&backlog->toolchain->base, function);
  pthread_mutex_lock(&backlog->lock);
  tn_list_append(&backlog->functions, &function->backlog);
  pthread_mutex_unlock(&backlog->lock);
}

void tn_cpu_backlog_charge(tn_cpu_backlog *backlog, tn_function *function, int64_t spent_ns) {
  int64_t total_ns = atomic_fetch_add(&function->unbuilt_ns, spent_ns) + spent_ns;
  bool is_warm = ++function->unbuilt_launches >= LEAST_WARM_LAUNCHES && total_ns >= WARM_NS;
  if (!function->is_enlisted && !is_warm && total_ns < HOT_NS) return;
  backlog->unseen_ns += function->is_enlisted ? spent_ns : total_ns;
  if (!function->is_enlisted) enlist(backlog, function);
  if (backlog->unseen_ns < HOT_NS) return;
  backlog->unseen_ns = 0;
  pthread_mutex_lock(&backlog->lock);
  pthread_cond_signal(&backlog->has_changed);
  pthread_mutex_unlock(&backlog->lock);
}

void tn_cpu_backlog_open(tn_cpu_backlog *backlog, tn_cpu_toolchain *toolchain, tn_pool *lender) {
  *backlog =
      (tn_cpu_backlog){toolchain, lender, .lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};
  tn_link_init(&backlog->functions);
}

void tn_cpu_backlog_close(tn_cpu_backlog *backlog) {
  pthread_mutex_lock(&backlog->lock);
  tn_cpu_toolchain_stop(backlog->toolchain);
  pthread_cond_signal(&backlog->has_changed);
  pthread_mutex_unlock(&backlog->lock);
  if (backlog->has_thread) pthread_join(backlog->thread, NULL);
  pthread_cond_destroy(&backlog->has_changed);
  pthread_mutex_destroy(&backlog->lock);
}
