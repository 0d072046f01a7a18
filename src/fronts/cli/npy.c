/* A file is a magic string, a version, the header's length, the header and the elements. The header is a Python
 * dictionary, such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. */
#include "fronts/cli/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

static const char magic[] = "\x93NUMPY";

/* An extent takes at most 19 digits, a comma and a space. */
enum { MAGIC_BYTES = sizeof magic - 1, DATA_ALIGN_BYTES = 64, SHAPE_TEXT_BYTES = 21 * TN_MAX_RANK + 4 };

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
enum { HOST_ORDER = '<', FOREIGN_ORDER = '>' };
#else
enum { HOST_ORDER = '>', FOREIGN_ORDER = '<' };
#endif

/* ---- Types ---- */

static char kind_of(tn_dtype dtype) {
  if (dtype == TN_BOOL) return 'b';
  if (dtype == TN_F16 || dtype == TN_F32 || dtype == TN_F64) return 'f';
  if (tn_dtype_is(dtype, TN_CLASS_COMPLEX)) return 'c';
  if (!tn_dtype_is(dtype, TN_CLASS_INTEGER) || tn_dtypes[dtype].bits < 8) return 'V';
  return tn_dtype_is(dtype, TN_CLASS_SIGNED) ? 'i' : 'u';
}

static bool holds(const tn_npy *array, tn_dtype dtype) {
  if (array->element_bytes != tn_dtype_bytes(dtype)) return false;
  if (array->kind == kind_of(dtype)) return true;
  if (array->kind == 'f' && dtype == TN_F8E5M2) return true; /* as ml_dtypes saves it */
  return array->kind == 'u' && kind_of(dtype) == 'V';
}

typedef struct {
  char text[24];
} type_name;

static type_name name_in_numpy(char kind, int element_bytes) {
  const char *stem = kind == 'i'   ? "int"
                     : kind == 'u' ? "uint"
                     : kind == 'f' ? "float"
                     : kind == 'c' ? "complex"
                                   : "void";
  type_name name = {"bool"};
  if (kind != 'b') snprintf(name.text, sizeof name.text, "%s%d", stem, 8 * element_bytes);
  return name;
}

static const char *format_tuple(tn_ints shape, char text[SHAPE_TEXT_BYTES]) {
  char *end = stpcpy(text, "(");
  for (int d = 0; d < shape.count; d++) end += sprintf(end, "%s%" PRId64, d > 0 ? ", " : "", shape.at[d]);
  stpcpy(end, shape.count == 1 ? ",)" : ")");
  return text;
}

tn_status tn_npy_check_type(const tn_npy *array, tn_type type, tn_error *err) {
  tn_ints shape = {array->extents, array->rank};
  if (holds(array, type.dtype) && tn_ints_equal(shape, type.shape)) return TN_OK;
  char kind = kind_of(type.dtype), found[SHAPE_TEXT_BYTES], wanted[SHAPE_TEXT_BYTES], tensor[256];
  return TN_FAIL(
      err, TN_INVALID_ARGUMENT, "it holds %s of shape %.200s, but the program takes %s: %s%s of shape %.200s",
      name_in_numpy(array->kind, array->element_bytes).text, format_tuple(shape, found),
      tn_type_format(type, tensor, sizeof tensor), kind == 'V' ? "its bits as " : "",
      name_in_numpy(kind == 'V' ? 'u' : kind, tn_dtype_bytes(type.dtype)).text, format_tuple(type.shape, wanted));
}

/* ---- The header ---- */

typedef struct {
  const char *next, *end;
  char order;
  bool is_fortran;
  bool has_type, has_order, has_shape;
} header;

static void skip_spaces(header *h) {
  while (h->next < h->end && isspace((unsigned char)*h->next)) h->next++;
}

static bool take(header *h, const char *token) {
  skip_spaces(h);
  size_t length = strlen(token);
  if ((size_t)(h->end - h->next) < length || memcmp(h->next, token, length) != 0) return false;
  h->next += length;
  return true;
}

static bool take_quote(header *h) { return take(h, "'") || take(h, "\""); }

static bool take_key(header *h, const char *key) {
  const char *start = h->next;
  if (take_quote(h) && take(h, key) && take_quote(h) && take(h, ":")) return true;
  h->next = start;
  return false;
}

static bool take_number(header *h, int64_t *out_number) {
  skip_spaces(h);
  const char *start = h->next;
  for (*out_number = 0; h->next < h->end && isdigit((unsigned char)*h->next); h->next++) {
    if (*out_number > TN_MAX_ELEMENTS) return false;
    *out_number = 10 * *out_number + (*h->next - '0');
  }
  return h->next > start;
}

/* Takes one character of `choices` and returns it, or returns 0. */
static char take_one_of(header *h, const char *choices) {
  return h->next < h->end && *h->next && strchr(choices, *h->next) ? *h->next++ : '\0';
}

static tn_status parse_type(header *h, tn_error *err, tn_npy *array) {
  skip_spaces(h);
  const char *start = h->next;
  int64_t width = 0;
  bool quoted = take_quote(h);
  h->order = take_one_of(h, "<>|=");
  array->kind = take_one_of(h, "biufcV");
  h->has_type = quoted && array->kind && take_number(h, &width) && width >= 1 && width <= 32 && take_quote(h);
  if (h->has_type) {
    array->element_bytes = (int)width;
    return TN_OK;
  }
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "its elements, %.*s, are not plain numbers or booleans",
                 (int)tn_min(h->end - start, (int64_t)strcspn(start, ",\n")), start);
}

static bool parse_order(header *h) {
  h->is_fortran = take(h, "True");
  return h->has_order = h->is_fortran || take(h, "False");
}

static bool parse_shape(header *h, tn_npy *array) {
  if (!take(h, "(")) return false;
  array->rank = 0;
  while (array->rank < TN_MAX_INPUT_RANK && take_number(h, &array->extents[array->rank])) {
    array->rank++;
    take(h, "L"); /* from Python 2 */
    if (!take(h, ",")) break;
  }
  return h->has_shape = take(h, ")");
}

static tn_status parse_header(header *h, tn_error *err, tn_npy *array) {
  bool valid = take(h, "{");
  while (valid && !take(h, "}")) {
    if (take_key(h, "descr")) {
      TN_TRY(parse_type(h, err, array));
    } else if (take_key(h, "fortran_order")) {
      valid = parse_order(h);
    } else {
      valid = take_key(h, "shape") && parse_shape(h, array);
    }
    take(h, ",");
  }
  if (!valid || !h->has_type || !h->has_order || !h->has_shape) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "its header is not a dictionary of descr, fortran_order and shape");
  }
  if (tn_shape_is_valid((tn_ints){array->extents, array->rank})) return TN_OK;
  return TN_FAIL(err, TN_INVALID_ARGUMENT, "its header gives a shape with too many elements");
}

/* ---- Files ---- */

static tn_status find_header(tn_bytes file, tn_error *err, header *out_header) {
  if (file.size_bytes < MAGIC_BYTES + 2 || memcmp(file.at, magic, MAGIC_BYTES) != 0) {
    bool is_archive = strncmp(file.at, "PK", 2) == 0;
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "it is %s; write each array with numpy.save",
                   is_archive ? "an .npz archive" : "not an .npy file");
  }
  const unsigned char *version = (const unsigned char *)file.at + MAGIC_BYTES;
  if (version[0] < 1 || version[0] > 3) {
    return TN_FAIL(err, TN_UNIMPLEMENTED, "it has format version %d, and we read only 1 to 3", version[0]);
  }
  size_t length_bytes = version[0] == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes, length = 0;
  for (size_t i = 0; i < length_bytes && start <= file.size_bytes; i++) length |= (size_t)version[2 + i] << 8 * i;
  if (start + length > file.size_bytes) return TN_FAIL(err, TN_INVALID_ARGUMENT, "it ends inside its header");
  *out_header = (header){.next = file.at + start, .end = file.at + start + length};
  return TN_OK;
}

static void reverse_words(char *bytes, int64_t size_bytes, int word_bytes) {
  for (char *word = bytes; word + word_bytes <= bytes + size_bytes; word += word_bytes) {
    for (int low = 0, high = word_bytes - 1; low < high; low++, high--) {
      char moved = word[low];
      word[low] = word[high];
      word[high] = moved;
    }
  }
}

tn_status tn_npy_parse(tn_bytes file, tn_error *err, tn_npy *out_array) {
  tn_npy *array = out_array;
  *array = (tn_npy){0};
  header h;
  TN_TRY(find_header(file, err, &h));
  TN_TRY(parse_header(&h, err, array));
  int64_t size_bytes = array->element_bytes;
  for (int i = 0; i < array->rank; i++) {
    int d = h.is_fortran ? i : array->rank - 1 - i;
    array->stride_bytes[d] = size_bytes;
    size_bytes *= array->extents[d];
  }
  char *data = file.at + (h.end - file.at);
  int64_t found_bytes = file.at + file.size_bytes - data;
  if (found_bytes != size_bytes) {
    return TN_FAIL(err, TN_INVALID_ARGUMENT, "its header promises %" PRId64 " bytes of elements, but it has %" PRId64,
                   size_bytes, found_bytes);
  }
  int word_bytes = array->kind == 'c' ? (array->element_bytes + 1) / 2 : array->element_bytes;
  if (h.order == FOREIGN_ORDER) reverse_words(data, size_bytes, word_bytes);
  array->data = data;
  return TN_OK;
}

tn_status tn_npy_write(const char *path, tn_type type, const void *data, tn_error *err) {
  enum { START = MAGIC_BYTES + 4 };
  char shape[SHAPE_TEXT_BYTES], head[SHAPE_TEXT_BYTES + 256];
  char kind = kind_of(type.dtype);
  int element_bytes = tn_dtype_bytes(type.dtype);
  int used = START + sprintf(head + START, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': %s, }",
                             element_bytes == 1 || kind == 'V' ? '|' : HOST_ORDER, kind, element_bytes,
                             format_tuple(type.shape, shape));
  int head_bytes = (int)tn_round_up(used + 1, DATA_ALIGN_BYTES), length = head_bytes - START;
  memset(head + used, ' ', (size_t)(head_bytes - used));
  head[head_bytes - 1] = '\n';
  memcpy(head, magic, MAGIC_BYTES);
  memcpy(head + MAGIC_BYTES, (const unsigned char[]){1, 0, length % 256, length / 256}, START - MAGIC_BYTES);
  const tn_file_part parts[] = {{head, (size_t)head_bytes}, {data, (size_t)tn_type_bytes(type)}};
  return tn_file_write(path, parts, TN_COUNT_OF(parts), err);
}
