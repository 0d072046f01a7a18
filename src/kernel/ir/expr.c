/* Builds the kernel IR's values. Every fold here gives the bits that the unfolded expression would. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "kernel/ir/index.h"

tn_id tn_expr_bits(tn_kernel *kernel, tn_dtype dtype, uint64_t bits) {
  return tn_expr_intern(kernel, (tn_expr){.op = TN_EXPR_CONSTANT,
                                          .dtype = dtype,
                                          .number = (int64_t)(bits & tn_low_bits(tn_dtypes[dtype].bits))});
}

tn_id tn_expr_number(tn_kernel *kernel, tn_dtype dtype, double number) {
  return tn_expr_bits(kernel, dtype, tn_dtype_encode(dtype, number));
}

bool tn_expr_is_bits(const tn_kernel *kernel, tn_id id, uint64_t bits) {
  const tn_expr *expr = tn_expr_at(kernel, id);
  return expr->op == TN_EXPR_CONSTANT && (uint64_t)expr->number == bits;
}

typedef struct {
  double low, high;
} range;

static range range_of_type(tn_dtype dtype) {
  bool is_signed = tn_dtype_is(dtype, TN_CLASS_SIGNED);
  double limit = ldexp(1, tn_dtypes[dtype].bits - is_signed);
  return (range){is_signed ? -limit : 0, limit - 1};
}

/* Follows the masks and offsets that unpack quantised numbers. */
static range range_of(const tn_kernel *kernel, tn_id id, int depth) {
  const tn_expr *x = tn_expr_at(kernel, id);
  range whole = range_of_type(x->dtype), own = whole;
  if (x->op == TN_EXPR_CONSTANT && x->dtype != TN_U64)
    own.low = own.high = (double)tn_dtype_decode_integer(x->dtype, (uint64_t)x->number);
  bool is_cast = x->op == TN_EXPR_CONVERT || x->op == TN_EXPR_BITCAST;
  if (depth > 0 && is_cast && tn_dtype_is(tn_expr_dtype(kernel, x->operands[0]), TN_CLASS_INTEGER))
    own = range_of(kernel, x->operands[0], depth - 1);
  if (depth > 0 && (x->op == TN_EXPR_AND || x->op == TN_EXPR_ADD || x->op == TN_EXPR_SUBTRACT)) {
    range left = range_of(kernel, x->operands[0], depth - 1), right = range_of(kernel, x->operands[1], depth - 1);
    if (x->op == TN_EXPR_AND && right.low >= 0) own = (range){0, right.high};
    if (x->op == TN_EXPR_ADD) own = (range){left.low + right.low, left.high + right.high};
    if (x->op == TN_EXPR_SUBTRACT) own = (range){left.low - right.high, left.high - right.low};
  }
  return own.low >= whole.low && own.high <= whole.high ? own : whole;
}

bool tn_expr_is_small(const tn_kernel *kernel, tn_id integer) {
  enum { MOST_DEPTH = 6 };
  if (tn_dtype_bytes(tn_expr_dtype(kernel, integer)) > 4) return false;
  range own = range_of(kernel, integer, MOST_DEPTH);
  return own.low > -TN_MOST_SMALL && own.high < TN_MOST_SMALL;
}

/* Integers and bools. Returns TN_NO_ID where there is nothing to fold. */
static tn_id fold_constants(tn_kernel *kernel, tn_expr_op op, const tn_expr *x, const tn_expr *y) {
  tn_dtype dtype = x->dtype;
  uint64_t a = (uint64_t)x->number, b = (uint64_t)y->number;
  bool is_less = dtype == TN_U64 ? a < b : tn_dtype_decode_integer(dtype, a) < tn_dtype_decode_integer(dtype, b);
  if (op == TN_EXPR_ADD) return tn_expr_bits(kernel, dtype, a + b);
  if (op == TN_EXPR_SUBTRACT) return tn_expr_bits(kernel, dtype, a - b);
  if (op == TN_EXPR_MULTIPLY) return tn_expr_bits(kernel, dtype, a * b);
  if (op == TN_EXPR_AND) return tn_expr_bits(kernel, dtype, a & b);
  if (op == TN_EXPR_OR) return tn_expr_bits(kernel, dtype, a | b);
  if (op == TN_EXPR_XOR) return tn_expr_bits(kernel, dtype, a ^ b);
  if (op == TN_EXPR_MINIMUM) return tn_expr_bits(kernel, dtype, is_less ? a : b);
  if (op == TN_EXPR_MAXIMUM) return tn_expr_bits(kernel, dtype, is_less ? b : a);
  if (op == TN_EXPR_EQUAL || op == TN_EXPR_UNEQUAL)
    return tn_expr_bits(kernel, TN_BOOL, (a == b) == (op == TN_EXPR_EQUAL));
  if (op == TN_EXPR_LESS) return tn_expr_bits(kernel, TN_BOOL, is_less);
  if (op == TN_EXPR_AT_MOST) return tn_expr_bits(kernel, TN_BOOL, is_less || a == b);
  return TN_NO_ID;
}

static tn_id fold_integers(tn_kernel *kernel, tn_expr_op op, tn_id x, tn_id y) {
  const tn_expr *left = tn_expr_at(kernel, x), *right = tn_expr_at(kernel, y);
  if (x == y && tn_expr_op_is(op, TN_PREDICATE))
    return tn_expr_bits(kernel, TN_BOOL, op == TN_EXPR_EQUAL || op == TN_EXPR_AT_MOST);
  if (right->op != TN_EXPR_CONSTANT) return TN_NO_ID;
  if (left->op == TN_EXPR_CONSTANT) return fold_constants(kernel, op, left, right);
  bool is_zero = right->number == 0, is_full = (uint64_t)right->number == tn_low_bits(tn_dtypes[right->dtype].bits);
  if (op == TN_EXPR_AND) return is_zero ? y : is_full ? x : TN_NO_ID;
  if (op == TN_EXPR_OR && is_full) return y;
  bool zero_is_neutral = op == TN_EXPR_ADD || op == TN_EXPR_SUBTRACT || op == TN_EXPR_OR || op == TN_EXPR_XOR ||
                         op == TN_EXPR_SHIFT_LEFT || op == TN_EXPR_SHIFT_RIGHT;
  return is_zero && zero_is_neutral ? x : TN_NO_ID;
}

static tn_id fold_convert(tn_kernel *kernel, tn_id id, tn_dtype to) {
  const tn_expr *x = tn_expr_at(kernel, id);
  if (x->dtype == to) return id;
  bool are_floats = tn_dtype_is(x->dtype, TN_CLASS_FLOAT) && tn_dtype_is(to, TN_CLASS_FLOAT);
  bool are_integers = tn_dtype_is(x->dtype, TN_CLASS_BITS) && tn_dtype_is(to, TN_CLASS_BITS);
  if (x->op == TN_EXPR_CONSTANT && are_integers) {
    return tn_expr_bits(kernel, to, (uint64_t)tn_dtype_decode_integer(x->dtype, (uint64_t)x->number));
  }
  if (x->op == TN_EXPR_CONSTANT && are_floats) {
    return tn_expr_number(kernel, to, tn_dtype_decode(x->dtype, (uint64_t)x->number));
  }
  /* A trip through a wider type of the same class changes nothing. */
  bool is_round_trip = x->op == TN_EXPR_CONVERT && tn_expr_dtype(kernel, x->operands[0]) == to &&
                       (are_floats || are_integers) && tn_dtypes[x->dtype].bits > tn_dtypes[to].bits;
  return is_round_trip ? x->operands[0] : TN_NO_ID;
}

static tn_id fold_bitcast(tn_kernel *kernel, tn_id id, tn_dtype to) {
  const tn_expr *x = tn_expr_at(kernel, id);
  if (x->dtype == to) return id;
  if (x->op == TN_EXPR_CONSTANT) return tn_expr_bits(kernel, to, (uint64_t)x->number);
  return x->op == TN_EXPR_BITCAST ? tn_expr_bitcast(kernel, x->operands[0], to) : TN_NO_ID;
}

static tn_id fold_from_index(tn_kernel *kernel, const tn_expr *expr) {
  const tn_expr *index = tn_expr_at(kernel, expr->operands[0]);
  if (expr->op == TN_EXPR_POSITION) {
    return index->low == index->high ? tn_expr_bits(kernel, expr->dtype, (uint64_t)index->low) : TN_NO_ID;
  }
  int64_t limit = expr->op == TN_EXPR_WITHIN ? expr->number : kernel->buffers.at[expr->number].elements;
  if (index->high < 0 || index->low >= limit || limit == 0) return tn_expr_bits(kernel, expr->dtype, 0);
  const char *data = expr->op == TN_EXPR_LOAD ? kernel->buffers.at[expr->number].data : NULL;
  if (data && index->low == index->high) {
    uint64_t bits = 0;
    memcpy(&bits, data + index->low * tn_dtype_bytes(expr->dtype), (size_t)tn_dtype_bytes(expr->dtype));
    return tn_expr_bits(kernel, expr->dtype, bits);
  }
  bool always = expr->op == TN_EXPR_WITHIN && index->low >= 0 && index->high < limit;
  return always ? tn_expr_bits(kernel, TN_BOOL, 1) : TN_NO_ID;
}

static tn_id fold(tn_kernel *kernel, const tn_expr *expr) {
  const tn_id *in = expr->operands;
  if (expr->op == TN_EXPR_CONVERT) return fold_convert(kernel, in[0], expr->dtype);
  if (expr->op == TN_EXPR_BITCAST) return fold_bitcast(kernel, in[0], expr->dtype);
  if (expr->op == TN_EXPR_POSITION || expr->op == TN_EXPR_WITHIN || expr->op == TN_EXPR_LOAD) {
    return fold_from_index(kernel, expr);
  }
  if (expr->op == TN_EXPR_SELECT) {
    if (in[1] == in[2] || tn_expr_is_bits(kernel, in[0], 1)) return in[1];
    return tn_expr_is_bits(kernel, in[0], 0) ? in[2] : TN_NO_ID;
  }
  bool on_integers =
      tn_expr_ops[expr->op].operand_count == 2 && tn_dtype_is(tn_expr_dtype(kernel, in[0]), TN_CLASS_BITS);
  return on_integers ? fold_integers(kernel, expr->op, in[0], in[1]) : TN_NO_ID;
}

tn_id tn_expr_make(tn_kernel *kernel, tn_expr expr) {
  if (tn_expr_op_is(expr.op, TN_SYMMETRIC) && tn_expr_at(kernel, expr.operands[0])->op == TN_EXPR_CONSTANT) {
    tn_id constant = expr.operands[0];
    expr.operands[0] = expr.operands[1];
    expr.operands[1] = constant;
  }
  tn_id folded = fold(kernel, &expr);
  return folded != TN_NO_ID ? folded : tn_expr_intern(kernel, expr);
}

tn_id tn_expr_unary(tn_kernel *kernel, tn_expr_op op, tn_id x) {
  return tn_expr_make(kernel, (tn_expr){.op = op, .dtype = tn_expr_dtype(kernel, x), .operands = {x}});
}

tn_id tn_expr_binary(tn_kernel *kernel, tn_expr_op op, tn_id x, tn_id y) {
  tn_dtype dtype = tn_expr_op_is(op, TN_PREDICATE) ? TN_BOOL : tn_expr_dtype(kernel, x);
  return tn_expr_make(kernel, (tn_expr){.op = op, .dtype = dtype, .operands = {x, y}});
}

tn_id tn_expr_with_bits(tn_kernel *kernel, tn_expr_op op, tn_id x, uint64_t bits) {
  return tn_expr_binary(kernel, op, x, tn_expr_bits(kernel, tn_expr_dtype(kernel, x), bits));
}

tn_id tn_expr_with_number(tn_kernel *kernel, tn_expr_op op, tn_id x, double number) {
  return tn_expr_binary(kernel, op, x, tn_expr_number(kernel, tn_expr_dtype(kernel, x), number));
}

tn_id tn_expr_select(tn_kernel *kernel, tn_id condition, tn_id x, tn_id y) {
  return tn_expr_make(
      kernel, (tn_expr){.op = TN_EXPR_SELECT, .dtype = tn_expr_dtype(kernel, x), .operands = {condition, x, y}});
}

tn_id tn_expr_convert(tn_kernel *kernel, tn_id x, tn_dtype dtype) {
  return tn_expr_make(kernel, (tn_expr){.op = TN_EXPR_CONVERT, .dtype = dtype, .operands = {x}});
}

tn_id tn_expr_bitcast(tn_kernel *kernel, tn_id x, tn_dtype dtype) {
  return tn_expr_make(kernel, (tn_expr){.op = TN_EXPR_BITCAST, .dtype = dtype, .operands = {x}});
}

tn_id tn_expr_position(tn_kernel *kernel, tn_id index) {
  tn_dtype dtype = tn_index_fits_32_bits(tn_expr_at(kernel, index)) ? TN_I32 : TN_I64;
  return tn_expr_make(kernel, (tn_expr){.op = TN_EXPR_POSITION, .dtype = dtype, .operands = {index}});
}

tn_id tn_expr_within(tn_kernel *kernel, tn_id index, int64_t limit) {
  return tn_expr_make(kernel, (tn_expr){.op = TN_EXPR_WITHIN, .dtype = TN_BOOL, .operands = {index}, .number = limit});
}

tn_id tn_expr_load(tn_kernel *kernel, uint32_t buffer, tn_id index) {
  tn_dtype dtype = kernel->buffers.at[buffer].dtype;
  return tn_expr_make(kernel, (tn_expr){.op = TN_EXPR_LOAD, .dtype = dtype, .operands = {index}, .number = buffer});
}
