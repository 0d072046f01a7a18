#include "kernel/ir/kernel.h"

#include "base/numbers.h"

const tn_expr_info tn_expr_ops[TN_EXPR_OP_COUNT] = {
#define TN_EXPR(id, ...) {__VA_ARGS__},
#include "kernel/ir/exprs.def"
#undef TN_EXPR
};

tn_kernel *tn_kernel_create(tn_arena *arena, const char *name) {
  tn_kernel *kernel = TN_NEW(arena, tn_kernel, 1);
  kernel->arena = arena;
  kernel->name = name;
  return kernel;
}

tn_dtype tn_storage_dtype(tn_dtype dtype) {
  bool is_native = dtype == TN_BOOL || dtype == TN_I8 || tn_dtype_bytes(dtype) > 1;
  return is_native ? dtype : TN_U8;
}

uint32_t tn_kernel_use_buffer(tn_kernel *kernel, tn_id value, tn_type type) {
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    if (kernel->buffers.at[i].value == value) return i;
  }
  TN_PUSH(kernel->arena, kernel->buffers,
          {.value = value, .dtype = tn_storage_dtype(type.dtype), .elements = tn_type_elements(type)});
  return kernel->buffers.count - 1;
}

int64_t tn_kernel_points(const tn_kernel *kernel) {
  int64_t points = 1;
  for (uint32_t i = 0; i < kernel->axes.count; i++) points *= kernel->axes.at[i].extent;
  return points;
}

tn_axis_set tn_kernel_reduced_axes(const tn_kernel *kernel) {
  tn_axis_set reduced = 0;
  for (uint32_t i = 0; i < kernel->axes.count; i++) reduced |= (tn_axis_set)kernel->axes.at[i].is_reduced << i;
  return reduced;
}

int tn_kernel_store_phase(const tn_kernel *kernel, const tn_store *store) {
  int64_t phase = tn_max(tn_expr_at(kernel, store->value)->phase, tn_expr_at(kernel, store->guard)->phase);
  return (int)tn_max(phase, tn_expr_at(kernel, store->index)->phase);
}

int tn_kernel_last_phase(const tn_kernel *kernel) {
  int64_t last = 0;
  for (uint32_t i = 0; i < kernel->reductions.count; i++) last = tn_max(last, kernel->reductions.at[i].phase + 1);
  return (int)last;
}

bool *tn_kernel_find_missing(const tn_kernel *kernel, const tn_ids *exprs, const bool *is_known, tn_arena *arena) {
  bool *is_needed = TN_NEW(arena, bool, kernel->exprs.count);
  for (uint32_t i = 0; i < exprs->count; i++) is_needed[exprs->at[i]] = true;
  for (tn_id id = kernel->exprs.count; id-- > 0;) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (is_known && is_known[id]) is_needed[id] = false;
    for (int i = 0; is_needed[id] && i < tn_expr_child_count(expr); i++) is_needed[tn_expr_child(expr, i)] = true;
  }
  return is_needed;
}

bool *tn_kernel_find_needed(const tn_kernel *kernel, const tn_ids *exprs, tn_arena *arena) {
  return tn_kernel_find_missing(kernel, exprs, NULL, arena);
}

bool *tn_kernel_find_live(const tn_kernel *kernel, tn_arena *arena) {
  tn_ids used = {0};
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    TN_PUSH(arena, used, kernel->stores.at[i].index);
    TN_PUSH(arena, used, kernel->stores.at[i].value);
    TN_PUSH(arena, used, kernel->stores.at[i].guard);
  }
  for (uint32_t i = 0; i < kernel->reductions.count; i++) {
    TN_PUSH(arena, used, kernel->reductions.at[i].value);
    TN_PUSH(arena, used, kernel->reductions.at[i].init);
    TN_PUSH(arena, used, kernel->reductions.at[i].combined);
  }
  return tn_kernel_find_needed(kernel, &used, arena);
}

int64_t tn_kernel_count_accesses(const tn_kernel *kernel, tn_arena *arena) {
  const bool *live = tn_kernel_find_live(kernel, arena);
  int64_t count = 0;
  for (tn_id id = 0; id < kernel->exprs.count; id++) count += live[id] && tn_expr_at(kernel, id)->op == TN_EXPR_LOAD;
  for (uint32_t i = 0; i < kernel->stores.count; i++) count += !kernel->stores.at[i].is_per_row;
  return count;
}

tn_id tn_reduction_find_supplied(const tn_kernel *kernel, tn_expr_op op, uint32_t reduction) {
  tn_dtype dtype = tn_expr_dtype(kernel, kernel->reductions.at[reduction].value);
  return tn_expr_find(kernel, (tn_expr){.op = op, .dtype = dtype, .number = reduction});
}

tn_expr_op tn_reduction_op(const tn_kernel *kernel, uint32_t reduction) {
  const tn_expr *combined = tn_expr_at(kernel, kernel->reductions.at[reduction].combined);
  if (!tn_expr_op_is(combined->op, TN_SYMMETRIC) || tn_expr_op_is(combined->op, TN_PREDICATE)) return TN_EXPR_CONSTANT;
  const tn_expr *x = tn_expr_at(kernel, combined->operands[0]), *y = tn_expr_at(kernel, combined->operands[1]);
  bool on_both = (x->op == TN_EXPR_LEFT && y->op == TN_EXPR_RIGHT) || (x->op == TN_EXPR_RIGHT && y->op == TN_EXPR_LEFT);
  return on_both && x->number == reduction && y->number == reduction ? combined->op : TN_EXPR_CONSTANT;
}

static bool needs_previous(const tn_kernel *kernel, tn_id id) {
  bool *needs = TN_NEW(kernel->arena, bool, id + 1);
  for (tn_id i = 0; i <= id; i++) {
    const tn_expr *expr = tn_expr_at(kernel, i);
    needs[i] = expr->op == TN_EXPR_PREVIOUS;
    for (int child = 0; child < tn_expr_child_count(expr); child++) needs[i] |= needs[tn_expr_child(expr, child)];
  }
  return needs[id];
}

bool tn_kernel_reads_previous(const tn_kernel *kernel) {
  bool reads = false;
  for (uint32_t i = 0; i < kernel->stores.count; i++) reads |= needs_previous(kernel, kernel->stores.at[i].value);
  return reads;
}

tn_id tn_store_addend(const tn_kernel *kernel, const tn_store *store) {
  const tn_expr *value = tn_expr_at(kernel, store->value);
  for (int i = 0; value->op == TN_EXPR_ADD && i < 2; i++) {
    const tn_expr *previous = tn_expr_at(kernel, value->operands[i]);
    tn_id addend = value->operands[1 - i];
    bool is_own = previous->op == TN_EXPR_PREVIOUS && previous->number == store->buffer;
    if (is_own && !needs_previous(kernel, addend)) return addend;
  }
  return TN_NO_ID;
}

static uint64_t hash_expr(const tn_expr *expr) {
  uint64_t hash = tn_hash_word((uint64_t)expr->op << 8 | expr->dtype, (uint64_t)expr->number);
  for (int i = 0; i < tn_expr_child_count(expr); i++) hash = tn_hash_word(hash, tn_expr_child(expr, i));
  for (int i = 0; i < expr->term_count; i++) hash = tn_hash_word(hash, (uint64_t)expr->terms[i].factor);
  return hash;
}

typedef struct {
  const tn_kernel *kernel;
  const tn_expr *expr;
} lookup;

static bool matches(const void *key, tn_id id) {
  const lookup *wanted = key;
  const tn_expr *a = wanted->expr, *b = tn_expr_at(wanted->kernel, id);
  if (a->op != b->op || a->dtype != b->dtype || a->number != b->number || a->term_count != b->term_count) return false;
  for (int i = 0; i < tn_expr_child_count(a); i++) {
    if (tn_expr_child(a, i) != tn_expr_child(b, i)) return false;
    if (a->term_count > 0 && a->terms[i].factor != b->terms[i].factor) return false;
  }
  return true;
}

tn_id tn_expr_find(const tn_kernel *kernel, tn_expr expr) {
  return tn_table_find(&kernel->interned, hash_expr(&expr), matches, &(lookup){kernel, &expr});
}

tn_id tn_expr_intern(tn_kernel *kernel, tn_expr expr) {
  tn_id id = tn_expr_find(kernel, expr);
  if (id != TN_NO_ID) return id;
  /* These may differ at every point, whatever their operands do. */
  if (expr.op == TN_EXPR_PREVIOUS || (tn_expr_op_is(expr.op, TN_SUPPLIED) && expr.op != TN_EXPR_TOTAL))
    expr.axes = ~(tn_axis_set)0;
  for (int i = 0; i < tn_expr_child_count(&expr); i++) {
    const tn_expr *child = tn_expr_at(kernel, tn_expr_child(&expr, i));
    expr.axes |= child->axes;
    expr.phase = (int)tn_max(expr.phase, child->phase);
  }
  expr.terms = expr.term_count == 0 ? NULL : TN_COPY(kernel->arena, tn_term, expr.terms, expr.term_count);
  id = kernel->exprs.count;
  TN_PUSH(kernel->arena, kernel->exprs, expr);
  tn_table_insert(kernel->arena, &kernel->interned, hash_expr(&expr), id);
  return id;
}

int64_t tn_kernel_count_points(const tn_kernel *kernel, tn_axis_set axes) {
  int64_t points = 1;
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++)
    points *= axes >> axis & 1 ? kernel->axes.at[axis].extent : 1;
  return points;
}

int tn_expr_count_ops(const tn_expr *expr) {
  enum { LIBRARY_OPS = 12 };
  if (expr->op == TN_EXPR_CONSTANT || tn_expr_op_is(expr->op, TN_INDEX)) return 0;
  return tn_expr_op_is(expr->op, TN_LIBRARY) ? LIBRARY_OPS : 1;
}

int64_t tn_kernel_count_ops(const tn_kernel *kernel, tn_arena *arena) {
  const bool *live = tn_kernel_find_live(kernel, arena);
  int64_t count = 1;
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && (expr->axes != 0 || tn_kernel_points(kernel) == 1)) count += tn_expr_count_ops(expr);
  }
  return count;
}
