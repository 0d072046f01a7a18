/* Differentiation spells a softmax's gradient in many ways: through the quotient rule or a rule of its own, with or
 * without the gradient of the maximum. As polynomials they are all the same, given that a row's weights add up to 1. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "passes/attention/attention.h"

static bool has_powers(const tn_monomial *term, tn_monomial model) {
  return memcmp(term->powers, model.powers, sizeof model.powers) == 0;
}

static bool add_term(tn_polynomial *sum, tn_monomial term) {
  for (int i = 0; i < sum->count; i++) {
    if (!has_powers(&sum->terms[i], term)) continue;
    term.coefficient += sum->terms[i].coefficient;
    sum->terms[i] = sum->terms[--sum->count];
    break;
  }
  if (term.coefficient == 0) return true;
  if (sum->count == TN_MOST_MONOMIALS || !isfinite(term.coefficient)) return false;
  sum->terms[sum->count++] = term;
  return true;
}

/* sum += factor * x */
static bool add_multiple(tn_polynomial *sum, tn_monomial factor, const tn_polynomial *x) {
  for (int i = 0; i < x->count; i++) {
    tn_monomial term = x->terms[i];
    term.coefficient *= factor.coefficient;
    for (int unknown = 0; unknown < TN_UNKNOWN_COUNT; unknown++) {
      term.powers[unknown] += factor.powers[unknown];
      if (abs(term.powers[unknown]) > TN_MOST_POWER) return false;
    }
    if (!add_term(sum, term)) return false;
  }
  return true;
}

/* Only the total is known not to be 0. */
static bool add_quotient(tn_polynomial *sum, const tn_polynomial *x, const tn_polynomial *divisor) {
  int power = divisor->terms[0].powers[TN_TOTAL];
  return divisor->count == 1 && has_powers(&divisor->terms[0], (tn_monomial){.powers[TN_TOTAL] = power}) &&
         add_multiple(sum, (tn_monomial){1 / divisor->terms[0].coefficient, {[TN_TOTAL] = -power}}, x);
}

bool tn_polynomial_apply(tn_op op, const tn_polynomial *x, const tn_polynomial *y, tn_polynomial *out_result) {
  *out_result = op == TN_OP_ADD || op == TN_OP_SUBTRACT ? *x : (tn_polynomial){0};
  if (op == TN_OP_ADD) return add_multiple(out_result, (tn_monomial){.coefficient = 1}, y);
  if (op == TN_OP_SUBTRACT) return add_multiple(out_result, (tn_monomial){.coefficient = -1}, y);
  if (op == TN_OP_NEGATE) return add_multiple(out_result, (tn_monomial){.coefficient = -1}, x);
  if (op == TN_OP_DIVIDE) return add_quotient(out_result, x, y);
  bool holds = op == TN_OP_MULTIPLY;
  for (int i = 0; holds && i < x->count; i++) holds = add_multiple(out_result, x->terms[i], y);
  return holds;
}

bool tn_polynomial_sum_row(const tn_polynomial *x, tn_polynomial *out_sum) {
  *out_sum = (tn_polynomial){0};
  for (int i = 0; i < x->count; i++) {
    tn_monomial term = x->terms[i];
    int gradients = term.powers[TN_WEIGHT_GRADIENT];
    if (term.powers[TN_WEIGHT] != 1 || gradients > 1 || term.powers[TN_DROPOUT] > gradients) return false;
    term.powers[term.powers[TN_DROPOUT] ? TN_DROPPED_DELTA : TN_DELTA] += gradients;
    term.powers[TN_WEIGHT] = term.powers[TN_WEIGHT_GRADIENT] = term.powers[TN_DROPOUT] = 0;
    if (!add_term(out_sum, term)) return false;
  }
  return true;
}

bool tn_polynomial_is_weight(const tn_polynomial *x, bool is_dropped, double *out_multiple) {
  *out_multiple = x->terms[0].coefficient;
  return x->count == 1 &&
         has_powers(&x->terms[0], (tn_monomial){.powers = {[TN_WEIGHT] = 1, [TN_DROPOUT] = is_dropped}});
}

bool tn_polynomial_is_ds(const tn_polynomial *x, bool is_dropped, double *out_multiple) {
  if (x->count != 2) return false;
  int first = x->terms[0].powers[TN_WEIGHT_GRADIENT] == 0;
  const tn_monomial *gain = &x->terms[first], *loss = &x->terms[1 - first];
  *out_multiple = gain->coefficient;
  return has_powers(gain,
                    (tn_monomial){.powers = {[TN_WEIGHT] = 1, [TN_WEIGHT_GRADIENT] = 1, [TN_DROPOUT] = is_dropped}}) &&
         has_powers(
             loss,
             (tn_monomial){.powers = {[TN_WEIGHT] = 1, [TN_DELTA] = !is_dropped, [TN_DROPPED_DELTA] = is_dropped}}) &&
         loss->coefficient == -gain->coefficient;
}
