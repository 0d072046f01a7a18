/* A vendor's run-time compiler, NVRTC or hiprtc: source in, a binary for the driver out. Needs no driver and no
 * device. Thread-safe.
 *
 * A compiler is over 100 MB, so finding it and loading it are apart: a run whose kernels are all cached only finds it,
 * to learn which compiler made them. */
#ifndef TN_GPU_DRIVERS_RTC_H
#define TN_GPU_DRIVERS_RTC_H

#include "gpu/drivers/vendor_search.h"
#include "kernel/target.h"

/* The first member of each compiler's own struct, which lives as long as the process. Both functions load the compiler
 * and run it on the caller's stack, which should be that of one of our threads. */
typedef struct tn_rtc {
  tn_vendor_library library;
  char identity[256]; /* says which build this is, and how it will be called */
  int nvrtc_version;  /* for the targets that it compiles for */

  /* Whether it has the card's own machine code. Failure is TN_UNAVAILABLE. */
  tn_status (*check_card)(struct tn_rtc *rtc, const tn_target *card, tn_error *err);

  /* An error carries the start of the compiler's log. */
  tn_status (*compile)(struct tn_rtc *rtc, const tn_target *card, const char *source, tn_error *err,
                       tn_bytes *out_binary);
} tn_rtc;

/* ---- For the compilers' own files. The two libraries differ in little but their names. ---- */

typedef struct tn_rtc_program *tn_rtc_program;

typedef struct {
  const char *title; /* for messages */
  const char *(*describe_result)(unsigned result);
  unsigned (*create)(tn_rtc_program *, const char *, const char *, int, const char *const *, const char *const *);
  unsigned (*destroy)(tn_rtc_program *);
  unsigned (*compile)(tn_rtc_program, int, const char *const *);
  unsigned (*measure_log)(tn_rtc_program, size_t *), (*copy_log)(tn_rtc_program, char *);
  unsigned (*measure_binary)(tn_rtc_program, size_t *), (*copy_binary)(tn_rtc_program, char *);
} tn_rtc_calls;

/* The same in both. */
enum { TN_RTC_SUCCESS = 0, TN_RTC_OUT_OF_MEMORY = 1 };

/* Adds to the identity. A file's size and date stand for its version, which only loading it would tell. */
void tn_rtc_identify(tn_rtc *rtc, const tn_vendor_library *library, const char *const *flags, size_t flag_count);

TN_MUST_USE tn_status tn_rtc_run(const tn_rtc_calls *calls, const char *source, const char *const *flags,
                                 int flag_count, tn_error *err, tn_bytes *out_binary);

#endif
