//! Child processes that cannot outlive the tests.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::wait::wait_for;

/// A shell that runs a script if the test process ends before dropping it.
///
/// The shell waits on a pipe, which the kernel closes even after SIGKILL and even if the owner is a static.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub fn new(script: &str, argument: &OsStr) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _ || {{ {script}; }}"), "watchdog"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0) // out of the reach of Ctrl-C
            .spawn();
        Self(shell.expect("cannot start sh"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}

/// The lines that a child has written to one of its pipes.
struct Capture {
    lines: Arc<Mutex<Vec<String>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn new(pipe: impl Read + Send + 'static) -> Self {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&lines);
        let reader = thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                shared.lock().push(String::from_utf8_lossy(&line).into());
            }
        });
        let reader = Some(reader);
        Self { lines, reader }
    }

    fn drain(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.join().unwrap();
        }
    }
}

/// A running program whose output is captured. The program is killed on drop.
pub struct Process {
    child: Mutex<(Child, Option<Watchdog>)>,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let watchdog = Watchdog::new(r#"kill -KILL "$1""#, child.id().to_string().as_ref());
        Self {
            stdout: Capture::new(child.stdout.take().unwrap()),
            stderr: Capture::new(child.stderr.take().unwrap()),
            child: Mutex::new((child, Some(watchdog))),
        }
    }

    /// Runs a program to its end with `input` on its stdin.
    #[track_caller]
    pub fn run(command: &mut Command, input: &str) -> Finished {
        let process = Self::spawn(command);
        let mut stdin = process.stdin();
        let input = input.to_owned();
        thread::spawn(move || stdin.write_all(input.as_bytes()));
        process.finish()
    }

    pub fn stdin(&self) -> ChildStdin {
        self.child.lock().0.stdin.take().expect("stdin is taken")
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child.lock().0)
    }

    pub fn stdout(&self) -> Vec<String> {
        self.stdout.lines.lock().clone()
    }

    pub fn stderr(&self) -> Vec<String> {
        self.stderr.lines.lock().clone()
    }

    /// The last lines of stderr, for a failure report.
    pub fn stderr_tail(&self) -> String {
        let lines = self.stderr.lines.lock();
        let tail = lines[lines.len().saturating_sub(60)..].iter();
        tail.map(|line| format!("{line:.600}\n")).collect()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        let (child, watchdog) = &mut *self.child.lock();
        let status = child.try_wait().unwrap()?;
        // The process id is free for reuse from now on.
        *watchdog = None;
        Some(status)
    }

    pub fn signal(&self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    /// Waits for the program to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.wait()
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Finished {
        let status = wait_for("the program to end", || self.exit_status());
        self.stdout.drain();
        self.stderr.drain();
        Finished { code: status.code(), stdout: self.stdout().join("\n"), stderr: self.stderr().join("\n") }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let (child, _) = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// The exit code and output of a program that has ended.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts that each of `words` is in stdout or stderr.
    #[track_caller]
    pub fn prints(self, words: &[&str]) -> Self {
        let text = self.text();
        for word in words {
            assert!(text.contains(word), "no {word:?} in:\n{text}");
        }
        self
    }

    /// Asserts exit code 1, with a last line of stderr that contains all of `words`.
    #[track_caller]
    pub fn fails_with_line(self, words: &[&str]) -> Self {
        let line = self.stderr.lines().last().unwrap_or_default();
        for word in words {
            assert!(line.contains(word), "no {word:?} at the end of:\n{}", self.text());
        }
        self.exits(1)
    }

    pub fn text(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        parse(&self.stdout)
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(parse).collect()
    }
}

#[track_caller]
pub(crate) fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("not JSON ({error}): {text:.2000}"))
}
