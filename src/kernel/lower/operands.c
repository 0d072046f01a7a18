#include "kernel/lower/operands.h"

#include "base/numbers.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"
#include "kernel/lower/convert.h"
#include "kernel/lower/view.h"

/* Whether the pad only puts a border of zeros around each image. */
static bool is_zero_border(const tn_graph *graph, const tn_node *pad) {
  if (pad->op != TN_OP_PAD) return false;
  const tn_node *fill = tn_graph_node(graph, pad->operands[1]);
  tn_ints low = tn_node_ints(pad, TN_ATTR_PAD_LOW), high = tn_node_ints(pad, TN_ATTR_PAD_HIGH);
  return fill->is_splat && tn_constant_bits(fill, 0) == 0 &&
         tn_ints_equal(tn_node_ints(pad, TN_ATTR_PAD_INTERIOR), TN_INTS(0, 0, 0, 0)) && low.at[0] == 0 &&
         high.at[0] == 0 && low.at[3] == 0 && high.at[3] == 0;
}

/* Whether `matrix` is [length, count] or [parts, length, count / parts], where `windows` is dense as [count, length].
 */
static bool is_transpose_of(const tn_graph *graph, tn_id matrix, tn_id windows, int64_t length) {
  tn_ints shape = tn_shape_of(graph, matrix);
  tn_layout layout;
  if (shape.count > 3 || shape.at[shape.count - 2] != length ||
      !tn_view_find_layout_on(graph, matrix, windows, graph->arena, &layout))
    return false;
  tn_ints strides = TN_INTS(shape.at[shape.count - 1] * length, 1, length);
  return tn_ints_equal(layout.strides_elems, tn_ints_slice(strides, 3 - shape.count, shape.count));
}

tn_id tn_find_patches(const tn_graph *graph, tn_id matrix, tn_patches *out_patches) {
  tn_id under = matrix;
  bool is_transposed = false;
  const tn_node *windows = tn_graph_node(graph, under);
  for (; windows->op == TN_OP_RESHAPE || windows->op == TN_OP_TRANSPOSE; windows = tn_graph_node(graph, under)) {
    is_transposed |= windows->op == TN_OP_TRANSPOSE;
    under = windows->operands[0];
  }
  if (windows->op != TN_OP_WINDOWS || windows->type.shape.count != 8) return TN_NO_ID;
  tn_id image = windows->operands[0];
  const int64_t *counts = windows->type.shape.at, *sizes = counts + 4, *padded = tn_shape_of(graph, image).at;
  if (counts[0] != padded[0] || sizes[0] != 1 || sizes[3] != padded[3]) return TN_NO_ID;
  int64_t length = sizes[1] * sizes[2] * sizes[3];
  tn_ints shape = tn_shape_of(graph, matrix);
  if (is_transposed ? !is_transpose_of(graph, matrix, under, length) : shape.count != 2 || shape.at[1] != length)
    return TN_NO_ID;

  const tn_node *pad = tn_graph_node(graph, image);
  bool has_border = is_zero_border(graph, pad), is_plain = !has_border;
  if (has_border) image = pad->operands[0];
  *out_patches = (tn_patches){.images = padded[0], .channels = padded[3], .is_transposed = is_transposed};
  for (int i = 0; i < 2; i++) {
    out_patches->input[i] = tn_shape_of(graph, image).at[1 + i];
    out_patches->output[i] = counts[1 + i];
    out_patches->window[i] = sizes[1 + i];
    out_patches->stride[i] = tn_node_ints(windows, TN_ATTR_WINDOW_STRIDES).at[1 + i];
    out_patches->dilation[i] = tn_node_ints(windows, TN_ATTR_WINDOW_DILATIONS).at[1 + i];
    out_patches->padding[i] = has_border ? tn_node_ints(pad, TN_ATTR_PAD_LOW).at[1 + i] : 0;
    is_plain &= counts[1 + i] == padded[1 + i];
  }
  return is_plain ? TN_NO_ID : image;
}

tn_id tn_matrix_operand_base(const tn_graph *graph, const tn_node *node, int i) {
  tn_patches patches;
  tn_id image = node->op == TN_OP_MATMUL && i == 0 ? tn_find_patches(graph, node->operands[0], &patches) : TN_NO_ID;
  return image != TN_NO_ID ? image : tn_view_base(graph, node->operands[i]);
}

static uint32_t use_storage(tn_kernel *kernel, const tn_graph *graph, tn_id value) {
  value = tn_graph_storage(graph, value);
  return tn_kernel_use_buffer(kernel, value, tn_type_of(graph, value));
}

/* Puts the entries for a matrix's batch dimensions at the end of `out_batch`. */
static void align_batch(tn_ints per_dim, int64_t unused, int64_t *out_batch) {
  int first = TN_MAX_BATCH_DIMS - (per_dim.count - 2);
  for (int i = 0; i < TN_MAX_BATCH_DIMS; i++) out_batch[i] = i < first ? unused : per_dim.at[i - first];
}

static int64_t rows_of(tn_ints shape) { return shape.at[shape.count - 2]; }
static int64_t cols_of(tn_ints shape) { return shape.at[shape.count - 1]; }

static tn_matrix describe_matrix(tn_kernel *kernel, const tn_graph *graph, const tn_node *node, int operand) {
  if (node->op == TN_OP_MATMUL && !tn_reads_matrix(node, operand)) return (tn_matrix){.buffer = TN_NO_ID};
  tn_layout layout;
  if (!tn_view_find_layout(graph, node->operands[operand], kernel->arena, &layout)) {
    tn_node_fail(graph, node, TN_INTERNAL, "operand %d is not strided", operand);
  }
  tn_matrix matrix = {.buffer = use_storage(kernel, graph, layout.base),
                      .offset_elems = layout.offset_elems,
                      .row_stride_elems = rows_of(layout.strides_elems),
                      .k_stride_elems = cols_of(layout.strides_elems)};
  align_batch(layout.strides_elems, 0, matrix.batch_strides_elems);
  tn_ints shape = tn_shape_of(graph, node->operands[operand]);
  if (rows_of(shape) == 1) matrix.row_stride_elems = cols_of(shape);
  return matrix;
}

/* The bytes that a hook's loads stride over in a few steps along `axis`, up to a few cache lines for each. */
static int64_t count_strided_bytes(const tn_kernel *hook, int axis) {
  enum { STEPS = 8, FAR_BYTES = 256 };
  tn_kernel *probe = tn_kernel_create_like(hook, hook->arena);
  tn_id zero = tn_index_constant(probe, 0), positions[] = {zero, zero, zero};
  tn_substitution here = tn_substitution_make(probe, hook, positions);
  positions[axis] = tn_index_constant(probe, STEPS);
  tn_substitution there = tn_substitution_make(probe, hook, positions);
  const bool *live = tn_kernel_find_live(hook, hook->arena);
  int64_t total_bytes = 0;
  for (tn_id id = 0; id < hook->exprs.count; id++) {
    const tn_expr *load = tn_expr_at(hook, id);
    if (!live[id] || load->op != TN_EXPR_LOAD) continue;
    tn_id start = tn_substitute(&here, load->operands[0]);
    const tn_expr *distance =
        tn_expr_at(probe, tn_index_scale_add(probe, -1, start, tn_substitute(&there, load->operands[0])));
    total_bytes += tn_min(tn_max(-distance->low, distance->high) * tn_dtype_bytes(load->dtype), FAR_BYTES);
  }
  return total_bytes;
}

tn_matrix tn_describe_computed(const tn_kernel *load_hook) {
  bool is_k_major = count_strided_bytes(load_hook, 2) <= count_strided_bytes(load_hook, 1);
  return (tn_matrix){.buffer = TN_NO_ID, .row_stride_elems = !is_k_major, .k_stride_elems = is_k_major};
}

static bool may_use_tf32(const tn_target *target, const tn_graph *graph, const tn_node *node) {
  return tn_dtype_of(graph, node->operands[0]) == TN_F32 && target->allows_tf32 &&
         tn_precision_allows_rounding(tn_node_int(node, TN_ATTR_PRECISION), TN_F32);
}

tn_gemm_problem tn_describe_gemm(tn_kernel *kernel, const tn_target *target, const tn_graph *graph,
                                 const tn_node *matmul) {
  tn_type left = tn_type_of(graph, matmul->operands[0]);
  tn_gemm_problem problem = {.dtype = left.dtype,
                             .b_dtype = tn_dtype_of(graph, matmul->operands[1]),
                             .sum_dtype = tn_compute_dtype(left.dtype),
                             .may_use_tf32 = may_use_tf32(target, graph, matmul),
                             .may_round_sums = matmul->type.dtype == left.dtype,
                             .m = rows_of(left.shape),
                             .n = rows_of(tn_shape_of(graph, matmul->operands[1])),
                             .k = cols_of(left.shape),
                             .b = describe_matrix(kernel, graph, matmul, 1)};
  align_batch(left.shape, 1, problem.batch);
  problem.ragged = (tn_ragged)tn_node_int(matmul, TN_ATTR_RAGGED);
  if (problem.ragged != TN_RAGGED_NONE) problem.bounds = use_storage(kernel, graph, matmul->operands[2]);
  tn_patches patches;
  tn_id image = tn_find_patches(graph, matmul->operands[0], &patches);
  if (image == TN_NO_ID || !tn_reads_matrix(matmul, 0)) {
    problem.a = describe_matrix(kernel, graph, matmul, 0);
  } else {
    problem.a = (tn_matrix){
        .buffer = use_storage(kernel, graph, image), .row_stride_elems = patches.channels, .k_stride_elems = 1};
    problem.patches = patches;
  }
  return problem;
}

tn_attention tn_outline_attention(const tn_target *target, const tn_graph *graph, const tn_node *attention) {
  tn_type queries = tn_type_of(graph, attention->operands[0]);
  tn_ints values = tn_shape_of(graph, attention->operands[2]), band = tn_node_ints(attention, TN_ATTR_BAND);
  tn_ints scales = tn_node_ints(attention, TN_ATTR_SCALE_BITS);
  tn_attention_result result = (tn_attention_result)tn_node_int(attention, TN_ATTR_INDEX);
  bool has_ranges = tn_dtype_of(graph, attention->operands[attention->operand_count - 1]) == TN_I32;
  int hook_count = attention->operand_count - has_ranges - tn_matrix_operand_count(attention->op);
  tn_attention described = {.result = result,
                            .dtype = queries.dtype,
                            .may_use_tf32 = may_use_tf32(target, graph, attention),
                            .queries = rows_of(queries.shape),
                            .keys = cols_of(values),
                            .head_dim = cols_of(queries.shape),
                            .value_dim = rows_of(values),
                            .has_hook = hook_count > 0,
                            .has_dropout = hook_count > 1 + tn_attention_sums_ds(result),
                            .scale = (float)tn_dtype_decode(TN_F32, (uint64_t)scales.at[0]),
                            .band_first = band.at[0],
                            .band_last = band.at[1],
                            .has_ranges = has_ranges,
                            .key_parts = tn_max(tn_node_int(attention, TN_ATTR_KEY_PARTS), 1),
                            .summed_batches = 1,
                            .summed_stride = 1};
  align_batch(queries.shape, 1, described.batch);
  if (attention->op == TN_OP_ATTENTION) return described;
  described.summed_batches = tn_node_ints(attention, TN_ATTR_SUMMED_BATCHES).at[0];
  described.summed_stride = tn_node_ints(attention, TN_ATTR_SUMMED_BATCHES).at[1];
  described.ds_scale = (float)tn_dtype_decode(TN_F32, (uint64_t)scales.at[1]);
  return described;
}

tn_attention tn_describe_attention(tn_kernel *kernel, const tn_target *target, const tn_graph *graph,
                                   const tn_node *attention) {
  tn_attention described = tn_outline_attention(target, graph, attention);
  described.q = describe_matrix(kernel, graph, attention, 0);
  described.k = describe_matrix(kernel, graph, attention, 1);
  described.v = describe_matrix(kernel, graph, attention, 2);
  if (described.has_ranges) described.ranges = describe_matrix(kernel, graph, attention, attention->operand_count - 1);
  if (attention->op == TN_OP_ATTENTION) return described;
  described.u = describe_matrix(kernel, graph, attention, 3);
  described.has_statistics = true;
  described.statistics = describe_matrix(kernel, graph, attention, 4).buffer;
  return described;
}
