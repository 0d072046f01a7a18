/* The tuning file: the variant that `tenon tune` measured as the fastest, for each target and problem. It is the user's
 * data, in the format that docs/settings.md gives. Every function here unwinds through the arena. */
#ifndef TN_GPU_TUNING_H
#define TN_GPU_TUNING_H

#include "kernel/job.h"

/* Starts as {.arena = arena, .path = path}. The file is read when it is first needed; a missing one, or an empty path,
 * has no entries. */
typedef struct {
  tn_arena *arena;
  const char *path;
  bool is_read;
  TN_VEC(struct tn_tuning_line) lines;
} tn_tuning;

/* What a job is filed under, or NULL if its kind has no variants. */
const char *tn_tuning_problem(tn_arena *arena, const tn_job *job);

/* The name on file for the job, which need not be that of a legal variant; or NULL. */
const char *tn_tuning_find(tn_tuning *tuning, const tn_target *target, const tn_job *job);

/* Adds or replaces one entry in the file, whose other lines stay as they are. */
void tn_tuning_store(tn_arena *arena, const char *path, const tn_target *target, const tn_job *job,
                     const char *variant);

#endif
