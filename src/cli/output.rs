//! Terminal output. Control characters in text from a server or a client are escaped before a terminal gets them.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::Context;
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};

use crate::os::AtomicFile;
use crate::text;

/// The parameter of an ANSI "select graphic rendition" sequence.
#[derive(Clone, Copy)]
pub struct TextStyle(u8);

pub const GREEN: TextStyle = TextStyle(32);
pub const RED: TextStyle = TextStyle(31);
pub const BOLD: TextStyle = TextStyle(1);

/// A table heading that ends with this marker aligns its column to the right. The marker is not shown.
pub const RIGHT_ALIGN_MARKER: char = '>';

/// Prints data, on standard output.
pub fn print_line(line: impl Display) {
    write_stdout_line(&text::escape_control_characters(&line.to_string()));
}

/// Prints anything that is not data, on standard error.
pub fn print_notice(notice: impl Display) {
    eprintln!("{}", text::escape_control_characters(&notice.to_string()));
}

/// Like [`print_line`], with `style` if standard output is a terminal and `NO_COLOR` is not set.
pub fn print_styled(TextStyle(code): TextStyle, line: impl Display) {
    let is_color_disabled = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if is_color_disabled || !io::stdout().is_terminal() {
        return print_line(line);
    }
    write_stdout_line(&format!("\x1b[{code}m{}\x1b[0m", text::escape_control_characters(&line.to_string())));
}

/// Prints serialized JSON. JSON permits unescaped DEL and C1 control characters, which terminals interpret, so this
/// escapes them.
pub fn print_json(json: &str) {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    write_stdout_line(&escaped);
}

/// Prints `content` unescaped, unless standard output is a terminal. Adds a final newline if there is none.
pub fn print_raw(content: &str) {
    let content = content.strip_suffix('\n').unwrap_or(content);
    if io::stdout().is_terminal() { print_line(content) } else { write_stdout_line(content) }
}

/// Writes to a path that the user has named. `-` is standard output. A regular file is replaced atomically, with mode
/// 0600 if `is_private`; a pipe or a device is written to.
pub fn write_output_file(path: &Path, mut content: impl Read, is_private: bool) -> anyhow::Result<()> {
    let result = if path == "-" {
        io::copy(&mut content, &mut io::stdout().lock()).map(drop)
    } else if path.exists() && !path.is_file() {
        File::create(path).and_then(|mut stream| io::copy(&mut content, &mut stream)).map(drop)
    } else {
        AtomicFile::new(path, content, is_private).and_then(AtomicFile::commit_file)
    };
    result.with_context(|| format!("cannot write {}", path.display()))
}

fn write_stdout_line(line: &str) {
    if writeln!(io::stdout(), "{line}").is_err() {
        // The reader has closed the pipe, as `head` does.
        std::process::exit(0);
    }
}

/// Prints a table that fits the terminal by wrapping its last column. See [`RIGHT_ALIGN_MARKER`].
pub fn print_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    print_grid(&headings, rows.into_iter().map(Vec::from));
}

/// Like [`print_table`], for a number of columns that is known only at run time.
fn print_grid(headings: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(headings.iter().map(|heading| heading.as_ref().trim_end_matches(RIGHT_ALIGN_MARKER)));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| text::sanitize_cell(&cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if headings[index].as_ref().ends_with(RIGHT_ALIGN_MARKER) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        if index + 1 < headings.len() {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    write_stdout_line(&table.trim_fmt());
}

/// Prints a unified diff in color. The `@@` lines are printed only with `include_hunk_headers`.
pub fn print_diff(diff: &str, include_hunk_headers: bool) {
    for line in diff.lines() {
        match line.chars().next() {
            Some('+') => print_styled(GREEN, line),
            Some('-') => print_styled(RED, line),
            Some('@') if !include_hunk_headers => {}
            _ => print_line(line),
        }
    }
}

/// Prints the paragraphs and tables of a report, for a terminal or as Markdown.
#[derive(Clone, Copy)]
pub struct ReportPrinter {
    pub is_markdown: bool,
}

impl ReportPrinter {
    /// The terminal's width in columns. `None` for Markdown, and if standard output is not a terminal.
    pub fn get_width(self) -> Option<usize> {
        Table::new().width().filter(|width| *width > 0 && !self.is_markdown).map(usize::from)
    }

    pub fn print_paragraph(self, paragraph: &str) {
        self.print_wrapped(paragraph);
        print_line("");
    }

    /// Prints a finding, and the command that acts on it.
    pub fn print_suggestion(self, finding: &str, command: &str) {
        let command = text::sanitize_cell(command);
        if self.is_markdown {
            self.print_paragraph(finding);
            // An indented code block needs no escaping.
            print_line(format!("    {command}\n"));
        } else {
            self.print_wrapped(&text::sanitize_cell(finding));
            print_styled(BOLD, format!("  {command}"));
        }
    }

    /// Prints nothing if `rows` is empty.
    pub fn print_table<const N: usize>(self, headings: [&str; N], rows: Vec<[String; N]>) {
        self.print_grid(&headings, rows.into_iter().map(Vec::from).collect());
    }

    /// Like [`Self::print_table`], for a number of columns that is known only at run time.
    pub fn print_grid(self, headings: &[impl AsRef<str>], rows: Vec<Vec<String>>) {
        if rows.is_empty() {
            return;
        }
        if self.is_markdown {
            print_markdown_table(&Vec::from_iter(headings.iter().map(AsRef::as_ref)), &rows);
        } else {
            print_grid(headings, rows);
        }
        print_line("");
    }

    fn print_wrapped(self, paragraph: &str) {
        if self.is_markdown {
            return print_line(escape_markdown(paragraph));
        }
        match self.get_width() {
            Some(width) => text::wrap_lines(&text::escape_control_characters(paragraph), width)
                .iter()
                .for_each(print_line),
            None => print_line(paragraph),
        }
    }
}

fn print_markdown_table(headings: &[&str], rows: &[Vec<String>]) {
    let print_row = |cells: Vec<String>| print_line(format!("| {} |", cells.join(" | ")));
    let format_alignment =
        |heading: &&str| if heading.ends_with(RIGHT_ALIGN_MARKER) { "--:" } else { "---" }.into();
    print_row(
        headings
            .iter()
            .map(|heading| escape_markdown(heading.trim_end_matches(RIGHT_ALIGN_MARKER)))
            .collect(),
    );
    print_row(headings.iter().map(format_alignment).collect());
    for row in rows {
        print_row(row.iter().map(|cell| escape_markdown(cell)).collect());
    }
}

/// Puts `content` on one line, and escapes the characters that Markdown would interpret.
fn escape_markdown(content: &str) -> String {
    let mut escaped = String::new();
    for character in text::collapse_whitespace(content).chars() {
        if "\\`*_[]<>|&#~!".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
