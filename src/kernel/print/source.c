#include "kernel/print/source.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "kernel/ir/index.h"

enum {
  MOST_LANES = 16,
  MOST_EARLY_LOADS = 24, /* more would not fit in registers */
};

/* Templates add tile overhangs to sizes, so 32 bits are given up a little early. */
static const int64_t NARROW_LIMIT = INT32_MAX - (1 << 24);

void tn_size_table_admit(tn_size_table *table, int64_t value) {
  table->needs_wide_index |= llabs(value) > NARROW_LIMIT;
}

void tn_size_table_add(tn_size_table *table, tn_arena *arena, const char *name, int64_t value) {
  tn_size_table_admit(table, value);
  TN_PUSH(arena, table->sizes, {name, value});
}

static const char *short_name(tn_dtype dtype) {
  static const char *const unsigned_names[] = {"u8", "u16", "u32", "u64"};
  bool is_unsigned = tn_dtype_is(dtype, TN_CLASS_BOOL | TN_CLASS_UNSIGNED);
  return is_unsigned ? unsigned_names[tn_ceil_log2(tn_dtype_bytes(dtype))] : tn_dtypes[dtype].name;
}

const char *tn_c_type(tn_dtype dtype) { return short_name(dtype == TN_F16 || dtype == TN_BF16 ? TN_U16 : dtype); }

#define FORMAT(printer, ...) tn_arena_format((printer)->kernel->arena, __VA_ARGS__)

tn_buffer_view tn_print_view(const tn_printer *printer, int64_t buffer) {
  if (printer->views) return printer->views[buffer];
  return (tn_buffer_view){FORMAT(printer, "args->b%" PRId64, buffer), "TN_GLOBAL", printer->vector_bytes};
}

static int count_lanes(const tn_printer *printer, int64_t buffer) {
  int width_bytes = printer->views ? printer->views[buffer].align_bytes : printer->vector_bytes;
  return width_bytes / tn_dtype_bytes(printer->kernel->buffers.at[buffer].dtype);
}

static void print_indented(tn_printer *printer, const char *ending, const char *format, va_list arguments) {
  tn_text_print(printer->text, "%*s", 2 * printer->depth, "");
  tn_text_vprint(printer->text, format, arguments);
  tn_text_print(printer->text, "%s\n", ending);
}

void tn_print_line(tn_printer *printer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_indented(printer, "", format, arguments);
  va_end(arguments);
}

void tn_print_open(tn_printer *printer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_indented(printer, " {", format, arguments);
  va_end(arguments);
  printer->depth++;
  TN_PUSH(printer->kernel->arena, printer->named, TN_NO_ID);
}

void tn_print_close(tn_printer *printer) {
  for (tn_id id; (id = printer->named.at[--printer->named.count]) != TN_NO_ID;) printer->names.at[id] = NULL;
  printer->depth--;
  tn_print_line(printer, "}");
}

const char *tn_print_new_name(tn_printer *printer) { return FORMAT(printer, "v%d", printer->name_count++); }

const char *tn_print_size(tn_printer *printer, int64_t value) {
  tn_size_table *table = printer->sizes;
  for (uint32_t i = 0; table->sharing == TN_SHARE_ALIKE && i < table->sizes.count; i++) {
    if (table->sizes.at[i].value == value && table->sizes.at[i].name[0] == '_')
      return FORMAT(printer, "args->size._%u", i);
  }
  tn_size_table_admit(table, value);
  if (table->sizes.count >= table->most_sizes) return FORMAT(printer, "(tn_index)%" PRId64, value);
  tn_size_table_add(table, printer->kernel->arena, FORMAT(printer, "_%u", table->sizes.count), value);
  return FORMAT(printer, "args->size._%u", table->sizes.count - 1);
}

static const char *name_of(const tn_printer *printer, tn_id expr) {
  return expr < printer->names.count ? printer->names.at[expr] : NULL;
}

void tn_print_bind(tn_printer *printer, tn_id expr, const char *name) {
  while (printer->names.count <= expr) TN_PUSH(printer->kernel->arena, printer->names, NULL);
  printer->names.at[expr] = name;
  TN_PUSH(printer->kernel->arena, printer->named, expr);
}

tn_id tn_print_variable(tn_printer *printer, tn_dtype dtype, const char *name) {
  tn_id variable = tn_expr_intern(
      printer->kernel, (tn_expr){.op = TN_EXPR_VARIABLE, .dtype = dtype, .number = printer->kernel->exprs.count});
  tn_print_bind(printer, variable, name);
  return variable;
}

/* Whether it could be an extent, or the exact reciprocal of one. An f32 holds either. */
static bool is_count(double number) {
  int exponent;
  if (frexp(number, &exponent) == 0.5 && number < 1) number = 1 / number;
  return number > 1 && number < 1 << 24 && number == floor(number);
}

/* NULL unless the constant comes from the sizes. */
static const char *format_count(tn_printer *printer, const tn_expr *constant) {
  if (printer->sizes->sharing < TN_SHARE_ANY_COUNT || tn_dtype_bytes(constant->dtype) < 4) return NULL;
  double number = tn_dtype_decode(constant->dtype, (uint64_t)constant->number);
  if (!is_count(number)) return NULL;
  const char *type = tn_c_type(constant->dtype);
  if (tn_dtype_is(constant->dtype, TN_CLASS_INTEGER))
    return FORMAT(printer, "((tn_%s)%s)", type, tn_print_size(printer, (int64_t)number));
  return FORMAT(printer, "((tn_%s)tn_f32_from_bits(%s))", type,
                tn_print_size(printer, (int64_t)tn_dtype_encode(TN_F32, number)));
}

static const char *format_constant(tn_printer *printer, const tn_expr *expr) {
  const char *count = format_count(printer, expr);
  if (count) return count;
  uint64_t bits = (uint64_t)expr->number;
  if (expr->dtype != TN_F32 && expr->dtype != TN_F64) {
    return FORMAT(printer, "((tn_%s)%" PRIu64 "%s)", tn_c_type(expr->dtype), bits,
                  tn_dtype_bytes(expr->dtype) == 8 ? "ul" : "u");
  }
  double number = tn_dtype_decode(expr->dtype, bits);
  if (!isfinite(number))
    return FORMAT(printer, "tn_%s_from_bits(0x%" PRIx64 "%s)", tn_c_type(expr->dtype), bits,
                  expr->dtype == TN_F64 ? "ul" : "u");
  /* Written without a point, which the host's locale could spell otherwise. */
  int exponent;
  int64_t significand = (int64_t)ldexp(frexp(fabs(number), &exponent), 53);
  for (exponent -= 53; significand != 0 && significand % 2 == 0; significand /= 2) exponent++;
  return FORMAT(printer, "(%s0x%" PRIx64 "p%d%s)", signbit(number) ? "-" : "", significand, exponent,
                expr->dtype == TN_F32 ? "f" : "");
}

/* The indices of neighbouring lanes differ by a little, so a small part of the offset is written as it is. */
static const char *format_affine(tn_printer *printer, tn_id id) {
  tn_kernel *kernel = printer->kernel;
  const tn_expr *expr = tn_expr_at(kernel, id);
  if (expr->term_count == 0) return expr->number == 0 ? "0" : tn_print_size(printer, expr->number);
  if (expr->number != 0) {
    int64_t small = printer->sizes->sharing == TN_SHARE_ALIKE ? expr->number % MOST_LANES : 0,
            added = small != 0 ? small : expr->number;
    const char *rest = tn_print_value(printer, tn_index_affine(kernel, 1, id, -added));
    return small != 0 ? FORMAT(printer, "%s + %" PRId64, rest, small)
                      : FORMAT(printer, "%s + %s", rest, tn_print_size(printer, added));
  }
  tn_text sum = {.arena = kernel->arena};
  double reach = 0;
  for (int i = 0; i < expr->term_count; i++) {
    tn_term term = expr->terms[i];
    const char *atom = tn_print_value(printer, term.index);
    reach += fabs((double)term.factor) * (double)tn_expr_at(kernel, term.index)->high;
    tn_text_print(&sum, "%s%s", i > 0 ? " + " : "", atom);
    if (term.factor == 1) continue;
    if (tn_expr_at(kernel, term.index)->axes & printer->lane_axes && llabs(term.factor) <= MOST_LANES) {
      tn_text_print(&sum, " * %" PRId64, term.factor);
    } else {
      tn_text_print(&sum, " * %s", tn_print_size(printer, term.factor));
    }
  }
  printer->sizes->needs_wide_index |= reach > (double)NARROW_LIMIT;
  return tn_text_string(&sum);
}

static const char *format_quotient(tn_printer *printer, const tn_expr *expr) {
  const char *x = tn_print_value(printer, expr->operands[0]);
  if (!tn_index_fits_32_bits(tn_expr_at(printer->kernel, expr->operands[0])))
    return FORMAT(printer, "%s / %s", x, tn_print_size(printer, expr->number));
  /* The multiplier lies between 2^31 and 2^32, and is passed as its distance from the middle to keep sizes narrow. */
  tn_reciprocal reciprocal = tn_reciprocal_of(expr->number);
  const char *multiplier = tn_print_size(printer, (int64_t)reciprocal.multiplier - 3 * ((int64_t)1 << 30));
  return FORMAT(printer, "tn_quotient(%s, %s, %s)", x, multiplier, tn_print_size(printer, reciprocal.shift - 32));
}

static const char *format_residue(tn_printer *printer, const tn_expr *expr) {
  const tn_expr *x = tn_expr_at(printer->kernel, expr->operands[0]);
  tn_expr quotient = {.op = TN_EXPR_QUOTIENT,
                      .dtype = TN_I64,
                      .operands = {expr->operands[0]},
                      .number = expr->number,
                      .low = x->low / expr->number,
                      .high = x->high / expr->number};
  const char *whole = tn_print_value(printer, tn_expr_intern(printer->kernel, quotient));
  return FORMAT(printer, "%s - %s * %s", tn_print_value(printer, expr->operands[0]), whole,
                tn_print_size(printer, expr->number));
}

static const char *format_index(tn_printer *printer, tn_id id) {
  const tn_expr *expr = tn_expr_at(printer->kernel, id);
  tn_size_table_admit(printer->sizes, tn_max(-expr->low, expr->high));
  if (expr->op == TN_EXPR_AFFINE) return format_affine(printer, id);
  if (expr->op == TN_EXPR_QUOTIENT) return format_quotient(printer, expr);
  if (expr->op == TN_EXPR_RESIDUE) return format_residue(printer, expr);
  const char *value = tn_print_value(printer, expr->operands[0]);
  return FORMAT(printer, "tn_clamped_%s(%s, %s)", tn_c_type(tn_expr_dtype(printer->kernel, expr->operands[0])), value,
                tn_print_size(printer, expr->number));
}

static const char *format_cast(tn_printer *printer, const tn_expr *expr, const char *x) {
  tn_dtype from = tn_expr_dtype(printer->kernel, expr->operands[0]), to = expr->dtype;
  if (expr->op == TN_EXPR_CONVERT && (from == TN_F16 || from == TN_BF16 || to == TN_F16 || to == TN_BF16)) {
    return FORMAT(printer, "tn_%s_from_%s(%s)", short_name(to), short_name(from), x);
  }
  static const char *const sources[] = {[TN_FROM_SMALL] = "small", [TN_FROM_E4M3] = "e4m3", [TN_FROM_E5M2] = "e5m2"};
  if (expr->op == TN_EXPR_CONVERT && expr->number != 0)
    return FORMAT(printer, "tn_f32_from_%s(%s)", sources[expr->number], x);
  if (expr->op == TN_EXPR_BITCAST && (from == TN_F32 || from == TN_F64))
    x = FORMAT(printer, "tn_%s_to_bits(%s)", short_name(from), x);
  if (expr->op == TN_EXPR_BITCAST && (to == TN_F32 || to == TN_F64))
    return FORMAT(printer, "tn_%s_from_bits(%s)", short_name(to), x);
  return FORMAT(printer, "(tn_%s)%s", tn_c_type(to), x);
}

static const char *format_operation(tn_printer *printer, const tn_expr *expr) {
  const tn_expr_info *info = &tn_expr_ops[expr->op];
  const char *in[3] = {"", "", ""};
  for (int i = 0; i < info->operand_count; i++) in[i] = tn_print_value(printer, expr->operands[i]);
  if (expr->op == TN_EXPR_SELECT) return FORMAT(printer, "%s ? %s : %s", in[0], in[1], in[2]);
  if (expr->op == TN_EXPR_WITHIN)
    return FORMAT(printer, "tn_within(%s, %s)", in[0], tn_print_size(printer, expr->number));
  if (expr->op == TN_EXPR_CONVERT || expr->op == TN_EXPR_BITCAST || expr->op == TN_EXPR_POSITION)
    return format_cast(printer, expr, in[0]);
  bool is_coarse = expr->number == 1 && (expr->op == TN_EXPR_TANH || expr->op == TN_EXPR_EXP ||
                                         expr->op == TN_EXPR_LOGISTIC || expr->op == TN_EXPR_DIVIDE);
  if (info->c_operator[0] == '\0' || expr->dtype == TN_F16 || expr->dtype == TN_BF16 || is_coarse) {
    return FORMAT(printer, "tn_%s%s_%s(%s%s%s%s%s)", is_coarse ? "coarse_" : "", info->name, short_name(expr->dtype),
                  in[0], *in[1] ? ", " : "", in[1], *in[2] ? ", " : "", in[2]);
  }
  if ((expr->op == TN_EXPR_LESS || expr->op == TN_EXPR_AT_MOST) &&
      tn_expr_dtype(printer->kernel, expr->operands[0]) == TN_I64)
    return FORMAT(printer, "tn_ordered_i64(%s) %s tn_ordered_i64(%s)", in[0], info->c_operator, in[1]);
  if (info->operand_count == 1) return FORMAT(printer, "%s%s", info->c_operator, in[0]);
  bool may_overflow = expr->op == TN_EXPR_ADD || expr->op == TN_EXPR_SUBTRACT || expr->op == TN_EXPR_MULTIPLY ||
                      expr->op == TN_EXPR_SHIFT_LEFT;
  if (!may_overflow || !tn_dtype_is(expr->dtype, TN_CLASS_SIGNED))
    return FORMAT(printer, "%s %s %s", in[0], info->c_operator, in[1]);
  int bits = tn_dtypes[expr->dtype].bits;
  return FORMAT(printer, "(tn_i%d)((tn_u%d)%s %s (tn_u%d)%s)", bits, bits, in[0], info->c_operator, bits, in[1]);
}

/* The indices of the aligned run of `lanes` elements that holds `index`. False if alignment cannot be proven. */
static bool find_run(tn_kernel *kernel, tn_id index, int lanes, tn_id *out_indices) {
  if (tn_index_granularity(kernel, index) % lanes != 0) return false;
  int64_t own_lane = tn_floor_mod(tn_index_offset(kernel, index), lanes);
  for (int lane = 0; lane < lanes; lane++) out_indices[lane] = tn_index_affine(kernel, 1, index, lane - own_lane);
  return true;
}

/* NULL if the index is always inside the buffer. A buffer's padding covers any vector that starts inside it. */
static const char *format_bounds_check(tn_printer *printer, const tn_expr *load, tn_id index) {
  tn_id is_inside = tn_expr_within(printer->kernel, index, printer->kernel->buffers.at[load->number].elements);
  return tn_expr_is_bits(printer->kernel, is_inside, 1) ? NULL : tn_print_value(printer, is_inside);
}

static bool tests_indices(const tn_kernel *kernel, tn_id condition) {
  const tn_expr *expr = tn_expr_at(kernel, condition);
  if (expr->op != TN_EXPR_AND) return expr->op == TN_EXPR_WITHIN;
  return tests_indices(kernel, expr->operands[0]) && tests_indices(kernel, expr->operands[1]);
}

/* The load that `expr` pads with zeros, or TN_NO_ID. */
static tn_id find_masked_load(const tn_kernel *kernel, const tn_expr *expr) {
  bool is_masked = expr->op == TN_EXPR_SELECT && tn_expr_at(kernel, expr->operands[1])->op == TN_EXPR_LOAD &&
                   tn_expr_is_bits(kernel, expr->operands[2], 0) && tests_indices(kernel, expr->operands[0]);
  return is_masked ? expr->operands[1] : TN_NO_ID;
}

/* Names all the loads of an aligned run, if more than half of it is wanted. With a `mask`, which is a masked load's
 * select, it names their selects. */
static bool print_vector_load(tn_printer *printer, tn_expr load, const tn_expr *mask, int lanes) {
  tn_kernel *kernel = printer->kernel;
  tn_id indices[MOST_LANES], values[MOST_LANES];
  if (!find_run(kernel, load.operands[0], lanes, indices)) return false;
  int wanted = 0;
  for (int lane = 0; lane < lanes; lane++) {
    tn_expr neighbour = load, select = mask ? *mask : load;
    neighbour.operands[0] = indices[lane];
    values[lane] = select.operands[1] = tn_expr_find(kernel, neighbour);
    if (mask && values[lane] != TN_NO_ID) values[lane] = tn_expr_find(kernel, select);
    wanted += values[lane] != TN_NO_ID;
  }
  if (2 * wanted <= lanes) return false;
  const char *check = format_bounds_check(printer, &load, indices[0]), *first = tn_print_value(printer, indices[0]);
  if (mask) check = FORMAT(printer, "%s & %s", tn_print_value(printer, mask->operands[0]), check ? check : "1");
  const char *type = tn_c_type(load.dtype), *name = tn_print_new_name(printer);
  tn_buffer_view view = tn_print_view(printer, load.number);
  const char *read =
      FORMAT(printer, "TN_%sVECTOR_AT(const %s %s_type, %s + %s)",
             kernel->buffers.at[load.number].is_streamed ? "STREAMED_" : "", view.space, name, view.pointer, first);
  bool is_packed = load.dtype == TN_BF16 || (tn_dtype_bytes(load.dtype) == 1 && lanes >= 4);
  const char *declaration =
      FORMAT(printer, "typedef TN_%sVECTOR(tn_%s, %d) %s_type;", is_packed ? "PACKED_" : "", type, lanes, name);
  if (printer->loaded) {
    tn_text_print(printer->loaded->types, "%s\n", declaration);
    TN_PUSH(kernel->arena, printer->loaded->variables, {FORMAT(printer, "%s_type", name), name});
  } else {
    tn_print_line(printer, "%s", declaration);
  }
  tn_print_line(printer, "%s_type %s = %s;", name, name, check ? "{{0}}" : read);
  if (check) tn_print_line(printer, "if (%s) %s = %s;", check, name, read);
  for (int lane = 0; lane < lanes; lane++) {
    if (values[lane] == TN_NO_ID || name_of(printer, values[lane])) continue;
    if (is_packed && printer->loaded) TN_PUSH(kernel->arena, printer->loaded->packed_lanes, {values[lane], name, lane});
    tn_print_bind(printer, values[lane],
                  is_packed ? FORMAT(printer, "TN_PACKED_LANE(tn_%s, %s, %d)", type, name, lane)
                            : FORMAT(printer, "%s.at[%d]", name, lane));
  }
  return true;
}

/* Names a load, or a masked one, if it can come in a vector. */
static bool print_in_vector(tn_printer *printer, tn_id id) {
  tn_expr expr = *tn_expr_at(printer->kernel, id);
  tn_id masked = find_masked_load(printer->kernel, &expr);
  if (masked != TN_NO_ID && name_of(printer, masked)) return false;
  tn_expr load = masked == TN_NO_ID ? expr : *tn_expr_at(printer->kernel, masked);
  bool is_load = load.op == TN_EXPR_LOAD || load.op == TN_EXPR_PREVIOUS;
  for (int lanes = is_load ? count_lanes(printer, load.number) : 0; lanes > 1; lanes /= 2) {
    if (print_vector_load(printer, load, masked == TN_NO_ID ? NULL : &expr, lanes)) return true;
  }
  return false;
}

static const char *format_load(tn_printer *printer, const tn_expr *load) {
  const char *check = format_bounds_check(printer, load, load->operands[0]);
  const char *pointer = tn_print_view(printer, load->number).pointer,
             *index = tn_print_value(printer, load->operands[0]);
  if (!check) return FORMAT(printer, "%s[%s]", pointer, index);
  int64_t stride;
  bool jumps =
      printer->gathered_axis != 0 &&
      !tn_index_stride(printer->kernel, load->operands[0], (uint32_t)__builtin_ctzll(printer->gathered_axis), &stride);
  return jumps ? FORMAT(printer, "%s[%s & -(tn_index)%s]", pointer, index, check)
               : FORMAT(printer, "%s ? %s[%s] : 0", check, pointer, index);
}

const char *tn_print_value(tn_printer *printer, tn_id id) {
  if (name_of(printer, id)) return name_of(printer, id);
  const tn_expr *expr = tn_expr_at(printer->kernel, id);
  if (expr->op == TN_EXPR_CONSTANT) return format_constant(printer, expr);
  if (expr->op == TN_EXPR_AXIS || tn_expr_op_is(expr->op, TN_SUPPLIED)) {
    tn_arena_fail(printer->kernel->arena, TN_INTERNAL, "kernel %s: its schedule left %%%u unbound",
                  printer->kernel->name, id);
  }
  if (print_in_vector(printer, id)) return name_of(printer, id);
  expr = tn_expr_at(printer->kernel, id);
  bool is_load = expr->op == TN_EXPR_LOAD || expr->op == TN_EXPR_PREVIOUS, is_index = tn_expr_op_is(expr->op, TN_INDEX);
  const char *value = is_load    ? format_load(printer, expr)
                      : is_index ? format_index(printer, id)
                                 : format_operation(printer, expr);
  const char *name = tn_print_new_name(printer);
  /* Not const: Clang would try to evaluate it through every path to its inputs, which takes exponential time. */
  tn_dtype held = expr->dtype == TN_BOOL && printer->has_wide_bools ? TN_U32 : expr->dtype;
  tn_print_line(printer, "tn_%s %s = %s;", is_index ? "index" : tn_c_type(held), name, value);
  if (is_load && printer->loaded)
    TN_PUSH(printer->kernel->arena, printer->loaded->variables,
            {FORMAT(printer, "tn_%s", tn_c_type(expr->dtype)), name});
  tn_print_bind(printer, id, name);
  return name;
}

/* What these expressions need, short of what has a name already. */
static const bool *find_unprinted(const tn_printer *printer, const tn_ids *exprs) {
  const tn_kernel *kernel = printer->kernel;
  bool *is_named = TN_NEW(kernel->arena, bool, kernel->exprs.count);
  for (tn_id id = 0; id < kernel->exprs.count; id++) is_named[id] = name_of(printer, id) != NULL;
  return tn_kernel_find_missing(kernel, exprs, is_named, kernel->arena);
}

void tn_print_invariants(tn_printer *printer, const tn_ids *exprs, tn_axis_set varying) {
  uint32_t count = printer->kernel->exprs.count;
  const bool *is_needed = find_unprinted(printer, exprs);
  for (tn_id id = 0; id < count; id++) {
    if (is_needed[id] && !(tn_expr_at(printer->kernel, id)->axes & varying)) tn_print_value(printer, id);
  }
}

void tn_print_loads(tn_printer *printer, const tn_ids *exprs) {
  const tn_kernel *kernel = printer->kernel;
  uint32_t count = kernel->exprs.count;
  const bool *is_needed = find_unprinted(printer, exprs);
  tn_id *selects = tn_ids_unset(kernel->arena, count); /* by masked load */
  for (tn_id id = 0; id < count; id++) {
    tn_id masked = is_needed[id] ? find_masked_load(kernel, tn_expr_at(kernel, id)) : TN_NO_ID;
    if (masked != TN_NO_ID) selects[masked] = id;
  }
  for (tn_id id = 0, printed = 0; id < count && printed < MOST_EARLY_LOADS; id++) {
    bool is_named = name_of(printer, id) || (selects[id] != TN_NO_ID && name_of(printer, selects[id]));
    if (!is_needed[id] || tn_expr_at(kernel, id)->op != TN_EXPR_LOAD || is_named) continue;
    if (selects[id] == TN_NO_ID || !print_in_vector(printer, selects[id])) tn_print_value(printer, id);
    printed++;
  }
}

/* The stores, among those not yet done, that fill the aligned run around stores[first]; false unless all are there. */
static bool find_store_run(tn_kernel *kernel, const tn_store *stores, const bool *is_done, uint32_t first,
                           uint32_t count, int lanes, uint32_t *out_members) {
  tn_id indices[MOST_LANES];
  if (!find_run(kernel, stores[first].index, lanes, indices)) return false;
  for (int lane = 0; lane < lanes; lane++) {
    uint32_t i = first;
    while (i < count && (is_done[i] || stores[i].index != indices[lane] || stores[i].buffer != stores[first].buffer ||
                         stores[i].guard != stores[first].guard))
      i++;
    if (i == count) return false;
    out_members[lane] = i;
  }
  return true;
}

static void print_store_run(tn_printer *printer, const tn_store *stores, const uint32_t *members, int lanes,
                            bool adds) {
  const tn_store *first = &stores[members[0]];
  tn_dtype dtype = tn_expr_dtype(printer->kernel, first->value);
  tn_buffer_view view = tn_print_view(printer, first->buffer);
  const char *address = FORMAT(printer, "%s + %s", view.pointer, tn_print_value(printer, first->index));
  const char *check = tn_expr_is_bits(printer->kernel, first->guard, 1)
                          ? ""
                          : FORMAT(printer, "if (%s) ", tn_print_value(printer, first->guard));
  tn_text values = {.arena = printer->kernel->arena};
  for (int lane = 0; lane < lanes; lane++)
    tn_text_print(&values, "%s%s", lane > 0 ? ", " : "", tn_print_value(printer, stores[members[lane]].value));
  if (adds) {
    tn_print_line(printer, "%stn_atomic_add_%d_%s(%s, %s);", check, lanes, short_name(dtype), address, values.chars);
  } else if (lanes == 1) {
    tn_print_line(printer, "%s*(%s) = %s;", check, address, values.chars);
  } else {
    const char *name = tn_print_new_name(printer);
    tn_print_line(printer, "typedef TN_VECTOR(tn_%s, %d) %s_type;", tn_c_type(dtype), lanes, name);
    tn_print_line(printer, "const %s_type %s = {{%s}};", name, name, values.chars);
    tn_print_line(printer, "%sTN_VECTOR_AT(%s %s_type, %s) = %s;", check, view.space, name, address, name);
  }
}

void tn_print_stores(tn_printer *printer, const tn_store *stores, uint32_t count, bool adds) {
  tn_kernel *kernel = printer->kernel;
  bool *is_done = TN_NEW(kernel->arena, bool, count);
  for (uint32_t i = 0; i < count; i++) tn_print_value(printer, stores[i].value);
  for (uint32_t i = 0; i < count; i++) {
    if (is_done[i]) continue;
    tn_dtype dtype = tn_expr_dtype(kernel, stores[i].value);
    uint32_t members[MOST_LANES];
    int lanes = count_lanes(printer, stores[i].buffer);
    /* Only whole vectors of the narrower floats have an atomic add. */
    int added_lanes =
        dtype == TN_F32 || dtype == TN_F16 || dtype == TN_BF16 ? printer->vector_bytes / tn_dtype_bytes(dtype) : 1;
    while (lanes > 1 &&
           ((adds && lanes != added_lanes) || !find_store_run(kernel, stores, is_done, i, count, lanes, members)))
      lanes /= 2;
    if (lanes <= 1) members[0] = i;
    lanes = (int)tn_max(lanes, 1);
    for (int lane = 0; lane < lanes; lane++) is_done[members[lane]] = true;
    print_store_run(printer, stores, members, lanes, adds);
  }
}
