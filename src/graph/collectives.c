#include "graph/collectives.h"

#include <assert.h>

#include "base/numbers.h"
#include "graph/rewrite.h"

/* Up to this size, a reduction is done by every member, since that needs one exchange rather than two. */
enum { SMALL_REDUCTION_BYTES = 32 << 10 };

const char *tn_collective_name(tn_collective collective) {
  static const char *const names[] = {[TN_ALL_GATHER] = "all-gather",
                                      [TN_ALL_TO_ALL] = "all-to-all",
                                      [TN_ALL_REDUCE] = "all-reduce",
                                      [TN_REDUCE_SCATTER] = "reduce-scatter",
                                      [TN_PERMUTE] = "collective-permute"};
  return names[collective];
}

tn_id tn_own_entry(tn_graph *graph, tn_ints table) {
  if (table.count == 0 || tn_ints_equal(table, tn_ints_repeat(graph->arena, table.at[0], table.count))) {
    return tn_scalar(graph, TN_I64, table.count == 0 ? 0 : (double)table.at[0]);
  }
  tn_id entries = tn_constant(graph, (tn_type){TN_I64, TN_INTS(table.count)}, tn_ints_copy(graph->arena, table).at);
  tn_id participant = tn_graph_add(graph, &(tn_node){.op = TN_OP_PARTICIPANT, .type.dtype = TN_I32});
  return tn_reshape(graph, tn_dynamic_slice(graph, entries, &participant, TN_INTS(1)), TN_NO_INTS);
}

static tn_id keep_where(tn_graph *graph, tn_id x, tn_ints table, tn_direction direction) {
  tn_id keeps = tn_compare(graph, direction, tn_own_entry(graph, table), tn_scalar(graph, TN_I64, 0));
  return tn_select(graph, keeps, x, tn_like(graph, x, 0));
}

tn_id tn_keep_in_first_part(tn_graph *graph, tn_id x, tn_split split) {
  const tn_node *node = tn_graph_node(graph, x);
  while (node->op == TN_OP_BROADCAST) node = tn_graph_node(graph, node->operands[0]);
  bool is_real = !tn_dtype_is(node->type.dtype, TN_CLASS_COMPLEX);
  bool is_zero = node->op == TN_OP_CONSTANT && node->is_splat && is_real && tn_constant_bits(node, 0) == 0;
  return split.count == 1 || is_zero ? x : keep_where(graph, x, split.parts, TN_EQ);
}

/* See TN_OP_EXCHANGE. Complex numbers are not kept whole in memory, so their parts go separately. */
static tn_id exchange(tn_graph *graph, tn_id rows, int64_t row_count, tn_ints routes, tn_collective collective) {
  tn_type type = {tn_dtype_of(graph, rows), TN_INTS(row_count, tn_shape_of(graph, rows).at[1])};
  if (tn_type_elements(type) == 0) return tn_splat(graph, type, 0);
  if (tn_dtype_is(type.dtype, TN_CLASS_COMPLEX)) {
    tn_id real = exchange(graph, tn_unary(graph, TN_OP_REAL, rows), row_count, routes, collective);
    return tn_binary(graph, TN_OP_COMPLEX, real,
                     exchange(graph, tn_unary(graph, TN_OP_IMAG, rows), row_count, routes, collective));
  }
  const tn_attr attrs[] = {{TN_ATTR_ROUTES, routes}, {TN_ATTR_INDEX, TN_INTS(collective)}};
  return tn_graph_add(
      graph,
      &(tn_node){
          .op = TN_OP_EXCHANGE, .operands = &rows, .operand_count = 1, .attrs = attrs, .attr_count = 2, .type = type});
}

tn_id tn_permute(tn_graph *graph, tn_id x, tn_ints sources) {
  int64_t *routes = TN_NEW(graph->arena, int64_t, sources.count);
  bool moves = false, has_gaps = false;
  for (int p = 0; p < sources.count; p++) {
    routes[p] = sources.at[p] < 0 ? p : sources.at[p];
    moves |= routes[p] != p;
    has_gaps |= sources.at[p] < 0;
  }
  if (moves) {
    tn_id row = tn_reshape(graph, x, TN_INTS(1, tn_elements_of(graph, x)));
    x = tn_reshape(graph, exchange(graph, row, 1, (tn_ints){routes, sources.count}, TN_PERMUTE), tn_shape_of(graph, x));
  }
  return has_gaps ? keep_where(graph, x, sources, TN_GE) : x;
}

/* ---- Changing tilings ---- */

/* Along each dimension, both tilings cut the tensor between units of one extent:
 *
 *   from |     0     |     1     |     `held` = 3 units a tile
 *   unit | 0 | 1 | 2 | 3 | 4 | 5 |
 *   to   |   0   |   1   |   2   |     `wanted` = 2
 */
typedef struct {
  tn_tiling from, to;
  int participant_count;
  tn_ints unit_shape, held, wanted;
} retiling;

static retiling plan_retiling(tn_arena *arena, tn_ints local_shape, tn_tiling from, tn_tiling to) {
  int rank = from.rank, participant_count = 0;
  int64_t *extents = TN_NEW(arena, int64_t, rank), *held = TN_NEW(arena, int64_t, rank),
          *wanted = TN_NEW(arena, int64_t, rank);
  for (int d = 0; d < rank; d++) {
    int64_t common = tn_gcd(from.dims[d].count, to.dims[d].count);
    held[d] = to.dims[d].count / common;
    assert(held[d] >= 1);
    wanted[d] = from.dims[d].count / common;
    extents[d] = local_shape.at[d] / held[d];
    participant_count = (int)tn_max(participant_count, tn_max(from.dims[d].parts.count, to.dims[d].parts.count));
  }
  return (retiling){from, to, participant_count, {extents, rank}, {held, rank}, {wanted, rank}};
}

/* A slice of a broadcast is a broadcast, which later passes can still see through. */
static tn_id cut(tn_graph *graph, tn_id x, const tn_id *starts, tn_ints sizes) {
  const tn_node *node = tn_graph_node(graph, x);
  if (tn_ints_equal(node->type.shape, sizes)) return x;
  if (node->op == TN_OP_CONSTANT && node->is_splat) {
    tn_node smaller = *node;
    smaller.type.shape = sizes;
    smaller.types = NULL;
    return tn_graph_add(graph, &smaller);
  }
  if (node->op != TN_OP_BROADCAST) return tn_dynamic_slice(graph, x, starts, sizes);
  tn_ints dims = tn_node_ints(node, TN_ATTR_BROADCAST_DIMS), shape = tn_shape_of(graph, node->operands[0]);
  tn_id *inner_starts = TN_NEW(graph->arena, tn_id, dims.count);
  int64_t *inner_sizes = TN_NEW(graph->arena, int64_t, dims.count);
  for (int d = 0; d < dims.count; d++) {
    inner_starts[d] = shape.at[d] == 1 ? tn_scalar(graph, TN_I64, 0) : starts[dims.at[d]];
    inner_sizes[d] = shape.at[d] == 1 ? 1 : sizes.at[dims.at[d]];
  }
  tn_ints inner_shape = {inner_sizes, dims.count};
  bool is_same = tn_ints_equal(shape, inner_shape);
  return tn_broadcast(
      graph, is_same ? node->operands[0] : tn_dynamic_slice(graph, node->operands[0], inner_starts, inner_shape), sizes,
      dims);
}

/* For a new tile that lies within the old. */
static tn_id cut_own_tile(tn_graph *graph, tn_id x, const retiling *r) {
  tn_id *starts = TN_NEW(graph->arena, tn_id, r->to.rank);
  for (int d = 0; d < r->to.rank; d++) {
    int64_t *offsets = TN_NEW(graph->arena, int64_t, r->participant_count);
    for (int p = 0; p < r->participant_count; p++)
      offsets[p] = tn_split_part(r->to.dims[d], p) % r->held.at[d] * r->unit_shape.at[d];
    starts[d] = tn_own_entry(graph, (tn_ints){offsets, r->participant_count});
  }
  return cut(graph, x, starts, r->unit_shape);
}

static tn_ints find_routes(tn_arena *arena, const retiling *r, tn_split teams) {
  tn_split tiles = tn_tiling_tiles(arena, r->from);
  int64_t held_count = tn_ints_product(r->held), wanted_count = tn_ints_product(r->wanted);
  int64_t *holders = TN_NEW(arena, int64_t, teams.count * tiles.count),
          *routes = TN_NEW(arena, int64_t, r->participant_count * wanted_count);
  for (int p = 0; p < r->participant_count; p++)
    holders[tn_split_part(teams, p) * tiles.count + tn_split_part(tiles, p)] = p;
  for (int p = 0; p < r->participant_count; p++) {
    for (int64_t j = 0; j < wanted_count; j++) {
      int64_t tile = 0, row = 0, stride = wanted_count;
      for (int d = 0; d < r->to.rank; d++) {
        stride /= r->wanted.at[d];
        int64_t unit = tn_split_part(r->to.dims[d], p) * r->wanted.at[d] + j / stride % r->wanted.at[d];
        tile = tile * r->from.dims[d].count + unit / r->held.at[d];
        row = row * r->held.at[d] + unit % r->held.at[d];
      }
      routes[p * wanted_count + j] = holders[tn_split_part(teams, p) * tiles.count + tile] * held_count + row;
    }
  }
  return (tn_ints){routes, (int)(r->participant_count * wanted_count)};
}

/* A tile of `counts` units has the shape [count 0, extent 0, count 1, ...]. This transposes that to [counts...,
 * extents...]. */
static tn_ints units_first(tn_arena *arena, int rank) {
  int64_t *order = TN_NEW(arena, int64_t, 2 * rank);
  for (int d = 0; d < 2 * rank; d++) order[d] = d < rank ? 2 * d : 2 * (d - rank) + 1;
  return (tn_ints){order, 2 * rank};
}

static tn_id move_units(tn_graph *graph, tn_id x, const retiling *r, tn_split teams, tn_collective collective) {
  tn_arena *arena = graph->arena;
  tn_ints order = units_first(arena, r->to.rank), back = tn_ints_invert(arena, order);
  tn_id held = tn_transpose(
      graph, tn_reshape(graph, x, tn_ints_pick(arena, tn_ints_join(arena, r->held, r->unit_shape), back)), order);
  tn_id rows = tn_reshape(graph, held, TN_INTS(tn_ints_product(r->held), tn_ints_product(r->unit_shape)));
  rows = exchange(graph, rows, tn_ints_product(r->wanted), find_routes(arena, r, teams), collective);
  tn_id wanted = tn_transpose(graph, tn_reshape(graph, rows, tn_ints_join(arena, r->wanted, r->unit_shape)), back);
  return tn_reshape(graph, wanted,
                    tn_tiling_local_shape(arena, r->to, tn_tiling_global_shape(arena, r->from, tn_shape_of(graph, x))));
}

/* `whole` is the larger collective that this is a part of, or NULL. */
static tn_id retile(tn_graph *graph, tn_id x, tn_tiling from, tn_tiling to, tn_split teams,
                    const tn_collective *whole) {
  retiling r = plan_retiling(graph->arena, tn_shape_of(graph, x), from, to);
  bool is_within = true;
  for (int d = 0; d < from.rank; d++) is_within &= tn_split_refines(to.dims[d], from.dims[d]);
  if (is_within) return cut_own_tile(graph, x, &r);
  tn_collective own = tn_ints_product(r.held) > 1     ? TN_ALL_TO_ALL
                      : tn_ints_product(r.wanted) > 1 ? TN_ALL_GATHER
                                                      : TN_PERMUTE;
  return move_units(graph, x, &r, teams, whole ? *whole : own);
}

tn_id tn_retile(tn_graph *graph, tn_id x, tn_tiling from, tn_tiling to, tn_split teams) {
  return retile(graph, x, from, to, teams, NULL);
}

/* ---- Reductions ---- */

static tn_tiling with_first(tn_arena *arena, tn_split first, tn_tiling rest) {
  tn_split *dims = TN_NEW(arena, tn_split, rest.rank + 1);
  for (int d = 0; d <= rest.rank; d++) dims[d] = d == 0 ? first : rest.dims[d - 1];
  return (tn_tiling){rest.rank + 1, dims, TN_WHOLE};
}

static tn_id stack(tn_graph *graph, tn_id x, tn_split members, tn_tiling from, tn_tiling to, tn_split teams,
                   tn_collective whole) {
  tn_arena *arena = graph->arena;
  x = tn_reshape(graph, x, tn_ints_join(arena, TN_INTS(1), tn_shape_of(graph, x)));
  return retile(graph, x, with_first(arena, members, from), with_first(arena, TN_WHOLE, to), teams, &whole);
}

/* 16-bit floats are added in f32. */
static bool sums_in_f32(tn_dtype dtype, const tn_graph *combiner) {
  return tn_region_binary_op(combiner) == TN_OP_ADD && tn_dtype_is(dtype, TN_CLASS_FLOAT) && tn_dtype_bytes(dtype) < 4;
}

/* Halves the stack until one is left, so it needs no initial value. */
static tn_id fold(tn_graph *graph, tn_id stacked, const tn_graph *combiner) {
  tn_type type = tn_type_of(graph, stacked);
  tn_ints shape = tn_ints_slice(type.shape, 1, type.shape.count - 1);
  if (sums_in_f32(type.dtype, combiner)) {
    return tn_convert(
        graph, fold(graph, tn_convert(graph, stacked, TN_F32), tn_binary_region(graph->arena, TN_OP_ADD, TN_F32)),
        type.dtype);
  }
  int64_t count = type.shape.at[0];
  tn_id *totals = TN_NEW(graph->arena, tn_id, count);
  for (int64_t i = 0; i < count; i++) totals[i] = tn_reshape(graph, tn_slice_dim(graph, stacked, 0, i, i + 1), shape);
  for (int64_t step = 1; step < count; step *= 2) {
    for (int64_t i = 0; i + step < count; i += 2 * step)
      tn_graph_map(graph, combiner, (tn_id[]){totals[i], totals[i + step]}, shape, &totals[i]);
  }
  return totals[0];
}

tn_id tn_stack_members(tn_graph *graph, tn_id x, tn_split members, tn_split teams) {
  tn_tiling whole = tn_tiling_whole(graph->arena, tn_shape_of(graph, x).count);
  return stack(graph, x, members, whole, whole, teams, TN_ALL_REDUCE);
}

tn_id tn_reduce_into(tn_graph *graph, tn_id x, const tn_graph *combiner, tn_split members, tn_tiling from, tn_tiling to,
                     tn_split teams) {
  return fold(graph, stack(graph, x, members, from, to, teams, TN_REDUCE_SCATTER), combiner);
}

tn_id tn_reduce_scatter(tn_graph *graph, tn_id x, const tn_graph *combiner, int dim, tn_split members, tn_split teams) {
  tn_tiling whole = tn_tiling_whole(graph->arena, tn_shape_of(graph, x).count);
  return tn_reduce_into(graph, x, combiner, members, whole, tn_tiling_with(graph->arena, whole, dim, members), teams);
}

tn_id tn_all_reduce(tn_graph *graph, tn_id x, const tn_graph *combiner, tn_split members, tn_split teams) {
  if (members.count == 1) return x;
  tn_type type = tn_type_of(graph, x);
  if (members.count == 2 || tn_type_bytes(type) <= SMALL_REDUCTION_BYTES / members.count)
    return fold(graph, tn_stack_members(graph, x, members, teams), combiner);
  int64_t elements = tn_type_elements(type);
  tn_tiling whole = tn_tiling_whole(graph->arena, 1), shared = tn_tiling_with(graph->arena, whole, 0, members);
  tn_id line = tn_pad_dim(graph, tn_reshape(graph, x, TN_INTS(elements)), tn_scalar(graph, type.dtype, 0), 0, 0,
                          tn_round_up(elements, members.count) - elements);
  tn_id share = fold(graph, stack(graph, line, members, whole, shared, teams, TN_ALL_REDUCE), combiner);
  line = retile(graph, share, shared, whole, teams, &(tn_collective){TN_ALL_REDUCE});
  return tn_reshape(graph, tn_slice_dim(graph, line, 0, 0, elements), type.shape);
}

tn_id tn_all_reduce_ragged(tn_graph *graph, tn_id x, const tn_graph *combiner, tn_split members, tn_split teams) {
  tn_type type = tn_type_of(graph, x);
  bool widens = sums_in_f32(type.dtype, combiner);
  if (widens) combiner = tn_binary_region(graph->arena, TN_OP_ADD, TN_F32);
  int count = members.parts.count;
  tn_id total = TN_NO_ID;
  for (int64_t member = 0; member < members.count; member++) {
    int64_t *by_team = TN_COPY(graph->arena, int64_t, tn_ints_repeat(graph->arena, -1, count).at, count);
    int64_t *sources = TN_NEW(graph->arena, int64_t, count);
    for (int p = 0; p < count; p++) {
      if (tn_split_part(members, p) == member) by_team[tn_split_part(teams, p)] = p;
    }
    for (int p = 0; p < count; p++) sources[p] = by_team[tn_split_part(teams, p)];
    tn_id next = tn_convert(graph, tn_permute(graph, x, (tn_ints){sources, count}), widens ? TN_F32 : type.dtype);
    if (member > 0) {
      tn_graph_map(graph, combiner, (tn_id[]){total, next}, type.shape, &next);
      tn_id exists =
          tn_compare(graph, TN_GE, tn_own_entry(graph, (tn_ints){sources, count}), tn_scalar(graph, TN_I64, 0));
      next = tn_select(graph, exists, next, total);
    }
    total = next;
  }
  return tn_convert(graph, total, type.dtype);
}
