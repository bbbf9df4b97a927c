//! The host's side of `kreflex tap`.

use serde::{Deserialize, Serialize};

use super::server::Replies;
use crate::pipeline::observer::TapRecord;
use crate::server::supervisor::{Host, Status};
use crate::util::text;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TapLine {
    /// Comes first. Nothing that happens after it is missed without a word.
    Attached,
    Seen(TapRecord),
    Dropped(u64),
}

pub fn check_known(rules: &[String], status: &Status) -> anyhow::Result<()> {
    let known: Vec<_> = status.rules.iter().map(|rule| rule.name.as_str()).collect();
    let unknown = rules.iter().find(|rule| !known.contains(&rule.as_str()));
    unknown.map_or(Ok(()), |rule| anyhow::bail!(text::unknown("rule", rule, &known)))
}

/// Goes on until the client hangs up.
pub async fn follow(host: &Host, rules: Vec<String>, replies: &mut Replies) -> anyhow::Result<()> {
    check_known(&rules, &host.status())?;
    let mut listener = host.services.tap.listen(rules)?;
    replies.item(&TapLine::Attached).await?;
    loop {
        tokio::select! {
            Some(sighting) = listener.lines.recv() => replies.item(&TapLine::Seen(sighting)).await?,
            () = replies.hang_up() => return Ok(()),
        }
        match listener.take_dropped() {
            0 => {}
            count => replies.item(&TapLine::Dropped(count)).await?,
        }
    }
}
