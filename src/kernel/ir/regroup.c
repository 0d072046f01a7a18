#include "kernel/ir/regroup.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "kernel/ir/index.h"

tn_substitution tn_substitution_make(tn_kernel *to, const tn_kernel *from, const tn_id *positions) {
  tn_substitution substitution = {to, from, .copies = tn_ids_unset(to->arena, from->exprs.count)};
  for (uint32_t axis = 0; axis < from->axes.count; axis++) {
    tn_id id = tn_expr_find(from, (tn_expr){.op = TN_EXPR_AXIS, .dtype = TN_I64, .number = axis});
    if (id != TN_NO_ID) substitution.copies[id] = positions[axis];
  }
  return substitution;
}

static tn_id copy_expr(tn_substitution *substitution, const tn_expr *old) {
  tn_kernel *to = substitution->to;
  if (old->op == TN_EXPR_AFFINE) {
    tn_term *terms = TN_COPY(to->arena, tn_term, old->terms, old->term_count);
    for (int i = 0; i < old->term_count; i++) terms[i].index = tn_substitute(substitution, terms[i].index);
    return tn_index_combine(to, terms, old->term_count, old->number);
  }
  tn_expr expr = {.op = old->op, .dtype = old->dtype, .number = old->number};
  for (int i = 0; i < tn_expr_child_count(old); i++) expr.operands[i] = tn_substitute(substitution, old->operands[i]);
  if (old->op == TN_EXPR_QUOTIENT) return tn_index_quotient(to, expr.operands[0], old->number);
  if (old->op == TN_EXPR_RESIDUE) return tn_index_residue(to, expr.operands[0], old->number);
  if (old->op == TN_EXPR_CLAMPED) return tn_index_clamped(to, expr.operands[0], old->number);
  if (old->op == TN_EXPR_LEFT || old->op == TN_EXPR_RIGHT || old->op == TN_EXPR_TOTAL)
    expr.number += substitution->first_reduction;
  if (old->op == TN_EXPR_TOTAL) {
    expr.axes = ~tn_kernel_reduced_axes(to);
    expr.phase = old->phase;
  }
  return tn_expr_make(to, expr);
}

tn_id tn_substitute(tn_substitution *substitution, tn_id expr) {
  if (substitution->copies[expr] == TN_NO_ID) {
    substitution->copies[expr] = copy_expr(substitution, tn_expr_at(substitution->from, expr));
  }
  return substitution->copies[expr];
}

void tn_substitute_sum(tn_substitution *substitution, tn_dtype dtype, int number, tn_id value) {
  tn_id sum = tn_expr_find(substitution->from, (tn_expr){.op = TN_EXPR_SUM, .dtype = dtype, .number = number});
  if (sum != TN_NO_ID) substitution->copies[sum] = value;
}

void tn_substitute_supplied(tn_substitution *substitution, tn_expr_op op, uint32_t reduction, tn_id value) {
  tn_id supplied = tn_reduction_find_supplied(substitution->from, op, reduction);
  if (supplied != TN_NO_ID) substitution->copies[supplied] = value;
}

tn_store tn_substitute_store(tn_substitution *substitution, const tn_store *store) {
  tn_store copy = *store;
  copy.value = tn_substitute(substitution, store->value);
  copy.index = tn_substitute(substitution, store->index);
  copy.guard = tn_substitute(substitution, store->guard);
  return copy;
}

tn_kernel *tn_kernel_create_like(const tn_kernel *kernel, tn_arena *arena) {
  tn_kernel *like = tn_kernel_create(arena, kernel->name);
  for (uint32_t i = 0; i < kernel->buffers.count; i++) TN_PUSH(arena, like->buffers, kernel->buffers.at[i]);
  like->stores_collide = kernel->stores_collide;
  return like;
}

void tn_substitute_body(tn_substitution *substitution) {
  const tn_kernel *from = substitution->from;
  tn_kernel *to = substitution->to;
  substitution->first_reduction = to->reductions.count;
  for (uint32_t i = 0; i < from->reductions.count; i++) {
    tn_reduction reduction = from->reductions.at[i];
    reduction.value = tn_substitute(substitution, reduction.value);
    reduction.init = tn_substitute(substitution, reduction.init);
    reduction.combined = tn_substitute(substitution, reduction.combined);
    TN_PUSH(to->arena, to->reductions, reduction);
  }
  for (uint32_t i = 0; i < from->stores.count; i++) {
    TN_PUSH(to->arena, to->stores, tn_substitute_store(substitution, &from->stores.at[i]));
  }
}

static tn_kernel *copy_body(tn_kernel *to, const tn_kernel *from, const tn_id *positions) {
  tn_substitution substitution = tn_substitution_make(to, from, positions);
  tn_substitute_body(&substitution);
  return to;
}

/* The strides at which an axis is cut, from its extent down to 1. Each divides the one before. */
typedef TN_VEC(int64_t) cuts;

static bool add_cut(tn_arena *arena, cuts *chain, int64_t stride) {
  for (uint32_t i = 0; i < chain->count; i++) {
    int64_t other = chain->at[i];
    if (other == stride || (other % stride != 0 && stride % other != 0)) return false;
  }
  if (stride > chain->at[0]) return false;
  TN_PUSH(arena, *chain, stride);
  for (uint32_t i = chain->count - 1; chain->at[i - 1] < stride; i--) {
    chain->at[i] = chain->at[i - 1];
    chain->at[i - 1] = stride;
  }
  return true;
}

const tn_kernel *tn_kernel_refine(const tn_kernel *kernel, tn_arena *arena) {
  cuts *chains = TN_NEW(arena, cuts, kernel->axes.count);
  bool changes = false;
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
    int64_t extent = kernel->axes.at[axis].extent;
    TN_PUSH(arena, chains[axis], extent);
    if (extent > 1) TN_PUSH(arena, chains[axis], 1);
    changes |= extent == 1;
  }
  const bool *live = tn_kernel_find_live(kernel, arena);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (!live[id] || (expr->op != TN_EXPR_QUOTIENT && expr->op != TN_EXPR_RESIDUE)) continue;
    for (int i = 0; i < tn_index_term_count(kernel, expr->operands[0]); i++) {
      tn_term term = tn_index_term(kernel, expr->operands[0], i);
      const tn_expr *atom = tn_expr_at(kernel, term.index);
      if (atom->op != TN_EXPR_AXIS || expr->number % term.factor != 0) continue;
      changes |= add_cut(arena, &chains[atom->number], llabs(expr->number / term.factor));
    }
  }
  if (!changes) return kernel;

  tn_kernel *refined = tn_kernel_create_like(kernel, arena);
  tn_id *positions = TN_NEW(arena, tn_id, kernel->axes.count);
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
    const cuts *chain = &chains[axis];
    positions[axis] = tn_index_constant(refined, 0);
    for (uint32_t i = 1; i < chain->count; i++) {
      tn_id part = tn_index_add_axis(refined, chain->at[i - 1] / chain->at[i], kernel->axes.at[axis].is_reduced);
      positions[axis] = tn_index_scale_add(refined, chain->at[i], part, positions[axis]);
    }
  }
  return tn_kernel_refine(copy_body(refined, kernel, positions), arena);
}

tn_kernel *tn_kernel_regroup(const tn_kernel *kernel, const tn_axis_set *groups, int group_count, uint32_t innermost,
                             tn_arena *arena) {
  tn_kernel *regrouped = tn_kernel_create_like(kernel, arena);
  tn_id positions[TN_MAX_AXES] = {0}, coords[TN_MAX_AXES];
  for (int group = 0; group < group_count; group++) {
    uint32_t members[TN_MAX_AXES];
    int64_t extents[TN_MAX_AXES];
    int count = 0;
    for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
      if (groups[group] >> axis & 1 && axis != innermost) members[count++] = axis;
    }
    if (groups[group] & tn_axis_only(innermost)) members[count++] = innermost;
    for (int i = 0; i < count; i++) extents[i] = kernel->axes.at[members[i]].extent;
    tn_ints shape = {extents, count};
    bool is_reduced = (groups[group] & tn_kernel_reduced_axes(kernel)) != 0;
    tn_index_unflatten(regrouped, tn_index_add_axis(regrouped, tn_ints_product(shape), is_reduced), shape, coords);
    for (int i = 0; i < count; i++) positions[members[i]] = coords[i];
  }
  return copy_body(regrouped, kernel, positions);
}

tn_kernel *tn_kernel_split_axis(const tn_kernel *kernel, uint32_t axis, int64_t lanes, tn_arena *arena) {
  tn_kernel *split = tn_kernel_create_like(kernel, arena);
  tn_id positions[TN_MAX_AXES];
  for (uint32_t i = 0; i < kernel->axes.count; i++)
    positions[i] =
        tn_index_add_axis(split, kernel->axes.at[i].extent / (i == axis ? lanes : 1), kernel->axes.at[i].is_reduced);
  tn_id lane = tn_index_add_axis(split, lanes, kernel->axes.at[axis].is_reduced);
  positions[axis] = tn_index_scale_add(split, lanes, positions[axis], lane);
  return copy_body(split, kernel, positions);
}

static tn_kernel *create_without(const tn_kernel *kernel, tn_axis_set dropped, tn_arena *arena) {
  tn_kernel *rest = tn_kernel_create_like(kernel, arena);
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
    if (!(dropped >> axis & 1)) tn_index_add_axis(rest, kernel->axes.at[axis].extent, kernel->axes.at[axis].is_reduced);
  }
  return rest;
}

/* Into a kernel without the dropped axes, at one of their points. */
static tn_substitution substitute_at(tn_kernel *to, const tn_kernel *from, tn_axis_set dropped, int64_t point) {
  tn_id positions[TN_MAX_AXES];
  for (uint32_t axis = from->axes.count, kept = to->axes.count; axis-- > 0;) {
    int64_t extent = from->axes.at[axis].extent;
    positions[axis] = dropped >> axis & 1 ? tn_index_constant(to, point % extent) : tn_index_of_axis(to, --kept);
    if (dropped >> axis & 1) point /= extent;
  }
  return tn_substitution_make(to, from, positions);
}

tn_kernel *tn_kernel_unroll(const tn_kernel *kernel, tn_axis_set axes, tn_arena *arena) {
  tn_kernel *unrolled = create_without(kernel, axes, arena);
  for (int64_t point = 0; point < tn_kernel_count_points(kernel, axes); point++) {
    tn_substitution at = substitute_at(unrolled, kernel, axes, point);
    tn_substitute_body(&at);
  }
  return unrolled;
}

/* At one step of the reductions, with these results so far. */
static tn_substitution substitute_step(tn_kernel *to, const tn_kernel *from, int64_t step, const tn_id *totals) {
  tn_substitution substitution = substitute_at(to, from, tn_kernel_reduced_axes(from), step);
  for (uint32_t r = 0; r < from->reductions.count; r++) {
    tn_substitute_supplied(&substitution, TN_EXPR_TOTAL, r, totals[r]);
    tn_substitute_supplied(&substitution, TN_EXPR_LEFT, r, totals[r]);
  }
  return substitution;
}

tn_kernel *tn_kernel_unroll_reductions(const tn_kernel *kernel, tn_arena *arena) {
  tn_kernel *unrolled = create_without(kernel, tn_kernel_reduced_axes(kernel), arena);
  int64_t length = tn_kernel_count_points(kernel, tn_kernel_reduced_axes(kernel));
  const tn_reduction *reductions = kernel->reductions.at;
  tn_id *totals = tn_ids_unset(arena, kernel->reductions.count);
  for (int phase = 0; phase < tn_kernel_last_phase(kernel); phase++) {
    tn_substitution at = substitute_step(unrolled, kernel, 0, totals);
    TN_FOR_REDUCTIONS (kernel, phase, r) totals[r] = tn_substitute(&at, reductions[r].init);
    for (int64_t step = 0; step < length; step++) {
      at = substitute_step(unrolled, kernel, step, totals);
      TN_FOR_REDUCTIONS (kernel, phase, r)
        tn_substitute_supplied(&at, TN_EXPR_RIGHT, r, tn_substitute(&at, reductions[r].value));
      TN_FOR_REDUCTIONS (kernel, phase, r) totals[r] = tn_substitute(&at, reductions[r].combined);
    }
  }
  for (int64_t step = 0; step < length; step++) {
    tn_substitution at = substitute_step(unrolled, kernel, step, totals);
    for (const tn_store *store = kernel->stores.at; store < kernel->stores.at + kernel->stores.count; store++) {
      if (store->is_per_row && step > 0) continue;
      tn_store copy = tn_substitute_store(&at, store);
      copy.is_per_row = false;
      TN_PUSH(arena, unrolled->stores, copy);
    }
  }
  return unrolled;
}

enum { LEAST_ROW_ELEMS = 16 };

/* The axis that moves overlapping windows along `taps`, whose stride is 1, if they are short or it has that stride too;
 * or else `taps`. */
static uint32_t find_sliding_axis(const tn_kernel *kernel, tn_id index, uint32_t taps) {
  int64_t window = kernel->axes.at[taps].extent, stride;
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
    bool overlaps = tn_index_stride(kernel, index, axis, &stride) && stride != 0 && llabs(stride) < window;
    int64_t extent = kernel->axes.at[axis].extent;
    if (overlaps && (window < LEAST_ROW_ELEMS ? extent >= LEAST_ROW_ELEMS : llabs(stride) == 1 && extent > window))
      return axis;
  }
  return taps;
}

static void weigh_access(const tn_kernel *kernel, uint32_t buffer, tn_id index, int64_t most_elements,
                         int64_t *weights) {
  int64_t elements = 1, least = INT64_MAX;
  uint32_t fastest = TN_NO_ID;
  bool jumps = false;
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
    if (!(tn_expr_at(kernel, index)->axes >> axis & 1)) continue;
    elements *= kernel->axes.at[axis].extent;
    int64_t stride;
    bool has_stride = tn_index_stride(kernel, index, axis, &stride);
    jumps |= !has_stride;
    if (!has_stride || llabs(stride) > least) continue;
    least = llabs(stride);
    fastest = axis;
  }
  /* A gather within rows has its neighbours along the axis that it jumps on. */
  if (fastest == TN_NO_ID || (jumps && least >= LEAST_ROW_ELEMS)) return;
  if (least == 1) fastest = find_sliding_axis(kernel, index, fastest);
  int64_t size_bytes = tn_min(elements, most_elements) * tn_dtype_bytes(kernel->buffers.at[buffer].dtype);
  weights[fastest] = weights[fastest] > INT64_MAX / 8 - size_bytes ? INT64_MAX / 8 : weights[fastest] + size_bytes;
}

int64_t *tn_kernel_weigh_axes(const tn_kernel *kernel, tn_arena *arena) {
  int64_t *weights = TN_NEW(arena, int64_t, kernel->axes.count);
  const bool *live = tn_kernel_find_live(kernel, arena);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && expr->op == TN_EXPR_LOAD)
      weigh_access(kernel, (uint32_t)expr->number, expr->operands[0], INT64_MAX, weights);
  }
  for (const tn_store *store = kernel->stores.at; store < kernel->stores.at + kernel->stores.count; store++) {
    /* However large its array, a row's own store is one access among those of all its points. */
    weigh_access(kernel, store->buffer, store->index, store->is_per_row ? 1 : INT64_MAX, weights);
  }
  return weights;
}

uint32_t tn_kernel_heaviest_axis(const tn_kernel *kernel, const int64_t *weights, tn_axis_set candidates) {
  uint32_t heaviest = TN_NO_ID;
  for (uint32_t axis = 0; axis < kernel->axes.count; axis++) {
    if (candidates >> axis & 1 && (heaviest == TN_NO_ID || weights[axis] >= weights[heaviest])) heaviest = axis;
  }
  return heaviest;
}
