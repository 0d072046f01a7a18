/* FFTs as routines, for lengths that have no prime factor above 13. One routine takes what fits a group's shared memory
 * or a core's cache. Longer complex rows take a few, as passes of Stockham's FFT with radices in the hundreds.
 *
 * The table of twiddles for n points has, for a stage of radix R after stages whose radices multiply to S, the root
 * e^(-2πi r k/(R S)) at r S + k, for 0 < r < R and k < S. A real signal of even length is transformed as n/2 complex
 * points, and the second half of its table has e^(-2πi k/n) at n/2 + k.
 *
 * A pass needs the same roots, for R its length and S the result's `inner`, but would spend as long reading them as its
 * signals. So each is the product of two in row r of its table of turns: see tn_count_turns. */
#ifndef TN_PASSES_EXPAND_ROUTE_FFT_H
#define TN_PASSES_EXPAND_ROUTE_FFT_H

#include "graph/rewrite.h"
#include "kernel/target.h"

/* Whether one routine transforms this many complex points, whose parts are of `dtype`. */
bool tn_can_route_dft(const tn_target *target, tn_dtype dtype, int64_t points, bool is_strided);

/* Whether one or more do, for a complex FFT along the last dimension. */
bool tn_can_route_rows(const tn_target *target, tn_dtype dtype, int64_t length);

/* An FFT of this kind and length along one dimension, which must be the last for the real kinds. */
tn_id tn_route_dft(tn_graph *graph, const tn_target *target, tn_id x, int kind, int dim, int64_t length);

/* TN_OP_CHIRP_DFT on complex [rows, length], a chirp and a filter's spectrum, whose length one routine must take. */
tn_id tn_route_chirp_dft(tn_graph *graph, const tn_target *target, tn_id x, tn_id chirp, tn_id spectrum);

/* Takes the target as its context, and declines unless every dimension can be routed. */
tn_rule tn_route_fft;

/* Sets element `at` of a table of complex numbers, whose parts are of `dtype`, to e^(2πi k/n). */
void tn_set_root(tn_dtype dtype, void *table, int64_t at, int64_t k, int64_t n);

#endif
