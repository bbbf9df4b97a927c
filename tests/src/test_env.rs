//! Everything that one test needs, wired together.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::api::Api;
use crate::api_proxy::ApiProxy;
use crate::cluster::Cluster;
use crate::endpoint::{Endpoint, summary};
use crate::home_dir::HomeDir;
use crate::host::Host;
use crate::objects::{Json, namespace, object};
use crate::rule::{Rule, forward_event};
use crate::wait::{wait_for, wait_while_growing};

/// One test's namespace, [`Endpoint`] and [`HomeDir`]. The methods of [`HomeDir`] are available through `Deref`.
pub struct TestEnv {
    /// No other test's namespace begins with this name, so the name also makes cluster-wide names unique.
    pub namespace: String,
    /// Works in [`TestEnv::namespace`].
    pub api: Api,
    pub endpoint: Endpoint,
    pub cluster: Arc<Cluster>,
    home: HomeDir,
}

impl TestEnv {
    #[expect(clippy::new_without_default, reason = "it may start a cluster")]
    pub fn new() -> Self {
        Self::on(Cluster::shared())
    }

    pub fn on(cluster: Arc<Cluster>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("w{:04}", COUNT.fetch_add(1, Ordering::Relaxed));
        let api = cluster.api().within(&name);
        api.create(namespace(&name));
        let home = HomeDir::default();
        home.use_kubeconfig(&cluster.kubeconfig());
        Self { namespace: name, api, endpoint: Endpoint::default(), cluster, home }
    }

    /// Creates the namespace `NAMESPACE-SUFFIX`, and returns a client that works in it.
    pub fn other_namespace(&self, suffix: &str) -> Api {
        let name = format!("{}-{suffix}", self.namespace);
        self.api.create(namespace(&name));
        self.api.within(&name)
    }

    /// An API group for this test's custom kinds.
    pub fn group(&self) -> String {
        format!("{}.example.com", self.namespace)
    }

    /// Hosts that start from now on reach the cluster through the returned proxy.
    pub fn proxy(&self) -> ApiProxy {
        let proxy = ApiProxy::new(&self.api);
        self.use_kubeconfig(&proxy.kubeconfig());
        proxy
    }

    /// A rule that posts each event of this namespace's ConfigMaps to the endpoint `sink`.
    ///
    /// The rule retries quickly, and gives plugins long enough for a very busy machine.
    pub fn rule(&self, name: &str) -> Rule {
        Rule::new(name)
            .watch(json!({"namespaces": [self.namespace]}))
            .endpoint("sink", json!({"url": self.endpoint.url()}))
            .actions(json!([forward_event()]))
            .delivery(json!({"backoff": "50ms", "maxBackoff": "500ms"}))
            .spec(json!({"limits": {"timeout": "30s"}}))
    }

    /// Creates an object of this core kind, and returns the version of the [`Plugin::echo`](crate::Plugin::echo) that
    /// handled it.
    #[track_caller]
    pub fn echo_version(&self, kind: &str) -> String {
        let name = format!("probe-{}", self.endpoint.requests().len());
        self.api.create(object("v1", kind, &name));
        wait_for("the probe", || {
            let request =
                self.endpoint.requests().into_iter().find(|request| request.json()["object"].name() == name)?;
            Some(request.path()[1..].to_owned())
        })
    }

    /// Asserts that a rule has forwarded exactly these events since the test began, in this order
    /// for each name, and returns them in the order given. Each is a [`summary`] like `Added a`.
    ///
    /// The check waits for the rule's queue to empty, so an unwanted event shows if it entered the watch
    /// before the last wanted one.
    #[track_caller]
    pub fn expect(&self, host: &Host, rule: &str, wanted: &[impl AsRef<str>]) -> Vec<Value> {
        let wanted: Vec<_> = wanted.iter().map(AsRef::as_ref).collect();
        wait_while_growing(&format!("events from {rule}"), wanted.len(), || self.endpoint.events(rule).len());
        host.wait_for_queued(rule, 0);

        let mut events = self.endpoint.events(rule);
        let seen: Vec<_> = events.iter().map(summary).collect();
        assert_eq!(by_name(&seen), by_name(&wanted), "the events of {rule}");
        let take = |wanted: &&str| {
            let position = events.iter().position(|event| summary(event) == *wanted);
            events.remove(position.unwrap())
        };
        wanted.iter().map(take).collect()
    }
}

fn by_name(summaries: &[impl AsRef<str>]) -> Vec<&str> {
    let mut sorted: Vec<_> = summaries.iter().map(AsRef::as_ref).collect();
    sorted.sort_by_key(|summary| summary.split_once(' ').map(|(_, name)| name));
    sorted
}

impl Deref for TestEnv {
    type Target = HomeDir;

    fn deref(&self) -> &HomeDir {
        &self.home
    }
}
