#include "kernel/ir/index.h"

#include <stdlib.h>

#include "base/numbers.h"

/* A sum under construction. Its terms are atoms by ascending id, with no factor of 0. */
typedef struct {
  TN_VEC(tn_term) terms;
  int64_t constant;
} linear;

static int64_t multiply_add(tn_kernel *kernel, int64_t a, int64_t b, int64_t c) {
  int64_t result;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result) || result > INT64_MAX / 2 ||
      result < INT64_MIN / 2) {
    tn_arena_fail(kernel->arena, TN_INVALID_ARGUMENT, "%s: an index does not fit in 62 bits", kernel->name);
  }
  return result;
}

int tn_index_term_count(const tn_kernel *kernel, tn_id index) {
  const tn_expr *expr = tn_expr_at(kernel, index);
  return expr->op == TN_EXPR_AFFINE ? expr->term_count : 1;
}

tn_term tn_index_term(const tn_kernel *kernel, tn_id index, int i) {
  const tn_expr *expr = tn_expr_at(kernel, index);
  return expr->op == TN_EXPR_AFFINE ? expr->terms[i] : (tn_term){1, index};
}

int64_t tn_index_offset(const tn_kernel *kernel, tn_id index) {
  const tn_expr *expr = tn_expr_at(kernel, index);
  return expr->op == TN_EXPR_AFFINE ? expr->number : 0;
}

bool tn_index_stride(const tn_kernel *kernel, tn_id index, uint32_t axis, int64_t *out_stride) {
  *out_stride = 0;
  for (int i = 0; i < tn_index_term_count(kernel, index); i++) {
    tn_term term = tn_index_term(kernel, index, i);
    const tn_expr *atom = tn_expr_at(kernel, term.index);
    if (!(atom->axes >> axis & 1)) continue;
    if (atom->op != TN_EXPR_AXIS) return false;
    *out_stride = term.factor;
  }
  return true;
}

int64_t tn_index_granularity(const tn_kernel *kernel, tn_id index) {
  int64_t granularity = 0;
  for (int i = 0; i < tn_index_term_count(kernel, index); i++) {
    granularity = tn_gcd(granularity, tn_index_term(kernel, index, i).factor);
  }
  return granularity;
}

static void add_atom(tn_kernel *kernel, linear *sum, int64_t factor, tn_id atom) {
  uint32_t place = 0;
  while (place < sum->terms.count && sum->terms.at[place].index < atom) place++;
  if (place == sum->terms.count || sum->terms.at[place].index != atom) {
    TN_PUSH(kernel->arena, sum->terms, {0});
    for (uint32_t i = sum->terms.count - 1; i > place; i--) sum->terms.at[i] = sum->terms.at[i - 1];
    sum->terms.at[place] = (tn_term){0, atom};
  }
  sum->terms.at[place].factor = multiply_add(kernel, 1, factor, sum->terms.at[place].factor);
  if (sum->terms.at[place].factor != 0) return;
  sum->terms.count--;
  for (uint32_t i = place; i < sum->terms.count; i++) sum->terms.at[i] = sum->terms.at[i + 1];
}

static void add_index(tn_kernel *kernel, linear *sum, int64_t factor, tn_id index) {
  sum->constant = multiply_add(kernel, factor, tn_index_offset(kernel, index), sum->constant);
  for (int i = 0; i < tn_index_term_count(kernel, index); i++) {
    tn_term term = tn_index_term(kernel, index, i);
    add_atom(kernel, sum, multiply_add(kernel, factor, term.factor, 0), term.index);
  }
}

/* Whether every term of factor * index is a term of `sum`. */
static bool contains(tn_kernel *kernel, const linear *sum, int64_t factor, tn_id index) {
  int found = 0, count = tn_index_term_count(kernel, index);
  for (int i = 0; i < count; i++) {
    tn_term term = tn_index_term(kernel, index, i);
    for (uint32_t j = 0; j < sum->terms.count; j++) {
      tn_term own = sum->terms.at[j];
      found += own.index == term.index && own.factor % factor == 0 && own.factor / factor == term.factor;
    }
  }
  return count > 0 && found == count;
}

/* Joins the digit `low`, a multiple of x % m, to the digit above it:
 *     x % m + m * (x / m) = x       and       x % m + m * (x / m % n) = x % (m * n). */
static bool join_digits(tn_kernel *kernel, linear *sum, tn_term low) {
  const tn_expr *residue = tn_expr_at(kernel, low.index);
  tn_id x = residue->operands[0], quotient = TN_NO_ID;
  int64_t m = residue->number, high_factor;
  if (__builtin_mul_overflow(low.factor, m, &high_factor)) return false;
  for (uint32_t i = 0; i < sum->terms.count; i++) {
    tn_term high = sum->terms.at[i];
    if (high.factor % high_factor != 0) continue;
    if (quotient == TN_NO_ID) quotient = tn_index_quotient(kernel, x, m);
    const tn_expr *digit = tn_expr_at(kernel, high.index);
    tn_id upper = quotient, joined = x;
    if (!contains(kernel, sum, high_factor, quotient)) {
      if (digit->op != TN_EXPR_RESIDUE || high.factor != high_factor) continue;
      upper = tn_index_residue(kernel, quotient, digit->number);
      if (upper != high.index) continue;
      joined = tn_index_residue(kernel, x, multiply_add(kernel, m, digit->number, 0));
    }
    add_index(kernel, sum, -low.factor, low.index);
    add_index(kernel, sum, -high_factor, upper);
    add_index(kernel, sum, low.factor, joined);
    return true;
  }
  return false;
}

static tn_expr bounded(tn_kernel *kernel, const linear *sum) {
  tn_expr expr = {.op = TN_EXPR_AFFINE,
                  .dtype = TN_I64,
                  .terms = sum->terms.at,
                  .term_count = (int)sum->terms.count,
                  .number = sum->constant,
                  .low = sum->constant,
                  .high = sum->constant};
  for (uint32_t i = 0; i < sum->terms.count; i++) {
    int64_t factor = sum->terms.at[i].factor;
    const tn_expr *atom = tn_expr_at(kernel, sum->terms.at[i].index);
    expr.low = multiply_add(kernel, factor, factor > 0 ? atom->low : atom->high, expr.low);
    expr.high = multiply_add(kernel, factor, factor > 0 ? atom->high : atom->low, expr.high);
  }
  return expr;
}

static tn_id finish(tn_kernel *kernel, linear *sum) {
  for (uint32_t i = 0; i < sum->terms.count;) {
    tn_term term = sum->terms.at[i];
    bool joined = tn_expr_at(kernel, term.index)->op == TN_EXPR_RESIDUE && join_digits(kernel, sum, term);
    i = joined ? 0 : i + 1;
  }
  if (sum->terms.count == 1 && sum->terms.at[0].factor == 1 && sum->constant == 0) return sum->terms.at[0].index;
  return tn_expr_intern(kernel, bounded(kernel, sum));
}

tn_id tn_index_combine(tn_kernel *kernel, const tn_term *terms, int term_count, int64_t constant) {
  if (term_count == 1 && terms[0].factor == 1 && constant == 0) return terms[0].index;
  tn_term few[8];
  linear sum = {{few, 0, TN_COUNT_OF(few)}, constant};
  for (int i = 0; i < term_count; i++) add_index(kernel, &sum, terms[i].factor, terms[i].index);
  return finish(kernel, &sum);
}

tn_id tn_index_constant(tn_kernel *kernel, int64_t number) { return tn_index_combine(kernel, NULL, 0, number); }

tn_id tn_index_affine(tn_kernel *kernel, int64_t factor, tn_id x, int64_t constant) {
  return tn_index_combine(kernel, &(tn_term){factor, x}, 1, constant);
}

tn_id tn_index_scale_add(tn_kernel *kernel, int64_t factor, tn_id x, tn_id y) {
  return tn_index_combine(kernel, (tn_term[]){{factor, x}, {1, y}}, 2, 0);
}

static tn_id atom(tn_kernel *kernel, tn_expr expr) {
  expr.dtype = TN_I64;
  return expr.low == expr.high ? tn_index_constant(kernel, expr.low) : tn_expr_intern(kernel, expr);
}

tn_id tn_index_of_axis(tn_kernel *kernel, uint32_t axis) {
  int64_t high = kernel->axes.at[axis].extent - 1;
  return atom(kernel, (tn_expr){.op = TN_EXPR_AXIS, .number = axis, .high = high, .axes = (tn_axis_set)1 << axis});
}

tn_id tn_index_add_axis(tn_kernel *kernel, int64_t extent, bool is_reduced) {
  if (kernel->axes.count == TN_MAX_AXES) tn_arena_fail(kernel->arena, TN_INTERNAL, "%s: too many axes", kernel->name);
  TN_PUSH(kernel->arena, kernel->axes, {extent, is_reduced});
  return tn_index_of_axis(kernel, kernel->axes.count - 1);
}

tn_id tn_index_clamped(tn_kernel *kernel, tn_id value, int64_t high) {
  const tn_expr *expr = tn_expr_at(kernel, value);
  if (expr->op == TN_EXPR_CONSTANT) {
    int64_t number = tn_dtype_decode_integer(expr->dtype, (uint64_t)expr->number);
    return tn_index_constant(kernel, expr->dtype == TN_U64 && number < 0 ? high : tn_clamp(number, 0, high));
  }
  if (expr->op == TN_EXPR_POSITION) {
    const tn_expr *index = tn_expr_at(kernel, expr->operands[0]);
    if (index->low >= 0 && index->high <= high) return expr->operands[0];
  }
  return atom(kernel, (tn_expr){.op = TN_EXPR_CLAMPED, .operands = {value}, .number = high, .high = high});
}

/* x = divisor * whole + rest, where `rest` keeps the terms that the divisor does not divide and its least value is
 * below the divisor but not below 0. */
typedef struct {
  tn_id whole, rest;
} split;

static split split_by(tn_kernel *kernel, tn_id x, int64_t divisor) {
  tn_term few[2][8];
  linear whole = {{few[0], 0, 8}, 0}, rest = {{few[1], 0, 8}, tn_index_offset(kernel, x)};
  for (int i = 0; i < tn_index_term_count(kernel, x); i++) {
    tn_term term = tn_index_term(kernel, x, i);
    bool divides = term.factor % divisor == 0;
    add_atom(kernel, divides ? &whole : &rest, divides ? term.factor / divisor : term.factor, term.index);
  }
  whole.constant = tn_floor_div(bounded(kernel, &rest).low, divisor);
  rest.constant = multiply_add(kernel, -divisor, whole.constant, rest.constant);
  tn_id whole_index = finish(kernel, &whole);
  return (split){whole_index, finish(kernel, &rest)};
}

/* The largest proper factor of `divisor` for which x = factor * whole + rest with 0 <= rest < factor; or 1. */
static int64_t find_common_factor(tn_kernel *kernel, tn_id x, int64_t divisor, split *out_split) {
  int count = tn_index_term_count(kernel, x);
  int64_t best = 1;
  for (int i = 0; i < count; i++) {
    int64_t factor = divisor, threshold = llabs(tn_index_term(kernel, x, i).factor);
    for (int j = 0; j < count; j++) {
      int64_t other = llabs(tn_index_term(kernel, x, j).factor);
      if (other >= threshold) factor = tn_gcd(factor, other);
    }
    if (factor <= best || factor == divisor) continue;
    split parts = split_by(kernel, x, factor);
    if (tn_expr_at(kernel, parts.rest)->high >= factor) continue;
    best = factor;
    *out_split = parts;
  }
  return best;
}

/* `x` is the rest of a split by `divisor`. */
static tn_id quotient_of_rest(tn_kernel *kernel, tn_id x, int64_t divisor) {
  const tn_expr *expr = tn_expr_at(kernel, x);
  if (expr->high < divisor) return tn_index_constant(kernel, 0);
  split parts;
  int64_t factor = find_common_factor(kernel, x, divisor, &parts);
  if (factor > 1) return tn_index_quotient(kernel, parts.whole, divisor / factor);

  /* (y / m + z) / d = (y + m * z) / (m * d), taken when z is constant. */
  tn_term only = tn_index_term(kernel, x, 0);
  const tn_expr *inner = tn_expr_at(kernel, only.index);
  if (tn_index_term_count(kernel, x) == 1 && only.factor == 1 && inner->op == TN_EXPR_QUOTIENT) {
    int64_t shift = multiply_add(kernel, inner->number, tn_index_offset(kernel, x), 0);
    return tn_index_quotient(kernel, tn_index_affine(kernel, 1, inner->operands[0], shift),
                             multiply_add(kernel, inner->number, divisor, 0));
  }
  /* y % (d * n) / d = y / d % n */
  if (expr->op == TN_EXPR_RESIDUE && expr->number % divisor == 0) {
    return tn_index_residue(kernel, tn_index_quotient(kernel, expr->operands[0], divisor), expr->number / divisor);
  }
  return atom(kernel, (tn_expr){.op = TN_EXPR_QUOTIENT,
                                .operands = {x},
                                .number = divisor,
                                .low = expr->low / divisor,
                                .high = expr->high / divisor});
}

tn_id tn_index_quotient(tn_kernel *kernel, tn_id x, int64_t divisor) {
  if (divisor == 1) return x;
  split parts = split_by(kernel, x, divisor);
  return tn_index_scale_add(kernel, 1, parts.whole, quotient_of_rest(kernel, parts.rest, divisor));
}

tn_id tn_index_residue(tn_kernel *kernel, tn_id x, int64_t divisor) {
  x = split_by(kernel, x, divisor).rest;
  const tn_expr *expr = tn_expr_at(kernel, x);
  if (expr->high < divisor) return x;
  split parts;
  int64_t factor = find_common_factor(kernel, x, divisor, &parts);
  if (factor > 1) {
    return tn_index_scale_add(kernel, factor, tn_index_residue(kernel, parts.whole, divisor / factor), parts.rest);
  }
  /* y % (d * n) % d = y % d */
  if (expr->op == TN_EXPR_RESIDUE && expr->number % divisor == 0) {
    return tn_index_residue(kernel, expr->operands[0], divisor);
  }
  return atom(kernel, (tn_expr){.op = TN_EXPR_RESIDUE, .operands = {x}, .number = divisor, .high = divisor - 1});
}

tn_id tn_index_flatten(tn_kernel *kernel, const tn_id *coords, tn_ints shape) {
  tn_term few[8];
  linear sum = {{few, 0, TN_COUNT_OF(few)}, 0};
  int64_t stride = 1;
  for (int i = shape.count; i-- > 0; stride *= shape.at[i]) {
    if (shape.at[i] > 1) add_index(kernel, &sum, stride, coords[i]);
  }
  return finish(kernel, &sum);
}

/* The outermost coordinate is not wrapped: a position outside the shape gives coordinates outside it. */
void tn_index_unflatten(tn_kernel *kernel, tn_id position, tn_ints shape, tn_id *out_coords) {
  int outermost = 0;
  while (outermost < shape.count && shape.at[outermost] == 1) outermost++;
  for (int i = shape.count; i-- > 0;) {
    out_coords[i] = i == outermost ? position : tn_index_residue(kernel, position, shape.at[i]);
    if (i > outermost) position = tn_index_quotient(kernel, position, shape.at[i]);
  }
}
