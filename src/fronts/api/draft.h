/* The program for a request, while it is being built: an op's formula reads and writes whole tensors, and this turns
 * them into views of the flat parameters. Everything here may unwind through the graph's arena. */
#ifndef TN_FRONTS_API_DRAFT_H
#define TN_FRONTS_API_DRAFT_H

#include "fronts/api/request.h"
#include "graph/formula.h"

struct tn_draft {
  const tn_request *request;
  tn_graph *graph;
  tn_id updated[TN_MAX_OPERANDS]; /* by run */
  tn_id row_owners;               /* TN_NO_ID, or for each row of a ragged result the number of its group */
};

/* A tn_source's `build`, whose context is a sealed request. */
tn_program tn_draft_program(tn_arena *arena, const void *context);

_Noreturn void tn_draft_fail(const tn_draft *draft, const char *format, ...) TN_PRINTF(2);

static inline const tn_operand *tn_draft_operand(const tn_draft *draft, int operand) {
  return &draft->request->operands[operand];
}

static inline tn_ints tn_draft_shape(const tn_draft *draft, int operand) {
  return (tn_ints){tn_draft_operand(draft, operand)->shape, tn_draft_operand(draft, operand)->rank};
}

/* Fails unless the operand has this shape. */
void tn_draft_expect(const tn_draft *draft, int operand, tn_ints shape);

/* A term that is not there, and counts as zero: one that a factor dropped, or an operand that was not given. */
static inline value tn_draft_nothing(const tn_draft *draft) { return (value){draft->graph, TN_NO_ID}; }
static inline bool is_nothing(value x) { return x.id == TN_NO_ID; }

/* The operand's value, in its own element type. The second ignores the flags that concern triangles. */
value tn_draft_read(const tn_draft *draft, int operand);
value tn_draft_read_whole(const tn_draft *draft, int operand);

/* The same, broadcast as by NumPy. With `row_owners`, an operand of rank 3 has a row for each group. */
value tn_draft_read_as(const tn_draft *draft, int operand, tn_ints shape);

value tn_draft_numbers(const tn_draft *draft);

/* `x` has the operand's shape, or is nothing. */
void tn_draft_write(tn_draft *draft, int operand, value x);

/* These work in the request's wide type, on real or complex values of one shape. Only the last three take nothing. */
value tn_draft_widen(const tn_draft *draft, value x);
value tn_draft_multiply(const tn_draft *draft, value x, value y);
value tn_draft_add(const tn_draft *draft, value x, value y);
value tn_draft_scale(const tn_draft *draft, int factor, value x);
value tn_draft_scale_beta(const tn_draft *draft, int factor, value x); /* drops x wherever the factor is zero */

/* Between complex numbers and a last dimension that holds their two parts. Real ones are left as they are. */
value tn_draft_split_parts(value x);
value tn_draft_join_parts(value pairs);

/* One op of the table, with one result. */
value tn_draft_node(tn_op op, tn_type type, const value *operands, int operand_count, const tn_attr *attrs,
                    int attr_count);

#endif
