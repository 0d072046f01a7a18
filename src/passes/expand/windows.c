#include "passes/expand/windows.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/target.h"
#include "passes/expand/route_scan.h"

enum { SCAN_BLOCK = 16, LONGEST_FUSED_SCAN = 4, MOST_GATHERED_COVERS = 9 };

tn_ints tn_padding_side(tn_arena *arena, const tn_node *node, int side) {
  tn_ints pairs = tn_node_ints(node, TN_ATTR_PADDING);
  int64_t *amounts = TN_NEW(arena, int64_t, pairs.count / 2);
  for (int i = side; i < pairs.count; i += 2) amounts[i / 2] = pairs.at[i];
  return (tn_ints){amounts, pairs.count / 2};
}

tn_ints tn_dilation_gaps(tn_arena *arena, tn_ints dilations) {
  int64_t *gaps = TN_NEW(arena, int64_t, dilations.count);
  for (int i = 0; i < dilations.count; i++) gaps[i] = dilations.at[i] - 1;
  return (tn_ints){gaps, dilations.count};
}

/* A running reduction along the middle of [outer, length, inner] arrays. */
typedef struct {
  tn_graph *graph;
  int count;
  const tn_id *inits;
  const tn_graph *combiner;
} scanner;

static tn_id *reduce_all(const scanner *s, const tn_id *values, tn_ints dims) {
  tn_id first = tn_reduce_with(s->graph, values, s->inits, s->count, dims, s->combiner);
  tn_id *results = TN_NEW(s->graph->arena, tn_id, s->count);
  for (int i = 0; i < s->count; i++) results[i] = first + (tn_id)i;
  return results;
}

/* Each element reduces all that comes before it, so the length must be small. */
static tn_id *scan_directly(const scanner *s, const tn_id *values, tn_ints shape) {
  tn_graph *graph = s->graph;
  int64_t length = shape.at[1];
  tn_id *windows = TN_NEW(graph->arena, tn_id, s->count);
  for (int i = 0; i < s->count; i++) {
    tn_id padded = tn_pad_dim(graph, tn_reshape(graph, values[i], shape), s->inits[i], 1, length - 1, 0);
    windows[i] = tn_windows(graph, padded, TN_INTS(1, length, 1), TN_INTS(1, 1, 1), TN_INTS(1, 1, 1));
  }
  return reduce_all(s, windows, TN_INTS(3, 4, 5));
}

/* Scans each block, and combines it with the scan of the totals of the blocks before it. */
static tn_id *scan(const scanner *s, const tn_id *values, tn_ints shape) {
  tn_graph *graph = s->graph;
  int64_t outer = shape.at[0], length = shape.at[1], inner = shape.at[2], blocks = tn_ceil_div(length, SCAN_BLOCK);
  if (blocks == 1) return scan_directly(s, values, shape);
  tn_ints blocked = TN_INTS(outer, blocks, SCAN_BLOCK, inner);
  tn_id *parts = TN_NEW(graph->arena, tn_id, s->count), *pairs = TN_NEW(graph->arena, tn_id, 2 * s->count);
  for (int i = 0; i < s->count; i++) {
    tn_id padded =
        tn_pad_dim(graph, tn_reshape(graph, values[i], shape), s->inits[i], 1, 0, blocks * SCAN_BLOCK - length);
    parts[i] = tn_reshape(graph, padded, blocked);
  }
  const tn_id *before = scan(s, reduce_all(s, parts, TN_INTS(2)), TN_INTS(outer, blocks, inner));
  const tn_id *within = scan_directly(s, parts, TN_INTS(outer * blocks, SCAN_BLOCK, inner));
  for (int i = 0; i < s->count; i++) {
    pairs[i] = tn_broadcast(graph, tn_pad_dim(graph, before[i], s->inits[i], 1, 1, -1), blocked, TN_INTS(0, 1, 3));
    pairs[s->count + i] = tn_reshape(graph, within[i], blocked);
  }
  tn_graph_map(graph, s->combiner, pairs, blocked, parts);
  for (int i = 0; i < s->count; i++) {
    parts[i] =
        tn_slice_dim(graph, tn_reshape(graph, parts[i], TN_INTS(outer, blocks * SCAN_BLOCK, inner)), 1, 0, length);
  }
  return parts;
}

/* The dimension along which each window covers all up to its own element, or all from it on; else -1. */
static int find_scanned_dim(const tn_node *node, tn_ints shape, tn_ints low, tn_ints high) {
  int scanned = -1;
  for (int dim = 0; dim < shape.count; dim++) {
    int64_t size = tn_node_ints(node, TN_ATTR_WINDOW_SIZES).at[dim];
    bool is_dense = tn_node_ints(node, TN_ATTR_WINDOW_STRIDES).at[dim] == 1 &&
                    tn_node_ints(node, TN_ATTR_BASE_DILATIONS).at[dim] == 1 &&
                    tn_node_ints(node, TN_ATTR_WINDOW_DILATIONS).at[dim] == 1;
    if (!is_dense || tn_min(low.at[dim], high.at[dim]) != 0 || low.at[dim] + high.at[dim] != size - 1) return -1;
    if (size == 1) continue;
    if (size != shape.at[dim] || scanned >= 0) return -1;
    scanned = dim;
  }
  return scanned;
}

/* A plain op runs in f32, or a long sum of 16-bit floats would stall. */
static void expand_scan(tn_graph *graph, const tn_node *node, int dim, bool is_reversed, tn_id *out_results) {
  scanner s = {graph, node->result_count, node->operands + node->result_count, node->regions[0]};
  tn_ints shape = node->type.shape, reversed = is_reversed ? TN_INTS(dim) : TN_NO_INTS;
  for (int i = 0; i < s.count; i++) out_results[i] = tn_reverse(graph, node->operands[i], reversed);
  tn_op op = tn_region_binary_op(s.combiner);
  tn_id wide_init;
  if (op != TN_OP_PARAMETER && tn_dtype_is(node->type.dtype, TN_CLASS_FLOAT) && tn_dtype_bytes(node->type.dtype) < 4) {
    wide_init = tn_convert(graph, s.inits[0], TN_F32);
    out_results[0] = tn_convert(graph, out_results[0], TN_F32);
    s = (scanner){graph, 1, &wide_init, tn_binary_region(graph->arena, op, TN_F32)};
  }
  int64_t outer = tn_ints_product(tn_ints_slice(shape, 0, dim));
  const tn_id *scanned =
      scan(&s, out_results, TN_INTS(outer, shape.at[dim], tn_ints_product(shape) / outer / shape.at[dim]));
  for (int i = 0; i < s.count; i++) {
    out_results[i] =
        tn_convert(graph, tn_reverse(graph, tn_reshape(graph, scanned[i], shape), reversed), node->types[i].dtype);
  }
}

/* Whether the scan is of a plain op from its identity, as routines take it. */
static bool is_routine_scan(tn_graph *graph, const tn_target *target, const tn_node *node) {
  tn_op op = tn_region_binary_op(node->regions[0]);
  if (!tn_can_route_scan(target, op, node->type.dtype)) return false;
  const tn_node *init = tn_graph_node(graph, node->operands[1]);
  const tn_node *identity = tn_graph_node(graph, tn_identity(graph, op, node->type.dtype));
  return init->op == TN_OP_CONSTANT && tn_constant_bits(init, 0) == tn_constant_bits(identity, 0);
}

bool tn_expand_reduce_window(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_arena *arena = graph->arena;
  int count = node->result_count, rank = node->type.shape.count;
  tn_ints low = tn_padding_side(arena, node, 0), high = tn_padding_side(arena, node, 1);
  int scanned = find_scanned_dim(node, tn_shape_of(graph, node->operands[0]), low, high);
  if (scanned >= 0 && node->type.shape.at[scanned] > LONGEST_FUSED_SCAN &&
      is_routine_scan(graph, rewriter->context, node)) {
    out_results[0] = tn_route_scan(graph, rewriter->context, tn_region_binary_op(node->regions[0]), node->operands[0],
                                   scanned, high.at[scanned] > 0);
    return true;
  }
  if (scanned >= 0) {
    expand_scan(graph, node, scanned, high.at[scanned] > 0, out_results);
    return true;
  }
  for (int i = 0; i < count; i++) {
    tn_id padded = tn_pad(graph, node->operands[i], node->operands[count + i], low, high,
                          tn_dilation_gaps(arena, tn_node_ints(node, TN_ATTR_BASE_DILATIONS)));
    out_results[i] =
        tn_windows(graph, padded, tn_node_ints(node, TN_ATTR_WINDOW_SIZES), tn_node_ints(node, TN_ATTR_WINDOW_STRIDES),
                   tn_node_ints(node, TN_ATTR_WINDOW_DILATIONS));
  }
  tn_id first = tn_reduce_with(graph, out_results, node->operands + count, count, tn_ints_range(arena, rank, rank),
                               node->regions[0]);
  for (int i = 0; i < count; i++) out_results[i] = first + (tn_id)i;
  return true;
}

/* Combines two (value, position) pairs, where padding has the position -1. `select` is asked about the earlier one
 * first, as it would be by a walk in order. */
static const tn_graph *make_chooser(tn_arena *arena, const tn_graph *select, tn_dtype dtype, tn_dtype position_dtype) {
  tn_graph *region = tn_graph_create(arena);
  tn_id in[4], ordered[2], keeps_earlier;
  for (int i = 0; i < 4; i++)
    in[i] = tn_graph_add_parameter(region, (tn_type){i % 2 == 0 ? dtype : position_dtype, TN_NO_INTS});
  tn_id is_earlier = tn_compare(region, TN_LT, in[1], in[3]), zero = tn_scalar(region, position_dtype, 0);
  ordered[0] = tn_select(region, is_earlier, in[0], in[2]);
  ordered[1] = tn_select(region, is_earlier, in[2], in[0]);
  tn_graph_inline(region, select, ordered, &keeps_earlier);
  keeps_earlier = tn_binary(region, TN_OP_AND, keeps_earlier,
                            tn_compare(region, TN_GE, tn_binary(region, TN_OP_MINIMUM, in[1], in[3]), zero));
  tn_id keeps_first = tn_compare(region, TN_EQ, keeps_earlier, is_earlier);
  for (int i = 0; i < 2; i++) tn_graph_add_result(region, tn_select(region, keeps_first, in[i], in[2 + i]));
  return region;
}

/* For each element of the operand, the value in `x` of a window that may cover it: along each dimension, the last one
 * that starts at or before it, less so many. */
static tn_id find_covering(tn_graph *graph, const tn_node *node, tn_id x, tn_id filler, const int64_t *earlier) {
  tn_arena *arena = graph->arena;
  tn_ints strides = tn_node_ints(node, TN_ATTR_WINDOW_STRIDES), padding = tn_padding_side(arena, node, 0);
  for (int dim = 0; dim < strides.count; dim++) {
    tn_ints shape = tn_shape_of(graph, x);
    int64_t outer = tn_ints_product(tn_ints_slice(shape, 0, dim + 1)), inner = tn_ints_product(shape) / outer;
    int64_t length = shape.at[dim] * strides.at[dim], low = earlier[dim] * strides.at[dim] - padding.at[dim];
    x = tn_broadcast(graph, tn_reshape(graph, x, TN_INTS(outer, inner)), TN_INTS(outer, strides.at[dim], inner),
                     TN_INTS(0, 2));
    x = tn_pad_dim(graph, tn_reshape(graph, x, tn_ints_with(arena, shape, dim, length)), filler, dim, low,
                   node->type.shape.at[dim] - length - low);
  }
  return x;
}

/* How many windows may cover an element, along each dimension. */
static tn_ints count_covers(tn_arena *arena, const tn_node *node) {
  tn_ints sizes = tn_node_ints(node, TN_ATTR_WINDOW_SIZES), strides = tn_node_ints(node, TN_ATTR_WINDOW_STRIDES);
  int64_t *covers = TN_NEW(arena, int64_t, sizes.count);
  for (int dim = 0; dim < sizes.count; dim++) covers[dim] = tn_ceil_div(sizes.at[dim], strides.at[dim]);
  return (tn_ints){covers, sizes.count};
}

/* Each element asks the few windows that cover it whether they chose it, which fuses and needs no atomics. */
static tn_id gather_sources(tn_graph *graph, const tn_node *node, tn_id chosen, tn_id positions) {
  tn_ints shape = node->type.shape, covers = count_covers(graph->arena, node);
  tn_id init = node->operands[2], nowhere = tn_scalar(graph, tn_dtype_of(graph, chosen), -1);
  tn_id total = tn_broadcast(graph, init, shape, TN_NO_INTS);
  for (int64_t cover = tn_ints_product(covers) - 1; cover >= 0; cover--) {
    int64_t earlier[TN_MAX_RANK] = {0}, rest = cover;
    for (int dim = shape.count - 1; dim >= 0; rest /= covers.at[dim--]) earlier[dim] = rest % covers.at[dim];
    tn_id pair[] = {total, find_covering(graph, node, node->operands[1], init, earlier)}, combined;
    tn_graph_map(graph, node->regions[1], pair, shape, &combined);
    total = tn_select(graph, tn_compare(graph, TN_EQ, find_covering(graph, node, chosen, nowhere, earlier), positions),
                      combined, total);
  }
  return total;
}

static tn_id scatter_sources(tn_graph *graph, const tn_node *node, tn_id chosen) {
  tn_type flat = {node->type.dtype, TN_INTS(tn_type_elements(node->type))};
  tn_id operands[] = {tn_broadcast(graph, node->operands[2], flat.shape, TN_NO_INTS), chosen, node->operands[1]};
  const tn_attr attrs[] = {{TN_ATTR_INSERTED_DIMS, TN_INTS(0)},
                           {TN_ATTR_SCATTER_MAP, TN_INTS(0)},
                           {TN_ATTR_INDEX_VECTOR_DIM, TN_INTS(node->type.shape.count)}};
  tn_id scattered = tn_graph_add(graph, &(tn_node){.op = TN_OP_SCATTER,
                                                   .type = flat,
                                                   .operands = operands,
                                                   .operand_count = 3,
                                                   .attrs = attrs,
                                                   .attr_count = TN_COUNT_OF(attrs),
                                                   .regions = &node->regions[1],
                                                   .region_count = 1});
  return tn_reshape(graph, scattered, node->type.shape);
}

bool tn_expand_select_and_scatter(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_arena *arena = graph->arena;
  tn_type operand = tn_type_of(graph, node->operands[0]);
  int rank = operand.shape.count;
  tn_type flat = {tn_type_elements(operand) <= INT32_MAX ? TN_I32 : TN_I64, TN_INTS(tn_type_elements(operand))};
  tn_id inits[] = {tn_scalar(graph, operand.dtype, 0), tn_scalar(graph, flat.dtype, -1)};
  tn_id positions = tn_reshape(graph, tn_iota(graph, flat, 0), operand.shape),
        windows[] = {node->operands[0], positions};
  for (int i = 0; i < 2; i++) {
    tn_id padded = tn_pad(graph, windows[i], inits[i], tn_padding_side(arena, node, 0), tn_padding_side(arena, node, 1),
                          tn_ints_repeat(arena, 0, rank));
    windows[i] = tn_windows(graph, padded, tn_node_ints(node, TN_ATTR_WINDOW_SIZES),
                            tn_node_ints(node, TN_ATTR_WINDOW_STRIDES), tn_ints_repeat(arena, 1, rank));
  }
  tn_id chosen = 1 + tn_reduce_with(graph, windows, inits, 2, tn_ints_range(arena, rank, rank),
                                    make_chooser(arena, node->regions[0], operand.dtype, flat.dtype));
  bool gathers =
      tn_ints_product(count_covers(arena, node)) <= MOST_GATHERED_COVERS && tn_elements_of(graph, chosen) > 0;
  out_results[0] = gathers ? gather_sources(graph, node, chosen, positions) : scatter_sources(graph, node, chosen);
  return true;
}
