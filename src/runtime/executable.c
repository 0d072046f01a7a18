#include "runtime/executable.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/thread.h"
#include "compile/steps.h"
#include "runtime/queue/fork.h"

struct tn_executable {
  atomic_int references;
  tn_client_device *home; /* the device whose target the plan is for */
  tn_plan *plan;
  const tn_plan_info *info;
  bool is_brief, uses_host_memory, donates;
  bool may_never_fit; /* on some device, depending on which arguments share memory */
  tn_label label;
  void *front;
  tn_rendezvous_list pending;
  pthread_mutex_t load_lock;
  tn_runner *_Atomic runners[]; /* by device */
};

/* One run. Its arrays follow it in the same block. */
typedef struct {
  tn_task task;
  tn_executable *executable;
  tn_runner *runner;
  tn_host *host;
  int participant;
  bool is_rehearsal;
  tn_rendezvous *rendezvous;   /* until it has left */
  tn_buffer *const *donors;    /* the arguments, if the caller is waiting and can have them back */
  tn_storage **storages;       /* of the arguments, and then of the results */
  tn_allocation **allocations; /* likewise */
  bool *donated;
} execution;

static bool is_brief(const tn_plan *plan) {
  enum { MAX_BRIEF_LAUNCHES = 8 };
  const tn_plan_info *info = &plan->info;
  int64_t size_bytes = info->temporary_bytes + info->constant_bytes;
  for (int i = 0; i < info->parameter_count && size_bytes <= TN_BRIEF_BYTES; i++) {
    size_bytes += tn_type_bytes(info->parameter_types[i]);
  }
  for (int i = 0; i < info->result_count && size_bytes <= TN_BRIEF_BYTES; i++) {
    size_bytes += tn_type_bytes(info->result_types[i]);
  }
  return !info->may_block && tn_steps_count_launches(&plan->steps) <= MAX_BRIEF_LAUNCHES &&
         size_bytes <= TN_BRIEF_BYTES;
}

/* Whether code for one target is right for the other, whatever its speed. */
static bool is_same_kind(const tn_target *a, const tn_target *b) {
  return strcmp(a->name, b->name) == 0 && a->subgroup_threads == b->subgroup_threads &&
         a->max_group_threads == b->max_group_threads && a->max_argument_bytes == b->max_argument_bytes &&
         a->shared_bytes == b->shared_bytes && a->has_f64 == b->has_f64 && a->has_wide_atomics == b->has_wide_atomics;
}

typedef struct {
  tn_executable *executable;
  tn_client_device *device;
} load_request;

static tn_status load_runner(void *context, tn_error *err) {
  tn_executable *executable = ((load_request *)context)->executable;
  tn_client_device *device = ((load_request *)context)->device;
  if (!is_same_kind(&device->hardware->target, &executable->home->hardware->target)) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "it was compiled for %s and cannot run on %s; compile it for that device",
                   executable->home->hardware->name, device->hardware->name);
  }
  tn_runner *runner;
  int64_t began_ns = tn_now_ns();
  TN_TRY(tn_runner_create(executable->plan, device, err, &runner));
  tn_trace_add(tn_client_trace(device->client), (tn_trace_event){"load", executable->info->name, .began_ns = began_ns});
  executable->runners[device->id] = runner;
  return TN_OK;
}

static tn_status check_client(const tn_executable *executable, const tn_client_device *device, tn_error *err) {
  if (device->client == executable->home->client) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "the device belongs to another client than the one that compiled it");
}

tn_status tn_executable_load(tn_executable *executable, tn_client_device *device, tn_error *err) {
  TN_TRY(check_client(executable, device, err));
  if (executable->runners[device->id]) return TN_OK;
  load_request request = {executable, device};
  pthread_mutex_lock(&executable->load_lock);
  tn_status status = executable->runners[device->id] ? TN_OK : tn_thread_call(load_runner, &request, err);
  pthread_mutex_unlock(&executable->load_lock);
  return status;
}

tn_status tn_executable_create(tn_client_device *device, const tn_source *source, tn_error *err,
                               tn_executable **out_executable) {
  TN_TRY(tn_fork_check(err));
  size_t device_count = (size_t)tn_client_device_count(device->client);
  tn_executable *executable = calloc(1, sizeof *executable + device_count * sizeof executable->runners[0]);
  if (!executable) return TN_FAIL_HOST_MEMORY(err);
  *executable = (tn_executable){.references = 1,
                                .home = device,
                                .pending.lock = PTHREAD_MUTEX_INITIALIZER,
                                .load_lock = PTHREAD_MUTEX_INITIALIZER};
  tn_client_retain(device->client);
  int64_t began_ns = tn_now_ns();
  tn_target target = device->hardware->target;
  target.memory_bytes = tn_memory_read_stats(device->memory).limit_bytes;
  tn_status status = tn_plan_create(source, &target, tn_client_settings(device->client), err, &executable->plan);
  if (status == TN_OK) {
    executable->info = tn_plan_describe(executable->plan);
    tn_trace_add(tn_client_trace(device->client),
                 (tn_trace_event){"compile", executable->info->name, .began_ns = began_ns});
    executable->pending.participant_count = executable->info->participant_count;
    executable->is_brief = is_brief(executable->plan);
    snprintf(executable->label.text, sizeof executable->label.text, "%.40s (%.80s)", executable->info->name,
             executable->info->kernel_names);
    for (int i = 0; i < executable->info->parameter_count + executable->info->result_count; i++) {
      executable->uses_host_memory |= executable->info->is_on_host[i];
    }
    for (int i = 0; i < executable->info->parameter_count; i++) executable->donates |= executable->info->donated[i];
    tn_demand demand = tn_plan_measure(executable->plan, NULL).demand;
    for (size_t id = 0; id < device_count; id++) {
      tn_memory *memory = tn_client_device_at(device->client, (int)id)->memory;
      executable->may_never_fit |= tn_memory_check_demand(memory, demand, err) != TN_OK;
    }
    status = tn_executable_load(executable, device, err);
  }
  if (status != TN_OK) tn_executable_release(executable);
  *out_executable = status == TN_OK ? executable : NULL;
  return status;
}

tn_executable *tn_executable_retain(tn_executable *executable) {
  atomic_fetch_add_explicit(&executable->references, 1, memory_order_relaxed);
  return executable;
}

void tn_executable_release(tn_executable *executable) {
  if (!executable || tn_fork_failure() || atomic_fetch_sub(&executable->references, 1) > 1) return;
  tn_client *client = executable->home->client;
  for (int id = 0; id < tn_client_device_count(client); id++) tn_runner_destroy(executable->runners[id]);
  tn_plan_destroy(executable->plan);
  tn_rendezvous_list_cancel(&executable->pending, NULL);
  pthread_mutex_destroy(&executable->pending.lock);
  pthread_mutex_destroy(&executable->load_lock);
  free((void *)executable->pending.devices);
  free(executable->front);
  free(executable);
  tn_client_release(client);
}

tn_status tn_executable_span(tn_executable *executable, tn_ints devices, tn_error *err) {
  size_t size_bytes = (size_t)devices.count * sizeof devices.at[0];
  int64_t *copy = malloc(size_bytes);
  if (!copy) return TN_FAIL_HOST_MEMORY(err);
  executable->pending.devices = memcpy(copy, devices.at, size_bytes);
  executable->pending.cluster = tn_client_cluster(executable->home->client);
  return TN_OK;
}

const tn_plan_info *tn_executable_describe(const tn_executable *executable) { return executable->info; }
tn_runner *tn_executable_runner(const tn_executable *executable) { return executable->runners[executable->home->id]; }
tn_runner *tn_executable_runner_on(const tn_executable *executable, const tn_client_device *device) {
  return executable->runners[device->id];
}
void tn_executable_set_front(tn_executable *executable, void *front) { executable->front = front; }
const void *tn_executable_front(const tn_executable *executable) { return executable->front; }

/* Running, once it is the task's turn. */

/* The plan may overwrite only storage that no one else can see, and its kernels need any to be aligned. */
static bool suits_plan(const tn_storage *storage, bool is_donated) {
  if (is_donated) return storage->references == 1 && !storage->is_shared;
  return (uintptr_t)storage->loan.address % (uintptr_t)tn_launch_align_bytes(storage->device) == 0;
}

static tn_status trade_for_copy(tn_storage **storage, int64_t size_bytes, tn_error *err) {
  tn_storage *copy;
  TN_TRY(tn_storage_create((*storage)->device, size_bytes, (*storage)->written, err, &copy));
  tn_status status = tn_storage_copy(copy, *storage, size_bytes, err);
  tn_storage_release(status == TN_OK ? *storage : copy);
  if (status == TN_OK) *storage = copy;
  return status;
}

static tn_status prepare_arguments(execution *run, tn_error *err) {
  const tn_plan_info *info = run->executable->info;
  for (int i = 0; i < info->parameter_count; i++) {
    TN_TRY(tn_storage_check(run->storages[i], err));
    if (!run->is_rehearsal && !suits_plan(run->storages[i], info->donated[i]))
      TN_TRY(trade_for_copy(&run->storages[i], tn_type_bytes(info->parameter_types[i]), err));
  }
  return TN_OK;
}

/* A result that lies in a donated argument takes that memory, and leaves its own, unused, to be freed in its place. One
 * whose address has been promised gets a copy instead. */
static tn_status publish_result(tn_storage *result, tn_storage *home, int64_t size_bytes, tn_error *err) {
  pthread_mutex_lock(&result->device->buffer_lock);
  bool moves = !result->is_shared;
  if (moves) {
    tn_allocation *unused = result->allocation;
    result->allocation = home->allocation;
    home->allocation = unused;
  }
  pthread_mutex_unlock(&result->device->buffer_lock);
  return moves ? TN_OK : tn_storage_copy(result, home, size_bytes, err);
}

static tn_status publish_results(execution *run, tn_error *err) {
  const tn_plan_info *info = run->executable->info;
  for (int i = 0; i < info->result_count; i++) {
    tn_storage *result = run->storages[info->parameter_count + i];
    if (info->result_homes[i] >= 0)
      TN_TRY(publish_result(result, run->storages[info->result_homes[i]], tn_type_bytes(info->result_types[i]), err));
    result->is_filled = true;
  }
  return TN_OK;
}

static void undo(execution *run, bool has_started, tn_status status) {
  const tn_plan_info *info = run->executable->info;
  for (int i = 0; i < info->result_count; i++) tn_allocation_discard(run->allocations[info->parameter_count + i]);
  if (!run->donors || has_started || status != TN_RESOURCE_EXHAUSTED) return;
  for (int i = 0; i < info->parameter_count; i++) {
    if (run->donated[i]) tn_buffer_restore(run->donors[i], run->storages[i]);
  }
}

static void leave_rendezvous(execution *run, const tn_error *failure) {
  if (run->rendezvous) tn_rendezvous_leave(run->rendezvous, run->participant, failure);
  run->rendezvous = NULL;
}

static tn_status run_execution(tn_task *task, tn_error *err) {
  execution *run = (execution *)task;
  const tn_plan_info *info = run->executable->info;
  tn_trace *trace = tn_client_trace(run->executable->home->client);
  int64_t began_ns = trace ? tn_now_ns() : 0;
  tn_run bound = {run->allocations,
                  run->allocations + info->parameter_count,
                  .host = run->host,
                  .participant = run->participant,
                  .rendezvous = run->rendezvous,
                  .is_rehearsal = run->is_rehearsal};
  tn_status status = prepare_arguments(run, err);
  for (int i = 0; i < info->parameter_count + info->result_count; i++)
    run->allocations[i] = run->storages[i]->allocation;
  if (status == TN_OK) status = tn_runner_run(run->runner, &bound, err);
  leave_rendezvous(run, status == TN_OK ? NULL : err);
  if (status == TN_OK && !run->is_rehearsal) status = publish_results(run, err);
  if (status != TN_OK) undo(run, bound.has_started, status);
  tn_trace_add(trace, (tn_trace_event){"run", info->name, .began_ns = began_ns});
  return status;
}

static void release_execution(tn_task *task) {
  execution *run = (execution *)task;
  const tn_plan_info *info = run->executable->info;
  for (int i = 0; i < info->parameter_count + info->result_count; i++) tn_storage_release(run->storages[i]);
  leave_rendezvous(run, &(tn_error){TN_FAILED_PRECONDITION, "another participant's run could not start"});
  free(run->host);
  tn_executable_release(run->executable);
}

/* Starting, on the caller's thread. */

/* A token carries no data, and hosts pass any empty array for one. */
static bool fits(tn_type expected, tn_type found) {
  return tn_type_equal(expected, found) || (expected.dtype == TN_TOKEN && tn_type_bytes(found) == 0);
}

static tn_status check_argument(const tn_call *call, int position, tn_type expected, tn_error *err) {
  const tn_buffer *argument = call->arguments[position];
  if (!argument) return TN_FAIL(err, TN_INVALID_ARGUMENT, "argument %d is null; expected a buffer", position);
  if (!fits(expected, tn_buffer_type(argument))) {
    char wanted[256], found[256];
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "argument %d has the wrong type: expected %s, found %s", position,
                   tn_type_format(expected, wanted, sizeof wanted),
                   tn_type_format(tn_buffer_type(argument), found, sizeof found));
  }
  const tn_client_device *device = tn_buffer_device(argument);
  if (device == call->device) return TN_OK;
  if (device == call->device->host) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "argument %d is in the host's memory; copy it to device %d first",
                   position, device->id);
  }
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "argument %d is on the wrong device: expected device %d, found device %d%s",
                 position, call->device->id, device->id,
                 device->client == call->device->client ? "" : " of another client");
}

/* Arguments that are the same buffer take room only once, and those in the caller's memory take none. */
static tn_status check_fit(const tn_executable *executable, const tn_call *call, tn_error *err) {
  uint32_t *aliases = calloc(call->argument_count + 1, sizeof *aliases);
  if (!aliases) return TN_FAIL_HOST_MEMORY(err);
  for (size_t i = 0; i < call->argument_count; i++) {
    while (call->arguments[aliases[i]] != call->arguments[i]) aliases[i]++;
    if (tn_buffer_loan_address(call->arguments[i])) aliases[i] = TN_NO_ID;
  }
  tn_footprint footprint = tn_plan_measure(executable->plan, aliases);
  free(aliases);
  tn_status status = tn_memory_check_demand(call->device->memory, footprint.demand, err);
  const tn_step *widest = footprint.widest_step;
  if (status != TN_OK && widest && widest->kind == TN_STEP_LAUNCH)
    tn_error_append(err, "\nIts largest kernel is %.200s.", executable->plan->codes[widest->kernel]->name);
  return status;
}

static tn_status check_call(const tn_executable *executable, const tn_call *call, tn_error *err) {
  const tn_plan_info *info = executable->info;
  TN_TRY(check_client(executable, call->device, err));
  if (info->has_exchanges && !tn_queue_can_wait()) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "a program with collectives cannot be started from a callback");
  }
  if (info->has_callbacks && !call->host) {
    return TN_FAIL(err, TN_FAILED_PRECONDITION, "the program has channels to the host, but was run without callbacks");
  }
  if (call->argument_count != (size_t)info->parameter_count) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "wrong number of arguments: expected %d, found %zu", info->parameter_count,
                   call->argument_count);
  }
  for (int i = 0; i < info->parameter_count; i++) TN_TRY(check_argument(call, i, info->parameter_types[i], err));
  return executable->may_never_fit ? check_fit(executable, call, err) : TN_OK;
}

/* Foreign code may call back to the host. */
static bool may_stall(const tn_plan_info *info) {
  return info->has_callbacks || info->has_exchanges || info->has_foreign_calls;
}

static execution *create_execution(tn_executable *executable, const tn_call *call) {
  const tn_plan_info *info = executable->info;
  size_t count = (size_t)info->parameter_count + (size_t)info->result_count;
  execution *run = calloc(1, sizeof *run + count * (sizeof(tn_storage *) + sizeof(tn_allocation *) + sizeof(bool)));
  if (!run) return NULL;
  run->task = (tn_task){.run = run_execution,
                        .release = release_execution,
                        .may_block = info->may_block,
                        .may_stall = may_stall(info),
                        .is_brief = executable->is_brief,
                        .label = executable->label};
  run->executable = tn_executable_retain(executable);
  run->runner = executable->runners[call->device->id];
  run->participant = call->participant;
  run->storages = (tn_storage **)(run + 1);
  run->allocations = (tn_allocation **)(run->storages + count);
  run->donated = (bool *)(run->allocations + count);
  for (int i = 0; i < info->parameter_count; i++) run->donated[i] = info->donated[i];
  for (int i = 0; i < call->kept.count; i++) {
    if (call->kept.at[i] >= 0 && call->kept.at[i] < info->parameter_count) run->donated[call->kept.at[i]] = false;
  }
  return run;
}

static void discard_execution(execution *run) {
  release_execution(&run->task);
  tn_event_release(run->task.done);
  free(run);
}

/* Claiming comes last, because it cannot be undone. */
static tn_status bind_buffers(execution *run, const tn_call *call, tn_error *err, tn_buffer **out_results) {
  const tn_plan_info *info = run->executable->info;
  if (info->has_exchanges && !run->is_rehearsal)
    TN_TRY(tn_rendezvous_list_join(&run->executable->pending, call->participant, err, &run->rendezvous));
  TN_TRY(tn_event_create(err, &run->task.done));
  for (int i = 0; i < info->result_count; i++) {
    TN_TRY(tn_buffer_create(call->device, info->result_types[i], run->task.done, err, &out_results[i],
                            &run->storages[info->parameter_count + i]));
  }
  return tn_buffer_claim_arguments(call->device, call->arguments, run->donated, info->parameter_count, err,
                                   run->storages);
}

/* Takes the run, and fails if it is seen to run out of memory. It is seen if it runs on this thread, or if memory is
 * short and the caller waits for its turn. A run that may stall is never seen, since it might need the caller to go on.
 */
static tn_status submit_execution(execution *run, const tn_call *call, bool is_short, tn_error *err) {
  tn_queue *queue = call->device->queue;
  if (run->task.may_stall) {
    tn_queue_submit(queue, &run->task);
    return TN_OK;
  }
  tn_event *done = tn_event_retain(run->task.done);
  tn_patience patience = run->executable->donates ? TN_BEHIND_ANY_TASK : TN_BEHIND_NO_STALL;
  run->donors = call->arguments;
  bool is_seen = is_short ? tn_queue_run_in_turn(queue, &run->task, patience) : tn_queue_try_run(queue, &run->task);
  if (!is_seen) {
    run->donors = NULL;
    tn_queue_submit(queue, &run->task);
  }
  tn_status status = is_seen ? tn_event_check_memory(done, err) : TN_OK;
  tn_event_release(done);
  return status;
}

static tn_status start_execution(tn_executable *executable, const tn_call *call, tn_error *err, tn_buffer **out_results,
                                 tn_event **out_done) {
  execution *run = create_execution(executable, call);
  if (!run) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = bind_buffers(run, call, err, out_results);
  if (status != TN_OK) {
    discard_execution(run);
    return status;
  }
  run->host = call->host;
  tn_event *done = out_done ? tn_event_retain(run->task.done) : NULL;
  status =
      submit_execution(run, call, tn_client_foresee_shortage(call->device, executable->info->temporary_bytes), err);
  if (status != TN_OK) tn_event_release(done);
  if (status == TN_OK && out_done) *out_done = done;
  return status;
}

/* For a call whose run cannot give its donated arguments back: fails as the run would at its start. If memory is short,
 * a run that stops once it has its memory finds that out. `results` is room for their buffers, and is left empty. */
static tn_status rehearse(tn_executable *executable, const tn_call *call, tn_error *err, tn_buffer **results) {
  const tn_plan_info *info = executable->info;
  execution *run = create_execution(executable, call);
  if (!run) return TN_FAIL_HOST_MEMORY(err);
  run->is_rehearsal = run->task.needs_no_fence = true;
  run->task.may_stall = false;
  tn_status status =
      tn_buffer_claim_arguments(call->device, call->arguments, run->donated, info->parameter_count, err, NULL);
  memset(run->donated, 0, (size_t)info->parameter_count * sizeof(bool));
  if (status == TN_OK) status = bind_buffers(run, call, err, results);
  if (status == TN_OK && tn_client_foresee_shortage(call->device, info->temporary_bytes)) {
    status = submit_execution(run, call, true, err);
  } else {
    discard_execution(run);
  }
  for (int i = 0; i < info->result_count; i++) {
    tn_buffer_destroy(results[i]);
    results[i] = NULL;
  }
  return status;
}

/* Whatever can be known before the runs start is found here, while no argument has been donated. */
static tn_status prepare_calls(tn_executable *executable, const tn_call *calls, size_t count, tn_error *err,
                               tn_buffer **const *results) {
  const tn_plan_info *info = executable->info;
  for (size_t i = 0; i < count; i++) {
    TN_TRY(check_call(executable, &calls[i], err));
    TN_TRY(tn_executable_load(executable, calls[i].device, err));
    tn_queue_wait_for_room(calls[i].device->queue);
  }
  bool is_irrevocable = executable->donates && (count > 1 || may_stall(info));
  for (size_t i = 0; is_irrevocable && i < count; i++) TN_TRY(rehearse(executable, &calls[i], err, results[i]));
  return TN_OK;
}

/* Counts the calls that it starts. */
static tn_status start_calls(tn_executable *executable, const tn_call *calls, size_t count, tn_error *err,
                             tn_buffer **const *out_results, tn_event **out_done, size_t *started) {
  tn_status status = prepare_calls(executable, calls, count, err, out_results);
  bool meets = executable->info->has_exchanges && tn_queue_can_wait();
  pthread_mutex_t *order = meets ? tn_client_order_lock(executable->home->client) : NULL;
  if (order) pthread_mutex_lock(order);
  for (size_t i = 0; status == TN_OK && i < count; i++) {
    status = start_execution(executable, &calls[i], err, out_results[i], out_done ? &out_done[i] : NULL);
    *started += status == TN_OK;
  }
  if (order && status != TN_OK) tn_rendezvous_list_cancel(&executable->pending, err);
  if (order) pthread_mutex_unlock(order);
  return status;
}

/* Makes a call's list of arguments its own, with a copy on the device in the place of each that is, as the program
 * expects, in the host's memory. */
static tn_status fetch_arguments(const tn_plan_info *info, tn_call *call, tn_error *err) {
  tn_buffer **own = calloc(call->argument_count + 1, sizeof(tn_buffer *));
  if (!own) return TN_FAIL_HOST_MEMORY(err);
  tn_buffer *const *given = call->arguments;
  call->arguments = own;
  for (size_t i = 0; i < call->argument_count; i++) {
    bool is_parked = i < (size_t)info->parameter_count && info->is_on_host[i] && given[i] &&
                     tn_buffer_device(given[i]) == call->device->host;
    if (is_parked) TN_TRY(tn_buffer_copy(given[i], call->device, err, &own[i]));
    if (!is_parked) own[i] = given[i];
  }
  return TN_OK;
}

static void drop_fetched_arguments(const tn_call *given, const tn_call *own) {
  if (own->arguments == given->arguments) return;
  for (size_t i = 0; i < given->argument_count; i++) {
    if (!own->arguments[i] || own->arguments[i] == given->arguments[i]) continue;
    if (tn_buffer_is_deleted(own->arguments[i])) tn_buffer_delete(given->arguments[i]); /* it was donated */
    tn_buffer_destroy(own->arguments[i]);
  }
  free((void *)own->arguments);
}

static tn_status park_results(const tn_plan_info *info, tn_client_device *host, tn_error *err, tn_buffer **results) {
  for (int i = 0; i < info->result_count; i++) {
    if (!info->is_on_host[info->parameter_count + i]) continue;
    tn_buffer *parked;
    TN_TRY(tn_buffer_copy(results[i], host, err, &parked));
    tn_buffer_destroy(results[i]);
    results[i] = parked;
  }
  return TN_OK;
}

/* start_calls, for a program with arguments or results in the host's memory. */
static tn_status start_calls_with_copies(tn_executable *executable, const tn_call *calls, size_t count, tn_error *err,
                                         tn_buffer **const *out_results, tn_event **out_done, size_t *started) {
  tn_call *own = malloc((count + 1) * sizeof *own);
  if (!own) return TN_FAIL_HOST_MEMORY(err);
  memcpy(own, calls, count * sizeof *own);
  tn_status status = TN_OK;
  for (size_t i = 0; status == TN_OK && i < count; i++) status = fetch_arguments(executable->info, &own[i], err);
  if (status == TN_OK) status = start_calls(executable, own, count, err, out_results, out_done, started);
  for (size_t i = 0; i < count; i++) drop_fetched_arguments(&calls[i], &own[i]);
  free(own);
  for (size_t i = 0; status == TN_OK && i < count; i++)
    status = park_results(executable->info, calls[i].device->host, err, out_results[i]);
  return status;
}

tn_status tn_executable_run_all(tn_executable *executable, const tn_call *calls, size_t count, tn_error *err,
                                tn_buffer **const *out_results, tn_event **out_done) {
  const tn_plan_info *info = executable->info;
  for (size_t i = 0; i < count; i++) {
    for (int r = 0; r < info->result_count; r++) out_results[i][r] = NULL;
  }
  size_t started = 0;
  tn_status status = tn_fork_check(err);
  if (status == TN_OK) {
    status = (executable->uses_host_memory ? start_calls_with_copies : start_calls)(executable, calls, count, err,
                                                                                    out_results, out_done, &started);
  }
  if (status == TN_OK) return TN_OK;
  for (size_t i = 0; i < count; i++) {
    if (i >= started) free(calls[i].host);
    if (i < started && out_done && calls[i].host)
      tn_event_join(out_done[i]); /* the caller may now free what its callbacks use */
    if (i < started && out_done) tn_event_release(out_done[i]);
    for (int r = 0; r < info->result_count; r++) {
      tn_buffer_destroy(out_results[i][r]);
      out_results[i][r] = NULL;
    }
  }
  tn_error_prefix(err, "cannot run %s: ", info->name);
  return status;
}

tn_status tn_executable_run(tn_executable *executable, const tn_call *call, tn_error *err, tn_buffer **out_results,
                            tn_event **out_done) {
  return tn_executable_run_all(executable, call, 1, err, &out_results, out_done);
}
