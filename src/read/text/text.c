/* MLIR text in, a module out. Here is what all ops share: names of values, regions, aliases, and the generic form
 *
 *   %results = "name"(%operands) <{properties}> ({regions}) {attributes} : (types) -> types loc(...)
 *
 * An op's location is its own place in the text, which is what the reader of an error has in hand. */
#include "read/text/text.h"

#include <inttypes.h>
#include <string.h>

#include "base/os/file.h"

/* Values. */

static void define(tn_parser *p, tn_text_position place, tn_word name, tn_id first, uint32_t count) {
  tn_id hidden = tn_names_get(&p->value_names, name.chars, name.length);
  if (hidden != TN_NO_ID && hidden >= p->first_local) {
    tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "%.*s is defined twice", TN_WORD_ARGS(name));
  }
  tn_names_set(p->arena, &p->value_names, name.chars, name.length, p->definitions.count);
  TN_PUSH(p->arena, p->definitions, (tn_definition){name, first, hidden, count});
}

static void forget_locals(tn_parser *p) {
  while (p->definitions.count > p->first_local) {
    const tn_definition *last = &p->definitions.at[--p->definitions.count];
    tn_names_set(p->arena, &p->value_names, last->name.chars, last->name.length, last->hidden);
  }
}

void tn_parse_operand(tn_parser *p, tn_mlir_op *op) {
  tn_text_position place = p->here;
  tn_word name = tn_parse_name(p, '%');
  tn_id found = tn_names_get(&p->value_names, name.chars, name.length);
  if (found == TN_NO_ID) tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "%.*s is not defined", TN_WORD_ARGS(name));
  const tn_definition *definition = &p->definitions.at[found];
  int64_t index = tn_accept(p, "#") ? tn_parse_int(p) : 0;
  if (index < 0 || index >= definition->count) {
    tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "%.*s has no result %" PRId64, TN_WORD_ARGS(name), index);
  }
  TN_PUSH(p->arena, op->operands, definition->first + (tn_id)index);
}

void tn_parse_operands(tn_parser *p, tn_mlir_op *op) {
  for (bool more = tn_list_open(p, "(", ")"); more; more = tn_list_next(p, ")")) tn_parse_operand(p, op);
}

void tn_check_operand_types(const tn_parser *p, tn_text_position place, const tn_mlir_op *op, tn_mlir_types types) {
  if (types.count != op->operands.count) {
    tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "expected a type for each of %u values, found %u", op->operands.count,
                  types.count);
  }
  for (uint32_t i = 0; i < types.count; i++) {
    const tn_mlir_type *declared = types.at[i], *found = p->module->values.at[op->operands.at[i]];
    if (!tn_mlir_is_tensor(declared) || !tn_mlir_is_tensor(found)) continue;
    if (tn_type_equal(declared->leaves[0], found->leaves[0])) continue;
    tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "value %u is declared as %s, but is %s", i,
                  tn_type_string(p->arena, declared->leaves[0]), tn_type_string(p->arena, found->leaves[0]));
  }
}

static tn_mlir_types parse_signature(tn_parser *p, const tn_mlir_op *op) {
  tn_expect(p, ":");
  tn_text_position place = p->here;
  tn_check_operand_types(p, place, op, tn_parse_type_group(p));
  tn_expect(p, "->");
  return tn_parse_type_group(p);
}

/* Regions. */

tn_argument tn_parse_argument(tn_parser *p, tn_mlir_fields *out_attrs) {
  tn_argument argument = {.place = p->here};
  argument.name = tn_parse_name(p, '%');
  tn_expect(p, ":");
  argument.type = tn_parse_type(p);
  if (out_attrs) tn_parse_dictionary(p, out_attrs);
  tn_skip_location(p);
  return argument;
}

tn_arguments tn_parse_arguments(tn_parser *p) {
  tn_arguments arguments = {0};
  for (bool more = tn_list_open(p, "(", ")"); more; more = tn_list_next(p, ")")) {
    TN_PUSH(p->arena, arguments, tn_parse_argument(p, NULL));
  }
  return arguments;
}

static const tn_mlir_op *parse_op(tn_parser *p);

void tn_parse_region(tn_parser *p, tn_mlir_op *op, tn_arguments arguments) {
  tn_enter(p);
  tn_expect(p, "{");
  if (tn_peek(p) == '^') {
    tn_parse_name(p, '^');
    if (arguments.count == 0 && tn_peek(p) == '(') arguments = tn_parse_arguments(p);
    tn_expect(p, ":");
  }
  uint32_t outer_first_local = p->first_local;
  p->first_local = p->definitions.count;
  tn_mlir_region region = {.first_argument = p->module->values.count, .argument_count = arguments.count};
  for (uint32_t i = 0; i < arguments.count; i++) {
    define(p, arguments.at[i].place, arguments.at[i].name, p->module->values.count, 1);
    TN_PUSH(p->arena, p->module->values, arguments.at[i].type);
  }
  while (!tn_accept(p, "}")) TN_PUSH(p->arena, region.ops, parse_op(p));
  forget_locals(p);
  p->first_local = outer_first_local;
  TN_PUSH(p->arena, op->regions, region);
  tn_leave(p);
}

/* Ops. */

const char *tn_op_name_of(const char *written) {
  static const char dialect[] = "stablehlo.";
  if (strcmp(written, "module") == 0) return "builtin.module";
  if (strcmp(written, "call") == 0) return "func.call";
  if (strcmp(written, "return") == 0) return "func.return";
  if (strcmp(written, "unrealized_conversion_cast") == 0) return "builtin.unrealized_conversion_cast";
  if (strncmp(written, dialect, strlen(dialect)) == 0) return written + strlen(dialect);
  return strchr(written, '.') ? written : NULL;
}

tn_mlir_types tn_parse_generic_op(tn_parser *p, tn_mlir_op *op) {
  tn_parse_operands(p, op);
  if (tn_accept(p, "<")) {
    tn_parse_dictionary(p, &op->attrs);
    tn_expect(p, ">");
  }
  for (bool more = tn_peek(p) == '(' && tn_list_open(p, "(", ")"); more; more = tn_list_next(p, ")")) {
    tn_parse_region(p, op, (tn_arguments){0});
  }
  tn_parse_dictionary(p, &op->attrs);
  return parse_signature(p, op);
}

typedef TN_VEC(tn_definition) result_names;

/* `%a, %b:2 =`, if it is there. Each definition's `first` counts from the op's first result. */
static result_names parse_result_names(tn_parser *p, tn_mlir_op *op) {
  result_names names = {0};
  for (bool more = tn_peek(p) == '%'; more; more = tn_list_next(p, "=")) {
    tn_word name = tn_parse_name(p, '%');
    tn_text_position place = p->here;
    int64_t count = tn_accept(p, ":") ? tn_parse_int(p) : 1;
    if (count < 1 || count > TN_MAX_NODES - (int64_t)op->result_count) {
      tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "an op cannot have %" PRId64 " results", count);
    }
    TN_PUSH(p->arena, names, (tn_definition){.name = name, .first = op->result_count, .count = (uint32_t)count});
    op->result_count += (uint32_t)count;
  }
  return names;
}

static const tn_mlir_op *parse_op(tn_parser *p) {
  tn_mlir_op *op = TN_NEW(p->arena, tn_mlir_op, 1);
  tn_text_position start = p->here;
  result_names names = parse_result_names(p, op);
  tn_text_position place = p->here;
  bool is_generic = tn_peek(p) == '"';
  if (is_generic || tn_at_word(p)) {
    op->name = tn_op_name_of(is_generic ? tn_parse_string(p) : tn_word_string(p, tn_parse_word(p)));
  }
  if (!op->name) {
    p->here = place;
    tn_parse_expected(p, "an op");
  }
  op->location = tn_parse_location(p, place);
  tn_mlir_types types = is_generic ? tn_parse_generic_op(p, op) : tn_parse_pretty_op(p, op);
  tn_skip_location(p);

  if (names.count > 0 && types.count != op->result_count) {
    tn_parse_fail(p, start, TN_INVALID_ARGUMENT, "expected a name for each of %u results, found %u", types.count,
                  op->result_count);
  }
  op->result_count = types.count;
  op->first_result = tn_mlir_add_values(p->module, types);
  for (uint32_t i = 0; i < names.count; i++) {
    define(p, start, names.at[i].name, op->first_result + names.at[i].first, names.at[i].count);
  }
  return op;
}

/* The file. */

static void parse_alias(tn_parser *p) {
  char sigil = tn_peek(p);
  tn_word name = tn_parse_name(p, sigil);
  tn_expect(p, "=");
  const tn_mlir_attr *value =
      sigil == '#' ? tn_parse_attr(p)
                   : tn_mlir_attr_create(p->module, (tn_mlir_attr){.kind = TN_MLIR_TYPE, .type = tn_parse_type(p)});
  tn_names_set(p->arena, &p->alias_names, name.chars, name.length, p->aliases.count);
  TN_PUSH(p->arena, p->aliases, value);
}

void tn_read_text(tn_mlir_module *module, const char *chars, size_t length, const char *source_name) {
  tn_bytes copy = {TN_NEW(module->arena, char, length + 1), length};
  if (length > 0) memcpy(copy.at, chars, length);
  tn_error err;
  char *source;
  if (tn_bytes_to_text(copy, &err, &source) != TN_OK) {
    tn_error_prefix(&err, "%s: expected MLIR text or bytecode, but ", source_name);
    tn_arena_raise(module->arena, &err);
  }

  tn_parser parser = {.module = module,
                      .arena = module->arena,
                      .source_name = source_name,
                      .here = {source, source, 1},
                      .max_depth = TN_MAX_NESTING};
  tn_parser *p = &parser;
  tn_advance(p, 0);
  if (tn_at(p, "HloModule")) {
    tn_parse_fail(p, p->here, TN_UNIMPLEMENTED, "this is XLA's HLO; give StableHLO, as JAX's lower().as_text() does");
  }
  while (tn_peek(p) != 0) {
    if (tn_at(p, "{-#")) {
      tn_skip_brackets(p);
    } else if (tn_peek(p) == '#' || tn_peek(p) == '!') {
      parse_alias(p);
    } else {
      TN_PUSH(p->arena, module->top.ops, parse_op(p));
    }
  }
}

/* Columns are counted from within the brace. */
tn_mlir_fields tn_read_attributes(tn_mlir_module *module, const char *chars, const char *op_name) {
  enum { MAX_DEPTH = 64 }; /* which fits a caller's stack */
  tn_parser parser = {.module = module,
                      .arena = module->arena,
                      .source_name = op_name,
                      .here = {chars, chars + 1, 1},
                      .max_depth = MAX_DEPTH};
  tn_mlir_fields fields = {0};
  tn_parse_dictionary(&parser, &fields);
  if (tn_peek(&parser) != 0) tn_parse_expected(&parser, "the end of the attributes");
  return fields;
}
