/* Threefry-2x32-20 and Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) turn a key and a counter into a block of
 * two or four 32-bit words. The state's first number is the key. Blocks take consecutive counters, and the next state
 * holds the first that was not used. An element of 64 bits is two words, and any other is the low bits of one. */
#include "passes/expand/random.h"

#include "base/numbers.h"
#include "graph/formula.h"

enum { MAX_WORDS = 4 };

static value exclusive_or(value x, value y) { return binary(TN_OP_XOR, x, y); }
static value shift_left(value x, int bits) { return binary(TN_OP_SHIFT_LEFT, x, like(x, bits)); }
static value shift_right(value x, int bits) { return binary(TN_OP_SHIFT_RIGHT_LOGICAL, x, like(x, bits)); }
static value low_word(value x) { return convert(x, TN_U32); }
static value high_word(value x) { return low_word(shift_right(x, 32)); }
static value join(value low, value high) { return either(convert(low, TN_U64), shift_left(convert(high, TN_U64), 32)); }

static value state_number(value state, int position) {
  return (value){state.graph, tn_slice_dim(state.graph, state.id, 0, position, position + 1)};
}

static value counters_from(value first, int64_t count) {
  return add(first, (value){first.graph, tn_iota(first.graph, (tn_type){TN_U64, TN_INTS(count)}, 0)});
}

static value advance(value counter, int64_t count) {
  return add(counter, (value){counter.graph, tn_splat_bits(counter.graph, (tn_type){TN_U64, TN_INTS(1)}, count)});
}

/* The generators. */

static void threefry(value key, value counters, value out_words[2]) {
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  value keys[3] = {low_word(key), high_word(key)};
  keys[2] = exclusive_or(exclusive_or(keys[0], keys[1]), like(keys[0], 0x1BD11BDA));
  value x = add(low_word(counters), keys[0]), y = add(high_word(counters), keys[1]);
  for (int round = 0; round < 20; round++) {
    int bits = rotations[round % 8], injection = round / 4 + 1;
    x = add(x, y);
    y = exclusive_or(either(shift_left(y, bits), shift_right(y, 32 - bits)), x);
    if (round % 4 < 3) continue;
    x = add(x, keys[injection % 3]);
    y = add(y, plus(keys[(injection + 1) % 3], injection));
  }
  out_words[0] = x;
  out_words[1] = y;
}

static void philox(value key, value low, value high, value out_words[4]) {
  value keys[] = {low_word(key), high_word(key)};
  value x[] = {low_word(low), high_word(low), low_word(high), high_word(high)};
  for (int round = 0; round < 10; round++) {
    value first = times(convert(x[0], TN_U64), 0xD2511F53), second = times(convert(x[2], TN_U64), 0xCD9E8D57);
    x[0] = exclusive_or(exclusive_or(high_word(second), x[1]), keys[0]);
    x[1] = low_word(second);
    x[2] = exclusive_or(exclusive_or(high_word(first), x[3]), keys[1]);
    x[3] = low_word(first);
    keys[0] = plus(keys[0], 0x9E3779B9);
    keys[1] = plus(keys[1], 0xBB67AE85);
  }
  for (int i = 0; i < 4; i++) out_words[i] = x[i];
}

/* From blocks to elements. */

/* The result seen as [outer, extent, inner]. The elements from one block are neighbours along the middle. */
typedef struct {
  int64_t outer, extent, inner;
  int lanes; /* elements from each block */
} layout;

static int64_t block_count(layout l) { return l.outer * tn_ceil_div(l.extent, l.lanes) * l.inner; }

/* Threefry's pairs lie along the first even dimension, or else along the longest. */
static layout paired_layout(tn_ints shape) {
  if (shape.count == 0) return (layout){1, 1, 1, 2};
  int dim = 0;
  for (int i = 1; i < shape.count && shape.at[dim] % 2 != 0; i++) {
    if (shape.at[i] % 2 == 0 || shape.at[i] > shape.at[dim]) dim = i;
  }
  return (layout){tn_ints_product(tn_ints_slice(shape, 0, dim)), shape.at[dim],
                  tn_ints_product(tn_ints_slice(shape, dim + 1, shape.count - dim - 1)), 2};
}

/* The lanes go through memory, or each element would compute its whole block. */
static tn_id arrange(const value *words, layout l, tn_type type) {
  tn_graph *graph = words[0].graph;
  int bits = tn_dtypes[type.dtype].bits;
  int64_t groups = tn_ceil_div(l.extent, l.lanes);
  tn_id lanes[MAX_WORDS];
  for (int i = 0; i < l.lanes; i++) {
    value lane = bits == 64 ? join(words[2 * i], words[2 * i + 1]) : words[i];
    lane = bitcast(convert(lane, tn_dtype_integer(TN_CLASS_UNSIGNED, bits)), type.dtype);
    lanes[i] = tn_reshape(graph, l.lanes > 1 ? tn_copy(graph, lane.id) : lane.id, TN_INTS(l.outer, groups, 1, l.inner));
  }
  tn_id all = tn_reshape(graph, tn_concatenate(graph, lanes, l.lanes, 2), TN_INTS(l.outer, groups * l.lanes, l.inner));
  return tn_reshape(graph, tn_slice_dim(graph, all, 1, 0, l.extent), type.shape);
}

/* The high half of a counter of 128 bits, once its low half has gone from `first` to `low`. */
static value carry_into(value high, value first, value low) {
  return add(high, convert(compare(low, TN_LT, first), TN_U64));
}

/* Where the state has no third number, the key is also the high half of Philox's counter. */
bool tn_expand_rng_bits(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  value state = {rewriter->graph, node->operands[0]}, words[MAX_WORDS] = {{0}};
  tn_type type = node->types[1];
  int state_count = (int)shape_of(state).at[0];
  bool is_threefry = tn_node_int(node, TN_ATTR_RNG_ALGORITHM) == TN_RNG_THREEFRY;
  int lanes = (is_threefry ? 64 : 128) / (int)tn_max(tn_dtypes[type.dtype].bits, 32);
  layout l = is_threefry && lanes == 2 ? paired_layout(type.shape) : (layout){1, tn_type_elements(type), 1, lanes};

  value key = state_number(state, 0), first = state_number(state, 1);
  value high = state_count == 3 ? state_number(state, 2) : key, counters = counters_from(first, block_count(l));
  if (is_threefry) {
    threefry(key, counters, words);
  } else {
    philox(key, counters, carry_into(high, first, counters), words);
  }
  value unused = advance(first, block_count(l));
  tn_id next[] = {key.id, unused.id, carry_into(high, first, unused).id};
  out_results[0] = tn_concatenate(state.graph, next, state_count, 0);
  out_results[1] = arrange(words, l, type);
  return true;
}
