/* Executables: a compiled program that runs asynchronously on a client's devices. Thread-safe. */
#ifndef TN_RUNTIME_EXECUTABLE_H
#define TN_RUNTIME_EXECUTABLE_H

#include "runtime/buffer.h"
#include "runtime/runner/runner.h"

typedef struct tn_executable tn_executable;

/* Compiles a program for `device` and loads its kernels there. On the client's other devices they
 * load when it first runs there. */
TN_MUST_USE tn_status tn_executable_create(tn_client_device *device, const tn_source *source, tn_error *err,
                                           tn_executable **out_executable);
tn_executable *tn_executable_retain(tn_executable *executable);
void tn_executable_release(tn_executable *executable); /* accepts NULL; pending runs hold their own reference */

/* Lives as long as the executable. */
const tn_plan_info *tn_executable_describe(const tn_executable *executable);
tn_runner *tn_executable_runner(const tn_executable *executable); /* on the device that it was compiled for */

/* For its creator to call, once, if some participants are in other processes: the cluster's number for each one's
 * device. Runs are then started only for this process's participants. */
TN_MUST_USE tn_status tn_executable_span(tn_executable *executable, tn_ints devices, tn_error *err);

/* For its creator to set, once: a heap block that is freed with it. */
void tn_executable_set_front(tn_executable *executable, void *front);
const void *tn_executable_front(const tn_executable *executable);

typedef struct {
  tn_client_device *device;
  int participant; /* which of the program's that device is */
  tn_buffer *const *arguments;
  size_t argument_count;
  tn_ints kept;  /* positions of arguments that the caller keeps, even if the program marks them as donated */
  tn_host *host; /* NULL, or the start of a heap block that the run takes, whatever happens */
} tn_call;

/* Starts a run, and deletes the donated arguments. What the program wants in the host's memory is copied from and to
 * there. Failures of the run go to its results and its event, which the caller owns; it may pass NULL for `out_done`.
 *
 * The call waits while the device has a long backlog. It fails at once if the program could never fit. When the device
 * is nearly full, it waits for the run's turn, and fails if there is no room. A call that fails has changed nothing,
 * unless memory ran out after the run had begun, which loses the donated arguments. */
TN_MUST_USE tn_status tn_executable_run(tn_executable *executable, const tn_call *call, tn_error *err,
                                        tn_buffer **out_results, tn_event **out_done);

/* The same for several participants, so that every device sees such runs in one order. `out_results` has a list for
 * each call. All the calls are checked before any is started. Participants that are started one by one
 * instead must all be started, in an order that does not make two devices wait for each other. */
TN_MUST_USE tn_status tn_executable_run_all(tn_executable *executable, const tn_call *calls, size_t count,
                                            tn_error *err, tn_buffer **const *out_results, tn_event **out_done);

/* Loads its kernels on another device ahead of its first run there. */
TN_MUST_USE tn_status tn_executable_load(tn_executable *executable, tn_client_device *device, tn_error *err);
tn_runner *tn_executable_runner_on(const tn_executable *executable, const tn_client_device *device); /* once loaded */

#endif
