/* A hook is evaluated again for every tile that uses an element, and loads through registers. So it pays where the
 * matmul is bound by memory, and the hook has much less of that to read. */
#include "passes/gemm/load_hooks.h"

#include "base/numbers.h"
#include "kernel/lower/operands.h"
#include "kernel/lower/view.h"

enum {
  MOST_NODES = 48,
  MOST_COSTLY_NODES = 2,
  LEAST_ELEMENTS = 1 << 18, /* fewer stay in the cache, and are not worth a kernel that nothing else shares */
  MOST_REUSE = 1024,
  MOST_REUSE_BESIDE_WGMMA = 256, /* a hook runs on mma.sync, at about half the rate; measured on an H100 */
};

typedef struct {
  const tn_graph *graph;
  tn_id seen[MOST_NODES];
  uint32_t seen_count;
  int costly_count;
} walk;

/* The fewest bytes from which `x` can be computed, apart from those that the walk has already met. */
static int64_t count_source_bytes(walk *w, tn_id x) {
  const tn_node *node = tn_graph_node(w->graph, x);
  int64_t own_bytes = tn_type_bytes(node->type), source_bytes = 0;
  if (node->is_splat || node->op == TN_OP_IOTA || tn_ids_find(&(tn_ids){w->seen, w->seen_count, 0}, x) != TN_NO_ID)
    return 0;
  if (w->seen_count == MOST_NODES) return own_bytes;
  w->seen[w->seen_count++] = x;
  w->costly_count += tn_op_is(node->op, TN_COSTLY);
  bool is_inlined = tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) &&
                    (!tn_op_is(node->op, TN_COSTLY) || w->costly_count <= MOST_COSTLY_NODES);
  for (int i = 0; is_inlined && i < node->operand_count; i++) source_bytes += count_source_bytes(w, node->operands[i]);
  return is_inlined ? tn_min(own_bytes, source_bytes) : own_bytes;
}

/* Strides are free, so what counts is the array under them. Bytes with a scale for each group are just over half. */
bool tn_is_compressed(const tn_graph *graph, tn_id x) {
  tn_layout layout;
  if (tn_view_find_layout(graph, x, graph->arena, &layout)) x = layout.base;
  return count_source_bytes(&(walk){.graph = graph}, x) < tn_type_bytes(tn_type_of(graph, x)) / 8 * 5;
}

bool tn_suits_load_hook(const tn_graph *graph, const tn_target *target, tn_id x, int64_t reuse) {
  tn_dtype dtype = tn_dtype_of(graph, x);
  bool has_template = target->dialect != TN_DIALECT_CPU && (dtype == TN_BF16 || dtype == TN_F16 || dtype == TN_F32);
  int64_t most_reuse = target->matrix_unit == TN_MATRIX_UNIT_WGMMA ? MOST_REUSE_BESIDE_WGMMA : MOST_REUSE;
  return has_template && reuse <= most_reuse && tn_elements_of(graph, x) >= LEAST_ELEMENTS &&
         tn_find_patches(graph, x, &(tn_patches){0}) == TN_NO_ID && tn_is_compressed(graph, x);
}
