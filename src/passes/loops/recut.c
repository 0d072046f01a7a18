/* Gives a graph's instance dimensions other extents: those of one instance, or those of two nested `vmap`s as one.
 *
 * Merging keeps every rank, and so nearly every attribute. The outer dimension takes all the instances, and the inner
 * one is left with an extent of 1. A value that has only the inner one holds them all there. */
#include "passes/loops/recut.h"

#include <limits.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "graph/rewrite.h"
#include "passes/loops/loops.h"
#include "passes/partition/factors.h"

enum { MOST_COPIED_BYTES = 64 << 20 };

/* Where a value has the instances, or -1. */
typedef struct {
  int outer, inner;
} instance_dims;

typedef struct {
  const tn_instances *instances;
  const tn_cut_graph *cut; /* of the region in hand */
  int64_t count;           /* of the instances to take one of, or 0 to merge */
} cutter;

static instance_dims dims_of(const tn_cut_graph *cut, tn_id value) {
  return (instance_dims){cut->dims[value], cut->inner_dims[value]};
}

static int holder_of(instance_dims dims) { return dims.outer >= 0 ? dims.outer : dims.inner; }

static tn_type divide_type(tn_type type, int dim, int64_t count, tn_arena *arena) {
  if (dim >= 0) type.shape = tn_ints_with(arena, type.shape, dim, type.shape.at[dim] / count);
  return type;
}

static tn_type cut_type(const cutter *c, tn_type type, instance_dims dims, tn_arena *arena) {
  if (c->count > 0) return divide_type(type, dims.outer, c->count, arena);
  if (holder_of(dims) < 0) return type;
  if (dims.inner >= 0) type.shape = tn_ints_with(arena, type.shape, dims.inner, 1);
  type.shape = tn_ints_with(arena, type.shape, holder_of(dims), c->instances->extent * c->instances->inner_extent);
  return type;
}

static tn_type own_type(const cutter *c, tn_id value, tn_arena *arena) {
  return cut_type(c, tn_type_of(c->cut->graph, value), dims_of(c->cut, value), arena);
}

tn_type tn_instance_type(const tn_cut_graph *cut, tn_id value, int64_t count, tn_arena *arena) {
  return divide_type(tn_type_of(cut->graph, value), cut->dims[value], count, arena);
}

/* A splat gets its shape from each user. Anything else has the right one already. */
static tn_id fit(tn_graph *graph, tn_id value, tn_type type) {
  const tn_node *node = tn_graph_node(graph, value);
  return node->is_splat ? tn_splat_bits(graph, type, tn_constant_bits(node, 0)) : value;
}

/* Where the instance's part starts, along a dimension of which it has `extent`. */
static tn_id own_start(tn_graph *graph, int64_t extent) {
  tn_id number = tn_graph_add(graph, &(tn_node){.op = TN_OP_PARTICIPANT, .type = {TN_I32, TN_NO_INTS}});
  return tn_mul(graph, tn_convert(graph, number, TN_I64), tn_scalar(graph, TN_I64, (double)extent));
}

static tn_id cut_iota(tn_graph *graph, tn_type type, int dim) {
  tn_id positions = tn_iota(graph, (tn_type){TN_I64, type.shape}, dim);
  return tn_convert(graph, tn_add(graph, positions, own_start(graph, type.shape.at[dim])), type.dtype);
}

static tn_id cut_constant(tn_graph *graph, const tn_node *whole, tn_ints shape, int dim) {
  tn_id *starts = TN_NEW(graph->arena, tn_id, shape.count);
  for (int d = 0; d < shape.count; d++)
    starts[d] = d == dim ? own_start(graph, shape.at[d]) : tn_scalar(graph, TN_I64, 0);
  return tn_dynamic_slice(graph, tn_graph_add(graph, whole), starts, shape);
}

static tn_id vote(tn_graph *graph, tn_op op, tn_id own) {
  if (op == TN_OP_AND) return tn_unary(graph, TN_OP_NOT, vote(graph, TN_OP_OR, tn_unary(graph, TN_OP_NOT, own)));
  return tn_graph_add(
      graph, &(tn_node){.op = TN_OP_VOTE, .type = {TN_BOOL, TN_NO_INTS}, .operands = &own, .operand_count = 1});
}

/* The dimension of operand `i` that has the same factor as the op's tensors have along `dims`, or -1. */
static int find_tied_dim(const tn_graph *graph, tn_id id, const tn_factors *factors, const int *dims, int i) {
  const tn_node *node = tn_graph_node(graph, id);
  int factor = TN_NO_FACTOR;
  for (int t = 0; t < factors->tensor_count; t++) {
    if (dims[tn_tensor_of(node, id, t)] >= 0) factor = factors->of_dims[t][dims[tn_tensor_of(node, id, t)]];
  }
  int dim = factor == TN_NO_FACTOR ? -1 : tn_shape_of(graph, node->operands[i]).count - 1;
  while (dim >= 0 && factors->of_dims[i][dim] != factor) dim--;
  return dim;
}

static void fit_splats(const cutter *c, tn_id id, tn_graph *graph, tn_id *operands) {
  const tn_graph *old = c->cut->graph;
  const tn_node *node = tn_graph_node(old, id);
  tn_factors factors = tn_find_factors(old, node, graph->arena);
  for (int i = 0; i < node->operand_count; i++) {
    instance_dims dims = {find_tied_dim(old, id, &factors, c->cut->dims, i),
                          find_tied_dim(old, id, &factors, c->cut->inner_dims, i)};
    operands[i] = fit(graph, operands[i], cut_type(c, tn_type_of(old, node->operands[i]), dims, graph->arena));
  }
}

static tn_rule cut_node;

/* `result_types` is NULL for a condition. */
static const tn_graph *cut_region(cutter c, const tn_type *result_types, tn_arena *arena) {
  const tn_graph *old = c.cut->graph;
  tn_graph *region = tn_graph_create(arena);
  for (uint32_t i = 0; i < old->parameters.count; i++)
    tn_graph_add_parameter(region, own_type(&c, old->parameters.at[i], arena));
  tn_id *results = TN_NEW(arena, tn_id, old->results.count);
  tn_graph_inline_with(region, old, region->parameters.at, cut_node, &c, results);
  for (uint32_t i = 0; i < old->results.count; i++)
    tn_graph_add_result(region, result_types ? fit(region, results[i], result_types[i]) : results[i]);
  return region;
}

static void cut_regions(const cutter *c, tn_id id, tn_graph *graph, tn_node *node, tn_id *operands) {
  tn_arena *arena = graph->arena;
  bool is_loop = node->op == TN_OP_WHILE;
  const tn_cut_graph *first = &c->cut->regions[id][0];
  for (int i = !is_loop; i < node->operand_count; i++) {
    tn_type type = tn_type_of(c->cut->graph, tn_graph_node(c->cut->graph, id)->operands[i]);
    operands[i] =
        fit(graph, operands[i], cut_type(c, type, dims_of(first, first->graph->parameters.at[i - !is_loop]), arena));
  }
  tn_type *seen = TN_COPY(arena, tn_type, node->types, node->result_count);
  for (int i = 0; i < node->result_count; i++) {
    if (tn_row_step(node, i) != 0) seen[i].shape = tn_ints_with(arena, seen[i].shape, 0, 1);
  }
  const tn_graph **regions = TN_NEW(arena, const tn_graph *, node->region_count);
  for (int r = 0; r < node->region_count; r++) {
    cutter inner = {c->instances, &c->cut->regions[id][r], c->count};
    regions[r] = cut_region(inner, is_loop && r == 0 ? NULL : seen, arena);
  }
  node->regions = regions;
}

static tn_id merge_iota(const cutter *c, tn_graph *graph, tn_type type, int dim, instance_dims dims) {
  tn_id numbers = tn_iota(graph, (tn_type){TN_I64, type.shape}, holder_of(dims));
  bool is_major = (dim == dims.inner) == c->instances->is_inner_major;
  tn_id minor_extent = tn_like(
      graph, numbers, (double)(c->instances->is_inner_major ? c->instances->extent : c->instances->inner_extent));
  numbers = tn_binary(graph, is_major ? TN_OP_DIVIDE : TN_OP_REMAINDER, numbers, minor_extent);
  return tn_convert(graph, numbers, type.dtype);
}

/* The ops for which new types are not enough, or TN_NO_ID. */
static tn_id cut_specially(const cutter *c, tn_graph *graph, const tn_node *node, tn_id id) {
  instance_dims dims = dims_of(c->cut, id);
  tn_type type = own_type(c, id, graph->arena);
  int along = node->op == TN_OP_IOTA ? (int)tn_node_int(node, TN_ATTR_IOTA_DIM) : INT_MAX;
  if (c->count > 0) {
    if (node->op == TN_OP_CONSTANT && dims.outer >= 0) return cut_constant(graph, node, type.shape, dims.outer);
    return along == dims.outer ? cut_iota(graph, type, along) : TN_NO_ID;
  }
  if (along == dims.outer || along == dims.inner) return merge_iota(c, graph, type, along, dims);
  if (node->op != TN_OP_BROADCAST) return TN_NO_ID;
  int source = holder_of(dims_of(c->cut, tn_graph_node(c->cut->graph, id)->operands[0]));
  if (source < 0) return TN_NO_ID;
  tn_ints places = tn_node_ints(node, TN_ATTR_BROADCAST_DIMS);
  int displaced = tn_ints_find(places, holder_of(dims));
  if (displaced >= 0) places = tn_ints_with(graph->arena, places, displaced, places.at[source]);
  return tn_broadcast(graph, node->operands[0], type.shape,
                      tn_ints_with(graph->arena, places, source, holder_of(dims)));
}

static bool cut_node(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  const cutter *c = rewriter->context;
  tn_graph *graph = rewriter->graph;
  tn_id id = rewriter->old_id, *operands = TN_COPY(graph->arena, tn_id, node->operands, node->operand_count);
  if ((out_results[0] = cut_specially(c, graph, node, id)) != TN_NO_ID) return true;
  tn_type *types = TN_NEW(graph->arena, tn_type, node->result_count);
  for (int i = 0; i < node->result_count; i++) types[i] = own_type(c, id + (tn_id)i, graph->arena);
  const tn_node *old = tn_graph_node(rewriter->old, id);
  tn_node own = *node;
  own.operands = operands;
  own.type = types[0];
  own.types = types;
  if (c->cut->regions[id]) {
    cut_regions(c, id, graph, &own, operands);
  } else if (node->operand_count > 0) {
    fit_splats(c, id, graph, operands);
    tn_shrink_attributes(rewriter->old, old, graph, &own);
  }
  tn_graph_add_all(graph, &own, out_results);
  if (c->count > 0 && c->instances->has_votes && tn_is_vote(c->cut, old))
    out_results[0] = vote(graph, tn_region_binary_op(node->regions[0]), out_results[0]);
  return true;
}

void tn_inline_instance(tn_graph *graph, const tn_instances *instances, int64_t count, const tn_id *arguments,
                        tn_id *out_results) {
  cutter c = {instances, &instances->top, count};
  tn_graph_inline_with(graph, instances->top.graph, arguments, count > 1 ? cut_node : NULL, &c, out_results);
}

/* ---- Into a merged graph, and out of it ---- */

/* A value on its way: the holder is two dimensions, the outer and the inner, and any other inner one is gone. */
typedef struct {
  tn_ints shape;
  tn_ints places; /* of its own dimensions */
} nest_layout;

static nest_layout lay_out_nest(const tn_instances *instances, tn_id value, tn_arena *arena) {
  instance_dims dims = dims_of(&instances->top, value);
  tn_ints own = tn_shape_of(instances->top.graph, value);
  int64_t *shape = TN_NEW(arena, int64_t, own.count + 1), *places = TN_NEW(arena, int64_t, own.count);
  int count = 0;
  for (int d = 0; d < own.count; d++) {
    if (d == holder_of(dims)) {
      int outer = count + instances->is_inner_major, inner = count + !instances->is_inner_major;
      if (dims.outer >= 0) places[dims.outer] = outer;
      if (dims.inner >= 0) places[dims.inner] = inner;
      shape[outer] = instances->extent;
      shape[inner] = instances->inner_extent;
      count += 2;
    } else if (d != dims.inner) {
      places[d] = count;
      shape[count++] = own.at[d];
    }
  }
  return (nest_layout){{shape, count}, {places, own.count}};
}

/* In a double, since a value that has only one of the dimensions may grow past any size. */
static double count_copied_bytes(const tn_instances *instances, tn_id value) {
  instance_dims dims = dims_of(&instances->top, value);
  double size_bytes = (double)tn_type_bytes(tn_type_of(instances->top.graph, value));
  if (holder_of(dims) < 0) return 0;
  if (dims.outer < 0 || dims.inner < 0)
    return size_bytes * (double)(dims.outer < 0 ? instances->extent : instances->inner_extent);
  return dims.inner == dims.outer + (instances->is_inner_major ? -1 : 1) ? 0 : size_bytes;
}

static tn_id merge_argument(const cutter *c, tn_graph *graph, tn_id parameter, tn_id argument) {
  if (holder_of(dims_of(c->cut, parameter)) < 0) return argument;
  tn_type type = own_type(c, parameter, graph->arena);
  if (tn_graph_node(graph, argument)->op == TN_OP_UNDEFINED) return tn_undefined(graph, type);
  if (tn_graph_node(graph, argument)->is_splat) return fit(graph, argument, type);
  nest_layout nest = lay_out_nest(c->instances, parameter, graph->arena);
  return tn_reshape(graph, tn_broadcast(graph, argument, nest.shape, nest.places), type.shape);
}

bool tn_inline_merged(tn_graph *graph, const tn_instances *instances, const tn_id *arguments, tn_id *out_results) {
  const tn_ids *parameters = &instances->top.graph->parameters;
  double copied_bytes = 0;
  for (uint32_t i = 0; i < parameters->count; i++) copied_bytes += count_copied_bytes(instances, parameters->at[i]);
  if (copied_bytes > MOST_COPIED_BYTES) return false;
  cutter c = {instances, &instances->top, 0};
  tn_id *merged = TN_NEW(graph->arena, tn_id, parameters->count);
  for (uint32_t i = 0; i < parameters->count; i++)
    merged[i] = merge_argument(&c, graph, parameters->at[i], arguments[i]);
  tn_graph_inline_with(graph, instances->top.graph, merged, cut_node, &c, out_results);
  return true;
}

tn_id tn_unmerge_result(tn_graph *graph, const tn_instances *instances, int result, tn_id merged) {
  tn_id value = instances->top.graph->results.at[result];
  if (instances->top.dims[value] < 0) return merged;
  nest_layout nest = lay_out_nest(instances, value, graph->arena);
  return tn_transpose(graph, tn_reshape(graph, merged, nest.shape), nest.places);
}
