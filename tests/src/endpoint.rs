//! An HTTP endpoint that records what rules send to it.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::objects::Json;
use crate::server::{Request, Response, Server};
use crate::wait::{Gate, wait_for};

type Handler = Arc<dyn Fn(&Request) -> Response + Send + Sync>;

#[derive(Default)]
struct State {
    handler: Option<Handler>,
    requests: Vec<Request>,
    accepted: Vec<Value>,
}

/// The server behind the endpoint that test rules name `sink`. It responds with 200 until a test sets a handler.
pub struct Endpoint {
    server: Server,
    state: Arc<Mutex<State>>,
}

impl Default for Endpoint {
    fn default() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        let server = Server::start(move |request, _| {
            let handler = {
                let mut state = shared.lock();
                state.requests.push(request.clone());
                state.handler.clone()
            };
            let response = handler.map_or(Response::status(200), |handler| handler(&request));
            if let Response::Http { status: 200..300, .. } = response {
                let body = serde_json::from_str(&request.body).unwrap_or_default();
                shared.lock().accepted.push(body);
            }
            response
        });
        Self { server, state }
    }
}

impl Endpoint {
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Sets the handler that decides every response from now on.
    pub fn respond_with(&self, handler: impl Fn(&Request) -> Response + Send + Sync + 'static) {
        self.state.lock().handler = Some(Arc::new(handler));
    }

    /// Sends these responses in order, and 200 after them.
    pub fn respond_in_order(&self, responses: impl IntoIterator<Item = Response>) {
        let responses = Mutex::new(Vec::from_iter(responses).into_iter());
        self.respond_with(move |_| responses.lock().next().unwrap_or(Response::status(200)));
    }

    /// Blocks matching requests until the gate opens, and responds to every request with 200.
    pub fn block_until(&self, gate: &Gate, matches: impl Fn(&Request) -> bool + Send + Sync + 'static) {
        let gate = gate.clone();
        self.respond_with(move |request| {
            if matches(request) {
                gate.wait_until_open();
            }
            Response::status(200)
        });
    }

    pub fn accept_all(&self) {
        self.state.lock().handler = None;
    }

    /// Every request so far, whatever the response was.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        wait_for(&format!("{count} requests"), || Some(self.requests()).filter(|requests| requests.len() >= count))
    }

    /// The number of requests that got a 2xx response.
    pub fn accepted(&self) -> usize {
        self.state.lock().accepted.len()
    }

    /// The JSON bodies of the requests that got a 2xx response, in order of arrival.
    pub fn bodies(&self) -> Vec<Value> {
        self.state.lock().accepted.clone()
    }

    /// The accepted events that a rule forwarded, in order of arrival.
    pub fn events(&self, rule: &str) -> Vec<Value> {
        let state = self.state.lock();
        let events = state.accepted.iter().filter(|event| event["rule"] == rule);
        events.cloned().collect()
    }

    /// Waits for a rule's event with this [`summary`], and returns the first such.
    #[track_caller]
    pub fn wait_for(&self, rule: &str, wanted: &str) -> Value {
        wait_for(&format!("{wanted:?} from {rule}"), || {
            self.events(rule).into_iter().find(|event| summary(event) == wanted)
        })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let requests = &self.state.lock().requests;
        if std::thread::panicking() && !requests.is_empty() {
            eprintln!("--- the last of the endpoint's {} requests", requests.len());
            for request in &requests[requests.len().saturating_sub(20)..] {
                eprintln!("{} {} {:.600}", request.method, request.target, request.body);
            }
        }
    }
}

/// An event's type and its object's name, such as `Added a`.
#[track_caller]
pub fn summary(event: &Value) -> String {
    format!("{} {}", event.text("/type"), event["object"].name())
}
