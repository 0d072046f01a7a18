/* The routines of factorisations on f32. */
#include "cpu/gemm/gemm_vector.h"

typedef float scalar;
typedef vector_f32 scalars;
typedef int32_t scalar_bits;
#define FMA FMA_F32
#include "cpu/routines/factor_blocks.h"

const tn_routine_planner TN_ISA_NAME(tn_factor_f32_planner) = {plan};
