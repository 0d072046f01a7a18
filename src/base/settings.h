/* What the user chose: client options first, then TENON_* variables, then the config file. */
#ifndef TN_BASE_SETTINGS_H
#define TN_BASE_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/size.h"
#include "base/status.h"

typedef enum { TN_BACKEND_AUTO, TN_BACKEND_CPU, TN_BACKEND_CUDA, TN_BACKEND_HIP, TN_BACKEND_OPENCL } tn_backend;
enum { TN_BACKEND_COUNT = TN_BACKEND_OPENCL + 1 };
extern const char *const tn_backend_names[TN_BACKEND_COUNT];
typedef enum { TN_COMPILE_HOT, TN_COMPILE_ALWAYS, TN_COMPILE_NEVER } tn_cpu_compile;
typedef enum { TN_LOG_OFF, TN_LOG_NOTICE, TN_LOG_ERROR, TN_LOG_INFO, TN_LOG_DEBUG } tn_log_level;

enum { TN_SPILL_TO_PEERS = 1, TN_SPILL_TO_HOST = 2 };
enum { TN_SETTING_BYTES = 1024, TN_MAX_DEVICES = 64 };

/* Plain data. An empty string means that the setting is off. */
typedef struct {
  tn_backend backend;
  char visible_devices[TN_SETTING_BYTES];
  char target[TN_SETTING_BYTES];
  char cache_dir[TN_SETTING_BYTES];
  char tuning_file[TN_SETTING_BYTES];
  char dump[TN_SETTING_BYTES];
  char trace[TN_SETTING_BYTES];
  char spill_dir[TN_SETTING_BYTES];
  int threads;
  int blas_threshold;     /* the least side of a matmul that BLAS sends to a GPU */
  int collective_timeout; /* the seconds for which another process may give no answer */
  int device_count;       /* 0 for as many as there are */
  int cpu_device_count;   /* stands in for that, if the back end turns out to be the CPU */
  tn_amount memory_limit, host_memory_limit;
  bool preallocate, check, deterministic;
  int spill;                  /* TN_SPILL_TO_* */
  tn_cpu_compile cpu_compile; /* which CPU kernels go to the C compiler */
  bool fuse;                  /* off gives every op a kernel of its own: the reference for fused results */
  bool resident_loops;        /* off leaves every loop to the host */
  bool share_kernels;         /* a small program gets shape-generic GPU kernels; see tn_sharing */
  bool self_test;             /* a GPU must pass a known-answer test before its first use */
  tn_log_level log;
} tn_settings;

/* Options that name no setting are ignored, since hosts send those of other back ends. */
TN_MUST_USE tn_status tn_settings_read(const tn_option *options, size_t option_count, tn_error *err,
                                       tn_settings *out_settings);

/* For a library that stands in for another, whose callers cannot be told of a mistake in our settings. Reads them, and
 * prints the first mistake. From then on, tn_settings_read passes over whatever is wrong and applies the rest. */
void tn_settings_skip_mistakes(tn_settings *out_settings);

/* The names of the settings, as options spell them, and then NULL. */
const char *tn_setting_name(size_t position);

/* Prints a line to standard error if the settings ask for that level. */
void tn_log(const tn_settings *settings, tn_log_level level, const char *format, ...) TN_PRINTF(3);

/* Writes a file called `name` into the dump folder, if there is one. Failure is only logged. */
void tn_dump(const tn_settings *settings, const char *name, const char *text);

#endif
