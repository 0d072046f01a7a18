/* TN_OP_SCAN. A task walks one chunk of a row, or of up to TN_CPU_SCAN_COLUMNS columns side by side, or
 * several short rows. Sums and products
 * of f32 are carried in f64, so that a long one does not stall. */
#include <string.h>

#include "cpu/routines/routine.h"

/* A row is scanned in blocks, whose own running results do not wait for the blocks before them. */
enum { BLOCK = 8, LEAST_TASK_ELEMS = 1024 };

typedef struct {
  int64_t length, inner, chunk, chunks, strips;
  int64_t outer, task_rows;
  uint64_t identity_bits;
  bool is_reversed;
} scan_form;

/* Offsets and steps count elements. */
typedef struct {
  int64_t first, step, count, columns;
  int64_t carry; /* among the carries, or -1 for the chunk that is scanned first */
} walk;

static walk walk_of(const scan_form *form, int64_t task) {
  int64_t column = task % form->strips * TN_CPU_SCAN_COLUMNS, number = task / form->strips % form->chunks;
  int64_t outer = task / form->strips / form->chunks, direction = form->is_reversed ? -1 : 1;
  int64_t begin = number * form->chunk, count = tn_min(form->chunk, form->length - begin), before = number - direction;
  return (walk){
      .first = (outer * form->length + (form->is_reversed ? begin + count - 1 : begin)) * form->inner + column,
      .step = direction * form->inner,
      .count = count,
      .columns = tn_min(form->inner - column, TN_CPU_SCAN_COLUMNS),
      .carry = before < 0 || before == form->chunks ? -1 : (outer * form->chunks + before) * form->inner + column};
}

#define ADD(x, y) ((x) + (y))
#define MULTIPLY(x, y) ((x) * (y))
#define MAXIMUM(x, y) ((x) > (y) ? (x) : (y))
#define MINIMUM(x, y) ((x) < (y) ? (x) : (y))
#define FLOAT_MAXIMUM(x, y) ((x) != (x) ? (x) : MAXIMUM(x, y))
#define FLOAT_MINIMUM(x, y) ((x) != (x) ? (x) : MINIMUM(x, y))

/* NOLINTBEGIN(bugprone-macro-parentheses): some arguments are types */
#define DEFINE_SCAN(name, type, wide, combine)                                                                      \
  static inline void name##_row(const type *restrict in, type *restrict out, int64_t count, int64_t step,           \
                                wide carry) {                                                                       \
    int64_t done = 0;                                                                                               \
    for (; done + BLOCK <= count; done += BLOCK) {                                                                  \
      type before = (type)carry, own = in[done * step];                                                             \
      out[done * step] = combine(before, own);                                                                      \
      for (int64_t i = 1; i < BLOCK; i++) {                                                                         \
        own = combine(own, in[(done + i) * step]);                                                                  \
        out[(done + i) * step] = combine(before, own);                                                              \
      }                                                                                                             \
      carry = combine(carry, own);                                                                                  \
    }                                                                                                               \
    for (; done < count; done++) out[done * step] = (type)(carry = combine(carry, in[done * step]));                \
  }                                                                                                                 \
                                                                                                                    \
  static void name(const tn_routine_call *call, int64_t task, void *scratch) {                                      \
    const scan_form *form = call->form;                                                                             \
    walk w = walk_of(form, task * form->task_rows);                                                                 \
    const type *in = (const type *)call->in[0] + w.first, *carries = call->in[1];                                   \
    type *out = (type *)call->out[0] + w.first, identity;                                                           \
    memcpy(&identity, &form->identity_bits, sizeof identity);                                                       \
    wide *restrict totals = scratch;                                                                                \
    for (int64_t j = 0; j < w.columns; j++) totals[j] = w.carry < 0 ? identity : carries[w.carry + j];              \
    if (form->inner == 1) {                                                                                         \
      int64_t end = tn_min(form->task_rows, form->outer * form->chunks - task * form->task_rows) * form->length;    \
      for (int64_t at = 0; at < end; at += form->length) name##_row(in + at, out + at, w.count, w.step, totals[0]); \
      return;                                                                                                       \
    }                                                                                                               \
    for (int64_t i = 0; i < w.count; i++) {                                                                         \
      for (int64_t j = 0; j < w.columns; j++)                                                                       \
        out[i * w.step + j] = (type)(totals[j] = combine(totals[j], in[i * w.step + j]));                           \
    }                                                                                                               \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_SCAN(add_u32, uint32_t, uint32_t, ADD)
DEFINE_SCAN(add_u64, uint64_t, uint64_t, ADD)
DEFINE_SCAN(add_f32, float, double, ADD)
DEFINE_SCAN(add_f64, double, double, ADD)
DEFINE_SCAN(multiply_u32, uint32_t, uint32_t, MULTIPLY)
DEFINE_SCAN(multiply_u64, uint64_t, uint64_t, MULTIPLY)
DEFINE_SCAN(multiply_f32, float, double, MULTIPLY)
DEFINE_SCAN(multiply_f64, double, double, MULTIPLY)
DEFINE_SCAN(maximum_i32, int32_t, int32_t, MAXIMUM)
DEFINE_SCAN(maximum_i64, int64_t, int64_t, MAXIMUM)
DEFINE_SCAN(maximum_u32, uint32_t, uint32_t, MAXIMUM)
DEFINE_SCAN(maximum_u64, uint64_t, uint64_t, MAXIMUM)
DEFINE_SCAN(maximum_f32, float, float, FLOAT_MAXIMUM)
DEFINE_SCAN(maximum_f64, double, double, FLOAT_MAXIMUM)
DEFINE_SCAN(minimum_i32, int32_t, int32_t, MINIMUM)
DEFINE_SCAN(minimum_i64, int64_t, int64_t, MINIMUM)
DEFINE_SCAN(minimum_u32, uint32_t, uint32_t, MINIMUM)
DEFINE_SCAN(minimum_u64, uint64_t, uint64_t, MINIMUM)
DEFINE_SCAN(minimum_f32, float, float, FLOAT_MINIMUM)
DEFINE_SCAN(minimum_f64, double, double, FLOAT_MINIMUM)

/* Sums and products of integers are unsigned, so that they wrap. */
static const struct {
  tn_routine_task *add, *multiply, *maximum, *minimum;
} scans[TN_DTYPE_COUNT] = {
    [TN_I32] = {add_u32, multiply_u32, maximum_i32, minimum_i32},
    [TN_I64] = {add_u64, multiply_u64, maximum_i64, minimum_i64},
    [TN_U32] = {add_u32, multiply_u32, maximum_u32, minimum_u32},
    [TN_U64] = {add_u64, multiply_u64, maximum_u64, minimum_u64},
    [TN_F32] = {add_f32, multiply_f32, maximum_f32, minimum_f32},
    [TN_F64] = {add_f64, multiply_f64, maximum_f64, minimum_f64},
};

static tn_routine_task *find_scan(tn_op op, tn_dtype dtype) {
  if (op == TN_OP_ADD) return scans[dtype].add;
  if (op == TN_OP_MULTIPLY) return scans[dtype].multiply;
  return op == TN_OP_MAXIMUM ? scans[dtype].maximum : scans[dtype].minimum;
}

static tn_routine_plan plan(const tn_routine *routine, tn_arena *arena) {
  const tn_node *node = routine->node;
  const int64_t *extents = node->type.shape.at;
  int64_t chunk = tn_node_int(node, TN_ATTR_CHUNK);
  scan_form form = {.length = extents[1],
                    .inner = extents[2],
                    .chunk = chunk,
                    .chunks = tn_ceil_div(extents[1], chunk),
                    .strips = tn_ceil_div(extents[2], TN_CPU_SCAN_COLUMNS),
                    .outer = extents[0],
                    .task_rows = extents[2] == 1 && chunk >= extents[1] ? tn_ceil_div(LEAST_TASK_ELEMS, extents[1]) : 1,
                    .identity_bits = (uint64_t)tn_node_int(node, TN_ATTR_IDENTITY),
                    .is_reversed = tn_node_int(node, TN_ATTR_IS_REVERSED)};
  return (tn_routine_plan){.run = find_scan((tn_op)tn_node_int(node, TN_ATTR_COMBINER), node->type.dtype),
                           .form = TN_COPY(arena, scan_form, &form, 1),
                           .task_count = tn_ceil_div(extents[0], form.task_rows) * form.chunks * form.strips,
                           .scratch_bytes = TN_CPU_SCAN_COLUMNS * sizeof(double),
                           .cost_ns = tn_type_elements(node->type) / 2};
}

const tn_routine_planner TN_ISA_NAME(tn_scan_planner) = {plan};
