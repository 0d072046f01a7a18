#include "gpu/drivers/opencl/api.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/signals.h"

enum { MAX_PLATFORMS = 16 };

tn_opencl_api tn_opencl;

static tn_error start_error;

static const char *error_name(cl_int result) {
#define CASE(name, value) \
  case name: return #name;
  switch (result) {
    TN_OPENCL_ERRORS(CASE)
    default: return "an OpenCL error";
  }
#undef CASE
}

tn_status tn_opencl_check(cl_int result, const char *call, tn_error *err) {
  if (result == CL_SUCCESS) return TN_OK;
  bool exhausted = result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_RESOURCES ||
                   result == CL_OUT_OF_HOST_MEMORY || result == CL_INVALID_BUFFER_SIZE;
  tn_status status = exhausted ? TN_RESOURCE_EXHAUSTED : TN_INTERNAL;
  return TN_FAIL(err, status, "%s failed with %s (%d)", call, error_name(result), result);
}

int64_t tn_opencl_number(cl_device_id device, cl_uint property) {
  union {
    cl_ulong wide;
    cl_uint narrow;
  } value = {0};
  size_t size_bytes = 0;
  if (tn_opencl.clGetDeviceInfo(device, property, sizeof value, &value, &size_bytes) != CL_SUCCESS) return 0;
  return size_bytes == sizeof value.narrow ? value.narrow : (int64_t)(value.wide & INT64_MAX);
}

tn_status tn_opencl_text(cl_device_id device, cl_uint property, tn_error *err, char **out_text) {
  *out_text = NULL;
  size_t size_bytes = 0;
  TN_TRY(TN_OPENCL_CALL(err, clGetDeviceInfo, device, property, 0, NULL, &size_bytes));
  char *text = calloc(size_bytes + 1, 1);
  if (!text) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = TN_OPENCL_CALL(err, clGetDeviceInfo, device, property, size_bytes, text, NULL);
  if (status == TN_OK) {
    *out_text = text;
  } else {
    free(text);
  }
  return status;
}

static bool is_usable(cl_device_id device) {
  if (!tn_opencl_number(device, CL_DEVICE_AVAILABLE) || !tn_opencl_number(device, CL_DEVICE_COMPILER_AVAILABLE)) {
    return false;
  }
  tn_error ignored;
  char *version;
  if (tn_opencl_text(device, CL_DEVICE_OPENCL_C_VERSION, &ignored, &version) != TN_OK) return false;
  bool is_recent = strcmp(version, "OpenCL C 1.2") >= 0;
  free(version);
  return is_recent;
}

/* A device may be of several types. */
static bool is_listed(cl_device_id device) {
  for (int i = 0; i < tn_opencl.device_count; i++) {
    if (tn_opencl.devices[i] == device) return true;
  }
  return false;
}

/* A platform that fails is passed over, so that one broken driver does not hide the others. */
static void list_devices(const cl_platform_id *platforms, int64_t platform_count, cl_ulong type) {
  for (int p = 0; p < platform_count; p++) {
    cl_device_id devices[TN_OPENCL_MAX_DEVICES];
    cl_uint count = 0;
    if (tn_opencl.clGetDeviceIDs(platforms[p], type, TN_OPENCL_MAX_DEVICES, devices, &count) != CL_SUCCESS) continue;
    for (int d = 0; d < tn_min(count, TN_OPENCL_MAX_DEVICES) && tn_opencl.device_count < TN_OPENCL_MAX_DEVICES; d++) {
      if (is_listed(devices[d]) || !is_usable(devices[d])) continue;
      tn_opencl.platforms[tn_opencl.device_count] = platforms[p];
      tn_opencl.devices[tn_opencl.device_count++] = devices[d];
    }
  }
}

static void start(void) {
  typedef tn_opencl_api api;
  static const tn_vendor_symbol symbols[] = {TN_OPENCL_FUNCTIONS(TN_VENDOR_SYMBOL)};
  if (tn_vendor_open("libOpenCL.so.1", symbols, TN_COUNT_OF(symbols), &start_error, &tn_opencl) != TN_OK) {
    tn_error_prefix(&start_error, "OpenCL's loader (ocl-icd) is not installed: ");
    return;
  }
  cl_platform_id platforms[MAX_PLATFORMS];
  cl_uint found = 0;
  if (tn_opencl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &found) != CL_SUCCESS || found == 0) {
    tn_error_set(&start_error, TN_UNAVAILABLE,
                 "no OpenCL driver is listed in /etc/OpenCL/vendors or OCL_ICD_VENDORS; install the one for your card");
    return;
  }
  int64_t count = tn_min(found, MAX_PLATFORMS);
  list_devices(platforms, count, CL_DEVICE_TYPE_GPU);
  tn_opencl.gpu_count = tn_opencl.device_count;
  list_devices(platforms, count, CL_DEVICE_TYPE_ACCELERATOR);
  list_devices(platforms, count, CL_DEVICE_TYPE_CPU);
  if (tn_opencl.device_count == 0) {
    tn_error_set(&start_error, TN_UNAVAILABLE,
                 "the installed OpenCL drivers offer no device that compiles OpenCL C 1.2; Mesa's rusticl needs "
                 "RUSTICL_ENABLE=radeonsi or iris, and `tenon doctor` looks for other causes");
  }
}

tn_status tn_opencl_start(tn_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  tn_signals_save();
  pthread_once(&once, start);
  tn_signals_restore();
  if (start_error.status != TN_OK) *err = start_error;
  return start_error.status;
}
