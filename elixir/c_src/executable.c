/* Compiling and running. */
#include "nif.h"

NIF(compile) {
  device *owner;
  ErlNifBinary text;
  if (!get_device(env, argv[0], &owner) || !enif_inspect_binary(env, argv[1], &text)) return enif_make_badarg(env);
  tn_error err;
  tn_executable *executable;
  term made;
  tn_status status = tn_compile(owner->stream.client, owner->stream.device, text.data, text.size, &err, &executable);
  if (status == TN_OK) status = make_handle(env, owner, NULL, executable, &err, &made);
  return status == TN_OK ? made : raise_error(env, &err);
}

typedef struct {
  ErlNifEnv *env;
  const handle *program;
  tn_executable_info info;
  tn_buffer **arguments, **results;
  handle **held; /* for each argument, or NULL where a binary was uploaded for this run */
} run;

static int64_t needed_bytes(const tn_executable_info *info) {
  int64_t size_bytes = info->temporary_bytes;
  for (size_t i = 0; i < info->result_count; i++) {
    if (__builtin_add_overflow(size_bytes, type_bytes(&info->result_types[i]), &size_bytes)) return INT64_MAX;
  }
  return size_bytes;
}

static tn_status bind_arguments(run *r, term list, tn_error *err) {
  unsigned count;
  if (!enif_get_list_length(r->env, list, &count) || count != r->info.parameter_count) {
    return fail(err, TN_INVALID_ARGUMENT, "expected an argument for each of the program's parameters");
  }
  tn_status status = TN_OK;
  term item;
  for (size_t i = 0; status == TN_OK && enif_get_list_cell(r->env, list, &item, &list); i++) {
    ErlNifBinary data;
    tn_buffer *uploaded = NULL;
    status = enif_inspect_binary(r->env, item, &data)
                 ? upload(r->program->owner, &r->info.parameter_types[i], data, err, &uploaded)
                 : hold(r->env, item, err, &r->held[i]);
    if (status == TN_OK) r->arguments[i] = r->held[i] ? r->held[i]->buffer : uploaded;
  }
  return status;
}

static void unbind_arguments(const run *r) {
  for (size_t i = 0; i < r->info.parameter_count; i++) {
    if (!r->held[i]) tn_buffer_free(r->arguments[i]);
    let_go(r->held[i]);
  }
}

static tn_status start(const run *r, term tag, tn_error *err, term *out_request) {
  tn_executable *executable = r->program->executable;
  const tn_stream *stream = &r->program->owner->stream;
  size_t argument_count = r->info.parameter_count, result_count = r->info.result_count;
  if (enif_is_atom(r->env, tag)) {
    return tn_execute(executable, stream, r->arguments, argument_count, r->results, result_count, err, NULL);
  }
  request *own;
  tn_status status = request_create(r->env, tag, 0, err, &own);
  if (status != TN_OK) return status;
  tn_callbacks callbacks = request_callbacks(own);
  tn_event *done;
  status = tn_execute_with_callbacks(executable, stream, &callbacks, r->arguments, argument_count, r->results,
                                     result_count, err, &done);
  if (status == TN_OK) request_finish_after(r->env, own, done);
  *out_request = give_resource(r->env, own);
  return status;
}

/* Takes every result, even after a failure. */
static tn_status make_results(const run *r, tn_error *err, term *out_list) {
  tn_status status = TN_OK;
  *out_list = enif_make_list(r->env, 0);
  for (size_t i = r->info.result_count; i-- > 0;) {
    term made;
    if (make_handle(r->env, r->program->owner, r->results[i], NULL, err, &made) == TN_OK) {
      *out_list = enif_make_list_cell(r->env, made, *out_list);
    } else {
      status = err->status;
    }
  }
  return status;
}

static tn_status execute(ErlNifEnv *env, const handle *program, const term argv[], tn_error *err, term *out_answer) {
  run r = {env, program, .info.size = sizeof r.info};
  tn_status status = tn_executable_inspect(program->executable, err, &r.info);
  if (status != TN_OK || asks_to_collect(env, argv[3], program->owner, needed_bytes(&r.info), out_answer))
    return status;
  r.arguments = (tn_buffer **)scratch(env, r.info.parameter_count, sizeof(tn_buffer *));
  r.held = (handle **)scratch(env, r.info.parameter_count, sizeof(handle *));
  r.results = (tn_buffer **)scratch(env, r.info.result_count, sizeof(tn_buffer *));
  term started = argv[2], results;
  status = bind_arguments(&r, argv[1], err);
  if (status == TN_OK) status = start(&r, argv[2], err, &started);
  unbind_arguments(&r);
  if (status == TN_OK) status = make_results(&r, err, &results);
  if (status == TN_OK) *out_answer = enif_make_tuple2(env, results, started);
  return status;
}

NIF(execute) {
  tn_error err;
  handle *program = NULL;
  term answer;
  tn_status status = hold(env, argv[0], &err, &program);
  if (status == TN_OK) status = execute(env, program, argv, &err, &answer);
  let_go(program);
  return status == TN_OK ? answer : raise_error(env, &err);
}
