/* Formulas on batches of matrices, and loops over them. Every value is [batch, rows, cols] or a scalar: a vector is a
 * single row or column, and a number for each matrix is [batch, 1, 1]. Indices are i64. */
#ifndef TN_PASSES_LINALG_MATRICES_H
#define TN_PASSES_LINALG_MATRICES_H

#include <float.h>

#include "graph/formula.h"
#include "graph/rewrite.h"

enum { BATCH, ROWS, COLS };

static inline int64_t extent(value x, int dim) { return shape_of(x).at[dim]; }
static inline value reshape(value x, tn_ints shape) { return (value){x.graph, tn_reshape(x.graph, x.id, shape)}; }
static inline value transpose(value x) {
  return (value){x.graph, tn_transpose(x.graph, x.id, TN_INTS(BATCH, COLS, ROWS))};
}
static inline value adjoint(value x) { return conjugate_of(transpose(x)); }
static inline value flip(value x, int dim) { return (value){x.graph, tn_reverse(x.graph, x.id, TN_INTS(dim))}; }
static inline value larger(value x, value y) { return binary(TN_OP_MAXIMUM, x, y); }
static inline value smaller(value x, value y) { return binary(TN_OP_MINIMUM, x, y); }
static inline value square_root(value x) { return unary(TN_OP_SQRT, x); }
static inline value hypotenuse(value x, value y) { return absolute(binary(TN_OP_COMPLEX, x, y)); }
static inline value divide(value z, value real) { return by_parts(TN_OP_DIVIDE, z, real); }
static inline double epsilon_of(value x) { return is_double(x) ? DBL_EPSILON : FLT_EPSILON; }
static inline double least_normal_of(value x) { return is_double(x) ? DBL_MIN : FLT_MIN; }

/* Merges the batch dimensions of a tensor into matrices of this size, and widens it to at least f32. */
value tn_matrices_from(tn_graph *graph, tn_id x, int64_t rows, int64_t cols);
value tn_matrices_of(tn_graph *graph, tn_id x); /* the size is its last two dimensions */
tn_id tn_matrices_to(value x, tn_type type);

/* Cuts each matrix short, or extends it with zeros. */
value tn_matrices_resize(value x, int64_t rows, int64_t cols);

/* 0, 1, 2... along `dim`, as many as x has there. */
value tn_matrices_indices(value x, int dim);
value tn_matrices_identity(value x);

/* Whether each element's row plus `shift` lies in that direction from its column. */
value tn_matrices_compare_places(value x, int64_t shift, tn_direction direction);

/* The elements at the rows and columns in two columns of indices. Any that is out of bounds is unspecified. */
value tn_matrices_at(value x, value rows, value cols);

/* For square matrices, the elements [i, i + shift] as a column, with zeros where there are none. */
value tn_matrices_diagonal(value x, int64_t shift);

/* Moves the elements `count` places on along `dim`, and fills what they leave with `number`. */
value tn_matrices_shift(value x, int dim, int64_t count, double number);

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
value tn_matrices_replace(value x, int dim, value first, value part);
static inline value tn_matrices_put_rows(value x, value first, value rows) {
  return tn_matrices_replace(x, ROWS, first, rows);
}

/* The rows that a column of indices names, for each matrix its own. */
value tn_matrices_reorder(value x, value order);

/* The place of each number of a column in ascending order, in the column's own type. Ties keep their order. */
value tn_matrices_ranks(value numbers);

/* From each row's place to the row in each place, or back. */
value tn_matrices_invert_order(value places);

/* Leaves `dim` with an extent of 1. */
value tn_matrices_reduce(tn_op op, value x, int dim);

/* The larger magnitude of each element's two parts. */
value tn_matrices_sizes(value x);
value tn_matrices_squares(value x);

/* For each matrix, a power of two that takes its largest size to between 1 and 2, unless that is subnormal. It is
 * infinite if the matrix is not finite. */
value tn_matrices_scale(value x);

/* x, or NaN where the test holds. */
value tn_matrices_spoil(value test, value x);

/* x y and x y*, at full precision. */
value tn_matrices_matmul(value x, value y);
value tn_matrices_inner_products(value x, value y);

/* The results of another of these ops, already expanded. */
void tn_matrices_expand(tn_rewriter *rewriter, tn_node node, value *out_results);

/* The first `cols` columns of the product of the reflectors below the diagonal, whose factors are a column. */
value tn_matrices_reflector_product(tn_rewriter *rewriter, value packed, value taus, int64_t cols);

/* The x for which t x = b, where t has ones on its diagonal and one triangle of `a`. It comes already expanded. */
value tn_matrices_solve_unit(tn_rewriter *rewriter, value a, bool is_lower, value b);

/* Whether the target's routines take panels of these matrices. */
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

/* The same, but the first variable says whether to go on: a scalar for all the matrices, or a number for each. A
 * matrix that has stopped keeps its state while the others finish. */
void tn_matrices_iterate(tn_matrices_loop loop, value *variables);

#endif
