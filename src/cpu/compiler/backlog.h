/* The kernels that are worth compiling, and the thread that sends them to the toolchain, a batch at a time.
 *
 * A kernel is interpreted until its compiled form is ready, and for good if there is no compiler or it fails. Equal
 * sources share one function, so the layers of a model warm up together and are compiled once. */
#ifndef TN_CPU_COMPILER_BACKLOG_H
#define TN_CPU_COMPILER_BACKLOG_H

#include "base/os/pool.h"
#include "cpu/compiler/toolchain.h"

typedef struct {
  tn_cpu_toolchain *toolchain;
  tn_pool *lender; /* of a core, for each compile; or NULL */
  pthread_mutex_t lock;
  pthread_cond_t has_changed;
  pthread_t thread;
  bool has_thread;
  tn_link functions; /* holds a reference to each */
  int64_t unseen_ns; /* charged to them since the thread was last woken */
} tn_cpu_backlog;

/* Closing stops the toolchain, and comes before that is closed and the pool destroyed. */
void tn_cpu_backlog_open(tn_cpu_backlog *backlog, tn_cpu_toolchain *toolchain, tn_pool *lender);
void tn_cpu_backlog_close(tn_cpu_backlog *backlog);

/* Counts a launch that was interpreted. As with launches, one thread calls it at a time. */
void tn_cpu_backlog_charge(tn_cpu_backlog *backlog, tn_function *function, int64_t spent_ns);

#endif
