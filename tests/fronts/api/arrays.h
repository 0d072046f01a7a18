/* Tensors in random layouts and residences, with a copy on the host that plain loops can check. */
#ifndef TN_TESTS_PUBLIC_ARRAYS_H
#define TN_TESTS_PUBLIC_ARRAYS_H

#include <complex.h>
#include <math.h>

#include "backends.h"

typedef double complex number;
typedef int64_t position[TN_TENSOR_MAX_RANK];

typedef struct array {
  tn_tensor tensor;
  int64_t count;        /* of the elements in its memory, gaps too */
  char *before, *after; /* that memory at the start, and once it is fetched */
  struct array *next;
} array;

static array *arrays;
static uint64_t random_state = 1;

static inline int pick(int count) {
  random_state = random_state * 6364136223846793005U + 1442695040888963407U;
  return (int)((random_state >> 33) % (uint64_t)count);
}

static inline bool is_complex(tn_dtype dtype) { return dtype == TN_C64 || dtype == TN_C128; }

static inline number load(tn_dtype dtype, const char *memory, int64_t i) {
  union {
    uint32_t bits;
    float value;
  } widened = {dtype == TN_BF16 ? (uint32_t)((const uint16_t *)memory)[i] << 16 : 0};
  switch (dtype) {
    case TN_I8: return ((const int8_t *)memory)[i];
    case TN_I32: return ((const int32_t *)memory)[i];
    case TN_BF16: return widened.value;
    case TN_F32: return ((const float *)memory)[i];
    case TN_F64: return ((const double *)memory)[i];
    case TN_C64: return ((const float complex *)memory)[i];
    default: return ((const number *)memory)[i];
  }
}

/* A bf16 is cut short. */
static inline void store(tn_dtype dtype, char *memory, int64_t i, number x) {
  union {
    float value;
    uint32_t bits;
  } single = {(float)creal(x)};
  switch (dtype) {
    case TN_I8: ((int8_t *)memory)[i] = (int8_t)creal(x); break;
    case TN_I32: ((int32_t *)memory)[i] = (int32_t)creal(x); break;
    case TN_BF16: ((uint16_t *)memory)[i] = (uint16_t)(single.bits >> 16); break;
    case TN_F32: ((float *)memory)[i] = single.value; break;
    case TN_F64: ((double *)memory)[i] = creal(x); break;
    case TN_C64: ((float complex *)memory)[i] = (float complex)x; break;
    default: ((number *)memory)[i] = x;
  }
}

static inline int64_t element_count(const tn_tensor *t) {
  int64_t count = 1;
  for (int dim = 0; dim < t->rank; dim++) count *= t->shape[dim];
  return count;
}

static inline void unflatten(const tn_tensor *t, int64_t flat, position out_at) {
  for (int dim = t->rank - 1; dim >= 0; flat /= t->shape[dim--]) out_at[dim] = flat % t->shape[dim];
}

/* `at` has `rank` coordinates, to which the tensor is broadcast. */
static inline int64_t locate(const tn_tensor *t, int rank, const int64_t *at) {
  int64_t i = t->offset;
  for (int dim = 0; dim < t->rank; dim++) i += t->shape[dim] == 1 ? 0 : at[rank - t->rank + dim] * t->strides[dim];
  return i;
}

/* An element as it was at the start. */
static inline number get(const array *a, int rank, const int64_t *at) {
  number x = load(a->tensor.dtype, a->before, locate(&a->tensor, rank, at));
  return a->tensor.flags & TN_TENSOR_CONJUGATED ? conj(x) : x;
}

/* Puts `before` where the tensor is. */
static inline void publish(array *a) {
  tn_tensor *t = &a->tensor;
  memcpy(a->after, a->before, (size_t)(a->count * tn_dtype_size(t->dtype)));
  if (t->residence != TN_IN_BUFFER) {
    t->data = a->after;
    return;
  }
  tn_buffer_free(t->data);
  assert_ok(tn_buffer_upload(client, 0, TYPE(t->dtype, a->count), a->before, NULL, &err, (tn_buffer **)&t->data));
}

static inline void fetch(array *a) {
  if (a->tensor.residence == TN_IN_BUFFER) assert_ok(tn_buffer_download(a->tensor.data, a->after, NULL, &err, NULL));
}

/* Half are dense, with their dimensions in some order. The others also have gaps, an offset and reversals. */
static inline array *create(tn_dtype dtype, int rank, const int64_t *shape) {
  array *a = calloc(1, sizeof *a);
  assert_non_null(a);
  bool is_loose = pick(2);
  tn_tensor *t = &a->tensor;
  *t = (tn_tensor){.size = sizeof *t, .residence = pick(3) ? TN_IN_BUFFER : TN_ON_HOST, .dtype = dtype, .rank = rank};
  t->offset = is_loose ? pick(6) : 0;
  a->count = is_loose && pick(4) == 0 ? 2 : 1;
  for (int done = 0, dim = pick(rank + 1), step = pick(2) ? 1 : rank - 1; done < rank; done++, dim += step) {
    int64_t extent = t->shape[dim % rank] = shape[dim % rank];
    bool is_reversed = is_loose && pick(5) == 0 && extent > 0;
    t->strides[dim % rank] = is_reversed ? -a->count : a->count;
    if (is_reversed) t->offset += (extent - 1) * a->count;
    a->count = a->count * (extent > 0 ? extent : 1) + (is_loose ? pick(4) : 0);
  }
  a->count += is_loose ? 6 : 0;
  size_t most_bytes = (size_t)a->count * sizeof(number);
  a->before = malloc(most_bytes);
  a->after = malloc(most_bytes);
  assert_true(a->before && a->after);
  double unit = dtype == TN_I8 || dtype == TN_I32 ? 1 : 1.0 / 32;
  for (int64_t i = 0; i < a->count; i++) store(dtype, a->before, i, unit * (pick(65) - 32 + (pick(65) - 32) * I));
  if (is_complex(dtype) && pick(3) == 0) t->flags = TN_TENSOR_CONJUGATED;
  publish(a);
  a->next = arrays;
  return arrays = a;
}

static inline int free_arrays(void **state) {
  (void)state;
  for (array *a = arrays, *next; a; a = next) {
    next = a->next;
    if (a->tensor.residence == TN_IN_BUFFER) tn_buffer_free(a->tensor.data);
    free(a->before);
    free(a->after);
    free(a);
  }
  arrays = NULL;
  return 0;
}

static inline bool is_stored(const tn_tensor *t, const int64_t *at) {
  if (t->flags & TN_TENSOR_LOWER) return at[t->rank - 2] >= at[t->rank - 1];
  return !(t->flags & TN_TENSOR_UPPER) || at[t->rank - 2] <= at[t->rank - 1];
}

static inline double tolerance_of(tn_dtype dtype) {
  return dtype == TN_BF16 ? 1.0 / 128 : dtype == TN_F32 || dtype == TN_C64 ? 2e-5 : 1e-13;
}

/* Each element is near what `expected` gives, and every other byte is as it was. */
static inline void check(array *a, number (*expected)(const void *context, const int64_t *at), const void *context) {
  const tn_tensor *t = &a->tensor;
  int64_t size_bytes = tn_dtype_size(t->dtype);
  fetch(a);
  for (int64_t flat = 0; flat < element_count(t); flat++) {
    position at = {0};
    unflatten(t, flat, at);
    if (!is_stored(t, at)) continue;
    int64_t i = locate(t, t->rank, at);
    number found = load(t->dtype, a->after, i), wanted = expected(context, at);
    if (t->flags & TN_TENSOR_CONJUGATED) found = conj(found);
    if (!(cabs(found - wanted) <= tolerance_of(t->dtype) * (1 + cabs(wanted)))) {
      fail_msg("element %ld is %g%+gi, not %g%+gi", (long)flat, creal(found), cimag(found), creal(wanted),
               cimag(wanted));
    }
    memcpy(a->after + i * size_bytes, a->before + i * size_bytes, (size_t)size_bytes);
  }
  assert_true(memcmp(a->after, a->before, (size_t)(a->count * size_bytes)) == 0);
}

#endif
