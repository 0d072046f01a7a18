/* Takes a matmul, describes its operands as the templates see them, and offers it to each template in turn. Sizes,
 * strides and offsets reach a kernel at run time, so matmuls that agree in type, layout and tile share one. */
#include "gpu/gemm/gemm.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "gpu/gemm/gemm_template.h"

extern const char tn_embedded_gemm_tiles_cuh[], tn_embedded_gemm_patches_cuh[], tn_embedded_ptx_sm80_cuh[];

static tn_gpu_operand describe_operand(const tn_gemm_problem *problem, const tn_matrix *matrix, int64_t rows) {
  /* If both strides are 1, the choice that makes a single line is the aligned one. */
  bool k_major = matrix->k_stride_elems == 1 && (matrix->row_stride_elems != 1 || problem->k > 1);
  if (problem->ragged == TN_RAGGED_K) k_major = false;
  if (problem->ragged == TN_RAGGED_ROWS && matrix == &problem->a) k_major = true;
  return tn_gpu_describe_operand(matrix, problem->dtype, problem->batch, rows, problem->k, k_major);
}

static tn_gpu_operand describe_a(const tn_gemm_problem *problem) {
  int64_t channels = problem->patches.channels;
  if (channels == 0) return describe_operand(problem, &problem->a, problem->m);
  tn_gpu_operand image =
      tn_gpu_describe_operand(&(tn_matrix){.buffer = problem->a.buffer}, problem->dtype, problem->batch, problem->m,
                              problem->k, !problem->patches.is_transposed);
  image.line_stride_elems = channels;
  image.alignment_bytes = (int)tn_gcd(channels * image.element_bytes, 16);
  return image;
}

/* Where the lines of an operand or of the result end within a vector, matmuls come in thousands of shapes, and every
 * tile is another compile for each way of being unaligned. */
static tn_sharing choose_sharing(const tn_gemm *gemm, tn_sharing least) {
  int64_t grain_elems = tn_gcd(tn_gcd(gemm->a.line_elems, gemm->b.line_elems), gemm->problem->n);
  return grain_elems * gemm->element_bytes % 16 != 0 ? tn_sharing_at_least(least, TN_SHARE_ANY_SHAPE) : least;
}

typedef struct {
  const char *input, *output, *stride, *dilation, *padding, *span;
} axis_names;

static const axis_names y_and_x[] = {{"input_y", "output_y", "stride_y", "dilation_y", "padding_y", "span_y"},
                                     {"input_x", "output_x", "stride_x", "dilation_x", "padding_x", "span_x"}};

static void add_patches(tn_gpu_writer *writer, const tn_patches *patches) {
  int64_t reach = 0;
  for (int d = 0; d < 2; d++) {
    int64_t span = patches->window[d] * patches->dilation[d];
    tn_gpu_add_size(writer, y_and_x[d].input, patches->input[d]);
    tn_gpu_add_size(writer, y_and_x[d].output, patches->output[d]);
    tn_gpu_add_size(writer, y_and_x[d].stride, patches->stride[d]);
    tn_gpu_add_size(writer, y_and_x[d].dilation, patches->dilation[d]);
    tn_gpu_add_size(writer, y_and_x[d].padding, patches->padding[d]);
    tn_gpu_add_size(writer, y_and_x[d].span, span);
    reach = tn_max(reach, patches->output[d] * patches->stride[d] + span + llabs(patches->padding[d]));
  }
  tn_gpu_add_size(writer, "windows", patches->images * patches->output[0] * patches->output[1]);
  tn_gpu_add_size(writer, "channels", patches->channels);
  tn_gpu_add_size(writer, "reach", reach); /* so that tn_index holds every coordinate in the padding too */
  tn_gpu_add_file(writer, "gemm_patches.cuh", tn_embedded_gemm_patches_cuh);
}

static int64_t count_row_tiles(const tn_gemm_problem *problem, int rows) {
  return problem->ragged == TN_RAGGED_ROWS ? problem->m / rows + tn_gemm_groups(problem)
                                           : tn_ceil_div(problem->m, rows);
}

int64_t tn_gemm_count_tiles(const tn_gemm *gemm, int rows, int cols) {
  const tn_gemm_problem *problem = gemm->problem;
  return tn_gemm_batches(problem) * count_row_tiles(problem, rows) * tn_ceil_div(problem->n, cols);
}

void tn_gemm_add_tiles(const tn_gemm *gemm, int rows, int cols, int64_t concurrent) {
  tn_gpu_writer *writer = gemm->writer;
  const tn_gemm_problem *problem = gemm->problem;
  tn_gpu_define(writer, "TN_BF16", problem->dtype == TN_BF16);
  tn_gpu_define(writer, "TN_F16", problem->dtype == TN_F16);
  tn_gpu_define(writer, "TN_F32", problem->dtype == TN_F32);
  tn_gpu_define(writer, "TN_F64", problem->dtype == TN_F64);
  tn_gpu_define(writer, "TN_F8", tn_gemm_is_f8(problem));
  tn_gpu_define(writer, "TN_INT8", tn_dtype_is(problem->dtype, TN_CLASS_INTEGER));
  tn_gpu_define(writer, "TN_PATCHES", tn_gemm_has_patches(gemm));
  tn_gpu_define(writer, "TN_A_COMPUTED", gemm->load_hooks[0] != NULL);
  tn_gpu_define(writer, "TN_B_COMPUTED", gemm->load_hooks[1] != NULL);
  tn_gpu_define(writer, "TN_RAGGED_ROWS", problem->ragged == TN_RAGGED_ROWS);
  tn_gpu_define(writer, "TN_RAGGED_K", problem->ragged == TN_RAGGED_K);
  if (problem->ragged != TN_RAGGED_NONE) tn_gpu_name_buffer(writer, "bounds", problem->bounds);
  tn_gpu_add_size(writer, "m", problem->m);
  tn_gpu_add_size(writer, "n", problem->n);
  tn_gpu_add_size(writer, "k", problem->k);
  tn_gpu_add_size(writer, "batch1", problem->batch[1]);
  tn_gpu_add_size(writer, "batch2", problem->batch[2]);
  tn_gpu_define(writer, "TN_A_K_MAJOR", gemm->a.k_major);
  tn_gpu_define(writer, "TN_B_K_MAJOR", gemm->b.k_major);
  tn_gpu_add_operand(writer, "a", &gemm->a);
  tn_gpu_add_operand(writer, "b", &gemm->b);

  /* Tiles that run together read the least when they cover a square. */
  int64_t row_tiles = count_row_tiles(problem, rows);
  int64_t square_tiles = llround(sqrt((double)concurrent * cols / rows));
  tn_gpu_add_size(writer, "row_tiles", row_tiles);
  tn_gpu_add_size(writer, "col_tiles", tn_ceil_div(problem->n, cols));
  tn_gpu_add_size(writer, "band_tiles", tn_clamp(square_tiles, 1, row_tiles));
  tn_gpu_add_file(writer, "gemm_tiles.cuh", tn_embedded_gemm_tiles_cuh);
  if (tn_gemm_has_patches(gemm)) add_patches(writer, &problem->patches);
}

static const char *ptx_byte_type(tn_dtype dtype) {
  return dtype == TN_I8 ? "s8" : dtype == TN_U8 ? "u8" : dtype == TN_F8E5M2 ? "e5m2" : "e4m3";
}

void tn_gemm_add_ptx(const tn_gemm *gemm) {
  if (gemm->element_bytes == 1) {
    tn_gpu_define_string(gemm->writer, "TN_A_TYPE", ptx_byte_type(gemm->problem->dtype));
    tn_gpu_define_string(gemm->writer, "TN_B_TYPE", ptx_byte_type(gemm->problem->b_dtype));
  }
  tn_gpu_add_file(gemm->writer, "ptx_sm80.cuh", tn_embedded_ptx_sm80_cuh);
}

tn_gpu_code *tn_gpu_write_gemm(tn_gpu_writer *writer, const tn_target *target, const tn_job *job, tn_arena *arena) {
  const tn_gemm_problem *problem = &job->gemm;
  tn_gemm gemm = {.writer = writer,
                  .arena = arena,
                  .target = target,
                  .problem = problem,
                  .load_hooks = job->load_hooks,
                  .buffers = job->kernel->buffers.at,
                  .element_bytes = tn_dtype_bytes(problem->dtype),
                  .a = describe_a(problem),
                  .b = describe_operand(problem, &problem->b, problem->n)};
  gemm.sharing = choose_sharing(&gemm, job->sharing);
  tn_gpu_code *code = tn_gemm_write_amd(&gemm);
  if (tn_has_tensor_cores(target, problem->dtype, problem->dtype != TN_F32 || problem->may_use_tf32)) {
    code = tn_gemm_write_wgmma(&gemm);
    if (!code) code = tn_gemm_write_mma(&gemm);
  }
  return code ? code : tn_gemm_write_portable(&gemm);
}
