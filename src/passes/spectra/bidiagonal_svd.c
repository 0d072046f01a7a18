/* Gu and Eisenstat's divide and conquer. A block has one more column than rows, and so a null vector, which is kept as
 * the last of its right ones. Tearing out its middle row leaves two smaller blocks. In their singular vectors the whole
 * is that row, z, above a diagonal D that starts with a 0, so the squares of its values are the eigenvalues of
 * D² + z z'. All the blocks of one size are one batch. */
#include "passes/spectra/bidiagonal_svd.h"

#include "passes/spectra/secular.h"

/* Once the elements are below 2, every block's singular values are below this. */
enum { BEYOND_SPECTRUM = 5 };

typedef struct {
  value length, cosine, sine;
} rotation;

/* Takes (x, y) to (length, 0). If both are negligible, it is the identity. */
static rotation find_rotation(value x, value y) {
  value length = square_root(fused(x, x, mul(y, y)));
  value is_negligible = is(length, TN_LT, epsilon_of(x) * epsilon_of(x));
  return (rotation){length, unless(is_negligible, 1, over(x, length)), unless(is_negligible, 0, over(y, length))};
}

static value unit_rows(value x) {
  x = mul(x, reciprocal(tn_matrices_reduce(TN_OP_MAXIMUM, absolute(x), COLS)));
  return over(x, square_root(tn_matrices_reduce(TN_OP_ADD, mul(x, x), COLS)));
}

/* The `count` triplets from rank `first` on, in falling order, less the last `first` elements of their vectors. */
static tn_triplets pick(tn_triplets t, int64_t first, int64_t count) {
  value order = span_from(tn_matrices_invert_order(tn_matrices_ranks(negate(t.numbers))), ROWS, first);
  value right = join(tn_matrices_reorder(t.right, order), ROWS, span_from(t.right, ROWS, first + count));
  return (tn_triplets){tn_matrices_reorder(t.numbers, order), span(tn_matrices_reorder(t.left, order), COLS, 0, count),
                       span(right, COLS, 0, count + 1)};
}

/* Block `half` of each two in the batch. */
static value half_of(value x, int64_t half) {
  int64_t rows = extent(x, ROWS);
  return span(reshape(x, TN_INTS(extent(x, BATCH) / 2, 2 * rows, extent(x, COLS))), ROWS, half * rows,
              (half + 1) * rows);
}

/* The row between the halves has x in the first one's last column, and y in the second one's first. */
static tn_triplets merge(tn_triplets halves, value x, value y) {
  int64_t m = extent(halves.numbers, ROWS);
  value first = half_of(halves.right, 0), second = half_of(halves.right, 1);
  value above = mul(x, span_from(first, COLS, m)), below = mul(y, span(second, COLS, 0, 1));
  rotation r = find_rotation(span_from(above, ROWS, m), span_from(below, ROWS, m));
  value z = join(join(r.length, ROWS, span(above, ROWS, 0, m)), ROWS, span(below, ROWS, 0, m));
  value poles = join(like(x, 0), ROWS, reshape(halves.numbers, TN_INTS(extent(x, BATCH), 2 * m, 1)));
  tn_secular s = tn_secular_solve_squares(poles, transpose(z));

  value v = over(s.z, s.gaps), u = mul(transpose(s.diagonal), v);
  u = unit_rows(unless(is_zero(tn_matrices_indices(u, COLS)), -1 / TN_SQUARES_SCALE, u));
  v = tn_matrices_resize(unit_rows(v), 2 * m + 2, 2 * m + 1);
  /* The halves' null vectors turn into the vector of the first pole, and into the null vector of the whole. */
  value is_null = is(tn_matrices_indices(v, ROWS), TN_EQ, (double)(2 * m + 1)), turned = span(v, COLS, 0, 1);
  value of_first = join(span(v, COLS, 1, m + 1), COLS, choose(is_null, negate(r.sine), mul(turned, r.cosine)));
  value of_second = join(span_from(v, COLS, m + 1), COLS, choose(is_null, r.cosine, mul(turned, r.sine)));
  value left = join(tn_matrices_matmul(span(u, COLS, 1, m + 1), half_of(halves.left, 0)), COLS, span(u, COLS, 0, 1));
  return (tn_triplets){s.roots,
                       join(left, COLS, tn_matrices_matmul(span_from(u, COLS, m + 1), half_of(halves.left, 1))),
                       join(tn_matrices_matmul(of_first, first), COLS, tn_matrices_matmul(of_second, second))};
}

static value without_middle(value column) {
  int64_t m = extent(column, ROWS) / 2;
  return reshape(join(span(column, ROWS, 0, m), ROWS, span_from(column, ROWS, m + 1)),
                 TN_INTS(2 * extent(column, BATCH), m, 1));
}

/* In no order. `beyond` is above every singular value. */
static tn_triplets solve(value diagonal, value beside, double beyond) {
  int64_t n = extent(diagonal, ROWS), m = n / 2;
  if (n == 1) {
    rotation r = find_rotation(diagonal, beside);
    value right = join(join(r.cosine, COLS, r.sine), ROWS, join(negate(r.sine), COLS, r.cosine));
    return (tn_triplets){r.length, like(diagonal, 1), right};
  }
  if (n % 2 == 0) { /* a row that is joined to nothing makes the size odd */
    value padded = join(beside, ROWS, like(span(beside, ROWS, 0, 1), beyond));
    return pick(solve(tn_matrices_resize(diagonal, n + 1, 1), padded, beyond + 0.25), 1, n);
  }
  return merge(solve(without_middle(diagonal), without_middle(beside), beyond), span(diagonal, ROWS, m, m + 1),
               span(beside, ROWS, m, m + 1));
}

/* The last column is all zeros, so it stays the null vector exactly. */
tn_triplets tn_bidiagonal_svd(value diagonal, value beside) {
  int64_t n = extent(diagonal, ROWS);
  value scale = tn_matrices_scale(join(diagonal, COLS, beside));
  tn_triplets t = pick(solve(over(diagonal, scale), over(beside, scale), BEYOND_SPECTRUM), 0, n);
  return (tn_triplets){mul(t.numbers, scale), t.left, tn_matrices_resize(t.right, n, n)};
}
