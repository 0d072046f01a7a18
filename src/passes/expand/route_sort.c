/* Routines sort rows of keys with at most one payload. A short row takes one launch, and a long one a pass for each
 * digit, from the lowest up. Anything more is sorted through a permutation, one key at a time from the last. */
#include "passes/expand/route_sort.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/routine.h"
#include "passes/expand/route_scan.h"
#include "passes/expand/sort_keys.h"

enum {
  LEAST_CPU_CHUNK = 1 << 15,
  LEAST_CPU_SELECTED_LENGTH = 33,
  LEAST_SELECTED_LENGTH = 513, /* shorter rows share a group, and are sorted whole */
  LEAST_PART_RATIO = 16,       /* a part of a row is at least this many times longer than what is selected from it */
};

typedef struct {
  tn_graph *graph;
  const tn_target *target;
  int64_t rows, length;
} sorter;

typedef struct {
  tn_id keys, payload; /* which may be TN_NO_ID */
} pairs;

/* Adds an op that moves `in`, with an optional operand between the keys and the payload. */
static pairs move_pairs(tn_graph *graph, tn_op op, pairs in, tn_id between, const tn_attr *attrs, int attr_count) {
  bool has_payload = in.payload != TN_NO_ID;
  tn_id operands[3] = {in.keys, between};
  int count = between == TN_NO_ID ? 1 : 2;
  if (has_payload) operands[count++] = in.payload;
  tn_type types[] = {tn_type_of(graph, in.keys), tn_type_of(graph, operands[count - 1])};
  tn_id first = tn_graph_add(graph, &(tn_node){.op = op,
                                               .types = types,
                                               .result_count = has_payload ? 2 : 1,
                                               .operands = operands,
                                               .operand_count = count,
                                               .attrs = attrs,
                                               .attr_count = attr_count});
  return (pairs){first, has_payload ? first + 1 : TN_NO_ID};
}

/* How many groups or threads each row should have to fill the device. */
static int64_t share_of_device(const sorter *s) {
  int64_t residents = s->target->dialect == TN_DIALECT_CPU ? 1 : TN_GPU_RESIDENTS;
  return tn_max(s->target->unit_count * residents / s->rows, 1);
}

static int64_t least_chunk(const sorter *s) {
  return s->target->dialect == TN_DIALECT_CPU ? LEAST_CPU_CHUNK : TN_GPU_TILE;
}

/* On a GPU a group takes one tile. Groups that run together then write next to each other, and the cache joins their
 * stores: on an H200 that is a fifth faster than chunks that just fill the device. */
static int64_t choose_chunk(const sorter *s) {
  if (s->target->dialect != TN_DIALECT_CPU) return TN_GPU_TILE;
  return tn_round_up(tn_ceil_div(s->length, share_of_device(s)), LEAST_CPU_CHUNK);
}

static pairs sort_by_digit(const sorter *s, pairs in, int order, int shift) {
  int64_t chunk = choose_chunk(s);
  tn_attr attrs[] = {{TN_ATTR_ORDER, TN_INTS(order)}, {TN_ATTR_SHIFT, TN_INTS(shift)}, {TN_ATTR_CHUNK, TN_INTS(chunk)}};
  int64_t chunks = tn_ceil_div(s->length, chunk);
  tn_id sums = tn_graph_add(s->graph, &(tn_node){.op = TN_OP_COUNT_DIGITS,
                                                 .type = {TN_I32, TN_INTS(s->rows, TN_DIGITS, chunks)},
                                                 .operands = &in.keys,
                                                 .operand_count = 1,
                                                 .attrs = attrs,
                                                 .attr_count = TN_COUNT_OF(attrs)});
  if (chunks > 1) sums = tn_route_scan(s->graph, s->target, TN_OP_ADD, sums, 2, false);
  return move_pairs(s->graph, TN_OP_SORT_BY_DIGIT, in, sums, attrs, TN_COUNT_OF(attrs));
}

static pairs sort_pairs(const sorter *s, pairs in, int order) {
  tn_dtype dtype = tn_dtype_of(s->graph, in.keys);
  if (s->length <= tn_sort_rows_capacity(s->target, dtype)) {
    return move_pairs(s->graph, TN_OP_SORT_ROWS, in, TN_NO_ID, &(tn_attr){TN_ATTR_ORDER, TN_INTS(order)}, 1);
  }
  for (int shift = 0; shift < tn_dtypes[dtype].bits; shift += TN_DIGIT_BITS) in = sort_by_digit(s, in, order, shift);
  return in;
}

static tn_id first_places(const sorter *s) {
  return tn_iota(s->graph, (tn_type){TN_I32, TN_INTS(s->rows, s->length)}, 1);
}

static tn_id permute_rows(tn_graph *graph, tn_id x, tn_id places) {
  tn_attr attrs[] = {{TN_ATTR_COLLAPSED_DIMS, TN_INTS(1)},   {TN_ATTR_OPERAND_BATCH_DIMS, TN_INTS(0)},
                     {TN_ATTR_INDEX_BATCH_DIMS, TN_INTS(0)}, {TN_ATTR_INDEX_MAP, TN_INTS(1)},
                     {TN_ATTR_INDEX_VECTOR_DIM, TN_INTS(2)}, {TN_ATTR_SLICE_SIZES, TN_INTS(1, 1)}};
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_GATHER,
                                        .type = tn_type_of(graph, x),
                                        .operands = (tn_id[]){x, places},
                                        .operand_count = 2,
                                        .attrs = attrs,
                                        .attr_count = TN_COUNT_OF(attrs)});
}

/* Sorts the arrays in place as the key and its payload, if they are no more than that. */
static bool sort_directly(const sorter *s, tn_id key, int order, tn_id *arrays, int count) {
  pairs in = {key, TN_NO_ID};
  for (int i = 0; i < count; i++) {
    if (arrays[i] == key) continue;
    if (in.payload != TN_NO_ID || tn_dtype_is(tn_dtype_of(s->graph, arrays[i]), TN_CLASS_COMPLEX)) return false;
    in.payload = arrays[i];
  }
  pairs out = sort_pairs(s, in, order);
  for (int i = 0; i < count; i++) arrays[i] = arrays[i] == key ? out.keys : out.payload;
  return true;
}

static void sort_arrays(const sorter *s, const tn_sort_keys *found, tn_id *arrays, int count) {
  tn_id keys[TN_MAX_SORT_KEYS];
  int last = (int)found->region->results.count - 1;
  tn_graph_map(s->graph, found->region, arrays, TN_INTS(s->rows, s->length), keys);
  if (last == 0 && sort_directly(s, keys[0], found->orders[0], arrays, count)) return;
  pairs sorted = {.payload = first_places(s)};
  for (int i = last; i >= 0; i--) {
    sorted.keys = i == last ? keys[i] : permute_rows(s->graph, keys[i], sorted.payload);
    sorted = sort_pairs(s, sorted, found->orders[i]);
  }
  for (int i = 0; i < count; i++)
    arrays[i] = arrays[i] == keys[0] ? sorted.keys : permute_rows(s->graph, arrays[i], sorted.payload);
}

bool tn_route_sort(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_arena *arena = graph->arena;
  tn_ints shape = node->type.shape, dim = tn_node_ints(node, TN_ATTR_DIM);
  int64_t length = shape.at[tn_node_int(node, TN_ATTR_DIM)];
  sorter s = {graph, rewriter->context, tn_ints_product(shape) / length, length};
  tn_sort_keys keys;
  if (!tn_runs_routines(s.target) || length == 1 || length > INT32_MAX ||
      !tn_find_sort_keys(node->regions[0], arena, &keys))
    return false;
  tn_ints order = tn_ints_join(arena, tn_ints_others(arena, dim, shape.count), dim);
  for (int i = 0; i < node->result_count; i++)
    out_results[i] = tn_reshape(graph, tn_transpose(graph, node->operands[i], order), TN_INTS(s.rows, length));
  sort_arrays(&s, &keys, out_results, node->result_count);
  for (int i = 0; i < node->result_count; i++) {
    tn_id moved = tn_reshape(graph, out_results[i], tn_ints_pick(arena, shape, order));
    out_results[i] = tn_transpose(graph, moved, tn_ints_invert(arena, order));
  }
  return true;
}

/* The greatest k of each part, side by side. Equal keys keep their order, so selecting again is stable too. */
static pairs select_greatest(const sorter *s, pairs in, int64_t parts, int64_t k) {
  tn_graph *graph = s->graph;
  tn_ints shape = TN_INTS(s->rows, parts, k), flat = TN_INTS(s->rows, parts * k);
  tn_id first =
      tn_graph_add(graph, &(tn_node){.op = TN_OP_SELECT_FIRST,
                                     .types = (tn_type[]){{tn_dtype_of(graph, in.keys), shape}, {TN_I32, shape}},
                                     .result_count = 2,
                                     .operands = (tn_id[]){in.keys, in.payload},
                                     .operand_count = in.payload == TN_NO_ID ? 1 : 2,
                                     .attrs = &(tn_attr){TN_ATTR_ORDER, TN_INTS(TN_ORDER_FALLING)},
                                     .attr_count = 1});
  tn_id keys = tn_reshape(graph, first, flat);
  return (pairs){keys, tn_reshape(graph, first + 1, flat)};
}

/* Returns rows that start with their greatest k. */
static pairs find_greatest(const sorter *s, tn_id keys, int64_t k) {
  bool selects = s->target->dialect == TN_DIALECT_CPU
                     ? s->length >= tn_max(4 * k, LEAST_CPU_SELECTED_LENGTH) && k <= TN_CPU_SORT_ROW
                     : s->length >= LEAST_SELECTED_LENGTH && k <= TN_GPU_SORT_TILE;
  if (!selects) return sort_pairs(s, (pairs){keys, first_places(s)}, TN_ORDER_FALLING);
  pairs found = {keys, TN_NO_ID};
  int64_t parts = tn_min(share_of_device(s), s->length / tn_max(least_chunk(s), LEAST_PART_RATIO * k));
  if (parts > 2) found = select_greatest(s, found, parts, k);
  return select_greatest(s, found, 1, k);
}

bool tn_route_top_k(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  tn_type type = tn_type_of(graph, node->operands[0]);
  int64_t length = type.shape.at[type.shape.count - 1], k = tn_node_int(node, TN_ATTR_K);
  sorter s = {graph, rewriter->context, tn_type_elements(type) / length, length};
  if (!tn_runs_routines(s.target) || length == 1 || length > INT32_MAX || !tn_dtype_has_ranks(type.dtype)) return false;
  pairs found = find_greatest(&s, tn_reshape(graph, node->operands[0], TN_INTS(s.rows, length)), k);
  out_results[0] = tn_reshape(graph, tn_slice_dim(graph, found.keys, 1, 0, k), node->type.shape);
  out_results[1] = tn_reshape(graph, tn_slice_dim(graph, found.payload, 1, 0, k), node->type.shape);
  return true;
}
