/* The heap, over a driver that only keeps accounts. */
#include "base/table.h"
#include "device/heap.h"
#include "support/support.h"

#define MIB ((int64_t)1 << 20)
#define GIB ((int64_t)1 << 30)

struct tn_region {
  int64_t size_bytes;
};

static tn_error err;
static tn_device device;
static tn_budget budget;
static tn_heap heap;
static int64_t driver_free_bytes;
static int region_count;

static tn_status allocate_region(tn_device *base, int64_t size_bytes, tn_error *out_err, tn_region **out_region) {
  assert_true(size_bytes <= base->target.max_region_bytes);
  if (size_bytes > driver_free_bytes) return TN_FAIL(out_err, TN_RESOURCE_EXHAUSTED, "full");
  *out_region = malloc(sizeof **out_region);
  assert_non_null(*out_region);
  (*out_region)->size_bytes = size_bytes;
  driver_free_bytes -= size_bytes;
  region_count++;
  return TN_OK;
}

static void free_region(tn_device *base, tn_region *region, int64_t size_bytes) {
  (void)base;
  assert_int_equal(region->size_bytes, size_bytes);
  driver_free_bytes += size_bytes;
  region_count--;
  free(region);
}

static int64_t discarded_bytes;

static void discard(tn_device *base, tn_span span, int64_t size_bytes) {
  (void)base;
  assert_true(span.offset_bytes + size_bytes <= span.region->size_bytes);
  discarded_bytes += size_bytes;
}

static int open_heap(void **state) {
  (void)state;
  static const tn_device_ops ops = {.allocate_region = allocate_region, .free_region = free_region, .discard = discard};
  device = (tn_device){.ops = &ops, .name = "a card", .target.max_region_bytes = 6 * GIB};
  driver_free_bytes = 8 * GIB;
  budget.limit_bytes = 8 * GIB;
  heap = (tn_heap){&device, .budget = &budget};
  return 0;
}

static int close_heap(void **state) {
  (void)state;
  tn_heap_deinit(&heap);
  return heap.used_bytes != 0 || budget.reserved_bytes != 0 || region_count != 0;
}

static tn_block *try_take(int64_t size_bytes) {
  tn_block *block;
  assert_ok(tn_heap_take(&heap, size_bytes, TN_GROW_AHEAD, &heap, &err, &block));
  return block;
}

static tn_block *take(int64_t size_bytes) {
  tn_block *block = try_take(size_bytes);
  assert_non_null(block);
  return block;
}

static void give_back(tn_block *block) {
  if (block) tn_heap_give_back(&heap, block);
}

static void starts_small_and_grows_in_bounded_steps(void **state) {
  (void)state;
  enum { COUNT = 1000 };
  tn_block *held[COUNT] = {take(0)};
  assert_int_equal(heap.reserved_bytes, 2 * MIB);
  for (int i = 1; i < COUNT; i++) held[i] = take(MIB);
  assert_in_range(heap.reserved_bytes, 999 * MIB, 1128 * MIB);
  assert_in_range(region_count, 1, 16);
  assert_int_equal(heap.used_bytes, 999 * MIB + TN_BUFFER_ALIGN_BYTES);
  for (int i = 0; i < COUNT; i++) give_back(held[i]);
}

enum { SLOT_COUNT = 200 };

static void assert_apart(tn_block *const *held, const int64_t *sizes, int newest) {
  tn_span span = held[newest]->span;
  assert_int_equal(span.offset_bytes % TN_BUFFER_ALIGN_BYTES, 0);
  assert_true(span.offset_bytes + sizes[newest] <= span.region->size_bytes);
  for (int i = 0; i < SLOT_COUNT; i++) {
    if (i == newest || !held[i] || held[i]->span.region != span.region) continue;
    int64_t other = held[i]->span.offset_bytes;
    assert_true(other + sizes[i] <= span.offset_bytes || span.offset_bytes + sizes[newest] <= other);
  }
}

/* Returns a hash of every address that it was given. */
static uint64_t churn(void) {
  tn_block *held[SLOT_COUNT] = {0};
  int64_t sizes[SLOT_COUNT] = {0};
  uint64_t random = 1, addresses = 0;
  for (uint64_t step = 0; step < 10000; step++) {
    random = tn_hash_word(random, step);
    int slot = (int)(random % SLOT_COUNT);
    give_back(held[slot]);
    sizes[slot] = 1 + (int64_t)((random >> 16) % ((uint64_t)1 << (random >> 48) % 27));
    held[slot] = take(sizes[slot]);
    assert_apart(held, sizes, slot);
    tn_span span = held[slot]->span;
    addresses = tn_hash_word(addresses, (uintptr_t)span.region + (uint64_t)span.offset_bytes);
  }
  for (int i = 0; i < SLOT_COUNT; i++) give_back(held[i]);
  return addresses;
}

static void a_repeated_sequence_settles_on_the_same_addresses(void **state) {
  (void)state;
  for (int i = 0; i < 4; i++) churn();
  uint64_t addresses = churn();
  int64_t settled_bytes = heap.reserved_bytes;
  assert_int_equal(churn(), addresses);
  assert_int_equal(heap.reserved_bytes, settled_bytes);
}

static void idle_regions_go_back_under_pressure(void **state) {
  (void)state;
  churn();
  give_back(take(5 * GIB));
  tn_block *small = take(1000), *medium = take(64 * MIB); /* neither may pin the 5 GiB */
  tn_block *first = take(6 * GIB), *second = take(GIB + 512 * MIB);
  tn_block *all[] = {small, medium, first, second};
  for (int i = 0; i < 4; i++) give_back(all[i]);
}

static void sweeps_free_what_lies_unused(void **state) {
  (void)state;
  tn_block *blocks[256], *busy = take(GIB);
  for (int i = 0; i < 256; i++) blocks[i] = take(4 * MIB);
  give_back(take(2 * GIB));
  for (int i = 0; i < 256; i++) {
    if (i % 8 != 0) give_back(blocks[i]);
  }
  int64_t reserved_bytes = heap.reserved_bytes;
  for (int sweep = 0; sweep < 6; sweep++) {
    give_back(busy);
    tn_heap_sweep(&heap, 3, 256 * MIB);
    busy = take(GIB);
    assert_int_equal(heap.reserved_bytes - discarded_bytes, sweep < 3 ? reserved_bytes : heap.used_bytes);
  }
  give_back(busy);
  tn_heap_sweep(&heap, 0, GIB);
  assert_true(heap.reserved_bytes > GIB);
  for (int i = 0; i < 256; i += 8) give_back(blocks[i]);
}

static void a_growing_array_leaves_no_trail(void **state) {
  (void)state;
  for (int64_t size_bytes = 32 * MIB; size_bytes <= 512 * MIB; size_bytes += 8 * MIB) {
    give_back(take(size_bytes));
  }
  assert_int_equal(heap.reserved_bytes, 512 * MIB);
}

static void the_last_bytes_can_be_used(void **state) {
  (void)state;
  driver_free_bytes = 18 * MIB + 1024;
  tn_block *large = take(17 * MIB), *in_its_tail = take(MIB), *last = take(1024);
  assert_null(try_take(1));
  assert_string_equal(heap.refusal.message, "full");
  tn_block *all[] = {large, in_its_tail, last};
  for (int i = 0; i < 3; i++) give_back(all[i]);
}

static void what_is_too_large_is_refused_without_asking_the_driver(void **state) {
  (void)state;
  tn_block *held = take(5 * GIB);
  const int64_t sizes[] = {4 * GIB, 7 * GIB, INT64_MAX};
  for (int i = 0; i < 3; i++) {
    assert_null(try_take(sizes[i]));
    assert_int_equal(heap.refusal.status, TN_OK);
  }
  give_back(held);
  give_back(take(4 * GIB));
}

static void a_small_limit_fills_up_with_blocks_of_any_one_size(void **state) {
  (void)state;
  budget.limit_bytes = 4 * MIB;
  for (int64_t size_bytes = 5000; size_bytes < MIB; size_bytes += size_bytes / 2) {
    tn_block *held[1024];
    int count = 0;
    while ((held[count] = try_take(size_bytes))) count++;
    assert_true(heap.used_bytes + size_bytes > budget.limit_bytes / 8 * 7);
    while (count > 0) give_back(held[--count]);
    tn_heap_trim(&heap);
  }
}

static void a_fixed_heap_takes_all_at_once_and_keeps_it(void **state) {
  (void)state;
  assert_ok(tn_heap_fix(&heap, &err));
  give_back(take(5 * GIB));
  tn_heap_trim(&heap);
  assert_int_equal(driver_free_bytes, 0);
  assert_int_equal(region_count, 2);
}

static void a_block_has_the_latest_use_of_its_bytes(void **state) {
  (void)state;
  tn_block *first = take(1024), *second = take(1024);
  first->last_use = 3;
  second->last_use = 7;
  give_back(second);
  give_back(first);
  tn_block *both = take(2048);
  assert_int_equal(both->last_use, 7);
  give_back(both);
}

#define heap_test(test) cmocka_unit_test_setup_teardown(test, open_heap, close_heap)

int main(void) {
  const struct CMUnitTest tests[] = {
      heap_test(starts_small_and_grows_in_bounded_steps),
      heap_test(a_repeated_sequence_settles_on_the_same_addresses),
      heap_test(idle_regions_go_back_under_pressure),
      heap_test(sweeps_free_what_lies_unused),
      heap_test(a_growing_array_leaves_no_trail),
      heap_test(the_last_bytes_can_be_used),
      heap_test(what_is_too_large_is_refused_without_asking_the_driver),
      heap_test(a_small_limit_fills_up_with_blocks_of_any_one_size),
      heap_test(a_fixed_heap_takes_all_at_once_and_keeps_it),
      heap_test(a_block_has_the_latest_use_of_its_bytes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
