#include "fronts/api/stand_in.h"

#include <assert.h>
#include <pthread.h>

static tn_settings settings;

static void read_settings(void) { tn_settings_skip_mistakes(&settings); }

const tn_settings *tn_stand_in_settings(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_settings);
  return &settings;
}

tn_status tn_stand_in_open(const tn_option *options, size_t option_count, tn_error *err, tn_client **out_client) {
  assert(option_count <= TN_STAND_IN_MAX_OPTIONS);
  const tn_settings *own = tn_stand_in_settings();
  tn_status status = tn_client_open(options, option_count, err, out_client);
  if (status == TN_OK || (!own->spill_dir[0] && !own->trace[0])) return status;

  tn_error first = *err;
  tn_option plain[2 + TN_STAND_IN_MAX_OPTIONS] = {{"spill_dir", "off"}, {"trace", "off"}};
  for (size_t i = 0; i < option_count; i++) plain[2 + i] = options[i];
  TN_TRY(tn_client_open(plain, 2 + option_count, err, out_client));
  tn_log(own, TN_LOG_NOTICE, "%s; going on without a spill folder or a trace", first.message);
  return TN_OK;
}
