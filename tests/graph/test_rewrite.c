/* What a rewritten graph shares with the old one, and that sharing shows in nothing else. */
#include "graph/build.h"
#include "graph/rewrite.h"
#include "support/support.h"

/* Applies `ops` to a parameter, one after another. */
static tn_graph *chain_of(tn_arena *arena, tn_ints ops) {
  tn_graph *graph = tn_graph_create(arena);
  tn_id x = tn_graph_add_parameter(graph, (tn_type){.dtype = TN_F32});
  for (int i = 0; i < ops.count; i++) x = tn_unary(graph, (tn_op)ops.at[i], x);
  tn_graph_add_result(graph, x);
  return graph;
}

static tn_graph *loop_over(const tn_graph *body) {
  tn_graph *graph = tn_graph_create(body->arena), *condition = tn_graph_create(body->arena);
  tn_id state = tn_graph_add_parameter(condition, (tn_type){.dtype = TN_F32});
  tn_graph_add_result(condition, tn_compare(condition, TN_GT, state, tn_like(condition, state, 0)));
  tn_id start = tn_graph_add_parameter(graph, (tn_type){.dtype = TN_F32});
  tn_graph_add_result(graph, tn_while(graph, &start, condition, body));
  return graph;
}

static bool floor_to_ceil(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_FLOOR) return false;
  out_results[0] = tn_unary(rewriter->graph, TN_OP_CEIL, node->operands[0]);
  return true;
}

static tn_graph *rewritten(const tn_graph *old) { return tn_graph_rewrite(old, old->arena, floor_to_ceil, NULL); }

static const tn_node *last_of(const tn_graph *graph) { return tn_graph_node(graph, graph->results.at[0]); }

static void a_rule_that_finds_nothing_copies_nothing(tn_arena *arena) {
  const tn_graph *old = loop_over(chain_of(arena, TN_INTS(TN_OP_ABS, TN_OP_NEGATE)));
  assert_ptr_equal(last_of(rewritten(old)), last_of(old));
}

static void a_change_leaves_the_old_graph_alone(tn_arena *arena) {
  const tn_graph *old = chain_of(arena, TN_INTS(TN_OP_ABS, TN_OP_FLOOR, TN_OP_NEGATE)), *graph = rewritten(old);
  assert_ptr_equal(tn_graph_node(graph, 1), tn_graph_node(old, 1));
  assert_int_equal(tn_graph_node(graph, 2)->op, TN_OP_CEIL);
  assert_int_equal(tn_graph_node(old, 2)->op, TN_OP_FLOOR);
}

static void a_change_in_a_region_makes_a_new_loop(tn_arena *arena) {
  const tn_graph *old = loop_over(chain_of(arena, TN_INTS(TN_OP_ABS, TN_OP_FLOOR)));
  assert_int_equal(last_of(last_of(rewritten(old))->regions[1])->op, TN_OP_CEIL);
  assert_int_equal(last_of(last_of(old)->regions[1])->op, TN_OP_FLOOR);
}

static void shared_nodes_are_interned(tn_arena *arena) {
  tn_graph *graph = rewritten(chain_of(arena, TN_INTS(TN_OP_ABS, TN_OP_NEGATE)));
  assert_int_equal(tn_unary(graph, TN_OP_NEGATE, 1), 2);
  assert_int_equal(graph->nodes.count, 3);
}

static void both_graphs_can_grow(tn_arena *arena) {
  tn_graph *old = chain_of(arena, TN_INTS(TN_OP_ABS)), *graph = rewritten(old);
  tn_id in_new = tn_graph_add_parameter(graph, (tn_type){.dtype = TN_F64});
  tn_id in_old = tn_unary(old, TN_OP_NEGATE, 0);
  tn_graph_add_parameter(old, (tn_type){.dtype = TN_F16});
  assert_int_equal(graph->parameters.at[1], in_new);
  assert_int_equal(tn_dtype_of(graph, in_new), TN_F64);
  assert_int_equal(tn_graph_node(old, in_old)->op, TN_OP_NEGATE);
}

static void nothing_is_shared_with_another_arena(tn_arena *arena) {
  const tn_graph *old = chain_of(tn_arena_create_scratch(arena), TN_INTS(TN_OP_ABS));
  assert_true(last_of(tn_graph_rewrite(old, arena, NULL, NULL)) != last_of(old));
}

typedef void check(tn_arena *arena);

static void call(tn_arena *arena, void *context) { (*(check **)context)(arena); }

static void run_in_arena(void **state) {
  tn_error err;
  tn_arena *arena = NULL;
  assert_ok(tn_arena_create(&err, &arena));
  assert_ok(tn_arena_run(arena, call, *state, &err));
  tn_arena_destroy(arena);
}

#define arena_test(body)                                                           \
  {                                                                                \
    .name = #body, .test_func = run_in_arena, .initial_state = &(check *) { body } \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      arena_test(a_rule_that_finds_nothing_copies_nothing),
      arena_test(a_change_leaves_the_old_graph_alone),
      arena_test(a_change_in_a_region_makes_a_new_loop),
      arena_test(shared_nodes_are_interned),
      arena_test(both_graphs_can_grow),
      arena_test(nothing_is_shared_with_another_arena),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
