/* Where a call runs: in the peer, as a plain loop, or as a plan on a device. The CPU and the GPU each have a client,
 * opened when the first op needs it and never closed, so that BLAS can be called until the process is gone. This
 * library has its own copy of the runtime, so the child of a fork can abandon both clients and open the CPU afresh. */
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/isa.h"
#include "fronts/api/stand_in.h"
#include "fronts/blas/blas.h"
#include "runtime/client.h"
#include "runtime/queue/fork.h"

/* In multiply-adds. A plain loop does the first number in far less time than a new plan takes to make,
 * and Netlib's BLAS does the second in about that time.
 */
enum { MAX_DIRECT_WORK = 1 << 11, MAX_REFERENCE_WORK = 1 << 21, MIN_SIDE_TO_BEAT_REFERENCE = 16 };

typedef struct {
  pthread_mutex_t lock;
  tn_client *_Atomic client;
  atomic_bool is_ruled_out;
  atomic_int caller_count;
} place;

static place cpu = {.lock = PTHREAD_MUTEX_INITIALIZER}, gpu = {.lock = PTHREAD_MUTEX_INITIALIZER};
static pthread_once_t once = PTHREAD_ONCE_INIT;
static const tn_settings *settings;
static atomic_bool has_fallen_back;

/* No driver survives a fork, and one may have been half open. */
static void enter_child(void) {
  cpu = (place){.lock = PTHREAD_MUTEX_INITIALIZER};
  gpu = (place){.lock = PTHREAD_MUTEX_INITIALIZER, .is_ruled_out = true};
  tn_fork_forget();
}

/* The runtime's own handler of forks must come before ours. */
static void start(void) {
  settings = tn_stand_in_settings();
  gpu.is_ruled_out = settings->backend == TN_BACKEND_CPU;
  if (tn_fork_watch(&(tn_error){0}) == TN_OK) pthread_atfork(NULL, NULL, enter_child);
}

/* TENON_THREADS, or else what the first of the other libraries' variables allows. OpenMP's may be a list. */
static int thread_count(void) {
  static const char *const variables[] = {"TENON_THREADS",   "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS",
                                          "MKL_NUM_THREADS", "BLIS_NUM_THREADS",     "OMP_NUM_THREADS"};
  for (size_t i = 0; i < TN_COUNT_OF(variables); i++) {
    const char *text = getenv(variables[i]);
    long count = text ? strtol(text, NULL, 10) : 0;
    if (count > 0) return (int)tn_min(count, settings->threads);
  }
  return settings->threads;
}

/* The settings that choose and limit devices are meant for the GPU. So is a target that the CPU refuses. No call
 * needs the C compiler, whose kernels give the same bits. */
static tn_status open_cpu(tn_error *err, tn_client **out_client) {
  char threads[16];
  snprintf(threads, sizeof threads, "%d", thread_count());
  tn_log(settings, TN_LOG_DEBUG, "BLAS threads: %s", threads);
  const tn_option options[] = {{"backend", "cpu"},
                               {"threads", threads},
                               {"visible_devices", "0"},
                               {"device_count", "1"},
                               {"memory_limit", "100%"},
                               {"preallocate", "off"},
                               {"cpu_compile", settings->cpu_compile == TN_COMPILE_NEVER ? "never" : "hot"},
                               {"target", tn_isa_name(tn_isa_best())}};
  if (tn_stand_in_open(options, TN_COUNT_OF(options) - 1, err, out_client) == TN_OK) return TN_OK;
  return tn_stand_in_open(options, TN_COUNT_OF(options), err, out_client);
}

/* Is tried once. Finding no GPU is no failure, and leaves no client. */
static tn_status open_gpu(tn_error *err, tn_client **out_client) {
  tn_status status = tn_stand_in_open(NULL, 0, err, out_client);
  gpu.is_ruled_out = status != TN_OK || tn_client_device_at(*out_client, 0)->hardware->backend == TN_BACKEND_CPU;
  if (status == TN_OK && gpu.is_ruled_out) tn_client_close(*out_client);
  if (gpu.is_ruled_out) *out_client = NULL;
  return status;
}

static tn_status ensure_open(place *where, tn_error *err) {
  if (where->client) return TN_OK;
  tn_client *client = NULL;
  tn_status status = TN_OK;
  pthread_mutex_lock(&where->lock);
  if (!where->client && !where->is_ruled_out) status = (where == &cpu ? open_cpu : open_gpu)(err, &client);
  if (status == TN_OK && client) where->client = client;
  pthread_mutex_unlock(&where->lock);
  return status;
}

static tn_status run_on(place *where, const tn_blas_call *call, const tn_blas_op *op, tn_error *err) {
  where->caller_count++;
  tn_status status = op->run(&(tn_stream){.size = sizeof(tn_stream), .client = where->client}, op->args, err);
  where->caller_count--;
  if (status == TN_OK)
    tn_log(settings, TN_LOG_DEBUG, "%s ran on %s", call->name, tn_client_backend_name(where->client));
  return status;
}

/* BLAS cannot return an error, so this is how a caller comes to notice one. */
static void spoil(const tn_tensor *x) {
  int64_t rows = x->rank > 0 ? x->shape[0] : 1, cols = x->rank > 1 ? x->shape[1] : 1;
  for (int64_t i = 0; x->data && x->dtype != TN_I64 && i < rows; i++) {
    int64_t first = x->flags & TN_TENSOR_UPPER ? i : 0, end = x->flags & TN_TENSOR_LOWER ? i + 1 : cols;
    for (int64_t j = first; j < end; j++) {
      tn_blas_store(x->dtype, x->data, x->offset + i * x->strides[0] + j * x->strides[1], (tn_factor){NAN, NAN, NULL});
    }
  }
}

static void report_fallback(const char *name, const tn_error *err) {
  tn_log(settings, atomic_exchange(&has_fallen_back, true) ? TN_LOG_ERROR : TN_LOG_NOTICE,
         "%s runs on the CPU, because the GPU failed: %s", name, err->message);
}

static double work_of(tn_blas_sides sides) {
  return (double)tn_max(sides.m, 1) * (double)tn_max(sides.n, 1) * (double)tn_max(sides.k, 1);
}
static bool is_large(tn_blas_sides sides) { return tn_max(tn_blas_least_side(sides), 1) >= settings->blas_threshold; }

/* Threads that start meanwhile inherit the floating-point environment, which must be the default one. */
static bool has_gpu(const char *name) {
  if (gpu.is_ruled_out || gpu.client) return gpu.client != NULL;
  tn_error err;
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  if (ensure_open(&gpu, &err) != TN_OK) report_fallback(name, &err);
  fesetenv(&callers);
  return gpu.client != NULL;
}

/* On the CPU only a real GEMM matches a tuned BLAS, and not if it must first wait for another thread's. */
bool tn_blas_defers(tn_blas_peer *peer, tn_blas_sides sides) {
  pthread_once(&once, start);
  if (peer->our_least == 0) {
    if (settings->blas_threshold > 1) tn_blas_find_peer(peer);
    int64_t least = peer->is_reference ? MIN_SIDE_TO_BEAT_REFERENCE : INT64_MAX;
    peer->our_least = peer->function ? tn_min(least, settings->blas_threshold) : INT64_MIN;
  }
  if (!peer->function) return false;
  if (tn_blas_least_side(sides) < peer->our_least) return true;
  if (peer->is_reference) return !is_large(sides) && work_of(sides) <= MAX_REFERENCE_WORK;
  if (has_gpu(peer->name)) return false;
  bool is_real_gemm = strstr(peer->name, "sgemm") || strstr(peer->name, "dgemm");
  return !is_real_gemm || (cpu.caller_count > 0 && !settings->deterministic);
}

static void run_anywhere(const tn_blas_call *call, const tn_blas_op *op) {
  tn_error err;
  if (is_large(op->sides) && has_gpu(call->name)) {
    if (run_on(&gpu, call, op, &err) == TN_OK) return;
    report_fallback(call->name, &err);
  }
  if (ensure_open(&cpu, &err) == TN_OK && run_on(&cpu, call, op, &err) == TN_OK) return;
  fprintf(stderr, "tenon: %s failed, and gives NaN: %s\n", call->name, err.message);
  spoil(op->written);
}

/* Kernels compute on lanes that they then discard. NumPy would warn of the flags that those raise, and a program that
 * traps them would stop. Threads that start meanwhile get the default environment too. */
void tn_blas_run(const tn_blas_call *call, const tn_blas_op *op) {
  pthread_once(&once, start);
  if (!is_large(op->sides) && work_of(op->sides) <= MAX_DIRECT_WORK) {
    op->run_directly(op->args);
    return;
  }
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  run_anywhere(call, op);
  fesetenv(&callers);
}
