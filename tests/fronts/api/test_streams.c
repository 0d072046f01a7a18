/* Work on a caller's own streams and memory. It needs an NVIDIA card, whose driver the test calls for itself. */
#include <dlfcn.h>

#include "backends.h"

enum { COUNT = 1 << 24, ROUNDS = 20 };

#define DRIVER(name, parameters, ...) assert_int_equal(((int(*) parameters)dlsym(driver, name))(__VA_ARGS__), 0)

static const tn_factor one = {.real = 1};

/* Each round fills x on one stream, adds it to y on that one, and doubles y by a program on the next. Any step that
 * overtook another would change the sum. */
static void work_keeps_its_order_across_streams(void **state) {
  (void)state;
  if (!is_on("cuda")) skip();
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *streams[2], *x, *y;
  assert_non_null(driver);
  tn_device_info info = {.size = sizeof info};
  assert_ok(tn_device_describe(client, 0, &err, &info));
  DRIVER("cuDevicePrimaryCtxRetain", (void **, int), &context, info.ordinal);
  DRIVER("cuCtxSetCurrent", (void *), context);
  DRIVER("cuMemAlloc_v2", (void **, size_t), &x, COUNT * sizeof(int32_t));
  DRIVER("cuMemAlloc_v2", (void **, size_t), &y, COUNT * sizeof(int32_t));

  static const char text[] =
      "func.func @main(%y: tensor<16777216xi32>) -> tensor<16777216xi32> {"
      "  %0 = stablehlo.add %y, %y : tensor<16777216xi32> return %0 : tensor<16777216xi32> }";
  tn_executable *doubling;
  tn_buffer *wrapped;
  assert_ok(tn_compile(client, 0, text, strlen(text), &err, &doubling));
  assert_ok(tn_buffer_wrap(client, 0, TYPE(TN_I32, COUNT), y, NULL, NULL, &err, &wrapped));
  tn_tensor addend = {sizeof addend, x, TN_ON_DEVICE, TN_I32, .rank = 1, .shape = {COUNT}, .strides = {1}},
            sum = addend;
  sum.data = y;
  int32_t expected = 0, found;
  for (int round = 0; round < ROUNDS; round++) {
    for (int i = 0; i < 2; i++) DRIVER("cuStreamCreate", (void **, unsigned), &streams[i], 1);
    tn_stream first = {sizeof first, client, 0, true, streams[0]},
              second = {sizeof second, client, 0, true, streams[1]};
    assert_ok(tn_axpby(&first, &(tn_factor){0}, &sum, &(tn_factor){.real = round > 0}, &sum, &err));
    DRIVER("cuMemsetD32Async", (void *, unsigned, size_t, void *), x, (unsigned)round + 1, COUNT, streams[0]);
    assert_ok(tn_axpby(&first, &one, &addend, &one, &sum, &err));
    DRIVER("cuStreamDestroy_v2", (void *), streams[0]);
    assert_ok(tn_execute(doubling, &second, &wrapped, 1, &wrapped, 1, &err, NULL));
    expected = 2 * (expected + round + 1);
    DRIVER("cuMemcpyDtoHAsync_v2", (void *, void *, size_t, void *), &found, (int32_t *)y + COUNT - 1, sizeof found,
           streams[1]);
    DRIVER("cuStreamSynchronize", (void *), streams[1]);
    assert_int_equal(found, expected);
    assert_ok(tn_axpby(&second, &one, &addend, &one, &sum, &err));
    expected += round + 1;
    DRIVER("cuStreamDestroy_v2", (void *), streams[1]);
  }
  static int32_t all[COUNT];
  assert_ok(tn_buffer_download(wrapped, all, NULL, &err, NULL));
  assert_true(all[0] == expected && all[COUNT - 1] == expected);
  tn_buffer_free(wrapped);
  tn_executable_free(doubling);
  DRIVER("cuMemFree_v2", (void *), x);
  DRIVER("cuMemFree_v2", (void *), y);
}

static void other_back_ends_say_that_they_cannot(void **state) {
  (void)state;
  if (is_on("cuda") || is_on("hip")) skip();
  tn_stream adopted = {sizeof adopted, client, .is_adopted = true};
  assert_fails(tn_axpby(&adopted, &one, NULL, &one, NULL, &err), TN_UNIMPLEMENTED, "cannot adopt a stream");
}

static int run_group(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(work_keeps_its_order_across_streams),
                                     cmocka_unit_test(other_back_ends_say_that_they_cannot)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void) { return run_on_backends(); }
