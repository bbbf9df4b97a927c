#!/usr/bin/env bash
# Finds a tool, or installs it into the cache, and prints where it is.
#
#   tools.sh kubernetes           a directory with kube-apiserver, etcd and kubectl
#   tools.sh controller-manager   kube-controller-manager
#   tools.sh shellcheck           shellcheck
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/install.sh
. "$ROOT/scripts/install.sh"

KUBERNETES=1.34.3
# Kubernetes has no macOS build of its servers, but the envtest archives do. They skip patch releases.
ENVTEST=1.34.1
SHELLCHECK=0.11.0

kubernetes_from_conda() {
  conda_forge "$1" "kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES" etcd
}

kubernetes_from_envtest() {
  local project=kubernetes-sigs/controller-tools archive index digest
  archive=envtest-v$ENVTEST-$(platform).tar.gz
  index=$(fetch "https://raw.githubusercontent.com/$project/HEAD/envtest-releases.yaml") || return
  digest=$(awk -v name="$archive:" '$1 == name { getline; if ($1 == "hash:") print $2 }' <<<"$index")
  [ -n "$digest" ] || { say "$project lists no $archive"; return 1; }
  mkdir -p "$1/bin" &&
    download "https://github.com/$project/releases/download/envtest-v$ENVTEST/$archive" \
      "$1/$archive" 512 "$digest" &&
    tar -xzf "$1/$archive" -C "$1/bin" --strip-components 2 &&
    rm "$1/$archive" &&
    [ -x "$1/bin/kube-apiserver" ]
}

find_kubernetes() {
  local tool dir
  if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
    for tool in kube-apiserver etcd kubectl; do
      [ -x "$KUBEBUILDER_ASSETS/$tool" ] ||
        die "KUBEBUILDER_ASSETS ($KUBEBUILDER_ASSETS) has no $tool; correct it, or unset it to have one installed"
    done
    (cd "$KUBEBUILDER_ASSETS" && pwd)
  elif have kube-apiserver && have etcd && have kubectl; then
    dir=$TOOLS/kubernetes-on-path
    mkdir -p "$dir"
    for tool in kube-apiserver etcd kubectl; do
      [ "$dir/$tool" -ef "$(command -v $tool)" ] || ln -sf "$(command -v $tool)" "$dir/$tool"
    done
    echo "$dir"
  else
    dir=$TOOLS/kubernetes-$KUBERNETES
    install_once "$dir" kubernetes_from_conda kubernetes_from_envtest ||
      die "cannot install an API server; put kube-apiserver, etcd and kubectl on PATH or in \$KUBEBUILDER_ASSETS"
    echo "$dir/bin"
  fi
}

controller_manager_from_conda() { conda_forge "$1" "kubernetes-server=$KUBERNETES"; }

controller_manager_from_release() {
  local url digest
  [ "$(uname -s)" = Linux ] || return
  url=https://dl.k8s.io/release/v$KUBERNETES/bin/$(platform | tr - /)/kube-controller-manager
  digest=$(fetch "$url.sha256") &&
    mkdir -p "$1/bin" &&
    download "$url" "$1/bin/kube-controller-manager" 256 "$digest" &&
    chmod +x "$1/bin/kube-controller-manager"
}

# For macOS. The Kubernetes module names its own libraries by path, so their published versions are put in.
controller_manager_from_source() (
  have go && mkdir -p "$1/module" && cd "$1/module" || exit
  say "Building kube-controller-manager with Go, which takes some minutes"
  export GOCACHE=$CACHE/go-build GOMODCACHE=$CACHE/go-modules GOFLAGS='-modcacherw -mod=mod' CGO_ENABLED=0
  go mod init tools && go mod edit -require "k8s.io/kubernetes@v$KUBERNETES" &&
    upstream=$(go list -m -f '{{.GoMod}}' k8s.io/kubernetes) &&
    awk -v version="v0.${KUBERNETES#1.}" '$2 == "=>" { print "replace", $1, "=>", $1, version }' "$upstream" >>go.mod &&
    go build -o ../bin/ k8s.io/kubernetes/cmd/kube-controller-manager
)

find_controller_manager() {
  local assets dir=$TOOLS/kube-controller-manager-$KUBERNETES
  assets=$(find_kubernetes)
  if [ -x "$assets/kube-controller-manager" ]; then
    echo "$assets/kube-controller-manager"
  elif ! command -v kube-controller-manager; then
    install_once "$dir" controller_manager_from_conda controller_manager_from_release controller_manager_from_source ||
      die "cannot install kube-controller-manager; put it or Go on PATH"
    echo "$dir/bin/kube-controller-manager"
  fi
}

shellcheck_from_conda() { conda_forge "$1" "shellcheck=$SHELLCHECK"; }

shellcheck_from_release() {
  local build digest
  case $(platform) in
    linux-amd64) build=linux.x86_64 digest=8c3be12b05d5c177a04c29e3c78ce89ac86f1595681cab149b65b97c4e227198 ;;
    linux-arm64) build=linux.aarch64 digest=12b331c1d2db6b9eb13cfca64306b1b157a86eb69db83023e261eaa7e7c14588 ;;
    darwin-amd64) build=darwin.x86_64 digest=3c89db4edcab7cf1c27bff178882e0f6f27f7afdf54e859fa041fca10febe4c6 ;;
    darwin-arm64) build=darwin.aarch64 digest=56affdd8de5527894dca6dc3d7e0a99a873b0f004d7aabc30ae407d3f48b0a79 ;;
    *) return 1 ;;
  esac
  mkdir -p "$1/bin" &&
    download "https://github.com/koalaman/shellcheck/releases/download/v$SHELLCHECK/shellcheck-v$SHELLCHECK.$build.tar.xz" \
      "$1/archive.tar.xz" 256 "$digest" &&
    tar -xJf "$1/archive.tar.xz" -C "$1/bin" --strip-components 1 &&
    rm "$1/archive.tar.xz"
}

# Releases differ in their warnings, so a shellcheck on PATH is used only if it is the pinned version.
find_shellcheck() {
  local dir=$TOOLS/shellcheck-$SHELLCHECK
  if have shellcheck && [[ $(shellcheck --version) == *"version: $SHELLCHECK"* ]]; then
    command -v shellcheck
  elif install_once "$dir" shellcheck_from_conda shellcheck_from_release; then
    echo "$dir/bin/shellcheck"
  else
    command -v shellcheck || die "cannot install shellcheck; put it on PATH"
  fi
}

case ${1:-} in
  kubernetes) find_kubernetes ;;
  controller-manager) find_controller_manager ;;
  shellcheck) find_shellcheck ;;
  *) say "usage: $0 kubernetes|controller-manager|shellcheck"; exit 2 ;;
esac
