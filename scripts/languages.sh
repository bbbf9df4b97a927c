#!/usr/bin/env bash
# Checks the SDKs, the templates and the examples without an SDK. It needs Go, Node.js and Python
# on PATH, and installs the rest into the cache.
#
#   languages.sh test                  lint, unit and conformance
#   languages.sh lint                  formatters, linters and type checkers
#   languages.sh unit                  the native tests of the Go, TypeScript and Python SDKs
#   languages.sh conformance [ARG...]  every language as wasm; ARGs go to pytest, such as -k zig
#   languages.sh measure               size and CPU time per language
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/install.sh
. "$ROOT/scripts/install.sh"

SUITE=$ROOT/tests/conformance
PINS=$SUITE/tools

run() {
  say "+ ${*//$CACHE\//}"
  "$@"
}

python_tools() {
  python3 -m venv "$1" &&
    "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$PINS/requirements.txt"
}

node_tools() {
  mkdir -p "$1" && cp "$PINS/package.json" "$PINS/package-lock.json" "$1" &&
    (cd "$1" && npm ci --ignore-scripts --no-audit --no-fund)
}

# The directories are named after their pins, so that changing a pin installs afresh.
install_tools() {
  have go || die "go is not on PATH; install Go 1.24 or later from https://go.dev/dl"
  have npm || die "npm is not on PATH; install Node.js 20.19 or later from https://nodejs.org"
  have python3 || die "python3 is not on PATH; install Python 3.11 or later"
  python=$TOOLS/python-$(cksum <"$PINS/requirements.txt" | cut -d' ' -f1)
  node=$TOOLS/node-$(cksum <"$PINS/package-lock.json" | cut -d' ' -f1)
  install_once "$python" python_tools || die "cannot install $PINS/requirements.txt"
  install_once "$node" node_tools || die "cannot install $PINS/package.json"
}

# Node.js finds packages only in directories above the code, so the code is copied next to them.
stage_javascript() {
  local source
  [ ! -d "$scratch/js" ] || return 0
  mkdir "$scratch/js"
  cp -RL "$ROOT/sdk/typescript" "$scratch/js/sdk"
  cp "$ROOT/sdk/templates/typescript/plugin.ts" "$scratch/js/template.ts"
  cp "$SUITE/plugins/plugin.ts" "$scratch/js/conformance.ts"
  for source in plugins/*/plugin.ts; do cp "$source" "$scratch/js/$(basename "$(dirname "$source")").ts"; done
  cp "$PINS/package.json" "$PINS/tsconfig.json" "$PINS"/*.js "$scratch/js"
  ln -s "$node/node_modules" "$scratch/js/node_modules"
  mkdir -p "$scratch/js/scripts/node_modules"
  ln -s ../../sdk "$scratch/js/scripts/node_modules/kreflex-sdk"
  cp plugins/*/*.js demo/*.js sdk/templates/javascript/*.js "$scratch/js/scripts"
  cp tests/bench/plugins/script/hook.js "$scratch/js/scripts/bench.js"
}

lint_go() (
  unformatted=$(gofmt -l plugins sdk tests/bench tests/conformance tests/tests/e2e/formats)
  [ -z "$unformatted" ] || die "run gofmt -w on: $unformatted"
  run go vet sdk/bare/command/main.go
  for module in {plugins/*,tests/bench/peers/client-go}/go.mod; do run go -C "$(dirname "$module")" vet; done
  # The benchmark's argo-events is vetted when it is built, as that means compiling a thousand packages.
  cd sdk/go
  run go vet ./...
  run env GOOS=wasip1 GOARCH=wasm go vet ./...
)

lint_javascript() (
  stage_javascript
  cd "$scratch/js"
  run node_modules/.bin/prettier --print-width 100 --check '**/*.{js,ts}'
  run node_modules/.bin/eslint .
  run node_modules/.bin/tsc
)

lint_python() {
  local source with_kopf files=(plugins sdk/python sdk/templates/python tests/bench tests/conformance tests/tests/e2e/formats)
  run "$python/bin/ruff" format --no-cache --config "$PINS/ruff.toml" --check "${files[@]}"
  run "$python/bin/ruff" check --no-cache --config "$PINS/ruff.toml" "${files[@]}"
  for source in {plugins/*,sdk/templates/python,tests/bench/plugins/python,tests/conformance/plugins}/plugin.py; do
    run "$python/bin/mypy" --config-file "$PINS/mypy.ini" --cache-dir "$CACHE/mypy" \
      sdk/python/kreflex "$source"
  done
  run "$python/bin/mypy" --config-file "$PINS/mypy.ini" --cache-dir "$CACHE/mypy" tests/tests/e2e/formats/state_files.py
  with_kopf=$(scripts/bench.sh python)
  run "$python/bin/mypy" --config-file "$PINS/mypy.ini" --cache-dir "$CACHE/mypy" \
    --python-executable "$with_kopf" tests/bench/{run.py,scenarios,peers/kopf}
}

lint_c_and_zig() {
  run "$python/bin/python" -m ziglang fmt --check sdk/bare/zig
  run "$python/bin/python" -m ziglang cc --target=wasm32-freestanding -Wall -Wextra -Wconversion \
    -Werror -c -o "$scratch/plugin.o" sdk/bare/c/plugin.c
}

step_lint() {
  lint_go
  lint_javascript
  lint_python
  lint_c_and_zig
}

pytest() {
  run "$python/bin/pytest" --quiet -p no:cacheprovider --basetemp "$scratch/pytest" "$@"
}

step_unit() {
  run go -C sdk/go test ./...
  stage_javascript
  run node --test "$scratch"/js/{sdk/test,scripts}/*.test.js
  PYTHONPATH=sdk/python pytest sdk/python/tests
}

# `kreflex build` runs the cargo on PATH, which has to be one that can build wasm.
use_host_and_compilers() {
  KREFLEX_BIN=$(host_binary)
  mkdir "$scratch/bin"
  printf '#!/usr/bin/env bash\nPATH=%q exec %q "$@"\n' "$PATH" "$ROOT/scripts/wasm-cargo.sh" \
    >"$scratch/bin/cargo"
  chmod +x "$scratch/bin/cargo"
  stage_javascript
  export KREFLEX_STRIP_TYPES=$scratch/js/strip-types.js KREFLEX_TSC=$node/node_modules/.bin/tsc
  # These projects have no lock file and a profile of their own, so they get their own target directory.
  export KREFLEX_BIN PATH=$scratch/bin:$PATH CARGO_TARGET_DIR=$CACHE/target-templates
}

step_conformance() {
  use_host_and_compilers
  pytest "$SUITE" "$@"
}

step_measure() {
  use_host_and_compilers
  "$python/bin/python" "$SUITE/measure.py" "$scratch"
}

step_test() {
  step_lint
  step_unit
  step_conformance "$@"
}

declare -F "step_${1:-}" >/dev/null || { say "usage: $0 test|lint|unit|conformance|measure"; exit 2; }
if [ -n "${KREFLEX_BIN:-}" ]; then KREFLEX_BIN=$(host_binary); fi # before cd, as the path may be relative
cd "$ROOT"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONDONTWRITEBYTECODE=1 GOCACHE=$CACHE/go-build npm_config_cache=$CACHE/npm \
  PIP_CACHE_DIR=$CACHE/pip ZIG_GLOBAL_CACHE_DIR=$CACHE/zig ZIG_LOCAL_CACHE_DIR=$CACHE/zig
install_tools
"step_$1" "${@:2}"
