# CMake does the building. Every target but `all` and `clean` first installs what it needs, through scripts/setup.sh.
#
#   make               build/tenon, build/libtenon.so, build/libtenon_blas.so and build/rocblas/librocblas.so
#   make demo          list the devices, run a StableHLO program, and fill a mask with BERT through JAX
#   make test          the C and Python tests
#   make test-targets  every kernel template, compiled for each generation of AMD's and NVIDIA's cards
#   make test-torch    PyTorch on Tenon, with a sample of OpInfo, torchtune and diffusers
#   make test-julia    Tenon.jl against Julia's own arrays; test-julia-brief is a part of that
#   make test-elixir   the Mix package, with Nx's doctests and Bumblebee's models; test-elixir-native needs neither
#   make test-packages Tenon installed under a prefix, as a wheel and from git, and used from C, Elixir and JAX
#   make test-musl     the C tests on musl; and test-aarch64, the same on that processor under qemu-user
#   make test-stablehlo STABLEHLO=PATH   the test programs in a checkout of openxla/stablehlo
#   make test-full     those, the long Python tests, the examples against XLA, and the C tests under the sanitizers
#   make fuzz          each of FUZZ_READERS under libFuzzer for FUZZ_SECONDS
#   make lint          formatting, static analysis and Python's types
#   make clean         remove what was built; the Python environments stay
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
WERROR ?= OFF
FUZZ_READERS ?= text bytecode options npy saved
FUZZ_SECONDS ?= 600

CONFIGURE = cmake -S . --log-level=WARNING -DTENON_WERROR=$(WERROR)
CTEST = ctest --output-on-failure --no-tests=error --timeout 600 --parallel $(JOBS)
PYTHON = PYTHONPATH=python .venv/bin/python
C_SOURCES = $(shell find include src tests examples bench elixir/c_src -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cl' -o -name '*.hip')

# PoCL's LLVM replaces its thread's signal stack, which AddressSanitizer would take for its own and unmap. Mesa's
# drivers throw C++ exceptions as they load, which it cannot follow in a C program, so only PoCL is shown. GCC 12's
# leak check misjudges where a live thread keeps a loaded library's variables, and crashes, unless it does not look.
SANITIZER_OPTIONS = ASAN_OPTIONS=use_sigaltstack=0:intercept_tls_get_addr=0 \
  LSAN_OPTIONS=suppressions="$(CURDIR)/tests/support/leaks.supp" \
  $(addprefix OCL_ICD_VENDORS=,$(wildcard /etc/OpenCL/vendors/pocl.icd))

# Tenon looks for NVRTC in the active environment.
export VIRTUAL_ENV = $(CURDIR)/.venv

.PHONY: all demo test test-targets test-examples test-torch test-packages test-musl test-aarch64
.PHONY: test-elixir test-elixir-native test-julia test-julia-brief test-stablehlo test-full fuzz lint clean
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all:
	$(CONFIGURE) -B build
	cmake --build build --parallel $(JOBS) --target tenon_library tenon_blas tenon_rocblas tenon_command

demo: setup-demo all
	build/tenon info
	$(PYTHON) -c "import numpy; numpy.save('build/logits.npy', numpy.float32([[1, 2, 3], [0, 0, 0]]))"
	build/tenon run examples/softmax.mlir build/logits.npy -o build/results
	$(PYTHON) examples/fill_mask.py

test: setup-test
	$(CONFIGURE) -B build -DTENON_TESTS=ON
	cmake --build build --parallel $(JOBS)
	cd build && $(CTEST)
	$(PYTHON) -m pytest --numprocesses $(JOBS) --maxprocesses 4 --dist worksteal $(PYTEST_OPTIONS)

test-targets: setup-targets
	$(CONFIGURE) -B build -DTENON_TESTS=ON
	cmake --build build --parallel $(JOBS) --target tenon_command hip_double
	ROCM_PATH="$${ROCM_PATH:-$(CURDIR)/.rocm}" .venv/bin/python -m pytest -rs $(PYTEST_OPTIONS) tests/targets

test-examples: setup-examples all
	.venv-examples/bin/python -m pytest tests/fronts/pjrt/test_examples.py -m models

test-torch: setup-torch all
	[ ! -d .venv-torch ] || .venv-torch/bin/python -m pytest -rs tests/torch

test-packages: setup-packages all
	.venv/bin/python -m pytest -rs tests/packages

test-musl: TOOLCHAIN = -DCMAKE_SYSTEM_PROCESSOR=$(shell uname -m) -DCMAKE_C_COMPILER=musl-gcc
test-aarch64: TOOLCHAIN = -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
                          -DCMAKE_CROSSCOMPILING_EMULATOR='qemu-aarch64;-L;/usr/aarch64-linux-gnu'
test-musl test-aarch64: test-%: setup-%
	$(CONFIGURE) -B build-$* -DTENON_TESTS=ON -DCMAKE_SYSTEM_NAME=Linux $(TOOLCHAIN)
	cmake --build build-$* --parallel $(JOBS)
	cd build-$* && $(CTEST)

test-julia: setup-julia all
	julia/test/run.sh

test-julia-brief: setup-julia all
	julia/test/run.sh brief

test-elixir: setup-elixir all
	elixir/test/run.sh all

test-elixir-native: setup-elixir-native all
	elixir/test/run.sh native

test-stablehlo: setup-stablehlo all
	.venv/bin/python scripts/stablehlo_tests.py "$(or $(STABLEHLO),$(error name a checkout with STABLEHLO=PATH))"

test-full: PYTEST_OPTIONS += --full
# Julia comes with the packages, and a long Python test needs it.
test-full: setup-packages test test-targets test-examples test-torch test-julia test-packages test-musl test-aarch64
test-full: test-elixir-native
	$(if $(STABLEHLO),$(MAKE) test-stablehlo)
	$(CONFIGURE) -B build-sanitize -DTENON_TESTS=ON -DTENON_SANITIZE=address,undefined
	cmake --build build-sanitize --parallel $(JOBS)
	cd build-sanitize && $(SANITIZER_OPTIONS) $(CTEST) -C full
	$(CONFIGURE) -B build-threads -DTENON_TESTS=ON -DTENON_SANITIZE=thread
	cmake --build build-threads --parallel $(JOBS) --target test_contention
	build-threads/test_contention

fuzz: setup-fuzz
	$(CONFIGURE) -B build-fuzz -DCMAKE_C_COMPILER=clang -DTENON_FUZZ=ON -DTENON_SANITIZE=address,undefined
	cmake --build build-fuzz --parallel $(JOBS) --target fuzzer
	JAX_PLATFORMS=cpu .venv/bin/python tests/fuzz/seeds.py build-fuzz/corpus
	for reader in $(FUZZ_READERS); do tests/fuzz/run.sh build-fuzz $(FUZZ_SECONDS) $$reader || exit; done

# clang-tidy reads what the build compiles, less the embedded texts. It reads a file once for each way that it is built,
# so each is named once. Nearly all of its time is the static analyser's.
lint: setup-lint
	@echo clang-format && clang-format --dry-run --Werror $(C_SOURCES)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --exclude '^(tests|build[^/]*)/' .
	$(CONFIGURE) -B build -DTENON_TESTS=ON
	sed -n 's/^ *"file": "\(.*\)",\{0,1\}$$/\1/p' build/compile_commands.json | grep -v /build/embedded/ | \
	  sort -u | tr '\n' '\0' | xargs -0 -n 4 -P $(JOBS) clang-tidy -p build --quiet --extra-arg=-fno-caret-diagnostics

clean:
	rm -rf build build-sanitize build-threads build-fuzz build-musl build-aarch64 elixir/_build

setup-%:
	@scripts/setup.sh $*
