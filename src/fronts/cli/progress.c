#include "fronts/cli/progress.h"

#include <stdio.h>
#include <unistd.h>

/* A line that wraps could not be written over, so it is cut to fit any terminal. */
void tn_progress_show(const char *format, ...) {
  if (!isatty(STDERR_FILENO)) return;
  char line[80];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "\r%s\033[K", line);
}

void tn_progress_clear(void) { tn_progress_show("%s", ""); }
