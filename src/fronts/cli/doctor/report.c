/* The facts and the findings, as text or as JSON. Both end with a row of the support table for each device. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "fronts/cli/doctor/facts.h"
#include "fronts/cli/json.h"

static const char *const access_names[] = {
    [TN_ACCESS_MISSING] = "missing", [TN_ACCESS_DENIED] = "denied", [TN_ACCESS_GRANTED] = "granted"};

static const char *const origin_names[] = {[TN_FROM_LIBRARY_PATH] = "LD_LIBRARY_PATH",
                                           [TN_FROM_PYTHON] = "python",
                                           [TN_FROM_TOOLKIT] = "toolkit",
                                           [TN_FROM_SYSTEM] = "system",
                                           [TN_FROM_ELSEWHERE] = "elsewhere"};

static const char *const verdict_names[] = {[TN_NOT_RUN] = "not run",
                                            [TN_PASSED] = "passed",
                                            [TN_FAILED] = "failed",
                                            [TN_CRASHED] = "crashed",
                                            [TN_HUNG] = "hung"};

static const char *or_else(const char *text, const char *otherwise) { return text && text[0] ? text : otherwise; }

static const char *severity_name(const tn_finding *finding) { return finding->is_problem ? "problem" : "warning"; }

static const char *describe_outcome(const tn_facts *facts, const tn_outcome *outcome) {
  if (outcome->verdict == TN_FAILED) return outcome->detail;
  if (!outcome->detail) return verdict_names[outcome->verdict];
  return tn_arena_format(facts->arena, "%s: %s", verdict_names[outcome->verdict], outcome->detail);
}

/* NULL for the back end in use. */
static const char *why_passed_over(const tn_facts *facts, const tn_backend_facts *backend) {
  if (facts->chosen && strcmp(facts->chosen, backend->name) == 0) return NULL;
  if (backend->start.verdict != TN_PASSED) return describe_outcome(facts, &backend->start);
  TN_FOR_EACH (device, backend->devices) {
    if (device->opening.verdict != TN_PASSED) return describe_outcome(facts, &device->opening);
  }
  if (!facts->chosen) return describe_outcome(facts, &facts->choice);
  bool is_candidate = backend->devices.at[0].is_gpu || strcmp(backend->name, "cpu") == 0;
  return is_candidate ? tn_arena_format(facts->arena, "%s comes first", facts->chosen) : "it has no GPU";
}

/* NULL for a device that never said what it is. */
static const char *table_row(const tn_facts *facts, const tn_backend_facts *backend, const tn_device_facts *device) {
  const tn_device *about = &device->about;
  if (about->name[0] == '\0') return NULL;
  tn_text row = {.arena = facts->arena};
  tn_text_print(&row, "| %s | %s | %s", about->target.name, about->name, backend->name);
  if (about->driver_version[0]) tn_text_print(&row, ", driver %s", about->driver_version);
  int passed_count = 0;
  for (int i = 0; i < TN_CHECK_COUNT; i++) passed_count += device->checks[i].verdict == TN_PASSED;
  tn_text_print(&row, " | Tenon %s: %d of %d checks pass", TN_VERSION, passed_count, TN_CHECK_COUNT);
  if (device->opening.detail) tn_text_print(&row, "; known-answer test %s", verdict_names[device->opening.verdict]);
  for (int i = 0; i < TN_CHECK_COUNT; i++) {
    const tn_outcome *check = &device->checks[i];
    if (check->detail) tn_text_print(&row, "; %s %s", tn_checks[i].name, verdict_names[check->verdict]);
  }
  tn_text_print(&row, " |");
  return tn_text_string(&row);
}

/* ---- Text ---- */

static void print_heading(const char *heading, uint32_t item_count) {
  printf("\n%s\n%s", heading, item_count > 0 ? "" : "  none\n");
}

static void print_machine(const tn_facts *facts) {
  print_heading("Cards", facts->cards.count);
  TN_FOR_EACH (card, facts->cards) {
    printf("  %s: %s", card->address, card->name);
    if (card->architecture) printf(", %s", card->architecture);
    printf(", kernel driver %s\n", or_else(card->module, "none"));
    if (card->render.path) printf("    %s: access %s\n", card->render.path, access_names[card->render.access]);
  }
  if (facts->kfd.access != TN_ACCESS_MISSING) printf("  /dev/kfd: access %s\n", access_names[facts->kfd.access]);
  print_heading("Libraries (* is the copy that loads)", facts->libraries.count);
  TN_FOR_EACH (copy, facts->libraries) {
    printf("  %c %s (%s, version %s)\n", copy->is_chosen ? '*' : ' ', copy->path, origin_names[copy->origin],
           or_else(copy->version, "unknown"));
  }
  print_heading("OpenCL drivers", facts->icds.count);
  TN_FOR_EACH (icd, facts->icds) printf("  %s: %s\n", icd->path, icd->library);
  print_heading("Environment", facts->variables.count);
  TN_FOR_EACH (v, facts->variables) printf("  %s=%s\n", v->name, v->value);
}

static void print_backend(const tn_facts *facts, const tn_backend_facts *backend) {
  const char *why = why_passed_over(facts, backend);
  printf("  %s: %s%s\n", backend->name, why ? "passed over: " : "in use", or_else(why, ""));
  for (uint32_t d = 0; d < backend->devices.count; d++) {
    const tn_device_facts *device = &backend->devices.at[d];
    printf("    %u: %s\n       opening %s", d, or_else(device->about.name, "unknown"),
           verdict_names[device->opening.verdict]);
    for (int i = 0; i < TN_CHECK_COUNT; i++)
      printf(", %s %s", tn_checks[i].name, verdict_names[device->checks[i].verdict]);
    putchar('\n');
  }
}

void tn_report_text(const tn_facts *facts) {
  printf("Tenon %s\n", TN_VERSION);
  print_machine(facts);
  print_heading("Back ends that were run", facts->backends.count);
  TN_FOR_EACH (backend, facts->backends) print_backend(facts, backend);
  print_heading("Findings", facts->findings.count);
  TN_FOR_EACH (f, facts->findings) printf("  %s: %s\n    %s\n", severity_name(f), f->what, f->advice);
  const char *heading = "\nFor the table of reports in docs/hardware.md\n";
  TN_FOR_EACH (backend, facts->backends) {
    TN_FOR_EACH (device, backend->devices) {
      const char *row = table_row(facts, backend, device);
      if (!row) continue;
      printf("%s%s\n", heading, row);
      heading = "";
    }
  }
}

/* ---- JSON ---- */

static void write_machine(tn_json *json, const tn_facts *facts) {
  tn_json_open(json, "cards", '[');
  TN_FOR_EACH (card, facts->cards) {
    tn_json_open(json, NULL, '{');
    tn_json_string(json, "address", card->address);
    tn_json_string(json, "name", card->name);
    tn_json_string(json, "architecture", card->architecture);
    tn_json_string(json, "kernel_driver", card->module);
    tn_json_string(json, "render_node", card->render.path);
    tn_json_string(json, "render_access", access_names[card->render.access]);
    tn_json_close(json, '}');
  }
  tn_json_close(json, ']');
  tn_json_string(json, "kfd_access", access_names[facts->kfd.access]);
  tn_json_open(json, "libraries", '[');
  TN_FOR_EACH (copy, facts->libraries) {
    tn_json_open(json, NULL, '{');
    tn_json_string(json, "name", copy->name);
    tn_json_string(json, "path", copy->path);
    tn_json_string(json, "version", copy->version);
    tn_json_string(json, "origin", origin_names[copy->origin]);
    tn_json_bool(json, "loads", copy->is_chosen);
    tn_json_close(json, '}');
  }
  tn_json_close(json, ']');
  tn_json_open(json, "opencl_drivers", '{');
  TN_FOR_EACH (icd, facts->icds) tn_json_string(json, icd->path, icd->library);
  tn_json_close(json, '}');
  tn_json_open(json, "environment", '{');
  TN_FOR_EACH (v, facts->variables) tn_json_string(json, v->name, v->value);
  tn_json_close(json, '}');
}

static void write_device(tn_json *json, const tn_facts *facts, const tn_backend_facts *backend,
                         const tn_device_facts *device) {
  tn_json_open(json, NULL, '{');
  tn_json_string(json, "name", or_else(device->about.name, NULL));
  tn_json_string(json, "target", or_else(device->about.target.name, NULL));
  tn_json_string(json, "driver_version", or_else(device->about.driver_version, NULL));
  tn_json_bool(json, "gpu", device->is_gpu);
  tn_json_string(json, "opening", verdict_names[device->opening.verdict]);
  tn_json_open(json, "checks", '{');
  for (int i = 0; i < TN_CHECK_COUNT; i++)
    tn_json_string(json, tn_checks[i].name, verdict_names[device->checks[i].verdict]);
  tn_json_close(json, '}');
  tn_json_string(json, "row", table_row(facts, backend, device));
  tn_json_close(json, '}');
}

void tn_report_json(const tn_facts *facts) {
  tn_json *json = &(tn_json){0};
  tn_json_open(json, NULL, '{');
  tn_json_string(json, "version", TN_VERSION);
  write_machine(json, facts);
  tn_json_string(json, "backend", facts->chosen);
  tn_json_open(json, "backends", '[');
  TN_FOR_EACH (backend, facts->backends) {
    tn_json_open(json, NULL, '{');
    tn_json_string(json, "name", backend->name);
    tn_json_string(json, "passed_over", why_passed_over(facts, backend));
    tn_json_open(json, "devices", '[');
    TN_FOR_EACH (device, backend->devices) write_device(json, facts, backend, device);
    tn_json_close(json, ']');
    tn_json_close(json, '}');
  }
  tn_json_close(json, ']');
  tn_json_open(json, "findings", '[');
  TN_FOR_EACH (finding, facts->findings) {
    tn_json_open(json, NULL, '{');
    tn_json_string(json, "id", finding->id);
    tn_json_string(json, "severity", severity_name(finding));
    tn_json_string(json, "what", finding->what);
    tn_json_string(json, "advice", finding->advice);
    tn_json_close(json, '}');
  }
  tn_json_close(json, ']');
  tn_json_close(json, '}');
}
