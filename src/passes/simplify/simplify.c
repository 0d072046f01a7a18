/* Local rewrites. Each function returns what replaces its node, or TN_NO_ID to keep it, and none changes a result's
 * bits. Views cost nothing in a kernel, so they are tidied only as far as other rules need to see through them. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/view.h"
#include "passes/fuse/fuse.h"
#include "passes/passes.h"
#include "passes/split/blocks.h"

enum { LEAST_COUNTED = 65 };

static const tn_node *operand_of(const tn_graph *graph, const tn_node *node, int i) {
  return tn_graph_node(graph, node->operands[i]);
}

static bool is_splat(const tn_node *node) { return node->op == TN_OP_CONSTANT && node->is_splat; }

static tn_id respread(tn_graph *graph, const tn_node *splat, tn_ints shape) {
  return tn_graph_add(
      graph,
      &(tn_node){.op = TN_OP_CONSTANT, .type = {splat->type.dtype, shape}, .data = splat->data, .is_splat = true});
}

static bool is_number(const tn_node *node, double number) {
  return is_splat(node) && !tn_dtype_is(node->type.dtype, TN_CLASS_COMPLEX) &&
         tn_constant_bits(node, 0) == tn_dtype_encode(node->type.dtype, number) &&
         tn_dtype_decode(node->type.dtype, tn_constant_bits(node, 0)) == number;
}

/* Positions that were counted on the host, as a mask's may be. Short ones are left to be folded. */
static bool is_long_count(const tn_node *node) {
  bool holds = !node->is_splat && tn_dtype_is(node->type.dtype, TN_CLASS_INTEGER) && node->type.shape.count == 1 &&
               node->type.shape.at[0] >= LEAST_COUNTED;
  for (int64_t i = 0; holds && i < node->type.shape.at[0]; i++)
    holds = tn_dtype_decode_integer(node->type.dtype, tn_constant_bits(node, i)) == i;
  return holds;
}

static tn_id simplify_constant(tn_graph *graph, const tn_node *node) {
  if (is_long_count(node)) return tn_iota(graph, node->type, 0);
  size_t element_bytes = (size_t)tn_dtype_bytes(node->type.dtype),
         rest_bytes = (size_t)tn_type_bytes(node->type) - element_bytes;
  if (node->is_splat || memcmp(node->data, (const char *)node->data + element_bytes, rest_bytes) != 0) return TN_NO_ID;
  return respread(graph, node, node->type.shape);
}

static tn_id reshape(tn_graph *graph, tn_id x, tn_ints shape) {
  const tn_node *inner = tn_graph_node(graph, x);
  if (is_splat(inner)) return respread(graph, inner, shape);
  return tn_reshape(graph, inner->op == TN_OP_RESHAPE ? inner->operands[0] : x, shape);
}

/* Whether placing dimension i at places[i] leaves those longer than 1 in their order. */
static bool keeps_order(tn_ints shape, tn_ints places) {
  int64_t last = -1;
  for (int i = 0; i < places.count; i++) {
    if (shape.at[i] == 1) continue;
    if (places.at[i] < last) return false;
    last = places.at[i];
  }
  return true;
}

static tn_id broadcast(tn_graph *graph, tn_id x, tn_ints shape, tn_ints dims) {
  const tn_node *inner = tn_graph_node(graph, x);
  if (is_splat(inner)) return respread(graph, inner, shape);
  if (inner->op == TN_OP_BROADCAST) {
    return broadcast(graph, inner->operands[0], shape,
                     tn_ints_pick(graph->arena, dims, tn_node_ints(inner, TN_ATTR_BROADCAST_DIMS)));
  }
  bool only_reshapes = tn_ints_product(shape) == tn_type_elements(inner->type) && keeps_order(inner->type.shape, dims);
  return only_reshapes ? reshape(graph, x, shape) : tn_broadcast(graph, x, shape, dims);
}

static tn_id simplify_transpose(tn_graph *graph, const tn_node *node) {
  tn_ints permutation = tn_node_ints(node, TN_ATTR_PERMUTATION);
  tn_id x = node->operands[0];
  const tn_node *inner = tn_graph_node(graph, x);
  if (inner->op == TN_OP_TRANSPOSE) {
    permutation = tn_ints_pick(graph->arena, tn_node_ints(inner, TN_ATTR_PERMUTATION), permutation);
    x = inner->operands[0];
  }
  return keeps_order(node->type.shape, permutation) ? reshape(graph, x, node->type.shape)
                                                    : tn_transpose(graph, x, permutation);
}

/* What lies within one part of a concatenation is taken from that part. */
static tn_id slice(tn_graph *graph, tn_id x, tn_ints starts, tn_ints limits, tn_ints strides) {
  const tn_node *inner = tn_graph_node(graph, x);
  int dim = (int)tn_node_int(inner, TN_ATTR_DIM);
  for (int64_t i = 0, first = 0, end; inner->op == TN_OP_CONCATENATE && i < inner->operand_count; i++, first = end) {
    end = first + tn_shape_of(graph, inner->operands[i]).at[dim];
    if (starts.at[dim] < first || limits.at[dim] > end) continue;
    return slice(graph, inner->operands[i], tn_ints_with(graph->arena, starts, dim, starts.at[dim] - first),
                 tn_ints_with(graph->arena, limits, dim, limits.at[dim] - first), strides);
  }
  return tn_slice(graph, x, starts, limits, strides);
}

/* The value whose last dimension `part` is column `column` of, whatever its shape now; or TN_NO_ID. */
static tn_id source_of_column(const tn_graph *graph, tn_id part, int column, int column_count) {
  const tn_node *slice = tn_graph_node(graph, part);
  while (slice->op == TN_OP_RESHAPE) slice = operand_of(graph, slice, 0);
  int last = slice->type.shape.count - 1;
  if (slice->op != TN_OP_SLICE || last < 0) return TN_NO_ID;
  tn_ints whole = tn_shape_of(graph, slice->operands[0]);
  bool is_column = whole.at[last] == column_count && slice->type.shape.at[last] == 1 &&
                   tn_node_ints(slice, TN_ATTR_STARTS).at[last] == column &&
                   tn_type_elements(slice->type) * column_count == tn_ints_product(whole);
  return is_column ? slice->operands[0] : TN_NO_ID;
}

/* Columns that are put back side by side, as a complex number's parts often are, make a reshape. */
static tn_id rejoin_columns(tn_graph *graph, const tn_node *node) {
  int count = node->operand_count, last = node->type.shape.count - 1;
  if (tn_node_int(node, TN_ATTR_DIM) != last || node->type.shape.at[last] != count) return TN_NO_ID;
  tn_id source = source_of_column(graph, node->operands[0], 0, count);
  for (int i = 1; i < count; i++) {
    if (source_of_column(graph, node->operands[i], i, count) != source) return TN_NO_ID;
  }
  return source == TN_NO_ID ? TN_NO_ID : reshape(graph, source, node->type.shape);
}

static tn_id simplify_concatenate(tn_graph *graph, const tn_node *node) {
  tn_id rejoined = rejoin_columns(graph, node);
  if (rejoined != TN_NO_ID) return rejoined;
  int dim = (int)tn_node_int(node, TN_ATTR_DIM), count = 0;
  tn_id *parts = TN_NEW(graph->arena, tn_id, node->operand_count);
  for (int i = 0; i < node->operand_count; i++) {
    if (tn_elements_of(graph, node->operands[i]) > 0) parts[count++] = node->operands[i];
  }
  /* A longer one is made in stages. */
  for (int most = tn_view_has_equal_parts(graph, node) ? TN_MOST_STACKED_PARTS : TN_MOST_SELECTED_PARTS; count > most;
       most = TN_MOST_SELECTED_PARTS) {
    int joined = 0;
    for (int first = 0; first < count; first += most)
      parts[joined++] = tn_copy(graph, tn_concatenate(graph, parts + first, (int)tn_min(most, count - first), dim));
    count = joined;
  }
  return tn_concatenate(graph, parts, count, dim);
}

static tn_id simplify_dynamic_slice(tn_graph *graph, const tn_node *node) {
  tn_box box = {{tn_find_window_starts(graph, node), node->type.shape.count}, node->type.shape};
  return box.starts.at ? tn_slice_box(graph, node->operands[0], box) : TN_NO_ID;
}

/* An operand that is a broadcast or a transpose, as `view` says, if each other one is the same view of the same shape
 * or can be broadcast to any shape. Otherwise NULL. */
static const tn_node *find_shared_view(const tn_graph *graph, const tn_node *node, tn_op view) {
  tn_attr_key dims = tn_ops[view].attrs[0];
  const tn_node *shared = NULL;
  for (int i = 0; i < node->operand_count; i++) {
    const tn_node *operand = operand_of(graph, node, i);
    if (is_splat(operand) || (view == TN_OP_TRANSPOSE && operand->op == TN_OP_BROADCAST)) continue;
    if (operand->op != view) return NULL;
    if (!shared) shared = operand;
    bool is_alike = tn_ints_equal(tn_shape_of(graph, operand->operands[0]), tn_shape_of(graph, shared->operands[0])) &&
                    tn_ints_equal(tn_node_ints(operand, dims), tn_node_ints(shared, dims));
    if (!is_alike) return NULL;
  }
  return shared;
}

/* op(view(x), view(y)) = view(op(x, y)). */
static tn_id sink_view(tn_graph *graph, const tn_node *node, const tn_node *view) {
  tn_ints shape = tn_shape_of(graph, view->operands[0]), dims = tn_node_ints(view, tn_ops[view->op].attrs[0]);
  tn_id operands[3];
  for (int i = 0; i < node->operand_count; i++) {
    const tn_node *operand = operand_of(graph, node, i);
    operands[i] = operand->op == view->op ? operand->operands[0] : broadcast(graph, node->operands[i], shape, dims);
  }
  tn_node inner = *node;
  inner.type.shape = shape;
  inner.types = NULL;
  inner.operands = operands;
  tn_id x = tn_graph_add(graph, &inner);
  return view->op == TN_OP_TRANSPOSE ? tn_transpose(graph, x, dims) : tn_broadcast(graph, x, node->type.shape, dims);
}

static bool has_transposed_dot(const tn_graph *graph, const tn_node *node) {
  for (int i = 0; i < node->operand_count; i++) {
    const tn_node *operand = operand_of(graph, node, i);
    if (operand->op == TN_OP_TRANSPOSE && operand_of(graph, operand, 0)->op == TN_OP_DOT) return true;
  }
  return false;
}

/* Below a broadcast, an op computes each element once. A transpose that sinks may meet its inverse, as between two
 * convolutions with their channels first; one that follows a dot stays, since the matmul's stores can do it. */
static const tn_node *find_view_to_sink(const tn_graph *graph, const tn_node *node) {
  const tn_node *view = find_shared_view(graph, node, TN_OP_BROADCAST);
  return view || has_transposed_dot(graph, node) ? view : find_shared_view(graph, node, TN_OP_TRANSPOSE);
}

/* x / 2^n = x * 2^-n, where the type holds that. */
static tn_id simplify_divide(tn_graph *graph, const tn_node *node) {
  const tn_node *divisor = operand_of(graph, node, 1);
  tn_dtype dtype = node->type.dtype;
  if (!is_splat(divisor) || !tn_dtype_is(dtype, TN_CLASS_FLOAT)) return TN_NO_ID;
  double number = tn_dtype_decode(dtype, tn_constant_bits(divisor, 0));
  int exponent;
  bool is_exact =
      fabs(frexp(number, &exponent)) == 0.5 && tn_dtype_decode(dtype, tn_dtype_encode(dtype, 1 / number)) * number == 1;
  return is_exact ? tn_mul(graph, node->operands[0], tn_splat(graph, node->type, 1 / number)) : TN_NO_ID;
}

/* An operand that leaves the other as it is. Adding +0 is not one for floats, since it turns -0 into +0. */
static bool is_neutral(const tn_node *node, const tn_node *operand) {
  bool is_float = tn_dtype_is(node->type.dtype, TN_CLASS_FLOAT);
  if (node->op == TN_OP_MULTIPLY || node->op == TN_OP_DIVIDE || node->op == TN_OP_POWER) return is_number(operand, 1);
  if (node->op == TN_OP_ADD) return is_number(operand, is_float ? -0.0 : 0.0);
  if (node->op == TN_OP_SUBTRACT || node->op == TN_OP_OR || node->op == TN_OP_XOR) return is_number(operand, 0);
  if (node->op == TN_OP_MAXIMUM) return is_float && is_number(operand, -INFINITY);
  if (node->op == TN_OP_MINIMUM) return is_float && is_number(operand, INFINITY);
  return node->op == TN_OP_AND && node->type.dtype == TN_BOOL && is_number(operand, 1);
}

/* Integers need not pass through a float type that holds them all on their way to `dtype`. Returns TN_NO_ID if `x` is
 * not such integers, perhaps rearranged. */
static tn_id convert_directly(tn_graph *graph, tn_id x, tn_dtype dtype) {
  tn_node node = *tn_graph_node(graph, x);
  if (node.op == TN_OP_RESHAPE || node.op == TN_OP_TRANSPOSE) {
    tn_id operand = convert_directly(graph, node.operands[0], dtype);
    node.operands = &operand;
    node.type.dtype = dtype;
    node.types = NULL;
    return operand == TN_NO_ID ? TN_NO_ID : tn_graph_add(graph, &node);
  }
  if (node.op != TN_OP_CONVERT || !tn_dtype_is(node.type.dtype, TN_CLASS_FLOAT)) return TN_NO_ID;
  tn_dtype from = tn_dtype_of(graph, node.operands[0]);
  bool is_exact = tn_dtype_is(from, TN_CLASS_INTEGER) && tn_dtype_bytes(node.type.dtype) > 1 &&
                  tn_dtype_holds(node.type.dtype, from);
  return is_exact ? tn_convert(graph, node.operands[0], dtype) : TN_NO_ID;
}

/* x > 0 = max(x, 0) > 0. Where the program has that ReLU, its gradient then needs only the one array. */
static tn_id compare_rectified(tn_graph *graph, const tn_node *node) {
  if (tn_node_int(node, TN_ATTR_DIRECTION) != TN_GT ||
      tn_node_int(node, TN_ATTR_COMPARE_TYPE) == TN_COMPARE_TOTAL_ORDER || !is_number(operand_of(graph, node, 1), 0))
    return TN_NO_ID;
  tn_node relu = {.op = TN_OP_MAXIMUM,
                  .type = tn_type_of(graph, node->operands[0]),
                  .operands = node->operands,
                  .operand_count = 2};
  tn_id found = tn_graph_find(graph, relu);
  return found == TN_NO_ID ? TN_NO_ID : tn_compare(graph, TN_GT, found, node->operands[1]);
}

static tn_id simplify_elementwise(tn_graph *graph, const tn_node *node) {
  const tn_id *in = node->operands;
  const tn_node *first = operand_of(graph, node, 0);
  if ((node->op == TN_OP_CONVERT || node->op == TN_OP_BITCAST) && first->type.dtype == node->type.dtype) return in[0];
  if (node->op == TN_OP_CONVERT && tn_dtype_is(node->type.dtype, TN_CLASS_FLOAT)) {
    tn_id direct = convert_directly(graph, in[0], node->type.dtype);
    if (direct != TN_NO_ID) return direct;
  }
  if (node->op == TN_OP_SELECT && (in[1] == in[2] || is_splat(first))) return is_number(first, 0) ? in[2] : in[1];
  if ((node->op == TN_OP_REAL || node->op == TN_OP_IMAG) && first->op == TN_OP_COMPLEX)
    return first->operands[node->op == TN_OP_IMAG];
  if (node->operand_count == 2) {
    if (is_neutral(node, operand_of(graph, node, 1))) return in[0];
    if (tn_op_is(node->op, TN_COMMUTES) && is_neutral(node, first)) return in[1];
    if (node->op == TN_OP_AND && (is_number(first, 0) || is_number(operand_of(graph, node, 1), 0)))
      return tn_like(graph, in[0], 0);
    if (node->op == TN_OP_POWER && is_number(operand_of(graph, node, 1), 2)) return tn_mul(graph, in[0], in[0]);
  }
  const tn_node *view = find_view_to_sink(graph, node);
  if (view) return sink_view(graph, node, view);
  if (node->op == TN_OP_COMPARE) return compare_rectified(graph, node);
  return node->op == TN_OP_DIVIDE ? simplify_divide(graph, node) : TN_NO_ID;
}

static tn_id simplify_view(tn_graph *graph, const tn_node *node) {
  tn_id x = node->operands[0];
  if (node->op == TN_OP_CONCATENATE) return simplify_concatenate(graph, node);
  if (node->op == TN_OP_PAD) {
    if (tn_elements_of(graph, x) == 0) return broadcast(graph, node->operands[1], node->type.shape, TN_NO_INTS);
    return tn_pad(graph, x, node->operands[1], tn_node_ints(node, TN_ATTR_PAD_LOW),
                  tn_node_ints(node, TN_ATTR_PAD_HIGH), tn_node_ints(node, TN_ATTR_PAD_INTERIOR));
  }
  if (is_splat(tn_graph_node(graph, x))) return respread(graph, tn_graph_node(graph, x), node->type.shape);
  if (node->op == TN_OP_RESHAPE) return reshape(graph, x, node->type.shape);
  if (node->op == TN_OP_BROADCAST)
    return broadcast(graph, x, node->type.shape, tn_node_ints(node, TN_ATTR_BROADCAST_DIMS));
  if (node->op == TN_OP_TRANSPOSE) return simplify_transpose(graph, node);
  if (node->op == TN_OP_SLICE) {
    return slice(graph, x, tn_node_ints(node, TN_ATTR_STARTS), tn_node_ints(node, TN_ATTR_LIMITS),
                 tn_node_ints(node, TN_ATTR_STRIDES));
  }
  return node->op == TN_OP_DYNAMIC_SLICE ? simplify_dynamic_slice(graph, node) : TN_NO_ID;
}

static tn_id simplify_single(tn_graph *graph, const tn_node *node) {
  if (node->op == TN_OP_CONSTANT) return simplify_constant(graph, node);
  if (node->op == TN_OP_IOTA && node->type.shape.at[tn_node_int(node, TN_ATTR_IOTA_DIM)] == 1)
    return tn_splat(graph, node->type, 0);
  if ((node->op == TN_OP_DOT || node->op == TN_OP_CONVOLUTION) &&
      (tn_elements_of(graph, node->operands[0]) == 0 || tn_elements_of(graph, node->operands[1]) == 0)) {
    return tn_splat(graph, node->type, 0);
  }
  tn_id simpler = tn_op_is(node->op, TN_VIEW) ? simplify_view(graph, node) : TN_NO_ID;
  if (simpler != TN_NO_ID && tn_graph_node(graph, simpler)->op == TN_OP_CONSTANT) return simpler;
  tn_id folded = tn_fold(graph, node);
  if (folded != TN_NO_ID) return folded;
  return tn_op_is(node->op, TN_ELEMENTWISE) ? simplify_elementwise(graph, node) : simpler;
}

static bool simplify_empty(tn_graph *graph, const tn_node *node, tn_id *out_results) {
  bool is_empty = true, reduces_nothing = node->op == TN_OP_REDUCE && tn_elements_of(graph, node->operands[0]) == 0;
  for (int i = 0; i < node->result_count; i++) is_empty &= tn_type_elements(node->types[i]) == 0;
  for (int i = 0; (is_empty || reduces_nothing) && i < node->result_count; i++) {
    out_results[i] = is_empty ? tn_splat_bits(graph, node->types[i], 0)
                              : broadcast(graph, node->operands[node->result_count + i], node->type.shape, TN_NO_INTS);
  }
  return is_empty || reduces_nothing;
}

/* A concatenation of equal parts is stored all from one point, but only if nothing follows it in its kernel. So where
 * one is only ever narrowed, its parts are narrowed instead. */
static bool narrow_parts(const tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  if (node->op != TN_OP_CONVERT || rewriter->old_uses[tn_graph_node(rewriter->old, rewriter->old_id)->operands[0]] > 1)
    return false;
  const tn_node *whole = operand_of(graph, node, 0);
  if (whole->op != TN_OP_CONCATENATE || tn_dtype_bytes(node->type.dtype) >= tn_dtype_bytes(whole->type.dtype))
    return false;
  tn_id *parts = TN_NEW(graph->arena, tn_id, whole->operand_count);
  for (int i = 0; i < whole->operand_count; i++) parts[i] = tn_convert(graph, whole->operands[i], node->type.dtype);
  out_results[0] = tn_concatenate(graph, parts, whole->operand_count, (int)tn_node_int(whole, TN_ATTR_DIM));
  return true;
}

bool tn_simplify(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  if (!node->has_effect && simplify_empty(graph, node, out_results)) return true;
  if (node->op == TN_OP_WHILE) return tn_simplify_while(rewriter, node, out_results);
  if (node->op == TN_OP_CASE) return tn_simplify_case(rewriter, node, out_results);
  if (node->op == TN_OP_SCATTER || node->op == TN_OP_DYNAMIC_UPDATE)
    return tn_simplify_update(rewriter, node, out_results);
  if (narrow_parts(rewriter, node, out_results)) return true;
  out_results[0] = node->result_count == 1 ? simplify_single(graph, node) : TN_NO_ID;
  return out_results[0] != TN_NO_ID;
}
