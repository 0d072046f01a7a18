/* Propagation: from the few shardings that a program states, to a wish for every value.
 *
 * Wishes only guide the partitioner, which is right whatever they are. The exception is `is_local`. */
#ifndef TN_PASSES_PARTITION_PROPAGATE_H
#define TN_PASSES_PARTITION_PROPAGATE_H

#include "graph/program.h"
#include "passes/partition/factors.h"

typedef struct {
  tn_sharding sharding;
  bool is_local; /* each participant has a value of its own, as inside a shard_map, so it is never split */
} tn_wish;

/* The wishes of one region, at one place where it is used. All three lists are by node. */
typedef struct tn_wishes {
  tn_wish *of;
  tn_factors *factors;
  struct tn_wishes **regions; /* of loops and branches */
} tn_wishes;

/* `out_results` gets a wish for each of the program's results. */
tn_wishes tn_propagate(const tn_program *program, tn_arena *arena, const tn_wish **out_results);

#endif
