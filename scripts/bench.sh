#!/usr/bin/env bash
# The benchmark, which docs/performance.md describes. It needs Linux, Go, Python and curl.
#
#   bench.sh run [SCENARIO...]       build, measure and report; by default, every scenario
#   bench.sh build                   build the host, its peers and the plugins
#   bench.sh measure [SCENARIO...]   measure what was last built, $RUNS times over
#   bench.sh report [--publish]      print the latest results, and optionally write them into the docs
#   bench.sh python                  print the path of a Python that has kopf
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/install.sh
. "$ROOT/scripts/install.sh"
# shellcheck source=scripts/cluster.sh
. "$ROOT/scripts/cluster.sh"

BENCH=$ROOT/tests/bench
BUILT=$CACHE/bench/built
RESULTS=$CACHE/bench/results
KOPF_PINS=$BENCH/peers/kopf/requirements.txt
KOPF=$TOOLS/kopf-$(cksum <"$KOPF_PINS" | cut -d' ' -f1)

kopf_from_pypi() {
  python3 -m venv "$1" && "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$KOPF_PINS"
}

step_python() {
  install_once "$KOPF" kopf_from_pypi || die "cannot install $KOPF_PINS"
  echo "$KOPF/bin/python"
}

# Builds a plugin in a project from `kreflex new`, so that it has the settings that a user's has.
rust_plugin() {
  local project=$CACHE/bench/projects/$1
  rm -rf "$project"
  "$BUILT/kreflex" new --lang rust "$project" >/dev/null
  cp "$BENCH/plugins/$1/src/lib.rs" "$project/src"
  scripts/wasm-cargo.sh build --release --manifest-path "$project/Cargo.toml" --target wasm32-unknown-unknown
  cp "$CARGO_TARGET_DIR/wasm32-unknown-unknown/release/$1.wasm" "$BUILT"
}

step_build() {
  local nats
  have go || die "go is not on PATH; install Go 1.26 or later from https://go.dev/dl"
  mkdir -p "$BUILT"
  claim_target_dir
  # In one call, so that the two share their dependencies.
  cargo build --locked --profile dist -p kreflex -p bench-kube-rs
  ln -sf "${KREFLEX_BIN:-$CARGO_TARGET_DIR/dist/kreflex}" "$BUILT/kreflex"
  ln -sf "$CARGO_TARGET_DIR/dist/bench-kube-rs" "$BUILT/kube-rs"
  go -C "$BENCH/peers/client-go" build -buildvcs=false -o "$BUILT/client-go"
  go -C "$BENCH/peers/argo-events" vet
  go -C "$BENCH/peers/argo-events" build -buildvcs=false -o "$BUILT/argo-events"
  step_python >/dev/null
  ln -sf "$KOPF/bin/kopf" "$BUILT/kopf"
  nats=${KREFLEX_NATS_SERVER:-$(scripts/nats.sh)}
  ln -sf "$nats" "$BUILT/nats-server"
  rust_plugin rust
  rust_plugin value
  PLUGIN_OUTPUT=$BUILT/python.wasm scripts/sdk-plugins.sh ../tests/bench/plugins/python
}

step_measure() {
  local names name tools
  [ "$(uname -s)" = Linux ] || die "the benchmark reads its figures from Linux's /proc"
  names=$(python3 "$BENCH/run.py" list "$@")
  tools=$(scripts/tools.sh kubernetes)
  mkdir -p "$RESULTS"
  # Not in /tmp, which may be in memory, where a durable write would cost nothing.
  scratch=$(mktemp -d "$CACHE/bench/run.XXXXXX")
  trap 'kill_children; rm -rf "$scratch"' EXIT
  for name in $names; do
    say "Measuring $name"
    mkdir "$scratch/$name"
    start_cluster "$tools" "$scratch/cluster" || die "cannot start an API server"
    python3 "$BENCH/run.py" measure "$name" --runs "${RUNS:-5}" --server "$cluster_url" --etcd "$cluster_etcd" \
      --cluster "$scratch/cluster" --built "$BUILT" --scratch "$scratch/$name" --results "$RESULTS"
    kill_children
    rm -rf "${scratch:?}/$name"
  done
}

step_report() { python3 "$BENCH/run.py" report --results "$RESULTS" "$@"; }

step_run() {
  python3 "$BENCH/run.py" list "$@" >/dev/null # a wrong name fails before the long build
  step_build
  step_measure "$@"
  "$ROOT/scripts/bench.sh" report
}

declare -F "step_${1:-}" >/dev/null || { say "usage: $0 run|build|measure|report|python"; exit 2; }
have python3 || die "python3 is not on PATH; install Python 3.11 or later"
if [ -n "${KREFLEX_BIN:-}" ]; then KREFLEX_BIN=$(host_binary); fi # before cd, as the path may be relative
cd "$ROOT"
export PYTHONDONTWRITEBYTECODE=1 GOCACHE=$CACHE/go-build PIP_CACHE_DIR=$CACHE/pip
"step_$1" "${@:2}"
