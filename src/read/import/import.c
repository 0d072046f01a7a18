/* A module in, a program out: one walk over `main` that inlines calls, flattens tuples and closes regions.
 *
 * Each value of the module is bound to the ids of its leaves, in the graph of the region that defines it. Recursion
 * is refused, so no value is needed twice at once, and a function's bindings are simply overwritten by its next call.
 */
#include "read/import/import.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "read/read.h"
#include "read/sharding.h"

/* A constant up to this size is copied into a region that uses it, where it can be folded. */
enum { MAX_CLONED_BYTES = 1024 };

/* The values from outside that the regions of one op use, as ids of the graph that holds the op. */
typedef struct {
  tn_ids values;
  tn_table positions;
} capture_list;

typedef struct scope {
  tn_graph *graph;
  struct scope *outer;
  const tn_site *owner;   /* the op whose region this is */
  capture_list *captures; /* NULL if it may have none */
  uint32_t argument_count;
} scope;

typedef struct {
  const scope *scope; /* NULL until the value is bound */
  const tn_id *ids;
} binding;

typedef struct {
  const tn_mlir_op *op;
  bool is_active, is_measured;
  int64_t least_work; /* of inlining it, once it is measured */
} function;

struct tn_importer {
  const tn_mlir_module *module;
  tn_arena *scratch;
  const tn_graph **built_regions; /* of a lone op, with the values that they are passed */
  tn_ids passed;
  tn_names function_names;
  TN_VEC(function) functions;
  binding *bindings;
  scope *scope;           /* has no graph outside `main` */
  const tn_scope *caller; /* of the function in hand */
  int depth, manual_depth;
  tn_names mesh_names;
  TN_VEC(const char *) meshes;
  tn_splits mesh_axes;
  tn_names group_members; /* the latest of each sharding group in each graph */
  tn_likenesses likenesses;
  TN_VEC(const char *) check_names;
  tn_ids check_results;
  int64_t work; /* ops, operands and results so far: calls can multiply them without adding a node */
};

void tn_site_fail(const tn_site *site, tn_status status, const char *format, ...) {
  tn_error cause;
  va_list arguments;
  va_start(arguments, format);
  tn_error_vset(&cause, status, format, arguments);
  va_end(arguments);
  tn_error_prefix(&cause, "%s%s: ", strchr(site->op->name, '.') ? "" : "stablehlo.", site->op->name);
  if (site->op->location) tn_error_prefix(&cause, "%s: ", site->op->location);
  tn_arena_raise(site->module->arena, &cause);
}

tn_ints tn_site_ints(const tn_site *site, const char *name) {
  const tn_mlir_attr *attr = tn_mlir_find(site->attrs, name);
  tn_ints ints = TN_NO_INTS;
  if (attr && !tn_mlir_to_ints(site->module->arena, attr, &ints)) {
    tn_site_fail(site, TN_INVALID_ARGUMENT, "expected %s to be an integer or a short list of them", name);
  }
  return ints;
}

int64_t tn_site_int(const tn_site *site, const char *name, int64_t fallback) {
  tn_ints ints = tn_site_ints(site, name);
  if (ints.count > 1) tn_site_fail(site, TN_INVALID_ARGUMENT, "expected one value in %s, found %d", name, ints.count);
  return ints.count == 1 ? ints.at[0] : fallback;
}

double tn_site_float(const tn_site *site, const char *name, double fallback) {
  const tn_mlir_attr *attr = tn_mlir_find(site->attrs, name);
  if (attr && attr->kind == TN_MLIR_INTS && attr->ints.count == 1) return (double)attr->ints.at[0];
  TN_SITE_REQUIRE(site, !attr || attr->kind == TN_MLIR_FLOAT, "expected %s to be a number", name);
  return attr ? attr->number : fallback;
}

static tn_site site_of(tn_importer *importer, const tn_mlir_op *op) {
  tn_graph *graph = importer->scope->graph;
  return (tn_site){.importer = importer, .module = importer->module, .op = op, .attrs = op->attrs, .graph = graph};
}

static void require_budget(const tn_site *site, int64_t work) {
  if (work <= TN_MAX_NODES) return;
  tn_site_fail(site, TN_RESOURCE_EXHAUSTED, "the program has over %d ops and values once calls are inlined; use a loop",
               TN_MAX_NODES);
}

static void spend(const tn_site *site, int64_t work) { require_budget(site, site->importer->work += work); }

/* Values. */

typedef struct {
  const capture_list *captures;
  tn_id value;
} capture_key;

static bool capture_matches(const void *context, tn_id position) {
  const capture_key *key = context;
  return key->captures->values.at[position] == key->value;
}

/* Gives the region a parameter for everything that it or its siblings have captured so far. */
static void add_captured_parameters(const scope *region) {
  const tn_ids *values = &region->captures->values;
  for (uint32_t i = region->graph->parameters.count - region->argument_count; i < values->count; i++) {
    spend(region->owner, 1);
    tn_graph_add_parameter(region->graph, tn_type_of(region->outer->graph, values->at[i]));
  }
}

/* `outer_id` is a value of the graph around `region`. */
static tn_id capture(tn_importer *importer, const scope *region, tn_id outer_id) {
  const tn_node *node = tn_graph_node(region->outer->graph, outer_id);
  if (node->op == TN_OP_CONSTANT && (node->is_splat || tn_type_bytes(node->type) <= MAX_CLONED_BYTES)) {
    return tn_graph_add(region->graph, node);
  }
  capture_list *captures = region->captures;
  if (!captures) {
    tn_site_fail(region->owner, TN_UNIMPLEMENTED,
                 "its region uses a value from outside that is not a constant; pass that value as an operand");
  }
  uint64_t hash = tn_hash_word(0, outer_id);
  tn_id position = tn_table_find(&captures->positions, hash, capture_matches, &(capture_key){captures, outer_id});
  if (position == TN_NO_ID) {
    position = captures->values.count;
    TN_PUSH(importer->scratch, captures->values, outer_id);
    tn_table_insert(importer->scratch, &captures->positions, hash, position);
  }
  add_captured_parameters(region);
  return region->graph->parameters.at[region->argument_count + position];
}

/* The id in `region` of what is `id` in `home`, which is that region or one around it. */
static tn_id bring_into(tn_importer *importer, const scope *region, const scope *home, tn_id id) {
  return region == home ? id : capture(importer, region, bring_into(importer, region->outer, home, id));
}

typedef struct {
  int first, end;
} leaf_range;

/* The leaves that an op needs of an operand. Taking a tuple apart would be quadratic if that were always all. */
static leaf_range leaves_needed(const tn_site *site, const tn_mlir_type *type) {
  if (strcmp(site->op->name, "get_tuple_element") != 0) return (leaf_range){0, type->leaf_count};
  int64_t index = tn_site_int(site, "index", -1);
  if (index < 0 || index >= type->member_count) {
    tn_site_fail(site, TN_INVALID_ARGUMENT, "expected an index into a tuple of %d, found %" PRId64, type->member_count,
                 index);
  }
  return (leaf_range){type->member_starts[index], type->member_starts[index + 1]};
}

static void gather_operands(tn_site *site) {
  tn_importer *importer = site->importer;
  tn_ids ids = {0};
  for (uint32_t i = 0; i < site->op->operands.count; i++) {
    tn_id value = site->op->operands.at[i];
    binding bound = importer->bindings[value];
    if (!bound.scope) tn_site_fail(site, TN_INVALID_ARGUMENT, "operand %u is defined outside the function", i);
    leaf_range leaves = leaves_needed(site, site->module->values.at[value]);
    spend(site, 1 + leaves.end - leaves.first);
    for (int j = leaves.first; j < leaves.end; j++) {
      TN_PUSH(importer->scratch, ids, bring_into(importer, importer->scope, bound.scope, bound.ids[j]));
    }
  }
  site->operands = ids.at;
  site->operand_count = (int)ids.count;
}

/* The leaves of a run of values. */
static int flatten_types(const tn_site *site, tn_id first, uint32_t count, const tn_type **out_types) {
  TN_VEC(tn_type) leaves = {0};
  for (uint32_t i = 0; i < count; i++) {
    const tn_mlir_type *type = site->module->values.at[first + i];
    if (type->unsupported && !tn_import_is_annotation(site->op)) {
      tn_site_fail(site, TN_UNIMPLEMENTED, "%s are not supported", type->unsupported);
    }
    spend(site, 1 + type->leaf_count);
    for (int j = 0; j < type->leaf_count; j++) TN_PUSH(site->importer->scratch, leaves, type->leaves[j]);
  }
  *out_types = leaves.at;
  return (int)leaves.count;
}

/* Binds a run of values to their leaves, `ids`, which must have the declared types. */
static void bind(const tn_site *site, const char *role, tn_id first, uint32_t count, const tn_id *ids) {
  tn_importer *importer = site->importer;
  for (uint32_t i = 0, used = 0; i < count; i++) {
    const tn_mlir_type *type = site->module->values.at[first + i];
    importer->bindings[first + i] = (binding){importer->scope, type->leaf_count > 0 ? &ids[used] : NULL};
    for (int j = 0; j < type->leaf_count; j++) {
      tn_type found = tn_type_of(importer->scope->graph, ids[used++]);
      if (type->unsupported || site->module->guesses_types || tn_type_equal(found, type->leaves[j])) continue;
      tn_site_fail(site, TN_INVALID_ARGUMENT, "%s %u is declared as %s, but is %s", role, i,
                   tn_type_string(importer->scratch, type->leaves[j]), tn_type_string(importer->scratch, found));
    }
  }
}

/* Regions. */

static bool is_return(const tn_mlir_op *op) {
  return strcmp(op->name, "return") == 0 || strcmp(op->name, "func.return") == 0 || strcmp(op->name, "sdy.return") == 0;
}

static void import_op(tn_importer *importer, const tn_mlir_op *op) {
  tn_site site = site_of(importer, op);
  tn_graph *graph = importer->scope->graph;
  const char *outer_location = graph->location;
  const tn_scope *outer_scope = graph->scope, *caller = importer->caller;
  if (op->location) graph->location = op->location;
  graph->scope = op->scope ? TN_COPY(graph->arena, tn_scope, (&(tn_scope){op->scope, caller}), 1) : caller;
  if (op->regions.count == 0) importer->caller = graph->scope; /* a region's ops repeat the name of their op */
  spend(&site, 1);
  gather_operands(&site);
  site.result_count = flatten_types(&site, op->first_result, op->result_count, &site.types);
  site.results = tn_ids_unset(importer->scratch, (size_t)site.result_count);
  tn_import_op(&site);
  tn_site_constrain_results(&site);
  bind(&site, "result", op->first_result, op->result_count, site.results);
  graph->location = outer_location;
  graph->scope = outer_scope;
  importer->caller = caller;
}

/* Adds the region's ops to the graph in hand, and returns the site of its return op. */
static tn_site import_block(const tn_site *owner, const tn_mlir_region *region, const tn_id *arguments) {
  tn_importer *importer = owner->importer;
  if (++importer->depth > TN_MAX_NESTING) {
    tn_site_fail(owner, TN_RESOURCE_EXHAUSTED, "calls and regions nest more than %d deep", TN_MAX_NESTING);
  }
  uint32_t count = region->ops.count;
  if (count == 0 || !is_return(region->ops.at[count - 1])) {
    tn_site_fail(owner, TN_INVALID_ARGUMENT, "expected the body to end with a return");
  }
  bind(owner, "argument", region->first_argument, region->argument_count, arguments);
  for (uint32_t i = 0; i + 1 < count; i++) import_op(importer, region->ops.at[i]);
  tn_site end = site_of(importer, region->ops.at[count - 1]);
  gather_operands(&end);
  importer->depth--;
  return end;
}

void tn_site_inline(tn_site *site, const tn_mlir_region *region) {
  const tn_type *types;
  int count = flatten_types(site, region->first_argument, region->argument_count, &types);
  if (count != site->operand_count) {
    tn_site_fail(site, TN_INVALID_ARGUMENT, "expected %d operands, found %d", count, site->operand_count);
  }
  site->importer->manual_depth += site->is_manual;
  tn_site end = import_block(site, region, site->operands);
  site->importer->manual_depth -= site->is_manual;
  if (end.operand_count != site->result_count) {
    tn_site_fail(site, TN_INVALID_ARGUMENT, "expected %d results, found %d", end.operand_count, site->result_count);
  }
  site->results = end.operands;
}

static function *find_function(const tn_importer *importer, const char *name) {
  tn_id position = tn_names_get(&importer->function_names, name, strlen(name));
  return position == TN_NO_ID ? NULL : &importer->functions.at[position];
}

/* No more than the work of importing a region, so that a few lines of calls that double at each level are refused
 * before they fill the memory. Recursion and deep nesting count for little here, and are refused by the walk. */
static int64_t least_work(const tn_importer *importer, const tn_mlir_region *region, int depth) {
  int64_t work = 0;
  for (uint32_t i = 0; i < region->ops.count && depth < TN_MAX_NESTING && work <= TN_MAX_NODES; i++) {
    const tn_mlir_op *op = region->ops.at[i];
    work += !is_return(op) + op->operands.count + op->result_count;
    for (uint32_t j = 0; j < op->regions.count; j++) work += least_work(importer, &op->regions.at[j], depth + 1);
    const char *name = tn_mlir_find_string(op->attrs, strcmp(op->name, "composite") == 0 ? "decomposition" : "callee");
    function *callee = name ? find_function(importer, name) : NULL;
    if (callee && !callee->is_measured) {
      callee->is_measured = true;
      callee->least_work = least_work(importer, &callee->op->regions.at[0], depth + 1);
    }
    if (callee) work += callee->least_work;
  }
  return tn_min(work, TN_MAX_NODES + 1);
}

/* The caller ends the function's activity. */
static function *enter_function(const tn_site *site, const char *name) {
  if (!name) tn_site_fail(site, TN_INVALID_ARGUMENT, "expected the name of a function");
  function *callee = find_function(site->importer, name);
  if (!callee) tn_site_fail(site, TN_INVALID_ARGUMENT, "the module does not define @%s", name);
  if (callee->is_active) tn_site_fail(site, TN_UNIMPLEMENTED, "@%s is recursive; use a loop", name);
  callee->is_active = true;
  return callee;
}

void tn_site_call(tn_site *site, const char *name) {
  function *callee = enter_function(site, name);
  tn_site_inline(site, &callee->op->regions.at[0]);
  callee->is_active = false;
}

/* Makes a graph of the region, in a scope whose other fields are set. */
static void import_region(scope *inner, const tn_mlir_region *region) {
  const tn_site *owner = inner->owner;
  tn_importer *importer = owner->importer;
  tn_graph *graph = inner->graph = tn_graph_create(owner->module->lasting);
  graph->location = owner->graph ? owner->graph->location : NULL;
  const tn_type *types;
  inner->argument_count = (uint32_t)flatten_types(owner, region->first_argument, region->argument_count, &types);
  for (uint32_t i = 0; i < inner->argument_count; i++) tn_graph_add_parameter(graph, types[i]);

  importer->scope = inner;
  tn_site end = import_block(owner, region, graph->parameters.at);
  importer->scope = inner->outer;
  for (int i = 0; i < end.operand_count; i++) tn_graph_add_result(graph, end.operands[i]);
}

static void append_operands(tn_site *site, tn_ids added) {
  tn_ids operands = {site->operands, (uint32_t)site->operand_count, (uint32_t)site->operand_count};
  for (uint32_t i = 0; i < added.count; i++) TN_PUSH(site->importer->scratch, operands, added.at[i]);
  site->operands = operands.at;
  site->operand_count = (int)operands.count;
}

const tn_graph **tn_site_regions(tn_site *site, bool may_capture) {
  if (site->importer->built_regions) {
    append_operands(site, site->importer->passed);
    return site->importer->built_regions;
  }
  tn_arena *scratch = site->importer->scratch;
  uint32_t count = site->op->regions.count;
  capture_list captures = {0};
  scope *scopes = TN_NEW(scratch, scope, count);
  const tn_graph **graphs = TN_NEW(scratch, const tn_graph *, count);
  for (uint32_t i = 0; i < count; i++) {
    scopes[i] = (scope){.outer = site->importer->scope, .owner = site, .captures = may_capture ? &captures : NULL};
    import_region(&scopes[i], &site->op->regions.at[i]);
    graphs[i] = scopes[i].graph;
  }
  if (captures.values.count == 0) return graphs;

  for (uint32_t i = 0; i < count; i++) add_captured_parameters(&scopes[i]);
  append_operands(site, captures.values);
  return graphs;
}

const tn_graph *tn_site_function(const tn_site *site, const char *name) {
  function *callee = enter_function(site, name);
  scope inner = {.outer = site->importer->scope, .owner = site};
  import_region(&inner, &callee->op->regions.at[0]);
  callee->is_active = false;
  return inner.graph;
}

void tn_site_add_check(const tn_site *site, const char *name, tn_id failures) {
  tn_importer *importer = site->importer;
  if (importer->scope->outer->graph) {
    tn_site_fail(site, TN_UNIMPLEMENTED, "a check cannot stand in another op's region; check that op's results");
  }
  tn_arena *lasting = site->module->lasting;
  const char *location = site->op->location ? site->op->location : "unknown location";
  TN_PUSH(lasting, importer->check_names, tn_arena_format(lasting, "%s: %s", location, name));
  TN_PUSH(importer->scratch, importer->check_results, failures);
}

/* The module. */

int tn_site_manual_depth(const tn_site *site) { return site->importer->manual_depth; }

/* Only control flow may capture. */
bool tn_site_is_on_elements(const tn_site *site) {
  for (const scope *s = site->importer->scope; s; s = s->outer) {
    if (s->outer && s->outer->graph && !s->captures) return true;
  }
  return false;
}

void tn_site_define_mesh(const tn_site *site, const char *name, const char *text) {
  tn_importer *importer = site->importer;
  TN_SITE_REQUIRE(site, name && text, "expected a name and a mesh");
  tn_names_set(importer->scratch, &importer->mesh_names, name, strlen(name), importer->meshes.count);
  TN_PUSH(importer->scratch, importer->meshes, text);
}

void tn_site_note_axis(const tn_site *site, tn_split axis) {
  tn_splits *axes = &site->importer->mesh_axes;
  for (uint32_t i = 0; i < axes->count; i++) {
    if (tn_split_equal(axes->at[i], axis)) return;
  }
  TN_PUSH(site->module->lasting, *axes, axis);
}

void tn_site_join_group(const tn_site *site, int64_t group, tn_id value) {
  tn_importer *importer = site->importer;
  const char *key = tn_arena_format(importer->scratch, "%p %" PRId64, (void *)site->graph, group);
  tn_id other = tn_names_get(&importer->group_members, key, strlen(key));
  tn_names_set(importer->scratch, &importer->group_members, key, strlen(key), value);
  if (other != TN_NO_ID && tn_ints_equal(tn_shape_of(site->graph, other), tn_shape_of(site->graph, value)))
    TN_PUSH(site->module->lasting, importer->likenesses, {site->graph, other, value});
}

const char *tn_site_find_mesh(const tn_site *site, const char *name) {
  tn_id position = tn_names_get(&site->importer->mesh_names, name, strlen(name));
  return position == TN_NO_ID ? NULL : site->importer->meshes.at[position];
}

/* Some hosts leave a count at 1 and give the true one only in their options. */
static void require_count(const tn_site *site, const char *attribute, int given_count) {
  int64_t count = tn_site_int(site, attribute, 1);
  TN_SITE_REQUIRE(site, count == 1 || count == given_count,
                  "the program has %s = %" PRId64
                  ", but is being compiled for %d; several devices are driven through PJRT",
                  attribute, count, given_count);
}

static void add_function(const tn_site *site) {
  tn_importer *importer = site->importer;
  const char *name = tn_mlir_find_string(site->attrs, "sym_name");
  if (!name) tn_site_fail(site, TN_INVALID_ARGUMENT, "the function has no name");
  if (site->op->regions.count != 1 || site->op->regions.at[0].ops.count == 0) return; /* a mere declaration */
  if (find_function(importer, name)) tn_site_fail(site, TN_INVALID_ARGUMENT, "@%s is defined twice", name);
  tn_names_set(importer->scratch, &importer->function_names, name, strlen(name), importer->functions.count);
  TN_PUSH(importer->scratch, importer->functions, (function){.op = site->op});
}

/* Collects the functions, which may stand in a module op or alone. Returns the module's name, or NULL. */
static const char *scan_module(tn_importer *importer) {
  const tn_mlir_region *body = &importer->module->top;
  const char *name = NULL;
  if (body->ops.count == 1 && strcmp(body->ops.at[0]->name, "builtin.module") == 0 &&
      body->ops.at[0]->regions.count == 1) {
    tn_site site = site_of(importer, body->ops.at[0]);
    require_count(&site, "mhlo.num_partitions", site.module->spread.partition_count);
    require_count(&site, "mhlo.num_replicas", site.module->spread.replica_count);
    const char *meshes =
        tn_mlir_find_string(tn_mlir_find_fields(site.attrs, "mhlo.frontend_attributes"), "xla.sdy.meshes");
    if (meshes) tn_parse_meshes(&site, meshes);
    name = tn_mlir_find_string(site.attrs, "sym_name");
    body = &site.op->regions.at[0];
  }
  for (uint32_t i = 0; i < body->ops.count; i++) {
    tn_site site = site_of(importer, body->ops.at[i]);
    if (strcmp(site.op->name, "func.func") == 0) {
      add_function(&site);
    } else if (strcmp(site.op->name, "sdy.mesh") == 0) {
      tn_site_define_mesh(&site, tn_mlir_find_string(site.attrs, "sym_name"), tn_mlir_find_string(site.attrs, "mesh"));
    } else {
      tn_site_fail(&site, TN_INVALID_ARGUMENT, "expected one module of functions, found this op outside any function");
    }
  }
  return name;
}

/* A leaf of one of the program's parameters or results, with the attributes of the whole. */
typedef struct {
  tn_mlir_fields attrs;
  int position;
} leaf;

typedef TN_VEC(leaf) leaf_list;

static void list_leaves(const tn_site *entry, const char *attribute, uint32_t position, tn_id value,
                        leaf_list *leaves) {
  tn_mlir_fields all = tn_mlir_find_fields(entry->attrs, attribute);
  tn_mlir_fields attrs = position < all.count ? all.at[position].value->fields : (tn_mlir_fields){0};
  for (int i = 0; i < entry->module->values.at[value]->leaf_count; i++)
    TN_PUSH(entry->module->arena, *leaves, {attrs, i});
}

static bool is_host_kind(const tn_site *site, tn_placement *placement) {
  const char *kind = tn_mlir_find_string(site->attrs, "mhlo.memory_kind");
  if (!kind || strcmp(kind, "device") == 0) return false;
  placement->is_unpinned = strcmp(kind, "unpinned_host") == 0;
  if (placement->is_unpinned || strcmp(kind, "pinned_host") == 0) return true;
  tn_site_fail(site, TN_UNIMPLEMENTED,
               "the memory kind '%s' is not supported; use 'device', 'pinned_host' or 'unpinned_host'", kind);
}

static bool is_flagged(tn_ints flags, uint32_t position) {
  return flags.count == 1 ? flags.at[0] : position < (uint32_t)flags.count && flags.at[position];
}

/* Fills in what the attributes of the parameters and results say. Checks have none. */
static void read_signature(const tn_site *entry, tn_program *program) {
  const tn_mlir_region *body = &entry->op->regions.at[0];
  const tn_graph *graph = program->graph;
  const tn_spread *spread = &entry->module->spread;
  const tn_ids *returned = &body->ops.at[body->ops.count - 1]->operands;
  leaf_list leaves = {0};
  for (uint32_t i = 0; i < body->argument_count; i++)
    list_leaves(entry, "arg_attrs", i, body->first_argument + i, &leaves);
  for (uint32_t i = 0; i < returned->count; i++) list_leaves(entry, "res_attrs", i, returned->at[i], &leaves);
  uint32_t parameter_count = graph->parameters.count, count = parameter_count + graph->results.count;
  bool *donated = TN_NEW(graph->arena, bool, parameter_count), *is_on_host = TN_NEW(graph->arena, bool, count);
  tn_placement *placements = TN_NEW(graph->arena, tn_placement, count);
  tn_sharding *shardings = spread->partition_count > 1 ? TN_NEW(graph->arena, tn_sharding, count) : NULL;
  for (uint32_t i = 0; i < count; i++) {
    bool is_parameter = i < parameter_count;
    tn_type type = tn_type_of(graph, is_parameter ? graph->parameters.at[i] : graph->results.at[i - parameter_count]);
    leaf own = i < leaves.count ? leaves.at[i] : (leaf){0};
    tn_site site = *entry;
    site.attrs = own.attrs;
    if (is_parameter)
      donated[i] = tn_mlir_find(own.attrs, "tf.aliasing_output") || tn_site_int(&site, "jax.buffer_donor", 0);
    placements[i] = tn_site_read_entry_layout(&site, type, is_parameter, is_parameter ? i : i - parameter_count);
    is_on_host[i] = is_host_kind(&site, &placements[i]);
    if (placements[i].order.count > 0 || placements[i].is_open || placements[i].is_unpinned)
      program->placements = placements;
    bool is_open =
        is_parameter ? is_flagged(spread->open_parameters, i) : is_flagged(spread->open_results, i - parameter_count);
    if (shardings) shardings[i] = tn_read_entry_sharding(entry, own.attrs, own.position, type, is_open);
  }
  program->donated = donated;
  program->is_on_host = is_on_host;
  program->shardings = shardings;
}

tn_program tn_import_module(const tn_mlir_module *module) {
  tn_importer importer = {.module = module,
                          .scratch = module->arena,
                          .scope = &(scope){0},
                          .bindings = TN_NEW(module->arena, binding, module->values.count)};
  const char *name = scan_module(&importer);
  function *entry = importer.functions.count == 1 ? &importer.functions.at[0] : find_function(&importer, "main");
  if (!entry) tn_arena_fail(module->arena, TN_INVALID_ARGUMENT, "the program has no function named @main");
  entry->is_active = true;
  tn_site site = site_of(&importer, entry->op);
  require_budget(&site, least_work(&importer, &entry->op->regions.at[0], 0));
  scope outermost = {.outer = importer.scope, .owner = &site};
  import_region(&outermost, &entry->op->regions.at[0]);
  for (uint32_t i = 0; i < importer.check_results.count; i++) {
    tn_graph_add_result(outermost.graph, importer.check_results.at[i]);
  }
  tn_program program = {.name = tn_arena_format(module->lasting, "%s", name ? name : "main"),
                        .graph = outermost.graph,
                        .check_count = (int)importer.check_names.count,
                        .check_names = importer.check_names.at};
  read_signature(&site, &program);
  program.mesh_axes = importer.mesh_axes;
  program.likenesses = importer.likenesses;
  return program;
}

/* Its module has only its results and its operands for values. */
const tn_id *tn_read_op(tn_graph *graph, tn_arena *scratch, const tn_id *nodes, const tn_lone_op *op,
                        const tn_type *types) {
  uint32_t value_count = op->result_count + op->operands.count;
  tn_mlir_module module = {.arena = scratch,
                           .lasting = graph->arena,
                           .values = TN_VEC_WITH_ROOM(scratch, const tn_mlir_type *, value_count),
                           .spread = TN_ALONE,
                           .guesses_types = true};
  tn_importer importer = {.module = &module,
                          .scratch = scratch,
                          .scope = &(scope){.graph = graph, .outer = &(scope){0}},
                          .built_regions = op->regions,
                          .bindings = TN_NEW(scratch, binding, value_count)};
  tn_mlir_op spelled = {.name = op->name, .result_count = op->result_count};
  for (uint32_t i = 0; i < op->result_count; i++)
    TN_PUSH(scratch, module.values, tn_mlir_leaf_type(&module, types[i], NULL));
  for (uint32_t i = 0; i < op->operands.count; i++) {
    const tn_id *node = &nodes[op->operands.at[i]];
    importer.bindings[module.values.count] = (binding){importer.scope, node};
    TN_PUSH(scratch, spelled.operands, module.values.count);
    TN_PUSH(scratch, module.values, tn_mlir_leaf_type(&module, tn_type_of(graph, *node), NULL));
  }
  for (uint32_t i = 0; i < op->passed.count; i++) TN_PUSH(scratch, importer.passed, nodes[op->passed.at[i]]);
  for (uint32_t i = 0; i < op->region_count; i++) TN_PUSH(scratch, spelled.regions, {0});
  if (op->attributes) spelled.attrs = tn_read_attributes(&module, op->attributes, op->name);
  import_op(&importer, &spelled);
  return op->result_count > 0 ? importer.bindings[0].ids : NULL;
}
