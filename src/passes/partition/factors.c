#include "passes/partition/factors.h"

#include <assert.h>

#include "base/numbers.h"
#include "graph/build.h"

typedef struct {
  tn_arena *arena;
  const tn_graph *graph;
  const tn_node *node;
  tn_factors factors;
  int result; /* the first result's number among the tensors */
} description;

static tn_ints shape_of(const description *s, int tensor) {
  return tensor < s->result ? tn_shape_of(s->graph, s->node->operands[tensor])
                            : s->node->types[tensor - s->result].shape;
}

static tn_ints ints_of(const description *s, tn_attr_key key) { return tn_node_ints(s->node, key); }

/* Gives a dimension a factor, which is made if it is TN_NO_FACTOR, and returns that. */
static int join(description *s, int factor, int tensor, int64_t dim) {
  if (factor == TN_NO_FACTOR) {
    factor = (int)s->factors.extents.count;
    TN_PUSH(s->arena, s->factors.extents, 0);
  }
  assert(factor >= 0 && factor < (int)s->factors.extents.count);
  s->factors.extents.at[factor] = tn_gcd(s->factors.extents.at[factor], shape_of(s, tensor).at[dim]);
  return s->factors.of_dims[tensor][dim] = factor;
}

static int tie(description *s, int a, int64_t a_dim, int b, int64_t b_dim) {
  return join(s, join(s, s->factors.of_dims[a][a_dim], a, a_dim), b, b_dim);
}

/* The same dimension of every tensor that has it. Initial values and start indices are scalars, and so have none. */
static void tie_all(description *s, int dim) {
  for (int t = 0, factor = TN_NO_FACTOR; t < s->factors.tensor_count; t++) {
    if (dim < shape_of(s, t).count) factor = join(s, factor, t, dim);
  }
}

static void tie_all_but(description *s, tn_ints dims) {
  for (int d = 0; d < shape_of(s, 0).count; d++) {
    if (!tn_ints_contain(dims, d)) tie_all(s, d);
  }
}

static void tie_all_but_last(description *s, int count) {
  for (int d = 0; d < shape_of(s, 0).count - count; d++) tie_all(s, d);
}

/* Whether an op that moves or slides along some dimensions leaves this one alone. */
static bool is_untouched(const description *s, int dim) {
  static const tn_attr_key ones[] = {TN_ATTR_WINDOW_SIZES, TN_ATTR_WINDOW_STRIDES, TN_ATTR_BASE_DILATIONS};
  static const tn_attr_key zeros[] = {TN_ATTR_PAD_LOW, TN_ATTR_PAD_HIGH, TN_ATTR_PAD_INTERIOR};
  bool untouched = true;
  for (int i = 0; i < 3; i++) {
    untouched &= ints_of(s, ones[i]).count == 0 || ints_of(s, ones[i]).at[dim] == 1;
    untouched &= ints_of(s, zeros[i]).count == 0 || ints_of(s, zeros[i]).at[dim] == 0;
  }
  tn_ints padding = ints_of(s, TN_ATTR_PADDING);
  untouched &= padding.count == 0 || (padding.at[2 * dim] == 0 && padding.at[2 * dim + 1] == 0);
  for (int t = 1; t < s->factors.tensor_count; t++)
    untouched &= dim >= shape_of(s, t).count || shape_of(s, t).at[dim] == shape_of(s, 0).at[dim];
  return untouched;
}

static void describe_windowed(description *s) {
  for (int d = 0; d < shape_of(s, 0).count; d++) {
    if (is_untouched(s, d)) tie_all(s, d);
  }
}

static void describe_broadcast(description *s) {
  tn_ints dims = ints_of(s, TN_ATTR_BROADCAST_DIMS);
  for (int d = 0; d < shape_of(s, 1).count; d++) {
    int factor = join(s, TN_NO_FACTOR, 1, d), source = tn_ints_find(dims, d);
    if (source >= 0 && shape_of(s, 0).at[source] > 1) join(s, factor, 0, source);
  }
}

/* Two dimensions have their major parts in common where what comes before them has the same size. */
static void describe_reshape(description *s) {
  tn_ints from = shape_of(s, 0), to = shape_of(s, 1);
  int64_t from_size = 1, to_size = 1;
  for (int i = 0, j = 0; i < from.count && j < to.count && tn_ints_product(from) > 0;) {
    if (from_size == to_size && from.at[i] > 1 && to.at[j] > 1) tie(s, 0, i, 1, j);
    if (from.at[i] == 1 || (to.at[j] > 1 && from_size <= to_size)) {
      from_size *= from.at[i++];
    } else {
      to_size *= to.at[j++];
    }
  }
}

static void describe_reduce(description *s) {
  for (int d = 0, kept = 0; d < shape_of(s, 0).count; d++) {
    bool is_kept = !tn_ints_contain(ints_of(s, TN_ATTR_DIMS), d);
    for (int i = 0; i < s->node->result_count; i++) {
      tie(s, 0, d, i, d);
      if (is_kept) tie(s, 0, d, s->result + i, kept);
    }
    kept += is_kept;
  }
}

static void describe_dot(description *s) {
  tn_dot_form form = tn_dot_form_of(s->node);
  int next = 0;
  for (; next < form.lhs_batch.count; next++)
    join(s, tie(s, 0, form.lhs_batch.at[next], 1, form.rhs_batch.at[next]), 2, next);
  for (int i = 0; i < form.lhs_contracted.count; i++)
    tie(s, 0, form.lhs_contracted.at[i], 1, form.rhs_contracted.at[i]);
  for (int side = 0; side < 2; side++) {
    for (int d = 0; d < shape_of(s, side).count; d++) {
      if (s->factors.of_dims[side][d] == TN_NO_FACTOR) tie(s, side, d, 2, next++);
    }
  }
}

static void describe_ragged_dot(description *s) {
  bool cuts_rows = shape_of(s, 1).count > 2;
  tie(s, 2, 0, cuts_rows ? 1 : s->result, 0);
  tie(s, 0, cuts_rows, cuts_rows ? 1 : s->result, cuts_rows ? 2 : 1);
  tie(s, 1, cuts_rows, s->result, cuts_rows ? 1 : 2);
}

static void describe_convolution(description *s) {
  const tn_node *node = s->node;
  bool groups_features = tn_node_int(node, TN_ATTR_FEATURE_GROUPS) > 1,
       groups_batch = tn_node_int(node, TN_ATTR_BATCH_GROUPS) > 1;
  if (!groups_batch)
    tie(s, 0, tn_node_int(node, TN_ATTR_INPUT_BATCH_DIM), 2, tn_node_int(node, TN_ATTR_OUTPUT_BATCH_DIM));
  if (!groups_features)
    tie(s, 0, tn_node_int(node, TN_ATTR_INPUT_FEATURE_DIM), 1, tn_node_int(node, TN_ATTR_KERNEL_INPUT_FEATURE_DIM));
  if (!groups_features && !groups_batch)
    tie(s, 1, tn_node_int(node, TN_ATTR_KERNEL_OUTPUT_FEATURE_DIM), 2, tn_node_int(node, TN_ATTR_OUTPUT_FEATURE_DIM));
}

/* A gather and a scatter both relate an indexed tensor, indices, and slices: the first's result, the second's updates.
 */
typedef struct {
  int indexed, indices, slices;
  tn_attr_key window_dims, collapsed_dims, indexed_batch_dims, index_batch_dims;
  bool may_split_indices; /* along dimensions that the indexed tensor lacks */
} indexing;

static void describe_indexing(description *s, indexing x) {
  tn_ints window_dims = ints_of(s, x.window_dims), batch_dims = ints_of(s, x.indexed_batch_dims);
  tn_ints indexed = shape_of(s, x.indexed), slices = shape_of(s, x.slices);
  tn_ints sliced_dims =
      tn_ints_others(s->arena, tn_ints_join(s->arena, ints_of(s, x.collapsed_dims), batch_dims), indexed.count);
  tn_ints moved_dims = ints_of(s, s->node->op == TN_OP_GATHER ? TN_ATTR_INDEX_MAP : TN_ATTR_SCATTER_MAP);
  for (int i = 0; i < window_dims.count; i++) {
    int64_t d = sliced_dims.at[i];
    if (slices.at[window_dims.at[i]] == indexed.at[d] && !tn_ints_contain(moved_dims, d))
      tie(s, x.indexed, d, x.slices, window_dims.at[i]);
  }
  tn_ints index_dims = tn_ints_others(s->arena, ints_of(s, TN_ATTR_INDEX_VECTOR_DIM), shape_of(s, x.indices).count);
  tn_ints slice_dims = tn_ints_others(s->arena, window_dims, slices.count);
  for (int i = 0; i < slice_dims.count; i++) {
    int batch = tn_ints_find(ints_of(s, x.index_batch_dims), index_dims.at[i]);
    if (batch < 0 && !x.may_split_indices) continue;
    int factor = tie(s, x.indices, index_dims.at[i], x.slices, slice_dims.at[i]);
    if (batch >= 0) join(s, factor, x.indexed, batch_dims.at[batch]);
  }
}

static void describe_scatter(description *s) {
  int count = s->node->result_count;
  bool adds = count == 1 && tn_region_binary_op(s->node->regions[0]) == TN_OP_ADD;
  describe_indexing(s, (indexing){0, count, count + 1, TN_ATTR_UPDATE_WINDOW_DIMS, TN_ATTR_INSERTED_DIMS,
                                  TN_ATTR_INPUT_BATCH_DIMS, TN_ATTR_SCATTER_BATCH_DIMS, adds});
  for (int i = 0; i < count; i++) {
    s->factors.of_dims[i] = s->factors.of_dims[s->result + i] = s->factors.of_dims[0];
    s->factors.of_dims[count + 1 + i] = s->factors.of_dims[count + 1];
  }
}

static void describe(description *s) {
  const tn_node *node = s->node;
  switch (node->op) {
    case TN_OP_BROADCAST: describe_broadcast(s); break;
    case TN_OP_RESHAPE: describe_reshape(s); break;
    case TN_OP_TRANSPOSE:
      for (int d = 0; d < node->type.shape.count; d++) tie(s, 0, ints_of(s, TN_ATTR_PERMUTATION).at[d], 1, d);
      break;
    case TN_OP_SLICE:
    case TN_OP_PAD:
    case TN_OP_DYNAMIC_SLICE:
    case TN_OP_DYNAMIC_UPDATE:
    case TN_OP_REDUCE_WINDOW:
    case TN_OP_SELECT_AND_SCATTER: describe_windowed(s); break;
    case TN_OP_REVERSE: tie_all_but(s, ints_of(s, TN_ATTR_DIMS)); break;
    case TN_OP_CONCATENATE:
    case TN_OP_SORT: tie_all_but(s, ints_of(s, TN_ATTR_DIM)); break;
    case TN_OP_TOP_K: tie_all_but_last(s, 1); break;
    case TN_OP_FFT: tie_all_but_last(s, ints_of(s, TN_ATTR_FFT_LENGTH).count); break;
    case TN_OP_CHOLESKY:
    case TN_OP_TRIANGULAR_SOLVE:
    case TN_OP_LU:
    case TN_OP_QR:
    case TN_OP_REFLECTOR_PRODUCT:
    case TN_OP_SVD:
    case TN_OP_HESSENBERG:
    case TN_OP_SCHUR:
    case TN_OP_EIG:
    case TN_OP_TRIDIAGONAL_SOLVE:
    case TN_OP_EIGH: tie_all_but_last(s, 2); break;
    case TN_OP_FOREIGN:
      for (int d = 0; d < ints_of(s, TN_ATTR_DIMS).count; d++) tie_all(s, d);
      break;
    case TN_OP_REDUCE: describe_reduce(s); break;
    case TN_OP_DOT: describe_dot(s); break;
    case TN_OP_RAGGED_DOT: describe_ragged_dot(s); break;
    case TN_OP_CONVOLUTION: describe_convolution(s); break;
    case TN_OP_GATHER:
      describe_indexing(s, (indexing){0, 1, 2, TN_ATTR_OFFSET_DIMS, TN_ATTR_COLLAPSED_DIMS, TN_ATTR_OPERAND_BATCH_DIMS,
                                      TN_ATTR_INDEX_BATCH_DIMS, true});
      break;
    case TN_OP_SCATTER: describe_scatter(s); break;
    default: /* what has no rule is right, if slow, on whole tensors */
      if (tn_op_is(node->op, TN_ELEMENTWISE) || node->op == TN_OP_COPY) tie_all_but_last(s, 0);
  }
}

tn_factors tn_find_factors(const tn_graph *graph, const tn_node *node, tn_arena *arena) {
  int count = node->operand_count + node->result_count;
  description s = {
      arena, graph, node, {.tensor_count = count, .of_dims = TN_NEW(arena, int *, count)}, node->operand_count};
  for (int t = 0; t < count; t++) {
    s.factors.of_dims[t] = TN_NEW(arena, int, shape_of(&s, t).count);
    for (int d = 0; d < shape_of(&s, t).count; d++) s.factors.of_dims[t][d] = TN_NO_FACTOR;
  }
  describe(&s);
  return s.factors;
}

tn_factors tn_identity_factors(tn_ints shape, int tensor_count, tn_arena *arena) {
  tn_factors factors = {.tensor_count = tensor_count, .of_dims = TN_NEW(arena, int *, tensor_count)};
  int *of_dims = TN_NEW(arena, int, shape.count);
  for (int d = 0; d < shape.count; d++) {
    of_dims[d] = d;
    TN_PUSH(arena, factors.extents, shape.at[d]);
  }
  for (int t = 0; t < tensor_count; t++) factors.of_dims[t] = of_dims;
  return factors;
}

tn_split *tn_factors_choose(const tn_factors *factors, const tn_tiling *tilings, tn_ints order, const bool *is_barred,
                            tn_arena *arena) {
  int count = (int)factors->extents.count;
  tn_split *splits = TN_COPY(arena, tn_split, tn_tiling_whole(arena, count).dims, count);
  for (int i = 0; i < order.count; i++) {
    tn_tiling tiling = tilings[order.at[i]];
    for (int d = 0; d < tiling.rank; d++) {
      int f = factors->of_dims[order.at[i]][d];
      if (f == TN_NO_FACTOR || (is_barred && is_barred[f]) || tiling.dims[d].count <= splits[f].count) continue;
      tn_split kept = splits[f], offered = tn_split_fit(arena, tiling.dims[d], factors->extents.at[f]);
      splits[f] = TN_WHOLE;
      bool fits = tn_split_refines(offered, kept) &&
                  tn_splits_are_independent(offered, tn_tiling_tiles(arena, (tn_tiling){count, splits, TN_WHOLE}));
      splits[f] = fits ? offered : kept;
    }
  }
  return splits;
}

bool *tn_factors_find_reduced(const tn_factors *factors, const tn_tiling *tilings, int first_result, tn_arena *arena) {
  bool *is_reduced = TN_NEW(arena, bool, factors->extents.count);
  for (uint32_t f = 0; f < factors->extents.count; f++) is_reduced[f] = true;
  for (int t = first_result; t < factors->tensor_count; t++) {
    for (int d = 0; d < tilings[t].rank; d++) {
      if (factors->of_dims[t][d] != TN_NO_FACTOR) is_reduced[factors->of_dims[t][d]] = false;
    }
  }
  return is_reduced;
}

/* These attributes hold an extent of the first operand wherever a dimension has a factor, bar a gather's batches. */
void tn_shrink_attributes(const tn_graph *old, const tn_node *old_node, tn_graph *graph, tn_node *node) {
  tn_attr *attrs = TN_COPY(graph->arena, tn_attr, node->attrs, node->attr_count);
  node->attrs = attrs;
  for (tn_attr *attr = attrs; attr != attrs + node->attr_count; attr++) {
    if (attr->key != TN_ATTR_LIMITS && attr->key != TN_ATTR_SLICE_SIZES) continue;
    tn_ints whole = tn_shape_of(old, old_node->operands[0]), tile = tn_shape_of(graph, node->operands[0]);
    for (int d = 0; d < whole.count; d++) {
      if (attr->value.at[d] == whole.at[d]) attr->value = tn_ints_with(graph->arena, attr->value, d, tile.at[d]);
    }
  }
}
