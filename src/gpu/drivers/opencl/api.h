/* OpenCL's loader and the devices behind it, found once for the process. */
#ifndef TN_GPU_DRIVERS_OPENCL_API_H
#define TN_GPU_DRIVERS_OPENCL_API_H

#include "gpu/drivers/opencl/abi.h"
#include "gpu/drivers/vendor.h"

TN_OPENCL_TYPES(TN_VENDOR_TYPE)
enum { TN_OPENCL_CONSTANTS(TN_VENDOR_CONSTANT) };

enum { TN_OPENCL_MAX_DEVICES = 64 };

typedef struct {
  TN_OPENCL_FUNCTIONS(TN_VENDOR_FIELD)

  /* Those that compile OpenCL C 1.2, GPUs first. */
  cl_device_id devices[TN_OPENCL_MAX_DEVICES];
  cl_platform_id platforms[TN_OPENCL_MAX_DEVICES]; /* of each device */
  int device_count, gpu_count;
} tn_opencl_api;

/* Constant once tn_opencl_start has succeeded. */
extern tn_opencl_api tn_opencl;

/* Loads every installed driver; later calls repeat the first one's answer. Call it on one of our threads. */
TN_MUST_USE tn_status tn_opencl_start(tn_error *err);

/* The status for what `call` returned. */
TN_MUST_USE tn_status tn_opencl_check(cl_int result, const char *call, tn_error *err);

#define TN_OPENCL_CALL(err, name, ...) tn_opencl_check(tn_opencl.name(__VA_ARGS__), #name, err)

/* A property of a device that is an integer or a bit field, or 0 if the device does not say. */
int64_t tn_opencl_number(cl_device_id device, cl_uint property);

/* A property that is text, which the caller frees. */
TN_MUST_USE tn_status tn_opencl_text(cl_device_id device, cl_uint property, tn_error *err, char **out_text);

#endif
