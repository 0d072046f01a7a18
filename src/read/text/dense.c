/* `dense<...> : tensor<...>`: one element for all, nested lists, or the bytes in hexadecimal. The type comes last, so
 * the elements are first skipped and then read. */
#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "read/text/text.h"

static uint64_t parse_bits(tn_parser *p, tn_dtype dtype) {
  const tn_dtype_info *info = &tn_dtypes[dtype];
  if (dtype == TN_BOOL && tn_accept(p, "true")) return 1;
  if (dtype == TN_BOOL && tn_accept(p, "false")) return 0;
  tn_text_position place = p->here;
  tn_literal literal = tn_parse_literal(p);
  bool is_float = info->classes == TN_CLASS_FLOAT;
  if (is_float && !literal.is_hex) return tn_dtype_encode(dtype, literal.value);

  /* MLIR's integers have no sign of their own, so 255 is a good i8. In a float, hexadecimal gives the bits. */
  uint64_t mask = tn_low_bits(info->bits);
  uint64_t most = !literal.is_negative ? mask : is_float || info->classes == TN_CLASS_UNSIGNED ? 0 : mask / 2 + 1;
  if (!literal.is_integer || literal.magnitude > most) {
    tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "the number is not a value of %s", info->name);
  }
  return (literal.is_negative ? 0 - literal.magnitude : literal.magnitude) & mask;
}

static void parse_number(tn_parser *p, tn_dtype dtype, tn_text *bytes) {
  uint64_t bits = parse_bits(p, dtype);
  tn_text_append(bytes, (const char *)&bits, (size_t)tn_dtype_bytes(dtype));
}

static void parse_element(tn_parser *p, tn_dtype dtype, tn_text *bytes) {
  tn_dtype part = tn_dtype_part(dtype);
  if (part != dtype) tn_expect(p, "(");
  parse_number(p, part, bytes);
  if (part == dtype) return;
  tn_expect(p, ",");
  parse_number(p, part, bytes);
  tn_expect(p, ")");
}

static void parse_lists(tn_parser *p, tn_type type, int dim, tn_text *bytes) {
  if (dim == type.shape.count) {
    parse_element(p, type.dtype, bytes);
    return;
  }
  tn_text_position place = p->here;
  int64_t count = 0;
  for (bool more = tn_list_open(p, "[", "]"); more; more = tn_list_next(p, "]"), count++) {
    parse_lists(p, type, dim + 1, bytes);
  }
  if (count != type.shape.at[dim]) {
    tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "expected %" PRId64 " items in dimension %d of %s, found %" PRId64,
                  type.shape.at[dim], dim, tn_type_string(p->arena, type), count);
  }
}

static void parse_hex(tn_parser *p, tn_text *bytes) {
  tn_text_position place = p->here;
  tn_word word = tn_parse_quoted(p);
  bool is_valid = word.length % 2 == 0 && strncmp(word.chars, "0x", 2) == 0;
  for (size_t i = 2; is_valid && i < word.length; i += 2) {
    int high = tn_hex_digit(word.chars[i]), low = tn_hex_digit(word.chars[i + 1]);
    is_valid = high >= 0 && low >= 0;
    tn_text_append(bytes, &(char){(char)(high * 16 + low)}, 1);
  }
  if (!is_valid) tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "expected \"0x\" and pairs of hexadecimal digits");
}

static void parse_elements(tn_parser *p, tn_type type, tn_text *bytes) {
  tn_expect(p, "<");
  if (tn_peek(p) == '"') {
    parse_hex(p, bytes);
  } else if (tn_peek(p) == '[') {
    parse_lists(p, type, 0, bytes);
  } else if (tn_peek(p) != '>') {
    parse_element(p, type.dtype, bytes);
    /* Eight bools or fewer would read a lone 1 as packed. */
    if (type.dtype == TN_BOOL && bytes->chars[0]) bytes->chars[0] = '\xFF';
  }
  tn_expect(p, ">");
}

const tn_mlir_attr *tn_parse_dense(tn_parser *p) {
  tn_text_position start = p->here;
  tn_skip_brackets(p);
  tn_expect(p, ":");
  const tn_mlir_type *type = tn_parse_type(p);
  tn_text bytes = {.arena = p->arena};
  if (tn_mlir_is_tensor(type)) {
    tn_text_position end = p->here;
    p->here = start;
    parse_elements(p, type->leaves[0], &bytes);
    p->here = end;
  }
  const tn_mlir_attr *attr =
      tn_mlir_tensor_attr(p->module, type, (const uint8_t *)tn_text_string(&bytes), bytes.length);
  if (!attr) tn_parse_fail(p, start, TN_INVALID_ARGUMENT, "the constant's %zu bytes do not fit its type", bytes.length);
  return attr;
}
