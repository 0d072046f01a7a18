/* The types and attributes of a module, made in one place so that text and bytecode cannot come to differ. */
#include "read/mlir.h"

#include <string.h>

#include "base/numbers.h"

enum {
  MAX_NESTED_LEAVES = 1 << 12, /* a few bytes of tuples that share their members could ask for any number */
  MAX_LISTED_INTS = 2 * TN_MAX_RANK,
  MAX_TENSOR_INTS = 2 * TN_MAX_PARTICIPANTS, /* pairs of devices */
};

typedef struct {
  const tn_names *names;
  const char *chars;
  size_t length;
} name_key;

static bool name_matches(const void *context, tn_id position) {
  const name_key *key = context;
  const tn_name *name = &key->names->entries.at[position];
  return name->length == key->length && memcmp(name->chars, key->chars, key->length) == 0;
}

static tn_id find_name(const tn_names *names, const char *chars, size_t length) {
  return tn_table_find(&names->table, tn_hash_bytes(0, chars, length), name_matches, &(name_key){names, chars, length});
}

tn_id tn_names_get(const tn_names *names, const char *chars, size_t length) {
  tn_id position = find_name(names, chars, length);
  return position == TN_NO_ID ? TN_NO_ID : names->entries.at[position].id;
}

void tn_names_set(tn_arena *arena, tn_names *names, const char *chars, size_t length, tn_id id) {
  tn_id position = find_name(names, chars, length);
  if (position != TN_NO_ID) {
    names->entries.at[position].id = id;
    return;
  }
  tn_table_insert(arena, &names->table, tn_hash_bytes(0, chars, length), names->entries.count);
  TN_PUSH(arena, names->entries, (tn_name){chars, length, id});
}

const tn_mlir_type *tn_mlir_leaf_type(tn_mlir_module *module, tn_type leaf, const char *unsupported) {
  tn_mlir_type type = {
      .unsupported = unsupported, .leaves = TN_COPY(module->arena, tn_type, &leaf, 1), .leaf_count = 1};
  return TN_COPY(module->arena, tn_mlir_type, &type, 1);
}

const tn_mlir_type *tn_mlir_unsupported_type(tn_mlir_module *module, const char *what) {
  return tn_mlir_leaf_type(module, (tn_type){TN_TOKEN, TN_NO_INTS}, what);
}

static const char tf32_values[] = "values of type tf32";

const tn_mlir_type *tn_mlir_tf32_type(tn_mlir_module *module) { return tn_mlir_unsupported_type(module, tf32_values); }
bool tn_mlir_is_tf32(const tn_mlir_type *type) { return type->unsupported == tf32_values; }

const tn_mlir_type *tn_mlir_element_type(tn_mlir_module *module, tn_dtype dtype) {
  return tn_mlir_leaf_type(module, (tn_type){dtype, TN_NO_INTS}, NULL);
}

static bool is_element(const tn_mlir_type *type) { return tn_mlir_is_tensor(type) && type->leaves[0].shape.count == 0; }

const tn_mlir_type *tn_mlir_complex_type(tn_mlir_module *module, const tn_mlir_type *part) {
  if (is_element(part) && part->leaves[0].dtype == TN_F32) return tn_mlir_element_type(module, TN_C64);
  if (is_element(part) && part->leaves[0].dtype == TN_F64) return tn_mlir_element_type(module, TN_C128);
  return tn_mlir_unsupported_type(module, "complex numbers whose parts are not f32 or f64");
}

const tn_mlir_type *tn_mlir_tensor_type(tn_mlir_module *module, const tn_mlir_type *element, tn_ints shape) {
  if (element->unsupported) return element;
  if (!is_element(element)) return tn_mlir_unsupported_type(module, "tensors whose elements are not numbers");
  for (int i = 0; i < shape.count; i++) {
    if (shape.at[i] < 0) return tn_mlir_unsupported_type(module, "dynamic shapes");
  }
  if (shape.count > TN_MAX_INPUT_RANK) {
    return tn_mlir_unsupported_type(module, tn_arena_format(module->arena, "ranks above %d", TN_MAX_INPUT_RANK));
  }
  if (!tn_shape_is_valid(shape)) return tn_mlir_unsupported_type(module, "tensors of more than 2^56 elements");
  return tn_mlir_leaf_type(module, (tn_type){element->leaves[0].dtype, shape}, NULL);
}

const tn_mlir_type *tn_mlir_tuple_type(tn_mlir_module *module, tn_mlir_types members) {
  TN_VEC(tn_type) leaves = {0};
  int *starts = TN_NEW(module->arena, int, members.count + 1);
  for (uint32_t i = 0; i < members.count; i++) {
    const tn_mlir_type *member = members.at[i];
    if (member->unsupported) return member;
    if (leaves.count + (uint32_t)member->leaf_count > members.count + MAX_NESTED_LEAVES) {
      return tn_mlir_unsupported_type(module, "nested tuples with so many members");
    }
    for (int j = 0; j < member->leaf_count; j++) TN_PUSH(module->arena, leaves, member->leaves[j]);
    starts[i + 1] = (int)leaves.count;
  }
  tn_mlir_type type = {.leaves = leaves.at,
                       .leaf_count = (int)leaves.count,
                       .member_starts = starts,
                       .member_count = (int)members.count};
  return TN_COPY(module->arena, tn_mlir_type, &type, 1);
}

const tn_mlir_attr *tn_mlir_attr_create(tn_mlir_module *module, tn_mlir_attr attr) {
  return TN_COPY(module->arena, tn_mlir_attr, &attr, 1);
}

const tn_mlir_attr *tn_mlir_float_attr(tn_mlir_module *module, double number) {
  return tn_mlir_attr_create(module, (tn_mlir_attr){.kind = TN_MLIR_FLOAT, .number = number});
}

const tn_mlir_attr *tn_mlir_ints_attr(tn_mlir_module *module, tn_ints ints) {
  return tn_mlir_attr_create(module, (tn_mlir_attr){.kind = TN_MLIR_INTS, .ints = tn_ints_copy(module->arena, ints)});
}

const tn_mlir_attr *tn_mlir_bool_attr(tn_mlir_module *module, bool flag) {
  return tn_mlir_with_type(module, tn_mlir_ints_attr(module, TN_INTS(flag)), tn_mlir_element_type(module, TN_BOOL));
}

const tn_mlir_attr *tn_mlir_with_type(tn_mlir_module *module, const tn_mlir_attr *attr, const tn_mlir_type *type) {
  tn_mlir_attr typed = *attr;
  typed.type = type;
  return tn_mlir_attr_create(module, typed);
}

/* A single byte of packed bools stands for them all if it is 0 or 0xFF. */
static bool is_packed(tn_dtype dtype, size_t count, const uint8_t *bytes, size_t size_bytes) {
  return dtype == TN_BOOL && count > 1 && size_bytes == (count + 7) / 8 && (size_bytes > 1 || bytes[0] != 0xFF);
}

static void clear_high_bits(tn_dtype dtype, uint8_t *bytes, size_t count) {
  int bits = tn_dtypes[dtype].bits;
  for (size_t i = 0; bits < 8 && i < count; i++)
    bytes[i] = dtype == TN_BOOL ? bytes[i] != 0 : bytes[i] & tn_low_bits(bits);
}

const tn_mlir_attr *tn_mlir_tensor_attr(tn_mlir_module *module, const tn_mlir_type *type, const uint8_t *bytes,
                                        size_t size_bytes) {
  tn_mlir_attr attr = {.kind = TN_MLIR_TENSOR, .type = type};
  if (type->unsupported) return tn_mlir_attr_create(module, attr);
  if (!tn_mlir_is_tensor(type)) return NULL;

  tn_dtype dtype = type->leaves[0].dtype;
  size_t count = (size_t)tn_type_elements(type->leaves[0]), element_bytes = (size_t)tn_dtype_bytes(dtype);
  uint8_t *data;
  if (count == 0) {
    count = 1;
    data = TN_NEW(module->lasting, uint8_t, element_bytes);
  } else if (is_packed(dtype, count, bytes, size_bytes)) {
    data = TN_NEW(module->lasting, uint8_t, count);
    for (size_t i = 0; i < count; i++) data[i] = bytes[i / 8] >> (i % 8) & 1;
  } else if (size_bytes == element_bytes || size_bytes == count * element_bytes) {
    count = size_bytes / element_bytes;
    data = TN_COPY(module->lasting, uint8_t, bytes, size_bytes);
    clear_high_bits(dtype, data, count);
  } else {
    return NULL;
  }
  attr.data = data;
  attr.is_splat = memcmp(data, data + element_bytes, (count - 1) * element_bytes) == 0;
  return tn_mlir_attr_create(module, attr);
}

const tn_mlir_attr *tn_mlir_find(tn_mlir_fields fields, const char *name) {
  for (uint32_t i = 0; i < fields.count; i++) {
    if (strcmp(fields.at[i].name, name) == 0) return fields.at[i].value;
  }
  return NULL;
}

const char *tn_mlir_find_string(tn_mlir_fields fields, const char *name) {
  const tn_mlir_attr *attr = tn_mlir_find(fields, name);
  return attr && attr->kind == TN_MLIR_STRING ? attr->string : NULL;
}

tn_mlir_fields tn_mlir_find_fields(tn_mlir_fields fields, const char *name) {
  const tn_mlir_attr *attr = tn_mlir_find(fields, name);
  return attr ? attr->fields : (tn_mlir_fields){0};
}

static bool tensor_to_ints(tn_arena *arena, const tn_mlir_attr *attr, tn_ints *out_ints) {
  if (!attr->data) return false;
  tn_node constant = {.type = attr->type->leaves[0], .data = attr->data, .is_splat = attr->is_splat};
  int64_t count = tn_type_elements(constant.type);
  if (!tn_dtype_is(constant.type.dtype, TN_CLASS_BITS) || count > MAX_TENSOR_INTS) return false;
  int64_t *ints = TN_NEW(arena, int64_t, count);
  for (int i = 0; i < count; i++)
    ints[i] = tn_dtype_decode_integer(constant.type.dtype, tn_constant_bits(&constant, i));
  *out_ints = (tn_ints){ints, (int)count};
  return true;
}

static bool flatten(tn_arena *arena, const tn_mlir_attr *attr, int levels, tn_ints *out_ints) {
  *out_ints = attr->ints;
  if (attr->kind == TN_MLIR_INTS) return attr->ints.count <= MAX_LISTED_INTS;
  if (attr->kind == TN_MLIR_TENSOR) return tensor_to_ints(arena, attr, out_ints);
  if (attr->kind != TN_MLIR_ARRAY || levels == 0 || attr->fields.count > MAX_LISTED_INTS) return false;
  for (uint32_t i = 0; i < attr->fields.count; i++) {
    tn_ints item;
    if (!flatten(arena, attr->fields.at[i].value, levels - 1, &item)) return false;
    if (out_ints->count + item.count > MAX_LISTED_INTS) return false;
    *out_ints = tn_ints_join(arena, *out_ints, item);
  }
  return true;
}

bool tn_mlir_to_ints(tn_arena *arena, const tn_mlir_attr *attr, tn_ints *out_ints) {
  return flatten(arena, attr, 2, out_ints);
}

tn_id tn_mlir_add_values(tn_mlir_module *module, tn_mlir_types types) {
  tn_id first = module->values.count;
  for (uint32_t i = 0; i < types.count; i++) TN_PUSH(module->arena, module->values, types.at[i]);
  return first;
}
