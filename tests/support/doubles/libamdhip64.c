/* What only AMD's runtime has. Our work belongs on the last card, so with two the first stands for the host's own.
 * With DOUBLE_IS_OLD it lacks a function. With DOUBLE_FREES_TWICE, exit gives 1 if its thread has called, and else 0.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "card.h"
#include "fronts/rocblas/hip.h"
#include "gpu/drivers/hip/abi.h"
#include "gpu/drivers/native/api.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

#define DECLARE(result, name, version, parameters) DOUBLE_EXPORT result name parameters;
TN_HIP_TYPES(TN_VENDOR_TYPE)
TN_HIP_FUNCTIONS(DECLARE)
TN_ROCBLAS_HIP_TYPES(TN_VENDOR_TYPE)
TN_ROCBLAS_HIP_FUNCTIONS(DECLARE)
DOUBLE_EXPORT hipError_t hipGetDevicePropertiesR0600(char *properties, int handle);

enum { NO_DEVICE = 100, PEER_ACCESS_UNSUPPORTED = 217 };

#ifdef DOUBLE_FREES_TWICE
static void tear_down(void) { _exit(double_is_current); }
__attribute__((constructor)) static void set_up(void) { atexit(tear_down); }
#endif

const char *hipGetErrorName(hipError_t error) {
  return error == TN_NATIVE_OUT_OF_MEMORY ? "hipErrorOutOfMemory"
         : error == NO_DEVICE             ? "hipErrorNoDevice"
                                          : "hipErrorUnknown";
}

const char *hipGetErrorString(hipError_t error) { return "says the double"; }
hipError_t hipGetLastError(void) { return TN_NATIVE_SUCCESS; }
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) { return PEER_ACCESS_UNSUPPORTED; }

hipError_t hipRuntimeGetVersion(int *version) { return double_answer(version, 70125424); }

hipError_t hipGetDevice(int *handle) {
  *handle = double_card;
  return hipSetDevice(double_card);
}

hipError_t hipSetDevice(int handle) {
  double_card = handle;
  double_is_current = card_double.may_use_every_card || handle == card_double.card_count - 1;
  return TN_NATIVE_SUCCESS;
}

hipError_t hipGetDevicePropertiesR0600(char *properties, int handle) {
  snprintf(properties + tn_hip_6_properties.architecture_offset, 256, "%s",
           card_double.unknown_cards >> handle & 1 ? "gfx9999" : card_double.architecture);
  *(int *)(properties + tn_hip_6_properties.integrated_offset) = (int)(card_double.integrated_cards >> handle & 1);
  return double_answer((int *)(properties + tn_hip_6_properties.unit_count_offset), card_double.unit_count);
}

hipError_t hipMemcpyPeerAsync(void *to, int target, const void *from, int source, size_t size_bytes,
                              hipStream_t stream) {
  return double_copy(to, from, size_bytes);
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t size_bytes, hipMemcpyKind kind, hipStream_t stream) {
  return double_copy(to, from, size_bytes);
}

hipError_t hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t row_bytes,
                            size_t row_count, hipMemcpyKind kind, hipStream_t stream) {
  for (size_t i = 0; i < row_count; i++) memcpy((char *)to + i * to_pitch, (char *)from + i * from_pitch, row_bytes);
  return double_work();
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) {
  *status = ((double_object *)stream)->capturing;
  return double_work();
}

#ifndef DOUBLE_IS_OLD
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                                 unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                                 hipStream_t stream, void **parameters, void **extra) {
  return double_launch(blocks_x * blocks_y * blocks_z, threads_x * threads_y * threads_z, shared_bytes, stream,
                       parameters);
}
#endif

/* NOLINTEND(misc-unused-parameters) */
