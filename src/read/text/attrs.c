/* The types and attributes of MLIR text. Those of dialects that mean nothing to the importer are skipped by their
 * brackets. StableHLO's structs, such as a gather's dimension numbers, become plain fields of their op. */
#include <string.h>

#include "base/numbers.h"
#include "read/text/text.h"

typedef TN_VEC(int64_t) int_list;

static const tn_mlir_attr other = {.kind = TN_MLIR_OTHER};

/* A name's position is its number in VHLO. */
static const struct {
  const char *kind, *names[7];
} enumerations[] = {
    {"comparison_direction", {"EQ", "NE", "GE", "GT", "LE", "LT"}},
    {"comparison_type", {"NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"}},
    {"fft_type", {"FFT", "IFFT", "RFFT", "IRFFT"}},
    {"precision", {"DEFAULT", "HIGH", "HIGHEST"}},
    {"result_accuracy_mode", {"DEFAULT", "HIGHEST", "TOLERANCE"}},
    {"rng_algorithm", {"DEFAULT", "THREE_FRY", "PHILOX"}},
    {"rng_distribution", {"DISTRIBUTION_INVALID", "UNIFORM", "NORMAL"}},
    {"transpose", {"TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}},
};

static const tn_mlir_attr *list_attr(tn_parser *p, int_list list) {
  return tn_mlir_ints_attr(p->module, (tn_ints){list.at, (int)list.count});
}

/* What `name`, just read, was defined as; NULL if it belongs to a dialect. */
static const tn_mlir_attr *find_alias(tn_parser *p, tn_text_position place, tn_word name) {
  if (memchr(name.chars, '.', name.length) || tn_peek(p) == '<') return NULL;
  tn_id alias = tn_names_get(&p->alias_names, name.chars, name.length);
  if (alias == TN_NO_ID) tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "%.*s is not defined", TN_WORD_ARGS(name));
  return p->aliases.at[alias];
}

/* Types. */

static const tn_mlir_type *parse_tensor_type(tn_parser *p) {
  tn_expect(p, "<");
  int_list shape = {0};
  while (tn_is_digit(tn_peek(p)) || tn_peek(p) == '?' || tn_peek(p) == '*') {
    /* In a shape, 0x is an extent of zero and no hexadecimal number. */
    bool is_one_char = !tn_is_digit(tn_peek(p)) || p->here.at[1] == 'x';
    int64_t extent = !is_one_char ? tn_parse_int(p) : tn_is_digit(tn_peek(p)) ? tn_peek(p) - '0' : -1;
    if (is_one_char) tn_advance(p, 1);
    TN_PUSH(p->arena, shape, extent);
    if (tn_peek(p) != 'x') tn_parse_expected(p, "'x'");
    tn_advance(p, 1);
  }
  const tn_mlir_type *element = tn_parse_type(p);
  if (tn_accept(p, ",")) tn_parse_attr(p);
  tn_expect(p, ">");
  return tn_mlir_tensor_type(p->module, element, (tn_ints){shape.at, (int)shape.count});
}

static tn_mlir_types parse_type_list(tn_parser *p, const char *open, const char *close) {
  tn_mlir_types types = {0};
  for (bool more = tn_list_open(p, open, close); more; more = tn_list_next(p, close)) {
    TN_PUSH(p->arena, types, tn_parse_type(p));
  }
  return types;
}

static const tn_mlir_type *unknown_type(tn_parser *p, tn_word name) {
  if (tn_peek(p) == '<') tn_skip_brackets(p);
  if (strncmp(name.chars, "!quant.", strlen("!quant.")) == 0)
    return tn_mlir_unsupported_type(p->module, "quantized types");
  return tn_mlir_unsupported_type(p->module, tn_arena_format(p->arena, "values of type %.*s", TN_WORD_ARGS(name)));
}

static const tn_mlir_type *parse_dialect_type(tn_parser *p) {
  tn_text_position place = p->here;
  tn_word name = tn_parse_name(p, '!');
  if (tn_word_is(name, "!stablehlo.token")) return tn_mlir_element_type(p->module, TN_TOKEN);
  const tn_mlir_attr *alias = find_alias(p, place, name);
  return alias ? alias->type : unknown_type(p, name);
}

static const tn_mlir_type *parse_builtin_type(tn_parser *p) {
  if (!tn_at_word(p)) tn_parse_expected(p, "a type");
  tn_word name = tn_parse_word(p);
  if (tn_word_is(name, "tensor")) return parse_tensor_type(p);
  if (tn_word_is(name, "tuple")) return tn_mlir_tuple_type(p->module, parse_type_list(p, "<", ">"));
  if (tn_word_is(name, "complex")) {
    tn_expect(p, "<");
    const tn_mlir_type *part = tn_parse_type(p);
    tn_expect(p, ">");
    return tn_mlir_complex_type(p->module, part);
  }
  if (tn_word_is(name, "tf32")) return tn_mlir_tf32_type(p->module);
  if (tn_word_is(name, "index")) return tn_mlir_element_type(p->module, TN_I64);
  for (int dtype = 0; dtype < TN_TOKEN; dtype++) {
    if (tn_word_is(name, tn_dtypes[dtype].name)) return tn_mlir_element_type(p->module, (tn_dtype)dtype);
  }
  return unknown_type(p, name);
}

static const tn_mlir_type *parse_function_type(tn_parser *p) {
  tn_parse_type_group(p);
  tn_expect(p, "->");
  tn_parse_type_group(p);
  return tn_mlir_unsupported_type(p->module, "functions as values");
}

const tn_mlir_type *tn_parse_type(tn_parser *p) {
  tn_enter(p);
  char c = tn_peek(p);
  const tn_mlir_type *type = c == '!'   ? parse_dialect_type(p)
                             : c == '(' ? parse_function_type(p)
                                        : parse_builtin_type(p);
  tn_leave(p);
  return type;
}

tn_mlir_types tn_parse_types(tn_parser *p) {
  tn_mlir_types types = {0};
  do {
    TN_PUSH(p->arena, types, tn_parse_type(p));
  } while (tn_accept(p, ","));
  return types;
}

tn_mlir_types tn_parse_type_group(tn_parser *p) {
  if (tn_peek(p) == '(') return parse_type_list(p, "(", ")");
  tn_mlir_types types = {0};
  TN_PUSH(p->arena, types, tn_parse_type(p));
  return types;
}

/* Fields. */

void tn_add_field(tn_parser *p, tn_mlir_fields *fields, const char *name, const tn_mlir_attr *value) {
  TN_PUSH(p->arena, *fields, (tn_mlir_field){name, value});
}

static const tn_mlir_attr *string_attr(tn_parser *p, const char *string) {
  return tn_mlir_attr_create(p->module, (tn_mlir_attr){.kind = TN_MLIR_STRING, .string = string});
}

void tn_add_string(tn_parser *p, tn_mlir_fields *fields, const char *name, const char *value) {
  tn_add_field(p, fields, name, string_attr(p, value));
}

static bool is_struct_name(const char *name) {
  return strcmp(name, "dimension_numbers") == 0 || strcmp(name, "scatter_dimension_numbers") == 0 ||
         strcmp(name, "dot_dimension_numbers") == 0 || strcmp(name, "ragged_dot_dimension_numbers") == 0 ||
         strcmp(name, "algorithm") == 0 || strcmp(name, "channel_handle") == 0;
}

/* A name with no value is a flag that is set. */
static void parse_field(tn_parser *p, tn_mlir_fields *fields) {
  const char *name = tn_peek(p) == '"' ? tn_parse_string(p) : tn_word_string(p, tn_parse_word(p));
  const tn_mlir_attr *value = tn_accept(p, "=") ? tn_parse_attr(p) : tn_mlir_ints_attr(p->module, TN_INTS(1));
  if (value->kind != TN_MLIR_DICTIONARY || !is_struct_name(name) || value->fields.count > TN_MAX_ATTRS) {
    tn_add_field(p, fields, name, value);
    return;
  }
  for (uint32_t i = 0; i < value->fields.count; i++) TN_PUSH(p->arena, *fields, value->fields.at[i]);
}

void tn_parse_dictionary(tn_parser *p, tn_mlir_fields *fields) {
  if (tn_peek(p) != '{' || tn_at(p, "{-#")) return;
  for (bool more = tn_list_open(p, "{", "}"); more; more = tn_list_next(p, "}")) parse_field(p, fields);
}

/* After the '<'. A comma may trail. */
static void parse_struct_fields(tn_parser *p, tn_mlir_fields *fields) {
  for (bool more = true; more && !tn_accept(p, ">"); more = tn_list_next(p, ">")) {
    parse_field(p, fields);
  }
}

void tn_parse_struct(tn_parser *p, tn_mlir_fields *fields) {
  tn_expect(p, "<");
  parse_struct_fields(p, fields);
}

/* Such as [b, 0, 1, f]: where the two dimensions that have letters lie, and where each spatial one does. */
static void parse_conv_layout(tn_parser *p, tn_mlir_fields *fields, const char *const letters[2],
                              const tn_attr_key keys[3]) {
  int64_t spatial[TN_MAX_INPUT_RANK], position = 0;
  int spatial_count = 0;
  for (int i = 0; i < TN_MAX_INPUT_RANK; i++) spatial[i] = -1;
  for (bool more = tn_list_open(p, "[", "]"); more; more = tn_list_next(p, "]"), position++) {
    int letter = tn_accept(p, letters[0]) ? 0 : tn_accept(p, letters[1]) ? 1 : -1;
    if (letter >= 0) {
      tn_add_field(p, fields, tn_attr_names[keys[letter]], tn_mlir_ints_attr(p->module, TN_INTS(position)));
      continue;
    }
    tn_text_position place = p->here;
    int64_t number = tn_is_digit(tn_peek(p)) ? tn_parse_int(p) : -1;
    if (number < 0 || number >= TN_MAX_INPUT_RANK || spatial[number] >= 0) {
      tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "expected %s, %s or the number of a new spatial dimension",
                    letters[0], letters[1]);
    }
    spatial[number] = position;
    spatial_count = (int)tn_max(spatial_count, number + 1);
  }
  tn_add_field(p, fields, tn_attr_names[keys[2]], tn_mlir_ints_attr(p->module, (tn_ints){spatial, spatial_count}));
}

void tn_parse_conv_dims(tn_parser *p, tn_mlir_fields *fields) {
  static const char *const image[] = {"b", "f"}, *const kernel[] = {"i", "o"};
  static const tn_attr_key keys[3][3] = {
      {TN_ATTR_INPUT_BATCH_DIM, TN_ATTR_INPUT_FEATURE_DIM, TN_ATTR_INPUT_SPATIAL_DIMS},
      {TN_ATTR_KERNEL_INPUT_FEATURE_DIM, TN_ATTR_KERNEL_OUTPUT_FEATURE_DIM, TN_ATTR_KERNEL_SPATIAL_DIMS},
      {TN_ATTR_OUTPUT_BATCH_DIM, TN_ATTR_OUTPUT_FEATURE_DIM, TN_ATTR_OUTPUT_SPATIAL_DIMS}};
  parse_conv_layout(p, fields, image, keys[0]);
  tn_expect(p, "x");
  parse_conv_layout(p, fields, kernel, keys[1]);
  tn_expect(p, "->");
  parse_conv_layout(p, fields, image, keys[2]);
}

/* Attributes. */

static const char *const *find_enumeration(tn_word kind) {
  for (size_t i = 0; i < TN_COUNT_OF(enumerations); i++) {
    if (tn_word_is(kind, enumerations[i].kind)) return enumerations[i].names;
  }
  return NULL;
}

static int64_t parse_enumerator(tn_parser *p, const char *const *names) {
  tn_text choices = {.arena = p->arena};
  for (int i = 0; names[i]; i++) {
    if (tn_accept(p, names[i])) return i;
  }
  for (int i = 0; names[i]; i++) tn_text_print(&choices, "%s%s", i == 0 ? "" : names[i + 1] ? ", " : " or ", names[i]);
  tn_parse_expected(p, tn_text_string(&choices));
}

const tn_mlir_attr *tn_parse_enumerators(tn_parser *p, const char *kind) {
  const char *const *names = find_enumeration((tn_word){kind, strlen(kind)});
  int_list list = {0};
  bool is_list = tn_peek(p) == '[';
  for (bool more = !is_list || tn_list_open(p, "[", "]"); more; more = is_list && tn_list_next(p, "]")) {
    TN_PUSH(p->arena, list, parse_enumerator(p, names));
  }
  return list_attr(p, list);
}

const tn_mlir_attr *tn_parse_bracketed(tn_parser *p, tn_word prefix) {
  const char *start = p->here.at;
  tn_skip_brackets(p);
  return string_attr(p, tn_arena_format(p->arena, "%s%s", tn_word_string(p, prefix),
                                        tn_word_string(p, (tn_word){start, (size_t)(p->here.at - start)})));
}

static const tn_mlir_attr *parse_stablehlo_enumerator(tn_parser *p) {
  tn_expect(p, "<");
  const char *const *names = find_enumeration(tn_parse_word(p));
  const tn_mlir_attr *attr = &other;
  if (names) {
    int64_t number = parse_enumerator(p, names);
    attr = tn_mlir_ints_attr(p->module, TN_INTS(number));
  } else {
    tn_parse_word(p);
  }
  tn_expect(p, ">");
  return attr;
}

static const tn_mlir_attr *parse_stablehlo_struct(tn_parser *p, bool is_conv) {
  tn_mlir_attr attr = {.kind = TN_MLIR_DICTIONARY};
  tn_expect(p, "<");
  if (is_conv && !tn_accept(p, "raw")) {
    tn_parse_conv_dims(p, &attr.fields);
    tn_expect(p, ">");
  } else {
    parse_struct_fields(p, &attr.fields);
  }
  return tn_mlir_attr_create(p->module, attr);
}

static const tn_mlir_attr *parse_dialect_attr(tn_parser *p) {
  tn_text_position place = p->here;
  tn_word name = tn_parse_name(p, '#');
  const tn_mlir_attr *alias = find_alias(p, place, name);
  if (alias) return alias;
  if (tn_word_is(name, "#stablehlo") || tn_word_is(name, "#chlo")) return parse_stablehlo_enumerator(p);
  if (tn_word_is(name, "#stablehlo.conv")) return parse_stablehlo_struct(p, true);
  if (tn_word_is(name, "#stablehlo.gather") || tn_word_is(name, "#stablehlo.scatter") ||
      tn_word_is(name, "#stablehlo.dot") || tn_word_is(name, "#stablehlo.dot_algorithm") ||
      tn_word_is(name, "#stablehlo.channel_handle") || tn_word_is(name, "#stablehlo.result_accuracy") ||
      tn_word_is(name, "#stablehlo.output_operand_alias") || tn_word_is(name, "#chlo.ragged_dot")) {
    return parse_stablehlo_struct(p, false);
  }
  if (tn_word_is(name, "#stablehlo.result_accuracy_mode")) {
    tn_expect(p, "<");
    const tn_mlir_attr *mode = tn_parse_enumerators(p, "result_accuracy_mode");
    tn_expect(p, ">");
    return mode;
  }
  bool is_about_meshes =
      strncmp(name.chars, "#sdy", strlen("#sdy")) == 0 || tn_word_is(name, "#stablehlo.replica_group_mesh_axes");
  if (is_about_meshes && tn_peek(p) == '<') return tn_parse_bracketed(p, name);
  if (tn_peek(p) == '<') tn_skip_brackets(p);
  return &other;
}

const tn_mlir_attr *tn_parse_number(tn_parser *p) {
  tn_literal literal = tn_parse_literal(p);
  int64_t value = (int64_t)(literal.is_negative ? 0 - literal.magnitude : literal.magnitude);
  return literal.is_integer ? tn_mlir_ints_attr(p->module, TN_INTS(value))
                            : tn_mlir_float_attr(p->module, literal.value);
}

/* An integer that is given a float's type stands for its bits. */
static const tn_mlir_attr *with_type(tn_parser *p, const tn_mlir_attr *attr, const tn_mlir_type *type) {
  bool is_float = tn_mlir_is_tensor(type) && tn_dtype_is(type->leaves[0].dtype, TN_CLASS_FLOAT);
  if (is_float && attr->kind == TN_MLIR_INTS)
    attr = tn_mlir_float_attr(p->module, tn_dtype_decode(type->leaves[0].dtype, (uint64_t)attr->ints.at[0]));
  return tn_mlir_with_type(p->module, attr, type);
}

/* The items of an array, if there are `more`, and its closing bracket. */
static const tn_mlir_attr *parse_items(tn_parser *p, bool more, const char *close) {
  tn_mlir_attr attr = {.kind = TN_MLIR_ARRAY};
  for (; more; more = tn_list_next(p, close)) tn_add_field(p, &attr.fields, "", tn_parse_attr(p));
  return tn_mlir_attr_create(p->module, attr);
}

/* <i64: 1, 2> or <i64>. */
static const tn_mlir_attr *parse_dense_array(tn_parser *p) {
  tn_expect(p, "<");
  const tn_mlir_type *type = tn_parse_type(p);
  bool has_items = tn_accept(p, ":");
  if (!has_items) tn_expect(p, ">");
  return tn_mlir_with_type(p->module, parse_items(p, has_items, ">"), type);
}

static const tn_mlir_attr *parse_string_attr(tn_parser *p) {
  tn_word bytes = tn_parse_bytes(p);
  return tn_mlir_attr_create(p->module,
                             (tn_mlir_attr){.kind = TN_MLIR_STRING, .string = bytes.chars, .length = bytes.length});
}

static const tn_mlir_attr *parse_keyword_attr(tn_parser *p) {
  if (tn_at(p, "dense_resource")) {
    tn_parse_fail(p, p->here, TN_UNIMPLEMENTED,
                  "dense_resource is not supported; print the program with its constants inline");
  }
  if (tn_accept(p, "dense")) return tn_parse_dense(p);
  if (tn_accept(p, "array")) return parse_dense_array(p);
  if (tn_accept(p, "true") || tn_accept(p, "unit")) return tn_mlir_bool_attr(p->module, true);
  if (tn_accept(p, "false")) return tn_mlir_bool_attr(p->module, false);
  if (tn_at(p, "loc")) {
    tn_skip_location(p);
    return &other;
  }
  if (!tn_at_word(p) && tn_peek(p) != '(' && tn_peek(p) != '!') tn_parse_expected(p, "an attribute");
  return tn_mlir_attr_create(p->module, (tn_mlir_attr){.kind = TN_MLIR_TYPE, .type = tn_parse_type(p)});
}

static const tn_mlir_attr *parse_any_attr(tn_parser *p) {
  char c = tn_peek(p);
  if (c == '[') return parse_items(p, tn_list_open(p, "[", "]"), "]");
  if (c == '#') return parse_dialect_attr(p);
  if (c == '@') return string_attr(p, tn_parse_symbol(p));
  if (c == '{') {
    tn_mlir_attr attr = {.kind = TN_MLIR_DICTIONARY};
    tn_parse_dictionary(p, &attr.fields);
    return tn_mlir_attr_create(p->module, attr);
  }
  if (c != '"' && c != '-' && !tn_is_digit(c)) return parse_keyword_attr(p);
  const tn_mlir_attr *attr = c == '"' ? parse_string_attr(p) : tn_parse_number(p);
  return tn_accept(p, ":") ? with_type(p, attr, tn_parse_type(p)) : attr;
}

const tn_mlir_attr *tn_parse_attr(tn_parser *p) {
  tn_enter(p);
  const tn_mlir_attr *attr = parse_any_attr(p);
  tn_leave(p);
  return attr;
}
