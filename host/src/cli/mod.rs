//! The command line. Each command has a file of its own.

mod args;
mod build;
mod check;
mod completions;
mod crd;
mod dead;
mod dev;
mod explain;
mod history;
mod inspect;
mod new;
mod pack;
mod push;
mod queue;
mod rbac;
mod record;
mod release;
mod replay;
mod resync;
mod run;
mod schema;
mod state;
mod status;
mod table;
mod tap;
mod test;

use std::process::ExitCode;

use clap::Parser;

use crate::server::logging::LogOptions;
use crate::util::{open_files, panics};

/// React to Kubernetes events with sandboxed WebAssembly plugins
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: LogOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the rules in a directory, and reload them as they change
    Run(Box<run::Args>),
    /// Check rules and their plugins without running them
    Check(check::Args),
    /// Start a plugin, with a rule and test cases
    New(new::Args),
    /// Compile a plugin with the tools of its language
    Build(build::Args),
    /// Run the cases in *.test.yaml files, with no cluster
    Test(test::Args),
    /// Build, test and show what rules would do, again after every save
    Dev(dev::Args),
    /// Show what a plugin's file contains, and whether the host accepts it
    Inspect(inspect::Args),
    /// Print a JSON Schema, with which editors check and complete files
    Schema(schema::Args),
    /// Print the CustomResourceDefinition of Rule, for `run --custom-resources`
    Crd,
    /// Print a script that completes kreflex's commands in a shell
    Completions(completions::Args),
    /// Print the minimal Roles and bindings that the rules in a directory need
    Rbac(rbac::Args),
    /// Print a directory's rules and their plugins as ConfigMaps, or as Rule objects
    Pack(pack::Args),
    /// Upload a plugin to an OCI registry, and print its reference with the digest
    Push(push::Args),
    /// Save a cluster's events, with Secret values redacted, to try rules on later
    Record(record::Args),
    /// Follow the events of a running host, and see which filter stops them
    Tap(tap::Args),
    /// Show the rules of a running host
    Status(status::Args),
    /// Show what became of past events: the filter that stopped each, or its actions
    History(history::Args),
    /// Take a live object through the rules, changing nothing, and say what stops it
    Explain(explain::Args),
    /// List, retry or drop the events that a running host has yet to deliver
    Queue(queue::Args),
    /// Give a Resync event to every object that a running rule watches
    Resync(resync::Args),
    /// List, retry or drop dead letters: the events that a running host gave up on
    Dead(dead::Args),
    /// Back up saved state, move it between a directory and NATS, or forget a removed rule's
    State(state::Args),
    /// Remove a rule's finalizer from objects, so that they can be deleted without it
    Release(release::Args),
}

type CommandResult = anyhow::Result<Exit>;

/// How a command ends if it has no error for `main` to print.
enum Exit {
    Success,
    /// The command has printed its own errors.
    Failure,
}

impl Exit {
    fn failure_unless(is_success: bool) -> Self {
        if is_success { Self::Success } else { Self::Failure }
    }
}

pub fn main() -> ExitCode {
    let Cli { command, logs } = Cli::parse();
    logs.install();
    panics::exit_unless_contained();
    open_files::raise_limit();
    let _ = crate::util::tls::provider().install_default();
    match execute(command) {
        Ok(Exit::Success) => ExitCode::SUCCESS,
        Ok(Exit::Failure) => ExitCode::FAILURE,
        Err(error) => {
            logs.report(&error);
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> CommandResult {
    // The pipeline relies on a single-threaded runtime: its code between two awaits is atomic.
    // Compiling, long plugin calls and disk writes have their own threads.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(args) => run::run(*args).await,
            Command::Check(args) => check::run(args).await,
            Command::New(args) => new::run(&args),
            Command::Build(args) => build::run(&args),
            Command::Test(args) => test::run(args).await,
            Command::Dev(args) => dev::run(args).await,
            Command::Inspect(args) => inspect::run(args).await,
            Command::Schema(args) => schema::run(&args),
            Command::Crd => crd::run(),
            Command::Completions(args) => completions::run(&args),
            Command::Rbac(args) => rbac::run(args).await,
            Command::Pack(args) => pack::run(args).await,
            Command::Push(args) => push::run(args).await,
            Command::Record(args) => record::run(args).await,
            Command::Tap(args) => tap::run(args).await,
            Command::Release(args) => release::run(args).await,
            Command::Status(args) => status::run(&args).await,
            Command::History(args) => history::run(args).await,
            Command::Explain(args) => explain::run(args).await,
            Command::Queue(args) => queue::run(args).await,
            Command::Resync(args) => resync::run(args).await,
            Command::Dead(args) => dead::run(args).await,
            Command::State(args) => state::run(args).await,
        }
    });
    // A compile or a read of stdin may still be running, and is not worth waiting for.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
