#include "runtime/turn.h"

#include <stdlib.h>

#include "runtime/queue/fork.h"

typedef struct {
  tn_task task;
  tn_device *hardware;
  tn_adoption adoption;
  tn_status (*body)(void *context, tn_error *err);
  void *context;
} turn;

static tn_status run_turn(tn_task *task, tn_error *err) {
  turn *own = (turn *)task;
  tn_device *hardware = own->hardware;
  if (own->adoption.is_adopted) TN_TRY(hardware->ops->adopt_stream(hardware, own->adoption.native, err));
  tn_status status = own->body ? own->body(own->context, err) : TN_OK;
  if (!own->adoption.is_adopted) return status;
  tn_error ignored;
  tn_status returned = hardware->ops->return_stream(hardware, status == TN_OK ? err : &ignored);
  return status == TN_OK ? returned : status;
}

static void release_turn(tn_task *task) { (void)task; }

static tn_status submit(tn_client_device *device, turn model, tn_error *err, tn_event **out_done) {
  TN_TRY(tn_fork_check(err));
  turn *own = malloc(sizeof *own);
  if (!own) return TN_FAIL_HOST_MEMORY(err);
  *own = model;
  own->task.run = run_turn;
  own->task.release = release_turn;
  own->hardware = device->hardware;
  tn_status status = tn_event_create(err, &own->task.done);
  if (status != TN_OK) {
    free(own);
    return status;
  }
  *out_done = tn_event_retain(own->task.done);
  tn_queue_submit(device->queue, &own->task);
  return TN_OK;
}

static tn_status wait_and_release(tn_event *event, tn_error *err) {
  tn_status status = tn_event_wait(event, err);
  tn_event_release(event);
  return status;
}

tn_status tn_turn_take(tn_client_device *device, tn_adoption adoption, tn_status (*body)(void *context, tn_error *err),
                       void *context, tn_error *err) {
  tn_event *done;
  TN_TRY(submit(device, (turn){.task.needs_no_fence = true, .adoption = adoption, .body = body, .context = context},
                err, &done));
  return wait_and_release(done, err);
}

tn_status tn_turn_mark(tn_client_device *device, tn_error *err, tn_event **out_done) {
  TN_TRY(submit(device, (turn){.task.is_brief = true}, err, out_done));
  tn_queue_hurry(device->queue);
  return TN_OK;
}

tn_status tn_turn_finish(tn_client_device *device, tn_error *err) {
  tn_event *done;
  TN_TRY(tn_turn_mark(device, err, &done));
  return wait_and_release(done, err);
}
