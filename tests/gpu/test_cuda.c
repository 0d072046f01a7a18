/* The CUDA back end with no card: targets, the real NVRTC, and the driver over a double. The last two need the CUDA
 * toolkit. */
#include "gpu/drivers/cuda/nvrtc.h"
#include "gpu/drivers/cuda/target.h"
#include "gpu/drivers/precompiled.h"
#include "runtime/client.h"
#include "support/doubles/session.h"

#ifndef TN_CUDA_DOUBLE
#define TN_CUDA_DOUBLE NULL
#endif

static void targets_can_only_be_lowered(void **state) {
  (void)state;
  tn_target target = tn_cuda_target(90, 132);
  assert_string_equal(target.name, "sm_90a");
  assert_true(target.matrix_unit == TN_MATRIX_UNIT_WGMMA && target.allows_tf32);
  const char *const bad[] = {"sm_100", "gfx1100", "sm_", "sm_86x", "sm_35"};
  for (int i = 0; i < 5; i++) assert_fails(tn_cuda_target_lower(&target, bad[i], &err), TN_INVALID_ARGUMENT, bad[i]);
  assert_ok(tn_cuda_target_lower(&target, "sm_86", &err));
  assert_true(target.matrix_unit == TN_MATRIX_UNIT_MMA_SYNC && target.shared_bytes == 99 << 10);
  assert_true(target.cuda_version == 86 && target.unit_count == 132);
  assert_ok(tn_cuda_target_lower(&target, "sm_75", &err));
  assert_true(target.matrix_unit == TN_MATRIX_UNIT_MMA_SYNC && target.shared_bytes == 64 << 10 && !target.allows_tf32);
  setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
  target = tn_cuda_target(120, 170);
  assert_false(target.allows_tf32);
  assert_fails(tn_cuda_target_lower(&target, "sm_90a", &err), TN_INVALID_ARGUMENT, "matrix instructions");
}

/* A cross build finds one that it cannot load. */
static tn_rtc *need_nvrtc(void) {
  tn_rtc *nvrtc;
  tn_target any = tn_cuda_target(90, 1);
  if (tn_nvrtc_find(&any, TN_NVRTC_NEWEST_MAJOR, &err, &nvrtc) != TN_OK ||
      nvrtc->check_card(nvrtc, &any, &err) != TN_OK)
    skip();
  return nvrtc;
}

static card_double_state *start_cuda(void) {
  need_nvrtc();
  return start_double(TN_CUDA_DOUBLE);
}

static tn_status compile(int cuda_version, const char *source, tn_bytes *out_binary) {
  tn_rtc *nvrtc = need_nvrtc();
  tn_target card = tn_cuda_target(cuda_version, 1);
  return nvrtc->compile(nvrtc, &card, source, &err, out_binary);
}

static void hopper_gets_a_cubin_with_its_own_instructions(void **state) {
  (void)state;
  static const char source[] =
      "extern \"C\" __global__ void tn_main() { asm volatile(\"wgmma.fence.sync.aligned;\"); }";
  tn_bytes binary;
  assert_ok(compile(90, source, &binary));
  assert_memory_equal(binary.at, "\177ELF", 4);
  free(binary.at);
  assert_fails(compile(86, source, &binary), TN_INTERNAL, "wgmma");
  assert_fails(compile(30, source, &binary), TN_UNAVAILABLE, "as old as sm_30");
}

static void a_future_card_gets_ptx_with_exact_arithmetic(void **state) {
  (void)state;
  tn_bytes ptx;
  assert_ok(
      compile(990, "extern \"C\" __global__ void tn_main(float *x) { *x = x[1] * x[2] + sqrtf(x[3]) / *x; }", &ptx));
  const char *const wanted[] = {"mul.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32"};
  for (int i = 0; i < 4; i++) assert_non_null(strstr(ptx.at, wanted[i]));
  free(ptx.at);
}

static const tn_tensor_map map = {.buffer = 1,
                                  .offset_bytes = 512,
                                  .element_bytes = 4,
                                  .rounds_to_tf32 = true,
                                  .swizzle_bytes = 128,
                                  .rank = 2,
                                  .extents = {100, 200},
                                  .strides_bytes = {4, 416},
                                  .box = {32, 64}};

static const tn_gpu_code code = {.base.name = "sample",
                                 .base.buffer_count = 2,
                                 .base.source = "extern \"C\" __global__ void tn_main() {}",
                                 .group_count = 7,
                                 .group_threads = 384,
                                 .is_dependent_launch = true,
                                 .dynamic_shared_bytes = 200 << 10,
                                 .sizes = &(const int64_t){12345},
                                 .sizes_bytes = 8,
                                 .tensor_maps = &map,
                                 .tensor_map_count = 1};

static void launches_pass_buffers_sizes_and_maps(void **state) {
  (void)state;
  card_double_state *card = start_cuda();
  assert_ok(run_session(&tn_cuda_driver, &code));
  assert_sample_was_launched(card);
  assert_int_equal(card->last_launch.shared_bytes, 200 << 10);
  assert_true(card->last_launch.is_dependent_launch);
  const card_double_map *given = &card->last_launch.map;
  assert_ptr_equal(given->address, card->last_launch.buffers[1] + 512);
  assert_true(given->rank == 2 && given->extents[0] == 100 && given->extents[1] == 200 && given->stride_bytes == 416);
  assert_true(given->box[0] == 32 && given->box[1] == 64 && given->is_tf32 && given->is_swizzled_by_128);
}

/* The session's last launch is the one that is captured. */
static void an_old_driver_captures_no_dependent_launch(void **state) {
  (void)state;
  card_double_state *card = start_cuda();
  tn_target hopper = tn_cuda_target(90, 132); /* such a driver takes no NVRTC 13, so the kernel is precompiled */
  tn_precompiled kernels;
  assert_ok(tn_precompiled_create(settings.cache_dir, &hopper, &err, &kernels));
  assert_ok(tn_precompiled_write(&kernels, code.base.source, (tn_bytes){(char *)"\177ELF", 4}, &err));
  for (card->driver_version = 12020; card->driver_version <= 12030; card->driver_version += 10) {
    assert_ok(run_session(&tn_cuda_driver, &code));
    assert_int_equal(card->last_launch.is_dependent_launch, card->driver_version == 12030);
  }
}

static void maps_can_gather_windows(void **state) {
  (void)state;
  const card_double_map *given = &start_cuda()->last_launch.map;
  tn_gpu_code convolution = code;
  convolution.tensor_maps = &(const tn_tensor_map){.element_bytes = 2,
                                                   .rank = 4,
                                                   .extents = {8, 5, 5, 1},
                                                   .strides_bytes = {2, 16, 80, 400},
                                                   .box = {64, 128},
                                                   .walk = {.stride = {2, 3}, .low = {-1, 0}, .high = {1, -2}}};
  tn_device *device;
  tn_function *function;
  tn_region *region;
  assert_ok(tn_cuda_driver.open_device(&settings, 0, &err, &device));
  assert_ok(device->ops->load(device, &(const tn_code *){&convolution.base}, 1, &err, &function));
  assert_ok(device->ops->allocate_region(device, 512, &err, &region));
  assert_ok(device->ops->launch(device, &convolution.base, function, (tn_span[]){{region, 0}, {region, 0}}, &err));
  assert_true(given->box[0] == 64 && given->box[1] == 128 && given->steps[0] == 2 && given->steps[1] == 3);
  assert_true(given->low[0] == -1 && given->low[1] == 0 && given->high[0] == 1 && given->high[1] == -2);
  device->ops->free_region(device, region, 512);
  device->ops->unload(device, function);
  device->ops->destroy(device);
}

static void each_failing_call_leaks_nothing(void **state) {
  (void)state;
  fail_each_call(start_cuda(), &tn_cuda_driver, &code, "CUDA_ERROR_OUT_OF_MEMORY");
}

static void a_lesser_target_still_compiles_for_the_card(void **state) {
  (void)state;
  setenv("TENON_TARGET", "sm_86", 1);
  start_cuda();
  tn_device *device;
  assert_ok(tn_cuda_driver.open_device(&settings, 0, &err, &device));
  assert_string_equal(device->target.name, "sm_86");
  const tn_gpu_code probe = {.base.name = "probe", .base.source = "static_assert(__CUDA_ARCH__ == 900, \"\");"};
  tn_function *function;
  assert_ok(device->ops->load(device, &(const tn_code *){&probe.base}, 1, &err, &function));
  device->ops->unload(device, function);
  device->ops->destroy(device);

  /* A client also opens the CPU, for host memory, and the target is not the CPU's. */
  tn_client *client;
  assert_ok(tn_client_create((tn_option[]){{"backend", "cuda"}, {"self_test", "off"}}, 2, &err, &client));
  tn_client_destroy(client);
}

/* The double runs no kernel, like a card that silently leaves its output unwritten. */
static void a_card_that_fails_its_first_test_is_not_used(void **state) {
  (void)state;
  card_double_state *card = start_cuda();
  tn_client *client;
  assert_fails(tn_client_create(&(tn_option){"backend", "cuda"}, 1, &err, &client), TN_UNAVAILABLE,
               "a double fails its known-answer test");
  assert_ok(tn_client_create(NULL, 0, &err, &client));
  assert_string_not_equal(tn_client_backend_name(client), "cuda");
  tn_client_destroy(client);
  assert_true(card->launches == 2 && card->live_objects == 0 && card->misuses == 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      scratch_home_test(targets_can_only_be_lowered),
      cmocka_unit_test(hopper_gets_a_cubin_with_its_own_instructions),
      cmocka_unit_test(a_future_card_gets_ptx_with_exact_arithmetic),
      scratch_home_test(launches_pass_buffers_sizes_and_maps),
      scratch_home_test(an_old_driver_captures_no_dependent_launch),
      scratch_home_test(maps_can_gather_windows),
      scratch_home_test(each_failing_call_leaks_nothing),
      scratch_home_test(a_lesser_target_still_compiles_for_the_card),
      scratch_home_test(a_card_that_fails_its_first_test_is_not_used),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
