/* One op of a module in, nodes of the graph out. An op that the graph has too is copied as the op table describes it,
 * in the one form that passes expect. The others have rules here, and the tables at the end say which. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "graph/rewrite.h"
#include "read/import/import.h"

void tn_site_require_counts(const tn_site *site, int operands, int results) {
  TN_SITE_REQUIRE(site, site->operand_count == operands, "expected %d operands, found %d", operands,
                  site->operand_count);
  TN_SITE_REQUIRE(site, site->result_count == results, "expected %d results, found %d", results, site->result_count);
}

static void require_regions(const tn_site *site, uint32_t count) {
  TN_SITE_REQUIRE(site, site->op->regions.count == count, "expected %u regions, found %u", count,
                  site->op->regions.count);
}

/* An op with no results is dropped, unless it has an effect. */
static void add_node(tn_site *site, tn_node node) {
  node.operands = site->operands;
  node.operand_count = site->operand_count;
  node.types = site->types;
  node.result_count = site->result_count;
  node.region_count = (int)site->op->regions.count;
  if (node.result_count > 0) {
    if (site->module->guesses_types) node.types = tn_node_infer(site->graph, &node);
    tn_graph_add_all(site->graph, &node, site->results);
  } else if (node.op == TN_OP_WHILE || node.op == TN_OP_CASE) {
    tn_site_keep_effects(site, node);
  }
}

/* Ops of the op table. */

int tn_site_precision(const tn_site *site) {
  tn_ints each = tn_site_ints(site, tn_attr_names[TN_ATTR_PRECISION]);
  int64_t highest = TN_PRECISION_DEFAULT;
  for (int i = 0; i < each.count; i++) highest = tn_max(highest, each.at[i]);
  return (int)highest;
}

/* What a missing attribute stands for. */
static tn_ints default_of(tn_arena *arena, tn_attr_key key, int window_rank) {
  switch (key) {
    case TN_ATTR_WINDOW_STRIDES:
    case TN_ATTR_WINDOW_DILATIONS:
    case TN_ATTR_BASE_DILATIONS:
    case TN_ATTR_LHS_DILATIONS:
    case TN_ATTR_RHS_DILATIONS: return tn_ints_repeat(arena, 1, window_rank);
    case TN_ATTR_WINDOW_REVERSAL: return tn_ints_repeat(arena, 0, window_rank);
    case TN_ATTR_PADDING: return tn_ints_repeat(arena, 0, 2 * window_rank);
    case TN_ATTR_INDEX_VECTOR_DIM:
    case TN_ATTR_UNIQUE_INDICES:
    case TN_ATTR_IS_STABLE:
    case TN_ATTR_LOWER: return tn_ints_repeat(arena, 0, 1);
    default: return TN_NO_INTS;
  }
}

static tn_ints attribute_of(const tn_site *site, tn_op op, tn_attr_key key) {
  tn_arena *arena = site->module->arena;
  const char *name = tn_attr_names[key];
  tn_type first = site->operand_count > 0 ? tn_site_operand(site, 0) : (tn_type){TN_TOKEN, TN_NO_INTS};
  if (key == TN_ATTR_PRECISION) return tn_ints_repeat(arena, tn_site_precision(site), 2);
  if (key == TN_ATTR_COMPARE_TYPE) {
    bool is_total = tn_site_int(site, name, 0) == TN_COMPARE_TOTAL_ORDER && tn_dtype_is(first.dtype, TN_CLASS_FLOAT);
    return tn_ints_repeat(arena, is_total ? TN_COMPARE_TOTAL_ORDER : TN_COMPARE_DEFAULT, 1);
  }
  if (op == TN_OP_SORT && key == TN_ATTR_DIM) {
    int64_t dim = tn_site_int(site, name, -1);
    return tn_ints_repeat(arena, dim < 0 ? dim + first.shape.count : dim, 1);
  }
  tn_ints value = tn_site_ints(site, name);
  int window_rank = op == TN_OP_CONVOLUTION ? (int)tn_max(first.shape.count - 2, 0) : first.shape.count;
  return value.count > 0 ? value : default_of(arena, key, window_rank);
}

static void broadcast_scalar(tn_site *site, int i) {
  if (site->operand_count != 3 || tn_site_operand(site, i).shape.count > 0) return;
  site->operands[i] = tn_broadcast(site->graph, site->operands[i], tn_site_operand(site, 1).shape, TN_NO_INTS);
}

static int kind_of(tn_dtype dtype) {
  return tn_dtype_is(dtype, TN_CLASS_INTEGER) ? TN_CLASS_INTEGER : tn_dtypes[dtype].classes;
}

/* A combiner may work in a wider type than its operands have: the inputs, and as many again at the end. */
static void promote_operands(tn_site *site, const tn_graph *combiner) {
  int count = site->result_count;
  if (site->operand_count < 2 * count || (int)combiner->parameters.count != 2 * count) return;
  for (int i = 0; i < 2 * count; i++) {
    tn_id *operand = &site->operands[i < count ? i : site->operand_count - 2 * count + i];
    tn_dtype from = tn_dtype_of(site->graph, *operand), to = tn_dtype_of(combiner, combiner->parameters.at[i]);
    if (kind_of(from) == kind_of(to) && tn_dtypes[from].bits <= tn_dtypes[to].bits) {
      *operand = tn_convert(site->graph, *operand, to);
    }
  }
}

void tn_site_import_as(tn_site *site, tn_op op) {
  tn_attr attrs[TN_MAX_ATTRS];
  tn_node node = {.op = op, .attrs = attrs};
  for (const tn_attr_key *key = tn_ops[op].attrs; *key != TN_ATTR_NONE; key++) {
    attrs[node.attr_count++] = (tn_attr){*key, attribute_of(site, op, *key)};
  }
  if (site->op->regions.count > 0) node.regions = tn_site_regions(site, false);
  if (op == TN_OP_SELECT || op == TN_OP_CLAMP) broadcast_scalar(site, 0);
  if (op == TN_OP_CLAMP) broadcast_scalar(site, 2);
  if (node.regions && (op == TN_OP_REDUCE || op == TN_OP_REDUCE_WINDOW || op == TN_OP_SCATTER)) {
    promote_operands(site, node.regions[0]);
  }
  add_node(site, node);
}

/* Rules. */

tn_id tn_site_constant(const tn_site *site) {
  const tn_mlir_attr *value = tn_mlir_find(site->attrs, "value");
  TN_SITE_REQUIRE(site, value && value->data, "expected a dense tensor as its value");
  tn_node node = {
      .op = TN_OP_CONSTANT, .type = value->type->leaves[0], .data = value->data, .is_splat = value->is_splat};
  return tn_graph_add(site->graph, &node);
}

static void import_constant(tn_site *site) {
  tn_site_require_counts(site, 0, 1);
  site->results[0] = tn_site_constant(site);
}

static void import_identity(tn_site *site) {
  if (site->result_count > 0) tn_site_require_counts(site, site->result_count, site->result_count);
  site->results = site->operands;
}

static void import_sharding_group(tn_site *site) {
  tn_site_require_counts(site, 1, 0);
  tn_site_join_group(site, tn_site_int(site, "group_id", 0), site->operands[0]);
}

static void import_barrier(tn_site *site) {
  import_identity(site);
  for (int i = 0; i < site->result_count; i++) {
    if (tn_site_operand(site, i).dtype != TN_TOKEN) site->results[i] = tn_copy(site->graph, site->operands[i]);
  }
}

/* A complex number is cast as the pair of its parts. */
static tn_id bitcast_complex(tn_graph *graph, tn_id x, tn_dtype dtype) {
  return tn_from_pairs(graph, tn_bitcast(graph, tn_to_pairs(graph, x), tn_dtype_part(dtype)));
}

static void import_bitcast(tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  tn_type from = tn_site_operand(site, 0), to = site->types[0];
  TN_SITE_REQUIRE(site, from.dtype != TN_TOKEN && to.dtype != TN_TOKEN, "expected tensors, found a token");
  int pieces = tn_dtypes[to.dtype].bits / tn_dtypes[from.dtype].bits;
  TN_SITE_REQUIRE(site, pieces <= 1 || (from.shape.count > 0 && from.shape.at[from.shape.count - 1] == pieces),
                  "expected a last dimension of %d to make each %s from, found %s", pieces, tn_dtypes[to.dtype].name,
                  tn_site_show(site, from));
  bool is_complex = tn_dtype_is(from.dtype, TN_CLASS_COMPLEX);
  TN_SITE_REQUIRE(site, is_complex == tn_dtype_is(to.dtype, TN_CLASS_COMPLEX),
                  "expected both types or neither to be complex, found %s and %s", tn_site_show(site, from),
                  tn_site_show(site, to));
  site->results[0] = (is_complex ? bitcast_complex : tn_bitcast)(site->graph, site->operands[0], to.dtype);
}

static void import_broadcast(tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  tn_arena *arena = site->module->arena;
  tn_ints added = tn_site_ints(site, "broadcast_sizes"), shape = tn_site_operand(site, 0).shape;
  site->results[0] = tn_broadcast(site->graph, site->operands[0], tn_ints_join(arena, added, shape),
                                  tn_ints_range(arena, added.count, shape.count));
}

static void import_dot(tn_site *site) {
  tn_site_require_counts(site, 2, 1);
  require_regions(site, 0);
  int64_t precision = tn_site_precision(site);
  tn_attr attrs[] = {{TN_ATTR_LHS_CONTRACTED_DIMS, TN_INTS(tn_site_operand(site, 0).shape.count - 1)},
                     {TN_ATTR_RHS_CONTRACTED_DIMS, TN_INTS(0)},
                     {TN_ATTR_PRECISION, TN_INTS(precision, precision)}};
  add_node(site, (tn_node){.op = TN_OP_DOT, .attrs = attrs, .attr_count = TN_COUNT_OF(attrs)});
}

static void import_dimension_size(tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  tn_type type = tn_site_operand(site, 0);
  int64_t dim = tn_site_int(site, "dimension", -1);
  TN_SITE_REQUIRE(site, dim >= 0 && dim < type.shape.count && type.shape.at[dim] <= INT32_MAX,
                  "expected a dimension of %s whose extent fits i32, found %" PRId64, tn_site_show(site, type), dim);
  site->results[0] = tn_scalar(site->graph, TN_I32, (double)type.shape.at[dim]);
}

static void import_fma(tn_site *site) { tn_site_import_as(site, TN_OP_FMA); }

static tn_id inexact_operand(const tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  TN_SITE_REQUIRE(site, tn_dtype_is(tn_site_operand(site, 0).dtype, TN_CLASS_INEXACT),
                  "expected float or complex elements, found %s", tn_site_show(site, tn_site_operand(site, 0)));
  return site->operands[0];
}

/* A power is exact at the integers, which exp(x log 2) is not. */
static void import_exp2(tn_site *site) {
  tn_id x = inexact_operand(site);
  site->results[0] = tn_binary(site->graph, TN_OP_POWER, tn_like(site->graph, x, 2), x);
}

/* Narrow floats go through f32, or the rounding of log 2 would show. */
static void import_log2(tn_site *site) {
  tn_graph *graph = site->graph;
  tn_id x = inexact_operand(site);
  tn_dtype dtype = tn_dtype_of(graph, x);
  tn_id natural = tn_unary(graph, TN_OP_LOG, tn_convert(graph, x, tn_dtypes[dtype].bits < 32 ? TN_F32 : dtype));
  site->results[0] = tn_convert(graph, tn_div(graph, natural, tn_like(graph, natural, M_LN2)), dtype);
}

static void import_token(tn_site *site) { tn_site_import_as(site, TN_OP_AFTER_ALL); }

static void import_while(tn_site *site) {
  tn_site_require_counts(site, site->result_count, site->result_count);
  add_node(site, (tn_node){.op = TN_OP_WHILE, .regions = tn_site_regions(site, true)});
}

static void import_case(tn_site *site) {
  tn_site_require_counts(site, 1, site->result_count);
  add_node(site, (tn_node){.op = TN_OP_CASE, .regions = tn_site_regions(site, true)});
}

/* False is branch 0, and true branch 1. */
static void import_if(tn_site *site) {
  tn_site_require_counts(site, 1, site->result_count);
  require_regions(site, 2);
  tn_type predicate = {TN_BOOL, TN_NO_INTS};
  TN_SITE_REQUIRE(site, tn_type_equal(tn_site_operand(site, 0), predicate), "expected a predicate of %s, found %s",
                  tn_site_show(site, predicate), tn_site_show(site, tn_site_operand(site, 0)));
  site->operands[0] = tn_convert(site->graph, site->operands[0], TN_I32);
  const tn_graph **branches = tn_site_regions(site, true);
  add_node(site, (tn_node){.op = TN_OP_CASE, .regions = (const tn_graph *[]){branches[1], branches[0]}});
}

static void import_map(tn_site *site) {
  require_regions(site, 1);
  const tn_graph *body = tn_site_regions(site, false)[0];
  tn_site_require_counts(site, (int)body->parameters.count, 1);
  TN_SITE_REQUIRE(site, body->results.count == 1 && tn_shape_of(body, body->results.at[0]).count == 0,
                  "expected the region to return one scalar");
  tn_ints shape = site->types[0].shape, dims = tn_site_ints(site, "dimensions");
  TN_SITE_REQUIRE(site, tn_ints_equal(dims, tn_ints_range(site->module->arena, 0, shape.count)),
                  "expected dimensions to list all %d in order, found %s", shape.count,
                  tn_ints_string(site->module->arena, dims));
  for (int i = 0; i < site->operand_count; i++) {
    tn_type element = tn_type_of(body, body->parameters.at[i]), whole = {element.dtype, shape};
    TN_SITE_REQUIRE(site, element.shape.count == 0, "expected the region to take scalars, found %s",
                    tn_site_show(site, element));
    TN_SITE_REQUIRE(site, tn_type_equal(tn_site_operand(site, i), whole), "expected operand %d to be %s, found %s", i,
                    tn_site_show(site, whole), tn_site_show(site, tn_site_operand(site, i)));
  }
  tn_graph_map(site->graph, body, site->operands, shape, site->results);
}

/* Shardy exports the body of a manual computation as a function that is known by its name. */
static void import_call(tn_site *site) {
  const char *name = tn_mlir_find_string(site->attrs, "callee");
  site->is_manual = site->has_read_sharding = name && strstr(name, "xla.sdy.manual_computation_body");
  tn_site_call(site, name);
}

static void refuse_dynamic(tn_site *site) {
  tn_site_fail(site, TN_UNIMPLEMENTED, "dynamic shapes are not supported; refine the program to static shapes first");
}

/* With a static result and strides of 1 it is a dynamic_slice, which is how hosts spell CHLO's scan. */
static void import_real_dynamic_slice(tn_site *site) {
  tn_site_require_counts(site, 4, 1);
  tn_graph *graph = site->graph;
  tn_ints sizes = site->types[0].shape;
  int64_t stride = 0;
  if (!tn_graph_is_integer(graph, site->operands[3], &stride) || stride != 1) refuse_dynamic(site);
  TN_SITE_REQUIRE(site, tn_ints_equal(tn_site_operand(site, 1).shape, TN_INTS(sizes.count)),
                  "expected a start for each of %d dimensions, found %s", sizes.count,
                  tn_site_show(site, tn_site_operand(site, 1)));
  tn_id *starts = TN_NEW(site->module->arena, tn_id, sizes.count);
  for (int d = 0; d < sizes.count; d++)
    starts[d] = tn_reshape(graph, tn_slice_dim(graph, site->operands[1], 0, d, d + 1), TN_NO_INTS);
  site->results[0] = tn_dynamic_slice(graph, site->operands[0], starts, sizes);
}

/* A plan has no state of its own, so each run would draw the same numbers. */
static void refuse_rng(tn_site *site) {
  tn_site_fail(site, TN_UNIMPLEMENTED,
               "a generator with hidden state is not supported; use rng_bit_generator, or jax.random in JAX");
}

static void refuse_return(tn_site *site) {
  tn_site_fail(site, TN_INVALID_ARGUMENT, "expected it to be its region's last op");
}

/* Extensions: what reaches us by name from beyond StableHLO, as an op of another dialect, as the target of a custom
 * call, or as the name of a composite. To support one more, add a row. Its rule finds the attributes in `site->attrs`
 * whichever way they came. */

static void import_erf(tn_site *site) { tn_site_import_as(site, TN_OP_ERF); }
static void import_top_k(tn_site *site) { tn_site_import_as(site, TN_OP_TOP_K); }

typedef struct {
  const char *name;
  tn_import_rule *rule;
} named_rule;

static const named_rule extensions[] = {
    {"chlo.erf", import_erf},
    {"chlo.mulhi", tn_import_mulhi},
    {"chlo.ragged_dot", tn_import_ragged_dot},
    {"chlo.top_k", import_top_k},
    {"mhlo.erf", import_erf},
    {"mhlo.topk", import_top_k},
    {"tenon.ragged_dot", tn_import_ragged_dot},
    {"ApproxTopK", tn_import_approximate_top_k},
    {"Eigh", tn_import_eigh},
    {"LayoutConstraint", tn_import_layout_constraint},
    {"LuDecomposition", tn_import_lu},
    {"ProductOfElementaryHouseholderReflectors", tn_import_reflector_product},
    {"Qr", tn_import_qr},
    {"TenonEig", tn_import_eig},
    {"TenonTridiagonalSolve", tn_import_tridiagonal_solve},
    {"TenonHessenberg", tn_import_hessenberg},
    {"TenonSchur", tn_import_schur},
    {"TenonSvd", tn_import_svd},
    /* Only the program's parameters and results have a memory kind. */
    {"annotate_device_placement", import_identity},
    /* The sharding of the first two is applied as any op's is. The last two are only advice. */
    {"Sharding", import_identity},
    {"xla.sdy.FuncResultSharding", import_identity},
    {"SPMDFullToShardShape", tn_import_full_to_shard},
    {"SPMDShardToFullShape", tn_import_shard_to_full},
    {"xla.sdy.GlobalToLocalShape", tn_import_global_to_local},
    {"xla.sdy.LocalToGlobalShape", tn_import_local_to_global},
    {"xla.sdy.PropagationBarrier", import_identity},
    {"xla.sdy.ShardingGroup", import_identity},
};

static tn_import_rule *find_rule(const named_rule *rows, size_t count, const char *name) {
  for (size_t i = 0; name && i < count; i++) {
    if (rows[i].name[0] == name[0] && strcmp(rows[i].name, name) == 0) return rows[i].rule;
  }
  return NULL;
}

static tn_import_rule *find_extension(const char *name) { return find_rule(extensions, TN_COUNT_OF(extensions), name); }

static void import_custom_call(tn_site *site) {
  const char *target = tn_mlir_find_string(site->attrs, "call_target_name");
  TN_SITE_REQUIRE(site, target, "expected call_target_name");
  if (tn_import_check(site, target)) return;
  tn_import_rule *rule = find_extension(target);
  if (!rule) {
    tn_import_foreign(site, target);
    return;
  }
  if (tn_mlir_find(site->attrs, "mhlo.attributes")) site->attrs = tn_mlir_find_fields(site->attrs, "mhlo.attributes");
  rule(site);
}

/* Users name composites as they please, so only a name in CHLO or in our own dialect is taken to mean anything. XLA
 * packs the dimension numbers of a ragged dot in a way of its own, so that one takes its decomposition. */
static void import_composite(tn_site *site) {
  const char *name = tn_mlir_find_string(site->attrs, "name");
  bool is_ours =
      name && (strncmp(name, "chlo.", strlen("chlo.")) == 0 || strncmp(name, "tenon.", strlen("tenon.")) == 0);
  tn_import_rule *rule = is_ours && strcmp(name, "chlo.ragged_dot") != 0 ? find_extension(name) : NULL;
  if (rule) {
    site->attrs = tn_mlir_find_fields(site->attrs, "composite_attributes");
    rule(site);
  } else if (!name || !tn_import_special(site, name)) {
    tn_site_call(site, tn_mlir_find_string(site->attrs, "decomposition"));
  }
}

/* These come before the op table. */
static const named_rule rules[] = {
    {"constant", import_constant},
    {"chlo.constant", import_constant},
    {"arith.constant", import_constant},
    {"batch_norm_grad", tn_import_batch_norm_grad},
    {"batch_norm_inference", tn_import_batch_norm_inference},
    {"batch_norm_training", tn_import_batch_norm_training},
    {"bitcast_convert", import_bitcast},
    {"broadcast", import_broadcast},
    {"dot", import_dot},
    {"dot_general", tn_import_dot_general},
    {"fma", import_fma},
    {"exp2", import_exp2},
    {"log2", import_log2},
    {"get_dimension_size", import_dimension_size},
    {"partition_id", tn_import_partition_id},
    {"replica_id", tn_import_replica_id},
    {"create_token", import_token},
    {"optimization_barrier", import_barrier},
    {"tuple", import_identity},
    {"get_tuple_element", import_identity}, /* is handed only the member that it picks */
    {"send", tn_import_send},
    {"recv", tn_import_receive},
    {"while", import_while},
    {"case", import_case},
    {"if", import_if},
    {"map", import_map},
    {"chlo.scan", tn_import_scan},
    {"func.call", import_call},
    {"composite", import_composite},
    {"custom_call", import_custom_call},
    {"rng", refuse_rng},
    {"return", refuse_return},
    {"func.return", refuse_return},

    {"builtin.unrealized_conversion_cast", import_identity},
    {"sdy.sharding_constraint", tn_import_constraint},
    {"sdy.sharding_group", import_sharding_group},
    {"sdy.propagation_barrier", import_identity},
    {"sdy.reshard", tn_import_constraint},
    {"sdy.manual_computation", tn_import_manual_computation},

    {"all_gather", tn_import_all_gather},
    {"all_reduce", tn_import_all_reduce},
    {"all_to_all", tn_import_all_to_all},
    {"collective_broadcast", tn_import_collective_broadcast},
    {"collective_permute", tn_import_permute},
    {"reduce_scatter", tn_import_reduce_scatter},
    {"dynamic_broadcast_in_dim", refuse_dynamic},
    {"dynamic_conv", refuse_dynamic},
    {"dynamic_gather", refuse_dynamic},
    {"dynamic_iota", refuse_dynamic},
    {"dynamic_pad", refuse_dynamic},
    {"dynamic_reshape", refuse_dynamic},
    {"real_dynamic_slice", import_real_dynamic_slice},
    {"set_dimension_size", refuse_dynamic},
};

bool tn_import_is_annotation(const tn_mlir_op *op) {
  return strncmp(op->name, "sdy.", strlen("sdy.")) == 0 || strcmp(op->name, "builtin.unrealized_conversion_cast") == 0;
}

static void import_graph_op(tn_site *site) { tn_site_import_as(site, site->graph_op); }

void tn_import_op(tn_site *site) {
  const char *name = site->op->name;
  bool has_dialect = strchr(name, '.') != NULL;
  tn_import_rule *rule = find_rule(rules, TN_COUNT_OF(rules), name);
  if (!rule && has_dialect) rule = find_extension(name);
  if (!rule && has_dialect) rule = tn_find_chlo_rule(name);
  if (!rule && !has_dialect && tn_op_find(name, &site->graph_op)) rule = import_graph_op;
  if (rule) {
    tn_site_apply_accurately(site, rule);
  } else if (!tn_import_check(site, name)) {
    tn_site_fail(site, TN_UNIMPLEMENTED, "this op is not supported");
  }
}
