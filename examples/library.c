/* Tenon from C: a ready-made op, and then a program of our own on its result.
 *
 *     cc examples/library.c -Iinclude -Lbuild -ltenon -Wl,-rpath,$PWD/build -o library && ./library */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/ops.h>

static tn_error err;

static void check(tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "%s\n", err.message);
  exit(1);
}

static tn_tensor matrix(tn_buffer *buffer, int64_t rows, int64_t cols) {
  return (tn_tensor){.size = sizeof(tn_tensor),
                     .data = buffer,
                     .dtype = TN_F32,
                     .rank = 2,
                     .shape = {rows, cols},
                     .strides = {cols, 1}};
}

static tn_value apply(tn_builder *builder, const char *name, const tn_value *operands, size_t count) {
  tn_op_args op = {.size = sizeof op, .name = name, .operands = operands, .operand_count = count, .result_count = 1};
  tn_value result;
  check(tn_builder_op(builder, &op, &err, &result));
  return result;
}

/* x -> sqrt(x) + 0.5, which becomes one kernel. */
static tn_executable *compile(tn_client *client, const tn_array_type *type) {
  tn_builder *builder;
  tn_value x, half;
  check(tn_builder_create(&err, &builder));
  check(tn_builder_parameter(builder, type, 0, &err, &x));
  check(tn_builder_constant(builder, &(tn_array_type){.dtype = TN_F32}, &(float){0.5F}, &err, &half));
  tn_value sum = apply(builder, "add", (tn_value[]){apply(builder, "sqrt", &x, 1), half}, 2);
  const char *text;
  tn_executable *executable;
  check(tn_builder_finish(builder, &sum, 1, &err, &text));
  check(tn_compile(client, 0, text, strlen(text), &err, &executable));
  tn_builder_free(builder);
  return executable;
}

int main(void) {
  tn_client *client;
  check(tn_client_open(NULL, 0, &err, &client));
  tn_stream stream = {.size = sizeof stream, .client = client, .device = 0};

  float values[] = {1, 4, 2, 1};
  tn_array_type type = {TN_F32, 2, (int64_t[]){2, 2}};
  tn_buffer *x, *square, *result = NULL;
  check(tn_buffer_upload(client, 0, &type, values, NULL, &err, &x));
  check(tn_buffer_allocate(client, 0, &type, &err, &square));

  tn_tensor a = matrix(x, 2, 2), d = matrix(square, 2, 2);
  tn_matmul_args product = {.size = sizeof product, .a = &a, .b = &a, .d = &d, .alpha.real = 1};
  check(tn_matmul(&stream, &product, &err));

  tn_executable *executable = compile(client, &type);
  check(tn_execute(executable, &stream, &square, 1, &result, 1, &err, NULL));
  check(tn_buffer_download(result, values, NULL, &err, NULL));
  printf("%.2f %.2f\n%.2f %.2f\n", values[0], values[1], values[2], values[3]);

  tn_executable_free(executable);
  tn_buffer_free(result);
  tn_buffer_free(square);
  tn_buffer_free(x);
  tn_client_close(client);
  return 0;
}
