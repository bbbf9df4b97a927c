//! Everything that one test needs, wired together.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::api::Api;
use crate::cluster::Cluster;
use crate::host::Host;
use crate::objects::{Json, namespace, object};
use crate::proxy::Proxy;
use crate::rule::{Rule, forward_event};
use crate::sink::{Sink, summary};
use crate::site::Site;
use crate::wait::{wait_for, wait_while_growing};

/// A namespace of its own, a [`Sink`], and a [`Site`] whose methods it shares.
pub struct World {
    /// No other test's namespace begins with this, so it also makes cluster-wide names unique.
    pub namespace: String,
    /// Works in [`World::namespace`].
    pub api: Api,
    pub sink: Sink,
    pub cluster: Arc<Cluster>,
    site: Site,
}

impl World {
    #[expect(clippy::new_without_default, reason = "it may start a cluster")]
    pub fn new() -> Self {
        Self::on(Cluster::shared())
    }

    pub fn on(cluster: Arc<Cluster>) -> Self {
        static WORLDS: AtomicUsize = AtomicUsize::new(0);
        let name = format!("w{:04}", WORLDS.fetch_add(1, Ordering::Relaxed));
        let api = cluster.api().within(&name);
        api.create(namespace(&name));
        let site = Site::default();
        site.use_kubeconfig(&cluster.kubeconfig());
        Self { namespace: name, api, sink: Sink::default(), cluster, site }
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
    pub fn proxy(&self) -> Proxy {
        let proxy = Proxy::new(&self.api);
        self.use_kubeconfig(&proxy.kubeconfig());
        proxy
    }

    /// A rule that posts each event of this namespace's ConfigMaps to the endpoint `sink`.
    ///
    /// It retries quickly, and gives plugins long enough for a very busy machine.
    pub fn rule(&self, name: &str) -> Rule {
        Rule::new(name)
            .watch(json!({"namespaces": [self.namespace]}))
            .endpoint("sink", json!({"url": self.sink.url()}))
            .actions(json!([forward_event()]))
            .delivery(json!({"backoff": "50ms", "maxBackoff": "500ms"}))
            .spec(json!({"limits": {"timeout": "30s"}}))
    }

    /// Creates an object of this core kind, and returns the version of the [`Plugin::echo`](crate::Plugin::echo) that
    /// handled it.
    #[track_caller]
    pub fn echo_version(&self, kind: &str) -> String {
        let name = format!("probe-{}", self.sink.requests().len());
        self.api.create(object("v1", kind, &name));
        wait_for("the probe", || {
            let request = self.sink.requests().into_iter().find(|request| request.json()["object"].name() == name)?;
            Some(request.path()[1..].to_owned())
        })
    }

    /// Asserts that a rule has forwarded exactly these events since the test began, in this order
    /// for each name, and returns them in the order given. Each is a [`summary`] like `Added a`.
    ///
    /// It waits for the rule's queue to empty, so an unwanted event shows if it entered the watch
    /// before the last wanted one.
    #[track_caller]
    pub fn expect(&self, host: &Host, rule: &str, wanted: &[impl AsRef<str>]) -> Vec<Value> {
        let wanted: Vec<_> = wanted.iter().map(AsRef::as_ref).collect();
        wait_while_growing(&format!("events from {rule}"), wanted.len(), || self.sink.events(rule).len());
        host.wait_for_queued(rule, 0);

        let mut events = self.sink.events(rule);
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

impl Deref for World {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}
