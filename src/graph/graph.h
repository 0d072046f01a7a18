/* The tensor IR.
 *
 * A graph is a closed region: parameters in, results out, and nodes in an order where operands come first. A value
 * is a node's id. An op with n results takes n ids in a row: its own, then a TN_OP_RESULT node for each further one.
 * Nodes are verified and interned as they are added, and never change; a pass writes a new graph (see rewrite.h).
 * A node with an effect is never interned and never dead, and such nodes run in the order of their ids.
 *
 * Everything lives in the graph's arena, and every function here may unwind through it. */
#ifndef TN_GRAPH_GRAPH_H
#define TN_GRAPH_GRAPH_H

#include "base/table.h"
#include "base/text.h"
#include "graph/type.h"

typedef enum {
  TN_ATTR_NONE,
#define TN_ATTR(id, name) TN_ATTR_##id,
#include "graph/attrs.def"
#undef TN_ATTR
  TN_ATTR_COUNT
} tn_attr_key;

extern const char *const tn_attr_names[TN_ATTR_COUNT];

/* Enumerators in attributes, numbered as in VHLO. */
typedef enum { TN_EQ, TN_NE, TN_GE, TN_GT, TN_LE, TN_LT } tn_direction;
enum { TN_COMPARE_DEFAULT = 0, TN_COMPARE_TOTAL_ORDER = 2 };

/* As on XLA's GPUs, tensor cores may round f32 operands to tf32 at any precision but the highest, and the sums of f8
 * only at the default. The first precision is our own, for a dot that rounds to tf32 on every device. */
enum { TN_PRECISION_TF32 = -1, TN_PRECISION_DEFAULT, TN_PRECISION_HIGH, TN_PRECISION_HIGHEST };
enum { TN_TF32_MANTISSA_BITS = 10 };

static inline bool tn_precision_allows_rounding(int64_t precision, tn_dtype operands) {
  return operands == TN_F32 ? precision != TN_PRECISION_HIGHEST : precision == TN_PRECISION_DEFAULT;
}

enum { TN_FFT_FORWARD, TN_FFT_INVERSE, TN_FFT_REAL_FORWARD, TN_FFT_REAL_INVERSE };
static inline bool tn_fft_is_real(int64_t kind) { return kind == TN_FFT_REAL_FORWARD || kind == TN_FFT_REAL_INVERSE; }
static inline bool tn_fft_is_inverse(int64_t kind) { return kind == TN_FFT_INVERSE || kind == TN_FFT_REAL_INVERSE; }

/* A row of the turns of a pass of an FFT, for each k below `span`, has a factor at k % TN_FINE_TURNS, and another at
 * TN_FINE_TURNS + k / TN_FINE_TURNS. */
enum { TN_FINE_TURNS = 256 };
static inline int64_t tn_count_turns(int64_t span) { return TN_FINE_TURNS + (span - 1) / TN_FINE_TURNS + 1; }

enum { TN_SOLVE_PLAIN = 1, TN_SOLVE_TRANSPOSED, TN_SOLVE_ADJOINT };
enum { TN_RNG_DEFAULT, TN_RNG_THREEFRY, TN_RNG_PHILOX };

/* How a routine orders keys: rising, and floats in their total order, but for these flags. */
enum { TN_ORDER_FALLING = 1, TN_ORDER_ZEROS_TIE = 2, TN_ORDER_NAN_LAST = 4 /* all tie, above infinity */ };
enum { TN_DIGIT_BITS = 8, TN_DIGITS = 1 << TN_DIGIT_BITS };

/* What one launch of an attention computes, and the sizes of its statistics and its ranges (kernel/attention.h). */
typedef enum {
  TN_ATTENTION_OUTPUT,
  TN_QUERY_GRADIENT,
  TN_KEY_GRADIENT,
  TN_VALUE_GRADIENT,
  TN_SCORE_GRADIENT,
  TN_KEY_VALUE_GRADIENT,
} tn_attention_result;
enum { TN_STATISTICS = 4, TN_RANGE_BOUNDS = 4, TN_RANGE_ROWS = 64 };

/* The keys' and the values' gradients have a row of sums for each key. */
static inline bool tn_attention_sums_over_queries(tn_attention_result result) {
  return result == TN_KEY_GRADIENT || result == TN_VALUE_GRADIENT || result == TN_KEY_VALUE_GRADIENT;
}

static inline bool tn_attention_sums_ds(tn_attention_result result) {
  return result != TN_ATTENTION_OUTPUT && result != TN_VALUE_GRADIENT;
}

/* What TN_OP_SCORES stands for. The third is what a dropout applies to: a weight, or a weight's gradient. */
enum { TN_HOOK_LOGIT, TN_HOOK_GRADIENT, TN_HOOK_UNDROPPED, TN_HOOK_IS_CLEAR, TN_HOOK_INPUTS };

typedef enum {
#define TN_OP(id, ...) TN_OP_##id,
#include "graph/ops.def"
#undef TN_OP
} tn_op;

enum {
  TN_ELEMENTWISE = 1,
  TN_COMMUTES = 2,
  TN_COSTLY = 4,    /* worth a trip through memory to compute only once */
  TN_VIEW = 8,      /* each element of the result is an element of an operand */
  TN_EXPANDED = 16, /* has no kernel of its own */
  TN_EFFECT = 32,   /* is seen outside the program */
  TN_ROUTINE = 64,  /* is one launch of hand-written code, on arrays in memory */
};

enum { TN_MAX_ATTRS = 17 };

typedef struct {
  const char *name;
  int operand_count, classes, traits;
  tn_attr_key attrs[TN_MAX_ATTRS + 1]; /* ends with TN_ATTR_NONE */
} tn_op_info;

extern const tn_op_info tn_ops[];
extern const int tn_op_count;

/* False if no op has this name. */
bool tn_op_find(const char *name, tn_op *out_op);

static inline bool tn_op_is(tn_op op, int traits) { return (tn_ops[op].traits & traits) != 0; }

typedef struct {
  tn_attr_key key;
  tn_ints value;
} tn_attr;

typedef struct tn_graph tn_graph;

/* The host's name for an op, such as JAX's "layer/dot_general", within that of the call which it was inlined from. */
typedef struct tn_scope {
  const char *name;
  const struct tn_scope *caller; /* or NULL */
} tn_scope;

typedef struct {
  tn_op op;
  int operand_count, attr_count, region_count, result_count;
  const tn_id *operands;
  const tn_attr *attrs;
  const tn_graph *const *regions;
  tn_type type;         /* of result 0 */
  const tn_type *types; /* of all results */
  const void *data;     /* a constant's elements as they lie in memory; just one if `is_splat` */
  bool is_splat;
  bool has_effect;       /* its op has one, or a node in its regions; the graph sets this */
  tn_id storage;         /* see tn_graph_storage; the graph sets this too */
  const char *location;  /* in the user's source, or NULL */
  const tn_scope *scope; /* or NULL */
} tn_node;

struct tn_graph {
  tn_arena *arena;
  TN_VEC(const tn_node *) nodes;
  tn_ids parameters, results;
  const char *location;  /* given to nodes as they are added; borrowed for the life of the graph */
  const tn_scope *scope; /* likewise */
  tn_table interned;
  struct {
    uint32_t count, interned_count;
  } shared; /* the first nodes, which are another graph's; they are interned only once a node is looked for */
  bool has_effect;
};

enum { TN_MAX_NODES = 1 << 24, TN_MAX_NESTING = 256 };

tn_graph *tn_graph_create(tn_arena *arena);
tn_id tn_graph_add_parameter(tn_graph *graph, tn_type type);
void tn_graph_add_result(tn_graph *graph, tn_id value);

/* Verifies `node`, and returns the id of an equal node or of a copy. Give either `type`, or `types` with
 * `result_count`. The regions, a large constant's data and the location are borrowed; the rest is copied. */
tn_id tn_graph_add(tn_graph *graph, const tn_node *node);

/* The id of a node that equals this one, which has a single result; or TN_NO_ID. */
tn_id tn_graph_find(tn_graph *graph, tn_node node);

/* Whether `graph` consists of the very first `count` nodes of `old`, and not of copies. */
static inline bool tn_graph_is_prefix(const tn_graph *graph, const tn_graph *old, uint32_t count) {
  return graph->nodes.at == old->nodes.at && graph->nodes.count == count;
}

/* Makes `graph`, which is empty or a prefix of `old`, the first `count` nodes of `old`, without copying any. */
void tn_graph_share_prefix(tn_graph *graph, const tn_graph *old, uint32_t count);

static inline const tn_node *tn_graph_node(const tn_graph *graph, tn_id id) { return graph->nodes.at[id]; }
static inline tn_type tn_type_of(const tn_graph *graph, tn_id id) { return graph->nodes.at[id]->type; }
static inline tn_dtype tn_dtype_of(const tn_graph *graph, tn_id id) { return graph->nodes.at[id]->type.dtype; }
static inline tn_ints tn_shape_of(const tn_graph *graph, tn_id id) { return graph->nodes.at[id]->type.shape; }
static inline int64_t tn_elements_of(const tn_graph *graph, tn_id id) {
  return tn_type_elements(tn_type_of(graph, id));
}

/* The op that `value` is a result of. */
static inline tn_id tn_graph_producer(const tn_graph *graph, tn_id value) {
  const tn_node *node = tn_graph_node(graph, value);
  return node->op == TN_OP_RESULT ? node->operands[0] : value;
}

/* The value whose memory holds this one: what lies under any reshapes and copies. */
static inline tn_id tn_graph_storage(const tn_graph *graph, tn_id value) { return graph->nodes.at[value]->storage; }

tn_ints tn_node_ints(const tn_node *node, tn_attr_key key);
int64_t tn_node_int(const tn_node *node, tn_attr_key key); /* 0 if it is missing */

/* Of a loop's operand: 1 or -1 for a scan's stack, and else 0. */
static inline int64_t tn_row_step(const tn_node *loop, int operand) {
  tn_ints steps = tn_node_ints(loop, TN_ATTR_ROW_STEPS);
  return operand < steps.count ? steps.at[operand] : 0;
}

/* The bits of a constant's element, whose type is not complex. */
uint64_t tn_constant_bits(const tn_node *constant, int64_t position);

/* Whether `value` is an integer constant with one number everywhere, and which. A u64 saturates. */
bool tn_graph_is_integer(const tn_graph *graph, tn_id value, int64_t *out_number);

/* Adds `node` with an attribute set or replaced. */
tn_id tn_graph_add_with(tn_graph *graph, const tn_node *node, tn_attr attr);

/* How often each node is an operand of a live node, or a result; an effect counts too. A dead node has 0. */
uint32_t *tn_graph_count_uses(const tn_graph *graph, tn_arena *arena);

/* Unwinds with "LOCATION: OP: MESSAGE". */
_Noreturn void tn_node_fail(const tn_graph *graph, const tn_node *node, tn_status status, const char *format, ...)
    TN_PRINTF(4);

/* verify.c: unwinds unless `node`, whose operands are in `graph` and whose `type` and `types` are both set, obeys
 * its op's rules. Nothing after this checks a shape or an attribute again. */
void tn_node_verify(const tn_graph *graph, const tn_node *node);

/* Takes the node's `types` as a guess, and returns them with whatever its op's rules determine put right. */
const tn_type *tn_node_infer(const tn_graph *graph, const tn_node *node);

/* print.c */
void tn_graph_print(const tn_graph *graph, tn_text *text);

#endif
