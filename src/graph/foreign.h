/* A call of foreign code: what a custom call says about a target that Tenon does not know itself. The code is found by
 * name only when a plan is loaded (runtime/runner/foreign.h), so compiling still needs no device.
 *
 * The call's node has one as its `data`. The node's tensors are real and row-major, so each is the array that the code
 * sees, with its dimensions in the order of its layout and a complex number's parts as one more. Tokens are left out.
 */
#ifndef TN_GRAPH_FOREIGN_H
#define TN_GRAPH_FOREIGN_H

#include "graph/graph.h"

typedef enum { TN_FOREIGN_SCALAR, TN_FOREIGN_ARRAY, TN_FOREIGN_STRING, TN_FOREIGN_DICTIONARY } tn_foreign_kind;

typedef struct tn_foreign_attr {
  const char *name;
  tn_foreign_kind kind;
  tn_type type; /* of `data`: a scalar or a list. A string's is of bytes, and a dictionary has none. */
  const void *data;
  const struct tn_foreign_attr *fields; /* of a dictionary, sorted by name */
  int field_count;
} tn_foreign_attr;

typedef struct {
  tn_type type;  /* as the code sees it */
  tn_ints order; /* of its dimensions in memory, the outermost first */
  int alias;     /* of a result: the node's operand whose memory it starts as, or -1 */
} tn_foreign_array;

typedef struct {
  const char *target, *location;
  int api_version;               /* StableHLO's number for how an untyped function is called */
  tn_foreign_attr attrs, opaque; /* a dictionary for a typed function, and a string for an untyped one */
  int operand_count, result_count;
  const tn_foreign_array *arrays; /* the operands, and then the results */
} tn_foreign_call;

/* A copy of the node's call that borrows nothing. Its shapes are the node's, which partitioning may have cut. */
const tn_foreign_call *tn_foreign_call_copy(tn_arena *arena, const tn_graph *graph, const tn_node *node);

#endif
