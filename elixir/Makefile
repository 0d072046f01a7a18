# Builds libtenon.so and the NIF into the application's priv folder. elixir_make sets the two variables without defaults.
#
# A Hex package carries the library's sources in vendor/, and a checkout has them one folder up. TENON_BUILD names a
# CMake build folder of those sources to use in place of a new one.
SOURCE := $(if $(wildcard vendor/CMakeLists.txt),vendor,..)
PRIV := $(MIX_APP_PATH)/priv
TENON_BUILD ?= $(MIX_APP_PATH)/cmake
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CFLAGS ?= -O2 -Wall -Wextra

.PHONY: all library clean

all: $(PRIV)/tenon_nif.so

$(PRIV)/tenon_nif.so: $(wildcard c_src/* $(SOURCE)/include/tenon/*.h) | library
	$(CC) -std=gnu17 $(CFLAGS) -shared -fPIC -fvisibility=hidden -I"$(ERTS_INCLUDE_DIR)" -I$(SOURCE)/include \
	  $(filter %.c,$^) "$(PRIV)/libtenon.so.0" -pthread -Wl,-rpath,'$$ORIGIN' $(LDFLAGS) -o "$@"

# A VM that is running may have the old library mapped, so it is replaced and never written over.
library:
	@test -e "$(TENON_BUILD)/CMakeCache.txt" || cmake -S $(SOURCE) -B "$(TENON_BUILD)" --log-level=WARNING
	@cmake --build "$(TENON_BUILD)" --parallel $(JOBS) --target tenon_library >"$(MIX_APP_PATH)/cmake.log" || \
	  { cat "$(MIX_APP_PATH)/cmake.log"; exit 1; }
	@mkdir -p "$(PRIV)"
	@cmp -s "$(TENON_BUILD)/libtenon.so.0" "$(PRIV)/libtenon.so.0" || install "$(TENON_BUILD)/libtenon.so.0" "$(PRIV)"

clean:
	rm -rf "$(PRIV)" "$(MIX_APP_PATH)/cmake"
