/* Supplies what kernel/print/control.h leaves to a back end: the entry point, the kernels, barriers and votes. */
#include "gpu/codegen/resident.h"

#include <inttypes.h>
#include <stddef.h>

#include "base/numbers.h"
#include "gpu/codegen/loops.h"
#include "kernel/ir/regroup.h"
#include "kernel/print/control.h"

extern const char tn_embedded_atomics_cuh[], tn_embedded_teams_cuh[];

typedef struct {
  const tn_target *target;
  const tn_job *job;
  tn_printer printer;
  int64_t parts_bytes;
} generator;

static tn_buffer_view view_of(const tn_resident *resident, uint32_t number, tn_arena *arena) {
  const tn_variable *v = &resident->variables.at[number];
  return (tn_buffer_view){tn_arena_format(arena, "s%u", number), v->scope == TN_SCOPE_GROUP ? "TN_LOCAL" : "TN_GLOBAL",
                          v->scope == TN_SCOPE_THREAD ? 0 : (int)tn_gcd(TN_GPU_ALIGN_BYTES, v->step_bytes)};
}

static void print_kernel(generator *g, const tn_statement *run) {
  const tn_resident *resident = g->job->resident;
  const tn_kernel *kernel = g->job->kernels[run->kernel];
  tn_arena *scratch = tn_arena_create_scratch(g->printer.kernel->arena);
  tn_buffer_view *views = TN_NEW(scratch, tn_buffer_view, run->variables.count);
  for (uint32_t i = 0; i < run->variables.count; i++) views[i] = view_of(resident, run->variables.at[i], scratch);
  tn_printer own = {tn_kernel_create_like(kernel, scratch),
                    g->printer.text,
                    g->printer.sizes,
                    g->printer.vector_bytes,
                    views,
                    .depth = g->printer.depth};
  tn_gpu_schedule schedule =
      tn_gpu_choose_team_schedule(kernel, g->target, run->scope, resident->team.group_threads, scratch);
  g->parts_bytes = tn_max(g->parts_bytes, tn_gpu_print_team_loops(&own, &schedule, g->target));
  tn_arena_destroy(scratch);
}

/* A member that only fills up its group abstains. */
static void print_vote(generator *g, const tn_statement *vote) {
  const tn_resident *resident = g->job->resident;
  tn_print_line(&g->printer, "s%u[0] = %s, s%u[0] && member == instance);", vote->variables.at[0],
                resident->is_cooperative ? "tn_grid_vote(&grid" : "tn_group_vote(&ayes", vote->variables.at[1]);
}

static void print_leaf(void *context, const tn_statement *statement) {
  generator *g = context;
  if (statement->kind == TN_STATEMENT_RUN) print_kernel(g, statement);
  if (statement->kind == TN_STATEMENT_VOTE) print_vote(g, statement);
  if (statement->kind != TN_STATEMENT_BARRIER) return;
  bool spans_groups = statement->scope == TN_SCOPE_GRID && g->job->resident->is_cooperative;
  tn_print_line(&g->printer, "%s", spans_groups ? "tn_grid_barrier(&grid);" : "TN_BARRIER();");
}

static void open_entry(generator *g) {
  const tn_resident *resident = g->job->resident;
  tn_printer *printer = &g->printer;
  int threads = resident->team.group_threads;
  tn_print_open(printer, "TN_RESIDENT_KERNEL(%d, 1) tn_main(TN_PARAMETERS)", threads);
  tn_print_line(printer, "const tn_args args = TN_ARGUMENTS;");
  for (uint32_t i = 0; i < g->job->kernel->buffers.count; i++)
    tn_print_line(printer, "TN_GLOBAL char *const b%u = (TN_GLOBAL char *)args.b%u;", i, i);
  if (resident->has_votes) tn_print_line(printer, "TN_SHARED tn_u32 ayes;");
  if (resident->is_cooperative)
    tn_print_line(printer, "tn_grid grid = {(tn_u64 *)(b%u + %zu)};", resident->control_buffer,
                  offsetof(tn_control_block, arrivals));
  if (resident->team.scope == TN_SCOPE_THREAD) {
    tn_print_line(printer, "const tn_i32 member = TN_GROUP * %d + TN_THREAD;", threads);
    tn_print_line(printer, "if (member >= %" PRId64 ") return;", resident->member_count);
    return;
  }
  tn_print_line(printer, "const tn_i32 member = TN_GROUP;");
  tn_print_line(printer, "TN_SHARED tn_u32 words[(%" PRId64 " + TN_PARTS_BYTES) / 4] __attribute__((aligned(%d)));",
                resident->shared_bytes, TN_GPU_ALIGN_BYTES);
  tn_print_line(printer, "TN_LOCAL char *const shared = (TN_LOCAL char *)words, *const parts = shared + %" PRId64 ";",
                resident->shared_bytes);
}

/* The driver would leave room for as many groups as a unit could hold. The operands that every trip reads may then not
 * stay in the cache, which on an H100 halved the speed of a sampler. */
static int choose_carveout(const generator *g) {
  enum { RESERVED_BYTES = 1024, MOST_PERCENT = 50 };
  const tn_resident *resident = g->job->resident;
  int64_t unit_bytes = tn_ceil_div(resident->group_count, g->target->unit_count) *
                       (resident->shared_bytes + g->parts_bytes + RESERVED_BYTES);
  int64_t percent = tn_ceil_div(100 * unit_bytes, g->target->shared_bytes + RESERVED_BYTES);
  return percent <= MOST_PERCENT ? (int)percent : 0;
}

tn_gpu_code *tn_gpu_write_resident(tn_gpu_writer *writer, const tn_target *target, const tn_job *job, tn_arena *arena) {
  const tn_resident *resident = job->resident;
  if (resident->is_cooperative) tn_gpu_define(writer, "TN_IS_COOPERATIVE", 1);
  if (resident->team.scope == TN_SCOPE_GRID) tn_gpu_add_file(writer, "atomics.cuh", tn_embedded_atomics_cuh);
  tn_gpu_add_file(writer, "teams.cuh", tn_embedded_teams_cuh);
  for (uint32_t i = 0; i < job->kernel->buffers.count; i++) {
    if (job->kernel->buffers.at[i].is_written) tn_gpu_unrestrict(writer, i); /* other threads write it too */
  }
  generator g = {target, job, tn_gpu_start_entry(writer), TN_GPU_ALIGN_BYTES};
  g.printer.sizes->most_sizes = 0;
  g.printer.sizes->sharing = TN_SHARE_NOTHING;
  open_entry(&g);
  tn_print_resident(&(tn_control_printer){&g.printer, resident, print_leaf, &g});
  tn_print_close(&g.printer);
  tn_gpu_define(writer, "TN_PARTS_BYTES", g.parts_bytes);

  tn_gpu_code *code = tn_gpu_writer_finish(writer, arena);
  code->group_threads = resident->team.group_threads;
  code->group_count = resident->group_count;
  code->carveout_percent = choose_carveout(&g);
  code->cooperation = !resident->is_cooperative               ? TN_GROUPS_APART
                      : resident->team.scope == TN_SCOPE_GRID ? TN_GROUPS_ANY_COUNT_AT_ONCE
                                                              : TN_GROUPS_ALL_AT_ONCE;
  return code;
}
