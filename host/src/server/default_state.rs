//! Chooses the state directory of a host that was given no `--state`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::control;
use crate::k8s::Cluster;
use crate::pipeline::source::{self, OriginError};
use crate::store::Sqlite;

const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Returns a directory for these rules in this cluster. `selection` says which of the rules the host takes.
///
/// Clusters that a proxy serves under different paths get different directories. A directory that is named after
/// the proxy alone stays with the cluster in which its state was saved.
pub async fn directory(rules: &Path, selection: &str, cluster: &Cluster) -> anyhow::Result<PathBuf> {
    let own = control::default_state(rules, &(cluster.server() + selection))?;
    let of_proxy = control::default_state(rules, &(cluster.origin() + selection))?;
    if own == of_proxy || Sqlite::exists_in(&own) || !Sqlite::exists_in(&of_proxy) {
        return Ok(own);
    }
    let store = Sqlite::open_snapshot(&of_proxy)?;
    let mut has_warned = false;
    loop {
        match source::was_saved_in(&store, cluster).await {
            Ok(true) => return Ok(of_proxy),
            Ok(false) => {
                tracing::warn!(
                    "nothing shows that the state in {} was saved in this cluster, so it is left alone; if it was, pass it as --state",
                    of_proxy.display()
                );
                return Ok(own);
            }
            Err(OriginError::Store(error)) => return Err(error.into()),
            Err(OriginError::Api(error)) if !has_warned => {
                tracing::warn!("waiting: {error}");
                has_warned = true;
            }
            Err(OriginError::Api(_)) => {}
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
