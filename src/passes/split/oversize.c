/* Runs a program whose arrays do not fit its device, a block at a time.
 *
 * A large value is never a kernel's buffer. One that is stored stays wherever it has spilled, and runs of its rows are
 * fetched from there or put there. Elementwise ops and views are not stored, but computed for each block that needs
 * them. An op with no blocks, such as a loop, still gets its operands whole. */
#include "base/numbers.h"
#include "graph/build.h"
#include "passes/loops/loops.h"
#include "passes/passes.h"
#include "passes/split/blocks.h"

enum {
  BLOCKS_IN_MEMORY = 8, /* the operands and the result of a kernel, with room to rearrange them */
  MOST_NODES = 1 << 18,
  MOST_BLOCKS = 512, /* of one value; a matmul has as many again for each */
};

typedef struct {
  tn_box box;
  tn_id block;
  int64_t round;
} known_block;

typedef struct {
  const tn_graph *old;
  tn_graph *graph;
  int64_t block_elems;
  tn_id *wholes;              /* by old value; TN_NO_ID until it is stored */
  TN_VEC(known_block) *known; /* likewise */
  int64_t round;              /* counts the blocks that were finished; no two share a fetch, which would stay alive */
} splitter;

static bool is_large(const splitter *s, tn_id value) { return tn_elements_of(s->old, value) > s->block_elems; }

static bool is_free(const tn_node *node) { return node->is_splat || node->op == TN_OP_IOTA; }
static bool is_cheap(const tn_node *node) { return is_free(node) || tn_op_is(node->op, TN_ELEMENTWISE | TN_VIEW); }

/* The longest run of memory that a block can be: part of one dimension, and all of those after it. */
static tn_ints block_shape(const splitter *s, tn_ints whole) {
  int64_t *shape = TN_NEW(s->graph->arena, int64_t, whole.count), room = s->block_elems;
  for (int dim = whole.count; dim-- > 0; room /= whole.at[dim])
    shape[dim] = room >= whole.at[dim] ? whole.at[dim] : tn_floor_power_of_two(room);
  return (tn_ints){shape, whole.count};
}

static int64_t offset_of(tn_ints whole, tn_ints starts) {
  int64_t offset_elems = 0;
  for (int dim = 0; dim < whole.count; dim++) offset_elems = offset_elems * whole.at[dim] + starts.at[dim];
  return offset_elems;
}

static tn_id add_transfer(const splitter *s, tn_op op, tn_type type, tn_ids operands, int64_t offset_elems) {
  const tn_attr attrs[] = {{TN_ATTR_STARTS, TN_INTS(offset_elems)}, {TN_ATTR_INDEX, TN_INTS(s->round)}};
  return tn_graph_add(s->graph, &(tn_node){.op = op,
                                           .type = type,
                                           .operands = operands.at,
                                           .operand_count = (int)operands.count,
                                           .attrs = attrs,
                                           .attr_count = 2});
}

static tn_id store(splitter *s, tn_id value);
static tn_id take(void *context, tn_id value, tn_box box);

/* Fetches the rows that the box lies in, in halves if they are too many. A small part of them is copied, so that they
 * can go. */
static tn_id fetch(splitter *s, tn_id value, tn_box box) {
  tn_arena *arena = s->graph->arena;
  tn_type type = tn_type_of(s->old, value);
  tn_id whole = store(s, value);
  if (tn_ints_equal(box.shape, type.shape)) return whole;
  int dim = 0;
  while (dim < type.shape.count - 1 && box.shape.at[dim] == 1) dim++;
  tn_ints inner = tn_ints_slice(type.shape, dim + 1, type.shape.count - dim - 1);
  tn_box rows = {tn_ints_join(arena, tn_ints_slice(box.starts, 0, dim + 1), tn_ints_repeat(arena, 0, inner.count)),
                 tn_ints_join(arena, tn_ints_slice(box.shape, 0, dim + 1), inner)};
  if (tn_ints_product(rows.shape) > s->block_elems) {
    int64_t half = box.shape.at[dim] / 2;
    tn_id halves[2];
    halves[0] = fetch(s, value, (tn_box){box.starts, tn_ints_with(arena, box.shape, dim, half)});
    halves[1] = fetch(s, value,
                      (tn_box){tn_ints_with(arena, box.starts, dim, box.starts.at[dim] + half),
                               tn_ints_with(arena, box.shape, dim, box.shape.at[dim] - half)});
    return tn_concatenate(s->graph, halves, 2, dim);
  }
  tn_id fetched = add_transfer(s, TN_OP_FETCH, (tn_type){type.dtype, rows.shape}, (tn_ids){&whole, 1, 1},
                               offset_of(type.shape, rows.starts));
  box.starts = tn_ints_join(arena, tn_ints_repeat(arena, 0, dim + 1), tn_ints_slice(box.starts, dim + 1, inner.count));
  tn_id part = tn_slice_box(s->graph, fetched, box);
  return 2 * tn_ints_product(box.shape) <= tn_ints_product(rows.shape) ? tn_copy(s->graph, part) : part;
}

static tn_id compute_concatenate(splitter *s, const tn_node *node, tn_box box) {
  tn_arena *arena = s->graph->arena;
  int dim = (int)tn_node_int(node, TN_ATTR_DIM);
  tn_ids parts = {0};
  for (int64_t i = 0, first = 0, end; i < node->operand_count; i++, first = end) {
    end = first + tn_shape_of(s->old, node->operands[i]).at[dim];
    int64_t start = tn_max(box.starts.at[dim], first), limit = tn_min(box.starts.at[dim] + box.shape.at[dim], end);
    if (start >= limit) continue;
    tn_id part = take(s, node->operands[i],
                      (tn_box){tn_ints_with(arena, box.starts, dim, start - first),
                               tn_ints_with(arena, box.shape, dim, limit - start)});
    TN_PUSH(arena, parts, part);
  }
  return tn_concatenate(s->graph, parts.at, (int)parts.count, dim);
}

/* By factor: the least that any large operand's blocks have of it. */
static tn_ints choose_steps(const splitter *s, const tn_node *node, const tn_factors *factors) {
  int64_t *steps = TN_NEW(s->graph->arena, int64_t, factors->extents.count);
  for (int i = 0; i < node->operand_count; i++) {
    tn_ints whole = tn_shape_of(s->old, node->operands[i]),
            block = is_large(s, node->operands[i]) ? block_shape(s, whole) : whole;
    for (int dim = 0; dim < whole.count; dim++) {
      int factor = factors->of_dims[i][dim];
      if (factor != TN_NO_FACTOR && block.at[dim] < whole.at[dim])
        steps[factor] = steps[factor] > 0 ? tn_min(steps[factor], block.at[dim]) : block.at[dim];
    }
  }
  return (tn_ints){steps, (int)factors->extents.count};
}

/* TN_NO_ID if the op has no such block. */
static tn_id compute(splitter *s, tn_id id, tn_box box) {
  const tn_node *node = tn_graph_node(s->old, id);
  if (s->graph->nodes.count > MOST_NODES) return TN_NO_ID;
  if (is_free(node)) return tn_slice_box(s->graph, tn_graph_add(s->graph, node), box);
  if (node->op == TN_OP_CONCATENATE) return compute_concatenate(s, node, box);
  if (node->op == TN_OP_RESHAPE || !tn_has_blocks(node)) return TN_NO_ID;
  tn_factors factors = tn_find_factors(s->old, node, s->graph->arena);
  for (int dim = 0; dim < box.shape.count; dim++) {
    if (node->op != TN_OP_SLICE && box.shape.at[dim] < node->type.shape.at[dim] &&
        factors.of_dims[node->operand_count][dim] == TN_NO_FACTOR)
      return TN_NO_ID;
  }
  tn_blocking blocking = {s->graph, s->old, id, &factors, choose_steps(s, node, &factors), true, take, s};
  return tn_compute_box(&blocking, box);
}

static tn_id take(void *context, tn_id value, tn_box box) {
  splitter *s = context;
  if (!is_large(s, value)) return tn_slice_box(s->graph, s->wholes[value], box);
  for (uint32_t i = s->known[value].count; i-- > 0 && s->known[value].at[i].round == s->round;) {
    const known_block *known = &s->known[value].at[i];
    if (tn_ints_equal(known->box.starts, box.starts) && tn_ints_equal(known->box.shape, box.shape)) return known->block;
  }
  tn_id block =
      is_cheap(tn_graph_node(s->old, value)) && s->wholes[value] == TN_NO_ID ? compute(s, value, box) : TN_NO_ID;
  if (block == TN_NO_ID) block = fetch(s, value, box);
  TN_PUSH(s->graph->arena, s->known[value], {box, block, s->round});
  return block;
}

/* TN_NO_ID if the op has no blocks. A value that is stored already is copied. */
static tn_id put_blocks(splitter *s, tn_id value) {
  tn_type type = tn_type_of(s->old, value);
  tn_ints shape = block_shape(s, type.shape);
  tn_box box = tn_whole_box(s->graph->arena, shape);
  tn_id operands[2] = {tn_undefined(s->graph, type)};
  do {
    s->round++;
    operands[1] = s->wholes[value] != TN_NO_ID ? take(s, value, box) : compute(s, value, box);
    if (operands[1] == TN_NO_ID) return TN_NO_ID;
    operands[0] = add_transfer(s, TN_OP_PUT, type, (tn_ids){operands, 2, 2}, offset_of(type.shape, box.starts));
  } while (tn_advance_box(s->graph->arena, type.shape, shape, &box));
  s->round++;
  return operands[0];
}

static void add_whole(splitter *s, tn_id id) {
  tn_node node = *tn_graph_node(s->old, id);
  tn_id *operands = TN_NEW(s->graph->arena, tn_id, node.operand_count);
  for (int i = 0; i < node.operand_count; i++) operands[i] = store(s, node.operands[i]);
  node.operands = operands;
  tn_graph_add_all(s->graph, &node, &s->wholes[id]);
}

static tn_id store(splitter *s, tn_id value) {
  if (s->wholes[value] == TN_NO_ID) s->wholes[value] = put_blocks(s, value);
  if (s->wholes[value] == TN_NO_ID) add_whole(s, value);
  return s->wholes[value];
}

/* Large elementwise ops and views wait until something asks for them. */
static void visit(splitter *s, tn_id id) {
  const tn_node *node = tn_graph_node(s->old, id);
  bool reads_large = false;
  for (int i = 0; i < node->operand_count; i++) reads_large |= is_large(s, node->operands[i]);
  s->graph->location = node->location;
  s->graph->scope = node->scope;
  if (is_large(s, id)) {
    if (!is_cheap(node)) store(s, id);
    return;
  }
  s->round++;
  if (reads_large) s->wholes[id] = compute(s, id, tn_whole_box(s->graph->arena, node->type.shape));
  if (s->wholes[id] == TN_NO_ID) add_whole(s, id);
}

/* A large result needs memory of its own, and no copy of the whole would fit. */
static tn_id store_result(splitter *s, tn_id value) {
  tn_id whole = store(s, value), storage = tn_graph_storage(s->graph, whole);
  const tn_node *node = tn_graph_node(s->graph, storage);
  bool is_own = node->operand_count > 0;
  for (uint32_t i = 0; i < s->graph->results.count; i++)
    is_own &= tn_graph_storage(s->graph, s->graph->results.at[i]) != storage;
  return is_large(s, value) && !is_own ? put_blocks(s, value) : whole;
}

const tn_graph *tn_split_oversize(const tn_graph *old, const tn_target *target) {
  tn_arena *arena = old->arena;
  const uint32_t *uses = tn_graph_count_uses(old, arena);
  int64_t widest_bytes = 4, most_elements = 0; /* sums are at least that wide */
  for (tn_id id = 0; id < old->nodes.count; id++) {
    if (uses[id] == 0) continue;
    most_elements = tn_max(most_elements, tn_elements_of(old, id));
    if (tn_type_bytes(tn_type_of(old, id)) > target->memory_bytes / BLOCKS_IN_MEMORY)
      widest_bytes = tn_max(widest_bytes, tn_dtype_bytes(tn_dtype_of(old, id)));
  }
  splitter s = {old, tn_graph_create(arena),
                tn_min(target->memory_bytes / BLOCKS_IN_MEMORY, target->max_region_bytes / 2) / widest_bytes,
                .wholes = tn_ids_unset(arena, old->nodes.count)};
  if (most_elements / MOST_BLOCKS >= s.block_elems) return old;
  s.known = tn_arena_alloc(arena, old->nodes.count, sizeof *s.known);
  for (uint32_t i = 0; i < old->parameters.count; i++)
    s.wholes[old->parameters.at[i]] = tn_graph_add_parameter(s.graph, tn_type_of(old, old->parameters.at[i]));
  for (tn_id id = 0; id < old->nodes.count; id++) {
    if (uses[id] > 0 && s.wholes[id] == TN_NO_ID) visit(&s, id);
  }
  for (uint32_t i = 0; i < old->results.count; i++) tn_graph_add_result(s.graph, store_result(&s, old->results.at[i]));
  return s.graph;
}
