/* What files and the environment say, with no driver loaded: cards, device files, OpenCL's drivers and overrides. */
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/file.h"
#include "base/text.h"
#include "fronts/cli/doctor/facts.h"

/* ---- Files ---- */

static const char *rooted(const tn_facts *facts, const char *path) {
  return tn_arena_format(facts->arena, "%s%s", facts->root, path);
}

/* Expands the braces itself, since musl's glob does not. */
static void add_matches(const tn_facts *facts, const char *start, const char *pattern, tn_strings *paths) {
  int plain_length = (int)strcspn(pattern, "{");
  start = tn_arena_format(facts->arena, "%s%.*s", start, plain_length, pattern);
  for (const char *mark = pattern + plain_length; *mark == '{' || *mark == ',';) {
    int length = (int)strcspn(++mark, ",}");
    add_matches(facts, tn_arena_format(facts->arena, "%s%.*s", start, length, mark), strchr(mark, '}') + 1, paths);
    mark += length;
  }
  glob_t found;
  if (pattern[plain_length] == '{' || glob(start, 0, NULL, &found) != 0) return;
  for (size_t i = 0; i < found.gl_pathc; i++)
    TN_PUSH(facts->arena, *paths, tn_arena_format(facts->arena, "%s", found.gl_pathv[i] + strlen(facts->root)));
  globfree(&found);
}

tn_strings tn_machine_match(const tn_facts *facts, const char *folder, const char *pattern) {
  tn_text escaped = {.arena = facts->arena};
  for (const char *c = rooted(facts, folder); *c; c++)
    tn_text_print(&escaped, strchr("*?[]\\", *c) ? "\\%c" : "%c", *c);
  tn_strings paths = {0};
  add_matches(facts, tn_text_string(&escaped), pattern, &paths);
  return paths;
}

char *tn_machine_read(const tn_facts *facts, const char *path) {
  tn_error ignored;
  tn_bytes contents;
  if (tn_file_read(rooted(facts, path), &ignored, &contents) != TN_OK) return NULL;
  char *text = TN_COPY(facts->arena, char, contents.at, contents.size_bytes + 1);
  free(contents.at);
  return text;
}

static const char *first_line(const tn_facts *facts, const char *text) {
  return tn_arena_format(facts->arena, "%.*s", (int)strcspn(text, "\r\n"), text);
}

/* The number after `key` in one of sysfs's files, or 0. */
static long read_number(const tn_facts *facts, const char *folder, const char *file, const char *key) {
  const char *text = tn_machine_read(facts, tn_arena_format(facts->arena, "%s/%s", folder, file));
  const char *found = text ? strstr(text, key) : NULL;
  return found ? strtol(found + strlen(key), NULL, 0) : 0;
}

static tn_device_file examine_device_file(const tn_facts *facts, const char *path) {
  struct stat about;
  if (stat(rooted(facts, path), &about) != 0) return (tn_device_file){path, TN_ACCESS_MISSING, NULL};
  const struct group *group = getgrgid(about.st_gid);
  bool is_granted = faccessat(AT_FDCWD, rooted(facts, path), R_OK | W_OK, AT_EACCESS) == 0;
  return (tn_device_file){path, is_granted ? TN_ACCESS_GRANTED : TN_ACCESS_DENIED,
                          group ? tn_arena_format(facts->arena, "%s", group->gr_name)
                                : tn_arena_format(facts->arena, "%u", (unsigned)about.st_gid)};
}

/* ---- Cards ---- */

static const char *maker_name(long vendor) {
  return vendor == TN_AMD ? "AMD" : vendor == TN_NVIDIA ? "NVIDIA" : vendor == TN_INTEL ? "Intel" : NULL;
}

/* In pci.ids, a vendor's line is followed by its devices' lines, which start with a tab. */
static const char *name_card(const tn_facts *facts, long vendor, long device) {
  tn_strings lists = tn_machine_match(facts, "/usr/share", "/{hwdata,misc}/pci.ids");
  const char *line = lists.count > 0 ? tn_machine_read(facts, lists.at[0]) : NULL;
  const char *start = tn_arena_format(facts->arena, "\n\t%04lx  ", device);
  if (line) line = strstr(line, tn_arena_format(facts->arena, "\n%04lx  ", vendor));
  while (line && (line = strchr(line + 1, '\n')) && (line[1] == '\t' || line[1] == '#')) {
    if (strncmp(line, start, strlen(start)) != 0) continue;
    return tn_arena_format(facts->arena, "%s %s", maker_name(vendor), first_line(facts, line + strlen(start)));
  }
  return tn_arena_format(facts->arena, "%s card %04lx:%04lx", maker_name(vendor), vendor, device);
}

/* The compute driver gives gfx90a as 90010. It leaves out a Polaris card whose slot lacks PCIe atomics, so those are
 * also known by their ids. */
static const char *find_amd_architecture(const tn_facts *facts, long device) {
  tn_strings nodes = tn_machine_match(facts, "/sys/class/kfd/kfd/topology/nodes", "/*");
  for (uint32_t i = 0; i < nodes.count; i++) {
    long version = read_number(facts, nodes.at[i], "properties", "gfx_target_version ");
    if (version <= 0 || read_number(facts, nodes.at[i], "properties", "device_id ") != device) continue;
    return tn_arena_format(facts->arena, "gfx%ld%lx%lx", version / 10000, version / 100 % 100, version % 100);
  }
  bool is_polaris = (device >= 0x67C0 && device <= 0x67FF) || (device >= 0x6980 && device <= 0x699F);
  return is_polaris ? "gfx803" : NULL;
}

static const char *find_module(const tn_facts *facts, const char *folder) {
  char target[TN_PATH_BYTES] = "";
  if (readlink(rooted(facts, tn_arena_format(facts->arena, "%s/driver", folder)), target, sizeof target - 1) < 0)
    return NULL;
  return tn_arena_format(facts->arena, "%s", basename(target));
}

static void gather_card(tn_facts *facts, const char *folder) {
  enum { DISPLAY_CLASS = 0x03, ACCELERATOR_CLASS = 0x12 };
  long kind = read_number(facts, folder, "class", "") >> 16, vendor = read_number(facts, folder, "vendor", "");
  if (!maker_name(vendor) || (kind != DISPLAY_CLASS && (kind != ACCELERATOR_CLASS || vendor != TN_AMD))) return;
  long device = read_number(facts, folder, "device", "");
  tn_card card = {.address = basename(folder),
                  .name = name_card(facts, vendor, device),
                  .maker = (tn_maker)vendor,
                  .module = find_module(facts, folder),
                  .architecture = vendor == TN_AMD ? find_amd_architecture(facts, device) : NULL};
  tn_strings nodes = tn_machine_match(facts, folder, "/drm/renderD*");
  if (nodes.count > 0)
    card.render = examine_device_file(facts, tn_arena_format(facts->arena, "/dev/dri/%s", basename(nodes.at[0])));
  TN_PUSH(facts->arena, facts->cards, card);
}

/* ---- OpenCL's drivers and the environment ---- */

/* OCL_ICD_VENDORS names a folder of .icd files, or one of them. Some loaders also take libraries from
 * OCL_ICD_FILENAMES. */
static void gather_icds(tn_facts *facts) {
  const char *libraries = getenv("OCL_ICD_FILENAMES");
  if (libraries) TN_PUSH(facts->arena, facts->icds, {"OCL_ICD_FILENAMES", libraries});
  const char *place = getenv("OCL_ICD_VENDORS");
  if (!place || place[0] == '\0') place = "/etc/OpenCL/vendors";
  tn_strings files = tn_machine_match(facts, place, fnmatch("*.icd", place, 0) == 0 ? "" : "/*.icd");
  for (uint32_t i = 0; i < files.count; i++) {
    const char *text = tn_machine_read(facts, files.at[i]);
    if (text) TN_PUSH(facts->arena, facts->icds, {files.at[i], first_line(facts, text)});
  }
}

/* No others are gathered, since reports get published and variables may hold secrets. */
static bool steers(const char *name) {
  static const char *const patterns[] = {
      "TENON_*",  "*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "HSA_*",           "ROCM_PATH",
      "HIP_PATH", "CUDA_HOME",         "CUDA_PATH",          "OCL_ICD_*",       "RUSTICL_*",
      "POCL_*",   "LD_PRELOAD",        "JAX_PLATFORMS",      "LD_LIBRARY_PATH", "NVIDIA_TF32_OVERRIDE"};
  for (size_t i = 0; i < TN_COUNT_OF(patterns); i++) {
    if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0) return true;
  }
  return false;
}

static void gather_variables(tn_facts *facts) {
  for (char **entry = environ; *entry; entry++) {
    const char *equals = strchr(*entry, '=');
    const char *name = equals ? tn_arena_format(facts->arena, "%.*s", (int)(equals - *entry), *entry) : NULL;
    if (name && steers(name)) TN_PUSH(facts->arena, facts->variables, {name, equals + 1});
  }
}

void tn_gather_machine(tn_facts *facts) {
  tn_strings folders = tn_machine_match(facts, "/sys/bus/pci/devices", "/*");
  for (uint32_t i = 0; i < folders.count; i++) gather_card(facts, folders.at[i]);
  facts->kfd = examine_device_file(facts, "/dev/kfd");
  gather_icds(facts);
  gather_variables(facts);
}
