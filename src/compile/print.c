/* A plan as text. A slot is written as its kind and its number or offset, and then its size in bytes. [i] marks
 * the row of a stack that a scan is on. */
#include <inttypes.h>

#include "compile/steps.h"

static void print_slot(const tn_plan *plan, uint32_t id, tn_text *text) {
  const tn_slot *slot = &plan->slots.at[tn_slot_whole(plan, id)];
  if (slot->kind == TN_SLOT_ARGUMENT || slot->kind == TN_SLOT_RESULT) {
    tn_text_print(text, " %s%u", slot->kind == TN_SLOT_ARGUMENT ? "arg" : "result", slot->index);
  } else if (slot->kind == TN_SLOT_PARTICIPANT) {
    tn_text_print(text, " participant");
  } else {
    tn_text_print(text, " %s@%" PRId64, slot->kind == TN_SLOT_CONSTANT ? "const" : "temp", slot->offset_bytes);
  }
  tn_text_print(text, "%s:%" PRId64, plan->slots.at[id].kind == TN_SLOT_ROW ? "[i]" : "",
                plan->slots.at[id].size_bytes);
}

static void print_steps(const tn_plan *plan, const tn_steps *steps, int indent, tn_text *text) {
  static const char *const names[] = {"launch",  "copy",     "while",   "case",  "send",
                                      "receive", "exchange", "foreign", "fetch", "put"};
  for (uint32_t i = 0; i < steps->count; i++) {
    const tn_step *step = &steps->at[i];
    tn_text_print(text, "%*s%s", indent, "", names[step->kind]);
    if (step->kind == TN_STEP_WHILE && step->trip_count >= 0)
      tn_text_print(text, " %" PRId64 " trips", step->trip_count);
    if (step->kind == TN_STEP_SEND || step->kind == TN_STEP_RECEIVE)
      tn_text_print(text, " channel %" PRId64, step->channel);
    for (uint32_t s = 0; s < step->slots.count; s++) {
      if (step->slots.at[s] != TN_NO_ID) print_slot(plan, step->slots.at[s], text);
    }
    if (step->kind == TN_STEP_FETCH || step->kind == TN_STEP_PUT)
      tn_text_print(text, " at %" PRId64, step->offset_bytes);
    if (step->kind == TN_STEP_EXCHANGE) tn_text_print(text, "  # %s", tn_collective_name(step->collective));
    if (step->kind == TN_STEP_FOREIGN) tn_text_print(text, "  # @%s", plan->foreign_calls.at[step->kernel]->target);
    if (step->kind == TN_STEP_LAUNCH) tn_text_print(text, "  # %s", plan->codes[step->kernel]->name);
    tn_text_print(text, "\n");
    for (int r = step->kind == TN_STEP_WHILE && step->trip_count >= 0; r < step->region_count; r++) {
      tn_text_print(text, "%*sregion %d\n", indent + 2, "", r);
      print_steps(plan, &step->regions[r], indent + 4, text);
    }
  }
}

const char *tn_plan_print(const tn_plan *plan) {
  tn_text text = {.arena = plan->arena};
  const tn_plan_info *info = &plan->info;
  tn_text_print(&text, "plan %s: %d kernels, %" PRId64 " bytes of temporaries, %" PRId64 " of constants\n", info->name,
                info->kernel_count, info->temporary_bytes, info->constant_bytes);
  print_steps(plan, &plan->steps, 2, &text);
  tn_text_print(&text, "  return");
  for (int i = 0; i < info->result_count; i++) print_slot(plan, plan->result_slots[i], &text);
  tn_text_print(&text, "\n");
  return tn_text_string(&text);
}
