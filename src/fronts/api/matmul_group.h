/* Finds the one matmul that a group of them amounts to, if their tensors are parts of larger ones. */
#ifndef TN_FRONTS_API_MATMUL_GROUP_H
#define TN_FRONTS_API_MATMUL_GROUP_H

#include "graph/graph.h"
#include "tenon/ops.h"

enum { TN_MATMUL_TENSORS = 10 }; /* those of the factors too */

/* With ragged rows, `a` and `d` are matrices and `b` has one for each member. So has any other tensor of rank 3, but
 * with one row. Otherwise `d` has a matrix for each member, and with a ragged K, `a` and `b` are matrices. */
typedef struct {
  tn_matmul_args args; /* which point to the tensors below */
  tn_tensor tensors[TN_MATMUL_TENSORS];
  tn_ragged ragged;
  tn_tensor bounds; /* if it is ragged, each member's start and end; the caller frees its data */
  tn_tensor owners; /* each row's member, in the same memory, if a tensor has a row for each member */
} tn_matmul_merger;

/* Each member's tensors have passed tn_request_add, but their shapes need not fit together. Returns false if the
 * members must run one by one, as they must if one reads what another writes. */
bool tn_matmul_merge(const tn_matmul_args *const *members, int64_t count, tn_matmul_merger *out_merger);

#endif
