#include "base/status.h"

#include <stdio.h>
#include <string.h>

void tn_error_vset(tn_error *err, tn_status status, const char *format, va_list arguments) {
  err->status = status;
  vsnprintf(err->message, sizeof err->message, format, arguments);
}

void tn_error_set(tn_error *err, tn_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(err, status, format, arguments);
  va_end(arguments);
}

void tn_error_prefix(tn_error *err, const char *format, ...) {
  tn_error inner = *err;
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(err, inner.status, format, arguments);
  va_end(arguments);
  size_t used = strlen(err->message);
  size_t kept = strnlen(inner.message, sizeof err->message - 1 - used);
  memcpy(err->message + used, inner.message, kept);
  err->message[used + kept] = '\0';
}

void tn_error_append(tn_error *err, const char *format, ...) {
  size_t used = strlen(err->message);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(err->message + used, sizeof err->message - used, format, arguments);
  va_end(arguments);
}

const char *tn_status_name(tn_status status) {
  switch (status) {
    case TN_OK: return "OK";
    case TN_INVALID_ARGUMENT: return "INVALID_ARGUMENT";
    case TN_DEADLINE_EXCEEDED: return "DEADLINE_EXCEEDED";
    case TN_NOT_FOUND: return "NOT_FOUND";
    case TN_RESOURCE_EXHAUSTED: return "RESOURCE_EXHAUSTED";
    case TN_FAILED_PRECONDITION: return "FAILED_PRECONDITION";
    case TN_UNIMPLEMENTED: return "UNIMPLEMENTED";
    case TN_INTERNAL: return "INTERNAL";
    case TN_UNAVAILABLE: return "UNAVAILABLE";
  }
  return "UNKNOWN";
}
