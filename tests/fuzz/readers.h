/* Every reader of outside input, as a function of bytes. The fuzzer explores them, and a test replays its findings.
 *
 * A reader may refuse its input. It aborts if the refusal is our own fault or has no message. */
#ifndef TN_TESTS_FUZZ_READERS_H
#define TN_TESTS_FUZZ_READERS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  const char *bytes;
  size_t size_bytes;
  bool is_for_every_target; /* or else a program is compiled for one, which is quicker */
} fuzz_input;

typedef struct {
  const char *name;
  void (*read)(fuzz_input input);
} fuzz_reader;

/* Ends with a reader that has no name. */
extern const fuzz_reader fuzz_readers[];

#endif
