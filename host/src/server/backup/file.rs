//! The export file format. It is JSON lines: the format version, then each shard followed by its
//! records, and last the SHA-256 of all the earlier lines without their line ends.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use anyhow::{Context as _, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::model::names::Shard;
use crate::store::bulk::{BatchWriter, for_each_record};
use crate::store::{FORMAT_VERSION, Scratch, Sqlite, Store, keys};
use crate::util::text_file;

const MAX_LINE_BYTES: u64 = 256 << 20;
const MAX_SHARDS: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum ExportLine {
    KreflexState(u32),
    Shard(Shard),
    /// A record's key and its UTF-8 value.
    Text(String, String),
    /// A record's key and any other value, in base64.
    Base64(String, String),
    Sha256(String),
}

pub struct Writer<W: Write> {
    output: BufWriter<W>,
    digest: Context,
    rules: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, format: u32) -> anyhow::Result<Self> {
        let mut writer = Self { output: BufWriter::new(output), digest: Context::new(&SHA256), rules: 0 };
        writer.write(&ExportLine::KreflexState(format))?;
        Ok(writer)
    }

    pub fn write_shard(&mut self, shard: &Shard, store: &dyn Store) -> anyhow::Result<()> {
        self.write(&ExportLine::Shard(shard.clone()))?;
        for_each_record(store, "", |key, value| {
            if key.starts_with(keys::RULES) {
                self.rules += 1;
            }
            self.write(&match str::from_utf8(&value) {
                Ok(text) => ExportLine::Text(key.to_owned(), text.to_owned()),
                Err(_) => ExportLine::Base64(key.to_owned(), BASE64_STANDARD.encode(&value)),
            })
        })
    }

    /// Writes the checksum, and returns the number of rules.
    pub fn finish(mut self) -> anyhow::Result<usize> {
        self.write(&ExportLine::Sha256(hex::encode(self.digest.clone().finish())))?;
        self.output.flush().context("cannot write the export")?;
        Ok(self.rules)
    }

    fn write(&mut self, line: &ExportLine) -> anyhow::Result<()> {
        let line = serde_json::to_string(line)?;
        self.digest.update(line.as_bytes());
        writeln!(self.output, "{line}").context("cannot write the export")
    }
}

struct Reader<R> {
    input: R,
    digest: Context,
    line_number: usize,
}

impl<R: BufRead> Reader<R> {
    /// The checksum leaves out line ends, because a terminal or a shell may have changed them.
    fn next(&mut self) -> anyhow::Result<ExportLine> {
        let mut bytes = Vec::new();
        (&mut self.input).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).context("cannot read the export")?;
        self.line_number += 1;
        let text = bytes.trim_ascii_end();
        let line = serde_json::from_slice(text)
            .map_err(|_| if bytes.ends_with(b"\n") { self.damaged() } else { self.invalid("cut short") })?;
        if !matches!(line, ExportLine::Sha256(_)) {
            self.digest.update(text);
        }
        Ok(line)
    }

    fn damaged(&self) -> anyhow::Error {
        self.invalid("damaged")
    }

    fn invalid(&self, how: &str) -> anyhow::Error {
        match self.line_number {
            1 => anyhow!("this is not an export of kreflex's state; make one with `kreflex state export`"),
            number => anyhow!("the export is {how} at line {number}, so nothing was imported; export again"),
        }
    }
}

/// Reads and verifies an export. Returns a temporary store for each shard.
pub fn read(input: impl Read, scratch: &Scratch) -> anyhow::Result<Vec<(Sqlite, TempDir)>> {
    let input = BufReader::new(text_file::reader(input));
    let mut reader = Reader { input, digest: Context::new(&SHA256), line_number: 0 };
    let ExportLine::KreflexState(version) = reader.next()? else { return Err(reader.damaged()) };
    ensure!(
        version <= FORMAT_VERSION,
        "the export has format version {version}, which is newer than this kreflex reads ({FORMAT_VERSION}); upgrade kreflex"
    );
    let mut shards = Vec::new();
    let mut line = reader.next()?;
    while let ExportLine::Shard(_) = line {
        ensure!(shards.len() < MAX_SHARDS, reader.damaged());
        let (store, directory) = scratch.store()?;
        let mut writer = BatchWriter::new(&store);
        line = loop {
            match reader.next()? {
                ExportLine::Text(key, text) => writer.put(&key, text.into())?,
                ExportLine::Base64(key, text) => {
                    let value = BASE64_STANDARD.decode(text).map_err(|_| reader.damaged())?;
                    writer.put(&key, value.into())?;
                }
                other => break other,
            }
        };
        writer.flush()?;
        shards.push((store, directory));
    }
    match line {
        ExportLine::Sha256(digest) if digest == hex::encode(reader.digest.clone().finish()) => Ok(shards),
        ExportLine::Sha256(_) => bail!("the export does not match its checksum, so nothing was imported; export again"),
        _ => Err(reader.damaged()),
    }
}
