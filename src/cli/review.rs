//! `mcphub review`: shows and approves the definitions that are held because they are new or have changed.

use serde_json::json;
use similar::TextDiff;

use super::options::GlobalOptions;
use super::output;
use crate::admin::operations::{ApproveChanges, DefinitionSelector, ListPendingChanges};
use crate::catalog::{DefinitionKind, PendingToolChange};
use crate::text;

#[derive(clap::Args)]
pub struct ReviewArgs {
    #[command(subcommand)]
    command: Option<ReviewCommand>,
}

#[derive(clap::Subcommand)]
enum ReviewCommand {
    /// Admit everything of a server that is held, or one definition, as it is now
    Approve {
        server: String,
        /// Only this tool
        #[arg(group = "definition")]
        tool: Option<String>,
        /// Only this prompt
        #[arg(long, value_name = "NAME", group = "definition")]
        prompt: Option<String>,
        /// Only the server's instructions
        #[arg(long, group = "definition")]
        instructions: bool,
    },
}

pub fn run_review(options: &GlobalOptions, args: ReviewArgs) -> anyhow::Result<()> {
    let Some(ReviewCommand::Approve { server, tool, prompt, instructions }) = args.command else {
        let changes = options.send_request(ListPendingChanges)?;
        return options.print_output(&json!({"held": changes}), |_| {
            print_changes(&changes, |count| {
                format!("{count} held. `mcphub review approve SERVER [TOOL]` admits them.")
            })
        });
    };
    let selector = match (tool, prompt, instructions) {
        (Some(name), _, _) => Some(DefinitionSelector { kind: DefinitionKind::Tool, name }),
        (_, Some(name), _) => Some(DefinitionSelector { kind: DefinitionKind::Prompt, name }),
        (_, _, true) => Some(DefinitionSelector { kind: DefinitionKind::Instructions, name: String::new() }),
        _ => None,
    };
    let changes = options.send_request(ApproveChanges { server, selector, expected_text: None })?;
    // The diffs are printed again, because the server may have changed since the operator read them.
    options.print_output(&json!({"approved": changes}), |_| {
        print_changes(&changes, |count| format!("Approved {count}."))
    })
}

/// `format_summary` receives the number of changes as text, such as `2 definitions`.
fn print_changes(changes: &[PendingToolChange], format_summary: impl FnOnce(String) -> String) {
    if changes.is_empty() {
        return output::print_notice("Nothing is held for review.");
    }
    for change in changes {
        output::print_styled(output::BOLD, format_title(change));
        output::print_diff(&format_diff(change), true);
        output::print_line("");
    }
    output::print_notice(format_summary(text::format_count(changes.len(), "definition")));
}

pub fn format_title(change: &PendingToolChange) -> String {
    let predicate = match (change.kind, change.before.is_some()) {
        (DefinitionKind::Instructions, true) => "have changed",
        (DefinitionKind::Instructions, false) => "are new",
        (_, true) => "has changed",
        (_, false) => "is new",
    };
    format!("{} {predicate}", format_subject(change))
}

pub fn format_subject(change: &PendingToolChange) -> String {
    match change.kind {
        DefinitionKind::Tool => format!("{}:{}", change.server, change.tool),
        DefinitionKind::Prompt => format!("prompt {}:{}", change.server, change.tool),
        DefinitionKind::Instructions => format!("instructions of {}", change.server),
    }
}

pub fn format_diff(change: &PendingToolChange) -> String {
    let approved_text = change.before.as_deref().unwrap_or_default();
    escape_invisible_characters(
        &TextDiff::from_lines(approved_text, &change.after).unified_diff().to_string(),
    )
}

/// Escapes zero-width and tag characters, which a model reads but a terminal does not show.
fn escape_invisible_characters(content: &str) -> String {
    let mut escaped = String::with_capacity(content.len());
    for character in content.chars() {
        match u32::from(character) {
            0x200b..=0x200f | 0x2060..=0x2064 | 0xfeff | 0xe0000..=0xe01ef => {
                escaped.extend(character.escape_unicode())
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
