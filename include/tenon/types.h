/* The plain types of Tenon's C library. tenon.h includes this, and is the reference. */
#ifndef TENON_TYPES_H
#define TENON_TYPES_H

/* The values are those of PJRT's error codes. A later release may return others. */
typedef enum {
  TN_OK = 0,
  TN_INVALID_ARGUMENT = 3,
  TN_DEADLINE_EXCEEDED = 4,
  TN_NOT_FOUND = 5,
  TN_RESOURCE_EXHAUSTED = 8,
  TN_FAILED_PRECONDITION = 9,
  TN_UNIMPLEMENTED = 12,
  TN_INTERNAL = 13,
  TN_UNAVAILABLE = 14
} tn_status;

/* Owned by the caller, and meaningful only after a failure. The message ends with a zero byte. */
typedef struct {
  tn_status status;
  char message[1020];
} tn_error;

/* Element types, named as in MLIR. One that is narrower than a byte takes the low bits of a whole one, with the others
 * zero. A complex number is its real part and then its imaginary one. */
typedef enum {
  TN_BOOL = 0,
  TN_I2 = 1,
  TN_I4 = 2,
  TN_I8 = 3,
  TN_I16 = 4,
  TN_I32 = 5,
  TN_I64 = 6,
  TN_U2 = 7,
  TN_U4 = 8,
  TN_U8 = 9,
  TN_U16 = 10,
  TN_U32 = 11,
  TN_U64 = 12,
  TN_F4E2M1FN = 13,
  TN_F8E3M4 = 14,
  TN_F8E4M3 = 15,
  TN_F8E4M3FN = 16,
  TN_F8E4M3FNUZ = 17,
  TN_F8E4M3B11FNUZ = 18,
  TN_F8E5M2 = 19,
  TN_F8E5M2FNUZ = 20,
  TN_F8E8M0FNU = 21,
  TN_BF16 = 22,
  TN_F16 = 23,
  TN_F32 = 24,
  TN_F64 = 25,
  TN_C64 = 26,
  TN_C128 = 27,
  TN_TOKEN = 28 /* StableHLO's token, which holds no data */
} tn_dtype;

/* A setting, such as {"backend", "cpu"}. */
typedef struct {
  const char *name; /* in lower case, without the prefix */
  const char *value;
} tn_option;

#endif
