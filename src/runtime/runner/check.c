/* The guards work alike for generated and hand-written kernels on every back end, and need no other code to be
 * compiled, so what is checked is what runs. A stray read gets a NaN, and a stray write is reported. */
#include "runtime/runner/check.h"

#include <inttypes.h>

#include "base/numbers.h"

enum { PATTERN_BYTES = 4096 };

/* A NaN as f16, bf16, f32 and f64, and no likely integer. */
#define POISON_4 0x7FFD, 0x7FFD, 0x7FFD, 0x7FFD
#define POISON_32 POISON_4, POISON_4, POISON_4, POISON_4, POISON_4, POISON_4, POISON_4, POISON_4
#define POISON_256 POISON_32, POISON_32, POISON_32, POISON_32, POISON_32, POISON_32, POISON_32, POISON_32
static const uint16_t pattern[PATTERN_BYTES / 2] = {POISON_256, POISON_256, POISON_256, POISON_256,
                                                    POISON_256, POISON_256, POISON_256, POISON_256};

static tn_span after(tn_span span, int64_t offset_bytes) {
  return (tn_span){span.region, span.offset_bytes + offset_bytes};
}

/* Each copy doubles what is filled. */
static tn_status poison(tn_device *device, tn_span span, int64_t size_bytes, tn_error *err) {
  if (size_bytes > 0) TN_TRY(device->ops->upload(device, span, pattern, tn_min(size_bytes, PATTERN_BYTES), err));
  for (int64_t done_bytes = PATTERN_BYTES; done_bytes < size_bytes; done_bytes *= 2) {
    TN_TRY(device->ops->copy(device, after(span, done_bytes), span, tn_min(done_bytes, size_bytes - done_bytes), err));
  }
  return TN_OK;
}

static int64_t owned_bytes(const tn_binder *binder, const tn_step *launch, uint32_t buffer) {
  uint32_t whole = tn_binder_find_home(binder, launch->slots.at[buffer], &(int64_t){0});
  return tn_block_bytes(binder->plan->slots.at[whole].size_bytes);
}

tn_status tn_check_before(tn_device *device, const tn_binder *binder, const tn_step *launch, tn_error *err) {
  for (uint32_t i = 0; i < launch->slots.count; i++) {
    const tn_use *use = &binder->uses[i];
    int64_t guard_bytes = tn_allocation_guard_bytes(use->allocation), size_bytes = owned_bytes(binder, launch, i);
    TN_TRY(poison(device, after(use->span, -guard_bytes), guard_bytes, err));
    TN_TRY(poison(device, use->span, use->is_blank ? size_bytes : 0, err));
    TN_TRY(poison(device, after(use->span, size_bytes), guard_bytes, err));
  }
  return TN_OK;
}

static tn_status check_guard(tn_device *device, const tn_use *use, int64_t offset_bytes, uint32_t buffer,
                             tn_error *err) {
  int64_t guard_bytes = tn_allocation_guard_bytes(use->allocation);
  for (int64_t at = offset_bytes; at < offset_bytes + guard_bytes; at += PATTERN_BYTES) {
    uint8_t found[PATTERN_BYTES];
    TN_TRY(device->ops->download(device, found, after(use->span, at), PATTERN_BYTES, err));
    for (int i = 0; i < PATTERN_BYTES; i++) {
      if (found[i] == ((const uint8_t *)pattern)[i]) continue;
      return TN_FAIL(err, TN_INTERNAL, "it wrote outside its buffer %u, at byte %" PRId64, buffer, at + i);
    }
  }
  return TN_OK;
}

static tn_status check_guards(tn_device *device, const tn_binder *binder, const tn_step *launch, tn_error *err) {
  if (device->ops->finish) TN_TRY(device->ops->finish(device, err));
  for (uint32_t i = 0; i < launch->slots.count; i++) {
    const tn_use *use = &binder->uses[i];
    TN_TRY(check_guard(device, use, -tn_allocation_guard_bytes(use->allocation), i, err));
    TN_TRY(check_guard(device, use, owned_bytes(binder, launch, i), i, err));
  }
  return TN_OK;
}

tn_status tn_check_after(tn_device *device, const tn_binder *binder, const tn_step *launch, tn_error *err) {
  tn_status status = check_guards(device, binder, launch, err);
  if (status != TN_OK)
    tn_error_prefix(err, "the kernel %s failed its check: ", binder->plan->codes[launch->kernel]->name);
  return status;
}
