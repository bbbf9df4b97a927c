#!/usr/bin/env bash
# Builds the Go, TypeScript and Python examples against this checkout's SDKs, each into plugin.wasm
# beside its rule. It needs Go, Node.js and Python on PATH, and installs the compilers into the cache.
#
#   sdk-plugins.sh [NAME...]   the named directories of plugins/, or all
#
# With one NAME, $PLUGIN_OUTPUT can name another file to write.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/install.sh
. "$ROOT/scripts/install.sh"

NODE_PINS=$ROOT/sdk/typescript/package.json
PYTHON_PIN=$(grep -o 'componentize-py==[^"]*' "$ROOT/sdk/python/pyproject.toml")

node_compiler() {
  mkdir -p "$1" && cp "$NODE_PINS" "$1" && (cd "$1" && npm install --ignore-scripts --no-audit --no-fund)
}

python_compiler() {
  python3 -m venv "$1" && "$1/bin/pip" install --quiet --disable-pip-version-check "$PYTHON_PIN"
}

# Each build function takes a plugin's directory and the file to write.

build_go() {
  have go || die "go is not on PATH; install Go 1.24 or later from https://go.dev/dl"
  GOOS=wasip1 GOARCH=wasm go -C "$1" build -buildmode=c-shared -buildvcs=false -trimpath -o "$2"
}

# Node.js finds packages only in directories above the code, so the code is copied next to them.
build_typescript() {
  local compiler stage=$scratch/${1##*/}
  have npm || die "npm is not on PATH; install Node.js 20.19 or later from https://nodejs.org"
  compiler=$TOOLS/jco-$(cksum <"$NODE_PINS" | cut -d' ' -f1)
  install_once "$compiler" node_compiler || die "cannot install the dependencies of $NODE_PINS"
  mkdir -p "$stage/node_modules"
  cp -RL "$ROOT/sdk/typescript" "$stage/node_modules/kreflex-sdk"
  ln -s "$compiler/node_modules" "$stage/node_modules/kreflex-sdk/node_modules"
  cp "$1"/*.ts "$stage"
  (cd "$stage" && node node_modules/kreflex-sdk/bin/build.js plugin.ts "$2")
}

build_python() {
  local compiler=$TOOLS/${PYTHON_PIN/==/-}
  have python3 || die "python3 is not on PATH; install Python 3.11 or later"
  install_once "$compiler" python_compiler || die "cannot install $PYTHON_PIN"
  PYTHONPATH=$ROOT/sdk/python "$compiler/bin/python" -m kreflex.build "$1/plugin.py" "$2"
}

# Prints a checksum of every input of a build: the plugin's sources, its SDK and this script.
inputs_checksum() {
  local file
  find -L "$1" "$ROOT/sdk/$2" "$ROOT/scripts/sdk-plugins.sh" \
    \( -name node_modules -o -name __pycache__ -o -name '*.wasm' -o -name '*.yaml' \) -prune -o -type f -print |
    LC_ALL=C sort | while IFS= read -r file; do
    printf '%s\n' "${file#"$ROOT"}"
    cat "$file"
  done | cksum | tr ' ' -
}

# build_cached DIR LANGUAGE FILE: writes FILE, and compiles only if an input has changed.
build_cached() {
  local builds=$CACHE/plugins/${1##*/} cached
  cached=$builds/$(inputs_checksum "$1" "$2").wasm
  if [ -f "$cached" ]; then
    cp "$cached" "$3"
    return
  fi
  say "Building plugins/${1##*/}"
  "build_$2" "$1" "$3"
  rm -rf "$builds"
  mkdir -p "$builds"
  cp "$3" "$cached.$$"
  mv "$cached.$$" "$cached"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONDONTWRITEBYTECODE=1 GOCACHE=$CACHE/go-build npm_config_cache=$CACHE/npm PIP_CACHE_DIR=$CACHE/pip
cd "$ROOT/plugins"
[ $# -gt 0 ] || set -- */

for name in "$@"; do
  dir=$PWD/${name%/}
  if [ -f "$dir/go.mod" ]; then
    language=go
  elif [ -f "$dir/plugin.ts" ]; then
    language=typescript
  elif [ -f "$dir/plugin.py" ]; then
    language=python
  else
    [ -d "$dir" ] || die "there is no plugins/$name"
    continue
  fi
  build_cached "$dir" "$language" "$scratch/plugin.wasm"
  # The rename is atomic, so a host that is running these rules never reads half a file.
  output=${PLUGIN_OUTPUT:-$dir/plugin.wasm}
  mv "$scratch/plugin.wasm" "${output%/*}/.$$.wasm"
  mv "${output%/*}/.$$.wasm" "$output"
done
