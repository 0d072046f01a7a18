/* Changes to MLIR text that tend to leave it valid, so that the fuzzer gets past the reader and into the compiler. */
#ifndef TN_TESTS_FUZZ_MUTATE_H
#define TN_TESTS_FUZZ_MUTATE_H

#include <stddef.h>

/* Replaces a number, an element type, an op or a value with another, in one place or everywhere, and lets the
 * types of results follow. Returns the new length, or 0 if the text is unchanged. */
size_t fuzz_mutate_text(char *chars, size_t length, size_t capacity, unsigned seed);

#endif
