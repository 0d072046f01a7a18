/* From dots to what kernels compute.
 *
 * A dot whose operands are each used many times becomes a matmul. One that is bound by memory or too small to fill a
 * tile, a matrix-vector product for instance, becomes a multiplication and a sum, which fuse with their neighbours. */

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/gemm.h"
#include "kernel/lower/convert.h"
#include "kernel/lower/view.h"
#include "passes/fuse/fuse.h"
#include "passes/gemm/load_hooks.h"
#include "passes/passes.h"

enum {
  LEAST_K = 5,
  MOST_FOLLOWED_OPS = 6,
  GPU_LEAST_WORK = 32768, /* multiplications for each batch; below this, tiles are mostly padding */
  CPU_LEAST_WORK = 512,
  GPU_TILE_SIDE = 128,
  GPU_STEP_K = 64,
  LINE_BYTES = 128,
  MOST_THIN_PARTS = 8,
  LEAST_SPLIT_THIN_ELEMS = 1 << 20, /* fewer are loaded while the kernel before still runs */
  LEAST_THIN_PART_K = 128,
  LEAST_SAVED_LINES = 768, /* that a unit loads in the time of another launch; measured on an H200 */
  FEW_TILES = 16,
  FEW_ROWS = 16,
  LEAST_SPLIT_K = 512,   /* or half that for a few tiles of wide elements, which take more steps over it */
  LEAST_UNEVEN_K = 8192, /* repays a further launch, for what is left over */
};

/* One operand as [batch..., rows, K]. */
typedef struct {
  tn_id value;
  tn_ints free_extents;
  int64_t rows;
  bool is_k_last; /* in the memory that the dot's own operand comes from */
  tn_id scale;    /* TN_NO_ID, or what each row is still to be multiplied by, as [batch..., rows, 1] */
} side;

typedef struct {
  tn_graph *graph;
  const tn_target *target;
  tn_ints batch;
  int64_t k;
  side left, right;
  int precision;
  tn_dtype dtype; /* of the result */
} contraction;

tn_id tn_before_widening(const tn_graph *graph, tn_id x) {
  const tn_node *node = tn_graph_node(graph, x);
  bool widens = node->op == TN_OP_CONVERT && node->type.dtype == TN_F32 &&
                tn_dtype_bytes(tn_dtype_of(graph, node->operands[0])) <= 2;
  return widens && tn_dtype_is(tn_dtype_of(graph, node->operands[0]), TN_CLASS_FLOAT) ? node->operands[0] : x;
}

static tn_dtype choose_operand_dtype(const tn_graph *graph, tn_id lhs, tn_id rhs, tn_dtype result) {
  if (!tn_dtype_is(result, TN_CLASS_FLOAT) || result == TN_F64) return result;
  const tn_dtype choices[] = {TN_BF16, TN_F16, TN_F32};
  tn_dtype left = tn_dtype_of(graph, lhs), right = tn_dtype_of(graph, rhs);
  for (size_t i = 0; i < TN_COUNT_OF(choices); i++) {
    if (tn_dtype_holds(choices[i], left) && tn_dtype_holds(choices[i], right)) return choices[i];
  }
  return left == TN_F64 || right == TN_F64 ? TN_F64 : TN_F32;
}

/* The dimension that lies along memory, as far as transposes show. `x @ w.T` has one, and scales may follow it. */
static int find_fastest_dim(const tn_graph *graph, tn_id x, int depth) {
  const tn_node *node = tn_graph_node(graph, x);
  if (depth > 0 && node->op == TN_OP_TRANSPOSE)
    return tn_ints_find(tn_node_ints(node, TN_ATTR_PERMUTATION), find_fastest_dim(graph, node->operands[0], depth - 1));
  for (int i = 0; depth > 0 && tn_op_is(node->op, TN_ELEMENTWISE) && i < node->operand_count; i++) {
    const tn_node *operand = tn_graph_node(graph, node->operands[i]);
    if (operand->op != TN_OP_BROADCAST && !operand->is_splat)
      return find_fastest_dim(graph, node->operands[i], depth - 1);
  }
  int last = node->type.shape.count - 1;
  while (last > 0 && node->type.shape.at[last] == 1) last--;
  return last;
}

static side make_side(contraction *c, tn_id x, tn_ints batch_dims, tn_ints contracted_dims) {
  tn_arena *arena = c->graph->arena;
  tn_ints shape = tn_shape_of(c->graph, x);
  tn_ints free_dims = tn_ints_others(arena, tn_ints_join(arena, batch_dims, contracted_dims), shape.count);
  side made = {.free_extents = tn_ints_pick(arena, shape, free_dims), .scale = TN_NO_ID};
  made.rows = tn_ints_product(made.free_extents);
  made.is_k_last = tn_ints_contain(contracted_dims, find_fastest_dim(c->graph, x, MOST_FOLLOWED_OPS));
  c->batch = tn_ints_pick(arena, shape, batch_dims);
  c->k = tn_ints_product(tn_ints_pick(arena, shape, contracted_dims));
  x = tn_transpose(c->graph, x, tn_ints_join(arena, batch_dims, tn_ints_join(arena, free_dims, contracted_dims)));
  made.value = tn_reshape(c->graph, x, tn_ints_join(arena, c->batch, TN_INTS(made.rows, c->k)));
  return made;
}

/* Whether `x` widens bytes. */
static bool is_quantised(const tn_graph *graph, tn_id x) {
  const tn_node *node = tn_graph_node(graph, x);
  return node->op == TN_OP_CONVERT && tn_dtype_bytes(tn_dtype_of(graph, node->operands[0])) == 1;
}

static bool varies_along(const tn_graph *graph, const tn_node *broadcast, tn_ints dims) {
  tn_ints places = tn_node_ints(broadcast, TN_ATTR_BROADCAST_DIMS);
  bool varies = false;
  for (int i = 0; i < places.count; i++)
    varies |= tn_shape_of(graph, broadcast->operands[0]).at[i] > 1 && tn_ints_contain(dims, places.at[i]);
  return varies;
}

/* Quantised values times a scale that is the same all along K need only their sums scaled. */
static side make_unscaled_side(contraction *c, tn_id x, tn_ints batch_dims, tn_ints contracted_dims) {
  const tn_node *product = tn_graph_node(c->graph, x);
  for (int i = 0; i < 2 && product->op == TN_OP_MULTIPLY && tn_dtype_is(product->type.dtype, TN_CLASS_FLOAT); i++) {
    const tn_node *scale = tn_graph_node(c->graph, product->operands[1 - i]);
    if (!is_quantised(c->graph, product->operands[i]) || scale->op != TN_OP_BROADCAST ||
        varies_along(c->graph, scale, contracted_dims))
      continue;
    tn_id values = product->operands[i],
          scales = make_side(c, product->operands[1 - i], batch_dims, contracted_dims).value;
    side made = make_side(c, values, batch_dims, contracted_dims);
    made.scale = tn_slice_dim(c->graph, scales, batch_dims.count + 1, 0, 1);
    return made;
  }
  return make_side(c, x, batch_dims, contracted_dims);
}

static bool has_load_hook(const contraction *c, const side *own) {
  return tn_suits_load_hook(c->graph, c->target, own->value, own == &c->left ? c->right.rows : c->left.rows);
}

static bool lacks_matrix_unit(const contraction *c) {
  tn_dtype dtype = tn_dtype_of(c->graph, c->left.value);
  return c->target->matrix_unit == TN_MATRIX_UNIT_NONE ||
         (dtype == TN_F32 && !tn_precision_allows_rounding(c->precision, dtype));
}

/* On a GPU a few rows repay tiles only on matrix units, and over a long K. A reduction keeps their sums in registers,
 * and reads the other side once, in whatever form that is stored. It unpacks more slowly than a load hook does, though,
 * so that even one row takes a hook unless its weights need only widening. Measured on an H100. */
static bool is_thin(const contraction *c, bool only_widens) {
  const side *few = c->left.rows < c->right.rows ? &c->left : &c->right, *many = few == &c->left ? &c->right : &c->left;
  if (c->target->dialect == TN_DIALECT_CPU || few->rows > TN_MOST_SHARING_POINTS) return few->rows == 1;
  tn_dtype dtype = tn_dtype_of(c->graph, many->value);
  if (c->k <= GPU_STEP_K / 2 || lacks_matrix_unit(c)) return true;
  if (!has_load_hook(c, many)) return few->rows == 1 || tn_is_compressed(c->graph, many->value);
  return few->rows == 1 && (only_widens || tn_dtype_bytes(dtype) > 2);
}

static tn_ints sums_shape(const contraction *c) {
  tn_arena *arena = c->graph->arena;
  return tn_ints_join(arena, c->batch, tn_ints_join(arena, c->left.free_extents, c->right.free_extents));
}

/* Split-K for a thin dot whose larger operand has K across its lines. A group reads whole cache lines, so a narrow
 * operand has too few groups to keep every unit loading. */
static int64_t count_thin_parts(const contraction *c, const side *many) {
  if (c->target->dialect == TN_DIALECT_CPU || c->target->team != TN_SCOPE_NONE || many->is_k_last) return 1;
  int64_t line_elems = tn_is_compressed(c->graph, many->value)
                           ? LINE_BYTES
                           : LINE_BYTES / tn_dtype_bytes(tn_dtype_of(c->graph, many->value));
  int64_t groups = tn_ints_product(c->batch) * tn_ceil_div(many->rows, line_elems), parts = 1;
  while (2 * parts * groups <= c->target->unit_count && parts < MOST_THIN_PARTS &&
         c->k % (2 * parts * LEAST_THIN_PART_K) == 0)
    parts *= 2;
  return c->k * many->rows >= LEAST_SPLIT_THIN_ELEMS && c->k - c->k / parts >= LEAST_SAVED_LINES ? parts : 1;
}

/* The products are laid out as the larger operand is, so that the reduction is shaped for how that one is read. */
static tn_id multiply_and_sum(const contraction *c) {
  tn_graph *graph = c->graph;
  bool right_is_larger = c->right.rows >= c->left.rows;
  const side *many = right_is_larger ? &c->right : &c->left;
  int64_t batches = tn_ints_product(c->batch), parts = count_thin_parts(c, many);
  int k_dim = many->is_k_last ? 4 : right_is_larger ? 3 : 2;
  int row_dims[] = {k_dim == 2 ? 3 : 2, k_dim == 4 ? 3 : 4};
  int64_t shape[5] = {parts, batches};
  shape[row_dims[0]] = c->left.rows;
  shape[row_dims[1]] = c->right.rows;
  shape[k_dim] = c->k / parts;

  tn_dtype dtype = tn_dtype_of(graph, c->left.value), wide = dtype == TN_BOOL ? dtype : tn_compute_dtype(dtype);
  tn_id factors[2];
  for (int i = 0; i < 2; i++) {
    const side *own = i == 0 ? &c->left : &c->right;
    tn_id x = tn_reshape(graph, tn_convert(graph, own->value, wide), TN_INTS(batches, own->rows, parts, c->k / parts));
    factors[i] = tn_broadcast(graph, x, (tn_ints){shape, 5}, TN_INTS(1, row_dims[i], 0, k_dim));
  }
  tn_id sums = tn_reduce(graph, TN_OP_ADD, tn_multiply_terms(graph, factors[0], factors[1]), TN_INTS(k_dim));
  if (parts > 1) sums = tn_reduce(graph, TN_OP_ADD, sums, TN_INTS(0));
  sums = tn_reshape(graph, sums, TN_INTS(batches, c->left.rows, c->right.rows));
  for (int i = 0; i < 2; i++) {
    const side *own = i == 0 ? &c->left : &c->right;
    if (own->scale == TN_NO_ID) continue;
    tn_id scale = tn_reshape(graph, tn_convert(graph, own->scale, wide), TN_INTS(batches, own->rows));
    sums = tn_mul(graph, sums, tn_broadcast(graph, scale, tn_shape_of(graph, sums), TN_INTS(0, 1 + i)));
  }
  return tn_reshape(graph, tn_convert(graph, sums, c->dtype), sums_shape(c));
}

static tn_id add_matmul(const contraction *c, tn_id a, tn_id b, tn_type sums, tn_ints permutation) {
  sums.shape = tn_ints_pick(c->graph->arena, sums.shape, permutation);
  int64_t computed[2];
  int count = 0;
  if (has_load_hook(c, &c->left)) computed[count++] = 0;
  if (has_load_hook(c, &c->right)) computed[count++] = 1;
  return tn_graph_add(c->graph, &(tn_node){.op = TN_OP_MATMUL,
                                           .type = sums,
                                           .operands = (tn_id[]){a, b},
                                           .operand_count = 2,
                                           .attrs = (tn_attr[]){{TN_ATTR_PERMUTATION, permutation},
                                                                {TN_ATTR_PRECISION, TN_INTS(c->precision)},
                                                                {TN_ATTR_COMPUTED_OPERANDS, {computed, count}}},
                                           .attr_count = count > 0 ? 3 : 2});
}

/* `count` parts of equal K, which may leave a little of the whole over. */
typedef struct {
  int64_t count, k;
} k_split;

/* Of the splits into `least` to `most` parts of whole grains, the one that leaves the least, and then the finest. */
static k_split find_split(int64_t k, int64_t grain, int64_t least, int64_t most) {
  k_split best = {1, 0};
  for (int64_t count = most; count >= tn_max(least, 3); count--) {
    k_split own = {count, k / (count * grain) * grain};
    if (own.count * own.k > best.count * best.k) best = own;
  }
  return best;
}

/* How many tiles each unit should have. Where operands pass through registers, it takes several to hide their loads,
 * and those are worth their partial sums if the rows are few. */
static int count_residents(const contraction *c) {
  int64_t rows = tn_min(c->left.rows, c->right.rows);
  if (lacks_matrix_unit(c) && rows <= TN_THIN_ROWS) return 4;
  return !has_load_hook(c, &c->left) && !has_load_hook(c, &c->right) ? 1 : rows <= FEW_ROWS ? 4 : 2;
}

/* Split-K: a GPU matmul with too few tiles to fill the device is split along K, into parts that keep their alignment,
 * and are whole steps of a template where that costs few of them. */
static k_split choose_split(const contraction *c) {
  if (c->target->dialect == TN_DIALECT_CPU) return (k_split){1, c->k};
  int64_t tiles =
      tn_ints_product(c->batch) * tn_ceil_div(c->left.rows, GPU_TILE_SIDE) * tn_ceil_div(c->right.rows, GPU_TILE_SIDE);
  int element_bytes = tn_dtype_bytes(tn_dtype_of(c->graph, c->left.value));
  int64_t least_k = element_bytes >= 4 && tiles <= FEW_TILES ? LEAST_SPLIT_K / 2 : LEAST_SPLIT_K;
  int residents = count_residents(c);
  int64_t most = tn_min(residents * c->target->unit_count / tiles, residents * c->k / least_k);
  k_split steps = find_split(c->k, GPU_STEP_K, most - most / 4, most),
          aligned = find_split(c->k, element_bytes == 1 ? 16 : 8, 0, most);
  if (steps.count * steps.k == c->k) return steps;
  if (aligned.count * aligned.k != c->k) aligned = (k_split){1, c->k};
  return aligned.k >= LEAST_UNEVEN_K && steps.count >= 4 * aligned.count ? steps : aligned;
}

/* The matmul over the depths from `first` to `end`. */
static contraction slice_k(contraction c, int64_t first, int64_t end) {
  c.left.value = tn_slice_dim(c.graph, c.left.value, c.batch.count + 1, first, end);
  c.right.value = tn_slice_dim(c.graph, c.right.value, c.batch.count + 1, first, end);
  c.k = end - first;
  return c;
}

static tn_id split_k(const contraction *c, const side *own, int64_t parts) {
  tn_arena *arena = c->graph->arena;
  tn_id x = tn_limit_batch_dims(c->graph, own->value, TN_MAX_BATCH_DIMS - 1);
  tn_ints shape = tn_shape_of(c->graph, x);
  int rank = shape.count;
  x = tn_reshape(c->graph, x, tn_ints_join(arena, tn_ints_slice(shape, 0, rank - 1), TN_INTS(parts, c->k / parts)));
  return tn_transpose(c->graph, x,
                      tn_ints_join(arena, TN_INTS(rank - 1), tn_ints_others(arena, TN_INTS(rank - 1), rank + 1)));
}

static tn_id multiply_in_parts(const contraction *c, int64_t parts, tn_dtype total_dtype) {
  tn_arena *arena = c->graph->arena;
  tn_type sums = {tn_compute_dtype(tn_dtype_of(c->graph, c->left.value)),
                  tn_ints_join(arena, TN_INTS(parts), sums_shape(c))};
  tn_id partial = add_matmul(c, split_k(c, &c->left, parts), split_k(c, &c->right, parts), sums,
                             tn_ints_range(arena, 0, sums.shape.count));
  return tn_convert(c->graph, tn_reduce(c->graph, TN_OP_ADD, tn_convert(c->graph, partial, total_dtype), TN_INTS(0)),
                    c->dtype);
}

/* Without instructions for them, bytes are exact in bf16, and sums of their products are exact in f32 up to 2^24. So
 * K is split into parts that cannot pass that, and the parts are added as integers. */
static tn_id multiply_bytes(contraction c, tn_dtype left, tn_dtype right) {
  tn_graph *graph = c.graph;
  int value_bits = tn_dtypes[left].bits - tn_dtype_is(left, TN_CLASS_SIGNED) + tn_dtypes[right].bits -
                   tn_dtype_is(right, TN_CLASS_SIGNED);
  int64_t parts = tn_ceil_div(c.k, (int64_t)1 << (24 - value_bits)),
          k = parts * tn_round_up(tn_ceil_div(c.k, parts), 8);
  for (side *own = &c.left; own; own = own == &c.left ? &c.right : NULL) {
    tn_id zero = tn_scalar(graph, TN_BF16, 0);
    own->value = tn_pad_dim(graph, tn_convert(graph, own->value, TN_BF16), zero, c.batch.count + 1, 0, k - c.k);
  }
  c.k = k;
  return multiply_in_parts(&c, parts, tn_dtype_bytes(c.dtype) == 8 ? TN_I64 : TN_I32);
}

/* Stores run along n, so the operand that gives the result's last dimension goes on the right. */
static tn_id multiply(contraction *c, tn_ints permutation) {
  int first = c->batch.count, left_rank = c->left.free_extents.count, right_rank = c->right.free_extents.count;
  int64_t last = permutation.at[permutation.count - 1];
  if (last >= first && last < first + left_rank) {
    int64_t *swapped = TN_COPY(c->graph->arena, int64_t, permutation.at, permutation.count);
    for (int i = 0; i < permutation.count; i++)
      swapped[i] += swapped[i] < first ? 0 : swapped[i] < first + left_rank ? right_rank : -left_rank;
    permutation.at = swapped;
    side left = c->left;
    c->left = c->right;
    c->right = left;
  }
  return add_matmul(c, tn_limit_batch_dims(c->graph, c->left.value, TN_MAX_BATCH_DIMS),
                    tn_limit_batch_dims(c->graph, c->right.value, TN_MAX_BATCH_DIMS),
                    (tn_type){c->dtype, sums_shape(c)}, permutation);
}

static tn_id multiply_tiles(contraction *c, tn_ints permutation) {
  k_split parts = choose_split(c);
  if (parts.count == 1) return multiply(c, permutation);
  tn_dtype dtype = c->dtype, wide = tn_compute_dtype(tn_dtype_of(c->graph, c->left.value));
  c->dtype = wide;
  contraction head = slice_k(*c, 0, parts.count * parts.k);
  tn_id totals = multiply_in_parts(&head, parts.count, wide);
  if (head.k < c->k) {
    contraction rest = slice_k(*c, head.k, c->k);
    totals = tn_add(c->graph, totals, multiply_tiles(&rest, tn_ints_range(c->graph->arena, 0, permutation.count)));
  }
  return tn_transpose(c->graph, tn_convert(c->graph, totals, dtype), permutation);
}

/* Whether `x` holds integers of a byte or less, which converting to `dtype` leaves as they are. */
static bool is_byte(const tn_graph *graph, tn_id x, tn_dtype dtype) {
  tn_dtype own = tn_dtype_of(graph, x);
  bool is_kept = own == dtype || (tn_dtype_is(dtype, TN_CLASS_SIGNED) && tn_dtypes[dtype].bits > tn_dtypes[own].bits);
  return tn_dtype_is(own, TN_CLASS_INTEGER) && tn_dtype_bytes(own) == 1 && is_kept;
}

/* Whether a matmul can take the operands as they are. Its integer sums wrap at 32 bits. */
static bool are_native_bytes(const contraction *c, tn_id lhs, tn_id rhs) {
  bool is_float = tn_dtype_is(c->dtype, TN_CLASS_FLOAT), are_native = tn_dtype_bytes(c->dtype) <= 4;
  for (int i = 0; i < 2; i++) {
    tn_id x = i == 0 ? lhs : rhs;
    tn_dtype own = tn_dtype_of(c->graph, x);
    are_native &= tn_dtype_bytes(own) == 1 &&
                  tn_multiplies_bytes(c->target, own, tn_precision_allows_rounding(c->precision, own)) &&
                  (is_float ? tn_dtype_is(own, TN_CLASS_FLOAT) : is_byte(c->graph, x, c->dtype));
  }
  return are_native;
}

/* The dot of these operands, transposed by `permutation`. */
static tn_id lower_dot(const tn_rewriter *rewriter, const tn_node *dot, tn_id lhs, tn_id rhs, tn_ints permutation) {
  tn_graph *graph = rewriter->graph;
  tn_dot_form form = tn_dot_form_of(dot);
  contraction c = {.graph = graph, .target = rewriter->context, .precision = form.precision, .dtype = dot->type.dtype};
  tn_dtype dtype = choose_operand_dtype(graph, tn_before_widening(graph, lhs), tn_before_widening(graph, rhs), c.dtype);
  if (tn_dtype_bytes(dtype) == 2) {
    lhs = tn_before_widening(graph, lhs);
    rhs = tn_before_widening(graph, rhs);
  }
  c.left = make_side(&c, tn_convert(graph, lhs, dtype), form.lhs_batch, form.lhs_contracted);
  c.right = make_side(&c, tn_convert(graph, rhs, dtype), form.rhs_batch, form.rhs_contracted);

  double work = (double)c.left.rows * (double)c.right.rows * (double)c.k;
  contraction unscaled = c;
  unscaled.left = make_unscaled_side(&unscaled, tn_convert(graph, lhs, dtype), form.lhs_batch, form.lhs_contracted);
  unscaled.right = make_unscaled_side(&unscaled, tn_convert(graph, rhs, dtype), form.rhs_batch, form.rhs_contracted);
  bool only_widens = is_quantised(graph, tn_view_base(graph, unscaled.left.value)) ||
                     is_quantised(graph, tn_view_base(graph, unscaled.right.value));
  bool fills_tiles = c.target->team == TN_SCOPE_NONE && !is_thin(&c, only_widens) && c.k >= LEAST_K &&
                     work >= (c.target->dialect == TN_DIALECT_CPU ? CPU_LEAST_WORK : GPU_LEAST_WORK);
  if (!fills_tiles && c.precision != TN_PRECISION_TF32) c = unscaled;
  if (c.precision == TN_PRECISION_TF32 && dtype == TN_F32 &&
      !(fills_tiles && tn_has_tensor_cores(c.target, dtype, true))) {
    c.left.value = tn_round_to_tf32(graph, c.left.value);
    c.right.value = tn_round_to_tf32(graph, c.right.value);
  }
  bool are_bytes = tn_dtype_is(dtype, TN_CLASS_INTEGER) && is_byte(graph, lhs, dtype) && is_byte(graph, rhs, dtype);
  if (fills_tiles && c.dtype != TN_BOOL && are_native_bytes(&c, lhs, rhs)) {
    c.left = make_side(&c, lhs, form.lhs_batch, form.lhs_contracted);
    c.right = make_side(&c, rhs, form.rhs_batch, form.rhs_contracted);
    return multiply_tiles(&c, permutation);
  }
  if (fills_tiles && are_bytes)
    return tn_transpose(graph, multiply_bytes(c, tn_dtype_of(graph, lhs), tn_dtype_of(graph, rhs)), permutation);
  if (!fills_tiles || !tn_dtype_is(dtype, TN_CLASS_FLOAT))
    return tn_transpose(graph, multiply_and_sum(&c), permutation);
  return multiply_tiles(&c, permutation);
}

/* The bounds with the first group reaching back to 0, and the last on to `length`. */
static tn_id cover_rows(tn_graph *graph, tn_id bounds, int64_t length) {
  int64_t count = tn_elements_of(graph, bounds);
  tn_id inner = tn_slice_dim(graph, tn_reshape(graph, bounds, TN_INTS(count)), 0, 1, count - 1);
  inner = tn_pad_dim(graph, inner, tn_scalar(graph, TN_I64, 0), 0, 1, 0);
  inner = tn_pad_dim(graph, inner, tn_scalar(graph, TN_I64, (double)length), 0, 0, 1);
  return tn_reshape(graph, inner, tn_shape_of(graph, bounds));
}

static tn_id clear_rows_outside(tn_graph *graph, tn_id sums, tn_id bounds) {
  int64_t count = tn_elements_of(graph, bounds);
  tn_id row = tn_iota(graph, (tn_type){TN_I64, tn_shape_of(graph, sums)}, 0);
  bounds = tn_reshape(graph, bounds, TN_INTS(count));
  tn_id first = tn_reshape(graph, tn_slice_dim(graph, bounds, 0, 0, 1), TN_NO_INTS);
  tn_id end = tn_reshape(graph, tn_slice_dim(graph, bounds, 0, count - 1, count), TN_NO_INTS);
  tn_id is_inside =
      tn_binary(graph, TN_OP_AND, tn_compare(graph, TN_GE, row, first), tn_compare(graph, TN_LT, row, end));
  return tn_select(graph, is_inside, sums, tn_like(graph, sums, 0));
}

static tn_id lower_ragged_dot(tn_graph *graph, const tn_target *target, const tn_node *dot) {
  tn_id operands[] = {dot->operands[0], dot->operands[1], dot->operands[2]};
  tn_ragged ragged = tn_shape_of(graph, operands[1]).count > 2 ? TN_RAGGED_ROWS : TN_RAGGED_K;
  tn_dtype dtype = choose_operand_dtype(graph, operands[0], operands[1], dot->type.dtype);
  int64_t precision = tn_node_int(dot, TN_ATTR_PRECISION), groups = tn_shape_of(graph, operands[2]).at[0];
  for (int i = 0; i < 2; i++) {
    operands[i] = tn_convert(graph, operands[i], dtype);
    if (precision == TN_PRECISION_TF32 && dtype == TN_F32 && !tn_has_tensor_cores(target, dtype, true))
      operands[i] = tn_round_to_tf32(graph, operands[i]);
    tn_ints shape = tn_shape_of(graph, operands[i]);
    if (shape.count == 2)
      operands[i] = tn_broadcast(graph, operands[i], TN_INTS(groups, shape.at[0], shape.at[1]), TN_INTS(1, 2));
  }
  bool may_leave_rows = ragged == TN_RAGGED_ROWS && tn_node_ints(dot, TN_ATTR_COVERS_ROWS).count == 0;
  if (may_leave_rows) operands[2] = cover_rows(graph, operands[2], dot->type.shape.at[0]);
  operands[2] = tn_copy(graph, operands[2]);
  const tn_attr attrs[] = {{TN_ATTR_PERMUTATION, tn_ints_range(graph->arena, 0, dot->type.shape.count)},
                           {TN_ATTR_PRECISION, TN_INTS(precision)},
                           {TN_ATTR_RAGGED, TN_INTS(ragged)},
                           {TN_ATTR_COMPUTED_OPERANDS, TN_INTS(1)}};
  bool has_hook =
      ragged == TN_RAGGED_ROWS && tn_suits_load_hook(graph, target, operands[1], dot->type.shape.at[0] / groups);
  tn_id sums = tn_graph_add(graph, &(tn_node){.op = TN_OP_MATMUL,
                                              .type = dot->type,
                                              .operands = operands,
                                              .operand_count = 3,
                                              .attrs = attrs,
                                              .attr_count = has_hook ? 4 : 3});
  return may_leave_rows ? clear_rows_outside(graph, sums, dot->operands[2]) : sums;
}

/* The old dot that the node in hand is, or is the only use of and a transpose of; else TN_NO_ID. Such a transpose goes
 * into the matmul's stores. */
static tn_id find_dot(const tn_rewriter *rewriter, tn_ints *out_permutation) {
  const tn_node *node = tn_graph_node(rewriter->old, rewriter->old_id);
  if (node->op == TN_OP_DOT) {
    *out_permutation = tn_ints_range(rewriter->graph->arena, 0, node->type.shape.count);
    return rewriter->old_id;
  }
  if (node->op != TN_OP_TRANSPOSE) return TN_NO_ID;
  *out_permutation = tn_node_ints(node, TN_ATTR_PERMUTATION);
  const tn_node *source = tn_graph_node(rewriter->old, node->operands[0]);
  if (source->op != TN_OP_DOT || rewriter->old_uses[node->operands[0]] != 1) return TN_NO_ID;
  rewriter->graph->location = source->location;
  rewriter->graph->scope = source->scope;
  return node->operands[0];
}

bool tn_lower_dots(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op == TN_OP_RAGGED_DOT) {
    out_results[0] = lower_ragged_dot(rewriter->graph, rewriter->context, node);
    return true;
  }
  tn_ints permutation;
  tn_id id = find_dot(rewriter, &permutation);
  if (id == TN_NO_ID) return false;
  const tn_node *dot = tn_graph_node(rewriter->old, id);
  out_results[0] =
      lower_dot(rewriter, dot, rewriter->new_ids[dot->operands[0]], rewriter->new_ids[dot->operands[1]], permutation);
  return true;
}
