/* The FFT routines on f64. */
#include <stdint.h>

typedef double tn_scalar;
typedef int64_t lane_number;
#define SCALAR_BYTES 8
#include "cpu/routines/fft_lanes.h"

const tn_routine_planner TN_ISA_NAME(tn_fft_f64_planner) = {plan};
