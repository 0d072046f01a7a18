/* Runners: a plan with its kernels loaded on one device. The plan and the device must outlive it. */
#ifndef TN_RUNTIME_RUNNER_RUNNER_H
#define TN_RUNTIME_RUNNER_RUNNER_H

#include "compile/plan.h"
#include "distributed/rendezvous.h"
#include "runtime/client.h"

typedef struct tn_runner tn_runner;

/* Compiles and loads the kernels. Thread-safe, and does not touch the stream. */
TN_MUST_USE tn_status tn_runner_create(const tn_plan *plan, tn_client_device *device, tn_error *err,
                                       tn_runner **out_runner);
void tn_runner_destroy(tn_runner *runner);

const tn_plan *tn_runner_plan(const tn_runner *runner);

/* In place of its device's, while no run is pending. */
void tn_runner_set_timeline(tn_runner *runner, tn_timeline *timeline);

/* The far end of a program's sends and receives. It is called by the thread that holds the stream, and may block. */
typedef struct tn_host {
  /* Takes `data`, a heap block, whatever happens. */
  tn_status (*send)(const struct tn_host *host, int64_t channel, void *data, int64_t size_bytes, tn_error *err);
  tn_status (*receive)(const struct tn_host *host, int64_t channel, void *data, int64_t size_bytes, tn_error *err);
} tn_host;

typedef struct {
  /* The argument of a donated parameter must be the caller's alone, and appear only once. Others are only read. */
  tn_allocation *const *arguments;
  /* Where each result is written, unless the plan leaves it in a donated argument. They overlap nothing else. */
  tn_allocation *const *results;
  const tn_host *host; /* needed if the plan has callbacks */
  int participant;
  tn_rendezvous *rendezvous; /* needed if the plan has exchanges */
  bool is_rehearsal;         /* it only finds the memory that it would start with */
  bool has_started;          /* set once the donated arguments may have changed */
} tn_run;

/* Puts one run on the device's stream, so the caller must hold the stream. */
TN_MUST_USE tn_status tn_runner_run(tn_runner *runner, tn_run *run, tn_error *err);

#endif
