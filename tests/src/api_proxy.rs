//! A proxy in front of the real API server that counts requests and injects network faults.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};
use ureq::{Body, http};

use crate::api::Api;
use crate::cluster::kubeconfig;
use crate::objects::{Json, service_account};
use crate::server::{Request, Response, Server, wait_for_close};
use crate::wait::{Gate, wait_until};

/// For [`ApiProxy::inject`]: until the injection is removed.
pub const ALWAYS: usize = usize::MAX;

#[derive(Clone)]
pub enum Fault {
    /// The API server never sees the request, and the client gets this response.
    Instead(Response),
    /// The API server handles the request, but the client gets this response.
    Afterwards(Response),
    /// The request is blocked until the gate opens.
    Block(Gate),
    /// The connection closes halfway through the response.
    Truncate,
}

impl Fault {
    /// A Kubernetes `Status` with this code.
    pub fn status(code: u16, reason: &str) -> Self {
        Self::Instead(Response::status(code).json(failure(code, reason)))
    }

    /// The response to a watch whose resource version is too old: a 410 event inside a 200.
    pub fn watch_expired() -> Self {
        let event = json!({"type": "ERROR", "object": failure(410, "Expired")});
        Self::Instead(Response::status(200).body(format!("{event}\n")))
    }
}

fn failure(code: u16, reason: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
           "code": code, "reason": reason, "message": format!("injected {reason}")})
}

/// A fault and the requests that it applies to.
pub struct Injection {
    applies: Box<dyn Fn(&Request) -> bool + Send + Sync>,
    fault: Fault,
    times: AtomicUsize,
    hits: AtomicUsize,
}

impl Injection {
    pub fn hits(&self) -> usize {
        self.hits.load(SeqCst)
    }

    #[track_caller]
    pub fn wait_for_hits(&self, count: usize) {
        wait_until(&format!("{count} requests to meet the fault"), || self.hits() >= count);
    }

    pub fn remove(&self) {
        self.times.store(0, SeqCst);
    }
}

struct Watch {
    client: Arc<TcpStream>,
    stalled: AtomicBool,
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    injections: Vec<Arc<Injection>>,
    watches: Vec<Arc<Watch>>,
    page_size: Option<usize>,
}

/// Speaks plain HTTP to the host and TLS to the API server, passing on the host's own token.
pub struct ApiProxy {
    server: Server,
    api: Api,
    state: Arc<Mutex<State>>,
}

impl ApiProxy {
    pub fn new(api: &Api) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let upstream = api.clone();
        let shared = Arc::clone(&state);
        let server = Server::start(move |request, client| handle(&upstream, &shared, request, client));
        let api = api.clone();
        Self { server, api, state }
    }

    /// The administrator's kubeconfig, by way of this proxy.
    pub fn kubeconfig(&self) -> Value {
        self.kubeconfig_for(json!({"token": self.api.token}))
    }

    /// A kubeconfig with this `user` section, by way of this proxy.
    pub fn kubeconfig_for(&self, user: Value) -> Value {
        kubeconfig(json!({"server": self.server.url()}), user)
    }

    /// The same, with the server's URL ending in `/clusters/NAME`, as for a proxy that serves several clusters.
    pub fn kubeconfig_under(&self, name: &str, user: Value) -> Value {
        kubeconfig(json!({"server": format!("{}/clusters/{name}", self.server.url())}), user)
    }

    /// Applies a fault to the next `times` requests that match. The earliest injection wins.
    pub fn inject(
        &self,
        times: usize,
        applies: impl Fn(&Request) -> bool + Send + Sync + 'static,
        fault: Fault,
    ) -> Arc<Injection> {
        let injection = Arc::new(Injection { applies: Box::new(applies), fault, times: times.into(), hits: 0.into() });
        self.state.lock().injections.push(Arc::clone(&injection));
        injection
    }

    /// From now on, a watch from any resource version before the current one gets a 410.
    pub fn expire_history(&self) -> Arc<Injection> {
        let name = format!("history-{}", fastrand::u64(..));
        let marker = self.api.create(service_account(&name));
        let now: u64 = marker.text("/metadata/resourceVersion").parse().unwrap();
        let too_old = move |request: &Request| {
            let resource_version = request.parameter("resourceVersion").and_then(|v| v.parse().ok());
            request.is_watch() && resource_version.is_some_and(|resource_version| (1..now).contains(&resource_version))
        };
        self.inject(ALWAYS, too_old, Fault::watch_expired())
    }

    /// Closes the open watches and blocks new watches while `work` runs.
    pub fn without_watches<T>(&self, work: impl FnOnce() -> T) -> T {
        let gate = Gate::default();
        let blocked = self.inject(ALWAYS, Request::is_watch, Fault::Block(gate.clone()));
        self.close_watches();
        let result = work();
        blocked.remove();
        gate.open();
        result
    }

    /// Lowers the `limit` of lists, so that a few objects make many pages.
    pub fn set_page_size(&self, size: usize) {
        self.state.lock().page_size = Some(size);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    pub fn count(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.state.lock().requests.iter().filter(|request| matches(request)).count()
    }

    #[track_caller]
    pub fn wait_for_open_watches(&self, count: usize) {
        wait_until(&format!("{count} open watches"), || self.state.lock().watches.len() == count);
    }

    pub fn close_watches(&self) {
        for watch in self.state.lock().watches.drain(..) {
            let _ = watch.client.shutdown(Shutdown::Both);
        }
    }

    /// The open watches stay connected but receive no more bytes.
    pub fn stall_watches(&self) {
        for watch in &self.state.lock().watches {
            watch.stalled.store(true, SeqCst);
        }
    }
}

impl Drop for ApiProxy {
    fn drop(&mut self) {
        let requests = &self.state.lock().requests;
        if thread::panicking() {
            eprintln!("--- the last of the proxy's {} requests", requests.len());
            for request in &requests[requests.len().saturating_sub(30)..] {
                eprintln!("{} {:.200}", request.method, request.target);
            }
        }
    }
}

impl State {
    fn take_fault(&self, request: &Request) -> Option<Fault> {
        let mut live = self.injections.iter().filter(|i| i.hits() < i.times.load(SeqCst));
        let injection = live.find(|injection| (injection.applies)(request))?;
        injection.hits.fetch_add(1, SeqCst);
        Some(injection.fault.clone())
    }
}

fn handle(api: &Api, shared: &Mutex<State>, mut request: Request, client: &Arc<TcpStream>) -> Response {
    if let Some((_, rest)) = request.target.strip_prefix("/clusters/").and_then(|rest| rest.split_once('/')) {
        request.target = format!("/{rest}");
    }
    let mut state = shared.lock();
    state.requests.push(request.clone());
    let mut fault = state.take_fault(&request);
    while let Some(Fault::Block(gate)) = fault {
        parking_lot::MutexGuard::unlocked(&mut state, || gate.wait_until_open());
        // A fault that was injected while the request was blocked applies too.
        fault = state.take_fault(&request).filter(|fault| !matches!(fault, Fault::Block(_)));
    }
    if let Some(Fault::Instead(response)) = fault {
        return response;
    }
    if request.is_watch() {
        let watch = Arc::new(Watch { client: Arc::clone(client), stalled: false.into() });
        state.watches.push(Arc::clone(&watch));
        drop(state);
        let api = api.clone();
        let relayed = Arc::clone(&watch);
        thread::spawn(move || relay(&api, &request, &relayed));
        wait_for_close(client);
        shared.lock().watches.retain(|open| !Arc::ptr_eq(open, &watch));
        return Response::Disconnect;
    }
    if let (Some(size), Some(limit)) = (state.page_size, request.parameter("limit")) {
        let size = limit.parse().map_or(size, |limit| size.min(limit));
        request.target = request.target.replace(&format!("limit={limit}"), &format!("limit={size}"));
    }
    drop(state);

    let Some((status, body)) = forward(api, &request).and_then(|mut response| {
        let body = response.body_mut().with_config().read_to_string().ok()?;
        Some((response.status().as_u16(), body))
    }) else {
        return Response::Disconnect;
    };
    match fault {
        Some(Fault::Afterwards(response)) => response,
        Some(Fault::Truncate) => {
            let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = (&**client).write_all(&[head.as_bytes(), &body.as_bytes()[..body.len() / 2]].concat());
            Response::Disconnect
        }
        _ => Response::status(status).header("content-type", "application/json").body(body),
    }
}

fn forward(api: &Api, request: &Request) -> Option<http::Response<Body>> {
    let mut upstream =
        http::Request::builder().method(request.method.as_str()).uri(format!("{}{}", api.server, request.target));
    for name in ["accept", "authorization", "content-type", "impersonate-user", "user-agent"] {
        if let Some(value) = request.headers.get(name) {
            upstream = upstream.header(name, value);
        }
    }
    match request.body.as_str() {
        "" => api.agent.run(upstream.body(()).ok()?).ok(),
        body => api.agent.run(upstream.body(body).ok()?).ok(),
    }
}

/// Streams a watch's response until either side closes the connection.
fn relay(api: &Api, request: &Request, watch: &Watch) {
    let send = |bytes: &[u8]| !watch.stalled.load(SeqCst) && (&*watch.client).write_all(bytes).is_ok();
    if let Some(response) = forward(api, request) {
        let status = response.status().as_u16();
        let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n");
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 16];
        let mut open = send(head.as_bytes());
        while open && let Ok(length) = body.read(&mut buffer) {
            let chunk = [format!("{length:x}\r\n").as_bytes(), &buffer[..length], b"\r\n"].concat();
            open = send(&chunk) && length > 0;
        }
    }
    if !watch.stalled.load(SeqCst) {
        let _ = watch.client.shutdown(Shutdown::Both);
    }
}
