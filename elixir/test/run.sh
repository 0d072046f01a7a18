#!/bin/sh
# Usage: elixir/test/run.sh native|all
#
# Tests the Mix package on the library in build/. `native` checks the format, and tests what lies under Tenon.Native,
# which needs no dependency. `all` goes on to the rest, with the dependencies from Hex or from the folder TENON_DEPS.
set -eu
cd "$(dirname "$0")/.."
scope=${1:?usage: elixir/test/run.sh native|all}
root=$(dirname "$PWD")
export PATH="$root/.elixir/bin:$PATH" TENON_BUILD="$root/build" MIX_ENV=test
export ELIXIR_ERL_OPTIONS=+fnu CFLAGS="-O2 -Wall -Wextra -Wshadow -Werror"

if ! command -v elixir >/dev/null; then
  echo "Skipping the Mix package: Elixir is missing." >&2
  exit
fi

mix format --check-formatted

if [ "$scope" = native ]; then
  app=$root/build/elixir/tenon
  mkdir -p "$app/ebin"
  headers=$(erl -noshell -eval 'io:format("~s/usr/include", [code:root_dir()]), halt().')
  make --silent MIX_APP_PATH="$app" ERTS_INCLUDE_DIR="$headers"
  elixirc --warnings-as-errors --ignore-module-conflict -pa "$app/ebin" -o "$app/ebin" \
    lib/tenon/application.ex lib/tenon/error.ex lib/tenon/native/*.ex
  echo "{application, tenon, [{mod, {'Elixir.Tenon.Application', []}}]}." >"$app/ebin/tenon.app"
  exec elixir -pa "$app/ebin" -e 'Application.start(:tenon); ExUnit.start()' -r 'test/native/*_test.exs'
fi

mix local.hex --force --if-missing
[ -n "${TENON_DEPS:-}" ] || mix do local.rebar --force --if-missing + deps.get
mix compile --warnings-as-errors
TENON_BACKEND=cpu mix test --include models
TENON_BACKEND=opencl mix test test/doctest_test.exs --name-pattern 'Nx\.(argsort|conv|dot|gather|indexed_add|sum)/'
