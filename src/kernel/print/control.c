/* A resumed launch starts with `point` as the number of a loop. It skips each statement that does not hold that loop,
 * and there it restores the variables and clears `point`. So control flow stays structured, as barriers need. */
#include "kernel/print/control.h"

#include <inttypes.h>
#include <stddef.h>

enum { MOST_UNROLLED_TRIPS = 8 };

#define LINE(...) tn_print_line(c->printer, __VA_ARGS__)
#define OPEN(...) tn_print_open(c->printer, __VA_ARGS__)
#define CLOSE() tn_print_close(c->printer)

static bool is_alone(const tn_control_printer *c) { return c->resident->team.scope == TN_SCOPE_THREAD; }

static void declare_variable(const tn_control_printer *c, uint32_t number) {
  const tn_variable *v = &c->resident->variables.at[number];
  const char *type = tn_c_type(v->dtype);
  if (v->scope == TN_SCOPE_NONE || v->elements == 0) return;
  if (v->scope == TN_SCOPE_THREAD) {
    LINE("tn_%s s%u[%" PRId64 "] = {%s};", type, number, v->elements, number == c->resident->member ? "member" : "0");
  } else if (v->scope == TN_SCOPE_GROUP) {
    LINE("TN_LOCAL tn_%s *const s%u = (TN_LOCAL tn_%s *)(shared + %" PRId64 ");", type, number, type, v->offset_bytes);
  } else {
    LINE("TN_GLOBAL tn_%s *const s%u = (TN_GLOBAL tn_%s *)(b%u + %" PRId64 " + (tn_i64)%s * %" PRId64 ");", type,
         number, type, v->buffer, v->offset_bytes, v->buffer < c->resident->operand_count ? "instance" : "member",
         v->step_bytes);
  }
}

/* ---- Stopping and resuming ---- */

static void move_registers(const tn_control_printer *c, const tn_statement *loop, bool saves) {
  for (uint32_t i = 1; i < loop->variables.count; i++) {
    uint32_t number = loop->variables.at[i];
    const tn_variable *v = &c->resident->variables.at[number];
    tn_arena *arena = c->printer->kernel->arena;
    const char *index = v->elements > 1 ? "i" : "0", *own = tn_arena_format(arena, "s%u[%s]", number, index);
    const char *saved = tn_arena_format(arena, "((TN_GLOBAL tn_%s *)(saved + %" PRId64 "))[%s]", tn_c_type(v->dtype),
                                        v->offset_bytes, index);
    const char *each =
        v->elements > 1 ? tn_arena_format(arena, "TN_UNROLL for (int i = 0; i < %" PRId64 "; i++) ", v->elements) : "";
    LINE("%s%s = %s;", each, saves ? saved : own, saves ? own : saved);
  }
}

static void move_shared(const tn_control_printer *c, bool saves) {
  const char *own = "((TN_LOCAL tn_u32 *)shared)[i]";
  const char *saved =
      tn_arena_format(c->printer->kernel->arena, "((TN_GLOBAL tn_u32 *)(saved + %d))[i]", TN_SAVED_SHARED_OFFSET_BYTES);
  if (c->resident->shared_bytes == 0) return;
  LINE("TN_NO_UNROLL for (int i = TN_THREAD; i < %" PRId64 "; i += %d) %s = %s;", c->resident->shared_bytes / 4,
       c->resident->team.group_threads, saves ? saved : own, saves ? own : saved);
}

/* The barrier keeps a thread from saving over what another has yet to restore. */
static void open_saving(const tn_control_printer *c, int point) {
  if (!is_alone(c)) LINE("TN_BARRIER();");
  OPEN("%s", is_alone(c) ? "" : "if (TN_THREAD == 0)");
  LINE("*(TN_GLOBAL tn_i32 *)saved = %d;", point);
}

static void print_stop(const tn_control_printer *c, const tn_statement *loop) {
  OPEN("if ((fuel -= %" PRId64 ") < 0)", loop->trip_ns);
  open_saving(c, loop->points.first);
  LINE("*(TN_GLOBAL tn_i32 *)(b%u + %zu) = 1;", c->resident->control_buffer, offsetof(tn_control_block, is_unfinished));
  move_registers(c, loop, true);
  CLOSE();
  move_shared(c, true);
  LINE("return;");
  CLOSE();
}

static void print_start(const tn_control_printer *c) {
  const tn_resident *resident = c->resident;
  LINE("TN_GLOBAL char *const saved = b%u + (tn_i64)member * %" PRId64 ";", resident->saved_buffer,
       resident->saved_bytes);
  LINE("tn_i32 point = 0, fuel = %" PRId64 ";", resident->fuel_ns);
  OPEN("if (*(TN_GLOBAL tn_i32 *)(b%u + %zu))", resident->control_buffer, offsetof(tn_control_block, is_resumed));
  LINE("point = *(TN_GLOBAL tn_i32 *)saved;");
  LINE("if (point == %d) return;", TN_FINISHED);
  move_shared(c, false);
  CLOSE();
  if (!is_alone(c)) LINE("TN_BARRIER();");
}

/* ---- Statements ---- */

static const char *is_inside(const tn_control_printer *c, tn_resume_points points) {
  if (!tn_has_resume_points(points)) return "0";
  return tn_arena_format(c->printer->kernel->arena, "(point >= %d && point < %d)", points.first, points.end);
}

static void print_block(const tn_control_printer *c, const tn_sequence *block);

static bool is_innermost(const tn_statement *loop) {
  const tn_sequence *body = &loop->blocks[1];
  bool has_blocks = false;
  for (uint32_t i = 0; i < body->statements.count; i++) has_blocks |= body->statements.at[i].block_count > 0;
  return !has_blocks;
}

static void print_loop(const tn_control_printer *c, const tn_statement *loop) {
  uint32_t own = loop->variables.at[0];
  bool may_resume = tn_has_resume_points(loop->points), skips_condition = tn_has_resume_points(loop->blocks[1].points);
  if (loop->trip_count >= 0) LINE("%ss%u[0] = 0;", may_resume ? "if (point == 0) " : "", own);
  if (loop->trip_ns > 0) {
    OPEN("if (point == %d)", loop->points.first);
    move_registers(c, loop, false);
    LINE("point = 0;");
    CLOSE();
  }
  bool unrolls = !may_resume && loop->trip_count >= 0 && loop->trip_count <= MOST_UNROLLED_TRIPS && is_innermost(loop);
  LINE("%s", unrolls ? "TN_UNROLL" : "TN_NO_UNROLL");
  if (loop->trip_count >= 0) {
    OPEN("while (s%u[0] < %" PRId64 ")", own, loop->trip_count);
  } else {
    OPEN("for (;;)");
    OPEN("%s", !skips_condition
                   ? ""
                   : tn_arena_format(c->printer->kernel->arena, "if (!%s)", is_inside(c, loop->blocks[1].points)));
    print_block(c, &loop->blocks[0]);
    LINE("if (!s%u[0]) break;", own);
    CLOSE();
  }
  print_block(c, &loop->blocks[1]);
  if (loop->trip_count >= 0) LINE("s%u[0]++;", own);
  if (loop->trip_ns > 0) print_stop(c, loop);
  CLOSE();
}

static void print_switch(const tn_control_printer *c, const tn_statement *statement) {
  bool may_resume = tn_has_resume_points(statement->points);
  for (int b = 0; b < statement->block_count; b++) {
    const char *is_taken = tn_arena_format(c->printer->kernel->arena, "s%u[0] == %d", statement->variables.at[0], b);
    if (may_resume)
      is_taken = tn_arena_format(c->printer->kernel->arena, "point == 0 ? %s : %s", is_taken,
                                 is_inside(c, statement->blocks[b].points));
    if (b + 1 < statement->block_count) OPEN("%sif (%s)", b > 0 ? "else " : "", is_taken);
    if (b + 1 == statement->block_count) OPEN("%s", b > 0 ? "else" : "");
    print_block(c, &statement->blocks[b]);
    CLOSE();
  }
}

static void print_statement(const tn_control_printer *c, const tn_statement *statement) {
  if (statement->kind == TN_STATEMENT_LOOP) print_loop(c, statement);
  if (statement->kind == TN_STATEMENT_SWITCH) print_switch(c, statement);
  if (statement->block_count == 0) c->print_leaf(c->context, statement);
}

/* It is entered with a `point` that is 0 or inside it, so from its last such loop on nothing is skipped. */
static void print_block(const tn_control_printer *c, const tn_sequence *block) {
  const tn_statement *s = block->statements.at, *end = s + block->statements.count;
  for (int passed = block->points.first; passed < block->points.end; s++) {
    if (!tn_has_resume_points(s->points)) {
      OPEN("if (point == 0)");
      for (; !tn_has_resume_points(s->points); s++) print_statement(c, s);
      CLOSE();
    }
    passed = s->points.end;
    OPEN("%s",
         passed == block->points.end ? "" : tn_arena_format(c->printer->kernel->arena, "if (point < %d)", passed));
    print_statement(c, s);
    CLOSE();
  }
  for (; s != end; s++) print_statement(c, s);
}

void tn_print_resident(const tn_control_printer *c) {
  const tn_resident *resident = c->resident;
  int64_t last = resident->team.instance_count - 1;
  LINE("const tn_i32 instance = member < %" PRId64 " ? member : %" PRId64 ";", last, last);
  for (uint32_t i = 0; i < resident->variables.count; i++) declare_variable(c, i);
  if (resident->fuel_ns > 0) print_start(c);
  print_block(c, &resident->body);
  if (resident->fuel_ns == 0) return;
  open_saving(c, TN_FINISHED);
  CLOSE();
}
