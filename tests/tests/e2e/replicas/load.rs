//! A steady flow of numbered changes, and the proof that each was handled once and in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use super::*;

const KEYS: usize = 5;

/// Makes a Secret for each change, and then reports the change.
pub fn receipts(env: &TestEnv, name: &str) -> Rule {
    let labels = json!({"rule": name, "number": "${object.data.value}"});
    let receipt = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "r-", "labels": labels}});
    tagged(env, name)
        .watch(json!({"events": ["Modified"], "names": ["key-*"]}))
        .allow(json!({"kind": "Secret", "verbs": ["create"]}))
        .actions(json!([{"create": {"object": receipt}}, {"http": {"endpoint": "sink", "body": labels}}]))
}

/// The number of the change that a request of [`receipts`] reports.
pub fn number(request: &Request) -> Option<usize> {
    request.json()["number"].as_str()?.parse().ok()
}

pub struct Load<'a> {
    env: &'a TestEnv,
    rules: &'a [&'a str],
    begun: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
    writer: Option<JoinHandle<()>>,
}

impl<'a> Load<'a> {
    /// The rules must be [`receipts`], and have their baselines.
    pub fn start(env: &'a TestEnv, rules: &'a [&'a str]) -> Self {
        let keys: Vec<_> = (0..KEYS).map(|key| env.api.create(config_map(&format!("key-{key}")))).collect();
        let begun = Arc::new(AtomicUsize::new(0));
        let stop = Arc::new(AtomicBool::new(false));
        let api = env.api.clone();
        let counter = Arc::clone(&begun);
        let stopped = Arc::clone(&stop);
        let writer = thread::spawn(move || {
            while !stopped.load(SeqCst) {
                // Bursts on one key, so that events wait behind each other when a fault occurs.
                for _ in 0..3 {
                    let number = counter.fetch_add(1, SeqCst);
                    api.patch(&keys[key_of(number)], data(number));
                }
                thread::sleep(Duration::from_millis(120));
            }
        });
        let load = Self { env, rules, begun, stop, writer: Some(writer) };
        load.wait_for_progress();
        load
    }

    /// The number of a change that has not yet been made.
    pub fn next(&self) -> usize {
        self.begun.load(SeqCst)
    }

    fn arrivals(&self, rule: &str) -> Vec<Request> {
        first_arrivals(self.env).into_iter().filter(|request| request.json()["rule"] == rule).collect()
    }

    /// Waits until every rule has reported a change that is yet to be made.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let next = self.next();
        for rule in self.rules {
            wait_until(&format!("{rule} to pass change {next}"), || {
                let reports = self.env.endpoint.events(rule);
                reports.iter().any(|report| report.text("/number").parse::<usize>().unwrap() >= next)
            });
        }
    }

    /// Ends the flow. Asserts that each rule reported every change, in order for each key, and made one Secret for it.
    #[track_caller]
    pub fn verify(mut self, host: &Host) {
        self.stop.store(true, SeqCst);
        self.writer.take().unwrap().join().unwrap();
        let all = Vec::from_iter(0..self.next());
        for rule in self.rules {
            wait_while_growing(&format!("reports of {rule}"), all.len(), || self.arrivals(rule).len());
            wait_until_idle(host, rule);
            assert_eq!(host.rule(rule)["deadLetters"], 0);

            let arrivals = self.arrivals(rule);
            let mut reported = Vec::from_iter(arrivals.iter().filter_map(number));
            let mut wanted = all.clone();
            reported.sort_by_key(|number| key_of(*number));
            wanted.sort_by_key(|number| key_of(*number));
            assert_eq!(reported, wanted, "the reports of {rule}, by key");

            let secrets = self.env.api.list("v1", "Secret");
            let own = secrets.iter().filter(|secret| secret["metadata"]["labels"]["rule"] == *rule);
            let mut made: Vec<usize> = own.map(|own| own.text("/metadata/labels/number").parse().unwrap()).collect();
            made.sort_unstable();
            assert_eq!(made, all, "the Secrets of {rule}");

            let pause = arrivals.windows(2).map(|pair| pair[1].arrived.duration_since(pair[0].arrived)).max().unwrap();
            let test = thread::current();
            eprintln!("{}: {rule} took {} changes and paused for {pause:.2?}", test.name().unwrap(), all.len());
        }
    }
}

fn key_of(number: usize) -> usize {
    number / 3 % KEYS
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
    }
}
