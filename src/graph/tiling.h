/* How a tensor lies across the participants that run one program. Participant number `replica * partition_count +
 * partition` has one tile of it.
 *
 * There are no meshes or named axes here, only tables by participant, so every way of writing a sharding comes to the
 * same thing, whatever the order of its devices. */
#ifndef TN_GRAPH_TILING_H
#define TN_GRAPH_TILING_H

#include "graph/graph.h"

enum { TN_MAX_PARTICIPANTS = 4096 };

/* Deals the participants evenly among `count` parts. With one part, the table may be empty. */
typedef struct {
  int64_t count;
  tn_ints parts; /* by participant */
} tn_split;

#define TN_WHOLE ((tn_split){1, TN_NO_INTS})

static inline int64_t tn_split_part(tn_split split, int participant) {
  return split.count > 1 ? split.parts.at[participant] : 0;
}

/* The digit `participant / stride % count`. */
tn_split tn_split_digit(tn_arena *arena, int participant_count, int64_t stride, int64_t count);

/* Each part of `major` cut further by `minor`. It is even, and so a split, only if they are independent. */
tn_split tn_split_join(tn_arena *arena, tn_split major, tn_split minor);
bool tn_splits_are_independent(tn_split a, tn_split b);

/* Joins neighbouring parts until their number divides `extent`. */
tn_split tn_split_fit(tn_arena *arena, tn_split split, int64_t extent);

/* Whether `fine` only cuts the parts of `coarse` further, if at all. */
bool tn_split_refines(tn_split fine, tn_split coarse);
bool tn_split_equal(tn_split a, tn_split b);

typedef TN_VEC(tn_split) tn_splits;

/* As much of its major part as is a join of some of `axes`. */
tn_split tn_split_trim(tn_arena *arena, tn_split split, const tn_splits *axes);

/* Numbers the participants within each part, in order. On a mesh, that is the position along all the other axes. */
tn_split tn_split_complement(tn_arena *arena, tn_split split);

/* The splits are independent, and each count divides its dimension. */
typedef struct {
  int rank;
  const tn_split *dims;
  tn_split addends; /* the value is the sum of what its parts hold */
} tn_tiling;

tn_tiling tn_tiling_whole(tn_arena *arena, int rank);
tn_tiling tn_tiling_with(tn_arena *arena, tn_tiling tiling, int dim, tn_split split);
bool tn_tiling_equal(tn_tiling a, tn_tiling b);

/* Its dimensions' splits joined: the number of each participant's tile. */
tn_split tn_tiling_tiles(tn_arena *arena, tn_tiling tiling);

tn_ints tn_tiling_local_shape(tn_arena *arena, tn_tiling tiling, tn_ints global_shape);
tn_ints tn_tiling_global_shape(tn_arena *arena, tn_tiling tiling, tn_ints local_shape);

/* As an attribute, and back. The tiling borrows from the list. */
tn_ints tn_tiling_encode(tn_arena *arena, tn_tiling tiling);
tn_tiling tn_tiling_decode(tn_arena *arena, tn_ints list);

/* In XLA's notation, over the first `partition_count` participants: {devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}.
 */
const char *tn_tiling_string(tn_arena *arena, tn_tiling tiling, int partition_count);

/* What a program asks for: a tiling, of which the open dimensions may be cut further. */
typedef struct {
  tn_tiling tiling;
  uint64_t open_dims;
} tn_sharding;

tn_sharding tn_node_sharding(const tn_node *boundary, tn_arena *arena);

/* Over how many participants a program runs. Where it gives a parameter or a result no sharding, that lies whole,
 * unless the flags here let the partitioner choose. A single flag stands for all. */
typedef struct {
  int replica_count, partition_count;
  tn_ints open_parameters, open_results;
} tn_spread;

#define TN_ALONE ((tn_spread){.replica_count = 1, .partition_count = 1})

static inline int tn_spread_count(const tn_spread *spread) { return spread->replica_count * spread->partition_count; }

#endif
