/* The rules of the ops marked TN_ROUTINE. Their kernels trust these shapes with every address that they form. */
#include "base/numbers.h"
#include "graph/verify/verify.h"

static tn_ints check_rank(const tn_check *c, int rank) {
  tn_type type = tn_check_operand(c, 0);
  TN_REQUIRE(c, type.shape.count == rank && tn_type_elements(type) > 0,
             "expected a first operand of rank %d with some elements, found %s", rank, tn_show_type(c, type));
  return type.shape;
}

/* Returns whether the last operand, which is optional, is there. */
static bool check_optional_operand(const tn_check *c, int required) {
  int count = c->node->operand_count;
  TN_REQUIRE(c, count == required || count == required + 1, "expected %d or %d operands, found %d", required,
             required + 1, count);
  return count > required;
}

static int64_t check_chunks(const tn_check *c, int64_t length) {
  return tn_ceil_div(length, tn_check_int(c, TN_ATTR_CHUNK, 1, TN_MAX_ELEMENTS));
}

static tn_ints check_keys(const tn_check *c) {
  tn_ints shape = check_rank(c, 2);
  TN_REQUIRE(c, shape.at[1] <= INT32_MAX, "expected rows that i32 can index, found %s", tn_show_ints(c, shape));
  tn_check_int(c, TN_ATTR_ORDER, 0, 2 * TN_ORDER_NAN_LAST - 1);
  return shape;
}

/* The results are the keys, and the payload if there is one after the `required` operands. */
static void check_moved(const tn_check *c, int required) {
  tn_ints shape = check_keys(c);
  bool has_payload = check_optional_operand(c, required);
  TN_REQUIRE(c, c->node->result_count == 1 + has_payload, "expected %d results, found %d", 1 + has_payload,
             c->node->result_count);
  tn_check_result_type(c, 0, tn_check_operand(c, 0).dtype, shape);
  if (!has_payload) return;
  tn_dtype payload = tn_check_operand(c, required).dtype;
  tn_check_operand_type(c, required, payload, shape);
  tn_check_result_type(c, 1, payload, shape);
}

/* Returns the number of chunks in a row. */
static int64_t check_digit(const tn_check *c) {
  tn_check_int(c, TN_ATTR_SHIFT, 0, tn_dtypes[tn_check_operand(c, 0).dtype].bits - TN_DIGIT_BITS);
  return check_chunks(c, check_keys(c).at[1]);
}

void tn_verify_scan(const tn_check *c) {
  tn_ints shape = check_rank(c, 3);
  tn_dtype dtype = c->node->type.dtype;
  int64_t chunks = check_chunks(c, shape.at[1]);
  tn_check_operand_type(c, 0, dtype, c->node->type.shape);
  TN_REQUIRE(c, check_optional_operand(c, 1) == (chunks > 1), "expected carries if and only if there are chunks");
  if (chunks == 1) return;
  tn_check_operand_type(c, 1, tn_dtype_bytes(dtype) < 4 ? TN_F32 : dtype, TN_INTS(shape.at[0], chunks, shape.at[2]));
}

void tn_verify_sort_rows(const tn_check *c) { check_moved(c, 1); }

void tn_verify_count_digits(const tn_check *c) {
  int64_t chunks = check_digit(c);
  tn_check_result_type(c, 0, TN_I32, TN_INTS(tn_check_operand(c, 0).shape.at[0], TN_DIGITS, chunks));
}

void tn_verify_sort_by_digit(const tn_check *c) {
  check_moved(c, 2);
  tn_check_operand_type(c, 1, TN_I32, TN_INTS(c->node->type.shape.at[0], TN_DIGITS, check_digit(c)));
}

void tn_verify_select_first(const tn_check *c) {
  tn_ints shape = check_keys(c), selected = c->node->type.shape;
  TN_REQUIRE(c, selected.count == 3 && selected.at[0] == shape.at[0] && selected.at[1] * selected.at[2] <= shape.at[1],
             "expected a selection from %s, found %s", tn_show_ints(c, shape), tn_show_ints(c, selected));
  if (check_optional_operand(c, 1)) tn_check_operand_type(c, 1, TN_I32, shape);
  tn_check_result_type(c, 0, tn_check_operand(c, 0).dtype, selected);
  tn_check_result_type(c, 1, TN_I32, selected);
}

void tn_verify_dft(const tn_check *c) {
  tn_ints shape = check_rank(c, 4);
  tn_dtype dtype = tn_check_operand(c, 0).dtype;
  int64_t kind = tn_check_int(c, TN_ATTR_FFT_TYPE, TN_FFT_FORWARD, TN_FFT_REAL_INVERSE);
  int64_t n = tn_check_int(c, TN_ATTR_FFT_LENGTH, 2, INT32_MAX);
  bool is_real = tn_fft_is_real(kind), is_halved = is_real && n % 2 == 0;
  TN_REQUIRE(c, tn_ints_product(tn_node_ints(c->node, TN_ATTR_RADICES)) == (is_halved ? n / 2 : n),
             "the radices do not make up the length");
  int64_t inner = is_real ? 1 : shape.at[2];
  tn_ints signal = TN_INTS(shape.at[0], n, inner, is_real ? 1 : 2);
  tn_ints spectrum = TN_INTS(shape.at[0], is_real ? n / 2 + 1 : n, inner, 2);
  tn_check_operand_type(c, 0, dtype, kind == TN_FFT_REAL_INVERSE ? spectrum : signal);
  tn_check_operand_type(c, 1, dtype, TN_INTS(n, 2));
  bool is_turned = check_optional_operand(c, 2);
  if (is_real) {
    TN_REQUIRE(c, !is_turned, "expected no turns for a real signal");
    tn_check_result_type(c, 0, dtype, kind == TN_FFT_REAL_INVERSE ? signal : spectrum);
    return;
  }
  tn_ints result = c->node->type.shape;
  int64_t span = result.count == 4 ? result.at[2] : 0;
  TN_REQUIRE(c, span > 0 && inner % span == 0, "expected a result whose third extent divides %lld, found %s",
             (long long)inner, tn_show_ints(c, result));
  if (is_turned) tn_check_operand_type(c, 2, dtype, TN_INTS(n, tn_count_turns(span), 2));
  tn_check_result_type(c, 0, dtype, TN_INTS(shape.at[0] * (inner / span), n, span, 2));
}

void tn_verify_chirp_dft(const tn_check *c) {
  tn_ints shape = check_rank(c, 4), signals = TN_INTS(shape.at[0], shape.at[1], 1, 2);
  tn_dtype dtype = tn_check_operand(c, 0).dtype;
  int64_t points = tn_ints_product(tn_node_ints(c->node, TN_ATTR_RADICES));
  TN_REQUIRE(c, points >= 2 * shape.at[1] - 1, "the radices make too few points for the length");
  tn_check_operand_type(c, 0, dtype, signals);
  tn_check_operand_type(c, 1, dtype, TN_INTS(points, 2));
  tn_check_operand_type(c, 2, dtype, TN_INTS(shape.at[1], 2));
  tn_check_operand_type(c, 3, dtype, TN_INTS(points, 2));
  tn_check_result_type(c, 0, dtype, signals);
}

/* Checks all but the `extra_count` operands after the rest, which has `cols_skipped` fewer columns than the result. */
static void check_rows(const tn_check *c, int extra_count, int64_t cols_skipped) {
  tn_type type = c->node->type;
  check_rank(c, 3);
  TN_REQUIRE(c, type.shape.count == 3, "expected a result of rank 3, found %s", tn_show_type(c, type));
  int64_t found = tn_check_int(c, TN_ATTR_FOUND_ROWS, 0, type.shape.at[1] - 1);
  bool updates = check_optional_operand(c, 1 + extra_count);
  TN_REQUIRE(c, updates == (found > 0), "expected rows to update if and only if some are found");
  if (updates) tn_check_operand_type(c, 0, type.dtype, type.shape);
  tn_check_min_rank(c, updates, 3);
  int64_t rest_rows = tn_check_operand(c, updates).shape.at[1];
  tn_check_operand_type(c, updates, type.dtype, TN_INTS(type.shape.at[0], rest_rows, type.shape.at[2] - cols_skipped));
  tn_check_int(c, TN_ATTR_NEW_ROWS, 1, tn_min(rest_rows, type.shape.at[1] - found));
}

void tn_verify_cholesky_rows(const tn_check *c) {
  check_rows(c, 0, tn_node_int(c->node, TN_ATTR_FOUND_ROWS));
  tn_ints shape = c->node->type.shape;
  TN_REQUIRE(c, shape.at[1] == shape.at[2], "expected square matrices, found %s", tn_show_ints(c, shape));
}

void tn_verify_solve_rows(const tn_check *c) {
  check_rows(c, 1, 0);
  tn_type type = c->node->type;
  tn_check_operand_type(c, c->node->operand_count - 1, type.dtype,
                        TN_INTS(type.shape.at[0], type.shape.at[1], type.shape.at[1]));
}

/* The second result has a number for each step. */
static tn_ints check_panel(const tn_check *c, tn_dtype step_dtype) {
  bool is_complex = tn_check_operand(c, 0).shape.count == 4;
  tn_ints shape = check_rank(c, 3 + is_complex);
  int64_t rows = shape.at[shape.count - 1];
  TN_REQUIRE(c, shape.at[1] <= rows && rows <= INT32_MAX && (!is_complex || shape.at[2] == 2),
             "expected a tall panel whose rows i32 can index, found %s", tn_show_ints(c, shape));
  tn_check_result_type(c, 0, tn_check_operand(c, 0).dtype, shape);
  tn_check_result_type(c, 1, step_dtype, TN_INTS(shape.at[0], shape.at[1], is_complex && step_dtype != TN_I32 ? 2 : 1));
  return shape;
}

void tn_verify_lu_panel(const tn_check *c) {
  tn_ints shape = check_panel(c, TN_I32);
  tn_check_result_type(c, 2, TN_I32, TN_INTS(shape.at[0], shape.at[shape.count - 1], 1));
}

void tn_verify_qr_panel(const tn_check *c) { check_panel(c, c->node->type.dtype); }

void tn_verify_qr_sweeps(const tn_check *c) {
  tn_ints shape = check_rank(c, 4);
  TN_REQUIRE(c, shape.at[1] <= shape.at[2] && shape.at[2] <= INT32_MAX && shape.at[3] <= 2,
             "expected wide matrices whose columns i32 can index, with 1 part or 2, found %s", tn_show_ints(c, shape));
  tn_check_option(c, TN_ATTR_KEEPS_TRIANGLE, 1);
  tn_check_operand_type(c, 1, TN_I32, TN_INTS(shape.at[0], 1, 2));
  tn_check_result_type(c, 0, tn_check_operand(c, 0).dtype, shape);
  tn_check_result_type(c, 1, TN_I32, TN_INTS(shape.at[0], 1, 2));
}
