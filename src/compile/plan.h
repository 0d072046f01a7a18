/* Compiling a program into a plan. */
#ifndef TN_COMPILE_PLAN_H
#define TN_COMPILE_PLAN_H

#include "device/device.h"
#include "graph/program.h"
#include "kernel/job.h"

/* Steps over numbered slots. Immutable, and tied to a target but to no device. */
typedef struct tn_plan tn_plan;

/* Where a program comes from: StableHLO text or bytecode, or else a function that builds it in the compiler's arena. */
typedef struct {
  const void *bytes;
  size_t size_bytes;
  const char *name;        /* for messages about the bytes */
  const tn_spread *spread; /* NULL for one participant */
  bool takes_placements;   /* or else a layout that is not row-major is refused */
  tn_program (*build)(tn_arena *arena, const void *context);
  const void *context;
  /* If set, is shown each launch before its code is made, and may unwind through `arena`. */
  void (*observe_job)(void *observer, const tn_job *job, tn_arena *arena);
  void *observer;
} tn_source;

/* If a kernel's buffers would exceed the target's `memory_bytes`, fuses less, and then splits arrays, as far as that
 * makes them fit. Needs little of the caller's stack. Thread-safe. */
TN_MUST_USE tn_status tn_plan_create(const tn_source *source, const tn_target *target, const tn_settings *settings,
                                     tn_error *err, tn_plan **out_plan);
void tn_plan_destroy(tn_plan *plan);

typedef struct {
  double flops, transcendentals; /* of the program as it is written */
  double accessed_bytes;         /* the sizes of the buffers of each step */
} tn_costs;

typedef struct {
  const char *name;
  int parameter_count, result_count;
  const tn_type *parameter_types, *result_types;
  const bool *donated;            /* for each parameter */
  const bool *is_on_host;         /* see tn_program; a plan itself takes and gives only the device's memory */
  const tn_placement *placements; /* likewise; the types above have their dimensions in these orders */
  const int *result_homes;        /* for each result: the donated parameter whose memory it ends in, or -1 */
  const char *kernel_names;       /* the first few */
  int kernel_count;               /* counting a loop's body once */
  int64_t temporary_bytes, constant_bytes;
  int64_t reused_bytes; /* of results that take over a donated argument's memory */
  bool may_block;       /* running it takes long on the calling thread, or waits for the device */
  const char *text;     /* the steps, for people */
  tn_costs costs;
  int participant_count;
  const char *const *shardings; /* of the parameters and then the results, in XLA's notation; NULL with one partition */
  bool has_callbacks, has_exchanges, has_foreign_calls;
  int64_t received_bytes; /* from other participants, at most, counting a loop's body once */
  int check_count;        /* of the last results, which are not the program's own: see tn_program */
  const char *const *check_names;
} tn_plan_info;

/* Lives as long as the plan. */
const tn_plan_info *tn_plan_describe(const tn_plan *plan);

#endif
