/* Puts a plan's steps on the stream. Only a loop with no known trip count, a branch, an exchange, or a transfer to or
 * from the host waits for the device. Recursion follows the nesting of regions, which is bounded and has small frames.
 */
#include "runtime/runner/runner.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/os/thread.h"
#include "device/clock.h"
#include "runtime/runner/check.h"
#include "runtime/runner/foreign.h"
#include "runtime/runner/replay.h"

/* Fewer launches than the first gain nothing from a replay. More than the second take long to record, so a longer
 * loop has its body recorded instead. */
enum { LEAST_RECORDED_LAUNCHES = 3, MOST_RECORDED_LAUNCHES = 4096 };

/* Steps inside a scan have other bindings on each trip, and keep two more for each, unless it has too many trips. */
enum { KEPT_BINDINGS = 8, MOST_KEPT_TRIPS = 128 };

/* A counted loop stays at most this many launches ahead of the device, since the driver keeps each in host memory. */
enum { MOST_LAUNCHES_AHEAD = 4096 };

struct tn_runner {
  const tn_plan *plan;
  tn_device *device;
  const atomic_bool *is_closing;
  tn_timeline *timeline;
  tn_function **functions; /* by kernel */
  tn_binding **bindings;   /* by foreign call */
  bool is_loaded;

  /* These belong to whoever holds the stream. */
  tn_binder binder;
  tn_span *buffers;         /* of the launch in hand */
  tn_replay_cache **caches; /* by the time of the first step that each covers */
  int32_t *branches;        /* that cases took, by their times */
  const tn_run *run;        /* in hand */
  int64_t run_id;           /* its number in the process, if it has foreign calls */
  bool may_replay, is_timed;
  int scan_trips;           /* of the innermost scan in hand, if its bindings are kept */
  tn_clock pace;            /* ticks in long loops */
  int64_t unpaced_launches; /* since it last did */
};

/* The driver needs memory of its own for code, which our idle regions may be keeping from it. */
static tn_status load(tn_runner *runner, tn_memory *memory, tn_error *err) {
  tn_device *device = runner->device;
  size_t count = (size_t)runner->plan->info.kernel_count;
  tn_status status = count > 0 ? device->ops->load(device, runner->plan->codes, count, err, runner->functions) : TN_OK;
  if (status != TN_RESOURCE_EXHAUSTED) return status;
  tn_memory_trim(memory);
  return device->ops->load(device, runner->plan->codes, count, err, runner->functions);
}

static tn_status bind_foreign_calls(tn_runner *runner, tn_client_device *device, tn_error *err) {
  const tn_plan *plan = runner->plan;
  runner->bindings = calloc(plan->foreign_calls.count + 1, sizeof(tn_binding *));
  if (!runner->bindings) return TN_FAIL_HOST_MEMORY(err);
  for (uint32_t i = 0; i < plan->foreign_calls.count; i++)
    TN_TRY(tn_binding_create(plan->foreign_calls.at[i], device, err, &runner->bindings[i]));
  return TN_OK;
}

tn_status tn_runner_create(const tn_plan *plan, tn_client_device *device, tn_error *err, tn_runner **out_runner) {
  size_t kernel_count = (size_t)plan->info.kernel_count;
  int64_t most_buffers = 0;
  for (size_t i = 0; i < kernel_count; i++) most_buffers = tn_max(most_buffers, plan->codes[i]->buffer_count);
  tn_runner *runner = malloc(sizeof *runner);
  *out_runner = NULL;
  if (!runner) return TN_FAIL_HOST_MEMORY(err);
  *runner = (tn_runner){.plan = plan,
                        .device = device->hardware,
                        .is_closing = tn_queue_closing_flag(device->queue),
                        .timeline = device->timeline,
                        .functions = calloc(kernel_count + 1, sizeof(tn_function *)),
                        .buffers = calloc((size_t)most_buffers + 1, sizeof(tn_span)),
                        .branches = calloc(plan->end_time, sizeof(int32_t)),
                        .caches = calloc(plan->end_time, sizeof(tn_replay_cache *))};
  tn_clock_init(&runner->pace, device->hardware);
  tn_status status =
      runner->functions && runner->buffers && runner->branches && runner->caches ? TN_OK : TN_FAIL_HOST_MEMORY(err);
  if (status == TN_OK) status = tn_binder_init(&runner->binder, plan, device->hardware, device->memory, err);
  if (status == TN_OK) status = bind_foreign_calls(runner, device, err);
  if (status == TN_OK) status = load(runner, device->memory, err);
  runner->is_loaded = status == TN_OK;
  if (status != TN_OK) tn_runner_destroy(runner);
  *out_runner = status == TN_OK ? runner : NULL;
  return status;
}

void tn_runner_destroy(tn_runner *runner) {
  if (!runner) return;
  for (uint32_t i = 0; runner->caches && i < runner->plan->end_time; i++) tn_replay_cache_destroy(runner->caches[i]);
  for (int i = 0; runner->is_loaded && i < runner->plan->info.kernel_count; i++)
    runner->device->ops->unload(runner->device, runner->functions[i]);
  for (uint32_t i = 0; runner->bindings && i < runner->plan->foreign_calls.count; i++)
    tn_binding_destroy(runner->bindings[i]);
  free((void *)runner->bindings);
  tn_binder_deinit(&runner->binder);
  tn_clock_deinit(&runner->pace);
  free(runner->functions);
  free(runner->buffers);
  free(runner->branches);
  free(runner->caches);
  free(runner);
}

const tn_plan *tn_runner_plan(const tn_runner *runner) { return runner->plan; }
void tn_runner_set_timeline(tn_runner *runner, tn_timeline *timeline) { runner->timeline = timeline; }

/* ---- Steps ---- */

static tn_status run_steps(tn_runner *runner, const tn_steps *steps, tn_error *err);

static tn_status released(tn_runner *runner, tn_status status) {
  tn_binder_release(&runner->binder);
  return status;
}

static void note_launch(const tn_runner *runner, const char *name, int kernel, int64_t began_ns) {
  if (!runner->is_timed) return;
  tn_launch_label label = {runner->plan->info.name, name, kernel < 0 ? "" : runner->plan->scopes[kernel]};
  tn_timeline_add(runner->timeline, label, kernel, began_ns);
}

/* To slots[0], from slots[1]. */
static tn_status copy_slot(tn_runner *runner, const uint32_t *slots, tn_error *err) {
  const tn_span *spans = runner->binder.spans;
  int64_t size_bytes = runner->plan->slots.at[slots[0]].size_bytes;
  TN_TRY(tn_binder_hold(&runner->binder, slots, 2, err));
  return released(runner, runner->device->ops->copy(runner->device, spans[slots[0]], spans[slots[1]], size_bytes, err));
}

static tn_status read_slot(tn_runner *runner, uint32_t slot, void *value, int64_t size_bytes, tn_error *err) {
  TN_TRY(tn_binder_hold(&runner->binder, &slot, 1, err));
  return released(runner,
                  runner->device->ops->download(runner->device, value, runner->binder.spans[slot], size_bytes, err));
}

static tn_status write_slot(tn_runner *runner, uint32_t slot, const void *value, int64_t size_bytes, tn_error *err) {
  TN_TRY(tn_binder_hold(&runner->binder, &slot, 1, err));
  return released(runner,
                  runner->device->ops->upload(runner->device, runner->binder.spans[slot], value, size_bytes, err));
}

static tn_status launch_held(tn_runner *runner, const tn_step *step, tn_error *err) {
  tn_device *device = runner->device;
  const tn_code *code = runner->plan->codes[step->kernel];
  for (uint32_t i = 0; i < step->slots.count; i++) runner->buffers[i] = runner->binder.spans[step->slots.at[i]];
  if (device->settings->check) TN_TRY(tn_check_before(device, &runner->binder, step, err));
  int64_t began_ns = runner->is_timed ? tn_now_ns() : 0;
  TN_TRY(device->ops->launch(device, code, runner->functions[step->kernel], runner->buffers, err));
  note_launch(runner, code->name, (int)step->kernel, began_ns);
  return device->settings->check ? tn_check_after(device, &runner->binder, step, err) : TN_OK;
}

static tn_status run_launch(tn_runner *runner, const tn_step *step, tn_error *err) {
  tn_status status = tn_binder_hold(&runner->binder, step->slots.at, step->slots.count, err);
  if (status == TN_OK) return released(runner, launch_held(runner, step, err));
  tn_error_prefix(err, "for the kernel %.200s: ", runner->plan->codes[step->kernel]->name);
  return status;
}

static void trade_memory(tn_runner *runner, const tn_step *loop) {
  for (uint32_t i = 1; i < loop->slots.count; i += 2)
    tn_binder_trade(&runner->binder, loop->slots.at[i], loop->slots.at[i + 1]);
}

static void move_rows(tn_runner *runner, const tn_step *loop, int64_t trip) {
  for (uint32_t i = 0; i < loop->rows.count; i++) tn_binder_move_row(&runner->binder, loop->rows.at[i], trip);
}

/* Between the trips of a loop that may be long. No such loop is ever recorded whole. */
static tn_status keep_pace(tn_runner *runner, const tn_step *loop, tn_error *err) {
  if (*runner->is_closing) return TN_FAIL(err, TN_FAILED_PRECONDITION, "the client was destroyed during this run");
  if (loop->launch_count < 0) return TN_OK; /* it waits for the device by itself */
  runner->unpaced_launches += tn_steps_count_launches(&loop->regions[1]);
  if (runner->unpaced_launches < MOST_LAUNCHES_AHEAD / TN_CLOCK_FENCES) return TN_OK;
  runner->unpaced_launches = 0;
  tn_clock_tick(&runner->pace);
  return TN_OK;
}

static tn_status run_while(tn_runner *runner, const tn_step *loop, tn_error *err) {
  int64_t trips = 0;
  int outer_trips = runner->scan_trips;
  if (loop->rows.count > 0) runner->scan_trips = loop->trip_count <= MOST_KEPT_TRIPS ? (int)loop->trip_count : 0;
  for (; trips != loop->trip_count; trips++) {
    if (loop->trip_count < 0) {
      uint8_t goes_on;
      TN_TRY(run_steps(runner, &loop->regions[0], err));
      TN_TRY(read_slot(runner, loop->slots.at[0], &goes_on, sizeof goes_on, err));
      if (!goes_on) break;
    }
    move_rows(runner, loop, trips);
    TN_TRY(run_steps(runner, &loop->regions[1], err));
    trade_memory(runner, loop);
    if (loop->launch_count < 0 || loop->launch_count > MOST_RECORDED_LAUNCHES) TN_TRY(keep_pace(runner, loop, err));
  }
  runner->scan_trips = outer_trips;
  move_rows(runner, loop, -1); /* or where they ended would count among the bindings of a replay */
  if (trips % 2 == 0) return TN_OK;
  trade_memory(runner, loop);
  for (uint32_t i = 1; i < loop->slots.count; i += 2) TN_TRY(copy_slot(runner, &loop->slots.at[i], err));
  return TN_OK;
}

static tn_status run_transfer(tn_runner *runner, const tn_step *step, tn_error *err) {
  const tn_host *host = runner->run->host;
  uint32_t slot = step->slots.at[0];
  int64_t size_bytes = runner->plan->slots.at[slot].size_bytes;
  void *data = malloc((size_t)size_bytes + 1); /* never 0, which may yield NULL */
  if (!data) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = TN_OK;
  if (step->kind == TN_STEP_SEND) {
    if (size_bytes > 0) status = read_slot(runner, slot, data, size_bytes, err);
    if (status == TN_OK) return host->send(host, step->channel, data, size_bytes, err);
  } else {
    status = host->receive(host, step->channel, data, size_bytes, err);
    if (status == TN_OK && size_bytes > 0) status = write_slot(runner, slot, data, size_bytes, err);
  }
  free(data);
  return status;
}

static tn_status exchange_held(tn_runner *runner, const tn_step *step, tn_error *err) {
  tn_device *device = runner->device;
  const tn_span *spans = runner->binder.spans;
  tn_place wanted = {device, spans[step->slots.at[0]]}, held = {device, spans[step->slots.at[1]]};
  if (device->ops->finish) TN_TRY(device->ops->finish(device, err));
  int64_t began_ns = runner->is_timed ? tn_now_ns() : 0;
  TN_TRY(tn_rendezvous_exchange(runner->run->rendezvous, runner->run->participant, step->exchange, wanted, held, err));
  note_launch(runner, tn_collective_name(step->collective), -1, began_ns);
  return TN_OK;
}

static tn_status call_held(tn_runner *runner, const tn_step *step, tn_error *err) {
  tn_binding *binding = runner->bindings[step->kernel];
  int64_t began_ns = runner->is_timed ? tn_now_ns() : 0;
  TN_TRY(tn_binding_run(binding, runner->binder.spans, step->slots.at, runner->run_id, err));
  note_launch(runner, binding->call->target, -1, began_ns);
  return TN_OK;
}

static tn_status run_case(tn_runner *runner, const tn_step *step, tn_error *err) {
  int32_t *branch = &runner->branches[step->kernel];
  if (step->kernel == step->time) TN_TRY(read_slot(runner, step->slots.at[0], branch, sizeof *branch, err));
  return run_steps(
      runner, &step->regions[*branch < 0 || *branch >= step->region_count ? step->region_count - 1 : *branch], err);
}

static tn_status run_step(tn_runner *runner, const tn_step *step, tn_error *err) {
  switch (step->kind) {
    case TN_STEP_COPY: return copy_slot(runner, step->slots.at, err);
    case TN_STEP_WHILE: return run_while(runner, step, err);
    case TN_STEP_CASE: return run_case(runner, step, err);
    case TN_STEP_SEND:
    case TN_STEP_RECEIVE: return run_transfer(runner, step, err);
    case TN_STEP_EXCHANGE:
      TN_TRY(tn_binder_hold(&runner->binder, step->slots.at, 2, err));
      return released(runner, exchange_held(runner, step, err));
    case TN_STEP_FOREIGN:
      TN_TRY(tn_binder_hold(&runner->binder, step->slots.at, step->slots.count, err));
      return released(runner, call_held(runner, step, err));
    case TN_STEP_FETCH:
    case TN_STEP_PUT:
      TN_TRY(tn_binder_hold(&runner->binder, step->slots.at, 1, err));
      return released(runner, tn_binder_move_run(&runner->binder, step, err));
    case TN_STEP_VOTE:
    case TN_STEP_LAUNCH: break;
  }
  return run_launch(runner, step, err);
}

static tn_status run_each(tn_runner *runner, const tn_step *steps, uint32_t count, tn_error *err) {
  for (uint32_t i = 0; i < count; i++) {
    TN_TRY(run_step(runner, &steps[i], err));
    tn_binder_pass(&runner->binder, steps[i].time);
  }
  return TN_OK;
}

/* ---- Replays ---- */

/* Out of line, so that its error does not sit in every frame of the recursion. */
static __attribute__((noinline)) tn_status record(tn_runner *runner, const tn_step *steps, uint32_t count,
                                                  tn_error *err, tn_recording **out_recording) {
  tn_device *device = runner->device;
  TN_TRY(device->ops->begin_recording(device, err));
  runner->may_replay = false;
  tn_status status = run_each(runner, steps, count, err);
  runner->may_replay = true;
  tn_error ignored;
  tn_recording *recording = NULL;
  tn_status ended = device->ops->end_recording(device, status == TN_OK ? err : &ignored, &recording);
  if (status == TN_OK && ended == TN_OK) *out_recording = recording;
  if (status != TN_OK && ended == TN_OK) device->ops->destroy_recording(device, recording);
  return status == TN_OK ? ended : status;
}

static tn_status replay(tn_runner *runner, const tn_step *steps, uint32_t count, tn_error *err) {
  tn_replay_cache **cache = &runner->caches[steps->time];
  if (!*cache)
    TN_TRY(tn_replay_cache_create(runner->device, runner->plan, steps, count, KEPT_BINDINGS + 2 * runner->scan_trips,
                                  err, cache));
  tn_recording **recording = tn_replay_cache_find(*cache, runner->binder.spans);
  if (recording && !*recording && record(runner, steps, count, err, recording) != TN_OK) {
    /* None of the steps has run. If the fault was theirs and not the recording's, they will meet it again. */
    tn_log(runner->device->settings, TN_LOG_INFO, "launching without a graph: %s", err->message);
    tn_replay_cache_abandon(*cache, runner->binder.spans);
  }
  if (!recording || !*recording) return run_each(runner, steps, count, err);
  return runner->device->ops->replay(runner->device, *recording, err);
}

static tn_status run_steps(tn_runner *runner, const tn_steps *steps, tn_error *err) {
  if (!runner->may_replay) return run_each(runner, steps->at, steps->count, err);
  for (uint32_t first = 0, end; first < steps->count; first = end) {
    int64_t launches = 0;
    for (end = first; end < steps->count; launches += steps->at[end++].launch_count) {
      if (steps->at[end].launch_count < 0 || launches + steps->at[end].launch_count > MOST_RECORDED_LAUNCHES) break;
    }
    end += end == first;
    TN_TRY((launches >= LEAST_RECORDED_LAUNCHES ? replay : run_each)(runner, &steps->at[first], end - first, err));
  }
  return TN_OK;
}

tn_status tn_runner_run(tn_runner *runner, tn_run *run, tn_error *err) {
  if (runner->run) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "%s cannot run inside its own callback; compile a second copy of it",
                   runner->plan->info.name);
  }
  tn_binder_set_participant(&runner->binder, run->participant);
  TN_TRY(tn_binder_begin(&runner->binder, run->arguments, run->results, err));
  if (run->is_rehearsal) {
    tn_binder_end(&runner->binder);
    return TN_OK;
  }
  run->has_started = true;
  static _Atomic int64_t run_count;
  if (runner->plan->info.has_foreign_calls) runner->run_id = ++run_count;
  runner->run = run;
  runner->is_timed = tn_timeline_is_on(runner->timeline);
  runner->scan_trips = 0;
  runner->may_replay = runner->device->ops->replay && !runner->binder.is_stepwise && !runner->is_timed;
  tn_status status = run_steps(runner, &runner->plan->steps, err);
  runner->run = NULL;
  tn_binder_end(&runner->binder);
  return status;
}
