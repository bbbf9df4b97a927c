//! Sets up logging to stderr. Each log event is one line, whatever text it contains.

use std::fmt;
use std::io::{IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::util::text;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogLevel {
    Debug,
    Info,
    Warn,
    Error,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogOptions {
    /// How logs are written to stderr
    #[arg(long, global = true, env = "KREFLEX_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: Format,
    /// The lowest level that is logged
    #[arg(long, global = true, env = "KREFLEX_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: LogLevel,
}

impl LogOptions {
    pub fn install(&self) {
        let level = match self.log_level {
            LogLevel::Debug => LevelFilter::DEBUG,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Error => LevelFilter::ERROR,
        };
        // Libraries' logs are dropped: they repeat the host's errors, and may contain URLs.
        let registry = tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        match self.log_format {
            Format::Json => registry
                .with(
                    layer.json().flatten_event(true).with_target(false).with_current_span(false).with_span_list(false),
                )
                .init(),
            Format::Text => {
                let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                registry.with(layer.with_ansi(colour).event_format(TextFormat)).init();
            }
        }
    }

    /// Reports the error that ends the process.
    pub fn report(&self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        match self.log_format {
            Format::Json => tracing::error!("{message}"),
            Format::Text => {
                // Unlike `eprintln!`, this does not panic if stderr is closed.
                let _ = writeln!(std::io::stderr(), "error: {}", text::one_line(&message));
            }
        }
    }
}

struct TextFormat;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for TextFormat {
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = LogLine::default();
        event.record(&mut line);
        let level = *event.metadata().level();
        let colour = match level {
            Level::ERROR => AnsiColor::Red,
            Level::WARN => AnsiColor::Yellow,
            _ => AnsiColor::Green,
        };
        let styled = |style: Style| if out.has_ansi_escapes() { style } else { Style::new() };
        let coloured = styled(colour.on_default());
        let dim = styled(Style::new().dimmed());
        let time = jiff::Timestamp::now();
        writeln!(
            out,
            "{dim}{time:.3}{dim:#} {coloured}{level:<5}{coloured:#} {}{dim}{}{dim:#}",
            line.message, line.fields
        )
    }
}

/// An event's message and its other fields, escaped to fit on one line.
#[derive(Default)]
struct LogLine {
    message: String,
    fields: String,
}

impl Visit for LogLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        let is_plain = !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || "-_./:".contains(c));
        match field.name() {
            "message" => self.message = text::one_line(&value.replace("\n    at ", "; at ")).into_owned(),
            name if is_plain => self.fields += &format!(" {name}={value}"),
            name => self.fields += &format!(" {name}={value:?}"),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
