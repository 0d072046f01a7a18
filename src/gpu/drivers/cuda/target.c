#include "gpu/drivers/cuda/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { OLDEST_VERSION = 50, TURING = 75, AMPERE = 80, HOPPER = 90, UNKNOWN_CARD_UNITS = 32 };

/* The GTX 980, GTX 1080, V100, T4, A100, RTX 3090, RTX 4090, H100, B200 and RTX 5090. */
static const struct {
  const char *name;
  int unit_count;
} cards[] = {{"sm_52", 16}, {"sm_61", 20},  {"sm_70", 80},  {"sm_75", 40},   {"sm_80", 108},
             {"sm_86", 82}, {"sm_89", 128}, {"sm_90", 132}, {"sm_100", 148}, {"sm_120", 170}};

/* The most that one block may opt in to. An open device asks the driver instead. */
static int64_t shared_kib(int cuda_version) {
  switch (cuda_version) {
    case 70:
    case 72: return 96;
    case 75: return 64;
    case 80:
    case 87: return 163;
    case 90:
    case 100:
    case 103:
    case 110: return 227;
    default: return cuda_version < AMPERE ? 48 : 99;
  }
}

/* Only Hopper has wgmma. Before Turing there is no ldmatrix, and mma.sync has other layouts. */
static tn_matrix_unit matrix_unit(int cuda_version) {
  if (cuda_version == HOPPER) return TN_MATRIX_UNIT_WGMMA;
  return cuda_version >= TURING ? TN_MATRIX_UNIT_MMA_SYNC : TN_MATRIX_UNIT_NONE;
}

tn_target tn_cuda_target(int cuda_version, int unit_count) {
  const char *tf32_override = getenv("NVIDIA_TF32_OVERRIDE");
  tn_target target = {.dialect = TN_DIALECT_CUDA,
                      .cuda_version = cuda_version,
                      .matrix_unit = matrix_unit(cuda_version),
                      .unit_count = unit_count,
                      .subgroup_threads = 32,
                      .max_group_threads = 1024,
                      .max_argument_bytes = 4096,
                      .shared_bytes = shared_kib(cuda_version) * 1024,
                      .max_region_bytes = (int64_t)1 << 48,
                      .has_f64 = true,
                      .has_wide_atomics = true,
                      .allows_tf32 = cuda_version >= AMPERE && (!tf32_override || strcmp(tf32_override, "0") != 0)};
  snprintf(target.name, sizeof target.name, "sm_%d%s", cuda_version, cuda_version == HOPPER ? "a" : "");
  return target;
}

/* 0 if it is not the name of a card. */
static int parse_version(const char *name) {
  size_t digits = strncmp(name, "sm_", 3) == 0 ? strspn(name + 3, "0123456789") : 0;
  if (digits < 2 || digits > 3 || (name[3 + digits] != '\0' && strcmp(name + 3 + digits, "a") != 0)) return 0;
  return (int)strtol(name + 3, NULL, 10);
}

tn_status tn_cuda_target_parse(const char *name, tn_error *err, tn_target *out_target) {
  int version = parse_version(name), unit_count = UNKNOWN_CARD_UNITS;
  if (version < OLDEST_VERSION) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "\"%.100s\" is not the name of an NVIDIA card from sm_%d on, as sm_86 is",
                   name, OLDEST_VERSION);
  }
  for (size_t i = 0; i < TN_COUNT_OF(cards); i++) {
    if (parse_version(cards[i].name) == version) unit_count = cards[i].unit_count;
  }
  *out_target = tn_cuda_target(version, unit_count);
  return TN_OK;
}

const char *tn_cuda_target_name(int index) { return index < (int)TN_COUNT_OF(cards) ? cards[index].name : NULL; }

tn_status tn_cuda_target_lower(tn_target *target, const char *name, tn_error *err) {
  int version = parse_version(name);
  if (version < OLDEST_VERSION || version > target->cuda_version) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "TENON_TARGET is \"%.100s\", but on this card it must be from sm_%d to %s",
                   name, OLDEST_VERSION, target->name);
  }
  tn_target lesser = tn_cuda_target(version, target->unit_count);
  if (lesser.matrix_unit > target->matrix_unit) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "TENON_TARGET is \"%s\", whose matrix instructions %s does not have", name,
                   target->name);
  }
  lesser.shared_bytes = tn_min(lesser.shared_bytes, target->shared_bytes);
  *target = lesser;
  return TN_OK;
}
