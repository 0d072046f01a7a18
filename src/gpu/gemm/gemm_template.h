/* What gemm.c and the hosts of its templates share. */
#ifndef TN_GPU_GEMM_GEMM_TEMPLATE_H
#define TN_GPU_GEMM_GEMM_TEMPLATE_H

#include "gpu/codegen/operand.h"
#include "gpu/gemm/gemm.h"

/* A matmul on its way to a kernel. */
typedef struct {
  tn_gpu_writer *writer;
  tn_arena *arena;
  const tn_target *target;
  const tn_gemm_problem *problem;
  const tn_kernel *const *load_hooks; /* of a and b */
  const tn_kernel_buffer *buffers;
  tn_sharing sharing;
  int element_bytes;
  tn_gpu_operand a, b; /* an image's lines are its pixels */
} tn_gemm;

static inline bool tn_gemm_has_patches(const tn_gemm *gemm) { return gemm->problem->patches.channels > 0; }

static inline bool tn_gemm_has_load_hook(const tn_gemm *gemm) { return gemm->load_hooks[0] || gemm->load_hooks[1]; }

/* Whether `a` is the transpose of an image's patches. */
static inline bool tn_gemm_sums_windows(const tn_gemm *gemm) { return gemm->problem->patches.is_transposed; }

/* The tiles of `rows` by `cols` that cover the results of all batches. */
int64_t tn_gemm_count_tiles(const tn_gemm *gemm, int rows, int cols);

/* Adds gpu/gemm/gemm_tiles.cuh, for tiles of which about `concurrent` run at once, then gpu/gemm/gemm_patches.cuh if
 * `a` is an image, and all that they are given. */
void tn_gemm_add_tiles(const tn_gemm *gemm, int rows, int cols, int64_t concurrent);

/* load_hook.c: for each operand that is computed, say b, prints functions of a piece,
 * which is `b_lines` consecutive lines of `elems` elements:
 *
 *     tn_load_b(args, batch, line, element, &inputs)            fills a tn_b_inputs, and waits for no load
 *     tn_compute_b(args, batch, line, element, &inputs, piece)  gives the elements, line by line
 *
 * A piece starts at multiples of its sides. Whatever of it lies outside the operand is zero. With
 * `gives_pairs`, which is for CUDA, its 16-bit elements come two to a tn_u32. Returns whether b's are
 * unpacked that way too, which takes few registers. */
bool tn_gemm_add_load_hooks(const tn_gemm *gemm, int a_lines, int b_lines, int elems, bool gives_pairs);

/* Adds gpu/codegen/ptx_sm80.cuh, for the matmul's types. */
void tn_gemm_add_ptx(const tn_gemm *gemm);

/* The templates, fastest first. Each but the last returns NULL, with nothing written, if it cannot take the matmul. */
tn_gpu_code *tn_gemm_write_wgmma(const tn_gemm *gemm);
tn_gpu_code *tn_gemm_write_mma(const tn_gemm *gemm);
tn_gpu_code *tn_gemm_write_amd(const tn_gemm *gemm);
tn_gpu_code *tn_gemm_write_portable(const tn_gemm *gemm);

#endif
