/* Splits complex values in two copies of the graph. In the first, each is computed in parts and then joined by a
 * COMPLEX node, from which its users take the parts back. That leaves the joins unused, and the second drops them.
 *
 * An op with regions takes and gives the two parts side by side, wherever it had a complex value. But an array that a
 * loop only takes windows from, or puts them in, stays in pairs as it lies in memory. */
#include "passes/expand/complex.h"

#include <string.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "graph/rewrite.h"
#include "passes/expand/complex_math.h"

static bool is_complex(tn_dtype dtype) { return tn_dtype_is(dtype, TN_CLASS_COMPLEX); }
static tn_type part_type(tn_type type) { return (tn_type){tn_dtype_part(type.dtype), type.shape}; }

static bool has_complex(const tn_graph *graph) {
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    if (is_complex(node->type.dtype) || node->op == TN_OP_REAL || node->op == TN_OP_IMAG) return true;
    for (int i = 0; i < node->region_count; i++) {
      if (has_complex(node->regions[i])) return true;
    }
  }
  return false;
}

/* Values and their parts. */

static tn_id join(tn_graph *graph, tn_parts z) { return tn_binary(graph, TN_OP_COMPLEX, z.real, z.imag); }

/* A real value's imaginary part is 0. */
static tn_parts parts_of(tn_graph *graph, tn_id value) {
  const tn_node *node = tn_graph_node(graph, value);
  if (node->op == TN_OP_COMPLEX) return (tn_parts){node->operands[0], node->operands[1]};
  return (tn_parts){value, tn_like(graph, value, 0)};
}

static tn_type interleaved_type(tn_arena *arena, tn_type type) {
  return (tn_type){tn_dtype_part(type.dtype), tn_ints_join(arena, type.shape, TN_INTS(2))};
}

static tn_parts deinterleave(tn_graph *graph, tn_id pairs) {
  tn_ints shape = tn_shape_of(graph, pairs);
  shape.count--;
  tn_id real = tn_reshape(graph, tn_slice_dim(graph, pairs, shape.count, 0, 1), shape);
  return (tn_parts){real, tn_reshape(graph, tn_slice_dim(graph, pairs, shape.count, 1, 2), shape)};
}

static tn_id interleave(tn_graph *graph, tn_parts z) {
  tn_ints shape = tn_ints_join(graph->arena, tn_shape_of(graph, z.real), TN_INTS(1));
  tn_id columns[2];
  columns[0] = tn_reshape(graph, z.real, shape);
  columns[1] = tn_reshape(graph, z.imag, shape);
  return tn_concatenate(graph, columns, 2, shape.count - 1);
}

/* Appends a real value, or else its two parts or its pairs. */
static void push_flat(tn_graph *graph, tn_ids *ids, tn_id value, bool is_in_pairs) {
  if (!is_complex(tn_dtype_of(graph, value))) {
    TN_PUSH(graph->arena, *ids, value);
    return;
  }
  tn_parts z = parts_of(graph, value);
  TN_PUSH(graph->arena, *ids, is_in_pairs ? interleave(graph, z) : z.real);
  if (!is_in_pairs) TN_PUSH(graph->arena, *ids, z.imag);
}

/* Ops without regions. */

static tn_parts split_constant(tn_graph *graph, const tn_node *node) {
  if (!node->is_splat && tn_type_elements(node->type) != 1) {
    return deinterleave(graph, tn_constant(graph, interleaved_type(graph->arena, node->type), node->data));
  }
  tn_type type = part_type(node->type);
  size_t size_bytes = (size_t)tn_dtype_bytes(type.dtype);
  uint64_t real = 0, imag = 0;
  memcpy(&real, node->data, size_bytes);
  memcpy(&imag, (const char *)node->data + size_bytes, size_bytes);
  tn_id first = tn_splat_bits(graph, type, real);
  return (tn_parts){first, tn_splat_bits(graph, type, imag)};
}

/* `node` on one part of each complex operand, with `region` if it has one. */
static tn_id apply_to_part(tn_graph *graph, const tn_node *node, const tn_graph *region, bool imaginary) {
  tn_id *operands = TN_COPY(graph->arena, tn_id, node->operands, node->operand_count);
  for (int i = 0; i < node->operand_count; i++) {
    if (!is_complex(tn_dtype_of(graph, operands[i]))) continue;
    tn_parts z = parts_of(graph, operands[i]);
    operands[i] = imaginary ? z.imag : z.real;
  }
  tn_node part = *node;
  part.operands = operands;
  part.regions = &region;
  part.type = part_type(node->type);
  part.types = NULL;
  return tn_graph_add(graph, &part);
}

static tn_parts apply_to_parts(tn_graph *graph, const tn_node *node, const tn_graph *region) {
  tn_id real = apply_to_part(graph, node, region, false);
  return (tn_parts){real, apply_to_part(graph, node, region, true)};
}

static bool keeps_parts_apart(tn_op op) {
  return tn_op_is(op, TN_VIEW) || op == TN_OP_COPY || op == TN_OP_DYNAMIC_UPDATE || op == TN_OP_SELECT ||
         op == TN_OP_NEGATE || op == TN_OP_ADD || op == TN_OP_SUBTRACT || op == TN_OP_BITCAST;
}

/* Any other type takes the real part. A bool does too, as StableHLO says. */
static tn_id convert(tn_graph *graph, tn_parts z, tn_dtype dtype) {
  z.real = tn_convert(graph, z.real, tn_dtype_part(dtype));
  if (!is_complex(dtype)) return z.real;
  z.imag = tn_convert(graph, z.imag, tn_dtype_part(dtype));
  return join(graph, z);
}

/* A real operand saves two of the four products, and a real result two. */
static tn_id split_dot(tn_graph *graph, const tn_node *node) {
  tn_dot_form form = tn_dot_form_of(node);
  tn_dtype dtype = tn_dtype_part(node->type.dtype);
  tn_parts x = parts_of(graph, node->operands[0]), y = parts_of(graph, node->operands[1]);
  bool x_is_complex = x.real != node->operands[0], y_is_complex = y.real != node->operands[1];
  tn_id real = tn_dot(graph, x.real, y.real, &form, dtype);
  if (x_is_complex && y_is_complex) real = tn_sub(graph, real, tn_dot(graph, x.imag, y.imag, &form, dtype));
  if (!is_complex(node->type.dtype)) return real;
  tn_id imag = x_is_complex ? tn_dot(graph, x.imag, y.real, &form, dtype) : tn_like(graph, real, 0);
  if (y_is_complex) {
    tn_id other = tn_dot(graph, x.real, y.imag, &form, dtype);
    imag = x_is_complex ? tn_add(graph, imag, other) : other;
  }
  return join(graph, (tn_parts){real, imag});
}

static tn_id split_elementwise(tn_graph *graph, const tn_node *node) {
  tn_parts z[3] = {{0}};
  for (int i = 0; i < node->operand_count; i++) z[i] = parts_of(graph, node->operands[i]);
  if (node->op == TN_OP_REAL) return z[0].real;
  if (node->op == TN_OP_IMAG) return z[0].imag;
  if (node->op == TN_OP_CONVERT) return convert(graph, z[0], node->type.dtype);
  if (node->op == TN_OP_ABS) return tn_complex_abs(graph, z[0]);
  if (node->op == TN_OP_COMPARE) {
    return tn_complex_compare(graph, (tn_direction)tn_node_int(node, TN_ATTR_DIRECTION), z[0], z[1]);
  }
  tn_parts result;
  if (!tn_complex_apply(graph, node->op, z, &result)) {
    tn_node_fail(graph, node, TN_UNIMPLEMENTED, "the op is not defined for complex numbers");
  }
  return join(graph, result);
}

/* The host sees pairs, as it does for parameters and results. */
static tn_id split_transfer(tn_graph *graph, const tn_node *node) {
  tn_node transfer = *node;
  if (node->op == TN_OP_SEND) {
    tn_id pairs = interleave(graph, parts_of(graph, node->operands[0]));
    transfer.operands = &pairs;
    return tn_graph_add(graph, &transfer);
  }
  transfer.type = interleaved_type(graph->arena, node->type);
  transfer.types = NULL;
  return join(graph, deinterleave(graph, tn_graph_add(graph, &transfer)));
}

static tn_id split_single(tn_graph *graph, const tn_node *node) {
  if (node->op == TN_OP_CONSTANT) return join(graph, split_constant(graph, node));
  if (node->op == TN_OP_IOTA) return join(graph, parts_of(graph, apply_to_part(graph, node, NULL, false)));
  if (node->op == TN_OP_DOT) return split_dot(graph, node);
  if (node->op == TN_OP_SEND || node->op == TN_OP_RECEIVE) return split_transfer(graph, node);
  if (keeps_parts_apart(node->op)) return join(graph, apply_to_parts(graph, node, NULL));
  if (tn_op_is(node->op, TN_ELEMENTWISE)) return split_elementwise(graph, node);
  tn_node_fail(graph, node, TN_INTERNAL, "complex numbers are split only after this op is expanded");
}

/* Ops with regions. */

/* `stays_in_pairs` is by parameter, or NULL for none. A result is as the parameter of its number. */
static tn_graph *split_graph(const tn_graph *old, tn_arena *arena, const bool *stays_in_pairs);

/* The combiner for each part, if `node` scatters or reduces one complex tensor and never mixes its parts; else NULL.
 * Two such ops run faster than one with two results, and a scatter that adds can use atomics. */
static const tn_graph *combiner_of_parts(tn_arena *arena, const tn_node *node) {
  bool combines = node->op == TN_OP_SCATTER || node->op == TN_OP_REDUCE;
  if (!combines || node->result_count > 1 || !is_complex(node->type.dtype)) return NULL;
  const tn_graph *old = node->regions[0];
  tn_type type = {tn_dtype_part(node->type.dtype), TN_NO_INTS};
  if (tn_region_binary_op(old) == TN_OP_ADD) return tn_binary_region(arena, TN_OP_ADD, type.dtype);
  if (old->results.at[0] != old->parameters.at[1]) return NULL;
  tn_graph *overwrite = tn_graph_create(arena);
  tn_graph_add_parameter(overwrite, type);
  tn_graph_add_result(overwrite, tn_graph_add_parameter(overwrite, type));
  return overwrite;
}

static bool moves_window(const tn_node *node) {
  return node->op == TN_OP_DYNAMIC_SLICE || node->op == TN_OP_DYNAMIC_UPDATE;
}

/* By operand. */
static const bool *find_stacks(tn_arena *arena, const tn_node *loop) {
  const tn_graph *body = loop->regions[1];
  uint32_t *other_uses = tn_graph_count_uses(body, arena);
  for (tn_id id = 0; id < body->nodes.count; id++) {
    if (other_uses[id] > 0 && moves_window(tn_graph_node(body, id))) other_uses[tn_graph_node(body, id)->operands[0]]--;
  }
  bool *is_stack = TN_NEW(arena, bool, loop->operand_count + 1); /* a condition has a result in any case */
  for (int i = 0; i < loop->operand_count; i++) is_stack[i] = other_uses[body->parameters.at[i]] == 0;
  return is_stack;
}

static void split_side_by_side(tn_graph *graph, const tn_node *node, tn_id *out_results) {
  tn_arena *arena = graph->arena;
  tn_ids operands = {0};
  const bool *is_stack = node->op == TN_OP_WHILE ? find_stacks(arena, node) : NULL;
  for (int i = 0; i < node->operand_count; i++) push_flat(graph, &operands, node->operands[i], is_stack && is_stack[i]);
  const tn_graph **regions = TN_NEW(arena, const tn_graph *, node->region_count);
  for (int i = 0; i < node->region_count; i++) regions[i] = split_graph(node->regions[i], arena, is_stack);
  TN_VEC(tn_type) types = {0};
  for (int i = 0; i < node->result_count; i++) {
    bool is_split = is_complex(node->types[i].dtype), is_in_pairs = is_split && is_stack && is_stack[i];
    TN_PUSH(arena, types, is_in_pairs ? interleaved_type(arena, node->types[i]) : part_type(node->types[i]));
    if (is_split && !is_in_pairs) TN_PUSH(arena, types, part_type(node->types[i]));
  }
  tn_node flat = *node;
  flat.operands = operands.at;
  flat.operand_count = (int)operands.count;
  flat.regions = regions;
  flat.types = types.at;
  flat.result_count = (int)types.count;
  tn_id next = tn_graph_add(graph, &flat);
  for (int i = 0; i < node->result_count; i++) {
    out_results[i] = next++;
    if (!is_complex(node->types[i].dtype)) continue;
    out_results[i] =
        join(graph, is_stack && is_stack[i] ? deinterleave(graph, out_results[i]) : (tn_parts){out_results[i], next++});
  }
}

/* The pass. */

static bool is_in_pairs(const tn_rewriter *rewriter, tn_id old_value) {
  const bool *stays_in_pairs = rewriter->context;
  const tn_node *node = tn_graph_node(rewriter->old, old_value);
  return stays_in_pairs && is_complex(node->type.dtype) && node->op == TN_OP_PARAMETER &&
         stays_in_pairs[tn_node_int(node, TN_ATTR_INDEX)];
}

/* Simplifying finds the pairs that the array's parts were taken from. */
static tn_id move_window_of_pairs(tn_graph *graph, const tn_node *node) {
  int array_count = node->op == TN_OP_DYNAMIC_UPDATE ? 2 : 1;
  tn_ids operands = {0};
  for (int i = 0; i < node->operand_count; i++) push_flat(graph, &operands, node->operands[i], true);
  tn_id zero =
      tn_scalar(graph, node->operand_count > array_count ? tn_dtype_of(graph, node->operands[array_count]) : TN_I32, 0);
  TN_PUSH(graph->arena, operands, zero);
  tn_id pairs = array_count == 2 ? tn_dynamic_update(graph, operands.at[0], operands.at[1], operands.at + 2)
                                 : tn_dynamic_slice(graph, operands.at[0], operands.at + 1,
                                                    interleaved_type(graph->arena, node->type).shape);
  return join(graph, deinterleave(graph, pairs));
}

static bool needs_splitting(const tn_graph *graph, const tn_node *node) {
  if (node->op == TN_OP_COMPLEX) return false;
  for (int i = 0; i < node->operand_count; i++) {
    if (is_complex(tn_dtype_of(graph, node->operands[i]))) return true;
  }
  return is_complex(node->type.dtype) || node->op == TN_OP_REAL || node->op == TN_OP_IMAG;
}

static bool split_node(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  const tn_graph *combiner = combiner_of_parts(graph->arena, node);
  if (combiner) {
    out_results[0] = join(graph, apply_to_parts(graph, node, combiner));
  } else if (node->region_count > 0) {
    split_side_by_side(graph, node, out_results);
  } else if (moves_window(node) && is_in_pairs(rewriter, tn_graph_node(rewriter->old, rewriter->old_id)->operands[0])) {
    out_results[0] = move_window_of_pairs(graph, node);
  } else if (needs_splitting(graph, node)) {
    out_results[0] = split_single(graph, node);
  } else {
    return false;
  }
  return true;
}

static tn_id add_parameter(tn_graph *graph, tn_type type, bool is_in_pairs) {
  if (!is_complex(type.dtype)) return tn_graph_add_parameter(graph, type);
  if (is_in_pairs) {
    return join(graph, deinterleave(graph, tn_graph_add_parameter(graph, interleaved_type(graph->arena, type))));
  }
  tn_id real = tn_graph_add_parameter(graph, part_type(type));
  return join(graph, (tn_parts){real, tn_graph_add_parameter(graph, part_type(type))});
}

static tn_graph *split_graph(const tn_graph *old, tn_arena *arena, const bool *stays_in_pairs) {
  tn_graph *graph = tn_graph_create(arena);
  tn_id *arguments = TN_NEW(arena, tn_id, old->parameters.count), *results = TN_NEW(arena, tn_id, old->results.count);
  for (uint32_t i = 0; i < old->parameters.count; i++) {
    arguments[i] = add_parameter(graph, tn_type_of(old, old->parameters.at[i]), stays_in_pairs && stays_in_pairs[i]);
  }
  tn_graph_inline_with(graph, old, arguments, split_node, (void *)stays_in_pairs, results);
  for (uint32_t i = 0; i < old->results.count; i++)
    push_flat(graph, &graph->results, results[i], stays_in_pairs && stays_in_pairs[i]);
  return graph;
}

tn_graph *tn_split_complex(const tn_graph *graph, tn_arena *arena) {
  if (!has_complex(graph)) return tn_graph_rewrite(graph, arena, NULL, NULL);
  tn_arena *scratch = tn_arena_create_scratch(arena);
  size_t count = (size_t)tn_max(graph->parameters.count, graph->results.count);
  bool *all = memset(TN_NEW(scratch, bool, count + 1), true, count);
  tn_graph *split = tn_graph_rewrite(split_graph(graph, scratch, all), arena, NULL, NULL);
  tn_arena_destroy(scratch);
  return split;
}
