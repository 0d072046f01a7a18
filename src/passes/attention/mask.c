/* Turns an attention's masks into what lets its kernels skip keys.
 *
 * A lone mask that is a band needs no hook. For any others, ordinary ops find at run time the range of keys that each
 * block of queries keeps, and the other way round. They see a mask without the dimensions that it is broadcast along,
 * so they are cheap, and layers with one mask share them.
 *
 * A row that keeps no key spreads its weight over all of them, so its range is everything. */
#include <math.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"
#include "kernel/lower/view.h"
#include "passes/attention/builder.h"

enum {
  MOST_VISITS = 256,
  LEAST_SKIPPED_KEYS = 129, /* fewer are a step or two */
  /* Ranges repay reading a term once more if so many scores share each of its elements. */
  LEAST_MASK_SHARERS = 2,
  LEAST_ADDEND_SHARERS = 8, /* where nothing shows that it masks */
  WORD_BITS = 32,
};

/* Just above -1e9 as bf16 rounds it, or the least f16. */
double tn_masked_score(tn_dtype dtype) { return dtype == TN_F16 ? -65504 : -9.9e8; }

/* ---- Narrowing ---- */

/* The axes that an element at `coords` may vary along. */
static tn_axis_set find_axes(tn_kernel *kernel, const tn_graph *graph, tn_id id, const tn_id *coords, int *visits) {
  const tn_node *node = tn_graph_node(graph, id);
  if (node->is_splat) return 0;
  if (node->op == TN_OP_IOTA) return tn_expr_at(kernel, coords[tn_node_int(node, TN_ATTR_IOTA_DIM)])->axes;
  bool descends = ++*visits <= MOST_VISITS;
  if (descends && tn_view_is_static(node->op))
    return find_axes(kernel, graph, node->operands[0], tn_view_operand_coords(kernel, graph, node, coords), visits);
  tn_axis_set axes = 0;
  if (descends && tn_op_is(node->op, TN_ELEMENTWISE)) {
    for (int i = 0; i < node->operand_count; i++) axes |= find_axes(kernel, graph, node->operands[i], coords, visits);
  } else {
    for (int i = 0; i < node->type.shape.count; i++) axes |= tn_expr_at(kernel, coords[i])->axes;
  }
  return axes;
}

/* The shape of `x`, with 1 for each dimension that it does not vary along. */
static tn_ints narrow_shape(const tn_graph *graph, tn_id x) {
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  tn_kernel *kernel = tn_kernel_create(scratch, "mask");
  tn_ints shape = tn_shape_of(graph, x);
  tn_id *coords = TN_NEW(scratch, tn_id, shape.count);
  for (int i = 0; i < shape.count; i++) coords[i] = tn_index_add_axis(kernel, shape.at[i], false);
  tn_axis_set axes = find_axes(kernel, graph, x, coords, &(int){0});
  int64_t *extents = TN_NEW(graph->arena, int64_t, shape.count);
  for (int i = 0; i < shape.count; i++) extents[i] = axes & tn_expr_at(kernel, coords[i])->axes ? shape.at[i] : 1;
  tn_arena_destroy(scratch);
  return (tn_ints){extents, shape.count};
}

static tn_id narrow(tn_graph *graph, tn_id x) {
  return tn_take_piece(&(tn_piece){graph, graph, .shape = narrow_shape(graph, x)}, x);
}

static tn_id widen(tn_graph *graph, tn_id x, tn_ints shape) {
  return tn_broadcast(graph, x, shape, tn_ints_range(graph->arena, 0, shape.count));
}

static tn_ints common_shape(const tn_graph *graph, tn_ints a, tn_ints b) {
  int64_t *extents = TN_NEW(graph->arena, int64_t, a.count);
  for (int i = 0; i < a.count; i++) extents[i] = tn_max(a.at[i], b.at[i]);
  return (tn_ints){extents, a.count};
}

/* A binary op on narrow values. An `x` of TN_NO_ID is its identity. */
static tn_id join(tn_graph *graph, tn_op op, tn_id x, tn_id y) {
  if (x == TN_NO_ID) return y;
  tn_ints shape = common_shape(graph, tn_shape_of(graph, x), tn_shape_of(graph, y));
  return tn_binary(graph, op, widen(graph, x, shape), widen(graph, y, shape));
}

static tn_id choose(tn_graph *graph, tn_id condition, tn_id x, int64_t otherwise) {
  tn_ints shape = common_shape(graph, tn_shape_of(graph, condition), tn_shape_of(graph, x));
  return tn_select(graph, widen(graph, condition, shape), widen(graph, x, shape),
                   tn_scalar(graph, TN_I32, (double)otherwise));
}

/* A reduction that leaves an extent of 1. */
static tn_id collapse(tn_graph *graph, tn_op op, tn_id x, int dim) {
  tn_ints shape = tn_shape_of(graph, x);
  if (shape.at[dim] == 1) return x;
  return tn_reshape(graph, tn_reduce(graph, op, x, TN_INTS(dim)), tn_ints_with(graph->arena, shape, dim, 1));
}

/* ---- Terms ---- */

static bool selects(const tn_mask_term *term) {
  return term->role == TN_KEEPS_IF_TRUE || term->role == TN_KEEPS_IF_FALSE;
}

/* What the term is where it leaves a score alone. */
static double neutral_of(const tn_mask_term *term) { return term->role == TN_KEEPS_IF_TRUE; }

static bool has_masking_constant(const tn_graph *graph, tn_id id, int *visits) {
  const tn_node *node = tn_graph_node(graph, id);
  bool found = tn_dtype_is(node->type.dtype, TN_CLASS_FLOAT) &&
               -fabs(tn_splat_number(graph, id)) <= tn_masked_score(node->type.dtype);
  bool descends = tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW) && ++*visits <= MOST_VISITS;
  for (int i = 0; descends && !found && i < node->operand_count; i++)
    found = has_masking_constant(graph, node->operands[i], visits);
  return found;
}

/* `value` is the term's, narrowed. */
static tn_id add_keeps(tn_graph *graph, const tn_mask_term *term, tn_id value) {
  if (term->role == TN_KEEPS_IF_TRUE) return value;
  if (term->role == TN_KEEPS_IF_FALSE) return tn_unary(graph, TN_OP_NOT, value);
  if (term->role == TN_IS_SUBTRACTED) value = tn_unary(graph, TN_OP_NEGATE, value);
  tn_id limit = tn_like(graph, value, tn_masked_score(tn_dtype_of(graph, value)));
  return tn_unary(graph, TN_OP_NOT, tn_compare(graph, TN_LE, value, limit));
}

static bool settle_on_band(tn_graph *graph, tn_mask *mask) {
  tn_mask_term *term = mask->terms.at;
  if (mask->terms.count != 1 || term->role == TN_IS_SUBTRACTED) return false;
  tn_band band;
  double dropped = selects(term) ? 1 : tn_masked_score(tn_dtype_of(graph, term->value));
  if (!tn_find_band(graph, term->value, neutral_of(term), dropped, &band)) return false;
  mask->band = band;
  term->stand_in = tn_like(graph, term->value, neutral_of(term));
  return true;
}

/* Which terms the ranges follow: masks first, and then other addends, for as long as that stays cheap. NULL if there
 * should be no ranges. */
static const bool *choose_followed(const tn_graph *graph, const tn_mask *mask, tn_ints shape) {
  bool *is_followed = TN_NEW(graph->arena, bool, mask->terms.count);
  tn_ints followed = tn_ints_repeat(graph->arena, 1, shape.count);
  for (int takes_masks = 1; takes_masks >= mask->has_learnt_term; takes_masks--) {
    for (uint32_t i = 0; i < mask->terms.count; i++) {
      const tn_mask_term *term = &mask->terms.at[i];
      if ((selects(term) || has_masking_constant(graph, term->value, &(int){0})) != takes_masks) continue;
      tn_ints wider = common_shape(graph, followed, narrow_shape(graph, term->value));
      int64_t sharers = tn_ints_product(shape) / tn_ints_product(wider);
      is_followed[i] = sharers >= (takes_masks ? LEAST_MASK_SHARERS : LEAST_ADDEND_SHARERS);
      if (!is_followed[i] && takes_masks) return NULL;
      if (is_followed[i]) followed = wider;
    }
  }
  return followed.at[shape.count - 1] >= LEAST_SKIPPED_KEYS ? is_followed : NULL;
}

void tn_mask_settle(tn_graph *graph, tn_mask *mask, tn_ints shape, tn_id is_clear) {
  int last = shape.count - 1;
  mask->band = (tn_band){-shape.at[last - 1], shape.at[last]};
  mask->is_kept = mask->is_clear = mask->is_doubtful = TN_NO_ID;
  mask->is_band = settle_on_band(graph, mask);
  if (mask->is_band) return;
  const bool *is_followed = mask->may_have_ranges ? choose_followed(graph, mask, shape) : NULL;
  for (uint32_t i = 0; i < mask->terms.count; i++) {
    tn_mask_term *term = &mask->terms.at[i];
    term->stand_in = term->value;
    if (!is_followed) continue;
    tn_id value = narrow(graph, term->value), keeps = add_keeps(graph, term, value);
    term->stand_in = widen(graph, value, shape);
    if (!is_followed[i]) {
      tn_id masks_some = collapse(graph, TN_OP_OR, tn_unary(graph, TN_OP_NOT, keeps), last);
      mask->is_doubtful = join(graph, TN_OP_OR, mask->is_doubtful, masks_some);
      continue;
    }
    mask->is_kept = join(graph, TN_OP_AND, mask->is_kept, keeps);
    mask->is_clear = join(graph, TN_OP_AND, mask->is_clear,
                          selects(term) ? keeps : tn_compare(graph, TN_EQ, value, tn_like(graph, value, 0)));
    if (is_clear == TN_NO_ID) continue;
    term->stand_in = tn_select(graph, tn_compare(graph, TN_NE, is_clear, tn_like(graph, is_clear, 0)),
                               tn_like(graph, term->stand_in, neutral_of(term)), term->stand_in);
  }
}

tn_id tn_add_band(tn_graph *graph, tn_band band, tn_ints shape) {
  tn_type places = {TN_I32, shape};
  tn_id distance = tn_sub(graph, tn_iota(graph, places, shape.count - 1), tn_iota(graph, places, shape.count - 2));
  return tn_binary(graph, TN_OP_AND, tn_compare(graph, TN_GE, distance, tn_like(graph, distance, (double)band.first)),
                   tn_compare(graph, TN_LE, distance, tn_like(graph, distance, (double)band.last)));
}

/* ---- Ranges ---- */

/* From the first place along a dimension to just after the last. An empty one runs from the dimension's extent to 0. */
typedef struct {
  tn_id first, end;
} span;

/* A narrow value that does not vary along `dim` holds either all along it or nowhere. */
static span find_span(tn_graph *graph, tn_id holds, int dim, int64_t extent) {
  tn_ints shape = tn_shape_of(graph, holds);
  tn_id place = tn_iota(graph, (tn_type){TN_I32, shape}, dim);
  tn_id next = tn_add(graph, place, tn_like(graph, place, shape.at[dim] == 1 ? (double)extent : 1));
  return (span){collapse(graph, TN_OP_MINIMUM, choose(graph, holds, place, extent), dim),
                collapse(graph, TN_OP_MAXIMUM, choose(graph, holds, next, 0), dim)};
}

/* The kept span of each line, or nothing if not all of it is clear. */
static span find_clear_span(tn_graph *graph, const tn_mask *mask, span kept, int dim, int64_t extent) {
  tn_id count = collapse(graph, TN_OP_ADD, tn_convert(graph, mask->is_clear, TN_I32), dim);
  if (tn_shape_of(graph, mask->is_clear).at[dim] == 1)
    count = tn_mul(graph, count, tn_like(graph, count, (double)extent));
  tn_id is_solid = tn_compare(graph, TN_EQ, count, tn_sub(graph, kept.end, kept.first));
  return (span){kept.first, choose(graph, is_solid, kept.end, 0)};
}

/* From a number for each of `lines` queries or keys to [batch..., blocks or 1, 1]. */
static tn_id reduce_blocks(tn_graph *graph, tn_op op, tn_id x, int64_t lines) {
  tn_arena *arena = graph->arena;
  tn_ints shape = tn_shape_of(graph, x), batch = tn_ints_slice(shape, 0, shape.count - 2);
  if (tn_elements_of(graph, x) == tn_ints_product(batch)) return x;
  int64_t blocks = tn_ceil_div(lines, TN_RANGE_ROWS), rows = tn_min(lines, TN_RANGE_ROWS);
  x = tn_reshape(graph, x, tn_ints_join(arena, batch, TN_INTS(lines)));
  x = tn_pad_dim(graph, x, tn_identity(graph, op, TN_I32), batch.count, 0, blocks * rows - lines);
  return collapse(graph, op, tn_reshape(graph, x, tn_ints_join(arena, batch, TN_INTS(blocks, rows))), batch.count + 1);
}

tn_id tn_mask_add_ranges(tn_graph *graph, const tn_mask *mask, tn_ints shape, bool is_by_key) {
  int of_keys = shape.count - 1, of_queries = of_keys - 1, along = is_by_key ? of_queries : of_keys;
  int64_t extent = shape.at[along], lines = shape.at[is_by_key ? of_keys : of_queries];
  tn_id row_ends = find_span(graph, mask->is_kept, of_keys, shape.at[of_keys]).end;
  tn_id sees_all =
      join(graph, TN_OP_OR, mask->is_doubtful, tn_compare(graph, TN_EQ, row_ends, tn_like(graph, row_ends, 0)));
  span kept = find_span(graph, mask->is_kept, along, extent), more = find_span(graph, sees_all, along, extent);
  span clear = find_clear_span(graph, mask, kept, along, extent);
  tn_id bounds[TN_RANGE_BOUNDS] = {
      reduce_blocks(graph, TN_OP_MINIMUM, join(graph, TN_OP_MINIMUM, kept.first, more.first), lines),
      reduce_blocks(graph, TN_OP_MAXIMUM, join(graph, TN_OP_MAXIMUM, kept.end, more.end), lines),
      reduce_blocks(graph, TN_OP_MAXIMUM, clear.first, lines), reduce_blocks(graph, TN_OP_MINIMUM, clear.end, lines)};
  for (int i = 1; i < TN_RANGE_BOUNDS; i++) bounds[i] = widen(graph, bounds[i], tn_shape_of(graph, bounds[0]));
  tn_id ranges = tn_copy(graph, tn_concatenate(graph, bounds, TN_RANGE_BOUNDS, of_keys));
  return widen(graph, ranges,
               tn_ints_join(graph->arena, tn_ints_slice(shape, 0, of_queries),
                            TN_INTS(tn_ceil_div(lines, TN_RANGE_ROWS), TN_RANGE_BOUNDS)));
}

/* ---- Dropout ---- */

tn_id tn_mask_pack(tn_graph *graph, tn_id mask) {
  tn_ints whole = tn_shape_of(graph, mask);
  tn_id bits = narrow(graph, mask);
  tn_ints shape = tn_shape_of(graph, bits);
  int last = shape.count - 1;
  if (shape.at[last] % WORD_BITS != 0) return widen(graph, bits, whole);
  tn_type split = {TN_U32, tn_ints_join(graph->arena, tn_ints_slice(shape, 0, last),
                                        TN_INTS(shape.at[last] / WORD_BITS, WORD_BITS))};
  tn_id places = tn_iota(graph, split, last + 1);
  tn_id own_bits = tn_binary(graph, TN_OP_SHIFT_LEFT, tn_like(graph, places, 1), places);
  bits = tn_select(graph, tn_reshape(graph, bits, split.shape), own_bits, tn_like(graph, places, 0));
  tn_id words = widen(graph, tn_copy(graph, collapse(graph, TN_OP_OR, bits, last + 1)), split.shape);
  bits =
      tn_binary(graph, TN_OP_AND, tn_binary(graph, TN_OP_SHIFT_RIGHT_LOGICAL, words, places), tn_like(graph, words, 1));
  return widen(graph, tn_reshape(graph, tn_compare(graph, TN_NE, bits, tn_like(graph, bits, 0)), shape), whole);
}
