//! The example plugins in `plugins/`, with their rules as shipped.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::host::Host;
use crate::test_env::TestEnv;

/// A [`TestEnv`] whose only rule is an example's.
pub struct Example {
    /// The name of both the example's directory and its rule.
    pub name: &'static str,
    env: TestEnv,
}

impl Example {
    /// The token or signing key of every example's webhook.
    pub const WEBHOOK_SECRET: &str = "open sesame";

    /// The examples watch every namespace, so `cluster` must not be [`Cluster::shared`].
    pub fn install(cluster: &Arc<Cluster>, name: &'static str) -> Self {
        let env = TestEnv::on(Arc::clone(cluster));
        env.add_example(name);
        Self { name, env }
    }

    /// Replaces texts in the example's rule, as its user would, and as a test must to wait less.
    #[track_caller]
    pub fn edit(&self, replacements: &[(&str, &str)]) {
        let mut text = std::fs::read_to_string(self.path("rules/rule.yaml")).unwrap();
        for (old, new) in replacements {
            assert!(text.contains(old), "{old}");
            text = text.replace(old, new);
        }
        self.write("rule.yaml", text);
    }

    /// Starts a host with every environment variable that an example reads.
    #[track_caller]
    pub fn start(&self) -> Host {
        let mut launch = self.launch().args(&["--webhook-listen", "127.0.0.1:0"]);
        for variable in ["CHAT_URL", "CLOUDEVENTS_URL", "RELEASE_HOOK_URL", "WORKFLOW_HOOK_URL"] {
            launch = launch.env(variable, self.endpoint.url());
        }
        for variable in ["APPROVAL_TOKEN", "GITHUB_WEBHOOK_SECRET"] {
            launch = launch.env(variable, Self::WEBHOOK_SECRET);
        }
        launch.start()
    }

    /// Waits for the rule's queue to empty, and asserts that there are no dead letters.
    #[track_caller]
    pub fn wait_until_idle(&self, host: &Host) {
        host.wait_for_queued(self.name, 0);
        assert_eq!(self.dead_letters(self.name), [] as [Value; 0]);
    }
}

impl Deref for Example {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.env
    }
}
