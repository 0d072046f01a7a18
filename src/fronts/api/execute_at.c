/* tn_execute_at: a run on the caller's memory, in one turn on the device's stream.
 *
 * Kernels read and write that memory directly. An array goes through memory of ours only if it is not aligned for them,
 * or if it is a result whose place is a donated argument in which the plan has not left it. */
#include <stdlib.h>

#include "fronts/api/entry.h"

typedef struct {
  uintptr_t address;
  int64_t size_bytes;
  tn_allocation *callers, *ours; /* the second is NULL if the plan can use the first */
} array;

typedef struct {
  tn_executable *executable;
  const tn_plan_info *info;
  tn_client_device *device;
  array *arrays;         /* the arguments, and then the results */
  tn_allocation **bound; /* for each of those, what the plan uses */
} call;

static tn_status copy(const call *c, tn_allocation *to, tn_allocation *from, int64_t size_bytes, tn_error *err) {
  if (size_bytes == 0) return TN_OK;
  tn_use uses[] = {{to, .writes = true}, {.allocation = from}};
  TN_TRY(tn_memory_pin(c->device->memory, uses, 2, err));
  tn_status status = c->device->hardware->ops->copy(c->device->hardware, uses[0].span, uses[1].span, size_bytes, err);
  tn_memory_unpin(c->device->memory, uses, 2);
  return status;
}

static bool is_donated_address(const call *c, uintptr_t address) {
  for (int i = 0; i < c->info->parameter_count; i++) {
    if (c->info->donated[i] && c->arrays[i].address == address) return true;
  }
  return false;
}

static tn_status bind_array(const call *c, int position, const void *address, tn_error *err) {
  int result = position - c->info->parameter_count;
  tn_type type = result < 0 ? c->info->parameter_types[position] : c->info->result_types[result];
  array *own = &c->arrays[position];
  *own = (array){.address = (uintptr_t)address, .size_bytes = tn_type_bytes(type)};
  tn_status status = tn_entry_check_address(c->device, address, type.dtype, err);
  if (status == TN_OK && !address && own->size_bytes > 0) status = TN_FAIL(err, TN_INVALID_ARGUMENT, "it is null");
  if (status != TN_OK) {
    tn_error_prefix(err, "%s %d: ", result < 0 ? "argument" : "result", result < 0 ? position : result);
    return status;
  }
  TN_TRY(tn_allocation_wrap(c->device->memory, tn_span_at_address(own->address), own->size_bytes, err, &own->callers));
  bool is_aligned = own->address % (uintptr_t)tn_launch_align_bytes(c->device) == 0;
  if (!is_aligned || (result >= 0 && is_donated_address(c, own->address)))
    TN_TRY(tn_allocation_create(c->device->memory, own->size_bytes, NULL, err, &own->ours));
  c->bound[position] = own->ours ? own->ours : own->callers;
  return TN_OK;
}

/* Results leave the donated arguments that they lie in before any is copied over one. */
static tn_status deliver_results(const call *c, tn_error *err) {
  array *results = c->arrays + c->info->parameter_count;
  for (int i = 0; i < c->info->result_count; i++) {
    int home = c->info->result_homes[i];
    if (home < 0) continue;
    if (c->arrays[home].address == results[i].address && !c->arrays[home].ours) {
      tn_allocation_destroy(results[i].ours);
      results[i].ours = NULL;
    } else {
      TN_TRY(copy(c, c->bound[c->info->parameter_count + i], c->bound[home], results[i].size_bytes, err));
    }
  }
  for (const array *own = results; own < results + c->info->result_count; own++) {
    if (own->ours) TN_TRY(copy(c, own->callers, own->ours, own->size_bytes, err));
  }
  return TN_OK;
}

static tn_status run_in_turn(void *context, tn_error *err) {
  const call *c = context;
  for (const array *own = c->arrays; own < c->arrays + c->info->parameter_count; own++) {
    if (own->ours) TN_TRY(copy(c, own->ours, own->callers, own->size_bytes, err));
  }
  tn_run run = {.arguments = c->bound, .results = c->bound + c->info->parameter_count};
  TN_TRY(tn_runner_run(tn_executable_runner_on(c->executable, c->device), &run, err));
  return deliver_results(c, err);
}

static tn_status check_call(const call *c, size_t argument_count, size_t result_count, tn_error *err) {
  if (argument_count != (size_t)c->info->parameter_count || result_count != (size_t)c->info->result_count) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "expected %d arguments and %d results, found %zu and %zu",
                   c->info->parameter_count, c->info->result_count, argument_count, result_count);
  }
  if (!c->info->has_callbacks && !c->info->has_exchanges) return TN_OK;
  return TN_FAIL(err, TN_UNIMPLEMENTED, "a program with channels or collectives needs buffers; use tn_execute");
}

tn_status tn_execute_at(tn_executable *executable, const tn_stream *stream, void *const *arguments,
                        size_t argument_count, void *const *results, size_t result_count, tn_error *err) {
  TN_ENTER(err);
  TN_NEED(err, executable);
  if (argument_count > 0) TN_NEED(err, arguments);
  if (result_count > 0) TN_NEED(err, results);
  call c = {.executable = executable, .info = tn_executable_describe(executable)};
  TN_TRY(tn_entry_stream(stream, err, &c.device));
  TN_TRY(check_call(&c, argument_count, result_count, err));
  TN_TRY(tn_executable_load(executable, c.device, err));

  size_t count = argument_count + result_count;
  c.arrays = calloc(count + 1, sizeof(array) + sizeof(tn_allocation *));
  if (!c.arrays) return TN_FAIL_HOST_MEMORY(err);
  c.bound = (tn_allocation **)(c.arrays + count);
  tn_status status = TN_OK;
  for (size_t i = 0; status == TN_OK && i < count; i++)
    status = bind_array(&c, (int)i, i < argument_count ? arguments[i] : results[i - argument_count], err);
  if (status == TN_OK) {
    tn_client_foresee_shortage(c.device, c.info->temporary_bytes);
    status = tn_turn_take(c.device, tn_entry_adoption(stream), run_in_turn, &c, err);
  }
  for (size_t i = 0; i < count; i++) {
    tn_allocation_destroy(c.arrays[i].callers);
    tn_allocation_destroy(c.arrays[i].ours);
  }
  free(c.arrays);
  return status;
}
