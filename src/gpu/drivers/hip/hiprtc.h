/* Where ROCm is, and its compiler, which yields a code object. */
#ifndef TN_GPU_DRIVERS_HIP_HIPRTC_H
#define TN_GPU_DRIVERS_HIP_HIPRTC_H

#include "gpu/drivers/rtc.h"

/* The libraries that would be loaded, of ROCm 5, 6 or 7. One that is missing has an empty path. */
typedef struct {
  tn_vendor_library runtime; /* libamdhip64 */
  tn_vendor_library hiprtc;  /* the runtime itself, before ROCm 5.3 */
  tn_vendor_library comgr;   /* the compiler proper, behind hiprtc */
} tn_rocm;

/* Searches once for the process. Thread-safe. */
const tn_rocm *tn_rocm_find(void);

/* RCCL, of the runtime's own release if there is one. */
bool tn_rocm_find_rccl(tn_vendor_library *out_library);

/* Failure is TN_UNAVAILABLE. */
TN_MUST_USE tn_status tn_hiprtc_find(tn_error *err, tn_rtc **out_rtc);

#endif
