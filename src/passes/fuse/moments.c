/* Frees a long sum from waiting for an earlier one over the same lines, so that both are one pass over memory. That is
 * how a batch or group norm takes its statistics, and those of its gradient. With `c` and `m` the same along each line,
 * and made from the earlier sum:
 *
 *     sum(a + c b)    = sum(a) + c sum(b)
 *     sum((x - m)^2)  = sum((x - s)^2) + (s - m) (2 sum(x - s) + n (s - m))
 *
 * The shift `s` is the mean of a sixteenth of the line. Whatever the data, that lies within four standard deviations of
 * the whole mean, so cancellation costs a few bits at most. */
#include "base/numbers.h"
#include "graph/build.h"
#include "passes/passes.h"

enum {
  LEAST_ELEMS = 1 << 24,      /* fewer are read from the cache */
  LEAST_LINE_ELEMS = 1 << 14, /* a shorter line stays on the chip between its sums */
  SAMPLES_IN_LINE = 16,
  MOST_DEPTH = 4,
};

typedef struct {
  tn_graph *graph;
  tn_ints shape, dims; /* of what is summed, and those that it is summed over */
  tn_ints line_shape;  /* with 1 for each of those */
  bool *waits;         /* by node: for the earlier sum */
} summation;

static bool is_sum(const tn_node *node) {
  return node->op == TN_OP_REDUCE && tn_region_binary_op(node->regions[0]) == TN_OP_ADD;
}

/* Marks what follows from the last large op that `x` needs. False unless that is a sum over the same lines. */
static bool find_waiters(const summation *s, tn_id x, tn_arena *scratch) {
  bool *is_needed = TN_NEW(scratch, bool, x + 1);
  is_needed[x] = true;
  tn_id id = x;
  const tn_node *node;
  for (;; id--) {
    node = tn_graph_node(s->graph, id);
    bool is_small = node->op == TN_OP_REDUCE && tn_elements_of(s->graph, node->operands[0]) < LEAST_ELEMS;
    if (is_needed[id] && node->operand_count > 0 && !is_small && !tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW)) break;
    if (id == 0) return false;
    for (int i = 0; is_needed[id] && i < node->operand_count; i++) is_needed[node->operands[i]] = true;
  }
  if (!is_sum(node) || !tn_ints_equal(tn_shape_of(s->graph, node->operands[0]), s->shape) ||
      !tn_ints_equal(tn_node_ints(node, TN_ATTR_DIMS), s->dims))
    return false;
  for (s->waits[id++] = true; id <= x; id++) {
    node = tn_graph_node(s->graph, id);
    for (int i = 0; i < node->operand_count; i++) s->waits[id] |= s->waits[node->operands[i]];
  }
  return true;
}

/* One element for each line, or TN_NO_ID if `x` varies along them. */
static tn_id take_lines(const summation *s, tn_id x) {
  const tn_node *node = tn_graph_node(s->graph, x);
  if (node->is_splat)
    return tn_splat_bits(s->graph, (tn_type){node->type.dtype, s->line_shape}, tn_constant_bits(node, 0));
  if (node->op != TN_OP_BROADCAST) return TN_NO_ID;
  tn_ints places = tn_node_ints(node, TN_ATTR_BROADCAST_DIMS), from = tn_shape_of(s->graph, node->operands[0]);
  for (int i = 0; i < places.count; i++) {
    if (from.at[i] > s->line_shape.at[places.at[i]]) return TN_NO_ID;
  }
  return tn_broadcast(s->graph, node->operands[0], s->line_shape, places);
}

static tn_id sum_lines(const summation *s, tn_id x) {
  return tn_reshape(s->graph, tn_reduce(s->graph, TN_OP_ADD, x, s->dims), s->line_shape);
}

static tn_id count_terms(const summation *s, tn_id x, tn_id like) {
  int64_t count = tn_elements_of(s->graph, x) / tn_ints_product(s->line_shape);
  return tn_like(s->graph, like, (double)count);
}

static tn_id sum_centred_squares(const summation *s, tn_id difference) {
  tn_graph *graph = s->graph;
  const tn_node *node = tn_graph_node(graph, difference);
  if (node->op != TN_OP_SUBTRACT || s->waits[node->operands[0]]) return TN_NO_ID;
  tn_id x = node->operands[0], centre = take_lines(s, node->operands[1]);
  if (centre == TN_NO_ID) return TN_NO_ID;
  int dim = (int)s->dims.at[0];
  for (int i = 1; i < s->dims.count && s->shape.at[dim] < SAMPLES_IN_LINE; i++) dim = (int)s->dims.at[i];
  tn_id sample = tn_slice_dim(graph, x, dim, 0, tn_ceil_div(s->shape.at[dim], SAMPLES_IN_LINE));
  tn_id shift = tn_div(graph, sum_lines(s, sample), count_terms(s, sample, centre)), gap = tn_sub(graph, shift, centre);
  tn_id shifted =
      tn_sub(graph, x, tn_broadcast(graph, shift, s->shape, tn_ints_range(graph->arena, 0, s->shape.count)));
  tn_id firsts = sum_lines(s, shifted), seconds = sum_lines(s, tn_mul(graph, shifted, shifted));
  tn_id slope = tn_add(graph, tn_add(graph, firsts, firsts), tn_mul(graph, count_terms(s, x, gap), gap));
  return tn_binary(graph, TN_OP_MAXIMUM, tn_add(graph, seconds, tn_mul(graph, gap, slope)), tn_like(graph, gap, 0));
}

/* The sums of the lines of `x`, from sums that do not wait; or TN_NO_ID. */
static tn_id sum_early(const summation *s, tn_id x, int depth) {
  if (!s->waits[x]) return sum_lines(s, x);
  tn_node node = *tn_graph_node(s->graph, x);
  bool is_product = node.op == TN_OP_MULTIPLY;
  if (is_product && node.operands[0] == node.operands[1]) return sum_centred_squares(s, node.operands[0]);
  if (depth == MOST_DEPTH ||
      !(is_product || node.op == TN_OP_ADD || node.op == TN_OP_SUBTRACT || node.op == TN_OP_NEGATE))
    return TN_NO_ID;
  tn_id parts[2] = {0};
  int factor_count = 0;
  for (int i = 0; i < node.operand_count; i++) {
    parts[i] = is_product && factor_count == 0 ? take_lines(s, node.operands[i]) : TN_NO_ID;
    factor_count += parts[i] != TN_NO_ID;
    if (parts[i] == TN_NO_ID) parts[i] = sum_early(s, node.operands[i], depth + 1);
    if (parts[i] == TN_NO_ID) return TN_NO_ID;
  }
  if (is_product && factor_count == 0) return TN_NO_ID;
  return node.op == TN_OP_NEGATE ? tn_unary(s->graph, node.op, parts[0])
                                 : tn_binary(s->graph, node.op, parts[0], parts[1]);
}

bool tn_sum_early(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  if (!is_sum(node) || (node->type.dtype != TN_F32 && node->type.dtype != TN_F64)) return false;
  tn_id x = node->operands[0];
  int64_t count = tn_elements_of(graph, x);
  if (count < LEAST_ELEMS || count / tn_type_elements(node->type) < LEAST_LINE_ELEMS) return false;
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  summation s = {graph, tn_shape_of(graph, x), tn_node_ints(node, TN_ATTR_DIMS), tn_shape_of(graph, x),
                 TN_NEW(scratch, bool, x + 1)};
  for (int i = 0; i < s.dims.count; i++) s.line_shape = tn_ints_with(graph->arena, s.line_shape, (int)s.dims.at[i], 1);
  tn_id sums = find_waiters(&s, x, scratch) ? sum_early(&s, x, 0) : TN_NO_ID;
  tn_arena_destroy(scratch);
  if (sums == TN_NO_ID) return false;
  out_results[0] = tn_add(graph, tn_reshape(graph, sums, node->type.shape), node->operands[1]);
  return true;
}
