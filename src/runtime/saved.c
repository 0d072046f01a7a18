/* Format 1 is its name padded with zeros, the length of the options as a little-endian u64, the options, and then the
 * program. Every later release must read it. */
#include "runtime/saved.h"

#include <stdint.h>
#include <string.h>

#define FAMILY "tenon executable "

enum { NAME_BYTES = 24, LENGTH_BYTES = 8, HEADER_BYTES = NAME_BYTES + LENGTH_BYTES };

static const char format_name[NAME_BYTES] = FAMILY "1";

size_t tn_saved_bytes(tn_saved saved) { return HEADER_BYTES + saved.options_bytes + saved.program_bytes; }

tn_saved tn_saved_write(tn_saved saved, void *out_bytes) {
  uint8_t *header = out_bytes;
  memcpy(header, format_name, NAME_BYTES);
  for (int i = 0; i < LENGTH_BYTES; i++) header[NAME_BYTES + i] = (uint8_t)((uint64_t)saved.options_bytes >> 8 * i);
  char *options = (char *)header + HEADER_BYTES, *program = options + saved.options_bytes;
  if (saved.options_bytes > 0) memcpy(options, saved.options, saved.options_bytes);
  if (saved.program_bytes > 0) memcpy(program, saved.program, saved.program_bytes);
  return (tn_saved){options, saved.options_bytes, program, saved.program_bytes};
}

bool tn_is_saved(const void *bytes, size_t size_bytes) {
  return size_bytes >= strlen(FAMILY) && memcmp(bytes, FAMILY, strlen(FAMILY)) == 0;
}

static tn_status refuse(tn_error *err, const char *cause) {
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "the saved executable is not in the format '%s': %s; compile it again",
                 format_name, cause);
}

tn_status tn_saved_read(const void *bytes, size_t size_bytes, tn_error *err, tn_saved *out_saved) {
  const uint8_t *header = bytes;
  if (size_bytes < HEADER_BYTES) return refuse(err, "it is cut short");
  if (!tn_is_saved(bytes, size_bytes)) return refuse(err, "Tenon did not write it");
  if (memcmp(header, format_name, NAME_BYTES) != 0) return refuse(err, "a later release wrote it");
  uint64_t options_bytes = 0;
  for (int i = 0; i < LENGTH_BYTES; i++) options_bytes |= (uint64_t)header[NAME_BYTES + i] << 8 * i;
  size_t rest_bytes = size_bytes - HEADER_BYTES;
  if (options_bytes > rest_bytes) return refuse(err, "it is cut short");
  const char *options = (const char *)header + HEADER_BYTES;
  *out_saved = (tn_saved){options, (size_t)options_bytes, options + options_bytes, rest_bytes - (size_t)options_bytes};
  return TN_OK;
}
