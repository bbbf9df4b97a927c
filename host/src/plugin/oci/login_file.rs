//! Finds the login for a repository in Docker's or Podman's file, as the kubelet and Podman do.

use std::env;
use std::fs::File;
use std::path::PathBuf;

use docker_credential::CredentialRetrievalError::{ConfigReadError, NoCredentialConfigured};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::Reference;
use crate::util::text_file;

/// This may run a credential helper.
pub fn find(reference: &Reference) -> Result<DockerCredential, CredentialRetrievalError> {
    let mut first_error = None;
    for path in paths() {
        let Ok(file) = File::open(path) else { continue };
        let config = text_file::read(file).ok().and_then(|text| serde_json::from_str(&text).ok());
        match config.ok_or(ConfigReadError).and_then(|config| find_in(config, reference)) {
            Ok(credential) => return Ok(credential),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or(ConfigReadError))
}

fn paths() -> impl Iterator<Item = PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |path| Some(variable("HOME")?.join(path));
    let docker =
        variable("DOCKER_CONFIG").or_else(|| in_home(".docker")).map(|directory| directory.join("config.json"));
    let podman = [variable("XDG_RUNTIME_DIR"), variable("XDG_CONFIG_HOME").or_else(|| in_home(".config"))];
    let podman = podman.map(|directory| Some(directory?.join("containers/auth.json")));
    [docker, variable("REGISTRY_AUTH_FILE")].into_iter().chain(podman).flatten()
}

/// `docker_credential` looks only at hosts, so it is given the best entry alone, under the registry's name.
pub fn find_in(config: Value, reference: &Reference) -> Result<DockerCredential, CredentialRetrievalError> {
    let Value::Object(mut config) = config else { return Err(NoCredentialConfigured) };
    let entries = config.get("auths").and_then(Value::as_object).into_iter().flatten();
    let best =
        entries.filter_map(|(key, entry)| Some((closeness(key, reference)?, entry))).max_by_key(|(rank, _)| *rank);
    let mut login = best.and_then(|(_, entry)| entry.as_object()).cloned().unwrap_or_default();
    login.retain(|_, value| value != "");
    config.insert("auths".into(), json!({reference.login_key(): login}));
    config.retain(|_, value| value != "");
    docker_credential::get_credential_from_reader(json!(config).to_string().as_bytes(), reference.login_key())
}

/// Returns `None` unless an entry's key is for the repository. A longer path is closer, and then a host without `*`.
fn closeness(key: &str, reference: &Reference) -> Option<(usize, bool)> {
    let key = key.to_lowercase();
    let without_scheme = key.split_once("://").map_or(&*key, |(_, rest)| rest);
    let (host, path) = without_scheme.split_once('/').unwrap_or((without_scheme, ""));
    let host = if ["index.docker.io", "registry-1.docker.io"].contains(&host) { "docker.io" } else { host };
    let wanted = reference.host.to_lowercase();
    let (parts, wanted_parts) = (host.split(['.', ':']), wanted.split(['.', ':']));
    let has_host = parts.clone().count() == wanted_parts.clone().count()
        && host.contains(':') == wanted.contains(':')
        && parts.zip(wanted_parts).all(|(pattern, part)| WildMatch::new(pattern).matches(part));
    let mut segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    if matches!(segments.first(), Some(&"v1" | &"v2")) {
        segments.remove(0);
    }
    let has_path = reference.name.split('/').collect::<Vec<_>>().starts_with(&segments);
    if has_host && has_path { Some((segments.len(), host == wanted)) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(keys: &[&str], reference: &str) -> Option<String> {
        let auths = keys.iter().map(|key| (key.to_string(), json!({"username": key, "password": "p", "auth": ""})));
        match find_in(json!({"auths": Value::from_iter(auths), "credsStore": ""}), &reference.parse().unwrap()) {
            Ok(DockerCredential::UsernamePassword(user, _)) => Some(user),
            _ => None,
        }
    }

    #[test]
    fn the_closest_entry_is_taken_and_none_for_another_repository() {
        let keys = [
            "r.test",
            "r.test/team",
            "https://r.test/v2/team/p",
            "*.test",
            "*.r.test:5000",
            "https://index.docker.io/v1/",
        ];
        for (reference, key) in [
            ("oci://r.test/team/p", Some(keys[2])),
            ("oci://r.test/team/q", Some(keys[1])),
            ("oci://r.test/teams/p", Some(keys[0])),
            ("oci://s.test/p", Some(keys[3])),
            ("oci://eu.r.test:5000/p", Some(keys[4])),
            ("oci://docker.io/team/p", Some(keys[5])),
            ("oci://eu.r.test/p", None),
            ("oci://r.test:5000/p", None),
            ("oci://r.test.example/p", None),
        ] {
            assert_eq!(chosen(&keys, reference).as_deref(), key, "{reference}");
        }
        assert_eq!(chosen(&["r.test/team"], "oci://r.test/other/p"), None);
    }
}
