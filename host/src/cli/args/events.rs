//! What `kreflex dead` and `kreflex queue` share: choosing events, and showing one.

use anyhow::Context;
use serde_json::Value;

use super::state_location::StateLocationArgs;
use crate::server::control::{Choice, Listed, Task};
use crate::util::output::print_json;

#[derive(clap::Args)]
pub struct SelectionArgs {
    /// The events' ids, or a prefix of each
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "ID")]
    ids: Vec<String>,
    /// All of them, or with --rule all of that rule's
    #[arg(long)]
    all: bool,
    /// Only this rule's events
    #[arg(long)]
    rule: Option<String>,
}

impl From<SelectionArgs> for Choice {
    fn from(SelectionArgs { ids, rule, .. }: SelectionArgs) -> Self {
        Self { rule, ids, is_search: false }
    }
}

pub async fn show(host: &StateLocationArgs, listed: Listed, id: String) -> anyhow::Result<()> {
    let request = listed.request(Task::Show, Choice { ids: vec![id], ..Choice::default() });
    let json = host.send(&request).await?.next_json().await?;
    let json = json.with_context(|| format!("that is no longer a {}", listed.noun()))?;
    match serde_json::from_str::<Value>(&json) {
        Ok(parsed) => print_json(&format!("{parsed:#}")),
        // The event's object is nested too deeply to parse, so it cannot be indented.
        Err(_) => print_json(&json),
    }
    Ok(())
}
