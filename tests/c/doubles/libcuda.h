/* A stand-in for libcuda.so.1, written against NVIDIA's header. Device memory is host memory, and kernels do not run.
 * A test steers it and inspects it through the exported `cuda_double`. */
#ifndef TN_TESTS_DOUBLES_LIBCUDA_H
#define TN_TESTS_DOUBLES_LIBCUDA_H

#include <stdint.h>

/* What the double's tensor maps hold: the arguments that they were encoded from. */
typedef struct {
  char *address;
  uint64_t extents[2], stride_bytes;
  uint32_t rank, box[2];
  int is_tf32, is_swizzled_by_128;
  int steps[2], low[2], high[2]; /* of a map that gathers windows */
} cuda_double_map;

/* Kernels are taken to have two buffers, a 64-bit size and at most one tensor map. */
typedef struct {
  int compute_capability;  /* times ten */
  int calls_until_failure; /* counts down; the call that reaches 0 runs out of memory */
  int live_objects;        /* contexts, streams, events, modules, graphs and blocks of memory */
  int misuses;             /* calls that need a context and had none, or that wait for a capturing stream */
  int launches;            /* that ran, not counting those that were captured */
  struct {
    unsigned blocks, threads, shared_bytes;
    char *buffers[2];
    int64_t size;
    cuda_double_map map;
    int starts_early;
  } last_launch;
} cuda_double_state;

#endif
