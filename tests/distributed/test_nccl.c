/* The NCCL transport, as far as one process can take it: over the doubles of HIP and RCCL, and on an NVIDIA card if
 * there is one. */
#include <dlfcn.h>

#include "base/os/thread.h"
#include "distributed/transport.h"
#include "gpu/drivers/hip/target.h"
#include "gpu/drivers/precompiled.h"
#include "support/doubles/card.h"
#include "support/support.h"

static tn_error err;
static tn_settings settings;

enum { REGION_BYTES = 32, MOST_DEVICES = 2 };

typedef struct {
  int device_count, first_devices[4];
  tn_device *devices[MOST_DEVICES];
  tn_region *regions[MOST_DEVICES];
  tn_ticket ticket;
  tn_roster roster;
  tn_connection *connection;
} member;

static tn_status open_connection(void *context, tn_error *out_err) {
  member *m = context;
  return tn_nccl_transport.open(&m->roster, out_err, &m->connection);
}

/* As the first of that many processes, which have as many devices each. As in a client, the thread that joins ends. */
static tn_status join(member *m, const tn_driver *driver, int process_count, int device_count, int timeout_s) {
  *m = (member){device_count, .first_devices = {0, device_count, 2 * device_count, 3 * device_count}};
  int count, gpu_count;
  tn_status status = driver->count_devices(&settings, &err, &count, &gpu_count);
  if (status == TN_UNAVAILABLE && driver == &tn_cuda_driver) skip();
  assert_ok(status);
  for (int i = 0; i < device_count; i++) {
    assert_ok(driver->open_device(&settings, i, &err, &m->devices[i]));
    assert_ok(m->devices[i]->ops->allocate_region(m->devices[i], REGION_BYTES, &err, &m->regions[i]));
  }
  m->roster = (tn_roster){0, process_count, m->first_devices, &m->ticket, m->devices, timeout_s};
  assert_ok(tn_nccl_transport.prepare(&m->roster, &err, &m->ticket));
  return tn_thread_call(open_connection, m, &err);
}

static void leave(member *m) {
  if (m->connection) tn_nccl_transport.close(m->connection);
  for (int i = 0; i < m->device_count; i++) {
    m->devices[i]->ops->free_region(m->devices[i], m->regions[i], REGION_BYTES);
    m->devices[i]->ops->destroy(m->devices[i]);
  }
}

static tn_place at(const member *m, int rank, int64_t offset_bytes) {
  return (tn_place){m->devices[rank], {m->regions[rank], offset_bytes}};
}

static void swap_words(const tn_driver *driver, int device_count) {
  member m;
  assert_ok(join(&m, driver, 1, device_count, 60));
  for (int round = 0; round < 2; round++) {
    int rank = round % device_count;
    const tn_message messages[] = {{rank, false, at(&m, rank, 19), 4},
                                   {rank, false, at(&m, rank, 16), 3},
                                   {rank, true, at(&m, rank, 0), 4},
                                   {rank, true, at(&m, rank, 4), 3}};
    char found[8] = "";
    assert_ok(tn_place_copy(at(&m, rank, 0), tn_host_place(round ? "wordone" : "fourtwo"), 7, &err));
    tn_delivery delivery = {rank, .messages = messages, .message_count = 4};
    assert_ok(tn_nccl_transport.deliver(m.connection, &delivery, &err));
    assert_ok(tn_place_copy(tn_host_place(found), at(&m, rank, 16), 7, &err));
    assert_string_equal(found, round ? "oneword" : "twofour");
  }
  leave(&m);
}

static void wait_for_nobody_to_join(const tn_driver *driver) {
  member m;
  assert_fails(join(&m, driver, 3, 1, 1), TN_DEADLINE_EXCEEDED, "no answer came in 1 s");
  leave(&m);
}

static void wait_for_nobody_to_send(const tn_driver *driver) {
  member m;
  assert_ok(join(&m, driver, 2, 1, 1));
  tn_delivery delivery = {.messages = &(tn_message){1, false, at(&m, 0, 0), 4}, .message_count = 1};
  assert_fails(tn_nccl_transport.deliver(m.connection, &delivery, &err), TN_DEADLINE_EXCEEDED, "no answer came in 1 s");
  leave(&m);
}

static void it_works_over_the_doubles(void **state) {
  (void)state;
  void *hip = dlopen(TN_HIP_DOUBLE, RTLD_NOW);
  assert_true(hip && dlopen(TN_RCCL_DOUBLE, RTLD_NOW));
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  tn_target target;
  assert_ok(tn_hip_target_parse("gfx1100", &err, &target));
  assert_ok(
      tn_precompiled_create(settings.cache_dir, &target, &err, &(tn_precompiled){0})); /* in place of a compiler */
  card_double_state *card = dlsym(hip, "card_double");
  wait_for_nobody_to_join(&tn_hip_driver);
  wait_for_nobody_to_send(&tn_hip_driver);
  swap_words(&tn_hip_driver, 1);
  card->card_count = 2;
  card->may_use_every_card = true;
  swap_words(&tn_hip_driver, 2);
  assert_int_equal(card->live_objects, 0);
  assert_int_equal(card->misuses, 0);
}

static void it_works_on_a_card(void **state) {
  (void)state;
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  swap_words(&tn_cuda_driver, 1);
  wait_for_nobody_to_join(&tn_cuda_driver);
}

int main(void) {
  const struct CMUnitTest tests[] = {scratch_home_test(it_works_over_the_doubles),
                                     scratch_home_test(it_works_on_a_card)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
