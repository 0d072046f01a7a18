/* The sorting routines. Keys are turned into ranks a block at a time, in vectors, and all else works on those.
 *
 * A row that fits the cache is sorted as items in scratch memory, by digits, and a short one by counting. Selection
 * keeps a heap of the first k so far, and skips each block that has nothing to add to it. */
#include "cpu/routines/routine.h"

#define INLINE static inline __attribute__((always_inline))

enum { BLOCK = 64, MOST_COUNTED = 64, COUNTED_LANES = 8, COUNTED_CHUNK = 512 };

/* A rank is the key with some bits flipped, but for two exceptions. */
typedef struct {
  uint64_t sign, positive_flips, negative_flips;
  uint64_t sign_rank;          /* of the key that has only its sign set, such as -0 */
  uint64_t infinity, nan_rank; /* of any key with a greater magnitude */
} ranking;

typedef struct {
  ranking ranking;
  int key_bytes, payload_bytes, shift;
  int64_t elements, length, chunk, parts, k; /* a row has `parts` chunks or parts */
} sort_form;

typedef struct {
  uint64_t rank;
  int32_t place;
} item;

/* Elements of any width. */

#define DEFINE_ELEMENT_FUNCTIONS(bits)                                                                           \
  INLINE void rank_##bits(ranking r, const uint##bits##_t *keys, int64_t count, uint64_t *restrict ranks) {      \
    typedef uint##bits##_t element;                                                                              \
    for (int64_t i = 0; i < count; i++) {                                                                        \
      element key = keys[i], sign = (element)r.sign;                                                             \
      element rank = key ^ (key & sign ? (element)r.negative_flips : (element)r.positive_flips);                 \
      rank = key == sign ? (element)r.sign_rank : rank;                                                          \
      ranks[i] = (element)(key & ~sign) > (element)r.infinity ? (element)r.nan_rank : rank;                      \
    }                                                                                                            \
  }                                                                                                              \
  INLINE void fetch_##bits(const uint##bits##_t *row, const item *items, int64_t count, uint##bits##_t *out) {   \
    for (int64_t i = 0; i < count; i++) out[i] = row[items[i].place];                                            \
  }                                                                                                              \
  INLINE void send_##bits(const uint##bits##_t *in, const int64_t *places, int64_t count, uint##bits##_t *out) { \
    for (int64_t i = 0; i < count; i++) out[places[i]] = in[i];                                                  \
  }

DEFINE_ELEMENT_FUNCTIONS(8)
DEFINE_ELEMENT_FUNCTIONS(16)
DEFINE_ELEMENT_FUNCTIONS(32)
DEFINE_ELEMENT_FUNCTIONS(64)

#define CALL_BY_WIDTH(width_bytes, name, ...)    \
  ((width_bytes) == 4   ? name##_32(__VA_ARGS__) \
   : (width_bytes) == 8 ? name##_64(__VA_ARGS__) \
   : (width_bytes) == 2 ? name##_16(__VA_ARGS__) \
                        : name##_8(__VA_ARGS__))

INLINE const void *element_at(const void *elements, int width_bytes, int64_t position) {
  return (const char *)elements + position * width_bytes;
}

INLINE void rank_keys(const sort_form *form, const void *keys, int64_t first, int64_t count, uint64_t *restrict ranks) {
  CALL_BY_WIDTH(form->key_bytes, rank, form->ranking, element_at(keys, form->key_bytes, first), count, ranks);
}

/* Fills `out` from `first` on with the elements that the items name in the row at `start`. */
static void fetch(int width_bytes, const void *in, int64_t start, const item *items, int64_t count, void *out,
                  int64_t first) {
  void *to = (char *)out + first * width_bytes;
  CALL_BY_WIDTH(width_bytes, fetch, element_at(in, width_bytes, start), items, count, to);
}

static void send(int width_bytes, const void *in, int64_t first, const int64_t *places, int64_t count, void *out) {
  CALL_BY_WIDTH(width_bytes, send, element_at(in, width_bytes, first), places, count, out);
}

static void make_items(const sort_form *form, const void *keys, int64_t start, int64_t begin, int64_t count,
                       item *items) {
  uint64_t ranks[BLOCK];
  for (int64_t done = 0; done < count; done += BLOCK) {
    int64_t share = tn_min(BLOCK, count - done);
    rank_keys(form, keys, start + begin + done, share, ranks);
    for (int64_t i = 0; i < share; i++) items[done + i] = (item){ranks[i], (int32_t)(begin + done + i)};
  }
}

INLINE unsigned digit_of(uint64_t rank, int shift) { return (unsigned)(rank >> shift) % TN_DIGITS; }

/* Whole rows. */

/* A key's place is the number of keys that go before it, which takes no branch. A task has several rows. */
static void sort_short_rows(const tn_routine_call *call, int64_t task, void *scratch) {
  const sort_form *form = call->form;
  int64_t length = form->length, first = task * form->chunk, count = tn_min(form->chunk, form->elements - first);
  uint64_t *ranks = scratch;
  int64_t *places = (int64_t *)ranks + form->chunk + COUNTED_LANES;
  rank_keys(form, call->in[0], first, count, ranks);
  for (int64_t row = 0; row < count; row += length) {
    for (int64_t at = row; at < row + length; at += COUNTED_LANES) {
      const uint64_t *own = ranks + at;
      int64_t before[COUNTED_LANES] = {0};
      for (int64_t other = row; other < row + length; other++) {
        uint64_t rank = ranks[other];
        _Pragma("GCC unroll 1") for (int64_t i = 0; i < COUNTED_LANES; i++) before[i] +=
            (rank < own[i]) | ((rank == own[i]) & (other - at < i));
      }
      for (int64_t i = 0; i < COUNTED_LANES; i++) places[at + i] = first + row + before[i];
    }
  }
  send(form->key_bytes, call->in[0], first, places, count, call->out[0]);
  if (call->in[1]) send(form->payload_bytes, call->in[1], first, places, count, call->out[1]);
}

/* Returns whichever of the two arrays ends up sorted. */
static item *sort_by_digits(item *items, item *spare, int64_t count, int key_bytes) {
  for (int shift = 0; shift < 8 * key_bytes; shift += TN_DIGIT_BITS) {
    int32_t next[TN_DIGITS] = {0};
    for (int64_t i = 0; i < count; i++) next[digit_of(items[i].rank, shift)]++;
    if (next[digit_of(items[0].rank, shift)] == count) continue;
    for (int32_t digit = 0, sum = 0; digit < TN_DIGITS; digit++) {
      sum += next[digit];
      next[digit] = sum - next[digit];
    }
    for (int64_t i = 0; i < count; i++) spare[next[digit_of(items[i].rank, shift)]++] = items[i];
    item *sorted = spare;
    spare = items;
    items = sorted;
  }
  return items;
}

static void sort_row(const tn_routine_call *call, int64_t row, void *scratch) {
  const sort_form *form = call->form;
  int64_t length = form->length, start = row * length;
  item *items = scratch;
  make_items(form, call->in[0], start, 0, length, items);
  items = sort_by_digits(items, items + length, length, form->key_bytes);
  fetch(form->key_bytes, call->in[0], start, items, length, call->out[0], start);
  if (call->in[1]) fetch(form->payload_bytes, call->in[1], start, items, length, call->out[1], start);
}

/* Passes over long rows. */

typedef struct {
  int64_t number, row_start, begin, end; /* the last three among all keys */
  int64_t counts;                        /* where the row's counts start */
} chunk;

static chunk chunk_of(const sort_form *form, int64_t task) {
  int64_t row = task / form->parts, number = task % form->parts, start = row * form->length;
  return (chunk){number, start, start + number * form->chunk, start + tn_min((number + 1) * form->chunk, form->length),
                 row * TN_DIGITS * form->parts};
}

static void count_digits(const tn_routine_call *call, int64_t task, void *scratch) {
  const sort_form *form = call->form;
  chunk own = chunk_of(form, task);
  uint64_t *ranks = scratch;
  int32_t counts[TN_DIGITS] = {0};
  for (int64_t first = own.begin; first < own.end; first += BLOCK) {
    int64_t count = tn_min(BLOCK, own.end - first);
    rank_keys(form, call->in[0], first, count, ranks);
    for (int64_t i = 0; i < count; i++) counts[digit_of(ranks[i], form->shift)]++;
  }
  int32_t *out = (int32_t *)call->out[0] + own.counts + own.number;
  for (int64_t digit = 0; digit < TN_DIGITS; digit++) out[digit * form->parts] = counts[digit];
}

static void sort_by_digit(const tn_routine_call *call, int64_t task, void *scratch) {
  const sort_form *form = call->form;
  chunk own = chunk_of(form, task);
  uint64_t *ranks = scratch;
  int64_t next[TN_DIGITS], places[BLOCK];
  for (int64_t digit = 0, start = own.row_start; digit < TN_DIGITS; digit++) {
    const int32_t *sums = (const int32_t *)call->in[1] + own.counts + digit * form->parts;
    next[digit] = start + (own.number > 0 ? sums[own.number - 1] : 0);
    start += sums[form->parts - 1];
  }
  for (int64_t first = own.begin; first < own.end; first += BLOCK) {
    int64_t count = tn_min(BLOCK, own.end - first);
    rank_keys(form, call->in[0], first, count, ranks);
    for (int64_t i = 0; i < count; i++) places[i] = next[digit_of(ranks[i], form->shift)]++;
    send(form->key_bytes, call->in[0], first, places, count, call->out[0]);
    if (call->in[2]) send(form->payload_bytes, call->in[2], first, places, count, call->out[1]);
  }
}

/* Selection. */

INLINE bool precedes(item a, item b) { return (a.rank < b.rank) | ((a.rank == b.rank) & (a.place < b.place)); }

/* Puts `sinking` at or below `at` in a heap that has its last item on top. */
static void sink(item *heap, int64_t count, int64_t at, item sinking) {
  for (int64_t child; (child = 2 * at + 1) < count; at = child) {
    child += child + 1 < count && precedes(heap[child], heap[child + 1]);
    if (!precedes(sinking, heap[child])) break;
    heap[at] = heap[child];
  }
  heap[at] = sinking;
}

INLINE void offer_block(const tn_routine_call *call, int64_t start, int64_t first, int64_t count, item *heap) {
  const sort_form *form = call->form;
  uint64_t ranks[BLOCK], entrants = 0;
  rank_keys(form, call->in[0], start + first, count, ranks);
  for (uint64_t i = 0; i < (uint64_t)count; i++) entrants |= (uint64_t)(ranks[i] < heap[0].rank) << i;
  for (; entrants != 0; entrants &= entrants - 1) {
    int i = __builtin_ctzll(entrants);
    if (ranks[i] < heap[0].rank) sink(heap, form->k, 0, (item){ranks[i], (int32_t)(first + i)});
  }
}

static void select_first(const tn_routine_call *call, int64_t task, void *scratch) {
  const sort_form *form = call->form;
  int64_t k = form->k, part = task % form->parts, start = task / form->parts * form->length,
          share = form->length / form->parts;
  int64_t begin = part * share, end = part == form->parts - 1 ? form->length : begin + share, first = begin + k;
  item *heap = scratch;
  make_items(form, call->in[0], start, begin, k, heap);
  for (int64_t at = k / 2; at-- > 0;) sink(heap, k, at, heap[at]);
  for (; first + BLOCK <= end; first += BLOCK) offer_block(call, start, first, BLOCK, heap);
  offer_block(call, start, first, end - first, heap);
  for (int64_t last = k - 1; last > 0; last--) {
    item top = heap[0];
    sink(heap, last, 0, heap[last]);
    heap[last] = top;
  }
  fetch(form->key_bytes, call->in[0], start, heap, k, call->out[0], task * k);
  const int32_t *payloads = call->in[1];
  int32_t *places = (int32_t *)call->out[1] + task * k;
  for (int64_t i = 0; i < k; i++) places[i] = payloads ? payloads[start + heap[i].place] : heap[i].place;
}

/* Plans. */

static ranking ranking_of(tn_dtype dtype, int64_t order) {
  const tn_dtype_info *info = &tn_dtypes[dtype];
  uint64_t sign = (uint64_t)1 << (info->bits - 1), all = sign - 1 + sign, fall = order & TN_ORDER_FALLING ? all : 0;
  uint64_t flips = (info->classes == TN_CLASS_UNSIGNED ? 0 : sign) ^ fall;
  ranking r = {sign, flips, flips, sign ^ flips, all, all ^ fall};
  if (info->classes != TN_CLASS_FLOAT) return r;
  r.negative_flips = all ^ fall;
  r.sign_rank = order & TN_ORDER_ZEROS_TIE ? r.positive_flips : sign ^ r.negative_flips;
  if (order & TN_ORDER_NAN_LAST) r.infinity = (((uint64_t)1 << info->exponent_bits) - 1) << info->mantissa_bits;
  return r;
}

static tn_routine_plan plan(const tn_routine *routine, tn_arena *arena) {
  const tn_node *node = routine->node;
  tn_type keys = routine->operand_types[0];
  int64_t rows = keys.shape.at[0], length = keys.shape.at[1], elements = rows * length;
  sort_form *form = TN_NEW(arena, sort_form, 1);
  *form = (sort_form){.ranking = ranking_of(keys.dtype, tn_node_int(node, TN_ATTR_ORDER)),
                      .key_bytes = tn_dtype_bytes(keys.dtype),
                      .payload_bytes = tn_dtype_bytes(node->types[node->result_count - 1].dtype),
                      .shift = (int)tn_node_int(node, TN_ATTR_SHIFT),
                      .elements = elements,
                      .length = length,
                      .chunk = tn_node_int(node, TN_ATTR_CHUNK)};
  if (node->op == TN_OP_SORT_ROWS && length <= MOST_COUNTED) {
    form->chunk = COUNTED_CHUNK / length * length;
    return (tn_routine_plan){sort_short_rows, form, tn_ceil_div(elements, form->chunk),
                             2 * (form->chunk + COUNTED_LANES) * (int64_t)sizeof(int64_t), 4 * elements};
  }
  if (node->op == TN_OP_SORT_ROWS)
    return (tn_routine_plan){sort_row, form, rows, 2 * length * (int64_t)sizeof(item), 8 * elements};
  if (node->op == TN_OP_SELECT_FIRST) {
    form->parts = node->type.shape.at[1];
    form->k = node->type.shape.at[2];
    return (tn_routine_plan){select_first, form, rows * form->parts, form->k * (int64_t)sizeof(item),
                             elements / 4 + 64 * tn_type_elements(node->type)};
  }
  form->parts = tn_ceil_div(length, form->chunk);
  return (tn_routine_plan){node->op == TN_OP_COUNT_DIGITS ? count_digits : sort_by_digit, form, rows * form->parts,
                           BLOCK * sizeof(uint64_t), elements};
}

const tn_routine_planner TN_ISA_NAME(tn_sort_planner) = {plan};
