/* What a program asks of an op's arithmetic: a dot's algorithm, and a function's result accuracy. Each is met with
 * ordinary ops, or refused. */
#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "graph/formula.h"
#include "read/import/import.h"

/* Algorithms. */

/* A type that an algorithm names. tf32 is held in an f32. */
typedef struct {
  tn_dtype dtype;
  bool is_tf32;
} format;

typedef struct {
  format lhs, rhs, accumulation;
  int64_t product_count;
  int part_count; /* of each operand */
  bool allows_imprecise_sums;
} algorithm;

enum { MOST_PARTS = 3 };

static int mantissa_bits(format f) { return f.is_tf32 ? TN_TF32_MANTISSA_BITS : tn_dtypes[f.dtype].mantissa_bits; }

static format read_format(const tn_site *site, const char *name) {
  const tn_mlir_attr *attr = tn_mlir_find(site->attrs, name);
  TN_SITE_REQUIRE(site, attr && attr->kind == TN_MLIR_TYPE, "expected the algorithm to have a %s", name);
  if (tn_mlir_is_tf32(attr->type)) return (format){TN_F32, true};
  if (!tn_mlir_is_tensor(attr->type) || !tn_dtype_is(attr->type->leaves[0].dtype, TN_CLASS_FLOAT))
    tn_site_fail(site, TN_UNIMPLEMENTED, "the algorithm's %s is not supported; use a float type or tf32", name);
  return (format){attr->type->leaves[0].dtype, false};
}

/* JAX gives a component count of 1 however many products there are, so only those say how an operand is split. */
static int count_parts(const tn_site *site, const algorithm *a) {
  int count = a->product_count == 1 ? 1 : a->product_count == 3 ? 2 : MOST_PARTS;
  bool is_known =
      count == 1 || ((a->product_count == 3 || a->product_count == 6 || a->product_count == 9) &&
                     (a->lhs.is_tf32 ? a->rhs.is_tf32 : a->lhs.dtype == TN_BF16 && a->rhs.dtype == TN_BF16) &&
                     a->accumulation.dtype == TN_F32);
  int64_t lhs_count = tn_site_int(site, "lhs_component_count", 1),
          rhs_count = tn_site_int(site, "rhs_component_count", 1);
  if (is_known && lhs_count == rhs_count && (lhs_count == 1 || lhs_count == count)) return count;
  tn_site_fail(site, TN_UNIMPLEMENTED,
               "an algorithm of %" PRId64 " products of %" PRId64 " and %" PRId64
               " components is not supported; use one product, or 3, 6 or 9 of bf16 or tf32 that accumulate in f32",
               a->product_count, lhs_count, rhs_count);
}

static algorithm read_algorithm(const tn_site *site) {
  algorithm a = {.lhs = read_format(site, "lhs_precision_type"),
                 .rhs = read_format(site, "rhs_precision_type"),
                 .accumulation = read_format(site, "accumulation_type"),
                 .product_count = tn_site_int(site, "num_primitive_operations", 1),
                 .allows_imprecise_sums = tn_site_int(site, "allow_imprecise_accumulation", 0)};
  if (a.accumulation.is_tf32 || tn_dtypes[a.accumulation.dtype].bits < 16)
    tn_site_fail(site, TN_UNIMPLEMENTED,
                 "the algorithm's accumulation_type is not supported; use f16, bf16, f32 or f64");
  a.part_count = count_parts(site, &a);
  return a;
}

static value round_to(value x, format f) {
  x = convert(x, f.dtype);
  return f.is_tf32 ? (value){x.graph, tn_round_to_tf32(x.graph, x.id)} : x;
}

/* `dtype`, or `own` if that is a complex type with such parts. */
static tn_dtype keep_complex(const tn_site *site, tn_dtype own, tn_dtype dtype) {
  if (tn_dtype_part(own) == dtype) return own;
  if (tn_dtype_is(own, TN_CLASS_COMPLEX))
    tn_site_fail(site, TN_UNIMPLEMENTED, "an algorithm in %s is not supported for %s", tn_dtypes[dtype].name,
                 tn_dtypes[own].name);
  return dtype;
}

static int choose_precision(const algorithm *a) {
  if (a->lhs.is_tf32 && a->rhs.is_tf32) return TN_PRECISION_TF32;
  int lhs_bits = tn_dtypes[a->lhs.dtype].bits, rhs_bits = tn_dtypes[a->rhs.dtype].bits;
  bool could_round_operands = tn_max(lhs_bits, rhs_bits) > 16, could_round_sums = tn_max(lhs_bits, rhs_bits) < 16;
  return could_round_operands || (could_round_sums && !a->allows_imprecise_sums) ? TN_PRECISION_HIGHEST
                                                                                 : TN_PRECISION_DEFAULT;
}

static value multiply_once(const tn_site *site, const algorithm *a, tn_dot_form form, tn_dtype result) {
  form.precision = choose_precision(a);
  tn_id operands[2];
  for (int i = 0; i < 2; i++) {
    value x = {site->graph, site->operands[i]};
    format f = i == 0 ? a->lhs : a->rhs;
    f = (format){keep_complex(site, dtype_of(x), f.dtype), f.is_tf32 && form.precision != TN_PRECISION_TF32};
    operands[i] = round_to(x, f).id;
  }
  /* A dot with a narrow result accumulates in f32 anyway. */
  bool is_narrowed =
      a->accumulation.dtype == TN_F32 && tn_dtype_is(result, TN_CLASS_FLOAT) && tn_dtypes[result].bits < 32;
  tn_dtype sums = is_narrowed ? result : keep_complex(site, result, a->accumulation.dtype);
  return (value){site->graph, tn_dot(site->graph, operands[0], operands[1], &form, sums)};
}

/* Each part is what the earlier ones leave of x, rounded. A number that would round up to infinity rounds down. */
static void split(const tn_site *site, value x, format f, int count, value *out_parts) {
  if (is_complex(x)) tn_site_fail(site, TN_UNIMPLEMENTED, "an algorithm of several products needs real operands");
  x = convert(x, TN_F32);
  double greatest = ldexp(2 - ldexp(1, -mantissa_bits(f)), tn_dtypes[TN_F32].exponent_bias);
  value low = like(x, -greatest), high = like(x, greatest), clamped = ternary(TN_OP_CLAMP, low, x, high);
  out_parts[0] = round_to(choose(is_finite(x), clamped, x), f);
  for (int i = 1; i < count; i++) {
    x = sub(x, convert(out_parts[i - 1], TN_F32));
    out_parts[i] = round_to(x, f);
  }
}

/* The products of parts are added from the least up, and all but 9 leave the least out. An infinite operand makes NaN
 * of the corrections, so there the product of the leading parts stands alone. */
static value multiply_parts(const tn_site *site, const algorithm *a, tn_dot_form form) {
  tn_graph *graph = site->graph;
  int count = a->part_count;
  value lhs[MOST_PARTS], rhs[MOST_PARTS], sum = {graph, TN_NO_ID};
  split(site, (value){graph, site->operands[0]}, a->lhs, count, lhs);
  split(site, (value){graph, site->operands[1]}, a->rhs, count, rhs);
  form.precision = TN_PRECISION_DEFAULT;
  for (int order = a->product_count == 9 ? 2 * (count - 1) : count - 1; order >= 0; order--) {
    if (order == 0) sum = unless(is_not_finite(sum), 0, sum);
    for (int i = (int)tn_max(order - (count - 1), 0); i <= tn_min(order, count - 1); i++) {
      value product = {graph, tn_dot(graph, lhs[i].id, rhs[order - i].id, &form, TN_F32)};
      sum = sum.id == TN_NO_ID ? product : add(product, sum);
    }
  }
  return sum;
}

/* The plain dot checks the op. Bytecode has a type in the place of each attribute that is not set. */
void tn_import_dot_general(tn_site *site) {
  tn_site_import_as(site, TN_OP_DOT);
  const tn_mlir_attr *count = tn_mlir_find(site->attrs, "num_primitive_operations");
  if (!count || count->kind == TN_MLIR_TYPE) return;
  tn_site_require_counts(site, 2, 1);
  algorithm a = read_algorithm(site);
  tn_dot_form form = tn_dot_form_of(tn_graph_node(site->graph, site->results[0]));
  tn_dtype result = tn_dtype_of(site->graph, site->results[0]);
  value sums = a.part_count == 1 ? multiply_once(site, &a, form, result) : multiply_parts(site, &a, form);
  site->results[0] = convert(sums, result).id;
}

/* Result accuracy. */

enum { ACCURACY_DEFAULT, ACCURACY_HIGHEST, ACCURACY_TOLERANCE };

typedef struct {
  const char *name;
  double ulps;
  bool is_within_one; /* whatever its argument */
} error_bound;

/* What real f32 and f64 functions keep to on every back end. These are OpenCL's bounds, which are the widest. The last
 * is that of pow, and stands for any other function. */
static const error_bound bounds[] = {
    {"cbrt", 2, false}, {"cosine", 4, true},   {"exponential", 3, false},  {"exponential_minus_one", 3, false},
    {"log", 3, false},  {"logistic", 8, true}, {"log_plus_one", 3, false}, {"rsqrt", 2, false},
    {"sine", 4, true},  {"sqrt", 3, false},    {"tan", 5, false},          {"tanh", 5, true},
    {NULL, 16, false},
};

static const error_bound *find_bound(const char *name) {
  const error_bound *bound = bounds;
  while (bound->name && strcmp(bound->name, name) != 0) bound++;
  return bound;
}

/* The error that the loosest of the three tolerances allows everywhere, in ULPs. */
static double allowed_ulps(const tn_site *tolerances, tn_dtype dtype, const error_bound *bound) {
  bool is_bounded = bound->is_within_one && tn_dtype_is(dtype, TN_CLASS_FLOAT);
  double share = fmax(tn_site_float(tolerances, "rtol", 0), is_bounded ? tn_site_float(tolerances, "atol", 0) : 0);
  return fmax((double)tn_site_int(tolerances, "ulps", 0), ldexp(share, tn_dtypes[tn_dtype_part(dtype)].mantissa_bits));
}

/* A result that is computed in a wider type and then rounded is within 1 ULP. */
static tn_dtype choose_working_dtype(const tn_site *site, const tn_site *accuracy, tn_dtype dtype) {
  int64_t mode = tn_site_int(accuracy, "mode", ACCURACY_DEFAULT);
  TN_SITE_REQUIRE(site, mode >= ACCURACY_DEFAULT && mode <= ACCURACY_TOLERANCE,
                  "expected a result_accuracy of DEFAULT, HIGHEST or TOLERANCE");
  tn_dtype wider = dtype == TN_C64 ? TN_C128 : dtype == TN_F32 ? TN_F64 : tn_dtypes[dtype].bits < 32 ? TN_F32 : dtype;
  if (mode == ACCURACY_HIGHEST) return wider;

  const error_bound *bound = find_bound(site->op->name);
  double allowed = allowed_ulps(accuracy, dtype, bound);
  if ((dtype == TN_F32 || dtype == TN_F64) && allowed >= bound->ulps) return dtype;
  if (wider != dtype && allowed >= 1) return wider;
  if (dtype == TN_C128)
    tn_site_fail(site, TN_UNIMPLEMENTED,
                 "a result_accuracy with a tolerance is not supported for complex<f64>; use HIGHEST");
  tn_site_fail(site, TN_UNIMPLEMENTED,
               "the result_accuracy allows %.3g ULPs of %s for some arguments, but %g is the least that can be "
               "promised; raise ulps or rtol, or use HIGHEST",
               allowed, tn_dtypes[dtype].name, wider != dtype ? 1 : bound->ulps);
}

void tn_site_apply_accurately(tn_site *site, tn_import_rule *rule) {
  tn_site accuracy = *site;
  accuracy.attrs = tn_mlir_find_fields(site->attrs, "result_accuracy");
  if (tn_site_int(&accuracy, "mode", ACCURACY_DEFAULT) == ACCURACY_DEFAULT) {
    rule(site);
    return;
  }
  tn_site_require_counts(site, 1, 1);
  tn_type type = tn_site_operand(site, 0);
  TN_SITE_REQUIRE(site, tn_dtype_is(type.dtype, TN_CLASS_INEXACT), "expected float or complex elements, found %s",
                  tn_site_show(site, type));
  tn_type working = {choose_working_dtype(site, &accuracy, type.dtype), type.shape};
  tn_site widened = *site;
  widened.operands[0] = tn_convert(site->graph, site->operands[0], working.dtype);
  widened.types = &working;
  rule(&widened);
  site->results[0] = tn_convert(site->graph, widened.results[0], type.dtype);
}
