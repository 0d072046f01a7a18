/* Recordings of runs of steps, kept by the memory that they were recorded on.
 *
 * Recording costs several times what launching does, so a run is recorded only when it comes a second time with the
 * same memory. A cache belongs to whoever holds the device's stream. */
#ifndef TN_RUNTIME_RUNNER_REPLAY_H
#define TN_RUNTIME_RUNNER_REPLAY_H

#include "compile/steps.h"

typedef struct tn_replay_cache tn_replay_cache;

/* It keeps the latest `entry_count` bindings. */
TN_MUST_USE tn_status tn_replay_cache_create(tn_device *device, const tn_plan *plan, const tn_step *steps,
                                             uint32_t step_count, int entry_count, tn_error *err,
                                             tn_replay_cache **out_cache);
void tn_replay_cache_destroy(tn_replay_cache *cache);

/* Where the recording for these bindings belongs, which holds NULL until it is made. NULL if they are new, or if they
 * have none and recording has failed too often. */
tn_recording **tn_replay_cache_find(tn_replay_cache *cache, const tn_span *bindings);

/* For when the recording that was last looked up could not be made. Puts the bindings back as they were then, since a
 * loop that stops part way leaves some of them traded. */
void tn_replay_cache_abandon(tn_replay_cache *cache, tn_span *bindings);

#endif
