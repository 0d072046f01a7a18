#include "kernel/lower/elementwise.h"

#include <math.h>

#include "kernel/lower/convert.h"

/* Ops that are one expression on widened floats. Those up to XOR also serve integers. */
static const struct {
  tn_op op;
  tn_expr_op expr_op;
} direct_ops[] = {
    {TN_OP_ADD, TN_EXPR_ADD},         {TN_OP_SUBTRACT, TN_EXPR_SUBTRACT}, {TN_OP_MULTIPLY, TN_EXPR_MULTIPLY},
    {TN_OP_MINIMUM, TN_EXPR_MINIMUM}, {TN_OP_MAXIMUM, TN_EXPR_MAXIMUM},   {TN_OP_AND, TN_EXPR_AND},
    {TN_OP_OR, TN_EXPR_OR},           {TN_OP_XOR, TN_EXPR_XOR},           {TN_OP_DIVIDE, TN_EXPR_DIVIDE},
    {TN_OP_REMAINDER, TN_EXPR_FMOD},  {TN_OP_NEGATE, TN_EXPR_NEGATE},     {TN_OP_ABS, TN_EXPR_ABS},
    {TN_OP_FMA, TN_EXPR_FMA},         {TN_OP_SQRT, TN_EXPR_SQRT},         {TN_OP_FLOOR, TN_EXPR_FLOOR},
    {TN_OP_CEIL, TN_EXPR_CEIL},       {TN_OP_ROUND_EVEN, TN_EXPR_RINT},   {TN_OP_RSQRT, TN_EXPR_RSQRT},
    {TN_OP_CBRT, TN_EXPR_CBRT},       {TN_OP_EXP, TN_EXPR_EXP},           {TN_OP_EXPM1, TN_EXPR_EXPM1},
    {TN_OP_LOG, TN_EXPR_LOG},         {TN_OP_LOG1P, TN_EXPR_LOG1P},       {TN_OP_LOGISTIC, TN_EXPR_LOGISTIC},
    {TN_OP_TANH, TN_EXPR_TANH},       {TN_OP_SIN, TN_EXPR_SIN},           {TN_OP_COS, TN_EXPR_COS},
    {TN_OP_TAN, TN_EXPR_TAN},         {TN_OP_ERF, TN_EXPR_ERF},           {TN_OP_ATAN2, TN_EXPR_ATAN2},
    {TN_OP_POWER, TN_EXPR_POWER},
};

typedef struct {
  tn_kernel *kernel;
  const tn_graph *graph;
  const tn_node *node;
  tn_dtype dtype; /* of the last operand */
  const tn_id *stored;
  const tn_target *target;
} site;

/* A C compiler cannot vectorise the CPU's conversions of f16, and rounding by hand is far shorter than two of them. */
static tn_id wide(const site *at, int operand) {
  const tn_expr *stored = tn_expr_at(at->kernel, at->stored[operand]);
  if (at->target->dialect == TN_DIALECT_CPU && at->dtype == TN_F16 && stored->op == TN_EXPR_CONVERT)
    return tn_expr_unary(at->kernel, TN_EXPR_ROUND_F16, stored->operands[0]);
  return tn_widen(at->kernel, at->stored[operand], at->dtype);
}

static tn_id bits_of(const site *at, int operand, int integer_class) {
  return tn_widen_bits(at->kernel, at->stored[operand], at->dtype, integer_class);
}

static tn_id like(tn_kernel *kernel, tn_id x, double number) {
  return tn_expr_number(kernel, tn_expr_dtype(kernel, x), number);
}

static tn_expr_op direct_op(const site *at) {
  for (size_t i = 0; i < sizeof direct_ops / sizeof direct_ops[0]; i++) {
    if (direct_ops[i].op == at->node->op) return direct_ops[i].expr_op;
  }
  tn_node_fail(at->graph, at->node, TN_INTERNAL, "no kernel computes this on %s", tn_dtypes[at->dtype].name);
}

static tn_id lower_direct(const site *at) {
  tn_expr expr = {.op = direct_op(at), .dtype = tn_compute_dtype(at->dtype)};
  expr.number = tn_expr_op_is(expr.op, TN_LIBRARY) && tn_dtypes[at->dtype].mantissa_bits < 8;
  for (int i = 0; i < at->node->operand_count; i++) expr.operands[i] = wide(at, i);
  return tn_expr_make(at->kernel, expr);
}

static tn_id lower_clamp(const site *at) {
  tn_id raised = tn_expr_binary(at->kernel, TN_EXPR_MAXIMUM, wide(at, 1), wide(at, 0));
  return tn_expr_binary(at->kernel, TN_EXPR_MINIMUM, raised, wide(at, 2));
}

/* Zeros and NaN are their own sign. */
static tn_id lower_sign(tn_kernel *kernel, tn_id x) {
  tn_id zero = like(kernel, x, 0);
  tn_id rest = tn_expr_select(kernel, tn_expr_binary(kernel, TN_EXPR_LESS, x, zero), like(kernel, x, -1), x);
  return tn_expr_select(kernel, tn_expr_binary(kernel, TN_EXPR_LESS, zero, x), like(kernel, x, 1), rest);
}

/* Half-way cases are the only ones where this differs from rounding to even, and x - rint(x) is exact. */
static tn_id lower_round_away(tn_kernel *kernel, tn_id x) {
  tn_id even = tn_expr_unary(kernel, TN_EXPR_RINT, x), gap = tn_expr_binary(kernel, TN_EXPR_SUBTRACT, x, even);
  tn_id is_tie = tn_expr_with_number(kernel, TN_EXPR_EQUAL, tn_expr_unary(kernel, TN_EXPR_ABS, gap), 0.5);
  tn_id half = tn_expr_with_number(kernel, TN_EXPR_MULTIPLY, lower_sign(kernel, x), 0.5);
  return tn_expr_select(kernel, is_tie, tn_expr_binary(kernel, TN_EXPR_ADD, x, half), even);
}

/* x / 0 has every bit set and x % 0 is x. The least integer over -1 is itself, with nothing left. */
static tn_id lower_division(const site *at) {
  tn_kernel *kernel = at->kernel;
  tn_id x = wide(at, 0), y = wide(at, 1);
  tn_dtype dtype = tn_expr_dtype(kernel, x);
  tn_id by_zero = tn_expr_with_bits(kernel, TN_EXPR_EQUAL, y, 0), traps = by_zero;
  if (tn_dtype_is(dtype, TN_CLASS_SIGNED)) {
    tn_id is_least = tn_expr_with_bits(kernel, TN_EXPR_EQUAL, x, (uint64_t)1 << (tn_dtypes[dtype].bits - 1));
    tn_id overflows = tn_expr_binary(kernel, TN_EXPR_AND, is_least, tn_expr_with_number(kernel, TN_EXPR_EQUAL, y, -1));
    traps = tn_expr_binary(kernel, TN_EXPR_OR, by_zero, overflows);
  }
  y = tn_expr_select(kernel, traps, like(kernel, y, 1), y);
  if (at->node->op == TN_OP_REMAINDER)
    return tn_expr_select(kernel, by_zero, x, tn_expr_binary(kernel, TN_EXPR_REMAINDER, x, y));
  return tn_expr_select(kernel, by_zero, tn_expr_bits(kernel, dtype, UINT64_MAX),
                        tn_expr_binary(kernel, TN_EXPR_DIVIDE, x, y));
}

/* The amount is unsigned, and the width or more shifts every bit out. */
static tn_id lower_shift(const site *at) {
  tn_kernel *kernel = at->kernel;
  uint64_t last_bit = (uint64_t)tn_dtypes[at->dtype].bits - 1;
  tn_id amount = bits_of(at, 1, TN_CLASS_UNSIGNED),
        capped = tn_expr_with_bits(kernel, TN_EXPR_MINIMUM, amount, last_bit);
  if (at->node->op == TN_OP_SHIFT_RIGHT_ARITHMETIC) {
    tn_id x = bits_of(at, 0, TN_CLASS_SIGNED);
    return tn_expr_binary(kernel, TN_EXPR_SHIFT_RIGHT, x, tn_expr_bitcast(kernel, capped, tn_expr_dtype(kernel, x)));
  }
  tn_expr_op op = at->node->op == TN_OP_SHIFT_LEFT ? TN_EXPR_SHIFT_LEFT : TN_EXPR_SHIFT_RIGHT;
  tn_id shifted = tn_expr_binary(kernel, op, bits_of(at, 0, TN_CLASS_UNSIGNED), capped);
  return tn_expr_select(kernel, tn_expr_with_bits(kernel, TN_EXPR_AT_MOST, amount, last_bit), shifted,
                        like(kernel, shifted, 0));
}

/* A negative power is 0 unless the base is 1 or -1, for which the exponent's bits give the right parity. */
static tn_id lower_integer_power(const site *at) {
  tn_kernel *kernel = at->kernel;
  tn_id power =
      tn_expr_binary(kernel, TN_EXPR_POWER, bits_of(at, 0, TN_CLASS_UNSIGNED), bits_of(at, 1, TN_CLASS_UNSIGNED));
  if (!tn_dtype_is(at->dtype, TN_CLASS_SIGNED)) return power;
  tn_id is_unit = tn_expr_binary(kernel, TN_EXPR_OR, tn_expr_with_number(kernel, TN_EXPR_EQUAL, wide(at, 0), 1),
                                 tn_expr_with_number(kernel, TN_EXPR_EQUAL, wide(at, 0), -1));
  tn_id is_natural = tn_expr_binary(kernel, TN_EXPR_AT_MOST, like(kernel, wide(at, 1), 0), wide(at, 1));
  return tn_expr_select(kernel, tn_expr_binary(kernel, TN_EXPR_OR, is_unit, is_natural), power, like(kernel, power, 0));
}

/* Returns any widened integer whose low bits are the result. */
static tn_id lower_integer(const site *at) {
  tn_kernel *kernel = at->kernel;
  tn_op op = at->node->op;
  if (op == TN_OP_DIVIDE || op == TN_OP_REMAINDER) return lower_division(at);
  if (op == TN_OP_SHIFT_LEFT || op == TN_OP_SHIFT_RIGHT_ARITHMETIC || op == TN_OP_SHIFT_RIGHT_LOGICAL)
    return lower_shift(at);
  if (op == TN_OP_POWER) return lower_integer_power(at);
  if (op == TN_OP_CLAMP) return lower_clamp(at);
  if (op == TN_OP_POPCNT) return tn_expr_unary(kernel, TN_EXPR_POPCNT, bits_of(at, 0, TN_CLASS_UNSIGNED));
  if (op == TN_OP_CLZ) {
    int added_bits = tn_dtypes[tn_compute_dtype(at->dtype)].bits - tn_dtypes[at->dtype].bits;
    tn_id zeros = tn_expr_unary(kernel, TN_EXPR_CLZ, bits_of(at, 0, TN_CLASS_UNSIGNED));
    return tn_expr_with_number(kernel, TN_EXPR_SUBTRACT, zeros, added_bits);
  }
  tn_id x = wide(at, 0);
  if (op == TN_OP_NOT) return tn_expr_with_bits(kernel, TN_EXPR_XOR, x, UINT64_MAX);
  if (op == TN_OP_SIGN) return lower_sign(kernel, x);
  if (op == TN_OP_NEGATE || op == TN_OP_ABS) {
    tn_id negated = tn_expr_binary(kernel, TN_EXPR_SUBTRACT, like(kernel, x, 0), x);
    return op == TN_OP_NEGATE ? negated
                              : tn_expr_select(kernel, tn_expr_with_bits(kernel, TN_EXPR_LESS, x, 0), negated, x);
  }
  return lower_direct(at);
}

static tn_id lower_bool(const site *at) {
  tn_kernel *kernel = at->kernel;
  tn_op op = at->node->op;
  const tn_id *in = at->stored;
  if (op == TN_OP_NOT) return tn_expr_with_bits(kernel, TN_EXPR_XOR, in[0], 1);
  if (op == TN_OP_CLAMP)
    return tn_expr_binary(kernel, TN_EXPR_AND, tn_expr_binary(kernel, TN_EXPR_OR, in[0], in[1]), in[2]);
  bool is_and = op == TN_OP_AND || op == TN_OP_MULTIPLY || op == TN_OP_MINIMUM;
  return tn_expr_binary(kernel, op == TN_OP_XOR ? TN_EXPR_XOR : is_and ? TN_EXPR_AND : TN_EXPR_OR, in[0], in[1]);
}

/* Rounding an f32 sum or product of 16-bit floats again gives what the 16-bit instruction does. */
static bool has_native_arithmetic(const tn_target *target, tn_dtype dtype) {
  return target->dialect == TN_DIALECT_CUDA && (dtype == TN_F16 || (dtype == TN_BF16 && target->cuda_version >= 80));
}

static tn_id lower_float(const site *at) {
  const tn_target *target = at->target;
  tn_kernel *kernel = at->kernel;
  tn_op op = at->node->op;
  if ((op == TN_OP_ADD || op == TN_OP_SUBTRACT || op == TN_OP_MULTIPLY) && has_native_arithmetic(target, at->dtype)) {
    return tn_expr_binary(kernel, direct_op(at), at->stored[0], at->stored[1]);
  }
  if (tn_node_ints(at->node, TN_ATTR_MAY_CONTRACT).count > 0 && target->dialect != TN_DIALECT_CPU) {
    return tn_expr_make(
        kernel,
        (tn_expr){.op = TN_EXPR_MULTIPLY, .dtype = at->dtype, .operands = {wide(at, 0), wide(at, 1)}, .number = 1});
  }
  if (op == TN_OP_IS_FINITE) {
    return tn_expr_with_number(kernel, TN_EXPR_LESS, tn_expr_unary(kernel, TN_EXPR_ABS, wide(at, 0)), INFINITY);
  }
  if (op == TN_OP_REDUCE_PRECISION) {
    return tn_lower_reduce_precision(kernel, at->stored[0], at->dtype, tn_node_int(at->node, TN_ATTR_EXPONENT_BITS),
                                     tn_node_int(at->node, TN_ATTR_MANTISSA_BITS));
  }
  if (op == TN_OP_DIVIDE && at->dtype == TN_BF16 && target->dialect == TN_DIALECT_CUDA) {
    tn_expr coarse = {.op = TN_EXPR_DIVIDE, .dtype = TN_F32, .operands = {wide(at, 0), wide(at, 1)}, .number = 1};
    return tn_narrow(kernel, tn_expr_make(kernel, coarse), at->dtype);
  }
  tn_id result = op == TN_OP_SIGN         ? lower_sign(kernel, wide(at, 0))
                 : op == TN_OP_ROUND_AWAY ? lower_round_away(kernel, wide(at, 0))
                 : op == TN_OP_CLAMP      ? lower_clamp(at)
                                          : lower_direct(at);
  return tn_narrow(kernel, result, at->dtype);
}

/* A float's bits as an integer that orders as the total order does: a negative one has its magnitude flipped. */
static tn_id order_key(const site *at, int operand) {
  tn_kernel *kernel = at->kernel;
  if (at->dtype == TN_F8E8M0FNU) return bits_of(at, operand, TN_CLASS_UNSIGNED);
  tn_id bits = bits_of(at, operand, TN_CLASS_SIGNED);
  int last_bit = tn_dtypes[at->dtype].bits - 1;
  tn_id flips = tn_expr_with_bits(kernel, TN_EXPR_AND, tn_expr_with_number(kernel, TN_EXPR_SHIFT_RIGHT, bits, last_bit),
                                  ((uint64_t)1 << last_bit) - 1);
  return tn_expr_binary(kernel, TN_EXPR_XOR, bits, flips);
}

static tn_id lower_compare(const site *at) {
  bool is_total =
      tn_node_int(at->node, TN_ATTR_COMPARE_TYPE) == TN_COMPARE_TOTAL_ORDER && tn_dtype_is(at->dtype, TN_CLASS_FLOAT);
  tn_id x = is_total ? order_key(at, 0) : wide(at, 0), y = is_total ? order_key(at, 1) : wide(at, 1);
  switch ((tn_direction)tn_node_int(at->node, TN_ATTR_DIRECTION)) {
    case TN_EQ: return tn_expr_binary(at->kernel, TN_EXPR_EQUAL, x, y);
    case TN_NE: return tn_expr_binary(at->kernel, TN_EXPR_UNEQUAL, x, y);
    case TN_GE: return tn_expr_binary(at->kernel, TN_EXPR_AT_MOST, y, x);
    case TN_GT: return tn_expr_binary(at->kernel, TN_EXPR_LESS, y, x);
    case TN_LE: return tn_expr_binary(at->kernel, TN_EXPR_AT_MOST, x, y);
    case TN_LT: break;
  }
  return tn_expr_binary(at->kernel, TN_EXPR_LESS, x, y);
}

/* The general ways would set the pace of quantised weights: NVIDIA's conversion from a byte has an eighth of the rate
 * of an addition, and an f8 takes a dozen ops. Returns a TN_FROM_SMALL or the like, or 0. */
static int find_quick_widening(const site *at) {
  const tn_target *target = at->target;
  tn_dtype to = at->node->type.dtype;
  if (target->dialect != TN_DIALECT_CUDA || !tn_dtype_is(to, TN_CLASS_FLOAT) || tn_compute_dtype(to) != TN_F32)
    return 0;
  if (tn_dtype_is(at->dtype, TN_CLASS_INTEGER))
    return tn_dtype_bytes(at->dtype) == 1 || tn_expr_is_small(at->kernel, wide(at, 0)) ? TN_FROM_SMALL : 0;
  if (target->cuda_version < 89 || tn_dtype_bytes(to) == 1) return 0;
  return at->dtype == TN_F8E4M3FN ? TN_FROM_E4M3 : at->dtype == TN_F8E5M2 ? TN_FROM_E5M2 : 0;
}

static tn_id lower_convert(const site *at) {
  int way = find_quick_widening(at);
  if (way == 0) return tn_lower_convert(at->kernel, at->stored[0], at->dtype, at->node->type.dtype);
  tn_id operand = way == TN_FROM_SMALL ? wide(at, 0) : at->stored[0];
  tn_expr widened = {.op = TN_EXPR_CONVERT, .dtype = TN_F32, .operands = {operand}, .number = way};
  return tn_narrow(at->kernel, tn_expr_make(at->kernel, widened), at->node->type.dtype);
}

tn_id tn_lower_elementwise(tn_kernel *kernel, const tn_target *target, const tn_graph *graph, const tn_node *node,
                           const tn_id *operands) {
  site at = {kernel, graph, node, tn_dtype_of(graph, node->operands[node->operand_count - 1]), operands, target};
  if (node->op == TN_OP_SELECT) return tn_expr_select(kernel, operands[0], operands[1], operands[2]);
  if (node->op == TN_OP_BITCAST) return tn_expr_bitcast(kernel, operands[0], tn_storage_dtype(node->type.dtype));
  if (node->op == TN_OP_CONVERT) return lower_convert(&at);
  if (node->op == TN_OP_COMPARE) return lower_compare(&at);
  if (at.dtype == TN_BOOL) return lower_bool(&at);
  if (tn_dtype_is(at.dtype, TN_CLASS_FLOAT)) return lower_float(&at);
  return tn_narrow_bits(kernel, lower_integer(&at), at.dtype);
}
