/* Ready-made operations on strided tensors, in place of a BLAS and of libraries for convolutions, FFTs and random
 * numbers. What tenon.h says about errors, ownership, threads and compatibility holds here.
 *
 * An op is a small program, compiled on first use and cached by the types, shapes and strides of its tensors. New
 * addresses, factors and seeds compile nothing. When a call returns, its work is on the device's stream; on the CPU, or
 * when it writes the host's memory, the work is done.
 *
 * An op writes its output's elements in place, and nothing between them. An input may overlap an output if both have
 * the same lowest address and the same element type, or a complex type and its part. Otherwise they must share no byte.
 *
 * Element types may all differ. Arithmetic is in integers if every tensor and factor is whole, in f64 if any tensor has
 * parts of 64 bits, and otherwise in f32. A result is rounded to the nearest value of the output's type. */
#ifndef TENON_OPS_H
#define TENON_OPS_H

#include "tenon.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { TN_TENSOR_MAX_RANK = 8 };

typedef enum {
  TN_IN_BUFFER = 0, /* `data` is a tn_buffer on the stream's device; the tensor may see its bytes as any type */
  TN_ON_DEVICE = 1, /* `data` is an address there, which on a GPU is aligned as for tn_buffer_wrap */
  TN_ON_HOST =
      2 /* `data` is an address in the host's memory; a GPU works on a copy, as does the CPU if it is unaligned */
} tn_residence;

/* How a tensor's value follows from its elements. All but the first concern its last two dimensions. */
enum {
  TN_TENSOR_CONJUGATED = 1,
  /* Only this triangle, with the diagonal, is used or written. The rest counts as zero, but for the next two flags. */
  TN_TENSOR_LOWER = 2,
  TN_TENSOR_UPPER = 4,
  /* The rest mirrors the triangle. The second conjugates it, and takes the diagonal to be real and writes it so. */
  TN_TENSOR_SYMMETRIC = 8,
  TN_TENSOR_HERMITIAN = 16,
  /* The diagonal counts as ones. For inputs only. */
  TN_TENSOR_UNIT_DIAGONAL = 32
};

/* Element [i, j, ...] is `offset + i * strides[0] + j * strides[1] + ...` elements from the start of `data`.
 *
 * Strides may be negative, and an input's may be zero. So a column-major matrix has the strides {1, ld}, a transpose
 * swaps both pairs, and a batch is one more dimension in front. */
typedef struct {
  size_t size;
  void *data;
  tn_residence residence;
  tn_dtype dtype;
  int flags;
  int rank;
  int64_t offset;
  int64_t shape[TN_TENSOR_MAX_RANK];
  int64_t strides[TN_TENSOR_MAX_RANK];
} tn_tensor;

/* What a term is multiplied by: the number, or else `tensor`, broadcast as by NumPy, if that is not NULL.
 *
 * The number 0 drops its term, which is then not read, so that a NaN there does not spread; and 1 leaves it as it is.
 * A zero in the tensor of a `beta` drops its term too. */
typedef struct {
  double real, imag;
  const tn_tensor *tensor;
} tn_factor;

typedef enum {
  TN_ACTIVATION_NONE = 0,
  TN_ACTIVATION_RELU = 1,
  TN_ACTIVATION_GELU = 2,     /* with erf */
  TN_ACTIVATION_GELU_TANH = 3 /* the approximation, which is cuBLASLt's and hipBLASLt's */
} tn_activation;

/* ---- Matmuls ---- */

/* d = d_scale * activation(alpha * a_scale * b_scale * (a b) + beta * c + bias)
 *
 * `a` is [batch..., m, k], `b` is [batch..., k, n], and `d` is [batch..., m, n]. Either operand may instead be a vector
 * [k], and then `d` lacks that side: so this is also GEMV and the dot product. The batch dimensions, `c`, `bias` and
 * the scales are broadcast to `d` as by NumPy. */
typedef struct {
  size_t size;
  const tn_tensor *a, *b, *d;
  tn_factor alpha, beta;
  const tn_tensor *c;                           /* NULL stands for `d` */
  const tn_tensor *bias;                        /* may be NULL */
  const tn_tensor *a_scale, *b_scale, *d_scale; /* likewise */
  tn_activation activation;
  int allows_tf32; /* f32 operands may be rounded to it */
} tn_matmul_args;

TN_API tn_status tn_matmul(const tn_stream *stream, const tn_matmul_args *args, tn_error *err);

/* Matmuls of any shapes, in order. All are checked and compiled before any runs.
 *
 * They are one launch if they are parts of one batched or ragged matmul, and none reads what another writes. Then the
 * sizes of the parts compile nothing either, while their number and their total stay. See docs/c-library.md. */
TN_API tn_status tn_matmul_grouped(const tn_stream *stream, const tn_matmul_args *const *group, size_t count,
                                   tn_error *err);

/* Solves a x = alpha * b. `a` is [batch..., m, m] and flagged as a triangle; `b` and `x` are [batch..., m, n]. To solve
 * from the right, transpose all three. */
TN_API tn_status tn_triangular_solve(const tn_stream *stream, const tn_tensor *a, const tn_factor *alpha,
                                     const tn_tensor *b, const tn_tensor *x, tn_error *err);

/* ---- Level 1, on tensors of any rank ---- */

/* y = alpha * x + beta * y, with `x` broadcast and converted: so also copy, fill, scale, transpose and convert. */
TN_API tn_status tn_axpby(const tn_stream *stream, const tn_factor *alpha, const tn_tensor *x, const tn_factor *beta,
                          const tn_tensor *y, tn_error *err);

/* (x, y) = (h[0] * x + h[1] * y, h[2] * x + h[3] * y): a plane rotation, or with {0, 1, 1, 0} a swap. */
TN_API tn_status tn_rotate(const tn_stream *stream, const tn_factor *h, const tn_tensor *x, const tn_tensor *y,
                           tn_error *err);

/* As in BLAS, the size of a complex number is the sum of its parts' magnitudes. */
typedef enum {
  TN_MEASURE_SUM = 0,     /* of the sizes */
  TN_MEASURE_NORM = 1,    /* the Euclidean one, safe from overflow and underflow on the way */
  TN_MEASURE_LARGEST = 2, /* the position, from 0, of the first NaN or else of the first largest size; -1 if empty */
  TN_MEASURE_SMALLEST = 3 /* likewise */
} tn_measure_kind;

/* Along the last dimension of `x`, which `result` lacks. */
TN_API tn_status tn_measure(const tn_stream *stream, tn_measure_kind kind, const tn_tensor *x, const tn_tensor *result,
                            tn_error *err);

/* ---- Convolution ---- */

enum { TN_MAX_SPATIAL_RANK = 3 };

/* Which tensor is written. For a gradient, `output` holds the gradient that arrives. */
typedef enum { TN_PASS_FORWARD = 0, TN_PASS_INPUT_GRADIENT = 1, TN_PASS_FILTER_GRADIENT = 2 } tn_pass;

/* written = activation(alpha * convolution + beta * written + bias)
 *
 * A cross-correlation, as in neural networks. `input` is [batch, channels, space...], `filter` is [features,
 * channels / groups, window...] and `output` is [batch, features, space...], in whatever layout their strides give;
 * channels last is the fastest. */
typedef struct {
  size_t size;
  const tn_tensor *input, *filter, *output;
  tn_pass pass;
  int groups;                                                           /* 0 counts as 1 */
  int64_t strides[TN_MAX_SPATIAL_RANK], dilations[TN_MAX_SPATIAL_RANK]; /* likewise */
  int64_t padding_before[TN_MAX_SPATIAL_RANK], padding_after[TN_MAX_SPATIAL_RANK];
  tn_factor alpha, beta;
  const tn_tensor *bias; /* NULL, or broadcast as by NumPy: [features, 1, 1] for images */
  tn_activation activation;
  int allows_tf32;
} tn_convolve_args;

TN_API tn_status tn_convolve(const tn_stream *stream, const tn_convolve_args *args, tn_error *err);

/* ---- FFT and random numbers ---- */

/* Transforms the last `rank` dimensions, 1 to 3, of any lengths. An inverse is divided by their product. A real tensor
 * with n elements in its last dimension pairs with a spectrum that has n / 2 + 1 there. */
TN_API tn_status tn_fft(const tn_stream *stream, int rank, int is_inverse, const tn_tensor *input,
                        const tn_tensor *output, tn_error *err);

typedef enum {
  TN_RANDOM_UNIFORM = 0, /* floats in [0, 1), each part of a complex number apart; integers over their whole range */
  TN_RANDOM_NORMAL = 1   /* with mean 0 and variance 1, which the parts of a complex number share */
} tn_distribution;

/* From Philox-4x32-10. Each pair of `seed` and `sequence` is an independent stream, so count calls in the second. The
 * numbers depend on the type and the shape, but not on the strides; uniform ones are the same on every device. */
TN_API tn_status tn_random(const tn_stream *stream, tn_distribution distribution, uint64_t seed, uint64_t sequence,
                           const tn_tensor *output, tn_error *err);

#ifdef __cplusplus
}
#endif

#endif
