#include "graph/type.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

const tn_dtype_info tn_dtypes[TN_DTYPE_COUNT] = {
#define TN_DTYPE(id, ...) [TN_##id] = {__VA_ARGS__},
#include "graph/dtypes.def"
#undef TN_DTYPE
};

tn_dtype tn_dtype_part(tn_dtype dtype) { return dtype == TN_C64 ? TN_F32 : dtype == TN_C128 ? TN_F64 : dtype; }

tn_dtype tn_dtype_integer(int integer_class, int bits) {
  int dtype = 0;
  while (dtype < TN_TOKEN && (tn_dtypes[dtype].classes != integer_class || tn_dtypes[dtype].bits != bits)) dtype++;
  assert(dtype != TN_TOKEN);
  return (tn_dtype)dtype;
}

static uint64_t encode_integer(const tn_dtype_info *info, double number) {
  bool is_signed = info->classes == TN_CLASS_SIGNED;
  double limit = ldexp(1, info->bits - is_signed);
  if (number >= limit) return tn_low_bits(info->bits - is_signed);
  if (isnan(number)) return 0;
  if (!is_signed) return number > 0 ? (uint64_t)number : 0;
  return (uint64_t)(int64_t)fmax(number, -limit) & tn_low_bits(info->bits);
}

/* f8E8M0FNU is an exponent alone: no sign, no zero, and no subnormals. */
static uint64_t encode_power_of_two(double number) {
  if (!(number > 0) || number >= 0x1.8p127) return 0xFF;
  int exponent;
  double fraction = frexp(number, &exponent);
  return (uint64_t)fmax(exponent + 126 + (fraction >= 0.75), 0);
}

static uint64_t encode_float(const tn_dtype_info *info, double number) {
  int mantissa_bits = info->mantissa_bits;
  uint64_t sign_bit = (uint64_t)1 << (info->bits - 1), sign = signbit(number) ? sign_bit : 0, all_ones = sign_bit - 1;
  uint64_t infinity = tn_low_bits(info->exponent_bits) << mantissa_bits, magnitude = UINT64_MAX;
  if (isfinite(number)) {
    int least = 1 - info->exponent_bias, exponent = number == 0 ? least : (int)fmax(ilogb(number), least);
    /* A significand that rounds up to the next power of two carries into the exponent. */
    magnitude = ((uint64_t)(exponent - least) << mantissa_bits) +
                (uint64_t)nearbyint(ldexp(fabs(number), mantissa_bits - exponent));
  }
  switch (info->specials) {
    case TN_SPECIALS_IEEE:
      if (isnan(number)) return sign | infinity | (uint64_t)1 << (mantissa_bits - 1);
      return sign | (magnitude < infinity ? magnitude : infinity);
    case TN_SPECIALS_NAN_MINUS_ZERO: return magnitude > all_ones ? sign_bit : magnitude == 0 ? 0 : sign | magnitude;
    case TN_SPECIALS_NONE:
      if (isnan(number)) return sign_bit;
      break;
    case TN_SPECIALS_NAN_ALL_ONES: break;
  }
  return sign | (magnitude < all_ones ? magnitude : all_ones);
}

uint64_t tn_dtype_encode(tn_dtype dtype, double number) {
  if (dtype == TN_BOOL) return number != 0;
  if (dtype == TN_F8E8M0FNU) return encode_power_of_two(number);
  const tn_dtype_info *info = &tn_dtypes[dtype];
  return info->classes == TN_CLASS_FLOAT ? encode_float(info, number) : encode_integer(info, number);
}

int64_t tn_dtype_decode_integer(tn_dtype dtype, uint64_t bits) {
  int count = tn_dtypes[dtype].bits;
  bits &= tn_low_bits(count);
  bool negative = tn_dtype_is(dtype, TN_CLASS_SIGNED) && bits >> (count - 1);
  return (int64_t)(negative ? bits | ~tn_low_bits(count) : bits);
}

double tn_dtype_decode(tn_dtype dtype, uint64_t bits) {
  const tn_dtype_info *info = &tn_dtypes[dtype];
  if (dtype == TN_U64) return (double)bits;
  if (info->classes != TN_CLASS_FLOAT) return (double)tn_dtype_decode_integer(dtype, bits);
  if (dtype == TN_F8E8M0FNU) return bits == 0xFF ? NAN : ldexp(1, (int)bits - info->exponent_bias);
  uint64_t magnitude = bits & tn_low_bits(info->bits - 1), mantissa = bits & tn_low_bits(info->mantissa_bits);
  uint64_t exponent = magnitude >> info->mantissa_bits;
  double sign = bits >> (info->bits - 1) & 1 ? -1 : 1;
  if (info->specials == TN_SPECIALS_IEEE && exponent == tn_low_bits(info->exponent_bits)) {
    return copysign(mantissa == 0 ? INFINITY : NAN, sign);
  }
  if (info->specials == TN_SPECIALS_NAN_ALL_ONES && magnitude == tn_low_bits(info->bits - 1))
    return copysign(NAN, sign);
  if (info->specials == TN_SPECIALS_NAN_MINUS_ZERO && magnitude == 0 && sign < 0) return NAN;
  if (exponent != 0) mantissa |= (uint64_t)1 << info->mantissa_bits;
  return sign *
         ldexp((double)mantissa, (exponent == 0 ? 1 : (int)exponent) - info->exponent_bias - info->mantissa_bits);
}

bool tn_ints_equal(tn_ints a, tn_ints b) {
  return a.count == b.count && (a.count == 0 || memcmp(a.at, b.at, (size_t)a.count * sizeof(int64_t)) == 0);
}

int tn_ints_find(tn_ints ints, int64_t value) {
  for (int i = 0; i < ints.count; i++) {
    if (ints.at[i] == value) return i;
  }
  return -1;
}

bool tn_ints_are_all(tn_ints ints, int64_t value) {
  for (int i = 0; i < ints.count; i++) {
    if (ints.at[i] != value) return false;
  }
  return true;
}

bool tn_ints_is_permutation(tn_ints ints) {
  for (int i = 0; i < ints.count; i++) {
    if (!tn_ints_contain(ints, i)) return false;
  }
  return true;
}

int64_t tn_ints_product(tn_ints ints) {
  int64_t product = 1;
  for (int i = 0; i < ints.count; i++) product *= ints.at[i];
  return product;
}

tn_ints tn_ints_copy(tn_arena *arena, tn_ints ints) {
  return ints.count == 0 ? TN_NO_INTS : (tn_ints){TN_COPY(arena, int64_t, ints.at, ints.count), ints.count};
}

tn_ints tn_ints_join(tn_arena *arena, tn_ints first, tn_ints second) {
  int64_t *joined = TN_NEW(arena, int64_t, first.count + second.count);
  for (int i = 0; i < first.count; i++) joined[i] = first.at[i];
  for (int i = 0; i < second.count; i++) joined[first.count + i] = second.at[i];
  return (tn_ints){joined, first.count + second.count};
}

tn_ints tn_ints_repeat(tn_arena *arena, int64_t value, int count) {
  int64_t *repeated = TN_NEW(arena, int64_t, count);
  for (int i = 0; i < count; i++) repeated[i] = value;
  return (tn_ints){repeated, count};
}

tn_ints tn_ints_range(tn_arena *arena, int first, int count) {
  int64_t *range = TN_NEW(arena, int64_t, count);
  for (int i = 0; i < count; i++) range[i] = first + i;
  return (tn_ints){range, count};
}

tn_ints tn_ints_with(tn_arena *arena, tn_ints ints, int position, int64_t value) {
  int64_t *changed = TN_COPY(arena, int64_t, ints.at, ints.count);
  changed[position] = value;
  return (tn_ints){changed, ints.count};
}

tn_ints tn_ints_pick(tn_arena *arena, tn_ints ints, tn_ints positions) {
  int64_t *picked = TN_NEW(arena, int64_t, positions.count);
  for (int i = 0; i < positions.count; i++) picked[i] = ints.at[positions.at[i]];
  return (tn_ints){picked, positions.count};
}

tn_ints tn_ints_others(tn_arena *arena, tn_ints taken, int limit) {
  int64_t *others = TN_NEW(arena, int64_t, limit);
  int count = 0;
  for (int i = 0; i < limit; i++) {
    if (!tn_ints_contain(taken, i)) others[count++] = i;
  }
  return (tn_ints){others, count};
}

tn_ints tn_ints_invert(tn_arena *arena, tn_ints permutation) {
  int64_t *inverse = TN_NEW(arena, int64_t, permutation.count);
  for (int i = 0; i < permutation.count; i++) inverse[permutation.at[i]] = i;
  return (tn_ints){inverse, permutation.count};
}

const char *tn_ints_string(tn_arena *arena, tn_ints ints) {
  tn_text text = {.arena = arena};
  tn_text_print(&text, "[");
  for (int i = 0; i < ints.count; i++) tn_text_print(&text, "%s%" PRId64, i > 0 ? ", " : "", ints.at[i]);
  tn_text_print(&text, "]");
  return tn_text_string(&text);
}

bool tn_shape_is_valid(tn_ints shape) {
  int64_t elements = 1;
  for (int i = 0; i < shape.count; i++) {
    if (shape.at[i] < 0 || shape.at[i] > TN_MAX_ELEMENTS / elements) return false;
    if (shape.at[i] > 0) elements *= shape.at[i];
  }
  return shape.count <= TN_MAX_RANK;
}

const char *tn_type_format(tn_type type, char *buffer, size_t size_bytes) {
  size_t used = (size_t)snprintf(buffer, size_bytes, type.dtype == TN_TOKEN ? "!stablehlo.token" : "tensor<");
  if (type.dtype == TN_TOKEN) return buffer;
  for (int i = 0; i < type.shape.count && used < size_bytes; i++) {
    used += (size_t)snprintf(buffer + used, size_bytes - used, "%" PRId64 "x", type.shape.at[i]);
  }
  if (used < size_bytes) snprintf(buffer + used, size_bytes - used, "%s>", tn_dtypes[type.dtype].name);
  return buffer;
}

const char *tn_type_string(tn_arena *arena, tn_type type) {
  char buffer[256];
  return tn_arena_format(arena, "%s", tn_type_format(type, buffer, sizeof buffer));
}

bool tn_is_row_major(tn_ints shape, tn_ints minor_to_major) {
  if (minor_to_major.count != shape.count || shape.count > TN_MAX_INPUT_RANK || !tn_ints_is_permutation(minor_to_major))
    return false;
  int64_t inner = shape.count;
  for (int i = 0; i < shape.count; i++) {
    int64_t dim = minor_to_major.at[i];
    if (shape.at[dim] == 1) continue;
    if (dim > inner) return tn_ints_contain(shape, 0);
    inner = dim;
  }
  return true;
}
