/* The plugin through its function table, in the ways that JAX never calls it: with bad arguments, and with objects
 * destroyed out of order. */
#include "base/os/file.h"
#include "pjrt_host.h"

static const char sum_program[] =
    "func.func @main(%a: tensor<4xf32> {tf.aliasing_output = 0 : i32}, %b: tensor<4xf32>) -> tensor<4xf32> {\n"
    "  %0 = stablehlo.add %a, %b : tensor<4xf32>\n"
    "  return %0 : tensor<4xf32>\n"
    "}\n";
static const float counting[] = {1, 2, 3, 4, 5, 6}, doubled[] = {2, 4, 6, 8};
static const char portable[] = "\x20\x01";

static int open_client(void **state) {
  (void)state;
  tn_pjrt_value options[] = {
      {.name = "backend", .name_size = 7, .type = TN_PJRT_STRING, .string_value = "cpu and more", .value_size = 3},
      {.name = "threads", .name_size = 7, .type = TN_PJRT_INTEGER, .int64_value = 2},
      {.name = "visible_devices",
       .name_size = 15,
       .type = TN_PJRT_INTEGERS,
       .int64_array_value = (int64_t[]){0},
       .value_size = 1},
      {.name = "for_another", .name_size = 11, .type = TN_PJRT_FLOAT, .float_value = 0.75F},
  };
  expect(create_client(options, 4), NULL);
  return 0;
}

static tn_buffer *put(int type, tn_ints shape, const char *failure) { return put_data(counting, type, shape, failure); }

/* Destroys the buffer too. */
static void expect_values(tn_buffer *buffer, const float *expected) { expect_data(buffer, expected, 4); }

static void every_slot_is_filled(void **state) {
  (void)state;
  const tn_pjrt_api *api = GetPjrtApi();
  for (size_t at = offsetof(tn_pjrt_api, Error_Destroy); at < api->struct_size; at += sizeof(void *)) {
    void *slot;
    memcpy(&slot, (const char *)api + at, sizeof slot);
    assert_non_null(slot);
  }
  expect(api->Client_DmaMap(NULL), "does not implement PJRT_Client_DmaMap");
}

static void arguments_are_read_and_written_only_as_far_as_they_go(void **state) {
  (void)state;
  tn_pjrt_executable *executable = compile(sum_program, "", NULL);
  ARGS(executable_memory_stats, .executable = executable, .peak_memory_in_bytes = -1);
  args.struct_size = offsetof(tn_pjrt_executable_memory_stats_args, peak_memory_in_bytes);
  expect(CALL(Executable_GetCompiledMemoryStats), NULL);
  assert_int_equal(args.argument_size_in_bytes, 32);
  assert_int_equal(args.peak_memory_in_bytes, -1);
  args.struct_size = 24;
  expect(CALL(Executable_GetCompiledMemoryStats), "struct_size of 24");
  destroy(executable);
}

static void bad_programs_and_options_are_refused(void **state) {
  (void)state;
  compile("func.func @main(", "", "program:1:");
  compile(sum_program, "\x1a\x05\x20", "runs past the end");
  compile(sum_program, "\x0f", "unknown encoding");
  compile(sum_program, "\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "too long");
  compile(sum_program, "\x1a\x02\x28\x04", "no device 1");
  compile(sum_program, "\x1a\x03\x28\xff\x7f", "more than the 4096 devices");
  compile(sum_program, "\x1a\x07\x4a\x05\x1a\x03\x0a\x01\x09", "no device 9");
  compile(sum_program, "\x1a\x06\x4a\x04\x1a\x02\x08\x09", "no device 9");
  destroy(compile(sum_program, "", NULL));
}

static tn_pjrt_executable *load(const char *bytes, size_t size_bytes, const char *failure) {
  ARGS(executable_deserialize, .client = client, .serialized_executable = bytes,
       .serialized_executable_size = size_bytes);
  expect(CALL(Executable_DeserializeAndLoad), failure);
  return args.loaded_executable;
}

/* These files stand for what users have stored, so they are never written again. Each adds two arrays. */
static void executables_saved_by_earlier_releases_still_run(void **state) {
  (void)state;
  static const char *const paths[] = {"tests/programs/saved/1-text.bin", "tests/programs/saved/1-jax.bin"};
  for (size_t i = 0; i < sizeof paths / sizeof paths[0]; i++) {
    tn_error err;
    tn_bytes saved;
    assert_int_equal(tn_file_read(paths[i], &err, &saved), TN_OK);
    tn_pjrt_executable *executable = load(saved.at, saved.size_bytes, NULL);
    tn_buffer *x = put(F32, TN_INTS(4), NULL);
    expect_values(run(executable, (run_request){.a = x, .b = x}), doubled);
    tn_buffer_destroy(x);
    destroy(executable);
    free(saved.at);
  }
}

static void what_is_not_a_saved_executable_is_named(void **state) {
  (void)state;
  load("junk", 4, "it is cut short; compile it again");
  load(sum_program, sizeof sum_program, "Tenon did not write it");
  load((char[32]){"tenon executable 10"}, 32, "a later release wrote it");
  load((char[32]){"tenon executable 1\0\0\0\0\0\0\1"}, 32, "it is cut short");
}

static void a_portable_executable_runs_where_it_is_told(void **state) {
  (void)state;
  tn_pjrt_executable *executable = compile(sum_program, portable, NULL);
  tn_buffer *x = put(F32, TN_INTS(4), NULL);
  run(executable, (run_request){x, x, .keeps_a = true, .failure = "must name a device"});
  expect_values(run(executable, (run_request){x, x, device, .keeps_a = true}), doubled);
  expect_values(x, counting);
  destroy(executable);
}

static void donation_reuses_memory_unless_it_is_pinned(void **state) {
  (void)state;
  tn_pjrt_executable *executable = compile(sum_program, "", NULL);
  tn_buffer *b = put(F32, TN_INTS(4), NULL);
  for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
    tn_error err;
    void *before, *after;
    tn_buffer *a = put(F32, TN_INTS(4), NULL);
    if (is_pinned) assert_int_equal(tn_buffer_pin(a, &err), TN_OK);
    assert_int_equal(tn_buffer_address(a, &err, &before), TN_OK);
    tn_buffer *sum = run(executable, (run_request){.a = a, .b = b});
    assert_true(tn_buffer_is_deleted(a));
    assert_int_equal(tn_buffer_address(sum, &err, &after), TN_OK);
    assert_int_equal(before != after, is_pinned);
    if (is_pinned) assert_memory_equal(before, counting, sizeof doubled);
    expect_values(sum, doubled);
    tn_buffer_destroy(a);
  }
  tn_buffer_destroy(b);
  destroy(executable);
}

static void a_wrong_argument_is_named_and_nothing_is_donated(void **state) {
  tn_pjrt_client *first_client = client;
  tn_pjrt_device *first_device = device;
  open_client(state);
  tn_buffer *foreign = put(F32, TN_INTS(4), NULL);
  close_client(state);
  client = first_client;
  device = first_device;

  tn_pjrt_executable *executable = compile(sum_program, "", NULL);
  tn_buffer *x = put(F32, TN_INTS(4), NULL), *deleted = put(F32, TN_INTS(4), NULL);
  tn_buffer_delete(deleted);
  run(executable, (run_request){x, .failure = "expected 2, found 1"});
  run(executable, (run_request){x, x, .failure = "argument 0 is donated"});
  const run_request requests[] = {
      {x, put(S32, TN_INTS(4), NULL), .failure = "expected tensor<4xf32>, found tensor<4xi32>"},
      {x, put(F32, TN_INTS(2, 2), NULL), .failure = "argument 1 has the wrong type"},
      {x, deleted, .failure = "argument 1 has been deleted"},
      {x, foreign, .failure = "argument 1 is on the wrong device"},
  };
  for (size_t i = 0; i < sizeof requests / sizeof requests[0]; i++) {
    assert_null(run(executable, requests[i]));
    tn_buffer_destroy(requests[i].b);
  }
  expect_values(x, counting);
  destroy(executable);
}

static void buffers_check_their_types(void **state) {
  (void)state;
  put(99, TN_INTS(4), "element type number 99");
  put(F32, TN_INTS(-1), "none negative");
  put(F32, TN_INTS(INT64_MAX, 2), "at most");
  tn_buffer_destroy(put(PRED, TN_INTS(3, 0), NULL));
  tn_buffer_destroy(put(TOKEN, TN_NO_INTS, NULL));
}

static void the_host_may_choose_the_layout(void **state) {
  (void)state;
  float found[6];
  int64_t order[] = {0, 1};
  tn_pjrt_layout layout = {.tiled = {.minor_to_major = order, .minor_to_major_size = 2}};
  ARGS(buffer_to_host, .src = put(F32, TN_INTS(2, 3), NULL), .host_layout = &layout);
  expect(CALL(Buffer_ToHostBuffer), NULL);
  assert_int_equal(args.dst_size, sizeof found);
  args.dst = found;
  expect(CALL(Buffer_ToHostBuffer), NULL);
  await(args.event);
  assert_memory_equal(found, ((float[]){1, 4, 2, 5, 3, 6}), sizeof found);
  order[1] = 0;
  expect(CALL(Buffer_ToHostBuffer), "each of the 2 dimensions once");
  args.dst_size--;
  expect(CALL(Buffer_ToHostBuffer), "expected at least 24");
  tn_buffer_destroy(args.src);
}

static void the_host_may_read_part_of_a_buffer(void **state) {
  (void)state;
  float found[2];
  ARGS(buffer_bytes_to_host, .buffer = put(F32, TN_INTS(6), NULL), .dst = found, .offset = 16, .transfer_size = 8);
  expect(CALL(Buffer_CopyRawToHost), NULL);
  await(args.event);
  assert_memory_equal(found, counting + 4, sizeof found);
  args.offset++;
  expect(CALL(Buffer_CopyRawToHost), "8 bytes at offset 17 of a buffer of 24");
  tn_buffer_destroy(args.buffer);
}

static void a_copy_and_an_executable_may_outlive_their_client(void **state) {
  tn_pjrt_client *first_client = client;
  tn_buffer *original = put(F32, TN_INTS(4), NULL);
  tn_pjrt_executable *executable = compile(sum_program, "", NULL);
  open_client(state);
  ARGS(buffer_to_device, .buffer = original, .dst_device = device);
  expect(CALL(Buffer_CopyToDevice), NULL);
  expect_values(args.dst_buffer, counting);
  close_client(state);
  client = first_client;
  close_client(state);
  tn_buffer_destroy(original);
  destroy(executable);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, open_client, close_client)
  const struct CMUnitTest tests[] = {
      TEST(every_slot_is_filled),
      TEST(arguments_are_read_and_written_only_as_far_as_they_go),
      TEST(bad_programs_and_options_are_refused),
      TEST(executables_saved_by_earlier_releases_still_run),
      TEST(what_is_not_a_saved_executable_is_named),
      TEST(a_portable_executable_runs_where_it_is_told),
      TEST(donation_reuses_memory_unless_it_is_pinned),
      TEST(a_wrong_argument_is_named_and_nothing_is_donated),
      TEST(buffers_check_their_types),
      TEST(the_host_may_choose_the_layout),
      TEST(the_host_may_read_part_of_a_buffer),
      TEST(a_copy_and_an_executable_may_outlive_their_client),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
