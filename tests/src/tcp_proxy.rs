//! A TCP proxy that can drop all traffic, as a network partition does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

pub struct TcpProxy {
    url: String,
    dropping: Arc<AtomicBool>,
}

impl TcpProxy {
    /// Starts a proxy to `url`, which must have a port and no path.
    pub fn to(url: &str) -> Self {
        let (scheme, server) = url.split_once("://").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { url: format!("{scheme}://{}", listener.local_addr().unwrap()), dropping: Arc::default() };
        let server = server.to_owned();
        let dropping = Arc::clone(&proxy.dropping);
        thread::spawn(move || {
            for client in listener.incoming().flatten().map(Arc::new) {
                let Ok(upstream) = TcpStream::connect(&server).map(Arc::new) else { continue };
                for (from, to) in [(Arc::clone(&client), Arc::clone(&upstream)), (upstream, client)] {
                    let dropping = Arc::clone(&dropping);
                    thread::spawn(move || forward(&from, &to, &dropping));
                }
            }
        });
        proxy
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Connections stay open, but a connection that is used from now on never forwards another byte.
    pub fn drop_traffic(&self) {
        self.dropping.store(true, SeqCst);
    }

    pub fn resume_traffic(&self) {
        self.dropping.store(false, SeqCst);
    }
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, dropping: &AtomicBool) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 1 << 16];
    let mut has_dropped = false;
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        has_dropped |= dropping.load(SeqCst);
        if !has_dropped && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
