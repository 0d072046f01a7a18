/* Cyclic reduction with partial pivoting. A block is two equations in four unknowns, of which it shares two with each
 * of its neighbours. Each level joins the blocks in pairs, and eliminates the unknowns in the middle:
 *
 *     a a a a . .          p p p p p p      The pivot rows give the middle once the ends are known.
 *     a a a a . .    ->    p p . p p p
 *     . . b b b b          c c . . c c      These are a block of the next level.
 *     . . b b b b          c c . . c c
 *
 * No other equation has those unknowns, so this is Gaussian elimination on the columns in another order. */
#include "passes/linalg/tridiagonal_solve.h"

#include "passes/linalg/matrices.h"

enum { LEFT = 0, MIDDLE = 2, RIGHT = 4, SIDES = 6, TERM_COUNT };
enum { MOST_IN_SMALL_SYSTEM = 64 };

/* Each term has a row for each block. A block's own equations have nothing in the middle. */
typedef struct {
  value at[TERM_COUNT];
} equation;

/* The even or the odd rows, once a row of `filler` has made their number even. */
static value alternate_rows(value x, int64_t parity, double filler) {
  tn_graph *graph = x.graph;
  int64_t half = (extent(x, ROWS) + 1) / 2, cols = extent(x, COLS);
  x.id = tn_pad_dim(graph, x.id, tn_scalar(graph, dtype_of(x), filler), ROWS, 0, extent(x, ROWS) % 2);
  return span(reshape(x, TN_INTS(extent(x, BATCH), half, 2 * cols)), COLS, parity * cols, (parity + 1) * cols);
}

/* Leaves the first two of `count` equations as the pivot rows of the middle's columns, which it clears from the others.
 */
static void eliminate(equation *e, int count, const value *least_pivot) {
  for (int col = MIDDLE; col < RIGHT; col++, e++, count--) {
    for (int i = 1; i < count; i++) {
      value swaps = compare(tn_matrices_sizes(e[i].at[col]), TN_GT, tn_matrices_sizes(e->at[col]));
      for (int t = 0; t < TERM_COUNT; t++) {
        value held = e->at[t];
        e->at[t] = choose(swaps, e[i].at[t], held);
        e[i].at[t] = choose(swaps, held, e[i].at[t]);
      }
    }
    if (least_pivot) {
      value is_small = compare(tn_matrices_sizes(e->at[col]), TN_LT, *least_pivot);
      e->at[col] = choose(is_small, convert(*least_pivot, dtype_of(e->at[col])), e->at[col]);
    }
    for (int i = 1; i < count; i++) {
      value factor = over(e[i].at[col], e->at[col]);
      for (int t = 0; t < TERM_COUNT; t++) e[i].at[t] = sub(e[i].at[t], mul(factor, e->at[t]));
    }
  }
}

/* Finds the unknowns in the middle of x from the others. */
static void substitute(const equation *pivots, value *x) {
  for (int col = RIGHT - 1; col >= MIDDLE; col--) {
    const value *terms = pivots[col - MIDDLE].at;
    value rest = terms[SIDES];
    for (int t = 0; t < SIDES; t++) {
      if (x[t].graph) rest = sub(rest, mul(terms[t], x[t]));
    }
    x[col] = over(rest, terms[col]);
  }
}

/* Gives two rows for each block: its second and its third unknown, which its neighbours have as their fourth and their
 * first. The two outermost unknowns have coefficients of 0. */
static value solve(const equation *block, const value *least_pivot) {
  int64_t batch = extent(block->at[SIDES], BATCH), count = extent(block->at[SIDES], ROWS);
  int64_t cols = extent(block->at[SIDES], COLS);
  value x[SIDES] = {0};
  equation e[4];
  if (count == 1) {
    for (int i = 0; i < 2; i++) {
      e[i] = block[i];
      e[i].at[MIDDLE] = block[i].at[LEFT + 1];
      e[i].at[MIDDLE + 1] = block[i].at[RIGHT];
    }
    eliminate(e, 2, least_pivot);
    substitute(e, x);
    return join(x[MIDDLE], ROWS, x[MIDDLE + 1]);
  }

  /* The block that makes their number even says that its own two unknowns are 0. */
  for (int i = 0; i < 4; i++) {
    int parity = i / 2, shared = parity == 0 ? RIGHT : LEFT, own = i % 2 == 0 ? LEFT + 1 : RIGHT;
    for (int t = 0; t < TERM_COUNT; t++) {
      if (t < MIDDLE || t >= RIGHT) e[i].at[t] = alternate_rows(block[i % 2].at[t], parity, t == own);
    }
    for (int k = 0; k < 2; k++) {
      e[i].at[MIDDLE + k] = e[i].at[shared + k];
      e[i].at[shared + k] = like(e[i].at[shared + k], 0);
    }
  }
  eliminate(e, 4, least_pivot);
  value ends = solve(e + 2, least_pivot);
  x[LEFT + 1] = alternate_rows(ends, 0, 0);
  x[RIGHT] = alternate_rows(ends, 1, 0);
  x[LEFT] = tn_matrices_shift(x[RIGHT], ROWS, 1, 0);
  x[RIGHT + 1] = tn_matrices_shift(x[LEFT + 1], ROWS, -1, 0);
  substitute(e, x);
  const tn_id own[] = {x[LEFT + 1].id, x[MIDDLE].id, x[MIDDLE + 1].id, x[RIGHT].id};
  value all = {ends.graph, tn_concatenate(ends.graph, own, 4, COLS)};
  return span(reshape(all, TN_INTS(batch, 4 * extent(all, ROWS), cols)), ROWS, 0, 2 * count);
}

static value as_it_is(value x) { return x; }
static value exchange_batch_and_cols(value x) {
  return (value){x.graph, tn_transpose(x.graph, x.id, TN_INTS(COLS, ROWS, BATCH))};
}

bool tn_expand_tridiagonal_solve(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  value sides = tn_matrices_of(rewriter->graph, node->operands[0]), bands[3];
  int64_t n = extent(sides, ROWS);
  for (int i = 0; i < 3; i++) bands[i] = tn_matrices_from(rewriter->graph, node->operands[1 + i], n, 1);
  bands[0] = tn_matrices_shift(tn_matrices_shift(bands[0], ROWS, -1, 0), ROWS, 1, 0);
  bands[2] = tn_matrices_shift(tn_matrices_shift(bands[2], ROWS, 1, 0), ROWS, -1, 0);
  value least_pivot = times(tn_matrices_scale(join(join(bands[0], COLS, bands[1]), COLS, bands[2])), epsilon_of(sides));
  least_pivot = larger(least_pivot, like(least_pivot, least_normal_of(sides)));

  /* Small systems make poor vectors, so many of them are laid side by side. */
  int64_t size = n * extent(sides, COLS);
  value (*lay)(value) =
      size <= MOST_IN_SMALL_SYSTEM && extent(sides, BATCH) > size ? exchange_batch_and_cols : as_it_is;
  least_pivot = lay(least_pivot);
  static const int places[] = {LEFT, LEFT + 1, RIGHT, RIGHT + 1};
  equation block[2];
  for (int i = 0; i < 2; i++) {
    for (int t = 0; t < SIDES; t++) block[i].at[t] = like(alternate_rows(lay(bands[0]), i, 0), 0);
    for (int k = 0; k < 3; k++) block[i].at[places[i + k]] = alternate_rows(lay(bands[k]), i, k == 1);
    block[i].at[SIDES] = alternate_rows(lay(sides), i, 0);
  }
  value x = solve(block, tn_node_int(node, TN_ATTR_PERTURBS) ? &least_pivot : NULL);
  out_results[0] = tn_matrices_to(lay(span(x, ROWS, 0, n)), node->type);
  return true;
}
