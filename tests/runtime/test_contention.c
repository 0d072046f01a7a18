/* Sixteen threads compile, run, donate and free on two small devices. `make test-full` runs it under ThreadSanitizer.
 */
#include "support/workout.h"

enum { THREAD_COUNT = 16, ROUND_COUNT = 4 };

typedef struct {
  pthread_t id;
  tn_pjrt_client *client;
  tn_pjrt_executable *shared;
  tn_error err;
} worker;

static void *work(void *context) {
  worker *self = context;
  tn_status status = TN_OK;
  for (int round = 0; status == TN_OK && round < ROUND_COUNT; round++) {
    tn_pjrt_executable *own = NULL;
    if (round % 2 == 1) status = workout_compile(self->client, &self->err, &own);
    if (status == TN_OK) status = workout_run(self->client, own ? own : self->shared, &self->err);
    workout_release(own);
    tn_client_trim(self->client->runtime);
  }
  return status == TN_OK ? NULL : self;
}

static void contend(const char *backend, const char *folder) {
  tn_error err;
  tn_pjrt_client *client;
  tn_pjrt_executable *shared;
  tn_status status = workout_open(backend, folder, &err, &client);
  if (status == TN_UNAVAILABLE) skip();
  assert_ok(status);
  assert_ok(workout_compile(client, &err, &shared));
  static worker workers[THREAD_COUNT];
  for (int i = 0; i < THREAD_COUNT; i++) {
    workers[i] = (worker){.client = client, .shared = shared};
    assert_int_equal(pthread_create(&workers[i].id, NULL, work, &workers[i]), 0);
  }
  const worker *failed = NULL;
  for (int i = 0; i < THREAD_COUNT; i++) {
    void *result;
    pthread_join(workers[i].id, &result);
    if (result) failed = result;
  }
  if (failed) fail_msg("%s", failed->err.message);
  assert_true(tn_memory_read_stats(client->devices[0]->runtime->memory).peak_spilled_bytes > 0);
  workout_release(shared);
  workout_close(client);
}

static void on_the_cpu(void **state) { contend("cpu", *state); }
static void on_opencl(void **state) { contend("opencl", *state); }
static void on_cuda(void **state) { contend("cuda", *state); }

int main(void) {
  const struct CMUnitTest tests[] = {scratch_home_test(on_the_cpu), scratch_home_test(on_opencl),
                                     scratch_home_test(on_cuda)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
