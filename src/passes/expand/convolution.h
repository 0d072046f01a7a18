/* Convolutions, as dots of their images' patches. */
#ifndef TN_PASSES_EXPAND_CONVOLUTION_H
#define TN_PASSES_EXPAND_CONVOLUTION_H

#include "graph/rewrite.h"

tn_rule tn_expand_convolution;

#endif
