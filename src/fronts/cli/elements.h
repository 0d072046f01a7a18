/* Arrays of any element type in the host's memory. A complex element is two parts, and any other is one. */
#ifndef TN_FRONTS_CLI_ELEMENTS_H
#define TN_FRONTS_CLI_ELEMENTS_H

#include "graph/type.h"

/* Room for one, which tn_system_unmap frees. Fails, rather than risk the process, if the host lacks the memory. */
TN_MUST_USE tn_status tn_elements_map(int64_t size_bytes, tn_error *err, void **out_data);

typedef enum {
  TN_FILL_FRACTIONS, /* between -1/2 and 1/2; integers, which may be indices or counts, are 0 or 1 */
  TN_FILL_WHOLE,     /* from -2 to 2, so that sums are exact in any order */
  TN_FILL_SINES,
  TN_FILL_ZEROS,
} tn_filling;

/* The same seed gives the same elements. */
void tn_elements_make_up(void *data, int64_t count, tn_dtype dtype, tn_filling filling, uint64_t seed);

/* The bits of a part. `index` counts parts. */
uint64_t tn_elements_bits(const void *data, tn_dtype dtype, int64_t index);

#endif
