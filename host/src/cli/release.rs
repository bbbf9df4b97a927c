//! `kreflex release`

use std::time::Duration;

use super::Verdict;
use crate::k8s::{Cluster, Connection, Selection};
use crate::model::object::{Redactor, finalizer_of};
use crate::pipeline::action;
use crate::util::output::print;
use crate::util::text::{count, one_line};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The rule whose finalizer is to go. Its cleanup does not run
    rule: String,
    /// The kind of the objects
    #[arg(long)]
    kind: String,
    /// Needed only where several API groups have the kind
    #[arg(long, value_parser = |text: &str| crate::model::kinds::check_api_version(text).map(|()| text.to_owned()))]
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

pub async fn run(args: Args) -> Verdict {
    let cluster = Cluster::connect(args.connection, TIMEOUT).await?;
    let resource = cluster.resolve(args.api_version.as_deref(), &args.kind).await?;
    let selection = Selection { metadata_only: true, ..Selection::all(resource, args.namespace.as_deref()) };
    let (finalizer, redactor) = (finalizer_of(&args.rule), Redactor::new(&[]));
    let (mut from, mut released) = (String::new(), 0);
    loop {
        let page = cluster.list_page(&selection, &from).await?;
        for item in &page.items {
            let object = selection.read(&String::from_utf8_lossy(item), &redactor)?;
            if object.finalizers().contains(&finalizer) {
                if !args.dry_run {
                    action::set_finalizer(&cluster, &selection, &object, &args.rule, false)
                        .await
                        .map_err(|failure| failure.at(&object))?;
                }
                print(one_line(&object.to_string()));
                released += 1;
            }
        }
        from = page.continue_token;
        if from.is_empty() {
            break;
        }
    }
    print(format_args!(
        "{} {} from {finalizer}",
        if args.dry_run { "would release" } else { "released" },
        count(released, "object")
    ));
    Ok(true)
}
