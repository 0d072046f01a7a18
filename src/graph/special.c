/* Each function computes in its own type, or in f32 if that is narrower, and is within a few ULPs. The exceptions are
 * lgamma and digamma of negative numbers near their zeros, where only the absolute error is small. Every branch of a
 * formula is computed and one is chosen, so a branch may give anything outside its range. Throughout, z = x + iy. */
#include "graph/special.h"

#include <string.h>

#include "base/numbers.h"
#include "graph/formula.h"
#include "graph/special_fits.h"

static value root(value x) { return unary(TN_OP_SQRT, x); }
static value ln(value x) { return unary(TN_OP_LOG, x); }
static value ln_1p(value x) { return unary(TN_OP_LOG1P, x); }
static value angle(value y, value x) { return binary(TN_OP_ATAN2, y, x); }
static value square(value x) { return mul(x, x); }
static value one_minus(value x) { return sub(like(x, 1), x); }
static value one_minus_square(value x) { return fused(negate(x), x, like(x, 1)); }
static value is_whole(value x) { return compare(x, TN_EQ, unary(TN_OP_FLOOR, x)); }
static value is_even(value x) { return is_whole(times(x, 0.5)); }

/* Whether adding 1 to x² changes nothing. */
static value is_large(value x) { return is(absolute(x), TN_GT, is_double(x) ? 0x1p28 : 0x1p13); }

/* The coefficients run from the highest power down. */
static value polynomial(value t, const double *coefficients, size_t count) {
  value sum = like(t, coefficients[0]);
  for (size_t i = 1; i < count; i++) sum = fused(sum, t, like(t, coefficients[i]));
  return sum;
}

#define FIT(name, t)                                                 \
  (is_double(t) ? polynomial(t, name##_f64, TN_COUNT_OF(name##_f64)) \
                : polynomial(t, name##_f32, TN_COUNT_OF(name##_f32)))

/* Takes [0, infinity) to [-1, 1). */
static value warp(value x, double centre) { return over(plus(x, -centre), plus(x, centre)); }

/* Real circular and hyperbolic functions. */

static value real_asin(value x) { return angle(x, root(one_minus_square(x))); }
static value real_acos(value x) { return angle(root(one_minus_square(x)), x); }
static value real_atan(value x) { return angle(x, like(x, 1)); }

static value real_asinh(value x) {
  value a = absolute(x), excess = over(square(a), plus(root(fused(a, a, like(a, 1))), 1));
  return flip_sign(choose(is_large(a), plus(ln(a), M_LN2), ln_1p(add(a, excess))), x);
}

static value real_acosh(value x) {
  value near = ln_1p(add(plus(x, -1), root(fused(x, x, like(x, -1)))));
  return unless(is(x, TN_LT, 1), NAN, choose(is_large(x), plus(ln(x), M_LN2), near));
}

static value real_atanh(value x) {
  value a = absolute(x);
  return flip_sign(times(ln_1p(over(times(a, 2), one_minus(a))), 0.5), x);
}

/* e^a / 2, which stays finite a little longer than e^a does. */
static value half_exponential(value a) {
  value whole = unary(TN_OP_EXP, a), factor = unary(TN_OP_EXP, times(a, 0.5));
  return choose(is_finite(whole), times(whole, 0.5), mul(times(factor, 0.5), factor));
}

static value real_sinh(value x) {
  value a = absolute(x), less_one = unary(TN_OP_EXPM1, a), half = half_exponential(a);
  value near = times(add(less_one, over(less_one, plus(less_one, 1))), 0.5);
  return flip_sign(choose(is(a, TN_LT, 1), near, sub(half, over(like(a, 0.25), half))), x);
}

static value real_cosh(value x) {
  value half = half_exponential(absolute(x));
  return add(half, over(like(x, 0.25), half));
}

/* Complex ones. The inverses follow Kahan, "Branch cuts for complex elementary functions" (1987). */

static value pair(value x, value y) { return binary(TN_OP_COMPLEX, x, y); }
static value times_i(value z) { return pair(negate(imag_part(z)), real_part(z)); }
static value over_i(value z) { return pair(imag_part(z), negate(real_part(z))); }
static value root_of_one_plus(value z) { return root(pair(plus(real_part(z), 1), imag_part(z))); }
static value root_of_one_minus(value z) { return root_of_one_plus(negate(z)); }
static value has_large_part(value z) { return either(is_large(real_part(z)), is_large(imag_part(z))); }

static value complex_asin(value z) {
  value x = real_part(z), y = imag_part(z), p = root_of_one_minus(z), q = root_of_one_plus(z);
  value near = pair(angle(x, real_part(mul(p, q))), real_asinh(imag_part(mul(conjugate_of(p), q))));
  value far = pair(angle(x, absolute(y)), flip_sign(plus(real_part(ln(z)), M_LN2), y));
  return choose(has_large_part(z), far, near);
}

static value complex_acos(value z) {
  value near = times(angle(real_part(root_of_one_minus(z)), real_part(root_of_one_plus(z))), 2);
  value far = angle(absolute(imag_part(z)), real_part(z));
  return pair(choose(has_large_part(z), far, near), negate(imag_part(complex_asin(z))));
}

static value complex_acosh(value z) {
  value w = complex_acos(z);
  return pair(absolute(imag_part(w)), flip_sign(real_part(w), imag_part(z)));
}

/* At x = ±1 the square of y may underflow, and far out the function is 1 / z ± i pi / 2. */
static value complex_atanh(value z) {
  value x = real_part(z), y = imag_part(z), a = absolute(x);
  value real = times(ln_1p(over(times(a, 4), fused(y, y, square(one_minus(a))))), 0.25);
  value by_pole = both(is(a, TN_EQ, 1), is_large(reciprocal(y)));
  real = choose(by_pole, times(sub(like(y, M_LN2), ln(absolute(y))), 0.5), real);
  value near = pair(flip_sign(real, x), times(angle(times(y, 2), fused(negate(y), y, one_minus_square(x))), 0.5));
  value inverse = reciprocal(z);
  return choose(has_large_part(z), pair(real_part(inverse), add(flip_sign(like(y, M_PI_2), y), imag_part(inverse))),
                near);
}

static value complex_asinh(value z) { return over_i(complex_asin(times_i(z))); }
static value complex_atan(value z) { return over_i(complex_atanh(times_i(z))); }
static value complex_sinh(value z) { return over_i(unary(TN_OP_SIN, times_i(z))); }
static value complex_cosh(value z) { return unary(TN_OP_COS, times_i(z)); }
static value tangent(value z) { return unary(TN_OP_TAN, z); }

/* The error function's relatives, and Bessel's. */

/* exp(-a²) would multiply the rounding error of a² by a², so that error is put back. Beyond 28 the result is 0. */
static value complementary_error(value x) {
  value a = binary(TN_OP_MINIMUM, absolute(x), like(x, 28)), t = warp(a, 4);
  value ratio = over(FIT(erfc, t), fused(a, like(a, 2), like(a, 1)));
  value tail = mul(fused(negate(square_error(a)), ratio, ratio), unary(TN_OP_EXP, negate(square(a))));
  return choose(is(x, TN_LT, 0.5), one_minus(unary(TN_OP_ERF, x)), tail);
}

/* In the variables of Giles, "Approximating the erfinv function" (2011). */
static value inverse_error(value x) {
  value w = negate(ln(one_minus_square(x))), s = root(w);
  value centre = fused(w, like(w, 0.5), like(w, -1)), tail = times(warp(s, 3.5), 3.5);
  value ratio = choose(is(w, TN_LE, 4), FIT(erf_inv_centre, centre), mul(FIT(erf_inv_tail, tail), s));
  return mul(x, unless(is(absolute(x), TN_EQ, 1), INFINITY, ratio));
}

static value scaled_bessel_i1(value x) {
  value a = absolute(x), t = warp(a, 6), above = plus(a, 1);
  return flip_sign(unless(is_infinite(a), 0, over(mul(FIT(bessel, t), over(a, above)), root(above))), x);
}

/* The gamma function's relatives. Each is fitted on [1, 9], and has an asymptotic series above. */

enum { ASYMPTOTIC_FROM = 9 };

/* B2, B4, B6... */
static const double bernoulli[] = {1. / 6,       -1. / 30, 1. / 42,      -1. / 30,     5. / 66,
                                   -691. / 2730, 7. / 6,   -3617. / 510, 43867. / 798, -174611. / 330};

static int series_terms(value x) { return is_double(x) ? (int)TN_COUNT_OF(bernoulli) : 5; }

/* The sum over k >= 1 of B2k / 2k / x^(2k - 2), with each term also divided by 2k - 1 if it `is_integrated`. */
static value stirling_series(value x, bool is_integrated) {
  double coefficients[TN_COUNT_OF(bernoulli)];
  int count = series_terms(x);
  for (int k = 1; k <= count; k++)
    coefficients[count - k] = bernoulli[k - 1] / (2 * k) / (is_integrated ? 2 * k - 1 : 1);
  return polynomial(reciprocal(square(x)), coefficients, (size_t)count);
}

/* Below 1, gamma(x) = gamma(x + 1) / x. The distances to the zeros are taken from x, since x + 1 is rounded. */
static value log_gamma_of_positive(value x) {
  value is_small = is(x, TN_LT, 1), u = choose(is_small, plus(x, 1), x), t = times(warp(u, 3), 2);
  value zeros = mul(plus(x, -1), choose(is_small, x, plus(x, -2)));
  value near = sub(mul(over(zeros, plus(u, 1)), FIT(lgamma, t)), choose(is_small, ln(x), like(x, 0)));
  value rest = plus(over(stirling_series(x, true), x), (log(2 * M_PI) - 1) / 2);
  return choose(is(x, TN_LT, ASYMPTOTIC_FROM), near, fused(plus(x, -0.5), plus(ln(x), -1), rest));
}

/* pi x, less the nearest multiple of pi. */
static value reduced_angle(value x) { return times(sub(x, unary(TN_OP_ROUND_EVEN, x)), M_PI); }

/* gamma(x) gamma(-x) = -pi / (x sin(pi x)). Above -1, the two small factors are kept apart. */
static value log_gamma(value x) {
  value a = absolute(x), direct = log_gamma_of_positive(a), is_small = is(a, TN_LT, 1);
  value sine = times(absolute(unary(TN_OP_SIN, reduced_angle(x))), M_1_PI);
  value log_product = choose(is_small, add(ln(sine), ln(a)), ln(mul(sine, a)));
  return unless(is_infinite(x), INFINITY, choose(is(x, TN_LT, 0), negate(add(log_product, direct)), direct));
}

/* The root is a multiple of 2^-20 and a remainder, so that the distance to it is accurate. */
static value digamma_of_positive(value x) {
  value is_small = is(x, TN_LT, 1), u = choose(is_small, plus(x, 1), x), t = times(warp(u, 3), 2);
  value distance = plus(plus(u, -1532632 * 0x1p-20), -3.7006601859126266e-07);
  value near = sub(mul(over(distance, plus(u, 1)), FIT(digamma, t)), choose(is_small, reciprocal(x), like(x, 0)));
  value far = sub(ln(x), over(plus(over(stirling_series(x, false), x), 0.5), x));
  return choose(is(x, TN_LT, ASYMPTOTIC_FROM), near, far);
}

/* digamma(1 - x) - digamma(x) = pi / tan(pi x). The sign of a zero picks a side of its pole; other poles give NaN. */
static value digamma(value x) {
  value is_negative = is(x, TN_LT, 0), direct = digamma_of_positive(choose(is_negative, one_minus(x), x));
  value turn = reduced_angle(x), cotangent = over(unary(TN_OP_COS, turn), unary(TN_OP_SIN, turn));
  value reflected = sub(direct, times(cotangent, M_PI));
  return choose(is_negative, unless(is_whole(x), NAN, reflected), direct);
}

/* The sum of (unit (q + k))^-s over k >= 0: the first terms, and Euler and Maclaurin's formula for the rest. */
static value zeta_of_positive(value s, value q, value unit) {
  value a = plus(q, ASYMPTOTIC_FROM), inverse_square = reciprocal(square(a)), series = like(q, 0);
  for (int k = series_terms(q); k >= 1; k--) {
    value growth = times(mul(plus(s, 2 * k - 1), plus(s, 2 * k)), 1. / ((2 * k + 1) * (2 * k + 2)));
    series = fused(mul(growth, inverse_square), series, like(q, bernoulli[k - 1]));
  }
  value factor = add(reciprocal(plus(s, -1)), over(times(fused(over(s, a), series, like(q, 1)), 0.5), a));
  value power = binary(TN_OP_POWER, mul(a, unit), one_minus(s));
  value sum = unless(is_zero(power), 0, mul(power, over(factor, unit)));
  for (int k = ASYMPTOTIC_FROM - 1; k >= 0; k--) sum = add(sum, binary(TN_OP_POWER, mul(plus(q, k), unit), negate(s)));
  return sum;
}

/* A negative q needs a whole s. The terms below 0 are then, up to their sign, the difference of two more sums. The
 * first of those comes first, since half-way between poles it may cancel the terms above 0 exactly. */
static value zeta_in_units(value s, value q, value unit) {
  value is_negative = is(q, TN_LT, 0), fraction = sub(q, unary(TN_OP_FLOOR, q));
  value above = zeta_of_positive(s, choose(is_negative, fraction, q), unit);
  value below = zeta_of_positive(s, sub(unary(TN_OP_CEIL, q), q), unit),
        beyond = zeta_of_positive(s, one_minus(q), unit);
  value reflected = choose(is_even(s), sub(add(above, below), beyond), add(sub(above, below), beyond));
  reflected =
      choose(is_whole(q), unless(is_even(s), INFINITY, like(q, NAN)), choose(is_whole(s), reflected, like(q, NAN)));
  value sum = choose(is_zero(q), binary(TN_OP_POWER, q, negate(s)), choose(is_negative, reflected, above));
  return unless(is(s, TN_EQ, 1), INFINITY, unless(is(s, TN_LT, 1), NAN, sum));
}

static value zeta(value s, value q) { return zeta_in_units(s, q, like(q, 1)); }

/* n! zeta(n + 1, x), up to its sign. Either factor may leave the type's range before the product does, so the terms are
 * summed in a unit that takes in the factorial. While that is small it is listed, and the unit is exact. */
static value polygamma(value n, value x) {
  enum { MOST_LISTED = 20, LISTED_UNIT_BITS = 4 };
  value s = plus(n, 1), is_listed = is(n, TN_LE, MOST_LISTED), is_far = is(x, TN_GT, 1), weight = like(x, 1);
  double factorial = 1;
  for (int k = 1; k <= MOST_LISTED; k++) {
    factorial *= k;
    value own = unless(is_far, ldexp(factorial, -LISTED_UNIT_BITS * (k + 1)), like(x, factorial));
    weight = choose(is(n, TN_EQ, k), own, weight);
  }
  value unit = choose(is_listed, unless(is_far, ldexp(1, -LISTED_UNIT_BITS), like(x, 1)),
                      unary(TN_OP_EXP, negate(over(log_gamma_of_positive(s), s))));
  value size = mul(weight, zeta_in_units(s, x, unit));
  value result = choose(is_zero(n), digamma(x), choose(is_even(n), negate(size), size));
  return choose(both(is_whole(n), is(n, TN_GE, 0)), result, like(x, NAN));
}

/* Classes and neighbours. */

static value is_plus_infinity(value x) { return is(x, TN_EQ, INFINITY); }
static value is_minus_infinity(value x) { return is(x, TN_EQ, -INFINITY); }

/* Floats are a sign and a magnitude, so a step away from 0 adds 1 to the bits. */
static value next_after(value x, value y) {
  int width = tn_dtypes[dtype_of(x)].bits;
  value bits = bitcast(x, tn_dtype_integer(TN_CLASS_UNSIGNED, width)), rises = compare(x, TN_LT, y);
  value one = like(bits, 1), least = choose(rises, one, either(like(bits, ldexp(1, width - 1)), one));
  value stepped = choose(compare(rises, TN_EQ, is(x, TN_GT, 0)), add(bits, one), sub(bits, one));
  value next = bitcast(choose(is_zero(x), least, stepped), dtype_of(x));
  if (tn_dtypes[dtype_of(x)].specials == TN_SPECIALS_NAN_MINUS_ZERO) next = unless(is_nan(next), 0, next);
  return choose(is_nan(x), x, choose(either(is_nan(y), compare(x, TN_EQ, y)), y, next));
}

/* The table. */

typedef struct {
  tn_special about;
  value (*real)(value x), (*complex_form)(value z), (*of_two)(value x, value y);
} function_row;

static const function_row functions[] = {
    {{"acos", 1, TN_CLASS_INEXACT}, real_acos, complex_acos, NULL},
    {{"acosh", 1, TN_CLASS_INEXACT}, real_acosh, complex_acosh, NULL},
    {{"asin", 1, TN_CLASS_INEXACT}, real_asin, complex_asin, NULL},
    {{"asinh", 1, TN_CLASS_INEXACT}, real_asinh, complex_asinh, NULL},
    {{"atan", 1, TN_CLASS_INEXACT}, real_atan, complex_atan, NULL},
    {{"atanh", 1, TN_CLASS_INEXACT}, real_atanh, complex_atanh, NULL},
    {{"cosh", 1, TN_CLASS_INEXACT}, real_cosh, complex_cosh, NULL},
    {{"sinh", 1, TN_CLASS_INEXACT}, real_sinh, complex_sinh, NULL},
    {{"tan", 1, TN_CLASS_INEXACT}, tangent, tangent, NULL},
    {{"conj", 1, TN_CLASS_NUMBER}, conjugate_of, conjugate_of, NULL},
    {{"square", 1, TN_CLASS_NUMBER}, square, square, NULL},
    {{"erfc", 1, TN_CLASS_FLOAT}, complementary_error, NULL, NULL},
    {{"erf_inv", 1, TN_CLASS_FLOAT}, inverse_error, NULL, NULL},
    {{"bessel_i1e", 1, TN_CLASS_FLOAT}, scaled_bessel_i1, NULL, NULL},
    {{"lgamma", 1, TN_CLASS_FLOAT}, log_gamma, NULL, NULL},
    {{"digamma", 1, TN_CLASS_FLOAT}, digamma, NULL, NULL},
    {{"is_inf", 1, TN_CLASS_FLOAT}, is_infinite, NULL, NULL},
    {{"is_pos_inf", 1, TN_CLASS_FLOAT}, is_plus_infinity, NULL, NULL},
    {{"is_neg_inf", 1, TN_CLASS_FLOAT}, is_minus_infinity, NULL, NULL},
    {{"zeta", 2, TN_CLASS_FLOAT}, NULL, NULL, zeta},
    {{"polygamma", 2, TN_CLASS_FLOAT}, NULL, NULL, polygamma},
    {{"next_after", 2, TN_CLASS_FLOAT}, NULL, NULL, next_after},
};

const tn_special *tn_special_find(const char *name) {
  for (size_t i = 0; i < TN_COUNT_OF(functions); i++) {
    if (strcmp(functions[i].about.name, name) == 0) return &functions[i].about;
  }
  return NULL;
}

tn_id tn_special_apply(tn_graph *graph, const tn_special *function, const tn_id *operands) {
  const function_row *row = (const function_row *)function;
  tn_dtype dtype = tn_dtype_of(graph, operands[0]);
  bool widens = tn_dtype_is(dtype, TN_CLASS_FLOAT) && tn_dtypes[dtype].bits < 32 && row->of_two != next_after;
  value x = convert((value){graph, operands[0]}, widens ? TN_F32 : dtype);
  value result = row->of_two ? row->of_two(x, convert((value){graph, operands[1]}, dtype_of(x)))
                             : (is_complex(x) ? row->complex_form : row->real)(x);
  return dtype_of(result) == TN_BOOL ? result.id : convert(result, dtype).id;
}
