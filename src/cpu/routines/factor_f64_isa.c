/* The routines of factorisations on f64. */
#include "cpu/gemm/gemm_vector.h"

typedef double scalar;
typedef vector_f64 scalars;
typedef int64_t scalar_bits;
#define FMA FMA_F64
#include "cpu/routines/factor_blocks.h"

const tn_routine_planner TN_ISA_NAME(tn_factor_f64_planner) = {plan};
