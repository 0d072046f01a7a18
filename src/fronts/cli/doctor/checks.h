/* The programs that the doctor runs on each device, and compares with the unfused reference on the CPU. */
#ifndef TN_FRONTS_CLI_DOCTOR_CHECKS_H
#define TN_FRONTS_CLI_DOCTOR_CHECKS_H

#include "runtime/client.h"

enum { TN_CHECK_COUNT = 5 };

typedef struct {
  const char *name;
  const char *program; /* StableHLO that takes f32 arrays, and gives f32, complex<f32> or ui32 ones */
} tn_check;

extern const tn_check tn_checks[TN_CHECK_COUNT];

/* A wrong result is a failure that names the element. */
TN_MUST_USE tn_status tn_check_run(const tn_check *check, tn_client_device *device, tn_error *err);

#endif
