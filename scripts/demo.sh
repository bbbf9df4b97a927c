#!/usr/bin/env bash
# Shows a plugin act on a new Namespace, swaps the plugin under the running host, and shows the new
# behaviour. Everything lives in a temporary directory; your own kubeconfig is never read.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/cluster.sh
. "$ROOT/scripts/cluster.sh"

WORKFLOW_PLUGIN=plugins/namespace-workflow/namespace_workflow.wasm
QUOTA_PLUGIN=demo/demo-quota/demo_quota.wasm

heading() { printf '\n== %s\n' "$*"; }

show() {
  echo "\$ $*"
  "$@"
}

kreflex() { "$host" "$@"; }

use_plugin() {
  echo "\$ cp $1 rules/team.wasm"
  cp "$ROOT/$1" rules/team.wasm
}

give_up() {
  cat host.log >&2
  die "$*; the host's log is above"
}

is_running() { [[ $(kreflex status --json --state state) == *'"Running"'* ]]; }
plugin_digest() { kreflex status --json --state state | grep -o '"sha256": *"[0-9a-f]*"'; }
plugin_is_not() { local now; now=$(plugin_digest) && [ "$now" != "$1" ]; }
has_workflow() { [ -n "$(kubectl get workflows --namespace argo --output name)" ]; }

live_demo() {
  local first_plugin
  # Argo itself is not needed: its CRD is enough to store a Workflow.
  kubectl create --filename "$ROOT/demo/argo.yaml" >/dev/null
  eventually kubectl get workflows --namespace argo || die "the API server does not serve Workflows"

  heading "Running kreflex with a plugin that starts an Argo Workflow for each new team"
  use_plugin $WORKFLOW_PLUGIN
  echo "\$ kreflex run rules &"
  in_background host.log "$host" run rules --kubeconfig cluster/kubeconfig --state state
  eventually is_running || give_up "the rule did not start"
  first_plugin=$(plugin_digest)
  show kubectl create namespace team-blue
  eventually has_workflow || give_up "no Workflow appeared"
  show kubectl get workflows --namespace argo --output name

  heading "Swapping in a plugin that sets a quota, with no restart"
  use_plugin $QUOTA_PLUGIN
  eventually plugin_is_not "$first_plugin" || give_up "the new plugin did not load"
  show kubectl create namespace team-green
  eventually kubectl get resourcequota default --namespace team-green || give_up "no quota appeared"
  show kubectl get resourcequotas --namespace team-green --output name

  heading "The host's log"
  cat host.log
}

recorded_demo() {
  heading "No API server could be started here, so this plays a recording of one instead"
  cp "$ROOT/demo/recording.json" .

  heading "A plugin that starts an Argo Workflow for each new team"
  use_plugin $WORKFLOW_PLUGIN
  show kreflex run rules --events recording.json

  heading "The same events, with a plugin that sets a quota"
  use_plugin $QUOTA_PLUGIN
  show kreflex run rules --events recording.json
}

heading "Building; the first time, this takes several minutes"
"$ROOT/scripts/plugins.sh"
host=$(host_binary)

heading "Starting a throwaway API server"
tools=$("$ROOT/scripts/tools.sh" kubernetes) || tools=

work=$(mktemp -d "${TMPDIR:-/tmp}/kreflex.XXXXXX")
trap 'trap "" INT TERM HUP; kill_children; cd /; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP PIPE
cd "$work"
mkdir rules
cp "$ROOT/demo/rule.yaml" rules

# Settings meant for a real cluster must not reach this one.
for name in $(compgen -e KREFLEX_); do unset "$name"; done
unset KUBECONFIG KUBERNETES_MASTER HTTPS_PROXY https_proxy
export KREFLEX_CACHE_DIR=compiled

if [ -n "$tools" ] && start_cluster "$tools" cluster; then
  live_demo
else
  recorded_demo
fi
heading "Done. The rule was demo/rule.yaml, and plugins/ has more"
