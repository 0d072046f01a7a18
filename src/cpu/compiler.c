#include "cpu/compiler.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/scratch.h"
#include "base/thread.h"

extern const char tn_embedded_maths_h[], tn_embedded_prelude_h[];

enum {
  HOT_NS = 20000000, /* a fraction of what a compile takes, since that runs beside the work */
  BUCKET_COUNT = 1024,
  MOST_WORDS = 40,
};

/* No contraction keeps the interpreter's bits, and a result may overwrite an operand of another type. The build
 * supplies the flags of each instruction set. */
#define COMMAND \
  "cc -O3 -fopenmp-simd -ffp-contract=off -fno-strict-aliasing -fno-math-errno -fno-trapping-math -fPIC -shared -w "
static const char *const commands[] = {
    [TN_ISA_BASELINE] = COMMAND, [TN_ISA_AVX2] = COMMAND TN_AVX2_FLAGS, [TN_ISA_AVX512] = COMMAND TN_AVX512_FLAGS};

struct tn_function {
  tn_function *next_in_bucket, *next_in_queue;
  tn_function **bucket;
  int references;
  atomic_int_fast64_t spent_ns;
  void *library;
  tn_cpu_entry *_Atomic entry;
  bool has_wide_index;
  char source[];
};

struct tn_cpu_compiler {
  const tn_settings *settings;
  tn_isa isa;
  pthread_mutex_t lock;
  pthread_cond_t has_work;
  pthread_t thread;
  bool has_thread;
  atomic_bool is_closed;
  _Atomic pid_t child; /* leads the process group of the background compile in hand, or is 0 */
  tn_function *queue;  /* holds a reference to each */
  tn_function *buckets[BUCKET_COUNT];
};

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

static tn_status run_compiler(tn_cpu_compiler *compiler, const char *more_flags, char *source_path, char *library_path,
                              tn_error *err) {
  char line[512], *words[MOST_WORDS], *rest;
  snprintf(line, sizeof line, "%s %s", commands[compiler->isa], more_flags);
  size_t count = 0;
  for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) words[count++] = word;
  char *const ending[] = {source_path, "-o", library_path, "-lm", NULL};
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
  return status == 0 ? TN_OK : TN_FAIL(err, TN_INTERNAL, "cc failed on a kernel; TENON_DUMP keeps its source");
}

static tn_status open_library(tn_function *function, const char *path, tn_error *err) {
  function->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *entry = function->library ? dlsym(function->library, "tn_main") : NULL;
  if (!entry) return TN_FAIL(err, TN_UNAVAILABLE, "cannot load a compiled kernel: %s", dlerror());
  function->entry = (tn_cpu_entry *)entry;
  return TN_OK;
}

static tn_status compile(tn_cpu_compiler *compiler, tn_function *function, tn_error *err) {
  char folder[TN_PATH_BYTES], source_path[TN_PATH_BYTES + 16], library_path[TN_PATH_BYTES + 16];
  TN_TRY(tn_scratch_create(err, folder));
  snprintf(source_path, sizeof source_path, "%s/kernel.c", folder);
  snprintf(library_path, sizeof library_path, "%s/kernel.so", folder);
  const char *texts[] = {tn_embedded_maths_h,
                         function->has_wide_index ? "typedef int64_t tn_index;\n" : "typedef int32_t tn_index;\n",
                         tn_embedded_prelude_h, function->source};
  tn_file_part parts[TN_COUNT_OF(texts)];
  for (size_t i = 0; i < TN_COUNT_OF(texts); i++) parts[i] = (tn_file_part){texts[i], strlen(texts[i])};
  tn_status status = tn_file_write(source_path, parts, TN_COUNT_OF(parts), err);
  /* GCC sinks loads into the arms of selects, and joins those arms up, and then cannot vectorise. Other compilers
   * refuse the flags. */
  if (status == TN_OK)
    status = run_compiler(compiler, "-fno-tree-sink -fno-thread-jumps", source_path, library_path, err);
  if (status == TN_INTERNAL) status = run_compiler(compiler, "", source_path, library_path, err);
  if (status == TN_OK) status = open_library(function, library_path, err);
  tn_scratch_remove(folder);
  char name[32];
  snprintf(name, sizeof name, "%016llx.c", (unsigned long long)tn_hash_bytes(0, parts[3].at, parts[3].size_bytes));
  tn_dump(compiler->settings, name, function->source);
  tn_log(compiler->settings, TN_LOG_INFO, "CPU kernel %s: %s", name, status == TN_OK ? "compiled" : err->message);
  return status;
}

/* With the lock held. */
static void release(tn_function *function) {
  if (--function->references > 0) return;
  tn_function **link = function->bucket;
  while (*link != function) link = &(*link)->next_in_bucket;
  *link = function->next_in_bucket;
  if (function->library) dlclose(function->library);
  free(function);
}

/* The kernel that has cost the most so far goes first. */
static tn_function *take_hottest(tn_cpu_compiler *compiler) {
  tn_function **hottest = &compiler->queue;
  for (tn_function **link = hottest; *link; link = &(*link)->next_in_queue) {
    if ((*link)->spent_ns > (*hottest)->spent_ns) hottest = link;
  }
  tn_function *function = *hottest;
  *hottest = function->next_in_queue;
  return function;
}

static void *work(void *context) {
  tn_cpu_compiler *compiler = context;
  bool is_usable = true;
  pthread_mutex_lock(&compiler->lock);
  while (!compiler->is_closed || compiler->queue) {
    if (!compiler->queue) {
      pthread_cond_wait(&compiler->has_work, &compiler->lock);
      continue;
    }
    tn_function *function = take_hottest(compiler);
    if (is_usable && function->references > 1) {
      pthread_mutex_unlock(&compiler->lock);
      tn_error err;
      is_usable = compile(compiler, function, &err) != TN_UNAVAILABLE;
      pthread_mutex_lock(&compiler->lock);
    }
    release(function);
  }
  pthread_mutex_unlock(&compiler->lock);
  return NULL;
}

void tn_cpu_function_charge(tn_cpu_compiler *compiler, tn_function *function, int64_t spent_ns) {
  int64_t before_ns = atomic_fetch_add(&function->spent_ns, spent_ns);
  if (before_ns >= HOT_NS || before_ns + spent_ns < HOT_NS) return;
  pthread_mutex_lock(&compiler->lock);
  tn_error ignored;
  if (!compiler->has_thread)
    compiler->has_thread = tn_thread_start("tenon-cc", work, compiler, &ignored, &compiler->thread) == TN_OK;
  if (compiler->has_thread) {
    function->references++;
    function->next_in_queue = compiler->queue;
    compiler->queue = function;
    pthread_cond_signal(&compiler->has_work);
  }
  pthread_mutex_unlock(&compiler->lock);
}

tn_cpu_entry *tn_cpu_function_entry(const tn_function *function) { return function->entry; }

static tn_status find_or_add(tn_cpu_compiler *compiler, tn_cpu_source source, tn_error *err,
                             tn_function **out_function) {
  size_t size_bytes = strlen(source.text) + 1;
  tn_function **bucket = &compiler->buckets[tn_hash_bytes(0, source.text, size_bytes) % BUCKET_COUNT],
              *function = *bucket;
  while (function && (function->has_wide_index != source.has_wide_index || strcmp(function->source, source.text) != 0))
    function = function->next_in_bucket;
  if (!function) {
    function = malloc(sizeof *function + size_bytes);
    if (!function) return TN_FAIL_HOST_MEMORY(err);
    *function = (tn_function){.next_in_bucket = *bucket, .bucket = bucket, .has_wide_index = source.has_wide_index};
    memcpy(function->source, source.text, size_bytes);
    *bucket = function;
  }
  function->references++;
  bool is_due = compiler->settings->cpu_compile == TN_COMPILE_ALWAYS && !function->entry;
  tn_status status = is_due ? compile(compiler, function, err) : TN_OK;
  if (status != TN_OK) release(function);
  *out_function = status == TN_OK ? function : NULL;
  return status;
}

tn_status tn_cpu_function_load(tn_cpu_compiler *compiler, tn_cpu_source source, tn_error *err,
                               tn_function **out_function) {
  pthread_mutex_lock(&compiler->lock);
  tn_status status = find_or_add(compiler, source, err, out_function);
  pthread_mutex_unlock(&compiler->lock);
  return status;
}

void tn_cpu_function_unload(tn_cpu_compiler *compiler, tn_function *function) {
  pthread_mutex_lock(&compiler->lock);
  release(function);
  pthread_mutex_unlock(&compiler->lock);
}

tn_status tn_cpu_compiler_create(const tn_settings *settings, tn_isa isa, tn_error *err,
                                 tn_cpu_compiler **out_compiler) {
  *out_compiler = malloc(sizeof **out_compiler);
  if (!*out_compiler) return TN_FAIL_HOST_MEMORY(err);
  **out_compiler =
      (tn_cpu_compiler){settings, isa, .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};
  return TN_OK;
}

void tn_cpu_compiler_destroy(tn_cpu_compiler *compiler) {
  if (!compiler) return;
  pthread_mutex_lock(&compiler->lock);
  compiler->is_closed = true;
  stop_child(compiler);
  pthread_cond_signal(&compiler->has_work);
  pthread_mutex_unlock(&compiler->lock);
  if (compiler->has_thread) pthread_join(compiler->thread, NULL);
  pthread_cond_destroy(&compiler->has_work);
  pthread_mutex_destroy(&compiler->lock);
  free(compiler);
}
