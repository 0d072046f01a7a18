/* The checks in StableHLO's test programs, as ops of the `check` dialect or as custom calls. Each becomes a count of
 * the elements that fail it. The defaults are those of StableHLO's interpreter, which differ between the two forms. */
#include <string.h>

#include "base/numbers.h"
#include "graph/formula.h"
#include "read/import/import.h"

/* Says which elements of two real tensors agree. */
typedef value agreement(const tn_site *site, value found, value expected);

static bool is_custom_call(const tn_site *site) { return strcmp(site->op->name, "custom_call") == 0; }
static bool is_float(value x) { return tn_dtype_is(dtype_of(x), TN_CLASS_FLOAT); }

static value are_equal(const tn_site *site, value x, value y) {
  (void)site;
  return either(compare(x, TN_EQ, y), both(is_nan(x), is_nan(y)));
}

static value are_almost_equal(const tn_site *site, value x, value y) {
  if (!is_float(x)) return are_equal(site, x, y);
  tn_dtype wide = is_double(x) ? TN_F64 : TN_F32;
  double tolerance = tn_site_float(site, "tolerance", is_custom_call(site) ? 1e-3 : 1e-4);
  return either(are_equal(site, x, y), is(absolute(sub(convert(x, wide), convert(y, wide))), TN_LE, tolerance));
}

/* How many floats lie from 0 up to |x|. */
static value place_of(value x) {
  return convert(bitcast(absolute(x), tn_dtype_integer(TN_CLASS_UNSIGNED, tn_dtypes[dtype_of(x)].bits)), TN_U64);
}

static value are_close(const tn_site *site, value x, value y) {
  TN_SITE_REQUIRE(site, is_float(x), "expected float or complex elements, found %s", tn_dtypes[dtype_of(x)].name);
  value p = place_of(x), q = place_of(y), gap = sub(binary(TN_OP_MAXIMUM, p, q), binary(TN_OP_MINIMUM, p, q));
  value ulps = choose(compare(is(x, TN_LT, 0), TN_EQ, is(y, TN_LT, 0)), gap, add(p, q));
  ulps = unless(are_equal(site, x, y), 0, choose(both(is_finite(x), is_finite(y)), ulps, like(ulps, INFINITY)));
  uint64_t least = (uint64_t)tn_site_int(site, "min_ulp_difference", 0);
  uint64_t most = (uint64_t)tn_site_int(site, "max_ulp_difference", is_custom_call(site) ? 3 : 1);
  return both(is(ulps, TN_GE, (double)least), is(ulps, TN_LE, (double)most));
}

static const struct {
  const char *name;
  agreement *agree;
  bool has_constant; /* in place of a second operand */
} checks[] = {
    {"check.expect_eq", are_equal, false},
    {"check.expect_eq_const", are_equal, true},
    {"check.expect_almost_eq", are_almost_equal, false},
    {"check.expect_almost_eq_const", are_almost_equal, true},
    {"check.expect_close", are_close, false},
};

static void count_failures(tn_site *site, size_t row) {
  tn_graph *graph = site->graph;
  tn_site_require_counts(site, checks[row].has_constant ? 1 : 2, 0);
  value x = {graph, site->operands[0]};
  value y = {graph, checks[row].has_constant ? tn_site_constant(site) : site->operands[1]};
  tn_type type = tn_type_of(graph, x.id), other = tn_type_of(graph, y.id);
  TN_SITE_REQUIRE(site, tn_type_equal(type, other), "expected two tensors of one type, found %s and %s",
                  tn_site_show(site, type), tn_site_show(site, other));
  value agrees = checks[row].agree(site, real_part(x), real_part(y));
  if (is_complex(x)) agrees = both(agrees, checks[row].agree(site, imag_part(x), imag_part(y)));
  value fails = convert(unary(TN_OP_NOT, agrees), TN_I64);
  tn_ints dims = tn_ints_range(graph->arena, 0, type.shape.count);
  tn_site_add_check(site, checks[row].name, tn_reduce(graph, TN_OP_ADD, fails.id, dims));
}

bool tn_import_check(tn_site *site, const char *name) {
  for (size_t row = 0; row < TN_COUNT_OF(checks); row++) {
    if (strcmp(checks[row].name, name) != 0) continue;
    count_failures(site, row);
    return true;
  }
  return false;
}
