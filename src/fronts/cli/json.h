/* Prints JSON to standard output, with a line for each value. A key is NULL in an array, and at the top. */
#ifndef TN_FRONTS_CLI_JSON_H
#define TN_FRONTS_CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
typedef struct {
  int depth;
  bool follows_value;
} tn_json;

/* The bracket says whether it is an array or an object. */
void tn_json_open(tn_json *json, const char *key, char bracket);
void tn_json_close(tn_json *json, char bracket);

void tn_json_string(tn_json *json, const char *key, const char *text); /* NULL is null */
void tn_json_number(tn_json *json, const char *key, int64_t number);
void tn_json_real(tn_json *json, const char *key, double number); /* null unless it is finite */
void tn_json_bool(tn_json *json, const char *key, bool value);

#endif
