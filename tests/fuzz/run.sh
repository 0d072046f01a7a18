#!/bin/sh
# Usage: tests/fuzz/run.sh BUILD SECONDS READER [OPTION...]
#
# Fuzzes one reader, growing BUILD/corpus/READER. An input that crashes, leaks, or takes over 20 s or 2 GB is left in
# BUILD/findings/READER. The options are libFuzzer's, such as -fork=8.
set -eu
build=$1 seconds=$2 reader=$3
shift 3
mkdir -p "$build/findings/$reader"
UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=handle_abort=1:quarantine_size_mb=32:malloc_context_size=8 \
  exec "$build/fuzzer" --reader="$reader" -max_total_time="$seconds" -timeout=20 -max_len=8192 -print_final_stats=1 \
  -artifact_prefix="$build/findings/$reader/" "$@" "$build/corpus/$reader"
