/* Packs a convolution's operand `a` straight from its image. */
#ifndef TN_CPU_GEMM_GEMM_IMAGE_H
#define TN_CPU_GEMM_GEMM_IMAGE_H

#include "cpu/gemm/gemm_plan.h"

/* Does for `rows` and `k` of the patches what the plan's `pack_a` does for a matrix, but may write up to a vector
 * past the end of each row. `out_words` is followed by the plan's strip. */
void tn_gemm_pack_image(const tn_gemm_plan *plan, const tn_patches *patches, const void *image, tn_gemm_range rows,
                        tn_gemm_range k, char *out_words);

#endif
