#include "passes/expand/route_fft.h"

#include <math.h>

#include "base/numbers.h"
#include "graph/build.h"
#include "kernel/routine.h"

enum { MOST_STAGES = 8, LEAST_STRIDED_BATCH = 2 };

/* A pass holds enough signals side by side to read memory in runs of so many bytes. */
enum { MOST_PASSES = 4, MOST_PASS_POINTS = 1024, PASS_RUN_BYTES = 64 };

/* The angle is reduced in integers to at most an eighth of a turn, so each part is as accurate as the C library's sine,
 * and the roots on the axes are exact. */
void tn_set_root(tn_dtype dtype, void *table, int64_t at, int64_t k, int64_t n) {
  k = tn_floor_mod(k, n);
  int64_t quarters = (8 * k + n) / (2 * n);
  double angle = M_PI_2 * ((double)(4 * k - quarters * n) / (double)n), real = cos(angle), imag = sin(angle);
  for (int64_t i = 0; i < quarters; i++) {
    double turned = 0 - imag;
    imag = real;
    real = turned;
  }
  if (dtype == TN_F64) {
    ((double *)table)[2 * at] = real;
    ((double *)table)[2 * at + 1] = imag;
  } else {
    ((float *)table)[2 * at] = (float)real;
    ((float *)table)[2 * at + 1] = (float)imag;
  }
}

static bool is_prime(int64_t n) {
  int64_t divisor = 2;
  while (n % divisor != 0) divisor++;
  return divisor == n;
}

/* Writes n as `count` radices from `least` to `most`, falling, with the last as large as it can be. A prime, which has
 * no other way, may be larger. */
static bool factor(int64_t n, int count, int64_t least, int64_t most, int64_t *out_radices) {
  if (count == 0) return n == 1;
  for (int64_t radix = tn_max(most, TN_MOST_PRIME_RADIX); radix >= least; radix--) {
    if (n % radix != 0 || (radix > most && !is_prime(radix))) continue;
    out_radices[count - 1] = radix;
    if (factor(n / radix, count - 1, radix, most, out_radices)) return true;
  }
  return false;
}

/* The fewest stages, as even as can be. An odd radix goes first, where its stores spread over the banks of shared
 * memory. Returns the count, or 0 if the length has a large factor. */
static int choose_radices(const tn_target *target, int64_t points, int64_t radices[MOST_STAGES]) {
  int64_t most = target->dialect == TN_DIALECT_CPU ? TN_CPU_MOST_RADIX : TN_GPU_MOST_RADIX;
  int count = 1;
  while (count <= MOST_STAGES && !factor(points, count, 2, most, radices)) count++;
  if (count > MOST_STAGES) return 0;
  for (int i = 1; i < count && radices[0] % 2 == 0; i++) {
    if (radices[i] % 2 == 0) continue;
    int64_t odd = radices[i];
    radices[i] = radices[0];
    radices[0] = odd;
  }
  return count;
}

bool tn_can_route_dft(const tn_target *target, tn_dtype dtype, int64_t points, bool is_strided) {
  int64_t radices[MOST_STAGES], batch = is_strided && target->dialect != TN_DIALECT_CPU ? LEAST_STRIDED_BATCH : 1;
  return tn_runs_routines(target) && (dtype == TN_F32 || dtype == TN_F64) &&
         points <= tn_dft_capacity(target, dtype) / batch && choose_radices(target, points, radices) > 0;
}

/* Writes n as `count` lengths of up to `most` points, each as near to an even share of what is left as can be. */
static bool split_evenly(const tn_target *target, int64_t n, int count, int64_t most, int64_t *out_lengths) {
  for (int i = 0; i < count; n /= out_lengths[i++]) {
    int64_t length = tn_max(llround(pow((double)n, 1.0 / (count - i))), 2), radices[MOST_STAGES];
    while (length <= most && n % length != 0) length++;
    if (length > most || choose_radices(target, length, radices) == 0) return false;
    out_lengths[i] = length;
  }
  return true;
}

/* The lengths of the fewest passes. Returns their count, or 0 if there are none. */
static int choose_passes(const tn_target *target, tn_dtype dtype, int64_t length, int64_t lengths[MOST_PASSES]) {
  if (!tn_can_route_dft(target, dtype, 2, true) || length > INT32_MAX) return 0;
  int64_t most = tn_min(tn_dft_capacity(target, dtype) * 2 * tn_dtype_bytes(dtype) / PASS_RUN_BYTES, MOST_PASS_POINTS);
  int count = 2;
  while (count <= MOST_PASSES && !split_evenly(target, length, count, most, lengths)) count++;
  return count <= MOST_PASSES ? count : 0;
}

bool tn_can_route_rows(const tn_target *target, tn_dtype dtype, int64_t length) {
  int64_t lengths[MOST_PASSES];
  return tn_can_route_dft(target, dtype, length, false) || choose_passes(target, dtype, length, lengths) > 0;
}

static tn_id make_twiddles(tn_graph *graph, tn_dtype dtype, int64_t length, tn_ints radices) {
  void *table = tn_arena_alloc(graph->arena, 2 * (size_t)length, (size_t)tn_dtype_bytes(dtype));
  int64_t span = 1;
  for (int i = 0; i < radices.count; span *= radices.at[i++]) {
    int64_t end = span * radices.at[i];
    for (int64_t at = span; at < end; at++) tn_set_root(dtype, table, at, -(at / span) * (at % span), end);
  }
  for (int64_t at = span; at < length; at++) tn_set_root(dtype, table, at, span - at, length);
  return tn_constant(graph, (tn_type){dtype, TN_INTS(length, 2)}, table);
}

/* These two cost nothing where the parts lie side by side already: the simplifier rejoins them. */

static tn_id interleave(tn_graph *graph, tn_id z) {
  tn_id parts[2];
  parts[0] = tn_unary(graph, TN_OP_REAL, z);
  parts[1] = tn_unary(graph, TN_OP_IMAG, z);
  return tn_concatenate(graph, parts, 2, 3);
}

static tn_id deinterleave(tn_graph *graph, tn_id parts) {
  tn_id real = tn_slice_dim(graph, parts, 3, 0, 1);
  return tn_binary(graph, TN_OP_COMPLEX, real, tn_slice_dim(graph, parts, 3, 1, 2));
}

static int64_t points_of(int kind, int64_t length) {
  return tn_fft_is_real(kind) && length % 2 == 0 ? length / 2 : length;
}

/* `turns` may be TN_NO_ID. */
static tn_id add_dft(tn_graph *graph, const tn_target *target, tn_id x, tn_id turns, int kind, int64_t length,
                     tn_ints shape) {
  tn_dtype dtype = tn_dtype_of(graph, x);
  int64_t chosen[MOST_STAGES];
  tn_ints radices = {chosen, choose_radices(target, points_of(kind, length), chosen)};
  tn_attr attrs[] = {
      {TN_ATTR_FFT_TYPE, TN_INTS(kind)}, {TN_ATTR_FFT_LENGTH, TN_INTS(length)}, {TN_ATTR_RADICES, radices}};
  return tn_graph_add(graph, &(tn_node){.op = TN_OP_DFT,
                                        .type = {dtype, shape},
                                        .operands = (tn_id[]){x, make_twiddles(graph, dtype, length, radices), turns},
                                        .operand_count = turns == TN_NO_ID ? 2 : 3,
                                        .attrs = attrs,
                                        .attr_count = TN_COUNT_OF(attrs)});
}

static tn_id make_turns(tn_graph *graph, tn_dtype dtype, int64_t radix, int64_t span) {
  int64_t columns = tn_count_turns(span);
  void *table = tn_arena_alloc(graph->arena, 2 * (size_t)(radix * columns), (size_t)tn_dtype_bytes(dtype));
  for (int64_t at = 0; at < radix * columns; at++) {
    int64_t column = at % columns, k = column < TN_FINE_TURNS ? column : (column - TN_FINE_TURNS) * TN_FINE_TURNS;
    tn_set_root(dtype, table, at, -(at / columns) * k, span * radix);
  }
  return tn_constant(graph, (tn_type){dtype, TN_INTS(radix, columns, 2)}, table);
}

/* x is [rows, length, 1, 2]. A pass takes points an equal share of the row apart, and leaves them `span` apart. */
static tn_id add_passes(tn_graph *graph, const tn_target *target, tn_id x, int kind) {
  tn_type type = tn_type_of(graph, x);
  int64_t rows = type.shape.at[0], length = type.shape.at[1], radices[MOST_PASSES];
  int count = choose_passes(target, type.dtype, length, radices);
  for (int64_t i = 0, span = 1; i < count; span *= radices[i++]) {
    int64_t radix = radices[i], share = length / radix;
    tn_id turns = span == 1 ? TN_NO_ID : make_turns(graph, type.dtype, radix, span);
    x = add_dft(graph, target, tn_reshape(graph, x, TN_INTS(rows, radix, share, 2)), turns, kind, radix,
                TN_INTS(rows * (share / span), radix, span, 2));
  }
  return x;
}

tn_id tn_route_dft(tn_graph *graph, const tn_target *target, tn_id x, int kind, int dim, int64_t length) {
  tn_ints shape = tn_shape_of(graph, x);
  int64_t outer = tn_ints_product(tn_ints_slice(shape, 0, dim)), inner = tn_ints_product(shape) / outer / shape.at[dim];
  int64_t extent = kind == TN_FFT_REAL_FORWARD ? length / 2 + 1 : length;
  x = tn_reshape(graph, x, TN_INTS(outer, shape.at[dim], inner, 1));
  if (kind != TN_FFT_REAL_FORWARD) x = interleave(graph, x);
  if (tn_can_route_dft(target, tn_dtype_of(graph, x), points_of(kind, length), inner > 1)) {
    tn_ints result = TN_INTS(outer, extent, inner, kind == TN_FFT_REAL_INVERSE ? 1 : 2);
    x = add_dft(graph, target, x, TN_NO_ID, kind, length, result);
  } else {
    x = add_passes(graph, target, x, kind);
  }
  if (kind != TN_FFT_REAL_INVERSE) x = deinterleave(graph, x);
  return tn_reshape(graph, x, tn_ints_with(graph->arena, shape, dim, extent));
}

static tn_id as_table(tn_graph *graph, tn_id z) {
  int64_t count = tn_elements_of(graph, z);
  return tn_reshape(graph, interleave(graph, tn_reshape(graph, z, TN_INTS(1, count, 1, 1))), TN_INTS(count, 2));
}

tn_id tn_route_chirp_dft(tn_graph *graph, const tn_target *target, tn_id x, tn_id chirp, tn_id spectrum) {
  tn_ints shape = tn_shape_of(graph, x);
  int64_t points = tn_elements_of(graph, spectrum), chosen[MOST_STAGES];
  tn_ints radices = {chosen, choose_radices(target, points, chosen)};
  tn_id operands[4] = {interleave(graph, tn_reshape(graph, x, TN_INTS(shape.at[0], shape.at[1], 1, 1)))};
  operands[1] = make_twiddles(graph, tn_dtype_of(graph, operands[0]), points, radices);
  operands[2] = as_table(graph, chirp);
  operands[3] = as_table(graph, spectrum);
  x = tn_graph_add(graph, &(tn_node){.op = TN_OP_CHIRP_DFT,
                                     .type = tn_type_of(graph, operands[0]),
                                     .operands = operands,
                                     .operand_count = TN_COUNT_OF(operands),
                                     .attrs = &(tn_attr){TN_ATTR_RADICES, radices},
                                     .attr_count = 1});
  return tn_reshape(graph, deinterleave(graph, x), shape);
}

bool tn_route_fft(tn_rewriter *rewriter, const tn_node *node, tn_id *out_results) {
  tn_graph *graph = rewriter->graph;
  const tn_target *target = rewriter->context;
  tn_ints lengths = tn_node_ints(node, TN_ATTR_FFT_LENGTH);
  int kind = (int)tn_node_int(node, TN_ATTR_FFT_TYPE), last = lengths.count - 1;
  tn_dtype dtype = tn_dtype_part(node->type.dtype);
  int first_dim = node->type.shape.count - lengths.count;
  for (int i = 0; i <= last; i++) {
    int64_t points = i == last ? points_of(kind, lengths.at[i]) : lengths.at[i];
    bool can_route = i == last && !tn_fft_is_real(kind) ? tn_can_route_rows(target, dtype, points)
                                                        : tn_can_route_dft(target, dtype, points, i < last);
    if (points < 2 || !can_route) return false;
  }
  int strided_kind = tn_fft_is_inverse(kind) ? TN_FFT_INVERSE : TN_FFT_FORWARD;
  tn_id x = node->operands[0];
  if (kind != TN_FFT_REAL_INVERSE) x = tn_route_dft(graph, target, x, kind, first_dim + last, lengths.at[last]);
  for (int i = 0; i < last; i++) x = tn_route_dft(graph, target, x, strided_kind, first_dim + i, lengths.at[i]);
  if (kind == TN_FFT_REAL_INVERSE) x = tn_route_dft(graph, target, x, kind, first_dim + last, lengths.at[last]);
  out_results[0] = x;
  return true;
}
