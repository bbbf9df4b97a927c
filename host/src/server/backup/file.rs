//! An export: JSON lines that give the format version, then each shard followed by its records, and
//! last the SHA-256 of all the lines before.

use std::io::{BufRead, BufWriter, Read, Write};

use anyhow::{Context as _, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{Filler, each};
use crate::model::names::Shard;
use crate::store::{FORMAT_VERSION, Scratch, Sqlite, Store, keys};

const LONGEST_LINE: u64 = 256 << 20;
const MOST_SHARDS: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line {
    KreflexState(u32),
    Shard(Shard),
    /// A key and its value.
    Text(String, String),
    Base64(String, String),
    Sha256(String),
}

pub struct Writer<W: Write> {
    output: BufWriter<W>,
    /// `None` until the first line.
    digest: Option<Context>,
    rules: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> Self {
        Self { output: BufWriter::new(output), digest: None, rules: 0 }
    }

    pub fn shard(&mut self, shard: &Shard, store: &dyn Store) -> anyhow::Result<()> {
        if self.digest.is_none() {
            self.digest = Some(Context::new(&SHA256));
            self.write(&Line::KreflexState(FORMAT_VERSION))?;
        }
        self.write(&Line::Shard(shard.clone()))?;
        each(store, "", |key, value| {
            self.rules += usize::from(key.starts_with(keys::RULES));
            self.write(&match str::from_utf8(&value) {
                Ok(text) => Line::Text(key.to_owned(), text.to_owned()),
                Err(_) => Line::Base64(key.to_owned(), BASE64_STANDARD.encode(&value)),
            })
        })
    }

    /// Gives the number of rules.
    pub fn finish(mut self) -> anyhow::Result<usize> {
        let digest = self.digest.take().context("there is no state to export")?;
        self.write(&Line::Sha256(hex::encode(digest.finish())))?;
        self.output.flush().context("cannot write the export")?;
        Ok(self.rules)
    }

    fn write(&mut self, line: &Line) -> anyhow::Result<()> {
        let line = serde_json::to_string(line)?;
        self.digest.iter_mut().for_each(|digest| digest.update(line.as_bytes()));
        writeln!(self.output, "{line}").context("cannot write the export")
    }
}

struct Reader<R> {
    input: R,
    digest: Context,
    number: usize,
}

impl<R: BufRead> Reader<R> {
    /// Line ends and a byte order mark do not count, since a terminal or a shell may have changed them.
    fn next(&mut self) -> anyhow::Result<Line> {
        let mut bytes = Vec::new();
        (&mut self.input).take(LONGEST_LINE).read_until(b'\n', &mut bytes).context("cannot read the export")?;
        self.number += 1;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_end();
        let line = serde_json::from_slice(text).map_err(|_| self.wrong(bytes.ends_with(b"\n")))?;
        if !matches!(line, Line::Sha256(_)) {
            self.digest.update(text);
        }
        Ok(line)
    }

    fn wrong(&self, is_whole: bool) -> anyhow::Error {
        match self.number {
            1 => anyhow!("this is not an export of kreflex's state; make one with `kreflex state export`"),
            number if is_whole => {
                anyhow!("the export is damaged at line {number}, so nothing was imported; export again")
            }
            number => anyhow!("the export is cut short at line {number}, so nothing was imported; export again"),
        }
    }
}

/// Gives a store for each shard.
pub fn read(input: impl BufRead, scratch: &Scratch) -> anyhow::Result<Vec<(Sqlite, TempDir)>> {
    let mut reader = Reader { input, digest: Context::new(&SHA256), number: 0 };
    let Line::KreflexState(version) = reader.next()? else { return Err(reader.wrong(true)) };
    ensure!(
        version <= FORMAT_VERSION,
        "the export has format version {version}, which is newer than this kreflex reads ({FORMAT_VERSION}); upgrade kreflex"
    );
    let (mut shards, mut line) = (Vec::new(), reader.next()?);
    while let Line::Shard(_) = line {
        ensure!(shards.len() < MOST_SHARDS, reader.wrong(true));
        let (store, folder) = scratch.store()?;
        let mut filler = Filler::new(&store);
        line = loop {
            match reader.next()? {
                Line::Text(key, text) => filler.set(&key, Some(text.into()))?,
                Line::Base64(key, text) => {
                    filler.set(&key, Some(BASE64_STANDARD.decode(text).map_err(|_| reader.wrong(true))?.into()))?
                }
                other => break other,
            }
        };
        filler.flush()?;
        shards.push((store, folder));
    }
    match line {
        Line::Sha256(digest) if digest == hex::encode(reader.digest.clone().finish()) => Ok(shards),
        Line::Sha256(_) => bail!("the export does not match its checksum, so nothing was imported; export again"),
        _ => Err(reader.wrong(true)),
    }
}
