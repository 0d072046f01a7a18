#include "fronts/cli/elements.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/system.h"
#include "base/size.h"
#include "base/table.h"

enum { PATTERN_PARTS = 65521 }; /* a prime, so that no two rows are alike */

tn_status tn_elements_map(int64_t size_bytes, tn_error *err, void **out_data) {
  tn_status status = tn_system_map(size_bytes, 0, err, out_data);
  if (status != TN_OK) tn_error_prefix(err, "an array needs %s of host memory: ", tn_size_format(size_bytes).text);
  return status;
}

static double make_up(tn_dtype dtype, tn_filling filling, uint64_t random, double angle) {
  double fraction = ldexp((double)(random >> 11), -53) - 0.5;
  switch (filling) {
    case TN_FILL_FRACTIONS: return tn_dtype_is(dtype, TN_CLASS_FLOAT) ? fraction : fraction >= 0;
    case TN_FILL_WHOLE: return round(4 * fraction);
    case TN_FILL_SINES: return sin(angle);
    case TN_FILL_ZEROS: break;
  }
  return 0;
}

void tn_elements_make_up(void *data, int64_t count, tn_dtype dtype, tn_filling filling, uint64_t seed) {
  tn_dtype part = tn_dtype_part(dtype);
  size_t bytes = (size_t)tn_dtype_bytes(part);
  int64_t part_count = part == dtype ? count : 2 * count;
  uint64_t random = seed;
  for (int64_t i = 0; i < tn_min(part_count, PATTERN_PARTS); i++) {
    random = tn_hash_word(random, (uint64_t)i);
    uint64_t bits = tn_dtype_encode(part, make_up(part, filling, random, (double)i + (double)seed));
    memcpy((char *)data + (size_t)i * bytes, &bits, bytes);
  }
  for (int64_t i = PATTERN_PARTS; i < part_count; i += PATTERN_PARTS)
    memcpy((char *)data + (size_t)i * bytes, data, (size_t)tn_min(part_count - i, PATTERN_PARTS) * bytes);
}

uint64_t tn_elements_bits(const void *data, tn_dtype dtype, int64_t index) {
  switch (tn_dtype_bytes(tn_dtype_part(dtype))) {
    case 1: return ((const uint8_t *)data)[index];
    case 2: return ((const uint16_t *)data)[index];
    case 4: return ((const uint32_t *)data)[index];
    default: return ((const uint64_t *)data)[index];
  }
}
