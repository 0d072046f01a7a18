/* Levels count from the sink, so that the last search, which fails, has marked the sink's side. */
#include "passes/loops/min_cut.h"

#include <math.h>

/* An edge and its reverse are neighbours, so each is the other's number with the lowest bit flipped. */
typedef struct tn_edge {
  tn_id to, next; /* the next edge that leaves the same vertex */
  double room;
} edge;

typedef struct {
  edge *edges;
  uint32_t vertex_count;
  tn_id source, sink;
  tn_id *first_edges, *untried_edges, *levels, *path; /* by vertex, but the last, which also serves as a queue */
} solver;

void tn_network_add_edge(tn_network *network, tn_id from, tn_id to, double capacity) {
  TN_PUSH(network->arena, network->edges, {.to = to, .room = capacity});
  TN_PUSH(network->arena, network->edges, {.to = from});
}

/* Returns whether the source can reach the sink. */
static bool find_levels(solver *s) {
  for (tn_id v = 0; v < s->vertex_count; v++) {
    s->levels[v] = TN_NO_ID;
    s->untried_edges[v] = s->first_edges[v];
  }
  s->levels[s->sink] = 0;
  s->path[0] = s->sink;
  for (uint32_t head = 0, tail = 1; head < tail; head++) {
    for (tn_id e = s->first_edges[s->path[head]]; e != TN_NO_ID; e = s->edges[e].next) {
      tn_id before = s->edges[e].to;
      if (s->edges[e ^ 1].room <= 0 || s->levels[before] != TN_NO_ID) continue;
      s->levels[before] = s->levels[s->path[head]] + 1;
      s->path[tail++] = before;
    }
  }
  return s->levels[s->source] != TN_NO_ID;
}

/* Fills one path that goes down a level at each edge. Returns false if none is left. */
static bool fill_path(solver *s) {
  uint32_t length = 0;
  for (tn_id at = s->source; at != s->sink;) {
    tn_id *e = &s->untried_edges[at];
    while (*e != TN_NO_ID && (s->edges[*e].room <= 0 || s->levels[s->edges[*e].to] != s->levels[at] - 1))
      *e = s->edges[*e].next;
    if (*e != TN_NO_ID) {
      s->path[length++] = *e;
      at = s->edges[*e].to;
      continue;
    }
    if (length == 0) return false;
    s->levels[at] = TN_NO_ID; /* a dead end */
    at = s->edges[s->path[--length] ^ 1].to;
  }
  double flow = INFINITY;
  for (uint32_t i = 0; i < length; i++) flow = fmin(flow, s->edges[s->path[i]].room);
  for (uint32_t i = 0; i < length; i++) {
    s->edges[s->path[i]].room -= flow;
    s->edges[s->path[i] ^ 1].room += flow;
  }
  return true;
}

bool *tn_network_cut(tn_network *network, tn_id source, tn_id sink) {
  tn_arena *arena = network->arena;
  uint32_t count = network->vertex_count;
  solver s = {network->edges.at,
              count,
              source,
              sink,
              tn_ids_unset(arena, count),
              tn_ids_unset(arena, count),
              tn_ids_unset(arena, count),
              tn_ids_unset(arena, count)};
  for (tn_id e = 0; e < network->edges.count; e++) {
    s.edges[e].next = s.first_edges[s.edges[e ^ 1].to];
    s.first_edges[s.edges[e ^ 1].to] = e;
  }
  while (find_levels(&s)) {
    while (fill_path(&s)) continue;
  }
  bool *is_with_source = TN_NEW(arena, bool, count);
  for (tn_id v = 0; v < count; v++) is_with_source[v] = s.levels[v] == TN_NO_ID;
  return is_with_source;
}
