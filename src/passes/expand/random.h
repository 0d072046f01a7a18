/* Counter-based random bits as integer arithmetic. */
#ifndef TN_PASSES_EXPAND_RANDOM_H
#define TN_PASSES_EXPAND_RANDOM_H

#include "graph/rewrite.h"

/* For TN_OP_RNG_BITS. The bits and the next state are those of XLA's CPU back end, whose default is Philox. */
tn_rule tn_expand_rng_bits;

#endif
