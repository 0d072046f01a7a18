/* Moves records to and from their fields. Blocks of 16 bytes from each of a few columns are transposed in registers,
 * and the last block of a record may overlap the one before. */
#include <string.h>

#include "base/numbers.h"
#include "cpu/records.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef uint8_t octets __attribute__((vector_size(32)));
typedef uint16_t shorts __attribute__((vector_size(32)));
typedef uint32_t words __attribute__((vector_size(32)));
typedef uint64_t line __attribute__((vector_size(32)));

#ifdef __clang__
#define SHUFFLE(type, x, y, ...) (line) __builtin_shufflevector((type)(x), (type)(y), __VA_ARGS__)
#else
#define SHUFFLE(type, x, y, ...) (line) __builtin_shuffle((type)(x), (type)(y), (type){__VA_ARGS__})
#endif

enum { HALF_BYTES = sizeof(line) / 2, MOST_SIDE = 16, FAR_BYTES = 2048 };

/* The first or the second quarters of each half, taken from x and y in turn. */
#define TURNS_1(n, i) i, (n) + (i)
#define TURNS_2(n, i) TURNS_1(n, i), TURNS_1(n, (i) + 1)
#define TURNS_4(n, i) TURNS_2(n, i), TURNS_2(n, (i) + 2)
#define TURNS_8(n, i) TURNS_4(n, i), TURNS_4(n, (i) + 4)
#define INTERLEAVE(type, quarter)                                                                                    \
  (is_second                                                                                                         \
       ? SHUFFLE(type, x, y, TURNS_##quarter(4 * (quarter), quarter), TURNS_##quarter(4 * (quarter), 3 * (quarter))) \
       : SHUFFLE(type, x, y, TURNS_##quarter(4 * (quarter), 0), TURNS_##quarter(4 * (quarter), 2 * (quarter))))

/* Each half of the lines is a square of its own. Rounds of interleaving the first lines with the last transpose it. */
INLINE void transpose_halves(line *lines, int64_t side) {
  UNROLL for (int round = 0; round < __builtin_ctzll((uint64_t)side); round++) {
    line mixed[MOST_SIDE];
    UNROLL for (int64_t i = 0; i < side; i++) {
      line x = lines[i / 2], y = lines[(side + i) / 2];
      bool is_second = i % 2;
      mixed[i] = side == 2   ? INTERLEAVE(line, 1)
                 : side == 4 ? INTERLEAVE(words, 2)
                 : side == 8 ? INTERLEAVE(shorts, 4)
                             : INTERLEAVE(octets, 8);
    }
    UNROLL for (int64_t i = 0; i < side; i++) lines[i] = mixed[i];
  }
}

INLINE void move(bool stores, void *near, void *far, int64_t size_bytes) {
  memcpy(stores ? far : near, stores ? near : far, (size_t)size_bytes);
}

INLINE void move_halves(bool stores, line *whole, char *low, char *high) {
#ifdef __AVX2__
  if (stores) _mm256_storeu2_m128i((__m128i *)high, (__m128i *)low, (__m256i)*whole);
  if (!stores) *whole = (line)_mm256_loadu2_m128i((__m128i *)high, (__m128i *)low);
#else
  move(stores, whole, low, HALF_BYTES);
  move(stores, (char *)whole + HALF_BYTES, high, HALF_BYTES);
#endif
}

/* All the fields of two squares' columns. */
INLINE void move_blocks(bool stores, const tn_record_move *m, int64_t col, int64_t element_bytes) {
  const int64_t side = HALF_BYTES / element_bytes, width = m->width, field_bytes = m->cols * element_bytes;
  char *records[2 * MOST_SIDE], *fields = m->fields + col * element_bytes;
  UNROLL for (int64_t i = 0; i < 2 * side; i++) records[i] = m->buffer + m->starts[col + i] * element_bytes;
  int64_t apart_bytes = records[1] - records[0];
  /* The processor does not follow short runs that lie far apart, so each asks for the one that the next strip uses. */
  for (int64_t i = 0; apart_bytes >= FAR_BYTES && records[2] - records[1] == apart_bytes && i < 2 * side; i++)
    tn_prefetch(records[i] + m->count * apart_bytes, width * element_bytes);
  for (int64_t next = 0; next < width; next += side) {
    int64_t field = tn_min(next, width - side), at = field * element_bytes;
    line lines[MOST_SIDE];
    UNROLL for (int64_t i = 0; i < side; i++) {
      if (stores) memcpy(&lines[i], fields + (field + i) * field_bytes, sizeof(line));
      if (!stores) move_halves(false, &lines[i], records[i] + at, records[side + i] + at);
    }
    transpose_halves(lines, side);
    UNROLL for (int64_t i = 0; i < side; i++) {
      if (stores) move_halves(true, &lines[i], records[i] + at, records[side + i] + at);
      if (!stores) memcpy(fields + (field + i) * field_bytes, &lines[i], sizeof(line));
    }
  }
}

INLINE void move_records(bool stores, tn_record_move m, int64_t element_bytes) {
  const int64_t side = HALF_BYTES / element_bytes;
  int64_t outside = 0, col = 0;
  for (int64_t i = 0; m.elements > 0 && i < m.count; i++) outside |= m.starts[i] | (m.elements - m.width - m.starts[i]);
  for (; m.width >= side && outside >= 0 && col + 2 * side <= m.count; col += 2 * side)
    move_blocks(stores, &m, col, element_bytes);
  for (int64_t field = 0; col < m.count && field < m.width; field++) {
    char *own = m.fields + field * m.cols * element_bytes;
    UNROLL for (int64_t i = col; i < m.count; i++) {
      int64_t at = m.starts[i] + field;
      if (outside < 0 && (at < 0 || at >= m.elements)) at = 0;
      move(stores, own + i * element_bytes, m.buffer + at * element_bytes, element_bytes);
    }
  }
}

#define DEFINE_MOVERS(bytes)                                                            \
  static void load_##bytes(const tn_record_move *m) { move_records(false, *m, bytes); } \
  static void store_##bytes(const tn_record_move *m) { move_records(true, *m, bytes); }
DEFINE_MOVERS(1)
DEFINE_MOVERS(2)
DEFINE_MOVERS(4)
DEFINE_MOVERS(8)

const tn_record_movers TN_ISA_NAME(tn_records_movers) = {
    {{load_1, load_2, load_4, load_8}, {store_1, store_2, store_4, store_8}}};
