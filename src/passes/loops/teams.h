/* The cost model that says whether a loop should be resident, and who should then run it. */
#ifndef TN_PASSES_LOOPS_TEAMS_H
#define TN_PASSES_LOOPS_TEAMS_H

#include "kernel/resident.h"
#include "passes/loops/instances.h"

/* The graph holds just the loop, with a parameter for each of its operands. The scope is TN_SCOPE_NONE if the host had
 * better drive it. */
tn_team tn_choose_team(const tn_instances *loop, const tn_target *target, tn_arena *arena);

/* A graph of that form. */
const tn_graph *tn_isolate_loop(const tn_graph *graph, const tn_node *loop, tn_arena *arena);

/* Whether a team could run everything in the loop, and it is not too much for one kernel. */
bool tn_may_be_resident(const tn_node *loop, const tn_target *target, tn_arena *arena);

#endif
