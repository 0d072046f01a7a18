#include "gpu/drivers/rtc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void tn_rtc_identify(tn_rtc *rtc, const tn_vendor_library *library, const char *const *flags, size_t flag_count) {
  size_t used = strlen(rtc->identity);
  used += (size_t)snprintf(rtc->identity + used, sizeof rtc->identity - used, "%s %lld %lld ", library->version,
                           (long long)library->size_bytes, (long long)library->changed_s);
  for (size_t i = 0; i < flag_count && used < sizeof rtc->identity; i++)
    used += (size_t)snprintf(rtc->identity + used, sizeof rtc->identity - used, "%s ", flags[i]);
}

static tn_status fail(const tn_rtc_calls *calls, tn_rtc_program program, unsigned result, tn_error *err) {
  size_t log_bytes = 0;
  char *log = program && calls->measure_log(program, &log_bytes) == TN_RTC_SUCCESS ? calloc(log_bytes + 1, 1) : NULL;
  bool has_log = log && calls->copy_log(program, log) == TN_RTC_SUCCESS;
  tn_status status = result == TN_RTC_OUT_OF_MEMORY ? TN_RESOURCE_EXHAUSTED : TN_INTERNAL;
  tn_error_set(err, status, "%s reports %s\n%s", calls->title, calls->describe_result(result), has_log ? log : "");
  free(log);
  return status;
}

static unsigned copy_binary(const tn_rtc_calls *calls, tn_rtc_program program, tn_bytes *binary) {
  unsigned result = calls->measure_binary(program, &binary->size_bytes);
  if (result != TN_RTC_SUCCESS) return result;
  binary->at = malloc(binary->size_bytes);
  return binary->at ? calls->copy_binary(program, binary->at) : TN_RTC_OUT_OF_MEMORY;
}

tn_status tn_rtc_run(const tn_rtc_calls *calls, const char *source, const char *const *flags, int flag_count,
                     tn_error *err, tn_bytes *out_binary) {
  tn_rtc_program program = NULL;
  tn_bytes binary = {0};
  unsigned result = calls->create(&program, source, "kernel.cu", 0, NULL, NULL);
  if (result == TN_RTC_SUCCESS) result = calls->compile(program, flag_count, flags);
  if (result == TN_RTC_SUCCESS) result = copy_binary(calls, program, &binary);
  tn_status status = result == TN_RTC_SUCCESS ? TN_OK : fail(calls, program, result, err);
  if (program) calls->destroy(&program);
  if (status != TN_OK) free(binary.at);
  *out_binary = status == TN_OK ? binary : (tn_bytes){0};
  return status;
}
