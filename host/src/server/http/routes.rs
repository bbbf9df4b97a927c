//! The read-only monitoring routes that `--listen` serves.

use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;

use super::{Monitored, connections};

/// Binds `address` and logs `announcement`. `:8080` means every interface, as in other Kubernetes tools.
pub async fn listen(address: &str, announcement: &str) -> anyhow::Result<TcpListener> {
    let full = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
    let listener = TcpListener::bind(&full).await.map_err(|error| {
        anyhow::anyhow!("cannot listen on {address}: {error}; choose a free address, such as 127.0.0.1:8080")
    })?;
    tracing::info!(address = %listener.local_addr().context("the listener has no address")?, "{announcement}");
    Ok(listener)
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
