//! `mcphub stop`.

use super::options::GlobalOptions;
use super::output;
use crate::admin::control::client::stop_hub;

pub fn run_stop(options: &GlobalOptions) -> anyhow::Result<()> {
    let was_running = options.paths.state.exists() && stop_hub(&options.paths)?;
    options.print_output(&serde_json::json!({"stopped": was_running}), |_| {
        output::print_notice(if was_running { "The hub has stopped." } else { "No hub is running." })
    })
}
