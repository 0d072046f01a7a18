/* What the verifier's files share. Each check returns, or unwinds saying what it expected and what it found.
 * Only a failing check allocates. */
#ifndef TN_GRAPH_VERIFY_VERIFY_H
#define TN_GRAPH_VERIFY_VERIFY_H

#include <inttypes.h>

#include "graph/graph.h"

/* The node under test, and the graph that holds its operands. */
typedef struct {
  const tn_graph *graph;
  const tn_node *node;
  tn_type *inferred; /* unless NULL, takes the types that the results must have */
} tn_check;

/* The message's arguments are evaluated only on failure. */
#define TN_REQUIRE(check, condition, ...) \
  ((condition) ? (void)0 : tn_node_fail((check)->graph, (check)->node, TN_INVALID_ARGUMENT, __VA_ARGS__))

static inline tn_type tn_check_operand(const tn_check *c, int i) { return tn_type_of(c->graph, c->node->operands[i]); }
static inline const char *tn_show_type(const tn_check *c, tn_type type) {
  return tn_type_string(c->graph->arena, type);
}
static inline const char *tn_show_ints(const tn_check *c, tn_ints ints) {
  return tn_ints_string(c->graph->arena, ints);
}

/* Which dimensions of a tensor an attribute has named so far. */
typedef struct {
  int rank;
  bool has[TN_MAX_RANK];
} tn_dim_set;

/* verify.c */
void tn_check_operand_class(const tn_check *c, int i, int classes);
void tn_check_operand_type(const tn_check *c, int i, tn_dtype dtype, tn_ints shape);
void tn_check_result_type(const tn_check *c, int i, tn_dtype dtype, tn_ints shape);
void tn_check_min_rank(const tn_check *c, int i, int rank);

/* These return the attribute's value. Bounds are inclusive, and an option that is missing is 0. */
tn_ints tn_check_ints(const tn_check *c, tn_attr_key key, int count, int64_t low, int64_t high);
int64_t tn_check_int(const tn_check *c, tn_attr_key key, int64_t low, int64_t high);
int64_t tn_check_option(const tn_check *c, tn_attr_key key, int64_t high);

/* Returns a list of dimensions that were not in `set`, and now are. */
tn_ints tn_check_dims(const tn_check *c, tn_attr_key key, tn_dim_set *set);

/* The region of an op that folds its first `count` operands: scalars of their types twice over in, and once out. */
void tn_check_combiner(const tn_check *c, int region, int count);

/* The region of an op that orders its first `count` operands: a pair of scalars of each in, and a bool out. */
void tn_check_comparator(const tn_check *c, int region, int count);

/* indexing.c */
void tn_verify_broadcast(const tn_check *c);
void tn_verify_reshape(const tn_check *c);
void tn_verify_transpose(const tn_check *c);
void tn_verify_slice(const tn_check *c);
void tn_verify_reverse(const tn_check *c);
void tn_verify_pad(const tn_check *c);
void tn_verify_concatenate(const tn_check *c);
void tn_verify_dynamic_slice(const tn_check *c);
void tn_verify_dynamic_update(const tn_check *c);
void tn_verify_gather(const tn_check *c);
void tn_verify_scatter(const tn_check *c);

/* The length of `extent` elements that lie `step` apart. */
int64_t tn_check_dilated(const tn_check *c, int64_t extent, int64_t step);

/* numeric.c */
void tn_verify_reduce(const tn_check *c);
void tn_verify_windows(const tn_check *c);
void tn_verify_reduce_window(const tn_check *c);
void tn_verify_select_and_scatter(const tn_check *c);
void tn_verify_convolution(const tn_check *c);
void tn_verify_dot(const tn_check *c);
void tn_verify_ragged_dot(const tn_check *c);
void tn_verify_matmul(const tn_check *c);
void tn_verify_attention(const tn_check *c);
void tn_verify_attention_gradient(const tn_check *c);
void tn_verify_sort(const tn_check *c);
void tn_verify_top_k(const tn_check *c);
void tn_verify_fft(const tn_check *c);
void tn_verify_cholesky(const tn_check *c);
void tn_verify_triangular_solve(const tn_check *c);
void tn_verify_qr(const tn_check *c);
void tn_verify_lu(const tn_check *c);
void tn_verify_reflector_product(const tn_check *c);
void tn_verify_eigh(const tn_check *c);
void tn_verify_svd(const tn_check *c);
void tn_verify_hessenberg(const tn_check *c);
void tn_verify_schur(const tn_check *c);
void tn_verify_eig(const tn_check *c);
void tn_verify_tridiagonal_solve(const tn_check *c);
void tn_verify_rng_bits(const tn_check *c);

/* routines.c */
void tn_verify_scan(const tn_check *c);
void tn_verify_sort_rows(const tn_check *c);
void tn_verify_count_digits(const tn_check *c);
void tn_verify_sort_by_digit(const tn_check *c);
void tn_verify_select_first(const tn_check *c);
void tn_verify_dft(const tn_check *c);
void tn_verify_chirp_dft(const tn_check *c);
void tn_verify_cholesky_rows(const tn_check *c);
void tn_verify_solve_rows(const tn_check *c);
void tn_verify_lu_panel(const tn_check *c);
void tn_verify_qr_panel(const tn_check *c);
void tn_verify_qr_sweeps(const tn_check *c);

#endif
