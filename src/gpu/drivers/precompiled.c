#include "gpu/drivers/precompiled.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/cache.h"

enum { NAMING_KEY_BYTES = 12 }; /* the seal covers the rest */

static void locate_units(const tn_precompiled *kernels, char out_path[TN_PATH_BYTES]) {
  snprintf(out_path, TN_PATH_BYTES, "%s/units", kernels->path);
}

/* The number of units is 0 if the folder does not give one. */
static tn_precompiled look_in(const char *folder, const char *name, tn_dialect dialect) {
  tn_precompiled kernels = {.extension = dialect == TN_DIALECT_HIP ? "hsaco" : "cubin"};
  snprintf(kernels.path, sizeof kernels.path, "%s/%.32s", folder, name);
  char path[TN_PATH_BYTES];
  locate_units(&kernels, path);
  tn_bytes text;
  tn_error ignored;
  if (tn_file_read(path, &ignored, &text) != TN_OK) return kernels;
  long count = strtol(text.at, NULL, 10);
  if (count > 0 && count <= TN_MAX_UNITS) kernels.unit_count = (int)count;
  free(text.at);
  return kernels;
}

/* Whether the names start alike, and the card has each of the features that follow colons in `name`. */
static bool serves(const char *name, const char *card) {
  size_t length = strcspn(name, ":");
  if (length != strcspn(card, ":") || memcmp(name, card, length) != 0) return false;
  for (const char *feature = name + length; *feature; feature += length) {
    length = 1 + strcspn(feature + 1, ":");
    if (!memmem(card, strlen(card), feature, length)) return false;
  }
  return true;
}

bool tn_precompiled_find(const char *folder, const tn_target *card, tn_precompiled *out_kernels) {
  *out_kernels = (tn_precompiled){0};
  DIR *entries = opendir(folder);
  if (!entries) return false;
  for (const struct dirent *entry; (entry = readdir(entries));) {
    if (!serves(entry->d_name, card->name)) continue;
    tn_precompiled found = look_in(folder, entry->d_name, card->dialect);
    if (found.unit_count > 0 && strlen(found.path) > strlen(out_kernels->path)) *out_kernels = found;
  }
  closedir(entries);
  return out_kernels->unit_count > 0;
}

tn_status tn_precompiled_create(const char *folder, const tn_target *target, tn_error *err,
                                tn_precompiled *out_kernels) {
  if (strlen(folder) >= TN_SETTING_BYTES) return TN_FAIL(err, TN_INVALID_ARGUMENT, "the folder's name is too long");
  *out_kernels = look_in(folder, target->name, target->dialect);
  if (out_kernels->unit_count > 0) return TN_OK;
  out_kernels->unit_count = target->unit_count;
  TN_TRY(tn_folder_create(out_kernels->path, 0777, err));
  char path[TN_PATH_BYTES], text[16];
  locate_units(out_kernels, path);
  int length = snprintf(text, sizeof text, "%d\n", target->unit_count);
  return tn_file_write(path, &(tn_file_part){text, (size_t)length}, 1, err);
}

tn_digest tn_precompiled_locate(const tn_precompiled *kernels, const char *source, char out_path[TN_PATH_BYTES]) {
  tn_digest key = tn_cache_key("", source);
  char name[2 * NAMING_KEY_BYTES + 1];
  for (size_t i = 0; i < NAMING_KEY_BYTES; i++) snprintf(name + 2 * i, 3, "%02x", key.bytes[i]);
  snprintf(out_path, TN_PATH_BYTES, "%s/%s.%s", kernels->path, name, kernels->extension);
  return key;
}

bool tn_precompiled_read(const tn_precompiled *kernels, const char *source, tn_bytes *out_binary) {
  if (kernels->unit_count == 0) return false;
  char path[TN_PATH_BYTES];
  tn_digest key = tn_precompiled_locate(kernels, source, path);
  tn_error ignored;
  return tn_cache_read_sealed(path, &key, &ignored, out_binary) == TN_OK;
}

tn_status tn_precompiled_write(const tn_precompiled *kernels, const char *source, tn_bytes binary, tn_error *err) {
  char path[TN_PATH_BYTES];
  tn_digest key = tn_precompiled_locate(kernels, source, path);
  return tn_cache_write_sealed(path, &key, binary.at, binary.size_bytes, err);
}
