#include "kernel/lower/convert.h"

#include <math.h>

#include "base/numbers.h"

enum { F32_MANTISSA_BITS = 23, F32_BIAS = 127 };
static const uint32_t F32_INFINITY = 0x7F800000, F32_NAN = 0x7FC00000, F32_SIGN = 0x80000000;

tn_dtype tn_compute_dtype(tn_dtype dtype) {
  if (tn_dtype_bytes(dtype) >= 4) return dtype;
  return tn_dtype_is(dtype, TN_CLASS_FLOAT) ? TN_F32 : tn_dtype_is(dtype, TN_CLASS_SIGNED) ? TN_I32 : TN_U32;
}

static tn_id select_bits(tn_kernel *kernel, tn_id condition, uint64_t bits, tn_id otherwise) {
  return tn_expr_select(kernel, condition, tn_expr_bits(kernel, tn_expr_dtype(kernel, otherwise), bits), otherwise);
}

/* Adds what makes the truncation of `dropped` low bits round to nearest even. */
static tn_id add_rounding(tn_kernel *kernel, tn_id bits, int64_t dropped) {
  tn_id last_kept = tn_expr_with_bits(kernel, TN_EXPR_SHIFT_RIGHT, bits, (uint64_t)dropped);
  last_kept = tn_expr_with_bits(kernel, TN_EXPR_AND, last_kept, 1);
  return tn_expr_binary(kernel, TN_EXPR_ADD, tn_expr_with_bits(kernel, TN_EXPR_ADD, bits, tn_low_bits(dropped - 1)),
                        last_kept);
}

/* Floats of a byte or less: between their bits, as a u32, and the bits of an f32. */

static tn_id decode_power_of_two(tn_kernel *kernel, tn_id code) {
  tn_id bits = tn_expr_with_bits(kernel, TN_EXPR_SHIFT_LEFT, code, F32_MANTISSA_BITS);
  bits = select_bits(kernel, tn_expr_with_bits(kernel, TN_EXPR_EQUAL, code, 0), 1U << (F32_MANTISSA_BITS - 1), bits);
  return select_bits(kernel, tn_expr_with_bits(kernel, TN_EXPR_EQUAL, code, 0xFF), F32_NAN, bits);
}

static tn_id encode_power_of_two(tn_kernel *kernel, tn_id bits) {
  tn_id code = tn_expr_with_bits(kernel, TN_EXPR_ADD, bits, 1U << (F32_MANTISSA_BITS - 1));
  code = tn_expr_with_bits(kernel, TN_EXPR_SHIFT_RIGHT, code, F32_MANTISSA_BITS);
  code = select_bits(kernel, tn_expr_with_bits(kernel, TN_EXPR_LESS, bits, 3U << (F32_MANTISSA_BITS - 2)), 0, code);
  tn_id is_positive =
      tn_expr_with_bits(kernel, TN_EXPR_LESS, tn_expr_with_bits(kernel, TN_EXPR_SUBTRACT, bits, 1), F32_INFINITY);
  return tn_expr_select(kernel, is_positive, code, tn_expr_bits(kernel, TN_U32, 0xFF));
}

static tn_id decode_small_float(tn_kernel *kernel, tn_id code, const tn_dtype_info *info) {
  int mantissa_bits = info->mantissa_bits;
  uint64_t sign_bit = (uint64_t)1 << (info->bits - 1), infinity = tn_low_bits(info->exponent_bits) << mantissa_bits;
  tn_id magnitude = tn_expr_with_bits(kernel, TN_EXPR_AND, code, sign_bit - 1);
  tn_id normal =
      tn_expr_with_bits(kernel, TN_EXPR_SHIFT_LEFT, magnitude, (uint64_t)(F32_MANTISSA_BITS - mantissa_bits));
  normal =
      tn_expr_with_bits(kernel, TN_EXPR_ADD, normal, (uint64_t)(F32_BIAS - info->exponent_bias) << F32_MANTISSA_BITS);
  tn_id subnormal = tn_expr_with_number(kernel, TN_EXPR_MULTIPLY, tn_expr_convert(kernel, magnitude, TN_F32),
                                        ldexp(1, 1 - info->exponent_bias - mantissa_bits));
  tn_id bits = tn_expr_select(kernel, tn_expr_with_bits(kernel, TN_EXPR_AT_MOST, magnitude, tn_low_bits(mantissa_bits)),
                              tn_expr_bitcast(kernel, subnormal, TN_U32), normal);
  switch (info->specials) {
    case TN_SPECIALS_IEEE:
      bits = tn_expr_select(kernel, tn_expr_with_bits(kernel, TN_EXPR_LESS, magnitude, infinity), bits,
                            tn_expr_bits(kernel, TN_U32, F32_NAN));
      bits = select_bits(kernel, tn_expr_with_bits(kernel, TN_EXPR_EQUAL, magnitude, infinity), F32_INFINITY, bits);
      break;
    case TN_SPECIALS_NAN_ALL_ONES:
      bits = select_bits(kernel, tn_expr_with_bits(kernel, TN_EXPR_EQUAL, magnitude, sign_bit - 1), F32_NAN, bits);
      break;
    case TN_SPECIALS_NAN_MINUS_ZERO:
      bits = select_bits(kernel, tn_expr_with_bits(kernel, TN_EXPR_EQUAL, code, sign_bit), F32_NAN, bits);
      break;
    case TN_SPECIALS_NONE: break;
  }
  tn_id sign = tn_expr_with_bits(kernel, TN_EXPR_AND, code, sign_bit);
  return tn_expr_binary(kernel, TN_EXPR_OR, bits,
                        tn_expr_with_bits(kernel, TN_EXPR_SHIFT_LEFT, sign, (uint64_t)(32 - info->bits)));
}

static tn_id encode_small_float(tn_kernel *kernel, tn_id bits, const tn_dtype_info *info) {
  int mantissa_bits = info->mantissa_bits, dropped = F32_MANTISSA_BITS - mantissa_bits;
  uint64_t sign_bit = (uint64_t)1 << (info->bits - 1), infinity = tn_low_bits(info->exponent_bits) << mantissa_bits;
  tn_id size = tn_expr_with_bits(kernel, TN_EXPR_AND, bits, F32_SIGN - 1);
  tn_id normal = tn_expr_with_bits(kernel, TN_EXPR_SHIFT_RIGHT, add_rounding(kernel, size, dropped), (uint64_t)dropped);
  normal =
      tn_expr_with_bits(kernel, TN_EXPR_SUBTRACT, normal, (uint64_t)(F32_BIAS - info->exponent_bias) << mantissa_bits);
  /* Adding a number whose last place is the least subnormal leaves the rounded count of them in the low bits. */
  double anchor = ldexp(1, 1 - info->exponent_bias + dropped);
  tn_id subnormal = tn_expr_with_number(kernel, TN_EXPR_ADD, tn_expr_bitcast(kernel, size, TN_F32), anchor);
  subnormal = tn_expr_with_bits(kernel, TN_EXPR_SUBTRACT, tn_expr_bitcast(kernel, subnormal, TN_U32),
                                tn_dtype_encode(TN_F32, anchor));
  tn_id is_subnormal =
      tn_expr_with_bits(kernel, TN_EXPR_LESS, size, tn_dtype_encode(TN_F32, ldexp(1, 1 - info->exponent_bias)));
  tn_id magnitude = tn_expr_select(kernel, is_subnormal, subnormal, normal);

  tn_id is_number = tn_expr_with_bits(kernel, TN_EXPR_AT_MOST, size, F32_INFINITY);
  tn_id sign = tn_expr_with_bits(kernel, TN_EXPR_SHIFT_RIGHT, bits, (uint64_t)(32 - info->bits));
  sign = tn_expr_with_bits(kernel, TN_EXPR_AND, sign, sign_bit);
  tn_id minus_zero = tn_expr_bits(kernel, TN_U32, sign_bit);
  if (info->specials == TN_SPECIALS_NAN_MINUS_ZERO) {
    tn_id code = select_bits(kernel, tn_expr_with_bits(kernel, TN_EXPR_EQUAL, magnitude, 0), 0,
                             tn_expr_binary(kernel, TN_EXPR_OR, magnitude, sign));
    return tn_expr_select(kernel, tn_expr_with_bits(kernel, TN_EXPR_LESS, magnitude, sign_bit), code, minus_zero);
  }
  bool is_ieee = info->specials == TN_SPECIALS_IEEE;
  magnitude = tn_expr_with_bits(kernel, TN_EXPR_MINIMUM, magnitude, is_ieee ? infinity : sign_bit - 1);
  if (is_ieee) {
    magnitude = tn_expr_select(kernel, is_number, magnitude,
                               tn_expr_bits(kernel, TN_U32, infinity | 1U << (mantissa_bits - 1)));
  }
  tn_id code = tn_expr_binary(kernel, TN_EXPR_OR, magnitude, sign);
  return info->specials == TN_SPECIALS_NONE ? tn_expr_select(kernel, is_number, code, minus_zero) : code;
}

tn_id tn_widen(tn_kernel *kernel, tn_id stored, tn_dtype dtype) {
  const tn_dtype_info *info = &tn_dtypes[dtype];
  if (tn_storage_dtype(dtype) == dtype) return tn_expr_convert(kernel, stored, tn_compute_dtype(dtype));
  tn_id code = tn_expr_convert(kernel, stored, TN_U32);
  if (info->classes == TN_CLASS_UNSIGNED) return code;
  if (info->classes == TN_CLASS_FLOAT) {
    tn_id bits = dtype == TN_F8E8M0FNU ? decode_power_of_two(kernel, code) : decode_small_float(kernel, code, info);
    return tn_expr_bitcast(kernel, bits, TN_F32);
  }
  uint64_t sign_bit = (uint64_t)1 << (info->bits - 1);
  code = tn_expr_with_bits(kernel, TN_EXPR_SUBTRACT, tn_expr_with_bits(kernel, TN_EXPR_XOR, code, sign_bit), sign_bit);
  return tn_expr_bitcast(kernel, code, TN_I32);
}

tn_id tn_narrow(tn_kernel *kernel, tn_id wide, tn_dtype dtype) {
  const tn_dtype_info *info = &tn_dtypes[dtype];
  if (dtype == TN_BOOL) return tn_expr_with_bits(kernel, TN_EXPR_UNEQUAL, wide, 0);
  if (tn_storage_dtype(dtype) == dtype) return tn_expr_convert(kernel, wide, dtype);
  tn_id bits = tn_expr_bitcast(kernel, wide, TN_U32);
  if (info->classes != TN_CLASS_FLOAT) {
    bits = tn_expr_with_bits(kernel, TN_EXPR_AND, bits, tn_low_bits(info->bits));
  } else {
    bits = dtype == TN_F8E8M0FNU ? encode_power_of_two(kernel, bits) : encode_small_float(kernel, bits, info);
  }
  return tn_expr_convert(kernel, bits, TN_U8);
}

tn_id tn_widen_bits(tn_kernel *kernel, tn_id stored, tn_dtype dtype, int integer_class) {
  tn_dtype integer = tn_dtype_integer(integer_class, tn_dtypes[dtype].bits);
  return tn_widen(kernel, tn_expr_bitcast(kernel, stored, tn_storage_dtype(integer)), integer);
}

tn_id tn_narrow_bits(tn_kernel *kernel, tn_id wide, tn_dtype dtype) {
  tn_dtype integer = tn_dtype_integer(tn_dtypes[tn_expr_dtype(kernel, wide)].classes, tn_dtypes[dtype].bits);
  return tn_expr_bitcast(kernel, tn_narrow(kernel, wide, integer), tn_storage_dtype(dtype));
}

/* An f64 as an f32 whose last bit is set if it is inexact, which a narrower type can round without rounding twice. */
static tn_id round_to_odd(tn_kernel *kernel, tn_id x) {
  tn_id nearest = tn_expr_convert(kernel, x, TN_F32), bits = tn_expr_bitcast(kernel, nearest, TN_U32);
  tn_id size = tn_expr_unary(kernel, TN_EXPR_ABS, x);
  tn_id rounded_size = tn_expr_unary(kernel, TN_EXPR_ABS, tn_expr_convert(kernel, nearest, TN_F64));
  tn_id went_up = tn_expr_convert(kernel, tn_expr_binary(kernel, TN_EXPR_LESS, size, rounded_size), TN_U32);
  tn_id went_down = tn_expr_convert(kernel, tn_expr_binary(kernel, TN_EXPR_LESS, rounded_size, size), TN_U32);
  tn_id truncated = tn_expr_binary(kernel, TN_EXPR_SUBTRACT, bits, went_up);
  tn_id odd = tn_expr_binary(kernel, TN_EXPR_OR, truncated, tn_expr_binary(kernel, TN_EXPR_OR, went_up, went_down));
  return tn_expr_bitcast(kernel, odd, TN_F32);
}

/* The same for an integer of 32 or 64 bits. The greater it is, the more low bits give way to one that says whether any
 * was set. That leaves at most the 24 that an f32 holds, and at least 2 more than a bf16 does. */
static tn_id round_integer_to_odd(tn_kernel *kernel, tn_id x) {
  enum { LEAST_KEPT_BITS = 10, STEP_BITS = F32_MANTISSA_BITS + 1 - LEAST_KEPT_BITS };
  tn_dtype dtype = tn_expr_dtype(kernel, x), word = tn_dtype_integer(TN_CLASS_UNSIGNED, tn_dtypes[dtype].bits);
  tn_id size = tn_expr_unary(kernel, TN_EXPR_ABS, tn_expr_convert(kernel, x, TN_F32));
  tn_id bits = tn_expr_bitcast(kernel, x, word), mask = tn_expr_bits(kernel, word, 0);
  for (int dropped = STEP_BITS; dropped + LEAST_KEPT_BITS < tn_dtypes[dtype].bits; dropped += STEP_BITS) {
    tn_id is_smaller = tn_expr_with_number(kernel, TN_EXPR_LESS, size, ldexp(1, dropped + LEAST_KEPT_BITS));
    mask = tn_expr_select(kernel, is_smaller, mask, tn_expr_bits(kernel, word, tn_low_bits(dropped)));
  }
  tn_id carry = tn_expr_binary(kernel, TN_EXPR_ADD, tn_expr_binary(kernel, TN_EXPR_AND, bits, mask), mask);
  tn_id filled = tn_expr_binary(kernel, TN_EXPR_OR, tn_expr_binary(kernel, TN_EXPR_OR, bits, carry), mask);
  return tn_expr_bitcast(kernel, tn_expr_binary(kernel, TN_EXPR_XOR, filled, mask), dtype);
}

/* Whether a narrow float type has numbers beyond the integers that f32 holds exactly. */
static bool has_range_of_f32(tn_dtype dtype) {
  return tn_dtype_bytes(dtype) < 4 && tn_dtypes[dtype].exponent_bits == tn_dtypes[TN_F32].exponent_bits;
}

static tn_id saturate(tn_kernel *kernel, tn_id x, tn_dtype to) {
  bool is_signed = tn_dtype_is(to, TN_CLASS_SIGNED);
  int value_bits = tn_dtypes[to].bits - is_signed;
  double limit = ldexp(1, value_bits);
  tn_id raised = tn_expr_with_number(kernel, TN_EXPR_MAXIMUM, x, is_signed ? -limit : 0);
  tn_id fits = tn_expr_with_number(kernel, TN_EXPR_LESS, raised, limit);
  tn_id safe = tn_expr_select(kernel, fits, raised, tn_expr_bits(kernel, tn_expr_dtype(kernel, x), 0));
  tn_id too_large = tn_expr_binary(kernel, TN_EXPR_AT_MOST, tn_expr_number(kernel, tn_expr_dtype(kernel, x), limit), x);
  return select_bits(kernel, too_large, tn_low_bits(value_bits), tn_expr_convert(kernel, safe, tn_compute_dtype(to)));
}

tn_id tn_lower_convert(tn_kernel *kernel, tn_id stored, tn_dtype from, tn_dtype to) {
  if (from == to) return stored;
  tn_id x = tn_widen(kernel, stored, from);
  if (to == TN_BOOL) return tn_expr_with_bits(kernel, TN_EXPR_UNEQUAL, x, 0);
  if (from == TN_BOOL && tn_dtype_is(to, TN_CLASS_FLOAT)) { /* which GCC would not vectorise as a conversion */
    tn_dtype wide = tn_compute_dtype(to);
    x = tn_expr_select(kernel, stored, tn_expr_number(kernel, wide, 1), tn_expr_number(kernel, wide, 0));
  } else if (tn_dtype_is(from, TN_CLASS_FLOAT) && tn_dtype_is(to, TN_CLASS_INTEGER)) {
    x = saturate(kernel, x, to);
  } else if (from == TN_F64 && tn_dtype_bytes(to) < 4) {
    x = round_to_odd(kernel, x);
  } else if (tn_dtype_is(from, TN_CLASS_INTEGER) && has_range_of_f32(to) && !tn_expr_is_small(kernel, x)) {
    x = round_integer_to_odd(kernel, x);
  }
  return tn_narrow(kernel, tn_expr_convert(kernel, x, tn_compute_dtype(to)), to);
}

tn_id tn_lower_reduce_precision(tn_kernel *kernel, tn_id stored, tn_dtype dtype, int64_t exponent_bits,
                                int64_t mantissa_bits) {
  const tn_dtype_info *info = &tn_dtypes[dtype];
  if (info->specials != TN_SPECIALS_IEEE) {
    if (exponent_bits >= info->exponent_bits) exponent_bits = tn_dtypes[TN_F32].exponent_bits;
    tn_id wide = tn_widen(kernel, stored, dtype);
    return tn_narrow(kernel, tn_lower_reduce_precision(kernel, wide, TN_F32, exponent_bits, mantissa_bits), dtype);
  }
  tn_id original = tn_widen_bits(kernel, stored, dtype, TN_CLASS_UNSIGNED), bits = original;
  uint64_t sign_bit = (uint64_t)1 << (info->bits - 1), infinity = tn_low_bits(info->exponent_bits)
                                                                  << info->mantissa_bits;
  if (mantissa_bits < info->mantissa_bits) {
    int64_t dropped = info->mantissa_bits - mantissa_bits;
    bits = tn_expr_with_bits(kernel, TN_EXPR_AND, add_rounding(kernel, bits, dropped), ~tn_low_bits(dropped));
  }
  if (exponent_bits < info->exponent_bits) {
    uint64_t bias = (uint64_t)info->exponent_bias, reach = tn_low_bits(exponent_bits - 1);
    tn_id exponent = tn_expr_with_bits(kernel, TN_EXPR_AND, bits, infinity);
    tn_id zero = tn_expr_with_bits(kernel, TN_EXPR_AND, bits, sign_bit);
    tn_id fits = tn_expr_with_bits(kernel, TN_EXPR_AT_MOST, exponent, (bias + reach) << info->mantissa_bits);
    tn_id vanishes = tn_expr_with_bits(kernel, TN_EXPR_AT_MOST, exponent, (bias - reach) << info->mantissa_bits);
    bits = tn_expr_select(kernel, fits, bits, tn_expr_with_bits(kernel, TN_EXPR_OR, zero, infinity));
    bits = tn_expr_select(kernel, vanishes, zero, bits);
  }
  tn_id is_number = tn_expr_with_bits(kernel, TN_EXPR_AT_MOST,
                                      tn_expr_with_bits(kernel, TN_EXPR_AND, original, sign_bit - 1), infinity);
  return tn_narrow_bits(kernel, tn_expr_select(kernel, is_number, bits, original), dtype);
}
