/* What the two halves of the bytecode reader share. Every read is checked against the end of its cursor, and every
 * count against the bytes that remain. */
#ifndef TN_READ_BYTECODE_BYTECODE_H
#define TN_READ_BYTECODE_BYTECODE_H

#include "read/mlir.h"

typedef struct tn_bytecode tn_bytecode;

typedef struct {
  tn_bytecode *file;
  const uint8_t *at, *end;
} tn_cursor;

/* An attribute or a type, which is decoded when it is first needed. */
typedef struct {
  tn_cursor bytes;
  const char *dialect;
  bool is_binary; /* otherwise it is spelled as in text */
  const void *decoded;
} tn_bytecode_entry;

typedef TN_VEC(tn_bytecode_entry) tn_bytecode_entries;

struct tn_bytecode {
  tn_mlir_module *module;
  const uint8_t *start;
  TN_VEC(tn_name) strings;
  tn_bytecode_entries attrs, types;
  int depth; /* of the attributes and types being decoded */
};

/* bytecode.c */
_Noreturn void tn_cursor_fail(const tn_cursor *in, const char *format, ...) TN_PRINTF(2);
tn_cursor tn_cursor_take(tn_cursor *in, uint64_t size_bytes);
uint64_t tn_cursor_number(tn_cursor *in);
uint32_t tn_cursor_count(tn_cursor *in); /* of things that follow, each of a byte or more */
const char *tn_cursor_string(tn_cursor *in);
tn_name tn_cursor_sized_string(tn_cursor *in);

static inline int64_t tn_cursor_signed(tn_cursor *in) {
  uint64_t zigzag = tn_cursor_number(in);
  return (int64_t)(zigzag >> 1) ^ -(int64_t)(zigzag & 1);
}

/* Returns `index`, which was read from `in`, if there are more than that many `things`. */
uint32_t tn_cursor_check_index(const tn_cursor *in, uint64_t index, uint32_t count, const char *things);

/* attrs.c: entries by their index, which was read from `in`. */
const tn_mlir_attr *tn_bytecode_attr(const tn_cursor *in, uint64_t index);
const tn_mlir_type *tn_bytecode_type(const tn_cursor *in, uint64_t index);
void tn_cursor_location(tn_cursor *in, tn_mlir_op *op); /* sets its "file:line:column" and its scope, if it has them */

static inline const tn_mlir_attr *tn_cursor_attr(tn_cursor *in) { return tn_bytecode_attr(in, tn_cursor_number(in)); }
static inline const tn_mlir_type *tn_cursor_type(tn_cursor *in) { return tn_bytecode_type(in, tn_cursor_number(in)); }

/* A count, and that many types. */
tn_mlir_types tn_cursor_types(tn_cursor *in);

/* meshes.c: NULL for one that the importer has no use for. The second has had its code read. */
const char *tn_read_shardy_attr(tn_cursor *in);
const char *tn_read_vhlo_mesh_attr(tn_cursor *in, uint64_t code);

#endif
