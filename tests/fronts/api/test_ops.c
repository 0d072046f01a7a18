/* ops.h against plain loops, on random types, shapes and layouts. An argument multiplies the number of rounds. */
#include <sys/mman.h>
#include <unistd.h>

#include "arrays.h"

static const tn_factor zero = {0}, one = {.real = 1};
static int thoroughness = 1;

/* Elsewhere each round compiles kernels, which takes PoCL a second each. */
#define EACH_ROUND \
  for (int round = 0; round < thoroughness * (is_on("cpu") ? 100 : is_on("opencl") ? 1 : 4); round++, free_arrays(NULL))

static tn_dtype any_float(void) { return (tn_dtype[]){TN_F32, TN_F64, TN_C64, TN_C128}[pick(4)]; }
static int64_t any_extent(void) { return pick(12) == 0 ? 0 : (int64_t[]){1, 2, 3, 8, 17, 40}[pick(6)]; }

static tn_factor any_factor(tn_dtype dtype) {
  return pick(3) ? (tn_factor){.real = pick(4) - 1} : (tn_factor){3, is_complex(dtype) ? -0.5 : 0, NULL};
}

static number scaled(tn_factor factor, number x) {
  return factor.real == 0 && factor.imag == 0 ? 0 : (factor.real + factor.imag * I) * x;
}

static void spoil(array *a) {
  for (int64_t i = 0; i < a->count; i++) store(a->tensor.dtype, a->before, i, NAN);
  publish(a);
}

static double activated(tn_activation activation, double x) {
  if (activation == TN_ACTIVATION_GELU) return x / 2 * (1 + erf(x / sqrt(2)));
  if (activation == TN_ACTIVATION_GELU_TANH) return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  return fmax(x, 0);
}

/* Products. */

typedef struct {
  tn_matmul_args args;
  array *a, *b, *c, *d, *bias, *scales[3];
} product;

static number matrix_at(const array *a, int64_t batch, int64_t row, int64_t col) {
  int flags = a->tensor.flags;
  position at = {batch, row, col};
  number x = get(a, 3, at);
  if (row == col && flags & (TN_TENSOR_UNIT_DIAGONAL | TN_TENSOR_HERMITIAN))
    return flags & TN_TENSOR_HERMITIAN ? creal(x) : 1;
  if (is_stored(&a->tensor, at + 3 - a->tensor.rank)) return x;
  if (flags & TN_TENSOR_HERMITIAN) return conj(matrix_at(a, batch, col, row));
  return flags & TN_TENSOR_SYMMETRIC ? matrix_at(a, batch, col, row) : 0;
}

static number product_at(const void *context, const int64_t *at) {
  const product *p = context;
  number sum = 0;
  for (int64_t k = 0; k < p->a->tensor.shape[p->a->tensor.rank - 1]; k++)
    sum += matrix_at(p->a, at[0], at[1], k) * matrix_at(p->b, at[0], k, at[2]);
  for (int i = 0; i < 2; i++) sum *= p->scales[i] ? get(p->scales[i], 3, at) : 1;
  sum = scaled(p->args.alpha, sum) + scaled(p->args.beta, get(p->c ? p->c : p->d, 3, at));
  if (p->bias) sum += get(p->bias, 3, at);
  if (p->args.activation) sum = activated(p->args.activation, creal(sum));
  return sum * (p->scales[2] ? get(p->scales[2], 3, at) : 1);
}

static const tn_tensor *tensor_of(const array *a) { return a ? &a->tensor : NULL; }

static void describe(product *p) {
  tn_matmul_args *args = &p->args;
  *args = (tn_matmul_args){sizeof *args,
                           &p->a->tensor,
                           &p->b->tensor,
                           &p->d->tensor,
                           args->alpha,
                           args->beta,
                           tensor_of(p->c),
                           tensor_of(p->bias),
                           tensor_of(p->scales[0]),
                           tensor_of(p->scales[1]),
                           tensor_of(p->scales[2]),
                           .activation = args->activation};
}

static void multiply_and_check(product p) {
  describe(&p);
  assert_ok(tn_matmul(&stream, &p.args, &err));
  check(p.d, product_at, &p);
}

static void products_take_any_layout(void **state) {
  (void)state;
  EACH_ROUND {
    tn_dtype dtype = any_float();
    int64_t batch = 1 + pick(2), m = any_extent(), n = any_extent(), k = any_extent();
    product p = {.args = {.alpha = any_factor(dtype), .beta = any_factor(dtype)}};
    p.a = create(dtype, SHAPE(batch, m, k));
    p.b = pick(2) ? create(dtype, SHAPE(k, n)) : create(dtype, SHAPE(batch, k, n));
    p.d = create(dtype, SHAPE(batch, m, n));
    if (pick(4) == 0) p.c = create(dtype, SHAPE(m, n));
    if (pick(4) == 0) p.d->tensor.flags |= pick(2) ? TN_TENSOR_LOWER : TN_TENSOR_UPPER;
    if (p.args.beta.real == 0) spoil(p.d);
    multiply_and_check(p);
  }
}

static int any_triangle(void) { return pick(2) ? TN_TENSOR_LOWER : TN_TENSOR_UPPER; }

/* Spoils what the flags say is not used. */
static array *create_flagged(tn_dtype dtype, int64_t batch, int64_t order, int flags) {
  array *a = create(dtype, SHAPE(batch, order, order));
  a->tensor.flags |= flags;
  for (int64_t flat = 0; flat < batch * order * order; flat++) {
    position at;
    unflatten(&a->tensor, flat, at);
    int64_t i = locate(&a->tensor, 3, at);
    bool is_used = at[1] == at[2] ? !(flags & TN_TENSOR_UNIT_DIAGONAL) : is_stored(&a->tensor, at);
    store(dtype, a->before, i, is_used ? load(dtype, a->before, i) / 4 + 2 * (at[1] == at[2]) : NAN);
  }
  publish(a);
  return a;
}

static void flagged_matrices_multiply_in_place(void **state) {
  (void)state;
  EACH_ROUND {
    tn_dtype dtype = any_float();
    int64_t m = any_extent();
    int form = (int[]){0, TN_TENSOR_UNIT_DIAGONAL, TN_TENSOR_SYMMETRIC, TN_TENSOR_HERMITIAN}[pick(4)];
    product p = {.args = {.alpha = any_factor(dtype), .beta = any_factor(dtype)}};
    p.a = create_flagged(dtype, 1, m, any_triangle() | form);
    p.b = p.d = create(dtype, SHAPE(1, m, any_extent()));
    multiply_and_check(p);
  }
}

static void epilogues_mix_types(void **state) {
  (void)state;
  EACH_ROUND {
    tn_dtype operand = (tn_dtype[]){TN_BF16, TN_I8, TN_F32}[pick(3)];
    int64_t m = any_extent(), n = any_extent(), k = any_extent();
    product p = {.args = {.alpha = {.real = operand == TN_I8 ? 1.0 / 1024 : 1},
                          .beta = any_factor(TN_F32),
                          .activation = pick(4)}};
    p.a = create(operand, SHAPE(m, k));
    p.b = create(operand, SHAPE(k, n));
    p.d = create(pick(2) ? TN_BF16 : TN_F32, SHAPE(1, m, n));
    if (pick(2)) p.bias = pick(2) ? create(TN_BF16, SHAPE(n)) : create(TN_F32, SHAPE(m, 1));
    if (pick(2)) p.scales[0] = create(TN_F32, SHAPE(m, 1));
    if (pick(2)) p.scales[1] = create(TN_F32, SHAPE(n));
    if (pick(2)) p.scales[2] = create(TN_F32, 0, NULL);
    multiply_and_check(p);
  }
}

/* Large enough for several tiles of every template, with edges; and deep enough to be split. */
static void large_products_accumulate(void **state) {
  (void)state;
  static const int64_t sides[][3] = {{296, 392, 72}, {24, 136, 2056}, {1031, 263, 24}};
  for (int i = 0; i < (is_on("opencl") ? 1 : 12) * thoroughness; i++, free_arrays(NULL)) {
    int64_t m = sides[i % 3][0], n = sides[i % 3][1], k = sides[i % 3][2];
    tn_dtype dtype = (tn_dtype[]){TN_F32, TN_BF16, TN_I8, TN_F64}[i % 4];
    product p = {.args = {.alpha = {.real = 2}, .beta = {.real = 3}}};
    p.a = create(dtype, SHAPE(1, m, k));
    p.b = create(dtype, SHAPE(k, n));
    p.d = create(dtype == TN_I8 ? TN_I32 : dtype, SHAPE(1, m, n));
    multiply_and_check(p);
  }
}

static number gemv_at(const void *context, const int64_t *at) {
  const product *p = context;
  number sum = 0;
  for (int64_t k = 0; k < p->b->tensor.shape[0]; k++) sum += get(p->a, 2, (position){at[0], k}) * get(p->b, 1, &k);
  return scaled(p->args.alpha, sum) + scaled(p->args.beta, get(p->d, 1, at));
}

static void vectors_multiply_in_a_group(void **state) {
  (void)state;
  EACH_ROUND {
    tn_dtype dtype = any_float();
    int64_t m = any_extent(), k = any_extent();
    product gemv = {.args = {.alpha = any_factor(dtype), .beta = any_factor(dtype)}}, dot = gemv;
    gemv.a = create(dtype, SHAPE(m, k));
    gemv.b = dot.b = create(dtype, SHAPE(k));
    gemv.d = create(dtype, SHAPE(m));
    dot.a = create(dtype, SHAPE(k));
    dot.d = create(dtype, 0, NULL);
    describe(&gemv);
    describe(&dot);
    const tn_matmul_args *group[] = {&gemv.args, &dot.args, NULL};
    assert_fails(tn_matmul_grouped(&stream, group, 3, &err), TN_INVALID_ARGUMENT, "matmul 2");
    assert_ok(tn_matmul_grouped(&stream, group, 2, &err));
    check(gemv.d, gemv_at, &gemv);
    check(dot.d, gemv_at, &dot);
  }
}

/* Groups that are parts of larger tensors. */

enum { MEMBERS = 4 };
typedef enum { NO_SIDE, SIDE_M, SIDE_N, SIDE_K } ragged_side;

typedef struct {
  product whole; /* each tensor is a stack of matrices, or a stack of one if it has the ragged side */
  ragged_side side;
  int64_t starts[MEMBERS + 1];
  tn_tensor tensors[MEMBERS][5];
  tn_matmul_args members[MEMBERS];
} parts;

static array *create_stack(tn_dtype dtype, bool is_column_major, int64_t count, int64_t rows, int64_t cols) {
  array *a = create(dtype, SHAPE(count * rows * cols));
  a->tensor = (tn_tensor){sizeof a->tensor,
                          a->tensor.data,
                          a->tensor.residence,
                          dtype,
                          0,
                          3,
                          0,
                          {count, rows, cols},
                          {rows * cols, is_column_major ? 1 : cols, is_column_major ? rows : 1}};
  return a;
}

/* `ragged_dim` is 1 or 2, or else 0 for a stack. */
static tn_tensor part_of(const parts *p, const array *a, int ragged_dim, int member) {
  const tn_tensor *whole = &a->tensor;
  tn_tensor t = {sizeof t,
                 whole->data,
                 whole->residence,
                 whole->dtype,
                 0,
                 2,
                 0,
                 {whole->shape[1], whole->shape[2]},
                 {whole->strides[1], whole->strides[2]}};
  t.offset = (ragged_dim ? p->starts[member] : member % whole->shape[0]) * whole->strides[ragged_dim];
  if (ragged_dim) t.shape[ragged_dim - 1] = p->starts[member + 1] - p->starts[member];
  return t;
}

static number part_at(const void *context, const int64_t *at) {
  const parts *p = context;
  const product *w = &p->whole;
  int64_t member = p->side == SIDE_M || p->side == SIDE_N ? 0 : at[0];
  while ((p->side == SIDE_M || p->side == SIDE_N) && at[p->side] >= p->starts[member + 1]) member++;
  int64_t first = p->side == SIDE_K ? p->starts[member] : 0,
          end = p->side == SIDE_K ? p->starts[member + 1] : w->a->tensor.shape[2];
  number sum = 0;
  for (int64_t k = first; k < end; k++) sum += matrix_at(w->a, member, at[1], k) * matrix_at(w->b, member, k, at[2]);
  position own = {member, at[1], at[2]};
  if (w->scales[0]) sum *= get(w->scales[0], 3, own);
  return scaled(w->args.alpha, sum) + scaled(w->args.beta, get(w->d, 3, own)) + (w->bias ? get(w->bias, 3, own) : 0);
}

static void create_parts(parts *p, ragged_side side, tn_dtype dtype, const int64_t *sizes, bool has_epilogue) {
  *p = (parts){.whole.args.alpha = {.real = has_epilogue ? 2 : 1}, .side = side};
  for (int i = 0; i < MEMBERS; i++) p->starts[i + 1] = p->starts[i] + sizes[i];
  int64_t extents[] = {0, 40, 56, 48};
  extents[side] = p->starts[MEMBERS];
  int64_t m = extents[SIDE_M], n = extents[SIDE_N], k = extents[SIDE_K];
  int in_a = side == SIDE_M   ? 1
             : side == SIDE_K ? 2
                              : 0,
      in_b = side == SIDE_K   ? 1
             : side == SIDE_N ? 2
                              : 0,
      in_d = side == SIDE_K ? 0 : (int)side;
  product *w = &p->whole;
  w->a = create_stack(dtype, side >= SIDE_N, in_a ? 1 : MEMBERS, m, k);
  w->b = create_stack(dtype, side == SIDE_N, in_b ? 1 : MEMBERS, k, n);
  w->d = create_stack(dtype, side == SIDE_N, in_d ? 1 : MEMBERS, m, n);
  if (has_epilogue) {
    w->bias = create_stack(TN_F32, false, MEMBERS, side == SIDE_N ? m : 1, side == SIDE_N ? 1 : n);
    w->scales[0] = create_stack(TN_F32, false, 1, side == SIDE_N ? 1 : m, side == SIDE_N ? n : 1);
  }
  for (int i = 0; i < MEMBERS; i++) {
    tn_tensor *t = p->tensors[i];
    t[0] = part_of(p, w->a, in_a, i), t[1] = part_of(p, w->b, in_b, i), t[2] = part_of(p, w->d, in_d, i);
    if (has_epilogue) t[3] = part_of(p, w->bias, 0, i), t[4] = part_of(p, w->scales[0], in_d, i);
    p->members[i] = (tn_matmul_args){sizeof p->members[i],
                                     t,
                                     t + 1,
                                     t + 2,
                                     w->args.alpha,
                                     .bias = has_epilogue ? t + 3 : NULL,
                                     .a_scale = has_epilogue ? t + 4 : NULL};
  }
}

static tn_status multiply_parts(const parts *p) {
  const tn_matmul_args *group[MEMBERS];
  for (int i = 0; i < MEMBERS; i++) group[i] = &p->members[i];
  return tn_matmul_grouped(&stream, group, MEMBERS, &err);
}

static int count_lines(const char *path, const char *text) {
  FILE *file = fopen(path, "r");
  assert_non_null(file);
  int count = 0;
  for (char line[1024]; fgets(line, sizeof line, file);) count += strstr(line, text) != NULL;
  fclose(file);
  return count;
}

static void a_group_of_parts_is_one_launch(void **state) {
  (void)state;
  static const int64_t sizes[][MEMBERS] = {{0, 33, 1, 38}, {19, 17, 36, 0}};
  char path[] = "/tmp/tenon-trace-XXXXXX";
  close(mkstemp(path));
  tn_client *usual = client;
  assert_ok(tn_client_open((tn_option[]){{"backend", backend}, {"trace", path}}, 2, &err, &client));
  stream.client = client;
  int rounds = is_on("opencl") ? 2 : 8;
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < 2; i++, free_arrays(NULL)) {
      static parts p;
      create_parts(&p, (round + 1) % 4, round % 3 ? TN_F32 : TN_BF16, sizes[i], round % 2 == round / 4);
      assert_ok(multiply_parts(&p));
      check(p.whole.d, part_at, &p);
    }
  }
  tn_client_close(client);
  stream.client = client = usual;
  int launches = count_lines(path, "\"kernel\""), compiles = count_lines(path, "\"compile\"");
  unlink(path);
  assert_int_equal(launches, 2 * rounds);
  assert_int_equal(compiles, rounds);
}

static void parts_of_any_size_multiply(void **state) {
  (void)state;
  EACH_ROUND {
    static parts p;
    int64_t sizes[MEMBERS];
    for (int i = 0; i < MEMBERS; i++) sizes[i] = pick(round % 2 ? 2 : 20) + (i == round % MEMBERS);
    create_parts(&p, pick(4), any_float(), sizes, pick(2));
    p.whole.args.beta = any_factor(TN_F32);
    for (int i = 0; i < MEMBERS; i++) p.members[i].beta = p.whole.args.beta;
    if (pick(3) == 0) { /* so they are no longer in order */
      tn_matmul_args first = p.members[0];
      p.members[0] = p.members[2];
      p.members[2] = first;
    }
    p.tensors[1][2].shape[0]++;
    assert_fails(multiply_parts(&p), TN_INVALID_ARGUMENT, "matmul 1");
    p.tensors[1][2].shape[0]--;
    assert_ok(multiply_parts(&p));
    check(p.whole.d, part_at, &p);
  }
}

static void a_member_reads_what_the_one_before_wrote(void **state) {
  (void)state;
  float powers[4] = {1}, two = 2;
  tn_tensor b = {sizeof b, &two, TN_ON_HOST, TN_F32, .rank = 2, .shape = {1, 1}}, t[4];
  tn_matmul_args members[3];
  for (int i = 0; i < 4; i++) t[i] = b, t[i].data = &powers[i];
  for (int i = 0; i < 3; i++) members[i] = (tn_matmul_args){sizeof members[i], &t[i], &b, &t[i + 1], .alpha = one};
  assert_ok(tn_matmul_grouped(&stream, (const tn_matmul_args *[]){members, members + 1, members + 2}, 3, &err));
  assert_true(powers[3] == 8);
}

static number solution_at(const void *context, const int64_t *at) {
  const product *p = context;
  int64_t m = p->b->tensor.shape[1];
  number x[64] = {0};
  for (int64_t step = 0; step < m; step++) {
    int64_t row = p->a->tensor.flags & TN_TENSOR_LOWER ? step : m - 1 - step;
    number rest = scaled(p->args.alpha, get(p->b, 3, (position){at[0], row, at[2]}));
    for (int64_t k = 0; k < m; k++) rest -= matrix_at(p->a, at[0], row, k) * x[k];
    x[row] = rest / matrix_at(p->a, at[0], row, row);
  }
  return x[at[1]];
}

static void triangles_are_solved(void **state) {
  (void)state;
  EACH_ROUND {
    tn_dtype dtype = any_float();
    int64_t batch = 1 + pick(2), m = any_extent(), n = pick(4);
    product p = {.args.alpha = any_factor(dtype)};
    p.a = create_flagged(dtype, batch, m, any_triangle() | pick(2) * TN_TENSOR_UNIT_DIAGONAL);
    p.b = create(dtype, SHAPE(batch, m, n));
    p.d = pick(2) ? p.b : create(dtype, SHAPE(batch, m, n));
    assert_ok(tn_triangular_solve(&stream, &p.a->tensor, &p.args.alpha, &p.b->tensor, &p.d->tensor, &err));
    check(p.d, solution_at, &p);
  }
}

/* Level 1. */

typedef struct {
  const tn_factor *factors;
  array *x, *y;
} combination;

static number combination_at(const void *context, const int64_t *at) {
  const combination *c = context;
  return scaled(c->factors[0], get(c->x, 2, at)) + scaled(c->factors[1], get(c->y, 2, at));
}

static void multiples_are_summed_and_rotated(void **state) {
  (void)state;
  EACH_ROUND {
    tn_dtype dtype = any_float();
    int64_t m = 1 + pick(3), n = any_extent();
    tn_factor h[] = {any_factor(dtype), any_factor(dtype), any_factor(dtype), any_factor(dtype)};
    array *x = pick(2) ? create(TN_I8, SHAPE(n)) : create(dtype, SHAPE(m, n)), *y = create(dtype, SHAPE(m, n));
    assert_ok(tn_axpby(&stream, &h[0], &x->tensor, &h[1], &y->tensor, &err));
    check(y, combination_at, &(combination){h, x, y});
    x = create(dtype, SHAPE(m, n));
    publish(y);
    assert_ok(tn_rotate(&stream, h, &x->tensor, &y->tensor, &err));
    check(x, combination_at, &(combination){h, x, y});
    check(y, combination_at, &(combination){h + 2, x, y});
  }
}

static tn_tensor on_host(tn_dtype dtype, void *data, int64_t length) {
  return (tn_tensor){sizeof(tn_tensor), data,          TN_ON_HOST, dtype, .rank = length >= 0,
                     .shape = {length}, .strides = {1}};
}

static void neighbours_in_one_buffer_are_swapped(void **state) {
  (void)state;
  float values[] = {0, 1, 2, 3, 4, 5, NAN, 7}, swapped[] = {0, 4, 5, NAN, 1, 2, 3, 7};
  tn_tensor x = {sizeof x, NULL, TN_IN_BUFFER, TN_F32, .rank = 1, .offset = 1, .shape = {3}, .strides = {1}};
  assert_ok(tn_buffer_upload(client, 0, TYPE(TN_F32, 8), values, NULL, &err, (tn_buffer **)&x.data));
  tn_tensor y = x;
  y.offset = 4;
  assert_ok(tn_rotate(&stream, (tn_factor[]){zero, one, one, zero}, &x, &y, &err));
  assert_ok(tn_buffer_download(x.data, values, NULL, &err, NULL));
  assert_memory_equal(values, swapped, sizeof values);
  tn_buffer_free(x.data);
}

static void a_beta_in_a_tensor_drops_its_term_where_it_is_zero(void **state) {
  (void)state;
  float x[] = {1, 2}, y[] = {NAN, 10}, betas[] = {0, 3};
  tn_tensor tensors[] = {on_host(TN_F32, x, 2), on_host(TN_F32, y, 2), on_host(TN_F32, betas, 2)};
  assert_ok(tn_axpby(&stream, &one, &tensors[0], &(tn_factor){.tensor = &tensors[2]}, &tensors[1], &err));
  assert_true(y[0] == 1 && y[1] == 32);
}

static double measured(tn_measure_kind kind, tn_tensor x) {
  float size = -2;
  int32_t place = -2;
  tn_tensor result = kind >= TN_MEASURE_LARGEST ? on_host(TN_I32, &place, -1) : on_host(TN_F32, &size, -1);
  assert_ok(tn_measure(&stream, kind, &x, &result, &err));
  return kind >= TN_MEASURE_LARGEST ? place : (double)size;
}

static void measures_survive_extremes(void **state) {
  (void)state;
  float plain[] = {3, -4, 1, 0, -7, 0}, huge[] = {0x3p125F, 0x4p125F}, tiny[] = {0x3p-149F, 0x4p-149F};
  float odd[] = {INFINITY, NAN};
  assert_true(measured(TN_MEASURE_SUM, on_host(TN_C64, plain, 3)) == 15);
  assert_true(measured(TN_MEASURE_LARGEST, on_host(TN_C64, plain, 3)) == 0);
  assert_true(measured(TN_MEASURE_SMALLEST, on_host(TN_F32, plain, 6)) == 3);
  assert_true(measured(TN_MEASURE_LARGEST, on_host(TN_F32, plain, 0)) == -1);
  assert_true(measured(TN_MEASURE_LARGEST, on_host(TN_F32, odd, 2)) == 1);
  assert_true(measured(TN_MEASURE_NORM, on_host(TN_F32, huge, 2)) == 0x5p125);
  assert_true(measured(TN_MEASURE_NORM, on_host(TN_F32, tiny, 2)) == 0x5p-149);
  assert_true(measured(TN_MEASURE_NORM, on_host(TN_F32, odd, 1)) == INFINITY);
  assert_true(isnan(measured(TN_MEASURE_NORM, on_host(TN_F32, odd, 2))));
}

/* Convolutions. Each pass sums the products of two tensors over the same triples of positions. */

typedef struct {
  tn_convolve_args args;
  array *tensors[3], *bias; /* the output, the input and the filter, so that a pass is the number of its own */
  number *sums;             /* laid out as the written tensor is */
} convolution;

static void add_products(convolution *c, const position output) {
  const tn_tensor *input = c->args.input, *filter = c->args.filter;
  int64_t per_group = filter->shape[0] / c->args.groups, taps = element_count(filter) / filter->shape[0];
  for (int64_t tap = 0; tap < taps; tap++) {
    position in = {output[0]}, weight;
    unflatten(filter, output[1] * taps + tap, weight);
    in[1] = output[1] / per_group * filter->shape[1] + weight[1];
    bool is_inside = true;
    for (int dim = 2; dim < input->rank; dim++) {
      in[dim] = output[dim] * c->args.strides[dim - 2] + weight[dim] * c->args.dilations[dim - 2] -
                c->args.padding_before[dim - 2];
      is_inside &= in[dim] >= 0 && in[dim] < input->shape[dim];
    }
    const int64_t *at[] = {output, in, weight};
    int own = c->args.pass, first = (own + 1) % 3, second = (own + 2) % 3, rank = input->rank;
    if (is_inside)
      c->sums[locate(&c->tensors[own]->tensor, rank, at[own])] +=
          get(c->tensors[first], rank, at[first]) * get(c->tensors[second], rank, at[second]);
  }
}

static number convolution_at(const void *context, const int64_t *at) {
  const convolution *c = context;
  const array *own = c->tensors[c->args.pass];
  int rank = own->tensor.rank;
  return scaled(c->args.alpha, c->sums[locate(&own->tensor, rank, at)]) + scaled(c->args.beta, get(own, rank, at)) +
         get(c->bias, rank, at);
}

static void convolutions_have_gradients(void **state) {
  (void)state;
  EACH_ROUND {
    int rank = 3 + pick(3), groups = 1 + pick(3);
    convolution c = {{sizeof c.args, .pass = (round + 1) % 3, .groups = groups, .alpha = {.real = 1 + pick(2)},
                      .beta = any_factor(TN_F32)},
                     .sums = NULL};
    position filter = {groups * (1 + pick(3)), 1 + pick(3)}, input = {1 + pick(2), groups * filter[1]};
    position output = {input[0], filter[0]}, bias = {1, 1, 1, 1, 1};
    for (int dim = 2, i = 0; dim < rank; dim++, i++) {
      c.args.strides[i] = 1 + pick(3);
      c.args.dilations[i] = 1 + pick(2);
      c.args.padding_before[i] = pick(3);
      c.args.padding_after[i] = pick(3);
      filter[dim] = 1 + pick(3);
      input[dim] = 5 + pick(3);
      output[dim] = (input[dim] + c.args.padding_before[i] + c.args.padding_after[i] -
                     (filter[dim] - 1) * c.args.dilations[i] - 1) /
                        c.args.strides[i] +
                    1;
    }
    c.args.output = &(c.tensors[0] = create(TN_F32, rank, output))->tensor;
    c.args.input = &(c.tensors[1] = create(TN_F32, rank, input))->tensor;
    c.args.filter = &(c.tensors[2] = create(TN_F32, rank, filter))->tensor;
    bias[0] = c.tensors[c.args.pass]->tensor.shape[1];
    c.args.bias = &(c.bias = create(TN_F32, rank - 1, bias))->tensor;
    assert_ok(tn_convolve(&stream, &c.args, &err));
    c.sums = calloc((size_t)c.tensors[c.args.pass]->count, sizeof(number));
    for (int64_t flat = 0; c.sums && flat < element_count(c.args.output); flat++) {
      position at = {0};
      unflatten(c.args.output, flat, at);
      add_products(&c, at);
    }
    check(c.tensors[c.args.pass], convolution_at, &c);
    free(c.sums);
  }
}

/* FFTs and random numbers. */

typedef struct {
  array *signal;
  int rank;
} transform;

static number spectrum_at(const void *context, const int64_t *at) {
  const transform *f = context;
  const int64_t *shape = f->signal->tensor.shape;
  number sum = 0;
  for (int64_t i = 0; i < shape[0]; i++) {
    for (int64_t j = 0; (f->rank == 2 || i == at[0]) && j < shape[1]; j++) {
      double turns =
          (double)(j * at[1] % shape[1]) / (double)shape[1] + (double)((f->rank - 1) * i * at[0]) / (double)shape[0];
      sum += get(f->signal, 2, (position){i, j}) * cexp(-2 * M_PI * I * turns);
    }
  }
  return sum;
}

static number signal_at(const void *context, const int64_t *at) { return get(context, 2, at); }

static void transforms_go_there_and_back(void **state) {
  (void)state;
  EACH_ROUND {
    tn_dtype dtype = any_float(), spectral = dtype == TN_F32 || dtype == TN_C64 ? TN_C64 : TN_C128;
    int64_t rows = 1 + pick(4), length = 1 + pick(20);
    transform f = {create(dtype, SHAPE(rows, length)), 1 + pick(2)};
    array *spectrum = is_complex(dtype) && pick(2)
                          ? f.signal
                          : create(spectral, SHAPE(rows, is_complex(dtype) ? length : length / 2 + 1));
    array *back = create(dtype, SHAPE(rows, length));
    assert_ok(tn_fft(&stream, f.rank, false, &f.signal->tensor, &spectrum->tensor, &err));
    assert_ok(tn_fft(&stream, f.rank, true, &spectrum->tensor, &back->tensor, &err));
    check(spectrum, spectrum_at, &f);
    check(back, signal_at, f.signal);
  }
}

static void random_numbers_have_their_moments(void **state) {
  (void)state;
  enum { COUNT = 40000 };
  static number draws[3][COUNT];
  for (int i = 0; i < (is_on("opencl") ? 2 : 6); i++) {
    tn_dtype dtype = (tn_dtype[]){TN_F32, TN_C128, TN_BF16}[i / 2];
    bool is_normal = i % 2;
    for (int call = 0; call < 3; call++) {
      tn_tensor output = on_host(dtype, draws[call], COUNT);
      assert_ok(tn_random(&stream, is_normal, 42, call / 2, &output, &err));
    }
    assert_memory_equal(draws[0], draws[1], COUNT);
    assert_true(memcmp((char *)draws[0], (char *)draws[2], COUNT) != 0);
    double sum = 0, squares = 0;
    for (int j = 0; j < COUNT; j++) {
      number x = load(dtype, (char *)draws[0], j);
      assert_true(is_normal || (creal(x) >= 0 && creal(x) < 1));
      sum += creal(x) / COUNT;
      squares += (is_normal ? creal(x * conj(x)) : creal(x) * creal(x)) / COUNT;
    }
    assert_true(fabs(sum - (is_normal ? 0 : 0.5)) < 0.015 && fabs(squares - (is_normal ? 1 : 1.0 / 3)) < 0.025);
  }
}

/* Memory, threads and mistakes. */

/* Each row ends where a page that may not be touched begins. */
static void nothing_between_rows_is_touched(void **state) {
  (void)state;
  if (!is_on("cpu")) skip();
  enum { ORDER = 37 };
  size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), stride = 2 * page_bytes / sizeof(float);
  char *pages = mmap(NULL, 4 * page_bytes * ORDER, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(pages != MAP_FAILED);
  float *a = (float *)(pages + page_bytes) - ORDER, *d = a + ORDER * stride;
  for (size_t row = 0; row < 2 * ORDER; row++) {
    assert_int_equal(mprotect(pages + (2 * row + 1) * page_bytes, page_bytes, PROT_NONE), 0);
    for (size_t col = 0; col < ORDER; col++) a[row * stride + col] = 1;
  }
  tn_tensor left = {
      sizeof left, a, TN_ON_DEVICE, TN_F32, .rank = 2, .shape = {ORDER, ORDER}, .strides = {(int64_t)stride, 1}};
  tn_tensor sums = left;
  sums.data = d;
  assert_ok(tn_matmul(&stream, &(tn_matmul_args){sizeof(tn_matmul_args), &left, &left, &sums, one, .beta = {.real = 2}},
                      &err));
  assert_ok(tn_axpby(&stream, &one, &left, &one, &sums, &err));
  assert_true(d[0] == ORDER + 3 && d[(ORDER - 1) * (stride + 1)] == ORDER + 3);
  munmap(pages, 4 * page_bytes * ORDER);
}

static void *scale_many(void *context) {
  float *wrong = context, factor = *wrong;
  *wrong = 0;
  for (int i = 0; i < 200; i++) {
    float x[] = {1, 2, 3};
    tn_tensor own = on_host(TN_F32, x, 3);
    tn_status status = tn_axpby(&stream, &(tn_factor){.real = factor}, &own, &zero, &own, NULL);
    *wrong += (float)(status != TN_OK || x[2] != 3 * factor);
  }
  return NULL;
}

static void threads_share_a_program_but_not_its_factors(void **state) {
  (void)state;
  pthread_t threads[3];
  float factors[] = {2, 3, 4};
  for (int i = 0; i < 3; i++) assert_int_equal(pthread_create(&threads[i], NULL, scale_many, &factors[i]), 0);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  assert_true(factors[0] == 0 && factors[1] == 0 && factors[2] == 0);
}

static void more_shapes_than_the_cache_holds_are_right(void **state) {
  (void)state;
  if (!is_on("cpu")) skip();
  static float x[5000];
  for (int64_t length = 1; length <= 5000; length++) {
    tn_tensor ones = on_host(TN_F32, &(float){1}, -1), y = on_host(TN_F32, x, length);
    assert_ok(tn_axpby(&stream, &one, &ones, &one, &y, &err));
  }
  for (int i = 0; i < 5000; i++) assert_true(x[i] == (float)(5000 - i));
}

static void mistakes_are_named(void **state) {
  (void)state;
  float data[16] = {0};
  const tn_tensor good = {sizeof good, data, TN_ON_HOST, TN_F32, .rank = 2, .shape = {2, 3}, .strides = {1, 2}};
  tn_tensor bad;
#define REFUSED(change, words) \
  bad = good, change;          \
  assert_fails(tn_axpby(&stream, &one, &good, &zero, &bad, &err), TN_INVALID_ARGUMENT, words)
  REFUSED(bad.size = 0, "tn_axpby: y: the tn_tensor has a size of 0");
  REFUSED(bad.data = NULL, "null pointer");
  REFUSED(bad.dtype = 99, "not a tn_dtype");
  REFUSED(bad.residence = 3, "not a tn_residence");
  REFUSED(bad.rank = 9, "at most 8 dimensions");
  REFUSED(bad.shape[0] = -1, "none negative");
  REFUSED(bad.strides[1] = 1, "overlap");
  REFUSED(bad.strides[1] = 0, "overlap");
  REFUSED(bad.strides[1] = INT64_MIN, "beyond any memory");
  REFUSED(bad.flags = TN_TENSOR_SYMMETRIC, "one triangle");
  REFUSED(bad.flags = TN_TENSOR_SYMMETRIC | TN_TENSOR_LOWER, "square");
  REFUSED(bad.shape[1] = 4, "expected x to broadcast to the shape [2, 4], found [2, 3]");
  tn_buffer *buffer;
  assert_ok(tn_buffer_allocate(client, 0, TYPE(TN_F32, 5), &err, &buffer));
  REFUSED((bad.residence = TN_IN_BUFFER, bad.data = buffer), "from element 0 to 5, but its buffer holds 5");
  tn_buffer_free(buffer);

  assert_fails(tn_axpby(&stream, &(tn_factor){.imag = 1}, &good, &zero, &good, &err), TN_INVALID_ARGUMENT, "complex");
  assert_fails(tn_matmul(&stream, &(tn_matmul_args){sizeof(tn_matmul_args), &good, &good, &good, .alpha = one}, &err),
               TN_INVALID_ARGUMENT, "as many columns as b has rows, found [2, 3] and [2, 3]");
  assert_fails(tn_triangular_solve(&stream, &good, &one, &good, &good, &err), TN_INVALID_ARGUMENT, "flagged");
  assert_fails(tn_rotate(&stream, (tn_factor[4]){one}, &good, &good, &err), TN_INVALID_ARGUMENT, "another output");
  assert_fails(tn_fft(&stream, 1, false, &good, &good, &err), TN_INVALID_ARGUMENT, "output to be complex");
  assert_fails(tn_measure(&stream, 7, &good, &good, &err), TN_INVALID_ARGUMENT, "kind is 7");
  assert_fails(
      tn_convolve(&stream, &(tn_convolve_args){sizeof(tn_convolve_args), &good, &good, &good, .groups = 1}, &err),
      TN_INVALID_ARGUMENT, "spatial dimensions");
  assert_int_equal(tn_matmul(&stream, NULL, NULL), TN_INVALID_ARGUMENT);
  assert_int_equal(tn_convolve(NULL, NULL, NULL), TN_INVALID_ARGUMENT);
  assert_int_equal(tn_axpby(&stream, NULL, NULL, NULL, NULL, NULL), TN_INVALID_ARGUMENT);
  assert_int_equal(tn_axpby(&stream, &one, &good, NULL, &good, NULL), TN_INVALID_ARGUMENT);
  assert_int_equal(tn_random(&stream, TN_RANDOM_NORMAL, 0, 0, NULL, NULL), TN_INVALID_ARGUMENT);
}

static int run_group(void) {
#define TEST(name) cmocka_unit_test_teardown(name, free_arrays)
  const struct CMUnitTest tests[] = {
      TEST(products_take_any_layout),
      TEST(flagged_matrices_multiply_in_place),
      TEST(epilogues_mix_types),
      TEST(large_products_accumulate),
      TEST(vectors_multiply_in_a_group),
      TEST(a_group_of_parts_is_one_launch),
      TEST(parts_of_any_size_multiply),
      TEST(a_member_reads_what_the_one_before_wrote),
      TEST(triangles_are_solved),
      TEST(multiples_are_summed_and_rotated),
      TEST(neighbours_in_one_buffer_are_swapped),
      TEST(a_beta_in_a_tensor_drops_its_term_where_it_is_zero),
      TEST(measures_survive_extremes),
      TEST(convolutions_have_gradients),
      TEST(transforms_go_there_and_back),
      TEST(random_numbers_have_their_moments),
      TEST(nothing_between_rows_is_touched),
      TEST(threads_share_a_program_but_not_its_factors),
      TEST(more_shapes_than_the_cache_holds_are_right),
      TEST(mistakes_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(int argc, char **argv) {
  if (argc > 1) thoroughness = (int)strtol(argv[1], NULL, 10);
  return run_on_backends();
}
