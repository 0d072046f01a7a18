/* The ops of ops.h that pass over their tensors once or twice: level 1, FFTs and random numbers. */
#include "base/numbers.h"
#include "fronts/api/draft.h"
#include "graph/special.h"

/* Sums of multiples. */

static void build_axpby(tn_draft *draft) {
  enum { X, Y, OLD_Y };
  tn_ints shape = tn_draft_shape(draft, Y);
  value x = tn_draft_scale(draft, 0, tn_draft_read_as(draft, X, shape));
  tn_draft_write(draft, Y, tn_draft_add(draft, x, tn_draft_scale_beta(draft, 1, tn_draft_read(draft, OLD_Y))));
}

tn_status tn_axpby(const tn_stream *stream, const tn_factor *alpha, const tn_tensor *x, const tn_factor *beta,
                   const tn_tensor *y, tn_error *err) {
  TN_ENTER(err);
  tn_request request;
  tn_request_init(&request, __func__, build_axpby, stream, err);
  tn_request_add(&request, "x", x, TN_INPUT);
  tn_request_add(&request, "y", y, TN_OUTPUT);
  tn_request_add_term(&request, "y", beta, NULL, y);
  tn_request_add_factor(&request, "alpha", alpha);
  tn_request_add_factor(&request, "beta", beta);
  return tn_request_run(&request);
}

static void build_rotation(tn_draft *draft) {
  enum { X, Y, NEW_X };
  tn_draft_expect(draft, Y, tn_draft_shape(draft, X));
  value x = tn_draft_read(draft, X), y = tn_draft_read(draft, Y);
  for (int row = 0; row < 2; row++) {
    tn_draft_write(draft, NEW_X + row,
                   tn_draft_add(draft, tn_draft_scale(draft, 2 * row, x), tn_draft_scale(draft, 2 * row + 1, y)));
  }
}

tn_status tn_rotate(const tn_stream *stream, const tn_factor *h, const tn_tensor *x, const tn_tensor *y,
                    tn_error *err) {
  TN_ENTER(err);
  TN_NEED(err, h);
  tn_request request;
  tn_request_init(&request, __func__, build_rotation, stream, err);
  tn_request_add(&request, "x", x, TN_INPUT);
  tn_request_add(&request, "y", y, TN_INPUT);
  tn_request_add(&request, "x", x, TN_OUTPUT);
  tn_request_add(&request, "y", y, TN_OUTPUT);
  for (int i = 0; i < 4; i++) tn_request_add_factor(&request, "h", &h[i]);
  return tn_request_run(&request);
}

/* Measures. */

static value reduce_last(tn_op op, value x) {
  return (value){x.graph, tn_reduce(x.graph, op, x.id, TN_INTS(shape_of(x).count - 1))};
}

static value repeat_last(value totals, value x) {
  tn_ints dims = tn_ints_range(x.graph->arena, 0, shape_of(totals).count);
  return (value){x.graph, tn_broadcast(x.graph, totals.id, shape_of(x), dims)};
}

/* `op` over the two parts of each number, once `each` is applied to them. */
static value over_parts(tn_op op, value (*each)(value), value x) {
  return is_complex(x) ? binary(op, each(real_part(x)), each(imag_part(x))) : each(x);
}

static value square(value x) { return mul(x, x); }

/* A power of two, which rounds nothing, brings the largest part to where squares are safe. */
static value norm(value x) {
  int limit = is_double(x) ? 300 : 40, shift = is_double(x) ? 600 : 88;
  value largest = reduce_last(TN_OP_MAXIMUM, over_parts(TN_OP_MAXIMUM, absolute, x));
  value scale = unless(is(largest, TN_GT, ldexp(1, limit)), ldexp(1, -shift), like(largest, 1));
  scale = unless(is(largest, TN_LT, ldexp(1, -limit)), ldexp(1, shift), scale);
  value squares = over_parts(TN_OP_ADD, square, by_parts(TN_OP_MULTIPLY, x, repeat_last(scale, x)));
  return over(unary(TN_OP_SQRT, reduce_last(TN_OP_ADD, squares)), scale);
}

/* A NaN makes the extreme one too, and then nothing else is equal to it. */
static value find_extreme(tn_op op, value sizes) {
  tn_ints shape = shape_of(sizes);
  int64_t length = shape.at[shape.count - 1];
  tn_type type = {length <= INT32_MAX ? TN_I32 : TN_I64, shape};
  value positions = {sizes.graph, tn_iota(sizes.graph, type, shape.count - 1)};
  value is_extreme = either(is_nan(sizes), compare(sizes, TN_EQ, repeat_last(reduce_last(op, sizes), sizes)));
  value first = reduce_last(TN_OP_MINIMUM, choose(is_extreme, positions, like(positions, (double)length)));
  return length > 0 ? first : like(first, -1);
}

static value measure(tn_measure_kind kind, value x) {
  if (kind == TN_MEASURE_NORM) return norm(x);
  value sizes = over_parts(TN_OP_ADD, absolute, x);
  if (kind == TN_MEASURE_SUM) return reduce_last(TN_OP_ADD, sizes);
  return find_extreme(kind == TN_MEASURE_LARGEST ? TN_OP_MAXIMUM : TN_OP_MINIMUM, sizes);
}

static void build_measure(tn_draft *draft) {
  enum { X, RESULT };
  tn_measure_kind kind = (tn_measure_kind)draft->request->options[0];
  value x = tn_draft_read(draft, X);
  if (shape_of(x).count == 0 || !tn_dtype_is(dtype_of(x), TN_CLASS_INEXACT)) {
    tn_draft_fail(draft, "expected x to have a dimension of floats or complex numbers, found %s",
                  tn_type_string(x.graph->arena, tn_type_of(x.graph, x.id)));
  }
  /* The type of a position says nothing about how sizes are to be compared. */
  if (kind <= TN_MEASURE_NORM) x = tn_draft_widen(draft, x);
  if (tn_dtype_bytes(dtype_of(x)) < 4) x = convert(x, TN_F32);
  tn_draft_write(draft, RESULT, measure(kind, x));
}

tn_status tn_measure(const tn_stream *stream, tn_measure_kind kind, const tn_tensor *x, const tn_tensor *result,
                     tn_error *err) {
  TN_ENTER(err);
  tn_request request;
  tn_request_init(&request, __func__, build_measure, stream, err);
  tn_request_add(&request, "x", x, TN_INPUT);
  tn_request_add(&request, "result", result, TN_OUTPUT);
  tn_request_add_option(&request, "kind", kind, TN_MEASURE_SUM, TN_MEASURE_SMALLEST);
  return tn_request_run(&request);
}

/* FFTs. */

static void build_fft(tn_draft *draft) {
  enum { INPUT, OUTPUT };
  int rank = (int)draft->request->options[0];
  bool is_inverse = draft->request->options[1];
  int signal = is_inverse ? OUTPUT : INPUT, spectrum = is_inverse ? INPUT : OUTPUT;
  tn_ints shape = tn_draft_shape(draft, signal);
  if (shape.count < rank || !tn_dtype_is(tn_draft_operand(draft, spectrum)->dtype, TN_CLASS_COMPLEX)) {
    tn_draft_fail(draft, "expected %s to be complex, and both tensors to have at least %d dimensions",
                  tn_draft_operand(draft, spectrum)->name, rank);
  }
  bool is_real = !tn_dtype_is(tn_draft_operand(draft, signal)->dtype, TN_CLASS_COMPLEX);
  int64_t length = shape.at[shape.count - 1], kept = is_real && length > 0 ? length / 2 + 1 : length;
  tn_draft_expect(draft, spectrum, tn_ints_with(draft->graph->arena, shape, shape.count - 1, kept));
  tn_dtype wide = draft->request->wide;
  tn_type type = {is_real && is_inverse ? wide : wide == TN_F64 ? TN_C128 : TN_C64, tn_draft_shape(draft, OUTPUT)};
  tn_attr attrs[] = {{TN_ATTR_FFT_TYPE, TN_INTS((is_real ? TN_FFT_REAL_FORWARD : TN_FFT_FORWARD) + is_inverse)},
                     {TN_ATTR_FFT_LENGTH, tn_ints_slice(shape, shape.count - rank, rank)}};
  value x = tn_draft_widen(draft, tn_draft_read(draft, INPUT));
  tn_draft_write(draft, OUTPUT, tn_draft_node(TN_OP_FFT, type, &x, 1, attrs, TN_COUNT_OF(attrs)));
}

tn_status tn_fft(const tn_stream *stream, int rank, int is_inverse, const tn_tensor *input, const tn_tensor *output,
                 tn_error *err) {
  TN_ENTER(err);
  tn_request request;
  tn_request_init(&request, __func__, build_fft, stream, err);
  tn_request_add(&request, "input", input, TN_INPUT);
  tn_request_add(&request, "output", output, TN_OUTPUT);
  tn_request_add_option(&request, "rank", rank, 1, 3);
  tn_request_add_option(&request, "is_inverse", is_inverse != 0, 0, 1);
  return tn_request_run(&request);
}

/* Random numbers. */

static value draw_bits(const tn_draft *draft, tn_type type) {
  value state = tn_draft_numbers(draft);
  tn_node node = {.op = TN_OP_RNG_BITS,
                  .operands = &state.id,
                  .operand_count = 1,
                  .types = (tn_type[]){tn_type_of(draft->graph, state.id), type},
                  .result_count = 2,
                  .attrs = &(tn_attr){TN_ATTR_RNG_ALGORITHM, TN_INTS(TN_RNG_PHILOX)},
                  .attr_count = 1};
  return (value){draft->graph, tn_graph_add(draft->graph, &node) + 1};
}

/* Multiples of 2^-digits in [0, 1), in the wide type, which must hold them exactly. */
static value draw_fractions(const tn_draft *draft, tn_ints shape, int digits) {
  tn_dtype wide = draft->request->wide;
  int bits = tn_dtypes[wide].bits;
  value words = draw_bits(draft, (tn_type){tn_dtype_integer(TN_CLASS_UNSIGNED, bits), shape});
  return times(convert(binary(TN_OP_SHIFT_RIGHT_LOGICAL, words, like(words, bits - digits)), wide), ldexp(1, -digits));
}

/* The inverse of the distribution function, at odd multiples of 2^-digits, which are symmetric and never ±1. */
static value draw_normal(const tn_draft *draft, tn_ints shape, double variance) {
  int digits = tn_dtypes[draft->request->wide].mantissa_bits + 1;
  value centred = plus(times(draw_fractions(draft, shape, digits), 2), ldexp(1, -digits) - 1);
  centred.id = tn_special_apply(draft->graph, tn_special_find("erf_inv"), &centred.id);
  return times(centred, sqrt(2 * variance));
}

static void build_random(tn_draft *draft) {
  tn_type type = {tn_draft_operand(draft, 0)->dtype, tn_draft_shape(draft, 0)};
  bool is_normal = draft->request->options[0] == TN_RANDOM_NORMAL,
       has_parts = tn_dtype_is(type.dtype, TN_CLASS_COMPLEX);
  tn_ints shape = has_parts ? tn_ints_join(draft->graph->arena, type.shape, TN_INTS(2)) : type.shape;
  value x;
  if (tn_dtype_is(type.dtype, TN_CLASS_INEXACT)) {
    x = is_normal ? draw_normal(draft, shape, has_parts ? 0.5 : 1)
                  : draw_fractions(draft, shape, tn_dtypes[tn_dtype_part(type.dtype)].mantissa_bits + 1);
  } else if (is_normal) {
    tn_draft_fail(draft, "normal numbers need floats, but output holds %s", tn_dtypes[type.dtype].name);
  } else {
    x = type.dtype == TN_BOOL ? is(draw_bits(draft, (tn_type){TN_I32, shape}), TN_LT, 0) : draw_bits(draft, type);
  }
  tn_draft_write(draft, 0, has_parts ? tn_draft_join_parts(x) : x);
}

tn_status tn_random(const tn_stream *stream, tn_distribution distribution, uint64_t seed, uint64_t sequence,
                    const tn_tensor *output, tn_error *err) {
  TN_ENTER(err);
  tn_request request;
  tn_request_init(&request, __func__, build_random, stream, err);
  tn_request_add(&request, "output", output, TN_OUTPUT);
  tn_request_add_option(&request, "distribution", distribution, TN_RANDOM_UNIFORM, TN_RANDOM_NORMAL);
  tn_request_set_words(&request, (const uint64_t[]){seed, 0, sequence}, 3); /* the key, and the counter's halves */
  return tn_request_run(&request);
}
