#include "graph/graph.h"

#include <string.h>

#include "base/numbers.h"

const char *const tn_attr_names[TN_ATTR_COUNT] = {
    "",
#define TN_ATTR(id, name) name,
#include "graph/attrs.def"
#undef TN_ATTR
};

const tn_op_info tn_ops[] = {
#define TN_OP(id, name, operand_count, classes, traits, ...) {name, operand_count, classes, traits, {__VA_ARGS__}},
#include "graph/ops.def"
#undef TN_OP
};

const int tn_op_count = TN_COUNT_OF(tn_ops);

bool tn_op_find(const char *name, tn_op *out_op) {
  for (*out_op = 0; (int)*out_op < tn_op_count; ++*out_op) {
    if (tn_ops[*out_op].name[0] == name[0] && strcmp(tn_ops[*out_op].name, name) == 0) return true;
  }
  return false;
}

/* Constants up to this size are copied, and hashed whole. */
enum { SMALL_CONSTANT_BYTES = 1024 };

tn_graph *tn_graph_create(tn_arena *arena) {
  tn_graph *graph = TN_NEW(arena, tn_graph, 1);
  graph->arena = arena;
  return graph;
}

bool tn_graph_is_integer(const tn_graph *graph, tn_id value, int64_t *out_number) {
  const tn_node *node = tn_graph_node(graph, value);
  if (node->op != TN_OP_CONSTANT || !node->is_splat || !tn_dtype_is(node->type.dtype, TN_CLASS_BITS)) return false;
  *out_number = tn_dtype_decode_integer(node->type.dtype, tn_constant_bits(node, 0));
  if (node->type.dtype == TN_U64 && *out_number < 0) *out_number = INT64_MAX;
  return true;
}

tn_ints tn_node_ints(const tn_node *node, tn_attr_key key) {
  for (int i = 0; i < node->attr_count; i++) {
    if (node->attrs[i].key == key) return node->attrs[i].value;
  }
  return TN_NO_INTS;
}

int64_t tn_node_int(const tn_node *node, tn_attr_key key) {
  tn_ints value = tn_node_ints(node, key);
  return value.count > 0 ? value.at[0] : 0;
}

uint64_t tn_constant_bits(const tn_node *constant, int64_t position) {
  int size_bytes = tn_dtype_bytes(constant->type.dtype);
  uint64_t bits = 0;
  memcpy(&bits, (const char *)constant->data + (constant->is_splat ? 0 : position * size_bytes), (size_t)size_bytes);
  return bits;
}

void tn_node_fail(const tn_graph *graph, const tn_node *node, tn_status status, const char *format, ...) {
  tn_error cause;
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(&cause, status, format, arguments);
  va_end(arguments);
  const char *name = tn_ops[node->op].name;
  tn_error_prefix(&cause, "%s%s: ", strchr(name, '.') ? "" : "stablehlo.", name);
  if (node->location) tn_error_prefix(&cause, "%s: ", node->location);
  tn_arena_raise(graph->arena, &cause);
}

static size_t data_bytes(const tn_node *node) {
  if (node->op != TN_OP_CONSTANT) return 0;
  return (size_t)(node->is_splat ? tn_dtype_bytes(node->type.dtype) : tn_type_bytes(node->type));
}

static uint64_t hash_ints(uint64_t hash, tn_ints ints) {
  return tn_hash_bytes(hash, ints.at, (size_t)ints.count * sizeof(int64_t));
}

static uint64_t hash_node(const tn_node *node) {
  uint64_t hash = hash_ints(tn_hash_word(node->op, node->type.dtype), node->type.shape);
  hash = tn_hash_bytes(hash, node->operands, (size_t)node->operand_count * sizeof(tn_id));
  for (const tn_attr_key *key = tn_ops[node->op].attrs; *key != TN_ATTR_NONE; key++) {
    hash = hash_ints(hash, tn_node_ints(node, *key));
  }
  return tn_hash_bytes(hash, node->data, (size_t)tn_min((int64_t)data_bytes(node), SMALL_CONSTANT_BYTES));
}

static bool ids_equal(const tn_id *a, const tn_id *b, size_t count) {
  return count == 0 || memcmp(a, b, count * sizeof(tn_id)) == 0;
}

static bool nodes_equal(const tn_node *a, const tn_node *b);

static bool graphs_equal(const tn_graph *a, const tn_graph *b) {
  if (a == b) return true;
  if (a->nodes.count != b->nodes.count || a->results.count != b->results.count) return false;
  for (tn_id id = 0; id < a->nodes.count; id++) {
    if (!nodes_equal(a->nodes.at[id], b->nodes.at[id])) return false;
  }
  return ids_equal(a->results.at, b->results.at, a->results.count);
}

static bool nodes_equal(const tn_node *a, const tn_node *b) {
  if (a->op != b->op || a->operand_count != b->operand_count || a->region_count != b->region_count ||
      a->result_count != b->result_count || a->is_splat != b->is_splat ||
      !ids_equal(a->operands, b->operands, (size_t)a->operand_count)) {
    return false;
  }
  for (int i = 0; i < a->result_count; i++) {
    if (!tn_type_equal(a->types[i], b->types[i])) return false;
  }
  for (const tn_attr_key *key = tn_ops[a->op].attrs; *key != TN_ATTR_NONE; key++) {
    if (!tn_ints_equal(tn_node_ints(a, *key), tn_node_ints(b, *key))) return false;
  }
  for (int i = 0; i < a->region_count; i++) {
    if (!graphs_equal(a->regions[i], b->regions[i])) return false;
  }
  return a->data == b->data || data_bytes(a) == 0 || memcmp(a->data, b->data, data_bytes(a)) == 0;
}

typedef struct {
  const tn_graph *graph;
  const tn_node *node;
} lookup;

static bool matches(const void *key, tn_id id) {
  const lookup *wanted = key;
  return nodes_equal(wanted->node, tn_graph_node(wanted->graph, id));
}

static tn_node *copy_node(tn_arena *arena, const tn_node *node) {
  tn_node *copy = TN_COPY(arena, tn_node, node, 1);
  copy->operands = TN_COPY(arena, tn_id, node->operands, node->operand_count);
  copy->regions = node->region_count == 0 ? NULL : TN_COPY(arena, const tn_graph *, node->regions, node->region_count);
  tn_attr *attrs = node->attr_count == 0 ? NULL : TN_COPY(arena, tn_attr, node->attrs, node->attr_count);
  for (int i = 0; i < node->attr_count; i++) attrs[i].value = tn_ints_copy(arena, attrs[i].value);
  copy->attrs = attrs;
  tn_type *types = node->result_count == 1 ? &copy->type : TN_COPY(arena, tn_type, node->types, node->result_count);
  for (int i = 0; i < node->result_count; i++) types[i].shape = tn_ints_copy(arena, types[i].shape);
  copy->types = types;
  copy->type = types[0];
  if (node->op == TN_OP_CONSTANT && data_bytes(node) <= SMALL_CONSTANT_BYTES) {
    copy->data = TN_COPY(arena, char, node->data, data_bytes(node));
  }
  return copy;
}

static tn_id append(tn_graph *graph, const tn_node *node) {
  if (graph->nodes.count >= TN_MAX_NODES) {
    tn_node_fail(graph, node, TN_RESOURCE_EXHAUSTED, "the program has over %d ops once calls are inlined; use a loop",
                 TN_MAX_NODES);
  }
  tn_node *copy = copy_node(graph->arena, node);
  bool is_alias = node->op == TN_OP_RESHAPE || node->op == TN_OP_COPY;
  copy->storage = is_alias ? tn_graph_storage(graph, node->operands[0]) : graph->nodes.count;
  TN_PUSH(graph->arena, graph->nodes, copy);
  return graph->nodes.count - 1;
}

void tn_graph_share_prefix(tn_graph *graph, const tn_graph *old, uint32_t count) {
  for (tn_id id = graph->nodes.count; id < count; id++) graph->has_effect |= tn_graph_node(old, id)->has_effect;
  graph->nodes.at = old->nodes.at;
  graph->nodes.count = graph->nodes.capacity = graph->shared.count = count; /* full, so that growing copies them */
}

static tn_id find(tn_graph *graph, const tn_node *node, uint64_t hash) {
  for (tn_id *id = &graph->shared.interned_count; *id < graph->shared.count; ++*id) {
    const tn_node *shared = tn_graph_node(graph, *id);
    if (shared->op != TN_OP_RESULT && !shared->has_effect)
      tn_table_insert(graph->arena, &graph->interned, hash_node(shared), *id);
  }
  return tn_table_find(&graph->interned, hash, matches, &(lookup){graph, node});
}

tn_id tn_graph_find(tn_graph *graph, tn_node node) {
  node.result_count = 1;
  node.types = &node.type;
  return find(graph, &node, hash_node(&node));
}

tn_id tn_graph_add(tn_graph *graph, const tn_node *node) {
  tn_node whole = *node;
  whole.location = graph->location;
  whole.scope = graph->scope;
  if (whole.result_count > 1 || (whole.result_count == 1 && whole.types)) {
    whole.type = whole.types[0];
  } else {
    whole.result_count = 1;
    whole.types = &whole.type;
  }
  whole.has_effect = tn_op_is(whole.op, TN_EFFECT);
  for (int i = 0; i < whole.region_count; i++) whole.has_effect |= whole.regions[i]->has_effect;
  tn_node_verify(graph, &whole);
  graph->has_effect |= whole.has_effect;

  uint64_t hash = hash_node(&whole);
  tn_id id = find(graph, &whole, hash);
  if (id != TN_NO_ID) return id;
  id = append(graph, &whole);
  for (int i = 1; i < whole.result_count; i++) {
    append(graph, &(tn_node){.op = TN_OP_RESULT,
                             .operand_count = 1,
                             .operands = &id,
                             .attr_count = 1,
                             .attrs = &(tn_attr){TN_ATTR_INDEX, TN_INTS(i)},
                             .result_count = 1,
                             .type = whole.types[i],
                             .location = whole.location});
  }
  if (!whole.has_effect) tn_table_insert(graph->arena, &graph->interned, hash, id); /* once it is whole */
  return id;
}

tn_id tn_graph_add_with(tn_graph *graph, const tn_node *node, tn_attr attr) {
  tn_attr attrs[TN_MAX_ATTRS + 1] = {attr};
  tn_node changed = *node;
  changed.attrs = attrs;
  changed.attr_count = 1;
  for (int i = 0; i < node->attr_count; i++) {
    if (node->attrs[i].key != attr.key) attrs[changed.attr_count++] = node->attrs[i];
  }
  return tn_graph_add(graph, &changed);
}

tn_id tn_graph_add_parameter(tn_graph *graph, tn_type type) {
  tn_attr index = {TN_ATTR_INDEX, TN_INTS(graph->parameters.count)};
  tn_id id = tn_graph_add(graph, &(tn_node){.op = TN_OP_PARAMETER, .attr_count = 1, .attrs = &index, .type = type});
  TN_PUSH(graph->arena, graph->parameters, id);
  return id;
}

void tn_graph_add_result(tn_graph *graph, tn_id value) { TN_PUSH(graph->arena, graph->results, value); }

uint32_t *tn_graph_count_uses(const tn_graph *graph, tn_arena *arena) {
  uint32_t *uses = TN_NEW(arena, uint32_t, graph->nodes.count);
  for (uint32_t i = 0; i < graph->results.count; i++) uses[graph->results.at[i]]++;
  for (tn_id id = graph->nodes.count; id-- > 0;) {
    const tn_node *node = tn_graph_node(graph, id);
    uses[id] += node->has_effect;
    for (int i = 0; uses[id] > 0 && i < node->operand_count; i++) uses[node->operands[i]]++;
  }
  return uses;
}
