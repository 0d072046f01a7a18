#include "passes/linalg/tiny.h"

#include "base/numbers.h"
#include "kernel/target.h"
#include "passes/linalg/matrices.h"

enum {
  MOST_SIDE = 4,
  MOST_SOLVED_ROWS = 8,
  LEAST_INSTANCES = 64, /* fewer do not repay the longer code, unless a resident loop repeats it */
};

static value element(value a, int64_t row, int64_t col) {
  return span(span(a, ROWS, row, row + 1), COLS, col, col + 1);
}

static value join_all(const value *parts, int64_t count, int dim) {
  tn_id ids[MOST_SIDE * MOST_SIDE];
  for (int64_t i = 0; i < count; i++) ids[i] = parts[i].id;
  return (value){parts[0].graph, tn_concatenate(parts[0].graph, ids, (int)count, dim)};
}

static bool repays_code(const tn_rewriter *rewriter, int64_t instance_count) {
  const tn_target *target = rewriter->context;
  return instance_count >= (target->team == TN_SCOPE_NONE ? LEAST_INSTANCES : 1);
}

static bool is_tiny_square(const tn_rewriter *rewriter, const tn_node *node) {
  tn_ints shape = tn_shape_of(rewriter->graph, node->operands[0]);
  int64_t n = shape.at[shape.count - 1];
  return n > 0 && n <= MOST_SIDE && shape.at[shape.count - 2] == n &&
         repays_code(rewriter, tn_ints_product(shape) / n / n);
}

/* A pivot that is not positive makes every later one NaN. The upper factor is the transpose of the transpose's lower.
 */
bool tn_unroll_cholesky(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!is_tiny_square(rewriter, node)) return false;
  bool is_lower = tn_node_int(node, TN_ATTR_LOWER);
  value a = tn_matrices_of(rewriter->graph, node->operands[0]), l[MOST_SIDE][MOST_SIDE] = {0}, root = a;
  int64_t n = extent(a, ROWS);
  for (int64_t j = 0; j < n; j++) {
    for (int64_t i = j; i < n; i++) {
      value rest = is_lower ? element(a, i, j) : element(a, j, i);
      for (int64_t k = 0; k < j; k++) rest = sub(rest, mul(l[i][k], conjugate_of(l[j][k])));
      if (i == j) root = square_root(unless(is(real_part(rest), TN_LE, 0), NAN, real_part(rest)));
      l[i][j] = i == j ? convert(root, dtype_of(a)) : divide(rest, root);
      if (i > j) l[j][i] = like(rest, 0);
    }
  }
  value all[MOST_SIDE * MOST_SIDE] = {0};
  for (int64_t i = 0; i < n * n; i++)
    all[i] = tn_matrices_spoil(is_nan(root), is_lower ? l[i / n][i % n] : l[i % n][i / n]);
  out_results[0] = tn_matrices_to(join_all(all, n * n, ROWS), node->type);
  return true;
}

/* x a = b is transposed as a whole. A few columns are taken apart, so that all of a matrix's work is at one point. */
bool tn_unroll_triangular_solve(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (tn_type_elements(node->type) == 0) return false;
  value a = tn_matrices_of(rewriter->graph, node->operands[0]), b = tn_matrices_of(rewriter->graph, node->operands[1]);
  int64_t n = extent(a, ROWS), form = tn_node_int(node, TN_ATTR_TRANSPOSE_A);
  if (n > MOST_SOLVED_ROWS || !repays_code(rewriter, tn_type_elements(node->type) / n)) return false;
  bool is_right = !tn_node_int(node, TN_ATTR_LEFT_SIDE), transposes = (form != TN_SOLVE_PLAIN) != is_right;
  bool is_backward = tn_node_int(node, TN_ATTR_LOWER) == transposes;
  if (form == TN_SOLVE_ADJOINT) a = conjugate_of(a);
  if (transposes) a = transpose(a);
  if (is_right) b = transpose(b);
  int64_t parts = n * extent(b, COLS) <= (int64_t)MOST_SIDE * MOST_SIDE ? extent(b, COLS) : 1;
  value x[MOST_SIDE * MOST_SIDE] = {0};
  for (int64_t step = 0; step < n * parts; step++) {
    int64_t i = is_backward ? n - 1 - step / parts : step / parts, part = step % parts;
    value rest = parts > 1 ? element(b, i, part) : span(b, ROWS, i, i + 1);
    for (int64_t k = is_backward ? i + 1 : 0; k < (is_backward ? n : i); k++)
      rest = sub(rest, mul(element(a, i, k), x[k * parts + part]));
    x[i * parts + part] = tn_node_int(node, TN_ATTR_UNIT_DIAGONAL) ? rest : over(rest, element(a, i, i));
  }
  value solution = reshape(join_all(x, n * parts, ROWS), shape_of(b));
  out_results[0] = tn_matrices_to(is_right ? transpose(solution) : solution, node->type);
  return true;
}

static value size_of(value x) {
  return is_complex(x) ? add(absolute(real_part(x)), absolute(imag_part(x))) : absolute(x);
}

/* The first row from j on whose element has the largest size. Each row has its own number after its elements. */
static value exchange_rows(value (*rows)[MOST_SIDE + 1], int64_t n, int64_t j) {
  value largest = size_of(rows[j][j]), pivot = like(rows[j][n], (double)j);
  for (int64_t i = j + 1; i < n; i++) {
    value size = size_of(rows[i][j]), is_larger = compare(size, TN_GT, largest);
    largest = choose(is_larger, size, largest);
    pivot = unless(is_larger, (double)i, pivot);
  }
  for (int64_t k = 0; k <= n; k++) {
    value top = rows[j][k];
    for (int64_t i = j + 1; i < n; i++) {
      rows[j][k] = choose(is(pivot, TN_EQ, (double)i), rows[i][k], rows[j][k]);
      rows[i][k] = choose(is(pivot, TN_EQ, (double)i), top, rows[i][k]);
    }
  }
  return pivot;
}

bool tn_unroll_lu(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (!is_tiny_square(rewriter, node)) return false;
  value a = tn_matrices_of(rewriter->graph, node->operands[0]), rows[MOST_SIDE][MOST_SIDE + 1];
  value packed[MOST_SIDE * MOST_SIDE] = {0}, pivots[MOST_SIDE] = {0}, order[MOST_SIDE] = {0};
  int64_t n = extent(a, ROWS);
  for (int64_t i = 0; i < n; i++) {
    for (int64_t k = 0; k < n; k++) rows[i][k] = element(a, i, k);
    rows[i][n] = (value){a.graph, tn_splat(a.graph, (tn_type){TN_I32, shape_of(rows[i][0])}, (double)i)};
  }
  for (int64_t j = 0; j < n; j++) {
    pivots[j] = exchange_rows(rows, n, j);
    for (int64_t i = j + 1; i < n; i++) {
      rows[i][j] = choose(is_zero(rows[j][j]), rows[i][j], over(rows[i][j], rows[j][j]));
      for (int64_t k = j + 1; k < n; k++) rows[i][k] = sub(rows[i][k], mul(rows[i][j], rows[j][k]));
    }
    for (int64_t k = 0; k < n; k++) packed[j * n + k] = rows[j][k];
    order[j] = rows[j][n];
  }
  out_results[0] = tn_matrices_to(join_all(packed, n * n, ROWS), node->types[0]);
  out_results[1] = tn_matrices_to(join_all(pivots, n, ROWS), node->types[1]);
  out_results[2] = tn_matrices_to(join_all(order, n, ROWS), node->types[2]);
  return true;
}
