/* The CPU's matmul against a plain loop, on every instruction set that this processor runs, and on a model of AMX.
 *
 * Operands are small integers, so every order of summing is exact and results must be equal. Each buffer ends at an
 * unreadable page, and the gaps between an operand's lines hold NaN. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "cpu/attention/attention.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/gemm_plan.h"

#if TN_ISA_BUILDS_TILES
#include "cpu/tile_model.h"
#else
static int model_dots, model_configurations, model_configured_threads;
static void model_install(void) {}
#endif

static const tn_dtype dtypes[][2] = {{TN_F32, TN_F32}, {TN_F64, TN_F64}, {TN_BF16, TN_BF16}, {TN_F16, TN_F16},
                                     {TN_I8, TN_I8},   {TN_I8, TN_U8},   {TN_U8, TN_I8},     {TN_U8, TN_U8}};

/* The model needs the other instructions that come with AMX. */
static bool is_modelled(void) {
  return TN_ISA_BUILDS_TILES && tn_isa_best() == TN_ISA_AVX512 && tn_isa_has_bf16_dot(TN_ISA_AVX512) &&
         tn_isa_has_byte_dot(TN_ISA_AVX512);
}

static tn_isa last_isa(void) { return is_modelled() ? TN_ISA_AMX : tn_isa_best(); }

static atomic_int claims;
static bool refuses_tiles;

bool __real_tn_isa_claim_tiles(void);
bool __wrap_tn_isa_claim_tiles(void);

/* Each test gets cmocka's handler anew, so this is where the model's is installed. */
bool __wrap_tn_isa_claim_tiles(void) {
  claims++;
  if (refuses_tiles) return false;
  if (is_modelled()) model_install();
  return is_modelled() || __real_tn_isa_claim_tiles();
}

typedef struct {
  char *at, *mapping;
  size_t mapping_bytes;
} fenced;

/* Filled with NaN of every type. */
static fenced fenced_create(int64_t size_bytes) {
  int64_t page_bytes = sysconf(_SC_PAGESIZE), usable_bytes = tn_round_up(size_bytes, page_bytes);
  size_t mapping_bytes = (size_t)(usable_bytes + page_bytes);
  char *mapping = mmap(NULL, mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(mapping != MAP_FAILED);
  assert_int_equal(mprotect(mapping + usable_bytes, (size_t)page_bytes, PROT_NONE), 0);
  memset(mapping, 0xff, (size_t)usable_bytes);
  return (fenced){mapping + usable_bytes - size_bytes, mapping, mapping_bytes};
}

static void fenced_destroy(fenced memory) { munmap(memory.mapping, memory.mapping_bytes); }

static tn_pool *pool_of(int worker_count) {
  tn_error err;
  tn_pool *pool = NULL;
  assert_int_equal(tn_pool_create(worker_count, &err, &pool), TN_OK);
  return pool;
}

static tn_gemm_problem product_of(tn_dtype dtype, int64_t m, int64_t n, int64_t k) {
  tn_dtype sum_dtype = dtype == TN_F64 ? TN_F64 : tn_dtype_is(dtype, TN_CLASS_FLOAT) ? TN_F32 : TN_I32;
  return (tn_gemm_problem){
      .dtype = dtype, .b_dtype = dtype, .sum_dtype = sum_dtype, .batch = {1, 1, 1}, .m = m, .n = n, .k = k};
}

/* `shared_dim` is a batch dimension along which the operand repeats. */
static tn_matrix matrix_of(const tn_gemm_problem *problem, int64_t rows, bool by_rows, int64_t gap, int shared_dim) {
  int64_t line = (by_rows ? problem->k : rows) + gap, size = line * (by_rows ? rows : problem->k);
  tn_matrix matrix = {.offset_elems = gap, .row_stride_elems = by_rows ? line : 1};
  matrix.k_stride_elems = by_rows ? 1 : line;
  for (int dim = TN_MAX_BATCH_DIMS - 1; dim >= 0; dim--) {
    if (dim == shared_dim) continue;
    matrix.batch_strides_elems[dim] = size;
    size *= problem->batch[dim];
  }
  return matrix;
}

static int64_t position(const tn_gemm_problem *problem, const tn_matrix *matrix, int64_t batch, int64_t row,
                        int64_t p) {
  int64_t at = matrix->offset_elems + row * matrix->row_stride_elems + p * matrix->k_stride_elems;
  for (int dim = TN_MAX_BATCH_DIMS - 1; dim >= 0; batch /= problem->batch[dim--]) {
    at += batch % problem->batch[dim] * matrix->batch_strides_elems[dim];
  }
  return at;
}

typedef struct {
  fenced memory;
  int16_t *values; /* dense [batch, rows, k] */
} operand;

/* Bytes take their whole range. */
static int value_of(tn_dtype dtype, int choice) {
  return dtype == TN_U8 ? 17 * choice : dtype == TN_I8 ? 17 * choice - 128 : choice - 8;
}

static operand operand_create(const tn_gemm_problem *problem, tn_dtype dtype, const tn_matrix *matrix, int64_t rows) {
  int64_t batches = tn_gemm_batches(problem), size_bytes = tn_dtype_bytes(problem->dtype);
  operand x = {fenced_create((position(problem, matrix, batches - 1, rows - 1, problem->k - 1) + 1) * size_bytes),
               test_calloc((size_t)(batches * rows * problem->k), sizeof *x.values)};
  uint64_t bits[16];
  for (int i = 0; i < 16; i++)
    bits[i] = size_bytes == 1 ? (uint8_t)value_of(dtype, i) : tn_dtype_encode(dtype, value_of(dtype, i));
  for (int64_t line = 0; line < batches * rows; line++) {
    int64_t at = position(problem, matrix, line / rows, line % rows, 0);
    for (int64_t p = 0; p < problem->k; p++, at += matrix->k_stride_elems) {
      int choice = (int)((uint64_t)(at * at + rows) * 0x9e3779b97f4a7c15U >> 60);
      x.values[line * problem->k + p] = (int16_t)value_of(dtype, choice);
      memcpy(x.memory.at + at * size_bytes, &bits[choice], (size_t)size_bytes);
    }
  }
  return x;
}

/* The image is made as a matrix with a row for each pixel. */
static operand image_create(const tn_gemm_problem *problem) {
  const tn_patches *p = &problem->patches;
  tn_gemm_problem pixels = product_of(problem->dtype, p->images * p->input[0] * p->input[1], 1, p->channels);
  tn_matrix matrix = matrix_of(&pixels, pixels.m, true, 0, -1);
  operand image = operand_create(&pixels, problem->dtype, &matrix, pixels.m);
  int16_t *values = test_calloc((size_t)(problem->m * problem->k), sizeof *values);
  for (int64_t row = 0; row < (p->is_transposed ? problem->k : problem->m); row++) {
    for (int64_t tap = 0; tap < p->window[0] * p->window[1]; tap++) {
      int64_t y =
          row / p->output[1] % p->output[0] * p->stride[0] + tap / p->window[1] * p->dilation[0] - p->padding[0];
      int64_t x = row % p->output[1] * p->stride[1] + tap % p->window[1] * p->dilation[1] - p->padding[1];
      if (y < 0 || y >= p->input[0] || x < 0 || x >= p->input[1]) continue;
      int64_t pixel = (row / p->output[1] / p->output[0] * p->input[0] + y) * p->input[1] + x;
      for (int64_t c = 0, at = tap * p->channels; c < p->channels; c++, at++)
        values[p->is_transposed ? at * problem->k + row : row * problem->k + at] =
            image.values[pixel * p->channels + c];
    }
  }
  test_free(image.values);
  return (operand){image.memory, values};
}

static void operand_destroy(operand x) {
  fenced_destroy(x.memory);
  test_free(x.values);
}

typedef struct {
  const tn_gemm_problem *problem;
  char *result;
  atomic_llong finished;
} collector;

static void collect(void *context, const tn_gemm_block *block, int worker) {
  (void)worker;
  collector *c = context;
  int64_t size_bytes = tn_dtype_bytes(c->problem->sum_dtype);
  for (int64_t i = 0; i < block->rows; i++) {
    int64_t at = (block->batch * c->problem->m + block->first_row + i) * c->problem->n + block->first_col;
    memcpy(c->result + at * size_bytes, (const char *)block->sums + i * block->row_stride_elems * size_bytes,
           (size_t)(block->cols * size_bytes));
  }
  c->finished += block->rows * block->cols;
}

static fenced run(const tn_gemm_problem *problem, tn_isa isa, const void *a, const void *b, tn_pool *pool,
                  bool finishes) {
  int64_t count = tn_gemm_batches(problem) * problem->m * problem->n;
  fenced result = fenced_create(count * tn_dtype_bytes(problem->sum_dtype));
  fenced workspace = fenced_create(tn_gemm_workspace_bytes(problem, finishes, isa, tn_pool_worker_count(pool)));
  collector c = {problem, result.at, 0};
  tn_gemm_run(problem, isa, &(tn_gemm_call){a, b, NULL, finishes ? NULL : result.at, collect, &c, workspace.at}, pool);
  assert_int_equal(c.finished, finishes ? count : 0);
  assert_int_equal(model_configured_threads, 0);
  fenced_destroy(workspace);
  return result;
}

static void check(const tn_gemm_problem *problem, tn_pool *pool) {
  int64_t m = problem->m, n = problem->n, k = problem->k, count = tn_gemm_batches(problem) * m * n;
  operand a =
      problem->patches.channels > 0 ? image_create(problem) : operand_create(problem, problem->dtype, &problem->a, m);
  operand b = operand_create(problem, problem->b_dtype, &problem->b, n);
  int32_t *expected = test_calloc((size_t)count, sizeof(int32_t));
  for (int64_t at = 0; at < count; at++) {
    const int16_t *x = a.values + at / n * k, *y = b.values + (at / n / m * n + at % n) * k;
    int32_t sum = 0;
    for (int64_t p = 0; p < k; p++) sum += x[p] * y[p];
    expected[at] = sum;
  }
  for (tn_isa isa = TN_ISA_BASELINE; isa <= last_isa(); isa++) {
    if (problem->sum_dtype == TN_I32 && !tn_isa_has_byte_dot(isa)) continue;
    if (isa == TN_ISA_AMX && problem->sum_dtype != TN_I32 && problem->dtype != TN_BF16) continue;
    bool is_slow = isa > tn_isa_best() && count * k > 1 << 20; /* so the model takes it only one way */
    for (int finishes = is_slow; finishes < 2; finishes++) {
      fenced result = run(problem, isa, a.memory.at, b.memory.at, pool, finishes);
      for (int64_t at = 0; at < count; at++) {
        double sum = problem->dtype == TN_F64       ? ((double *)result.at)[at]
                     : problem->sum_dtype == TN_I32 ? (double)((int32_t *)result.at)[at]
                                                    : ((float *)result.at)[at];
        if (sum == expected[at]) continue;
        fail_msg("%s %s %dx%dx%d: sum %d is %g, not %d", tn_isa_name(isa), tn_dtypes[problem->dtype].name, (int)m,
                 (int)n, (int)k, (int)at, sum, expected[at]);
      }
      fenced_destroy(result);
    }
  }
  test_free(expected);
  operand_destroy(a);
  operand_destroy(b);
}

/* In each type and each layout of each operand. */
static void check_all(tn_ints batch, int64_t m, int64_t n, int64_t k, int worker_count) {
  tn_pool *pool = pool_of(worker_count);
  for (size_t i = 0; i < TN_COUNT_OF(dtypes); i++) {
    for (int layout = 0; layout < 4; layout++) {
      tn_gemm_problem problem = product_of(dtypes[i][0], m, n, k);
      problem.b_dtype = dtypes[i][1];
      if (problem.sum_dtype == TN_I32 && m * n * k > 1 << 14 && layout != (int)i % 4)
        continue; /* a layout for each sign */
      for (int dim = 0; dim < batch.count; dim++) problem.batch[TN_MAX_BATCH_DIMS - batch.count + dim] = batch.at[dim];
      problem.a = matrix_of(&problem, m, layout & 1, m % 3, 0);
      problem.b = matrix_of(&problem, n, layout & 2, n % 3, 1);
      check(&problem, pool);
    }
  }
  tn_pool_destroy(pool);
}

static void every_tile_and_edge(void **state) {
  (void)state;
  const int64_t widths[] = {1, 3, 8, 16, 18, 31, 47, 64, 69}, depths[] = {1, 2, 17, 32, 47};
  for (int64_t m = 1; m <= 7; m++) {
    for (size_t i = 0; i < TN_COUNT_OF(widths); i++) {
      check_all(TN_NO_INTS, m, widths[i], depths[((size_t)m + i) % TN_COUNT_OF(depths)], 1);
    }
  }
}

static void every_edge_of_the_tile_registers(void **state) {
  (void)state;
  const int64_t heights[] = {2, 16, 17, 32, 33, 57}, widths[] = {15, 16, 17, 32, 50}, depths[] = {145, 192, 160, 150};
  for (size_t i = 0; i < TN_COUNT_OF(heights) * TN_COUNT_OF(widths); i++)
    check_all(TN_NO_INTS, heights[i / TN_COUNT_OF(widths)], widths[i % TN_COUNT_OF(widths)],
              depths[i % TN_COUNT_OF(depths)], 1);
}

static void check_row_major(tn_dtype dtype, int64_t m, int64_t n, int64_t k) {
  tn_pool *pool = pool_of(1);
  tn_gemm_problem problem = product_of(dtype, m, n, k);
  problem.a = matrix_of(&problem, m, true, 0, -1);
  problem.b = matrix_of(&problem, n, false, 0, -1);
  check(&problem, pool);
  tn_pool_destroy(pool);
}

/* Without the permission, the first instruction would kill the process. With it, small signal stacks are refused. */
static void amx_is_claimed_only_for_work_and_used_only_if_granted(void **state) {
  (void)state;
  if (!is_modelled()) skip();
  claims = 0;
  model_dots = 0;
  model_configurations = 0;
  check_row_major(TN_F32, 64, 64, 64);
  check_row_major(TN_BF16, 4, 4, 4);
  assert_int_equal(claims, 0);
  refuses_tiles = true;
  check_row_major(TN_BF16, 64, 64, 64);
  check_row_major(TN_I8, 64, 64, 64);
  refuses_tiles = false;
  assert_true(claims > 0);
  assert_int_equal(model_configurations, 0);
  check_row_major(TN_BF16, 64, 64, 64); /* twice: with and without `finish` */
  assert_int_equal(model_configurations, 2);
  assert_int_equal(model_dots, 2 * 4 * 4 * 2);
}

/* The weights are rounded to bf16, and the largest value is 8. */
static void attention_on_tiles(void **state) {
  (void)state;
  if (last_isa() != TN_ISA_AMX) skip();
  enum { QUERIES = 75, KEYS = 301, HEAD = 21, VALUES = 40 };
  tn_gemm_problem scores = product_of(TN_BF16, QUERIES, KEYS, HEAD), sums = product_of(TN_BF16, QUERIES, VALUES, KEYS);
  tn_attention attention = {.result = TN_ATTENTION_OUTPUT,
                            .dtype = TN_BF16,
                            .batch = {1, 1, 1},
                            .queries = QUERIES,
                            .keys = KEYS,
                            .head_dim = HEAD,
                            .value_dim = VALUES,
                            .q = matrix_of(&scores, QUERIES, true, 1, -1),
                            .k = matrix_of(&scores, KEYS, true, 2, -1),
                            .v = matrix_of(&sums, VALUES, false, 3, -1),
                            .scale = 0.02F,
                            .band_first = -10,
                            .band_last = 240,
                            .key_parts = 1,
                            .summed_batches = 1,
                            .summed_stride = 1};
  attention.k.buffer = 1, attention.v.buffer = 2;
  operand q = operand_create(&scores, TN_BF16, &attention.q, QUERIES),
          k = operand_create(&scores, TN_BF16, &attention.k, KEYS),
          v = operand_create(&sums, TN_BF16, &attention.v, VALUES);
  static float results[2][QUERIES * VALUES];
  tn_pool *pool = pool_of(3);
  model_dots = 0;
  for (int i = 0; i < 2; i++) {
    tn_isa isa = i ? TN_ISA_AMX : TN_ISA_BASELINE;
    fenced workspace = fenced_create(tn_attention_workspace_bytes(&attention, isa, 3));
    collector c = {&sums, (char *)results[i], 0};
    tn_attention_run(
        &attention, isa,
        &(tn_attention_call){(void *[]){q.memory.at, k.memory.at, v.memory.at}, NULL, collect, &c, workspace.at}, pool);
    assert_int_equal(c.finished, QUERIES * VALUES);
    fenced_destroy(workspace);
  }
  for (int at = 0; at < QUERIES * VALUES; at++) assert_true(fabsf(results[1][at] - results[0][at]) <= 8 * 0x1p-9F);
  assert_true((model_dots > 0) == is_modelled() && model_configured_threads == 0);
  tn_pool_destroy(pool);
  operand_destroy(q);
  operand_destroy(k);
  operand_destroy(v);
}

static void several_blocks_each_way(void **state) {
  (void)state;
  check_all(TN_NO_INTS, 601, 35, 40, 1);
  check_all(TN_NO_INTS, 405, 83, 530, 1);
  check_all(TN_NO_INTS, 405, 700, 9, 1);
  check_all(TN_NO_INTS, 37, 70, 1101, 1);
  check_all(TN_NO_INTS, 130, 1100, 9, 1);
  check_all(TN_NO_INTS, 70, 600, 300, 3);
}

static void skinny_products(void **state) {
  (void)state;
  check_all(TN_NO_INTS, 16, 2100, 70, 2);
  check_all(TN_NO_INTS, 1, 500, 300, 4);
  check_all(TN_NO_INTS, 500, 1, 300, 4);
}

static void deep_products_are_cut_in_depth(void **state) {
  (void)state;
  tn_gemm_problem problem = product_of(TN_F32, 9, 21, 9001);
  assert_true(tn_gemm_plan_make(&problem, true, tn_isa_best(), 8).k.parts > 1);
  check_all(TN_NO_INTS, 9, 21, 9001, 8);
  check_all(TN_INTS(2), 5, 7, 20000, 8);
}

static void batches_with_shared_operands(void **state) {
  (void)state;
  check_all(TN_INTS(3, 5, 70), 4, 5, 6, 4);
  check_all(TN_INTS(2, 2, 2), 33, 48, 64, 3);
}

static void check_convolution(tn_patches patches, int64_t n, int worker_count) {
  tn_pool *pool = pool_of(worker_count);
  for (size_t i = 0; i < TN_COUNT_OF(dtypes); i++) {
    tn_gemm_problem problem = product_of(dtypes[i][0], patches.images * patches.output[0] * patches.output[1], n,
                                         patches.window[0] * patches.window[1] * patches.channels);
    problem.b_dtype = dtypes[i][1];
    problem.patches = patches;
    problem.b = matrix_of(&problem, n, n % 2, 0, -1);
    check(&problem, pool);
    if (problem.sum_dtype == TN_I32) continue;
    problem = product_of(dtypes[i][0], problem.k, n, problem.m);
    problem.patches = patches;
    problem.patches.is_transposed = true;
    problem.b = matrix_of(&problem, n, n % 2, 0, -1);
    check(&problem, pool);
  }
  tn_pool_destroy(pool);
}

static void convolutions_in_several_blocks(void **state) {
  (void)state;
  check_convolution((tn_patches){3, 80, {13, 14}, {13, 14}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, false}, 70, 3);
  check_convolution((tn_patches){2, 3, {30, 41}, {15, 21}, {7, 7}, {2, 2}, {1, 1}, {2, 3}, false}, 16, 1);
  check_convolution((tn_patches){1, 1001, {3, 3}, {3, 3}, {3, 3}, {1, 1}, {1, 2}, {1, 2}, false}, 21, 8);
}

static int64_t draw(uint64_t *seed, int64_t low, int64_t high) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return low + (int64_t)(*seed >> 33) % (high - low + 1);
}

/* The output's size is free, so windows overhang each side of the image, or stop short of it. */
static void convolutions_of_any_geometry(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (int trial = 0; trial < 150; trial++) {
    tn_patches patches = {.images = draw(&seed, 1, 3)};
    patches.channels = draw(&seed, 1, trial % 2 ? 5 : 40);
    for (int d = 0; d < 2; d++) {
      patches.input[d] = draw(&seed, 1, 12);
      patches.output[d] = draw(&seed, 1, 7);
      patches.window[d] = draw(&seed, 1, 4);
      patches.stride[d] = draw(&seed, 1, 3);
      patches.dilation[d] = draw(&seed, 1, 2);
      patches.padding[d] = draw(&seed, -2, 4);
    }
    check_convolution(patches, draw(&seed, 1, 20), 1);
  }
}

/* Subnormals, infinities and NaN included. */
static void every_f16_is_widened_exactly(void **state) {
  (void)state;
  enum { COUNT = 1 << 16 };
  static uint16_t all[COUNT];
  for (int i = 0; i < COUNT; i++) all[i] = (uint16_t)i;
  uint16_t one = (uint16_t)tn_dtype_encode(TN_F16, 1);
  tn_gemm_problem problem = product_of(TN_F16, 1, COUNT, 1);
  problem.a = matrix_of(&problem, 1, true, 0, -1);
  problem.b = matrix_of(&problem, COUNT, false, 0, -1);
  tn_pool *pool = pool_of(1);
  for (tn_isa isa = TN_ISA_BASELINE; isa <= tn_isa_best(); isa++) {
    fenced result = run(&problem, isa, &one, all, pool, false);
    for (int i = 0; i < COUNT; i++) {
      double expected = tn_dtype_decode(TN_F16, all[i]), found = ((float *)result.at)[i];
      assert_true(found == expected || (isnan(found) && isnan(expected)));
    }
    fenced_destroy(result);
  }
  tn_pool_destroy(pool);
}

static void workers_are_busy_in_a_modest_workspace(void **state) {
  (void)state;
  const int64_t shapes[][4] = {{1, 2048, 2048, 2048}, {1, 1023, 1025, 1027}, {1, 16, 4096, 2048}, {1, 256, 256, 16384},
                               {1, 128, 3072, 768},   {5000, 16, 16, 16},    {12, 512, 512, 64}};
  for (size_t i = 0; i < TN_COUNT_OF(shapes); i++) {
    tn_gemm_problem problem = product_of(TN_F32, shapes[i][1], shapes[i][2], shapes[i][3]);
    problem.batch[2] = shapes[i][0];
    problem.a = matrix_of(&problem, problem.m, true, 0, -1);
    problem.b = matrix_of(&problem, problem.n, false, 0, -1);
    for (int workers = 2; workers <= 64; workers++) {
      for (tn_isa isa = TN_ISA_BASELINE; isa <= tn_isa_best(); isa++) {
        for (int finishes = 0; finishes < 2; finishes++) {
          tn_gemm_plan plan = tn_gemm_plan_make(&problem, finishes, isa, workers);
          int64_t tasks = tn_gemm_plan_tasks(&plan);
          assert_in_range(100 * tasks / tn_round_up(tasks, workers), 70, 100);
          assert_in_range(plan.workspace_bytes / workers, 1, 3 << 20);
        }
      }
    }
  }
}

static void the_last_tasks_taper(void **state) {
  (void)state;
  tn_gemm_problem problem = product_of(TN_F64, 1024, 1024, 1024);
  problem.a = matrix_of(&problem, problem.m, true, 0, -1);
  problem.b = matrix_of(&problem, problem.n, false, 0, -1);
  tn_gemm_plan plan = tn_gemm_plan_make(&problem, false, tn_isa_best(), 16);
  tn_gemm_range rows = tn_gemm_part(&plan.rows, 0), cols = tn_gemm_part(&plan.cols, 0);
  tn_gemm_plan_piece(&plan, plan.pieces - 1, &rows, &cols);
  assert_int_equal(plan.tapered_tasks, 16);
  assert_in_range(rows.count * cols.count, 1, problem.m * problem.n / 16 / 8);

  problem = product_of(TN_F32, 290, 410, 500);
  assert_true(tn_gemm_plan_make(&problem, true, tn_isa_best(), 5).pieces > 2);
  check_all(TN_NO_INTS, problem.m, problem.n, problem.k, 5);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_tile_and_edge),
      cmocka_unit_test(every_edge_of_the_tile_registers),
      cmocka_unit_test(amx_is_claimed_only_for_work_and_used_only_if_granted),
      cmocka_unit_test(attention_on_tiles),
      cmocka_unit_test(several_blocks_each_way),
      cmocka_unit_test(skinny_products),
      cmocka_unit_test(deep_products_are_cut_in_depth),
      cmocka_unit_test(batches_with_shared_operands),
      cmocka_unit_test(convolutions_in_several_blocks),
      cmocka_unit_test(convolutions_of_any_geometry),
      cmocka_unit_test(every_f16_is_widened_exactly),
      cmocka_unit_test(the_last_tasks_taper),
      cmocka_unit_test(workers_are_busy_in_a_modest_workspace),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
