/* The ways in which JAX's foreign code is called. */
#ifndef TN_FRONTS_PJRT_FFI_CONVENTIONS_H
#define TN_FRONTS_PJRT_FFI_CONVENTIONS_H

#include "runtime/runner/foreign.h"

/* XLA's FFI, and the custom calls from before it. The last calls a tn_shim_function, or nothing if that is NULL. Only
 * the first uses more than one of its handler's functions. */
extern const tn_convention tn_typed_convention, tn_untyped_convention, tn_shim_convention;

#endif
