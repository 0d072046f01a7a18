/* The host's side of gpu/gemm/gemm_wgmma.cu: picks the tile that a model of Hopper finds fastest, divides shared memory
 * between the two rings, and describes the operands to TMA. */
#include <math.h>

#include "base/numbers.h"
#include "gpu/gemm/gemm_template.h"

extern const char tn_embedded_ptx_sm90_cuh[], tn_embedded_gemm_wgmma_cu[];

enum { LINE_BYTES = TN_TMA_LINE_BYTES, BARRIER_BYTES = 512, MAX_STAGES = 8, MAX_SLABS = 16, TRANSPOSING_WARPS = 4 };
enum { CHUNK_BYTES = 16, CLASSES = 8 }; /* of unaligned lines */
enum { UNCOMMON_CYCLES = 10000 };       /* about what a call costs the host */

/* The assembler wants an instruction's sums to fit a thread's even share of the registers, so 256 columns allow three
 * warp groups, 192 allow four and 128 allow five. 320 columns are two instructions, of 192 and 128. Those that do
 * not multiply load and finish. */
typedef struct {
  int rows, cols;
  int multipliers, warp_groups;
  int cluster_rows, cluster_cols;
  tn_sharing most_sharing; /* of the matmuls that take it gladly */
} tiling;

static const tiling tilings[] = {
    {256, 128, 2, 5, 1, 2, TN_SHARE_ALIKE},     {256, 128, 2, 5, 1, 1, TN_SHARE_ALIKE},
    {128, 320, 2, 4, 2, 1, TN_SHARE_ALIKE},     {192, 192, 3, 4, 1, 2, TN_SHARE_ALIKE},
    {192, 192, 3, 4, 2, 1, TN_SHARE_ALIKE},     {192, 128, 3, 5, 1, 2, TN_SHARE_ALIKE},
    {192, 64, 3, 5, 1, 2, TN_SHARE_ALIKE},      {128, 192, 2, 4, 2, 1, TN_SHARE_ALIKE},
    {128, 192, 2, 4, 1, 1, TN_SHARE_ANY_SHAPE}, {128, 128, 2, 5, 1, 1, TN_SHARE_ANY_SHAPE},
    {256, 64, 2, 5, 1, 1, TN_SHARE_ALIKE},      {128, 64, 2, 5, 1, 1, TN_SHARE_ALIKE},
    {64, 256, 1, 3, 1, 1, TN_SHARE_ALIKE},      {64, 128, 1, 4, 1, 1, TN_SHARE_ALIKE},
    {64, 64, 1, 3, 1, 1, TN_SHARE_ANY_COUNT},
};

/* A multiplier of f8 holds one block's sums twice. */
static const tiling f8_tilings[] = {
    {256, 128, 2, 3, 1, 2, TN_SHARE_ALIKE},     {256, 128, 2, 3, 1, 1, TN_SHARE_ALIKE},
    {128, 192, 2, 3, 2, 1, TN_SHARE_ALIKE},     {128, 128, 2, 4, 2, 1, TN_SHARE_ALIKE},
    {128, 128, 2, 4, 1, 1, TN_SHARE_ANY_SHAPE}, {128, 64, 2, 4, 1, 1, TN_SHARE_ALIKE},
    {64, 128, 1, 3, 1, 1, TN_SHARE_ALIKE},      {64, 64, 1, 3, 1, 1, TN_SHARE_ANY_COUNT},
};

typedef struct {
  int stages, slabs;
} rings;

static bool rounds_sums(const tn_gemm *gemm) { return gemm->problem->may_round_sums && gemm->element_bytes == 2; }
static int slab_element_bytes(const tn_gemm *gemm) { return rounds_sums(gemm) ? 2 : 4; }
static bool is_unaligned(const tn_gpu_operand *operand) { return operand->alignment_bytes < CHUNK_BYTES; }
static int slab_bytes(const tiling *t) { return t->rows * LINE_BYTES; }
static int cluster_size(const tiling *t) { return t->cluster_rows * t->cluster_cols; }

/* Of the operand's `lines` in a stage, those that converter warps realign or transpose. */
static int converted_lines(const tn_gemm *gemm, const tn_gpu_operand *operand, int lines) {
  return is_unaligned(operand) || (gemm->problem->dtype == TN_F32 && !operand->k_major) ? lines : 0;
}

/* Realigning takes a thread for each of an operand's lines. */
static int converter_warps(const tn_gemm *gemm, const tiling *t) {
  int lines = (int)tn_max(converted_lines(gemm, &gemm->a, t->rows), converted_lines(gemm, &gemm->b, t->cols));
  return lines > 0 && gemm->problem->dtype == TN_F32 ? TRANSPOSING_WARPS : lines / 32;
}

static int stage_bytes(const tn_gemm *gemm, const tiling *t) {
  return (t->rows + t->cols) * LINE_BYTES +
         (is_unaligned(&gemm->a) * t->rows + is_unaligned(&gemm->b) * t->cols) * CHUNK_BYTES;
}

static int finisher_warps(const tn_gemm *gemm, const tiling *t) {
  return 4 * (t->warp_groups - t->multipliers) - 1 - converter_warps(gemm, t);
}

/* No step spans two of a convolution's taps. */
static int64_t step_count(const tn_gemm *gemm) {
  bool sums_taps = tn_gemm_has_patches(gemm) && !tn_gemm_sums_windows(gemm);
  int64_t run_elems = sums_taps ? gemm->problem->patches.channels : gemm->problem->k;
  return gemm->problem->k / run_elems * tn_ceil_div(run_elems * gemm->element_bytes, LINE_BYTES);
}

static int64_t tile_slabs(const tn_gemm *gemm, const tiling *t) {
  return t->cols * slab_element_bytes(gemm) / LINE_BYTES;
}

static int64_t cluster_tiles(const tn_gemm *gemm, const tiling *t) {
  return tn_gemm_count_tiles(gemm, t->rows * t->cluster_rows, t->cols * t->cluster_cols);
}

static int64_t resident_clusters(const tn_gemm *gemm, const tiling *t) {
  return tn_max(gemm->target->unit_count / cluster_size(t), 1);
}

/* Slabs for a whole tile hide the epilogue best, but a long main loop gains more from a fourth stage. */
static rings divide_shared_memory(const tn_gemm *gemm, const tiling *t) {
  int64_t room = gemm->target->shared_bytes - BARRIER_BYTES;
  int64_t min_stages = step_count(gemm) > 16 && 4 * stage_bytes(gemm, t) + slab_bytes(t) <= room ? 4 : 3;
  int64_t stages =
      tn_clamp((room - tile_slabs(gemm, t) * slab_bytes(t)) / stage_bytes(gemm, t), min_stages, MAX_STAGES);
  int64_t slabs =
      tn_min((room - stages * stage_bytes(gemm, t)) / slab_bytes(t), tn_min(2 * tile_slabs(gemm, t), MAX_SLABS));
  return (rings){(int)stages, (int)slabs};
}

/* The model. Its constants were fitted to bf16 matmuls of random sizes and layouts on an H100 and an H200. */

/* A line that straddles two cache lines costs more, and unaligned ones are not shared. */
static double line_cost(const tn_gemm *gemm, const tn_gpu_operand *operand, int sharers) {
  return (operand->line_stride_elems * gemm->element_bytes % LINE_BYTES == 0 ? 1 : 1.7) /
         (is_unaligned(operand) ? 1 : sharers);
}

/* A step takes as long as the slowest of the matrix units, the traffic in shared memory, and the loads from the L2
 * cache, which slow down with the share of multiprocessors that are `busy`. Loads also draw power, which
 * lowers the clock even when they are hidden. */
static double step_cycles(const tn_gemm *gemm, const tiling *t, double busy) {
  double multiply = t->rows * t->cols / 32.0;
  double traffic = t->rows / 64.0 * (64 + t->cols) + 0.5 * (t->rows + t->cols) +
                   3.5 * (converted_lines(gemm, &gemm->a, t->rows) + converted_lines(gemm, &gemm->b, t->cols));
  double lines =
      line_cost(gemm, &gemm->a, t->cluster_cols) * t->rows + line_cost(gemm, &gemm->b, t->cluster_rows) * t->cols;
  return fmax(fmax(multiply, traffic), lines * (0.65 + 1.3 * busy)) + 0.45 * lines * busy + 0.2 * (t->rows + t->cols);
}

static double estimate_cycles(const tn_gemm *gemm, const tiling *t) {
  int64_t tiles = cluster_tiles(gemm, t), residents = resident_clusters(gemm, t);
  double waves = (double)tn_ceil_div(tiles, residents);
  double multiply = (double)step_count(gemm) * step_cycles(gemm, t, (double)tiles / (waves * (double)residents));
  double unload = t->rows * t->cols / 32.0;
  /* A finisher takes four rows of a slab in a pass, whose time allows for an epilogue that reads memory. Only the last
   * tile's epilogue cannot overlap a main loop. */
  double finish = 250.0 * (double)(tile_slabs(gemm, t) *
                                   tn_ceil_div(tn_min(t->rows, gemm->problem->m), 4L * finisher_warps(gemm, t)));
  double launch = cluster_size(t) > 1 ? 1000 : 0;
  return launch + waves * fmax(multiply + unload, finish) + finish;
}

/* A matmul that shares its kernel widely gives up a few microseconds for that: it keeps to a few tiles, and stores a
 * small result element by element. */
static int widest_run(const tn_gemm *gemm) {
  bool is_small = tn_gemm_count_tiles(gemm, 1, 1) <= TN_SMALL_RESULT_POINTS;
  return is_small && gemm->sharing >= TN_SHARE_ANY_SHAPE ? 1 : CHUNK_BYTES / slab_element_bytes(gemm);
}

static const tiling *choose_tiling(const tn_gemm *gemm) {
  bool is_f8 = tn_gemm_is_f8(gemm->problem);
  const tiling *first = is_f8 ? f8_tilings : tilings, *best = NULL;
  for (const tiling *t = first; t < first + (is_f8 ? TN_COUNT_OF(f8_tilings) : TN_COUNT_OF(tilings)); t++) {
    if (finisher_warps(gemm, t) < 1 || (tn_gemm_sums_windows(gemm) && t->cluster_cols > 1) ||
        (converter_warps(gemm, t) > 0 && t->cols > 256))
      continue;
    double cycles = estimate_cycles(gemm, t) + (gemm->sharing <= t->most_sharing ? 0 : UNCOMMON_CYCLES);
    if (tn_gpu_offer_variant(gemm->writer, cycles, "wgmma:%dx%d:%dx%d", t->rows, t->cols, t->cluster_rows,
                             t->cluster_cols))
      best = t;
  }
  return best;
}

/* One cluster for each place on the device, unless the matmul is bound by reading memory. Multiprocessors then get
 * unequal shares of the bandwidth, and several rounds of shorter-lived groups let the fast ones take more tiles. A
 * group needs about five tiles of 128 by 128 to repay its start (measured on an H100). */
static int64_t count_clusters(const tn_gemm *gemm, const tiling *t) {
  int64_t tiles = cluster_tiles(gemm, t), residents = resident_clusters(gemm, t);
  double m = (double)gemm->problem->m, n = (double)gemm->problem->n, k = (double)gemm->problem->k;
  const tn_patches *p = &gemm->problem->patches;
  double a_elems = tn_gemm_has_patches(gemm) ? (double)(p->images * p->input[0] * p->input[1] * p->channels) : m * k;
  double read_elems = a_elems + n * k, written_elems = m * n;
  bool is_bound_by_reads = m * n * k < 128 * (read_elems + written_elems) && 4 * read_elems >= written_elems;
  int64_t rounds = is_bound_by_reads ? tn_clamp(tiles / residents * t->rows * t->cols / (5L * 128 * 128), 1, 8) : 1;
  return tn_min(tiles, rounds * residents);
}

/* `sharers` groups each copy a part of the tile's `rows`. */
static tn_tensor_map matrix_map(const tn_gemm *gemm, const tn_gpu_operand *operand, int rows, int sharers) {
  tn_tensor_map map =
      tn_gpu_operand_map(operand, (operand->k_major ? rows : LINE_BYTES / gemm->element_bytes) / sharers);
  map.rounds_to_tf32 = gemm->problem->dtype == TN_F32;
  return map;
}

/* Turns a matrix's map into one of its lines, eight at a time, in words. It has `groups` of them and ends with a line
 * of `last_class`, so that nothing past the operand is read. */
static tn_tensor_map class_map(tn_tensor_map map, const tn_gpu_operand *operand, int rows, int64_t groups,
                               int64_t last_class) {
  int64_t lead_bytes = map.offset_bytes % CHUNK_BYTES;
  map.extents[0] = tn_ceil_div(lead_bytes + last_class * map.strides_bytes[1] + map.extents[0] * map.element_bytes, 4);
  map.extents[1] = groups;
  map.box[0] = ((operand->k_major ? LINE_BYTES : rows * map.element_bytes) + CHUNK_BYTES) / 4;
  map.box[1] = (operand->k_major ? rows : LINE_BYTES / map.element_bytes) / CLASSES;
  map.offset_bytes -= lead_bytes;
  map.strides_bytes[0] = map.element_bytes = 4;
  map.strides_bytes[1] *= CLASSES;
  map.swizzle_bytes = 0;
  return map;
}

/* The first classes of an unaligned operand may have one line more than the others, and so have a map of their own. */
static void add_map(const tn_gemm *gemm, const char *name, const tn_gpu_operand *operand, tn_tensor_map map, int rows) {
  if (is_unaligned(operand)) {
    int64_t lines = operand->lines;
    tn_tensor_map longer = class_map(map, operand, rows, tn_ceil_div(lines, CLASSES), (lines - 1) % CLASSES);
    tn_gpu_add_tensor_map(gemm->writer, tn_arena_format(gemm->arena, "longer_%s", name), &longer);
    map = class_map(map, operand, rows, lines / CLASSES, CLASSES - 1);
  }
  tn_gpu_add_tensor_map(gemm->writer, name, &map);
}

/* How far the last window starts from the image's last pixel. */
static int64_t last_corner(const tn_patches *p, int d) {
  return (p->output[d] - 1) * p->stride[d] - p->padding[d] - (p->input[d] - 1);
}

/* Turns the maps of two matrices into those of an image and of its filters, tap by tap. */
static void map_patches(const tn_gemm *gemm, tn_tensor_map *a, tn_tensor_map *b) {
  const tn_patches *p = &gemm->problem->patches;
  const int64_t extents[] = {p->channels, p->input[1], p->input[0], p->images};
  a->rank = TN_COUNT_OF(extents);
  for (int d = 0; d < a->rank; d++) {
    a->extents[d] = extents[d];
    if (d > 0) a->strides_bytes[d] = a->strides_bytes[d - 1] * extents[d - 1];
  }
  for (int d = 0; d < 2; d++) {
    a->walk.stride[1 - d] = (int)p->stride[d];
    a->walk.low[1 - d] = (int)-p->padding[d];
    a->walk.high[1 - d] = (int)last_corner(p, d);
  }
  if (tn_gemm_sums_windows(gemm)) return;
  int k_dim = gemm->b.k_major ? 0 : 1;
  b->extents[k_dim] = p->channels;
  b->extents[2] = p->window[0] * p->window[1];
  b->strides_bytes[2] = p->channels * b->strides_bytes[k_dim];
}

static void add_maps(const tn_gemm *gemm, const tiling *t) {
  tn_tensor_map a = matrix_map(gemm, &gemm->a, t->rows, t->cluster_cols);
  tn_tensor_map b = matrix_map(gemm, &gemm->b, t->cols, t->cluster_rows);
  if (tn_gemm_has_patches(gemm)) map_patches(gemm, &a, &b);
  add_map(gemm, "a_map", &gemm->a, a, t->rows);
  add_map(gemm, "b_map", &gemm->b, b, t->cols);
}

/* A multiplier needs its sums and 32 registers more. If that is over its even share,
 * the others make up for it. A finisher needs about 36 for itself. */
static void define_registers(const tn_gemm *gemm, const tiling *t) {
  tn_gpu_writer *writer = gemm->writer;
  int share = 512 / t->warp_groups / 8 * 8;
  int needed = t->rows * t->cols / (128 * t->multipliers) + (tn_gemm_is_f8(gemm->problem) ? t->cols / 2 : 0) + 32;
  int left = (share * t->warp_groups - needed * t->multipliers) / (t->warp_groups - t->multipliers) / 8 * 8;
  tn_gpu_define(writer, "TN_MULTIPLIER_REGISTERS", needed > share ? needed : 0);
  tn_gpu_define(writer, "TN_OTHER_REGISTERS", needed > share ? left : 0);
  tn_gpu_define(writer, "TN_SPARE_REGISTERS", tn_min((needed > share ? left : share) - 36, 32));
}

static tn_gpu_code *write_tiling(const tn_gemm *gemm, const tiling *t, rings r) {
  tn_gpu_writer *writer = gemm->writer;
  int64_t clusters = count_clusters(gemm, t);
  int threads = 128 * t->warp_groups;
  tn_gpu_define(writer, "TN_ROWS", t->rows);
  tn_gpu_define(writer, "TN_COLS", t->cols);
  tn_gpu_define(writer, "TN_WGMMA_WIDTHS",
                t->cols > 256 ? 1 << 192 / 32 | 1 << (t->cols - 192) / 32 : 1 << t->cols / 32);
  tn_gpu_define(writer, "TN_FRAGMENT_WIDTHS", 0);
  tn_gpu_define(writer, "TN_CLUSTER_ROWS", t->cluster_rows);
  tn_gpu_define(writer, "TN_CLUSTER_COLS", t->cluster_cols);
  tn_gpu_define(writer, "TN_THREADS", threads);
  tn_gpu_define(writer, "TN_MULTIPLIERS", t->multipliers);
  tn_gpu_define(writer, "TN_CONVERTERS", converter_warps(gemm, t));
  tn_gpu_define(writer, "TN_A_UNALIGNED", is_unaligned(&gemm->a));
  tn_gpu_define(writer, "TN_B_UNALIGNED", is_unaligned(&gemm->b));
  tn_gpu_define(writer, "TN_STAGES", r.stages);
  tn_gpu_define(writer, "TN_SLABS", r.slabs);
  tn_gpu_define(writer, "TN_ROUNDS_SUMS", rounds_sums(gemm));
  define_registers(gemm, t);
  tn_gpu_add_size(writer, "tile_count", cluster_tiles(gemm, t));
  tn_gpu_add_size(writer, "step_count", step_count(gemm));
  add_maps(gemm, t);
  tn_gpu_define(writer, "TN_STREAMS_B", gemm->buffers[gemm->b.buffer].is_streamed);
  tn_gpu_unrestrict(writer, gemm->a.buffer); /* only TMA reads these, so their stability makes no kernel */
  tn_gpu_unrestrict(writer, gemm->b.buffer);
  tn_gpu_add_epilogue(writer, widest_run(gemm));
  tn_gemm_add_tiles(gemm, t->rows * t->cluster_rows, t->cols * t->cluster_cols, resident_clusters(gemm, t));
  tn_gemm_add_ptx(gemm);
  tn_gpu_add_file(writer, "ptx_sm90.cuh", tn_embedded_ptx_sm90_cuh);
  tn_gpu_add_file(writer, "gemm_wgmma.cu", tn_embedded_gemm_wgmma_cu);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, gemm->arena);
  code->group_count = clusters * cluster_size(t);
  code->group_threads = threads;
  code->dynamic_shared_bytes = r.stages * stage_bytes(gemm, t) + r.slabs * slab_bytes(t) + BARRIER_BYTES;
  return code;
}

static bool fits_signed_byte(int64_t x) { return x >= INT8_MIN && x <= INT8_MAX; }

/* The limits of TMA's windows. With channels for under half a line, mma.sync wastes less. */
static bool suits_patches(const tn_gemm *gemm) {
  const tn_patches *p = &gemm->problem->patches;
  for (int d = 0; d < 2; d++) {
    if (p->input[d] == 0 || p->input[d] > INT32_MAX - 1024 || p->stride[d] > 8) return false;
    if (!fits_signed_byte(-p->padding[d]) || !fits_signed_byte(last_corner(p, d))) return false;
    if (p->window[d] * p->dilation[d] > UINT8_MAX) return false;
  }
  int line_elems = LINE_BYTES / gemm->element_bytes;
  if (!p->is_transposed) return p->channels >= line_elems / 2;
  /* A box may run on neither into the next tap nor into the next part's windows. */
  return p->channels % line_elems == 0 && (tn_gemm_batches(gemm->problem) == 1 || gemm->problem->k % line_elems == 0);
}

static bool suits_operand(const tn_gemm *gemm, const tn_gpu_operand *operand) {
  if (!is_unaligned(operand)) return true;
  for (int i = 0; i < TN_MAX_BATCH_DIMS; i++) {
    if (operand->batch_strides_elems[i] * gemm->element_bytes % CHUNK_BYTES != 0) return false;
  }
  return !tn_gemm_has_patches(gemm) &&
         tn_reads_unaligned(gemm->target, gemm->problem->dtype, operand->lines, operand->line_stride_elems);
}

static bool is_supported(const tn_gemm *gemm) {
  const tn_gemm_problem *problem = gemm->problem;
  if (gemm->target->matrix_unit != TN_MATRIX_UNIT_WGMMA || problem->dtype == TN_F64) return false;
  /* TMA can neither stop at a group's end nor compute. */
  if (problem->ragged == TN_RAGGED_K || tn_gemm_has_load_hook(gemm)) return false;
  bool mixes_signs = tn_dtype_is(problem->dtype, TN_CLASS_INTEGER) && problem->b_dtype != problem->dtype;
  if (mixes_signs && gemm->target->nvrtc_version > 0 && gemm->target->nvrtc_version < 1204) return false;
  if (!suits_operand(gemm, &gemm->a) || !suits_operand(gemm, &gemm->b)) return false;
  if (tn_gemm_has_patches(gemm) && !suits_patches(gemm)) return false;
  /* TMA's coordinates have 32 bits, and a tile may overhang. */
  return tn_max(tn_max(problem->m, problem->n), tn_max(problem->k, tn_gemm_batches(problem))) < INT32_MAX - 1024;
}

tn_gpu_code *tn_gemm_write_wgmma(const tn_gemm *gemm) {
  if (!is_supported(gemm)) return NULL;
  const tiling *best = choose_tiling(gemm);
  return write_tiling(gemm, best, divide_shared_memory(gemm, best));
}
