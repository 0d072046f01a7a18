/* The readers and the importer. Each program in programs/ has the graph that it must give beside it, and its generic
 * text and bytecode in programs/generated/. */
#include <glob.h>

#include "base/numbers.h"
#include "read/read.h"
#include "support/support.h"

#define PROGRAMS "tests/programs/"

/* A function of `parameters` whose body starts on line 2. */
#define MAIN(parameters, body) "func.func @main(" parameters ") {\n" body "\nreturn\n}"
#define CONSTANT(value) MAIN("", "%0 = stablehlo.constant " value)

typedef struct {
  const char *bytes;
  size_t size_bytes;
  char *printed; /* the name, which parameters are donated, and the graph; NULL if it is not wanted */
  size_t printed_bytes;
} request;

static void read_and_print(tn_arena *arena, void *context) {
  request *job = context;
  tn_program program = tn_read_program(arena, job->bytes, job->size_bytes, "in.mlir");
  if (!job->printed) return;
  tn_text text = {.arena = arena};
  tn_text_print(&text, "%s donates", program.name);
  for (uint32_t i = 0; i < program.graph->parameters.count; i++) {
    if (program.donated[i]) tn_text_print(&text, " %u", i);
  }
  tn_text_print(&text, "\n");
  tn_graph_print(program.graph, &text);
  snprintf(job->printed, job->printed_bytes, "%s", tn_text_string(&text));
}

static tn_status run(request job, tn_error *err) {
  tn_arena *arena = NULL;
  assert_int_equal(tn_arena_create(err, &arena), TN_OK);
  tn_status status = tn_arena_run(arena, read_and_print, &job, err);
  tn_arena_destroy(arena);
  return status;
}

static tn_status read_text(const char *text, tn_error *err) {
  return run((request){.bytes = text, .size_bytes = strlen(text)}, err);
}

/* Valid until the next call. */
static const char *graph_of(const char *bytes, size_t size_bytes) {
  static char printed[1 << 14];
  tn_error err;
  assert_ok(run((request){bytes, size_bytes, printed, sizeof printed}, &err));
  return printed;
}

typedef struct {
  char bytes[1 << 14];
  size_t size_bytes;
} file;

static void load(const char *path, file *out_file) {
  FILE *stream = fopen(path, "rb");
  if (!stream) fail_msg("cannot open %s", path);
  out_file->size_bytes = fread(out_file->bytes, 1, sizeof out_file->bytes - 1, stream);
  out_file->bytes[out_file->size_bytes] = 0;
  fclose(stream);
}

static void every_form_gives_the_same_graph(void **state) {
  (void)state;
  static const char *const names[] = {"arrays", "regions", "extensions"};
  static file expected, program;
  for (size_t i = 0; i < TN_COUNT_OF(names); i++) {
    char path[100];
    snprintf(path, sizeof path, PROGRAMS "%s.graph", names[i]);
    load(path, &expected);
    glob_t forms;
    snprintf(path, sizeof path, PROGRAMS "%s*.mlir*", names[i]);
    assert_int_equal(glob(path, 0, NULL, &forms), 0);
    snprintf(path, sizeof path, PROGRAMS "generated/%s*.mlir*", names[i]);
    assert_int_equal(glob(path, GLOB_APPEND, NULL, &forms), 0);
    assert_true(forms.gl_pathc >= 3);
    for (size_t j = 0; j < forms.gl_pathc; j++) {
      load(forms.gl_pathv[j], &program);
      assert_string_equal(graph_of(program.bytes, program.size_bytes), expected.bytes);
    }
    globfree(&forms);
  }
}

static void text_may_come_from_any_editor(void **state) {
  (void)state;
  static const char text[] =
      "\xEF\xBB\xBF// A comment.\r\n!row = tensor<2xf16>\r\n#ones = dense<1.0> : !row\r\n"
      "func.func @\"any name\"(%x: !row loc(\"x\")) -> !row { // another\r\n"
      "\t%0 = stablehlo.constant #ones loc(#later)\r\n"
      "\t%1 = stablehlo.add %x, %0 : !row\r\n\treturn %1 : !row\r\n}\r\n#later = loc(unknown)\r\n";
  assert_string_equal(graph_of(text, strlen(text)),
                      "main donates\n"
                      "%0 = tenon.parameter {index = [0]} : tensor<2xf16>\n"
                      "%1 = constant 1 : tensor<2xf16>\n"
                      "%2 = add %0, %1 : tensor<2xf16>\n"
                      "return %2\n");
}

static void narrow_values_have_clear_high_bits(void **state) {
  (void)state;
  static const char text[] = MAIN("",
                                  "%0 = stablehlo.constant dense<\"0xF701\"> : tensor<2xui4>\n"
                                  "%1 = stablehlo.constant dense<\"0xFF0002\"> : tensor<3xi1>");
  assert_string_equal(
      graph_of(text, strlen(text)),
      "main donates\n%0 = constant [7, 1] : tensor<2xui4>\n%1 = constant [1, 0, 1] : tensor<3xi1>\nreturn\n");
}

static void base_two_functions_and_fma_are_read(void **state) {
  (void)state;
  static const char text[] = MAIN("%x: tensor<f16>",
                                  "%0 = stablehlo.exp2 %x : tensor<f16>\n"
                                  "%1 = stablehlo.log2 %x : tensor<f16>\n"
                                  "%2 = stablehlo.fma %0, %1, %x : tensor<f16>");
  assert_string_equal(graph_of(text, strlen(text)),
                      "main donates\n"
                      "%0 = tenon.parameter {index = [0]} : tensor<f16>\n"
                      "%1 = constant 2 : tensor<f16>\n"
                      "%2 = power %1, %0 : tensor<f16>\n"
                      "%3 = convert %0 : tensor<f32>\n"
                      "%4 = log %3 : tensor<f32>\n"
                      "%5 = constant 0.693147182 : tensor<f32>\n"
                      "%6 = divide %4, %5 : tensor<f32>\n"
                      "%7 = convert %6 : tensor<f16>\n"
                      "%8 = tenon.fma %2, %7, %0 : tensor<f16>\n"
                      "return\n");
}

/* Each is built from other ops, whose result must have the declared type. */
static void bitcasts_may_change_the_width(void **state) {
  (void)state;
  tn_error err;
  assert_ok(read_text(MAIN("%x: tensor<3x2xf32>, %z: tensor<complex<f64>>",
                           "%0 = stablehlo.bitcast_convert %x : tensor<3xui64>\n"
                           "%1 = stablehlo.bitcast_convert %x : tensor<3x2x8xi4>\n"
                           "%2 = stablehlo.bitcast_convert %z : tensor<2xcomplex<f32>>\n"
                           "%3 = stablehlo.bitcast_convert %2 : tensor<complex<f64>>"),
                      &err));
}

typedef struct {
  const char *text, *message;
} refusal;

static void assert_refused(const refusal *cases, size_t count, tn_status status) {
  tn_error err;
  for (size_t i = 0; i < count; i++) assert_fails(read_text(cases[i].text, &err), status, cases[i].message);
}

static void malformed_text_is_pointed_at(void **state) {
  (void)state;
  static const refusal cases[] = {
      {"", "no function named @main"},
      {"hello", "in.mlir:1:1: expected an op, found 'hello'"},
      {"func.func @main() {", "1:20: expected an op, found the end of the text"},
      {"func.func @main(%x: tensor<f32>) -> tensor<i8> { return %x : tensor<f32> }", "is declared as tensor<i8>"},
      {MAIN("", "  %0 = stablehlo.abs %y : tensor<f32>"), "in.mlir:2:22: %y is not defined"},
      {MAIN("%x: tensor<f32>", "%x = stablehlo.abs %x : tensor<f32>"), "2:1: %x is defined twice"},
      {MAIN("%x: tensor<f32>", "%0 = stablehlo.abs %x#1 : tensor<f32>"), "%x has no result 1"},
      {MAIN("%x: tensor<f32>", "%0:2 = stablehlo.abs %x : tensor<f32>"), "a name for each of 1 results, found 2"},
      {MAIN("%x: tensor<f32>", "%0 = stablehlo.compare LESS, %x, %x"),
       "expected EQ, NE, GE, GT, LE or LT, found 'LESS'"},
      {MAIN("%x: tensor<f32>", "%0 = stablehlo.bitcast_convert %x : (tensor<f32>) -> tensor<f64>"),
       "2:6: stablehlo.bitcast_convert: expected a last dimension of 2"},
      {MAIN("%x: tensor<f32>", "%0 = stablehlo.optimization_barrier %x : tensor<f64>"),
       "result 0 is declared as tensor<f64>, but is tensor<f32>"},
      {MAIN("%x: tuple<>", "%0 = stablehlo.get_tuple_element %x[0] : (tuple<>) -> tensor<f32>"), "a tuple of 0"},
      {MAIN("", "call @absent() : () -> ()"), "2:1: func.call: the module does not define @absent"},
      {CONSTANT("dense<[1, 2]> : tensor<3xi8>"), "2:31: expected 3 items in dimension 0 of tensor<3xi8>, found 2"},
      {CONSTANT("dense<256> : tensor<i8>"), "not a value of i8"},
      {CONSTANT("dense<-1> : tensor<ui8>"), "not a value of ui8"},
      {CONSTANT("dense<\"0x010203\"> : tensor<2xi8>"), "3 bytes do not fit"},
  };
  assert_refused(cases, TN_COUNT_OF(cases), TN_INVALID_ARGUMENT);
}

static void a_program_for_several_devices_says_so(void **state) {
  (void)state;
  static const refusal cases[] = {
      {MAIN("%x: tensor<f32>",
            "%0 = \"stablehlo.all_gather\"(%x) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}"
            " : (tensor<f32>) -> tensor<f32>"),
       "2:6: stablehlo.all_gather: expected groups that name each of 1 devices once"},
      {"module attributes {mhlo.num_replicas = 4 : i32} {}", "mhlo.num_replicas = 4, but is being compiled for 1"},
  };
  assert_refused(cases, TN_COUNT_OF(cases), TN_INVALID_ARGUMENT);
}

static void what_is_unsupported_is_named(void **state) {
  (void)state;
  static const refusal cases[] = {
      {MAIN("%x: tensor<?xf32>", ""), "in.mlir:1:1: func.func: dynamic shapes are not supported"},
      {MAIN("%x: tensor<2x!quant.uniform<i8:f32, 0.5>>", ""), "quantized types are not supported"},
      {MAIN("", "%0 = \"tenon.parameter\"() {index = 0} : () -> tensor<f32>"), "tenon.parameter: this op is not"},
      {MAIN("", "stablehlo.custom_call @print() {called_computations = [@main]} : () -> ()"),
       "the target @print is not supported"},
      {MAIN("%x: tensor<f32>, %s: tensor<0xi64>",
            "%0 = stablehlo.rng %x, %x, %s, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<0xi64>) -> "
            "tensor<f32>"),
       "use rng_bit_generator"},
      {"HloModule jit_f, is_scheduled=true", "this is XLA's HLO"},
      {MAIN("", "call @main() : () -> ()"), "@main is recursive"},
      {CONSTANT("dense_resource<blob> : tensor<2xf32>"), "2:25: dense_resource is not supported"},
      {MAIN("%x: tensor<2xi1>, %p: tensor<i1>",
            "%0 = \"stablehlo.sort\"(%x) ({ ^bb0(%a: tensor<i1>, %b: tensor<i1>): stablehlo.return %p : tensor<i1> })"
            ": (tensor<2xi1>) -> tensor<2xi1>"),
       "2:6: stablehlo.sort: its region uses a value from outside"},
  };
  assert_refused(cases, TN_COUNT_OF(cases), TN_UNIMPLEMENTED);
}

static void bytecode_errors_name_the_users_line(void **state) {
  (void)state;
  static file program;
  tn_error err;
  load(PROGRAMS "generated/located-1.13.0.mlirbc", &program);
  request job = {.bytes = program.bytes, .size_bytes = program.size_bytes};
  assert_fails(run(job, &err), TN_INVALID_ARGUMENT, "model.py:12:8: tenon.qr: expected 2 results");
  program.bytes[4] = 7 << 1 | 1;
  assert_fails(run(job, &err), TN_UNIMPLEMENTED, "found version 7 from StableHLO_v1.13.0");
}

/* Under a sanitizer this also shows that no byte beyond the input is read. */
static void damaged_bytecode_is_an_error_or_a_program(void **state) {
  (void)state;
  static file program;
  tn_error err;
  load(PROGRAMS "generated/regions-1.13.0.mlirbc", &program);
  for (size_t size_bytes = 1; size_bytes < program.size_bytes; size_bytes++) {
    char *start = malloc(size_bytes);
    assert_non_null(start);
    tn_status status =
        run((request){.bytes = memcpy(start, program.bytes, size_bytes), .size_bytes = size_bytes}, &err);
    free(start);
    assert_int_equal(status, TN_INVALID_ARGUMENT);
  }
  for (size_t bit = 0; bit < 8 * program.size_bytes; bit += 3) {
    program.bytes[bit / 8] ^= 1 << bit % 8;
    tn_status status = run((request){.bytes = program.bytes, .size_bytes = program.size_bytes}, &err);
    assert_true(status == TN_OK || status == TN_INVALID_ARGUMENT || status == TN_UNIMPLEMENTED);
    program.bytes[bit / 8] ^= 1 << bit % 8;
  }
}

static void read_long_program(tn_arena *arena, void *context) {
  (void)context;
  enum { OP_COUNT = 100000 };
  tn_text text = {.arena = arena};
  tn_text_print(&text, "func.func @main(%%0: tensor<4xf32>) {\n");
  for (int i = 1; i <= OP_COUNT; i++)
    tn_text_print(&text, "%%%d = stablehlo.add %%0, %%%d : tensor<4xf32>\n", i, i - 1);
  tn_text_print(&text, "return }");
  const tn_graph *graph = tn_read_program(arena, text.chars, text.length, "in.mlir").graph;
  assert_int_equal(graph->nodes.count, OP_COUNT + 1);
  assert_string_equal(tn_graph_node(graph, OP_COUNT)->location, "in.mlir:100001:11");
}

static void length_is_free(void **state) {
  (void)state;
  tn_error err;
  tn_arena *arena = NULL;
  assert_ok(tn_arena_create(&err, &arena));
  assert_ok(tn_arena_run(arena, read_long_program, NULL, &err));
  tn_arena_destroy(arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_form_gives_the_same_graph),
      cmocka_unit_test(text_may_come_from_any_editor),
      cmocka_unit_test(narrow_values_have_clear_high_bits),
      cmocka_unit_test(bitcasts_may_change_the_width),
      cmocka_unit_test(base_two_functions_and_fma_are_read),
      cmocka_unit_test(malformed_text_is_pointed_at),
      cmocka_unit_test(a_program_for_several_devices_says_so),
      cmocka_unit_test(what_is_unsupported_is_named),
      cmocka_unit_test(bytecode_errors_name_the_users_line),
      cmocka_unit_test(damaged_bytecode_is_an_error_or_a_program),
      cmocka_unit_test(length_is_free),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
