/* One device's programs for ops, by key. It is bounded, and forgets those that have gone longest unused. Thread-safe.
 */
#ifndef TN_FRONTS_API_OP_CACHE_H
#define TN_FRONTS_API_OP_CACHE_H

#include "fronts/api/request.h"

typedef struct tn_op_cache tn_op_cache;

TN_MUST_USE tn_status tn_op_cache_create(tn_error *err, tn_op_cache **out_cache);
void tn_op_cache_destroy(tn_op_cache *cache); /* accepts NULL */

/* The caller releases both, even after a failure. */
typedef struct {
  tn_executable *executable;
  tn_storage *numbers; /* the request's, on a GPU; NULL if it has none, or the device reads the host's memory */
} tn_cached_op;

/* For a sealed request. Compiles if need be, and holds no lock meanwhile. */
TN_MUST_USE tn_status tn_op_cache_find(tn_op_cache *cache, const tn_request *request, tn_cached_op *out_op);

#endif
