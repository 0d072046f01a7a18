#include "runtime/runner/binder.h"

#include <stdlib.h>

#include "base/numbers.h"

static size_t widest_step(const tn_steps *steps) {
  size_t most = 0;
  for (const tn_step *step = steps->at; step != steps->at + steps->count; step++) {
    most = (size_t)tn_max((int64_t)most, step->slots.count);
    for (int r = 0; r < step->region_count; r++)
      most = (size_t)tn_max((int64_t)most, (int64_t)widest_step(&step->regions[r]));
  }
  return most;
}

tn_status tn_binder_init(tn_binder *binder, const tn_plan *plan, tn_device *device, tn_memory *memory, tn_error *err) {
  size_t slot_count = plan->slots.count,
         whole_count = (size_t)plan->info.parameter_count + (size_t)plan->info.result_count + 3;
  *binder = (tn_binder){.spans = calloc(slot_count + 1, sizeof(tn_span)),
                        .uses = calloc(whole_count + widest_step(&plan->steps), sizeof(tn_use)),
                        .plan = plan,
                        .device = device,
                        .memory = memory,
                        .homes = calloc(slot_count + 1, sizeof(tn_allocation *)),
                        .home_of = calloc(slot_count + 1, sizeof(uint32_t)),
                        .row_offsets_bytes = calloc(slot_count + 1, sizeof(int64_t))};
  if (!binder->spans || !binder->uses || !binder->homes || !binder->home_of || !binder->row_offsets_bytes)
    return TN_FAIL_HOST_MEMORY(err);
  if (plan->info.participant_count > 1)
    TN_TRY(tn_allocation_create(memory, sizeof binder->participant, &binder->participant, err, &binder->number));
  if (plan->info.constant_bytes == 0) return TN_OK;
  return tn_allocation_create(memory, plan->info.constant_bytes, plan->constants, err, &binder->constants);
}

void tn_binder_deinit(tn_binder *binder) {
  tn_allocation_destroy(binder->constants);
  tn_allocation_destroy(binder->number);
  free(binder->spans);
  free(binder->uses);
  free((void *)binder->homes);
  free(binder->home_of);
  free(binder->row_offsets_bytes);
}

void tn_binder_set_participant(tn_binder *binder, int participant) {
  if (participant != binder->participant) tn_allocation_discard(binder->number);
  binder->participant = participant;
}

static bool is_given(const tn_slot *slot) { return slot->kind == TN_SLOT_ARGUMENT || slot->kind == TN_SLOT_RESULT; }

/* The caller's allocation for a slot, or NULL if the plan has its own. */
static tn_allocation *given_for(const tn_slot *slot, tn_allocation *const *arguments, tn_allocation *const *results) {
  return is_given(slot) ? (slot->kind == TN_SLOT_ARGUMENT ? arguments : results)[slot->index] : NULL;
}

/* ---- All at once ---- */

/* Yields where its span will be. */
static const tn_span *add_use(tn_binder *binder, tn_allocation *allocation, bool writes) {
  static const tn_span nowhere;
  if (!allocation) return &nowhere;
  binder->uses[binder->use_count] = (tn_use){.allocation = allocation, .writes = writes};
  return &binder->uses[binder->use_count++].span;
}

static tn_status pin_everything(tn_binder *binder, tn_allocation *const *arguments, tn_allocation *const *results,
                                tn_error *err) {
  const tn_plan *plan = binder->plan;
  const tn_slot *slots = plan->slots.at;
  binder->use_count = 0;
  const tn_span *temporaries = add_use(binder, binder->temporaries, true),
                *constants = add_use(binder, binder->constants, false);
  const tn_span *number = add_use(binder, binder->number, false);
  const tn_use *given = binder->uses + binder->use_count;
  for (uint32_t i = 0; i < plan->slots.count; i++)
    add_use(binder, given_for(&slots[i], arguments, results), tn_slot_is_written(plan, &slots[i]));
  TN_TRY(tn_memory_pin(binder->memory, binder->uses, binder->use_count, err));
  for (uint32_t i = 0; i < plan->slots.count; i++) {
    if (is_given(&slots[i])) {
      binder->spans[i] = given++->span;
    } else if (slots[i].kind == TN_SLOT_ROW) {
      binder->spans[i] = (tn_span){0};
    } else {
      binder->spans[i] = slots[i].kind == TN_SLOT_CONSTANT      ? *constants
                         : slots[i].kind == TN_SLOT_PARTICIPANT ? *number
                                                                : *temporaries;
      binder->spans[i].offset_bytes += slots[i].offset_bytes;
    }
  }
  return TN_OK;
}

/* A run that fails part way has spoilt its donated arguments, so it is started only where it has a chance: where the
 * whole is too large, rather than where everything is full, and where what it adds has somewhere to go. */
static bool steps_may_fit(const tn_binder *binder) {
  const tn_plan *plan = binder->plan;
  const int64_t blocks[] = {plan->info.temporary_bytes, plan->info.constant_bytes};
  int64_t room_bytes = tn_memory_read_stats(binder->memory).limit_bytes - blocks[0] - blocks[1], donated_bytes = 0;
  int64_t largest_bytes = tn_max(blocks[0], blocks[1]);
  for (const tn_slot *slot = plan->slots.at; slot != plan->slots.at + plan->slots.count; slot++) {
    if (is_given(slot) && room_bytes >= 0) room_bytes -= tn_block_bytes(slot->size_bytes);
    largest_bytes = tn_max(largest_bytes, slot->size_bytes);
    if (slot->kind == TN_SLOT_ARGUMENT && plan->info.donated[slot->index]) donated_bytes += slot->size_bytes;
  }
  if (donated_bytes > 0 && plan->peak_live_bytes - donated_bytes > tn_memory_room_bytes(binder->memory)) return false;
  if (largest_bytes > binder->device->target.max_region_bytes) return true;
  return room_bytes < 0 && tn_memory_can_spill(binder->memory);
}

tn_status tn_binder_begin(tn_binder *binder, tn_allocation *const *arguments, tn_allocation *const *results,
                          tn_error *err) {
  const tn_plan *plan = binder->plan;
  binder->is_stepwise = false;
  if (!binder->device->settings->check) {
    if (plan->info.temporary_bytes > 0)
      TN_TRY(tn_allocation_create(binder->memory, plan->info.temporary_bytes, NULL, err, &binder->temporaries));
    tn_status status = pin_everything(binder, arguments, results, err);
    if (status == TN_OK) return TN_OK;
    tn_allocation_destroy(binder->temporaries);
    binder->temporaries = NULL;
    if (status != TN_RESOURCE_EXHAUSTED || !steps_may_fit(binder)) return status;
  }
  binder->is_stepwise = true;
  for (uint32_t i = 0; i < plan->slots.count; i++) {
    const tn_slot *slot = &plan->slots.at[i];
    binder->homes[i] = slot->kind == TN_SLOT_PARTICIPANT ? binder->number : given_for(slot, arguments, results);
    binder->home_of[i] = i;
  }
  return TN_OK;
}

void tn_binder_end(tn_binder *binder) {
  if (!binder->is_stepwise) tn_memory_unpin(binder->memory, binder->uses, binder->use_count);
  tn_allocation_destroy(binder->temporaries);
  binder->temporaries = NULL;
  for (uint32_t i = 0; binder->is_stepwise && i < binder->plan->slots.count; i++) {
    tn_slot_kind kind = binder->plan->slots.at[i].kind;
    if (kind == TN_SLOT_TEMPORARY || kind == TN_SLOT_CONSTANT) tn_allocation_destroy(binder->homes[i]);
  }
}

/* ---- Step by step ---- */

uint32_t tn_binder_find_home(const tn_binder *binder, uint32_t slot, int64_t *out_offset_bytes) {
  const tn_slot *slots = binder->plan->slots.at;
  *out_offset_bytes = 0;
  for (slot = binder->home_of[slot]; slots[slot].kind == TN_SLOT_ROW; slot = binder->home_of[slots[slot].index])
    *out_offset_bytes += binder->row_offsets_bytes[slot];
  return slot;
}

static tn_status ensure_home(tn_binder *binder, uint32_t whole, tn_error *err) {
  const tn_slot *slot = &binder->plan->slots.at[whole];
  const void *image = slot->kind == TN_SLOT_CONSTANT ? binder->plan->constants + slot->offset_bytes : NULL;
  return binder->homes[whole]
             ? TN_OK
             : tn_allocation_create(binder->memory, slot->size_bytes, image, err, &binder->homes[whole]);
}

tn_status tn_binder_hold(tn_binder *binder, const uint32_t *slots, size_t count, tn_error *err) {
  if (!binder->is_stepwise) return TN_OK;
  int64_t offset_bytes;
  for (size_t i = 0; i < count; i++) {
    uint32_t whole = tn_binder_find_home(binder, slots[i], &offset_bytes);
    TN_TRY(ensure_home(binder, whole, err));
    binder->uses[i] =
        (tn_use){binder->homes[whole], .writes = tn_slot_is_written(binder->plan, &binder->plan->slots.at[whole])};
  }
  TN_TRY(tn_memory_pin(binder->memory, binder->uses, count, err));
  binder->use_count = count;
  for (size_t i = 0; i < count; i++) {
    tn_binder_find_home(binder, slots[i], &offset_bytes);
    binder->spans[slots[i]] = (tn_span){binder->uses[i].span.region, binder->uses[i].span.offset_bytes + offset_bytes};
  }
  return TN_OK;
}

void tn_binder_release(tn_binder *binder) {
  if (binder->is_stepwise) tn_memory_unpin(binder->memory, binder->uses, binder->use_count);
}

/* The bytes move beside the stream, so that must be done with both places. */
tn_status tn_binder_move_run(tn_binder *binder, const tn_step *step, tn_error *err) {
  tn_device *device = binder->device;
  uint32_t array = step->slots.at[1];
  int64_t size_bytes = binder->plan->slots.at[step->slots.at[0]].size_bytes;
  tn_place run = {device, binder->spans[step->slots.at[0]]};
  if (!binder->is_stepwise) {
    tn_span inside = tn_place_after((tn_place){device, binder->spans[array]}, step->offset_bytes).span;
    return step->kind == TN_STEP_PUT ? device->ops->copy(device, inside, run.span, size_bytes, err)
                                     : device->ops->copy(device, run.span, inside, size_bytes, err);
  }
  TN_TRY(ensure_home(binder, array, err));
  if (device->ops->finish) TN_TRY(device->ops->finish(device, err));
  return (step->kind == TN_STEP_PUT ? tn_allocation_write : tn_allocation_read)(
      binder->homes[array], step->offset_bytes, size_bytes, run, err);
}

/* No slot dies while a loop has its memory traded. */
void tn_binder_pass(tn_binder *binder, uint32_t time) {
  if (!binder->is_stepwise) return;
  const tn_plan *plan = binder->plan;
  for (uint32_t i = plan->first_dying[time]; i != TN_NO_ID; i = plan->slots.at[i].next_dying) {
    if (plan->slots.at[i].kind == TN_SLOT_ARGUMENT) {
      tn_allocation_discard(binder->homes[i]);
    } else {
      tn_allocation_destroy(binder->homes[i]);
      binder->homes[i] = NULL;
    }
  }
}

void tn_binder_move_row(tn_binder *binder, uint32_t row, int64_t trip) {
  const tn_slot *own = &binder->plan->slots.at[row], *stack = &binder->plan->slots.at[own->index];
  int64_t offset_bytes = own->is_reversed ? stack->size_bytes - (trip + 1) * own->size_bytes : trip * own->size_bytes;
  tn_span whole = binder->spans[own->index];
  binder->row_offsets_bytes[row] = offset_bytes;
  binder->spans[row] = trip < 0 ? (tn_span){0} : (tn_span){whole.region, whole.offset_bytes + offset_bytes};
}

void tn_binder_trade(tn_binder *binder, uint32_t first, uint32_t second) {
  tn_span span = binder->spans[first];
  binder->spans[first] = binder->spans[second];
  binder->spans[second] = span;
  uint32_t home = binder->home_of[first];
  binder->home_of[first] = binder->home_of[second];
  binder->home_of[second] = home;
}
