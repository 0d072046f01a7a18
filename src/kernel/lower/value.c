#include "kernel/lower/value.h"

#include <string.h>

#include "kernel/ir/index.h"
#include "kernel/lower/convert.h"
#include "kernel/lower/elementwise.h"
#include "kernel/lower/view.h"

/* A bound node has no coordinates. */
struct tn_known_value {
  tn_id node, value;
  const tn_id *coords;
  size_t coords_bytes;
};

typedef struct {
  const tn_lowering *lowering;
  struct tn_known_value entry;
} lookup;

static bool matches(const void *key, tn_id id) {
  const lookup *wanted = key;
  const struct tn_known_value *a = &wanted->entry, *b = &wanted->lowering->known.at[id];
  return a->node == b->node && a->coords_bytes == b->coords_bytes &&
         (a->coords_bytes == 0 || memcmp(a->coords, b->coords, a->coords_bytes) == 0);
}

static uint64_t hash_of(const struct tn_known_value *entry) {
  return tn_hash_bytes(entry->node, entry->coords, entry->coords_bytes);
}

static tn_id recall(const tn_lowering *lowering, struct tn_known_value entry) {
  tn_id id = tn_table_find(&lowering->table, hash_of(&entry), matches, &(lookup){lowering, entry});
  return id == TN_NO_ID ? TN_NO_ID : lowering->known.at[id].value;
}

static void remember(tn_lowering *lowering, struct tn_known_value entry) {
  tn_arena *arena = lowering->kernel->arena;
  entry.coords = tn_arena_copy(arena, entry.coords, entry.coords_bytes, 1);
  tn_table_insert(arena, &lowering->table, hash_of(&entry), lowering->known.count);
  TN_PUSH(arena, lowering->known, entry);
}

void tn_lower_bind(tn_lowering *lowering, tn_id node, tn_id value) {
  remember(lowering, (struct tn_known_value){.node = node, .value = value});
}

static tn_id *new_coords(const tn_lowering *lowering, int rank) { return TN_NEW(lowering->kernel->arena, tn_id, rank); }

static tn_id true_value(tn_kernel *kernel) { return tn_expr_bits(kernel, TN_BOOL, 1); }

static tn_id load(tn_lowering *lowering, tn_id id, const tn_id *coords) {
  tn_kernel *kernel = lowering->kernel;
  const tn_node *node = tn_graph_node(lowering->graph, id);
  tn_id position = tn_index_flatten(kernel, coords, node->type.shape);
  const tn_expr *index = tn_expr_at(kernel, position);
  if (node->op == TN_OP_CONSTANT && index->low == index->high && index->low >= 0 &&
      index->low < tn_type_elements(node->type)) {
    return tn_expr_bits(kernel, tn_storage_dtype(node->type.dtype), tn_constant_bits(node, index->low));
  }
  return tn_expr_load(kernel, tn_kernel_use_buffer(kernel, id, node->type), position);
}

/* One element of an integer tensor as the start of a window, which may lie from 0 to `last`. */
static tn_id lower_start(tn_lowering *lowering, tn_id node, const tn_id *coords, int64_t last, tn_id *fits) {
  tn_kernel *kernel = lowering->kernel;
  tn_id start = tn_widen(kernel, tn_lower_value(lowering, node, coords), tn_dtype_of(lowering->graph, node));
  tn_id not_before =
      tn_expr_binary(kernel, TN_EXPR_AT_MOST, tn_expr_bits(kernel, tn_expr_dtype(kernel, start), 0), start);
  tn_id not_after = tn_expr_with_number(kernel, TN_EXPR_AT_MOST, start, (double)last);
  *fits = tn_expr_binary(kernel, TN_EXPR_AND, *fits, tn_expr_binary(kernel, TN_EXPR_AND, not_before, not_after));
  return tn_index_clamped(kernel, start, last);
}

tn_id tn_lower_window_start(tn_lowering *lowering, const tn_node *node, int dim) {
  bool is_update = node->op == TN_OP_DYNAMIC_UPDATE;
  tn_ints window = is_update ? tn_shape_of(lowering->graph, node->operands[1]) : node->type.shape;
  int64_t last = tn_shape_of(lowering->graph, node->operands[0]).at[dim] - window.at[dim];
  tn_id fits = true_value(lowering->kernel);
  if (last == 0) return tn_index_constant(lowering->kernel, 0);
  return lower_start(lowering, node->operands[1 + is_update + dim], new_coords(lowering, 0), last, &fits);
}

tn_id *tn_lower_address(tn_lowering *lowering, const tn_addressing *addressing, const tn_id *coords, tn_id *out_fits) {
  tn_kernel *kernel = lowering->kernel;
  tn_ints shape = tn_shape_of(lowering->graph, addressing->operand);
  int vector_dim = addressing->index_vector_dim;

  /* The dimensions outside the window pick an index vector. */
  tn_id *index_coords = new_coords(lowering, tn_shape_of(lowering->graph, addressing->indices).count + 1);
  for (int dim = 0, next = 0; dim < addressing->shape.count; dim++) {
    if (tn_ints_contain(addressing->window_dims, dim)) continue;
    next += next == vector_dim;
    index_coords[next++] = coords[dim];
  }

  tn_id *address = new_coords(lowering, shape.count);
  *out_fits = true_value(kernel);
  for (int dim = 0, next = 0; dim < shape.count; dim++) {
    int batch = tn_ints_find(addressing->operand_batch_dims, dim), component = tn_ints_find(addressing->index_map, dim);
    int64_t window_extent = 1;
    if (batch >= 0) {
      address[dim] = index_coords[addressing->index_batch_dims.at[batch]];
    } else if (tn_ints_contain(addressing->dropped_dims, dim)) {
      address[dim] = tn_index_constant(kernel, 0);
    } else {
      int64_t window_dim = addressing->window_dims.at[next++];
      address[dim] = coords[window_dim];
      window_extent = addressing->shape.at[window_dim];
    }
    if (component < 0) continue;
    index_coords[vector_dim] = tn_index_constant(kernel, component);
    tn_id start = lower_start(lowering, addressing->indices, index_coords, shape.at[dim] - window_extent, out_fits);
    address[dim] = tn_index_scale_add(kernel, 1, start, address[dim]);
  }
  return address;
}

static tn_id lower_gather(tn_lowering *lowering, const tn_node *node, const tn_id *coords) {
  tn_addressing addressing = {.operand = node->operands[0],
                              .indices = node->operands[1],
                              .shape = node->type.shape,
                              .window_dims = tn_node_ints(node, TN_ATTR_OFFSET_DIMS),
                              .dropped_dims = tn_node_ints(node, TN_ATTR_COLLAPSED_DIMS),
                              .operand_batch_dims = tn_node_ints(node, TN_ATTR_OPERAND_BATCH_DIMS),
                              .index_batch_dims = tn_node_ints(node, TN_ATTR_INDEX_BATCH_DIMS),
                              .index_map = tn_node_ints(node, TN_ATTR_INDEX_MAP),
                              .index_vector_dim = (int)tn_node_int(node, TN_ATTR_INDEX_VECTOR_DIM)};
  tn_id fits;
  return tn_lower_value(lowering, node->operands[0], tn_lower_address(lowering, &addressing, coords, &fits));
}

/* `inner` where `inner_coords` lie inside it and `condition` holds; else `otherwise`. */
static tn_id overlay(tn_lowering *lowering, tn_id inner, const tn_id *inner_coords, tn_id condition, tn_id otherwise) {
  tn_kernel *kernel = lowering->kernel;
  tn_ints shape = tn_shape_of(lowering->graph, inner);
  for (int dim = 0; dim < shape.count; dim++) {
    condition =
        tn_expr_binary(kernel, TN_EXPR_AND, condition, tn_expr_within(kernel, inner_coords[dim], shape.at[dim]));
  }
  if (tn_expr_is_bits(kernel, condition, 0)) return otherwise;
  return tn_expr_select(kernel, condition, tn_lower_value(lowering, inner, inner_coords), otherwise);
}

static tn_id lower_pad(tn_lowering *lowering, const tn_node *node, const tn_id *coords) {
  tn_kernel *kernel = lowering->kernel;
  tn_ints low = tn_node_ints(node, TN_ATTR_PAD_LOW), interior = tn_node_ints(node, TN_ATTR_PAD_INTERIOR);
  tn_id *inner = new_coords(lowering, low.count), on_grid = true_value(kernel);
  for (int dim = 0; dim < low.count; dim++) {
    tn_id shifted = tn_index_affine(kernel, 1, coords[dim], -low.at[dim]);
    inner[dim] = tn_index_quotient(kernel, shifted, interior.at[dim] + 1);
    tn_id is_multiple = tn_expr_within(kernel, tn_index_residue(kernel, shifted, interior.at[dim] + 1), 1);
    on_grid = tn_expr_binary(kernel, TN_EXPR_AND, on_grid, is_multiple);
  }
  return overlay(lowering, node->operands[0], inner, on_grid, tn_lower_value(lowering, node->operands[1], coords));
}

static tn_id lower_concatenate(tn_lowering *lowering, const tn_node *node, const tn_id *coords) {
  tn_kernel *kernel = lowering->kernel;
  int dim = (int)tn_node_int(node, TN_ATTR_DIM);
  tn_id *inner = TN_COPY(kernel->arena, tn_id, coords, node->type.shape.count), value = TN_NO_ID;
  for (int64_t i = 0, start = 0, extent; i < node->operand_count; i++, start += extent) {
    extent = tn_shape_of(lowering->graph, node->operands[i]).at[dim];
    inner[dim] = tn_index_affine(kernel, 1, coords[dim], -start);
    tn_id is_inside = tn_expr_within(kernel, inner[dim], extent);
    if (tn_expr_is_bits(kernel, is_inside, 0)) continue;
    tn_id part = tn_lower_value(lowering, node->operands[i], inner);
    value = value == TN_NO_ID ? part : tn_expr_select(kernel, is_inside, part, value);
  }
  return value != TN_NO_ID ? value : tn_expr_bits(kernel, tn_storage_dtype(node->type.dtype), 0);
}

static tn_id lower_dynamic_window(tn_lowering *lowering, const tn_node *node, const tn_id *coords) {
  bool is_update = node->op == TN_OP_DYNAMIC_UPDATE;
  tn_id *moved = new_coords(lowering, node->type.shape.count);
  for (int dim = 0; dim < node->type.shape.count; dim++) {
    moved[dim] = tn_index_scale_add(lowering->kernel, is_update ? -1 : 1, tn_lower_window_start(lowering, node, dim),
                                    coords[dim]);
  }
  if (!is_update) return tn_lower_value(lowering, node->operands[0], moved);
  tn_id original = tn_lower_value(lowering, node->operands[0], coords);
  return overlay(lowering, node->operands[1], moved, true_value(lowering->kernel), original);
}

int64_t tn_unrolled_length(const tn_graph *graph, const tn_node *reduce) {
  tn_ints dims = tn_node_ints(reduce, TN_ATTR_DIMS);
  int64_t length =
      reduce->result_count == 1 && dims.count == 1 ? tn_shape_of(graph, reduce->operands[0]).at[dims.at[0]] : 0;
  return length <= TN_MOST_UNROLLED ? length : 0;
}

static tn_id lower_unrolled(tn_lowering *lowering, const tn_node *reduce, const tn_id *coords) {
  int reduced = (int)tn_node_int(reduce, TN_ATTR_DIMS), rank = reduce->type.shape.count;
  tn_id *inner = new_coords(lowering, rank + 1),
        *pair = TN_NEW(lowering->kernel->arena, tn_id, 2); /* the total so far, and the next value */
  pair[0] = tn_lower_value(lowering, reduce->operands[1], coords);
  for (int dim = 0; dim < rank; dim++) inner[dim + (dim >= reduced)] = coords[dim];
  for (int64_t i = 0; i < tn_unrolled_length(lowering->graph, reduce); i++) {
    inner[reduced] = tn_index_constant(lowering->kernel, i);
    pair[1] = tn_lower_value(lowering, reduce->operands[0], inner);
    tn_lower_region(lowering, reduce->regions[0], pair, &pair[0]);
  }
  return pair[0];
}

tn_id tn_lower_definition(tn_lowering *lowering, tn_id id, const tn_id *coords) {
  tn_kernel *kernel = lowering->kernel;
  const tn_node *node = tn_graph_node(lowering->graph, id);
  if (tn_op_is(node->op, TN_ELEMENTWISE)) {
    tn_id operands[3];
    for (int i = 0; i < node->operand_count; i++) operands[i] = tn_lower_value(lowering, node->operands[i], coords);
    return tn_lower_elementwise(kernel, lowering->target, lowering->graph, node, operands);
  }
  if (tn_view_is_static(node->op)) {
    return tn_lower_value(lowering, node->operands[0], tn_view_operand_coords(kernel, lowering->graph, node, coords));
  }
  if (node->op == TN_OP_CONSTANT && node->is_splat) {
    return tn_expr_bits(kernel, tn_storage_dtype(node->type.dtype), tn_constant_bits(node, 0));
  }
  if (node->op == TN_OP_IOTA) {
    tn_id position = tn_expr_position(kernel, coords[tn_node_int(node, TN_ATTR_IOTA_DIM)]);
    return tn_lower_convert(kernel, position, tn_expr_dtype(kernel, position), node->type.dtype);
  }
  if (node->op == TN_OP_SCORES)
    return tn_expr_intern(kernel,
                          (tn_expr){.op = TN_EXPR_SUM, .dtype = TN_F32, .number = tn_node_int(node, TN_ATTR_INDEX)});
  if (node->op == TN_OP_COPY) return tn_lower_value(lowering, node->operands[0], coords);
  if (node->op == TN_OP_REDUCE && tn_unrolled_length(lowering->graph, node) > 0)
    return lower_unrolled(lowering, node, coords);
  if (node->op == TN_OP_PAD) return lower_pad(lowering, node, coords);
  if (node->op == TN_OP_CONCATENATE) return lower_concatenate(lowering, node, coords);
  if (node->op == TN_OP_GATHER) return lower_gather(lowering, node, coords);
  if (node->op == TN_OP_DYNAMIC_SLICE || node->op == TN_OP_DYNAMIC_UPDATE)
    return lower_dynamic_window(lowering, node, coords);
  tn_node_fail(lowering->graph, node, TN_UNIMPLEMENTED,
               "the region of a reduction or a scatter may hold only elementwise ops, views and scalar constants");
}

tn_id tn_lower_value(tn_lowering *lowering, tn_id id, const tn_id *coords) {
  const tn_node *node = tn_graph_node(lowering->graph, id);
  struct tn_known_value entry = {.node = id};
  if (tn_type_elements(node->type) == 0) return tn_expr_bits(lowering->kernel, tn_storage_dtype(node->type.dtype), 0);
  if (node->op == TN_OP_PARAMETER || (lowering->is_root && lowering->is_root[id])) {
    tn_id bound = recall(lowering, entry);
    return bound != TN_NO_ID ? bound : load(lowering, id, coords);
  }
  entry.coords = coords;
  entry.coords_bytes = (size_t)node->type.shape.count * sizeof(tn_id);
  entry.value = recall(lowering, entry);
  if (entry.value != TN_NO_ID) return entry.value;
  entry.value = tn_lower_definition(lowering, id, coords);
  remember(lowering, entry);
  return entry.value;
}

void tn_lower_region(const tn_lowering *outer, const tn_graph *region, const tn_id *arguments, tn_id *out_results) {
  tn_lowering inner = {.kernel = outer->kernel, .target = outer->target, .graph = region};
  for (uint32_t i = 0; i < region->parameters.count; i++) tn_lower_bind(&inner, region->parameters.at[i], arguments[i]);
  const tn_id *no_coords = new_coords(outer, 0);
  /* In order, so that a long chain of scalars does not recurse. */
  const uint32_t *uses = tn_graph_count_uses(region, outer->kernel->arena);
  for (tn_id id = 0; id < region->nodes.count; id++) {
    if (uses[id] > 0 && tn_shape_of(region, id).count == 0) tn_lower_value(&inner, id, no_coords);
  }
  for (uint32_t i = 0; i < region->results.count; i++)
    out_results[i] = tn_lower_value(&inner, region->results.at[i], no_coords);
}
