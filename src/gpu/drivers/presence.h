/* Whether the system has a card that a back end should reach, judged from files alone. Thread-safe. */
#ifndef TN_GPU_DRIVERS_PRESENCE_H
#define TN_GPU_DRIVERS_PRESENCE_H

#include "device/device.h"

/* NVIDIA's cards count for CUDA, AMD's for HIP, and Intel's discrete ones for OpenCL. Those that a vendor's variable
 * hides, or that a container was not given, do not. `root` stands in front of every path. */
bool tn_gpu_is_present(const char *root, const tn_driver *driver);

#endif
