/* Loop fission: moves out of a scan what no trip waits for, and does all its trips as one batch.
 *
 *     f(a row of x)              =>   f(x) before the scan, which then reads a row of that
 *     a row of y = g(a)          =>   the scan stacks a, and y = g(that) after it
 *     total += dot(a, b)         =>   the scan stacks a and b, and one dot after it also sums over the trips
 *     total = op(total, g(a))    =>   a second scan takes the rows of g(the stack of a), in the same order
 *
 * That pays for matmuls with few rows, such as a recurrent layer's input projections and its weights' gradients. In a
 * long scan it pays for all small ops too, such as a filter's likelihood, which alone fill no vector or group. */
#include "base/numbers.h"
#include "graph/batch.h"
#include "kernel/lower/view.h"
#include "passes/loops/loops.h"
#include "passes/passes.h"

enum {
  LEAST_TRIPS = 8,
  LEAST_WEIGHTS = 1024,
  ROW_SHARE = 2,           /* rows must be this many times smaller than the weights, or the dot is efficient as it is */
  LEAST_SMALL_TRIPS = 128, /* whose waits for a small op take longer than a launch */
  SMALL_ELEMS = 1024,      /* about what a group does at once */
  SPARE_BYTES = 32 << 20,
};

/* Where a value of the body can be computed. Each follows only from those before it. */
typedef enum { ANYWHERE, BEFORE, INSIDE, AFTER } place;

typedef struct {
  place place;
  bool has_work;  /* it is outside, and is or follows an op there that would end a kernel */
  bool is_waited; /* the next trip needs it, or an op that cannot leave does */
  bool is_summed; /* it is a dot, and only added to a state */
  int chain;      /* 1 + the state whose sole use leads here, through binary ops with one use each; or 0 */
} value_facts;

typedef struct {
  tn_graph *graph;
  const tn_node *scan;
  const tn_graph *body;
  const uint32_t *uses;
  int64_t trip_count, direction;
  int64_t spare_bytes; /* for new stacks */
  value_facts *facts;  /* by node */
  bool *is_dropped;    /* by node: a link of a chain that is applied after the scan instead */
  tn_ids stacked;      /* what the scan now stacks */
  tn_id *outside;      /* by parameter of the body, and then for those stacks */
} splitter;

/* ---- Chains ---- */

static int chain_side(const splitter *s, const tn_node *link) { return s->facts[link->operands[1]].chain != 0; }

static tn_id previous_link(const splitter *s, tn_id link) {
  const tn_node *node = tn_graph_node(s->body, link);
  return node->operands[chain_side(s, node)];
}

static tn_id term_of(const splitter *s, tn_id link) {
  const tn_node *node = tn_graph_node(s->body, link);
  return node->operands[1 - chain_side(s, node)];
}

/* From the last on. There are none unless the state is all that its chain makes, and nothing else uses that. */
static tn_ids list_links(const splitter *s, int state) {
  tn_ids links = {0};
  tn_id link = s->body->results.at[state];
  for (; s->facts[link].chain == state + 1 && link != s->body->parameters.at[state]; link = previous_link(s, link))
    TN_PUSH(s->graph->arena, links, link);
  return links;
}

/* The dot that a term is, or is a transpose of, if nothing else uses it; or TN_NO_ID. */
static tn_id find_own_dot(const splitter *s, tn_id term) {
  const tn_node *node = tn_graph_node(s->body, term);
  tn_id dot = node->op == TN_OP_TRANSPOSE ? node->operands[0] : term;
  return tn_graph_node(s->body, dot)->op == TN_OP_DOT && s->uses[dot] == 1 && s->uses[term] == 1 ? dot : TN_NO_ID;
}

static bool only_adds(const splitter *s, const tn_ids *links) {
  bool does = true;
  for (uint32_t i = 0; i < links->count; i++) does &= tn_graph_node(s->body, links->at[i])->op == TN_OP_ADD;
  return does;
}

static void find_chains(const splitter *s) {
  for (int i = 0; i < s->scan->result_count; i++) {
    tn_id state = s->body->parameters.at[i];
    if (s->uses[state] == 1 && tn_row_step(s->scan, i) == 0) s->facts[state].chain = i + 1;
  }
  for (tn_id id = 0; id < s->body->nodes.count; id++) {
    const tn_node *node = tn_graph_node(s->body, id);
    if (s->uses[id] != 1 || node->operand_count != 2 || !tn_op_is(node->op, TN_ELEMENTWISE)) continue;
    int left = s->facts[node->operands[0]].chain, right = s->facts[node->operands[1]].chain;
    s->facts[id].chain = left != 0 && right != 0 ? 0 : left + right;
  }
  for (int i = 0; i < s->scan->result_count; i++) {
    tn_ids links = list_links(s, i);
    for (uint32_t k = 0; k < links.count && only_adds(s, &links); k++) {
      tn_id dot = find_own_dot(s, term_of(s, links.at[k]));
      if (dot != TN_NO_ID) s->facts[dot].is_summed = true;
    }
  }
}

/* ---- What moves ---- */

static bool varies(const splitter *s, tn_id value) { return s->facts[value].place != ANYWHERE; }

static bool is_work(const tn_node *node) {
  return tn_op_is(node->op, TN_COSTLY) || !(tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) || node->op == TN_OP_RESULT);
}

static bool is_small(const splitter *s, int64_t elements) {
  return s->trip_count >= LEAST_SMALL_TRIPS && elements <= SMALL_ELEMS;
}

/* Charges for the stacks that it may need. */
static bool try_move(splitter *s, tn_id id) {
  const tn_node *node = tn_graph_node(s->body, id);
  bool is_summed = s->facts[id].is_summed;
  int64_t row_bytes = is_summed ? 0 : tn_type_bytes(node->type), largest_elems = tn_type_elements(node->type);
  tn_type weights = is_summed ? node->type : (tn_type){node->type.dtype, TN_NO_INTS};
  for (int i = 0; i < node->operand_count; i++) {
    tn_id operand = node->operands[i];
    if (varies(s, operand) && !tn_can_batch(node, i)) return false;
    if (s->facts[operand].place >= INSIDE) row_bytes += tn_type_bytes(tn_type_of(s->body, operand));
    if (varies(s, operand) || node->op == TN_OP_SCATTER)
      largest_elems = tn_max(largest_elems, tn_elements_of(s->body, operand));
    if (!varies(s, operand) && !is_summed) weights = tn_type_of(s->body, operand);
  }
  if (tn_view_is_static(node->op) || node->op == TN_OP_RESULT) return true;
  bool is_thin_matmul = node->op == TN_OP_DOT && tn_type_elements(weights) >= LEAST_WEIGHTS &&
                        ROW_SHARE * row_bytes <= tn_type_bytes(weights);
  bool pays = (is_thin_matmul || is_small(s, largest_elems)) && row_bytes <= s->spare_bytes / s->trip_count;
  if (pays && is_work(node)) s->spare_bytes -= row_bytes * s->trip_count;
  return pays;
}

static void find_early(splitter *s) {
  for (int i = 0; i < s->scan->operand_count; i++) {
    s->facts[s->body->parameters.at[i]].place = i < s->scan->result_count      ? INSIDE
                                                : tn_row_step(s->scan, i) != 0 ? BEFORE
                                                                               : ANYWHERE;
  }
  for (tn_id id = 0; id < s->body->nodes.count; id++) {
    const tn_node *node = tn_graph_node(s->body, id);
    value_facts *own = &s->facts[id];
    if (s->uses[id] == 0 || node->operand_count == 0) continue;
    bool has_work = is_work(node);
    for (int i = 0; i < node->operand_count; i++) {
      own->place = (place)tn_max(own->place, s->facts[node->operands[i]].place);
      has_work |= s->facts[node->operands[i]].has_work;
    }
    if (own->place == BEFORE && !try_move(s, id)) own->place = INSIDE;
    own->has_work = own->place == BEFORE && has_work;
  }
}

static bool is_output(const splitter *s, int result) {
  return tn_row_step(s->scan, result) != 0 && s->uses[s->body->parameters.at[result]] == 0;
}

/* Whether a second scan could take the chain. */
static bool is_small_chain(const splitter *s, int state) {
  int64_t row_bytes = tn_type_bytes(s->scan->types[state]);
  return is_small(s, tn_type_elements(s->scan->types[state])) && row_bytes <= s->spare_bytes / s->trip_count;
}

static bool is_summed_term(const splitter *s, tn_id term) {
  tn_id dot = find_own_dot(s, term);
  return dot != TN_NO_ID && s->facts[dot].is_summed;
}

static void find_late(splitter *s) {
  bool *is_link = TN_NEW(s->graph->arena, bool, s->body->nodes.count);
  for (int i = 0; i < s->scan->result_count; i++) {
    tn_ids links = list_links(s, i);
    s->facts[s->body->results.at[i]].is_waited |= links.count == 0 && !is_output(s, i);
    for (uint32_t k = 0; k < links.count; k++) {
      tn_id term = term_of(s, links.at[k]);
      is_link[links.at[k]] = true;
      s->facts[term].is_waited |= !is_summed_term(s, term) && !is_small_chain(s, i);
    }
  }
  for (tn_id id = s->body->nodes.count; id-- > 0;) {
    const tn_node *node = tn_graph_node(s->body, id);
    value_facts *own = &s->facts[id];
    if (s->uses[id] == 0 || own->place != INSIDE || is_link[id]) continue;
    own->is_waited = own->is_waited || node->operand_count == 0 || !try_move(s, id);
    for (int i = 0; i < node->operand_count; i++) s->facts[node->operands[i]].is_waited |= own->is_waited;
  }
  for (tn_id id = 0; id < s->body->nodes.count; id++) {
    const tn_node *node = tn_graph_node(s->body, id);
    value_facts *own = &s->facts[id];
    if (s->uses[id] == 0 || own->place != INSIDE || is_link[id] || own->is_waited) continue;
    own->has_work = is_work(node);
    for (int i = 0; i < node->operand_count; i++) own->has_work |= s->facts[node->operands[i]].place == AFTER;
    if (own->has_work) own->place = AFTER;
  }
}

/* ---- The new graph ---- */

/* Has the scan stack a value that is wanted after it. The results of one op go together. */
static void stack_value(splitter *s, tn_id value) {
  const tn_node *node = tn_graph_node(s->body, value);
  for (; tn_view_is_static(node->op) && tn_can_batch(node, 0); node = tn_graph_node(s->body, value))
    value = node->operands[0];
  tn_id op = tn_graph_producer(s->body, value);
  for (int i = 0; s->facts[op].place == INSIDE && i < tn_graph_node(s->body, op)->result_count; i++)
    tn_ids_include(s->graph->arena, &s->stacked, op + (tn_id)i);
}

/* A chain goes whole if a term other than a summed dot has left. */
static bool is_deferred(const splitter *s, const tn_ids *links) {
  bool found = false;
  for (uint32_t k = 0; k < links->count; k++) {
    tn_id term = term_of(s, links->at[k]);
    found |= s->facts[term].place == AFTER && !is_summed_term(s, term);
  }
  return found;
}

static bool leaves_as_sum(const splitter *s, tn_id term) { return is_summed_term(s, term) && s->facts[term].has_work; }

static void choose_stacks(splitter *s) {
  for (tn_id id = 0; id < s->body->nodes.count; id++) {
    const tn_node *node = tn_graph_node(s->body, id);
    for (int i = 0; s->facts[id].place == AFTER && i < node->operand_count; i++) stack_value(s, node->operands[i]);
  }
  for (int i = 0; i < s->scan->result_count; i++) {
    tn_ids links = list_links(s, i);
    bool defers = is_deferred(s, &links);
    for (uint32_t k = 0; k < links.count; k++) {
      tn_id term = term_of(s, links.at[k]);
      s->is_dropped[links.at[k]] = defers || leaves_as_sum(s, term);
      if (defers) stack_value(s, term);
    }
  }
}

static tn_ints with_trips(const splitter *s, tn_id value) {
  return tn_ints_join(s->graph->arena, TN_INTS(s->trip_count), tn_shape_of(s->body, value));
}

/* Some values of the body, each for all the trips. */
static tn_id *compute_outside(const splitter *s, tn_ids values, const tn_ids *stacked) {
  tn_graph view = tn_graph_cut_at(s->body, stacked, s->graph->arena);
  view.results = values;
  tn_id *found = TN_NEW(s->graph->arena, tn_id, values.count);
  tn_graph_inline_with(s->graph, &view, s->outside, tn_batch, NULL, found);
  for (uint32_t i = 0; i < values.count; i++)
    found[i] = tn_batched(s->graph, found[i], tn_shape_of(s->body, values.at[i]).count, s->trip_count);
  return found;
}

static bool drop_links(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const splitter *s = rewriter->context;
  if (!s->is_dropped[rewriter->old_id]) return false;
  out_results[0] = node->operands[chain_side(s, tn_graph_node(s->body, rewriter->old_id))];
  return true;
}

/* Gives a scan's body the rows of `stacks`, as the body's own `values`. */
static void add_rows(const splitter *s, tn_scan_builder *scan, tn_ids values, const tn_id *stacks, tn_id *out_rows) {
  for (uint32_t i = 0; i < values.count; i++) out_rows[i] = tn_scan_add_operand(scan, stacks[i], s->direction);
  for (uint32_t i = 0; i < values.count; i++)
    out_rows[i] = tn_reshape(scan->body, out_rows[i], tn_shape_of(s->body, values.at[i]));
}

/* The old results stay, and are dropped later where nothing needs them. The new stacks follow them. */
static const tn_id *add_main_scan(splitter *s) {
  tn_graph *graph = s->graph;
  const tn_node *old = s->scan;
  tn_ids early = {0};
  for (tn_id id = 0; id < s->body->nodes.count; id++) {
    const tn_node *op = tn_graph_node(s->body, tn_graph_producer(s->body, id));
    const value_facts *own = &s->facts[tn_graph_producer(s->body, id)];
    if (own->place == BEFORE && own->has_work && !own->is_summed && !tn_view_is_static(op->op))
      TN_PUSH(graph->arena, early, id);
  }
  tn_graph trip = tn_graph_cut_at(s->body, &early, graph->arena);
  trip.results.capacity = trip.results.count; /* so that growing copies them */
  tn_scan_builder scan = tn_scan_begin(graph);
  tn_id *arguments = TN_NEW(graph->arena, tn_id, trip.parameters.count);
  for (int i = 0; i < old->result_count; i++)
    arguments[i] = tn_scan_add_operand(&scan, old->operands[i], tn_row_step(old, i));
  for (uint32_t i = 0; i < s->stacked.count; i++) {
    tn_type type = {tn_dtype_of(s->body, s->stacked.at[i]), with_trips(s, s->stacked.at[i])};
    tn_scan_add_operand(&scan, tn_undefined(graph, type), s->direction);
    TN_PUSH(graph->arena, trip.results, s->stacked.at[i]);
  }
  for (int i = old->result_count; i < old->operand_count; i++)
    arguments[i] = tn_scan_add_operand(&scan, old->operands[i], tn_row_step(old, i));
  add_rows(s, &scan, early, compute_outside(s, early, &(tn_ids){0}), arguments + old->operand_count);

  tn_id *values = TN_NEW(graph->arena, tn_id, trip.results.count);
  tn_graph_inline_with(scan.body, &trip, arguments, drop_links, s, values);
  for (uint32_t i = 0; i < trip.results.count; i++)
    tn_graph_add_result(scan.body,
                        tn_reshape(scan.body, values[i], tn_shape_of(scan.body, scan.body->parameters.at[i])));
  tn_scan_finish(&scan, s->trip_count, values);
  return values;
}

static tn_id add_second_scan(const splitter *s, int state, const tn_ids *links) {
  tn_arena *arena = s->graph->arena;
  tn_ids terms = {0};
  for (uint32_t k = 0; k < links->count; k++) tn_ids_include(arena, &terms, term_of(s, links->at[k]));
  tn_graph trip = tn_graph_cut_at(s->body, &terms, arena);
  trip.results = (tn_ids){links->at, 1, 1};
  tn_scan_builder scan = tn_scan_begin(s->graph);
  tn_id *arguments = tn_ids_unset(arena, trip.parameters.count), next;
  arguments[state] = tn_scan_add_operand(&scan, s->scan->operands[state], 0);
  add_rows(s, &scan, terms, compute_outside(s, terms, &s->stacked), arguments + s->scan->operand_count);
  tn_graph_inline(scan.body, &trip, arguments, &next);
  tn_graph_add_result(scan.body, next);
  tn_scan_finish(&scan, s->trip_count, &next);
  return next;
}

static tn_id sum_over_trips(const splitter *s, tn_id term) {
  const tn_node *dot = tn_graph_node(s->body, find_own_dot(s, term)), *own = tn_graph_node(s->body, term);
  const tn_id *stacks = compute_outside(s, (tn_ids){(tn_id *)dot->operands, 2, 2}, &s->stacked);
  tn_id total = tn_dot_over_batch(s->graph, s->body, dot, stacks[0], stacks[1]);
  return own == dot ? total : tn_transpose(s->graph, total, tn_node_ints(own, TN_ATTR_PERMUTATION));
}

/* `inside` is what the main scan gives for it. */
static tn_id finish_result(const splitter *s, int result, tn_id inside) {
  tn_id next = s->body->results.at[result];
  if (is_output(s, result) && s->facts[next].has_work)
    return tn_reshape(s->graph, compute_outside(s, (tn_ids){&next, 1, 1}, &s->stacked)[0],
                      s->scan->types[result].shape);
  tn_ids links = list_links(s, result);
  if (is_deferred(s, &links)) return add_second_scan(s, result, &links);
  for (uint32_t k = links.count; k-- > 0;) {
    if (s->is_dropped[links.at[k]]) inside = tn_add(s->graph, inside, sum_over_trips(s, term_of(s, links.at[k])));
  }
  return inside;
}

static void split(splitter *s, tn_id *out_results) {
  const tn_node *old = s->scan;
  choose_stacks(s);
  s->outside = TN_NEW(s->graph->arena, tn_id, (uint32_t)old->operand_count + s->stacked.count);
  for (int i = old->result_count; i < old->operand_count; i++) {
    s->outside[i] = tn_row_step(old, i) == 0
                        ? old->operands[i]
                        : tn_reshape(s->graph, old->operands[i], with_trips(s, s->body->parameters.at[i]));
  }
  const tn_id *values = add_main_scan(s);
  for (uint32_t i = 0; i < s->stacked.count; i++)
    s->outside[(uint32_t)old->operand_count + i] = values[(uint32_t)old->result_count + i];
  for (int i = 0; i < old->result_count; i++) out_results[i] = finish_result(s, i, values[i]);
}

bool tn_split_scans(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!tn_is_scan(node) || node->has_effect || tn_node_int(node, TN_ATTR_TRIP_COUNT) < LEAST_TRIPS) return false;
  tn_graph *graph = rewriter->graph;
  const tn_graph *body = node->regions[1];
  splitter s = {.graph = graph,
                .scan = node,
                .body = body,
                .uses = tn_graph_count_uses(body, graph->arena),
                .trip_count = tn_node_int(node, TN_ATTR_TRIP_COUNT),
                .direction = tn_scan_direction(node),
                .facts = TN_NEW(graph->arena, value_facts, body->nodes.count),
                .is_dropped = TN_NEW(graph->arena, bool, body->nodes.count)};
  if (s.direction == 0) return false;
  /* The new stacks may take as much room as the old ones. */
  for (int i = 0; i < node->operand_count; i++)
    s.spare_bytes += tn_row_step(node, i) != 0 ? tn_type_bytes(tn_type_of(graph, node->operands[i])) : 0;
  s.spare_bytes = tn_max(s.spare_bytes, SPARE_BYTES);
  find_chains(&s);
  find_early(&s);
  find_late(&s);
  bool has_work = false;
  for (tn_id id = 0; id < body->nodes.count; id++) has_work |= s.facts[id].has_work;
  if (has_work) split(&s, out_results);
  return has_work;
}
