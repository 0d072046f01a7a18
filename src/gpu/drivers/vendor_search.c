#include "gpu/drivers/vendor_search.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/numbers.h"

typedef struct {
  const tn_vendor_search *wanted;
  tn_vendor_library *found;
} search;

/* Fills in the rest, if its path is a file's. */
static bool examine(tn_vendor_library *library) {
  struct stat about;
  if (stat(library->path, &about) != 0) return false;
  library->size_bytes = about.st_size;
  library->changed_s = about.st_mtime;
  char *real_path = realpath(library->path, NULL);
  const char *suffix = real_path ? strstr(strrchr(real_path, '/'), ".so.") : NULL;
  snprintf(library->version, sizeof library->version, "%s", suffix ? suffix + strlen(".so.") : "");
  free(real_path);
  return true;
}

/* The folder is the first `length` characters of `root`, and then `under`. */
static bool look_in(const search *s, const char *root, size_t length, const char *under) {
  for (int i = 0; i < TN_MAX_LIBRARY_NAMES && s->wanted->names[i] && length > 0; i++) {
    int written = snprintf(s->found->path, TN_PATH_BYTES, "%.*s/%s%s%s", (int)length, root, under, *under ? "/" : "",
                           s->wanted->names[i]);
    if (written < TN_PATH_BYTES && examine(s->found)) return true;
  }
  return false;
}

static bool look_in_library_path(const search *s) {
  for (const char *folder = getenv("LD_LIBRARY_PATH"); folder && *folder; folder += strspn(folder, ":")) {
    size_t length = strcspn(folder, ":");
    if (look_in(s, folder, length, "")) return true;
    folder += length;
  }
  return false;
}

static bool look_in_toolkit(const search *s, const char *root) {
  return root && (look_in(s, root, strlen(root), "lib64") || look_in(s, root, strlen(root), "lib"));
}

static bool look_in_named_toolkits(const search *s) {
  const char *const *variables = s->wanted->root_variables;
  for (size_t i = 0; i < TN_COUNT_OF(s->wanted->root_variables) && variables[i]; i++) {
    if (look_in_toolkit(s, getenv(variables[i]))) return true;
  }
  return false;
}

/* The pattern is under the first `length` characters of `root`, which are taken as they are. */
static bool look_in_matches(const search *s, const char *root, size_t length, const char *pattern,
                            bool (*look)(const search *, const char *folder, size_t length)) {
  char whole[TN_PATH_BYTES];
  size_t used = 0;
  if (2 * length + strlen(pattern) + 2 > sizeof whole) return false;
  for (size_t i = 0; i < length; i++) {
    if (strchr("*?[\\", root[i])) whole[used++] = '\\';
    whole[used++] = root[i];
  }
  snprintf(whole + used, sizeof whole - used, "/%s", pattern);
  glob_t folders;
  bool found = false;
  if (glob(whole, 0, NULL, &folders) != 0) return false;
  for (size_t i = 0; i < folders.gl_pathc && !found; i++)
    found = look(s, folders.gl_pathv[i], strlen(folders.gl_pathv[i]));
  globfree(&folders);
  return found;
}

static bool look_in_folder(const search *s, const char *folder, size_t length) {
  return look_in(s, folder, length, "");
}

static bool look_in_wheels(const search *s, const char *packages, size_t length) {
  const char *pattern = s->wanted->wheel_folder;
  return pattern && length > 0 && look_in_matches(s, packages, length, pattern, look_in_folder);
}

/* A running Python gives its package folders away through the extension modules that it has loaded. */
static int look_beside_module(struct dl_phdr_info *module, size_t size_bytes, void *context) {
  (void)size_bytes;
  const char *path = module->dlpi_name;
  const char *mark = path ? strstr(path, "-packages/") : NULL;
  return mark && look_in_wheels(context, path, (size_t)(mark - path) + strlen("-packages"));
}

static bool look_in_environment(const search *s, const char *root) {
  return root && look_in_matches(s, root, strlen(root), "lib/python3*/site-packages", look_in_wheels);
}

/* Our own wheel may be in a folder of any name, at the root of a package or one or two levels down. */
static bool look_beside_us(const search *s) {
  static const char ours = 0;
  Dl_info self;
  if (!dladdr(&ours, &self) || !self.dli_fname) return false;
  size_t length = strlen(self.dli_fname);
  for (int level = 0; level < 4; level++) {
    const char *slash = memrchr(self.dli_fname, '/', length);
    if (!slash) break;
    length = (size_t)(slash - self.dli_fname);
    if (look_in_wheels(s, self.dli_fname, length)) return true;
  }
  return false;
}

/* The wheel's command is in an environment's bin folder, and may be run without activating that. */
static bool look_above_command(const search *s) {
  char *root = realpath("/proc/self/exe", NULL);
  char *bin = root ? strrchr(root, '/') : NULL;
  char *end = bin ? memrchr(root, '/', (size_t)(bin - root)) : NULL;
  if (end) *end = '\0';
  bool found = end && look_in_environment(s, root);
  free(root);
  return found;
}

/* musl's loader does not know a library by its name if it was opened by its path. */
static int look_at_module(struct dl_phdr_info *module, size_t size_bytes, void *context) {
  (void)size_bytes;
  const search *s = context;
  const char *slash = module->dlpi_name ? strrchr(module->dlpi_name, '/') : NULL;
  for (int i = 0; slash && i < TN_MAX_LIBRARY_NAMES && s->wanted->names[i]; i++) {
    if (strcmp(slash + 1, s->wanted->names[i]) != 0) continue;
    snprintf(s->found->path, TN_PATH_BYTES, "%s", module->dlpi_name);
    return examine(s->found);
  }
  return false;
}

/* The loader knows of more folders, but tells only by loading. */
static bool ask_loader(search *s, int mode) {
  if (dl_iterate_phdr(look_at_module, s) != 0) return true;
  for (int i = 0; i < TN_MAX_LIBRARY_NAMES && s->wanted->names[i]; i++) {
    void *handle = dlopen(s->wanted->names[i], RTLD_LAZY | RTLD_LOCAL | mode);
    const struct link_map *loaded;
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &loaded) != 0) continue;
    snprintf(s->found->path, TN_PATH_BYTES, "%s", loaded->l_name);
    if (examine(s->found)) return true;
  }
  return false;
}

bool tn_vendor_find(const tn_vendor_search *wanted, tn_vendor_library *out_library) {
  search *s = &(search){wanted, out_library};
  return look_in_library_path(s) || look_in_named_toolkits(s) || look_beside_us(s) ||
         dl_iterate_phdr(look_beside_module, s) != 0 || look_in_environment(s, getenv("VIRTUAL_ENV")) ||
         look_above_command(s) || look_in_toolkit(s, getenv("CONDA_PREFIX")) ||
         look_in_toolkit(s, wanted->default_root) || ask_loader(s, 0);
}

bool tn_vendor_find_loaded(const tn_vendor_search *wanted, tn_vendor_library *out_library) {
  return ask_loader(&(search){wanted, out_library}, RTLD_NOLOAD);
}

bool tn_vendor_find_beside(const tn_vendor_search *wanted, const tn_vendor_library *neighbour,
                           tn_vendor_library *out_library) {
  const char *slash = strrchr(neighbour->path, '/');
  return slash && look_in(&(search){wanted, out_library}, neighbour->path, (size_t)(slash - neighbour->path), "");
}
