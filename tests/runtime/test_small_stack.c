/* A host such as Erlang's calls us on a small stack. So everything here, from opening the client to destroying it,
 * happens on a thread with 128 KiB, and is repeated on each back end that the machine has. */
#include <pthread.h>

#include "fronts/pjrt/pjrt_host.h"

enum { STACK_BYTES = 128 << 10, GUARD_BYTES = 16 << 20 /* so that no frame steps over it */ };
enum { SIDE = 48, CHANNELS = 8, CHAIN_OPS = 100000 };

/* A 3x3 convolution of small whole numbers, which is exact even in tf32. */
static void run_convolution(void) {
  static float image[SIDE][SIDE][CHANNELS], filters[3][3][CHANNELS][CHANNELS], sums[SIDE - 2][SIDE - 2][CHANNELS];
  float *pixel = &image[0][0][0], *weight = &filters[0][0][0][0];
  for (size_t i = 0; i < sizeof image / sizeof(float); i++) pixel[i] = (float)(i % 11);
  for (size_t i = 0; i < sizeof filters / sizeof(float); i++) weight[i] = (float)(i % 7) - 3;
  memset(sums, 0, sizeof sums);
  for (int place = 0; place < (SIDE - 2) * (SIDE - 2); place++) {
    for (int tap = 0; tap < 9 * CHANNELS * CHANNELS; tap++) {
      int y = place / (SIDE - 2), x = place % (SIDE - 2), out = tap % CHANNELS, in = tap / CHANNELS % CHANNELS;
      int dy = tap / (CHANNELS * CHANNELS) / 3, dx = tap / (CHANNELS * CHANNELS) % 3;
      sums[y][x][out] += image[y + dy][x + dx][in] * filters[dy][dx][in][out];
    }
  }
  tn_pjrt_executable *executable = compile(
      "!image = tensor<1x48x48x8xf32> !filters = tensor<3x3x8x8xf32> !sums = tensor<1x46x46x8xf32>\n"
      "func.func @main(%x: !image, %w: !filters) -> !sums {\n"
      "  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}\n"
      "      {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!image, !filters) -> !sums\n"
      "  return %0 : !sums\n"
      "}",
      "", NULL);
  tn_buffer *x = put_data(image, F32, TN_INTS(1, SIDE, SIDE, CHANNELS), NULL);
  tn_buffer *w = put_data(filters, F32, TN_INTS(3, 3, CHANNELS, CHANNELS), NULL);
  expect_data(run(executable, (run_request){.a = x, .b = w}), &sums[0][0][0], sizeof sums / sizeof(float));
  tn_buffer_destroy(x);
  tn_buffer_destroy(w);
  destroy(executable);
}

static void run_chain(void) {
  char *chars;
  size_t length;
  FILE *text = open_memstream(&chars, &length);
  assert_non_null(text);
  fputs("!t = tensor<4xf32> func.func @main(%0: !t) -> !t {\n", text);
  for (int i = 0; i < CHAIN_OPS; i++) fprintf(text, "%%%d = stablehlo.add %%%d, %%0 : !t\n", i + 1, i);
  fprintf(text, "return %%%d : !t }", CHAIN_OPS);
  assert_int_equal(fclose(text), 0);
  tn_pjrt_executable *executable = compile(chars, "", NULL);
  free(chars);
  tn_buffer *x = put_data((float[]){1, 2, 3, -4}, F32, TN_INTS(4), NULL);
  for (int i = 0; i < 3; i++) { /* on CUDA, launches are made, then recorded, then replayed */
    expect_data(run(executable, (run_request){.a = x}), (float[]){100001, 200002, 300003, -400004}, 4);
  }
  tn_buffer_destroy(x);
  destroy(executable);
}

static void use_backend(void **state) {
  open_backend(*state);
  run_convolution();
  run_chain();
  assert_int_equal(close_client(state), 0);
}

static void *run_group(void *failure_count) {
#define TEST(backend) \
  { .name = (backend), .test_func = use_backend, .initial_state = (backend) }
  const struct CMUnitTest tests[] = {TEST("cpu"), TEST("opencl"), TEST("cuda"), TEST("hip")};
  *(int *)failure_count = cmocka_run_group_tests(tests, NULL, NULL);
  return NULL;
}

int main(void) {
  int failure_count = 1;
  pthread_attr_t small;
  pthread_t thread;
  if (pthread_attr_init(&small) != 0 || pthread_attr_setstacksize(&small, STACK_BYTES) != 0 ||
      pthread_attr_setguardsize(&small, GUARD_BYTES) != 0 ||
      pthread_create(&thread, &small, run_group, &failure_count) != 0)
    return 1;
  pthread_join(thread, NULL);
  return failure_count;
}
