/* Shardings as text, in two notations. Shardy's:
 *
 *   [<@mesh, [{"x", ?}p0, {"y":(1)2}], replicated={"z"}, unreduced={"w"}>, <mesh<["x"=2], device_ids=[1, 0]>, []>]
 *
 * and XLA's:
 *
 *   {{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}, {devices=[2,1]1,0}, {maximal device=0}, {manual}}
 *
 * Both describe an array of partitions, and so each axis is a digit of a partition's position in that array. */
#include "read/sharding.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"

typedef struct {
  const tn_site *site;
  tn_arena *arena;
  const char *text, *at;
} scanner;

typedef TN_VEC(int64_t) int_list;

_Noreturn static void fail(const scanner *s, const char *expected) {
  tn_site_fail(s->site, TN_INVALID_ARGUMENT, "expected %s at character %td of the sharding %.300s", expected,
               s->at - s->text + 1, s->text);
}

static bool accept(scanner *s, const char *token) {
  s->at += strspn(s->at, " \t\r\n");
  if (strncmp(s->at, token, strlen(token)) != 0) return false;
  s->at += strlen(token);
  return true;
}

static void expect(scanner *s, const char *token) {
  if (!accept(s, token)) fail(s, tn_arena_format(s->arena, "'%s'", token));
}

/* Whether a list has another item: `while (has_item(s, "]"))`. */
static bool has_item(scanner *s, const char *close) {
  accept(s, ",");
  if (accept(s, close)) return false;
  if (*s->at == '\0') expect(s, close);
  return true;
}

static int64_t read_number(scanner *s, int64_t least) {
  accept(s, "");
  int64_t number = 0;
  const char *start = s->at;
  while (*s->at >= '0' && *s->at <= '9' && number <= TN_MAX_PARTICIPANTS) number = 10 * number + (*s->at++ - '0');
  if (s->at == start || number < least || number > TN_MAX_PARTICIPANTS) fail(s, "a number that could count devices");
  return number;
}

static tn_ints read_numbers(scanner *s, int64_t least, const char *close) {
  int_list list = {0};
  while (has_item(s, close)) TN_PUSH(s->arena, list, read_number(s, least));
  return (tn_ints){list.at, (int)list.count};
}

/* A string in quotes, with them; or a bare word. */
static const char *read_name(scanner *s) {
  accept(s, "");
  const char *start = s->at;
  if (accept(s, "\"")) {
    for (; *s->at && *s->at != '"'; s->at++) s->at += s->at[0] == '\\' && s->at[1];
    expect(s, "\"");
  } else {
    s->at += strcspn(s->at, " ,=<>[]{}\"");
  }
  if (s->at == start) fail(s, "a name");
  return tn_arena_format(s->arena, "%.*s", (int)(s->at - start), start);
}

/* ---- Arrays of partitions ---- */

static int partition_count(const scanner *s) { return s->site->module->spread.partition_count; }

static void require_all_partitions(const scanner *s, tn_ints shape) {
  int64_t size = 1;
  for (int i = 0; i < shape.count; i++) size = tn_min(size * shape.at[i], TN_MAX_PARTICIPANTS + 1);
  if (size == partition_count(s)) return;
  tn_site_fail(s->site, TN_INVALID_ARGUMENT,
               "the sharding %.300s is for %" PRId64 " devices, but the program is compiled for %d", s->text, size,
               partition_count(s));
}

static tn_ints invert_order(const scanner *s, tn_ints order, int count) {
  bool *is_seen = TN_NEW(s->arena, bool, count);
  for (int i = 0; i < count; i++) {
    if (order.count != count || order.at[i] >= count || is_seen[order.at[i]]) fail(s, "each number once, in what ends");
    is_seen[order.at[i]] = true;
  }
  return tn_ints_invert(s->arena, order);
}

/* `positions` says where each partition is in the array. */
static tn_split digit_of(const scanner *s, tn_ints positions, int64_t stride, int64_t count) {
  int participant_count = tn_spread_count(&s->site->module->spread);
  int64_t *parts = TN_NEW(s->arena, int64_t, participant_count);
  for (int p = 0; p < participant_count; p++) parts[p] = positions.at[p % positions.count] / stride % count;
  return (tn_split){count, {parts, participant_count}};
}

/* ---- XLA's notation ---- */

/* <=[2,2]T(1,0) is the partitions in order, reshaped and transposed. */
static tn_ints read_iota_positions(scanner *s) {
  expect(s, "[");
  tn_ints shape = read_numbers(s, 1, "]"),
          order = accept(s, "T(") ? read_numbers(s, 0, ")") : tn_ints_range(s->arena, 0, shape.count);
  require_all_partitions(s, shape);
  invert_order(s, order, shape.count);
  assert(order.count == shape.count);
  tn_split positions = TN_WHOLE;
  for (int i = 0; i < order.count; i++) {
    int after = (int)order.at[i] + 1;
    if (shape.at[order.at[i]] == 1) continue;
    int64_t stride = tn_ints_product(tn_ints_slice(shape, after, shape.count - after));
    positions =
        tn_split_join(s->arena, positions, tn_split_digit(s->arena, partition_count(s), stride, shape.at[order.at[i]]));
  }
  return positions.count > 1 ? positions.parts : tn_ints_range(s->arena, 0, 1);
}

static tn_ints read_listed_positions(scanner *s) {
  int_list devices = {0};
  do {
    TN_PUSH(s->arena, devices, read_number(s, 0));
  } while (accept(s, ","));
  return invert_order(s, (tn_ints){devices.at, (int)devices.count}, partition_count(s));
}

static void read_tiles(scanner *s, int rank, tn_stated_sharding *stated) {
  tn_ints shape = read_numbers(s, 1, "]");
  require_all_partitions(s, shape);
  tn_ints positions = accept(s, "<=") ? read_iota_positions(s) : read_listed_positions(s);
  int64_t stride = partition_count(s);
  tn_split *splits = TN_NEW(s->arena, tn_split, shape.count);
  for (int d = 0; d < shape.count; d++)
    splits[d] = shape.at[d] > 1 ? digit_of(s, positions, stride /= shape.at[d], shape.at[d]) : TN_WHOLE;
  tn_tiling tiling = {rank, splits, TN_WHOLE};
  int dim = rank + accept(s, "last_tile_dim_replicate");
  for (bool is_listed = accept(s, "last_tile_dims={"); is_listed && dim <= shape.count && has_item(s, "}"); dim++) {
    const char *kind = read_name(s);
    stated->is_manual |= strcmp(kind, "manual") == 0;
    if (strcmp(kind, "unreduced") == 0 && dim < shape.count) tiling.addends = splits[dim];
  }
  if (dim != shape.count) fail(s, tn_arena_format(s->arena, "tiles for a tensor of rank %d, in what ends", rank));
  stated->sharding.tiling = tiling;
}

static tn_stated_sharding read_xla_sharding(scanner *s, int rank) {
  tn_stated_sharding stated = {{tn_tiling_whole(s->arena, rank), 0}, .owner = -1};
  expect(s, "{");
  if (accept(s, "devices=[")) {
    read_tiles(s, rank, &stated);
  } else if (accept(s, "maximal")) {
    expect(s, "device=");
    stated.owner = read_number(s, 0);
  } else if (accept(s, "unreduced")) {
    stated.sharding.tiling.addends = digit_of(s, tn_ints_range(s->arena, 0, partition_count(s)), 1, partition_count(s));
  } else if (accept(s, "unknown")) {
    stated.sharding.open_dims = UINT64_MAX;
  } else if (accept(s, "manual")) {
    stated.is_manual = true;
  } else {
    expect(s, "replicated");
  }
  return stated; /* what may follow, such as a group, is only advice */
}

/* ---- Shardy's notation ---- */

typedef struct {
  TN_VEC(const char *) names;
  int_list sizes;
  tn_ints positions; /* empty if it has no axes */
  int64_t owner;
} mesh;

static mesh read_mesh(scanner *s) {
  mesh m = {.owner = -1};
  expect(s, "<");
  expect(s, "[");
  while (has_item(s, "]")) {
    TN_PUSH(s->arena, m.names, read_name(s));
    expect(s, "=");
    TN_PUSH(s->arena, m.sizes, read_number(s, 1));
  }
  tn_ints devices = accept(s, ",") && accept(s, "device_ids=[") ? read_numbers(s, 0, "]") : TN_NO_INTS;
  expect(s, ">");
  if (m.sizes.count == 0 && devices.count == 1) m.owner = devices.at[0];
  tn_ints shape = {m.sizes.at, (int)m.sizes.count};
  if (tn_ints_equal(shape, tn_ints_repeat(s->arena, 1, shape.count))) return m;
  require_all_partitions(s, shape);
  m.positions =
      devices.count > 0 ? invert_order(s, devices, partition_count(s)) : tn_ints_range(s->arena, 0, partition_count(s));
  return m;
}

static mesh read_mesh_or_name(scanner *s) {
  if (!accept(s, "@")) {
    expect(s, "mesh");
    return read_mesh(s);
  }
  const char *text = tn_site_find_mesh(s->site, read_name(s));
  if (!text) fail(s, "the name of a mesh, in what ends");
  return read_mesh(&(scanner){s->site, s->arena, text, text + strcspn(text, "<")});
}

static bool is_listed(const scanner *s, const char *list, const char *name) {
  scanner names = {s->site, s->arena, list, list + strcspn(list, "{")};
  for (expect(&names, "{"); has_item(&names, "}");) {
    if (strcmp(read_name(&names), name) == 0) return true;
  }
  return false;
}

/* "x", or "x":(2)4 for the 4 parts that follow its first 2. */
static tn_split read_axis(scanner *s, const mesh *m, const char *only_axes) {
  const char *name = read_name(s);
  int64_t stride = partition_count(s);
  uint32_t axis = 0;
  for (; axis < m->names.count && strcmp(m->names.at[axis], name) != 0; axis++) stride /= m->sizes.at[axis];
  if (axis == m->names.count) fail(s, "an axis of the mesh, in what ends");
  int64_t before = 1, count = m->sizes.at[axis];
  if (accept(s, ":(")) {
    before = read_number(s, 1);
    expect(s, ")");
    count = read_number(s, 1);
    if (m->sizes.at[axis] % (before * count) != 0) fail(s, "a part of the axis, in what ends");
  }
  if (count == 1 || (only_axes && !is_listed(s, only_axes, name))) return TN_WHOLE;
  return digit_of(s, m->positions, stride / (before * count), count);
}

static tn_split whole_axis(const scanner *s, const mesh *m, uint32_t axis) {
  return read_axis(&(scanner){s->site, s->arena, m->names.at[axis], m->names.at[axis]}, m, NULL);
}

static void use_axis(const scanner *s, tn_split axis, tn_split *used) {
  if (!tn_splits_are_independent(*used, axis)) fail(s, "each axis once, in what ends");
  *used = tn_split_join(s->arena, *used, axis);
}

/* After the opening brace. `used` gathers the axes of one sharding. */
static tn_split read_axes(scanner *s, const mesh *m, const char *only_axes, tn_split *used, bool *out_is_open) {
  tn_split split = TN_WHOLE;
  while (has_item(s, "}")) {
    if ((*out_is_open = accept(s, "?"))) continue;
    tn_split axis = read_axis(s, m, only_axes);
    use_axis(s, axis, used);
    split = tn_split_join(s->arena, split, axis);
  }
  return split;
}

static tn_stated_sharding read_shardy_sharding(scanner *s, int rank, const char *only_axes) {
  expect(s, "<");
  mesh m = read_mesh_or_name(s);
  for (uint32_t i = 0; i < m.names.count; i++) tn_site_note_axis(s->site, whole_axis(s, &m, i));
  tn_stated_sharding stated = {{tn_tiling_whole(s->arena, rank), 0}, .owner = m.owner};
  tn_tiling *tiling = &stated.sharding.tiling;
  tn_split used = TN_WHOLE;
  expect(s, ",");
  expect(s, "[");
  int dim = 0;
  for (; has_item(s, "]"); dim++) {
    bool is_open = false;
    if (dim == rank) fail(s, tn_arena_format(s->arena, "only %d dimensions", rank));
    expect(s, "{");
    *tiling = tn_tiling_with(s->arena, *tiling, dim, read_axes(s, &m, only_axes, &used, &is_open));
    stated.sharding.open_dims |= (uint64_t)is_open << dim;
    if (accept(s, "p")) read_number(s, 0);
  }
  if (dim < rank && m.owner < 0) fail(s, tn_arena_format(s->arena, "%d dimensions, in what ends", rank));
  for (bool ignored; has_item(s, ">");) {
    bool is_unreduced = accept(s, "unreduced={");
    if (!is_unreduced && !accept(s, "replicated={")) fail(s, "replicated={...}, or unreduced={...} for a sum,");
    tn_split split = read_axes(s, &m, only_axes, &used, &ignored);
    if (is_unreduced) tiling->addends = split;
  }
  return stated;
}

void tn_parse_axis_groups(const tn_site *site, const char *text, tn_split *out_members, tn_split *out_teams) {
  scanner s = {site, site->module->lasting, text, text + strcspn(text, "<")};
  const char *const opening[] = {"<", "mesh", "="}, *const middle[] = {",", "axes", "=", "["};
  for (size_t i = 0; i < TN_COUNT_OF(opening); i++) expect(&s, opening[i]);
  mesh m = read_mesh_or_name(&s);
  for (size_t i = 0; i < TN_COUNT_OF(middle); i++) expect(&s, middle[i]);
  tn_split used = TN_WHOLE;
  while (has_item(&s, "]")) {
    const char *const prefix[] = {"#stablehlo.axis_ref", "<", "name", "="};
    for (size_t i = 0; i < TN_COUNT_OF(prefix); i++) accept(&s, prefix[i]);
    use_axis(&s, read_axis(&s, &m, NULL), &used);
    accept(&s, ">");
  }
  *out_members = used;
  *out_teams = TN_WHOLE;
  for (uint32_t i = 0; i < m.names.count; i++) {
    tn_split axis = whole_axis(&s, &m, i);
    if (!tn_splits_are_independent(used, axis)) continue;
    used = tn_split_join(s.arena, used, axis);
    *out_teams = tn_split_join(s.arena, *out_teams, axis);
  }
  if (used.count != partition_count(&s)) fail(&s, "whole axes of a mesh of all the partitions, in what ends");
}

/* ---- Lists ---- */

/* Past one item in brackets of any kind. */
static void skip_item(scanner *s) {
  for (int depth = 0; accept(s, "") && *s->at;) {
    if (*s->at == '"') {
      read_name(s);
    } else if (!accept(s, "<=")) {
      depth += (strchr("<[{", *s->at) != NULL) - (strchr(">]}", *s->at) != NULL);
      if (strchr(">]}", *s->at++) && depth <= 0) break;
    }
  }
  accept(s, ",");
}

tn_stated_sharding tn_parse_sharding(const tn_site *site, const char *text, int position, int rank,
                                     const char *only_axes) {
  scanner s = {site, site->module->lasting, text, text};
  bool is_list = accept(&s, "#sdy.sharding_per_value<[") || accept(&s, "[");
  bool is_shardy = is_list || accept(&s, "#sdy.sharding") || *s.at == '<';
  if (!is_shardy && accept(&s, "{")) {
    accept(&s, "");
    is_list = *s.at == '{';
    if (!is_list) s.at = text;
  }
  for (int i = 0; is_list && i < position; i++) skip_item(&s);
  return is_shardy ? read_shardy_sharding(&s, rank, only_axes) : read_xla_sharding(&s, rank);
}

void tn_parse_meshes(const tn_site *site, const char *text) {
  scanner s = {site, site->module->arena, text, text};
  for (expect(&s, "{"); has_item(&s, "}"); skip_item(&s)) {
    const char *name = read_name(&s);
    expect(&s, "=");
    tn_site_define_mesh(site, name, s.at);
  }
}
