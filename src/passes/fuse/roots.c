/* Chooses the roots: the nodes that are computed once, in a place of their own, and not wherever they are used.
 *
 * Going from users to operands, each node collects the contexts in which it is asked for: a root, and the views on the
 * way from it. A node with one context is inlined. One with a few, or under a broadcast, is inlined only if it is
 * light, or cheaper to compute again than to store. Views are always inlined. The caps keep every kernel, and so the
 * work of lowering it, bounded. */
#include <math.h>

#include "base/numbers.h"
#include "kernel/lower/operands.h"
#include "kernel/lower/value.h"
#include "kernel/lower/view.h"
#include "kernel/routine.h"
#include "passes/fuse/fuse.h"
#include "passes/gemm/load_hooks.h"

enum {
  MOST_CONTEXTS = 16,
  MOST_EVALUATIONS = 8,
  MOST_INLINED_NODES = 384,
  MOST_STACKED_VIEWS = 32,
  MOST_SOURCES = 4,
  LEAST_TABLE_PICKS = 1 << 16,
  NEGLIGIBLE_RATIO = 8, /* an operand this many times smaller than its user is as good as free to read */

  /* Costs are about instructions for each element. */
  LIGHT_COST = 8,
  COSTLY_COST = 16,
  COARSE_COST = 6, /* of the same on a GPU, to 16 bits */
  GPU_COST_PER_BYTE = 3,
  ENDLESS = 1 << 20,

  MOST_SPLIT_K_PARTS = 16,
  MOST_SPLIT_K_CONTEXTS = 4,
  MOST_SPLIT_K_SUMS = 1 << 17,
};

typedef struct {
  tn_id root;
  uint32_t path; /* a hash of the views */
} context;

typedef struct {
  context contexts[MOST_CONTEXTS];
  int context_count;
  bool has_more, is_repeated;
  bool is_table;     /* a large gather picks its elements many times over */
  bool is_paid_for;  /* its only user is inlined, and cheap enough for that even with it */
  bool ends_split_k; /* it is, or follows, a small sum of parts that is not worth a GPU's launch */
  bool needs_scores; /* so it exists only inside an attention's hook */
  bool is_in_load_hook;
  int stacked_views;
  int64_t extra_copies;        /* of it in each context, from reductions that are unrolled on the way */
  int cost;                    /* of computing an element from its sources, or ENDLESS if those are too many */
  tn_id sources[MOST_SOURCES]; /* large values that are in memory anyway */
  int source_count;
  int inlined, frontier; /* of a root: the nodes taken in so far, and those asked for but not taken in */
} demand;

typedef struct {
  const tn_graph *graph;
  const tn_target *target;
  const uint32_t *uses;
  bool *is_root, *is_stack;
  demand *demands;
  int most_inputs;
  bool is_for_gpu;
} chooser;

int tn_most_buffers(const tn_target *target) {
  /* Half of the arguments are left for sizes, and OpenCL passes a buffer in 16 bytes. */
  return (int)tn_min(target->max_argument_bytes / 2 / 16, target->max_fused_buffers ? target->max_fused_buffers : 96);
}

tn_group_kind tn_root_kind(const tn_graph *graph, const tn_node *root) {
  if (tn_matrix_operand_count(root->op) > 0) return TN_GROUP_TEMPLATE;
  if (tn_op_is(root->op, TN_ROUTINE)) return TN_GROUP_ROUTINE;
  if (root->op == TN_OP_SCATTER) return TN_GROUP_UPDATE;
  /* An update of most of an array is as cheap to make anew, and then it fuses. */
  if (root->op == TN_OP_DYNAMIC_UPDATE && 2 * tn_elements_of(graph, root->operands[1]) <= tn_type_elements(root->type))
    return TN_GROUP_UPDATE;
  bool is_data = root->op == TN_OP_PARAMETER || root->op == TN_OP_PARTICIPANT || root->op == TN_OP_UNDEFINED ||
                 (root->op == TN_OP_CONSTANT && (!root->is_splat || tn_type_elements(root->type) == 0));
  bool is_control = root->op == TN_OP_WHILE || root->op == TN_OP_CASE || root->op == TN_OP_AFTER_ALL ||
                    root->op == TN_OP_RESIDENT || root->op == TN_OP_VOTE;
  bool is_transfer = root->op == TN_OP_FETCH || root->op == TN_OP_PUT;
  return is_data || is_control || is_transfer || root->has_effect ? TN_GROUP_OTHER : TN_GROUP_LOOP;
}

/* The parameter in whose memory a value could be made, or TN_NO_ID. */
static tn_id find_origin(const tn_graph *graph, tn_id value) {
  for (;;) {
    value = tn_graph_storage(graph, value);
    tn_id producer = tn_graph_producer(graph, value);
    const tn_node *node = tn_graph_node(graph, producer);
    if (node->op == TN_OP_PARAMETER) return (tn_id)tn_node_int(node, TN_ATTR_INDEX);
    int result = (int)(value - producer);
    int operand = node->op == TN_OP_CASE                  ? tn_find_case_source(node, result)
                  : tn_may_overwrite(graph, node, result) ? result
                                                          : -1;
    if (operand < 0) return TN_NO_ID;
    value = node->operands[operand];
  }
}

int tn_find_case_source(const tn_node *node, int result) {
  for (int r = 0; r < node->region_count; r++) {
    tn_id origin = find_origin(node->regions[r], node->regions[r]->results.at[result]);
    if (origin != TN_NO_ID) return (int)origin + 1;
  }
  return -1;
}

bool tn_may_overwrite(const tn_graph *graph, const tn_node *node, int operand) {
  if (tn_op_is(node->op, TN_ROUTINE)) return operand == 0 && tn_routine_updates(node);
  for (int i = 0; node->op == TN_OP_CASE && i < node->result_count; i++) {
    if (tn_type_equal(node->types[i], tn_type_of(graph, node->operands[operand])) &&
        tn_find_case_source(node, i) == operand)
      return true;
  }
  bool updates = node->op == TN_OP_WHILE || node->op == TN_OP_RESIDENT || tn_root_kind(graph, node) == TN_GROUP_UPDATE;
  return updates && operand < node->result_count;
}

bool tn_takes_piece(const tn_graph *graph, const tn_node *node) {
  bool takes_part = node->op == TN_OP_SLICE || node->op == TN_OP_DYNAMIC_SLICE || node->op == TN_OP_GATHER;
  return takes_part && 4 * tn_type_elements(node->type) <= tn_elements_of(graph, node->operands[0]);
}

static void keep_in_memory(chooser *c, tn_id value) { c->is_root[tn_graph_storage(c->graph, value)] = true; }

static bool has_many_parts(const tn_node *node) {
  return node->op == TN_OP_CONCATENATE && node->operand_count > TN_MOST_SELECTED_PARTS;
}

static void force_roots(chooser *c, bool fuses, tn_arena *scratch) {
  const tn_graph *graph = c->graph;
  bool *is_overwritten = TN_NEW(scratch, bool, graph->nodes.count);
  for (uint32_t i = 0; i < graph->results.count; i++) keep_in_memory(c, graph->results.at[i]);
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    if (c->uses[id] == 0) continue;
    tn_group_kind kind = tn_root_kind(graph, node);
    bool is_unfused = !fuses && !tn_view_is_static(node->op) && !node->is_splat;
    if (kind != TN_GROUP_LOOP || (node->op == TN_OP_REDUCE && tn_unrolled_length(graph, node) == 0) ||
        node->op == TN_OP_RESULT || node->op == TN_OP_COPY || has_many_parts(node) || is_unfused) {
      keep_in_memory(c, id);
    }
    for (int i = 0; i < node->operand_count; i++) {
      bool overwrites = tn_may_overwrite(graph, node, i);
      if (tn_reads_matrix(node, i)) keep_in_memory(c, tn_matrix_operand_base(graph, node, i));
      if (kind == TN_GROUP_OTHER || kind == TN_GROUP_ROUTINE || overwrites) keep_in_memory(c, node->operands[i]);
      if (overwrites && kind != TN_GROUP_ROUTINE) is_overwritten[tn_graph_storage(graph, node->operands[i])] = true;
    }
  }
  /* A small piece of an array that is updated in place is taken out, or a late use of it would force a whole copy. The
   * passes that update with routines make no late uses. */
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    c->is_root[id] |=
        c->uses[id] > 0 && tn_takes_piece(graph, node) && is_overwritten[tn_graph_storage(graph, node->operands[0])];
  }
}

static bool is_free(const chooser *c, tn_id id) {
  const tn_node *node = tn_graph_node(c->graph, id);
  return !c->is_root[id] && (node->op == TN_OP_CONSTANT || node->op == TN_OP_IOTA);
}

static int64_t read_bytes(const chooser *c, const demand *own) {
  int64_t size_bytes = 0;
  for (int i = 0; i < own->source_count; i++) size_bytes += tn_dtype_bytes(tn_dtype_of(c->graph, own->sources[i]));
  return size_bytes;
}

/* What a scalar reads does not count, since a launch of its own would cost far more. */
static bool is_light(const chooser *c, tn_id id) {
  const demand *own = &c->demands[id];
  return own->cost <= LIGHT_COST &&
         (read_bytes(c, own) <= tn_dtype_bytes(tn_dtype_of(c->graph, id)) || tn_elements_of(c->graph, id) == 1);
}

/* Whether a GPU would rather store its operand, which is smaller. */
static bool only_enlarges(const chooser *c, const tn_node *node) {
  return c->is_for_gpu && (node->op == TN_OP_CONVERT || node->op == TN_OP_PAD) &&
         tn_type_bytes(node->type) > tn_type_bytes(tn_type_of(c->graph, node->operands[0]));
}

static void add_source(demand *own, tn_id source) {
  if (tn_ids_find(&(tn_ids){own->sources, (uint32_t)own->source_count, 0}, source) != TN_NO_ID) return;
  if (own->source_count < MOST_SOURCES) {
    own->sources[own->source_count++] = source;
  } else {
    own->cost = ENDLESS;
  }
}

/* Adds what it takes to get `operand` for each element of `user`. */
static void weigh_operand(const chooser *c, tn_id user_id, tn_id operand) {
  const tn_node *user = tn_graph_node(c->graph, user_id);
  demand *own = &c->demands[user_id];
  tn_id base = operand;
  bool is_shared = c->uses[base] > 1 || (c->uses[user_id] > 1 && only_enlarges(c, user));
  while (!c->is_root[base] && tn_view_is_static(tn_graph_node(c->graph, base)->op)) {
    base = tn_graph_node(c->graph, base)->operands[0];
    is_shared |= c->uses[base] > 1;
  }
  if (is_free(c, base) || tn_elements_of(c->graph, base) <= tn_type_elements(user->type) / NEGLIGIBLE_RATIO) return;
  if (c->is_root[base] || (is_shared && !is_light(c, base))) {
    add_source(own, base);
    return;
  }
  const demand *part = &c->demands[base];
  own->ends_split_k |= part->ends_split_k && user->op != TN_OP_REDUCE;
  own->cost = (int)tn_min(own->cost + part->cost, ENDLESS);
  for (int i = 0; i < part->source_count; i++) add_source(own, part->sources[i]);
}

static int cost_of(const chooser *c, const tn_node *node) {
  if (node->op == TN_OP_REDUCE) return ENDLESS;
  if (!tn_op_is(node->op, TN_COSTLY)) return 1;
  return c->is_for_gpu && tn_dtype_bytes(node->type.dtype) <= 2 ? COARSE_COST : COSTLY_COST;
}

static bool ends_split_k(const chooser *c, const tn_node *node) {
  if (!c->is_for_gpu || node->op != TN_OP_REDUCE || tn_type_elements(node->type) > MOST_SPLIT_K_SUMS) return false;
  tn_op parts = tn_graph_node(c->graph, tn_view_base(c->graph, node->operands[0]))->op;
  return (parts == TN_OP_REDUCE || parts == TN_OP_MATMUL) && tn_unrolled_length(c->graph, node) <= MOST_SPLIT_K_PARTS;
}

static void weigh(chooser *c, tn_id id) {
  const tn_node *node = tn_graph_node(c->graph, id);
  demand *own = &c->demands[id];
  own->needs_scores = node->op == TN_OP_SCORES;
  for (int i = 0; !c->is_root[id] && i < node->operand_count; i++)
    own->needs_scores |= c->demands[node->operands[i]].needs_scores;
  if (tn_view_is_static(node->op)) {
    own->stacked_views = c->is_root[node->operands[0]] ? 1 : c->demands[node->operands[0]].stacked_views + 1;
    if (own->stacked_views > MOST_STACKED_VIEWS && node->op != TN_OP_RESHAPE) c->is_root[id] = true;
    return;
  }
  if (c->is_root[id]) return;
  own->cost = cost_of(c, node);
  own->ends_split_k = ends_split_k(c, node);
  for (int i = 0; i < node->operand_count; i++) {
    if (tn_ids_find(&(tn_ids){(tn_id *)node->operands, (uint32_t)i, 0}, node->operands[i]) == TN_NO_ID)
      weigh_operand(c, id, node->operands[i]);
  }
}

static void ask(chooser *c, tn_id id, context asker) {
  demand *own = &c->demands[id];
  if (is_free(c, id)) return;
  for (int i = 0; i < own->context_count; i++) {
    if (own->contexts[i].root == asker.root && own->contexts[i].path == asker.path) return;
  }
  c->demands[asker.root].frontier++;
  if (own->context_count < MOST_CONTEXTS) {
    own->contexts[own->context_count++] = asker;
  } else {
    own->has_more = true;
  }
}

static bool is_transparent(const tn_node *node) { return tn_view_is_static(node->op) || node->op == TN_OP_COPY; }

/* How many times over its contexts would compute it. One that takes a slice of it counts for less than one. */
static double count_evaluations(const chooser *c, tn_id id) {
  const demand *own = &c->demands[id];
  double count = 0, elements = (double)tn_max(tn_elements_of(c->graph, id), 1);
  for (const context *asker = own->contexts; asker < own->contexts + own->context_count; asker++)
    count += fmin((double)tn_root_points(c->graph, tn_graph_node(c->graph, asker->root)) / elements, 1);
  return own->has_more ? INFINITY : count;
}

/* A small part of a concatenation counts as repeated, but what it is sliced from may still outnumber every context. */
static bool is_multiplied(const chooser *c, tn_id id) {
  const demand *own = &c->demands[id];
  bool found = own->is_in_load_hook;
  for (const context *asker = own->contexts; asker < own->contexts + own->context_count; asker++) {
    const tn_node *root = tn_graph_node(c->graph, asker->root);
    found |=
        tn_root_kind(c->graph, root) != TN_GROUP_LOOP || tn_root_points(c->graph, root) > tn_elements_of(c->graph, id);
  }
  return own->is_repeated && found;
}

/* Whether a GPU computes it in each of its contexts sooner than it could store it once and load it in each. */
static bool is_worth_recomputing(const chooser *c, tn_id id) {
  const demand *own = &c->demands[id];
  tn_dtype dtype = tn_dtype_of(c->graph, id);
  if (!c->is_for_gpu || is_multiplied(c, id) || dtype == TN_F64) return false;
  if (read_bytes(c, own) > tn_dtype_bytes(dtype)) return false; /* which would then stay alive in its place */
  double count = count_evaluations(c, id), once = (double)(own->cost + GPU_COST_PER_BYTE * read_bytes(c, own));
  return own->cost < ENDLESS && (count - 1) * once <= (count + 1) * GPU_COST_PER_BYTE * tn_dtype_bytes(dtype);
}

/* What follows a matmul runs free in its epilogue, so there a tie goes to storing it. */
static bool suits_epilogue(const chooser *c, tn_id id) {
  const demand *own = &c->demands[id];
  return own->source_count == 1 && tn_matrix_operand_count(tn_graph_node(c->graph, own->sources[0])->op) > 0 &&
         read_bytes(c, own) >= tn_dtype_bytes(tn_dtype_of(c->graph, id));
}

/* A short reduction is unrolled into a user that sees it rearranged, and so could not share its kernel. */
static bool should_unroll(const chooser *c, tn_id id) {
  const demand *own = &c->demands[id];
  return (own->contexts[0].path != 0 || own->ends_split_k) &&
         (own->extra_copies + 1) * tn_unrolled_length(c->graph, tn_graph_node(c->graph, id)) <= TN_MOST_UNROLLED;
}

/* Whether a reduction reads it at its own points, and so could store it on the way. */
static bool is_reduced_in_place(const chooser *c, tn_id id) {
  const demand *own = &c->demands[id];
  bool found = false;
  for (const context *asker = own->contexts; asker < own->contexts + own->context_count; asker++)
    found |= asker->path == 0 && tn_graph_node(c->graph, asker->root)->op == TN_OP_REDUCE;
  return found;
}

static int count_unfree_operands(const chooser *c, const tn_node *node) {
  int count = 0;
  for (int i = 0; i < node->operand_count; i++) count += !is_free(c, node->operands[i]);
  return count;
}

static bool may_inline(const chooser *c, tn_id id) {
  const tn_node *node = tn_graph_node(c->graph, id);
  const demand *own = &c->demands[id];
  if (own->context_count == 0) return true; /* a view that only templates read through */
  if (is_transparent(node) || is_free(c, id) || own->needs_scores) return true;
  for (int i = 0; i < own->context_count; i++) {
    const demand *root = &c->demands[own->contexts[i].root];
    if (root->inlined >= MOST_INLINED_NODES || root->frontier + node->operand_count > c->most_inputs) return false;
  }
  if (only_enlarges(c, node) || (own->is_in_load_hook && !own->is_repeated && tn_is_compressed(c->graph, id)))
    return true;
  if (own->is_table && own->cost > 1) return false;
  bool has_many = count_evaluations(c, id) > MOST_EVALUATIONS;
  if ((own->is_repeated || has_many) && suits_epilogue(c, id)) return false;
  if (has_many) return count_unfree_operands(c, node) <= (node->operand_count == 1) && is_light(c, id);
  if (node->op == TN_OP_REDUCE && !should_unroll(c, id)) return false;
  return is_light(c, id) || own->is_paid_for || is_worth_recomputing(c, id) ||
         (own->context_count <= (own->ends_split_k && !is_reduced_in_place(c, id) ? MOST_SPLIT_K_CONTEXTS : 1) &&
          !own->is_repeated);
}

/* A root that a loop reads in place is better left to share that loop's kernel. */
static bool should_stack(const chooser *c, tn_id id) {
  const tn_node *node = tn_graph_node(c->graph, id);
  const demand *own = &c->demands[id];
  bool may_merge = false;
  for (const context *asker = own->contexts; asker < own->contexts + own->context_count; asker++)
    may_merge |= asker->path == 0 && tn_root_kind(c->graph, tn_graph_node(c->graph, asker->root)) == TN_GROUP_LOOP;
  return tn_view_has_equal_parts(c->graph, node) && (!may_merge || has_many_parts(node));
}

int64_t tn_root_points(const tn_graph *graph, const tn_node *node) {
  if (node->op == TN_OP_REDUCE) return tn_elements_of(graph, node->operands[0]);
  if (node->op == TN_OP_SCATTER) return tn_elements_of(graph, node->operands[node->operand_count - 1]);
  return tn_root_kind(graph, node) == TN_GROUP_UPDATE ? tn_elements_of(graph, node->operands[1])
                                                      : tn_type_elements(node->type);
}

/* How many times over a node may ask for its operand's elements before computing them again is too dear. */
static int64_t free_repeats(const chooser *c, tn_id id) {
  const demand *own = &c->demands[id];
  bool is_shared = c->is_for_gpu && own->context_count == 1 && tn_graph_node(c->graph, id)->op == TN_OP_BROADCAST &&
                   tn_graph_node(c->graph, own->contexts[0].root)->op == TN_OP_REDUCE;
  return is_shared ? TN_MOST_SHARING_POINTS : 2;
}

static void pass_on(chooser *c, tn_id id) {
  const tn_node *node = tn_graph_node(c->graph, id);
  demand *own = &c->demands[id];
  if (c->is_root[id]) {
    own->contexts[0] = (context){id, 0};
    own->context_count = 1;
    own->has_more = own->is_repeated = own->is_in_load_hook = own->is_table = false;
    own->extra_copies = 0;
  }
  int64_t copies = own->extra_copies + 1;
  if (node->op == TN_OP_REDUCE && !c->is_root[id]) copies *= tn_unrolled_length(c->graph, node);
  for (int i = 0; !c->is_root[id] && i < own->context_count; i++) {
    c->demands[own->contexts[i].root].inlined += (int)copies;
    c->demands[own->contexts[i].root].frontier--;
  }
  bool keeps_position =
      tn_op_is(node->op, TN_ELEMENTWISE) || node->op == TN_OP_RESHAPE || node->op == TN_OP_REDUCE || c->is_stack[id];
  /* A widening is light by its own width, but what would be stored in its place is its narrower operand. */
  bool pays = !c->is_root[id] && tn_op_is(node->op, TN_ELEMENTWISE) &&
              (own->is_paid_for || ((is_light(c, id) || (own->context_count > 1 && is_worth_recomputing(c, id))) &&
                                    !only_enlarges(c, node)));
  int64_t points = c->is_stack[id] ? tn_elements_of(c->graph, node->operands[0]) : tn_root_points(c->graph, node);
  for (int i = 0; i < node->operand_count; i++) {
    if (tn_reads_matrix(node, i)) continue;
    tn_id operand = c->is_stack[id] ? tn_stacked_value(c->graph, c->target, node->operands[i]) : node->operands[i];
    demand *asked = &c->demands[operand];
    bool is_load_hook = i < tn_matrix_operand_count(node->op);
    asked->is_in_load_hook |= own->is_in_load_hook || is_load_hook;
    asked->has_more |= own->has_more;
    asked->is_paid_for = pays && c->uses[operand] == 1;
    asked->extra_copies = tn_max(asked->extra_copies, copies - 1);
    asked->is_repeated |=
        own->is_repeated || (!is_load_hook && free_repeats(c, id) * tn_elements_of(c->graph, operand) < points);
    asked->is_table |= (own->is_table && tn_view_is_static(node->op)) ||
                       (node->op == TN_OP_GATHER && i == 0 && points >= LEAST_TABLE_PICKS &&
                        2 * tn_elements_of(c->graph, node->operands[0]) < points);
    for (int k = 0; k < own->context_count; k++) {
      context asker = own->contexts[k];
      if (!keeps_position) asker.path = (uint32_t)tn_hash_word(tn_hash_word(asker.path, id), (uint64_t)i);
      ask(c, operand, asker);
    }
  }
}

tn_root_set tn_choose_roots(const tn_graph *graph, const tn_target *target, bool fuses, tn_arena *arena) {
  tn_arena *scratch = tn_arena_create_scratch(arena);
  chooser c = {graph,
               target,
               tn_graph_count_uses(graph, scratch),
               TN_NEW(arena, bool, graph->nodes.count),
               TN_NEW(arena, bool, graph->nodes.count),
               TN_NEW(scratch, demand, graph->nodes.count),
               tn_most_buffers(target) - 1,
               target->dialect != TN_DIALECT_CPU};
  force_roots(&c, fuses, scratch);
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    if (c.uses[id] > 0) weigh(&c, id);
  }
  for (tn_id id = graph->nodes.count; id-- > 0;) {
    if (c.uses[id] == 0) continue;
    if (!c.is_root[id]) c.is_root[id] = !may_inline(&c, id);
    c.is_stack[id] = c.is_root[id] && should_stack(&c, id);
    pass_on(&c, id);
  }
  tn_arena_destroy(scratch);
  return (tn_root_set){graph, target, c.is_root, .is_stack = c.is_stack};
}
