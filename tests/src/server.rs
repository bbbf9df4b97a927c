//! A minimal HTTP/1.1 server that can stall or close a connection on demand, which server libraries will not do.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;

use crate::process::parse;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    /// Names are in lower case. The values of a repeated header are joined by commas.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub arrived: Instant,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    /// A query parameter, still percent-encoded.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let mut pairs = self.target.split_once('?')?.1.split('&');
        pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// A header's value, or `""`.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        parse(&self.body)
    }

    /// Returns whether the request is a Kubernetes watch.
    pub fn is_watch(&self) -> bool {
        matches!(self.parameter("watch"), Some("true" | "1"))
    }

    /// Returns whether the request is a Kubernetes list of the given resource.
    pub fn lists(&self, plural: &str) -> bool {
        self.method == "GET" && !self.is_watch() && self.path().ends_with(&format!("/{plural}"))
    }

    pub(crate) fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if reader.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut slots = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head).map_err(io::Error::other)?;
        let mut headers = BTreeMap::<String, String>::new();
        for header in parsed.headers.iter() {
            let value = String::from_utf8_lossy(header.value);
            headers
                .entry(header.name.to_ascii_lowercase())
                .and_modify(|earlier| *earlier = format!("{earlier}, {value}"))
                .or_insert_with(|| value.to_string());
        }
        let length = headers.get("content-length").map_or(Ok(0), |n| n.parse());
        let mut body = vec![0; length.map_err(io::Error::other)?];
        reader.read_exact(&mut body)?;
        Ok(Self {
            method: parsed.method.unwrap_or_default().into(),
            target: parsed.path.unwrap_or_default().into(),
            headers,
            body: String::from_utf8_lossy(&body).into(),
            arrived: Instant::now(),
        })
    }
}

/// What an endpoint or a proxy does with a request.
#[derive(Clone, Debug)]
pub enum Response {
    Http {
        status: u16,
        headers: String,
        body: String,
    },
    /// Closes the connection without responding.
    Disconnect,
    /// Keeps the connection open and never responds.
    Stall,
}

impl Response {
    pub fn status(status: u16) -> Self {
        Self::Http { status, headers: String::new(), body: String::new() }
    }

    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Self::Http { headers, .. } = &mut self {
            headers.push_str(&format!("{name}: {value}\r\n"));
        }
        self
    }

    #[must_use]
    pub fn body(mut self, text: impl ToString) -> Self {
        if let Self::Http { body, .. } = &mut self {
            *body = text.to_string();
        }
        self
    }

    #[must_use]
    pub fn json(self, body: Value) -> Self {
        self.header("content-type", "application/json").body(body)
    }

    pub(crate) fn text(&self) -> String {
        let Self::Http { status, headers, body } = self else { return String::new() };
        format!("HTTP/1.1 {status} -\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
    }

    fn send(&self, mut stream: &TcpStream) -> Connection {
        match self {
            Self::Http { .. } => {
                if stream.write_all(self.text().as_bytes()).is_ok() {
                    Connection::KeepAlive
                } else {
                    Connection::Close
                }
            }
            Self::Disconnect => Connection::Close,
            Self::Stall => {
                wait_for_close(stream);
                Connection::Close
            }
        }
    }
}

/// What becomes of a connection after a response.
#[derive(PartialEq)]
enum Connection {
    KeepAlive,
    Close,
}

pub(crate) fn wait_for_close(mut stream: &TcpStream) {
    while stream.read(&mut [0; 256]).is_ok_and(|length| length > 0) {}
}

/// The open connections by number, or `None` once the server has stopped.
type Connections = Mutex<Option<HashMap<usize, Arc<TcpStream>>>>;

/// Serves on a loopback port, with one thread for each connection, until dropped.
pub(crate) struct Server {
    address: SocketAddr,
    connections: Arc<Connections>,
}

impl Server {
    pub fn start(handle: impl Fn(Request, &Arc<TcpStream>) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { address: listener.local_addr().unwrap(), connections: Arc::new(Mutex::new(Some(HashMap::new()))) };
        let connections = Arc::clone(&server.connections);
        let handle = Arc::new(handle);
        thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().map(Arc::new).enumerate() {
                match &mut *connections.lock() {
                    Some(open) => open.insert(number, Arc::clone(&stream)),
                    None => return,
                };
                let connections = Arc::clone(&connections);
                let handle = Arc::clone(&handle);
                thread::spawn(move || {
                    let _ = stream.set_nodelay(true);
                    let mut reader = BufReader::new(&*stream);
                    while let Ok(request) = Request::read(&mut reader) {
                        if handle(request, &stream).send(&stream) == Connection::Close {
                            break;
                        }
                    }
                    let _ = stream.shutdown(Shutdown::Both);
                    if let Some(open) = &mut *connections.lock() {
                        open.remove(&number);
                    }
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for stream in self.connections.lock().take().unwrap_or_default().values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
        // Wakes the accepting thread, so that it ends.
        let _ = TcpStream::connect(self.address);
    }
}
