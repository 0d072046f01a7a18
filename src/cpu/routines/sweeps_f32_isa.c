/* The QR iteration on f32. */
#define TN_IS_F64 0
#define TN_IS_COMPLEX 0
#include "cpu/routines/sweeps.h"

const tn_routine_planner TN_ISA_NAME(tn_sweeps_f32_planner) = {plan};
