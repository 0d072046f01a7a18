/* What the tests of both vendors' drivers do with a double. */
#ifndef TN_TESTS_DOUBLES_SESSION_H
#define TN_TESTS_DOUBLES_SESSION_H

#include <dlfcn.h>

#include "../support.h"
#include "card.h"
#include "gpu/code.h"

enum { HALF_BYTES = 5 << 20 };

static tn_error err;
static tn_settings settings;

/* Once the double is loaded, it is what the driver's name resolves to. The test is skipped if `path` is NULL. */
static card_double_state *start_double(const char *path) {
  if (!path) skip();
  void *library = dlopen(path, RTLD_NOW);
  assert_non_null(library);
  card_double_state *card = dlsym(library, "card_double");
  *card = (card_double_state)CARD_DOUBLE_DEFAULTS;
  assert_ok(tn_settings_read(NULL, 0, &err, &settings));
  return card;
}

static tn_status record_and_replay(tn_device *device, const tn_code *code, tn_function *function,
                                   const tn_span *halves) {
  const tn_device_ops *ops = device->ops;
  TN_TRY(ops->begin_recording(device, &err));
  tn_status status = ops->launch(device, code, function, halves, &err);
  tn_region *meanwhile = NULL;
  if (status == TN_OK) status = ops->allocate_region(device, 256, &err, &meanwhile);
  if (status == TN_OK) ops->free_region(device, meanwhile, 256);
  tn_recording *recording;
  TN_TRY(ops->end_recording(device, &err, &recording));
  for (int i = 0; i < 2 && status == TN_OK; i++) status = ops->replay(device, recording, &err);
  ops->destroy_recording(device, recording);
  return status;
}

/* The caller destroys its stream as soon as it has it back. */
static tn_status launch_on_adopted(tn_device *device, const tn_code *code, tn_function *function, const tn_span *halves,
                                   double_object *adopted) {
  *adopted = (double_object){0};
  TN_TRY(device->ops->adopt_stream(device, adopted, &err));
  tn_status status = device->ops->launch(device, code, function, halves, &err);
  TN_TRY(device->ops->return_stream(device, &err));
  adopted->is_gone = true;
  if (status != TN_OK) return status;
  assert_true(adopted->followed > 0);
  return device->ops->finish(device, &err);
}

static tn_status work(tn_device *device, const tn_code *code, tn_function *function, tn_region *region) {
  static char sent[HALF_BYTES], received[HALF_BYTES];
  for (int i = 0; i < HALF_BYTES; i += 97) sent[i] = (char)(sent[i] + i % 251 + 1);
  const tn_device_ops *ops = device->ops;
  const tn_span halves[] = {{region, 0}, {region, HALF_BYTES}};
  TN_TRY(ops->upload(device, halves[0], sent, 3, &err));
  TN_TRY(ops->upload(device, (tn_span){region, 3}, sent + 3, HALF_BYTES - 3, &err));
  TN_TRY(ops->copy(device, halves[1], halves[0], HALF_BYTES, &err));
  TN_TRY(ops->launch(device, code, function, halves, &err));
  static double_object streams[2]; /* the second's handle is reused */
  for (int i = 0; i < 3; i++) TN_TRY(launch_on_adopted(device, code, function, halves, &streams[i > 0]));
  TN_TRY(record_and_replay(device, code, function, halves));
  for (int i = 0; i < 2; i++) {
    tn_fence *fence;
    TN_TRY(ops->add_fence(device, &err, &fence));
    TN_TRY(ops->wait_fence(device, fence, &err));
  }
  TN_TRY(ops->download(device, received, halves[1], HALF_BYTES, &err));
  assert_true(memcmp(sent, received, HALF_BYTES) == 0);
  TN_TRY(ops->write_at_rest(device, halves[0], "at rest", 8, &err));
  TN_TRY(ops->copy_at_rest(device, halves[1], device, halves[0], 8, &err));
  TN_TRY(ops->read_at_rest(device, received, halves[1], 8, &err));
  assert_string_equal(received, "at rest");
  return ops->finish(device, &err);
}

/* Uses every operation on the last card, and cleans up however far it gets. */
static tn_status run_session(const tn_driver *driver, const tn_gpu_code *code) {
  int count, gpu_count;
  TN_TRY(driver->count_devices(&settings, &err, &count, &gpu_count));
  tn_device *device;
  TN_TRY(driver->open_device(&settings, count - 1, &err, &device));
  tn_function *function = NULL;
  tn_region *region = NULL;
  tn_status status = device->ops->load(device, &(const tn_code *){&code->base}, 1, &err, &function);
  if (status == TN_OK) status = device->ops->allocate_region(device, 2 * HALF_BYTES, &err, &region);
  if (status == TN_OK) status = work(device, &code->base, function, region);
  if (region) device->ops->free_region(device, region, 2 * HALF_BYTES);
  device->ops->unload(device, function);
  device->ops->destroy(device);
  return status;
}

/* For a session with 7 groups of 384 threads, and the size 12345. */
static void assert_sample_was_launched(const card_double_state *card) {
  assert_int_equal(card->launches, 6);
  assert_int_equal(card->misuses, 0);
  assert_int_equal(card->races, 0);
  assert_true(card->last_launch.blocks == 7 && card->last_launch.threads == 384 && card->last_launch.size == 12345);
  assert_ptr_equal(card->last_launch.buffers[1], card->last_launch.buffers[0] + HALF_BYTES);
}

static void fail_each_call(card_double_state *card, const tn_driver *driver, const tn_gpu_code *code,
                           const char *words) {
  int error_count = 0;
  for (int failing = 1; card->calls_until_failure == 0; failing++) {
    card->calls_until_failure = failing;
    tn_status status = run_session(driver, code);
    if (status != TN_OK) assert_fails(status, TN_RESOURCE_EXHAUSTED, words);
    error_count += status != TN_OK;
    assert_int_equal(card->live_objects, 0);
    assert_int_equal(card->misuses, 0);
  }
  assert_true(error_count > 30);
}

#endif
