#!/usr/bin/env bash
# Runs cargo with a toolchain that can build for wasm32-unknown-unknown: the one on PATH if it has
# the target or rustup can add it, else conda-forge's. The arguments go to cargo as they are.
#
#   scripts/wasm-cargo.sh build --release --target wasm32-unknown-unknown
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/install.sh
. "$ROOT/scripts/install.sh"

TARGET=wasm32-unknown-unknown
CONDA_RUST=1.96.0
conda_rust=$TOOLS/rust-$CONDA_RUST

has_target() { have rustc && [ -d "$(rustc --print target-libdir --target $TARGET)" ]; }

rustup_adds_target() {
  # Once conda-forge's is installed, rustup has failed here before and would only be slow to fail again.
  [ ! -e "$conda_rust/.complete" ] && have rustup && rustup target add $TARGET >&2 && has_target
}

rust_from_conda() { conda_forge "$1" "rust=$CONDA_RUST" "rust-std-$TARGET=$CONDA_RUST"; }

if has_target || rustup_adds_target; then
  exec cargo "$@"
fi

install_once "$conda_rust" rust_from_conda ||
  die "no Rust toolchain here can build for $TARGET; install rustup (https://rustup.rs) and run: rustup target add $TARGET"

# conda-forge's rustc would link build scripts with a compiler that only an activated environment has.
host=$("$conda_rust/bin/rustc" --print host-tuple | tr '[:lower:]-' '[:upper:]_')
export "CARGO_TARGET_${host}_LINKER=${CC:-cc}"
export RUSTC=$conda_rust/bin/rustc
# Cargo looks for subcommands in its home first, unless PATH lists that directory.
export PATH=$conda_rust/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
exec "$conda_rust/bin/cargo" "$@"
