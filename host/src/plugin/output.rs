//! Collects what a plugin logs and prints, up to a limit.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError};

use super::MAX_OUTPUT_BYTES;
use super::guest::{Sandbox, too_much_output};
use crate::model::contract::Level;

const MAX_LINES: usize = 100;
const MAX_LOG_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct LogLine {
    pub level: Level,
    pub text: String,
}

/// The log of one call.
#[derive(Default)]
pub struct Log {
    lines: Vec<LogLine>,
    /// The unfinished last lines of stdout and stderr.
    partial: [Vec<u8>; 2],
    bytes: usize,
    overflowed: bool,
    /// The index of the line that best explains a crash: the last error, or else the last line on stderr.
    last_error: Option<usize>,
}

impl Log {
    pub fn add(&mut self, level: Level, text: &[u8]) {
        let text = self.clip_to_limit(text);
        if level == Level::Error && !self.overflowed {
            self.last_error = Some(self.lines.len());
        }
        self.push(level, text);
    }

    fn print(&mut self, stream: usize, text: &[u8]) {
        for piece in self.clip_to_limit(text).split_inclusive(|byte| *byte == b'\n') {
            self.partial[stream].extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.end_line(stream);
            }
        }
    }

    fn end_line(&mut self, stream: usize) {
        let line = std::mem::take(&mut self.partial[stream]);
        let before = self.lines.len();
        self.push(Level::Info, line.trim_ascii_end());
        let has_error =
            self.last_error.and_then(|at| self.lines.get(at)).is_some_and(|line| line.level == Level::Error);
        if stream == STDERR && self.lines.len() > before && !has_error {
            self.last_error = Some(before);
        }
    }

    /// Returns as much of `text` as the limits allow, and counts it against them.
    fn clip_to_limit<'a>(&mut self, text: &'a [u8]) -> &'a [u8] {
        let remaining = if self.lines.len() < MAX_LINES { MAX_LOG_BYTES - self.bytes } else { 0 };
        self.overflowed |= text.len() > remaining;
        self.bytes += text.len().min(remaining);
        &text[..text.len().min(remaining)]
    }

    fn push(&mut self, level: Level, text: &[u8]) {
        if self.lines.len() >= MAX_LINES {
            self.overflowed |= !text.is_empty();
        } else if !text.is_empty() {
            self.lines.push(LogLine { level, text: String::from_utf8_lossy(text).into_owned() });
        }
    }

    /// Returns the line that best explains a crash.
    pub fn last_error_line(&mut self) -> Option<&str> {
        self.end_line(STDERR);
        Some(&self.lines.get(self.last_error?)?.text)
    }

    /// Returns the lines and empties the log. A last line warns if any were dropped.
    pub fn finish(&mut self) -> Vec<LogLine> {
        self.end_line(STDOUT);
        self.end_line(STDERR);
        let Self { mut lines, overflowed, .. } = std::mem::take(self);
        if overflowed {
            let text = format!(
                "the log of this call passed {MAX_LINES} lines or {} KiB; the rest is dropped",
                MAX_LOG_BYTES >> 10
            );
            lines.push(LogLine { level: Level::Warn, text });
        }
        lines
    }
}

const STDOUT: usize = 0;
const STDERR: usize = 1;

/// The call that a plugin instance is serving. WASI streams outlive a call, so they find its sandbox through this.
#[derive(Clone, Default)]
pub struct CurrentCall(Arc<Mutex<Weak<Sandbox>>>);

impl CurrentCall {
    pub fn set(&self, sandbox: &Arc<Sandbox>) {
        *self.0.lock() = Arc::downgrade(sandbox);
    }

    pub fn get(&self) -> wasmtime::Result<Arc<Sandbox>> {
        self.0.lock().upgrade().ok_or_else(|| wasmtime::format_err!("no call is in progress"))
    }
}

/// A WASI output stream that writes to the log, or to a command's output.
#[derive(Clone)]
pub struct Stream {
    current: CurrentCall,
    /// [`STDOUT`] or [`STDERR`], or `None` for a command's output.
    logged_as: Option<usize>,
}

impl Stream {
    pub fn stdout(current: &CurrentCall) -> Self {
        Self { current: current.clone(), logged_as: Some(STDOUT) }
    }

    pub fn stderr(current: &CurrentCall) -> Self {
        Self { current: current.clone(), logged_as: Some(STDERR) }
    }

    pub fn result(current: &CurrentCall) -> Self {
        Self { current: current.clone(), logged_as: None }
    }

    fn accept(&self, bytes: &[u8]) -> wasmtime::Result<()> {
        let sandbox = self.current.get()?;
        if let Some(stream) = self.logged_as {
            sandbox.log.lock().print(stream, bytes);
            return Ok(());
        }
        let mut printed = sandbox.printed.lock();
        if printed.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(too_much_output());
        }
        printed.extend_from_slice(bytes);
        Ok(())
    }
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait::async_trait]
impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        self.accept(&bytes).map_err(StreamError::Trap)
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(MAX_LOG_BYTES)
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.accept(bytes).map(|()| bytes.len()).map_err(|error| io::Error::other(error.to_string())))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_pieces_become_lines() {
        let mut log = Log::default();
        log.print(STDERR, b"one\r\ntw");
        log.print(STDERR, b"o");
        assert_eq!(log.last_error_line(), Some("two"));
        assert_eq!(log.finish().iter().map(|line| line.text.as_str()).collect::<Vec<_>>(), ["one", "two"]);
    }

    #[test]
    fn too_much_output_is_truncated_with_a_warning() {
        for text in [&b"x\n".repeat(100_000), &b"x".repeat(1 << 20)] {
            let mut log = Log::default();
            log.print(STDOUT, text);
            log.add(Level::Error, text);
            let lines = log.finish();
            assert!(
                lines.len() <= MAX_LINES + 1 && lines.iter().map(|l| l.text.len()).sum::<usize>() < MAX_LOG_BYTES + 100
            );
            assert!(lines.last().unwrap().text.contains("dropped"));
        }
    }
}
