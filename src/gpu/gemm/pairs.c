/* Quantised weights are unpacked two at a time as well: their bytes go into the halves of a word, are masked and
 * shifted there, and become floats by taking the place of a power of two's low bits. All of that is exact. */
#include "gpu/gemm/pairs.h"

#include "base/numbers.h"

enum { BOTH_HALVES = 0x10001, BYTE_MASK = 0xFF, SIGN_BIT = 0x80 };

/* Two small integers. Each is its half of `word` plus `bias`, which is from -128 to 0. An expression whose type cannot
 * hold them has their low bits. */
typedef struct {
  const char *word; /* or NULL, if the expressions have no such form */
  int64_t mask;     /* the bits of a half that may be set, all in its low byte */
  int64_t bias;
} halves;

#define FORMAT(p, ...) tn_arena_format((p)->printer->kernel->arena, __VA_ARGS__)

static const char *with_bits(const tn_pairer *p, const char *word, char op, int64_t bits) {
  return FORMAT(p, "(%s %c %#xu)", word, op, (unsigned)bits * BOTH_HALVES);
}

static bool fits(halves h, tn_dtype dtype) {
  return tn_dtype_is(dtype, TN_CLASS_SIGNED) ? h.mask + h.bias <= (int64_t)tn_low_bits(tn_dtypes[dtype].bits - 1)
                                             : h.bias == 0;
}

/* The same low bytes, read with a sign or without. */
static halves as_bytes(const tn_pairer *p, halves h, bool is_signed) {
  int64_t bias = is_signed ? -SIGN_BIT : 0;
  if (!h.word || h.bias == bias) return h;
  if (h.bias != 0 && h.bias != -SIGN_BIT) return (halves){0};
  return (halves){with_bits(p, h.word, '^', SIGN_BIT), h.mask | SIGN_BIT, bias};
}

static halves pair_bytes(const tn_pairer *p, tn_id low, tn_id high) {
  const tn_packed_lane *lanes[2] = {0};
  for (uint32_t i = 0; i < p->loaded->packed_lanes.count; i++) {
    const tn_packed_lane *own = &p->loaded->packed_lanes.at[i];
    if (own->load == low) lanes[0] = own;
    if (own->load == high) lanes[1] = own;
  }
  if (!lanes[0] || !lanes[1]) return (halves){0};
  const char *word =
      FORMAT(p, "TN_PAIR_BYTES(%s, %d, %s, %d)", lanes[0]->vector, lanes[0]->lane, lanes[1]->vector, lanes[1]->lane);
  return (halves){word, BYTE_MASK, 0};
}

static halves pair_low_bytes(const tn_pairer *p, tn_id low, tn_id high) {
  const char *first = tn_print_value(p->printer, low);
  return (halves){FORMAT(p, "tn_pair_low_bytes(%s, %s)", first, tn_print_value(p->printer, high)), BYTE_MASK, 0};
}

static halves convert_integers(const tn_pairer *p, halves h, tn_dtype from, tn_dtype to) {
  if (!h.word || (tn_dtype_bytes(to) > tn_dtype_bytes(from) && !fits(h, from))) return (halves){0};
  return tn_dtype_bytes(to) == 1 && !fits(h, to) ? as_bytes(p, h, tn_dtype_is(to, TN_CLASS_SIGNED)) : h;
}

static halves apply_constant(const tn_pairer *p, const tn_expr *expr, halves h, int64_t constant) {
  if (!h.word || constant < -BYTE_MASK || constant > BYTE_MASK) return (halves){0};
  if (expr->op == TN_EXPR_ADD || expr->op == TN_EXPR_SUBTRACT) {
    h.bias += expr->op == TN_EXPR_ADD ? constant : -constant;
    return h.bias >= -SIGN_BIT && h.bias <= 0 ? h : (halves){0};
  }
  if (constant < 0) return (halves){0};
  if (expr->op == TN_EXPR_XOR && h.bias == 0)
    return (halves){with_bits(p, h.word, '^', constant), h.mask | constant, 0};
  if (expr->op == TN_EXPR_SHIFT_RIGHT && constant < 8 && fits(h, expr->dtype) && h.bias % (1 << constant) == 0) {
    const char *shifted = FORMAT(p, "%s >> %d", h.word, (int)constant);
    return (halves){with_bits(p, shifted, '&', h.mask >> constant), h.mask >> constant, h.bias / (1 << constant)};
  }
  h = expr->op == TN_EXPR_AND ? as_bytes(p, h, false) : (halves){0};
  return h.word ? (halves){with_bits(p, h.word, '&', constant), h.mask & constant, 0} : h;
}

static halves pair_integers(const tn_pairer *p, tn_id low, tn_id high) {
  const tn_kernel *kernel = p->printer->kernel;
  const tn_expr *x = tn_expr_at(kernel, low), *y = tn_expr_at(kernel, high);
  if (x->op != y->op || x->dtype != y->dtype || !tn_dtype_is(x->dtype, TN_CLASS_INTEGER)) return (halves){0};
  if (x->op == TN_EXPR_LOAD && tn_dtype_bytes(x->dtype) == 1)
    return convert_integers(p, pair_bytes(p, low, high), TN_U8, x->dtype);
  if (x->op == TN_EXPR_CONVERT || x->op == TN_EXPR_BITCAST)
    return convert_integers(p, pair_integers(p, x->operands[0], y->operands[0]), tn_expr_dtype(kernel, x->operands[0]),
                            x->dtype);
  if (tn_expr_ops[x->op].operand_count != 2 || x->operands[1] != y->operands[1]) return (halves){0};
  const tn_expr *right = tn_expr_at(kernel, x->operands[1]);
  if (right->op != TN_EXPR_CONSTANT) return (halves){0};
  int64_t constant = tn_dtype_decode_integer(right->dtype, (uint64_t)right->number);
  halves left = pair_integers(p, x->operands[0], y->operands[0]);
  if (!left.word && x->op == TN_EXPR_AND && constant >= 0 && constant <= BYTE_MASK)
    left = pair_low_bytes(p, x->operands[0], y->operands[0]);
  return apply_constant(p, x, left, constant);
}

static const char *format_number(const tn_pairer *p, tn_dtype dtype, int64_t number) {
  return FORMAT(p, "%#xu", (unsigned)tn_dtype_encode(dtype, (double)number) * BOTH_HALVES);
}

/* The last place of `anchor` is 1. A bf16 has room for only seven bits there, so the eighth picks what is subtracted:
 * the anchor, or twice that. */
static const char *format_floats(const tn_pairer *p, halves h, tn_dtype dtype) {
  int64_t anchor = (int64_t)1 << tn_dtypes[dtype].mantissa_bits, bits = (int64_t)tn_dtype_encode(dtype, (double)anchor);
  const char *type = tn_dtypes[dtype].name;
  if (h.mask < anchor)
    return FORMAT(p, "tn_sub_%sx2(%s, %s)", type, with_bits(p, h.word, '|', bits),
                  format_number(p, dtype, anchor - h.bias));
  const char *less_anchor =
      FORMAT(p, "tn_sub_%sx2(%s, %s)", type, with_bits(p, with_bits(p, h.word, '&', anchor - 1), '|', bits),
             with_bits(p, with_bits(p, h.word, '&', anchor), '^', bits | anchor));
  if (h.bias == -anchor) return less_anchor;
  return FORMAT(p, "tn_add_%sx2(%s, %s)", type, less_anchor, format_number(p, dtype, anchor + h.bias));
}

/* Of two values in f32. */
static const char *format_rounding(tn_pairer *p, tn_id low, tn_id high, tn_dtype dtype) {
  const tn_kernel *kernel = p->printer->kernel;
  const tn_expr *x = tn_expr_at(kernel, low), *y = tn_expr_at(kernel, high);
  if (x->op == TN_EXPR_CONVERT && y->op == TN_EXPR_CONVERT && x->number == TN_FROM_SMALL &&
      y->number == TN_FROM_SMALL) {
    halves h = pair_integers(p, x->operands[0], y->operands[0]);
    if (h.word && fits(h, tn_expr_dtype(kernel, x->operands[0]))) {
      p->unpacked_count++;
      return format_floats(p, h, dtype);
    }
  }
  const char *first = tn_print_value(p->printer, low);
  return FORMAT(p, "tn_%sx2_from_f32(%s, %s)", tn_dtypes[dtype].name, first, tn_print_value(p->printer, high));
}

const char *tn_format_pair(tn_pairer *p, tn_id low, tn_id high) {
  const tn_expr x = *tn_expr_at(p->printer->kernel, low), y = *tn_expr_at(p->printer->kernel, high);
  if (x.op == y.op && (x.op == TN_EXPR_ADD || x.op == TN_EXPR_SUBTRACT || x.op == TN_EXPR_MULTIPLY)) {
    const char *left = tn_format_pair(p, x.operands[0], y.operands[0]);
    return FORMAT(p, "tn_%s_%sx2(%s, %s)", tn_expr_ops[x.op].name, tn_dtypes[x.dtype].name, left,
                  tn_format_pair(p, x.operands[1], y.operands[1]));
  }
  if (x.op == TN_EXPR_CONVERT && y.op == TN_EXPR_CONVERT)
    return format_rounding(p, x.operands[0], y.operands[0], x.dtype);
  const char *first = tn_print_value(p->printer, low);
  return FORMAT(p, "tn_pair_u16(%s, %s)", first, tn_print_value(p->printer, high));
}
