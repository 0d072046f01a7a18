/* NVIDIA's compiler. It yields a CUBIN, or PTX if the card is newer than it is. */
#ifndef TN_GPU_DRIVERS_CUDA_NVRTC_H
#define TN_GPU_DRIVERS_CUDA_NVRTC_H

#include "gpu/drivers/rtc.h"

enum { TN_NVRTC_OLDEST_MAJOR = 12, TN_NVRTC_NEWEST_MAJOR = 13 };

/* The newest that is installed and knows cards as old as this one, up to that major version. Failure is
 * TN_UNAVAILABLE. */
TN_MUST_USE tn_status tn_nvrtc_find(const tn_target *card, int newest_major, tn_error *err, tn_rtc **out_rtc);

#endif
