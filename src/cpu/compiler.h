/* Sends hot kernels to the system's C compiler, in the background.
 *
 * A kernel is interpreted until its compiled form is ready, and for good if there is no compiler or it fails. Equal
 * sources share one function, so the layers of a model warm up together and are compiled once. Thread-safe. */
#ifndef TN_CPU_COMPILER_H
#define TN_CPU_COMPILER_H

#include "cpu/source.h"
#include "device/device.h"

typedef struct tn_cpu_compiler tn_cpu_compiler;

TN_MUST_USE tn_status tn_cpu_compiler_create(const tn_settings *settings, tn_isa isa, tn_error *err,
                                             tn_cpu_compiler **out_compiler);

/* After every function is unloaded. Stops a compile that is under way. */
void tn_cpu_compiler_destroy(tn_cpu_compiler *compiler);

/* With TENON_CPU_COMPILE=always, this compiles at once and reports a failure. */
TN_MUST_USE tn_status tn_cpu_function_load(tn_cpu_compiler *compiler, tn_cpu_source source, tn_error *err,
                                           tn_function **out_function);
void tn_cpu_function_unload(tn_cpu_compiler *compiler, tn_function *function);

/* NULL until it is compiled. */
tn_cpu_entry *tn_cpu_function_entry(const tn_function *function);

/* Counts time that was spent interpreting it. */
void tn_cpu_function_charge(tn_cpu_compiler *compiler, tn_function *function, int64_t spent_ns);

#endif
