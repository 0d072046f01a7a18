/* Runs a tile program. */
#include "kernel/interpreter/instruction.h"

static void run_instructions(const tn_tile_program *program, const tn_section *section, tn_frame *frame) {
  for (uint32_t i = section->first; i < section->end; i++)
    program->instructions[i].run(&program->instructions[i], frame);
}

static void set_cols(tn_frame *frame, int64_t first_col, int64_t end_col) {
  frame->first_col = first_col;
  frame->cols = tn_min(frame->tiling->cols, end_col - first_col);
  frame->lanes[TN_SHAPE_TILE] = frame->rows * frame->cols;
}

static void run_section(const tn_tile_program *program, const tn_section *section, tn_frame *frame) {
  const tn_tile_grid *tiling = &program->tiling;
  if (!section->repeats) {
    run_instructions(program, section, frame);
  } else if (tiling->reduces_cols) {
    for (int64_t col = 0; col < tiling->col_count; col += tiling->cols) {
      set_cols(frame, col, tiling->col_count);
      run_instructions(program, section, frame);
    }
  } else {
    for (frame->step = 0; frame->step < tiling->step_count; frame->step++) run_instructions(program, section, frame);
  }
}

/* The tile starts at this row and column, and is cut short at those ends. */
static void run_tile(const tn_tile_program *program, tn_frame *frame, int64_t row, int64_t end_row, int64_t col,
                     int64_t end_col) {
  frame->first_row = row;
  frame->rows = frame->lanes[TN_SHAPE_ROWS] = tn_min(program->tiling.rows, end_row - row);
  set_cols(frame, col, end_col);
  for (int s = 1; s < program->section_count; s++) run_section(program, &program->sections[s], frame);
}

static tn_frame start(const tn_tile_program *program, void *const *buffers, void *scratch) {
  tn_frame frame = {
      .registers = scratch, .scratch = scratch, .buffers = buffers, .tiling = &program->tiling, .lanes = {1}};
  run_instructions(program, &program->sections[0], &frame);
  return frame;
}

static void run_block(const tn_tile_program *program, tn_frame *frame, const tn_tile_block *block) {
  const tn_tile_grid *tiling = &program->tiling;
  int64_t end_row = block->first_row + block->rows, end_col = block->first_col + block->cols;
  frame->block = block;
  for (int64_t row = block->first_row; row < end_row; row += tiling->rows) {
    for (int64_t col = block->first_col; col < end_col; col += tiling->reduces_cols ? block->cols : tiling->cols) {
      run_tile(program, frame, row, end_row, col, end_col);
    }
  }
}

/* A reduction along the columns keeps a whole row in one tile, and goes through it in parts. */
static int64_t width_of(const tn_tile_grid *tiling) { return tiling->reduces_cols ? tiling->col_count : tiling->cols; }

int64_t tn_tile_count(const tn_tile_grid *tiling) {
  return tn_ceil_div(tiling->row_count, tiling->rows) * tn_ceil_div(tiling->col_count, width_of(tiling));
}

tn_tile_block tn_tile_at(const tn_tile_grid *tiling, int64_t tile) {
  int64_t cols = width_of(tiling), across = tn_ceil_div(tiling->col_count, cols);
  int64_t row = tile / across * tiling->rows, col = tile % across * cols;
  return (tn_tile_block){row, col, .rows = tn_min(tiling->rows, tiling->row_count - row),
                         .cols = tn_min(cols, tiling->col_count - col)};
}

void tn_tile_run(const tn_tile_program *program, void *const *buffers, void *scratch, int64_t first_tile,
                 int64_t end_tile) {
  tn_frame frame = start(program, buffers, scratch);
  for (int64_t tile = first_tile; tile < end_tile; tile++) {
    tn_tile_block block = tn_tile_at(&program->tiling, tile);
    run_block(program, &frame, &block);
  }
}

void tn_tile_run_epilogue(const tn_tile_program *program, void *const *buffers, void *scratch,
                          const tn_tile_block *block) {
  tn_frame frame = start(program, buffers, scratch);
  run_block(program, &frame, block);
}

void tn_tile_evaluate(const tn_kernel *kernel, void *const *buffers) {
  tn_tiled tiled = tn_tile(kernel, kernel->arena);
  const tn_tile_program *program = tn_tile_assemble(&tiled, tn_isa_best(), kernel->arena);
  tn_tile_run(program, buffers, tn_arena_alloc(kernel->arena, (size_t)program->scratch_bytes, 1), 0,
              program->tile_count);
}
