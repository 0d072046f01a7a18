/* Blocks that differ along the result are concatenated, and those that differ only along a reduced factor are combined
 * in a wide type, as the op itself would. */
#include "passes/split/blocks.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/convert.h"

/* The part of a factor that the block in hand has. An extent of 0 means all. */
typedef struct {
  int64_t start, extent;
} run;

typedef struct {
  const tn_blocking *blocking;
  tn_graph *graph;
  const tn_node *node;
  run *runs;        /* by factor */
  bool *is_reduced; /* likewise */
  tn_id total;      /* of the blocks so far along those */
} cursor;

tn_box tn_whole_box(tn_arena *arena, tn_ints shape) { return (tn_box){tn_ints_repeat(arena, 0, shape.count), shape}; }

tn_id tn_slice_box(tn_graph *graph, tn_id x, tn_box box) {
  int64_t *limits = TN_NEW(graph->arena, int64_t, box.shape.count);
  for (int dim = 0; dim < box.shape.count; dim++) limits[dim] = box.starts.at[dim] + box.shape.at[dim];
  return tn_slice(graph, x, box.starts, (tn_ints){limits, box.shape.count},
                  tn_ints_repeat(graph->arena, 1, box.shape.count));
}

bool tn_advance_box(tn_arena *arena, tn_ints whole, tn_ints block, tn_box *box) {
  for (int dim = whole.count; dim-- > 0;) {
    int64_t start = box->starts.at[dim] + block.at[dim] < whole.at[dim] ? box->starts.at[dim] + block.at[dim] : 0;
    *box = (tn_box){tn_ints_with(arena, box->starts, dim, start),
                    tn_ints_with(arena, box->shape, dim, tn_min(block.at[dim], whole.at[dim] - start))};
    if (start > 0) return true;
  }
  return false;
}

bool tn_has_blocks(const tn_node *node) {
  if (node->op == TN_OP_REDUCE)
    return node->result_count == 1 && tn_region_binary_op(node->regions[0]) != TN_OP_PARAMETER;
  if (node->op == TN_OP_DOT) return node->type.dtype != TN_BOOL;
  return (tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) && node->op != TN_OP_WINDOWS) || node->op == TN_OP_COPY;
}

static tn_box box_of(const cursor *c, int tensor, tn_ints whole) {
  tn_arena *arena = c->graph->arena;
  int64_t *starts = TN_NEW(arena, int64_t, whole.count), *shape = TN_COPY(arena, int64_t, whole.at, whole.count);
  for (int dim = 0; dim < whole.count; dim++) {
    int factor = c->blocking->factors->of_dims[tensor][dim];
    if (factor == TN_NO_FACTOR || c->runs[factor].extent == 0) continue;
    starts[dim] = c->runs[factor].start;
    shape[dim] = c->runs[factor].extent;
  }
  return (tn_box){{starts, whole.count}, {shape, whole.count}};
}

static tn_id take_operand(const cursor *c, int i) {
  const tn_blocking *b = c->blocking;
  return b->take(b->context, c->node->operands[i], box_of(c, i, tn_shape_of(b->old, c->node->operands[i])));
}

static tn_op combiner_of(const tn_node *node) {
  return node->op == TN_OP_REDUCE ? tn_region_binary_op(node->regions[0]) : TN_OP_ADD;
}

/* Whether the block in hand is a part of a sum, or of another reduction. */
static bool is_partial(const cursor *c) {
  bool found = false;
  for (int factor = 0; factor < c->blocking->steps.count; factor++)
    found |= c->is_reduced[factor] && c->runs[factor].extent > 0;
  return found;
}

static tn_dtype wide_dtype(const tn_node *node) {
  return node->type.dtype == TN_BOOL ? TN_BOOL : tn_compute_dtype(node->type.dtype);
}

static tn_id add_block(const cursor *c) {
  tn_graph *graph = c->graph;
  tn_node node = *c->node;
  tn_id *operands = TN_NEW(graph->arena, tn_id, node.operand_count);
  for (int i = 0; i < node.operand_count; i++) operands[i] = take_operand(c, i);
  graph->location = node.location;
  graph->scope = node.scope;
  if (node.op == TN_OP_REDUCE && is_partial(c))
    return tn_reduce(graph, combiner_of(&node), tn_convert(graph, operands[0], wide_dtype(&node)),
                     tn_node_ints(&node, TN_ATTR_DIMS));
  node.operands = operands;
  node.type = (tn_type){is_partial(c) ? wide_dtype(&node) : node.type.dtype,
                        box_of(c, node.operand_count, node.type.shape).shape};
  node.types = NULL;
  tn_shrink_attributes(c->blocking->old, c->node, graph, &node);
  return tn_graph_add(graph, &node);
}

static void add_to_total(cursor *c) {
  tn_id own = add_block(c);
  if (c->total != TN_NO_ID) own = tn_binary(c->graph, combiner_of(c->node), c->total, own);
  c->total = c->total != TN_NO_ID && c->blocking->stores_partial_sums ? tn_copy(c->graph, own) : own;
}

/* Adds the blocks along the reduced factors from `factor` on. */
static void combine_blocks(cursor *c, int factor) {
  const tn_blocking *b = c->blocking;
  while (factor < b->steps.count && !(c->is_reduced[factor] && b->steps.at[factor] > 0)) factor++;
  if (factor == b->steps.count) {
    add_to_total(c);
    return;
  }
  for (int64_t start = 0, end = b->factors->extents.at[factor]; start < end; start += b->steps.at[factor]) {
    c->runs[factor] = (run){start, tn_min(b->steps.at[factor], end - start)};
    combine_blocks(c, factor + 1);
  }
}

/* A dot's sums start from +0, and a reduction's from its initial value. */
static tn_id finish_total(const cursor *c) {
  const tn_node *node = c->node;
  if (!is_partial(c)) return c->total;
  tn_id first = node->op == TN_OP_DOT ? tn_like(c->graph, c->total, 0)
                                      : tn_convert(c->graph, take_operand(c, 1), wide_dtype(node));
  return tn_convert(c->graph, tn_binary(c->graph, combiner_of(node), c->total, first), node->type.dtype);
}

/* The blocks along the result's dimensions from `dim` on. */
static tn_id concatenate_blocks(cursor *c, tn_box box, int dim) {
  if (dim == box.shape.count) {
    c->total = TN_NO_ID;
    combine_blocks(c, 0);
    return finish_total(c);
  }
  int factor = c->blocking->factors->of_dims[c->node->operand_count][dim];
  if (factor == TN_NO_FACTOR) return concatenate_blocks(c, box, dim + 1);
  int64_t step = c->blocking->steps.at[factor] > 0 ? c->blocking->steps.at[factor] : box.shape.at[dim];
  tn_ids parts = {0};
  for (int64_t done = 0; done < box.shape.at[dim]; done += step) {
    int64_t extent = tn_min(step, box.shape.at[dim] - done);
    c->runs[factor] = (run){box.starts.at[dim] + done, extent == c->node->type.shape.at[dim] ? 0 : extent};
    tn_id part = concatenate_blocks(c, box, dim + 1);
    TN_PUSH(c->graph->arena, parts, part);
  }
  return tn_concatenate(c->graph, parts.at, (int)parts.count, dim);
}

static tn_id compute_slice(const tn_blocking *blocking, const tn_node *node, tn_box box) {
  tn_arena *arena = blocking->graph->arena;
  tn_ints strides = tn_node_ints(node, TN_ATTR_STRIDES);
  for (int dim = 0; dim < strides.count; dim++) {
    int64_t start = tn_node_ints(node, TN_ATTR_STARTS).at[dim] + box.starts.at[dim] * strides.at[dim];
    box = (tn_box){tn_ints_with(arena, box.starts, dim, start),
                   tn_ints_with(arena, box.shape, dim, (box.shape.at[dim] - 1) * strides.at[dim] + 1)};
  }
  tn_id spanned = blocking->take(blocking->context, node->operands[0], box);
  return tn_slice(blocking->graph, spanned, tn_ints_repeat(arena, 0, strides.count), box.shape, strides);
}

static cursor start_cursor(const tn_blocking *blocking) {
  tn_graph *graph = blocking->graph;
  int count = blocking->steps.count;
  cursor c = {blocking,
              graph,
              tn_graph_node(blocking->old, blocking->id),
              TN_NEW(graph->arena, run, count),
              TN_NEW(graph->arena, bool, count),
              TN_NO_ID};
  for (int factor = 0; factor < count; factor++) c.is_reduced[factor] = true;
  for (int dim = 0; dim < c.node->type.shape.count; dim++) {
    int factor = blocking->factors->of_dims[c.node->operand_count][dim];
    if (factor != TN_NO_FACTOR) c.is_reduced[factor] = false;
  }
  return c;
}

tn_id tn_compute_box(const tn_blocking *blocking, tn_box box) {
  cursor c = start_cursor(blocking);
  return c.node->op == TN_OP_SLICE ? compute_slice(blocking, c.node, box) : concatenate_blocks(&c, box, 0);
}

tn_id tn_compute_part(const tn_blocking *blocking, int factor, int64_t start, int64_t extent, tn_id before) {
  cursor c = start_cursor(blocking);
  c.runs[factor] = (run){start, extent};
  if (c.is_reduced[factor] && start > 0) c.total = before;
  add_to_total(&c);
  return c.is_reduced[factor] && start + extent < blocking->factors->extents.at[factor] ? c.total : finish_total(&c);
}
