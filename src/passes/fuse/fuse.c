/* Merges roots into groups, and orders the groups.
 *
 * Each root is lowered alone to learn how it reads its inputs: at its own position, at its own row, or elsewhere. Roots
 * may share a kernel if they fit one domain and every read among them is of the first two kinds.
 *
 * Small GPU kernels cost little but their launches, so updates that do not depend on each other are merged as well. */
#include "passes/fuse/fuse.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "kernel/ir/index.h"
#include "kernel/lower/operands.h"
#include "passes/fuse/dag.h"

enum {
  MOST_GROUP_EXPRS = 1536,
  MOST_MERGED_UPDATES = 4,
  MOST_REPEATED_EXPRS = 4096,
  MOST_SIBLINGS = 2,
  SIBLING_REACH = 128, /* nodes; merging with a root further back would keep results alive for long */
  SHORT_ROW = 8,       /* of a reduction that writes about as much as it reads, such as a tiny matmul */
  TINY_POINTS = 16384, /* a kernel this small costs little more than its launch */
  LARGE_POINTS = 1 << 18,
  NEGLIGIBLE_RATIO = 8, /* a buffer this many times smaller than a domain is not worth sharing */
};

typedef enum { UNREAD, AT_POSITION, AT_ROW, ELSEWHERE } access;

typedef struct {
  tn_id value; /* a root */
  access access;
  tn_domain rows; /* for AT_ROW */
} input;

typedef struct {
  tn_id vertex;
  TN_VEC(input) inputs;
  tn_ids readers; /* of this value */
} root;

typedef struct {
  tn_group group;
  tn_ids buffers; /* at most: every input and every member */
  int expr_count;
} cluster;

typedef struct {
  const tn_graph *graph;
  tn_root_set root_set;
  tn_arena *arena;
  tn_text *refusals;
  root *roots;      /* by node */
  tn_id *walked_by; /* by node */
  tn_dag dag;
  TN_VEC(cluster) clusters; /* by vertex */
  tn_ids tiny_roots;
  tn_id last_effect; /* a vertex */
  tn_id last_tiny_update;
} fuser;

static tn_id vertex_of(fuser *f, tn_id value) {
  return tn_dag_find(&f->dag, f->roots[tn_graph_producer(f->graph, value)].vertex);
}

static bool same_domain(tn_domain a, tn_domain b) {
  return a.outer == b.outer && a.reduced == b.reduced && a.inner == b.inner;
}

/* Finds the roots under `id` by the graph's structure, which may be more than its kernel turns out to load. */
static void find_inputs(fuser *f, tn_id id) {
  tn_ids stack = {0};
  TN_PUSH(f->arena, stack, id);
  while (stack.count > 0) {
    const tn_node *node = tn_graph_node(f->graph, stack.at[--stack.count]);
    for (int i = 0; i < node->operand_count; i++) {
      tn_id operand = tn_reads_matrix(node, i) ? tn_matrix_operand_base(f->graph, node, i) : node->operands[i];
      if (f->root_set.is_stack[id] && node == tn_graph_node(f->graph, id))
        operand = tn_stacked_value(f->graph, f->root_set.target, operand);
      if (f->walked_by[operand] == id) continue;
      f->walked_by[operand] = id;
      if (f->root_set.is_root[operand]) {
        TN_PUSH(f->arena, f->roots[id].inputs, {.value = operand});
      } else {
        TN_PUSH(f->arena, stack, operand);
      }
    }
  }
}

/* Whether `index` numbers the rows of some domain over the probe's points, when there are `row_count` of them. */
static bool find_rows(tn_kernel *probe, tn_id index, int64_t row_count, tn_domain *out_rows) {
  int64_t points = probe->axes.at[0].extent;
  if (row_count >= points || points % row_count != 0) return false;
  tn_id point = tn_index_of_axis(probe, 0);
  for (int i = -1; i < tn_index_term_count(probe, index); i++) {
    int64_t inner = i < 0 ? row_count : tn_index_term(probe, index, i).factor, reduced = points / row_count;
    if (inner <= 0 || row_count % inner != 0) continue;
    *out_rows = (tn_domain){row_count / inner, reduced, inner};
    tn_id row = tn_index_scale_add(probe, inner, tn_index_quotient(probe, point, reduced * inner),
                                   tn_index_residue(probe, point, inner));
    if (row == index) return true;
  }
  return false;
}

static void classify_load(const fuser *f, root *reader, tn_kernel *probe, const tn_expr *load) {
  const tn_kernel_buffer *buffer = &probe->buffers.at[load->number];
  input *read = reader->inputs.at;
  while (read->value != buffer->value) read++;
  bool is_first = read->access == UNREAD;
  read->access = ELSEWHERE;
  if (!is_first || f->root_set.is_stack[read->value]) return;
  if (buffer->elements == probe->axes.at[0].extent && load->operands[0] == tn_index_of_axis(probe, 0)) {
    read->access = AT_POSITION;
  } else if (find_rows(probe, load->operands[0], buffer->elements, &read->rows)) {
    read->access = AT_ROW;
  }
}

/* Returns the size of the root's own kernel. */
static int probe_root(fuser *f, tn_id id) {
  tn_arena *scratch = tn_arena_create_scratch(f->arena);
  tn_kernel *probe = tn_lower_probe(&f->root_set, id, scratch);
  uint32_t count = probe->exprs.count;
  const bool *live = tn_kernel_find_live(probe, scratch);
  int live_count = 0;
  for (tn_id e = 0; e < count; e++) {
    if (live[e] && tn_expr_at(probe, e)->op == TN_EXPR_LOAD)
      classify_load(f, &f->roots[id], probe, tn_expr_at(probe, e));
    live_count += live[e] && tn_expr_at(probe, e)->op != TN_EXPR_CONSTANT;
  }
  tn_arena_destroy(scratch);
  return live_count;
}

static void add_root(fuser *f, tn_id id) {
  const tn_node *node = tn_graph_node(f->graph, id);
  root *own = &f->roots[id];
  own->vertex = tn_dag_add(&f->dag);
  find_inputs(f, id);
  cluster alone = {
      .group = {.kind = tn_root_kind(f->graph, node), .domain = {tn_member_points(&f->root_set, id), 1, 1}}};
  if (node->op == TN_OP_REDUCE) alone.group.domain = tn_domain_of_reduce(f->graph, node);
  if (alone.group.kind == TN_GROUP_UPDATE) alone.group.domain.outer = tn_root_points(f->graph, node);
  if (alone.group.kind == TN_GROUP_LOOP) alone.expr_count = probe_root(f, id);
  TN_PUSH(f->arena, alone.group.members, id);
  for (int i = 0; i < node->result_count; i++) TN_PUSH(f->arena, alone.buffers, id + (tn_id)i);
  for (uint32_t i = 0; i < own->inputs.count; i++) {
    tn_id value = own->inputs.at[i].value;
    TN_PUSH(f->arena, alone.buffers, value);
    TN_PUSH(f->arena, f->roots[value].readers, id);
    tn_dag_link(&f->dag, vertex_of(f, value), own->vertex);
  }
  if (node->has_effect && f->last_effect != TN_NO_ID) tn_dag_link(&f->dag, f->last_effect, own->vertex);
  if (node->has_effect) f->last_effect = own->vertex;
  TN_PUSH(f->arena, f->clusters, alone);
}

/* The domain that holds both, if there is one. A group without a reduction may become the rows of one with. */
static bool join_domains(tn_domain a, tn_domain b, tn_domain *out_domain) {
  *out_domain = a.reduced > 1 ? a : b;
  tn_domain other = a.reduced > 1 ? b : a;
  if (other.reduced > 1) return same_domain(a, b);
  return other.outer == tn_domain_points(*out_domain) || other.outer == out_domain->outer * out_domain->inner;
}

/* Whether all that `readers` take from the vertex `source` is at hand in `domain`. */
static bool reads_are_local(fuser *f, const tn_group *readers, tn_id source, tn_domain domain) {
  for (uint32_t m = 0; m < readers->members.count; m++) {
    const root *reader = &f->roots[readers->members.at[m]];
    for (uint32_t i = 0; i < reader->inputs.count; i++) {
      const input *read = &reader->inputs.at[i];
      bool is_local = read->access == AT_POSITION || (read->access == AT_ROW && same_domain(read->rows, domain));
      if (!is_local && vertex_of(f, read->value) == source) return false;
    }
  }
  return true;
}

/* What stands in the way of any kind of merge, or NULL. */
static const char *find_limit(fuser *f, tn_id a, tn_id b) {
  const cluster *first = &f->clusters.at[a], *second = &f->clusters.at[b];
  if (first->expr_count + second->expr_count > MOST_GROUP_EXPRS) return "the kernel would be too long";
  int buffer_count = (int)first->buffers.count;
  for (uint32_t i = 0; i < second->buffers.count; i++)
    buffer_count += tn_ids_find(&first->buffers, second->buffers.at[i]) == TN_NO_ID;
  if (buffer_count > tn_most_buffers(f->root_set.target)) return "the kernel would take too many buffers";
  if (tn_dag_reaches(&f->dag, a, b, true) || tn_dag_reaches(&f->dag, b, a, true))
    return "another kernel must run between them";
  return NULL;
}

/* In a resident loop a barrier is cheap, and a unit has little arithmetic to spare. */
static bool repeats_long_rows(const fuser *f, const cluster *part, tn_domain domain) {
  bool is_per_row = tn_domain_points(part->group.domain) < tn_domain_points(domain);
  return f->root_set.target->team >= TN_SCOPE_GROUP && is_per_row &&
         part->expr_count * domain.outer * domain.inner > MOST_REPEATED_EXPRS;
}

/* Why the two vertices cannot be one kernel, or NULL if they can. */
static const char *find_obstacle(fuser *f, tn_id a, tn_id b, tn_domain *out_domain) {
  const cluster *first = &f->clusters.at[a], *second = &f->clusters.at[b];
  tn_group_kind kinds[] = {first->group.kind, second->group.kind};
  if (kinds[0] > TN_GROUP_TEMPLATE || kinds[1] > TN_GROUP_TEMPLATE)
    return "one of them is neither a loop nor a template";
  if (kinds[0] == TN_GROUP_TEMPLATE && kinds[1] == TN_GROUP_TEMPLATE) return "both are templates";
  if (!join_domains(first->group.domain, second->group.domain, out_domain)) return "their domains differ";
  if (kinds[0] != kinds[1] && out_domain->reduced > 1) return "an epilogue cannot reduce";
  if (repeats_long_rows(f, first, *out_domain) || repeats_long_rows(f, second, *out_domain))
    return "each of a row's threads would compute it all";
  if (!reads_are_local(f, &first->group, b, *out_domain) || !reads_are_local(f, &second->group, a, *out_domain)) {
    return "one needs elements of the other that are computed elsewhere";
  }
  return find_limit(f, a, b);
}

static void merge(fuser *f, tn_id kept, tn_id absorbed, tn_domain domain) {
  cluster *whole = &f->clusters.at[kept];
  const cluster *part = &f->clusters.at[absorbed];
  whole->group.domain = domain;
  if (part->group.kind == TN_GROUP_TEMPLATE) whole->group.kind = TN_GROUP_TEMPLATE;
  whole->expr_count += part->expr_count;
  for (uint32_t i = 0; i < part->buffers.count; i++) tn_ids_include(f->arena, &whole->buffers, part->buffers.at[i]);
  for (uint32_t i = 0; i < part->group.members.count; i++)
    TN_PUSH(f->arena, whole->group.members, part->group.members.at[i]);
  qsort(whole->group.members.at, whole->group.members.count, sizeof(tn_id), tn_id_compare);
  tn_dag_merge(&f->dag, kept, absorbed);
}

/* Whether it has a temporary about as large as its domain that the other lacks, and shares nothing large. */
static bool has_own_data(const fuser *f, const cluster *own, const cluster *other) {
  int64_t points = tn_domain_points(own->group.domain);
  bool found = false;
  for (uint32_t i = 0; points >= LARGE_POINTS && i < own->buffers.count; i++) {
    tn_id value = own->buffers.at[i];
    if (tn_elements_of(f->graph, value) < points / NEGLIGIBLE_RATIO) continue;
    if (tn_ids_find(&other->buffers, value) != TN_NO_ID) return false;
    found |= tn_elements_of(f->graph, value) >= points && tn_graph_node(f->graph, value)->op != TN_OP_PARAMETER;
  }
  return found;
}

/* An epilogue runs on few threads and short of registers, so it takes in only what uses the matmul. Merging
 * two large kernels on separate data would only keep both alive. */
static bool is_worthwhile(const fuser *f, tn_id earlier, tn_id own, bool is_producer) {
  const cluster *first = &f->clusters.at[earlier], *second = &f->clusters.at[own];
  return second->group.kind == TN_GROUP_LOOP && (is_producer || first->group.kind == TN_GROUP_LOOP) &&
         !(has_own_data(f, first, second) && has_own_data(f, second, first));
}

static void try_merge(fuser *f, tn_id earlier_value, tn_id id, bool is_producer) {
  tn_id earlier = vertex_of(f, earlier_value), own = vertex_of(f, id);
  if (earlier == own || f->clusters.at[earlier].group.kind == TN_GROUP_OTHER ||
      !is_worthwhile(f, earlier, own, is_producer))
    return;
  tn_domain domain;
  const char *obstacle = find_obstacle(f, earlier, own, &domain);
  if (!obstacle) {
    merge(f, earlier, own, domain);
  } else if (is_producer && f->refusals) {
    tn_text_print(f->refusals, "%%%u is not fused with %%%u: %s\n", id, earlier_value, obstacle);
  }
}

static int compare_inputs_by_id(const void *a, const void *b) {
  return tn_id_compare(&((const input *)b)->value, &((const input *)a)->value);
}

/* Producers come first, the latest before the others, since it is the least likely to have a kernel in between. Then
 * the last roots that read the same large input, and for a tiny root any other tiny one nearby. */
static void merge_root(fuser *f, tn_id id) {
  root *own = &f->roots[id];
  tn_domain domain = f->clusters.at[own->vertex].group.domain;
  int64_t points = tn_domain_points(domain), large = domain.reduced <= SHORT_ROW ? points / domain.reduced : points;
  if (own->inputs.count > 1) qsort(own->inputs.at, own->inputs.count, sizeof(input), compare_inputs_by_id);
  for (uint32_t i = 0; i < own->inputs.count; i++) try_merge(f, own->inputs.at[i].value, id, true);
  for (uint32_t i = 0; i < own->inputs.count; i++) {
    const tn_ids *readers = &f->roots[own->inputs.at[i].value].readers;
    if (tn_elements_of(f->graph, own->inputs.at[i].value) < large) continue;
    for (uint32_t back = 1; back <= MOST_SIBLINGS && back < readers->count; back++) {
      tn_id sibling = readers->at[readers->count - 1 - back];
      if (id - sibling <= SIBLING_REACH) try_merge(f, sibling, id, false);
    }
  }
  if (points > TINY_POINTS) return;
  for (uint32_t i = f->tiny_roots.count; i-- > 0 && id - f->tiny_roots.at[i] <= SIBLING_REACH / 4;)
    try_merge(f, f->tiny_roots.at[i], id, false);
  TN_PUSH(f->arena, f->tiny_roots, id);
}

/* Whether the updates of `writers` overwrite or make something that `readers` use. */
static bool disturbs(const fuser *f, const cluster *writers, const cluster *readers) {
  bool found = false;
  for (uint32_t i = 0; i < writers->group.members.count; i++) {
    tn_id update = writers->group.members.at[i];
    tn_id overwritten = tn_graph_storage(f->graph, tn_graph_node(f->graph, update)->operands[0]);
    found |=
        tn_ids_find(&readers->buffers, update) != TN_NO_ID || tn_ids_find(&readers->buffers, overwritten) != TN_NO_ID;
  }
  return found;
}

/* Joins a tiny update with the one before it, as those of a cache's keys and values. */
static void merge_update(fuser *f, tn_id id) {
  const tn_node *node = tn_graph_node(f->graph, id);
  tn_id own = vertex_of(f, id), previous = f->last_tiny_update;
  const cluster *second = &f->clusters.at[own];
  bool may_collide = node->op == TN_OP_SCATTER && !tn_node_int(node, TN_ATTR_UNIQUE_INDICES);
  if (may_collide || node->result_count > 1 || second->group.domain.outer > TINY_POINTS) return;
  f->last_tiny_update = id;
  if (previous == TN_NO_ID || id - previous > SIBLING_REACH / 4) return;
  tn_id earlier = vertex_of(f, previous);
  const cluster *first = &f->clusters.at[earlier];
  if (!same_domain(first->group.domain, second->group.domain) || first->group.members.count >= MOST_MERGED_UPDATES)
    return;
  if (!disturbs(f, first, second) && !disturbs(f, second, first) && !find_limit(f, earlier, own))
    merge(f, earlier, own, first->group.domain);
}

/* What overwrites a value runs after that value's other readers where it can, which saves a copy. With `only_pieces`,
 * that is just those that read little of it. */
static void order_readers_first(fuser *f, tn_id id, bool only_pieces) {
  const tn_node *node = tn_graph_node(f->graph, id);
  tn_id writer = vertex_of(f, id);
  for (int i = 0; i < node->operand_count; i++) {
    if (!tn_may_overwrite(f->graph, node, i)) continue;
    const tn_ids *readers = &f->roots[tn_graph_storage(f->graph, node->operands[i])].readers;
    for (uint32_t r = 0; r < readers->count && readers->count <= SIBLING_REACH; r++) {
      tn_id reader = vertex_of(f, readers->at[r]);
      if (only_pieces && !tn_takes_piece(f->graph, tn_graph_node(f->graph, readers->at[r]))) continue;
      if (reader != writer && !tn_dag_reaches(&f->dag, writer, reader, false)) tn_dag_link(&f->dag, reader, writer);
    }
  }
}

/* Pieces are put first before any merge could hold them back. */
static void order_pieces(fuser *f, tn_id id) {
  const tn_node *node = tn_graph_node(f->graph, id);
  order_readers_first(f, id, true);
  if (!tn_takes_piece(f->graph, node)) return;
  const tn_ids *others = &f->roots[tn_graph_storage(f->graph, node->operands[0])].readers;
  for (uint32_t r = 0; r < others->count && others->count <= SIBLING_REACH; r++)
    order_readers_first(f, others->at[r], true);
}

static const bool *find_stored(fuser *f, tn_arena *arena) {
  bool *is_stored = TN_NEW(arena, bool, f->graph->nodes.count);
  for (uint32_t i = 0; i < f->graph->results.count; i++)
    is_stored[tn_graph_storage(f->graph, f->graph->results.at[i])] = true;
  for (tn_id id = 0; id < f->graph->nodes.count; id++) {
    const tn_ids *readers = &f->roots[id].readers;
    for (uint32_t r = 0; r < readers->count; r++) is_stored[id] |= vertex_of(f, readers->at[r]) != vertex_of(f, id);
  }
  return is_stored;
}

static const uint32_t *find_last_readers(const fuser *f, const tn_fusion *fusion, tn_arena *arena) {
  uint32_t *last = TN_NEW(arena, uint32_t, f->graph->nodes.count);
  for (uint32_t g = 0; g < fusion->groups.count; g++) {
    const tn_ids *members = &fusion->groups.at[g].members;
    for (uint32_t m = 0; m < members->count; m++) {
      const root *reader = &f->roots[members->at[m]];
      for (uint32_t i = 0; i < reader->inputs.count; i++) last[reader->inputs.at[i].value] = g;
    }
  }
  for (uint32_t i = 0; i < f->graph->results.count; i++)
    last[tn_graph_storage(f->graph, f->graph->results.at[i])] = TN_NO_ID;
  return last;
}

static tn_ids copy_ids(tn_arena *arena, tn_ids ids) {
  return (tn_ids){TN_COPY(arena, tn_id, ids.at, ids.count), ids.count, ids.count};
}

tn_fusion tn_fuse(const tn_graph *graph, const tn_target *target, bool fuses, tn_text *refusals, tn_arena *arena) {
  tn_arena *scratch = tn_arena_create_scratch(arena);
  fuser f = {.graph = graph,
             .root_set = tn_choose_roots(graph, target, fuses, arena),
             .arena = scratch,
             .refusals = refusals,
             .roots = TN_NEW(scratch, root, graph->nodes.count),
             .walked_by = tn_ids_unset(scratch, graph->nodes.count),
             .dag = {.arena = scratch},
             .last_effect = TN_NO_ID,
             .last_tiny_update = TN_NO_ID};
  bool saves_launches = fuses && target->dialect != TN_DIALECT_CPU && target->team == TN_SCOPE_NONE;
  tn_ids ids = {0}, wishes = {0};
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    if (!f.root_set.is_root[id] || tn_graph_node(graph, id)->op == TN_OP_RESULT) continue;
    TN_PUSH(scratch, ids, id);
    add_root(&f, id);
    order_pieces(&f, id);
    tn_group_kind kind = f.clusters.at[f.roots[id].vertex].group.kind;
    if (fuses && kind == TN_GROUP_LOOP) merge_root(&f, id);
    if (saves_launches && kind == TN_GROUP_UPDATE) merge_update(&f, id);
  }
  for (uint32_t i = 0; i < ids.count; i++) {
    order_readers_first(&f, ids.at[i], false);
    const tn_ids *members = &f.clusters.at[vertex_of(&f, ids.at[i])].group.members;
    if (members->at[members->count - 1] == ids.at[i]) TN_PUSH(scratch, wishes, vertex_of(&f, ids.at[i]));
  }

  tn_fusion fusion = {.root_set = f.root_set};
  fusion.root_set.is_stored = find_stored(&f, arena);
  tn_ids order = tn_dag_sort(&f.dag, &wishes);
  for (uint32_t i = 0; i < order.count; i++) {
    tn_group group = f.clusters.at[order.at[i]].group;
    group.members = copy_ids(arena, group.members);
    TN_PUSH(arena, fusion.groups, group);
  }
  fusion.last_readers = find_last_readers(&f, &fusion, arena);
  tn_arena_destroy(scratch);
  return fusion;
}
