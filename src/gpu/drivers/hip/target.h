/* What each of AMD's cards can do. Needs no driver. */
#ifndef TN_GPU_DRIVERS_HIP_TARGET_H
#define TN_GPU_DRIVERS_HIP_TARGET_H

#include "base/status.h"
#include "kernel/target.h"

/* The card called `name`, such as gfx1100 or gfx90a:sramecc+:xnack-, with a typical number of units. One that we have
 * never heard of gets what all of its generation have. */
TN_MUST_USE tn_status tn_hip_target_parse(const char *name, tn_error *err, tn_target *out_target);

/* Takes from `target` what the card called `name` lacks. That card must be of the same family, and no newer. */
TN_MUST_USE tn_status tn_hip_target_lower(tn_target *target, const char *name, tn_error *err);

/* Whether the chip is only ever part of a processor. */
bool tn_hip_target_is_apu(const tn_target *target);

/* The cards that we have heard of, oldest first, and then NULL. */
const char *tn_hip_target_name(int index);

#endif
