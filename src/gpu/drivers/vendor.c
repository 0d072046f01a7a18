#include "gpu/drivers/vendor.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

tn_status tn_vendor_open(const char *library, const tn_vendor_symbol *symbols, size_t symbol_count, tn_error *err,
                         void *out_api) {
  void *handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  if (!handle) return TN_FAIL(err, TN_UNAVAILABLE, "%s", dlerror());
  for (size_t i = 0; i < symbol_count; i++) {
    void *address = dlsym(handle, symbols[i].name);
    if (!address) return TN_FAIL(err, TN_UNAVAILABLE, "%s is too old to have %s", library, symbols[i].name);
    memcpy((char *)out_api + symbols[i].offset, &address, sizeof address);
  }
  return TN_OK;
}

static int reset_variables(struct dl_phdr_info *object, size_t size_bytes, void *context) {
  (void)size_bytes;
  const struct link_map *library = context;
  if (object->dlpi_addr != library->l_addr || !object->dlpi_tls_data) return 0;
  for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
    if (segment->p_type != PT_TLS) continue;
    const void *first_values = (void *)(object->dlpi_addr + segment->p_vaddr); /* NOLINT(performance-no-int-to-ptr) */
    memset(object->dlpi_tls_data, 0, segment->p_memsz);
    memcpy(object->dlpi_tls_data, first_values, segment->p_filesz);
  }
  return 1;
}

void tn_vendor_reset_thread(const char *library) {
  void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  struct link_map *map;
  if (handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0) dl_iterate_phdr(reset_variables, map);
}
