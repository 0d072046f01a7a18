#include "base/size.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* Not strtod, which follows the host's locale and takes "nan". Returns what follows, or NULL if there is no digit. */
static const char *read_decimal(const char *text, double *out_number) {
  double digits = 0, scale = 1;
  bool has_point = false, has_digit = false;
  for (text += strspn(text, " \t"); (*text >= '0' && *text <= '9') || (*text == '.' && !has_point); text++) {
    if (*text == '.') {
      has_point = true;
      continue;
    }
    digits = 10 * digits + (*text - '0');
    scale *= has_point ? 10 : 1;
    has_digit = true;
  }
  *out_number = digits / scale;
  return has_digit ? text + strspn(text, " \t") : NULL;
}

static bool is_word(const char *text, const char *word) {
  size_t length = strlen(word);
  return strncasecmp(text, word, length) == 0 && text[length + strspn(text + length, " \t\r\n")] == '\0';
}

/* The power of 1024 that a unit stands for, or -1. */
static int read_unit(const char *text) {
  static const char prefixes[] = "kKmMgGtT";
  if (is_word(text, "") || is_word(text, "b")) return 0;
  const char *prefix = strchr(prefixes, *text++);
  bool is_unit = is_word(text, "") || is_word(text, "b") || is_word(text, "i") || is_word(text, "ib");
  return prefix && is_unit ? (int)(prefix - prefixes) / 2 + 1 : -1;
}

bool tn_amount_parse(const char *text, tn_amount *out_amount) {
  double number;
  const char *unit = read_decimal(text, &number);
  if (!unit) return false;
  if (is_word(unit, "%")) {
    *out_amount = (tn_amount){.share = number / 100};
    return number > 0 && number <= 100;
  }
  int power = read_unit(unit);
  double size_bytes = ldexp(number, 10 * power);
  if (power < 0 || !(size_bytes >= 1 && size_bytes <= 0x1p60)) return false;
  *out_amount = (tn_amount){.bytes = (int64_t)size_bytes};
  return true;
}

bool tn_amount_parse_fraction(const char *text, tn_amount *out_amount) {
  double number;
  const char *rest = read_decimal(text, &number);
  *out_amount = (tn_amount){.share = fmin(number, 1)};
  return rest && is_word(rest, "") && number > 0;
}

tn_size_text tn_size_format(int64_t size_bytes) {
  static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double size = (double)size_bytes;
  int unit = 0;
  for (; size >= 1024; unit++) size /= 1024;
  tn_size_text result;
  snprintf(result.text, sizeof result.text, "%.*f %s", unit == 0 ? 0 : 2, size, units[unit]);
  return result;
}
