//! A running `kreflex run`.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::Signal;
use serde_json::Value;
use ureq::Agent;

use crate::api::agent;
use crate::digest::sha256;
use crate::home_dir::HomeDir;
use crate::objects::Json;
use crate::process::{Finished, Process, parse};
use crate::wait::{wait_for, wait_until};

/// The command line and environment of a host that has not started yet.
#[must_use]
pub struct Launch(Command);

impl Launch {
    pub fn new(command: Command) -> Self {
        Self(command)
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Moves the host's wall clock by `seconds` while the file `stepped` is in `home`. Only Linux allows that.
    pub fn with_clock_step(self, home: &HomeDir, seconds: i64) -> Self {
        let source = home.write_home("clock_step.c", include_str!("clock_step.c"));
        let library = home.path("clock_step.so");
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", &format!("-DSTEP_SECONDS={seconds}"), "-o"]).args([&library, &source]);
        Process::run(&mut compile, "").succeeds();
        self.env("LD_PRELOAD", library)
    }

    /// Makes writes fail, as on a full disk, once a file has this many bytes.
    pub fn file_size_limit(self, bytes: u64) -> Self {
        self.after_shell(&format!("trap '' XFSZ; ulimit -S -f {}", bytes / 512))
    }

    pub fn open_files_limit(self, soft: u64, hard: u64) -> Self {
        self.after_shell(&format!("ulimit -S -n {soft}; ulimit -H -n {hard}"))
    }

    fn after_shell(self, commands: &str) -> Self {
        let script = format!(r#"{commands}; exec "$@""#);
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &script, "sh"])
            .arg(self.0.get_program())
            .args(self.0.get_args())
            .current_dir(self.0.get_current_dir().unwrap())
            .env_clear()
            .envs(self.0.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self(shell)
    }

    /// Starts the host and waits for nothing.
    pub fn spawn(mut self) -> Host {
        Host { process: Process::spawn(&mut self.0), address: OnceLock::new(), agent: agent(&[]) }
    }

    /// Starts the host and waits until it is ready, whatever state its rules are in.
    #[track_caller]
    pub fn ready(self) -> Host {
        let host = self.spawn();
        wait_until("/readyz", || host.get("/readyz").0 == 200);
        host
    }

    /// Starts the host and waits until every rule is `Running`.
    #[track_caller]
    pub fn start(self) -> Host {
        let host = self.ready();
        wait_until("every rule to run", || {
            host.rules().iter().all(|rule| {
                assert_ne!(rule["state"], "Failed", "{rule}");
                rule["state"] == "Running"
            })
        });
        host
    }

    /// Runs a host that should end by itself.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.spawn().finish()
    }
}

/// A running host. On drop the process is killed, and the end of its log is shown if the test is failing.
pub struct Host {
    pub process: Process,
    address: OnceLock<String>,
    agent: Agent,
}

impl Host {
    /// The URL of the `--listen` address.
    #[track_caller]
    pub fn url(&self) -> String {
        let address = self.address.get_or_init(|| self.wait_for_log(r#""listening""#).text("/address").into());
        format!("http://{address}")
    }

    /// The status and body of one of the host's routes.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let response = self.agent.get(format!("{}{path}", self.url())).call();
        let mut response = response.expect("the host does not respond");
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// The value of a series of `/metrics`, such as `name{label="value"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        let page = self.get("/metrics").1;
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// The entries of `/status`.
    #[track_caller]
    pub fn rules(&self) -> Vec<Value> {
        serde_json::from_value(parse(&self.get("/status").1)["rules"].take()).unwrap()
    }

    /// A rule's entry in `/status`, or `null`.
    #[track_caller]
    pub fn rule(&self, name: &str) -> Value {
        self.rules().into_iter().find(|rule| rule["name"] == name).unwrap_or_default()
    }

    /// Waits for a rule to be in a state, and returns its `message`.
    #[track_caller]
    pub fn wait_for_state(&self, rule: &str, state: &str) -> String {
        wait_for(&format!("{rule} to be {state}"), || {
            let status = self.rule(rule);
            (status["state"] == state).then(|| status.text("/message").into())
        })
    }

    /// Waits until a rule is `Running` with this as its last plugin.
    #[track_caller]
    pub fn wait_for_plugin(&self, rule: &str, plugin: &[u8]) {
        let digest = sha256(plugin);
        wait_until(&format!("{rule} to run plugin {digest}"), || {
            let status = self.rule(rule);
            let last = status["plugins"].as_array().and_then(|plugins| plugins.last());
            status["state"] == "Running" && last.is_some_and(|plugin| plugin["sha256"] == digest)
        });
    }

    #[track_caller]
    pub fn wait_for_queued(&self, rule: &str, count: usize) {
        wait_until(&format!("{rule} to have {count} events queued"), || self.rule(rule)["queued"] == count);
    }

    /// The log so far. Every line must be JSON.
    pub fn logs(&self) -> Vec<Value> {
        self.process.stderr().iter().map(|line| parse(line)).collect()
    }

    /// The lines of the log that contain this text in any field.
    pub fn logs_with(&self, text: &str) -> Vec<Value> {
        let lines = self.process.stderr();
        lines.iter().filter(|line| line.contains(text)).map(|line| parse(line)).collect()
    }

    /// The lines of the log at the level `WARN` or `ERROR`.
    pub fn warnings(&self) -> Vec<Value> {
        self.logs().into_iter().filter(is_warning).collect()
    }

    pub fn warnings_with(&self, text: &str) -> Vec<Value> {
        self.logs_with(text).into_iter().filter(is_warning).collect()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> Value {
        wait_for(&format!("{text:?} in the log"), || {
            let ended = self.process.exit_status();
            let found = self.logs_with(text).into_iter().next();
            assert!(found.is_some() || ended.is_none(), "the host ended: {ended:?}");
            found
        })
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.process.signal(Signal::TERM);
    }

    /// Sends SIGTERM and asserts a clean exit.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.terminate();
        self.finish().succeeds()
    }

    /// Sends SIGKILL.
    #[track_caller]
    pub fn kill(self) {
        self.process.signal(Signal::KILL);
        let finished = self.finish();
        assert_eq!(finished.code, None, "the host had already ended:\n{}", finished.stderr);
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.process.wait()
    }
}

fn is_warning(line: &Value) -> bool {
    line["level"] == "WARN" || line["level"] == "ERROR"
}

impl Drop for Host {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        eprintln!("--- the end of the host's log\n{}", self.process.stderr_tail());
        if self.process.exit_status().is_none()
            && let Some(address) = self.address.get()
            && let Ok(mut status) = self.agent.get(format!("http://{address}/status")).call()
        {
            let status = status.body_mut().read_to_string().unwrap_or_default();
            eprintln!("--- /status\n{status:.3000}");
        }
    }
}
