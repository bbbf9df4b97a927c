# shellcheck shell=bash
# A throwaway API server for the demo and the benchmark, on loopback, with all of its files in one directory.

# The processes to kill on exit.
children=

# in_background LOG COMMAND...
in_background() {
  local log=$1
  shift
  : >"$log"
  "$@" >>"$log" 2>&1 &
  children="$! $children"
}

# The children have no state to save, and an API server takes many seconds to stop gracefully.
kill_children() {
  local pid
  for pid in $children; do
    { kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true
  done
  children=
}

# eventually COMMAND...: waits for COMMAND to succeed. Fails after two minutes, or when a child has ended.
eventually() {
  local deadline=$((SECONDS + 120)) pid
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || return 1
    for pid in $children; do kill -0 "$pid" 2>/dev/null || return 1; done
    sleep 0.1
  done
}

kubectl() {
  KUBERC=off "$cluster_tools/kubectl" --kubeconfig "$cluster_dir/kubeconfig" --cache-dir "$cluster_dir/cache" "$@"
}

# start_cluster TOOLS DIR: writes DIR/kubeconfig, and sets cluster_url and cluster_etcd. Retries
# in case a random port was taken.
start_cluster() {
  cluster_tools=$1 cluster_dir=$2
  for _ in 1 2 3; do
    rm -rf "$cluster_dir" && mkdir "$cluster_dir" || return
    if start_cluster_on $((20000 + RANDOM % 10000)); then return; fi
    kill_children
  done
  tail -n 3 "$cluster_dir"/*.log >&2
  return 1
}

# Each server must log that it has bound its port before anything connects to that port.
start_cluster_on() {
  local port=$1 dir=$cluster_dir token
  cluster_url=https://127.0.0.1:$port cluster_etcd=http://127.0.0.1:$((port + 1))
  token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
  echo "$token,demo,demo,system:masters" >"$dir/tokens.csv"
  cat >"$dir/kubeconfig" <<KUBECONFIG
apiVersion: v1
kind: Config
current-context: demo
contexts: [{name: demo, context: {cluster: demo, user: demo}}]
clusters: [{name: demo, cluster: {server: "$cluster_url", certificate-authority: apiserver.crt}}]
users: [{name: demo, user: {token: "$token"}}]
KUBECONFIG

  # etcd 3.4 runs on Arm only when told to.
  in_background "$dir/etcd.log" env -i ETCD_UNSUPPORTED_ARCH=arm64 "$cluster_tools/etcd" \
    --data-dir "$dir/etcd" --unsafe-no-fsync --listen-peer-urls http://127.0.0.1:0 \
    --listen-client-urls "$cluster_etcd" --advertise-client-urls "$cluster_etcd"
  eventually grep -q 'ready to serve client requests' "$dir/etcd.log" || return

  # The server makes apiserver.key for TLS before it looks for a key to sign tokens with.
  in_background "$dir/apiserver.log" env -i "$cluster_tools/kube-apiserver" --etcd-servers "$cluster_etcd" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" \
    --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
    --cert-dir "$dir" --token-auth-file "$dir/tokens.csv" --authorization-mode RBAC \
    --service-account-key-file "$dir/apiserver.key" \
    --service-account-signing-key-file "$dir/apiserver.key" \
    --service-account-issuer https://kubernetes.default.svc
  eventually grep -q 'Serving securely' "$dir/apiserver.log" &&
    eventually kubectl get --raw /readyz &&
    eventually kubectl get namespace kube-system
}
