/* A resident loop on the CPU: one C function for an instance, and until that is compiled a walk over its statements. */
#ifndef TN_CPU_RESIDENT_H
#define TN_CPU_RESIDENT_H

#include "cpu/code.h"

/* Fills in the code, whose base is set. */
void tn_cpu_generate_resident(tn_cpu_code *code, const tn_target *target, const tn_job *job, tn_arena *arena);

void tn_cpu_run_resident(const tn_cpu_code *code, tn_cpu_entry *entry, void *const *buffers, char *workspace,
                         tn_pool *pool);

#endif
