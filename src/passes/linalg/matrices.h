/* Formulas on batches of matrices, and loops over them. Every value is [batch, rows, cols] or a scalar: a vector is a
 * single row or column, and a number for each matrix is [batch, 1, 1]. Indices are i64. */
#ifndef TN_PASSES_LINALG_MATRICES_H
#define TN_PASSES_LINALG_MATRICES_H

#include "graph/formula.h"
#include "graph/rewrite.h"

enum { BATCH, ROWS, COLS };

static inline int64_t extent(value x, int dim) { return shape_of(x).at[dim]; }
static inline value reshape(value x, tn_ints shape) { return (value){x.graph, tn_reshape(x.graph, x.id, shape)}; }
static inline value transpose(value x) {
  return (value){x.graph, tn_transpose(x.graph, x.id, TN_INTS(BATCH, COLS, ROWS))};
}

/* Merges the batch dimensions of a tensor into matrices of this size, and widens it to at least f32. */
value tn_matrices_from(tn_graph *graph, tn_id x, int64_t rows, int64_t cols);
value tn_matrices_of(tn_graph *graph, tn_id x); /* the size is its last two dimensions */
tn_id tn_matrices_to(value x, tn_type type);

/* Cuts each matrix short, or extends it with zeros. */
value tn_matrices_resize(value x, int64_t rows, int64_t cols);

/* 0, 1, 2... along `dim`, as many as x has there. */
value tn_matrices_indices(value x, int dim);
value tn_matrices_identity(value x);

/* The rows or columns from `first` up to `end`, or up to the last. */
static inline value span(value x, int dim, int64_t first, int64_t end) {
  return (value){x.graph, tn_slice_dim(x.graph, x.id, dim, first, end)};
}
static inline value span_from(value x, int dim, int64_t first) { return span(x, dim, first, extent(x, dim)); }

static inline value join(value x, int dim, value y) {
  return (value){x.graph, tn_concatenate(x.graph, (const tn_id[]){x.id, y.id}, 2, dim)};
}

/* x, with `block` in it from [row, col] on. */
value tn_matrices_put(value x, int64_t row, int64_t col, value block);

/* `first` is a scalar. */
value tn_matrices_take(value x, int dim, value first, int64_t count);
value tn_matrices_put_rows(value x, value first, value rows);

/* The rows that a column of indices names, for each matrix its own. */
value tn_matrices_reorder(value x, value order);

/* Leaves `dim` with an extent of 1. */
value tn_matrices_reduce(tn_op op, value x, int dim);

/* The larger magnitude of each element's two parts. */
value tn_matrices_sizes(value x);
value tn_matrices_squares(value x);

/* For each matrix, a power of two that takes its largest size to between 1 and 2, unless that is subnormal. It is
 * infinite if the matrix is not finite. */
value tn_matrices_scale(value x);

/* x y and x y*, at full precision. */
value tn_matrices_matmul(value x, value y);
value tn_matrices_inner_products(value x, value y);

/* The x for which t x = b, where t has ones on its diagonal and one triangle of `a`. It comes already expanded. */
value tn_matrices_solve_unit(tn_rewriter *rewriter, value a, bool is_lower, value b);

/* Whether the target's routines take these matrices. */
bool tn_matrices_are_routed(const tn_rewriter *rewriter, value x);

/* Factors a panel with TN_OP_LU_PANEL or TN_OP_QR_PANEL, unless it returns false because neither can take it. */
bool tn_matrices_route_panel(const tn_rewriter *rewriter, tn_op op, value panel, value *out_results);

typedef struct {
  int64_t trips;
  int state_count, count; /* of the variables: first those that the body changes, and then those that it only reads */
  void (*body)(value trip, value *variables);
} tn_matrices_loop;

/* Sets the variables to what they are after the loop. */
void tn_matrices_repeat(tn_matrices_loop loop, value *variables);

#endif
