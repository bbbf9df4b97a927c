//! `kreflex release`: removes a rule's finalizer from objects, without running its cleanup.

use std::time::Duration;

use super::{CommandResult, Exit};
use crate::k8s::{Cluster, Connection, Selection};
use crate::model::kinds::check_api_version;
use crate::model::object::{Redactor, finalizer_of};
use crate::pipeline::action;
use crate::util::output::print;
use crate::util::text::{count, one_line};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The rule whose finalizer to remove. Its cleanup does not run
    rule: String,
    /// The kind of the objects
    #[arg(long)]
    kind: String,
    /// Needed only where several API groups have the kind
    #[arg(long, value_parser = parse_api_version)]
    api_version: Option<String>,
    /// Only in this namespace [default: all]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Name the objects and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    connection: Connection,
}

fn parse_api_version(text: &str) -> Result<String, String> {
    check_api_version(text)?;
    Ok(text.to_owned())
}

pub async fn run(args: Args) -> CommandResult {
    let cluster = Cluster::connect(args.connection, REQUEST_TIMEOUT).await?;
    let resource = cluster.resolve(args.api_version.as_deref(), &args.kind).await?;
    anyhow::ensure!(
        resource.namespaced || args.namespace.is_none(),
        "--namespace cannot restrict {}, which is cluster-scoped; leave it out to release every object",
        resource.kind
    );
    let selection = Selection { metadata_only: true, ..Selection::all(resource, args.namespace.as_deref()) };
    let finalizer = finalizer_of(&args.rule);
    // Only metadata is listed, so the key is never used on a Secret's values.
    let redactor = Redactor::new(&[]);
    let mut released = 0;
    let mut pager = cluster.list(&selection, &redactor);
    while let Some(page) = pager.next_page().await? {
        for item in page.items {
            let object = item?;
            if object.finalizers().contains(&finalizer) {
                if !args.dry_run {
                    action::remove_finalizer(&cluster, &selection, &object, &args.rule)
                        .await
                        .map_err(|failure| failure.at(&object))?;
                }
                print(one_line(&object.to_string()));
                released += 1;
            }
        }
    }
    let verb = if args.dry_run { "would release" } else { "released" };
    print(format_args!("{verb} {} from {finalizer}", count(released, "object")));
    Ok(Exit::Success)
}
