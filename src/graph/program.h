/* A graph with what its caller must know about it. */
#ifndef TN_GRAPH_PROGRAM_H
#define TN_GRAPH_PROGRAM_H

#include "graph/tiling.h"

/* How its caller keeps a parameter or a result. */
typedef struct {
  tn_ints order;    /* of its dimensions in memory, the outermost first; empty for row-major */
  bool is_open;     /* the compiler may choose that */
  bool is_unpinned; /* in the host's memory, under PJRT's other name for that */
} tn_placement;

/* Two values of a graph that should lie alike. */
typedef struct {
  const tn_graph *graph;
  tn_id first, second;
} tn_likeness;

typedef TN_VEC(tn_likeness) tn_likenesses;

typedef struct {
  const char *name;
  const tn_graph *graph;
  const bool *donated;    /* for each parameter: the program may overwrite it */
  bool updates_in_place;  /* its results end in the memory of its donated parameters, one for one */
  const bool *is_on_host; /* for each parameter, and then each result: its caller keeps it in the host's memory */
  const tn_placement *placements; /* likewise; NULL if all are zero */
  const tn_sharding *shardings;   /* likewise; NULL unless it has several partitions */
  tn_splits mesh_axes;            /* of the meshes that its shardings name */
  tn_likenesses likenesses;       /* for the partitioner */

  /* A test program's `check` ops. Each adds an i64 after the program's own results: how many elements fail it. */
  int check_count;
  const char *const *check_names; /* "LOCATION: OP" */
} tn_program;

#endif
