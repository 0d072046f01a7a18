/* Replaces each ending of a matched attention by one op, which leaves the members dead. The keys' and the values'
 * gradients share one where they can. */
#include "kernel/attention.h"
#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/operands.h"
#include "passes/attention/builder.h"
#include "passes/passes.h"

enum {
  TILE_ROWS = 128,
  MOST_KEYS_FOR_FEW_ROWS = 2048, /* of the kernels that do not share a row's keys among groups */
  LEAST_LENGTH = 32,             /* below which tiles are mostly padding, which only 16-bit matrix units can afford */
  LEAST_DECODED_KEYS = 512,      /* from which skipping or sharing out the keys makes up for that */
  LEAST_DECODED_QUERIES = 4,
  SCORE_TILES_PER_UNIT = 3, /* for the scores' gradient, whose steps are short and wait for memory */
  MOST_EXCESS = 16,         /* of tiles over those wanted, before no batches are added up at all */
};

/* A gradient's kernels multiply half as much again as the ordinary ops. On a CPU that pays only where a mask lets them
 * skip, or where the scores would leave the cache. Dropout and a learnt bias make them slower still, and are fused only
 * to save much memory. Measured on an AMD EPYC. */
enum { LEAST_CPU_SCORES = 1 << 21, LEAST_HOOKED_CPU_SCORES = 1 << 24 };

typedef tn_attention_builder builder;

static bool has_ending(const builder *b, tn_attention_result result) { return b->match.endings[result].id != TN_NO_ID; }

static bool sums_ds(const builder *b) {
  return has_ending(b, TN_QUERY_GRADIENT) || has_ending(b, TN_KEY_GRADIENT) || has_ending(b, TN_SCORE_GRADIENT);
}

static bool has_gradient(const builder *b) { return sums_ds(b) || has_ending(b, TN_VALUE_GRADIENT); }

static tn_ints extents_of(const builder *b, tn_ints axes) { return tn_ints_pick(b->arena, b->match.extents, axes); }

/* Whether the kernels should take it. */

static tn_dtype own_dtype(const builder *b, const tn_dot_operand *factor) {
  return tn_dtype_of(b->rewriter->old, tn_before_widening(b->rewriter->old, factor->value));
}

/* 16 bits will do if the operands have no more, and the program itself rounds its scores or weights to them. The
 * output's gradient may be rounded to bf16, which has the range of f32. Gives f64 if no kernel's type will do. */
static tn_dtype choose_dtype(const builder *b) {
  const tn_attention_match *match = &b->match;
  tn_dtype narrow = own_dtype(b, &match->q);
  const tn_dot_operand *factors[5] = {&match->q, &match->k, &match->v};
  int count = 3;
  if (sums_ds(b)) factors[count++] = &match->u;
  if (has_ending(b, TN_VALUE_GRADIENT)) factors[count++] = &match->endings[TN_VALUE_GRADIENT].other;
  bool is_narrow = false;
  for (uint32_t i = 0; i < match->members.count; i++) {
    tn_dtype dtype = tn_dtype_of(b->rewriter->old, match->members.at[i]);
    if (dtype == TN_F64) return TN_F64;
    is_narrow |= dtype == narrow;
  }
  for (int i = 0; i < count; i++) {
    tn_dtype dtype = own_dtype(b, factors[i]);
    if (dtype != TN_BF16 && dtype != TN_F16 && dtype != TN_F32) return TN_F64;
    is_narrow &= dtype == narrow || (i >= 3 && narrow == TN_BF16);
  }
  return is_narrow ? narrow : TN_F32;
}

static int64_t count_batches(const builder *b) { return tn_ints_product(extents_of(b, b->batch_axes)); }

static bool fills_device(const builder *b, int64_t rows, int64_t summed) {
  return summed <= MOST_KEYS_FOR_FEW_ROWS ||
         4 * count_batches(b) * tn_ceil_div(rows, TILE_ROWS) >= b->target->unit_count;
}

static bool may_split_keys(const builder *b) {
  return b->target->dialect != TN_DIALECT_CPU && !b->is_sliced && !has_gradient(b) && !tn_has_dropout(&b->match) &&
         b->match.zeroing.mask == TN_NO_ID;
}

/* As much as is known before there is an op. */
static tn_attention outline(const builder *b) {
  const tn_attention_match *match = &b->match;
  return (tn_attention){.dtype = b->dtype,
                        .may_use_tf32 = b->dtype == TN_F32 && b->target->allows_tf32 &&
                                        tn_precision_allows_rounding(match->precision, TN_F32),
                        .queries = match->extents.at[match->query_axis],
                        .keys = match->extents.at[match->key_axis],
                        .head_dim = tn_ints_product(match->q.head_dims),
                        .value_dim = tn_ints_product(match->v.head_dims)};
}

static bool affords_padding(const builder *b, const tn_attention *attention) {
  int64_t length = tn_min(attention->queries, attention->keys);
  if (b->dtype != TN_F32 && tn_attention_uses_matrix_unit(b->target, attention))
    return !has_gradient(b) || length >= TN_FEW_QUERIES;
  return length >= LEAST_LENGTH ||
         (!has_gradient(b) && attention->keys >= LEAST_DECODED_KEYS && attention->queries >= LEAST_DECODED_QUERIES);
}

static bool repays_cpu_gradient(const builder *b) {
  const tn_attention_match *match = &b->match;
  int64_t scores = tn_ints_product(match->extents);
  if (tn_has_dropout(match) || has_ending(b, TN_SCORE_GRADIENT)) return scores >= LEAST_HOOKED_CPU_SCORES;
  bool is_masked = false;
  for (uint32_t i = 0; i < match->members.count; i++)
    is_masked |= match->meanings[i].kind == TN_MEANS_SCORE &&
                 tn_graph_node(b->rewriter->old, match->members.at[i])->op == TN_OP_SELECT;
  return is_masked || scores >= LEAST_CPU_SCORES;
}

static bool suits_kernels(const builder *b) {
  if (b->target->dialect == TN_DIALECT_CPU && has_gradient(b) && !repays_cpu_gradient(b)) return false;
  tn_attention attention = outline(b);
  return affords_padding(b, &attention) && (may_split_keys(b) || fills_device(b, attention.queries, attention.keys)) &&
         (!has_gradient(b) || fills_device(b, attention.keys, attention.queries));
}

static bool suits_slices(const builder *b) {
  return b->dtype != TN_F64 && !has_ending(b, TN_SCORE_GRADIENT) && tn_ints_product(b->match.extents) > TN_SLICE_SCORES;
}

/* Whether one op can give both the keys' and the values' gradient, at the first of their endings. */
static bool can_share_a_pass(const builder *b) {
  const tn_attention_match *match = &b->match;
  const tn_ending *keys = &match->endings[TN_KEY_GRADIENT], *values = &match->endings[TN_VALUE_GRADIENT];
  if (keys->id == TN_NO_ID || values->id == TN_NO_ID || !match->has_one_u) return false;
  bool are_alike =
      keys->layout.count == values->layout.count && tn_ints_equal(keys->other.head_dims, values->other.head_dims);
  for (int i = 0; are_alike && i < keys->layout.count; i++)
    are_alike = tn_ints_contain(values->layout, keys->layout.at[i]);
  tn_attention attention = outline(b);
  attention.has_hook = b->scores != TN_NO_ID;
  return are_alike && tn_attention_shares_a_pass(b->target, &attention) &&
         tn_can_hook_early(b, keys->weights, tn_min(keys->id, values->id));
}

/* Operands. */

/* As [batch..., rows, head dimension]. */
static tn_id add_factor(const builder *b, const tn_dot_operand *factor, int64_t row_axis) {
  tn_id x = b->rewriter->new_ids[factor->value];
  if (b->dtype != TN_F32) x = tn_before_widening(b->graph, x);
  x = tn_transpose(b->graph, tn_convert(b->graph, x, b->dtype), factor->dims);
  return tn_spread_over_axes(b, x, factor->layout, tn_ints_join(b->arena, b->batch_axes, TN_INTS(row_axis)),
                             TN_INTS(tn_ints_product(factor->head_dims)));
}

/* The ops. */

/* How a kernel's sums become an ending's result. */
typedef struct {
  tn_type type;        /* of the op, in which the axes that are yet to be summed over come first */
  tn_ints permutation; /* of the sums */
  int summed_count;
  int64_t summed_batches, summed_stride; /* what the kernel has added up itself */
} placement;

static int64_t row_axis_of(const builder *b, tn_attention_result result) {
  return tn_attention_sums_over_queries(result) ? b->match.key_axis : b->match.query_axis;
}

/* How many tiles should share out `count` batches that are added up, for the kernel to have enough. */
static int64_t count_sharers(const builder *b, tn_attention_result result, int64_t count) {
  const int64_t *extents = b->match.extents.at;
  int64_t tiles = count_batches(b) / count * tn_ceil_div(extents[row_axis_of(b, result)], TILE_ROWS);
  int64_t wanted = b->target->unit_count;
  if (result == TN_SCORE_GRADIENT) {
    tiles *= tn_ceil_div(extents[b->match.key_axis], TILE_ROWS);
    wanted *= SCORE_TILES_PER_UNIT;
  }
  int64_t least = tn_ceil_div(wanted, tiles);
  for (int64_t sharers = least; !b->is_sliced && sharers < tn_min(count, MOST_EXCESS * least); sharers++) {
    if (count % sharers == 0) return sharers;
  }
  return count;
}

/* Lets the kernel add up the innermost run of batch axes that the ending lacks. Returns the axes of its sums, in which
 * the first of that run stands for what is left of it, and sets that one's extent. */
static tn_ints sum_batches(const builder *b, tn_attention_result result, placement *placed, tn_ints *extents) {
  tn_ints axes = b->batch_axes, layout = b->match.endings[result].layout;
  int end = axes.count;
  while (end > 0 && tn_ints_contain(layout, axes.at[end - 1])) end--;
  int first = end;
  while (first > 0 && !tn_ints_contain(layout, axes.at[first - 1])) first--;
  if (first == end) return axes;
  int64_t count = tn_ints_product(extents_of(b, tn_ints_slice(axes, first, end - first)));
  int64_t sharers = count_sharers(b, result, count);
  tn_ints inner = tn_ints_slice(axes, end, axes.count - end);
  placed->summed_batches = count / sharers;
  placed->summed_stride = tn_ints_product(extents_of(b, inner));
  *extents = tn_ints_with(b->arena, *extents, (int)axes.at[first], sharers);
  return tn_ints_join(b->arena, tn_ints_slice(axes, 0, first + 1), inner);
}

static placement place_sums(const builder *b, tn_attention_result result) {
  const tn_attention_match *match = &b->match;
  const tn_ending *ending = &match->endings[result];
  placement placed = {.summed_batches = 1, .summed_stride = 1};
  tn_ints extents = match->extents;
  tn_ints axes = has_ending(b, result) ? sum_batches(b, result, &placed, &extents) : b->batch_axes;
  axes = tn_ints_join(b->arena, axes, TN_INTS(row_axis_of(b, result)));
  if (result == TN_SCORE_GRADIENT) axes = tn_ints_join(b->arena, axes, TN_INTS(match->key_axis));
  tn_ints head_dims = has_ending(b, result) ? ending->other.head_dims : match->v.head_dims;
  tn_ints shape = tn_ints_join(b->arena, tn_ints_pick(b->arena, extents, axes), head_dims);
  placed.type = (tn_type){b->dtype, shape};
  placed.permutation = tn_ints_range(b->arena, 0, shape.count);
  if (!has_ending(b, result)) return placed;

  axes = tn_ints_join(b->arena, axes, tn_ints_range(b->arena, match->extents.count, head_dims.count));
  int64_t *places = TN_NEW(b->arena, int64_t, ending->layout.count);
  for (int i = 0; i < ending->layout.count; i++) places[i] = tn_ints_find(axes, ending->layout.at[i]);
  tn_ints kept = {places, ending->layout.count}, summed = tn_ints_others(b->arena, kept, axes.count);
  placed.permutation = tn_ints_join(b->arena, summed, kept);
  placed.summed_count = tn_ints_product(tn_ints_pick(b->arena, shape, summed)) > 1 ? summed.count : 0;
  bool gives_deltas_in_f32 = result == TN_ATTENTION_OUTPUT && sums_ds(b) && b->dtype == TN_F32;
  placed.type.dtype =
      placed.summed_count > 0 || gives_deltas_in_f32 ? TN_F32 : tn_dtype_of(b->rewriter->old, ending->id);
  placed.type.shape = tn_ints_pick(b->arena, shape, placed.permutation);
  return placed;
}

/* Gives the sums another dimension at `position`, which comes first in the op's type. */
static void place_another(const builder *b, placement *placed, int position, int64_t extent) {
  tn_ints earlier = placed->permutation;
  int64_t *dims = TN_NEW(b->arena, int64_t, earlier.count + 1);
  dims[0] = position;
  for (int i = 0; i < earlier.count; i++) dims[1 + i] = earlier.at[i] + (earlier.at[i] >= position);
  placed->permutation = (tn_ints){dims, earlier.count + 1};
  placed->type.shape = tn_ints_join(b->arena, TN_INTS(extent), placed->type.shape);
}

/* `node` has its op, its matrices and its types. All ops of an attention share the scores' scale, which is the unit of
 * its statistics. */
static tn_id add_op(const builder *b, tn_node node, tn_attention_result result, tn_id ds, tn_ints permutation,
                    tn_attr own) {
  tn_hooks hooks = tn_add_hooks(b, result, ds);
  tn_id *operands = TN_NEW(b->arena, tn_id, node.operand_count + hooks.count);
  for (int i = 0; i < node.operand_count; i++) operands[i] = node.operands[i];
  for (int i = 0; i < hooks.count; i++) operands[node.operand_count++] = hooks.operands[i];
  bool is_gradient = result != TN_ATTENTION_OUTPUT;
  int64_t scale_bits[] = {(int64_t)tn_dtype_encode(TN_F32, b->scale), (int64_t)tn_dtype_encode(TN_F32, hooks.ds_scale)};
  tn_attr attrs[] = {{TN_ATTR_PERMUTATION, permutation},
                     {TN_ATTR_PRECISION, TN_INTS(b->match.precision)},
                     {TN_ATTR_SCALE_BITS, {scale_bits, 1 + is_gradient}},
                     {TN_ATTR_BAND, TN_INTS(hooks.band.first, hooks.band.last)},
                     own,
                     {TN_ATTR_INDEX, TN_INTS(result)}};
  node.operands = operands;
  node.attrs = attrs;
  node.attr_count = (int)TN_COUNT_OF(attrs) - !is_gradient;
  return tn_graph_add(b->graph, &node);
}

/* One of the statistics of the parts of the keys, beside each of their sums. */
static tn_id spread_statistic(const builder *b, tn_id op, const placement *placed, int index) {
  tn_graph *graph = b->graph;
  tn_ints sums = tn_ints_pick(b->arena, placed->type.shape, tn_ints_invert(b->arena, placed->permutation));
  int count = b->batch_axes.count + 2;
  tn_id x = tn_slice_dim(graph, op + 1, tn_shape_of(graph, op + 1).count - 1, index, index + 1);
  x = tn_broadcast(graph, tn_reshape(graph, x, tn_ints_slice(sums, 0, count)), sums, tn_ints_range(b->arena, 0, count));
  return tn_transpose(graph, x, placed->permutation);
}

static void add_output(builder *b) {
  const tn_attention_match *match = &b->match;
  b->factors[0] = add_factor(b, &match->q, match->query_axis);
  b->factors[1] = add_factor(b, &match->k, match->key_axis);
  b->factors[2] = tn_transpose_matrices(b->graph, add_factor(b, &match->v, match->key_axis));
  tn_prepare_hooks(b, has_gradient(b));
  b->shares_a_pass = can_share_a_pass(b);

  tn_attention attention = outline(b);
  int64_t seen = tn_min(attention.keys, b->mask.band.last - b->mask.band.first + attention.queries);
  int64_t parts = may_split_keys(b) ? tn_count_key_parts(b->target, count_batches(b), attention.queries, seen) : 1;
  placement placed = place_sums(b, TN_ATTENTION_OUTPUT);
  if (parts > 1) {
    place_another(b, &placed, 0, parts);
    placed.type.dtype = TN_F32;
  }
  tn_ints statistics = tn_shape_of(b->graph, b->logits);
  statistics = tn_ints_with(b->arena, statistics, statistics.count - 1, TN_STATISTICS);
  statistics = tn_ints_with(b->arena, statistics, 0, parts * statistics.at[0]);
  tn_node node = {.op = TN_OP_ATTENTION,
                  .types = (tn_type[]){placed.type, {TN_F32, statistics}},
                  .result_count = 1 + (has_gradient(b) || parts > 1),
                  .operands = b->factors,
                  .operand_count = 3};
  tn_id op =
      add_op(b, node, TN_ATTENTION_OUTPUT, TN_NO_ID, placed.permutation, (tn_attr){TN_ATTR_KEY_PARTS, TN_INTS(parts)});
  b->output = parts == 1 ? op
                         : tn_combine_key_parts(b->graph, op, spread_statistic(b, op, &placed, TN_PART_TOTAL),
                                                spread_statistic(b, op, &placed, TN_PART_MAX), b->scale);
}

/* The statistics with each query's delta, given the output's gradient as [batch..., queries, head dimension]. As equal
 * parts, they are all stored by the kernel that sums the deltas. */
static tn_id add_deltas(const builder *b, tn_id u) {
  tn_graph *graph = b->graph;
  tn_ints shape = tn_shape_of(graph, u),
          permutation = tn_node_ints(tn_graph_node(graph, b->output), TN_ATTR_PERMUTATION);
  int last = shape.count - 1;
  tn_id output = tn_reshape(graph, tn_transpose(graph, b->output, tn_ints_invert(b->arena, permutation)), shape);
  tn_id terms = tn_mul(graph, tn_convert(graph, u, TN_F32), tn_convert(graph, output, TN_F32));
  tn_id parts[TN_STATISTICS] = {
      tn_reshape(graph, tn_reduce(graph, TN_OP_ADD, terms, TN_INTS(last)), tn_ints_with(b->arena, shape, last, 1))};
  for (int i = 1; i < TN_STATISTICS; i++) parts[i] = tn_slice_dim(graph, b->output + 1, last, i, i + 1);
  return tn_concatenate(graph, parts, TN_STATISTICS, last);
}

/* `u` is an operand of an ending that has been reached. */
static tn_id add_gradient(const builder *b, tn_attention_result result, const tn_dot_operand *u, placement placed) {
  tn_graph *graph = b->graph;
  bool is_pair = result == TN_KEY_VALUE_GRADIENT, sums_ds = tn_attention_sums_ds(result);
  tn_id factor = add_factor(b, u, b->match.query_axis);
  tn_node node = {
      .op = TN_OP_ATTENTION_GRADIENT,
      .type = placed.type,
      .operands = (tn_id[]){b->factors[0], b->factors[1], b->factors[2], tn_transpose_matrices(graph, factor),
                            sums_ds ? add_deltas(b, factor) : b->output + 1},
      .operand_count = 5};
  tn_id ds = sums_ds ? b->match.endings[is_pair ? TN_KEY_GRADIENT : result].weights : TN_NO_ID;
  tn_id sums = add_op(b, node, result, ds, placed.permutation,
                      (tn_attr){TN_ATTR_SUMMED_BATCHES, TN_INTS(placed.summed_batches, placed.summed_stride)});
  if (placed.summed_count == 0) return sums;
  return tn_reduce(graph, TN_OP_ADD, sums, tn_ints_range(b->arena, is_pair, placed.summed_count));
}

static const tn_dot_operand *u_of(const builder *b, tn_attention_result result) {
  return tn_attention_sums_ds(result) ? &b->match.u : &b->match.endings[result].other;
}

/* The op has the keys' gradient and then the values', both laid out as the keys' ending wants. */
static tn_id take_from_shared_pass(builder *b, tn_attention_result result) {
  const tn_ending *keys = &b->match.endings[TN_KEY_GRADIENT], *own = &b->match.endings[result];
  placement placed = place_sums(b, TN_KEY_GRADIENT);
  int rank = keys->layout.count;
  tn_ints shape = tn_ints_slice(placed.type.shape, placed.type.shape.count - rank, rank);
  if (b->shared_pass == TN_NO_ID) {
    if (place_sums(b, TN_VALUE_GRADIENT).type.dtype != placed.type.dtype) placed.type.dtype = TN_F32;
    place_another(b, &placed, placed.permutation.count - keys->other.head_dims.count, 2);
    b->shared_pass = add_gradient(b, TN_KEY_VALUE_GRADIENT, u_of(b, result), placed);
  }
  int64_t half = result == TN_VALUE_GRADIENT, *dims = TN_NEW(b->arena, int64_t, rank);
  for (int i = 0; i < rank; i++) dims[i] = tn_ints_find(keys->layout, own->layout.at[i]);
  tn_id sums = tn_reshape(b->graph, tn_slice_dim(b->graph, b->shared_pass, 0, half, half + 1), shape);
  return tn_transpose(b->graph, sums, (tn_ints){dims, rank});
}

static tn_id add_ending(builder *b, tn_attention_result result) {
  if (b->output == TN_NO_ID) add_output(b);
  if (result == TN_ATTENTION_OUTPUT) return b->output;
  if (b->shares_a_pass && tn_attention_sums_over_queries(result)) return take_from_shared_pass(b, result);
  return add_gradient(b, result, u_of(b, result), place_sums(b, result));
}

/* The pass. */

typedef struct {
  const tn_graph *graph; /* the new one */
  builder **builders;    /* for each old node that is an ending */
} region;

typedef struct {
  const tn_target *target;
  tn_arena *scratch;
  TN_VEC(region) regions; /* those that have a dot */
} finder;

/* Batches that share a learnt bias come together, so that it stays in the cache, unless that would cost copies. */
static tn_ints order_batch_axes(const tn_attention_match *match, tn_arena *arena) {
  tn_ints axes = tn_ints_others(arena, TN_INTS(match->query_axis, match->key_axis, match->extents.count - 1),
                                match->extents.count);
  const tn_ending *bias = &match->endings[TN_SCORE_GRADIENT];
  if (bias->id == TN_NO_ID || axes.count > TN_MAX_BATCH_DIMS) return axes;
  tn_ints groups[2] = {TN_NO_INTS, TN_NO_INTS};
  for (int i = 0; i < axes.count; i++) {
    tn_ints *group = &groups[!tn_ints_contain(bias->layout, axes.at[i])];
    *group = tn_ints_join(arena, *group, TN_INTS(axes.at[i]));
  }
  return tn_ints_join(arena, groups[0], groups[1]);
}

static void admit(const finder *f, const tn_rewriter *rewriter, const tn_attention_match *match, builder **builders) {
  builder *b = TN_NEW(f->scratch, builder, 1);
  *b = (builder){*match, rewriter, f->target, rewriter->graph, f->scratch, .output = TN_NO_ID, .shared_pass = TN_NO_ID};
  b->dtype = choose_dtype(b);
  b->batch_axes = order_batch_axes(match, f->scratch);
  tn_attention attention = outline(b);
  b->is_sliced = !tn_attention_is_supported(b->target, &attention);
  if (!(b->is_sliced ? suits_slices(b) : suits_kernels(b))) return;
  for (int result = 0; result <= TN_SCORE_GRADIENT; result++) {
    tn_id ending = match->endings[result].id;
    if (ending != TN_NO_ID && !builders[ending]) builders[ending] = b;
  }
}

static builder **match_region(const finder *f, const tn_rewriter *rewriter) {
  const tn_graph *old = rewriter->old;
  const tn_ids *users = tn_find_users(old, rewriter->old_uses, f->scratch);
  builder **builders = TN_NEW(f->scratch, builder *, old->nodes.count);
  for (tn_id id = 0; id < old->nodes.count; id++) {
    tn_attention_match match;
    if (tn_graph_node(old, id)->op == TN_OP_DOT && rewriter->old_uses[id] > 0 &&
        tn_match_attention(old, rewriter->old_uses, users, id, f->scratch, &match))
      admit(f, rewriter, &match, builders);
  }
  return builders;
}

/* A region is searched when its first dot comes up, which is before any ending. */
static builder *find_builder(finder *f, const tn_rewriter *rewriter, const tn_node *node) {
  for (uint32_t i = f->regions.count; i-- > 0;) {
    if (f->regions.at[i].graph == rewriter->graph) return f->regions.at[i].builders[rewriter->old_id];
  }
  if (node->op == TN_OP_DOT) TN_PUSH(f->scratch, f->regions, {rewriter->graph, match_region(f, rewriter)});
  return NULL;
}

static bool replace_ending(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  builder *b = find_builder(rewriter->context, rewriter, node);
  if (!b) return false;
  tn_attention_result result = TN_ATTENTION_OUTPUT;
  while (b->match.endings[result].id != rewriter->old_id) result++;
  tn_id sums = add_ending(b, result);
  out_results[0] = tn_reshape(b->graph, tn_convert(b->graph, sums, node->type.dtype), node->type.shape);
  return true;
}

const tn_graph *tn_find_attention(const tn_graph *graph, const tn_target *target) {
  finder f = {.target = target, .scratch = tn_arena_create_scratch(graph->arena)};
  graph = tn_graph_rewrite(graph, graph->arena, replace_ending, &f);
  tn_arena_destroy(f.scratch);
  return graph;
}
