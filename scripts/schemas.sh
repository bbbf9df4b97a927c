#!/usr/bin/env bash
# Generates and checks docs/schemas and the chart's CRD.
#
#   schemas.sh update   writes the schemas again
#   schemas.sh test     checks that they are current, accept the examples and reject mistakes
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/install.sh
. "$ROOT/scripts/install.sh"

CRD=deploy/helm/kreflex/files/crd.yaml
VALIDATOR=check-jsonschema==0.40.0

validator() {
  python3 -m venv "$1" && "$1/bin/pip" install --quiet --disable-pip-version-check "$VALIDATOR"
}

# accepts SCHEMA FILE...
accepts() { "$tool/bin/check-jsonschema" --schemafile "docs/schemas/$1.json" "${@:2}"; }

# rejects SCHEMA FILE EDIT: the file must not match once sed has made the edit.
rejects() {
  sed "$3" "$2" >"$scratch/wrong.yaml"
  accepts "$1" "$scratch/wrong.yaml" >"$scratch/output" && die "the $1 schema accepts $2 after $3"
  grep -q 'Schema validation errors' "$scratch/output" || die "$(cat "$scratch/output")"
}

step_update() {
  mkdir -p docs/schemas
  for name in rule test; do "$host" schema $name >docs/schemas/$name.json; done
  "$host" crd >$CRD
}

step_test() {
  for name in rule test; do
    "$host" schema $name | diff -u docs/schemas/$name.json - || die "run scripts/schemas.sh update"
  done
  "$host" crd | diff -u $CRD - || die "run scripts/schemas.sh update"
  tool=$TOOLS/$VALIDATOR
  PIP_CACHE_DIR=$CACHE/pip install_once "$tool" validator || die "cannot install $VALIDATOR; it needs python3"

  local literal=tests/schemas/literal.yaml cases=sdk/templates/common/plugin.test.yaml
  accepts rule {plugins,sdk/rust/tests}/*/rule.yaml {demo,tests/conformance/cases}/rule.yaml $literal
  accepts test {plugins,sdk/rust/tests}/*/*.test.yaml tests/conformance/cases/*.test.yaml $cases
  rejects rule $literal 's/labelSelector:/labelSelecter:/'
  rejects rule $literal 's/- log:/- lag:/'
  rejects rule $literal 's/message:/mesage:/'
  rejects rule $literal 's/ifExists: skip/ifExists: ignore/'
  rejects rule $literal 's/force: .*/force: perhaps/'
  rejects test $cases 's/verdict: pass/verdict: passed/'
  rejects test $cases 's/target:/targit:/'
  # The host must agree that the sample is a rule.
  KREFLEX_CACHE_DIR=$scratch/compiled "$host" check --offline $literal
}

declare -F "step_${1:-}" >/dev/null || { say "usage: $0 update|test"; exit 2; }
host=$(host_binary)
cd "$ROOT"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"step_$1"
