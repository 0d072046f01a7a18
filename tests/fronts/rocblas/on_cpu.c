/* The HIP double's memory is the host's. Linked with --wrap, these two have the CPU work on it, so values come out. */
#include "fronts/api/request.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(tn_client_open) __real_tn_client_open, __wrap_tn_client_open;
__typeof__(tn_request_init) __real_tn_request_init, __wrap_tn_request_init;

tn_status __wrap_tn_client_open(const tn_option *options, size_t option_count, tn_error *err, tn_client **out_client) {
  tn_option on_cpu[16];
  for (size_t i = 0; i < option_count; i++) on_cpu[i] = options[i];
  on_cpu[option_count] = (tn_option){"backend", "cpu"};
  return __real_tn_client_open(on_cpu, option_count + 1, err, out_client);
}

void __wrap_tn_request_init(tn_request *request, const char *name, void (*build)(tn_draft *), const tn_stream *stream,
                            tn_error *err) {
  static _Thread_local tn_stream own;
  own = (tn_stream){sizeof own, .client = stream->client};
  __real_tn_request_init(request, name, build, &own, err);
}
/* NOLINTEND(bugprone-reserved-identifier) */
