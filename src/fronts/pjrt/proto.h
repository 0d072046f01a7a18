/* Writing protocol buffers. A message is a run of fields. Each starts with a varint that holds its number and, in the
 * low three bits, how its value is stored. */
#ifndef TN_FRONTS_PJRT_PROTO_H
#define TN_FRONTS_PJRT_PROTO_H

#include <string.h>

#include "base/text.h"

enum { TN_WIRE_VARINT = 0, TN_WIRE_64_BITS = 1, TN_WIRE_BYTES = 2, TN_WIRE_32_BITS = 5 };

static inline void tn_proto_put_varint(tn_text *message, uint64_t value) {
  for (; value >= 0x80; value >>= 7) tn_text_append(message, &(char){(char)(value | 0x80)}, 1);
  tn_text_append(message, &(char){(char)value}, 1);
}

static inline void tn_proto_put_int(tn_text *message, int field, int64_t value) {
  tn_proto_put_varint(message, (uint64_t)(field << 3 | TN_WIRE_VARINT));
  tn_proto_put_varint(message, (uint64_t)value);
}

static inline void tn_proto_put_message(tn_text *message, int field, tn_text inner) {
  tn_proto_put_varint(message, (uint64_t)(field << 3 | TN_WIRE_BYTES));
  tn_proto_put_varint(message, inner.length);
  tn_text_append(message, inner.chars, inner.length);
}

static inline void tn_proto_put_string(tn_text *message, int field, const char *string) {
  tn_proto_put_message(message, field, (tn_text){.chars = (char *)string, .length = strlen(string)});
}

#endif
