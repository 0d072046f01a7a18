/* A program from a file, compiled for a device, with its arguments there. */
#ifndef TN_FRONTS_CLI_LOADED_H
#define TN_FRONTS_CLI_LOADED_H

#include "runtime/executable.h"

/* Starts zeroed. */
typedef struct {
  const char *path;
  tn_client_device *device;
  tn_executable *executable;
  const tn_plan_info *plan;
  tn_buffer **arguments, **results; /* of the last run */
  int64_t *positions;               /* of the arguments */
} tn_loaded;

TN_MUST_USE tn_status tn_loaded_init(tn_loaded *program, tn_client_device *device, const char *path, tn_error *err);
void tn_loaded_deinit(tn_loaded *program);

/* Either gives it its arguments. The files are NumPy's, one for each parameter that is not a token. */
TN_MUST_USE tn_status tn_loaded_read_inputs(tn_loaded *program, char *const *paths, int count, tn_error *err);
TN_MUST_USE tn_status tn_loaded_make_up_inputs(tn_loaded *program, tn_error *err);

/* Runs it so many times, and waits. Unless it keeps them, it may consume its arguments, and so run only once. */
TN_MUST_USE tn_status tn_loaded_run(tn_loaded *program, int64_t count, bool keeps_arguments, tn_error *err);

#endif
