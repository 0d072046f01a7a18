/* The methods of PyTorch's device guard for the device "tenon", in C++'s calling convention: `this` comes first.
 *
 * torch calls a guard from destructors, even while a Python exception is on its way up. Its own guard for devices that
 * are written in Python calls Python then, which aborts the process. python/tenon/torch/_device/guard.py installs these
 * instead. They keep each thread's current device, and give every device one stream. */
#include <stdint.h>
#include <string.h>

#include "base/numbers.h"
#include "tenon/tenon.h"

enum {
  PRIVATE_USE_1 = 20, /* of c10::DeviceType */
  /* Autograd asks once, maybe before any card is open, and starts a thread for each. */
  MOST_DEVICES = 8,
};

typedef struct {
  int8_t type, index;
} torch_device;

typedef struct {
  torch_device device;
  int64_t id;
} torch_stream;

static _Thread_local int8_t current_index;

static int8_t get_type(const void *self) {
  (void)self;
  return PRIVATE_USE_1;
}

static int8_t count_devices(const void *self) {
  (void)self;
  return MOST_DEVICES;
}

static torch_device get_device(const void *self) { return (torch_device){get_type(self), current_index}; }

/* It also serves for setting the device, whose callers ignore the result. */
static torch_device exchange_device(const void *self, torch_device device) {
  torch_device old = get_device(self);
  if (device.index >= 0) current_index = device.index;
  return old;
}

static torch_stream get_stream(const void *self, torch_device device) {
  return (torch_stream){device.index < 0 ? get_device(self) : device, 0};
}

static torch_stream exchange_stream(const void *self, torch_stream stream) { return get_stream(self, stream.device); }

typedef void tn_torch_method(void);

/* The method of that name in c10::impl::DeviceGuardImplInterface, or NULL where torch's own will do. */
TN_API tn_torch_method *tn_torch_find_guard_method(const char *name);

tn_torch_method *tn_torch_find_guard_method(const char *name) {
  static const struct {
    const char *name;
    tn_torch_method *method;
  } methods[] = {
      {"type", (tn_torch_method *)get_type},
      {"deviceCount", (tn_torch_method *)count_devices},
      {"getDevice", (tn_torch_method *)get_device},
      {"exchangeDevice", (tn_torch_method *)exchange_device},
      {"setDevice", (tn_torch_method *)exchange_device},
      {"uncheckedSetDevice", (tn_torch_method *)exchange_device},
      {"getStream", (tn_torch_method *)get_stream},
      {"getDefaultStream", (tn_torch_method *)get_stream},
      {"getNewStream", (tn_torch_method *)get_stream},
      {"exchangeStream", (tn_torch_method *)exchange_stream},
  };
  for (size_t i = 0; i < TN_COUNT_OF(methods); i++) {
    if (strcmp(methods[i].name, name) == 0) return methods[i].method;
  }
  return NULL;
}
