/* From an optimised graph to steps over slots.
 *
 * Each stored value gets a slot of its own, except that an update, a loop or a large elementwise value takes over its
 * operand's when nothing else needs it. Once a region's steps are known, each of its results is moved into the slot
 * where it is wanted by merging the two, if their lifetimes allow; only otherwise is it copied. */
#include <string.h>

#include "base/numbers.h"
#include "compile/steps.h"
#include "passes/fuse/fuse.h"

/* A smaller output is not written over an input, which would make its kernel another one. */
enum { LEAST_REUSED_BYTES = 8 << 20 };

/* What only scheduling needs to know about a slot. */
typedef struct {
  uint32_t owner;        /* the region that may overwrite it, or TN_NO_ID */
  bool is_own_temporary; /* made by that region, and not yet given a purpose */
  uint32_t maker;        /* the job that writes it first, or TN_NO_ID */
  const uint32_t *maker_slots;
  int last_operand; /* of the loop in hand that it holds */
} slot_facts;

typedef struct {
  tn_plan *plan;
  const tn_target *target;
  bool fuses, has_donations;
  tn_text *refusals;
  tn_arena *scratch;
  TN_VEC(slot_facts) facts;
  tn_jobs jobs;
  uint32_t time, region_count;
} scheduler;

typedef struct {
  scheduler *s;
  uint32_t id;
  const tn_graph *graph;
  tn_steps *steps;
  uint32_t *slot_of; /* by root */
  tn_fusion fusion;
  uint32_t group; /* the one in hand */
  tn_id selector; /* of the latest case, and when it was first read */
  uint32_t selector_time;
} region;

static tn_slot *slot_at(const scheduler *s, uint32_t slot) { return &s->plan->slots.at[slot]; }

static uint32_t add_slot(scheduler *s, tn_slot slot, uint32_t owner) {
  slot.first = slot.last = s->time;
  TN_PUSH(s->plan->arena, s->plan->slots, slot);
  TN_PUSH(s->scratch, s->facts,
          {.owner = owner, .is_own_temporary = slot.kind == TN_SLOT_TEMPORARY, .maker = TN_NO_ID});
  return s->plan->slots.count - 1;
}

static uint32_t add_elements(region *r, tn_dtype dtype, int64_t count) {
  return add_slot(
      r->s, (tn_slot){.kind = TN_SLOT_TEMPORARY, .dtype = dtype, .size_bytes = count * tn_dtype_bytes(dtype)}, r->id);
}

static uint32_t add_temporary(region *r, tn_type type) { return add_elements(r, type.dtype, tn_type_elements(type)); }

static void touch(scheduler *s, uint32_t slot) {
  slot_at(s, slot)->last = (uint32_t)tn_max(slot_at(s, slot)->last, s->time);
}

static void merge_slot(scheduler *s, uint32_t slot, uint32_t into) {
  slot_at(s, into)->first = (uint32_t)tn_min(slot_at(s, into)->first, slot_at(s, slot)->first);
  slot_at(s, slot)->kind = TN_SLOT_MERGED;
  slot_at(s, slot)->index = into;
  touch(s, into);
}

static void add_step(region *r, tn_step step) {
  for (uint32_t i = 0; i < step.slots.count; i++) {
    if (step.slots.at[i] != TN_NO_ID) touch(r->s, step.slots.at[i]);
  }
  step.time = r->s->time++;
  TN_PUSH(r->s->plan->arena, *r->steps, step);
}

static void add_copy(region *r, uint32_t to, uint32_t from) {
  tn_step step = {.kind = TN_STEP_COPY, .launch_count = 1};
  TN_PUSH(r->s->plan->arena, step.slots, to);
  TN_PUSH(r->s->plan->arena, step.slots, from);
  if (slot_at(r->s, from)->size_bytes > 0) add_step(r, step);
}

static uint32_t copy_of(region *r, uint32_t slot) {
  const tn_slot *from = slot_at(r->s, slot);
  uint32_t copy =
      add_slot(r->s, (tn_slot){.kind = TN_SLOT_TEMPORARY, .dtype = from->dtype, .size_bytes = from->size_bytes}, r->id);
  add_copy(r, copy, slot);
  return copy;
}

/* Constants, tokens and the participant's number get their slots when they are first asked for. */
static uint32_t slot_of(region *r, tn_id value) {
  value = tn_graph_storage(r->graph, value);
  if (r->slot_of[value] == TN_NO_ID) {
    const tn_node *node = tn_graph_node(r->graph, value);
    tn_slot constant = {.kind = node->op == TN_OP_PARTICIPANT ? TN_SLOT_PARTICIPANT : TN_SLOT_CONSTANT,
                        .dtype = node->type.dtype,
                        .size_bytes = tn_type_bytes(node->type),
                        .data = node->data};
    r->slot_of[value] = add_slot(r->s, constant, TN_NO_ID);
  }
  return r->slot_of[value];
}

/* Whether the group in hand is the last to need a root, and its region may overwrite that. */
static bool is_expendable(region *r, tn_id value) {
  uint32_t slot = slot_of(r, value);
  return r->s->facts.at[slot].owner == r->id && r->fusion.last_readers[value] == r->group;
}

static void add_launch(region *r, tn_job job, uint32_t *slots);

/* Filling it again reads nothing, as a copy would. */
static uint32_t refill(region *r, tn_id splat) {
  tn_group alone = {TN_GROUP_LOOP, {tn_elements_of(r->graph, splat), 1, 1}, .members = {&splat, 1, 1}};
  uint32_t slot = add_temporary(r, tn_type_of(r->graph, splat));
  add_launch(r, tn_lower_group(&r->fusion.root_set, &alone, r->s->scratch),
             TN_COPY(r->s->plan->arena, uint32_t, &slot, 1));
  return slot;
}

/* A slot that holds operand `i` of `node`, and that the node may overwrite. */
static uint32_t take_operand(region *r, const tn_node *node, int i, bool is_read_again) {
  uint32_t slot = slot_of(r, node->operands[i]);
  tn_id value = tn_graph_storage(r->graph, node->operands[i]);
  if (is_expendable(r, value) && !is_read_again) return slot;
  return tn_graph_node(r->graph, value)->is_splat && slot_at(r->s, slot)->size_bytes > 0 ? refill(r, value)
                                                                                         : copy_of(r, slot);
}

/* Whether the kernel can write buffer `written` over buffer `read`: each point loads only what it then replaces. */
static bool may_overwrite(const scheduler *s, const tn_job *job, uint32_t written, uint32_t read) {
  const tn_kernel *kernel = job->kernel;
  bool is_epilogue = job->kind == TN_JOB_GEMM && read >= job->template_buffer_count;
  /* Other threads of a row may load late, but then nothing uses what they get. That is still a race, which OpenCL
   * leaves undefined, and which tools report in a team's shared memory. */
  bool may_race = s->target->dialect != TN_DIALECT_OPENCL && s->target->team <= TN_SCOPE_THREAD;
  bool ends_each_row = may_race && kernel->stores.count == 1 && kernel->stores.at[0].is_per_row;
  if ((job->kind != TN_JOB_LOOP && !is_epilogue) || (kernel->reductions.count > 0 && !ends_each_row) ||
      kernel->stores_collide)
    return false;
  const tn_store *store = kernel->stores.at;
  while (store->buffer != written) store++;
  if (tn_dtype_bytes(kernel->buffers.at[written].dtype) != tn_dtype_bytes(kernel->buffers.at[read].dtype)) return false;
  const bool *live = tn_kernel_find_live(kernel, s->scratch);
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (live[id] && expr->op == TN_EXPR_LOAD && expr->number == read && expr->operands[0] != store->index) return false;
  }
  return true;
}

/* If the job can write `written` over whichever of its buffers are in `slot`, marks them so and returns true. */
static bool try_overwrite(scheduler *s, const tn_job *job, const uint32_t *slots, uint32_t written, uint32_t slot) {
  tn_kernel_buffer *buffers = job->kernel->buffers.at;
  for (uint32_t i = 0; i < job->kernel->buffers.count; i++) {
    if (slots[i] == slot && (buffers[i].is_written || !may_overwrite(s, job, written, i))) return false;
  }
  for (uint32_t i = 0; i < job->kernel->buffers.count; i++) {
    if (slots[i] == slot) buffers[i].is_aliased = buffers[written].is_aliased = true;
  }
  return true;
}

static uint32_t take_updated_operand(region *r, const tn_job *job, const uint32_t *slots, uint32_t written) {
  tn_id value = job->kernel->buffers.at[written].value, update = tn_graph_producer(r->graph, value);
  const tn_node *node = tn_graph_node(r->graph, update);
  int operand = (int)(value - update);
  bool is_read_again = !try_overwrite(r->s, job, slots, written, slot_of(r, node->operands[operand]));
  for (int later = operand + 1; later < node->result_count; later++) {
    is_read_again |= slot_of(r, node->operands[later]) == slot_of(r, node->operands[operand]);
  }
  return take_operand(r, node, operand, is_read_again);
}

/* Whether a routine will write its first result over its first operand, or over a copy if it must. Marks the two so. */
static bool try_routine_in_place(region *r, const tn_job *job) {
  const tn_routine *routine = &job->routine;
  tn_kernel_buffer *operand = &job->kernel->buffers.at[routine->operands[0]];
  bool may = tn_routine_works_in_place(routine) && is_expendable(r, operand->value);
  if (!may && !tn_routine_updates(routine->node)) return false;
  operand->is_aliased = job->kernel->buffers.at[routine->results[0]].is_aliased = true;
  return true;
}

/* A large temporary that dies in this kernel and that `written` can replace, or TN_NO_ID. A result is left free to move
 * into the place where its region wants it, unless that region has no such places. */
static uint32_t take_dying_input(region *r, const tn_job *job, const uint32_t *slots, uint32_t written) {
  const tn_kernel_buffer *buffers = job->kernel->buffers.at, *own = &buffers[written];
  bool is_result = r->fusion.last_readers[own->value] == TN_NO_ID;
  if (own->elements * tn_dtype_bytes(own->dtype) < LEAST_REUSED_BYTES ||
      (is_result && (r->id != 0 || r->s->has_donations)))
    return TN_NO_ID;
  for (uint32_t i = 0; i < job->kernel->buffers.count; i++) {
    bool is_alike = !buffers[i].is_written && buffers[i].elements == own->elements && buffers[i].dtype == own->dtype;
    if (is_alike && r->s->facts.at[slots[i]].is_own_temporary && is_expendable(r, buffers[i].value) &&
        try_overwrite(r->s, job, slots, written, slots[i]))
      return slots[i];
  }
  return TN_NO_ID;
}

static void add_launch(region *r, tn_job job, uint32_t *slots) {
  scheduler *s = r->s;
  bool follows_launch = r->steps->count > 0 && r->steps->at[r->steps->count - 1].kind == TN_STEP_LAUNCH;
  job.order.follows_launch = follows_launch && job.kind != TN_JOB_RESIDENT && s->jobs.count > 0 &&
                             s->jobs.at[r->steps->at[r->steps->count - 1].kernel].kind != TN_JOB_RESIDENT;
  uint32_t count = job.kernel->buffers.count;
  for (uint32_t i = 0; i < count; i++) job.kernel->buffers.at[i].is_stable = s->facts.at[slots[i]].owner == TN_NO_ID;
  add_step(
      r, (tn_step){.kind = TN_STEP_LAUNCH, .slots = {slots, count, count}, .kernel = s->jobs.count, .launch_count = 1});
  TN_PUSH(s->scratch, s->jobs, job);
}

static void schedule_kernel(region *r, const tn_group *group) {
  scheduler *s = r->s;
  tn_job job = tn_lower_group(&r->fusion.root_set, group, s->scratch);
  const tn_kernel_buffer *buffers = job.kernel->buffers.at;
  uint32_t count = job.kernel->buffers.count, *slots = tn_ids_unset(s->plan->arena, count);
  if (job.kernel->stores.count == 0 && job.kind != TN_JOB_ROUTINE) return;
  for (uint32_t i = 0; i < count; i++) {
    if (!buffers[i].is_written) slots[i] = slot_of(r, buffers[i].value);
  }
  for (uint32_t i = 0; i < count; i++) {
    if (!buffers[i].is_written) continue;
    if (group->kind == TN_GROUP_UPDATE) {
      slots[i] = take_updated_operand(r, &job, slots, i);
    } else if (job.kind == TN_JOB_ROUTINE && i == job.routine.results[0] && try_routine_in_place(r, &job)) {
      slots[i] = take_operand(r, job.routine.node, 0, false);
    } else if ((slots[i] = take_dying_input(r, &job, slots, i)) == TN_NO_ID) {
      slots[i] = add_elements(r, buffers[i].dtype, buffers[i].elements);
      s->facts.at[slots[i]].maker = s->jobs.count;
      s->facts.at[slots[i]].maker_slots = slots;
    }
    r->slot_of[buffers[i].value] = slots[i];
  }
  add_launch(r, job, slots);
}

/* Whether `slot` can live in the memory of `other`, whose value is dead by the time that it is first written. */
static bool try_follow(scheduler *s, uint32_t slot, uint32_t other) {
  const slot_facts *facts = &s->facts.at[slot];
  if (slot_at(s, other)->last != slot_at(s, slot)->first) return slot_at(s, other)->last < slot_at(s, slot)->first;
  if (facts->maker == TN_NO_ID) return false;
  uint32_t written = 0;
  while (facts->maker_slots[written] != slot) written++;
  return try_overwrite(s, &s->jobs.at[facts->maker], facts->maker_slots, written, other);
}

/* The slot of each result: the one `wanted` for it, or a temporary of the region's that holds nothing else. */
static uint32_t *settle_results(region *r, const uint32_t *wanted) {
  const tn_ids *results = &r->graph->results;
  uint32_t *slots = TN_NEW(r->s->scratch, uint32_t, results->count);
  for (uint32_t i = 0; i < results->count; i++) {
    slots[i] = slot_of(r, results->at[i]);
    if (wanted && slots[i] == wanted[i]) continue;
    const slot_facts *facts = &r->s->facts.at[slots[i]];
    if (facts->owner != r->id || !facts->is_own_temporary) slots[i] = copy_of(r, slots[i]);
    r->s->facts.at[slots[i]].is_own_temporary = false;
  }
  return slots;
}

static region schedule_region(scheduler *s, uint32_t id, const tn_graph *graph, const uint32_t *parameter_slots,
                              tn_steps *steps);

int64_t tn_steps_count_launches(const tn_steps *steps) {
  int64_t count = 0;
  for (uint32_t i = 0; i < steps->count; i++) {
    if (steps->at[i].launch_count < 0) return -1;
    count = tn_min(count + steps->at[i].launch_count, INT32_MAX);
  }
  return count;
}

static void list_launches(const tn_steps *steps, tn_arena *arena, tn_launches *launches) {
  for (const tn_step *step = steps->at; step != steps->at + steps->count; step++) {
    for (int r = 0; r < step->region_count; r++) list_launches(&step->regions[r], arena, launches);
    if (step->kind == TN_STEP_LAUNCH) TN_PUSH(arena, *launches, step);
  }
}

tn_launches tn_steps_list_launches(const tn_steps *steps, tn_arena *arena) {
  tn_launches launches = TN_VEC_WITH_ROOM(arena, const tn_step *, 16);
  list_launches(steps, arena, &launches);
  return launches;
}

static void schedule_body(scheduler *s, const tn_node *loop, const uint32_t *slots, tn_step *step) {
  uint32_t id = s->region_count++;
  slot_facts *outer = TN_NEW(s->scratch, slot_facts, loop->result_count);
  for (int i = 0; i < loop->result_count; i++) {
    outer[i] = s->facts.at[slots[i]];
    s->facts.at[slots[i]] = (slot_facts){.owner = id, .maker = TN_NO_ID};
  }
  region body = schedule_region(s, id, loop->regions[1], slots, &step->regions[1]);
  const uint32_t *next = settle_results(&body, slots);
  tn_ids late_rows = {0};
  for (int i = 0; i < loop->result_count; i++) {
    s->facts.at[slots[i]] = outer[i];
    if (next[i] == slots[i] || slot_at(s, next[i])->size_bytes == 0) continue;
    if (try_follow(s, next[i], slots[i])) {
      merge_slot(s, next[i], slots[i]);
      continue;
    }
    if (tn_row_step(loop, i) != 0) {
      TN_PUSH(s->scratch, late_rows, (tn_id)i);
      continue;
    }
    TN_PUSH(s->plan->arena, step->slots, slots[i]);
    TN_PUSH(s->plan->arena, step->slots, next[i]);
  }
  for (uint32_t i = 0; i < late_rows.count; i++) add_copy(&body, slots[late_rows.at[i]], next[late_rows.at[i]]);
}

/* Of the operands that share a slot, only the last may take it over as state. */
static uint32_t *take_loop_operands(region *r, const tn_node *loop) {
  uint32_t *slots = TN_NEW(r->s->scratch, uint32_t, loop->operand_count);
  for (int i = 0; i < loop->operand_count; i++) {
    const tn_node *operand = tn_graph_node(r->graph, loop->operands[i]);
    slots[i] = operand->op == TN_OP_UNDEFINED ? add_temporary(r, operand->type) : slot_of(r, loop->operands[i]);
    r->s->facts.at[slots[i]].last_operand = i;
  }
  for (int i = 0; i < loop->result_count; i++) {
    if (tn_graph_node(r->graph, loop->operands[i])->op != TN_OP_UNDEFINED)
      slots[i] = take_operand(r, loop, i, r->s->facts.at[slots[i]].last_operand > i);
  }
  return slots;
}

/* The slots that the body sees: a row in the place of each stack. */
static const uint32_t *add_rows(scheduler *s, const tn_node *loop, const uint32_t *slots, tn_step *step) {
  uint32_t *seen = TN_COPY(s->scratch, uint32_t, slots, loop->operand_count);
  for (int i = 0; i < loop->operand_count; i++) {
    if (tn_row_step(loop, i) == 0) continue;
    tn_slot row = {.kind = TN_SLOT_ROW,
                   .index = slots[i],
                   .dtype = slot_at(s, slots[i])->dtype,
                   .size_bytes = slot_at(s, slots[i])->size_bytes / step->trip_count,
                   .is_reversed = tn_row_step(loop, i) < 0};
    seen[i] = add_slot(s, row, s->facts.at[slots[i]].owner);
    TN_PUSH(s->plan->arena, step->rows, seen[i]);
  }
  s->time += step->rows.count > 0;
  return seen;
}

static void schedule_while(region *r, tn_id id) {
  scheduler *s = r->s;
  const tn_node *loop = tn_graph_node(r->graph, id);
  const uint32_t *slots = take_loop_operands(r, loop);
  tn_step step = {.kind = TN_STEP_WHILE,
                  .regions = TN_NEW(s->plan->arena, tn_steps, 2),
                  .region_count = 2,
                  .trip_count = -1,
                  .launch_count = -1};
  uint32_t predicate = TN_NO_ID, start = s->time;
  if (tn_node_ints(loop, TN_ATTR_TRIP_COUNT).count > 0) {
    step.trip_count = tn_node_int(loop, TN_ATTR_TRIP_COUNT);
  } else {
    region condition = schedule_region(s, s->region_count++, loop->regions[0], slots, &step.regions[0]);
    predicate = slot_of(&condition, loop->regions[0]->results.at[0]);
    touch(s, predicate);
    s->time++;
  }
  TN_PUSH(s->plan->arena, step.slots, predicate);
  schedule_body(s, loop, add_rows(s, loop, slots, &step), &step);
  for (uint32_t spare = 2; spare < step.slots.count; spare += 2) slot_at(s, step.slots.at[spare])->first = start;
  int64_t body_launches = tn_steps_count_launches(&step.regions[1]);
  if (step.trip_count >= 0 && body_launches >= 0)
    step.launch_count = tn_min(tn_min(step.trip_count, INT32_MAX) * body_launches, INT32_MAX);
  for (int i = 0; i < loop->operand_count; i++) touch(s, slots[i]);
  for (int i = 0; i < loop->result_count; i++) r->slot_of[id + (tn_id)i] = slots[i];
  add_step(r, step);
}

/* Each result moves into its home, or else is copied there once nothing more is read. A resident loop's small results
 * are always copied, so that it works on them on the chip. */
static void send_home(region *r, const uint32_t *homes, int64_t least_moved_bytes) {
  const uint32_t *slots = settle_results(r, homes);
  for (uint32_t i = 0; i < r->graph->results.count; i++) {
    if (slots[i] == homes[i]) continue;
    if (slot_at(r->s, slots[i])->size_bytes >= least_moved_bytes && try_follow(r->s, slots[i], homes[i])) {
      merge_slot(r->s, slots[i], homes[i]);
    } else {
      add_copy(r, homes[i], slots[i]);
    }
  }
}

/* A result takes over the operand that a branch passes on or updates, if nothing else needs that. */
static uint32_t *find_case_homes(region *r, const tn_node *node, const uint32_t *slots) {
  uint32_t *homes = TN_NEW(r->s->scratch, uint32_t, node->result_count);
  for (int i = 0; i < node->result_count; i++) {
    int source = tn_find_case_source(node, i), sharers = 0;
    for (int k = 0; source > 0 && k < node->operand_count + i; k++)
      sharers += slots[source] == (k < node->operand_count ? slots[k] : homes[k - node->operand_count]);
    bool takes_over = sharers == 1 && is_expendable(r, tn_graph_storage(r->graph, node->operands[source]));
    homes[i] = takes_over ? slots[source] : add_temporary(r, node->types[i]);
  }
  return homes;
}

static void schedule_case(region *r, tn_id id) {
  scheduler *s = r->s;
  const tn_node *node = tn_graph_node(r->graph, id);
  uint32_t *slots = TN_NEW(s->scratch, uint32_t, node->operand_count);
  for (int i = 0; i < node->operand_count; i++) slots[i] = slot_of(r, node->operands[i]);
  const uint32_t *homes = find_case_homes(r, node, slots);
  slot_facts *outer = TN_NEW(s->scratch, slot_facts, node->result_count);
  for (int i = 0; i < node->result_count; i++) outer[i] = s->facts.at[homes[i]];
  tn_step step = {.kind = TN_STEP_CASE,
                  .regions = TN_NEW(s->plan->arena, tn_steps, node->region_count),
                  .region_count = node->region_count,
                  .launch_count = -1};
  TN_PUSH(s->plan->arena, step.slots, slots[0]);
  for (int b = 0; b < node->region_count; b++) {
    uint32_t owner = s->region_count++;
    s->time++; /* so that a new home is free from the branch's first step on */
    for (int i = 0; i < node->result_count; i++)
      s->facts.at[homes[i]] = (slot_facts){.owner = owner, .maker = TN_NO_ID};
    region branch = schedule_region(s, owner, node->regions[b], slots + 1, &step.regions[b]);
    send_home(&branch, homes, 0);
  }
  for (int i = 0; i < node->result_count; i++) {
    s->facts.at[homes[i]] = outer[i];
    r->slot_of[id + (tn_id)i] = homes[i];
    touch(s, homes[i]);
  }
  for (int i = 0; i < node->operand_count; i++) touch(s, slots[i]);
  if (r->selector != node->operands[0]) r->selector_time = s->time;
  r->selector = node->operands[0];
  step.kernel = r->selector_time;
  add_step(r, step);
}

static void set_control(region *r, uint32_t slot, bool is_resumed) {
  tn_slot block = {.kind = TN_SLOT_CONSTANT, .size_bytes = sizeof(tn_control_block)};
  block.data = TN_COPY(r->s->scratch, tn_control_block, &(tn_control_block){.is_resumed = is_resumed}, 1);
  add_copy(r, slot, add_slot(r->s, block, TN_NO_ID));
}

/* One that may run out of fuel is the condition of a loop of the host's. */
static void schedule_resident(region *r, tn_id id) {
  scheduler *s = r->s;
  const tn_node *node = tn_graph_node(r->graph, id);
  tn_resident_launch launch = tn_plan_resident(r->graph, node, s->target, s->refusals, s->plan->arena);
  const tn_resident *resident = launch.job.resident;
  uint32_t count = launch.job.kernel->buffers.count, *slots = TN_NEW(s->plan->arena, uint32_t, count);
  memcpy(slots, take_loop_operands(r, node), (size_t)node->operand_count * sizeof *slots);
  for (uint32_t i = 0; i < launch.extras.count; i++) {
    tn_slot extra = launch.extras.at[i];
    slots[(uint32_t)node->operand_count + i] = add_slot(s, extra, extra.kind == TN_SLOT_CONSTANT ? TN_NO_ID : r->id);
  }
  for (int i = 0; i < node->result_count; i++) r->slot_of[id + (tn_id)i] = slots[i];
  if (resident->control_buffer != TN_NO_ID) set_control(r, slots[resident->control_buffer], false);
  if (resident->fuel_ns == 0) {
    add_launch(r, launch.job, slots);
    return;
  }
  tn_step again = {.kind = TN_STEP_WHILE,
                   .regions = TN_NEW(s->plan->arena, tn_steps, 2),
                   .region_count = 2,
                   .trip_count = -1,
                   .launch_count = -1};
  TN_PUSH(s->plan->arena, again.slots, slots[resident->control_buffer]);
  region inner = *r;
  inner.steps = &again.regions[0];
  add_launch(&inner, launch.job, slots);
  inner.steps = &again.regions[1];
  set_control(&inner, slots[resident->control_buffer], true);
  for (uint32_t i = 0; i < count; i++) touch(s, slots[i]);
  add_step(r, again);
}

static void schedule_vote(region *r, tn_id id) {
  tn_step step = {.kind = TN_STEP_VOTE};
  r->slot_of[id] = add_temporary(r, tn_type_of(r->graph, id));
  TN_PUSH(r->s->plan->arena, step.slots, r->slot_of[id]);
  TN_PUSH(r->s->plan->arena, step.slots, slot_of(r, tn_graph_node(r->graph, id)->operands[0]));
  add_step(r, step);
}

static void schedule_transfer(region *r, tn_id id) {
  const tn_node *node = tn_graph_node(r->graph, id);
  bool sends = node->op == TN_OP_SEND;
  tn_step step = {.kind = sends ? TN_STEP_SEND : TN_STEP_RECEIVE,
                  .channel = tn_node_int(node, TN_ATTR_CHANNEL),
                  .launch_count = -1};
  if (!sends) r->slot_of[id] = add_temporary(r, node->type);
  uint32_t slot = slot_of(r, sends ? node->operands[0] : id);
  TN_PUSH(r->s->plan->arena, step.slots, slot);
  add_step(r, step);
  r->s->plan->info.has_callbacks = true;
}

static void schedule_run(region *r, tn_id id) {
  const tn_node *node = tn_graph_node(r->graph, id);
  bool puts = node->op == TN_OP_PUT,
       is_new = !puts || tn_graph_node(r->graph, node->operands[0])->op == TN_OP_UNDEFINED;
  tn_step step = {.kind = puts ? TN_STEP_PUT : TN_STEP_FETCH,
                  .offset_bytes = tn_node_int(node, TN_ATTR_STARTS) * tn_dtype_bytes(node->type.dtype),
                  .launch_count = -1};
  r->slot_of[id] = is_new ? add_temporary(r, node->type) : take_operand(r, node, 0, false);
  uint32_t run = slot_of(r, puts ? node->operands[1] : id), array = slot_of(r, puts ? id : node->operands[0]);
  TN_PUSH(r->s->plan->arena, step.slots, run);
  TN_PUSH(r->s->plan->arena, step.slots, array);
  add_step(r, step);
}

static void schedule_foreign(region *r, tn_id id) {
  tn_plan *plan = r->s->plan;
  const tn_node *node = tn_graph_node(r->graph, id);
  const tn_foreign_call *call = tn_foreign_call_copy(plan->arena, r->graph, node);
  tn_step step = {.kind = TN_STEP_FOREIGN,
                  .slots = TN_VEC_WITH_ROOM(plan->arena, tn_id, 4),
                  .kernel = plan->foreign_calls.count,
                  .launch_count = -1};
  for (int i = 0; i < node->operand_count; i++) TN_PUSH(plan->arena, step.slots, slot_of(r, node->operands[i]));
  const tn_foreign_array *results = call->arrays + call->operand_count;
  for (const tn_foreign_array *result = results; result < results + call->result_count; result++) {
    if (result->type.dtype == TN_TOKEN) continue;
    int alias = result->alias, uses = 0;
    for (uint32_t i = 0; alias >= 0 && i < step.slots.count; i++) uses += step.slots.at[i] == step.slots.at[alias];
    r->slot_of[id] = alias < 0 ? add_temporary(r, result->type) : take_operand(r, node, alias, uses > 1);
    if (alias >= 0) step.slots.at[alias] = r->slot_of[id];
    TN_PUSH(plan->arena, step.slots, r->slot_of[id++]);
  }
  add_step(r, step);
  TN_PUSH(plan->arena, plan->foreign_calls, call);
  plan->info.has_foreign_calls = true;
}

static int64_t most_received_rows(const tn_exchange *exchange, int participant_count) {
  int64_t most = 0;
  for (int p = 0; p < participant_count; p++) {
    int64_t count = 0;
    for (int64_t row = 0; row < exchange->wanted_count; row++) count += tn_exchange_source(exchange, p, row) != p;
    most = tn_max(most, count);
  }
  return most;
}

static void schedule_exchange(region *r, tn_id id) {
  tn_plan *plan = r->s->plan;
  const tn_node *node = tn_graph_node(r->graph, id);
  tn_exchange *exchange = TN_NEW(plan->arena, tn_exchange, 1);
  *exchange = (tn_exchange){.row_bytes = node->type.shape.at[1] * tn_dtype_bytes(node->type.dtype),
                            .held_count = tn_shape_of(r->graph, node->operands[0]).at[0],
                            .wanted_count = node->type.shape.at[0],
                            .routes = tn_ints_copy(plan->arena, tn_node_ints(node, TN_ATTR_ROUTES)).at};
  tn_step step = {.kind = TN_STEP_EXCHANGE,
                  .exchange = exchange,
                  .collective = (tn_collective)tn_node_int(node, TN_ATTR_INDEX),
                  .launch_count = -1};
  r->slot_of[id] = add_temporary(r, node->type);
  TN_PUSH(plan->arena, step.slots, r->slot_of[id]);
  TN_PUSH(plan->arena, step.slots, slot_of(r, node->operands[0]));
  add_step(r, step);
  plan->info.has_exchanges = true;
  plan->info.received_bytes += most_received_rows(exchange, plan->info.participant_count) * exchange->row_bytes;
}

static region schedule_region(scheduler *s, uint32_t id, const tn_graph *graph, const uint32_t *parameter_slots,
                              tn_steps *steps) {
  tn_fusion fusion = tn_fuse(graph, s->target, s->fuses, s->refusals, s->scratch);
  region r = {s, id, graph, steps, tn_ids_unset(s->scratch, graph->nodes.count), fusion, .selector = TN_NO_ID};
  for (uint32_t i = 0; i < graph->parameters.count; i++) r.slot_of[graph->parameters.at[i]] = parameter_slots[i];
  for (; r.group < fusion.groups.count; r.group++) {
    const tn_group *group = &fusion.groups.at[r.group];
    tn_id first = group->members.at[0];
    if (group->kind != TN_GROUP_OTHER) schedule_kernel(&r, group);
    tn_op op = tn_graph_node(graph, first)->op;
    if (op == TN_OP_WHILE) schedule_while(&r, first);
    if (op == TN_OP_RESIDENT) schedule_resident(&r, first);
    if (op == TN_OP_VOTE) schedule_vote(&r, first);
    if (op == TN_OP_CASE) schedule_case(&r, first);
    if (op == TN_OP_SEND || op == TN_OP_RECEIVE) schedule_transfer(&r, first);
    if (op == TN_OP_FETCH || op == TN_OP_PUT) schedule_run(&r, first);
    if (op == TN_OP_EXCHANGE) schedule_exchange(&r, first);
    if (op == TN_OP_FOREIGN) schedule_foreign(&r, first);
  }
  return r;
}

/* A result that ended in a donated argument stays there. Any other moves into one that is dead in time, or else
 * gets memory of its own. */
static void place_results(region *r, const tn_program *program) {
  scheduler *s = r->s;
  uint32_t result_count = program->graph->results.count, parameter_count = program->graph->parameters.count;
  uint32_t *kept = tn_ids_unset(s->scratch, result_count);
  bool *is_taken = TN_NEW(s->scratch, bool, parameter_count);
  for (uint32_t i = 0; i < result_count; i++) {
    uint32_t slot = slot_of(r, program->graph->results.at[i]);
    if (slot >= parameter_count || !program->donated[slot] || is_taken[slot]) continue;
    is_taken[slot] = true;
    kept[i] = slot;
  }
  const uint32_t *slots = settle_results(r, kept);
  s->plan->result_slots = TN_COPY(s->plan->arena, uint32_t, slots, result_count);
  for (uint32_t i = 0, untaken = 0; i < result_count; i++) {
    tn_slot *slot = slot_at(s, slots[i]);
    while (untaken < parameter_count && (is_taken[untaken] || !program->donated[untaken])) untaken++;
    for (uint32_t p = untaken; p < parameter_count && slot->kind == TN_SLOT_TEMPORARY; p++) {
      if (!program->donated[p] || is_taken[p] || slot_at(s, p)->size_bytes != slot->size_bytes ||
          !try_follow(s, slots[i], p))
        continue;
      is_taken[p] = true;
      merge_slot(s, slots[i], p);
      s->plan->result_slots[i] = p;
    }
    if (slot->kind == TN_SLOT_TEMPORARY)
      *slot = (tn_slot){.kind = TN_SLOT_RESULT, .index = i, .size_bytes = slot->size_bytes, .first = slot->first};
  }
}

/* Each result goes to its own donated argument. */
static void return_results(region *r, const tn_program *program) {
  scheduler *s = r->s;
  uint32_t count = 0, *homes = s->plan->result_slots = TN_NEW(s->plan->arena, uint32_t, program->graph->results.count);
  for (uint32_t p = 0; p < program->graph->parameters.count; p++) {
    if (program->donated[p]) homes[count++] = p;
  }
  send_home(r, homes, s->target->team == TN_SCOPE_NONE ? 0 : tn_team_copied_bytes(s->target) + 1);
}

static void resolve_merge(const tn_plan *plan, uint32_t *slot) {
  while (*slot != TN_NO_ID && plan->slots.at[*slot].kind == TN_SLOT_MERGED) *slot = plan->slots.at[*slot].index;
}

static void resolve_merges(const tn_plan *plan, tn_steps *steps) {
  for (tn_step *step = steps->at; step != steps->at + steps->count; step++) {
    for (uint32_t i = 0; i < step->slots.count; i++) resolve_merge(plan, &step->slots.at[i]);
    for (uint32_t i = 0; i < step->rows.count; i++) resolve_merge(plan, &plan->slots.at[step->rows.at[i]].index);
    for (int k = 0; k < step->region_count; k++) resolve_merges(plan, &step->regions[k]);
  }
}

tn_jobs tn_plan_schedule(tn_plan *plan, const tn_program *program, const tn_target *target, bool fuses,
                         tn_text *refusals) {
  const tn_graph *graph = program->graph;
  scheduler s = {.plan = plan,
                 .target = target,
                 .fuses = fuses,
                 .refusals = refusals,
                 .scratch = graph->arena,
                 .facts = TN_VEC_WITH_ROOM(graph->arena, slot_facts, 16),
                 .region_count = 1};
  uint32_t *arguments = TN_NEW(s.scratch, uint32_t, graph->parameters.count);
  for (uint32_t i = 0; i < graph->parameters.count; i++) {
    tn_type type = tn_type_of(graph, graph->parameters.at[i]);
    tn_slot slot = {.kind = TN_SLOT_ARGUMENT, .index = i, .dtype = type.dtype, .size_bytes = tn_type_bytes(type)};
    s.has_donations |= program->donated[i];
    arguments[i] = add_slot(&s, slot, program->donated[i] ? 0 : TN_NO_ID);
  }
  s.time++;
  region top = schedule_region(&s, 0, graph, arguments, &plan->steps);
  (program->updates_in_place ? return_results : place_results)(&top, program);
  resolve_merges(plan, &plan->steps);
  plan->end_time = s.time;
  return s.jobs;
}
