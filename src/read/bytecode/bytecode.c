/* MLIR bytecode of versions 0 to 6, holding StableHLO's portable dialect VHLO, in; a module out.
 *
 * A file is a header and then sections: strings, the names of dialects and ops, attributes and types with their
 * sizes, the ops' properties, and the ops themselves, which refer to all the rest by index. */
#include "read/bytecode/bytecode.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"

/* The version in which each feature arrived. */
enum {
  WITH_DIALECT_VERSIONS = 1,
  WITH_REGION_SECTIONS = 2,
  WITH_USE_ORDERS = 3,
  WITH_OPTIONAL_LOCATIONS = 4, /* and a count of the op names */
  WITH_PROPERTIES = 5,
  NEWEST_VERSION = 6,
};

enum { STRINGS, DIALECTS, ENTRIES, ENTRY_SIZES, OPS, PROPERTIES = 8, SECTION_COUNT };

/* The parts that an op has. */
enum {
  HAS_ATTRS = 0x01,
  HAS_RESULTS = 0x02,
  HAS_OPERANDS = 0x04,
  HAS_SUCCESSORS = 0x08,
  HAS_REGIONS = 0x10,
  HAS_USE_ORDERS = 0x20,
  HAS_PROPERTIES = 0x40,
};

static const char magic[4] = {'M', 'L', '\xEF', 'R'};

static const struct {
  const char *name;
  int version;
  const char *properties[TN_MAX_ATTRS + 1];
} vhlo_ops[] = {
#define TN_VHLO_OP(name, version, ...) {name, version, {__VA_ARGS__}},
#include "read/bytecode/vhlo_ops.def"
#undef TN_VHLO_OP
};

typedef struct {
  const char *name;              /* as a module has it */
  const char *const *properties; /* the names of the first ones, ending with NULL; may be NULL itself */
  bool are_optional;
} op_kind;

typedef struct {
  tn_bytecode file;
  tn_arena *arena;
  uint64_t version;
  TN_VEC(const char *) dialects;
  TN_VEC(op_kind) kinds;
  TN_VEC(tn_cursor) properties;
  /* An operand counts from `first_slot`, where the innermost isolated op's slots begin. A region takes slots for all
   * its values as it opens, and fills them as it goes. */
  tn_ids slots;
  uint32_t first_slot;
  int depth;
} reader;

/* The slots of a region that are yet to be filled. */
typedef struct {
  uint32_t next, end;
} slot_range;

void tn_cursor_fail(const tn_cursor *in, const char *format, ...) {
  tn_error cause;
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(&cause, TN_INVALID_ARGUMENT, format, arguments);
  va_end(arguments);
  tn_error_prefix(&cause, "malformed MLIR bytecode at byte %td: ", in->at - in->file->start);
  tn_arena_raise(in->file->module->arena, &cause);
}

static uint32_t check_count(const tn_cursor *in, uint64_t count) {
  if (count > (uint64_t)(in->end - in->at) || count > INT32_MAX) {
    tn_cursor_fail(in, "expected %" PRIu64 " items, found only %td more bytes", count, in->end - in->at);
  }
  return (uint32_t)count;
}

uint32_t tn_cursor_check_index(const tn_cursor *in, uint64_t index, uint32_t count, const char *things) {
  if (index >= count) tn_cursor_fail(in, "expected one of %u %s, found number %" PRIu64, count, things, index);
  return (uint32_t)index;
}

tn_cursor tn_cursor_take(tn_cursor *in, uint64_t size_bytes) {
  if (size_bytes > (uint64_t)(in->end - in->at)) {
    tn_cursor_fail(in, "expected %" PRIu64 " more bytes, found %td; is it cut short?", size_bytes, in->end - in->at);
  }
  in->at += size_bytes;
  return (tn_cursor){in->file, in->at - size_bytes, in->at};
}

static uint8_t read_byte(tn_cursor *in) { return *tn_cursor_take(in, 1).at; }

/* The trailing zeros of the first byte count the bytes that follow it. */
uint64_t tn_cursor_number(tn_cursor *in) {
  unsigned first = read_byte(in), more = first == 0 ? 8 : (unsigned)__builtin_ctz(first);
  const uint8_t *bytes = tn_cursor_take(in, more).at;
  uint64_t rest = 0;
  for (unsigned i = 0; i < more; i++) rest |= (uint64_t)bytes[i] << (8 * i);
  return first == 0 ? rest : (rest << 8 | first) >> (more + 1);
}

uint32_t tn_cursor_count(tn_cursor *in) { return check_count(in, tn_cursor_number(in)); }

static tn_name sized_string_at(const tn_cursor *in, uint64_t index) {
  index = tn_cursor_check_index(in, index, in->file->strings.count, "strings");
  return in->file->strings.at[index];
}

static const char *string_at(const tn_cursor *in, uint64_t index) { return sized_string_at(in, index).chars; }
tn_name tn_cursor_sized_string(tn_cursor *in) { return sized_string_at(in, tn_cursor_number(in)); }
const char *tn_cursor_string(tn_cursor *in) { return tn_cursor_sized_string(in).chars; }

/* A number whose lowest bit is a flag, if `has_flag`. */
static uint64_t read_flagged(tn_cursor *in, bool has_flag, bool *out_flag) {
  uint64_t number = tn_cursor_number(in);
  *out_flag = has_flag && (number & 1);
  return number >> has_flag;
}

static tn_cursor read_section(tn_cursor *in, int *out_id) {
  uint8_t header = read_byte(in);
  uint64_t size_bytes = tn_cursor_number(in);
  if (header & 0x80) {
    uint64_t alignment = tn_cursor_number(in);
    if (__builtin_popcountll(alignment) != 1) tn_cursor_fail(in, "a section's alignment is not a power of two");
    tn_cursor_take(in, (uint64_t)(in->file->start - in->at) & (alignment - 1));
  }
  *out_id = header & 0x7F;
  return tn_cursor_take(in, size_bytes);
}

/* The tables. */

/* The sizes come first, last string first; the strings lie at the section's end. */
static void read_strings(reader *r, tn_cursor *in) {
  uint32_t count = tn_cursor_count(in);
  r->file.strings.at = TN_NEW(r->arena, tn_name, count);
  r->file.strings.count = r->file.strings.capacity = count;
  while (count-- > 0) {
    uint32_t size_bytes = tn_cursor_count(in);
    if (size_bytes == 0 || in->end[-1] != 0) tn_cursor_fail(in, "string %u does not end with a zero", count);
    in->end -= size_bytes;
    r->file.strings.at[count] = (tn_name){(const char *)in->end, size_bytes - 1, count};
  }
}

static op_kind vhlo_kind(reader *r, const char *versioned) {
  const char *suffix = strrchr(versioned, '_');
  bool has_version = suffix && suffix[1] == 'v' && suffix[2] != 0 && suffix[3] == 0;
  op_kind unknown = {.name = tn_arena_format(r->arena, "vhlo.%.100s", versioned)};
  if (!has_version || suffix - versioned > 100) return unknown;

  int version = suffix[2] - '0';
  op_kind kind = {.name = tn_arena_format(r->arena, "%.*s", (int)(suffix - versioned), versioned)};
  for (size_t i = 0; i < TN_COUNT_OF(vhlo_ops); i++) {
    if (vhlo_ops[i].version == version && strcmp(vhlo_ops[i].name, kind.name) == 0)
      kind.properties = vhlo_ops[i].properties;
  }
  if (strcmp(kind.name, "func") == 0) kind.name = "func.func";
  if (strcmp(kind.name, "call") == 0) kind.name = "func.call";
  return kind.properties || version == 1 ? kind : unknown;
}

static op_kind kind_of(reader *r, const char *dialect, const char *name) {
  static const char *const module_properties[] = {"sym_name", NULL};
  static const struct {
    const char *name, *properties[4];
  } shardy_ops[] = {{"sdy.mesh", {"mesh", "sym_name"}},
                    {"sdy.sharding_constraint", {"sharding"}},
                    {"sdy.reshard", {"sharding"}},
                    {"sdy.manual_computation", {"in_shardings", "manual_axes", "out_shardings"}}};
  if (strcmp(dialect, "vhlo") == 0) return vhlo_kind(r, name);
  if (strcmp(dialect, "stablehlo") == 0 || strcmp(dialect, "func") == 0) {
    tn_arena_fail(r->arena, TN_UNIMPLEMENTED,
                  "this bytecode holds the %s dialect, whose encoding is not stable; give the program as text or as a "
                  "portable artifact (stablehlo-translate --serialize)",
                  dialect);
  }
  op_kind kind = {.name = tn_arena_format(r->arena, "%.100s.%.100s", dialect, name)};
  if (strcmp(kind.name, "builtin.module") == 0) return (op_kind){kind.name, module_properties, true};
  for (size_t i = 0; i < TN_COUNT_OF(shardy_ops); i++) {
    if (strcmp(kind.name, shardy_ops[i].name) == 0) kind.properties = shardy_ops[i].properties;
  }
  return kind;
}

static const char *read_dialect(const reader *r, tn_cursor *in) {
  uint32_t index = tn_cursor_check_index(in, tn_cursor_number(in), r->dialects.count, "dialects");
  return r->dialects.at[index];
}

static void read_dialects(reader *r, tn_cursor *in) {
  for (uint32_t count = tn_cursor_count(in); count > 0; count--) {
    bool has_version;
    TN_PUSH(r->arena, r->dialects, string_at(in, read_flagged(in, r->version >= WITH_DIALECT_VERSIONS, &has_version)));
    if (has_version) read_section(in, &(int){0});
  }
  if (r->version >= WITH_OPTIONAL_LOCATIONS) tn_cursor_number(in);
  while (in->at < in->end) {
    const char *dialect = read_dialect(r, in);
    for (uint32_t count = tn_cursor_count(in); count > 0; count--) {
      const char *name = string_at(in, read_flagged(in, r->version >= WITH_PROPERTIES, &(bool){false}));
      TN_PUSH(r->arena, r->kinds, kind_of(r, dialect, name));
    }
  }
}

/* The entries come in runs of one dialect. */
static tn_bytecode_entries read_entries(reader *r, tn_cursor *sizes, tn_cursor *data, uint32_t total) {
  tn_bytecode_entries entries = {0};
  while (entries.count < total) {
    tn_bytecode_entry entry = {.dialect = read_dialect(r, sizes)};
    for (uint32_t count = tn_cursor_count(sizes); count > 0; count--) {
      entry.bytes = tn_cursor_take(data, read_flagged(sizes, true, &entry.is_binary));
      TN_PUSH(r->arena, entries, entry);
    }
  }
  return entries;
}

static void read_attrs_and_types(reader *r, tn_cursor *sizes, tn_cursor *data) {
  uint32_t attr_count = tn_cursor_count(sizes);
  uint32_t type_count = tn_cursor_count(sizes);
  r->file.attrs = read_entries(r, sizes, data, attr_count);
  r->file.types = read_entries(r, sizes, data, type_count);
}

static void read_property_table(reader *r, tn_cursor *in) {
  for (uint32_t count = in->at == in->end ? 0 : tn_cursor_count(in); count > 0; count--) {
    TN_PUSH(r->arena, r->properties, tn_cursor_take(in, tn_cursor_number(in)));
  }
}

/* The ops. */

static void read_properties(reader *r, tn_cursor *in, const op_kind *kind, tn_mlir_op *op) {
  uint32_t position = tn_cursor_check_index(in, tn_cursor_number(in), r->properties.count, "lists of properties");
  tn_cursor list = r->properties.at[position];
  op->attrs.capacity = op->attrs.count; /* other ops share the dictionary, so growing must move it */
  for (const char *const *name = kind->properties; name && *name; name++) {
    bool is_present;
    uint64_t index = read_flagged(&list, kind->are_optional, &is_present);
    if (kind->are_optional && !is_present) continue;
    TN_PUSH(r->arena, op->attrs, (tn_mlir_field){*name, tn_bytecode_attr(&list, index)});
  }
}

static void read_operands(reader *r, tn_cursor *in, tn_mlir_op *op) {
  for (uint32_t count = tn_cursor_count(in); count > 0; count--) {
    uint32_t slot = tn_cursor_check_index(in, tn_cursor_number(in), r->slots.count - r->first_slot, "values");
    tn_id value = r->slots.at[r->first_slot + slot];
    if (value == TN_NO_ID) tn_cursor_fail(in, "value %u is used before it is defined", slot);
    TN_PUSH(r->arena, op->operands, value);
  }
}

static void skip_use_orders(tn_cursor *in, uint32_t value_count) {
  for (uint32_t count = value_count > 1 ? tn_cursor_count(in) : 1; count > 0; count--) {
    if (value_count > 1) tn_cursor_number(in);
    for (uint64_t indices = tn_cursor_number(in) >> 1; indices > 0; indices--) tn_cursor_number(in);
  }
}

static tn_id define_values(reader *r, const tn_cursor *in, slot_range *vacant, tn_mlir_types types) {
  if (types.count > vacant->end - vacant->next) tn_cursor_fail(in, "a region defines more values than it declares");
  tn_id first = tn_mlir_add_values(r->file.module, types);
  for (uint32_t i = 0; i < types.count; i++) r->slots.at[vacant->next++] = first + i;
  return first;
}

static void read_block(reader *r, tn_cursor *in, slot_range *vacant, tn_mlir_region *region);

static tn_mlir_region read_region(reader *r, tn_cursor *in) {
  tn_mlir_region region = {0};
  uint64_t block_count = tn_cursor_number(in);
  if (block_count == 0) return region;
  if (block_count > 1) tn_cursor_fail(in, "expected a region of one block, found %" PRIu64, block_count);
  uint32_t outer_count = r->slots.count;
  for (uint32_t count = tn_cursor_count(in); count > 0; count--) TN_PUSH(r->arena, r->slots, TN_NO_ID);
  slot_range vacant = {outer_count, r->slots.count};
  read_block(r, in, &vacant, &region);
  if (vacant.next != vacant.end) tn_cursor_fail(in, "a region defines fewer values than it declares");
  r->slots.count = outer_count;
  return region;
}

static void read_regions(reader *r, tn_cursor *in, tn_mlir_op *op) {
  if (++r->depth > TN_MAX_NESTING) tn_cursor_fail(in, "regions nest more than %d deep", TN_MAX_NESTING);
  bool is_isolated;
  uint32_t count = check_count(in, read_flagged(in, true, &is_isolated)), outer_first_slot = r->first_slot;
  tn_cursor section;
  if (is_isolated) r->first_slot = r->slots.count;
  if (is_isolated && count > 0 && r->version >= WITH_REGION_SECTIONS) {
    section = read_section(in, &(int){0});
    in = &section;
  }
  for (; count > 0; count--) TN_PUSH(r->arena, op->regions, read_region(r, in));
  r->first_slot = outer_first_slot;
  r->depth--;
}

static const tn_mlir_op *read_op(reader *r, tn_cursor *in, slot_range *vacant) {
  uint32_t index = tn_cursor_check_index(in, tn_cursor_number(in), r->kinds.count, "op names");
  const op_kind *kind = &r->kinds.at[index];
  uint8_t parts = read_byte(in);
  tn_mlir_op *op = TN_NEW(r->arena, tn_mlir_op, 1);
  op->name = kind->name;
  tn_cursor_location(in, op);
  if (parts & HAS_ATTRS) op->attrs = tn_cursor_attr(in)->fields;
  if (parts & HAS_PROPERTIES) read_properties(r, in, kind, op);
  tn_mlir_types results = parts & HAS_RESULTS ? tn_cursor_types(in) : (tn_mlir_types){0};
  if (parts & HAS_OPERANDS) read_operands(r, in, op);
  if (parts & HAS_SUCCESSORS) tn_cursor_fail(in, "%s branches to another block", op->name);
  if (parts & HAS_USE_ORDERS) skip_use_orders(in, results.count);
  if (parts & HAS_REGIONS) read_regions(r, in, op);
  op->first_result = define_values(r, in, vacant, results);
  op->result_count = results.count;
  return op;
}

static tn_mlir_types read_arguments(reader *r, tn_cursor *in) {
  tn_mlir_types types = {0};
  bool may_lack_location = r->version >= WITH_OPTIONAL_LOCATIONS;
  for (uint32_t count = tn_cursor_count(in); count > 0; count--) {
    bool has_location;
    TN_PUSH(r->arena, types, tn_bytecode_type(in, read_flagged(in, may_lack_location, &has_location)));
    if (has_location || !may_lack_location) tn_cursor_number(in);
  }
  if (r->version >= WITH_USE_ORDERS && read_byte(in) != 0) skip_use_orders(in, types.count);
  return types;
}

static void read_block(reader *r, tn_cursor *in, slot_range *vacant, tn_mlir_region *region) {
  bool has_arguments;
  uint32_t op_count = check_count(in, read_flagged(in, true, &has_arguments));
  tn_mlir_types arguments = has_arguments ? read_arguments(r, in) : (tn_mlir_types){0};
  region->first_argument = define_values(r, in, vacant, arguments);
  region->argument_count = arguments.count;
  for (; op_count > 0; op_count--) TN_PUSH(r->arena, region->ops, read_op(r, in, vacant));
}

bool tn_is_bytecode(const void *bytes, size_t size_bytes) {
  return size_bytes >= sizeof magic && memcmp(bytes, magic, sizeof magic) == 0;
}

static void read_header(reader *r, tn_cursor *in) {
  tn_cursor_take(in, sizeof magic);
  r->version = tn_cursor_number(in);
  const char *producer = (const char *)in->at;
  while (read_byte(in) != 0) continue;
  if (r->version > NEWEST_VERSION) {
    tn_arena_fail(r->arena, TN_UNIMPLEMENTED,
                  "expected MLIR bytecode of version %d or older, found version %" PRIu64
                  " from %.100s; serialize the program for an older StableHLO",
                  NEWEST_VERSION, r->version, producer);
  }
}

void tn_read_bytecode(tn_mlir_module *module, const void *bytes, size_t size_bytes) {
  reader r = {.file = {.module = module, .start = bytes}, .arena = module->arena};
  tn_cursor in = {&r.file, bytes, r.file.start + size_bytes}, sections[SECTION_COUNT];
  read_header(&r, &in);
  for (int id = 0; id < SECTION_COUNT; id++) sections[id] = (tn_cursor){&r.file, in.end, in.end};
  while (in.at < in.end) {
    int id;
    tn_cursor section = read_section(&in, &id);
    sections[tn_cursor_check_index(&section, (uint64_t)id, SECTION_COUNT, "kinds of section")] = section;
  }
  read_strings(&r, &sections[STRINGS]);
  read_dialects(&r, &sections[DIALECTS]);
  read_attrs_and_types(&r, &sections[ENTRY_SIZES], &sections[ENTRIES]);
  read_property_table(&r, &sections[PROPERTIES]);
  read_block(&r, &sections[OPS], &(slot_range){0, 0}, &module->top);
}
