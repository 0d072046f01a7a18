/* The HIP back end with no card: targets, and the driver over a double. That claims to be ROCm 7, and its kernels are
 * precompiled, so no compiler is needed. */
#include <sys/wait.h>
#include <unistd.h>

#include "gpu/drivers/hip/hiprtc.h"
#include "gpu/drivers/hip/target.h"
#include "gpu/drivers/precompiled.h"
#include "runtime/client.h"
#include "support/doubles/session.h"

static tn_target parse(const char *name) {
  tn_target target;
  assert_ok(tn_hip_target_parse(name, &err, &target));
  return target;
}

static void names_give_waves_and_matrix_units(void **state) {
  (void)state;
  tn_target target = parse("gfx90a:sramecc+:xnack-");
  assert_string_equal(target.name, "gfx90a:sramecc+:xnack-");
  assert_true(target.gfx_version == 0x90a && target.subgroup_threads == 64 &&
              target.matrix_unit == TN_MATRIX_UNIT_MFMA);
  target = parse("gfx1103");
  assert_true(target.subgroup_threads == 32 && target.matrix_unit == TN_MATRIX_UNIT_WMMA);
  target = parse("gfx1310");
  assert_true(target.subgroup_threads == 32 && target.matrix_unit == TN_MATRIX_UNIT_NONE && target.unit_count > 0);
  const char *const bad[] = {
      "gfx", "gfx11", "gfx11000", "gfx0803", "gfx11-generic", "gfx90a:xnack", "gfx90a:xnack+:xnack-", "sm_80"};
  for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++)
    assert_fails(tn_hip_target_parse(bad[i], &err, &target), TN_INVALID_ARGUMENT, bad[i]);
}

static void targets_can_only_be_lowered(void **state) {
  (void)state;
  tn_target target = parse("gfx1201");
  const char *const bad[] = {"gfx1100", "gfx906", "gfx1310", "sm_86"};
  for (int i = 0; i < 4; i++) assert_fails(tn_hip_target_lower(&target, bad[i], &err), TN_INVALID_ARGUMENT, bad[i]);
  assert_ok(tn_hip_target_lower(&target, "gfx1030", &err));
  assert_true(target.matrix_unit == TN_MATRIX_UNIT_NONE && target.unit_count == parse("gfx1201").unit_count);
  target = parse("gfx942");
  assert_fails(tn_hip_target_lower(&target, "gfx908", &err), TN_INVALID_ARGUMENT, "gfx908");
  assert_ok(tn_hip_target_lower(&target, "gfx90a", &err));
}

static void assert_child_succeeds(pid_t child) {
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

/* A process loads one runtime, so the next two run in children, before the other tests load theirs. */
static void a_missing_symbol_is_named(void **state) {
  (void)state;
  pid_t child = fork();
  if (child == 0) {
    start_double(TN_OLD_HIP_DOUBLE);
    int count, gpu_count;
    tn_status status = tn_hip_driver.count_devices(&settings, &err, &count, &gpu_count);
    _exit(status != TN_UNAVAILABLE || !strstr(err.message, "too old to have hipModuleLaunchKernel"));
  }
  assert_child_succeeds(child);
}

static void any_thread_may_exit_under_rocm_6(void **state) {
  (void)state;
#ifndef __x86_64__
  skip(); /* ROCm 6 exists for no other processor, and the loader keeps threads' variables differently there */
#endif
  pid_t child = fork();
  if (child == 0) {
    start_double(TN_HIP6_DOUBLE)->card_count = 0;
    int count, gpu_count;
    if (tn_hip_driver.count_devices(&settings, &err, &count, &gpu_count) != TN_OK) _exit(2);
    start_double(TN_HIP6_DOUBLE);
    int (*set_device)(int) = dlsym(dlopen(TN_HIP6_DOUBLE, RTLD_NOW), "hipSetDevice");
    set_device(0);
    exit(3);
  }
  assert_child_succeeds(child);
}

/* The runtime answers alike for no card and for no access to one. */
static void a_runtime_that_will_not_start_is_passed_over(void **state) {
  (void)state;
  card_double_state *card = start_double(TN_HIP_DOUBLE);
  card->init_result = 100;
  tn_client *client;
  assert_fails(tn_client_create(&(tn_option){"backend", "hip"}, 1, &err, &client), TN_UNAVAILABLE, "hipErrorNoDevice");
  assert_non_null(strstr(err.message, "access to /dev/kfd"));
  assert_ok(tn_client_create(NULL, 0, &err, &client));
  assert_string_not_equal(tn_client_backend_name(client), "hip");
  tn_client_destroy(client);
}

static const tn_gpu_code code = {.base = {.name = "sample", .buffer_count = 2},
                                 .base.source = "never compiled",
                                 .group_count = 7,
                                 .group_threads = 384,
                                 .sizes = &(const int64_t){12345},
                                 .sizes_bytes = 8};

static void precompile(const char *name, const char *binary) {
  tn_target target = parse(name);
  tn_precompiled kernels;
  assert_ok(tn_precompiled_create(settings.cache_dir, &target, &err, &kernels));
  assert_ok(tn_precompiled_write(&kernels, code.base.source, (tn_bytes){(char *)binary, strlen(binary)}, &err));
}

static card_double_state *start_two_cards(void) {
  card_double_state *card = start_double(TN_HIP_DOUBLE);
  card->card_count = 2;
  precompile(card->architecture, "\177ELF");
  return card;
}

static void launches_pass_buffers_and_sizes(void **state) {
  (void)state;
  card_double_state *card = start_two_cards();
  assert_ok(run_session(&tn_hip_driver, &code));
  assert_sample_was_launched(card);
  int (*get_device)(int *) = dlsym(dlopen(TN_HIP_DOUBLE, RTLD_NOW), "hipGetDevice"), hosts_card;
  assert_true(get_device(&hosts_card) == 0 && hosts_card == 0);

  tn_gpu_code vast = code;
  vast.group_count = ((int64_t)1 << 32) / code.group_threads + 1;
  assert_fails(run_session(&tn_hip_driver, &vast), TN_UNIMPLEMENTED, "more than one launch can have");
}

static void each_failing_call_leaks_nothing(void **state) {
  (void)state;
  fail_each_call(start_two_cards(), &tn_hip_driver, &code, "hipErrorOutOfMemory");
}

static void with_no_compiler_only_precompiled_kernels_run(void **state) {
  (void)state;
  card_double_state *card = start_double(TN_HIP_DOUBLE);
  tn_rtc *compiler;
  if (tn_hiprtc_find(&err, &compiler) == TN_OK) skip();
  card->architecture = "gfx90a:sramecc+:xnack-";
  precompile("gfx90a:xnack+", "\177ELF");
  assert_fails(run_session(&tn_hip_driver, &code), TN_UNAVAILABLE, "libhiprtc, is not on the library path");

  precompile("gfx90a", "for a newer driver");
  assert_fails(run_session(&tn_hip_driver, &code), TN_INTERNAL, "hipModuleLoadData failed");
  precompile("gfx90a:xnack-", "\177ELF");
  assert_ok(run_session(&tn_hip_driver, &code));
  tn_gpu_code other = code;
  other.base.source = "another";
  assert_fails(run_session(&tn_hip_driver, &other), TN_UNAVAILABLE, "gfx90a:xnack- lacks it");

  tn_device *device;
  assert_ok(tn_hip_driver.open_device(&settings, 0, &err, &device));
  assert_int_equal(device->target.unit_count, parse("gfx90a").unit_count);
  device->ops->destroy(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(names_give_waves_and_matrix_units),
      cmocka_unit_test(targets_can_only_be_lowered),
      scratch_home_test(a_missing_symbol_is_named),
      scratch_home_test(any_thread_may_exit_under_rocm_6),
      scratch_home_test(a_runtime_that_will_not_start_is_passed_over),
      scratch_home_test(launches_pass_buffers_and_sizes),
      scratch_home_test(each_failing_call_leaks_nothing),
      scratch_home_test(with_no_compiler_only_precompiled_kernels_run),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
