#include "gpu/drivers/code_object.h"

#include <elf.h>
#include <stdbool.h>
#include <string.h>

enum { MACHINE_CUDA = 190, MACHINE_AMDGPU = 224 };

/* Empty if it would not lie inside. */
static tn_bytes slice(tn_bytes bytes, uint64_t offset, uint64_t size_bytes) {
  bool is_inside = offset <= bytes.size_bytes && size_bytes <= bytes.size_bytes - offset;
  return is_inside ? (tn_bytes){bytes.at + offset, size_bytes} : (tn_bytes){0};
}

/* Zeros if it would not lie inside. */
static void read_at(tn_bytes bytes, uint64_t offset, size_t size_bytes, void *out_value) {
  memset(out_value, 0, size_bytes);
  tn_bytes part = slice(bytes, offset, size_bytes);
  if (part.at) memcpy(out_value, part.at, size_bytes);
}

static uint32_t number_at(tn_bytes bytes, uint64_t offset, size_t size_bytes) {
  uint32_t number = 0;
  read_at(bytes, offset, size_bytes, &number);
  return number;
}

/* ---- Sections ---- */

typedef struct {
  tn_bytes file;
  Elf64_Ehdr header;
} elf;

static Elf64_Shdr section_at(const elf *e, unsigned index) {
  Elf64_Shdr section;
  read_at(e->file, e->header.e_shoff + index * sizeof section, sizeof section, &section);
  return section;
}

/* Of no size, if there is none. */
static Elf64_Shdr find_section(const elf *e, const char *name) {
  uint64_t names_offset = section_at(e, e->header.e_shstrndx).sh_offset;
  for (unsigned i = 0; i < e->header.e_shnum; i++) {
    Elf64_Shdr section = section_at(e, i);
    tn_bytes own = slice(e->file, names_offset + section.sh_name, strlen(name) + 1);
    if (own.at && memcmp(own.at, name, own.size_bytes) == 0) return section;
  }
  return (Elf64_Shdr){0};
}

static tn_bytes read_section(const elf *e, const char *name) {
  Elf64_Shdr section = find_section(e, name);
  return slice(e->file, section.sh_offset, section.sh_size);
}

/* ---- AMD ---- */

/* The note is a MessagePack map. A count is one byte below 128, or else a tag and 1, 2 or 4 big-endian bytes. */
static int64_t find_count(tn_bytes note, const char *key) {
  const char *found = note.at ? memmem(note.at, note.size_bytes, key, strlen(key)) : NULL;
  if (!found) return 0;
  uint64_t offset = (uint64_t)(found - note.at) + strlen(key);
  uint32_t tag = number_at(note, offset, 1);
  if (tag < 0xCC || tag > 0xCE) return tag;
  int64_t count = 0;
  for (unsigned i = 1; i <= 1u << (tag - 0xCC); i++) count = count << 8 | number_at(note, offset + i, 1);
  return count;
}

/* Both kinds are two words in the packed form (VOP3P), with opcodes from 0x40 on; CDNA's 0x58 and 0x59 only move
 * registers. Code is not decoded from its start, so every bit of the modifiers, which we never use, is checked too. */
static bool is_amd_matrix_instruction(uint32_t first, uint32_t second) {
  bool is_wmma = (first & 0xFFF0FF00) == 0xCC404000;
  bool is_mfma = (first & 0xFFC07F00) == 0xD3C00000 && (first >> 16 & 0x7E) != 0x58;
  return (is_wmma || is_mfma) && second >> 29 == 0;
}

static tn_kernel_resources read_amd(const elf *e) {
  tn_bytes note = read_section(e, ".note"), text = read_section(e, ".text");
  tn_kernel_resources resources = {.registers = find_count(note, ".vgpr_count"),
                                   .spills = find_count(note, ".vgpr_spill_count"),
                                   .stack_bytes = find_count(note, ".private_segment_fixed_size"),
                                   .shared_bytes = find_count(note, ".group_segment_fixed_size")};
  for (size_t offset = 0; offset < text.size_bytes; offset += 4)
    resources.matrix_instructions +=
        is_amd_matrix_instruction(number_at(text, offset, 4), number_at(text, offset + 4, 4));
  return resources;
}

/* ---- NVIDIA ---- */

enum { HAS_CONTENTS = 4, FRAME_SIZE = 0x11, REGISTER_COUNT = 0x2F, ANNOTATIONS = 0x55, SPILL_OR_REFILL = 1 };

/* An attribute is a byte for its form, one for its kind and two for a value, which may be the size of its contents. */
static tn_bytes find_attribute(tn_bytes attributes, uint32_t kind) {
  for (uint64_t offset = 0; offset < attributes.size_bytes;) {
    uint32_t size_bytes = number_at(attributes, offset, 1) == HAS_CONTENTS ? number_at(attributes, offset + 2, 2) : 0;
    if (number_at(attributes, offset + 1, 1) == kind) return slice(attributes, offset + 4, size_bytes);
    offset += 4 + size_bytes;
  }
  return (tn_bytes){0};
}

/* From Volta on an instruction is 16 bytes, of which the low 9 bits are the opcode: here IMMA, HMMA, DMMA and
 * QMMA, then HGMMA, IGMMA and QGMMA. */
static bool is_nvidia_matrix_instruction(uint32_t word) {
  uint32_t opcode = word & 0x1FF;
  return opcode == 0x037 || opcode == 0x03C || opcode == 0x03F || opcode == 0x07A || opcode == 0x1F0 ||
         opcode == 0x1F1 || opcode == 0x1F3;
}

/* Only version 7 of the format has such cards. It keeps the compute capability in the lowest byte of the flags. */
static bool is_before_volta(const elf *e) {
  return e->header.e_ident[EI_ABIVERSION] == 7 && (e->header.e_flags & 0xFF) < 70;
}

/* A function's attribute holds its symbol and then the number. An annotation holds its kind and an instruction. */
static tn_kernel_resources read_nvidia(const elf *e) {
  tn_bytes attributes = read_section(e, ".nv.info"), text = read_section(e, ".text.tn_main");
  tn_kernel_resources resources = {.registers = number_at(find_attribute(attributes, REGISTER_COUNT), 4, 4),
                                   .stack_bytes = number_at(find_attribute(attributes, FRAME_SIZE), 4, 4),
                                   .shared_bytes = (int64_t)find_section(e, ".nv.shared.tn_main").sh_size};
  tn_bytes annotations = find_attribute(read_section(e, ".nv.info.tn_main"), ANNOTATIONS);
  for (size_t offset = 0; offset < annotations.size_bytes; offset += 8)
    resources.spills += number_at(annotations, offset, 4) == SPILL_OR_REFILL;
  for (size_t offset = 0; offset < text.size_bytes && !is_before_volta(e); offset += 16)
    resources.matrix_instructions += is_nvidia_matrix_instruction(number_at(text, offset, 4));
  return resources;
}

tn_status tn_code_object_read(tn_bytes binary, tn_error *err, tn_kernel_resources *out_resources) {
  elf e = {.file = binary};
  read_at(binary, 0, sizeof e.header, &e.header);
  bool is_elf = memcmp(e.header.e_ident, ELFMAG, SELFMAG) == 0 && e.header.e_ident[EI_CLASS] == ELFCLASS64;
  if (!is_elf || (e.header.e_machine != MACHINE_AMDGPU && e.header.e_machine != MACHINE_CUDA))
    return TN_FAIL(err, TN_INTERNAL, "the compiler's output is not a GPU's code object");
  *out_resources = e.header.e_machine == MACHINE_AMDGPU ? read_amd(&e) : read_nvidia(&e);
  return TN_OK;
}
