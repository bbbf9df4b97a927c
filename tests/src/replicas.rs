//! Several hosts on one NATS.

use serde_json::Value;

use crate::host::Host;
use crate::nats::Nats;
use crate::objects::{Json, object};
use crate::process::parse;
use crate::test_env::TestEnv;
use crate::wait::wait_for;

impl TestEnv {
    /// Hosts and commands use this NATS from now on, and keep their Leases in the test's namespace.
    pub fn use_nats(&self, nats: &Nats) {
        self.use_state(&nats.url());
        self.use_kubeconfig(&self.with_own_namespace(self.cluster.kubeconfig()));
    }

    /// Sets a kubeconfig's default namespace, which a host takes as its own, to the test's namespace.
    pub fn with_own_namespace(&self, mut kubeconfig: Value) -> Value {
        kubeconfig["contexts"][0]["context"]["namespace"] = self.namespace.as_str().into();
        kubeconfig
    }

    /// The `spec` of the Lease of one of the default instance's shards.
    #[track_caller]
    pub fn lease(&self, shard: &str) -> Value {
        let lease = object("coordination.k8s.io/v1", "Lease", &format!("kreflex.default.{shard}"));
        self.api.wait_for(&lease)["spec"].take()
    }
}

impl Host {
    /// The name by which `/status` and the Leases know this process.
    #[track_caller]
    pub fn replica(&self) -> String {
        parse(&self.get("/status").1).text("/replica").into()
    }

    /// The shards that this process leads, according to its metrics.
    #[track_caller]
    pub fn shards(&self) -> Vec<String> {
        let page = self.get("/metrics").1;
        let led =
            page.lines().filter_map(|line| line.strip_prefix("kreflex_shard_held{shard=\"")?.strip_suffix("\"} 1"));
        led.map(str::to_owned).collect()
    }
}

/// Waits until each of `shards` shards has one leader, loads differ by at most one, and every
/// replica reports each rule as running on its shard's leader. Returns the shards that each host leads.
#[track_caller]
pub fn wait_for_spread<'a>(hosts: impl IntoIterator<Item = &'a Host>, shards: usize) -> Vec<Vec<String>> {
    let hosts = Vec::from_iter(hosts);
    let names: Vec<_> = hosts.iter().map(|host| host.replica()).collect();
    let fair = shards / hosts.len()..=shards.div_ceil(hosts.len());
    wait_for(&format!("{shards} shards to spread over {names:?}"), || {
        let led: Vec<_> = hosts.iter().map(|host| host.shards()).collect();
        let runs_on_its_leader = |rule: &Value| {
            let leader = led.iter().position(|own| own.iter().any(|shard| rule["shard"] == *shard));
            rule["state"] == "Running" && leader.is_some_and(|leader| rule["replica"] == names[leader])
        };
        let even = led.concat().len() == shards && led.iter().all(|own| fair.contains(&own.len()));
        (even && hosts.iter().all(|host| host.rules().iter().all(runs_on_its_leader))).then_some(led)
    })
}
