/* Both tiers save an instance's variables in one form, so a long loop changes over between two launches. The walk keeps
 * them in that form all along, in its worker's scratch memory. The compiled function has its smallest kernels
 * inlined, and calls back for any that cannot be printed. */
#include "cpu/resident.h"

#include <string.h>

#include "base/numbers.h"
#include "cpu/vectors/loops.h"
#include "kernel/ir/regroup.h"
#include "kernel/print/control.h"

enum {
  WALK_SLOWDOWN = 16, /* so that a walk comes back to look for the function about as often as that stops */
  MOST_UNROLLED_POINTS = 7,
  MOST_UNROLLED_CHEAP_POINTS = 18,
  MOST_CHEAP_OPS = 24,
  MOST_INLINED_OPS = 200, /* for all the points of a kernel */
  ALIGN_BYTES = 64,
};

/* What a compiled instance takes in the place of a tile's block. See tn_instance in prelude.h. */
typedef struct instance {
  int64_t member;
  void (*run_kernel)(const struct instance *own, int64_t number, void *const *buffers);

  const tn_cpu_code *code;
  void *const *buffers;
  char *variables, *scratch; /* the worker's */
  void **table;              /* of the kernel in hand */
  int32_t point;
  int64_t fuel_ns;
} instance;

/* ---- Generating ---- */

typedef struct {
  tn_printer printer;
  const char *const *names; /* of each kernel's function, or NULL */
} generator;

static void print_call(void *context, const tn_statement *run) {
  generator *g = context;
  tn_text buffers = {.arena = g->printer.kernel->arena};
  for (uint32_t i = 0; i < run->variables.count; i++) tn_text_print(&buffers, ", (void *)s%u", run->variables.at[i]);
  if (g->names[run->kernel]) {
    tn_print_line(&g->printer, "%s(calls%s);", g->names[run->kernel], buffers.chars);
  } else {
    tn_print_line(&g->printer, "own->run_kernel(own, %u, (void *const[]){%s});", run->kernel, buffers.chars + 2);
  }
}

static void write_main(tn_cpu_module *module, const tn_job *job, const char *const *names) {
  generator g = {{.kernel = job->kernel, .text = &module->text}, names};
  tn_print_open(&g.printer,
                "void TN_OWN(tn_main)(void *const *buffers, const tn_instance *own, const uintptr_t *calls)");
  for (uint32_t i = 0; i < job->kernel->buffers.count; i++)
    tn_print_line(&g.printer, "char *const b%u = buffers[%u];", i, i);
  tn_print_line(&g.printer, "const tn_i32 member = own->member;");
  tn_print_resident(&(tn_control_printer){&g.printer, job->resident, print_call, &g});
  tn_print_close(&g.printer);
}

/* A few points become scalar code, which keeps their arrays in registers and folds their indices. A few more do if they
 * are cheap and not lanes, since a load must wait for a store of part of a vector. */
static const tn_kernel *unroll_if_tiny(const tn_kernel *kernel, bool has_lanes, tn_arena *arena) {
  int64_t points = tn_kernel_points(kernel);
  bool is_cheap =
      !has_lanes && points <= MOST_UNROLLED_CHEAP_POINTS && tn_kernel_count_ops(kernel, arena) <= MOST_CHEAP_OPS;
  if ((points > MOST_UNROLLED_POINTS && !is_cheap) || kernel->stores_collide) return kernel;
  if (kernel->reductions.count > 0) kernel = tn_kernel_unroll_reductions(kernel, arena);
  return tn_kernel_unroll(kernel, ~(tn_axis_set)0, arena);
}

static int64_t variables_bytes(const tn_resident *resident) {
  return tn_round_up(resident->private_bytes, ALIGN_BYTES);
}

void tn_cpu_generate_resident(tn_cpu_code *code, const tn_target *target, const tn_job *job, tn_arena *arena) {
  tn_arena *scratch = tn_arena_create_scratch(arena);
  const tn_tile_program **programs = TN_NEW(arena, const tn_tile_program *, job->kernel_count);
  const char **names = TN_NEW(scratch, const char *, job->kernel_count);
  tn_cpu_module module = {.text.arena = scratch, .isa = target->isa, .has_vectors = true};
  int64_t kernel_bytes = 0, lane_count = job->resident->team.lane_count;
  bool has_lanes = lane_count >= TN_LEAST_LANES;
  for (uint32_t i = 0; i < job->kernel_count; i++) {
    const tn_kernel *kernel = unroll_if_tiny(job->kernels[i], has_lanes, scratch);
    tn_tiled tiled = has_lanes ? tn_tile_lanes(kernel, lane_count, scratch) : tn_tile(kernel, scratch);
    programs[i] = tn_tile_assemble(&tiled, target->isa, arena);
    bool is_inlined = tn_kernel_points(kernel) <= MOST_INLINED_OPS / tn_kernel_count_ops(kernel, scratch);
    names[i] = tn_cpu_add_vector_function(&module, &tiled, is_inlined);
    kernel_bytes = tn_max(kernel_bytes, programs[i]->scratch_bytes);
    code->table_bytes =
        tn_max(code->table_bytes, tn_round_up(job->kernels[i]->buffers.count * (int64_t)sizeof(void *), ALIGN_BYTES));
  }
  write_main(&module, job, names);
  code->source = tn_cpu_finish_module(&module, arena);
  code->base.source = code->source.text;
  code->resident = job->resident;
  code->programs = programs;
  code->scratch_bytes = variables_bytes(job->resident) + code->table_bytes + kernel_bytes;
  code->workspace_bytes = code->scratch_bytes * target->unit_count;
  code->cost_ns = job->resident->cost_ns * job->resident->team.instance_count;
  tn_arena_destroy(scratch);
}

/* ---- Walking ---- */

static void run_kernel(const instance *own, int64_t number, void *const *buffers) {
  const tn_tile_program *program = own->code->programs[number];
  tn_tile_run(program, buffers, own->scratch, 0, program->tile_count);
}

static void *address_of(const instance *own, uint32_t number) {
  const tn_variable *v = &own->code->resident->variables.at[number];
  if (v->scope == TN_SCOPE_THREAD) return own->variables + v->offset_bytes;
  return (char *)own->buffers[v->buffer] + v->offset_bytes + own->member * v->step_bytes;
}

static int64_t read_integer(const instance *own, uint32_t number) {
  tn_dtype dtype = own->code->resident->variables.at[number].dtype;
  uint64_t bits = 0;
  memcpy(&bits, address_of(own, number), (size_t)tn_dtype_bytes(dtype));
  return tn_dtype_decode_integer(dtype, bits);
}

static void write_integer(const instance *own, uint32_t number, int64_t value) {
  memcpy(address_of(own, number), &value, (size_t)tn_dtype_bytes(own->code->resident->variables.at[number].dtype));
}

static bool is_inside(const instance *own, tn_resume_points points) {
  return own->point >= points.first && own->point < points.end;
}

/* These return false once the fuel has run out, with `point` set. */
static bool walk(instance *own, const tn_sequence *block);

static bool walk_loop(instance *own, const tn_statement *loop) {
  uint32_t first = loop->variables.at[0];
  bool is_counted = loop->trip_count >= 0;
  if (is_counted && own->point == 0) write_integer(own, first, 0);
  if (loop->trip_ns > 0 && own->point == loop->points.first) own->point = 0;
  for (;;) {
    if (!is_inside(own, loop->blocks[1].points)) {
      if (!walk(own, &loop->blocks[0])) return false;
      if (is_counted ? read_integer(own, first) == loop->trip_count : !read_integer(own, first)) return true;
    }
    if (!walk(own, &loop->blocks[1])) return false;
    if (is_counted) write_integer(own, first, read_integer(own, first) + 1);
    if (loop->trip_ns > 0 && (own->fuel_ns -= loop->trip_ns) < 0) break;
  }
  own->point = loop->points.first;
  return false;
}

static const tn_sequence *choose_block(const instance *own, const tn_statement *statement) {
  int b = 0;
  while (b + 1 < statement->block_count && !(own->point == 0 ? read_integer(own, statement->variables.at[0]) == b
                                                             : is_inside(own, statement->blocks[b].points)))
    b++;
  return &statement->blocks[b];
}

static bool walk(instance *own, const tn_sequence *block) {
  for (const tn_statement *s = block->statements.at; s != block->statements.at + block->statements.count; s++) {
    if (own->point != 0 && !is_inside(own, s->points)) continue;
    if (s->kind == TN_STATEMENT_LOOP && !walk_loop(own, s)) return false;
    if (s->kind == TN_STATEMENT_SWITCH && !walk(own, choose_block(own, s))) return false;
    if (s->kind != TN_STATEMENT_RUN) continue;
    for (uint32_t i = 0; i < s->variables.count; i++) own->table[i] = address_of(own, s->variables.at[i]);
    run_kernel(own, s->kernel, own->table);
  }
  return true;
}

static void walk_instance(instance *own) {
  const tn_resident *resident = own->code->resident;
  size_t size_bytes = (size_t)resident->saved_bytes;
  tn_control_block *control = resident->fuel_ns > 0 ? own->buffers[resident->control_buffer] : NULL;
  char *saved = control ? (char *)own->buffers[resident->saved_buffer] + own->member * resident->saved_bytes : NULL;
  if (saved && control->is_resumed) memcpy(&own->point, saved, sizeof own->point);
  if (own->point == TN_FINISHED) return;
  if (saved && own->point != 0) memcpy(own->variables, saved, size_bytes);
  write_integer(own, resident->member, own->member);
  bool is_finished = walk(own, &resident->body);
  if (!saved) return;
  if (!is_finished) memcpy(saved, own->variables, size_bytes);
  if (!is_finished) __atomic_store_n(&control->is_unfinished, 1, __ATOMIC_RELAXED);
  memcpy(saved, &(int32_t){is_finished ? TN_FINISHED : own->point}, sizeof own->point);
}

/* ---- Running ---- */

typedef struct {
  const tn_cpu_code *code;
  tn_cpu_entry *entry;
  void *const *buffers;
  char *workspace;
} launch;

static void run_instance(void *context, int64_t member, int worker) {
  const launch *work = context;
  const tn_cpu_code *code = work->code;
  char *variables = work->workspace + worker * code->scratch_bytes,
       *table = variables + variables_bytes(code->resident);
  instance own = {member,         run_kernel,
                  code,           work->buffers,
                  variables,      table + code->table_bytes,
                  (void **)table, .fuel_ns = code->resident->fuel_ns / WALK_SLOWDOWN};
  if (work->entry) {
    work->entry(work->buffers, (const tn_tile_block *)&own, code->source.calls);
  } else {
    walk_instance(&own);
  }
}

void tn_cpu_run_resident(const tn_cpu_code *code, tn_cpu_entry *entry, void *const *buffers, char *workspace,
                         tn_pool *pool) {
  tn_pool_run(pool, code->resident->team.instance_count, run_instance, &(launch){code, entry, buffers, workspace});
}
