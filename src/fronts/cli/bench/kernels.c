/* Times a program: first whole, as it runs in use, and then with a timeline that notes when each launch ends. */
#include <stdio.h>
#include <stdlib.h>

#include "compile/steps.h"
#include "fronts/api/entry.h"
#include "fronts/cli/bench/bench.h"
#include "fronts/cli/json.h"
#include "fronts/cli/loaded.h"

static tn_status run(void *program, int64_t count, tn_error *err) { return tn_loaded_run(program, count, true, err); }

static tn_status tally(const tn_bench *bench, tn_loaded *program, tn_error *err, tn_tally *out_tallies) {
  tn_runner *runner = tn_executable_runner(program->executable);
  tn_timeline *timeline;
  TN_TRY(tn_timeline_create(program->device->hardware, program->device->id, NULL, out_tallies, err, &timeline));
  tn_runner_set_timeline(runner, timeline);
  double us;
  tn_status status = tn_bench_time(&(tn_bench){.hot_count = bench->hot_count}, run, program, err, &us);
  tn_status drained = tn_device_wait(bench->client, bench->device, status == TN_OK ? err : NULL);
  tn_runner_set_timeline(runner, program->device->timeline);
  tn_timeline_destroy(timeline);
  return status == TN_OK ? drained : status;
}

static void report(const tn_bench *bench, const tn_loaded *program, double run_us, const tn_tally *tallies) {
  const tn_plan *plan = tn_runner_plan(tn_executable_runner(program->executable));
  const char *device = program->device->hardware->name;
  double runs = (double)bench->hot_count, total_ns = 0;
  for (int i = 0; i < plan->info.kernel_count; i++) total_ns += (double)tallies[i].total_ns;
  tn_json json = {0};
  if (bench->prints_json) {
    tn_json_open(&json, NULL, '{');
    tn_json_string(&json, "device", device);
    tn_json_real(&json, "us", run_us);
    tn_json_open(&json, "kernels", '[');
  } else {
    printf("A run takes %.1f us on %s.\n\n%12s %7s %9s  kernel\n", run_us, device, "us a run", "share", "launches");
  }
  for (int i = 0; i < plan->info.kernel_count; i++) {
    double ns = (double)tallies[i].total_ns, launches = (double)tallies[i].launch_count / runs;
    if (bench->prints_json) {
      tn_json_open(&json, NULL, '{');
      tn_json_string(&json, "name", plan->codes[i]->name);
      tn_json_real(&json, "launches", launches);
      tn_json_real(&json, "us", ns / runs / 1e3);
      tn_json_close(&json, '}');
    } else {
      printf("%12.1f %6.1f%% %9g  %s\n", ns / runs / 1e3, ns > 0 ? 100 * ns / total_ns : 0, launches,
             plan->codes[i]->name);
    }
  }
  if (!bench->prints_json) return;
  tn_json_close(&json, ']');
  tn_json_close(&json, '}');
}

static tn_status measure(const tn_bench *bench, tn_loaded *program, tn_error *err) {
  double run_us;
  TN_TRY(tn_bench_time(bench, run, program, err, &run_us));
  tn_tally *tallies = calloc((size_t)program->plan->kernel_count + 1, sizeof *tallies);
  if (!tallies) return TN_FAIL_HOST_MEMORY(err);
  tn_status status = tally(bench, program, err, tallies);
  if (status == TN_OK) report(bench, program, run_us, tallies);
  free(tallies);
  return status;
}

tn_status tn_bench_program(const tn_bench *bench, char *const *paths, int path_count, tn_error *err) {
  tn_client_device *device;
  TN_TRY(tn_entry_device(bench->client, bench->device, err, &device));
  tn_loaded program;
  tn_status status = tn_loaded_init(&program, device, paths[0], err);
  if (status == TN_OK) {
    status = path_count > 1 ? tn_loaded_read_inputs(&program, paths + 1, path_count - 1, err)
                            : tn_loaded_make_up_inputs(&program, err);
  }
  if (status == TN_OK) status = measure(bench, &program, err);
  tn_loaded_deinit(&program);
  return status;
}
