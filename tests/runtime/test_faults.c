/* Each host allocation and each call to OpenCL fails in turn, once and then for good. Every round must end in an error
 * or the right answer; under the sanitizers, also with nothing leaked. Then kernels misbehave under TENON_CHECK. */
#include <errno.h>
#include <math.h>
#include <sys/mman.h>

#include "gpu/drivers/opencl/api.h"
#include "runtime/executable.h"
#include "support/workout.h"

static tn_error err;

/* ---- Faults ---- */

typedef enum { NONE, HOST, DRIVER } fault_kind;

static _Atomic fault_kind kind;
static _Atomic int64_t countdown; /* the call that takes it to 0 fails; it is negative when nothing is to fail */
static atomic_bool is_lasting, has_struck;

static bool fails(fault_kind asked) {
  if (asked != kind) return false;
  if (has_struck && is_lasting) return true;
  bool strikes = countdown > 0 && --countdown == 0;
  if (strikes) has_struck = true;
  return strikes;
}

/* The linker sends the library's calls here. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */
#define WRAP(result, name, failure, parameters, arguments) \
  result __real_##name parameters;                         \
  result __wrap_##name parameters;                         \
  result __wrap_##name parameters { return fails(HOST) ? (errno = ENOMEM, failure) : __real_##name arguments; }
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *block, size_t size), (block, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*body)(void *), void *context),
     (thread, attributes, body, context))
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */

/* OpenCL's parameters are all words, so one stand-in suits every function. Those that return an object give their error
 * through the parameter at `position`. Releases are left alone, since nothing can be done if they fail. */
/* clang-format off */
#define FALLIBLE_CALLS(X)                                                                                          \
  X(clGetDeviceInfo, -1) X(clCreateContext, 5) X(clCreateCommandQueue, 3) X(clFlush, -1) X(clCreateBuffer, 4)      \
  X(clCreateProgramWithSource, 4) X(clCreateProgramWithBinary, 6) X(clBuildProgram, -1) X(clGetProgramInfo, -1)    \
  X(clCreateKernel, 2) X(clSetKernelArg, -1) X(clEnqueueNDRangeKernel, -1) X(clEnqueueCopyBuffer, -1)              \
  X(clEnqueueFillBuffer, -1) X(clEnqueueWriteBuffer, -1) X(clEnqueueReadBuffer, -1) X(clFinish, -1)                \
  X(clEnqueueMarkerWithWaitList, -1) X(clWaitForEvents, -1)
/* clang-format on */

typedef intptr_t any_call(void *, void *, void *, void *, void *, void *, void *, void *, void *);
static tn_opencl_api real_opencl;

static intptr_t call_or_fail(void (*real)(void), int position, void **p) {
  enum { OUT_OF_RESOURCES = -5 };
  if (!fails(DRIVER)) return ((any_call *)real)(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8]);
  if (position < 0) return OUT_OF_RESOURCES;
  *(cl_int *)p[position] = OUT_OF_RESOURCES;
  return 0;
}

#define DEFINE_STAND_IN(name, position)                                                                             \
  static intptr_t failing_##name(void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i) { \
    return call_or_fail((void (*)(void))real_opencl.name, position, (void *[]){a, b, c, d, e, f, g, h, i});         \
  }
FALLIBLE_CALLS(DEFINE_STAND_IN)

static void need_opencl(void) {
  if (tn_opencl_start(&err) != TN_OK || tn_opencl.device_count == 0) skip();
  if (real_opencl.clFlush) return;
  real_opencl = tn_opencl;
#define INSTALL(name, position) tn_opencl.name = (__typeof__(tn_opencl.name))(void (*)(void))failing_##name;
  FALLIBLE_CALLS(INSTALL)
}

/* ---- Rounds ---- */

typedef struct {
  const char *backend, *folder;
  tn_pjrt_client *client;
  tn_pjrt_executable *executable;
} session;

typedef tn_status stage(session *s);

static tn_status open_and_close(session *s) {
  tn_pjrt_client *client;
  TN_TRY(workout_open(s->backend, s->folder, &err, &client));
  workout_close(client);
  return TN_OK;
}

/* On a new client, since an old one would have the kernels loaded already. Only the compiling meets faults, and what
 * comes through them must run right. */
static tn_status compile(session *s) {
  tn_pjrt_client *client;
  tn_pjrt_executable *executable;
  fault_kind chosen = atomic_exchange(&kind, NONE);
  assert_ok(workout_open(s->backend, s->folder, &err, &client));
  kind = chosen;
  tn_status status = workout_compile(client, &err, &executable);
  kind = NONE;
  if (status == TN_OK) {
    assert_ok(workout_run(client, executable, &err));
    workout_release(executable);
  }
  workout_close(client);
  kind = chosen;
  return status;
}

static tn_status run(session *s) { return workout_run(s->client, s->executable, &err); }

/* Goes on until a round meets no fault, and so shows too that the client has survived all the others. */
static void fail_each_call(session *s, stage *body, fault_kind chosen, bool lasts) {
  kind = chosen;
  is_lasting = lasts;
  int64_t error_count = 0, position = 1;
  for (;; position++) {
    countdown = position;
    err.message[0] = '\0';
    tn_status status = body(s);
    countdown = -1;
    if (!atomic_exchange(&has_struck, false)) {
      assert_ok(status);
      break;
    }
    assert_true(status == TN_OK || err.message[0] != '\0');
    error_count += status != TN_OK;
  }
  assert_true(position > 1);
  assert_true(error_count > 0 || !lasts); /* a load that fails only once is tried again */
}

static void fail_everywhere(const char *backend, const char *folder, fault_kind chosen) {
  session s = {.backend = backend, .folder = folder};
  for (int lasts = 0; lasts < 2; lasts++) fail_each_call(&s, open_and_close, chosen, lasts);
  for (int lasts = 0; lasts < 2; lasts++) fail_each_call(&s, compile, chosen, lasts);
  assert_ok(workout_open(backend, folder, &err, &s.client));
  assert_ok(workout_compile(s.client, &err, &s.executable));
  for (int lasts = 0; lasts < 2; lasts++) fail_each_call(&s, run, chosen, lasts);
  workout_release(s.executable);
  workout_close(s.client);
}

static void each_allocation_fails_on_the_cpu(void **state) { fail_everywhere("cpu", *state, HOST); }

static void each_allocation_fails_on_opencl(void **state) {
  need_opencl();
  fail_everywhere("opencl", *state, HOST);
}

static void each_call_to_opencl_fails(void **state) {
  need_opencl();
  fail_everywhere("opencl", *state, DRIVER);
}

/* ---- Kernels that misbehave ---- */

static const tn_device_ops *real_ops;

static tn_status write_past_the_end(tn_device *device, const tn_code *code, tn_function *function,
                                    const tn_span *buffers, tn_error *out_err) {
  TN_TRY(real_ops->launch(device, code, function, buffers, out_err));
  return real_ops->upload(device, (tn_span){buffers[0].region, buffers[0].offset_bytes + 300}, "x", 1, out_err);
}

static tn_status write_nothing(tn_device *device, const tn_code *code, tn_function *function, const tn_span *buffers,
                               tn_error *out_err) {
  (void)device, (void)code, (void)function, (void)buffers, (void)out_err;
  return TN_OK;
}

static tn_status report_fault(tn_device *device, tn_error *out_err) {
  TN_TRY(real_ops->finish(device, out_err));
  return TN_FAIL(out_err, TN_INTERNAL, "an illegal address");
}

static tn_status report_fault_at_fence(tn_device *device, tn_fence *fence, tn_error *out_err) {
  TN_TRY(real_ops->wait_fence(device, fence, out_err));
  return TN_FAIL(out_err, TN_INTERNAL, "an illegal address");
}

/* Runs a program of one kernel on a device with some of its operations replaced. */
static tn_status run_with(const char *backend, const char *check, tn_device_ops replaced, float *out_values) {
  static const char text[] =
      "func.func @main() -> tensor<4xf32> {\n"
      "  %0 = stablehlo.iota dim = 0 : tensor<4xf32>\n"
      "  %1 = stablehlo.cosine %0 : tensor<4xf32>\n"
      "  return %1 : tensor<4xf32>\n}";
  tn_client *client;
  tn_executable *executable;
  tn_buffer *result;
  assert_ok(tn_client_create((tn_option[]){{"backend", backend}, {"check", check}}, 2, &err, &client));
  tn_client_device *device = tn_client_device_at(client, 0);
  assert_ok(tn_executable_create(device, &(tn_source){text, strlen(text), .name = "mine.mlir"}, &err, &executable));
  tn_device_ops ops = *(real_ops = device->hardware->ops);
  if (replaced.launch) ops.launch = replaced.launch;
  if (replaced.finish) ops.finish = replaced.finish;
  if (replaced.wait_fence) ops.wait_fence = replaced.wait_fence;
  device->hardware->ops = &ops;
  assert_ok(tn_executable_run(executable, &(tn_call){.device = device}, &err, &result, NULL));
  tn_status status = tn_buffer_read(result, out_values, &err);
  tn_buffer_destroy(result);
  tn_executable_release(executable);
  tn_client_destroy(client);
  return status;
}

static void checks_catch_stray_writes_and_missing_ones(void **state) {
  (void)state;
  float values[4];
  assert_ok(run_with("cpu", "on", (tn_device_ops){0}, values));
  assert_true(values[0] == 1);
  assert_ok(run_with("cpu", "on", (tn_device_ops){.launch = write_nothing}, values));
  assert_true(isnan(values[0]) && isnan(values[3]));
  assert_fails(run_with("cpu", "on", (tn_device_ops){.launch = write_past_the_end}, values), TN_INTERNAL,
               "it wrote outside its buffer 0, at byte 300");
  assert_non_null(strstr(err.message, "cosine"));
}

static void a_fault_names_its_kernel(void **state) {
  (void)state;
  need_opencl();
  float values[4];
  const tn_device_ops faulty = {.finish = report_fault, .wait_fence = report_fault_at_fence};
  assert_fails(run_with("opencl", "on", faulty, values), TN_INTERNAL, "failed its check: an illegal address");
  assert_non_null(strstr(err.message, "cosine"));
  assert_fails(run_with("opencl", "off", faulty, values), TN_INTERNAL, "TENON_CHECK=1");
  assert_non_null(strstr(err.message, "cosine"));
}

/* The rounds on OpenCL take minutes, so they need the argument `full`. */
/* PoCL keeps to the folder that it first found, so that must outlast each test's home. */
static int give_pocl_a_folder(void **state) {
  return scratch_home_create(state) || setenv("POCL_CACHE_DIR", *state, 1);
}

int main(int count, char **arguments) {
  const struct CMUnitTest quick[] = {scratch_home_test(each_allocation_fails_on_the_cpu),
                                     scratch_home_test(checks_catch_stray_writes_and_missing_ones),
                                     scratch_home_test(a_fault_names_its_kernel)};
  const struct CMUnitTest full[] = {scratch_home_test(each_allocation_fails_on_opencl),
                                    scratch_home_test(each_call_to_opencl_fails)};
  if (count > 1 && strcmp(arguments[1], "full") == 0)
    return cmocka_run_group_tests(full, give_pocl_a_folder, scratch_home_destroy);
  return cmocka_run_group_tests(quick, NULL, NULL);
}
