/* What the doctor knows about a machine. machine.c, libraries.c and probes.c gather it, judge.c draws findings from it,
 * and report.c prints both. Everything lives in one arena, through which the functions here unwind. */
#ifndef TN_FRONTS_CLI_DOCTOR_FACTS_H
#define TN_FRONTS_CLI_DOCTOR_FACTS_H

#include <sys/stat.h>

#include "base/arena.h"
#include "fronts/cli/doctor/checks.h"

typedef TN_VEC(const char *) tn_strings;

/* ---- From files and the environment ---- */

typedef enum { TN_ACCESS_MISSING, TN_ACCESS_DENIED, TN_ACCESS_GRANTED } tn_access;

typedef struct {
  const char *path;
  tn_access access;  /* to read and write it */
  const char *group; /* its owner, unless it is missing */
} tn_device_file;

/* The values are PCI's. */
typedef enum { TN_AMD = 0x1002, TN_NVIDIA = 0x10DE, TN_INTEL = 0x8086 } tn_maker;

typedef struct {
  const char *address, *name;
  tn_maker maker;
  const char *module;       /* the kernel's driver, or NULL */
  const char *architecture; /* of an AMD card, such as gfx1100; or NULL */
  tn_device_file render;    /* its path is NULL if the card has no render node */
} tn_card;

typedef struct {
  const char *name, *value;
} tn_variable;

typedef enum { TN_FROM_LIBRARY_PATH, TN_FROM_PYTHON, TN_FROM_TOOLKIT, TN_FROM_SYSTEM, TN_FROM_ELSEWHERE } tn_origin;

/* One copy of a library. */
typedef struct {
  const char *name; /* such as libcuda */
  const char *path;
  const char *version; /* the end of its file's name, or NULL */
  tn_origin origin;
  bool is_chosen; /* a probe loaded it, or else it is the first where Tenon looks */
  struct stat file;
} tn_library;

/* An OpenCL driver, as its .icd file lists it. */
typedef struct {
  const char *path, *library;
} tn_icd;

/* ---- From the drivers ---- */

typedef enum { TN_NOT_RUN, TN_PASSED, TN_FAILED, TN_CRASHED, TN_HUNG } tn_verdict;

typedef struct {
  tn_verdict verdict;
  const char *detail; /* NULL unless it went wrong */
} tn_outcome;

typedef struct {
  tn_device about; /* a copy, whose name is empty if it never opened */
  bool is_gpu;
  tn_outcome opening; /* which ends with the known-answer test */
  tn_outcome checks[TN_CHECK_COUNT];
} tn_device_facts;

typedef struct {
  const char *name;
  tn_outcome start; /* of its driver */
  TN_VEC(tn_device_facts) devices;
} tn_backend_facts;

/* ---- All of it ---- */

typedef struct {
  const char *id;  /* a fixed name for this kind of finding */
  bool is_problem; /* or else a warning */
  const char *what, *advice;
} tn_finding;

typedef struct {
  tn_arena *arena;
  const char *root; /* stands in front of every path that is read; empty for the running system */

  TN_VEC(tn_card) cards;
  tn_device_file kfd;
  TN_VEC(tn_variable) variables; /* those that steer Tenon or a driver */
  TN_VEC(tn_icd) icds;
  TN_VEC(tn_library) libraries; /* by name, and then in the order of the search */

  TN_VEC(tn_backend_facts) backends; /* those that were probed, in a client's order */
  tn_outcome choice;                 /* of a back end, by a client */
  const char *chosen;                /* its name, or NULL */
  tn_strings loaded_paths;           /* of every library in the probes */

  const char *bad_setting; /* the error, or NULL */
  TN_VEC(tn_finding) findings;
} tn_facts;

/* machine.c. Paths in and out are those of the examined system, without the root. */
void tn_gather_machine(tn_facts *facts);
tn_strings tn_machine_match(const tn_facts *facts, const char *folder, const char *pattern);
char *tn_machine_read(const tn_facts *facts, const char *path); /* NULL if it cannot be read */

/* probes.c */
void tn_probe_backends(tn_facts *facts, const tn_settings *settings, int limit_seconds);

/* libraries.c, after any probes. The second yields the chosen copy, or NULL. */
void tn_gather_libraries(tn_facts *facts);
const tn_library *tn_chosen_library(const tn_facts *facts, const char *name);

/* judge.c */
void tn_judge(tn_facts *facts);

/* report.c */
void tn_report_text(const tn_facts *facts);
void tn_report_json(const tn_facts *facts);

#endif
