/* Attention or one of its gradients on a GPU, as one kernel that never stores the scores. */
#ifndef TN_GPU_ATTENTION_ATTENTION_H
#define TN_GPU_ATTENTION_ATTENTION_H

#include "gpu/codegen/writer.h"
#include "kernel/attention.h"

/* The attention must be one that tn_attention_is_supported. `writer` holds its buffers, its hooks and its epilogue.
 * The code lives in `arena`. */
tn_gpu_code *tn_gpu_write_attention(tn_gpu_writer *writer, const tn_target *target, const tn_attention *attention,
                                    tn_arena *arena);

#endif
