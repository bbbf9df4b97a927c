//! Real NATS servers with JetStream, on loopback.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::agent;
use crate::cluster::free_port;
use crate::objects::Json;
use crate::paths::{nats_binary, scratch_dir};
use crate::process::Process;
use crate::wait::{wait_for, wait_until};

/// One server, or several as a cluster. Nodes are numbered from 0, and keep their data and ports.
pub struct Nats {
    nodes: Vec<Node>,
    scheme: &'static str,
}

struct Node {
    process: Mutex<Option<Process>>,
    port: u16,
    monitor: u16,
    dir: TempDir,
}

impl Nats {
    pub fn single() -> Self {
        Self::with(json!({}))
    }

    /// One server with more sections of configuration, such as `authorization` or `tls`.
    pub fn with(sections: Value) -> Self {
        let scheme = if sections["tls"].is_null() { "nats" } else { "tls" };
        let nats = Self { nodes: vec![Node::new(0, sections)], scheme };
        nats.start(0);
        nats
    }

    pub fn cluster_of_three() -> Self {
        let peers = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
        let routes = peers.each_ref().map(|peer| format!("nats://{peer}"));
        let node = |(n, peer)| Node::new(n, json!({"cluster": {"name": "test", "listen": peer, "routes": routes}}));
        let nats = Self { nodes: peers.iter().enumerate().map(node).collect(), scheme: "nats" };
        for node in 0..3 {
            nats.start(node);
        }
        wait_until("JetStream to elect a leader", || {
            nats.nodes.iter().all(|node| node.report().is_some_and(|all| all["meta_cluster"]["leader"].is_string()))
        });
        nats
    }

    /// The URL to pass to `--state`.
    pub fn url(&self) -> String {
        let urls = self.nodes.iter().map(|node| format!("{}://127.0.0.1:{}", self.scheme, node.port));
        urls.collect::<Vec<_>>().join(",")
    }

    pub fn start(&self, node: usize) {
        let node = &self.nodes[node];
        let mut command = Command::new(nats_binary());
        let process = Process::spawn(command.args(["--config", "nats.conf"]).current_dir(&node.dir).env_clear());
        wait_until("nats-server to be ready", || {
            assert_eq!(process.exit_status(), None, "{}", process.stderr_tail());
            process.stderr().iter().any(|line| line.contains("Server is ready"))
        });
        *node.process.lock() = Some(process);
    }

    /// Sends SIGKILL.
    pub fn kill(&self, node: usize) {
        assert!(self.nodes[node].process.lock().take().is_some(), "the node is not running");
    }

    /// The node that leads a stream.
    #[track_caller]
    pub fn leader(&self, stream: &str) -> usize {
        wait_for(&format!("a leader of {stream}"), || {
            (0..self.nodes.len()).find(|n| {
                let mut streams = self.nodes[*n].streams().into_iter();
                streams.any(|found| found["name"] == stream && found["cluster"]["leader"] == format!("n{n}"))
            })
        })
    }

    /// A stream's `config`, `state` and `cluster`, from the first node that has it.
    #[track_caller]
    pub fn stream(&self, name: &str) -> Value {
        wait_for(&format!("the stream {name}"), || {
            self.nodes.iter().flat_map(Node::streams).find(|stream| stream["name"] == name)
        })
    }

    /// Deletes a stream's messages, as `nats stream purge` does. The server must ask for no login.
    pub fn purge(&self, stream: &str) {
        let mut connection = TcpStream::connect(("127.0.0.1", self.nodes[0].port)).unwrap();
        write!(connection, "CONNECT {{}}\r\nPUB $JS.API.STREAM.PURGE.{stream} unread 0\r\n\r\n").unwrap();
        wait_until("the purge", || self.stream(stream)["state"]["messages"] == 0);
    }

    /// The names of all streams, sorted.
    pub fn streams(&self) -> Vec<String> {
        let streams = self.nodes.iter().flat_map(Node::streams);
        let mut names: Vec<_> = streams.map(|stream| stream.text("/name").to_owned()).collect();
        names.sort();
        names.dedup();
        names
    }

    /// Leaves out the streams of history, which are made when the first record is written.
    pub fn state_streams(&self) -> Vec<String> {
        self.streams().into_iter().filter(|name| !name.contains("_history_")).collect()
    }
}

impl Node {
    fn new(number: usize, sections: Value) -> Self {
        let node = Self { process: Mutex::default(), port: free_port(), monitor: free_port(), dir: scratch_dir() };
        let config = json!({
            "server_name": format!("n{number}"),
            "listen": format!("127.0.0.1:{}", node.port),
            "http": format!("127.0.0.1:{}", node.monitor),
            "jetstream": {"store_dir": node.dir.path()},
        });
        fs::write(node.dir.path().join("nats.conf"), format!("{:#}\n", config.with(sections))).unwrap();
        node
    }

    fn report(&self) -> Option<Value> {
        self.process.lock().as_ref()?;
        let url = format!("http://127.0.0.1:{}/jsz?accounts=true&streams=true&config=true", self.monitor);
        agent(&[]).get(url).call().ok()?.body_mut().read_to_string().ok()?.parse().ok()
    }

    fn streams(&self) -> Vec<Value> {
        let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let accounts = list(&self.report().unwrap_or_default()["account_details"]);
        accounts.iter().flat_map(|account| list(&account["stream_detail"])).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Some(process) = self.process.get_mut()
        {
            let log = process.stderr();
            eprintln!("--- the end of nats-server's log\n{}", log[log.len().saturating_sub(10)..].join("\n"));
        }
    }
}
