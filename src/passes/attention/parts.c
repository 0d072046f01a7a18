/* Flash-decoding. Each part attends to a share of the keys as if there were no others, but does not divide by its
 * total. Ordinary ops bring the parts to one maximum, add them up and divide. */
#include <float.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/attention.h"
#include "passes/attention/builder.h"

enum {
  NARROW_TILES_PER_UNIT = 4,    /* each is a warp or two, and waits for memory */
  PORTABLE_TILES_PER_UNIT = 16, /* which also wait for their arithmetic */
  LEAST_NARROW_KEYS = 64,       /* of a part */
  WIDE_ROWS = 128,
  LEAST_WIDE_KEYS = 512,
  MOST_UNSHARED_KEYS = 256, /* which take less time than the launch that would combine them */
};

int64_t tn_count_key_parts(const tn_target *target, int64_t batches, int64_t queries, int64_t keys) {
  if (target->dialect == TN_DIALECT_CPU || keys <= MOST_UNSHARED_KEYS) return 1;
  int64_t narrow_tiles = target->matrix_unit == TN_MATRIX_UNIT_NONE ? PORTABLE_TILES_PER_UNIT : NARROW_TILES_PER_UNIT;
  if (queries <= TN_FEW_QUERIES)
    return tn_min(tn_ceil_div(narrow_tiles * target->unit_count, batches), keys / LEAST_NARROW_KEYS);
  return tn_max(tn_min(target->unit_count / batches / tn_ceil_div(queries, WIDE_ROWS), keys / LEAST_WIDE_KEYS), 1);
}

enum { MAXIMUM, TOTAL, WEIGHTED_SUM, STATE_COUNT };

/* The online softmax again, which makes one reduction of it. Maxima are finite. */
static const tn_graph *add_combiner(tn_arena *arena, double scale) {
  tn_graph *region = tn_graph_create(arena);
  tn_id states[2][STATE_COUNT], factors[2];
  for (int i = 0; i < 2 * STATE_COUNT; i++)
    states[i / STATE_COUNT][i % STATE_COUNT] = tn_graph_add_parameter(region, (tn_type){TN_F32, TN_NO_INTS});
  tn_id maximum = tn_binary(region, TN_OP_MAXIMUM, states[0][MAXIMUM], states[1][MAXIMUM]);
  for (int i = 0; i < 2; i++) {
    tn_id exponent = tn_mul(region, tn_sub(region, states[i][MAXIMUM], maximum), tn_scalar(region, TN_F32, scale));
    factors[i] = tn_unary(region, TN_OP_EXP, exponent);
  }
  tn_graph_add_result(region, maximum);
  for (int i = TOTAL; i < STATE_COUNT; i++) {
    tn_graph_add_result(
        region, tn_add(region, tn_mul(region, states[0][i], factors[0]), tn_mul(region, states[1][i], factors[1])));
  }
  return region;
}

tn_id tn_combine_key_parts(tn_graph *graph, tn_id sums, tn_id totals, tn_id maxima, double scale) {
  tn_id zero = tn_scalar(graph, TN_F32, 0), lowest = tn_scalar(graph, TN_F32, -FLT_MAX);
  tn_id whole = tn_reduce_with(graph, (tn_id[]){maxima, totals, sums}, (tn_id[]){lowest, zero, zero}, STATE_COUNT,
                               TN_INTS(0), add_combiner(graph->arena, scale));
  return tn_div(graph, whole + WEIGHTED_SUM, whole + TOTAL);
}
