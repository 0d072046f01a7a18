/* The system's C compiler as the CPU's toolchain. Starting it takes as long as compiling several small kernels does, so
 * sources that are built together go to it as one file, and share a library. Thread-safe. */
#ifndef TN_CPU_COMPILER_TOOLCHAIN_H
#define TN_CPU_COMPILER_TOOLCHAIN_H

#include <stdatomic.h>
#include <sys/types.h>

#include "cpu/compiler/libraries.h"
#include "cpu/module.h"
#include "device/functions.h"

/* The first member of the CPU's device. */
typedef struct {
  tn_device base;
  tn_cpu_libraries libraries;
  atomic_bool is_stopped;
  _Atomic pid_t child; /* leads the process group of the latest compile while it runs, or is 0 */
} tn_cpu_toolchain;

/* The base must be filled in. Closing comes after every function is unloaded, and is needed even if opening failed. */
TN_MUST_USE tn_status tn_cpu_toolchain_open(tn_cpu_toolchain *toolchain, tn_error *err);
void tn_cpu_toolchain_close(tn_cpu_toolchain *toolchain);

/* Makes a compile that is under way fail at once, and every later one. */
void tn_cpu_toolchain_stop(tn_cpu_toolchain *toolchain);

/* NULL until it is compiled. */
tn_cpu_entry *tn_cpu_function_entry(const tn_function *function);

#endif
