/* A command line, whose flags are taken one by one, so that those left over are known to be unknown.
 *
 * Names are given with their dashes, and with bars between spellings: "--sizem|-m". Of a flag that comes twice the last
 * counts. Every function may unwind through the arena, with a message for the user. */
#ifndef TN_FRONTS_CLI_BENCH_FLAGS_H
#define TN_FRONTS_CLI_BENCH_FLAGS_H

#include <stdbool.h>

#include "base/arena.h"

typedef struct {
  const char *name, *value; /* which may be NULL */
  bool is_taken;
} tn_flag;

typedef struct {
  tn_arena *arena;
  TN_VEC(tn_flag) given;
  TN_VEC(char *) files;
} tn_flags;

/* A flag's value, if it has one, follows it or an equals sign. The word after one of `bare` is never its value. */
tn_flags tn_flags_split(tn_arena *arena, int count, char **arguments, const char *bare);

/* NULL if it was not given. */
const tn_flag *tn_flags_take(tn_flags *flags, const char *names);

bool tn_flags_switch(tn_flags *flags, const char *names);
int64_t tn_flags_whole(tn_flags *flags, const char *names, int64_t least, int64_t most, int64_t otherwise);
double tn_flags_real(tn_flags *flags, const char *names, double otherwise);

/* The position of its value among `choices`, whose spellings have bars between them and match in either case. */
int tn_flags_choice(tn_flags *flags, const char *names, const char *const *choices, size_t count, int otherwise);
#define TN_FLAGS_CHOICE(flags, names, choices, otherwise) \
  tn_flags_choice(flags, names, choices, TN_COUNT_OF(choices), otherwise)

/* Fails, with the reason, if it was given with a value that is not among `harmless`. */
void tn_flags_refuse(tn_flags *flags, const char *names, const char *harmless, const char *reason);

/* Fails if any has not been taken. */
void tn_flags_finish(const tn_flags *flags, const char *context);

#endif
