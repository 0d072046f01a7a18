/* Which back end a client gets, and which of its devices.
 *
 * Unless the settings name them, that is the first back end with a working GPU, and its working discrete cards, or its
 * integrated GPUs if there are none. One notice says so if that leaves a card unused. */
#ifndef TN_RUNTIME_CHOICE_H
#define TN_RUNTIME_CHOICE_H

#include "device/device.h"

/* In the order in which they are tried. */
enum { TN_DRIVER_COUNT = 4 };
extern const tn_driver *const tn_drivers[TN_DRIVER_COUNT];

const tn_driver *tn_named_driver(tn_backend backend); /* NULL for TN_BACKEND_AUTO */

typedef struct {
  const tn_driver *driver;
  int count;
  int ordinals[TN_MAX_DEVICES];       /* which repeat under TENON_DEVICE_COUNT */
  tn_device *devices[TN_MAX_DEVICES]; /* open and tested; the caller destroys them */
} tn_choice;

/* Has at least one device if it succeeds, and none if it fails. The settings become the devices' own, so the CPU's
 * threads are shared out in them. Call it on one of our threads. */
TN_MUST_USE tn_status tn_choose_devices(tn_settings *settings, tn_error *err, tn_choice *out_choice);

#endif
