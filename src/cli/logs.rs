//! `mcphub logs`.

use super::options::GlobalOptions;
use super::output;
use crate::config::ServerName;
use crate::logs::LogFile;

#[derive(clap::Args)]
pub struct LogsArgs {
    /// Show this server's standard error [default: the hub's own log]
    server: Option<String>,
    /// How many of the last lines to show; 0 is all that are kept
    #[arg(long = "lines", short = 'n', default_value_t = 200, value_name = "N")]
    line_count: usize,
}

pub fn run_logs(options: &GlobalOptions, args: LogsArgs) -> anyhow::Result<()> {
    let server: Option<ServerName> =
        args.server.as_deref().map(str::parse).transpose().map_err(anyhow::Error::msg)?;
    let log_file = LogFile::new(
        &options.paths.get_log_directory(),
        server.as_ref().map(|server| server.get_public_prefix()).as_deref(),
    );
    let contents = log_file.read_contents();
    // The config is loaded only to explain an empty log, so that an invalid config cannot hide the log.
    if contents.is_empty()
        && let Some(server) = &server
    {
        options.load_config()?.get_server(server).map_err(anyhow::Error::msg)?;
    }
    let all_lines: Vec<_> = contents.lines().collect();
    let start_index = if args.line_count == 0 { 0 } else { all_lines.len().saturating_sub(args.line_count) };
    let lines = &all_lines[start_index..];
    options.print_output(&serde_json::json!({"path": log_file.get_path(), "lines": lines}), |_| match lines {
        [] => output::print_notice("Nothing has been logged."),
        _ => lines.iter().for_each(output::print_line),
    })
}
