/* What the files of this folder share. In the C that they print, a tile is the rows from `first_row` to `end_row` and
 * the columns from `first_col` to `end_col`. An innermost loop counts `lane` from the column `run` on. */
#ifndef TN_CPU_LOOPS_WRITER_H
#define TN_CPU_LOOPS_WRITER_H

#include <inttypes.h>

#include "base/numbers.h"
#include "cpu/partials.h"
#include "kernel/interpreter/instruction.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"

/* A compiled kernel keeps its arrays on the stack, which may be the host's. */
enum { TN_MOST_STACK_BYTES = 49152 };

/* A value that one loop leaves in an array for later ones. */
typedef struct {
  tn_id expr;
  const char *array, *element; /* the second is for the point in hand */
} tn_stashed;

typedef TN_VEC(tn_stashed) tn_stash;

typedef struct {
  tn_kernel *kernel;
  const tn_tile_grid *tiling;
  tn_vector point; /* of one lane */
  tn_printer *printer;
  tn_stash stash;   /* for the loops in this scope. Whoever adds to it shortens it again. */
  tn_ids unchecked; /* loads that a shift keeps inside their buffers along the row in hand */
  tn_records records;
  uint32_t ready_records;
  int64_t strip_cols; /* a tile is computed in strips of so many columns */
  int64_t grain_cols; /* divides the width of every strip */
  int64_t stack_bytes;
  bool has_paces;
} tn_loop_writer;

#define TN_LOOPS_FORMAT(w, ...) tn_arena_format((w)->kernel->arena, __VA_ARGS__)

/* ---- stash.c ---- */

/* The expressions that this work needs, short of those in the stash, and that pass the test. */
tn_ids tn_loops_find(const tn_loop_writer *w, const tn_ids *needed, bool (*test)(const tn_loop_writer *w, tn_id id));

/* The same as flags, with no test. `also_known` may be TN_NO_ID. */
const bool *tn_loops_find_missing(const tn_loop_writer *w, const tn_ids *needed, tn_id also_known);

/* Declares an array, and adds it to `to`. A `dtype` of TN_TOKEN stands for the value's own. */
void tn_loops_declare(tn_loop_writer *w, tn_stash *to, const char *role, tn_id expr, tn_dtype dtype, int64_t count,
                      const char *index);

/* For the point in hand. */
void tn_loops_read_stash(tn_loop_writer *w, const tn_ids *needed);

void tn_loops_add_to_stash(tn_loop_writer *w, tn_stash arrays);

/* ---- loads.c ---- */

/* For the point in hand, prints the loads that need care. */
void tn_loops_prepare_loads(tn_loop_writer *w, const tn_cpu_work *inside);

/* Sets `unchecked`. If there are any, it opens a scope and defines `fits`, which is false if some load crosses an end
 * of its buffer between `run` and `end`. */
bool tn_loops_shift_loads(tn_loop_writer *w, const tn_cpu_work *inside, const char *end);

void tn_loops_prefetch(tn_loop_writer *w, const tn_cpu_work *inside);
const char *tn_loops_format_field(tn_loop_writer *w, tn_field field);

/* ---- calls.c ---- */

bool tn_loops_is_col_call(const tn_loop_writer *w, tn_id id);

/* Calls the library on whole vectors, from `run` to `end`, and adds the results to the stash. */
void tn_loops_make_calls(tn_loop_writer *w, const tn_cpu_work *inside, const char *end);

/* ---- cols.c ---- */

#define TN_POINT_SLOT "[row - first_row][col - first_col]"

enum { TN_PART_COLS = 256 }; /* of a row, for which values are computed ahead */

/* The width of a part of a row that is cut every `most_cols`, when `left` remain. */
const char *tn_loops_format_cols(const tn_loop_writer *w, int64_t most_cols, const char *left);

/* What each column does in one loop. */
typedef struct {
  tn_cpu_work work;
  tn_stash filled;
  int phase;
  bool starts, adds; /* the phase's running results */
} tn_col_task;

/* From `run` on: a whole run of TN_PARTIAL_LANES, or else up to `end`. The columns must be independent. */
void tn_loops_write_lanes(tn_loop_writer *w, const tn_col_task *task, const char *end);
void tn_loops_fill_cols(tn_loop_writer *w, tn_stash arrays, const char *end);

/* Goes along a row from `first` to `end`. */
void tn_loops_visit_cols(tn_loop_writer *w, const tn_col_task *task, const char *first, const char *end);

void tn_loops_open_rows(tn_loop_writer *w);

/* ---- by_rows.c and by_steps.c: a whole tile ---- */

void tn_loops_write_by_rows(tn_loop_writer *w);
void tn_loops_write_by_steps(tn_loop_writer *w);

#endif
