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

/* The same, for a program whose ops may declare the wrong types for their results. Those of the graph are right. */
tn_program tn_read_guessed_program(tn_arena *arena, const void *bytes, size_t size_bytes, const char *source_name);

#endif
