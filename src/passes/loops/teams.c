/* Estimates a loop's time for each team that could run it, and for the host. The graph is not yet fused, so each op
 * that will surely end a kernel is taken for one: a stage. The host pays a launch for a stage, and a team a barrier. */
#include "passes/loops/teams.h"

#include <math.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "graph/rewrite.h"
#include "passes/loops/loops.h"

enum {
  MOST_NODES = 6000,
  ASSUMED_TRIPS = 16,
  COSTLY_OPS = 20,       /* what a function such as exp takes, and three times that in f64 */
  RESULTS_PER_STAGE = 4, /* that one fused kernel computes, typically */
  LEAST_MATMUL_USES = 2,
  GRID_GROUP_THREADS = 512,
  MOST_GROUP_THREADS = 512,
  TEAM_WAKINGS = 4, /* since workers that start late hold up a loop that lasts far longer than a kernel */
  CPU_TASKS_PER_WORKER = 4,
  CPU_LEAST_INSTANCE_LANES = 32,
  CPU_SCATTER_SLOWDOWN = 2,       /* of a team, which finds the places of a vector at a time and not of hundreds */
  CPU_MOST_TEAM_POINTS = 1 << 16, /* past this, the strides and tails of a kernel of its own count for more */
  LONG_KERNEL_SLOWDOWN = 2,
  CPU_MOST_TILED_BYTES = 64 << 10, /* of a matrix that a team reads again for every few rows */
};

typedef struct {
  double launch_ns, wait_ns; /* for the host to start a kernel, and to read a condition */
  double barrier_ns[TN_SCOPE_GRID + 1];
  double latency_ns;               /* of an op, to one thread */
  double ops_per_ns, bytes_per_ns; /* of one unit, when all are busy */
  double cached_bytes, cached_bytes_per_ns;
  double matmul_speedup; /* of a template over a multiplication and a sum */
  double tile_speedup;   /* of a team's sums over that, if it keeps a tile of them in registers */
  double waking_ns;      /* the least that work takes once it is spread over the units */
  double least_gain_ns;  /* that repays compiling a kernel for one shape */
  double least_gain;     /* as a share of the host's time, where the host's kernels are the better tuned */
} machine;

/* A team's operands come from shared memory, where a lone thread's are in registers. */
static const double SHARED_LATENCY = 3, BARRIER_NS_PER_THREAD = 0.2;

/* An H100, and a core of Zen 5. */
static const machine gpu = {2000, 12000, {0, 0, 70, 2000}, 2, 100, 60, 200 << 10, 200, 16, 1, 0, 30000, 0.1};
static const machine cpu = {100, 20, {0, 3}, 0.0625, 16, 16, 512 << 10, 96, 10, 6, 5000, 1000, 0};

typedef struct {
  const tn_target *target;
  const machine *machine;
  tn_arena *arena;
  tn_team team;
  bool has_votes;
} estimate;

/* ---- What a node does ---- */

typedef struct {
  double points, ops; /* the second is for each point */
  double stages;
  tn_id largest;  /* the value that says how much memory it passes over */
  bool is_matmul; /* a dot that uses each element of both operands several times */
  int word_elems; /* narrow integers to a 32-bit word, in an elementwise op; or 0 */
} work;

static bool is_update(const tn_node *node) { return node->op == TN_OP_DYNAMIC_UPDATE || node->op == TN_OP_SCATTER; }

static work work_of(const tn_graph *graph, tn_id id) {
  const tn_node *node = tn_graph_node(graph, id);
  work w = {.points = (double)tn_type_elements(node->type), .ops = 1, .largest = id};
  if (tn_op_is(node->op, TN_COSTLY)) w.ops = node->type.dtype == TN_F64 ? 3 * COSTLY_OPS : COSTLY_OPS;
  if (node->operand_count == 0 || node->op == TN_OP_RESULT || tn_op_is(node->op, TN_VIEW))
    w.ops = node->op == TN_OP_GATHER ? 8 : 0;
  if (tn_op_is(node->op, TN_ELEMENTWISE) && !tn_dtype_is(node->type.dtype, TN_CLASS_FLOAT)) {
    tn_dtype source = tn_dtype_of(graph, node->operands[node->operand_count - 1]);
    if (!tn_dtype_is(source, TN_CLASS_FLOAT))
      w.word_elems = 4 / (int)tn_max(tn_dtype_bytes(source), tn_dtype_bytes(node->type.dtype));
  }
  if (is_update(node) || node->op == TN_OP_REDUCE || tn_op_is(node->op, TN_EXPANDED)) {
    w.largest = node->operands[node->op == TN_OP_SCATTER ? node->operand_count - 1 : is_update(node)];
    w = (work){(double)tn_elements_of(graph, w.largest), node->op == TN_OP_SCATTER ? 8 : 2, 1, w.largest, false, 0};
  }
  if (tn_op_is(node->op, TN_EXPANDED)) { /* which becomes a loop over about the last dimension */
    tn_ints shape = tn_shape_of(graph, node->operands[0]);
    w.stages = 2 * (double)(shape.count > 0 ? shape.at[shape.count - 1] : 1);
    w.ops *= w.stages;
  }
  if (node->op == TN_OP_DOT) {
    tn_ints contracted = tn_node_ints(node, TN_ATTR_LHS_CONTRACTED_DIMS);
    for (int i = 0; i < contracted.count; i++)
      w.points *= (double)tn_shape_of(graph, node->operands[0]).at[contracted.at[i]];
    w.ops = 3;
    w.stages = 1;
    w.largest = node->operands[tn_elements_of(graph, node->operands[1]) > tn_elements_of(graph, node->operands[0])];
    w.is_matmul = w.points >= LEAST_MATMUL_USES * (double)tn_elements_of(graph, w.largest);
  }
  return w;
}

/* ---- Who does it ---- */

static bool is_cpu(const estimate *e) { return e->target->dialect == TN_DIALECT_CPU; }

static double host_ns(const estimate *e, const tn_node *node, work w, double size_bytes) {
  const machine *m = e->machine;
  double speedup = node->op == TN_OP_DOT && (w.is_matmul || !is_cpu(e)) ? m->matmul_speedup : 1;
  if (is_cpu(e) && w.word_elems > 1 && w.points > TN_CPU_MOST_SMALL_POINTS) speedup = w.word_elems;
  bool is_cached = is_cpu(e) && size_bytes <= m->cached_bytes;
  double alone_ns =
      w.points * w.ops / m->ops_per_ns / speedup + size_bytes / (is_cached ? m->cached_bytes_per_ns : m->bytes_per_ns);
  double shared_ns = fmax(alone_ns / e->target->unit_count, fmin(alone_ns, m->waking_ns));
  return (tn_op_is(node->op, TN_EXPANDED) ? 2 : w.stages) * m->launch_ns + shared_ns;
}

/* How many teams' worth of work the busiest unit has. */
static double load_of(const estimate *e) {
  int64_t units = e->target->unit_count, count = e->team.instance_count;
  if (e->team.scope == TN_SCOPE_GRID) return 1 / (double)units;
  int64_t together = e->team.scope == TN_SCOPE_THREAD ? e->team.group_threads : 1;
  return (double)(tn_ceil_div(tn_ceil_div(count, together), units) * together);
}

/* Of one instance's work. */
static double team_ns(const estimate *e, const tn_node *node, work w, double size_bytes) {
  const machine *m = e->machine;
  tn_thread_scope scope = e->team.scope;
  double threads = scope == TN_SCOPE_THREAD  ? 1
                   : scope == TN_SCOPE_GROUP ? e->team.group_threads
                                             : (double)e->team.group_threads * e->target->unit_count;
  double load = load_of(e), lanes = ceil(fmin(w.points, threads) / 32) * 32;
  bool collides = node->op == TN_OP_SCATTER && !tn_node_int(node, TN_ATTR_UNIQUE_INDICES);
  double turns = collides && scope == TN_SCOPE_GROUP ? w.points : ceil(w.points / threads);
  double waves = fmax(1, scope == TN_SCOPE_GROUP ? load * threads / MOST_GROUP_THREADS : 1); /* as registers allow */
  double compute_ns = w.ops * fmax(waves * turns * m->latency_ns * (threads > 1 ? SHARED_LATENCY : 1),
                                   fmax(w.points, threads > 1 ? lanes : 0) * load / m->ops_per_ns);
  if (collides && is_cpu(e)) compute_ns *= CPU_SCATTER_SLOWDOWN;
  if (w.is_matmul && size_bytes <= CPU_MOST_TILED_BYTES) compute_ns /= m->tile_speedup;
  bool is_long = is_cpu(e) && !w.is_matmul && e->team.instance_count == 1 && w.points > CPU_MOST_TEAM_POINTS;
  if (is_long) return LONG_KERNEL_SLOWDOWN * host_ns(e, node, w, size_bytes) * (double)e->target->unit_count;
  bool is_local = size_bytes <= (double)tn_team_local_bytes(e->target, scope);
  double memory_ns =
      is_local ? 0 : size_bytes * load / (size_bytes <= m->cached_bytes ? m->cached_bytes_per_ns : m->bytes_per_ns);
  return compute_ns + memory_ns +
         waves * w.stages *
             (m->barrier_ns[is_local ? tn_min(scope, TN_SCOPE_GROUP) : scope] +
              (threads > 1 ? e->team.group_threads * BARRIER_NS_PER_THREAD : 0));
}

static double share_of(const estimate *e, const tn_cut_graph *cut, tn_id value) {
  return cut->dims[value] >= 0 ? 1 / (double)e->team.instance_count : 1;
}

static double work_ns(const estimate *e, const tn_cut_graph *cut, tn_id id, work w) {
  const tn_node *node = tn_graph_node(cut->graph, id);
  double size_bytes = w.stages > 0 ? (double)tn_type_bytes(tn_type_of(cut->graph, w.largest)) : 0;
  if (is_cpu(e) && node->op == TN_OP_DOT && !w.is_matmul) w.ops = 1; /* it waits for its loads */
  if (e->team.scope == TN_SCOPE_NONE) return host_ns(e, node, w, size_bytes);
  w.points *= fmin(share_of(e, cut, id), share_of(e, cut, w.largest));
  /* Each instance would need its own copy of what all compute alike. */
  bool is_repeated = e->team.instance_count > 1 && cut->dims[id] < 0 && w.ops > 0;
  if (is_repeated && tn_type_bytes(node->type) > tn_team_local_bytes(e->target, e->team.scope)) return INFINITY;
  bool is_vote = e->has_votes && is_repeated && cut->dims[w.largest] >= 0;
  return team_ns(e, node, w, size_bytes * share_of(e, cut, w.largest)) +
         is_vote * e->machine->barrier_ns[TN_SCOPE_GRID];
}

static double graph_ns(const estimate *e, const tn_cut_graph *cut);
static double best_ns(const tn_instances *loop, const tn_target *target, tn_arena *arena, tn_team *out_team);

/* A loop that goes on while any lane is active takes as many trips as the slowest. If each lane may stop at any trip,
 * that grows with the logarithm of their number. */
static double guess_trips(const estimate *e, const tn_cut_graph *condition) {
  const tn_node *test = tn_graph_node(condition->graph, condition->graph->results.at[0]);
  if (test->op != TN_OP_REDUCE || condition->dims[test->operands[0]] < 0) return ASSUMED_TRIPS;
  double lanes = (double)tn_elements_of(condition->graph, test->operands[0]);
  return ASSUMED_TRIPS * log2(2 + lanes / (double)e->team.instance_count) / log2(2 + lanes);
}

/* The host updates a row of a stack where it lies, but a team copies it out and back. */
static double row_copies_ns(const estimate *e, const tn_node *loop, const tn_cut_graph *body) {
  double size_bytes = 0;
  for (int i = 0; is_cpu(e) && e->team.scope != TN_SCOPE_NONE && i < loop->result_count; i++) {
    tn_id row = tn_graph_storage(body->graph, body->graph->results.at[i]);
    if (tn_row_step(loop, i) != 0 && is_update(tn_graph_node(body->graph, row)))
      size_bytes += 2 * (double)tn_type_bytes(tn_type_of(body->graph, row)) * share_of(e, body, row) * load_of(e);
  }
  return size_bytes / e->machine->bytes_per_ns;
}

static double control_ns(const estimate *e, const tn_cut_graph *cut, tn_id id) {
  const tn_node *node = tn_graph_node(cut->graph, id);
  bool is_counted = tn_node_ints(node, TN_ATTR_TRIP_COUNT).count > 0;
  double once_ns = e->team.scope == TN_SCOPE_NONE && !is_counted ? e->machine->wait_ns : 0;
  if (tn_is_scan(node)) once_ns += row_copies_ns(e, node, &cut->regions[id][1]);
  for (int r = is_counted; r < node->region_count; r++)
    once_ns += graph_ns(e, &cut->regions[id][r]) / (node->op == TN_OP_CASE ? node->region_count : 1);
  return once_ns * (node->op == TN_OP_CASE ? 1
                    : is_counted           ? (double)tn_node_int(node, TN_ATTR_TRIP_COUNT)
                                           : guess_trips(e, &cut->regions[id][0]));
}

/* The host would make an inner loop resident if that paid. */
static double inner_loop_ns(const estimate *e, const tn_cut_graph *cut, tn_id id) {
  const tn_node *loop = tn_graph_node(cut->graph, id);
  if (e->team.scope != TN_SCOPE_NONE || loop->op != TN_OP_WHILE) return control_ns(e, cut, id);
  tn_instances inner = tn_find_instances(tn_isolate_loop(cut->graph, loop, e->arena), e->arena);
  tn_team team;
  return best_ns(&inner, e->target, e->arena, &team);
}

static double graph_ns(const estimate *e, const tn_cut_graph *cut) {
  const tn_graph *graph = cut->graph;
  double total_ns = 0;
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    if (cut->uses[id] > 0)
      total_ns += cut->regions[id] ? inner_loop_ns(e, cut, id) : work_ns(e, cut, id, work_of(graph, id));
  }
  for (uint32_t i = 0; i < graph->results.count; i++) {
    tn_id id = tn_graph_storage(graph, graph->results.at[i]);
    const tn_node *node = tn_graph_node(graph, id);
    if (work_of(graph, id).stages > 0 || node->op == TN_OP_PARAMETER || cut->regions[tn_graph_producer(graph, id)])
      continue;
    total_ns +=
        work_ns(e, cut, id,
                (work){(double)tn_type_elements(node->type), 2, i == 0 ? 1 : 1.0 / RESULTS_PER_STAGE, id, false, 0});
  }
  return total_ns;
}

/* ---- The choice ---- */

typedef TN_VEC(tn_team) team_list;

/* The greatest divisor of `extent` up to `most`. */
static int64_t find_count(int64_t extent, int64_t most) {
  int64_t count = tn_clamp(most, 1, extent);
  while (extent % count != 0) count--;
  return count;
}

static void list_cpu_teams(const tn_instances *loop, const tn_target *target, tn_arena *arena, team_list *teams) {
  enum { MOST_INSTANCES = 1 << 16 };
  TN_PUSH(arena, *teams, {TN_SCOPE_THREAD, 1, 1, 0});
  int64_t most = tn_min(loop->extent / CPU_LEAST_INSTANCE_LANES, MOST_INSTANCES);
  for (int64_t count = tn_min(most, CPU_TASKS_PER_WORKER * (int64_t)target->unit_count); !loop->has_votes && count > 1;
       count = count < most ? tn_min(4 * count, most) : 0)
    TN_PUSH(arena, *teams, {TN_SCOPE_THREAD, 1, find_count(loop->extent, count), 0});
}

/* Instances that vote must all run at once, which only one group, or a group on each unit, is sure to. */
static void list_gpu_teams(const tn_instances *loop, const tn_target *target, tn_arena *arena, team_list *teams) {
  if (target->emulates_groups) {
    TN_PUSH(arena, *teams, {TN_SCOPE_THREAD, 1, loop->has_votes ? 1 : find_count(loop->extent, 1 << 16), 0});
    return;
  }
  int64_t most_groups = !loop->has_votes ? INT32_MAX / 1024 : tn_has_grid_barrier(target) ? target->unit_count : 1;
  int most_threads = (int)tn_floor_power_of_two(tn_min(target->max_group_threads, MOST_GROUP_THREADS));
  int least_threads = (int)tn_min(tn_max(target->subgroup_threads, 32), most_threads);
  int threads = loop->extent >= 512L * target->unit_count ? (int)tn_min(128, most_threads) : least_threads;
  while (threads < most_threads && tn_ceil_div(loop->extent, threads) > most_groups) threads *= 2;
  if (tn_ceil_div(loop->extent, threads) <= most_groups)
    TN_PUSH(arena, *teams, {TN_SCOPE_THREAD, loop->extent > 1 ? threads : 1, loop->extent, 0});
  const int64_t counts[] = {1, target->unit_count, 4L * target->unit_count, 16384};
  for (int64_t i = 0, count = 0; i < (int64_t)TN_COUNT_OF(counts) && count < tn_min(loop->extent, most_groups); i++) {
    count = find_count(loop->extent, tn_min(counts[i], most_groups));
    for (threads = least_threads; threads <= most_threads; threads *= 2)
      TN_PUSH(arena, *teams, {TN_SCOPE_GROUP, threads, count, 0});
  }
  if (tn_has_grid_barrier(target)) TN_PUSH(arena, *teams, {TN_SCOPE_GRID, GRID_GROUP_THREADS, 1, 0});
}

/* Instances write an array in place only where each has its own part. */
static bool can_hold_state(const estimate *e, const tn_cut_graph *top) {
  bool can = true;
  for (uint32_t i = 0; e->team.instance_count > 1 && i < top->graph->results.count; i++) {
    tn_id state = top->graph->results.at[i];
    can &= top->dims[state] >= 0 ||
           tn_type_bytes(tn_type_of(top->graph, state)) <= tn_team_local_bytes(e->target, e->team.scope);
  }
  return can;
}

static double best_ns(const tn_instances *loop, const tn_target *target, tn_arena *arena, tn_team *out_team) {
  estimate e = {target, target->dialect == TN_DIALECT_CPU ? &cpu : &gpu, arena, {.instance_count = 1}, loop->has_votes};
  tn_id id = loop->top.graph->results.at[0];
  double least_ns = control_ns(&e, &loop->top, id);
  double bar_ns = least_ns - fmax(e.machine->least_gain_ns, e.machine->least_gain * least_ns);
  bool is_counted = tn_node_ints(tn_graph_node(loop->top.graph, id), TN_ATTR_TRIP_COUNT).count > 0;
  *out_team = e.team;
  team_list teams = {0};
  (is_cpu(&e) ? list_cpu_teams : list_gpu_teams)(loop, target, arena, &teams);
  for (uint32_t i = 0; i < teams.count; i++) {
    e.team = teams.at[i];
    if (!can_hold_state(&e, &loop->top) || (is_counted && e.team.scope == TN_SCOPE_GRID)) continue;
    double own_ns = e.machine->launch_ns + (e.team.instance_count > 1) * TEAM_WAKINGS * e.machine->waking_ns +
                    control_ns(&e, &loop->top, id);
    if (own_ns >= bar_ns) continue;
    least_ns = own_ns + (is_counted ? 0 : e.machine->launch_ns + e.machine->wait_ns);
    bar_ns = 0.97 * own_ns; /* the smaller team comes first, and wins a tie */
    *out_team = e.team;
  }
  return least_ns;
}

tn_team tn_choose_team(const tn_instances *loop, const tn_target *target, tn_arena *arena) {
  tn_team team;
  best_ns(loop, target, arena, &team);
  if (target->dialect == TN_DIALECT_CPU) team.lane_count = loop->extent / team.instance_count;
  return team;
}

const tn_graph *tn_isolate_loop(const tn_graph *graph, const tn_node *loop, tn_arena *arena) {
  tn_graph *alone = tn_graph_create(arena);
  for (int i = 0; i < loop->operand_count; i++) tn_graph_add_parameter(alone, tn_type_of(graph, loop->operands[i]));
  tn_node own = *loop;
  own.operands = alone->parameters.at;
  alone->location = loop->location;
  tn_id first = tn_graph_add(alone, &own);
  for (int i = 0; i < loop->result_count; i++) tn_graph_add_result(alone, first + (tn_id)i);
  return alone;
}

static bool lowers_to_loops(tn_op op) {
  static const tn_op others[] = {TN_OP_PARAMETER, TN_OP_RESULT, TN_OP_CONSTANT,       TN_OP_IOTA,
                                 TN_OP_UNDEFINED, TN_OP_COPY,   TN_OP_DYNAMIC_UPDATE, TN_OP_SCATTER,
                                 TN_OP_REDUCE,    TN_OP_DOT,    TN_OP_WHILE,          TN_OP_CASE};
  bool does = tn_op_is(op, TN_ELEMENTWISE | TN_VIEW | TN_EXPANDED);
  for (size_t i = 0; i < TN_COUNT_OF(others); i++) does |= op == others[i];
  return does;
}

static bool fits_in_kernel(const tn_node *node, int64_t *spare_nodes, tn_arena *arena) {
  bool fits = --*spare_nodes >= 0 && lowers_to_loops(node->op);
  for (int i = 0; i < node->result_count; i++) fits &= tn_dtype_is(node->types[i].dtype, TN_CLASS_DATA);
  for (int r = 0; fits && r < node->region_count; r++) {
    const uint32_t *uses = tn_graph_count_uses(node->regions[r], arena);
    for (tn_id id = 0; fits && id < node->regions[r]->nodes.count; id++)
      fits = uses[id] == 0 || fits_in_kernel(tn_graph_node(node->regions[r], id), spare_nodes, arena);
  }
  return fits;
}

bool tn_may_be_resident(const tn_node *loop, const tn_target *target, tn_arena *arena) {
  int64_t spare_nodes = MOST_NODES;
  int most_buffers =
      target->max_argument_bytes / 16 - TN_RESIDENT_EXTRA_BUFFERS - 1; /* OpenCL passes one in 16 bytes */
  return loop->operand_count + loop->result_count <= most_buffers && fits_in_kernel(loop, &spare_nodes, arena);
}
