/* Prints a resident loop's variables and control flow as statements of the C family, for the CPU and for GPUs.
 *
 * The function that it prints into must have `bN`, a `TN_GLOBAL char *` for each of the launch's buffers, and `member`,
 * a tn_i32. A team of several threads also needs `shared`, a `TN_LOCAL char *`, and TN_THREAD and TN_BARRIER. Variable
 * N is then `sN`, an array or a pointer. */
#ifndef TN_KERNEL_PRINT_CONTROL_H
#define TN_KERNEL_PRINT_CONTROL_H

#include "kernel/print/source.h"
#include "kernel/resident.h"

typedef struct {
  tn_printer *printer;
  const tn_resident *resident;
  void (*print_leaf)(void *context, const tn_statement *statement); /* one that has no blocks */
  void *context;
} tn_control_printer;

void tn_print_resident(const tn_control_printer *control);

#endif
