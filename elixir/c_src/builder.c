/* Tenon's builder. One process uses each, as Tenon.Native.Builder requires. A value is {id, dtype, shape}. */
#include "nif.h"

static ErlNifResourceType *builder_type;

static void destroy(ErlNifEnv *env, void *resource) {
  (void)env;
  tn_builder_free(*(tn_builder **)resource);
}

bool register_builders(ErlNifEnv *env) {
  builder_type = enif_open_resource_type(env, NULL, "builder", destroy, ERL_NIF_RT_CREATE, NULL);
  return builder_type != NULL;
}

static tn_builder *get_builder(ErlNifEnv *env, term given) {
  void *resource;
  return enif_get_resource(env, given, builder_type, &resource) ? *(tn_builder **)resource : NULL;
}

/* These three give NULL unless they find a list of the right terms. */

static const tn_value *get_values(ErlNifEnv *env, term list, size_t *out_count) {
  unsigned count;
  if (!enif_get_list_length(env, list, &count)) return NULL;
  tn_value *values = scratch(env, *out_count = count, sizeof *values), *value = values;
  for (term item; enif_get_list_cell(env, list, &item, &list); value++) {
    if (!enif_get_int(env, item, value)) return NULL;
  }
  return values;
}

static const tn_builder **get_regions(ErlNifEnv *env, term list, size_t *out_count) {
  unsigned count;
  if (!enif_get_list_length(env, list, &count)) return NULL;
  const tn_builder **regions = (const tn_builder **)scratch(env, *out_count = count, sizeof(tn_builder *)),
                   **region = regions;
  for (term item; enif_get_list_cell(env, list, &item, &list); region++) {
    *region = get_builder(env, item);
    if (!*region) return NULL;
  }
  return regions;
}

static const tn_array_type *get_types(ErlNifEnv *env, term list, size_t *out_count) {
  unsigned count;
  if (!enif_get_list_length(env, list, &count)) return NULL;
  tn_array_type *types = scratch(env, *out_count = count, sizeof *types), *type = types;
  owned_type *owned = scratch(env, count, sizeof *owned);
  for (term item; enif_get_list_cell(env, list, &item, &list); owned++) {
    if (!get_type(env, item, owned)) return NULL;
    *type++ = owned->array;
  }
  return types;
}

static term make_values(ErlNifEnv *env, const tn_builder *builder, const tn_value *values, size_t count) {
  term list = enif_make_list(env, 0);
  while (count-- > 0) {
    tn_error err;
    tn_array_type type;
    if (tn_builder_type(builder, values[count], &err, &type) != TN_OK) return raise_error(env, &err);
    term shape = enif_make_list(env, 0);
    for (int dim = type.rank - 1; dim >= 0; dim--) {
      shape = enif_make_list_cell(env, enif_make_int64(env, type.shape[dim]), shape);
    }
    term value = enif_make_tuple3(env, enif_make_int(env, values[count]), enif_make_int(env, (int)type.dtype), shape);
    list = enif_make_list_cell(env, value, list);
  }
  return list;
}

NIF(builder) {
  tn_error err;
  tn_builder *builder;
  if (tn_builder_create(&err, &builder) != TN_OK) return raise_error(env, &err);
  tn_builder **resource = (tn_builder **)enif_alloc_resource(builder_type, sizeof(tn_builder *));
  *resource = builder;
  return give_resource(env, (void *)resource);
}

NIF(parameter) {
  tn_builder *builder = get_builder(env, argv[0]);
  owned_type type;
  if (!builder || !get_type(env, argv[1], &type)) return enif_make_badarg(env);
  tn_error err;
  tn_value value;
  if (tn_builder_parameter(builder, &type.array, false, &err, &value) != TN_OK) return raise_error(env, &err);
  return make_values(env, builder, &value, 1);
}

NIF(constant) {
  tn_builder *builder = get_builder(env, argv[0]);
  owned_type type;
  ErlNifBinary data;
  if (!builder || !get_type(env, argv[1], &type) || !enif_inspect_binary(env, argv[2], &data) ||
      data.size != type_bytes(&type.array)) {
    return enif_make_badarg(env);
  }
  tn_error err;
  tn_value value;
  if (tn_builder_constant(builder, &type.array, data.data, &err, &value) != TN_OK) return raise_error(env, &err);
  return make_values(env, builder, &value, 1);
}

NIF(op) {
  tn_builder *builder = get_builder(env, argv[0]);
  tn_op_args op = {.size = sizeof op, .name = get_string(env, argv[1]), .attributes = get_string(env, argv[3])};
  op.operands = get_values(env, argv[2], &op.operand_count);
  op.regions = get_regions(env, argv[4], &op.region_count);
  unsigned count;
  bool is_inferred = enif_get_uint(env, argv[5], &count);
  if (is_inferred) op.result_count = count;
  if (!is_inferred) op.result_types = get_types(env, argv[5], &op.result_count);
  if (!builder || !op.name || !op.attributes || !op.operands || !op.regions || (!is_inferred && !op.result_types)) {
    return enif_make_badarg(env);
  }
  tn_error err;
  tn_value *results = scratch(env, op.result_count, sizeof *results);
  if (tn_builder_op(builder, &op, &err, results) != TN_OK) return raise_error(env, &err);
  return make_values(env, builder, results, op.result_count);
}

NIF(finish) {
  tn_builder *builder = get_builder(env, argv[0]);
  size_t count;
  const tn_value *results = get_values(env, argv[1], &count);
  if (!builder || !results) return enif_make_badarg(env);
  tn_error err;
  const char *text;
  if (tn_builder_finish(builder, results, count, &err, &text) != TN_OK) return raise_error(env, &err);
  return make_string(env, text);
}
