#include "fronts/cli/bench/flags.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static bool is_among(const char *word, const char *words, int (*compare)(const char *, const char *, size_t)) {
  for (size_t length; *words; words += length + (words[length] == '|')) {
    length = strcspn(words, "|");
    if (length == strlen(word) && compare(word, words, length) == 0) return true;
  }
  return false;
}

static bool is_flag(const char *word) { return word[0] == '-' && !isdigit((unsigned char)word[1]) && word[1] != '.'; }

tn_flags tn_flags_split(tn_arena *arena, int count, char **arguments, const char *bare) {
  tn_flags flags = {.arena = arena};
  for (int i = 0; i < count; i++) {
    char *word = arguments[i];
    if (!is_flag(word)) {
      TN_PUSH(arena, flags.files, word);
      continue;
    }
    const char *equals = strchr(word, '=');
    tn_flag flag = {.name = word};
    if (equals) {
      flag = (tn_flag){.name = tn_arena_format(arena, "%.*s", (int)(equals - word), word), .value = equals + 1};
    } else if (i + 1 < count && !is_flag(arguments[i + 1]) && !is_among(word, bare, strncmp)) {
      flag.value = arguments[++i];
    }
    TN_PUSH(arena, flags.given, flag);
  }
  return flags;
}

const tn_flag *tn_flags_take(tn_flags *flags, const char *names) {
  tn_flag *last = NULL;
  for (uint32_t i = 0; i < flags->given.count; i++) {
    if (!is_among(flags->given.at[i].name, names, strncmp)) continue;
    last = &flags->given.at[i];
    last->is_taken = true;
  }
  return last;
}

static _Noreturn void expect(const tn_flags *flags, const tn_flag *flag, const char *wanted) {
  if (!flag->value) tn_arena_fail(flags->arena, TN_INVALID_ARGUMENT, "%s needs %s", flag->name, wanted);
  tn_arena_fail(flags->arena, TN_INVALID_ARGUMENT, "%s needs %s, not \"%.200s\"", flag->name, wanted, flag->value);
}

bool tn_flags_switch(tn_flags *flags, const char *names) {
  const tn_flag *flag = tn_flags_take(flags, names);
  if (!flag || !flag->value) return flag != NULL;
  if (is_among(flag->value, "1|true", strncasecmp)) return true;
  if (is_among(flag->value, "0|false", strncasecmp)) return false;
  expect(flags, flag, "0, 1 or no value");
}

int64_t tn_flags_whole(tn_flags *flags, const char *names, int64_t least, int64_t most, int64_t otherwise) {
  const tn_flag *flag = tn_flags_take(flags, names);
  if (!flag) return otherwise;
  char *end = NULL;
  int64_t number = flag->value ? strtoll(flag->value, &end, 10) : 0;
  if (end && end != flag->value && *end == '\0' && number >= least && number <= most) return number;
  expect(flags, flag, tn_arena_format(flags->arena, "a whole number from %" PRId64 " to %" PRId64, least, most));
}

double tn_flags_real(tn_flags *flags, const char *names, double otherwise) {
  const tn_flag *flag = tn_flags_take(flags, names);
  if (!flag) return otherwise;
  char *end = NULL;
  double number = flag->value ? strtod(flag->value, &end) : 0;
  if (end && end != flag->value && *end == '\0' && isfinite(number)) return number;
  expect(flags, flag, "a finite number");
}

int tn_flags_choice(tn_flags *flags, const char *names, const char *const *choices, size_t count, int otherwise) {
  const tn_flag *flag = tn_flags_take(flags, names);
  if (!flag) return otherwise;
  tn_text wanted = {.arena = flags->arena};
  for (size_t i = 0; i < count; i++) {
    if (!choices[i]) continue;
    if (flag->value && is_among(flag->value, choices[i], strncasecmp)) return (int)i;
    tn_text_print(&wanted, "%s%.*s", wanted.length > 0 ? ", " : "one of ", (int)strcspn(choices[i], "|"), choices[i]);
  }
  expect(flags, flag, tn_text_string(&wanted));
}

void tn_flags_refuse(tn_flags *flags, const char *names, const char *harmless, const char *reason) {
  for (uint32_t i = 0; i < flags->given.count; i++) {
    tn_flag *flag = &flags->given.at[i];
    if (!is_among(flag->name, names, strncmp)) continue;
    flag->is_taken = true;
    if (flag->value && is_among(flag->value, harmless, strncasecmp)) continue;
    tn_arena_fail(flags->arena, TN_UNIMPLEMENTED, "%s%s%.200s cannot be honoured: %s", flag->name,
                  flag->value ? " " : "", flag->value ? flag->value : "", reason);
  }
}

void tn_flags_finish(const tn_flags *flags, const char *context) {
  for (uint32_t i = 0; i < flags->given.count; i++) {
    if (flags->given.at[i].is_taken) continue;
    tn_arena_fail(flags->arena, TN_INVALID_ARGUMENT, "\"%.200s\" is not an option %s", flags->given.at[i].name,
                  context);
  }
}
