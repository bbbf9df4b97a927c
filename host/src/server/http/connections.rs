//! Accepts connections so that no caller can shut out another.
//!
//! Nobody is authenticated before a request has arrived whole. So at a limit it is the oldest connection that goes, and
//! not the newest: a caller who sends promptly gets through, however many others are slow.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::util::{memory, open_files, panics};

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// A connection serves one request, and is closed after this long whatever it is doing.
const MAX_AGE: Duration = Duration::from_secs(30);
/// A body of this size never waits for memory.
const FREE_BODY_BYTES: usize = 32 << 10;
/// A connection that is older than this loses its memory to one that waits.
const PROTECTED_AGE: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(20);

struct Connections {
    max_count: usize,
    max_bytes: usize,
    /// By a number that counts up, so the oldest comes first.
    open: Mutex<BTreeMap<u64, Connection>>,
}

struct Connection {
    opened: Instant,
    bytes: usize,
    closed: CancellationToken,
}

/// One connection. Each request has this as an extension.
pub struct Caller {
    connections: Arc<Connections>,
    number: u64,
}

pub async fn serve(listener: TcpListener, routes: Router) {
    let connections = Connections::new(open_files::max_callers(), memory::for_webhook_bodies());
    let mut tasks = JoinSet::new();
    for number in 0.. {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        };
        let (caller, closed) = connections.add(number);
        let routes = TowerToHyperService::new(routes.clone());
        let service = service_fn(move |mut request: http::Request<_>| {
            request.extensions_mut().insert(caller.clone());
            routes.call(request)
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .keep_alive(false);
        let connection = tokio::time::timeout(MAX_AGE, builder.serve_connection(TokioIo::new(stream), service));
        tasks.spawn(panics::contain_future(Box::pin(closed.run_until_cancelled_owned(connection))));
        while tasks.try_join_next().is_some() {}
        // A request that has arrived is served before later connections can push it out.
        tokio::task::yield_now().await;
    }
}

impl Connections {
    fn new(max_count: usize, max_bytes: usize) -> Arc<Self> {
        Arc::new(Self { max_count, max_bytes, open: Mutex::default() })
    }

    /// Also returns the token that is cancelled if the connection has to go.
    fn add(self: &Arc<Self>, number: u64) -> (Arc<Caller>, CancellationToken) {
        let mut open = self.open.lock();
        if open.len() >= self.max_count
            && let Some((_, oldest)) = open.pop_first()
        {
            oldest.closed.cancel();
        }
        let closed = CancellationToken::new();
        open.insert(number, Connection { opened: Instant::now(), bytes: 0, closed: closed.clone() });
        (Arc::new(Caller { connections: self.clone(), number }), closed)
    }
}

impl Caller {
    /// Waits until the body may have this many bytes in all.
    pub async fn reserve(&self, bytes: usize) {
        while bytes > FREE_BODY_BYTES && !self.try_reserve(bytes) {
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    fn try_reserve(&self, bytes: usize) -> bool {
        let mut open = self.connections.open.lock();
        loop {
            let others = || open.iter().filter(|(number, other)| **number != self.number && other.bytes > 0);
            let fits = others().map(|(_, other)| other.bytes).sum::<usize>() + bytes <= self.connections.max_bytes;
            // The oldest body never waits, or bodies that are all half read would wait for each other.
            let Some((&number, oldest)) = others().next().filter(|(oldest, _)| !fits && **oldest < self.number) else {
                open.entry(self.number).and_modify(|own| own.bytes = bytes);
                return true;
            };
            if oldest.opened.elapsed() < PROTECTED_AGE {
                return false;
            }
            oldest.closed.cancel();
            open.remove(&number);
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: usize = FREE_BODY_BYTES * 2;

    #[test]
    fn the_oldest_connection_goes_for_a_new_one() {
        let connections = Connections::new(2, 0);
        let callers = [0, 1, 2].map(|number| connections.add(number));
        assert_eq!(callers.each_ref().map(|(_, closed)| closed.is_cancelled()), [true, false, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_waits_for_a_prompt_sender_and_takes_the_memory_of_a_slow_one() {
        let connections = Connections::new(10, LARGE);
        let [(prompt, _), (slow, slow_closed), (last, _)] = [0, 1, 2].map(|number| connections.add(number));
        let began = Instant::now();
        prompt.reserve(LARGE).await;
        prompt.reserve(LARGE * 2).await;
        last.reserve(FREE_BODY_BYTES).await;
        assert!(began.elapsed().is_zero() && !slow.try_reserve(LARGE));

        drop(prompt);
        slow.reserve(LARGE).await;
        last.reserve(LARGE).await;
        assert!(slow_closed.is_cancelled());
        assert_eq!(began.elapsed(), PROTECTED_AGE);
    }
}
