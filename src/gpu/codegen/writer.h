/* Assembles one GPU kernel's source: the dialect header, constants, the `tn_args` struct, hooks printed from kernel
 * IR, and a template. A template's entry point has this form:
 *
 *     TN_KERNEL(threads) tn_main(TN_PARAMETERS) {
 *       TN_BIND_ARGUMENTS(args);
 *
 * after which `args` is a `tn_args`, with `args.size.NAME` for each run-time size and `args.NAME` for each buffer that
 * was given a name. `tn_index` is a signed type that holds every size and every offset into a buffer. */
#ifndef TN_GPU_CODEGEN_WRITER_H
#define TN_GPU_CODEGEN_WRITER_H

#include "gpu/code.h"
#include "kernel/job.h"
#include "kernel/print/source.h"

enum { TN_SMALL_RESULT_POINTS = 1 << 22 }; /* up to here narrow stores cost a few microseconds at most */

typedef struct tn_gpu_writer tn_gpu_writer;

/* `job` supplies the buffers and the hooks. The writer works in `scratch`. */
tn_gpu_writer *tn_gpu_writer_create(tn_arena *scratch, const tn_target *target, const tn_job *job);

tn_arena *tn_gpu_writer_scratch(const tn_gpu_writer *writer);

/* Whether the source must allow for `is_dependent_launch` in tn_gpu_code. */
bool tn_gpu_allows_dependent_launch(const tn_gpu_writer *writer);

/* Lists a legal variant, whose name has no spaces. Returns whether it is the choice so far: the one that the job asks
 * for, or failing that the cheapest. */
bool tn_gpu_offer_variant(tn_gpu_writer *writer, double cost, const char *name_format, ...) TN_PRINTF(3);

/* A macro. Each new value makes a new kernel, so a size belongs in tn_gpu_add_size. */
void tn_gpu_define(tn_gpu_writer *writer, const char *name, int64_t value);
void tn_gpu_define_string(tn_gpu_writer *writer, const char *name, const char *value);

/* `args.size.NAME`, a tn_index. */
void tn_gpu_add_size(tn_gpu_writer *writer, const char *name, int64_t value);

/* `args.NAME`, a pointer to the buffer's elements; 16-bit floats are tn_u16. */
void tn_gpu_name_buffer(tn_gpu_writer *writer, const char *name, uint32_t buffer);

/* Leaves every pointer unrestricted, so that the source is the same wherever in a plan the kernel runs. */
void tn_gpu_restrict_nothing(tn_gpu_writer *writer);

/* The same for one buffer. The assembler moves a restricted pointer's loads freely, also past TN_AWAIT_PREVIOUS. */
void tn_gpu_unrestrict(tn_gpu_writer *writer, uint32_t buffer);

/* The entry point's parameter `NAME`, a tn_tensor_map. */
void tn_gpu_add_tensor_map(tn_gpu_writer *writer, const char *name, const tn_tensor_map *map);

/* Prints the kernel as a matmul's epilogue:
 *
 *     TN_DEVICE void tn_epilogue(const tn_args *args, tn_index batch, tn_index row, tn_index col, const tn_sum *sums);
 *
 * It consumes the sums of TN_EPILOGUE_WIDTH columns from `col` on, which is a multiple of that width, and they must
 * all lie inside the result. Defines and returns the width: the largest power of two up to `max_width` that divides
 * the number of columns. A small result has only `max_width` or 1, so that fewer kernels serve all its shapes.
 *
 * If it reads arrays as large as the result, TN_EPILOGUE_IS_SPLIT is defined, and it also comes in two halves, so that
 * several runs' loads can be in flight: tn_epilogue_load(args, batch, row, col, &inputs) fills a tn_epilogue_inputs,
 * and tn_epilogue_apply(args, batch, row, col, sums, &inputs) does the rest. */
int tn_gpu_add_epilogue(tn_gpu_writer *writer, int max_width);

/* Prints the kernel's hook on an attention's scores, whose query and key must both exist:
 *
 *     TN_DEVICE tn_lane tn_score(const tn_args *args, tn_index batch, tn_index query, tn_index run, int lane,
 *                                tn_lane logit, tn_f32 is_clear);
 *
 * A tn_lane holds a number for each of `lane_keys` keys, from run * run_keys + lane * lane_keys on, where `run_keys`
 * divides the count of keys. A hook on dS is tn_ds, which takes the scores' gradient as well. tn_dropout takes the
 * place and what it applies to. */
void tn_gpu_add_score_hook(tn_gpu_writer *writer, int run_keys, int lane_keys);

/* Appends an embedded kernel file, which will follow everything above. */
void tn_gpu_add_file(tn_gpu_writer *writer, const char *file_name, const char *text);

/* Printers, each with an empty kernel of its own: for a hook, and for an entry point that comes from no template. */
tn_printer tn_gpu_start_hook(tn_gpu_writer *writer);
tn_printer tn_gpu_start_entry(tn_gpu_writer *writer);

/* The code lives in `arena`. The caller sets its launch geometry. */
tn_gpu_code *tn_gpu_writer_finish(tn_gpu_writer *writer, tn_arena *arena);

#endif
