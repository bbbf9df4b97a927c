#!/usr/bin/env bash
# Shows a script act on a new Namespace, edits the script under the running host, and shows the new
# behaviour. Everything lives in a temporary directory; your own kubeconfig is never read.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/cluster.sh
. "$ROOT/scripts/cluster.sh"

heading() { printf '\n== %s\n' "$*"; }

show() {
  echo "\$ $*"
  "$@"
}

kreflex() { "$host" "$@"; }

edit_script() {
  echo "\$ sed 's/\"20\"/\"50\"/' demo/quota.js >rules/quota.js"
  sed 's/"20"/"50"/' "$ROOT/demo/quota.js" >rules/quota.js
}

give_up() {
  cat host.log >&2
  die "$*; the host's log is above"
}

is_running() { [[ $(kreflex status --json --state state) == *'"Running"'* ]]; }
plugin_digest() { kreflex status --json --state state | grep -o '"sha256": *"[0-9a-f]*"'; }
plugin_is_not() { local now; now=$(plugin_digest) && [ "$now" != "$1" ]; }

add_team() {
  show kubectl create namespace "$1"
  eventually kubectl get resourcequota default --namespace "$1" || give_up "no quota appeared"
  show kubectl get resourcequotas --namespace "$1" --output custom-columns=QUOTA:metadata.name,PODS:spec.hard.pods
}

live_demo() {
  local first_script
  heading "Running kreflex with a script that gives each new team a quota"
  show cat rules/quota.js
  echo "\$ kreflex run rules &"
  in_background host.log "$host" run rules --kubeconfig cluster/kubeconfig --state state
  eventually is_running || give_up "the rule did not start"
  first_script=$(plugin_digest)
  add_team team-blue

  heading "Editing the script, with no build and no restart"
  edit_script
  eventually plugin_is_not "$first_script" || give_up "the edited script did not load"
  add_team team-green

  heading "The host's log"
  cat host.log
}

recorded_demo() {
  heading "No API server could be started here, so this plays a recording of one instead"
  cp "$ROOT/demo/recording.json" .

  heading "A script that gives each new team a quota"
  show cat rules/quota.js
  show kreflex run rules --events recording.json

  heading "The same events, after an edit of the script"
  edit_script
  show kreflex run rules --events recording.json
}

heading "Building; the first time, this takes several minutes"
host=$(host_binary)

heading "Starting a throwaway API server"
tools=$("$ROOT/scripts/tools.sh" kubernetes) || tools=

work=$(mktemp -d "${TMPDIR:-/tmp}/kreflex.XXXXXX")
trap 'trap "" INT TERM HUP; kill_children; cd /; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP PIPE
cd "$work"
mkdir rules
cp "$ROOT/demo/rule.yaml" "$ROOT/demo/quota.js" rules

# Settings meant for a real cluster must not reach this one.
for name in $(compgen -e KREFLEX_); do unset "$name"; done
unset KUBECONFIG KUBERNETES_MASTER HTTPS_PROXY https_proxy
export KREFLEX_CACHE_DIR=compiled

if [ -n "$tools" ] && start_cluster "$tools" cluster; then
  live_demo
else
  recorded_demo
fi
heading "Done. The rule and the script are in demo/, and plugins/ has more"
