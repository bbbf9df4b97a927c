//! A small blocking client for the Kubernetes API.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, http};

use crate::objects::{Json, object};
use crate::process::parse;
use crate::wait::{wait_for, wait_until};

/// An HTTP client that trusts only the certificates in `ca_pem` and ignores proxy variables.
pub(crate) fn agent(ca_pem: &[u8]) -> Agent {
    let roots: Vec<_> = parse_pem(ca_pem)
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })
        .collect();
    #[expect(deprecated, reason = "loopback needs no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .http_status_as_error(false)
        .timeout_recv_response(Some(Duration::from_secs(120)))
        .build()
        .new_agent()
}

/// A client with the administrator's permissions. Most methods read only the kind and name of a manifest.
#[derive(Clone)]
pub struct Api {
    pub(crate) agent: Agent,
    pub(crate) server: String,
    pub(crate) token: String,
    namespace: String,
    /// Discovery results, by `apiVersion` and kind.
    resources: Arc<Mutex<HashMap<String, Resource>>>,
}

#[derive(Clone)]
struct Resource {
    plural: String,
    namespaced: bool,
}

impl Api {
    pub(crate) fn new(server: &str, ca_pem: &[u8], token: &str) -> Self {
        Self {
            agent: agent(ca_pem),
            server: server.into(),
            token: token.into(),
            namespace: "default".into(),
            resources: Arc::default(),
        }
    }

    /// Returns a client that uses `namespace` for objects that name none.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        self.request("POST", &self.collection(&object), Some(&object))
    }

    #[track_caller]
    pub fn get(&self, object: &Value) -> Option<Value> {
        let (status, found) = self.send("GET", &self.path(object), None).unwrap();
        assert!(matches!(status, 200 | 404), "{found}");
        (status == 200).then_some(found)
    }

    /// Waits until the object exists, and returns it.
    #[track_caller]
    pub fn wait_for(&self, object: &Value) -> Value {
        wait_for(&format!("{object} to exist"), || self.get(object))
    }

    #[track_caller]
    pub fn wait_until_gone(&self, object: &Value) {
        wait_until(&format!("{} to go from {}", object.name(), self.namespace), || self.get(object).is_none());
    }

    #[track_caller]
    pub fn list(&self, api_version: &str, kind: &str) -> Vec<Value> {
        let list = self.request("GET", &self.collection(&object(api_version, kind, "")), None);
        let typed = json!({"apiVersion": api_version, "kind": kind});
        let items = list["items"].as_array().unwrap().iter();
        items.map(|item| item.clone().with(typed.clone())).collect()
    }

    /// Sends a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, object: &Value, patch: Value) -> Value {
        self.request("PATCH", &self.path(object), Some(&patch))
    }

    #[track_caller]
    pub fn set_status(&self, object: &Value, status: Value) -> Value {
        let path = format!("{}/status", self.path(object));
        self.request("PATCH", &path, Some(&json!({"status": status})))
    }

    #[track_caller]
    pub fn delete(&self, object: &Value) {
        self.request("DELETE", &self.path(object), None);
    }

    /// Creates a CustomResourceDefinition and waits until its objects can be listed.
    #[track_caller]
    pub fn install(&self, crd: Value) -> Value {
        let crd = self.create(crd);
        let version = crd.text("/spec/versions/0/name");
        let api_version = format!("{}/{version}", crd.text("/spec/group"));
        let path = self.collection(&object(&api_version, crd.text("/spec/names/kind"), ""));
        wait_until("the new kind to be served", || matches!(self.send("GET", &path, None), Ok((200, _))));
        crd
    }

    /// Makes any call that must succeed.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        // A server that is warming up or overloaded responds with 429.
        let (status, response) = wait_for("the API server to take a request", || {
            Some(self.send(method, path, body).unwrap()).filter(|(status, _)| *status != 429)
        });
        assert!(status < 300, "{method} {path}: {response}");
        response
    }

    /// Makes any call, and returns the response's status and body.
    pub fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<(u16, Value), ureq::Error> {
        let content_type = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", content_type);
        let mut response = match body {
            Some(body) => self.agent.run(request.body(body.to_string())?)?,
            None => self.agent.run(request.body(())?)?,
        };
        let text = response.body_mut().with_config().read_to_string()?;
        let body = if text.starts_with('{') { parse(&text) } else { text.into() };
        Ok((response.status().as_u16(), body))
    }

    /// The URL path of an object.
    pub fn path(&self, object: &Value) -> String {
        format!("{}/{}", self.collection(object), object.name())
    }

    fn collection(&self, object: &Value) -> String {
        let root = match object.text("/apiVersion") {
            "v1" => "/api/v1".to_owned(),
            group_version => format!("/apis/{group_version}"),
        };
        let Resource { plural, namespaced } = self.discover(&root, object.text("/kind"));
        if !namespaced {
            return format!("{root}/{plural}");
        }
        let namespace = object["metadata"]["namespace"].as_str();
        format!("{root}/namespaces/{}/{plural}", namespace.unwrap_or(&self.namespace))
    }

    fn discover(&self, root: &str, kind: &str) -> Resource {
        let key = format!("{root} {kind}");
        if let Some(known) = self.resources.lock().get(&key) {
            return known.clone();
        }
        let found = wait_for(&format!("discovery to list {key}"), || {
            let (_, list) = self.send("GET", root, None).unwrap();
            let mut resources = list["resources"].as_array()?.iter();
            let resource = resources.find(|r| r["kind"] == kind && !r.text("/name").contains('/'))?;
            Some(Resource { plural: resource.text("/name").to_owned(), namespaced: resource["namespaced"] == true })
        });
        self.resources.lock().insert(key, found.clone());
        found
    }
}
