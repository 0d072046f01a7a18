#include "graph/build.h"

#include <math.h>

#include "base/numbers.h"

/* Spell a node's lists in its initialiser. */
#define OPERANDS(...) .operands = (const tn_id[]){__VA_ARGS__}, .operand_count = TN_COUNT_OF(((tn_id[]){__VA_ARGS__}))
#define ATTRS(...) .attrs = (const tn_attr[]){__VA_ARGS__}, .attr_count = TN_COUNT_OF(((tn_attr[]){__VA_ARGS__}))

static tn_type reshaped(const tn_graph *graph, tn_id x, tn_ints shape) {
  return (tn_type){tn_dtype_of(graph, x), shape};
}

tn_id tn_constant(tn_graph *graph, tn_type type, const void *data) {
  tn_node node = {.op = TN_OP_CONSTANT, .type = type, .data = data, .is_splat = tn_type_elements(type) == 1};
  return tn_graph_add(graph, &node);
}

tn_id tn_splat_bits(tn_graph *graph, tn_type type, uint64_t bits) {
  uint64_t element[2] = {bits, 0};
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_CONSTANT, .type = type, .data = element, .is_splat = true});
}

tn_id tn_splat(tn_graph *graph, tn_type type, double number) {
  return tn_splat_bits(graph, type, tn_dtype_encode(tn_dtype_part(type.dtype), number));
}

tn_id tn_scalar(tn_graph *graph, tn_dtype dtype, double number) {
  return tn_splat(graph, (tn_type){dtype, TN_NO_INTS}, number);
}

tn_id tn_like(tn_graph *graph, tn_id x, double number) { return tn_splat(graph, tn_type_of(graph, x), number); }

tn_id tn_iota(tn_graph *graph, tn_type type, int dim) {
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_IOTA, .type = type, ATTRS({TN_ATTR_IOTA_DIM, TN_INTS(dim)})});
}

/* `node` lacks its shape, and its operands may be scalars. */
static tn_id elementwise(tn_graph *graph, tn_node node) {
  tn_id operands[3];
  for (int i = 0; i < node.operand_count; i++) {
    if (node.type.shape.count == 0) node.type.shape = tn_shape_of(graph, node.operands[i]);
  }
  for (int i = 0; i < node.operand_count; i++) {
    tn_id x = node.operands[i];
    operands[i] = tn_shape_of(graph, x).count == 0 ? tn_broadcast(graph, x, node.type.shape, TN_NO_INTS) : x;
  }
  node.operands = operands;
  return tn_graph_add(graph, &node);
}

tn_id tn_unary(tn_graph *graph, tn_op op, tn_id x) {
  tn_dtype dtype = op == TN_OP_IS_FINITE ? TN_BOOL : tn_dtype_of(graph, x);
  if (op == TN_OP_ABS || op == TN_OP_REAL || op == TN_OP_IMAG) dtype = tn_dtype_part(dtype);
  return elementwise(graph, (tn_node){.op = op, .type.dtype = dtype, OPERANDS(x)});
}

tn_id tn_binary(tn_graph *graph, tn_op op, tn_id x, tn_id y) {
  tn_dtype dtype = tn_dtype_of(graph, x);
  if (op == TN_OP_COMPLEX) dtype = dtype == TN_F64 ? TN_C128 : TN_C64;
  return elementwise(graph, (tn_node){.op = op, .type.dtype = dtype, OPERANDS(x, y)});
}

tn_id tn_multiply_terms(tn_graph *graph, tn_id x, tn_id y) {
  tn_dtype dtype = tn_dtype_of(graph, x);
  return elementwise(graph, (tn_node){.op = TN_OP_MULTIPLY,
                                      .type.dtype = dtype,
                                      OPERANDS(x, y),
                                      .attrs = (tn_attr[]){{TN_ATTR_MAY_CONTRACT, TN_INTS(1)}},
                                      .attr_count = tn_dtype_is(dtype, TN_CLASS_FLOAT)});
}

tn_id tn_ternary(tn_graph *graph, tn_op op, tn_id x, tn_id y, tn_id z) {
  return elementwise(graph, (tn_node){.op = op, .type.dtype = tn_dtype_of(graph, y), OPERANDS(x, y, z)});
}

static tn_id compare(tn_graph *graph, tn_direction direction, int type, tn_id x, tn_id y) {
  return elementwise(graph,
                     (tn_node){.op = TN_OP_COMPARE,
                               .type.dtype = TN_BOOL,
                               OPERANDS(x, y),
                               ATTRS({TN_ATTR_DIRECTION, TN_INTS(direction)}, {TN_ATTR_COMPARE_TYPE, TN_INTS(type)})});
}

tn_id tn_compare(tn_graph *graph, tn_direction direction, tn_id x, tn_id y) {
  return compare(graph, direction, TN_COMPARE_DEFAULT, x, y);
}

tn_id tn_compare_total(tn_graph *graph, tn_direction direction, tn_id x, tn_id y) {
  bool is_float = tn_dtype_is(tn_dtype_of(graph, x), TN_CLASS_FLOAT);
  return compare(graph, direction, is_float ? TN_COMPARE_TOTAL_ORDER : TN_COMPARE_DEFAULT, x, y);
}

static tn_id retype(tn_graph *graph, tn_op op, tn_id x, tn_dtype dtype) {
  if (tn_dtype_of(graph, x) == dtype) return x;
  return elementwise(graph, (tn_node){.op = op, .type.dtype = dtype, OPERANDS(x)});
}

tn_id tn_convert(tn_graph *graph, tn_id x, tn_dtype dtype) { return retype(graph, TN_OP_CONVERT, x, dtype); }

tn_id tn_round_to_tf32(tn_graph *graph, tn_id x) {
  tn_attr attrs[] = {{TN_ATTR_EXPONENT_BITS, TN_INTS(tn_dtypes[TN_F32].exponent_bits)},
                     {TN_ATTR_MANTISSA_BITS, TN_INTS(TN_TF32_MANTISSA_BITS)}};
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_REDUCE_PRECISION,
                                        .type = tn_type_of(graph, x),
                                        .operands = &x,
                                        .operand_count = 1,
                                        .attrs = attrs,
                                        .attr_count = TN_COUNT_OF(attrs)});
}

static tn_dtype unsigned_of_width(int bits) { return bits == 1 ? TN_BOOL : tn_dtype_integer(TN_CLASS_UNSIGNED, bits); }

/* The pieces of a wide element are its bits from the lowest up. */
tn_id tn_bitcast(tn_graph *graph, tn_id x, tn_dtype dtype) {
  tn_type from = tn_type_of(graph, x);
  int from_bits = tn_dtypes[from.dtype].bits, to_bits = tn_dtypes[dtype].bits, rank = from.shape.count;
  if (from_bits == to_bits || tn_max(from_bits, to_bits) > 64) return retype(graph, TN_OP_BITCAST, x, dtype);

  tn_dtype wide = unsigned_of_width((int)tn_max(from_bits, to_bits));
  tn_id bits = retype(graph, TN_OP_BITCAST, x, unsigned_of_width(from_bits));
  if (from_bits > to_bits) {
    tn_type pieces = {wide, tn_ints_join(graph->arena, from.shape, TN_INTS(from_bits / to_bits))};
    bits = tn_broadcast(graph, bits, pieces.shape, tn_ints_range(graph->arena, 0, rank));
    tn_id shifts = tn_mul(graph, tn_iota(graph, pieces, rank), tn_splat(graph, pieces, to_bits));
    bits = tn_binary(graph, TN_OP_SHIFT_RIGHT_LOGICAL, bits, shifts);
    bits = tn_binary(graph, TN_OP_AND, bits, tn_splat_bits(graph, pieces, tn_low_bits(to_bits)));
    return retype(graph, TN_OP_BITCAST, tn_convert(graph, bits, unsigned_of_width(to_bits)), dtype);
  }
  tn_type whole = {wide, tn_ints_slice(from.shape, 0, rank - 1)};
  tn_id joined = tn_splat(graph, whole, 0);
  for (int i = 0; i < to_bits / from_bits; i++) {
    tn_id piece =
        tn_convert(graph, tn_reshape(graph, tn_slice_dim(graph, bits, rank - 1, i, i + 1), whole.shape), wide);
    piece = tn_binary(graph, TN_OP_SHIFT_LEFT, piece, tn_splat(graph, whole, i * from_bits));
    joined = i == 0 ? piece : tn_binary(graph, TN_OP_OR, joined, piece);
  }
  return retype(graph, TN_OP_BITCAST, joined, dtype);
}

static bool is_identity(tn_ints dims) {
  for (int i = 0; i < dims.count; i++) {
    if (dims.at[i] != i) return false;
  }
  return true;
}

tn_id tn_broadcast(tn_graph *graph, tn_id x, tn_ints shape, tn_ints dims) {
  if (tn_ints_equal(tn_shape_of(graph, x), shape) && is_identity(dims)) return x;
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_BROADCAST,
                                        .type = reshaped(graph, x, shape),
                                        OPERANDS(x),
                                        ATTRS({TN_ATTR_BROADCAST_DIMS, dims})});
}

tn_id tn_reshape(tn_graph *graph, tn_id x, tn_ints shape) {
  if (tn_ints_equal(tn_shape_of(graph, x), shape)) return x;
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_RESHAPE, .type = reshaped(graph, x, shape), OPERANDS(x)});
}

tn_id tn_transpose(tn_graph *graph, tn_id x, tn_ints permutation) {
  if (is_identity(permutation)) return x;
  tn_ints shape = tn_ints_pick(graph->arena, tn_shape_of(graph, x), permutation);
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_TRANSPOSE,
                                        .type = reshaped(graph, x, shape),
                                        OPERANDS(x),
                                        ATTRS({TN_ATTR_PERMUTATION, permutation})});
}

tn_id tn_slice(tn_graph *graph, tn_id x, tn_ints starts, tn_ints limits, tn_ints strides) {
  int64_t shape[TN_MAX_RANK];
  for (int i = 0; i < starts.count; i++) shape[i] = tn_ceil_div(limits.at[i] - starts.at[i], strides.at[i]);
  tn_type type = reshaped(graph, x, (tn_ints){shape, starts.count});
  if (tn_type_equal(type, tn_type_of(graph, x))) return x;
  return tn_graph_add(
      graph, &(tn_node){.op = TN_OP_SLICE,
                        .type = type,
                        OPERANDS(x),
                        ATTRS({TN_ATTR_STARTS, starts}, {TN_ATTR_LIMITS, limits}, {TN_ATTR_STRIDES, strides})});
}

tn_id tn_slice_dim(tn_graph *graph, tn_id x, int dim, int64_t start, int64_t limit) {
  tn_arena *arena = graph->arena;
  tn_ints shape = tn_shape_of(graph, x);
  return tn_slice(graph, x, tn_ints_with(arena, tn_ints_repeat(arena, 0, shape.count), dim, start),
                  tn_ints_with(arena, shape, dim, limit), tn_ints_repeat(arena, 1, shape.count));
}

tn_id tn_reverse(tn_graph *graph, tn_id x, tn_ints dims) {
  if (dims.count == 0) return x;
  return tn_graph_add(
      graph, &(tn_node){.op = TN_OP_REVERSE, .type = tn_type_of(graph, x), OPERANDS(x), ATTRS({TN_ATTR_DIMS, dims})});
}

tn_id tn_pad(tn_graph *graph, tn_id x, tn_id fill, tn_ints low, tn_ints high, tn_ints interior) {
  tn_ints from = tn_shape_of(graph, x);
  int64_t shape[TN_MAX_RANK];
  bool changes = false;
  for (int i = 0; i < from.count; i++) {
    shape[i] = low.at[i] + from.at[i] + tn_max(from.at[i] - 1, 0) * interior.at[i] + high.at[i];
    changes |= shape[i] != from.at[i] || low.at[i] != 0 || high.at[i] != 0;
  }
  if (!changes) return x;
  return tn_graph_add(
      graph, &(tn_node){.op = TN_OP_PAD,
                        .type = reshaped(graph, x, (tn_ints){shape, from.count}),
                        OPERANDS(x, fill),
                        ATTRS({TN_ATTR_PAD_LOW, low}, {TN_ATTR_PAD_HIGH, high}, {TN_ATTR_PAD_INTERIOR, interior})});
}

tn_id tn_pad_dim(tn_graph *graph, tn_id x, tn_id fill, int dim, int64_t low, int64_t high) {
  tn_arena *arena = graph->arena;
  tn_ints zeros = tn_ints_repeat(arena, 0, tn_shape_of(graph, x).count);
  return tn_pad(graph, x, fill, tn_ints_with(arena, zeros, dim, low), tn_ints_with(arena, zeros, dim, high), zeros);
}

tn_id tn_concatenate(tn_graph *graph, const tn_id *parts, int part_count, int dim) {
  if (part_count == 1) return parts[0];
  int64_t extent = 0;
  for (int i = 0; i < part_count; i++) extent += tn_shape_of(graph, parts[i]).at[dim];
  tn_ints shape = tn_ints_with(graph->arena, tn_shape_of(graph, parts[0]), dim, extent);
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_CONCATENATE,
                                        .type = reshaped(graph, parts[0], shape),
                                        .operands = parts,
                                        .operand_count = part_count,
                                        ATTRS({TN_ATTR_DIM, TN_INTS(dim)})});
}

tn_id tn_windows(tn_graph *graph, tn_id x, tn_ints sizes, tn_ints strides, tn_ints dilations) {
  tn_ints from = tn_shape_of(graph, x);
  int64_t counts[TN_MAX_RANK];
  for (int i = 0; i < from.count; i++) {
    int64_t span = sizes.at[i] == 0 ? 0 : (sizes.at[i] - 1) * dilations.at[i] + 1;
    counts[i] = span > from.at[i] ? 0 : (from.at[i] - span) / strides.at[i] + 1;
  }
  tn_ints shape = tn_ints_join(graph->arena, (tn_ints){counts, from.count}, sizes);
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_WINDOWS,
                                        .type = reshaped(graph, x, shape),
                                        OPERANDS(x),
                                        ATTRS({TN_ATTR_WINDOW_SIZES, sizes}, {TN_ATTR_WINDOW_STRIDES, strides},
                                              {TN_ATTR_WINDOW_DILATIONS, dilations})});
}

tn_id tn_copy(tn_graph *graph, tn_id x) {
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_COPY, .type = tn_type_of(graph, x), OPERANDS(x)});
}

tn_id tn_transpose_matrices(tn_graph *graph, tn_id x) {
  int rank = tn_shape_of(graph, x).count;
  return tn_transpose(
      graph, x, tn_ints_join(graph->arena, tn_ints_range(graph->arena, 0, rank - 2), TN_INTS(rank - 1, rank - 2)));
}

tn_id tn_limit_batch_dims(tn_graph *graph, tn_id x, int most) {
  tn_ints from = tn_shape_of(graph, x);
  int64_t shape[TN_MAX_RANK];
  int batch_rank = from.count - 2, count = 0, left = 0;
  for (int i = 0; i < batch_rank; i++) left += from.at[i] > 1;
  for (int i = 0; i < batch_rank; i++) {
    if (from.at[i] == 1) continue;
    if (count == 0 || count + left <= most) shape[count++] = 1;
    shape[count - 1] *= from.at[i];
    left--;
  }
  return tn_reshape(graph, x, tn_ints_join(graph->arena, (tn_ints){shape, count}, tn_ints_slice(from, batch_rank, 2)));
}

/* Adds `node` with `extra` after its operands. */
static tn_id add_with(tn_graph *graph, tn_node node, const tn_id *extra, int extra_count) {
  tn_id *operands = TN_NEW(graph->arena, tn_id, node.operand_count + extra_count);
  for (int i = 0; i < node.operand_count; i++) operands[i] = node.operands[i];
  for (int i = 0; i < extra_count; i++) operands[node.operand_count++] = extra[i];
  node.operands = operands;
  return tn_graph_add(graph, &node);
}

tn_id tn_dynamic_slice(tn_graph *graph, tn_id x, const tn_id *starts, tn_ints sizes) {
  tn_node node = {
      .op = TN_OP_DYNAMIC_SLICE, .type = reshaped(graph, x, sizes), OPERANDS(x), ATTRS({TN_ATTR_SLICE_SIZES, sizes})};
  return add_with(graph, node, starts, sizes.count);
}

tn_id tn_dynamic_update(tn_graph *graph, tn_id x, tn_id update, const tn_id *starts) {
  tn_node node = {.op = TN_OP_DYNAMIC_UPDATE, .type = tn_type_of(graph, x), OPERANDS(x, update)};
  return add_with(graph, node, starts, node.type.shape.count);
}

const int64_t *tn_find_window_starts(const tn_graph *graph, const tn_node *node) {
  bool is_update = node->op == TN_OP_DYNAMIC_UPDATE;
  tn_ints whole = tn_shape_of(graph, node->operands[0]),
          window = is_update ? tn_shape_of(graph, node->operands[1]) : node->type.shape;
  int64_t *starts = TN_NEW(graph->arena, int64_t, whole.count + 1);
  for (int dim = 0; dim < whole.count; dim++) {
    int64_t last = whole.at[dim] - window.at[dim];
    if (last > 0 && !tn_graph_is_integer(graph, node->operands[1 + is_update + dim], &starts[dim])) return NULL;
    starts[dim] = tn_clamp(starts[dim], 0, last);
  }
  return starts;
}

const tn_graph *tn_binary_region(tn_arena *arena, tn_op op, tn_dtype dtype) {
  tn_graph *region = tn_graph_create(arena);
  tn_id x = tn_graph_add_parameter(region, (tn_type){dtype, TN_NO_INTS});
  tn_id y = tn_graph_add_parameter(region, (tn_type){dtype, TN_NO_INTS});
  tn_graph_add_result(region, tn_binary(region, op, x, y));
  return region;
}

tn_op tn_region_binary_op(const tn_graph *region) {
  if (region->parameters.count != 2 || region->results.count != 1) return TN_OP_PARAMETER;
  const tn_node *node = tn_graph_node(region, region->results.at[0]);
  bool on_both = tn_op_is(node->op, TN_COMMUTES) && node->operands[0] != node->operands[1] &&
                 tn_ids_find(&region->parameters, node->operands[0]) != TN_NO_ID &&
                 tn_ids_find(&region->parameters, node->operands[1]) != TN_NO_ID;
  return on_both ? node->op : TN_OP_PARAMETER;
}

tn_id tn_reduce_with(tn_graph *graph, const tn_id *inputs, const tn_id *inits, int count, tn_ints dims,
                     const tn_graph *combiner) {
  tn_ints from = tn_shape_of(graph, inputs[0]);
  tn_ints shape = tn_ints_pick(graph->arena, from, tn_ints_others(graph->arena, dims, from.count));
  tn_type *types = TN_NEW(graph->arena, tn_type, count);
  for (int i = 0; i < count; i++) types[i] = reshaped(graph, inputs[i], shape);
  tn_node node = {.op = TN_OP_REDUCE,
                  .operands = inputs,
                  .operand_count = count,
                  .types = types,
                  .result_count = count,
                  .regions = &combiner,
                  .region_count = 1,
                  ATTRS({TN_ATTR_DIMS, dims})};
  return add_with(graph, node, inits, count);
}

tn_id tn_identity(tn_graph *graph, tn_op op, tn_dtype dtype) {
  const tn_dtype_info *info = &tn_dtypes[dtype];
  if (op == TN_OP_AND) return tn_splat_bits(graph, (tn_type){dtype, TN_NO_INTS}, tn_low_bits(info->bits));
  if (op != TN_OP_MAXIMUM && op != TN_OP_MINIMUM) return tn_scalar(graph, dtype, op == TN_OP_MULTIPLY);
  if (dtype == TN_BOOL) return tn_scalar(graph, dtype, op == TN_OP_MINIMUM);
  double most = INFINITY;
  if (info->classes == TN_CLASS_FLOAT && info->specials != TN_SPECIALS_IEEE) {
    most = 0;
    for (uint64_t bits = 0; bits < (uint64_t)1 << info->bits; bits++) most = fmax(most, tn_dtype_decode(dtype, bits));
  }
  if (op == TN_OP_MAXIMUM && dtype == TN_F8E8M0FNU) return tn_splat_bits(graph, (tn_type){dtype, TN_NO_INTS}, 0);
  return tn_scalar(graph, dtype, op == TN_OP_MINIMUM ? most : -most);
}

tn_id tn_reduce(tn_graph *graph, tn_op op, tn_id x, tn_ints dims) {
  tn_dtype dtype = tn_dtype_of(graph, x);
  tn_id init = tn_identity(graph, op, dtype);
  return tn_reduce_with(graph, &x, &init, 1, dims, tn_binary_region(graph->arena, op, dtype));
}

tn_dot_form tn_dot_form_of(const tn_node *dot) {
  tn_dot_form form = {tn_node_ints(dot, TN_ATTR_LHS_BATCH_DIMS), tn_node_ints(dot, TN_ATTR_RHS_BATCH_DIMS),
                      tn_node_ints(dot, TN_ATTR_LHS_CONTRACTED_DIMS), tn_node_ints(dot, TN_ATTR_RHS_CONTRACTED_DIMS),
                      TN_PRECISION_DEFAULT};
  tn_ints precisions = tn_node_ints(dot, TN_ATTR_PRECISION);
  if (precisions.count > 0) form.precision = (int)tn_max(precisions.at[0], precisions.at[precisions.count - 1]);
  return form;
}

static tn_ints free_extents(tn_arena *arena, tn_ints shape, tn_ints batch, tn_ints contracted) {
  return tn_ints_pick(arena, shape, tn_ints_others(arena, tn_ints_join(arena, batch, contracted), shape.count));
}

tn_id tn_dot(tn_graph *graph, tn_id lhs, tn_id rhs, const tn_dot_form *form, tn_dtype dtype) {
  tn_arena *arena = graph->arena;
  tn_ints left = tn_shape_of(graph, lhs), right = tn_shape_of(graph, rhs);
  tn_ints shape = tn_ints_pick(arena, left, form->lhs_batch);
  shape = tn_ints_join(arena, shape, free_extents(arena, left, form->lhs_batch, form->lhs_contracted));
  shape = tn_ints_join(arena, shape, free_extents(arena, right, form->rhs_batch, form->rhs_contracted));
  return tn_graph_add(
      graph, &(tn_node){.op = TN_OP_DOT,
                        .type = {dtype, shape},
                        OPERANDS(lhs, rhs),
                        ATTRS({TN_ATTR_LHS_BATCH_DIMS, form->lhs_batch}, {TN_ATTR_RHS_BATCH_DIMS, form->rhs_batch},
                              {TN_ATTR_LHS_CONTRACTED_DIMS, form->lhs_contracted},
                              {TN_ATTR_RHS_CONTRACTED_DIMS, form->rhs_contracted},
                              {TN_ATTR_PRECISION, TN_INTS(form->precision, form->precision)})});
}

tn_id tn_while(tn_graph *graph, const tn_id *operands, const tn_graph *condition, const tn_graph *body) {
  tn_type *types = TN_NEW(graph->arena, tn_type, body->results.count);
  for (uint32_t i = 0; i < body->results.count; i++) types[i] = tn_type_of(graph, operands[i]);
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_WHILE,
                                        .operands = operands,
                                        .operand_count = (int)body->parameters.count,
                                        .types = types,
                                        .result_count = (int)body->results.count,
                                        .regions = (const tn_graph *[]){condition, body},
                                        .region_count = 2});
}

tn_id tn_to_pairs(tn_graph *graph, tn_id x) {
  tn_ints single = tn_ints_join(graph->arena, tn_shape_of(graph, x), TN_INTS(1));
  tn_id parts[2];
  for (int i = 0; i < 2; i++)
    parts[i] = tn_reshape(graph, tn_unary(graph, i == 0 ? TN_OP_REAL : TN_OP_IMAG, x), single);
  return tn_concatenate(graph, parts, 2, single.count - 1);
}

tn_id tn_from_pairs(tn_graph *graph, tn_id pairs) {
  tn_ints shape = tn_ints_slice(tn_shape_of(graph, pairs), 0, tn_shape_of(graph, pairs).count - 1);
  tn_id parts[2];
  for (int i = 0; i < 2; i++) parts[i] = tn_reshape(graph, tn_slice_dim(graph, pairs, shape.count, i, i + 1), shape);
  return tn_binary(graph, TN_OP_COMPLEX, parts[0], parts[1]);
}
