/* The kernel IR: what one launch computes, before any back end has scheduled it.
 *
 * A kernel visits every point of a few axes. It has no control flow, only interned scalar expressions, reductions
 * over the axes marked as reduced, and stores. An expression that needs a reduction's total belongs to a later phase
 * than that reduction; a store that does not depend on a reduced axis is made once for each row.
 *
 * Sizes are plain numbers here, so that the index algebra knows all there is to know. The printer turns them into
 * launch parameters, and kernels that differ only in size come out as the same source. */
#ifndef TN_KERNEL_IR_KERNEL_H
#define TN_KERNEL_IR_KERNEL_H

#include "base/table.h"
#include "base/text.h"
#include "graph/type.h"

typedef enum {
#define TN_EXPR(id, ...) TN_EXPR_##id,
#include "kernel/ir/exprs.def"
#undef TN_EXPR
} tn_expr_op;
enum { TN_EXPR_OP_COUNT = TN_EXPR_POWER + 1 };

enum { TN_INDEX = 1, TN_SUPPLIED = 2, TN_SYMMETRIC = 4, TN_PREDICATE = 8, TN_LIBRARY = 16 };

/* The `number` of a CONVERT to f32, where a CUDA kernel has a quicker way. Its operand is then an integer of at most
 * TN_MOST_SMALL in size, or holds the bits of an f8. */
enum { TN_FROM_SMALL = 1, TN_FROM_E4M3, TN_FROM_E5M2, TN_MOST_SMALL = 1 << 22 };

typedef struct {
  const char *name;
  int operand_count, traits;
  const char *c_operator;
} tn_expr_info;

extern const tn_expr_info tn_expr_ops[TN_EXPR_OP_COUNT];

static inline bool tn_expr_op_is(tn_expr_op op, int traits) { return (tn_expr_ops[op].traits & traits) != 0; }

typedef struct {
  int64_t factor;
  tn_id index;
} tn_term;

/* A GPU thread takes up to so many points of a reduction that differ only where its heaviest load does not, so what
 * they have in common is computed once. */
enum { TN_MOST_SHARING_POINTS = 8 };

typedef uint64_t tn_axis_set;
enum { TN_MAX_AXES = 64 };

typedef struct {
  tn_expr_op op;
  tn_dtype dtype; /* i64 for an index */
  tn_id operands[3];
  int term_count;
  const tn_term *terms; /* atoms, by ascending id */
  int64_t number;
  int64_t low, high; /* an index's bounds, inclusive */
  tn_axis_set axes;  /* those it varies along */
  int phase;         /* the first in which it can be computed */
} tn_expr;

typedef struct {
  int64_t extent;
  bool is_reduced;
} tn_axis;

typedef struct {
  tn_id value; /* in the graph */
  tn_dtype dtype;
  int64_t elements;
  const void *data; /* a constant's elements, if a load from a known place should become that element */
  bool is_written;
  bool is_stable;   /* nothing in the plan writes it */
  bool is_streamed; /* it is stable, and nothing reads an element again soon */
  bool is_aliased;  /* it shares its memory with another of the kernel's buffers, element for element */
} tn_kernel_buffer;

/* The reductions of one phase advance together, so `combined` may use the partial results of any of them. */
typedef struct {
  tn_id value, init, combined;
  int phase;
} tn_reduction;

typedef struct {
  uint32_t buffer;
  tn_id index, value;
  tn_id guard; /* the index is inside the buffer wherever this holds */
  bool is_per_row;
} tn_store;

typedef struct {
  tn_arena *arena;
  const char *name;
  TN_VEC(tn_axis) axes; /* outermost first */
  TN_VEC(tn_kernel_buffer) buffers;
  TN_VEC(tn_reduction) reductions;
  TN_VEC(tn_store) stores;
  bool stores_collide;   /* two points may store to one element, and each must see the other's result */
  TN_VEC(tn_expr) exprs; /* operands come first */
  tn_table interned;
} tn_kernel;

tn_kernel *tn_kernel_create(tn_arena *arena, const char *name);

/* The position of the buffer that holds a graph's value, which is added if it is new. */
uint32_t tn_kernel_use_buffer(tn_kernel *kernel, tn_id value, tn_type type);

/* How kernels hold an element: types that C lacks are their bits. */
tn_dtype tn_storage_dtype(tn_dtype dtype);

int64_t tn_kernel_points(const tn_kernel *kernel);
int64_t tn_kernel_count_points(const tn_kernel *kernel, tn_axis_set axes); /* along those alone */
tn_axis_set tn_kernel_reduced_axes(const tn_kernel *kernel);
int tn_kernel_store_phase(const tn_kernel *kernel, const tn_store *store);
int tn_kernel_last_phase(const tn_kernel *kernel);

/* Which expressions these need; and which the stores and reductions do. */
bool *tn_kernel_find_needed(const tn_kernel *kernel, const tn_ids *exprs, tn_arena *arena);
bool *tn_kernel_find_live(const tn_kernel *kernel, tn_arena *arena);

/* About how many instructions an expression takes, apart from its operands; and one point, which is never 0. Indices
 * count for nothing. */
int tn_expr_count_ops(const tn_expr *expr);
int64_t tn_kernel_count_ops(const tn_kernel *kernel, tn_arena *arena);

/* The loads and stores of one point, less the stores that a row makes once. */
int64_t tn_kernel_count_accesses(const tn_kernel *kernel, tn_arena *arena);

/* Which expressions these need, short of those that `is_known` marks. That may be NULL. */
bool *tn_kernel_find_missing(const tn_kernel *kernel, const tn_ids *exprs, const bool *is_known, tn_arena *arena);

/* Runs the statement after it with `r` as the number of each reduction in a phase. */
#define TN_FOR_REDUCTIONS(kernel, in_phase, r)              \
  for (uint32_t r = 0; r < (kernel)->reductions.count; r++) \
    if ((kernel)->reductions.at[r].phase == (in_phase))

/* A reduction's TOTAL, LEFT or RIGHT, or TN_NO_ID if nothing uses it. */
tn_id tn_reduction_find_supplied(const tn_kernel *kernel, tn_expr_op op, uint32_t reduction);

/* The op of a reduction that combines just its own two partial results, or TN_EXPR_CONSTANT. */
tn_expr_op tn_reduction_op(const tn_kernel *kernel, uint32_t reduction);

bool tn_kernel_reads_previous(const tn_kernel *kernel);

/* What a store adds to the element that it replaces, or TN_NO_ID if it does something else. */
tn_id tn_store_addend(const tn_kernel *kernel, const tn_store *store);

/* Stays readable, though the kernel grows. */
static inline const tn_expr *tn_expr_at(const tn_kernel *kernel, tn_id id) { return &kernel->exprs.at[id]; }
static inline tn_dtype tn_expr_dtype(const tn_kernel *kernel, tn_id id) { return kernel->exprs.at[id].dtype; }

/* An expression's operands and the atoms of its terms, as one list. */
static inline int tn_expr_child_count(const tn_expr *expr) {
  return tn_expr_ops[expr->op].operand_count + expr->term_count;
}
static inline tn_id tn_expr_child(const tn_expr *expr, int i) {
  return expr->term_count > 0 ? expr->terms[i].index : expr->operands[i];
}

/* Interns `expr` as it is, adding the axes and the phase of its children to its own. */
tn_id tn_expr_intern(tn_kernel *kernel, tn_expr expr);

/* TN_NO_ID unless it is interned already. */
tn_id tn_expr_find(const tn_kernel *kernel, tn_expr expr);

/* expr.c: values, folded where that is exact. */
tn_id tn_expr_make(tn_kernel *kernel, tn_expr expr);
tn_id tn_expr_bits(tn_kernel *kernel, tn_dtype dtype, uint64_t bits);
tn_id tn_expr_number(tn_kernel *kernel, tn_dtype dtype, double number);
tn_id tn_expr_unary(tn_kernel *kernel, tn_expr_op op, tn_id x);
tn_id tn_expr_binary(tn_kernel *kernel, tn_expr_op op, tn_id x, tn_id y);
tn_id tn_expr_with_bits(tn_kernel *kernel, tn_expr_op op, tn_id x, uint64_t bits);
tn_id tn_expr_with_number(tn_kernel *kernel, tn_expr_op op, tn_id x, double number);
tn_id tn_expr_select(tn_kernel *kernel, tn_id condition, tn_id x, tn_id y);
tn_id tn_expr_convert(tn_kernel *kernel, tn_id x, tn_dtype dtype);
tn_id tn_expr_bitcast(tn_kernel *kernel, tn_id x, tn_dtype dtype);
tn_id tn_expr_position(tn_kernel *kernel, tn_id index);
tn_id tn_expr_within(tn_kernel *kernel, tn_id index, int64_t limit);
tn_id tn_expr_load(tn_kernel *kernel, uint32_t buffer, tn_id index);
bool tn_expr_is_small(const tn_kernel *kernel, tn_id integer); /* it surely lies within TN_MOST_SMALL of 0 */
bool tn_expr_is_bits(const tn_kernel *kernel, tn_id id, uint64_t bits);

/* print.c */
void tn_kernel_print(const tn_kernel *kernel, tn_text *text);

/* verify.c: unwinds with TN_INTERNAL unless the kernel obeys the rules here and in exprs.def. */
void tn_kernel_verify(const tn_kernel *kernel);

#endif
