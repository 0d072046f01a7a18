/* Spilling, on pretend cards whose streams run as late as they can: only when someone waits. A copy that does not wait
 * for the work on its memory therefore moves the wrong bytes. */
#include "base/numbers.h"
#include "base/table.h"
#include "device/memory.h"
#include "support/support.h"

enum { CARD_COUNT = 3, LIMIT_BYTES = 64 << 10, MOST_WORK = 1 << 16 };

/* Expects one byte throughout a span, and writes another. Either may be -1, for none. */
typedef struct {
  unsigned char *bytes;
  int64_t size_bytes;
  int expected, written;
} work;

typedef struct {
  tn_device device;
  tn_memory *memory;
  int added_count, done_count;
  work stream[MOST_WORK];
} card;

static tn_error err;
static tn_settings settings;
static tn_spill *spill;
static card cards[CARD_COUNT];

static unsigned char *address_of(tn_span span) { return (unsigned char *)span.region + span.offset_bytes; }

static void run_until(card *c, int count) {
  for (; c->done_count < count; c->done_count++) {
    const work *w = &c->stream[c->done_count];
    for (int64_t i = 0; w->expected >= 0 && i < w->size_bytes; i++) assert_true(w->bytes[i] == w->expected);
    if (w->written >= 0) memset(w->bytes, w->written, (size_t)w->size_bytes);
  }
}

static tn_status finish(tn_device *device, tn_error *out_err) {
  (void)out_err;
  run_until((card *)device, ((card *)device)->added_count);
  return TN_OK;
}

static tn_status add_fence(tn_device *device, tn_error *out_err, tn_fence **out_fence) {
  (void)out_err;
  *out_fence = (tn_fence *)&((card *)device)->stream[((card *)device)->added_count];
  return TN_OK;
}

static tn_status wait_fence(tn_device *device, tn_fence *fence, tn_error *out_err) {
  (void)out_err;
  run_until((card *)device, (int)((work *)fence - ((card *)device)->stream));
  return TN_OK;
}

static tn_status allocate_region(tn_device *device, int64_t size_bytes, tn_error *out_err, tn_region **out_region) {
  (void)device;
  *out_region = malloc((size_t)size_bytes);
  return *out_region ? TN_OK : TN_FAIL_HOST_MEMORY(out_err);
}

static void free_region(tn_device *device, tn_region *region, int64_t size_bytes) {
  (void)size_bytes;
  finish(device, &err);
  free(region);
}

static tn_status write_at_rest(tn_device *device, tn_span to, const void *from, int64_t size_bytes, tn_error *out_err) {
  (void)device, (void)out_err;
  memcpy(address_of(to), from, (size_t)size_bytes);
  return TN_OK;
}

static tn_status read_at_rest(tn_device *device, void *to, tn_span from, int64_t size_bytes, tn_error *out_err) {
  return write_at_rest(device, (tn_span){.region = to}, address_of(from), size_bytes, out_err);
}

static void open_cards(const char *tiers, const char *folder) {
  static const tn_device_ops ops = {.allocate_region = allocate_region,
                                    .free_region = free_region,
                                    .write_at_rest = write_at_rest,
                                    .read_at_rest = read_at_rest,
                                    .add_fence = add_fence,
                                    .wait_fence = wait_fence,
                                    .finish = finish};
  const tn_option options[] = {
      {"spill", tiers}, {"spill_dir", folder}, {"host_memory_limit", "100K"}, {"memory_limit", "64K"}, {"log", "off"}};
  assert_ok(tn_settings_read(options, TN_COUNT_OF(options), &err, &settings));
  assert_ok(tn_spill_create(&settings, NULL, &err, &spill));
  for (card *c = cards; c < cards + CARD_COUNT; c++) {
    c->device = (tn_device){&ops, &settings, TN_BACKEND_CUDA, .target.max_region_bytes = LIMIT_BYTES};
    c->added_count = c->done_count = 0;
    assert_ok(tn_memory_create(&c->device, 1, spill, &err, &c->memory));
  }
}

static void close_cards(void) {
  tn_spill_destroy(spill);
  for (card *c = cards; c < cards + CARD_COUNT; c++) {
    tn_memory_stats stats = tn_memory_read_stats(c->memory);
    assert_true(stats.used_bytes == 0 && stats.spilled_bytes == 0 && stats.allocation_count == 0);
    tn_memory_destroy(c->memory);
    assert_int_equal(c->done_count, c->added_count);
  }
}

typedef struct {
  tn_allocation *allocation;
  int64_t size_bytes;
  int byte; /* -1 until it is written */
} value;

static value create_value(card *c, int64_t size_bytes) {
  value made = {.size_bytes = size_bytes, .byte = -1};
  assert_ok(tn_allocation_create(c->memory, size_bytes, NULL, &err, &made.allocation));
  return made;
}

/* Checks both values, and writes the first unless `byte` is -1. */
static void launch(card *c, value *first, value *second, int byte) {
  tn_use uses[] = {{first->allocation, .writes = byte >= 0}, {.allocation = second->allocation}};
  assert_ok(tn_memory_pin(c->memory, uses, 2, &err));
  assert_true(c->added_count + 2 < MOST_WORK);
  c->stream[c->added_count++] = (work){address_of(uses[1].span), second->size_bytes, second->byte, -1};
  c->stream[c->added_count++] = (work){address_of(uses[0].span), first->size_bytes, first->byte, byte};
  tn_memory_unpin(c->memory, uses, 2);
  if (byte >= 0) first->byte = byte;
}

/* The first card is the busiest, so the others lend at some times and take their memory back at others. Any two values
 * fit the limit together, with nothing to spare. */
static void values_survive_random_work(void **state) {
  enum { VALUE_COUNT = 24 };
  open_cards("peer,host", *state);
  value values[CARD_COUNT][VALUE_COUNT] = {0};
  uint64_t random = 1;
  for (uint64_t step = 0; step < 20000; step++) {
    random = tn_hash_word(random, step);
    int number = random % 4 == 0 ? (int)(random >> 2) & 1 ? 1 : 2 : 0,
        count = number == 0 || step / 2000 % 2 ? VALUE_COUNT : 2;
    value *own = values[number],
          *picked[] = {&own[(random >> 8) % (uint64_t)count], &own[(random >> 16) % (uint64_t)count]};
    for (int i = 0; i < VALUE_COUNT; i++) {
      if (i < count && (&own[i] != picked[0] || (random >> 24) % 8 != 0)) continue;
      tn_allocation_destroy(own[i].allocation);
      own[i].allocation = NULL;
    }
    int64_t size_bytes = (random >> 28) % 16 == 0 ? LIMIT_BYTES / 2 : (int64_t)((random >> 32) % (LIMIT_BYTES / 8));
    for (int i = 0; i < 2; i++) {
      if (!picked[i]->allocation) *picked[i] = create_value(&cards[number], size_bytes);
    }
    launch(&cards[number], picked[0], picked[1], (random >> 52) % 3 == 0 ? (int)(random >> 56) : -1);
    assert_true(tn_memory_read_stats(cards[number].memory).reserved_bytes <= LIMIT_BYTES);
  }
  for (int i = 0; i < CARD_COUNT * VALUE_COUNT; i++)
    tn_allocation_destroy(values[i / VALUE_COUNT][i % VALUE_COUNT].allocation);
  close_cards();
}

static void copies_do_not_wait_for_newer_work(void **state) {
  (void)state;
  enum { VALUE_COUNT = 16 };
  open_cards("host", "off");
  value values[VALUE_COUNT];
  for (int i = 0; i < VALUE_COUNT; i++) values[i] = create_value(cards, LIMIT_BYTES / 8);
  for (int i = 0; i < 3 * VALUE_COUNT; i++) {
    launch(cards, &values[i % VALUE_COUNT], &values[i % VALUE_COUNT], i);
    if (i >= VALUE_COUNT) assert_true(cards->added_count - cards->done_count >= 2 * 7);
  }
  for (int i = 0; i < VALUE_COUNT; i++) tn_allocation_destroy(values[i].allocation);
  close_cards();
}

static void a_trim_gives_back_all_that_is_idle(void **state) {
  (void)state;
  open_cards("off", "off");
  value held = create_value(cards, 1000);
  launch(cards, &held, &held, 1);
  tn_allocation_destroy(held.allocation);
  assert_true(tn_memory_read_stats(cards->memory).reserved_bytes > 0);
  tn_memory_trim(cards->memory);
  assert_int_equal(tn_memory_read_stats(cards->memory).reserved_bytes, 0);
  close_cards();
}

int main(void) {
  const struct CMUnitTest tests[] = {scratch_home_test(values_survive_random_work),
                                     scratch_home_test(copies_do_not_wait_for_newer_work),
                                     scratch_home_test(a_trim_gives_back_all_that_is_idle)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
