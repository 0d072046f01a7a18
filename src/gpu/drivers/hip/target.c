#include "gpu/drivers/hip/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { OLDEST_VERSION = 0x800, FIRST_RDNA = 0x1000, UNKNOWN_CARD_UNITS = 32 };

/* A unit is what one group runs on, and what the runtime counts: from RDNA on, a pair of compute units. */
typedef struct {
  const char *name;
  int unit_count;
  tn_matrix_unit matrix_unit;
} card;

/* clang-format off */
static const card cards[] = {
    {"gfx803",   36, TN_MATRIX_UNIT_NONE}, /* RX 580 */
    {"gfx900",   64, TN_MATRIX_UNIT_NONE}, /* Vega 64 */
    {"gfx906",   60, TN_MATRIX_UNIT_NONE}, /* Radeon VII, MI50 */
    {"gfx908",  120, TN_MATRIX_UNIT_MFMA}, /* MI100 */
    {"gfx90a",  104, TN_MATRIX_UNIT_MFMA}, /* MI210 */
    {"gfx90c",    8, TN_MATRIX_UNIT_NONE}, /* Ryzen 5700G */
    {"gfx942",  304, TN_MATRIX_UNIT_MFMA}, /* MI300X */
    {"gfx950",  256, TN_MATRIX_UNIT_MFMA}, /* MI350X */
    {"gfx1010",  20, TN_MATRIX_UNIT_NONE}, /* RX 5700 XT */
    {"gfx1012",  11, TN_MATRIX_UNIT_NONE}, /* RX 5500 XT */
    {"gfx1030",  40, TN_MATRIX_UNIT_NONE}, /* RX 6900 XT */
    {"gfx1031",  20, TN_MATRIX_UNIT_NONE}, /* RX 6700 XT */
    {"gfx1032",  16, TN_MATRIX_UNIT_NONE}, /* RX 6600 XT */
    {"gfx1034",   8, TN_MATRIX_UNIT_NONE}, /* RX 6500 XT */
    {"gfx1035",   6, TN_MATRIX_UNIT_NONE}, /* 680M */
    {"gfx1100",  48, TN_MATRIX_UNIT_WMMA}, /* RX 7900 XTX */
    {"gfx1101",  30, TN_MATRIX_UNIT_WMMA}, /* RX 7800 XT */
    {"gfx1102",  16, TN_MATRIX_UNIT_WMMA}, /* RX 7600 */
    {"gfx1103",   6, TN_MATRIX_UNIT_WMMA}, /* 780M */
    {"gfx1150",   8, TN_MATRIX_UNIT_WMMA}, /* 890M */
    {"gfx1151",  20, TN_MATRIX_UNIT_WMMA}, /* 8060S */
    {"gfx1152",   4, TN_MATRIX_UNIT_WMMA}, /* 860M */
    {"gfx1153",   2, TN_MATRIX_UNIT_WMMA}, /* 840M, 820M */
    {"gfx1200",  16, TN_MATRIX_UNIT_WMMA}, /* RX 9060 XT */
    {"gfx1201",  32, TN_MATRIX_UNIT_WMMA}, /* RX 9070 XT */
};
/* clang-format on */

const char *tn_hip_target_name(int index) { return index < (int)TN_COUNT_OF(cards) ? cards[index].name : NULL; }

bool tn_hip_target_is_apu(const tn_target *target) {
  static const int apus[] = {0x801, 0x810, 0x902, 0x909, 0x90c, 0x1013, 0x1033, 0x1035, 0x1036, 0x1103};
  for (size_t i = 0; i < TN_COUNT_OF(apus); i++) {
    if (apus[i] == target->gfx_version) return true;
  }
  return target->gfx_version >> 4 == 0x115;
}

static card find_card(const char *name, size_t length) {
  for (size_t i = 0; i < TN_COUNT_OF(cards); i++) {
    if (strlen(cards[i].name) == length && memcmp(cards[i].name, name, length) == 0) return cards[i];
  }
  return (card){.unit_count = UNKNOWN_CARD_UNITS, .matrix_unit = TN_MATRIX_UNIT_NONE};
}

/* Skips the feature with its + or -, if the text starts with that. */
static const char *skip_feature(const char *text, const char *feature) {
  size_t length = strlen(feature);
  return strncmp(text, feature, length) == 0 && (text[length] == '+' || text[length] == '-') ? text + length + 1 : text;
}

static bool are_features(const char *text) {
  return *skip_feature(skip_feature(text, ":sramecc"), ":xnack") == '\0' ||
         *skip_feature(skip_feature(text, ":xnack"), ":sramecc") == '\0';
}

tn_status tn_hip_target_parse(const char *name, tn_error *err, tn_target *out_target) {
  size_t digits = strncmp(name, "gfx", 3) == 0 && name[3] != '0' ? strspn(name + 3, "0123456789abcdef") : 0;
  if (digits < 3 || digits > 4 || !are_features(name + 3 + digits)) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT,
                   "\"%.100s\" is not the name of an AMD card, as gfx1100 and gfx90a:xnack- are", name);
  }
  int version = (int)strtol(name + 3, NULL, 16);
  if (version < OLDEST_VERSION) {
    return TN_FAIL(err, TN_UNAVAILABLE, "%s is too old for HIP; set TENON_BACKEND=opencl", name);
  }
  card found = find_card(name, 3 + digits);
  *out_target = (tn_target){.dialect = TN_DIALECT_HIP,
                            .gfx_version = version,
                            .matrix_unit = found.matrix_unit,
                            .unit_count = found.unit_count,
                            .subgroup_threads = version < FIRST_RDNA ? 64 : 32,
                            .max_group_threads = 1024,
                            .max_argument_bytes = 4096 - 256, /* the runtime adds some of its own */
                            .shared_bytes = 64 << 10,
                            .max_region_bytes = (int64_t)1 << 48,
                            .has_f64 = true,
                            .has_wide_atomics = true};
  snprintf(out_target->name, sizeof out_target->name, "%s", name);
  return TN_OK;
}

/* Each generation of RDNA has matrix instructions of its own, and only the first CDNA has its form of bf16. */
static bool has_instructions_of(const tn_target *target, const tn_target *lesser) {
  if (lesser->matrix_unit == TN_MATRIX_UNIT_NONE) return true;
  return lesser->matrix_unit == target->matrix_unit && lesser->gfx_version >> 8 == target->gfx_version >> 8 &&
         (lesser->gfx_version != 0x908 || target->gfx_version <= 0x90a);
}

tn_status tn_hip_target_lower(tn_target *target, const char *name, tn_error *err) {
  tn_target lesser;
  if (tn_hip_target_parse(name, err, &lesser) != TN_OK || lesser.gfx_version > target->gfx_version ||
      lesser.subgroup_threads != target->subgroup_threads || !has_instructions_of(target, &lesser)) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT,
                   "TENON_TARGET is \"%.100s\", but it must name a card whose kernels %s can run, such as %s", name,
                   target->name, target->gfx_version < FIRST_RDNA ? "gfx803" : "gfx1010");
  }
  lesser.unit_count = target->unit_count;
  *target = lesser;
  return TN_OK;
}
