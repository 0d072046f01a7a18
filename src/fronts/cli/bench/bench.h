/* What the files of `tenon bench` share. */
#ifndef TN_FRONTS_CLI_BENCH_BENCH_H
#define TN_FRONTS_CLI_BENCH_BENCH_H

#include "fronts/cli/bench/flags.h"
#include "fronts/cli/elements.h"
#include "tenon/ops.h"

typedef struct {
  tn_client *client;
  int device;
  int64_t cold_count, hot_count; /* of runs before the clock starts, and after */
  bool prints_json;
} tn_bench;

/* ---- bench.c ---- */

/* Starts so many runs of something, and waits for them. */
typedef tn_status tn_bench_runs(void *context, int64_t count, tn_error *err);

/* The mean time of the hot runs, which follow the cold ones. */
TN_MUST_USE tn_status tn_bench_time(const tn_bench *bench, tn_bench_runs *runs, void *context, tn_error *err,
                                    double *out_us);

/* ---- kernels.c ---- */

/* The files are a program, and perhaps its inputs. */
TN_MUST_USE tn_status tn_bench_program(const tn_bench *bench, char *const *paths, int path_count, tn_error *err);

/* ---- problem.c ---- */

typedef enum {
  TN_OPERAND_A,
  TN_OPERAND_B,
  TN_OPERAND_C,
  TN_OPERAND_D,
  TN_OPERAND_BIAS,
  TN_OPERAND_A_SCALE,
  TN_OPERAND_B_SCALE,
  TN_OPERAND_D_SCALE,
  TN_OPERAND_COUNT
} tn_bench_operand;

/* A column of the report. It has a number unless it has text. */
typedef struct {
  const char *name, *text;
  double number;
} tn_cell;

typedef struct {
  /* Each is [batch, rows, columns], with no data. One that is absent, as C is when it is D, has rank 0. */
  tn_tensor operands[TN_OPERAND_COUNT];
  int64_t element_counts[TN_OPERAND_COUNT]; /* with the gaps */
  tn_factor alpha, beta;
  tn_activation activation;
  tn_dtype arithmetic; /* i32, f32 or f64 */
  bool allows_tf32;
  tn_filling filling;
  int64_t size_bytes; /* that one matmul touches */
  int64_t copy_count; /* of the operands, which the runs take in turn so that caches stay cold */
  bool is_rocblas, verifies;
  TN_VEC(tn_cell) cells; /* that describe it */
} tn_problem;

tn_problem tn_problem_take(tn_flags *flags, const tn_bench *bench);

/* ---- gemm.c ---- */

TN_MUST_USE tn_status tn_bench_gemm(const tn_bench *bench, const tn_problem *problem, tn_error *err);

/* ---- reference.c ---- */

typedef struct {
  double reference_us;
  double norm_error; /* of the difference, as a share of the reference's norm */
  double atol, rtol; /* the first powers of ten from 1e-5 to 0.1 at which all elements are close, or else NaN */
  int64_t wrong_count;
  char first_wrong[200];
} tn_verdict;

/* Compares what the device wrote with plain loops in f64. `inputs` are the operands as they were before that. */
TN_MUST_USE tn_status tn_bench_verify(const tn_problem *problem, void *const *inputs, const void *result, tn_error *err,
                                      tn_verdict *out_verdict);

#endif
