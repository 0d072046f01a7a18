#include "passes/fuse/dag.h"

enum { MOST_SEARCH_STEPS = 2048 };

/* The lists may name vertices that have since been merged, into this one too. */
struct tn_vertex {
  tn_id merged_into;
  uint32_t level, seen_in_search, next_predecessor;
  tn_ids predecessors, successors;
};

static struct tn_vertex *at(tn_dag *dag, tn_id vertex) { return &dag->vertices.at[vertex]; }

tn_id tn_dag_add(tn_dag *dag) {
  TN_PUSH(dag->arena, dag->vertices, {.merged_into = dag->vertices.count});
  return dag->vertices.count - 1;
}

tn_id tn_dag_find(tn_dag *dag, tn_id vertex) {
  while (at(dag, vertex)->merged_into != vertex) {
    vertex = at(dag, vertex)->merged_into = at(dag, at(dag, vertex)->merged_into)->merged_into;
  }
  return vertex;
}

static void lift_to(tn_dag *dag, tn_id vertex, uint32_t level) {
  if (at(dag, vertex)->level >= level) return;
  at(dag, vertex)->level = level;
  dag->stack.count = 0;
  TN_PUSH(dag->arena, dag->stack, vertex);
  while (dag->stack.count > 0) {
    tn_id lifted = dag->stack.at[--dag->stack.count];
    for (uint32_t i = 0; i < at(dag, lifted)->successors.count; i++) {
      tn_id next = tn_dag_find(dag, at(dag, lifted)->successors.at[i]);
      if (next == lifted || at(dag, next)->level > at(dag, lifted)->level) continue;
      at(dag, next)->level = at(dag, lifted)->level + 1;
      TN_PUSH(dag->arena, dag->stack, next);
    }
  }
}

void tn_dag_link(tn_dag *dag, tn_id from, tn_id to) {
  TN_PUSH(dag->arena, at(dag, from)->successors, to);
  TN_PUSH(dag->arena, at(dag, to)->predecessors, from);
  lift_to(dag, to, at(dag, from)->level + 1);
}

bool tn_dag_reaches(tn_dag *dag, tn_id from, tn_id to, bool skips_edge) {
  uint32_t search = ++dag->search_count, floor = at(dag, from)->level;
  dag->stack.count = 0;
  if (at(dag, to)->level > floor) TN_PUSH(dag->arena, dag->stack, to);
  for (int steps = 0; dag->stack.count > 0;) {
    tn_id vertex = dag->stack.at[--dag->stack.count];
    for (uint32_t i = 0; i < at(dag, vertex)->predecessors.count; i++) {
      tn_id earlier = tn_dag_find(dag, at(dag, vertex)->predecessors.at[i]);
      if (++steps > MOST_SEARCH_STEPS || (earlier == from && !(skips_edge && vertex == to))) return true;
      if (earlier == to || at(dag, earlier)->level <= floor || at(dag, earlier)->seen_in_search == search) continue;
      at(dag, earlier)->seen_in_search = search;
      TN_PUSH(dag->arena, dag->stack, earlier);
    }
  }
  return false;
}

static void take_edges(tn_dag *dag, tn_id kept, tn_ids *list, const tn_ids *added) {
  for (uint32_t i = 0; i < added->count; i++) {
    tn_id other = tn_dag_find(dag, added->at[i]);
    if (other != kept) TN_PUSH(dag->arena, *list, other);
  }
}

void tn_dag_merge(tn_dag *dag, tn_id kept, tn_id absorbed) {
  struct tn_vertex *whole = at(dag, kept), *part = at(dag, absorbed);
  part->merged_into = kept;
  take_edges(dag, kept, &whole->predecessors, &part->predecessors);
  take_edges(dag, kept, &whole->successors, &part->successors);
  uint32_t level = whole->level > part->level ? whole->level : part->level;
  if (whole->level == part->level) return;
  whole->level = level - 1;
  lift_to(dag, kept, level);
}

tn_ids tn_dag_sort(tn_dag *dag, const tn_ids *wishes) {
  uint32_t search = ++dag->search_count;
  tn_ids order = {0};
  dag->stack.count = 0;
  for (uint32_t w = 0; w < wishes->count || dag->stack.count > 0;) {
    struct tn_vertex *top = dag->stack.count > 0 ? at(dag, dag->stack.at[dag->stack.count - 1]) : NULL;
    if (top && top->next_predecessor == top->predecessors.count) {
      TN_PUSH(dag->arena, order, dag->stack.at[--dag->stack.count]);
      continue;
    }
    tn_id next = tn_dag_find(dag, top ? top->predecessors.at[top->next_predecessor++] : wishes->at[w++]);
    if (at(dag, next)->seen_in_search == search) continue;
    at(dag, next)->seen_in_search = search;
    TN_PUSH(dag->arena, dag->stack, next);
  }
  return order;
}
