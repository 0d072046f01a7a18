/* Checks each tensor of a call by itself, and finds the run of memory that it lies in. How the shapes fit together is
 * checked when a program is built, and so costs a cached call nothing. */
#include "fronts/api/request.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { MIRRORED = TN_TENSOR_SYMMETRIC | TN_TENSOR_HERMITIAN, ALL_FLAGS = 2 * TN_TENSOR_UNIT_DIAGONAL - 1 };

void tn_request_init(tn_request *request, const char *name, void (*build)(tn_draft *), const tn_stream *stream,
                     tn_error *err) {
  request->name = name;
  request->build = build;
  request->stream = stream;
  request->err = err;
  request->operand_count = request->factor_count = request->option_count = 0;
  request->run_count = request->number_count = 0;
  request->status = tn_entry_stream(stream, err, &request->device);
}

void tn_request_refuse(tn_request *request, const char *format, ...) {
  if (request->status != TN_OK) return;
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(request->err, request->status = TN_INVALID_ARGUMENT, format, arguments);
  va_end(arguments);
}

int tn_operand_memory_order(const tn_operand *operand, int64_t *out_dims) {
  const int64_t *strides = operand->strides_elems;
  int count = 0;
  for (int dim = 0; dim < operand->rank; dim++) {
    if (strides[dim] == 0) continue;
    int at = count++;
    for (; at > 0 && llabs(strides[out_dims[at - 1]]) < llabs(strides[dim]); at--) out_dims[at] = out_dims[at - 1];
    out_dims[at] = dim;
  }
  return count;
}

/* Checks. */

static tn_status check_flags(const tn_tensor *tensor, tn_access access, tn_error *err) {
  int flags = tensor->flags, triangle = flags & TN_TRIANGLE, rank = tensor->rank;
  if ((flags & ~TN_TENSOR_CONJUGATED) == 0) return TN_OK;
  if ((flags & ~ALL_FLAGS) != 0 || triangle == 0 || triangle == TN_TRIANGLE || (flags & MIRRORED) == MIRRORED) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "its flags are %d; expected one triangle, mirrored in at most one way",
                   flags);
  }
  if (rank < 2 || (flags & MIRRORED && tensor->shape[rank - 1] != tensor->shape[rank - 2])) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "its flags need %s", rank < 2 ? "two dimensions" : "square matrices");
  }
  if (access != TN_OUTPUT || !(flags & TN_TENSOR_UNIT_DIAGONAL)) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "an output cannot have a unit diagonal");
}

static tn_status check_tensor(const tn_tensor *tensor, tn_access access, tn_error *err) {
  TN_TRY(tn_entry_check_size(tensor, sizeof *tensor, "tn_tensor", err));
  TN_TRY(tn_entry_check_dtype(tensor->dtype, err));
  if (tensor->dtype == TN_TOKEN) return TN_FAIL(err, TN_INVALID_ARGUMENT, "a token is no tensor");
  if ((unsigned)tensor->residence > TN_ON_HOST) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "%d is not a tn_residence", (int)tensor->residence);
  }
  if (tensor->rank < 0 || tensor->rank > TN_TENSOR_MAX_RANK ||
      !tn_shape_is_valid((tn_ints){tensor->shape, tensor->rank})) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "expected at most %d dimensions, none negative, and at most 2^56 elements",
                   TN_TENSOR_MAX_RANK);
  }
  return check_flags(tensor, access, err);
}

/* The lowest and the highest of a tensor's elements. */
typedef struct {
  int64_t low, high;
} reach;

static tn_status find_reach(const tn_operand *operand, int64_t offset, tn_error *err, reach *out_reach) {
  bool is_near = offset >= -TN_MAX_ELEMENTS / 4 && offset <= TN_MAX_ELEMENTS / 4;
  *out_reach = (reach){offset, offset};
  for (int dim = 0; is_near && dim < operand->rank; dim++) {
    int64_t length;
    is_near = !__builtin_mul_overflow(operand->shape[dim] - 1, operand->strides_elems[dim], &length) &&
              length >= -TN_MAX_ELEMENTS / 32 && length <= TN_MAX_ELEMENTS / 32;
    if (is_near) *(length < 0 ? &out_reach->low : &out_reach->high) += length;
  }
  return is_near ? TN_OK : TN_FAIL(err, TN_INVALID_ARGUMENT, "its offset and strides reach beyond any memory");
}

static tn_status check_apart(const tn_operand *output, tn_error *err) {
  int64_t dims[TN_TENSOR_MAX_RANK], inner_elems = 1, covered = 1;
  for (int i = tn_operand_memory_order(output, dims);
       i-- > 0 && llabs(output->strides_elems[dims[i]]) >= inner_elems;) {
    inner_elems += (output->shape[dims[i]] - 1) * llabs(output->strides_elems[dims[i]]);
    covered *= output->shape[dims[i]];
  }
  if (covered == tn_ints_product((tn_ints){output->shape, output->rank})) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT,
                 "its elements overlap; each stride must step over all the shorter ones span");
}

/* Runs. */

static int part_count(tn_dtype dtype) { return tn_dtype_is(dtype, TN_CLASS_COMPLEX) ? 2 : 1; }

static tn_status locate_in_buffer(const tn_request *request, const tn_tensor *tensor, reach within,
                                  tn_memory_run *run) {
  int64_t size_bytes = tn_type_bytes(tn_buffer_type(tensor->data)), count = size_bytes / tn_dtype_bytes(tensor->dtype);
  if (tn_buffer_device(tensor->data) != request->device) {
    return TN_FAIL(request->err, TN_INVALID_ARGUMENT, "its buffer is not on the stream's device");
  }
  if (within.low < 0 || within.high >= count) {
    return TN_FAIL(request->err, TN_INVALID_ARGUMENT,
                   "it reaches from element %" PRId64 " to %" PRId64 ", but its buffer holds %" PRId64 " of %s",
                   within.low, within.high, count, tn_dtypes[tensor->dtype].name);
  }
  run->buffer = tensor->data;
  int64_t skew_bytes = (int64_t)(tn_buffer_loan_address(run->buffer) % TN_BUFFER_ALIGN_BYTES);
  run->lead_bytes = (skew_bytes + run->start) % tn_launch_align_bytes(request->device);
  if (skew_bytes % tn_dtype_bytes(run->dtype) == 0) return TN_OK;
  return TN_FAIL(request->err, TN_INVALID_ARGUMENT, "its buffer is not aligned for %s", tn_dtypes[tensor->dtype].name);
}

/* Gives the operand the strides of a dense copy, which keeps the order of its dimensions in memory. */
static void locate_on_host(const tn_tensor *tensor, tn_operand *operand, tn_memory_run *run) {
  int64_t dims[TN_TENSOR_MAX_RANK], size_bytes = tn_dtype_bytes(tensor->dtype), count = 1;
  tn_host_array *host = &run->host;
  *host = (tn_host_array){.data = (char *)tensor->data + tensor->offset * size_bytes,
                          .dtype = tensor->dtype,
                          .rank = tn_operand_memory_order(operand, dims)};
  for (int i = host->rank; i-- > 0; count *= host->shape[i]) {
    host->shape[i] = operand->shape[dims[i]];
    host->stride_bytes[i] = operand->strides_elems[dims[i]] * size_bytes;
    operand->strides_elems[dims[i]] = count;
  }
  run->count = count * part_count(tensor->dtype);
  run->residence = TN_ON_HOST;
  run->start = 0;
}

/* Kernels need whole elements, so the CPU copies an array that is not aligned, as one in a mapped file may not be. */
static bool is_used_in_place(const tn_client_device *device, const tn_tensor *tensor) {
  if (!tn_is_host_memory(device)) return tensor->residence == TN_ON_DEVICE;
  return (uintptr_t)tensor->data % (uintptr_t)tn_dtype_bytes(tn_dtype_part(tensor->dtype)) == 0;
}

static tn_status locate(const tn_request *request, const tn_tensor *tensor, reach within, tn_operand *operand,
                        tn_memory_run *run) {
  run->dtype = tn_dtype_part(tensor->dtype);
  run->count = (within.high - within.low + 1) * part_count(tensor->dtype);
  run->residence = tensor->residence;
  run->buffer = NULL;
  run->start = within.low * tn_dtype_bytes(tensor->dtype);
  run->lead_bytes = 0;
  if (tensor->residence == TN_IN_BUFFER) {
    TN_TRY(locate_in_buffer(request, tensor, within, run));
  } else if (is_used_in_place(request->device, tensor)) {
    TN_TRY(tn_entry_check_address(request->device, tensor->data, tensor->dtype, request->err));
    run->residence = TN_ON_DEVICE;
    run->start = (int64_t)((uintptr_t)tensor->data + (uintptr_t)run->start);
    run->lead_bytes = tn_floor_mod(run->start, tn_launch_align_bytes(request->device));
  } else {
    locate_on_host(tensor, operand, run);
  }
  operand->first_parts = run->lead_bytes / tn_dtype_bytes(run->dtype);
  run->count += operand->first_parts;
  return TN_OK;
}

static bool start_together(const tn_memory_run *a, const tn_memory_run *b) {
  if (a->dtype != b->dtype || a->residence != b->residence || a->buffer != b->buffer) return false;
  return a->residence == TN_ON_HOST ? memcmp(&a->host, &b->host, sizeof a->host) == 0 : a->start == b->start;
}

/* Tensors that start together share a run, so the compiler sees any overlap between them. */
static tn_status add_run(tn_request *request, const tn_tensor *tensor, tn_access access, tn_operand *operand) {
  tn_error *err = request->err;
  if (!tensor->data) return TN_FAIL(err, TN_INVALID_ARGUMENT, "its data is a null pointer");
  reach within;
  TN_TRY(find_reach(operand, tensor->offset, err, &within));
  if (access == TN_OUTPUT) TN_TRY(check_apart(operand, err));
  tn_memory_run *added = &request->runs[request->run_count], *run = request->runs;
  TN_TRY(locate(request, tensor, within, operand, added));
  added->is_read = added->is_written = false;
  while (run != added && !start_together(run, added)) run++;
  request->run_count += run == added;
  operand->run = (int)(run - request->runs);
  if (access == TN_OUTPUT && run->is_written) return TN_FAIL(err, TN_INVALID_ARGUMENT, "it overlaps another output");
  run->count = tn_max(run->count, added->count);
  run->is_read |= access != TN_OUTPUT || tensor->flags & TN_TRIANGLE;
  run->is_written |= access == TN_OUTPUT;
  return TN_OK;
}

static tn_status describe(tn_request *request, const tn_tensor *tensor, tn_access access, tn_operand *operand) {
  TN_TRY(check_tensor(tensor, access, request->err));
  operand->dtype = tensor->dtype;
  operand->flags = tensor->flags;
  operand->holds_indices = access == TN_OPTIONAL_INDICES;
  operand->rank = tensor->rank;
  operand->run = -1;
  operand->first_parts = 0;
  bool is_empty = tn_ints_product((tn_ints){tensor->shape, tensor->rank}) == 0;
  for (int dim = 0; dim < tensor->rank; dim++) {
    operand->shape[dim] = tensor->shape[dim];
    operand->strides_elems[dim] = is_empty || tensor->shape[dim] == 1 ? 0 : tensor->strides[dim];
  }
  return is_empty ? TN_OK : add_run(request, tensor, access, operand);
}

void tn_request_add(tn_request *request, const char *name, const tn_tensor *tensor, tn_access access) {
  if (request->status != TN_OK) return;
  tn_operand *operand = &request->operands[request->operand_count++];
  operand->name = tensor || access == TN_INPUT || access == TN_OUTPUT ? name : NULL;
  if (operand->name) request->status = describe(request, tensor, access, operand);
  if (request->status != TN_OK) tn_error_prefix(request->err, "%s: ", name);
}

/* Factors and options. */

static tn_factor_kind kind_of(const tn_factor *factor) {
  if (factor->tensor) return TN_FACTOR_TENSOR;
  if (factor->imag != 0) return TN_FACTOR_COMPLEX;
  return factor->real == 0 ? TN_FACTOR_ZERO : factor->real == 1 ? TN_FACTOR_ONE : TN_FACTOR_REAL;
}

void tn_request_add_term(tn_request *request, const char *name, const tn_factor *factor, const tn_tensor *tensor,
                         const tn_tensor *output) {
  if (request->status != TN_OK) return;
  bool is_dropped = !factor || kind_of(factor) == TN_FACTOR_ZERO;
  tn_request_add(request, name, is_dropped ? NULL : tensor ? tensor : output, TN_OPTIONAL_INPUT);
  /* What lies outside an output's triangle is never stored, so there is no need to mask it. */
  if (!is_dropped && !tensor) request->operands[request->operand_count - 1].flags &= TN_TENSOR_CONJUGATED;
}

void tn_request_add_factor(tn_request *request, const char *name, const tn_factor *factor) {
  if (!factor) tn_request_refuse(request, "%s is a null pointer", name);
  if (!factor || request->status != TN_OK) return;
  int added = request->factor_count++;
  request->factors[added].kind = kind_of(factor);
  request->factors[added].operand = request->operand_count;
  request->factors[added].parts[0] = factor->tensor ? 0 : factor->real;
  request->factors[added].parts[1] = factor->tensor ? 0 : factor->imag;
  if (factor->tensor) tn_request_add(request, name, factor->tensor, TN_INPUT);
}

void tn_request_add_option(tn_request *request, const char *name, int64_t option, int64_t least, int64_t most) {
  request->options[request->option_count++] = option;
  if (option >= least && option <= most) return;
  tn_request_refuse(request, "%s is %" PRId64 "; expected %" PRId64 " to %" PRId64, name, option, least, most);
}

void tn_request_set_words(tn_request *request, const uint64_t *words, int count) {
  request->number_dtype = TN_U64;
  request->number_count = count;
  for (size_t i = 0; i < TN_COUNT_OF(request->numbers); i++) request->numbers[i] = i < (size_t)count ? words[i] : 0;
}

static tn_dtype choose_wide(const tn_request *request) {
  bool is_whole = true, is_long = false;
  for (const tn_operand *operand = request->operands; operand < request->operands + request->operand_count; operand++) {
    if (!operand->name || operand->holds_indices) continue;
    is_whole &= tn_dtype_is(operand->dtype, TN_CLASS_BITS);
    is_long |= tn_dtype_bytes(tn_dtype_part(operand->dtype)) == 8;
  }
  for (int i = 0; is_whole && i < request->factor_count; i++) {
    const double *parts = request->factors[i].parts;
    is_whole = parts[0] == trunc(parts[0]) && parts[1] == 0;
  }
  return is_whole ? (is_long ? TN_I64 : TN_I32) : is_long ? TN_F64 : TN_F32;
}

void tn_request_seal(tn_request *request) {
  request->wide = choose_wide(request);
  if (request->number_count > 0) return;
  request->number_dtype = request->wide;
  memset(request->numbers, 0, sizeof request->numbers);
  size_t size_bytes = (size_t)tn_dtype_bytes(request->wide);
  for (int i = 0; i < request->factor_count; i++) {
    if (request->factors[i].kind != TN_FACTOR_REAL && request->factors[i].kind != TN_FACTOR_COMPLEX) continue;
    for (request->number_count = 2 * i; request->number_count < 2 * i + 2; request->number_count++) {
      uint64_t bits = tn_dtype_encode(request->wide, request->factors[i].parts[request->number_count % 2]);
      memcpy((char *)request->numbers + (size_t)request->number_count * size_bytes, &bits, size_bytes);
    }
  }
}
