/* The ops of ops.h that multiply matrices: matmuls, triangular solves, and convolutions with their gradients. */
#include <stdlib.h>

#include "base/numbers.h"
#include "fronts/api/draft.h"
#include "fronts/api/matmul_group.h"

/* Matmuls and convolutions number their operands, factors and options alike, as far as they share them. */
enum { LEFT, RIGHT, WRITTEN, ADDEND, BIAS, LEFT_SCALE, RIGHT_SCALE, RESULT_SCALE };
enum { ALPHA, BETA };
enum { ACTIVATION, ALLOWS_TF32, PASS, GROUPS, STRIDE, DILATION, BEFORE, AFTER };
enum { OPTIONS_PER_DIM = AFTER - STRIDE + 1 };

static int64_t option(const tn_draft *draft, int which) { return draft->request->options[which]; }

static void add_shared_options(tn_request *request, tn_activation activation, int allows_tf32) {
  tn_request_add_option(request, "activation", activation, TN_ACTIVATION_NONE, TN_ACTIVATION_GELU_TANH);
  tn_request_add_option(request, "allows_tf32", allows_tf32 != 0, 0, 1);
}

static int precision_of(const tn_draft *draft) {
  return option(draft, ALLOWS_TF32) ? TN_PRECISION_DEFAULT : TN_PRECISION_HIGHEST;
}

static bool has_epilogue(const tn_draft *draft) {
  const tn_request *request = draft->request;
  bool has_more = request->factors[ALPHA].kind != TN_FACTOR_ONE || option(draft, ACTIVATION) != TN_ACTIVATION_NONE;
  for (int i = ADDEND; i < request->operand_count; i++)
    has_more |= request->operands[i].name && !request->operands[i].holds_indices;
  return has_more;
}

/* Sums that are only stored may be rounded at once, which lets a matrix unit hand them over more quickly. */
static tn_dtype sum_dtype(const tn_draft *draft, value x, value y) {
  tn_dtype written = tn_draft_operand(draft, WRITTEN)->dtype;
  bool is_long = tn_dtype_bytes(draft->request->wide) == 8;
  if (is_complex(x) || is_complex(y)) return is_long ? TN_C128 : TN_C64;
  if (tn_dtype_is(dtype_of(x), TN_CLASS_BITS) && tn_dtype_is(dtype_of(y), TN_CLASS_BITS))
    return is_long ? TN_I64 : TN_I32;
  return dtype_of(x) == written && dtype_of(y) == written && !has_epilogue(draft) ? written : draft->request->wide;
}

static value activate(const tn_draft *draft, value x) {
  tn_activation activation = (tn_activation)option(draft, ACTIVATION);
  if (activation == TN_ACTIVATION_NONE || is_nothing(x)) return x;
  if (is_complex(x)) tn_draft_fail(draft, "an activation needs real numbers");
  if (activation == TN_ACTIVATION_RELU) return binary(TN_OP_MAXIMUM, x, like(x, 0));
  x = convert(x, tn_dtype_bytes(draft->request->wide) == 8 ? TN_F64 : TN_F32);
  value gate = activation == TN_ACTIVATION_GELU
                   ? unary(TN_OP_ERF, times(x, M_SQRT1_2))
                   : unary(TN_OP_TANH, times(mul(x, plus(times(mul(x, x), 0.044715), 1)), sqrt(M_2_PI)));
  return mul(times(x, 0.5), plus(gate, 1));
}

static value scale_by(const tn_draft *draft, int operand, value x) {
  if (is_nothing(x) || !tn_draft_operand(draft, operand)->name) return x;
  return tn_draft_multiply(draft, x, tn_draft_read_as(draft, operand, shape_of(x)));
}

/* activation(alpha * sums + beta * addend + bias) */
static value finish(const tn_draft *draft, value sums) {
  tn_ints shape = tn_draft_shape(draft, WRITTEN);
  value addend = tn_draft_scale_beta(draft, BETA, tn_draft_read_as(draft, ADDEND, shape));
  value total = tn_draft_add(draft, tn_draft_scale(draft, ALPHA, sums), addend);
  return activate(draft, tn_draft_add(draft, total, tn_draft_read_as(draft, BIAS, shape)));
}

/* Matmuls. */

static bool is_column_major(const tn_operand *operand) {
  if (operand->rank < 2) return false;
  int64_t between_rows = llabs(operand->strides_elems[operand->rank - 2]);
  return between_rows != 0 && between_rows < llabs(operand->strides_elems[operand->rank - 1]);
}

static value transposed(value x) { return (value){x.graph, tn_transpose_matrices(x.graph, x.id)}; }

/* One operand with the whole batch, and with its matrices the way round that memory has them. */
typedef struct {
  value x;
  tn_ints free_extent; /* none for a vector */
  int depth_dim;
} side;

static side read_side(const tn_draft *draft, int operand, tn_ints batch) {
  tn_ints shape = tn_draft_shape(draft, operand);
  int rank = (int)tn_min(shape.count, 2);
  tn_ints matrix = tn_ints_slice(shape, shape.count - rank, rank);
  side own = {tn_draft_read_as(draft, operand, tn_ints_join(draft->graph->arena, batch, matrix)),
              tn_ints_slice(matrix, operand == RIGHT, rank - 1), batch.count};
  bool is_swapped = is_column_major(tn_draft_operand(draft, operand));
  if (is_swapped) own.x = transposed(own.x);
  own.depth_dim += rank == 2 && (operand == LEFT) != is_swapped;
  return own;
}

static void write_matmul(tn_draft *draft, value sums) {
  sums = scale_by(draft, RIGHT_SCALE, scale_by(draft, LEFT_SCALE, sums));
  tn_draft_write(draft, WRITTEN, scale_by(draft, RESULT_SCALE, finish(draft, sums)));
}

static void build_matmul(tn_draft *draft) {
  tn_arena *arena = draft->graph->arena;
  tn_ints a = tn_draft_shape(draft, LEFT), b = tn_draft_shape(draft, RIGHT), d = tn_draft_shape(draft, WRITTEN);
  if (a.count == 0 || b.count == 0 || a.at[a.count - 1] != b.at[tn_max(b.count - 2, 0)]) {
    tn_draft_fail(draft, "expected a to have as many columns as b has rows, found %s and %s", tn_ints_string(arena, a),
                  tn_ints_string(arena, b));
  }
  tn_ints batch = tn_ints_slice(d, 0, (int)tn_max(d.count - (a.count > 1) - (b.count > 1), 0));
  side left = read_side(draft, LEFT, batch), right = read_side(draft, RIGHT, batch);
  tn_draft_expect(draft, WRITTEN, tn_ints_join(arena, batch, tn_ints_join(arena, left.free_extent, right.free_extent)));
  tn_ints batch_dims = tn_ints_range(arena, 0, batch.count);
  tn_dot_form form = {batch_dims, batch_dims, TN_INTS(left.depth_dim), TN_INTS(right.depth_dim), precision_of(draft)};
  value sums = {draft->graph, tn_dot(draft->graph, left.x.id, right.x.id, &form, sum_dtype(draft, left.x, right.x))};
  write_matmul(draft, sums);
}

/* A tensor of lower rank is first given the dimensions that broadcasting would. */
static void transpose_operand(tn_operand *operand) {
  if (!operand->name || operand->rank == 0) return;
  if (operand->rank == 1) {
    operand->shape[1] = 1;
    operand->strides_elems[1] = 0;
    operand->rank = 2;
    return;
  }
  int64_t *lists[] = {operand->shape + operand->rank - 2, operand->strides_elems + operand->rank - 2};
  for (int i = 0; i < 2; i++) {
    int64_t first = lists[i][0];
    lists[i][0] = lists[i][1];
    lists[i][1] = first;
  }
  if (operand->flags & TN_TRIANGLE) operand->flags ^= TN_TRIANGLE;
}

/* Kernels store along rows, so a column-major result is computed as d' = b' a'. The request as the caller wrote it is
 * drafted first, and thrown away, so that a message about its shapes speaks of those. */
static void build_oriented_matmul(tn_draft *draft) {
  build_matmul(draft);
  const tn_request *given = draft->request;
  if (given->operands[LEFT].rank < 2 || given->operands[RIGHT].rank < 2 || !is_column_major(&given->operands[WRITTEN]))
    return;
  tn_request *turned = TN_COPY(draft->graph->arena, tn_request, given, 1);
  turned->operands[LEFT] = given->operands[RIGHT];
  turned->operands[RIGHT] = given->operands[LEFT];
  for (int i = 0; i < turned->operand_count; i++) transpose_operand(&turned->operands[i]);
  draft->request = turned;
  build_matmul(draft);
}

static void describe_matmul(tn_request *request, const tn_stream *stream, const tn_matmul_args *args, tn_error *err) {
  tn_request_init(request, "tn_matmul", build_oriented_matmul, stream, err);
  if (request->status == TN_OK) request->status = tn_entry_check_size(args, sizeof *args, "tn_matmul_args", err);
  if (request->status != TN_OK) return;
  tn_request_add(request, "a", args->a, TN_INPUT);
  tn_request_add(request, "b", args->b, TN_INPUT);
  tn_request_add(request, "d", args->d, TN_OUTPUT);
  tn_request_add_term(request, "c", &args->beta, args->c, args->d);
  tn_request_add(request, "bias", args->bias, TN_OPTIONAL_INPUT);
  tn_request_add(request, "a_scale", args->a_scale, TN_OPTIONAL_INPUT);
  tn_request_add(request, "b_scale", args->b_scale, TN_OPTIONAL_INPUT);
  tn_request_add(request, "d_scale", args->d_scale, TN_OPTIONAL_INPUT);
  tn_request_add_factor(request, "alpha", &args->alpha);
  tn_request_add_factor(request, "beta", &args->beta);
  add_shared_options(request, args->activation, args->allows_tf32);
}

tn_status tn_matmul(const tn_stream *stream, const tn_matmul_args *args, tn_error *err) {
  TN_ENTER(err);
  tn_request request;
  describe_matmul(&request, stream, args, err);
  return tn_request_run(&request);
}

/* Groups of matmuls. */

/* The last two operands are a tn_matmul_merger's bounds and owners. */
static void build_ragged_matmul(tn_draft *draft) {
  value a = tn_draft_read(draft, LEFT), b = transposed(tn_draft_read(draft, RIGHT));
  value bounds = tn_draft_read(draft, draft->request->operand_count - 2);
  draft->row_owners = tn_draft_read(draft, draft->request->operand_count - 1).id;
  tn_ints shape = tn_draft_shape(draft, WRITTEN);
  const tn_attr attrs[] = {{TN_ATTR_PRECISION, TN_INTS(precision_of(draft))}, {TN_ATTR_COVERS_ROWS, TN_INTS(1)}};
  write_matmul(draft, tn_draft_node(TN_OP_RAGGED_DOT, (tn_type){sum_dtype(draft, a, b), shape}, (value[]){a, b, bounds},
                                    3, attrs, TN_COUNT_OF(attrs)));
}

/* Returns false, with nothing done, if the group is no single matmul or that cannot be compiled. */
static bool run_merged(const tn_stream *stream, const tn_matmul_args *const *group, size_t count, tn_error *err,
                       tn_status *out_status) {
  tn_matmul_merger merger;
  if (!tn_matmul_merge(group, (int64_t)count, &merger)) return false;
  tn_request request;
  describe_matmul(&request, stream, &merger.args, err);
  request.name = "tn_matmul_grouped";
  if (merger.ragged != TN_RAGGED_NONE) {
    request.build = build_ragged_matmul;
    tn_request_add(&request, "bounds", &merger.bounds, TN_OPTIONAL_INDICES);
    tn_request_add(&request, "owners", merger.owners.data ? &merger.owners : NULL, TN_OPTIONAL_INDICES);
  }
  bool is_compiled = tn_request_prepare(&request) == TN_OK;
  if (is_compiled) *out_status = tn_request_run(&request);
  free(merger.bounds.data);
  return is_compiled;
}

static tn_status status_of(tn_request *request) {
  return request->status == TN_OK ? TN_OK : tn_request_prepare(request);
}

static tn_status apply_to_each(const tn_stream *stream, const tn_matmul_args *const *group, size_t count,
                               tn_status (*apply)(tn_request *), tn_error *err) {
  for (size_t i = 0; i < count; i++) {
    tn_request request;
    describe_matmul(&request, stream, group[i], err);
    if (apply(&request) == TN_OK) continue;
    tn_error_prefix(err, "matmul %zu of the group: ", i);
    return err->status;
  }
  return TN_OK;
}

/* A mistake in the shapes is left for the members to find, so that its message speaks of what the caller wrote. */
tn_status tn_matmul_grouped(const tn_stream *stream, const tn_matmul_args *const *group, size_t count, tn_error *err) {
  TN_ENTER(err);
  if (count > 0) TN_NEED(err, group);
  TN_TRY(apply_to_each(stream, group, count, status_of, err));
  tn_status status;
  if (run_merged(stream, group, count, err, &status)) return status;
  TN_TRY(apply_to_each(stream, group, count, tn_request_prepare, err));
  return apply_to_each(stream, group, count, tn_request_run, err);
}

/* Triangular solves. */

static void build_solve(tn_draft *draft) {
  tn_arena *arena = draft->graph->arena;
  int flags = tn_draft_operand(draft, LEFT)->flags;
  tn_ints shape = tn_draft_shape(draft, WRITTEN);
  if (!(flags & TN_TRIANGLE) || flags & (TN_TENSOR_SYMMETRIC | TN_TENSOR_HERMITIAN)) {
    tn_draft_fail(draft, "expected a to be flagged TN_TENSOR_LOWER or TN_TENSOR_UPPER, and not mirrored");
  }
  if (shape.count < 2)
    tn_draft_fail(draft, "expected x to be a matrix, found the shape %s", tn_ints_string(arena, shape));
  tn_draft_expect(draft, LEFT, tn_ints_with(arena, shape, shape.count - 1, shape.at[shape.count - 2]));
  value x = tn_draft_scale(draft, ALPHA, tn_draft_read_as(draft, RIGHT, shape));
  if (!is_nothing(x)) {
    value a = tn_draft_widen(draft, tn_draft_read_whole(draft, LEFT));
    tn_type type = {dtype_of(is_complex(a) ? a : tn_draft_widen(draft, x)), shape};
    tn_attr attrs[] = {{TN_ATTR_LEFT_SIDE, TN_INTS(1)},
                       {TN_ATTR_LOWER, TN_INTS((flags & TN_TENSOR_LOWER) != 0)},
                       {TN_ATTR_UNIT_DIAGONAL, TN_INTS((flags & TN_TENSOR_UNIT_DIAGONAL) != 0)},
                       {TN_ATTR_TRANSPOSE_A, TN_INTS(TN_SOLVE_PLAIN)}};
    x = tn_draft_node(TN_OP_TRIANGULAR_SOLVE, type, (value[]){convert(a, type.dtype), convert(x, type.dtype)}, 2, attrs,
                      TN_COUNT_OF(attrs));
  }
  tn_draft_write(draft, WRITTEN, x);
}

tn_status tn_triangular_solve(const tn_stream *stream, const tn_tensor *a, const tn_factor *alpha, const tn_tensor *b,
                              const tn_tensor *x, tn_error *err) {
  TN_ENTER(err);
  tn_request request;
  tn_request_init(&request, __func__, build_solve, stream, err);
  tn_request_add(&request, "a", a, TN_INPUT);
  tn_request_add(&request, "b", b, TN_INPUT);
  tn_request_add(&request, "x", x, TN_OUTPUT);
  tn_request_add_factor(&request, "alpha", alpha);
  return tn_request_run(&request);
}

/* Convolutions. Each pass is one, of the two tensors that it reads. */

enum { INPUT, FILTER, OUTPUT };

/* Which operand each of those three is, by pass. */
static const int roles[][3] = {[TN_PASS_FORWARD] = {LEFT, RIGHT, WRITTEN},
                               [TN_PASS_INPUT_GRADIENT] = {WRITTEN, RIGHT, LEFT},
                               [TN_PASS_FILTER_GRADIENT] = {LEFT, WRITTEN, RIGHT}};

/* How one spatial dimension's windows lie. */
typedef struct {
  int64_t stride, image_dilation, window_dilation, before, after;
} walk;

static void check_convolution(const tn_draft *draft, const int *role) {
  tn_arena *arena = draft->graph->arena;
  tn_ints input = tn_draft_shape(draft, role[INPUT]), filter = tn_draft_shape(draft, role[FILTER]);
  int64_t groups = option(draft, GROUPS), output[2 + TN_MAX_SPATIAL_RANK];
  bool fits = input.count > 2 && input.count <= 2 + TN_MAX_SPATIAL_RANK && filter.count == input.count &&
              input.at[1] % groups == 0 && filter.at[1] == input.at[1] / groups && filter.at[0] % groups == 0;
  for (int dim = 2; fits && dim < input.count; dim++) {
    const int64_t *own = draft->request->options + (dim - 2) * OPTIONS_PER_DIM;
    fits = filter.at[dim] > 0 && filter.at[dim] <= INT32_MAX;
    int64_t room = fits ? own[BEFORE] + input.at[dim] + own[AFTER] - (filter.at[dim] - 1) * own[DILATION] : 0;
    output[dim] = tn_ceil_div(tn_max(room, 0), own[STRIDE]);
  }
  if (!fits) {
    tn_draft_fail(draft,
                  "expected an input [batch, channels, space...] and a filter [features, channels / groups, window...] "
                  "with 1 to 3 spatial dimensions and %d groups, found %s and %s",
                  (int)groups, tn_ints_string(arena, input), tn_ints_string(arena, filter));
  }
  output[0] = input.at[0];
  output[1] = filter.at[0];
  tn_draft_expect(draft, role[OUTPUT], (tn_ints){output, input.count});
}

/* The input's gradient spreads the output's by the stride, and runs the reversed filter over it. The filter's runs the
 * output's gradient, spread likewise, over the input. */
static walk walk_along(const tn_draft *draft, const int *role, int dim) {
  const int64_t *own = draft->request->options + (dim - 2) * OPTIONS_PER_DIM;
  int64_t input = tn_draft_shape(draft, role[INPUT]).at[dim];
  int64_t window_reach = (tn_draft_shape(draft, role[FILTER]).at[dim] - 1) * own[DILATION];
  int64_t spread = (tn_draft_shape(draft, role[OUTPUT]).at[dim] - 1) * own[STRIDE] + 1;
  if (role[OUTPUT] == WRITTEN) return (walk){own[STRIDE], 1, own[DILATION], own[BEFORE], own[AFTER]};
  if (role[INPUT] == WRITTEN)
    return (walk){1, own[STRIDE], own[DILATION], window_reach - own[BEFORE], own[BEFORE] + input - spread};
  return (walk){own[DILATION], 1, own[STRIDE], own[BEFORE], window_reach + spread - own[BEFORE] - input};
}

/* From [features, channels / groups, ...] to [channels, features / groups, ...]. */
static value swap_within_groups(value filter, int64_t groups) {
  tn_graph *graph = filter.graph;
  tn_ints shape = shape_of(filter), window = tn_ints_slice(shape, 2, shape.count - 2);
  int64_t features = shape.at[0] / groups, channels = shape.at[1];
  tn_id x = tn_reshape(graph, filter.id, TN_INTS(groups, features, channels, tn_ints_product(window)));
  x = tn_transpose(graph, x, TN_INTS(0, 2, 1, 3));
  return (value){graph, tn_reshape(graph, x, tn_ints_join(graph->arena, TN_INTS(groups * channels, features), window))};
}

static value convolve(const tn_draft *draft, const int *role, value image, value kernel) {
  tn_arena *arena = draft->graph->arena;
  tn_ints shape = tn_draft_shape(draft, WRITTEN), space = tn_ints_range(arena, 2, shape.count - 2);
  int64_t steps[3][TN_MAX_SPATIAL_RANK], padding[2 * TN_MAX_SPATIAL_RANK], groups = option(draft, GROUPS);
  for (int i = 0; i < space.count; i++) {
    walk w = walk_along(draft, role, 2 + i);
    steps[0][i] = w.stride;
    steps[1][i] = w.image_dilation;
    steps[2][i] = w.window_dilation;
    padding[2 * i] = w.before;
    padding[2 * i + 1] = w.after;
  }
  bool is_reversed = role[INPUT] == WRITTEN, sums_batch = role[FILTER] == WRITTEN;
  if (is_reversed) kernel = swap_within_groups(kernel, groups);
  tn_ints outer = TN_INTS(sums_batch), summed = TN_INTS(!sums_batch);
  tn_attr attrs[] = {{TN_ATTR_WINDOW_STRIDES, {steps[0], space.count}},
                     {TN_ATTR_LHS_DILATIONS, {steps[1], space.count}},
                     {TN_ATTR_RHS_DILATIONS, {steps[2], space.count}},
                     {TN_ATTR_PADDING, {padding, 2 * space.count}},
                     {TN_ATTR_WINDOW_REVERSAL, tn_ints_repeat(arena, is_reversed, space.count)},
                     {TN_ATTR_INPUT_BATCH_DIM, outer},
                     {TN_ATTR_INPUT_FEATURE_DIM, summed},
                     {TN_ATTR_INPUT_SPATIAL_DIMS, space},
                     {TN_ATTR_KERNEL_OUTPUT_FEATURE_DIM, outer},
                     {TN_ATTR_KERNEL_INPUT_FEATURE_DIM, summed},
                     {TN_ATTR_KERNEL_SPATIAL_DIMS, space},
                     {TN_ATTR_OUTPUT_BATCH_DIM, outer},
                     {TN_ATTR_OUTPUT_FEATURE_DIM, summed},
                     {TN_ATTR_OUTPUT_SPATIAL_DIMS, space},
                     {TN_ATTR_FEATURE_GROUPS, TN_INTS(sums_batch ? 1 : groups)},
                     {TN_ATTR_BATCH_GROUPS, TN_INTS(sums_batch ? groups : 1)},
                     {TN_ATTR_PRECISION, TN_INTS(precision_of(draft))}};
  return tn_draft_node(TN_OP_CONVOLUTION, (tn_type){sum_dtype(draft, image, kernel), shape}, (value[]){image, kernel},
                       2, attrs, TN_COUNT_OF(attrs));
}

static void build_convolution(tn_draft *draft) {
  const int *role = roles[option(draft, PASS)];
  check_convolution(draft, role);
  value sums = tn_draft_nothing(draft);
  if (tn_draft_operand(draft, LEFT)->run >= 0 && tn_draft_operand(draft, RIGHT)->run >= 0) {
    sums = convolve(draft, role, tn_draft_read(draft, LEFT), tn_draft_read(draft, RIGHT));
  }
  tn_draft_write(draft, WRITTEN, finish(draft, sums));
}

static void describe_convolution(tn_request *request, const tn_convolve_args *args) {
  enum { MOST = 1 << 24 };
  add_shared_options(request, args->activation, args->allows_tf32);
  tn_request_add_option(request, "pass", args->pass, TN_PASS_FORWARD, TN_PASS_FILTER_GRADIENT);
  tn_request_add_option(request, "groups", args->groups ? args->groups : 1, 1, MOST);
  for (int i = 0; i < TN_MAX_SPATIAL_RANK; i++) {
    tn_request_add_option(request, "a stride", args->strides[i] ? args->strides[i] : 1, 1, MOST);
    tn_request_add_option(request, "a dilation", args->dilations[i] ? args->dilations[i] : 1, 1, MOST);
    tn_request_add_option(request, "a padding", args->padding_before[i], 0, MOST);
    tn_request_add_option(request, "a padding", args->padding_after[i], 0, MOST);
  }
  if (request->status != TN_OK) return;
  static const char *const names[] = {"input", "filter", "output"};
  const tn_tensor *tensors[] = {args->input, args->filter, args->output};
  int which[3] = {0};
  for (int tensor = INPUT; tensor <= OUTPUT; tensor++) which[roles[args->pass][tensor]] = tensor;
  for (int operand = LEFT; operand <= WRITTEN; operand++)
    tn_request_add(request, names[which[operand]], tensors[which[operand]], operand == WRITTEN ? TN_OUTPUT : TN_INPUT);
  tn_request_add_term(request, names[which[WRITTEN]], &args->beta, NULL, tensors[which[WRITTEN]]);
  tn_request_add(request, "bias", args->bias, TN_OPTIONAL_INPUT);
  tn_request_add_factor(request, "alpha", &args->alpha);
  tn_request_add_factor(request, "beta", &args->beta);
}

tn_status tn_convolve(const tn_stream *stream, const tn_convolve_args *args, tn_error *err) {
  TN_ENTER(err);
  tn_request request;
  tn_request_init(&request, __func__, build_convolution, stream, err);
  if (request.status == TN_OK) request.status = tn_entry_check_size(args, sizeof *args, "tn_convolve_args", err);
  if (request.status == TN_OK) describe_convolution(&request, args);
  return tn_request_run(&request);
}
