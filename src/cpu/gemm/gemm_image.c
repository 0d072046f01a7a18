/* K is cut into runs that are contiguous in the image: a whole line of the window, or one pixel if the window
 * is dilated along x. Along a line of the output, the same run of each window makes a strided matrix, which is packed
 * like any other. Only the windows that overhang the image are taken one by one.
 *
 * Packing writes whole vectors, so runs go in order of K, each overwriting the excess of the one before.
 *
 * Transposed patches are copied out as they are, a strip of windows at a time, and the strip is packed as a matrix. */
#include "cpu/gemm/gemm_image.h"

#include <string.h>

typedef struct {
  const tn_gemm_plan *plan;
  const tn_patches *patches;
  const char *image;
  tn_gemm_pack *pack;
  int64_t packed_bytes, stride_bytes; /* of an element and of a window, where they go */
  uint8_t zero;
} packer;

/* Where it lies for the first window of an image. */
typedef struct {
  int64_t y, start_elems, length_elems;
} run;

static void pack_matrix(const packer *p, const char *at, int64_t rows, int64_t k, char *out) {
  int64_t size_bytes = p->plan->element_bytes;
  tn_gemm_patch matrix = {at, rows, k, p->patches->stride[1] * p->patches->channels * size_bytes, size_bytes};
  p->pack(&matrix, out, p->stride_bytes);
}

/* Packs the run of `count` windows from (image, y, x) on, all in one line of the output. */
static void pack_line(const packer *p, run r, int64_t image, int64_t y, int64_t x, int64_t count, char *out) {
  const tn_patches *patches = p->patches;
  int64_t size_bytes = p->plan->element_bytes, step = patches->stride[1] * patches->channels;
  int64_t width = patches->input[1] * patches->channels, line = y * patches->stride[0] + r.y, length = r.length_elems;
  int64_t line_start = (image * patches->input[0] + line) * width;
  if (line < 0 || line >= patches->input[0]) width = 0;
  for (int64_t done = 0, rows; done < count; done += rows, out += rows * p->stride_bytes) {
    int64_t start = (x + done) * step + r.start_elems;
    int64_t first = tn_clamp(-start, 0, length), end = tn_clamp(width - start, first, length);
    rows = end - first == length ? tn_min(count - done, (width - length - start) / step + 1) : 1;
    if (first > 0) memset(out, p->zero, (size_t)(first * p->packed_bytes));
    if (first < end) {
      pack_matrix(p, p->image + (line_start + start + first) * size_bytes, rows, end - first,
                  out + first * p->packed_bytes);
    }
    if (end < length) memset(out + end * p->packed_bytes, p->zero, (size_t)((length - end) * p->packed_bytes));
  }
}

static void pack_run(const packer *p, run r, tn_gemm_range rows, char *out) {
  const int64_t *output = p->patches->output;
  int64_t x = rows.first % output[1], y = rows.first / output[1] % output[0];
  int64_t image = rows.first / output[1] / output[0];
  for (int64_t done = 0, count; done < rows.count; done += count, x = 0) {
    count = tn_min(rows.count - done, output[1] - x);
    pack_line(p, r, image, y, x, count, out + done * p->stride_bytes);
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

static void pack_windows(const packer *p, tn_gemm_range windows, tn_gemm_range elements, char *out) {
  for (int64_t done = 0; done < elements.count;) {
    run r = run_at(p->patches, elements.first + done, elements.count - done);
    pack_run(p, r, windows, out + done * p->packed_bytes);
    done += r.length_elems;
  }
}

static void copy_rows(const tn_gemm_patch *patch, char *out, int64_t stride_bytes) {
  for (int64_t row = 0; row < patch->rows; row++)
    memcpy(out + row * stride_bytes, patch->at + row * patch->row_stride_bytes,
           (size_t)(patch->k * patch->k_stride_bytes));
}

static void pack_transposed(const tn_gemm_plan *plan, const tn_patches *patches, const void *image, tn_gemm_range rows,
                            tn_gemm_range k, char *out_words) {
  const packer p = {plan, patches, image, copy_rows, plan->element_bytes, plan->strip_stride_bytes, 0};
  char *strip = out_words + plan->strip_offset_bytes;
  for (int64_t done = 0; done < k.count; done += plan->strip_windows) {
    tn_gemm_range windows = {k.first + done, tn_min(plan->strip_windows, k.count - done)};
    pack_windows(&p, windows, rows, strip);
    plan->format->pack_a(&(tn_gemm_patch){strip, rows.count, windows.count, plan->element_bytes, p.stride_bytes},
                         out_words + done / plan->format->k_per_step * plan->sum_bytes, plan->a_stride_bytes);
  }
}

void tn_gemm_pack_image(const tn_gemm_plan *plan, const tn_patches *patches, const void *image, tn_gemm_range rows,
                        tn_gemm_range k, char *out_words) {
  if (patches->is_transposed) {
    pack_transposed(plan, patches, image, rows, k, out_words);
    return;
  }
  const tn_gemm_format *format = plan->format;
  const packer p = {plan,
                    patches,
                    image,
                    format->pack_a,
                    plan->sum_bytes / format->k_per_step,
                    plan->a_stride_bytes,
                    format->packed_zero};
  pack_windows(&p, rows, k, out_words);
  int64_t padding_bytes = (tn_round_up(k.count, tn_gemm_k_grain(format)) - k.count) * p.packed_bytes;
  for (int64_t row = 0; padding_bytes > 0 && row < rows.count; row++)
    memset(out_words + row * plan->a_stride_bytes + k.count * p.packed_bytes, 0, (size_t)padding_bytes);
}
