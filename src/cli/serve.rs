//! `mcphub serve`, and the hidden `mcphub hub` with which clients start a hub on demand.

use std::net::SocketAddr;

use tokio::runtime::Builder;

use super::options::GlobalOptions;
use crate::admin::control::autostart::spawn_detached_hub;
use crate::config::{Paths, parse_address};
use crate::daemon::{DaemonMode, LogFormat, ServeOptions, run_daemon};

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The address to listen on [default: `listen` in the config, or 127.0.0.1:9820]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Require a token, as is the default, even if the config turns that off
    #[arg(long)]
    require_mcp_auth: bool,
    /// Log lines of text, or a JSON object on each line
    #[arg(long, env = "MCPHUB_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(clap::Args)]
pub struct OnDemandArgs {
    /// Start the hub in a new session, and exit
    #[arg(long)]
    detach: bool,
}

pub fn run_serve(options: GlobalOptions, args: ServeArgs) -> anyhow::Result<()> {
    let serve_options = ServeOptions {
        listen_address: args.listen,
        force_auth: args.require_mcp_auth,
        log_format: args.log_format,
    };
    run_hub(options.paths, DaemonMode::Serve(serve_options))
}

pub fn run_on_demand(options: GlobalOptions, args: OnDemandArgs) -> anyhow::Result<()> {
    if args.detach {
        spawn_detached_hub(&options.paths)
    } else {
        run_hub(options.paths, DaemonMode::OnDemand)
    }
}

fn run_hub(paths: Paths, mode: DaemonMode) -> anyhow::Result<()> {
    let core_count = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder =
        if core_count == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    // Polling few I/O events at a time, and completing their tasks before the next poll, keeps the working set of a
    // busy hub in the CPU cache.
    builder.max_io_events_per_tick(64).event_interval(512);
    let runtime = builder.enable_all().max_blocking_threads(64).build()?;
    let result = runtime.block_on(run_daemon(paths, mode));
    // Dropping the runtime would wait for its blocking tasks, so a stalled DNS lookup could keep the store locked.
    std::mem::forget(runtime);
    result
}
