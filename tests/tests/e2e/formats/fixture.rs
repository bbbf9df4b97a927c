//! The files in `1-full`, and the setup that recording them and resuming from them share.
//!
//! `state.sql` and `export.jsonl` are one state, as the release left it. `recording.json` has what lay outside
//! that state: the cluster's objects, the time, and the requests that had failed. `rules` is the input, and any
//! edit there changes a fingerprint that the state contains.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kreflex_e2e::*;
use parking_lot::{Mutex, MutexGuard};

/// Informer ids are digests of namespace names among other things, so these cannot differ between tests.
const NAMESPACES: [&str; 2] = ["format-1", "format-1-team"];

pub fn path(name: &str) -> PathBuf {
    repository().join("tests/tests/e2e/formats/1-full").join(name)
}

pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

pub fn unix_seconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().try_into().unwrap()
}

/// Runs `state_files.py` in the test's home directory, and returns what it prints.
#[track_caller]
pub fn state_files(env: &TestEnv, arguments: &[&str], input: &Value) -> String {
    let mut command = Command::new("python3");
    command.args(["-c", include_str!("state_files.py")]).args(arguments).current_dir(env.path(""));
    Process::run(&mut command, &input.to_string()).succeeds().stdout
}

#[track_caller]
pub fn export(env: &TestEnv) -> String {
    env.control(&["state", "export"]).succeeds().stdout + "\n"
}

/// Returns the values of an export's text records, by key.
pub fn records(export: &str) -> BTreeMap<String, String> {
    let lines = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter_map(|mut line| serde_json::from_value(line["text"].take()).ok()).collect()
}

/// An environment with the fixture's rules, and with the fixture's namespaces to itself.
pub struct Setup {
    pub env: TestEnv,
    /// Works in `format-1`.
    pub api: Api,
    /// Works in `format-1-team`.
    pub team: Api,
    _namespaces: MutexGuard<'static, ()>,
}

impl Setup {
    /// Waits until no other test uses the namespaces, and empties them.
    pub fn with_empty_namespaces() -> Self {
        static IN_USE: Mutex<()> = Mutex::new(());
        let env = TestEnv::new();
        let [api, team] = NAMESPACES.map(|name| env.api.within(name));
        let setup = Self { env, api, team, _namespaces: IN_USE.lock() };
        for name in NAMESPACES {
            if setup.api.get(&namespace(name)).is_none() {
                setup.api.create(namespace(name).with(label("format", "1")));
            }
        }
        for object in setup.objects() {
            setup.api.patch(&object, json!({"metadata": {"finalizers": null}}));
            // Removing the finalizer has already deleted an object that was terminating.
            if object["metadata"]["deletionTimestamp"].is_null() {
                setup.api.delete(&object);
            }
        }
        add_rules(&setup.env);
        setup
    }

    /// Returns the ConfigMaps and Secrets in the fixture's namespaces.
    pub fn objects(&self) -> Vec<Value> {
        let lists =
            [self.api.list("v1", "ConfigMap"), self.api.list("v1", "Secret"), self.team.list("v1", "ConfigMap")];
        lists.concat()
    }

    /// Returns the UIDs of the fixture's namespaces and of `kube-system`, which identifies the cluster.
    pub fn namespace_uids(&self) -> BTreeMap<&'static str, String> {
        let uid = |name| self.api.wait_for(&namespace(name)).text("/metadata/uid").to_owned();
        NAMESPACES.into_iter().chain(["kube-system"]).map(|name| (name, uid(name))).collect()
    }

    /// The endpoint's address is passed in a variable, so that the rules' text is the same in every test.
    pub fn launch(&self) -> Launch {
        self.env.launch().args(&["--webhook-listen", "127.0.0.1:0"]).env("SINK_URL", self.env.endpoint.url())
    }
}

fn add_rules(env: &TestEnv) {
    for file in ["rules.yaml", "moved.yaml", "removed.yaml", "unfiltered.yaml", "reader.wat"] {
        env.write(file, read(&format!("rules/{file}")));
    }
    // The rules that use these plugins do not reconcile, so a change in the plugins' bytes causes no event.
    for delay in ["24h", "168h"] {
        let outcome = json!({"actions": [{"http": {"endpoint": "sink", "body": EVENT}}], "requeueAfter": delay});
        env.write(&format!("requeue-{delay}.wasm"), Plugin::returning(outcome).wasm());
    }
    for key in ["forever", "lasting", "expired"] {
        let report =
            json!([{"http": {"endpoint": "sink", "body": {"rule": "state", "key": key, "value": QUERY_RESPONSE}}}]);
        env.write(&format!("state-{key}.wasm"), Plugin::acting(report).querying(json!({"state": {"key": key}})).wasm());
    }
}

/// Calls the rule `webhook` with `id` as both the delivery id and the body, and returns the status.
#[track_caller]
pub fn call_webhook(host: &Host, id: &str) -> u16 {
    // The host logs two addresses, and the one that does not serve `/status` takes webhooks.
    let status_url = host.url();
    let address = wait_for("the address for webhooks", || {
        let mut addresses = host.logs().into_iter().filter_map(|line| line["address"].as_str().map(str::to_owned));
        addresses.find(|address| format!("http://{address}") != status_url)
    });
    let headers = format!("Host: test\r\nAuthorization: Bearer sesame\r\nX-Delivery: {id}\r\nConnection: close");
    wait_for("the host to take a call", || {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let request = format!("POST /hook HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{id}", id.len());
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let status = response.split(' ').nth(1).unwrap().parse().unwrap();
        (status != 503).then_some(status)
    })
}
