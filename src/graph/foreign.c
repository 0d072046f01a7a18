#include "graph/foreign.h"

static tn_foreign_attr copy_attr(tn_arena *arena, tn_foreign_attr attr) {
  tn_foreign_attr *fields = TN_NEW(arena, tn_foreign_attr, attr.field_count);
  for (int i = 0; i < attr.field_count; i++) fields[i] = copy_attr(arena, attr.fields[i]);
  attr.fields = fields;
  attr.name = tn_arena_format(arena, "%s", attr.name);
  attr.type.shape = tn_ints_copy(arena, attr.type.shape);
  if (attr.data) attr.data = TN_COPY(arena, char, attr.data, tn_type_bytes(attr.type));
  return attr;
}

const tn_foreign_call *tn_foreign_call_copy(tn_arena *arena, const tn_graph *graph, const tn_node *node) {
  tn_foreign_call *call = TN_COPY(arena, tn_foreign_call, node->data, 1);
  int count = call->operand_count + call->result_count;
  tn_foreign_array *arrays = TN_COPY(arena, tn_foreign_array, call->arrays, count);
  for (int i = 0, t = 0; i < count; i++) {
    if (arrays[i].type.dtype == TN_TOKEN) continue;
    tn_ints stored =
        t < node->operand_count ? tn_shape_of(graph, node->operands[t]) : node->types[t - node->operand_count].shape;
    arrays[i].order = tn_ints_copy(arena, arrays[i].order);
    arrays[i].type.shape = tn_ints_pick(arena, stored, tn_ints_invert(arena, arrays[i].order));
    t++;
  }
  call->arrays = arrays;
  call->target = tn_arena_format(arena, "%s", call->target);
  call->location = node->location ? tn_arena_format(arena, "%s", node->location) : NULL;
  call->attrs = copy_attr(arena, call->attrs);
  call->opaque = copy_attr(arena, call->opaque);
  return call;
}
