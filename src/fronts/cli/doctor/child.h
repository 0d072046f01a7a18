/* Everything that touches a driver runs in a child process, so that a crash or a hang is only a result.
 *
 * The child is this command again. The two share one tn_probe, in which the parent asks and the child answers. */
#ifndef TN_FRONTS_CLI_DOCTOR_CHILD_H
#define TN_FRONTS_CLI_DOCTOR_CHILD_H

#include "fronts/cli/doctor/facts.h"

/* The argument after `doctor` that makes a child. */
#define TN_CHILD_ARGUMENT "--as-child"

typedef enum {
  TN_PROBE_CHOOSE, /* a back end, as any client would */
  TN_PROBE_COUNT,  /* a back end's devices */
  TN_PROBE_OPEN,   /* one of them, and run the known-answer test */
  TN_PROBE_CHECK,
} tn_probe_task;

typedef struct {
  tn_probe_task task;
  int driver, ordinal, check; /* positions, as far as the task needs them */

  /* The answer. What the child wrote before it died stays. */
  bool is_finished;
  tn_error failure;
  char chosen[32];
  int device_count, gpu_count;
  tn_device device;
  char loaded_paths[16 << 10]; /* a line for each library */
} tn_probe;

/* Fills in the answer. */
tn_outcome tn_child_run(tn_arena *arena, tn_probe *probe, int limit_seconds);

/* The child's side. Fails only if no doctor started it. */
TN_MUST_USE tn_status tn_child_main(tn_error *err);

#endif
