/* The known-answer test that a GPU must pass before its first use, so that a broken driver is an error, not garbage. */
#ifndef TN_GPU_DRIVERS_SELF_TEST_H
#define TN_GPU_DRIVERS_SELF_TEST_H

#include "base/arena.h"
#include "gpu/code.h"

/* Its one kernel, for whoever compiles ahead of time. The code lives in the arena, which the caller destroys, even
 * after a failure. */
TN_MUST_USE tn_status tn_gpu_write_self_test(const tn_target *target, tn_error *err, tn_arena **out_arena,
                                             const tn_gpu_code **out_code);

/* Runs it, unless the settings turn it off or the cache records a pass by this device, driver, compiler and release.
 * Wrong answers are TN_UNAVAILABLE. Holds the stream, and must be called on one of our threads. */
TN_MUST_USE tn_status tn_gpu_self_test(tn_device *device, tn_error *err);

#endif
