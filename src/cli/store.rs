//! `mcphub store export` and `mcphub store import`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;

use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::ExportStore;
use crate::spool::ResultStore;
use crate::store::{Store, StoreAccess, StoreLocation, restore};
use crate::text;

#[derive(clap::Subcommand)]
pub enum StoreCommand {
    /// Write everything that is stored to one file, as a backup or to move it; the hub may be running
    Export {
        /// It holds results and logins, so keep it private [default: standard output]
        file: Option<PathBuf>,
    },
    /// Fill the store from such a file; no hub may be running
    Import {
        /// [default: standard input]
        file: Option<PathBuf>,
        /// Discard what the store holds, except later revocations, rotations, logouts and audit entries
        #[arg(long)]
        replace: bool,
    },
}

pub fn run_store(options: &GlobalOptions, command: StoreCommand) -> anyhow::Result<()> {
    let is_file_name = |path: &&Path| *path != "-";
    match command {
        StoreCommand::Export { file } => export_store(options, file.as_deref().filter(is_file_name)),
        StoreCommand::Import { file, replace } => {
            import_store(options, file.as_deref().filter(is_file_name), replace)
        }
    }
}

/// `output_path` is `None` for standard output.
fn export_store(options: &GlobalOptions, output_path: Option<&Path>) -> anyhow::Result<()> {
    ensure!(output_path.is_some() || !io::stdout().is_terminal(), "name a file, or send the output to one");
    options.load_config()?;
    options.paths.create_directories()?;
    let export_into = |directory: &Path| {
        let file = tempfile::NamedTempFile::new_in(directory)?;
        anyhow::Ok((options.send_request(ExportStore { output_path: file.path().into() })?, file))
    };
    // As a service, the hub may be unable to write anywhere but in its run directory. That is on the store's disk,
    // which may be full.
    let (run_directory, temporary_directory) = (options.paths.get_run_directory(), std::env::temp_dir());
    let (record_count, temporary_file) = export_into(&run_directory).or_else(|error| {
        export_into(&temporary_directory).map_err(|_| error).with_context(|| {
            format!(
                "cannot write the backup in {} or {}",
                run_directory.display(),
                temporary_directory.display()
            )
        })
    })?;
    output::write_output_file(output_path.unwrap_or(Path::new("-")), temporary_file.reopen()?, true)?;
    let summary = format!("Exported {}.", text::format_count(record_count as usize, "record"));
    if output_path.is_none() {
        // Standard output carries the backup, so `--json` is ignored.
        output::print_notice(summary);
        return Ok(());
    }
    options.print_output(&json!({"exported": record_count}), |_| output::print_notice(summary))
}

/// `input_path` is `None` for standard input.
fn import_store(
    options: &GlobalOptions,
    input_path: Option<&Path>,
    should_replace: bool,
) -> anyhow::Result<()> {
    let location = StoreLocation::from_config(&options.load_config()?)?;
    options.paths.create_directories()?;
    let backup_file = open_seekable_input(input_path, &options.paths.get_run_directory())?;
    let store = Store::try_open_with_access(&options.paths, &location, StoreAccess::Exclusive)?
        .context("a hub is using the store; run `mcphub stop` first")?;
    let report = restore::import_backup(&store, &backup_file, should_replace)?;
    ResultStore::open_store(&store)?.remove_partial_results()?;
    options.print_output(&report, |_| {
        output::print_notice(format!("Imported {}.", text::format_count(report.imported, "record")));
        let token_lists = [
            ("Restored tokens (revoke any that should no longer work)", &report.restored_tokens),
            ("Tokens that stay revoked", &report.revoked_tokens),
            ("Tokens that keep their later secret", &report.rotated_tokens),
            ("Removed tokens, which the backup does not have", &report.removed_tokens),
        ];
        for (heading, names) in token_lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            output::print_notice(format!("{heading}: {}", text::join_with_commas(names)));
        }
    })
}

/// The import reads its input twice, first to validate it, so a pipe is copied to a file in `temporary_directory`.
fn open_seekable_input(input_path: Option<&Path>, temporary_directory: &Path) -> anyhow::Result<File> {
    let copy_to_file = |pipe: &mut dyn Read| -> io::Result<File> {
        let mut file = tempfile::tempfile_in(temporary_directory)?;
        io::copy(pipe, &mut file)?;
        file.rewind()?;
        Ok(file)
    };
    let Some(path) = input_path else {
        ensure!(!io::stdin().is_terminal(), "name a file that `mcphub store export` wrote");
        return Ok(copy_to_file(&mut io::stdin().lock())?);
    };
    File::open(path)
        .and_then(|mut file| if path.is_file() { Ok(file) } else { copy_to_file(&mut file) })
        .with_context(|| format!("cannot read {}", path.display()))
}
