/* Prints two 16-bit floats of a load hook as one word, whose arithmetic is one instruction for both. For CUDA. */
#ifndef TN_GPU_GEMM_PAIRS_H
#define TN_GPU_GEMM_PAIRS_H

#include "kernel/print/source.h"

typedef struct {
  tn_printer *printer;
  const tn_load_record *loaded; /* says which vectors hold the loads */
  int unpacked_count;           /* of the pairs so far that never were two floats */
} tn_pairer;

/* A tn_u32 with the bits of `low` and `high`. */
const char *tn_format_pair(tn_pairer *pairer, tn_id low, tn_id high);

#endif
