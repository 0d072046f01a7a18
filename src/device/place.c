#include "device/place.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { BOUNCE_BYTES = 8 << 20 };

/* NULL unless the host can reach the place itself. */
static char *address_of(tn_place place) {
  bool is_host = !place.device || place.device->backend == TN_BACKEND_CPU;
  return is_host ? (char *)place.span.region + place.span.offset_bytes : NULL;
}

static tn_status bounce(tn_place to, tn_place from, int64_t size_bytes, tn_error *err) {
  void *bytes = malloc((size_t)tn_min(size_bytes, BOUNCE_BYTES));
  tn_status status = bytes ? TN_OK : TN_FAIL_HOST_MEMORY(err);
  for (int64_t done_bytes = 0; status == TN_OK && done_bytes < size_bytes; done_bytes += BOUNCE_BYTES) {
    int64_t part_bytes = tn_min(size_bytes - done_bytes, BOUNCE_BYTES);
    status = from.device->ops->read_at_rest(from.device, bytes, tn_place_after(from, done_bytes).span, part_bytes, err);
    if (status == TN_OK)
      status = to.device->ops->write_at_rest(to.device, tn_place_after(to, done_bytes).span, bytes, part_bytes, err);
  }
  free(bytes);
  return status;
}

tn_status tn_place_copy(tn_place to, tn_place from, int64_t size_bytes, tn_error *err) {
  if (size_bytes == 0) return TN_OK;
  char *target = address_of(to), *source = address_of(from);
  if (target && source) {
    memcpy(target, source, (size_t)size_bytes);
    return TN_OK;
  }
  if (source) return to.device->ops->write_at_rest(to.device, to.span, source, size_bytes, err);
  if (target) return from.device->ops->read_at_rest(from.device, target, from.span, size_bytes, err);
  const tn_device_ops *ops = to.device->ops;
  if (ops != from.device->ops || !ops->copy_at_rest) return bounce(to, from, size_bytes, err);
  return ops->copy_at_rest(to.device, to.span, from.device, from.span, size_bytes, err);
}
