/* A scan is one pass if it has enough rows or columns to fill the device. Otherwise it is cut into chunks: an ordinary
 * reduction gives their totals, and a scan of those gives what each chunk starts from. That reads the operand twice,
 * but no group waits for another, and the order of the sums is fixed. */
#include "passes/expand/route_scan.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/routine.h"

enum {
  LEAST_COLUMN_CHUNK = 32,
  LEAST_CPU_TASK = 1 << 16, /* elements */
  WORTHWHILE_CHUNKS = 4,    /* fewer do not repay the second read */
};

bool tn_can_route_scan(const tn_target *target, tn_op op, tn_dtype dtype) {
  bool is_plain = op == TN_OP_ADD || op == TN_OP_MULTIPLY || op == TN_OP_MAXIMUM || op == TN_OP_MINIMUM;
  return tn_runs_routines(target) && is_plain && tn_dtype_is(dtype, TN_CLASS_INTEGER | TN_CLASS_FLOAT);
}

static tn_dtype total_dtype(tn_dtype dtype) {
  return tn_dtype_bytes(dtype) >= 4 ? dtype : tn_dtype_is(dtype, TN_CLASS_FLOAT) ? TN_F32 : TN_I32;
}

static int64_t choose_chunk(const tn_target *target, int64_t outer, int64_t length, int64_t inner) {
  int64_t units = target->unit_count, groups = units * TN_GPU_RESIDENTS, chunk;
  if (target->dialect == TN_DIALECT_CPU) {
    int64_t tasks = outer * tn_ceil_div(inner, TN_CPU_SCAN_COLUMNS);
    chunk = tn_max(tn_ceil_div(length, tn_ceil_div(units, tasks)), tn_ceil_div(LEAST_CPU_TASK, inner));
  } else if (inner == 1) {
    chunk = tn_round_up(tn_ceil_div(length, tn_ceil_div(groups, outer)), TN_GPU_TILE);
  } else {
    chunk =
        tn_round_up(tn_ceil_div(length, tn_ceil_div(groups * TN_ROUTINE_THREADS, outer * inner)), LEAST_COLUMN_CHUNK);
  }
  return length > WORTHWHILE_CHUNKS * chunk ? chunk : length;
}

/* x is [outer, length, inner]. */
static tn_id scan(tn_graph *graph, const tn_target *target, tn_op op, tn_id x, bool is_reversed) {
  tn_type type = tn_type_of(graph, x);
  int64_t outer = type.shape.at[0], length = type.shape.at[1], inner = type.shape.at[2];
  int64_t chunk = choose_chunk(target, outer, length, inner), chunks = tn_ceil_div(length, chunk);
  tn_id identity = tn_identity(graph, op, total_dtype(type.dtype)), operands[2] = {x};
  if (chunks > 1) {
    tn_id padded =
        tn_pad_dim(graph, tn_convert(graph, x, total_dtype(type.dtype)), identity, 1, 0, chunks * chunk - length);
    tn_id totals = tn_reduce(graph, op, tn_reshape(graph, padded, TN_INTS(outer, chunks, chunk, inner)), TN_INTS(2));
    operands[1] = scan(graph, target, op, totals, is_reversed);
  }
  tn_attr attrs[] = {{TN_ATTR_COMBINER, TN_INTS(op)},
                     {TN_ATTR_IDENTITY, TN_INTS((int64_t)tn_constant_bits(tn_graph_node(graph, identity), 0))},
                     {TN_ATTR_IS_REVERSED, TN_INTS(is_reversed)},
                     {TN_ATTR_CHUNK, TN_INTS(chunk)}};
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_SCAN,
                                        .type = type,
                                        .operands = operands,
                                        .operand_count = chunks > 1 ? 2 : 1,
                                        .attrs = attrs,
                                        .attr_count = TN_COUNT_OF(attrs)});
}

tn_id tn_route_scan(tn_graph *graph, const tn_target *target, tn_op op, tn_id x, int dim, bool is_reversed) {
  tn_type type = tn_type_of(graph, x);
  bool widens_itself = target->dialect != TN_DIALECT_CPU && (type.dtype == TN_F16 || type.dtype == TN_BF16);
  if (!widens_itself) x = tn_convert(graph, x, total_dtype(type.dtype));
  int64_t outer = tn_ints_product(tn_ints_slice(type.shape, 0, dim)), length = type.shape.at[dim];
  x = tn_reshape(graph, x, TN_INTS(outer, length, tn_type_elements(type) / outer / length));
  return tn_convert(graph, tn_reshape(graph, scan(graph, target, op, x, is_reversed), type.shape), type.dtype);
}
