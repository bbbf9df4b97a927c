//! Running a host on the roles that kreflex itself prints.

use serde_json::Value;

use crate::process::Process;
use crate::test_env::TestEnv;
use crate::user::User;
use crate::wait::wait_until;

impl TestEnv {
    /// `NAMESPACE:host`, for `--service-account`.
    pub fn account(&self) -> String {
        format!("{}:host", self.namespace)
    }

    /// Creates the service account `host` with no permissions. Commands run as that account from now on, and in its
    /// namespace, as a pod does.
    pub fn use_service_account(&self) -> User {
        let user = User::new(&self.api, "host");
        self.use_kubeconfig(&self.with_own_namespace(self.cluster.kubeconfig_with(&user.token())));
        user
    }

    /// Applies YAML of two documents or more as the administrator, and returns the objects.
    #[track_caller]
    pub fn apply(&self, yaml: &str) -> Vec<Value> {
        let mut kubectl = self.cluster.kubectl();
        kubectl.args(["apply", "--validate=false", "--filename=-", "--output=json"]);
        serde_json::from_value(Process::run(&mut kubectl, yaml).succeeds().json()["items"].take()).unwrap()
    }

    /// Applies what `kreflex rbac` prints for a directory, waits for it to take effect, and returns the roles.
    #[track_caller]
    pub fn apply_printed_roles(&self, dir: &str) -> Vec<Value> {
        let printed = self.kreflex(&["rbac", dir, "--service-account", &self.account()]).succeeds();
        let mut objects = self.apply(&printed.stdout);
        wait_until("the roles to take effect", || {
            let checked = self.kreflex(&["check", dir]);
            let lacks_permissions = checked.stdout.contains(" may not ");
            assert!(lacks_permissions || checked.code == Some(0), "{}", checked.text());
            !lacks_permissions
        });
        objects.retain(|object| object["rules"].is_array());
        objects
    }
}
