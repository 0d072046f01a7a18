/* What hosts get for an optimised program: an outline, with the right signature, which only calls on Tenon. JAX learns
 * the shardings from it, and Reactant cannot compile without one.
 *
 * JAX asks several times for each program, and takes 2 ms to convert MLIR. So only an outline with shardings, which we
 * have as text, is MLIR. Any other is XLA's own protocol buffer. */
#include "fronts/pjrt/layouts.h"
#include "fronts/pjrt/proto.h"

static tn_type type_at(const tn_plan_info *info, int position) {
  return position < info->parameter_count ? info->parameter_types[position]
                                          : info->result_types[position - info->parameter_count];
}

/* The dimension that is `i` places from the innermost. */
static int64_t minor_dim(const tn_plan_info *info, int position, int i) {
  return tn_order_at(info->placements ? info->placements[position].order : TN_NO_INTS,
                     type_at(info, position).shape.count - 1 - i);
}

static void write_mlir_layouts(tn_text *text, const tn_plan_info *info, int first, int count) {
  for (int position = first; position < first + count; position++) {
    int rank = type_at(info, position).shape.count;
    tn_text_print(text, "%sdense<", position > first ? ", " : "");
    for (int i = 0; i < rank; i++)
      tn_text_print(text, "%s%d%s", i == 0 ? "[" : ", ", (int)minor_dim(info, position, i), i == rank - 1 ? "]" : "");
    tn_text_print(text, "> : tensor<%dxindex>", rank);
  }
}

static tn_text write_mlir(tn_arena *arena, const tn_plan_info *info) {
  tn_text text = {.arena = arena}, results = {.arena = arena};
  for (int i = 0; i < info->result_count; i++)
    tn_text_print(&results, "%s%s", i > 0 ? ", " : "", tn_type_string(arena, info->result_types[i]));
  tn_text_print(&text, "module attributes {");
  if (info->placements) {
    tn_text_print(&text, "mhlo.xla_entry_computation_parameter_layouts = [");
    write_mlir_layouts(&text, info, 0, info->parameter_count);
    tn_text_print(&text, "], mhlo.xla_entry_computation_result_layout = [");
    write_mlir_layouts(&text, info, info->parameter_count, info->result_count);
    tn_text_print(&text, "], ");
  }
  tn_text_print(&text, "mhlo.spmd_parameters_shardings = [");
  for (int i = 0; i < info->parameter_count; i++)
    tn_text_print(&text, "%s\"%s\"", i > 0 ? ", " : "", info->shardings[i]);
  tn_text_print(&text, "], mhlo.spmd_output_sharding = \"%s", info->result_count == 1 ? "" : "{");
  for (int i = 0; i < info->result_count; i++)
    tn_text_print(&text, "%s%s", i > 0 ? ", " : "", info->shardings[info->parameter_count + i]);
  tn_text_print(&text, "%s\"} {\n  func.func @main(",
                info->result_count == 1   ? ""
                : info->result_count == 0 ? "replicated}"
                                          : "}");
  for (int i = 0; i < info->parameter_count; i++)
    tn_text_print(&text, "%s%%p%d: %s", i > 0 ? ", " : "", i, tn_type_string(arena, info->parameter_types[i]));
  tn_text_print(&text, ") -> (%s) {\n", tn_text_string(&results));
  if (info->result_count > 0)
    tn_text_print(&text, "    %%r:%d = stablehlo.custom_call @tenon() : () -> (%s)\n", info->result_count,
                  tn_text_string(&results));
  tn_text_print(&text, "    return");
  for (int i = 0; i < info->result_count; i++) tn_text_print(&text, "%s %%r#%d", i > 0 ? "," : "", i);
  tn_text_print(&text, "%s%s\n  }\n}\n", info->result_count > 0 ? " : " : "", tn_text_string(&results));
  return text;
}

/* Field numbers, by message. */
enum { WHOLE_MODULE = 1, WHOLE_CONFIG = 2 };
enum { CONFIG_SIGNATURE = 1, CONFIG_REPLICAS = 4, CONFIG_PARTITIONS = 5 };
enum { MODULE_NAME = 1, MODULE_ENTRY_NAME = 2, MODULE_COMPUTATION = 3, MODULE_SIGNATURE = 4 };
enum { COMPUTATION_NAME = 1, COMPUTATION_OP = 2, COMPUTATION_SIGNATURE = 4, COMPUTATION_ROOT = 6 };
enum { OP_NAME = 1, OP_CODE = 2, OP_SHAPE = 3, OP_PARAMETER = 9, OP_TARGET = 28, OP_ID = 35 };
enum { SIGNATURE_PARAMETER = 1, SIGNATURE_RESULT = 2, SIGNATURE_PARAMETER_NAME = 3 };
enum { SHAPE_ELEMENT = 2, SHAPE_EXTENT = 3, SHAPE_MEMBER = 4, SHAPE_LAYOUT = 5, SHAPE_IS_DYNAMIC = 6 };
enum { LAYOUT_MINOR_TO_MAJOR = 1 };

enum { XLA_TUPLE = 13 };

static tn_text write_shape(tn_arena *arena, const tn_plan_info *info, int position) {
  tn_type type = type_at(info, position);
  tn_text shape = {.arena = arena}, layout = {.arena = arena};
  tn_proto_put_int(&shape, SHAPE_ELEMENT, tn_pjrt_xla_type(type.dtype));
  for (int dim = 0; dim < type.shape.count; dim++) {
    tn_proto_put_int(&shape, SHAPE_EXTENT, type.shape.at[dim]);
    tn_proto_put_int(&shape, SHAPE_IS_DYNAMIC, false);
    tn_proto_put_int(&layout, LAYOUT_MINOR_TO_MAJOR, minor_dim(info, position, dim));
  }
  if (type.dtype != TN_TOKEN) tn_proto_put_message(&shape, SHAPE_LAYOUT, layout);
  return shape;
}

static tn_text write_result_shape(tn_arena *arena, const tn_plan_info *info) {
  if (info->result_count == 1) return write_shape(arena, info, info->parameter_count);
  tn_text tuple = {.arena = arena};
  tn_proto_put_int(&tuple, SHAPE_ELEMENT, XLA_TUPLE);
  for (int i = 0; i < info->result_count; i++)
    tn_proto_put_message(&tuple, SHAPE_MEMBER, write_shape(arena, info, info->parameter_count + i));
  return tuple;
}

static tn_text start_op(const char *name, const char *code, int id, tn_text shape) {
  tn_text op = {.arena = shape.arena};
  tn_proto_put_string(&op, OP_NAME, name);
  tn_proto_put_string(&op, OP_CODE, code);
  tn_proto_put_int(&op, OP_ID, id);
  tn_proto_put_message(&op, OP_SHAPE, shape);
  return op;
}

/* Its ops are the parameters, and then the call. */
static tn_text write_computation(tn_arena *arena, const tn_plan_info *info, tn_text *signature) {
  tn_text computation = {.arena = arena}, result = write_result_shape(arena, info);
  for (int i = 0; i < info->parameter_count; i++) {
    const char *name = tn_arena_format(arena, "p%d", i);
    tn_text shape = write_shape(arena, info, i), parameter = start_op(name, "parameter", i, shape);
    tn_proto_put_int(&parameter, OP_PARAMETER, i);
    tn_proto_put_message(&computation, COMPUTATION_OP, parameter);
    tn_proto_put_message(signature, SIGNATURE_PARAMETER, shape);
    tn_proto_put_string(signature, SIGNATURE_PARAMETER_NAME, name);
  }
  tn_text call = start_op("plan", "custom-call", info->parameter_count, result);
  tn_proto_put_string(&call, OP_TARGET, "tenon");
  tn_proto_put_message(&computation, COMPUTATION_OP, call);
  tn_proto_put_message(signature, SIGNATURE_RESULT, result);
  tn_proto_put_string(&computation, COMPUTATION_NAME, "main");
  tn_proto_put_message(&computation, COMPUTATION_SIGNATURE, *signature);
  tn_proto_put_int(&computation, COMPUTATION_ROOT, info->parameter_count);
  return computation;
}

static tn_text write_hlo(tn_arena *arena, const tn_plan_info *info, int replica_count) {
  tn_text signature = {.arena = arena}, module = signature, config = signature, whole = signature;
  tn_proto_put_string(&module, MODULE_NAME, "outline");
  tn_proto_put_string(&module, MODULE_ENTRY_NAME, "main");
  tn_proto_put_message(&module, MODULE_COMPUTATION, write_computation(arena, info, &signature));
  tn_proto_put_message(&module, MODULE_SIGNATURE, signature);
  tn_proto_put_message(&config, CONFIG_SIGNATURE, signature);
  tn_proto_put_int(&config, CONFIG_REPLICAS, replica_count);
  tn_proto_put_int(&config, CONFIG_PARTITIONS, 1);
  tn_proto_put_message(&whole, WHOLE_MODULE, module);
  tn_proto_put_message(&whole, WHOLE_CONFIG, config);
  return whole;
}

tn_pjrt_program tn_pjrt_write_outline(tn_arena *arena, const tn_plan_info *info, int replica_count) {
  tn_arena *scratch = tn_arena_create_scratch(arena);
  tn_text code = info->shardings ? write_mlir(scratch, info) : write_hlo(scratch, info, replica_count);
  tn_pjrt_program outline = {.code = TN_COPY(arena, char, code.chars, code.length), .code_size = code.length};
  TN_PJRT_LEND(&outline, format, info->shardings ? "mlir" : "hlo_with_config");
  tn_arena_destroy(scratch);
  return outline;
}
