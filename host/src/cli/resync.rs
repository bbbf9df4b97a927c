//! `kreflex resync`: has a running rule look at all of its objects again.

use super::args::state_location::StateLocationArgs;
use super::{CommandResult, Exit};
use crate::server::control::Request;
use crate::util::output::print;
use crate::util::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// The rule's name, as `kreflex status` shows it
    rule: String,
    #[command(flatten)]
    host: StateLocationArgs,
}

pub async fn run(Args { rule, host }: Args) -> CommandResult {
    host.check_rule(&rule).await?;
    let sources = host.send(&Request::Resync(rule.clone())).await?.one().await?;
    print(format_args!(
        "resyncing the objects of {}; `kreflex history --rule {rule}` shows the result",
        count(sources, "source")
    ));
    Ok(Exit::Success)
}
