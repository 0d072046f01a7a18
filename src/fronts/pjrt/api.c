/* The function table. Each entry checks the size of its arguments, calls its handler, and turns a status into an error
 * for the host to destroy. */
#include "fronts/pjrt/objects.h"

static tn_pjrt_error *refuse_missing(const char *slot) {
  tn_error err;
  tn_error_set(&err, TN_UNIMPLEMENTED, "Tenon does not implement PJRT_%s", slot);
  return tn_pjrt_error_create(&err);
}

static tn_pjrt_error *refuse_short(const char *slot, size_t found_bytes, size_t needed_bytes) {
  tn_error err;
  tn_error_set(&err, TN_INVALID_ARGUMENT,
               "the arguments of PJRT_%s have a struct_size of %zu; expected at least %zu. The host is too old for "
               "Tenon, which implements PJRT %d.%d",
               slot, found_bytes, needed_bytes, TN_PJRT_MAJOR_VERSION, TN_PJRT_MINOR_VERSION);
  return tn_pjrt_error_create(&err);
}

#define CHECK_SIZE(slot)                                              \
  size_t needed_bytes = offsetof(__typeof__(*args), end_of_required); \
  if (args->struct_size < needed_bytes) return refuse_short(#slot, args->struct_size, needed_bytes)
#define TN_CALL(slot, handler, ...)                                                    \
  static tn_pjrt_error *enter_##slot(tn_pjrt_##handler##_args *args) {                 \
    CHECK_SIZE(slot);                                                                  \
    tn_error err;                                                                      \
    return tn_pjrt_##handler(args, &err) == TN_OK ? NULL : tn_pjrt_error_create(&err); \
  }
#define TN_QUERY(slot, handler, ...)                                   \
  static tn_pjrt_error *enter_##slot(tn_pjrt_##handler##_args *args) { \
    CHECK_SIZE(slot);                                                  \
    tn_pjrt_##handler(args);                                           \
    return NULL;                                                       \
  }
#define TN_MISSING(slot)                           \
  static tn_pjrt_error *enter_##slot(void *args) { \
    (void)args;                                    \
    return refuse_missing(#slot);                  \
  }
#include "fronts/pjrt/raw_slots.def"
#include "fronts/pjrt/slots.def"
#undef TN_CALL
#undef TN_QUERY
#undef TN_MISSING

static const tn_pjrt_raw_extension raw_extension = {
    .struct_size = sizeof raw_extension,
    .type = TN_PJRT_RAW_BUFFER_EXTENSION,
    .next = &tn_pjrt_stream_extension,
    .RawBuffer_CreateRawAliasOfBuffer = enter_RawBuffer_CreateRawAliasOfBuffer,
    .RawBuffer_Destroy = enter_Buffer_Destroy,
    .RawBuffer_GetOnDeviceSizeInBytes = enter_Buffer_OnDeviceSizeInBytes,
    .RawBuffer_GetMemorySpace = enter_Buffer_Memory,
    .RawBuffer_CopyRawHostToDevice = enter_RawBuffer_CopyRawHostToDevice,
    .RawBuffer_CopyRawDeviceToHost = enter_Buffer_CopyRawToHost,
    .RawBuffer_GetHostPointer = enter_RawBuffer_GetHostPointer,
    .Client_DefineBuffer = enter_Client_DefineBuffer,
};

static const tn_pjrt_api api = {
    .struct_size = sizeof api,
    .extension_start = (void *)&raw_extension,
    .pjrt_api_version = {sizeof(tn_pjrt_version), NULL, TN_PJRT_MAJOR_VERSION, TN_PJRT_MINOR_VERSION},
#define TN_MISSING(slot) .slot = enter_##slot,
#define TN_CALL(slot, ...) TN_MISSING(slot)
#define TN_QUERY(slot, ...) TN_MISSING(slot)
#include "fronts/pjrt/slots.def"
};

const tn_pjrt_api *GetPjrtApi(void) { return &api; }

/* Not every host calls this, so nothing may depend on it. */
void tn_pjrt_plugin_initialize(tn_pjrt_plugin_initialize_args *args) { (void)args; }

/* Hosts send no newer ops than the version that we declare, so a new JAX cannot outrun the reader. */
void tn_pjrt_plugin_attributes(tn_pjrt_plugin_attributes_args *args) {
  static const char name[] = "stablehlo_current_version";
  static const int64_t version[] = {1, 25, 0};
  static const tn_pjrt_value attribute = {.struct_size = sizeof attribute,
                                          .name = name,
                                          .name_size = sizeof name - 1,
                                          .type = TN_PJRT_INTEGERS,
                                          .int64_array_value = version,
                                          .value_size = 3};
  args->attributes = &attribute;
  args->num_attributes = 1;
}
