/* Slims a while loop. State that never changes becomes an invariant operand, a constant invariant moves inside, and
 * whatever nothing needs is dropped. A counter that steps from one constant to another gives a trip count. */
#include "base/numbers.h"
#include "graph/build.h"
#include "passes/loops/loops.h"
#include "passes/passes.h"

typedef enum { DROPPED, STATE, INVARIANT, SUNK } role;

typedef struct {
  tn_graph *graph;
  const tn_node *loop;
  const tn_graph *condition, *body;
  tn_arena *scratch;
  bool *is_needed; /* for each operand */
  tn_ids pending;  /* needed state whose next value has not been followed yet */
} slimmer;

/* A loop with an effect must stay, and so keeps its first state even if that is constant. */
static bool changes(const slimmer *s, int operand) {
  if (operand == 0 && s->loop->has_effect) return true;
  return operand < s->loop->result_count && s->body->results.at[operand] != s->body->parameters.at[operand];
}

static void need(slimmer *s, int operand) {
  if (!s->is_needed[operand] && changes(s, operand)) TN_PUSH(s->scratch, s->pending, (tn_id)operand);
  s->is_needed[operand] = true;
}

/* Marks the operands that `value` is computed from. */
static void follow(slimmer *s, const tn_graph *region, tn_id value, bool *seen) {
  tn_ids stack = {0};
  TN_PUSH(s->scratch, stack, value);
  while (stack.count > 0) {
    tn_id id = stack.at[--stack.count];
    if (seen[id]) continue;
    seen[id] = true;
    const tn_node *node = tn_graph_node(region, id);
    if (node->op == TN_OP_PARAMETER) need(s, (int)tn_node_int(node, TN_ATTR_INDEX));
    for (int i = 0; i < node->operand_count; i++) TN_PUSH(s->scratch, stack, node->operands[i]);
  }
}

static void follow_effects(slimmer *s, const tn_graph *region, bool *seen) {
  for (tn_id id = 0; id < region->nodes.count; id++) {
    if (tn_graph_node(region, id)->has_effect) follow(s, region, id, seen);
  }
}

static role *assign_roles(slimmer *s, const tn_rewriter *rewriter) {
  const uint32_t *uses = rewriter->old_uses + rewriter->old_id;
  for (int i = 0; i < s->loop->result_count; i++) {
    if (tn_count_own_uses(s->loop, uses, i) > 0 && changes(s, i)) need(s, i);
  }
  bool *seen = TN_NEW(s->scratch, bool, s->condition->nodes.count);
  follow(s, s->condition, s->condition->results.at[0], seen);
  follow_effects(s, s->condition, seen);
  seen = TN_NEW(s->scratch, bool, s->body->nodes.count);
  follow_effects(s, s->body, seen);
  while (s->pending.count > 0) follow(s, s->body, s->body->results.at[s->pending.at[--s->pending.count]], seen);

  role *roles = TN_NEW(s->scratch, role, s->loop->operand_count);
  for (int i = 0; i < s->loop->operand_count; i++) {
    const tn_node *operand = tn_graph_node(s->graph, s->loop->operands[i]);
    roles[i] = !s->is_needed[i] ? DROPPED : changes(s, i) ? STATE : operand->is_splat ? SUNK : INVARIANT;
  }
  return roles;
}

/* `kept` lists the operands that stay, in their new order. */
static const tn_graph *rebuild(const slimmer *s, const tn_graph *old, tn_ids results, const tn_ids *kept,
                               const role *roles) {
  tn_graph *region = tn_graph_create(s->graph->arena);
  tn_id *arguments = tn_ids_unset(s->scratch, old->parameters.count),
        *values = TN_NEW(s->scratch, tn_id, results.count);
  for (uint32_t i = 0; i < kept->count; i++) {
    arguments[kept->at[i]] = tn_graph_add_parameter(region, tn_type_of(old, old->parameters.at[kept->at[i]]));
  }
  for (int i = 0; i < s->loop->operand_count; i++) {
    if (roles[i] != SUNK) continue;
    tn_node splat = *tn_graph_node(s->graph, s->loop->operands[i]);
    splat.type = tn_type_of(old, old->parameters.at[i]);
    splat.types = NULL;
    arguments[i] = tn_graph_add(region, &splat);
  }
  tn_graph slim = *old;
  slim.results = results;
  tn_graph_inline(region, &slim, arguments, values);
  for (uint32_t i = 0; i < results.count; i++) tn_graph_add_result(region, values[i]);
  return region;
}

/* For `i < limit` with `i += step`, where the counter cannot wrap. Otherwise -1. */
static int64_t count_trips(const tn_graph *graph, const tn_id *operands, const tn_graph *condition,
                           const tn_graph *body) {
  const tn_node *test = tn_graph_node(condition, condition->results.at[0]);
  int64_t first, limit, step;
  if (tn_graph_is_integer(condition, condition->results.at[0], &limit)) return limit == 0 ? 0 : -1;
  if (test->op != TN_OP_COMPARE || tn_node_int(test, TN_ATTR_DIRECTION) != TN_LT) return -1;
  tn_id counter = tn_ids_find(&condition->parameters, test->operands[0]);
  if (counter >= body->results.count) return -1;
  const tn_node *next = tn_graph_node(body, body->results.at[counter]);
  if (next->op != TN_OP_ADD || !tn_dtype_is(next->type.dtype, TN_CLASS_INTEGER)) return -1;
  int own = next->operands[1] == body->parameters.at[counter];
  if (next->operands[own] != body->parameters.at[counter] ||
      !tn_graph_is_integer(body, next->operands[1 - own], &step) ||
      !tn_graph_is_integer(graph, operands[counter], &first) ||
      !tn_graph_is_integer(condition, test->operands[1], &limit)) {
    return -1;
  }
  int value_bits = tn_dtypes[next->type.dtype].bits - tn_dtype_is(next->type.dtype, TN_CLASS_SIGNED);
  int64_t most = ((int64_t)1 << tn_min(value_bits, 61)) - 1;
  if (step <= 0 || step > most || first < -most - 1 || limit > most - step + 1) return -1;
  return first < limit ? tn_ceil_div(limit - first, step) : 0;
}

/* `state` holds the first state, and is given the last. */
static void add_loop(const slimmer *s, const tn_ids *kept, const tn_ids *operands, const tn_graph *condition,
                     const tn_graph *body, tn_id *state) {
  int64_t trips = tn_is_scan(s->loop)     ? tn_node_int(s->loop, TN_ATTR_TRIP_COUNT)
                  : condition->has_effect ? -1
                                          : count_trips(s->graph, operands->at, condition, body);
  int64_t *row_steps = TN_NEW(s->scratch, int64_t, kept->count);
  for (uint32_t i = 0; i < kept->count; i++) row_steps[i] = tn_row_step(s->loop, (int)kept->at[i]);
  if (trips == 1) tn_graph_inline(s->graph, body, operands->at, state);
  if (trips == 0 || trips == 1) return;
  tn_type *types = TN_NEW(s->scratch, tn_type, body->results.count);
  for (uint32_t i = 0; i < body->results.count; i++) types[i] = tn_type_of(s->graph, state[i]);
  tn_node loop = {
      .op = TN_OP_WHILE,
      .operands = operands->at,
      .operand_count = (int)operands->count,
      .attrs = (tn_attr[]){{TN_ATTR_TRIP_COUNT, TN_INTS(trips)}, {TN_ATTR_ROW_STEPS, {row_steps, (int)kept->count}}},
      .attr_count = (trips > 0) + tn_is_scan(s->loop),
      .regions = (const tn_graph *[]){condition, body},
      .region_count = 2,
      .types = types,
      .result_count = (int)body->results.count};
  tn_graph_add_all(s->graph, &loop, state);
}

bool tn_simplify_while(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  slimmer s = {graph, node, node->regions[0], node->regions[1], scratch, TN_NEW(scratch, bool, node->operand_count),
               {0}};
  const role *roles = assign_roles(&s, rewriter);
  tn_ids kept = {0}, operands = {0}, next_state = {0};
  for (role wanted = STATE; wanted <= INVARIANT; wanted++) {
    for (int i = 0; i < node->operand_count; i++) {
      if (roles[i] != wanted) continue;
      TN_PUSH(scratch, kept, (tn_id)i);
      TN_PUSH(scratch, operands, node->operands[i]);
      if (wanted == STATE) TN_PUSH(scratch, next_state, s.body->results.at[i]);
    }
  }
  for (int i = 0; i < node->result_count; i++) out_results[i] = node->operands[i];

  if (next_state.count > 0) {
    const tn_graph *condition = rebuild(&s, s.condition, s.condition->results, &kept, roles);
    const tn_graph *body = rebuild(&s, s.body, next_state, &kept, roles);
    tn_id *values = TN_COPY(scratch, tn_id, operands.at, next_state.count);
    add_loop(&s, &kept, &operands, condition, body, values);
    for (uint32_t i = 0; i < next_state.count; i++) out_results[kept.at[i]] = values[i];
  }
  tn_arena_destroy(scratch);
  return true;
}
