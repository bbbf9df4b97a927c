# shellcheck shell=bash
# Shared by the scripts here. They must run on macOS's bash 3.2, without root.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${KREFLEX_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kreflex}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/target}
case $CARGO_TARGET_DIR in /*) ;; *) CARGO_TARGET_DIR=$PWD/$CARGO_TARGET_DIR ;; esac

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

# Cargo judges freshness by modification time, so it would reuse another checkout's newer build in
# the same target directory. Touching this checkout's sources prevents that.
claim_target_dir() {
  local stamp=$CARGO_TARGET_DIR/checkout
  mkdir -p "$CARGO_TARGET_DIR"
  if [ -f "$stamp" ] && [ "$(cat "$stamp")" != "$ROOT" ]; then
    find "$ROOT" \( -name target -o -name node_modules -o -name .git \) -prune \
      -o -name '*.rs' -exec touch {} +
  fi
  printf '%s\n' "$ROOT" >"$stamp"
}

# Prints the path of the host: $KREFLEX_BIN if that is set, else a build of this checkout.
host_binary() {
  if [ -n "${KREFLEX_BIN:-}" ]; then
    [ -f "$KREFLEX_BIN" ] && [ -x "$KREFLEX_BIN" ] ||
      die "KREFLEX_BIN is $KREFLEX_BIN, which is not a program; correct it, or unset it to build the host"
    printf '%s\n' "$(cd "$(dirname "$KREFLEX_BIN")" && pwd)/$(basename "$KREFLEX_BIN")"
    return
  fi
  have cargo || die "cargo is not on PATH; install Rust from https://rustup.rs"
  claim_target_dir
  cargo build --locked --manifest-path "$ROOT/Cargo.toml" -p kreflex >&2 || return
  printf '%s\n' "$CARGO_TARGET_DIR/debug/kreflex"
}
