/* PJRT's executables: compiling, describing, saving and running. */
#include "runtime/executable.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/table.h"
#include "fronts/pjrt/layouts.h"
#include "fronts/pjrt/options.h"
#include "runtime/saved.h"

/* Lives in its own arena, with all that it lends to the host. */
struct tn_pjrt_executable {
  atomic_int references;
  atomic_bool is_deleted;
  tn_arena *arena;
  tn_executable *runtime;
  const tn_plan_info *info; /* with its types as the host sees them */
  tn_spread spread;
  bool is_portable;
  tn_ints device_ids;       /* by participant */
  tn_pjrt_device *home;     /* a local device, which it is compiled for */
  tn_pjrt_device **devices; /* those of its participants that are local; none if it is portable */
  tn_pjrt_place *places;    /* likewise */
  size_t device_count;
  tn_pjrt_program outline;
  tn_pjrt_bytes saved, options, assignment;
  const char *fingerprint;
  int *result_element_types;
  size_t *result_ranks;
  int64_t *result_extents;
  const char **memory_kinds; /* of the parameters, and then of the results */
  size_t *memory_kind_sizes;
  tn_pjrt_layout_text **layouts; /* likewise */
  tn_pjrt_value costs[6];
};

static void release(void *object) {
  tn_pjrt_executable *executable = object;
  if (!executable || atomic_fetch_sub(&executable->references, 1) > 1) return;
  tn_executable_release(executable->runtime);
  tn_arena_destroy(executable->arena);
}

static tn_pjrt_executable *retain(tn_pjrt_executable *executable) {
  atomic_fetch_add(&executable->references, 1);
  return executable;
}

static void save(tn_pjrt_executable *executable, tn_saved source) {
  size_t size_bytes = tn_saved_bytes(source);
  char *saved = TN_NEW(executable->arena, char, size_bytes);
  executable->saved = (tn_pjrt_bytes){saved, size_bytes};
  executable->options = (tn_pjrt_bytes){tn_saved_write(source, saved).options, source.options_bytes};
}

static void place(tn_pjrt_executable *executable, const tn_pjrt_client *client) {
  tn_arena *arena = executable->arena;
  tn_pjrt_options options = tn_pjrt_read_options(arena, executable->options);
  int count = options.device_ids.count, partition_count = options.spread.partition_count;
  executable->spread = options.spread;
  executable->devices = TN_NEW(arena, tn_pjrt_device *, count);
  executable->places = TN_NEW(arena, tn_pjrt_place, count);
  for (int p = 0; p < count; p++) {
    int64_t id = options.device_ids.at[p];
    tn_error err;
    tn_pjrt_device *device;
    if (tn_pjrt_device_at(client, id, &err, &device) != TN_OK) tn_arena_raise(arena, &err);
    if (tn_ints_find(options.device_ids, id) < p)
      tn_arena_fail(arena, TN_INVALID_ARGUMENT, "device %" PRId64 " is assigned twice", id);
    if (!device->runtime) continue;
    executable->places[executable->device_count] = (tn_pjrt_place){p / partition_count, p % partition_count};
    executable->devices[executable->device_count++] = device;
  }
  executable->device_ids = options.device_ids;
  executable->home = executable->device_count > 0 ? executable->devices[0] : client->local_devices[0];
  executable->is_portable = options.is_portable && count == 1;
  if (executable->is_portable) {
    executable->device_count = 0;
    return;
  }
  executable->assignment = tn_pjrt_write_assignment(arena, &options);
}

static tn_placement placement_at(const tn_plan_info *info, size_t position) {
  return info->placements ? info->placements[position] : (tn_placement){TN_NO_INTS, false, false};
}

static void describe_layouts(tn_pjrt_executable *executable, const tn_plan_info *stored) {
  tn_arena *arena = executable->arena;
  int parameter_count = stored->parameter_count, count = parameter_count + stored->result_count;
  tn_type *types = TN_NEW(arena, tn_type, count);
  executable->layouts = TN_NEW(arena, tn_pjrt_layout_text *, count);
  for (int i = 0; i < count; i++) {
    tn_ints order = placement_at(stored, (size_t)i).order;
    types[i] = i < parameter_count ? stored->parameter_types[i] : stored->result_types[i - parameter_count];
    if (order.count > 0) types[i].shape = tn_ints_pick(arena, types[i].shape, tn_ints_invert(arena, order));
    executable->layouts[i] = tn_pjrt_write_layout(arena, types[i].shape.count, order);
  }
  tn_plan_info *info = TN_COPY(arena, tn_plan_info, stored, 1);
  info->parameter_types = types;
  info->result_types = types + parameter_count;
  executable->info = info;
}

tn_pjrt_layout_text **tn_pjrt_executable_layouts(const tn_pjrt_executable *executable, bool of_results,
                                                 size_t *out_count) {
  *out_count = (size_t)(of_results ? executable->info->result_count : executable->info->parameter_count);
  return executable->layouts + (of_results ? executable->info->parameter_count : 0);
}

static void describe_results(tn_pjrt_executable *executable) {
  tn_arena *arena = executable->arena;
  const tn_plan_info *info = executable->info;
  TN_VEC(int64_t) extents = {0};
  executable->result_element_types = TN_NEW(arena, int, info->result_count);
  executable->result_ranks = TN_NEW(arena, size_t, info->result_count);
  for (int i = 0; i < info->result_count; i++) {
    tn_type type = info->result_types[i];
    executable->result_element_types[i] = tn_pjrt_element_type(type.dtype);
    executable->result_ranks[i] = (size_t)type.shape.count;
    for (int d = 0; d < type.shape.count; d++) TN_PUSH(arena, extents, type.shape.at[d]);
  }
  executable->result_extents = extents.at;
}

static void describe_memories(tn_pjrt_executable *executable) {
  size_t count = (size_t)executable->info->parameter_count + (size_t)executable->info->result_count;
  executable->memory_kinds = TN_NEW(executable->arena, const char *, count);
  executable->memory_kind_sizes = TN_NEW(executable->arena, size_t, count);
  for (size_t i = 0; i < count; i++) {
    int kind = executable->info->is_on_host[i] ? TN_PJRT_HOST_MEMORY : TN_PJRT_DEVICE_MEMORY;
    if (placement_at(executable->info, i).is_unpinned) kind = TN_PJRT_UNPINNED_MEMORY;
    executable->memory_kinds[i] = executable->home->memories[kind].kind_name;
    executable->memory_kind_sizes[i] = strlen(executable->memory_kinds[i]);
  }
}

static tn_pjrt_value cost(const char *name, double number) {
  return (tn_pjrt_value){sizeof(tn_pjrt_value),        NULL, name, strlen(name), TN_PJRT_FLOAT,
                         .float_value = (float)number, 1};
}

/* The plan's text goes out among the costs, since PJRT's slot for an optimised program takes only XLA's formats. */
static void describe_costs(tn_pjrt_executable *executable) {
  const tn_plan_info *info = executable->info;
  const tn_pjrt_value costs[TN_COUNT_OF(executable->costs)] = {
      cost("flops", info->costs.flops),
      cost("transcendentals", info->costs.transcendentals),
      cost("bytes accessed", info->costs.accessed_bytes),
      cost("bytes received", (double)info->received_bytes),
      cost("kernels", info->kernel_count),
      {sizeof(tn_pjrt_value), NULL, "plan", strlen("plan"), TN_PJRT_STRING, .string_value = info->text,
       strlen(info->text)}};
  memcpy(executable->costs, costs, sizeof costs);
}

typedef struct {
  const tn_pjrt_client *client;
  tn_saved source;
  tn_pjrt_executable *executable; /* as far as it has been built */
} compilation;

static void build(tn_arena *arena, void *context) {
  compilation *job = context;
  tn_pjrt_executable *executable = job->executable = TN_NEW(arena, tn_pjrt_executable, 1);
  executable->references = 1;
  executable->arena = arena;
  save(executable, job->source);
  place(executable, job->client);
  tn_error err;
  tn_source source = {.bytes = job->source.program,
                      .size_bytes = job->source.program_bytes,
                      .name = "program",
                      .spread = &executable->spread,
                      .takes_placements = true};
  if (tn_executable_create(executable->home->runtime, &source, &err, &executable->runtime) != TN_OK) {
    tn_arena_raise(arena, &err);
  }
  describe_layouts(executable, tn_executable_describe(executable->runtime));
  if (executable->info->check_count > 0) {
    tn_arena_fail(arena, TN_UNIMPLEMENTED, "%s: only `tenon run` honours checks; return the values and compare them",
                  executable->info->check_names[0]);
  }
  if (!executable->is_portable && executable->device_count < (size_t)executable->device_ids.count &&
      tn_executable_span(executable->runtime, executable->device_ids, &err) != TN_OK) {
    tn_arena_raise(arena, &err);
  }
  for (size_t p = 1; p < executable->device_count; p++) {
    if (tn_executable_load(executable->runtime, executable->devices[p]->runtime, &err) != TN_OK)
      tn_arena_raise(arena, &err);
  }
  executable->outline = tn_pjrt_write_outline(arena, executable->info, executable->spread.replica_count);
  describe_results(executable);
  describe_memories(executable);
  describe_costs(executable);
  uint64_t hash = tn_hash_bytes(0, job->client->version, strlen(job->client->version));
  executable->fingerprint =
      tn_arena_format(arena, "%016" PRIx64, tn_hash_bytes(hash, job->source.program, job->source.program_bytes));
}

static tn_status compile(compilation job, tn_error *err, tn_pjrt_executable **out_executable) {
  tn_arena *arena;
  TN_TRY(tn_arena_create(err, &arena));
  tn_status status = tn_arena_run(arena, build, &job, err);
  if (status == TN_OK) {
    *out_executable = job.executable;
  } else {
    if (job.executable) tn_executable_release(job.executable->runtime);
    tn_arena_destroy(arena);
  }
  return status;
}

tn_status tn_pjrt_client_compile(tn_pjrt_client_compile_args *args, tn_error *err) {
  const tn_pjrt_program *program = args->program;
  if (program->format_size != strlen("mlir") || memcmp(program->format, "mlir", program->format_size) != 0) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "the program's format is '%.*s'; expected 'mlir', which holds StableHLO",
                   (int)program->format_size, program->format);
  }
  compilation job = {.client = args->client,
                     .source = {args->compile_options, args->compile_options_size, program->code, program->code_size}};
  return compile(job, err, &args->executable);
}

tn_status tn_pjrt_executable_deserialize(tn_pjrt_executable_deserialize_args *args, tn_error *err) {
  compilation job = {.client = args->client};
  TN_TRY(tn_saved_read(args->serialized_executable, args->serialized_executable_size, err, &job.source));
  if (TN_PJRT_HAS(args, overridden_serialized_compile_options_size) && args->overridden_serialized_compile_options) {
    job.source.options = args->overridden_serialized_compile_options;
    job.source.options_bytes = args->overridden_serialized_compile_options_size;
  }
  return compile(job, err, &args->loaded_executable);
}

static tn_status find_participant(const tn_pjrt_executable *executable, const tn_pjrt_device *device, tn_error *err,
                                  int *out_participant) {
  TN_TRY(tn_pjrt_device_check_local(device, err));
  *out_participant = executable->device_ids.count == 1 ? 0 : tn_ints_find(executable->device_ids, device->id);
  if (*out_participant >= 0) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "cannot run %s: it has no part for device %d", executable->info->name,
                 device->id);
}

/* The runtime checks the rest, but to it two orders of a square matrix look alike. */
static tn_status check_layouts(const tn_pjrt_executable *executable, const tn_call *call, tn_error *err) {
  const tn_plan_info *info = executable->info;
  for (size_t i = 0; i < call->argument_count && i < (size_t)info->parameter_count; i++) {
    if (!call->arguments[i] || (!info->placements && !tn_buffer_front(call->arguments[i]))) continue;
    if (tn_orders_equal(tn_pjrt_placement_of(call->arguments[i]).order, placement_at(info, i).order)) continue;
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "cannot run %s: argument %zu does not have the layout %s that it expects",
                   info->name, i, executable->layouts[i]->text);
  }
  return TN_OK;
}

/* If one cannot be given its note, there are none. */
static tn_status place_results(const tn_plan_info *info, tn_buffer **const *results, size_t count, tn_error *err) {
  tn_status status = TN_OK;
  size_t each = (size_t)info->result_count;
  for (size_t i = 0; status == TN_OK && i < count * each; i++)
    status = tn_pjrt_place_buffer(&results[i / each][i % each],
                                  info->placements[(size_t)info->parameter_count + i % each], err);
  for (size_t i = 0; status != TN_OK && i < count * each; i++) tn_buffer_destroy(results[i / each][i % each]);
  return status;
}

static tn_status make_call(const tn_pjrt_loaded_execute_args *args, size_t position, tn_error *err, tn_call *out_call) {
  const tn_pjrt_device *device = args->execute_device ? args->execute_device : args->executable->devices[position];
  const tn_pjrt_execute_options *options = args->options;
  *out_call = (tn_call){.device = device->runtime,
                        .arguments = args->num_args > 0 ? args->argument_lists[position] : NULL,
                        .argument_count = args->num_args};
  if (options && TN_PJRT_HAS(options, num_non_donatable_input_indices)) {
    out_call->kept = (tn_ints){options->non_donatable_input_indices, (int)options->num_non_donatable_input_indices};
  }
  TN_TRY(check_layouts(args->executable, out_call, err));
  TN_TRY(find_participant(args->executable, device, err, &out_call->participant));
  return tn_pjrt_host_create(options, position, err, &out_call->host);
}

tn_status tn_pjrt_loaded_execute(tn_pjrt_loaded_execute_args *args, tn_error *err) {
  const tn_pjrt_executable *executable = args->executable;
  const char *name = executable->info->name;
  size_t count = args->execute_device ? 1 : executable->device_count;
  if (executable->is_deleted) return TN_FAIL(err, TN_FAILED_PRECONDITION, "cannot run %s: it has been deleted", name);
  if (count == 0 && executable->is_portable)
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "cannot run %s: it is portable, so the call must name a device", name);
  if (args->num_devices != count) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "cannot run %s: expected arguments for %zu device%s, found them for %zu",
                   name, count, count == 1 ? "" : "s", args->num_devices);
  }
  tn_call calls[TN_MAX_DEVICES];
  tn_buffer **results[TN_MAX_DEVICES];
  for (size_t i = 0; i < count; i++) {
    results[i] = executable->info->result_count > 0 ? args->output_lists[i] : NULL;
    if (make_call(args, i, err, &calls[i]) == TN_OK) continue;
    while (i > 0) free(calls[--i].host);
    return err->status;
  }
  TN_TRY(tn_executable_run_all(executable->runtime, calls, count, err, results, args->device_complete_events));
  return executable->info->placements ? place_results(executable->info, results, count, err) : TN_OK;
}

/* It is called for the size, and then with room for the code. */
tn_status tn_pjrt_executable_outline(tn_pjrt_executable_outline_args *args, tn_error *err) {
  const tn_pjrt_program *outline = &args->executable->outline;
  tn_pjrt_program *program = args->program;
  if (program->code && program->code_size < outline->code_size)
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the host gave too little room for the program");
  program->code_size = outline->code_size;
  if (program->code) memcpy((char *)program->code, outline->code, program->code_size);
  TN_PJRT_LEND(program, format, outline->format);
  return TN_OK;
}

void tn_pjrt_loaded_destroy(tn_pjrt_loaded_destroy_args *args) { release(args->executable); }
void tn_pjrt_loaded_delete(tn_pjrt_loaded_delete_args *args) { args->executable->is_deleted = true; }
void tn_pjrt_loaded_is_deleted(tn_pjrt_loaded_is_deleted_args *args) {
  args->is_deleted = args->executable->is_deleted;
}

void tn_pjrt_loaded_executable(tn_pjrt_loaded_executable_args *args) {
  args->executable = retain(args->loaded_executable);
}

void tn_pjrt_loaded_devices(tn_pjrt_loaded_devices_args *args) {
  args->addressable_devices = args->executable->devices;
  args->num_addressable_devices = args->executable->device_count;
}

void tn_pjrt_loaded_places(tn_pjrt_loaded_places_args *args) {
  args->addressable_device_logical_ids = args->executable->places;
  args->num_addressable_device_logical_ids = args->executable->device_count;
}

/* Lends serialised bytes. The object that the host later deletes is a reference to their owner. */
#define LEND_SERIALIZED(args, bytes, object)                                                                     \
  ((args)->serialized_bytes = (args)->executable->bytes.at,                                                      \
   (args)->serialized_bytes_size = (args)->executable->bytes.count, (args)->object = retain((args)->executable), \
   (args)->object##_deleter = release)

void tn_pjrt_loaded_assignment(tn_pjrt_loaded_assignment_args *args) {
  LEND_SERIALIZED(args, assignment, serialized_device_assignment);
}

void tn_pjrt_executable_serialize(tn_pjrt_executable_serialize_args *args) {
  LEND_SERIALIZED(args, saved, serialized_executable);
}

void tn_pjrt_executable_options(tn_pjrt_executable_options_args *args) {
  LEND_SERIALIZED(args, options, serialized_compile_options);
}

void tn_pjrt_loaded_fingerprint(tn_pjrt_loaded_fingerprint_args *args) {
  TN_PJRT_LEND(args, executable_fingerprint, args->executable->fingerprint);
}

void tn_pjrt_executable_fingerprint(tn_pjrt_executable_fingerprint_args *args) {
  TN_PJRT_LEND(args, executable_fingerprint, args->executable->fingerprint);
}

void tn_pjrt_executable_name(tn_pjrt_executable_name_args *args) {
  TN_PJRT_LEND(args, executable_name, args->executable->info->name);
}

void tn_pjrt_executable_destroy(tn_pjrt_executable_destroy_args *args) { release(args->executable); }
void tn_pjrt_executable_replicas(tn_pjrt_executable_replicas_args *args) {
  args->num_replicas = (size_t)args->executable->spread.replica_count;
}
void tn_pjrt_executable_partitions(tn_pjrt_executable_partitions_args *args) {
  args->num_partitions = (size_t)args->executable->spread.partition_count;
}

void tn_pjrt_executable_result_count(tn_pjrt_executable_result_count_args *args) {
  args->num_outputs = (size_t)args->executable->info->result_count;
}

void tn_pjrt_executable_result_types(tn_pjrt_executable_result_types_args *args) {
  args->output_types = args->executable->result_element_types;
  args->num_output_types = (size_t)args->executable->info->result_count;
}

void tn_pjrt_executable_result_shapes(tn_pjrt_executable_result_shapes_args *args) {
  args->num_outputs = (size_t)args->executable->info->result_count;
  args->dims = args->executable->result_extents;
  args->dim_sizes = args->executable->result_ranks;
}

void tn_pjrt_executable_result_kinds(tn_pjrt_executable_result_kinds_args *args) {
  args->num_outputs = (size_t)args->executable->info->result_count;
  args->memory_kinds = args->executable->memory_kinds + args->executable->info->parameter_count;
  args->memory_kind_sizes = args->executable->memory_kind_sizes + args->executable->info->parameter_count;
}

void tn_pjrt_executable_parameter_kinds(tn_pjrt_executable_parameter_kinds_args *args) {
  args->num_parameters = (size_t)args->executable->info->parameter_count;
  args->memory_kinds = args->executable->memory_kinds;
  args->memory_kind_sizes = args->executable->memory_kind_sizes;
}

void tn_pjrt_executable_costs(tn_pjrt_executable_costs_args *args) {
  args->properties = args->executable->costs;
  args->num_properties = TN_COUNT_OF(args->executable->costs);
}

/* Hosts count constants as code. The kernels' own size is known only to the driver. */
void tn_pjrt_executable_code_size(tn_pjrt_executable_code_size_args *args) {
  args->size_in_bytes = args->executable->info->constant_bytes;
}

static int64_t total_bytes(const tn_type *types, int count) {
  int64_t size_bytes = 0;
  for (int i = 0; i < count; i++) size_bytes += tn_type_bytes(types[i]);
  return size_bytes;
}

void tn_pjrt_executable_memory_stats(tn_pjrt_executable_memory_stats_args *args) {
  const tn_plan_info *info = args->executable->info;
  size_t start_bytes = offsetof(tn_pjrt_executable_memory_stats_args, generated_code_size_in_bytes);
  memset((char *)args + start_bytes, 0, args->struct_size - start_bytes);
  args->generated_code_size_in_bytes = info->constant_bytes;
  args->argument_size_in_bytes = total_bytes(info->parameter_types, info->parameter_count);
  args->output_size_in_bytes = total_bytes(info->result_types, info->result_count);
  args->alias_size_in_bytes = info->reused_bytes;
  args->temp_size_in_bytes = info->temporary_bytes;
  int64_t peak_bytes = info->constant_bytes + args->argument_size_in_bytes + args->output_size_in_bytes -
                       info->reused_bytes + info->temporary_bytes;
  if (TN_PJRT_HAS(args, peak_memory_in_bytes)) args->peak_memory_in_bytes = peak_bytes;
  if (TN_PJRT_HAS(args, total_size_in_bytes)) args->total_size_in_bytes = peak_bytes;
}
