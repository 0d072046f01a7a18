/* What the library exports for the JAX shim alone, because PJRT or jaxlib has no way to say it. The two come in one
 * package, so these may change with any release. */
#ifndef TN_FRONTS_PJRT_SHIM_H
#define TN_FRONTS_PJRT_SHIM_H

#define TN_SHIM_API __attribute__((visibility("default")))

/* While it is on, PJRT_Buffer_UnsafePointer gives this thread the tn_buffer itself, for the C library's calls. */
TN_SHIM_API void tn_pjrt_yield_buffers(int is_on);

#endif
