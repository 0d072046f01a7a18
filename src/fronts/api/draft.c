/* Reading a tensor is index arithmetic on its run: a reshape where a stride is dense, and windows where it is not.
 * Writing one that fills its run is a reshape too. Any other write is a scatter, which leaves the gaps alone. */
#include "fronts/api/draft.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

void tn_draft_fail(const tn_draft *draft, const char *format, ...) {
  tn_error cause;
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(&cause, TN_INVALID_ARGUMENT, format, arguments);
  va_end(arguments);
  tn_arena_raise(draft->graph->arena, &cause);
}

static _Noreturn void refuse_shape(const tn_draft *draft, int operand, const char *relation, tn_ints shape) {
  tn_arena *arena = draft->graph->arena;
  tn_draft_fail(draft, "expected %s to %s the shape %s, found %s", tn_draft_operand(draft, operand)->name, relation,
                tn_ints_string(arena, shape), tn_ints_string(arena, tn_draft_shape(draft, operand)));
}

void tn_draft_expect(const tn_draft *draft, int operand, tn_ints shape) {
  if (!tn_ints_equal(tn_draft_shape(draft, operand), shape)) refuse_shape(draft, operand, "have", shape);
}

value tn_draft_node(tn_op op, tn_type type, const value *operands, int operand_count, const tn_attr *attrs,
                    int attr_count) {
  tn_graph *graph = operands[0].graph;
  tn_id *ids = TN_NEW(graph->arena, tn_id, operand_count);
  for (int i = 0; i < operand_count; i++) ids[i] = operands[i].id;
  tn_node node = {.op = op,
                  .type = type,
                  .operands = ids,
                  .operand_count = operand_count,
                  .attrs = attrs,
                  .attr_count = attr_count};
  return (value){graph, tn_graph_add(graph, &node)};
}

value tn_draft_split_parts(value x) {
  if (!is_complex(x)) return x;
  tn_graph *graph = x.graph;
  tn_ints single = tn_ints_join(graph->arena, shape_of(x), TN_INTS(1));
  tn_id parts[] = {tn_reshape(graph, real_part(x).id, single), tn_reshape(graph, imag_part(x).id, single)};
  return (value){graph, tn_concatenate(graph, parts, 2, single.count - 1)};
}

value tn_draft_join_parts(value pairs) {
  tn_graph *graph = pairs.graph;
  tn_ints shape = tn_ints_slice(shape_of(pairs), 0, shape_of(pairs).count - 1);
  tn_id parts[2];
  for (int i = 0; i < 2; i++) parts[i] = tn_reshape(graph, tn_slice_dim(graph, pairs.id, shape.count, i, i + 1), shape);
  return (value){graph, tn_binary(graph, TN_OP_COMPLEX, parts[0], parts[1])};
}

/* An operand as its run holds it: the dimensions that have a stride, from the outermost in, and then any parts. */
typedef struct {
  tn_ints order, reversed; /* dimensions of the operand */
  tn_ints extents, strides_parts;
} layout;

static layout layout_of(tn_arena *arena, const tn_operand *operand) {
  enum { ROOM = TN_TENSOR_MAX_RANK + 1 };
  int64_t *order = TN_NEW(arena, int64_t, ROOM), *extents = TN_NEW(arena, int64_t, ROOM);
  int64_t *strides = TN_NEW(arena, int64_t, ROOM);
  int count = tn_operand_memory_order(operand, order), has_parts = tn_dtype_is(operand->dtype, TN_CLASS_COMPLEX);
  layout l = {{order, count}, TN_NO_INTS, {extents, count + has_parts}, {strides, count + has_parts}};
  for (int i = 0; i < count; i++) {
    extents[i] = operand->shape[order[i]];
    strides[i] = llabs(operand->strides_elems[order[i]]) << has_parts;
    if (operand->strides_elems[order[i]] < 0) l.reversed = tn_ints_join(arena, l.reversed, TN_INTS(order[i]));
  }
  extents[count] = 2;
  strides[count] = 1;
  return l;
}

/* From the first part to just past the last, over the dimensions from `first` in. */
static int64_t span_of(const layout *l, int first) {
  int64_t span = 1;
  for (int i = first; i < l->extents.count; i++) span += (l->extents.at[i] - 1) * l->strides_parts.at[i];
  return span;
}

static value row_numbers(value matrices) {
  tn_type type = {TN_I32, shape_of(matrices)};
  return (value){matrices.graph, tn_iota(matrices.graph, type, type.shape.count - 2)};
}

static value column_numbers(value matrices) {
  tn_type type = {TN_I32, shape_of(matrices)};
  return (value){matrices.graph, tn_iota(matrices.graph, type, type.shape.count - 1)};
}

static value is_diagonal(value matrices) { return compare(row_numbers(matrices), TN_EQ, column_numbers(matrices)); }

static value is_in_triangle(value matrices, int flags) {
  return compare(row_numbers(matrices), flags & TN_TENSOR_LOWER ? TN_GE : TN_LE, column_numbers(matrices));
}

static value with_real_diagonal(value x) {
  return is_complex(x) ? binary(TN_OP_COMPLEX, real_part(x), unless(is_diagonal(x), 0, imag_part(x))) : x;
}

/* Reading. */

/* Each step cuts the last dimension into the pieces that one more of the layout's dimensions steps over. */
static tn_id unfold(tn_graph *graph, tn_id run, int64_t first_parts, const layout *l) {
  tn_arena *arena = graph->arena;
  tn_id x = tn_slice_dim(graph, run, 0, first_parts, first_parts + span_of(l, 0));
  for (int i = 0; i < l->extents.count; i++) {
    int64_t piece = span_of(l, i + 1), stride = l->strides_parts.at[i];
    tn_ints ones = tn_ints_repeat(arena, 1, i + 1);
    if (stride != piece) {
      x = tn_windows(graph, x, tn_ints_with(arena, ones, i, piece), tn_ints_with(arena, ones, i, stride), ones);
    }
    x = tn_reshape(graph, x, tn_ints_join(arena, tn_ints_slice(l->extents, 0, i + 1), TN_INTS(piece)));
  }
  return tn_reshape(graph, x, l->extents);
}

value tn_draft_read_whole(const tn_draft *draft, int operand) {
  tn_graph *graph = draft->graph;
  tn_arena *arena = graph->arena;
  const tn_operand *own = tn_draft_operand(draft, operand);
  if (!own->name) return tn_draft_nothing(draft);
  tn_ints shape = tn_draft_shape(draft, operand);
  if (own->run < 0) return (value){graph, tn_splat_bits(graph, (tn_type){own->dtype, shape}, 0)};

  layout l = layout_of(arena, own);
  value x = {graph, unfold(graph, graph->parameters.at[own->run], own->first_parts, &l)};
  if (tn_dtype_is(own->dtype, TN_CLASS_COMPLEX)) x = tn_draft_join_parts(x);
  tn_ints repeated = tn_ints_others(arena, l.order, shape.count), all = tn_ints_join(arena, repeated, l.order);
  x.id =
      tn_broadcast(graph, x.id, tn_ints_pick(arena, shape, all), tn_ints_range(arena, repeated.count, l.order.count));
  x.id = tn_reverse(graph, tn_transpose(graph, x.id, tn_ints_invert(arena, all)), l.reversed);
  return own->flags & TN_TENSOR_CONJUGATED ? conjugate_of(x) : x;
}

value tn_draft_read(const tn_draft *draft, int operand) {
  value x = tn_draft_read_whole(draft, operand);
  int flags = is_nothing(x) ? 0 : tn_draft_operand(draft, operand)->flags;
  if (!(flags & TN_TRIANGLE)) return x;
  value rest = like(x, 0);
  if (flags & (TN_TENSOR_SYMMETRIC | TN_TENSOR_HERMITIAN)) rest.id = tn_transpose_matrices(x.graph, x.id);
  x = choose(is_in_triangle(x, flags), x, flags & TN_TENSOR_HERMITIAN ? conjugate_of(rest) : rest);
  if (flags & TN_TENSOR_HERMITIAN) x = with_real_diagonal(x);
  return flags & TN_TENSOR_UNIT_DIAGONAL ? unless(is_diagonal(x), 1, x) : x;
}

static value take_rows(value stack, value owners) {
  int64_t cols = shape_of(stack).at[2];
  const tn_attr attrs[] = {{TN_ATTR_OFFSET_DIMS, TN_INTS(1)},
                           {TN_ATTR_COLLAPSED_DIMS, TN_INTS(0, 1)},
                           {TN_ATTR_INDEX_MAP, TN_INTS(0)},
                           {TN_ATTR_INDEX_VECTOR_DIM, TN_INTS(1)},
                           {TN_ATTR_SLICE_SIZES, TN_INTS(1, 1, cols)}};
  return tn_draft_node(TN_OP_GATHER, (tn_type){dtype_of(stack), TN_INTS(shape_of(owners).at[0], cols)},
                       (value[]){stack, owners}, 2, attrs, TN_COUNT_OF(attrs));
}

value tn_draft_read_as(const tn_draft *draft, int operand, tn_ints shape) {
  value x = tn_draft_read(draft, operand);
  if (is_nothing(x)) return x;
  if (draft->row_owners != TN_NO_ID && shape_of(x).count == 3) x = take_rows(x, (value){x.graph, draft->row_owners});
  tn_ints own = shape_of(x);
  int added = shape.count - own.count;
  bool fits = added >= 0;
  for (int dim = 0; fits && dim < own.count; dim++) fits = own.at[dim] == 1 || own.at[dim] == shape.at[added + dim];
  if (!fits) refuse_shape(draft, operand, "broadcast to", shape);
  return (value){x.graph, tn_broadcast(x.graph, x.id, shape, tn_ints_range(x.graph->arena, added, own.count))};
}

value tn_draft_numbers(const tn_draft *draft) {
  return (value){draft->graph, draft->graph->parameters.at[draft->request->run_count]};
}

/* Writing. */

static value in_memory_order(value x, const layout *l) {
  tn_graph *graph = x.graph;
  tn_arena *arena = graph->arena;
  tn_ints all = tn_ints_join(arena, tn_ints_others(arena, l->order, shape_of(x).count), l->order);
  tn_id ordered = tn_transpose(graph, tn_reverse(graph, x.id, l->reversed), all);
  return (value){graph, tn_reshape(graph, ordered, tn_ints_slice(l->extents, 0, l->order.count))};
}

/* How many of the layout's dimensions number the pieces that are scattered; the rest are contiguous. A lone piece would
 * become an update that may rewrite its whole run, so it goes element by element, as a triangle does. */
static int count_scattered_dims(const layout *l, int flags) {
  int count = l->order.count;
  while (count > 0 && !(flags & TN_TRIANGLE) && l->strides_parts.at[count - 1] == span_of(l, count)) count--;
  if (count > 0 || flags & TN_TRIANGLE) return count;
  return l->extents.count;
}

/* `x` is the operand's value, and `parts` the same as its run will hold it. */
static tn_id scatter(const tn_draft *draft, const tn_operand *own, const layout *l, value x, value parts) {
  tn_graph *graph = draft->graph;
  tn_arena *arena = graph->arena;
  tn_id run = graph->parameters.at[own->run];
  int rank = count_scattered_dims(l, own->flags);
  tn_type type = {tn_elements_of(graph, run) <= INT32_MAX ? TN_I32 : TN_I64, tn_ints_slice(l->extents, 0, rank)};
  value starts = {graph, tn_splat(graph, type, (double)own->first_parts)};
  for (int i = 0; i < rank; i++) {
    starts = add(starts, times((value){graph, tn_iota(graph, type, i)}, (double)l->strides_parts.at[i]));
  }
  if (own->flags & TN_TRIANGLE)
    starts = choose(in_memory_order(is_in_triangle(x, own->flags), l), starts, like(starts, -1));

  /* The pieces go through memory, so that the kernel which stores them does not also read the run. */
  tn_id pieces =
      tn_reshape(graph, tn_copy(graph, parts.id), tn_ints_join(arena, type.shape, TN_INTS(span_of(l, rank))));
  tn_graph *overwrite = tn_graph_create(arena);
  tn_graph_add_parameter(overwrite, (tn_type){dtype_of(parts), TN_NO_INTS});
  tn_graph_add_result(overwrite, tn_graph_add_parameter(overwrite, (tn_type){dtype_of(parts), TN_NO_INTS}));
  tn_attr attrs[] = {{TN_ATTR_UPDATE_WINDOW_DIMS, TN_INTS(rank)},
                     {TN_ATTR_SCATTER_MAP, TN_INTS(0)},
                     {TN_ATTR_INDEX_VECTOR_DIM, TN_INTS(rank)},
                     {TN_ATTR_UNIQUE_INDICES, TN_INTS(1)}};
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_SCATTER,
                                        .type = tn_type_of(graph, run),
                                        .operands = (tn_id[]){run, starts.id, pieces},
                                        .operand_count = 3,
                                        .attrs = attrs,
                                        .attr_count = TN_COUNT_OF(attrs),
                                        .regions = (const tn_graph *[]){overwrite},
                                        .region_count = 1});
}

static value narrow(const tn_draft *draft, const tn_operand *own, value x) {
  if (is_complex(x) && !tn_dtype_is(own->dtype, TN_CLASS_COMPLEX)) {
    tn_draft_fail(draft, "the result is complex, but %s holds %s", own->name, tn_dtypes[own->dtype].name);
  }
  if (!tn_dtype_is(own->dtype, TN_CLASS_INTEGER)) return convert(x, own->dtype);
  if (tn_dtype_is(dtype_of(x), TN_CLASS_FLOAT)) return convert(unary(TN_OP_ROUND_EVEN, x), own->dtype);
  /* Converting saturates a float, but wraps an integer. */
  if (tn_dtypes[own->dtype].bits < tn_dtypes[dtype_of(x)].bits) {
    x = binary(TN_OP_MAXIMUM, x, like(x, tn_dtype_decode(own->dtype, tn_dtype_encode(own->dtype, -INFINITY))));
    x = binary(TN_OP_MINIMUM, x, like(x, tn_dtype_decode(own->dtype, tn_dtype_encode(own->dtype, INFINITY))));
  }
  return convert(x, own->dtype);
}

void tn_draft_write(tn_draft *draft, int operand, value x) {
  tn_graph *graph = draft->graph;
  const tn_operand *own = tn_draft_operand(draft, operand);
  if (is_nothing(x)) x.id = tn_splat(graph, (tn_type){own->dtype, tn_draft_shape(draft, operand)}, 0);
  tn_draft_expect(draft, operand, shape_of(x));
  x = narrow(draft, own, x);
  if (own->run < 0) return;
  if (own->flags & TN_TENSOR_CONJUGATED) x = conjugate_of(x);
  if (own->flags & TN_TENSOR_HERMITIAN) x = with_real_diagonal(x);
  layout l = layout_of(graph->arena, own);
  value parts = tn_draft_split_parts(in_memory_order(x, &l));
  int64_t count = draft->request->runs[own->run].count;
  bool fills_run = tn_ints_product(l.extents) == count && !(own->flags & TN_TRIANGLE);
  draft->updated[own->run] =
      fills_run ? tn_reshape(graph, parts.id, TN_INTS(count)) : scatter(draft, own, &l, x, parts);
}

/* Arithmetic. */

static tn_dtype complex_of(tn_dtype part) { return part == TN_F64 ? TN_C128 : TN_C64; }

value tn_draft_widen(const tn_draft *draft, value x) {
  return convert(x, is_complex(x) ? complex_of(draft->request->wide) : draft->request->wide);
}

/* A real factor scales each part by itself, so an infinite part does not make the other a NaN. */
value tn_draft_multiply(const tn_draft *draft, value x, value y) {
  x = tn_draft_widen(draft, x);
  y = tn_draft_widen(draft, y);
  if (is_complex(x) == is_complex(y)) return mul(x, y);
  return is_complex(x) ? by_parts(TN_OP_MULTIPLY, x, y) : by_parts(TN_OP_MULTIPLY, y, x);
}

value tn_draft_add(const tn_draft *draft, value x, value y) {
  if (is_nothing(x) || is_nothing(y)) return is_nothing(x) ? y : x;
  tn_dtype dtype = is_complex(x) || is_complex(y) ? complex_of(draft->request->wide) : draft->request->wide;
  return add(convert(x, dtype), convert(y, dtype));
}

static value number_at(const tn_draft *draft, int position, tn_ints shape) {
  tn_graph *graph = draft->graph;
  tn_id number = tn_slice_dim(graph, tn_draft_numbers(draft).id, 0, position, position + 1);
  return (value){graph, tn_broadcast(graph, tn_reshape(graph, number, TN_NO_INTS), shape, TN_NO_INTS)};
}

static value read_factor(const tn_draft *draft, int factor, tn_ints shape) {
  tn_factor_kind kind = draft->request->factors[factor].kind;
  if (kind == TN_FACTOR_TENSOR) return tn_draft_read_as(draft, draft->request->factors[factor].operand, shape);
  value real = number_at(draft, 2 * factor, shape);
  return kind == TN_FACTOR_REAL ? real : binary(TN_OP_COMPLEX, real, number_at(draft, 2 * factor + 1, shape));
}

value tn_draft_scale(const tn_draft *draft, int factor, value x) {
  tn_factor_kind kind = draft->request->factors[factor].kind;
  if (is_nothing(x) || kind == TN_FACTOR_ZERO) return tn_draft_nothing(draft);
  return kind == TN_FACTOR_ONE ? x : tn_draft_multiply(draft, read_factor(draft, factor, shape_of(x)), x);
}

value tn_draft_scale_beta(const tn_draft *draft, int factor, value x) {
  value scaled = tn_draft_scale(draft, factor, x);
  if (is_nothing(scaled) || draft->request->factors[factor].kind != TN_FACTOR_TENSOR) return scaled;
  return unless(is_zero(read_factor(draft, factor, shape_of(x))), 0, scaled);
}

tn_program tn_draft_program(tn_arena *arena, const void *context) {
  const tn_request *request = context;
  tn_draft draft = {.request = request, .graph = tn_graph_create(arena), .row_owners = TN_NO_ID};
  tn_graph *graph = draft.graph;
  bool *is_written = TN_NEW(arena, bool, request->run_count + 1);
  for (int i = 0; i < request->run_count; i++) {
    tn_graph_add_parameter(graph, (tn_type){request->runs[i].dtype, TN_INTS(request->runs[i].count)});
    is_written[i] = request->runs[i].is_written;
  }
  if (request->number_count > 0) {
    tn_graph_add_parameter(graph, (tn_type){request->number_dtype, TN_INTS(request->number_count)});
  }
  request->build(&draft);
  for (int i = 0; i < request->run_count; i++) {
    if (is_written[i]) tn_graph_add_result(graph, draft.updated[i]);
  }
  return (tn_program){.name = request->name,
                      .graph = graph,
                      .donated = is_written,
                      .updates_in_place = true,
                      .is_on_host = TN_NEW(arena, bool, graph->parameters.count + graph->results.count)};
}
