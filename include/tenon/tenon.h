/* Tenon's C library: devices, buffers, and building, compiling and running programs. ops.h has ready-made operations.
 *
 * Errors. A function that can fail returns a tn_status, and says why in `err`, which may be NULL. Its `out_` results
 * are then unspecified, and own nothing. A null handle or a bad argument is such a failure. The library never aborts or
 * exits. Work that fails after its call has returned fails its event, its results, and whatever reads those.
 *
 * Ownership. Arguments are borrowed for the length of the call. The caller frees each handle that it gets, in any
 * order, even while work that uses it is pending and even after its client is closed. Freeing NULL does nothing.
 *
 * Threads. Any thread may call any function, and needs 128 KiB of stack. A builder serves one thread at a time; all
 * other handles may be shared until they are freed. A device does its work in the order of the calls that gave it.
 * In the child of a fork, every call that needs a device fails, if the parent had opened a client.
 *
 * Signals. The library installs no handler, and puts the caller's back when a driver's compiler has replaced them.
 * A caller may ignore SIGCHLD. That is suspended while an OpenCL driver for the CPU works, since it waits for a linker.
 *
 * Compatibility. A struct that starts with `size` may grow. Zero it, set `size` to its sizeof, and fill in the rest: a
 * field that a later release adds means nothing new when it is zero. Other structs and enumerators never change. */
#ifndef TENON_TENON_H
#define TENON_TENON_H

#include <stddef.h>
#include <stdint.h>

#include "types.h"

#ifdef __GNUC__
#define TN_API __attribute__((visibility("default")))
#else
#define TN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_client tn_client;
typedef struct tn_buffer tn_buffer;
typedef struct tn_builder tn_builder;
typedef struct tn_executable tn_executable;
typedef struct tn_event tn_event;

/* The type of a dense, row-major array. */
typedef struct {
  tn_dtype dtype;
  int rank;
  const int64_t *shape;
} tn_array_type;

/* Such as "0.1.0". */
TN_API const char *tn_version(void);

/* 0 for a token, or for a number that is no element type. */
TN_API int tn_dtype_size(tn_dtype dtype);

/* ---- Clients and devices ---- */

/* Opens a back end and its devices, which are numbered from 0. Options win over TENON_* variables and the config file.
 */
TN_API tn_status tn_client_open(const tn_option *options, size_t option_count, tn_error *err, tn_client **out_client);

/* Waits for the devices' work. No call on them may be in progress, and none but freeing may follow. */
TN_API void tn_client_close(tn_client *client);

/* At least 1; or 0 for NULL. */
TN_API int tn_device_count(const tn_client *client);

/* Its strings last as long as the client. */
typedef struct {
  size_t size;
  const char *backend; /* "cpu", "cuda", "hip" or "opencl" */
  const char *name;
  const char *target; /* what its kernels are generated for, such as "sm_90a" */
  int ordinal;        /* its number in the driver */
  int64_t used_bytes, peak_used_bytes;
  int64_t reserved_bytes; /* taken from the driver */
  int64_t limit_bytes;
  int64_t spilled_bytes; /* of its buffers that are elsewhere for now */
} tn_device_info;

/* The caller sets `size`. */
TN_API tn_status tn_device_describe(tn_client *client, int device, tn_error *err, tn_device_info *out_info);

/* Waits for all the work that the device has been given, on adopted streams too, and reports any fault of its own. */
TN_API tn_status tn_device_wait(tn_client *client, int device, tn_error *err);

/* Gives the memory that holds nothing back to the drivers and the system. */
TN_API tn_status tn_client_trim_memory(tn_client *client, tn_error *err);

/* For a host with a garbage collector. The callback is asked to free buffers before any is spilled. It runs on the
 * thread whose call needs the memory, with no lock held. NULL removes it. */
typedef void tn_collector(void *context, int device);
TN_API tn_status tn_client_set_collector(tn_client *client, tn_collector *collector, void *context, tn_error *err);

/* Where a call puts its work: a device, and optionally a stream that the caller owns there. On such a stream the work
 * follows what the stream already holds, and precedes what the caller adds once the call has returned. */
typedef struct {
  size_t size;
  tn_client *client;
  int device;
  int is_adopted; /* whether to use `native`, which needs the cuda or the hip back end */
  void *native;   /* a CUstream of the primary context, or a hipStream_t; NULL is the driver's default stream */
} tn_stream;

/* ---- Buffers: dense, row-major arrays on a device ----
 *
 * Tenon may move a buffer's memory, unless it is wrapped or exported. `stride_bytes` describes the host's array: it has
 * an entry of any sign for each dimension, or is NULL for row-major. */

/* With elements that are unspecified until an op writes them. */
TN_API tn_status tn_buffer_allocate(tn_client *client, int device, const tn_array_type *type, tn_error *err,
                                    tn_buffer **out_buffer);

/* Has read `data` when it returns. */
TN_API tn_status tn_buffer_upload(tn_client *client, int device, const tn_array_type *type, const void *data,
                                  const int64_t *stride_bytes, tn_error *err, tn_buffer **out_buffer);

/* Waits, if `out_done` is NULL. Otherwise `data` must stay valid until that event has finished. */
TN_API tn_status tn_buffer_download(tn_buffer *buffer, void *data, const int64_t *stride_bytes, tn_error *err,
                                    tn_event **out_done);

/* A copy, on any device of the same client. Waits, if that is another device. */
TN_API tn_status tn_buffer_clone(tn_buffer *buffer, int device, tn_error *err, tn_buffer **out_buffer);

/* A buffer in the caller's own memory on the device: host memory on cpu, a device pointer on cuda and hip. OpenCL has
 * no addresses. The memory must be aligned to an element, or to a part of a complex one; a GPU's programs read a copy
 * unless it is aligned to 16 bytes. If the call succeeds, `release`, unless NULL, is called once, on any thread, when
 * the buffer is freed and all work on it is done. Freeing waits for that. It must not call Tenon, but for the
 * deleter of an exported tensor. */
typedef void tn_releaser(void *context);
TN_API tn_status tn_buffer_wrap(tn_client *client, int device, const tn_array_type *type, void *address,
                                tn_releaser *release, void *context, tn_error *err, tn_buffer **out_buffer);

/* DLPack, with no copy. The tensor is a DLManagedTensorVersioned if `is_versioned`, and else a DLManagedTensor.
 *
 * An import needs a row-major, writable tensor that is ready, and takes it only if it succeeds. An export waits until
 * the buffer is ready, and keeps its memory in place until the consumer calls the deleter. */
TN_API tn_status tn_buffer_from_dlpack(tn_client *client, void *tensor, int is_versioned, tn_error *err,
                                       tn_buffer **out_buffer);
TN_API tn_status tn_buffer_to_dlpack(tn_buffer *buffer, int is_versioned, tn_error *err, void **out_tensor);

/* Either result may be NULL. The shape lasts as long as the buffer. */
TN_API tn_status tn_buffer_describe(const tn_buffer *buffer, tn_error *err, tn_array_type *out_type, int *out_device);

TN_API void tn_buffer_free(tn_buffer *buffer);

/* ---- Building programs ----
 *
 * A builder writes one StableHLO function, or one region of an op. It needs no client. Each op is checked as it is
 * added, and a call that fails leaves the builder usable. A value belongs to the builder that made it. */

typedef int32_t tn_value;

TN_API tn_status tn_builder_create(tn_error *err, tn_builder **out_builder);
TN_API void tn_builder_free(tn_builder *builder);

/* Running the program consumes the argument of a parameter that is donated, and may reuse its memory. */
TN_API tn_status tn_builder_parameter(tn_builder *builder, const tn_array_type *type, int is_donated, tn_error *err,
                                      tn_value *out_value);

/* `data` is row-major. */
TN_API tn_status tn_builder_constant(tn_builder *builder, const tn_array_type *type, const void *data, tn_error *err,
                                     tn_value *out_value);

enum { TN_INFERRED_RANK = -1 };

typedef struct {
  size_t size;

  /* As in StableHLO, such as "add" or "dot_general", or with another dialect, such as "chlo.erf". */
  const char *name;

  /* Those of an elementwise op are broadcast to one shape, by NumPy's rule. Element types are never converted. */
  const tn_value *operands;
  size_t operand_count;

  /* NULL, or what stands between the braces in MLIR's generic form, such as "dimensions = array<i64: 0, 2>". A list may
   * also be written [0, 2], and the fields of dimension numbers as attributes of their own. */
  const char *attributes;

  /* Finished builders, which may be freed afterwards. The branches of `if` and `case` take the operands after the
   * first. */
  const tn_builder *const *regions;
  size_t region_count;

  /* The types are worked out if `result_types` is NULL, and a shape is if its rank is TN_INFERRED_RANK. Some ops leave
   * nothing to go by: convert needs an element type, and reshape, broadcast_in_dim, iota and gather a whole type. */
  const tn_array_type *result_types;
  size_t result_count;
} tn_op_args;

/* Yields `result_count` values. */
TN_API tn_status tn_builder_op(tn_builder *builder, const tn_op_args *op, tn_error *err, tn_value *out_values);

/* The shape lasts as long as the builder. */
TN_API tn_status tn_builder_type(const tn_builder *builder, tn_value value, tn_error *err, tn_array_type *out_type);

/* Names the results; nothing can be added after that. Unless `out_text` is NULL, it gets the program for tn_compile, as
 * a string that lasts as long as the builder. */
TN_API tn_status tn_builder_finish(tn_builder *builder, const tn_value *results, size_t result_count, tn_error *err,
                                   const char **out_text);

/* ---- Compiling and running ---- */

/* From StableHLO text or bytecode, or from what tn_executable_save gave in this release or an earlier one. The result
 * runs on any of the client's devices that is of the same kind as `device`. */
TN_API tn_status tn_compile(tn_client *client, int device, const void *program, size_t size_bytes, tn_error *err,
                            tn_executable **out_executable);

/* The bytes last as long as the executable. They suit any device; loading finds its kernels in the kernel cache. */
TN_API tn_status tn_executable_save(const tn_executable *executable, tn_error *err, const void **out_bytes,
                                    size_t *out_size_bytes);

/* What it points to lasts as long as the executable. Tuples are flattened. */
typedef struct {
  size_t size;
  size_t parameter_count, result_count;
  const tn_array_type *parameter_types, *result_types;
  int kernel_count;
  int64_t temporary_bytes;
} tn_executable_info;

/* The caller sets `size`. */
TN_API tn_status tn_executable_inspect(const tn_executable *executable, tn_error *err, tn_executable_info *out_info);

TN_API void tn_executable_free(tn_executable *executable);

/* Starts a run, and does not wait for it. Each entry of `results` that is NULL gets a new buffer, which may be used at
 * once. Any other is a buffer of the result's type, and gets its value: at no cost, but by a copy if it is wrapped or
 * has been exported. A donated argument is left empty, unless it is of those two kinds, and must still be freed.
 * `out_done` may be NULL. */
TN_API tn_status tn_execute(tn_executable *executable, const tn_stream *stream, tn_buffer *const *arguments,
                            size_t argument_count, tn_buffer **results, size_t result_count, tn_error *err,
                            tn_event **out_done);

/* Runs on the caller's own memory, with no buffers. Each argument and result is the address of a dense, row-major
 * array, aligned as for tn_buffer_wrap. When the call returns, the work is on the stream; on the CPU it is done.
 *
 * Arguments may overlap, but for donated ones, which the run may overwrite. A result overlaps nothing, unless it has
 * the address of a donated argument: that is an update in place. The program may have no `send` or `recv`. */
TN_API tn_status tn_execute_at(tn_executable *executable, const tn_stream *stream, void *const *arguments,
                               size_t argument_count, void *const *results, size_t result_count, tn_error *err);

/* The host's end of a program's `send` and `recv` ops, which name a channel. Either function may be NULL if the program
 * has no use for it. They are called in the program's order on one of Tenon's threads, and the device waits for them,
 * so they must not wait for it. `data` is row-major, and lasts for the call. To fail the run, return another status
 * than TN_OK, and say why in `err->message`. */
typedef struct {
  size_t size;
  tn_status (*send)(void *context, int64_t channel, const void *data, size_t size_bytes, tn_error *err);
  tn_status (*receive)(void *context, int64_t channel, void *data, size_t size_bytes, tn_error *err);
  void *context;
} tn_callbacks;

/* tn_execute, for a program that has those ops. No callback comes once this has failed, or once the event has finished,
 * so `out_done` may not be NULL. */
TN_API tn_status tn_execute_with_callbacks(tn_executable *executable, const tn_stream *stream,
                                           const tn_callbacks *callbacks, tn_buffer *const *arguments,
                                           size_t argument_count, tn_buffer **results, size_t result_count,
                                           tn_error *err, tn_event **out_done);

/* ---- Events: the outcome of work that may not have happened yet ---- */

/* Blocks until the work has finished, and returns its status. */
TN_API tn_status tn_event_await(tn_event *event, tn_error *err);

/* Whether tn_event_await would return at once. */
TN_API int tn_event_poll(const tn_event *event);

/* The listener runs once: now if the work has finished, and otherwise on one of Tenon's threads, where it must not
 * call Tenon but to free handles. `failure` is NULL if the work succeeded. */
typedef void tn_listener(void *context, const tn_error *failure);
TN_API tn_status tn_event_listen(tn_event *event, tn_listener *listener, void *context, tn_error *err);

TN_API void tn_event_free(tn_event *event);

#ifdef __cplusplus
}
#endif

#endif
