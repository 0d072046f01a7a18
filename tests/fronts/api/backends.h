/* Runs a group of tests on each back end that is present, through libtenon.so, on a stack of 128 KiB. */
#ifndef TN_TESTS_PUBLIC_BACKENDS_H
#define TN_TESTS_PUBLIC_BACKENDS_H

#include <pthread.h>
#include <stdbool.h>

#include "support/support.h"
#include "tenon/ops.h"

static tn_error err;
static const char *backend;
static tn_client *client;
static tn_stream stream;

#define SHAPE(...) (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((const int64_t[]){__VA_ARGS__})
#define TYPE(dtype, ...) (&(tn_array_type){dtype, SHAPE(__VA_ARGS__)})
#define SCALAR(dtype) (&(tn_array_type){dtype, 0, NULL})

static inline bool is_on(const char *name) { return strcmp(backend, name) == 0; }

static int run_group(void);

/* TENON_BACKEND picks one, which must then be there. */
static void *run_on_each(void *failures) {
  static const char *const names[] = {"cpu", "opencl", "cuda", "hip"};
  const char *chosen = getenv("TENON_BACKEND");
  for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
    backend = names[i];
    if (chosen && !is_on(chosen)) continue;
    if (tn_client_open(&(tn_option){"backend", backend}, 1, &err, &client) != TN_OK) {
      printf("Skipping %s: %s\n", backend, err.message);
      *(int *)failures += chosen || is_on("cpu");
      continue;
    }
    printf("On %s:\n", backend);
    stream = (tn_stream){.size = sizeof stream, .client = client};
    *(int *)failures += run_group();
    tn_client_close(client);
  }
  return NULL;
}

static inline int run_on_backends(void) {
  int failures = 0;
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 128 << 10);
  if (pthread_create(&thread, &attributes, run_on_each, &failures) != 0) return 1;
  pthread_join(thread, NULL);
  return failures != 0;
}

#endif
