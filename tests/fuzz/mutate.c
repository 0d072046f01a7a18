#include "mutate.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "read/read.h"

enum { MAX_TOKEN_BYTES = 128, MAX_REPAIRS = 3 };

/* A tensor type changes only to follow the others. */
typedef enum { NUMBER, ELEMENT_TYPE, OP, VALUE, TENSOR_TYPE } token_kind;

typedef struct {
  char chars[MAX_TOKEN_BYTES];
} token;

static size_t random_below(size_t limit, unsigned *seed) { return (size_t)rand_r(seed) % limit; }

static size_t word_length(const char *at) {
  size_t length = 0;
  while (isalnum((unsigned char)at[length]) || at[length] == '_') length++;
  return length;
}

/* The length of the token of this kind that starts at text[i], or 0. */
static size_t token_length(token_kind kind, const char *text, size_t i) {
  const char *at = text + i;
  bool starts_item = i > 0 && strchr("x<[ :", at[-1]);
  size_t length = word_length(at);
  switch (kind) {
    case NUMBER: return starts_item ? strspn(at, "0123456789") : 0;
    case ELEMENT_TYPE: return starts_item && length > 0 && strchr("ifub", *at) && at[length] == '>' ? length : 0;
    case OP: return i >= 4 && strncmp(at - 4, "hlo.", 4) == 0 ? length : 0;
    case VALUE: return i > 0 && at[-1] == '%' ? length : 0;
    case TENSOR_TYPE: break;
  }
  if (strncmp(at, "tensor<", strlen("tensor<")) != 0) return 0;
  length = strcspn(at, ">");
  return length + strspn(at + length, ">");
}

static token token_at(token_kind kind, const char *text, size_t i) {
  token found;
  snprintf(found.chars, MAX_TOKEN_BYTES, "%.*s", (int)token_length(kind, text, i), text + i);
  return found;
}

/* Returns where one starts, or 0 if there is none. */
static size_t pick_token(token_kind kind, const char *text, unsigned *seed) {
  size_t start = 0;
  for (size_t i = 0, count = 0; text[i] != '\0'; i++) {
    if (token_length(kind, text, i) > 0 && random_below(++count, seed) == 0) start = i;
  }
  return start;
}

static token invent_token(token_kind kind, const char *text, unsigned *seed) {
  token made;
  if (kind == NUMBER) {
    bool is_small = random_below(2, seed);
    uint64_t number = is_small ? random_below(10, seed) : (1ULL << random_below(64, seed)) - 1 + random_below(3, seed);
    snprintf(made.chars, MAX_TOKEN_BYTES, "%s%llu", random_below(16, seed) ? "" : "-", (unsigned long long)number);
  } else if (kind == ELEMENT_TYPE) {
    snprintf(made.chars, MAX_TOKEN_BYTES, "%s", tn_dtypes[random_below(TN_TOKEN, seed)].name);
  } else if (kind == OP) {
    snprintf(made.chars, MAX_TOKEN_BYTES, "%s", tn_ops[random_below((size_t)tn_op_count, seed)].name);
  } else {
    made = token_at(kind, text, pick_token(kind, text, seed));
  }
  return made;
}

typedef struct {
  char *chars;
  size_t length, capacity;
} buffer;

/* Only the token at `start`, or each one if that is 0. */
static void replace(buffer *text, token_kind kind, token from, token to, size_t start) {
  char *old = strndup(text->chars, text->length);
  size_t from_length = strlen(from.chars), to_length = strlen(to.chars), used = 0;
  for (size_t i = 0; old && old[i] != '\0' && used < text->capacity; text->length = used) {
    bool is_replaced = from_length > 0 && (start == 0 || i == start) && token_length(kind, old, i) == from_length &&
                       strncmp(old + i, from.chars, from_length) == 0 && used + to_length <= text->capacity;
    memcpy(text->chars + used, is_replaced ? to.chars : old + i, is_replaced ? to_length : 1);
    used += is_replaced ? to_length : 1;
    i += is_replaced ? from_length : 1;
  }
  free(old);
}

static void read_buffer(tn_arena *arena, void *context) {
  const buffer *text = context;
  tn_read_program(arena, text->chars, text->length, "input");
}

/* Where the verifier "expected result 0 to be A, found B", B becomes A. */
static bool repair(buffer *text) {
  tn_error err;
  tn_arena *arena;
  if (tn_arena_create(&err, &arena) != TN_OK) return false;
  tn_status status = tn_arena_run(arena, read_buffer, text, &err);
  tn_arena_destroy(arena);
  const char *right = status == TN_OK ? NULL : strstr(err.message, "tensor<");
  const char *wrong = right ? strstr(right + 1, "tensor<") : NULL;
  if (wrong) replace(text, TENSOR_TYPE, token_at(TENSOR_TYPE, wrong, 0), token_at(TENSOR_TYPE, right, 0), 0);
  return wrong != NULL;
}

size_t fuzz_mutate_text(char *chars, size_t length, size_t capacity, unsigned seed) {
  char *old = strndup(chars, length);
  if (!old) return 0;
  token_kind kind = random_below(2, &seed) ? NUMBER : (token_kind)random_below(TENSOR_TYPE, &seed);
  bool is_everywhere = kind == ELEMENT_TYPE || (kind == NUMBER && random_below(3, &seed) > 0);
  size_t start = pick_token(kind, old, &seed);
  token from = token_at(kind, old, start), to = invent_token(kind, old, &seed);
  free(old);
  if (start == 0) return 0;
  buffer text = {chars, length, capacity};
  replace(&text, kind, from, to, is_everywhere ? 0 : start);
  for (int i = 0; i < MAX_REPAIRS && repair(&text); i++) continue;
  return text.length;
}
