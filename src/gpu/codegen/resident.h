/* A resident loop as one GPU kernel. */
#ifndef TN_GPU_CODEGEN_RESIDENT_H
#define TN_GPU_CODEGEN_RESIDENT_H

#include "gpu/codegen/writer.h"

tn_gpu_code *tn_gpu_write_resident(tn_gpu_writer *writer, const tn_target *target, const tn_job *job, tn_arena *arena);

#endif
