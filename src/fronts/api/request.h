/* One call of ops.h on its way to a device.
 *
 * An entry point lists its tensors, factors and options in a request. All but the addresses and the factors' numbers
 * make up the key of a cached program. That program's parameters are flat runs of memory, each from a tensor's lowest
 * element to its highest, and it leaves its results in the runs that hold outputs. draft.h builds it. */
#ifndef TN_FRONTS_API_REQUEST_H
#define TN_FRONTS_API_REQUEST_H

#include "fronts/api/entry.h"
#include "tenon/ops.h"

enum { TN_MAX_OPERANDS = 12, TN_MAX_FACTORS = 4, TN_MAX_OPTIONS = 16 };
enum { TN_TRIANGLE = TN_TENSOR_LOWER | TN_TENSOR_UPPER };

/* A tensor within its run. The stride along an extent of 1 is 0. */
typedef struct {
  const char *name; /* NULL if the caller gave none for this role */
  tn_dtype dtype;
  int flags, rank;
  bool holds_indices;  /* so its type says nothing of the arithmetic's */
  int run;             /* -1 if it has no elements */
  int64_t first_parts; /* where its lowest element lies; a complex element has two parts */
  int64_t shape[TN_TENSOR_MAX_RANK], strides_elems[TN_TENSOR_MAX_RANK];
} tn_operand;

typedef enum { TN_FACTOR_ZERO, TN_FACTOR_ONE, TN_FACTOR_REAL, TN_FACTOR_COMPLEX, TN_FACTOR_TENSOR } tn_factor_kind;

/* A tensor in the host's memory, with its dimensions in the order of a GPU's dense copy. */
typedef struct {
  void *data;
  tn_dtype dtype;
  int rank;
  int64_t shape[TN_TENSOR_MAX_RANK], stride_bytes[TN_TENSOR_MAX_RANK];
} tn_host_array;

typedef struct {
  tn_dtype dtype; /* never complex */
  int64_t count;
  bool is_read, is_written;
  tn_residence residence;
  tn_buffer *buffer;  /* if it is in one */
  int64_t start;      /* in bytes from the buffer's, or an address on the device */
  int64_t lead_bytes; /* that it begins before `start`, so as to be aligned */
  tn_host_array host; /* if it is in the host's memory and the device is not */
} tn_memory_run;

typedef struct tn_draft tn_draft;

/* Its arrays are set only as far as their counts say. Once `status` is bad, adding to it does nothing. */
typedef struct {
  const char *name;
  void (*build)(tn_draft *draft);
  const tn_stream *stream;
  tn_client_device *device;
  tn_status status;
  tn_error *err;
  int operand_count, factor_count, option_count, run_count;
  tn_operand operands[TN_MAX_OPERANDS];
  tn_memory_run runs[TN_MAX_OPERANDS];
  int64_t options[TN_MAX_OPTIONS];
  struct {
    tn_factor_kind kind;
    int operand;
    double parts[2];
  } factors[TN_MAX_FACTORS];
  tn_dtype wide; /* of the arithmetic, or of its parts */

  /* The last parameter, unless it is empty: the parts of the factors, two for each, or else an op's own numbers. */
  tn_dtype number_dtype;
  int number_count;
  uint64_t numbers[2 * TN_MAX_FACTORS];
} tn_request;

/* request.c. Operands, factors and options are each numbered in the order that they are added. A factor's tensor is an
 * operand too, so factors come last. */
void tn_request_init(tn_request *request, const char *name, void (*build)(tn_draft *), const tn_stream *stream,
                     tn_error *err);
void tn_request_refuse(tn_request *request, const char *format, ...) TN_PRINTF(2);

typedef enum { TN_INPUT, TN_OPTIONAL_INPUT, TN_OPTIONAL_INDICES, TN_OUTPUT } tn_access;
void tn_request_add(tn_request *request, const char *name, const tn_tensor *tensor, tn_access access);
void tn_request_add_factor(tn_request *request, const char *name, const tn_factor *factor);
void tn_request_add_option(tn_request *request, const char *name, int64_t option, int64_t least, int64_t most);

/* Adds the term that `factor` multiplies, unless that drops it. `tensor` is NULL for what `output` holds beforehand. */
void tn_request_add_term(tn_request *request, const char *name, const tn_factor *factor, const tn_tensor *tensor,
                         const tn_tensor *output);

/* For an op without factors: makes its numbers these u64s. */
void tn_request_set_words(tn_request *request, const uint64_t *words, int count);

/* Settles the type of the arithmetic, and packs the numbers. */
void tn_request_seal(tn_request *request);

/* Writes the operand's dimensions that have a stride, the longest first, and returns how many there are. */
int tn_operand_memory_order(const tn_operand *operand, int64_t *out_dims);

/* dispatch.c. The first only makes sure that the program is cached. */
TN_MUST_USE tn_status tn_request_prepare(tn_request *request);
TN_MUST_USE tn_status tn_request_run(tn_request *request);

#endif
