/* The rules of ops that move elements. A node that passes them addresses only elements that exist, once run-time
 * indices are clamped, and none of its offsets or steps exceeds TN_MAX_ELEMENTS. */
#include "base/numbers.h"
#include "graph/verify/verify.h"

int64_t tn_check_dilated(const tn_check *c, int64_t extent, int64_t step) {
  TN_REQUIRE(c, extent - 1 < TN_MAX_ELEMENTS / step, "%" PRId64 " elements that lie %" PRId64 " apart are too long",
             extent, step);
  return extent == 0 ? 0 : (extent - 1) * step + 1;
}

/* The result has the elements of operand 0. */
static void check_view(const tn_check *c, const int64_t *extents, int rank) {
  tn_check_result_type(c, 0, tn_check_operand(c, 0).dtype, (tn_ints){extents, rank});
}

void tn_verify_broadcast(const tn_check *c) {
  tn_ints from = tn_check_operand(c, 0).shape, to = c->node->type.shape;
  tn_check_ints(c, TN_ATTR_BROADCAST_DIMS, from.count, 0, to.count - 1);
  tn_ints dims = tn_check_dims(c, TN_ATTR_BROADCAST_DIMS, &(tn_dim_set){.rank = to.count});
  for (int i = 0; i < from.count; i++) {
    TN_REQUIRE(c, from.at[i] == 1 || from.at[i] == to.at[dims.at[i]],
               "expected dimension %d of the operand to have extent 1 or %" PRId64 ", found %" PRId64, i,
               to.at[dims.at[i]], from.at[i]);
  }
  check_view(c, to.at, to.count);
}

void tn_verify_reshape(const tn_check *c) {
  tn_type from = tn_check_operand(c, 0), to = c->node->type;
  TN_REQUIRE(c, tn_type_elements(from) == tn_type_elements(to),
             "expected a result with as many elements as %s, found %s", tn_show_type(c, from), tn_show_type(c, to));
  check_view(c, to.shape.at, to.shape.count);
}

void tn_verify_transpose(const tn_check *c) {
  tn_ints shape = tn_check_operand(c, 0).shape;
  tn_check_ints(c, TN_ATTR_PERMUTATION, shape.count, 0, shape.count - 1);
  tn_ints permutation = tn_check_dims(c, TN_ATTR_PERMUTATION, &(tn_dim_set){.rank = shape.count});
  int64_t extents[TN_MAX_RANK];
  for (int i = 0; i < shape.count; i++) extents[i] = shape.at[permutation.at[i]];
  check_view(c, extents, shape.count);
}

void tn_verify_slice(const tn_check *c) {
  tn_ints shape = tn_check_operand(c, 0).shape;
  tn_ints starts = tn_check_ints(c, TN_ATTR_STARTS, shape.count, 0, TN_MAX_ELEMENTS);
  tn_ints limits = tn_check_ints(c, TN_ATTR_LIMITS, shape.count, 0, TN_MAX_ELEMENTS);
  tn_ints strides = tn_check_ints(c, TN_ATTR_STRIDES, shape.count, 1, TN_MAX_ELEMENTS);
  int64_t extents[TN_MAX_RANK];
  for (int i = 0; i < shape.count; i++) {
    TN_REQUIRE(c, starts.at[i] <= limits.at[i] && limits.at[i] <= shape.at[i],
               "expected a range within 0:%" PRId64 " in dimension %d, found %" PRId64 ":%" PRId64, shape.at[i], i,
               starts.at[i], limits.at[i]);
    extents[i] = tn_ceil_div(limits.at[i] - starts.at[i], strides.at[i]);
  }
  check_view(c, extents, shape.count);
}

void tn_verify_reverse(const tn_check *c) {
  tn_ints shape = tn_check_operand(c, 0).shape;
  tn_check_dims(c, TN_ATTR_DIMS, &(tn_dim_set){.rank = shape.count});
  check_view(c, shape.at, shape.count);
}

void tn_verify_pad(const tn_check *c) {
  tn_type type = tn_check_operand(c, 0);
  int rank = type.shape.count;
  tn_check_operand_type(c, 1, type.dtype, TN_NO_INTS);
  tn_ints low = tn_check_ints(c, TN_ATTR_PAD_LOW, rank, -TN_MAX_ELEMENTS, TN_MAX_ELEMENTS);
  tn_ints high = tn_check_ints(c, TN_ATTR_PAD_HIGH, rank, -TN_MAX_ELEMENTS, TN_MAX_ELEMENTS);
  tn_ints interior = tn_check_ints(c, TN_ATTR_PAD_INTERIOR, rank, 0, TN_MAX_ELEMENTS - 1);
  int64_t extents[TN_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    extents[i] = low.at[i] + tn_check_dilated(c, type.shape.at[i], interior.at[i] + 1) + high.at[i];
  }
  check_view(c, extents, rank);
}

void tn_verify_concatenate(const tn_check *c) {
  tn_type first = tn_check_operand(c, 0);
  int rank = first.shape.count;
  tn_check_min_rank(c, 0, 1);
  int64_t dim = tn_check_int(c, TN_ATTR_DIM, 0, rank - 1), total = 0, extents[TN_MAX_RANK];
  for (int i = 0; i < rank; i++) extents[i] = first.shape.at[i];
  for (int i = 0; i < c->node->operand_count; i++) {
    tn_check_min_rank(c, i, rank);
    extents[dim] = tn_check_operand(c, i).shape.at[dim];
    tn_check_operand_type(c, i, first.dtype, (tn_ints){extents, rank});
    total += extents[dim];
    TN_REQUIRE(c, total <= TN_MAX_ELEMENTS, "the operands are too long to join");
  }
  extents[dim] = total;
  check_view(c, extents, rank);
}

/* The operands from `first` on are an index into operand 0. */
static void check_starts(const tn_check *c, int first) {
  int count = first + tn_check_operand(c, 0).shape.count;
  TN_REQUIRE(c, c->node->operand_count == count, "expected %d operands, with a start for each dimension, found %d",
             count, c->node->operand_count);
  for (int i = first; i < count; i++) {
    tn_check_operand_class(c, i, TN_CLASS_INTEGER);
    tn_check_operand_type(c, i, tn_check_operand(c, first).dtype, TN_NO_INTS);
  }
}

static void check_fits(const tn_check *c, const char *name, tn_ints sizes) {
  tn_ints shape = tn_check_operand(c, 0).shape;
  bool fits = sizes.count == shape.count;
  for (int i = 0; fits && i < shape.count; i++) fits = sizes.at[i] >= 0 && sizes.at[i] <= shape.at[i];
  TN_REQUIRE(c, fits, "expected %s to fit within %s, found %s", name, tn_show_ints(c, shape), tn_show_ints(c, sizes));
}

void tn_verify_dynamic_slice(const tn_check *c) {
  tn_ints sizes = tn_node_ints(c->node, TN_ATTR_SLICE_SIZES);
  check_starts(c, 1);
  check_fits(c, "slice_sizes", sizes);
  check_view(c, sizes.at, sizes.count);
}

void tn_verify_dynamic_update(const tn_check *c) {
  check_starts(c, 2);
  tn_type whole = tn_check_operand(c, 0), update = tn_check_operand(c, 1);
  tn_check_operand_type(c, 1, whole.dtype, update.shape);
  check_fits(c, "the update", update.shape);
  check_view(c, whole.shape.at, whole.shape.count);
}

/* Gather and scatter describe the same thing under different names: a tensor of slices of operand 0 (the gather's
 * result, the scatter's updates), one for each index vector. */
typedef struct {
  tn_attr_key window_dims;  /* of the slices tensor: those that run along a slice */
  tn_attr_key dropped_dims; /* of the operand: those where a slice is one element thick, and has no dimension */
  tn_attr_key operand_batch_dims, index_batch_dims, index_map;
} slice_keys;

typedef struct {
  tn_dim_set window;  /* of the slices tensor */
  tn_dim_set dropped; /* of the operand, with its batch dimensions */
} slice_layout;

static tn_ints check_sorted_dims(const tn_check *c, tn_attr_key key, tn_dim_set *set) {
  tn_ints dims = tn_check_dims(c, key, set);
  for (int i = 1; i < dims.count; i++) {
    TN_REQUIRE(c, dims.at[i - 1] < dims.at[i], "expected %s to be sorted, found %s", tn_attr_names[key],
               tn_show_ints(c, dims));
  }
  return dims;
}

/* Returns the dimension of `indices` that holds the index vectors. */
static int check_index_vectors(const tn_check *c, const slice_keys *keys, tn_ints indices) {
  tn_ints operand = tn_check_operand(c, 0).shape;
  int vector_dim = (int)tn_check_option(c, TN_ATTR_INDEX_VECTOR_DIM, indices.count);
  tn_dim_set indexed = {.rank = operand.count};
  tn_ints batch = check_sorted_dims(c, keys->operand_batch_dims, &indexed);
  tn_ints map = tn_check_dims(c, keys->index_map, &indexed);
  int64_t length = vector_dim < indices.count ? indices.at[vector_dim] : 1;
  TN_REQUIRE(c, map.count == length, "expected %s to be as long as an index vector, %" PRId64 ", found %s",
             tn_attr_names[keys->index_map], length, tn_show_ints(c, map));

  tn_check_ints(c, keys->index_batch_dims, batch.count, 0, indices.count - 1);
  tn_ints index_batch = tn_check_dims(c, keys->index_batch_dims, &(tn_dim_set){.rank = indices.count});
  for (int i = 0; i < batch.count; i++) {
    TN_REQUIRE(c, index_batch.at[i] != vector_dim, "%s holds index_vector_dim, %d",
               tn_attr_names[keys->index_batch_dims], vector_dim);
    TN_REQUIRE(c, operand.at[batch.at[i]] == indices.at[index_batch.at[i]],
               "expected batch dimension %d to have one extent, found %" PRId64 " in the operand and %" PRId64
               " in the indices",
               i, operand.at[batch.at[i]], indices.at[index_batch.at[i]]);
  }
  return vector_dim;
}

/* Checks all but the extents of a slice. */
static slice_layout check_slices(const tn_check *c, const slice_keys *keys, int index_operand, tn_ints slices) {
  tn_check_operand_class(c, index_operand, TN_CLASS_INTEGER);
  tn_ints indices = tn_check_operand(c, index_operand).shape;
  int vector_dim = check_index_vectors(c, keys, indices);

  slice_layout layout = {.window.rank = slices.count, .dropped.rank = tn_check_operand(c, 0).shape.count};
  int window_rank = layout.dropped.rank - check_sorted_dims(c, keys->dropped_dims, &layout.dropped).count;
  window_rank -= tn_check_dims(c, keys->operand_batch_dims, &layout.dropped).count;
  int rank = window_rank + indices.count - (vector_dim < indices.count);
  TN_REQUIRE(c, slices.count == rank, "expected the slices to form a tensor of rank %d, found the shape %s", rank,
             tn_show_ints(c, slices));
  tn_check_ints(c, keys->window_dims, window_rank, 0, rank - 1);
  check_sorted_dims(c, keys->window_dims, &layout.window);

  for (int i = 0, dim = 0; i < rank; i++) {
    if (layout.window.has[i]) continue;
    if (dim == vector_dim) dim++;
    TN_REQUIRE(c, slices.at[i] == indices.at[dim],
               "expected dimension %d of the slices to match dimension %d of the indices, found %s and %s", i, dim,
               tn_show_ints(c, slices), tn_show_ints(c, indices));
    dim++;
  }
  return layout;
}

void tn_verify_gather(const tn_check *c) {
  static const slice_keys keys = {TN_ATTR_OFFSET_DIMS, TN_ATTR_COLLAPSED_DIMS, TN_ATTR_OPERAND_BATCH_DIMS,
                                  TN_ATTR_INDEX_BATCH_DIMS, TN_ATTR_INDEX_MAP};
  tn_ints result = c->node->type.shape, sizes = tn_node_ints(c->node, TN_ATTR_SLICE_SIZES);
  tn_ints window_dims = tn_node_ints(c->node, TN_ATTR_OFFSET_DIMS);
  slice_layout layout = check_slices(c, &keys, 1, result);
  check_fits(c, "slice_sizes", sizes);
  int64_t extents[TN_MAX_RANK];
  for (int i = 0; i < result.count; i++) extents[i] = result.at[i];
  for (int i = 0, next = 0; i < sizes.count; i++) {
    if (layout.dropped.has[i]) {
      TN_REQUIRE(c, sizes.at[i] == 1 || (sizes.at[i] == 0 && tn_ints_product(result) == 0),
                 "expected a slice size of 1 in dimension %d, which is collapsed or a batch, found %s", i,
                 tn_show_ints(c, sizes));
    } else {
      extents[window_dims.at[next++]] = sizes.at[i];
    }
  }
  check_view(c, extents, result.count);
}

void tn_verify_scatter(const tn_check *c) {
  static const slice_keys keys = {TN_ATTR_UPDATE_WINDOW_DIMS, TN_ATTR_INSERTED_DIMS, TN_ATTR_INPUT_BATCH_DIMS,
                                  TN_ATTR_SCATTER_BATCH_DIMS, TN_ATTR_SCATTER_MAP};
  int count = c->node->result_count;
  TN_REQUIRE(c, c->node->operand_count == 2 * count + 1, "expected %d operands for %d results, found %d", 2 * count + 1,
             count, c->node->operand_count);
  tn_ints shape = tn_check_operand(c, 0).shape, updates = tn_check_operand(c, count + 1).shape;
  for (int i = 0; i < count; i++) {
    tn_dtype dtype = tn_check_operand(c, i).dtype;
    tn_check_operand_type(c, i, dtype, shape);
    tn_check_operand_type(c, count + 1 + i, dtype, updates);
    tn_check_result_type(c, i, dtype, shape);
  }
  tn_ints window_dims = tn_node_ints(c->node, TN_ATTR_UPDATE_WINDOW_DIMS);
  slice_layout layout = check_slices(c, &keys, count, updates);
  for (int i = 0, next = 0; i < shape.count; i++) {
    if (layout.dropped.has[i]) continue;
    int64_t size = updates.at[window_dims.at[next++]];
    TN_REQUIRE(c, size <= shape.at[i], "expected updates at most %" PRId64 " long in dimension %d, found %" PRId64,
               shape.at[i], i, size);
  }
  tn_check_option(c, TN_ATTR_UNIQUE_INDICES, 1);
  tn_check_combiner(c, 0, count);
}
