/* What the libraries that stand in for a BLAS share. Their callers know nothing of Tenon, so a call must not fail for a
 * setting that it can do without. Each has its own copy of the runtime. Thread-safe. */
#ifndef TN_FRONTS_API_STAND_IN_H
#define TN_FRONTS_API_STAND_IN_H

#include "base/settings.h"
#include "tenon/tenon.h"

/* The user's settings, without their mistakes. They are read once. */
const tn_settings *tn_stand_in_settings(void);

enum { TN_STAND_IN_MAX_OPTIONS = 8 };

/* As tn_client_open, but a spill folder or a trace file that cannot be made only brings a notice. */
TN_MUST_USE tn_status tn_stand_in_open(const tn_option *options, size_t option_count, tn_error *err,
                                       tn_client **out_client);

#endif
