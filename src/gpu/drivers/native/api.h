/* One vendor's copy of the functions in abi.h. */
#ifndef TN_GPU_DRIVERS_NATIVE_API_H
#define TN_GPU_DRIVERS_NATIVE_API_H

#include "gpu/drivers/native/abi.h"
#include "gpu/drivers/vendor.h"

#define TN_NATIVE_TYPE(name, type, cuda_type, hip_type) typedef type name;
#define TN_NATIVE_CONSTANT(name, value, cuda_name, hip_name) name = (value),
#define TN_NATIVE_FIELD(name, cuda_name, version, hip_name, parameters) unsigned(*name) parameters;

TN_NATIVE_TYPES(TN_NATIVE_TYPE)
enum { TN_NATIVE_CONSTANTS(TN_NATIVE_CONSTANT) };

/* Constant once the vendor's library is loaded. */
typedef struct {
  TN_NATIVE_FUNCTIONS(TN_NATIVE_FIELD)
  const tn_vendor_symbol *symbols; /* of the functions above, in their order */

  /* Says in `err` why `call` gave that result, and returns the status for it. */
  tn_status (*fail)(unsigned result, const char *call, tn_error *err);
} tn_native_api;

TN_MUST_USE static inline tn_status tn_native_check(const tn_native_api *api, unsigned result, const char *call,
                                                    tn_error *err) {
  return result == TN_NATIVE_SUCCESS ? TN_OK : api->fail(result, call, err);
}

#define TN_NATIVE_CALL(api, err, function, ...)      \
  tn_native_check(api, (api)->function(__VA_ARGS__), \
                  (api)->symbols[offsetof(tn_native_api, function) / sizeof(void *)].name, err)

#endif
