/* The characters of MLIR text: spaces, comments, words, strings and numbers. Nothing here depends on the locale. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "read/text/text.h"

const char *tn_parse_location(const tn_parser *p, tn_text_position place) {
  return tn_arena_format(p->module->lasting, "%s:%zu:%td", p->source_name, place.line, place.at - place.line_start + 1);
}

void tn_parse_fail(const tn_parser *p, tn_text_position place, tn_status status, const char *format, ...) {
  tn_error cause;
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(&cause, status, format, arguments);
  va_end(arguments);
  tn_error_prefix(&cause, "%s: ", tn_parse_location(p, place));
  tn_arena_raise(p->arena, &cause);
}

static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
static bool is_word_char(char c) { return is_letter(c) || tn_is_digit(c) || c == '.' || c == '$'; }

static size_t word_length(const char *chars) {
  size_t length = 0;
  while (is_word_char(chars[length])) length++;
  return length;
}

void tn_parse_expected(const tn_parser *p, const char *what) {
  unsigned char c = (unsigned char)tn_peek(p);
  if (c == 0) tn_parse_fail(p, p->here, TN_INVALID_ARGUMENT, "expected %s, found the end of the text", what);
  if (c == '\033') tn_parse_fail(p, p->here, TN_INVALID_ARGUMENT, "expected %s, found a terminal's colour code", what);
  if (c < ' ' || c > '~') tn_parse_fail(p, p->here, TN_INVALID_ARGUMENT, "expected %s, found the byte 0x%02X", what, c);
  bool starts_word = is_word_char((char)c) || strchr("%@#!^-", c);
  tn_word found = {p->here.at, 1 + (starts_word ? word_length(p->here.at + 1) : 0)};
  tn_parse_fail(p, p->here, TN_INVALID_ARGUMENT, "expected %s, found '%.*s'", what, TN_WORD_ARGS(found));
}

int tn_hex_digit(char c) {
  if (tn_is_digit(c)) return c - '0';
  return c >= 'a' && c <= 'f' ? c - 'a' + 10 : c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

bool tn_word_is(tn_word word, const char *string) {
  return strncmp(word.chars, string, word.length) == 0 && string[word.length] == 0;
}

const char *tn_word_string(const tn_parser *p, tn_word word) {
  return memcpy(TN_NEW(p->arena, char, word.length + 1), word.chars, word.length);
}

void tn_advance(tn_parser *p, size_t length) {
  const char *at = p->here.at + length;
  for (;; at++) {
    if (at[0] == '/' && at[1] == '/') at += strcspn(at, "\n");
    if (*at == '\n') {
      p->here.line++;
      p->here.line_start = at + 1;
    } else if (*at != ' ' && *at != '\t' && *at != '\r') {
      break;
    }
  }
  p->here.at = at;
}

bool tn_at(const tn_parser *p, const char *token) {
  size_t length = 0;
  for (; token[length] != 0; length++) {
    if (p->here.at[length] != token[length]) return false;
  }
  return !is_word_char(token[length - 1]) || !is_word_char(p->here.at[length]);
}

bool tn_accept(tn_parser *p, const char *token) {
  if (!tn_at(p, token)) return false;
  tn_advance(p, strlen(token));
  return true;
}

void tn_expect(tn_parser *p, const char *token) {
  if (!tn_accept(p, token)) tn_parse_expected(p, tn_arena_format(p->arena, "'%s'", token));
}

bool tn_list_open(tn_parser *p, const char *open, const char *close) {
  tn_expect(p, open);
  return !tn_accept(p, close);
}

bool tn_list_next(tn_parser *p, const char *close) {
  if (tn_accept(p, ",")) return true;
  if (!tn_accept(p, close)) tn_parse_expected(p, tn_arena_format(p->arena, "',' or '%s'", close));
  return false;
}

void tn_enter(tn_parser *p) {
  if (++p->depth > p->max_depth) {
    tn_parse_fail(p, p->here, TN_INVALID_ARGUMENT, "the text nests more than %d deep", p->max_depth);
  }
}

static tn_word take(tn_parser *p, size_t length) {
  tn_word word = {p->here.at, length};
  tn_advance(p, length);
  return word;
}

bool tn_at_word(const tn_parser *p) { return is_letter(tn_peek(p)); }

tn_word tn_parse_word(tn_parser *p) {
  if (!tn_at_word(p)) tn_parse_expected(p, "a name");
  return take(p, word_length(p->here.at));
}

tn_word tn_parse_name(tn_parser *p, char sigil) {
  const char *at = p->here.at;
  size_t length = 1;
  while (*at == sigil && (is_word_char(at[length]) || (at[length] == '-' && at[length + 1] != '>'))) length++;
  if (length == 1) tn_parse_expected(p, tn_arena_format(p->arena, "a name that starts with '%c'", sigil));
  return take(p, length);
}

tn_word tn_parse_quoted(tn_parser *p) {
  if (tn_peek(p) != '"') tn_parse_expected(p, "a string");
  const char *start = p->here.at + 1, *at = start + strcspn(start, "\"\\\n");
  while (at[0] == '\\' && at[1] != 0 && at[1] != '\n') at += 2 + strcspn(at + 2, "\"\\\n");
  if (*at != '"') tn_parse_fail(p, p->here, TN_INVALID_ARGUMENT, "the string does not end on its line");
  tn_word word = {start, (size_t)(at - start)};
  tn_advance(p, word.length + 2);
  return word;
}

tn_word tn_parse_bytes(tn_parser *p) {
  tn_word word = tn_parse_quoted(p);
  char *string = TN_NEW(p->arena, char, word.length + 1), *out = string;
  for (const char *at = word.chars; at < word.chars + word.length; at++) {
    if (*at != '\\') {
      *out++ = *at;
    } else if (tn_hex_digit(at[1]) >= 0 && tn_hex_digit(at[2]) >= 0) {
      *out++ = (char)(tn_hex_digit(at[1]) * 16 + tn_hex_digit(at[2]));
      at += 2;
    } else {
      at++;
      *out++ = (char)(*at == 'n' ? '\n' : *at == 't' ? '\t' : *at);
    }
  }
  return (tn_word){string, (size_t)(out - string)};
}

const char *tn_parse_string(tn_parser *p) { return tn_parse_bytes(p).chars; }

const char *tn_parse_symbol(tn_parser *p) {
  if (tn_peek(p) != '@' || p->here.at[1] != '"') return tn_word_string(p, tn_parse_name(p, '@')) + 1;
  tn_advance(p, 1);
  return tn_parse_string(p);
}

/* Returns false if the digits at `*at` overflow. */
static bool scan_digits(const char **at, unsigned base, uint64_t *out_number) {
  bool fits = true;
  *out_number = 0;
  for (int digit; (digit = tn_hex_digit(**at)) >= 0 && (unsigned)digit < base; ++*at) {
    fits &= !__builtin_mul_overflow(*out_number, base, out_number);
    fits &= !__builtin_add_overflow(*out_number, (unsigned)digit, out_number);
  }
  return fits;
}

/* strtod takes its decimal point from the locale, so it is given the digits alone and a corrected exponent. */
static double scan_decimal(const tn_parser *p, const char **at) {
  enum { EXPONENT_BYTES = 24 };
  static const char digits[] = "0123456789";
  const char *whole = *at;
  size_t whole_length = strspn(whole, digits);
  const char *fraction = whole + whole_length + (whole[whole_length] == '.');
  size_t fraction_length = strspn(fraction, digits), length = whole_length + fraction_length;
  int64_t exponent = -(int64_t)fraction_length;
  const char *end = *at = fraction + fraction_length;
  if (*end == 'e' || *end == 'E') {
    const char *power = end + 1 + (end[1] == '+' || end[1] == '-');
    uint64_t magnitude = 0;
    if (tn_is_digit(*power)) *at = power;
    if (tn_is_digit(*power) && (!scan_digits(at, 10, &magnitude) || magnitude > INT32_MAX)) magnitude = INT32_MAX;
    exponent += end[1] == '-' ? -(int64_t)magnitude : (int64_t)magnitude;
  }
  char brief[64],
      *buffer = length + EXPONENT_BYTES <= sizeof brief ? brief : TN_NEW(p->arena, char, length + EXPONENT_BYTES);
  memcpy(buffer, whole, whole_length);
  memcpy(buffer + whole_length, fraction, fraction_length);
  snprintf(buffer + length, EXPONENT_BYTES, "e%" PRId64, exponent);
  return strtod(buffer, NULL);
}

tn_literal tn_parse_literal(tn_parser *p) {
  tn_literal literal = {.is_negative = tn_accept(p, "-")};
  const char *at = p->here.at;
  if (!tn_is_digit(*at)) tn_parse_expected(p, "a number");
  literal.is_hex = at[0] == '0' && at[1] == 'x' && tn_hex_digit(at[2]) >= 0;
  if (literal.is_hex) at += 2;
  bool fits = scan_digits(&at, literal.is_hex ? 16 : 10, &literal.magnitude);
  literal.is_integer = literal.is_hex || (*at != '.' && *at != 'e' && *at != 'E');
  if (literal.is_integer && !fits) tn_parse_fail(p, p->here, TN_INVALID_ARGUMENT, "the integer does not fit 64 bits");
  literal.value = (double)literal.magnitude;
  if (!literal.is_integer) {
    at = p->here.at;
    literal.value = scan_decimal(p, &at);
  }
  if (literal.is_negative) literal.value = -literal.value;
  tn_advance(p, (size_t)(at - p->here.at));
  return literal;
}

int64_t tn_parse_int(tn_parser *p) {
  tn_text_position place = p->here;
  tn_literal literal = tn_parse_literal(p);
  if (!literal.is_integer || literal.magnitude > (uint64_t)INT64_MAX + literal.is_negative) {
    tn_parse_fail(p, place, TN_INVALID_ARGUMENT, "expected an integer that fits i64");
  }
  return (int64_t)(literal.is_negative ? 0 - literal.magnitude : literal.magnitude);
}

void tn_skip_brackets(tn_parser *p) {
  tn_text_position start = p->here;
  if (tn_peek(p) == 0 || !strchr("<([{", tn_peek(p))) tn_parse_expected(p, "an opening bracket");
  size_t depth = 0;
  do {
    char c = tn_peek(p);
    if (c == 0) tn_parse_fail(p, start, TN_INVALID_ARGUMENT, "this '%c' is never closed", *start.at);
    if (c == '"') {
      tn_parse_quoted(p);
    } else if (!tn_accept(p, "->")) {
      depth += c == '<' || c == '(' || c == '[' || c == '{';
      depth -= c == '>' || c == ')' || c == ']' || c == '}';
      tn_advance(p, 1);
    }
  } while (depth > 0);
}

void tn_skip_location(tn_parser *p) {
  if (tn_accept(p, "loc")) tn_skip_brackets(p);
}
