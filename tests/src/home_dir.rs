//! The home directory of one kreflex instance, and the commands that run there.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use crate::host::{Host, Launch};
use crate::paths::{kreflex_binary, scratch_dir, scratch_root};
use crate::process::{Finished, Process};
use crate::rule::Rule;
use crate::wait::wait_for;

/// A temporary `$HOME` that contains `rules` and `state`. A test that needs no cluster uses this alone.
pub struct HomeDir {
    root: TempDir,
    state: Mutex<String>,
}

impl Default for HomeDir {
    fn default() -> Self {
        let home = Self { root: scratch_dir(), state: Mutex::new("state".into()) };
        fs::create_dir(home.path("rules")).unwrap();
        home
    }
}

impl HomeDir {
    /// A path in the home directory, which is also where commands run.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// Saves a file in the rules directory, with an atomic rename.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write_home(&format!("rules/{name}"), content);
    }

    /// Saves a file anywhere in the home directory, with an atomic rename.
    pub fn write_home(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let temporary = self.path("temporary");
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&temporary, content).unwrap();
        fs::rename(temporary, &path).unwrap();
        path
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path("rules").join(name)).unwrap();
    }

    /// Saves a rule as `NAME.yaml`, over any earlier version.
    pub fn add_rule(&self, rule: Rule) {
        self.write(&format!("{}.yaml", rule.name()), rule.to_string());
    }

    /// The rule and the built plugin of a directory in `plugins/`, as shipped.
    pub fn add_example(&self, name: &str) {
        let dir = crate::repository().join("plugins").join(name);
        for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
            let file = entry.file_name().into_string().unwrap();
            if file == "rule.yaml" || file.ends_with(".wasm") || file.ends_with(".js") {
                self.write(&file, fs::read(entry.path()).unwrap());
            }
        }
    }

    pub fn use_kubeconfig(&self, kubeconfig: &Value) {
        self.write_home(".kube/config", kubeconfig.to_string());
    }

    /// The `--state` of hosts and commands from now on: a directory or a NATS URL.
    pub fn use_state(&self, state: &str) {
        *self.state.lock() = state.into();
    }

    pub fn state(&self) -> String {
        self.state.lock().clone()
    }

    /// `kreflex`, cut off from the user's environment. All tests share one compile cache.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(kreflex_binary());
        command
            .args(arguments)
            .current_dir(&self.root)
            .env_clear()
            .env("HOME", self.root.path())
            .env("TMPDIR", scratch_root())
            .env("KREFLEX_CACHE_DIR", compiled_plugin_cache());
        command
    }

    /// Runs a `kreflex` command to its end.
    #[track_caller]
    pub fn kreflex(&self, arguments: &[&str]) -> Finished {
        Process::run(&mut self.command(arguments), "")
    }

    /// Runs `kreflex check --offline` on the rules.
    #[track_caller]
    pub fn check(&self) -> Finished {
        self.kreflex(&["check", "rules", "--offline"])
    }

    /// Runs the rules on these events with `kreflex run --events`.
    #[track_caller]
    pub fn replay(&self, events: &[Value]) -> Finished {
        let input: String = events.iter().map(|event| format!("{event}\n")).collect();
        Process::run(&mut self.command(&["run", "rules", "--events", "-"]), &input)
    }

    /// Prepares `kreflex run`, for a test that needs more than [`HomeDir::start`].
    pub fn launch(&self) -> Launch {
        self.launch_with(&["rules", "--state", &self.state()])
    }

    /// Prepares `kreflex run` with these arguments instead of the usual rules and state.
    pub fn launch_with(&self, arguments: &[&str]) -> Launch {
        let mut command = self.command(&[&["run"], arguments].concat());
        command.args(["--listen", "127.0.0.1:0", "--log-format", "json"]);
        Launch::new(command)
    }

    /// Starts the host and waits until every rule is `Running`.
    #[track_caller]
    pub fn start(&self) -> Host {
        self.launch().start()
    }

    /// Runs a command that talks to the running host, such as `["dead", "list"]`.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) -> Finished {
        self.kreflex(&[arguments, &["--state", &self.state()]].concat())
    }

    #[track_caller]
    pub fn dead_letters(&self, rule: &str) -> Vec<Value> {
        let listed = self.control(&["dead", "list", "--json", "--rule", rule]);
        serde_json::from_value(listed.succeeds().json()).unwrap()
    }

    /// Waits until a rule has `count` dead letters, and asserts that it has no more.
    #[track_caller]
    pub fn wait_for_dead_letters(&self, rule: &str, count: usize) -> Vec<Value> {
        let letters = wait_for(&format!("{count} dead letters of {rule}"), || {
            Some(self.dead_letters(rule)).filter(|letters| letters.len() >= count)
        });
        assert_eq!(letters.len(), count, "{letters:#?}");
        letters
    }

    /// Returns whether any file in the state directory contains this text.
    pub fn state_contains(&self, text: &str) -> bool {
        let history = fs::read_dir(self.path("state/history")).into_iter().flatten();
        let files = fs::read_dir(self.path("state")).unwrap().chain(history).flatten();
        let mut contents = files.filter_map(|file| fs::read(file.path()).ok());
        contents.any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    }
}

/// `make test` names a cache that lasts between runs, since a debug build is slow to compile the larger plugins.
fn compiled_plugin_cache() -> PathBuf {
    std::env::var_os("KREFLEX_CACHE_DIR").map_or_else(|| scratch_root().join("compiled"), PathBuf::from)
}
