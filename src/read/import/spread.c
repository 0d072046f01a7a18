/* What concerns several devices: collectives, which are built from exchanges at once, and shardings, which become ops
 * for the partitioner. Shardings come in three encodings: Shardy's own ops, the custom calls that those are exported
 * as, and XLA's older custom calls. With one participant they all mean nothing. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "graph/collectives.h"
#include "read/sharding.h"

static const tn_spread *spread_of(const tn_site *site) { return &site->module->spread; }
static int participant_count(const tn_site *site) { return tn_spread_count(spread_of(site)); }
static bool is_partitioned(const tn_site *site) { return spread_of(site)->partition_count > 1; }

static tn_split replica_split(const tn_site *site) {
  return tn_split_digit(site->graph->arena, participant_count(site), spread_of(site)->partition_count,
                        spread_of(site)->replica_count);
}

static tn_split partition_split(const tn_site *site) {
  return tn_split_digit(site->graph->arena, participant_count(site), 1, spread_of(site)->partition_count);
}

static void import_number(tn_site *site, tn_split split) {
  tn_site_require_counts(site, 0, 1);
  tn_graph *graph = site->graph;
  site->results[0] =
      split.count == 1 ? tn_scalar(graph, TN_U32, 0) : tn_convert(graph, tn_own_entry(graph, split.parts), TN_U32);
}

void tn_import_replica_id(tn_site *site) { import_number(site, replica_split(site)); }
void tn_import_partition_id(tn_site *site) { import_number(site, partition_split(site)); }

/* ---- Collectives ---- */

/* What the numbers in a collective's groups count. Participants with the same number are in different teams, unless
 * they are `together`. A team then lists its group once for each of the others. */
typedef struct {
  tn_split numbers, others;
  bool are_together;
} numbering;

static numbering numbering_of(const tn_site *site, bool reduces_or_gathers) {
  bool has_channel = tn_site_int(site, "channel_id", tn_site_int(site, "handle", 0)) > 0;
  tn_split replicas = replica_split(site), partitions = partition_split(site);
  if (tn_site_int(site, "use_global_device_ids", 0))
    return (numbering){tn_split_join(site->graph->arena, replicas, partitions), TN_WHOLE, false};
  if (has_channel && !reduces_or_gathers) return (numbering){partitions, replicas, false};
  return (numbering){replicas, partitions, has_channel};
}

typedef struct {
  tn_split members, teams;
  bool is_ragged; /* some teams lack their last members */
} grouping;

static grouping read_axis_groups(const tn_site *site, const char *text) {
  grouping g = {0};
  tn_parse_axis_groups(site, text, &g.members, &g.teams);
  g.teams = tn_split_join(site->graph->arena, replica_split(site), g.teams);
  return g;
}

/* The groups must name everyone once. None stands for one of everyone, and a short one is filled up with -1. */
static grouping read_any_groups(const tn_site *site, bool reduces_or_gathers) {
  tn_arena *arena = site->graph->arena;
  numbering n = numbering_of(site, reduces_or_gathers);
  const tn_mlir_attr *attr = tn_mlir_find(site->attrs, "replica_groups");
  if (attr && attr->kind == TN_MLIR_STRING) return read_axis_groups(site, attr->string);
  tn_ints listed = tn_site_ints(site, "replica_groups"),
          shape = attr && attr->kind == TN_MLIR_TENSOR ? attr->type->leaves[0].shape : TN_NO_INTS;
  int count = (int)n.numbers.count;
  int64_t size = listed.count > 0 && shape.count == 2 ? shape.at[1] : count;
  if (listed.count == 0) listed = tn_ints_range(arena, 0, count);
  int64_t *places = TN_COPY(arena, int64_t, tn_ints_repeat(arena, -1, count).at, count);
  int named_count = 0;
  bool is_valid = size > 0;
  for (int i = 0; is_valid && i < listed.count; i++) {
    if (listed.at[i] == -1 && i % size > 0) continue;
    is_valid = listed.at[i] >= 0 && listed.at[i] < count && places[listed.at[i]] < 0;
    if (is_valid) places[listed.at[i]] = i, named_count++;
  }
  TN_SITE_REQUIRE(site, is_valid && named_count == count && size <= count && listed.count % size == 0,
                  "expected groups that name each of %d devices once, found %s", count, tn_ints_string(arena, listed));
  int all = participant_count(site);
  int64_t *members = TN_NEW(arena, int64_t, all), *teams = TN_NEW(arena, int64_t, all);
  for (int p = 0; p < all; p++) {
    members[p] = places[tn_split_part(n.numbers, p)] % size;
    teams[p] = places[tn_split_part(n.numbers, p)] / size;
  }
  grouping g = {{size, {members, all}}, {listed.count / size, {teams, all}}, listed.count > count};
  if (n.are_together) g.members = tn_split_join(arena, n.others, g.members);
  if (!n.are_together) g.teams = tn_split_join(arena, g.teams, n.others);
  return g;
}

static grouping read_groups(const tn_site *site, bool reduces_or_gathers) {
  grouping g = read_any_groups(site, reduces_or_gathers);
  TN_SITE_REQUIRE(site, !g.is_ragged, "expected groups of one size");
  return g;
}

static void require_tensors(const tn_site *site) {
  tn_site_require_counts(site, site->result_count, site->result_count);
  for (int i = 0; i < site->operand_count; i++)
    TN_SITE_REQUIRE(site, tn_site_operand(site, i).dtype != TN_TOKEN, "expected tensors, found a token");
}

static int read_dim(const tn_site *site, const char *name, int operand, int64_t divisor) {
  tn_type type = tn_site_operand(site, operand);
  int64_t dim = tn_site_int(site, name, -1);
  TN_SITE_REQUIRE(site, dim >= 0 && dim < type.shape.count && type.shape.at[dim] % divisor == 0,
                  "expected %s to be a dimension of %s that divides by %" PRId64 ", found %" PRId64, name,
                  tn_site_show(site, type), divisor, dim);
  return (int)dim;
}

static tn_tiling along(const tn_site *site, tn_id x, int dim, tn_split split) {
  tn_arena *arena = site->graph->arena;
  return tn_tiling_with(arena, tn_tiling_whole(arena, tn_shape_of(site->graph, x).count), dim, split);
}

void tn_import_all_gather(tn_site *site) {
  require_tensors(site);
  grouping g = read_groups(site, true);
  for (int i = 0; i < site->result_count; i++) {
    tn_id x = site->operands[i];
    int dim = read_dim(site, "all_gather_dim", i, 1);
    site->results[i] =
        tn_retile(site->graph, x, along(site, x, dim, g.members), along(site, x, dim, TN_WHOLE), g.teams);
  }
}

/* The pieces are set apart in a dimension of their own, since they may be joined along the one that they were cut from.
 */
void tn_import_all_to_all(tn_site *site) {
  require_tensors(site);
  tn_graph *graph = site->graph;
  tn_arena *arena = graph->arena;
  grouping g = read_groups(site, false);
  int64_t count = g.members.count;
  for (int i = 0; i < site->result_count; i++) {
    int cut = read_dim(site, "split_dimension", i, count), joined = read_dim(site, "concat_dimension", i, 1);
    tn_ints shape = tn_site_operand(site, i).shape, piece = tn_ints_with(arena, shape, cut, shape.at[cut] / count);
    tn_id x = tn_reshape(graph, site->operands[i], tn_ints_join(arena, TN_INTS(1), shape));
    x = tn_retile(graph, x, along(site, x, 0, g.members), along(site, x, cut + 1, g.members), g.teams);
    tn_ints order = tn_ints_join(arena, tn_ints_join(arena, tn_ints_range(arena, 1, joined), TN_INTS(0)),
                                 tn_ints_range(arena, joined + 1, shape.count - joined));
    tn_ints whole = tn_tiling_global_shape(arena, along(site, site->operands[i], joined, g.members), piece);
    site->results[i] = tn_reshape(graph, tn_transpose(graph, x, order), whole);
  }
}

/* An operand may be narrower than the combiner's type. */
static const tn_graph *read_combiner(tn_site *site) {
  require_tensors(site);
  TN_SITE_REQUIRE(site, site->op->regions.count == 1, "expected a region");
  const tn_graph *combiner = tn_site_regions(site, false)[0];
  bool is_binary = combiner->parameters.count == 2 && combiner->results.count == 1 && !combiner->has_effect;
  tn_type type = is_binary ? tn_type_of(combiner, combiner->results.at[0]) : (tn_type){TN_TOKEN, TN_NO_INTS};
  for (int i = 0; i < 2; i++) {
    TN_SITE_REQUIRE(site,
                    type.dtype != TN_TOKEN && type.shape.count == 0 &&
                        tn_type_equal(tn_type_of(combiner, combiner->parameters.at[i]), type),
                    "expected the region to combine two scalars of one type");
  }
  for (int i = 0; i < site->operand_count; i++)
    site->operands[i] = tn_convert(site->graph, site->operands[i], type.dtype);
  return combiner;
}

void tn_import_all_reduce(tn_site *site) {
  const tn_graph *combiner = read_combiner(site);
  grouping g = read_any_groups(site, true);
  for (int i = 0; i < site->result_count; i++) {
    site->results[i] = (g.is_ragged ? tn_all_reduce_ragged : tn_all_reduce)(site->graph, site->operands[i], combiner,
                                                                            g.members, g.teams);
  }
}

void tn_import_reduce_scatter(tn_site *site) {
  const tn_graph *combiner = read_combiner(site);
  grouping g = read_groups(site, true);
  for (int i = 0; i < site->result_count; i++) {
    int dim = read_dim(site, "scatter_dimension", i, g.members.count);
    site->results[i] = tn_reduce_scatter(site->graph, site->operands[i], combiner, dim, g.members, g.teams);
  }
}

/* In each row of the attribute, the first sends to the rest, and perhaps to itself. Whoever is sent nothing gets zeros.
 */
static void send_along_rows(tn_site *site, const char *name, bool includes_first) {
  require_tensors(site);
  tn_arena *arena = site->graph->arena;
  numbering n = numbering_of(site, false);
  const tn_mlir_attr *attr = tn_mlir_find(site->attrs, name);
  tn_ints listed = tn_site_ints(site, name),
          shape = attr && attr->kind == TN_MLIR_TENSOR ? attr->type->leaves[0].shape : TN_NO_INTS;
  TN_SITE_REQUIRE(site, listed.count == 0 || shape.count == 2, "expected %s to be a matrix", name);
  int count = participant_count(site);
  tn_ints participants =
      tn_ints_invert(arena, count > 1 ? tn_split_join(arena, n.others, n.numbers).parts : TN_INTS(0));
  int64_t *sources = TN_COPY(arena, int64_t, tn_ints_repeat(arena, -1, count).at, count);
  for (int i = 0; i < listed.count; i++) {
    int64_t from = listed.at[i - i % shape.at[1]], to = listed.at[i];
    TN_SITE_REQUIRE(site, to >= 0 && to < n.numbers.count,
                    "expected %s to name devices below %" PRId64 ", found %" PRId64, name, n.numbers.count, to);
    for (int64_t base = 0; base < count && (includes_first || i % shape.at[1] > 0); base += n.numbers.count)
      sources[participants.at[base + to]] = participants.at[base + from];
  }
  for (int i = 0; i < site->result_count; i++)
    site->results[i] = tn_permute(site->graph, site->operands[i], (tn_ints){sources, count});
}

void tn_import_permute(tn_site *site) { send_along_rows(site, "source_target_pairs", false); }

void tn_import_collective_broadcast(tn_site *site) {
  if (tn_site_int(site, "has_dynamic_root", 0))
    tn_site_fail(site, TN_UNIMPLEMENTED, "a root that is chosen at run time is not supported");
  send_along_rows(site, "replica_groups", true);
}

/* ---- Shardings ---- */

static const char *find_exported(tn_mlir_fields attrs, const char *name) {
  const char *text = tn_mlir_find_string(tn_mlir_find_fields(attrs, "mhlo.frontend_attributes"), name);
  return text ? text : tn_mlir_find_string(attrs, name);
}

static const char *find_sharding_text(tn_mlir_fields attrs) {
  const char *text = tn_mlir_find_string(attrs, "sdy.sharding");
  if (!text) text = find_exported(attrs, "xla.sdy.sharding");
  return text ? text : tn_mlir_find_string(attrs, "mhlo.sharding");
}

static tn_id add_boundary(const tn_site *site, tn_op op, tn_id x, tn_sharding sharding, bool is_nested) {
  tn_arena *arena = site->graph->arena;
  tn_type type = tn_type_of(site->graph, x);
  if (type.dtype == TN_TOKEN) return x;
  if (op == TN_OP_TO_LOCAL) type.shape = tn_tiling_local_shape(arena, sharding.tiling, type.shape);
  if (op == TN_OP_TO_GLOBAL) type.shape = tn_tiling_global_shape(arena, sharding.tiling, type.shape);
  const tn_attr attrs[] = {{TN_ATTR_TILING, tn_tiling_encode(arena, sharding.tiling)},
                           {TN_ATTR_OPEN_DIMS, TN_INTS(op == TN_OP_SHARD ? (int64_t)sharding.open_dims : 0)},
                           {TN_ATTR_IS_NESTED, TN_INTS(is_nested)}};
  return tn_graph_add(
      site->graph,
      &(tn_node){.op = op, .operands = &x, .operand_count = 1, .attrs = attrs, .attr_count = 3, .type = type});
}

/* Inside a program a sharding is only advice, so one that does not divide its tensor is followed as far as it does. */
static tn_id constrain(const tn_site *site, tn_id x, const char *text, int position, uint64_t open_dims) {
  tn_type type = tn_type_of(site->graph, x);
  if (type.dtype == TN_TOKEN || tn_site_manual_depth(site) > 0 || tn_site_is_on_elements(site)) return x;
  tn_stated_sharding stated = tn_parse_sharding(site, text, position, type.shape.count, NULL);
  tn_tiling *tiling = &stated.sharding.tiling;
  for (int d = 0; d < tiling->rank; d++)
    *tiling = tn_tiling_with(site->graph->arena, *tiling, d,
                             tn_split_fit(site->graph->arena, tiling->dims[d], type.shape.at[d]));
  stated.sharding.open_dims |= open_dims;
  return stated.is_manual ? x : add_boundary(site, TN_OP_SHARD, x, stated.sharding, false);
}

/* XLA's notation keeps the open dimensions apart, as unspecified_dims=[0,2]. */
static uint64_t unspecified_dims(const tn_site *site) {
  const char *config = tn_mlir_find_string(site->attrs, "backend_config"),
             *list = config ? strstr(config, "unspecified_dims=[") : NULL;
  uint64_t dims = 0;
  for (char *next = list ? strchr(list, '[') : NULL; next && (*next == '[' || *next == ',') && next[1] != ']';)
    dims |= (uint64_t)1 << strtoul(next + 1, &next, 10) % 64;
  return dims;
}

void tn_site_constrain_results(tn_site *site) {
  const char *text = is_partitioned(site) && !site->has_read_sharding ? find_sharding_text(site->attrs) : NULL;
  for (int i = 0; text && i < site->result_count; i++)
    site->results[i] = constrain(site, site->results[i], text, i, unspecified_dims(site));
}

void tn_import_constraint(tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  const char *text = tn_mlir_find_string(site->attrs, "sharding");
  site->results[0] = text && is_partitioned(site) ? constrain(site, site->operands[0], text, 0, 0) : site->operands[0];
}

static void cross_boundary(const tn_site *site, tn_op op, tn_id *values, int count, const char *shardings,
                           const char *axes) {
  if (!is_partitioned(site) || count == 0) return;
  TN_SITE_REQUIRE(site, shardings && axes, "expected its shardings and its manual axes");
  for (int i = 0; i < count; i++) {
    tn_stated_sharding stated = tn_parse_sharding(site, shardings, i, tn_shape_of(site->graph, values[i]).count, axes);
    values[i] = add_boundary(site, op, values[i], stated.sharding, tn_site_manual_depth(site) > 0);
  }
}

void tn_import_manual_computation(tn_site *site) {
  TN_SITE_REQUIRE(site, site->op->regions.count == 1, "expected a region");
  const char *axes = tn_mlir_find_string(site->attrs, "manual_axes");
  cross_boundary(site, TN_OP_TO_LOCAL, site->operands, site->operand_count,
                 tn_mlir_find_string(site->attrs, "in_shardings"), axes);
  site->is_manual = true;
  tn_site_inline(site, &site->op->regions.at[0]);
  site->is_manual = false;
  cross_boundary(site, TN_OP_TO_GLOBAL, site->results, site->result_count,
                 tn_mlir_find_string(site->attrs, "out_shardings"), axes);
}

static void import_exported_boundary(tn_site *site, tn_op op, const char *shardings) {
  tn_site_require_counts(site, site->result_count, site->result_count);
  site->results = site->operands;
  site->has_read_sharding = true;
  cross_boundary(site, op, site->results, site->result_count, find_exported(site->attrs, shardings),
                 find_exported(site->attrs, "xla.sdy.manual_axes"));
}

void tn_import_global_to_local(tn_site *site) {
  import_exported_boundary(site, TN_OP_TO_LOCAL, "xla.sdy.in_shardings");
}
void tn_import_local_to_global(tn_site *site) {
  import_exported_boundary(site, TN_OP_TO_GLOBAL, "xla.sdy.out_shardings");
}

/* The sharding is that of the constraint that comes just before. */
void tn_import_full_to_shard(tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  site->results = site->operands;
  site->has_read_sharding = true;
  if (!is_partitioned(site) || tn_site_operand(site, 0).dtype == TN_TOKEN) return;
  const tn_node *constraint = tn_graph_node(site->graph, site->operands[0]);
  if (constraint->op != TN_OP_SHARD)
    tn_site_fail(site, TN_UNIMPLEMENTED, "nested manual computations are supported only in Shardy's notation");
  site->results[0] =
      add_boundary(site, TN_OP_TO_LOCAL, site->operands[0], tn_node_sharding(constraint, site->graph->arena), false);
}

void tn_import_shard_to_full(tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  site->results = site->operands;
  site->has_read_sharding = true;
  if (!is_partitioned(site)) return;
  const char *text = find_sharding_text(site->attrs);
  TN_SITE_REQUIRE(site, text, "expected a sharding");
  tn_stated_sharding stated = tn_parse_sharding(site, text, 0, tn_site_operand(site, 0).shape.count, NULL);
  site->results[0] = add_boundary(site, TN_OP_TO_GLOBAL, site->operands[0], stated.sharding, stated.is_manual);
}

tn_sharding tn_read_entry_sharding(const tn_site *entry, tn_mlir_fields attrs, int leaf, tn_type type,
                                   bool may_be_chosen) {
  tn_arena *arena = entry->module->lasting;
  const char *text = type.dtype == TN_TOKEN ? NULL : find_sharding_text(attrs);
  if (!text) return (tn_sharding){tn_tiling_whole(arena, type.shape.count), may_be_chosen ? UINT64_MAX : 0};
  tn_sharding sharding = tn_parse_sharding(entry, text, leaf, type.shape.count, NULL).sharding;
  for (int d = 0; d < type.shape.count; d++) {
    TN_SITE_REQUIRE(entry, type.shape.at[d] % sharding.tiling.dims[d].count == 0,
                    "the sharding %.300s does not divide %s evenly; pad it", text, tn_site_show(entry, type));
  }
  return sharding;
}

/* ---- Transfers that one partition makes for all ---- */

tn_id tn_site_add_transfer(tn_site *site, tn_node transfer) {
  tn_graph *graph = site->graph;
  const char *text = is_partitioned(site) && tn_site_manual_depth(site) == 0 ? find_sharding_text(site->attrs) : NULL;
  int64_t owner = text ? tn_parse_sharding(site, text, 0, 0, NULL).owner : -1;
  site->has_read_sharding = true;
  if (owner < 0) return tn_graph_add(graph, &transfer);
  TN_SITE_REQUIRE(site, owner < spread_of(site)->partition_count, "there is no partition %" PRId64, owner);

  bool sends = transfer.op == TN_OP_SEND;
  tn_id partition = tn_own_entry(graph, partition_split(site).parts),
        operands[2] = {0, sends ? transfer.operands[0] : 0};
  operands[0] =
      tn_convert(graph, tn_compare(graph, TN_EQ, partition, tn_like(graph, partition, (double)owner)), TN_I32);
  tn_graph *branches[] = {tn_graph_create(graph->arena), tn_graph_create(graph->arena)};
  for (int i = 0; sends && i < 2; i++) tn_graph_add_parameter(branches[i], tn_type_of(graph, operands[1]));
  transfer.operands = branches[1]->parameters.at;
  tn_graph_add_result(branches[0],
                      sends ? tn_graph_add(branches[0], &(tn_node){.op = TN_OP_AFTER_ALL, .type = transfer.type})
                            : tn_splat(branches[0], transfer.type, 0));
  tn_graph_add_result(branches[1], tn_graph_add(branches[1], &transfer));
  tn_id result = tn_graph_add(graph, &(tn_node){.op = TN_OP_CASE,
                                                .operands = operands,
                                                .operand_count = 1 + sends,
                                                .regions = (const tn_graph *const *)branches,
                                                .region_count = 2,
                                                .type = transfer.type});
  if (sends) return result;

  int count = participant_count(site);
  int64_t *sources = TN_NEW(graph->arena, int64_t, count);
  for (int p = 0; p < count; p++) sources[p] = p - p % spread_of(site)->partition_count + owner;
  tn_sharding whole = {tn_tiling_whole(graph->arena, transfer.type.shape.count), 0};
  return add_boundary(site, TN_OP_TO_GLOBAL, tn_permute(graph, result, (tn_ints){sources, count}), whole, false);
}
