#include "base/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/thread.h"

enum { NAME_BYTES = 256, FIRST_TRACK = 1 << 30 /* above every thread's id */ };

static const char opening[] = "{\"traceEvents\":[", closing[] = "\n]}\n";

struct tn_trace {
  int file;
  atomic_int track_count;
  pthread_mutex_t lock;
  off_t end; /* where `closing` starts */
};

/* Writes over the closing brackets, and closes them again. A full disk only loses events. */
static void append(tn_trace *trace, const char *format, ...) TN_PRINTF(2);
static void append(tn_trace *trace, const char *format, ...) {
  char text[3 * NAME_BYTES] = ",\n";
  va_list arguments;
  va_start(arguments, format);
  size_t length = 2 + (size_t)vsnprintf(text + 2, sizeof text - 2 - sizeof closing, format, arguments);
  va_end(arguments);
  memcpy(text + length, closing, sizeof closing);
  pthread_mutex_lock(&trace->lock);
  if (trace->end == (off_t)strlen(opening)) text[0] = ' ';
  if (pwrite(trace->file, text, strlen(text), trace->end) == (ssize_t)strlen(text)) trace->end += (off_t)length;
  pthread_mutex_unlock(&trace->lock);
}

typedef struct {
  char text[NAME_BYTES];
} plain_name;

/* Names come from programs, so only what is safe in a JSON string is kept. */
static plain_name make_plain(const char *name) {
  plain_name plain;
  snprintf(plain.text, sizeof plain.text, "%s", name);
  for (char *c = plain.text; *c; c++) {
    if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\') *c = '_';
  }
  return plain;
}

int tn_trace_add_track(tn_trace *trace, const char *name) {
  if (!trace) return 0;
  int track = FIRST_TRACK + trace->track_count++;
  append(trace, "{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":\"%s\"}}", getpid(),
         track, make_plain(name).text);
  return track;
}

/* Times are in microseconds. They are printed as integers, because %f would follow the host's locale. */
void tn_trace_add(tn_trace *trace, tn_trace_event event) {
  if (!trace) return;
  int64_t duration_ns = tn_now_ns() - event.began_ns;
  append(trace,
         "{\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d,\"ts\":%" PRId64 ".%03d,\"dur\":%" PRId64
         ".%03d,\"args\":{\"bytes\":%" PRId64 "}}",
         event.category, make_plain(event.name).text, getpid(), event.track ? event.track : (int)syscall(SYS_gettid),
         event.began_ns / 1000, (int)(event.began_ns % 1000), duration_ns / 1000, (int)(duration_ns % 1000),
         event.size_bytes);
}

tn_status tn_trace_create(const char *path, tn_error *err, tn_trace **out_trace) {
  *out_trace = NULL;
  if (path[0] == '\0') return TN_OK;
  tn_trace *trace = malloc(sizeof *trace);
  if (!trace) return TN_FAIL_HOST_MEMORY(err);
  *trace = (tn_trace){.file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .end = (off_t)strlen(opening)};
  if (trace->file < 0 || dprintf(trace->file, "%s%s", opening, closing) < 0) {
    tn_error_set(err, TN_INVALID_ARGUMENT, "TENON_TRACE: cannot write %.500s: %s", path, strerror(errno));
    tn_trace_destroy(trace);
    return TN_INVALID_ARGUMENT;
  }
  *out_trace = trace;
  return TN_OK;
}

void tn_trace_destroy(tn_trace *trace) {
  if (!trace) return;
  if (trace->file >= 0) close(trace->file);
  pthread_mutex_destroy(&trace->lock);
  free(trace);
}
