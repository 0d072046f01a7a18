/* What a plan is made of: steps over numbered slots. Each step names the slots that it touches, and a slot is bound
 * to memory only when the plan runs. Loops and branches hold their own steps, but share the one table of slots. */
#ifndef TN_COMPILE_STEPS_H
#define TN_COMPILE_STEPS_H

#include "base/numbers.h"
#include "compile/plan.h"
#include "device/memory.h"
#include "graph/collectives.h"
#include "graph/foreign.h"
#include "kernel/lower/lower.h"

typedef enum {
  TN_SLOT_ARGUMENT,    /* number `index` */
  TN_SLOT_RESULT,      /* number `index`, allocated for each run */
  TN_SLOT_CONSTANT,    /* at `offset_bytes` in the block of constants */
  TN_SLOT_TEMPORARY,   /* at `offset_bytes` in the block of temporaries */
  TN_SLOT_PARTICIPANT, /* its number */
  TN_SLOT_ROW,         /* of the stack in slot `index`: the one for the trip that its scan is on */
  TN_SLOT_MERGED,      /* into slot `index`; no finished step names it */
} tn_slot_kind;

typedef struct {
  tn_slot_kind kind;
  uint32_t index;
  tn_dtype dtype; /* of its first value */
  int64_t size_bytes, offset_bytes;
  bool is_reversed;     /* a row starts as the last of its stack */
  const void *data;     /* of a constant, until the plan is laid out */
  uint32_t first, last; /* the times between which it holds a value; steps are numbered in order, nested ones too */
  uint32_t next_dying;  /* the next slot whose memory is free after the same step, or TN_NO_ID */
} tn_slot;

typedef enum {
  TN_STEP_LAUNCH, /* `slots` are the kernel's buffers */
  TN_STEP_COPY,   /* to slots[0], from slots[1] */
  /* Regions 0 and 1 are the condition and the body. slots[0] receives the condition, unless the trip count is known.
   * The rest are pairs of a state and the spare that the body writes it to; they trade memory after each trip. */
  TN_STEP_WHILE,
  TN_STEP_CASE,     /* slots[0] holds the branch's number as an i32; the step of time `kernel` read it first */
  TN_STEP_SEND,     /* slots[0] goes to the host, through `channel` */
  TN_STEP_RECEIVE,  /* slots[0] comes from there */
  TN_STEP_EXCHANGE, /* into slots[0], from the slots[1] of every participant */
  TN_STEP_FOREIGN,  /* the plan's foreign call number `kernel`, whose arrays are `slots` */
  TN_STEP_FETCH,    /* into slots[0], from `offset_bytes` into slots[1], which need not be on the device */
  TN_STEP_PUT,      /* the other way */
  TN_STEP_VOTE,     /* into slots[0], from the slots[1] of each of a resident loop's instances; only in its own plan */
} tn_step_kind;

typedef TN_VEC(struct tn_step) tn_steps;

typedef struct tn_step {
  tn_step_kind kind;
  tn_ids slots;
  tn_ids rows; /* the slots that a scan moves along their stacks */
  uint32_t time, kernel;
  tn_steps *regions;
  int region_count;
  int64_t channel, offset_bytes;
  const tn_exchange *exchange;
  tn_collective collective;
  int64_t trip_count;   /* or -1 */
  int64_t launch_count; /* of kernels and copies in all its trips; -1 if it waits for the device */
} tn_step;

struct tn_plan {
  tn_arena *arena;
  tn_plan_info info;
  tn_steps steps;
  TN_VEC(tn_slot) slots;
  uint32_t *result_slots;
  uint32_t end_time;       /* after every step's */
  uint32_t *first_dying;   /* by time */
  int64_t peak_live_bytes; /* of the slots that it writes */
  const char *constants;   /* their block */
  const tn_code **codes;   /* info.kernel_count of them */
  const char **scopes;     /* likewise: the host's name for each, which may be empty */
  TN_VEC(const tn_foreign_call *) foreign_calls;
};

static inline int64_t tn_slot_padded_bytes(const tn_slot *slot) {
  return tn_round_up(slot->size_bytes, TN_BUFFER_ALIGN_BYTES);
}

/* The slot itself, or for a row the outermost stack that it lies in. */
static inline uint32_t tn_slot_whole(const tn_plan *plan, uint32_t slot) {
  while (plan->slots.at[slot].kind == TN_SLOT_ROW) slot = plan->slots.at[slot].index;
  return slot;
}

static inline bool tn_slot_is_written(const tn_plan *plan, const tn_slot *slot) {
  if (slot->kind == TN_SLOT_ARGUMENT) return plan->info.donated[slot->index];
  return slot->kind == TN_SLOT_RESULT || slot->kind == TN_SLOT_TEMPORARY;
}

typedef TN_VEC(tn_job) tn_jobs;

/* schedule.c: fuses an optimised graph, and fills in the plan's steps and slots. The jobs live in the graph's arena.
 * `refusals` is as for tn_fuse. */
tn_jobs tn_plan_schedule(tn_plan *plan, const tn_program *program, const tn_target *target, bool fuses,
                         tn_text *refusals);

/* Of kernels and copies, in all trips of their loops; -1 if a step waits for the device. */
int64_t tn_steps_count_launches(const tn_steps *steps);

typedef TN_VEC(const tn_step *) tn_launches;

/* In order, with those of loops and branches. */
tn_launches tn_steps_list_launches(const tn_steps *steps, tn_arena *arena);

/* resident.c */

/* The launch for a TN_OP_RESIDENT. Its buffers are the operands, and then these. */
typedef struct {
  tn_job job;
  TN_VEC(tn_slot) extras; /* the control block is the last, if there is one */
} tn_resident_launch;

tn_resident_launch tn_plan_resident(const tn_graph *graph, const tn_node *node, const tn_target *target,
                                    tn_text *refusals, tn_arena *plan_arena);

/* overlap.c: marks the jobs that may run side by side, and lengthens their slots' lives to suit. */
void tn_plan_overlap_launches(tn_plan *plan, const tn_jobs *jobs);

/* streaming.c: marks the buffers that the cache need not keep. */
void tn_plan_mark_streams(const tn_plan *plan, const tn_jobs *jobs, tn_arena *scratch);

/* buffer_assignment.c: places the constants, and the temporaries by their lifetimes, and lists what dies at each time.
 */
void tn_plan_lay_out(tn_plan *plan);

void tn_plan_place_constants(tn_plan *plan, int64_t align_bytes);

/* Gives the chosen slots offsets in a block of their own, and returns its size. */
int64_t tn_plan_place_slots(const tn_plan *plan, const bool *is_chosen, int64_t align_bytes, tn_arena *scratch);

/* footprint.c */

typedef struct {
  tn_demand demand;
  const tn_step *widest_step; /* NULL if no step needs any memory */
} tn_footprint;

/* `argument_aliases` is NULL, or has for each argument the first that shares its memory, or TN_NO_ID if that memory is
 * not the device's to count. */
tn_footprint tn_plan_measure(const tn_plan *plan, const uint32_t *argument_aliases);

/* The most bytes that the slots which it writes hold at one time. Their deaths must be listed. */
int64_t tn_plan_find_peak(const tn_plan *plan, tn_arena *scratch);

/* costs.c: these add to `costs`. */
void tn_count_operations(const tn_graph *graph, tn_costs *costs);
void tn_count_bytes(const tn_plan *plan, const tn_steps *steps, tn_costs *costs);

/* print.c */
const char *tn_plan_print(const tn_plan *plan);

#endif
