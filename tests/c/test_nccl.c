/* The NCCL engine, as far as one device can take it: over the doubles of HIP and RCCL, and on an NVIDIA card if there
 * is one. */
#include <dlfcn.h>

#include "doubles/card.h"
#include "engine/engine.h"
#include "gpu/hip/target.h"
#include "gpu/precompiled.h"
#include "support.h"

static tn_error err;
static tn_settings settings;

typedef struct {
  tn_device *device;
  tn_region *region;
  tn_ticket ticket;
  tn_roster roster;
  tn_connection *connection;
} member;

enum { REGION_BYTES = 32 };

/* As the first of that many processes, with a device each. */
static void join(member *m, const tn_driver *driver, int process_count, int timeout_s) {
  static const int first_devices[] = {0, 1, 2};
  int count, gpu_count;
  tn_status status = driver->count_devices(&settings, &err, &count, &gpu_count);
  if (status == TN_UNAVAILABLE && driver == &tn_cuda_driver) skip();
  assert_ok(status);
  assert_ok(driver->open_device(&settings, 0, &err, &m->device));
  assert_ok(m->device->ops->allocate_region(m->device, REGION_BYTES, &err, &m->region));
  m->roster = (tn_roster){0, process_count, first_devices, &m->ticket, &m->device, timeout_s};
  assert_ok(tn_nccl_engine.prepare(&m->roster, &err, &m->ticket));
  assert_ok(tn_nccl_engine.open(&m->roster, &err, &m->connection));
}

static void leave(member *m) {
  tn_nccl_engine.close(m->connection);
  m->device->ops->free_region(m->device, m->region, REGION_BYTES);
  m->device->ops->destroy(m->device);
}

static tn_place at(const member *m, int64_t offset_bytes) { return (tn_place){m->device, {m->region, offset_bytes}}; }

static void swap_words(const tn_driver *driver) {
  member m;
  join(&m, driver, 1, 60);
  const tn_message messages[] = {
      {0, false, at(&m, 19), 4}, {0, false, at(&m, 16), 3}, {0, true, at(&m, 0), 4}, {0, true, at(&m, 4), 3}};
  for (int round = 0; round < 2; round++) {
    char found[8] = "";
    assert_ok(tn_place_copy(at(&m, 0), tn_host_place(round ? "wordone" : "fourtwo"), 7, &err));
    assert_ok(tn_nccl_engine.deliver(m.connection, &(tn_delivery){.messages = messages, .message_count = 4}, &err));
    assert_ok(tn_place_copy(tn_host_place(found), at(&m, 16), 7, &err));
    assert_string_equal(found, round ? "oneword" : "twofour");
  }
  leave(&m);
}

static void wait_for_nobody(const tn_driver *driver) {
  member m;
  join(&m, driver, 2, 1);
  tn_delivery delivery = {.messages = &(tn_message){1, false, at(&m, 0), 4}, .message_count = 1};
  assert_fails(tn_nccl_engine.deliver(m.connection, &delivery, &err), TN_DEADLINE_EXCEEDED, "no answer came in 1 s");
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
  wait_for_nobody(&tn_hip_driver);
  swap_words(&tn_hip_driver);
  const card_double_state *card = dlsym(hip, "card_double");
  assert_int_equal(card->live_objects, 0);
  assert_int_equal(card->misuses, 0);
}

static void it_works_on_a_card(void **state) {
  (void)state;
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  swap_words(&tn_cuda_driver);
  wait_for_nobody(&tn_cuda_driver);
}

int main(void) {
  const struct CMUnitTest tests[] = {scratch_home_test(it_works_over_the_doubles),
                                     scratch_home_test(it_works_on_a_card)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
