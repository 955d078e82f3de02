//! The Review tab: the diff of each definition that is held for review.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::tab::{Job, Tab, create_action_job, create_job};
use super::widgets::{SelectableTable, TableContent, TextPane, draw_message, split_area};
use crate::admin::operations::{ApproveChanges, DefinitionSelector, ListPendingChanges};
use crate::catalog::PendingToolChange;
use crate::cli::review::{format_diff, format_subject, format_title};

const MAX_VISIBLE_ROWS: usize = 4;
const EMPTY_MESSAGE: &str =
    "No tool is held. New and changed tools, prompts and instructions wait here for your approval.";

#[derive(Default)]
pub struct ReviewTab {
    /// `None` until the first refresh.
    pending_changes: Option<Vec<PendingToolChange>>,
    table: SelectableTable,
    diff_pane: TextPane,
}

impl Tab for ReviewTab {
    fn create_refresh_job(&self) -> Job {
        create_job(
            |options| options.send_request(ListPendingChanges),
            |tab: &mut Self, changes| tab.pending_changes = Some(changes),
        )
    }

    fn handle_key(&mut self, key: KeyCode) -> Option<Job> {
        if key == KeyCode::Char('a') {
            self.diff_pane = TextPane::default();
            return self.table.get_selected(self.pending_changes.as_ref()?).map(create_approval_job);
        }
        if self.table.handle_key(key) {
            self.diff_pane = TextPane::default();
        } else {
            self.diff_pane.handle_key(key);
        }
        None
    }

    fn draw_tab(&mut self, frame: &mut Frame, area: Rect) {
        let Some(changes) = &self.pending_changes else { return };
        let Some(selected_change) = self.table.get_selected(changes) else {
            return draw_message(frame, area, "Review", EMPTY_MESSAGE);
        };
        let [table_area, diff_area] = split_area(area, changes.len().min(MAX_VISIBLE_ROWS));
        let content = TableContent {
            title: &format!("Held for review: {}", changes.len()),
            headings: ["SERVER", "CHANGE", "KIND", "NAME"],
            rows: changes.iter().map(|change| (Color::Reset, format_change_row(change))).collect(),
            is_cursor_visible: true,
        };
        self.table.draw_table(frame, table_area, content);
        self.diff_pane.draw_pane(
            frame,
            diff_area,
            &format_title(selected_change),
            &format_diff(selected_change),
        );
    }

    fn get_key_help(&self) -> &'static str {
        "↑↓ move · space/b scroll · a approve"
    }
}

fn format_change_row(change: &PendingToolChange) -> [String; 4] {
    let change_type = if change.before.is_some() { "changed" } else { "new" };
    [change.server.clone(), change_type.into(), change.kind.as_str().into(), change.tool.clone()]
}

/// Approves `change` only if the definition still has the text that the tab shows.
fn create_approval_job(change: &PendingToolChange) -> Job {
    let confirmation = format!("Approved {}.", format_subject(change));
    let request = ApproveChanges {
        server: change.server.clone(),
        selector: Some(DefinitionSelector { kind: change.kind, name: change.tool.clone() }),
        expected_text: Some(change.after.clone()),
    };
    create_action_job(|options| options.send_request(request).map(|_| confirmation))
}
