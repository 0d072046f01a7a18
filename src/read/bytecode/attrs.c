/* The attributes, types and locations of bytecode, in VHLO's encoding and in as much of the builtin
 * dialect's as surrounds it. Each entry starts with a code that says what it is. One with a code that is not listed
 * here is no error until the importer needs it. */
#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "read/bytecode/bytecode.h"

enum {
  VHLO_ARRAY = 1,
  VHLO_BOOLEAN = 2,
  VHLO_COMPARISON_DIRECTION = 3,
  VHLO_COMPARISON_TYPE = 4,
  VHLO_API_VERSION = 5,
  VHLO_DICTIONARY = 6,
  VHLO_FFT_TYPE = 7,
  VHLO_FLOAT = 8,
  VHLO_INTEGER = 9,
  VHLO_OUTPUT_OPERAND_ALIAS = 10,
  VHLO_PRECISION = 11,
  VHLO_RNG_ALGORITHM = 12,
  VHLO_RNG_DISTRIBUTION = 13,
  VHLO_STRING = 14,
  VHLO_TENSOR = 15,
  VHLO_TRANSPOSE = 16,
  VHLO_TYPE = 17,
  VHLO_ACCURACY_MODE = 19,
  VHLO_ACCURACY = 20,
};

enum {
  VHLO_COMPLEX_TYPE = 1,
  VHLO_TENSOR_TYPE = 20,
  VHLO_ENCODED_TENSOR_TYPE = 21,
  VHLO_TUPLE_TYPE = 23,
  VHLO_QUANTIZED_TYPE = 24,
  VHLO_UNRANKED_TENSOR_TYPE = 25,
  VHLO_AXIS_QUANTIZED_TYPE = 30,
  VHLO_TF32_TYPE = 34,
  VHLO_F6E2M3FN_TYPE = 38,
  VHLO_F6E3M2FN_TYPE = 39,
};

static const struct {
  unsigned code;
  tn_dtype dtype;
} vhlo_dtypes[] = {
    {0, TN_BOOL},        {2, TN_BF16},           {3, TN_F16},        {4, TN_F32},    {5, TN_F64},
    {6, TN_F8E4M3FN},    {7, TN_F8E5M2},         {9, TN_I64},        {10, TN_I4},    {11, TN_I8},
    {12, TN_I16},        {13, TN_I32},           {14, TN_I64},       {15, TN_U4},    {16, TN_U8},
    {17, TN_U16},        {18, TN_U32},           {19, TN_U64},       {22, TN_TOKEN}, {27, TN_F8E4M3FNUZ},
    {28, TN_F8E5M2FNUZ}, {29, TN_F8E4M3B11FNUZ}, {31, TN_I2},        {32, TN_U2},    {35, TN_F8E4M3},
    {36, TN_F8E3M4},     {37, TN_F4E2M1FN},      {40, TN_F8E8M0FNU},
};

enum {
  BUILTIN_ARRAY = 0,
  BUILTIN_DICTIONARY = 1,
  BUILTIN_STRING = 2,
  BUILTIN_SYMBOL = 4,
  BUILTIN_UNIT = 7,
  BUILTIN_INTEGER = 8,
  BUILTIN_CALL_LOCATION = 10,
  BUILTIN_POINT_LOCATION = 11,
  BUILTIN_FUSED_LOCATION = 12,
  BUILTIN_TAGGED_FUSED_LOCATION = 13,
  BUILTIN_NAMED_LOCATION = 14,
  BUILTIN_RANGE_LOCATION = 22,
};

enum { BUILTIN_INTEGER_TYPE = 0 };

static const tn_mlir_attr other = {.kind = TN_MLIR_OTHER};

/* Types. */

tn_mlir_types tn_cursor_types(tn_cursor *in) {
  tn_mlir_types types = {0};
  for (uint32_t count = tn_cursor_count(in); count > 0; count--) {
    TN_PUSH(in->file->module->arena, types, tn_cursor_type(in));
  }
  return types;
}

static const tn_mlir_type *read_tensor_type(tn_cursor *in) {
  tn_mlir_module *module = in->file->module;
  uint32_t rank = tn_cursor_count(in);
  int64_t *extents = TN_NEW(module->arena, int64_t, rank);
  for (uint32_t i = 0; i < rank; i++) extents[i] = tn_cursor_signed(in);
  return tn_mlir_tensor_type(module, tn_cursor_type(in), (tn_ints){extents, (int)rank});
}

static const tn_mlir_type *read_vhlo_type(tn_cursor *in) {
  tn_mlir_module *module = in->file->module;
  uint64_t code = tn_cursor_number(in);
  for (size_t i = 0; i < TN_COUNT_OF(vhlo_dtypes); i++) {
    if (vhlo_dtypes[i].code == code) return tn_mlir_element_type(module, vhlo_dtypes[i].dtype);
  }
  switch (code) {
    case VHLO_COMPLEX_TYPE: return tn_mlir_complex_type(module, tn_cursor_type(in));
    case VHLO_ENCODED_TENSOR_TYPE: tn_cursor_number(in); return read_tensor_type(in);
    case VHLO_TENSOR_TYPE: return read_tensor_type(in);
    case VHLO_TUPLE_TYPE: return tn_mlir_tuple_type(module, tn_cursor_types(in));
    case VHLO_QUANTIZED_TYPE:
    case VHLO_AXIS_QUANTIZED_TYPE: return tn_mlir_unsupported_type(module, "quantized types");
    case VHLO_UNRANKED_TENSOR_TYPE: return tn_mlir_unsupported_type(module, "dynamic shapes");
    case VHLO_TF32_TYPE: return tn_mlir_tf32_type(module);
    case VHLO_F6E2M3FN_TYPE:
    case VHLO_F6E3M2FN_TYPE: return tn_mlir_unsupported_type(module, "6-bit floats");
    default:
      return tn_mlir_unsupported_type(module, tn_arena_format(module->arena, "values of VHLO's type %" PRIu64, code));
  }
}

/* Other dialects' types are needed only for the width of an integer attribute. Shardy's ops have builtin tensor
 * types, but pass their operands on unchanged. */
static const tn_mlir_type *read_type(const tn_bytecode_entry *entry) {
  tn_cursor in = entry->bytes;
  tn_mlir_module *module = in.file->module;
  if (entry->is_binary && strcmp(entry->dialect, "vhlo") == 0) return read_vhlo_type(&in);
  if (entry->is_binary && strcmp(entry->dialect, "builtin") == 0 && tn_cursor_number(&in) == BUILTIN_INTEGER_TYPE) {
    uint64_t bits = tn_cursor_number(&in) >> 2;
    if (bits == 1) return tn_mlir_element_type(module, TN_BOOL);
    if (bits == 32 || bits == 64) return tn_mlir_element_type(module, bits == 32 ? TN_I32 : TN_I64);
  }
  return tn_mlir_unsupported_type(module, "types from outside VHLO");
}

/* Attributes. */

static const tn_mlir_attr *int_attr(const tn_cursor *in, int64_t value) {
  return tn_mlir_ints_attr(in->file->module, TN_INTS(value));
}

static const tn_mlir_attr *read_number(tn_cursor *in) {
  const tn_mlir_type *type = tn_cursor_type(in);
  if (!tn_mlir_is_tensor(type) || !tn_dtype_is(type->leaves[0].dtype, TN_CLASS_BITS | TN_CLASS_FLOAT)) return &other;
  tn_dtype dtype = type->leaves[0].dtype;
  uint64_t bits = tn_dtype_bytes(dtype) == 1 ? *tn_cursor_take(in, 1).at : (uint64_t)tn_cursor_signed(in);
  tn_mlir_module *module = in->file->module;
  const tn_mlir_attr *number = tn_dtype_is(dtype, TN_CLASS_FLOAT)
                                   ? tn_mlir_float_attr(module, tn_dtype_decode(dtype, bits))
                                   : int_attr(in, tn_dtype_decode_integer(dtype, bits));
  return tn_mlir_with_type(module, number, type);
}

static const tn_mlir_attr *read_string(tn_cursor *in) {
  tn_name string = tn_cursor_sized_string(in);
  return tn_mlir_attr_create(in->file->module,
                             (tn_mlir_attr){.kind = TN_MLIR_STRING, .string = string.chars, .length = string.length});
}

static const char *read_name(tn_cursor *in) {
  const tn_mlir_attr *name = tn_cursor_attr(in);
  if (name->kind != TN_MLIR_STRING) tn_cursor_fail(in, "expected a string");
  return name->string;
}

static const tn_mlir_attr *read_collection(tn_cursor *in, tn_mlir_kind kind) {
  tn_mlir_attr attr = {.kind = kind};
  for (uint32_t count = tn_cursor_count(in); count > 0; count--) {
    const char *name = kind == TN_MLIR_DICTIONARY ? read_name(in) : "";
    TN_PUSH(in->file->module->arena, attr.fields, (tn_mlir_field){name, tn_cursor_attr(in)});
  }
  return tn_mlir_attr_create(in->file->module, attr);
}

static const tn_mlir_attr *read_tensor(tn_cursor *in) {
  const tn_mlir_type *type = tn_cursor_type(in);
  uint64_t size_bytes = tn_cursor_number(in);
  const tn_mlir_attr *attr = tn_mlir_tensor_attr(in->file->module, type, tn_cursor_take(in, size_bytes).at, size_bytes);
  if (!attr) tn_cursor_fail(in, "a constant's %" PRIu64 " bytes do not fit its type", size_bytes);
  return attr;
}

static const tn_mlir_attr *read_f64(tn_cursor *in) {
  return tn_mlir_float_attr(in->file->module, tn_dtype_decode(TN_F64, (uint64_t)tn_cursor_signed(in)));
}

static const tn_mlir_attr *read_accuracy(tn_cursor *in) {
  tn_mlir_module *module = in->file->module;
  tn_mlir_attr attr = {.kind = TN_MLIR_DICTIONARY};
  TN_PUSH(module->arena, attr.fields, (tn_mlir_field){"atol", read_f64(in)});
  TN_PUSH(module->arena, attr.fields, (tn_mlir_field){"rtol", read_f64(in)});
  TN_PUSH(module->arena, attr.fields, (tn_mlir_field){"ulps", int_attr(in, tn_cursor_signed(in))});
  TN_PUSH(module->arena, attr.fields, (tn_mlir_field){"mode", tn_cursor_attr(in)});
  return tn_mlir_attr_create(module, attr);
}

static const tn_mlir_attr *read_list(tn_cursor *in) {
  uint32_t count = tn_cursor_count(in);
  int64_t *items = TN_NEW(in->file->module->arena, int64_t, count);
  for (uint32_t i = 0; i < count; i++) items[i] = tn_cursor_signed(in);
  return tn_mlir_ints_attr(in->file->module, (tn_ints){items, (int)count});
}

static const tn_mlir_attr *read_alias(tn_cursor *in) {
  tn_mlir_module *module = in->file->module;
  tn_mlir_attr attr = {.kind = TN_MLIR_DICTIONARY};
  TN_PUSH(module->arena, attr.fields, (tn_mlir_field){"output_tuple_indices", read_list(in)});
  TN_PUSH(module->arena, attr.fields, (tn_mlir_field){"operand_index", int_attr(in, tn_cursor_signed(in))});
  return tn_mlir_attr_create(module, attr);
}

static const tn_mlir_attr *text_or_other(const tn_cursor *in, const char *text) {
  return text ? tn_mlir_attr_create(in->file->module, (tn_mlir_attr){.kind = TN_MLIR_STRING, .string = text}) : &other;
}

static const tn_mlir_attr *read_vhlo_attr(tn_cursor *in) {
  uint64_t code = tn_cursor_number(in);
  switch (code) {
    case VHLO_ARRAY: return read_collection(in, TN_MLIR_ARRAY);
    case VHLO_DICTIONARY: return read_collection(in, TN_MLIR_DICTIONARY);
    case VHLO_ACCURACY: return read_accuracy(in);
    case VHLO_OUTPUT_OPERAND_ALIAS: return read_alias(in);
    case VHLO_BOOLEAN: return tn_mlir_bool_attr(in->file->module, tn_cursor_number(in) != 0);
    case VHLO_ACCURACY_MODE:
    case VHLO_COMPARISON_DIRECTION:
    case VHLO_COMPARISON_TYPE:
    case VHLO_API_VERSION:
    case VHLO_FFT_TYPE:
    case VHLO_PRECISION:
    case VHLO_RNG_ALGORITHM:
    case VHLO_RNG_DISTRIBUTION:
    case VHLO_TRANSPOSE: return int_attr(in, (int64_t)tn_cursor_number(in));
    case VHLO_FLOAT:
    case VHLO_INTEGER: return read_number(in);
    case VHLO_STRING: return read_string(in);
    case VHLO_TENSOR: return read_tensor(in);
    case VHLO_TYPE:
      return tn_mlir_attr_create(in->file->module, (tn_mlir_attr){.kind = TN_MLIR_TYPE, .type = tn_cursor_type(in)});
    default: return text_or_other(in, tn_read_vhlo_mesh_attr(in, code));
  }
}

/* A file, then a line and a column; a range has up to four such numbers, and says how many. */
static const tn_mlir_attr *read_file_location(tn_cursor *in, bool is_range) {
  tn_mlir_module *module = in->file->module;
  const char *file = read_name(in);
  uint64_t count = is_range ? tn_cursor_number(in) : 2;
  uint64_t line = count > 0 ? tn_cursor_number(in) : 0;
  uint64_t column = count > 1 ? tn_cursor_number(in) : 0;
  const char *string = tn_arena_format(module->lasting, "%.400s:%" PRIu64 ":%" PRIu64, file, line, column);
  return tn_mlir_attr_create(module, (tn_mlir_attr){.kind = TN_MLIR_LOCATION, .string = string});
}

/* The first of `count` locations that names a file. In a call stack, that is the user's innermost frame. */
static const tn_mlir_attr *read_first_location(tn_cursor *in, uint32_t count) {
  for (; count > 0; count--) {
    const tn_mlir_attr *location = tn_cursor_attr(in);
    if (location->kind == TN_MLIR_LOCATION && location->string) return location;
  }
  return &other;
}

/* The outermost name is the op's scope, unless it ends in a colon, as that of the op's kind does. */
static const tn_mlir_attr *read_named_location(tn_cursor *in) {
  tn_mlir_module *module = in->file->module;
  const char *name = read_name(in);
  const tn_mlir_attr *inner = tn_cursor_attr(in);
  if (name[0] == '\0' || name[strlen(name) - 1] == ':') return inner;
  return tn_mlir_attr_create(module, (tn_mlir_attr){.kind = TN_MLIR_LOCATION,
                                                    .string = inner->kind == TN_MLIR_LOCATION ? inner->string : NULL,
                                                    .scope = tn_arena_format(module->lasting, "%.400s", name)});
}

static const tn_mlir_attr *read_builtin_attr(tn_cursor *in) {
  switch (tn_cursor_number(in)) {
    case BUILTIN_ARRAY: return read_collection(in, TN_MLIR_ARRAY);
    case BUILTIN_DICTIONARY: return read_collection(in, TN_MLIR_DICTIONARY);
    case BUILTIN_STRING: return read_string(in);
    case BUILTIN_SYMBOL: return tn_cursor_attr(in);
    case BUILTIN_UNIT: return int_attr(in, 1);
    case BUILTIN_INTEGER: return read_number(in);
    case BUILTIN_POINT_LOCATION: return read_file_location(in, false);
    case BUILTIN_RANGE_LOCATION: return read_file_location(in, true);
    case BUILTIN_CALL_LOCATION: return read_first_location(in, 2);
    case BUILTIN_NAMED_LOCATION: return read_named_location(in);
    case BUILTIN_FUSED_LOCATION:
    case BUILTIN_TAGGED_FUSED_LOCATION: return read_first_location(in, tn_cursor_count(in));
    default: return &other;
  }
}

static const tn_mlir_attr *read_attr(const tn_bytecode_entry *entry) {
  tn_cursor in = entry->bytes;
  if (!entry->is_binary) return &other;
  if (strcmp(entry->dialect, "vhlo") == 0) return read_vhlo_attr(&in);
  if (strcmp(entry->dialect, "builtin") == 0) return read_builtin_attr(&in);
  return strcmp(entry->dialect, "sdy") == 0 ? text_or_other(&in, tn_read_shardy_attr(&in)) : &other;
}

static const void *decode(const tn_cursor *in, bool is_type, uint64_t index) {
  tn_bytecode *file = in->file;
  tn_bytecode_entries entries = is_type ? file->types : file->attrs;
  tn_bytecode_entry *entry =
      &entries.at[tn_cursor_check_index(in, index, entries.count, is_type ? "types" : "attributes")];
  if (entry->decoded) return entry->decoded;
  if (++file->depth > TN_MAX_NESTING) tn_cursor_fail(in, "attributes and types nest more than %d deep", TN_MAX_NESTING);
  entry->decoded = is_type ? (const void *)read_type(entry) : (const void *)read_attr(entry);
  file->depth--;
  return entry->decoded;
}

const tn_mlir_attr *tn_bytecode_attr(const tn_cursor *in, uint64_t index) { return decode(in, false, index); }
const tn_mlir_type *tn_bytecode_type(const tn_cursor *in, uint64_t index) { return decode(in, true, index); }

void tn_cursor_location(tn_cursor *in, tn_mlir_op *op) {
  const tn_mlir_attr *attr = tn_cursor_attr(in);
  if (attr->kind != TN_MLIR_LOCATION) return;
  op->location = attr->string;
  op->scope = attr->scope;
}
