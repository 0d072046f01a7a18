/* The calls that Reactant and EXLA make, in their order and with their arguments, on each back end that is there.
 *
 * Both go through XLA's client for PJRT's C interface (pjrt_c_api_client.cc). The functions here are named after their
 * own, in Reactant's deps/ReactantExtra/API.cpp and in EXLA's c_src/exla/exla_client.cc. */
#include "pjrt_host.h"

/* Makes a call that must succeed, and yields its arguments. */
#define ASK(slot, handler, ...) \
  __extension__({               \
    ARGS(handler, __VA_ARGS__); \
    expect(CALL(slot), NULL);   \
    args;                       \
  })

enum { IMMUTABLE_ONLY_DURING_CALL = 0, IMMUTABLE_ZERO_COPY = 2 };

static const char sum_program[] =
    "!t = tensor<2x2xf32> func.func @main(%a: !t {tf.aliasing_output = 0 : i32}, %b: !t) -> !t {\n"
    "  %0 = stablehlo.add %a, %b : !t\n"
    "  return %0 : !t\n"
    "}\n";
static const int64_t shape[] = {2, 2};
static const float counting[] = {1, 2, 3, 4};
static const tn_pjrt_layout row_major = {
    .tiled = {.minor_to_major = (const int64_t[]){1, 0}, .minor_to_major_size = 2}};

/* XLA's client. */

static tn_pjrt_memory *default_memory(void) {
  return ASK(Device_DefaultMemory, device_memory, .device = device).memory;
}
static void free_buffer(tn_buffer *buffer) { ASK(Buffer_Destroy, buffer_destroy, .buffer = buffer); }

static tn_buffer *buffer_from_host(int semantics, const int64_t *stride_bytes) {
  tn_pjrt_buffer_from_host_args made =
      ASK(Client_BufferFromHostBuffer, buffer_from_host, .client = client, .data = counting, .type = F32, .dims = shape,
          .num_dims = 2, .byte_strides = stride_bytes, .num_byte_strides = stride_bytes ? 2 : 0,
          .host_buffer_semantics = semantics, .memory = default_memory());
  await(made.done_with_host_buffer);
  return made.buffer;
}

/* ToLiteralSync. It frees the buffer too. */
static void expect_literal(tn_buffer *buffer, const float *expected) {
  float found[4];
  assert_int_equal(ASK(Buffer_ElementType, buffer_element_type, .buffer = buffer).type, F32);
  assert_int_equal(ASK(Buffer_DynamicDimensionIndices, buffer_dynamic_dimensions, .buffer = buffer).num_dynamic_dims,
                   0);
  assert_memory_equal(ASK(Buffer_UnpaddedDimensions, buffer_unpadded_shape, .buffer = buffer).unpadded_dims, shape,
                      sizeof shape);
  await(ASK(Buffer_ToHostBuffer, buffer_to_host, .src = buffer, .host_layout = &row_major, .dst = found,
            .dst_size = sizeof found)
            .event);
  assert_memory_equal(found, expected, sizeof found);
  free_buffer(buffer);
}

/* What it asks of every executable that it loads. The caller destroys the result. */
static tn_pjrt_executable *unwrap(tn_pjrt_executable *loaded, bool is_portable) {
  tn_pjrt_executable *inner =
      ASK(LoadedExecutable_GetExecutable, loaded_executable, .loaded_executable = loaded).executable;
  assert_int_equal(
      ASK(LoadedExecutable_AddressableDevices, loaded_devices, .executable = loaded).num_addressable_devices,
      !is_portable);
  tn_pjrt_loaded_assignment_args assignment =
      ASK(LoadedExecutable_GetDeviceAssignment, loaded_assignment, .executable = loaded);
  assert_int_equal(assignment.serialized_bytes_size == 0, is_portable);
  assignment.serialized_device_assignment_deleter(assignment.serialized_device_assignment);
  assert_int_equal(ASK(Executable_NumOutputs, executable_result_count, .executable = inner).num_outputs, 1);
  return inner;
}

/* Reactant. */

/* test_host.py has XLA read such a module. */
static void get_hlo_modules(tn_pjrt_executable *executable) {
  tn_pjrt_program program = {.struct_size = sizeof program};
  ASK(Executable_OptimizedProgram, executable_outline, .executable = executable, .program = &program);
  char *code = test_malloc(program.code_size);
  program.code = code;
  ASK(Executable_OptimizedProgram, executable_outline, .executable = executable, .program = &program);
  assert_int_equal(program.format_size, strlen("hlo_with_config"));
  assert_memory_equal(program.format, "hlo_with_config", program.format_size);
  assert_non_null(memmem(code, program.code_size, "custom-call", strlen("custom-call")));
  test_free(code);
}

static tn_buffer *uninit_buffer(void) {
  return ASK(Client_CreateUninitializedBuffer, buffer_reserve, .client = client, .shape_dims = shape,
             .shape_num_dims = 2, .shape_element_type = F32, .memory = default_memory())
      .buffer;
}

static const tn_pjrt_raw_extension *find_raw_extension(void) {
  const tn_pjrt_raw_extension *link = GetPjrtApi()->extension_start;
  while (link && link->type != TN_PJRT_RAW_BUFFER_EXTENSION) link = link->next;
  assert_non_null(link);
  return link;
}

static tn_buffer *create_raw_alias(tn_buffer *buffer) {
  ARGS(raw_alias, .buffer = buffer);
  expect(find_raw_extension()->RawBuffer_CreateRawAliasOfBuffer(&args), NULL);
  return args.raw_buffer;
}

static void write_raw(tn_buffer *raw, const float *data, int64_t first, int64_t count, const char *failure) {
  ARGS(raw_write, .buffer = raw, .src = data, .offset = 4 * first, .transfer_size = 4 * count);
  expect(find_raw_extension()->RawBuffer_CopyRawHostToDevice(&args), failure);
  if (!failure) await(args.event);
}

static void destroy_raw(tn_buffer *raw) {
  ARGS(buffer_destroy, .buffer = raw);
  expect(find_raw_extension()->RawBuffer_Destroy(&args), NULL);
}

static void copy_to_buffer(tn_buffer *buffer, const float *data, int64_t first, int64_t count) {
  if (ASK(Buffer_IsOnCpu, buffer_is_on_host, .buffer = buffer).is_on_cpu) {
    float *elements = ASK(Buffer_UnsafePointer, buffer_pointer, .buffer = buffer).buffer_pointer;
    memcpy(elements + first, data, (size_t)count * sizeof *data);
    return;
  }
  tn_buffer *raw = create_raw_alias(buffer);
  write_raw(raw, data, first, count, NULL);
  destroy_raw(raw);
}

static void reactant_compiles_fills_and_runs(void **state) {
  /* Build options: 1 replica, 1 partition, an assignment of device 0, no propagation of shardings, and Shardy on. */
  static const char options[] =
      "\x1a\x19\x20\x01\x28\x01\x4a\x09\x08\x01\x10\x01\x1a\x03\x0a\x01\x00\x62\x01\x00\x92\x01\x01\x00\x98\x01\x01";
  ASK(Plugin_Initialize, plugin_initialize, .extension_start = NULL);
  open_backend(*state);
  tn_pjrt_executable *loaded = compile_with(sum_program, options, sizeof options - 1, NULL),
                     *inner = unwrap(loaded, false);
  get_hlo_modules(inner);

  tn_buffer *x = uninit_buffer(), *y = buffer_from_host(IMMUTABLE_ONLY_DURING_CALL, NULL);
  copy_to_buffer(x, (float[]){10, 20, 30, 40}, 0, 4);
  copy_to_buffer(y, (float[]){7}, 2, 1);
  tn_buffer *kept = run(loaded, (run_request){x, y, device, .keeps_a = true});
  copy_to_buffer(kept, (float[]){-1, -2}, 0, 2);
  expect_literal(run(loaded, (run_request){.a = x, .b = kept, .device = device}), (float[]){9, 18, 67, 84});

  float last;
  await(ASK(Buffer_CopyRawToHost, buffer_bytes_to_host, .buffer = kept, .dst = &last, .offset = 12, .transfer_size = 4)
            .event);
  assert_true(last == 44);
  expect_literal(ASK(Buffer_CopyToMemory, buffer_to_memory, .buffer = y, .dst_memory = default_memory()).dst_buffer,
                 (float[]){1, 2, 7, 4});
  for (int i = 0; i < 3; i++) free_buffer((tn_buffer *[]){x, y, kept}[i]);
  ASK(Executable_Destroy, executable_destroy, .executable = inner);
  destroy(loaded);
}

static void a_raw_buffer_checks_its_bounds_and_outlives_its_buffer(void **state) {
  open_backend(*state);
  tn_buffer *x = buffer_from_host(IMMUTABLE_ONLY_DURING_CALL, NULL), *raw = create_raw_alias(x);
  write_raw(raw, counting, 3, 2, "8 bytes at offset 12 of a buffer of 16");
  write_raw(raw, counting, -1, 1, "offset -4");
  write_raw(raw, NULL, 0, 1, "null pointer");
  write_raw(raw, counting, 2, 2, NULL);
  expect_literal(x, (float[]){1, 2, 1, 2});
  float found[2];
  ARGS(buffer_bytes_to_host, .buffer = raw, .dst = found, .offset = 4, .transfer_size = sizeof found);
  expect(find_raw_extension()->RawBuffer_CopyRawDeviceToHost(&args), NULL);
  await(args.event);
  assert_true(found[0] == 2 && found[1] == 1);
  destroy_raw(raw);
}

/* EXLA, which does not initialise the plugin. */

static void exla_runs(tn_pjrt_executable *loaded) {
  tn_pjrt_executable *inner = unwrap(loaded, true);
  assert_true(ASK(Executable_Fingerprint, executable_fingerprint, .executable = inner).executable_fingerprint_size > 0);
  assert_int_equal(ASK(Executable_NumReplicas, executable_replicas, .executable = inner).num_replicas, 1);
  assert_int_equal(ASK(Executable_NumPartitions, executable_partitions, .executable = inner).num_partitions, 1);
  int id = -1;
  ASK(Client_DefaultDeviceAssignment, client_assign_devices, .client = client, .num_replicas = 1, .num_partitions = 1,
      .default_assignment_size = 1, .default_assignment = &id);
  assert_ptr_equal(ASK(Client_LookupDevice, client_find_device, .client = client, .id = id).device, device);

  tn_buffer *x = buffer_from_host(IMMUTABLE_ZERO_COPY, (int64_t[]){8, 4}),
            *y = buffer_from_host(IMMUTABLE_ZERO_COPY, (int64_t[]){8, 4}), *sum;
  ASK(LoadedExecutable_Execute, loaded_execute, .executable = loaded,
      .options = &(tn_pjrt_execute_options){.struct_size = sizeof(tn_pjrt_execute_options)},
      .argument_lists = (tn_buffer *const *[]){(tn_buffer *[]){x, y}}, .num_devices = 1, .num_args = 2,
      .output_lists = (tn_buffer * *[]){&sum}, .execute_device = device);
  assert_true(ASK(Buffer_IsDeleted, buffer_is_deleted, .buffer = x).is_deleted);
  await(ASK(Buffer_ReadyEvent, buffer_ready_event, .buffer = sum).event);
  assert_int_equal(ASK(Buffer_OnDeviceSizeInBytes, buffer_size, .buffer = sum).on_device_size_in_bytes,
                   sizeof counting);
  assert_ptr_equal(ASK(Buffer_Device, buffer_device, .buffer = sum).device, device);
  expect_literal(sum, (float[]){2, 4, 6, 8});
  ASK(Buffer_Delete, buffer_delete, .buffer = y);
  free_buffer(x);
  free_buffer(y);
  ASK(Executable_Destroy, executable_destroy, .executable = inner);
  destroy(loaded);
}

static void exla_compiles_saves_and_runs(void **state) {
  /* The shape of each argument, with no layout; build options with 1 replica and 1 partition; and portable. */
  static const char options[] =
      "\x0a\x06\x10\x0b\x1a\x02\x02\x02\x0a\x06\x10\x0b\x1a\x02\x02\x02\x1a\x04\x20\x01\x28\x01\x20\x01";
  open_backend(*state);
  tn_pjrt_executable *loaded = compile(sum_program, options, NULL);
  tn_pjrt_executable_serialize_args saved = ASK(Executable_Serialize, executable_serialize, .executable = loaded);
  exla_runs(loaded);
  exla_runs(ASK(Executable_DeserializeAndLoad, executable_deserialize, .client = client,
                .serialized_executable = saved.serialized_bytes,
                .serialized_executable_size = saved.serialized_bytes_size)
                .loaded_executable);
  saved.serialized_executable_deleter(saved.serialized_executable);
}

int main(void) {
#define ON(backend, test) \
  { #test " on " backend, test, .teardown_func = close_client, .initial_state = (backend) }
#define TEST(test) ON("cpu", test), ON("opencl", test), ON("cuda", test), ON("hip", test)
  const struct CMUnitTest tests[] = {TEST(reactant_compiles_fills_and_runs),
                                     TEST(a_raw_buffer_checks_its_bounds_and_outlives_its_buffer),
                                     TEST(exla_compiles_saves_and_runs)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
