/* The PTX instructions of sm_90a that matrix kernels need: barriers in shared memory, TMA and warp-group
 * matmuls. It follows ptx_sm80.cuh. Given: TN_WGMMA_WIDTHS and TN_FRAGMENT_WIDTHS, in which bit i asks for the matmul
 * of 32 i columns. */

/* Barriers. */

TN_DEVICE void tn_barrier_init(tn_u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/* Called by every thread, once barriers are initialised and before any is used. */
template <int cluster_size>
TN_DEVICE void tn_barriers_publish() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  if constexpr (cluster_size == 1) {
    TN_BARRIER();
  } else {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }
}

TN_DEVICE void tn_barrier_arrive(tn_u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Arrives at the same barrier of the cluster's group `rank`. */
TN_DEVICE void tn_barrier_arrive_at(tn_u32 barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

/* Arrives, and makes the phase last until TMA has delivered `bytes`. */
TN_DEVICE void tn_barrier_expect(tn_u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/* Waits for the end of a phase. On a new barrier, parity 1 has just ended. */
TN_DEVICE void tn_barrier_wait(tn_u32 barrier, tn_u32 parity) {
  asm volatile(
      "{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "  @!done bra retry; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/* The hardware's own barriers, numbered 1 to 15. One opens once `threads` have met at it or signalled it. */
template <int threads>
TN_DEVICE void tn_named_barrier_meet(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(threads) : "memory");
}

template <int threads>
TN_DEVICE void tn_named_barrier_signal(int number) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(threads) : "memory");
}

/* One thread's place in a ring of slots that writers fill and readers empty, both in order. */
template <int slots, int slot_bytes>
struct tn_ring {
  static constexpr int data_bytes = slots * slot_bytes, barrier_bytes = slots * 16;
  tn_u32 data, barriers;
  tn_u32 slot = 0, parity = 0;

  __device__ void init(int writers, int readers) const {
    for (int i = 0; i < slots; i++) {
      tn_barrier_init(barriers + 16 * i, writers);
      tn_barrier_init(barriers + 16 * i + 8, readers);
    }
  }
  __device__ tn_u32 address() const { return data + slot * slot_bytes; }
  __device__ tn_u32 filled() const { return barriers + 16 * slot; }
  __device__ tn_u32 emptied() const { return barriers + 16 * slot + 8; }
  __device__ void wait_until_filled() const { tn_barrier_wait(filled(), parity); }
  __device__ void wait_until_emptied() const { tn_barrier_wait(emptied(), parity ^ 1); }
  __device__ void advance() {
    if (++slot == slots) slot = 0, parity ^= 1;
  }
};

/* TMA, the tensor memory accelerator. */

TN_DEVICE void tn_prefetch_map(const tn_tensor_map *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }

/* Starts to copy a box of a map of rank 5 to the same place in each of the cluster's first `receivers` groups, and
 * reports to the same barrier in each. A lone receiver is the caller's group, and may have the cache evict the box
 * first. */
template <int receivers, bool is_streamed = false>
TN_DEVICE void tn_copy_box(tn_u32 to, const tn_tensor_map *map, const int (&at)[5], tn_u32 barrier) {
  if constexpr (receivers == 1 && is_streamed) {
    asm volatile(
        "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], policy;}" ::"r"(to),
        "l"(map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(barrier)
        : "memory");
  } else if constexpr (receivers == 1) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to),
        "l"(map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(barrier)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(to),
        "l"(map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(barrier),
        "h"((tn_u16)((1 << receivers) - 1))
        : "memory");
  }
}

/* The same for a run of bytes, to the caller's group. Both addresses and the length are multiples of 16. */
TN_DEVICE void tn_copy_run(tn_u32 to, const void *from, int bytes, tn_u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

/* The 16 bytes numbered `chunk` of one of the 128-byte lines that TMA has swizzled. */
TN_DEVICE uint4 &tn_swizzled_chunk(tn_u32 lines, tn_u32 line, tn_u32 chunk) {
  return *(uint4 *)__cvta_shared_to_generic(lines + line * 128 + (chunk ^ line % 8) * 16);
}

/* Lets TMA and the matrix units see this thread's earlier stores to shared memory. */
TN_DEVICE void tn_publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/* Warps and warp groups. */

/* The warp's number, in a form that the compiler knows its lanes to share. */
TN_DEVICE int tn_warp() { return __shfl_sync(~0u, TN_THREAD / 32, 0); }

/* True in one lane of a converged warp. */
TN_DEVICE bool tn_elect() {
  tn_u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

/* Move registers between the warp groups of a block. */
template <int count>
TN_DEVICE void tn_registers_shrink() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
TN_DEVICE void tn_registers_grow() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

/* The inverse of tn_load_matrices<false>. */
TN_DEVICE void tn_store_matrices(tn_u32 line, const tn_u32 (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(line), "r"(from[0]),
               "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

/* Warp-group matmuls. */

/* Describes an operand made of 128-byte lines, swizzled by TMA. If its lines do not run along K,
 * each 64 rows make a panel, and panels lie `panel_bytes` apart. */
TN_DEVICE tn_u64 tn_wgmma_operand(tn_u32 address, int panel_bytes) {
  const tn_u32 swizzle_128 = 1u << 30, eight_lines = 1024 >> 4;
  return (tn_u64)(swizzle_128 | eight_lines) << 32 | ((address & 0x3ffff) >> 4 | (panel_bytes >> 4) << 16);
}

/* The same operand, `bytes` further on. */
TN_DEVICE tn_u64 tn_wgmma_skip(tn_u64 operand, int bytes) {
  return (operand & 0xffffffff00000000) | ((tn_u32)operand + (bytes >> 4));
}

TN_DEVICE void tn_wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TN_DEVICE void tn_wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int pending>
TN_DEVICE void tn_wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/* Keeps the compiler from reading `sums` before the wait that precedes this call. */
template <int count>
TN_DEVICE void tn_wgmma_acquire(tn_sum (&sums)[count]) {
  TN_UNROLL for (int i = 0; i < count; i++) asm volatile("" : TN_SUM_REGISTER(sums[i])::"memory");
}

/* An instruction must spell out each of its registers, which takes NVRTC's parser 2 ms, and that parses for one thread
 * at a time. So only the widths that are asked for are there. */
#define TN_ASKS(widths, count) ((widths) >> (count) / 16 & 1)
#define TN_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define TN_NAMES_32 TN_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TN_NAMES_64                                                                    \
  TN_NAMES_32                                                                          \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TN_NAMES_96                                                                    \
  TN_NAMES_64                                                                          \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TN_NAMES_128                                                                               \
  TN_NAMES_96                                                                                      \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TN_SUMS_2(i) TN_SUM_REGISTER(sums[i]), TN_SUM_REGISTER(sums[i + 1])
#define TN_SUMS_4(i) TN_SUMS_2(i), TN_SUMS_2(i + 2)
#define TN_SUMS_16(i) TN_SUMS_4(i), TN_SUMS_4(i + 4), TN_SUMS_4(i + 8), TN_SUMS_4(i + 12)
#define TN_SUMS_32 TN_SUMS_16(0), TN_SUMS_16(16)
#define TN_SUMS_64 TN_SUMS_32, TN_SUMS_16(32), TN_SUMS_16(48)
#define TN_SUMS_96 TN_SUMS_64, TN_SUMS_16(64), TN_SUMS_16(80)
#define TN_SUMS_128 TN_SUMS_96, TN_SUMS_16(96), TN_SUMS_16(112)

#if TN_INT8
#define TN_WGMMA_OPTIONS(layouts) ""
#elif TN_F8 || TN_F32
#define TN_WGMMA_OPTIONS(layouts) ", 1, 1"
#else
#define TN_WGMMA_OPTIONS(layouts) ", 1, 1, " layouts
#endif

#define TN_WGMMA(shape, names, operands, flag, layouts, ...)                                              \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag ", 0; wgmma.mma_async.sync.aligned." shape TN_PTX_K \
               "." TN_SUM_TYPE "." TN_A_TYPE "." TN_B_TYPE " {" names "}, " operands                      \
               ", p" TN_WGMMA_OPTIONS(layouts) "; }"                                                      \
               : __VA_ARGS__                                                                              \
               : "l"(a), "l"(b), "r"((int)accumulates), "n"((int)!a_k_major), "n"((int)!b_k_major))

/* Starts the product of 64 rows of `a` and 2 * count rows of `b`, over 32 bytes of K. Each warp gets 16 rows of it,
 * as a sequence of the blocks that tn_mma describes. Only 16-bit operands need not be K-major. */
template <bool a_k_major, bool b_k_major, int count>
TN_DEVICE void tn_wgmma(tn_sum (&sums)[count], tn_u64 a, tn_u64 b, bool accumulates) {
  static_assert(TN_ASKS(TN_WGMMA_WIDTHS, count), "no such width");
#if TN_ASKS(TN_WGMMA_WIDTHS, 32)
  if constexpr (count == 32) TN_WGMMA("m64n64", TN_NAMES_32, "%32, %33", "%34", "%35, %36", TN_SUMS_32);
#endif
#if TN_ASKS(TN_WGMMA_WIDTHS, 64)
  if constexpr (count == 64) TN_WGMMA("m64n128", TN_NAMES_64, "%64, %65", "%66", "%67, %68", TN_SUMS_64);
#endif
#if TN_ASKS(TN_WGMMA_WIDTHS, 96)
  if constexpr (count == 96) TN_WGMMA("m64n192", TN_NAMES_96, "%96, %97", "%98", "%99, %100", TN_SUMS_96);
#endif
#if TN_ASKS(TN_WGMMA_WIDTHS, 128)
  if constexpr (count == 128) TN_WGMMA("m64n256", TN_NAMES_128, "%128, %129", "%130", "%131, %132", TN_SUMS_128);
#endif
}

#if TN_FRAGMENT_WIDTHS
#define TN_WGMMA_FRAGMENT(shape, names, operands, flag, ...)                                      \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag ", 0; wgmma.mma_async.sync.aligned." shape  \
               "k16.f32." TN_PTX_TYPE "." TN_PTX_TYPE " {" names "}, " operands ", p, 1, 1, 1; }" \
               : __VA_ARGS__                                                                      \
               : "r"(a.parts[0]), "r"(a.parts[1]), "r"(a.parts[2]), "r"(a.parts[3]), "l"(b), "r"((int)accumulates))

/* The same for `count` sums, with each warp's rows of `a` in its registers and a `b` that is not K-major. */
template <int count>
TN_DEVICE void tn_wgmma_fragment(tn_f32 *sums, const tn_fragment &a, tn_u64 b, bool accumulates) {
  static_assert(TN_ASKS(TN_FRAGMENT_WIDTHS, count), "no such width");
#if TN_ASKS(TN_FRAGMENT_WIDTHS, 16)
  if constexpr (count == 16)
    TN_WGMMA_FRAGMENT("m64n32", TN_NAMES_16, "{%16, %17, %18, %19}, %20", "%21", TN_SUMS_16(0));
#endif
#if TN_ASKS(TN_FRAGMENT_WIDTHS, 32)
  if constexpr (count == 32) TN_WGMMA_FRAGMENT("m64n64", TN_NAMES_32, "{%32, %33, %34, %35}, %36", "%37", TN_SUMS_32);
#endif
#if TN_ASKS(TN_FRAGMENT_WIDTHS, 64)
  if constexpr (count == 64) TN_WGMMA_FRAGMENT("m64n128", TN_NAMES_64, "{%64, %65, %66, %67}, %68", "%69", TN_SUMS_64);
#endif
#if TN_ASKS(TN_FRAGMENT_WIDTHS, 96)
  if constexpr (count == 96)
    TN_WGMMA_FRAGMENT("m64n192", TN_NAMES_96, "{%96, %97, %98, %99}, %100", "%101", TN_SUMS_96);
#endif
#if TN_ASKS(TN_FRAGMENT_WIDTHS, 128)
  if constexpr (count == 128)
    TN_WGMMA_FRAGMENT("m64n256", TN_NAMES_128, "{%128, %129, %130, %131}, %132", "%133", TN_SUMS_128);
#endif
}
#endif
