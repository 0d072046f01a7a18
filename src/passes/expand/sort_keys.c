/* The comparator is copied with each pair of parameters merged into one. Nodes are interned, so two values are the same
 * function of their own sides just if they have the same copy. */
#include "passes/expand/sort_keys.h"

#include <math.h>

#include "graph/build.h"

enum { LEFT = 1, RIGHT = 2 };

typedef struct {
  const tn_graph *comparator;
  tn_sort_keys *keys;
  tn_id *copies; /* by node */
  int *sides;    /* by node: those that it depends on */
} matcher;

bool tn_dtype_has_ranks(tn_dtype dtype) {
  const tn_dtype_info *info = &tn_dtypes[dtype];
  return info->bits >= 8 && (info->classes & TN_CLASS_INTEGER || info->specials == TN_SPECIALS_IEEE);
}

static bool copy_node(const matcher *m, tn_id id) {
  tn_node node = *tn_graph_node(m->comparator, id);
  if (node.op == TN_OP_PARAMETER) {
    int64_t index = tn_node_int(&node, TN_ATTR_INDEX);
    m->copies[id] = m->keys->region->parameters.at[index / 2];
    m->sides[id] = index % 2 == 0 ? LEFT : RIGHT;
    return true;
  }
  if (node.type.shape.count > 0 || !(node.op == TN_OP_CONSTANT || tn_op_is(node.op, TN_ELEMENTWISE))) return false;
  tn_id operands[3];
  for (int i = 0; i < node.operand_count; i++) {
    operands[i] = m->copies[node.operands[i]];
    m->sides[id] |= m->sides[node.operands[i]];
  }
  node.operands = operands;
  m->copies[id] = tn_graph_add(m->keys->region, &node);
  return true;
}

static bool is_float_constant(const tn_graph *graph, tn_id id, double *out_number) {
  const tn_node *node = tn_graph_node(graph, id);
  if (node->op != TN_OP_CONSTANT || !tn_dtype_is(node->type.dtype, TN_CLASS_FLOAT)) return false;
  *out_number = tn_dtype_decode(node->type.dtype, tn_constant_bits(node, 0));
  return true;
}

/* The flag that stands for `x == 0 ? 0 : y` or for `x != x ? NaN : y` with a positive NaN; else 0. */
static int flag_of_select(const tn_graph *graph, const tn_node *select, tn_id *out_x) {
  double chosen, compared;
  if (select->op != TN_OP_SELECT || !is_float_constant(graph, select->operands[1], &chosen)) return 0;
  const tn_node *test = tn_graph_node(graph, select->operands[0]);
  if (test->op != TN_OP_COMPARE || tn_node_int(test, TN_ATTR_COMPARE_TYPE) == TN_COMPARE_TOTAL_ORDER) return 0;
  *out_x = test->operands[0];
  int64_t direction = tn_node_int(test, TN_ATTR_DIRECTION);
  uint64_t sign =
      tn_constant_bits(tn_graph_node(graph, select->operands[1]), 0) >> (tn_dtypes[select->type.dtype].bits - 1);
  if (direction == TN_NE && test->operands[1] == *out_x && isnan(chosen) && sign == 0) return TN_ORDER_NAN_LAST;
  bool tests_zero = direction == TN_EQ && is_float_constant(graph, test->operands[1], &compared) && compared == 0;
  return tests_zero && chosen == 0 ? TN_ORDER_ZEROS_TIE : 0;
}

/* JAX makes all zeros alike and all NaNs alike, and then compares in the total order. A rank does the same for free, so
 * this returns what lies under up to `depth` such selects, and adds their flags to `order`. */
static tn_id strip_selects(const tn_graph *graph, tn_id key, int depth, int *order) {
  const tn_node *select = tn_graph_node(graph, key);
  tn_id tested = TN_NO_ID;
  int flags = depth > 0 ? flag_of_select(graph, select, &tested) : 0;
  if (flags == 0) return key;
  tn_id under = strip_selects(graph, select->operands[2], depth - 1, &flags);
  if (tested != under && tested != select->operands[2]) return key;
  *order |= flags;
  return under;
}

static bool compares_sides(const matcher *m, const tn_node *node) {
  return node->op == TN_OP_COMPARE && m->copies[node->operands[0]] == m->copies[node->operands[1]] &&
         m->sides[node->operands[0]] * m->sides[node->operands[1]] == LEFT * RIGHT;
}

static bool add_key(const matcher *m, const tn_node *less) {
  tn_graph *region = m->keys->region;
  int64_t direction = tn_node_int(less, TN_ATTR_DIRECTION);
  if (!compares_sides(m, less) || (direction != TN_LT && direction != TN_GT)) return false;
  int order = (direction == TN_LT) == (m->sides[less->operands[0]] == LEFT) ? 0 : TN_ORDER_FALLING;
  tn_id key = strip_selects(region, m->copies[less->operands[0]], 2, &order);
  if (tn_dtype_of(region, key) == TN_BOOL) key = tn_convert(region, key, TN_U8);
  /* The plain comparison of floats is no order once there is a NaN, so any place will do for those. */
  if (tn_node_int(less, TN_ATTR_COMPARE_TYPE) != TN_COMPARE_TOTAL_ORDER)
    order |= TN_ORDER_ZEROS_TIE | TN_ORDER_NAN_LAST;
  if (!tn_dtype_has_ranks(tn_dtype_of(region, key)) || region->results.count == TN_MAX_SORT_KEYS) return false;
  m->keys->orders[region->results.count] = order;
  tn_graph_add_result(region, key);
  return true;
}

static bool is_tie_of(const matcher *m, const tn_node *tie, const tn_node *less) {
  return compares_sides(m, tie) && compares_sides(m, less) && tn_node_int(tie, TN_ATTR_DIRECTION) == TN_EQ &&
         m->copies[tie->operands[0]] == m->copies[less->operands[0]] &&
         tn_node_int(tie, TN_ATTR_COMPARE_TYPE) == tn_node_int(less, TN_ATTR_COMPARE_TYPE);
}

/* Matches `less or (tie and rest)`, with its operands in any order, and returns the rest or NULL. */
static const tn_node *split_first_key(const matcher *m, const tn_node *either, const tn_node **out_less) {
  for (int way = 0; way < 4; way++) {
    const tn_node *both = tn_graph_node(m->comparator, either->operands[1 - way / 2]);
    *out_less = tn_graph_node(m->comparator, either->operands[way / 2]);
    if (both->op == TN_OP_AND && is_tie_of(m, tn_graph_node(m->comparator, both->operands[way % 2]), *out_less)) {
      return tn_graph_node(m->comparator, both->operands[1 - way % 2]);
    }
  }
  return NULL;
}

bool tn_find_sort_keys(const tn_graph *comparator, tn_arena *arena, tn_sort_keys *out_keys) {
  uint32_t count = comparator->nodes.count;
  matcher m = {comparator, out_keys, TN_NEW(arena, tn_id, count), TN_NEW(arena, int, count)};
  out_keys->region = tn_graph_create(arena);
  for (uint32_t i = 0; i < comparator->parameters.count; i += 2)
    tn_graph_add_parameter(out_keys->region, tn_type_of(comparator, comparator->parameters.at[i]));
  for (tn_id id = 0; id < count; id++) {
    if (!copy_node(&m, id)) return false;
  }
  const tn_node *rest = tn_graph_node(comparator, comparator->results.at[0]), *less;
  while (rest->op == TN_OP_OR) {
    rest = split_first_key(&m, rest, &less);
    if (!rest || !add_key(&m, less)) return false;
  }
  return add_key(&m, rest);
}
