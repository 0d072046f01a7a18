/* Checks a kernel before a back end trusts it. A failure is a bug of ours, never bad input. */
#include "kernel/ir/kernel.h"

static void require(const tn_kernel *kernel, bool holds, const char *subject, uint32_t number, const char *rule) {
  if (!holds)
    tn_arena_fail(kernel->arena, TN_INTERNAL, "kernel %s: %s %u breaks the rule that %s", kernel->name, subject, number,
                  rule);
}

static bool is_index(const tn_kernel *kernel, tn_id id) { return tn_expr_op_is(tn_expr_at(kernel, id)->op, TN_INDEX); }

static bool takes_indices(tn_expr_op op) {
  return (tn_expr_op_is(op, TN_INDEX) && op != TN_EXPR_CLAMPED) || op == TN_EXPR_POSITION || op == TN_EXPR_WITHIN ||
         op == TN_EXPR_LOAD || op == TN_EXPR_PREVIOUS;
}

static bool is_well_typed(const tn_kernel *kernel, const tn_expr *expr) {
  int count = tn_expr_ops[expr->op].operand_count;
  if (count == 0 || takes_indices(expr->op)) return true;
  tn_dtype first = tn_expr_dtype(kernel, expr->operands[0]), last = tn_expr_dtype(kernel, expr->operands[count - 1]);
  if (expr->op == TN_EXPR_CLAMPED) return tn_dtype_is(first, TN_CLASS_INTEGER) && tn_dtype_bytes(first) >= 4;
  if (expr->op == TN_EXPR_BITCAST) return tn_dtype_bytes(first) == tn_dtype_bytes(expr->dtype);
  if (expr->op == TN_EXPR_CONVERT) return tn_dtype_bytes(first) >= 4 || tn_dtype_bytes(expr->dtype) == 4;
  if (expr->op == TN_EXPR_SELECT) {
    return first == TN_BOOL && tn_expr_dtype(kernel, expr->operands[1]) == last && last == expr->dtype;
  }
  return first == last && expr->dtype == (tn_expr_op_is(expr->op, TN_PREDICATE) ? TN_BOOL : first);
}

static void verify_expr(const tn_kernel *kernel, tn_id id) {
  const tn_expr *expr = tn_expr_at(kernel, id);
  for (int i = 0; i < tn_expr_child_count(expr); i++) {
    tn_id child = tn_expr_child(expr, i);
    require(kernel, child < id, "expression", id, "operands come first");
    require(kernel, is_index(kernel, child) == takes_indices(expr->op), "expression", id, "indices are not values");
  }
  require(kernel, is_well_typed(kernel, expr), "expression", id, "types agree");
  if (expr->op == TN_EXPR_QUOTIENT || expr->op == TN_EXPR_RESIDUE) {
    require(kernel, tn_expr_at(kernel, expr->operands[0])->low >= 0, "expression", id, "dividends are not negative");
  }
}

void tn_kernel_verify(const tn_kernel *kernel) {
  for (tn_id id = 0; id < kernel->exprs.count; id++) verify_expr(kernel, id);
  tn_axis_set reduced = tn_kernel_reduced_axes(kernel);
  for (uint32_t i = 0; i < kernel->reductions.count; i++) {
    const tn_reduction *reduction = &kernel->reductions.at[i];
    const tn_expr *value = tn_expr_at(kernel, reduction->value), *init = tn_expr_at(kernel, reduction->init);
    require(kernel, value->dtype == init->dtype && value->dtype == tn_expr_dtype(kernel, reduction->combined),
            "reduction", i, "types agree");
    require(kernel, value->phase <= reduction->phase && init->phase <= reduction->phase, "reduction", i,
            "a total is used only in later phases");
    require(kernel, (init->axes & reduced) == 0, "reduction", i, "a row has one initial value");
  }
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    const tn_store *store = &kernel->stores.at[i];
    const tn_kernel_buffer *buffer = &kernel->buffers.at[store->buffer];
    const tn_expr *value = tn_expr_at(kernel, store->value), *index = tn_expr_at(kernel, store->index);
    require(kernel, buffer->is_written && buffer->dtype == value->dtype, "store", i, "its buffer takes its value");
    require(kernel, !store->is_per_row || ((value->axes | index->axes) & reduced) == 0, "store", i,
            "a row's store is the same all along the row");
  }
}
