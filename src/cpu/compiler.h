/* The system's C compiler as the CPU's toolchain, and the thread that sends it hot kernels.
 *
 * A kernel is interpreted until its compiled form is ready, and for good if there is no compiler or it fails. Equal
 * sources share one function, so the layers of a model warm up together and are compiled once. Thread-safe. */
#ifndef TN_CPU_COMPILER_H
#define TN_CPU_COMPILER_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "cpu/module.h"
#include "device/functions.h"

/* The first member of the CPU's device. */
typedef struct {
  tn_device base;
  pthread_mutex_t lock;
  pthread_cond_t has_work;
  pthread_t thread;
  bool has_thread;
  atomic_bool is_closed;
  _Atomic pid_t child; /* leads the process group of the latest compile while it runs, or is 0 */
  tn_link backlog;     /* of hot functions; holds a reference to each */
} tn_cpu_compiler;

/* The base must be filled in. Closing, which comes after every function is unloaded, stops a compile that is under way,
 * and is needed even if opening failed. */
TN_MUST_USE tn_status tn_cpu_compiler_open(tn_cpu_compiler *compiler, tn_error *err);
void tn_cpu_compiler_close(tn_cpu_compiler *compiler);

/* NULL until it is compiled. */
tn_cpu_entry *tn_cpu_function_entry(const tn_function *function);

/* Counts time that was spent interpreting it. */
void tn_cpu_function_charge(tn_cpu_compiler *compiler, tn_function *function, int64_t spent_ns);

#endif
