/* A device's queue: gives its stream to one task at a time, in order, and finishes each task's event when the device
 * has done the work. Thread-safe. */
#ifndef TN_RUNTIME_QUEUE_QUEUE_H
#define TN_RUNTIME_QUEUE_QUEUE_H

#include <stdatomic.h>

#include "device/device.h"
#include "runtime/queue/event.h"

typedef struct tn_queue tn_queue;
typedef struct tn_task tn_task;

/* Work on at most this many bytes is over in about the time that it takes to wake a thread. */
enum { TN_BRIEF_BYTES = 256 << 10 };

/* What to blame if the device faults, or an empty string. */
typedef struct {
  char text[128];
} tn_label;

/* The first member of a zeroed heap block, which the queue frees. */
struct tn_task {
  tn_status (*run)(tn_task *task, tn_error *err); /* holds the stream */
  void (*release)(tn_task *task);                 /* lets go of the inputs, whether or not it ran */
  tn_event *done;                                 /* the task owns this reference */
  bool may_block;                                 /* so it must not run on its caller's thread */
  bool may_stall;                                 /* it waits for a callback or for another queue, perhaps for long */
  bool is_brief;                                  /* on the device, so it may share a fence with its neighbours */
  bool needs_no_fence;                            /* it is done when `run` returns */

  tn_label label;

  /* The queue's own. */
  tn_task *next;
  tn_fence *fence;
  bool ends_batch;
};

/* The device must outlive the queue. */
TN_MUST_USE tn_status tn_queue_create(tn_device *device, tn_error *err, tn_queue **out_queue);

/* Fails the tasks that have not started, and any later ones, and waits for the rest. Returns false if it was called
 * from one of the queue's own callbacks, where it cannot wait; the queue must then never be destroyed. */
bool tn_queue_close(tn_queue *queue);
void tn_queue_destroy(tn_queue *queue); /* once it is closed; accepts NULL */

/* For its creator to call, once. The queue's thread then calls back about once a second, between its tasks, and
 * says whether none has run since it last did. */
void tn_queue_each_second(tn_queue *queue, void (*callback)(void *context, bool was_idle), void *context);

/* Set once the queue starts to close, so that a long task can give up. Lives as long as the queue. */
const atomic_bool *tn_queue_closing_flag(const tn_queue *queue);

/* Takes the task, and never waits for another. It runs on this thread if the queue is idle and it cannot block. Failure
 * goes to its event. A task that comes from inside another, by way of a callback to the host, runs at once and ahead of
 * those that wait. */
void tn_queue_submit(tn_queue *queue, tn_task *task);

/* The first half of that: runs the task on this thread and takes it, or returns false. */
bool tn_queue_try_run(tn_queue *queue, tn_task *task);

/* Whether this thread may wait for a queue. The runtime's own threads may not, nor one that is inside a task. */
bool tn_queue_can_wait(void);

/* Back-pressure: holds back a thread that can wait while much work is unfinished. That work may need a callback, so
 * this is only for the calls that hosts expect to block, which are those that start programs. */
void tn_queue_wait_for_room(tn_queue *queue);

typedef enum { TN_BEHIND_ANY_TASK, TN_BEHIND_NO_STALL } tn_patience;

/* For a thread that can wait. Takes the task and waits for its turn to end, though not for the device; or returns false
 * if a task that may stall is ahead of it, and `patience` does not allow that. */
bool tn_queue_run_in_turn(tn_queue *queue, tn_task *task, tn_patience patience);

/* Whether a task that may stall is waiting or running. */
bool tn_queue_may_stall(tn_queue *queue);

/* Whether this thread is inside one of the queue's tasks. */
bool tn_queue_is_held(const tn_queue *queue);

/* Whether at most brief work is outstanding, so that a transfer would not have to wait. */
bool tn_queue_is_quiet(tn_queue *queue);

/* Says that someone is about to wait for what has been submitted. Otherwise events may finish a millisecond late. */
void tn_queue_hurry(tn_queue *queue);

#endif
