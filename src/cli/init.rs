//! `mcphub init`: writes a new config, from a template or from the servers that installed clients declare.

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::options::GlobalOptions;
use super::output;
use crate::client_config::import::ConfigImport;
use crate::config::edit::{self, ConfigEdit};
use crate::config::{Config, FileFormat};
use crate::{os, text};

const YAML_TEMPLATE: &str = r#"# mcphub's config. Edits apply at once, and `mcphub doctor` checks them.
version: 1

# `all` lists every tool in scope; `lazy` lists the meta-tools and finds the rest by search.
expose: all

# servers:
#   files:
#     command: npx
#     args: [-y, "@modelcontextprotocol/server-filesystem", .]
#   docs:
#     url: https://mcp.deepwiki.com/mcp

# agents:
#   reviewer:               # launched as `mcphub mcp serve --agent reviewer`
#     servers: [files]
"#;

const TOML_TEMPLATE: &str = r#"# mcphub's config. Edits apply at once, and `mcphub doctor` checks them.
version = 1
expose = "all"

# [servers.files]
# command = "npx"
# args = ["-y", "@modelcontextprotocol/server-filesystem", "."]
"#;

const JSON_TEMPLATE: &str = "{\n  \"version\": 1,\n  \"expose\": \"all\",\n  \"servers\": {}\n}\n";

#[derive(clap::Args)]
pub struct InitArgs {
    /// Import the servers that installed agents declare
    #[arg(long)]
    from_agents: bool,
    /// The file's format [default: by its name, or yaml]
    #[arg(long)]
    format: Option<FileFormat>,
}

/// `has_explicit_path` is whether `--config` or its variable named the file.
pub fn run_init(mut options: GlobalOptions, args: InitArgs, has_explicit_path: bool) -> anyhow::Result<()> {
    if let Some(format) = args.format
        && format != FileFormat::from_path(&options.paths.config)
        && !options.paths.config.exists()
    {
        let extension = format.get_extension();
        ensure!(!has_explicit_path, "a config's format follows its name, so end the name in .{extension}");
        options.paths.config.set_extension(extension);
    }
    let path = &options.paths.config;
    let format = FileFormat::from_path(path);
    // An import may overwrite a config that is still the unmodified template.
    let is_replaceable =
        args.from_agents && std::fs::read_to_string(path).is_ok_and(|source| source == get_template(format));
    if path.symlink_metadata().is_ok() && !is_replaceable {
        bail!("{} exists and was left as it is; edit it, or name another file with --config", path.display());
    }
    let import =
        if args.from_agents { ConfigImport::from_installed_clients()? } else { ConfigImport::default() };
    let source = render_config(format, &import)?;
    Config::parse_source(&source, path).context("nothing was written")?;
    // Imported entries may contain secrets.
    let is_private = true;
    os::AtomicFile::new(path, source.as_bytes(), is_private)
        .and_then(os::AtomicFile::commit_file)
        .with_context(|| format!("cannot write {}", path.display()))?;

    let [servers, agents, _] =
        import.build_sections().map(|(_, entries)| Vec::from_iter(entries.into_keys()));
    let next_step = if !agents.is_empty() {
        let server_count = text::format_count(servers.len(), "server");
        format!("Imported {server_count} from {}. Next, run `mcphub sync`.", text::join_with_commas(&agents))
    } else if args.from_agents {
        "No agent's config was found. Add servers with `mcphub add`.".into()
    } else {
        "Add servers with `mcphub add`, and check them with `mcphub doctor --probe`.".into()
    };
    options.print_output(
        &json!({"config": path, "servers": servers, "agents": agents, "notes": import.notes}),
        |_| {
            output::print_line(path.display());
            for note in &import.notes {
                output::print_notice(format!("note: {note}"));
            }
            output::print_notice(next_step);
        },
    )
}

fn get_template(format: FileFormat) -> &'static str {
    match format {
        FileFormat::Yaml => YAML_TEMPLATE,
        FileFormat::Toml => TOML_TEMPLATE,
        FileFormat::Json => JSON_TEMPLATE,
    }
}

fn render_config(format: FileFormat, import: &ConfigImport) -> anyhow::Result<String> {
    let mut edits = Vec::new();
    for (section, entries) in import.build_sections() {
        edits
            .extend(entries.iter().map(|(name, settings)| ConfigEdit::set_value(&[section, name], settings)));
    }
    let template = get_template(format);
    if edits.is_empty() {
        return Ok(template.into());
    }
    // The imported entries replace the YAML template's commented-out examples.
    let header = template.split_once("\n\n# servers").map_or(template, |(header, _)| header);
    edit::apply_edits(header, format, &edits)
}
