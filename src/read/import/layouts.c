/* Layouts that a program asks for: any order of dimensions, but no tiles. */
#include <stdlib.h>
#include <string.h>

#include "graph/build.h"
#include "read/import/import.h"

/* As XLA prints one, such as {1,0}. False if it has more than an order, as tiles after a colon are. */
static bool parse_layout(tn_arena *arena, const char *text, tn_ints *out_minor_to_major) {
  TN_VEC(int64_t) dims = {0};
  if (*text++ != '{') return false;
  while (*text >= '0' && *text <= '9') {
    char *end;
    TN_PUSH(arena, dims, strtoll(text, &end, 10));
    text = end + strspn(end, ", ");
  }
  *out_minor_to_major = (tn_ints){dims.at, (int)dims.count};
  return strcmp(text, "}") == 0;
}

tn_placement tn_site_read_entry_layout(const tn_site *site, tn_type type, bool is_parameter, uint32_t position) {
  const char *mode = tn_mlir_find_string(site->attrs, "mhlo.layout_mode");
  bool is_open = mode && strcmp(mode, "auto") == 0;
  if (!mode || is_open || strcmp(mode, "default") == 0 || type.dtype == TN_TOKEN)
    return (tn_placement){.is_open = is_open};
  tn_ints minor_to_major;
  if (parse_layout(site->module->arena, mode, &minor_to_major))
    return (tn_placement){.order = tn_site_order_of(site, type, minor_to_major)};
  tn_site_fail(site, TN_UNIMPLEMENTED,
               "%s %u, a %s, has the layout %.100s, but buffers have no tiles; give only an order of dimensions",
               is_parameter ? "parameter" : "result", position, tn_site_show(site, type), mode);
}

tn_ints tn_site_order_of(const tn_site *site, tn_type type, tn_ints minor_to_major) {
  tn_arena *arena = site->module->lasting;
  int rank = type.shape.count;
  TN_SITE_REQUIRE(site,
                  type.dtype != TN_TOKEN && minor_to_major.count == rank && tn_ints_is_permutation(minor_to_major),
                  "expected a layout that names each dimension of %s once, found %s", tn_site_show(site, type),
                  tn_ints_string(arena, minor_to_major));
  int64_t *dims = TN_NEW(arena, int64_t, rank);
  for (int i = 0; i < rank; i++) dims[i] = minor_to_major.at[rank - 1 - i];
  return (tn_ints){dims, rank};
}

/* A copy is stored in the order of its own dimensions. */
void tn_import_layout_constraint(tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  tn_graph *graph = site->graph;
  tn_ints order = tn_site_order_of(site, tn_site_operand(site, 0), tn_site_ints(site, "result_layouts"));
  tn_id stored = tn_copy(graph, tn_transpose(graph, site->operands[0], order));
  site->results[0] = tn_transpose(graph, stored, tn_ints_invert(graph->arena, order));
}
