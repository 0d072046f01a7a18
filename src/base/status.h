/* Statuses, and the message that travels beside a bad one. Reporting never allocates. */
#ifndef TN_BASE_STATUS_H
#define TN_BASE_STATUS_H

#include <stdarg.h>

#include "tenon/types.h"

#define TN_MUST_USE __attribute__((warn_unused_result))
#define TN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void tn_error_set(tn_error *err, tn_status status, const char *format, ...) TN_PRINTF(3);
void tn_error_vset(tn_error *err, tn_status status, const char *format, va_list arguments);

/* These put context in front of the message, and after it. */
void tn_error_prefix(tn_error *err, const char *format, ...) TN_PRINTF(2);
void tn_error_append(tn_error *err, const char *format, ...) TN_PRINTF(2);

const char *tn_status_name(tn_status status);

/* Fills `err` and yields `status`. A macro, so that analysers can see which status it yields. */
#define TN_FAIL(err, status, ...) (tn_error_set(err, status, __VA_ARGS__), status)
#define TN_FAIL_HOST_MEMORY(err) TN_FAIL(err, TN_RESOURCE_EXHAUSTED, "out of host memory")

#define TN_TRY(call)                        \
  do {                                      \
    tn_status tn_tried = (call);            \
    if (tn_tried != TN_OK) return tn_tried; \
  } while (0)

#endif
