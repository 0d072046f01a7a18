/* Conversions between the graph's element types, in kernel IR.
 *
 * A value travels between ops in its storage type. An op on a narrow type widens its operands, computes in 32 bits
 * and narrows the result, so it rounds or wraps to its own type whether or not it is fused. */
#ifndef TN_KERNEL_LOWER_CONVERT_H
#define TN_KERNEL_LOWER_CONVERT_H

#include "kernel/ir/kernel.h"

/* f32, f64, i32, i64, u32 or u64. */
tn_dtype tn_compute_dtype(tn_dtype dtype);

/* From the storage type of `dtype` to its compute type, which is exact, and back. */
tn_id tn_widen(tn_kernel *kernel, tn_id stored, tn_dtype dtype);
tn_id tn_narrow(tn_kernel *kernel, tn_id wide, tn_dtype dtype);

/* The stored bits of any type, read as an integer of that width and class and then widened; and back. */
tn_id tn_widen_bits(tn_kernel *kernel, tn_id stored, tn_dtype dtype, int integer_class);
tn_id tn_narrow_bits(tn_kernel *kernel, tn_id wide, tn_dtype dtype);

/* StableHLO's convert, between storage types. Floats become integers by truncation and saturation; NaN becomes 0. */
tn_id tn_lower_convert(tn_kernel *kernel, tn_id stored, tn_dtype from, tn_dtype to);

tn_id tn_lower_reduce_precision(tn_kernel *kernel, tn_id stored, tn_dtype dtype, int64_t exponent_bits,
                                int64_t mantissa_bits);

#endif
