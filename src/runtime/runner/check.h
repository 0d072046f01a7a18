/* TENON_CHECK: a launch that is watched, so that a kernel or a driver that misbehaves is caught in the act. */
#ifndef TN_RUNTIME_RUNNER_CHECK_H
#define TN_RUNTIME_RUNNER_CHECK_H

#include "runtime/runner/binder.h"

/* For a launch whose slots are held step by step. The first fills the guards around its buffers, and those that nothing
 * has written, with NaNs. The second waits for it, and fails if it faulted or wrote a guard. */
TN_MUST_USE tn_status tn_check_before(tn_device *device, const tn_binder *binder, const tn_step *launch, tn_error *err);
TN_MUST_USE tn_status tn_check_after(tn_device *device, const tn_binder *binder, const tn_step *launch, tn_error *err);

#endif
