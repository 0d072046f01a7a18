/* From the region of a TN_OP_RESIDENT to the launch that runs it.
 *
 * The region is scheduled as a program of its own. Its slots then become variables and its steps statements. An
 * instance's part of an operand is runs of elements a stride apart, so the kernels that touch it get other indices. */
#include <math.h>

#include "compile/lanes.h"
#include "compile/placement.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

enum {
  FUEL_NS = 10000000, /* as estimated for an H100, so that a much slower card still yields several times a second */
  BRIEF_NS = 100000,  /* a loop that surely takes less never stops for fuel */
  FULL_UNIT_THREADS = 256, /* more than this on a unit slow each other down */
  ASSUMED_TRIPS = 16,
};

typedef struct {
  int64_t run_elems, stride_elems; /* equal if the part is contiguous */
} part_layout;

typedef struct {
  const tn_graph *graph;
  const tn_node *node;
  tn_target target; /* the team's */
  tn_arena *arena, *scratch;
  tn_plan plan;
  tn_jobs jobs;
  tn_resident_layout placement;
  tn_resident *resident;
  tn_resident_launch launch;
  part_layout *parts; /* by operand */
  tn_lanes lanes;
  const tn_kernel **kernels;
  bool has_votes;
  int point_count;
} planner;

/* ---- Copies ---- */

static tn_step copy_by_kernel(planner *p, uint32_t to, uint32_t from) {
  const tn_slot *slot = &p->plan.slots.at[from];
  tn_kernel *kernel = tn_kernel_create(p->scratch, "copy");
  tn_type type = {slot->dtype, TN_INTS(slot->size_bytes / tn_dtype_bytes(slot->dtype))};
  uint32_t written = tn_kernel_use_buffer(kernel, 0, type), read = tn_kernel_use_buffer(kernel, 1, type);
  tn_id point = tn_index_add_axis(kernel, type.shape.at[0], false);
  kernel->buffers.at[written].is_written = true;
  TN_PUSH(p->scratch, kernel->stores,
          {written, point, tn_expr_load(kernel, read, point), tn_expr_bits(kernel, TN_BOOL, 1), false});
  TN_PUSH(p->scratch, p->jobs, {.kind = TN_JOB_LOOP, .kernel = kernel});
  return (tn_step){.kind = TN_STEP_LAUNCH,
                   .slots = {TN_COPY(p->scratch, uint32_t, ((uint32_t[]){to, from}), 2), 2, 2},
                   .kernel = p->jobs.count - 1};
}

/* State cannot trade places with its spare here, so that is copied too. */
static void replace_copies(planner *p, tn_steps *steps) {
  for (tn_step *step = steps->at; step != steps->at + steps->count; step++) {
    p->has_votes |= step->kind == TN_STEP_VOTE;
    if (step->kind == TN_STEP_COPY) *step = copy_by_kernel(p, step->slots.at[0], step->slots.at[1]);
    for (int r = 0; r < step->region_count; r++) replace_copies(p, &step->regions[r]);
    for (uint32_t i = 1; step->kind == TN_STEP_WHILE && i < step->slots.count; i += 2)
      TN_PUSH(p->scratch, step->regions[1], copy_by_kernel(p, step->slots.at[i], step->slots.at[i + 1]));
  }
}

/* ---- Buffers and variables ---- */

static uint32_t add_buffer(planner *p, tn_type type, bool is_written) {
  tn_kernel *kernel = p->launch.job.kernel;
  uint32_t buffer = tn_kernel_use_buffer(kernel, kernel->buffers.count, type);
  kernel->buffers.at[buffer].is_written = is_written;
  return buffer;
}

static uint32_t add_extra(planner *p, int64_t size_bytes, int64_t count, const void *data) {
  if (size_bytes == 0) return TN_NO_ID;
  if (size_bytes > TN_MAX_ELEMENTS / count)
    tn_node_fail(p->graph, p->node, TN_RESOURCE_EXHAUSTED, "it needs over 2^56 bytes");
  TN_PUSH(p->scratch, p->launch.extras,
          {.kind = data ? TN_SLOT_CONSTANT : TN_SLOT_TEMPORARY, .size_bytes = size_bytes * count, .data = data});
  return add_buffer(p, (tn_type){TN_U8, TN_INTS(size_bytes * count)}, !data);
}

static part_layout lay_out_part(const planner *p, int operand) {
  tn_ints shape = tn_shape_of(p->graph, p->node->operands[operand]);
  int dim = (int)tn_node_ints(p->node, TN_ATTR_DIMS).at[operand];
  if (dim < 0) return (part_layout){0};
  int64_t stride = tn_ints_product(tn_ints_slice(shape, dim, shape.count - dim));
  int64_t run = stride / p->resident->team.instance_count;
  return (part_layout){run, stride == tn_ints_product(shape) ? run : stride};
}

static void find_lanes(planner *p) {
  p->lanes = (tn_lanes){p->resident->team.lane_count, TN_NEW(p->scratch, int64_t, p->plan.slots.count)};
  for (int i = 0; p->lanes.count > 0 && i < p->node->operand_count; i++)
    p->lanes.stride_elems[i] = p->parts[i].run_elems / p->lanes.count;
  tn_lanes_infer(&p->lanes, &p->plan, &p->jobs, p->scratch);
}

/* One for each slot, with the same number. */
static void add_variables(planner *p) {
  tn_resident *resident = p->resident;
  int64_t scratch_bytes = p->placement.block_bytes[TN_SCOPE_GRID];
  bool is_common = resident->team.scope == TN_SCOPE_GRID;
  uint32_t constants = add_extra(p, p->plan.info.constant_bytes, 1, p->plan.constants),
           scratch = add_extra(p, scratch_bytes, is_common ? 1 : resident->member_count, NULL);
  resident->shared_bytes = p->placement.block_bytes[TN_SCOPE_GROUP];
  resident->private_bytes = p->placement.block_bytes[TN_SCOPE_THREAD];
  for (uint32_t i = 0; i < p->plan.slots.count; i++) {
    const tn_slot *slot = &p->plan.slots.at[i];
    int element_bytes = tn_dtype_bytes(slot->dtype);
    tn_variable own = {tn_storage_dtype(slot->dtype),
                       slot->size_bytes / element_bytes,
                       p->placement.slot_scopes[i],
                       TN_NO_ID,
                       slot->offset_bytes,
                       0};
    if (slot->kind == TN_SLOT_MERGED || slot->kind == TN_SLOT_PARTICIPANT) own.scope = TN_SCOPE_NONE;
    if (own.scope == TN_SCOPE_GRID) own.buffer = slot->kind == TN_SLOT_CONSTANT ? constants : scratch;
    if (own.scope == TN_SCOPE_GRID && slot->kind == TN_SLOT_TEMPORARY && !is_common) own.step_bytes = scratch_bytes;
    if (slot->kind == TN_SLOT_ARGUMENT) {
      own.buffer = slot->index;
      own.step_bytes = p->parts[slot->index].run_elems * element_bytes;
    }
    TN_PUSH(p->arena, resident->variables, own);
  }
}

static uint32_t add_scalar(planner *p, tn_dtype dtype) {
  tn_resident *resident = p->resident;
  TN_PUSH(p->arena, resident->variables, {dtype, 1, TN_SCOPE_THREAD, TN_NO_ID, resident->private_bytes, 0});
  resident->private_bytes += TN_GPU_ALIGN_BYTES;
  return resident->variables.count - 1;
}

/* ---- Kernels ---- */

static const part_layout *part_of(const planner *p, uint32_t slot) {
  const tn_slot *own = &p->plan.slots.at[slot];
  return own->kind == TN_SLOT_ARGUMENT ? &p->parts[own->index] : NULL;
}

static tn_id place_index(const planner *p, tn_kernel *kernel, uint32_t slot, tn_id index) {
  const part_layout *part = part_of(p, slot);
  if (!part) return tn_lanes_place(&p->lanes, &p->plan, slot, kernel, index);
  if (part->run_elems == part->stride_elems) return index;
  return tn_index_scale_add(kernel, part->stride_elems, tn_index_quotient(kernel, index, part->run_elems),
                            tn_index_residue(kernel, index, part->run_elems));
}

/* How many members store to an operand: those that are instances, or just one if they all have the same. 0 for all. */
static int64_t count_writers(const planner *p, const part_layout *part) {
  int64_t instance_count = p->resident->team.instance_count;
  if (!part || instance_count == 1) return 0;
  return part->run_elems == 0 ? 1 : instance_count < p->resident->member_count ? instance_count : 0;
}

/* The kernel as it must be on the launch's own buffers. It may need a further variable. */
static const tn_kernel *fit_kernel(planner *p, const tn_kernel *from, const uint32_t *slots, tn_ids *variables) {
  tn_kernel *to = tn_kernel_create_like(from, p->scratch);
  tn_id positions[TN_MAX_AXES];
  for (uint32_t i = 0; i < from->axes.count; i++)
    positions[i] = tn_index_add_axis(to, from->axes.at[i].extent, from->axes.at[i].is_reduced);
  for (uint32_t i = 0; i < from->buffers.count; i++) {
    const part_layout *part = part_of(p, slots[i]);
    int64_t *elements = &to->buffers.at[i].elements;
    if (part && part->run_elems > 0)
      *elements = (*elements / part->run_elems - 1) * part->stride_elems + part->run_elems;
  }
  tn_substitution substitution = tn_substitution_make(to, from, positions);
  const bool *live = tn_kernel_find_live(from, p->scratch);
  for (tn_id id = 0; id < from->exprs.count; id++) {
    const tn_expr *old = tn_expr_at(from, id);
    if (!live[id] || (old->op != TN_EXPR_LOAD && old->op != TN_EXPR_PREVIOUS)) continue;
    tn_id index = place_index(p, to, slots[old->number], tn_substitute(&substitution, old->operands[0]));
    substitution.copies[id] =
        tn_expr_make(to, (tn_expr){.op = old->op, .dtype = old->dtype, .operands = {index}, .number = old->number});
  }
  tn_substitute_body(&substitution);
  for (tn_store *store = to->stores.at; store != to->stores.at + to->stores.count; store++) {
    const part_layout *part = part_of(p, slots[store->buffer]);
    store->index = place_index(p, to, slots[store->buffer], store->index);
    if (count_writers(p, part) == 0) continue;
    uint32_t member = tn_kernel_use_buffer(to, TN_NO_ID, (tn_type){TN_I32, TN_NO_INTS});
    if (member == variables->count) TN_PUSH(p->arena, *variables, p->resident->member);
    tn_id number = tn_expr_load(to, member, tn_index_constant(to, 0));
    store->guard = tn_expr_binary(to, TN_EXPR_AND, store->guard,
                                  tn_expr_with_number(to, TN_EXPR_LESS, number, (double)count_writers(p, part)));
  }
  return to;
}

/* ---- Time ---- */

static double kernel_ns(const planner *p, const tn_step *launch) {
  const tn_kernel *kernel = p->jobs.at[launch->kernel].kernel;
  double ops = (double)tn_kernel_count_ops(kernel, p->scratch), points = (double)tn_kernel_points(kernel);
  if (p->target.dialect == TN_DIALECT_CPU) return 2 + points * ops / 8;
  tn_thread_scope scope = p->placement.job_scopes[launch->kernel];
  double threads =
      scope == TN_SCOPE_THREAD || kernel->stores_collide ? 1 : fmin(p->resident->team.group_threads, FULL_UNIT_THREADS);
  if (scope == TN_SCOPE_GRID) return 1500 + 2 * ops * ceil(points / FULL_UNIT_THREADS / p->target.unit_count);
  return (scope == TN_SCOPE_GROUP ? 100 : 0) + 2 * ops * ceil(points / threads);
}

static double steps_ns(const planner *p, const tn_steps *steps, double unknown_trips, bool skips_long_loops);

static double step_ns(const planner *p, const tn_step *step, double unknown_trips, bool skips_long_loops) {
  if (step->kind == TN_STEP_LAUNCH) return kernel_ns(p, step);
  if (step->kind == TN_STEP_VOTE) return 1500;
  if (skips_long_loops && step->kind == TN_STEP_WHILE && step_ns(p, step, INFINITY, false) > BRIEF_NS) return 0;
  double once_ns = 1;
  for (int r = 0; r < step->region_count; r++) {
    double own_ns = steps_ns(p, &step->regions[r], unknown_trips, skips_long_loops);
    once_ns = step->kind == TN_STEP_WHILE ? once_ns + own_ns : fmax(once_ns, own_ns);
  }
  return step->kind == TN_STEP_CASE ? once_ns
                                    : once_ns * (step->trip_count < 0 ? unknown_trips : (double)step->trip_count);
}

static double steps_ns(const planner *p, const tn_steps *steps, double unknown_trips, bool skips_long_loops) {
  double total_ns = 0;
  for (uint32_t i = 0; i < steps->count; i++) total_ns += step_ns(p, &steps->at[i], unknown_trips, skips_long_loops);
  return total_ns;
}

/* What each instance may take of one launch, given how many must share a unit. 0 if it cannot need more. */
static int64_t choose_fuel(const planner *p, int unit_count) {
  const tn_resident *resident = p->resident;
  double threads = (double)resident->group_count * resident->team.group_threads;
  double crowding = threads / unit_count / (p->target.dialect == TN_DIALECT_CPU ? 1 : FULL_UNIT_THREADS);
  double fuel_ns = FUEL_NS / fmax(crowding, 1);
  return steps_ns(p, &p->plan.steps, INFINITY, false) <= fmax(fuel_ns, BRIEF_NS) ? 0 : (int64_t)ceil(fuel_ns);
}

/* ---- Statements ---- */

static tn_sequence translate(planner *p, const tn_steps *steps);

static void add_variable(planner *p, tn_statement *statement, uint32_t slot) {
  bool is_member = p->plan.slots.at[slot].kind == TN_SLOT_PARTICIPANT;
  TN_PUSH(p->arena, statement->variables, is_member ? p->resident->member : slot);
}

static void translate_loop(planner *p, const tn_step *step, tn_statement *loop) {
  loop->kind = TN_STATEMENT_LOOP;
  loop->trip_count = step->trip_count;
  if (step->trip_count >= 0)
    TN_PUSH(p->arena, loop->variables, add_scalar(p, step->trip_count > INT32_MAX ? TN_I64 : TN_I32));
  if (step->trip_count < 0) add_variable(p, loop, step->slots.at[0]);
  if (p->resident->fuel_ns == 0 || step_ns(p, step, INFINITY, false) <= BRIEF_NS) return;
  p->point_count++;
  double trip_ns = steps_ns(p, &step->regions[0], 1, true) + steps_ns(p, &step->regions[1], 1, true);
  loop->trip_ns = (int64_t)fmin(ceil(trip_ns + 1), FUEL_NS);
  for (uint32_t i = 0; i < p->plan.slots.count; i++) {
    const tn_slot *slot = &p->plan.slots.at[i];
    bool is_live = slot->first < step->time && slot->last >= step->time && i != step->slots.at[0];
    for (uint32_t spare = 2; spare < step->slots.count; spare += 2) is_live &= step->slots.at[spare] != i;
    if (is_live && p->resident->variables.at[i].scope == TN_SCOPE_THREAD && slot->size_bytes > 0)
      TN_PUSH(p->arena, loop->variables, i);
  }
}

static tn_statement translate_step(planner *p, const tn_step *step) {
  tn_statement s = {.kind = step->kind == TN_STEP_CASE   ? TN_STATEMENT_SWITCH
                            : step->kind == TN_STEP_VOTE ? TN_STATEMENT_VOTE
                                                         : TN_STATEMENT_RUN,
                    .blocks = TN_NEW(p->arena, tn_sequence, step->region_count),
                    .block_count = step->region_count,
                    .points.first = p->point_count + 1};
  if (step->kind == TN_STEP_WHILE) translate_loop(p, step, &s);
  for (uint32_t i = 0; step->kind != TN_STEP_WHILE && i < step->slots.count; i++)
    add_variable(p, &s, step->slots.at[i]);
  if (step->kind == TN_STEP_LAUNCH) {
    s.kernel = step->kernel;
    s.scope = p->placement.job_scopes[step->kernel];
    p->kernels[s.kernel] = fit_kernel(p, p->jobs.at[s.kernel].kernel, step->slots.at, &s.variables);
  }
  for (int r = 0; r < step->region_count; r++) s.blocks[r] = translate(p, &step->regions[r]);
  s.points.end = p->point_count + 1;
  return s;
}

static tn_sequence translate(planner *p, const tn_steps *steps) {
  tn_sequence block = {.points.first = p->point_count + 1};
  for (uint32_t i = 0; i < steps->count; i++) TN_PUSH(p->arena, block.statements, translate_step(p, &steps->at[i]));
  block.points.end = p->point_count + 1;
  return block;
}

/* A loop that stops must also save the counts of those around it, and its own. */
static void find_saved(planner *p, const tn_sequence *block, tn_ids counters, bool *is_saved) {
  for (tn_statement *s = block->statements.at; s != block->statements.at + block->statements.count; s++) {
    tn_ids own = {counters.at, counters.count, counters.count};
    if (s->kind == TN_STATEMENT_LOOP && s->trip_count >= 0) TN_PUSH(p->scratch, own, s->variables.at[0]);
    for (uint32_t i = 0; s->trip_ns > 0 && i < own.count; i++) TN_PUSH(p->arena, s->variables, own.at[i]);
    for (uint32_t i = 1; s->trip_ns > 0 && i < s->variables.count; i++) is_saved[s->variables.at[i]] = true;
    for (int b = 0; b < s->block_count; b++) find_saved(p, &s->blocks[b], own, is_saved);
  }
}

/* Those that are ever saved come first, the widest elements before the others. */
static void pack_registers(planner *p) {
  tn_resident *resident = p->resident;
  tn_variable *all = resident->variables.at;
  bool *is_saved = TN_NEW(p->scratch, bool, resident->variables.count);
  find_saved(p, &resident->body, (tn_ids){0}, is_saved);
  int64_t end_bytes = TN_SAVED_SHARED_OFFSET_BYTES + resident->shared_bytes;
  for (int width_bytes = 8; width_bytes > 0; width_bytes /= 2) {
    for (uint32_t i = 0; i < resident->variables.count; i++) {
      if (!is_saved[i] || tn_dtype_bytes(all[i].dtype) != width_bytes) continue;
      all[i].offset_bytes = end_bytes;
      end_bytes += all[i].elements * width_bytes;
    }
  }
  resident->saved_bytes = tn_round_up(end_bytes, 8);
  resident->private_bytes += resident->saved_bytes;
  for (uint32_t i = 0; i < resident->variables.count; i++) {
    if (all[i].scope == TN_SCOPE_THREAD && !is_saved[i]) all[i].offset_bytes += resident->saved_bytes;
  }
}

/* ---- The launch ---- */

static void schedule_instance(planner *p, tn_text *refusals) {
  bool *donated = TN_NEW(p->scratch, bool, p->node->operand_count);
  for (int i = 0; i < p->node->result_count; i++) donated[i] = true;
  tn_program program = {.graph = p->node->regions[0], .donated = donated, .updates_in_place = true};
  p->plan.arena = p->scratch;
  p->jobs = tn_plan_schedule(&p->plan, &program, &p->target, true, refusals);
  replace_copies(p, &p->plan.steps);
  tn_plan_place_constants(&p->plan, TN_GPU_ALIGN_BYTES);
  p->placement = tn_place_resident(&p->plan, &p->jobs, &p->target, p->scratch);
  p->kernels = TN_NEW(p->scratch, const tn_kernel *, p->jobs.count);
}

static tn_resident shape_launch(tn_team team, const tn_target *target, bool has_votes) {
  tn_resident resident = {
      .team = team, .group_count = team.instance_count, .saved_buffer = TN_NO_ID, .control_buffer = TN_NO_ID};
  if (team.scope == TN_SCOPE_GRID) resident.group_count = target->unit_count;
  if (team.scope == TN_SCOPE_THREAD) resident.group_count = tn_ceil_div(team.instance_count, team.group_threads);
  resident.member_count = team.scope != TN_SCOPE_THREAD ? resident.group_count
                          : has_votes                   ? resident.group_count * team.group_threads
                                                        : team.instance_count;
  resident.has_votes = has_votes;
  resident.is_cooperative = resident.group_count > 1 && (has_votes || team.scope == TN_SCOPE_GRID);
  return resident;
}

static const char *name_launch(const tn_node *node, tn_team team, tn_arena *arena) {
  static const char *const names[] = {
      [TN_SCOPE_THREAD] = "thread", [TN_SCOPE_GROUP] = "group", [TN_SCOPE_GRID] = "grid"};
  const char *size = team.scope == TN_SCOPE_GROUP ? tn_arena_format(arena, " of %d", team.group_threads) : "";
  return tn_arena_format(arena, "while%s%s, resident on %lld %s%s%s", node->location ? " at " : "",
                         node->location ? node->location : "", (long long)team.instance_count, names[team.scope],
                         team.instance_count > 1 ? "s" : "", size);
}

tn_resident_launch tn_plan_resident(const tn_graph *graph, const tn_node *node, const tn_target *target,
                                    tn_text *refusals, tn_arena *plan_arena) {
  tn_team team = tn_team_of(node);
  planner p = {.graph = graph,
               .node = node,
               .target = tn_target_of_team(target, team.scope),
               .arena = plan_arena,
               .scratch = graph->arena};
  p.target.team_lanes = team.lane_count;
  schedule_instance(&p, refusals);
  tn_resident *resident = p.resident = TN_NEW(plan_arena, tn_resident, 1);
  *resident = shape_launch(team, target, p.has_votes);
  resident->fuel_ns = choose_fuel(&p, target->unit_count);
  resident->cost_ns = (int64_t)fmin(steps_ns(&p, &p.plan.steps, ASSUMED_TRIPS, false), FUEL_NS);
  p.launch.job =
      (tn_job){.kind = TN_JOB_RESIDENT, .kernel = tn_kernel_create(p.scratch, name_launch(node, team, p.scratch))};
  p.launch.job.scope = node->scope;
  p.parts = TN_NEW(p.scratch, part_layout, node->operand_count);
  for (int i = 0; i < node->operand_count; i++) {
    add_buffer(&p, tn_type_of(graph, node->operands[i]), i < node->result_count);
    p.parts[i] = lay_out_part(&p, i);
  }
  resident->operand_count = (uint32_t)node->operand_count;
  find_lanes(&p);
  add_variables(&p);
  resident->member = add_scalar(&p, TN_I32);
  resident->body = translate(&p, &p.plan.steps);
  if (p.point_count == 0) resident->fuel_ns = 0;
  pack_registers(&p);
  tn_add_barriers(resident, p.kernels, plan_arena, p.scratch);
  if (resident->fuel_ns > 0)
    resident->saved_buffer = add_extra(&p, resident->saved_bytes, resident->member_count, NULL);
  if (resident->fuel_ns > 0 || resident->is_cooperative)
    resident->control_buffer = add_extra(&p, sizeof(tn_control_block), 1, NULL);
  p.launch.job.resident = resident;
  p.launch.job.kernels = p.kernels;
  p.launch.job.kernel_count = p.jobs.count;
  return p.launch;
}
