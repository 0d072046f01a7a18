/* Writes an attention that has no kernel, such as one with very wide heads, as a loop of ordinary ops. Each trip takes
 * a slice of the batches and of the rows of sums, so the scores never exist whole. Matmuls as deep as those heads lose
 * little by storing their results.
 *
 * A last slice may overlap the one before it, and then stores some sums again. */
#include <math.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/operands.h"
#include "passes/attention/builder.h"
#include "passes/passes.h"

enum { MOST_HOOK_DEPTH = 1024 }; /* more than the members can make */
enum { DELTA, ROW_MAX, TOTAL };  /* the statistics */
enum { TRIP, SUMS, STATISTICS }; /* the state */

typedef struct {
  tn_graph *outer, *body;
  const tn_node *node;
  tn_attention attention;
  int query_dim, key_dim;
  tn_ints whole;  /* the shape of the scores */
  tn_piece piece; /* of those, on one trip */
  tn_id inputs[TN_HOOK_INPUTS];
} slicer;

/* As many rows as fit, and then as many batches. */
static tn_ints choose_slice(tn_arena *arena, tn_ints whole, int summed_dim) {
  int64_t *extents = TN_COPY(arena, int64_t, whole.at, whole.count), room = TN_SLICE_SCORES / whole.at[summed_dim];
  for (int dim = whole.count; dim-- > 0;) {
    if (dim == summed_dim) continue;
    extents[dim] = tn_ceil_div(whole.at[dim], tn_ceil_div(whole.at[dim], tn_max(room, 1)));
    room /= extents[dim];
  }
  return (tn_ints){extents, whole.count};
}

/* Returns the count of trips. */
static int64_t place_slice(slicer *s, tn_id trip) {
  tn_id *starts = TN_NEW(s->outer->arena, tn_id, s->whole.count);
  int64_t trips = 1;
  for (int dim = s->whole.count; dim-- > 0;) {
    int64_t extent = s->piece.shape.at[dim], count = tn_ceil_div(s->whole.at[dim], extent);
    tn_id rounds = tn_div(s->body, trip, tn_like(s->body, trip, (double)trips));
    tn_id place = tn_binary(s->body, TN_OP_REMAINDER, rounds, tn_like(s->body, trip, (double)count));
    starts[dim] =
        count == 1 ? tn_like(s->body, trip, 0) : tn_mul(s->body, place, tn_like(s->body, trip, (double)extent));
    trips *= count;
  }
  s->piece.starts = starts;
  return trips;
}

/* Where the slice starts in an array with a line for each query or key, as `dim` says. */
static const tn_id *find_starts(const slicer *s, int dim) {
  tn_id *starts = TN_COPY(s->outer->arena, tn_id, s->piece.starts, s->whole.count);
  starts[s->query_dim] = starts[dim];
  starts[s->key_dim] = tn_like(s->body, starts[dim], 0);
  return starts;
}

static tn_id take_lines(const slicer *s, tn_id x, int dim) {
  tn_arena *arena = s->outer->arena;
  tn_piece lines = s->piece;
  lines.starts = find_starts(s, dim);
  lines.shape = tn_ints_join(arena, tn_ints_slice(s->piece.shape, 0, s->query_dim),
                             TN_INTS(s->piece.shape.at[dim], tn_shape_of(s->outer, x).at[s->key_dim]));
  return tn_take_piece(&lines, x);
}

/* Of q, k, v or u. */
static tn_id take_factor(const slicer *s, int operand) {
  tn_id x = s->node->operands[operand];
  return take_lines(s, operand < 2 ? x : tn_transpose_matrices(s->outer, x),
                    operand % 3 == 0 ? s->query_dim : s->key_dim);
}

static tn_id multiply(const slicer *s, tn_id x, int x_dim, tn_id y, int y_dim) {
  tn_ints batch = tn_ints_range(s->outer->arena, 0, s->query_dim);
  tn_dot_form form = {batch, batch, TN_INTS(x_dim), TN_INTS(y_dim), (int)tn_node_int(s->node, TN_ATTR_PRECISION)};
  return tn_dot(s->body, tn_convert(s->body, x, s->attention.dtype), y, &form, TN_F32);
}

/* ---- Scores ---- */

static tn_id rebuild(const slicer *s, tn_id id, tn_id *rebuilt, int depth) {
  tn_node node = *tn_graph_node(s->outer, id);
  if (node.op == TN_OP_SCORES) return s->inputs[tn_node_int(&node, TN_ATTR_INDEX)];
  if (rebuilt[id] != TN_NO_ID) return rebuilt[id];
  if (!tn_op_is(node.op, TN_ELEMENTWISE) || depth == MOST_HOOK_DEPTH) return rebuilt[id] = tn_take_piece(&s->piece, id);
  tn_id operands[3];
  for (int i = 0; i < node.operand_count; i++) operands[i] = rebuild(s, node.operands[i], rebuilt, depth + 1);
  node.operands = operands;
  node.type.shape = s->piece.shape;
  node.types = NULL;
  return rebuilt[id] = tn_graph_add(s->body, &node);
}

/* Applies the op's hook with that number, given the input that it differs by. */
static tn_id apply_hook(slicer *s, int number, int input, tn_id x) {
  s->inputs[input] = x;
  if (!(input == TN_HOOK_UNDROPPED ? s->attention.has_dropout : s->attention.has_hook)) return x;
  tn_id hook = s->node->operands[tn_matrix_operand_count(s->node->op) + number];
  tn_arena *scratch = tn_arena_create_scratch(s->outer->arena);
  x = rebuild(s, hook, tn_ids_unset(scratch, hook + 1), 0);
  tn_arena_destroy(scratch);
  return x;
}

static tn_id drop(slicer *s, tn_id x) {
  return apply_hook(s, 1 + tn_attention_sums_ds(s->attention.result), TN_HOOK_UNDROPPED, x);
}

static tn_id scale(tn_graph *graph, tn_id x, float factor) {
  return factor == 1 ? x : tn_mul(graph, x, tn_like(graph, x, factor));
}

static tn_id mask(const slicer *s, tn_id x, double fill) {
  tn_band band = {s->attention.band_first, s->attention.band_last};
  if (band.first <= -s->attention.queries && band.last >= s->attention.keys) return x;
  tn_id is_visible = tn_take_piece(&s->piece, tn_add_band(s->outer, band, s->whole));
  return tn_select(s->body, is_visible, x, tn_like(s->body, x, fill));
}

/* From [batch..., queries] or [batch..., queries, 1]. */
static tn_id spread(const slicer *s, tn_id of_queries) {
  int rank = tn_shape_of(s->body, of_queries).count;
  return tn_broadcast(s->body, of_queries, s->piece.shape, tn_ints_range(s->outer->arena, 0, rank));
}

/* ---- Sums ---- */

static tn_id find_output(slicer *s, tn_id scores, tn_id *out_statistics) {
  tn_graph *body = s->body;
  tn_id found[TN_STATISTICS], row_max = tn_reduce(body, TN_OP_MAXIMUM, scores, TN_INTS(s->key_dim));
  tn_id powers = tn_unary(body, TN_OP_EXP, tn_sub(body, scores, spread(s, row_max)));
  tn_id total = tn_reduce(body, TN_OP_ADD, powers, TN_INTS(s->key_dim));
  for (int i = 0; i < TN_STATISTICS; i++)
    found[i] =
        tn_reshape(body, i == TOTAL ? total : row_max, tn_ints_with(s->outer->arena, s->piece.shape, s->key_dim, 1));
  *out_statistics = tn_concatenate(body, found, TN_STATISTICS, s->key_dim);
  return multiply(s, drop(s, tn_div(body, powers, spread(s, total))), s->key_dim, take_factor(s, 2), s->query_dim);
}

/* A score may come out a rounding above its row's maximum, since this matmul has another shape than the output's. */
static tn_id find_gradient(slicer *s, tn_id scores) {
  tn_graph *body = s->body;
  tn_attention_result result = s->attention.result;
  int query_dim = s->query_dim, key_dim = s->key_dim;
  tn_id lines = take_lines(s, s->node->operands[4], query_dim), statistics[TN_STATISTICS], u = take_factor(s, 3);
  for (int i = 0; i < TN_STATISTICS; i++) statistics[i] = spread(s, tn_slice_dim(body, lines, key_dim, i, i + 1));
  tn_id exponent = tn_binary(body, TN_OP_MINIMUM, tn_sub(body, scores, statistics[ROW_MAX]), tn_like(body, scores, 0));
  tn_id weights = tn_div(body, tn_unary(body, TN_OP_EXP, exponent), statistics[TOTAL]);
  tn_id of_values = multiply(s, drop(s, weights), query_dim, u, query_dim);
  if (result == TN_VALUE_GRADIENT) return of_values;

  tn_id gains = tn_sub(body, drop(s, multiply(s, u, key_dim, take_factor(s, 2), key_dim)), statistics[DELTA]);
  tn_id ds = apply_hook(s, 1, TN_HOOK_GRADIENT, tn_mul(body, weights, gains));
  ds = mask(s, scale(body, ds, s->attention.ds_scale), 0);
  if (result == TN_QUERY_GRADIENT) return multiply(s, ds, key_dim, take_factor(s, 1), query_dim);
  tn_id of_keys = multiply(s, ds, query_dim, take_factor(s, 0), query_dim);
  return result == TN_KEY_GRADIENT ? of_keys : tn_concatenate(body, (tn_id[]){of_keys, of_values}, 2, key_dim);
}

/* ---- The loop ---- */

static tn_id add_state(slicer *s, tn_type type) {
  TN_PUSH(s->outer->arena, *s->piece.operands, tn_splat(s->outer, type, 0));
  return tn_graph_add_parameter(s->body, type);
}

static const tn_graph *add_condition(const tn_graph *body, int64_t trips) {
  tn_graph *condition = tn_graph_create(body->arena);
  for (uint32_t i = 0; i < body->parameters.count; i++)
    tn_graph_add_parameter(condition, tn_type_of(body, body->parameters.at[i]));
  tn_id trip = condition->parameters.at[TRIP];
  tn_graph_add_result(condition, tn_compare(condition, TN_LT, trip, tn_like(condition, trip, (double)trips)));
  return condition;
}

static tn_id add_loop(slicer *s) {
  tn_graph *body = s->body;
  const tn_node *node = s->node;
  const tn_attention *attention = &s->attention;
  int row_dim = tn_attention_sums_over_queries(attention->result) ? s->key_dim : s->query_dim;
  s->piece.shape = choose_slice(body->arena, s->whole, s->query_dim + s->key_dim - row_dim);
  tn_ints sums = tn_ints_join(body->arena, tn_ints_slice(s->whole, 0, s->query_dim),
                              TN_INTS(tn_attention_rows(attention), tn_attention_cols(attention)));
  tn_id state[3] = {0}, found[3] = {0};
  state[TRIP] = add_state(s, (tn_type){TN_I64, TN_NO_INTS});
  state[SUMS] = add_state(s, (tn_type){node->type.dtype, sums});
  if (node->result_count > 1) state[STATISTICS] = add_state(s, node->types[1]);
  int64_t trips = place_slice(s, state[TRIP]);

  tn_id logits = multiply(s, take_factor(s, 0), s->key_dim, take_factor(s, 1), s->key_dim);
  tn_id scores = mask(s, scale(body, apply_hook(s, 0, TN_HOOK_LOGIT, logits), attention->scale), -INFINITY);
  found[SUMS] = node->op == TN_OP_ATTENTION ? find_output(s, scores, &found[STATISTICS]) : find_gradient(s, scores);
  found[SUMS] = tn_convert(body, found[SUMS], node->type.dtype);
  tn_graph_add_result(body, tn_add(body, state[TRIP], tn_like(body, state[TRIP], 1)));
  for (int i = SUMS; i < SUMS + node->result_count; i++)
    tn_graph_add_result(body, tn_dynamic_update(body, state[i], found[i], find_starts(s, row_dim)));
  return tn_while(s->outer, s->piece.operands->at, add_condition(body, trips), body);
}

bool tn_slice_attention(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_ATTENTION && node->op != TN_OP_ATTENTION_GRADIENT) return false;
  tn_graph *graph = rewriter->graph;
  slicer s = {graph, .node = node, .attention = tn_outline_attention(rewriter->context, graph, node)};
  if (tn_attention_is_supported(rewriter->context, &s.attention)) return false;
  tn_ints queries = tn_shape_of(graph, node->operands[0]);
  s.body = tn_graph_create(graph->arena);
  s.body->location = graph->location;
  s.key_dim = queries.count - 1;
  s.query_dim = s.key_dim - 1;
  s.whole = tn_ints_with(graph->arena, queries, s.key_dim, s.attention.keys);
  s.piece = (tn_piece){graph, s.body, .operands = &(tn_ids){0}};
  tn_id loop = add_loop(&s);

  tn_ints permutation = tn_node_ints(node, TN_ATTR_PERMUTATION);
  tn_ints unplaced = tn_ints_pick(graph->arena, node->type.shape, tn_ints_invert(graph->arena, permutation));
  out_results[0] = tn_transpose(graph, tn_reshape(graph, loop + SUMS, unplaced), permutation);
  if (node->result_count > 1) out_results[1] = loop + STATISTICS;
  return true;
}
