//! The read-only monitoring routes that `--listen` serves.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::prometheus_text;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

use super::{Monitored, connections};

const BACKLOG: u32 = 1024;

/// Binds `address` and logs `announcement`. `:8080` means every interface, as in other Kubernetes tools.
pub async fn listen(address: &str, announcement: &str) -> anyhow::Result<TcpListener> {
    let bound = match address.strip_prefix(':').map(str::parse) {
        Some(Ok(port)) => bind_every_interface(port).await,
        _ => TcpListener::bind(address).await,
    };
    let listener = bound.map_err(|error| {
        anyhow::anyhow!("cannot listen on {address}: {error}; choose a free address, such as 127.0.0.1:8080")
    })?;
    tracing::info!(address = %listener.local_addr().context("the listener has no address")?, "{announcement}");
    Ok(listener)
}

/// Takes both IPv6 and IPv4, or only IPv4 on a system without IPv6.
async fn bind_every_interface(port: u16) -> io::Result<TcpListener> {
    match bind_dual_stack(Ipv6Addr::UNSPECIFIED, port) {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
        }
        bound => bound,
    }
}

fn bind_dual_stack(address: Ipv6Addr, port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((address, port).into())?;
    socket.listen(BACKLOG)
}

pub async fn serve(listener: TcpListener, process: Arc<dyn Monitored>) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/status", get(status));
    connections::serve(listener, routes.with_state(process)).await;
}

async fn ready(State(process): State<Arc<dyn Monitored>>) -> impl IntoResponse {
    let starting = process.starting();
    if starting.is_empty() {
        (StatusCode::OK, "ok\n".to_owned())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, format!("starting: {}\n", starting.join(", ")))
    }
}

async fn metrics(State(process): State<Arc<dyn Monitored>>) -> Result<impl IntoResponse, StatusCode> {
    let text = super::metrics::render(process).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

async fn status(State(process): State<Arc<dyn Monitored>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], format!("{}\n", serde_json::json!(process.status().await)))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn an_ipv6_listener_takes_ipv4_too() {
        let listener = bind_dual_stack(Ipv4Addr::LOCALHOST.to_ipv6_mapped(), 0).unwrap();
        assert!(TcpStream::connect((Ipv4Addr::LOCALHOST, listener.local_addr().unwrap().port())).await.is_ok());
    }
}
