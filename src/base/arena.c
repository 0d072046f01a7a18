#include "base/arena.h"

#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__has_feature) && !defined(__SANITIZE_ADDRESS__)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ /* NOLINT(bugprone-reserved-identifier): as GCC and newer clangs define it */
#endif
#endif

enum { ALIGN_BYTES = 16, FIRST_CHUNK_BYTES = 4096, LARGEST_CHUNK_BYTES = 1 << 20 };

typedef struct chunk {
  struct chunk *next;
  _Alignas(ALIGN_BYTES) char bytes[];
} chunk;

typedef struct {
  jmp_buf jump;
  tn_error *err;
} trap;

struct tn_arena {
  chunk *chunks;
  char *free;
  size_t free_bytes, next_chunk_bytes;
  trap *trap; /* of the innermost run; kept on the root */
  tn_arena *root, *first_child, *next_sibling;
  tn_arena **link; /* what points to this arena in its parent's list */
};

tn_status tn_arena_create(tn_error *err, tn_arena **out_arena) {
  tn_arena *arena = *out_arena = malloc(sizeof *arena);
  if (!arena) return TN_FAIL_HOST_MEMORY(err);
  *arena = (tn_arena){.next_chunk_bytes = FIRST_CHUNK_BYTES, .root = arena};
  return TN_OK;
}

static _Noreturn void exhausted(tn_arena *arena) {
  tn_arena_fail(arena, TN_RESOURCE_EXHAUSTED, "out of host memory while compiling");
}

tn_arena *tn_arena_create_scratch(tn_arena *parent) {
  tn_arena *arena = malloc(sizeof *arena);
  if (!arena) exhausted(parent);
  *arena = (tn_arena){.next_chunk_bytes = FIRST_CHUNK_BYTES,
                      .root = parent->root,
                      .next_sibling = parent->first_child,
                      .link = &parent->first_child};
  if (arena->next_sibling) arena->next_sibling->link = &arena->next_sibling;
  parent->first_child = arena;
  return arena;
}

static void release(tn_arena *arena) {
  for (tn_arena *child = arena->first_child, *next; child; child = next) {
    next = child->next_sibling;
    release(child);
  }
  for (chunk *c = arena->chunks, *next; c; c = next) {
    next = c->next;
    free(c);
  }
  free(arena);
}

void tn_arena_destroy(tn_arena *arena) {
  if (!arena) return;
  if (arena->link) *arena->link = arena->next_sibling;
  if (arena->next_sibling) arena->next_sibling->link = arena->link;
  release(arena);
}

tn_status tn_arena_run(tn_arena *arena, void (*body)(tn_arena *, void *), void *context, tn_error *err) {
  tn_arena *root = arena->root;
  trap *outer = root->trap;
  trap here = {.err = err};
  root->trap = &here;
  if (setjmp(here.jump) != 0) {
    root->trap = outer;
    return err->status;
  }
  body(arena, context);
  root->trap = outer;
  return TN_OK;
}

void tn_arena_raise(tn_arena *arena, const tn_error *cause) {
  trap *innermost = arena->root->trap;
  assert(innermost && cause->status != TN_OK);
  *innermost->err = *cause;
  longjmp(innermost->jump, 1);
}

void tn_arena_fail(tn_arena *arena, tn_status status, const char *format, ...) {
  tn_error cause;
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(&cause, status, format, arguments);
  va_end(arguments);
  tn_arena_raise(arena, &cause);
}

static char *add_chunk(tn_arena *arena, size_t size_bytes) {
  chunk *added = malloc(sizeof *added + size_bytes);
  if (!added) exhausted(arena);
  added->next = arena->chunks;
  arena->chunks = added;
  return added->bytes;
}

static void *reserve(tn_arena *arena, size_t count, size_t size_bytes) {
  size_t total_bytes;
  if (__builtin_mul_overflow(count, size_bytes, &total_bytes) || total_bytes > PTRDIFF_MAX / 2) exhausted(arena);
#ifdef __SANITIZE_ADDRESS__
  return add_chunk(arena, total_bytes); /* so that the sanitizer sees each object's edges */
#endif
  total_bytes = total_bytes == 0 ? ALIGN_BYTES : (total_bytes + ALIGN_BYTES - 1) / ALIGN_BYTES * ALIGN_BYTES;
  if (total_bytes > arena->free_bytes) {
    if (total_bytes > arena->next_chunk_bytes / 2) return add_chunk(arena, total_bytes);
    arena->free = add_chunk(arena, arena->next_chunk_bytes);
    arena->free_bytes = arena->next_chunk_bytes;
    if (arena->next_chunk_bytes < LARGEST_CHUNK_BYTES) arena->next_chunk_bytes *= 2;
  }
  void *block = arena->free;
  arena->free += total_bytes;
  arena->free_bytes -= total_bytes;
  return block;
}

void *tn_arena_alloc(tn_arena *arena, size_t count, size_t size_bytes) {
  void *block = reserve(arena, count, size_bytes);
  return memset(block, 0, count * size_bytes);
}

void *tn_arena_copy(tn_arena *arena, const void *items, size_t count, size_t size_bytes) {
  void *block = reserve(arena, count, size_bytes);
  return count * size_bytes == 0 ? block : memcpy(block, items, count * size_bytes);
}

char *tn_arena_vformat(tn_arena *arena, const char *format, va_list arguments) {
  char brief[256];
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(brief, sizeof brief, format, again);
  va_end(again);
  if (length < 0) exhausted(arena);
  size_t size_bytes = (size_t)length + 1;
  if (size_bytes <= sizeof brief) return TN_COPY(arena, char, brief, size_bytes);
  char *text = reserve(arena, size_bytes, 1);
  vsnprintf(text, size_bytes, format, arguments);
  return text;
}

char *tn_arena_format(tn_arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = tn_arena_vformat(arena, format, arguments);
  va_end(arguments);
  return text;
}

void *tn_vec_grow(tn_arena *arena, const void *items, uint32_t *capacity, size_t size_bytes) {
  if (*capacity > UINT32_MAX / 4) exhausted(arena);
  uint32_t larger = *capacity < 4 ? 4 : *capacity * 2;
  void *moved = reserve(arena, larger, size_bytes);
  if (*capacity > 0) memcpy(moved, items, *capacity * size_bytes);
  *capacity = larger;
  return moved;
}

tn_id *tn_ids_unset(tn_arena *arena, size_t count) {
  return memset(reserve(arena, count, sizeof(tn_id)), 0xFF, count * sizeof(tn_id));
}

tn_id tn_ids_find(const tn_ids *ids, tn_id id) {
  for (uint32_t i = 0; i < ids->count; i++) {
    if (ids->at[i] == id) return i;
  }
  return TN_NO_ID;
}

tn_id tn_ids_include(tn_arena *arena, tn_ids *ids, tn_id id) {
  tn_id position = tn_ids_find(ids, id);
  if (position != TN_NO_ID) return position;
  TN_PUSH(arena, *ids, id);
  return ids->count - 1;
}
