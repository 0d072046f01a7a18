/* A NIF that convolves an image on Tenon. It runs on a dirty scheduler, whose default stack is enough. */
#include <erl_nif.h>
#include <string.h>
#include <tenon/ops.h>

static ERL_NIF_TERM failure(ErlNifEnv *env, const tn_error *err) {
  ERL_NIF_TERM message, reason = enif_make_atom(env, err->status == TN_RESOURCE_EXHAUSTED ? "out_of_memory" : "failed");
  size_t length = strlen(err->message);
  memcpy(enif_make_new_binary(env, length, &message), err->message, length);
  return enif_make_tuple3(env, enif_make_atom(env, "error"), reason, message);
}

/* Row-major f32 on the host. Sides are short, so their product cannot overflow. */
static tn_tensor dense(void *data, int64_t count, int64_t channels, int64_t rows, int64_t cols) {
  return (tn_tensor){.size = sizeof(tn_tensor),
                     .data = data,
                     .residence = TN_ON_HOST,
                     .dtype = TN_F32,
                     .rank = 4,
                     .shape = {count, channels, rows, cols},
                     .strides = {channels * rows * cols, rows * cols, cols, 1}};
}

static size_t size_bytes(const tn_tensor *x) { return (size_t)(x->shape[0] * x->strides[0]) * sizeof(float); }

/* From {binary, count, rows, columns}, with one channel. */
static int get_images(ErlNifEnv *env, ERL_NIF_TERM term, tn_tensor *out_images) {
  const ERL_NIF_TERM *parts;
  ErlNifBinary binary;
  int arity, sides[3];
  if (!enif_get_tuple(env, term, &arity, &parts) || arity != 4 || !enif_inspect_binary(env, parts[0], &binary))
    return 0;
  for (int i = 0; i < 3; i++) {
    if (!enif_get_int(env, parts[i + 1], &sides[i]) || sides[i] < 1 || sides[i] > INT16_MAX) return 0;
  }
  *out_images = dense(binary.data, sides[0], 1, sides[1], sides[2]);
  return binary.size == size_bytes(out_images);
}

/* The result is made on the device first: Tenon reports that there is no room for it, where the VM would abort. */
static ERL_NIF_TERM convolve(ErlNifEnv *env, int count, const ERL_NIF_TERM *arguments) {
  tn_tensor images, filters;
  if (count != 2 || !get_images(env, arguments[0], &images) || !get_images(env, arguments[1], &filters))
    return enif_make_badarg(env);
  tn_stream stream = {.size = sizeof stream, .client = enif_priv_data(env)};
  tn_tensor output = dense(NULL, images.shape[0], filters.shape[0], images.shape[2] - filters.shape[2] + 1,
                           images.shape[3] - filters.shape[3] + 1);
  tn_error err;
  tn_buffer *buffer;
  if (tn_buffer_allocate(stream.client, 0, &(tn_array_type){TN_F32, 4, output.shape}, &err, &buffer) != TN_OK)
    return failure(env, &err);
  output.data = buffer;
  output.residence = TN_IN_BUFFER;
  tn_convolve_args args = {
      .size = sizeof args, .input = &images, .filter = &filters, .output = &output, .alpha.real = 1};
  ERL_NIF_TERM binary;
  tn_status status = tn_convolve(&stream, &args, &err);
  if (status == TN_OK)
    status = tn_buffer_download(buffer, enif_make_new_binary(env, size_bytes(&output), &binary), NULL, &err, NULL);
  tn_buffer_free(buffer);
  return status == TN_OK ? enif_make_tuple2(env, enif_make_atom(env, "ok"), binary) : failure(env, &err);
}

static int load(ErlNifEnv *env, void **out_client, ERL_NIF_TERM info) {
  (void)env, (void)info;
  tn_error err;
  tn_client *client = NULL;
  tn_status status = tn_client_open(NULL, 0, &err, &client);
  if (status != TN_OK) enif_fprintf(stderr, "%s\n", err.message);
  *out_client = client;
  return (int)status;
}

static void unload(ErlNifEnv *env, void *client) {
  (void)env;
  tn_client_close(client);
}

static ErlNifFunc functions[] = {{"convolve", 2, convolve, ERL_NIF_DIRTY_JOB_IO_BOUND}};

ERL_NIF_INIT(Elixir.Tenon, functions, load, NULL, NULL, unload)
