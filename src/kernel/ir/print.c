/* The kernel IR as text, for dumps and tests. */
#include <inttypes.h>

#include "kernel/ir/kernel.h"

static bool has_number(tn_expr_op op) {
  return tn_expr_op_is(op, TN_INDEX | TN_SUPPLIED) || op == TN_EXPR_WITHIN || op == TN_EXPR_LOAD ||
         op == TN_EXPR_PREVIOUS;
}

static void print_expr(const tn_expr *expr, tn_text *text) {
  tn_text_print(text, "%s", tn_expr_ops[expr->op].name);
  if (has_number(expr->op)) tn_text_print(text, " %" PRId64, expr->number);
  if (expr->op == TN_EXPR_CONSTANT) tn_text_print(text, " %.17g", tn_dtype_decode(expr->dtype, (uint64_t)expr->number));
  for (int i = 0; i < tn_expr_child_count(expr); i++) {
    if (expr->term_count > 0) tn_text_print(text, " %+" PRId64 " *", expr->terms[i].factor);
    tn_text_print(text, " %%%u", tn_expr_child(expr, i));
  }
  if (tn_expr_op_is(expr->op, TN_INDEX)) {
    tn_text_print(text, " : %" PRId64 "..%" PRId64 "\n", expr->low, expr->high);
  } else {
    tn_text_print(text, " : %s\n", tn_dtypes[expr->dtype].name);
  }
}

void tn_kernel_print(const tn_kernel *kernel, tn_text *text) {
  tn_text_print(text, "kernel %s%s\n", kernel->name, kernel->stores_collide ? ", whose stores collide" : "");
  for (uint32_t i = 0; i < kernel->axes.count; i++) {
    const tn_axis *axis = &kernel->axes.at[i];
    tn_text_print(text, "  axis %u: %" PRId64 "%s\n", i, axis->extent, axis->is_reduced ? ", reduced" : "");
  }
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    const tn_kernel_buffer *buffer = &kernel->buffers.at[i];
    tn_text_print(text, "  buffer %u: %" PRId64 " x %s%s%s\n", i, buffer->elements, tn_dtypes[buffer->dtype].name,
                  buffer->is_written ? ", written" : "", buffer->is_aliased ? ", aliased" : "");
  }
  const bool *live = tn_kernel_find_live(kernel, text->arena);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    if (!live[id]) continue;
    tn_text_print(text, "  %%%u = ", id);
    print_expr(tn_expr_at(kernel, id), text);
  }
  for (uint32_t i = 0; i < kernel->reductions.count; i++) {
    const tn_reduction *reduction = &kernel->reductions.at[i];
    tn_text_print(text, "  reduction %u: %%%u from %%%u by %%%u, in phase %d\n", i, reduction->value, reduction->init,
                  reduction->combined, reduction->phase);
  }
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    const tn_store *store = &kernel->stores.at[i];
    tn_text_print(text, "  store %%%u to buffer %u at %%%u if %%%u%s\n", store->value, store->buffer, store->index,
                  store->guard, store->is_per_row ? ", once a row" : "");
  }
}
