/* Replaces each ending of a matched attention by one op, which leaves the members dead.
 *
 * The ops between the first dot and the softmax are written again on [batch..., queries, keys], as the attention's
 * hook, and so are those that follow the scores' gradient. Where they are only a scale and a band, there is no hook:
 * the kernels apply those faster themselves. */
#include "passes/attention/attention.h"

#include <math.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/attention.h"
#include "kernel/lower/operands.h"
#include "passes/passes.h"

enum {
  MOST_KEYS_FOR_FEW_ROWS = 2048, /* the kernels do not share a row's keys among groups */
  LEAST_LENGTH = 32, /* below which tiles are mostly padding, which only 16-bit forward kernels can afford */
};

/* Masking with a score this low leaves a weight of exactly 0. */
static const double MASKED_SCORE = -1e9;

/* A match on its way into the new graph. */
typedef struct {
  tn_attention_match match;
  const tn_rewriter *rewriter;
  tn_graph *graph;
  tn_arena *arena;
  tn_dtype dtype; /* of the kernels' operands */
  tn_ints batch_axes;
  tn_id *rebuilt; /* each member, in the shape of the scores */

  /* These are set once any ending has been reached. */
  tn_id output; /* the op */
  tn_id factors[3], logits, scores;
  bool has_hook;
  double scale;
  tn_band band;
} builder;

static bool has_ending(const builder *b, tn_attention_result result) { return b->match.endings[result].id != TN_NO_ID; }

static bool sums_ds(const builder *b) { return has_ending(b, TN_QUERY_GRADIENT) || has_ending(b, TN_KEY_GRADIENT); }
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

static bool fills_device(const builder *b, const tn_target *target, int64_t rows, int64_t summed) {
  int64_t tiles = tn_ints_product(extents_of(b, b->batch_axes)) * tn_ceil_div(rows, 128);
  return summed <= MOST_KEYS_FOR_FEW_ROWS || 4 * tiles >= target->unit_count;
}

static bool suits_kernels(const builder *b, const tn_target *target) {
  const tn_attention_match *match = &b->match;
  tn_attention attention = {.dtype = b->dtype,
                            .may_use_tf32 = b->dtype == TN_F32 && target->allows_tf32 &&
                                            tn_precision_allows_rounding(match->precision, TN_F32),
                            .queries = match->extents.at[match->query_axis],
                            .keys = match->extents.at[match->key_axis],
                            .head_dim = tn_ints_product(match->q.head_dims),
                            .value_dim = tn_ints_product(match->v.head_dims),
                            .has_statistics = has_gradient(b)};
  bool affords_padding = b->dtype != TN_F32 && tn_attention_uses_matrix_unit(target, &attention) && !has_gradient(b);
  return tn_attention_is_supported(target, &attention) &&
         (affords_padding || tn_min(attention.queries, attention.keys) >= LEAST_LENGTH) &&
         fills_device(b, target, attention.queries, attention.keys) &&
         (!has_gradient(b) || fills_device(b, target, attention.keys, attention.queries));
}

/* Operands. */

/* `x` runs through `layout`, and then through `inner`. Makes it run through `axes` instead. */
static tn_id spread(const builder *b, tn_id x, tn_ints layout, tn_ints axes, tn_ints inner) {
  int64_t *dims = TN_NEW(b->arena, int64_t, layout.count + inner.count);
  for (int i = 0; i < layout.count; i++) dims[i] = tn_ints_find(axes, layout.at[i]);
  for (int i = 0; i < inner.count; i++) dims[layout.count + i] = axes.count + i;
  x = tn_reshape(b->graph, x, tn_ints_join(b->arena, extents_of(b, layout), inner));
  x = tn_broadcast(b->graph, x, tn_ints_join(b->arena, extents_of(b, axes), inner),
                   (tn_ints){dims, layout.count + inner.count});
  return tn_limit_batch_dims(b->graph, x, TN_MAX_BATCH_DIMS);
}

/* As [batch..., rows, head dimension]. */
static tn_id add_factor(const builder *b, const tn_dot_operand *factor, int64_t row_axis) {
  tn_id x = b->rewriter->new_ids[factor->value];
  if (b->dtype != TN_F32) x = tn_before_widening(b->graph, x);
  x = tn_transpose(b->graph, tn_convert(b->graph, x, b->dtype), factor->dims);
  return spread(b, x, factor->layout, tn_ints_join(b->arena, b->batch_axes, TN_INTS(row_axis)),
                TN_INTS(tn_ints_product(factor->head_dims)));
}

/* Hooks. */

/* What a hook is given: 0 is the logits, and 1 the scores' gradient. */
static tn_id add_hook_input(const builder *b, int index) {
  tn_ints queries = tn_shape_of(b->graph, b->factors[0]);
  tn_type type = {TN_F32, tn_ints_with(b->arena, queries, queries.count - 1, b->match.extents.at[b->match.key_axis])};
  return tn_graph_add_with(b->graph, &(tn_node){.op = TN_OP_SCORES, .type = type},
                           (tn_attr){TN_ATTR_INDEX, TN_INTS(index)});
}

static tn_id rebuild(const builder *b, tn_id id, tn_ints layout);

static tn_id rebuild_member(const builder *b, tn_id id, const tn_meaning *meaning) {
  tn_graph *graph = b->graph;
  tn_node node = *tn_graph_node(b->rewriter->old, id);
  double multiple;
  if (node.op == TN_OP_DOT) return tn_convert(graph, b->logits, node.type.dtype);
  if (meaning->kind == TN_MEANS_POLYNOMIAL && tn_polynomial_is_ds(&meaning->polynomial, &multiple))
    return tn_convert(graph, tn_mul(graph, add_hook_input(b, 1), tn_like(graph, b->logits, multiple)), node.type.dtype);
  if (!tn_op_is(node.op, TN_ELEMENTWISE)) return rebuild(b, node.operands[0], meaning->layout);
  tn_id operands[3];
  for (int i = 0; i < node.operand_count; i++) operands[i] = rebuild(b, node.operands[i], meaning->layout);
  node.operands = operands;
  node.type.shape = tn_shape_of(graph, b->logits);
  node.types = NULL;
  return tn_graph_add(graph, &node);
}

/* Writes an old node again in the shape of the scores. One from outside, which has `layout`, is only looked at anew. */
static tn_id rebuild(const builder *b, tn_id id, tn_ints layout) {
  const tn_attention_match *match = &b->match;
  const tn_meaning *meaning = tn_meaning_of(match, id);
  if (meaning) {
    tn_id *rebuilt = &b->rebuilt[meaning - match->meanings];
    if (*rebuilt == TN_NO_ID) *rebuilt = rebuild_member(b, id, meaning);
    return *rebuilt;
  }
  const tn_node *node = tn_graph_node(b->rewriter->old, id);
  if (node->is_splat)
    return tn_splat_bits(b->graph, (tn_type){node->type.dtype, tn_shape_of(b->graph, b->logits)},
                         tn_constant_bits(node, 0));
  return spread(b, b->rewriter->new_ids[id], layout,
                tn_ints_join(b->arena, b->batch_axes, TN_INTS(match->query_axis, match->key_axis)), TN_NO_INTS);
}

static tn_id add_hook(const builder *b, tn_id member) {
  return tn_convert(b->graph, rebuild(b, member, TN_NO_INTS), TN_F32);
}

/* Each of these takes one op off a hook. It returns what is under it, or TN_NO_ID. */

static tn_id peel_scale(const tn_graph *graph, const tn_node *node, double *scale) {
  if (node->op == TN_OP_CONVERT) return tn_is_transparent(graph, node) ? node->operands[0] : TN_NO_ID;
  for (int i = node->op == TN_OP_DIVIDE; i < 2 && (node->op == TN_OP_MULTIPLY || node->op == TN_OP_DIVIDE); i++) {
    double factor = tn_splat_number(graph, node->operands[i]);
    if (!(factor > 0 && isfinite(factor))) continue;
    *scale *= node->op == TN_OP_DIVIDE ? 1 / factor : factor;
    return node->operands[1 - i];
  }
  return TN_NO_ID;
}

static bool masks_out(const tn_graph *graph, tn_id fill) {
  double number = tn_splat_number(graph, fill);
  return number <= MASKED_SCORE || (tn_dtype_of(graph, fill) == TN_F16 && number <= -65504);
}

static tn_id peel_band(const tn_graph *graph, const tn_node *node, tn_band *out_band) {
  for (int i = 0; i < 2; i++) {
    if (node->op == TN_OP_ADD && tn_find_band(graph, node->operands[i], 0, MASKED_SCORE, out_band))
      return node->operands[1 - i];
    if (node->op == TN_OP_SELECT && masks_out(graph, node->operands[2 - i]) &&
        tn_find_band(graph, node->operands[0], i == 0, 1, out_band))
      return node->operands[1 + i];
  }
  return TN_NO_ID;
}

/* dS outside the attention's band is 0 anyway. */
static tn_id peel_zeros(const builder *b, const tn_node *node) {
  for (int i = 0; i < 2 && node->op == TN_OP_SELECT; i++) {
    tn_band kept;
    if (tn_splat_number(b->graph, node->operands[2 - i]) == 0 &&
        tn_find_band(b->graph, node->operands[0], i == 0, 1, &kept) && kept.first <= b->band.first &&
        kept.last >= b->band.last)
      return node->operands[1 + i];
  }
  return TN_NO_ID;
}

static tn_band whole_band(const builder *b) {
  return (tn_band){-b->match.extents.at[b->match.query_axis], b->match.extents.at[b->match.key_axis]};
}

/* Whether the scores are only scaled and banded. Beside another mask, a band might leave a row with nothing, and such a
 * row spreads its weight over every key. */
static bool peel_scores(builder *b) {
  bool has_band = false;
  b->scale = 1;
  for (tn_id rest = b->scores; rest != b->logits;) {
    const tn_node *node = tn_graph_node(b->graph, rest);
    rest = peel_scale(b->graph, node, &b->scale);
    if (rest != TN_NO_ID) continue;
    if (has_band || b->scale < 1e-3) return false;
    rest = peel_band(b->graph, node, &b->band);
    if (rest == TN_NO_ID) return false;
    has_band = true;
  }
  if (!has_band) b->band = whole_band(b);
  return isnormal((float)b->scale);
}

/* Whether dS is only the scores' gradient times `scale`. */
static bool peel_ds(const builder *b, tn_id ds, double *scale) {
  for (tn_id rest = ds, gradient = add_hook_input(b, 1); rest != gradient;) {
    const tn_node *node = tn_graph_node(b->graph, rest);
    rest = node->op == TN_OP_SELECT ? peel_zeros(b, node) : peel_scale(b->graph, node, scale);
    if (rest == TN_NO_ID) return false;
  }
  return isnormal((float)*scale);
}

/* The ops. */

/* How a kernel's sums become an ending's result. */
typedef struct {
  tn_type type;        /* of the op, in which the axes that the ending sums over as well come first */
  tn_ints permutation; /* of the sums */
  int summed_count;
} placement;

static placement place_sums(const builder *b, tn_attention_result result) {
  const tn_attention_match *match = &b->match;
  const tn_ending *ending = &match->endings[result];
  int64_t row_axis = tn_attention_sums_over_queries(result) ? match->key_axis : match->query_axis;
  tn_ints axes = tn_ints_join(b->arena, b->batch_axes, TN_INTS(row_axis));
  tn_ints head_dim = has_ending(b, result) ? ending->other.head_dims : match->v.head_dims;
  tn_ints shape = tn_ints_join(b->arena, extents_of(b, axes), head_dim);
  if (!has_ending(b, result)) return (placement){{b->dtype, shape}, tn_ints_range(b->arena, 0, shape.count), 0};

  axes = tn_ints_join(b->arena, axes, tn_ints_range(b->arena, match->extents.count, head_dim.count));
  int64_t *places = TN_NEW(b->arena, int64_t, ending->layout.count);
  for (int i = 0; i < ending->layout.count; i++) places[i] = tn_ints_find(axes, ending->layout.at[i]);
  tn_ints kept = {places, ending->layout.count}, summed = tn_ints_others(b->arena, kept, axes.count);
  tn_ints permutation = tn_ints_join(b->arena, summed, kept);
  int summed_count = tn_ints_product(tn_ints_pick(b->arena, shape, summed)) > 1 ? summed.count : 0;
  bool gives_deltas_in_f32 = result == TN_ATTENTION_OUTPUT && sums_ds(b) && b->dtype == TN_F32;
  tn_dtype dtype = summed_count > 0 || gives_deltas_in_f32 ? TN_F32 : tn_dtype_of(b->rewriter->old, ending->id);
  return (placement){{dtype, tn_ints_pick(b->arena, shape, permutation)}, permutation, summed_count};
}

/* `node` has its op, its operands and its types. All ops of an attention share the scores' scale, which is the unit of
 * its statistics. */
static tn_id add_op(const builder *b, tn_node node, tn_attention_result result, tn_ints permutation, double ds_scale) {
  bool has_hook = node.operand_count > tn_matrix_operand_count(node.op), is_gradient = result != TN_ATTENTION_OUTPUT;
  tn_band band = has_hook ? whole_band(b) : b->band;
  int64_t scale_bits[] = {(int64_t)tn_dtype_encode(TN_F32, b->has_hook ? 1 : b->scale),
                          (int64_t)tn_dtype_encode(TN_F32, has_hook ? 1 : ds_scale)};
  tn_attr attrs[] = {{TN_ATTR_PERMUTATION, permutation},
                     {TN_ATTR_PRECISION, TN_INTS(b->match.precision)},
                     {TN_ATTR_SCALE_BITS, {scale_bits, 1 + is_gradient}},
                     {TN_ATTR_BAND, TN_INTS(band.first, band.last)},
                     {TN_ATTR_INDEX, TN_INTS(result)}};
  node.attrs = attrs;
  node.attr_count = (int)TN_COUNT_OF(attrs) - !is_gradient;
  return tn_graph_add(b->graph, &node);
}

static void add_output(builder *b) {
  const tn_attention_match *match = &b->match;
  b->factors[0] = add_factor(b, &match->q, match->query_axis);
  b->factors[1] = add_factor(b, &match->k, match->key_axis);
  b->factors[2] = tn_transpose_matrices(b->graph, add_factor(b, &match->v, match->key_axis));
  b->logits = add_hook_input(b, 0);
  b->scores = add_hook(b, match->scores);
  b->has_hook = !peel_scores(b);

  placement placed = place_sums(b, TN_ATTENTION_OUTPUT);
  tn_ints shape = tn_shape_of(b->graph, b->logits);
  tn_node node = {
      .op = TN_OP_ATTENTION,
      .types = (tn_type[]){placed.type, {TN_F32, tn_ints_with(b->arena, shape, shape.count - 1, TN_STATISTICS)}},
      .result_count = 1 + has_gradient(b),
      .operands = (tn_id[]){b->factors[0], b->factors[1], b->factors[2], b->scores},
      .operand_count = 3 + b->has_hook};
  b->output = add_op(b, node, TN_ATTENTION_OUTPUT, placed.permutation, 1);
}

/* The statistics with each query's delta, given the output's gradient as [batch..., queries, head dimension]. */
static tn_id add_deltas(const builder *b, tn_id u) {
  tn_graph *graph = b->graph;
  tn_ints shape = tn_shape_of(graph, u),
          permutation = tn_node_ints(tn_graph_node(graph, b->output), TN_ATTR_PERMUTATION);
  int last = shape.count - 1;
  tn_id output = tn_reshape(graph, tn_transpose(graph, b->output, tn_ints_invert(b->arena, permutation)), shape);
  tn_id terms = tn_mul(graph, tn_convert(graph, u, TN_F32), tn_convert(graph, output, TN_F32));
  tn_id parts[] = {
      tn_reshape(graph, tn_reduce(graph, TN_OP_ADD, terms, TN_INTS(last)), tn_ints_with(b->arena, shape, last, 1)),
      tn_slice_dim(graph, b->output + 1, last, 1, TN_STATISTICS)};
  return tn_concatenate(graph, parts, 2, last);
}

/* The band as a hook, for a gradient that needs one only for its dS. */
static tn_id add_banded_logits(const builder *b) {
  tn_graph *graph = b->graph;
  tn_type places = {TN_I32, tn_shape_of(graph, b->logits)};
  int last = places.shape.count - 1;
  tn_id distance = tn_sub(graph, tn_iota(graph, places, last), tn_iota(graph, places, last - 1));
  tn_id is_visible =
      tn_binary(graph, TN_OP_AND, tn_compare(graph, TN_GE, distance, tn_like(graph, distance, (double)b->band.first)),
                tn_compare(graph, TN_LE, distance, tn_like(graph, distance, (double)b->band.last)));
  return tn_select(graph, is_visible, b->logits, tn_like(graph, b->logits, -INFINITY));
}

static tn_id add_gradient(const builder *b, tn_attention_result result) {
  tn_graph *graph = b->graph;
  const tn_ending *ending = &b->match.endings[result];
  bool sums_ds = tn_attention_sums_ds(result);
  tn_id u = add_factor(b, sums_ds ? &b->match.u : &ending->other, b->match.query_axis);
  tn_id statistics = sums_ds ? add_deltas(b, u) : b->output + 1;
  tn_id ds = sums_ds ? add_hook(b, ending->weights) : TN_NO_ID;
  double ds_scale = 1;
  bool has_hook = b->has_hook || (sums_ds && !peel_ds(b, ds, &ds_scale));
  tn_id scores = has_hook && !b->has_hook ? add_banded_logits(b) : b->scores;

  placement placed = place_sums(b, result);
  tn_node node = {.op = TN_OP_ATTENTION_GRADIENT,
                  .type = placed.type,
                  .operands = (tn_id[]){b->factors[0], b->factors[1], b->factors[2], tn_transpose_matrices(graph, u),
                                        statistics, scores, ds},
                  .operand_count = has_hook ? 6 + sums_ds : 5};
  tn_id sums = add_op(b, node, result, placed.permutation, ds_scale);
  return placed.summed_count > 0 ? tn_reduce(graph, TN_OP_ADD, sums, tn_ints_range(b->arena, 0, placed.summed_count))
                                 : sums;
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

static void admit(const finder *f, const tn_rewriter *rewriter, const tn_attention_match *match, builder **builders) {
  builder *b = TN_NEW(f->scratch, builder, 1);
  *b = (builder){*match, rewriter, rewriter->graph, f->scratch, .output = TN_NO_ID};
  b->dtype = choose_dtype(b);
  b->batch_axes = tn_ints_others(f->scratch, TN_INTS(match->query_axis, match->key_axis, match->extents.count - 1),
                                 match->extents.count);
  b->rebuilt = tn_ids_unset(f->scratch, match->members.count);
  if (!suits_kernels(b, f->target)) return;
  for (int result = 0; result <= TN_VALUE_GRADIENT; result++) {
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
  if (b->output == TN_NO_ID) add_output(b);
  tn_attention_result result = TN_ATTENTION_OUTPUT;
  while (b->match.endings[result].id != rewriter->old_id) result++;
  tn_id sums = result == TN_ATTENTION_OUTPUT ? b->output : add_gradient(b, result);
  out_results[0] = tn_reshape(b->graph, tn_convert(b->graph, sums, node->type.dtype), node->type.shape);
  return true;
}

const tn_graph *tn_find_attention(const tn_graph *graph, const tn_target *target) {
  finder f = {.target = target, .scratch = tn_arena_create_scratch(graph->arena)};
  graph = tn_graph_rewrite(graph, graph->arena, replace_ending, &f);
  tn_arena_destroy(f.scratch);
  return graph;
}
