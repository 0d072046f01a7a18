/* The rules of ops that combine many elements: reductions, windows, dots, sorts, transforms and solvers. */
#include "base/numbers.h"
#include "graph/verify/verify.h"

/* Operands are tensors of one shape and then an initial value for each; each result has the shape `result`. */
static void check_reduction(const tn_check *c, tn_ints result) {
  int count = c->node->result_count;
  TN_REQUIRE(c, c->node->operand_count == 2 * count, "expected %d operands for %d results, found %d", 2 * count, count,
             c->node->operand_count);
  for (int i = 0; i < count; i++) {
    tn_dtype dtype = tn_check_operand(c, i).dtype;
    tn_check_operand_type(c, i, dtype, tn_check_operand(c, 0).shape);
    tn_check_operand_type(c, count + i, dtype, TN_NO_INTS);
    tn_check_result_type(c, i, dtype, result);
  }
  tn_check_combiner(c, 0, count);
}

/* Appends the extents of the dimensions that are not in `taken`, and returns the new count. */
static int append_others(int64_t *extents, int count, tn_ints shape, const tn_dim_set *taken) {
  for (int i = 0; i < shape.count; i++) {
    if (!taken->has[i]) extents[count++] = shape.at[i];
  }
  return count;
}

void tn_verify_reduce(const tn_check *c) {
  tn_ints shape = tn_check_operand(c, 0).shape;
  tn_dim_set reduced = {.rank = shape.count};
  tn_check_dims(c, TN_ATTR_DIMS, &reduced);
  int64_t extents[TN_MAX_RANK];
  check_reduction(c, (tn_ints){extents, append_others(extents, 0, shape, &reduced)});
}

/* Windows. */

/* The attributes that an op has beside its strides; TN_ATTR_NONE for one that it lacks. */
typedef struct {
  tn_attr_key base_dilations, window_dilations, padding;
} window_keys;

static tn_ints check_steps(const tn_check *c, tn_attr_key key, int rank) {
  return key == TN_ATTR_NONE ? TN_NO_INTS : tn_check_ints(c, key, rank, 1, TN_MAX_ELEMENTS);
}

/* How many windows of `sizes` fit along each dimension of `shape`. */
static void count_windows(const tn_check *c, window_keys keys, tn_ints shape, tn_ints sizes, int64_t *out_counts) {
  tn_ints strides = check_steps(c, TN_ATTR_WINDOW_STRIDES, shape.count);
  tn_ints base_dilations = check_steps(c, keys.base_dilations, shape.count);
  tn_ints window_dilations = check_steps(c, keys.window_dilations, shape.count);
  int padding_count = keys.padding == TN_ATTR_NONE ? 0 : 2 * shape.count;
  tn_ints padding = tn_check_ints(c, keys.padding, padding_count, -TN_MAX_ELEMENTS, TN_MAX_ELEMENTS);
  for (ptrdiff_t i = 0; i < shape.count; i++) {
    int64_t length = tn_check_dilated(c, shape.at[i], base_dilations.count > 0 ? base_dilations.at[i] : 1);
    int64_t span = tn_check_dilated(c, sizes.at[i], window_dilations.count > 0 ? window_dilations.at[i] : 1);
    if (padding.count > 0) length += padding.at[2 * i] + padding.at[2 * i + 1];
    out_counts[i] = length < span ? 0 : (length - span) / strides.at[i] + 1;
  }
}

/* The same, for windows of WINDOW_SIZES over operand 0. */
static tn_ints count_operand_windows(const tn_check *c, window_keys keys, int64_t *out_counts) {
  tn_ints shape = tn_check_operand(c, 0).shape;
  int64_t least = c->node->op == TN_OP_WINDOWS ? 0 : 1;
  count_windows(c, keys, shape, tn_check_ints(c, TN_ATTR_WINDOW_SIZES, shape.count, least, TN_MAX_ELEMENTS),
                out_counts);
  return (tn_ints){out_counts, shape.count};
}

void tn_verify_windows(const tn_check *c) {
  int64_t extents[2 * TN_MAX_RANK];
  int rank = count_operand_windows(c, (window_keys){.window_dilations = TN_ATTR_WINDOW_DILATIONS}, extents).count;
  tn_ints sizes = tn_node_ints(c->node, TN_ATTR_WINDOW_SIZES);
  for (int i = 0; i < rank; i++) extents[rank + i] = sizes.at[i];
  tn_check_result_type(c, 0, tn_check_operand(c, 0).dtype, (tn_ints){extents, 2 * rank});
}

void tn_verify_reduce_window(const tn_check *c) {
  int64_t counts[TN_MAX_RANK];
  window_keys keys = {TN_ATTR_BASE_DILATIONS, TN_ATTR_WINDOW_DILATIONS, TN_ATTR_PADDING};
  check_reduction(c, count_operand_windows(c, keys, counts));
}

void tn_verify_select_and_scatter(const tn_check *c) {
  tn_type type = tn_check_operand(c, 0);
  int64_t counts[TN_MAX_RANK];
  tn_check_operand_type(c, 1, type.dtype, count_operand_windows(c, (window_keys){.padding = TN_ATTR_PADDING}, counts));
  tn_check_operand_type(c, 2, type.dtype, TN_NO_INTS);
  tn_check_result_type(c, 0, type.dtype, type.shape);
  tn_check_comparator(c, 0, 1);
  tn_check_combiner(c, 1, 1);
}

/* Dots, matmuls and convolutions. */

/* At most one for each operand. */
static void check_precision(const tn_check *c) {
  int count = (int)tn_min(tn_node_ints(c->node, TN_ATTR_PRECISION).count, 2);
  tn_check_ints(c, TN_ATTR_PRECISION, count, TN_PRECISION_TF32, TN_PRECISION_HIGHEST);
}

/* Where a tensor of a convolution keeps its dimensions. The kernel's output features take the place of the batch. */
typedef struct {
  int64_t batch, feature;
  tn_ints spatial;
} conv_layout;

static conv_layout check_layout(const tn_check *c, int rank, tn_attr_key batch, tn_attr_key feature,
                                tn_attr_key spatial) {
  conv_layout layout = {tn_check_int(c, batch, 0, rank - 1), tn_check_int(c, feature, 0, rank - 1),
                        tn_check_ints(c, spatial, rank - 2, 0, rank - 1)};
  tn_dim_set named = {.rank = rank};
  tn_check_dims(c, batch, &named);
  tn_check_dims(c, feature, &named);
  tn_check_dims(c, spatial, &named);
  return layout;
}

static void check_divides(const tn_check *c, tn_attr_key groups, const char *what, int64_t extent) {
  int64_t count = tn_check_int(c, groups, 1, TN_MAX_ELEMENTS);
  TN_REQUIRE(c, extent % count == 0, "expected %s to divide %s, %" PRId64 ", found %" PRId64, tn_attr_names[groups],
             what, extent, count);
}

static void check_groups(const tn_check *c, int64_t batch, int64_t features, int64_t kernel_in, int64_t kernel_out) {
  check_divides(c, TN_ATTR_BATCH_GROUPS, "the batch", batch);
  check_divides(c, TN_ATTR_BATCH_GROUPS, "the output features", kernel_out);
  check_divides(c, TN_ATTR_FEATURE_GROUPS, "the input features", features);
  check_divides(c, TN_ATTR_FEATURE_GROUPS, "the output features", kernel_out);
  int64_t groups = tn_node_int(c->node, TN_ATTR_FEATURE_GROUPS);
  TN_REQUIRE(c, groups == 1 || tn_node_int(c->node, TN_ATTR_BATCH_GROUPS) == 1,
             "expected feature_group_count or batch_group_count to be 1");
  TN_REQUIRE(c, kernel_in == features / groups, "expected a kernel with %" PRId64 " input features, found %" PRId64,
             features / groups, kernel_in);
}

static void check_equal_ranks(const tn_check *c, tn_ints lhs, tn_ints rhs) {
  tn_check_min_rank(c, 0, 2);
  TN_REQUIRE(c, lhs.count == rhs.count, "expected operands of one rank, found %s and %s", tn_show_ints(c, lhs),
             tn_show_ints(c, rhs));
}

void tn_verify_convolution(const tn_check *c) {
  tn_ints lhs = tn_check_operand(c, 0).shape, rhs = tn_check_operand(c, 1).shape;
  check_equal_ranks(c, lhs, rhs);
  int rank = lhs.count, spatial_rank = rank - 2;
  conv_layout input =
      check_layout(c, rank, TN_ATTR_INPUT_BATCH_DIM, TN_ATTR_INPUT_FEATURE_DIM, TN_ATTR_INPUT_SPATIAL_DIMS);
  conv_layout kernel = check_layout(c, rank, TN_ATTR_KERNEL_OUTPUT_FEATURE_DIM, TN_ATTR_KERNEL_INPUT_FEATURE_DIM,
                                    TN_ATTR_KERNEL_SPATIAL_DIMS);
  conv_layout output =
      check_layout(c, rank, TN_ATTR_OUTPUT_BATCH_DIM, TN_ATTR_OUTPUT_FEATURE_DIM, TN_ATTR_OUTPUT_SPATIAL_DIMS);
  check_groups(c, lhs.at[input.batch], lhs.at[input.feature], rhs.at[kernel.feature], rhs.at[kernel.batch]);
  tn_check_ints(c, TN_ATTR_WINDOW_REVERSAL, spatial_rank, 0, 1);
  check_precision(c);

  int64_t image[TN_MAX_RANK] = {0}, window[TN_MAX_RANK] = {0}, counts[TN_MAX_RANK], extents[TN_MAX_RANK];
  for (int i = 0; i < spatial_rank; i++) {
    image[i] = lhs.at[input.spatial.at[i]];
    window[i] = rhs.at[kernel.spatial.at[i]];
    TN_REQUIRE(c, window[i] > 0, "expected a kernel whose window is not empty, found %s", tn_show_ints(c, rhs));
  }
  window_keys keys = {TN_ATTR_LHS_DILATIONS, TN_ATTR_RHS_DILATIONS, TN_ATTR_PADDING};
  count_windows(c, keys, (tn_ints){image, spatial_rank}, (tn_ints){window, spatial_rank}, counts);
  for (int i = 0; i < spatial_rank; i++) extents[output.spatial.at[i]] = counts[i];
  extents[output.batch] = lhs.at[input.batch] / tn_node_int(c->node, TN_ATTR_BATCH_GROUPS);
  extents[output.feature] = rhs.at[kernel.batch];
  tn_check_result_type(c, 0, c->node->type.dtype, (tn_ints){extents, rank});
}

/* Two lists of dimensions, one of each operand, that are walked together. Returns the first. */
static tn_ints check_paired_dims(const tn_check *c, tn_attr_key lhs_key, tn_attr_key rhs_key, tn_dim_set taken[2]) {
  tn_ints lhs = tn_check_operand(c, 0).shape, rhs = tn_check_operand(c, 1).shape;
  tn_ints left = tn_check_dims(c, lhs_key, &taken[0]), right = tn_check_dims(c, rhs_key, &taken[1]);
  bool match = left.count == right.count;
  for (int i = 0; match && i < left.count; i++) match = lhs.at[left.at[i]] == rhs.at[right.at[i]];
  TN_REQUIRE(c, match, "expected %s and %s to pick equal extents, found %s of %s and %s of %s", tn_attr_names[lhs_key],
             tn_attr_names[rhs_key], tn_show_ints(c, left), tn_show_type(c, tn_check_operand(c, 0)),
             tn_show_ints(c, right), tn_show_type(c, tn_check_operand(c, 1)));
  return left;
}

void tn_verify_dot(const tn_check *c) {
  tn_ints lhs = tn_check_operand(c, 0).shape, rhs = tn_check_operand(c, 1).shape;
  tn_dim_set taken[2] = {{.rank = lhs.count}, {.rank = rhs.count}};
  tn_ints batch = check_paired_dims(c, TN_ATTR_LHS_BATCH_DIMS, TN_ATTR_RHS_BATCH_DIMS, taken);
  check_paired_dims(c, TN_ATTR_LHS_CONTRACTED_DIMS, TN_ATTR_RHS_CONTRACTED_DIMS, taken);
  check_precision(c);
  int64_t extents[2 * TN_MAX_RANK];
  for (int i = 0; i < batch.count; i++) extents[i] = lhs.at[batch.at[i]];
  int rank = append_others(extents, batch.count, lhs, &taken[0]);
  rank = append_others(extents, rank, rhs, &taken[1]);
  tn_check_result_type(c, 0, c->node->type.dtype, (tn_ints){extents, rank});
}

/* The shape of `lhs` times operand `i`, both [batch..., rows, k]. */
static tn_ints check_factor(const tn_check *c, tn_ints lhs, int i, int64_t *extents) {
  tn_ints rhs = tn_check_operand(c, i).shape;
  check_equal_ranks(c, lhs, rhs);
  int rank = lhs.count;
  for (int dim = 0; dim < rank; dim++) extents[dim] = dim == rank - 2 ? rhs.at[dim] : lhs.at[dim];
  tn_check_operand_type(c, i, tn_check_operand(c, i).dtype, (tn_ints){extents, rank});
  extents[rank - 2] = lhs.at[rank - 2];
  extents[rank - 1] = rhs.at[rank - 2];
  return (tn_ints){extents, rank};
}

static void check_placed_sums(const tn_check *c, tn_ints sums) {
  tn_ints result = c->node->type.shape;
  TN_REQUIRE(c, tn_shape_is_valid(sums) && tn_ints_product(sums) == tn_ints_product(result),
             "expected a result with as many elements as %s, found %s", tn_show_ints(c, sums), tn_show_ints(c, result));
  tn_check_ints(c, TN_ATTR_PERMUTATION, result.count, 0, result.count - 1);
  tn_check_dims(c, TN_ATTR_PERMUTATION, &(tn_dim_set){.rank = result.count});
}

void tn_verify_ragged_dot(const tn_check *c) {
  for (int i = 0; i < 3; i++) tn_check_min_rank(c, i, 2);
  tn_type lhs = tn_check_operand(c, 0), rhs = tn_check_operand(c, 1);
  bool cuts_rows = rhs.shape.count > 2;
  int64_t groups = tn_check_operand(c, 2).shape.at[0], m = lhs.shape.at[0], k = lhs.shape.at[1];
  int64_t n = rhs.shape.at[cuts_rows];
  tn_check_operand_type(c, 0, lhs.dtype, TN_INTS(m, k));
  tn_check_operand_type(c, 1, rhs.dtype, cuts_rows ? TN_INTS(groups, n, k) : TN_INTS(n, k));
  tn_check_operand_type(c, 2, TN_I64, TN_INTS(groups, 2));
  tn_check_result_type(c, 0, c->node->type.dtype, cuts_rows ? TN_INTS(m, n) : TN_INTS(groups, m, n));
  check_precision(c);
}

void tn_verify_matmul(const tn_check *c) {
  int64_t extents[TN_MAX_RANK], ragged = tn_check_option(c, TN_ATTR_RAGGED, TN_RAGGED_K);
  int count = ragged == TN_RAGGED_NONE ? 2 : 3;
  TN_REQUIRE(c, c->node->operand_count == count, "expected %d operands, found %d", count, c->node->operand_count);
  tn_ints sums = check_factor(c, tn_check_operand(c, 0).shape, 1, extents);
  if (ragged != TN_RAGGED_NONE) tn_check_operand_type(c, 2, TN_I64, TN_INTS(sums.at[0], 2));
  tn_check_ints(c, TN_ATTR_COMPUTED_OPERANDS, tn_node_ints(c->node, TN_ATTR_COMPUTED_OPERANDS).count, ragged, 1);
  check_placed_sums(c, ragged == TN_RAGGED_ROWS ? tn_ints_slice(sums, 1, sums.count - 1) : sums);
  check_precision(c);
}

/* `shape`, which has a last dimension, with another extent there. */
static tn_ints with_last(tn_ints shape, int64_t extent, int64_t *storage) {
  for (int i = 0; i < shape.count; i++) storage[i] = i == shape.count - 1 ? extent : shape.at[i];
  return (tn_ints){storage, shape.count};
}

/* Checks what an attention and its gradients share, and gives the shape of the scores. */
static tn_ints check_attention(const tn_check *c, int first_hook, tn_attention_result result, int64_t *storage) {
  int end = c->node->operand_count;
  TN_REQUIRE(c, end >= first_hook, "expected at least %d operands, found %d", first_hook, end);
  tn_ints scores = check_factor(c, tn_check_operand(c, 0).shape, 1, storage);
  int rank = scores.count;
  if (end > first_hook && tn_check_operand(c, end - 1).dtype == TN_I32) {
    int64_t extents[TN_MAX_RANK], rows = scores.at[tn_attention_sums_over_queries(result) ? rank - 1 : rank - 2];
    tn_ints ranges = with_last(scores, TN_RANGE_BOUNDS, extents);
    extents[rank - 2] = tn_ceil_div(rows, TN_RANGE_ROWS);
    tn_check_operand_type(c, --end, TN_I32, ranges);
  }
  int hooks = end - first_hook, least = 1 + tn_attention_sums_ds(result);
  TN_REQUIRE(c, hooks == 0 || hooks == least || hooks == least + 1, "expected 0, %d or %d hooks, found %d", least,
             least + 1, hooks);
  for (int i = first_hook; i < end; i++) tn_check_operand_type(c, i, TN_F32, scores);
  tn_check_ints(c, TN_ATTR_BAND, 2, -scores.at[rank - 2], scores.at[rank - 1]);
  check_precision(c);
  return scores;
}

void tn_verify_attention(const tn_check *c) {
  TN_REQUIRE(c, c->node->result_count <= 2, "expected 1 or 2 results, found %d", c->node->result_count);
  int64_t extents[3][TN_MAX_RANK];
  tn_ints output = check_factor(c, check_attention(c, 3, TN_ATTENTION_OUTPUT, extents[0]), 2, extents[1]);
  extents[1][0] *= tn_check_int(c, TN_ATTR_KEY_PARTS, 1, extents[0][output.count - 1]);
  check_placed_sums(c, output);
  if (c->node->result_count == 2) tn_check_result_type(c, 1, TN_F32, with_last(output, TN_STATISTICS, extents[2]));
}

void tn_verify_attention_gradient(const tn_check *c) {
  tn_attention_result of =
      (tn_attention_result)tn_check_int(c, TN_ATTR_INDEX, TN_QUERY_GRADIENT, TN_KEY_VALUE_GRADIENT);
  int64_t extents[3][TN_MAX_RANK];
  tn_ints scores = check_attention(c, 5, of, extents[0]), output = check_factor(c, scores, 2, extents[1]);
  int rank = output.count;
  tn_check_operand_type(c, 3, tn_check_operand(c, 0).dtype,
                        with_last(tn_check_operand(c, 2).shape, output.at[rank - 2], extents[2]));
  tn_check_operand_type(c, 4, TN_F32, with_last(output, TN_STATISTICS, extents[2]));
  int64_t batches = tn_ints_product(tn_ints_slice(scores, 0, rank - 2));
  tn_ints summed = tn_check_ints(c, TN_ATTR_SUMMED_BATCHES, 2, 1, batches);
  TN_REQUIRE(c, batches % summed.at[0] == 0 && batches / summed.at[0] % summed.at[1] == 0,
             "expected a count and a stride that divide the batches, found %s", tn_show_ints(c, summed));
  bool is_pair = of == TN_KEY_VALUE_GRADIENT;
  tn_ints each =
      of == TN_SCORE_GRADIENT ? scores : tn_check_operand(c, is_pair ? 1 : (int)of - TN_QUERY_GRADIENT).shape;
  check_placed_sums(c, TN_INTS(batches / summed.at[0], each.at[rank - 2], each.at[rank - 1], 1 + is_pair));
}

/* The rest. */

void tn_verify_sort(const tn_check *c) {
  int count = c->node->operand_count;
  TN_REQUIRE(c, c->node->result_count == count, "expected %d results, found %d", count, c->node->result_count);
  tn_ints shape = tn_check_operand(c, 0).shape;
  for (int i = 0; i < count; i++) {
    tn_check_operand_type(c, i, tn_check_operand(c, i).dtype, shape);
    tn_check_result_type(c, i, tn_check_operand(c, i).dtype, shape);
  }
  tn_check_min_rank(c, 0, 1);
  tn_check_int(c, TN_ATTR_DIM, 0, shape.count - 1);
  tn_check_option(c, TN_ATTR_IS_STABLE, 1);
  tn_check_comparator(c, 0, count);
}

void tn_verify_top_k(const tn_check *c) {
  tn_check_min_rank(c, 0, 1);
  tn_type type = tn_check_operand(c, 0);
  int64_t length = type.shape.at[type.shape.count - 1], extents[TN_MAX_RANK];
  TN_REQUIRE(c, length - 1 <= INT32_MAX, "expected rows that i32 can index, found %s", tn_show_type(c, type));
  tn_ints shape = with_last(type.shape, tn_check_int(c, TN_ATTR_K, 0, length), extents);
  tn_check_result_type(c, 0, type.dtype, shape);
  tn_check_result_type(c, 1, TN_I32, shape);
}

void tn_verify_fft(const tn_check *c) {
  int64_t kind = tn_check_int(c, TN_ATTR_FFT_TYPE, TN_FFT_FORWARD, TN_FFT_REAL_INVERSE);
  tn_ints lengths = tn_node_ints(c->node, TN_ATTR_FFT_LENGTH);
  TN_REQUIRE(c, lengths.count >= 1 && lengths.count <= 3, "expected 1 to 3 values in fft_length, found %s",
             tn_show_ints(c, lengths));
  tn_check_ints(c, TN_ATTR_FFT_LENGTH, lengths.count, 0, TN_MAX_ELEMENTS);
  tn_check_min_rank(c, 0, lengths.count);

  /* A real signal's spectrum is symmetric, and only its first half is kept. */
  tn_type type = tn_check_operand(c, 0);
  tn_dtype real = tn_dtype_part(type.dtype) == TN_F64 ? TN_F64 : TN_F32, both = real == TN_F64 ? TN_C128 : TN_C64;
  int rank = type.shape.count, batch_rank = rank - lengths.count;
  int64_t length = lengths.at[lengths.count - 1], extents[TN_MAX_RANK], halved[TN_MAX_RANK];
  for (int i = 0; i < rank; i++) extents[i] = i < batch_rank ? type.shape.at[i] : lengths.at[i - batch_rank];
  tn_type signal = {both, {extents, rank}}, spectrum = signal;
  if (tn_fft_is_real(kind)) {
    signal.dtype = real;
    spectrum.shape = with_last(signal.shape, length == 0 ? 0 : length / 2 + 1, halved);
  }
  tn_type from = kind == TN_FFT_REAL_INVERSE ? spectrum : signal, to = kind == TN_FFT_REAL_INVERSE ? signal : spectrum;
  tn_check_operand_type(c, 0, from.dtype, from.shape);
  tn_check_result_type(c, 0, to.dtype, to.shape);
}

static tn_type check_square_matrices(const tn_check *c) {
  tn_check_min_rank(c, 0, 2);
  tn_type type = tn_check_operand(c, 0);
  TN_REQUIRE(c, type.shape.at[type.shape.count - 1] == type.shape.at[type.shape.count - 2],
             "expected square matrices, found %s", tn_show_type(c, type));
  return type;
}

void tn_verify_cholesky(const tn_check *c) {
  tn_type type = check_square_matrices(c);
  tn_check_option(c, TN_ATTR_LOWER, 1);
  tn_check_result_type(c, 0, type.dtype, type.shape);
}

void tn_verify_triangular_solve(const tn_check *c) {
  tn_type a = check_square_matrices(c);
  tn_ints b = tn_check_operand(c, 1).shape;
  check_equal_ranks(c, a.shape, b);
  tn_check_option(c, TN_ATTR_LOWER, 1);
  tn_check_option(c, TN_ATTR_UNIT_DIAGONAL, 1);
  tn_check_int(c, TN_ATTR_TRANSPOSE_A, TN_SOLVE_PLAIN, TN_SOLVE_ADJOINT);
  int free_dim = b.count - (tn_check_option(c, TN_ATTR_LEFT_SIDE, 1) ? 1 : 2);
  int64_t extents[TN_MAX_RANK];
  for (int i = 0; i < b.count; i++) extents[i] = i == free_dim ? b.at[i] : a.shape.at[i];
  tn_check_operand_type(c, 1, a.dtype, (tn_ints){extents, b.count});
  tn_check_result_type(c, 0, a.dtype, b);
}

/* The shape of `count` numbers for each matrix of `matrices`, written to `extents`. */
static tn_ints vectors_for(tn_ints matrices, int64_t count, int64_t *extents) {
  for (int i = 0; i < matrices.count - 1; i++) extents[i] = i < matrices.count - 2 ? matrices.at[i] : count;
  return (tn_ints){extents, matrices.count - 1};
}

void tn_verify_qr(const tn_check *c) {
  tn_check_min_rank(c, 0, 2);
  tn_type a = tn_check_operand(c, 0);
  int64_t count = tn_min(a.shape.at[a.shape.count - 2], a.shape.at[a.shape.count - 1]), extents[TN_MAX_RANK];
  tn_check_result_type(c, 0, a.dtype, a.shape);
  tn_check_result_type(c, 1, a.dtype, vectors_for(a.shape, count, extents));
}

void tn_verify_lu(const tn_check *c) {
  tn_check_min_rank(c, 0, 2);
  tn_type a = tn_check_operand(c, 0);
  int64_t rows = a.shape.at[a.shape.count - 2], cols = a.shape.at[a.shape.count - 1], extents[TN_MAX_RANK];
  TN_REQUIRE(c, rows <= INT32_MAX, "expected rows that i32 can index, found %s", tn_show_type(c, a));
  tn_check_result_type(c, 0, a.dtype, a.shape);
  tn_check_result_type(c, 1, TN_I32, vectors_for(a.shape, tn_min(rows, cols), extents));
  tn_check_result_type(c, 2, TN_I32, vectors_for(a.shape, rows, extents));
}

void tn_verify_reflector_product(const tn_check *c) {
  tn_check_min_rank(c, 0, 2);
  tn_check_min_rank(c, 1, 1);
  tn_type a = tn_check_operand(c, 0), taus = tn_check_operand(c, 1);
  int64_t rows = a.shape.at[a.shape.count - 2], cols = a.shape.at[a.shape.count - 1];
  int64_t count = taus.shape.at[taus.shape.count - 1], extents[TN_MAX_RANK];
  TN_REQUIRE(c, rows >= cols && cols >= count, "expected rows >= columns >= reflectors, found %s and %s",
             tn_show_type(c, a), tn_show_type(c, taus));
  tn_check_operand_type(c, 1, a.dtype, vectors_for(a.shape, count, extents));
  tn_check_result_type(c, 0, a.dtype, a.shape);
}

void tn_verify_eigh(const tn_check *c) {
  tn_type a = check_square_matrices(c);
  tn_check_option(c, TN_ATTR_LOWER, 1);
  tn_check_result_type(c, 0, a.dtype, a.shape);
  tn_check_result_type(c, 1, tn_dtype_part(a.dtype), tn_ints_slice(a.shape, 0, a.shape.count - 1));
}

void tn_verify_svd(const tn_check *c) {
  tn_check_min_rank(c, 0, 2);
  tn_type a = tn_check_operand(c, 0);
  int rank = a.shape.count, count = c->node->result_count;
  int64_t rows = a.shape.at[rank - 2], cols = a.shape.at[rank - 1], extents[TN_MAX_RANK];
  TN_REQUIRE(c, count == 1 || count == 3, "expected 1 result or 3, found %d", count);
  tn_check_result_type(c, 0, tn_dtype_part(a.dtype), vectors_for(a.shape, tn_min(rows, cols), extents));
  for (int i = 1; i < count; i++) {
    tn_ints found = c->node->types[i].shape;
    int64_t side = i == 1 ? rows : cols;
    int free_dim = rank - i;
    extents[rank - 2] = extents[rank - 1] = side;
    if (found.count != rank || found.at[free_dim] != side) extents[free_dim] = tn_min(rows, cols);
    tn_check_result_type(c, i, a.dtype, (tn_ints){extents, rank});
  }
}

void tn_verify_hessenberg(const tn_check *c) {
  tn_type a = check_square_matrices(c);
  int64_t extents[TN_MAX_RANK];
  tn_check_result_type(c, 0, a.dtype, a.shape);
  tn_check_result_type(c, 1, a.dtype, vectors_for(a.shape, tn_max(a.shape.at[a.shape.count - 1] - 1, 0), extents));
}

void tn_verify_schur(const tn_check *c) {
  tn_type a = check_square_matrices(c);
  TN_REQUIRE(c, c->node->result_count <= 2, "expected 1 result or 2, found %d", c->node->result_count);
  for (int i = 0; i < c->node->result_count; i++) tn_check_result_type(c, i, a.dtype, a.shape);
}

void tn_verify_eig(const tn_check *c) {
  tn_type a = check_square_matrices(c);
  int least = 1 + (int)tn_check_option(c, TN_ATTR_LEFT_SIDE, 1), count = c->node->result_count;
  TN_REQUIRE(c, count == least || count == least + 1, "expected %d results or %d, found %d", least, least + 1, count);
  tn_dtype dtype = tn_dtype_part(a.dtype) == TN_F64 ? TN_C128 : TN_C64;
  for (int i = 0; i < count; i++)
    tn_check_result_type(c, i, dtype, tn_ints_slice(a.shape, 0, a.shape.count - (i == 0)));
}

void tn_verify_tridiagonal_solve(const tn_check *c) {
  tn_check_min_rank(c, 0, 2);
  tn_type sides = tn_check_operand(c, 0);
  tn_check_option(c, TN_ATTR_PERTURBS, 1);
  for (int i = 1; i < 4; i++)
    tn_check_operand_type(c, i, sides.dtype, tn_ints_slice(sides.shape, 0, sides.shape.count - 1));
  tn_check_result_type(c, 0, sides.dtype, sides.shape);
}

void tn_verify_rng_bits(const tn_check *c) {
  /* The state is a key and a counter, which may have a second word unless the algorithm is Threefry. */
  bool is_threefry = tn_check_option(c, TN_ATTR_RNG_ALGORITHM, TN_RNG_PHILOX) == TN_RNG_THREEFRY;
  int64_t words = !is_threefry && tn_type_elements(tn_check_operand(c, 0)) == 3 ? 3 : 2;
  tn_check_operand_type(c, 0, TN_U64, TN_INTS(words));
  tn_check_result_type(c, 0, TN_U64, TN_INTS(words));
  TN_REQUIRE(c, tn_dtype_is(c->node->types[1].dtype, TN_CLASS_INTEGER | TN_CLASS_FLOAT),
             "expected result 1 to have integer or float elements, found %s", tn_show_type(c, c->node->types[1]));
}
