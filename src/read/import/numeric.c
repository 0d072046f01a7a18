/* Rules for the numerical custom calls that XLA defines, and for StableHLO's batch normalisation. */
#include <string.h>

#include <inttypes.h>

#include "graph/formula.h"
#include "graph/rewrite.h"
#include "read/import/import.h"

/* Linear algebra. */

void tn_import_lu(tn_site *site) { tn_site_import_as(site, TN_OP_LU); }
void tn_import_qr(tn_site *site) { tn_site_import_as(site, TN_OP_QR); }
void tn_import_reflector_product(tn_site *site) { tn_site_import_as(site, TN_OP_REFLECTOR_PRODUCT); }
void tn_import_svd(tn_site *site) { tn_site_import_as(site, TN_OP_SVD); }
void tn_import_hessenberg(tn_site *site) { tn_site_import_as(site, TN_OP_HESSENBERG); }
void tn_import_schur(tn_site *site) { tn_site_import_as(site, TN_OP_SCHUR); }

static void import_with_option(tn_site *site, tn_op op, tn_attr_key key, bool is_set) {
  tn_node node = {.op = op,
                  .operands = site->operands,
                  .operand_count = site->operand_count,
                  .types = site->types,
                  .result_count = site->result_count,
                  .attrs = &(tn_attr){key, TN_INTS(is_set)},
                  .attr_count = 1};
  tn_graph_add_all(site->graph, &node, site->results);
}

/* The settings are "lower,sorted,sweeps,tolerance". Only the first matters: we always sort, and always go on until
 * what is left is rounding error. */
void tn_import_eigh(tn_site *site) {
  tn_site_require_counts(site, 1, 2);
  const char *settings = tn_mlir_find_string(site->attrs, "backend_config");
  TN_SITE_REQUIRE(site, settings && (settings[0] == '0' || settings[0] == '1') && settings[1] == ',',
                  "expected a backend_config for @Eigh such as \"1,1,100,1e-6\"");
  import_with_option(site, TN_OP_EIGH, TN_ATTR_LOWER, settings[0] == '1');
}

/* Whether the settings are `word`. Otherwise there must be none. */
static bool has_setting(tn_site *site, const char *target, const char *word) {
  const char *settings = tn_mlir_find_string(site->attrs, "backend_config");
  bool is_set = settings && strcmp(settings, word) == 0;
  TN_SITE_REQUIRE(site, is_set || !settings || !settings[0], "expected no backend_config for @%s, or \"%s\"", target,
                  word);
  return is_set;
}

void tn_import_eig(tn_site *site) {
  TN_SITE_REQUIRE(site, site->result_count > 0, "expected results");
  tn_site_require_counts(site, 1, site->result_count);
  import_with_option(site, TN_OP_EIG, TN_ATTR_LEFT_SIDE, has_setting(site, "TenonEig", "left"));
}

void tn_import_tridiagonal_solve(tn_site *site) {
  tn_site_require_counts(site, 4, 1);
  import_with_option(site, TN_OP_TRIDIAGONAL_SOLVE, TN_ATTR_PERTURBS,
                     has_setting(site, "TenonTridiagonalSolve", "perturb"));
}

/* The exact answer meets any target for recall: sort, and keep as many as the results hold. The operands are the
 * tensors to sort and then a filler for each, which is never needed. */
void tn_import_approximate_top_k(tn_site *site) {
  int count = site->result_count;
  TN_SITE_REQUIRE(site, count > 0, "expected results");
  tn_site_require_counts(site, 2 * count, count);
  tn_mlir_fields called = tn_mlir_find_fields(site->attrs, "called_computations");
  TN_SITE_REQUIRE(site, called.count == 1, "expected one comparator in called_computations, found %u", called.count);
  const tn_graph *comparator = tn_site_function(site, called.at[0].value->string);
  tn_mlir_fields settings = tn_mlir_find_fields(site->attrs, "mhlo.backend_config");
  site->attrs = settings.count > 0 ? settings : tn_mlir_find_fields(site->attrs, "backend_config");
  int64_t dim = tn_site_int(site, "reduction_dim", -1);
  tn_ints from = tn_site_operand(site, 0).shape, to = site->types[0].shape;
  TN_SITE_REQUIRE(site, dim >= 0 && dim < from.count && from.count == to.count && to.at[dim] <= from.at[dim],
                  "expected a reduction_dim along which %s is cut to %s, found %" PRId64,
                  tn_site_show(site, tn_site_operand(site, 0)), tn_site_show(site, site->types[0]), dim);

  tn_type *types = TN_NEW(site->module->arena, tn_type, count);
  for (int i = 0; i < count; i++) types[i] = tn_site_operand(site, i);
  tn_node sort = {.op = TN_OP_SORT,
                  .operands = site->operands,
                  .operand_count = count,
                  .types = types,
                  .result_count = count,
                  .regions = &comparator,
                  .region_count = 1,
                  .attrs = (const tn_attr[]){{TN_ATTR_DIM, TN_INTS(dim)}, {TN_ATTR_IS_STABLE, TN_INTS(1)}},
                  .attr_count = 2};
  tn_graph_add_all(site->graph, &sort, site->results);
  for (int i = 0; i < count; i++)
    site->results[i] = tn_slice_dim(site->graph, site->results[i], (int)dim, 0, to.at[dim]);
}

/* Batch normalisation, in at least f32. A number for each feature has the input's rank, with extents of 1. */

typedef struct {
  tn_site *site;
  value input;
  tn_ints feature_shape, other_dims;
} batch;

static value widened(const tn_site *site, int i) {
  value x = {site->graph, site->operands[i]};
  TN_SITE_REQUIRE(site, tn_dtype_is(dtype_of(x), TN_CLASS_FLOAT), "expected operand %d to hold floats, found %s", i,
                  tn_site_show(site, tn_site_operand(site, i)));
  return convert(x, is_double(x) ? TN_F64 : TN_F32);
}

static batch batch_of(tn_site *site, int operand_count, int result_count) {
  tn_site_require_counts(site, operand_count, result_count);
  tn_arena *arena = site->module->arena;
  tn_ints shape = tn_site_operand(site, 0).shape;
  int64_t dim = tn_site_int(site, "feature_index", -1);
  TN_SITE_REQUIRE(site, dim >= 0 && dim < shape.count, "expected a feature_index below %d, found %" PRId64, shape.count,
                  dim);
  tn_ints feature_shape = tn_ints_with(arena, tn_ints_repeat(arena, 1, shape.count), (int)dim, shape.at[dim]);
  return (batch){site, widened(site, 0), feature_shape, tn_ints_others(arena, TN_INTS(dim), shape.count)};
}

static value by_feature(const batch *b, value x) {
  return (value){x.graph, tn_reshape(x.graph, x.id, b->feature_shape)};
}
static value features(const batch *b, int operand) { return by_feature(b, widened(b->site, operand)); }

static value total(const batch *b, value x) {
  return by_feature(b, (value){x.graph, tn_reduce(x.graph, TN_OP_ADD, x.id, b->other_dims)});
}

static value mean(const batch *b, value x) {
  value sum = total(b, x);
  return over(sum, like(sum, (double)tn_ints_product(tn_ints_pick(x.graph->arena, shape_of(x), b->other_dims))));
}

static value deviation(const batch *b, value variance) {
  return unary(TN_OP_SQRT, plus(variance, tn_site_float(b->site, "epsilon", 0)));
}

static value normalised(const batch *b, value centre, value variance) {
  return over(sub(b->input, centre), deviation(b, variance));
}

static void set_results(tn_site *site, const value *results, int count) {
  for (int i = 0; i < count; i++) {
    site->results[i] =
        tn_reshape(site->graph, convert(results[i], tn_site_operand(site, 0).dtype).id, site->types[i].shape);
  }
}

/* From the input, scale, offset, mean and variance. */
void tn_import_batch_norm_inference(tn_site *site) {
  batch b = batch_of(site, 5, 1);
  value output = add(mul(normalised(&b, features(&b, 3), features(&b, 4)), features(&b, 1)), features(&b, 2));
  set_results(site, &output, 1);
}

/* From the input, scale and offset. */
void tn_import_batch_norm_training(tn_site *site) {
  batch b = batch_of(site, 3, 3);
  value centre = mean(&b, b.input), centred = sub(b.input, centre), variance = mean(&b, mul(centred, centred));
  value output = add(mul(normalised(&b, centre, variance), features(&b, 1)), features(&b, 2));
  set_results(site, (const value[]){output, centre, variance}, 3);
}

/* From the input, scale, mean, variance and the output's gradient. */
void tn_import_batch_norm_grad(tn_site *site) {
  batch b = batch_of(site, 5, 3);
  TN_SITE_REQUIRE(site, tn_type_equal(tn_site_operand(site, 4), tn_site_operand(site, 0)),
                  "expected a gradient of the input's type, found %s", tn_site_show(site, tn_site_operand(site, 4)));
  value variance = features(&b, 3), unit = normalised(&b, features(&b, 2), variance), gradient = widened(site, 4);
  value along = mul(gradient, unit), rest = sub(sub(gradient, mean(&b, gradient)), mul(unit, mean(&b, along)));
  value of_input = mul(rest, over(features(&b, 1), deviation(&b, variance)));
  set_results(site, (const value[]){of_input, total(&b, along), total(&b, gradient)}, 3);
}
