/* Amounts of memory, as people write and read them. */
#ifndef TN_BASE_SIZE_H
#define TN_BASE_SIZE_H

#include <stdbool.h>
#include <stdint.h>

/* So many bytes, or a share of some whole. Both are 0 if it was not given. */
typedef struct {
  int64_t bytes;
  double share;
} tn_amount;

/* Takes `8G`, `8GiB`, `1.5 gb` or `75%`. Every unit is a power of 1024. False unless it is positive and sensible. */
bool tn_amount_parse(const char *text, tn_amount *out_amount);

/* Takes a share as a fraction, such as `.75`. More than 1 counts as 1. */
bool tn_amount_parse_fraction(const char *text, tn_amount *out_amount);

static inline bool tn_amount_is_given(tn_amount amount) { return amount.bytes > 0 || amount.share > 0; }

static inline int64_t tn_amount_of(tn_amount amount, int64_t whole_bytes) {
  return amount.bytes > 0 ? amount.bytes : (int64_t)(amount.share * (double)whole_bytes);
}

typedef struct {
  char text[32];
} tn_size_text;

tn_size_text tn_size_format(int64_t size_bytes);

#endif
