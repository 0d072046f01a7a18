#include "gpu/drivers/presence.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/file.h"

enum { AMD = 0x1002, NVIDIA = 0x10DE, INTEL = 0x8086, FIRST_RENDER_NODE = 128, RENDER_NODE_COUNT = 64 };

static bool hides_all(const char *variable) {
  const char *value = getenv(variable);
  return value && (value[0] == '\0' || value[0] == '-');
}

/* Intel's integrated GPU always has one address. */
static bool is_card_of(const char *root, int node, long maker) {
  char path[TN_PATH_BYTES];
  snprintf(path, sizeof path, "%s/dev/dri/renderD%d", root, node);
  if (access(path, F_OK) != 0) return false;
  snprintf(path, sizeof path, "%s/sys/class/drm/renderD%d/device/uevent", root, node);
  tn_bytes about;
  if (tn_file_read(path, &(tn_error){0}, &about) != TN_OK) return false;
  const char *id = strstr(about.at, "PCI_ID=");
  bool matches = id && strtol(id + strlen("PCI_ID="), NULL, 16) == maker &&
                 !(maker == INTEL && strstr(about.at, "PCI_SLOT_NAME=0000:00:02.0"));
  free(about.at);
  return matches;
}

static bool has_render_node(const char *root, long maker) {
  for (int node = FIRST_RENDER_NODE; node < FIRST_RENDER_NODE + RENDER_NODE_COUNT; node++) {
    if (is_card_of(root, node, maker)) return true;
  }
  return false;
}

bool tn_gpu_is_present(const char *root, const tn_driver *driver) {
  if (driver == &tn_opencl_driver) return has_render_node(root, INTEL);
  if (hides_all("CUDA_VISIBLE_DEVICES")) return false; /* which HIP obeys too */
  if (driver == &tn_hip_driver)
    return !hides_all("HIP_VISIBLE_DEVICES") && !hides_all("ROCR_VISIBLE_DEVICES") && has_render_node(root, AMD);
  char control[TN_PATH_BYTES]; /* NVIDIA's own driver does without a render node */
  snprintf(control, sizeof control, "%s/dev/nvidiactl", root);
  return driver == &tn_cuda_driver && (access(control, F_OK) == 0 || has_render_node(root, NVIDIA));
}
