/* Copies the matrix operands that a target's templates cannot read where they lie, into a layout that they can. */
#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/operands.h"
#include "kernel/view.h"
#include "passes/passes.h"

enum {
  ALIGN_BYTES = 16, /* what matrix units need */
  LINE_BYTES = 128, /* what they read fastest */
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

static tn_id copy_aligned(tn_graph *graph, tn_id x, int64_t align_elems) {
  tn_ints shape = tn_shape_of(graph, x);
  int last = shape.count - 1;
  int64_t length = shape.at[last], line_elems = LINE_BYTES / tn_dtype_bytes(tn_dtype_of(graph, x));
  if (length % align_elems != 0 && length > 4 * line_elems) align_elems = line_elems;
  tn_id padded = tn_pad_dim(graph, x, tn_scalar(graph, tn_dtype_of(graph, x), 0), last, 0,
                            tn_round_up(length, align_elems) - length);
  return tn_slice_dim(graph, tn_copy(graph, padded), last, 0, length);
}

static tn_id arrange(tn_graph *graph, const tn_target *target, tn_id x, bool needs_depth_major) {
  tn_type type = tn_type_of(graph, x);
  int rank = type.shape.count;
  int64_t align_elems = target->matrix_unit == TN_MATRIX_UNIT_NONE ? 1 : ALIGN_BYTES / tn_dtype_bytes(type.dtype);
  tn_layout layout;
  bool is_strided = tn_view_find_layout(graph, x, graph->arena, &layout);
  const int64_t *strides = layout.strides_elems.at;
  bool is_row_major = is_strided && !needs_depth_major && strides[rank - 2] == 1 && strides[rank - 1] != 1;
  if (is_strided && is_readable(&layout, type.shape, is_row_major ? rank - 2 : rank - 1, align_elems)) return x;
  if (!is_row_major) return copy_aligned(graph, x, align_elems);
  return tn_transpose_matrices(graph, copy_aligned(graph, tn_transpose_matrices(graph, x), align_elems));
}

bool tn_arrange_operands(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (tn_matrix_operand_count(node->op) == 0) return false;
  tn_graph *graph = rewriter->graph;
  const tn_target *target = rewriter->context;
  tn_id *operands = TN_COPY(graph->arena, tn_id, node->operands, node->operand_count);
  if (node->op != TN_OP_MATMUL) {
    for (int i = 0; i < 2; i++) operands[i] = arrange(graph, target, operands[i], true);
    for (int i = 2; i < (node->op == TN_OP_ATTENTION ? 3 : 4); i++)
      operands[i] =
          tn_transpose_matrices(graph, arrange(graph, target, tn_transpose_matrices(graph, operands[i]), true));
  } else {
    bool reads_patches = tn_find_patches(graph, operands[0], &(tn_patches){0}) != TN_NO_ID;
    bool is_default = tn_node_int(node, TN_ATTR_PRECISION) == TN_PRECISION_DEFAULT;
    bool needs_depth_major = tn_product_wants_depth_major(target, tn_dtype_of(graph, operands[0]), is_default);
    for (int i = reads_patches; i < 2; i++) operands[i] = arrange(graph, target, operands[i], needs_depth_major);
  }
  tn_node arranged = *node;
  arranged.operands = operands;
  tn_graph_add_all(graph, &arranged, out_results);
  return true;
}
