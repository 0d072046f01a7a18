/* Calling a typed handler, whose four functions are its stages. Its frame is built once, and a run only fills in the
 * addresses. */
#include "fronts/pjrt/ffi/context.h"
#include "fronts/pjrt/ffi/conventions.h"
#include "fronts/pjrt/objects.h"

/* Lives in its own arena. */
typedef struct {
  tn_arena *arena;
  tn_ffi_context context;
  tn_ffi_buffer *buffers;
  tn_ffi_frame frame;
} typed_call;

static tn_ffi_attrs describe_fields(tn_arena *arena, const tn_foreign_attr *dictionary);

static void *describe_attr(tn_arena *arena, const tn_foreign_attr *attr, int *out_type) {
  int dtype = tn_pjrt_xla_type(attr->type.dtype);
  size_t count = (size_t)tn_type_elements(attr->type);
  switch (attr->kind) {
    case TN_FOREIGN_SCALAR:
      *out_type = TN_FFI_SCALAR;
      return TN_COPY(arena, tn_ffi_scalar, (&(tn_ffi_scalar){dtype, attr->data}), 1);
    case TN_FOREIGN_ARRAY:
      *out_type = TN_FFI_ARRAY;
      return TN_COPY(arena, tn_ffi_array, (&(tn_ffi_array){dtype, count, attr->data}), 1);
    case TN_FOREIGN_STRING:
      *out_type = TN_FFI_STRING;
      return TN_COPY(arena, tn_ffi_string, (&(tn_ffi_string){attr->data, count}), 1);
    case TN_FOREIGN_DICTIONARY: break;
  }
  *out_type = TN_FFI_DICTIONARY;
  tn_ffi_attrs fields = describe_fields(arena, attr);
  return TN_COPY(arena, tn_ffi_attrs, &fields, 1);
}

static tn_ffi_attrs describe_fields(tn_arena *arena, const tn_foreign_attr *dictionary) {
  int count = dictionary->field_count;
  tn_ffi_attrs attrs = {sizeof attrs, .size = count, .types = TN_NEW(arena, int, count),
                        .names = TN_NEW(arena, tn_ffi_string *, count), .attrs = TN_NEW(arena, void *, count)};
  for (int i = 0; i < count; i++) {
    const tn_foreign_attr *field = &dictionary->fields[i];
    attrs.names[i] = TN_COPY(arena, tn_ffi_string, (&(tn_ffi_string){field->name, strlen(field->name)}), 1);
    attrs.attrs[i] = describe_attr(arena, field, &attrs.types[i]);
  }
  return attrs;
}

static tn_ffi_buffers list_buffers(tn_arena *arena, tn_ffi_buffer *buffers, int count) {
  tn_ffi_buffers list = {sizeof list, .size = count, .types = TN_NEW(arena, int, count),
                         .args = TN_NEW(arena, tn_ffi_buffer *, count)};
  for (int i = 0; i < count; i++) {
    list.types[i] = TN_FFI_BUFFER;
    list.args[i] = &buffers[i];
  }
  return list;
}

static void build_frame(tn_arena *arena, void *context) {
  tn_binding *binding = context;
  const tn_foreign_call *call = binding->call;
  int count = call->operand_count + call->result_count;
  tn_ffi_buffer *buffers = TN_NEW(arena, tn_ffi_buffer, count);
  for (int i = 0; i < count; i++) {
    tn_type type = call->arrays[i].type;
    buffers[i] = (tn_ffi_buffer){sizeof buffers[i], .dtype = tn_pjrt_xla_type(type.dtype), .rank = type.shape.count,
                                 .dims = type.shape.at};
  }
  typed_call *own = TN_NEW(arena, typed_call, 1);
  *own = (typed_call){arena,
                      {binding, PTHREAD_MUTEX_INITIALIZER, .run_id = 0},
                      buffers,
                      .frame = {offsetof(tn_ffi_frame, future), .api = &tn_ffi_services, .ctx = &own->context,
                                .args = list_buffers(arena, buffers, call->operand_count),
                                .rets = list_buffers(arena, buffers + call->operand_count, call->result_count),
                                .attrs = describe_fields(arena, &call->attrs)}};
  binding->state = own;
}

static tn_status call_stage(const tn_binding *binding, int stage, tn_error *err) {
  typed_call *own = binding->state;
  tn_ffi_handler *function = (tn_ffi_handler *)binding->handler.functions[stage];
  own->frame.stage = stage;
  return function ? tn_ffi_call(function, &own->frame, err) : TN_OK;
}

static tn_status bind(tn_binding *binding, tn_error *err) {
  tn_arena *arena;
  TN_TRY(tn_arena_create(err, &arena));
  tn_status status = tn_arena_run(arena, build_frame, binding, err);
  if (status != TN_OK) tn_arena_destroy(arena);
  TN_TRY(status);
  tn_ffi_number_types();
  return call_stage(binding, TN_FFI_INSTANTIATE, err);
}

static tn_status run(tn_binding *binding, tn_error *err) {
  typed_call *own = binding->state;
  for (int i = 0; i < binding->call->operand_count + binding->call->result_count; i++)
    own->buffers[i].data = binding->addresses[i];
  own->context.run_id = binding->run_id;
  for (int stage = TN_FFI_PREPARE; stage <= TN_FFI_EXECUTE; stage++) TN_TRY(call_stage(binding, stage, err));
  return TN_OK;
}

static void unbind(tn_binding *binding) {
  typed_call *own = binding->state;
  if (!own) return;
  tn_ffi_context_deinit(&own->context);
  tn_arena_destroy(own->arena);
}

const tn_convention tn_typed_convention = {bind, run, unbind};
