/* A program's sends and receives, as calls to the host's callbacks. A send hands over its bytes in one chunk. A receive
 * hands over a stream, and waits until the host has filled it or destroyed it. */
#include <inttypes.h>
#include <stdlib.h>

#include "fronts/pjrt/objects.h"

/* The host's lists last only as long as its call, so copies follow this in the same block. */
typedef struct {
  tn_host host;
  tn_pjrt_sender *senders;
  tn_pjrt_receiver *receivers;
  size_t sender_count, receiver_count;
} callbacks;

/* Used by one of the host's threads at a time. */
struct tn_pjrt_stream {
  char *data; /* the run's, until `filled` finishes */
  int64_t size_bytes, filled_bytes;
  tn_event *filled;
};

static tn_status refuse_channel(const char *direction, int64_t channel, tn_error *err) {
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "the program %s on channel %" PRId64 ", but was given no callback for it",
                 direction, channel);
}

/* A long message loses its start, since a traceback ends with the cause. */
static tn_pjrt_error *make_error(int code, const char *message, size_t message_size) {
  enum { MOST_CHARS = 900 };
  (void)code; /* it may be one that tn_status lacks */
  size_t cut = message_size > MOST_CHARS ? message_size - MOST_CHARS : 0;
  while (cut > 0 && cut < message_size && (message[cut] & 0xC0) == 0x80) cut++; /* not inside a UTF-8 character */
  tn_error err;
  tn_error_set(&err, TN_INTERNAL, "a callback failed: %s%.*s", cut > 0 ? "..." : "", (int)(message_size - cut),
               message + cut);
  return tn_pjrt_error_create(&err);
}

static void free_chunk(void *data, void *context) {
  (void)context;
  free(data);
}

static tn_status send_bytes(const tn_host *host, int64_t channel, void *data, int64_t size_bytes, tn_error *err) {
  static tn_pjrt_error_maker *error_maker = make_error;
  const callbacks *all = (const callbacks *)host;
  for (const tn_pjrt_sender *to = all->senders; to < all->senders + all->sender_count; to++) {
    if (to->channel_id != channel) continue;
    tn_pjrt_chunk chunk = {data, (size_t)size_bytes, free_chunk, NULL};
    return tn_pjrt_error_take(to->send_callback(&chunk, &error_maker, (size_t)size_bytes, true, to->user_arg), err);
  }
  free(data);
  return refuse_channel("sends", channel, err);
}

static tn_status receive_from(const tn_pjrt_receiver *from, void *data, int64_t size_bytes, tn_error *err) {
  tn_event *filled;
  TN_TRY(tn_event_create(err, &filled));
  tn_pjrt_stream *stream = malloc(sizeof *stream);
  tn_status status = stream ? TN_OK : TN_FAIL_HOST_MEMORY(err);
  if (stream) {
    *stream = (tn_pjrt_stream){.data = data, .size_bytes = size_bytes, .filled = tn_event_retain(filled)};
    if (size_bytes == 0) tn_event_finish(filled, NULL);
    from->recv_callback(stream, from->user_arg);
    status = tn_event_wait(filled, err);
  }
  tn_event_release(filled);
  return status;
}

static tn_status receive_bytes(const tn_host *host, int64_t channel, void *data, int64_t size_bytes, tn_error *err) {
  const callbacks *all = (const callbacks *)host;
  for (size_t i = 0; i < all->receiver_count; i++) {
    if (all->receivers[i].channel_id == channel) return receive_from(&all->receivers[i], data, size_bytes, err);
  }
  return refuse_channel("receives", channel, err);
}

tn_status tn_pjrt_host_create(const tn_pjrt_execute_options *options, size_t position, tn_error *err,
                              tn_host **out_host) {
  *out_host = NULL;
  if (!options || !TN_PJRT_HAS(options, num_recv_ops)) return TN_OK;
  size_t sender_count = options->num_send_ops, receiver_count = options->num_recv_ops;
  if (sender_count == 0 && receiver_count == 0) return TN_OK;
  callbacks *all =
      malloc(sizeof *all + sender_count * sizeof(tn_pjrt_sender) + receiver_count * sizeof(tn_pjrt_receiver));
  if (!all) return TN_FAIL_HOST_MEMORY(err);
  tn_pjrt_sender *senders = (tn_pjrt_sender *)(all + 1);
  *all = (callbacks){
      {send_bytes, receive_bytes}, senders, (tn_pjrt_receiver *)(senders + sender_count), sender_count, receiver_count};
  for (size_t i = 0; i < sender_count; i++) all->senders[i] = options->send_callbacks[position][i];
  for (size_t i = 0; i < receiver_count; i++) all->receivers[i] = options->recv_callbacks[position][i];
  *out_host = &all->host;
  return TN_OK;
}

static tn_status fill(tn_pjrt_stream *stream, const tn_pjrt_chunk *chunk, tn_error *err) {
  if (chunk->size > (size_t)(stream->size_bytes - stream->filled_bytes)) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT,
                   "a chunk of %zu bytes overflows a stream that holds %" PRId64 " of %" PRId64, chunk->size,
                   stream->filled_bytes, stream->size_bytes);
  }
  if (chunk->size == 0) return TN_OK;
  memcpy(stream->data + stream->filled_bytes, chunk->data, chunk->size);
  stream->filled_bytes += (int64_t)chunk->size;
  if (stream->filled_bytes == stream->size_bytes) tn_event_finish(stream->filled, NULL);
  return TN_OK;
}

tn_status tn_pjrt_stream_add(tn_pjrt_stream_add_args *args, tn_error *err) {
  tn_pjrt_chunk *chunk = args->chunk;
  tn_status status = tn_event_create(err, &args->transfer_complete);
  if (status == TN_OK) tn_event_finish(args->transfer_complete, fill(args->stream, chunk, err) == TN_OK ? NULL : err);
  if (chunk->deleter) chunk->deleter(chunk->data, chunk->deleter_arg);
  return status;
}

void tn_pjrt_stream_destroy(tn_pjrt_stream_destroy_args *args) {
  static const tn_error cut_short = {TN_FAILED_PRECONDITION,
                                     "a callback gave the program fewer bytes than it asked for"};
  tn_pjrt_stream *stream = args->stream;
  if (!stream) return;
  if (stream->filled_bytes < stream->size_bytes) tn_event_finish(stream->filled, &cut_short);
  tn_event_release(stream->filled);
  free(stream);
}

void tn_pjrt_stream_size(tn_pjrt_stream_size_args *args) { args->total_bytes = args->stream->size_bytes; }
void tn_pjrt_stream_granule(tn_pjrt_stream_granule_args *args) { args->granule_size_in_bytes = 1; }
void tn_pjrt_stream_position(tn_pjrt_stream_position_args *args) { args->current_bytes = args->stream->filled_bytes; }
