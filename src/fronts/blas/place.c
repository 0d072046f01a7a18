/* Where an op runs. The CPU and the GPU each have a client, opened when the first op needs it and never closed, so that
 * BLAS can be called until the process is gone. This library has its own copy of the runtime, so the child of a fork
 * can abandon both clients and open the CPU afresh. */
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/numbers.h"
#include "base/os/isa.h"
#include "fronts/api/stand_in.h"
#include "fronts/blas/blas.h"
#include "runtime/client.h"
#include "runtime/queue/fork.h"

typedef struct {
  pthread_mutex_t lock;
  tn_client *_Atomic client;
  atomic_bool is_ruled_out;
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

/* The settings that choose and limit devices are meant for the GPU. So is a target that the CPU refuses. No call
 * needs the C compiler, whose kernels give the same bits. */
static tn_status open_cpu(tn_error *err, tn_client **out_client) {
  const tn_option options[] = {{"backend", "cpu"},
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

static tn_status run_on(tn_client *client, const tn_blas_call *call, const tn_blas_op *op, tn_error *err) {
  TN_TRY(op->run(&(tn_stream){.size = sizeof(tn_stream), .client = client}, op->args, err));
  tn_log(settings, TN_LOG_DEBUG, "%s ran on %s", call->name, tn_client_backend_name(client));
  return TN_OK;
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

static void report_fallback(const tn_blas_call *call, const tn_error *err) {
  tn_log(settings, atomic_exchange(&has_fallen_back, true) ? TN_LOG_ERROR : TN_LOG_NOTICE,
         "%s runs on the CPU, because the GPU failed: %s", call->name, err->message);
}

static void run_anywhere(const tn_blas_call *call, const tn_blas_op *op) {
  tn_error err;
  pthread_once(&once, start);
  if (!gpu.is_ruled_out && tn_max(op->least_side, 1) >= settings->blas_threshold) {
    tn_status status = ensure_open(&gpu, &err);
    if (status == TN_OK && gpu.client) status = run_on(gpu.client, call, op, &err);
    if (status == TN_OK && gpu.client) return;
    if (status != TN_OK) report_fallback(call, &err);
  }
  if (ensure_open(&cpu, &err) == TN_OK && run_on(cpu.client, call, op, &err) == TN_OK) return;
  fprintf(stderr, "tenon: %s failed, and gives NaN: %s\n", call->name, err.message);
  spoil(op->written);
}

/* Kernels compute on lanes that they then discard. NumPy would warn of the flags that those raise, and a program that
 * traps them would stop. Threads that start meanwhile get the default environment too. */
void tn_blas_run(const tn_blas_call *call, const tn_blas_op *op) {
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  run_anywhere(call, op);
  fesetenv(&callers);
}
