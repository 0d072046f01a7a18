/* The flags of hipblaslt-bench and rocblas-bench in; a matmul, and the columns that describe it in that tool, out. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "fronts/cli/bench/bench.h"

/* These choose among ways into the vendor's library, size its scratch memory, or concern other functions. Matmuls
 * never use atomics. */
static const char moot_flags[] =
    "--api_method|--api|--fortran|--workspace|--atomics_allowed|--atomics_not_allowed|--lde|--stride_e|--scale_type|"
    "--activation_arg1|--activation_arg2|--kl|--ku|--incx|--incy|--stride_x|--stride_y|--side|--uplo|--diag";

static const char has_no_solutions[] =
    "Tenon writes its own kernel for each matmul; `tenon tune` searches for a faster one";

static const struct {
  const char *names, *harmless, *reason;
} refusals[] = {
    {"--algo_method", "heuristic|0", has_no_solutions},
    {"--requested_solution", "1", has_no_solutions},
    {"--solution_index", "0|-1", has_no_solutions},
    {"--algo|--splitk|--wgm|--flags|--print_kernel_info|--skip_slow_solution_ratio", "0", has_no_solutions},
    {"--grouped_gemm|--use_user_args", "0", "a group's matmuls launch one by one, so time each alone"},
    {"--gradient|--use_e|--amaxD|--amaxScaleA|--amaxScaleB|--scaleC|--scaleE|--scaleAlpha_vector", "0",
     "only a bias, an activation, and scales of A, B and D can be added"},
    {"--bias_source", "d", "a bias is only ever added to D"},
    {"--compute_input_typeA|--compute_input_typeB|--composite_compute_type", "",
     "operands are not narrowed on the way in; give them the narrow type"},
    {"--swizzleA|--swizzleB", "0", "matrices are plain and column-major"},
    {"--HMM", "0", "operands are in the device's own memory"},
    {"--use_gpu_timer", "0", "the host's clock times the runs, which are enqueued back to back"},
    {"--flush", "0", "Tenon cannot flush the instruction cache"},
    {"--parallel_devices", "0|1", "start one `tenon bench --device N` for each"},
    {"--yaml|--data|--function_filter|--name_filter", "", "files of problems are not read; give one problem as flags"},
};

/* The vendors have no xf32 elements: it is a way to compute. */
enum { XF32 = TN_DTYPE_COUNT };

static const char *const types[] = {
    [TN_I8] = "i8_r|i8",   [TN_I32] = "i32_r|i",           [TN_F8E4M3FN] = "f8_r", [TN_F8E4M3FNUZ] = "f8_fnuz_r",
    [TN_F8E5M2] = "bf8_r", [TN_F8E5M2FNUZ] = "bf8_fnuz_r", [TN_BF16] = "bf16_r",   [TN_F16] = "f16_r|h",
    [TN_F32] = "f32_r|s",  [TN_F64] = "f64_r|d",           [TN_C64] = "f32_c|c",   [TN_C128] = "f64_c|z",
    [XF32] = "xf32_r|x"};

static const char *const functions[] = {
    "matmul", "gemm", "gemm_batched", "gemm_strided_batched", "gemm_ex", "gemm_batched_ex", "gemm_strided_batched_ex"};

/* By function. */
static const char *const columns[] = {
    ("transA transB grouped_gemm batch_count m n k alpha lda stride_a beta ldb stride_b ldc stride_c ldd stride_d "
     "a_type b_type c_type d_type compute_type scaleA scaleB scaleC scaleD amaxD activation_type bias_vector "
     "bias_type rotating_buffer"),
    "transA transB M N K alpha lda beta ldb ldc cold_iters hot_iters",
    "transA transB M N K alpha lda beta ldb ldc batch_count cold_iters hot_iters",
    "transA transB M N K alpha lda stride_a beta ldb stride_b ldc stride_c batch_count cold_iters hot_iters",
    "transA transB M N K alpha lda beta ldb ldc ldd batch_count cold_iters hot_iters",
    "transA transB M N K alpha lda beta ldb ldc ldd batch_count cold_iters hot_iters",
    ("transA transB M N K alpha lda stride_a beta ldb stride_b ldc stride_c ldd stride_d batch_count cold_iters "
     "hot_iters")};

enum { ROCBLAS_SIDE = 128, MOST_SIDE = INT32_MAX };

typedef struct {
  tn_flags *flags;
  tn_arena *arena;
  tn_problem problem;
  int64_t batch_count;
  tn_dtype precision;
  bool keeps_strides;
  TN_VEC(tn_cell) facts; /* each is a column in one tool or the other */
} reader;

static void note(reader *r, const char *name, double number) {
  TN_PUSH(r->arena, r->facts, (tn_cell){name, NULL, number});
}

static void note_choice(reader *r, const char *name, const char *spellings) {
  TN_PUSH(r->arena, r->facts,
          (tn_cell){name, tn_arena_format(r->arena, "%.*s", (int)strcspn(spellings, "|"), spellings), 0});
}

/* These take a flag, and note it as the column of its name. */
static int64_t take_whole(reader *r, const char *name, int64_t least, int64_t most, int64_t otherwise) {
  int64_t number = tn_max(tn_flags_whole(r->flags, tn_arena_format(r->arena, "--%s", name), 0, most, otherwise), least);
  note(r, name, (double)number);
  return number;
}

static tn_dtype take_type(reader *r, const char *name, tn_dtype otherwise) {
  int type = tn_flags_choice(r->flags, tn_arena_format(r->arena, "--%s", name), types, XF32, otherwise);
  note_choice(r, name, types[type]);
  return (tn_dtype)type;
}

static int64_t take_side(reader *r, char letter) {
  int64_t side =
      tn_flags_whole(r->flags, tn_arena_format(r->arena, "--size%c|-%c", letter, letter), 0, MOST_SIDE, ROCBLAS_SIDE);
  note(r, tn_arena_format(r->arena, "%c", r->problem.is_rocblas ? toupper(letter) : letter), (double)side);
  return side;
}

static tn_factor take_factor(reader *r, const char *name, double otherwise) {
  tn_factor factor = {.real = tn_flags_real(r->flags, tn_arena_format(r->arena, "--%s", name), otherwise)};
  factor.imag = tn_flags_real(r->flags, tn_arena_format(r->arena, "--%si", name), 0);
  if (factor.imag == 0) {
    note(r, name, factor.real);
  } else {
    note_choice(r, name, tn_arena_format(r->arena, "(%g: %g)", factor.real, factor.imag));
  }
  return factor;
}

/* ---- Operands ---- */

static void take_matrix(reader *r, tn_bench_operand operand, int64_t rows, int64_t cols) {
  static const char *const operations[] = {"N", "T", "C"};
  char letter = (char)('a' + operand), capital = (char)toupper(letter);
  int operation = 0;
  if (operand <= TN_OPERAND_B) {
    const char *names = tn_arena_format(r->arena, "--trans%c|--transpose%c", capital, capital);
    operation = TN_FLAGS_CHOICE(r->flags, names, operations, 0);
    note_choice(r, tn_arena_format(r->arena, "trans%c", capital), operations[operation]);
  }
  int64_t side = r->problem.is_rocblas ? ROCBLAS_SIDE : 0;
  int64_t ld = take_whole(r, tn_arena_format(r->arena, "ld%c", letter), operation ? cols : rows, MOST_SIDE, side);
  int64_t span = ld * (operation ? rows : cols);
  int64_t stride = take_whole(r, tn_arena_format(r->arena, "stride_%c", letter), r->keeps_strides ? 0 : span,
                              TN_MAX_ELEMENTS, tn_max(span, side * side));
  tn_dtype dtype = take_type(r, tn_arena_format(r->arena, "%c_type", letter), r->precision);
  if ((double)stride * (double)r->batch_count + (double)span > (double)TN_MAX_ELEMENTS)
    tn_arena_fail(r->arena, TN_INVALID_ARGUMENT, "%c would have more than 2^56 elements", capital);
  r->problem.element_counts[operand] = stride * (r->batch_count - 1) + span;
  r->problem.operands[operand] =
      (tn_tensor){.size = sizeof(tn_tensor),
                  .dtype = dtype,
                  .flags = operation == 2 && tn_dtype_is(dtype, TN_CLASS_COMPLEX) ? TN_TENSOR_CONJUGATED : 0,
                  .rank = 3,
                  .shape = {r->batch_count, rows, cols},
                  .strides = {stride, operation ? ld : 1, operation ? 1 : ld}};
}

static void add_vector(reader *r, tn_bench_operand operand, tn_dtype dtype, int64_t rows, int64_t cols) {
  r->problem.element_counts[operand] = rows * cols;
  r->problem.operands[operand] =
      (tn_tensor){.size = sizeof(tn_tensor), .dtype = dtype, .rank = 3, .shape = {1, rows, cols}, .strides = {0, 1, 1}};
}

static void take_scale(reader *r, tn_bench_operand operand, const char *flag, int64_t rows, int64_t cols) {
  static const char *const kinds[] = {"none|0", "s|1", "v|2"};
  const tn_flag *given = tn_flags_take(r->flags, flag);
  int kind = given && !given->value ? 1 : TN_FLAGS_CHOICE(r->flags, flag, kinds, 0);
  note(r, flag + strlen("--"), kind);
  if (kind > 0) add_vector(r, operand, TN_F32, kind == 2 ? rows : 1, kind == 2 ? cols : 1);
}

static void take_epilogue(reader *r, int64_t m, int64_t n) {
  static const char *const activations[] = {
      [TN_ACTIVATION_NONE] = "none", [TN_ACTIVATION_RELU] = "relu", [TN_ACTIVATION_GELU_TANH] = "gelu"};
  r->problem.activation =
      (tn_activation)TN_FLAGS_CHOICE(r->flags, "--activation_type", activations, TN_ACTIVATION_NONE);
  note_choice(r, "activation_type", activations[r->problem.activation]);
  const tn_flag *given = tn_flags_take(r->flags, "--bias_type");
  bool is_default = !given || (given->value && strcmp(given->value, "default") == 0);
  tn_dtype bias_type = r->problem.operands[TN_OPERAND_D].dtype;
  if (!is_default) bias_type = (tn_dtype)tn_flags_choice(r->flags, "--bias_type", types, XF32, 0);
  bool has_bias = tn_flags_switch(r->flags, "--bias_vector");
  if (has_bias) add_vector(r, TN_OPERAND_BIAS, bias_type, m, 1);
  note(r, "bias_vector", has_bias);
  note_choice(r, "bias_type", types[bias_type]);
  take_scale(r, TN_OPERAND_A_SCALE, "--scaleA", m, 1);
  take_scale(r, TN_OPERAND_B_SCALE, "--scaleB", 1, n);
  take_scale(r, TN_OPERAND_D_SCALE, "--scaleD", 1, 1);
}

/* rocBLAS overwrites C unless it is told not to, and hipBLASLt only if it is told to. */
static void take_placement(reader *r) {
  tn_problem *p = &r->problem;
  bool is_apart = tn_flags_switch(r->flags, "--outofplace") || !p->is_rocblas;
  if (!tn_flags_switch(r->flags, "--c_equal_d") && is_apart) return;
  if (p->operands[TN_OPERAND_C].dtype != p->operands[TN_OPERAND_D].dtype)
    tn_arena_fail(r->arena, TN_INVALID_ARGUMENT, "D overwrites C, so --c_type and --d_type must agree");
  p->operands[TN_OPERAND_D] = p->operands[TN_OPERAND_C];
  p->element_counts[TN_OPERAND_D] = p->element_counts[TN_OPERAND_C];
  p->operands[TN_OPERAND_C].rank = 0;
  p->element_counts[TN_OPERAND_C] = 0;
  note(r, "ldd", (double)p->operands[TN_OPERAND_D].strides[2]);
  note(r, "stride_d", (double)p->operands[TN_OPERAND_D].strides[0]);
}

/* The operands decide the arithmetic, as ops.h says, so the flag can only agree. Half precision is widened. */
static void take_arithmetic(reader *r) {
  tn_problem *p = &r->problem;
  bool is_whole = p->alpha.real == round(p->alpha.real) && p->beta.real == round(p->beta.real) &&
                  p->activation != TN_ACTIVATION_GELU_TANH;
  bool is_wide = false;
  for (const tn_tensor *x = p->operands; x != p->operands + TN_OPERAND_COUNT; x++) {
    is_whole &= x->rank == 0 || tn_dtype_is(x->dtype, TN_CLASS_INTEGER);
    is_wide |= x->rank > 0 && tn_dtype_part(x->dtype) == TN_F64;
  }
  p->arithmetic = is_whole ? TN_I32 : is_wide ? TN_F64 : TN_F32;
  int asked = TN_FLAGS_CHOICE(r->flags, "--compute_type", types, p->arithmetic);
  note_choice(r, "compute_type", types[asked]);
  p->allows_tf32 = tn_flags_whole(r->flags, "--math_mode", 0, 1, 0) == 1 || asked == XF32;
  if (p->arithmetic == (asked == XF32 || asked == TN_F16 ? TN_F32 : tn_dtype_part((tn_dtype)asked))) return;
  tn_arena_fail(r->arena, TN_UNIMPLEMENTED,
                "--compute_type cannot be honoured: these operands and factors are computed in %s_r",
                tn_dtypes[p->arithmetic].name);
}

static void take_copies(reader *r, const tn_bench *bench) {
  tn_problem *p = &r->problem;
  for (int i = 0; i < TN_OPERAND_COUNT; i++) {
    bool is_touched = i != TN_OPERAND_C || p->beta.real != 0 || p->beta.imag != 0;
    if (is_touched) p->size_bytes += p->element_counts[i] * tn_dtype_bytes(p->operands[i].dtype);
  }
  int64_t mebibytes = tn_flags_whole(r->flags, "--rotating", 0, INT32_MAX, 0);
  int64_t size_bytes = tn_max(mebibytes << 20, tn_flags_whole(r->flags, "--flush_memory_size", 0, TN_MAX_ELEMENTS, 0));
  int64_t count = tn_max(tn_ceil_div(size_bytes, tn_max(p->size_bytes, 1)),
                         tn_flags_whole(r->flags, "--flush_batch_count", 0, INT32_MAX, 1));
  p->copy_count = tn_clamp(count, 1, bench->cold_count + bench->hot_count);
  note(r, "rotating_buffer", (double)mebibytes);
}

/* ---- The whole problem ---- */

/* A later note overrides an earlier one. A column with none is for something that we refuse, and is 0. */
static void add_columns(reader *r, const char *names) {
  for (size_t length; *names; names += length + (names[length] == ' ')) {
    length = strcspn(names, " ");
    tn_cell cell = {.name = tn_arena_format(r->arena, "%.*s", (int)length, names)};
    for (uint32_t i = 0; i < r->facts.count; i++) {
      if (strcmp(r->facts.at[i].name, cell.name) == 0) cell = r->facts.at[i];
    }
    TN_PUSH(r->arena, r->problem.cells, cell);
  }
}

tn_problem tn_problem_take(tn_flags *flags, const tn_bench *bench) {
  static const char *const fillings[] = {[TN_FILL_FRACTIONS] = "hpl",
                                         [TN_FILL_WHOLE] = "rand_int",
                                         [TN_FILL_SINES] = "trig_float",
                                         [TN_FILL_ZEROS] = "zero"};
  for (size_t i = 0; i < TN_COUNT_OF(refusals); i++)
    tn_flags_refuse(flags, refusals[i].names, refusals[i].harmless, refusals[i].reason);
  tn_flags_take(flags, moot_flags);
  int function = TN_FLAGS_CHOICE(flags, "--function|-f", functions, 0);
  reader r = {.flags = flags, .arena = flags->arena, .problem.is_rocblas = function > 0};
  tn_problem *p = &r.problem;
  if (p->is_rocblas) {
    tn_flags_refuse(flags, "--bias_vector|--activation_type|--scaleA|--scaleB|--scaleD", "",
                    "only the function matmul has an epilogue");
    if (!strstr(functions[function], "batched"))
      tn_flags_refuse(flags, "--batch_count", "1", "that function has no batch");
  }
  r.precision = (tn_dtype)tn_flags_choice(flags, "--precision|-r", types, XF32, p->is_rocblas ? TN_F32 : TN_F16);
  r.keeps_strides = tn_flags_switch(flags, "--any_stride");
  r.batch_count = tn_flags_whole(flags, "--batch_count", 1, MOST_SIDE, 1);
  int64_t m = take_side(&r, 'm'), n = take_side(&r, 'n'), k = take_side(&r, 'k');
  take_matrix(&r, TN_OPERAND_A, m, k);
  take_matrix(&r, TN_OPERAND_B, k, n);
  take_matrix(&r, TN_OPERAND_C, m, n);
  take_matrix(&r, TN_OPERAND_D, m, n);
  take_placement(&r);
  p->alpha = take_factor(&r, "alpha", 1);
  p->beta = take_factor(&r, "beta", 0);
  take_epilogue(&r, m, n);
  take_arithmetic(&r);
  take_copies(&r, bench);
  p->filling = (tn_filling)TN_FLAGS_CHOICE(flags, "--initialization|--init", fillings, TN_FILL_FRACTIONS);
  p->verifies = tn_flags_switch(flags, "--verify|-v");
  p->verifies |= tn_flags_switch(flags, "--test|-t");

  note_choice(&r, "function", functions[function]);
  note(&r, "batch_count", (double)r.batch_count);
  note(&r, "cold_iters", (double)bench->cold_count);
  note(&r, "hot_iters", (double)bench->hot_count);
  if (tn_flags_switch(flags, "--log_function_name")) add_columns(&r, "function");
  if (tn_flags_switch(flags, "--log_datatype") && p->is_rocblas)
    add_columns(&r, "a_type b_type c_type d_type compute_type");
  add_columns(&r, columns[function]);
  return *p;
}
