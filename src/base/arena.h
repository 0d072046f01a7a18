/* Arenas, and the one way that the compiler fails.
 *
 * Everything between reading a program and its finished plan lives in arenas and owns nothing else. So a stage that
 * meets bad input or runs out of memory has nothing to release: it unwinds to the enclosing tn_arena_run, which
 * returns the status. Allocation therefore never returns NULL, and code that runs under tn_arena_run must hold no
 * lock, file or heap block across a call that may unwind.
 *
 * An arena and its scratch arenas belong to one thread at a time. */
#ifndef TN_BASE_ARENA_H
#define TN_BASE_ARENA_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

typedef struct tn_arena tn_arena;

TN_MUST_USE tn_status tn_arena_create(tn_error *err, tn_arena **out_arena);

/* A shorter-lived arena that unwinds with its parent, and is destroyed with it at the latest. */
tn_arena *tn_arena_create_scratch(tn_arena *parent);

void tn_arena_destroy(tn_arena *arena);

/* Calls `body`, the only place where `arena` may allocate or fail. Runs may nest. */
TN_MUST_USE tn_status tn_arena_run(tn_arena *arena, void (*body)(tn_arena *, void *), void *context, tn_error *err);

/* Unwind to the innermost tn_arena_run. */
_Noreturn void tn_arena_fail(tn_arena *arena, tn_status status, const char *format, ...) TN_PRINTF(3);
_Noreturn void tn_arena_raise(tn_arena *arena, const tn_error *cause);

/* Zeroed and aligned to 16 bytes. */
__attribute__((returns_nonnull)) void *tn_arena_alloc(tn_arena *arena, size_t count, size_t size_bytes);
__attribute__((returns_nonnull)) void *tn_arena_copy(tn_arena *arena, const void *items, size_t count,
                                                     size_t size_bytes);
char *tn_arena_format(tn_arena *arena, const char *format, ...) TN_PRINTF(2);
char *tn_arena_vformat(tn_arena *arena, const char *format, va_list arguments);

#define TN_NEW(arena, type, count) ((type *)tn_arena_alloc(arena, count, sizeof(type)))
#define TN_COPY(arena, type, items, count) ((type *)tn_arena_copy(arena, items, count, sizeof(type)))

/* A growing array, empty when zeroed. Growing moves the items, but old pointers to them stay readable. */
#define TN_VEC(type)          \
  struct {                    \
    type *at;                 \
    uint32_t count, capacity; \
  }

#define TN_PUSH(arena, vec, ...)                                                                                   \
  do {                                                                                                             \
    __typeof__(*(vec).at) tn_item = __VA_ARGS__;                                                                   \
    if ((vec).count == (vec).capacity) {                                                                           \
      (vec).at = (__typeof__((vec).at))tn_vec_grow(arena, (vec).at, &(vec).capacity, sizeof(__typeof__(tn_item))); \
    }                                                                                                              \
    (vec).at[(vec).count++] = tn_item;                                                                             \
  } while (0)

/* Runs the statement after it with `item` pointing to each item of a TN_VEC. */
#define TN_FOR_EACH(item, vec) \
  for (const __typeof__(*(vec).at) *item = (vec).at; item && item < (vec).at + (vec).count; item++)

/* An empty array that has room already. */
#define TN_VEC_WITH_ROOM(arena, type, room) \
  { TN_NEW(arena, type, room), 0, room }

__attribute__((returns_nonnull)) void *tn_vec_grow(tn_arena *arena, const void *items, uint32_t *capacity,
                                                   size_t size_bytes);

/* Things refer to each other by position. */
typedef uint32_t tn_id;
typedef TN_VEC(tn_id) tn_ids;

/* For qsort. */
static inline int tn_id_compare(const void *a, const void *b) {
  return (*(const tn_id *)a > *(const tn_id *)b) - (*(const tn_id *)a < *(const tn_id *)b);
}
#define TN_NO_ID UINT32_MAX

/* `count` ids, each TN_NO_ID. */
tn_id *tn_ids_unset(tn_arena *arena, size_t count);

/* The position of `id` in `ids`, or TN_NO_ID. */
tn_id tn_ids_find(const tn_ids *ids, tn_id id);

/* The position of `id` in `ids`, where it is appended if missing. */
tn_id tn_ids_include(tn_arena *arena, tn_ids *ids, tn_id id);

#endif
