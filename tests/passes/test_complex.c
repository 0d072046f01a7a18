/* The shape of the graphs that come of splitting complex numbers, and of expanding the ops that often use them. Every
 * node is verified as it is added. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/target.h"
#include "passes/expand/complex.h"
#include "passes/expand/fft.h"
#include "passes/linalg/triangular.h"

static void in_arena(void **state) {
  void (*const *body)(tn_arena *, void *) = *state;
  tn_error err;
  tn_arena *arena = NULL;
  assert_int_equal(tn_arena_create(&err, &arena), TN_OK);
  tn_status status = tn_arena_run(arena, *body, NULL, &err);
  tn_arena_destroy(arena);
  if (status != TN_OK) fail_msg("%s", err.message);
}

static bool expand(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op == TN_OP_FFT) return tn_expand_fft(rewriter, node, out_results);
  if (node->op == TN_OP_CHOLESKY) return tn_expand_cholesky(rewriter, node, out_results);
  return node->op == TN_OP_TRIANGULAR_SOLVE && tn_expand_triangular_solve(rewriter, node, out_results);
}

typedef struct {
  int64_t nodes, constant_bytes, by_op[TN_OP_RNG_BITS + 1];
} census;

static void count_real_nodes(const tn_graph *graph, census *found) {
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    assert_false(tn_dtype_is(node->type.dtype, TN_CLASS_COMPLEX));
    assert_false(node->op == TN_OP_REAL || node->op == TN_OP_IMAG || tn_op_is(node->op, TN_EXPANDED));
    found->nodes++;
    if (node->op < TN_COUNT_OF(found->by_op)) found->by_op[node->op]++;
    if (node->op == TN_OP_CONSTANT && !node->is_splat) found->constant_bytes += tn_type_bytes(node->type);
    for (int i = 0; i < node->region_count; i++) count_real_nodes(node->regions[i], found);
  }
}

static void assert_same_bytes(tn_type before, tn_type after) {
  assert_int_equal(after.dtype, tn_dtype_part(before.dtype));
  assert_int_equal(tn_type_bytes(after), tn_type_bytes(before));
}

/* Of the graph that returns `result`, once it is expanded and split. */
static census lowered(tn_graph *graph, tn_id result) {
  graph->results.count = 0;
  tn_graph_add_result(graph, result);
  tn_target target = {.dialect = TN_DIALECT_OPENCL}; /* too small for routines, so all is expanded */
  tn_graph *split = tn_split_complex(tn_graph_rewrite(graph, graph->arena, expand, &target), graph->arena);
  assert_int_equal(split->parameters.count, graph->parameters.count);
  for (uint32_t i = 0; i < graph->parameters.count; i++) {
    assert_same_bytes(tn_type_of(graph, graph->parameters.at[i]), tn_type_of(split, split->parameters.at[i]));
  }
  assert_same_bytes(tn_type_of(graph, result), tn_type_of(split, split->results.at[0]));
  census found = {0};
  count_real_nodes(split, &found);
  return found;
}

static tn_id parameter(tn_graph *graph, tn_dtype dtype, tn_ints shape) {
  return tn_graph_add_parameter(graph, (tn_type){dtype, shape});
}

static void every_elementwise_op(tn_arena *arena, void *context) {
  (void)context;
  for (tn_dtype dtype = TN_C64; dtype <= TN_C128; dtype++) {
    tn_graph *graph = tn_graph_create(arena);
    tn_id z = parameter(graph, dtype, TN_INTS(3, 4)), w = parameter(graph, dtype, TN_INTS(3, 4));
    for (tn_op op = 0; (int)op < tn_op_count; op++) {
      if (!tn_op_is(op, TN_ELEMENTWISE) || !(tn_ops[op].classes & TN_CLASS_COMPLEX)) continue;
      if (op == TN_OP_COMPARE) {
        lowered(graph, tn_select(graph, tn_compare(graph, TN_LT, z, w), z, w));
      } else if (tn_ops[op].operand_count == 3) {
        lowered(graph, tn_ternary(graph, op, z, w, z));
      } else {
        lowered(graph, tn_ops[op].operand_count == 1 ? tn_unary(graph, op, z) : tn_binary(graph, op, z, w));
      }
    }
    lowered(graph, tn_convert(graph, z, TN_BOOL));
    lowered(graph, tn_convert(graph, tn_convert(graph, z, TN_I8), TN_C128));
    lowered(graph, tn_iota(graph, tn_type_of(graph, z), 1));
  }
}

static void dots_skip_what_is_zero(tn_arena *arena, void *context) {
  (void)context;
  tn_graph *graph = tn_graph_create(arena);
  tn_id z = parameter(graph, TN_C64, TN_INTS(5)), w = parameter(graph, TN_C64, TN_INTS(5));
  tn_id x = parameter(graph, TN_F32, TN_INTS(5));
  tn_dot_form form = {.lhs_contracted = TN_INTS(0), .rhs_contracted = TN_INTS(0)};
  assert_int_equal(lowered(graph, tn_dot(graph, z, w, &form, TN_C64)).by_op[TN_OP_DOT], 4);
  assert_int_equal(lowered(graph, tn_dot(graph, x, w, &form, TN_C128)).by_op[TN_OP_DOT], 2);
  assert_int_equal(lowered(graph, tn_dot(graph, z, w, &form, TN_F32)).by_op[TN_OP_DOT], 2);
  assert_int_equal(lowered(graph, tn_dot(graph, x, x, &form, TN_C64)).by_op[TN_OP_DOT], 1);
}

static tn_id scatter(tn_graph *graph, const tn_graph *combiner) {
  tn_id operands[3];
  operands[0] = parameter(graph, TN_C64, TN_INTS(9));
  operands[1] = parameter(graph, TN_I32, TN_INTS(4));
  operands[2] = parameter(graph, TN_C64, TN_INTS(4));
  tn_attr attrs[] = {
      {TN_ATTR_INSERTED_DIMS, TN_INTS(0)}, {TN_ATTR_SCATTER_MAP, TN_INTS(0)}, {TN_ATTR_INDEX_VECTOR_DIM, TN_INTS(1)}};
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_SCATTER,
                                        .type = tn_type_of(graph, operands[0]),
                                        .operands = operands,
                                        .operand_count = 3,
                                        .attrs = attrs,
                                        .attr_count = 3,
                                        .regions = &combiner,
                                        .region_count = 1});
}

static void only_mixing_combiners_are_variadic(tn_arena *arena, void *context) {
  (void)context;
  tn_graph *graph = tn_graph_create(arena), *overwrite = tn_graph_create(arena);
  tn_id z = parameter(graph, TN_C64, TN_INTS(5, 6));
  assert_int_equal(lowered(graph, tn_reduce(graph, TN_OP_ADD, z, TN_INTS(1))).by_op[TN_OP_REDUCE], 2);
  assert_int_equal(lowered(graph, tn_reduce(graph, TN_OP_MULTIPLY, z, TN_INTS(1))).by_op[TN_OP_REDUCE], 1);
  parameter(overwrite, TN_C64, TN_NO_INTS);
  tn_graph_add_result(overwrite, parameter(overwrite, TN_C64, TN_NO_INTS));
  assert_int_equal(lowered(graph, scatter(graph, overwrite)).by_op[TN_OP_SCATTER], 2);
  assert_int_equal(lowered(graph, scatter(graph, tn_binary_region(arena, TN_OP_ADD, TN_C64))).by_op[TN_OP_SCATTER], 2);
  assert_int_equal(lowered(graph, scatter(graph, tn_binary_region(arena, TN_OP_MAXIMUM, TN_C64))).by_op[TN_OP_SCATTER],
                   1);
}

static void branches_take_both_parts(tn_arena *arena, void *context) {
  (void)context;
  tn_graph *graph = tn_graph_create(arena);
  const tn_graph *branches[] = {tn_binary_region(arena, TN_OP_ADD, TN_C64),
                                tn_binary_region(arena, TN_OP_MULTIPLY, TN_C64)};
  tn_id operands[3];
  for (int i = 0; i < 3; i++) operands[i] = parameter(graph, i == 0 ? TN_I32 : TN_C64, TN_NO_INTS);
  tn_node node = {.op = TN_OP_CASE,
                  .type.dtype = TN_C64,
                  .operands = operands,
                  .operand_count = 3,
                  .regions = branches,
                  .region_count = 2};
  census found = lowered(graph, tn_graph_add(graph, &node));
  assert_int_equal(found.by_op[TN_OP_CASE], 1);
  assert_int_equal(found.by_op[TN_OP_PARAMETER], 3 + 2 * 4);
}

static census fft(tn_arena *arena, int64_t kind, tn_ints lengths) {
  tn_graph *graph = tn_graph_create(arena);
  tn_type signal = {TN_C64, tn_ints_join(arena, TN_INTS(3), lengths)}, spectrum = signal;
  if (kind == TN_FFT_REAL_FORWARD || kind == TN_FFT_REAL_INVERSE) {
    signal.dtype = TN_F32;
    int64_t last = lengths.at[lengths.count - 1];
    spectrum.shape = tn_ints_with(arena, signal.shape, lengths.count, last == 0 ? 0 : last / 2 + 1);
  }
  tn_id x = tn_graph_add_parameter(graph, kind == TN_FFT_REAL_INVERSE ? spectrum : signal);
  tn_attr attrs[] = {{TN_ATTR_FFT_TYPE, TN_INTS(kind)}, {TN_ATTR_FFT_LENGTH, lengths}};
  tn_node node = {.op = TN_OP_FFT, .operands = &x, .operand_count = 1, .attrs = attrs, .attr_count = 2};
  node.type = kind == TN_FFT_REAL_INVERSE ? signal : spectrum;
  return lowered(graph, tn_graph_add(graph, &node));
}

static void ffts_of_any_length(tn_arena *arena, void *context) {
  (void)context;
  const int64_t lengths[] = {0, 1, 2, 7, 64, 65, 127, 131, 262, 400, 1024, 131L * 137};
  for (int64_t kind = TN_FFT_FORWARD; kind <= TN_FFT_REAL_INVERSE; kind++) {
    for (size_t i = 0; i < TN_COUNT_OF(lengths); i++) fft(arena, kind, TN_INTS(lengths[i]));
    fft(arena, kind, TN_INTS(5, 1, 90));
  }
  assert_int_equal(fft(arena, TN_FFT_FORWARD, TN_INTS(1024)).by_op[TN_OP_DOT], 2 * 4);
  assert_in_range(fft(arena, TN_FFT_FORWARD, TN_INTS(1 << 24)).constant_bytes, 1, 2 << 20);
}

/* The bits of `options` are those of a solve. */
static census solve_with_factor(tn_arena *arena, tn_dtype dtype, int64_t n, int options) {
  tn_graph *graph = tn_graph_create(arena);
  tn_id a = parameter(graph, dtype, TN_INTS(2, 3, n, n)), operands[2];
  tn_attr attrs[] = {{TN_ATTR_LOWER, TN_INTS(options & 1)},
                     {TN_ATTR_LEFT_SIDE, TN_INTS(options >> 1 & 1)},
                     {TN_ATTR_UNIT_DIAGONAL, TN_INTS(options >> 2 & 1)},
                     {TN_ATTR_TRANSPOSE_A, TN_INTS(TN_SOLVE_PLAIN + (options >> 3))}};
  operands[0] = tn_graph_add(graph, &(tn_node){.op = TN_OP_CHOLESKY,
                                               .type = tn_type_of(graph, a),
                                               .operands = &a,
                                               .operand_count = 1,
                                               .attrs = attrs,
                                               .attr_count = 1});
  operands[1] = parameter(graph, dtype, options & 2 ? TN_INTS(2, 3, n, 5) : TN_INTS(2, 3, 5, n));
  tn_node solve = {.op = TN_OP_TRIANGULAR_SOLVE,
                   .type = tn_type_of(graph, operands[1]),
                   .operands = operands,
                   .operand_count = 2,
                   .attrs = attrs,
                   .attr_count = 4};
  return lowered(graph, tn_graph_add(graph, &solve));
}

static void factorisations_do_not_grow(tn_arena *arena, void *context) {
  (void)context;
  const tn_dtype dtypes[] = {TN_BF16, TN_F64, TN_C64};
  for (int options = 0; options < 24; options++) {
    tn_dtype dtype = dtypes[options % 3];
    assert_int_equal(solve_with_factor(arena, dtype, 0, options).by_op[TN_OP_WHILE], 0);
    assert_int_equal(solve_with_factor(arena, dtype, 1 + options, options).by_op[TN_OP_WHILE], 2);
    assert_int_equal(solve_with_factor(arena, dtype, 101, options).nodes,
                     solve_with_factor(arena, dtype, 10001, options).nodes);
  }
}

#define TEST(body)                                                         \
  {                                                                        \
#body, in_arena, NULL, NULL, (void (*[])(tn_arena *, void *)) { body } \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(every_elementwise_op),     TEST(dots_skip_what_is_zero), TEST(only_mixing_combiners_are_variadic),
      TEST(branches_take_both_parts), TEST(ffts_of_any_length),     TEST(factorisations_do_not_grow),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
