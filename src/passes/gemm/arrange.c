/* Copies the matrix operands that a target's templates cannot read where they lie, into a layout that they can. */
#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/operands.h"
#include "kernel/lower/view.h"
#include "passes/passes.h"

enum {
  ALIGN_BYTES = 16, /* what matrix units need */
  LINE_BYTES = 128, /* what they read fastest */
  /* A copy that only makes a matmul faster may take this much, or else this share of what the matmul itself does. */
  WORKSPACE_BYTES = 32 << 20,
  WORKSPACE_DIVISOR = 8,
  /* From so many uses of each element on, a copy beats converting the operand in every tile; see gemm_wgmma.cu. Shared
   * memory has the bandwidth to spare for transposing `b` alone. Measured on an H100. */
  COPYING_REUSE = 1024,
  COPYING_REUSE_OF_LONE_B = 8192,
};

/* Whether a template can read this layout, whose contiguous dimension is `along`. */
static bool is_readable(const tn_layout *layout, tn_ints shape, int along, int64_t align_elems) {
  const int64_t *strides = layout->strides_elems.at;
  bool is_fit = layout->offset_elems % align_elems == 0 && strides[along] == 1;
  for (int dim = 0; dim < shape.count; dim++) {
    bool may_repeat = dim < shape.count - 2 || shape.at[dim] == 1;
    is_fit &= dim == along || (strides[dim] >= !may_repeat && strides[dim] % align_elems == 0);
  }
  return is_fit;
}

static int64_t alignment_elems(const tn_graph *graph, const tn_target *target, tn_id x) {
  return target->matrix_unit == TN_MATRIX_UNIT_NONE ? 1 : ALIGN_BYTES / tn_dtype_bytes(tn_dtype_of(graph, x));
}

/* The rows if only they are contiguous, and else K. */
static int contiguous_dim(const tn_layout *layout) {
  const int64_t *strides = layout->strides_elems.at;
  int rank = layout->strides_elems.count;
  return strides[rank - 2] == 1 && strides[rank - 1] != 1 ? rank - 2 : rank - 1;
}

static tn_id copy_aligned(tn_graph *graph, tn_id x, int64_t align_elems) {
  tn_ints shape = tn_shape_of(graph, x);
  int last = shape.count - 1;
  int64_t length = shape.at[last], line_elems = LINE_BYTES / tn_dtype_bytes(tn_dtype_of(graph, x));
  if (length % align_elems != 0 && length > 4 * line_elems) align_elems = line_elems;
  tn_id padded = tn_pad_dim(graph, x, tn_scalar(graph, tn_dtype_of(graph, x), 0), last, 0,
                            tn_round_up(length, align_elems) - length);
  return tn_slice_dim(graph, tn_copy(graph, padded), last, 0, length);
}

static tn_id arrange(tn_graph *graph, tn_id x, int64_t align_elems, bool needs_k_major) {
  tn_type type = tn_type_of(graph, x);
  int rank = type.shape.count;
  tn_layout layout;
  bool is_strided = tn_view_find_layout(graph, x, graph->arena, &layout);
  bool is_row_major = is_strided && !needs_k_major && contiguous_dim(&layout) == rank - 2;
  if (is_strided && is_readable(&layout, type.shape, is_row_major ? rank - 2 : rank - 1, align_elems)) return x;
  if (!is_row_major) return copy_aligned(graph, x, align_elems);
  return tn_transpose_matrices(graph, copy_aligned(graph, tn_transpose_matrices(graph, x), align_elems));
}

/* Whether Hopper's template can read `x` where it lies only by transposing or realigning it in shared memory. */
static bool needs_conversion(const tn_graph *graph, const tn_target *target, tn_id x, bool may_be_unaligned) {
  tn_type type = tn_type_of(graph, x);
  tn_layout layout;
  if (target->matrix_unit != TN_MATRIX_UNIT_WGMMA || !tn_view_find_layout(graph, x, graph->arena, &layout))
    return false;
  int rank = type.shape.count, along = contiguous_dim(&layout), across = along == rank - 1 ? rank - 2 : rank - 1;
  int64_t align_elems = alignment_elems(graph, target, x), stride = layout.strides_elems.at[across];
  if (is_readable(&layout, type.shape, along, align_elems)) return type.dtype == TN_F32 && along == rank - 2;
  layout.offset_elems = 0;
  layout.strides_elems = tn_ints_with(graph->arena, layout.strides_elems, across, stride * align_elems);
  return may_be_unaligned && tn_reads_unaligned(target, type.dtype, type.shape.at[across], stride) &&
         is_readable(&layout, type.shape, along, align_elems);
}

static int64_t bytes_of(const tn_graph *graph, tn_id x) { return tn_type_bytes(tn_type_of(graph, x)); }

static int64_t rows_of(const tn_graph *graph, tn_id x) {
  tn_ints shape = tn_shape_of(graph, x);
  return shape.at[shape.count - 2];
}

static void arrange_matmul(tn_graph *graph, const tn_target *target, const tn_node *matmul, tn_id *operands) {
  tn_dtype dtype = tn_dtype_of(graph, operands[0]);
  bool may_round = tn_precision_allows_rounding(tn_node_int(matmul, TN_ATTR_PRECISION), dtype);
  bool has_load_hook = !tn_reads_matrix(matmul, 0) || !tn_reads_matrix(matmul, 1); /* and so no converter warps */
  bool on_tensor_cores = tn_has_tensor_cores(target, dtype, may_round),
       are_bytes = on_tensor_cores && tn_dtype_bytes(dtype) == 1;
  tn_patches patches = {0};
  bool reads_patches = tn_reads_matrix(matmul, 0) && tn_find_patches(graph, operands[0], &patches) != TN_NO_ID,
       converts[2] = {patches.is_transposed && dtype == TN_F32};
  bool is_portable = target->dialect == TN_DIALECT_CUDA && !on_tensor_cores && !reads_patches;
  int64_t align_elems = is_portable ? 1 : alignment_elems(graph, target, operands[0]);
  if (reads_patches) {
    bool is_aligned = patches.channels % align_elems == 0;
    if (patches.is_transposed ? !tn_reads_transposed_patches(target, dtype, may_round) || !is_aligned
                              : are_bytes && !is_aligned)
      operands[0] = copy_aligned(graph, operands[0], align_elems);
  }
  for (int i = reads_patches; i < 2; i++)
    converts[i] = on_tensor_cores && !has_load_hook && needs_conversion(graph, target, operands[i], !reads_patches);

  int64_t room_bytes = tn_max(
      WORKSPACE_BYTES,
      (bytes_of(graph, operands[0]) + bytes_of(graph, operands[1]) + tn_type_bytes(matmul->type)) / WORKSPACE_DIVISOR);
  for (int i = reads_patches; i < 2; i++) {
    bool transposes = converts[i] && dtype == TN_F32, is_lone_b = transposes && i == 1 && !converts[0];
    bool has_room = bytes_of(graph, operands[i]) <= room_bytes || (transposes && !is_lone_b);
    bool is_reused = rows_of(graph, operands[1 - i]) >= (is_lone_b ? COPYING_REUSE_OF_LONE_B : COPYING_REUSE);
    if (!tn_reads_matrix(matmul, i) || (converts[i] && !(has_room && is_reused))) continue;
    if (converts[i]) room_bytes -= bytes_of(graph, operands[i]);
    operands[i] = arrange(graph, operands[i], align_elems, are_bytes || transposes);
    converts[i] = false;
  }
}

/* A group may start anywhere, so lines run across the ragged side. An operand that all groups share is copied once. */
static void arrange_ragged(tn_graph *graph, const tn_target *target, const tn_node *matmul, tn_id *operands) {
  tn_ragged ragged = (tn_ragged)tn_node_int(matmul, TN_ATTR_RAGGED);
  for (int i = 0; i < 2; i++) {
    tn_id x = operands[i];
    int64_t align_elems = alignment_elems(graph, target, x);
    tn_ints shape = tn_shape_of(graph, x);
    if (ragged == TN_RAGGED_ROWS && i == 1) {
      if (tn_reads_matrix(matmul, i)) operands[i] = arrange(graph, x, align_elems, false);
      continue;
    }
    x = tn_reshape(graph, tn_slice_dim(graph, x, 0, 0, 1), tn_ints_slice(shape, 1, 2));
    x = arrange(graph, ragged == TN_RAGGED_K ? tn_transpose_matrices(graph, x) : x, align_elems, true);
    operands[i] = tn_broadcast(graph, x, shape, ragged == TN_RAGGED_K ? TN_INTS(2, 1) : TN_INTS(1, 2));
  }
}

bool tn_arrange_operands(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (tn_matrix_operand_count(node->op) == 0) return false;
  tn_graph *graph = rewriter->graph;
  const tn_target *target = rewriter->context;
  tn_id *operands = TN_COPY(graph->arena, tn_id, node->operands, node->operand_count);
  if (node->op != TN_OP_MATMUL) {
    for (int i = 0; i < (node->op == TN_OP_ATTENTION ? 3 : 4); i++) {
      int64_t align_elems = alignment_elems(graph, target, operands[i]);
      operands[i] = i < 2 ? arrange(graph, operands[i], align_elems, true)
                          : tn_transpose_matrices(
                                graph, arrange(graph, tn_transpose_matrices(graph, operands[i]), align_elems, true));
    }
  } else if (tn_node_int(node, TN_ATTR_RAGGED) != TN_RAGGED_NONE) {
    arrange_ragged(graph, target, node, operands);
  } else {
    arrange_matmul(graph, target, node, operands);
  }
  tn_node arranged = *node;
  arranged.operands = operands;
  tn_graph_add_all(graph, &arranged, out_results);
  return true;
}
