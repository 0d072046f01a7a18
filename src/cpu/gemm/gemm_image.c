/* K is cut into runs that are contiguous in the image: a whole line of the window, or one pixel if the window
 * is dilated along x. Along a line of the output, the same run of each window makes a strided matrix, which is packed
 * like any other. Only the windows that overhang the image are taken one by one.
 *
 * Packing writes whole vectors, so runs go in order of K, each overwriting the excess of the one before. */
#include "cpu/gemm/gemm_image.h"

#include <string.h>

typedef struct {
  const tn_gemm_plan *plan;
  const tn_patches *patches;
  const char *image;
  int64_t packed_bytes; /* of an element */
} packer;

/* Where it lies for the first window of an image. */
typedef struct {
  int64_t y, start_elems, length_elems;
} run;

static void pack_matrix(const packer *p, const char *at, int64_t rows, int64_t k, char *out) {
  int64_t size_bytes = p->plan->element_bytes;
  tn_gemm_patch matrix = {at, rows, k, p->patches->stride[1] * p->patches->channels * size_bytes, size_bytes};
  p->plan->format->pack_a(&matrix, out, p->plan->a_stride_bytes);
}

/* Packs the run of `count` windows from (image, y, x) on, all in one line of the output. */
static void pack_line(const packer *p, run r, int64_t image, int64_t y, int64_t x, int64_t count, char *out) {
  const tn_patches *patches = p->patches;
  int64_t size_bytes = p->plan->element_bytes, step = patches->stride[1] * patches->channels;
  int64_t width = patches->input[1] * patches->channels, line = y * patches->stride[0] + r.y, length = r.length_elems;
  int64_t line_start = (image * patches->input[0] + line) * width;
  uint8_t zero = p->plan->format->packed_zero;
  if (line < 0 || line >= patches->input[0]) width = 0;
  for (int64_t done = 0, rows; done < count; done += rows, out += rows * p->plan->a_stride_bytes) {
    int64_t start = (x + done) * step + r.start_elems;
    int64_t first = tn_clamp(-start, 0, length), end = tn_clamp(width - start, first, length);
    rows = end - first == length ? tn_min(count - done, (width - length - start) / step + 1) : 1;
    if (first > 0) memset(out, zero, (size_t)(first * p->packed_bytes));
    if (first < end) {
      pack_matrix(p, p->image + (line_start + start + first) * size_bytes, rows, end - first,
                  out + first * p->packed_bytes);
    }
    if (end < length) memset(out + end * p->packed_bytes, zero, (size_t)((length - end) * p->packed_bytes));
  }
}

static void pack_run(const packer *p, run r, tn_gemm_range rows, char *out) {
  const int64_t *output = p->patches->output;
  int64_t x = rows.first % output[1], y = rows.first / output[1] % output[0];
  int64_t image = rows.first / output[1] / output[0];
  for (int64_t done = 0, count; done < rows.count; done += count, x = 0) {
    count = tn_min(rows.count - done, output[1] - x);
    pack_line(p, r, image, y, x, count, out + done * p->plan->a_stride_bytes);
    if (++y == output[0]) y = 0, image++;
  }
}

/* The longest that starts at `k`, up to `max_length`. */
static run run_at(const tn_patches *patches, int64_t k, int64_t max_length) {
  int64_t tap = k / patches->channels, channel = k % patches->channels;
  int64_t y = tap / patches->window[1], x = tap % patches->window[1];
  int64_t pixels = patches->dilation[1] == 1 ? patches->window[1] - x : 1;
  return (run){y * patches->dilation[0] - patches->padding[0],
               (x * patches->dilation[1] - patches->padding[1]) * patches->channels + channel,
               tn_min(pixels * patches->channels - channel, max_length)};
}

void tn_gemm_pack_image(const tn_gemm_plan *plan, const tn_patches *patches, const void *image, tn_gemm_range rows,
                        tn_gemm_range k, char *out_words) {
  const packer p = {plan, patches, image, plan->sum_bytes / plan->format->k_per_step};
  for (int64_t done = 0; done < k.count;) {
    run r = run_at(patches, k.first + done, k.count - done);
    pack_run(&p, r, rows, out_words + done * p.packed_bytes);
    done += r.length_elems;
  }
  int64_t padding_bytes = (tn_round_up(k.count, tn_gemm_k_grain(plan->format)) - k.count) * p.packed_bytes;
  for (int64_t row = 0; padding_bytes > 0 && row < rows.count; row++)
    memset(out_words + row * plan->a_stride_bytes + k.count * p.packed_bytes, 0, (size_t)padding_bytes);
}
