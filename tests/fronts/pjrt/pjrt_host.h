/* A small host of the plugin, for tests that call it through its function table. It has one client at a time. */
#ifndef TN_TESTS_PJRT_HOST_H
#define TN_TESTS_PJRT_HOST_H

#include "fronts/pjrt/abi.h"
#include "support/support.h"

enum { PRED = 1, S32 = 4, F32 = 11, TOKEN = 23 };

/* Declares `args`, filled as given. */
#define ARGS(handler, ...) tn_pjrt_##handler##_args args = {.struct_size = sizeof args, __VA_ARGS__}
#define CALL(slot) GetPjrtApi()->slot(&args)

static tn_pjrt_client *client;
static tn_pjrt_device *device;

/* Checks that the call failed with these words in its message or, if there are none, that it succeeded. */
static inline void expect(tn_pjrt_error *error, const char *words) {
  char message[sizeof(tn_error)] = "";
  if (error) {
    ARGS(error_message, .error = error);
    CALL(Error_Message);
    memcpy(message, args.message, args.message_size);
  }
  ARGS(error_destroy, .error = error);
  CALL(Error_Destroy);
  if (words ? !strstr(message, words) : message[0]) fail_msg("expected '%s', found '%s'", words ? words : "", message);
}

static inline void await(tn_event *event) {
  ARGS(event_await, .event = event);
  expect(CALL(Event_Await), NULL);
  tn_event_release(event);
}

/* Sets the client and its first device. */
static inline tn_pjrt_error *create_client(tn_pjrt_value *options, size_t option_count) {
  ARGS(client_create, .create_options = options, .num_options = option_count);
  tn_pjrt_error *error = CALL(Client_Create);
  if (error) return error;
  client = args.client;
  tn_pjrt_client_find_device_args find = {.struct_size = sizeof find, .client = client};
  error = GetPjrtApi()->Client_LookupDevice(&find);
  device = find.device;
  return error;
}

/* Skips the test if the back end is missing, unless TENON_BACKEND names it. */
static inline void open_backend(const char *name) {
  const char *wanted = getenv("TENON_BACKEND");
  tn_pjrt_value options[] = {
      {.name = "backend", .name_size = 7, .type = TN_PJRT_STRING, .string_value = name, .value_size = strlen(name)},
      {.name = "cache_dir", .name_size = 9, .type = TN_PJRT_STRING, .string_value = "off", .value_size = 3}};
  tn_pjrt_error *error = create_client(options, 2);
  if (error && strcmp(name, "cpu") != 0 && strcmp(name, wanted ? wanted : "") != 0) {
    expect(error, name);
    skip();
  }
  expect(error, NULL);
}

static inline int close_client(void **state) {
  (void)state;
  ARGS(client_destroy, .client = client);
  client = NULL;
  return CALL(Client_Destroy) != NULL;
}

static inline tn_buffer *put_data(const void *data, int type, tn_ints shape, const char *failure) {
  ARGS(buffer_from_host, .client = client, .data = data, .type = type, .dims = shape.at,
       .num_dims = (size_t)shape.count, .device = device);
  expect(CALL(Client_BufferFromHostBuffer), failure);
  if (!failure) await(args.done_with_host_buffer);
  return args.buffer;
}

/* Destroys the buffer too. */
static inline void expect_data(tn_buffer *buffer, const float *expected, size_t count) {
  float *found = test_calloc(count, sizeof *found);
  ARGS(buffer_to_host, .src = buffer, .dst = found, .dst_size = count * sizeof *found);
  expect(CALL(Buffer_ToHostBuffer), NULL);
  await(args.event);
  assert_memory_equal(found, expected, count * sizeof *found);
  test_free(found);
  tn_buffer_destroy(buffer);
}

static inline tn_pjrt_executable *compile_with(const char *text, const char *options, size_t options_bytes,
                                               const char *failure) {
  tn_pjrt_program program = {.code = text, .code_size = strlen(text), .format = "mlir", .format_size = 4};
  ARGS(client_compile, .client = client, .program = &program, .compile_options = options,
       .compile_options_size = options_bytes);
  expect(CALL(Client_Compile), failure);
  return args.executable;
}

static inline tn_pjrt_executable *compile(const char *text, const char *options, const char *failure) {
  return compile_with(text, options, strlen(options), failure);
}

static inline void destroy(tn_pjrt_executable *executable) {
  ARGS(loaded_destroy, .executable = executable);
  expect(CALL(LoadedExecutable_Destroy), NULL);
}

typedef struct {
  tn_buffer *a, *b; /* without b, there is one argument */
  tn_pjrt_device *device;
  bool keeps_a;
  const char *failure;
} run_request;

static inline tn_buffer *run(tn_pjrt_executable *executable, run_request request) {
  tn_pjrt_execute_options options = {.struct_size = sizeof options,
                                     .non_donatable_input_indices = (int64_t[]){0},
                                     .num_non_donatable_input_indices = request.keeps_a};
  tn_buffer *arguments[] = {request.a, request.b}, *result = NULL;
  tn_event *done = NULL;
  ARGS(loaded_execute, .executable = executable, .options = &options,
       .argument_lists = (tn_buffer *const *[]){arguments}, .num_devices = 1, .num_args = request.b ? 2 : 1,
       .output_lists = (tn_buffer * *[]){&result}, .device_complete_events = &done, .execute_device = request.device);
  expect(CALL(LoadedExecutable_Execute), request.failure);
  if (!request.failure) await(done);
  return result;
}

#endif
