/* Runs AMX's instructions on a processor that lacks them, by decoding each one that traps. So the library's own machine
 * code is what is tested. It follows the instructions' descriptions in Intel's manual, and aborts where they fault. */
#ifndef TN_TESTS_CPU_TILE_MODEL_H
#define TN_TESTS_CPU_TILE_MODEL_H

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

static atomic_int model_dots, model_configurations, model_configured_threads;

static _Thread_local struct {
  uint8_t palette, first_line, reserved[14];
  uint16_t line_bytes[16];
  uint8_t lines[16];
} geometry;
static _Thread_local uint8_t registers[8][16][64];

static void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "AMX would fault: %s\n", what);
  abort();
}

/* NULL releases the registers. */
static void model_configure(const char *at) {
  model_configured_threads -= geometry.palette;
  memset(&geometry, 0, sizeof geometry);
  memset(registers, 0, sizeof registers);
  if (!at) return;
  memcpy(&geometry, at, sizeof geometry);
  require(geometry.palette == 1 && geometry.first_line == 0, "the palette");
  for (int t = 0; t < 16; t++) {
    require(t >= 14 || geometry.reserved[t] == 0, "a reserved byte");
    require(geometry.lines[t] <= (t < 8 ? 16 : 0) && geometry.line_bytes[t] <= 64, "too large a tile");
    require((geometry.lines[t] == 0) == (geometry.line_bytes[t] == 0), "a tile with one side");
  }
  model_configured_threads++;
  model_configurations++;
}

static int configured(int t) {
  require(t < 8 && geometry.lines[t] > 0 && geometry.line_bytes[t] % 4 == 0, "a tile that is not configured");
  return t;
}

static void model_move(int t, char *at, int64_t stride_bytes, bool stores) {
  for (int i = 0; i < geometry.lines[configured(t)]; i++, at += stride_bytes)
    memcpy(stores ? (void *)at : registers[t][i], stores ? (void *)registers[t][i] : at, geometry.line_bytes[t]);
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static float bf16_at(const uint8_t *at) {
  float x;
  memcpy(&x, (const uint8_t[]){0, 0, at[0], at[1]}, sizeof x);
  return flushed(x);
}

static void add_pairs(uint8_t *sum, const uint8_t *a, const uint8_t *b, int steps) {
  float halves[2] = {0, 0}, total;
  for (int p = 0; p < 2 * steps; p++)
    halves[p % 2] = flushed(halves[p % 2] + bf16_at(a + 2 * p) * bf16_at(b + p / 2 * 64 + p % 2 * 2));
  memcpy(&total, sum, sizeof total);
  total = flushed(flushed(total) + flushed(halves[0] + halves[1]));
  memcpy(sum, &total, sizeof total);
}

static void add_quads(uint8_t *sum, const uint8_t *a, const uint8_t *b, int steps, bool a_signed, bool b_signed) {
  uint32_t total;
  memcpy(&total, sum, sizeof total);
  for (int p = 0; p < 4 * steps; p++) {
    int x = a[p], y = b[p / 4 * 64 + p % 4];
    total += (uint32_t)((a_signed && x > 127 ? x - 256 : x) * (b_signed && y > 127 ? y - 256 : y));
  }
  memcpy(sum, &total, sizeof total);
}

enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

static void model_dot(bool is_bf16, int prefix, int sums, int a, int b) {
  require(configured(sums) != configured(a) && a != configured(b) && b != sums, "a tile used twice");
  require(geometry.lines[sums] == geometry.lines[a] && geometry.line_bytes[sums] == geometry.line_bytes[b] &&
              geometry.line_bytes[a] == 4 * geometry.lines[b],
          "shapes that do not agree");
  for (int i = 0; i < geometry.lines[sums]; i++) {
    for (int j = 0; j < geometry.line_bytes[sums]; j += 4) {
      uint8_t *sum = &registers[sums][i][j];
      const uint8_t *column = (const uint8_t *)registers[b] + j;
      if (is_bf16) {
        add_pairs(sum, registers[a][i], column, geometry.lines[b]);
      } else {
        add_quads(sum, registers[a][i], column, geometry.lines[b], prefix >= PREFIX_F3,
                  prefix == PREFIX_66 || prefix == PREFIX_F2);
      }
    }
  }
  model_dots++;
}

/* A memory operand, whose scaled index is a tile's stride. */
typedef struct {
  int64_t start, index;
  int instruction_bytes;
} address;

static address decode_address(const uint8_t *code, const greg_t *saved) {
  static const int names[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                              REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  int mode = code[4] >> 6, base = code[4] & 7;
  address found = {.instruction_bytes = 5};
  if (mode == 3) return found;
  if (base == 4) {
    int sib = code[found.instruction_bytes++], index = (sib >> 3 & 7) + (code[1] & 0x40 ? 0 : 8);
    found.index = index == 4 ? 0 : saved[names[index]] * (1 << (sib >> 6));
    base = sib & 7;
  }
  require(mode > 0 || base != 5, "an address that the model does not decode");
  int32_t displacement = mode == 1 ? (code[found.instruction_bytes] ^ 0x80) - 0x80 : 0;
  if (mode == 2) memcpy(&displacement, code + found.instruction_bytes, sizeof displacement);
  found.instruction_bytes += mode * mode;
  found.start = saved[names[base + (code[1] & 0x20 ? 0 : 8)]] + displacement;
  return found;
}

/* NOLINTBEGIN(performance-no-int-to-ptr) */
static void model_step(int number, siginfo_t *about, void *context) {
  (void)number, (void)about;
  greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
  const uint8_t *code = (const uint8_t *)saved[REG_RIP];
  require(code[0] == 0xc4 && (code[1] & 0x1f) == 2 && (code[2] & 0x84) == 0, "another illegal instruction");
  int prefix = code[2] & 3, opcode = code[3], t = code[4] >> 3 & 7;
  address operand = decode_address(code, saved);
  if (opcode == 0x49 && prefix == NO_PREFIX) {
    model_configure((const char *)(operand.start + operand.index));
  } else if (opcode == 0x49 && prefix == PREFIX_F2) {
    memset(registers[configured(t)], 0, sizeof registers[t]);
  } else if (opcode == 0x4b) {
    model_move(t, (char *)operand.start, operand.index, prefix == PREFIX_F3);
  } else {
    require(opcode == 0x5e || (opcode == 0x5c && prefix == PREFIX_F3), "an instruction that the model lacks");
    model_dot(opcode == 0x5c, prefix, t, code[4] & 7, ~code[2] >> 3 & 15);
  }
  saved[REG_RIP] += operand.instruction_bytes;
}
/* NOLINTEND(performance-no-int-to-ptr) */

static void model_install(void) {
  sigaction(SIGILL, &(struct sigaction){.sa_sigaction = model_step, .sa_flags = SA_SIGINFO}, NULL);
}

#endif
