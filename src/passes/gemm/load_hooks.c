/* A hook is evaluated again for every tile that uses an element, and loads through registers. So it pays where the
 * matmul is bound by memory, and the hook has much less of that to read. */
#include "passes/gemm/load_hooks.h"

#include "base/numbers.h"
#include "kernel/ir/index.h"
#include "kernel/lower/operands.h"
#include "kernel/lower/view.h"

enum {
  MOST_NODES = 48,
  LEAST_ELEMENTS = 1 << 18, /* fewer stay in the cache, and are not worth a kernel that nothing else shares */
  MOST_REUSE = 1024,
  MOST_REUSE_BESIDE_WGMMA = 256, /* a hook runs on mma.sync, at about half the rate; measured on an H100 */
};

typedef struct {
  const tn_graph *graph;
  tn_id seen[MOST_NODES];
  uint32_t seen_count;
} walk;

/* The fewest bytes from which `x` can be computed, apart from those that the walk has already met. The only
 * costly op is a division, as by a scale: others would starve the matrix units. */
static int64_t count_source_bytes(walk *w, tn_id x) {
  const tn_node *node = tn_graph_node(w->graph, x);
  int64_t own_bytes = tn_type_bytes(node->type), source_bytes = 0;
  if (node->is_splat || node->op == TN_OP_IOTA || tn_ids_find(&(tn_ids){w->seen, w->seen_count, 0}, x) != TN_NO_ID)
    return 0;
  if (w->seen_count == MOST_NODES) return own_bytes;
  w->seen[w->seen_count++] = x;
  bool is_inlined =
      tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) && (!tn_op_is(node->op, TN_COSTLY) || node->op == TN_OP_DIVIDE);
  for (int i = 0; is_inlined && i < node->operand_count; i++) source_bytes += count_source_bytes(w, node->operands[i]);
  return is_inlined ? tn_min(own_bytes, source_bytes) : own_bytes;
}

/* Strides are free, so what counts is the array under them. Bytes with a scale for each group are just over half. */
bool tn_is_compressed(const tn_graph *graph, tn_id x) {
  tn_layout layout;
  if (tn_view_find_layout(graph, x, graph->arena, &layout)) x = layout.base;
  return count_source_bytes(&(walk){.graph = graph}, x) < tn_type_bytes(tn_type_of(graph, x)) / 8 * 5;
}

/* Whether the first few elements along `dim` of a view are neighbours in the value under it. */
static bool has_runs(const tn_graph *graph, tn_id x, int dim) {
  enum { RUN_ELEMS = 4 };
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  tn_kernel *probe = tn_kernel_create(scratch, "runs");
  tn_id *coords = TN_NEW(scratch, tn_id, tn_shape_of(graph, x).count),
        step = tn_index_add_axis(probe, RUN_ELEMS, false);
  for (int d = 0; d < tn_shape_of(graph, x).count; d++) coords[d] = d == dim ? step : tn_index_constant(probe, 0);
  for (const tn_node *node; tn_view_is_static((node = tn_graph_node(graph, x))->op) || node->op == TN_OP_PAD;
       x = node->operands[0]) {
    if (node->op != TN_OP_PAD) coords = tn_view_operand_coords(probe, graph, node, coords);
  }
  int64_t stride;
  bool has = tn_index_stride(probe, tn_index_flatten(probe, coords, tn_shape_of(graph, x)), 0, &stride) && stride == 1;
  tn_arena_destroy(scratch);
  return has;
}

bool tn_suits_load_hook(const tn_graph *graph, const tn_target *target, tn_id x, int64_t reuse) {
  tn_dtype dtype = tn_dtype_of(graph, x);
  int rank = tn_shape_of(graph, x).count;
  bool has_template = target->dialect != TN_DIALECT_CPU && (dtype == TN_BF16 || dtype == TN_F16 || dtype == TN_F32);
  int64_t most_reuse = target->matrix_unit == TN_MATRIX_UNIT_WGMMA ? MOST_REUSE_BESIDE_WGMMA : MOST_REUSE;
  return has_template && reuse <= most_reuse && tn_elements_of(graph, x) >= LEAST_ELEMENTS &&
         tn_find_patches(graph, x, &(tn_patches){0}) == TN_NO_ID && tn_is_compressed(graph, x) &&
         (has_runs(graph, x, rank - 1) || has_runs(graph, x, rank - 2));
}
