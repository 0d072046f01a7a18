/* The FFT routines on f32. */
#include <stdint.h>

typedef float tn_scalar;
typedef int32_t lane_number;
#define SCALAR_BYTES 4
#include "cpu/routines/fft_lanes.h"

const tn_routine_planner TN_ISA_NAME(tn_fft_f32_planner) = {plan};
