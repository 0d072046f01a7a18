/* The one GPU dialect, mapped to CUDA C++, HIP and OpenCL C. It opens every kernel and includes no vendor header.
 * Given: TN_CUDA (the compute capability times ten), TN_HIP (0x90a for gfx90a) or TN_OPENCL; TN_HAS_F64;
 * TN_HAS_WIDE_ATOMICS. */

typedef signed char tn_i8;
typedef unsigned char tn_u8;
typedef short tn_i16;
typedef unsigned short tn_u16;
typedef int tn_i32;
typedef unsigned int tn_u32;
typedef float tn_f32;

#define TN_UNROLL _Pragma("unroll")
#if defined(__SPIR) || defined(__SPIRV)
#define TN_NO_UNROLL /* on some loops the hint makes rusticl 22.3 abort */
#else
#define TN_NO_UNROLL _Pragma("unroll 1")
#endif

#ifndef TN_OPENCL

typedef long long tn_i64;
typedef unsigned long long tn_u64;
typedef double tn_f64;

#define TN_GLOBAL
#define TN_LOCAL /* qualifies a pointer into shared memory */
#define TN_RESTRICT __restrict__
#define TN_BUFFER_PARAMETER(qualifier, name) char *qualifier name
#define TN_BUFFER_ADDRESS(name) name

#endif

#ifdef TN_CUDA

/* An instruction needs a compiler that knows it, as well as a card that has it. This is 1204 for NVRTC 12.4. */
#define TN_NVRTC (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)

struct __attribute__((aligned(64))) tn_tensor_map {
  tn_u64 opaque[16];
};

#define TN_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
/* The same, held to as few registers as let `residents` groups share a multiprocessor. */
#define TN_RESIDENT_KERNEL(threads, residents) extern "C" __global__ void __launch_bounds__(threads, residents)
#define TN_DEVICE static __device__ __forceinline__
#define TN_SHARED __shared__
#define TN_THREAD ((int)threadIdx.x)
#define TN_GROUP ((tn_index)blockIdx.x)
#define TN_GROUP_COUNT ((tn_index)gridDim.x)
#define TN_BARRIER() __syncthreads()

#define tn_fma_f32 __fmaf_rn
#define tn_fma_f64 __fma_rn
#define tn_f32_from_bits __uint_as_float
#define tn_f32_to_bits __float_as_uint

TN_DEVICE tn_f32 tn_f32_from_f16(tn_u16 x) {
  tn_f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

#elif defined(TN_HIP)

/* Old compilers insist on their own header, so nothing here may clash with it. */
typedef __SIZE_TYPE__ size_t;

#define TN_KERNEL(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void
#define TN_RESIDENT_KERNEL(threads, residents) TN_KERNEL(threads) /* the counts are for NVIDIA's register files */
#define TN_METHOD inline __attribute__((device, always_inline))
#define TN_DEVICE static TN_METHOD
#define TN_SHARED __attribute__((shared))
#define TN_THREAD ((int)__builtin_amdgcn_workitem_id_x())
#define TN_GROUP ((tn_index)__builtin_amdgcn_workgroup_id_x())
#define TN_GROUP_COUNT ((tn_index)(__builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x()))
#define TN_BARRIER()                                                                    \
  (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \
   __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#define TN_WAVE_THREADS (TN_HIP < 0x1000 ? 64 : 32)

#define tn_fma_f32 __builtin_fmaf
#define tn_fma_f64 __builtin_fma
#define tn_f32_from_bits(bits) __builtin_bit_cast(tn_f32, (tn_u32)(bits))
#define tn_f32_to_bits(x) __builtin_bit_cast(tn_u32, (tn_f32)(x))

TN_DEVICE tn_f32 tn_f32_from_f16(tn_u16 x) { return __builtin_bit_cast(_Float16, x); }

#else

#pragma OPENCL FP_CONTRACT OFF
typedef long tn_i64;
typedef unsigned long tn_u64;
#if TN_HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double tn_f64;
#endif

#define TN_KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define TN_RESIDENT_KERNEL(threads, residents) TN_KERNEL(threads)
#define TN_DEVICE static inline __attribute__((always_inline))
#define TN_GLOBAL __global
#define TN_LOCAL __local
#define TN_SHARED __local
#define TN_RESTRICT /* buffers share memory objects, so the pointers to those are not distinct */
#define TN_BUFFER_PARAMETER(qualifier, name) __global char *name, tn_u64 name##_offset
#define TN_BUFFER_ADDRESS(name) (name + name##_offset)
#define TN_THREAD ((int)get_local_id(0))
#define TN_GROUP ((tn_index)get_group_id(0))
#define TN_GROUP_COUNT ((tn_index)get_num_groups(0))
#define TN_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define tn_fma_f32 fma
#define tn_fma_f64 fma
#define tn_f32_from_bits(bits) as_float((tn_u32)(bits))
#define tn_f32_to_bits as_uint

TN_DEVICE tn_f32 tn_f32_from_f16(tn_u16 x) { return vload_half(0, (const __private half *)&x); }

#endif

/* A kernel may start while those before it still run, which hides its launch and the latency of its first loads. From
 * TN_ENTER until TN_AWAIT_PREVIOUS it touches only stable buffers.
 *
 * One that runs beside the previous kernel does not wait there. The first of such a run admits the next only after its
 * own wait, so all that came before the run has ended. No kernel ends before the previous one, so a wait for one is a
 * wait for all. */
#if defined(TN_CUDA) && TN_CUDA >= 90
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define TN_ACQUIRE "fence.acquire.gpu;"
#else
#define TN_ACQUIRE "fence.acq_rel.gpu;"
#endif

struct tn_launch_order {
  const bool beside_previous, beside_next;

  static __device__ void admit_next() { asm volatile("griddepcontrol.launch_dependents;"); }
  static __device__ void wait() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

  __device__ tn_launch_order(bool previous, bool next) : beside_previous(previous), beside_next(next) {
    if (beside_previous || !beside_next) admit_next();
    if (beside_previous) asm volatile(TN_ACQUIRE ::: "memory"); /* as the wait would have */
  }

  __device__ void await_previous() const {
    if (beside_previous) return;
    wait();
    if (beside_next) admit_next();
  }

  /* One warp of a group is enough. */
  __device__ void leave() const {
    if (beside_previous && blockIdx.x == 0) wait();
  }
};

struct tn_scoped_order : tn_launch_order {
  using tn_launch_order::tn_launch_order;
  __device__ ~tn_scoped_order() { leave(); }
};
#define TN_ENTER() const tn_scoped_order tn_order(tn_given_sizes.beside_previous, tn_given_sizes.beside_next)

/* Where warps have roles with their own numbers of registers, an ending that they shared would make them spill. So one
 * role calls tn_order.leave(). */
#define TN_ENTER_WITH_ROLES() const tn_launch_order tn_order(tn_given_sizes.beside_previous, tn_given_sizes.beside_next)
#define TN_AWAIT_PREVIOUS() tn_order.await_previous()
#else
#define TN_ENTER() (void)0
#define TN_AWAIT_PREVIOUS() (void)0
#endif

#ifdef TN_CUDA
/* A vector that the cache may evict first. */
template <typename vector>
TN_DEVICE vector tn_load_streamed(const vector *from) {
  vector found = *from;
  if constexpr (sizeof found == 16) *(uint4 *)&found = __ldcs((const uint4 *)from);
  if constexpr (sizeof found == 8) *(uint2 *)&found = __ldcs((const uint2 *)from);
  return found;
}
#define TN_STREAMED_VECTOR_AT(type, element) tn_load_streamed((type *)(element))
#endif

#define TN_BIND_ARGUMENTS(args)      \
  const tn_args args = TN_ARGUMENTS; \
  TN_ENTER();                        \
  TN_AWAIT_PREVIOUS()

TN_DEVICE tn_f32 tn_f32_from_bf16(tn_u16 x) { return tn_f32_from_bits((tn_u32)x << 16); }

/* `count` elements that move in one access. */
#define TN_VECTOR(type, count)                              \
  struct __attribute__((aligned(sizeof(type) * (count)))) { \
    type at[count];                                         \
  }

/* The vector of this type that starts at an element. Where the elements are bytes, rusticl 22.3 crashes on the plain
 * cast, so it gets an index that it cannot tell is zero. */
#if defined(__SPIR) || defined(__SPIRV)
#define TN_VECTOR_AT(type, element) (((type *)(element))[get_group_id(1)])
#else
#define TN_VECTOR_AT(type, element) (*(type *)(element))
#endif

/* A vector of narrow elements that are taken from whole words, so that widening one is a single shift or mask. */
#define TN_PACKED_VECTOR(type, count)                      \
  union __attribute__((aligned(sizeof(type) * (count)))) { \
    tn_u32 words[sizeof(type) * (count) / 4];              \
    type at[count];                                        \
  }
#define TN_PACKED_LANE(type, vector, lane) \
  ((type)((vector).words[sizeof(type) * (lane) / 4] >> sizeof(type) * (lane) % 4 * 8))
