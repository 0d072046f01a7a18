/* Reflectors take a matrix to Hessenberg form, and a routine iterates on that (kernel/qr_sweeps.h). During the
 * iteration z* lies right of t, since whatever is done to t's rows is done to it too. */
#include "passes/spectra/schur.h"

#include "base/numbers.h"
#include "base/os/isa.h"
#include "passes/spectra/condense.h"

static value previous(value column) { return tn_matrices_shift(column, ROWS, 1, 0); }
static value next(value column) { return tn_matrices_shift(column, ROWS, -1, 0); }
static value negation(value test) { return unary(TN_OP_NOT, test); }

/* The iteration. It is a loop of launches, so that a large matrix does not hold a GPU for long. */

enum { GOES_ON, PARTS, PROGRESS, VARIABLE_COUNT };
enum { LEAST_SPREAD_LINES = 16 };

static value last_rows(const value *x) { return span(x[PROGRESS], COLS, 0, 1); }

static void add_sweeps(value *x, bool keeps_triangle) {
  tn_graph *graph = x[PARTS].graph;
  tn_node node = {.op = TN_OP_QR_SWEEPS,
                  .operands = (const tn_id[]){x[PARTS].id, x[PROGRESS].id},
                  .operand_count = 2,
                  .types = (const tn_type[]){tn_type_of(graph, x[PARTS].id), tn_type_of(graph, x[PROGRESS].id)},
                  .result_count = 2,
                  .attrs = &(tn_attr){TN_ATTR_KEEPS_TRIANGLE, TN_INTS(keeps_triangle)},
                  .attr_count = 1};
  x[PARTS].id = tn_graph_add(graph, &node);
  x[PROGRESS].id = x[PARTS].id + 1;
  x[GOES_ON] = tn_matrices_reduce(TN_OP_OR, is(last_rows(x), TN_GT, 0), BATCH);
}

static void sweep_diagonal(value trip, value *x) {
  (void)trip;
  add_sweeps(x, false);
}

static void sweep_triangle(value trip, value *x) {
  (void)trip;
  add_sweeps(x, true);
}

/* The iteration walks down columns, so long rows take an odd number of cache lines, and fall into different sets. */
static value spread_rows(value x) {
  int64_t line_elems = TN_CACHE_LINE_BYTES / tn_dtype_bytes(dtype_of(x)),
          lines = tn_ceil_div(extent(x, COLS), line_elems);
  return lines < LEAST_SPREAD_LINES ? x : tn_matrices_resize(x, extent(x, ROWS), (lines | 1) * line_elems);
}

static tn_schur iterate(value h, value z, tn_schur_wish wish) {
  enum { PART = COLS + 1 };
  int64_t n = extent(h, ROWS);
  value wide = tn_matrices_resize(h, n + 1, n + 1);
  if (wish == TN_SCHUR_VECTORS) wide = join(wide, COLS, tn_matrices_resize(adjoint(z), n + 1, n));
  wide = spread_rows(wide);
  value parts = reshape(wide, tn_ints_join(h.graph->arena, shape_of(wide), TN_INTS(1)));
  if (is_complex(h)) parts = join(real_part(parts), PART, imag_part(parts));
  value none = {h.graph, tn_splat(h.graph, (tn_type){TN_I32, TN_INTS(extent(h, BATCH), 1, 1)}, 0)};
  value x[] = {[GOES_ON] = like(convert(span(none, BATCH, 0, 1), TN_BOOL), true),
               [PARTS] = parts,
               [PROGRESS] = join(like(none, (double)n - 1), COLS, none)};
  tn_matrices_iterate((tn_matrices_loop){INT32_MAX, VARIABLE_COUNT, VARIABLE_COUNT,
                                         wish == TN_SCHUR_VALUES ? sweep_diagonal : sweep_triangle},
                      x);
  parts = span(x[PARTS], PART, 0, 1);
  if (is_complex(h)) parts = binary(TN_OP_COMPLEX, parts, span_from(x[PARTS], PART, 1));
  wide = span(reshape(parts, shape_of(wide)), ROWS, 0, n);
  if (wish == TN_SCHUR_VECTORS) z = adjoint(span(wide, COLS, n + 1, 2 * n + 1));
  return (tn_schur){span(wide, COLS, 0, n), z, is(last_rows(x), TN_NE, 0)};
}

/* The 2x2 blocks of a real form. They do not overlap, so all are rotated at once. */

/* For each row, the 2x2 [a b; c d] that starts there, divided by `size`. */
typedef struct {
  value half_gap, b, c, discriminant, size;
} blocks;

static blocks blocks_of(value t) {
  value diagonal = tn_matrices_diagonal(t, 0), half_gap = times(sub(diagonal, next(diagonal)), 0.5);
  value b = tn_matrices_diagonal(t, 1), c = next(tn_matrices_diagonal(t, -1));
  value size = unless(is_zero(c), 1, larger(absolute(half_gap), larger(absolute(b), absolute(c))));
  blocks x = {over(half_gap, size), over(b, size), over(c, size), .size = size};
  x.discriminant = add(mul(x.half_gap, x.half_gap), mul(x.b, x.c));
  return x;
}

/* The columns of the rotations have (x, y) at a block's first row and (-y*, x*) at its second. */
static value mix_columns(value m, value x, value y) {
  value own = mul(x, tn_matrices_shift(conjugate_of(x), ROWS, 1, 1));
  value from_next = mul(tn_matrices_shift(m, COLS, -1, 0), transpose(y));
  value from_previous = mul(tn_matrices_shift(m, COLS, 1, 0), adjoint(previous(y)));
  return sub(add(mul(m, transpose(own)), from_next), from_previous);
}

/* Changes the basis of each chosen block so that its first vector lies along (x, y). */
static tn_schur rotate_blocks(tn_schur s, value is_chosen, value x, value y) {
  value length = hypotenuse(absolute(x), absolute(y));
  x = unless(negation(is_chosen), 1, divide(x, length));
  y = unless(negation(is_chosen), 0, divide(y, length));
  return (tn_schur){adjoint(mix_columns(adjoint(mix_columns(s.t, x, y)), x, y)), mix_columns(s.z, x, y), s.failed};
}

static value with_diagonal(value t, value column) { return choose(tn_matrices_compare_places(t, 0, TN_EQ), column, t); }

/* Gives each block with complex eigenvalues equal diagonal elements. */
static tn_schur equalise_blocks(tn_schur s) {
  blocks x = blocks_of(s.t);
  value is_chosen = both(is(x.discriminant, TN_LT, 0), is(x.half_gap, TN_NE, 0));
  value across = add(x.b, x.c), gap = times(x.half_gap, 2);
  s = rotate_blocks(s, is_chosen, add(across, flip_sign(hypotenuse(across, gap), across)), negate(gap));
  value diagonal = tn_matrices_diagonal(s.t, 0), means = times(add(diagonal, next(diagonal)), 0.5);
  s.t = with_diagonal(s.t, choose(previous(is_chosen), previous(means), choose(is_chosen, means, diagonal)));
  return s;
}

/* Makes each block with real eigenvalues triangular, by turning to one of its eigenvectors. */
static tn_schur split_real_blocks(tn_schur s) {
  blocks x = blocks_of(s.t);
  value is_chosen = both(is(x.c, TN_NE, 0), is(x.discriminant, TN_GE, 0));
  s = rotate_blocks(s, is_chosen, add(x.half_gap, flip_sign(square_root(x.discriminant), x.half_gap)), x.c);
  s.t = unless(both(previous(is_chosen), tn_matrices_compare_places(s.t, -1, TN_EQ)), 0, s.t);
  return s;
}

tn_schur tn_schur_find(tn_rewriter *rewriter, value a, tn_schur_wish wish) {
  int64_t n = extent(a, ROWS);
  value z = tn_matrices_identity(a);
  if (n == 1) return (tn_schur){a, z, convert(like(real_part(a), 0), TN_BOOL)};
  tn_hessenberg h = tn_hessenberg_reduce(a);
  z = tn_matrices_put(z, 1, 1, tn_matrices_reflector_product(rewriter, span_from(h.packed, ROWS, 1), h.taus, n - 1));
  tn_schur s = iterate(unless(tn_matrices_compare_places(a, -1, TN_GT), 0, h.packed), z, wish);
  return is_complex(a) ? s : split_real_blocks(equalise_blocks(s));
}

tn_schur tn_schur_make_complex(tn_schur real) {
  blocks x = blocks_of(real.t);
  value root = unless(is_zero(x.c), 0, square_root(negate(x.discriminant))), height = mul(root, x.size);
  value values = binary(TN_OP_COMPLEX, tn_matrices_diagonal(real.t, 0), sub(height, previous(height)));
  tn_dtype dtype = dtype_of(values);
  tn_schur s = {convert(real.t, dtype), convert(real.z, dtype), real.failed};
  s = rotate_blocks(s, is(x.c, TN_NE, 0), binary(TN_OP_COMPLEX, like(root, 0), root), convert(x.c, dtype));
  s.t = with_diagonal(s.t, values);
  return s;
}
