#!/bin/sh
# Usage: julia/test/run.sh [brief]
#
# Runs Tenon.jl's tests on the CPU and on OpenCL, with the system's Julia or the one that scripts/setup.sh installed.
# `brief` runs a few files, on the CPU alone.
set -eu
cd "$(dirname "$0")/../.."
PATH=$PATH:$PWD/.julia/bin
if ! command -v julia >/dev/null; then
  echo "Skipping Tenon.jl's tests: there is no Julia." >&2
  exit
fi

run_tests() { julia --startup-file=no --project=julia --threads=2 --optimize=0 julia/test/runtests.jl "$@"; }

if [ "${1:-}" = brief ]; then
  TENON_BACKEND=cpu run_tests array solvers random compile
  exit
fi

for backend in cpu opencl; do
  export TENON_BACKEND=$backend
  run_tests
  (export TENON_MEMORY_LIMIT=16M TENON_DEVICE_COUNT=2 TENON_SPILL=host && run_tests memory)
done
