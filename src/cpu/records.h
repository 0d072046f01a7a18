/* A record is a short run of neighbouring elements that belongs to one column of a tile: a row of a softmax over a few
 * classes, a small matrix, or a gathered row. Along the columns its fields are strided, which vectors load badly. So
 * compiled code transposes the records of some columns into an array of [field][column], and works on that. */
#ifndef TN_CPU_RECORDS_H
#define TN_CPU_RECORDS_H

#include "kernel/interpreter/interpreter.h"

typedef struct {
  uint32_t buffer;
  tn_id start; /* an index that is the same at every step, and in every row of a tile */
  int64_t width;
  bool is_stored; /* whole, and never loaded */
} tn_record;

typedef struct {
  uint32_t record; /* TN_NO_ID if the access is in none */
  tn_id index;     /* within it, and the same in every column */
} tn_field;

typedef struct {
  TN_VEC(tn_record) all;
  tn_field *loads, *stores; /* by expression, for those that the kernel had; and by store */
  uint32_t expr_count;
  bool has_strays; /* some other access skips along the columns */
} tn_records;

/* The result lives in the kernel's arena. */
tn_records tn_find_records(const tn_tiled *tiled);

static inline bool tn_is_field(const tn_records *records, tn_id expr) {
  return expr < records->expr_count && records->loads[expr].record != TN_NO_ID;
}

/* Between `count` runs of `width` elements of a buffer, each from its start on, and fields[width][cols]. */
typedef struct {
  char *fields, *buffer;
  const int64_t *starts;
  int64_t count, width, cols;
  int64_t elements; /* of the buffer, or 0 if every record is known to lie within it */
} tn_record_move;

/* records_isa.c: by whether they store, and the log2 of an element's bytes. */
typedef struct {
  void (*move[2][4])(const tn_record_move *move);
} tn_record_movers;

TN_ISA_DECLARE(tn_record_movers, tn_records_movers);

#endif
