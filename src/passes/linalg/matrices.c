#include "passes/linalg/matrices.h"

#include "base/numbers.h"
#include "kernel/routine.h"
#include "passes/passes.h"

static tn_ints shape_with(value x, int dim, int64_t count) {
  return tn_ints_with(x.graph->arena, shape_of(x), dim, count);
}

value tn_matrices_from(tn_graph *graph, tn_id x, int64_t rows, int64_t cols) {
  value matrices = reshape((value){graph, x}, TN_INTS(tn_elements_of(graph, x) / (rows * cols), rows, cols));
  return tn_dtypes[dtype_of(matrices)].bits < 32 ? convert(matrices, TN_F32) : matrices;
}

value tn_matrices_of(tn_graph *graph, tn_id x) {
  tn_ints shape = tn_shape_of(graph, x);
  return tn_matrices_from(graph, x, shape.at[shape.count - 2], shape.at[shape.count - 1]);
}

tn_id tn_matrices_to(value x, tn_type type) { return reshape(convert(x, type.dtype), type.shape).id; }

value tn_matrices_resize(value x, int64_t rows, int64_t cols) {
  tn_graph *graph = x.graph;
  int64_t kept_rows = tn_min(rows, extent(x, ROWS)), kept_cols = tn_min(cols, extent(x, COLS));
  tn_ints zeros = TN_INTS(0, 0, 0);
  tn_id kept = tn_slice(graph, x.id, zeros, TN_INTS(extent(x, BATCH), kept_rows, kept_cols), TN_INTS(1, 1, 1));
  tn_id zero = tn_scalar(graph, dtype_of(x), 0);
  return (value){graph, tn_pad(graph, kept, zero, zeros, TN_INTS(0, rows - kept_rows, cols - kept_cols), zeros)};
}

value tn_matrices_indices(value x, int dim) {
  tn_ints shape = tn_ints_with(x.graph->arena, TN_INTS(1, 1, 1), dim, extent(x, dim));
  return (value){x.graph, tn_iota(x.graph, (tn_type){TN_I64, shape}, dim)};
}

value tn_matrices_identity(value x) { return unless(tn_matrices_compare_places(x, 0, TN_EQ), 1, like(x, 0)); }

value tn_matrices_compare_places(value x, int64_t shift, tn_direction direction) {
  value rows = tn_matrices_indices(x, ROWS);
  return compare(shift == 0 ? rows : plus(rows, (double)shift), direction, tn_matrices_indices(x, COLS));
}

value tn_matrices_at(value x, value rows, value cols) {
  value column = reshape(x, TN_INTS(extent(x, BATCH), extent(x, ROWS) * extent(x, COLS), 1));
  return tn_matrices_reorder(column, add(times(rows, (double)extent(x, COLS)), cols));
}

value tn_matrices_diagonal(value x, int64_t shift) {
  value rows = tn_matrices_indices(x, ROWS), cols = plus(rows, (double)shift);
  return unless(either(is(cols, TN_LT, 0), is(cols, TN_GE, (double)extent(x, COLS))), 0, tn_matrices_at(x, rows, cols));
}

value tn_matrices_shift(value x, int dim, int64_t count, double number) {
  return (value){x.graph, tn_pad_dim(x.graph, x.id, tn_scalar(x.graph, dtype_of(x), number), dim, count, -count)};
}

value tn_matrices_put(value x, int64_t row, int64_t col, value block) {
  const int64_t places[] = {0, row, col};
  tn_id starts[3];
  for (int dim = 0; dim < 3; dim++) starts[dim] = tn_scalar(x.graph, TN_I64, (double)places[dim]);
  return (value){x.graph, tn_dynamic_update(x.graph, x.id, block.id, starts)};
}

value tn_matrices_take(value x, int dim, value first, int64_t count) {
  tn_id zero = like(first, 0).id, starts[] = {zero, zero, zero};
  starts[dim] = first.id;
  return (value){x.graph, tn_dynamic_slice(x.graph, x.id, starts, shape_with(x, dim, count))};
}

value tn_matrices_replace(value x, int dim, value first, value part) {
  tn_id zero = like(first, 0).id, starts[] = {zero, zero, zero};
  starts[dim] = first.id;
  return (value){x.graph, tn_dynamic_update(x.graph, x.id, part.id, starts)};
}

value tn_matrices_reorder(value x, value order) {
  order = stretch(order, span(span(x, ROWS, 0, 1), COLS, 0, 1));
  tn_attr attrs[] = {{TN_ATTR_OFFSET_DIMS, TN_INTS(COLS)},
                     {TN_ATTR_COLLAPSED_DIMS, TN_INTS(ROWS)},
                     {TN_ATTR_OPERAND_BATCH_DIMS, TN_INTS(BATCH)},
                     {TN_ATTR_INDEX_BATCH_DIMS, TN_INTS(BATCH)},
                     {TN_ATTR_INDEX_MAP, TN_INTS(ROWS)},
                     {TN_ATTR_INDEX_VECTOR_DIM, TN_INTS(COLS)},
                     {TN_ATTR_SLICE_SIZES, TN_INTS(1, 1, extent(x, COLS))}};
  tn_node node = {.op = TN_OP_GATHER,
                  .type = {dtype_of(x), shape_with(x, ROWS, extent(order, ROWS))},
                  .operands = (const tn_id[]){x.id, order.id},
                  .operand_count = 2,
                  .attrs = attrs,
                  .attr_count = TN_COUNT_OF(attrs)};
  return (value){x.graph, tn_graph_add(x.graph, &node)};
}

value tn_matrices_ranks(value numbers) {
  value others = transpose(numbers);
  value is_earlier = compare(tn_matrices_indices(others, COLS), TN_LT, tn_matrices_indices(numbers, ROWS));
  value comes_before = choose(is_earlier, compare(others, TN_LE, numbers), compare(others, TN_LT, numbers));
  return tn_matrices_reduce(TN_OP_ADD, convert(comes_before, dtype_of(numbers)), COLS);
}

value tn_matrices_invert_order(value places) {
  value others = transpose(convert(places, TN_I64));
  value is_elsewhere = compare(others, TN_NE, tn_matrices_indices(places, ROWS));
  return tn_matrices_reduce(TN_OP_ADD, unless(is_elsewhere, 0, tn_matrices_indices(others, COLS)), COLS);
}

value tn_matrices_reduce(tn_op op, value x, int dim) {
  return reshape((value){x.graph, tn_reduce(x.graph, op, x.id, TN_INTS(dim))}, shape_with(x, dim, 1));
}

value tn_matrices_sizes(value x) {
  value real = absolute(real_part(x));
  return is_complex(x) ? binary(TN_OP_MAXIMUM, real, absolute(imag_part(x))) : real;
}

value tn_matrices_squares(value x) {
  value real = mul(real_part(x), real_part(x));
  return is_complex(x) ? add(real, mul(imag_part(x), imag_part(x))) : real;
}

value tn_matrices_scale(value x) {
  value size = tn_matrices_reduce(TN_OP_MAXIMUM, tn_matrices_reduce(TN_OP_MAXIMUM, tn_matrices_sizes(x), COLS), ROWS);
  size = larger(size, like(size, least_normal_of(x)));
  tn_dtype bits = is_double(x) ? TN_U64 : TN_U32;
  return bitcast(binary(TN_OP_AND, bitcast(size, bits), bitcast(like(size, INFINITY), bits)), dtype_of(size));
}

value tn_matrices_spoil(value test, value x) {
  value real = unless(test, NAN, real_part(x));
  return is_complex(x) ? binary(TN_OP_COMPLEX, real, unless(test, NAN, imag_part(x))) : real;
}

static value contract(value x, value y, int y_dim) {
  tn_dot_form form = {TN_INTS(BATCH), TN_INTS(BATCH), TN_INTS(COLS), TN_INTS(y_dim), TN_PRECISION_HIGHEST};
  return (value){x.graph, tn_dot(x.graph, x.id, y.id, &form, dtype_of(x))};
}

value tn_matrices_matmul(value x, value y) { return contract(x, y, ROWS); }
value tn_matrices_inner_products(value x, value y) { return contract(x, conjugate_of(y), COLS); }

void tn_matrices_expand(tn_rewriter *rewriter, tn_node node, value *out_results) {
  tn_id *results = TN_NEW(rewriter->graph->arena, tn_id, node.result_count);
  node.type = node.types[0];
  tn_expand(rewriter, &node, results);
  for (int i = 0; i < node.result_count; i++) out_results[i] = (value){rewriter->graph, results[i]};
}

value tn_matrices_reflector_product(tn_rewriter *rewriter, value packed, value taus, int64_t cols) {
  value product = tn_matrices_resize(packed, extent(packed, ROWS), cols);
  tn_node node = {.op = TN_OP_REFLECTOR_PRODUCT,
                  .operands = (const tn_id[]){product.id, taus.id},
                  .operand_count = 2,
                  .types = (const tn_type[]){tn_type_of(product.graph, product.id)},
                  .result_count = 1};
  tn_matrices_expand(rewriter, node, &product);
  return product;
}

value tn_matrices_solve_unit(tn_rewriter *rewriter, value a, bool is_lower, value b) {
  tn_attr attrs[] = {{TN_ATTR_LEFT_SIDE, TN_INTS(1)},
                     {TN_ATTR_LOWER, TN_INTS(is_lower)},
                     {TN_ATTR_UNIT_DIAGONAL, TN_INTS(1)},
                     {TN_ATTR_TRANSPOSE_A, TN_INTS(TN_SOLVE_PLAIN)}};
  tn_node solve = {.op = TN_OP_TRIANGULAR_SOLVE,
                   .type = tn_type_of(b.graph, b.id),
                   .operands = (const tn_id[]){a.id, b.id},
                   .operand_count = 2,
                   .attrs = attrs,
                   .attr_count = TN_COUNT_OF(attrs)};
  tn_expand(rewriter, &solve, &b.id);
  return b;
}

bool tn_matrices_are_routed(const tn_rewriter *rewriter, value x) {
  const tn_target *target = rewriter->context;
  return tn_runs_routines(target) && (!is_complex(x) || target->dialect == TN_DIALECT_CPU);
}

/* From real parts and then imaginary ones, along the columns. */
static value join_halves(value x) {
  int64_t half = extent(x, COLS) / 2;
  return binary(TN_OP_COMPLEX, span(x, COLS, 0, half), span_from(x, COLS, half));
}

bool tn_matrices_route_panel(const tn_rewriter *rewriter, tn_op op, value panel, value *out_results) {
  const tn_target *target = rewriter->context;
  int64_t batch = extent(panel, BATCH), steps = extent(panel, ROWS), length = extent(panel, COLS);
  if (!tn_matrices_are_routed(rewriter, panel)) return false;
  if (target->dialect != TN_DIALECT_CPU && length > TN_GPU_PANEL_ROWS) return false;
  bool has_parts = is_complex(panel), has_pairs = has_parts && op == TN_OP_QR_PANEL;
  if (has_parts) panel = reshape(join(real_part(panel), COLS, imag_part(panel)), TN_INTS(batch, steps, 2, length));
  tn_type types[] = {tn_type_of(panel.graph, panel.id),
                     {op == TN_OP_LU_PANEL ? TN_I32 : dtype_of(panel), TN_INTS(batch, steps, 1 + has_pairs)},
                     {TN_I32, TN_INTS(batch, length, 1)}};
  tn_node node = {.op = op,
                  .operands = &panel.id,
                  .operand_count = 1,
                  .types = types,
                  .result_count = op == TN_OP_LU_PANEL ? 3 : 2};
  tn_id first = tn_graph_add(panel.graph, &node);
  for (int i = 0; i < node.result_count; i++) out_results[i] = (value){panel.graph, first + (tn_id)i};
  if (has_parts) out_results[0] = join_halves(reshape(out_results[0], TN_INTS(batch, steps, 2 * length)));
  if (has_pairs) out_results[1] = join_halves(out_results[1]);
  return true;
}

/* The parameters of a new region: the trip's number, and then the variables. */
static value *open_region(const value *variables, int count) {
  const tn_graph *outer = variables[0].graph;
  tn_graph *region = tn_graph_create(outer->arena);
  region->location = outer->location;
  value *parameters = TN_NEW(outer->arena, value, count + 1);
  for (int i = 0; i <= count; i++) {
    tn_type type = i == 0 ? (tn_type){TN_I64, TN_NO_INTS} : tn_type_of(outer, variables[i - 1].id);
    parameters[i] = (value){region, tn_graph_add_parameter(region, type)};
  }
  return parameters;
}

static void add_loop(tn_matrices_loop loop, bool has_flags, value *variables) {
  value *tested = open_region(variables, loop.count), goes_on = is(tested[0], TN_LT, (double)loop.trips);
  int64_t flag_count = has_flags ? tn_elements_of(variables[0].graph, variables[0].id) : 0;
  if (has_flags) {
    value flags = reshape(tested[1], TN_INTS(flag_count));
    goes_on = both(goes_on, (value){flags.graph, tn_reduce(flags.graph, TN_OP_OR, flags.id, TN_INTS(0))});
  }
  tn_graph_add_result(goes_on.graph, goes_on.id);

  value *state = open_region(variables, loop.count);
  const value *before = TN_COPY(state[0].graph->arena, value, state, loop.count + 1);
  loop.body(state[0], state + 1);
  for (int i = 1; flag_count > 1 && i <= loop.state_count; i++) state[i] = choose(before[1], state[i], before[i]);
  state[0] = plus(state[0], 1);
  for (int i = 0; i <= loop.state_count; i++) tn_graph_add_result(state[0].graph, state[i].id);

  tn_graph *graph = variables[0].graph;
  tn_id *operands = TN_NEW(graph->arena, tn_id, loop.count + 1);
  operands[0] = tn_scalar(graph, TN_I64, 0);
  for (int i = 0; i < loop.count; i++) operands[i + 1] = variables[i].id;
  tn_id counter = tn_while(graph, operands, goes_on.graph, state[0].graph);
  for (int i = 0; i < loop.state_count; i++) variables[i].id = counter + 1 + (tn_id)i;
}

void tn_matrices_repeat(tn_matrices_loop loop, value *variables) { add_loop(loop, false, variables); }
void tn_matrices_iterate(tn_matrices_loop loop, value *variables) { add_loop(loop, true, variables); }
