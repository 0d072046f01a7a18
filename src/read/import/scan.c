/* CHLO's scan, as the counted loop that it stands for. The loop's state is a count of trips, the outputs so far and the
 * carries, and it reads the inputs. */
#include <inttypes.h>

#include "graph/build.h"
#include "graph/rewrite.h"
#include "read/import/import.h"

typedef struct {
  const tn_graph *step; /* (rows of the inputs, carries) -> (rows of the outputs, carries) */
  int input_count, output_count, carry_count, dim;
  int64_t length;
  bool is_reversed;
} scan;

static tn_ints without_dim(tn_arena *arena, tn_ints shape, int dim) {
  return tn_ints_pick(arena, shape, tn_ints_others(arena, TN_INTS(dim), shape.count));
}

static void check_stack(const tn_site *site, const scan *s, tn_type stack, tn_type row) {
  TN_SITE_REQUIRE(site,
                  s->dim < stack.shape.count && stack.shape.at[s->dim] == s->length &&
                      tn_type_equal((tn_type){stack.dtype, without_dim(site->graph->arena, stack.shape, s->dim)}, row),
                  "expected %" PRId64 " rows of %s along dimension %d, found %s", s->length, tn_site_show(site, row),
                  s->dim, tn_site_show(site, stack));
}

static scan read_scan(tn_site *site) {
  tn_ints counts = tn_site_ints(site, "operandSegmentSizes");
  int64_t dim = tn_site_int(site, "dimension", -1);
  TN_SITE_REQUIRE(site,
                  site->op->regions.count == 1 && dim >= 0 && dim < TN_MAX_INPUT_RANK && counts.count == 2 &&
                      counts.at[1] >= 0 && counts.at[1] <= site->operand_count && counts.at[1] <= site->result_count,
                  "expected a body, a dimension, and a carry among the results for each initial value");
  scan s = {tn_site_regions(site, false)[0], .carry_count = (int)counts.at[1], .dim = (int)dim,
            .length = tn_site_int(site, "scan_dim_size", 0), .is_reversed = tn_site_int(site, "is_reverse", 0)};
  s.input_count = site->operand_count - s.carry_count;
  s.output_count = site->result_count - s.carry_count;
  tn_site_require_counts(site, (int)s.step->parameters.count, (int)s.step->results.count);
  tn_ints stack = s.input_count > 0    ? tn_site_operand(site, 0).shape
                  : s.output_count > 0 ? site->types[0].shape
                                       : TN_NO_INTS;
  if (s.dim < stack.count) s.length = stack.at[s.dim];
  for (int i = 0; i < s.input_count; i++)
    check_stack(site, &s, tn_site_operand(site, i), tn_type_of(s.step, s.step->parameters.at[i]));
  for (int i = 0; i < s.output_count; i++)
    check_stack(site, &s, site->types[i], tn_type_of(s.step, s.step->results.at[i]));
  for (int i = s.input_count; i < site->operand_count; i++) {
    TN_SITE_REQUIRE(site, tn_type_equal(tn_site_operand(site, i), tn_type_of(s.step, s.step->parameters.at[i])),
                    "expected the body to take each carry as its initial value's type");
  }
  return s;
}

static tn_graph *create_region(const tn_graph *outer, const tn_ids *operands) {
  tn_graph *region = tn_graph_create(outer->arena);
  region->location = outer->location;
  for (uint32_t i = 0; i < operands->count; i++) tn_graph_add_parameter(region, tn_type_of(outer, operands->at[i]));
  return region;
}

static void write_body(tn_graph *body, const scan *s) {
  tn_arena *arena = body->arena;
  tn_id trip = body->parameters.at[0], starts[TN_MAX_RANK];
  const tn_id *outputs = body->parameters.at + 1, *carries = outputs + s->output_count,
              *inputs = carries + s->carry_count;
  for (int d = 0; d < TN_MAX_RANK; d++) starts[d] = tn_like(body, trip, 0);
  starts[s->dim] = s->is_reversed ? tn_sub(body, tn_like(body, trip, (double)(s->length - 1)), trip) : trip;
  tn_id *arguments = TN_NEW(arena, tn_id, s->input_count + s->carry_count);
  tn_id *results = TN_NEW(arena, tn_id, s->output_count + s->carry_count);
  for (int i = 0; i < s->input_count; i++) {
    tn_ints shape = tn_shape_of(body, inputs[i]);
    tn_id row = tn_dynamic_slice(body, inputs[i], starts, tn_ints_with(arena, shape, s->dim, 1));
    arguments[i] = tn_reshape(body, row, without_dim(arena, shape, s->dim));
  }
  for (int i = 0; i < s->carry_count; i++) arguments[s->input_count + i] = carries[i];
  tn_graph_inline(body, s->step, arguments, results);
  for (int i = 0; i < s->output_count; i++) {
    tn_id row = tn_reshape(body, results[i], tn_ints_with(arena, tn_shape_of(body, outputs[i]), s->dim, 1));
    results[i] = tn_dynamic_update(body, outputs[i], row, starts);
  }
  tn_graph_add_result(body, tn_add(body, trip, tn_like(body, trip, 1)));
  for (int i = 0; i < s->output_count + s->carry_count; i++) tn_graph_add_result(body, results[i]);
}

void tn_import_scan(tn_site *site) {
  tn_graph *graph = site->graph;
  scan s = read_scan(site);
  tn_ids operands = {0};
  TN_PUSH(graph->arena, operands, tn_scalar(graph, s.length <= INT32_MAX ? TN_I32 : TN_I64, 0));
  for (int i = 0; i < s.output_count; i++) TN_PUSH(graph->arena, operands, tn_splat(graph, site->types[i], 0));
  for (int i = 0; i < site->operand_count; i++)
    TN_PUSH(graph->arena, operands, site->operands[(s.input_count + i) % site->operand_count]);
  site->results = operands.at + 1;
  if (s.length <= 0) return;

  tn_graph *condition = create_region(graph, &operands), *body = create_region(graph, &operands);
  tn_id trip = condition->parameters.at[0];
  tn_graph_add_result(condition, tn_compare(condition, TN_LT, trip, tn_like(condition, trip, (double)s.length)));
  write_body(body, &s);
  tn_id loop = tn_while(graph, operands.at, condition, body);
  for (int i = 0; i < site->result_count; i++) site->results[i] = loop + 1 + (tn_id)i;
}
