/* What librocblas calls in HIP by itself, as rows for gpu/drivers/vendor.h. The types are those of
 * gpu/drivers/hip/abi.h and these. */
#ifndef TN_FRONTS_ROCBLAS_HIP_H
#define TN_FRONTS_ROCBLAS_HIP_H

/* clang-format off */
#define TN_ROCBLAS_HIP_TYPES(X) X(hipMemcpyKind, unsigned) X(hipStreamCaptureStatus, unsigned)

#define TN_ROCBLAS_HIP_CONSTANTS(X) \
  X(hipMemcpyHostToDevice, 1) X(hipMemcpyDeviceToHost, 2) X(hipStreamCaptureStatusNone, 0)

#define TN_ROCBLAS_HIP_FUNCTIONS(X)                                                                                   \
  X(const char *, hipGetErrorName, "", (hipError_t))                                                                  \
  X(hipError_t, hipGetDevice, "", (int *))                                                                            \
  X(hipError_t, hipStreamIsCapturing, "", (hipStream_t, hipStreamCaptureStatus *))                                    \
  X(hipError_t, hipStreamSynchronize, "", (hipStream_t))                                                              \
  X(hipError_t, hipMemcpyAsync, "", (void *, const void *, size_t, hipMemcpyKind, hipStream_t))                       \
  X(hipError_t, hipMemcpy2DAsync, "", (void *, size_t, const void *, size_t, size_t, size_t, hipMemcpyKind, hipStream_t))
/* clang-format on */

#endif
