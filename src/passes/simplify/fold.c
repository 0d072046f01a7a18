/* Constant folding, by running the op's own kernel in the interpreter. Only small results are folded: a large
 * constant costs more to compute while compiling, and to keep, than to compute where it is used. */
#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/interpreter/interpreter.h"
#include "kernel/lower/lower.h"
#include "passes/passes.h"

enum { MOST_FOLDED_ELEMENTS = 64 };

/* Evaluates the last node of `graph`, all of whose other nodes are constants. */
static const void *evaluate(const tn_graph *graph) {
  tn_arena *arena = graph->arena;
  tn_id last = graph->nodes.count - 1;
  bool *is_root = TN_NEW(arena, bool, graph->nodes.count);
  for (tn_id id = 0; id <= last; id++) is_root[id] = !tn_graph_node(graph, id)->is_splat;
  tn_target target = {.dialect = TN_DIALECT_CPU};
  tn_group group = {.kind = TN_GROUP_LOOP, .domain = {tn_elements_of(graph, last), 1, 1}, .members = {&last, 1, 1}};
  tn_root_set partition = {graph, &target, is_root, is_root, .is_stack = TN_NEW(arena, bool, graph->nodes.count)};
  const tn_kernel *kernel = tn_lower_group(&partition, &group, arena).kernel;

  void *result = tn_arena_alloc(arena, (size_t)tn_type_bytes(tn_type_of(graph, last)), 1);
  void **buffers = TN_NEW(arena, void *, kernel->buffers.count);
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    tn_id value = kernel->buffers.at[i].value;
    buffers[i] = value == last ? result : (void *)tn_graph_node(graph, value)->data;
  }
  tn_tile_evaluate(kernel, buffers);
  return result;
}

tn_id tn_fold(tn_graph *graph, const tn_node *node) {
  bool stays_splat = tn_op_is(node->op, TN_ELEMENTWISE);
  if (!tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) || tn_dtype_is(node->type.dtype, TN_CLASS_COMPLEX)) return TN_NO_ID;
  if (node->op == TN_OP_REAL || node->op == TN_OP_IMAG) return TN_NO_ID;
  for (int i = 0; i < node->operand_count; i++) {
    const tn_node *operand = tn_graph_node(graph, node->operands[i]);
    if (operand->op != TN_OP_CONSTANT || tn_dtype_is(operand->type.dtype, TN_CLASS_COMPLEX)) return TN_NO_ID;
    stays_splat &= operand->is_splat;
  }
  if (!stays_splat && tn_type_elements(node->type) > MOST_FOLDED_ELEMENTS) return TN_NO_ID;

  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  tn_graph *alone = tn_graph_create(scratch);
  tn_id *operands = TN_NEW(scratch, tn_id, node->operand_count);
  for (int i = 0; i < node->operand_count; i++) {
    const tn_node *operand = tn_graph_node(graph, node->operands[i]);
    operands[i] = stays_splat
                      ? tn_splat_bits(alone, (tn_type){operand->type.dtype, TN_NO_INTS}, tn_constant_bits(operand, 0))
                      : tn_graph_add(alone, operand);
  }
  tn_node op = *node;
  op.operands = operands;
  op.types = NULL;
  if (stays_splat) op.type.shape = TN_NO_INTS;
  tn_graph_add(alone, &op);
  tn_node constant = {
      .op = TN_OP_CONSTANT, .type = node->type, .data = evaluate(alone), .is_splat = tn_type_elements(op.type) == 1};
  tn_id folded = tn_graph_add(graph, &constant);
  tn_arena_destroy(scratch);
  return folded;
}
