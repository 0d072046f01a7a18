/* Each function is within a few ULPs of its result's magnitude, away from poles and unless its argument is itself a
 * rounded product (power) or quotient (atan2). Nothing overflows or underflows on the way to a result that does not.
 * Zeros, infinities and NaN follow Annex G of the C standard, but for a product, which is the plain formula, and
 * the powers of 0, which are NaN unless the exponent is 0 or has a positive real part. Both are as in NumPy.
 *
 * The formulas count on every op being rounded once, and never reassociated. Throughout, z = x + iy. */
#include "passes/expand/complex_math.h"

#include <math.h>

#include "base/numbers.h"
#include "graph/formula.h"

/* Real arithmetic. */

/* x y, but 0 if x is, even when y is infinite or NaN. */
static value zero_or_product(value x, value y) { return choose(is_zero(x), flip_sign(x, y), mul(x, y)); }

/* What rounding took from x + y (Knuth). */
static value sum_error(value x, value y) {
  value sum = add(x, y), from_y = sub(sum, x);
  return add(sub(x, sub(sum, from_y)), sub(y, from_y));
}

/* Pairs. */

typedef struct {
  value x, y;
} pair;

static pair pair_like(pair z, double real) { return (pair){like(z.x, real), like(z.x, 0)}; }
static pair choose_pair(value test, pair z, pair w) { return (pair){choose(test, z.x, w.x), choose(test, z.y, w.y)}; }
static pair scale(pair z, value factor) { return (pair){mul(z.x, factor), mul(z.y, factor)}; }
static pair times_i(pair z) { return (pair){negate(z.y), z.x}; }
static pair over_i(pair z) { return (pair){z.y, negate(z.x)}; }
static pair sum_of(pair z, pair w) { return (pair){add(z.x, w.x), add(z.y, w.y)}; }
static value has_nan(pair z) { return either(is_nan(z.x), is_nan(z.y)); }
static value has_infinity(pair z) { return either(is_infinite(z.x), is_infinite(z.y)); }
static value are_finite(pair z) { return both(is_finite(z.x), is_finite(z.y)); }
static value equals(pair z, double real) { return both(is(z.x, TN_EQ, real), is_zero(z.y)); }
static value larger_part(pair z) { return binary(TN_OP_MAXIMUM, absolute(z.x), absolute(z.y)); }
static value argument(pair z) { return binary(TN_OP_ATAN2, z.y, z.x); }

static pair multiply(pair z, pair w) {
  return (pair){sub(mul(z.x, w.x), mul(z.y, w.y)), add(mul(z.x, w.y), mul(z.y, w.x))};
}

/* Magnitudes. A number too large or small to square is first scaled by a power of two, whose square and cube roots
 * are exact too. */

static double scaling(value x) { return is_double(x) ? 0x1p600 : 0x1p90; }

static value by_size(value size, double if_large, double if_small, double otherwise) {
  double large = is_double(size) ? 0x1p400 : 0x1p50;
  value rest = choose(is(size, TN_LT, 1 / large), like(size, if_small), like(size, otherwise));
  return choose(is(size, TN_GT, large), like(size, if_large), rest);
}

static value scale_factor(value size) { return by_size(size, 1 / scaling(size), scaling(size), 1); }
static pair scaled(pair z) { return scale(z, scale_factor(larger_part(z))); }

/* Undoes the scaling of z in a result that `root_of_scaling` says how it changed. */
static value unscale(value result, pair z, double root_of_scaling) {
  return mul(result, by_size(larger_part(z), root_of_scaling, 1 / root_of_scaling, 1));
}

static value scaled_magnitude(pair z) {
  pair w = scaled(z);
  return choose(has_infinity(z), like(z.x, INFINITY), unary(TN_OP_SQRT, fused(w.x, w.x, mul(w.y, w.y))));
}

static value magnitude(pair z) { return unscale(scaled_magnitude(z), z, scaling(z.x)); }

/* ±1 for an infinity, and ±0 for anything else. */
static value unit_if_infinite(value x) { return flip_sign(choose(is_infinite(x), like(x, 1), like(x, 0)), x); }
static pair direction_of_infinity(pair z) { return (pair){unit_if_infinite(z.x), unit_if_infinite(z.y)}; }

static pair sign(pair z) {
  pair w = scaled(z), unit = {over(w.x, scaled_magnitude(z)), over(w.y, scaled_magnitude(z))};
  value one_is_infinite = binary(TN_OP_XOR, is_infinite(z.x), is_infinite(z.y));
  return choose_pair(equals(z, 0), z, choose_pair(one_is_infinite, direction_of_infinity(z), unit));
}

/* Division. */

/* Keeps the sums in a quotient from overflowing, and its products from being subnormal. */
static value division_factor(pair z) {
  value size = larger_part(z);
  value rest = choose(is(size, TN_LT, is_double(size) ? 0x1p-960 : 0x1p-100), like(size, 0x1p60), like(size, 1));
  return choose(is(size, TN_GT, is_double(size) ? 0x1p1022 : 0x1p126), like(size, 0.25), rest);
}

/* Smith's method, after turning both numbers so that the divisor's real part is its larger. */
static pair smith_quotient(pair z, pair w) {
  value turns = compare(absolute(w.x), TN_LT, absolute(w.y));
  z = choose_pair(turns, over_i(z), z);
  w = choose_pair(turns, over_i(w), w);
  value ratio = over(w.y, w.x), divisor = add(w.x, mul(w.y, ratio));
  return (pair){over(add(z.x, mul(z.y, ratio)), divisor), over(sub(z.y, mul(z.x, ratio)), divisor)};
}

static pair divide(pair z, pair w) {
  value z_factor = division_factor(z), w_factor = division_factor(w), infinity = like(z.x, INFINITY);
  pair quotient = scale(smith_quotient(scale(z, z_factor), scale(w, w_factor)), over(w_factor, z_factor));

  /* An infinite or zero quotient may have come out as two NaNs. */
  pair conjugate = {w.x, negate(w.y)};
  pair infinite = scale(multiply(direction_of_infinity(z), conjugate), infinity);
  pair zero = multiply(scale(z, like(z.x, 0.5)), direction_of_infinity(conjugate));
  pair limit = choose_pair(both(has_infinity(w), are_finite(z)), scale(zero, like(z.x, 0)), quotient);
  limit = choose_pair(both(has_infinity(z), are_finite(w)), infinite, limit);
  limit = choose_pair(equals(w, 0), scale(z, flip_sign(infinity, w.x)), limit);
  return choose_pair(both(is_nan(quotient.x), is_nan(quotient.y)), limit, quotient);
}

/* Roots. */

/* The larger part is sqrt((|x| + |z|) / 2), in which nothing cancels, and the parts' product is y / 2 (Kahan). */
static pair square_root(pair z) {
  value larger = unary(TN_OP_SQRT, times(add(absolute(scaled(z).x), scaled_magnitude(z)), 0.5));
  larger = unscale(larger, z, sqrt(scaling(z.x)));
  value smaller = choose(equals(z, 0), like(z.x, 0), over(absolute(z.y), times(larger, 2)));
  pair root = choose_pair(is(z.x, TN_LT, 0), (pair){smaller, larger}, (pair){larger, smaller});
  return choose_pair(is_infinite(z.y), (pair){absolute(z.y), z.y}, (pair){root.x, flip_sign(root.y, z.y)});
}

static pair reciprocal_square_root(pair z) { return divide(pair_like(z, 1), square_root(z)); }

static pair from_polar(value radius, value angle) {
  return (pair){mul(radius, unary(TN_OP_COS, angle)), zero_or_product(unary(TN_OP_SIN, angle), radius)};
}

static pair cube_root(pair z) {
  value radius = unscale(unary(TN_OP_CBRT, scaled_magnitude(z)), z, ldexp(1, ilogb(scaling(z.x)) / 3));
  return from_polar(radius, over(argument(z), like(z.x, 3)));
}

/* Exponentials. Near overflow, e^x is applied as two factors of e^(x/2), since a sine or cosine may shrink it. */

static value nears_overflow(value x) { return is(x, TN_GT, is_double(x) ? 700 : 80); }
static value halved_near_overflow(value x) { return choose(nears_overflow(x), times(x, 0.5), x); }

static pair exponential(pair z) {
  value first = unary(TN_OP_EXP, halved_near_overflow(z.x)), second = choose(nears_overflow(z.x), first, like(z.x, 1));
  pair w = scale(from_polar(first, z.y), second);
  w.y = choose(is_zero(z.y), z.y, w.y);
  return choose_pair(both(is_infinite(z.x), is_not_finite(z.y)), (pair){first, times(first, 0)}, w);
}

/* e^x cos y - 1 = expm1(x) cos y - 2 sin²(y / 2). */
static pair exponential_minus_one(pair z) {
  pair w = exponential(z);
  value half_sine = unary(TN_OP_SIN, times(z.y, 0.5));
  value near = fused(unary(TN_OP_EXPM1, z.x), unary(TN_OP_COS, z.y), times(mul(half_sine, half_sine), -2));
  return (pair){choose(is(absolute(z.x), TN_LT, 1), near, plus(w.x, -1)), w.y};
}

/* 1 / (1 + e^-z), or e^z / (1 + e^z), whichever has the smaller power. */
static pair logistic(pair z) {
  value is_left = is(z.x, TN_LT, 0);
  pair power = exponential(choose_pair(is_left, z, (pair){negate(z.x), negate(z.y)}));
  return divide(choose_pair(is_left, power, pair_like(z, 1)), (pair){plus(power.x, 1), power.y});
}

/* Logarithms. */

/* first + x² + y², as if in twice the precision. */
static value sum_with_squares(value first, pair z) {
  value xx = mul(z.x, z.x), yy = mul(z.y, z.y), partial = add(first, xx);
  value errors = add(add(sum_error(first, xx), sum_error(partial, yy)), add(square_error(z.x), square_error(z.y)));
  return add(add(partial, yy), errors);
}

/* `excess` is |z|² - 1, which near the unit circle holds the digits that |z| has lost. */
static pair logarithm_given(pair z, value excess) {
  double shift = log(scaling(z.x));
  value far = add(unary(TN_OP_LOG, scaled_magnitude(z)), by_size(larger_part(z), shift, -shift, 0));
  value is_near = both(is(excess, TN_GT, -0.75), is(excess, TN_LT, 3));
  return (pair){choose(is_near, times(unary(TN_OP_LOG1P, excess), 0.5), far), argument(z)};
}

static pair logarithm(pair z) { return logarithm_given(z, sum_with_squares(like(z.x, -1), z)); }

static pair logarithm_plus_one(pair z) {
  return logarithm_given((pair){plus(z.x, 1), z.y}, sum_with_squares(times(z.x, 2), z));
}

/* e^(w log z). For a real w the magnitude is |z|^w, which does not multiply the logarithm's error. */
static pair power(pair z, pair w) {
  pair log_z = logarithm(z);
  pair exponent = {sub(zero_or_product(w.x, log_z.x), mul(w.y, log_z.y)),
                   add(zero_or_product(log_z.y, w.x), zero_or_product(w.y, log_z.x))};
  value radius = binary(TN_OP_POWER, magnitude(z), w.x);
  value has_radius = both(is_zero(w.y), both(is_finite(radius), is_finite(magnitude(z))));
  pair result = choose_pair(has_radius, from_polar(radius, exponent.y), exponential(exponent));
  value of_zero = choose(is(w.x, TN_GT, 0), like(z.x, 0), like(z.x, NAN));
  result = choose_pair(equals(z, 0), (pair){of_zero, of_zero}, result);
  return choose_pair(either(equals(w, 0), equals(z, 1)), pair_like(z, 1), result);
}

/* -i log((w + iz) / sqrt(w² + z²)), which scaling both does not change. */
static pair arc_tangent(pair z, pair w) {
  value factor = scale_factor(binary(TN_OP_MAXIMUM, larger_part(z), larger_part(w)));
  z = scale(z, factor);
  w = scale(w, factor);
  return over_i(logarithm(divide(sum_of(w, times_i(z)), square_root(sum_of(multiply(w, w), multiply(z, z))))));
}

/* Hyperbolic functions, and through them the circular ones. */

/* sinh x and cosh x, once they are multiplied by `rest`, which is 1 unless they near overflow. */
typedef struct {
  value sinh, cosh, rest;
} hyperbolic;

static hyperbolic hyperbolic_of(value x) {
  value is_large = nears_overflow(absolute(x));
  value less_one = unary(TN_OP_EXPM1, halved_near_overflow(absolute(x))), growth = plus(less_one, 1);
  value twice_sinh = choose(is_large, growth, add(less_one, over(less_one, growth)));
  return (hyperbolic){flip_sign(times(twice_sinh, 0.5), x), times(add(growth, over(like(x, 1), growth)), 0.5),
                      choose(is_large, growth, like(x, 1))};
}

/* A zero in either factor wins over an infinity or NaN in the other. */
static value wave(value circular, value growing, value rest) {
  value product = mul(mul(circular, growing), rest);
  product = choose(is_zero(growing), flip_sign(growing, circular), product);
  return choose(is_zero(circular), flip_sign(circular, growing), product);
}

/* `first` cos y + i `second` sin y. It is infinite for an infinite x, even if y leaves its direction unknown. */
static pair waves(pair z, value first, value second, value rest) {
  value real = wave(unary(TN_OP_COS, z.y), first, rest);
  return (pair){choose(both(is_infinite(z.x), is_not_finite(z.y)), first, real),
                wave(unary(TN_OP_SIN, z.y), second, rest)};
}

static pair sine(pair z) {
  hyperbolic h = hyperbolic_of(times_i(z).x);
  return over_i(waves(times_i(z), h.sinh, h.cosh, h.rest));
}

static pair cosine(pair z) {
  hyperbolic h = hyperbolic_of(times_i(z).x);
  return waves(times_i(z), h.cosh, h.sinh, h.rest);
}

/* (sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), in which nothing cancels. Past |x| = 20 the real part
 * rounds to ±1 and the divisor to e^2|x| / 4. */
static pair hyperbolic_tangent(pair z) {
  hyperbolic h = hyperbolic_of(z.x);
  value cos_y = unary(TN_OP_COS, z.y), sin_cos = mul(unary(TN_OP_SIN, z.y), cos_y);
  value divisor = fused(h.sinh, h.sinh, mul(cos_y, cos_y)), decay = unary(TN_OP_EXP, negate(absolute(z.x)));
  pair near = {over(mul(h.sinh, h.cosh), divisor), over(sin_cos, divisor)};
  pair far = {flip_sign(like(z.x, 1), z.x), mul(mul(times(sin_cos, 4), decay), decay)};
  pair w = choose_pair(both(is(absolute(z.x), TN_GT, 20), is_finite(z.y)), far, near);
  w = choose_pair(is_infinite(z.x), (pair){far.x, flip_sign(like(z.x, 0), sin_cos)}, w);
  return (pair){choose(is_zero(z.x), z.x, w.x), choose(is_zero(z.y), z.y, w.y)};
}

static pair tangent(pair z) { return over_i(hyperbolic_tangent(times_i(z))); }

/* Order. */

static value compare_pairs(pair z, tn_direction direction, pair w) {
  value by_imag = compare(z.y, direction, w.y);
  if (direction == TN_NE) return either(compare(z.x, TN_NE, w.x), by_imag);
  value on_a_tie = both(compare(z.x, TN_EQ, w.x), by_imag);
  if (direction == TN_EQ) return on_a_tie;
  return either(compare(z.x, direction == TN_GE || direction == TN_GT ? TN_GT : TN_LT, w.x), on_a_tie);
}

/* A number with a NaN in it wins. */
static pair extreme(pair z, tn_direction direction, pair w) {
  value z_wins = both(compare_pairs(z, direction, w), unary(TN_OP_NOT, has_nan(w)));
  return choose_pair(either(has_nan(z), z_wins), z, w);
}

static pair maximum(pair z, pair w) { return extreme(z, TN_GE, w); }
static pair minimum(pair z, pair w) { return extreme(z, TN_LE, w); }

/* The interface. */

static pair pair_of(tn_graph *graph, tn_parts z) { return (pair){{graph, z.real}, {graph, z.imag}}; }

tn_id tn_complex_abs(tn_graph *graph, tn_parts z) { return magnitude(pair_of(graph, z)).id; }

tn_id tn_complex_compare(tn_graph *graph, tn_direction direction, tn_parts z, tn_parts w) {
  return compare_pairs(pair_of(graph, z), direction, pair_of(graph, w)).id;
}

static const struct {
  pair (*unary)(pair z);
  pair (*binary)(pair z, pair w);
} functions[] = {
    [TN_OP_SIGN] = {.unary = sign},
    [TN_OP_SQRT] = {.unary = square_root},
    [TN_OP_RSQRT] = {.unary = reciprocal_square_root},
    [TN_OP_CBRT] = {.unary = cube_root},
    [TN_OP_EXP] = {.unary = exponential},
    [TN_OP_EXPM1] = {.unary = exponential_minus_one},
    [TN_OP_LOG] = {.unary = logarithm},
    [TN_OP_LOG1P] = {.unary = logarithm_plus_one},
    [TN_OP_LOGISTIC] = {.unary = logistic},
    [TN_OP_TANH] = {.unary = hyperbolic_tangent},
    [TN_OP_SIN] = {.unary = sine},
    [TN_OP_COS] = {.unary = cosine},
    [TN_OP_TAN] = {.unary = tangent},
    [TN_OP_MULTIPLY] = {.binary = multiply},
    [TN_OP_DIVIDE] = {.binary = divide},
    [TN_OP_MAXIMUM] = {.binary = maximum},
    [TN_OP_MINIMUM] = {.binary = minimum},
    [TN_OP_POWER] = {.binary = power},
    [TN_OP_ATAN2] = {.binary = arc_tangent},
};

bool tn_complex_apply(tn_graph *graph, tn_op op, const tn_parts *operands, tn_parts *out_result) {
  bool is_listed = op < TN_COUNT_OF(functions);
  pair z = pair_of(graph, operands[0]);
  if (op == TN_OP_CLAMP) {
    z = minimum(maximum(pair_of(graph, operands[1]), z), pair_of(graph, operands[2]));
  } else if (is_listed && functions[op].unary) {
    z = functions[op].unary(z);
  } else if (is_listed && functions[op].binary) {
    z = functions[op].binary(z, pair_of(graph, operands[1]));
  } else {
    return false;
  }
  *out_result = (tn_parts){z.x.id, z.y.id};
  return true;
}
