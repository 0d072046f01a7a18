/* `tenon bench`: times one matmul, which flags describe, or each kernel of a program. */
#include "fronts/cli/bench/bench.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/os/thread.h"
#include "fronts/cli/command.h"
#include "fronts/cli/progress.h"

/* The device idles while progress is shown, so runs go in batches that are long enough to hide that. */
enum { BATCH_NS = 500000000 };

/* `each_ns` is a guess at first, and then what was found. */
static tn_status run_in_batches(tn_bench_runs *runs, void *context, const char *what, int64_t count, tn_error *err,
                                double *each_ns) {
  int64_t spent_ns = 0;
  for (int64_t done = 0; done < count;) {
    tn_progress_show("%s: run %" PRId64 " of %" PRId64, what, done + 1, count);
    int64_t batch = tn_clamp((int64_t)(BATCH_NS / *each_ns), 1, count - done), began_ns = tn_now_ns();
    TN_TRY(runs(context, batch, err));
    spent_ns += tn_max(tn_now_ns() - began_ns, 1);
    done += batch;
    *each_ns = (double)spent_ns / (double)done;
  }
  return TN_OK;
}

tn_status tn_bench_time(const tn_bench *bench, tn_bench_runs *runs, void *context, tn_error *err, double *out_us) {
  double each_ns = BATCH_NS;
  tn_status status = run_in_batches(runs, context, "warming up", bench->cold_count, err, &each_ns);
  if (status == TN_OK) status = run_in_batches(runs, context, "timing", bench->hot_count, err, &each_ns);
  tn_progress_clear();
  *out_us = each_ns / 1e3;
  return status;
}

typedef struct {
  int count;
  char **arguments;
  tn_flags flags;
  tn_bench bench;
  tn_problem problem; /* if no file is named */
} request;

static void parse(tn_arena *arena, void *context) {
  request *r = context;
  r->flags = tn_flags_split(arena, r->count, r->arguments, "--json");
  tn_flags *flags = &r->flags;
  r->bench.device = (int)tn_flags_whole(flags, "--device", 0, INT32_MAX, 0);
  r->bench.cold_count = tn_flags_whole(flags, "--cold_iters|-j", 0, INT32_MAX, 2);
  r->bench.hot_count = tn_flags_whole(flags, "--iters|-i", 1, INT32_MAX, 10);
  r->bench.prints_json = tn_flags_switch(flags, "--json");
  if (flags->files.count > 0) {
    tn_flags_finish(flags,
                    tn_arena_format(arena, "for a program, which \"%.200s\" is taken to be", flags->files.at[0]));
  } else {
    r->problem = tn_problem_take(flags, &r->bench);
    tn_flags_finish(flags, "for a matmul");
  }
}

static tn_status measure(request *r, tn_error *err) {
  TN_TRY(tn_client_open(NULL, 0, err, &r->bench.client));
  if (r->flags.files.count == 0) return tn_bench_gemm(&r->bench, &r->problem, err);
  return tn_bench_program(&r->bench, r->flags.files.at, (int)r->flags.files.count, err);
}

static tn_exit_code bench(int count, char **arguments, tn_error *err) {
  request r = {.count = count, .arguments = arguments};
  tn_arena *arena;
  if (tn_arena_create(err, &arena) != TN_OK) return TN_EXIT_FAILURE;
  tn_exit_code code = TN_EXIT_BAD_USAGE;
  if (tn_arena_run(arena, parse, &r, err) == TN_OK)
    code = measure(&r, err) == TN_OK ? TN_EXIT_SUCCESS : TN_EXIT_FAILURE;
  tn_client_close(r.bench.client);
  tn_arena_destroy(arena);
  return code;
}

const tn_command tn_bench_command = {
    .name = "bench",
    .usage = "[PROGRAM.mlir [INPUT.npy...]] [OPTION...]",
    .summary = "Time a matmul, or each kernel of a StableHLO program.",
    .help =
        "  -i, --iters COUNT       Timed runs. The default is 10.\n"
        "  -j, --cold_iters COUNT  Runs before those. The default is 2.\n"
        "  --device NUMBER         Among those of the back end, which TENON_BACKEND chooses.\n"
        "  --json                  Print JSON instead of text.\n"
        "\n"
        "A program runs on its input files, or on made-up numbers if there are none.\n"
        "\n"
        "With no program, this takes the flags of hipblaslt-bench and rocblas-bench, and prints their CSV columns.\n"
        "Matrices are column-major, and D = activation(alpha * A B + beta * C + bias).\n"
        "\n"
        "  -f, --function NAME     matmul, as in hipblaslt-bench, or rocblas-bench's gemm[[_strided]_batched][_ex].\n"
        "  -m, -n, -k SIZE         Also --sizem, --sizen and --sizek. Each is 128 by default.\n"
        "  --transA, --transB OP   N, T or C. Also --transposeA and --transposeB.\n"
        "  -r, --precision TYPE    f16_r, bf16_r, f32_r, f64_r, f32_c, f64_c, f8_r, bf8_r, i8_r or i32_r.\n"
        "                          --a_type, --b_type, --c_type, --d_type and --bias_type each set one.\n"
        "  --compute_type TYPE     f32_r, f64_r or i32_r, as the operands imply; xf32_r allows tf32.\n"
        "  --alpha, --beta NUMBER  With --alphai and --betai for the imaginary parts.\n"
        "  --lda ... --ldd, --batch_count, --stride_a ... --stride_d, --any_stride, --c_equal_d, --outofplace\n"
        "                          The layout. What is too small is raised, but for strides under --any_stride.\n"
        "  --bias_vector, --activation_type none|relu|gelu, --scaleA s|v, --scaleB s|v, --scaleD\n"
        "                          The epilogue.\n"
        "  --initialization KIND   hpl, rand_int, trig_float or zero.\n"
        "  --rotating MIB          Go round copies of the operands that fill this much, so that caches stay cold.\n"
        "  -v, --verify            Compare with plain loops in f64, and fail if the result is wrong.\n"
        "\n"
        "Any other flag of theirs is refused, with the reason, unless it cannot matter.\n",
    .run = bench,
};
