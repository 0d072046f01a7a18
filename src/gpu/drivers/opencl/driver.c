/* The OpenCL back end. A device has a context of its own and one in-order queue.
 *
 * A region is a memory object, a function's handle is a kernel, and a fence is a marker's event. OpenCL 1.2 has no
 * way to record, and no sub-groups. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/signals.h"
#include "base/os/thread.h"
#include "device/functions.h"
#include "gpu/code.h"
#include "gpu/drivers/opencl/api.h"

typedef struct {
  tn_device base;
  int ordinal;
  cl_device_id handle;
  cl_context context;
  cl_command_queue queue;
  char flags[128];
  pthread_mutex_t argument_lock; /* a kernel holds its arguments from the first one set until it is enqueued */
} opencl_device;

static cl_mem object_of(tn_span span) { return (cl_mem)span.region; }

/* A driver for the CPU may start a linker, and must be able to wait for it. */
static bool keep_children(const opencl_device *device) {
  return device->ordinal >= tn_opencl.gpu_count && tn_signals_keep_children();
}

/* ---- Regions ---- */

static tn_status allocate_region(tn_device *base, int64_t size_bytes, tn_error *err, tn_region **out_region) {
  opencl_device *device = (opencl_device *)base;
  *out_region = NULL;
  cl_int result;
  cl_mem object = tn_opencl.clCreateBuffer(device->context, CL_MEM_READ_WRITE, (size_t)size_bytes, NULL, &result);
  TN_TRY(tn_opencl_check(result, "clCreateBuffer", err));
  /* Drivers find memory for an object only when it is first used. Using it now makes a shortage show here. */
  static const char zero = 0;
  tn_status status = TN_OPENCL_CALL(err, clEnqueueFillBuffer, device->queue, object, &zero, 1, 0, 1, 0, NULL, NULL);
  if (status == TN_OK) {
    *out_region = (tn_region *)object;
  } else {
    tn_opencl.clReleaseMemObject(object);
  }
  return status;
}

static void free_region(tn_device *base, tn_region *region, int64_t size_bytes) {
  (void)size_bytes;
  tn_opencl.clFinish(((opencl_device *)base)->queue);
  tn_opencl.clReleaseMemObject((cl_mem)region);
}

/* ---- Functions ---- */

static void append_build_log(const opencl_device *device, cl_program program, tn_error *err) {
  size_t size_bytes = 0;
  tn_opencl.clGetProgramBuildInfo(program, device->handle, CL_PROGRAM_BUILD_LOG, 0, NULL, &size_bytes);
  char *log = calloc(size_bytes + 1, 1);
  if (!log) return;
  tn_opencl.clGetProgramBuildInfo(program, device->handle, CL_PROGRAM_BUILD_LOG, size_bytes, log, NULL);
  size_t used = strlen(err->message);
  snprintf(err->message + used, sizeof err->message - used, "\n%s", log);
  free(log);
}

/* The kernel keeps its program alive. */
static tn_status build_kernel(const opencl_device *device, cl_program program, tn_error *err, void **out_handle) {
  tn_status status = TN_OPENCL_CALL(err, clBuildProgram, program, 1, &device->handle, device->flags, NULL, NULL);
  if (status != TN_OK) {
    append_build_log(device, program, err);
    return status;
  }
  cl_int result;
  *out_handle = tn_opencl.clCreateKernel(program, "tn_main", &result);
  return tn_opencl_check(result, "clCreateKernel", err);
}

/* Empty if the driver has none to give. */
static tn_bytes read_binary(cl_program program) {
  tn_bytes binary = {0};
  tn_opencl.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof binary.size_bytes, &binary.size_bytes, NULL);
  binary.at = binary.size_bytes > 0 ? malloc(binary.size_bytes) : NULL;
  char *destinations[] = {binary.at};
  if (binary.at &&
      tn_opencl.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof destinations, destinations, NULL) == CL_SUCCESS) {
    return binary;
  }
  free(binary.at);
  return (tn_bytes){0};
}

/* Takes the program. */
static tn_status build_program(const opencl_device *device, cl_program program, tn_error *err, void **out_handle,
                               tn_bytes *out_binary) {
  bool keeps_children = keep_children(device);
  tn_status status = build_kernel(device, program, err, out_handle);
  if (status == TN_OK && out_binary) *out_binary = read_binary(program);
  if (keeps_children) tn_signals_release_children();
  tn_opencl.clReleaseProgram(program);
  return status;
}

static tn_status compile_function(tn_device *base, const char *source, tn_error *err, void **out_handle,
                                  tn_bytes *out_binary) {
  opencl_device *device = (opencl_device *)base;
  cl_int result;
  cl_program program = tn_opencl.clCreateProgramWithSource(device->context, 1, &source, NULL, &result);
  TN_TRY(tn_opencl_check(result, "clCreateProgramWithSource", err));
  return build_program(device, program, err, out_handle, out_binary);
}

static tn_status restore_function(tn_device *base, tn_bytes binary, tn_error *err, void **out_handle) {
  opencl_device *device = (opencl_device *)base;
  const unsigned char *bytes = (const unsigned char *)binary.at;
  cl_int result;
  cl_program program = tn_opencl.clCreateProgramWithBinary(device->context, 1, &device->handle, &binary.size_bytes,
                                                           &bytes, NULL, &result);
  TN_TRY(tn_opencl_check(result, "clCreateProgramWithBinary", err));
  return build_program(device, program, err, out_handle, NULL);
}

static void release_function(tn_device *base, void *handle) {
  (void)base;
  tn_opencl.clReleaseKernel(handle); /* the driver keeps it until its launches are done */
}

static const tn_toolchain toolchain = {
    .compile = compile_function, .restore = restore_function, .release = release_function, .extension = "cl"};

/* ---- The stream ---- */

static tn_status enqueue_kernel(opencl_device *device, const tn_gpu_code *code, cl_kernel kernel,
                                const tn_span *buffers, tn_error *err, cl_event *out_done) {
  cl_uint position = 0;
  for (int i = 0; i < code->base.buffer_count; i++) {
    cl_mem object = object_of(buffers[i]);
    cl_ulong offset_bytes = (cl_ulong)buffers[i].offset_bytes;
    TN_TRY(TN_OPENCL_CALL(err, clSetKernelArg, kernel, position++, sizeof object, &object));
    TN_TRY(TN_OPENCL_CALL(err, clSetKernelArg, kernel, position++, sizeof offset_bytes, &offset_bytes));
  }
  TN_TRY(TN_OPENCL_CALL(err, clSetKernelArg, kernel, position, (size_t)code->sizes_bytes, code->sizes));
  size_t group_threads = (size_t)code->group_threads, all_threads = (size_t)code->group_count * group_threads;
  return TN_OPENCL_CALL(err, clEnqueueNDRangeKernel, device->queue, kernel, 1, NULL, &all_threads, &group_threads, 0,
                        NULL, out_done);
}

static void release_children(cl_event done, cl_int result, void *context) {
  (void)done, (void)result, (void)context;
  tn_signals_release_children();
}

/* PoCL links a kernel for each new geometry, on its own thread, when the launch's turn comes. Takes the event, which is
 * NULL if there was no launch. */
static void release_children_after(cl_event done) {
  if (!done || tn_opencl.clSetEventCallback(done, CL_COMPLETE, release_children, NULL) != CL_SUCCESS) {
    if (done) tn_opencl.clWaitForEvents(1, &done);
    tn_signals_release_children();
  }
  if (done) tn_opencl.clReleaseEvent(done);
}

static tn_status launch(tn_device *base, const tn_code *code, tn_function *function, const tn_span *buffers,
                        tn_error *err) {
  opencl_device *device = (opencl_device *)base;
  const tn_gpu_code *gpu_code = (const tn_gpu_code *)code;
  if (gpu_code->group_count == 0) return TN_OK;
  bool keeps_children = keep_children(device);
  cl_event done = NULL;
  pthread_mutex_lock(&device->argument_lock);
  tn_status status = enqueue_kernel(device, gpu_code, function->handle, buffers, err, keeps_children ? &done : NULL);
  pthread_mutex_unlock(&device->argument_lock);
  if (keeps_children) release_children_after(done);
  if (status != TN_OK) tn_error_prefix(err, "cannot launch the kernel %s: ", code->name);
  return status;
}

static tn_status copy(tn_device *base, tn_span to, tn_span from, int64_t size_bytes, tn_error *err) {
  if (size_bytes == 0) return TN_OK;
  return TN_OPENCL_CALL(err, clEnqueueCopyBuffer, ((opencl_device *)base)->queue, object_of(from), object_of(to),
                        (size_t)from.offset_bytes, (size_t)to.offset_bytes, (size_t)size_bytes, 0, NULL, NULL);
}

/* Some drivers end a blocking call only when the whole queue is empty, later work included, so this waits instead. */
static tn_status wait_and_release(cl_event event, tn_error *err) {
  tn_status status = TN_OPENCL_CALL(err, clWaitForEvents, 1, &event);
  tn_opencl.clReleaseEvent(event);
  return status;
}

static tn_status upload(tn_device *base, tn_span to, const void *from, int64_t size_bytes, tn_error *err) {
  if (size_bytes == 0) return TN_OK;
  cl_event done;
  TN_TRY(TN_OPENCL_CALL(err, clEnqueueWriteBuffer, ((opencl_device *)base)->queue, object_of(to), CL_FALSE,
                        (size_t)to.offset_bytes, (size_t)size_bytes, from, 0, NULL, &done));
  return wait_and_release(done, err);
}

static tn_status download(tn_device *base, void *to, tn_span from, int64_t size_bytes, tn_error *err) {
  if (size_bytes == 0) return TN_OK;
  cl_event done;
  TN_TRY(TN_OPENCL_CALL(err, clEnqueueReadBuffer, ((opencl_device *)base)->queue, object_of(from), CL_FALSE,
                        (size_t)from.offset_bytes, (size_t)size_bytes, to, 0, NULL, &done));
  return wait_and_release(done, err);
}

static tn_status add_fence(tn_device *base, tn_error *err, tn_fence **out_fence) {
  opencl_device *device = (opencl_device *)base;
  *out_fence = NULL;
  cl_event event;
  TN_TRY(TN_OPENCL_CALL(err, clEnqueueMarkerWithWaitList, device->queue, 0, NULL, &event));
  tn_status status = TN_OPENCL_CALL(err, clFlush, device->queue);
  if (status == TN_OK) {
    *out_fence = (tn_fence *)event;
  } else {
    tn_opencl.clReleaseEvent(event);
  }
  return status;
}

static tn_status wait_fence(tn_device *base, tn_fence *fence, tn_error *err) {
  tn_status status = wait_and_release((cl_event)fence, err);
  if (status != TN_OK) tn_error_prefix(err, "work on %s failed: ", base->name);
  return status;
}

static tn_status finish(tn_device *base, tn_error *err) {
  tn_status status = TN_OPENCL_CALL(err, clFinish, ((opencl_device *)base)->queue);
  if (status != TN_OK) tn_error_prefix(err, "work on %s failed: ", base->name);
  return status;
}

/* ---- Opening and closing ---- */

static void destroy(tn_device *base) {
  opencl_device *device = (opencl_device *)base;
  if (!device) return;
  if (device->queue) tn_opencl.clFinish(device->queue);
  tn_functions_destroy(base);
  if (device->queue) tn_opencl.clReleaseCommandQueue(device->queue);
  if (device->context) tn_opencl.clReleaseContext(device->context);
  pthread_mutex_destroy(&device->argument_lock);
  free(device);
}

static const tn_device_ops ops = {
    .destroy = destroy,
    .allocate_region = allocate_region,
    .free_region = free_region,
    .load = tn_functions_load,
    .unload = tn_function_unload,
    .launch = launch,
    .copy = copy,
    .upload = upload,
    .download = download,
    .write_at_rest = upload, /* a second queue may not touch a memory object that the first is writing any part of */
    .read_at_rest = download,
    .add_fence = add_fence,
    .wait_fence = wait_fence,
    .finish = finish,
};

static tn_status read_target(cl_device_id handle, tn_error *err, tn_target *out_target) {
  char *extensions;
  TN_TRY(tn_opencl_text(handle, CL_DEVICE_EXTENSIONS, err, &extensions));
  *out_target = (tn_target){
      .name = "opencl",
      .dialect = TN_DIALECT_OPENCL,
      .unit_count = (int)tn_max(tn_opencl_number(handle, CL_DEVICE_MAX_COMPUTE_UNITS), 1),
      .max_group_threads = (int)tn_clamp(tn_opencl_number(handle, CL_DEVICE_MAX_WORK_GROUP_SIZE), 1, 1024),
      .max_argument_bytes = (int)tn_min(tn_opencl_number(handle, CL_DEVICE_MAX_PARAMETER_SIZE), 4096),
      .shared_bytes = tn_opencl_number(handle, CL_DEVICE_LOCAL_MEM_SIZE),
      .max_region_bytes = tn_opencl_number(handle, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
      .emulates_groups = !(tn_opencl_number(handle, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU),
      .has_f64 = strstr(extensions, "cl_khr_fp64") != NULL,
      .flushes_subnormals = !(tn_opencl_number(handle, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_DENORM),
      .has_wide_atomics = strstr(extensions, "cl_khr_int64_base_atomics") != NULL,
  };
  free(extensions);
  return TN_OK;
}

static tn_status append_property(cl_device_id handle, cl_uint property, char *buffer, size_t size_bytes,
                                 tn_error *err) {
  char *text;
  TN_TRY(tn_opencl_text(handle, property, err, &text));
  size_t used = strlen(buffer);
  snprintf(buffer + used, size_bytes - used, "%s%s", used > 0 ? "; " : "", text);
  free(text);
  return TN_OK;
}

static tn_status set_up_compiler(opencl_device *device, tn_error *err) {
  /* Warnings are off because some drivers print them. */
  bool can_round = tn_opencl_number(device->handle, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  snprintf(device->flags, sizeof device->flags, "-cl-std=CL1.2 -w%s",
           can_round ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  static const cl_uint properties[] = {CL_DRIVER_VERSION, CL_DEVICE_VERSION, CL_DEVICE_NAME};
  char identity[1024];
  snprintf(identity, sizeof identity, "%s", device->flags);
  for (size_t i = 0; i < TN_COUNT_OF(properties); i++) {
    TN_TRY(append_property(device->handle, properties[i], identity, sizeof identity, err));
  }
  return tn_functions_create(&device->base, &toolchain, identity, err);
}

static tn_status open_queue(opencl_device *device, tn_error *err) {
  const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)tn_opencl.platforms[device->ordinal], 0};
  cl_int result;
  device->context = tn_opencl.clCreateContext(properties, 1, &device->handle, NULL, NULL, &result);
  TN_TRY(tn_opencl_check(result, "clCreateContext", err));
  device->queue = tn_opencl.clCreateCommandQueue(device->context, device->handle, 0, &result);
  return tn_opencl_check(result, "clCreateCommandQueue", err);
}

static bool is_integrated(int ordinal) {
  return ordinal < tn_opencl.gpu_count && tn_opencl_number(tn_opencl.devices[ordinal], CL_DEVICE_HOST_UNIFIED_MEMORY);
}

static tn_status open_hardware(void *context, tn_error *err) {
  opencl_device *device = context;
  tn_device *base = &device->base;
  TN_TRY(tn_opencl_start(err));
  if (device->ordinal < 0 || device->ordinal >= tn_opencl.device_count) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the devices are numbered from 0 to %d", tn_opencl.device_count - 1);
  }
  if (base->settings->target[0] && strcmp(base->settings->target, "opencl") != 0) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "TENON_TARGET is \"%.100s\", but OpenCL has no lesser targets; unset it",
                   base->settings->target);
  }
  device->handle = tn_opencl.devices[device->ordinal];
  base->is_integrated = is_integrated(device->ordinal);
  base->total_bytes = tn_opencl_number(device->handle, CL_DEVICE_GLOBAL_MEM_SIZE);
  base->free_bytes = base->total_bytes; /* 1.2 cannot say */
  TN_TRY(append_property(device->handle, CL_DEVICE_NAME, base->name, sizeof base->name, err));
  TN_TRY(append_property(device->handle, CL_DRIVER_VERSION, base->driver_version, sizeof base->driver_version, err));
  TN_TRY(read_target(device->handle, err, &base->target));
  /* Mesa's software device silently leaves a kernel's loops after 65,535 trips. */
  base->target.forbids_resident_loops = strstr(base->name, "llvmpipe") != NULL;
  TN_TRY(set_up_compiler(device, err));
  return open_queue(device, err);
}

static tn_status open_device(const tn_settings *settings, int ordinal, tn_error *err, tn_device **out_device) {
  *out_device = NULL;
  opencl_device *device = malloc(sizeof *device);
  if (!device) return TN_FAIL_HOST_MEMORY(err);
  *device = (opencl_device){.base = {.ops = &ops, .settings = settings, .backend = TN_BACKEND_OPENCL},
                            .ordinal = ordinal,
                            .argument_lock = PTHREAD_MUTEX_INITIALIZER};
  tn_status status = tn_thread_call(open_hardware, device, err);
  if (status == TN_OK) {
    *out_device = &device->base;
  } else {
    tn_error_prefix(err, "cannot open OpenCL device %d: ", ordinal);
    destroy(&device->base);
  }
  return status;
}

static tn_status start(void *context, tn_error *err) {
  (void)context;
  return tn_opencl_start(err);
}

static tn_status count_devices(const tn_settings *settings, tn_error *err, int *out_count, int *out_gpu_count) {
  (void)settings;
  *out_count = *out_gpu_count = 0;
  TN_TRY(tn_thread_call(start, NULL, err));
  *out_count = tn_opencl.device_count;
  *out_gpu_count = tn_opencl.gpu_count;
  return TN_OK;
}

const tn_driver tn_opencl_driver = {
    .name = "opencl", .count_devices = count_devices, .open_device = open_device, .is_integrated = is_integrated};
