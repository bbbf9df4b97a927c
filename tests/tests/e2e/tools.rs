//! Programs that only the tests of deploy/ need.

use std::process::Command;

use kreflex_e2e::*;

/// `helm` or `promtool`, cut off from the user's environment.
pub fn tool(name: &str, home: &HomeDir) -> Command {
    let found = Process::run(Command::new(repository().join("scripts/deploy.sh")).args(["tool", name]), "").succeeds();
    let mut command = Command::new(found.stdout);
    command.env_clear().env("HOME", home.path("")).current_dir(repository());
    command
}
