/* A custom call of a target that has no rule becomes a node of foreign code, as graph/foreign.h describes it. */
#include "graph/foreign.h"

#include <stdlib.h>
#include <string.h>

#include "graph/build.h"
#include "read/import/import.h"

/* Bytecode shares attributes and abbreviates splats, so a few bytes can stand for any number. */
enum { MOST_ATTR_BYTES = 1 << 28 };

/* ---- Attributes ---- */

typedef struct {
  const tn_site *site;
  tn_arena *arena;
  int64_t room_bytes;
} attr_reader;

static void spend(attr_reader *r, int64_t size_bytes) {
  r->room_bytes -= size_bytes;
  if (r->room_bytes < 0)
    tn_site_fail(r->site, TN_RESOURCE_EXHAUSTED, "its attributes take over 256 MiB; pass large values as operands");
}

static char *add_elements(attr_reader *r, tn_foreign_attr *attr, tn_dtype dtype, int64_t count) {
  attr->type = (tn_type){dtype, attr->kind == TN_FOREIGN_SCALAR ? TN_NO_INTS : tn_ints_repeat(r->arena, count, 1)};
  spend(r, tn_type_bytes(attr->type));
  char *data = TN_NEW(r->arena, char, tn_type_bytes(attr->type));
  attr->data = data;
  return data;
}

static bool is_number(const tn_mlir_attr *attr) {
  return attr->kind == TN_MLIR_FLOAT || (attr->kind == TN_MLIR_INTS && attr->ints.count == 1);
}

/* One with no type has 64 bits, as in MLIR. */
static tn_dtype dtype_of(const tn_mlir_attr *attr) {
  if (attr->type && tn_mlir_is_tensor(attr->type)) return attr->type->leaves[0].dtype;
  return attr->kind == TN_MLIR_FLOAT ? TN_F64 : TN_I64;
}

static void put_number(const attr_reader *r, const tn_mlir_attr *number, tn_dtype dtype, char *to) {
  TN_SITE_REQUIRE(r->site, is_number(number) && tn_dtype_is(dtype, TN_CLASS_BITS | TN_CLASS_FLOAT),
                  "expected its attributes to hold real numbers");
  uint64_t bits = number->kind == TN_MLIR_FLOAT ? tn_dtype_encode(dtype, number->number) : (uint64_t)number->ints.at[0];
  memcpy(to, &bits, (size_t)tn_dtype_bytes(dtype));
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const tn_foreign_attr *)a)->name, ((const tn_foreign_attr *)b)->name);
}

static tn_foreign_attr read_attr(attr_reader *r, const char *name, const tn_mlir_attr *given) {
  spend(r, (int64_t)(sizeof(tn_foreign_attr) + strlen(name)));
  tn_foreign_attr attr = {.name = tn_arena_format(r->arena, "%s", name), .kind = TN_FOREIGN_ARRAY};
  tn_dtype dtype = dtype_of(given);
  int64_t element_bytes = tn_dtype_bytes(dtype);
  if (is_number(given)) {
    attr.kind = TN_FOREIGN_SCALAR;
    put_number(r, given, dtype, add_elements(r, &attr, dtype, 1));
  } else if (given->kind == TN_MLIR_STRING) {
    attr.kind = TN_FOREIGN_STRING;
    size_t length = given->length > 0 ? given->length : strlen(given->string);
    memcpy(add_elements(r, &attr, TN_U8, (int64_t)length), given->string, length);
  } else if (given->kind == TN_MLIR_TENSOR && given->data) {
    int64_t count = tn_type_elements(given->type->leaves[0]);
    char *data = add_elements(r, &attr, dtype, count);
    for (int64_t i = 0; i < count; i++) {
      const char *element = (const char *)given->data + (given->is_splat ? 0 : i * element_bytes);
      memcpy(data + i * element_bytes, element, (size_t)element_bytes);
    }
  } else if (given->kind == TN_MLIR_ARRAY && given->type) {
    char *data = add_elements(r, &attr, dtype, given->fields.count);
    for (uint32_t i = 0; i < given->fields.count; i++)
      put_number(r, given->fields.at[i].value, dtype, data + i * element_bytes);
  } else if (given->kind == TN_MLIR_DICTIONARY) {
    tn_foreign_attr *fields = TN_NEW(r->arena, tn_foreign_attr, given->fields.count);
    for (uint32_t i = 0; i < given->fields.count; i++)
      fields[i] = read_attr(r, given->fields.at[i].name, given->fields.at[i].value);
    qsort(fields, given->fields.count, sizeof *fields, compare_names);
    attr =
        (tn_foreign_attr){attr.name, TN_FOREIGN_DICTIONARY, .fields = fields, .field_count = (int)given->fields.count};
  } else {
    tn_site_fail(r->site, TN_UNIMPLEMENTED,
                 "foreign code takes numbers, arrays of them, strings and dictionaries, and the attribute '%.100s' is "
                 "none of those",
                 name);
  }
  return attr;
}

static void read_config(const tn_site *site, tn_foreign_call *call) {
  static const tn_mlir_attr no_fields = {.kind = TN_MLIR_DICTIONARY}, no_string = {TN_MLIR_STRING, .string = ""};
  const tn_mlir_attr *config = tn_mlir_find(site->attrs, "mhlo.backend_config");
  if (!config) config = tn_mlir_find(site->attrs, "backend_config");
  attr_reader r = {site, site->graph->arena, MOST_ATTR_BYTES};
  call->attrs = read_attr(&r, "", config && config->kind == TN_MLIR_DICTIONARY ? config : &no_fields);
  call->opaque = read_attr(&r, "", config && config->kind == TN_MLIR_STRING ? config : &no_string);
}

/* ---- Arrays ---- */

static tn_foreign_array describe_array(const tn_site *site, tn_type type, const char *layouts_name, int position) {
  tn_arena *arena = site->graph->arena;
  if (tn_dtype_is(type.dtype, TN_CLASS_NUMBER) && tn_dtypes[type.dtype].bits < 8) {
    tn_site_fail(site, TN_UNIMPLEMENTED, "foreign code would expect %s to be packed, and it is not; convert it",
                 tn_site_show(site, type));
  }
  tn_mlir_fields layouts = tn_mlir_find_fields(site->attrs, layouts_name);
  tn_foreign_array array = {{type.dtype, TN_NO_INTS}, tn_ints_range(arena, 0, type.shape.count), .alias = -1};
  if (layouts.count == 0 || type.dtype == TN_TOKEN) return array;
  tn_ints minor_to_major;
  TN_SITE_REQUIRE(site,
                  (uint32_t)position < layouts.count &&
                      tn_mlir_to_ints(site->module->arena, layouts.at[position].value, &minor_to_major),
                  "expected %s to have a list of dimensions at position %d", layouts_name, position);
  array.order = tn_site_order_of(site, type, minor_to_major);
  return array;
}

static tn_type stored_type(tn_arena *arena, tn_type type, tn_ints order) {
  tn_ints shape = tn_ints_pick(arena, type.shape, order);
  bool is_complex = tn_dtype_is(type.dtype, TN_CLASS_COMPLEX);
  return (tn_type){tn_dtype_part(type.dtype), is_complex ? tn_ints_join(arena, shape, TN_INTS(2)) : shape};
}

static void read_aliases(const tn_site *site, tn_foreign_array *arrays) {
  tn_mlir_fields aliases = tn_mlir_find_fields(site->attrs, "output_operand_aliases");
  tn_foreign_array *results = arrays + site->operand_count;
  for (uint32_t i = 0; i < aliases.count; i++) {
    tn_site alias = *site;
    alias.attrs = aliases.at[i].value->fields;
    int64_t result = tn_site_int(&alias, "output_tuple_indices", 0), operand = tn_site_int(&alias, "operand_index", -1);
    TN_SITE_REQUIRE(site,
                    result >= 0 && result < site->result_count && operand >= 0 && operand < site->operand_count &&
                        site->operand_count == (int)site->op->operands.count &&
                        tn_type_equal(site->types[result], tn_site_operand(site, (int)operand)),
                    "expected alias %u to pair a result with an operand of its type, outside any tuple", i);
    if (site->types[result].dtype == TN_TOKEN) continue;
    results[result].alias = 0;
    for (int j = 0; j < operand; j++) results[result].alias += arrays[j].type.dtype != TN_TOKEN;
  }
}

/* The first dimensions, along which the call says that it works on each index alone. They must be outermost in memory.
 */
static tn_ints find_batch_dims(const tn_site *site, const tn_foreign_call *call) {
  const char *text =
      tn_mlir_find_string(tn_mlir_find_fields(site->attrs, "mhlo.frontend_attributes"), "num_batch_dims");
  long count = text && call->result_count > 0 ? strtol(text, NULL, 10) : 0;
  for (int i = 0; i < call->operand_count + call->result_count; i++) {
    tn_ints order = call->arrays[i].order;
    int leading = 0;
    while (leading < order.count && order.at[leading] == leading) leading++;
    if (leading < count) count = leading;
  }
  return tn_ints_range(site->graph->arena, 0, count > 0 ? (int)count : 0);
}

void tn_import_foreign(tn_site *site, const char *target) {
  tn_graph *graph = site->graph;
  tn_arena *arena = graph->arena;
  if (tn_mlir_find_fields(site->attrs, "called_computations").count > 0 || tn_site_is_on_elements(site))
    tn_site_fail(site, TN_UNIMPLEMENTED, "the target @%s is not supported; express it in StableHLO's ops", target);
  tn_foreign_array *arrays = TN_NEW(arena, tn_foreign_array, site->operand_count + site->result_count);
  tn_foreign_array *results = arrays + site->operand_count;
  tn_foreign_call *call = TN_NEW(arena, tn_foreign_call, 1);
  *call = (tn_foreign_call){.target = tn_arena_format(arena, "%s", target),
                            .api_version = (int)tn_site_int(site, "api_version", 1),
                            .operand_count = site->operand_count,
                            .result_count = site->result_count,
                            .arrays = arrays};
  read_config(site, call);

  tn_ids operands = {0};
  for (int i = 0; i < site->operand_count; i++) {
    arrays[i] = describe_array(site, tn_site_operand(site, i), "operand_layouts", i);
    if (arrays[i].type.dtype == TN_TOKEN) continue;
    tn_id stored = tn_transpose(graph, site->operands[i], arrays[i].order);
    TN_PUSH(arena, operands, tn_dtype_is(arrays[i].type.dtype, TN_CLASS_COMPLEX) ? tn_to_pairs(graph, stored) : stored);
  }
  TN_VEC(tn_type) types = {0};
  for (int i = 0; i < site->result_count; i++) {
    results[i] = describe_array(site, site->types[i], "result_layouts", i);
    if (results[i].type.dtype != TN_TOKEN) TN_PUSH(arena, types, stored_type(arena, site->types[i], results[i].order));
  }
  read_aliases(site, arrays);

  tn_node token = {.op = TN_OP_AFTER_ALL, .type.dtype = TN_TOKEN};
  tn_id next = tn_graph_add(graph, &(tn_node){.op = TN_OP_FOREIGN,
                                              .operands = operands.at,
                                              .operand_count = (int)operands.count,
                                              .attrs = &(tn_attr){TN_ATTR_DIMS, find_batch_dims(site, call)},
                                              .attr_count = 1,
                                              .type = token.type,
                                              .types = types.at,
                                              .result_count = (int)types.count,
                                              .data = call});
  for (int i = 0; i < site->result_count; i++) {
    tn_dtype dtype = results[i].type.dtype;
    tn_id stored = dtype == TN_TOKEN ? tn_graph_add(graph, &token) : next++;
    if (tn_dtype_is(dtype, TN_CLASS_COMPLEX)) stored = tn_from_pairs(graph, stored);
    site->results[i] =
        dtype == TN_TOKEN ? stored : tn_transpose(graph, stored, tn_ints_invert(arena, results[i].order));
  }
}
