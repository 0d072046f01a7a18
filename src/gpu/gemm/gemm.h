/* Matmuls on a GPU: picks a template and its parameters from a model of the target. */
#ifndef TN_GPU_GEMM_GEMM_H
#define TN_GPU_GEMM_GEMM_H

#include "gpu/codegen/writer.h"

/* Operands load fastest when their offsets and strides are multiples of 128 bytes, so a padded copy should have such.
 * `writer` holds the matmul's buffers and epilogue. The code lives in `arena`. */
tn_gpu_code *tn_gpu_write_gemm(tn_gpu_writer *writer, const tn_target *target, const tn_job *job, tn_arena *arena);

#endif
