/* What the parts of the NIF share. Tenon.Native.NIF documents its functions.
 *
 * Every function that can wait runs on a dirty scheduler, and none waits there for a device's results: those arrive as
 * messages. A wrong term is a badarg, and a failure of Tenon's is raised as a Tenon.Error. */
#ifndef TENON_NIF_H
#define TENON_NIF_H

#include <erl_nif.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <tenon/tenon.h>

typedef ERL_NIF_TERM term;

#define NIF(name) \
  term nif_##name(ErlNifEnv *env, __attribute__((unused)) int argc, __attribute__((unused)) const term argv[])

/* ---- nif.c: terms ---- */

enum { MAX_RANK = 64 };

typedef struct {
  tn_array_type array;
  int64_t shape[MAX_RANK];
} owned_type;

/* From {dtype, shape}, where a shape of nil is left for the builder to work out. */
bool get_type(ErlNifEnv *env, term given, owned_type *out_type);
size_t type_bytes(const tn_array_type *type); /* SIZE_MAX if it has no size that fits */

term make_binary(ErlNifEnv *env, const void *data, size_t size_bytes);
term make_string(ErlNifEnv *env, const char *string);
term make_exception(ErlNifEnv *env, const tn_error *err);
term raise_error(ErlNifEnv *env, const tn_error *err);
tn_status fail(tn_error *err, tn_status status, const char *message);
tn_status fail_host_memory(tn_error *err);

/* Hands the caller's reference to the term. */
term give_resource(ErlNifEnv *env, void *resource);

/* Room that lasts until the NIF returns. */
void *scratch(ErlNifEnv *env, size_t count, size_t item_bytes);

/* A copy of a binary that ends with a zero byte and lasts as long, or NULL. */
const char *get_string(ErlNifEnv *env, term given);

/* ---- device.c: devices, and when to collect garbage ---- */

/* It lasts as long as the VM. */
typedef struct {
  tn_stream stream;
  _Atomic int64_t held_bytes;      /* by buffers that have not been freed */
  _Atomic int64_t surviving_bytes; /* the least that has been held since the last collection */
} device;

bool register_devices(ErlNifEnv *env);
bool get_device(ErlNifEnv *env, term given, device **out_device);
void count_bytes(device *owner, int64_t change_bytes);

/* Whether a call that needs this much memory should first return {:collect, bytes}, which it may unless that argument
 * is false. */
bool asks_to_collect(ErlNifEnv *env, term may_ask, device *owner, int64_t needed_bytes, term *out_answer);

NIF(open);
NIF(describe);
NIF(settle);

/* ---- handle.c: buffers and executables ---- */

/* One of the two. Its term holds it until it is deallocated or collected, and so does each call that uses it. */
typedef struct handle {
  tn_buffer *buffer;
  tn_executable *executable;
  device *owner;
  int64_t size_bytes;
  atomic_int hold_count;
  atomic_bool is_deallocated;
  struct handle *next_garbage;
} handle;

bool register_handles(ErlNifEnv *env);

/* Takes the buffer or the executable, whatever happens. */
tn_status make_handle(ErlNifEnv *env, device *owner, tn_buffer *buffer, tn_executable *executable, tn_error *err,
                      term *out_term);
tn_status hold(ErlNifEnv *env, term given, tn_error *err, handle **out_handle);
void let_go(handle *held); /* accepts NULL */
void free_garbage(void);

NIF(deallocate);
NIF(sweep);

/* ---- request.c: work that answers with messages ---- */

typedef struct request request;

bool register_requests(ErlNifEnv *env);

/* Its messages go to the calling process as {tag, message}. The last is {:done, binary}, with this many bytes, or
 * {:failed, exception}. The caller has a reference to release. */
tn_status request_create(ErlNifEnv *env, term tag, size_t size_bytes, tn_error *err, request **out_request);
void *request_data(request *own);
tn_callbacks request_callbacks(request *own);

/* Takes the event, and sends the last message when it finishes. */
void request_finish_after(ErlNifEnv *env, request *own, tn_event *event);

NIF(reply);
NIF(cancel);

/* ---- buffer.c, builder.c and executable.c ---- */

tn_status upload(device *owner, const tn_array_type *type, ErlNifBinary data, tn_error *err, tn_buffer **out_buffer);

NIF(upload);
NIF(download);
NIF(clone);

bool register_builders(ErlNifEnv *env);

NIF(builder);
NIF(parameter);
NIF(constant);
NIF(op);
NIF(finish);

NIF(compile);
NIF(execute);

#endif
