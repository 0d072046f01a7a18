/* The verifier: first what the op table says about a node, then its op's own rules. Those of elementwise ops and of
 * control flow are here. The operands are already in the graph, so their types are known to be valid. */
#include "graph/verify/verify.h"

#include "graph/tiling.h"

#include "base/numbers.h"

static const char *show_classes(const tn_check *c, int classes) {
  static const char *const names[] = {"bool", "signed integer", "unsigned integer", "float", "complex", "token"};
  tn_text text = {.arena = c->graph->arena};
  for (size_t i = 0; i < TN_COUNT_OF(names); i++) {
    if (classes >> i & 1)
      tn_text_print(&text, "%s%s", text.length == 0 ? "" : classes >> i == 1 ? " or " : ", ", names[i]);
  }
  return tn_text_string(&text);
}

static void check_class(const tn_check *c, const char *role, int i, tn_type type, int classes) {
  TN_REQUIRE(c, tn_dtype_is(type.dtype, classes), "expected %s %d to have %s elements, found %s", role, i,
             show_classes(c, classes), tn_show_type(c, type));
}

static void check_type(const tn_check *c, const char *role, int i, tn_type found, tn_type expected) {
  TN_REQUIRE(c, tn_type_equal(found, expected), "expected %s %d to be %s, found %s", role, i, tn_show_type(c, expected),
             tn_show_type(c, found));
}

void tn_check_operand_class(const tn_check *c, int i, int classes) {
  check_class(c, "operand", i, tn_check_operand(c, i), classes);
}

void tn_check_operand_type(const tn_check *c, int i, tn_dtype dtype, tn_ints shape) {
  check_type(c, "operand", i, tn_check_operand(c, i), (tn_type){dtype, shape});
}

void tn_check_result_type(const tn_check *c, int i, tn_dtype dtype, tn_ints shape) {
  if (c->inferred) c->inferred[i] = (tn_type){dtype, tn_ints_copy(c->graph->arena, shape)};
  check_type(c, "result", i, c->node->types[i], (tn_type){dtype, shape});
}

void tn_check_min_rank(const tn_check *c, int i, int rank) {
  tn_type type = tn_check_operand(c, i);
  TN_REQUIRE(c, type.shape.count >= rank, "expected operand %d to have a rank of at least %d, found %s", i, rank,
             tn_show_type(c, type));
}

tn_ints tn_check_ints(const tn_check *c, tn_attr_key key, int count, int64_t low, int64_t high) {
  tn_ints value = tn_node_ints(c->node, key);
  TN_REQUIRE(c, value.count == count, "expected %d value%s in %s, found %s", count, count == 1 ? "" : "s",
             tn_attr_names[key], tn_show_ints(c, value));
  for (int i = 0; i < count; i++) {
    TN_REQUIRE(c, value.at[i] >= low && value.at[i] <= high,
               "expected %s to lie between %" PRId64 " and %" PRId64 ", found %s", tn_attr_names[key], low, high,
               tn_show_ints(c, value));
  }
  return value;
}

int64_t tn_check_int(const tn_check *c, tn_attr_key key, int64_t low, int64_t high) {
  return tn_check_ints(c, key, 1, low, high).at[0];
}

int64_t tn_check_option(const tn_check *c, tn_attr_key key, int64_t high) {
  return tn_node_ints(c->node, key).count == 0 ? 0 : tn_check_int(c, key, 0, high);
}

tn_ints tn_check_dims(const tn_check *c, tn_attr_key key, tn_dim_set *set) {
  tn_ints dims = tn_node_ints(c->node, key);
  for (int i = 0; i < dims.count; i++) {
    TN_REQUIRE(c, dims.at[i] >= 0 && dims.at[i] < set->rank,
               "expected %s to name dimensions of a tensor of rank %d, found %s", tn_attr_names[key], set->rank,
               tn_show_ints(c, dims));
    TN_REQUIRE(c, !set->has[dims.at[i]], "dimension %" PRId64 " is named twice, the second time in %s = %s", dims.at[i],
               tn_attr_names[key], tn_show_ints(c, dims));
    set->has[dims.at[i]] = true;
  }
  return dims;
}

/* Regions. */

static void check_region_arity(const tn_check *c, int region, int parameter_count, int result_count) {
  const tn_graph *body = c->node->regions[region];
  TN_REQUIRE(c, (int)body->parameters.count == parameter_count, "expected region %d to take %d values, found %u",
             region, parameter_count, body->parameters.count);
  TN_REQUIRE(c, (int)body->results.count == result_count, "expected region %d to return %d values, found %u", region,
             result_count, body->results.count);
}

static void check_region_parameter(const tn_check *c, int region, int i, tn_type expected) {
  const tn_graph *body = c->node->regions[region];
  check_type(c, "the region's parameter", i, tn_type_of(body, body->parameters.at[i]), expected);
}

static void check_region_result(const tn_check *c, int region, int i, tn_type expected) {
  const tn_graph *body = c->node->regions[region];
  check_type(c, "the region's result", i, tn_type_of(body, body->results.at[i]), expected);
}

static tn_type scalar(tn_dtype dtype) { return (tn_type){dtype, TN_NO_INTS}; }

void tn_check_combiner(const tn_check *c, int region, int count) {
  check_region_arity(c, region, 2 * count, count);
  for (int i = 0; i < count; i++) {
    tn_type element = scalar(tn_check_operand(c, i).dtype);
    check_region_parameter(c, region, i, element);
    check_region_parameter(c, region, count + i, element);
    check_region_result(c, region, i, element);
  }
}

void tn_check_comparator(const tn_check *c, int region, int count) {
  check_region_arity(c, region, 2 * count, 1);
  for (int i = 0; i < 2 * count; i++) check_region_parameter(c, region, i, scalar(tn_check_operand(c, i / 2).dtype));
  check_region_result(c, region, 0, scalar(TN_BOOL));
}

/* The region takes the node's operands from `first_operand` on. */
static void check_region_signature(const tn_check *c, int region, int first_operand, const tn_type *results,
                                   int result_count) {
  int parameter_count = c->node->operand_count - first_operand;
  check_region_arity(c, region, parameter_count, result_count);
  for (int i = 0; i < parameter_count; i++)
    check_region_parameter(c, region, i, tn_check_operand(c, first_operand + i));
  for (int i = 0; i < result_count; i++) check_region_result(c, region, i, results[i]);
}

/* What the table says. */

typedef struct {
  int results, regions; /* -1 for one or more */
} arity;

static arity arity_of(tn_op op) {
  if (op == TN_OP_SCATTER || op == TN_OP_REDUCE || op == TN_OP_REDUCE_WINDOW || op == TN_OP_SORT ||
      op == TN_OP_RESIDENT)
    return (arity){-1, 1};
  if (op == TN_OP_SORT_ROWS || op == TN_OP_SORT_BY_DIGIT || op == TN_OP_ATTENTION) return (arity){-1, 0};
  if (op == TN_OP_SVD || op == TN_OP_SCHUR || op == TN_OP_EIG) return (arity){-1, 0};
  if (op == TN_OP_SELECT_FIRST || op == TN_OP_QR_PANEL || op == TN_OP_QR_SWEEPS || op == TN_OP_HESSENBERG)
    return (arity){2, 0};
  if (op == TN_OP_LU || op == TN_OP_LU_PANEL) return (arity){3, 0};
  if (op == TN_OP_FOREIGN) return (arity){-1, 0};
  if (op == TN_OP_WHILE) return (arity){-1, 2};
  if (op == TN_OP_CASE) return (arity){-1, -1};
  if (op == TN_OP_SELECT_AND_SCATTER) return (arity){1, 2};
  bool has_two = op == TN_OP_TOP_K || op == TN_OP_RNG_BITS || op == TN_OP_QR || op == TN_OP_EIGH;
  return (arity){has_two ? 2 : 1, 0};
}

static void check_count(const tn_check *c, const char *noun, int found, int expected) {
  TN_REQUIRE(c, expected >= 0 || found > 0, "expected at least one %s, found none", noun);
  TN_REQUIRE(c, expected < 0 || found == expected, "expected %d %s%s, found %d", expected, noun,
             expected == 1 ? "" : "s", found);
}

static void check_attr_keys(const tn_check *c) {
  const tn_node *node = c->node;
  for (int i = 0; i < node->attr_count; i++) {
    tn_attr_key key = node->attrs[i].key;
    const tn_attr_key *known = tn_ops[node->op].attrs;
    while (*known != TN_ATTR_NONE && *known != key) known++;
    TN_REQUIRE(c, *known != TN_ATTR_NONE, "the op has no attribute %s", tn_attr_names[key]);
    for (int j = 0; j < i; j++) TN_REQUIRE(c, node->attrs[j].key != key, "%s is given twice", tn_attr_names[key]);
  }
}

static void check_against_table(const tn_check *c) {
  const tn_node *node = c->node;
  const tn_op_info *info = &tn_ops[node->op];
  if (node->op != TN_OP_AFTER_ALL && node->op != TN_OP_FOREIGN)
    check_count(c, "operand", node->operand_count, info->operand_count);
  check_count(c, "result", node->result_count, arity_of(node->op).results);
  check_count(c, "region", node->region_count, arity_of(node->op).regions);
  check_attr_keys(c);
  TN_REQUIRE(c, !node->has_effect || node->region_count == 0 || node->op == TN_OP_WHILE || node->op == TN_OP_CASE,
             "its region talks to the host or to other devices, which only those of loops and branches may");

  bool has_tokens = node->op == TN_OP_CASE || node->op == TN_OP_SEND || info->classes & TN_CLASS_TOKEN;
  int others = has_tokens ? TN_CLASS_ANY : TN_CLASS_DATA;
  for (int i = 0; i < node->operand_count; i++) {
    TN_REQUIRE(c, node->operands[i] < c->graph->nodes.count, "operand %d is not a value of this graph", i);
    tn_check_operand_class(c, i, i == 0 ? info->classes : others);
  }
  for (int i = 0; i < node->result_count; i++) {
    tn_type type = node->types[i];
    TN_REQUIRE(
        c, tn_shape_is_valid(type.shape),
        "expected result %d to have no negative extent, at most %d dimensions and at most 2^%d elements, found %s", i,
        TN_MAX_RANK, tn_ceil_log2(TN_MAX_ELEMENTS), tn_show_type(c, type));
    TN_REQUIRE(c, type.dtype != TN_TOKEN || type.shape.count == 0, "result %d is a token with a shape", i);
    check_class(c, "result", i, type, others);
  }
}

/* Each op's own rules. */

static void verify_result(const tn_check *c) {
  const tn_node *producer = tn_graph_node(c->graph, c->node->operands[0]);
  tn_type type = producer->types[tn_check_int(c, TN_ATTR_INDEX, 1, producer->result_count - 1)];
  tn_check_result_type(c, 0, type.dtype, type.shape);
}

static void verify_constant(const tn_check *c) {
  const tn_node *node = c->node;
  TN_REQUIRE(c, node->data || (!node->is_splat && tn_type_elements(node->type) == 0), "the constant has no elements");
}

/* The operands from `first` on have one type, and the result has its shape and elements of `dtype`. */
static void verify_elementwise(const tn_check *c, int first, tn_dtype dtype) {
  tn_type type = tn_check_operand(c, first);
  for (int i = first + 1; i < c->node->operand_count; i++) tn_check_operand_type(c, i, type.dtype, type.shape);
  tn_check_result_type(c, 0, dtype, type.shape);
}

static tn_dtype first_dtype(const tn_check *c) { return tn_check_operand(c, 0).dtype; }

static void verify_same_type(const tn_check *c) { verify_elementwise(c, 0, first_dtype(c)); }

static void verify_bitcast(const tn_check *c) {
  tn_dtype from = first_dtype(c), to = c->node->type.dtype;
  TN_REQUIRE(c, tn_dtypes[from].bits == tn_dtypes[to].bits, "expected element types of one width, found %s and %s",
             tn_dtypes[from].name, tn_dtypes[to].name);
  TN_REQUIRE(c, tn_dtype_is(from, TN_CLASS_COMPLEX) == tn_dtype_is(to, TN_CLASS_COMPLEX),
             "expected both element types or neither to be complex, found %s and %s", tn_dtypes[from].name,
             tn_dtypes[to].name);
  verify_elementwise(c, 0, to);
}

static void verify_reduce_precision(const tn_check *c) {
  tn_check_int(c, TN_ATTR_EXPONENT_BITS, 1, INT32_MAX);
  tn_check_int(c, TN_ATTR_MANTISSA_BITS, 0, INT32_MAX);
  verify_same_type(c);
}

static void verify_complex(const tn_check *c) {
  tn_dtype part = first_dtype(c);
  TN_REQUIRE(c, part == TN_F32 || part == TN_F64, "expected parts of f32 or f64, found %s", tn_dtypes[part].name);
  verify_elementwise(c, 0, part == TN_F32 ? TN_C64 : TN_C128);
}

static void verify_compare(const tn_check *c) {
  tn_check_int(c, TN_ATTR_DIRECTION, TN_EQ, TN_LT);
  int64_t order = tn_node_int(c->node, TN_ATTR_COMPARE_TYPE);
  tn_check_option(c, TN_ATTR_COMPARE_TYPE, order == TN_COMPARE_TOTAL_ORDER ? order : TN_COMPARE_DEFAULT);
  verify_elementwise(c, 0, TN_BOOL);
}

static void verify_select(const tn_check *c) {
  tn_type type = tn_check_operand(c, 1);
  tn_check_operand_type(c, 0, TN_BOOL, type.shape);
  verify_elementwise(c, 1, type.dtype);
}

static void verify_while(const tn_check *c) {
  const tn_node *node = c->node;
  TN_REQUIRE(c, node->operand_count >= node->result_count, "expected an operand for each of %d results, found %d",
             node->result_count, node->operand_count);
  for (int i = 0; i < node->result_count; i++) tn_check_operand_type(c, i, node->types[i].dtype, node->types[i].shape);
  tn_check_option(c, TN_ATTR_TRIP_COUNT, INT64_MAX);
  check_region_arity(c, 0, node->operand_count, 1);
  check_region_arity(c, 1, node->operand_count, node->result_count);
  check_region_result(c, 0, 0, scalar(TN_BOOL));
  for (int i = 0; i < node->operand_count; i++) {
    tn_type seen = tn_check_operand(c, i);
    if (tn_row_step(node, i) != 0) {
      TN_REQUIRE(c,
                 (tn_row_step(node, i) == 1 || tn_row_step(node, i) == -1) && seen.shape.count > 0 &&
                     seen.shape.at[0] > 1 && seen.shape.at[0] == tn_node_int(node, TN_ATTR_TRIP_COUNT),
                 "expected operand %d to have a row for each trip", i);
      seen.shape = tn_ints_with(c->graph->arena, seen.shape, 0, 1);
    }
    for (int region = 0; region < 2; region++) check_region_parameter(c, region, i, seen);
    if (i < node->result_count) check_region_result(c, 1, i, seen);
  }
}

static void verify_resident(const tn_check *c) {
  const tn_node *node = c->node;
  tn_ints team = tn_node_ints(node, TN_ATTR_TEAM), dims = tn_node_ints(node, TN_ATTR_DIMS);
  TN_REQUIRE(c,
             team.count == 4 && team.at[2] > 0 && dims.count == node->operand_count && dims.count >= node->result_count,
             "expected a team, and a dimension for each operand");
  check_region_arity(c, 0, node->operand_count, node->result_count);
  for (int i = 0; i < node->operand_count; i++) {
    tn_type part = tn_check_operand(c, i);
    if (i < node->result_count) tn_check_operand_type(c, i, node->types[i].dtype, node->types[i].shape);
    int dim = (int)dims.at[i];
    TN_REQUIRE(c, dim < part.shape.count, "operand %d has no dimension %d", i, dim);
    if (dim >= 0) part.shape = tn_ints_with(c->graph->arena, part.shape, dim, part.shape.at[dim] / team.at[2]);
    check_region_parameter(c, 0, i, part);
    if (i < node->result_count) check_region_result(c, 0, i, part);
  }
}

static void verify_case(const tn_check *c) {
  const tn_node *node = c->node;
  tn_check_operand_type(c, 0, first_dtype(c), TN_NO_INTS);
  for (int i = 0; i < node->region_count; i++) check_region_signature(c, i, 1, node->types, node->result_count);
}

static void verify_after_all(const tn_check *c) {
  for (int i = 0; i < c->node->operand_count; i++) tn_check_operand_class(c, i, TN_CLASS_TOKEN);
  tn_check_result_type(c, 0, TN_TOKEN, TN_NO_INTS);
}

static void verify_transfer(const tn_check *c) {
  tn_check_int(c, TN_ATTR_CHANNEL, 0, INT64_MAX);
  if (c->node->op == TN_OP_SEND) tn_check_result_type(c, 0, TN_TOKEN, TN_NO_INTS);
}

static void verify_exchange(const tn_check *c) {
  tn_type held = tn_check_operand(c, 0), wanted = c->node->type;
  TN_REQUIRE(c, held.shape.count == 2 && wanted.shape.count == 2 && wanted.shape.at[0] > 0, "expected rows");
  tn_check_result_type(c, 0, held.dtype, TN_INTS(wanted.shape.at[0], held.shape.at[1]));
  int64_t participant_count = tn_node_ints(c->node, TN_ATTR_ROUTES).count / wanted.shape.at[0];
  tn_check_ints(c, TN_ATTR_ROUTES, (int)(participant_count * wanted.shape.at[0]), 0,
                participant_count * held.shape.at[0] - 1);
}

/* The tiling is the importer's own work, and so is well formed. */
static void verify_boundary(const tn_check *c) {
  tn_type global = c->node->op == TN_OP_TO_LOCAL ? tn_check_operand(c, 0) : c->node->type;
  tn_tiling tiling = tn_node_sharding(c->node, c->graph->arena).tiling;
  for (int d = 0; d < tiling.rank; d++) {
    TN_REQUIRE(c, global.shape.at[d] % tiling.dims[d].count == 0,
               "expected dimension %d of %s to divide among %" PRId64 " devices", d, tn_show_type(c, global),
               tiling.dims[d].count);
  }
}

static void verify_run(const tn_check *c) {
  tn_type array = tn_check_operand(c, 0), run = c->node->op == TN_OP_PUT ? tn_check_operand(c, 1) : c->node->type;
  TN_REQUIRE(c, run.dtype == array.dtype, "the run and its array differ in type");
  tn_check_int(c, TN_ATTR_STARTS, 0, tn_type_elements(array) - tn_type_elements(run));
  if (c->node->op == TN_OP_PUT) tn_check_result_type(c, 0, array.dtype, array.shape);
}

static void check_own_rule(const tn_check *c) {
  switch (c->node->op) {
    case TN_OP_PARAMETER: tn_check_int(c, TN_ATTR_INDEX, 0, c->graph->parameters.count); break;
    case TN_OP_RESULT: verify_result(c); break;
    case TN_OP_CONSTANT: verify_constant(c); break;
    case TN_OP_IOTA: tn_check_int(c, TN_ATTR_IOTA_DIM, 0, c->node->type.shape.count - 1); break;
    case TN_OP_ABS:
    case TN_OP_REAL:
    case TN_OP_IMAG: verify_elementwise(c, 0, tn_dtype_part(first_dtype(c))); break;
    case TN_OP_IS_FINITE: verify_elementwise(c, 0, TN_BOOL); break;
    case TN_OP_CONVERT: verify_elementwise(c, 0, c->node->type.dtype); break;
    case TN_OP_BITCAST: verify_bitcast(c); break;
    case TN_OP_REDUCE_PRECISION: verify_reduce_precision(c); break;
    case TN_OP_COMPLEX: verify_complex(c); break;
    case TN_OP_COMPARE: verify_compare(c); break;
    case TN_OP_SELECT: verify_select(c); break;
    case TN_OP_WHILE: verify_while(c); break;
    case TN_OP_RESIDENT: verify_resident(c); break;
    case TN_OP_CASE: verify_case(c); break;
    case TN_OP_AFTER_ALL: verify_after_all(c); break;
    case TN_OP_SEND:
    case TN_OP_RECEIVE: verify_transfer(c); break;
    case TN_OP_PARTICIPANT: tn_check_result_type(c, 0, TN_I32, TN_NO_INTS); break;
    case TN_OP_FOREIGN:
    case TN_OP_UNDEFINED: break;
    case TN_OP_FETCH:
    case TN_OP_PUT: verify_run(c); break;
    case TN_OP_EXCHANGE: verify_exchange(c); break;
    case TN_OP_SHARD:
    case TN_OP_TO_LOCAL:
    case TN_OP_TO_GLOBAL: verify_boundary(c); break;
    case TN_OP_BROADCAST: tn_verify_broadcast(c); break;
    case TN_OP_RESHAPE: tn_verify_reshape(c); break;
    case TN_OP_TRANSPOSE: tn_verify_transpose(c); break;
    case TN_OP_SLICE: tn_verify_slice(c); break;
    case TN_OP_REVERSE: tn_verify_reverse(c); break;
    case TN_OP_PAD: tn_verify_pad(c); break;
    case TN_OP_CONCATENATE: tn_verify_concatenate(c); break;
    case TN_OP_DYNAMIC_SLICE: tn_verify_dynamic_slice(c); break;
    case TN_OP_DYNAMIC_UPDATE: tn_verify_dynamic_update(c); break;
    case TN_OP_GATHER: tn_verify_gather(c); break;
    case TN_OP_SCATTER: tn_verify_scatter(c); break;
    case TN_OP_REDUCE: tn_verify_reduce(c); break;
    case TN_OP_WINDOWS: tn_verify_windows(c); break;
    case TN_OP_REDUCE_WINDOW: tn_verify_reduce_window(c); break;
    case TN_OP_SELECT_AND_SCATTER: tn_verify_select_and_scatter(c); break;
    case TN_OP_CONVOLUTION: tn_verify_convolution(c); break;
    case TN_OP_DOT: tn_verify_dot(c); break;
    case TN_OP_RAGGED_DOT: tn_verify_ragged_dot(c); break;
    case TN_OP_MATMUL: tn_verify_matmul(c); break;
    case TN_OP_ATTENTION: tn_verify_attention(c); break;
    case TN_OP_ATTENTION_GRADIENT: tn_verify_attention_gradient(c); break;
    case TN_OP_SCORES: tn_check_result_type(c, 0, TN_F32, c->node->type.shape); break;
    case TN_OP_SCAN: tn_verify_scan(c); break;
    case TN_OP_SORT_ROWS: tn_verify_sort_rows(c); break;
    case TN_OP_COUNT_DIGITS: tn_verify_count_digits(c); break;
    case TN_OP_SORT_BY_DIGIT: tn_verify_sort_by_digit(c); break;
    case TN_OP_SELECT_FIRST: tn_verify_select_first(c); break;
    case TN_OP_DFT: tn_verify_dft(c); break;
    case TN_OP_CHIRP_DFT: tn_verify_chirp_dft(c); break;
    case TN_OP_CHOLESKY_ROWS: tn_verify_cholesky_rows(c); break;
    case TN_OP_SOLVE_ROWS: tn_verify_solve_rows(c); break;
    case TN_OP_LU_PANEL: tn_verify_lu_panel(c); break;
    case TN_OP_QR_PANEL: tn_verify_qr_panel(c); break;
    case TN_OP_QR_SWEEPS: tn_verify_qr_sweeps(c); break;
    case TN_OP_SORT: tn_verify_sort(c); break;
    case TN_OP_TOP_K: tn_verify_top_k(c); break;
    case TN_OP_FFT: tn_verify_fft(c); break;
    case TN_OP_CHOLESKY: tn_verify_cholesky(c); break;
    case TN_OP_TRIANGULAR_SOLVE: tn_verify_triangular_solve(c); break;
    case TN_OP_QR: tn_verify_qr(c); break;
    case TN_OP_LU: tn_verify_lu(c); break;
    case TN_OP_REFLECTOR_PRODUCT: tn_verify_reflector_product(c); break;
    case TN_OP_EIGH: tn_verify_eigh(c); break;
    case TN_OP_SVD: tn_verify_svd(c); break;
    case TN_OP_HESSENBERG: tn_verify_hessenberg(c); break;
    case TN_OP_SCHUR: tn_verify_schur(c); break;
    case TN_OP_EIG: tn_verify_eig(c); break;
    case TN_OP_TRIDIAGONAL_SOLVE: tn_verify_tridiagonal_solve(c); break;
    case TN_OP_RNG_BITS: tn_verify_rng_bits(c); break;
    default: verify_same_type(c); /* arithmetic, votes and copies */
  }
}

static void verify(const tn_check *c) {
  check_against_table(c);
  check_own_rule(c);
}

void tn_node_verify(const tn_graph *graph, const tn_node *node) { verify(&(tn_check){graph, node, NULL}); }

const tn_type *tn_node_infer(const tn_graph *graph, const tn_node *node) {
  tn_type *types = TN_COPY(graph->arena, tn_type, node->types, node->result_count);
  tn_node guess = *node;
  guess.type = types[0];
  guess.types = types;
  verify(&(tn_check){graph, &guess, types});
  return types;
}
