//! Connections to the API server: TCP, any proxy, and TLS.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::kubeconfig::Server;
use super::proxy::{Proxy, port_of};
use crate::util::tls;

/// Keeps a NAT or a firewall from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub type Pool = hyper_util::client::legacy::Client<HttpsConnector<Dialer>, Full<Bytes>>;

/// Opens a stream to the server, on which TLS has yet to start.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub fn new(server: &Server, identity: Option<&tls::Identity>) -> anyhow::Result<Pool> {
    let is_plain = |url: &Uri| url.scheme_str() == Some("http");
    // Plain HTTP must work where the system has no certificates.
    let uses_tls = !is_plain(&server.url) || server.proxy.as_ref().is_some_and(|proxy| !is_plain(&proxy.address));
    let trust = if uses_tls { &server.trust } else { &tls::Trust::Anything };
    let config = tls::client_config(trust, identity).map_err(anyhow::Error::msg)?;
    let with_tls = || HttpsConnectorBuilder::new().with_tls_config(config.clone()).https_or_http();

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    let first_hop = with_tls().enable_http1().wrap_connector(tcp);
    let address: Uri = format!("http://{}:{}", server.url.host().unwrap_or_default(), port_of(&server.url)).parse()?;
    let dialer = Dialer::new(through(server.proxy.as_ref(), first_hop)?.map_request(move |_| address.clone()));

    let mut to_server = with_tls();
    if let Some(name) = &server.name {
        to_server = to_server.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let mut builder = hyper_util::client::legacy::Builder::new(TokioExecutor::new());
    Ok(builder.pool_timer(TokioTimer::new()).build(to_server.enable_http1().wrap_connector(dialer)))
}

fn through(proxy: Option<&Proxy>, first_hop: HttpsConnector<HttpConnector>) -> anyhow::Result<Dialer> {
    let Some(Proxy { address, is_socks, login }) = proxy else { return Ok(Dialer::new(first_hop)) };
    if *is_socks {
        let mut socks = SocksV5::new(address.clone(), first_hop);
        if let Some((user, password)) = login.clone() {
            socks = socks.with_auth(user, password);
        }
        return Ok(Dialer::new(socks.map_err(|error| BoxError::from(error.to_string()))));
    }
    let mut tunnel = Tunnel::new(address.clone(), first_hop);
    if let Some((user, password)) = login {
        let header = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        tunnel = tunnel.with_auth(HeaderValue::try_from(header)?);
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}
