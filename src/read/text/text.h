/* What the files of the text reader share. It descends recursively over characters, with no separate tokens, because
 * MLIR's depend on where they stand (`2x3xf32`). Between calls the parser rests on the start of a token. */
#ifndef TN_READ_TEXT_TEXT_H
#define TN_READ_TEXT_TEXT_H

#include "read/mlir.h"

typedef struct {
  const char *at, *line_start;
  size_t line;
} tn_text_position;

/* A stretch of the source. */
typedef struct {
  const char *chars;
  size_t length;
} tn_word;

/* For printing a word with "%.*s". */
#define TN_WORD_ARGS(word) (int)((word).length < 100 ? (word).length : 100), (word).chars

/* `%name` stands for `count` values in a row. */
typedef struct {
  tn_word name;
  tn_id first, hidden; /* the definition that this one hides, or TN_NO_ID */
  uint32_t count;
} tn_definition;

typedef struct {
  tn_mlir_module *module;
  tn_arena *arena;
  const char *source_name;
  tn_text_position here; /* in a copy of the source that ends with a zero */
  int depth, max_depth;

  TN_VEC(tn_definition) definitions; /* of the open regions */
  uint32_t first_local;              /* the innermost region's first definition */
  tn_names value_names;              /* to definitions */
  tn_names alias_names;              /* `#name` and `!name`, to aliases */
  TN_VEC(const tn_mlir_attr *) aliases;
} tn_parser;

/* scan.c. Failing unwinds with "NAME:LINE:COLUMN: MESSAGE". */
const char *tn_parse_location(const tn_parser *p, tn_text_position place);
_Noreturn void tn_parse_fail(const tn_parser *p, tn_text_position place, tn_status status, const char *format, ...)
    TN_PRINTF(4);
_Noreturn void tn_parse_expected(const tn_parser *p, const char *what);

static inline char tn_peek(const tn_parser *p) { return *p->here.at; }
static inline bool tn_is_digit(char c) { return c >= '0' && c <= '9'; }
int tn_hex_digit(char c); /* or -1 */
bool tn_word_is(tn_word word, const char *string);
const char *tn_word_string(const tn_parser *p, tn_word word);

/* Moves on by `length` characters, and then past spaces and comments. */
void tn_advance(tn_parser *p, size_t length);

/* A token is punctuation or a whole word. */
bool tn_at(const tn_parser *p, const char *token);
bool tn_accept(tn_parser *p, const char *token);
void tn_expect(tn_parser *p, const char *token);

/* Steps through a list with commas: `for (bool more = tn_list_open(p, "[", "]"); more; more = tn_list_next(p, "]"))`.
 */
bool tn_list_open(tn_parser *p, const char *open, const char *close);
bool tn_list_next(tn_parser *p, const char *close);

/* Brackets whatever recurses. */
void tn_enter(tn_parser *p);
static inline void tn_leave(tn_parser *p) { p->depth--; }

bool tn_at_word(const tn_parser *p);
tn_word tn_parse_word(tn_parser *p);
tn_word tn_parse_name(tn_parser *p, char sigil); /* such as `%0`, with the sigil */
tn_word tn_parse_quoted(tn_parser *p);           /* what stands between the quotes, escapes and all */
const char *tn_parse_string(tn_parser *p);
tn_word tn_parse_bytes(tn_parser *p); /* the same, with a length, since it may hold zeros */
const char *tn_parse_symbol(tn_parser *p);

/* A literal: an integer's sign and magnitude, and the value of one that is not hexadecimal. */
typedef struct {
  bool is_negative, is_integer, is_hex;
  uint64_t magnitude;
  double value;
} tn_literal;

tn_literal tn_parse_literal(tn_parser *p);
int64_t tn_parse_int(tn_parser *p);

/* From an opening bracket of any kind to past its partner. */
void tn_skip_brackets(tn_parser *p);
void tn_skip_location(tn_parser *p); /* if there is one */

/* attrs.c */
const tn_mlir_type *tn_parse_type(tn_parser *p);
tn_mlir_types tn_parse_types(tn_parser *p);      /* one or more */
tn_mlir_types tn_parse_type_group(tn_parser *p); /* any number in parentheses, or one without */
const tn_mlir_attr *tn_parse_attr(tn_parser *p);

/* What stands in the brackets here, with them and with `prefix` in front, as a string. */
const tn_mlir_attr *tn_parse_bracketed(tn_parser *p, tn_word prefix);

/* An integer or a float, with no type after it. */
const tn_mlir_attr *tn_parse_number(tn_parser *p);

/* A name or a list of names from the enumeration `kind`, such as "precision". */
const tn_mlir_attr *tn_parse_enumerators(tn_parser *p, const char *kind);

void tn_add_field(tn_parser *p, tn_mlir_fields *fields, const char *name, const tn_mlir_attr *value);
void tn_add_string(tn_parser *p, tn_mlir_fields *fields, const char *name, const char *value);

/* These append to `fields`. A dictionary is optional, and the structs in it are flattened. */
void tn_parse_dictionary(tn_parser *p, tn_mlir_fields *fields);
void tn_parse_struct(tn_parser *p, tn_mlir_fields *fields); /* <name = value, ...> */
void tn_parse_conv_dims(tn_parser *p, tn_mlir_fields *fields);

/* dense.c: what follows `dense`. */
const tn_mlir_attr *tn_parse_dense(tn_parser *p);

/* text.c */
typedef struct {
  tn_word name;
  tn_text_position place;
  const tn_mlir_type *type;
} tn_argument;

typedef TN_VEC(tn_argument) tn_arguments;

const char *tn_op_name_of(const char *written);
void tn_parse_operand(tn_parser *p, tn_mlir_op *op);
void tn_parse_operands(tn_parser *p, tn_mlir_op *op);                   /* in parentheses */
tn_argument tn_parse_argument(tn_parser *p, tn_mlir_fields *out_attrs); /* the attributes may be NULL */
tn_arguments tn_parse_arguments(tn_parser *p);                          /* in parentheses */

/* Appends a region to `op`. Its arguments are these, or else follow its block's label. */
void tn_parse_region(tn_parser *p, tn_mlir_op *op, tn_arguments arguments);

/* Fails at `place` unless the op's operands have these types. */
void tn_check_operand_types(const tn_parser *p, tn_text_position place, const tn_mlir_op *op, tn_mlir_types types);

/* All that follows the op's name. Returns the types of the results. */
tn_mlir_types tn_parse_generic_op(tn_parser *p, tn_mlir_op *op);

/* pretty.c: the same for the pretty form, where the op's `result_count` must be set. */
tn_mlir_types tn_parse_pretty_op(tn_parser *p, tn_mlir_op *op);

#endif
