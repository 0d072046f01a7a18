/* What the C library costs its caller: memory for a first product, host time for a cached call, and time and compiles
 * for new shapes. It counts compiles as files in the kernel cache, so give it an empty one:
 *
 *     cc -O2 bench/library.c -Iinclude -Lbuild -ltenon -Wl,-rpath,$PWD/build -o library
 *     TENON_CACHE_DIR=$(mktemp -d) ./library */
#define _GNU_SOURCE 1
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <tenon/ops.h>
#include <time.h>

enum { MOST_SIDE = 2048, SHAPE_COUNT = 1000, BURST = 200, BURST_COUNT = 21 };

static tn_error err;
static tn_stream stream = {.size = sizeof stream};
static tn_buffer *buffers[3];
static int file_count;

static void check(tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "%s\n", err.message);
  exit(1);
}

static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int count_file(const char *path, const struct stat *about, int kind) {
  (void)path, (void)about;
  file_count += kind == FTW_F;
  return 0;
}

static int count_compiles(void) {
  const char *folder = getenv("TENON_CACHE_DIR");
  file_count = 0;
  if (folder) ftw(folder, count_file, 8);
  return file_count;
}

static tn_tensor matrix(int which, tn_dtype dtype, int64_t rows, int64_t cols) {
  return (tn_tensor){sizeof(tn_tensor), buffers[which],        .dtype = dtype,
                     .rank = 2,         .shape = {rows, cols}, .strides = {cols, 1}};
}

static void multiply(tn_dtype dtype, int64_t m, int64_t n, int64_t k, double alpha, double beta) {
  tn_tensor a = matrix(0, dtype, m, k), b = matrix(1, dtype, k, n), d = matrix(2, dtype, m, n);
  check(tn_matmul(&stream,
                  &(tn_matmul_args){sizeof(tn_matmul_args), &a, &b, &d, .alpha.real = alpha, .beta.real = beta}, &err));
}

static void allocate(int64_t side) {
  for (int i = 0; i < 3; i++) {
    tn_buffer_free(buffers[i]);
    check(
        tn_buffer_allocate(stream.client, 0, &(tn_array_type){TN_F32, 2, (int64_t[]){side, side}}, &err, &buffers[i]));
  }
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median over bursts that are too short to fill the driver's queue. */
static void time_calls(const char *name, tn_dtype dtype, int64_t side, double alpha, double alpha_step, double beta) {
  double times_us[BURST_COUNT];
  for (int burst = 0; burst < BURST_COUNT; burst++) {
    double began_us = now_us();
    for (int i = 0; i < BURST; i++) multiply(dtype, side, side, side, alpha + i * alpha_step, beta);
    times_us[burst] = (now_us() - began_us) / BURST;
    check(tn_device_wait(stream.client, 0, &err));
  }
  qsort(times_us, BURST_COUNT, sizeof(double), compare);
  printf("a cached call, %s: %.2f us\n", name, times_us[BURST_COUNT / 2]);
}

static void time_shapes(const char *name, tn_dtype dtype, int64_t most_side, int64_t grain) {
  static uint64_t state = 1;
  int before = count_compiles();
  double times_us[SHAPE_COUNT], total_us = 0;
  for (int i = 0; i < SHAPE_COUNT; i++) {
    int64_t sides[3];
    for (int j = 0; j < 3; j++) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      sides[j] = grain * (1 + (int64_t)(state >> 33) % (most_side / grain));
    }
    double began_us = now_us();
    multiply(dtype, sides[0], sides[1], sides[2], 1, 0);
    total_us += times_us[i] = now_us() - began_us;
  }
  check(tn_device_wait(stream.client, 0, &err));
  qsort(times_us, SHAPE_COUNT, sizeof(double), compare);
  printf("%d shapes, %s up to %d in steps of %d: %d compiles, %.1f s, median %.0f us\n", SHAPE_COUNT, name,
         (int)most_side, (int)grain, count_compiles() - before, total_us / 1e6, times_us[SHAPE_COUNT / 2]);
}

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  double began_us = now_us();
  check(tn_client_open(NULL, 0, &err, &stream.client));
  allocate(16);
  multiply(TN_F32, 16, 16, 16, 1, 0);
  check(tn_buffer_download(buffers[2], (float[16 * 16]){0}, NULL, &err, NULL));
  double first_us = now_us() - began_us;
  struct rusage usage;
  tn_device_info info = {.size = sizeof info};
  getrusage(RUSAGE_SELF, &usage);
  check(tn_device_describe(stream.client, 0, &err, &info));
  printf("%s\na first 16x16 product: %.2f s, %ld MiB of host memory\n", info.name, first_us / 1e6,
         usage.ru_maxrss >> 10);

  /* On a CPU, which OpenCL's device may be too, large products would take most of the time. */
  int64_t most_side = strcmp(info.backend, "cpu") == 0 || strcmp(info.backend, "opencl") == 0 ? 32 : MOST_SIDE;
  allocate(most_side);
  time_calls("f32 16", TN_F32, 16, 1, 0, 0);
  time_calls("f32 16 with alpha and beta", TN_F32, 16, 0.5, 0, 0.5);
  time_calls("f32 16 with a new alpha each time", TN_F32, 16, 2, 1, 0.5);
  if (most_side > 512) time_calls("bf16 512", TN_BF16, 512, 1, 0, 0);
  stream.is_adopted = most_side > 512;
  if (stream.is_adopted) time_calls("bf16 512 on the default stream", TN_BF16, 512, 1, 0, 0);
  stream.is_adopted = 0;

  time_shapes("f32", TN_F32, most_side, 1);
  time_shapes("bf16", TN_BF16, most_side, 1);
  tn_client_close(stream.client);
  return 0;
}
