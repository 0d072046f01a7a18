/* Turns a scan's stacks back into slices and updates, where the host will not hand their rows to the body. */
#include "base/numbers.h"
#include "graph/build.h"
#include "passes/loops/loops.h"
#include "passes/passes.h"

/* A body's addresses change on every trip. So on a GPU a scan is recorded whole, or else once for each trip, and one
 * that is too long for both takes slices, unless its rows take longer than their launches. See runtime/runner/runner.c.
 */
enum { MOST_GPU_LAUNCHES = 4096, MOST_GPU_TRIPS = 128, LARGE_ROW_BYTES = 1 << 20, GPU_ALIGN_BYTES = 16 };

/* At most, as a rule. */
static int64_t guess_launches(const tn_graph *body) {
  int64_t count = 2;
  for (tn_id id = 0; id < body->nodes.count; id++) {
    const tn_node *node = tn_graph_node(body, id);
    if (node->op == TN_OP_WHILE || node->op == TN_OP_CASE || node->op == TN_OP_RESIDENT) return MOST_GPU_LAUNCHES;
    if (node->operand_count > 0 && !tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW)) count += 4;
  }
  return count;
}

/* The steps of the operands that stay stacks. */
static int64_t *choose_bound_rows(const tn_graph *graph, const tn_node *scan, const tn_target *target) {
  int64_t trip_count = tn_node_int(scan, TN_ATTR_TRIP_COUNT), largest_bytes = 0;
  int64_t *steps = TN_NEW(graph->arena, int64_t, scan->operand_count);
  bool is_gpu = target->dialect != TN_DIALECT_CPU;
  for (int i = 0; target->team == TN_SCOPE_NONE && i < scan->operand_count; i++) {
    int64_t row_bytes = tn_type_bytes(tn_type_of(graph, scan->operands[i])) / trip_count;
    if (!is_gpu || row_bytes % GPU_ALIGN_BYTES == 0) steps[i] = tn_row_step(scan, i);
    if (steps[i] != 0) largest_bytes = tn_max(largest_bytes, row_bytes);
  }
  bool is_too_long = is_gpu && trip_count > MOST_GPU_TRIPS && largest_bytes < LARGE_ROW_BYTES &&
                     trip_count * guess_launches(scan->regions[1]) > MOST_GPU_LAUNCHES;
  return is_too_long ? TN_NEW(graph->arena, int64_t, scan->operand_count) : steps;
}

static const tn_id *row_starts(tn_graph *body, tn_id trip, tn_ints stack, int64_t step) {
  tn_id *starts = TN_NEW(body->arena, tn_id, stack.count);
  starts[0] = step > 0 ? trip : tn_sub(body, tn_scalar(body, TN_I32, (double)(stack.at[0] - 1)), trip);
  for (int d = 1; d < stack.count; d++) starts[d] = tn_scalar(body, TN_I32, 0);
  return starts;
}

bool tn_slice_rows(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!tn_is_scan(node)) return false;
  tn_graph *graph = rewriter->graph;
  const int64_t *steps = choose_bound_rows(graph, node, rewriter->context);
  int sliced_count = 0;
  for (int i = 0; i < node->operand_count; i++) sliced_count += steps[i] != tn_row_step(node, i);
  if (sliced_count == 0) return false;
  tn_scan_builder scan = tn_scan_begin(graph);
  tn_graph *body = scan.body;
  tn_id trip = tn_scan_add_operand(&scan, tn_scalar(graph, TN_I32, 0), 0);
  for (int i = 0; i < node->operand_count; i++) tn_scan_add_operand(&scan, node->operands[i], steps[i]);
  const tn_id *seen = body->parameters.at + 1;
  tn_id *arguments = TN_COPY(graph->arena, tn_id, seen, node->operand_count);
  for (int i = 0; i < node->operand_count; i++) {
    if (steps[i] == tn_row_step(node, i)) continue;
    tn_ints stack = tn_shape_of(body, seen[i]);
    arguments[i] = tn_dynamic_slice(body, seen[i], row_starts(body, trip, stack, tn_row_step(node, i)),
                                    tn_ints_with(graph->arena, stack, 0, 1));
  }
  tn_id *next = TN_NEW(graph->arena, tn_id, node->result_count + 1);
  tn_graph_inline(body, node->regions[1], arguments, next);
  tn_graph_add_result(body, tn_add(body, trip, tn_scalar(body, TN_I32, 1)));
  for (int i = 0; i < node->result_count; i++) {
    if (steps[i] != tn_row_step(node, i)) {
      const tn_id *starts = row_starts(body, trip, tn_shape_of(body, seen[i]), tn_row_step(node, i));
      next[i] = tn_dynamic_update(body, seen[i], next[i], starts);
    }
    tn_graph_add_result(body, next[i]);
  }
  tn_scan_finish(&scan, tn_node_int(node, TN_ATTR_TRIP_COUNT), next);
  for (int i = 0; i < node->result_count; i++) out_results[i] = next[i + 1];
  return true;
}
