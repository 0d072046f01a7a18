#include "cpu/module.h"

#include <string.h>

#include "kernel/interpreter/instruction.h"
#include "kernel/ir/index.h"

enum { MOST_UNSTAGED_OPS = 2 };

const char *tn_cpu_share_function(tn_cpu_module *module, const char *start, const char *rest) {
  tn_arena *arena = module->text.arena;
  const char *whole = tn_arena_format(arena, "%s%s", start, rest);
  uint32_t number = 0;
  while (number < module->functions.count && strcmp(module->functions.at[number], whole) != 0) number++;
  if (number == module->functions.count) {
    TN_PUSH(arena, module->functions, whole);
    tn_text_print(&module->text, "%s TN_OWN(tn_function%u)%s", start, number, rest);
  }
  return tn_arena_format(arena, "TN_OWN(tn_function%u)", number);
}

tn_cpu_source tn_cpu_finish_module(const tn_cpu_module *module, tn_arena *arena) {
  const char *whole = tn_arena_format(
      arena, "#include \"maths.h\"\ntypedef int%d_t tn_index;\n#include \"prelude.h\"\n%s\n%s",
      module->sizes.needs_wide_index ? 64 : 32, module->has_vectors ? TN_VECTOR_PRELUDE : "", module->text.chars);
  return (tn_cpu_source){.text = whole, .calls = TN_COPY(arena, uintptr_t, module->calls.at, module->calls.count)};
}

bool tn_cpu_sources_are_alike(const char *first, const char *second) {
  return strncmp(first, second, (size_t)(strstr(first, "\n\n") + 2 - first)) == 0;
}

bool tn_cpu_is_called(const tn_expr *expr) {
  tn_expr_op op = expr->op;
  bool is_ours =
      op == TN_EXPR_RSQRT || op == TN_EXPR_EXP || op == TN_EXPR_LOGISTIC || op == TN_EXPR_TANH || op == TN_EXPR_ATAN2;
  bool is_ours_in_f32 = op == TN_EXPR_LOG || op == TN_EXPR_LOG1P || op == TN_EXPR_ERF;
  return tn_expr_op_is(op, TN_LIBRARY) && !is_ours && !(is_ours_in_f32 && expr->dtype == TN_F32);
}

uint32_t tn_cpu_place_call(tn_cpu_module *module, uintptr_t function) {
  uint32_t position = 0;
  while (position < module->calls.count && module->calls.at[position] != function) position++;
  if (position == module->calls.count) TN_PUSH(module->text.arena, module->calls, function);
  return position;
}

tn_cpu_call tn_cpu_find_call(tn_cpu_module *module, const tn_expr *expr) {
  tn_library_function found = tn_library_find(expr->op, expr->dtype, module->isa);
  tn_cpu_call own = {tn_cpu_place_call(module, (uintptr_t)found.function),
                     .dtype = found.is_widened ? TN_F64 : expr->dtype, .is_vector = found.is_vector};
  own.form = tn_arena_format(module->text.arena, "%d_%s%s", tn_expr_ops[expr->op].operand_count, tn_c_type(own.dtype),
                             found.is_vector ? "_vector" : "");
  return own;
}

void tn_cpu_define_call(tn_cpu_module *module, tn_printer *printer, const tn_expr *expr) {
  tn_cpu_call own = tn_cpu_find_call(module, expr);
  const char *type = tn_c_type(expr->dtype);
  tn_print_line(printer, "#define tn_%s_%s(...) (tn_%s)tn_call_%s(calls[%u], __VA_ARGS__)", tn_expr_ops[expr->op].name,
                type, type, own.form, own.position);
}

int64_t tn_cpu_stride_of(const tn_kernel *kernel, tn_id index, uint32_t axis) {
  int64_t stride;
  return tn_index_stride(kernel, index, axis, &stride) ? stride : 0;
}

tn_ids tn_cpu_find_functions(const tn_kernel *kernel, const tn_ids *needed) {
  const bool *is_needed = tn_kernel_find_needed(kernel, needed, kernel->arena);
  tn_ids found = {0};
  for (tn_id id = 0; id < kernel->exprs.count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    if (is_needed[id] && tn_expr_op_is(expr->op, TN_LIBRARY) && tn_varies_by_col(expr))
      TN_PUSH(kernel->arena, found, id);
  }
  return found;
}

void tn_cpu_bind_axis(tn_printer *printer, uint32_t axis, const char *name) {
  if (printer->kernel->axes.at[axis].extent > 1) tn_print_bind(printer, tn_index_of_axis(printer->kernel, axis), name);
}

tn_cpu_phase tn_cpu_gather_phase(const tn_kernel *kernel, const tn_records *records, int phase) {
  tn_cpu_phase found = {0};
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    tn_store store = kernel->stores.at[i];
    if (tn_kernel_store_phase(kernel, &store) != phase) continue;
    tn_cpu_work *work = store.is_per_row ? &found.once : &found.inside;
    TN_PUSH(kernel->arena, work->needed, store.value);
    if (records && records->stores[i].record != TN_NO_ID) {
      TN_PUSH(kernel->arena, work->fields, i);
      continue;
    }
    TN_PUSH(kernel->arena, work->stores, store);
    TN_PUSH(kernel->arena, work->needed, store.index);
    TN_PUSH(kernel->arena, work->needed, store.guard);
  }
  TN_FOR_REDUCTIONS (kernel, phase, r) TN_PUSH(kernel->arena, found.inside.needed, kernel->reductions.at[r].value);
  return found;
}

/* Whether a few cheap ops make it from a load that has no stride. A vector would have to be filled lane by lane. */
static bool is_gathered(const tn_kernel *kernel, tn_id id, int depth) {
  const tn_expr *expr = tn_expr_at(kernel, id);
  if (!tn_varies_by_col(expr) || tn_expr_op_is(expr->op, TN_LIBRARY | TN_INDEX)) return false;
  int64_t stride;
  if (expr->op == TN_EXPR_LOAD) return !tn_index_stride(kernel, expr->operands[0], TN_COL_AXIS, &stride);
  bool found = false;
  for (int i = 0; depth > 0 && i < tn_expr_child_count(expr); i++)
    found |= is_gathered(kernel, expr->operands[i], depth - 1);
  return found;
}

static void add_store_input(const tn_kernel *kernel, tn_id id, int depth, tn_ids *found) {
  const tn_expr *expr = tn_expr_at(kernel, id);
  if (is_gathered(kernel, id, depth)) {
    for (int i = 0; i < tn_expr_child_count(expr); i++) add_store_input(kernel, expr->operands[i], depth - 1, found);
  } else if (expr->op != TN_EXPR_LOAD && tn_varies_by_col(expr)) {
    tn_ids_include(kernel->arena, found, id);
  }
}

tn_ids tn_cpu_find_store_inputs(const tn_kernel *kernel, const tn_cpu_work *inside) {
  tn_ids found = {0};
  TN_FOR_EACH (store, inside->stores) {
    tn_id addend = tn_store_addend(kernel, store);
    add_store_input(kernel, store->index, 0, &found);
    add_store_input(kernel, store->guard, 0, &found);
    if (addend != TN_NO_ID) add_store_input(kernel, addend, MOST_UNSTAGED_OPS, &found);
  }
  return found;
}
