/* What the drivers say: each back end's devices, and how each fares in the known-answer test and the checks. */
#include <string.h>

#include "fronts/cli/doctor/child.h"
#include "fronts/cli/progress.h"

typedef struct {
  tn_facts *facts;
  int limit_seconds;
  tn_probe *probe; /* the latest */
} prober;

static tn_outcome ask(const prober *p, tn_probe_task task, int driver, int ordinal, int check) {
  tn_arena *arena = p->facts->arena;
  *p->probe = (tn_probe){.task = task, .driver = driver, .ordinal = ordinal, .check = check};
  if (task == TN_PROBE_CHECK) {
    tn_progress_show("%s device %d: check %d of %d", tn_drivers[driver]->name, ordinal, check + 1, TN_CHECK_COUNT);
  } else {
    tn_progress_show("opening %s", task == TN_PROBE_CHOOSE ? "the default back end" : tn_drivers[driver]->name);
  }
  tn_outcome outcome = tn_child_run(arena, p->probe, p->limit_seconds);
  tn_progress_clear();
  for (char *rest = tn_arena_format(arena, "%s", p->probe->loaded_paths); rest;)
    TN_PUSH(arena, p->facts->loaded_paths, strsep(&rest, "\n"));
  return outcome;
}

/* A device that hangs once is left alone. */
static tn_device_facts probe_device(const prober *p, int driver, int ordinal, bool is_gpu) {
  tn_device_facts device = {.is_gpu = is_gpu, .opening = ask(p, TN_PROBE_OPEN, driver, ordinal, 0)};
  device.about = p->probe->device;
  bool goes_on = device.opening.verdict == TN_PASSED;
  for (int check = 0; check < TN_CHECK_COUNT && goes_on; check++) {
    device.checks[check] = ask(p, TN_PROBE_CHECK, driver, ordinal, check);
    goes_on = device.checks[check].verdict != TN_HUNG;
  }
  return device;
}

static void probe_backend(const prober *p, int driver) {
  tn_backend_facts backend = {.name = tn_drivers[driver]->name, .start = ask(p, TN_PROBE_COUNT, driver, 0, 0)};
  int count = backend.start.verdict == TN_PASSED ? p->probe->device_count : 0, gpu_count = p->probe->gpu_count;
  for (int ordinal = 0; ordinal < count; ordinal++)
    TN_PUSH(p->facts->arena, backend.devices, probe_device(p, driver, ordinal, ordinal < gpu_count));
  TN_PUSH(p->facts->arena, p->facts->backends, backend);
}

void tn_probe_backends(tn_facts *facts, const tn_settings *settings, int limit_seconds) {
  const prober p = {facts, limit_seconds, TN_NEW(facts->arena, tn_probe, 1)};
  const tn_driver *named = tn_named_driver(settings->backend);
  for (int driver = 0; driver < TN_DRIVER_COUNT; driver++) {
    if (!named || named == tn_drivers[driver]) probe_backend(&p, driver);
  }
  facts->choice = ask(&p, TN_PROBE_CHOOSE, 0, 0, 0);
  if (facts->choice.verdict == TN_PASSED) facts->chosen = tn_arena_format(facts->arena, "%s", p.probe->chosen);
}
