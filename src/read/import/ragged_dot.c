/* CHLO's ragged dot, in which one dimension of the left operand is cut into groups whose sizes are known only at run
 * time. A matrix of floats reaches the matmul kernels as it is. Anything else becomes a dot with a masked copy of the
 * operand for each group. */
#include "graph/build.h"
#include "read/import/import.h"

typedef struct {
  const tn_site *site;
  tn_graph *graph;
  tn_arena *arena;
  tn_id lhs, rhs;
  tn_dot_form form;
  int64_t ragged_dim;
  tn_ints group_dims; /* of the right operand: one if rows are ragged, and else none */
  tn_id bounds;       /* [prefix..., groups, 2] */
} ragged_dot;

/* A negative size counts as 0, and no group reaches past `length`. */
static tn_id bounds_of(tn_graph *graph, tn_id sizes, int64_t length) {
  tn_ints shape = tn_shape_of(graph, sizes);
  int rank = shape.count;
  tn_type terms = {TN_I64, tn_ints_join(graph->arena, shape, TN_INTS(2, shape.at[rank - 1]))};
  tn_ints dims = tn_ints_with(graph->arena, tn_ints_range(graph->arena, 0, rank), rank - 1, rank + 1);
  tn_id zero = tn_scalar(graph, TN_I64, 0), limit = tn_scalar(graph, TN_I64, (double)length);
  sizes = tn_ternary(graph, TN_OP_CLAMP, zero, tn_convert(graph, sizes, TN_I64), limit);
  tn_id counted = tn_add(graph, tn_iota(graph, terms, rank - 1), tn_iota(graph, terms, rank));
  tn_id is_before = tn_compare(graph, TN_LT, tn_iota(graph, terms, rank + 1), counted);
  tn_id before = tn_select(graph, is_before, tn_broadcast(graph, sizes, terms.shape, dims), zero);
  return tn_binary(graph, TN_OP_MINIMUM, tn_reduce(graph, TN_OP_ADD, before, TN_INTS(rank + 1)), limit);
}

static bool sums_groups(const ragged_dot *r) { return r->group_dims.count > 0; }

static tn_ints free_dims(const ragged_dot *r, tn_id x, tn_ints batch, tn_ints contracted) {
  return tn_ints_others(r->arena, tn_ints_join(r->arena, batch, contracted), tn_shape_of(r->graph, x).count);
}

/* The masked form. */

static tn_ints shifted(tn_arena *arena, tn_ints dims) {
  int64_t *moved = TN_NEW(arena, int64_t, dims.count);
  for (int i = 0; i < dims.count; i++) moved[i] = dims.at[i] + 1;
  return (tn_ints){moved, dims.count};
}

/* [groups, x...]. The sizes may vary along `batch`, and along those of `peers` that come before `ragged_dim`. */
static tn_id mask_groups(const ragged_dot *r, tn_id x, tn_ints batch, tn_ints peers, int64_t ragged_dim) {
  tn_graph *graph = r->graph;
  tn_ints bounds = tn_shape_of(graph, r->bounds), sizes = tn_ints_slice(bounds, 0, bounds.count - 1);
  tn_ints prefix = tn_ints_join(r->arena, batch, tn_ints_slice(peers, 0, tn_ints_find(peers, ragged_dim)));
  if (sizes.count == 1) prefix = TN_NO_INTS;
  TN_SITE_REQUIRE(r->site, sizes.count == prefix.count + 1, "expected group_sizes of rank %d, found %d",
                  prefix.count + 1, sizes.count);
  tn_type type = {TN_I64, tn_ints_join(r->arena, TN_INTS(bounds.at[prefix.count]), tn_shape_of(graph, x))};
  tn_id masked = tn_broadcast(graph, x, type.shape, tn_ints_range(r->arena, 1, type.shape.count - 1));
  for (int end = 0; end < 2; end++) {
    tn_id bound = tn_reshape(graph, tn_slice_dim(graph, r->bounds, sizes.count, end, end + 1), sizes);
    bound = tn_broadcast(graph, bound, type.shape, tn_ints_join(r->arena, shifted(r->arena, prefix), TN_INTS(0)));
    tn_id is_inside = tn_compare(graph, end ? TN_LT : TN_GE, tn_iota(graph, type, (int)ragged_dim + 1), bound);
    masked = tn_select(graph, is_inside, masked, tn_like(graph, masked, 0));
  }
  return masked;
}

static tn_id multiply_masked(const ragged_dot *r, tn_dtype dtype) {
  tn_arena *arena = r->arena;
  tn_dot_form given = r->form, form = given;
  tn_ints peers = sums_groups(r) ? free_dims(r, r->lhs, given.lhs_batch, given.lhs_contracted) : given.lhs_contracted;
  tn_id lhs = mask_groups(r, r->lhs, given.lhs_batch, peers, r->ragged_dim), rhs = r->rhs;
  form.lhs_batch = shifted(arena, given.lhs_batch);
  form.lhs_contracted = shifted(arena, given.lhs_contracted);
  if (sums_groups(r)) {
    form.lhs_contracted = tn_ints_join(arena, TN_INTS(0), form.lhs_contracted);
    form.rhs_contracted = tn_ints_join(arena, r->group_dims, given.rhs_contracted);
  } else {
    rhs = mask_groups(r, rhs, given.rhs_batch, given.rhs_contracted,
                      given.rhs_contracted.at[tn_ints_find(peers, r->ragged_dim)]);
    form.lhs_batch = tn_ints_join(arena, TN_INTS(0), form.lhs_batch);
    form.rhs_batch = tn_ints_join(arena, TN_INTS(0), shifted(arena, given.rhs_batch));
    form.rhs_contracted = shifted(arena, given.rhs_contracted);
  }
  return tn_dot(r->graph, lhs, rhs, &form, dtype);
}

/* The form that kernels take. */

/* [groups if any, free dimensions as one, contracted ones as one] */
static tn_id as_matrices(const ragged_dot *r, tn_id x, tn_ints groups, tn_ints contracted) {
  tn_ints shape = tn_shape_of(r->graph, x), rows = free_dims(r, x, groups, contracted);
  tn_ints sides = TN_INTS(tn_ints_product(tn_ints_pick(r->arena, shape, rows)),
                          tn_ints_product(tn_ints_pick(r->arena, shape, contracted)));
  x = tn_transpose(r->graph, x, tn_ints_join(r->arena, groups, tn_ints_join(r->arena, rows, contracted)));
  return tn_reshape(r->graph, x, tn_ints_join(r->arena, tn_ints_pick(r->arena, shape, groups), sides));
}

static bool suits_kernels(const ragged_dot *r, tn_dtype dtype) {
  bool suits = r->form.lhs_batch.count == 0 && tn_shape_of(r->graph, r->bounds).count == 2;
  for (int i = 0; i < r->site->operand_count; i++) {
    tn_type type = tn_site_operand(r->site, i);
    suits &= tn_type_elements(type) > 0 && (i == 2 || tn_dtype_is(type.dtype, TN_CLASS_FLOAT));
  }
  tn_ints peers = sums_groups(r) ? free_dims(r, r->lhs, TN_NO_INTS, r->form.lhs_contracted) : r->form.lhs_contracted;
  return suits && tn_dtype_is(dtype, TN_CLASS_FLOAT) && peers.at[0] == r->ragged_dim;
}

/* Each step along the ragged dimension is several along the matrix's. */
static tn_id multiply_groups(const ragged_dot *r, tn_type result) {
  tn_graph *graph = r->graph;
  tn_id lhs = as_matrices(r, r->lhs, TN_NO_INTS, r->form.lhs_contracted);
  tn_id rhs = as_matrices(r, r->rhs, r->group_dims, r->form.rhs_contracted);
  const int64_t *left = tn_shape_of(graph, lhs).at, groups = tn_shape_of(graph, r->bounds).at[0];
  int64_t scale = left[!sums_groups(r)] / tn_shape_of(graph, r->lhs).at[r->ragged_dim];
  tn_ints sums = TN_INTS(groups, left[0], tn_shape_of(graph, rhs).at[sums_groups(r)]);
  tn_id bounds = tn_mul(graph, r->bounds, tn_like(graph, r->bounds, (double)scale));
  tn_node node = {.op = TN_OP_RAGGED_DOT,
                  .type = {result.dtype, sums_groups(r) ? tn_ints_slice(sums, 1, 2) : sums},
                  .operands = (tn_id[]){lhs, rhs, bounds},
                  .operand_count = 3,
                  .attrs = (tn_attr[]){{TN_ATTR_PRECISION, TN_INTS(r->form.precision)}},
                  .attr_count = 1};
  return tn_reshape(graph, tn_graph_add(graph, &node), result.shape);
}

/* The dot of one group checks the dimension numbers that the two have in common. */
static void check(const ragged_dot *r) {
  const tn_site *site = r->site;
  tn_type sizes = tn_site_operand(site, 2);
  tn_ints rhs = tn_site_operand(site, 1).shape;
  TN_SITE_REQUIRE(site, tn_dtype_is(sizes.dtype, TN_CLASS_INTEGER) && sizes.shape.count > 0,
                  "expected group_sizes to be an array of integers, found %s", tn_site_show(site, sizes));
  TN_SITE_REQUIRE(site, r->ragged_dim >= 0 && r->ragged_dim < tn_site_operand(site, 0).shape.count,
                  "expected one of the left operand's dimensions in lhs_ragged_dimensions");
  tn_dot(r->graph, r->lhs, r->rhs, &r->form, site->types[0].dtype);
  bool has_ragged_rows =
      !tn_ints_contain(r->form.lhs_contracted, r->ragged_dim) && !tn_ints_contain(r->form.lhs_batch, r->ragged_dim);
  TN_SITE_REQUIRE(site, r->group_dims.count == has_ragged_rows, "expected %d in rhs_group_dimensions, found %d",
                  has_ragged_rows, r->group_dims.count);
  if (!has_ragged_rows) return;
  int64_t dim = r->group_dims.at[0];
  TN_SITE_REQUIRE(site,
                  tn_ints_contain(free_dims(r, r->rhs, r->form.rhs_batch, r->form.rhs_contracted), dim) &&
                      rhs.at[dim] == sizes.shape.at[sizes.shape.count - 1],
                  "expected rhs_group_dimensions to name a free dimension with an element for each group");
}

void tn_import_ragged_dot(tn_site *site) {
  tn_site_require_counts(site, 3, 1);
  ragged_dot r = {.site = site,
                  .graph = site->graph,
                  .arena = site->module->arena,
                  .lhs = site->operands[0],
                  .rhs = site->operands[1],
                  .form = {tn_site_ints(site, tn_attr_names[TN_ATTR_LHS_BATCH_DIMS]),
                           tn_site_ints(site, tn_attr_names[TN_ATTR_RHS_BATCH_DIMS]),
                           tn_site_ints(site, tn_attr_names[TN_ATTR_LHS_CONTRACTED_DIMS]),
                           tn_site_ints(site, tn_attr_names[TN_ATTR_RHS_CONTRACTED_DIMS]), tn_site_precision(site)},
                  .ragged_dim = tn_site_int(site, "lhs_ragged_dimensions", -1),
                  .group_dims = tn_site_ints(site, "rhs_group_dimensions")};
  check(&r);
  tn_type result = site->types[0];
  r.bounds = bounds_of(r.graph, site->operands[2], tn_site_operand(site, 0).shape.at[r.ragged_dim]);
  if (tn_ints_contain(r.form.lhs_batch, r.ragged_dim)) {
    site->results[0] = tn_dot(r.graph, r.lhs, r.rhs, &r.form, result.dtype);
  } else {
    site->results[0] =
        suits_kernels(&r, result.dtype) ? multiply_groups(&r, result) : multiply_masked(&r, result.dtype);
  }
}
