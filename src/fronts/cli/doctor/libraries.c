/* Every copy of the vendors' libraries that a process could end up with. None is loaded here: a copy's version is the
 * end of its file's name, and which one loads is learnt from the probes, or else from the order of the search. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/file.h"
#include "fronts/cli/doctor/facts.h"

static const char *const names[] = {"libcuda",          "libnvrtc",     "libamdhip64", "libhiprtc",
                                    "libhsa-runtime64", "libamd_comgr", "libOpenCL"};

typedef struct {
  const char *path;
  tn_origin origin;
} folder;

typedef struct {
  tn_facts *facts;
  TN_VEC(folder) folders;
} search;

/* ---- Where to look ---- */

static void add_folders(search *s, const char *start, const char *pattern, tn_origin origin) {
  if (!start || start[0] == '\0') return;
  tn_strings paths = tn_machine_match(s->facts, start, pattern);
  for (uint32_t i = 0; i < paths.count; i++) TN_PUSH(s->facts->arena, s->folders, {paths.at[i], origin});
}

static void add_library_path(search *s) {
  const char *path = getenv("LD_LIBRARY_PATH");
  char *rest = path ? tn_arena_format(s->facts->arena, "%s", path) : NULL;
  while (rest) add_folders(s, strsep(&rest, ":"), "", TN_FROM_LIBRARY_PATH);
}

/* Wheels keep their libraries in folders such as torch/lib, cupy.libs, nvidia/cu13/lib and triton/backends/amd/lib. */
static void add_python(search *s) {
  static const char bundles[] = "/lib/python3*/*-packages/{*/lib,*.libs,*/*/lib,*/backends/*/lib}";
  const char *environment = getenv("VIRTUAL_ENV"), *home = getenv("HOME");
  add_folders(s, environment, bundles, TN_FROM_PYTHON);
  add_folders(s, getenv("CONDA_PREFIX"), bundles, TN_FROM_PYTHON);
  if (environment) return; /* which sees no other packages */
  if (home) add_folders(s, tn_arena_format(s->facts->arena, "%s/.local", home), bundles, TN_FROM_PYTHON);
  add_folders(s, "/usr/local", bundles, TN_FROM_PYTHON);
}

static void add_toolkit(search *s, const char *variable) {
  add_folders(s, getenv(variable), "/{lib64,lib}", TN_FROM_TOOLKIT);
}

static void add_system(search *s) {
  tn_strings files = tn_machine_match(s->facts, "/etc", "/{ld.so.conf.d/*.conf,ld.so.conf}");
  for (uint32_t i = 0; i < files.count; i++) {
    for (char *rest = tn_machine_read(s->facts, files.at[i]); rest;) {
      const char *line = strsep(&rest, "\n");
      if (line[0] == '/') add_folders(s, line, "", TN_FROM_SYSTEM);
    }
  }
  add_folders(s, "/", "{usr/,}{lib64,lib/*64-linux-*,lib}", TN_FROM_SYSTEM);
}

/* ---- Copies ---- */

static const char *read_version(tn_arena *arena, const char *path) {
  char real[TN_PATH_BYTES];
  const char *suffix = realpath(path, real) ? strstr(basename(real), ".so.") : NULL;
  return suffix && isdigit((unsigned char)suffix[4]) ? tn_arena_format(arena, "%s", suffix + 4) : NULL;
}

/* One file under several names is one copy. It counts as the system's, if it is that too. NULL if there is no file. */
static tn_library *include_copy(tn_facts *facts, const char *name, const char *path, tn_origin origin) {
  const char *whole = tn_arena_format(facts->arena, "%s%s", facts->root, path);
  tn_library copy = {.name = name, .path = path, .version = read_version(facts->arena, whole), .origin = origin};
  if (stat(whole, &copy.file) != 0) return NULL;
  for (tn_library *known = facts->libraries.at; known < facts->libraries.at + facts->libraries.count; known++) {
    if (known->file.st_dev != copy.file.st_dev || known->file.st_ino != copy.file.st_ino) continue;
    if (origin == TN_FROM_TOOLKIT || origin == TN_FROM_SYSTEM) known->origin = origin;
    return known;
  }
  TN_PUSH(facts->arena, facts->libraries, copy);
  return &facts->libraries.at[facts->libraries.count - 1];
}

/* The 32-bit twin of a library has the same name. */
static bool is_64_bit(const tn_facts *facts, const char *path) {
  enum { CLASS_OFFSET = 4, CLASS_32 = 1 };
  char start[CLASS_OFFSET + 1] = "";
  FILE *file = fopen(tn_arena_format(facts->arena, "%s%s", facts->root, path), "rb");
  bool is_read = file && fread(start, sizeof start, 1, file) == 1;
  if (file) fclose(file);
  return !is_read || start[CLASS_OFFSET] != CLASS_32;
}

/* Of what Python packages bundle, Tenon itself looks only in the vendors' own wheels. */
static bool is_sought(const tn_library *copy) {
  return copy->origin != TN_FROM_PYTHON || strstr(copy->path, "-packages/nvidia/") ||
         strstr(copy->path, "-packages/_rocm_sdk_core/");
}

/* PyTorch's ROCm serves if there is no other. */
static bool is_last_resort(const tn_library *copy) {
  return strstr(copy->path, "-packages/torch/lib/") && strcmp(copy->name, "libnvrtc") != 0;
}

static void gather_library(const search *s, const char *name) {
  tn_facts *facts = s->facts;
  uint32_t first = facts->libraries.count;
  for (uint32_t f = 0; f < s->folders.count; f++) {
    /* The tool that bundles libraries into wheels puts a hash in their names. */
    const char *pattern = tn_arena_format(facts->arena, "/%s{,-[0-9a-f][0-9a-f]??????}.so{.[0-9]*,}", name);
    tn_strings paths = tn_machine_match(facts, s->folders.at[f].path, pattern);
    for (uint32_t i = 0; i < paths.count; i++) {
      if (is_64_bit(facts, paths.at[i])) include_copy(facts, name, paths.at[i], s->folders.at[f].origin);
    }
  }
  const char *stem = tn_arena_format(facts->arena, "/%s.so", name);
  for (uint32_t i = 0; i < facts->loaded_paths.count; i++) {
    const char *path = facts->loaded_paths.at[i];
    tn_library *loaded = strstr(path, stem) ? include_copy(facts, name, path, TN_FROM_ELSEWHERE) : NULL;
    if (loaded) loaded->is_chosen = true;
  }
  for (uint32_t i = first; i < facts->libraries.count && !tn_chosen_library(facts, name); i++)
    facts->libraries.at[i].is_chosen = is_sought(&facts->libraries.at[i]);
  for (uint32_t i = first; i < facts->libraries.count && !tn_chosen_library(facts, name); i++)
    facts->libraries.at[i].is_chosen = is_last_resort(&facts->libraries.at[i]);
}

/* The order is that of gpu/drivers/vendor_search.c, which stops at the first copy. */
void tn_gather_libraries(tn_facts *facts) {
  static const char *const toolkit_variables[] = {"CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH"};
  search s = {.facts = facts};
  add_library_path(&s);
  for (size_t i = 0; i < TN_COUNT_OF(toolkit_variables); i++) add_toolkit(&s, toolkit_variables[i]);
  add_python(&s);
  add_toolkit(&s, "CONDA_PREFIX");
  add_folders(&s, "/", "{usr/local/cuda,opt/rocm*}/{lib64,lib}", TN_FROM_TOOLKIT);
  add_system(&s);
  for (size_t i = 0; i < TN_COUNT_OF(names); i++) gather_library(&s, names[i]);
}

const tn_library *tn_chosen_library(const tn_facts *facts, const char *name) {
  for (uint32_t i = 0; i < facts->libraries.count; i++) {
    const tn_library *copy = &facts->libraries.at[i];
    if (copy->is_chosen && strcmp(copy->name, name) == 0) return copy;
  }
  return NULL;
}
