/* The online softmax of cpu/attention/attention.c, and its gradient. Loops keep a running result for each lane, so that
 * they vectorise. */
#include "cpu/attention/attention.h"
#include "kernel/interpreter/maths.h"

enum { LANES = 16 };

/* A weight that would be subnormal is 0, since such numbers are slow to make and to multiply. */
TN_MATHS float weight_of(float exponent) {
  const float least = -80;
  float weight = tn_exp_f32(exponent < least ? least : exponent);
  return exponent < least ? 0 : weight;
}

/* It may pass over NaN, which reaches the total through its own weight. */
TN_MATHS float larger(float x, float y) { return x > y ? x : y; }

TN_MATHS float find_largest(const float *scores, int64_t count) {
  float parts[LANES];
  for (int lane = 0; lane < LANES; lane++) parts[lane] = -INFINITY;
  for (int64_t run = 0; run < count; run += LANES) {
    _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++) parts[lane] =
        larger(scores[run + lane], parts[lane]);
  }
  for (int half = LANES / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; lane++) parts[lane] = larger(parts[lane], parts[half + lane]);
  }
  return parts[0];
}

TN_MATHS float find_total(const float *weights, int64_t count) {
  float parts[LANES] = {0};
  for (int64_t run = 0; run < count; run += LANES) {
    _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++) parts[lane] += weights[run + lane];
  }
  for (int half = LANES / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; lane++) parts[lane] += parts[half + lane];
  }
  return parts[0];
}

static void weigh(tn_running_softmax *running, float *scores, int64_t count, float scale, float *sums,
                  int64_t sum_count) {
  while (count % LANES != 0) scores[count++] = -INFINITY;
  float largest = larger(find_largest(scores, count) * scale, running->largest);
  float shift = largest == -INFINITY ? 0 : largest, decay = weight_of(running->largest - shift);
  for (int64_t i = 0; i < count; i++) scores[i] = weight_of(scores[i] * scale - shift);
  for (int64_t c = 0; decay != 1 && c < sum_count; c++) sums[c] *= decay;
  *running = (tn_running_softmax){largest, running->total * decay + find_total(scores, count)};
}

static void scale_sums(float *sums, int64_t count, float factor) {
  for (int64_t c = 0; c < count; c++) sums[c] *= factor;
}

static void weigh_again(tn_row_statistics of, float *restrict scores, int64_t count, float scale) {
  if (of.vary) {
    for (int64_t j = 0; j < count; j++) scores[j] = weight_of(scores[j] * scale - of.shifts[j]) * of.factors[j];
  } else {
    float shift = *of.shifts, factor = *of.factors;
    for (int64_t j = 0; j < count; j++) scores[j] = weight_of(scores[j] * scale - shift) * factor;
  }
}

static void find_ds(tn_row_statistics of, const float *weights, float *restrict gradients, int64_t count, float scale) {
  if (of.vary) {
    for (int64_t j = 0; j < count; j++) gradients[j] = weights[j] * (gradients[j] - of.deltas[j]) * scale;
  } else {
    float delta = *of.deltas;
    for (int64_t j = 0; j < count; j++) gradients[j] = weights[j] * (gradients[j] - delta) * scale;
  }
}

const tn_softmax_kernels TN_ISA_NAME(tn_softmax_kernels) = {weigh, scale_sums, weigh_again, find_ds};
