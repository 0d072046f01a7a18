/* One line on standard error that says how far long work has come. Only a terminal shows it. Thread-safe. */
#ifndef TN_FRONTS_CLI_PROGRESS_H
#define TN_FRONTS_CLI_PROGRESS_H

#include "base/status.h"

void tn_progress_show(const char *format, ...) TN_PRINTF(1);
void tn_progress_clear(void); /* before anything else is printed */

#endif
