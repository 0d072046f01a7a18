/* A slot's stride is a guess from a few points of the kernels that touch it. A wrong one can only cost time, since any
 * stride gives a permutation of the slot, which all its accesses share. */
#include "compile/lanes.h"

#include "base/numbers.h"
#include "kernel/ir/index.h"

enum {
  LONG_STRIDE_ELEMS = 32,  /* a lane with so many elements fills vectors by itself */
  MOST_STRIDE_ELEMS = 256, /* a longer one may well be a table, whose rows would have to be gathered */
  MOST_PROBED_STEP = 4096,
};

typedef struct {
  uint32_t slot;
  tn_id index;
} slot_access;

typedef struct {
  const tn_kernel *kernel;
  TN_VEC(slot_access) accesses;
  bool is_done;
} launch;

static launch describe_launch(const tn_step *step, const tn_jobs *jobs, tn_arena *arena) {
  const tn_kernel *kernel = jobs->at[step->kernel].kernel;
  launch own = {.kernel = kernel};
  const bool *live = tn_kernel_find_live(kernel, arena);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && expr->op == TN_EXPR_LOAD)
      TN_PUSH(arena, own.accesses, {step->slots.at[expr->number], expr->operands[0]});
  }
  for (uint32_t i = 0; i < kernel->stores.count; i++)
    TN_PUSH(arena, own.accesses, {step->slots.at[kernel->stores.at[i].buffer], kernel->stores.at[i].index});
  return own;
}

/* Every index, at one position along one axis. The other axes and all values from data are 0. */
static const int64_t *evaluate_indices(const tn_kernel *kernel, uint32_t axis, int64_t position, tn_arena *arena) {
  int64_t *values = TN_NEW(arena, int64_t, kernel->exprs.count);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (expr->op == TN_EXPR_AXIS && expr->number == axis) values[id] = position;
    if (expr->op == TN_EXPR_QUOTIENT) values[id] = values[expr->operands[0]] / expr->number;
    if (expr->op == TN_EXPR_RESIDUE) values[id] = values[expr->operands[0]] % expr->number;
    if (expr->op == TN_EXPR_AFFINE) values[id] = expr->number;
    for (int i = 0; i < expr->term_count; i++) values[id] += expr->terms[i].factor * values[expr->terms[i].index];
  }
  return values;
}

/* If that step along an axis takes some access to its slot's next lane, it does so for the others too. */
static bool try_step(const tn_lanes *lanes, const tn_plan *plan, const launch *own, uint32_t axis, int64_t step,
                     tn_arena *arena) {
  const int64_t *first = evaluate_indices(own->kernel, axis, 0, arena),
                *last = evaluate_indices(own->kernel, axis, step * (lanes->count - 1), arena);
  const slot_access *end = own->accesses.at + own->accesses.count;
  bool is_lane = false;
  for (const slot_access *a = own->accesses.at; a != end; a++) {
    int64_t stride = lanes->stride_elems[a->slot];
    is_lane |= stride > 0 && last[a->index] - first[a->index] == stride * (lanes->count - 1);
  }
  for (const slot_access *a = own->accesses.at; is_lane && a != end; a++) {
    const tn_slot *slot = &plan->slots.at[a->slot];
    int64_t span = last[a->index] - first[a->index], stride = span / (lanes->count - 1);
    bool fits = span > 0 && span % (lanes->count - 1) == 0 &&
                slot->size_bytes / tn_dtype_bytes(slot->dtype) % (stride * lanes->count) == 0;
    if (fits && lanes->stride_elems[a->slot] == 0) lanes->stride_elems[a->slot] = stride;
  }
  return is_lane;
}

static bool try_launch(const tn_lanes *lanes, const tn_plan *plan, const launch *own, tn_arena *arena) {
  bool knows_any = false;
  for (uint32_t i = 0; i < own->accesses.count; i++) knows_any |= lanes->stride_elems[own->accesses.at[i].slot] > 0;
  for (uint32_t axis = 0; knows_any && axis < own->kernel->axes.count; axis++) {
    int64_t extent = own->kernel->axes.at[axis].extent;
    for (int64_t step = tn_min(extent / lanes->count, MOST_PROBED_STEP); step > 0; step--) {
      if (extent % (step * lanes->count) == 0 && try_step(lanes, plan, own, axis, step, arena)) return true;
    }
  }
  return false;
}

void tn_lanes_infer(const tn_lanes *lanes, const tn_plan *plan, const tn_jobs *jobs, tn_arena *arena) {
  if (lanes->count < TN_LEAST_LANES) return;
  tn_launches steps = tn_steps_list_launches(&plan->steps, arena);
  TN_VEC(launch) launches = {0};
  TN_FOR_EACH (step, steps) TN_PUSH(arena, launches, describe_launch(*step, jobs, arena));
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    tn_arena *scratch = tn_arena_create_scratch(arena);
    for (launch *own = launches.at; own != launches.at + launches.count; own++) {
      if (!own->is_done && try_launch(lanes, plan, own, scratch)) has_changed = own->is_done = true;
    }
    tn_arena_destroy(scratch);
  }
}

/* Arguments cannot be transposed, so a slot that may be used beside a long one stays like it. */
static bool is_transposed(const tn_lanes *lanes, const tn_plan *plan, uint32_t slot) {
  int64_t stride = lanes->stride_elems[slot];
  if (plan->slots.at[slot].kind != TN_SLOT_TEMPORARY || stride <= 1 || stride > MOST_STRIDE_ELEMS) return false;
  for (uint32_t i = 0; stride >= LONG_STRIDE_ELEMS && plan->slots.at[i].kind == TN_SLOT_ARGUMENT; i++) {
    if (lanes->stride_elems[i] > 0 && lanes->stride_elems[i] % stride == 0) return false;
  }
  return true;
}

/* [outer, lane, inner] becomes [outer, inner, lane]. */
tn_id tn_lanes_place(const tn_lanes *lanes, const tn_plan *plan, uint32_t slot, tn_kernel *kernel, tn_id index) {
  const tn_slot *own = &plan->slots.at[slot];
  int64_t stride = lanes->stride_elems[slot], count = lanes->count;
  if (!is_transposed(lanes, plan, slot)) return index;
  tn_id outer_and_lane = tn_index_quotient(kernel, index, stride);
  tn_id placed = tn_index_scale_add(kernel, count, tn_index_residue(kernel, index, stride), outer_and_lane);
  if (own->size_bytes == stride * count * tn_dtype_bytes(own->dtype)) return placed;
  return tn_index_scale_add(kernel, count * (stride - 1), tn_index_quotient(kernel, outer_and_lane, count), placed);
}
