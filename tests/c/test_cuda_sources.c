/* The CUDA sources of programs that between them reach every template and schedule compile for three generations of
 * card. Needs NVRTC, but no driver and no device. */
#include "base/thread.h"
#include "gpu/code.h"
#include "gpu/cuda/nvrtc.h"
#include "gpu/cuda/target.h"
#include "runtime/steps.h"
#include "support.h"

enum { TURING = 75, AMPERE = 80, HOPPER = 90, MOST_MARKS = 6 };

static tn_error err;

/* Words that show a path of the generator was taken, on cards from `oldest` to `newest`. */
typedef struct {
  const char *words;
  int oldest, newest;
} mark;

typedef struct {
  const char *path;
  mark marks[MOST_MARKS];
} program;

static const program loops = {
    "tests/c/programs/kernels/loops.mlir",
    {{"typedef tn_i32 tn_index", TURING, HOPPER}, {"typedef tn_i64 tn_index", TURING, HOPPER}}};

static const program reductions = {"tests/c/programs/kernels/reductions.mlir",
                                   {{"= tn_shuffle(", TURING, HOPPER},
                                    {"TN_SHARED tn_f64 parts", TURING, HOPPER},
                                    {"for (tn_index first_col", TURING, HOPPER}}};

static const program scatters = {"tests/c/programs/kernels/scatters.mlir",
                                 {{"is_done = tn_replace_u8", TURING, HOPPER},
                                  {"is_done = tn_replace_u16", TURING, AMPERE},
                                  {"for (tn_index first_col", TURING, HOPPER}}};

static const program products = {"tests/c/programs/kernels/products.mlir",
                                 {{"\"gemm_portable.cl\"", TURING, HOPPER},
                                  {"\"gemm_mma.cu\"", AMPERE, AMPERE},
                                  {"\"gemm_wgmma.cu\"", HOPPER, HOPPER},
                                  {"\"gemm_patches.h\"", TURING, HOPPER}}};

static const program layouts = {"tests/c/programs/kernels/layouts.mlir",
                                {{"#define TN_INT8 1", AMPERE, HOPPER},
                                 {"#define TN_F8 1", HOPPER, HOPPER},
                                 {"#define TN_B_UNALIGNED 1", HOPPER, HOPPER},
                                 {"#define TN_PATCHES 1\n#define TN_A_DEPTH_MAJOR 0", AMPERE, HOPPER}}};

static const program factorisations = {"tests/c/programs/kernels/factorisations.mlir",
                                       {{"\"cholesky_rows.cl\"", TURING, HOPPER},
                                        {"\"solve_rows.cl\"", TURING, HOPPER},
                                        {"\"lu_panel.cl\"", TURING, HOPPER},
                                        {"\"qr_panel.cl\"", TURING, HOPPER}}};

static const program attention = {"tests/c/programs/kernels/attention.mlir",
                                  {{"\"attention_portable.cl\"", TURING, TURING},
                                   {"#define TN_HAS_SLOPES 1", TURING, HOPPER},
                                   {"\"attention_mma.cu\"", AMPERE, AMPERE},
                                   {"\"attention_wgmma.cu\"", HOPPER, HOPPER}}};

typedef struct {
  tn_rtc *nvrtc;
  tn_target card;
  tn_plan *plan;
} build;

static const char *source_of(const tn_plan *plan, int kernel) {
  return ((const tn_gpu_code *)plan->codes[kernel])->source;
}

static tn_status compile_kernels(void *context, tn_error *error) {
  const build *b = context;
  for (int i = 0; i < b->plan->info.kernel_count; i++) {
    tn_bytes binary;
    TN_TRY(b->nvrtc->compile(b->nvrtc, &b->card, source_of(b->plan, i), error, &binary));
    free(binary.at);
  }
  return TN_OK;
}

static void assert_marked(const build *b, const mark *wanted) {
  bool is_found = b->card.cuda_version < wanted->oldest || b->card.cuda_version > wanted->newest;
  for (int i = 0; i < b->plan->info.kernel_count; i++) is_found |= strstr(source_of(b->plan, i), wanted->words) != NULL;
  if (!is_found) fail_msg("no kernel for %s has %s", b->card.name, wanted->words);
}

static void compiles_for_each_card(void **state) {
  const program *tested = *state;
  build b;
  if (tn_nvrtc_find(&(tn_target){.cuda_version = TURING}, TN_NVRTC_NEWEST_MAJOR, &err, &b.nvrtc) != TN_OK) skip();
  tn_bytes text;
  assert_ok(tn_file_read(tested->path, &err, &text));
  static const int versions[] = {TURING, AMPERE, HOPPER};
  for (size_t v = 0; v < sizeof versions / sizeof versions[0]; v++) {
    b.card = tn_cuda_target(versions[v], 132);
    b.card.allows_tf32 = true;
    assert_ok(tn_plan_create(&(tn_source){.bytes = text.at, .size_bytes = text.size_bytes, .name = tested->path},
                             &b.card, &(tn_settings){.fuse = true}, &err, &b.plan));
    for (const mark *wanted = tested->marks; wanted->words; wanted++) assert_marked(&b, wanted);
    assert_ok(tn_thread_call(compile_kernels, &b, &err));
    tn_plan_destroy(b.plan);
  }
  free(text.at);
}

#define program_test(name) \
  { #name, compiles_for_each_card, NULL, NULL, (void *)&(name) }

int main(void) {
  const struct CMUnitTest tests[] = {
      program_test(loops),   program_test(reductions),     program_test(scatters),  program_test(products),
      program_test(layouts), program_test(factorisations), program_test(attention),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
