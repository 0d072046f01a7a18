/* A graph with what its caller must know about it. */
#ifndef TN_GRAPH_PROGRAM_H
#define TN_GRAPH_PROGRAM_H

#include "graph/tiling.h"

typedef struct {
  const char *name;
  const tn_graph *graph;
  const bool *donated;          /* for each parameter: the program may overwrite it */
  bool updates_in_place;        /* its results end in the memory of its donated parameters, one for one */
  const bool *is_on_host;       /* for each parameter, and then each result: its caller keeps it in the host's memory */
  const tn_sharding *shardings; /* likewise; NULL unless it has several partitions */
  tn_splits mesh_axes;          /* of the meshes that its shardings name */

  /* A test program's `check` ops. Each adds an i64 after the program's own results: how many elements fail it. */
  int check_count;
  const char *const *check_names; /* "LOCATION: OP" */
} tn_program;

#endif
