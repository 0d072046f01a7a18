/* Recognises causal and sliding-window masks by what they compute, however they are spelt.
 *
 * If positions reach a mask only through comparisons that depend on key - query alone, the mask is constant along its
 * diagonals. Its first column and first row then tell all, and the interpreter can afford to compute those. */
#include "base/numbers.h"
#include "kernel/interpreter/interpreter.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"
#include "kernel/lower/convert.h"
#include "kernel/lower/value.h"
#include "passes/attention/attention.h"

enum { QUERY_AXIS, KEY_AXIS, MOST_VISITS = 256, MOST_POSITIONS = 1 << 22 };

static bool reads_no_memory(const tn_graph *graph, tn_id id, int *visits) {
  const tn_node *node = tn_graph_node(graph, id);
  if (node->is_splat || node->op == TN_OP_IOTA) return true;
  bool holds = tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) && ++*visits <= MOST_VISITS;
  for (int i = 0; holds && i < node->operand_count; i++) holds = reads_no_memory(graph, node->operands[i], visits);
  return holds;
}

/* The index that an integer value equals, if it is a sum of positions too small to wrap; else TN_NO_ID. */
static tn_id as_index(tn_kernel *kernel, tn_id value) {
  const tn_expr *expr = tn_expr_at(kernel, value);
  if (!tn_dtype_is(expr->dtype, TN_CLASS_SIGNED) || tn_dtype_bytes(expr->dtype) < 4) return TN_NO_ID;
  tn_id index = TN_NO_ID;
  if (expr->op == TN_EXPR_POSITION) index = expr->operands[0];
  if (expr->op == TN_EXPR_CONVERT) index = as_index(kernel, expr->operands[0]);
  if (expr->op == TN_EXPR_CONSTANT) {
    index = tn_index_constant(
        kernel, tn_clamp(tn_dtype_decode_integer(expr->dtype, (uint64_t)expr->number), INT32_MIN, INT32_MAX));
  }
  if (expr->op == TN_EXPR_ADD || expr->op == TN_EXPR_SUBTRACT) {
    tn_id x = as_index(kernel, expr->operands[0]), y = as_index(kernel, expr->operands[1]);
    if (x != TN_NO_ID && y != TN_NO_ID) index = tn_index_scale_add(kernel, expr->op == TN_EXPR_ADD ? 1 : -1, y, x);
  }
  return index != TN_NO_ID && tn_index_fits_32_bits(tn_expr_at(kernel, index)) ? index : TN_NO_ID;
}

static bool index_is_diagonal(const tn_kernel *kernel, tn_id index) {
  int64_t by_query, by_key;
  return tn_expr_at(kernel, index)->axes >> 2 == 0 && tn_index_stride(kernel, index, QUERY_AXIS, &by_query) &&
         tn_index_stride(kernel, index, KEY_AXIS, &by_key) && by_query == -by_key;
}

static bool is_diagonal(tn_kernel *kernel, tn_id value) {
  const tn_expr *expr = tn_expr_at(kernel, value);
  if (expr->axes == 0) return true;
  tn_id index = as_index(kernel, value);
  if (tn_expr_op_is(expr->op, TN_PREDICATE)) {
    tn_id x = as_index(kernel, expr->operands[0]), y = as_index(kernel, expr->operands[1]);
    if (x != TN_NO_ID && y != TN_NO_ID) index = tn_index_scale_add(kernel, -1, y, x);
  }
  if (index != TN_NO_ID || tn_expr_op_is(expr->op, TN_INDEX))
    return index_is_diagonal(kernel, index != TN_NO_ID ? index : value);
  bool holds = true;
  for (int i = 0; holds && i < tn_expr_child_count(expr); i++) holds = is_diagonal(kernel, tn_expr_child(expr, i));
  return holds;
}

/* Computes `value` all along one axis, with the others at 0. */
static const double *evaluate_along(const tn_kernel *kernel, tn_id value, uint32_t axis) {
  tn_arena *arena = kernel->arena;
  int64_t extent = kernel->axes.at[axis].extent;
  tn_kernel *line = tn_kernel_create(arena, "mask");
  tn_id *positions = TN_NEW(arena, tn_id, kernel->axes.count);
  for (uint32_t i = 0; i < kernel->axes.count; i++)
    positions[i] = i == axis ? tn_index_add_axis(line, extent, false) : tn_index_constant(line, 0);
  tn_substitution substitution = tn_substitution_make(line, kernel, positions);
  TN_PUSH(arena, line->buffers, {.dtype = TN_F64, .elements = extent, .is_written = true});
  TN_PUSH(arena, line->stores,
          {0, positions[axis], tn_substitute(&substitution, value), tn_expr_bits(line, TN_BOOL, 1), false});
  double *values = TN_NEW(arena, double, extent);
  tn_tile_evaluate(line, (void *[]){values});
  return values;
}

static bool read_band(const tn_kernel *kernel, tn_id value, double kept, double dropped, tn_band *out_band) {
  int64_t queries = kernel->axes.at[QUERY_AXIS].extent, keys = kernel->axes.at[KEY_AXIS].extent, count = 0;
  if (tn_max(queries, keys) > MOST_POSITIONS) return false;
  const double *column = evaluate_along(kernel, value, QUERY_AXIS), *row = evaluate_along(kernel, value, KEY_AXIS);
  for (int64_t offset = 1 - queries; offset < keys; offset++) {
    double entry = offset < 0 ? column[-offset] : row[offset];
    if (entry != kept && !(entry <= dropped)) return false;
    if (entry != kept) continue;
    if (count++ == 0) out_band->first = offset;
    out_band->last = offset;
  }
  return count > 0 && count == out_band->last - out_band->first + 1 && out_band->last >= 0 &&
         queries - 1 + out_band->first < keys;
}

bool tn_find_band(const tn_graph *graph, tn_id mask, double kept, double dropped, tn_band *out_band) {
  if (!reads_no_memory(graph, mask, &(int){0})) return false;
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  tn_lowering lowering = {
      .kernel = tn_kernel_create(scratch, "mask"), .target = &(tn_target){.dialect = TN_DIALECT_CPU}, .graph = graph};
  tn_type type = tn_type_of(graph, mask);
  int rank = type.shape.count;
  tn_id *coords = TN_NEW(scratch, tn_id, rank);
  for (int i = 0; i < rank; i++) {
    int dim = (rank - 2 + i) % rank;
    coords[dim] = tn_index_add_axis(lowering.kernel, type.shape.at[dim], false);
  }
  tn_id value = tn_lower_convert(lowering.kernel, tn_lower_value(&lowering, mask, coords), type.dtype, TN_F64);
  bool is_band = is_diagonal(lowering.kernel, value) && read_band(lowering.kernel, value, kept, dropped, out_band);
  tn_arena_destroy(scratch);
  return is_band;
}
