/* Element types and tensor types. A tensor is dense, row-major and of a static shape. */
#ifndef TN_GRAPH_TYPE_H
#define TN_GRAPH_TYPE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

/* tenon/types.h numbers the element types, and dtypes.def describes them. */
enum { TN_DTYPE_COUNT = TN_TOKEN + 1 };

enum {
  TN_CLASS_BOOL = 1,
  TN_CLASS_SIGNED = 2,
  TN_CLASS_UNSIGNED = 4,
  TN_CLASS_FLOAT = 8,
  TN_CLASS_COMPLEX = 16,
  TN_CLASS_TOKEN = 32,
  TN_CLASS_INTEGER = TN_CLASS_SIGNED | TN_CLASS_UNSIGNED,
  TN_CLASS_BITS = TN_CLASS_BOOL | TN_CLASS_INTEGER,
  TN_CLASS_INEXACT = TN_CLASS_FLOAT | TN_CLASS_COMPLEX,
  TN_CLASS_NUMBER = TN_CLASS_INTEGER | TN_CLASS_INEXACT,
  TN_CLASS_DATA = TN_CLASS_BOOL | TN_CLASS_NUMBER,
  TN_CLASS_ANY = TN_CLASS_DATA | TN_CLASS_TOKEN,
};

/* Only TN_SPECIALS_IEEE has infinities. */
typedef enum { TN_SPECIALS_NONE, TN_SPECIALS_IEEE, TN_SPECIALS_NAN_ALL_ONES, TN_SPECIALS_NAN_MINUS_ZERO } tn_specials;

typedef struct {
  const char *name;
  int classes, bits, size_bytes;
  int exponent_bits, mantissa_bits, exponent_bias;
  tn_specials specials;
} tn_dtype_info;

extern const tn_dtype_info tn_dtypes[TN_DTYPE_COUNT];

static inline bool tn_dtype_is(tn_dtype dtype, int classes) { return (tn_dtypes[dtype].classes & classes) != 0; }
static inline int tn_dtype_bytes(tn_dtype dtype) { return tn_dtypes[dtype].size_bytes; }

/* The type of a complex type's parts; any other type is its own. */
tn_dtype tn_dtype_part(tn_dtype dtype);

/* The integer type of class TN_CLASS_SIGNED or TN_CLASS_UNSIGNED with this many bits, which must exist. */
tn_dtype tn_dtype_integer(int integer_class, int bits);

/* Between a number and the bits that hold it in memory, for every type but the complex ones. Floats round to
 * nearest even, and integers saturate. */
uint64_t tn_dtype_encode(tn_dtype dtype, double number);
double tn_dtype_decode(tn_dtype dtype, uint64_t bits);

/* The bits of an integer or a bool, extended as its class asks. */
int64_t tn_dtype_decode_integer(tn_dtype dtype, uint64_t bits);

/* A borrowed list of integers: a shape, or the value of an attribute. */
typedef struct {
  const int64_t *at;
  int count;
} tn_ints;

/* Lives as long as the enclosing block. */
#define TN_INTS(...) \
  ((tn_ints){(const int64_t[]){__VA_ARGS__}, (int)(sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))})
#define TN_NO_INTS ((tn_ints){NULL, 0})

bool tn_ints_equal(tn_ints a, tn_ints b);
int tn_ints_find(tn_ints ints, int64_t value); /* its position, or -1 */
bool tn_ints_are_all(tn_ints ints, int64_t value);
bool tn_ints_is_permutation(tn_ints ints);
int64_t tn_ints_product(tn_ints ints); /* of extents of one valid shape, or it may overflow */
tn_ints tn_ints_copy(tn_arena *arena, tn_ints ints);
tn_ints tn_ints_join(tn_arena *arena, tn_ints first, tn_ints second);
tn_ints tn_ints_repeat(tn_arena *arena, int64_t value, int count);
tn_ints tn_ints_range(tn_arena *arena, int first, int count);
tn_ints tn_ints_with(tn_arena *arena, tn_ints ints, int position, int64_t value);
tn_ints tn_ints_pick(tn_arena *arena, tn_ints ints, tn_ints positions); /* ints[positions[i]] */
tn_ints tn_ints_others(tn_arena *arena, tn_ints taken, int limit);      /* those below `limit` not taken, in order */
tn_ints tn_ints_invert(tn_arena *arena, tn_ints permutation);
const char *tn_ints_string(tn_arena *arena, tn_ints ints); /* [1, 2] */

static inline bool tn_ints_contain(tn_ints ints, int64_t value) { return tn_ints_find(ints, value) >= 0; }
static inline tn_ints tn_ints_slice(tn_ints ints, int first, int count) {
  return (tn_ints){count > 0 ? ints.at + first : NULL, count};
}

/* A program's tensors have at most TN_MAX_INPUT_RANK dimensions; passes may need about twice as many. */
enum { TN_MAX_INPUT_RANK = 64, TN_MAX_RANK = 136 };

/* The product of a shape's nonzero extents is at most this, so that index arithmetic cannot overflow. */
#define TN_MAX_ELEMENTS ((int64_t)1 << 56)

typedef struct {
  tn_dtype dtype;
  tn_ints shape;
} tn_type;

/* Whether this order of the dimensions puts the elements where row-major order does. */
bool tn_is_row_major(tn_ints shape, tn_ints minor_to_major);

static inline int64_t tn_type_elements(tn_type type) { return tn_ints_product(type.shape); }
static inline int64_t tn_type_bytes(tn_type type) { return tn_type_elements(type) * tn_dtype_bytes(type.dtype); }
static inline bool tn_type_equal(tn_type a, tn_type b) { return a.dtype == b.dtype && tn_ints_equal(a.shape, b.shape); }

/* Whether the extents are within the limits above, and none is negative. */
bool tn_shape_is_valid(tn_ints shape);

/* Writes the type as MLIR does, cut short if need be, and returns `buffer`. */
const char *tn_type_format(tn_type type, char *buffer, size_t size_bytes);
const char *tn_type_string(tn_arena *arena, tn_type type);

/* Whether every value of `narrow` is one of the float type `wide`. */
static inline bool tn_dtype_holds(tn_dtype wide, tn_dtype narrow) {
  const tn_dtype_info *outer = &tn_dtypes[wide], *inner = &tn_dtypes[narrow];
  if (inner->classes != TN_CLASS_FLOAT) return inner->bits <= outer->mantissa_bits + 1;
  return inner->mantissa_bits <= outer->mantissa_bits && inner->exponent_bits <= outer->exponent_bits;
}

/* A ragged matmul has one batch dimension, whose every element is a group with bounds of its own, found at run time.
 * Groups are consecutive. */
typedef enum {
  TN_RAGGED_NONE,
  TN_RAGGED_ROWS, /* each row is multiplied in its own group only, so the sums have no batch; every row has a group */
  TN_RAGGED_K,    /* each group sums over its own part of K */
} tn_ragged;

#endif
