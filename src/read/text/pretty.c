/* The pretty forms of ops. Most follow one pattern,
 *
 *   name %operand, ..., keyword = value, ... {attributes} : types
 *
 * and differ only in their keywords. The rest have a function each, listed at the end. */
#include <string.h>

#include "base/numbers.h"
#include "read/text/text.h"

static const tn_mlir_types no_results = {0};

/* The first row that matches counts. A keyword with no row names its attribute itself. */
static const struct {
  const char *op; /* NULL for any */
  const char *keyword, *attribute;
  const char *second;      /* the attribute after the `x` of a pair */
  const char *enumeration; /* that the value is from */
} keywords[] = {
    {"iota", "dim", "iota_dimension", NULL, NULL},
    {"broadcast_in_dim", "dims", "broadcast_dimensions", NULL, NULL},
    {"broadcast", "sizes", "broadcast_sizes", NULL, NULL},
    {"transpose", "dims", "permutation", NULL, NULL},
    {"dynamic_slice", "sizes", "slice_sizes", NULL, NULL},
    {"pad", "low", "edge_padding_low", NULL, NULL},
    {"pad", "high", "edge_padding_high", NULL, NULL},
    {"pad", "interior", "interior_padding", NULL, NULL},
    {"fft", "type", "fft_type", NULL, "fft_type"},
    {"fft", "length", "fft_length", NULL, NULL},
    {"rng", "distribution", "rng_distribution", NULL, "rng_distribution"},
    {"rng_bit_generator", "algorithm", "rng_algorithm", NULL, "rng_algorithm"},
    {"dot_general", "batching_dims", "lhs_batching_dimensions", "rhs_batching_dimensions", NULL},
    {"dot_general", "contracting_dims", "lhs_contracting_dimensions", "rhs_contracting_dimensions", NULL},
    {"convolution", "stride", "window_strides", NULL, NULL},
    {"convolution", "pad", "padding", NULL, NULL},
    {"convolution", "lhs_dilate", "lhs_dilation", NULL, NULL},
    {"convolution", "rhs_dilate", "rhs_dilation", NULL, NULL},
    {"convolution", "reverse", "window_reversal", NULL, NULL},
    {NULL, "precision", "precision_config", NULL, "precision"},
    {NULL, "dim", "dimension", NULL, NULL},
    {NULL, "dims", "dimensions", NULL, NULL},
};

static void add_int(tn_parser *p, tn_mlir_op *op, const char *name, int64_t value) {
  tn_add_field(p, &op->attrs, name, tn_mlir_ints_attr(p->module, TN_INTS(value)));
}

/* The colon after a number or a string starts the op's types here, not the attribute's. */
static void parse_value(tn_parser *p, tn_mlir_op *op, const char *name) {
  if (tn_peek(p) == '-' || tn_is_digit(tn_peek(p))) {
    tn_add_field(p, &op->attrs, name, tn_parse_number(p));
  } else if (tn_peek(p) == '"') {
    tn_add_string(p, &op->attrs, name, tn_parse_string(p));
  } else if (tn_peek(p) == '<') {
    tn_parse_struct(p, &op->attrs);
  } else {
    tn_add_field(p, &op->attrs, name, tn_parse_attr(p));
  }
}

static void parse_keyword(tn_parser *p, tn_mlir_op *op) {
  tn_word keyword = tn_parse_word(p);
  tn_expect(p, "=");
  for (size_t i = 0; i < TN_COUNT_OF(keywords); i++) {
    if (!tn_word_is(keyword, keywords[i].keyword) || (keywords[i].op && strcmp(keywords[i].op, op->name) != 0))
      continue;
    if (keywords[i].enumeration) {
      tn_add_field(p, &op->attrs, keywords[i].attribute, tn_parse_enumerators(p, keywords[i].enumeration));
    } else {
      parse_value(p, op, keywords[i].attribute);
    }
    if (keywords[i].second) {
      tn_expect(p, "x");
      parse_value(p, op, keywords[i].second);
    }
    return;
  }
  parse_value(p, op, tn_word_string(p, keyword));
}

/* Operands and keywords, perhaps in parentheses. */
static void parse_items(tn_parser *p, tn_mlir_op *op) {
  bool is_enclosed = tn_accept(p, "(");
  for (bool more = tn_peek(p) == '%' || tn_at_word(p); more; more = tn_accept(p, ",")) {
    if (tn_at_word(p)) {
      parse_keyword(p, op);
    } else {
      tn_parse_operand(p, op);
    }
  }
  if (is_enclosed) tn_expect(p, ")");
}

/* Attributes, then a signature, or a list of types that ends with the results'. */
static tn_mlir_types parse_ending(tn_parser *p, tn_mlir_op *op) {
  tn_parse_dictionary(p, &op->attrs);
  tn_expect(p, ":");
  tn_text_position place = p->here;
  bool is_signature = tn_peek(p) == '(';
  tn_mlir_types types = is_signature ? tn_parse_type_group(p) : tn_parse_types(p);
  if (is_signature || tn_at(p, "->") || tn_at(p, "to")) {
    tn_check_operand_types(p, place, op, types);
    if (!tn_accept(p, "to")) tn_expect(p, "->");
    return tn_parse_type_group(p);
  }
  if (types.count <= op->result_count) return types;
  return (tn_mlir_types){types.at + types.count - op->result_count, op->result_count, op->result_count};
}

static tn_mlir_types parse_plain(tn_parser *p, tn_mlir_op *op) {
  parse_items(p, op);
  return parse_ending(p, op);
}

/* StableHLO. */

static tn_mlir_types parse_constant(tn_parser *p, tn_mlir_op *op) {
  if (tn_peek(p) == '(') return tn_parse_generic_op(p, op);
  tn_parse_dictionary(p, &op->attrs);
  tn_text_position place = p->here;
  const tn_mlir_attr *value = tn_parse_attr(p);
  if (value->kind != TN_MLIR_TENSOR) tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "expected dense<...> : tensor<...>");
  tn_add_field(p, &op->attrs, "value", value);
  tn_mlir_types types = {0};
  TN_PUSH(p->arena, types, value->type);
  return types;
}

static tn_mlir_types parse_compare(tn_parser *p, tn_mlir_op *op) {
  tn_add_field(p, &op->attrs, "comparison_direction", tn_parse_enumerators(p, "comparison_direction"));
  for (int i = 0; i < 2; i++) {
    tn_expect(p, ",");
    tn_parse_operand(p, op);
  }
  if (tn_accept(p, ",")) tn_add_field(p, &op->attrs, "compare_type", tn_parse_enumerators(p, "comparison_type"));
  return parse_ending(p, op);
}

/* %x [start:limit, start:limit:stride] */
static tn_mlir_types parse_slice(tn_parser *p, tn_mlir_op *op) {
  static const char *const names[] = {"start_indices", "limit_indices", "strides"};
  TN_VEC(int64_t) lists[3] = {{0}};
  tn_parse_operand(p, op);
  for (bool more = tn_list_open(p, "[", "]"); more; more = tn_list_next(p, "]")) {
    TN_PUSH(p->arena, lists[0], tn_parse_int(p));
    tn_expect(p, ":");
    TN_PUSH(p->arena, lists[1], tn_parse_int(p));
    TN_PUSH(p->arena, lists[2], tn_accept(p, ":") ? tn_parse_int(p) : 1);
  }
  for (int i = 0; i < 3; i++) {
    tn_add_field(p, &op->attrs, names[i], tn_mlir_ints_attr(p->module, (tn_ints){lists[i].at, (int)lists[i].count}));
  }
  return parse_ending(p, op);
}

static tn_mlir_types parse_tuple_element(tn_parser *p, tn_mlir_op *op) {
  tn_parse_operand(p, op);
  tn_expect(p, "[");
  add_int(p, op, "index", tn_parse_int(p));
  tn_expect(p, "]");
  return parse_ending(p, op);
}

/* %x, format = e5m10 */
static tn_mlir_types parse_reduce_precision(tn_parser *p, tn_mlir_op *op) {
  tn_parse_operand(p, op);
  tn_expect(p, ",");
  tn_expect(p, "format");
  tn_expect(p, "=");
  for (int i = 0; i < 2; i++) {
    if (tn_peek(p) != "em"[i]) tn_parse_expected(p, "a format such as e5m10");
    tn_advance(p, 1);
    add_int(p, op, i == 0 ? "exponent_bits" : "mantissa_bits", tn_parse_int(p));
  }
  return parse_ending(p, op);
}

static tn_mlir_types parse_convolution(tn_parser *p, tn_mlir_op *op) {
  tn_parse_operands(p, op);
  tn_expect(p, "dim_numbers");
  tn_expect(p, "=");
  tn_parse_conv_dims(p, &op->attrs);
  tn_expect(p, ",");
  tn_expect(p, "window");
  tn_expect(p, "=");
  for (bool more = tn_list_open(p, "{", "}"); more; more = tn_list_next(p, "}")) parse_keyword(p, op);
  return parse_ending(p, op);
}

/* The region (x, y) -> name(x, y), on the elements of the op's first operand. */
static void add_binary_region(tn_parser *p, tn_mlir_op *op, const char *name) {
  const tn_mlir_type *element = p->module->values.at[op->operands.at[0]];
  if (tn_mlir_is_tensor(element)) element = tn_mlir_element_type(p->module, element->leaves[0].dtype);
  tn_id x = p->module->values.count;
  for (int i = 0; i < 3; i++) TN_PUSH(p->arena, p->module->values, element);

  tn_mlir_op *ops = TN_NEW(p->arena, tn_mlir_op, 2);
  ops[0] = (tn_mlir_op){.name = name, .location = op->location, .first_result = x + 2, .result_count = 1};
  ops[1] = (tn_mlir_op){.name = "return", .location = op->location};
  for (tn_id i = 0; i < 3; i++) TN_PUSH(p->arena, ops[i / 2].operands, x + i);
  tn_mlir_region region = {.first_argument = x, .argument_count = 2};
  for (int i = 0; i < 2; i++) TN_PUSH(p->arena, region.ops, &ops[i]);
  TN_PUSH(p->arena, op->regions, region);
}

/* reducer(%x0: type, %y0: type) (%x1: type, %y1: type) {...} takes x0, x1, y0, y1. */
static void parse_reducer(tn_parser *p, tn_mlir_op *op) {
  tn_arguments firsts = {0}, seconds = {0};
  tn_expect(p, "reducer");
  while (tn_accept(p, "(")) {
    TN_PUSH(p->arena, firsts, tn_parse_argument(p, NULL));
    tn_expect(p, ",");
    TN_PUSH(p->arena, seconds, tn_parse_argument(p, NULL));
    tn_expect(p, ")");
  }
  for (uint32_t i = 0; i < seconds.count; i++) TN_PUSH(p->arena, firsts, seconds.at[i]);
  tn_parse_region(p, op, firsts);
}

/* (%x init: %a), (%y init: %b) [applies name] across dimensions = [...] : signature [reducer ...] */
static tn_mlir_types parse_reduce(tn_parser *p, tn_mlir_op *op) {
  tn_mlir_op inits = {0};
  do {
    tn_expect(p, "(");
    tn_parse_operand(p, op);
    tn_expect(p, "init");
    tn_expect(p, ":");
    tn_parse_operand(p, &inits);
    tn_expect(p, ")");
  } while (tn_accept(p, ","));
  for (uint32_t i = 0; i < inits.operands.count; i++) TN_PUSH(p->arena, op->operands, inits.operands.at[i]);

  if (tn_accept(p, "applies")) {
    tn_text_position place = p->here;
    const char *name = tn_op_name_of(tn_word_string(p, tn_parse_word(p)));
    if (!name) tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "expected an op, such as stablehlo.add");
    add_binary_region(p, op, name);
  }
  tn_expect(p, "across");
  parse_keyword(p, op);
  tn_mlir_types types = parse_ending(p, op);
  if (op->regions.count == 0) parse_reducer(p, op);
  return types;
}

/* (%input, ...) inits(%initial, ...) dimension=0 {...} : types */
static tn_mlir_types parse_scan(tn_parser *p, tn_mlir_op *op) {
  tn_parse_operands(p, op);
  int64_t input_count = op->operands.count;
  tn_expect(p, "inits");
  tn_parse_operands(p, op);
  tn_add_field(p, &op->attrs, "operandSegmentSizes",
               tn_mlir_ints_attr(p->module, TN_INTS(input_count, op->operands.count - input_count)));
  parse_keyword(p, op);
  if (tn_accept(p, "attributes")) tn_parse_dictionary(p, &op->attrs);
  tn_parse_region(p, op, (tn_arguments){0});
  return parse_ending(p, op);
}

/* (%state = %initial, ...) : types cond {...} do {...} */
static tn_mlir_types parse_while(tn_parser *p, tn_mlir_op *op) {
  tn_arguments state = {0};
  for (bool more = tn_list_open(p, "(", ")"); more; more = tn_list_next(p, ")")) {
    tn_text_position place = p->here;
    TN_PUSH(p->arena, state, (tn_argument){.name = tn_parse_name(p, '%'), .place = place});
    tn_expect(p, "=");
    tn_parse_operand(p, op);
  }
  tn_text_position place = p->here;
  tn_mlir_types types = tn_accept(p, ":") ? tn_parse_types(p) : no_results;
  tn_check_operand_types(p, place, op, types);
  for (uint32_t i = 0; i < state.count && i < types.count; i++) state.at[i].type = types.at[i];
  if (tn_accept(p, "attributes")) tn_parse_dictionary(p, &op->attrs);
  tn_expect(p, "cond");
  tn_parse_region(p, op, state);
  tn_expect(p, "do");
  tn_parse_region(p, op, state);
  return types;
}

static tn_mlir_types parse_barrier(tn_parser *p, tn_mlir_op *op) {
  tn_parse_dictionary(p, &op->attrs);
  if (tn_peek(p) != '(') return parse_plain(p, op);
  tn_parse_operands(p, op);
  return no_results;
}

static tn_mlir_types parse_custom_call(tn_parser *p, tn_mlir_op *op) {
  tn_add_string(p, &op->attrs, "call_target_name", tn_parse_symbol(p));
  return parse_plain(p, op);
}

static tn_mlir_types parse_composite(tn_parser *p, tn_mlir_op *op) {
  tn_add_string(p, &op->attrs, "name", tn_parse_string(p));
  parse_items(p, op);
  for (bool more = tn_peek(p) == '(' && tn_list_open(p, "(", ")"); more; more = tn_list_next(p, ")")) {
    tn_parse_region(p, op, (tn_arguments){0});
  }
  return parse_ending(p, op);
}

/* A check's tolerance may follow its types, as a keyword or in a dictionary. */
static tn_mlir_types parse_tolerance(tn_parser *p, tn_mlir_op *op) {
  if (tn_accept(p, ",")) {
    tn_expect(p, "tolerance");
    tn_expect(p, "=");
    tn_add_field(p, &op->attrs, "tolerance", tn_parse_attr(p));
  }
  tn_parse_dictionary(p, &op->attrs);
  return no_results;
}

static tn_mlir_types parse_check(tn_parser *p, tn_mlir_op *op) {
  parse_items(p, op);
  tn_parse_dictionary(p, &op->attrs);
  tn_expect(p, ":");
  tn_parse_type(p);
  return parse_tolerance(p, op);
}

/* %x, dense<...> : type */
static tn_mlir_types parse_constant_check(tn_parser *p, tn_mlir_op *op) {
  tn_parse_operand(p, op);
  tn_expect(p, ",");
  tn_add_field(p, &op->attrs, "value", tn_parse_attr(p));
  return parse_tolerance(p, op);
}

/* Functions and modules. */

static tn_mlir_types parse_return(tn_parser *p, tn_mlir_op *op) {
  tn_parse_dictionary(p, &op->attrs);
  if (tn_peek(p) != '%') return no_results;
  parse_items(p, op);
  tn_parse_dictionary(p, &op->attrs);
  tn_expect(p, ":");
  tn_text_position place = p->here;
  tn_check_operand_types(p, place, op, tn_parse_types(p));
  return no_results;
}

static tn_mlir_types parse_call(tn_parser *p, tn_mlir_op *op) {
  tn_add_string(p, &op->attrs, "callee", tn_parse_symbol(p));
  return parse_plain(p, op);
}

/* A mere declaration gives types without names. */
static tn_arguments parse_parameters(tn_parser *p, tn_mlir_op *op) {
  tn_arguments arguments = {0};
  tn_mlir_attr all = {.kind = TN_MLIR_ARRAY};
  for (bool more = tn_list_open(p, "(", ")"); more; more = tn_list_next(p, ")")) {
    tn_mlir_attr own = {.kind = TN_MLIR_DICTIONARY};
    if (tn_peek(p) == '%') {
      TN_PUSH(p->arena, arguments, tn_parse_argument(p, &own.fields));
      tn_add_field(p, &all.fields, "", tn_mlir_attr_create(p->module, own));
    } else {
      tn_parse_type(p);
      tn_parse_dictionary(p, &own.fields);
    }
  }
  tn_add_field(p, &op->attrs, "arg_attrs", tn_mlir_attr_create(p->module, all));
  return arguments;
}

static tn_mlir_types parse_function_results(tn_parser *p, tn_mlir_op *op) {
  if (!tn_accept(p, "->")) return no_results;
  if (tn_peek(p) != '(') return tn_parse_type_group(p);
  tn_mlir_types types = {0};
  tn_mlir_attr all = {.kind = TN_MLIR_ARRAY};
  for (bool more = tn_list_open(p, "(", ")"); more; more = tn_list_next(p, ")")) {
    tn_mlir_attr own = {.kind = TN_MLIR_DICTIONARY};
    TN_PUSH(p->arena, types, tn_parse_type(p));
    tn_parse_dictionary(p, &own.fields);
    tn_add_field(p, &all.fields, "", tn_mlir_attr_create(p->module, own));
  }
  tn_add_field(p, &op->attrs, "res_attrs", tn_mlir_attr_create(p->module, all));
  return types;
}

static tn_mlir_types parse_function(tn_parser *p, tn_mlir_op *op) {
  if (tn_at(p, "public") || tn_at(p, "private") || tn_at(p, "nested")) tn_parse_word(p);
  tn_add_string(p, &op->attrs, "sym_name", tn_parse_symbol(p));
  tn_arguments arguments = parse_parameters(p, op);
  tn_text_position place = p->here;
  tn_mlir_types results = parse_function_results(p, op);
  if (tn_accept(p, "attributes")) tn_parse_dictionary(p, &op->attrs);
  if (tn_peek(p) != '{') return no_results;

  tn_parse_region(p, op, arguments);
  const tn_mlir_region *body = &op->regions.at[0];
  const tn_mlir_op *last = body->ops.count > 0 ? body->ops.at[body->ops.count - 1] : NULL;
  if (last && strstr(last->name, "return")) tn_check_operand_types(p, place, last, results);
  return no_results;
}

static tn_mlir_types parse_module(tn_parser *p, tn_mlir_op *op) {
  if (tn_peek(p) == '@') tn_add_string(p, &op->attrs, "sym_name", tn_parse_symbol(p));
  if (tn_accept(p, "attributes")) tn_parse_dictionary(p, &op->attrs);
  tn_parse_region(p, op, (tn_arguments){0});
  return no_results;
}

/* Shardy, whose shardings are skipped. */

static tn_mlir_types parse_mesh(tn_parser *p, tn_mlir_op *op) {
  tn_add_string(p, &op->attrs, "sym_name", tn_parse_symbol(p));
  tn_expect(p, "=");
  tn_add_field(p, &op->attrs, "mesh", tn_parse_bracketed(p, (tn_word){"", 0}));
  tn_parse_dictionary(p, &op->attrs);
  return no_results;
}

static tn_mlir_types parse_annotation(tn_parser *p, tn_mlir_op *op) {
  tn_parse_operand(p, op);
  if (tn_peek(p) == '<') tn_add_field(p, &op->attrs, "sharding", tn_parse_bracketed(p, (tn_word){"", 0}));
  return parse_plain(p, op);
}

static tn_mlir_types parse_manual_computation(tn_parser *p, tn_mlir_op *op) {
  tn_parse_operands(p, op);
  while (tn_at_word(p)) {
    const char *name = tn_word_string(p, tn_parse_word(p));
    tn_expect(p, "=");
    tn_add_field(p, &op->attrs, name, tn_parse_bracketed(p, (tn_word){"", 0}));
  }
  tn_parse_region(p, op, tn_parse_arguments(p));
  return parse_ending(p, op);
}

static const struct {
  const char *name;
  tn_mlir_types (*parse)(tn_parser *p, tn_mlir_op *op);
} forms[] = {
    {"constant", parse_constant},
    {"chlo.constant", parse_constant},
    {"arith.constant", parse_constant},
    {"compare", parse_compare},
    {"slice", parse_slice},
    {"get_tuple_element", parse_tuple_element},
    {"reduce_precision", parse_reduce_precision},
    {"convolution", parse_convolution},
    {"dynamic_conv", parse_convolution},
    {"reduce", parse_reduce},
    {"while", parse_while},
    {"chlo.scan", parse_scan},
    {"optimization_barrier", parse_barrier},
    {"custom_call", parse_custom_call},
    {"composite", parse_composite},
    {"check.expect_almost_eq", parse_check},
    {"check.expect_almost_eq_const", parse_constant_check},
    {"check.expect_eq_const", parse_constant_check},
    {"return", parse_return},
    {"func.return", parse_return},
    {"func.call", parse_call},
    {"func.func", parse_function},
    {"builtin.module", parse_module},
    {"sdy.mesh", parse_mesh},
    {"sdy.sharding_constraint", parse_annotation},
    {"sdy.sharding_group", parse_annotation},
    {"sdy.propagation_barrier", parse_annotation},
    {"sdy.reshard", parse_annotation},
    {"sdy.manual_computation", parse_manual_computation},
    {"sdy.return", parse_return},
};

tn_mlir_types tn_parse_pretty_op(tn_parser *p, tn_mlir_op *op) {
  for (size_t i = 0; i < TN_COUNT_OF(forms); i++) {
    if (strcmp(forms[i].name, op->name) == 0) return forms[i].parse(p, op);
  }
  return parse_plain(p, op);
}
