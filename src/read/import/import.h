/* What the importer's walk (import.c) offers to the rules for single ops (the other import_*.c). */
#ifndef TN_READ_IMPORT_IMPORT_H
#define TN_READ_IMPORT_IMPORT_H

#include "read/mlir.h"

typedef struct tn_importer tn_importer;

/* An op on its way into a graph. Tuples are flattened, so each operand and result is one tensor or token. */
typedef struct {
  tn_importer *importer;
  const tn_mlir_module *module;
  const tn_mlir_op *op;
  tn_op graph_op; /* of the op table, if it has the op's name */
  tn_mlir_fields attrs;
  tn_graph *graph;
  tn_id *operands; /* the rule may change them */
  int operand_count;
  const tn_type *types; /* that the op declares for its results; the walk holds the rule to them */
  tn_id *results;       /* for the rule to set */
  int result_count;
  bool is_manual;         /* for the rule to set while it inlines code that works on tiles */
  bool has_read_sharding; /* likewise, if the op's sharding is not simply that of its results */
} tn_site;

typedef void tn_import_rule(tn_site *site);

/* import.c. Unwinds with "LOCATION: OP: MESSAGE". */
_Noreturn void tn_site_fail(const tn_site *site, tn_status status, const char *format, ...) TN_PRINTF(3);

#define TN_SITE_REQUIRE(site, condition, ...) \
  ((condition) ? (void)0 : tn_site_fail(site, TN_INVALID_ARGUMENT, __VA_ARGS__))

static inline tn_type tn_site_operand(const tn_site *site, int i) { return tn_type_of(site->graph, site->operands[i]); }
static inline const char *tn_site_show(const tn_site *site, tn_type type) {
  return tn_type_string(site->module->arena, type);
}

/* A missing attribute is the empty list, or `fallback`. */
tn_ints tn_site_ints(const tn_site *site, const char *name);
int64_t tn_site_int(const tn_site *site, const char *name, int64_t fallback);
double tn_site_float(const tn_site *site, const char *name, double fallback);

/* Adds the ops of a region, or of the function with this name, applied to the site's operands. */
void tn_site_inline(tn_site *site, const tn_mlir_region *region);
void tn_site_call(tn_site *site, const char *name);

/* The op's regions as graphs. Constants from outside are copied in if they are small. With `may_capture`, other
 * values from outside are appended to the site's operands and to every region's parameters. */
const tn_graph **tn_site_regions(tn_site *site, bool may_capture);

/* The function with this name, as a graph of its own. */
const tn_graph *tn_site_function(const tn_site *site, const char *name);

/* Makes `failures` one more result of the program. See tn_program. */
void tn_site_add_check(const tn_site *site, const char *name, tn_id failures);

/* How many manual computations the op is in. */
int tn_site_manual_depth(const tn_site *site);

/* Whether it is in a region that works on single elements, as a combiner does. */
bool tn_site_is_on_elements(const tn_site *site);

/* Meshes, as text. Both strings are borrowed, and a mesh that is not defined is NULL. */
void tn_site_define_mesh(const tn_site *site, const char *name, const char *text);
const char *tn_site_find_mesh(const tn_site *site, const char *name);

/* Adds to the program's `mesh_axes`. */
void tn_site_note_axis(const tn_site *site, tn_split axis);

/* Asks that `value` lie as the others of its graph in this group do. */
void tn_site_join_group(const tn_site *site, int64_t group, tn_id value);

/* ops.c. Whether the op only says where values lie. Its own types may then be ones that the readers do not
 * decode. */
bool tn_import_is_annotation(const tn_mlir_op *op);

void tn_import_op(tn_site *site);

void tn_site_require_counts(const tn_site *site, int operands, int results);
tn_id tn_site_constant(const tn_site *site); /* from the attribute `value` */

/* Copies the op as one of the op table, with the attributes that the table lists. */
void tn_site_import_as(tn_site *site, tn_op op);

/* The higher of the op's two precisions. */
int tn_site_precision(const tn_site *site);

/* ragged_dot.c */
tn_import_rule tn_import_ragged_dot;

/* effects.c */
tn_import_rule tn_import_send, tn_import_receive;

/* Adds a loop or a branch that has no results, if it has an effect. */
void tn_site_keep_effects(const tn_site *site, tn_node node);

/* spread.c */
tn_import_rule tn_import_replica_id, tn_import_partition_id;
tn_import_rule tn_import_all_gather, tn_import_all_to_all, tn_import_all_reduce, tn_import_reduce_scatter;
tn_import_rule tn_import_permute, tn_import_collective_broadcast;
tn_import_rule tn_import_constraint, tn_import_manual_computation;
tn_import_rule tn_import_global_to_local, tn_import_local_to_global, tn_import_full_to_shard, tn_import_shard_to_full;

/* Applies the sharding that any op may have among its attributes. */
void tn_site_constrain_results(tn_site *site);

/* For a leaf of one of the program's parameters or results, which has these attributes. */
tn_sharding tn_read_entry_sharding(const tn_site *entry, tn_mlir_fields attrs, int leaf, tn_type type,
                                   bool may_be_chosen);

/* Adds a send or a receive. If the op's sharding gives it to one partition, that one makes it for all. */
tn_id tn_site_add_transfer(tn_site *site, tn_node transfer);

/* numeric.c */
tn_import_rule tn_import_lu, tn_import_qr, tn_import_reflector_product, tn_import_eigh, tn_import_approximate_top_k;
tn_import_rule tn_import_svd, tn_import_hessenberg, tn_import_schur, tn_import_eig, tn_import_tridiagonal_solve;
tn_import_rule tn_import_batch_norm_inference, tn_import_batch_norm_training, tn_import_batch_norm_grad;

/* precision.c */
tn_import_rule tn_import_dot_general;

/* Applies the rule in a type that is wide enough for the op's `result_accuracy`, if it has one. */
void tn_site_apply_accurately(tn_site *site, tn_import_rule *rule);

/* foreign.c */
void tn_import_foreign(tn_site *site, const char *target);

/* layouts.c */
tn_import_rule tn_import_layout_constraint;

/* The dimensions of a tensor with this layout, the outermost first. They live as long as the graph. */
tn_ints tn_site_order_of(const tn_site *site, tn_type type, tn_ints minor_to_major);

/* Of a parameter or a result of the program, whose attributes the site has. */
tn_placement tn_site_read_entry_layout(const tn_site *site, tn_type type, bool is_parameter, uint32_t position);

/* scan.c */
tn_import_rule tn_import_scan;

/* chlo.c: NULL unless this is the name of an elementwise op of CHLO. */
tn_import_rule *tn_find_chlo_rule(const char *name);
tn_import_rule tn_import_mulhi;

/* False unless this is the name of one of CHLO's special functions. */
bool tn_import_special(tn_site *site, const char *name);

/* checks.c: false unless this is the name of a check. */
bool tn_import_check(tn_site *site, const char *name);

#endif
