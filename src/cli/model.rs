//! `mcphub model pull`.

use anyhow::Context;

use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::RecordChange;
use crate::catalog::search::download::{REPOSITORY, download_model};

#[derive(clap::Subcommand)]
pub enum ModelCommand {
    /// Download all-MiniLM-L6-v2 (91 MB) from Hugging Face; search ranks by meaning from then on
    Pull,
}

pub fn run_model(options: &GlobalOptions, ModelCommand::Pull: ModelCommand) -> anyhow::Result<()> {
    let model_directory =
        options.paths.model.as_ref().context("cannot find your home directory; set HOME or XDG_DATA_HOME")?;
    download_model(model_directory, |file_name| output::print_notice(format!("downloading {file_name}…")))?;
    if options.paths.config.exists() {
        // This also makes a running hub load the model.
        options.send_request(RecordChange { action: "model pull".into(), detail: REPOSITORY.into() })?;
    }
    options.print_output(&serde_json::json!({"model": REPOSITORY, "path": model_directory}), |_| {
        output::print_line(model_directory.display());
        output::print_notice(
            "Search uses it once the tools are embedded, unless `search.model` names another. Remove that \
             directory to stop.",
        );
    })
}
