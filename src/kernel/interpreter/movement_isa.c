/* The interpreter's loads, stores and shuffles. Each is written once for any element width, and inlined for each. */
#include <stdlib.h>
#include <string.h>

#include "kernel/interpreter/instruction.h"

#define GENERIC static inline __attribute__((always_inline)) void

typedef uint16_t __attribute__((may_alias)) bits16;
typedef uint32_t __attribute__((may_alias)) bits32;
typedef uint64_t __attribute__((may_alias)) bits64;

#ifdef __AVX512F__
enum { CHUNK_BYTES = 64 };
#else
enum { CHUNK_BYTES = 32 };
#endif
typedef uint64_t __attribute__((vector_size(CHUNK_BYTES), may_alias, aligned(1))) chunk;

static inline uint64_t get(const void *items, int64_t i, int width) {
  if (width == 1) return ((const uint8_t *)items)[i];
  if (width == 2) return ((const bits16 *)items)[i];
  return width == 4 ? ((const bits32 *)items)[i] : ((const bits64 *)items)[i];
}

GENERIC put(void *items, int64_t i, int width, uint64_t bits) {
  if (width == 1) ((uint8_t *)items)[i] = (uint8_t)bits;
  if (width == 2) ((bits16 *)items)[i] = (uint16_t)bits;
  if (width == 4) ((bits32 *)items)[i] = (uint32_t)bits;
  if (width == 8) ((bits64 *)items)[i] = bits;
}

GENERIC repeat(void *restrict out, int64_t count, int width, uint64_t bits) {
  for (int64_t i = 0; i < count; i++) put(out, i, width, bits);
}

/* Two moves of one size, which may overlap, cover any length up to twice that. */
GENERIC copy_bytes(char *restrict to, const char *restrict from, size_t size_bytes) {
  _Pragma("GCC unroll 3") for (size_t part = 8; part <= 32; part *= 2) {
    if (size_bytes < part || size_bytes > 2 * part) continue;
    memcpy(to, from, part);
    memcpy(to + size_bytes - part, from + size_bytes - part, part);
    return;
  }
  memcpy(to, from, size_bytes);
}

/* A constant stride lets the compiler shuffle whole vectors. */
GENERIC copy_every(int64_t stride, void *restrict to, const void *restrict from, int64_t count, int width) {
  for (int64_t i = 0; i < count; i++) put(to, i, width, get(from, i * stride, width));
}

GENERIC copy_strided(void *restrict to, int64_t to_stride, const void *restrict from, int64_t from_stride,
                     int64_t count, int width) {
  if (to_stride == 1 && from_stride == 1) {
    copy_bytes(to, from, (size_t)(count * width));
  } else if (to_stride == 1 && from_stride == 0) {
    repeat(to, count, width, get(from, 0, width));
  } else if (to_stride == 1 && from_stride == 2) {
    copy_every(2, to, from, count, width);
  } else if (to_stride == 1 && from_stride == 3) {
    copy_every(3, to, from, count, width);
  } else if (to_stride == 1 && from_stride == 4) {
    copy_every(4, to, from, count, width);
  } else {
    for (int64_t i = 0; i < count; i++) put(to, i * to_stride, width, get(from, i * from_stride, width));
  }
}

static inline int64_t index_at(const tn_instruction *instruction, const tn_frame *frame, int64_t lane) {
  return ((const int64_t *)tn_input(instruction, frame, 0))[lane * instruction->advances[0]];
}

static inline bool guard_at(const tn_instruction *instruction, const tn_frame *frame, int64_t lane) {
  return ((const uint8_t *)tn_input(instruction, frame, 2))[lane * instruction->advances[2]];
}

/* Where the rows of the tile start in the buffer. A loop holds a copy, since its stores might alias the frame. */
typedef struct {
  const int64_t *indices;
  int64_t advance, offset;
} row_starts;

static inline row_starts find_row_starts(const tn_instruction *instruction, const tn_frame *frame) {
  return (row_starts){tn_input(instruction, frame, 0), instruction->advances[0],
                      frame->first_col * instruction->stride_elems};
}

static inline int64_t start_of(row_starts starts, int64_t row) {
  return starts.indices[row * starts.advance] + starts.offset;
}

static inline int64_t row_start(const tn_instruction *instruction, const tn_frame *frame, int64_t row) {
  return start_of(find_row_starts(instruction, frame), row);
}

GENERIC fill(const tn_instruction *instruction, tn_frame *frame, int width) {
  repeat(tn_output(instruction, frame), TN_BLOCK_LANES, width, (uint64_t)instruction->number);
}

GENERIC spread_block(const tn_instruction *instruction, tn_frame *frame, int width) {
  repeat(tn_output(instruction, frame), TN_BLOCK_LANES, width, get(tn_input(instruction, frame, 0), 0, width));
}

/* A row is filled in whole chunks, and the next rows overwrite what goes past its end. This many leave room for that.
 */
static inline int64_t count_roomy_rows(const tn_frame *frame, int width) {
  int64_t row_bytes = frame->cols * width, excess_bytes = -row_bytes & (CHUNK_BYTES - 1), rows = frame->rows;
  for (; excess_bytes > 0 && rows > 0; rows--) excess_bytes -= row_bytes;
  return rows;
}

GENERIC repeat_in_chunks(char *restrict out, int64_t count, int width, uint64_t bits) {
  uint64_t word = bits * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * width)));
  for (int64_t done = 0; done < count * width; done += CHUNK_BYTES) *(chunk *)(out + done) = word + (chunk){0};
}

/* Repeats each row's value along it. */
GENERIC spread(const tn_instruction *instruction, tn_frame *frame, int width) {
  const void *values = tn_input(instruction, frame, 0);
  char *out = tn_output(instruction, frame);
  const int64_t rows = frame->rows, cols = frame->cols, roomy = count_roomy_rows(frame, width),
                advance = instruction->advances[0];
  for (int64_t r = 0; r < roomy; r++)
    repeat_in_chunks(out + r * cols * width, cols, width, get(values, r * advance, width));
  for (int64_t r = roomy; r < rows; r++) repeat(out + r * cols * width, cols, width, get(values, r * advance, width));
}

GENERIC move(const tn_instruction *instruction, tn_frame *frame, int width) {
  const void *from = tn_input(instruction, frame, 0);
  void *to = tn_output(instruction, frame);
  if (to != from) copy_strided(to, 1, from, instruction->advances[0], frame->lanes[instruction->shape], width);
}

static inline bool row_is_inside(const tn_instruction *instruction, const tn_frame *frame, int64_t start) {
  uint64_t last = (uint64_t)(start + (frame->cols - 1) * instruction->stride_elems),
           limit = (uint64_t)instruction->number;
  return (uint64_t)start < limit && last < limit;
}

/* The distance from each row's start to the next one's if it is even and all rows are inside the buffer; else 0. */
static int64_t find_row_stride(const tn_instruction *instruction, const tn_frame *frame) {
  int64_t first = row_start(instruction, frame, 0), last_row = frame->rows - 1;
  int64_t row_stride = last_row == 0 ? frame->cols : row_start(instruction, frame, 1) - first;
  bool is_even = true;
  for (int64_t r = 2; r <= last_row; r++)
    is_even &= row_start(instruction, frame, r) - row_start(instruction, frame, r - 1) == row_stride;
  bool is_inside = row_is_inside(instruction, frame, first) &&
                   row_is_inside(instruction, frame, row_start(instruction, frame, last_row));
  return is_even && is_inside ? row_stride : 0;
}

GENERIC load_ragged_row(const tn_instruction *instruction, const tn_frame *frame, const char *buffer, int64_t start,
                        char *out, int width) {
  int64_t stride = instruction->stride_elems, first = 0, end = frame->cols;
  while (first < end && (uint64_t)(start + first * stride) >= (uint64_t)instruction->number)
    put(out, first++, width, 0);
  while (first < end && (uint64_t)(start + (end - 1) * stride) >= (uint64_t)instruction->number)
    put(out, --end, width, 0);
  if (first < end)
    copy_strided(out + first * width, 1, buffer + (start + first * stride) * width, stride, end - first, width);
}

/* The processor does not follow short runs that lie far apart, so each asks for the one that the next tile will use. */
GENERIC prefetch_run(const char *at, int64_t size_bytes) {
  enum { MOST_BYTES = 512 };
  if (size_bytes >= TN_CACHE_LINE_BYTES && size_bytes <= MOST_BYTES) tn_prefetch(at, size_bytes);
}

enum { SQUARE_SIDE = 8, MOST_CACHED_BYTES = 256 << 10 };
typedef uint32_t eight_words __attribute__((vector_size(4 * SQUARE_SIDE)));

/* Three rounds of interleaving the first half of the lines with the second transpose a square. */
GENERIC transpose_words(char *to, int64_t to_stride_bytes, const char *from, int64_t from_stride_bytes) {
  eight_words lines[SQUARE_SIDE], mixed[SQUARE_SIDE];
  for (int i = 0; i < SQUARE_SIDE; i++) memcpy(&lines[i], from + i * from_stride_bytes, sizeof lines[i]);
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < SQUARE_SIDE / 2; i++) {
      eight_words a = lines[i], b = lines[i + SQUARE_SIDE / 2];
      mixed[2 * i] = (eight_words){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
      mixed[2 * i + 1] = (eight_words){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
    }
    for (int i = 0; i < SQUARE_SIDE; i++) lines[i] = mixed[i];
  }
  for (int i = 0; i < SQUARE_SIDE; i++) memcpy(to + i * to_stride_bytes, &lines[i], sizeof lines[i]);
}

/* Reads along memory, and scatters in the cache. */
GENERIC load_transposed(char *out, const char *from, int64_t rows, int64_t row_stride, int64_t cols, int64_t col_stride,
                        int width) {
  bool has_squares = width == 4 && row_stride == 1 && rows % SQUARE_SIDE == 0;
  int64_t c = 0;
  for (; has_squares && c + SQUARE_SIDE <= cols; c += SQUARE_SIDE) {
    for (int i = 0; i < SQUARE_SIDE; i++) prefetch_run(from + (cols + c + i) * col_stride * width, rows * width);
    for (int64_t r = 0; r < rows; r += SQUARE_SIDE) {
      transpose_words(out + (r * cols + c) * width, cols * width, from + (c * col_stride + r) * width,
                      col_stride * width);
    }
  }
  for (; c < cols; c++) copy_strided(out + c * width, cols, from + c * col_stride * width, row_stride, rows, width);
}

/* Returns how many rows it could take whole, with no more than a test of their bounds. */
static inline __attribute__((always_inline)) int64_t load_short_rows(const tn_instruction *instruction,
                                                                     const tn_frame *frame, const char *buffer,
                                                                     char *restrict out, int width) {
  const row_starts starts = find_row_starts(instruction, frame);
  const int64_t cols = frame->cols, stride = instruction->stride_elems, row_bytes = cols * width;
  const int64_t rows = stride > 1 ? frame->rows : count_roomy_rows(frame, width);
  const int64_t reach = stride == 1 ? tn_round_up(row_bytes, CHUNK_BYTES) / width : (cols - 1) * stride + 1;
  const uint64_t limit = (uint64_t)tn_max(instruction->number - reach + 1, 0);
  int64_t r = 0;
  for (; r < rows && (uint64_t)start_of(starts, r) < limit; r++, out += row_bytes) {
    const char *from = buffer + start_of(starts, r) * width;
    if (stride == 0) {
      repeat_in_chunks(out, cols, width, get(from, 0, width));
    } else if (stride == 1) {
      for (int64_t done = 0; done < row_bytes; done += CHUNK_BYTES)
        *(volatile chunk *)(out + done) = *(const chunk *)(from + done);
    } else {
      for (int64_t c = 0; c < cols; c++) put(out, c, width, get(from, c * stride, width));
    }
  }
  return r;
}

GENERIC load_rows(const tn_instruction *instruction, tn_frame *frame, int width) {
  char *buffer = frame->buffers[instruction->buffer];
  int64_t stride = instruction->stride_elems, row_stride = find_row_stride(instruction, frame);
  int64_t first = row_start(instruction, frame, 0), cols = frame->cols;
  bool is_dense = stride == 1 && row_stride == cols;
  if (is_dense && instruction->may_borrow &&
      first + tn_round_up(frame->rows * cols, TN_BLOCK_LANES) <= instruction->number) {
    frame->registers[instruction->out] = buffer + first * width;
    return;
  }
  char *out = tn_output(instruction, frame);
  if (is_dense) {
    memcpy(out, buffer + first * width, (size_t)(frame->rows * cols * width));
  } else if (frame->rows >= SQUARE_SIDE && cols >= SQUARE_SIDE && row_stride != 0 &&
             llabs(row_stride) < llabs(stride)) {
    load_transposed(out, buffer + first * width, frame->rows, row_stride, cols, stride, width);
  } else {
    const row_starts starts = find_row_starts(instruction, frame);
    const int64_t rows = frame->rows, last_start = instruction->number - cols;
    bool is_cached = instruction->number * width <= MOST_CACHED_BYTES;
    int64_t r = stride == 0 || (is_cached && (stride == 1 || (stride > 1 && (stride > 4 || cols < SQUARE_SIDE))))
                    ? load_short_rows(instruction, frame, buffer, out, width)
                    : 0;
    for (out += r * cols * width; r < rows; r++, out += cols * width) {
      int64_t start = start_of(starts, r);
      if (stride == 1) prefetch_run(buffer + (start + cols) * width, cols * width);
      if (stride == 1 && start >= 0 && start <= last_start) {
        copy_bytes(out, buffer + start * width, (size_t)(cols * width));
      } else {
        load_ragged_row(instruction, frame, buffer, start, out, width);
      }
    }
  }
}

GENERIC gather(const tn_instruction *instruction, tn_frame *frame, int width) {
  const void *buffer = frame->buffers[instruction->buffer];
  const uint64_t *indices = tn_input(instruction, frame, 0), limit = (uint64_t)instruction->number;
  const int64_t lanes = frame->lanes[instruction->shape], advance = instruction->advances[0];
  void *restrict out = tn_output(instruction, frame);
  for (int64_t i = 0; i < lanes; i++) {
    uint64_t index = indices[i * advance];
    put(out, i, width, get(buffer, index < limit ? (int64_t)index : 0, width));
  }
}

GENERIC load_sums(const tn_instruction *instruction, tn_frame *frame, int width) {
  const tn_tile_block *block = frame->block;
  const char *sums = (const char *)block->sums + (frame->first_col - block->first_col) * width;
  char *out = tn_output(instruction, frame);
  for (int64_t r = 0; r < frame->rows; r++) {
    int64_t row = frame->first_row - block->first_row + r;
    memcpy(out + r * frame->cols * width, sums + row * block->row_stride_elems * width, (size_t)(frame->cols * width));
  }
}

/* A store's inputs are the index, the value and the guard. */
GENERIC store_rows(const tn_instruction *instruction, tn_frame *frame, int width) {
  char *buffer = frame->buffers[instruction->buffer];
  const char *values = tn_input(instruction, frame, 1);
  const int64_t advance = instruction->advances[1], cols = frame->cols;
  const int64_t rows = frame->rows, stride = instruction->stride_elems;
  const row_starts starts = find_row_starts(instruction, frame);
  for (int64_t r = 0; r < rows; r++) {
    if (!guard_at(instruction, frame, r)) continue;
    char *to = buffer + start_of(starts, r) * width;
    if (stride == 1) prefetch_run(to + cols * width, cols * width);
    copy_strided(to, stride, values + r * cols * advance * width, advance, cols, width);
  }
}

GENERIC scatter(const tn_instruction *instruction, tn_frame *frame, int width) {
  void *buffer = frame->buffers[instruction->buffer];
  const void *values = tn_input(instruction, frame, 1);
  for (int64_t i = 0; i < frame->lanes[instruction->shape]; i++) {
    if (guard_at(instruction, frame, i))
      put(buffer, index_at(instruction, frame, i), width, get(values, i * instruction->advances[1], width));
  }
}

#define AT_WIDTH(name, width) \
  static void name##_##width(const tn_instruction *instruction, tn_frame *frame) { name(instruction, frame, width); }
#define DEFINE_WIDTHS(name) AT_WIDTH(name, 1) AT_WIDTH(name, 2) AT_WIDTH(name, 4) AT_WIDTH(name, 8)
#define WIDTHS(name) .name = {name##_1, name##_2, name##_4, name##_8}

DEFINE_WIDTHS(fill)
DEFINE_WIDTHS(spread_block)
DEFINE_WIDTHS(spread)
DEFINE_WIDTHS(move)
DEFINE_WIDTHS(load_rows)
DEFINE_WIDTHS(gather)
DEFINE_WIDTHS(load_sums)
DEFINE_WIDTHS(store_rows)
DEFINE_WIDTHS(scatter)

TN_LANEWISE(select_1, uint8_t, uint8_t, uint8_t, 3, x ? y : z)
TN_LANEWISE(select_2, uint16_t, uint8_t, uint16_t, 3, x ? y : z)
TN_LANEWISE(select_4, uint32_t, uint8_t, uint32_t, 3, x ? y : z)
TN_LANEWISE(select_8, uint64_t, uint8_t, uint64_t, 3, x ? y : z)

#define DEFINE_SCATTER_ADD(name, type)                                                    \
  static void name(const tn_instruction *instruction, tn_frame *frame) {                  \
    __typeof__(type) *buffer = frame->buffers[instruction->buffer];                       \
    const type *addends = tn_input(instruction, frame, 1);                                \
    for (int64_t i = 0; i < frame->lanes[instruction->shape]; i++) {                      \
      if (guard_at(instruction, frame, i))                                                \
        buffer[index_at(instruction, frame, i)] += addends[i * instruction->advances[1]]; \
    }                                                                                     \
  }

DEFINE_SCATTER_ADD(scatter_add_32, uint32_t)
DEFINE_SCATTER_ADD(scatter_add_64, uint64_t)
DEFINE_SCATTER_ADD(scatter_add_f32, float)
DEFINE_SCATTER_ADD(scatter_add_f64, double)

static void count_rows(const tn_instruction *instruction, tn_frame *frame) {
  int64_t *restrict out = tn_output(instruction, frame);
  for (int64_t r = 0, first = frame->first_row, rows = frame->rows; r < rows; r++) out[r] = first + r;
}

static void count_steps(const tn_instruction *instruction, tn_frame *frame) {
  *(int64_t *)tn_output(instruction, frame) = frame->step;
}

static void count_cols(const tn_instruction *instruction, tn_frame *frame) {
  int64_t *restrict out = tn_output(instruction, frame);
  const int64_t first = frame->first_col, rows = frame->rows, cols = frame->cols;
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < cols; c++) out[r * cols + c] = first + c;
  }
}

const tn_movement_primitives TN_ISA_NAME(tn_movement) = {
    WIDTHS(fill),
    WIDTHS(spread),
    WIDTHS(spread_block),
    WIDTHS(move),
    WIDTHS(select),
    WIDTHS(load_rows),
    WIDTHS(gather),
    WIDTHS(load_sums),
    WIDTHS(store_rows),
    WIDTHS(scatter),
    .scatter_add = {[TN_I32] = scatter_add_32,
                    [TN_U32] = scatter_add_32,
                    [TN_I64] = scatter_add_64,
                    [TN_U64] = scatter_add_64,
                    [TN_F32] = scatter_add_f32,
                    [TN_F64] = scatter_add_f64},
    .count = {count_rows, count_steps, count_cols},
};
