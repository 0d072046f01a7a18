/* DLPack's ABI, as of its version 1.1, under names of our own. */
#ifndef TN_FRONTS_API_DLPACK_H
#define TN_FRONTS_API_DLPACK_H

#include <stdint.h>

enum { TN_DL_MAJOR = 1, TN_DL_MINOR = 1 };
enum { TN_DL_CPU = 1, TN_DL_CUDA = 2, TN_DL_ROCM = 10 };
enum { TN_DL_READ_ONLY = 1 };

typedef struct {
  void *data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape;
  int64_t *strides_elems; /* or NULL for row-major */
  uint64_t offset_bytes;
} tn_dl_tensor;

typedef struct tn_dl_managed {
  tn_dl_tensor tensor;
  void *context;
  void (*deleter)(struct tn_dl_managed *self);
} tn_dl_managed;

typedef struct tn_dl_versioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct tn_dl_versioned *self);
  uint64_t flags;
  tn_dl_tensor tensor;
} tn_dl_versioned;

#endif
