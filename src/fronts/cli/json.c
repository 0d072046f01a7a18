#include "fronts/cli/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* The length of the UTF-8 sequence that starts here, or 0 if it is malformed. */
static int sequence_bytes(const unsigned char *c) {
  int length = *c < 0x80 ? 1 : *c < 0xC2 ? 0 : *c < 0xE0 ? 2 : *c < 0xF0 ? 3 : *c < 0xF5 ? 4 : 0;
  for (int i = 1; i < length; i++) {
    if ((c[i] & 0xC0) != 0x80) return 0;
  }
  return length;
}

/* Paths and drivers' messages are any bytes at all, and JSON must be Unicode. */
static void print_string(const char *text) {
  putchar('"');
  for (const unsigned char *c = (const unsigned char *)text; *c;) {
    int length = sequence_bytes(c);
    if (length == 0 || *c < ' ') {
      printf("\\u%04x", *c++);
    } else {
      printf("%s%.*s", *c == '"' || *c == '\\' ? "\\" : "", length, (const char *)c);
      c += length;
    }
  }
  putchar('"');
}

static void start_value(tn_json *json, const char *key) {
  if (json->depth > 0) printf("%s\n%*s", json->follows_value ? "," : "", 2 * json->depth, "");
  json->follows_value = true;
  if (!key) return;
  print_string(key);
  printf(": ");
}

void tn_json_open(tn_json *json, const char *key, char bracket) {
  start_value(json, key);
  putchar(bracket);
  *json = (tn_json){json->depth + 1, false};
}

void tn_json_close(tn_json *json, char bracket) {
  if (json->follows_value) printf("\n%*s", 2 * (json->depth - 1), "");
  printf("%c%s", bracket, json->depth == 1 ? "\n" : "");
  *json = (tn_json){json->depth - 1, true};
}

void tn_json_string(tn_json *json, const char *key, const char *text) {
  start_value(json, key);
  if (text) {
    print_string(text);
  } else {
    printf("null");
  }
}

void tn_json_number(tn_json *json, const char *key, int64_t number) {
  start_value(json, key);
  printf("%" PRId64, number);
}

void tn_json_real(tn_json *json, const char *key, double number) {
  start_value(json, key);
  printf(isfinite(number) ? "%.15g" : "null", number);
}

void tn_json_bool(tn_json *json, const char *key, bool value) {
  start_value(json, key);
  printf("%s", value ? "true" : "false");
}
