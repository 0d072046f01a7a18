#include "gpu/tuning.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/file.h"

static const char header[] = "tenon tuning 1", blanks[] = " \t\r";

/* The last three are NULL unless it is an entry. */
typedef struct tn_tuning_line {
  const char *text;
  const char *target, *problem, *variant;
} line;

static _Noreturn void fail_at(const tn_tuning *tuning, const char *expected, const char *found) {
  tn_arena_fail(
      tuning->arena, TN_INVALID_ARGUMENT,
      "%.300s:%u: expected %s, but found \"%.80s\"; fix or delete this tuning file, or set TENON_TUNING_FILE=off",
      tuning->path, tuning->lines.count + 1, expected, found);
}

static void parse_entry(const tn_tuning *tuning, line *entry) {
  char *rest = tn_arena_format(tuning->arena, "%s", entry->text);
  for (char *key; (key = strsep(&rest, blanks)) && key[0] != '#';) {
    char *value = strchr(key, '=');
    if (key[0] == '\0') continue;
    if (!value) fail_at(tuning, "KEY=VALUE", key);
    *value++ = '\0';
    if (strcmp(key, "target") == 0) entry->target = value;
    if (strcmp(key, "problem") == 0) entry->problem = value;
    if (strcmp(key, "variant") == 0) entry->variant = value;
  }
  if (!entry->target || !entry->problem || !entry->variant)
    fail_at(tuning, "target=, problem= and variant=", entry->text);
}

static bool is_remark(const char *text) {
  return text[strspn(text, blanks)] == '\0' || text[strspn(text, blanks)] == '#';
}

static void copy_to_arena(tn_arena *arena, void *context) {
  tn_bytes *bytes = context;
  bytes->at = TN_COPY(arena, char, bytes->at, bytes->size_bytes + 1);
}

/* Moves the file to the arena, so that parsing may unwind. */
static char *read_text(const tn_tuning *tuning) {
  tn_error err;
  tn_bytes file;
  if (tn_file_read(tuning->path, &err, &file) != TN_OK) tn_arena_raise(tuning->arena, &err);
  tn_bytes copy = file;
  tn_status status = tn_arena_run(tuning->arena, copy_to_arena, &copy, &err);
  free(file.at);
  if (status != TN_OK) tn_arena_raise(tuning->arena, &err);
  char *text = copy.at;
  if (strlen(text) < copy.size_bytes) fail_at(tuning, "UTF-8 text", "zero bytes");
  static const char byte_order_mark[] = "\xEF\xBB\xBF";
  return text + (strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0);
}

static void read_once(tn_tuning *tuning) {
  if (tuning->is_read) return;
  tuning->is_read = true;
  bool has_header = false;
  for (char *rest = access(tuning->path, F_OK) == 0 ? read_text(tuning) : NULL; rest && rest[0] != '\0';) {
    char *text = strsep(&rest, "\n");
    for (size_t end = strlen(text); end > 0 && strchr(blanks, text[end - 1]); end--) text[end - 1] = '\0';
    line parsed = {.text = text};
    if (!is_remark(text) && has_header) parse_entry(tuning, &parsed);
    if (!is_remark(text) && !has_header && strcmp(text, header) != 0)
      fail_at(tuning, "\"tenon tuning 1\", the only format that this release knows", text);
    has_header |= !is_remark(text);
    TN_PUSH(tuning->arena, tuning->lines, parsed);
  }
  if (!has_header) TN_PUSH(tuning->arena, tuning->lines, {.text = header});
}

static const char *target_key(tn_arena *arena, const tn_target *target) {
  return tn_arena_format(arena, "%s/%d", target->name, target->unit_count);
}

static void print_pair(tn_text *text, const char *name, const int64_t *pair) {
  tn_text_print(text, ",%s%" PRId64 "x%" PRId64, name, pair[0], pair[1]);
}

static const char *attention_problem(tn_arena *arena, const tn_attention *a) {
  static const char *const results[] = {"output", "dq", "dk", "dv", "ds", "dkv"};
  return tn_arena_format(arena,
                         "attention,%s,%s,b%" PRId64 ",q%" PRId64 ",k%" PRId64 ",d%" PRId64 ",v%" PRId64 ",band%" PRId64
                         ":%" PRId64 "%s",
                         results[a->result], a->may_use_tf32 ? "tf32" : tn_dtypes[a->dtype].name,
                         tn_ints_product((tn_ints){a->batch, TN_MAX_BATCH_DIMS}), a->queries, a->keys, a->head_dim,
                         a->value_dim, a->band_first, a->band_last, a->has_hook ? ",hook" : "");
}

/* Where keys are shared out, each variant has other partial sums, so none could be checked against another. */
const char *tn_tuning_problem(tn_arena *arena, const tn_job *job) {
  if (job->kind == TN_JOB_ATTENTION && job->attention.key_parts == 1) return attention_problem(arena, &job->attention);
  if (job->kind != TN_JOB_GEMM || job->gemm.ragged != TN_RAGGED_NONE) return NULL; /* its work depends on its data */
  if (job->load_hooks[0] || job->load_hooks[1]) return NULL; /* its sums of made-up data would not be exact */
  const tn_gemm_problem *p = &job->gemm;
  bool a_is_k_major = p->a.k_stride_elems == 1 && !p->patches.is_transposed;
  tn_text text = {.arena = arena};
  tn_text_print(&text, "product,%s,b%" PRId64 ",m%" PRId64 ",n%" PRId64 ",k%" PRId64 ",%s,%s",
                p->may_use_tf32 ? "tf32" : tn_dtypes[p->dtype].name, tn_gemm_batches(p), p->m, p->n, p->k,
                a_is_k_major ? "mk" : "km", p->b.k_stride_elems == 1 ? "nk" : "kn");
  if (p->patches.channels > 0) {
    print_pair(&text, "image", p->patches.input);
    print_pair(&text, "window", p->patches.window);
    print_pair(&text, "stride", p->patches.stride);
  }
  return tn_text_string(&text);
}

/* The last entry wins. */
static line *find_entry(tn_tuning *tuning, const char *target, const char *problem) {
  read_once(tuning);
  for (uint32_t i = tuning->lines.count; i-- > 0;) {
    line *entry = &tuning->lines.at[i];
    if (entry->target && strcmp(entry->target, target) == 0 && strcmp(entry->problem, problem) == 0) return entry;
  }
  return NULL;
}

const char *tn_tuning_find(tn_tuning *tuning, const tn_target *target, const tn_job *job) {
  const char *problem = target->dialect == TN_DIALECT_CPU ? NULL : tn_tuning_problem(tuning->arena, job);
  const line *entry = problem ? find_entry(tuning, target_key(tuning->arena, target), problem) : NULL;
  return entry ? entry->variant : NULL;
}

static void write_lines(const tn_tuning *tuning) {
  tn_text text = {.arena = tuning->arena};
  for (uint32_t i = 0; i < tuning->lines.count; i++) tn_text_print(&text, "%s\n", tuning->lines.at[i].text);
  const char *slash = strrchr(tuning->path, '/');
  tn_error err;
  tn_status status = TN_OK;
  if (slash && slash > tuning->path)
    status =
        tn_folder_create(tn_arena_format(tuning->arena, "%.*s", (int)(slash - tuning->path), tuning->path), 0777, &err);
  if (status == TN_OK) status = tn_file_write(tuning->path, &(tn_file_part){text.chars, text.length}, 1, &err);
  if (status != TN_OK) tn_arena_raise(tuning->arena, &err);
}

void tn_tuning_store(tn_arena *arena, const char *path, const tn_target *target, const tn_job *job,
                     const char *variant) {
  tn_tuning tuning = {.arena = arena, .path = path};
  const char *key = target_key(arena, target), *problem = tn_tuning_problem(arena, job);
  line fresh = {.text = tn_arena_format(arena, "target=%s problem=%s variant=%s", key, problem, variant)};
  line *entry = find_entry(&tuning, key, problem);
  if (entry) *entry = fresh;
  if (!entry) TN_PUSH(arena, tuning.lines, fresh);
  write_lines(&tuning);
}
