/* Moves out of a scan the small matmuls that no trip waits for, and does all their trips as one.
 *
 *     a row of x, times w       =>   x times w before the scan, which then reads a row of that
 *     total += dot(a, b)        =>   the scan stacks a and b, and one dot after it also sums over the trips
 *
 * These are a recurrent layer's input projections and its weights' gradients. */
#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/view.h"
#include "passes/loops/loops.h"
#include "passes/passes.h"

enum {
  LEAST_TRIPS = 8,
  LEAST_WEIGHTS = 1024, /* a smaller dot costs a resident loop next to nothing */
  ROW_SHARE = 2,        /* rows must be this many times smaller than the weights, or the dot is efficient as it is */
  SPARE_BYTES = 32 << 20,
};

/* A result's index, and the dot that each trip adds to it. */
typedef struct {
  int state;
  tn_id dot, addend; /* the second is the dot, or a transpose of it */
} sum;

typedef struct {
  tn_graph *graph;
  const tn_node *scan;
  const tn_graph *body;
  const uint32_t *uses;
  int64_t trip_count, direction;
  int64_t spare_bytes; /* for new stacks */
  tn_ids projections;
  TN_VEC(sum) sums;
} splitter;

/* The operand that only the scan reads, of which `value` is a view; or -1. */
static int find_operand(const splitter *s, tn_id value) {
  tn_id position = tn_ids_find(&s->body->parameters, tn_view_base(s->body, value));
  return position != TN_NO_ID && (int)position >= s->scan->result_count ? (int)position : -1;
}

static bool is_row(const splitter *s, tn_id value) {
  int operand = find_operand(s, value);
  return operand >= 0 && tn_row_step(s->scan, operand) == s->direction &&
         tn_graph_storage(s->body, value) == s->body->parameters.at[operand];
}

static bool is_invariant(const splitter *s, tn_id value) {
  int operand = find_operand(s, value);
  return operand >= 0 && tn_row_step(s->scan, operand) == 0;
}

static bool try_stack(splitter *s, int64_t row_bytes, tn_type weights) {
  bool pays = tn_type_elements(weights) >= LEAST_WEIGHTS && ROW_SHARE * row_bytes <= tn_type_bytes(weights) &&
              row_bytes <= s->spare_bytes / s->trip_count;
  if (pays) s->spare_bytes -= row_bytes * s->trip_count;
  return pays;
}

static bool is_plain_dot(const tn_node *node) {
  return node->op == TN_OP_DOT && tn_node_ints(node, TN_ATTR_LHS_BATCH_DIMS).count == 0;
}

static void find_sums(splitter *s) {
  for (int i = 0; i < s->scan->result_count; i++) {
    tn_id state = s->body->parameters.at[i], next = s->body->results.at[i];
    const tn_node *add = tn_graph_node(s->body, next);
    if (add->op != TN_OP_ADD || s->uses[state] != 1 || s->uses[next] != 1 || tn_row_step(s->scan, i) != 0) continue;
    int own = add->operands[1] == state;
    sum found = {i, add->operands[1 - own], add->operands[1 - own]};
    if (tn_graph_node(s->body, found.dot)->op == TN_OP_TRANSPOSE)
      found.dot = tn_graph_node(s->body, found.dot)->operands[0];
    const tn_node *dot = tn_graph_node(s->body, found.dot);
    if (add->operands[own] != state || !is_plain_dot(dot) || s->uses[found.dot] != 1 || s->uses[found.addend] != 1)
      continue;
    int64_t row_bytes = 0;
    for (int k = 0; k < 2; k++)
      row_bytes += is_row(s, dot->operands[k]) ? 0 : tn_type_bytes(tn_type_of(s->body, dot->operands[k]));
    if (try_stack(s, row_bytes, dot->type)) TN_PUSH(s->graph->arena, s->sums, found);
  }
}

static void find_projections(splitter *s) {
  for (tn_id id = 0; id < s->body->nodes.count; id++) {
    const tn_node *dot = tn_graph_node(s->body, id);
    if (s->uses[id] == 0 || !is_plain_dot(dot)) continue;
    int side = is_row(s, dot->operands[1]);
    if (is_row(s, dot->operands[side]) && is_invariant(s, dot->operands[1 - side]) &&
        try_stack(s, tn_type_bytes(dot->type), tn_type_of(s->body, dot->operands[1 - side])))
      TN_PUSH(s->graph->arena, s->projections, id);
  }
}

static tn_ints with_trips(const splitter *s, int64_t trip_count, tn_id value) {
  return tn_ints_join(s->graph->arena, TN_INTS(trip_count), tn_shape_of(s->body, value));
}

/* What a row or an invariant of the body is outside it: the first has a further dimension, for the trips. */
static tn_id outside(const splitter *s, tn_id value) {
  if (is_row(s, value))
    return tn_reshape(s->graph, s->scan->operands[find_operand(s, value)], with_trips(s, s->trip_count, value));
  tn_graph view = *s->body;
  view.results = (tn_ids){&value, 1, 1};
  tn_id found;
  tn_graph_inline(s->graph, &view, s->scan->operands, &found);
  return found;
}

static tn_ints shifted(tn_arena *arena, tn_ints dims) {
  int64_t *moved = TN_COPY(arena, int64_t, dims.at, dims.count);
  for (int i = 0; i < dims.count; i++) moved[i]++;
  return (tn_ints){moved, dims.count};
}

static tn_id project(const splitter *s, const tn_node *dot) {
  tn_arena *arena = s->graph->arena;
  tn_dot_form form = tn_dot_form_of(dot);
  bool is_right = is_row(s, dot->operands[1]);
  tn_ints *contracted = is_right ? &form.rhs_contracted : &form.lhs_contracted;
  int before = is_right ? tn_shape_of(s->body, dot->operands[0]).count - contracted->count : 0;
  *contracted = shifted(arena, *contracted);
  tn_id all = tn_dot(s->graph, outside(s, dot->operands[0]), outside(s, dot->operands[1]), &form, dot->type.dtype);
  tn_ints others = tn_ints_others(arena, TN_INTS(before), dot->type.shape.count + 1);
  return tn_transpose(s->graph, all, tn_ints_join(arena, TN_INTS(before), others));
}

static tn_id add_up(const splitter *s, const sum *own, const tn_id *stacks) {
  tn_arena *arena = s->graph->arena;
  const tn_node *dot = tn_graph_node(s->body, own->dot);
  tn_dot_form form = tn_dot_form_of(dot);
  form.lhs_contracted = tn_ints_join(arena, TN_INTS(0), shifted(arena, form.lhs_contracted));
  form.rhs_contracted = tn_ints_join(arena, TN_INTS(0), shifted(arena, form.rhs_contracted));
  tn_id total = tn_dot(s->graph, stacks[0], stacks[1], &form, dot->type.dtype);
  if (own->addend != own->dot)
    total = tn_transpose(s->graph, total, tn_node_ints(tn_graph_node(s->body, own->addend), TN_ATTR_PERMUTATION));
  return tn_add(s->graph, s->scan->operands[own->state], total);
}

/* The old state stays, and is dropped later where nothing needs it. The new stacks follow it. */
static void split(const splitter *s, tn_id *out_results) {
  tn_graph *graph = s->graph;
  const tn_node *old = s->scan;
  tn_graph trip = tn_graph_cut_at(s->body, &s->projections, graph->arena);
  trip.results.at = TN_COPY(graph->arena, tn_id, trip.results.at, trip.results.count);
  trip.results.capacity = trip.results.count;
  tn_ids stacked = {0};
  for (const sum *own = s->sums.at; own != s->sums.at + s->sums.count; own++) {
    trip.results.at[own->state] = trip.parameters.at[own->state];
    for (int k = 0; k < 2; k++) {
      tn_id factor = tn_graph_node(s->body, own->dot)->operands[k];
      if (!is_row(s, factor)) tn_ids_include(graph->arena, &stacked, factor);
    }
  }
  tn_scan_builder scan = tn_scan_begin(graph);
  tn_id *arguments = TN_NEW(graph->arena, tn_id, trip.parameters.count);
  for (int i = 0; i < old->result_count; i++)
    arguments[i] = tn_scan_add_operand(&scan, old->operands[i], tn_row_step(old, i));
  for (uint32_t i = 0; i < stacked.count; i++) {
    tn_type type = {tn_dtype_of(s->body, stacked.at[i]), with_trips(s, s->trip_count, stacked.at[i])};
    tn_scan_add_operand(&scan, tn_undefined(graph, type), s->direction);
    TN_PUSH(graph->arena, trip.results, stacked.at[i]);
  }
  for (int i = old->result_count; i < old->operand_count; i++)
    arguments[i] = tn_scan_add_operand(&scan, old->operands[i], tn_row_step(old, i));
  tn_id *rows = arguments + old->operand_count;
  for (uint32_t i = 0; i < s->projections.count; i++)
    rows[i] = tn_scan_add_operand(&scan, project(s, tn_graph_node(s->body, s->projections.at[i])), s->direction);
  for (uint32_t i = 0; i < s->projections.count; i++)
    rows[i] = tn_reshape(scan.body, rows[i], tn_shape_of(s->body, s->projections.at[i]));

  tn_id *values = TN_NEW(graph->arena, tn_id, trip.results.count);
  tn_graph_inline(scan.body, &trip, arguments, values);
  for (uint32_t i = 0; i < trip.results.count; i++)
    tn_graph_add_result(scan.body,
                        tn_reshape(scan.body, values[i], tn_shape_of(scan.body, scan.body->parameters.at[i])));
  tn_scan_finish(&scan, s->trip_count, values);
  for (int i = 0; i < old->result_count; i++) out_results[i] = values[i];
  for (const sum *own = s->sums.at; own != s->sums.at + s->sums.count; own++) {
    tn_id stacks[2];
    for (int k = 0; k < 2; k++) {
      tn_id factor = tn_graph_node(s->body, own->dot)->operands[k];
      stacks[k] =
          is_row(s, factor) ? outside(s, factor) : values[(uint32_t)old->result_count + tn_ids_find(&stacked, factor)];
    }
    out_results[own->state] = add_up(s, own, stacks);
  }
}

bool tn_split_scans(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!tn_is_scan(node) || node->has_effect || tn_node_int(node, TN_ATTR_TRIP_COUNT) < LEAST_TRIPS) return false;
  tn_graph *graph = rewriter->graph;
  splitter s = {.graph = graph,
                .scan = node,
                .body = node->regions[1],
                .uses = tn_graph_count_uses(node->regions[1], graph->arena),
                .trip_count = tn_node_int(node, TN_ATTR_TRIP_COUNT),
                .direction = tn_scan_direction(node)};
  if (s.direction == 0) return false;
  /* The new stacks may take as much room as the old ones. */
  for (int i = 0; i < node->operand_count; i++)
    s.spare_bytes += tn_row_step(node, i) != 0 ? tn_type_bytes(tn_type_of(graph, node->operands[i])) : 0;
  s.spare_bytes = tn_max(s.spare_bytes, SPARE_BYTES);
  find_sums(&s);
  find_projections(&s);
  if (s.sums.count + s.projections.count > 0) split(&s, out_results);
  return s.sums.count + s.projections.count > 0;
}
