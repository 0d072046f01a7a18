/* The members' tensors of one role merge in one of three ways. They are all the same tensor; or they are stacked, each
 * where the one before it ends; or they are joined, as consecutive rows or columns of one matrix. No stride is ever
 * taken from the distance between two addresses, so new addresses still compile nothing. */
#include "fronts/api/matmul_group.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/buffer.h"

enum { A, B, D, C, BIAS, A_SCALE, B_SCALE, D_SCALE, ALPHA, BETA };
enum { ROWS, COLS };

typedef struct {
  const tn_matmul_args *const *members;
  int64_t count;
  bool is_turned; /* every member is seen as d' = b' a', so that ragged columns are ragged rows */
} group;

static const tn_tensor **tensor_slot(tn_matmul_args *args, int role) {
  const tn_tensor **slots[TN_MATMUL_TENSORS] = {&args->a,          &args->b,       &args->d,
                                                &args->c,          &args->bias,    &args->a_scale,
                                                &args->b_scale,    &args->d_scale, &args->alpha.tensor,
                                                &args->beta.tensor};
  return slots[role];
}

/* NULL if the member has none, or does not read it. */
static const tn_tensor *given(const group *g, int64_t member, int role) {
  tn_matmul_args args = *g->members[member];
  if (role == C && !args.beta.tensor && args.beta.real == 0 && args.beta.imag == 0) return NULL;
  return *tensor_slot(&args, g->is_turned && role <= B ? A + B - role : role);
}

static tn_tensor matrix_of(const group *g, int64_t member, int role) {
  const tn_tensor *own = given(g, member, role);
  tn_tensor matrix = *own;
  matrix.rank = 2;
  for (int dim = ROWS; dim <= COLS; dim++) {
    int source = (g->is_turned ? COLS - dim : dim) - (2 - own->rank);
    matrix.shape[dim] = source < 0 ? 1 : own->shape[source];
    matrix.strides[dim] = matrix.shape[dim] > 1 ? own->strides[source] : 0;
  }
  return matrix;
}

static bool are_equal(const tn_factor *x, const tn_factor *y) {
  return x->tensor || (x->real == y->real && x->imag == y->imag);
}

/* In all but their tensors' sizes and places. */
static bool are_alike(const group *g) {
  const tn_matmul_args *first = g->members[0];
  for (int64_t i = 0; i < g->count; i++) {
    const tn_matmul_args *own = g->members[i];
    if (own->activation != first->activation || !own->allows_tf32 != !first->allows_tf32 ||
        !are_equal(&own->alpha, &first->alpha) || !are_equal(&own->beta, &first->beta))
      return false;
    for (int role = 0; role < TN_MATMUL_TENSORS; role++) {
      const tn_tensor *x = given(g, i, role), *y = given(g, 0, role);
      if (!x != !y) return false;
      if (x && (x->dtype != y->dtype || x->residence != y->residence || x->flags != y->flags ||
                x->flags & ~TN_TENSOR_CONJUGATED || x->rank > 2 || (role <= D && x->rank < 2)))
        return false;
    }
  }
  return true;
}

/* Places. */

/* Of an element, in bytes from the start of the tensor's buffer or of all memory. */
static uint64_t place_of(const tn_tensor *t, int64_t element) {
  uint64_t start = t->residence == TN_IN_BUFFER ? 0 : (uintptr_t)t->data;
  return start + ((uint64_t)t->offset + (uint64_t)element) * (uint64_t)tn_dtype_bytes(t->dtype);
}

/* Whether `part` starts `index` strides into `whole`, and has its strides. */
static bool lies_in(const tn_tensor *whole, const tn_tensor *part, int64_t index, int64_t stride) {
  int64_t element;
  bool lies = !__builtin_mul_overflow(index, stride, &element) && llabs(element) <= TN_MAX_ELEMENTS &&
              place_of(whole, element) == place_of(part, 0) &&
              (part->residence != TN_IN_BUFFER || part->data == whole->data);
  for (int dim = ROWS; dim <= COLS; dim++) lies &= part->shape[dim] == 1 || part->strides[dim] == whole->strides[dim];
  return lies;
}

static bool is_empty(const tn_tensor *matrix) { return matrix->shape[ROWS] == 0 || matrix->shape[COLS] == 0; }

static int64_t packed_stride(const tn_tensor *matrix) {
  return tn_max(1, tn_max(matrix->shape[ROWS] * llabs(matrix->strides[ROWS]),
                          matrix->shape[COLS] * llabs(matrix->strides[COLS])));
}

/* The three ways to merge. */

static bool are_spaced(const group *g, int role, bool are_packed, tn_tensor *out_first) {
  tn_tensor first = *out_first = matrix_of(g, 0, role);
  for (int64_t i = 0; i < g->count; i++) {
    tn_tensor own = matrix_of(g, i, role);
    if (is_empty(&own) || own.shape[ROWS] != first.shape[ROWS] || own.shape[COLS] != first.shape[COLS] ||
        !lies_in(&first, &own, i, are_packed ? packed_stride(&first) : 0))
      return false;
  }
  return true;
}

static bool share(const group *g, int role, tn_tensor *out) { return role != D && are_spaced(g, role, false, out); }

static bool stack(const group *g, int role, tn_tensor *out) {
  bool is_shared = share(g, role, out);
  if (!is_shared && !are_spaced(g, role, true, out)) return false;
  int64_t stride = is_shared ? 0 : packed_stride(out);
  memmove(out->shape + 1, out->shape, 2 * sizeof *out->shape);
  memmove(out->strides + 1, out->strides, 2 * sizeof *out->strides);
  out->rank = 3;
  out->shape[0] = g->count;
  out->strides[0] = stride;
  return true;
}

/* A member's share of the ragged side. */
static int64_t size_of(const group *g, int64_t member, tn_ragged ragged) {
  return matrix_of(g, member, A).shape[ragged == TN_RAGGED_ROWS ? ROWS : COLS];
}

static bool join(const group *g, int role, tn_ragged ragged, int along, tn_tensor *out) {
  int64_t total = 0, stride = 0, breadth = matrix_of(g, 0, role).shape[COLS - along];
  for (int64_t i = g->count; i-- > 0;) {
    tn_tensor own = matrix_of(g, i, role);
    if (breadth == 0 || own.shape[along] != size_of(g, i, ragged) || own.shape[COLS - along] != breadth) return false;
    if (own.shape[along] > 0) *out = own;
    if (own.shape[along] > 1) stride = own.strides[along];
    total += own.shape[along];
    if (total > TN_MAX_ELEMENTS) return false;
  }
  if (total == 0) return false;
  out->strides[along] = stride != 0 ? stride : packed_stride(out);
  out->shape[along] = 0;
  for (int64_t i = 0; i < g->count; i++) {
    tn_tensor own = matrix_of(g, i, role);
    if (!is_empty(&own) && !lies_in(out, &own, out->shape[along], out->strides[along])) return false;
    out->shape[along] += own.shape[along];
  }
  return true;
}

static bool merge_role(const group *g, int role, tn_ragged ragged, tn_tensor *out) {
  if (ragged == TN_RAGGED_K && role <= B) return join(g, role, ragged, role == A ? COLS : ROWS, out);
  if (ragged != TN_RAGGED_ROWS || role == B) return stack(g, role, out);
  if (role <= D) return join(g, role, ragged, ROWS, out);
  return (share(g, role, out) && out->shape[ROWS] == 1) || join(g, role, ragged, ROWS, out) ||
         (stack(g, role, out) && out->shape[1] == 1);
}

/* Hazards. */

typedef struct {
  const tn_buffer *buffer; /* NULL where these are addresses */
  uint64_t first, end;
} byte_range;

static byte_range range_of(const tn_tensor *t) {
  uint64_t low = 0, high = 1;
  for (int dim = 0; dim < t->rank; dim++)
    *(t->strides[dim] < 0 ? &low : &high) += (uint64_t)(t->shape[dim] - 1) * (uint64_t)t->strides[dim];
  byte_range range = {NULL, place_of(t, (int64_t)low), place_of(t, (int64_t)high)};
  if (t->residence != TN_IN_BUFFER) return range;
  uintptr_t loan = tn_buffer_loan_address(t->data);
  return (byte_range){loan ? NULL : t->data, loan + range.first, loan + range.end};
}

static bool may_overlap(const tn_tensor *x, const tn_tensor *y) {
  byte_range a = range_of(x), b = range_of(y);
  if (a.buffer == b.buffer) return a.first < b.end && b.first < a.end;
  /* A buffer that has been exported may lie at any address. */
  return (!a.buffer || tn_buffer_is_shared(x->data)) && (!b.buffer || tn_buffer_is_shared(y->data));
}

static bool is_same(const tn_tensor *x, const tn_tensor *y) {
  size_t size_bytes = (size_t)x->rank * sizeof(int64_t);
  return x->data == y->data && x->offset == y->offset && x->residence == y->residence && x->dtype == y->dtype &&
         x->rank == y->rank && memcmp(x->shape, y->shape, size_bytes) == 0 &&
         memcmp(x->strides, y->strides, size_bytes) == 0;
}

/* The whole group. */

static bool make_indices(const group *g, tn_matmul_merger *merger) {
  int64_t rows = 0;
  for (int role = C; merger->ragged == TN_RAGGED_ROWS && role < TN_MATMUL_TENSORS; role++) {
    if (merger->tensors[role].rank == 3) rows = merger->tensors[A].shape[ROWS];
  }
  int64_t *bounds = malloc((size_t)(2 * g->count + rows) * sizeof *bounds);
  if (!bounds) return false;
  int64_t *owners = rows > 0 ? bounds + 2 * g->count : NULL;
  for (int64_t i = 0, start = 0, end; i < g->count; i++, start = end) {
    bounds[2 * i] = start;
    bounds[2 * i + 1] = end = start + size_of(g, i, merger->ragged);
    for (int64_t row = start; owners && row < end; row++) owners[row] = i;
  }
  merger->bounds =
      (tn_tensor){sizeof(tn_tensor), bounds, TN_ON_HOST, TN_I64, .rank = 2, .shape = {g->count, 2}, .strides = {2, 1}};
  merger->owners =
      (tn_tensor){sizeof(tn_tensor), owners, TN_ON_HOST, TN_I64, .rank = 1, .shape = {rows}, .strides = {1}};
  return true;
}

static bool merge(const group *g, tn_ragged ragged, tn_matmul_merger *merger) {
  *merger = (tn_matmul_merger){.args = *g->members[0], .ragged = ragged};
  for (int role = 0; role < TN_MATMUL_TENSORS; role++) {
    tn_tensor *own = given(g, 0, role) ? &merger->tensors[role] : NULL;
    if (own && !merge_role(g, role, ragged, own)) return false;
    *tensor_slot(&merger->args, role) = own;
  }
  for (int role = 0; role < TN_MATMUL_TENSORS; role++) {
    const tn_tensor *own = *tensor_slot(&merger->args, role), *d = merger->args.d;
    if (own && own != d && !(role >= C && is_same(own, d)) && may_overlap(own, d)) return false;
  }
  return ragged == TN_RAGGED_NONE || make_indices(g, merger);
}

/* The ragged matmul would widen any others, whole, where each member reads them as they are. */
static bool suits_ragged_matmul(const tn_matmul_args *args) {
  tn_dtype dtype = args->a->dtype;
  return dtype == args->b->dtype && tn_dtype_is(dtype, TN_CLASS_FLOAT) && tn_dtype_bytes(dtype) > 1;
}

bool tn_matmul_merge(const tn_matmul_args *const *members, int64_t count, tn_matmul_merger *out_merger) {
  const group g = {members, count, false}, turned = {members, count, true};
  if (count < 2 || !are_alike(&g)) return false;
  if (merge(&g, TN_RAGGED_NONE, out_merger)) return true;
  if (!suits_ragged_matmul(members[0])) return false;
  tn_tensor d = matrix_of(&g, 0, D);
  bool is_column_major = d.strides[ROWS] != 0 && llabs(d.strides[ROWS]) < llabs(d.strides[COLS]);
  return merge(&g, TN_RAGGED_ROWS, out_merger) || merge(&turned, TN_RAGGED_ROWS, out_merger) ||
         merge(is_column_major ? &turned : &g, TN_RAGGED_K, out_merger);
}
