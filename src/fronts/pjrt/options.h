/* What we need of PJRT's compile options, which arrive as a protocol buffer. */
#ifndef TN_FRONTS_PJRT_OPTIONS_H
#define TN_FRONTS_PJRT_OPTIONS_H

#include <stdbool.h>

#include "graph/tiling.h"

typedef struct {
  const char *at;
  size_t count;
} tn_pjrt_bytes;

typedef struct {
  tn_spread spread;
  tn_ints device_ids; /* by participant */
  bool is_portable;   /* each run names its device */
} tn_pjrt_options;

/* Unwinds through `arena` if the message is malformed, or asks for what cannot be done. An empty one is valid. */
tn_pjrt_options tn_pjrt_read_options(tn_arena *arena, tn_pjrt_bytes message);

/* Their device assignment, as a protocol buffer. */
tn_pjrt_bytes tn_pjrt_write_assignment(tn_arena *arena, const tn_pjrt_options *options);

#endif
