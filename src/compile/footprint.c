/* The least memory that a plan needs, which it does when it runs a step at a time and all else spills. */
#include "base/numbers.h"
#include "compile/steps.h"

static int64_t add_saturating(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }

/* The slot that stands for this one's memory, or TN_NO_ID if that takes no room. */
static uint32_t representative(const tn_plan *plan, const uint32_t *argument_aliases, uint32_t slot) {
  slot = tn_slot_whole(plan, slot);
  bool is_argument = plan->slots.at[slot].kind == TN_SLOT_ARGUMENT;
  return is_argument && argument_aliases ? argument_aliases[plan->slots.at[slot].index] : slot;
}

static void measure_step(const tn_plan *plan, const uint32_t *aliases, const tn_step *step, tn_footprint *footprint) {
  int64_t step_bytes = 0;
  bool holds_one = step->kind == TN_STEP_FETCH || step->kind == TN_STEP_PUT;
  for (uint32_t i = 0; i < (holds_one ? 1 : step->slots.count); i++) {
    uint32_t slot = representative(plan, aliases, step->slots.at[i]), earlier = 0;
    while (representative(plan, aliases, step->slots.at[earlier]) != slot) earlier++;
    if (slot == TN_NO_ID || earlier < i) continue;
    step_bytes = add_saturating(step_bytes, tn_slot_padded_bytes(&plan->slots.at[slot]));
    footprint->demand.largest_bytes = tn_max(footprint->demand.largest_bytes, plan->slots.at[slot].size_bytes);
  }
  if (step_bytes <= footprint->demand.at_once_bytes) return;
  footprint->demand.at_once_bytes = step_bytes;
  footprint->widest_step = step;
}

static void measure_steps(const tn_plan *plan, const uint32_t *aliases, const tn_steps *steps,
                          tn_footprint *footprint) {
  for (const tn_step *step = steps->at; step != steps->at + steps->count; step++) {
    if (step->region_count == 0) measure_step(plan, aliases, step, footprint);
    for (int r = 0; r < step->region_count; r++) measure_steps(plan, aliases, &step->regions[r], footprint);
  }
}

tn_footprint tn_plan_measure(const tn_plan *plan, const uint32_t *argument_aliases) {
  tn_footprint footprint = {.demand.in_all_bytes = plan->peak_live_bytes};
  measure_steps(plan, argument_aliases, &plan->steps, &footprint);
  for (uint32_t i = 0; i < (uint32_t)plan->info.parameter_count; i++) {
    if (!plan->info.donated[i] && representative(plan, argument_aliases, i) == i)
      footprint.demand.in_all_bytes = add_saturating(footprint.demand.in_all_bytes, plan->slots.at[i].size_bytes);
  }
  return footprint;
}

int64_t tn_plan_find_peak(const tn_plan *plan, tn_arena *scratch) {
  double *change_bytes = TN_NEW(scratch, double, plan->end_time + 2), live_bytes = 0, peak_bytes = 0;
  for (uint32_t time = 0; time <= plan->end_time; time++) {
    for (uint32_t i = plan->first_dying[time]; i != TN_NO_ID; i = plan->slots.at[i].next_dying)
      change_bytes[time + 1] -= (double)plan->slots.at[i].size_bytes;
  }
  for (const tn_slot *slot = plan->slots.at; slot != plan->slots.at + plan->slots.count; slot++) {
    if (tn_slot_is_written(plan, slot)) change_bytes[slot->first] += (double)slot->size_bytes;
  }
  for (uint32_t time = 0; time <= plan->end_time; time++) {
    live_bytes += change_bytes[time];
    if (live_bytes > peak_bytes) peak_bytes = live_bytes;
  }
  return peak_bytes < 0x1p62 ? (int64_t)peak_bytes : (int64_t)1 << 62;
}
