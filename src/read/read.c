/* Bytes to a module, by whichever reader they call for, and the module to a graph. */
#include "read/read.h"

#include "read/mlir.h"

tn_program tn_read_spread_program(tn_arena *arena, const void *bytes, size_t size_bytes, const char *source_name,
                                  tn_spread spread) {
  tn_mlir_module module = {.arena = tn_arena_create_scratch(arena), .lasting = arena, .spread = spread};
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
  return tn_read_spread_program(arena, bytes, size_bytes, source_name, TN_ALONE);
}
