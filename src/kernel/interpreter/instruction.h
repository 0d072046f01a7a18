/* The interpreter's instructions, and what its parts share. */
#ifndef TN_KERNEL_INTERPRETER_INSTRUCTION_H
#define TN_KERNEL_INTERPRETER_INSTRUCTION_H

#include "base/numbers.h"
#include "kernel/interpreter/interpreter.h"

/* Arithmetic runs on whole blocks, so registers are padded to them. The padding is garbage. */
enum { TN_BLOCK_LANES = 64 };

/* A register holds one value, one for each row of the tile, or the whole tile by rows. */
typedef enum { TN_SHAPE_ONE, TN_SHAPE_ROWS, TN_SHAPE_TILE } tn_shape;

typedef struct {
  char **registers; /* where each is now: in scratch, or in a buffer that a load did not need to copy */
  char *scratch;
  void *const *buffers;
  const tn_tile_grid *tiling;
  const tn_tile_block *block;
  int64_t first_row, first_col, step;
  int64_t rows, cols;
  int64_t lanes[3]; /* by shape */
} tn_frame;

typedef struct tn_instruction tn_instruction;
typedef void tn_primitive(const tn_instruction *instruction, tn_frame *frame);

struct tn_instruction {
  tn_primitive *run;
  tn_shape shape;
  uint32_t out, in[3];  /* TN_NO_ID if unused */
  int32_t advances[3];  /* 0 if that input is a single block of equal lanes, else 1 */
  int64_t home_bytes;   /* the place of `out` in scratch */
  int64_t number;       /* a constant's bits, a factor, a divisor, a limit or a buffer's length */
  int64_t stride_elems; /* of an access, from one column to the next */
  uint32_t buffer;
  bool may_borrow; /* a load may point into its buffer */
  void (*function)(void);
};

/* Section 0 runs once for each thread and the others for each tile; one that repeats runs for each part of the
 * reduced axis. */
typedef struct tn_section {
  uint32_t first, end;
  bool repeats;
} tn_section;

/* By the type of the operands. An entry that the kernel IR rules out is NULL. */
typedef struct {
  tn_primitive *apply[TN_EXPR_OP_COUNT][TN_DTYPE_COUNT];
  tn_primitive *convert[TN_DTYPE_COUNT][TN_DTYPE_COUNT]; /* from, to */
  tn_primitive *reduce_rows[TN_EXPR_OP_COUNT][TN_DTYPE_COUNT];
  tn_primitive *call_scalar[2][2], *call_vector[2][2]; /* is f64, is binary */
  tn_primitive *call_widened;                          /* a unary function of f64 vectors, on f32 */
  void (*vector_fmod[2])(void);                        /* is f64; what no library has */
  void (*vector_sin_f64)(void), (*vector_cos_f64)(void);
  tn_primitive *scale_add, *small_quotient, *small_residue;
} tn_arithmetic_primitives;

/* By the log2 of an element's bytes. */
typedef struct {
  tn_primitive *fill[4], *spread[4], *spread_block[4], *move[4], *select[4];
  tn_primitive *load_rows[4], *gather[4], *load_sums[4], *store_rows[4], *scatter[4];
  tn_primitive *scatter_add[TN_DTYPE_COUNT];
  tn_primitive *count[3]; /* the positions along each axis */
} tn_movement_primitives;

TN_ISA_DECLARE(tn_arithmetic_primitives, tn_arithmetic);
TN_ISA_DECLARE(tn_movement_primitives, tn_movement);

/* library.c: a maths function from SLEEF or libmvec, on the instruction set's widest vector, or else from libm.
 * Thread-safe. */
typedef struct {
  void (*function)(void);
  bool is_vector, is_widened;
} tn_library_function;

tn_library_function tn_library_find(tn_expr_op op, tn_dtype dtype, tn_isa isa);

/* Whether a tile's stores can be made a row at a time. */
bool tn_store_is_by_rows(const tn_kernel *kernel, const tn_store *store);

/* Whether an expression of a tiled kernel is a load that is the same for every row, and skips along the columns. */
bool tn_is_shared_gather(const tn_kernel *kernel, tn_id id);

/* For primitives. */
static inline void *tn_output(const tn_instruction *instruction, tn_frame *frame) {
  return frame->registers[instruction->out] = frame->scratch + instruction->home_bytes;
}

static inline const void *tn_input(const tn_instruction *instruction, const tn_frame *frame, int i) {
  return frame->registers[instruction->in[i]];
}

/* A primitive that sets each lane from the lanes x, y and z of its inputs. An absent input repeats the first. */
#define TN_LANEWISE(name, out_type, x_type, yz_type, count, expression)                              \
  static void name(const tn_instruction *instruction, tn_frame *frame) {                             \
    const x_type *xs = tn_input(instruction, frame, 0);                                              \
    const yz_type *ys = tn_input(instruction, frame, (count) > 1 ? 1 : 0);                           \
    const yz_type *zs = tn_input(instruction, frame, (count) > 2 ? 2 : 0);                           \
    __typeof__(out_type) *restrict out = tn_output(instruction, frame);                              \
    const int64_t number = instruction->number, lanes = frame->lanes[instruction->shape];            \
    const ptrdiff_t x_step = (ptrdiff_t)instruction->advances[0] * TN_BLOCK_LANES;                   \
    const ptrdiff_t y_step = (ptrdiff_t)instruction->advances[(count) > 1 ? 1 : 0] * TN_BLOCK_LANES; \
    const ptrdiff_t z_step = (ptrdiff_t)instruction->advances[(count) > 2 ? 2 : 0] * TN_BLOCK_LANES; \
    for (int64_t done = 0; done < lanes; done += TN_BLOCK_LANES) {                                   \
      TN_INDEPENDENT for (int i = 0; i < TN_BLOCK_LANES; i++) {                                      \
        const x_type x = xs[i];                                                                      \
        const yz_type y = ys[i], z = zs[i];                                                          \
        (void)y, (void)z, (void)number;                                                              \
        out[done + i] = (out_type)(expression);                                                      \
      }                                                                                              \
      xs += x_step, ys += y_step, zs += z_step;                                                      \
    }                                                                                                \
  }

#ifdef __clang__
#define TN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define TN_INDEPENDENT _Pragma("GCC ivdep")
#endif

#endif
