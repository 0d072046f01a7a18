/* Shapes reductions for the kernels.
 *
 * Afterwards each one runs over the middle of an [outer, reduced, inner] array, starts from its identity, and
 * accumulates in 32 bits or more if its op is a plain one. One with too few rows to fill the device, or with rows too
 * long to sum accurately, has become two. This reorders the combining, as StableHLO allows. */
#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/lower/convert.h"
#include "kernel/lower/lower.h"
#include "kernel/lower/view.h"
#include "passes/passes.h"

enum {
  LONG_RUN = 64, /* a run of dimensions this long at the end of an array is read efficiently by rows */

  /* Measured on an H100. */
  GPU_GROUP_POINTS = 65536, /* what one group can reduce in about the time of a second launch */
  GPU_LEAST_PART_POINTS = 16384,
  RESIDENT_LEAST_PART_POINTS = 2048,
  GPU_GROUPS_PER_UNIT = 4,
  GPU_ROWS_PER_GROUP = 32, /* when rows lie side by side */

  CPU_LONGEST_ROW = 65536, /* in 32 interleaved parts */
  CPU_LONGEST_COLUMN = 4096,
  CPU_LEAST_PART_POINTS = 32768,
  CPU_TILE_POINTS = 4096,
  CPU_INTERLEAVED_ROWS = 256,
};

typedef struct {
  tn_graph *graph;
  const tn_target *target;
  int count;
  tn_id *values; /* replaced by each stage's results */
  const tn_id *inits;
  const tn_graph *combiner;
  int64_t line; /* the extent of the last dimension in the run that is being reduced */
} reduction;

static void reshape_all(reduction *r, tn_ints shape) {
  for (int i = 0; i < r->count; i++) r->values[i] = tn_reshape(r->graph, r->values[i], shape);
}

/* Pads each row with the identity until it is `length` long. */
static void lengthen(reduction *r, tn_domain domain, int64_t length) {
  reshape_all(r, TN_INTS(domain.outer, domain.reduced, domain.inner));
  for (int i = 0; i < r->count; i++)
    r->values[i] = tn_pad_dim(r->graph, r->values[i], r->inits[i], 1, 0, length - domain.reduced);
}

/* Into how many consecutive parts to cut each row. */
static int64_t count_parts(const reduction *r, tn_domain domain) {
  int64_t units = r->target->unit_count, points = tn_domain_points(domain);
  if (r->target->dialect == TN_DIALECT_CPU) {
    int64_t tasks = domain.outer * tn_ceil_div(domain.inner, CPU_TILE_POINTS);
    int64_t to_share = units > 1 && tasks < 2 * units
                           ? tn_min(tn_ceil_div(4 * units, tasks), points / tasks / CPU_LEAST_PART_POINTS)
                           : 1;
    int64_t longest = domain.inner == 1 ? CPU_LONGEST_ROW : CPU_LONGEST_COLUMN;
    return tn_max(to_share, domain.reduced > longest ? domain.reduced / (longest / 4) : 1);
  }
  int64_t groups = domain.outer * tn_ceil_div(domain.inner, GPU_ROWS_PER_GROUP);
  if (r->target->team != TN_SCOPE_NONE) return tn_min(units / groups, points / groups / RESIDENT_LEAST_PART_POINTS);
  if (groups >= GPU_GROUPS_PER_UNIT * units ||
      points / groups <= (domain.inner == 1 ? 1 : 2) * (int64_t)GPU_GROUP_POINTS)
    return 1;
  int64_t wanted = domain.inner == 1 ? GPU_GROUPS_PER_UNIT * units
                                     : tn_max(GPU_GROUPS_PER_UNIT * units * 8, points / GPU_GROUP_POINTS);
  return tn_min(tn_ceil_div(wanted, groups), points / groups / GPU_LEAST_PART_POINTS);
}

/* A length near `wanted` that divides `length`, and is whole lines or whole vectors if it can be; or else one that
 * will need padding. */
static int64_t choose_part_length(int64_t length, int64_t wanted, int64_t line) {
  const int64_t steps[] = {line <= wanted / 8 ? line / tn_gcd(line, 8) * 8 : 8, 8, 1};
  for (const int64_t *step = steps; step < steps + TN_COUNT_OF(steps); step++) {
    for (int64_t part = tn_round_up(wanted, *step), tried = 0; part >= wanted / 2 && part > 1 && tried < 4096;
         part -= *step, tried++) {
      if (length % part == 0) return part;
    }
  }
  return tn_round_up(wanted, 8);
}

/* The interpreter runs a general combiner across rows, so it wants many that lie side by side. */
static bool wants_interleaving(const reduction *r, tn_domain domain) {
  bool is_plain = tn_region_binary_op(r->combiner) != TN_OP_PARAMETER;
  return r->target->dialect == TN_DIALECT_CPU && !(is_plain && domain.inner == 1) &&
         domain.inner < CPU_INTERLEAVED_ROWS / 8 && domain.reduced * domain.inner >= 8 * (int64_t)CPU_INTERLEAVED_ROWS;
}

/* Padding costs a test of each load, so a number that divides the rows is taken if there is one nearby. */
static int64_t count_ways(tn_domain domain) {
  int64_t most = tn_ceil_power_of_two(CPU_INTERLEAVED_ROWS / domain.inner), ways = most;
  while (domain.inner > 1 && ways > most / 2 && domain.reduced % ways != 0) ways--;
  return domain.reduced % ways == 0 ? ways : most;
}

static void reduce_middle(reduction *r, tn_domain domain, bool may_split) {
  int64_t parts = may_split ? tn_min(count_parts(r, domain), domain.reduced / 16) : 1;
  if (wants_interleaving(r, domain)) {
    int64_t ways = count_ways(domain), length = tn_ceil_div(domain.reduced, ways);
    lengthen(r, domain, length * ways);
    reduce_middle(r, (tn_domain){domain.outer, length, ways * domain.inner}, true);
    reduce_middle(r, (tn_domain){domain.outer, ways, domain.inner}, false);
  } else if (parts > 1) {
    int64_t length = choose_part_length(domain.reduced, tn_ceil_div(domain.reduced, parts), r->line);
    parts = tn_ceil_div(domain.reduced, length);
    lengthen(r, domain, parts * length);
    reduce_middle(r, (tn_domain){domain.outer * parts, length, domain.inner}, false);
    reduce_middle(r, (tn_domain){domain.outer, parts, domain.inner}, true);
  } else if (domain.reduced > 1) {
    reshape_all(r, TN_INTS(domain.outer, domain.reduced, domain.inner));
    tn_id first = tn_reduce_with(r->graph, r->values, r->inits, r->count, TN_INTS(1), r->combiner);
    for (int i = 0; i < r->count; i++) r->values[i] = first + (tn_id)i;
  }
}

/* One run of adjacent dimensions at a time: the last first if it is long, so that the stage that reads the most does
 * so along memory, and then from the outside in. */
static void reduce_runs(reduction *r, tn_ints shape, tn_ints dims) {
  int64_t runs[TN_MAX_RANK + 2], lines[TN_MAX_RANK + 2]; /* kept and reduced in turn, starting with a kept one */
  int count = 1;
  runs[0] = 1;
  for (int dim = 0; dim < shape.count; dim++) {
    if (shape.at[dim] == 1) continue;
    if (tn_ints_contain(dims, dim) != (count % 2 == 0)) runs[count++] = 1;
    runs[count - 1] *= shape.at[dim];
    lines[count - 1] = shape.at[dim];
  }
  int first = count % 2 == 0 && runs[count - 1] >= LONG_RUN ? count - 1 : 1;
  for (int done = 0, run = first; done < count / 2; done++, run = run + 2 < count ? run + 2 : 1) {
    tn_domain domain = {tn_ints_product((tn_ints){runs, run}), runs[run],
                        tn_ints_product((tn_ints){runs + run + 1, count - run - 1})};
    r->line = lines[run];
    reduce_middle(r, domain, true);
    runs[run] = 1;
  }
}

/* A plain op runs in the compute type from its identity; any other initial value is applied once, at the end. */
static tn_id reduce_plain(reduction *r, const tn_node *node, tn_op op) {
  tn_graph *graph = r->graph;
  tn_dtype dtype = node->type.dtype, wide = dtype == TN_BOOL ? dtype : tn_compute_dtype(dtype);
  tn_id identity = tn_identity(graph, op, wide), init = r->inits[0];
  r->values[0] = tn_convert(graph, r->values[0], wide);
  r->inits = TN_COPY(graph->arena, tn_id, &identity, 1);
  r->combiner = tn_binary_region(graph->arena, op, wide);
  reduce_runs(r, tn_shape_of(graph, node->operands[0]), tn_node_ints(node, TN_ATTR_DIMS));
  tn_id total = r->values[0];
  if (init != tn_identity(graph, op, dtype)) total = tn_binary(graph, op, total, tn_convert(graph, init, wide));
  return tn_convert(graph, total, dtype);
}

/* A search such as argmax carries each element's position, and may favour its left argument, as JAX's does between
 * two NaNs. Putting the earlier of the two on the left gives the result of a walk in order, whatever the real order. */
static const tn_graph *order_by_position(const reduction *r) {
  int position = 0;
  while (position < r->count && tn_graph_node(r->graph, tn_view_base(r->graph, r->values[position]))->op != TN_OP_IOTA)
    position++;
  if (position == r->count) return r->combiner;
  tn_graph *region = tn_graph_create(r->graph->arena);
  tn_id *ordered = TN_NEW(region->arena, tn_id, 2 * r->count), *results = TN_NEW(region->arena, tn_id, r->count);
  for (int i = 0; i < 2 * r->count; i++)
    tn_graph_add_parameter(region, tn_type_of(r->combiner, r->combiner->parameters.at[i]));
  const tn_id *left = region->parameters.at, *right = left + r->count;
  tn_id is_in_order = tn_compare(region, TN_LE, left[position], right[position]);
  for (int i = 0; i < r->count; i++) {
    ordered[i] = tn_select(region, is_in_order, left[i], right[i]);
    ordered[r->count + i] = tn_select(region, is_in_order, right[i], left[i]);
  }
  tn_graph_inline(region, r->combiner, ordered, results);
  for (int i = 0; i < r->count; i++) tn_graph_add_result(region, results[i]);
  return region;
}

bool tn_shape_reductions(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  if (node->op != TN_OP_REDUCE) return false;
  tn_graph *graph = rewriter->graph;
  int count = node->result_count;
  reduction r = {graph, rewriter->context, count, out_results, node->operands + count, node->regions[0], 1};
  for (int i = 0; i < count; i++) out_results[i] = node->operands[i];
  tn_op op = tn_region_binary_op(r.combiner);
  if (op != TN_OP_PARAMETER) {
    out_results[0] = reduce_plain(&r, node, op);
  } else if (tn_elements_of(graph, node->operands[0]) == tn_type_elements(node->type)) {
    /* A lone element is still combined with the initial value. */
    tn_domain domain = {tn_type_elements(node->type), 1, 1};
    lengthen(&r, domain, 2);
    reduce_middle(&r, (tn_domain){domain.outer, 2, 1}, false);
  } else {
    r.combiner = order_by_position(&r);
    reduce_runs(&r, tn_shape_of(graph, node->operands[0]), tn_node_ints(node, TN_ATTR_DIMS));
  }
  reshape_all(&r, node->type.shape);
  return true;
}
