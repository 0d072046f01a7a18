/* A resident loop as the back ends receive it: kernels under structured control flow, all in one launch.
 *
 * The loop has one or more independent instances, and a team of threads runs each. A team is one thread, one group, or
 * the whole grid. On the CPU it is always one thread.
 *
 * A launch that could take long has fuel, which each trip of a loop burns. A team that runs out saves its variables and
 * the number of that loop, and asks for another launch, which skips ahead to there. */
#ifndef TN_KERNEL_RESIDENT_H
#define TN_KERNEL_RESIDENT_H

#include "graph/graph.h"
#include "kernel/ir/kernel.h"
#include "kernel/target.h"

typedef struct {
  tn_thread_scope scope;
  int group_threads;
  int64_t instance_count;
  int64_t lane_count; /* on the CPU, how many of the program's own instances each one holds; else 0 */
} tn_team;

enum { TN_LEAST_LANES = 8 }; /* that vectors may run along */

/* Up to here a CPU kernel has its vectors written out, as a resident loop's kernels do, since its short rows would
 * defeat the compiler's vectoriser. A larger one fills its vectors with narrow integers too. */
enum { TN_CPU_MOST_SMALL_POINTS = 4096 };

static inline tn_team tn_team_of(const tn_node *resident) {
  const int64_t *numbers = tn_node_ints(resident, TN_ATTR_TEAM).at;
  return (tn_team){(tn_thread_scope)numbers[0], (int)numbers[1], numbers[2], numbers[3]};
}

/* The largest array that a team holds on the chip. */
static inline int64_t tn_team_local_bytes(const tn_target *target, tn_thread_scope scope) {
  if (target->dialect == TN_DIALECT_CPU) return 4096;
  return scope == TN_SCOPE_GROUP ? 16384 : scope == TN_SCOPE_THREAD ? 512 : 2048;
}

/* The largest state that the target's team copies in and out, and does not update where it lies. Only a copy can have
 * its lanes last. */
static inline int64_t tn_team_copied_bytes(const tn_target *target) {
  enum { LANE_BYTES = 128, MOST_LANES = 1 << 16 };
  int64_t local_bytes = tn_team_local_bytes(target, target->team), lanes = target->team_lanes;
  return lanes > local_bytes / LANE_BYTES && lanes <= MOST_LANES ? lanes * LANE_BYTES : local_bytes;
}

/* Besides its operands, a launch takes a block of constants, scratch memory, room to save in and a control block. */
enum { TN_RESIDENT_EXTRA_BUFFERS = 4 };

enum { TN_RESIDENT_PARTS_BYTES = 8192 }; /* of shared memory, where the partial results of reductions meet */

/* The host sets it before each launch. */
typedef struct {
  int32_t is_unfinished, is_resumed;
  uint64_t arrivals[2]; /* at the grid's barriers */
} tn_control_block;

/* Threads that share a variable are its scope. One of a narrower scope than the team has a copy in each thread or
 * group, and all those copies are computed alike. */
typedef struct {
  tn_dtype dtype;
  int64_t elements;
  tn_thread_scope scope; /* so it lies in registers, in the group's shared memory, or in one of the launch's buffers */
  uint32_t buffer;       /* for the last */
  int64_t offset_bytes;  /* in that buffer, in shared memory, or else among the private bytes */
  int64_t step_bytes;    /* in a buffer, from one instance's to the next one's */
} tn_variable;

typedef enum {
  TN_STATEMENT_RUN,     /* the threads of `scope` share out the kernel's points; the variables are its buffers */
  TN_STATEMENT_BARRIER, /* among the threads of `scope` */
  TN_STATEMENT_VOTE,    /* variable 0 is set to whether any instance's variable 1 is */
  /* Blocks 0 and 1 are the condition and the body. Variable 0 is the condition, or with a trip count it counts. The
   * other variables are those in registers that must be saved if it stops. */
  TN_STATEMENT_LOOP,
  TN_STATEMENT_SWITCH, /* variable 0 is the number of a block; any other number means the last */
} tn_statement_kind;

/* Loops that can run out of fuel are numbered from 1 in the order of their starts. */
typedef struct {
  int first, end;
} tn_resume_points;

typedef struct {
  TN_VEC(struct tn_statement) statements;
  tn_resume_points points;
} tn_sequence;

typedef struct tn_statement {
  tn_statement_kind kind;
  tn_thread_scope scope;
  uint32_t kernel;
  tn_ids variables;
  tn_sequence *blocks;
  int block_count;
  int64_t trip_count;      /* or -1 */
  int64_t trip_ns;         /* the fuel that a trip burns, if the loop has a number */
  tn_resume_points points; /* its own, and then those inside it */
} tn_statement;

static inline bool tn_has_resume_points(tn_resume_points points) { return points.first < points.end; }

/* A team saves the number of its loop, then its shared memory, and then its registers. */
enum { TN_FINISHED = -1, TN_SAVED_SHARED_OFFSET_BYTES = 8 };

typedef struct {
  tn_team team;
  int64_t group_count;
  int64_t member_count; /* of teams, counting any that only fill up a group; or of groups, if the team is the grid */
  bool has_votes;
  bool is_cooperative;    /* its groups wait for each other */
  uint32_t operand_count; /* its first buffers */
  tn_sequence body;
  TN_VEC(tn_variable) variables;
  uint32_t member; /* the variable, an i32, that holds the number among those; it is never saved */
  uint32_t saved_buffer, control_buffer; /* or TN_NO_ID */
  int64_t shared_bytes, saved_bytes;     /* the second is for each member */
  int64_t private_bytes;                 /* would hold all of a thread's variables, starting with what it saves */
  int64_t fuel_ns;                       /* for a launch; 0 if it always ends in good time */
  int64_t cost_ns;                       /* of one instance, roughly */
} tn_resident;

#endif
