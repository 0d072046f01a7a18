/* What each generation of NVIDIA's cards can do. Needs no driver. */
#ifndef TN_GPU_DRIVERS_CUDA_TARGET_H
#define TN_GPU_DRIVERS_CUDA_TARGET_H

#include "base/status.h"
#include "kernel/target.h"

/* A card with this many multiprocessors and this compute capability, times ten. Reads NVIDIA_TF32_OVERRIDE. */
tn_target tn_cuda_target(int cuda_version, int unit_count);

/* The card called `name`, such as sm_86, with a typical number of units. */
TN_MUST_USE tn_status tn_cuda_target_parse(const char *name, tn_error *err, tn_target *out_target);

/* The common cards, oldest first, and then NULL. */
const char *tn_cuda_target_name(int index);

/* Takes from `target` what the card called `name`, such as sm_86, lacks. That card must be no newer. */
TN_MUST_USE tn_status tn_cuda_target_lower(tn_target *target, const char *name, tn_error *err);

#endif
