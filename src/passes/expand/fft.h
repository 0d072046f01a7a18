/* Fourier transforms as matmuls and elementwise ops on complex numbers. */
#ifndef TN_PASSES_EXPAND_FFT_H
#define TN_PASSES_EXPAND_FFT_H

#include "graph/rewrite.h"

/* For TN_OP_FFT. Its tables are constants whose elements live in the new graph's arena. */
tn_rule tn_expand_fft;

#endif
