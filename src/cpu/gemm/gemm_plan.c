/* Chooses a matmul's blocks, so that they fit the caches, and its tasks, so that all workers finish together.
 *
 * Tasks share nothing and never wait for each other: each packs what it reads. Cutting finer therefore costs packing,
 * and a rough model of a task's cycles weighs that against idle workers. Its numbers were measured on Zen 5. */
#include "cpu/gemm/gemm_plan.h"

#include <math.h>

enum {
  MIN_K_GRAIN = 32,         /* a vector of pairs */
  MIN_TILE_WORK = 4096,     /* multiplications that vectors finish within the latency of AMX */
  MAX_SUMS_BYTES = 2 << 20, /* unfinished, for each worker */
  FINISH_BYTES = 128 << 10, /* finished sums are handed over in blocks of about this size... */
  MIN_FINISH_COLS = 256,    /* ...but in rows long enough for an epilogue to run well */
  MIN_TASK_CYCLES = 20000,  /* less is not worth handing to another thread */
  TASKS_PER_WORKER = 8,     /* with this many, the last to finish leaves the others idle only briefly */
  MIN_TAPERED_TASKS = 4,
  MAX_PIECES = 4,
  IN_PLACE_SAVING = 3,            /* packing an operand costs so many times as much as reading it where it lies */
  IN_PLACE_PANELS = 2,            /* more repay packing a */
  FETCH_BYTES_PER_CYCLE = 16,     /* from beyond the L2 cache */
  SMALL_BYTES = 32 << 10,         /* an operand that fits the L1 cache as it lies */
  CACHED_RESULT_BYTES = 16 << 20, /* what a last-level cache can be relied on to hold */
  SKINNY_ROWS = 64,               /* up to here, fetching b takes about as long as using it */
};

#define PIECE_SHARE 0.625

const tn_gemm_format *tn_gemm_format_for(tn_dtype a_dtype, tn_dtype b_dtype, double multiplications, tn_isa isa) {
  const tn_gemm_kernels *kernels = TN_ISA_PICK(tn_gemm_kernels, isa);
  if (a_dtype == TN_F16) return &kernels->f16;
  if (a_dtype == TN_F32) return &kernels->f32;
  if (a_dtype == TN_F64) return &kernels->f64;
  bool on_tiles = isa == TN_ISA_AMX && multiplications >= MIN_TILE_WORK && tn_isa_claim_tiles();
  if (a_dtype != TN_BF16) return &(on_tiles ? kernels->byte_tiles : kernels->bytes)[a_dtype == TN_I8][b_dtype == TN_I8];
  return on_tiles ? &kernels->bf16_tiles : tn_isa_has_bf16_dot(isa) ? &kernels->bf16_pairs : &kernels->bf16;
}

static int64_t longest_part(const tn_gemm_split *cut) { return tn_gemm_part(cut, 0).count; }

static tn_gemm_split cut_to_fit(int64_t extent, int64_t grain, int64_t limit) {
  return (tn_gemm_split){extent, grain, extent <= limit ? 1 : tn_ceil_div(extent, tn_max(limit / grain, 1) * grain)};
}

/* The steps of a block. Each block is a pass over the sums, so a result beyond the caches has half as many: on Zen 5
 * that saves a twentieth at 4096 a side. On AMX it loses a fifth, since the panel leaves the L1 cache. */
static int64_t usual_steps(const tn_gemm_plan *plan) {
  bool is_large = plan->rows.extent > CACHED_RESULT_BYTES / plan->sum_bytes / plan->cols.extent;
  return (is_large && plan->format->blocking->step_grain == 1 ? 2L : 1L) * plan->format->blocking->block_steps;
}

/* Tasks. */

/* For one matrix of the largest task. */
static double matrix_cycles(const tn_gemm_plan *plan) {
  double rows = (double)longest_part(&plan->rows), k = (double)longest_part(&plan->k);
  double cols = (double)longest_part(&plan->cols);
  double vectors =
      (double)tn_ceil_div(longest_part(&plan->cols) * plan->sum_bytes, plan->format->blocking->vector_bytes);
  double fetched_bytes = (rows + cols) * k * (double)plan->element_bytes;
  double stored_bytes = rows * cols * (double)plan->sum_bytes * (plan->k.parts > 1 ? 4 : 1);
  return rows * vectors * k / (plan->format->blocking->vectors_per_cycle * plan->format->k_per_step) +
         (fetched_bytes + stored_bytes) / FETCH_BYTES_PER_CYCLE + 100;
}

static double total_cycles(const tn_gemm_plan *plan, int worker_count) {
  double rounds = (double)tn_ceil_div(tn_gemm_plan_tasks(plan), worker_count);
  double task_cycles = matrix_cycles(plan) * (double)longest_part(&plan->batches);
  return rounds * task_cycles + (plan->k.parts > 1 ? MIN_TASK_CYCLES : 0);
}

enum { COLS, ROWS, STEP_K, SIDE_COUNT };

static tn_gemm_split *side_of(tn_gemm_plan *plan, int side) {
  return side == COLS ? &plan->cols : side == ROWS ? &plan->rows : &plan->k;
}

static bool can_cut(tn_gemm_plan *plan, int side, int worker_count) {
  const tn_gemm_split *cut = side_of(plan, side);
  if (side == STEP_K && (cut->parts + 1) * tn_gemm_plan_result_bytes(plan) / worker_count > MAX_SUMS_BYTES)
    return false;
  return cut->parts * cut->grain < cut->extent;
}

/* Adds a part where it costs least, which is across a task's longest side. Split-K costs a trip through
 * memory for all the sums, where the others cost one for an operand. Returns false if none can be added. */
static bool cut_finer(tn_gemm_plan *plan, int worker_count) {
  tn_gemm_split *best = NULL;
  int64_t best_length = 0;
  for (int side = 0; side < SIDE_COUNT; side++) {
    tn_gemm_split *cut = side_of(plan, side);
    int64_t length = cut->extent / cut->parts / (side == STEP_K ? 8 : 1);
    if (can_cut(plan, side, worker_count) && length > best_length) {
      best = cut;
      best_length = length;
    }
  }
  if (best) best->parts++;
  return best != NULL;
}

static void share_out(tn_gemm_plan *plan, int worker_count) {
  if (worker_count == 1) return;
  int64_t enough = (int64_t)TASKS_PER_WORKER * worker_count;
  double worthwhile = matrix_cycles(plan) * (double)plan->batches.extent / MIN_TASK_CYCLES;
  int64_t parts = worthwhile < (double)enough ? (int64_t)worthwhile + 1 : enough;
  plan->batches.parts = tn_min(plan->batches.extent, parts > worker_count ? parts - parts % worker_count : parts);
  if (plan->batches.parts < plan->batches.extent) return;

  tn_gemm_plan finer = *plan;
  double best_cycles = total_cycles(plan, worker_count);
  while (tn_gemm_plan_tasks(&finer) < enough && matrix_cycles(&finer) > 2 * MIN_TASK_CYCLES) {
    /* Any side's next part may be the one that fills the last round of tasks. */
    for (int side = 0; side < SIDE_COUNT; side++) {
      tn_gemm_plan trial = finer;
      if (!can_cut(&trial, side, worker_count)) continue;
      side_of(&trial, side)->parts++;
      double cycles = total_cycles(&trial, worker_count);
      if (cycles < best_cycles) {
        *plan = trial;
        best_cycles = cycles;
      }
    }
    if (!cut_finer(&finer, worker_count)) break;
  }
}

/* Sums that go straight to the result need no workspace, so a task may be as large as its packed b allows. That saves a
 * twentieth at 4096 a side on Zen 3. K must stay whole, or the sums' bits would depend on where they go. */
static void enlarge_tasks(tn_gemm_plan *plan, int worker_count) {
  tn_gemm_plan large = *plan;
  int64_t max_cols = MAX_SUMS_BYTES / (usual_steps(plan) * plan->sum_bytes);
  large.rows = cut_to_fit(plan->rows.extent, plan->rows.grain, 2 * max_cols);
  large.cols = cut_to_fit(plan->cols.extent, plan->cols.grain, max_cols);
  large.batches.parts = 1;
  share_out(&large, worker_count);
  if (large.k.parts == 1 && tn_gemm_plan_tasks(&large) < tn_gemm_plan_tasks(plan)) *plan = large;
}

/* Cores that share their units, or are of two kinds, leave a quarter of 16 workers idle at the end of equal tasks.
 * Small tasks would pack far more, so only the last are small. A first piece is what the slowest worker surely has time
 * for. */
static void taper(tn_gemm_plan *plan, int worker_count) {
  plan->pieces = 1;
  int64_t tasks = tn_min(tn_gemm_plan_tasks(plan), worker_count);
  if (tasks < MIN_TAPERED_TASKS || plan->batches.parts < plan->batches.extent) return;
  plan->tapered_tasks = tasks;
  double cycles = matrix_cycles(plan);
  for (; plan->pieces < MAX_PIECES && cycles > MIN_TASK_CYCLES; plan->pieces++) cycles *= 1 - PIECE_SHARE;
}

/* Each piece is cut from what is left, across the side that makes less to fetch again. */
void tn_gemm_plan_piece(const tn_gemm_plan *plan, int64_t piece, tn_gemm_range *rows, tn_gemm_range *cols) {
  for (int64_t cut = 0; cut <= piece && cut + 1 < plan->pieces; cut++) {
    bool cuts_cols =
        cols->count > plan->cols.grain && cols->count * (plan->in_place_cols > 0 ? IN_PLACE_SAVING : 1) > rows->count;
    tn_gemm_range *side = cuts_cols ? cols : rows;
    int64_t grain = cuts_cols ? plan->cols.grain : plan->rows.grain;
    int64_t taken =
        tn_min(side->count, tn_max((int64_t)((double)side->count * PIECE_SHARE / (double)grain + 0.25), 1) * grain);
    *side =
        cut == piece ? (tn_gemm_range){side->first, taken} : (tn_gemm_range){side->first + taken, side->count - taken};
  }
}

/* Blocks. */

/* A skinny matmul uses b as fast as memory gives it, so it reads b in streams that the processor can follow: along
 * K in long runs, or across it a few lines at a time. */
static int64_t max_block_steps(const tn_gemm_problem *problem, const tn_gemm_plan *plan) {
  int64_t steps = usual_steps(plan);
  if (problem->m > SKINNY_ROWS) return steps;
  if (problem->b.k_stride_elems == 1) return 4 * steps;
  return problem->b.k_stride_elems > plan->panel_cols ? steps / 4 : steps;
}

static int64_t even_block_k(const tn_gemm_problem *problem, const tn_gemm_plan *plan, int64_t k) {
  int64_t steps = max_block_steps(problem, plan);
  tn_gemm_split blocks = cut_to_fit(k, plan->k.grain, steps * plan->format->k_per_step);
  return longest_part(&blocks);
}

int64_t tn_gemm_spread_stride_bytes(int64_t row_bytes) {
  return (tn_ceil_div(row_bytes, TN_CACHE_LINE_BYTES) | 1) * TN_CACHE_LINE_BYTES;
}

static int64_t block_steps(const tn_gemm_plan *plan) { return tn_ceil_div(plan->block_k, plan->format->k_per_step); }

/* An operand that is already words is packed only if it is used often enough to repay that. */
static void choose_packing(const tn_gemm_problem *problem, tn_gemm_plan *plan) {
  const tn_gemm_format *format = plan->format;
  bool fills_steps =
      problem->ragged == TN_RAGGED_K ? tn_gemm_k_grain(format) == 1 : problem->k % tn_gemm_k_grain(format) == 0;
  bool a_is_words = !format->converts && problem->a.k_stride_elems == 1 && fills_steps;
  bool b_is_words = !format->converts && problem->b.row_stride_elems == 1 && format->k_per_step == 1;
  bool b_is_small = problem->b.k_stride_elems * plan->block_k * plan->element_bytes <= SMALL_BYTES;
  plan->in_place_cols = a_is_words && problem->patches.channels == 0 ? IN_PLACE_PANELS * plan->panel_cols : 0;
  /* A narrow panel stays in the L1 cache once it is packed; a wide one comes from the L2 cache either way. */
  bool panel_is_narrow = plan->panel_cols * plan->sum_bytes <= TN_CACHE_LINE_BYTES;
  plan->packs_b =
      !b_is_words || (!b_is_small && problem->m > (panel_is_narrow ? plan->format->blocking->tile_rows : SKINNY_ROWS));
  plan->keeps_b = plan->packs_b && plan->block_rows < longest_part(&plan->rows);
  /* AMX is done with a skinny panel too soon to hide the next one's prefetches. */
  bool hides_prefetches = format->blocking->step_grain == 1 || problem->m > SKINNY_ROWS;
  plan->prefetches_b = hides_prefetches && problem->n * problem->k * plan->element_bytes > SMALL_BYTES;
}

static void lay_out_workspace(const tn_gemm_problem *problem, tn_gemm_plan *plan, bool finishes, int worker_count) {
  int64_t lanes = plan->format->blocking->vector_bytes / plan->sum_bytes;
  int64_t rows = longest_part(&plan->rows), cols = longest_part(&plan->cols);
  int64_t steps = tn_round_up(block_steps(plan), lanes),
          panels = plan->keeps_b ? tn_ceil_div(cols, plan->panel_cols) : 1;
  plan->finish_cols =
      tn_round_up(tn_max(FINISH_BYTES / (plan->block_rows * plan->sum_bytes), MIN_FINISH_COLS), plan->panel_cols);
  /* With one block of K, sums are finished as they are made, and the next can take their place. */
  if (plan->block_k >= plan->k.extent) {
    rows = plan->block_rows;
    cols = tn_min(cols, plan->finish_cols);
  }

  int64_t excess_steps = problem->patches.channels > 0 ? lanes : 0; /* that tn_gemm_pack_image may write */
  plan->a_stride_bytes = tn_gemm_spread_stride_bytes((steps + excess_steps) * plan->sum_bytes);
  plan->panel_bytes =
      tn_round_up((steps + plan->format->has_offsets) * plan->panel_cols * plan->sum_bytes, TN_CACHE_LINE_BYTES);
  plan->sums_stride_bytes = tn_gemm_spread_stride_bytes(cols * plan->sum_bytes);
  plan->strip_offset_bytes =
      longest_part(&plan->cols) > plan->in_place_cols ? tn_round_up(plan->block_rows, lanes) * plan->a_stride_bytes : 0;
  plan->strip_stride_bytes = tn_gemm_spread_stride_bytes(plan->block_rows * plan->element_bytes);
  plan->strip_windows = problem->patches.is_transposed ? lanes * plan->format->k_per_step : 0;
  plan->b_offset_bytes = plan->strip_offset_bytes + plan->strip_windows * plan->strip_stride_bytes;
  plan->sums_offset_bytes = plan->b_offset_bytes + panels * plan->panel_bytes;
  plan->worker_bytes = plan->sums_offset_bytes + (finishes && plan->k.parts == 1 ? rows * plan->sums_stride_bytes : 0);
  plan->partials_offset_bytes = plan->worker_bytes * worker_count;
  plan->workspace_bytes = plan->partials_offset_bytes;
  if (plan->k.parts > 1) {
    plan->workspace_bytes += tn_round_up(plan->k.parts * tn_gemm_plan_result_bytes(plan), TN_CACHE_LINE_BYTES);
  }
}

tn_gemm_plan tn_gemm_plan_make(const tn_gemm_problem *problem, bool finishes, tn_isa isa, int worker_count) {
  const tn_gemm_kernels *kernels = TN_ISA_PICK(tn_gemm_kernels, isa);
  double multiplications = (double)problem->m * (double)problem->n * (double)problem->k;
  const tn_gemm_format *format = tn_gemm_format_for(problem->dtype, problem->b_dtype, multiplications, isa);
  const tn_gemm_blocking *blocking = format->blocking;
  tn_gemm_plan plan = {
      .format = format,
      .add = problem->sum_dtype == TN_F64   ? kernels->add_f64
             : problem->sum_dtype == TN_F32 ? kernels->add_f32
                                            : kernels->add_i32,
      .element_bytes = tn_dtype_bytes(problem->dtype),
      .sum_bytes = tn_dtype_bytes(problem->sum_dtype),
      .batches = {tn_gemm_batches(problem), 1, 1},
      .k = {problem->k, tn_max(tn_gemm_k_grain(format), MIN_K_GRAIN), 1},
  };
  plan.panel_cols = (int64_t)blocking->tile_vectors * blocking->vector_bytes / plan.sum_bytes;
  /* For so many sums, a task packs least when it is square. */
  int64_t max_sums = MAX_SUMS_BYTES / plan.sum_bytes;
  plan.rows = cut_to_fit(problem->m, blocking->tile_rows, (int64_t)sqrt((double)max_sums));
  plan.cols = cut_to_fit(problem->n, plan.panel_cols, max_sums / longest_part(&plan.rows));
  share_out(&plan, worker_count);
  if (!finishes && plan.k.parts == 1) enlarge_tasks(&plan, worker_count);
  int64_t max_block_rows =
      blocking->block_bytes / (tn_min(usual_steps(&plan), tn_max(problem->k, blocking->block_steps)) * plan.sum_bytes);
  tn_gemm_split row_blocks = cut_to_fit(longest_part(&plan.rows), blocking->tile_rows, max_block_rows);
  plan.block_rows = longest_part(&row_blocks);
  plan.block_k = even_block_k(problem, &plan, longest_part(&plan.k));
  choose_packing(problem, &plan);
  taper(&plan, worker_count);
  lay_out_workspace(problem, &plan, finishes, worker_count);
  return plan;
}
