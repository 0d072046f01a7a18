/* Stands in for both hiprtc and comgr. It knows every card but gfx9999, and every source compiles, to the least that
 * the HIP double will load. */
#include <string.h>

#include "card.h"
#include "gpu/drivers/hip/abi.h"
#include "gpu/drivers/vendor.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

typedef const char *const *tn_words;
#define DECLARE(result, name, version, parameters) DOUBLE_EXPORT result name parameters;
TN_HIPRTC_TYPES(TN_VENDOR_TYPE)
TN_COMGR_TYPES(TN_VENDOR_TYPE)
TN_HIPRTC_FUNCTIONS(DECLARE)
TN_COMGR_FUNCTIONS(DECLARE)

static const char binary[] = "\177ELF";

const char *hiprtcGetErrorString(hiprtcResult result) { return "says the double"; }
hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program) { return 0; }
hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int flag_count, tn_words flags) { return 0; }
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *size_bytes) { return 1; }
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log) { return 1; }
amd_comgr_status_t amd_comgr_get_isa_metadata(const char *name, amd_comgr_metadata_node_t *about) {
  return strstr(name, "gfx9999") != NULL;
}

amd_comgr_status_t amd_comgr_destroy_metadata(amd_comgr_metadata_node_t about) { return 0; }

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *name, int header_count,
                                 tn_words headers, tn_words header_names) {
  return 0;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size_bytes) {
  *size_bytes = sizeof binary;
  return 0;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code) {
  memcpy(code, binary, sizeof binary);
  return 0;
}

/* NOLINTEND(misc-unused-parameters) */
