//! The host's side of `kreflex tap`.

use serde::{Deserialize, Serialize};

use super::server::ResponseWriter;
use crate::pipeline::observer::TapRecord;
use crate::server::supervisor::{Host, Status};
use crate::util::text;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TapLine {
    /// The first line. From here on, every stage is either shown or counted in `Dropped`.
    Attached,
    Seen(TapRecord),
    Dropped(u64),
}

pub fn check_known(rules: &[String], status: &Status) -> anyhow::Result<()> {
    let known: Vec<_> = status.rules.iter().map(|rule| rule.name.as_str()).collect();
    if let Some(rule) = rules.iter().find(|rule| !known.contains(&rule.as_str())) {
        anyhow::bail!(text::unknown("rule", rule, &known));
    }
    Ok(())
}

/// Sends lines until the client disconnects.
pub async fn follow(host: &Host, rules: Vec<String>, writer: &mut ResponseWriter) -> anyhow::Result<()> {
    check_known(&rules, &host.status())?;
    let mut listener = host.services.tap.listen(rules)?;
    writer.send_item(&TapLine::Attached).await?;
    loop {
        tokio::select! {
            Some(record) = listener.lines.recv() => writer.send_item(&TapLine::Seen(record)).await?,
            () = writer.disconnected() => return Ok(()),
        }
        let dropped = listener.take_dropped();
        if dropped > 0 {
            writer.send_item(&TapLine::Dropped(dropped)).await?;
        }
    }
}
