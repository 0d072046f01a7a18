/* Runs a chain whose middle is far larger than its ends, such as logits with their loss and its gradient, in slices
 * along a dimension that all its ops share. Only one slice of the middle then exists at a time.
 *
 * A chain starts from a huge dot. It has every op that reads or makes a value of that size next to it, and whatever
 * lies between those. Slicing costs a little time, so slices are large, unless the program has been found not to fit
 * its device. */
#include "base/numbers.h"
#include "graph/build.h"
#include "passes/passes.h"
#include "passes/split/blocks.h"

enum {
  MOST_SLICE_ELEMS = 1 << 28, /* on an H100, half as many cost a LoRA step a tenth of its speed */
  SLICES_IN_MEMORY = 64,      /* at a byte for each element */
  MOST_SLICES = 32,
  LEAST_SLICE_ROWS = 128, /* so that the dots stay matmuls */
  LEAST_SHRINKAGE = 4,    /* from the middle to an end */
};

enum { NO_DIM = -1 };

typedef struct {
  bool is_inside, is_end;
  tn_factors factors;
  int factor, dim; /* that it is sliced along, as an op and as a value */
  tn_id latest;    /* its slice in hand, or its total so far */
  tn_ids slices;
} link;

typedef struct {
  const tn_graph *old;
  tn_arena *scratch;
  const uint32_t *uses;
  link *links; /* by node */
  int64_t extent, slice_rows;
  tn_graph *graph;
  tn_id *new_ids;
} chain;

/* ---- Finding ---- */

static bool is_middle(const chain *c, tn_id value, int64_t elements) {
  const tn_node *node = tn_graph_node(c->old, value);
  return tn_type_elements(node->type) == elements && node->operand_count > 0;
}

static void find_core(const chain *c, tn_id dot) {
  int64_t elements = tn_elements_of(c->old, dot);
  c->links[dot].is_inside = true;
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (tn_id id = 0; id < c->old->nodes.count; id++) {
      const tn_node *node = tn_graph_node(c->old, id);
      for (int i = 0; c->uses[id] > 0 && i < node->operand_count; i++) {
        link *user = &c->links[id], *operand = &c->links[node->operands[i]];
        if (user->is_inside == operand->is_inside || !is_middle(c, node->operands[i], elements)) continue;
        has_grown = user->is_inside = operand->is_inside = true;
      }
    }
  }
}

/* Adds what lies between, and marks the ends. False if some op has no slices, or some end is not small. */
static bool close_chain(const chain *c, int64_t elements) {
  const tn_graph *old = c->old;
  bool *follows = TN_NEW(c->scratch, bool, old->nodes.count), is_sound = true;
  for (tn_id id = 0; id < old->nodes.count; id++) {
    const tn_node *node = tn_graph_node(old, id);
    follows[id] = c->links[id].is_inside;
    for (int i = 0; i < node->operand_count; i++) follows[id] |= follows[node->operands[i]];
  }
  for (uint32_t i = 0; i < old->results.count; i++) c->links[old->results.at[i]].is_end = true;
  for (tn_id id = old->nodes.count; id-- > 0;) {
    const tn_node *node = tn_graph_node(old, id);
    link *own = &c->links[id];
    for (int i = 0; c->uses[id] > 0 && i < node->operand_count; i++) {
      c->links[node->operands[i]].is_inside |= own->is_inside && follows[node->operands[i]];
      c->links[node->operands[i]].is_end |= !own->is_inside;
    }
    if (!own->is_inside) continue;
    is_sound &= tn_has_blocks(node) && !(own->is_end && tn_type_elements(node->type) > elements / LEAST_SHRINKAGE);
    own->factors = tn_find_factors(old, node, c->scratch);
  }
  return is_sound;
}

static link *link_of(const chain *c, tn_id id, int tensor) {
  const tn_node *node = tn_graph_node(c->old, id);
  return &c->links[tensor < node->operand_count ? node->operands[tensor] : id];
}

/* Passes the dimension between an op and one of its tensors. False if they disagree. Only a result may lack the op's
 * factor, and is then a total. */
static bool tie(const chain *c, tn_id id, int tensor, bool *has_changed) {
  link *op = &c->links[id], *value = link_of(c, id, tensor);
  if (!value->is_inside || (op->factor == TN_NO_FACTOR && value->dim == NO_DIM)) return true;
  const int *of_dims = op->factors.of_dims[tensor];
  if (op->factor == TN_NO_FACTOR) {
    op->factor = of_dims[value->dim];
    *has_changed = true;
    return op->factor != TN_NO_FACTOR && op->factors.extents.at[op->factor] == c->extent;
  }
  tn_ints shape = tn_shape_of(c->old, (tn_id)(value - c->links));
  int dim = shape.count - 1;
  while (dim >= 0 && of_dims[dim] != op->factor) dim--;
  if (dim == NO_DIM) return value == op && value->dim == NO_DIM;
  *has_changed |= value->dim == NO_DIM;
  if (value->dim == NO_DIM) value->dim = dim;
  return value->dim == dim && shape.at[dim] == c->extent;
}

static bool can_slice_along(chain *c, tn_id dot, int dim) {
  for (tn_id id = 0; id < c->old->nodes.count; id++) {
    c->links[id].factor = TN_NO_FACTOR;
    c->links[id].dim = id == dot ? dim : NO_DIM;
  }
  c->extent = tn_shape_of(c->old, dot).at[dim];
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (tn_id id = 0; id < c->old->nodes.count; id++) {
      for (int t = 0; t < c->links[id].factors.tensor_count; t++) {
        if (!tie(c, id, t, &has_changed)) return false;
      }
    }
  }
  bool can = true;
  for (tn_id id = 0; id < c->old->nodes.count; id++) {
    const link *own = &c->links[id];
    can &= !own->is_inside || own->factor != TN_NO_FACTOR;
    for (int t = 0; can && t < own->factors.tensor_count - 1;
         t++) { /* a reshape of an input may share only a major part */
      tn_ints shape = tn_shape_of(c->old, tn_graph_node(c->old, id)->operands[t]);
      for (int d = 0; d < shape.count; d++)
        can &= own->factors.of_dims[t][d] != own->factor || shape.at[d] == c->extent;
    }
  }
  return can;
}

static bool find_chain(chain *c, tn_id dot, int64_t slice_elems) {
  tn_ints shape = tn_shape_of(c->old, dot);
  c->links = TN_NEW(c->scratch, link, c->old->nodes.count);
  find_core(c, dot);
  if (!close_chain(c, tn_ints_product(shape))) return false;
  int64_t count = tn_min(tn_ceil_div(tn_ints_product(shape), slice_elems), MOST_SLICES);
  for (int dim = 0; dim < shape.count; dim++) {
    c->slice_rows = tn_round_up(tn_ceil_div(shape.at[dim], count), LEAST_SLICE_ROWS);
    if (shape.at[dim] >= 2 * LEAST_SLICE_ROWS && can_slice_along(c, dot, dim)) return true;
  }
  return false;
}

/* ---- Slicing ---- */

static tn_id copy(chain *c, tn_id value);

static tn_id take_slice(void *context, tn_id value, tn_box box) {
  chain *c = context;
  return c->links[value].is_inside ? c->links[value].latest : tn_slice_box(c->graph, copy(c, value), box);
}

static void add_slice(chain *c, int64_t start) {
  for (tn_id id = 0; id < c->old->nodes.count; id++) {
    link *own = &c->links[id];
    if (!own->is_inside) continue;
    tn_blocking blocking = {
        c->graph, c->old,     id, &own->factors, tn_ints_repeat(c->scratch, 0, (int)own->factors.extents.count),
        true,     take_slice, c};
    own->latest = tn_compute_part(&blocking, own->factor, start, tn_min(c->slice_rows, c->extent - start), own->latest);
    /* An end is stored at once, or its slice of the middle would have to wait for it. */
    if (own->is_end && own->dim != NO_DIM) TN_PUSH(c->scratch, own->slices, tn_copy(c->graph, own->latest));
  }
}

static void add_chain(chain *c) {
  for (int64_t start = 0; start < c->extent; start += c->slice_rows) add_slice(c, start);
  for (tn_id id = 0; id < c->old->nodes.count; id++) {
    const link *own = &c->links[id];
    if (!own->is_inside) continue;
    c->new_ids[id] = own->slices.count > 0 ? tn_concatenate(c->graph, own->slices.at, (int)own->slices.count, own->dim)
                                           : own->latest;
  }
}

static tn_id copy(chain *c, tn_id value) {
  if (c->new_ids[value] != TN_NO_ID) return c->new_ids[value];
  tn_id id = tn_graph_producer(c->old, value);
  if (c->links[id].is_inside) {
    add_chain(c);
    return c->new_ids[value];
  }
  tn_node node = *tn_graph_node(c->old, id);
  tn_id *operands = TN_NEW(c->scratch, tn_id, node.operand_count);
  for (int i = 0; i < node.operand_count; i++) operands[i] = copy(c, node.operands[i]);
  node.operands = operands;
  tn_graph_add_all(c->graph, &node, &c->new_ids[id]);
  return c->new_ids[value];
}

static const tn_graph *slice_chain(chain *c) {
  const tn_graph *old = c->old;
  c->graph = tn_graph_create(old->arena);
  c->new_ids = tn_ids_unset(c->scratch, old->nodes.count);
  for (uint32_t i = 0; i < old->parameters.count; i++)
    c->new_ids[old->parameters.at[i]] = tn_graph_add_parameter(c->graph, tn_type_of(old, old->parameters.at[i]));
  for (tn_id id = 0; id < old->nodes.count; id++) {
    if (c->uses[id] > 0) copy(c, id);
  }
  for (uint32_t i = 0; i < old->results.count; i++) tn_graph_add_result(c->graph, c->new_ids[old->results.at[i]]);
  return c->graph;
}

/* The chain's inputs are moved ahead of it, which effects would not allow. */
const tn_graph *tn_stream_chains(const tn_graph *graph, const tn_target *target) {
  int64_t slice_elems = target->max_fused_buffers > 0
                            ? tn_clamp(target->memory_bytes / SLICES_IN_MEMORY, 1, MOST_SLICE_ELEMS)
                            : MOST_SLICE_ELEMS;
  for (tn_id id = 0; id < graph->nodes.count && !graph->has_effect; id++) {
    if (tn_graph_node(graph, id)->op != TN_OP_DOT || tn_elements_of(graph, id) <= slice_elems + slice_elems / 2)
      continue;
    tn_arena *scratch = tn_arena_create_scratch(graph->arena);
    chain c = {graph, scratch, .uses = tn_graph_count_uses(graph, scratch)};
    if (c.uses[id] > 0 && find_chain(&c, id, slice_elems)) graph = slice_chain(&c);
    tn_arena_destroy(scratch);
  }
  return graph;
}
