//! What every store must do, run against both, and what the one on NATS must do besides.

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::jetstream::{Claim, JetStream};
use super::{Changes, Scratch, Sqlite, Store, StoreError, jetstream};
use crate::store::nats::{Appended, Nats, Options, Stream};

type Model = BTreeMap<String, Bytes>;

trait Medium {
    fn new() -> Self;
    fn open(&mut self) -> anyhow::Result<Box<dyn Store>>;
}

struct Folder(TempDir);

impl Medium for Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn open(&mut self) -> anyhow::Result<Box<dyn Store>> {
        Ok(Box::new(Sqlite::open(self.0.path())?))
    }
}

struct Server {
    log: Stream,
    runtime: Runtime,
    process: Child,
    scratch: Scratch,
    folders: Vec<TempDir>,
}

impl Medium for Server {
    fn new() -> Self {
        let program = std::env::var("KREFLEX_NATS_SERVER").unwrap_or("nats-server".into());
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(program);
        command.args(["-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]).arg(folder.path());
        command.arg("--ports_file_dir").arg(folder.path()).stderr(Stdio::null());
        let process = command.spawn().expect("nats-server is missing; run `make test-unit`, which installs it");
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let connect = || {
            let mut files = std::fs::read_dir(folder.path()).ok()?.flatten().map(|entry| entry.path());
            let ports = std::fs::read(files.find(|file| file.extension().is_some_and(|end| end == "ports"))?).ok()?;
            let address =
                serde_json::from_slice::<serde_json::Value>(&ports).ok()?["nats"][0].as_str()?.parse().ok()?;
            runtime.block_on(Nats::connect(&address, &Options::default(), &Default::default())).ok()
        };
        let started = Instant::now();
        let nats = std::iter::repeat_with(|| {
            assert!(started.elapsed() < Duration::from_secs(60), "nats-server did not start");
            std::thread::sleep(Duration::from_millis(20));
            connect()
        });
        let log = Stream::log(&nats.flatten().next().unwrap(), &Default::default());
        Self { log, runtime, process, scratch: Scratch::new().unwrap(), folders: vec![folder] }
    }

    fn open(&mut self) -> anyhow::Result<Box<dyn Store>> {
        let (copy, folder) = self.scratch.store()?;
        self.folders.push(folder);
        let open = async { JetStream::open(Claim::stake(self.log.clone()).await?, copy).await };
        Ok(Box::new(self.runtime.block_on(open)?))
    }
}

impl Server {
    fn numbers(&self) -> std::ops::RangeInclusive<u64> {
        self.runtime.block_on(self.log.numbers()).unwrap().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn put(key: &str, value: impl Into<Bytes>) -> Changes {
    [(key.to_owned(), Some(value.into()))].into()
}

fn noise(random: &mut fastrand::Rng, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes.into()
}

fn contents(store: &dyn Store) -> Model {
    store.scan("", &char::MAX.to_string(), 100_000, true).unwrap().into_iter().collect()
}

/// Commits a few changes to about 80 keys, of up to `largest` bytes each.
fn churn(store: &dyn Store, model: &mut Model, random: &mut fastrand::Rng, largest: usize) {
    let mut changes = Changes::new();
    for _ in 0..random.usize(1..5) {
        let (key, length) = (format!("{}/ø {}", random.char('a'..='d'), random.u8(..20)), random.usize(..largest));
        changes.insert(key, (random.u8(..4) > 0).then(|| noise(random, length)));
    }
    store.commit(&changes).unwrap();
    for (key, value) in changes {
        model.remove(&key);
        model.extend(value.map(|value| (key, value)));
    }
}

fn it_is_an_ordered_map_that_outlasts_its_writers<M: Medium>() {
    let (mut medium, mut model, mut random) = (M::new(), Model::new(), fastrand::Rng::with_seed(1));
    for _ in 0..4 {
        let store = medium.open().unwrap();
        assert_eq!(contents(&*store), model);
        for _ in 0..40 {
            churn(&*store, &mut model, &mut random, 100);
            assert_eq!(store.get("a/ø 1").unwrap().as_ref(), model.get("a/ø 1"));
            let page = store.scan("b/ø 1", "c/ø 2", 7, false).unwrap();
            let expected = model.keys().filter(|key| "b/ø 1" < key.as_str() && key.as_str() < "c/ø 2").take(7);
            assert!(page.iter().map(|(key, _)| key).eq(expected));
        }
    }
}

fn it_holds_values_from_empty_to_larger_than_any_object<M: Medium>() {
    let (mut medium, large) = (M::new(), noise(&mut fastrand::Rng::with_seed(2), 7 << 20));
    let changes = [put("empty", ""), put("large", large.clone())].into_iter().flatten().collect();
    assert!(medium.open().unwrap().commit(&changes).unwrap() > 7 << 20);
    let store = medium.open().unwrap();
    assert_eq!(store.get("empty").unwrap(), Some(Bytes::new()));
    assert!(store.get("large").unwrap() == Some(large));
    assert!(store.commit(&[("large".to_owned(), None)].into()).unwrap() < 1 << 20);
}

/// Either the second is refused, or the first is fenced.
fn it_never_has_two_writers<M: Medium>() {
    let mut medium = M::new();
    let first = medium.open().unwrap();
    first.commit(&put("before", "1")).unwrap();
    match medium.open() {
        Ok(second) => {
            assert!(matches!(first.commit(&put("fenced", "1")), Err(StoreError::Fatal(_))));
            second.commit(&put("after", "1")).unwrap();
            assert!(matches!(first.commit(&put("fenced", "1")), Err(StoreError::Fatal(_))));
        }
        Err(_) => drop(first.commit(&put("after", "1")).unwrap()),
    }
    drop(first);
    assert_eq!(contents(&*medium.open().unwrap()).into_keys().collect::<Vec<_>>(), ["after", "before"]);
}

macro_rules! for_both {
    ($($case:ident),*) => {
        mod embedded { $(#[test] fn $case() { super::$case::<super::Folder>() })* }
        mod on_nats { $(#[test] fn $case() { super::$case::<super::Server>() })* }
    };
}

for_both!(
    it_is_an_ordered_map_that_outlasts_its_writers,
    it_holds_values_from_empty_to_larger_than_any_object,
    it_never_has_two_writers
);

#[test]
fn a_log_stays_short_and_whole_wherever_its_writer_stops() {
    let (mut server, mut model, mut random) = (Server::new(), Model::new(), fastrand::Rng::with_seed(4));
    for _ in 0..25 {
        let store = server.open().unwrap();
        assert!(contents(&*store) == model);
        (0..random.usize(..80)).for_each(|_| churn(&*store, &mut model, &mut random, 40_000));
    }
    let numbers = server.numbers();
    assert!(*numbers.end() > 800 && numbers.count() < 300, "{:?}", server.numbers());
}

#[test]
fn a_replaced_log_holds_only_what_came_after_whether_or_not_it_is_new() {
    let mut server = Server::new();
    for key in ["first", "second"] {
        let (copy, _folder) = server.scratch.store().unwrap();
        let replace = async { JetStream::replace(Claim::stake(server.log.clone()).await?, copy).await };
        server.runtime.block_on(replace).unwrap().commit(&put(key, "1")).unwrap();
        assert_eq!(contents(&*server.open().unwrap()).into_keys().collect::<Vec<_>>(), [key]);
    }
}

#[test]
fn a_commit_that_was_cut_short_counts_for_nothing() {
    let mut server = Server::new();
    let store = server.open().unwrap();
    store.commit(&put("large", noise(&mut fastrand::Rng::with_seed(5), 1 << 20))).unwrap();
    let first_part = server.runtime.block_on(server.log.get(2)).unwrap().unwrap();
    store.commit(&[("large".to_owned(), None)].into()).unwrap();
    server.runtime.block_on(server.log.append(first_part, None)).unwrap();

    server.open().unwrap().commit(&put("later", "1")).unwrap();
    let (copy, _folder) = server.scratch.store().unwrap();
    server.runtime.block_on(jetstream::replay(&server.log, None, &copy)).unwrap();
    assert_eq!(contents(&copy).into_keys().collect::<Vec<_>>(), ["later"]);
}

#[test]
fn a_log_that_was_tampered_with_is_refused() {
    let mut server = Server::new();
    server.open().unwrap().commit(&put("key", "1")).unwrap();
    let junk = server.runtime.block_on(server.log.append("junk".into(), None)).unwrap();
    assert_eq!(junk, Appended::At(3));
    assert!(server.open().err().unwrap().to_string().contains("damaged (message 3 cannot be read)"));
    server.runtime.block_on(server.log.drop_before(4)).unwrap();
    assert!(server.open().err().unwrap().to_string().contains("damaged (its start has been deleted"));
}
