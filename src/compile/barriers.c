/* Walks a resident loop's statements with the accesses that no barrier has yet followed. A statement that conflicts
 * with one of those gets a barrier among the threads that share the memory. Each loop starts and ends its trips with
 * none outstanding, which is also what lets a team stop and resume there. */
#include "compile/placement.h"

typedef struct {
  uint32_t variable;
  bool is_write;
} access;

typedef TN_VEC(access) accesses;

typedef struct {
  const tn_resident *resident;
  const tn_kernel *const *kernels;
  tn_arena *arena, *scratch;
  bool *is_written; /* by variable, anywhere */
} walker;

static bool writes(const walker *w, const tn_statement *statement, uint32_t i) {
  if (statement->kind == TN_STATEMENT_RUN) return w->kernels[statement->kernel]->buffers.at[i].is_written;
  return statement->kind == TN_STATEMENT_VOTE && i == 0;
}

static void find_written(walker *w, const tn_sequence *block) {
  for (const tn_statement *s = block->statements.at; s != block->statements.at + block->statements.count; s++) {
    for (uint32_t i = 0; i < s->variables.count; i++) w->is_written[s->variables.at[i]] |= writes(w, s, i);
    for (int b = 0; b < s->block_count; b++) find_written(w, &s->blocks[b]);
  }
}

static tn_thread_scope sharers_of(const walker *w, uint32_t variable) {
  if (!w->is_written[variable]) return TN_SCOPE_THREAD;
  return (tn_thread_scope)tn_min(w->resident->variables.at[variable].scope, w->resident->team.scope);
}

static bool overlap(const tn_variable *a, const tn_variable *b) {
  return a->scope == b->scope && a->buffer == b->buffer &&
         a->offset_bytes < b->offset_bytes + b->elements * tn_dtype_bytes(b->dtype) &&
         b->offset_bytes < a->offset_bytes + a->elements * tn_dtype_bytes(a->dtype);
}

static void add_barrier(const walker *w, tn_thread_scope scope, accesses *open, tn_sequence *out) {
  if (scope <= TN_SCOPE_THREAD) return;
  TN_PUSH(w->arena, out->statements, {.kind = TN_STATEMENT_BARRIER, .scope = scope});
  accesses left = {0};
  for (uint32_t i = 0; i < open->count; i++) {
    if (sharers_of(w, open->at[i].variable) > scope) TN_PUSH(w->scratch, left, open->at[i]);
  }
  *open = left;
}

static void settle(const walker *w, accesses *open, tn_sequence *out) {
  tn_thread_scope scope = TN_SCOPE_THREAD;
  for (uint32_t i = 0; i < open->count; i++)
    scope = (tn_thread_scope)tn_max(scope, sharers_of(w, open->at[i].variable));
  add_barrier(w, scope, open, out);
}

/* Of the statement's first `count` variables. */
static void make_accesses(const walker *w, const tn_statement *statement, uint32_t count, accesses *open,
                          tn_sequence *out) {
  const tn_variable *all = w->resident->variables.at;
  tn_thread_scope scope = TN_SCOPE_THREAD;
  for (uint32_t i = 0; i < count; i++) {
    for (const access *earlier = open->at; earlier != open->at + open->count; earlier++) {
      if ((earlier->is_write || writes(w, statement, i)) &&
          overlap(&all[earlier->variable], &all[statement->variables.at[i]]))
        scope = (tn_thread_scope)tn_max(scope, sharers_of(w, earlier->variable));
    }
  }
  add_barrier(w, scope, open, out);
  for (uint32_t i = 0; i < count; i++) {
    if (sharers_of(w, statement->variables.at[i]) > TN_SCOPE_THREAD)
      TN_PUSH(w->scratch, *open, {statement->variables.at[i], writes(w, statement, i)});
  }
}

static void walk(const walker *w, tn_sequence *block, accesses *open);

static accesses copy_of(const walker *w, const accesses *open) {
  return (accesses){TN_COPY(w->scratch, access, open->at, open->count), open->count, open->count};
}

static void walk_loop(const walker *w, tn_statement *loop, accesses *open, tn_sequence *out) {
  settle(w, open, out);
  walk(w, &loop->blocks[0], open);
  make_accesses(w, loop, 1, open, &loop->blocks[0]);
  accesses in_body = copy_of(w, open);
  walk(w, &loop->blocks[1], &in_body);
  settle(w, &in_body, &loop->blocks[1]);
}

static void walk_switch(const walker *w, tn_statement *statement, accesses *open, tn_sequence *out) {
  make_accesses(w, statement, 1, open, out);
  accesses after = {0};
  for (int b = 0; b < statement->block_count; b++) {
    accesses own = copy_of(w, open);
    walk(w, &statement->blocks[b], &own);
    for (uint32_t i = 0; i < own.count; i++) {
      uint32_t k = 0;
      while (k < after.count && after.at[k].variable != own.at[i].variable) k++;
      if (k == after.count) TN_PUSH(w->scratch, after, own.at[i]);
      after.at[k].is_write |= own.at[i].is_write;
    }
  }
  *open = after;
}

static void walk(const walker *w, tn_sequence *block, accesses *open) {
  tn_sequence out = {.points = block->points};
  for (tn_statement *s = block->statements.at; s != block->statements.at + block->statements.count; s++) {
    if (s->kind == TN_STATEMENT_LOOP) walk_loop(w, s, open, &out);
    if (s->kind == TN_STATEMENT_SWITCH) walk_switch(w, s, open, &out);
    if (s->block_count == 0) make_accesses(w, s, s->variables.count, open, &out);
    TN_PUSH(w->arena, out.statements, *s);
  }
  *block = out;
}

void tn_add_barriers(tn_resident *resident, const tn_kernel *const *kernels, tn_arena *arena, tn_arena *scratch) {
  walker w = {resident, kernels, arena, scratch, TN_NEW(scratch, bool, resident->variables.count)};
  find_written(&w, &resident->body);
  walk(&w, &resident->body, &(accesses){0});
}
