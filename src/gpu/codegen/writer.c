#include "gpu/codegen/writer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/numbers.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

extern const char tn_embedded_dialect_cuh[], tn_embedded_arithmetic_cuh[];

enum { VECTOR_BYTES = 16 };

typedef struct {
  const char *name;
  uint32_t buffer;
} buffer_name;

struct tn_gpu_writer {
  tn_arena *scratch;
  const tn_target *target;
  const tn_job *job;
  tn_text defines, hooks, files;
  tn_size_table sizes;
  bool *is_unrestricted; /* by buffer */
  TN_VEC(buffer_name) buffer_names;
  TN_VEC(const char *) map_names;
  TN_VEC(tn_tensor_map) maps;
  TN_VEC(tn_variant) variants;
  uint32_t chosen_variant;
};

tn_gpu_writer *tn_gpu_writer_create(tn_arena *scratch, const tn_target *target, const tn_job *job) {
  tn_gpu_writer *writer = TN_NEW(scratch, tn_gpu_writer, 1);
  *writer =
      (tn_gpu_writer){scratch, target, job, .defines.arena = scratch, .hooks.arena = scratch, .files.arena = scratch};
  int most_sizes = target->max_argument_bytes / 2 / (int)sizeof(int64_t);
  writer->sizes.most_sizes = (uint32_t)(job->kind == TN_JOB_LOOP ? most_sizes : most_sizes / 2);
  writer->sizes.sharing = TN_SHARE_ALIKE; /* for a template's hooks */
  writer->is_unrestricted = TN_NEW(scratch, bool, job->kernel->buffers.count);
  for (uint32_t i = 0; i < job->kernel->buffers.count; i++) {
    tn_gpu_name_buffer(writer, tn_arena_format(scratch, "b%u", i), i);
    tn_size_table_admit(&writer->sizes, job->kernel->buffers.at[i].elements);
  }
  return writer;
}

tn_arena *tn_gpu_writer_scratch(const tn_gpu_writer *writer) { return writer->scratch; }

/* A kernel that reads only stable buffers loses nothing by being ready to, and then has one source wherever it is. */
bool tn_gpu_allows_dependent_launch(const tn_gpu_writer *writer) {
  const tn_kernel *kernel = writer->job->kernel;
  bool reads_unstable = false;
  for (uint32_t i = 0; i < kernel->buffers.count; i++)
    reads_unstable |= !kernel->buffers.at[i].is_stable && !kernel->buffers.at[i].is_written;
  return tn_has_dependent_launch(writer->target) && writer->job->kind != TN_JOB_RESIDENT &&
         (writer->job->order.follows_launch || !reads_unstable);
}

static bool is_asked_for(const tn_gpu_writer *writer, const tn_variant *variant) {
  return writer->job->variant && strcmp(writer->job->variant, variant->name) == 0;
}

bool tn_gpu_offer_variant(tn_gpu_writer *writer, double cost, const char *name_format, ...) {
  va_list arguments;
  va_start(arguments, name_format);
  tn_variant offered = {tn_arena_vformat(writer->scratch, name_format, arguments), cost};
  va_end(arguments);
  TN_PUSH(writer->scratch, writer->variants, offered);
  const tn_variant *chosen = &writer->variants.at[writer->chosen_variant];
  if (is_asked_for(writer, &offered) || (!is_asked_for(writer, chosen) && cost < chosen->cost))
    writer->chosen_variant = writer->variants.count - 1;
  return writer->chosen_variant == writer->variants.count - 1;
}

void tn_gpu_define_string(tn_gpu_writer *writer, const char *name, const char *value) {
  tn_text_print(&writer->defines, "#define %s \"%s\"\n", name, value);
}

void tn_gpu_define(tn_gpu_writer *writer, const char *name, int64_t value) {
  tn_text_print(&writer->defines, "#define %s %" PRId64 "\n", name, value);
}

void tn_gpu_add_size(tn_gpu_writer *writer, const char *name, int64_t value) {
  tn_size_table_add(&writer->sizes, writer->scratch, name, value);
}

void tn_gpu_name_buffer(tn_gpu_writer *writer, const char *name, uint32_t buffer) {
  TN_PUSH(writer->scratch, writer->buffer_names, {name, buffer});
}

void tn_gpu_unrestrict(tn_gpu_writer *writer, uint32_t buffer) { writer->is_unrestricted[buffer] = true; }

void tn_gpu_restrict_nothing(tn_gpu_writer *writer) {
  for (uint32_t i = 0; i < writer->job->kernel->buffers.count; i++) tn_gpu_unrestrict(writer, i);
}

void tn_gpu_add_tensor_map(tn_gpu_writer *writer, const char *name, const tn_tensor_map *map) {
  TN_PUSH(writer->scratch, writer->map_names, name);
  TN_PUSH(writer->scratch, writer->maps, *map);
}

void tn_gpu_add_file(tn_gpu_writer *writer, const char *file_name, const char *text) {
  tn_text_print(&writer->files, "#line 1 \"%s\"\n%s", file_name, text);
}

static tn_printer start_printer(tn_gpu_writer *writer, tn_text *text) {
  return (tn_printer){.kernel = tn_kernel_create_like(writer->job->kernel, writer->scratch),
                      .text = text,
                      .sizes = &writer->sizes,
                      .vector_bytes = VECTOR_BYTES};
}

tn_printer tn_gpu_start_hook(tn_gpu_writer *writer) { return start_printer(writer, &writer->hooks); }

tn_printer tn_gpu_start_entry(tn_gpu_writer *writer) {
  tn_gpu_add_file(writer, "generated", "");
  return start_printer(writer, &writer->files);
}

/* An axis of the hook's kernel that is one of its parameters. */
static tn_id add_parameter_axis(tn_printer *printer, int64_t extent, const char *name) {
  tn_id position = tn_index_add_axis(printer->kernel, extent, false);
  if (extent > 1) tn_print_bind(printer, position, name);
  return position;
}

static tn_dtype sum_dtype(const tn_job *job) { return job->kind == TN_JOB_GEMM ? job->gemm.sum_dtype : TN_F32; }

/* One of an epilogue's functions, with the kernel copied for each column of a run. */
typedef struct {
  tn_printer printer;
  tn_substitution *lanes;
} epilogue_function;

static epilogue_function open_epilogue(tn_gpu_writer *writer, const char *suffix, const char *more_parameters,
                                       int width) {
  const tn_kernel *epilogue = writer->job->kernel;
  epilogue_function function = {tn_gpu_start_hook(writer), TN_NEW(writer->scratch, tn_substitution, width)};
  tn_printer *printer = &function.printer;
  tn_print_open(printer,
                "TN_DEVICE void tn_epilogue%s(const tn_args *args, tn_index batch, tn_index row, tn_index col, %s)",
                suffix, more_parameters);
  tn_id batch = add_parameter_axis(printer, epilogue->axes.at[0].extent, "batch");
  tn_id row = add_parameter_axis(printer, epilogue->axes.at[1].extent, "row");
  tn_id run = add_parameter_axis(printer, epilogue->axes.at[2].extent / width,
                                 "(tn_index)((tn_unsigned_index)col / TN_EPILOGUE_WIDTH)");
  for (int lane = 0; lane < width; lane++) {
    tn_id positions[] = {batch, row, tn_index_affine(printer->kernel, width, run, lane)};
    function.lanes[lane] = tn_substitution_make(printer->kernel, epilogue, positions);
  }
  return function;
}

/* Prints the rest of a function that takes the sums. */
static void close_epilogue(tn_gpu_writer *writer, epilogue_function *function, int width) {
  const tn_kernel *epilogue = writer->job->kernel;
  tn_dtype dtype = sum_dtype(writer->job);
  TN_VEC(tn_store) stores = {0};
  tn_ids values = {0};
  for (int lane = 0; lane < width; lane++) {
    tn_substitute_sum(&function->lanes[lane], dtype, 0,
                      tn_print_variable(&function->printer, dtype, tn_arena_format(writer->scratch, "sums[%d]", lane)));
    for (uint32_t i = 0; i < epilogue->stores.count; i++) {
      TN_PUSH(writer->scratch, stores, tn_substitute_store(&function->lanes[lane], &epilogue->stores.at[i]));
      TN_PUSH(writer->scratch, values, stores.at[stores.count - 1].value);
    }
  }
  tn_print_loads(&function->printer, &values);
  tn_print_stores(&function->printer, stores.at, stores.count, false);
  tn_print_close(&function->printer);
}

/* The loads that read a result-sized array just where the result is stored, if each run of those is one vector. */
static tn_ids find_streamed_loads(const tn_kernel *epilogue, int width, tn_arena *arena) {
  tn_ids loads = {0};
  tn_kernel *run = tn_kernel_create_like(epilogue, arena);
  tn_id positions[3];
  for (uint32_t axis = 0; axis < 3; axis++)
    positions[axis] = tn_index_add_axis(run, epilogue->axes.at[axis].extent / (axis == 2 ? width : 1), false);
  positions[2] = tn_index_scale_add(run, width, positions[2], tn_index_add_axis(run, width, false));
  tn_substitution substitution = tn_substitution_make(run, epilogue, positions);
  tn_id stored = epilogue->stores.at[0].index,
        first = tn_index_scale_add(run, -1, tn_index_of_axis(run, 3), tn_substitute(&substitution, stored));
  if (tn_expr_at(run, first)->axes & tn_axis_only(3) || tn_index_granularity(run, first) % width != 0) return loads;
  const bool *live = tn_kernel_find_live(epilogue, arena);
  for (tn_id id = 0; id < epilogue->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(epilogue, id);
    bool is_streamed = live[id] && expr->op == TN_EXPR_LOAD && expr->operands[0] == stored;
    if (is_streamed && epilogue->buffers.at[expr->number].elements >= tn_kernel_points(epilogue))
      TN_PUSH(arena, loads, id);
  }
  return loads;
}

static void add_epilogue_halves(tn_gpu_writer *writer, const tn_ids *loads, int width) {
  const tn_kernel *epilogue = writer->job->kernel;
  tn_gpu_define(writer, "TN_EPILOGUE_IS_SPLIT", 1);
  for (uint32_t i = 0; i < loads->count; i++) {
    /* It is loaded ahead by hand, so whether it is stable need make no other kernel. */
    tn_gpu_unrestrict(writer, (uint32_t)tn_expr_at(epilogue, loads->at[i])->number);
    tn_text_print(&writer->hooks, "typedef TN_VECTOR(tn_%s, %d) tn_input%u;\n",
                  tn_c_type(tn_expr_dtype(epilogue, loads->at[i])), width, i);
  }
  tn_text_print(&writer->hooks, "typedef struct {\n");
  for (uint32_t i = 0; i < loads->count; i++) tn_text_print(&writer->hooks, "  tn_input%u run%u;\n", i, i);
  tn_text_print(&writer->hooks, "} tn_epilogue_inputs;\n");

  epilogue_function load = open_epilogue(writer, "_load", "tn_epilogue_inputs *out_inputs", width);
  const char *first = tn_print_value(&load.printer, tn_substitute(&load.lanes[0], epilogue->stores.at[0].index));
  for (uint32_t i = 0; i < loads->count; i++) {
    tn_print_line(&load.printer,
                  "out_inputs->run%u = TN_VECTOR_AT(const TN_GLOBAL tn_input%u, args->b%" PRId64 " + %s);", i, i,
                  tn_expr_at(epilogue, loads->at[i])->number, first);
  }
  tn_print_close(&load.printer);

  epilogue_function apply =
      open_epilogue(writer, "_apply", "const tn_sum *sums, const tn_epilogue_inputs *inputs", width);
  for (int lane = 0; lane < width; lane++) {
    for (uint32_t i = 0; i < loads->count; i++) {
      const char *name = tn_arena_format(writer->scratch, "inputs->run%u.at[%d]", i, lane);
      apply.lanes[lane].copies[loads->at[i]] =
          tn_print_variable(&apply.printer, tn_expr_dtype(epilogue, loads->at[i]), name);
    }
  }
  close_epilogue(writer, &apply, width);
}

int tn_gpu_add_epilogue(tn_gpu_writer *writer, int max_width) {
  const tn_kernel *epilogue = writer->job->kernel;
  int widest = (int)tn_floor_power_of_two(max_width), width = (int)tn_gcd(widest, epilogue->axes.at[2].extent);
  if (writer->job->sharing == TN_SHARE_ANY_COUNT ||
      (width < widest && tn_kernel_points(epilogue) <= TN_SMALL_RESULT_POINTS))
    width = 1;
  tn_gpu_define(writer, "TN_EPILOGUE_WIDTH", width);
  epilogue_function whole = open_epilogue(writer, "", "const tn_sum *sums", width);
  close_epilogue(writer, &whole, width);
  tn_ids loads = find_streamed_loads(epilogue, width, writer->scratch);
  if (loads.count > 0) add_epilogue_halves(writer, &loads, width);
  return width;
}

/* A soft cap may be as coarse as the bf16 operands have left the logits. */
static void coarsen_caps(tn_substitution *substitution, tn_arena *scratch) {
  const tn_kernel *hook = substitution->from;
  bool *has_logit = TN_NEW(scratch, bool, hook->exprs.count);
  for (tn_id id = 0; id < hook->exprs.count; id++) {
    tn_expr expr = *tn_expr_at(hook, id);
    has_logit[id] = expr.op == TN_EXPR_SUM && expr.number == TN_HOOK_LOGIT;
    for (int i = 0; i < tn_expr_child_count(&expr); i++) has_logit[id] |= has_logit[tn_expr_child(&expr, i)];
    if (expr.op != TN_EXPR_TANH || expr.dtype != TN_F32 || !has_logit[id]) continue;
    tn_id operand = tn_substitute(substitution, expr.operands[0]);
    substitution->copies[id] = tn_expr_make(
        substitution->to, (tn_expr){.op = TN_EXPR_TANH, .dtype = TN_F32, .operands = {operand}, .number = 1});
  }
}

static void add_hook(tn_gpu_writer *writer, const char *name, const char *more_parameters, tn_id value, int run_keys,
                     int lane_keys) {
  static const char *const inputs[TN_HOOK_INPUTS] = {[TN_HOOK_LOGIT] = "logit",
                                                     [TN_HOOK_GRADIENT] = "gradient",
                                                     [TN_HOOK_UNDROPPED] = "undropped",
                                                     [TN_HOOK_IS_CLEAR] = "is_clear"};
  const tn_kernel *hook = writer->job->score_hook;
  tn_printer printer = tn_gpu_start_hook(writer);
  tn_kernel *kernel = printer.kernel;
  tn_print_open(&printer,
                "TN_DEVICE tn_lane %s(const tn_args *args, tn_index batch, tn_index query, tn_index run, int lane, %s)",
                name, more_parameters);
  tn_id batch = add_parameter_axis(&printer, hook->axes.at[0].extent, "batch");
  tn_id query = add_parameter_axis(&printer, hook->axes.at[1].extent, "query");
  tn_id run = add_parameter_axis(&printer, hook->axes.at[2].extent / run_keys, "run");
  tn_id lane = add_parameter_axis(&printer, run_keys / lane_keys, "lane");
  printer.lane_axes = tn_expr_at(kernel, lane)->axes;
  tn_id first = tn_index_scale_add(kernel, run_keys, run, tn_index_affine(kernel, lane_keys, lane, 0));
  tn_id *values = TN_NEW(writer->scratch, tn_id, lane_keys);
  for (int own = 0; own < lane_keys; own++) {
    tn_substitution substitution =
        tn_substitution_make(kernel, hook, (tn_id[]){batch, query, tn_index_affine(kernel, 1, first, own)});
    for (int i = 0; i < TN_HOOK_INPUTS; i++) {
      const char *input =
          i == TN_HOOK_IS_CLEAR ? inputs[i] : tn_arena_format(writer->scratch, "%s.at[%d]", inputs[i], own);
      tn_substitute_sum(&substitution, TN_F32, i, tn_print_variable(&printer, TN_F32, input));
    }
    if (writer->job->attention.dtype == TN_BF16) coarsen_caps(&substitution, writer->scratch);
    values[own] = tn_substitute(&substitution, value);
  }
  tn_text names = {.arena = writer->scratch};
  for (int own = 0; own < lane_keys; own++) tn_text_print(&names, "%s, ", tn_print_value(&printer, values[own]));
  tn_print_line(&printer, "const tn_lane found = {{%s}};", tn_text_string(&names));
  tn_print_line(&printer, "return found;");
  tn_print_close(&printer);
}

void tn_gpu_add_score_hook(tn_gpu_writer *writer, int run_keys, int lane_keys) {
  const tn_attention *attention = &writer->job->attention;
  const tn_store *store = writer->job->score_hook->stores.at;
  tn_text_print(&writer->hooks, "typedef struct {\n  tn_f32 at[%d];\n} tn_lane;\n", lane_keys);
  add_hook(writer, "tn_score", "tn_lane logit, tn_f32 is_clear", store++->value, run_keys, lane_keys);
  if (tn_attention_sums_ds(attention->result))
    add_hook(writer, "tn_ds", "tn_lane logit, tn_f32 is_clear, tn_lane gradient", store++->value, run_keys, lane_keys);
  if (attention->has_dropout) add_hook(writer, "tn_dropout", "tn_lane undropped", store->value, run_keys, lane_keys);
}

static const char *pointer_type(const tn_gpu_writer *writer, uint32_t buffer) {
  const tn_kernel_buffer *use = &writer->job->kernel->buffers.at[buffer];
  return tn_arena_format(writer->scratch, "%sTN_GLOBAL tn_%s *", use->is_written ? "" : "const ",
                         tn_c_type(use->dtype));
}

static void print_types(const tn_gpu_writer *writer, tn_text *source) {
  int index_bits = writer->sizes.needs_wide_index ? 64 : 32;
  tn_text_print(source, "typedef tn_i%d tn_index;\ntypedef tn_u%d tn_unsigned_index;\n", index_bits, index_bits);
  if (writer->job->kind != TN_JOB_LOOP)
    tn_text_print(source, "typedef tn_%s tn_sum;\n", tn_c_type(sum_dtype(writer->job)));
  tn_text_print(source, "typedef struct {\n");
  for (uint32_t i = 0; i < writer->sizes.sizes.count; i++)
    tn_text_print(source, "  tn_index %s;\n", writer->sizes.sizes.at[i].name);
  tn_text_print(source, "} tn_sizes;\ntypedef struct {\n");
  for (uint32_t i = 0; i < writer->buffer_names.count; i++) {
    tn_text_print(source, "  %s%s;\n", pointer_type(writer, writer->buffer_names.at[i].buffer),
                  writer->buffer_names.at[i].name);
  }
  tn_text_print(source, "  tn_sizes size;\n} tn_args;\n");
}

static void print_parameters(const tn_gpu_writer *writer, tn_text *source) {
  const tn_kernel *kernel = writer->job->kernel;
  tn_text_print(source, "#define TN_PARAMETERS ");
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    /* A restricted pointer lets the compiler move loads ahead of the wait for the kernel that writes them. */
    const tn_kernel_buffer *buffer = &kernel->buffers.at[i];
    bool is_restricted = !writer->is_unrestricted[i] && !buffer->is_aliased &&
                         (buffer->is_stable || !tn_gpu_allows_dependent_launch(writer));
    tn_text_print(source, "TN_BUFFER_PARAMETER(%s, tn_buffer%u), ", is_restricted ? "TN_RESTRICT" : "", i);
  }
  tn_text_print(source, "const tn_sizes tn_given_sizes");
  for (uint32_t i = 0; i < writer->map_names.count; i++) {
    tn_text_print(source, ", const __grid_constant__ tn_tensor_map %s", writer->map_names.at[i]);
  }
  tn_text_print(source, "\n#define TN_ARGUMENTS {");
  for (uint32_t i = 0; i < writer->buffer_names.count; i++) {
    uint32_t buffer = writer->buffer_names.at[i].buffer;
    tn_text_print(source, "(%s)TN_BUFFER_ADDRESS(tn_buffer%u), ", pointer_type(writer, buffer), buffer);
  }
  tn_text_print(source, "tn_given_sizes}\n");
}

static void pack_sizes(const tn_size_table *table, tn_arena *arena, tn_gpu_code *code) {
  size_t width_bytes = table->needs_wide_index ? sizeof(int64_t) : sizeof(int32_t);
  char *packed = tn_arena_alloc(arena, table->sizes.count, width_bytes);
  for (uint32_t i = 0; i < table->sizes.count; i++)
    memcpy(packed + i * width_bytes, &table->sizes.at[i].value, width_bytes);
  code->sizes = packed;
  code->sizes_bytes = (int)(table->sizes.count * width_bytes);
}

static void keep_variants(const tn_gpu_writer *writer, tn_arena *arena, tn_gpu_code *code) {
  tn_variant *variants = TN_COPY(arena, tn_variant, writer->variants.at, writer->variants.count);
  for (uint32_t i = 0; i < writer->variants.count; i++)
    variants[i].name = tn_arena_format(arena, "%s", variants[i].name);
  code->variants = variants;
  code->variant_count = (int)writer->variants.count;
  code->chosen_variant = (int)writer->chosen_variant;
}

tn_gpu_code *tn_gpu_writer_finish(tn_gpu_writer *writer, tn_arena *arena) {
  const tn_target *target = writer->target;
  const tn_kernel *kernel = writer->job->kernel;
  if (tn_has_dependent_launch(target)) {
    tn_gpu_add_size(writer, "beside_previous", writer->job->order.runs_beside_previous);
    tn_gpu_add_size(writer, "beside_next", writer->job->order.runs_beside_next);
  }
  if (writer->sizes.sizes.count == 0) tn_gpu_add_size(writer, "unused", 0);
  tn_text source = {.arena = writer->scratch};
  if (target->dialect == TN_DIALECT_CUDA) tn_text_print(&source, "#define TN_CUDA %d\n", target->cuda_version);
  if (target->dialect == TN_DIALECT_HIP) tn_text_print(&source, "#define TN_HIP %#x\n", target->gfx_version);
  if (target->dialect == TN_DIALECT_OPENCL) tn_text_print(&source, "#define TN_OPENCL 1\n");
  tn_text_print(&source, "#define TN_HAS_F64 %d\n#define TN_HAS_WIDE_ATOMICS %d\n", target->has_f64,
                target->has_wide_atomics);
  tn_text_print(&source, "%s#line 1 \"dialect.cuh\"\n%s", tn_text_string(&writer->defines), tn_embedded_dialect_cuh);
  print_types(writer, &source);
  print_parameters(writer, &source);
  tn_text_print(&source, "#line 1 \"arithmetic.cuh\"\n%s#line 1 \"hooks\"\n", tn_embedded_arithmetic_cuh);
  tn_text_print(&source, "%s%s", tn_text_string(&writer->hooks), tn_text_string(&writer->files));

  tn_gpu_code *code = TN_NEW(arena, tn_gpu_code, 1);
  code->base = (tn_code){tn_arena_format(arena, "%s", kernel->name), .buffer_count = (int)kernel->buffers.count};
  code->base.source = TN_COPY(arena, char, source.chars, source.length + 1);
  /* For a source of its length, attention takes NVRTC half as long again as a matmul. */
  code->base.compile_cost = (int64_t)source.length * (writer->job->kind == TN_JOB_ATTENTION ? 3 : 2);
  code->tensor_maps = TN_COPY(arena, tn_tensor_map, writer->maps.at, writer->maps.count);
  code->tensor_map_count = (int)writer->maps.count;
  code->is_dependent_launch = tn_gpu_allows_dependent_launch(writer) && writer->job->order.follows_launch;
  pack_sizes(&writer->sizes, arena, code);
  keep_variants(writer, arena, code);
  return code;
}
