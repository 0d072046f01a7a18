/* Fields that we do not know are skipped. */
#include "fronts/pjrt/options.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "fronts/pjrt/proto.h"

/* Field numbers, by message. */
enum { OPTIONS_ARGUMENT_LAYOUT = 1, OPTIONS_BUILD = 3, OPTIONS_PORTABLE = 4, OPTIONS_OVERRIDE = 7 };
enum { OVERRIDE_NAME = 1 };
enum {
  BUILD_ORDINAL = 1,
  BUILD_RESULT_LAYOUT = 2,
  BUILD_REPLICAS = 4,
  BUILD_PARTITIONS = 5,
  BUILD_ASSIGNMENT = 9,
  BUILD_OPEN_RESULTS = 12,
  BUILD_OPEN_PARAMETERS = 18
};
enum { ASSIGNMENT_REPLICAS = 1, ASSIGNMENT_PARTITIONS = 2, ASSIGNMENT_PARTITION = 3 };
enum { PARTITION_DEVICES = 1 };
enum { SHAPE_DIMENSIONS = 3, SHAPE_MEMBER = 4, SHAPE_LAYOUT = 5 };
enum { LAYOUT_MINOR_TO_MAJOR = 1, LAYOUT_TILE = 6 };

typedef struct {
  uint64_t number;
  int64_t integer;     /* 0 unless it is a varint */
  tn_pjrt_bytes bytes; /* empty if it is */
} field;

_Noreturn static void fail(tn_arena *arena, const char *problem) {
  tn_arena_fail(arena, TN_INVALID_ARGUMENT, "the compile options are not a valid protocol buffer: %s", problem);
}

static tn_pjrt_bytes take_bytes(tn_arena *arena, tn_pjrt_bytes *rest, uint64_t count) {
  if (count > rest->count) fail(arena, "a field runs past the end");
  tn_pjrt_bytes taken = {rest->at, (size_t)count};
  *rest = (tn_pjrt_bytes){rest->at + count, rest->count - taken.count};
  return taken;
}

static uint64_t take_varint(tn_arena *arena, tn_pjrt_bytes *rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint8_t byte = (uint8_t)*take_bytes(arena, rest, 1).at;
    value |= (uint64_t)(byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  fail(arena, "an integer is too long");
}

static field take_field(tn_arena *arena, tn_pjrt_bytes *rest) {
  uint64_t tag = take_varint(arena, rest);
  field taken = {.number = tag >> 3};
  switch (tag & 7) {
    case TN_WIRE_VARINT: taken.integer = (int64_t)take_varint(arena, rest); break;
    case TN_WIRE_64_BITS: taken.bytes = take_bytes(arena, rest, 8); break;
    case TN_WIRE_BYTES: taken.bytes = take_bytes(arena, rest, take_varint(arena, rest)); break;
    case TN_WIRE_32_BITS: taken.bytes = take_bytes(arena, rest, 4); break;
    default: fail(arena, "a field has an unknown encoding");
  }
  return taken;
}

/* The last field with this number, as the format asks; an empty one if there is none. */
static field find(tn_arena *arena, tn_pjrt_bytes message, uint64_t number) {
  field found = {0};
  while (message.count > 0) {
    field next = take_field(arena, &message);
    if (next.number == number) found = next;
  }
  return found;
}

/* A list of integers may or may not be packed into one field. */
static tn_ints find_list(tn_arena *arena, tn_pjrt_bytes message, uint64_t number) {
  TN_VEC(int64_t) list = {0};
  while (message.count > 0) {
    field next = take_field(arena, &message);
    if (next.number == number && !next.bytes.at) TN_PUSH(arena, list, next.integer);
    while (next.number == number && next.bytes.at && next.bytes.count > 0)
      TN_PUSH(arena, list, (int64_t)take_varint(arena, &next.bytes));
  }
  return (tn_ints){list.at, (int)list.count};
}

/* An assignment has a list for each partition, by replica. Without one, the devices are taken in order from `first`. */
static tn_ints assigned_devices(tn_arena *arena, tn_pjrt_bytes assignment, const tn_spread *spread, int64_t first) {
  int64_t *ids = TN_NEW(arena, int64_t, tn_spread_count(spread));
  for (int p = 0; p < tn_spread_count(spread); p++) ids[p] = tn_clamp(first, 0, INT32_MAX) + p;
  for (int partition = 0; assignment.count > 0;) {
    field next = take_field(arena, &assignment);
    if (next.number != ASSIGNMENT_PARTITION) continue;
    tn_ints devices = find_list(arena, next.bytes, PARTITION_DEVICES);
    if (partition == spread->partition_count || devices.count != spread->replica_count)
      fail(arena, "the device assignment has the wrong shape");
    for (int replica = 0; replica < devices.count; replica++)
      ids[replica * spread->partition_count + partition] = devices.at[replica];
    partition++;
  }
  return (tn_ints){ids, tn_spread_count(spread)};
}

static int64_t read_count(tn_arena *arena, tn_pjrt_bytes build, int build_field, tn_pjrt_bytes assignment,
                          int assignment_field) {
  return tn_max(1, tn_max(find(arena, build, build_field).integer, find(arena, assignment, assignment_field).integer));
}

/* XLA's own options are let through, so that programs written for it run unchanged. Any other name is a mistake. */
static void check_overrides(tn_arena *arena, tn_pjrt_bytes message) {
  while (message.count > 0) {
    field next = take_field(arena, &message);
    if (next.number != OPTIONS_OVERRIDE) continue;
    tn_pjrt_bytes name = find(arena, next.bytes, OVERRIDE_NAME).bytes;
    if (name.count >= strlen("xla_") && memcmp(name.at, "xla_", strlen("xla_")) == 0) continue;
    tn_arena_fail(arena, TN_INVALID_ARGUMENT,
                  "No such compile option: '%.*s'. Tenon has none, and ignores those that start with xla_; its "
                  "settings belong to the client",
                  (int)name.count, name.count > 0 ? name.at : "");
  }
}

/* Each field with this number is a shape, which may be a tuple of more. A shape need not have a layout. */
static void check_layouts(tn_arena *arena, tn_pjrt_bytes message, uint64_t number, const char *role, int depth) {
  if (depth > TN_MAX_NESTING) fail(arena, "shapes nest too deep");
  while (message.count > 0) {
    field next = take_field(arena, &message);
    if (next.number != number) continue;
    check_layouts(arena, next.bytes, SHAPE_MEMBER, role, depth + 1);
    tn_pjrt_bytes layout = find(arena, next.bytes, SHAPE_LAYOUT).bytes;
    tn_ints shape = find_list(arena, next.bytes, SHAPE_DIMENSIONS),
            order = find_list(arena, layout, LAYOUT_MINOR_TO_MAJOR);
    bool has_tiles = find(arena, layout, LAYOUT_TILE).number != 0;
    if (!has_tiles && (order.count == 0 || tn_is_row_major(shape, order))) continue;
    tn_arena_fail(arena, TN_UNIMPLEMENTED,
                  "the compile options give %s of shape %s the layout %s%s, but only row-major can be asked "
                  "for there; give the program's parameter or result an mhlo.layout_mode instead",
                  role, tn_ints_string(arena, shape), tn_ints_string(arena, order), has_tiles ? " with tiles" : "");
  }
}

tn_pjrt_options tn_pjrt_read_options(tn_arena *arena, tn_pjrt_bytes message) {
  check_overrides(arena, message);
  tn_pjrt_bytes build = find(arena, message, OPTIONS_BUILD).bytes;
  check_layouts(arena, message, OPTIONS_ARGUMENT_LAYOUT, "an argument", 0);
  check_layouts(arena, build, BUILD_RESULT_LAYOUT, "a result", 0);
  tn_pjrt_bytes assignment = find(arena, build, BUILD_ASSIGNMENT).bytes;
  int64_t replicas = read_count(arena, build, BUILD_REPLICAS, assignment, ASSIGNMENT_REPLICAS);
  int64_t partitions = read_count(arena, build, BUILD_PARTITIONS, assignment, ASSIGNMENT_PARTITIONS);
  if (replicas > TN_MAX_PARTICIPANTS / partitions) {
    tn_arena_fail(arena, TN_RESOURCE_EXHAUSTED,
                  "%" PRId64 " replicas of %" PRId64
                  " partitions are more than the %d devices that a program may run on",
                  replicas, partitions, TN_MAX_PARTICIPANTS);
  }
  tn_spread spread = {(int)replicas, (int)partitions, find_list(arena, build, BUILD_OPEN_PARAMETERS),
                      find_list(arena, build, BUILD_OPEN_RESULTS)};
  int64_t ordinal = find(arena, build, BUILD_ORDINAL).integer; /* -1 if the host has no wish */
  return (tn_pjrt_options){spread, assigned_devices(arena, assignment, &spread, ordinal),
                           .is_portable = find(arena, message, OPTIONS_PORTABLE).integer != 0};
}

tn_pjrt_bytes tn_pjrt_write_assignment(tn_arena *arena, const tn_pjrt_options *options) {
  const tn_spread *spread = &options->spread;
  tn_text message = {.arena = arena};
  tn_proto_put_int(&message, ASSIGNMENT_REPLICAS, spread->replica_count);
  tn_proto_put_int(&message, ASSIGNMENT_PARTITIONS, spread->partition_count);
  for (int partition = 0; partition < spread->partition_count; partition++) {
    tn_text devices = {.arena = arena};
    for (int p = partition; p < options->device_ids.count; p += spread->partition_count)
      tn_proto_put_int(&devices, PARTITION_DEVICES, options->device_ids.at[p]);
    tn_proto_put_message(&message, ASSIGNMENT_PARTITION, devices);
  }
  return (tn_pjrt_bytes){message.chars, message.length};
}
