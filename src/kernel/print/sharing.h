/* How many shapes one compiled kernel serves. Each level is slower than the one before it, and compiles less often.
 *
 * A plan gives its jobs a level, and a kernel's generator raises it where the kernel is too small or too oddly aligned
 * to repay a compile of its own. */
#ifndef TN_KERNEL_PRINT_SHARING_H
#define TN_KERNEL_PRINT_SHARING_H

typedef enum {
  TN_SHARE_NOTHING,   /* sizes are literals, as on the CPU */
  TN_SHARE_ALIKE,     /* sizes are parameters, but what divides them and which of them are equal shows in the source */
  TN_SHARE_ANY_SHAPE, /* shape-generic: only the width of its vectors depends on them */
  /* Constants that may have come from a shape, such as the divisor of a mean, are parameters too, and no access is a
   * vector. For small programs, such as eager ops, which cost a GPU less than the call costs the host. */
  TN_SHARE_ANY_COUNT,
} tn_sharing;

static inline tn_sharing tn_sharing_at_least(tn_sharing sharing, tn_sharing least) {
  return sharing > least ? sharing : least;
}

#endif
