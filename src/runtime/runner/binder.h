/* Binds a plan's slots to a device's memory, for one run at a time. It belongs to whoever holds the stream.
 *
 * When everything fits, it is all pinned for the whole run: the temporaries share one block, and the constants another.
 * Otherwise the run goes step by step: each slot is an allocation of its own, which is pinned only for the steps that
 * name it, and may spill in between. The kernels are the same either way. */
#ifndef TN_RUNTIME_RUNNER_BINDER_H
#define TN_RUNTIME_RUNNER_BINDER_H

#include "compile/steps.h"
#include "device/memory.h"

typedef struct {
  tn_span *spans; /* by slot */
  tn_use *uses;   /* step by step: those of the slots that are held, in their order */
  bool is_stepwise;

  /* The binder's own. */
  const tn_plan *plan;
  tn_device *device;
  tn_memory *memory;
  tn_allocation *constants, *temporaries, *number;
  int32_t participant;        /* what `number` holds */
  tn_allocation **homes;      /* by slot */
  uint32_t *home_of;          /* by slot: its place in `homes`, which is its own unless a loop has traded it */
  int64_t *row_offsets_bytes; /* by slot: where a row now lies in its stack */
  size_t use_count;
} tn_binder;

/* Deinitialising accepts one whose start failed. */
TN_MUST_USE tn_status tn_binder_init(tn_binder *binder, const tn_plan *plan, tn_device *device, tn_memory *memory,
                                     tn_error *err);
void tn_binder_deinit(tn_binder *binder);

/* Between runs. It is 0 at first. */
void tn_binder_set_participant(tn_binder *binder, int participant);

/* A run that was begun must be ended. */
TN_MUST_USE tn_status tn_binder_begin(tn_binder *binder, tn_allocation *const *arguments, tn_allocation *const *results,
                                      tn_error *err);
void tn_binder_end(tn_binder *binder);

/* The spans of these slots are good until they are released, which must come before the next are held. */
TN_MUST_USE tn_status tn_binder_hold(tn_binder *binder, const uint32_t *slots, size_t count, tn_error *err);
void tn_binder_release(tn_binder *binder);

/* Does a fetch or a put, whose slots[0] is held. */
TN_MUST_USE tn_status tn_binder_move_run(tn_binder *binder, const tn_step *step, tn_error *err);

/* Says that the step of this time is over. */
void tn_binder_pass(tn_binder *binder, uint32_t time);

/* Puts a row where it lies on this trip of its scan; or, with a trip of -1, nowhere. */
void tn_binder_move_row(tn_binder *binder, uint32_t row, int64_t trip);

/* Step by step: the slot whose memory this one now lies in. That is itself, unless it is a row or has been traded. */
uint32_t tn_binder_find_home(const tn_binder *binder, uint32_t slot, int64_t *out_offset_bytes);

/* Each of two slots gets the other's memory. */
void tn_binder_trade(tn_binder *binder, uint32_t first, uint32_t second);

#endif
