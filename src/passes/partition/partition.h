/* From one program on whole tensors, to the program that each participant runs on its own tiles. */
#ifndef TN_PASSES_PARTITION_PARTITION_H
#define TN_PASSES_PARTITION_PARTITION_H

#include "base/settings.h"
#include "graph/program.h"

/* Replaces the program's graph, and its shardings with the closed ones that its parameters and results then have. Logs
 * each tensor that is gathered because an op cannot work on its tiles. */
void tn_partition_program(tn_program *program, const tn_settings *settings);

#endif
