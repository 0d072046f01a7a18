/* A builder's ops in, StableHLO text out. Values are numbered as they are printed, through all regions, so a region
 * that is used twice gets new names each time. */
#include <string.h>

#include "fronts/api/builder.h"

/* One printing of one builder. */
typedef struct {
  tn_text *text;
  uint32_t *name_count;
  const tn_builder *builder;
  uint32_t *names; /* by value */
  int indent;
} printer;

static printer printer_for(tn_text *text, uint32_t *name_count, const tn_builder *builder, int indent) {
  return (printer){text, name_count, builder, TN_NEW(text->arena, uint32_t, builder->nodes.count), indent};
}

static void put(const printer *p, const char *string) { tn_text_append(p->text, string, strlen(string)); }

static void print_name(const printer *p, uint32_t position, tn_id value) {
  tn_text_print(p->text, "%s%%v%u", position > 0 ? ", " : "", p->names[value]);
}

static void define(const printer *p, uint32_t position, tn_id value) {
  p->names[value] = (*p->name_count)++;
  print_name(p, position, value);
}

/* Its buffer stays out of the frames that recurse. */
__attribute__((noinline)) static void print_type(const printer *p, uint32_t position, tn_id value) {
  char type[24 * TN_MAX_INPUT_RANK];
  if (position > 0) put(p, ", ");
  put(p, tn_type_format(tn_built_type(p->builder, value), type, sizeof type));
}

static void print_list(const printer *p, void (*print_item)(const printer *, uint32_t, tn_id), tn_ids values) {
  put(p, "(");
  for (uint32_t i = 0; i < values.count; i++) print_item(p, i, values.at[i]);
  put(p, ")");
}

static void print_parameters(const printer *p, bool marks_donations) {
  put(p, "(");
  for (uint32_t i = 0; i < p->builder->parameters.count; i++) {
    tn_built_parameter parameter = p->builder->parameters.at[i];
    define(p, i, parameter.value);
    put(p, ": ");
    print_type(p, 0, parameter.value);
    if (marks_donations && parameter.is_donated) put(p, " {jax.buffer_donor = true}");
  }
  put(p, ")");
}

static void print_elements(const printer *p, const tn_built_op *constant) {
  static const char digits[] = "0123456789ABCDEF";
  const uint8_t *bytes = constant->data,
                *end = bytes + tn_type_bytes(tn_built_type(p->builder, constant->first_result));
  put(p, " {value = dense<\"0x");
  for (; bytes < end; bytes++) tn_text_append(p->text, (char[]){digits[*bytes >> 4], digits[*bytes & 15]}, 2);
  put(p, "\"> : ");
  print_type(p, 0, constant->first_result);
  put(p, "}");
}

static void print_block(const printer *p, const char *terminator);

/* A branch has no parameters in StableHLO: it names the values around it. */
static void print_region(const printer *outer, const tn_built_op *op, uint32_t position) {
  const tn_builder *region = outer->builder->regions.at[op->first_region + position];
  printer p = printer_for(outer->text, outer->name_count, region, outer->indent + 2);
  for (uint32_t i = 0; i < op->lone.passed.count; i++)
    p.names[region->parameters.at[i].value] = outer->names[op->lone.passed.at[i]];
  put(&p, position == 0 ? " ({\n" : ", {\n");
  if (!op->is_branch) {
    tn_text_print(p.text, "%*s^bb0", p.indent, "");
    print_parameters(&p, false);
    put(&p, ":\n");
  }
  print_block(&p, "return");
  if (position + 1 == op->lone.region_count) put(&p, ")");
}

static void print_op(const printer *p, const tn_built_op *op) {
  tn_text_print(p->text, "%*s", p->indent + 2, "");
  for (uint32_t i = 0; i < op->lone.result_count; i++) define(p, i, op->first_result + i);
  tn_text_print(p->text, "%s\"%s%s\"", op->lone.result_count > 0 ? " = " : "",
                strchr(op->lone.name, '.') ? "" : "stablehlo.", op->lone.name);
  print_list(p, print_name, op->lone.operands);
  for (uint32_t i = 0; i < op->lone.region_count; i++) print_region(p, op, i);
  if (op->lone.attributes) tn_text_print(p->text, " %s", op->lone.attributes);
  if (op->data) print_elements(p, op);
  put(p, " : ");
  print_list(p, print_type, op->lone.operands);
  put(p, " -> (");
  for (uint32_t i = 0; i < op->lone.result_count; i++) print_type(p, i, op->first_result + i);
  put(p, ")\n");
}

static void print_block(const printer *p, const char *terminator) {
  for (uint32_t i = 0; i < p->builder->ops.count; i++) print_op(p, &p->builder->ops.at[i]);
  print_op(p, &(tn_built_op){.lone = {terminator, .operands = p->builder->results}});
  tn_text_print(p->text, "%*s}", p->indent, "");
}

void tn_built_print(const tn_builder *builder, tn_text *text) {
  printer p = printer_for(text, &(uint32_t){0}, builder, 0);
  put(&p, "func.func @main");
  print_parameters(&p, true);
  put(&p, " -> ");
  print_list(&p, print_type, builder->results);
  put(&p, " {\n");
  print_block(&p, "func.return");
  put(&p, "\n");
}
