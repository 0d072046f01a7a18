/* Facts in, findings out. Nothing here reads a file or runs a driver. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "fronts/cli/doctor/facts.h"

#define SAY(...) tn_arena_format(facts->arena, __VA_ARGS__)

typedef enum { WARNING, PROBLEM } severity;

static void add(tn_facts *facts, severity s, const char *id, const char *what, const char *advice) {
  TN_PUSH(facts->arena, facts->findings, {id, s == PROBLEM, what, advice});
}

/* ---- Questions ---- */

static const char *variable(const tn_facts *facts, const char *name) {
  TN_FOR_EACH (v, facts->variables) {
    if (strcmp(v->name, name) == 0) return v->value;
  }
  return NULL;
}

static const tn_card *first_card(const tn_facts *facts, tn_maker maker) {
  TN_FOR_EACH (card, facts->cards) {
    if (card->maker == maker) return card;
  }
  return NULL;
}

static long major_version(const tn_library *copy) {
  return copy && copy->version ? strtol(copy->version, NULL, 10) : 0;
}

/* Through the back end of that name, or through any if it is NULL. */
static bool has_working_gpu(const tn_facts *facts, const char *name) {
  TN_FOR_EACH (backend, facts->backends) {
    TN_FOR_EACH (device, backend->devices) {
      bool works = device->is_gpu && device->opening.verdict == TN_PASSED;
      if (works && (!name || strcmp(backend->name, name) == 0)) return true;
    }
  }
  return false;
}

/* For what closes one route to a GPU. */
static severity unless_a_gpu_works(const tn_facts *facts) { return has_working_gpu(facts, NULL) ? WARNING : PROBLEM; }

/* ---- Settings and variables ---- */

/* Levenshtein's, ignoring case. `b` is a setting's name, and so short. */
static int64_t edit_distance(tn_arena *arena, const char *a, const char *b) {
  size_t length = strlen(b);
  int64_t *row = TN_NEW(arena, int64_t, length + 1);
  for (size_t j = 0; j <= length; j++) row[j] = (int64_t)j;
  for (; *a; a++) {
    int64_t diagonal = row[0]++;
    for (size_t j = 1; j <= length; j++) {
      int64_t replaced = diagonal + (strncasecmp(a, &b[j - 1], 1) != 0);
      diagonal = row[j];
      row[j] = tn_min(replaced, tn_min(row[j], row[j - 1]) + 1);
    }
  }
  return row[length];
}

static void judge_spelling(tn_facts *facts, const char *name) {
  const char *nearest = "";
  int64_t least = INT64_MAX;
  for (size_t i = 0; tn_setting_name(i); i++) {
    char *candidate = SAY("TENON_%s", tn_setting_name(i));
    for (char *c = candidate; *c; c++) *c = (char)toupper((unsigned char)*c);
    int64_t distance = edit_distance(facts->arena, name, candidate);
    if (distance < least) nearest = candidate;
    least = tn_min(least, distance);
  }
  if (strcmp(name, nearest) == 0) return;
  add(facts, WARNING, "unknown-variable", SAY("%s is no setting, and is ignored.", name),
      SAY("Correct or unset it. The nearest name is %s.", nearest));
}

/* The override's value is MAJOR.MINOR.STEP, with the last two as hexadecimal digits of the name. */
static const char *posed_architecture(const tn_facts *facts, const char *value) {
  long parts[3];
  for (int i = 0; i < 3; i++) {
    char *end;
    parts[i] = strtol(value, &end, 10);
    if (end == value || *end != (i < 2 ? '.' : '\0')) return NULL;
    value = end + 1;
  }
  return SAY("gfx%ld%lx%lx", parts[0], parts[1], parts[2]);
}

static void judge_posing(tn_facts *facts, const tn_variable *v) {
  const char *advice = SAY("Unset %s: Tenon compiles for the card that it finds, and needs no override.", v->name);
  const char *posed = posed_architecture(facts, v->value);
  TN_FOR_EACH (card, facts->cards) {
    if (!posed || !card->architecture || strcmp(posed, card->architecture) == 0) continue;
    add(facts, PROBLEM, "gfx-override",
        SAY("%s=%s makes %s, a %s, pose as a %s. Another chip's code can hang it or give wrong results.", v->name,
            v->value, card->name, card->architecture, posed),
        advice);
    return;
  }
  add(facts, WARNING, "gfx-override", SAY("%s=%s is set, which any AMD card will pose as.", v->name, v->value), advice);
}

static bool hides_devices(const tn_facts *facts, const tn_variable *v) {
  bool is_amds = strcmp(v->name, "HIP_VISIBLE_DEVICES") == 0 || strcmp(v->name, "ROCR_VISIBLE_DEVICES") == 0;
  bool applies = strcmp(v->name, "CUDA_VISIBLE_DEVICES") == 0 || (is_amds && first_card(facts, TN_AMD));
  return applies && (v->value[0] == '\0' || v->value[0] == '-');
}

static void judge_variables(tn_facts *facts) {
  if (facts->bad_setting) {
    add(facts, PROBLEM, "bad-setting", SAY("%s.", facts->bad_setting),
        "Correct it. Until then Tenon opens no device, and the doctor checks none.");
  }
  TN_FOR_EACH (v, facts->variables) {
    if (strncasecmp(v->name, "TENON_", strlen("TENON_")) == 0) judge_spelling(facts, v->name);
    if (strcmp(v->name, "HSA_OVERRIDE_GFX_VERSION") == 0) judge_posing(facts, v);
    if (hides_devices(facts, v))
      add(facts, WARNING, "hidden-devices", SAY("%s=\"%s\" hides every card.", v->name, v->value), "Unset it.");
    if (strcmp(v->name, "JAX_PLATFORMS") == 0 && v->value[0] != '\0' && !strstr(v->value, "tenon")) {
      add(facts, WARNING, "jax-platforms", SAY("JAX_PLATFORMS=%s keeps JAX from using Tenon.", v->value),
          "Unset it, or set it to tenon,cpu.");
    }
  }
}

/* ---- Cards ---- */

static void judge_device_file(tn_facts *facts, const tn_device_file *file, const char *id, const char *user) {
  if (file->access == TN_ACCESS_MISSING) {
    add(facts, unless_a_gpu_works(facts), id, SAY("%s does not exist, and %s needs it.", file->path, user),
        SAY("In a container, pass `--device %s`. Otherwise look in `dmesg` for why the kernel's driver did not make "
            "it.",
            file->path));
  } else if (file->access == TN_ACCESS_DENIED) {
    add(facts, unless_a_gpu_works(facts), id,
        SAY("This user may not read and write %s, and %s needs it.", file->path, user),
        strcmp(file->group, "root") == 0
            ? "Give the file to the group `render` with mode 660, by a udev rule, and join that group."
            : SAY("Run `sudo usermod -aG %s $USER` and log in again. In a container, pass `--group-add`.",
                  file->group));
  }
}

static void judge_card(tn_facts *facts, const tn_card *card) {
  if (!card->module) {
    const char *wanted = card->maker == TN_AMD ? "amdgpu" : card->maker == TN_NVIDIA ? "nvidia" : "i915 or xe";
    add(facts, unless_a_gpu_works(facts), "no-kernel-driver", SAY("No driver in the kernel has taken %s.", card->name),
        SAY("Install and load the module %s, with its firmware. `dmesg` says why it refuses a card.", wanted));
  }
  /* NVIDIA's own driver does without the render node. */
  if (card->render.path && card->maker != TN_NVIDIA)
    judge_device_file(facts, &card->render, "render-access", SAY("every route to %s", card->name));
  const tn_library *hip = tn_chosen_library(facts, "libamdhip64");
  if (card->architecture && strncmp(card->architecture, "gfx8", 4) == 0 && major_version(hip) >= 7) {
    add(facts, unless_a_gpu_works(facts), "rocm-dropped-card",
        SAY("%s is a %s, which ROCm 7 and later refuse, and %s is version %s.", card->name, card->architecture,
            hip->path, hip->version),
        "Use OpenCL: install Mesa's rusticl (mesa-opencl-icd) and set RUSTICL_ENABLE=radeonsi. Or use ROCm 6.4.");
  }
}

static void judge_cards(tn_facts *facts) {
  TN_FOR_EACH (card, facts->cards) judge_card(facts, card);
  if (first_card(facts, TN_AMD) && tn_chosen_library(facts, "libamdhip64"))
    judge_device_file(facts, &facts->kfd, "kfd-access", "HIP");
}

/* ---- Libraries ---- */

static const char *describe(const tn_facts *facts, const tn_library *copy) {
  return copy->version ? SAY("%s (version %s)", copy->path, copy->version) : copy->path;
}

/* The copy that was installed for the whole machine, or NULL. */
static const tn_library *installed_copy(const tn_facts *facts, const char *name) {
  TN_FOR_EACH (copy, facts->libraries) {
    if (strcmp(copy->name, name) == 0 && (copy->origin == TN_FROM_TOOLKIT || copy->origin == TN_FROM_SYSTEM))
      return copy;
  }
  return NULL;
}

/* NVRTC is exempt: it stands alone, and Tenon opens it by its path. */
static void judge_shadowing(tn_facts *facts, const tn_library *copy) {
  const tn_library *installed = installed_copy(facts, copy->name);
  if (!installed || strcmp(copy->name, "libnvrtc") == 0) return;
  if (copy->origin == TN_FROM_PYTHON && copy->is_chosen) {
    add(facts, WARNING, "shadowed-library",
        SAY("The Python environment's %s is used ahead of %s.", describe(facts, copy), describe(facts, installed)),
        "Unless that is meant, uninstall its package, or name the other's toolkit in ROCM_PATH.");
  } else if (copy->origin == TN_FROM_PYTHON) {
    add(facts, WARNING, "shadowed-library",
        SAY("A Python package bundles %s. Once it is imported, that shadows %s.", describe(facts, copy),
            describe(facts, installed)),
        "If a program crashes only with that package, use it in another process, or install a build of it that uses "
        "the system's libraries.");
  } else if (copy->origin == TN_FROM_LIBRARY_PATH && copy->is_chosen) {
    add(facts, WARNING, "shadowed-library",
        SAY("LD_LIBRARY_PATH puts %s ahead of %s.", describe(facts, copy), describe(facts, installed)),
        "Unless that is meant, take its folder out of LD_LIBRARY_PATH.");
  }
}

static void judge_libraries(tn_facts *facts) {
  TN_FOR_EACH (copy, facts->libraries) judge_shadowing(facts, copy);
  const tn_library *cuda = tn_chosen_library(facts, "libcuda"), *nvrtc = tn_chosen_library(facts, "libnvrtc");
  if (cuda && (!nvrtc || (nvrtc->version && major_version(nvrtc) < 12))) {
    add(facts, unless_a_gpu_works(facts), "no-nvrtc",
        SAY("NVIDIA's driver, %s, is installed without its kernel compiler, NVRTC 12 or newer.", describe(facts, cuda)),
        "Run `pip install nvidia-cuda-nvrtc-cu12`, or install the CUDA toolkit.");
  }
}

/* ---- OpenCL ---- */

static bool has_rusticl(const tn_facts *facts) {
  TN_FOR_EACH (icd, facts->icds) {
    if (strcasestr(icd->library, "rusticl")) return true;
  }
  return false;
}

/* Some builds of Mesa have f64 on without being asked. */
static bool opencl_has_f64_throughout(const tn_facts *facts) {
  bool found = false;
  TN_FOR_EACH (backend, facts->backends) {
    TN_FOR_EACH (device, backend->devices) {
      if (device->about.target.dialect != TN_DIALECT_OPENCL) continue;
      if (!device->about.target.has_f64) return false;
      found |= device->is_gpu;
    }
  }
  return found;
}

static void judge_rusticl(tn_facts *facts) {
  const tn_card *card = first_card(facts, TN_AMD) ? first_card(facts, TN_AMD) : first_card(facts, TN_INTEL);
  bool has_better_route = facts->chosen && strcmp(facts->chosen, "opencl") != 0 && strcmp(facts->chosen, "cpu") != 0;
  if (!card || !has_rusticl(facts) || has_better_route) return;
  if (!variable(facts, "RUSTICL_ENABLE") && !has_working_gpu(facts, "opencl")) {
    add(facts, WARNING, "rusticl-disabled",
        SAY("Mesa's rusticl is installed, but offers %s only if asked.", card->name),
        SAY("Set RUSTICL_ENABLE=%s.", card->maker == TN_AMD ? "radeonsi" : "iris"));
  }
  const char *features = variable(facts, "RUSTICL_FEATURES");
  if ((!features || !strstr(features, "fp64")) && !opencl_has_f64_throughout(facts)) {
    add(facts, WARNING, "rusticl-f64", "Mesa's rusticl has f64 switched off, so programs that use it are refused.",
        "Set RUSTICL_FEATURES=fp64.");
  }
}

/* ---- What the probes met ---- */

static void judge_outcome(tn_facts *facts, const tn_outcome *outcome, const char *backend, const char *task) {
  const char *way_out =
      SAY("Fix any other finding, and then update the driver. Meanwhile leave the device out of "
          "TENON_VISIBLE_DEVICES, or set TENON_BACKEND to other than %s. If it stays so, report it with this output.",
          backend);
  switch (outcome->verdict) {
    case TN_FAILED: add(facts, PROBLEM, "failure", SAY("%s failed: %s", task, outcome->detail), way_out); break;
    case TN_CRASHED: add(facts, PROBLEM, "crash", SAY("%s crashed: %s", task, outcome->detail), way_out); break;
    case TN_HUNG:
      add(facts, PROBLEM, "hang", SAY("%s hung: %s", task, outcome->detail),
          SAY("If the device is only slow, raise --time-limit. %s", way_out));
      break;
    case TN_NOT_RUN:
    case TN_PASSED: break;
  }
}

static void judge_backend(tn_facts *facts, const tn_backend_facts *backend) {
  /* A driver that politely fails to start is most often just absent. */
  if (backend->start.verdict != TN_FAILED)
    judge_outcome(facts, &backend->start, backend->name, SAY("Starting %s", backend->name));
  TN_FOR_EACH (device, backend->devices) {
    const char *place = SAY("%s device %d", backend->name, (int)(device - backend->devices.at));
    judge_outcome(facts, &device->opening, backend->name, SAY("Opening %s", place));
    if (device->about.target.flushes_subnormals) {
      add(facts, WARNING, "no-subnormals",
          SAY("The driver of %s, %s, may flush f32 numbers under 1.2e-38 to zero.", place, device->about.name),
          "If a program depends on such numbers, use f64 for them, or the card's own back end.");
    }
    for (int i = 0; i < TN_CHECK_COUNT; i++)
      judge_outcome(facts, &device->checks[i], backend->name, SAY("The check of %s on %s", tn_checks[i].name, place));
  }
}

static const char *routes_of(tn_maker maker) {
  switch (maker) {
    case TN_AMD: return "ROCm's HIP runtime, or Mesa's rusticl (mesa-opencl-icd)";
    case TN_INTEL: return "Intel's OpenCL driver (intel-opencl-icd), or Mesa's rusticl (mesa-opencl-icd)";
    case TN_NVIDIA: break;
  }
  return "NVIDIA's driver, version 525 or newer, and NVRTC";
}

static void judge_choice(tn_facts *facts) {
  if (facts->choice.detail) {
    add(facts, PROBLEM, "no-backend", SAY("Tenon cannot start: %s", facts->choice.detail),
        "Fix the other findings, or set TENON_BACKEND to a back end that passes.");
  }
  bool was_free = facts->backends.count > 1;
  if (!was_free || has_working_gpu(facts, NULL)) return;
  TN_FOR_EACH (card, facts->cards) {
    add(facts, WARNING, "unused-card", SAY("No back end reaches %s.", card->name),
        SAY("It needs %s. Each back end's own reason is above.", routes_of(card->maker)));
  }
}

void tn_judge(tn_facts *facts) {
  judge_variables(facts);
  judge_cards(facts);
  judge_libraries(facts);
  judge_rusticl(facts);
  TN_FOR_EACH (backend, facts->backends) judge_backend(facts, backend);
  judge_choice(facts);
}
