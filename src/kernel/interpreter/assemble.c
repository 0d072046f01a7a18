/* Turns a tiled kernel into the interpreter's instructions, and gives their registers places in scratch memory. */
#include "kernel/interpreter/instruction.h"
#include "kernel/ir/index.h"

typedef struct {
  tn_shape shape;
  int width_bytes;
  bool is_block; /* one block of equal lanes, which stands for any shape */
  int64_t size_bytes;
  uint32_t section;     /* where it is written */
  uint32_t block, tile; /* its copies spread to a block and to a tile, or TN_NO_ID */
  uint32_t first, last; /* the instructions between which it must be kept */
  int64_t home_bytes;
} reg;

typedef struct {
  TN_VEC(tn_instruction) instructions;
  bool repeats;
} section;

typedef struct {
  tn_arena *scratch;
  tn_kernel *kernel;
  const tn_tile_grid *tiling;
  tn_isa isa;
  const tn_arithmetic_primitives *arithmetic;
  const tn_movement_primitives *movement;
  TN_VEC(reg) registers;
  section *sections;
  uint32_t section_count;
  tn_ids register_of;            /* for each expression */
  uint32_t before_loop, in_loop; /* the sections being filled */
  int64_t cost;
} assembler;

enum { SETUP = 0 };

static bool varies(const tn_expr *expr, uint32_t axis) { return expr->axes >> axis & 1; }

static tn_shape shape_of(const assembler *as, const tn_expr *expr) {
  if (varies(expr, TN_COL_AXIS) && (as->tiling->col_count > 1 || expr->op == TN_EXPR_SUM)) return TN_SHAPE_TILE;
  return varies(expr, TN_ROW_AXIS) ? TN_SHAPE_ROWS : TN_SHAPE_ONE;
}

/* The outermost section that can compute what has these axes. */
static uint32_t section_for(const assembler *as, tn_axis_set axes) {
  return axes == 0 ? SETUP : axes & tn_kernel_reduced_axes(as->kernel) ? as->in_loop : as->before_loop;
}

static int64_t lanes_of(const assembler *as, tn_shape shape) {
  return shape == TN_SHAPE_ONE ? 1 : as->tiling->rows * (shape == TN_SHAPE_TILE ? as->tiling->cols : 1);
}

static int width_class(const assembler *as, uint32_t r) { return tn_ceil_log2(as->registers.at[r].width_bytes); }

static uint32_t new_register(assembler *as, tn_shape shape, int width_bytes, uint32_t in_section) {
  int64_t size_bytes = tn_round_up(lanes_of(as, shape), TN_BLOCK_LANES) * width_bytes;
  TN_PUSH(as->scratch, as->registers,
          {.shape = shape,
           .width_bytes = width_bytes,
           .size_bytes = size_bytes,
           .section = in_section,
           .block = TN_NO_ID,
           .tile = TN_NO_ID,
           .first = TN_NO_ID});
  return as->registers.count - 1;
}

/* Appends an instruction that takes `count` inputs, and returns its output. */
static uint32_t append(assembler *as, uint32_t to_section, tn_instruction instruction, int count) {
  if (!instruction.run)
    tn_arena_fail(as->scratch, TN_INTERNAL, "kernel %s needs an instruction that the CPU lacks", as->kernel->name);
  for (int i = 0; i < 3; i++) {
    if (i >= count) instruction.in[i] = TN_NO_ID;
    instruction.advances[i] = i < count && !as->registers.at[instruction.in[i]].is_block;
  }
  TN_PUSH(as->scratch, as->sections[to_section].instructions, instruction);
  if (to_section != SETUP && instruction.shape == TN_SHAPE_TILE) as->cost += instruction.function ? 16 : 1;
  return instruction.out;
}

/* Whether a register written in a loop before this one still holds the whole tile. */
static bool is_current(const assembler *as, uint32_t r) {
  if (r == TN_NO_ID) return false;
  uint32_t written_in = as->registers.at[r].section;
  return !as->sections[written_in].repeats || written_in == as->in_loop;
}

static uint32_t as_block(assembler *as, uint32_t r) {
  if (as->registers.at[r].block == TN_NO_ID) {
    reg from = as->registers.at[r];
    uint32_t out = new_register(as, TN_SHAPE_ONE, from.width_bytes, from.section);
    as->registers.at[out].is_block = true;
    append(as, from.section,
           (tn_instruction){.run = as->movement->spread_block[width_class(as, r)], .out = out, .in = {r}}, 1);
    as->registers.at[r].block = out;
  }
  return as->registers.at[r].block;
}

/* The last part of a row may be shorter than the others, so a tile is spread inside the loop over them. */
static uint32_t as_tile(assembler *as, uint32_t r) {
  reg from = as->registers.at[r];
  if (from.shape == TN_SHAPE_TILE) return r;
  if (!is_current(as, from.tile)) {
    uint32_t in_section = as->tiling->reduces_cols || from.section == as->in_loop ? as->in_loop : as->before_loop;
    uint32_t out = new_register(as, TN_SHAPE_TILE, from.width_bytes, in_section);
    if (from.shape == TN_SHAPE_ONE && !from.is_block) r = as_block(as, r);
    append(as, in_section,
           (tn_instruction){
               .run = as->movement->spread[width_class(as, r)], .shape = TN_SHAPE_TILE, .out = out, .in = {r}},
           1);
    return as->registers.at[r].tile = out;
  }
  return from.tile;
}

/* The register in a form that an instruction of this shape can read. */
static uint32_t as_shape(assembler *as, uint32_t r, tn_shape shape) {
  reg from = as->registers.at[r];
  if (from.is_block || from.shape == shape) return r;
  return from.shape == TN_SHAPE_ONE || as->tiling->rows == 1 ? as_block(as, r) : as_tile(as, r);
}

static uint32_t evaluate(assembler *as, tn_id id);

static uint32_t evaluate_as(assembler *as, tn_id id, tn_shape shape) { return as_shape(as, evaluate(as, id), shape); }

/* Appends the instruction that computes `expr`. */
static uint32_t define(assembler *as, const tn_expr *expr, tn_instruction instruction, int count) {
  uint32_t in_section = section_for(as, expr->axes);
  instruction.shape = shape_of(as, expr);
  instruction.out = new_register(as, instruction.shape, tn_dtype_bytes(expr->dtype), in_section);
  return append(as, in_section, instruction, count);
}

static uint32_t define_constant(assembler *as, const tn_expr *expr) {
  tn_primitive *fill = as->movement->fill[tn_ceil_log2(tn_dtype_bytes(expr->dtype))];
  uint32_t out = define(as, expr, (tn_instruction){.run = fill, .number = expr->number}, 0);
  as->registers.at[out].is_block = true;
  return out;
}

/* Adds the term that varies most to the sum of the others, so that each part is computed as seldom as it can be. */
static uint32_t define_affine(assembler *as, tn_id id) {
  const tn_expr *expr = tn_expr_at(as->kernel, id);
  tn_term last = expr->terms[0];
  for (int i = 1; i < expr->term_count; i++) {
    if (tn_expr_at(as->kernel, expr->terms[i].index)->axes >= tn_expr_at(as->kernel, last.index)->axes)
      last = expr->terms[i];
  }
  tn_shape shape = shape_of(as, expr);
  tn_instruction instruction = {.run = as->arithmetic->scale_add, .number = last.factor};
  instruction.in[1] = evaluate_as(as, tn_index_scale_add(as->kernel, -last.factor, last.index, id), shape);
  instruction.in[0] = evaluate_as(as, last.index, shape);
  return define(as, expr, instruction, 2);
}

static tn_id index_at_first_col(tn_kernel *kernel, tn_id index, int64_t stride) {
  return tn_index_scale_add(kernel, -stride, tn_index_of_axis(kernel, TN_COL_AXIS), index);
}

static uint32_t define_load(assembler *as, const tn_expr *expr) {
  const tn_kernel_buffer *buffer = &as->kernel->buffers.at[expr->number];
  tn_instruction load = {.buffer = (uint32_t)expr->number, .number = buffer->elements};
  int width = tn_ceil_log2(tn_dtype_bytes(expr->dtype));
  tn_id index = expr->operands[0];
  if (shape_of(as, expr) == TN_SHAPE_TILE && tn_index_stride(as->kernel, index, TN_COL_AXIS, &load.stride_elems)) {
    load.run = as->movement->load_rows[width];
    load.may_borrow = !buffer->is_written && !buffer->is_aliased;
    load.in[0] = evaluate_as(as, index_at_first_col(as->kernel, index, load.stride_elems), TN_SHAPE_ROWS);
  } else {
    load.run = as->movement->gather[width];
    load.in[0] = evaluate(as, index);
  }
  return define(as, expr, load, 1);
}

static tn_instruction choose_arithmetic(const assembler *as, const tn_expr *expr) {
  const tn_arithmetic_primitives *arithmetic = as->arithmetic;
  const tn_expr *first = tn_expr_at(as->kernel, expr->operands[0]);
  tn_instruction instruction = {.run = arithmetic->apply[expr->op][first->dtype], .number = expr->number};
  if (expr->op == TN_EXPR_CONVERT || expr->op == TN_EXPR_POSITION) {
    instruction.run = arithmetic->convert[first->dtype][expr->dtype];
  } else if (expr->op == TN_EXPR_SELECT) {
    instruction.run = as->movement->select[tn_ceil_log2(tn_dtype_bytes(expr->dtype))];
  } else if ((expr->op == TN_EXPR_QUOTIENT || expr->op == TN_EXPR_RESIDUE) && tn_index_fits_32_bits(first)) {
    tn_reciprocal reciprocal = tn_reciprocal_of(expr->number);
    instruction.run = expr->op == TN_EXPR_QUOTIENT ? arithmetic->small_quotient : arithmetic->small_residue;
    instruction.stride_elems = (int64_t)reciprocal.shift << 32 | reciprocal.multiplier;
  } else if (!instruction.run && tn_expr_op_is(expr->op, TN_LIBRARY)) {
    tn_library_function found = tn_library_find(expr->op, expr->dtype, as->isa);
    bool is_f64 = expr->dtype == TN_F64, is_binary = tn_expr_ops[expr->op].operand_count == 2;
    instruction.run =
        found.is_vector ? arithmetic->call_vector[is_f64][is_binary] : arithmetic->call_scalar[is_f64][is_binary];
    if (found.is_widened) instruction.run = arithmetic->call_widened;
    instruction.function = found.function;
  }
  return instruction;
}

static uint32_t define_expr(assembler *as, tn_id id) {
  const tn_expr *expr = tn_expr_at(as->kernel, id);
  if (expr->op == TN_EXPR_CONSTANT || (expr->op == TN_EXPR_AFFINE && expr->term_count == 0))
    return define_constant(as, expr);
  if (expr->op == TN_EXPR_AFFINE) return define_affine(as, id);
  if (expr->op == TN_EXPR_AXIS) return define(as, expr, (tn_instruction){.run = as->movement->count[expr->number]}, 0);
  if (expr->op == TN_EXPR_LOAD || expr->op == TN_EXPR_PREVIOUS) return define_load(as, expr);
  if (expr->op == TN_EXPR_BITCAST) return evaluate(as, expr->operands[0]);
  if (expr->op == TN_EXPR_SUM) {
    return define(as, expr, (tn_instruction){.run = as->movement->load_sums[tn_ceil_log2(tn_dtype_bytes(expr->dtype))]},
                  0);
  }
  tn_instruction instruction = choose_arithmetic(as, expr);
  int count = tn_expr_ops[expr->op].operand_count;
  for (int i = 0; i < count; i++) instruction.in[i] = evaluate_as(as, expr->operands[i], shape_of(as, expr));
  return define(as, expr, instruction, count);
}

static void bind(assembler *as, tn_id id, uint32_t r) {
  if (id == TN_NO_ID) return;
  while (as->register_of.count <= id) TN_PUSH(as->scratch, as->register_of, TN_NO_ID);
  as->register_of.at[id] = r;
}

static uint32_t evaluate(assembler *as, tn_id id) {
  if (id >= as->register_of.count || !is_current(as, as->register_of.at[id])) bind(as, id, define_expr(as, id));
  return as->register_of.at[id];
}

bool tn_store_is_by_rows(const tn_kernel *kernel, const tn_store *store) {
  int64_t stride;
  return tn_index_stride(kernel, store->index, TN_COL_AXIS, &stride) && stride != 0 &&
         !varies(tn_expr_at(kernel, store->guard), TN_COL_AXIS);
}

static tn_instruction prepare_store(assembler *as, const tn_store *store) {
  tn_kernel *kernel = as->kernel;
  tn_dtype dtype = tn_expr_dtype(kernel, store->value);
  int width = tn_ceil_log2(tn_dtype_bytes(dtype));
  tn_instruction instruction = {.run = as->movement->scatter[width], .out = TN_NO_ID, .buffer = store->buffer};
  instruction.shape = store->is_per_row && as->tiling->reduces_cols ? TN_SHAPE_ROWS : TN_SHAPE_TILE;
  tn_id index = store->index, value = store->value;
  tn_shape index_shape = instruction.shape;
  bool is_by_rows = instruction.shape == TN_SHAPE_TILE && tn_store_is_by_rows(kernel, store);
  bool may_collide = kernel->stores_collide && kernel->stores.count == 1 && !(is_by_rows && as->tiling->rows == 1);
  if (may_collide && tn_store_addend(kernel, store) != TN_NO_ID) {
    instruction.run = as->movement->scatter_add[dtype];
    value = tn_store_addend(kernel, store);
  } else if (is_by_rows) {
    instruction.run = as->movement->store_rows[width];
    tn_index_stride(kernel, index, TN_COL_AXIS, &instruction.stride_elems);
    index = index_at_first_col(kernel, index, instruction.stride_elems);
    index_shape = TN_SHAPE_ROWS;
  }
  instruction.in[1] = evaluate_as(as, value, instruction.shape);
  instruction.in[0] = evaluate_as(as, index, index_shape);
  instruction.in[2] = evaluate_as(as, store->guard, index_shape);
  return instruction;
}

/* Every value is computed before the first is stored, since a store may overwrite what another is computed from. */
static void add_stores(assembler *as, int phase) {
  const tn_kernel *kernel = as->kernel;
  tn_instruction *prepared = TN_NEW(as->scratch, tn_instruction, kernel->stores.count);
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    if (tn_kernel_store_phase(kernel, &kernel->stores.at[i]) == phase)
      prepared[i] = prepare_store(as, &kernel->stores.at[i]);
  }
  for (uint32_t i = 0; i < kernel->stores.count; i++) {
    if (prepared[i].run) append(as, kernel->stores.at[i].is_per_row ? as->before_loop : as->in_loop, prepared[i], 3);
  }
}

static uint32_t reduce_cols(assembler *as, uint32_t i) {
  tn_reduction reduction = as->kernel->reductions.at[i];
  tn_dtype dtype = tn_expr_dtype(as->kernel, reduction.value);
  tn_instruction instruction = {.run = as->arithmetic->reduce_rows[tn_reduction_op(as->kernel, i)][dtype],
                                .shape = TN_SHAPE_TILE,
                                .number = tn_round_up(as->tiling->rows, TN_BLOCK_LANES)};
  instruction.in[0] = as_tile(as, evaluate(as, reduction.value));
  instruction.in[1] = evaluate_as(as, reduction.init, TN_SHAPE_ROWS);
  instruction.out = new_register(as, TN_SHAPE_ROWS, tn_dtype_bytes(dtype), as->in_loop + 1);
  as->registers.at[instruction.out].size_bytes +=
      tn_round_up(as->tiling->rows * TN_PARTIAL_LANES, TN_BLOCK_LANES) * tn_dtype_bytes(dtype);
  return append(as, as->in_loop, instruction, 2);
}

/* The running results' own shape: with a single column, nothing varies along the columns. */
static tn_shape running_shape(const assembler *as) { return as->tiling->col_count > 1 ? TN_SHAPE_TILE : TN_SHAPE_ROWS; }

static void move(assembler *as, uint32_t in_section, uint32_t to, tn_id value) {
  tn_instruction instruction = {.run = as->movement->move[width_class(as, to)], .shape = running_shape(as), .out = to};
  instruction.in[0] = evaluate_as(as, value, instruction.shape);
  append(as, in_section, instruction, 1);
}

/* Each step combines the running results of a whole tile with that step's values. */
static void reduce_steps(assembler *as, int phase, uint32_t *totals) {
  const tn_kernel *kernel = as->kernel;
  for (uint32_t i = 0; i < kernel->reductions.count; i++) {
    tn_reduction reduction = kernel->reductions.at[i];
    if (reduction.phase != phase) continue;
    totals[i] =
        new_register(as, running_shape(as), tn_dtype_bytes(tn_expr_dtype(kernel, reduction.value)), as->in_loop + 1);
    move(as, as->before_loop, totals[i], reduction.init);
    bind(as, tn_reduction_find_supplied(kernel, TN_EXPR_LEFT, i), totals[i]);
    bind(as, tn_reduction_find_supplied(kernel, TN_EXPR_RIGHT, i), evaluate(as, reduction.value));
  }
  for (uint32_t i = 0; i < kernel->reductions.count; i++) {
    if (kernel->reductions.at[i].phase == phase) evaluate(as, kernel->reductions.at[i].combined);
  }
  for (uint32_t i = 0; i < kernel->reductions.count; i++) {
    if (kernel->reductions.at[i].phase == phase) move(as, as->in_loop, totals[i], kernel->reductions.at[i].combined);
  }
}

/* Each phase is a section before the loop along the reduced axis, and the loop. */
static void add_phases(assembler *as) {
  const tn_kernel *kernel = as->kernel;
  int last_phase = tn_kernel_last_phase(kernel);
  bool loops = as->tiling->step_count > 1 || (as->tiling->reduces_cols && as->tiling->cols < as->tiling->col_count);
  as->section_count = 2 * (uint32_t)last_phase + 3;
  as->sections = TN_NEW(as->scratch, section, as->section_count);
  for (uint32_t i = 2; i < as->section_count; i += 2) as->sections[i].repeats = loops;
  uint32_t *totals = TN_NEW(as->scratch, uint32_t, kernel->reductions.count);
  for (int phase = 0; phase <= last_phase; phase++) {
    as->before_loop = 2 * (uint32_t)phase + 1;
    as->in_loop = as->before_loop + 1;
    if (!as->tiling->reduces_cols) reduce_steps(as, phase, totals);
    for (uint32_t i = 0; i < kernel->reductions.count; i++) {
      if (kernel->reductions.at[i].phase != phase) continue;
      bind(as, tn_reduction_find_supplied(kernel, TN_EXPR_TOTAL, i),
           as->tiling->reduces_cols ? reduce_cols(as, i) : totals[i]);
    }
    add_stores(as, phase);
  }
}

/* A register that a loop reads or writes but does not own is kept for all of the loop; setup's are kept for good. */
static void extend_life(assembler *as, uint32_t r, uint32_t instruction, const tn_section *sections,
                        uint32_t in_section) {
  if (r == TN_NO_ID) return;
  reg *used = &as->registers.at[r];
  bool spans_loop = sections[in_section].repeats && used->section != in_section;
  used->first = (uint32_t)tn_min(used->first, spans_loop ? sections[in_section].first : instruction);
  used->last = (uint32_t)tn_max(used->last, spans_loop ? sections[in_section].end : instruction);
  if (used->section == SETUP) used->last = TN_NO_ID;
}

/* Linear scan. The place freed last is taken first, since it is the likeliest to be in the cache. */
static int64_t place_registers(assembler *as, uint32_t instruction_count, int64_t used_bytes) {
  tn_ids *starting = TN_NEW(as->scratch, tn_ids, instruction_count + 1),
         *ending = TN_NEW(as->scratch, tn_ids, instruction_count + 1);
  for (uint32_t r = 0; r < as->registers.count; r++) {
    TN_PUSH(as->scratch, starting[as->registers.at[r].first], r);
    if (as->registers.at[r].last != TN_NO_ID) TN_PUSH(as->scratch, ending[as->registers.at[r].last], r);
  }
  tn_ids freed = {0};
  for (uint32_t i = 0; i < instruction_count; i++) {
    for (uint32_t s = 0; s < starting[i].count; s++) {
      reg *placed = &as->registers.at[starting[i].at[s]];
      uint32_t f = freed.count;
      while (f > 0 && as->registers.at[freed.at[f - 1]].size_bytes != placed->size_bytes) f--;
      placed->home_bytes = f > 0 ? as->registers.at[freed.at[f - 1]].home_bytes : used_bytes;
      if (f == 0) used_bytes += placed->size_bytes;
      if (f > 0) freed.at[f - 1] = freed.at[--freed.count];
    }
    for (uint32_t e = 0; e < ending[i].count; e++) TN_PUSH(as->scratch, freed, ending[i].at[e]);
  }
  return used_bytes;
}

static void link_program(assembler *as, tn_tile_program *program, tn_arena *arena) {
  tn_section *sections = TN_NEW(arena, tn_section, as->section_count);
  uint32_t count = 0;
  for (uint32_t s = 0; s < as->section_count; s++) {
    const section *from = &as->sections[s];
    sections[s] = (tn_section){count, count + from->instructions.count, from->repeats && from->instructions.count > 0};
    count = sections[s].end;
  }
  tn_instruction *instructions = TN_NEW(arena, tn_instruction, count);
  for (uint32_t s = 0; s < as->section_count; s++) {
    for (uint32_t i = sections[s].first; i < sections[s].end; i++) {
      instructions[i] = as->sections[s].instructions.at[i - sections[s].first];
      extend_life(as, instructions[i].out, i, sections, s);
      for (int input = 0; input < 3; input++) extend_life(as, instructions[i].in[input], i, sections, s);
    }
  }
  /* Scratch memory starts with the table of where each register is. */
  program->scratch_bytes = place_registers(as, count, tn_round_up(as->registers.count * (int64_t)sizeof(char *), 64));
  for (uint32_t i = 0; i < count; i++) {
    if (instructions[i].out != TN_NO_ID) instructions[i].home_bytes = as->registers.at[instructions[i].out].home_bytes;
  }
  program->instructions = instructions;
  program->sections = sections;
  program->section_count = (int)as->section_count;
}

const tn_tile_program *tn_tile_assemble(const tn_tiled *tiled, tn_isa isa, tn_arena *arena) {
  tn_kernel *kernel = tiled->kernel;
  const tn_tile_grid *tiling = &tiled->tiling;
  assembler as = {.scratch = kernel->arena,
                  .kernel = kernel,
                  .tiling = tiling,
                  .isa = isa,
                  .registers = TN_VEC_WITH_ROOM(kernel->arena, reg, 16),
                  .arithmetic = TN_ISA_PICK(tn_arithmetic, isa),
                  .movement = TN_ISA_PICK(tn_movement, isa)};
  add_phases(&as);
  tn_tile_program *program = TN_NEW(arena, tn_tile_program, 1);
  program->tiling = *tiling;
  program->tile_count = tn_tile_count(tiling);
  program->cost = tn_kernel_points(kernel) / 16 * tn_clamp(as.cost, 1, 1024);
  link_program(&as, program, arena);
  return program;
}
