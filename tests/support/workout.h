/* A short session through the plugin that spills to every tier: compile, upload, run with donation, copy between
 * devices, read back and free. Any call may fail; a value that arrives must be right. */
#ifndef TN_TESTS_WORKOUT_H
#define TN_TESTS_WORKOUT_H

#include "fronts/pjrt/objects.h"
#include "support.h"

enum { WORKOUT_SIDE = 64, WORKOUT_ELEMENTS = WORKOUT_SIDE * WORKOUT_SIDE, WORKOUT_ARRAYS = 12 };

/* Gives (a + 3, b0 + ... + b4) for arrays whose elements are all alike, with a product, a loop and a constant. Its
 * arguments alone are more than a device's limit, so it runs step by step. */
#define WORKOUT_TYPE "tensor<64x64xf32>"
#define WORKOUT_ADD(result, x, y)                                                                            \
  "  " result " = stablehlo.dot_general " x                                                                  \
  ", %mean, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST] : (" WORKOUT_TYPE ", " WORKOUT_TYPE \
  ") -> " WORKOUT_TYPE "\n  " result "s = stablehlo.add " result ", " y " : " WORKOUT_TYPE "\n"
/* clang-format off */
static const char workout_program[] =
    "func.func @main(%a: " WORKOUT_TYPE " {tf.aliasing_output = 0 : i32},"
    "    %b0: " WORKOUT_TYPE ", %b1: " WORKOUT_TYPE ", %b2: " WORKOUT_TYPE ", %b3: " WORKOUT_TYPE ", %b4: " WORKOUT_TYPE ")"
    "    -> (" WORKOUT_TYPE ", " WORKOUT_TYPE ") {\n"
    "  %mean = stablehlo.constant dense<0.015625> : " WORKOUT_TYPE "\n"
    WORKOUT_ADD("%c", "%b0", "%b1") WORKOUT_ADD("%d", "%cs", "%b2") WORKOUT_ADD("%e", "%ds", "%b3")
    WORKOUT_ADD("%f", "%es", "%b4")
    "  %zero = stablehlo.constant dense<0> : tensor<i32>\n"
    "  %loop:2 = stablehlo.while(%i = %zero, %x = %a) : tensor<i32>, " WORKOUT_TYPE " cond {\n"
    "    %end = stablehlo.constant dense<9> : tensor<i32>\n"
    "    %square = stablehlo.multiply %i, %i : tensor<i32>\n"
    "    %more = stablehlo.compare LT, %square, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
    "    stablehlo.return %more : tensor<i1>\n"
    "  } do {\n"
    "    %step = stablehlo.constant dense<1> : tensor<i32>\n"
    "    %one = stablehlo.constant dense<1.0> : " WORKOUT_TYPE "\n"
    "    %turned = stablehlo.reverse %x, dims = [0] : " WORKOUT_TYPE "\n"
    "    %j = stablehlo.add %i, %step : tensor<i32>\n"
    "    %y = stablehlo.add %turned, %one : " WORKOUT_TYPE "\n"
    "    stablehlo.return %j, %y : tensor<i32>, " WORKOUT_TYPE "\n"
    "  }\n"
    "  return %loop#1, %fs : " WORKOUT_TYPE ", " WORKOUT_TYPE "\n"
    "}\n";
/* clang-format on */

#define PLUGIN_CALL(err, slot, handler, args, ...) \
  tn_pjrt_error_take(                              \
      GetPjrtApi()->slot((args = (tn_pjrt_##handler##_args){.struct_size = sizeof args, __VA_ARGS__}, &args)), err)

static inline tn_pjrt_value workout_option(const char *name, const char *value) {
  return (tn_pjrt_value){.name = name,
                         .name_size = strlen(name),
                         .type = TN_PJRT_STRING,
                         .string_value = value,
                         .value_size = strlen(value)};
}

/* Two devices, each with room for five of the arrays. */
static inline tn_status workout_open(const char *backend, const char *folder, tn_error *err,
                                     tn_pjrt_client **out_client) {
  tn_pjrt_value options[] = {workout_option("backend", backend),    workout_option("device_count", "2"),
                             workout_option("memory_limit", "84K"), workout_option("host_memory_limit", "32K"),
                             workout_option("spill_dir", folder),   workout_option("log", "off"),
                             workout_option("threads", "4")};
  tn_pjrt_client_create_args args;
  tn_status status = PLUGIN_CALL(err, Client_Create, client_create, args, .create_options = options,
                                 .num_options = sizeof options / sizeof options[0]);
  *out_client = status == TN_OK ? args.client : NULL;
  return status;
}

static inline void workout_close(tn_pjrt_client *client) {
  GetPjrtApi()->Client_Destroy(
      &(tn_pjrt_client_destroy_args){.struct_size = sizeof(tn_pjrt_client_destroy_args), .client = client});
}

static inline tn_status workout_compile(tn_pjrt_client *client, tn_error *err, tn_pjrt_executable **out_executable) {
  tn_pjrt_program program = {
      .code = workout_program, .code_size = strlen(workout_program), .format = "mlir", .format_size = 4};
  tn_pjrt_client_compile_args args;
  tn_status status = PLUGIN_CALL(err, Client_Compile, client_compile, args, .client = client, .program = &program);
  *out_executable = status == TN_OK ? args.executable : NULL;
  return status;
}

static inline void workout_release(tn_pjrt_executable *executable) {
  GetPjrtApi()->LoadedExecutable_Destroy(
      &(tn_pjrt_loaded_destroy_args){.struct_size = sizeof(tn_pjrt_loaded_destroy_args), .executable = executable});
}

static inline tn_status workout_put(tn_pjrt_client *client, float value, tn_error *err, tn_buffer **out_buffer) {
  float values[WORKOUT_ELEMENTS];
  for (int i = 0; i < WORKOUT_ELEMENTS; i++) values[i] = value;
  tn_pjrt_buffer_from_host_args args;
  TN_TRY(PLUGIN_CALL(err, Client_BufferFromHostBuffer, buffer_from_host, args, .client = client, .data = values,
                     .type = tn_pjrt_element_type(TN_F32), .dims = ((int64_t[]){WORKOUT_SIDE, WORKOUT_SIDE}),
                     .num_dims = 2, .device = client->devices[0]));
  tn_event_release(args.done_with_host_buffer);
  *out_buffer = args.buffer;
  return TN_OK;
}

/* A wrong value stops the whole test, on whatever thread it is found. */
static inline tn_status workout_check(tn_buffer *buffer, float value, tn_error *err) {
  float values[WORKOUT_ELEMENTS];
  TN_TRY(tn_buffer_read(buffer, values, err));
  for (int i = 0; i < WORKOUT_ELEMENTS; i++) {
    if (values[i] == value) continue;
    fprintf(stderr, "element %d is %g, not %g\n", i, values[i], value);
    abort();
  }
  return TN_OK;
}

/* Array i is all i. Arrays 0 and 1 are donated. */
static inline tn_status workout_use(tn_pjrt_client *client, tn_pjrt_executable *executable, tn_buffer **arrays,
                                    tn_buffer **made, tn_error *err) {
  for (int i = 0; i < WORKOUT_ARRAYS; i++) TN_TRY(workout_put(client, (float)i, err, &arrays[i]));
  for (int round = 0; round < 2; round++, made += 3) {
    tn_buffer *arguments[] = {arrays[round], arrays[2], arrays[3], arrays[4], arrays[5], arrays[6 + round]};
    tn_pjrt_loaded_execute_args run;
    TN_TRY(PLUGIN_CALL(err, LoadedExecutable_Execute, loaded_execute, run, .executable = executable,
                       .argument_lists = (tn_buffer *const *[]){arguments}, .num_devices = 1, .num_args = 6,
                       .output_lists = &made));
    TN_TRY(tn_buffer_copy(made[1], client->devices[1]->runtime, err, &made[2]));
    TN_TRY(workout_check(made[0], (float)round + 3, err));
    TN_TRY(workout_check(made[2], (float)round + 20, err));
  }
  return TN_OK;
}

static inline tn_status workout_run(tn_pjrt_client *client, tn_pjrt_executable *executable, tn_error *err) {
  tn_buffer *arrays[WORKOUT_ARRAYS] = {0}, *made[6] = {0};
  tn_status status = workout_use(client, executable, arrays, made, err);
  for (int i = 0; i < WORKOUT_ARRAYS; i++) {
    tn_error later;
    tn_status checked =
        i >= 2 && arrays[i] ? workout_check(arrays[i], (float)i, status == TN_OK ? err : &later) : TN_OK;
    if (status == TN_OK) status = checked;
    tn_buffer_destroy(arrays[i]);
  }
  for (int i = 0; i < 6; i++) tn_buffer_destroy(made[i]);
  return status;
}

#endif
