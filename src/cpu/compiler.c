#include "cpu/compiler.h"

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
#include "base/os/thread.h"
#include "base/table.h"

extern const char tn_embedded_maths_h[], tn_embedded_prelude_h[], tn_embedded_vector_prelude_h[];

static const struct {
  const char *name, *text;
} headers[] = {{"maths.h", tn_embedded_maths_h},
               {"prelude.h", tn_embedded_prelude_h},
               {"vector_prelude.h", tn_embedded_vector_prelude_h}};

enum {
  HOT_NS = 20000000, /* a fraction of what a compile takes, since that runs beside the work */
  MOST_WORDS = 40,
};

/* No contraction keeps the interpreter's bits, and a result may overwrite an operand of another type. The build
 * supplies the flags of each instruction set. */
#define COMMAND \
  "cc -O3 -fopenmp-simd -ffp-contract=off -fno-strict-aliasing -fno-math-errno -fno-trapping-math -fPIC -shared -w "
static const char *const commands[] = {[TN_ISA_BASELINE] = COMMAND,
                                       [TN_ISA_AVX2] = COMMAND TN_AVX2_FLAGS,
                                       [TN_ISA_AVX512] = COMMAND TN_AVX512_FLAGS,
                                       [TN_ISA_AMX] = COMMAND TN_AVX512_FLAGS};

typedef struct {
  void *library;
  tn_cpu_entry *entry;
} loaded_kernel;

typedef struct {
  char text[TN_PATH_BYTES + 16];
} path;

static path path_in(const char *folder, const char *name) {
  path joined;
  snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name);
  return joined;
}

/* ---- The toolchain ---- */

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

static void stop_child(tn_cpu_compiler *compiler) {
  pid_t child = compiler->child;
  if (child > 0) kill(-child, SIGTERM);
}

static tn_status run_compiler(tn_cpu_compiler *compiler, const char *more_flags, const char *folder, tn_error *err) {
  path source = path_in(folder, "kernel.c"), library = path_in(folder, "kernel.so");
  char line[512], *words[MOST_WORDS], *rest;
  snprintf(line, sizeof line, "%s %s", commands[compiler->base.target.isa], more_flags);
  size_t count = 0;
  for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) words[count++] = word;
  char *const ending[] = {source.text, "-o", library.text, "-lm", NULL};
  memcpy(words + count, ending, sizeof ending);

  pid_t child = 0;
  int problem = spawn_quietly(words, &child);
  if (problem != 0) return TN_FAIL(err, TN_UNAVAILABLE, "cannot start cc: %s", strerror(problem));
  compiler->child = child;
  if (compiler->is_closed) stop_child(compiler);
  /* A host that ignores SIGCHLD leaves no status, and then only the missing library tells of a failure. */
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  compiler->child = 0;
  if (compiler->is_closed) return TN_FAIL(err, TN_UNAVAILABLE, "the client was destroyed first");
  return status == 0 ? TN_OK : TN_FAIL(err, TN_INTERNAL, "cc failed on it");
}

static tn_status write_in(const char *folder, const char *name, const void *bytes, size_t size_bytes, tn_error *err) {
  return tn_file_write(path_in(folder, name).text, &(tn_file_part){bytes, size_bytes}, 1, err);
}

static void release(tn_device *device, void *handle) {
  (void)device;
  loaded_kernel *kernel = handle;
  if (kernel->library) dlclose(kernel->library);
  free(kernel);
}

static tn_status open_library(const char *folder, tn_error *err, void **out_handle) {
  loaded_kernel *kernel = malloc(sizeof *kernel);
  if (!kernel) return TN_FAIL_HOST_MEMORY(err);
  kernel->library = dlopen(path_in(folder, "kernel.so").text, RTLD_NOW | RTLD_LOCAL);
  kernel->entry = kernel->library ? (tn_cpu_entry *)dlsym(kernel->library, "tn_main") : NULL;
  tn_status status = kernel->entry ? TN_OK : TN_FAIL(err, TN_UNAVAILABLE, "cannot load it: %s", dlerror());
  if (status != TN_OK) release(NULL, kernel);
  *out_handle = status == TN_OK ? kernel : NULL;
  return status;
}

static tn_status compile_in(tn_cpu_compiler *compiler, const char *folder, const char *source, tn_error *err) {
  for (size_t i = 0; i < TN_COUNT_OF(headers); i++)
    TN_TRY(write_in(folder, headers[i].name, headers[i].text, strlen(headers[i].text), err));
  TN_TRY(write_in(folder, "kernel.c", source, strlen(source), err));
  /* GCC sinks loads into the arms of selects, joins those arms up and copies later tests into them, and then cannot
   * vectorise. Vectors that are written out need few of its passes, and compile twice as fast without the rest. Other
   * compilers refuse the flags. */
  bool has_vectors = strstr(source, TN_VECTOR_PRELUDE) != NULL;
  const char *flags = has_vectors ? "-O1 -fno-tree-pta -fno-tree-dse -fno-dse -fno-tree-dominator-opts"
                                  : "-fno-tree-sink -fno-thread-jumps -fno-tree-pre";
  tn_status status = run_compiler(compiler, flags, folder, err);
  return status == TN_INTERNAL ? run_compiler(compiler, has_vectors ? "-O2" : "", folder, err) : status;
}

static tn_status compile(tn_device *device, const char *source, tn_error *err, void **out_handle,
                         tn_bytes *out_binary) {
  char folder[TN_PATH_BYTES];
  TN_TRY(tn_scratch_create(err, folder));
  tn_status status = compile_in((tn_cpu_compiler *)device, folder, source, err);
  if (status == TN_OK) status = open_library(folder, err, out_handle);
  if (status == TN_OK && out_binary && tn_file_read(path_in(folder, "kernel.so").text, err, out_binary) != TN_OK)
    *out_binary = (tn_bytes){0};
  tn_scratch_remove(folder);
  return status;
}

static tn_status restore(tn_device *device, tn_bytes binary, tn_error *err, void **out_handle) {
  (void)device;
  char folder[TN_PATH_BYTES];
  TN_TRY(tn_scratch_create(err, folder));
  tn_status status = write_in(folder, "kernel.so", binary.at, binary.size_bytes, err);
  if (status == TN_OK) status = open_library(folder, err, out_handle);
  tn_scratch_remove(folder);
  return status;
}

tn_cpu_entry *tn_cpu_function_entry(const tn_function *function) {
  const loaded_kernel *kernel = function->handle;
  return kernel ? kernel->entry : NULL;
}

/* ---- Hot kernels ---- */

/* The kernel that has cost the most so far goes first. NULL once the compiler is closed and has no more. */
static tn_function *take_hottest(tn_cpu_compiler *compiler) {
  pthread_mutex_lock(&compiler->lock);
  while (tn_link_is_alone(&compiler->backlog) && !compiler->is_closed)
    pthread_cond_wait(&compiler->has_work, &compiler->lock);
  tn_function *hottest = NULL;
  for (tn_link *link = compiler->backlog.next; link != &compiler->backlog; link = link->next) {
    tn_function *function = TN_MEMBER_OF(link, tn_function, backlog);
    if (!hottest || function->unbuilt_ns > hottest->unbuilt_ns) hottest = function;
  }
  if (hottest) tn_link_remove(&hottest->backlog);
  pthread_mutex_unlock(&compiler->lock);
  return hottest;
}

static void *work(void *context) {
  tn_device *device = context;
  bool is_usable = true;
  for (tn_function *function; (function = take_hottest(context)); tn_function_unload(device, function)) {
    tn_error err;
    if (!is_usable || !tn_function_is_shared(device, function) || tn_function_build(device, function, &err) == TN_OK)
      continue;
    tn_log(device->settings, TN_LOG_INFO, "%s", err.message);
    is_usable = err.status != TN_UNAVAILABLE;
  }
  return NULL;
}

void tn_cpu_function_charge(tn_cpu_compiler *compiler, tn_function *function, int64_t spent_ns) {
  int64_t before_ns = atomic_fetch_add(&function->unbuilt_ns, spent_ns);
  if (before_ns >= HOT_NS || before_ns + spent_ns < HOT_NS) return;
  pthread_mutex_lock(&compiler->lock);
  tn_error ignored;
  if (!compiler->has_thread)
    compiler->has_thread = tn_thread_start("tenon-cc", work, compiler, &ignored, &compiler->thread) == TN_OK;
  if (compiler->has_thread) {
    tn_function_retain(&compiler->base, function);
    tn_list_append(&compiler->backlog, &function->backlog);
    pthread_cond_signal(&compiler->has_work);
  }
  pthread_mutex_unlock(&compiler->lock);
}

/* Any compiler gives the same bits, so which one it was is no part of a kernel's identity. */
tn_status tn_cpu_compiler_open(tn_cpu_compiler *compiler, tn_error *err) {
  static const tn_toolchain toolchain = {.compile = compile, .restore = restore, .release = release, .extension = "c"};
  pthread_mutex_init(&compiler->lock, NULL);
  pthread_cond_init(&compiler->has_work, NULL);
  tn_link_init(&compiler->backlog);
  struct utsname system = {0};
  uname(&system);
  uint64_t headers_hash = 0;
  for (size_t i = 0; i < TN_COUNT_OF(headers); i++)
    headers_hash = tn_hash_bytes(headers_hash, headers[i].text, strlen(headers[i].text));
  char identity[640];
  snprintf(identity, sizeof identity, "%s; %s; %016llx", commands[compiler->base.target.isa], system.machine,
           (unsigned long long)headers_hash);
  return tn_functions_create(&compiler->base, &toolchain, identity, err);
}

void tn_cpu_compiler_close(tn_cpu_compiler *compiler) {
  pthread_mutex_lock(&compiler->lock);
  compiler->is_closed = true;
  stop_child(compiler);
  pthread_cond_signal(&compiler->has_work);
  pthread_mutex_unlock(&compiler->lock);
  if (compiler->has_thread) pthread_join(compiler->thread, NULL);
  tn_functions_destroy(&compiler->base);
  pthread_cond_destroy(&compiler->has_work);
  pthread_mutex_destroy(&compiler->lock);
}
