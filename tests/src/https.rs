//! An HTTPS server, for endpoints that want a client certificate and to stand in for a kubelet.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::api::Api;
use crate::certificates::Certificates;
use crate::objects::object;
use crate::server::{Request, Response};

/// Serves one request on each connection, on a loopback port, until dropped.
pub struct Https {
    port: u16,
    requests: Option<Arc<Mutex<Vec<Request>>>>,
}

impl Https {
    /// With `clients`, a client needs a certificate from that authority.
    pub fn start(
        own: &Certificates,
        clients: Option<&Certificates>,
        handle: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (port, log) = (listener.local_addr().unwrap().port(), Arc::downgrade(&requests));
        let (config, handle) = (Arc::new(config(own, clients)), Arc::new(handle));
        thread::spawn(move || {
            for (stream, log) in listener.incoming().flatten().map_while(|stream| Some((stream, Weak::upgrade(&log)?)))
            {
                let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
                let handle = handle.clone();
                thread::spawn(move || {
                    let Ok(request) = Request::read(&mut BufReader::new(&mut tls)) else { return };
                    log.lock().push(request.clone());
                    let _ = tls.write_all(handle(&request).header("connection", "close").text().as_bytes());
                    tls.conn.send_close_notify();
                    let _ = tls.flush();
                });
            }
        });
        Self { port, requests: Some(requests) }
    }

    /// Creates a Node whose kubelet is this server.
    pub fn add_node(&self, api: &Api, name: &str) -> Value {
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}},
        });
        api.set_status(&api.create(object("v1", "Node", name)), status)
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.iter().flat_map(|requests| requests.lock().clone()).collect()
    }
}

impl Drop for Https {
    fn drop(&mut self) {
        self.requests = None;
        // Wakes the accepting thread, so that it ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn config(own: &Certificates, clients: Option<&Certificates>) -> ServerConfig {
    #[expect(deprecated, reason = "the host uses this provider, and the other takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certificate = |path: String| CertificateDer::from_pem_file(path).unwrap();
    let verifier = match clients {
        Some(authority) => {
            let mut roots = RootCertStore::empty();
            roots.add(certificate(authority.path("ca.crt"))).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::from_pem_file(own.path("server.key")).unwrap();
    builder
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate(own.path("server.crt"))], key)
        .unwrap()
}
