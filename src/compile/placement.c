/* Everything starts in the narrowest scope that suits its size, and only ever widens. A kernel that several threads
 * share needs its results where they all see them, and a result that they all see must be computed just once. So a
 * scalar, such as a counter or a condition, lives in every thread's registers, and needs no barrier. */
#include "compile/placement.h"

enum {
  MOST_REPEATED_POINTS = 16,  /* of a kernel that each thread of a team runs for itself */
  MOST_GROUP_POINTS = 4096,   /* likewise for each group of the grid */
  MOST_SHARED_BYTES = 49152,  /* that a CUDA kernel may declare */
  MOST_PRIVATE_BYTES = 16384, /* which on the CPU lie on the stack */
  ALIGN_BYTES = TN_GPU_ALIGN_BYTES,
};

typedef struct {
  const tn_plan *plan;
  const tn_jobs *jobs;
  const tn_target *target;
  tn_resident_layout placement;
  bool has_changed;
} placer;

static void widen(placer *p, tn_thread_scope *scope, tn_thread_scope least) {
  p->has_changed |= *scope < least;
  if (*scope < least) *scope = least;
}

static tn_thread_scope scope_by_size(const tn_target *target, const tn_slot *slot) {
  if (slot->kind == TN_SLOT_PARTICIPANT) return TN_SCOPE_THREAD;
  if (slot->kind != TN_SLOT_TEMPORARY || slot->size_bytes > tn_team_local_bytes(target, target->team))
    return TN_SCOPE_GRID;
  return target->team == TN_SCOPE_THREAD || slot->size_bytes <= tn_dtype_bytes(slot->dtype) ? TN_SCOPE_THREAD
                                                                                            : TN_SCOPE_GROUP;
}

static void spread_scopes(placer *p, const tn_steps *steps) {
  tn_thread_scope team = p->target->team;
  for (const tn_step *step = steps->at; step != steps->at + steps->count; step++) {
    for (int r = 0; r < step->region_count; r++) spread_scopes(p, &step->regions[r]);
    if (step->kind != TN_STEP_LAUNCH) continue;
    const tn_kernel *kernel = p->jobs->at[step->kernel].kernel;
    tn_thread_scope *own = &p->placement.job_scopes[step->kernel];
    int64_t points = tn_kernel_points(kernel);
    tn_thread_scope by_points = points <= MOST_REPEATED_POINTS ? TN_SCOPE_THREAD
                                : points <= MOST_GROUP_POINTS  ? TN_SCOPE_GROUP
                                                               : TN_SCOPE_GRID;
    widen(p, own, (tn_thread_scope)tn_min(by_points, team));
    for (uint32_t i = 0; i < step->slots.count; i++) {
      if (!kernel->buffers.at[i].is_written) continue;
      tn_thread_scope *stored = &p->placement.slot_scopes[step->slots.at[i]];
      widen(p, own, (tn_thread_scope)tn_min(*stored, team));
      widen(p, stored, *own);
    }
  }
}

static int64_t lay_out(const placer *p, tn_thread_scope scope, tn_arena *arena) {
  bool *is_chosen = TN_NEW(arena, bool, p->plan->slots.count);
  for (uint32_t i = 0; i < p->plan->slots.count; i++)
    is_chosen[i] = p->plan->slots.at[i].kind == TN_SLOT_TEMPORARY && p->placement.slot_scopes[i] == scope;
  return tn_plan_place_slots(p->plan, is_chosen, ALIGN_BYTES, arena);
}

/* Moves the scope's largest slots to the device's memory. */
static void evict(placer *p, tn_thread_scope scope) {
  int64_t largest_bytes = 0;
  const tn_slot *slots = p->plan->slots.at;
  tn_thread_scope *scopes = p->placement.slot_scopes;
  for (uint32_t i = 0; i < p->plan->slots.count; i++) {
    if (scopes[i] == scope && slots[i].kind == TN_SLOT_TEMPORARY)
      largest_bytes = tn_max(largest_bytes, slots[i].size_bytes);
  }
  for (uint32_t i = 0; i < p->plan->slots.count; i++) {
    if (scopes[i] == scope && slots[i].kind == TN_SLOT_TEMPORARY && slots[i].size_bytes == largest_bytes)
      widen(p, &scopes[i], TN_SCOPE_GRID);
  }
}

tn_resident_layout tn_place_resident(const tn_plan *plan, const tn_jobs *jobs, const tn_target *target,
                                     tn_arena *arena) {
  placer p = {plan,
              jobs,
              target,
              {TN_NEW(arena, tn_thread_scope, plan->slots.count), TN_NEW(arena, tn_thread_scope, jobs->count), {0}},
              true};
  for (uint32_t i = 0; i < plan->slots.count; i++)
    p.placement.slot_scopes[i] = scope_by_size(target, &plan->slots.at[i]);
  const int64_t most_bytes[] = {
      [TN_SCOPE_THREAD] = target->team == TN_SCOPE_THREAD ? MOST_PRIVATE_BYTES : INT64_MAX,
      [TN_SCOPE_GROUP] = tn_max(tn_min(target->shared_bytes, MOST_SHARED_BYTES) - TN_RESIDENT_PARTS_BYTES, 0),
      [TN_SCOPE_GRID] = INT64_MAX};
  while (p.has_changed) {
    p.has_changed = false;
    spread_scopes(&p, &plan->steps);
    for (tn_thread_scope scope = TN_SCOPE_THREAD; scope <= TN_SCOPE_GRID && !p.has_changed; scope++) {
      p.placement.block_bytes[scope] = lay_out(&p, scope, arena);
      if (p.placement.block_bytes[scope] > most_bytes[scope]) evict(&p, scope);
    }
  }
  return p.placement;
}
