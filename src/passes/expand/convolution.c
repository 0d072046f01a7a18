/* A convolution becomes a dot of its filters and the patches of its image, which matmuls read with no copy.
 *
 * Both gradients of a convolution arrive as convolutions too, but of shapes that would waste that dot. The filters'
 * has huge windows at a few places, and is turned round. The input's, after a stride, has an image that is mostly
 * zeros, and is cut into phases that skip them. Narrow groups, as of a depthwise convolution, would leave any tile
 * nearly empty, so on a GPU they are a reduction. */
#include "passes/expand/convolution.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/gemm.h"
#include "kernel/lower/convert.h"
#include "passes/expand/windows.h"

/* Its result is [batch, place..., outputs]. Each list has an entry for each spatial dimension. */
typedef struct {
  tn_graph *graph;
  const tn_target *target;
  tn_id image;   /* [batch, spatial..., inputs] */
  tn_id filters; /* [window..., inputs of a group, outputs] */
  tn_ints places, low_padding, strides, image_dilations, window_dilations;
  /* Groups split the image's features or its batch. The outputs are [phase..., group, outputs of a group]. */
  int64_t groups, group_outputs;
  bool groups_split_batch;
  int precision;
  tn_dtype dtype;
} convolution;

static tn_ints between(tn_arena *arena, int64_t first, tn_ints middle, int64_t last) {
  return tn_ints_join(arena, TN_INTS(first), tn_ints_join(arena, middle, TN_INTS(last)));
}

/* Gives a convolution of fewer than two spatial dimensions leading ones, since kernels read patches from images. */
static tn_ints as_image(tn_arena *arena, int64_t first, tn_ints spatial, int64_t filler, int64_t last) {
  tn_ints fillers = tn_ints_repeat(arena, filler, (int)tn_max(2 - spatial.count, 0));
  return between(arena, first, tn_ints_join(arena, fillers, spatial), last);
}

static int64_t extent_of(const convolution *c, tn_id x, int dim) { return tn_shape_of(c->graph, x).at[dim]; }
static int64_t batch_of(const convolution *c) { return extent_of(c, c->image, 0); }
static int64_t outputs_of(const convolution *c) { return extent_of(c, c->filters, c->places.count + 1); }
static tn_ints window_of(const convolution *c) {
  return tn_ints_slice(tn_shape_of(c->graph, c->filters), 0, c->places.count);
}

static tn_id pad_with_zeros(tn_graph *graph, tn_id x, int dim, int64_t length) {
  return tn_pad_dim(graph, x, tn_scalar(graph, tn_dtype_of(graph, x), 0), dim, 0,
                    length - tn_shape_of(graph, x).at[dim]);
}

/* Every window of the image, in the order [batch, place..., window..., inputs]. */
static tn_id take_patches(const convolution *c, tn_ints window) {
  tn_graph *graph = c->graph;
  tn_arena *arena = graph->arena;
  tn_ints spatial = tn_ints_slice(tn_shape_of(graph, c->image), 1, window.count);
  int64_t inputs = extent_of(c, c->image, window.count + 1), *high = TN_NEW(arena, int64_t, window.count);
  for (int d = 0; d < window.count; d++) {
    high[d] = (c->places.at[d] - 1) * c->strides.at[d] + (window.at[d] - 1) * c->window_dilations.at[d] -
              (spatial.at[d] - 1) * c->image_dilations.at[d] - c->low_padding.at[d];
    if (high[d] < 0 && high[d] > -c->strides.at[d]) high[d] = 0; /* too little is left for another window */
  }
  tn_id x = tn_reshape(graph, c->image, as_image(arena, batch_of(c), spatial, 1, inputs));
  x = tn_pad(graph, x, tn_scalar(graph, tn_dtype_of(graph, x), 0), as_image(arena, 0, c->low_padding, 0, 0),
             as_image(arena, 0, (tn_ints){high, window.count}, 0, 0),
             as_image(arena, 0, tn_dilation_gaps(arena, c->image_dilations), 0, 0));
  return tn_windows(graph, x, as_image(arena, 1, window, 1, inputs), as_image(arena, 1, c->strides, 1, 1),
                    as_image(arena, 1, c->window_dilations, 1, 1));
}

/* Matrix units read a pixel 16 bytes at a time. */
static int64_t align_channels(const convolution *c, int64_t channels) {
  if (c->target->matrix_unit == TN_MATRIX_UNIT_NONE || outputs_of(c) == 1) return channels;
  return tn_round_up(channels, tn_max(16 / tn_dtype_bytes(tn_dtype_of(c->graph, c->image)), 1));
}

static bool has_overlapping_windows(const convolution *c) {
  bool overlap = false;
  for (int d = 0; d < c->places.count; d++) overlap |= window_of(c).at[d] > c->strides.at[d];
  return overlap;
}

/* The patches as a matrix. A row is `runs` runs of `run_elems` elements, each padded with zeros to `padded_elems`. */
typedef struct {
  tn_id matrix;
  int64_t runs, run_elems, padded_elems;
} patch_matrix;

/* Copies out the windows along the last dimension, whose taps become channels. */
static convolution fold_last_window(convolution c, int64_t taps) {
  tn_arena *arena = c.graph->arena;
  int rank = c.places.count, last = rank - 1;
  tn_ints ones = tn_ints_repeat(arena, 1, rank);
  convolution along = c;
  along.places = tn_ints_with(arena, tn_ints_slice(tn_shape_of(c.graph, c.image), 1, rank), last, c.places.at[last]);
  along.low_padding = tn_ints_with(arena, tn_ints_repeat(arena, 0, rank), last, c.low_padding.at[last]);
  c.low_padding = tn_ints_with(arena, c.low_padding, last, 0);
  tn_ints *const owns[] = {&along.strides, &along.image_dilations, &along.window_dilations};
  tn_ints *const rests[] = {&c.strides, &c.image_dilations, &c.window_dilations};
  for (size_t i = 0; i < TN_COUNT_OF(owns); i++) {
    *owns[i] = tn_ints_with(arena, ones, last, rests[i]->at[last]);
    *rests[i] = tn_ints_with(arena, *rests[i], last, 1);
  }
  c.image = tn_reshape(c.graph, take_patches(&along, tn_ints_with(arena, ones, last, taps)),
                       between(arena, batch_of(&c), along.places, taps * extent_of(&c, c.image, rank + 1)));
  return c;
}

/* An image with unaligned pixels must be copied. Where a pixel would be mostly padding, as in a network's first layer,
 * a whole line of a window is padded instead, if that copy is no wider than the result. */
static patch_matrix take_aligned_patches(convolution c, tn_ints window) {
  int rank = window.count;
  int64_t inputs = extent_of(&c, c.image, rank + 1), taps = rank > 0 ? window.at[rank - 1] : 1;
  int64_t line_elems = align_channels(&c, taps * inputs);
  if (taps > 1 && 3 * line_elems <= 2 * taps * align_channels(&c, inputs) && line_elems <= outputs_of(&c)) {
    c = fold_last_window(c, taps);
    window = tn_ints_with(c.graph->arena, window, rank - 1, 1);
    inputs *= taps;
  }
  patch_matrix p = {.runs = tn_ints_product(window), .run_elems = inputs, .padded_elems = align_channels(&c, inputs)};
  c.image = pad_with_zeros(c.graph, c.image, rank + 1, p.padded_elems);
  p.matrix = tn_reshape(c.graph, take_patches(&c, window),
                        TN_INTS(batch_of(&c) * tn_ints_product(c.places), p.runs * p.padded_elems));
  return p;
}

/* Patches that do not overlap are a smaller copy than an aligned image. */
static tn_id sum_over_taps(const convolution *c) {
  tn_graph *graph = c->graph;
  int64_t inputs = extent_of(c, c->filters, c->places.count), outputs = outputs_of(c);
  int64_t rows = batch_of(c) * tn_ints_product(c->places), k = tn_ints_product(window_of(c)) * inputs;
  patch_matrix p =
      align_channels(c, inputs) > inputs && !has_overlapping_windows(c)
          ? (patch_matrix){tn_copy(graph, tn_reshape(graph, take_patches(c, window_of(c)), TN_INTS(rows, k))), 1, k, k}
          : take_aligned_patches(*c, window_of(c));
  tn_id filters =
      pad_with_zeros(graph, tn_reshape(graph, c->filters, TN_INTS(p.runs, p.run_elems, outputs)), 1, p.padded_elems);
  tn_dot_form form = {TN_NO_INTS, TN_NO_INTS, TN_INTS(1), TN_INTS(0), c->precision};
  tn_id sums =
      tn_dot(graph, p.matrix, tn_reshape(graph, filters, TN_INTS(p.runs * p.padded_elems, outputs)), &form, c->dtype);
  return tn_reshape(graph, sums, between(graph->arena, batch_of(c), c->places, outputs));
}

/* In the sum over w and i of image[n, p * stride + w * dilation, i] * filters[w, i, o], the places p and the taps w
 * play the same part, as do n and i. Trading them gives the patches that the forward convolution read, transposed. */
static tn_id sum_over_windows(const convolution *c) {
  tn_graph *graph = c->graph;
  tn_arena *arena = graph->arena;
  int rank = c->places.count;
  int64_t outputs = outputs_of(c);
  int64_t k = tn_elements_of(graph, c->filters) / outputs;
  tn_ints spatial_dims = tn_ints_range(arena, 0, rank);
  convolution turned = *c;
  turned.image = tn_transpose(graph, c->image, between(arena, rank + 1, tn_ints_range(arena, 1, rank), 0));
  turned.places = window_of(c);
  turned.strides = c->window_dilations;
  turned.window_dilations = c->strides;
  patch_matrix p = take_aligned_patches(turned, c->places);
  tn_id filters = tn_transpose(graph, c->filters, between(arena, rank, spatial_dims, rank + 1));
  tn_dot_form form = {TN_NO_INTS, TN_NO_INTS, TN_INTS(0), TN_INTS(0), c->precision};
  tn_id sums = tn_dot(graph, p.matrix, tn_reshape(graph, filters, TN_INTS(k, outputs)), &form, c->dtype);
  sums = tn_slice_dim(graph, tn_reshape(graph, sums, TN_INTS(p.runs, p.padded_elems, outputs)), 1, 0, p.run_elems);
  sums = tn_reshape(graph, sums, tn_ints_join(arena, c->places, TN_INTS(batch_of(c), outputs)));
  return tn_transpose(graph, sums, between(arena, rank, spatial_dims, rank + 1));
}

/* Whether neighbours along `dim` of `x` will be neighbours in memory. Transposes sink through elementwise ops, so those
 * lie as their operands do. */
static bool is_contiguous(const tn_graph *graph, tn_id x, int64_t dim) {
  for (const tn_node *node;
       (node = tn_graph_node(graph, x))->op == TN_OP_TRANSPOSE || tn_op_is(node->op, TN_ELEMENTWISE);) {
    if (node->op == TN_OP_TRANSPOSE) dim = tn_node_ints(node, TN_ATTR_PERMUTATION).at[dim];
    int i = 0;
    while (i < node->operand_count - 1 && (tn_graph_node(graph, node->operands[i])->is_splat ||
                                           tn_graph_node(graph, node->operands[i])->op == TN_OP_BROADCAST))
      i++;
    x = node->operands[i];
  }
  return dim == tn_shape_of(graph, x).count - 1;
}

/* Where a window has more taps than there are places for it, and matmuls can read the transposed patches. A CPU takes
 * either shape of matmul well. It gains if the image then needs no copy, or if a dilated window is slow to pack. */
static bool prefers_windows(const convolution *c) {
  tn_dtype dtype = tn_dtype_of(c->graph, c->image);
  int64_t taps = tn_ints_product(window_of(c)), places = tn_ints_product(c->places);
  bool gains = taps > places && batch_of(c) * places < tn_elements_of(c->graph, c->filters) / outputs_of(c);
  if (c->target->dialect == TN_DIALECT_CPU)
    gains = is_contiguous(c->graph, c->image, 0) ? taps >= places : gains && !tn_ints_are_all(c->window_dilations, 1);
  return gains && c->places.count <= 2 &&
         tn_reads_transposed_patches(c->target, dtype, tn_precision_allows_rounding(c->precision, dtype));
}

static tn_id convolve(const convolution *c);

static tn_ints with_inserted(tn_arena *arena, tn_ints list, int at, int64_t value) {
  tn_ints head = tn_ints_join(arena, tn_ints_slice(list, 0, at), TN_INTS(value));
  return tn_ints_join(arena, head, tn_ints_slice(list, at, list.count - at));
}

/* Moves dimension `from` to `to`. */
static tn_id move_dim(tn_graph *graph, tn_id x, int from, int to) {
  tn_ints others = tn_ints_others(graph->arena, TN_INTS(from), tn_shape_of(graph, x).count);
  return tn_transpose(graph, x, with_inserted(graph->arena, others, to, from));
}

/* The phases from `first` to `end` along `d`, which have `taps` each, as more outputs of one convolution. Here c's
 * filters are [..., tap, phase, ...], and its padding suits one tap. The result is [..., place, phase, ...]. */
static tn_id convolve_phases(convolution c, int d, int64_t first, int64_t end, int64_t taps) {
  tn_graph *graph = c.graph;
  tn_arena *arena = graph->arena;
  int rank = c.places.count;
  int64_t outputs = extent_of(&c, c.filters, rank + 2);
  tn_ints shape = with_inserted(arena, between(arena, batch_of(&c), c.places, outputs), rank + 1, end - first);
  if (taps == 0) return move_dim(graph, tn_splat(graph, (tn_type){c.dtype, shape}, 0), rank + 1, d + 2);
  tn_id x = tn_slice_dim(graph, tn_slice_dim(graph, c.filters, d, 0, taps), d + 1, first, end);
  x = move_dim(graph, tn_reverse(graph, x, TN_INTS(d)), d + 1, rank + 1);
  c.filters = tn_reshape(
      graph, x,
      tn_ints_join(arena, tn_ints_slice(tn_shape_of(graph, x), 0, rank + 1), TN_INTS((end - first) * outputs)));
  c.low_padding = tn_ints_with(arena, c.low_padding, d, c.low_padding.at[d] + taps - 1);
  return move_dim(graph, tn_reshape(graph, convolve(&c), shape), rank + 1, d + 2);
}

/* Along `d`, let s be the image's dilation and v the filters reversed. Counting places from the first whose window
 * touches the image,
 *
 *     result[q * s + r] = the sum over t of v[t * s + r] * image[q - t]
 *
 * so each phase r is a convolution of the undilated image. The first window % s of them have one tap more. */
static tn_id convolve_dilated(const convolution *c, int d) {
  tn_graph *graph = c->graph;
  tn_arena *arena = graph->arena;
  int64_t s = c->image_dilations.at[d], window = window_of(c).at[d], most_taps = tn_ceil_div(window, s);
  int64_t start = window - 1 - c->low_padding.at[d], skipped = tn_floor_mod(start, s);
  convolution phases = *c;
  phases.image_dilations = tn_ints_with(arena, c->image_dilations, d, 1);
  phases.places = tn_ints_with(arena, c->places, d, tn_ceil_div(skipped + c->places.at[d], s));
  phases.low_padding = tn_ints_with(arena, c->low_padding, d, (skipped - start) / s);
  int64_t used = tn_min(s, window); /* the other phases have no taps */
  tn_id v = pad_with_zeros(graph, tn_reverse(graph, c->filters, TN_INTS(d)), d, most_taps * used);
  phases.filters =
      tn_reshape(graph, v, with_inserted(arena, tn_ints_with(arena, tn_shape_of(graph, v), d, used), d, most_taps));

  int64_t longer = window - (most_taps - 1) * s;
  tn_id parts[2] = {convolve_phases(phases, d, 0, longer, most_taps)};
  if (longer < s) parts[1] = convolve_phases(phases, d, longer, s, most_taps - 1);
  tn_ints places = tn_ints_with(arena, c->places, d, phases.places.at[d] * s);
  tn_id all = tn_reshape(graph, tn_concatenate(graph, parts, longer < s ? 2 : 1, d + 2),
                         between(arena, batch_of(c), places, outputs_of(c)));
  return tn_slice_dim(graph, all, d + 1, skipped, skipped + c->places.at[d]);
}

/* Kernels read the patches of only two dimensions with no copy. So the windows along the first are copied out, which
 * is far less than all of them: its places join the batch, and its taps the inputs. */
static tn_id convolve_slabs(const convolution *c) {
  tn_graph *graph = c->graph;
  tn_arena *arena = graph->arena;
  int rank = c->places.count - 1;
  int64_t places = c->places.at[0], taps = extent_of(c, c->filters, 0), inputs = extent_of(c, c->filters, rank + 1);
  tn_ints spatial = tn_ints_slice(tn_shape_of(graph, c->image), 2, rank);
  convolution first = *c, rest = *c;
  first.image =
      tn_reshape(graph, c->image, TN_INTS(batch_of(c), extent_of(c, c->image, 1), tn_ints_product(spatial) * inputs));
  tn_ints *const firsts[] = {&first.places, &first.low_padding, &first.strides, &first.image_dilations,
                             &first.window_dilations};
  tn_ints *const rests[] = {&rest.places, &rest.low_padding, &rest.strides, &rest.image_dilations,
                            &rest.window_dilations};
  for (size_t i = 0; i < TN_COUNT_OF(firsts); i++) {
    *firsts[i] = tn_ints_slice(*firsts[i], 0, 1);
    *rests[i] = tn_ints_slice(*rests[i], 1, rank);
  }
  tn_id slabs = tn_reshape(graph, take_patches(&first, TN_INTS(taps)),
                           TN_INTS(batch_of(c) * places, taps, tn_ints_product(spatial), inputs));
  rest.image =
      tn_reshape(graph, move_dim(graph, slabs, 1, 2), between(arena, batch_of(c) * places, spatial, taps * inputs));
  rest.filters =
      tn_reshape(graph, move_dim(graph, c->filters, 0, rank),
                 tn_ints_join(arena, tn_ints_slice(window_of(c), 1, rank), TN_INTS(taps * inputs, outputs_of(c))));
  return tn_reshape(graph, convolve(&rest), between(arena, batch_of(c), c->places, outputs_of(c)));
}

/* A few outputs would leave a matmul's tiles nearly empty. So each tap becomes outputs of its own, in one matmul of
 * the bare pixels that is no larger than the image, and those are shifted and added. */
static bool has_few_outputs(const convolution *c) {
  enum { MOST_OUTPUTS = 4, MOST_TAPS = 32 };
  int64_t taps = tn_ints_product(window_of(c)), inputs = extent_of(c, c->filters, c->places.count);
  tn_ints pixels = tn_ints_slice(tn_shape_of(c->graph, c->image), 1, c->places.count);
  bool is_dense = tn_ints_are_all(c->strides, 1) && tn_ints_are_all(c->image_dilations, 1) &&
                  2 * tn_ints_product(c->places) >= tn_ints_product(pixels);
  return is_dense && tn_dtype_is(c->dtype, TN_CLASS_FLOAT) && taps > 1 && taps <= MOST_TAPS &&
         outputs_of(c) <= MOST_OUTPUTS && taps * outputs_of(c) <= inputs;
}

static tn_id add_shifted_taps(const convolution *c) {
  tn_graph *graph = c->graph;
  tn_arena *arena = graph->arena;
  int rank = c->places.count;
  int64_t taps = tn_ints_product(window_of(c)), inputs = extent_of(c, c->filters, rank);
  tn_dtype wide = tn_compute_dtype(c->dtype);
  tn_dot_form form = {TN_NO_INTS, TN_NO_INTS, TN_INTS(1), TN_INTS(rank + 1), c->precision};
  tn_id terms =
      tn_dot(graph, tn_reshape(graph, c->filters, TN_INTS(taps, inputs, outputs_of(c))), c->image, &form, wide);
  tn_id total = TN_NO_ID; /* [1, outputs, batch, place...] */
  for (int64_t tap = 0; tap < taps; tap++) {
    int64_t *low = TN_NEW(arena, int64_t, rank + 3), *high = TN_NEW(arena, int64_t, rank + 3), rest = tap;
    for (int d = rank - 1; d >= 0; rest /= extent_of(c, c->filters, d--)) {
      low[d + 3] = c->low_padding.at[d] - rest % extent_of(c, c->filters, d) * c->window_dilations.at[d];
      high[d + 3] = c->places.at[d] - extent_of(c, c->image, d + 1) - low[d + 3];
    }
    tn_id term = tn_pad(graph, tn_slice_dim(graph, terms, 0, tap, tap + 1), tn_scalar(graph, wide, 0),
                        (tn_ints){low, rank + 3}, (tn_ints){high, rank + 3}, tn_ints_repeat(arena, 0, rank + 3));
    total = tap == 0 ? term : tn_add(graph, total, term);
  }
  return tn_reshape(graph, move_dim(graph, tn_convert(graph, total, c->dtype), 1, rank + 2),
                    between(arena, batch_of(c), c->places, outputs_of(c)));
}

/* The operands of a grouped convolution, each with some of the dimensions of its terms. */
enum { INPUTS, TAPS, BATCH, PLACES, PHASES, GROUPS, OUTPUTS, TERM_RANK };
typedef struct {
  int64_t extents[TERM_RANK];
  tn_id patches, filters;
  tn_ints patch_dims, filter_dims;
} grouped;

static grouped split_groups(const convolution *c) {
  tn_arena *arena = c->graph->arena;
  grouped g = {{[INPUTS] = extent_of(c, c->filters, c->places.count),
                [TAPS] = tn_ints_product(window_of(c)),
                [BATCH] = batch_of(c) / (c->groups_split_batch ? c->groups : 1),
                [PLACES] = tn_ints_product(c->places),
                [PHASES] = outputs_of(c) / (c->groups * c->group_outputs),
                [GROUPS] = c->groups,
                [OUTPUTS] = c->group_outputs},
               .patch_dims = tn_ints_copy(arena, c->groups_split_batch ? TN_INTS(GROUPS, BATCH, PLACES, TAPS, INPUTS)
                                                                       : TN_INTS(BATCH, PLACES, TAPS, GROUPS, INPUTS)),
               .filter_dims = tn_ints_copy(arena, TN_INTS(TAPS, INPUTS, PHASES, GROUPS, OUTPUTS))};
  tn_ints all = {g.extents, TERM_RANK};
  g.patches = tn_reshape(c->graph, take_patches(c, window_of(c)), tn_ints_pick(arena, all, g.patch_dims));
  g.filters = tn_reshape(c->graph, c->filters, tn_ints_pick(arena, all, g.filter_dims));
  return g;
}

/* The groups are the batch of a dot. Groups of the batch are those of a filters' gradient, whose inputs are really
 * images and whose batch is channels. So there the dimensions are taken in the order in which such images lie. */
static tn_id multiply_groups(const convolution *c, const grouped *g) {
  tn_graph *graph = c->graph;
  if (!c->groups_split_batch) {
    tn_dot_form form = {TN_INTS(3), TN_INTS(3), TN_INTS(2, 4), TN_INTS(0, 1), c->precision};
    return tn_transpose(graph, tn_dot(graph, g->patches, g->filters, &form, c->dtype), TN_INTS(1, 2, 3, 0, 4));
  }
  tn_dot_form form = {TN_INTS(0), TN_INTS(3), TN_INTS(4, 3), TN_INTS(1, 0), c->precision};
  tn_id sums = tn_dot(graph, tn_transpose(graph, g->patches, TN_INTS(0, 2, 1, 3, 4)), g->filters, &form, c->dtype);
  return tn_transpose(graph, sums, TN_INTS(2, 1, 3, 0, 4));
}

/* The sums lie as the image does, so that neighbouring threads read neighbouring elements. */
static tn_id sum_groups(const convolution *c, const grouped *g) {
  tn_graph *graph = c->graph;
  tn_ints all = {g->extents, TERM_RANK}, window = window_of(c);
  tn_dtype wide = tn_compute_dtype(c->dtype);
  tn_id terms = tn_multiply_terms(graph, tn_broadcast(graph, tn_convert(graph, g->patches, wide), all, g->patch_dims),
                                  tn_broadcast(graph, tn_convert(graph, g->filters, wide), all, g->filter_dims));
  int64_t width = window.count > 0 ? window.at[window.count - 1] : 1;
  terms =
      tn_reshape(graph, terms,
                 TN_INTS(all.at[INPUTS] * all.at[TAPS] / width, width, all.at[BATCH], all.at[PLACES], outputs_of(c)));
  bool is_last = is_contiguous(graph, c->image, c->groups_split_batch ? 0 : c->places.count + 1);
  tn_id sums = tn_convert(
      graph, tn_reduce(graph, TN_OP_ADD, is_last ? terms : move_dim(graph, terms, 4, 3), TN_INTS(0, 1)), c->dtype);
  if (is_last) return sums;
  sums = tn_reshape(graph, sums, tn_ints_join(graph->arena, TN_INTS(all.at[BATCH], outputs_of(c)), c->places));
  return move_dim(graph, sums, 1, c->places.count + 1);
}

static tn_id convolve_groups(const convolution *c) {
  enum { MOST_NARROW_OUTPUTS = 16 };
  grouped g = split_groups(c);
  bool is_narrow = c->target->dialect != TN_DIALECT_CPU && tn_dtype_is(c->dtype, TN_CLASS_FLOAT) &&
                   c->group_outputs <= MOST_NARROW_OUTPUTS;
  return tn_reshape(c->graph, is_narrow ? sum_groups(c, &g) : multiply_groups(c, &g),
                    between(c->graph->arena, g.extents[BATCH], c->places, outputs_of(c)));
}

static tn_id convolve(const convolution *c) {
  for (int d = 0; d < c->places.count && c->places.count <= 3 && !c->groups_split_batch; d++) {
    bool has_phases = c->image_dilations.at[d] > 1 && c->strides.at[d] == 1 && c->window_dilations.at[d] == 1;
    if (has_phases && c->places.at[d] >= window_of(c).at[d] && c->places.at[d] >= c->image_dilations.at[d])
      return convolve_dilated(c, d);
  }
  if (c->groups > 1) return convolve_groups(c);
  if (has_few_outputs(c)) return add_shifted_taps(c);
  if (c->places.count == 3 && outputs_of(c) > 1) return convolve_slabs(c);
  return prefers_windows(c) ? sum_over_windows(c) : sum_over_taps(c);
}

static tn_id arrange_filters(tn_graph *graph, const tn_node *node) {
  tn_arena *arena = graph->arena;
  tn_ints spatial = tn_node_ints(node, TN_ATTR_KERNEL_SPATIAL_DIMS),
          reversal = tn_node_ints(node, TN_ATTR_WINDOW_REVERSAL);
  tn_ints features = TN_INTS(tn_node_int(node, TN_ATTR_KERNEL_INPUT_FEATURE_DIM),
                             tn_node_int(node, TN_ATTR_KERNEL_OUTPUT_FEATURE_DIM));
  tn_ints reversed = TN_NO_INTS;
  for (int i = 0; i < reversal.count; i++) {
    if (reversal.at[i]) reversed = tn_ints_join(arena, reversed, TN_INTS(i));
  }
  return tn_reverse(graph, tn_transpose(graph, node->operands[1], tn_ints_join(arena, spatial, features)), reversed);
}

bool tn_expand_convolution(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_arena *arena = graph->arena;
  tn_ints spatial = tn_node_ints(node, TN_ATTR_OUTPUT_SPATIAL_DIMS);
  tn_ints input_order =
      between(arena, tn_node_int(node, TN_ATTR_INPUT_BATCH_DIM), tn_node_ints(node, TN_ATTR_INPUT_SPATIAL_DIMS),
              tn_node_int(node, TN_ATTR_INPUT_FEATURE_DIM));
  tn_ints output_order = between(arena, tn_node_int(node, TN_ATTR_OUTPUT_BATCH_DIM), spatial,
                                 tn_node_int(node, TN_ATTR_OUTPUT_FEATURE_DIM));
  convolution c = {.graph = graph,
                   .target = rewriter->context,
                   .places = tn_ints_pick(arena, node->type.shape, spatial),
                   .low_padding = tn_padding_side(arena, node, 0),
                   .strides = tn_node_ints(node, TN_ATTR_WINDOW_STRIDES),
                   .image_dilations = tn_node_ints(node, TN_ATTR_LHS_DILATIONS),
                   .window_dilations = tn_node_ints(node, TN_ATTR_RHS_DILATIONS),
                   .precision = tn_dot_form_of(node).precision,
                   .dtype = node->type.dtype};
  c.filters = arrange_filters(graph, node);
  c.image = tn_transpose(graph, node->operands[0], input_order);
  c.groups_split_batch = tn_node_int(node, TN_ATTR_BATCH_GROUPS) > 1;
  c.groups = tn_node_int(node, TN_ATTR_BATCH_GROUPS) * tn_node_int(node, TN_ATTR_FEATURE_GROUPS);
  c.group_outputs = outputs_of(&c) / c.groups;
  out_results[0] = tn_transpose(graph, convolve(&c), tn_ints_invert(arena, output_order));
  return true;
}
