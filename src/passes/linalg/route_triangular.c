/* Both ops find their result's rows in order. For each block of rows, a matmul takes from the source what earlier rows
 * contribute, and a routine finishes them and writes them into the result in place: two launches, and no copy.
 *
 * Blocks are grouped in bands. A band is brought up to date with all rows before it in one long-K matmul, which wastes
 * no work. Within it, each block is taken from all rows after it, in matmuls whose small K makes them short.
 *
 * A complex problem is a real one of twice the size, in which x + iy is the block [x, -y; y, x]. That stays triangular
 * where the diagonal is real. */
#include "passes/linalg/route_triangular.h"

#include "base/numbers.h"
#include "kernel/routine.h"
#include "passes/linalg/matrices.h"

enum {
  MOST_BAND_ROWS = 512,
  CPU_LEAST_BANDS = 8, /* a band's matmul covers both triangles of its square on the diagonal */
  MOST_ROWS = 1 << 18, /* the graph grows with them, and no device holds a larger matrix */
};

typedef struct {
  tn_op op;
  value source;
  value matrices; /* of a solve, as they lie */
  bool is_backward, transposes, has_unit_diagonal;
} sweep;

/* Rows or columns, counted in the order of the sweep. */
static value part(const sweep *s, value x, int dim, int64_t first, int64_t end) {
  return s->is_backward ? span(x, dim, extent(x, dim) - end, extent(x, dim) - first) : span(x, dim, first, end);
}

/* The rows from `first` to `end`, with which `rest` ends, less what those of `found` from `used` to `first` add. */
static value eliminate(const sweep *s, value rest, value found, int64_t used, int64_t first, int64_t end) {
  value rows = part(s, rest, ROWS, extent(rest, ROWS) - (end - first), extent(rest, ROWS)), weights;
  found = part(s, found, ROWS, used, first);
  if (s->op == TN_OP_CHOLESKY_ROWS) {
    found = span_from(found, COLS, first);
    rows = span_from(rows, COLS, extent(rows, COLS) - extent(found, COLS));
    weights = transpose(span(found, COLS, 0, end - first));
  } else {
    weights =
        part(s, part(s, s->transposes ? transpose(s->matrices) : s->matrices, ROWS, first, end), COLS, used, first);
  }
  return sub(rows, tn_matrices_matmul(weights, found));
}

static value find_rows(const sweep *s, value rest, value found, int64_t first, int64_t count) {
  bool solves = s->op == TN_OP_SOLVE_ROWS, updates = first > 0;
  const tn_id operands[] = {found.id, rest.id, s->matrices.id};
  tn_attr attrs[] = {{TN_ATTR_FOUND_ROWS, TN_INTS(first)},
                     {TN_ATTR_NEW_ROWS, TN_INTS(count)},
                     {TN_ATTR_LOWER, TN_INTS(!s->is_backward)},
                     {TN_ATTR_UNIT_DIAGONAL, TN_INTS(s->has_unit_diagonal)},
                     {TN_ATTR_TRANSPOSE_A, TN_INTS(s->transposes ? TN_SOLVE_TRANSPOSED : TN_SOLVE_PLAIN)}};
  tn_node node = {.op = s->op,
                  .type = tn_type_of(rest.graph, s->source.id),
                  .operands = operands + !updates,
                  .operand_count = updates + 1 + solves,
                  .attrs = attrs,
                  .attr_count = solves ? TN_COUNT_OF(attrs) : 2};
  return (value){rest.graph, tn_graph_add(rest.graph, &node)};
}

static value run_sweep(const sweep *s, const tn_target *target) {
  int64_t n = extent(s->source, ROWS), block_rows = tn_new_rows_capacity(target, dtype_of(s->source));
  int64_t band_rows = MOST_BAND_ROWS;
  if (target->dialect == TN_DIALECT_CPU)
    band_rows = tn_min(band_rows, tn_round_up(tn_ceil_div(n, CPU_LEAST_BANDS), block_rows));
  value found = find_rows(s, s->source, s->source, 0, tn_min(block_rows, n));
  for (int64_t band = 0; band < n; band += band_rows) {
    int64_t end = tn_min(band + band_rows, n), used = 0;
    value rest = part(s, s->source, ROWS, band, end);
    for (int64_t first = tn_max(band, block_rows); first < end; used = first, first += block_rows) {
      rest = eliminate(s, rest, found, used, first, end);
      found = find_rows(s, rest, found, first, tn_min(block_rows, end - first));
    }
  }
  return found;
}

static bool is_routed(const tn_rewriter *rewriter, value a) {
  return tn_runs_routines(rewriter->context) && extent(a, ROWS) <= MOST_ROWS;
}

/* Takes rows or columns from each in turn. */
static value interleave(value x, int dim, value y) {
  tn_arena *arena = x.graph->arena;
  tn_ints shape = shape_of(x),
          apart = TN_INTS(tn_ints_product(tn_ints_slice(shape, 0, dim + 1)), 1, dim == ROWS ? shape.at[COLS] : 1);
  return reshape(join(reshape(x, apart), 1, reshape(y, apart)), tn_ints_with(arena, shape, dim, 2 * shape.at[dim]));
}

static value take_alternate(value x, int dim, int64_t first) {
  tn_arena *arena = x.graph->arena;
  return (value){x.graph, tn_slice(x.graph, x.id, tn_ints_with(arena, TN_INTS(0, 0, 0), dim, first), shape_of(x),
                                   tn_ints_with(arena, TN_INTS(1, 1, 1), dim, 2))};
}

static value as_real_rows(value z) { return interleave(real_part(z), ROWS, imag_part(z)); }

static value from_real_rows(value x) {
  return binary(TN_OP_COMPLEX, take_alternate(x, ROWS, 0), take_alternate(x, ROWS, 1));
}

/* The imaginary parts of the diagonal are taken as 0. */
static value as_real_blocks(value z) {
  value x = real_part(z), y = unless(tn_matrices_compare_places(z, 0, TN_EQ), 0, imag_part(z));
  return interleave(interleave(x, COLS, negate(y)), ROWS, interleave(y, COLS, x));
}

/* Dividing each equation by its pivot leaves a real diagonal. */
static value solve_complex(sweep s, const tn_target *target) {
  value a = s.transposes ? transpose(s.matrices) : s.matrices;
  if (!s.has_unit_diagonal) {
    value pivots = tn_matrices_diagonal(a, 0), sizes = tn_matrices_sizes(pivots), turns = divide(pivots, sizes);
    turns = divide(conjugate_of(turns), tn_matrices_squares(turns));
    a = mul(divide(a, sizes), turns);
    s.source = mul(divide(s.source, sizes), turns);
  }
  s = (sweep){s.op, as_real_rows(s.source), as_real_blocks(a), s.is_backward, .has_unit_diagonal = true};
  return from_real_rows(run_sweep(&s, target));
}

/* If a = l l', then l' is the upper factor of a'. A pivot that is not positive makes every later one NaN. */
bool tn_route_cholesky(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  value a = tn_matrices_of(rewriter->graph, node->operands[0]);
  if (!is_routed(rewriter, a)) return false;
  bool is_lower = tn_node_int(node, TN_ATTR_LOWER);
  value source = is_lower ? transpose(a) : a;
  value factor =
      run_sweep(&(sweep){.op = TN_OP_CHOLESKY_ROWS, .source = is_complex(a) ? as_real_blocks(source) : source},
                rewriter->context);
  int64_t last = extent(factor, ROWS) - 1;
  value failed = is_nan(span_from(span_from(factor, ROWS, last), COLS, last));
  if (is_complex(a)) {
    value rows = take_alternate(factor, ROWS, 0);
    factor =
        binary(TN_OP_COMPLEX, take_alternate(rows, COLS, 0), sub(like(real_part(a), 0), take_alternate(rows, COLS, 1)));
  }
  value is_outside = compare(tn_matrices_indices(a, ROWS), is_lower ? TN_LT : TN_GT, tn_matrices_indices(a, COLS));
  factor = tn_matrices_spoil(failed, unless(is_outside, 0, is_lower ? transpose(factor) : factor));
  out_results[0] = tn_matrices_to(factor, node->type);
  return true;
}

/* x a = b is transposed as a whole. */
bool tn_route_triangular_solve(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  value a = tn_matrices_of(rewriter->graph, node->operands[0]), b = tn_matrices_of(rewriter->graph, node->operands[1]);
  if (!is_routed(rewriter, a)) return false;
  bool is_right = !tn_node_int(node, TN_ATTR_LEFT_SIDE);
  bool transposes = (tn_node_int(node, TN_ATTR_TRANSPOSE_A) != TN_SOLVE_PLAIN) != is_right;
  sweep s = {.op = TN_OP_SOLVE_ROWS,
             .source = is_right ? transpose(b) : b,
             .matrices = tn_node_int(node, TN_ATTR_TRANSPOSE_A) == TN_SOLVE_ADJOINT ? conjugate_of(a) : a,
             .is_backward = tn_node_int(node, TN_ATTR_LOWER) == transposes,
             .transposes = transposes,
             .has_unit_diagonal = tn_node_int(node, TN_ATTR_UNIT_DIAGONAL)};
  value x = is_complex(a) ? solve_complex(s, rewriter->context) : run_sweep(&s, rewriter->context);
  out_results[0] = tn_matrices_to(is_right ? transpose(x) : x, node->type);
  return true;
}
