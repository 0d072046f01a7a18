/* Stand-ins for libcuda and libamdhip64. Device memory is host memory, and kernels do not run. A test steers one and
 * inspects it through the exported `card_double`. card.c has the functions that the two share. */
#ifndef TN_TESTS_DOUBLES_CARD_H
#define TN_TESTS_DOUBLES_CARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What the double's tensor maps hold: the arguments that they were encoded from. */
typedef struct {
  char *address;
  uint64_t extents[2], stride_bytes;
  uint32_t rank, box[2];
  int is_tf32, is_swizzled_by_128;
  int steps[2], low[2], high[2]; /* of a map that gathers windows */
} card_double_map;

/* Kernels are taken to have two buffers, a 64-bit size and at most one tensor map. */
typedef struct {
  int card_count, unit_count;
  int compute_capability;   /* times ten */
  const char *architecture; /* AMD's */
  int driver_version;       /* NVIDIA's, or 0 for that of its header */
  unsigned init_result;
  int64_t total_bytes, others_bytes; /* of a card's memory, and what the rest of the machine holds of it */

  /* A bit for each card. A broken one makes no stream, and an unknown one is of no known architecture. */
  unsigned integrated_cards, broken_cards, unknown_cards;
  bool may_use_every_card; /* or else work belongs on the last */

  int captures;                  /* that were begun */
  int launches_in_sound_capture; /* if positive, a capture is spoilt by one more than that */
  bool instantiation_fails;
  uint64_t launch_digest; /* of the first buffer of each launch that ran outside a graph */

  int64_t allocated_bytes;
  int calls_until_failure; /* counts down; the call that reaches 0 runs out of memory */
  int live_objects;        /* contexts, streams, events, modules, graphs and blocks of memory */
  int misuses;             /* calls that need the device to be current and it was not, or that wait for a capture */
  int races;               /* launches that do not come after all earlier ones */
  int launches;            /* that ran, not counting those that were captured */
  struct {
    unsigned blocks, threads, shared_bytes;
    char *buffers[2];
    int64_t size;
    card_double_map map;
    int is_dependent_launch;
  } last_launch;
} card_double_state;

/* A launch does not say what its parameters are, so only those of the tests' sample kernel are noted. */
static inline int double_is_sample(unsigned blocks, unsigned threads) { return blocks == 7 && threads == 384; }

#define CARD_DOUBLE_DEFAULTS \
  { .card_count = 1, .unit_count = 132, .compute_capability = 90, .architecture = "gfx1100", .total_bytes = 1 << 30 }

/* ---- For the doubles' own files. Results are 0, or 2 for want of memory. ---- */

#define DOUBLE_EXPORT __attribute__((visibility("default")))

/* Every handle points to one of these. */
typedef struct double_object {
  bool capturing, is_spoilt;
  bool is_gone;                            /* a caller's stream that it has destroyed */
  const struct double_object *recorded_on; /* of an event */
  int launches, shared_bytes;
  int followed; /* of the launches so far, how many a stream or an event comes after */
} double_object;

DOUBLE_EXPORT extern card_double_state card_double;
extern _Thread_local bool double_is_current;
extern _Thread_local int double_card; /* that is current */

unsigned double_answer(int *out, int value);
unsigned double_work(void); /* any call that needs the device to be current */
unsigned double_copy(void *to, const void *from, size_t size_bytes);
unsigned double_launch(unsigned blocks, unsigned threads, unsigned shared_bytes, void *stream, void **parameters);

#endif
