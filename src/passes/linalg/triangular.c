/* Both ops are turned into one form, in which a result's rows are found from the top: take from a row what the rows
 * above contribute, and divide it by a pivot. One loop does that for blocks of rows, so that most of the work is
 * matmuls, and a loop inside it for the rows of a block.
 *
 * Shapes are static, so each matmul runs over all rows of the result; those not yet found are 0. All matrices here
 * are [batch, rows, cols], and only the triangle that the op names is ever used. */
#include "passes/linalg/triangular.h"

#include <math.h>

#include "base/numbers.h"
#include "graph/build.h"

enum { BATCH, ROWS, COLS };
enum { MAX_BLOCK_ROWS = 32 };

/* Matrices. */

static int64_t extent(const tn_graph *graph, tn_id x, int dim) { return tn_shape_of(graph, x).at[dim]; }
static bool is_complex(const tn_graph *graph, tn_id x) { return tn_dtype_is(tn_dtype_of(graph, x), TN_CLASS_COMPLEX); }
static tn_id transpose(tn_graph *graph, tn_id x) { return tn_transpose(graph, x, TN_INTS(BATCH, COLS, ROWS)); }
static tn_id real_part(tn_graph *graph, tn_id x) { return is_complex(graph, x) ? tn_unary(graph, TN_OP_REAL, x) : x; }

static tn_id conjugate(tn_graph *graph, tn_id x) {
  if (!is_complex(graph, x)) return x;
  tn_id real = tn_unary(graph, TN_OP_REAL, x);
  return tn_binary(graph, TN_OP_COMPLEX, real, tn_unary(graph, TN_OP_NEGATE, tn_unary(graph, TN_OP_IMAG, x)));
}

/* Each element's index along `dim`. */
static tn_id indices(tn_graph *graph, tn_id x, int dim) {
  return tn_iota(graph, (tn_type){TN_I32, tn_shape_of(graph, x)}, dim);
}

/* Gives the one element of each matrix of `single` the shape of x. */
static tn_id spread(tn_graph *graph, tn_id single, tn_id x) {
  tn_id each = tn_reshape(graph, single, TN_INTS(extent(graph, x, BATCH)));
  return tn_broadcast(graph, each, tn_shape_of(graph, x), TN_INTS(BATCH));
}

static tn_id take(tn_graph *graph, tn_id x, int dim, tn_id first, int64_t count) {
  tn_id zero = tn_scalar(graph, TN_I32, 0), starts[] = {zero, zero, zero};
  starts[dim] = first;
  return tn_dynamic_slice(graph, x, starts, tn_ints_with(graph->arena, tn_shape_of(graph, x), dim, count));
}

/* `rows` less the sums of `found` rows times `weights`, which has one for each of those along `dim`. */
static tn_id eliminate(tn_graph *graph, tn_id rows, tn_id weights, int dim, tn_id found) {
  tn_dot_form form = {TN_INTS(BATCH), TN_INTS(BATCH), TN_INTS(dim), TN_INTS(ROWS), TN_PRECISION_HIGHEST};
  return tn_sub(graph, rows, tn_dot(graph, weights, found, &form, tn_dtype_of(graph, rows)));
}

/* Merges the batch dimensions, and widens to at least f32. */
static tn_id as_matrices(tn_graph *graph, tn_id x) {
  tn_ints shape = tn_shape_of(graph, x);
  int rank = shape.count;
  x = tn_reshape(graph, x,
                 TN_INTS(tn_ints_product(tn_ints_slice(shape, 0, rank - 2)), shape.at[rank - 2], shape.at[rank - 1]));
  return tn_dtypes[tn_dtype_of(graph, x)].bits < 32 ? tn_convert(graph, x, TN_F32) : x;
}

static tn_id as_result(tn_graph *graph, tn_id x, tn_type type) {
  return tn_reshape(graph, tn_convert(graph, x, type.dtype), type.shape);
}

/* Blocks. */

/* As even as can be, to need little padding. A matrix of one block is swept by single rows. */
static int64_t block_rows(int64_t n) {
  return n <= MAX_BLOCK_ROWS ? 1 : tn_ceil_div(n, tn_ceil_div(n, MAX_BLOCK_ROWS));
}

static tn_id pad_with_zeros(tn_graph *graph, tn_id x, int64_t rows, int64_t cols) {
  tn_id zero = tn_scalar(graph, tn_dtype_of(graph, x), 0);
  return tn_pad(graph, x, zero, TN_INTS(0, 0, 0), TN_INTS(0, rows, cols), TN_INTS(0, 0, 0));
}

/* Extends square matrices to whole blocks, with ones on the diagonal from row `first_one` on. */
static tn_id pad_to_blocks(tn_graph *graph, tn_id a, int64_t first_one) {
  int64_t n = extent(graph, a, ROWS), padded = tn_round_up(n, block_rows(n));
  if (first_one == padded) return a;
  a = pad_with_zeros(graph, a, padded - n, padded - n);
  tn_id row = indices(graph, a, ROWS), on_diagonal = tn_compare(graph, TN_EQ, row, indices(graph, a, COLS));
  tn_id is_late = tn_compare(graph, TN_GE, row, tn_like(graph, row, (double)first_one));
  tn_id is_one = tn_binary(graph, TN_OP_AND, on_diagonal, is_late);
  return tn_select(graph, is_one, tn_like(graph, a, 1), a);
}

/* The loop. */

/* Returns the result's rows from `first` on, given those `rows` of the source and the result so far. */
typedef tn_id row_rule(tn_graph *graph, tn_id rows, tn_id first, tn_id found, tn_id given);

enum { COUNTER, FOUND, SOURCE, GIVEN, OPERAND_COUNT };

static tn_graph *region_taking(const tn_graph *graph, const tn_id *operands) {
  tn_graph *region = tn_graph_create(graph->arena);
  region->location = graph->location;
  for (int i = 0; i < OPERAND_COUNT; i++) tn_graph_add_parameter(region, tn_type_of(graph, operands[i]));
  return region;
}

/* A result like `source`, found `step` rows at a time. `given` is for the rule. */
static tn_id sweep(tn_graph *graph, tn_id source, int64_t step, row_rule *rule, tn_id given) {
  tn_id operands[OPERAND_COUNT] = {[COUNTER] = tn_scalar(graph, TN_I32, 0), [SOURCE] = source, [GIVEN] = given};
  operands[FOUND] = tn_like(graph, source, 0);
  int64_t trips = extent(graph, source, ROWS) / step;

  tn_graph *condition = region_taking(graph, operands);
  tn_id limit = tn_scalar(condition, TN_I32, (double)trips);
  tn_graph_add_result(condition, tn_compare(condition, TN_LT, condition->parameters.at[COUNTER], limit));

  tn_graph *body = region_taking(graph, operands);
  const tn_id *in = body->parameters.at;
  tn_id first = step == 1 ? in[COUNTER] : tn_mul(body, in[COUNTER], tn_scalar(body, TN_I32, (double)step));
  tn_id rows = rule(body, take(body, in[SOURCE], ROWS, first, step), first, in[FOUND], in[GIVEN]);
  tn_id zero = tn_scalar(body, TN_I32, 0);
  tn_graph_add_result(body, tn_add(body, in[COUNTER], tn_scalar(body, TN_I32, 1)));
  tn_graph_add_result(body, tn_dynamic_update(body, in[FOUND], rows, (const tn_id[]){zero, first, zero}));
  return tn_while(graph, operands, condition, body) + FOUND;
}

/* Cholesky, as a = u* u with u upper triangular. */

static tn_id divide_by_real(tn_graph *graph, tn_id x, tn_id divisor) {
  tn_id real = tn_div(graph, real_part(graph, x), divisor);
  if (!is_complex(graph, x)) return real;
  return tn_binary(graph, TN_OP_COMPLEX, real, tn_div(graph, tn_unary(graph, TN_OP_IMAG, x), divisor));
}

/* A pivot that is not positive makes its row NaN, and through it every later pivot. */
static tn_id divide_by_root_of_pivot(tn_graph *graph, tn_id row, tn_id diagonal) {
  tn_id pivot = real_part(graph, take(graph, row, COLS, diagonal, 1));
  tn_id is_positive = tn_compare(graph, TN_GT, pivot, tn_like(graph, pivot, 0));
  pivot = tn_select(graph, is_positive, pivot, tn_like(graph, pivot, NAN));
  tn_id root = spread(graph, tn_unary(graph, TN_OP_SQRT, pivot), row), col = indices(graph, row, COLS);
  tn_id divided = divide_by_real(graph, row, root);
  root = tn_convert(graph, root, tn_dtype_of(graph, row));
  row = tn_select(graph, tn_compare(graph, TN_EQ, col, diagonal), root, divided);
  tn_id is_kept = tn_compare(graph, TN_GE, col, diagonal);
  return tn_select(graph, is_kept, row, tn_like(graph, row, 0));
}

/* `offset` is the column where the source's first row meets the diagonal. */
static tn_id factor_rows(tn_graph *graph, tn_id rows, tn_id first, tn_id found, tn_id offset) {
  int64_t count = extent(graph, rows, ROWS);
  tn_id diagonal = tn_add(graph, offset, first);
  rows = eliminate(graph, rows, conjugate(graph, take(graph, found, COLS, diagonal, count)), ROWS, found);
  return count > 1 ? sweep(graph, rows, 1, factor_rows, diagonal) : divide_by_root_of_pivot(graph, rows, diagonal);
}

static tn_id upper_factor(tn_graph *graph, tn_id a) {
  int64_t n = extent(graph, a, ROWS), batch = extent(graph, a, BATCH);
  a = pad_to_blocks(graph, a, n);
  tn_id u = sweep(graph, a, block_rows(n), factor_rows, tn_scalar(graph, TN_I32, 0));
  u = tn_slice(graph, u, TN_INTS(0, 0, 0), TN_INTS(batch, n, n), TN_INTS(1, 1, 1));
  tn_id last = real_part(graph, tn_slice(graph, u, TN_INTS(0, n - 1, n - 1), TN_INTS(batch, n, n), TN_INTS(1, 1, 1)));
  tn_id failed = spread(graph, tn_compare(graph, TN_NE, last, last), u);
  tn_id nan = tn_scalar(graph, tn_dtype_of(graph, last), NAN);
  return tn_select(graph, failed, is_complex(graph, u) ? tn_binary(graph, TN_OP_COMPLEX, nan, nan) : nan, u);
}

/* If a = l l*, the transpose of l is the upper factor of the transpose of a. */
static tn_id cholesky(tn_graph *graph, const tn_node *node) {
  tn_id a = as_matrices(graph, node->operands[0]);
  bool is_lower = tn_node_int(node, TN_ATTR_LOWER);
  tn_id u = upper_factor(graph, is_lower ? transpose(graph, a) : a);
  return as_result(graph, is_lower ? transpose(graph, u) : u, node->type);
}

bool tn_expand_cholesky(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  out_results[0] = tn_type_elements(node->type) == 0 ? node->operands[0] : cholesky(rewriter->graph, node);
  return true;
}

/* Triangular solve, as l x = b with l lower triangular. */

static tn_id solve_rows(tn_graph *graph, tn_id rows, tn_id first, tn_id found, tn_id l) {
  int64_t count = extent(graph, rows, ROWS);
  tn_id band = take(graph, l, ROWS, first, count), diagonal = take(graph, band, COLS, first, count);
  tn_id is_found = tn_compare(graph, TN_LT, indices(graph, band, COLS), first);
  rows = eliminate(graph, rows, tn_select(graph, is_found, band, tn_like(graph, band, 0)), COLS, found);
  return count > 1 ? sweep(graph, rows, 1, solve_rows, diagonal) : tn_div(graph, rows, spread(graph, diagonal, rows));
}

static tn_id solve_lower(tn_graph *graph, tn_id l, tn_id b, bool has_unit_diagonal) {
  int64_t n = extent(graph, l, ROWS);
  l = pad_to_blocks(graph, l, has_unit_diagonal ? 0 : n);
  b = pad_with_zeros(graph, b, extent(graph, l, ROWS) - n, 0);
  return tn_slice_dim(graph, sweep(graph, b, block_rows(n), solve_rows, l), ROWS, 0, n);
}

/* x a = b is transposed as a whole, and an upper triangle is a lower one with the unknowns in reverse. */
static tn_id triangular_solve(tn_graph *graph, const tn_node *node) {
  tn_id a = as_matrices(graph, node->operands[0]), b = as_matrices(graph, node->operands[1]);
  int64_t form = tn_node_int(node, TN_ATTR_TRANSPOSE_A);
  bool is_right = !tn_node_int(node, TN_ATTR_LEFT_SIDE), transposes = (form != TN_SOLVE_PLAIN) != is_right;
  bool is_upper = tn_node_int(node, TN_ATTR_LOWER) == transposes;
  if (form == TN_SOLVE_ADJOINT) a = conjugate(graph, a);
  if (transposes) a = transpose(graph, a);
  if (is_right) b = transpose(graph, b);
  if (is_upper) {
    a = tn_reverse(graph, a, TN_INTS(ROWS, COLS));
    b = tn_reverse(graph, b, TN_INTS(ROWS));
  }
  tn_id x = solve_lower(graph, a, b, tn_node_int(node, TN_ATTR_UNIT_DIAGONAL));
  if (is_upper) x = tn_reverse(graph, x, TN_INTS(ROWS));
  return as_result(graph, is_right ? transpose(graph, x) : x, node->type);
}

bool tn_expand_triangular_solve(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  out_results[0] = tn_type_elements(node->type) == 0 ? node->operands[1] : triangular_solve(rewriter->graph, node);
  return true;
}
