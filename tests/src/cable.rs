//! A TCP connection to a server that a test can unplug.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

pub struct Cable {
    url: String,
    unplugged: Arc<AtomicBool>,
}

impl Cable {
    /// Takes a URL with a port and no path.
    pub fn to(url: &str) -> Self {
        let (scheme, server) = url.split_once("://").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cable = Self { url: format!("{scheme}://{}", listener.local_addr().unwrap()), unplugged: Arc::default() };
        let server = server.to_owned();
        let unplugged = Arc::clone(&cable.unplugged);
        thread::spawn(move || {
            for near in listener.incoming().flatten().map(Arc::new) {
                let Ok(far) = TcpStream::connect(&server).map(Arc::new) else { continue };
                for (from, to) in [(Arc::clone(&near), Arc::clone(&far)), (far, near)] {
                    let unplugged = Arc::clone(&unplugged);
                    thread::spawn(move || carry(&from, &to, &unplugged));
                }
            }
        });
        cable
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Connections stay open, but those that are used from now on never carry another byte.
    pub fn unplug(&self) {
        self.unplugged.store(true, SeqCst);
    }

    pub fn plug_in(&self) {
        self.unplugged.store(false, SeqCst);
    }
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, unplugged: &AtomicBool) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 1 << 16];
    let mut is_dead = false;
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        is_dead |= unplugged.load(SeqCst);
        if !is_dead && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
