/* Vendors' libraries, opened at run time through our own declarations.
 *
 * An abi.h lists what we use of a library as rows of types, constants and functions. The macros here expand those
 * rows into declarations, a struct of function pointers and the table that fills it. Tests expand the same rows
 * against the vendor's header. A library, once open, is never closed: its threads and exit handlers outlive us. */
#ifndef TN_GPU_DRIVERS_VENDOR_H
#define TN_GPU_DRIVERS_VENDOR_H

#include <stddef.h>

#include "base/status.h"

#define TN_VENDOR_TYPE(name, type) typedef type name;
#define TN_VENDOR_CONSTANT(name, value) name = (value),

/* `version` is what the symbol has after the function's name, such as "_v2". */
#define TN_VENDOR_FIELD(result, name, version, parameters) result(*name) parameters;

/* Needs `api`, the struct's type, to be in scope. */
#define TN_VENDOR_SYMBOL(result, name, version, parameters) {#name version, offsetof(api, name)},

typedef struct {
  const char *name;
  size_t offset;
} tn_vendor_symbol;

/* Opens `library`, a name or a path, and fills the struct. Failure is TN_UNAVAILABLE, with the loader's reason. */
TN_MUST_USE tn_status tn_vendor_open(const char *library, const tn_vendor_symbol *symbols, size_t symbol_count,
                                     tn_error *err, void *out_api);

/* Gives the calling thread's variables in an open library their first values, so that it seems never to have called. */
void tn_vendor_reset_thread(const char *library);

#endif
