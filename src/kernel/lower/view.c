#include "kernel/lower/view.h"

#include "kernel/ir/index.h"

/* Only the runs of dimensions that a reshape regroups pass through a flat position, so the others stay simple even
 * where they stray outside the shape. */
static void reshape_coords(tn_kernel *kernel, tn_ints from, tn_ints to, const tn_id *coords, tn_id *out_coords) {
  for (int i = 0, j = 0; i < from.count || j < to.count;) {
    int first_i = i, first_j = j;
    int64_t from_elements = i < from.count ? from.at[i++] : 1, to_elements = j < to.count ? to.at[j++] : 1;
    while (from_elements != to_elements) {
      if (from_elements < to_elements) {
        from_elements *= from.at[i++];
      } else {
        to_elements *= to.at[j++];
      }
    }
    tn_id position = tn_index_flatten(kernel, coords + first_j, tn_ints_slice(to, first_j, j - first_j));
    tn_index_unflatten(kernel, position, tn_ints_slice(from, first_i, i - first_i), out_coords + first_i);
  }
}

static tn_id operand_coord(tn_kernel *kernel, const tn_node *view, tn_ints from, const tn_id *coords, int dim) {
  if (from.at[dim] == 1) return tn_index_constant(kernel, 0);
  if (view->op == TN_OP_BROADCAST) return coords[tn_node_ints(view, TN_ATTR_BROADCAST_DIMS).at[dim]];
  if (view->op == TN_OP_TRANSPOSE) return coords[tn_ints_find(tn_node_ints(view, TN_ATTR_PERMUTATION), dim)];
  if (view->op == TN_OP_SLICE) {
    return tn_index_affine(kernel, tn_node_ints(view, TN_ATTR_STRIDES).at[dim], coords[dim],
                           tn_node_ints(view, TN_ATTR_STARTS).at[dim]);
  }
  if (view->op == TN_OP_REVERSE) {
    bool is_reversed = tn_ints_contain(tn_node_ints(view, TN_ATTR_DIMS), dim);
    return is_reversed ? tn_index_affine(kernel, -1, coords[dim], from.at[dim] - 1) : coords[dim];
  }
  tn_term window[] = {{tn_node_ints(view, TN_ATTR_WINDOW_STRIDES).at[dim], coords[dim]},
                      {tn_node_ints(view, TN_ATTR_WINDOW_DILATIONS).at[dim], coords[from.count + dim]}};
  return tn_index_combine(kernel, window, 2, 0);
}

tn_id *tn_view_operand_coords(tn_kernel *kernel, const tn_graph *graph, const tn_node *view, const tn_id *coords) {
  tn_ints from = tn_shape_of(graph, view->operands[0]);
  tn_id *operand_coords = TN_NEW(kernel->arena, tn_id, from.count);
  if (view->op == TN_OP_RESHAPE) {
    reshape_coords(kernel, from, view->type.shape, coords, operand_coords);
  } else {
    for (int dim = 0; dim < from.count; dim++) operand_coords[dim] = operand_coord(kernel, view, from, coords, dim);
  }
  return operand_coords;
}

bool tn_view_has_equal_parts(const tn_graph *graph, const tn_node *node) {
  bool are_equal = node->op == TN_OP_CONCATENATE;
  for (int i = 1; are_equal && i < node->operand_count; i++)
    are_equal = tn_elements_of(graph, node->operands[i]) == tn_elements_of(graph, node->operands[0]);
  return are_equal;
}

/* Whether it is the part of `source` from `start` to `limit` along `dim`, given that its other extents are whole. */
static bool is_run_of(const tn_node *slice, tn_id source, int dim, int64_t start, int64_t limit) {
  return slice->op == TN_OP_SLICE && slice->operands[0] == source &&
         tn_node_ints(slice, TN_ATTR_STARTS).at[dim] == start && slice->type.shape.at[dim] == limit - start &&
         tn_ints_are_all(tn_node_ints(slice, TN_ATTR_STRIDES), 1);
}

tn_roll tn_view_find_roll(const tn_graph *graph, tn_id value) {
  const tn_node *node = tn_graph_node(graph, value);
  while (node->op == TN_OP_RESHAPE) node = tn_graph_node(graph, node->operands[0]);
  tn_roll none = {.source = TN_NO_ID};
  if (node->op != TN_OP_CONCATENATE || node->operand_count != 2) return none;
  const tn_node *tail = tn_graph_node(graph, node->operands[0]), *head = tn_graph_node(graph, node->operands[1]);
  if (tail->op != TN_OP_SLICE || !tn_type_equal(tn_type_of(graph, tail->operands[0]), node->type)) return none;
  int dim = (int)tn_node_int(node, TN_ATTR_DIM);
  int64_t extent = node->type.shape.at[dim], shift = tail->type.shape.at[dim];
  tn_id source = tail->operands[0];
  bool rolls = is_run_of(tail, source, dim, extent - shift, extent) && is_run_of(head, source, dim, 0, extent - shift);
  return rolls ? (tn_roll){source, node->type.shape, dim, shift} : none;
}

tn_id tn_view_base(const tn_graph *graph, tn_id value) {
  while (tn_view_is_static(tn_graph_node(graph, value)->op)) value = tn_graph_node(graph, value)->operands[0];
  return value;
}

bool tn_view_find_layout(const tn_graph *graph, tn_id value, tn_arena *arena, tn_layout *out_layout) {
  return tn_view_find_layout_on(graph, value, tn_view_base(graph, value), arena, out_layout);
}

bool tn_view_find_layout_on(const tn_graph *graph, tn_id value, tn_id base, tn_arena *arena, tn_layout *out_layout) {
  tn_arena *scratch = tn_arena_create_scratch(arena);
  tn_kernel *kernel = tn_kernel_create(scratch, "layout");
  tn_ints shape = tn_shape_of(graph, value);
  tn_id *coords = TN_NEW(scratch, tn_id, shape.count);
  for (int dim = 0; dim < shape.count; dim++) {
    coords[dim] = shape.at[dim] > 1 ? tn_index_add_axis(kernel, shape.at[dim], false) : tn_index_constant(kernel, 0);
  }
  for (; value != base; value = tn_graph_node(graph, value)->operands[0])
    coords = tn_view_operand_coords(kernel, graph, tn_graph_node(graph, value), coords);
  tn_id position = tn_index_flatten(kernel, coords, tn_shape_of(graph, value));

  int64_t *strides = TN_NEW(arena, int64_t, shape.count);
  bool is_strided = true;
  uint32_t axis = 0;
  for (int dim = 0; dim < shape.count; dim++) {
    if (shape.at[dim] > 1) is_strided &= tn_index_stride(kernel, position, axis++, &strides[dim]);
  }
  *out_layout = (tn_layout){value, tn_index_offset(kernel, position), {strides, shape.count}};
  tn_arena_destroy(scratch);
  return is_strided;
}
