/* Source number N of a file has TN_OWN defined to end its names with _N. What the code cache keeps for it is only that
 * number and the digest of the library. */
#include "cpu/compiler/toolchain.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/scratch.h"
#include "base/table.h"

extern const char tn_embedded_maths_h[], tn_embedded_prelude_h[], tn_embedded_vector_prelude_h[];

static const struct {
  const char *name, *text;
} headers[] = {{"maths.h", tn_embedded_maths_h},
               {"prelude.h", tn_embedded_prelude_h},
               {"vector_prelude.h", tn_embedded_vector_prelude_h}};

enum { MOST_WORDS = 40 };

/* No contraction keeps the interpreter's bits, and a result may overwrite an operand of another type. The build
 * supplies the flags of each instruction set. */
#define COMMAND \
  "cc -O3 -fopenmp-simd -ffp-contract=off -fno-strict-aliasing -fno-math-errno -fno-trapping-math -fPIC -shared -w "
static const char *const commands[] = {[TN_ISA_BASELINE] = COMMAND,
                                       [TN_ISA_AVX2] = COMMAND TN_AVX2_FLAGS,
                                       [TN_ISA_AVX512] = COMMAND TN_AVX512_FLAGS,
                                       [TN_ISA_AMX] = COMMAND TN_AVX512_FLAGS};

typedef struct {
  tn_cpu_library *library;
  tn_cpu_entry *entry;
} loaded_kernel;

typedef struct {
  tn_digest library;
  uint32_t number;
} cached_kernel;

typedef struct {
  char text[TN_PATH_BYTES + 16];
} path;

static path path_in(const char *folder, const char *name) {
  path joined;
  snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name);
  return joined;
}

/* ---- Running cc ---- */

/* In a process group of its own, which can be stopped whole, and with none of our threads' signals blocked. */
static int spawn_quietly(char **words, pid_t *out_child) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  int problem = posix_spawn_file_actions_init(&actions);
  if (problem != 0) return problem;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  for (int fd = 0; fd < 3 && problem == 0; fd++)
    problem = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
  if (problem == 0) problem = posix_spawnp(out_child, words[0], &actions, &attributes, words, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return problem;
}

static void stop_child(tn_cpu_toolchain *toolchain) {
  pid_t child = toolchain->child;
  if (child > 0) kill(-child, SIGTERM);
}

static tn_status run_compiler(tn_cpu_toolchain *toolchain, const char *more_flags, const char *folder, tn_error *err) {
  path source = path_in(folder, "kernels.c"), library = path_in(folder, "kernels.so");
  char line[512], *words[MOST_WORDS], *rest;
  snprintf(line, sizeof line, "%s %s", commands[toolchain->base.target.isa], more_flags);
  size_t count = 0;
  for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) words[count++] = word;
  char *const ending[] = {source.text, "-o", library.text, "-lm", NULL};
  memcpy(words + count, ending, sizeof ending);

  pid_t child = 0;
  int problem = spawn_quietly(words, &child);
  if (problem != 0) return TN_FAIL(err, TN_UNAVAILABLE, "cannot start cc: %s", strerror(problem));
  toolchain->child = child;
  if (toolchain->is_stopped) stop_child(toolchain);
  /* A host that ignores SIGCHLD leaves no status, and then only the missing library tells of a failure. */
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  toolchain->child = 0;
  if (toolchain->is_stopped) return TN_FAIL(err, TN_UNAVAILABLE, "the client was destroyed first");
  return status == 0 ? TN_OK : TN_FAIL(err, TN_INTERNAL, "cc failed on it");
}

/* Writes the sources that can share a file with the first. */
static tn_status write_files(const char *folder, const char *const *sources, size_t count, tn_error *err) {
  for (size_t i = 0; i < TN_COUNT_OF(headers); i++) {
    tn_file_part text = {headers[i].text, strlen(headers[i].text)};
    TN_TRY(tn_file_write(path_in(folder, headers[i].name).text, &text, 1, err));
  }
  char starts[TN_MAX_BUILT_TOGETHER][64];
  tn_file_part parts[2 * TN_MAX_BUILT_TOGETHER];
  size_t part_count = 0;
  for (size_t i = 0; i < count; i++) {
    if (!tn_cpu_sources_are_alike(sources[0], sources[i])) continue;
    snprintf(starts[i], sizeof starts[i], "#undef TN_OWN\n#define TN_OWN(name) name##_%zu\n", i);
    parts[part_count++] = (tn_file_part){starts[i], strlen(starts[i])};
    parts[part_count++] = (tn_file_part){sources[i], strlen(sources[i])};
  }
  return tn_file_write(path_in(folder, "kernels.c").text, parts, part_count, err);
}

static tn_status compile_in(tn_cpu_toolchain *toolchain, const char *folder, const char *const *sources, size_t count,
                            tn_error *err, tn_bytes *out_binary) {
  TN_TRY(write_files(folder, sources, count, err));
  /* GCC sinks loads into the arms of selects, joins those arms up and copies later tests into them, and then cannot
   * vectorise. Vectors that are written out need few of its passes, and compile twice as fast without the rest. Other
   * compilers refuse the flags. */
  bool has_vectors = strstr(sources[0], TN_VECTOR_PRELUDE) != NULL;
  const char *flags = has_vectors ? "-O1 -fno-tree-pta -fno-tree-dse -fno-dse -fno-tree-dominator-opts"
                                  : "-fno-tree-sink -fno-thread-jumps -fno-tree-pre";
  tn_status status = run_compiler(toolchain, flags, folder, err);
  if (status == TN_INTERNAL) status = run_compiler(toolchain, has_vectors ? "-O2" : "", folder, err);
  TN_TRY(status);
  if (tn_file_read(path_in(folder, "kernels.so").text, err, out_binary) == TN_OK) return TN_OK;
  return err->status = TN_UNAVAILABLE;
}

static tn_status build_library(tn_cpu_toolchain *toolchain, const char *const *sources, size_t count, tn_error *err,
                               tn_cpu_library **out_library) {
  char folder[TN_PATH_BYTES];
  TN_TRY(tn_scratch_create(err, folder));
  tn_bytes binary = {0};
  tn_status status = compile_in(toolchain, folder, sources, count, err, &binary);
  tn_scratch_remove(folder);
  if (status == TN_OK) status = tn_cpu_library_add(&toolchain->libraries, binary, err, out_library);
  free(binary.at);
  return status;
}

/* ---- Kernels ---- */

static tn_status open_kernel(tn_cpu_toolchain *toolchain, tn_cpu_library *library, uint32_t number, tn_error *err,
                             void **out_handle) {
  char name[32];
  snprintf(name, sizeof name, "tn_main_%u", number);
  tn_cpu_entry *entry = (tn_cpu_entry *)dlsym(library->handle, name);
  if (!entry) return TN_FAIL(err, TN_UNAVAILABLE, "cannot load it: %s", dlerror());
  loaded_kernel *kernel = malloc(sizeof *kernel);
  if (!kernel) return TN_FAIL_HOST_MEMORY(err);
  tn_cpu_library_retain(&toolchain->libraries, library);
  *kernel = (loaded_kernel){library, entry};
  *out_handle = kernel;
  return TN_OK;
}

static void release(tn_device *device, void *handle) {
  loaded_kernel *kernel = handle;
  tn_cpu_library_release(&((tn_cpu_toolchain *)device)->libraries, kernel->library);
  free(kernel);
}

/* Empty if memory runs out. */
static tn_bytes describe_kernel(const tn_cpu_library *library, uint32_t number) {
  cached_kernel *cached = malloc(sizeof *cached);
  if (cached) *cached = (cached_kernel){library->digest, number};
  return (tn_bytes){.at = (void *)cached, .size_bytes = cached ? sizeof *cached : 0};
}

static tn_status compile_together(tn_device *device, const char *const *sources, size_t count, tn_error *err,
                                  void **out_handles, tn_bytes *out_binaries) {
  tn_cpu_toolchain *toolchain = (tn_cpu_toolchain *)device;
  tn_cpu_library *library = NULL;
  tn_status status = build_library(toolchain, sources, count, err, &library);
  for (uint32_t i = 0; status == TN_OK && i < count; i++) {
    if (!tn_cpu_sources_are_alike(sources[0], sources[i])) continue;
    status = open_kernel(toolchain, library, i, err, &out_handles[i]);
    if (status == TN_OK && out_binaries) out_binaries[i] = describe_kernel(library, i);
  }
  tn_cpu_library_release(&toolchain->libraries, library);
  return status;
}

static tn_status compile(tn_device *device, const char *source, tn_error *err, void **out_handle,
                         tn_bytes *out_binary) {
  return compile_together(device, &source, 1, err, out_handle, out_binary);
}

static tn_status restore(tn_device *device, tn_bytes binary, tn_error *err, void **out_handle) {
  tn_cpu_toolchain *toolchain = (tn_cpu_toolchain *)device;
  cached_kernel cached;
  if (binary.size_bytes != sizeof cached) return TN_FAIL(err, TN_INVALID_ARGUMENT, "it names no library");
  memcpy(&cached, binary.at, sizeof cached);
  tn_cpu_library *library;
  TN_TRY(tn_cpu_library_find(&toolchain->libraries, &cached.library, err, &library));
  tn_status status = open_kernel(toolchain, library, cached.number, err, out_handle);
  tn_cpu_library_release(&toolchain->libraries, library);
  return status;
}

tn_cpu_entry *tn_cpu_function_entry(const tn_function *function) {
  const loaded_kernel *kernel = function->handle;
  return kernel ? kernel->entry : NULL;
}

/* Any compiler gives the same bits, so which one it was is no part of a kernel's identity. */
tn_status tn_cpu_toolchain_open(tn_cpu_toolchain *toolchain, tn_error *err) {
  static const tn_toolchain ops = {compile, restore, release, .extension = "c", .compile_together = compile_together};
  tn_cpu_libraries_init(&toolchain->libraries, toolchain->base.settings);
  struct utsname system = {0};
  uname(&system);
  uint64_t headers_hash = 0;
  for (size_t i = 0; i < TN_COUNT_OF(headers); i++)
    headers_hash = tn_hash_bytes(headers_hash, headers[i].text, strlen(headers[i].text));
  char identity[640];
  snprintf(identity, sizeof identity, "%s; %s; %016llx", commands[toolchain->base.target.isa], system.machine,
           (unsigned long long)headers_hash);
  return tn_functions_create(&toolchain->base, &ops, identity, err);
}

void tn_cpu_toolchain_stop(tn_cpu_toolchain *toolchain) {
  toolchain->is_stopped = true;
  stop_child(toolchain);
}

void tn_cpu_toolchain_close(tn_cpu_toolchain *toolchain) {
  tn_functions_destroy(&toolchain->base);
  tn_cpu_libraries_destroy(&toolchain->libraries);
}
