/* Turns counted loops into scans, where they walk through the rows of stacked arrays.
 *
 * The host counts a loop's trips, so it can hand the body a row where it lies, as it would any other buffer. Every
 * kernel then reads a layer's weights and writes its activations in place, with no slice or update of its own.
 * rows.c undoes that where it does not suit the target. */
#include <assert.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "passes/loops/loops.h"
#include "passes/passes.h"

/* ---- Building ---- */

tn_scan_builder tn_scan_begin(tn_graph *graph) {
  return (tn_scan_builder){graph, .body = tn_graph_create(graph->arena)};
}

tn_id tn_scan_add_operand(tn_scan_builder *scan, tn_id operand, int64_t row_step) {
  tn_arena *arena = scan->graph->arena;
  tn_type type = tn_type_of(scan->graph, operand);
  if (row_step != 0) type.shape = tn_ints_with(arena, type.shape, 0, 1);
  TN_PUSH(arena, scan->operands, operand);
  TN_PUSH(arena, scan->row_steps, row_step);
  return tn_graph_add_parameter(scan->body, type);
}

void tn_scan_finish(const tn_scan_builder *scan, int64_t trip_count, tn_id *out_results) {
  tn_graph *graph = scan->graph, *condition = tn_graph_create(graph->arena);
  const tn_graph *body = scan->body;
  for (uint32_t i = 0; i < body->parameters.count; i++)
    tn_graph_add_parameter(condition, tn_type_of(body, body->parameters.at[i]));
  tn_graph_add_result(condition, tn_scalar(condition, TN_BOOL, 1));
  assert(body->results.count == 0 || scan->operands.at);
  tn_type *types = TN_NEW(graph->arena, tn_type, body->results.count);
  for (uint32_t i = 0; i < body->results.count; i++) types[i] = tn_type_of(graph, scan->operands.at[i]);
  tn_attr attrs[] = {{TN_ATTR_TRIP_COUNT, TN_INTS(trip_count)},
                     {TN_ATTR_ROW_STEPS, {scan->row_steps.at, (int)scan->row_steps.count}}};
  tn_node loop = {.op = TN_OP_WHILE,
                  .operands = scan->operands.at,
                  .operand_count = (int)scan->operands.count,
                  .attrs = attrs,
                  .attr_count = 2,
                  .regions = (const tn_graph *[]){condition, body},
                  .region_count = 2,
                  .types = types,
                  .result_count = (int)body->results.count};
  tn_graph_add_all(graph, &loop, out_results);
}

tn_id tn_undefined(tn_graph *graph, tn_type type) {
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_UNDEFINED, .type = type});
}

int64_t tn_scan_direction(const tn_node *scan) {
  int64_t direction = 0;
  for (int i = 0; i < scan->operand_count; i++) {
    if (tn_row_step(scan, i) != 0 && tn_row_step(scan, i) == -direction) return 0;
    if (tn_row_step(scan, i) != 0) direction = tn_row_step(scan, i);
  }
  return direction;
}

/* ---- Integers that follow the trip ---- */

typedef struct {
  bool is_known;
  int64_t first, step; /* its value on trip t is first + step * t */
} progression;

typedef struct {
  const tn_graph *graph, *body;
  const tn_node *loop;
  int64_t trip_count;
  const uint32_t *uses;      /* in the body */
  progression *progressions; /* by node of the body */
} survey;

static int64_t last_of(const survey *s, progression p) { return p.first + p.step * (s->trip_count - 1); }

static progression follow_counter(const survey *s, int operand) {
  progression p = {0};
  if (operand >= s->loop->result_count) return p;
  const tn_node *next = tn_graph_node(s->body, s->body->results.at[operand]);
  if (next->op != TN_OP_ADD && next->op != TN_OP_SUBTRACT) return p;
  int own = next->op == TN_OP_ADD && next->operands[1] == s->body->parameters.at[operand];
  p.is_known = next->operands[own] == s->body->parameters.at[operand] &&
               tn_graph_is_integer(s->body, next->operands[1 - own], &p.step) &&
               tn_graph_is_integer(s->graph, s->loop->operands[operand], &p.first) && p.step > INT64_MIN;
  if (p.is_known && next->op == TN_OP_SUBTRACT) p.step = -p.step;
  return p;
}

/* `i < 0 ? i + n : i` is how hosts wrap a negative index. */
static progression follow_select(const survey *s, const tn_node *select) {
  const tn_node *test = tn_graph_node(s->body, select->operands[0]);
  if (test->op != TN_OP_COMPARE || tn_node_int(test, TN_ATTR_DIRECTION) != TN_LT) return (progression){0};
  progression x = s->progressions[test->operands[0]], y = s->progressions[test->operands[1]];
  bool holds_first = x.first < y.first;
  bool is_settled = x.is_known && y.is_known && holds_first == (last_of(s, x) < last_of(s, y));
  return is_settled ? s->progressions[select->operands[holds_first ? 1 : 2]] : (progression){0};
}

static progression follow(const survey *s, tn_id id) {
  const tn_node *node = tn_graph_node(s->body, id);
  progression p = {0};
  if (node->op == TN_OP_CONSTANT) p.is_known = tn_graph_is_integer(s->body, id, &p.first);
  if (node->op == TN_OP_PARAMETER) p = follow_counter(s, (int)tn_node_int(node, TN_ATTR_INDEX));
  if (node->op == TN_OP_CONVERT) p = s->progressions[node->operands[0]];
  if (node->op == TN_OP_SELECT) p = follow_select(s, node);
  if (node->op == TN_OP_ADD || node->op == TN_OP_SUBTRACT) {
    progression x = s->progressions[node->operands[0]], y = s->progressions[node->operands[1]];
    int64_t sign = node->op == TN_OP_ADD ? 1 : -1;
    p = (progression){x.is_known && y.is_known, x.first + sign * y.first, x.step + sign * y.step};
  }
  return p;
}

/* Only signed scalars of 32 bits or more are followed, and only while no type of those could wrap. */
static void find_progressions(const survey *s) {
  for (tn_id id = 0; id < s->body->nodes.count; id++) {
    tn_type type = tn_type_of(s->body, id);
    if (type.shape.count > 0 || !tn_dtype_is(type.dtype, TN_CLASS_SIGNED) || tn_dtype_bytes(type.dtype) < 4) continue;
    progression p = follow(s, id);
    bool is_small = p.is_known && p.first >= INT32_MIN && p.first <= INT32_MAX && p.step >= INT32_MIN &&
                    p.step <= INT32_MAX && last_of(s, p) >= INT32_MIN && last_of(s, p) <= INT32_MAX;
    if (is_small) s->progressions[id] = p;
  }
}

/* ---- Stacks ---- */

/* 1 or -1 if a slice or an update takes one whole row on each trip, and so goes through all of them; else 0. */
static int64_t find_row_step(const survey *s, const tn_node *node) {
  bool is_update = node->op == TN_OP_DYNAMIC_UPDATE;
  if (!is_update && node->op != TN_OP_DYNAMIC_SLICE) return 0;
  tn_ints whole = tn_shape_of(s->body, node->operands[0]),
          row = is_update ? tn_shape_of(s->body, node->operands[1]) : node->type.shape;
  if (whole.count == 0 || whole.at[0] != s->trip_count || row.at[0] != 1 ||
      tn_ints_product(row) * s->trip_count != tn_ints_product(whole))
    return 0;
  progression p = s->progressions[node->operands[1 + is_update]];
  bool covers = p.is_known && (p.step == 1 ? p.first == 0 : p.step == -1 && last_of(s, p) == 0);
  return covers ? p.step : 0;
}

/* For each operand, the step of its rows, or 0 unless the body does nothing with it but read those. A state must also
 * have its row replaced. */
static int64_t *find_stacks(const survey *s, tn_arena *scratch) {
  const tn_graph *body = s->body;
  int64_t *steps = TN_NEW(scratch, int64_t, s->loop->operand_count);
  uint32_t *row_uses = TN_NEW(scratch, uint32_t, s->loop->operand_count);
  bool *is_replaced = TN_NEW(scratch, bool, s->loop->operand_count);
  for (tn_id id = 0; id < body->nodes.count; id++) {
    const tn_node *node = tn_graph_node(body, id);
    int64_t step = s->uses[id] > 0 ? find_row_step(s, node) : 0;
    if (step == 0 || tn_graph_node(body, node->operands[0])->op != TN_OP_PARAMETER) continue;
    int i = (int)tn_node_int(tn_graph_node(body, node->operands[0]), TN_ATTR_INDEX);
    bool replaces = i < s->loop->result_count && body->results.at[i] == id && s->uses[id] == 1;
    if ((node->op == TN_OP_DYNAMIC_UPDATE && !replaces) || steps[i] == -step) continue;
    is_replaced[i] |= node->op == TN_OP_DYNAMIC_UPDATE;
    steps[i] = step;
    row_uses[i]++;
  }
  for (int i = 0; i < s->loop->operand_count; i++) {
    if (row_uses[i] != s->uses[body->parameters.at[i]] || (i < s->loop->result_count && !is_replaced[i])) steps[i] = 0;
  }
  return steps;
}

/* The operand whose row is updated to make stack `i`'s, as a layer's cache is; or -1. */
static int find_updated_stack(const survey *s, const int64_t *steps, int i) {
  const tn_node *node = tn_graph_node(s->body, tn_graph_node(s->body, s->body->results.at[i])->operands[1]);
  bool is_updated = false;
  for (; node->op == TN_OP_RESHAPE || node->op == TN_OP_SCATTER || node->op == TN_OP_DYNAMIC_UPDATE;
       node = tn_graph_node(s->body, node->operands[0]))
    is_updated |= node->op != TN_OP_RESHAPE;
  if (!is_updated || node->op != TN_OP_DYNAMIC_SLICE) return -1;
  tn_id source = tn_ids_find(&s->body->parameters, node->operands[0]);
  bool is_stack = source != TN_NO_ID && (int)source >= s->loop->result_count && steps[source] == steps[i];
  return is_stack && tn_type_equal(tn_type_of(s->body, node->operands[0]), s->loop->types[i]) ? (int)source : -1;
}

/* The context has the step of each parameter of the old body. */
static bool take_row(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_DYNAMIC_SLICE && node->op != TN_OP_DYNAMIC_UPDATE) return false;
  tn_id stack = tn_ids_find(&rewriter->old->parameters, tn_graph_node(rewriter->old, rewriter->old_id)->operands[0]);
  if (stack == TN_NO_ID || ((const int64_t *)rewriter->context)[stack] == 0) return false;
  out_results[0] = node->operands[node->op == TN_OP_DYNAMIC_UPDATE];
  return true;
}

/* A stack that is only written starts undefined, or else as the one whose rows it gets, which is then updated in place.
 */
static void add_scan(const survey *s, tn_graph *graph, int64_t *steps, tn_arena *scratch, tn_id *out_results) {
  const tn_node *loop = s->loop;
  tn_scan_builder scan = tn_scan_begin(graph);
  tn_id *arguments = tn_ids_unset(scratch, (size_t)loop->operand_count);
  for (int i = 0; i < loop->operand_count; i++) {
    if (arguments[i] != TN_NO_ID) continue;
    bool is_only_written = i < loop->result_count && steps[i] != 0 && s->uses[s->body->parameters.at[i]] == 1;
    int source = is_only_written ? find_updated_stack(s, steps, i) : i;
    if (source >= 0 && arguments[source] != TN_NO_ID) source = -1;
    arguments[i] =
        tn_scan_add_operand(&scan, source < 0 ? tn_undefined(graph, loop->types[i]) : loop->operands[source], steps[i]);
    if (source >= 0) arguments[source] = arguments[i];
  }
  tn_id *results = TN_NEW(scratch, tn_id, loop->result_count);
  tn_graph_inline_with(scan.body, s->body, arguments, take_row, steps, results);
  for (int i = 0; i < loop->result_count; i++) tn_graph_add_result(scan.body, results[i]);
  tn_scan_finish(&scan, s->trip_count, out_results);
}

bool tn_find_scans(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const tn_target *target = rewriter->context;
  int64_t trip_count = node->op == TN_OP_WHILE ? tn_node_int(node, TN_ATTR_TRIP_COUNT) : 0;
  /* A kernel that reads a row needs its whole stack on the device. */
  if (trip_count < 2 || trip_count > INT32_MAX || tn_is_scan(node) || target->max_fused_buffers > 0) return false;
  tn_arena *scratch = tn_arena_create_scratch(rewriter->graph->arena);
  const tn_graph *body = node->regions[1];
  survey s = {rewriter->graph,
              body,
              node,
              trip_count,
              tn_graph_count_uses(body, scratch),
              TN_NEW(scratch, progression, body->nodes.count)};
  find_progressions(&s);
  int64_t *steps = find_stacks(&s, scratch);
  bool is_scan = !tn_ints_are_all((tn_ints){steps, node->operand_count}, 0);
  if (is_scan) add_scan(&s, rewriter->graph, steps, scratch, out_results);
  tn_arena_destroy(scratch);
  return is_scan;
}
