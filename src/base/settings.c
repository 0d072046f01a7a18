/* Each setting is a row of one table. XLA's settings, the config file, the environment and the options are applied to
 * the defaults in that order, so the last wins. An empty value counts as none. */
#include "base/settings.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/file.h"
#include "base/os/system.h"

enum { MAX_THREADS = 4096 };

static atomic_bool skips_mistakes; /* in this copy of the library */

/* A parser stores the value and returns NULL, or returns what it expected. */
typedef const char *parser(const char *text, void *field);

/* The position of `text` among `words`, ignoring case, or -1. */
static int find_word(const char *text, const char *const *words, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (strcasecmp(text, words[i]) == 0) return (int)i;
  }
  return -1;
}

const char *const tn_backend_names[TN_BACKEND_COUNT] = {[TN_BACKEND_AUTO] = "auto",
                                                        [TN_BACKEND_CPU] = "cpu",
                                                        [TN_BACKEND_CUDA] = "cuda",
                                                        [TN_BACKEND_HIP] = "hip",
                                                        [TN_BACKEND_OPENCL] = "opencl"};

static const char *parse_backend(const char *text, void *field) {
  int found = find_word(text, tn_backend_names, TN_COUNT_OF(tn_backend_names));
  if (found < 0) return "cuda, hip, opencl, cpu or auto";
  *(tn_backend *)field = (tn_backend)found;
  return NULL;
}

static const char *parse_cpu_compile(const char *text, void *field) {
  static const char *const words[] = {
      [TN_COMPILE_HOT] = "hot", [TN_COMPILE_ALWAYS] = "always", [TN_COMPILE_NEVER] = "never"};
  int found = find_word(text, words, TN_COUNT_OF(words));
  if (found < 0) return "hot, always or never";
  *(tn_cpu_compile *)field = (tn_cpu_compile)found;
  return NULL;
}

static const char *const level_names[] = {[TN_LOG_OFF] = "off",
                                          [TN_LOG_NOTICE] = "notice",
                                          [TN_LOG_ERROR] = "error",
                                          [TN_LOG_INFO] = "info",
                                          [TN_LOG_DEBUG] = "debug"};

static const char *parse_level(const char *text, void *field) {
  int found = find_word(text, level_names, TN_COUNT_OF(level_names));
  if (found < 0) return "off, notice, error, info or debug";
  *(tn_log_level *)field = (tn_log_level)found;
  return NULL;
}

static const char *parse_switch(const char *text, void *field) {
  static const char *const words[] = {"0", "1", "off", "on", "false", "true", "no", "yes"};
  int found = find_word(text, words, TN_COUNT_OF(words));
  if (found < 0) return "on or off (1 or 0)";
  *(bool *)field = found % 2 == 1;
  return NULL;
}

static bool read_count(const char *text, int most, int *out_count) {
  char *end;
  long count = strtol(text, &end, 10);
  *out_count = (int)count;
  return *end == '\0' && count >= 1 && count <= most;
}

static const char *parse_threads(const char *text, void *field) {
  return read_count(text, MAX_THREADS, field) ? NULL : "a whole number from 1 to 4096";
}

static const char *parse_device_count(const char *text, void *field) {
  return read_count(text, TN_MAX_DEVICES, field) ? NULL : "a whole number from 1 to 64";
}

static const char *parse_positive(const char *text, void *field) {
  return read_count(text, INT32_MAX, field) ? NULL : "a whole number from 1 up";
}

static const char *parse_amount(const char *text, void *field) {
  return tn_amount_parse(text, field) ? NULL : "a size such as 8G, 8GiB or 512 mb, or a share such as 75%";
}

static const char *parse_fraction(const char *text, void *field) {
  return tn_amount_parse_fraction(text, field) ? NULL : "a fraction such as 0.75";
}

static const char *parse_spill(const char *text, void *field) {
  static const char separators[] = ", ";
  static const char *const words[] = {"off", [TN_SPILL_TO_PEERS] = "peer", [TN_SPILL_TO_HOST] = "host"};
  int tiers = 0, word_count = 0;
  bool is_off = false;
  for (text += strspn(text, separators); *text; text += strspn(text, separators), word_count++) {
    char word[8];
    int length = (int)strcspn(text, separators);
    snprintf(word, sizeof word, "%.*s", length, text);
    int found = find_word(word, words, TN_COUNT_OF(words));
    if (found < 0) return "peer,host or host, peer or off";
    tiers |= found;
    is_off |= found == 0;
    text += length;
  }
  *(int *)field = tiers;
  return word_count == 0 || (is_off && word_count > 1) ? "peer,host or host, peer or off" : NULL;
}

static const char *parse_text(const char *text, void *field) {
  return snprintf(field, TN_SETTING_BYTES, "%s", text) < TN_SETTING_BYTES ? NULL : "fewer than 1024 characters";
}

/* No shell stands between a config file and us, so `~/` is expanded here. */
static const char *parse_path(const char *text, void *field) {
  if (strcasecmp(text, "off") == 0) return parse_text("", field);
  const char *home = getenv("HOME");
  if (!home || strncmp(text, "~/", 2) != 0) return parse_text(text, field);
  char path[TN_SETTING_BYTES + 1];
  snprintf(path, sizeof path, "%s%s", home, text + 1);
  return parse_text(path, field);
}

typedef struct {
  const char *name;
  size_t offset;
  parser *parse;
} setting;

#define SETTING(name, parse) \
  { #name, offsetof(tn_settings, name), parse }

static const setting table[] = {
    SETTING(backend, parse_backend),
    SETTING(visible_devices, parse_text),
    SETTING(target, parse_text),
    SETTING(cache_dir, parse_path),
    SETTING(dump, parse_path),
    SETTING(threads, parse_threads),
    SETTING(fuse, parse_switch),
    SETTING(resident_loops, parse_switch),
    SETTING(share_kernels, parse_switch),
    SETTING(log, parse_level),
    SETTING(cpu_compile, parse_cpu_compile),
    SETTING(blas_threshold, parse_positive),
    SETTING(tuning_file, parse_path),
    SETTING(device_count, parse_device_count),
    SETTING(cpu_device_count, parse_device_count),
    SETTING(collective_timeout, parse_positive),
    SETTING(memory_limit, parse_amount),
    SETTING(host_memory_limit, parse_amount),
    SETTING(preallocate, parse_switch),
    SETTING(spill, parse_spill),
    SETTING(spill_dir, parse_path),
    SETTING(deterministic, parse_switch),
    SETTING(self_test, parse_switch),
    SETTING(check, parse_switch),
    SETTING(trace, parse_path),
};

const char *tn_setting_name(size_t position) { return position < TN_COUNT_OF(table) ? table[position].name : NULL; }

#define ALIAS(name, field, parse) \
  { name, offsetof(tn_settings, field), parse }

/* What people and hosts set for XLA. Any of our own spellings wins over these. */
static const setting xla_variables[] = {
    ALIAS("XLA_REACTANT_GPU_PREALLOCATE", preallocate, parse_switch),
    ALIAS("XLA_REACTANT_GPU_MEM_FRACTION", memory_limit, parse_fraction),
    ALIAS("XLA_PYTHON_CLIENT_PREALLOCATE", preallocate, parse_switch),
    ALIAS("XLA_PYTHON_CLIENT_MEM_FRACTION", memory_limit, parse_fraction),
    ALIAS("XLA_CLIENT_MEM_FRACTION", memory_limit, parse_fraction),
};
static const setting xla_options[] = {
    ALIAS("preallocate", preallocate, parse_switch),
    ALIAS("memory_fraction", memory_limit, parse_fraction),
};

static const setting *find_row(const setting *rows, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++) {
    if (strcmp(rows[i].name, name) == 0) return &rows[i];
  }
  return NULL;
}

static const setting *find_setting(const char *name) { return find_row(table, TN_COUNT_OF(table), name); }

/* `spelling` is the setting's name as the user wrote it. */
static tn_status apply(tn_settings *settings, const setting *row, const char *spelling, const char *value,
                       tn_error *err) {
  if (!value || value[0] == '\0') return TN_OK;
  tn_settings changed = *settings; /* a parser that fails may have stored a part */
  const char *expected = row->parse(value, (char *)&changed + row->offset);
  if (!expected) *settings = changed;
  if (!expected || skips_mistakes) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "%s is \"%.200s\", but it must be %s", spelling, value, expected);
}

/* `leaf` under one of the XDG folders, or an empty string if there is no such folder. */
static void find_xdg_path(const char *variable, const char *in_home, const char *leaf, char path[TN_SETTING_BYTES]) {
  const char *folder = getenv(variable), *home = getenv("HOME");
  int length = TN_SETTING_BYTES;
  if (folder && folder[0] == '/') {
    length = snprintf(path, TN_SETTING_BYTES, "%s/%s", folder, leaf);
  } else if (home && home[0] != '\0') {
    length = snprintf(path, TN_SETTING_BYTES, "%s/%s/%s", home, in_home, leaf);
  }
  if (length >= TN_SETTING_BYTES) path[0] = '\0';
}

static char *trim(char *text) {
  while (isspace((unsigned char)*text)) text++;
  size_t length = strlen(text);
  while (length > 0 && isspace((unsigned char)text[length - 1])) length--;
  text[length] = '\0';
  return text;
}

/* Takes the quotes from a value, or else a comment that a space sets apart. */
static char *bare_value(char *text) {
  text = trim(text);
  char *end = text[0] == '"' || text[0] == '\'' ? strchr(text + 1, text[0]) : NULL;
  const char *rest = end ? trim(end + 1) : NULL;
  if (rest && (rest[0] == '\0' || rest[0] == '#')) {
    *end = '\0';
    return text + 1;
  }
  end = text;
  while (*end != '\0' && (*end != '#' || (end > text && !isspace((unsigned char)end[-1])))) end++;
  *end = '\0';
  return trim(text);
}

/* A line is blank, a comment after `#`, or `name = value`. */
static tn_status apply_line(tn_settings *settings, char *line, tn_error *err) {
  line = trim(line);
  if (line[0] == '\0' || line[0] == '#') return TN_OK;
  char *equals = strchr(line, '=');
  if (!equals) return TN_FAIL(err, TN_INVALID_ARGUMENT, "expected `name = value`, but found \"%.200s\"", line);
  *equals = '\0';
  const char *name = trim(line);
  const setting *row = find_setting(name);
  if (!row) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "no setting is called \"%.200s\" (names are lower case, without TENON_)",
                   name);
  }
  return apply(settings, row, name, bare_value(equals + 1), err);
}

static tn_status apply_config_file(tn_settings *settings, tn_error *err) {
  char path[TN_SETTING_BYTES];
  find_xdg_path("XDG_CONFIG_HOME", ".config", "tenon/config", path);
  if (access(path, F_OK) != 0) return TN_OK; /* a service may not even be allowed into its home */
  tn_bytes text;
  TN_TRY(tn_file_read(path, err, &text));
  char *rest = NULL;
  tn_status status = tn_bytes_to_text(text, err, &rest);
  if (status != TN_OK) tn_error_prefix(err, "%s: ", path);
  for (int number = 1; rest && status == TN_OK; number++) {
    status = apply_line(settings, strsep(&rest, "\n"), err);
    if (skips_mistakes) status = TN_OK;
    if (status != TN_OK) tn_error_prefix(err, "%s:%d: ", path, number);
  }
  free(text.at);
  return status;
}

static tn_status apply_environment(tn_settings *settings, tn_error *err) {
  for (size_t i = 0; i < TN_COUNT_OF(table); i++) {
    char variable[64];
    snprintf(variable, sizeof variable, "TENON_%s", table[i].name);
    /* Not toupper, which in a Turkish locale leaves `i` alone. */
    for (char *c = variable; *c; c++) *c = (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
    TN_TRY(apply(settings, &table[i], variable, getenv(variable), err));
  }
  return TN_OK;
}

/* Applies the options that hosts pass to XLA too, or else all the others. */
static tn_status apply_options(tn_settings *settings, const tn_option *options, size_t count, bool are_xlas,
                               tn_error *err) {
  for (size_t i = 0; i < count; i++) {
    const setting *row = find_row(xla_options, TN_COUNT_OF(xla_options), options[i].name);
    if (!are_xlas) row = row ? NULL : find_setting(options[i].name);
    if (row && apply(settings, row, row->name, options[i].value, err) != TN_OK) {
      tn_error_prefix(err, "the option ");
      return TN_INVALID_ARGUMENT;
    }
  }
  return TN_OK;
}

tn_status tn_settings_read(const tn_option *options, size_t option_count, tn_error *err, tn_settings *out_settings) {
  *out_settings = (tn_settings){.threads = tn_system_core_count(),
                                .spill = TN_SPILL_TO_PEERS | TN_SPILL_TO_HOST,
                                .fuse = true,
                                .resident_loops = true,
                                .share_kernels = true,
                                .self_test = true,
                                .blas_threshold = 1024,
                                .collective_timeout = 60,
                                .log = TN_LOG_NOTICE};
  find_xdg_path("XDG_CACHE_HOME", ".cache", "tenon", out_settings->cache_dir);
  for (const setting *row = xla_variables; row < xla_variables + TN_COUNT_OF(xla_variables); row++) {
    TN_TRY(apply(out_settings, row, row->name, getenv(row->name), err));
  }
  TN_TRY(apply_options(out_settings, options, option_count, true, err));
  find_xdg_path("XDG_DATA_HOME", ".local/share", "tenon/tuning", out_settings->tuning_file);
  if (apply_config_file(out_settings, err) != TN_OK && !skips_mistakes) return err->status;
  TN_TRY(apply_environment(out_settings, err));
  return apply_options(out_settings, options, option_count, false, err);
}

void tn_settings_skip_mistakes(tn_settings *out_settings) {
  tn_error first;
  tn_status status = tn_settings_read(NULL, 0, &first, out_settings);
  skips_mistakes = true;
  if (status != TN_OK && tn_settings_read(NULL, 0, &(tn_error){0}, out_settings) == TN_OK)
    tn_log(out_settings, TN_LOG_NOTICE, "%s; going on without it", first.message);
}

void tn_log(const tn_settings *settings, tn_log_level level, const char *format, ...) {
  if (level > settings->log) return;
  char line[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "tenon %s: %s\n", level_names[level], line);
}

void tn_dump(const tn_settings *settings, const char *name, const char *text) {
  if (settings->dump[0] == '\0') return;
  char path[TN_PATH_BYTES];
  snprintf(path, sizeof path, "%s/%s", settings->dump, name);
  /* Names come from programs, and must not lead out of the folder. */
  for (char *c = path + strlen(settings->dump) + 1; *c; c++) {
    if (*c == '/') *c = '_';
  }
  tn_error err;
  tn_status status = tn_folder_create(settings->dump, 0777, &err);
  if (status == TN_OK) status = tn_file_write(path, &(tn_file_part){text, strlen(text)}, 1, &err);
  if (status != TN_OK) tn_log(settings, TN_LOG_ERROR, "TENON_DUMP: %s", err.message);
}
