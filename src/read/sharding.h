/* Shardings as text, in Shardy's notation and in XLA's. Both readers hand Shardy's attributes over as text too, so each
 * notation has one parser. */
#ifndef TN_READ_SHARDING_H
#define TN_READ_SHARDING_H

#include "read/import/import.h"

typedef struct {
  tn_sharding sharding;
  int64_t owner;  /* the one partition that has the value, or -1 */
  bool is_manual; /* over some of the partitions, in XLA's notation */
} tn_stated_sharding;

/* Entry `position` of a list, or a lone sharding. In Shardy's notation, only `only_axes` count unless that is NULL; it
 * is a list such as {"x", "y"}. */
tn_stated_sharding tn_parse_sharding(const tn_site *site, const char *text, int position, int rank,
                                     const char *only_axes);

/* A collective's groups, written as axes: <mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>. Yields each
 * partition's place along those, and along the mesh's others. */
void tn_parse_axis_groups(const tn_site *site, const char *text, tn_split *out_members, tn_split *out_teams);

/* Defines the meshes of a dictionary such as {mesh = #sdy.mesh<["x"=2]>}. */
void tn_parse_meshes(const tn_site *site, const char *text);

#endif
