/* Chooses anew what one scan saves for another, as a forward pass over layers does for its backward pass.
 *
 * The two bodies are joined into one graph, in which the saved values flow straight across. Attention is matched there,
 * with its gradient. The graph is then cut in two again where that costs the least:
 *
 *     forward --stacks of residuals--> backward    =>    joint    =>    forward --fewer stacks--> backward
 *
 * The new scans are kept only if they save no more bytes than the old, so a program's own checkpoints stand. */
#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/view.h"
#include "passes/loops/loops.h"
#include "passes/loops/residuals.h"
#include "passes/passes.h"

enum { MOST_SUNK_NODES = 48, MOST_NESTED_PAIRS = 3 };

/* What a parameter of the joint graph stands for. */
typedef struct {
  tn_id outer; /* in the old graph that holds both scans */
  bool is_row, is_state;
} input;

typedef struct {
  const tn_graph *old;
  tn_graph *graph; /* the new one */
  tn_arena *arena;
  tn_id forward, backward; /* the old scans */
  bool *is_residual;       /* for each result of the forward scan */
  int64_t old_saved_bytes; /* on each trip */

  tn_graph *joint;
  TN_VEC(input) inputs;
  TN_VEC(tn_visibility) visibilities;
  uint32_t forward_count; /* of the joint graph's results */
  tn_ids saved;           /* values of the joint graph */
  tn_id *stacks;          /* that hold those, in the new graph */
} pair;

typedef struct {
  const tn_target *target;
  int depth;
  TN_VEC(pair *) pairs; /* whose backward scans are still to come */
} pass;

static const tn_graph *rematerialise(const tn_graph *graph, const tn_target *target, int depth);

/* ---- Finding pairs ---- */

/* How often a scan reads the rows of `stack` without changing them. */
static uint32_t count_reads(const tn_node *scan, tn_id stack) {
  uint32_t count = 0;
  for (int i = scan->result_count; i < scan->operand_count; i++)
    count += scan->operands[i] == stack && tn_row_step(scan, i);
  return count;
}

/* A residual is a stack that the forward scan only fills, and that only the backward scan reads. */
static bool find_residuals(pair *p, const uint32_t *uses) {
  const tn_node *forward = tn_graph_node(p->old, p->forward), *backward = tn_graph_node(p->old, p->backward);
  if (!tn_is_scan(backward) || backward->has_effect) return false;
  for (int i = 0; i < forward->result_count; i++) {
    tn_id stack = p->forward + (tn_id)i;
    uint32_t own_uses = tn_count_own_uses(forward, uses + p->forward, i);
    p->is_residual[i] = tn_graph_node(p->old, forward->operands[i])->op == TN_OP_UNDEFINED && own_uses > 0 &&
                        count_reads(backward, stack) == own_uses;
    if (p->is_residual[i]) p->old_saved_bytes += tn_type_bytes(forward->types[i]) / forward->types[i].shape.at[0];
  }
  return p->old_saved_bytes > 0;
}

/* ---- Joining ---- */

static tn_id add_input(pair *p, input added, tn_visibility visibility) {
  tn_type type = tn_type_of(p->old, added.outer);
  if (added.is_row) type.shape = tn_ints_with(p->arena, type.shape, 0, 1);
  TN_PUSH(p->arena, p->inputs, added);
  TN_PUSH(p->arena, p->visibilities, visibility);
  return tn_graph_add_parameter(p->joint, type);
}

static tn_id share_input(pair *p, input wanted, tn_visibility visibility) {
  for (uint32_t i = 0; i < p->inputs.count; i++) {
    const input *own = &p->inputs.at[i];
    if (own->outer == wanted.outer && own->is_row == wanted.is_row && !own->is_state) return p->joint->parameters.at[i];
  }
  return add_input(p, wanted, visibility);
}

static bool is_cheap(const tn_node *node) {
  bool is_light = tn_op_is(node->op, TN_ELEMENTWISE) && !tn_op_is(node->op, TN_COSTLY);
  return is_light || tn_view_is_static(node->op) || node->op == TN_OP_IOTA || node->is_splat;
}

/* The bytes that cheap ops would read to compute it. Counts down the nodes that it visits. */
static double count_source_bytes(const tn_graph *graph, tn_id id, int *budget) {
  const tn_node *node = tn_graph_node(graph, id);
  if (!is_cheap(node) || --*budget < 0) return (double)tn_type_bytes(node->type);
  double size_bytes = 0;
  for (int i = 0; i < node->operand_count; i++) size_bytes += count_source_bytes(graph, node->operands[i], budget);
  return size_bytes;
}

/* Differentiation moves a body's invariant work out, masks included. What is cheaper to compute than to read moves back
 * in, where both scans see how it is made. */
static tn_id bring_in(pair *p, tn_id outer, tn_visibility visibility) {
  tn_node node = *tn_graph_node(p->old, outer);
  int budget = MOST_SUNK_NODES;
  bool sinks = is_cheap(&node) && count_source_bytes(p->old, outer, &budget) <= (double)tn_type_bytes(node.type);
  if (!sinks || budget < 0) return share_input(p, (input){.outer = outer}, visibility);
  tn_id operands[3];
  for (int i = 0; i < node.operand_count; i++) operands[i] = bring_in(p, node.operands[i], visibility);
  node.operands = operands;
  return tn_graph_add(p->joint, &node);
}

/* Adds a scan's body, and returns its results. `residuals` are the forward scan's results, or NULL for that scan. */
static const tn_id *add_body(pair *p, const tn_node *scan, const tn_id *residuals) {
  tn_id *arguments = TN_NEW(p->arena, tn_id, scan->operand_count),
        *results = TN_NEW(p->arena, tn_id, scan->result_count);
  tn_visibility of_state = residuals ? TN_SEEN_BY_BACKWARD : TN_SEEN_BY_FORWARD,
                of_others = residuals ? TN_SEEN_BY_BACKWARD : TN_SEEN_BY_BOTH;
  for (int i = 0; i < scan->operand_count; i++) {
    input own = {scan->operands[i], tn_row_step(scan, i) != 0, i < scan->result_count};
    bool is_residual =
        residuals ? tn_graph_producer(p->old, own.outer) == p->forward && p->is_residual[own.outer - p->forward]
                  : own.is_state && p->is_residual[i];
    if (is_residual) {
      arguments[i] = residuals ? residuals[own.outer - p->forward] : TN_NO_ID;
    } else if (own.is_state) {
      arguments[i] = add_input(p, own, of_state);
    } else {
      arguments[i] = own.is_row ? share_input(p, own, of_others) : bring_in(p, own.outer, of_others);
    }
  }
  tn_graph_inline(p->joint, scan->regions[1], arguments, results);
  return results;
}

static void join(pair *p, const pass *all) {
  const tn_node *forward = tn_graph_node(p->old, p->forward), *backward = tn_graph_node(p->old, p->backward);
  p->joint = tn_graph_create(p->graph->arena);
  const tn_id *early = add_body(p, forward, NULL), *late = add_body(p, backward, early);
  for (int i = 0; i < forward->result_count; i++) {
    if (!p->is_residual[i]) tn_graph_add_result(p->joint, early[i]);
  }
  p->forward_count = p->joint->results.count;
  for (int i = 0; i < backward->result_count; i++) tn_graph_add_result(p->joint, late[i]);
  tn_target target = *all->target;
  const tn_graph *simplified = tn_graph_rewrite(p->joint, p->graph->arena, tn_simplify, &target);
  const tn_graph *matched = tn_find_attention(rematerialise(simplified, all->target, all->depth + 1), all->target);
  p->joint = tn_graph_rewrite(matched, p->graph->arena, tn_simplify, &target);
}

/* ---- Cutting ---- */

static void add_inputs(const pair *p, const tn_rewriter *rewriter, tn_scan_builder *scan, int64_t direction,
                       tn_visibility visibility, bool are_state, tn_id *arguments) {
  for (uint32_t i = 0; i < p->inputs.count; i++) {
    const input *own = &p->inputs.at[i];
    if (p->visibilities.at[i] == visibility && own->is_state == are_state)
      arguments[i] = tn_scan_add_operand(scan, rewriter->new_ids[own->outer], own->is_row ? direction : 0);
  }
}

static void add_forward(pair *p, const tn_rewriter *rewriter, tn_id *out_results) {
  const tn_node *old = tn_graph_node(p->old, p->forward);
  int64_t trip_count = tn_node_int(old, TN_ATTR_TRIP_COUNT), direction = tn_scan_direction(old);
  tn_scan_builder scan = tn_scan_begin(p->graph);
  tn_id *arguments = tn_ids_unset(p->arena, p->inputs.count);
  tn_graph part = *p->joint;
  part.results = (tn_ids){0};
  for (uint32_t i = 0; i < p->forward_count; i++) TN_PUSH(p->arena, part.results, p->joint->results.at[i]);
  add_inputs(p, rewriter, &scan, direction, TN_SEEN_BY_FORWARD, true, arguments);
  for (uint32_t i = 0; i < p->saved.count; i++) {
    tn_type type = tn_type_of(p->joint, p->saved.at[i]);
    type.shape = tn_ints_join(p->arena, TN_INTS(trip_count), type.shape);
    tn_scan_add_operand(&scan, tn_undefined(p->graph, type), direction);
    TN_PUSH(p->arena, part.results, p->saved.at[i]);
  }
  add_inputs(p, rewriter, &scan, direction, TN_SEEN_BY_BOTH, false, arguments);

  tn_id *values = TN_NEW(p->arena, tn_id, part.results.count);
  tn_graph_inline(scan.body, &part, arguments, values);
  for (uint32_t i = 0; i < part.results.count; i++)
    tn_graph_add_result(scan.body,
                        tn_reshape(scan.body, values[i], tn_shape_of(scan.body, scan.body->parameters.at[i])));
  tn_scan_finish(&scan, trip_count, values);
  p->stacks = values + p->forward_count;
  for (int i = 0; i < old->result_count; i++) out_results[i] = p->is_residual[i] ? TN_NO_ID : *values++;
}

static void add_backward(const pair *p, const tn_rewriter *rewriter, tn_id *out_results) {
  const tn_node *old = tn_graph_node(p->old, p->backward);
  int64_t direction = tn_scan_direction(old);
  tn_scan_builder scan = tn_scan_begin(p->graph);
  tn_id *arguments = tn_ids_unset(p->arena, p->inputs.count + p->saved.count);
  add_inputs(p, rewriter, &scan, direction, TN_SEEN_BY_BACKWARD, true, arguments);
  add_inputs(p, rewriter, &scan, direction, TN_SEEN_BY_BACKWARD, false, arguments);
  add_inputs(p, rewriter, &scan, direction, TN_SEEN_BY_BOTH, false, arguments);
  tn_id *rows = arguments + p->inputs.count;
  for (uint32_t i = 0; i < p->saved.count; i++) rows[i] = tn_scan_add_operand(&scan, p->stacks[i], direction);
  for (uint32_t i = 0; i < p->saved.count; i++)
    rows[i] = tn_reshape(scan.body, rows[i], tn_shape_of(p->joint, p->saved.at[i]));

  tn_graph part = tn_graph_cut_at(p->joint, &p->saved, p->arena);
  part.results = (tn_ids){part.results.at + p->forward_count, part.results.count - p->forward_count, 0};
  tn_id *values = TN_NEW(p->arena, tn_id, part.results.count);
  tn_graph_inline(scan.body, &part, arguments, values);
  for (uint32_t i = 0; i < part.results.count; i++) tn_graph_add_result(scan.body, values[i]);
  tn_scan_finish(&scan, tn_node_int(old, TN_ATTR_TRIP_COUNT), out_results);
}

/* ---- The pass ---- */

static bool is_taken(const pass *all, const tn_graph *graph, tn_id backward) {
  bool found = false;
  for (uint32_t i = 0; i < all->pairs.count; i++)
    found |= all->pairs.at[i]->graph == graph && all->pairs.at[i]->backward == backward;
  return found;
}

/* NULL unless the scan in hand saves residuals for a later one, and can save less. */
static pair *make_pair(const pass *all, const tn_rewriter *rewriter, const tn_node *scan) {
  tn_arena *arena = rewriter->graph->arena;
  pair p = {rewriter->old,    rewriter->graph,      arena,
            rewriter->old_id, rewriter->old_id + 1, .is_residual = TN_NEW(arena, bool, scan->result_count)};
  while (p.backward < p.old->nodes.count &&
         (rewriter->old_uses[p.backward] == 0 || !find_residuals(&p, rewriter->old_uses)))
    p.backward++;
  /* A trip handles the same row of every stack, so each scan must walk them all in one direction. */
  if (p.backward == p.old->nodes.count || is_taken(all, p.graph, p.backward) || !tn_scan_direction(scan) ||
      !tn_scan_direction(tn_graph_node(p.old, p.backward)))
    return NULL;
  join(&p, all);
  p.saved = tn_choose_residuals(p.joint, p.forward_count, p.visibilities.at, arena);
  double saved_bytes = 0;
  for (uint32_t i = 0; i < p.saved.count; i++) saved_bytes += (double)tn_type_bytes(tn_type_of(p.joint, p.saved.at[i]));
  return saved_bytes <= (double)p.old_saved_bytes && p.forward_count > 0 ? TN_COPY(arena, pair, &p, 1) : NULL;
}

static bool replace_scans(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  pass *all = rewriter->context;
  if (!tn_is_scan(node) || node->has_effect) return false;
  for (uint32_t i = 0; i < all->pairs.count; i++) {
    if (all->pairs.at[i]->graph != rewriter->graph || all->pairs.at[i]->backward != rewriter->old_id) continue;
    add_backward(all->pairs.at[i], rewriter, out_results);
    return true;
  }
  pair *p = make_pair(all, rewriter, node);
  if (!p) return false;
  add_forward(p, rewriter, out_results);
  TN_PUSH(p->arena, all->pairs, p);
  return true;
}

static const tn_graph *rematerialise(const tn_graph *graph, const tn_target *target, int depth) {
  if (depth == MOST_NESTED_PAIRS) return graph;
  return tn_graph_rewrite(graph, graph->arena, replace_scans, &(pass){target, .depth = depth});
}

const tn_graph *tn_rematerialise(const tn_graph *graph, const tn_target *target) {
  return rematerialise(graph, target, 0);
}
