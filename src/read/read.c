/* Bytes to a module, by whichever reader they call for, and the module to a graph. */
#include "read/read.h"

#include "read/mlir.h"

static tn_program read_program(tn_arena *arena, const void *bytes, size_t size_bytes, const char *source_name,
                               bool guesses_types) {
  tn_mlir_module module = {.arena = tn_arena_create_scratch(arena), .lasting = arena, .guesses_types = guesses_types};
  if (tn_is_bytecode(bytes, size_bytes)) {
    tn_read_bytecode(&module, bytes, size_bytes);
  } else {
    tn_read_text(&module, bytes, size_bytes, source_name);
  }
  tn_program program = tn_import_module(&module);
  tn_arena_destroy(module.arena);
  return program;
}

tn_program tn_read_program(tn_arena *arena, const void *bytes, size_t size_bytes, const char *source_name) {
  return read_program(arena, bytes, size_bytes, source_name, false);
}

tn_program tn_read_guessed_program(tn_arena *arena, const void *bytes, size_t size_bytes, const char *source_name) {
  return read_program(arena, bytes, size_bytes, source_name, true);
}
