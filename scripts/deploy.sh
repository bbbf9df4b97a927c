#!/usr/bin/env bash
# Checks and generates deploy/ and .github/. Checks that need an API server are in the end-to-end tests.
#
#   deploy.sh lint        the chart, the plain manifests, the alerts and the workflows
#   deploy.sh manifests   writes deploy/manifests/kreflex.yaml from the chart
#   deploy.sh tool NAME   prints the path of helm, promtool or actionlint, installing it if need be
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/install.sh
. "$ROOT/scripts/install.sh"

HELM=4.2.0
ACTIONLINT=1.7.12
PROMETHEUS=2.42.0
CHART=deploy/helm/kreflex
MANIFESTS=deploy/manifests/kreflex.yaml

run() {
  say "+ ${*//$TOOLS\//}"
  "$@"
}

helm_from_conda() { conda_forge "$1" "kubernetes-helm=$HELM"; }

helm_from_release() {
  local url
  url=https://get.helm.sh/helm-v$HELM-$(platform).tar.gz
  from_archive "$1" "$url" "$url.sha256sum" "$(platform)/helm"
}

actionlint_from_conda() { conda_forge "$1" "actionlint=$ACTIONLINT"; }

actionlint_from_release() {
  local base=https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT/actionlint_$ACTIONLINT
  from_archive "$1" "${base}_$(platform | tr - _).tar.gz" "${base}_checksums.txt" actionlint
}

# conda-forge's prometheus lacks promtool. With package lists of its own, apt needs no root.
promtool_from_apt() (
  have apt-get && mkdir -p "$1/bin" "$1/apt/lists/partial" && cd "$1/apt" || exit
  say "Unpacking promtool from the distribution's package"
  apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
  "${apt[@]}" update &&
    # Newer releases give promtool a package of its own.
    { "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus; } &&
    dpkg-deb --extract ./*.deb files &&
    mv files/usr/bin/promtool ../bin &&
    cd .. && rm -r apt
)

promtool_from_release() {
  local base=https://github.com/prometheus/prometheus/releases/download/v$PROMETHEUS name
  name=prometheus-$PROMETHEUS.$(platform)
  from_archive "$1" "$base/$name.tar.gz" "$base/sha256sums.txt" "$name/promtool"
}

# find_tool NAME DIR ROUTE...: a copy on PATH may be any version, so it is the last resort.
find_tool() {
  local name=$1 dir=$TOOLS/$2
  shift 2
  if install_once "$dir" "$@"; then
    echo "$dir/bin/$name"
  else
    command -v "$name" || die "cannot install $name; put it on PATH"
  fi
}

tool() {
  case $1 in
    helm) find_tool helm "helm-$HELM" helm_from_conda helm_from_release ;;
    actionlint) find_tool actionlint "actionlint-$ACTIONLINT" actionlint_from_conda actionlint_from_release ;;
    promtool) find_tool promtool promtool promtool_from_apt promtool_from_release ;;
    *) die "there is no tool named '$1' here; name helm, promtool or actionlint" ;;
  esac
}

render_manifests() {
  local helm
  helm=$(tool helm) || return
  echo "# The chart with its default values. Change the chart, and run scripts/deploy.sh manifests."
  KUBECONFIG=/dev/null "$helm" template kreflex $CHART --namespace kreflex | sed '/^# Source: /d; /^$/d'
}

lint() {
  local helm promtool actionlint shellcheck version field
  helm=$(tool helm)
  promtool=$(tool promtool)
  actionlint=$(tool actionlint)
  shellcheck=$(scripts/tools.sh shellcheck)
  export KUBECONFIG=/dev/null
  run "$helm" lint --strict --quiet $CHART
  run "$helm" lint --strict --quiet $CHART --values deploy/tests/every-value.yaml
  run "$helm" lint --strict --quiet $CHART --values deploy/tests/replicas.yaml
  render_manifests | diff -u $MANIFESTS - || die "$MANIFESTS differs from the chart; run scripts/deploy.sh manifests"
  version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
  for field in version appVersion; do
    grep -qxF "$field: $version" $CHART/Chart.yaml || die "set $field in $CHART/Chart.yaml to $version, as in Cargo.toml"
  done
  version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
  grep -qF "FROM rust:$version-" deploy/Dockerfile || die "build deploy/Dockerfile on Rust $version, as Cargo.toml asks"
  run "$promtool" check rules $CHART/files/alerts.yaml
  run "$promtool" test rules deploy/tests/alerts.yaml
  run "$actionlint" -shellcheck "$shellcheck" .github/workflows/*.yaml
}

cd "$ROOT"
case ${1:-} in
  lint) lint ;;
  manifests) manifests=$(render_manifests) && printf '%s\n' "$manifests" >$MANIFESTS ;;
  tool) tool "${2:-}" ;;
  *) say "usage: $0 lint|manifests|tool NAME"; exit 2 ;;
esac
