/* The builder writes StableHLO text, in MLIR's generic form, so a built program is read, checked and saved as any
 * other.
 *
 * Each op is first read alone, in a function whose parameters are its operands. That checks it at once, and the
 * verifier's own rules put right the types that were guessed for its results. */
#include <stdlib.h>
#include <string.h>

#include "api/entry.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "graph/special.h"
#include "read/read.h"

typedef struct {
  const char *name; /* such as %v3 or %v3#1 */
  tn_type type;
  bool is_donated;
} entry;

typedef TN_VEC(entry) entries;

typedef struct {
  entries parameters, results;
  tn_text body;
} function;

struct tn_builder {
  tn_arena *arena;
  function own;
  entries values;
  uint32_t name_count;
  const char *text; /* once it is finished */
};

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
} call;

/* Printing. */

static void print_names(tn_text *text, entries list) {
  for (uint32_t i = 0; i < list.count; i++) tn_text_print(text, "%s%s", i > 0 ? ", " : "", list.at[i].name);
}

static void print_types(tn_text *text, entries list) {
  char type[256];
  tn_text_print(text, "(");
  for (uint32_t i = 0; i < list.count; i++) {
    tn_text_print(text, "%s%s", i > 0 ? ", " : "", tn_type_format(list.at[i].type, type, sizeof type));
  }
  tn_text_print(text, ")");
}

static void print_parameters(tn_text *text, entries list, bool marks_donations) {
  char type[256];
  for (uint32_t i = 0; i < list.count; i++) {
    tn_text_print(text, "%s%s: %s%s", i > 0 ? ", " : "", list.at[i].name,
                  tn_type_format(list.at[i].type, type, sizeof type),
                  marks_donations && list.at[i].is_donated ? " {jax.buffer_donor = true}" : "");
  }
}

/* `name` is what all the results go by, and `details` the op's regions and attributes. */
static void print_op(tn_text *text, const char *name, const char *op, entries operands, const char *details,
                     entries results) {
  tn_text_print(text, "  ");
  if (results.count > 0) tn_text_print(text, results.count == 1 ? "%s = " : "%s:%u = ", name, results.count);
  tn_text_print(text, "\"%s%s\"(", strchr(op, '.') ? "" : "stablehlo.", op);
  print_names(text, operands);
  tn_text_print(text, ")%s : ", details);
  print_types(text, operands);
  tn_text_print(text, " -> ");
  print_types(text, results);
  tn_text_print(text, "\n");
}

static void print_body(tn_text *text, const function *f, const char *terminator) {
  tn_text_append(text, tn_text_string(&f->body), f->body.length);
  print_op(text, NULL, terminator, f->results, "", (entries){0});
}

static tn_text print_function(tn_arena *arena, const function *f) {
  tn_text text = {.arena = arena};
  tn_text_print(&text, "func.func @main(");
  print_parameters(&text, f->parameters, true);
  tn_text_print(&text, ") -> ");
  print_types(&text, f->results);
  tn_text_print(&text, " {\n");
  print_body(&text, f, "func.return");
  tn_text_print(&text, "}\n");
  return text;
}

/* Gives each name in a region's text one more `r`, which keeps it apart from the names around the region. A name that
 * is one of those already is marked by a second `%`. */
static void print_nested(tn_text *text, const tn_text *region) {
  bool is_quoted = false;
  for (size_t i = 0; i < region->length; i++) {
    char c = region->chars[i];
    tn_text_append(text, &c, 1);
    if (is_quoted && c == '\\') tn_text_append(text, &region->chars[++i], 1);
    is_quoted ^= c == '"';
    if (c == '\n') tn_text_print(text, "  ");
    if (c != '%' || is_quoted) continue;
    if (region->chars[i + 1] == '%') {
      i++;
    } else {
      tn_text_print(text, "r");
    }
  }
}

/* A branch has no parameters in StableHLO, so it takes `given` from the values around it. */
static void print_region(tn_text *text, const function *f, const entries *given) {
  tn_text region = {.arena = text->arena};
  tn_text_print(&region, "{\n");
  if (!given) {
    tn_text_print(&region, "^bb0(");
    print_parameters(&region, f->parameters, false);
    tn_text_print(&region, "):\n");
  }
  for (uint32_t i = 0; given && i < given->count; i++) {
    entry outer = {tn_arena_format(text->arena, "%%%s", given->at[i].name), given->at[i].type, false};
    print_op(&region, f->parameters.at[i].name, "builtin.unrealized_conversion_cast", (entries){&outer, 1, 1}, "",
             (entries){&f->parameters.at[i], 1, 1});
  }
  print_body(&region, f, "return");
  tn_text_print(&region, "}");
  print_nested(text, &region);
}

/* Values. */

static const char *new_name(tn_builder *builder) {
  return tn_arena_format(builder->arena, "%%v%u", builder->name_count++);
}

static entries name_results(tn_arena *arena, const char *name, const tn_type *types, size_t count) {
  entries results = {0};
  for (size_t i = 0; i < count; i++) {
    TN_PUSH(arena, results,
            {.name = count == 1 ? name : tn_arena_format(arena, "%s#%zu", name, i),
             .type = {types[i].dtype, tn_ints_copy(arena, types[i].shape)}});
  }
  return results;
}

/* Adds an op that is known to be good. Its line is printed apart first, so a failure leaves none of it behind. */
static entries add_op(const call *c, const char *op, entries operands, const char *details, const tn_type *types,
                      size_t count) {
  const char *name = new_name(c->builder);
  entries results = name_results(c->builder->arena, name, types, count);
  tn_text line = {.arena = c->scratch};
  print_op(&line, name, op, operands, details, results);
  tn_text_append(&c->builder->own.body, line.chars, line.length);
  return results;
}

static void hand_out(const call *c, entries results) {
  for (uint32_t i = 0; i < results.count; i++) {
    c->out_values[i] = (tn_value)c->builder->values.count;
    TN_PUSH(c->builder->arena, c->builder->values, results.at[i]);
  }
}

static tn_status check_value(const tn_builder *builder, tn_value value, tn_error *err) {
  if (value >= 0 && (uint32_t)value < builder->values.count) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "%d is not one of this builder's %u values", value, builder->values.count);
}

static entries look_up(const call *c, tn_arena *arena) {
  entries list = {0};
  tn_error cause;
  for (size_t i = 0; i < c->value_count; i++) {
    if (check_value(c->builder, c->values[i], &cause) != TN_OK) tn_arena_raise(arena, &cause);
    TN_PUSH(arena, list, c->builder->values.at[c->values[i]]);
  }
  return list;
}

/* Ops. */

static const char *bare_name(const tn_op_args *op) {
  static const char dialect[] = "stablehlo.";
  return op->name + (strncmp(op->name, dialect, strlen(dialect)) == 0 ? strlen(dialect) : 0);
}

static bool is_among(const tn_op_args *op, const char *const *names) {
  while (*names && strcmp(*names, bare_name(op)) != 0) names++;
  return *names != NULL;
}

static bool is_branch(const tn_op_args *op) { return is_among(op, (const char *[]){"if", "case", NULL}); }

static bool is_elementwise(const tn_op_args *op) {
  const char *name = bare_name(op);
  for (int i = 0; i < tn_op_count; i++) {
    if (strcmp(tn_ops[i].name, name) == 0) return tn_op_is((tn_op)i, TN_ELEMENTWISE);
  }
  return strcmp(name, "fma") == 0 || (strncmp(name, "chlo.", 5) == 0 && tn_special_find(name + 5));
}

static tn_ints common_shape(const call *c, entries operands) {
  int rank = 0;
  for (uint32_t i = 0; i < operands.count; i++) rank = (int)tn_max(rank, operands.at[i].type.shape.count);
  tn_ints shape = tn_ints_repeat(c->scratch, 1, rank);
  for (uint32_t i = 0; i < operands.count; i++) {
    tn_ints own = operands.at[i].type.shape;
    for (int dim = 0, to = rank - own.count; dim < own.count; dim++, to++) {
      if (shape.at[to] == 1) shape = tn_ints_with(c->scratch, shape, to, own.at[dim]);
      if (own.at[dim] == 1 || own.at[dim] == shape.at[to]) continue;
      tn_arena_fail(c->scratch, TN_INVALID_ARGUMENT,
                    "%s: operand %u has the shape %s, which does not broadcast with %s", c->op->name, i,
                    tn_ints_string(c->scratch, own), tn_ints_string(c->scratch, shape));
    }
  }
  return shape;
}

static entry add_broadcast(const call *c, entry operand, tn_type type) {
  int rank = operand.type.shape.count;
  tn_text details = {.arena = c->scratch};
  tn_text_print(&details, " {broadcast_dimensions = array<i64");
  for (int i = 0; i < rank; i++) tn_text_print(&details, "%s %d", i > 0 ? "," : ":", type.shape.count - rank + i);
  tn_text_print(&details, ">}");
  return add_op(c, "broadcast_in_dim", (entries){&operand, 1, 1}, details.chars, &type, 1).at[0];
}

/* Prints the op's regions and attributes, and leaves in `operands` those that are the op's own. */
static const char *print_details(const call *c, entries *operands) {
  const tn_op_args *op = c->op;
  tn_text text = {.arena = c->scratch};
  bool passes_on = is_branch(op) && operands->count > 0;
  entries given = passes_on ? (entries){operands->at + 1, operands->count - 1, 0} : (entries){0};
  if (passes_on) operands->count = 1;
  for (size_t i = 0; i < op->region_count; i++) {
    const function *region = &op->regions[i]->own;
    bool fits = !passes_on || region->parameters.count == given.count;
    for (uint32_t k = 0; fits && k < given.count; k++)
      fits = tn_type_equal(region->parameters.at[k].type, given.at[k].type);
    if (!fits) {
      tn_arena_fail(c->scratch, TN_INVALID_ARGUMENT,
                    "%s: expected region %zu to take the types of the %u operands after the first", op->name, i,
                    given.count);
    }
    tn_text_print(&text, i == 0 ? " (" : ", ");
    print_region(&text, region, passes_on ? &given : NULL);
  }
  if (op->region_count > 0) tn_text_print(&text, ")");
  if (op->attributes && op->attributes[0]) tn_text_print(&text, " {%s}", op->attributes);
  return tn_text_string(&text);
}

static tn_type guess_type(const call *c, entries operands, size_t result) {
  static const char *const need_dtype[] = {"convert", "bitcast_convert", NULL};
  static const char *const need_shape[] = {"reshape", "broadcast_in_dim", "gather", "rng_bit_generator", NULL};
  const tn_op_args *op = c->op;
  const tn_array_type *given = op->result_types ? &op->result_types[result] : NULL;
  tn_error cause;
  tn_type type = {0};
  if (given && given->rank != TN_INFERRED_RANK) {
    if (tn_entry_type(given, &cause, &type) != TN_OK) tn_arena_raise(c->scratch, &cause);
    return type;
  }
  if (given && tn_entry_check_dtype(given->dtype, &cause) != TN_OK) tn_arena_raise(c->scratch, &cause);
  entries models = is_branch(op) && op->region_count > 0 ? op->regions[0]->own.results : operands;
  if (models.count == 0 || is_among(op, need_shape) || (!given && is_among(op, need_dtype))) {
    tn_arena_fail(c->scratch, TN_INVALID_ARGUMENT,
                  "%s: the type of result %zu cannot be worked out; give it in result_types", op->name, result);
  }
  type = models.at[result < models.count ? result : 0].type;
  if (given) type.dtype = given->dtype;
  return type;
}

static const char probe_name[] = "the op";

/* Reads the op alone, with operands of these types, and returns the types of its results. */
static const tn_type *probe(const call *c, const tn_type *operand_types) {
  const tn_op_args *op = c->op;
  function alone = {.body.arena = c->scratch};
  for (size_t i = 0; i < op->operand_count; i++) {
    TN_PUSH(c->scratch, alone.parameters, {.name = tn_arena_format(c->scratch, "%%v%zu", i), .type = operand_types[i]});
  }
  tn_type *types = TN_NEW(c->scratch, tn_type, op->result_count);
  for (size_t i = 0; i < op->result_count; i++) types[i] = guess_type(c, alone.parameters, i);
  alone.results = name_results(c->scratch, "%result", types, op->result_count);
  entries operands = alone.parameters;
  const char *details = print_details(c, &operands);
  print_op(&alone.body, "%result", op->name, operands, details, alone.results);
  tn_text text = print_function(c->scratch, &alone);

  const tn_graph *graph = tn_read_guessed_program(c->scratch, text.chars, text.length, probe_name).graph;
  for (size_t i = 0; i < op->result_count && i < graph->results.count; i++) {
    tn_type found = tn_type_of(graph, graph->results.at[i]), asked = types[i];
    if (op->result_types && op->result_types[i].rank == TN_INFERRED_RANK) asked.shape = found.shape;
    if (op->result_types && !tn_type_equal(found, asked)) {
      tn_arena_fail(c->scratch, TN_INVALID_ARGUMENT, "%s: result %zu is declared as %s, but is %s", op->name, i,
                    tn_type_string(c->scratch, asked), tn_type_string(c->scratch, found));
    }
    types[i] = found;
  }
  return types;
}

static void add_any_op(const call *c) {
  entries operands = look_up(c, c->scratch);
  bool broadcasts = is_elementwise(c->op);
  tn_ints shape = broadcasts ? common_shape(c, operands) : TN_NO_INTS;
  tn_type *types = TN_NEW(c->scratch, tn_type, operands.count);
  for (uint32_t i = 0; i < operands.count; i++) {
    types[i] = (tn_type){operands.at[i].type.dtype, broadcasts ? shape : operands.at[i].type.shape};
  }
  const tn_type *result_types = probe(c, types);
  for (uint32_t i = 0; i < operands.count; i++) {
    if (!tn_type_equal(operands.at[i].type, types[i])) operands.at[i] = add_broadcast(c, operands.at[i], types[i]);
  }
  const char *details = print_details(c, &operands);
  hand_out(c, add_op(c, c->op->name, operands, details, result_types, c->op->result_count));
}

static void add_parameter(const call *c) {
  tn_builder *builder = c->builder;
  entries added = name_results(builder->arena, new_name(builder), &c->type, 1);
  added.at[0].is_donated = c->is_donated;
  hand_out(c, added);
  TN_PUSH(builder->arena, builder->own.parameters, added.at[0]);
}

static void add_constant(const call *c) {
  static const char digits[] = "0123456789ABCDEF";
  size_t size_bytes = (size_t)tn_type_bytes(c->type);
  char *hex = TN_NEW(c->scratch, char, 2 * size_bytes + 1);
  for (size_t i = 0; i < size_bytes; i++) {
    hex[2 * i] = digits[((const uint8_t *)c->data)[i] >> 4];
    hex[2 * i + 1] = digits[((const uint8_t *)c->data)[i] & 15];
  }
  const char *details =
      tn_arena_format(c->scratch, " {value = dense<\"0x%s\"> : %s}", hex, tn_type_string(c->scratch, c->type));
  hand_out(c, add_op(c, "constant", (entries){0}, details, &c->type, 1));
}

static void finish(const call *c) {
  tn_builder *builder = c->builder;
  builder->own.results = look_up(c, builder->arena);
  builder->text = print_function(builder->arena, &builder->own).chars;
}

/* Entry points. */

static void run_body(tn_arena *arena, void *context) {
  call *c = context;
  c->scratch = tn_arena_create_scratch(arena);
  c->body(c);
}

static tn_status make_call(void *context, tn_error *err) {
  call *c = context;
  if (c->builder->text) return TN_FAIL(err, TN_FAILED_PRECONDITION, "the builder is finished; create another");
  tn_status status = tn_arena_run(c->builder->arena, run_body, c, err);
  tn_arena_destroy(c->scratch);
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
  **out_builder = (tn_builder){.arena = arena, .own.body.arena = arena};
  return TN_OK;
}

void tn_builder_free(tn_builder *builder) {
  if (builder) tn_arena_destroy(builder->arena);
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
    if (op->regions[i] && op->regions[i]->text) continue;
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "%s: region %zu is not a finished builder", op->name, i);
  }
  return TN_OK;
}

/* A place in the text of a probe means nothing to the caller. */
static void drop_place(tn_error *err) {
  const char *rest = strncmp(err->message, probe_name, strlen(probe_name)) == 0 ? strstr(err->message, ": ") : NULL;
  if (rest) memmove(err->message, rest + 2, strlen(rest + 2) + 1);
}

tn_status tn_builder_op(tn_builder *builder, const tn_op_args *op, tn_error *err, tn_value *out_values) {
  TN_ENTER(err);
  TN_NEED(err, builder);
  TN_TRY(check_op(op, err));
  if (op->result_count > 0) TN_NEED(err, out_values);
  call c = {.body = add_any_op,
            .builder = builder,
            .op = op,
            .values = op->operands,
            .value_count = op->operand_count,
            .out_values = out_values};
  tn_status status = tn_thread_call(make_call, &c, err);
  if (status != TN_OK) drop_place(err);
  return status;
}

tn_status tn_builder_type(const tn_builder *builder, tn_value value, tn_error *err, tn_array_type *out_type) {
  TN_ENTER(err);
  TN_NEED(err, builder);
  TN_NEED(err, out_type);
  TN_TRY(check_value(builder, value, err));
  *out_type = tn_public_type(builder->values.at[value].type);
  return TN_OK;
}

tn_status tn_builder_finish(tn_builder *builder, const tn_value *results, size_t result_count, tn_error *err,
                            const char **out_text) {
  TN_ENTER(err);
  TN_NEED(err, builder);
  if (result_count > 0) TN_NEED(err, results);
  TN_TRY(make_call(&(call){.body = finish, .builder = builder, .values = results, .value_count = result_count}, err));
  if (out_text) *out_text = builder->text;
  return TN_OK;
}
