/* An MLIR module as both readers hand it to the importer: ops by name, with values, attributes and regions.
 *
 * The readers hide how the program was written down. StableHLO's ops have bare names ("add") and all others carry
 * their dialect ("func.call"); attributes have VHLO's flat names, and enumerators its numbers. The readers also
 * guarantee that a value is used only after it is defined and within its region, and that regions nest at most
 * TN_MAX_NESTING deep. Nothing else has been checked. */
#ifndef TN_READ_MLIR_H
#define TN_READ_MLIR_H

#include "graph/program.h"

/* Strings to ids. Empty when zeroed; the strings are borrowed. */
typedef struct {
  const char *chars;
  size_t length;
  tn_id id;
} tn_name;

typedef struct {
  tn_table table;
  TN_VEC(tn_name) entries;
} tn_names;

tn_id tn_names_get(const tn_names *names, const char *chars, size_t length); /* TN_NO_ID if it is not there */
void tn_names_set(tn_arena *arena, tn_names *names, const char *chars, size_t length, tn_id id);

/* A tensor, a token or a tuple. An element type is the tensor of rank 0. A type that Tenon lacks is an error only
 * once a value of it is computed, so it counts as one leaf and says what it is. */
typedef struct tn_mlir_type {
  const char *unsupported; /* as in "quantized types"; NULL if all is well */
  const tn_type *leaves;   /* the tensors and tokens within, in order */
  int leaf_count;
  const int *member_starts; /* of a tuple: each member's first leaf, and then `leaf_count`. Otherwise NULL. */
  int member_count;
} tn_mlir_type;

typedef TN_VEC(const tn_mlir_type *) tn_mlir_types;

typedef enum {
  TN_MLIR_OTHER, /* nothing that the importer reads */
  TN_MLIR_INTS,  /* an integer, a flag, an enumerator, or a list of them */
  TN_MLIR_FLOAT,
  TN_MLIR_STRING,   /* or a symbol */
  TN_MLIR_LOCATION, /* a string and a scope that last; either may be NULL */
  TN_MLIR_TYPE,
  TN_MLIR_TENSOR,
  TN_MLIR_ARRAY, /* whose fields have empty names */
  TN_MLIR_DICTIONARY,
} tn_mlir_kind;

typedef struct tn_mlir_attr tn_mlir_attr;

typedef struct {
  const char *name;
  const tn_mlir_attr *value;
} tn_mlir_field;

typedef TN_VEC(tn_mlir_field) tn_mlir_fields;

struct tn_mlir_attr {
  tn_mlir_kind kind;
  tn_ints ints;
  double number;
  const char *string, *scope;
  size_t length;            /* of a string that was read as an attribute, which may hold zeros; otherwise 0 */
  const tn_mlir_type *type; /* of a tensor too, and of a number or a dense array's items if that is written */
  const void *data;         /* a tensor's elements as in a tn_node; NULL if its type is unsupported */
  bool is_splat;
  tn_mlir_fields fields;
};

typedef struct tn_mlir_op tn_mlir_op;

/* Has one block. Its arguments are values in a row, as an op's results are. */
typedef struct {
  tn_id first_argument;
  uint32_t argument_count;
  TN_VEC(const tn_mlir_op *) ops;
} tn_mlir_region;

struct tn_mlir_op {
  const char *name;
  const char *location, *scope; /* or NULL */
  tn_ids operands;
  tn_id first_result;
  uint32_t result_count;
  tn_mlir_fields attrs;
  TN_VEC(tn_mlir_region) regions;
};

typedef struct {
  tn_arena *arena;      /* holds the module */
  tn_arena *lasting;    /* holds what a graph borrows: locations, and the elements of tensors */
  tn_mlir_types values; /* the type of each */
  tn_mlir_region top;
  tn_spread spread;
  bool guesses_types; /* so an op's result has the type that its rule gives, whatever is declared */
} tn_mlir_module;

/* mlir.c */
const tn_mlir_type *tn_mlir_leaf_type(tn_mlir_module *module, tn_type leaf, const char *unsupported);
const tn_mlir_type *tn_mlir_unsupported_type(tn_mlir_module *module, const char *what);
const tn_mlir_type *tn_mlir_element_type(tn_mlir_module *module, tn_dtype dtype);
const tn_mlir_type *tn_mlir_complex_type(tn_mlir_module *module, const tn_mlir_type *part);
const tn_mlir_type *tn_mlir_tuple_type(tn_mlir_module *module, tn_mlir_types members);

/* A negative extent is a dynamic one. The shape is borrowed. */
const tn_mlir_type *tn_mlir_tensor_type(tn_mlir_module *module, const tn_mlir_type *element, tn_ints shape);

static inline bool tn_mlir_is_tensor(const tn_mlir_type *type) {
  return !type->unsupported && !type->member_starts && type->leaves[0].dtype != TN_TOKEN;
}

/* No value has this type, but a dot's algorithm may name it. */
const tn_mlir_type *tn_mlir_tf32_type(tn_mlir_module *module);
bool tn_mlir_is_tf32(const tn_mlir_type *type);

const tn_mlir_attr *tn_mlir_attr_create(tn_mlir_module *module, tn_mlir_attr attr);
const tn_mlir_attr *tn_mlir_ints_attr(tn_mlir_module *module, tn_ints ints);
const tn_mlir_attr *tn_mlir_float_attr(tn_mlir_module *module, double number);
const tn_mlir_attr *tn_mlir_bool_attr(tn_mlir_module *module, bool flag);
const tn_mlir_attr *tn_mlir_with_type(tn_mlir_module *module, const tn_mlir_attr *attr, const tn_mlir_type *type);

/* From the bytes of one element or of all, with bools packed or not. NULL if that is not what `bytes` holds. */
const tn_mlir_attr *tn_mlir_tensor_attr(tn_mlir_module *module, const tn_mlir_type *type, const uint8_t *bytes,
                                        size_t size_bytes);

/* The field with this name, or NULL. */
const tn_mlir_attr *tn_mlir_find(tn_mlir_fields fields, const char *name);

/* The same for a field of one kind: NULL, or no fields, if it is missing or of another. */
const char *tn_mlir_find_string(tn_mlir_fields fields, const char *name);
tn_mlir_fields tn_mlir_find_fields(tn_mlir_fields fields, const char *name);

/* Flattens integers, a small tensor of them, or arrays of either; false for anything else. */
bool tn_mlir_to_ints(tn_arena *arena, const tn_mlir_attr *attr, tn_ints *out_ints);

/* Adds a value of each type, and returns the first. */
tn_id tn_mlir_add_values(tn_mlir_module *module, tn_mlir_types types);

/* bytecode.c and text.c: fill an empty module, which may borrow from the input. */
bool tn_is_bytecode(const void *bytes, size_t size_bytes);
void tn_read_bytecode(tn_mlir_module *module, const void *bytes, size_t size_bytes);
void tn_read_text(tn_mlir_module *module, const char *chars, size_t length, const char *source_name);

/* text.c: a dictionary alone, which is the whole string. */
tn_mlir_fields tn_read_attributes(tn_mlir_module *module, const char *chars, const char *op_name);

/* import.c: the program lives in the module's lasting arena. */
tn_program tn_import_module(const tn_mlir_module *module);

#endif
