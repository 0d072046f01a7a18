/* A GPU kernel as the generator hands it to a driver: source text, and how to launch it.
 *
 * The source is whole, and its entry point is `tn_main`. Equal sources make equal functions, whatever their sizes.
 * The entry point's parameters are, in order:
 *   - each buffer: a pointer in CUDA and HIP, and a memory object followed by a 64-bit byte offset in OpenCL;
 *   - `sizes`, one struct passed by value;
 *   - each tensor map, by value (Hopper only). */
#ifndef TN_GPU_CODE_H
#define TN_GPU_CODE_H

#include "device/device.h"

enum { TN_MAX_TENSOR_MAP_RANK = 5, TN_MAX_TENSOR_MAPS = 4 };

/* Makes a map of rank 4, over (channel, x, y, image), gather a convolution's windows. Its box is then `box[0]` channels
 * of `box[1]` pixels, which are taken at a stride from a rectangle, line by line and image by image. Each pair is
 * (x, y). */
typedef struct {
  int stride[2];       /* 1 to 8, or 0 in a map of plain boxes */
  int low[2], high[2]; /* the rectangle's corners less the image's, -128 to 127 */
} tn_pixel_walk;

/* A tiled view of a buffer for TMA, innermost dimension first. Elements outside it read as zero. The
 * driver encodes it at launch, when the buffer's address is known. */
typedef struct {
  uint32_t buffer;
  int64_t offset_bytes;
  int element_bytes;   /* 1, 2, 4 or 8 */
  bool rounds_to_tf32; /* f32 elements are rounded as they are copied */
  int swizzle_bytes;   /* 0, 32, 64 or 128 */
  int rank;
  int64_t extents[TN_MAX_TENSOR_MAP_RANK];
  int64_t strides_bytes[TN_MAX_TENSOR_MAP_RANK]; /* the first is implied */
  int box[TN_MAX_TENSOR_MAP_RANK];
  tn_pixel_walk walk;
} tn_tensor_map;

/* One legal choice of a template and its parameters. Tuning files hold these names, so a name keeps its meaning. */
typedef struct {
  const char *name;
  double cost; /* as modelled, in the template's own unit */
} tn_variant;

typedef enum {
  TN_GROUPS_APART,
  TN_GROUPS_ALL_AT_ONCE,       /* they wait for each other, so the launch must be a cooperative one */
  TN_GROUPS_ANY_COUNT_AT_ONCE, /* likewise, but a card with fewer units may run fewer */
} tn_cooperation;

typedef struct {
  tn_code base;
  int64_t group_count; /* the grid has one dimension; a cluster size, if any, is stated in the source */
  int group_threads;
  tn_cooperation cooperation;
  bool is_dependent_launch; /* programmatic dependent launch: it may start before the launch ahead of it ends */
  int carveout_percent; /* of a unit's shared memory that its groups need, so the rest can be cache; 0 if not known */
  int dynamic_shared_bytes; /* CUDA only */
  const void *sizes;
  int sizes_bytes; /* never 0 */
  const tn_tensor_map *tensor_maps;
  int tensor_map_count;
  const tn_variant *variants; /* that the job could have had, if its template has any */
  int variant_count, chosen_variant;
} tn_gpu_code;

#endif
