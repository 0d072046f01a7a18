/* Fills in the template of each routine. Scans, sorts and factorisations take their sizes at run time, so that one
 * kernel serves every shape; an FFT's kernel is made for its length. */
#include "gpu/routines/routines.h"

#include <assert.h>
#include <inttypes.h>

#include "base/numbers.h"

extern const char tn_embedded_scan_cuh[], tn_embedded_scan_threads_cuh[], tn_embedded_scan_rows_cl[],
    tn_embedded_scan_columns_cl[], tn_embedded_sort_keys_cuh[], tn_embedded_sort_network_cuh[],
    tn_embedded_sort_rows_cl[], tn_embedded_select_first_cl[], tn_embedded_sort_digits_cuh[],
    tn_embedded_count_digits_cl[], tn_embedded_sort_by_digit_cl[], tn_embedded_scalar_cuh[],
    tn_embedded_butterflies_h[], tn_embedded_fft_cl[], tn_embedded_new_rows_cuh[], tn_embedded_cholesky_rows_cl[],
    tn_embedded_solve_rows_cl[], tn_embedded_panel_cuh[], tn_embedded_lu_panel_cl[], tn_embedded_qr_panel_cl[],
    tn_embedded_qr_team_cuh[], tn_embedded_qr_sweeps_h[], tn_embedded_qr_sweeps_cl[];

enum { THREADS = TN_ROUTINE_THREADS, SECTOR_BYTES = 32 };

typedef struct {
  tn_gpu_writer *writer;
  const tn_target *target;
  const tn_routine *routine;
  const tn_node *node;
  tn_type input; /* the first operand's */
  tn_arena *arena;
} call;

static int64_t attr(const call *c, tn_attr_key key) { return tn_node_int(c->node, key); }

static void name_operand(const call *c, const char *name, int i) {
  tn_gpu_name_buffer(c->writer, name, c->routine->operands[i]);
}

static void name_result(const call *c, const char *name, int i) {
  tn_gpu_name_buffer(c->writer, name, c->routine->results[i]);
}

static void declare(const call *c, const char *text) { tn_gpu_add_file(c->writer, "declarations", text); }

static tn_gpu_code *finish(const call *c, int64_t group_count, int64_t threads) {
  tn_gpu_define(c->writer, "TN_THREADS", threads);
  tn_gpu_code *code = tn_gpu_writer_finish(c->writer, c->arena);
  code->group_count = group_count;
  code->group_threads = (int)threads;
  return code;
}

/* Returns the number of chunks in a row. */
static int64_t add_chunks(const call *c) {
  int64_t length = c->input.shape.at[1], chunks = tn_ceil_div(length, attr(c, TN_ATTR_CHUNK));
  tn_gpu_add_size(c->writer, "length", length);
  tn_gpu_add_size(c->writer, "chunk", tn_min(attr(c, TN_ATTR_CHUNK), length));
  tn_gpu_add_size(c->writer, "chunks", chunks);
  return chunks;
}

static void add_scalar(const call *c) {
  tn_gpu_define(c->writer, "TN_IS_F64", c->input.dtype == TN_F64);
  tn_gpu_add_file(c->writer, "scalar.cuh", tn_embedded_scalar_cuh);
}

/* Scans. */

/* Sums and products of integers are unsigned, so that they wrap. */
static void declare_combiner(const call *c) {
  tn_op op = (tn_op)attr(c, TN_ATTR_COMBINER);
  tn_dtype dtype = tn_dtype_bytes(c->input.dtype) < 4 ? TN_F32 : c->input.dtype;
  bool compares = op == TN_OP_MAXIMUM || op == TN_OP_MINIMUM;
  if (!compares && tn_dtype_is(dtype, TN_CLASS_SIGNED))
    dtype = tn_dtype_integer(TN_CLASS_UNSIGNED, tn_dtypes[dtype].bits);
  const char *type = tn_c_type(dtype);
  const char *formula = compares
                            ? tn_arena_format(c->arena, "tn_%s_%s(x, y)", op == TN_OP_MAXIMUM ? "max" : "min", type)
                        : op == TN_OP_ADD ? "((x) + (y))"
                                          : "((x) * (y))";
  declare(c, tn_arena_format(c->arena, "typedef tn_%s tn_total;\n#define tn_combine(x, y) %s\n", type, formula));
}

static tn_gpu_code *write_scan(const call *c) {
  tn_gpu_writer *writer = c->writer;
  int64_t outer = c->input.shape.at[0], length = c->input.shape.at[1], inner = c->input.shape.at[2];
  int64_t chunks = add_chunks(c), items = tn_dtype_bytes(c->input.dtype) == 8 ? 8 : 16;
  tn_gpu_add_size(writer, "outer", outer);
  tn_gpu_add_size(writer, "inner", inner);
  tn_gpu_define(writer, "TN_ITEMS", items);
  tn_gpu_define(writer, "TN_IDENTITY_BITS", attr(c, TN_ATTR_IDENTITY));
  tn_gpu_define(writer, "TN_IS_F16", c->input.dtype == TN_F16);
  tn_gpu_define(writer, "TN_IS_BF16", c->input.dtype == TN_BF16);
  tn_gpu_define(writer, "TN_IS_REVERSED", attr(c, TN_ATTR_IS_REVERSED));
  tn_gpu_define(writer, "TN_HAS_CARRIES", chunks > 1);
  name_operand(c, "in", 0);
  if (chunks > 1) name_operand(c, "carries", 1);
  name_result(c, "out", 0);
  declare_combiner(c);
  tn_gpu_add_file(writer, "scan.cuh", tn_embedded_scan_cuh);
  if (inner > 1) {
    tn_gpu_add_file(writer, "scan_columns.cl", tn_embedded_scan_columns_cl);
    return finish(c, tn_ceil_div(outer * chunks * inner, THREADS), THREADS);
  }
  int64_t tile = items * THREADS, span = tn_clamp(tn_ceil_power_of_two(length), items, tile);
  tn_gpu_add_size(writer, "span_bits", tn_ceil_log2(span));
  tn_gpu_define(writer, "TN_TILE_BITS", tn_ceil_log2(tile));
  tn_gpu_define(writer, "TN_ROW_FILLS_TILE", span == tile);
  tn_gpu_define(writer, "TN_RESIDENTS", TN_GPU_RESIDENTS);
  tn_gpu_add_file(writer, "scan_threads.cuh", tn_embedded_scan_threads_cuh);
  tn_gpu_add_file(writer, "scan_rows.cl", tn_embedded_scan_rows_cl);
  return finish(c, tn_ceil_div(outer, tile / span) * chunks, THREADS);
}

/* Sorts. */

static void add_keys(const call *c) {
  const tn_dtype_info *info = &tn_dtypes[c->input.dtype];
  int64_t order = attr(c, TN_ATTR_ORDER);
  tn_gpu_define(c->writer, "TN_KEY_BITS", info->bits);
  tn_gpu_define(c->writer, "TN_IS_FLOAT", info->classes == TN_CLASS_FLOAT);
  tn_gpu_define(c->writer, "TN_IS_SIGNED", info->classes == TN_CLASS_SIGNED);
  tn_gpu_define(c->writer, "TN_INFINITY", (((int64_t)1 << info->exponent_bits) - 1) << info->mantissa_bits);
  tn_gpu_define(c->writer, "TN_IS_FALLING", (order & TN_ORDER_FALLING) != 0);
  tn_gpu_define(c->writer, "TN_ZEROS_TIE", (order & TN_ORDER_ZEROS_TIE) != 0);
  tn_gpu_define(c->writer, "TN_NAN_LAST", (order & TN_ORDER_NAN_LAST) != 0);
  name_operand(c, "keys", 0);
  declare(c, tn_arena_format(c->arena, "typedef tn_u%d tn_key;\n", info->bits));
  tn_gpu_add_file(c->writer, "sort_keys.cuh", tn_embedded_sort_keys_cuh);
}

/* Names what a sort moves, and returns how many bytes that is for each key. */
static int add_moved(const call *c) {
  bool has_payload = c->node->result_count > 1;
  tn_gpu_define(c->writer, "TN_HAS_PAYLOAD", has_payload);
  add_keys(c);
  name_result(c, "sorted_keys", 0);
  if (!has_payload) return tn_dtype_bytes(c->input.dtype);
  int payload_bytes = tn_dtype_bytes(c->node->types[1].dtype);
  name_operand(c, "payloads", c->node->operand_count - 1);
  name_result(c, "sorted_payloads", 1);
  declare(c, tn_arena_format(c->arena, "typedef tn_u%d tn_payload;\n", 8 * payload_bytes));
  return tn_dtype_bytes(c->input.dtype) + payload_bytes;
}

static tn_gpu_code *write_sort_rows(const call *c) {
  int64_t rows = c->input.shape.at[0], length = c->input.shape.at[1], span = tn_ceil_power_of_two(length);
  int64_t tile = tn_max(span, TN_GPU_SORT_TILE);
  add_moved(c);
  tn_gpu_define(c->writer, "TN_TILE", tile);
  tn_gpu_add_size(c->writer, "rows", rows);
  tn_gpu_add_size(c->writer, "length", length);
  tn_gpu_add_size(c->writer, "span_bits", tn_ceil_log2(span));
  tn_gpu_add_file(c->writer, "sort_network.cuh", tn_embedded_sort_network_cuh);
  tn_gpu_add_file(c->writer, "sort_rows.cl", tn_embedded_sort_rows_cl);
  return finish(c, tn_ceil_div(rows, tile / span), THREADS);
}

static tn_gpu_code *write_select_first(const call *c) {
  tn_ints shape = c->node->type.shape;
  add_keys(c);
  tn_gpu_define(c->writer, "TN_TILE", TN_GPU_SORT_TILE);
  tn_gpu_define(c->writer, "TN_BIN_BITS", tn_dtype_bytes(c->input.dtype) == 8 ? 10 : 11); /* to stay within 32 KiB */
  tn_gpu_define(c->writer, "TN_HAS_PAYLOAD", c->node->operand_count > 1);
  if (c->node->operand_count > 1) name_operand(c, "payloads", 1);
  name_result(c, "first_keys", 0);
  name_result(c, "places", 1);
  tn_gpu_add_size(c->writer, "length", c->input.shape.at[1]);
  tn_gpu_add_size(c->writer, "place_bits", tn_ceil_log2(c->input.shape.at[1]));
  tn_gpu_add_size(c->writer, "parts", shape.at[1]);
  tn_gpu_add_size(c->writer, "k", shape.at[2]);
  tn_gpu_add_file(c->writer, "scan_threads.cuh", tn_embedded_scan_threads_cuh);
  tn_gpu_add_file(c->writer, "sort_network.cuh", tn_embedded_sort_network_cuh);
  tn_gpu_add_file(c->writer, "select_first.cl", tn_embedded_select_first_cl);
  return finish(c, shape.at[0] * shape.at[1], THREADS);
}

/* Returns the number of groups. */
static int64_t add_digits(const call *c) {
  tn_gpu_restrict_nothing(c->writer); /* all passes share one kernel */
  tn_gpu_add_size(c->writer, "shift", attr(c, TN_ATTR_SHIFT));
  tn_gpu_add_file(c->writer, "sort_digits.cuh", tn_embedded_sort_digits_cuh);
  return c->input.shape.at[0] * add_chunks(c);
}

static tn_gpu_code *write_count_digits(const call *c) {
  add_keys(c);
  name_result(c, "counts", 0);
  int64_t group_count = add_digits(c);
  tn_gpu_add_file(c->writer, "count_digits.cl", tn_embedded_count_digits_cl);
  return finish(c, group_count, THREADS);
}

/* The tile takes what the counters leave of 48 KiB in CUDA, and of 32 KiB elsewhere. */
static tn_gpu_code *write_sort_by_digit(const call *c) {
  int64_t tile_bytes = c->target->dialect == TN_DIALECT_CUDA ? 32 << 10 : 8 << 10;
  tn_gpu_define(c->writer, "TN_ITEMS", tn_min(tn_floor_power_of_two(tile_bytes / THREADS / add_moved(c)), 16));
  bool has_payload = c->node->result_count > 1; /* which needs more registers */
  tn_gpu_define(c->writer, "TN_RESIDENTS", TN_GPU_RESIDENTS - has_payload);
  name_operand(c, "sums", 1);
  int64_t group_count = add_digits(c);
  tn_gpu_add_file(c->writer, "scan_threads.cuh", tn_embedded_scan_threads_cuh);
  tn_gpu_add_file(c->writer, "sort_by_digit.cl", tn_embedded_sort_by_digit_cl);
  return finish(c, group_count, THREADS);
}

/* FFTs. */

/* Enough signals to give each thread a butterfly in every stage. Strided ones lie side by side in memory, so there it
 * takes enough to fill two sectors, if they fit. */
static int64_t choose_batch(const call *c, int64_t points, int64_t least_radix) {
  int64_t batch = tn_max(THREADS * least_radix / points, 1), capacity = tn_dft_capacity(c->target, c->input.dtype);
  if (c->input.shape.at[2] == 1) return tn_min(batch, capacity / points);
  batch = tn_max(batch, 2 * SECTOR_BYTES / (2 * tn_dtype_bytes(c->input.dtype)));
  return tn_floor_power_of_two(tn_min(batch, capacity / points));
}

static void declare_stages(const call *c, tn_ints radices) {
  const char *stages = "";
  for (int64_t i = 0, span = 1; i < radices.count; span *= radices.at[i++])
    stages = tn_arena_format(c->arena, "%s TN_STAGE(%" PRId64 ", %" PRId64 ")", stages, radices.at[i], span);
  declare(c, tn_arena_format(c->arena, "#define TN_STAGES%s\n", stages));
}

static tn_gpu_code *write_dft(const call *c) {
  tn_gpu_writer *writer = c->writer;
  tn_dft dft = tn_describe_dft(c->routine);
  int64_t points = dft.points, least_radix = points;
  for (int i = 0; i < dft.radices.count; i++) least_radix = tn_min(least_radix, dft.radices.at[i]);
  int64_t batch = choose_batch(c, points, least_radix), butterflies = batch * points / least_radix;
  int64_t turns = tn_ceil_div(butterflies, tn_min(c->target->max_group_threads, 2 * THREADS));
  int64_t threads = tn_round_up(tn_ceil_div(butterflies, tn_max(turns, 1)), 32);
  /* Threads along a row would crowd into few banks where the first stage writes an even radix apart, and where the
   * last reads signals that lie side by side. */
  bool is_padded = dft.in_inner == 1 ? dft.radices.at[0] % 2 == 0 : dft.out_inner == 1;
  int64_t shared_points = batch * points + (is_padded ? batch * points / 16 : 0);

  tn_gpu_define(writer, "TN_IS_REAL", dft.is_real);
  tn_gpu_define(writer, "TN_IS_INVERSE", dft.is_inverse);
  tn_gpu_define(writer, "TN_IS_CHIRPED", dft.is_chirped);
  tn_gpu_define(writer, "TN_FINE_TURNS", dft.is_turned ? TN_FINE_TURNS : 0);
  tn_gpu_define(writer, "TN_READS_STRIDED", dft.in_inner > 1);
  tn_gpu_define(writer, "TN_WRITES_STRIDED", dft.out_inner > 1);
  tn_gpu_define(writer, "TN_IS_PADDED", is_padded);
  tn_gpu_define(writer, "TN_LENGTH", dft.length);
  tn_gpu_define(writer, "TN_POINTS", points);
  tn_gpu_define(writer, "TN_BATCH", batch);
  tn_gpu_define(writer, "TN_SHARED_POINTS", shared_points);
  /* A thread needs registers for its points, and about 32 more (measured on an H200). */
  int64_t point_bytes = 2 * (int64_t)tn_dtype_bytes(c->input.dtype);
  int64_t registers = tn_round_up(32 + tn_ceil_div(batch * points, threads) * point_bytes / 4, 8);
  tn_gpu_define(writer, "TN_RESIDENTS", tn_clamp((64 << 10) / (threads * registers), 1, tn_max(1024 / threads, 1)));
  tn_gpu_add_size(writer, "signals", dft.signals);
  tn_gpu_add_size(writer, "in_inner", dft.in_inner);
  tn_gpu_add_size(writer, "out_inner", dft.out_inner);
  tn_gpu_add_size(writer, "turn_count", tn_count_turns(dft.out_inner));
  name_operand(c, "in", 0);
  name_operand(c, "twiddles", 1);
  if (dft.is_turned) name_operand(c, "turns", 2);
  if (dft.is_chirped) {
    name_operand(c, "chirp", 2);
    name_operand(c, "filter", 3);
    tn_gpu_restrict_nothing(writer); /* or the tables' entries would be kept for the second lap, and spill */
  }
  name_result(c, "out", 0);
  declare_stages(c, dft.radices);
  add_scalar(c);
  tn_gpu_add_file(writer, "butterflies.h", tn_embedded_butterflies_h);
  tn_gpu_add_file(writer, "fft.cl", tn_embedded_fft_cl);
  tn_gpu_code *code = finish(c, tn_ceil_div(dft.signals, batch), threads);
  if (c->target->dialect == TN_DIALECT_CUDA) code->dynamic_shared_bytes = (int)(shared_points * point_bytes);
  return code;
}

/* Factorisations. Small matrices share a group, each with a team of its threads. */

/* One warp for each scheduler of a multiprocessor, since the steps are a chain and each warp makes it longer. */
enum { ROWS_THREADS = 128, TRIANGLES_BYTES = 16 << 10, LEAST_HELD_ROWS = 4 };

static tn_gpu_code *finish_new_rows(const call *c, int64_t batch, int64_t parts, int64_t team_threads) {
  tn_gpu_restrict_nothing(c->writer); /* all blocks share one kernel */
  tn_gpu_add_size(c->writer, "batch", batch);
  tn_gpu_add_size(c->writer, "parts", parts);
  tn_gpu_add_size(c->writer, "team_bits", tn_ceil_log2(team_threads));
  return finish(c, tn_ceil_div(batch * parts, ROWS_THREADS / team_threads), ROWS_THREADS);
}

static void add_window(const call *c, const char *name, uint32_t buffer, tn_window window) {
  tn_gpu_name_buffer(c->writer, name, buffer);
  tn_gpu_add_size(c->writer, tn_arena_format(c->arena, "%s_offset", name), window.offset);
  tn_gpu_add_size(c->writer, tn_arena_format(c->arena, "%s_batch_stride", name), window.batch_stride);
  tn_gpu_add_size(c->writer, tn_arena_format(c->arena, "%s_row_stride", name), window.row_stride);
  tn_gpu_add_size(c->writer, tn_arena_format(c->arena, "%s_col_stride", name), window.col_stride);
}

/* Returns how many rows a thread holds, which is the same for all blocks of a matrix. */
static int64_t add_new_rows(const call *c, const tn_new_rows *block) {
  int64_t capacity = tn_new_rows_capacity(c->target, c->input.dtype);
  int64_t held_rows = tn_clamp(tn_ceil_power_of_two(c->node->type.shape.at[1]), LEAST_HELD_ROWS, capacity);
  tn_gpu_define(c->writer, "TN_ROWS", held_rows);
  tn_gpu_add_size(c->writer, "rows", block->rows);
  tn_gpu_add_size(c->writer, "cols", block->cols);
  add_window(c, "rest", c->routine->operands[block->rest_operand], block->rest);
  add_window(c, "out", c->routine->results[0], block->out);
  add_scalar(c);
  tn_gpu_add_file(c->writer, "new_rows.cuh", tn_embedded_new_rows_cuh);
  return held_rows;
}

static tn_gpu_code *write_cholesky_rows(const call *c) {
  tn_new_rows block = tn_describe_new_rows(c->routine);
  int64_t held_rows = add_new_rows(c, &block);
  tn_gpu_add_file(c->writer, "cholesky_rows.cl", tn_embedded_cholesky_rows_cl);
  if (block.cols <= held_rows) return finish_new_rows(c, block.batch, 1, held_rows);
  assert(held_rows < ROWS_THREADS);
  int64_t parts = tn_ceil_div(block.cols - held_rows, ROWS_THREADS - held_rows);
  return finish_new_rows(c, block.batch, parts, ROWS_THREADS);
}

static tn_gpu_code *write_solve_rows(const call *c) {
  tn_new_rows block = tn_describe_new_rows(c->routine);
  int64_t held_rows = add_new_rows(c, &block);
  int64_t most_teams = tn_min(TRIANGLES_BYTES / (held_rows * held_rows * tn_dtype_bytes(c->input.dtype)), ROWS_THREADS);
  int64_t team_threads = tn_clamp(tn_ceil_power_of_two(block.cols), ROWS_THREADS / most_teams, ROWS_THREADS);
  tn_gpu_define(c->writer, "TN_MOST_TEAMS", most_teams);
  tn_gpu_add_size(c->writer, "has_unit_diagonal", block.has_unit_diagonal);
  add_window(c, "triangle", c->routine->operands[block.rest_operand + 1], block.triangle);
  tn_gpu_add_file(c->writer, "solve_rows.cl", tn_embedded_solve_rows_cl);
  return finish_new_rows(c, block.batch, tn_ceil_div(block.cols, team_threads), team_threads);
}

/* Bounds on one row of a strip, and on the registers for all of a thread's, each with a number and a place more. */
enum { STRIP_BYTES = 64, HELD_BYTES = 704 };

/* A few panels get a group each, whatever their height, so that they share kernels. Otherwise a thread takes up to four
 * rows. */
static tn_gpu_code *write_panel(const call *c) {
  int64_t batch = c->input.shape.at[0], cols = c->input.shape.at[1], rows = c->input.shape.at[2];
  int64_t scalar_bytes = tn_dtype_bytes(c->input.dtype), padded_rows = tn_ceil_power_of_two(rows);
  int64_t held_cols = tn_clamp(tn_ceil_power_of_two(cols), 4, STRIP_BYTES / scalar_bytes);
  int64_t wanted_threads =
      batch <= c->target->unit_count ? THREADS : tn_max(padded_rows / 4, tn_ceil_power_of_two(cols));
  int64_t team_threads = tn_clamp(wanted_threads, held_cols, THREADS);
  int64_t held_rows = tn_ceil_div(padded_rows, team_threads);
  while (held_rows * ((held_cols + 1) * scalar_bytes + 4) > HELD_BYTES) held_cols /= 2;
  tn_gpu_define(c->writer, "TN_PANEL_COLS", TN_PANEL_COLS);
  tn_gpu_define(c->writer, "TN_TEAM", team_threads);
  tn_gpu_define(c->writer, "TN_HELD_ROWS", held_rows);
  tn_gpu_define(c->writer, "TN_HELD_COLS", held_cols);
  tn_gpu_add_size(c->writer, "rows", rows);
  tn_gpu_add_size(c->writer, "cols", cols);
  tn_gpu_add_size(c->writer, "batch", batch);
  name_operand(c, "in", 0);
  name_result(c, "out", 0);
  tn_gpu_restrict_nothing(c->writer); /* a matrix's panels share their kernels */
  add_scalar(c);
  tn_gpu_add_file(c->writer, "panel.cuh", tn_embedded_panel_cuh);
  if (c->node->op == TN_OP_QR_PANEL) {
    name_result(c, "taus", 1);
    tn_gpu_add_file(c->writer, "qr_panel.cl", tn_embedded_qr_panel_cl);
  } else {
    name_result(c, "pivots", 1);
    name_result(c, "order", 2);
    tn_gpu_add_file(c->writer, "lu_panel.cl", tn_embedded_lu_panel_cl);
  }
  return finish(c, tn_ceil_div(batch, THREADS / team_threads), THREADS);
}

/* A thread takes about as much longer than a group as a matrix has rows, so it gets one only if there are many. */
static tn_gpu_code *write_qr_sweeps(const call *c) {
  int64_t batch = c->input.shape.at[0], rows = c->input.shape.at[1], cols = c->input.shape.at[2];
  int64_t threads = tn_min(cols <= 64    ? 32
                           : cols <= 512 ? THREADS / 2
                                         : THREADS,
                           tn_floor_power_of_two(c->target->max_group_threads));
  int64_t team_threads = 2 * batch / c->target->unit_count >= rows * rows ? 1 : threads;
  tn_gpu_define(c->writer, "TN_TEAM", team_threads);
  tn_gpu_define(c->writer, "TN_IS_COMPLEX", c->input.shape.at[3] == 2);
  tn_gpu_add_size(c->writer, "batch", batch);
  tn_gpu_add_size(c->writer, "rows", rows);
  tn_gpu_add_size(c->writer, "cols", cols);
  tn_gpu_add_size(c->writer, "keeps_triangle", attr(c, TN_ATTR_KEEPS_TRIANGLE));
  name_result(c, "matrices", 0);
  name_operand(c, "progress", 1);
  name_result(c, "next_progress", 1);
  tn_gpu_restrict_nothing(c->writer); /* threads read what others wrote */
  add_scalar(c);
  tn_gpu_add_file(c->writer, "qr_team.cuh", tn_embedded_qr_team_cuh);
  tn_gpu_add_file(c->writer, "qr_sweeps.h", tn_embedded_qr_sweeps_h);
  tn_gpu_add_file(c->writer, "qr_sweeps.cl", tn_embedded_qr_sweeps_cl);
  return finish(c, tn_ceil_div(batch, threads / team_threads), threads);
}

tn_gpu_code *tn_gpu_write_routine(tn_gpu_writer *writer, const tn_target *target, const tn_routine *routine,
                                  tn_arena *arena) {
  const call *c = &(call){writer, target, routine, routine->node, routine->operand_types[0], arena};
  tn_op op = routine->node->op;
  if (op == TN_OP_SCAN) return write_scan(c);
  if (op == TN_OP_SORT_ROWS) return write_sort_rows(c);
  if (op == TN_OP_SELECT_FIRST) return write_select_first(c);
  if (op == TN_OP_COUNT_DIGITS) return write_count_digits(c);
  if (op == TN_OP_CHOLESKY_ROWS) return write_cholesky_rows(c);
  if (op == TN_OP_SOLVE_ROWS) return write_solve_rows(c);
  if (op == TN_OP_LU_PANEL || op == TN_OP_QR_PANEL) return write_panel(c);
  if (op == TN_OP_QR_SWEEPS) return write_qr_sweeps(c);
  return op == TN_OP_SORT_BY_DIGIT ? write_sort_by_digit(c) : write_dft(c);
}
