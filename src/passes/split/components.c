/* Splits large arrays into their components along short dimensions, such as coordinates, colours or the directions of
 * a lattice.
 *
 * Fusion needs ops of one shape, so a chain that reduces such a dimension and broadcasts it again is several kernels,
 * which store what lies between them. In components it is elementwise, and a thread does all the work of one site.
 *
 * The factors of each op (passes/partition/factors.h) tie dimensions into classes. A class is split if that saves a
 * stored value somewhere, and if no op needs it whole in a way that would cost one. What is split is also put together
 * again for whoever needs that. */
#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/view.h"
#include "passes/passes.h"
#include "passes/split/blocks.h"

enum {
  MOST_EXTENT = 20,
  MOST_COMPONENTS = 64,    /* of one op */
  MOST_CLASS_NODES = 1024, /* once it is split; more would not be one kernel */
  MOST_SHORT_FACTORS = 6,
  LEAST_SITES = 1 << 14,
};

/* A dimension of a value, as a member of a class. The facts are those of the class, and are kept at its root. */
typedef struct {
  uint32_t parent;
  bool has_arithmetic, is_wanted, is_barred;
  int64_t node_count;
} member;

typedef struct {
  const tn_graph *old;
  tn_arena *scratch;
  const uint32_t *uses;
  uint32_t *first_members; /* by value */
  member *members;
  tn_factors *factors;      /* by node; none unless it can be split */
  const tn_id **components; /* by node, in row-major order; NULL unless it has been */
} splitter;

/* ---- Classes ---- */

static tn_id tensor_of(const tn_graph *graph, tn_id id, int tensor) {
  const tn_node *node = tn_graph_node(graph, id);
  return tensor < node->operand_count ? node->operands[tensor] : id;
}

static bool is_short(int64_t extent) { return extent > 1 && extent <= MOST_EXTENT; }

static bool is_large(const tn_graph *graph, tn_id value) {
  const tn_node *node = tn_graph_node(graph, value);
  return tn_type_elements(node->type) >= LEAST_SITES && !node->is_splat && node->op != TN_OP_IOTA;
}

static member *class_of(const splitter *s, tn_id value, int dim) {
  member *own = &s->members[s->first_members[value] + (uint32_t)dim];
  for (member *parent; (parent = &s->members[own->parent]) != own; own = parent) own->parent = parent->parent;
  return own;
}

static void unite(member *kept, member *other) {
  if (kept == other) return;
  other->parent = kept->parent;
  kept->has_arithmetic |= other->has_arithmetic;
  kept->is_wanted |= other->is_wanted;
  kept->is_barred |= other->is_barred;
  kept->node_count += other->node_count;
}

static int64_t count_most_elements(const splitter *s, tn_id id) {
  int64_t most = 0;
  for (int t = 0; t < s->factors[id].tensor_count; t++)
    most = tn_max(most, tn_elements_of(s->old, tensor_of(s->old, id, t)));
  return most;
}

/* One that is far smaller than the op's largest costs little to store, to slice or to join. */
static bool matters(const splitter *s, tn_id id, tn_id value) {
  return is_large(s->old, value) && tn_elements_of(s->old, value) >= count_most_elements(s, id) / MOST_COMPONENTS;
}

/* The class of a factor's dimensions in the tensors that matter, which this unites; NULL if it has none. */
static member *class_of_factor(const splitter *s, tn_id id, int factor) {
  const tn_factors *factors = &s->factors[id];
  member *found = NULL;
  for (int t = 0; t < factors->tensor_count; t++) {
    tn_id value = tensor_of(s->old, id, t);
    for (int dim = 0; matters(s, id, value) && dim < tn_shape_of(s->old, value).count; dim++) {
      if (factors->of_dims[t][dim] != factor) continue;
      if (!found) found = class_of(s, value, dim);
      unite(found, class_of(s, value, dim));
      found->is_barred |= tn_shape_of(s->old, value).at[dim] != factors->extents.at[factor];
    }
  }
  return found;
}

static void bar(const splitter *s, tn_id value) {
  for (int dim = 0; dim < tn_shape_of(s->old, value).count; dim++) class_of(s, value, dim)->is_barred = true;
}

/* One whose K is short, and so is one of its sides. */
static bool is_short_dot(const tn_graph *graph, const tn_node *dot) {
  tn_dot_form form = tn_dot_form_of(dot);
  tn_ints left = tn_shape_of(graph, dot->operands[0]);
  int64_t k = tn_ints_product(tn_ints_pick(graph->arena, left, form.lhs_contracted)),
          batches = tn_ints_product(tn_ints_pick(graph->arena, left, form.lhs_batch));
  int64_t fewer = tn_min(tn_elements_of(graph, dot->operands[0]), tn_elements_of(graph, dot->operands[1]));
  return k <= MOST_EXTENT && fewer / MOST_EXTENT <= batches * k && form.precision != TN_PRECISION_TF32 &&
         tn_dtype_is(dot->type.dtype, TN_CLASS_FLOAT);
}

/* A matmul would lose its epilogue. A kernel that took in a whole value would compute all its parts for each element.
 */
static void bar_around(const splitter *s, tn_id id) {
  const tn_node *node = tn_graph_node(s->old, id);
  bool is_template = node->op == TN_OP_DOT || node->op == TN_OP_RAGGED_DOT || node->op == TN_OP_ATTENTION ||
                     node->op == TN_OP_ATTENTION_GRADIENT || node->op == TN_OP_SCORES;
  if (is_template || node->op == TN_OP_WINDOWS) bar(s, id);
  bool stores_operands =
      node->op == TN_OP_WHILE || node->op == TN_OP_CASE || node->op == TN_OP_RESIDENT || tn_op_is(node->op, TN_ROUTINE);
  for (int i = 0; !stores_operands && i < node->operand_count; i++) bar(s, node->operands[i]);
}

/* A mask that comes from positions alone is never stored. */
static bool is_computed(const tn_graph *graph, tn_id value) {
  const tn_node *node = tn_graph_node(graph, tn_view_base(graph, value));
  bool has_data = false;
  for (int i = 0; i < node->operand_count; i++) {
    const tn_node *source = tn_graph_node(graph, tn_view_base(graph, node->operands[i]));
    has_data |= source->op != TN_OP_IOTA && !source->is_splat;
  }
  return has_data && is_large(graph, value) && (tn_op_is(node->op, TN_ELEMENTWISE) || node->op == TN_OP_REDUCE);
}

static bool has_factor(const splitter *s, tn_id id, int tensor, int factor) {
  bool found = false;
  for (int dim = 0; dim < tn_shape_of(s->old, tensor_of(s->old, id, tensor)).count; dim++)
    found |= s->factors[id].of_dims[tensor][dim] == factor;
  return found;
}

/* Whether the op repeats a computed value along the factor, or reduces one along it. */
static bool wants_split(const splitter *s, tn_id id, int factor) {
  const tn_node *node = tn_graph_node(s->old, id);
  bool is_wanted = false;
  for (int i = 0;
       (node->op == TN_OP_BROADCAST || node->op == TN_OP_REDUCE || node->op == TN_OP_DOT) && i < node->operand_count;
       i++) {
    is_wanted |= is_computed(s->old, node->operands[i]) && matters(s, id, node->operands[i]) &&
                 has_factor(s, id, i, factor) != has_factor(s, id, node->operand_count, factor);
  }
  return is_wanted;
}

static void classify(splitter *s, tn_id id) {
  const tn_node *node = tn_graph_node(s->old, id);
  bool has_large = is_large(s->old, id);
  for (int i = 0; i < node->operand_count; i++) has_large |= is_large(s->old, node->operands[i]);
  if (!has_large) return;
  if (!tn_has_blocks(node) || node->op == TN_OP_COPY || (node->op == TN_OP_DOT && !is_short_dot(s->old, node))) {
    bar_around(s, id);
    return;
  }
  const tn_factors *factors = &s->factors[id];
  s->factors[id] = tn_find_factors(s->old, node, s->scratch);
  for (int f = 0; f < (int)factors->extents.count; f++) {
    member *class = class_of_factor(s, id, f);
    if (!class) continue;
    class->is_barred |= !is_short(factors->extents.at[f]);
    class->has_arithmetic |= tn_op_is(node->op, TN_ELEMENTWISE) || node->op == TN_OP_DOT;
    class->is_wanted |= wants_split(s, id, f);
    class->node_count += factors->extents.at[f];
  }
  for (int i = 0; i < node->operand_count; i++) {
    for (int dim = 0; dim < tn_shape_of(s->old, node->operands[i]).count; dim++) {
      bool picks_one = node->op == TN_OP_SLICE && node->type.shape.at[dim] == 1;
      if (factors->of_dims[i][dim] == TN_NO_FACTOR && !picks_one) class_of(s, node->operands[i], dim)->is_barred = true;
    }
  }
}

/* By factor: into how many components the op is split along it. */
static tn_ints count_components(const splitter *s, tn_id id) {
  const tn_factors *factors = &s->factors[id];
  int64_t *counts = TN_NEW(s->scratch, int64_t, factors->extents.count);
  for (int f = 0; f < (int)factors->extents.count; f++) {
    const member *class = class_of_factor(s, id, f);
    bool splits = class && class->has_arithmetic && class->is_wanted && !class->is_barred &&
                  class->node_count <= MOST_CLASS_NODES;
    counts[f] = splits ? factors->extents.at[f] : 1;
  }
  return (tn_ints){counts, (int)factors->extents.count};
}

static int count_short_factors(const tn_factors *factors) {
  int count = 0;
  for (uint32_t f = 0; f < factors->extents.count; f++) count += is_short(factors->extents.at[f]);
  return count;
}

/* All the classes of an op with too many components, or too small ones, stay whole. So do those of a tensor network,
 * whose sites are only more short dimensions. */
static void bar_excess(const splitter *s) {
  TN_VEC(member *) excess = {0};
  for (tn_id id = 0; id < s->old->nodes.count; id++) {
    tn_ints counts = count_components(s, id);
    int64_t total = tn_ints_product(counts);
    bool is_excess = total > MOST_COMPONENTS || count_short_factors(&s->factors[id]) > MOST_SHORT_FACTORS ||
                     count_most_elements(s, id) / total < LEAST_SITES / 4;
    for (int f = 0; is_excess && f < counts.count; f++) {
      if (counts.at[f] > 1) TN_PUSH(s->scratch, excess, class_of_factor(s, id, f));
    }
  }
  for (uint32_t i = 0; i < excess.count; i++) excess.at[i]->is_barred = true;
}

/* ---- Components ---- */

/* Components are numbered in row-major order. */
static tn_id take_component(void *context, tn_id value, tn_box box) {
  const tn_rewriter *rewriter = context;
  const tn_id *components = ((const splitter *)rewriter->context)->components[value];
  if (!components) return tn_slice_box(rewriter->graph, rewriter->new_ids[value], box);
  tn_ints whole = tn_shape_of(rewriter->old, value), shape = tn_shape_of(rewriter->graph, components[0]);
  int64_t number = 0;
  for (int dim = 0; dim < whole.count; dim++) {
    if (shape.at[dim] == whole.at[dim]) continue;
    if (box.shape.at[dim] > 1) return tn_slice_box(rewriter->graph, rewriter->new_ids[value], box);
    number = number * whole.at[dim] + box.starts.at[dim];
  }
  for (int dim = 0; dim < whole.count; dim++) {
    if (shape.at[dim] < whole.at[dim]) box.starts = tn_ints_with(rewriter->graph->arena, box.starts, dim, 0);
  }
  return tn_slice_box(rewriter->graph, components[number], box);
}

/* Neighbouring dimensions that are split make one concatenation, which a kernel can store all from one point. */
static tn_id join(tn_graph *graph, const tn_id *parts, int count, tn_ints whole) {
  tn_ints shape = tn_shape_of(graph, parts[0]);
  if (count == 1) return parts[0];
  int first = 0, end;
  while (shape.at[first] == whole.at[first]) first++;
  for (end = first; end < shape.count && shape.at[end] == 1;) end++;
  int outer_count = (int)tn_ints_product(tn_ints_slice(whole, first, end - first)), inner_count = count / outer_count;
  tn_ints inner = whole;
  for (int dim = first; dim < end; dim++) inner = tn_ints_with(graph->arena, inner, dim, 1);
  tn_id *joined = TN_NEW(graph->arena, tn_id, outer_count);
  for (int i = 0; i < outer_count; i++) joined[i] = join(graph, parts + (size_t)i * inner_count, inner_count, inner);
  return tn_reshape(graph, tn_concatenate(graph, joined, outer_count, first), whole);
}

static tn_id split(tn_rewriter *rewriter, tn_ints whole, tn_ints counts) {
  splitter *s = rewriter->context;
  tn_id id = rewriter->old_id;
  int64_t *steps = TN_NEW(s->scratch, int64_t, counts.count),
          *shape = TN_COPY(s->scratch, int64_t, whole.at, whole.count);
  for (int f = 0; f < counts.count; f++) steps[f] = counts.at[f] > 1;
  for (int dim = 0; dim < whole.count; dim++) {
    int factor = s->factors[id].of_dims[s->factors[id].tensor_count - 1][dim];
    if (factor != TN_NO_FACTOR && steps[factor] > 0) shape[dim] = 1;
  }
  tn_blocking blocking = {rewriter->graph, s->old,         id,      &s->factors[id], {steps, counts.count},
                          false,           take_component, rewriter};
  tn_ints block = {shape, whole.count};
  tn_box box = tn_whole_box(s->scratch, block);
  tn_ids components = {0};
  do {
    tn_id component = tn_compute_box(&blocking, box);
    TN_PUSH(s->scratch, components, component);
  } while (tn_advance_box(s->scratch, whole, block, &box));
  if (components.count > 1) s->components[id] = components.at;
  return join(rewriter->graph, components.at, (int)components.count, whole);
}

static bool split_node(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  splitter *s = rewriter->context;
  tn_ints counts = count_components(s, rewriter->old_id);
  bool picks = node->op == TN_OP_SLICE && s->factors[rewriter->old_id].tensor_count > 0 &&
               s->components[tn_graph_node(s->old, rewriter->old_id)->operands[0]];
  if (tn_ints_product(counts) == 1 && !picks) return false;
  out_results[0] = split(rewriter, node->type.shape, counts);
  return true;
}

const tn_graph *tn_split_components(const tn_graph *graph, const tn_target *target) {
  (void)target;
  tn_arena *scratch = tn_arena_create_scratch(graph->arena);
  uint32_t count = graph->nodes.count;
  splitter s = {graph,
                scratch,
                tn_graph_count_uses(graph, scratch),
                TN_NEW(scratch, uint32_t, count),
                .factors = TN_NEW(scratch, tn_factors, count),
                .components = TN_NEW(scratch, const tn_id *, count)};
  uint32_t member_count = 0;
  for (tn_id id = 0; id < count; id++) {
    s.first_members[id] = member_count;
    member_count += (uint32_t)tn_shape_of(graph, id).count;
  }
  s.members = TN_NEW(scratch, member, member_count);
  for (uint32_t i = 0; i < member_count; i++) s.members[i].parent = i;
  for (tn_id id = 0; id < count; id++) {
    if (s.uses[id] > 0) classify(&s, id);
  }
  bar_excess(&s);
  graph = tn_graph_rewrite_flat(graph, graph->arena, split_node, &s);
  tn_arena_destroy(scratch);
  return graph;
}
