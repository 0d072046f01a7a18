/* The elementwise ops of CHLO, which programs may hold as text or as composites. Each becomes ordinary ops at once. */
#include <string.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "graph/special.h"
#include "read/import/import.h"

static const char dialect[] = "chlo.", broadcasting[] = "chlo.broadcast_";

static bool starts_with(const char *name, const char *prefix) { return strncmp(name, prefix, strlen(prefix)) == 0; }

static void apply_special(tn_site *site, const tn_special *function) {
  tn_site_require_counts(site, function->operand_count, 1);
  tn_type type = tn_site_operand(site, 0), last = tn_site_operand(site, site->operand_count - 1);
  TN_SITE_REQUIRE(site, tn_dtype_is(type.dtype, function->classes), "the op is not defined for %s",
                  tn_site_show(site, type));
  TN_SITE_REQUIRE(site, tn_type_equal(type, last), "expected operands of one type, found %s and %s",
                  tn_site_show(site, type), tn_site_show(site, last));
  site->results[0] = tn_special_apply(site->graph, function, site->operands);
}

static const tn_special *find_special(const char *name) {
  return starts_with(name, dialect) ? tn_special_find(name + strlen(dialect)) : NULL;
}

bool tn_import_special(tn_site *site, const char *name) {
  const tn_special *function = find_special(name);
  if (function) apply_special(site, function);
  return function != NULL;
}

static void import_special(tn_site *site) { apply_special(site, find_special(site->op->name)); }

/* By 32-bit halves, none of whose sums overflows. The shifts of a signed type keep the signs in the high halves. */
static tn_id multiply_high_64(tn_graph *graph, tn_id x, tn_id y, tn_op shift) {
  tn_id half = tn_like(graph, x, 32), mask = tn_like(graph, x, UINT32_MAX);
  tn_id x_low = tn_binary(graph, TN_OP_AND, x, mask), x_high = tn_binary(graph, shift, x, half);
  tn_id y_low = tn_binary(graph, TN_OP_AND, y, mask), y_high = tn_binary(graph, shift, y, half);
  tn_id carry = tn_binary(graph, TN_OP_SHIFT_RIGHT_LOGICAL, tn_mul(graph, x_low, y_low), half);
  tn_id first = tn_add(graph, tn_mul(graph, x_high, y_low), carry),
        first_low = tn_binary(graph, TN_OP_AND, first, mask);
  tn_id second = tn_add(graph, tn_mul(graph, x_low, y_high), first_low), high = tn_mul(graph, x_high, y_high);
  high = tn_add(graph, high, tn_binary(graph, shift, first, half));
  return tn_add(graph, high, tn_binary(graph, shift, second, half));
}

void tn_import_mulhi(tn_site *site) {
  tn_site_require_counts(site, 2, 1);
  tn_graph *graph = site->graph;
  tn_type type = tn_site_operand(site, 0), other = tn_site_operand(site, 1);
  TN_SITE_REQUIRE(site, tn_dtype_is(type.dtype, TN_CLASS_INTEGER) && tn_type_equal(type, other),
                  "expected integers of one type, found %s and %s", tn_site_show(site, type),
                  tn_site_show(site, other));
  int bits = tn_dtypes[type.dtype].bits, signedness = tn_dtypes[type.dtype].classes;
  tn_op shift = signedness == TN_CLASS_SIGNED ? TN_OP_SHIFT_RIGHT_ARITHMETIC : TN_OP_SHIFT_RIGHT_LOGICAL;
  if (bits == 64) {
    site->results[0] = multiply_high_64(graph, site->operands[0], site->operands[1], shift);
    return;
  }
  tn_dtype wide = tn_dtype_integer(signedness, bits <= 16 ? 32 : 64);
  tn_id x = tn_convert(graph, site->operands[0], wide),
        product = tn_mul(graph, x, tn_convert(graph, site->operands[1], wide));
  site->results[0] = tn_convert(graph, tn_binary(graph, shift, product, tn_like(graph, product, bits)), type.dtype);
}

static void import_constant_like(tn_site *site) {
  tn_site_require_counts(site, 1, 1);
  tn_type type = {site->types[0].dtype, tn_site_operand(site, 0).shape};
  const tn_mlir_attr *number = tn_mlir_find(site->attrs, "value");
  TN_SITE_REQUIRE(site, number, "expected a value");
  if (number->kind == TN_MLIR_INTS && tn_dtype_is(type.dtype, TN_CLASS_BITS)) {
    uint64_t mask = tn_low_bits(tn_dtypes[type.dtype].bits);
    site->results[0] = tn_splat_bits(site->graph, type, (uint64_t)tn_site_int(site, "value", 0) & mask);
  } else {
    site->results[0] = tn_splat(site->graph, type, tn_site_float(site, "value", 0));
  }
}

/* Operands of lower rank line up with the result's last dimensions, unless the op names others. */
static void broadcast_operands(tn_site *site) {
  tn_ints shape = site->types[0].shape, named = tn_site_ints(site, tn_attr_names[TN_ATTR_BROADCAST_DIMS]);
  for (int i = 0; i < site->operand_count; i++) {
    int rank = tn_site_operand(site, i).shape.count;
    TN_SITE_REQUIRE(site, rank <= shape.count, "expected operand %d to have a rank of at most %d, found %d", i,
                    shape.count, rank);
    bool is_named = rank < shape.count && named.count > 0;
    tn_ints dims = is_named ? named : tn_ints_range(site->module->arena, shape.count - rank, rank);
    site->operands[i] = tn_broadcast(site->graph, site->operands[i], shape, dims);
  }
}

static void import_broadcasting(tn_site *site) {
  const char *name = site->op->name + strlen(broadcasting);
  tn_site_require_counts(site, site->operand_count, 1);
  broadcast_operands(site);
  tn_op op;
  if (tn_op_find(name, &op) && tn_op_is(op, TN_ELEMENTWISE)) {
    tn_site_import_as(site, op);
    return;
  }
  const tn_special *function = tn_special_find(name);
  if (!function) tn_site_fail(site, TN_UNIMPLEMENTED, "this op is not supported");
  apply_special(site, function);
}

tn_import_rule *tn_find_chlo_rule(const char *name) {
  if (strcmp(name, "chlo.constant_like") == 0) return import_constant_like;
  if (starts_with(name, broadcasting)) return import_broadcasting;
  return find_special(name) ? import_special : NULL;
}
