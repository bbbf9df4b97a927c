//! A throwaway etcd and kube-apiserver on loopback.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::Api;
use crate::paths::{kubernetes_tool, repository, scratch_dir};
use crate::process::Process;
use crate::wait::wait_until;

/// A control plane with no controllers and no nodes: nothing changes unless a test changes it.
pub struct Cluster {
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    api_server_port: u16,
    etcd_client_port: u16,
    etcd_peer_port: u16,
    token: String,
    dir: TempDir,
}

/// A copy of etcd's data.
pub struct Backup(TempDir);

impl Cluster {
    /// The cluster that most tests share. Keep to your own namespaces and API groups in it.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(Cluster::private);
        // Checked outside the lock so that every test, not only the first, names a missing binary.
        kubernetes_tool("kube-apiserver");
        Arc::clone(&SHARED)
    }

    /// A new cluster, for a test that stops or restores it. Starting a cluster takes several seconds.
    pub fn private() -> Arc<Self> {
        let cluster = Self {
            api_server: Mutex::default(),
            etcd: Mutex::default(),
            api_server_port: free_port(),
            etcd_client_port: free_port(),
            etcd_peer_port: free_port(),
            token: format!("{:032x}", fastrand::u128(..)),
            dir: scratch_dir(),
        };
        let admin = format!("{},admin,admin,system:masters\n", cluster.token);
        fs::write(cluster.file("tokens.csv"), admin).unwrap();
        cluster.start_etcd();
        cluster.start_api_server();
        Arc::new(cluster)
    }

    /// Returns a client with its own connections. A test needs a new client after a restart.
    pub fn api(&self) -> Api {
        let ca = fs::read(self.file("apiserver.crt")).unwrap_or_default();
        Api::new(&self.url(), &ca, &self.token)
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_server_port)
    }

    /// The administrator's kubeconfig, to pass to [`HomeDir::use_kubeconfig`](crate::HomeDir).
    pub fn kubeconfig(&self) -> Value {
        self.kubeconfig_with(&self.token)
    }

    pub fn kubeconfig_with(&self, token: &str) -> Value {
        let ca = self.file("apiserver.crt");
        let cluster = json!({"server": self.url(), "certificate-authority": ca});
        kubeconfig(cluster, json!({"token": token}))
    }

    /// `kubectl` as the administrator.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(kubernetes_tool("kubectl"));
        command.env_clear().env("HOME", self.dir.path());
        command.args(["--server", &self.url(), "--token", &self.token]);
        command.arg("--certificate-authority").arg(self.file("apiserver.crt"));
        command
    }

    pub fn stop_api_server(&self) {
        *self.api_server.lock() = None;
    }

    /// A new API server has no history: a watch from any earlier resource version gets a 410.
    pub fn start_api_server(&self) {
        let mut command = Command::new(kubernetes_tool("kube-apiserver"));
        command.env_clear().current_dir(&self.dir).args([
            &format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_client_port),
            &format!("--secure-port={}", self.api_server_port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            // The API server generates this key for TLS before it loads the key that signs tokens.
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
        ]);
        let process = Process::spawn(&mut command);
        wait_until("kube-apiserver to be ready", || {
            assert_running(&process);
            assert_running(self.etcd.lock().as_ref().unwrap());
            let paths = ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"];
            self.file("apiserver.key").exists()
                && paths.iter().all(|path| matches!(self.api().send("GET", path, None), Ok((200, _))))
        });
        *self.api_server.lock() = Some(process);
    }

    fn start_etcd(&self) {
        let client = format!("http://127.0.0.1:{}", self.etcd_client_port);
        let peer = format!("http://127.0.0.1:{}", self.etcd_peer_port);
        let mut command = Command::new(kubernetes_tool("etcd"));
        command.env_clear().current_dir(&self.dir).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            &format!("--listen-client-urls={client}"),
            &format!("--advertise-client-urls={client}"),
            &format!("--listen-peer-urls={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
            &format!("--initial-cluster=default={peer}"),
        ]);
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64"); // etcd 3.4 asks for this
        }
        *self.etcd.lock() = Some(Process::spawn(&mut command));
    }

    /// Copies etcd's data while the cluster is stopped.
    pub fn back_up(&self) -> Backup {
        let backup = Backup(scratch_dir());
        self.while_stopped(|| copy_dir(&self.file("etcd"), backup.0.path()));
        backup
    }

    /// Restores etcd from a backup, which also rolls back resource versions.
    pub fn restore(&self, backup: &Backup) {
        self.while_stopped(|| {
            fs::remove_dir_all(self.file("etcd")).unwrap();
            copy_dir(backup.0.path(), &self.file("etcd"));
        });
    }

    /// Restarts the API server with a new self-signed certificate authority. Service accounts need new tokens.
    pub fn replace_authority(&self) {
        self.stop_api_server();
        for file in ["apiserver.crt", "apiserver.key"] {
            fs::remove_file(self.file(file)).unwrap();
        }
        self.start_api_server();
    }

    /// Makes this another cluster, with the same address and certificate authority.
    pub fn wipe(&self) {
        self.while_stopped(|| fs::remove_dir_all(self.file("etcd")).unwrap());
    }

    /// Runs some of kube-controller-manager's controllers, until the process is dropped.
    pub fn run_controllers(&self, names: &str) -> Process {
        let mut find = Command::new(repository().join("scripts/tools.sh"));
        let found = Process::run(find.arg("controller-manager"), "").succeeds();
        fs::write(self.file("controllers.json"), self.kubeconfig().to_string()).unwrap();
        let mut command = Command::new(found.stdout.trim());
        command.env_clear().arg("--kubeconfig").arg(self.file("controllers.json"));
        Process::spawn(command.args(["--controllers", names, "--leader-elect=false", "--secure-port=0"]))
    }

    fn while_stopped(&self, work: impl FnOnce()) {
        self.stop_api_server();
        let etcd = self.etcd.lock().take().unwrap();
        etcd.signal(Signal::TERM);
        etcd.finish();
        work();
        self.start_etcd();
        self.start_api_server();
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

pub(crate) fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    })
}

/// A port below the range that the system hands out, so it stays free across a restart.
pub(crate) fn free_port() -> u16 {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = TAKEN.lock();
    let port = std::iter::repeat_with(|| fastrand::u16(12_000..30_000))
        .find(|port| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap();
    taken.push(port);
    port
}

fn assert_running(process: &Process) {
    let ended = process.exit_status().is_some();
    assert!(!ended, "the cluster did not start:\n{}", process.stderr_tail());
}

fn copy_dir(from: &Path, to: &Path) {
    let mut copy = Command::new("cp");
    Process::run(copy.arg("-Rp").arg(from.join(".")).arg(to), "").succeeds();
}
