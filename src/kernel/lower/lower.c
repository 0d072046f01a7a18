#include "kernel/lower/lower.h"

#include "base/numbers.h"
#include "kernel/ir/index.h"
#include "kernel/ir/regroup.h"
#include "kernel/lower/convert.h"
#include "kernel/lower/operands.h"
#include "kernel/lower/value.h"
#include "kernel/lower/view.h"

tn_domain tn_domain_of_reduce(const tn_graph *graph, const tn_node *reduce) {
  tn_ints shape = tn_shape_of(graph, reduce->operands[0]), dims = tn_node_ints(reduce, TN_ATTR_DIMS);
  int first = (int)dims.at[0], after = first + dims.count;
  return (tn_domain){tn_ints_product(tn_ints_slice(shape, 0, first)),
                     tn_ints_product(tn_ints_slice(shape, first, dims.count)),
                     tn_ints_product(tn_ints_slice(shape, after, shape.count - after))};
}

static tn_id *coords_at(tn_kernel *kernel, tn_id position, tn_ints shape) {
  tn_id *coords = TN_NEW(kernel->arena, tn_id, shape.count);
  tn_index_unflatten(kernel, position, shape, coords);
  return coords;
}

static tn_id value_at(tn_lowering *lowering, tn_id node, tn_id position) {
  return tn_lower_value(lowering, node, coords_at(lowering->kernel, position, tn_shape_of(lowering->graph, node)));
}

static uint32_t output_buffer(tn_lowering *lowering, tn_id node) {
  uint32_t buffer = tn_kernel_use_buffer(lowering->kernel, node, tn_type_of(lowering->graph, node));
  lowering->kernel->buffers.at[buffer].is_written = true;
  return buffer;
}

static void add_store(tn_lowering *lowering, tn_id node, tn_id index, tn_id value, bool is_per_row) {
  tn_kernel *kernel = lowering->kernel;
  TN_PUSH(kernel->arena, kernel->stores,
          {output_buffer(lowering, node), index, value, tn_expr_bits(kernel, TN_BOOL, 1), is_per_row});
}

static void lower_reduce(tn_lowering *lowering, const tn_node *node, tn_id point, tn_id *out_totals) {
  tn_kernel *kernel = lowering->kernel;
  int count = node->result_count, phase = 0;
  uint32_t first = kernel->reductions.count;
  tn_id *partials = TN_NEW(kernel->arena, tn_id, 2 * count), *combined = TN_NEW(kernel->arena, tn_id, count);
  for (int i = 0; i < count; i++) {
    tn_id value = value_at(lowering, node->operands[i], point),
          init = value_at(lowering, node->operands[count + i], point);
    phase = (int)tn_max(phase, tn_max(tn_expr_at(kernel, value)->phase, tn_expr_at(kernel, init)->phase));
    tn_expr partial = {.op = TN_EXPR_LEFT, .dtype = tn_expr_dtype(kernel, value), .number = first + (uint32_t)i};
    partials[i] = tn_expr_intern(kernel, partial);
    partial.op = TN_EXPR_RIGHT;
    partials[count + i] = tn_expr_intern(kernel, partial);
    TN_PUSH(kernel->arena, kernel->reductions, {.value = value, .init = init});
  }
  tn_lower_region(lowering, node->regions[0], partials, combined);
  for (int i = 0; i < count; i++) {
    tn_reduction *reduction = &kernel->reductions.at[first + (uint32_t)i];
    reduction->combined = combined[i];
    reduction->phase = phase;
    out_totals[i] = tn_expr_intern(kernel, (tn_expr){.op = TN_EXPR_TOTAL,
                                                     .dtype = tn_expr_dtype(kernel, combined[i]),
                                                     .number = first + (uint32_t)i,
                                                     .axes = ~tn_kernel_reduced_axes(kernel),
                                                     .phase = phase + 1});
  }
}

tn_id tn_stacked_value(const tn_graph *graph, const tn_target *target, tn_id part) {
  tn_id source = target->dialect == TN_DIALECT_CPU ? TN_NO_ID : tn_view_find_roll(graph, part).source;
  return source == TN_NO_ID ? part : tn_stacked_value(graph, target, source);
}

/* Where the element of `value` at `position` lies in `part`, which is a roll of it. */
static tn_id roll_position(tn_lowering *lowering, tn_id part, tn_id value, tn_id position) {
  if (part == value) return position;
  tn_kernel *kernel = lowering->kernel;
  tn_roll roll = tn_view_find_roll(lowering->graph, part);
  tn_id *coords = coords_at(kernel, roll_position(lowering, roll.source, value, position), roll.shape);
  coords[roll.dim] =
      tn_index_residue(kernel, tn_index_affine(kernel, 1, coords[roll.dim], roll.shift), roll.shape.at[roll.dim]);
  return tn_index_flatten(kernel, coords, roll.shape);
}

static void lower_stack(tn_lowering *lowering, tn_id id, tn_id position, bool is_per_row) {
  tn_kernel *kernel = lowering->kernel;
  const tn_node *node = tn_graph_node(lowering->graph, id);
  tn_ints shape = tn_shape_of(lowering->graph, node->operands[0]);
  int dim = (int)tn_node_int(node, TN_ATTR_DIM);
  for (int i = 0; i < node->operand_count; i++) {
    tn_id stacked = tn_stacked_value(lowering->graph, lowering->target, node->operands[i]);
    tn_id value = value_at(lowering, stacked, position);
    tn_id *coords = coords_at(kernel, roll_position(lowering, node->operands[i], stacked, position), shape);
    coords[dim] = tn_index_affine(kernel, 1, coords[dim], i * shape.at[dim]);
    add_store(lowering, id, tn_index_flatten(kernel, coords, node->type.shape), value, is_per_row);
  }
}

/* `point` is the flat position in the group's domain, and `row` the number of the row that it lies in. */
static void lower_members(tn_lowering *lowering, const tn_root_set *root_set, const tn_group *group, tn_id point,
                          tn_id row) {
  tn_kernel *kernel = lowering->kernel;
  for (uint32_t i = 0; i < group->members.count; i++) {
    tn_id member = group->members.at[i];
    const tn_node *node = tn_graph_node(lowering->graph, member);
    bool is_per_row = tn_member_points(root_set, member) != tn_domain_points(group->domain);
    tn_id position = is_per_row ? row : point, *values = TN_NEW(kernel->arena, tn_id, node->result_count);
    int result_count = node->result_count;
    if (root_set->is_stack[member]) {
      result_count = 0;
      lower_stack(lowering, member, position, is_per_row);
    } else if (node->op == TN_OP_REDUCE) {
      lower_reduce(lowering, node, point, values);
    } else if (tn_matrix_operand_count(node->op) > 0) {
      result_count = 1; /* the template writes any other itself */
      tn_dtype sum_dtype = tn_compute_dtype(tn_dtype_of(lowering->graph, node->operands[0]));
      tn_id sum = tn_expr_intern(kernel, (tn_expr){.op = TN_EXPR_SUM, .dtype = sum_dtype});
      values[0] = tn_lower_convert(kernel, sum, sum_dtype, node->type.dtype);
    } else {
      values[0] = tn_lower_definition(lowering, member, coords_at(kernel, position, node->type.shape));
    }
    for (tn_id result = member; result < member + (tn_id)result_count; result++) {
      tn_lower_bind(lowering, result, values[result - member]);
      if (root_set->is_stored[result]) add_store(lowering, result, position, values[result - member], is_per_row);
    }
  }
}

static void lower_loop(tn_lowering *lowering, const tn_root_set *root_set, const tn_group *group) {
  tn_kernel *kernel = lowering->kernel;
  tn_domain domain = group->domain;
  tn_id outer = tn_index_add_axis(kernel, domain.outer, false), along = tn_index_add_axis(kernel, domain.reduced, true);
  tn_id inner = tn_index_add_axis(kernel, domain.inner, false);
  tn_id point =
      tn_index_flatten(kernel, (tn_id[]){outer, along, inner}, TN_INTS(domain.outer, domain.reduced, domain.inner));
  lower_members(lowering, root_set, group, point, tn_index_scale_add(kernel, domain.inner, outer, inner));
}

/* The member that says most about a group: its first matmul or reduction, or else its last member. */
static tn_id namesake_of(const tn_graph *graph, const tn_group *group) {
  const tn_id *member = group->members.at;
  for (; member < &group->members.at[group->members.count - 1]; member++) {
    tn_op op = tn_graph_node(graph, *member)->op;
    if (tn_matrix_operand_count(op) > 0 || op == TN_OP_REDUCE) break;
  }
  return *member;
}

/* A kernel over these three extents, whose stores hold `values`. Its buffers become the job's. */
static tn_kernel *lower_hook(const tn_lowering *outer, tn_ints extents, const tn_id *values, int count) {
  tn_lowering lowering = {.kernel = tn_kernel_create_like(outer->kernel, outer->kernel->arena),
                          .target = outer->target,
                          .graph = outer->graph,
                          .is_root = outer->is_root};
  tn_kernel *hook = lowering.kernel;
  tn_id axes[3];
  for (int i = 0; i < 3; i++) axes[i] = tn_index_add_axis(hook, extents.at[i], false);
  for (int i = 0; i < count; i++) {
    tn_id value = value_at(&lowering, values[i], tn_index_flatten(hook, axes, extents));
    TN_PUSH(hook->arena, hook->stores, {.value = value});
  }
  outer->kernel->buffers = hook->buffers;
  return hook;
}

static void lower_score_hook(const tn_lowering *lowering, const tn_node *node, tn_job *job) {
  const tn_attention *attention = &job->attention;
  int64_t batches = tn_ints_product((tn_ints){attention->batch, TN_MAX_BATCH_DIMS});
  int first = tn_matrix_operand_count(node->op);
  job->score_hook = lower_hook(lowering, TN_INTS(batches, attention->queries, attention->keys), node->operands + first,
                               node->operand_count - attention->has_ranges - first);
}

/* A hook is copied for each element of a piece, and then knows its place in a short table, such as of a word's shifts.
 */
static void reveal_constants(const tn_graph *graph, tn_kernel *hook) {
  enum { MOST_ELEMENTS = 32 };
  for (tn_kernel_buffer *buffer = hook->buffers.at; buffer != hook->buffers.at + hook->buffers.count; buffer++) {
    const tn_node *node = tn_graph_node(graph, buffer->value);
    if (node->op == TN_OP_CONSTANT && !node->is_splat && buffer->elements <= MOST_ELEMENTS) buffer->data = node->data;
  }
}

static void lower_load_hooks(const tn_lowering *lowering, const tn_node *matmul, tn_job *job) {
  tn_gemm_problem *gemm = &job->gemm;
  int64_t batches = tn_ints_product((tn_ints){gemm->batch, TN_MAX_BATCH_DIMS});
  for (int i = 0; i < 2; i++) {
    if (tn_reads_matrix(matmul, i)) continue;
    tn_kernel *hook =
        lower_hook(lowering, TN_INTS(batches, i == 0 ? gemm->m : gemm->n, gemm->k), &matmul->operands[i], 1);
    reveal_constants(lowering->graph, hook);
    job->load_hooks[i] = hook;
    *(i == 0 ? &gemm->a : &gemm->b) = tn_describe_computed(hook);
  }
}

/* Fills in the job's description, and gives the extents of its sums. */
static void describe_template(tn_lowering *lowering, tn_id id, tn_job *job, int64_t *out_extents) {
  const tn_node *node = tn_graph_node(lowering->graph, id);
  if (node->op == TN_OP_MATMUL) {
    job->kind = TN_JOB_GEMM;
    job->gemm = tn_describe_gemm(job->kernel, lowering->target, lowering->graph, node);
    lower_load_hooks(lowering, node, job);
    out_extents[1] = job->gemm.m;
    out_extents[2] = job->gemm.n;
  } else {
    job->kind = TN_JOB_ATTENTION;
    tn_attention *attention = &job->attention;
    *attention = tn_describe_attention(job->kernel, lowering->target, lowering->graph, node);
    if (node->result_count > 1) {
      attention->has_statistics = true;
      attention->statistics = output_buffer(lowering, id + 1);
    }
    out_extents[1] = tn_attention_rows(attention);
    out_extents[2] = tn_attention_cols(attention);
    if (attention->has_hook) lower_score_hook(lowering, node, job);
  }
  job->template_buffer_count = job->kernel->buffers.count;
  out_extents[0] = tn_type_elements(node->type) / out_extents[1] / out_extents[2];
}

static void lower_template(tn_lowering *lowering, const tn_root_set *root_set, const tn_group *group, tn_job *job) {
  tn_kernel *kernel = lowering->kernel;
  tn_id namesake = namesake_of(lowering->graph, group);
  const tn_node *matmul = tn_graph_node(lowering->graph, namesake);
  int64_t sides[3];
  describe_template(lowering, namesake, job, sides);
  tn_ints extents = {sides, 3};
  tn_id axes[3];
  for (int i = 0; i < 3; i++) axes[i] = tn_index_add_axis(kernel, extents.at[i], false);
  tn_ints permutation = tn_node_ints(matmul, TN_ATTR_PERMUTATION), shape = matmul->type.shape;
  tn_ints sums_shape = tn_ints_pick(kernel->arena, shape, tn_ints_invert(kernel->arena, permutation));
  tn_id *sum_coords = coords_at(kernel, tn_index_flatten(kernel, axes, extents), sums_shape);
  tn_id *coords = TN_NEW(kernel->arena, tn_id, shape.count);
  for (int i = 0; i < shape.count; i++) coords[i] = sum_coords[permutation.at[i]];
  tn_id point = tn_index_flatten(kernel, coords, shape);
  lower_members(lowering, root_set, group, point, point);
}

static void lower_dynamic_update(tn_lowering *lowering, tn_id id, tn_id point) {
  tn_kernel *kernel = lowering->kernel;
  const tn_node *node = tn_graph_node(lowering->graph, id);
  tn_type update = tn_type_of(lowering->graph, node->operands[1]);
  tn_id *coords = coords_at(kernel, point, update.shape);
  tn_id value = tn_lower_value(lowering, node->operands[1], coords);
  for (int dim = 0; dim < update.shape.count; dim++) {
    coords[dim] = tn_index_scale_add(kernel, 1, tn_lower_window_start(lowering, node, dim), coords[dim]);
  }
  add_store(lowering, id, tn_index_flatten(kernel, coords, node->type.shape), value, false);
}

/* As in XLA, a window that does not fit is dropped whole. */
static void lower_scatter(tn_lowering *lowering, tn_id id, tn_id point) {
  tn_kernel *kernel = lowering->kernel;
  const tn_node *node = tn_graph_node(lowering->graph, id);
  int count = node->result_count;
  const tn_id *updates = node->operands + count + 1;
  tn_addressing addressing = {.operand = node->operands[0],
                              .indices = node->operands[count],
                              .shape = tn_shape_of(lowering->graph, updates[0]),
                              .window_dims = tn_node_ints(node, TN_ATTR_UPDATE_WINDOW_DIMS),
                              .dropped_dims = tn_node_ints(node, TN_ATTR_INSERTED_DIMS),
                              .operand_batch_dims = tn_node_ints(node, TN_ATTR_INPUT_BATCH_DIMS),
                              .index_batch_dims = tn_node_ints(node, TN_ATTR_SCATTER_BATCH_DIMS),
                              .index_map = tn_node_ints(node, TN_ATTR_SCATTER_MAP),
                              .index_vector_dim = (int)tn_node_int(node, TN_ATTR_INDEX_VECTOR_DIM)};
  tn_id *coords = coords_at(kernel, point, addressing.shape);
  tn_id fits,
      index = tn_index_flatten(kernel, tn_lower_address(lowering, &addressing, coords, &fits), node->type.shape);

  tn_id *arguments = TN_NEW(kernel->arena, tn_id, 2 * count), *values = TN_NEW(kernel->arena, tn_id, count);
  for (int i = 0; i < count; i++) {
    arguments[count + i] = tn_lower_value(lowering, updates[i], coords);
    arguments[i] = tn_expr_intern(kernel, (tn_expr){.op = TN_EXPR_PREVIOUS,
                                                    .dtype = tn_expr_dtype(kernel, arguments[count + i]),
                                                    .operands = {index},
                                                    .number = output_buffer(lowering, id + (tn_id)i)});
  }
  tn_lower_region(lowering, node->regions[0], arguments, values);
  for (int i = 0; i < count; i++) {
    TN_PUSH(kernel->arena, kernel->stores, {output_buffer(lowering, id + (tn_id)i), index, values[i], fits, false});
  }
  kernel->stores_collide = !tn_node_int(node, TN_ATTR_UNIQUE_INDICES);
}

static void lower_updates(tn_lowering *lowering, const tn_group *group) {
  tn_id point = tn_index_add_axis(lowering->kernel, tn_domain_points(group->domain), false);
  for (uint32_t i = 0; i < group->members.count; i++) {
    tn_id id = group->members.at[i];
    (tn_graph_node(lowering->graph, id)->op == TN_OP_SCATTER ? lower_scatter : lower_dynamic_update)(lowering, id,
                                                                                                     point);
  }
}

static tn_routine describe_routine(tn_lowering *lowering, tn_id id) {
  const tn_graph *graph = lowering->graph;
  const tn_node *node = tn_graph_node(graph, id);
  tn_arena *arena = lowering->kernel->arena;
  tn_type *types = TN_NEW(arena, tn_type, node->operand_count);
  uint32_t *operands = TN_NEW(arena, uint32_t, node->operand_count);
  uint32_t *results = TN_NEW(arena, uint32_t, node->result_count);
  for (int i = 0; i < node->operand_count; i++) {
    types[i] = tn_type_of(graph, node->operands[i]);
    operands[i] = tn_kernel_use_buffer(lowering->kernel, tn_graph_storage(graph, node->operands[i]), types[i]);
  }
  for (int i = 0; i < node->result_count; i++) results[i] = output_buffer(lowering, id + (tn_id)i);
  return (tn_routine){node, types, operands, results};
}

static tn_lowering start_lowering(const tn_root_set *root_set, const tn_node *namesake, tn_arena *arena) {
  const char *name = tn_ops[namesake->op].name;
  if (namesake->location) name = tn_arena_format(arena, "%s at %s", name, namesake->location);
  return (tn_lowering){.kernel = tn_kernel_create(arena, name),
                       .target = root_set->target,
                       .graph = root_set->graph,
                       .is_root = root_set->is_root};
}

tn_job tn_lower_group(const tn_root_set *root_set, const tn_group *group, tn_arena *arena) {
  const tn_node *namesake = tn_graph_node(root_set->graph, namesake_of(root_set->graph, group));
  tn_lowering lowering = start_lowering(root_set, namesake, arena);
  tn_job job = {.kind = TN_JOB_LOOP, .kernel = lowering.kernel, .scope = namesake->scope};
  if (group->kind == TN_GROUP_TEMPLATE) {
    lower_template(&lowering, root_set, group, &job);
  } else if (group->kind == TN_GROUP_ROUTINE) {
    job.kind = TN_JOB_ROUTINE;
    job.routine = describe_routine(&lowering, group->members.at[0]);
  } else if (group->kind == TN_GROUP_UPDATE) {
    lower_updates(&lowering, group);
  } else {
    lower_loop(&lowering, root_set, group);
  }
  tn_kernel_verify(job.kernel);
  return job;
}

tn_kernel *tn_lower_probe(const tn_root_set *root_set, tn_id root, tn_arena *arena) {
  const tn_node *node = tn_graph_node(root_set->graph, root);
  tn_lowering lowering = start_lowering(root_set, node, arena);
  tn_kernel *kernel = lowering.kernel;
  if (node->op == TN_OP_REDUCE) {
    tn_id point = tn_index_add_axis(kernel, tn_elements_of(root_set->graph, node->operands[0]), false);
    for (int i = 0; i < node->operand_count; i++)
      add_store(&lowering, root, point, value_at(&lowering, node->operands[i], point), false);
  } else if (root_set->is_stack[root]) {
    tn_id point = tn_index_add_axis(kernel, tn_member_points(root_set, root), false);
    lower_stack(&lowering, root, point, false);
  } else {
    tn_id point = tn_index_add_axis(kernel, tn_type_elements(node->type), false);
    add_store(&lowering, root, point, tn_lower_definition(&lowering, root, coords_at(kernel, point, node->type.shape)),
              false);
  }
  return kernel;
}
