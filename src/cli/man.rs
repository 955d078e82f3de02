//! `mcphub man`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;

/// Writes a page for the program and one for each command.
pub fn run_man(program: clap::Command, output_directory: &Path) -> anyhow::Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    std::fs::create_dir_all(output_directory)
        .and_then(|()| write_man_pages(program, output_directory))
        .with_context(|| format!("cannot write in {}", output_directory.display()))
}

/// Writes the page of `command`, and recursively those of its visible subcommands.
fn write_man_pages(mut command: clap::Command, output_directory: &Path) -> io::Result<()> {
    // clap_mangen's synopsis omits the values of options, so the usage line replaces it.
    let synopsis = command.render_usage().to_string().replace("Usage: ", "").replace('-', r"\-");
    let page = clap_mangen::Man::new(command.clone()).source(format!("mcphub {}", crate::VERSION));
    let mut roff = Vec::new();
    page.render_title(&mut roff)?;
    page.render_name_section(&mut roff)?;
    writeln!(roff, ".SH SYNOPSIS\n{synopsis}")?;
    page.render_description_section(&mut roff)?;
    page.render_options_section(&mut roff)?;
    if command.has_subcommands() {
        page.render_subcommands_section(&mut roff)?;
    }
    std::fs::write(output_directory.join(page.get_filename()), roff)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        write_man_pages(subcommand.clone(), output_directory)?;
    }
    Ok(())
}
