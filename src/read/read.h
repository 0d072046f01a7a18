/* StableHLO in, as text or bytecode; the tensor IR out. Calls are inlined and tuples flattened on the way. */
#ifndef TN_READ_READ_H
#define TN_READ_READ_H

#include "graph/program.h"

/* Unwinds through `arena` if the input is malformed or unsupported. `source_name` stands in front of the line and
 * column in messages about text. The program borrows nothing from `bytes`. */
tn_program tn_read_program(tn_arena *arena, const void *bytes, size_t size_bytes, const char *source_name);

/* The same for several participants. Otherwise a program that needs them is refused. */
tn_program tn_read_spread_program(tn_arena *arena, const void *bytes, size_t size_bytes, const char *source_name,
                                  tn_spread spread);

/* An op whose operands and regions are built already, as the C builder has it. Its values are positions in a list. */
typedef struct {
  const char *name;        /* bare, if it is StableHLO's */
  const char *attributes;  /* NULL, or a dictionary in MLIR's text, with its braces */
  tn_ids operands, passed; /* the second are what the regions of a branch take as their parameters */
  const tn_graph **regions;
  uint32_t region_count, result_count;
} tn_lone_op;

/* Adds it to `graph`, where `nodes` has the node of each value, and returns its results' nodes. `types` are guesses at
 * theirs. The graph borrows the regions, even if this unwinds. It needs little stack. */
const tn_id *tn_read_op(tn_graph *graph, tn_arena *scratch, const tn_id *nodes, const tn_lone_op *op,
                        const tn_type *types);

#endif
