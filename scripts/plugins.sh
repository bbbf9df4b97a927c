#!/usr/bin/env bash
# Builds every Rust plugin and puts it beside its Cargo.toml, where its rule looks for it.
# A plugin's directory is named after its package.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

claim_target_dir
cd "$ROOT"
scripts/wasm-cargo.sh build --locked --release --manifest-path plugins/Cargo.toml \
  --target wasm32-unknown-unknown

for manifest in {plugins,sdk/rust/tests}/*/Cargo.toml; do
  dir=$(dirname "$manifest")
  file=$(basename "$dir" | tr - _).wasm
  # The rename is atomic, so a host that is running these rules never reads half a file.
  cp "$CARGO_TARGET_DIR/wasm32-unknown-unknown/release/$file" "$dir/.$$.wasm"
  mv "$dir/.$$.wasm" "$dir/$file"
done
