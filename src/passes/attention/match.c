/* Finds attention by what it computes: a dot, anything elementwise, a softmax and another dot, and whatever
 * differentiation has made of those.
 *
 * The members are all that depends on the first dot, up to the next dots or a bias's gradient. Each is given a meaning
 * and a layout from those of its operands, so neither the spelling nor the views in between matter. There is a match if
 * every one of the next dots sums the weights or the scores' gradient as kernel/attention.h does. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/ir/index.h"
#include "kernel/lower/view.h"
#include "passes/attention/attention.h"

enum { MOST_MEMBERS = 128, MOST_TRACED_OPS = 16, NO_AXIS = -1 };

typedef struct {
  const tn_graph *graph;
  const uint32_t *uses;
  const tn_ids *users;
  tn_arena *arena;
  tn_attention_match *match;
  tn_ids candidates;     /* for members, in order */
  tn_ints finer_extents; /* to try next, once a view has cut through an axis */
  tn_id maximised;       /* the source of the scores whose maximum has been taken */
  tn_id gradient_dot;    /* that gives the weights' gradient */
  tn_ints gradient_layout;
} matcher;

tn_ids *tn_find_users(const tn_graph *graph, const uint32_t *uses, tn_arena *arena) {
  tn_ids *users = TN_NEW(arena, tn_ids, graph->nodes.count);
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    for (int i = 0; uses[id] > 0 && i < node->operand_count; i++) TN_PUSH(arena, users[node->operands[i]], id);
  }
  return users;
}

bool tn_is_transparent(const tn_graph *graph, const tn_node *node) {
  if (node->op == TN_OP_CONVERT)
    return tn_dtype_is(tn_dtype_of(graph, node->operands[0]), TN_CLASS_FLOAT) &&
           tn_dtype_is(node->type.dtype, TN_CLASS_FLOAT) && tn_dtype_bytes(node->type.dtype) > 1;
  return node->op == TN_OP_RESHAPE || node->op == TN_OP_TRANSPOSE || node->op == TN_OP_BROADCAST;
}

double tn_splat_number(const tn_graph *graph, tn_id id) {
  const tn_node *node = tn_graph_node(graph, id);
  return node->is_splat ? tn_dtype_decode(node->type.dtype, tn_constant_bits(node, 0)) : NAN;
}

const tn_meaning *tn_meaning_of(const tn_attention_match *match, tn_id id) {
  tn_id position = tn_ids_find(&match->members, id);
  return position == TN_NO_ID ? NULL : &match->meanings[position];
}

/* The members. */

static bool gather_candidates(matcher *m, tn_id dot) {
  tn_ids *found = &m->candidates;
  bool has_exponential = false;
  TN_PUSH(m->arena, *found, dot);
  for (uint32_t i = 0; i < found->count; i++) {
    const tn_ids *users = &m->users[found->at[i]];
    for (uint32_t u = 0; u < users->count && found->count < MOST_MEMBERS; u++) {
      const tn_node *user = tn_graph_node(m->graph, users->at[u]);
      if (tn_op_is(user->op, TN_ELEMENTWISE) || tn_is_transparent(m->graph, user) ||
          (user->op == TN_OP_REDUCE && user->result_count == 1))
        tn_ids_include(m->arena, found, users->at[u]);
      has_exponential |= user->op == TN_OP_EXP;
    }
  }
  qsort(found->at, found->count, sizeof(tn_id), tn_id_compare);
  return has_exponential;
}

/* Layouts. */

static tn_ints longer_than_1(tn_arena *arena, tn_ints extents) {
  tn_ints kept = TN_NO_INTS;
  for (int i = 0; i < extents.count; i++) {
    if (extents.at[i] > 1) kept = tn_ints_join(arena, kept, TN_INTS(extents.at[i]));
  }
  return kept;
}

static void split_axis(matcher *m, int axis, int64_t outer_extent) {
  tn_ints extents = m->match->extents;
  tn_ints halves = TN_INTS(outer_extent, extents.at[axis] / outer_extent);
  m->finer_extents = tn_ints_join(m->arena, tn_ints_join(m->arena, tn_ints_slice(extents, 0, axis), halves),
                                  tn_ints_slice(extents, axis + 1, extents.count - axis - 1));
}

/* The part of the layout that each dimension of `shape` runs through, or NULL if one ends inside an axis. */
static tn_ints *divide_layout(matcher *m, tn_ints layout, tn_ints shape) {
  tn_ints *parts = TN_NEW(m->arena, tn_ints, shape.count);
  for (int dim = 0, next = 0; dim < shape.count; dim++) {
    int first = next;
    for (int64_t left = shape.at[dim]; left > 1; next++) {
      int64_t extent = m->match->extents.at[layout.at[next]];
      if (left % extent != 0) {
        if (extent % left == 0) split_axis(m, (int)layout.at[next], left);
        return NULL;
      }
      left /= extent;
    }
    parts[dim] = tn_ints_slice(layout, first, next - first);
  }
  return parts;
}

static tn_ints join_parts(const matcher *m, const tn_ints *parts, tn_ints dims) {
  tn_ints layout = TN_NO_INTS;
  for (int i = 0; i < dims.count; i++) layout = tn_ints_join(m->arena, layout, parts[dims.at[i]]);
  return layout;
}

/* The one dimension that a broadcast may add is the keys, to what a row has in common. */
static bool lay_out_broadcast(matcher *m, const tn_node *view, const tn_ints *operand_parts, tn_ints *layout) {
  tn_ints shape = view->type.shape, dims = tn_node_ints(view, TN_ATTR_BROADCAST_DIMS);
  int64_t key_axis = m->match->key_axis;
  bool may_add_keys = key_axis != NO_AXIS && !tn_ints_contain(*layout, key_axis);
  tn_ints *parts = TN_NEW(m->arena, tn_ints, shape.count);
  for (int i = 0; i < dims.count; i++) parts[dims.at[i]] = operand_parts[i];
  for (int dim = 0; dim < shape.count; dim++) {
    if (shape.at[dim] == 1 || parts[dim].count > 0) continue;
    if (!may_add_keys || shape.at[dim] != m->match->extents.at[key_axis]) return false;
    parts[dim] = tn_ints_range(m->arena, (int)key_axis, 1);
    may_add_keys = false;
  }
  *layout = join_parts(m, parts, tn_ints_range(m->arena, 0, shape.count));
  return true;
}

/* From the layout of a transparent op's operand to its own. */
static bool lay_out_view(matcher *m, const tn_node *view, tn_ints *layout) {
  if (view->op == TN_OP_CONVERT) return true;
  if (view->op == TN_OP_RESHAPE) return divide_layout(m, *layout, view->type.shape) != NULL;
  const tn_ints *parts = divide_layout(m, *layout, tn_shape_of(m->graph, view->operands[0]));
  if (!parts) return false;
  if (view->op == TN_OP_BROADCAST) return lay_out_broadcast(m, view, parts, layout);
  *layout = join_parts(m, parts, tn_node_ints(view, TN_ATTR_PERMUTATION));
  return true;
}

/* The other way. */
static bool lay_out_operand(matcher *m, const tn_node *view, tn_ints *layout) {
  if (view->op == TN_OP_CONVERT || view->op == TN_OP_RESHAPE) return true;
  const tn_ints *parts = divide_layout(m, *layout, view->type.shape);
  if (!parts || tn_elements_of(m->graph, view->operands[0]) != tn_type_elements(view->type)) return false;
  *layout = join_parts(m, parts,
                       view->op == TN_OP_BROADCAST ? tn_node_ints(view, TN_ATTR_BROADCAST_DIMS)
                                                   : tn_ints_invert(m->arena, tn_node_ints(view, TN_ATTR_PERMUTATION)));
  return true;
}

/* Meanings. */

static tn_dropout make_dropout(matcher *m, tn_id mask, tn_ints layout, bool keeps_if) {
  for (const tn_node *node;
       tn_is_transparent(m->graph, node = tn_graph_node(m->graph, mask)) && lay_out_operand(m, node, &layout);)
    mask = node->operands[0];
  return (tn_dropout){mask, layout, keeps_if, 1};
}

/* Whether the node is its operand `i`, selected against 0 or multiplied by something from outside. */
static bool drops_operand(matcher *m, const tn_node *node, int i, tn_ints layout, tn_dropout *out_dropout) {
  bool selects = node->op == TN_OP_SELECT && i > 0 && tn_splat_number(m->graph, node->operands[3 - i]) == 0;
  if (!selects && node->op != TN_OP_MULTIPLY) return false;
  tn_id mask = node->operands[selects ? 0 : 1 - i];
  if (tn_meaning_of(m->match, mask) || tn_graph_node(m->graph, mask)->is_splat) return false;
  *out_dropout = make_dropout(m, mask, layout, !selects || i == 1);
  return true;
}

static bool is_same_mask(const tn_dropout *a, const tn_dropout *b) {
  return a->mask == b->mask && tn_ints_equal(a->layout, b->layout) && a->keeps_if == b->keeps_if;
}

/* There is one dropout at most, and it shows before any dS, whose form depends on it. */
static bool take_dropout(matcher *m, const tn_dropout *found) {
  tn_dropout *own = &m->match->dropout;
  if (own->mask == TN_NO_ID && m->gradient_dot == TN_NO_ID)
    *own = (tn_dropout){found->mask, found->layout, found->keeps_if, 1};
  return is_same_mask(own, found);
}

/* Whether it only zeroes what belongs to scores that were selected against -infinity. That changes no polynomial that
 * is summed or multiplied out, since each term of those has a weight. */
static bool take_zeroing(matcher *m, const tn_dropout *found) {
  const tn_node *scores = m->maximised == TN_NO_ID ? NULL : tn_graph_node(m->graph, m->maximised);
  if (!scores || scores->op != TN_OP_SELECT) return false;
  bool keeps_if = tn_splat_number(m->graph, scores->operands[2]) == -INFINITY;
  if (!keeps_if && tn_splat_number(m->graph, scores->operands[1]) != -INFINITY) return false;
  tn_dropout own = make_dropout(m, scores->operands[0], tn_meaning_of(m->match, m->maximised)->layout, keeps_if);
  if (is_same_mask(&own, found)) m->match->zeroing = own;
  return is_same_mask(&own, found);
}

/* A dot from outside, under views, constant factors and perhaps a dropout. */
typedef struct {
  tn_id dot;
  tn_ints layout;
  tn_dropout dropout; /* whose multiple holds with or without a mask */
} scaled_dot;

static bool trace_dot(matcher *m, tn_id id, scaled_dot so_far, int steps_left, scaled_dot *out_found) {
  const tn_node *node = tn_graph_node(m->graph, id);
  if (node->op == TN_OP_DOT) {
    *out_found = (scaled_dot){id, so_far.layout, so_far.dropout};
    return true;
  }
  if (steps_left-- == 0) return false;
  if (tn_is_transparent(m->graph, node))
    return lay_out_operand(m, node, &so_far.layout) && trace_dot(m, node->operands[0], so_far, steps_left, out_found);
  for (int i = 0; i < node->operand_count; i++) {
    scaled_dot next = so_far;
    tn_dropout found;
    bool scales = node->op == TN_OP_MULTIPLY || (node->op == TN_OP_DIVIDE && i == 0);
    double factor = scales ? tn_splat_number(m->graph, node->operands[1 - i]) : NAN;
    if (isnormal(factor)) {
      next.dropout.multiple *= node->op == TN_OP_DIVIDE ? 1 / factor : factor;
    } else if (!drops_operand(m, node, i, so_far.layout, &found)) {
      continue;
    } else if (!take_zeroing(m, &found)) {
      if (so_far.dropout.mask != TN_NO_ID) continue;
      next.dropout = (tn_dropout){found.mask, found.layout, found.keeps_if, so_far.dropout.multiple};
    }
    if (trace_dot(m, node->operands[i], next, steps_left, out_found)) return true;
  }
  return false;
}

/* The first dot from outside that meets the softmax is taken for the gradient of its weights. */
static bool find_weight_gradient(matcher *m, tn_id id, tn_ints layout, tn_polynomial *out_polynomial) {
  scaled_dot found = {.layout = layout, .dropout = {.mask = TN_NO_ID, .multiple = 1}};
  if (layout.count != m->match->extents.count - 1 || !trace_dot(m, id, found, MOST_TRACED_OPS, &found)) return false;
  bool is_dropped = found.dropout.mask != TN_NO_ID;
  if (is_dropped && !take_dropout(m, &found.dropout)) return false;
  if (m->gradient_dot == TN_NO_ID) {
    m->gradient_dot = found.dot;
    m->gradient_layout = found.layout;
  }
  *out_polynomial =
      (tn_polynomial){1, {{found.dropout.multiple, {[TN_WEIGHT_GRADIENT] = 1, [TN_DROPOUT] = is_dropped}}}};
  return found.dot == m->gradient_dot && tn_ints_equal(found.layout, m->gradient_layout);
}

static bool find_polynomial(matcher *m, tn_id id, tn_ints layout, tn_polynomial *out_polynomial) {
  const tn_meaning *meaning = tn_meaning_of(m->match, id);
  if (meaning) {
    *out_polynomial = meaning->polynomial;
    return meaning->kind == TN_MEANS_POLYNOMIAL;
  }
  double number = tn_splat_number(m->graph, id);
  if (!isfinite(number)) return find_weight_gradient(m, id, layout, out_polynomial);
  *out_polynomial = (tn_polynomial){number != 0, {{.coefficient = number}}};
  return true;
}

/* The maximum's gradient is 0, which is shared out among the scores that reach the maximum, so anything may multiply a
 * 0. */
static bool interpret_arithmetic(matcher *m, const tn_node *node, tn_meaning *own) {
  if (node->operand_count > 2) return false;
  tn_polynomial operands[2] = {{0}};
  bool are_known = true, is_zero = false;
  for (int i = 0; i < node->operand_count; i++) {
    bool is_known = find_polynomial(m, node->operands[i], own->layout, &operands[i]);
    are_known &= is_known;
    is_zero |=
        is_known && operands[i].count == 0 && (node->op == TN_OP_MULTIPLY || (node->op == TN_OP_DIVIDE && i == 0));
  }
  return is_zero || (are_known && tn_polynomial_apply(node->op, &operands[0], &operands[1], &own->polynomial));
}

static bool is_ds(const matcher *m, const tn_meaning *meaning) {
  return meaning->kind == TN_MEANS_DS ||
         (meaning->kind == TN_MEANS_POLYNOMIAL &&
          tn_polynomial_is_ds(&meaning->polynomial, tn_has_dropout(m->match), &(double){0}));
}

/* A mask on dS is left to its hook. */
static bool interpret_dropout(matcher *m, const tn_node *node, tn_meaning *own) {
  for (int i = 0; i < node->operand_count; i++) {
    const tn_meaning *operand = tn_meaning_of(m->match, node->operands[i]);
    tn_dropout found;
    if (!operand || operand->kind != TN_MEANS_POLYNOMIAL || is_ds(m, operand) ||
        !drops_operand(m, node, i, own->layout, &found))
      continue;
    own->polynomial = operand->polynomial;
    if (take_zeroing(m, &found)) return true;
    if (!tn_polynomial_is_weight(&operand->polynomial, false, &(double){0}) || !take_dropout(m, &found)) continue;
    own->polynomial.terms[0].powers[TN_DROPOUT] = 1;
    return true;
  }
  return false;
}

static bool is_shift(const matcher *m, const tn_node *node) {
  if (node->op != TN_OP_SUBTRACT) return false;
  const tn_meaning *score = tn_meaning_of(m->match, node->operands[0]),
                   *row_max = tn_meaning_of(m->match, node->operands[1]);
  return score && score->source == m->maximised && row_max && row_max->kind == TN_MEANS_ROW_MAX;
}

static bool interpret_elementwise(matcher *m, const tn_node *node, tn_meaning *own) {
  const tn_meaning *member = NULL;
  bool are_scores = true, are_scores_or_ds = true, has_polynomial = false;
  for (int i = 0; i < node->operand_count; i++) {
    const tn_meaning *operand = tn_meaning_of(m->match, node->operands[i]);
    if (!operand) continue;
    if (member && !tn_ints_equal(operand->layout, member->layout)) return false;
    member = operand;
    own->layout = operand->layout;
    are_scores &= operand->kind == TN_MEANS_SCORE;
    are_scores_or_ds &= operand->kind == TN_MEANS_SCORE || is_ds(m, operand);
    has_polynomial |= operand->kind == TN_MEANS_POLYNOMIAL;
  }
  if (are_scores) {
    own->kind = TN_MEANS_SCORE;
  } else if (is_shift(m, node)) {
    own->kind = TN_MEANS_SHIFTED;
    m->match->scores = node->operands[0];
  } else if (node->op == TN_OP_EXP && member->kind == TN_MEANS_SHIFTED) {
    own->kind = TN_MEANS_POLYNOMIAL;
    own->polynomial = (tn_polynomial){1, {{1, {[TN_WEIGHT] = 1, [TN_TOTAL] = 1}}}};
  } else if (has_polynomial && (interpret_arithmetic(m, node, own) || interpret_dropout(m, node, own))) {
    own->kind = TN_MEANS_POLYNOMIAL;
  } else if (are_scores_or_ds) {
    own->kind = TN_MEANS_DS;
  }
  return true;
}

/* A bias's gradient, of which there may be one. */
static bool take_score_gradient(matcher *m, tn_id id, tn_id ds, tn_ints layout) {
  tn_ending *slot = &m->match->endings[TN_SCORE_GRADIENT];
  const tn_meaning *meaning = tn_meaning_of(m->match, ds);
  tn_dtype dtype = tn_dtype_of(m->graph, id);
  bool is_first = slot->id == TN_NO_ID;
  *slot = (tn_ending){id, ds, .layout = layout};
  return is_first && is_ds(m, meaning) && meaning->layout.count == m->match->extents.count - 1 &&
         (dtype == TN_BF16 || dtype == TN_F16 || dtype == TN_F32);
}

/* The first reduction tells which axis is the keys'. */
static bool interpret_reduce(matcher *m, const tn_node *node, tn_meaning *own) {
  const tn_meaning *operand = tn_meaning_of(m->match, node->operands[0]);
  tn_ints shape = tn_shape_of(m->graph, node->operands[0]), dims = tn_node_ints(node, TN_ATTR_DIMS);
  const tn_ints *parts = operand ? divide_layout(m, operand->layout, shape) : NULL;
  if (!parts) return false;
  tn_ints reduced = join_parts(m, parts, dims);
  if (m->match->key_axis == NO_AXIS && reduced.count == 1) m->match->key_axis = reduced.at[0];
  tn_ints layout = join_parts(m, parts, tn_ints_others(m->arena, dims, shape.count));

  tn_op op = tn_region_binary_op(node->regions[0]);
  double init = tn_splat_number(m->graph, node->operands[1]);
  bool is_sum = op == TN_OP_ADD && init == 0, is_row_max = op == TN_OP_MAXIMUM && init == -INFINITY;
  if (reduced.count > 0 && !tn_ints_equal(reduced, TN_INTS(m->match->key_axis)))
    return is_sum && take_score_gradient(m, own->source, node->operands[0], layout);
  if (reduced.count == 0) {
    if (is_sum) *own = *operand;
  } else if (is_row_max && operand->kind == TN_MEANS_SCORE &&
             (m->maximised == TN_NO_ID || m->maximised == operand->source)) {
    own->kind = TN_MEANS_ROW_MAX;
    m->maximised = operand->source;
  } else if (is_sum && operand->kind == TN_MEANS_POLYNOMIAL) {
    if (tn_polynomial_sum_row(&operand->polynomial, &own->polynomial)) own->kind = TN_MEANS_POLYNOMIAL;
  }
  own->layout = layout;
  return true;
}

static bool uses_member(const matcher *m, const tn_node *node) {
  bool found = false;
  for (int i = 0; i < node->operand_count; i++) found |= tn_meaning_of(m->match, node->operands[i]) != NULL;
  return found;
}

static bool interpret_members(matcher *m) {
  tn_attention_match *match = m->match;
  tn_ints layout = tn_ints_range(m->arena, 0, match->extents.count - 1);
  match->meanings[0] = (tn_meaning){.kind = TN_MEANS_SCORE, .layout = layout, .source = m->candidates.at[0]};
  TN_PUSH(m->arena, match->members, m->candidates.at[0]);
  for (uint32_t i = 1; i < m->candidates.count; i++) {
    tn_id id = m->candidates.at[i];
    const tn_node *node = tn_graph_node(m->graph, id);
    if (!uses_member(m, node)) continue;
    tn_meaning *own = &match->meanings[match->members.count];
    if (tn_is_transparent(m->graph, node)) {
      *own = *tn_meaning_of(match, node->operands[0]);
      if (!lay_out_view(m, node, &own->layout)) return false;
    } else {
      *own = (tn_meaning){.kind = TN_MEANS_OTHER, .source = id};
      if (!(node->op == TN_OP_REDUCE ? interpret_reduce : interpret_elementwise)(m, node, own)) return false;
    }
    if (id != match->endings[TN_SCORE_GRADIENT].id) TN_PUSH(m->arena, match->members, id);
  }
  return match->scores != TN_NO_ID;
}

/* Dots. */

typedef struct {
  tn_id value;
  tn_ints shape, batch, contracted, free;
} dot_side;

static dot_side take_side(const matcher *m, tn_id id, int side) {
  const tn_node *dot = tn_graph_node(m->graph, id);
  tn_dot_form form = tn_dot_form_of(dot);
  m->match->precision = (int)tn_max(m->match->precision, form.precision);
  dot_side taken = {.value = dot->operands[side],
                    .shape = tn_shape_of(m->graph, dot->operands[side]),
                    .batch = side == 0 ? form.lhs_batch : form.rhs_batch,
                    .contracted = side == 0 ? form.lhs_contracted : form.rhs_contracted};
  taken.free = tn_ints_others(m->arena, tn_ints_join(m->arena, taken.batch, taken.contracted), taken.shape.count);
  return taken;
}

/* `layout` is that of the side's batch dimensions and then its `kept` ones. */
static tn_dot_operand make_factor(const matcher *m, const dot_side *side, tn_ints kept, tn_ints head_dims,
                                  tn_ints layout) {
  return (tn_dot_operand){side->value, tn_ints_join(m->arena, tn_ints_join(m->arena, side->batch, kept), head_dims),
                          layout, longer_than_1(m->arena, tn_ints_pick(m->arena, side->shape, head_dims))};
}

/* The operands of a dot that gives an element for each score. Just one may vary along the keys. */
static bool take_factors(matcher *m, tn_id dot, tn_ints layout, tn_dot_operand *out_of_queries,
                         tn_dot_operand *out_of_keys) {
  const tn_ints *parts = divide_layout(m, layout, tn_shape_of(m->graph, dot));
  int keyed_count = 0;
  for (int i = 0, skipped = 0; parts && i < 2; i++) {
    dot_side side = take_side(m, dot, i);
    tn_ints dims = tn_ints_join(m->arena, tn_ints_range(m->arena, 0, side.batch.count),
                                tn_ints_range(m->arena, side.batch.count + skipped, side.free.count));
    tn_dot_operand factor = make_factor(m, &side, side.free, side.contracted, join_parts(m, parts, dims));
    bool is_keyed = tn_ints_contain(factor.layout, m->match->key_axis);
    *(is_keyed ? out_of_keys : out_of_queries) = factor;
    keyed_count += is_keyed;
    skipped = side.free.count;
  }
  return keyed_count == 1;
}

/* Follows the dot through what its kernel's stores can do too. `dims` has the place in `parts` of each dimension. */
static void follow_ending(const matcher *m, const tn_ints *parts, tn_ints dims, tn_ending *ending) {
  while (m->uses[ending->id] == 1 && m->users[ending->id].count == 1) {
    const tn_node *user = tn_graph_node(m->graph, m->users[ending->id].at[0]);
    bool rounds =
        user->op == TN_OP_CONVERT && tn_is_transparent(m->graph, user) && tn_dtype_bytes(user->type.dtype) == 2;
    if (!rounds && user->op != TN_OP_TRANSPOSE) break;
    if (!rounds) dims = tn_ints_pick(m->arena, dims, tn_node_ints(user, TN_ATTR_PERMUTATION));
    ending->id = m->users[ending->id].at[0];
  }
  ending->layout = join_parts(m, parts, dims);
}

/* The output and the values' gradient must take the same multiple of them, which only a dropout may have. */
static bool takes_weights(matcher *m, const tn_meaning *meaning) {
  tn_attention_match *match = m->match;
  double multiple;
  if (meaning->kind != TN_MEANS_POLYNOMIAL ||
      !tn_polynomial_is_weight(&meaning->polynomial, tn_has_dropout(match), &multiple))
    return false;
  bool is_first =
      match->endings[TN_ATTENTION_OUTPUT].id == TN_NO_ID && match->endings[TN_VALUE_GRADIENT].id == TN_NO_ID;
  if (is_first && tn_has_dropout(match) && isnormal((float)multiple)) match->dropout.multiple = multiple;
  return multiple == match->dropout.multiple;
}

static bool take_ending(matcher *m, tn_id dot) {
  tn_attention_match *match = m->match;
  int side = tn_meaning_of(match, tn_graph_node(m->graph, dot)->operands[1]) != NULL;
  dot_side own = take_side(m, dot, side), other = take_side(m, dot, 1 - side);
  const tn_meaning *weights = tn_meaning_of(match, own.value);
  const tn_ints *own_parts = divide_layout(m, weights->layout, own.shape);
  bool has_weights = takes_weights(m, weights);
  if (!own_parts || tn_meaning_of(match, other.value) || !(has_weights || is_ds(m, weights))) return false;

  tn_ints shared = join_parts(m, own_parts, tn_ints_join(m->arena, own.batch, own.contracted));
  tn_ending ending = {dot, own.value, .other = make_factor(m, &other, other.contracted, other.free, shared)};
  tn_ints *parts = TN_NEW(m->arena, tn_ints, own.shape.count + other.free.count);
  for (int dim = 0; dim < own.shape.count; dim++) parts[dim] = own_parts[dim];
  for (int i = 0, next = match->extents.count; i < other.free.count; i++) {
    if (other.shape.at[other.free.at[i]] > 1) parts[own.shape.count + i] = tn_ints_range(m->arena, next++, 1);
  }
  tn_ints free_dims[] = {own.free, tn_ints_range(m->arena, own.shape.count, other.free.count)};
  follow_ending(m, parts,
                tn_ints_join(m->arena, own.batch, tn_ints_join(m->arena, free_dims[side], free_dims[1 - side])),
                &ending);

  bool sums_keys = !tn_ints_contain(ending.layout, match->key_axis);
  tn_ending *slot = &match->endings[has_weights ? sums_keys ? TN_ATTENTION_OUTPUT : TN_VALUE_GRADIENT
                                    : sums_keys ? TN_QUERY_GRADIENT
                                                : TN_KEY_GRADIENT];
  bool is_first = slot->id == TN_NO_ID;
  *slot = ending;
  tn_dtype dtype = tn_dtype_of(m->graph, dot);
  return is_first && (dtype == TN_BF16 || dtype == TN_F16 || dtype == TN_F32);
}

/* The whole. */

/* Where a factor's element comes from, under any views and roundings. The kernel has the axes, and then the head
 * dimension. */
static tn_id locate(const matcher *m, tn_kernel *kernel, const tn_dot_operand *factor, tn_id *out_base) {
  tn_id position = tn_index_constant(kernel, 0);
  for (int i = 0; i <= factor->layout.count; i++) {
    uint32_t axis = i < factor->layout.count ? (uint32_t)factor->layout.at[i] : kernel->axes.count - 1;
    position = tn_index_scale_add(kernel, kernel->axes.at[axis].extent, position, tn_index_of_axis(kernel, axis));
  }
  tn_ints shape = tn_shape_of(m->graph, factor->value);
  tn_id *transposed = TN_NEW(m->arena, tn_id, shape.count), *coords = TN_NEW(m->arena, tn_id, shape.count);
  tn_index_unflatten(kernel, position, tn_ints_pick(m->arena, shape, factor->dims), transposed);
  for (int i = 0; i < shape.count; i++) coords[factor->dims.at[i]] = transposed[i];
  *out_base = factor->value;
  for (const tn_node *node; tn_is_transparent(m->graph, node = tn_graph_node(m->graph, *out_base));
       *out_base = node->operands[0]) {
    if (node->op != TN_OP_CONVERT) coords = tn_view_operand_coords(kernel, m->graph, node, coords);
  }
  return tn_index_flatten(kernel, coords, tn_shape_of(m->graph, *out_base));
}

/* Whether the ending, if there is one, multiplies by this factor. */
static bool ends_with(const matcher *m, tn_attention_result result, const tn_dot_operand *factor) {
  const tn_ending *ending = &m->match->endings[result];
  if (ending->id == TN_NO_ID) return true;
  if (tn_ints_product(factor->head_dims) != tn_ints_product(ending->other.head_dims)) return false;
  tn_kernel *kernel = tn_kernel_create(m->arena, "attention");
  for (int i = 0; i < m->match->extents.count; i++) tn_index_add_axis(kernel, m->match->extents.at[i], false);
  tn_index_add_axis(kernel, tn_ints_product(factor->head_dims), false);
  tn_id bases[2];
  return locate(m, kernel, factor, &bases[0]) == locate(m, kernel, &ending->other, &bases[1]) && bases[0] == bases[1];
}

/* Of the axes that keys and values have in common, the longest is the queries'. Others, such as a group's heads, are
 * batches. */
static int64_t choose_query_axis(const tn_attention_match *match) {
  int64_t longest = match->extents.count - 1;
  for (int i = 0; i < match->q.layout.count; i++) {
    int64_t axis = match->q.layout.at[i];
    bool is_free = !tn_ints_contain(match->k.layout, axis) && !tn_ints_contain(match->v.layout, axis);
    if (is_free && match->extents.at[axis] >= match->extents.at[longest]) longest = axis;
  }
  return longest;
}

/* A gradient may be summed over batches too, as that of grouped heads' keys is. Each kernel needs the output's. */
static bool ending_fits(const tn_attention_match *match, tn_attention_result result) {
  const tn_ending *ending = &match->endings[result];
  if (ending->id == TN_NO_ID) return true;
  if (ending->id < match->v.value) return false;
  if (result == TN_SCORE_GRADIENT) return true;
  if (result == TN_ATTENTION_OUTPUT)
    return ending->layout.count - ending->other.head_dims.count == match->extents.count - 2;
  if (result == TN_QUERY_GRADIENT) return tn_ints_contain(ending->layout, match->query_axis);
  return !tn_ints_contain(ending->layout, match->query_axis) &&
         !tn_ints_contain(ending->other.layout, match->key_axis) &&
         (result == TN_KEY_GRADIENT || tn_ints_product(ending->other.head_dims) == tn_ints_product(match->v.head_dims));
}

/* Only dots may use the members, but for dS. */
static bool take_endings(matcher *m) {
  const tn_attention_match *match = m->match;
  tn_id reduction = match->endings[TN_SCORE_GRADIENT].id;
  tn_ids dots = {0};
  for (uint32_t i = 0; i < match->members.count; i++) {
    tn_id member = match->members.at[i];
    const tn_ids *users = &m->users[member];
    bool escapes = users->count != m->uses[member];
    for (uint32_t u = 0; u < users->count; u++) {
      tn_id user = users->at[u];
      bool is_dot = tn_graph_node(m->graph, user)->op == TN_OP_DOT;
      if (is_dot) tn_ids_include(m->arena, &dots, user);
      escapes |= !is_dot && user != reduction && !tn_meaning_of(match, user);
    }
    if (escapes && !take_score_gradient(m, member, member, tn_meaning_of(match, member)->layout)) return false;
  }
  for (uint32_t i = 0; i < dots.count; i++) {
    if (!take_ending(m, dots.at[i])) return false;
  }
  return true;
}

static bool take_dots(matcher *m) {
  tn_attention_match *match = m->match;
  if (!take_factors(m, match->members.at[0], match->meanings[0].layout, &match->q, &match->k)) return false;
  const tn_ending *output = &match->endings[TN_ATTENTION_OUTPUT];
  if (m->gradient_dot != TN_NO_ID) {
    if (!take_factors(m, m->gradient_dot, m->gradient_layout, &match->u, &match->v)) return false;
    if (!ends_with(m, TN_ATTENTION_OUTPUT, &match->v)) return false;
  } else if (output->id == TN_NO_ID) {
    return false;
  }
  if (output->id != TN_NO_ID) match->v = output->other;
  match->query_axis = choose_query_axis(match);
  for (int result = 0; result <= TN_SCORE_GRADIENT; result++) {
    if (!ending_fits(match, (tn_attention_result)result)) return false;
  }
  match->has_one_u = m->gradient_dot != TN_NO_ID && ends_with(m, TN_VALUE_GRADIENT, &match->u);
  return ends_with(m, TN_QUERY_GRADIENT, &match->k) && ends_with(m, TN_KEY_GRADIENT, &match->q);
}

bool tn_match_attention(const tn_graph *graph, const uint32_t *uses, const tn_ids *users, tn_id dot, tn_arena *arena,
                        tn_attention_match *out_match) {
  *out_match = (tn_attention_match){0};
  matcher m = {graph, uses, users, arena, .match = out_match};
  if (!gather_candidates(&m, dot)) return false;
  out_match->meanings = TN_NEW(arena, tn_meaning, m.candidates.count);
  m.finer_extents = tn_ints_join(arena, longer_than_1(arena, tn_shape_of(graph, dot)), TN_INTS(1));
  while (m.finer_extents.count > out_match->extents.count) {
    out_match->extents = m.finer_extents;
    out_match->members.count = 0;
    out_match->key_axis = NO_AXIS;
    out_match->dropout = out_match->zeroing = (tn_dropout){.mask = TN_NO_ID, .multiple = 1};
    out_match->scores = m.maximised = m.gradient_dot = TN_NO_ID;
    for (int result = 0; result <= TN_SCORE_GRADIENT; result++) out_match->endings[result].id = TN_NO_ID;
    if (interpret_members(&m) && take_endings(&m) && take_dots(&m)) return true;
  }
  return false;
}
