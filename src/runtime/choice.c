#include "runtime/choice.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "gpu/drivers/presence.h"
#include "gpu/drivers/self_test.h"

const tn_driver *const tn_drivers[] = {&tn_cuda_driver, &tn_hip_driver, &tn_opencl_driver, &tn_cpu_driver};

const tn_driver *tn_named_driver(tn_backend backend) {
  switch (backend) {
    case TN_BACKEND_AUTO: break;
    case TN_BACKEND_CPU: return &tn_cpu_driver;
    case TN_BACKEND_CUDA: return &tn_cuda_driver;
    case TN_BACKEND_HIP: return &tn_hip_driver;
    case TN_BACKEND_OPENCL: return &tn_opencl_driver;
  }
  return NULL;
}

/* Why a card is not used. */
typedef struct {
  const tn_driver *driver; /* NULL if there is no such card */
  tn_error reason;
} loss;

typedef struct {
  tn_settings *settings;
  tn_choice *choice;
  loss refused;   /* the first card that a driver sees, and that does not work */
  loss unreached; /* the first that only the system sees, which a later back end may yet reach */
} chooser;

static void note_loss(loss *first, const tn_driver *driver, const tn_error *reason) {
  if (!first->driver) *first = (loss){driver, *reason};
}

/* ---- Devices ---- */

static bool has_enough(const chooser *c) {
  return c->choice->count == (c->settings->device_count > 0 ? c->settings->device_count : TN_MAX_DEVICES);
}

static tn_status add_device(chooser *c, int ordinal, tn_error *err) {
  tn_choice *choice = c->choice;
  tn_device *device = NULL;
  tn_status status = choice->driver->open_device(c->settings, ordinal, err, &device);
  if (status == TN_OK && choice->driver != &tn_cpu_driver) status = tn_gpu_self_test(device, err);
  if (status != TN_OK) {
    if (device) device->ops->destroy(device);
    note_loss(&c->refused, choice->driver, err);
    return status;
  }
  choice->ordinals[choice->count] = ordinal;
  choice->devices[choice->count++] = device;
  return TN_OK;
}

static void drop_devices(tn_choice *choice) {
  while (choice->count > 0) {
    tn_device *device = choice->devices[--choice->count];
    device->ops->destroy(device);
  }
}

static tn_status parse_visible(const chooser *c, int available_count, tn_error *err, int out_ordinals[TN_MAX_DEVICES],
                               int *out_count) {
  const char *list = c->settings->visible_devices;
  *out_count = 0;
  for (const char *next = list;;) {
    char *end;
    long ordinal = strtol(next, &end, 10);
    bool is_new_number = end != next;
    for (int i = 0; i < *out_count; i++) is_new_number &= out_ordinals[i] != ordinal;
    while (isspace((unsigned char)*end)) end++;
    if (!is_new_number || (*end != ',' && *end != '\0') || *out_count == TN_MAX_DEVICES) {
      return TN_FAIL(err, TN_INVALID_ARGUMENT,
                     "TENON_VISIBLE_DEVICES is '%s'; expected up to %d distinct numbers with commas, such as 0,2", list,
                     TN_MAX_DEVICES);
    }
    if (ordinal < 0 || ordinal >= available_count) {
      return TN_FAIL(err, TN_INVALID_ARGUMENT, "TENON_VISIBLE_DEVICES names device %ld, but %s has only 0 to %d",
                     ordinal, c->choice->driver->name, available_count - 1);
    }
    out_ordinals[(*out_count)++] = (int)ordinal;
    if (*end == '\0') return TN_OK;
    next = end + 1;
  }
}

/* Every device that the user names must work. */
static tn_status add_visible_devices(chooser *c, int available_count, tn_error *err) {
  int ordinals[TN_MAX_DEVICES], count;
  TN_TRY(parse_visible(c, available_count, err, ordinals, &count));
  for (int i = 0; i < count && !has_enough(c); i++) TN_TRY(add_device(c, ordinals[i], err));
  return TN_OK;
}

/* An integrated GPU beside a card would hold back every mesh that it joined, so it is opened only if no card works. */
static tn_status add_working_devices(chooser *c, int count, tn_error *err) {
  const tn_driver *driver = c->choice->driver;
  tn_error first_failure = {0};
  for (int wants_integrated = 0; wants_integrated <= 1 && c->choice->count == 0; wants_integrated++) {
    for (int ordinal = 0; ordinal < count && !has_enough(c); ordinal++) {
      if ((driver->is_integrated && driver->is_integrated(ordinal)) != wants_integrated) continue;
      tn_status status = add_device(c, ordinal, err);
      if (status == TN_INVALID_ARGUMENT) return status;
      if (status != TN_OK && first_failure.status == TN_OK) first_failure = *err;
    }
  }
  return c->choice->count > 0 ? TN_OK : (*err = first_failure).status;
}

/* TENON_DEVICE_COUNT deals the chosen devices out in turn. */
static tn_status repeat_devices(chooser *c, tn_error *err) {
  for (int i = 0; c->choice->count < c->settings->device_count; i++) TN_TRY(add_device(c, c->choice->ordinals[i], err));
  return TN_OK;
}

/* ---- Back ends ---- */

static tn_status count_devices(chooser *c, bool needs_gpu, tn_error *err, int *out_count, int *out_gpu_count) {
  const tn_driver *driver = c->choice->driver;
  tn_status status = driver->count_devices(c->settings, err, out_count, out_gpu_count);
  if (status == TN_OK && (needs_gpu ? *out_gpu_count : *out_count) == 0)
    status = TN_FAIL(err, TN_UNAVAILABLE, "it has no %s", needs_gpu ? "GPU" : "device");
  if (status == TN_OK) return TN_OK;
  if (*out_gpu_count > 0) {
    note_loss(&c->refused, driver, err);
  } else if (needs_gpu && tn_gpu_is_present("", driver)) {
    note_loss(&c->unreached, driver, err);
  }
  return status;
}

/* By default a driver's other devices are used only if it has no GPU. */
static tn_status use_driver(chooser *c, const tn_driver *driver, bool needs_gpu, tn_error *err) {
  tn_settings *settings = c->settings;
  c->choice->driver = driver;
  int count = 0, gpu_count = 0;
  TN_TRY(count_devices(c, needs_gpu, err, &count, &gpu_count));
  if (driver == &tn_cpu_driver) {
    if (settings->device_count == 0) settings->device_count = settings->cpu_device_count;
    settings->threads = (int)tn_max(settings->threads / tn_max(settings->device_count, 1), 1);
  }
  tn_status status = settings->visible_devices[0] ? add_visible_devices(c, count, err)
                                                  : add_working_devices(c, gpu_count > 0 ? gpu_count : count, err);
  if (status == TN_OK) status = repeat_devices(c, err);
  if (status != TN_OK) drop_devices(c->choice);
  return status;
}

static tn_status use_best_driver(chooser *c, tn_error *err) {
  for (size_t i = 0; tn_drivers[i] != &tn_cpu_driver; i++) {
    tn_status status = use_driver(c, tn_drivers[i], true, err);
    /* A mistake in the settings is no reason to settle for a slower back end. */
    if (status == TN_OK || status == TN_INVALID_ARGUMENT) return status;
    tn_log(c->settings, TN_LOG_INFO, "passing over %s: %s", tn_drivers[i]->name, err->message);
  }
  return use_driver(c, &tn_cpu_driver, false, err);
}

static void mention_loss(const chooser *c) {
  const tn_choice *choice = c->choice;
  const tn_device *first = choice->devices[0];
  bool has_card = choice->driver != &tn_cpu_driver && !first->is_integrated;
  const loss *lost = c->refused.driver || has_card ? &c->refused : &c->unreached;
  if (!lost->driver) return;
  const char *reason = lost->reason.message;
  tn_log(c->settings, TN_LOG_NOTICE,
         "%s cannot use a GPU that is here: %.*s. Tenon is using %s%s%s instead. `tenon doctor` says more, and "
         "%s silences this.",
         lost->driver->name, (int)strcspn(reason, "\n"), reason, first->name,
         choice->driver == &tn_cpu_driver ? "" : " through ",
         choice->driver == &tn_cpu_driver ? "" : choice->driver->name,
         lost->driver == choice->driver ? "TENON_VISIBLE_DEVICES" : "TENON_BACKEND");
}

tn_status tn_choose_devices(tn_settings *settings, tn_error *err, tn_choice *out_choice) {
  chooser c = {.settings = settings, .choice = out_choice};
  out_choice->count = 0;
  const tn_driver *named = tn_named_driver(settings->backend);
  tn_status status = named ? use_driver(&c, named, false, err) : use_best_driver(&c, err);
  if (status == TN_OK) mention_loss(&c);
  if (status != TN_OK && named) tn_error_prefix(err, "cannot use %s, which TENON_BACKEND names: ", named->name);
  return status;
}
