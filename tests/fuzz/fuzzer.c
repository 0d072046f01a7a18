/* The entry points of libFuzzer. Usage: fuzzer --reader=NAME [libFuzzer's options] CORPUS... */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mutate.h"
#include "readers.h"

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const char *bytes, size_t size_bytes);
size_t LLVMFuzzerCustomMutator(char *bytes, size_t size_bytes, size_t capacity_bytes, unsigned seed);
size_t LLVMFuzzerMutate(char *bytes, size_t size_bytes, size_t capacity_bytes);

static const fuzz_reader *reader;

/* libFuzzer leaves alone the options that start with two dashes. */
int LLVMFuzzerInitialize(const int *count, char ***arguments) {
  static const char option[] = "--reader=";
  for (int i = 1; i < *count; i++) {
    if (strncmp((*arguments)[i], option, strlen(option)) != 0) continue;
    for (reader = fuzz_readers; reader->name; reader++) {
      if (strcmp((*arguments)[i] + strlen(option), reader->name) == 0) return 0;
    }
  }
  fprintf(stderr, "Choose what to fuzz with one of:\n");
  for (reader = fuzz_readers; reader->name; reader++) fprintf(stderr, "  %s%s\n", option, reader->name);
  exit(2);
}

int LLVMFuzzerTestOneInput(const char *bytes, size_t size_bytes) {
  reader->read((fuzz_input){.bytes = bytes, .size_bytes = size_bytes});
  return 0;
}

/* Nearly any of libFuzzer's own mutations spoils a text, so they get only a quarter of the turns. */
size_t LLVMFuzzerCustomMutator(char *bytes, size_t size_bytes, size_t capacity_bytes, unsigned seed) {
  bool keeps_form = strcmp(reader->name, "text") == 0 && seed % 4 > 0;
  size_t mutated_bytes = keeps_form ? fuzz_mutate_text(bytes, size_bytes, capacity_bytes, seed / 4) : 0;
  return mutated_bytes > 0 ? mutated_bytes : LLVMFuzzerMutate(bytes, size_bytes, capacity_bytes);
}
