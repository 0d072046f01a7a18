/* Prints a matmul's load hooks. The kernel is copied for each element of a piece, so that the elements share their
 * loads, as of a scale or of a byte with two nibbles, and those become vectors. */
#include "base/numbers.h"
#include "gpu/gemm/gemm_template.h"
#include "gpu/gemm/pairs.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

static const char *const place = "const tn_args *args, tn_index batch, tn_index line, tn_index element";

typedef struct {
  tn_printer printer;
  const char *name;
  const tn_gpu_operand *operand;
  int lines, elems; /* of a piece */
  bool gives_pairs;
  tn_id axes[3]; /* the batch, and the piece's numbers down the lines and along them */
  tn_ids values, loads;
} hook_writer;

/* What lies past the operand's edge is zero. */
static void copy_for_elements(hook_writer *w, const tn_kernel *hook) {
  tn_kernel *piece = w->printer.kernel;
  const tn_gpu_operand *operand = w->operand;
  w->axes[0] = tn_index_add_axis(piece, hook->axes.at[0].extent, false);
  w->axes[1] = tn_index_add_axis(piece, tn_ceil_div(operand->lines, w->lines), false);
  w->axes[2] = tn_index_add_axis(piece, tn_ceil_div(operand->line_elems, w->elems), false);
  for (int i = 0; i < w->lines * w->elems; i++) {
    tn_id line = tn_index_affine(piece, w->lines, w->axes[1], i / w->elems),
          element = tn_index_affine(piece, w->elems, w->axes[2], i % w->elems);
    tn_substitution substitution = tn_substitution_make(
        piece, hook, (tn_id[]){w->axes[0], operand->k_major ? line : element, operand->k_major ? element : line});
    tn_id value = tn_substitute(&substitution, hook->stores.at[0].value);
    tn_id is_inside = tn_expr_binary(piece, TN_EXPR_AND, tn_expr_within(piece, line, operand->lines),
                                     tn_expr_within(piece, element, operand->line_elems));
    TN_PUSH(piece->arena, w->values,
            tn_expr_select(piece, is_inside, value, tn_expr_bits(piece, tn_expr_dtype(piece, value), 0)));
  }
  const bool *is_needed = tn_kernel_find_needed(piece, &w->values, piece->arena);
  for (tn_id id = 0; id < piece->exprs.count; id++) {
    if (is_needed[id] && tn_expr_at(piece, id)->op == TN_EXPR_LOAD) TN_PUSH(piece->arena, w->loads, id);
  }
}

/* Opens a function of a piece's place, and returns the condition that the piece starts inside the operand. */
static const char *open_function(hook_writer *w, const char *verb, const char *more_parameters) {
  tn_printer *printer = &w->printer;
  tn_print_open(printer, "TN_DEVICE void tn_%s_%s(%s%s)", verb, w->name, place, more_parameters);
  const char *names[] = {
      "batch", tn_arena_format(printer->kernel->arena, "(tn_index)((tn_unsigned_index)line / %d)", w->lines),
      tn_arena_format(printer->kernel->arena, "(tn_index)((tn_unsigned_index)element / %d)", w->elems)};
  for (int i = 0; i < 3; i++) {
    if (tn_expr_at(printer->kernel, w->axes[i])->high > 0) tn_print_bind(printer, w->axes[i], names[i]);
  }
  return tn_arena_format(printer->kernel->arena, "line < %s && element < %s", tn_print_size(printer, w->operand->lines),
                         tn_print_size(printer, w->operand->line_elems));
}

/* The variables that the first half loads are the members of a struct, and the second half has the same names.
 * Returns whether it unpacks in pairs. */
static bool print_halves(hook_writer *w) {
  tn_printer *printer = &w->printer;
  tn_arena *arena = printer->kernel->arena;
  tn_text *hooks = printer->text, first_half = {.arena = arena};
  tn_load_record loaded = {.types = hooks};
  const char **names = TN_NEW(arena, const char *, w->loads.count);
  printer->text = &first_half;
  printer->loaded = &loaded;
  tn_print_line(printer, "if (!(%s)) return;",
                open_function(w, "load", tn_arena_format(arena, ", tn_%s_inputs *out_inputs", w->name)));
  for (uint32_t i = 0; i < w->loads.count; i++) names[i] = tn_print_value(printer, w->loads.at[i]);
  for (uint32_t i = 0; i < loaded.variables.count; i++)
    tn_print_line(printer, "out_inputs->%s = %s;", loaded.variables.at[i].name, loaded.variables.at[i].name);
  tn_print_close(printer);
  printer->text = hooks;
  printer->loaded = NULL;

  tn_text_print(hooks, "typedef struct {\n  char never_empty;\n");
  for (uint32_t i = 0; i < loaded.variables.count; i++)
    tn_text_print(hooks, "  %s %s;\n", loaded.variables.at[i].type, loaded.variables.at[i].name);
  tn_text_print(hooks, "} tn_%s_inputs;\n%s", w->name, tn_text_string(&first_half));

  const char *type = tn_c_type(w->gives_pairs ? TN_U32 : tn_expr_dtype(printer->kernel, w->values.at[0]));
  uint32_t count = w->values.count / (w->gives_pairs ? 2 : 1);
  const char *is_inside = open_function(
      w, "compute", tn_arena_format(arena, ", const tn_%s_inputs *inputs, tn_%s *out_piece", w->name, type));
  tn_print_line(printer, "TN_UNROLL for (int i = 0; i < %u; i++) out_piece[i] = 0;", count);
  tn_print_line(printer, "if (!(%s)) return;", is_inside);
  for (uint32_t i = 0; i < loaded.variables.count; i++) {
    const tn_loaded_variable *variable = &loaded.variables.at[i];
    tn_print_line(printer, "const %s %s = inputs->%s;", variable->type, variable->name, variable->name);
  }
  for (uint32_t i = 0; i < w->loads.count; i++) tn_print_bind(printer, w->loads.at[i], names[i]);
  tn_pairer pairer = {printer, &loaded, 0};
  for (size_t i = 0; i < count; i++) {
    tn_print_line(printer, "out_piece[%zu] = %s;", i,
                  w->gives_pairs ? tn_format_pair(&pairer, w->values.at[2 * i], w->values.at[2 * i + 1])
                                 : tn_print_value(printer, w->values.at[i]));
  }
  tn_print_close(printer);
  return pairer.unpacked_count >= (int)count;
}

bool tn_gemm_add_load_hooks(const tn_gemm *gemm, int a_lines, int b_lines, int elems, bool gives_pairs) {
  tn_printer printer = tn_gpu_start_hook(gemm->writer);
  bool unpacks_pairs = false;
  for (int i = 0; i < 2; i++) {
    if (!gemm->load_hooks[i]) continue;
    hook_writer w = {printer, i == 0 ? "a" : "b",        i == 0 ? &gemm->a : &gemm->b, i == 0 ? a_lines : b_lines,
                     elems,   .gives_pairs = gives_pairs};
    copy_for_elements(&w, gemm->load_hooks[i]);
    unpacks_pairs = print_halves(&w) && i == 1;
    printer = w.printer; /* so that the types of the two have different names */
  }
  return unpacks_pairs;
}
