/* The QR iteration on f64. */
#define TN_IS_F64 1
#define TN_IS_COMPLEX 0
#include "cpu/routines/sweeps.h"

const tn_routine_planner TN_ISA_NAME(tn_sweeps_f64_planner) = {plan};
