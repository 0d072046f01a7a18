/* What a compiled kernel takes of a card, read from its binary: an ELF file with one kernel, NVIDIA's or AMD's. */
#ifndef TN_GPU_DRIVERS_CODE_OBJECT_H
#define TN_GPU_DRIVERS_CODE_OBJECT_H

#include <stdint.h>

#include "base/os/file.h"

typedef struct {
  int64_t registers;    /* of a thread */
  int64_t spills;       /* registers that did not fit (AMD), or the instructions that move them (NVIDIA) */
  int64_t stack_bytes;  /* of a thread: those, and its arrays that are indexed at run time */
  int64_t shared_bytes; /* of a group, besides what its launch asks for */
  int64_t matrix_instructions;
} tn_kernel_resources;

TN_MUST_USE tn_status tn_code_object_read(tn_bytes binary, tn_error *err, tn_kernel_resources *out_resources);

#endif
