#include "fronts/pjrt/layouts.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

bool tn_orders_equal(tn_ints a, tn_ints b) {
  for (int i = 0; i < tn_max(a.count, b.count); i++) {
    if ((a.count > 0 && b.count > 0 && a.count != b.count) || tn_order_at(a, i) != tn_order_at(b, i)) return false;
  }
  return true;
}

/* ---- Notes on buffers ---- */

typedef struct {
  tn_placement placement;
  tn_ints shape;
  int64_t order_and_shape[];
} note;

tn_status tn_pjrt_place_buffer(tn_buffer **buffer, tn_placement placement, tn_error *err) {
  if (!placement.is_unpinned && tn_orders_equal(placement.order, TN_NO_INTS)) return TN_OK;
  tn_ints stored = tn_buffer_type(*buffer).shape;
  note *added = malloc(sizeof *added + 2 * (size_t)stored.count * sizeof(int64_t));
  if (!added) {
    tn_buffer_destroy(*buffer);
    *buffer = NULL;
    return TN_FAIL_HOST_MEMORY(err);
  }
  int64_t *order = added->order_and_shape, *shape = order + stored.count;
  for (int i = 0; i < stored.count; i++) {
    order[i] = tn_order_at(placement.order, i);
    shape[order[i]] = stored.at[i];
  }
  added->placement = (tn_placement){{order, stored.count}, .is_unpinned = placement.is_unpinned};
  added->shape = (tn_ints){shape, stored.count};
  tn_buffer_set_front(*buffer, added);
  return TN_OK;
}

tn_placement tn_pjrt_placement_of(const tn_buffer *buffer) {
  const note *own = tn_buffer_front(buffer);
  return own ? own->placement : (tn_placement){TN_NO_INTS, false, false};
}

tn_ints tn_pjrt_shape_of(const tn_buffer *buffer) {
  const note *own = tn_buffer_front(buffer);
  return own ? own->shape : tn_buffer_type(buffer).shape;
}

/* ---- The extension ---- */

static size_t text_bytes(int rank) { return sizeof(tn_pjrt_layout_text) + sizeof "{}" + (size_t)rank * sizeof "99"; }

static tn_pjrt_layout_text *spell(tn_pjrt_layout_text *layout, int rank, tn_ints order) {
  char *end = layout->text;
  *end++ = '{';
  for (int i = rank - 1; i >= 0; i--) {
    int64_t dim = tn_order_at(order, i);
    if (dim >= 10) *end++ = (char)('0' + dim / 10);
    *end++ = (char)('0' + dim % 10);
    if (i > 0) *end++ = ',';
  }
  memcpy(end, "}", sizeof "}");
  return layout;
}

tn_pjrt_layout_text *tn_pjrt_write_layout(tn_arena *arena, int rank, tn_ints order) {
  tn_pjrt_layout_text *layout = tn_arena_alloc(arena, 1, text_bytes(rank));
  layout->is_lent = true;
  return spell(layout, rank, order);
}

static tn_pjrt_error *create_layout(size_t rank, tn_ints order, tn_pjrt_layout_text **out_layout) {
  if (rank > TN_MAX_INPUT_RANK)
    return tn_pjrt_error_create(&(tn_error){TN_INVALID_ARGUMENT, "an array has at most 64 dimensions"});
  *out_layout = calloc(1, text_bytes((int)rank));
  if (!*out_layout) return tn_pjrt_error_create(&(tn_error){TN_RESOURCE_EXHAUSTED, "out of host memory"});
  spell(*out_layout, (int)rank, order);
  return NULL;
}

/* Destroying has only the first field. */
typedef struct {
  TN_PJRT_HEADER;
  tn_pjrt_layout_text *layout;
  const char *serialized_bytes;
  size_t serialized_bytes_size;
  void *serialized_layout;
  tn_pjrt_deleter *serialized_layout_deleter;
} layout_args;

typedef struct {
  TN_PJRT_HEADER;
  void *client_or_topology;
  int type;
  const int64_t *dims;
  size_t num_dims;
  tn_pjrt_layout_text *layout;
} default_args;

typedef struct {
  TN_PJRT_HEADER;
  const tn_buffer *buffer;
  tn_pjrt_layout_text *layout;
} buffer_args;

typedef struct {
  TN_PJRT_HEADER;
  const tn_pjrt_executable *executable;
  size_t count;
  tn_pjrt_layout_text **layouts;
} executable_args;

static tn_pjrt_error *destroy(layout_args *args) {
  if (args->layout && !args->layout->is_lent) free(args->layout);
  return NULL;
}

static tn_pjrt_error *serialize(layout_args *args) {
  TN_PJRT_LEND(args, serialized_bytes, args->layout->text);
  args->serialized_layout = NULL;
  args->serialized_layout_deleter = free;
  return NULL;
}

static tn_pjrt_error *of_default(default_args *args) {
  return create_layout(args->num_dims, TN_NO_INTS, &args->layout);
}

static tn_pjrt_error *of_buffer(buffer_args *args) {
  return create_layout((size_t)tn_pjrt_shape_of(args->buffer).count, tn_pjrt_placement_of(args->buffer).order,
                       &args->layout);
}

static tn_pjrt_error *of_results(executable_args *args) {
  args->layouts = tn_pjrt_executable_layouts(args->executable, true, &args->count);
  return NULL;
}

static tn_pjrt_error *of_parameters(executable_args *args) {
  args->layouts = tn_pjrt_executable_layouts(args->executable, false, &args->count);
  return NULL;
}

struct tn_pjrt_layouts_extension {
  TN_PJRT_EXTENSION_HEADER;
  tn_pjrt_error *(*destroy)(layout_args *args);
  tn_pjrt_error *(*serialize)(layout_args *args);
  tn_pjrt_error *(*of_client)(default_args *args);
  tn_pjrt_error *(*of_buffer)(buffer_args *args);
  tn_pjrt_error *(*of_topology)(default_args *args);
  tn_pjrt_error *(*of_results)(executable_args *args);
  tn_pjrt_error *(*of_parameters)(executable_args *args);
};

const struct tn_pjrt_layouts_extension tn_pjrt_layouts_extension = {sizeof tn_pjrt_layouts_extension,
                                                                    TN_PJRT_LAYOUTS_EXTENSION,
                                                                    &tn_pjrt_profiler_extension,
                                                                    destroy,
                                                                    serialize,
                                                                    of_default,
                                                                    of_buffer,
                                                                    of_default,
                                                                    of_results,
                                                                    of_parameters};
