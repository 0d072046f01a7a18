/* The verifier's refusals. What it accepts is shown by every test that builds a graph. */
#include "base/numbers.h"
#include "graph/build.h"
#include "read/read.h"
#include "support/support.h"

static const char parameters[] =
    "%x: tensor<4x6xf32>, %f: tensor<f32>, %i: tensor<i32>, %at: tensor<3x1xi32>, %t: !stablehlo.token, "
    "%image: tensor<1x8x4xf32>, %kernel: tensor<3x2x6xf32>";

#define X "tensor<4x6xf32>"
#define FIRST_OF_TWO "({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): stablehlo.return %a : tensor<f32> })"
#define GATHER(dims, sizes, result)                                            \
  "\"stablehlo.gather\"(%x, %at) {dimension_numbers = #stablehlo.gather<" dims \
  ", index_vector_dim = 1>, "                                                  \
  "slice_sizes = array<i64: " sizes ">} : (" X ", tensor<3x1xi32>) -> " result
#define ROWS "offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0]"
#define CONVOLUTION(window, groups, result)                                                                \
  "stablehlo.convolution(%image, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {" window \
  "} "                                                                                                     \
  "{batch_group_count = 1, feature_group_count = " groups "} : (tensor<1x8x4xf32>, tensor<3x2x6xf32>) -> " result

static const struct {
  const char *op, *message;
} refusals[] = {
    {"stablehlo.add %x : " X, "in.mlir:2:6: stablehlo.add: expected 2 operands, found 1"},
    {"stablehlo.add %x, %f : " X, "expected operand 1 to be tensor<4x6xf32>, found tensor<f32>"},
    {"stablehlo.abs %x : tensor<4x6xf64>", "expected result 0 to be tensor<4x6xf32>, found tensor<4x6xf64>"},
    {"stablehlo.sqrt %i : tensor<i32>", "expected operand 0 to have float or complex elements, found tensor<i32>"},
    {"stablehlo.convert %f : !stablehlo.token", "expected result 0 to have bool"},
    {"stablehlo.after_all %t, %f : !stablehlo.token", "expected operand 1 to have token elements"},
    {"\"stablehlo.abs\"(%f) " FIRST_OF_TWO " : (tensor<f32>) -> tensor<f32>", "expected 0 regions, found 1"},
    {"stablehlo.iota dim = 2 : " X, "expected iota_dimension to lie between 0 and 1, found [2]"},
    {"stablehlo.iota : " X, "expected 1 value in iota_dimension, found []"},
    {"stablehlo.reshape %x : tensor<25xf32>", "as many elements as tensor<4x6xf32>"},
    {"stablehlo.transpose %x, dims = [1, 1] : tensor<6x6xf32>", "dimension 1 is named twice"},
    {"stablehlo.broadcast_in_dim %x, dims = [1, 0] : " X, "extent 1 or 6, found 4"},
    {"stablehlo.broadcast %x, sizes = [72057594037927936] : " X, "at most 2^56 elements"},
    {"stablehlo.slice %x [0:4, 2:7] : tensor<4x5xf32>", "a range within 0:6 in dimension 1, found 2:7"},
    {"stablehlo.slice %x [0:4, 0:6:0] : " X, "expected strides to lie between 1"},
    {"stablehlo.pad %x, %f, low = [0, 0], high = [0, 0], interior = [72057594037927935, 0] : " X, "too long"},
    {"stablehlo.concatenate %x, %f, dim = 0 : " X, "operand 1 to have a rank of at least 2"},
    {"stablehlo.dynamic_slice %x, %i, sizes = [1, 1] : tensor<1x1xf32>", "a start for each dimension"},
    {"stablehlo.dynamic_slice %x, %i, %i, sizes = [5, 1] : tensor<5x1xf32>", "slice_sizes to fit within [4, 6]"},
    {"stablehlo.dynamic_update_slice %x, %f, %i, %i : " X, "the update to fit within [4, 6], found []"},
    {GATHER(ROWS, "2, 6", "tensor<3x6xf32>"), "a slice size of 1 in dimension 0"},
    {GATHER(ROWS, "0, 6", "tensor<3x6xf32>"), "a slice size of 1 in dimension 0"},
    {GATHER(ROWS, "1, 6", "tensor<2x6xf32>"), "to match dimension 0 of the indices"},
    {GATHER("offset_dims = [2, 1], start_index_map = [0]", "1, 1", "tensor<3x1x1xf32>"), "offset_dims to be sorted"},
    {GATHER("start_index_map = [0, 1]", "1, 1", "tensor<3xf32>"), "as long as an index vector, 1"},
    {"\"stablehlo.scatter\"(%x, %at) " FIRST_OF_TWO " : (" X ", tensor<3x1xi32>) -> " X, "3 operands for 1 results"},
    {"stablehlo.reduce(%x init: %f) applies stablehlo.add across dimensions = [2] : " X, "a tensor of rank 2"},
    {"stablehlo.reduce(%x init: %i) applies stablehlo.add across dimensions = [] : " X, "operand 1 to be tensor<f32>"},
    {"\"stablehlo.reduce_window\"(%x, %f) " FIRST_OF_TWO " {window_dimensions = [2, 2]} : (" X ", tensor<f32>) -> " X,
     "expected result 0 to be tensor<3x5xf32>"},
    {"\"stablehlo.sort\"(%x) " FIRST_OF_TWO " : (" X ") -> " X, "the region's result 0 to be tensor<i1>"},
    {"\"stablehlo.case\"(%i) ({ stablehlo.return %f : tensor<f32> }) : (tensor<i32>) -> " X, "the region's result 0"},
    {"stablehlo.while(%a = %f) : tensor<f32> cond { stablehlo.return } do { stablehlo.return }", "to return 1 values"},
    {"stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : " X, "to pick equal extents"},
    {CONVOLUTION("", "1", "tensor<1x6x6xf32>"), "a kernel with 4 input features, found 2"},
    {CONVOLUTION("", "4", "tensor<1x6x6xf32>"), "feature_group_count to divide the output features, 6, found 4"},
    {CONVOLUTION("stride = [2]", "2", "tensor<1x6x6xf32>"), "expected result 0 to be tensor<1x3x6xf32>"},
    {"stablehlo.fft %x, type = RFFT, length = [6] : tensor<4x3xcomplex<f32>>", "to be tensor<4x4xcomplex<f32>>"},
    {"stablehlo.cholesky %x : " X, "expected square matrices"},
};

static void read_op(tn_arena *arena, void *op) {
  const char *text = tn_arena_format(arena, "func.func @main(%s) {\n%%0 = %s\nreturn }", parameters, (const char *)op);
  tn_read_program(arena, text, strlen(text), "in.mlir");
}

static tn_status run(void (*body)(tn_arena *, void *), const void *context, tn_error *err) {
  tn_arena *arena = NULL;
  assert_int_equal(tn_arena_create(err, &arena), TN_OK);
  tn_status status = tn_arena_run(arena, body, (void *)context, err);
  tn_arena_destroy(arena);
  return status;
}

static void broken_rules_are_explained(void **state) {
  (void)state;
  tn_error err;
  for (size_t i = 0; i < TN_COUNT_OF(refusals); i++) {
    assert_fails(run(read_op, refusals[i].op, &err), TN_INVALID_ARGUMENT, refusals[i].message);
  }
}

/* Ops that only passes make have no text. This one takes [2, 3, 5] and `rhs`. */
typedef struct {
  tn_ints rhs, result;
  tn_attr attr;
  tn_id second_operand;
} matmul;

static void add_matmul(tn_arena *arena, void *context) {
  const matmul *form = context;
  tn_graph *graph = tn_graph_create(arena);
  tn_id operands[] = {tn_graph_add_parameter(graph, (tn_type){TN_BF16, TN_INTS(2, 3, 5)}), form->second_operand};
  tn_graph_add_parameter(graph, (tn_type){TN_BF16, form->rhs});
  tn_graph_add(graph, &(tn_node){.op = TN_OP_MATMUL,
                                 .type = {TN_F32, form->result},
                                 .operands = operands,
                                 .operand_count = 2,
                                 .attrs = &form->attr,
                                 .attr_count = 1});
}

static void nodes_from_passes_are_checked_too(void **state) {
  (void)state;
  tn_error err;
  matmul good = {TN_INTS(2, 7, 5), TN_INTS(7, 6), {TN_ATTR_PERMUTATION, TN_INTS(1, 0)}, 1};
  assert_ok(run(add_matmul, &good, &err));
  const struct {
    matmul form;
    const char *message;
  } cases[] = {
      {{TN_INTS(2, 7, 4), good.result, good.attr, 1}, "expected operand 1 to be tensor<2x7x5xbf16>"},
      {{TN_INTS(7, 5), good.result, good.attr, 1}, "operands of one rank"},
      {{good.rhs, TN_INTS(7, 7), good.attr, 1}, "as many elements as [2, 3, 7]"},
      {{good.rhs, good.result, {TN_ATTR_PERMUTATION, TN_INTS(0, 0)}, 1}, "named twice"},
      {{good.rhs, good.result, {TN_ATTR_DIMS, TN_INTS(0)}, 1}, "no attribute dimensions"},
      {{good.rhs, good.result, good.attr, 2}, "operand 1 is not a value of this graph"},
  };
  for (size_t i = 0; i < TN_COUNT_OF(cases); i++) {
    assert_fails(run(add_matmul, &cases[i].form, &err), TN_INVALID_ARGUMENT, cases[i].message);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(broken_rules_are_explained),
      cmocka_unit_test(nodes_from_passes_are_checked_too),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
