/* What a client makes of the cards that machines really have: integrated, broken, unknown, shared with others, and with
 * drivers that refuse a graph. All over the double of a ROCm that was loaded from PyTorch's wheel. */
#include <dlfcn.h>

#include "base/numbers.h"
#include "gpu/drivers/hip/hiprtc.h"
#include "gpu/drivers/presence.h"
#include "runtime/client.h"
#include "support/doubles/card.h"
#include "support/support.h"
#include "tenon/tenon.h"

#define MIB ((int64_t)1 << 20)

static tn_error err;
static card_double_state *card;
static tn_client *client;
static char notices[4096];

static void install_cards(int count) {
  card = dlsym(dlopen(TN_BUNDLED_AMDHIP64_DOUBLE, RTLD_NOW), "card_double");
  assert_non_null(card);
  *card = (card_double_state)CARD_DOUBLE_DEFAULTS;
  card->card_count = count;
  card->may_use_every_card = true;
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  setenv("TENON_SELF_TEST", "off", 1);
}

/* Keeps what it prints in `notices`. */
static tn_status open_client(const char *name, const char *value) {
  FILE *log = tmpfile();
  assert_non_null(log);
  int errors = dup(STDERR_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  tn_status status = tn_client_open(&(tn_option){name, value}, name != NULL, &err, &client);
  dup2(errors, STDERR_FILENO);
  close(errors);
  notices[tn_max(pread(fileno(log), notices, sizeof notices - 1, 0), 0)] = '\0';
  fclose(log);
  return status;
}

static void close_client(void) {
  tn_client_close(client);
  assert_true(card->live_objects == 0 && card->misuses == 0);
}

static tn_device_info describe(int device) {
  tn_device_info info = {.size = sizeof info};
  assert_ok(tn_device_describe(client, device, &err, &info));
  return info;
}

/* `ordinals` has a digit for each device. `words` is NULL if there must be no notice. */
static void assert_chosen(const char *ordinals, const char *words) {
  assert_string_equal(describe(0).backend, "hip");
  char found[TN_MAX_DEVICES + 1] = "";
  for (int i = 0; i < tn_device_count(client); i++) found[i] = (char)('0' + describe(i).ordinal);
  assert_string_equal(found, ordinals);
  if (words ? !strstr(notices, words) || strchr(notices, '\n')[1] : notices[0]) fail_msg("it printed \"%s\"", notices);
  close_client();
}

/* ---- Libraries ---- */

static void libraries_need_no_version_in_their_names(void **state) {
  (void)state;
  install_cards(1);
  assert_ok(open_client("backend", "hip"));
  assert_string_equal(tn_rocm_find()->hiprtc.path, TN_BUNDLED_HIPRTC_DOUBLE);
  assert_string_equal(tn_rocm_find()->comgr.path, TN_BUNDLED_AMD_COMGR_DOUBLE);
  assert_string_equal(tn_client_device_at(client, 0)->hardware->driver_version, "7.1.25424");
  close_client();
}

static void write_under(const char *root, const char *folder, const char *name, const char *text) {
  char path[TN_PATH_BYTES];
  snprintf(path, sizeof path, "%s/%s", root, folder);
  assert_ok(tn_folder_create(path, 0700, &err));
  snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
  assert_ok(tn_file_write(path, &(tn_file_part){text, strlen(text)}, 1, &err));
}

static void rccl_is_found_in_the_wheel_of_any_family(void **state) {
  install_cards(1);
  char root[256];
  snprintf(root, sizeof root, "%s/env[1]", (char *)*state);
  write_under(root, "lib/python3.12/site-packages/_rocm_sdk_libraries_gfx110X_dgpu/lib", "librccl.so.1", "");
  setenv("VIRTUAL_ENV", root, 1);
  unsetenv("ROCM_PATH");
  tn_vendor_library rccl;
  assert_true(tn_rocm_find_rccl(&rccl));
  assert_non_null(strstr(rccl.path, root));
  unsetenv("VIRTUAL_ENV");
}

/* ---- The choice of devices ---- */

static void an_integrated_gpu_serves_only_if_no_card_does(void **state) {
  (void)state;
  install_cards(3);
  card->integrated_cards = 1;
  assert_ok(open_client(NULL, NULL));
  assert_chosen("12", NULL);
  assert_ok(open_client("device_count", "3"));
  assert_chosen("121", NULL);
  assert_ok(open_client("visible_devices", "0,2"));
  assert_chosen("02", NULL);
  card->broken_cards = 6;
  assert_ok(open_client(NULL, NULL));
  assert_chosen("0", "cannot open HIP device 1");
}

static void an_old_runtimes_apu_is_known_by_its_name(void **state) {
  (void)state;
  install_cards(1);
  card->architecture = "gfx1036";
  assert_ok(open_client("backend", "hip"));
  assert_true(tn_client_device_at(client, 0)->hardware->is_integrated);
  close_client();
}

static void one_bad_card_does_not_cost_the_others(void **state) {
  (void)state;
  install_cards(3);
  card->broken_cards = 1;
  assert_ok(open_client(NULL, NULL));
  assert_chosen("12", "cannot open HIP device 0: hipStreamCreateWithFlags failed");
  assert_ok(open_client("visible_devices", "1"));
  assert_chosen("1", NULL);
  setenv("TENON_BACKEND", "hip", 1);
  assert_fails(open_client("visible_devices", "0,1"), TN_INTERNAL, "cannot open HIP device 0");
  card->broken_cards = 0;
  card->unknown_cards = 1;
  assert_ok(open_client(NULL, NULL));
  assert_chosen("12", "does not know gfx9999");
}

static void a_card_that_is_passed_over_is_mentioned_once(void **state) {
  (void)state;
  install_cards(2);
  card->unknown_cards = 3;
  assert_ok(open_client(NULL, NULL));
  assert_string_not_equal(describe(0).backend, "hip");
  assert_true(strstr(notices, "install a newer ROCm") && strstr(notices, describe(0).name));
  assert_string_equal(strchr(notices, '\n'), "\n");
  close_client();
  assert_ok(open_client("backend", "cpu"));
  assert_string_equal(notices, "");
  close_client();
}

static void a_card_with_no_driver_is_seen_in_the_systems_files(void **state) {
  const char *root = *state;
  const char *const hiders[] = {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"};
  for (size_t i = 0; i < TN_COUNT_OF(hiders); i++) unsetenv(hiders[i]);
  write_under(root, "sys/class/drm/renderD128/device", "uevent", "PCI_ID=8086:9A49\nPCI_SLOT_NAME=0000:00:02.0\n");
  write_under(root, "sys/class/drm/renderD129/device", "uevent", "PCI_ID=1002:744C\nPCI_SLOT_NAME=0000:03:00.0\n");
  write_under(root, "dev/dri", "renderD128", "");
  for (int i = 0; i < TN_DRIVER_COUNT; i++) assert_false(tn_gpu_is_present(root, tn_drivers[i]));
  write_under(root, "dev/dri", "renderD129", "");
  write_under(root, "dev", "nvidiactl", "");
  assert_true(tn_gpu_is_present(root, &tn_hip_driver) && tn_gpu_is_present(root, &tn_cuda_driver));
  setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
  assert_false(tn_gpu_is_present(root, &tn_hip_driver) || tn_gpu_is_present(root, &tn_cuda_driver));
}

/* ---- Memory ---- */

static tn_status allocate(int device, int64_t size_bytes, tn_buffer **out_buffer) {
  return tn_buffer_allocate(client, device, &(tn_array_type){TN_U8, 1, &size_bytes}, &err, out_buffer);
}

static void the_limit_follows_what_others_leave(void **state) {
  (void)state;
  install_cards(1);
  card->others_bytes = card->total_bytes - 16 * MIB;
  assert_ok(open_client("backend", "hip"));
  assert_int_equal(describe(0).limit_bytes, 15 * MIB);
  assert_int_equal(tn_memory_read_stats(tn_client_device_at(client, 0)->memory).most_limit_bytes, 960 * MIB);
  tn_buffer *buffers[3];
  assert_ok(allocate(0, 10 * MIB, &buffers[0]));
  assert_fails(allocate(0, 20 * MIB, &buffers[1]), TN_RESOURCE_EXHAUSTED, "other programs and libraries hold the rest");
  card->others_bytes -= 32 * MIB;
  assert_ok(allocate(0, 20 * MIB, &buffers[1]));
  card->others_bytes -= 32 * MIB;
  assert_ok(allocate(0, 20 * MIB, &buffers[2]));
  assert_true(describe(0).limit_bytes == 75 * MIB && describe(0).spilled_bytes == 0);
  for (int i = 0; i < 3; i++) tn_buffer_free(buffers[i]);
  close_client();
}

static void a_limit_that_the_user_gives_holds(void **state) {
  (void)state;
  const char *const limits[] = {"32M", "3.125%"};
  for (size_t i = 0; i < TN_COUNT_OF(limits); i++) {
    install_cards(1);
    card->others_bytes = card->total_bytes - 16 * MIB;
    assert_ok(open_client("memory_limit", limits[i]));
    card->others_bytes = 0;
    tn_buffer *buffer;
    assert_fails(allocate(0, 33 * MIB, &buffer), TN_RESOURCE_EXHAUSTED, "TENON_MEMORY_LIMIT can raise");
    assert_int_equal(describe(0).limit_bytes, 32 * MIB);
    close_client();
  }
}

static void nothing_spills_to_an_integrated_gpu(void **state) {
  (void)state;
  install_cards(2);
  card->integrated_cards = 1;
  setenv("TENON_SPILL", "peer", 1);
  assert_ok(open_client("visible_devices", "1,0"));
  assert_false(tn_memory_can_spill(tn_client_device_at(client, 0)->memory));
  assert_true(tn_memory_can_spill(tn_client_device_at(client, 1)->memory));
  close_client();
}

static void unified_memory_is_bounded_by_the_hosts_and_never_spills_there(void **state) {
  (void)state;
  install_cards(1);
  card->integrated_cards = 1;
  int64_t host_bytes = card->total_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  assert_ok(open_client("backend", "hip"));
  tn_memory *memory = tn_client_device_at(client, 0)->memory;
  assert_true(describe(0).limit_bytes < tn_memory_read_stats(memory).most_limit_bytes);
  assert_false(tn_memory_can_spill(memory));
  close_client();

  /* The firmware has set one of these aside, and the driver allows the other only a part of the host's. */
  const int64_t totals_bytes[] = {3 * host_bytes, host_bytes / 2};
  for (size_t i = 0; i < TN_COUNT_OF(totals_bytes); i++) {
    card->total_bytes = totals_bytes[i];
    assert_ok(open_client("backend", "hip"));
    assert_true(tn_memory_can_spill(tn_client_device_at(client, 0)->memory));
    assert_int_equal(describe(0).limit_bytes > host_bytes, i == 0);
    close_client();
  }
}

/* ---- Graphs ---- */

enum { RUN_COUNT = 8 };

/* Each trip writes its carry to other memory than it reads, and then trades the two. */
static const char loop[] =
    "func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {\n"
    "  %zero = stablehlo.constant dense<0> : tensor<i32>\n"
    "  %out:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<64x64xf32> cond {\n"
    "    %end = stablehlo.constant dense<40> : tensor<i32>\n"
    "    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
    "    stablehlo.return %more : tensor<i1>\n"
    "  } do {\n"
    "    %one = stablehlo.constant dense<1> : tensor<i32>\n"
    "    %next = stablehlo.add %i, %one : tensor<i32>\n"
    "    %square = stablehlo.dot_general %y, %y, contracting_dims = [1] x [0]\n"
    "        : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>\n"
    "    stablehlo.return %next, %square : tensor<i32>, tensor<64x64xf32>\n"
    "  }\n"
    "  return %out#1 : tensor<64x64xf32>\n"
    "}\n";

/* Every run must launch what the first did, on the same memory. */
static void run_with_no_graph(void) {
  assert_ok(open_client("backend", "hip"));
  tn_executable *executable;
  tn_buffer *input;
  assert_ok(tn_compile(client, 0, loop, strlen(loop), &err, &executable));
  assert_ok(tn_buffer_allocate(client, 0, &(tn_array_type){TN_F32, 2, (int64_t[]){64, 64}}, &err, &input));
  uint64_t first_digest = 0;
  for (int run = 0; run < RUN_COUNT; run++) {
    card->launch_digest = 0;
    tn_buffer *output = NULL;
    assert_ok(
        tn_execute(executable, &(tn_stream){sizeof(tn_stream), .client = client}, &input, 1, &output, 1, &err, NULL));
    assert_ok(tn_device_wait(client, 0, &err));
    tn_buffer_free(output);
    if (run == 0) first_digest = card->launch_digest;
    assert_int_equal(card->launch_digest, first_digest);
  }
  assert_int_equal(card->captures, 3);
  tn_buffer_free(input);
  tn_executable_free(executable);
  close_client();
}

static void a_failed_capture_costs_only_the_graph(void **state) {
  (void)state;
  for (int launches = 1; launches <= 4; launches++) {
    install_cards(1);
    card->launches_in_sound_capture = launches;
    run_with_no_graph();
  }
  install_cards(1);
  card->instantiation_fails = true;
  run_with_no_graph();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      scratch_home_test(libraries_need_no_version_in_their_names),
      scratch_home_test(rccl_is_found_in_the_wheel_of_any_family),
      scratch_home_test(an_integrated_gpu_serves_only_if_no_card_does),
      scratch_home_test(an_old_runtimes_apu_is_known_by_its_name),
      scratch_home_test(one_bad_card_does_not_cost_the_others),
      scratch_home_test(a_card_that_is_passed_over_is_mentioned_once),
      scratch_home_test(a_card_with_no_driver_is_seen_in_the_systems_files),
      scratch_home_test(the_limit_follows_what_others_leave),
      scratch_home_test(a_limit_that_the_user_gives_holds),
      scratch_home_test(nothing_spills_to_an_integrated_gpu),
      scratch_home_test(unified_memory_is_bounded_by_the_hosts_and_never_spills_there),
      scratch_home_test(a_failed_capture_costs_only_the_graph),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
