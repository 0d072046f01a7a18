/* Inputs are multiples of 1/128 from -1 to 1. Every type that the programs use holds those exactly, and f32 holds the
 * sums of their products, so only the FFT rounds at all. */
#include "fronts/cli/doctor/checks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/isa.h"
#include "base/os/thread.h"
#include "runtime/executable.h"

extern const char tn_embedded_gemm_mlir[], tn_embedded_gemv_mlir[], tn_embedded_convolution_mlir[],
    tn_embedded_fft_mlir[], tn_embedded_random_mlir[];

const tn_check tn_checks[TN_CHECK_COUNT] = {{"GEMM", tn_embedded_gemm_mlir},
                                            {"GEMV", tn_embedded_gemv_mlir},
                                            {"convolution", tn_embedded_convolution_mlir},
                                            {"FFT", tn_embedded_fft_mlir},
                                            {"random numbers", tn_embedded_random_mlir}};

enum { MOST_ARRAYS = 8 };

/* Of the largest element of a result. */
static const float tolerance = 1e-5F;

/* One program on one device. */
typedef struct {
  tn_executable *executable;
  const tn_plan_info *plan;
  tn_buffer *buffers[MOST_ARRAYS]; /* the arguments, then the results */
  void *results[MOST_ARRAYS];
} trial;

static void trial_deinit(trial *t) {
  for (int i = 0; i < MOST_ARRAYS; i++) {
    tn_buffer_destroy(t->buffers[i]);
    free(t->results[i]);
  }
  tn_executable_release(t->executable);
}

static tn_status make_input(tn_client_device *device, tn_type type, uint64_t *random, tn_error *err,
                            tn_buffer **out_buffer) {
  float *values = malloc((size_t)tn_type_bytes(type));
  if (!values) return TN_FAIL_HOST_MEMORY(err);
  for (int64_t i = 0; i < tn_type_elements(type); i++) {
    *random = *random * 6364136223846793005U + 1; /* Knuth's multiplier */
    values[i] = (float)(*random >> 56) / 128 - 1;
  }
  tn_status status = tn_buffer_from_host(device, type, values, NULL, err, out_buffer);
  free(values);
  return status;
}

static tn_status run_trial(trial *t, const tn_check *check, tn_client_device *device, uint64_t seed, tn_error *err) {
  tn_source source = {.bytes = check->program, .size_bytes = strlen(check->program), .name = check->name};
  TN_TRY(tn_executable_create(device, &source, err, &t->executable));
  const tn_plan_info *plan = t->plan = tn_executable_describe(t->executable);
  for (int i = 0; i < plan->parameter_count; i++)
    TN_TRY(make_input(device, plan->parameter_types[i], &seed, err, &t->buffers[i]));
  tn_call call = {.device = device, .arguments = t->buffers, .argument_count = (size_t)plan->parameter_count};
  tn_buffer **results = t->buffers + plan->parameter_count;
  TN_TRY(tn_executable_run(t->executable, &call, err, results, NULL));
  for (int i = 0; i < plan->result_count; i++) {
    t->results[i] = malloc((size_t)tn_type_bytes(plan->result_types[i]));
    if (!t->results[i]) return TN_FAIL_HOST_MEMORY(err);
    TN_TRY(tn_buffer_read(results[i], t->results[i], err));
  }
  return TN_OK;
}

static tn_status compare_bits(const uint32_t *found, const uint32_t *right, int64_t count, tn_error *err) {
  for (int64_t i = 0; i < count; i++) {
    if (found[i] == right[i]) continue;
    return TN_FAIL(err, TN_INTERNAL, "number %" PRId64 " is %#x, and should be %#x", i, found[i], right[i]);
  }
  return TN_OK;
}

static tn_status compare_floats(const float *found, const float *right, int64_t count, tn_error *err) {
  float largest = 0;
  for (int64_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(right[i]));
  for (int64_t i = 0; i < count; i++) {
    if (fabsf(found[i] - right[i]) <= tolerance * largest) continue;
    return TN_FAIL(err, TN_INTERNAL, "number %" PRId64 " is %g, and should be %g", i, found[i], right[i]);
  }
  return TN_OK;
}

static tn_status compare(const trial *tested, const trial *reference, tn_error *err) {
  for (int i = 0; i < tested->plan->result_count; i++) {
    tn_type type = tested->plan->result_types[i];
    int64_t count = tn_type_bytes(type) / 4;
    tn_status status = type.dtype == TN_U32 ? compare_bits(tested->results[i], reference->results[i], count, err)
                                            : compare_floats(tested->results[i], reference->results[i], count, err);
    if (status != TN_OK) {
      tn_error_prefix(err, "result %d is wrong: ", i);
      return status;
    }
  }
  return TN_OK;
}

tn_status tn_check_run(const tn_check *check, tn_client_device *device, tn_error *err) {
  const tn_option plainest[] = {{"backend", "cpu"},
                                {"visible_devices", "0"},
                                {"target", tn_isa_name(TN_ISA_BASELINE)},
                                {"fuse", "off"},
                                {"cpu_compile", "never"}};
  /* With fixed inputs, a kernel that writes nothing could pass on what an earlier run left in the device's memory. */
  uint64_t seed = (uint64_t)tn_now_ns();
  trial tested = {0}, reference = {0};
  tn_client *cpu = NULL;
  tn_status status = run_trial(&tested, check, device, seed, err);
  if (status == TN_OK) status = tn_client_create(plainest, TN_COUNT_OF(plainest), err, &cpu);
  if (status == TN_OK) status = run_trial(&reference, check, tn_client_device_at(cpu, 0), seed, err);
  if (status == TN_OK) status = compare(&tested, &reference, err);
  trial_deinit(&tested);
  trial_deinit(&reference);
  tn_client_destroy(cpu);
  return status;
}
