/* PJRT's buffers: element types and layouts are translated here, and the runtime does the rest. */
#include <inttypes.h>
#include <stdlib.h>

#include "fronts/pjrt/layouts.h"
#include "fronts/pjrt/shim.h"
#include "runtime/queue/fork.h"
#include "runtime/strided.h"
#include "runtime/turn.h"

static const int element_types[TN_DTYPE_COUNT] = {
#define TN_ELEMENT_TYPE(id, name, number, xla_number) [TN_##id] = (number),
#include "fronts/pjrt/element_types.def"
#undef TN_ELEMENT_TYPE
};

int tn_pjrt_element_type(tn_dtype dtype) { return element_types[dtype]; }

int tn_pjrt_xla_type(tn_dtype dtype) {
  static const int xla_types[TN_DTYPE_COUNT] = {
#define TN_ELEMENT_TYPE(id, name, number, xla_number) [TN_##id] = (xla_number),
#include "fronts/pjrt/element_types.def"
#undef TN_ELEMENT_TYPE
  };
  return xla_types[dtype];
}

static tn_status read_type(int element_type, const int64_t *extents, size_t rank, tn_error *err, tn_type *out_type) {
  int dtype = 0;
  while (dtype < TN_DTYPE_COUNT && element_types[dtype] != element_type) dtype++;
  if (dtype == TN_DTYPE_COUNT) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "Tenon does not support PJRT's element type number %d", element_type);
  }
  *out_type = (tn_type){(tn_dtype)dtype, {extents, (int)rank}};
  return tn_strided_check_shape(extents, rank, err);
}

static tn_status check_rank(const char *what, size_t count, tn_type type, tn_error *err) {
  if (count == (size_t)type.shape.count) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "%s has %zu entries; expected one for each of %d dimensions", what, count,
                 type.shape.count);
}

/* An array that the host describes, as the runtime keeps it. It points into itself. */
typedef struct {
  tn_type type;
  tn_placement placement;
  int64_t order[TN_MAX_INPUT_RANK], extents[TN_MAX_INPUT_RANK];
} stored_array;

/* No layout is row-major. */
static tn_status read_layout(const tn_pjrt_layout *layout, tn_type type, tn_error *err, stored_array *out_array) {
  int rank = type.shape.count;
  if (layout && (layout->type != TN_PJRT_TILED || layout->tiled.num_tiles > 0))
    return TN_FAIL(err, TN_UNIMPLEMENTED, "Tenon supports only layouts that order the dimensions, without tiles");
  if (layout) TN_TRY(check_rank("the layout", layout->tiled.minor_to_major_size, type, err));
  if (layout && !tn_ints_is_permutation((tn_ints){layout->tiled.minor_to_major, rank}))
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the layout must name each of the %d dimensions once", rank);
  for (int i = 0; i < rank; i++) {
    out_array->order[i] = layout ? layout->tiled.minor_to_major[rank - 1 - i] : i;
    out_array->extents[i] = type.shape.at[out_array->order[i]];
  }
  out_array->type = (tn_type){type.dtype, {out_array->extents, rank}};
  out_array->placement = (tn_placement){.order = {out_array->order, rank}};
  return TN_OK;
}

/* The strides of the host's array, for the dimensions in `order`. They are given, or else are those of `dense`. */
static void arrange_strides(const stored_array *dense, const int64_t *given_bytes, tn_ints order, int64_t *out_bytes) {
  int64_t own_bytes[TN_MAX_INPUT_RANK] = {0}, stride_bytes = tn_dtype_bytes(dense->type.dtype);
  for (int i = dense->type.shape.count - 1; i >= 0; stride_bytes *= dense->extents[i--])
    own_bytes[dense->order[i]] = stride_bytes;
  for (int i = 0; i < dense->type.shape.count; i++)
    out_bytes[i] = (given_bytes ? given_bytes : own_bytes)[tn_order_at(order, i)];
}

static tn_status place(tn_buffer **buffer, tn_placement placement, const tn_pjrt_memory *memory, tn_error *err) {
  placement.is_unpinned = memory && memory->kind == TN_PJRT_UNPINNED_MEMORY;
  return tn_pjrt_place_buffer(buffer, placement, err);
}

static tn_status create_finished_event(const tn_error *failure, tn_error *err, tn_event **out_event) {
  TN_TRY(tn_event_create(err, out_event));
  tn_event_finish(*out_event, failure);
  return TN_OK;
}

static tn_status find_home(const tn_pjrt_device *device, const tn_pjrt_memory *memory, tn_error *err,
                           tn_client_device **out_home) {
  if (!memory && !device) return TN_FAIL(err, TN_INVALID_ARGUMENT, "a new buffer needs a device or a memory");
  if (!memory) TN_TRY(tn_pjrt_device_check_local(device, err));
  *out_home = memory ? memory->runtime : device->runtime;
  return TN_OK;
}

tn_status tn_pjrt_buffer_reserve(tn_pjrt_buffer_reserve_args *args, tn_error *err) {
  tn_client_device *device;
  tn_type type;
  TN_TRY(tn_fork_check(err));
  TN_TRY(find_home(args->device, args->memory, err, &device));
  TN_TRY(read_type(args->shape_element_type, args->shape_dims, args->shape_num_dims, err, &type));
  stored_array stored;
  TN_TRY(read_layout(args->shape_layout, type, err, &stored));
  TN_TRY(tn_buffer_reserve(device, stored.type, err, &args->buffer));
  return place(&args->buffer, stored.placement, args->memory, err);
}

/* The host's bytes are read before this returns, which satisfies every kind of promise that it can make about them. */
tn_status tn_pjrt_buffer_from_host(tn_pjrt_buffer_from_host_args *args, tn_error *err) {
  tn_client_device *device;
  TN_TRY(find_home(args->device, args->memory, err, &device));
  tn_type type;
  TN_TRY(read_type(args->type, args->dims, args->num_dims, err, &type));
  const int64_t *stride_bytes = args->num_byte_strides > 0 ? args->byte_strides : NULL;
  if (stride_bytes) TN_TRY(check_rank("the list of strides", args->num_byte_strides, type, err));
  stored_array given, stored;
  int64_t arranged_bytes[TN_MAX_INPUT_RANK];
  TN_TRY(read_layout(NULL, type, err, &given));
  TN_TRY(read_layout(args->device_layout, type, err, &stored));
  arrange_strides(&given, stride_bytes, stored.placement.order, arranged_bytes);
  TN_TRY(tn_buffer_from_host(device, stored.type, args->data, arranged_bytes, err, &args->buffer));
  TN_TRY(place(&args->buffer, stored.placement, args->memory, err));
  tn_status status = create_finished_event(NULL, err, &args->done_with_host_buffer);
  if (status != TN_OK) tn_buffer_destroy(args->buffer);
  return status;
}

typedef struct {
  tn_pjrt_view_releaser *release;
  void *address, *context;
} view;

static void release_view(void *context) {
  view *own = context;
  if (own->release) own->release(own->address, own->context);
  free(own);
}

/* A host that finds these words about alignment goes on to make a copy. */
static tn_status check_view(const tn_pjrt_buffer_view_args *args, tn_type type, tn_error *err) {
  int align_bytes = tn_dtype_bytes(tn_dtype_part(type.dtype));
  if (align_bytes > 0 && (uintptr_t)args->device_buffer_ptr % (uintptr_t)align_bytes != 0)
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the address is not aligned to %d bytes.", align_bytes);
  if (args->device_buffer_ptr || tn_type_bytes(type) == 0) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "the array's address is null");
}

tn_status tn_pjrt_buffer_view(tn_pjrt_buffer_view_args *args, tn_error *err) {
  tn_client_device *device;
  tn_type type;
  TN_TRY(tn_fork_check(err));
  stored_array stored;
  const tn_pjrt_memory *memory = TN_PJRT_HAS(args, memory) ? args->memory : NULL;
  TN_TRY(find_home(args->device, memory, err, &device));
  TN_TRY(read_type(args->element_type, args->dims, args->num_dims, err, &type));
  TN_TRY(tn_check_has_addresses(device, err));
  TN_TRY(check_view(args, type, err));
  TN_TRY(read_layout(args->layout, type, err, &stored));
  void *stream = (void *)args->stream; /* NOLINT(performance-no-int-to-ptr) */
  if (stream && device->hardware->native_stream && stream != device->hardware->native_stream)
    TN_TRY(tn_turn_take(device, (tn_adoption){true, stream}, NULL, NULL, err)); /* so that ours follows it */
  view *own = malloc(sizeof *own);
  if (!own) return TN_FAIL_HOST_MEMORY(err);
  *own = (view){args->on_delete_callback, args->device_buffer_ptr, args->on_delete_callback_arg};
  tn_status status =
      tn_buffer_from_address(device, stored.type, (tn_loan){own->address, release_view, own}, err, &args->buffer);
  if (status != TN_OK) free(own);
  TN_TRY(status);
  return place(&args->buffer, stored.placement, memory, err);
}

tn_status tn_pjrt_buffer_to_host(tn_pjrt_buffer_to_host_args *args, tn_error *err) {
  tn_type type = {tn_buffer_type(args->src).dtype, tn_pjrt_shape_of(args->src)};
  size_t size_bytes = (size_t)tn_type_bytes(type);
  if (!args->dst) { /* it asks for the size, or has nothing to read */
    args->dst_size = size_bytes;
    args->event = NULL;
    return size_bytes > 0 ? TN_OK : tn_buffer_to_host(args->src, NULL, NULL, err, &args->event);
  }
  if (args->dst_size < size_bytes) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "the host gave room for %zu bytes; expected at least %zu", args->dst_size,
                   size_bytes);
  }
  /* With no layout given, the host gets the buffer's own. */
  if (!args->host_layout) return tn_buffer_to_host(args->src, args->dst, NULL, err, &args->event);
  stored_array wanted;
  int64_t stride_bytes[TN_MAX_INPUT_RANK];
  TN_TRY(read_layout(args->host_layout, type, err, &wanted));
  arrange_strides(&wanted, NULL, tn_pjrt_placement_of(args->src).order, stride_bytes);
  return tn_buffer_to_host(args->src, args->dst, stride_bytes, err, &args->event);
}

tn_status tn_pjrt_buffer_bytes_to_host(tn_pjrt_buffer_bytes_to_host_args *args, tn_error *err) {
  return tn_buffer_bytes_to_host(args->buffer, args->offset, args->transfer_size, args->dst, err, &args->event);
}

tn_status tn_pjrt_buffer_to_device(tn_pjrt_buffer_to_device_args *args, tn_error *err) {
  TN_TRY(tn_pjrt_device_check_local(args->dst_device, err));
  TN_TRY(tn_buffer_copy(args->buffer, args->dst_device->runtime, err, &args->dst_buffer));
  return place(&args->dst_buffer, tn_pjrt_placement_of(args->buffer), NULL, err);
}

tn_status tn_pjrt_buffer_to_memory(tn_pjrt_buffer_to_memory_args *args, tn_error *err) {
  TN_TRY(tn_buffer_copy(args->buffer, args->dst_memory->runtime, err, &args->dst_buffer));
  return place(&args->dst_buffer, tn_pjrt_placement_of(args->buffer), args->dst_memory, err);
}

/* Hosts abort if this call fails, so a deleted buffer gets an event that has failed. */
tn_status tn_pjrt_buffer_ready_event(tn_pjrt_buffer_ready_event_args *args, tn_error *err) {
  tn_error failure;
  if (tn_buffer_ready_event(args->buffer, &failure, &args->event) == TN_OK) return TN_OK;
  return create_finished_event(&failure, err, &args->event);
}

tn_status tn_pjrt_buffer_pin(tn_pjrt_buffer_pin_args *args, tn_error *err) { return tn_buffer_pin(args->buffer, err); }

tn_status tn_pjrt_buffer_unpin(tn_pjrt_buffer_unpin_args *args, tn_error *err) {
  return tn_buffer_unpin(args->buffer, err);
}

static _Thread_local bool yields_buffers;

void tn_shim_yield_buffers(bool is_on) { yields_buffers = is_on; }

tn_status tn_shim_pass_callbacks(tn_buffer *buffer, tn_error *err) {
  TN_TRY(tn_fork_check(err));
  tn_client_device *device = tn_buffer_device(buffer);
  bool waits = tn_queue_can_wait() && tn_queue_may_stall(device->queue);
  return waits ? tn_turn_take(device, TN_OWN_STREAM, NULL, NULL, err) : TN_OK;
}

tn_status tn_pjrt_buffer_pointer(tn_pjrt_buffer_pointer_args *args, tn_error *err) {
  args->buffer_pointer = args->buffer;
  if (yields_buffers) return TN_OK;
  return tn_buffer_address(args->buffer, err, &args->buffer_pointer);
}

tn_status tn_pjrt_buffer_address(tn_pjrt_buffer_address_args *args, tn_error *err) {
  return tn_buffer_address(args->buffer, err, &args->device_memory_ptr);
}

void tn_pjrt_buffer_destroy(tn_pjrt_buffer_destroy_args *args) { tn_buffer_destroy(args->buffer); }
void tn_pjrt_buffer_delete(tn_pjrt_buffer_delete_args *args) { tn_buffer_delete(args->buffer); }

void tn_pjrt_buffer_memory(tn_pjrt_buffer_memory_args *args) {
  tn_pjrt_memory *memory = args->memory = tn_buffer_device(args->buffer)->front;
  if (memory->kind == TN_PJRT_DEVICE_MEMORY) return;
  bool is_unpinned = tn_pjrt_placement_of(args->buffer).is_unpinned;
  args->memory = &memory->device->memories[is_unpinned ? TN_PJRT_UNPINNED_MEMORY : TN_PJRT_HOST_MEMORY];
}

void tn_pjrt_buffer_device(tn_pjrt_buffer_device_args *args) {
  const tn_pjrt_memory *memory = tn_buffer_device(args->buffer)->front;
  args->device = memory->device;
}

void tn_pjrt_buffer_is_deleted(tn_pjrt_buffer_is_deleted_args *args) {
  args->is_deleted = tn_buffer_is_deleted(args->buffer);
}

/* If it is, hosts pin the buffer and read it in place. Under a limit they copy it, so that their views hold no room. */
void tn_pjrt_buffer_is_on_host(tn_pjrt_buffer_is_on_host_args *args) {
  const tn_client_device *device = tn_buffer_device(args->buffer);
  args->is_on_cpu = tn_is_host_memory(device) && !tn_amount_is_given(device->hardware->settings->memory_limit);
}

void tn_pjrt_buffer_element_type(tn_pjrt_buffer_element_type_args *args) {
  args->type = tn_pjrt_element_type(tn_buffer_type(args->buffer).dtype);
}

void tn_pjrt_buffer_size(tn_pjrt_buffer_size_args *args) {
  args->on_device_size_in_bytes = (size_t)tn_type_bytes(tn_buffer_type(args->buffer));
}

void tn_pjrt_buffer_shape(tn_pjrt_buffer_shape_args *args) {
  tn_ints shape = tn_pjrt_shape_of(args->buffer);
  args->dims = shape.at;
  args->num_dims = (size_t)shape.count;
}

void tn_pjrt_buffer_unpadded_shape(tn_pjrt_buffer_unpadded_shape_args *args) {
  tn_ints shape = tn_pjrt_shape_of(args->buffer);
  args->unpadded_dims = shape.at;
  args->num_dims = (size_t)shape.count;
}

void tn_pjrt_buffer_dynamic_dimensions(tn_pjrt_buffer_dynamic_dimensions_args *args) {
  args->dynamic_dim_indices = NULL;
  args->num_dynamic_dims = 0;
}

/* ---- Raw buffers, through which a host writes into a buffer that exists ---- */

tn_status tn_pjrt_raw_alias(tn_pjrt_raw_alias_args *args, tn_error *err) {
  TN_TRY(tn_buffer_alias(args->buffer, err, &args->raw_buffer));
  return tn_pjrt_place_buffer(&args->raw_buffer, tn_pjrt_placement_of(args->buffer), err);
}

/* Even the host's own memory may move, so there is no address to give. */
void tn_pjrt_raw_pointer(tn_pjrt_raw_pointer_args *args) { args->host_pointer = NULL; }

typedef struct {
  const tn_pjrt_raw_write_args *args;
  tn_storage *storage;
} raw_write;

static tn_status write_in_turn(void *context, tn_error *err) {
  const raw_write *job = context;
  tn_client_device *device = job->storage->device;
  TN_TRY(tn_storage_check(job->storage, err));
  tn_use use = {job->storage->allocation, .writes = true};
  TN_TRY(tn_memory_pin(device->memory, &use, 1, err));
  tn_span to = {use.span.region, use.span.offset_bytes + job->args->offset};
  tn_status status = device->hardware->ops->upload(device->hardware, to, job->args->src, job->args->transfer_size, err);
  tn_memory_unpin(device->memory, &use, 1);
  return status;
}

/* It follows the work that the device has been given, and has read the host's bytes when it returns. */
tn_status tn_pjrt_raw_write(tn_pjrt_raw_write_args *args, tn_error *err) {
  int64_t total_bytes = tn_type_bytes(tn_buffer_type(args->buffer));
  if (args->offset < 0 || args->transfer_size < 0 || args->transfer_size > total_bytes - args->offset) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT,
                   "cannot write %" PRId64 " bytes at offset %" PRId64 " of a buffer of %" PRId64 " bytes",
                   args->transfer_size, args->offset, total_bytes);
  }
  if (args->transfer_size == 0) return create_finished_event(NULL, err, &args->event);
  if (!args->src) return TN_FAIL(err, TN_INVALID_ARGUMENT, "the host's data is a null pointer");
  raw_write job = {.args = args};
  TN_TRY(tn_buffer_hold(args->buffer, err, &job.storage));
  tn_status status = tn_turn_take(job.storage->device, TN_OWN_STREAM, write_in_turn, &job, err);
  tn_storage_release(job.storage);
  return status == TN_OK ? create_finished_event(NULL, err, &args->event) : status;
}
