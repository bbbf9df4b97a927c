#!/usr/bin/env bash
# The steps of `make check` and `make test`; `make help` describes them.
#
# Cargo derives a dependency's features from the packages that a command selects, and builds it
# again for each set of features. So every test selects the host, and none selects the benchmark's
# kube-rs peer, the only package that adds features to the host's dependencies.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

PLUGINS=--manifest-path=plugins/Cargo.toml
WASM=--target=wasm32-unknown-unknown
TYPED=--features=kreflex-sdk/k8s-openapi
NATS_TESTS=--features=kreflex/nats-tests
UNIT_PACKAGES=(-p kreflex -p kreflex-sdk -p kreflex-fuzz)
PROBE=sdk/rust/tests/sdk-probe

run() {
  say "+ $*"
  "$@"
}

use_host() {
  KREFLEX_BIN=$(host_binary)
  export KREFLEX_BIN
}

use_cluster_tools() {
  KUBEBUILDER_ASSETS=$(scripts/tools.sh kubernetes)
  export KUBEBUILDER_ASSETS
}

use_nats() {
  KREFLEX_NATS_SERVER=${KREFLEX_NATS_SERVER:-$(scripts/nats.sh)}
  export KREFLEX_NATS_SERVER
}

check_formatting() {
  if ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
    run rustup component add rustfmt clippy
  fi
  run cargo fmt --all --check
  run cargo fmt --all --check $PLUGINS
}

# clippy_native ARG...: lints the plugins, and the packages of the workspace that ARGs select.
clippy_native() {
  run cargo clippy --locked --all-targets "$@" $TYPED -- -D warnings
  run cargo clippy --locked --all-targets $PLUGINS -- -D warnings
}

step_check() {
  check_formatting
  clippy_native --workspace --exclude bench-kube-rs
  run cargo test --locked "${UNIT_PACKAGES[@]}" $TYPED
  step_plugins
}

step_lint() {
  local shellcheck
  shellcheck=$(scripts/tools.sh shellcheck)
  run "$shellcheck" --external-sources .ci/run scripts/*.sh
  run scripts/deploy.sh lint
  check_formatting
  clippy_native --workspace $NATS_TESTS
  # The SDK's ABI, and the code that its macro expands to, exist only in wasm.
  run scripts/wasm-cargo.sh clippy --locked $WASM -p kreflex-sdk -- -D warnings
  run scripts/wasm-cargo.sh clippy --locked $WASM $PLUGINS -- -D warnings
}

step_unit() {
  use_nats
  run cargo test --locked "${UNIT_PACKAGES[@]}" $TYPED $NATS_TESTS
}

step_plugins() { run cargo test --locked $PLUGINS; }

# check_probe DIR: runs the SDK's own cases, and then 10,000 events on which the probe checks for leaks.
check_probe() {
  local event='{"type":"Added","object":{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"steady","namespace":"a"}}}'
  local calls=10000 actions
  run "$KREFLEX_BIN" test "$1"
  actions=$(awk -v n=$calls -v event="$event" 'BEGIN { while (n--) print event }' |
    run "$KREFLEX_BIN" run "$1" --events - | grep -c setState)
  [ "$actions" = $calls ] || die "$calls events gave $actions actions"
}

step_cases() {
  use_host
  run "$KREFLEX_BIN" test plugins
  check_probe $PROBE
}

step_component() {
  use_host
  rustup target add wasm32-wasip2
  run cargo clippy --locked --target wasm32-wasip2 -p kreflex-sdk -- -D warnings
  run cargo build --locked --release --target wasm32-wasip2 $PLUGINS -p sdk-probe
  mkdir "$scratch/probe"
  cp $PROBE/*.yaml "$CARGO_TARGET_DIR/wasm32-wasip2/release/sdk_probe.wasm" "$scratch/probe"
  check_probe "$scratch/probe"
}

step_e2e() {
  use_host
  use_cluster_tools
  use_nats
  KREFLEX_E2E_REGISTRY=$(scripts/registry.sh)
  export KREFLEX_E2E_REGISTRY
  # Many tests only wait, so there are more threads than cores.
  export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(getconf _NPROCESSORS_ONLN) + 4))}
  # A failing test waits this many seconds. CI keeps the suite's longer default, for busy machines.
  if [ -z "${CI:-}" ]; then export KREFLEX_E2E_PATIENCE=${KREFLEX_E2E_PATIENCE:-60}; fi
  run cargo test --locked -p kreflex -p kreflex-e2e --test e2e -- ${ONLY:+"$ONLY"}
}

# demo_shows TEXT...: runs the demo, which must print every TEXT and leave no files behind.
demo_shows() {
  local text
  mkdir "$scratch/tmp"
  TMPDIR=$scratch/tmp run scripts/demo.sh | tee "$scratch/output"
  for text in "$@"; do
    grep -qF -- "$text" "$scratch/output" || die "the demo did not print '$text'"
  done
  rmdir "$scratch/tmp"
}

step_demo() {
  use_host
  use_cluster_tools
  demo_shows 'default   20' 'default   50'
  KUBEBUILDER_ASSETS=$scratch/no-api-server demo_shows recording '"pods":"20"' '"pods":"50"'
}

step_languages() {
  use_host
  run scripts/languages.sh test
}

# Most checks of the other languages use one core, so they run at the same time as the steps before the end-to-end tests.
step_before_e2e() {
  local status=0
  use_host
  # Job control gives the job a process group, so that a failure below can stop all of it.
  set -m
  step_languages </dev/null >"$scratch/languages.log" 2>&1 &
  background_job=$!
  set +m
  step_lint
  step_unit
  step_plugins
  step_cases
  run scripts/schemas.sh test
  say "Waiting for the checks of the other languages"
  wait "$background_job" || status=$?
  background_job=
  cat "$scratch/languages.log"
  return $status
}

step_package() {
  local allow_dirty=
  # In a clean checkout, cargo must also find no untracked file to package.
  if [ -n "$(git status --porcelain 2>/dev/null)" ]; then allow_dirty=--allow-dirty; fi
  # A package has no profiles. With the workspace's as configuration, no dependency is built again.
  run cargo package --locked -p kreflex --config "$ROOT/Cargo.toml" $allow_dirty
}

clean_up() {
  if [ -n "$background_job" ]; then kill -- "-$background_job" 2>/dev/null || true; fi
  rm -rf "$scratch"
}

declare -F "step_${1:-}" >/dev/null || { say "usage: $0 STEP; see make help"; exit 2; }
if [ -n "${KREFLEX_BIN:-}" ]; then use_host; fi # before cd, as the path may be relative
cd "$ROOT"
claim_target_dir
scratch=$(mktemp -d)
background_job=
trap clean_up EXIT
# Kept between runs, since a debug build is slow to compile the larger plugins.
export KREFLEX_CACHE_DIR=$CACHE/compiled-for-tests
"step_$1"
