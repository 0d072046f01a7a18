/* What attention.c and the hosts of its templates share. */
#ifndef TN_GPU_ATTENTION_ATTENTION_TEMPLATE_H
#define TN_GPU_ATTENTION_ATTENTION_TEMPLATE_H

#include "gpu/attention/attention.h"
#include "gpu/codegen/operand.h"

enum {
  TN_FLASH_STATISTICS_BYTES = TN_STATISTICS * 4,
  /* A warp hands its sums to the epilogue through 16 lines of shared memory, padded against bank conflicts. */
  TN_FLASH_STAGING_COLS = 32,
  TN_FLASH_STAGING_PITCH_BYTES = (TN_FLASH_STAGING_COLS + 8) * 4,
  TN_FLASH_STAGING_BYTES = 16 * TN_FLASH_STAGING_PITCH_BYTES,
};

/* An attention on its way to a kernel. To a template a row of sums is always a query, so for the keys' and the values'
 * gradients the queries have traded places with the keys, and u with v. */
typedef struct {
  tn_gpu_writer *writer;
  tn_arena *arena;
  const tn_target *target;
  const tn_attention *attention;
  int64_t batches; /* that have tiles of their own, which those that are added to another's have not */
  int element_bytes;
  bool is_gradient, is_exchanged, sums_ds;
  bool keeps_ds;             /* the sums are dS itself, so a tile takes only one step of keys */
  int terms;                 /* 2 if there are sums of both dS and the weights, and else 1 */
  int head_dim, value_dim;   /* of q and k, and of u and v; both padded with zeros */
  tn_gpu_operand q, k, v, u; /* with a line for each query or key; only dS needs u */
} tn_flash;

/* The tiles of `rows` queries that cover all batches, if a step takes so many `keys`. */
int64_t tn_flash_count_tiles(const tn_flash *flash, int rows, int keys);

/* The padded columns of each term's sums. */
int tn_flash_cols(const tn_flash *flash, int keys);

/* Adds the hooks, gpu/attention/attention_tiles.cuh and gpu/attention/attention_softmax.cuh, and all that they are
 * given. */
void tn_flash_add_tiles(const tn_flash *flash, int rows, int keys, int max_epilogue_width);

/* The same, followed by gpu/codegen/ptx_sm80.cuh and gpu/attention/attention_strip.cuh. */
void tn_flash_add_strips(const tn_flash *flash, int rows, int keys);

tn_gpu_code *tn_flash_write_wgmma(const tn_flash *flash);
tn_gpu_code *tn_flash_write_mma(const tn_flash *flash);
tn_gpu_code *tn_flash_write_amd(const tn_flash *flash);
tn_gpu_code *tn_flash_write_portable(const tn_flash *flash);

#endif
