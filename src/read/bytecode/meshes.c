/* Attributes about meshes in bytecode, Shardy's and VHLO's, each turned into the text that sharding.h reads. */
#include <inttypes.h>

#include "read/bytecode/bytecode.h"

enum {
  MANUAL_AXES,
  MESH_AXIS,
  MESH,
  SUB_AXIS,
  AXIS,
  DIMENSION,
  SHARDING,
  SHARDINGS,
  UNREDUCED_SHARDING = 15,
  UNREDUCED_SHARDINGS,
  COMBINED_SHARDING
};

/* An attribute may name another many times over, so its text is not bounded by the size of the input. */
enum { MOST_TEXT_BYTES = 4 << 20 };

static const char *text_of(const tn_cursor *in, const tn_mlir_attr *attr) {
  if (attr->kind != TN_MLIR_STRING) tn_cursor_fail(in, "expected a part of a sharding");
  return attr->string;
}

/* A count, and that many attributes, each between two `quotes`. */
static uint32_t print_list(tn_cursor *in, tn_text *text, const char *quotes) {
  uint32_t count = tn_cursor_count(in);
  for (uint32_t i = 0; i < count; i++) {
    tn_text_print(text, "%s%s%s%s", i > 0 ? ", " : "", quotes, text_of(in, tn_cursor_attr(in)), quotes);
    if (text->length > MOST_TEXT_BYTES) tn_cursor_fail(in, "a sharding is too long");
  }
  return count;
}

static void print_enclosed(tn_cursor *in, tn_text *text, const char *open, const char *close) {
  tn_text_print(text, "%s", open);
  print_list(in, text, "");
  tn_text_print(text, "%s", close);
}

static void print_mesh(tn_cursor *in, tn_text *text) {
  print_enclosed(in, text, "<[", "]");
  uint32_t count = tn_cursor_count(in);
  for (uint32_t i = 0; i < count; i++)
    tn_text_print(text, "%s%" PRId64, i == 0 ? ", device_ids=[" : ", ", tn_cursor_signed(in));
  tn_text_print(text, "%s>", count > 0 ? "]" : "");
}

/* The low bit says whether a part of the axis is meant. */
static void print_axis(tn_cursor *in, tn_text *text) {
  tn_text_print(text, "\"%s\"", tn_cursor_string(in));
  uint64_t part = tn_cursor_number(in);
  if (part & 1) tn_text_print(text, "%s", text_of(in, tn_bytecode_attr(in, part >> 1)));
}

static void print_dimension(tn_cursor *in, tn_text *text) {
  tn_text_print(text, "{");
  uint32_t count = print_list(in, text, "");
  bool is_closed = *tn_cursor_take(in, 1).at;
  tn_text_print(text, "%s}", is_closed ? "" : count > 0 ? ", ?" : "?");
}

static void print_sharding(tn_cursor *in, tn_text *text, uint64_t code) {
  const char *mesh = text_of(in, tn_cursor_attr(in));
  tn_text_print(text, "<%s%s", mesh[0] == '<' ? "mesh" : "@", mesh);
  print_enclosed(in, text, ", [", "]");
  print_enclosed(in, text, ", replicated={", "}");
  if (code != SHARDING)
    print_enclosed(in, text, code == UNREDUCED_SHARDING ? ", unreduced={" : ", unreduced=other{", "}");
  tn_text_print(text, ">");
}

const char *tn_read_shardy_attr(tn_cursor *in) {
  tn_text text = {.arena = in->file->module->arena};
  uint64_t code = tn_cursor_number(in);
  switch (code) {
    case MANUAL_AXES:
      tn_text_print(&text, "{");
      print_list(in, &text, "\"");
      tn_text_print(&text, "}");
      break;
    case MESH_AXIS:
      tn_text_print(&text, "\"%s\"=", tn_cursor_string(in));
      tn_text_print(&text, "%" PRId64, tn_cursor_signed(in));
      break;
    case MESH: print_mesh(in, &text); break;
    case SUB_AXIS:
      tn_text_print(&text, ":(%" PRId64 ")", tn_cursor_signed(in));
      tn_text_print(&text, "%" PRId64, tn_cursor_signed(in));
      break;
    case AXIS: print_axis(in, &text); break;
    case DIMENSION: print_dimension(in, &text); break;
    case SHARDING:
    case UNREDUCED_SHARDING:
    case COMBINED_SHARDING: print_sharding(in, &text, code); break;
    case SHARDINGS:
    case UNREDUCED_SHARDINGS: print_enclosed(in, &text, "[", "]"); break;
    default: return NULL;
  }
  return tn_text_string(&text);
}

/* ---- VHLO's ---- */

enum { VHLO_AXIS = 22, VHLO_GROUPS, VHLO_MESH_AXIS, VHLO_MESH };

static void print_array(tn_cursor *in, tn_text *text) {
  tn_mlir_fields items = tn_cursor_attr(in)->fields;
  for (uint32_t i = 0; i < items.count; i++) {
    tn_text_print(text, "%s%s", i > 0 ? ", " : "", text_of(in, items.at[i].value));
    if (text->length > MOST_TEXT_BYTES) tn_cursor_fail(in, "a list of axes is too long");
  }
}

static void print_vhlo_mesh(tn_cursor *in, tn_text *text) {
  tn_text_print(text, "<[");
  print_array(in, text);
  uint64_t order = tn_cursor_number(in);
  tn_ints devices = TN_NO_INTS;
  if (order & 1 && !tn_mlir_to_ints(text->arena, tn_bytecode_attr(in, order >> 1), &devices))
    tn_cursor_fail(in, "expected the devices of a mesh");
  tn_text_print(text, "], device_ids=%s>", tn_ints_string(text->arena, devices));
}

const char *tn_read_vhlo_mesh_attr(tn_cursor *in, uint64_t code) {
  if (code != VHLO_AXIS && code != VHLO_GROUPS && code != VHLO_MESH_AXIS && code != VHLO_MESH) return NULL;
  tn_text text = {.arena = in->file->module->arena};
  const char *first = code == VHLO_MESH ? NULL : text_of(in, tn_cursor_attr(in));
  if (code == VHLO_MESH) print_vhlo_mesh(in, &text);
  if (code == VHLO_MESH_AXIS) tn_text_print(&text, "\"%s\"=%" PRId64, first, tn_cursor_signed(in));
  if (code == VHLO_AXIS)
    tn_text_print(&text, "\"%s\"%s", first, tn_cursor_number(in) ? ":(part)" : ""); /* which is refused */
  if (code == VHLO_GROUPS) {
    tn_text_print(&text, "<mesh = %s%s, axes = [", first[0] == '<' ? "mesh" : "@", first);
    print_array(in, &text);
    tn_text_print(&text, "]>");
  }
  return tn_text_string(&text);
}
