#include "graph/tiling.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"

/* ---- Splits ---- */

tn_split tn_split_digit(tn_arena *arena, int participant_count, int64_t stride, int64_t count) {
  int64_t *parts = TN_NEW(arena, int64_t, participant_count);
  for (int p = 0; p < participant_count; p++) parts[p] = p / stride % count;
  return (tn_split){count, {parts, participant_count}};
}

tn_split tn_split_join(tn_arena *arena, tn_split major, tn_split minor) {
  if (major.count == 1 || minor.count == 1) return major.count == 1 ? minor : major;
  int64_t *parts = TN_NEW(arena, int64_t, major.parts.count);
  for (int p = 0; p < major.parts.count; p++) parts[p] = major.parts.at[p] * minor.count + minor.parts.at[p];
  return (tn_split){major.count * minor.count, {parts, major.parts.count}};
}

bool tn_splits_are_independent(tn_split a, tn_split b) {
  if (a.count == 1 || b.count == 1) return true;
  int64_t pair_count = a.count * b.count;
  if (a.parts.count % pair_count != 0) return false;
  uint16_t sizes[TN_MAX_PARTICIPANTS];
  for (int64_t i = 0; i < pair_count; i++) sizes[i] = 0;
  for (int p = 0; p < a.parts.count; p++) {
    if (++sizes[a.parts.at[p] * b.count + b.parts.at[p]] > a.parts.count / pair_count) return false;
  }
  return true;
}

tn_split tn_split_fit(tn_arena *arena, tn_split split, int64_t extent) {
  int64_t count = tn_gcd(split.count, extent);
  if (count == split.count || count == 1) return count == 1 ? TN_WHOLE : split;
  int64_t *parts = TN_NEW(arena, int64_t, split.parts.count);
  for (int p = 0; p < split.parts.count; p++) parts[p] = split.parts.at[p] / (split.count / count);
  return (tn_split){count, {parts, split.parts.count}};
}

bool tn_split_refines(tn_split fine, tn_split coarse) {
  if (fine.count % coarse.count != 0) return false;
  for (int p = 0; coarse.count > 1 && p < coarse.parts.count; p++) {
    if (fine.parts.at[p] / (fine.count / coarse.count) != coarse.parts.at[p]) return false;
  }
  return true;
}

bool tn_split_equal(tn_split a, tn_split b) { return a.count == b.count && tn_split_refines(a, b); }

tn_split tn_split_trim(tn_arena *arena, tn_split split, const tn_splits *axes) {
  tn_split kept = TN_WHOLE, longest = kept;
  do {
    kept = longest;
    for (const tn_split *axis = axes->at; axis != axes->at + axes->count; axis++) {
      if (kept.count * axis->count <= longest.count || !tn_splits_are_independent(kept, *axis)) continue;
      tn_split joined = tn_split_join(arena, kept, *axis);
      if (tn_split_refines(split, joined)) longest = joined;
    }
  } while (longest.count > kept.count);
  return kept;
}

tn_split tn_split_complement(tn_arena *arena, tn_split split) {
  int64_t *sizes = TN_NEW(arena, int64_t, split.count), *parts = TN_NEW(arena, int64_t, split.parts.count);
  for (int p = 0; p < split.parts.count; p++) parts[p] = sizes[split.parts.at[p]]++;
  return (tn_split){split.parts.count / split.count, {parts, split.parts.count}};
}

/* ---- Tilings ---- */

tn_tiling tn_tiling_whole(tn_arena *arena, int rank) {
  tn_split *dims = TN_NEW(arena, tn_split, rank);
  for (int d = 0; d < rank; d++) dims[d] = TN_WHOLE;
  return (tn_tiling){rank, dims, TN_WHOLE};
}

tn_tiling tn_tiling_with(tn_arena *arena, tn_tiling tiling, int dim, tn_split split) {
  tn_split *dims = TN_COPY(arena, tn_split, tiling.dims, tiling.rank);
  dims[dim] = split;
  return (tn_tiling){tiling.rank, dims, tiling.addends};
}

bool tn_tiling_equal(tn_tiling a, tn_tiling b) {
  for (int d = 0; d < a.rank; d++) {
    if (!tn_split_equal(a.dims[d], b.dims[d])) return false;
  }
  return tn_split_equal(a.addends, b.addends);
}

tn_split tn_tiling_tiles(tn_arena *arena, tn_tiling tiling) {
  tn_split tiles = TN_WHOLE;
  for (int d = 0; d < tiling.rank; d++) tiles = tn_split_join(arena, tiles, tiling.dims[d]);
  return tiles;
}

tn_ints tn_tiling_local_shape(tn_arena *arena, tn_tiling tiling, tn_ints global_shape) {
  int64_t *extents = TN_NEW(arena, int64_t, tiling.rank);
  for (int d = 0; d < tiling.rank; d++) extents[d] = global_shape.at[d] / tiling.dims[d].count;
  return (tn_ints){extents, tiling.rank};
}

/* An extent that overflows becomes one that no verifier accepts. */
tn_ints tn_tiling_global_shape(tn_arena *arena, tn_tiling tiling, tn_ints local_shape) {
  int64_t *extents = TN_NEW(arena, int64_t, tiling.rank);
  for (int d = 0; d < tiling.rank; d++) {
    if (__builtin_mul_overflow(local_shape.at[d], tiling.dims[d].count, &extents[d])) extents[d] = INT64_MAX;
  }
  return (tn_ints){extents, tiling.rank};
}

/* The rank, and then for each dimension and for the addends: the count, the length of the table, and the table. */
tn_ints tn_tiling_encode(tn_arena *arena, tn_tiling tiling) {
  TN_VEC(int64_t) list = {0};
  TN_PUSH(arena, list, tiling.rank);
  for (int d = 0; d <= tiling.rank; d++) {
    tn_split split = d < tiling.rank ? tiling.dims[d] : tiling.addends;
    int length = split.count > 1 ? split.parts.count : 0;
    TN_PUSH(arena, list, split.count);
    TN_PUSH(arena, list, length);
    for (int p = 0; p < length; p++) TN_PUSH(arena, list, split.parts.at[p]);
  }
  return (tn_ints){list.at, (int)list.count};
}

tn_tiling tn_tiling_decode(tn_arena *arena, tn_ints list) {
  const int64_t *next = list.at;
  int rank = (int)*next++;
  tn_split *splits = TN_NEW(arena, tn_split, rank + 1);
  for (int d = 0; d <= rank; d++, next += 2 + next[1]) splits[d] = (tn_split){next[0], {next + 2, (int)next[1]}};
  return (tn_tiling){rank, splits, splits[rank]};
}

const char *tn_tiling_string(tn_arena *arena, tn_tiling tiling, int partition_count) {
  tn_split parts = tn_split_join(arena, tn_tiling_tiles(arena, tiling), tiling.addends);
  parts.parts.count = partition_count;
  if (parts.count == 1) return "{replicated}";
  if (tiling.addends.count == partition_count) return "{unreduced}";
  int64_t copy_count = partition_count / parts.count;
  tn_text text = {.arena = arena};
  tn_text_print(&text, "{devices=");
  int dim_count = tiling.rank + (tiling.addends.count > 1) + (copy_count > 1);
  for (int d = 0; d < dim_count; d++) {
    int64_t count = d < tiling.rank                                ? tiling.dims[d].count
                    : d == tiling.rank && tiling.addends.count > 1 ? tiling.addends.count
                                                                   : copy_count;
    tn_text_print(&text, "%s%" PRId64, d == 0 ? "[" : ",", count);
  }
  tn_split places = tn_split_join(arena, parts, tn_split_complement(arena, parts));
  tn_ints devices = tn_ints_invert(arena, places.parts);
  for (int i = 0; i < partition_count; i++) tn_text_print(&text, "%s%" PRId64, i == 0 ? "]" : ",", devices.at[i]);
  if (tiling.addends.count > 1)
    tn_text_print(&text, " last_tile_dims={unreduced%s}", copy_count > 1 ? ", replicated" : "");
  tn_text_print(&text, "%s}", copy_count > 1 && tiling.addends.count == 1 ? " last_tile_dim_replicate" : "");
  return tn_text_string(&text);
}

tn_sharding tn_node_sharding(const tn_node *boundary, tn_arena *arena) {
  return (tn_sharding){tn_tiling_decode(arena, tn_node_ints(boundary, TN_ATTR_TILING)),
                       (uint64_t)tn_node_int(boundary, TN_ATTR_OPEN_DIMS)};
}
