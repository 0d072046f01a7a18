/* The index algebra against plain arithmetic, at every point of small random ranges. */
#include "kernel/ir/index.h"

#include "base/numbers.h"
#include "kernel/ir/regroup.h"
#include "support/support.h"

enum { AXES = 3, TRIALS = 3000, STEPS = 12, MOST_RANK = 4 };

static tn_error err;
static uint64_t random_state;

static int64_t draw(int64_t low, int64_t high) {
  random_state = random_state * 6364136223846793005U + 1442695040888963407U;
  return low + (int64_t)(random_state >> 33) % (high - low + 1);
}

/* Rich in common factors, which is what the rewrites look for. */
static int64_t draw_factor(void) {
  static const int64_t factors[] = {1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 8, 9, 12, 24};
  return factors[draw(0, TN_COUNT_OF(factors) - 1)];
}

/* An index, and what it should be at each point of the axes. */
typedef struct {
  tn_id id;
  int64_t *values;
} sample;

typedef struct {
  tn_kernel *kernel;
  int64_t points;
  sample samples[AXES + STEPS];
  int count;
} trial;

static int64_t coordinate(const tn_kernel *kernel, int64_t point, int64_t axis) {
  for (int64_t later = kernel->axes.count - 1; later > axis; later--) point /= kernel->axes.at[later].extent;
  return point % kernel->axes.at[axis].extent;
}

/* Also checks the bounds of every part, and that only what is nonnegative is divided. */
static int64_t evaluate(const tn_kernel *kernel, tn_id id, int64_t point) {
  const tn_expr *expr = tn_expr_at(kernel, id);
  int64_t value = expr->number;
  if (expr->op == TN_EXPR_AXIS) {
    value = coordinate(kernel, point, expr->number);
  } else if (expr->op == TN_EXPR_AFFINE) {
    for (int i = 0; i < expr->term_count; i++)
      value += expr->terms[i].factor * evaluate(kernel, expr->terms[i].index, point);
  } else {
    assert_true(tn_expr_at(kernel, expr->operands[0])->low >= 0);
    int64_t dividend = evaluate(kernel, expr->operands[0], point);
    value = expr->op == TN_EXPR_QUOTIENT ? dividend / expr->number : dividend % expr->number;
  }
  assert_true(expr->low <= value && value <= expr->high);
  return value;
}

static sample *add_sample(trial *t, tn_id id) {
  t->samples[t->count] = (sample){id, TN_NEW(t->kernel->arena, int64_t, t->points)};
  return &t->samples[t->count++];
}

static const sample *draw_sample(const trial *t) { return &t->samples[draw(draw(0, t->count - 1), t->count - 1)]; }

static void add_sum(trial *t) {
  const sample *x = draw_sample(t), *y = draw_sample(t);
  int64_t a = draw(0, 4) ? draw_factor() : -draw_factor(), b = draw(0, 2) ? 1 : draw(-3, 3);
  int64_t constant = draw(0, 2) ? 0 : draw(-9, 9);
  sample *sum = add_sample(t, tn_index_combine(t->kernel, (tn_term[]){{a, x->id}, {b, y->id}}, 2, constant));
  for (int64_t p = 0; p < t->points; p++) sum->values[p] = a * x->values[p] + b * y->values[p] + constant;
}

static void add_division(trial *t) {
  const sample *x = draw_sample(t);
  int64_t divisor = draw_factor();
  sample *quotient = add_sample(t, tn_index_quotient(t->kernel, x->id, divisor));
  sample *residue = add_sample(t, tn_index_residue(t->kernel, x->id, divisor));
  for (int64_t p = 0; p < t->points; p++) {
    residue->values[p] = (x->values[p] % divisor + divisor) % divisor;
    quotient->values[p] = (x->values[p] - residue->values[p]) / divisor;
  }
}

static trial draw_trial(tn_arena *arena) {
  trial t = {.kernel = tn_kernel_create(arena, "trial")};
  for (int axis = 0; axis < AXES; axis++) tn_index_add_axis(t.kernel, axis == 0 ? draw_factor() : draw(1, 4), false);
  t.points = tn_kernel_points(t.kernel);
  for (uint32_t axis = 0; axis < AXES; axis++) {
    sample *position = add_sample(&t, tn_index_of_axis(t.kernel, axis));
    for (int64_t p = 0; p < t.points; p++) position->values[p] = coordinate(t.kernel, p, axis);
  }
  while (t.count + 2 <= AXES + STEPS) (draw(0, 2) ? add_sum : add_division)(&t);
  return t;
}

static void assert_values(const tn_kernel *kernel, tn_id id, const int64_t *values) {
  for (int64_t p = 0; p < tn_kernel_points(kernel); p++) assert_int_equal(evaluate(kernel, id, p), values[p]);
}

static void indices_are_exact_and_within_their_bounds(tn_arena *arena, void *context) {
  (void)context;
  trial t = draw_trial(arena);
  for (int i = 0; i < t.count; i++) assert_values(t.kernel, t.samples[i].id, t.samples[i].values);
}

static void strides_and_granularity_hold_everywhere(tn_arena *arena, void *context) {
  (void)context;
  trial t = draw_trial(arena);
  for (const sample *x = t.samples; x < t.samples + t.count; x++) {
    int64_t granularity = tn_index_granularity(t.kernel, x->id), offset = tn_index_offset(t.kernel, x->id), stride;
    bool is_strided = tn_index_stride(t.kernel, x->id, AXES - 1, &stride);
    for (int64_t p = 0; p < t.points; p++) {
      assert_int_equal(granularity ? (x->values[p] - offset) % granularity : x->values[p] - offset, 0);
      if (is_strided && coordinate(t.kernel, p, AXES - 1) > 0)
        assert_int_equal(x->values[p] - x->values[p - 1], stride);
    }
  }
}

/* Cutting axes and joining them keeps the points in their order. */
static void regrouping_keeps_every_index(tn_arena *arena, void *context) {
  (void)context;
  trial t = draw_trial(arena);
  uint32_t buffer = tn_kernel_use_buffer(t.kernel, 0, (tn_type){TN_BOOL, TN_INTS(1)});
  tn_id truth = tn_expr_bits(t.kernel, TN_BOOL, 1);
  for (int i = 0; i < t.count; i++) TN_PUSH(arena, t.kernel->stores, {buffer, t.samples[i].id, truth, truth, false});
  const tn_kernel *refined = tn_kernel_refine(t.kernel, arena);
  const tn_kernel *joined = tn_kernel_regroup(refined, &(tn_axis_set){~(tn_axis_set)0}, 1, TN_NO_ID, arena);
  for (int i = 0; i < t.count; i++) {
    assert_values(refined, refined->stores.at[i].index, t.samples[i].values);
    assert_values(joined, joined->stores.at[i].index, t.samples[i].values);
  }
}

static tn_ints draw_shape(tn_arena *arena) {
  int64_t *extents = TN_NEW(arena, int64_t, MOST_RANK);
  for (int i = 0; i < MOST_RANK; i++) extents[i] = draw_factor();
  return (tn_ints){extents, (int)draw(1, MOST_RANK)};
}

static void a_position_survives_unflattening(tn_arena *arena, void *context) {
  (void)context;
  tn_kernel *kernel = tn_kernel_create(arena, "trial");
  tn_ints shape = draw_shape(arena);
  tn_id position = tn_index_add_axis(kernel, tn_ints_product(shape), false), coords[MOST_RANK];
  tn_index_unflatten(kernel, position, shape, coords);
  assert_int_equal(tn_index_flatten(kernel, coords, shape), position);
}

static void coordinates_survive_flattening(tn_arena *arena, void *context) {
  (void)context;
  tn_kernel *kernel = tn_kernel_create(arena, "trial");
  tn_ints shape = draw_shape(arena);
  tn_id coords[MOST_RANK], again[MOST_RANK];
  for (int i = 0; i < shape.count; i++) coords[i] = tn_index_add_axis(kernel, shape.at[i], false);
  tn_index_unflatten(kernel, tn_index_flatten(kernel, coords, shape), shape, again);
  assert_memory_equal(again, coords, (size_t)shape.count * sizeof(tn_id));
}

/* This is what lets the fuser see through a reshape. */
static void a_position_survives_any_other_shape(tn_arena *arena, void *context) {
  (void)context;
  tn_kernel *kernel = tn_kernel_create(arena, "trial");
  tn_ints shape = draw_shape(arena);
  int64_t reversed[MOST_RANK];
  tn_id coords[MOST_RANK];
  for (int i = 0; i < shape.count; i++) {
    coords[i] = tn_index_add_axis(kernel, shape.at[i], false);
    reversed[shape.count - 1 - i] = shape.at[i];
  }
  tn_id position = tn_index_flatten(kernel, coords, shape);
  tn_index_unflatten(kernel, position, (tn_ints){reversed, shape.count}, coords);
  assert_int_equal(tn_index_flatten(kernel, coords, (tn_ints){reversed, shape.count}), position);
}

static void overflow(tn_arena *arena, void *context) {
  (void)context;
  tn_kernel *kernel = tn_kernel_create(arena, "trial");
  tn_index_affine(kernel, (int64_t)1 << 32, tn_index_add_axis(kernel, (int64_t)1 << 32, false), 0);
}

typedef void property(tn_arena *arena, void *context);

static tn_status run_in_arena(property *body) {
  tn_arena *arena;
  assert_ok(tn_arena_create(&err, &arena));
  tn_status status = tn_arena_run(arena, body, NULL, &err);
  tn_arena_destroy(arena);
  return status;
}

static void run_trials(void **state) {
  random_state = 1;
  for (int i = 0; i < TRIALS; i++) assert_ok(run_in_arena(*(property **)*state));
}

static void an_index_that_overflows_is_an_error(void **state) {
  (void)state;
  assert_fails(run_in_arena(overflow), TN_INVALID_ARGUMENT, "does not fit");
}

#define property_test(body)                                       \
  {                                                               \
#body, run_trials, NULL, NULL, (void *)&(property *) { body } \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      property_test(indices_are_exact_and_within_their_bounds),
      property_test(strides_and_granularity_hold_everywhere),
      property_test(regrouping_keeps_every_index),
      property_test(a_position_survives_unflattening),
      property_test(coordinates_survive_flattening),
      property_test(a_position_survives_any_other_shape),
      cmocka_unit_test(an_index_that_overflows_is_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
