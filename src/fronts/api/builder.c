/* tenon.h's builder. Each op goes straight into a graph, on the caller's thread and by the importer's own rule for it.
 * That checks it at once, and the verifier puts right the types that were guessed for its results. */
#include "fronts/api/builder.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/thread.h"
#include "graph/build.h"
#include "graph/special.h"

/* One call. Each entry point uses some of these fields. */
typedef struct call {
  void (*body)(const struct call *c);
  tn_builder *builder;
  tn_arena *scratch;
  tn_type type;
  bool is_donated;
  const void *data;
  const tn_op_args *op;
  const tn_value *values;
  size_t value_count;
  tn_value *out_values;
  const char **out_text;
} call;

/* Values. */

static tn_id add_value(tn_builder *builder, tn_id node) {
  TN_PUSH(builder->arena, builder->nodes, node);
  return builder->nodes.count - 1;
}

static tn_status check_value(const tn_builder *builder, tn_value value, tn_error *err) {
  if (value >= 0 && (uint32_t)value < builder->nodes.count) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "%d is not one of this builder's %u values", value, builder->nodes.count);
}

static tn_ids copy_values(const call *c) {
  tn_ids values = TN_VEC_WITH_ROOM(c->builder->arena, tn_id, (uint32_t)c->value_count);
  tn_error cause;
  for (size_t i = 0; i < c->value_count; i++) {
    if (check_value(c->builder, c->values[i], &cause) != TN_OK) tn_arena_raise(c->scratch, &cause);
    TN_PUSH(c->builder->arena, values, (tn_id)c->values[i]);
  }
  return values;
}

/* Ops. */

#define REFUSE(c, status, format, ...) tn_arena_fail((c)->scratch, status, "%s: " format, (c)->op->name, __VA_ARGS__)

static bool is_among(const char *name, const char *const *names) {
  while (*names && strcmp(*names, name) != 0) names++;
  return *names != NULL;
}

static bool is_elementwise(const char *name) {
  tn_op op;
  if (tn_op_find(name, &op)) return tn_op_is(op, TN_ELEMENTWISE);
  return strcmp(name, "fma") == 0 || (strncmp(name, "chlo.", 5) == 0 && tn_special_find(name + 5));
}

static tn_ints common_shape(const call *c, tn_ids operands) {
  int rank = 0;
  for (uint32_t i = 0; i < operands.count; i++)
    rank = (int)tn_max(rank, tn_built_type(c->builder, operands.at[i]).shape.count);
  tn_ints shape = tn_ints_repeat(c->scratch, 1, rank);
  for (uint32_t i = 0; i < operands.count; i++) {
    tn_ints own = tn_built_type(c->builder, operands.at[i]).shape;
    for (int dim = 0, to = rank - own.count; dim < own.count; dim++, to++) {
      if (shape.at[to] == 1) shape = tn_ints_with(c->scratch, shape, to, own.at[dim]);
      if (own.at[dim] == 1 || own.at[dim] == shape.at[to]) continue;
      REFUSE(c, TN_INVALID_ARGUMENT, "operand %u has the shape %s, which does not broadcast with %s", i,
             tn_ints_string(c->scratch, own), tn_ints_string(c->scratch, shape));
    }
  }
  return shape;
}

static tn_id broadcast(const call *c, tn_id value, tn_ints shape) {
  tn_builder *builder = c->builder;
  tn_ints own = tn_built_type(builder, value).shape;
  if (tn_ints_equal(own, shape)) return value;
  tn_ints dims = tn_ints_range(c->scratch, shape.count - own.count, own.count);
  tn_text attributes = {.arena = builder->arena};
  tn_text_print(&attributes, "{broadcast_dimensions = array<i64");
  for (int i = 0; i < dims.count; i++) tn_text_print(&attributes, "%s %d", i > 0 ? "," : ":", (int)dims.at[i]);
  tn_text_print(&attributes, ">}");
  tn_id result = add_value(builder, tn_broadcast(builder->graph, builder->nodes.at[value], shape, dims));
  tn_ids operands = {TN_COPY(builder->arena, tn_id, &value, 1), 1, 1};
  TN_PUSH(builder->arena, builder->ops,
          {{"broadcast_in_dim", attributes.chars, operands, .result_count = 1}, .first_result = result});
  return result;
}

/* The reference stays if the op fails, since the graph may have borrowed the region by then. */
static const tn_graph *share_region(const call *c, const tn_built_op *op, uint32_t position) {
  tn_builder *builder = c->builder, *region = (tn_builder *)c->op->regions[position];
  tn_ids passed = op->lone.passed;
  bool fits = !op->is_branch || region->parameters.count == passed.count;
  for (uint32_t i = 0; fits && i < passed.count; i++)
    fits = tn_type_equal(tn_built_type(region, region->parameters.at[i].value), tn_built_type(builder, passed.at[i]));
  if (!fits)
    REFUSE(c, TN_INVALID_ARGUMENT, "expected region %u to take the types of the operands after the first", position);
  int64_t op_count = builder->nested_op_count + region->nested_op_count + region->ops.count + 1;
  if (region->depth + 1 >= TN_MAX_NESTING || op_count > TN_MAX_NODES)
    REFUSE(c, TN_RESOURCE_EXHAUSTED, "regions would nest %d deep, or hold over %d ops", TN_MAX_NESTING, TN_MAX_NODES);
  TN_PUSH(builder->arena, builder->regions, region);
  region->references++;
  builder->depth = (int)tn_max(builder->depth, region->depth + 1);
  builder->nested_op_count = op_count;
  return region->graph;
}

static tn_type guess_type(const call *c, const tn_built_op *op, uint32_t result) {
  static const char *const need_dtype[] = {"convert", "bitcast_convert", NULL};
  static const char *const need_shape[] = {"reshape", "broadcast_in_dim", "gather", "rng_bit_generator", NULL};
  const tn_array_type *given = c->op->result_types ? &c->op->result_types[result] : NULL;
  tn_error cause;
  tn_type type = {0};
  if (given && given->rank != TN_INFERRED_RANK) {
    if (tn_entry_type(given, &cause, &type) != TN_OK) tn_arena_raise(c->scratch, &cause);
    return type;
  }
  if (given && tn_entry_check_dtype(given->dtype, &cause) != TN_OK) tn_arena_raise(c->scratch, &cause);
  const tn_builder *owner = op->is_branch && op->lone.region_count > 0 ? c->op->regions[0] : c->builder;
  tn_ids models = owner == c->builder ? op->lone.operands : owner->results;
  if (models.count == 0 || is_among(op->lone.name, need_shape) || (!given && is_among(op->lone.name, need_dtype)))
    REFUSE(c, TN_INVALID_ARGUMENT, "the type of result %u cannot be worked out; give it in result_types", result);
  type = tn_built_type(owner, models.at[result < models.count ? result : 0]);
  if (given) type.dtype = given->dtype;
  return type;
}

static tn_built_op describe_op(const call *c) {
  static const char dialect[] = "stablehlo.";
  tn_builder *builder = c->builder;
  const tn_op_args *args = c->op;
  const char *name = args->name + (strncmp(args->name, dialect, strlen(dialect)) == 0 ? strlen(dialect) : 0);
  tn_built_op op = {.lone = {.name = TN_COPY(builder->arena, char, name, strlen(name) + 1),
                             .operands = copy_values(c),
                             .regions = TN_NEW(builder->arena, const tn_graph *, args->region_count),
                             .region_count = (uint32_t)args->region_count,
                             .result_count = (uint32_t)args->result_count},
                    .first_region = builder->regions.count,
                    .is_branch = is_among(name, (const char *[]){"if", "case", NULL})};
  tn_ids *operands = &op.lone.operands;
  if (args->attributes && args->attributes[0])
    op.lone.attributes = tn_arena_format(builder->arena, "{%s}", args->attributes);
  if (op.is_branch && operands->count > 0) {
    op.lone.passed = (tn_ids){.at = operands->at + 1, .count = operands->count - 1};
    operands->count = 1;
  } else if (is_elementwise(name)) {
    tn_ints shape = common_shape(c, *operands);
    for (uint32_t i = 0; i < operands->count; i++) operands->at[i] = broadcast(c, operands->at[i], shape);
  }
  for (uint32_t i = 0; i < op.lone.region_count; i++) op.lone.regions[i] = share_region(c, &op, i);
  return op;
}

static void add_op(const call *c) {
  tn_builder *builder = c->builder;
  tn_built_op op = describe_op(c);
  tn_type *types = TN_NEW(c->scratch, tn_type, op.lone.result_count);
  for (uint32_t i = 0; i < op.lone.result_count; i++) types[i] = guess_type(c, &op, i);
  const tn_id *results = tn_read_op(builder->graph, c->scratch, builder->nodes.at, &op.lone, types);
  op.first_result = builder->nodes.count;
  for (uint32_t i = 0; i < op.lone.result_count; i++) {
    tn_type asked = types[i], found = tn_type_of(builder->graph, results[i]);
    if (c->op->result_types && c->op->result_types[i].rank == TN_INFERRED_RANK) asked.shape = found.shape;
    if (c->op->result_types && !tn_type_equal(found, asked))
      REFUSE(c, TN_INVALID_ARGUMENT, "result %u is declared as %s, but is %s", i, tn_type_string(c->scratch, asked),
             tn_type_string(c->scratch, found));
    c->out_values[i] = (tn_value)add_value(builder, results[i]);
  }
  TN_PUSH(builder->arena, builder->ops, op);
}

/* The graph gets its parameter last, since only the builder's own lists can be cut back. */
static void add_parameter(const call *c) {
  tn_builder *builder = c->builder;
  tn_id value = add_value(builder, TN_NO_ID);
  TN_PUSH(builder->arena, builder->parameters, {value, c->is_donated});
  builder->nodes.at[value] = tn_graph_add_parameter(builder->graph, c->type);
  *c->out_values = (tn_value)value;
}

static void add_constant(const call *c) {
  tn_builder *builder = c->builder;
  const void *data = TN_COPY(builder->arena, char, c->data, (size_t)tn_type_bytes(c->type));
  tn_id value =
      add_value(builder, tn_graph_add(builder->graph, &(tn_node){.op = TN_OP_CONSTANT, .type = c->type, .data = data}));
  TN_PUSH(builder->arena, builder->ops, {{"constant", .result_count = 1}, data, .first_result = value});
  *c->out_values = (tn_value)value;
}

static void finish(const call *c) {
  tn_builder *builder = c->builder;
  builder->results = copy_values(c);
  builder->graph->results.count = 0;
  for (uint32_t i = 0; i < builder->results.count; i++)
    tn_graph_add_result(builder->graph, builder->nodes.at[builder->results.at[i]]);
  if (c->out_text) {
    tn_text text = {.arena = c->scratch};
    tn_built_print(builder, &text);
    *c->out_text = TN_COPY(builder->arena, char, text.chars, text.length + 1);
  }
  builder->is_finished = true;
}

/* Entry points. */

static void run_body(tn_arena *arena, void *context) {
  call *c = context;
  c->scratch = tn_arena_create_scratch(arena);
  if (!c->builder->graph) c->builder->graph = tn_graph_create(arena);
  c->body(c);
}

/* A failure leaves only dead nodes behind. Rules compute constants, which must not spring the caller's traps. */
static tn_status make_call(void *context, tn_error *err) {
  call *c = context;
  tn_builder *builder = c->builder;
  if (builder->is_finished) return TN_FAIL(err, TN_FAILED_PRECONDITION, "the builder is finished; create another");
  uint32_t value_count = builder->nodes.count, parameter_count = builder->parameters.count,
           op_count = builder->ops.count;
  fenv_t callers;
  feholdexcept(&callers);
  tn_status status = tn_arena_run(builder->arena, run_body, c, err);
  fesetenv(&callers);
  tn_arena_destroy(c->scratch);
  if (status == TN_OK) return TN_OK;
  builder->nodes.count = value_count;
  builder->parameters.count = parameter_count;
  builder->ops.count = op_count;
  return status;
}

tn_status tn_builder_create(tn_error *err, tn_builder **out_builder) {
  TN_ENTER(err);
  TN_NEED(err, out_builder);
  tn_arena *arena;
  TN_TRY(tn_arena_create(err, &arena));
  *out_builder = malloc(sizeof **out_builder);
  if (!*out_builder) {
    tn_arena_destroy(arena);
    return TN_FAIL_HOST_MEMORY(err);
  }
  **out_builder = (tn_builder){.references = 1, .arena = arena};
  return TN_OK;
}

void tn_builder_free(tn_builder *builder) {
  if (!builder || --builder->references > 0) return;
  for (uint32_t i = 0; i < builder->regions.count; i++) tn_builder_free(builder->regions.at[i]);
  tn_arena_destroy(builder->arena);
  free(builder);
}

tn_status tn_builder_parameter(tn_builder *builder, const tn_array_type *type, int is_donated, tn_error *err,
                               tn_value *out_value) {
  TN_ENTER(err);
  TN_NEED(err, builder);
  TN_NEED(err, out_value);
  call c = {.body = add_parameter, .builder = builder, .is_donated = is_donated, .out_values = out_value};
  TN_TRY(tn_entry_type(type, err, &c.type));
  return make_call(&c, err);
}

tn_status tn_builder_constant(tn_builder *builder, const tn_array_type *type, const void *data, tn_error *err,
                              tn_value *out_value) {
  TN_ENTER(err);
  TN_NEED(err, builder);
  TN_NEED(err, out_value);
  call c = {.body = add_constant, .builder = builder, .data = data, .out_values = out_value};
  TN_TRY(tn_entry_type(type, err, &c.type));
  if (c.type.dtype == TN_TOKEN) return TN_FAIL(err, TN_INVALID_ARGUMENT, "a token is no constant; use after_all");
  if (tn_type_bytes(c.type) > 0) TN_NEED(err, data);
  return make_call(&c, err);
}

static tn_status check_op(const tn_op_args *op, tn_error *err) {
  TN_TRY(tn_entry_check_size(op, sizeof *op, "tn_op_args", err));
  TN_NEED(err, op->name);
  if (op->operand_count > 0) TN_NEED(err, op->operands);
  if (op->region_count > 0) TN_NEED(err, op->regions);
  if (op->result_count > TN_MAX_NODES) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "an op cannot have %zu results", op->result_count);
  }
  for (size_t i = 0; i < op->region_count; i++) {
    if (op->regions[i] && op->regions[i]->is_finished) continue;
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "%s: region %zu is not a finished builder", op->name, i);
  }
  return TN_OK;
}

tn_status tn_builder_op(tn_builder *builder, const tn_op_args *op, tn_error *err, tn_value *out_values) {
  TN_ENTER(err);
  TN_NEED(err, builder);
  TN_TRY(check_op(op, err));
  if (op->result_count > 0) TN_NEED(err, out_values);
  call c = {.body = add_op,
            .builder = builder,
            .op = op,
            .values = op->operands,
            .value_count = op->operand_count,
            .out_values = out_values};
  return make_call(&c, err);
}

tn_status tn_builder_type(const tn_builder *builder, tn_value value, tn_error *err, tn_array_type *out_type) {
  TN_ENTER(err);
  TN_NEED(err, builder);
  TN_NEED(err, out_type);
  TN_TRY(check_value(builder, value, err));
  *out_type = tn_public_type(tn_built_type(builder, (tn_id)value));
  return TN_OK;
}

tn_status tn_builder_finish(tn_builder *builder, const tn_value *results, size_t result_count, tn_error *err,
                            const char **out_text) {
  TN_ENTER(err);
  TN_NEED(err, builder);
  if (result_count > 0) TN_NEED(err, results);
  call c = {.body = finish, .builder = builder, .values = results, .value_count = result_count, .out_text = out_text};
  return out_text ? tn_thread_call(make_call, &c, err) : make_call(&c, err); /* printing recurses into regions */
}
