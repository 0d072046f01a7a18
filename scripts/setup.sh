#!/bin/sh
# Usage: scripts/setup.sh TARGET
#
# Makes sure of what that target of the Makefile needs: system packages, then the Python environment in .venv.
# The examples pin older libraries, so they get an environment of their own, .venv-examples. So does PyTorch.
# Only what is missing is installed, with apt. A system without apt is told what to install.
set -eu
cd "$(dirname "$0")/.."
targets='demo|test|targets|examples|julia|elixir|elixir-native|torch|stablehlo|packages|musl|aarch64|fuzz|lint'
target=${1:?usage: scripts/setup.sh $targets}

has_program() { command -v "$1" >/dev/null; }
has_header() { echo "#include <$1>" | ${CC:-cc} -w -E - >/dev/null 2>&1; }
has_python() { python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
has_library() { python3 -c "import ctypes; ctypes.CDLL('$1')" 2>/dev/null; }
has_fuzzer() { echo 'void LLVMFuzzerTestOneInput(void) {}' | clang -xc -fsanitize=fuzzer,address -o /dev/null - 2>/dev/null; }
has_netlib_tests() { ls /usr/lib/*/blas/xblat3d >/dev/null 2>&1; }
has_opencl() { has_library libOpenCL.so.1 && ls "${OCL_ICD_VENDORS:-/etc/OpenCL/vendors}"/*.icd >/dev/null 2>&1; }

# need DESCRIPTION DEBIAN_PACKAGES CHECK...
need() {
  description=$1 debian_packages=$2
  shift 2
  "$@" && return
  missing="$missing  $description (on Debian: $debian_packages)
"
  packages="$packages $debian_packages"
}

# The same, for what only some tests need. Those skip without it.
want() {
  missing_before=$missing
  need "$@"
  missing=$missing_before
}

find_missing() {
  missing='' packages=''
  need "a C compiler" "gcc libc6-dev" has_header stdio.h
  need "CMake 3.18 or newer" cmake has_program cmake
  need "Python 3.11 or newer, with venv" "python3 python3-venv ca-certificates" has_python
  if [ "$target" = test ] || [ "$target" = targets ] || [ "$target" = lint ]; then
    need "cmocka" libcmocka-dev has_header cmocka.h
    need "OpenCL's headers" opencl-c-headers has_header CL/cl.h
  fi
  if [ "$target" = test ] || [ "$target" = julia ] || [ "$target" = elixir ]; then
    need "an OpenCL driver, such as PoCL" "pocl-opencl-icd ocl-icd-libopencl1" has_opencl
  fi
  if [ "$target" = test ]; then
    want "Open MPI" "openmpi-bin libopenmpi-dev" has_program mpirun
    want "Oclgrind, a simulated GPU" oclgrind has_program oclgrind
    want "Netlib's BLAS tests" libblas-test has_netlib_tests
    want "Mesa's rusticl" mesa-opencl-icd has_library libRusticlOpenCL.so.1
  fi
  if [ "$target" = examples ] || [ "$target" = elixir ]; then
    need "eSpeak NG, which speaks for Whisper" espeak-ng has_program espeak-ng
  fi
  if [ "$target" = packages ]; then
    need "pkg-config" pkg-config has_program pkg-config
    need "git" git has_program git
  fi
  if [ "$target" = musl ]; then
    need "a C compiler for musl" musl-tools has_program musl-gcc
  fi
  if [ "$target" = aarch64 ]; then
    need "a C compiler for aarch64" "gcc-aarch64-linux-gnu libc6-dev-arm64-cross" has_program aarch64-linux-gnu-gcc
    need "qemu-user" qemu-user has_program qemu-aarch64
  fi
  if [ "$target" = musl ] || [ "$target" = aarch64 ]; then
    need "OpenCL's headers" opencl-c-headers has_header CL/cl.h
  fi
  if [ "$target" = fuzz ]; then
    need "clang, with libFuzzer and the sanitizers" "clang libclang-rt-dev llvm" has_fuzzer
  fi
  if [ "$target" = lint ]; then
    need "clang-format" clang-format has_program clang-format
    need "clang-tidy" clang-tidy has_program clang-tidy
  fi
}

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

set_up_system() {
  find_missing
  if [ -n "$packages" ] && has_program apt-get && { [ "$(id -u)" = 0 ] || has_program sudo; }; then
    echo "Installing$packages"
    as_root apt-get update -qq || echo "Some of apt's sources failed; trying the rest." >&2
    # shellcheck disable=SC2086
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $packages
    find_missing
  fi
  if [ -n "$missing" ]; then
    printf 'Install these, and run make again:\n%s' "$missing" >&2
    exit 1
  fi
}

# pip_install ENVIRONMENT ARGUMENT...
pip_install() {
  environment=$1
  shift
  [ -x "$environment/bin/pip" ] || python3 -m venv "$environment"
  "$environment/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

# install_requirements ENVIRONMENT LIST. A copy of the list, inside the environment, records that it was installed.
install_requirements() {
  cmp -s "$2" "$1/${2##*/}" && return
  echo "Installing $2 into $1"
  pip_install "$1" -r "$2"
  cp "$2" "$1"
}

# NVIDIA's driver does not bring the kernel compiler. Version 12 works with every driver that Tenon does.
lacks_nvrtc() {
  [ "$target" = targets ] || has_library libcuda.so.1 || return 1
  for library in "${CUDA_HOME:-/usr/local/cuda}"/lib*/libnvrtc.so.1[23] .venv/lib/*/*/nvidia/*/lib/libnvrtc.so.1[23]; do
    [ -e "$library" ] && return 1
  done
  ! has_library libnvrtc.so.12 && ! has_library libnvrtc.so.13
}

set_up_python() {
  install_requirements .venv scripts/requirements.txt
  if [ "$target" = examples ]; then install_requirements .venv-examples examples/requirements.txt; fi
  if [ "$target" = lint ]; then install_requirements .venv scripts/requirements-lint.txt; fi
  if lacks_nvrtc; then pip_install .venv nvidia-cuda-nvrtc-cu12; fi
}

# The oldest NVRTC that Tenon works with, in .nvrtc. It also knows the cards that version 13 has dropped.
set_up_oldest_nvrtc() {
  if [ -e .nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 ]; then return; fi
  echo "Installing NVRTC 12.0 into .nvrtc"
  pip_install .venv --target .nvrtc nvidia-cuda-nvrtc-cu12==12.0.76 ||
    echo "That failed, so nothing will be compiled with it." >&2
}

has_rocm() { [ -e "${ROCM_PATH:-/opt/rocm}/lib/libhiprtc.so" ]; }

# AMD's compiler, in .rocm. The tests that need it skip without it.
set_up_rocm() {
  if has_rocm || [ -e .rocm/lib/libhiprtc.so ]; then return; fi
  echo "Installing conda-forge's hip-runtime-amd into .rocm"
  has_program micromamba && micromamba create -y -q -p "$PWD/.rocm" -c conda-forge hip-runtime-amd=6.3.3 ||
    echo "That needs micromamba, so nothing will be compiled for AMD's cards." >&2
}

# Its headers, in .rocm-headers. Installing Debian's packages of them would bring a second runtime.
set_up_rocm_headers() {
  if has_rocm || has_header hip/hip_version.h || [ -d .rocm-headers/usr ] || ! has_program apt-get; then return; fi
  mkdir -p .rocm-headers
  (cd .rocm-headers && apt-get download -qq libamdhip64-dev libamd-comgr-dev 2>/dev/null &&
    for package in *.deb; do dpkg -x "$package" . && rm "$package"; done) ||
    echo "HIP's headers could not be fetched, so our declarations will not be checked against them." >&2
}

# rocBLAS's header goes there too. Debian 12 has none, so it gets that of Debian 13, from the same mirror.
set_up_rocblas_header() {
  if [ -e "${ROCM_PATH:-/opt/rocm}/include/rocblas" ] || has_header rocblas/rocblas.h ||
    [ -d .rocm-headers/usr/include/rocblas ] || ! has_program apt-get; then return; fi
  mkdir -p .rocm-headers/apt/partial
  (
    cd .rocm-headers
    apt-get download -qq librocblas-dev || {
      # shellcheck disable=SC2016
      echo "deb $(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1) trixie main" >apt/sources
      set -- -qq -o Dir::Etc::SourceList="$PWD/apt/sources" -o Dir::Etc::SourceParts=- -o Dir::Cache="$PWD/apt" \
        -o Dir::State::Lists="$PWD/apt"
      apt-get "$@" -o APT::Get::List-Cleanup=false update && apt-get "$@" download librocblas-dev
    } && dpkg -x librocblas-dev*.deb .
  ) 2>/dev/null || echo "rocBLAS's header could not be fetched, so librocblas will not be tested." >&2
  rm -rf .rocm-headers/apt .rocm-headers/*.deb
}

# PyPI's PyTorch brings gigabytes of CUDA, so this one is conda-forge's.
set_up_torch() {
  if [ ! -x .venv-torch/bin/python ]; then
    echo "Installing conda-forge's PyTorch for the CPU into .venv-torch"
    has_program micromamba && micromamba create -y -q -p "$PWD/.venv-torch" -c conda-forge python=3.12 pip \
      'pytorch=2.13=cpu_generic*' 'torchvision=*=cpu*' ||
      { echo "That needs micromamba, so PyTorch will not be tested." >&2 && return; }
  fi
  # The tests import few of these modules, and compiling them all would take longer than installing them.
  (export PIP_COMPILE=false && install_requirements .venv-torch tests/torch/requirements.txt)
}

# set_up_language NAME puts it in .NAME. The tests that need it skip without it.
set_up_language() {
  if has_program "$1" || [ -x ".$1/bin/$1" ]; then return; fi
  echo "Installing conda-forge's $1 into .$1"
  has_program micromamba && micromamba create -y -q -p "$PWD/.$1" -c conda-forge "$1" ||
    echo "That needs micromamba, so nothing will be tested from $1." >&2
}

set_up_system
set_up_python
case $target in
  test | lint) set_up_rocm_headers && set_up_rocblas_header ;;
  torch) set_up_torch ;;
  julia) set_up_language julia ;;
  elixir*) set_up_language elixir ;;
  targets) set_up_oldest_nvrtc && set_up_rocm ;;
  packages) set_up_language elixir && set_up_language julia ;;
esac
