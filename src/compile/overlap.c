/* Finds the launches that need nothing from those just before them, and so may run beside them.
 *
 * A run of launches starts with one that waits for all earlier work. The others neither read what the run writes nor
 * write what it reads, and no memory that the run uses is given to another value until it ends. */
#include "compile/steps.h"

enum {
  MOST_RUN_LAUNCHES = 8,
  MOST_LINGERING_BYTES = 32 << 20, /* that a run keeps past their last use */
};

static bool is_written(const tn_jobs *jobs, const tn_step *launch, uint32_t buffer) {
  return jobs->at[launch->kernel].kernel->buffers.at[buffer].is_written;
}

static bool conflict(const tn_plan *plan, const tn_jobs *jobs, const tn_step *a, const tn_step *b) {
  for (uint32_t i = 0; i < a->slots.count; i++) {
    for (uint32_t j = 0; j < b->slots.count; j++) {
      bool is_shared = tn_slot_whole(plan, a->slots.at[i]) == tn_slot_whole(plan, b->slots.at[j]);
      if (is_shared && (is_written(jobs, a, i) || is_written(jobs, b, j))) return true;
    }
  }
  return false;
}

static int64_t dying_bytes(const tn_plan *plan, const tn_step *launch) {
  int64_t total = 0;
  for (uint32_t i = 0; i < launch->slots.count; i++) {
    const tn_slot *slot = &plan->slots.at[launch->slots.at[i]];
    if (tn_slot_is_written(plan, slot) && slot->last == launch->time) total += slot->size_bytes;
  }
  return total;
}

static bool may_join(const tn_plan *plan, const tn_jobs *jobs, const tn_step *first, const tn_step *next) {
  if (next->kind != TN_STEP_LAUNCH || !jobs->at[next->kernel].order.follows_launch || next - first == MOST_RUN_LAUNCHES)
    return false;
  int64_t lingering_bytes = 0;
  for (const tn_step *member = first; member < next; member++) {
    if (conflict(plan, jobs, member, next)) return false;
    lingering_bytes += dying_bytes(plan, member);
  }
  return lingering_bytes <= MOST_LINGERING_BYTES;
}

static void mark_run(tn_plan *plan, const tn_jobs *jobs, const tn_step *first, const tn_step *last) {
  for (const tn_step *member = first; member <= last; member++) {
    jobs->at[member->kernel].order.runs_beside_previous = member > first;
    jobs->at[member->kernel].order.runs_beside_next = member < last;
    for (uint32_t i = 0; i < member->slots.count; i++) {
      tn_slot *slot = &plan->slots.at[member->slots.at[i]];
      slot->last = (uint32_t)tn_max(slot->last, last->time);
    }
  }
}

static void order_steps(tn_plan *plan, const tn_jobs *jobs, const tn_steps *steps) {
  for (uint32_t i = 0; i < steps->count; i++) {
    const tn_step *first = &steps->at[i];
    for (int r = 0; r < first->region_count; r++) order_steps(plan, jobs, &first->regions[r]);
    if (first->kind != TN_STEP_LAUNCH) continue;
    while (i + 1 < steps->count && may_join(plan, jobs, first, &steps->at[i + 1])) i++;
    mark_run(plan, jobs, first, &steps->at[i]);
  }
}

void tn_plan_overlap_launches(tn_plan *plan, const tn_jobs *jobs) { order_steps(plan, jobs, &plan->steps); }
