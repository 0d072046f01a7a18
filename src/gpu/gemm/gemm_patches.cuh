/* Where a convolution's operand `a` lies in its image. A row of `a` is a window, a place in K is a tap and a
 * channel, and each is an offset in the image, so an element's place is their sum. If `a` is not K-major, its rows
 * and K trade these roles. It follows gemm_tiles.cuh.
 *
 * Given: the sizes `windows`, `channels`, and `input`, `output`, `stride`, `dilation`, `padding` and `span` (the window
 * times the dilation), each with _y and with _x. */

/* Its first pixel, which may lie in the padding. */
typedef struct {
  tn_index image, y, x;
} tn_window;

/* Relative to a window's first pixel. Past the last tap, `y` is `span_y`. */
typedef struct {
  tn_index y, x, channel;
} tn_tap;

/* A window past the last, which nobody needs, is the last again. */
TN_DEVICE tn_window tn_window_at(const tn_args *args, tn_index first_row, int rows_on) {
  tn_index row = first_row + tn_lesser(rows_on, args->size.windows - 1 - first_row), line = row / args->size.output_x;
  tn_window window;
  window.image = line / args->size.output_y;
  window.y = line % args->size.output_y * args->size.stride_y - args->size.padding_y;
  window.x = row % args->size.output_x * args->size.stride_x - args->size.padding_x;
  return window;
}

/* Goes to the next tap, in the same channel. */
TN_DEVICE void tn_tap_step(const tn_args *args, tn_tap *tap) {
  tap->x += args->size.dilation_x;
  if (tap->x == args->size.span_x) tap->x = 0, tap->y += args->size.dilation_y;
}

TN_DEVICE void tn_tap_advance(const tn_args *args, tn_tap *tap, int k) {
  tap->channel += k;
  TN_NO_UNROLL while (tap->channel >= args->size.channels && tap->y < args->size.span_y) {
    tap->channel -= args->size.channels;
    tn_tap_step(args, tap);
  }
}

TN_DEVICE tn_tap tn_tap_at(const tn_args *args, int k) {
  tn_tap tap = {0, 0, 0};
  tn_tap_advance(args, &tap, k);
  return tap;
}

/* The element's offset in the image, or -1 if it is a zero of the padding or lies past the last tap. */
TN_DEVICE tn_index tn_patch_offset(const tn_args *args, const tn_window *window, const tn_tap *tap) {
  tn_index y = window->y + tap->y, x = window->x + tap->x;
  if (tap->y >= args->size.span_y || y < 0 || y >= args->size.input_y || x < 0 || x >= args->size.input_x) return -1;
  return ((window->image * args->size.input_y + y) * args->size.input_x + x) * args->size.channels + tap->channel;
}
