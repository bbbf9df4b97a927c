//! The contract tests against a real nats-server, and the tests that apply only to a log on NATS.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Backend, Model, commit_random_changes, contents, put, random_bytes};
use crate::store::jetstream::{JetStream, WriterClaim};
use crate::store::nats::{Appended, Nats, Options, Stream};
use crate::store::{Scratch, Store, jetstream};

struct NatsServer {
    log: Stream,
    runtime: Runtime,
    process: Child,
    scratch: Scratch,
    directories: Vec<TempDir>,
}

impl Backend for NatsServer {
    fn new() -> Self {
        let program = std::env::var("KREFLEX_NATS_SERVER").unwrap_or("nats-server".into());
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(program);
        command.args(["-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]).arg(directory.path());
        command.arg("--ports_file_dir").arg(directory.path()).stderr(Stdio::null());
        let process = command.spawn().expect("nats-server is missing; put it on PATH or set KREFLEX_NATS_SERVER");
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let connect = || {
            let mut files = std::fs::read_dir(directory.path()).ok()?.flatten().map(|entry| entry.path());
            let ports = std::fs::read(files.find(|file| file.extension().is_some_and(|end| end == "ports"))?).ok()?;
            let address =
                serde_json::from_slice::<serde_json::Value>(&ports).ok()?["nats"][0].as_str()?.parse().ok()?;
            runtime.block_on(Nats::connect(&address, &Options::default(), &Default::default())).ok()
        };
        let started = Instant::now();
        let nats = loop {
            assert!(started.elapsed() < Duration::from_secs(60), "nats-server did not start");
            std::thread::sleep(Duration::from_millis(20));
            if let Some(nats) = connect() {
                break nats;
            }
        };
        let log = Stream::log(&nats, &Default::default());
        Self { log, runtime, process, scratch: Scratch::new().unwrap(), directories: vec![directory] }
    }

    fn open(&mut self) -> anyhow::Result<Box<dyn Store>> {
        let (copy, directory) = self.scratch.store()?;
        self.directories.push(directory);
        let open = async { JetStream::open(WriterClaim::acquire(self.log.clone()).await?, copy).await };
        Ok(Box::new(self.runtime.block_on(open)?))
    }
}

impl NatsServer {
    fn sequences(&self) -> std::ops::RangeInclusive<u64> {
        self.runtime.block_on(self.log.sequences()).unwrap().unwrap()
    }
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

contract_tests!(NatsServer);

#[test]
fn a_log_stays_short_and_complete_wherever_its_writer_stops() {
    let mut server = NatsServer::new();
    let mut model = Model::new();
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..25 {
        let store = server.open().unwrap();
        assert!(contents(&*store) == model);
        for _ in 0..random.usize(..80) {
            commit_random_changes(&*store, &mut model, &mut random, 40_000);
        }
    }
    let sequences = server.sequences();
    assert!(*sequences.end() > 800 && sequences.count() < 300, "{:?}", server.sequences());
}

#[test]
fn a_replaced_log_contains_only_later_commits() {
    let mut server = NatsServer::new();
    for key in ["first", "second"] {
        let (copy, _directory) = server.scratch.store().unwrap();
        let replace = async { JetStream::replace(WriterClaim::acquire(server.log.clone()).await?, copy).await };
        server.runtime.block_on(replace).unwrap().commit(&put(key, "1")).unwrap();
        assert_eq!(contents(&*server.open().unwrap()).into_keys().collect::<Vec<_>>(), [key]);
    }
}

#[test]
fn an_incomplete_commit_is_ignored() {
    let mut server = NatsServer::new();
    let store = server.open().unwrap();
    store.commit(&put("large", random_bytes(&mut fastrand::Rng::with_seed(5), 1 << 20))).unwrap();
    let first_part = server.runtime.block_on(server.log.get(2)).unwrap().unwrap();
    store.commit(&[("large".to_owned(), None)].into()).unwrap();
    server.runtime.block_on(server.log.append(first_part, None)).unwrap();

    server.open().unwrap().commit(&put("later", "1")).unwrap();
    let (copy, _directory) = server.scratch.store().unwrap();
    server.runtime.block_on(jetstream::replay(&server.log, None, &copy)).unwrap();
    assert_eq!(contents(&copy).into_keys().collect::<Vec<_>>(), ["later"]);
}

#[test]
fn a_log_that_was_tampered_with_is_refused() {
    let mut server = NatsServer::new();
    server.open().unwrap().commit(&put("key", "1")).unwrap();
    let junk = server.runtime.block_on(server.log.append("junk".into(), None)).unwrap();
    assert_eq!(junk, Appended::At(3));
    assert!(server.open().err().unwrap().to_string().contains("damaged (message 3 cannot be read)"));
    server.runtime.block_on(server.log.purge_before(4)).unwrap();
    assert!(server.open().err().unwrap().to_string().contains("damaged (its start has been deleted"));
}

#[test]
fn the_next_writer_finishes_a_migration_that_was_interrupted() {
    use crate::store::migration::tests::{Crashing, format_1, migrated};

    let mut server = NatsServer::new();
    server.open().unwrap().commit(&format_1()).unwrap();
    assert!(crate::store::migrate(&Crashing(&*server.open().unwrap(), 1.into())).is_err());
    crate::store::migrate(&*server.open().unwrap()).unwrap();
    assert!(contents(&*server.open().unwrap()) == migrated());
}
