/* Writes the ops between the first dot and the softmax again in the shape of the scores, as the attention's hook, and
 * so those that follow the scores' gradient. Where they are only a scale and a band, there is no hook: the kernels
 * apply those faster themselves. */
#include <math.h>

#include "graph/build.h"
#include "kernel/gemm.h"
#include "passes/attention/builder.h"

enum { MOST_VISITS = 256 };

/* A mask's score stays low enough under a scale of at least this. */
static const double LEAST_SCALE_OF_MASKS = 1e-3;

tn_id tn_spread_over_axes(const tn_attention_builder *b, tn_id x, tn_ints layout, tn_ints axes, tn_ints inner) {
  int64_t *dims = TN_NEW(b->arena, int64_t, layout.count + inner.count);
  for (int i = 0; i < layout.count; i++) dims[i] = tn_ints_find(axes, layout.at[i]);
  for (int i = 0; i < inner.count; i++) dims[layout.count + i] = axes.count + i;
  tn_ints extents = b->match.extents;
  x = tn_reshape(b->graph, x, tn_ints_join(b->arena, tn_ints_pick(b->arena, extents, layout), inner));
  x = tn_broadcast(b->graph, x, tn_ints_join(b->arena, tn_ints_pick(b->arena, extents, axes), inner),
                   (tn_ints){dims, layout.count + inner.count});
  return tn_limit_batch_dims(b->graph, x, TN_MAX_BATCH_DIMS);
}

/* ---- Values from outside ---- */

static bool can_import(const tn_graph *old, tn_id id, tn_id reached, int *visits) {
  const tn_node *node = tn_graph_node(old, id);
  if (id < reached || node->op == TN_OP_CONSTANT || node->op == TN_OP_IOTA) return true;
  bool holds = tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) && ++*visits <= MOST_VISITS;
  for (int i = 0; holds && i < node->operand_count; i++) holds = can_import(old, node->operands[i], reached, visits);
  return holds;
}

/* An old node in the new graph. One that the rewriter has yet to come to is added ahead of it. */
static tn_id import(const tn_attention_builder *b, tn_id id) {
  if (id < b->rewriter->old_id) return b->rewriter->new_ids[id];
  tn_node node = *tn_graph_node(b->rewriter->old, id);
  tn_id *operands = TN_NEW(b->arena, tn_id, node.operand_count);
  for (int i = 0; i < node.operand_count; i++) operands[i] = import(b, node.operands[i]);
  node.operands = operands;
  return tn_graph_add(b->graph, &node);
}

bool tn_can_hook_early(const tn_attention_builder *b, tn_id member, tn_id reached) {
  const tn_attention_match *match = &b->match;
  bool holds = true;
  for (uint32_t m = 0; holds && m < match->members.count && match->members.at[m] <= member; m++) {
    const tn_node *node = tn_graph_node(b->rewriter->old, match->members.at[m]);
    bool is_hooked = match->meanings[m].kind == TN_MEANS_SCORE || match->meanings[m].kind == TN_MEANS_DS;
    for (int i = 0; is_hooked && i < node->operand_count; i++)
      holds &= tn_meaning_of(match, node->operands[i]) ||
               can_import(b->rewriter->old, node->operands[i], reached, &(int){0});
  }
  return holds;
}

/* One that has `layout`, in the shape of the scores. */
static tn_id add_outsider(const tn_attention_builder *b, tn_id id, tn_ints layout) {
  const tn_node *node = tn_graph_node(b->rewriter->old, id);
  if (node->is_splat)
    return tn_splat_bits(b->graph, (tn_type){node->type.dtype, tn_shape_of(b->graph, b->logits)},
                         tn_constant_bits(node, 0));
  tn_ints axes = tn_ints_join(b->arena, b->batch_axes, TN_INTS(b->match.query_axis, b->match.key_axis));
  return tn_spread_over_axes(b, import(b, id), layout, axes, TN_NO_INTS);
}

/* ---- Members ---- */

static tn_id add_hook_input(const tn_attention_builder *b, int index) {
  tn_ints queries = tn_shape_of(b->graph, b->factors[0]);
  tn_type type = {TN_F32, tn_ints_with(b->arena, queries, queries.count - 1, b->match.extents.at[b->match.key_axis])};
  return tn_graph_add_with(b->graph, &(tn_node){.op = TN_OP_SCORES, .type = type},
                           (tn_attr){TN_ATTR_INDEX, TN_INTS(index)});
}

/* A value that would only be rounded and widened again stays as it is. */
static tn_id convert(tn_graph *graph, tn_id x, tn_dtype dtype) {
  const tn_node *node = tn_graph_node(graph, x);
  bool undoes =
      node->op == TN_OP_CONVERT && tn_is_transparent(graph, node) && tn_dtype_of(graph, node->operands[0]) == dtype;
  return undoes ? node->operands[0] : tn_convert(graph, x, dtype);
}

typedef struct {
  const tn_attention_builder *b;
  bool skips_keys; /* so masks give way to their stand-ins */
  tn_id *rebuilt;  /* by member */
} hook_writer;

static tn_id rebuild(const hook_writer *w, tn_id id, tn_ints layout);

static tn_id rebuild_member(const hook_writer *w, tn_id id, const tn_meaning *meaning) {
  const tn_attention_builder *b = w->b;
  tn_graph *graph = b->graph;
  tn_node node = *tn_graph_node(b->rewriter->old, id);
  double multiple;
  if (node.op == TN_OP_DOT) return tn_convert(graph, b->logits, node.type.dtype);
  if (meaning->kind == TN_MEANS_POLYNOMIAL &&
      tn_polynomial_is_ds(&meaning->polynomial, tn_has_dropout(&b->match), &multiple)) {
    tn_id ds = add_hook_input(b, TN_HOOK_GRADIENT);
    multiple /= b->match.dropout.multiple;
    return tn_convert(graph, multiple == 1 ? ds : tn_mul(graph, ds, tn_like(graph, ds, multiple)), node.type.dtype);
  }
  if (!tn_op_is(node.op, TN_ELEMENTWISE)) return rebuild(w, node.operands[0], meaning->layout);
  tn_id operands[3] = {0};
  for (int i = 0; i < node.operand_count; i++) operands[i] = rebuild(w, node.operands[i], meaning->layout);
  if (tn_is_transparent(b->rewriter->old, &node)) return convert(graph, operands[0], node.type.dtype);
  double reciprocal =
      node.op == TN_OP_DIVIDE && node.type.dtype == TN_F32 ? 1 / tn_splat_number(graph, operands[1]) : NAN;
  if (isnormal((float)reciprocal)) return tn_mul(graph, operands[0], tn_like(graph, operands[0], reciprocal));
  /* A band's stand-in drops out. */
  double first = tn_splat_number(graph, operands[0]);
  if (node.op == TN_OP_SELECT && !isnan(first)) return operands[first != 0 ? 1 : 2];
  for (int i = 0; i < 2 && node.op == TN_OP_ADD; i++) {
    if (tn_splat_number(graph, operands[i]) == 0) return operands[1 - i];
  }
  for (int i = 0; i < 2 && node.op == TN_OP_ADD && meaning->kind == TN_MEANS_SCORE; i++) {
    const tn_node *product = tn_graph_node(graph, operands[i]);
    if (product->op == TN_OP_MULTIPLY && node.type.dtype == TN_F32 && b->target->dialect != TN_DIALECT_CPU &&
        tn_meaning_of(&b->match, node.operands[i]))
      return tn_ternary(graph, TN_OP_FMA, product->operands[0], product->operands[1], operands[1 - i]);
  }
  node.operands = operands;
  node.type.shape = tn_shape_of(graph, b->logits);
  node.types = NULL;
  return tn_graph_add(graph, &node);
}

/* Writes an old node again in the shape of the scores. One from outside has `layout`. */
static tn_id rebuild(const hook_writer *w, tn_id id, tn_ints layout) {
  const tn_attention_builder *b = w->b;
  const tn_meaning *meaning = tn_meaning_of(&b->match, id);
  if (meaning) {
    tn_id *rebuilt = &w->rebuilt[meaning - b->match.meanings];
    if (*rebuilt == TN_NO_ID) *rebuilt = rebuild_member(w, id, meaning);
    return *rebuilt;
  }
  tn_id value = add_outsider(b, id, layout);
  for (uint32_t i = 0; w->skips_keys && i < b->mask.terms.count; i++) {
    if (b->mask.terms.at[i].value == value) return b->mask.terms.at[i].stand_in;
  }
  return value;
}

static tn_id add_hook(const tn_attention_builder *b, tn_id member, bool skips_keys) {
  hook_writer w = {b, skips_keys, tn_ids_unset(b->arena, b->match.members.count)};
  return convert(b->graph, rebuild(&w, member, TN_NO_INTS), TN_F32);
}

/* ---- Peeling ---- */

/* Each of these takes one op off a value. It returns what is under it, or TN_NO_ID. */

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

/* Of an old member. */
static tn_id peel_term(tn_attention_builder *b, const tn_node *node, tn_ints layout) {
  const tn_graph *old = b->rewriter->old;
  for (int i = 0; i < 2; i++) {
    bool selects =
        node->op == TN_OP_SELECT && tn_splat_number(old, node->operands[2 - i]) <= tn_masked_score(node->type.dtype);
    bool adds = node->op == TN_OP_ADD || (node->op == TN_OP_SUBTRACT && i == 1);
    if (!selects && !adds) continue;
    tn_id term = node->operands[selects ? 0 : i], rest = node->operands[selects ? 1 + i : 1 - i];
    if (tn_meaning_of(&b->match, term)) continue;
    tn_mask_term found = {add_outsider(b, term, layout),
                          .role = node->op == TN_OP_ADD ? TN_IS_ADDED : TN_IS_SUBTRACTED};
    if (selects) found.role = i == 0 ? TN_KEEPS_IF_TRUE : TN_KEEPS_IF_FALSE;
    TN_PUSH(b->arena, b->mask.terms, found);
    return rest;
  }
  return TN_NO_ID;
}

/* dS outside the attention's band is 0 anyway. */
static tn_id peel_zeros(const tn_attention_builder *b, const tn_node *node) {
  for (int i = 0; i < 2; i++) {
    tn_band kept;
    if (tn_splat_number(b->graph, node->operands[2 - i]) == 0 &&
        tn_find_band(b->graph, node->operands[0], i == 0, 1, &kept) && kept.first <= b->mask.band.first &&
        kept.last >= b->mask.band.last)
      return node->operands[1 + i];
  }
  return TN_NO_ID;
}

static void find_terms(tn_attention_builder *b) {
  const tn_graph *old = b->rewriter->old;
  double scale = 1;
  for (tn_id rest = b->match.scores; rest != TN_NO_ID && scale >= LEAST_SCALE_OF_MASKS;) {
    const tn_node *node = tn_graph_node(old, rest);
    tn_ints layout = tn_meaning_of(&b->match, rest)->layout;
    rest = tn_is_transparent(old, node) ? node->operands[0] : peel_scale(old, node, &scale);
    if (rest == TN_NO_ID) rest = peel_term(b, node, layout);
  }
}

/* Whether a hook is only this input times `out_scale`. */
static bool only_scales(const tn_attention_builder *b, tn_id hook, int input, double *out_scale) {
  double scale = 1;
  for (tn_id rest = hook, end = add_hook_input(b, input); rest != end;) {
    const tn_node *node = tn_graph_node(b->graph, rest);
    rest = node->op == TN_OP_SELECT && input == TN_HOOK_GRADIENT ? peel_zeros(b, node)
                                                                 : peel_scale(b->graph, node, &scale);
    if (rest == TN_NO_ID) return false;
  }
  if (isnormal((float)scale)) *out_scale = scale;
  return isnormal((float)scale);
}

/* Whether dS is 0 wherever the scores' gradient is, as it must be for a kernel to skip keys. */
static bool keeps_zeros(const tn_graph *graph, tn_id id, tn_id gradient, int *visits) {
  const tn_node *node = tn_graph_node(graph, id);
  if (id == gradient || tn_splat_number(graph, id) == 0) return true;
  if (!tn_op_is(node->op, TN_ELEMENTWISE) || ++*visits > MOST_VISITS) return false;
  bool keeps[3] = {0};
  for (int i = 0; i < node->operand_count; i++) keeps[i] = keeps_zeros(graph, node->operands[i], gradient, visits);
  if (node->op == TN_OP_MULTIPLY) return keeps[0] || keeps[1];
  if (node->op == TN_OP_ADD || node->op == TN_OP_SUBTRACT) return keeps[0] && keeps[1];
  if (node->op == TN_OP_SELECT) return keeps[1] && keeps[2];
  return keeps[0] && (node->op == TN_OP_DIVIDE || node->op == TN_OP_NEGATE || node->op == TN_OP_CONVERT);
}

/* ---- The whole ---- */

static tn_id keep(tn_graph *graph, tn_id mask, bool keeps_if, tn_id x) {
  tn_id zeros = tn_like(graph, x, 0);
  return keeps_if ? tn_select(graph, mask, x, zeros) : tn_select(graph, mask, zeros, x);
}

/* A mask that several kernels read is packed, so that its random numbers are drawn once and take little room. The CPU's
 * interpreter would be slow to unpack it. */
static tn_id add_dropout(const tn_attention_builder *b, tn_id x, bool has_gradient) {
  tn_graph *graph = b->graph;
  const tn_dropout *dropout = &b->match.dropout;
  tn_id mask = add_outsider(b, dropout->mask, dropout->layout);
  if (dropout->multiple != 1) x = tn_mul(graph, x, tn_like(graph, x, dropout->multiple));
  if (tn_dtype_of(graph, mask) != TN_BOOL) return tn_mul(graph, x, tn_convert(graph, mask, TN_F32));
  if (has_gradient && b->target->dialect != TN_DIALECT_CPU) mask = tn_mask_pack(graph, mask);
  return keep(graph, mask, dropout->keeps_if, x);
}

/* TN_NO_ID if there is nothing to do. A band leaves every row a key. */
static tn_id add_dropout_hook(const tn_attention_builder *b, bool has_gradient) {
  const tn_dropout *zeroing = &b->match.zeroing;
  tn_id input = add_hook_input(b, TN_HOOK_UNDROPPED);
  tn_id x = tn_has_dropout(&b->match) ? add_dropout(b, input, has_gradient) : input;
  if (zeroing->mask != TN_NO_ID && !b->mask.is_band)
    x = keep(b->graph, add_outsider(b, zeroing->mask, zeroing->layout), zeroing->keeps_if, x);
  return x == input ? TN_NO_ID : x;
}

void tn_prepare_hooks(tn_attention_builder *b, bool has_gradient) {
  b->logits = add_hook_input(b, TN_HOOK_LOGIT);
  find_terms(b);
  b->mask.has_learnt_term = b->match.endings[TN_SCORE_GRADIENT].id != TN_NO_ID;
  b->mask.may_have_ranges = !b->is_sliced;
  tn_mask_settle(b->graph, &b->mask, tn_shape_of(b->graph, b->logits),
                 b->target->dialect == TN_DIALECT_CPU ? TN_NO_ID : add_hook_input(b, TN_HOOK_IS_CLEAR));
  b->dropout = add_dropout_hook(b, has_gradient);
  b->scale = 1;
  b->scores = add_hook(b, b->match.scores, true);
  if (b->dropout == TN_NO_ID && only_scales(b, b->scores, TN_HOOK_LOGIT, &b->scale)) b->scores = TN_NO_ID;
}

/* The band as a hook. */
static tn_id add_banded_logits(const tn_attention_builder *b) {
  tn_id is_visible = tn_add_band(b->graph, b->mask.band, tn_shape_of(b->graph, b->logits));
  return tn_select(b->graph, is_visible, b->logits, tn_like(b->graph, b->logits, -INFINITY));
}

tn_hooks tn_add_hooks(const tn_attention_builder *b, tn_attention_result result, tn_id ds) {
  tn_hooks hooks = {.band = b->mask.band, .ds_scale = 1};
  tn_ints shape = tn_shape_of(b->graph, b->logits);
  tn_id scores = b->scores != TN_NO_ID ? b->scores : b->logits,
        ds_hook = ds != TN_NO_ID ? add_hook(b, ds, true) : TN_NO_ID;
  bool skips_keys = result != TN_SCORE_GRADIENT &&
                    (ds == TN_NO_ID || keeps_zeros(b->graph, ds_hook, add_hook_input(b, TN_HOOK_GRADIENT), &(int){0}));
  if (!skips_keys) {
    hooks.band = (tn_band){-shape.at[shape.count - 2], shape.at[shape.count - 1]};
    scores = b->scores != TN_NO_ID ? add_hook(b, b->match.scores, false) : add_banded_logits(b);
    ds_hook = add_hook(b, ds, false);
  } else if (b->scores == TN_NO_ID && (ds == TN_NO_ID || only_scales(b, ds_hook, TN_HOOK_GRADIENT, &hooks.ds_scale))) {
    return hooks;
  }
  hooks.operands[hooks.count++] = scores;
  if (ds != TN_NO_ID) hooks.operands[hooks.count++] = ds_hook;
  if (b->dropout != TN_NO_ID) hooks.operands[hooks.count++] = b->dropout;
  if (skips_keys && b->mask.is_kept != TN_NO_ID)
    hooks.operands[hooks.count++] =
        tn_mask_add_ranges(b->graph, &b->mask, shape, tn_attention_sums_over_queries(result));
  return hooks;
}
