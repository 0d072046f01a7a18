/* Times a matmul through ops.h, as a user of the library would call it, and prints the vendors' columns. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/os/system.h"
#include "fronts/cli/bench/bench.h"
#include "fronts/cli/json.h"
#include "fronts/cli/progress.h"

enum { MOST_CELLS = 64 };

typedef struct {
  const tn_problem *problem;
  tn_stream stream;
  void *inputs[TN_OPERAND_COUNT], *result; /* on the host */
  tn_tensor (*copies)[TN_OPERAND_COUNT];
  int64_t run_count;
} job;

/* Never 0, which cannot be mapped. */
static int64_t host_bytes(const tn_problem *problem, int operand) {
  return problem->element_counts[operand] * tn_dtype_bytes(problem->operands[operand].dtype) + 1;
}

static tn_status make_operand(job *j, int operand, tn_error *err) {
  const tn_problem *p = j->problem;
  tn_array_type type = {p->operands[operand].dtype, 1, &p->element_counts[operand]};
  bool are_whole = p->filling != TN_FILL_ZEROS && tn_dtype_is(type.dtype, TN_CLASS_INTEGER);
  TN_TRY(tn_elements_map(host_bytes(p, operand), err, &j->inputs[operand]));
  tn_elements_make_up(j->inputs[operand], *type.shape, type.dtype, are_whole ? TN_FILL_WHOLE : p->filling,
                      (uint64_t)operand + 1);
  for (int64_t i = 0; i < p->copy_count; i++) {
    tn_buffer *buffer;
    TN_TRY(tn_buffer_upload(j->stream.client, j->stream.device, &type, j->inputs[operand], NULL, err, &buffer));
    j->copies[i][operand] = p->operands[operand];
    j->copies[i][operand].data = buffer;
  }
  return TN_OK;
}

static const tn_tensor *if_present(const tn_tensor *x) { return x->data ? x : NULL; }

static tn_status run(void *context, int64_t count, tn_error *err) {
  job *j = context;
  for (int64_t i = 0; i < count; i++) {
    const tn_tensor *x = j->copies[j->run_count++ % j->problem->copy_count];
    tn_matmul_args args = {.size = sizeof args,
                           .a = &x[TN_OPERAND_A],
                           .b = &x[TN_OPERAND_B],
                           .c = if_present(&x[TN_OPERAND_C]),
                           .d = &x[TN_OPERAND_D],
                           .alpha = j->problem->alpha,
                           .beta = j->problem->beta,
                           .bias = if_present(&x[TN_OPERAND_BIAS]),
                           .a_scale = if_present(&x[TN_OPERAND_A_SCALE]),
                           .b_scale = if_present(&x[TN_OPERAND_B_SCALE]),
                           .d_scale = if_present(&x[TN_OPERAND_D_SCALE]),
                           .activation = j->problem->activation,
                           .allows_tf32 = j->problem->allows_tf32};
    TN_TRY(tn_matmul(&j->stream, &args, err));
  }
  return tn_device_wait(j->stream.client, j->stream.device, err);
}

/* The first run compiles, so it is never timed. It is the one to verify, since later ones may start from its result. */
static tn_status run_first(job *j, tn_error *err) {
  tn_progress_show("compiling");
  for (int i = 0; i < TN_OPERAND_COUNT; i++) {
    if (j->problem->operands[i].rank > 0) TN_TRY(make_operand(j, i, err));
  }
  TN_TRY(run(j, 1, err));
  if (!j->problem->verifies) return TN_OK;
  TN_TRY(tn_elements_map(host_bytes(j->problem, TN_OPERAND_D), err, &j->result));
  return tn_buffer_download(j->copies[0][TN_OPERAND_D].data, j->result, NULL, err, NULL);
}

/* ---- The report ---- */

static void print_csv(const tn_cell *cells, size_t count) {
  for (size_t i = 0; i < count; i++) printf("%s%c", cells[i].name, i + 1 < count ? ',' : '\n');
  for (size_t i = 0; i < count; i++) {
    if (cells[i].text) {
      printf("%s", cells[i].text);
    } else {
      printf(cells[i].number == round(cells[i].number) ? "%.0f" : "%g", cells[i].number);
    }
    putchar(i + 1 < count ? ',' : '\n');
  }
}

static void print_json(const char *device, const tn_cell *cells, size_t count) {
  tn_json json = {0};
  tn_json_open(&json, NULL, '{');
  tn_json_string(&json, "device", device);
  for (size_t i = 0; i < count; i++) {
    if (cells[i].text) {
      tn_json_string(&json, cells[i].name, cells[i].text);
    } else {
      tn_json_real(&json, cells[i].name, cells[i].number);
    }
  }
  tn_json_close(&json, '}');
}

/* The columns keep the vendors' names, so that scripts find them. Their gigabyte of memory is 2^30 bytes. */
static void report(const tn_bench *bench, const tn_problem *p, const char *device, double us,
                   const tn_verdict *verdict) {
  const tn_tensor *a = &p->operands[TN_OPERAND_A], *d = &p->operands[TN_OPERAND_D];
  double kiloflops = (tn_dtype_is(a->dtype, TN_CLASS_COMPLEX) ? 8e-3 : 2e-3) * (double)a->shape[2] *
                     (double)tn_ints_product((tn_ints){d->shape, d->rank});
  tn_cell cells[MOST_CELLS];
  size_t count = 0;
  for (; count < p->cells.count; count++) cells[count] = p->cells.at[count];
  cells[count++] = (tn_cell){p->is_rocblas ? "rocblas-Gflops" : "hipblaslt-Gflops", .number = kiloflops / us};
  if (!p->is_rocblas)
    cells[count++] = (tn_cell){"hipblaslt-GB/s", .number = ldexp((double)p->size_bytes, -30) / us * 1e6};
  cells[count++] = (tn_cell){"us", .number = us};
  if (p->verifies) {
    cells[count++] = (tn_cell){"CPU-Gflops", .number = kiloflops / verdict->reference_us};
    cells[count++] = (tn_cell){"CPU-us", .number = verdict->reference_us};
    cells[count++] = (tn_cell){p->is_rocblas ? "norm_error_1" : "norm_error", .number = verdict->norm_error};
  }
  if (p->verifies && !p->is_rocblas) {
    cells[count++] = (tn_cell){"atol", isnan(verdict->atol) ? "failed" : NULL, verdict->atol};
    cells[count++] = (tn_cell){"rtol", isnan(verdict->rtol) ? "failed" : NULL, verdict->rtol};
  }
  if (bench->prints_json) {
    print_json(device, cells, count);
  } else {
    fprintf(stderr, "On %s:\n", device);
    print_csv(cells, count);
  }
}

static tn_status measure(const tn_bench *bench, job *j, tn_error *err) {
  tn_device_info device = {.size = sizeof device};
  tn_verdict verdict = {0};
  double us;
  TN_TRY(tn_device_describe(bench->client, bench->device, err, &device));
  TN_TRY(run_first(j, err));
  TN_TRY(tn_bench_time(bench, run, j, err, &us));
  if (j->problem->verifies) TN_TRY(tn_bench_verify(j->problem, j->inputs, j->result, err, &verdict));
  report(bench, j->problem, device.name, us, &verdict);
  if (verdict.wrong_count == 0) return TN_OK;
  return TN_FAIL(err, TN_INTERNAL, "%" PRId64 " elements are wrong: %s; `tenon doctor` checks the device",
                 verdict.wrong_count, verdict.first_wrong);
}

tn_status tn_bench_gemm(const tn_bench *bench, const tn_problem *problem, tn_error *err) {
  job j = {.problem = problem,
           .stream = {.size = sizeof(tn_stream), .client = bench->client, .device = bench->device},
           .copies = calloc((size_t)problem->copy_count, sizeof *j.copies)};
  if (!j.copies) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = measure(bench, &j, err);
  tn_progress_clear();
  for (int operand = 0; operand < TN_OPERAND_COUNT; operand++) {
    for (int64_t i = 0; i < problem->copy_count; i++) tn_buffer_free(j.copies[i][operand].data);
    tn_system_unmap(j.inputs[operand], host_bytes(problem, operand));
  }
  tn_system_unmap(j.result, host_bytes(problem, TN_OPERAND_D));
  free(j.copies);
  return status;
}
