# shellcheck shell=bash
# Ways to put a tool into the cache. Callers try one after another, which switches `set -e` off, so
# every step here must return its own failure.

TOOLS=$CACHE/tools

# install_once DIR ROUTE...: fills DIR by the first route that works. A route is a function that
# takes DIR. Concurrent callers wait for the first to finish.
install_once() (
  dir=$1 lock=$1.lock
  shift
  [ ! -e "$dir/.complete" ] || exit 0
  mkdir -p "$TOOLS" || exit
  until ln -s $$ "$lock" 2>/dev/null; do
    [ -w "$TOOLS" ] || die "cannot write to $TOOLS; set KREFLEX_DEV_CACHE to a directory of your own"
    if owner=$(readlink "$lock") && ! kill -0 "$owner" 2>/dev/null; then rm -f "$lock"; fi
    sleep 1
  done
  trap 'rm -f "$lock"' EXIT
  [ ! -e "$dir/.complete" ] || exit 0
  for route in "$@"; do
    rm -rf "$dir"
    if "$route" "$dir" >&2; then
      touch "$dir/.complete"
      exit
    fi
  done
  rm -rf "$dir"
  exit 1
)

# conda_forge DIR PACKAGE...
conda_forge() {
  local dir=$1
  shift
  have micromamba || return
  say "Installing $* from conda-forge"
  micromamba create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge "$@"
}

# apt_program DIR PACKAGE MEMBER NAME: unpacks one program as DIR/bin/NAME. With package lists of
# its own, this needs neither root nor an earlier `apt-get update`.
apt_program() (
  have apt-get && mkdir -p "$1/apt/lists/partial" "$1/bin" && cd "$1/apt" || exit
  say "Installing the package $2 into $1"
  options=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
  { apt-get -qq download "$2" 2>/dev/null ||
    { apt-get "${options[@]}" update && apt-get "${options[@]}" download "$2"; }; } &&
    dpkg -x ./"$2"_*.deb files &&
    mv "files/$3" "../bin/$4" &&
    rm -rf "$1/apt"
)

# go_program DIR PACKAGE@VERSION
go_program() {
  have go || return
  say "Building $2 with Go"
  GOBIN=$1/bin GOCACHE=$CACHE/go-build GOMODCACHE=$CACHE/go-modules GOFLAGS=-modcacherw go install "$2"
}

fetch() {
  curl --fail --silent --show-error --location --proto '=https' --connect-timeout 15 \
    --speed-limit 1024 --speed-time 60 "$@"
}

# download URL FILE BITS DIGEST: keeps FILE only if it has that SHA-2 digest.
download() {
  local url=$1 file=$2 bits=$3 expected=$4 actual
  say "Downloading $url"
  fetch --output "$file" "$url" || return
  if have "sha${bits}sum"; then
    actual=$("sha${bits}sum" <"$file")
  else
    actual=$(shasum -a "$bits" <"$file")
  fi
  if [ -z "$expected" ] || [ "${actual%% *}" != "$expected" ]; then
    rm -f "$file"
    say "$url has the SHA-$bits digest '${actual%% *}' where '$expected' was expected"
    return 1
  fi
}

# from_archive DIR URL SUMS MEMBER: takes one program from a release archive that the file at SUMS lists.
from_archive() {
  local dir=$1 url=$2 member=$4 digest
  digest=$(fetch "$3" | awk -v name="${url##*/}" '$2 == name { print $1 }') &&
    mkdir -p "$dir/bin" &&
    download "$url" "$dir/archive.tar.gz" 256 "$digest" &&
    tar -xzOf "$dir/archive.tar.gz" "$member" >"$dir/bin/${member##*/}" &&
    chmod +x "$dir/bin/${member##*/}" &&
    rm "$dir/archive.tar.gz"
}

# Prints this machine's platform as Go names it, such as darwin-arm64.
platform() {
  local os
  os=$(uname -s | tr '[:upper:]' '[:lower:]')
  case $(uname -m) in
    x86_64) echo "$os-amd64" ;;
    aarch64) echo "$os-arm64" ;;
    *) echo "$os-$(uname -m)" ;;
  esac
}
