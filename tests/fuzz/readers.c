#include "readers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "compile/plan.h"
#include "fronts/cli/npy.h"
#include "fronts/pjrt/options.h"
#include "gpu/drivers/cuda/target.h"
#include "gpu/drivers/hip/target.h"
#include "read/mlir.h"
#include "read/read.h"
#include "runtime/saved.h"

enum { MAX_COMPILED_NODES = 1000 };

static void require(bool condition, const char *problem) {
  if (condition) return;
  fprintf(stderr, "%s\n", problem);
  abort();
}

static bool is_accepted(tn_status status, const tn_error *err) {
  if (status != TN_OK) require(status != TN_INTERNAL && err->message[0] != '\0', err->message);
  return status == TN_OK;
}

static bool run_in_arena(void (*body)(tn_arena *, void *), void *context) {
  tn_error err;
  tn_arena *arena;
  require(tn_arena_create(&err, &arena) == TN_OK, "out of memory");
  tn_status status = tn_arena_run(arena, body, context, &err);
  tn_arena_destroy(arena);
  return is_accepted(status, &err);
}

/* Programs. */

static tn_target amd_target(const char *name) {
  tn_error err;
  tn_target target;
  require(tn_hip_target_parse(name, &err, &target) == TN_OK, "an AMD target is unknown");
  return target;
}

/* Only the seeds that are sharded name a mesh or a sharding. */
static tn_spread spread_of(fuzz_input input) {
  static const int64_t yes = 1;
  bool is_sharded = memmem(input.bytes, input.size_bytes, "shard", strlen("shard")) != NULL;
  return (tn_spread){1, is_sharded ? 4 : 1, {&yes, 1}, {&yes, 1}};
}

static void compile(fuzz_input input) {
  const tn_target targets[] = {
      {.name = "cpu", .unit_count = 4, .max_argument_bytes = 4096, .max_region_bytes = 1LL << 36, .has_f64 = true},
      {.name = "opencl",
       .dialect = TN_DIALECT_OPENCL,
       .unit_count = 16,
       .max_group_threads = 256,
       .max_argument_bytes = 1024,
       .shared_bytes = 32 << 10,
       .max_region_bytes = 1LL << 30},
      tn_cuda_target(86, 28),
      tn_cuda_target(90, 132),
      amd_target("gfx1100"),
      amd_target("gfx942"),
  };
  const tn_settings settings = {.fuse = true, .resident_loops = true, .share_kernels = input.size_bytes % 2 == 0};
  tn_spread spread = spread_of(input);
  tn_source source = {.bytes = input.bytes, .size_bytes = input.size_bytes, .name = "input", .spread = &spread};
  size_t chosen = tn_hash_bytes(0, input.bytes, input.size_bytes) % TN_COUNT_OF(targets);
  for (size_t i = 0; i < TN_COUNT_OF(targets); i++) {
    if (i != chosen && !input.is_for_every_target) continue;
    tn_error err;
    tn_plan *plan;
    if (is_accepted(tn_plan_create(&source, &targets[i], &settings, &err, &plan), &err)) tn_plan_destroy(plan);
  }
}

static bool is_factorisation(tn_op op) {
  return op == TN_OP_CHOLESKY || op == TN_OP_TRIANGULAR_SOLVE || op == TN_OP_LU || op == TN_OP_QR;
}

/* An FFT may need a table as long as itself, which is worth a node for each 4,096 entries. A factorisation unrolls
 * into about a node a row. */
static int64_t count_nodes(const tn_graph *graph) {
  int64_t count = graph->nodes.count;
  for (tn_id id = 0; id < graph->nodes.count; id++) {
    const tn_node *node = tn_graph_node(graph, id);
    if (node->op == TN_OP_FFT) count += tn_ints_product(tn_node_ints(node, TN_ATTR_FFT_LENGTH)) >> 12;
    if (is_factorisation(node->op)) {
      tn_ints shape = tn_type_of(graph, node->operands[0]).shape;
      count += tn_min(tn_min(shape.at[shape.count - 1], shape.at[shape.count - 2]), MAX_COMPILED_NODES);
    }
    for (int i = 0; i < node->region_count; i++) count += count_nodes(node->regions[i]);
  }
  return count;
}

typedef struct {
  fuzz_input input;
  int64_t node_count;
} reading;

static void read_graph(tn_arena *arena, void *context) {
  reading *r = context;
  r->node_count = count_nodes(
      tn_read_spread_program(arena, r->input.bytes, r->input.size_bytes, "input", spread_of(r->input)).graph);
}

static void read_program(fuzz_input input) {
  reading r = {.input = input};
  if (run_in_arena(read_graph, &r) && r.node_count <= MAX_COMPILED_NODES) compile(input);
}

static void read_text(fuzz_input input) {
  if (!tn_is_bytecode(input.bytes, input.size_bytes)) read_program(input);
}

static void read_bytecode(fuzz_input input) {
  if (tn_is_bytecode(input.bytes, input.size_bytes)) read_program(input);
}

/* The other formats. */

static void read_message(tn_arena *arena, void *context) {
  const fuzz_input *input = context;
  tn_pjrt_options options = tn_pjrt_read_options(arena, (tn_pjrt_bytes){input->bytes, input->size_bytes});
  require(options.device_ids.count >= 1, "the options ask for no device");
  tn_pjrt_write_assignment(arena, &options);
}

static void read_options(fuzz_input input) { run_in_arena(read_message, &input); }

static void read_saved(fuzz_input input) {
  tn_error err;
  tn_saved saved;
  if (!is_accepted(tn_saved_read(input.bytes, input.size_bytes, &err, &saved), &err)) return;
  require(tn_saved_bytes(saved) == input.size_bytes, "saving again gives another size");
  char *again = malloc(input.size_bytes);
  require(again, "out of memory");
  saved = tn_saved_write(saved, again);
  require(memcmp(again, input.bytes, input.size_bytes) == 0, "saving again gives other bytes");
  read_options((fuzz_input){.bytes = saved.options, .size_bytes = saved.options_bytes});
  read_program((fuzz_input){saved.program, saved.program_bytes, input.is_for_every_target});
  free(again);
}

static void check_array(const tn_npy *array, tn_bytes file) {
  tn_type type = {.shape = {array->extents, array->rank}};
  for (int dtype = 0; dtype < TN_DTYPE_COUNT; dtype++) {
    tn_error err;
    type.dtype = (tn_dtype)dtype;
    if (!is_accepted(tn_npy_check_type(array, type, &err), &err) || tn_type_elements(type) == 0) continue;
    int64_t end_bytes = (const char *)array->data - file.at + tn_dtype_bytes(type.dtype);
    for (int d = 0; d < array->rank; d++) end_bytes += (array->extents[d] - 1) * array->stride_bytes[d];
    require(end_bytes == (int64_t)file.size_bytes, "the last element does not end the file");
  }
}

static void read_npy(fuzz_input input) {
  tn_bytes file = {calloc(input.size_bytes + 1, 1), input.size_bytes};
  require(file.at, "out of memory");
  memcpy(file.at, input.bytes, input.size_bytes);
  tn_error err;
  tn_npy array;
  if (is_accepted(tn_npy_parse(file, &err, &array), &err)) check_array(&array, file);
  free(file.at);
}

const fuzz_reader fuzz_readers[] = {
    {"text", read_text}, {"bytecode", read_bytecode}, {"options", read_options},
    {"npy", read_npy},   {"saved", read_saved},       {NULL, NULL},
};
