//! The widgets that the tabs share. They escape the control characters in all text that they draw.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Alignment, Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Paragraph, Row, Table, TableState, Wrap};

use crate::cli::output::RIGHT_ALIGN_MARKER;
use crate::text;

/// The limit for every column but the last, so that one long name cannot displace the other columns.
const MAX_COLUMN_WIDTH: usize = 24;
/// The rows or columns that a panel's two opposite borders occupy.
pub const BORDER_SIZE: usize = 2;

pub fn build_panel(title: &str) -> Block<'static> {
    let title = Line::from(format!(" {} ", text::sanitize_cell(title))).style(Style::reset().bold());
    Block::bordered().border_type(BorderType::Rounded).border_style(Style::new().dim()).title(title)
}

/// Splits `area` into an upper part for a table of `row_count` rows, at most half of it, and the remainder.
pub fn split_area(area: Rect, row_count: usize) -> [Rect; 2] {
    let heading_height = 1;
    let table_height = (row_count.max(1) + heading_height + BORDER_SIZE).min((area.height / 2).into());
    Layout::vertical([Constraint::Length(table_height as u16), Constraint::Fill(1)]).areas(area)
}

pub fn draw_message(frame: &mut Frame, area: Rect, title: &str, message: &str) {
    let paragraph = Paragraph::new(text::sanitize_cell(message)).wrap(Wrap { trim: true });
    frame.render_widget(paragraph.block(build_panel(title)), area);
}

/// What a [`SelectableTable`] shows in one frame.
pub struct TableContent<'a, const N: usize> {
    pub title: &'a str,
    /// See [`RIGHT_ALIGN_MARKER`].
    pub headings: [&'a str; N],
    pub rows: Vec<(Color, [String; N])>,
    pub is_cursor_visible: bool,
}

/// The cursor and scroll position of a table.
#[derive(Default)]
pub struct SelectableTable(TableState);

impl SelectableTable {
    /// The item under the cursor, or the last one if `items` has become shorter.
    pub fn get_selected<'a, T>(&self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.0.selected().unwrap_or(0)).or(items.last())
    }

    /// Returns whether `key` is one that moves the cursor.
    pub fn handle_key(&mut self, key: KeyCode) -> bool {
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.0.select_previous(),
            KeyCode::Down | KeyCode::Char('j') => self.0.select_next(),
            KeyCode::Home => self.0.select_first(),
            KeyCode::End => self.0.select_last(),
            _ => return false,
        }
        true
    }

    pub fn draw_table<const N: usize>(&mut self, frame: &mut Frame, area: Rect, content: TableContent<N>) {
        let TableContent { title, headings, mut rows, is_cursor_visible } = content;
        for cell in rows.iter_mut().flat_map(|(_, cells)| cells) {
            *cell = text::sanitize_cell(cell);
        }
        let heading_cells = headings.map(|heading| heading.trim_end_matches(RIGHT_ALIGN_MARKER).to_owned());
        let last_column = N - 1;
        let get_column_constraint = |column: usize| {
            if column == last_column {
                return Constraint::Fill(1);
            }
            let cell_widths = rows.iter().map(|(_, cells)| text::get_display_width(&cells[column]));
            let width = cell_widths.fold(heading_cells[column].len(), usize::max);
            Constraint::Length(width.min(MAX_COLUMN_WIDTH) as u16)
        };
        let build_cell = |(column, cell): (usize, &String)| {
            let is_right_aligned = headings[column].ends_with(RIGHT_ALIGN_MARKER);
            let cell = if column == last_column {
                cell.clone()
            } else {
                text::truncate_to_width(cell, MAX_COLUMN_WIDTH)
            };
            Line::from(cell).alignment(if is_right_aligned { Alignment::Right } else { Alignment::Left })
        };
        let build_row = |cells: &[String; N]| Row::new(cells.iter().enumerate().map(build_cell));
        let table_rows = rows.iter().map(|(color, cells)| build_row(cells).fg(*color));
        let table = Table::new(table_rows, (0..N).map(get_column_constraint))
            .header(build_row(&heading_cells).dim())
            .column_spacing(2)
            .row_highlight_style(if is_cursor_visible { Style::new().reversed() } else { Style::new() })
            .block(build_panel(title));
        if self.0.selected().is_none() {
            self.0.select_first();
        }
        frame.render_stateful_widget(table, area, &mut self.0);
    }
}

/// Wrapped, scrollable text. The added and removed lines of a diff are colored, and its `@@` lines omitted.
#[derive(Default)]
pub struct TextPane {
    scroll_offset: usize,
    /// The number of lines that were visible in the last frame.
    page_height: usize,
}

impl TextPane {
    pub fn handle_key(&mut self, key: KeyCode) {
        match key {
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll_offset += self.page_height,
            KeyCode::PageUp | KeyCode::Char('b') => {
                self.scroll_offset = self.scroll_offset.saturating_sub(self.page_height)
            }
            _ => {}
        }
    }

    pub fn draw_pane(&mut self, frame: &mut Frame, area: Rect, title: &str, content: &str) {
        let content = text::escape_control_characters(content).replace('\t', " ");
        let width = usize::from(area.width).saturating_sub(BORDER_SIZE);
        let mut lines = Vec::new();
        for line in content.lines().filter(|line| !line.starts_with("@@")) {
            let color = match line.chars().next() {
                Some('+') => Color::Green,
                Some('-') => Color::Red,
                _ => Color::Reset,
            };
            lines.extend(text::wrap_lines(line, width).into_iter().map(|part| Line::from(part).fg(color)));
        }
        self.page_height = usize::from(area.height).saturating_sub(BORDER_SIZE);
        self.scroll_offset = self.scroll_offset.min(lines.len().saturating_sub(self.page_height));
        let scroll_hint = match lines.len().saturating_sub(self.scroll_offset + self.page_height) {
            0 => String::new(),
            remaining_count => format!(" {} below: space ", text::format_count(remaining_count, "line")),
        };
        let panel =
            build_panel(title).title_bottom(Line::from(scroll_hint).yellow().not_dim().right_aligned());
        frame.render_widget(Paragraph::new(lines.split_off(self.scroll_offset)).block(panel), area);
    }
}
