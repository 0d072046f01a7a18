/* TN_OP_LU_PANEL and TN_OP_QR_PANEL on complex numbers, for factor_blocks.h. A column is its real parts and then its
 * imaginary ones, `rows` further on, so the work is that of real vectors. */

typedef struct {
  scalar real, imag;
} pair;

INLINE pair pair_at(const scalar *x, int64_t rows) { return (pair){x[0], x[rows]}; }

/* y += weight x */
INLINE void add_complex_multiple(scalar *y, pair weight, const scalar *x, int64_t count, int64_t rows) {
  for (int64_t i = 0; i < count; i += LANES) {
    scalars real = load_some(x + i, count - i), imag = load_some(x + rows + i, count - i);
    scalars first = FMA(spread(weight.real), real, load_some(y + i, count - i));
    scalars second = FMA(spread(weight.real), imag, load_some(y + rows + i, count - i));
    store_some(y + i, FMA(spread(-weight.imag), imag, first), count - i);
    store_some(y + rows + i, FMA(spread(weight.imag), real, second), count - i);
  }
}

/* Scaling by the divisor's larger part keeps its square in range. */
INLINE void divide_complex(scalar *x, pair divisor, int64_t count, int64_t rows) {
  scalar size = fabs(divisor.real) > fabs(divisor.imag) ? fabs(divisor.real) : fabs(divisor.imag);
  scalar a = divisor.real / size, b = divisor.imag / size, square = a * a + b * b;
  for (int64_t i = 0; i < count; i += LANES) {
    scalars real = load_some(x + i, count - i) / size, imag = load_some(x + rows + i, count - i) / size;
    store_some(x + i, (real * a + imag * b) / square, count - i);
    store_some(x + rows + i, (imag * a - real * b) / square, count - i);
  }
}

/* The first row from j on whose parts have the largest sum of magnitudes. */
INLINE int32_t find_complex_pivot(const scalar *column, int32_t j, int64_t rows) {
  scalar_bits largest = 0;
  for (int64_t i = j; i < rows; i++) {
    scalar_bits size = size_bits(fabs(column[i]) + fabs(column[rows + i]));
    largest = size > largest ? size : largest;
  }
  while (j + 1 < rows && size_bits(fabs(column[j]) + fabs(column[rows + j])) != largest) j++;
  return j;
}

static void complex_lu_panel(const tn_routine_call *call, int64_t task, void *scratch) {
  (void)scratch;
  const panel_form *form = call->form;
  int64_t rows = form->rows;
  scalar *panel = copy_panel(call, task), *end = panel + 2 * form->cols * rows;
  int32_t *pivots = (int32_t *)call->out[1] + task * form->cols, *order = (int32_t *)call->out[2] + task * rows;
  for (int32_t i = 0; i < rows; i++) order[i] = i;
  for (int32_t j = 0; j < form->cols; j++) {
    scalar *column = panel + 2 * rows * j;
    pivots[j] = find_complex_pivot(column, j, rows);
    exchange_rows(panel, end, rows, order, j, pivots[j]);
    pair divisor = pair_at(column + j, rows);
    if (divisor.real != 0 || divisor.imag != 0) divide_complex(column + j + 1, divisor, rows - j - 1, rows);
    for (scalar *later = column + 2 * rows; later < end; later += 2 * rows)
      add_complex_multiple(later + j + 1, (pair){-later[j], -later[rows + j]}, column + j + 1, rows - j - 1, rows);
  }
}

/* As tn_reflector_find in passes/linalg/reflectors.c. Returns tau. */
INLINE pair find_complex_reflector(scalar *x, int64_t count, int64_t rows) {
  scalar *y = x + rows, size;
  scalar_bits real = largest_size_bits(x + 1, count - 1), imag = largest_size_bits(y, count);
  if (real == 0 && imag == 0) return (pair){0, 0};
  scalar_bits bits = (scalar_bits)tn_max(size_bits(x[0]), tn_max(real, imag));
  memcpy(&size, &bits, sizeof size);
  for (int64_t i = 0; i < count; i++) x[i] /= size;
  for (int64_t i = 0; i < count; i++) y[i] /= size;
  scalar minus_beta = copysign(sqrt(inner_product(x, x, count) + inner_product(y, y, count)), x[0]);
  pair pivot = {x[0] + minus_beta, y[0]};
  divide_complex(x + 1, pivot, count - 1, rows);
  x[0] = -minus_beta * size;
  y[0] = 0;
  return (pair){pivot.real / minus_beta, pivot.imag / minus_beta};
}

/* The sum of conj(x) y. */
INLINE pair complex_inner_product(const scalar *x, const scalar *y, int64_t count, int64_t rows) {
  scalars sums[4] = {0};
  for (int64_t i = 0; i < count; i += LANES) {
    UNROLL for (int k = 0; k < 4; k++) sums[k] =
        FMA(load_some(x + k / 2 * rows + i, count - i), load_some(y + k % 2 * rows + i, count - i), sums[k]);
  }
  scalars real = sums[0] + sums[3], imag = sums[1] - sums[2];
  pair total = {0, 0};
  UNROLL for (int lane = 0; lane < LANES; lane++) total = (pair){total.real + real[lane], total.imag + imag[lane]};
  return total;
}

static void complex_qr_panel(const tn_routine_call *call, int64_t task, void *scratch) {
  (void)scratch;
  const panel_form *form = call->form;
  int64_t rows = form->rows;
  scalar *panel = copy_panel(call, task), *taus = (scalar *)call->out[1] + 2 * task * form->cols;
  for (int64_t j = 0; j < form->cols; j++) {
    scalar *head = panel + 2 * j * rows + j;
    pair tau = find_complex_reflector(head, rows - j, rows);
    taus[2 * j] = tau.real;
    taus[2 * j + 1] = tau.imag;
    for (int64_t k = 1; (tau.real != 0 || tau.imag != 0) && j + k < form->cols; k++) {
      scalar *later = head + 2 * k * rows;
      pair sum = complex_inner_product(head + 1, later + 1, rows - j - 1, rows);
      sum = (pair){sum.real + later[0], sum.imag + later[rows]};
      pair weight = {-(tau.real * sum.real + tau.imag * sum.imag), tau.imag * sum.real - tau.real * sum.imag};
      later[0] += weight.real;
      later[rows] += weight.imag;
      add_complex_multiple(later + 1, weight, head + 1, rows - j - 1, rows);
    }
  }
}
