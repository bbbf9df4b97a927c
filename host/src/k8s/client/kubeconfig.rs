//! Finds the cluster and the credentials for it, as kubectl does.

use std::env;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::config::{AuthInfo, Kubeconfig, KubeconfigError};

use super::proxy::Proxy;
use crate::util::tls::{Pem, Trust};
use crate::util::{text, text_file};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "KREFLEX_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, env = "KREFLEX_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no kubeconfig ({cause}); pass --kubeconfig or set KUBECONFIG, or try rules without a cluster with `kreflex run --events`"
)]
pub struct NoKubeconfig {
    cause: String,
}

/// Where the API server is, and how to recognise it.
pub struct Server {
    pub url: Uri,
    /// The name in its certificate, if that is not the URL's host.
    pub name: Option<String>,
    pub trust: Trust,
    pub proxy: Option<Proxy>,
    /// The pod's namespace, or the context's.
    pub namespace: String,
}

impl Connection {
    /// Also pins the context, so that a later `kubectl config use-context` does not affect this process.
    pub(super) fn load(&mut self) -> anyhow::Result<(Server, AuthInfo)> {
        let mut merged = Kubeconfig::default();
        let mut missing = None;
        for path in self.paths() {
            match Kubeconfig::read_from(&path) {
                Ok(mut file) => {
                    file.current_context = non_empty(file.current_context);
                    merged = merged.merge(Kubeconfig { kind: None, api_version: None, ..file })?;
                }
                Err(KubeconfigError::Parse(error)) => {
                    // The parser's own message quotes the file, credentials and all.
                    let line = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
                    return Err(anyhow!(
                        "the kubeconfig is not valid{line} of {}; correct it, or pass another with --kubeconfig",
                        path.display()
                    ));
                }
                Err(error) => {
                    let is_absent =
                        matches!(&error, KubeconfigError::ReadConfig(cause, _) if cause.kind() == ErrorKind::NotFound);
                    let unusable = NoKubeconfig { cause: text::causes(&error) };
                    // Without an unreadable file, the others could lead to another cluster.
                    if !is_absent && self.paths().len() > 1 {
                        return Err(unusable.into());
                    }
                    missing = Some(unusable);
                }
            }
        }
        if merged.contexts.is_empty() {
            if self.kubeconfig.is_none()
                && let Some(of_pod) = in_pod()
            {
                return Ok(of_pod);
            }
            missing.map_or(Ok(()), Err)?;
        }
        let name = self.select_context(&merged)?;
        from_context(merged, &name)
            .map_err(|error| anyhow!("cannot use the kubeconfig's context `{name}`: {error:#}; check it with kubectl"))
    }

    fn paths(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.kubeconfig {
            return vec![path.clone()];
        }
        let listed = env::var_os("KUBECONFIG").unwrap_or_default();
        let listed: Vec<_> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
        if listed.is_empty() { vec![env::home_dir().unwrap_or_default().join(".kube/config")] } else { listed }
    }

    fn select_context(&mut self, kubeconfig: &Kubeconfig) -> anyhow::Result<String> {
        let known: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
        let name = non_empty(self.context.clone())
            .or_else(|| kubeconfig.current_context.clone())
            .context("the kubeconfig has no current context; pass --context, or another file with --kubeconfig")?;
        ensure!(known.contains(&name.as_str()), "in the kubeconfig: {}", text::unknown("context", &name, &known));
        Ok(self.context.insert(name).clone())
    }
}

fn in_pod() -> Option<(Server, AuthInfo)> {
    let config = kube::Config::incluster().ok()?;
    let trust = Trust::Only(Pem::File(config.root_cert_file?));
    let server =
        Server { url: config.cluster_url, name: None, trust, proxy: None, namespace: config.default_namespace };
    Some((server, config.auth_info))
}

fn from_context(kubeconfig: Kubeconfig, name: &str) -> anyhow::Result<(Server, AuthInfo)> {
    let Kubeconfig { contexts, clusters, auth_infos, .. } = kubeconfig;
    let context = contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.context("it is empty")?;
    let cluster = clusters.into_iter().find(|named| named.name == context.cluster).and_then(|named| named.cluster);
    let mut cluster = cluster.with_context(|| format!("there is no cluster `{}`", context.cluster))?;
    let user = auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
    let mut user = user.and_then(|named| named.auth_info).unwrap_or_default();

    let authority = pem_of(cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref())
        .context("in `certificate-authority-data`")?;
    let trust = match (authority, cluster.insecure_skip_tls_verify.unwrap_or(false)) {
        (Some(_), true) => return Err(anyhow!("it has both a certificate authority and `insecure-skip-tls-verify`")),
        // A file is read only now: if it changes, the same address may be another cluster's.
        (Some(pem), false) => Trust::Only(Pem::Text(pem.read().map_err(anyhow::Error::msg)?.into_owned())),
        (None, true) => Trust::Anything,
        (None, false) => Trust::System,
    };
    let address = non_empty(cluster.server.clone()).context("its cluster has no `server`")?;
    let url = if address.contains("://") { address } else { format!("https://{address}") };
    let url: Uri = url.parse().ok().context("its `server` is not a URL")?;
    let proxy = match non_empty(cluster.proxy_url.clone()) {
        Some(proxy) => Some(proxy.parse().context("in `proxy-url`")?),
        None => Proxy::from_environment(&url)?,
    };
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        cluster.certificate_authority = None;
        cluster.certificate_authority_data =
            if let Trust::Only(Pem::Text(text)) = &trust { Some(BASE64_STANDARD.encode(text)) } else { None };
        exec.cluster = Some((&cluster).try_into()?);
    }
    let namespace = non_empty(context.namespace).unwrap_or_else(|| "default".to_owned());
    Ok((Server { url, name: non_empty(cluster.tls_server_name), trust, proxy, namespace }, user))
}

/// Takes a pair of fields such as `client-key-data` and `client-key`.
pub(super) fn pem_of(data: Option<&str>, path: Option<&str>) -> anyhow::Result<Option<Pem>> {
    let data: String = data.unwrap_or_default().split_whitespace().collect();
    if !data.is_empty() {
        let bytes = BASE64_STANDARD.decode(data).ok().context("it is not base64")?;
        return Ok(Some(Pem::Text(text_file::read(&bytes[..])?)));
    }
    // kube has joined even an empty path to the kubeconfig's directory.
    Ok(path.filter(|path| !path.is_empty() && !path.ends_with('/')).map(|path| Pem::File(path.into())))
}

/// In a kubeconfig an empty string is the same as no value.
pub(super) fn non_empty(value: Option<String>) -> Option<String> {
    value.filter(|text| !text.is_empty())
}
