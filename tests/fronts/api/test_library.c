/* tenon.h: clients, buffers, the builder, executables and events. */
#include <math.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "backends.h"

static tn_buffer *upload(const tn_array_type *type, const void *data) {
  tn_buffer *buffer;
  assert_ok(tn_buffer_upload(client, 0, type, data, NULL, &err, &buffer));
  return buffer;
}

static void assert_holds(tn_buffer *buffer, const void *expected, size_t size_bytes) {
  char found[256];
  assert_ok(tn_buffer_download(buffer, found, NULL, &err, NULL));
  assert_memory_equal(found, expected, size_bytes);
}

#define assert_floats(buffer, ...) assert_holds(buffer, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}))

/* Building. */

static tn_builder *new_builder(void) {
  tn_builder *builder;
  assert_ok(tn_builder_create(&err, &builder));
  return builder;
}

static tn_value parameter(tn_builder *builder, const tn_array_type *type) {
  tn_value value;
  assert_ok(tn_builder_parameter(builder, type, false, &err, &value));
  return value;
}

static tn_value constant(tn_builder *builder, const tn_array_type *type, const void *data) {
  tn_value value;
  assert_ok(tn_builder_constant(builder, type, data, &err, &value));
  return value;
}

#define OPERANDS(...) \
  .operands = (tn_value[]){__VA_ARGS__}, .operand_count = sizeof((tn_value[]){__VA_ARGS__}) / sizeof(tn_value)
#define REGIONS(...) \
  .regions = (const tn_builder *[]){__VA_ARGS__}, .region_count = sizeof((void *[]){__VA_ARGS__}) / sizeof(void *)
#define ARGS(...) (&(tn_op_args){sizeof(tn_op_args), __VA_ARGS__, .result_count = 1})

static tn_value op(tn_builder *builder, const tn_op_args *args) {
  tn_value value;
  assert_ok(tn_builder_op(builder, args, &err, &value));
  return value;
}

static tn_builder *finished(tn_builder *builder, tn_value result) {
  assert_ok(tn_builder_finish(builder, &result, 1, &err, NULL));
  return builder;
}

/* Frees the builder. */
static tn_executable *compile(tn_builder *builder, tn_value result) {
  const char *text;
  tn_executable *executable;
  assert_ok(tn_builder_finish(builder, &result, 1, &err, &text));
  assert_ok(tn_compile(client, 0, text, strlen(text), &err, &executable));
  tn_builder_free(builder);
  return executable;
}

static tn_buffer *run(tn_executable *executable, tn_buffer *const *arguments, size_t count) {
  tn_buffer *result = NULL;
  assert_ok(tn_execute(executable, &stream, arguments, count, &result, 1, &err, NULL));
  return result;
}

static tn_executable *compile_doubling(bool is_donated) {
  tn_builder *b = new_builder();
  tn_value x;
  assert_ok(tn_builder_parameter(b, TYPE(TN_F32, 4), is_donated, &err, &x));
  return compile(b, op(b, ARGS("add", OPERANDS(x, x))));
}

static void broadcasts_fuse_and_are_saved(void **state) {
  (void)state;
  tn_builder *b = new_builder();
  tn_value column = parameter(b, TYPE(TN_F32, 2, 1)), row = constant(b, TYPE(TN_I32, 3), (int32_t[]){1, 2, 3});
  row = op(b, ARGS("convert", OPERANDS(row), .result_types = &(tn_array_type){TN_F32, TN_INFERRED_RANK, NULL}));
  tn_value sums = op(b, ARGS("stablehlo.add", OPERANDS(column, op(b, ARGS("chlo.square", OPERANDS(row))))));
  tn_value limit = constant(b, SCALAR(TN_F32), &(float){20});
  tn_value is_low =
      op(b, ARGS("compare", OPERANDS(sums, limit), "comparison_direction = #stablehlo<comparison_direction LT>"));
  tn_array_type type;
  assert_ok(tn_builder_type(b, is_low, &err, &type));
  assert_true(type.dtype == TN_BOOL && type.rank == 2 && type.shape[0] == 2 && type.shape[1] == 3);
  tn_executable *built = compile(b, op(b, ARGS("select", OPERANDS(is_low, sums, limit)))), *loaded;

  const void *saved;
  size_t saved_bytes;
  assert_ok(tn_executable_save(built, &err, &saved, &saved_bytes));
  assert_string_equal(saved, "tenon executable 1");
  assert_fails(tn_compile(client, 0, saved, 20, &err, &loaded), TN_INVALID_ARGUMENT, "cut short");
  assert_ok(tn_compile(client, 0, saved, saved_bytes, &err, &loaded));
  tn_executable_free(built);
  tn_executable_info info = {.size = sizeof info};
  assert_ok(tn_executable_inspect(loaded, &err, &info));
  assert_true(info.kernel_count == 1 && info.parameter_count == 1 && info.result_types[0].shape[1] == 3);
  tn_buffer *argument = upload(TYPE(TN_F32, 2, 1), (float[]){10, 15}), *result = run(loaded, &argument, 1);
  tn_executable_free(loaded);
  assert_floats(result, 11, 14, 19, 16, 19, 20);
  tn_buffer_free(argument);
  tn_buffer_free(result);
}

/* One branch is sum(x' x) * x, and the other -x. */
static void regions_nest(void **state) {
  (void)state;
  tn_builder *adder = new_builder(), *large = new_builder(), *small = new_builder(), *b = new_builder();
  tn_value left = parameter(adder, SCALAR(TN_F32)), right = parameter(adder, SCALAR(TN_F32));
  finished(adder, op(adder, ARGS("add", OPERANDS(left, right))));
  tn_value x = parameter(large, TYPE(TN_F32, 1, 2)), nought = constant(large, SCALAR(TN_F32), &(float){0});
  tn_value outer = op(
      large, ARGS("dot_general", OPERANDS(x, x), "lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0]"));
  tn_value total = op(large, ARGS("reduce", OPERANDS(outer, nought), "dimensions = array<i64: 0, 1>", REGIONS(adder)));
  finished(large, op(large, ARGS("multiply", OPERANDS(total, x))));
  finished(small, op(small, ARGS("negate", OPERANDS(parameter(small, TYPE(TN_F32, 1, 2))))));
  tn_value is_large = parameter(b, SCALAR(TN_BOOL));
  x = parameter(b, TYPE(TN_F32, 1, 2));
  tn_value ignored;
  assert_fails(tn_builder_op(b, ARGS("if", OPERANDS(is_large), REGIONS(large, small)), &err, &ignored),
               TN_INVALID_ARGUMENT, "region 0 to take");
  tn_executable *executable = compile(b, op(b, ARGS("if", OPERANDS(is_large, x), REGIONS(large, small))));
  for (uint8_t choice = 0; choice < 2; choice++) {
    tn_buffer *arguments[] = {upload(SCALAR(TN_BOOL), &choice), upload(TYPE(TN_F32, 1, 2), (float[]){1, 2})};
    tn_buffer *result = run(executable, arguments, 2);
    assert_floats(result, choice ? 9 : -1, choice ? 18 : -2);
    for (int i = 0; i < 3; i++) tn_buffer_free(i < 2 ? arguments[i] : result);
  }
  tn_executable_free(executable);
  for (int i = 0; i < 3; i++) tn_builder_free((tn_builder *[]){adder, large, small}[i]);
}

static void a_bad_op_leaves_the_builder_usable(void **state) {
  (void)state;
  tn_builder *b = new_builder();
  tn_value x = parameter(b, TYPE(TN_F32, 4)), y = constant(b, TYPE(TN_I32, 3), (int32_t[]){1, 2, 3}), out[2];
#define REFUSED(words, ...) assert_fails(tn_builder_op(b, ARGS(__VA_ARGS__), &err, out), TN_INVALID_ARGUMENT, words)
  REFUSED("does not broadcast", "add", OPERANDS(x, y));
  REFUSED("not one of this builder's", "negate", OPERANDS(7));
  REFUSED("cannot be worked out", "reshape", OPERANDS(x));
  REFUSED("as many elements", "reshape", OPERANDS(x), .result_types = TYPE(TN_F32, 5));
  REFUSED("declared as tensor<5xf32>, but is tensor<4xf32>", "negate", OPERANDS(x), .result_types = TYPE(TN_F32, 5));
  REFUSED("expected an attribute", "reverse", OPERANDS(x), "dimensions = ");
  REFUSED("the end of the attributes", "negate", OPERANDS(x), "a} {b");
  REFUSED("tensor<4xi32>", "add", OPERANDS(x, constant(b, SCALAR(TN_I32), &(int32_t){1})));
  REFUSED("not a finished builder", "reduce", OPERANDS(x), REGIONS(b));
  REFUSED("null pointer", NULL, OPERANDS(x));
  REFUSED("float or complex", "sine", OPERANDS(y));
  assert_true(strncmp(err.message, "stablehlo.sine: ", 16) == 0);
  assert_fails(tn_builder_op(b, ARGS("levitate", OPERANDS(x)), &err, out), TN_UNIMPLEMENTED, "levitate");

  assert_ok(tn_builder_op(b, &(tn_op_args){sizeof(tn_op_args), "chlo.top_k", OPERANDS(x), "k = 2", .result_count = 2},
                          &err, out));
  tn_executable *executable = compile(b, out[1]);
  tn_buffer *argument = upload(TYPE(TN_F32, 4), (float[]){1, 9, 3, 2}), *places = run(executable, &argument, 1);
  assert_holds(places, (int32_t[]){1, 2}, 2 * sizeof(int32_t));
  tn_buffer_free(argument);
  tn_buffer_free(places);
  tn_executable_free(executable);
}

static void expect_scalar(tn_executable *executable, float argument, float expected) {
  tn_buffer *x = upload(SCALAR(TN_F32), &argument), *result = run(executable, &x, 1);
  assert_floats(result, expected);
  tn_buffer_free(x);
  tn_buffer_free(result);
  tn_executable_free(executable);
}

/* A function of one number, which gives it to each of these branches. It frees the first. */
static tn_builder *around(tn_builder *branch, size_t use_count, tn_status expected) {
  tn_builder *b = new_builder();
  tn_value x = parameter(b, SCALAR(TN_F32)), first = constant(b, SCALAR(TN_I32), &(int32_t){0});
  tn_op_args args = *ARGS("case", OPERANDS(first, x));
  args.regions = (const tn_builder *[]){branch, branch};
  args.region_count = use_count;
  tn_status status = tn_builder_op(b, &args, &err, &x);
  tn_builder_free(branch);
  assert_true(status == TN_OK || status == expected);
  if (status == TN_OK) return finished(b, x);
  tn_builder_free(b);
  return NULL;
}

static tn_builder *new_negation(void) {
  tn_builder *b = new_builder();
  return finished(b, op(b, ARGS("negate", OPERANDS(parameter(b, SCALAR(TN_F32))))));
}

/* All of this happens on the small stack. */
static void nesting_is_bounded(void **state) {
  (void)state;
  tn_builder *inner = new_negation(), *b = new_builder();
  for (int depth = 0; depth < 240; depth++) inner = around(inner, 1, TN_OK);
  tn_value x = parameter(b, SCALAR(TN_F32)), yes = constant(b, SCALAR(TN_BOOL), &(bool){true}), out;
  tn_value result = op(b, ARGS("if", OPERANDS(yes, x), REGIONS(inner, inner)));
  char attributes[4096] = "a = ";
  for (size_t i = 0; i < 1000; i++) memcpy(attributes + strlen(attributes), "{a=", 4);
  assert_fails(tn_builder_op(b, ARGS("negate", OPERANDS(x), attributes), &err, &out), TN_INVALID_ARGUMENT, "nests");
  expect_scalar(compile(b, result), 2, -2);

  for (int depth = 240; inner; depth++) {
    assert_true(depth < 256);
    inner = around(inner, 1, TN_RESOURCE_EXHAUSTED);
  }
  inner = new_negation();
  for (int doublings = 0; inner; doublings++) {
    assert_true(doublings < 24);
    inner = around(inner, 2, TN_RESOURCE_EXHAUSTED);
  }
}

/* Doubles x until it passes 100, and gives erf's inverse of 0 too, which is a long formula. */
static void a_loop_has_several_results(void **state) {
  (void)state;
  tn_builder *test = new_builder(), *body = new_builder(), *b = new_builder();
  tn_value x = parameter(test, SCALAR(TN_F32)), next[2], last[2];
  finished(test, op(test, ARGS("compare", OPERANDS(x, parameter(test, SCALAR(TN_F32))),
                               "comparison_direction = #stablehlo<comparison_direction LT>")));
  for (int i = 0; i < 2; i++) next[i] = parameter(body, SCALAR(TN_F32));
  next[0] = op(body, ARGS("add", OPERANDS(next[0], next[0])));
  assert_ok(tn_builder_finish(body, next, 2, &err, NULL));
  x = parameter(b, SCALAR(TN_F32));
  tn_op_args loop = *ARGS("while", OPERANDS(x, constant(b, SCALAR(TN_F32), &(float){100})), REGIONS(test, body));
  loop.result_count = 2;
  assert_ok(tn_builder_op(b, &loop, &err, last));
  tn_builder_free(test);
  tn_builder_free(body);
  tn_value nought = op(b, ARGS("chlo.erf_inv", OPERANDS(op(b, ARGS("subtract", OPERANDS(last[1], last[1]))))));
  expect_scalar(compile(b, op(b, ARGS("add", OPERANDS(last[0], nought)))), 3, 192);
}

static double milliseconds_to_build(int op_count) {
  clock_t start = clock();
  tn_builder *b = new_builder();
  tn_value x = parameter(b, TYPE(TN_F32, 8, 8)), row = parameter(b, TYPE(TN_F32, 8));
  for (int i = 0; i < op_count; i += 4) {
    x = op(b,
           ARGS("dot_general", OPERANDS(x, x), "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]"));
    x = op(b, ARGS("tanh", OPERANDS(op(b, ARGS("add", OPERANDS(x, row))))));
    x = op(b, ARGS("transpose", OPERANDS(x), "permutation = array<i64: 1, 0>"));
  }
  double spent_ms = 1e3 * (double)(clock() - start) / CLOCKS_PER_SEC;
  tn_builder_free(b);
  return spent_ms;
}

static void ten_thousand_ops_take_under_50_ms(void **state) {
  (void)state;
  if (!TN_IS_FAST_BUILD) skip();
  double least_ms = milliseconds_to_build(10000);
  for (int i = 0; i < 4; i++) least_ms = fmin(least_ms, milliseconds_to_build(10000));
  printf("10,000 ops took %.1f ms of CPU time\n", least_ms);
  assert_true(least_ms < 50);
}

/* Running. */

static void note_success(void *context, const tn_error *failure) { *(atomic_int *)context = failure ? -1 : 1; }

static void results_go_into_given_buffers(void **state) {
  (void)state;
  tn_executable *doubling = compile_doubling(true);
  tn_buffer *x = upload(TYPE(TN_F32, 4), (float[]){1, 2, 3, 4}), *wrong = upload(SCALAR(TN_F32), &(float){0}), *copy;
  assert_ok(tn_buffer_clone(x, 0, &err, &copy));
  tn_event *done;
  assert_fails(tn_execute(doubling, &stream, &x, 1, &wrong, 1, &err, NULL), TN_INVALID_ARGUMENT, "result 0");
  assert_ok(tn_execute(doubling, &stream, &x, 1, &x, 1, &err, &done));
  static atomic_int outcome;
  outcome = 0;
  assert_ok(tn_event_listen(done, note_success, &outcome, &err));
  assert_ok(tn_event_await(done, &err));
  assert_true(tn_event_poll(done));
  while (outcome == 0) sched_yield();
  assert_int_equal(outcome, 1);
  assert_floats(x, 2, 4, 6, 8);
  assert_floats(copy, 1, 2, 3, 4);
  assert_ok(tn_execute(doubling, &stream, &x, 1, &copy, 1, &err, NULL));
  assert_floats(copy, 4, 8, 12, 16);
  assert_fails(tn_buffer_download(x, (float[4]){0}, NULL, &err, NULL), TN_INVALID_ARGUMENT, "donated");
  tn_event_free(done);
  tn_executable_free(doubling);
  for (int i = 0; i < 3; i++) tn_buffer_free((tn_buffer *[]){x, wrong, copy}[i]);
}

/* A DLManagedTensor. */
typedef struct managed {
  float *data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset_bytes;
  void *context;
  void (*deleter)(struct managed *self);
} managed;

static void count_release(void *context) { ++*(atomic_int *)context; }

/* The memory comes from an export, which is how a test gets an address on any device. */
static void memory_is_shared_both_ways(void **state) {
  (void)state;
  tn_buffer *owner = upload(TYPE(TN_F32, 2, 3), (float[]){1, 2, 3, 4, 5, 6}), *inner, *twin;
  managed *tensor;
  if (is_on("opencl")) {
    assert_fails(tn_buffer_to_dlpack(owner, false, &err, (void **)&tensor), TN_UNIMPLEMENTED, "no addresses");
    assert_fails(tn_buffer_wrap(client, 0, SCALAR(TN_F32), &err, NULL, NULL, &err, &inner), TN_UNIMPLEMENTED,
                 "no addresses");
    tn_buffer_free(owner);
    return;
  }
  assert_ok(tn_buffer_to_dlpack(owner, false, &err, (void **)&tensor));
  assert_true(tensor->rank == 2 && tensor->code == 2 && tensor->bits == 32 && tensor->strides[0] == 3);
  atomic_int releases = 0;
  assert_fails(
      tn_buffer_wrap(client, 0, TYPE(TN_F32, 4), (char *)tensor->data + 1, count_release, &releases, &err, &inner),
      TN_INVALID_ARGUMENT, "multiple of 4");
  assert_ok(tn_buffer_wrap(client, 0, TYPE(TN_F32, 4), tensor->data + 1, count_release, &releases, &err, &inner));
  for (int is_donated = 0; is_donated < 2; is_donated++) {
    tn_executable *doubling = compile_doubling(is_donated);
    assert_ok(tn_execute(doubling, &stream, &inner, 1, &inner, 1, &err, NULL));
    tn_executable_free(doubling);
  }
  tn_tensor last = {sizeof last, inner, TN_IN_BUFFER, TN_F32, .offset = 3},
            first = {sizeof first, tensor->data, TN_ON_DEVICE, .dtype = TN_F32};
  assert_ok(tn_axpby(&stream, &(tn_factor){.real = 1}, &first, &(tn_factor){.real = 1}, &last, &err));
  assert_floats(owner, 1, 8, 12, 16, 21, 6);
  assert_int_equal(releases, 0);
  tn_buffer_free(inner);
  assert_int_equal(releases, 1);

  tensor->strides[0] = 1;
  assert_fails(tn_buffer_from_dlpack(client, tensor, false, &err, &twin), TN_UNIMPLEMENTED, "row-major");
  tensor->deleter(tensor);
  void *versioned;
  assert_ok(tn_buffer_to_dlpack(owner, true, &err, &versioned));
  tn_buffer_free(owner);
  assert_ok(tn_buffer_from_dlpack(client, versioned, true, &err, &twin));
  assert_floats(twin, 1, 8, 12, 16, 21, 6);
  tn_buffer_free(twin);
}

/* (x, y) = (y + y, x + x), with x + y beside them. So the plan leaves each update in the other's argument. */
static void programs_run_on_the_callers_memory(void **state) {
  (void)state;
  tn_builder *b = new_builder();
  tn_value x, y;
  assert_ok(tn_builder_parameter(b, TYPE(TN_F32, 2), true, &err, &x));
  assert_ok(tn_builder_parameter(b, TYPE(TN_F32, 2), true, &err, &y));
  tn_value values[] = {op(b, ARGS("add", OPERANDS(y, y))), op(b, ARGS("add", OPERANDS(x, x))),
                       op(b, ARGS("add", OPERANDS(x, y)))};
  const char *text;
  tn_executable *executable;
  assert_ok(tn_builder_finish(b, values, 3, &err, &text));
  assert_ok(tn_compile(client, 0, text, strlen(text), &err, &executable));
  tn_builder_free(b);
  tn_buffer *owner = upload(TYPE(TN_F32, 11), (float[]){1, 2, 0, 0, 10, 20, 0, 0, 0, 0, 0});
  if (is_on("opencl")) {
    void *any[] = {&err, &err, &err};
    assert_fails(tn_execute_at(executable, &stream, any, 2, any, 3, &err), TN_UNIMPLEMENTED, "no addresses");
  } else {
    managed *tensor;
    assert_ok(tn_buffer_to_dlpack(owner, false, &err, (void **)&tensor));
    float *at = tensor->data;
    void *straight[] = {at, at + 4, at + 8}, *crossed[] = {at + 4, at, at + 9}; /* the last is not aligned for a GPU */
    assert_ok(tn_execute_at(executable, &stream, straight, 2, straight, 3, &err));
    assert_floats(owner, 20, 40, 0, 0, 2, 4, 0, 0, 11, 22, 0);
    assert_ok(tn_execute_at(executable, &stream, straight, 2, crossed, 3, &err));
    assert_floats(owner, 40, 80, 0, 0, 4, 8, 0, 0, 11, 22, 44);
    assert_fails(tn_execute_at(executable, &stream, straight, 2, straight, 2, &err), TN_INVALID_ARGUMENT, "3 results");
    assert_fails(tn_execute_at(executable, &stream, (void *[]){at, NULL}, 2, straight, 3, &err), TN_INVALID_ARGUMENT,
                 "argument 1: it is null");
    tensor->deleter(tensor);
  }
  tn_buffer_free(owner);
  tn_executable_free(executable);
}

/* Memory. */

enum { PIECE_FLOATS = 1 << 18, PIECE_COUNT = 24 };

static void collect(void *context, int device) {
  tn_buffer **garbage = context;
  assert_int_equal(device, 0);
  for (int i = 0; i < PIECE_COUNT; i++) {
    tn_buffer_free(garbage[i]);
    garbage[i] = NULL;
  }
}

static void fill_pieces(const tn_stream *own, tn_buffer **pieces) {
  for (int i = 0; i < PIECE_COUNT; i++) {
    tn_buffer *piece;
    assert_ok(tn_buffer_allocate(own->client, 0, TYPE(TN_F32, PIECE_FLOATS), &err, &piece));
    tn_tensor x = {sizeof x, &(float){(float)i}, TN_ON_HOST, .dtype = TN_F32};
    tn_tensor y = {sizeof y, piece, TN_IN_BUFFER, TN_F32, .rank = 1, .shape = {PIECE_FLOATS}, .strides = {1}};
    assert_ok(tn_axpby(own, &(tn_factor){.real = 1}, &x, &(tn_factor){0}, &y, &err));
    pieces[i] = piece;
  }
}

static void a_collector_is_asked_before_anything_spills(void **state) {
  (void)state;
  const tn_option options[] = {{"backend", backend}, {"memory_limit", "8M"}, {"spill_dir", "/tmp"}, {"log", "off"}};
  tn_stream own = {.size = sizeof own};
  assert_ok(tn_client_open(options, 4, &err, &own.client));
  tn_buffer *pieces[PIECE_COUNT] = {0}, *huge;
  tn_device_info info = {.size = sizeof info};
  assert_ok(tn_client_set_collector(own.client, collect, pieces, &err));
  fill_pieces(&own, pieces);
  assert_ok(tn_device_describe(own.client, 0, &err, &info));
  assert_true(info.spilled_bytes == 0 && !pieces[0] && strcmp(info.backend, backend) == 0);

  collect(pieces, 0);
  assert_ok(tn_client_set_collector(own.client, NULL, NULL, &err));
  fill_pieces(&own, pieces);
  assert_ok(tn_device_describe(own.client, 0, &err, &info));
  assert_true(info.spilled_bytes > 0 && info.peak_used_bytes <= info.limit_bytes);
  static float values[PIECE_FLOATS];
  for (int i = 0; i < 3 * PIECE_COUNT; i++) {
    tn_tensor y = {sizeof y, pieces[i % PIECE_COUNT], TN_IN_BUFFER, TN_F32, .offset = 4};
    assert_ok(tn_axpby(&own, &(tn_factor){.real = 2}, &y, &(tn_factor){0}, &y, &err));
  }
  for (int i = 0; i < PIECE_COUNT; i++) {
    assert_ok(tn_buffer_download(pieces[i], values, NULL, &err, NULL));
    assert_true(values[4] == (float)(8 * i) && values[PIECE_FLOATS - 1] == (float)i);
  }
  assert_fails(tn_buffer_allocate(own.client, 0, TYPE(TN_F32, 1 << 24), &err, &huge), TN_RESOURCE_EXHAUSTED,
               "TENON_MEMORY_LIMIT");
  assert_ok(tn_client_trim_memory(own.client, &err));
  tn_client_close(own.client);
  collect(pieces, 0);
}

static void a_clone_on_another_device_keeps_its_value(void **state) {
  (void)state;
  tn_stream own = {.size = sizeof own, .device = 1};
  assert_ok(tn_client_open((tn_option[]){{"backend", backend}, {"device_count", "2"}}, 2, &err, &own.client));
  tn_buffer *x, *copy;
  assert_ok(tn_buffer_upload(own.client, 1, TYPE(TN_F32, 2, 2), (float[]){1, 2, 3, 4}, (int64_t[]){4, 8}, &err, &x));
  tn_tensor all = {sizeof all, x, TN_IN_BUFFER, TN_F32, .rank = 1, .shape = {4}, .strides = {1}};
  assert_ok(tn_axpby(&own, &(tn_factor){.real = 2}, &all, &(tn_factor){0}, &all, &err));
  assert_ok(tn_buffer_clone(x, 0, &err, &copy));
  assert_ok(tn_axpby(&own, &(tn_factor){.real = 2}, &all, &(tn_factor){0}, &all, &err));
  assert_floats(copy, 2, 6, 4, 8);
  assert_floats(x, 4, 12, 8, 16);
  all.data = copy;
  assert_fails(tn_random(&own, TN_RANDOM_UNIFORM, 0, 0, &all, &err), TN_INVALID_ARGUMENT, "not on the stream's device");
  tn_buffer_free(x);
  tn_buffer_free(copy);
  tn_client_close(own.client);
}

/* Mistakes. */

static void nulls_and_nonsense_are_errors(void **state) {
  (void)state;
  tn_client *other;
  tn_buffer *buffer;
  tn_executable *executable;
  const tn_status statuses[] = {
      tn_client_open(NULL, 1, NULL, &other),
      tn_client_open(&(tn_option){"BACKEND", "cpu"}, 1, NULL, &other),
      tn_client_trim_memory(NULL, NULL),
      tn_client_set_collector(NULL, NULL, NULL, NULL),
      tn_device_describe(client, 0, NULL, &(tn_device_info){0}),
      tn_device_wait(client, -1, NULL),
      tn_buffer_allocate(client, 0, NULL, NULL, &buffer),
      tn_buffer_allocate(client, 0, TYPE(TN_F32, -1), NULL, &buffer),
      tn_buffer_allocate(client, 0, &(tn_array_type){TN_F32, -1, NULL}, NULL, &buffer),
      tn_buffer_allocate(client, 0, &(tn_array_type){TN_F32, 1, NULL}, NULL, &buffer),
      tn_buffer_allocate(client, 0, SCALAR(-1), NULL, &buffer),
      tn_buffer_allocate(client, 0, SCALAR(TN_F32), NULL, NULL),
      tn_buffer_upload(client, 0, SCALAR(TN_F32), NULL, NULL, NULL, &buffer),
      tn_buffer_download(NULL, NULL, NULL, NULL, NULL),
      tn_buffer_clone(NULL, 0, NULL, &buffer),
      tn_buffer_from_dlpack(client, NULL, true, NULL, &buffer),
      tn_buffer_to_dlpack(NULL, true, NULL, NULL),
      tn_buffer_describe(NULL, NULL, NULL, NULL),
      tn_builder_create(NULL, NULL),
      tn_builder_parameter(NULL, NULL, false, NULL, NULL),
      tn_builder_constant(NULL, NULL, NULL, NULL, NULL),
      tn_builder_op(NULL, NULL, NULL, NULL),
      tn_builder_type(NULL, 0, NULL, NULL),
      tn_builder_finish(NULL, NULL, 0, NULL, NULL),
      tn_compile(client, 0, "nonsense", 8, NULL, &executable),
      tn_executable_save(NULL, NULL, NULL, NULL),
      tn_executable_inspect(NULL, NULL, NULL),
      tn_execute(NULL, &stream, NULL, 0, NULL, 0, NULL, NULL),
      tn_event_await(NULL, NULL),
      tn_event_listen(NULL, NULL, NULL, NULL),
  };
  for (size_t i = 0; i < sizeof statuses / sizeof statuses[0]; i++) {
    if (statuses[i] != TN_INVALID_ARGUMENT) fail_msg("call %zu gave %d", i, statuses[i]);
  }
  tn_client_close(NULL);
  tn_buffer_free(NULL);
  tn_builder_free(NULL);
  tn_executable_free(NULL);
  tn_event_free(NULL);
}

static void a_later_releases_struct_is_taken_if_it_asks_for_nothing_new(void **state) {
  (void)state;
  struct {
    tn_stream known;
    int64_t added;
  } later = {{sizeof later, .client = client}, 0};
  tn_tensor empty = {sizeof empty, .dtype = TN_F32, .rank = 1};
  assert_ok(tn_random(&later.known, TN_RANDOM_UNIFORM, 0, 0, &empty, &err));
  later.added = 1;
  assert_fails(tn_random(&later.known, TN_RANDOM_UNIFORM, 0, 0, &empty, &err), TN_UNIMPLEMENTED, "later release");
}

static tn_status keep_sent(void *kept, int64_t channel, const void *data, size_t size_bytes, tn_error *failure) {
  (void)failure;
  if (channel != 3 || size_bytes != sizeof(float)) return TN_INTERNAL;
  memcpy(kept, data, size_bytes);
  return TN_OK;
}

static tn_status give_root(void *kept, int64_t channel, void *data, size_t size_bytes, tn_error *failure) {
  snprintf(failure->message, sizeof failure->message, "expected 9");
  if (channel != 4 || *(float *)kept != 9) return TN_INVALID_ARGUMENT;
  memcpy(data, &(float){3}, size_bytes);
  return TN_OK;
}

static void callbacks_answer_or_fail_the_run(void **state) {
  (void)state;
  tn_builder *builder = new_builder();
  tn_value x = parameter(builder, SCALAR(TN_F32)), received[2];
  tn_value token = op(builder, ARGS(.name = "after_all", .result_types = SCALAR(TN_TOKEN)));
  token = op(builder, ARGS(.name = "send", OPERANDS(x, token), .attributes = "channel_id = 3, is_host_transfer = true",
                           .result_types = SCALAR(TN_TOKEN)));
  tn_op_args receive = {sizeof receive,
                        "recv",
                        OPERANDS(token),
                        .attributes = "channel_id = 4, is_host_transfer = true",
                        .result_types = (tn_array_type[]){*SCALAR(TN_F32), *SCALAR(TN_TOKEN)},
                        .result_count = 2};
  assert_ok(tn_builder_op(builder, &receive, &err, received));
  tn_executable *executable = compile(builder, op(builder, ARGS(.name = "add", OPERANDS(x, received[0]))));

  float kept = 0;
  const struct {
    float argument;
    tn_callbacks callbacks;
    tn_status status;
    const char *message;
  } cases[] = {
      {9, {sizeof(tn_callbacks), keep_sent, give_root, &kept}, TN_OK, NULL},
      {8, {sizeof(tn_callbacks), keep_sent, give_root, &kept}, TN_INVALID_ARGUMENT, "recv on channel 4: expected 9"},
      {9, {sizeof(tn_callbacks), NULL, give_root, &kept}, TN_FAILED_PRECONDITION, "send on channel 3: the callback is"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
    tn_buffer *argument = upload(SCALAR(TN_F32), &cases[i].argument), *result = NULL;
    tn_event *done;
    assert_int_equal(tn_execute_with_callbacks(executable, &stream, NULL, &argument, 1, &result, 1, &err, &done),
                     TN_INVALID_ARGUMENT);
    assert_ok(
        tn_execute_with_callbacks(executable, &stream, &cases[i].callbacks, &argument, 1, &result, 1, &err, &done));
    assert_int_equal(tn_event_await(done, &err), cases[i].status);
    if (cases[i].message) {
      assert_non_null(strstr(err.message, cases[i].message));
    } else {
      assert_floats(result, 12);
    }
    tn_event_free(done);
    tn_buffer_free(argument);
    tn_buffer_free(result);
  }
  tn_executable_free(executable);
}

static void the_child_of_a_fork_gets_an_error(void **state) {
  (void)state;
  pid_t child = fork();
  if (child == 0) {
    tn_status status = tn_device_wait(client, 0, NULL);
    tn_client_close(client);
    _exit(status);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WIFEXITED(status) && WEXITSTATUS(status) == TN_FAILED_PRECONDITION);
}

static int run_group(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(broadcasts_fuse_and_are_saved),
      cmocka_unit_test(regions_nest),
      cmocka_unit_test(a_bad_op_leaves_the_builder_usable),
      cmocka_unit_test(nesting_is_bounded),
      cmocka_unit_test(a_loop_has_several_results),
      cmocka_unit_test(ten_thousand_ops_take_under_50_ms),
      cmocka_unit_test(results_go_into_given_buffers),
      cmocka_unit_test(memory_is_shared_both_ways),
      cmocka_unit_test(programs_run_on_the_callers_memory),
      cmocka_unit_test(a_collector_is_asked_before_anything_spills),
      cmocka_unit_test(a_clone_on_another_device_keeps_its_value),
      cmocka_unit_test(nulls_and_nonsense_are_errors),
      cmocka_unit_test(a_later_releases_struct_is_taken_if_it_asks_for_nothing_new),
      cmocka_unit_test(callbacks_answer_or_fail_the_run),
      cmocka_unit_test(the_child_of_a_fork_gets_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void) { return run_on_backends(); }
