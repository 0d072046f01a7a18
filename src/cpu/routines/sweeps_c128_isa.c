/* The QR iteration on c128. */
#define TN_IS_F64 1
#define TN_IS_COMPLEX 1
#include "cpu/routines/sweeps.h"

const tn_routine_planner TN_ISA_NAME(tn_sweeps_c128_planner) = {plan};
