/* The team that kernel/qr_sweeps.h needs: a whole group, or each thread on its own. Given: TN_TEAM. */

#if TN_TEAM > 1
#define TN_MEMBER TN_THREAD
#define TN_TEAM_VARIABLE TN_SHARED
#define TN_TEAM_MEMORY TN_LOCAL
#define TN_TEAM_BARRIER() TN_BARRIER()
#else
#define TN_MEMBER 0
#define TN_TEAM_VARIABLE
#define TN_TEAM_MEMORY
#define TN_TEAM_BARRIER() (void)0
#endif
#define TN_HAS_VECTORS 0
#define TN_INDEPENDENT TN_NO_UNROLL
