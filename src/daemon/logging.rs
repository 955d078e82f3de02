//! Sends `tracing` events and panics to the hub's log file and, under `mcphub serve`, also to standard error.

use std::sync::Arc;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};
use tracing_subscriber::prelude::*;

use super::mode::{DaemonMode, LogFormat};
use crate::config::Paths;
use crate::logs::LogFile;

pub(super) fn start_logging(paths: &Paths, mode: DaemonMode) {
    let log_file = Arc::new(LogFile::new(&paths.get_log_directory(), None));
    let (writer, log_format) = match mode {
        DaemonMode::OnDemand => (BoxMakeWriter::new(log_file), LogFormat::Text),
        DaemonMode::Serve(options) => (BoxMakeWriter::new(log_file.and(std::io::stderr)), options.log_format),
    };
    let format_layer =
        tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(writer);
    let format_layer = match log_format {
        LogFormat::Text => format_layer.boxed(),
        LogFormat::Json => format_layer.json().flatten_event(true).boxed(),
    };
    // The trace exporter reports its failures only as `tracing` events.
    let filter = Targets::new().with_target("mcphub", Level::INFO).with_target("opentelemetry", Level::WARN);
    tracing_subscriber::registry().with(filter).with(format_layer).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}
