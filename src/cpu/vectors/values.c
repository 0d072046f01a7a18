/* Every op gives the bits of the ordinary printer's. One that C has no operator for becomes a function, in which that
 * printer does each lane. So an access or an op that cannot be a vector slows down nothing but itself. */
#include "cpu/vectors/values.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "kernel/interpreter/instruction.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

enum { NARROW_PER_WIDE = 8 }; /* so many 32-bit values for each of 64 bits keep the lanes of 32 */

#define FORMAT(v, ...) tn_arena_format((v)->printer.kernel->arena, __VA_ARGS__)

static const tn_expr *expr_at(const tn_vector_printer *v, tn_id id) { return tn_expr_at(v->printer.kernel, id); }

static bool is_vector(const tn_vector_printer *v, tn_id id) {
  return v->lanes > 1 && (tn_varies_by_col(expr_at(v, id)) || (id < v->own_count && v->is_partial[id]));
}

static tn_dtype dtype_of(const tn_vector_printer *v, tn_id id) {
  return tn_expr_op_is(expr_at(v, id)->op, TN_INDEX) ? TN_I32 : expr_at(v, id)->dtype;
}

static bool has_64_bits(const tn_vector_printer *v, tn_id id) {
  const tn_expr *expr = expr_at(v, id);
  bool has = tn_dtype_bytes(dtype_of(v, id)) == 8;
  for (int i = 0; i < tn_expr_ops[expr->op].operand_count; i++)
    has |= tn_dtype_bytes(dtype_of(v, expr->operands[i])) == 8;
  return has;
}

/* Whether compilers do it well on a vector of two registers. The counters of random numbers need no more. */
static bool splits_well(const tn_vector_printer *v, tn_id id) {
  tn_expr_op op = expr_at(v, id)->op;
  return op == TN_EXPR_CONVERT || op == TN_EXPR_ADD || op == TN_EXPR_MULTIPLY || op == TN_EXPR_SHIFT_RIGHT;
}

bool tn_vector_printer_init(tn_vector_printer *v, tn_cpu_module *module, tn_kernel *kernel, tn_text *text,
                            bool is_scalar) {
  tn_buffer_view *views = TN_NEW(kernel->arena, tn_buffer_view, kernel->buffers.count);
  *v = (tn_vector_printer){module,
                           {.kernel = kernel, .text = text, .sizes = &module->sizes, .views = views},
                           .lanes = is_scalar ? 1 : 2,
                           .width_bytes = 4,
                           .is_partial = TN_NEW(kernel->arena, bool, kernel->exprs.count),
                           .own_count = kernel->exprs.count};
  for (uint32_t i = 0; i < kernel->buffers.count; i++) {
    views[i].pointer = FORMAT(v, "b%u", i);
    tn_size_table_admit(&module->sizes, kernel->buffers.at[i].elements);
  }
  tn_size_table_admit(&module->sizes, tn_kernel_points(kernel));
  const bool *live = tn_kernel_find_live(kernel, kernel->arena);
  int64_t spare_count = 0;
  for (tn_id id = 0; id < v->own_count; id++) {
    const tn_expr *expr = tn_expr_at(kernel, id);
    v->is_partial[id] = expr->op == TN_EXPR_LEFT || expr->op == TN_EXPR_RIGHT;
    for (int i = 0; i < tn_expr_child_count(expr); i++) v->is_partial[id] |= v->is_partial[tn_expr_child(expr, i)];
    if (!live[id]) continue;
    if (tn_expr_op_is(expr->op, TN_INDEX) && is_vector(v, id) && !tn_index_fits_32_bits(expr)) return false;
    if (tn_cpu_is_called(expr) && !tn_dtype_is(expr->dtype, TN_CLASS_FLOAT)) return false;
    if (tn_cpu_is_called(expr)) tn_cpu_define_call(module, &v->printer, expr);
    if (!is_vector(v, id)) continue;
    spare_count += has_64_bits(v, id) ? -NARROW_PER_WIDE : 1;
    if (has_64_bits(v, id) && !splits_well(v, id)) v->width_bytes = 8;
  }
  if (spare_count < 0) v->width_bytes = 8;
  TN_FOR_EACH (store, kernel->stores) {
    if (is_vector(v, store->index) && tn_dtype_bytes(dtype_of(v, store->value)) == 8) v->width_bytes = 8;
  }
  if (!is_scalar) v->lanes = tn_vector_bytes(module->isa) / v->width_bytes;
  return true;
}

/* ---- Types and names ---- */

static int lane_bytes(const tn_vector_printer *v, tn_dtype dtype) {
  return dtype == TN_BOOL ? v->width_bytes : tn_dtype_bytes(dtype);
}

/* The signed or unsigned integers of the same width. */
static const char *bits_type(const tn_vector_printer *v, tn_dtype dtype, char sign) {
  return FORMAT(v, "tn_%c%dx%d", sign, 8 * lane_bytes(v, dtype), v->lanes);
}

/* Integers. AVX2 widens them in one instruction, and AVX-512 narrows them too. Otherwise their lanes double or halve,
 * since GCC takes any longer step a lane at a time. */
static const char *resize(const tn_vector_printer *v, const char *x, char sign, int from_bytes, int to_bytes) {
  static const char widths[] = {[1] = 'b', [2] = 'w', [4] = 'd', [8] = 'q'};
  bool widens = from_bytes < to_bytes;
  if (tn_min(from_bytes, to_bytes) < 4 && from_bytes != to_bytes && tn_max(from_bytes, to_bytes) * v->lanes >= 16 &&
      v->module->isa >= (widens ? TN_ISA_AVX2 : TN_ISA_AVX512)) {
    return FORMAT(v, "TN_CONVERT_BY(\"vpmov%s%c%c\", tn_%c%dx%d, %s)",
                  !widens       ? ""
                  : sign == 'i' ? "sx"
                                : "zx",
                  widths[from_bytes], widths[to_bytes], sign, 8 * to_bytes, v->lanes, x);
  }
  while (from_bytes != to_bytes) {
    from_bytes = from_bytes < to_bytes ? 2 * from_bytes : from_bytes / 2;
    x = FORMAT(v, "TN_CONVERT(tn_%c%dx%d, %s)", sign, 8 * from_bytes, v->lanes, x);
  }
  return x;
}

const char *tn_vector_type(const tn_vector_printer *v, tn_dtype dtype) {
  if (v->lanes == 1) return FORMAT(v, "tn_%s", tn_c_type(dtype));
  return dtype == TN_BOOL ? bits_type(v, dtype, 'i') : FORMAT(v, "tn_%sx%d", tn_c_type(dtype), v->lanes);
}

static const char *define(tn_vector_printer *v, tn_dtype dtype, const char *value) {
  const char *name = tn_print_new_name(&v->printer);
  tn_print_line(&v->printer, "%s %s = %s;", tn_vector_type(v, dtype), name, value);
  return name;
}

tn_vector tn_vector_at(tn_vector_printer *v, const char *first_col, int count) {
  tn_vector vector = {v, first_col, count, FORMAT(v, "%d", count), FORMAT(v, "%uu", (1U << count) - 1), {0}};
  if (count > 0) return vector;
  int64_t cols = v->printer.kernel->axes.at[TN_COL_AXIS].extent;
  tn_print_line(&v->printer, "const int count = %" PRId64 " - %s < %d ? %d : %d;", cols, first_col, v->lanes,
                (int)(cols % v->lanes), v->lanes);
  tn_print_line(&v->printer, "const unsigned bits = (1u << count) - 1;");
  vector.count_name = "count";
  vector.bits = "bits";
  return vector;
}

tn_vector tn_vector_copy(const tn_vector *vector) {
  tn_vector copy = *vector;
  copy.names.at = TN_COPY(vector->v->printer.kernel->arena, const char *, copy.names.at, copy.names.count);
  copy.names.capacity = copy.names.count;
  return copy;
}

static const char *name_of(const tn_vector *vector, tn_id id) {
  return id < vector->names.count ? vector->names.at[id] : NULL;
}

void tn_vector_bind(tn_vector *vector, tn_id id, const char *name) {
  if (id == TN_NO_ID) return;
  if (vector->v->lanes == 1) tn_print_bind(&vector->v->printer, id, name);
  while (vector->names.count <= id) TN_PUSH(vector->v->printer.kernel->arena, vector->names, NULL);
  vector->names.at[id] = name;
}

const char *tn_vector_lane(const tn_vector_printer *v, tn_dtype dtype, const char *x, const char *lane) {
  return FORMAT(v, dtype == TN_BOOL ? "(tn_u8)-%s[%s]" : "%s[%s]", x, lane);
}

/* ---- Masks ---- */

/* A mask with lanes as wide as those of `from`, for those of `to`. */
static const char *resize_mask(const tn_vector_printer *v, const char *mask, tn_dtype from, tn_dtype to) {
  return resize(v, FORMAT(v, "(%s)(%s)", bits_type(v, from, 'i'), mask), 'i', lane_bytes(v, from), lane_bytes(v, to));
}

static const char *blend(const tn_vector_printer *v, tn_dtype dtype, const char *mask, const char *x, const char *y) {
  return FORMAT(v, "TN_BLEND(%s, %s, %s, %s, %s)", tn_vector_type(v, dtype), bits_type(v, dtype, 'i'), mask, x, y);
}

const char *tn_vector_keep(const tn_vector *vector, tn_dtype dtype, const char *x, const char *y) {
  const tn_vector_printer *v = vector->v;
  if (vector->count == v->lanes) return x;
  const char *mask = FORMAT(v, "tn_iota%d < %s", v->lanes, vector->count_name);
  return blend(v, dtype, resize_mask(v, mask, TN_I32, dtype), x, y);
}

/* Lane i comes from (i ^ flipped) * stride. */
static const char *shuffle(const tn_vector_printer *v, tn_dtype dtype, const char *x, const char *y, int flipped,
                           int stride) {
  tn_text lanes = {.arena = v->printer.kernel->arena};
  for (int i = 0; i < v->lanes; i++) tn_text_print(&lanes, ", %d", (i ^ flipped) * stride);
  return FORMAT(v, "TN_PICK_LANES(%s, %s, %s%s)", bits_type(v, dtype, 'i'), x, y, lanes.chars);
}

const char *tn_vector_swap(const tn_vector_printer *v, tn_dtype dtype, const char *x, int half) {
  return shuffle(v, dtype, x, x, half, 1);
}

/* As a mask of 32-bit lanes. */
static const char *format_within(tn_vector *vector, const tn_expr *test) {
  return FORMAT(vector->v, "(%s)%s < %uu", bits_type(vector->v, TN_I32, 'u'),
                tn_vector_value(vector, test->operands[0]), (uint32_t)tn_min(test->number, INT32_MAX));
}

/* The lanes that are columns, and for which the condition holds. */
static const char *bits_where(tn_vector *vector, tn_id condition) {
  tn_vector_printer *v = vector->v;
  if (tn_expr_is_bits(v->printer.kernel, condition, 1)) return vector->bits;
  if (!is_vector(v, condition)) return FORMAT(v, "(-%s & %s)", tn_print_value(&v->printer, condition), vector->bits);
  const tn_expr *test = expr_at(v, condition);
  if (test->op == TN_EXPR_WITHIN) return FORMAT(v, "(TN_BITS_4(%s) & %s)", format_within(vector, test), vector->bits);
  return FORMAT(v, "(TN_BITS_%d(%s) & %s)", v->width_bytes, tn_vector_value(vector, condition), vector->bits);
}

/* ---- Loads ---- */

static int64_t stride_of(const tn_vector_printer *v, tn_id index) {
  return tn_cpu_stride_of(v->printer.kernel, index, TN_COL_AXIS);
}

/* Of the first lane, given a stride. */
static const char *address_of(tn_vector *vector, int64_t buffer, tn_id index) {
  tn_vector_printer *v = vector->v;
  tn_kernel *kernel = v->printer.kernel;
  int64_t stride = stride_of(v, index);
  tn_id start = tn_index_scale_add(kernel, -stride, tn_index_of_axis(kernel, TN_COL_AXIS), index);
  return FORMAT(v, "(b%" PRId64 " + (tn_i64)%s + (tn_i64)%s * %" PRId64 ")", buffer, tn_print_value(&v->printer, start),
                vector->first_col, stride);
}

static const char *load_neighbours(const tn_vector_printer *v, tn_dtype dtype, const char *at, const char *bits) {
  const char *type = tn_vector_type(v, dtype);
  if (dtype == TN_BOOL) return FORMAT(v, "TN_LOAD_BOOLS_%d(%s, %s, %s)", v->width_bytes, type, at, bits);
  return FORMAT(v, "TN_LOAD_%d(%s, %s, %s)", tn_dtype_bytes(dtype), type, at, bits);
}

/* Of a known number of columns, all inside the buffer. */
static const char *load_strided(const tn_vector *vector, tn_dtype dtype, const char *at, int64_t stride) {
  const tn_vector_printer *v = vector->v;
  const char *type = tn_vector_type(v, dtype);
  if (stride == 2 && vector->count == v->lanes && tn_dtype_bytes(dtype) >= 4) {
    const char *rest = load_neighbours(v, dtype, FORMAT(v, "%s + %d", at, v->lanes), FORMAT(v, "%s / 2", vector->bits));
    return shuffle(v, dtype, FORMAT(v, "TN_VECTOR_AT(%s, %s)", type, at), rest, 0, 2);
  }
  tn_text lanes = {.arena = v->printer.kernel->arena};
  for (int i = 0; i < vector->count; i++) tn_text_print(&lanes, "%s[%" PRId64 "], ", at, i * stride);
  return FORMAT(v, "%s(%s){%s}", dtype == TN_BOOL ? "-" : "", type, lanes.chars);
}

static const char *format_load(tn_vector *vector, const tn_expr *load) {
  tn_vector_printer *v = vector->v;
  tn_kernel *kernel = v->printer.kernel;
  tn_id index = load->operands[0], is_inside = tn_expr_within(kernel, index, kernel->buffers.at[load->number].elements);
  bool is_known = tn_expr_is_bits(kernel, is_inside, 1) && vector->count > 0;
  int64_t stride = stride_of(v, index);
  if (stride == 1 && is_known && vector->count == v->lanes && load->dtype != TN_BOOL)
    return FORMAT(v, "TN_VECTOR_AT(%s, %s)", tn_vector_type(v, load->dtype), address_of(vector, load->number, index));
  if (stride == 1)
    return load_neighbours(v, load->dtype, address_of(vector, load->number, index), bits_where(vector, is_inside));
  if (stride != 0 && is_known)
    return load_strided(vector, load->dtype, address_of(vector, load->number, index), stride);
  tn_dtype stored = load->dtype == TN_BOOL ? TN_U8 : load->dtype;
  const char *indices = tn_vector_value(vector, index), *bits = bits_where(vector, is_inside);
  const char *gathered = FORMAT(v, "TN_GATHER_%d(%s, b%" PRId64 ", %s, %s)", tn_dtype_bytes(stored),
                                tn_vector_type(v, stored), load->number, indices, bits);
  return stored == load->dtype ? gathered : FORMAT(v, "-TN_CONVERT(%s, %s)", tn_vector_type(v, TN_BOOL), gathered);
}

/* ---- Arithmetic ---- */

static const char *format_index(tn_vector *vector, const tn_expr *expr) {
  tn_vector_printer *v = vector->v;
  const char *type = tn_vector_type(v, TN_I32), *unsigned_type = bits_type(v, TN_I32, 'u');
  if (expr->op == TN_EXPR_AXIS) return FORMAT(v, "tn_iota%d + (tn_i32)%s", v->lanes, vector->first_col);
  if (expr->op == TN_EXPR_AFFINE) {
    tn_text sum = {.arena = v->printer.kernel->arena};
    for (int i = 0; i < expr->term_count; i++) {
      tn_text_print(&sum, "(%s)%s * %uu + ", unsigned_type, tn_vector_value(vector, expr->terms[i].index),
                    (uint32_t)expr->terms[i].factor);
    }
    return FORMAT(v, "(%s)(%s%uu)", type, sum.chars, (uint32_t)expr->number);
  }
  const char *x = tn_vector_value(vector, expr->operands[0]);
  return FORMAT(v, "(%s)((%s)%s %c %uu)", type, unsigned_type, x, expr->op == TN_EXPR_QUOTIENT ? '/' : '%',
                (uint32_t)expr->number);
}

static const char *format_clamped(tn_vector *vector, const tn_expr *expr) {
  tn_kernel *kernel = vector->v->printer.kernel;
  tn_id x = expr->operands[0];
  tn_dtype dtype = tn_expr_dtype(kernel, x);
  if (tn_dtype_is(dtype, TN_CLASS_SIGNED)) x = tn_expr_with_bits(kernel, TN_EXPR_MAXIMUM, x, 0);
  x = tn_expr_with_bits(kernel, TN_EXPR_MINIMUM, x, (uint64_t)expr->number);
  return FORMAT(vector->v, "TN_CONVERT(%s, %s)", tn_vector_type(vector->v, TN_I32), tn_vector_value(vector, x));
}

/* The library gets ones in the spare lanes, since it is slow on some other numbers. */
static const char *format_call(tn_vector *vector, const tn_expr *expr, const char *const *in) {
  tn_vector_printer *v = vector->v;
  tn_cpu_call call = tn_cpu_find_call(v->module, expr);
  const char *type = tn_vector_type(v, expr->dtype), *name = tn_print_new_name(&v->printer);
  int count = tn_expr_ops[expr->op].operand_count;
  int vector_count = (int)tn_ceil_div(tn_vector_bytes(TN_ISA_AVX512), v->lanes * (int64_t)tn_dtype_bytes(call.dtype));
  tn_print_line(&v->printer, "%s %s[%d][%d];", tn_vector_type(v, call.dtype), name, count, vector_count);
  for (int i = 0; i < count; i++) {
    tn_print_line(&v->printer, "%s[%d][0] = TN_CONVERT(%s, %s);", name, i, tn_vector_type(v, call.dtype),
                  tn_vector_keep(vector, expr->dtype, in[i], FORMAT(v, "TN_SPLAT(%s, 1)", type)));
  }
  tn_print_line(&v->printer, "tn_call_all_%s(calls[%u], (void *)%s[0], (void *)%s[%d], %s);", call.form, call.position,
                name, name, count - 1, call.is_vector ? FORMAT(v, "%d", v->lanes) : vector->count_name);
  return FORMAT(v, "TN_CONVERT(%s, %s[0][0])", type, name);
}

static const char *format_by_lanes(tn_vector_printer *v, const tn_expr *expr, const char *const *in) {
  tn_arena *arena = v->printer.kernel->arena;
  tn_text body = {.arena = arena}, parameters = {.arena = arena}, arguments = {.arena = arena};
  tn_printer printer = {.kernel = v->printer.kernel, .text = &body, .sizes = v->printer.sizes};
  const char *type = tn_vector_type(v, expr->dtype);
  tn_expr one = {.op = expr->op, .dtype = expr->dtype, .number = expr->number};
  for (int i = 0; i < tn_expr_ops[expr->op].operand_count; i++) {
    tn_dtype dtype = dtype_of(v, expr->operands[i]);
    one.operands[i] = tn_print_variable(&printer, dtype, tn_vector_lane(v, dtype, FORMAT(v, "x%d", i), "lane"));
    tn_text_print(&parameters, "%s%s x%d", i > 0 ? ", " : "", tn_vector_type(v, dtype), i);
    tn_text_print(&arguments, "%s%s", i > 0 ? ", " : "", in[i]);
  }
  tn_print_open(&printer, "(%s)", parameters.chars);
  tn_print_line(&printer, "%s out;", type);
  tn_print_open(&printer, "TN_INDEPENDENT for (int lane = 0; lane < %d; lane++)", v->lanes);
  tn_print_line(&printer, "out[lane] = %s%s;", expr->dtype == TN_BOOL ? "-" : "",
                tn_print_value(&printer, tn_expr_intern(printer.kernel, one)));
  tn_print_close(&printer);
  tn_print_line(&printer, "return out;");
  tn_print_close(&printer);
  bool is_long = tn_expr_op_is(expr->op, TN_LIBRARY) && expr->op != TN_EXPR_RSQRT;
  const char *start = FORMAT(v, "%s %s", is_long ? "TN_LONG_FUNCTION" : "TN_INLINE", type);
  return FORMAT(v, "%s(%s)", tn_cpu_share_function(v->module, start, body.chars), arguments.chars);
}

static bool is_wide(tn_dtype dtype) { return tn_dtype_bytes(dtype) >= 4; }

static bool has_f16c(const tn_vector_printer *v) { return v->module->isa >= TN_ISA_AVX2; }

/* Arithmetic on narrow integers is done in 32 bits, so each result is narrowed and then widened. NULL for anything
 * else. */
static const char *format_wrapped(tn_vector *vector, const tn_expr *expr) {
  const tn_vector_printer *v = vector->v;
  const tn_expr narrow = *expr_at(v, expr->operands[0]);
  if (expr->op != TN_EXPR_CONVERT || narrow.op != TN_EXPR_CONVERT || is_wide(narrow.dtype) ||
      !tn_dtype_is(narrow.dtype, TN_CLASS_INTEGER) || dtype_of(v, narrow.operands[0]) != expr->dtype)
    return NULL;
  int spare_bits = 32 - 8 * tn_dtype_bytes(narrow.dtype);
  return FORMAT(v, "(%s)((%s)%s << %d) >> %d", tn_vector_type(v, expr->dtype), bits_type(v, expr->dtype, 'u'),
                tn_vector_value(vector, narrow.operands[0]), spare_bits, spare_bits);
}

static const char *format_cast(tn_vector_printer *v, const tn_expr *expr, const char *const *in) {
  tn_dtype from = dtype_of(v, expr->operands[0]), to = expr->dtype;
  const char *type = tn_vector_type(v, to);
  if (from == TN_BOOL && is_wide(to)) return FORMAT(v, "TN_CONVERT(%s, -%s)", type, in[0]);
  if (expr->op == TN_EXPR_BITCAST && from != TN_BOOL && to != TN_BOOL) return FORMAT(v, "(%s)%s", type, in[0]);
  bool widens = to == TN_F32;
  tn_dtype narrow = widens ? from : to;
  if (narrow == TN_BF16 || (narrow == TN_F16 && has_f16c(v)))
    return FORMAT(v, "TN_F32_%s_%s(%d, %s)", widens ? "FROM" : "TO", tn_dtypes[narrow].name, v->lanes, in[0]);
  if (tn_dtype_is(from, TN_CLASS_INTEGER) && tn_dtype_is(to, TN_CLASS_INTEGER)) {
    char sign = tn_dtype_is(from, TN_CLASS_SIGNED) ? 'i' : 'u';
    return FORMAT(v, "(%s)%s", type, resize(v, in[0], sign, tn_dtype_bytes(from), tn_dtype_bytes(to)));
  }
  return is_wide(from) && is_wide(to) ? FORMAT(v, "TN_CONVERT(%s, %s)", type, in[0]) : format_by_lanes(v, expr, in);
}

static const char *format_operation(tn_vector *vector, const tn_expr *expr) {
  tn_vector_printer *v = vector->v;
  const tn_expr_info *info = &tn_expr_ops[expr->op];
  const char **in = TN_NEW(v->printer.kernel->arena, const char *, TN_COUNT_OF(expr->operands));
  const char *wrapped = format_wrapped(vector, expr);
  if (wrapped) return wrapped;
  for (int i = 0; i < info->operand_count; i++) in[i] = tn_vector_value(vector, expr->operands[i]);
  tn_dtype dtype = dtype_of(v, expr->operands[0]);
  const char *type = tn_vector_type(v, dtype), *unsigned_type = bits_type(v, dtype, 'u');
  if (tn_cpu_is_called(expr)) return format_call(vector, expr, in);
  if (expr->op == TN_EXPR_SELECT)
    return blend(v, expr->dtype, resize_mask(v, in[0], TN_BOOL, expr->dtype), in[1], in[2]);
  if (expr->op == TN_EXPR_WITHIN) return resize_mask(v, format_within(vector, expr), dtype, TN_BOOL);
  if (expr->op == TN_EXPR_CONVERT || expr->op == TN_EXPR_BITCAST || expr->op == TN_EXPR_POSITION)
    return format_cast(v, expr, in);
  if (expr->op == TN_EXPR_AND || expr->op == TN_EXPR_OR || expr->op == TN_EXPR_XOR)
    return FORMAT(v, "%s %s %s", in[0], info->c_operator, in[1]);
  if (!is_wide(dtype)) return format_by_lanes(v, expr, in);
  if (expr->op == TN_EXPR_MINIMUM || expr->op == TN_EXPR_MAXIMUM) {
    const char *mask =
        FORMAT(v, "(%s != %s) | (%s %c %s)", in[0], in[0], in[0], "><"[expr->op == TN_EXPR_MINIMUM], in[1]);
    return blend(v, dtype, resize_mask(v, mask, dtype, dtype), in[0], in[1]);
  }
  if (expr->op == TN_EXPR_ROUND_F16 && has_f16c(v)) return FORMAT(v, "TN_ROUND_F16(%d, %s)", v->lanes, in[0]);
  if (expr->op == TN_EXPR_ABS)
    return FORMAT(v, "(%s)((%s)%s & ~(%s)-(%s){0})", type, unsigned_type, in[0], unsigned_type, type);
  if (info->c_operator[0] == '\0') return format_by_lanes(v, expr, in);
  if (info->operand_count == 1) return FORMAT(v, "%s%s", info->c_operator, in[0]);
  bool may_overflow = expr->op == TN_EXPR_ADD || expr->op == TN_EXPR_SUBTRACT || expr->op == TN_EXPR_MULTIPLY ||
                      expr->op == TN_EXPR_SHIFT_LEFT;
  if (may_overflow && tn_dtype_is(dtype, TN_CLASS_SIGNED))
    return FORMAT(v, "(%s)((%s)%s %s (%s)%s)", type, unsigned_type, in[0], info->c_operator, unsigned_type, in[1]);
  const char *result = FORMAT(v, "%s %s %s", in[0], info->c_operator, in[1]);
  return tn_expr_op_is(expr->op, TN_PREDICATE) ? resize_mask(v, result, dtype, TN_BOOL) : result;
}

static const char *format_splat(tn_vector_printer *v, tn_id id) {
  tn_dtype dtype = dtype_of(v, id);
  const char *x = tn_print_value(&v->printer, id), *type = tn_vector_type(v, dtype);
  return dtype == TN_BOOL ? FORMAT(v, "TN_SPLAT(%s, -(tn_i32)%s)", type, x)
                          : FORMAT(v, "TN_SPLAT(%s, (tn_%s)%s)", type, tn_c_type(dtype), x);
}

const char *tn_vector_value(tn_vector *vector, tn_id id) {
  tn_vector_printer *v = vector->v;
  if (v->lanes == 1) return tn_print_value(&v->printer, id);
  if (name_of(vector, id)) return name_of(vector, id);
  const tn_expr expr = *expr_at(v, id);
  const char *value = !is_vector(v, id)                                        ? format_splat(v, id)
                      : expr.op == TN_EXPR_LOAD || expr.op == TN_EXPR_PREVIOUS ? format_load(vector, &expr)
                      : expr.op == TN_EXPR_CLAMPED                             ? format_clamped(vector, &expr)
                      : tn_expr_op_is(expr.op, TN_INDEX)                       ? format_index(vector, &expr)
                                                                               : format_operation(vector, &expr);
  tn_vector_bind(vector, id, define(v, dtype_of(v, id), value));
  return name_of(vector, id);
}

void tn_vector_print_invariants(tn_vector *vector, const tn_ids *exprs, tn_axis_set varying) {
  tn_vector_printer *v = vector->v;
  const bool *is_needed = tn_kernel_find_needed(v->printer.kernel, exprs, v->printer.kernel->arena);
  tn_print_invariants(&v->printer, exprs, varying | (v->lanes > 1 ? tn_axis_only(TN_COL_AXIS) : 0));
  for (tn_id id = 0; id < v->own_count; id++) {
    const tn_expr *expr = expr_at(v, id);
    if (is_needed[id] && is_vector(v, id) && !(expr->axes & varying) && !tn_expr_op_is(expr->op, TN_INDEX))
      tn_vector_value(vector, id);
  }
}

/* ---- Stores ---- */

/* A strided index needs no vector, but only its parts that are the same for every column. */
static void prepare(tn_vector *vector, tn_id id) {
  tn_vector_printer *v = vector->v;
  const tn_expr expr = *expr_at(v, id);
  if (tn_expr_op_is(expr.op, TN_INDEX) && stride_of(v, id) != 0) {
    for (int i = 0; i < tn_expr_child_count(&expr); i++) prepare(vector, tn_expr_child(&expr, i));
  } else if (is_vector(v, id)) {
    tn_vector_value(vector, id);
  } else {
    tn_print_value(&v->printer, id);
  }
}

static void store_by_lanes(tn_vector *vector, const tn_store *stores, uint32_t count) {
  tn_vector_printer *v = vector->v;
  tn_printer *printer = &v->printer;
  tn_print_open(printer, "for (int lane = 0; lane < %s; lane++)", vector->count_name);
  for (tn_id id = 0; id < vector->names.count; id++) {
    bool is_strided = tn_expr_op_is(expr_at(v, id)->op, TN_INDEX) && stride_of(v, id) != 0;
    if (name_of(vector, id) && is_vector(v, id) && !is_strided)
      tn_print_bind(printer, id, tn_vector_lane(v, dtype_of(v, id), name_of(vector, id), "lane"));
  }
  tn_print_bind(printer, tn_index_of_axis(printer->kernel, TN_COL_AXIS), FORMAT(v, "(%s + lane)", vector->first_col));
  tn_print_stores(printer, stores, count, false);
  tn_print_close(printer);
}

static void store_neighbours(tn_vector *vector, const tn_store *store) {
  tn_vector_printer *v = vector->v;
  tn_dtype dtype = dtype_of(v, store->value);
  const char *at = address_of(vector, store->buffer, store->index), *x = tn_vector_value(vector, store->value);
  const char *bits = bits_where(vector, store->guard);
  if (dtype == TN_BOOL) {
    tn_print_line(&v->printer, "TN_STORE_BOOLS_%d(%s, %s, %s);", v->width_bytes, at, x, bits);
  } else if (vector->count == v->lanes && !is_vector(v, store->guard)) {
    tn_print_line(&v->printer, "if (%s) TN_VECTOR_AT(%s, %s) = %s;", bits, tn_vector_type(v, dtype), at, x);
  } else {
    tn_print_line(&v->printer, "TN_STORE_%d(%s, %s, %s);", tn_dtype_bytes(dtype), at, x, bits);
  }
}

void tn_vector_store(tn_vector *vector, const tn_cpu_work *work) {
  tn_vector_printer *v = vector->v;
  tn_kernel *kernel = v->printer.kernel;
  const tn_store *stores = work->stores.at, *end = stores + work->stores.count;
  if (v->lanes == 1 || stores == end) {
    tn_print_stores(&v->printer, stores, work->stores.count, false);
    return;
  }
  bool collide = kernel->stores_collide && stride_of(v, stores->index) == 0;
  tn_ids inputs = collide ? tn_cpu_find_store_inputs(kernel, work) : work->needed;
  for (uint32_t i = 0; i < inputs.count; i++) prepare(vector, inputs.at[i]);
  TN_VEC(tn_store) scattered = {0};
  for (const tn_store *store = stores; store != end; store++) {
    if (stride_of(v, store->index) == 1) store_neighbours(vector, store);
    if (stride_of(v, store->index) != 1) TN_PUSH(kernel->arena, scattered, *store);
  }
  if (scattered.count > 0) store_by_lanes(vector, scattered.at, scattered.count);
}
