/* The device interface on each GPU driver that has a device here: memory, launches, fences and recordings. */
#include "device/memory.h"
#include "gpu/code.h"
#include "support/support.h"

extern const char tn_embedded_dialect_cuh[];

enum { COUNT = (15 << 20) / sizeof(float) + 3, GROUP_THREADS = 64 };

static tn_error err;
static tn_settings settings;
static tn_device *device;
static tn_memory *memory;

typedef struct {
  int32_t count;
  float divisor;
} sizes;

static const char divide[] =
    "typedef int tn_index;\n"
    "typedef struct { int count; float divisor; } tn_sizes;\n"
    "TN_KERNEL(64) tn_main(TN_BUFFER_PARAMETER(, to), TN_BUFFER_PARAMETER(, from), tn_sizes sizes) {\n"
    "  int i = TN_GROUP * 64 + TN_THREAD;\n"
    "  TN_GLOBAL float *x = (TN_GLOBAL float *)TN_BUFFER_ADDRESS(from), *y = (TN_GLOBAL float "
    "*)TN_BUFFER_ADDRESS(to);\n"
    "  if (i < sizes.count) y[i] = x[i] / sizes.divisor + x[i] * x[i];\n"
    "}\n";

static void open_device(const tn_driver *driver) {
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  int count, gpu_count;
  if (driver->count_devices(&settings, &err, &count, &gpu_count) != TN_OK) {
    assert_int_equal(err.status, TN_UNAVAILABLE);
    print_message("%s\n", err.message);
    skip();
  }
  assert_in_range(gpu_count, 0, count);
  assert_fails(driver->open_device(&settings, count, &err, &device), TN_INVALID_ARGUMENT, "numbered from 0");
  assert_ok(driver->open_device(&settings, 0, &err, &device));
  assert_true(device->name[0] && device->free_bytes > 0 && device->target.max_group_threads >= GROUP_THREADS);
  assert_ok(tn_memory_create(device, 1, NULL, &err, &memory));
}

static void close_device(void) {
  tn_memory_destroy(memory);
  device->ops->destroy(device);
}

static tn_status load(tn_gpu_code *code, const char *body, tn_function **out_function) {
  static const char *const dialects[] = {
      [TN_DIALECT_CUDA] = "TN_CUDA", [TN_DIALECT_HIP] = "TN_HIP", [TN_DIALECT_OPENCL] = "TN_OPENCL"};
  char *source;
  assert_true(asprintf(&source, "#define %s %d\n#define TN_HAS_F64 0\n#define TN_HAS_WIDE_ATOMICS 0\n%s\n%s",
                       dialects[device->target.dialect], device->target.cuda_version + device->target.gfx_version,
                       tn_embedded_dialect_cuh, body) > 0);
  code->base.source = source;
  tn_status status = device->ops->load(device, &(const tn_code *){&code->base}, 1, &err, out_function);
  code->base.source = NULL;
  free(source);
  return status;
}

/* Launches into the second span and copies that to the third, as one recording where the device can. */
static void run(const tn_gpu_code *code, tn_function *function, const tn_span *spans) {
  const tn_device_ops *ops = device->ops;
  if (ops->begin_recording) assert_ok(ops->begin_recording(device, &err));
  assert_ok(ops->launch(device, &code->base, function, (tn_span[]){spans[1], spans[0]}, &err));
  assert_ok(ops->copy(device, spans[2], spans[1], COUNT * sizeof(float), &err));
  assert_ok(ops->copy(device, spans[2], spans[1], 0, &err));
  if (ops->begin_recording) {
    tn_recording *recording;
    assert_ok(ops->end_recording(device, &err, &recording));
    assert_ok(ops->replay(device, recording, &err));
    ops->destroy_recording(device, recording);
  }
  tn_fence *fence;
  assert_ok(ops->add_fence(device, &err, &fence));
  assert_ok(ops->wait_fence(device, fence, &err));
}

static void check_division(void) {
  static float values[COUNT];
  tn_gpu_code code = {.base = {.name = "divide", .buffer_count = 2},
                      .group_count = COUNT / GROUP_THREADS + 1,
                      .group_threads = GROUP_THREADS,
                      .sizes = &(sizes){COUNT, 7},
                      .sizes_bytes = sizeof(sizes)};
  tn_function *function;
  assert_fails(load(&code, "int x = no_such_name;", &function), TN_INTERNAL, "no_such_name");
  assert_ok(load(&code, divide, &function));
  tn_use buffers[3] = {0};
  tn_span spans[3];
  for (int i = 0; i < 3; i++) {
    assert_ok(tn_allocation_create(memory, sizeof values + 64, NULL, &err, &buffers[i].allocation));
    assert_ok(tn_memory_pin(memory, &buffers[i], 1, &err));
    spans[i] = buffers[i].span;
    spans[i].offset_bytes += 16 * (i + 1);
  }
  for (int i = 0; i < COUNT; i++) values[i] = (float)i / 1024;
  assert_ok(device->ops->upload(device, spans[0], values, sizeof values, &err));
  memset(values, 0, sizeof values);
  run(&code, function, spans);
  device->ops->unload(device, function);
  assert_ok(device->ops->download(device, values, spans[2], sizeof values, &err));
  assert_ok(tn_place_copy((tn_place){device, spans[0]}, tn_host_place(values), sizeof values, &err));
  assert_ok(tn_place_copy((tn_place){device, spans[1]}, (tn_place){device, spans[0]}, sizeof values, &err));
  memset(values, 0, sizeof values);
  assert_ok(tn_place_copy(tn_host_place(values), (tn_place){device, spans[1]}, sizeof values, &err));
  for (int i = 0; i < COUNT; i++) {
    float x = (float)i / 1024;
    assert_true(values[i] == x / 7 + x * x); /* exactly: division rounds correctly, and nothing is contracted */
  }
  for (int i = 0; i < 3; i++) tn_allocation_destroy(buffers[i].allocation);
}

/* The second round takes its kernel from the cache on disk. */
static void check_driver(const tn_driver *driver) {
  for (int round = 0; round < 2; round++) {
    open_device(driver);
    check_division();
    close_device();
  }
}

static void opencl_works(void **state) {
  (void)state;
  check_driver(&tn_opencl_driver);
}

static void cuda_works(void **state) {
  (void)state;
  check_driver(&tn_cuda_driver);
}

static void hip_works(void **state) {
  (void)state;
  check_driver(&tn_hip_driver);
}

int main(void) {
  const struct CMUnitTest tests[] = {scratch_home_test(opencl_works), scratch_home_test(cuda_works),
                                     scratch_home_test(hip_works)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
