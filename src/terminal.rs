//! Lines and tables for people. Whatever the text, the page fits its width and acts on no terminal.

use crate::check::inert;

const WIDTH: usize = 100;
const GAP: usize = 2;
const BRIEF: usize = 700;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Dim,
    Good,
    Warning,
    Bad,
}

impl Tone {
    fn code(self) -> Option<u8> {
        match self {
            Tone::Plain => None,
            Tone::Heading => Some(1),
            Tone::Dim => Some(2),
            Tone::Bad => Some(31),
            Tone::Good => Some(32),
            Tone::Warning => Some(33),
        }
    }

    pub fn cell(self, text: impl AsRef<str>) -> Cell {
        Cell { tone: self, text: inert::text(text.as_ref()) }
    }
}

pub struct Cell {
    tone: Tone,
    text: String,
}

/// A cell with no colour.
pub fn plain(text: impl AsRef<str>) -> Cell {
    Tone::Plain.cell(text)
}

enum Row {
    Cells(Vec<Cell>),
    /// Across all columns, with its own indentation.
    Line(usize, Cell),
}

/// A column whose cells are all empty is left out.
pub struct Table {
    header: Vec<Cell>,
    rows: Vec<Row>,
}

impl Table {
    pub fn new(header: &[&str]) -> Table {
        Table { header: header.iter().map(|title| Tone::Dim.cell(title)).collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(Row::Cells(cells.into_iter().collect()));
    }

    /// `indent` counts from the page's edge.
    pub fn line(&mut self, indent: usize, tone: Tone, text: impl AsRef<str>) {
        self.rows.push(Row::Line(indent, tone.cell(text)));
    }

    /// The widest columns give way, and their cells wrap.
    fn widths(&self, room: usize) -> Vec<usize> {
        let mut widths = vec![0; self.header.len()];
        for row in &self.rows {
            let Row::Cells(cells) = row else { continue };
            for ((width, cell), title) in widths.iter_mut().zip(cells).zip(&self.header) {
                if !cell.text.is_empty() {
                    *width = length(&cell.text).max(title.text.len()).max(*width).min(room);
                }
            }
        }
        let gaps = widths.iter().filter(|width| **width > 0).count().saturating_sub(1) * GAP;
        for _ in room..widths.iter().sum::<usize>() + gaps {
            if let Some(widest) = widths.iter_mut().max() {
                *widest -= 1;
            }
        }
        widths
    }
}

pub struct Page {
    has_colour: bool,
    text: String,
}

impl Page {
    pub fn new(has_colour: bool) -> Page {
        Page { has_colour, text: String::new() }
    }

    pub fn finish(self) -> String {
        self.text
    }

    /// Begins a section, after an empty line unless it is the first.
    pub fn section(&mut self, tone: Tone, text: impl AsRef<str>) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.line(0, tone, text);
    }

    pub fn line(&mut self, indent: usize, tone: Tone, text: impl AsRef<str>) {
        self.cells(indent, &[tone.cell(text)], &[WIDTH - indent]);
    }

    pub fn table(&mut self, indent: usize, table: &Table) {
        let widths = table.widths(WIDTH - indent);
        self.cells(indent, &table.header, &widths);
        for row in &table.rows {
            match row {
                Row::Cells(cells) => self.cells(indent, cells, &widths),
                Row::Line(indent, cell) => self.cells(*indent, std::slice::from_ref(cell), &[WIDTH - indent]),
            }
        }
    }

    fn cells(&mut self, indent: usize, cells: &[Cell], widths: &[usize]) {
        let shown = cells.iter().zip(widths).filter(|(_, width)| **width > 0);
        let columns: Vec<_> = shown.map(|(cell, &width)| (cell.tone, width, wrap(&cell.text, width))).collect();
        for number in 0..columns.iter().map(|(_, _, lines)| lines.len()).max().unwrap_or(0) {
            let mut padding = indent;
            for (tone, width, lines) in &columns {
                let line = lines.get(number).map_or("", String::as_str);
                if !line.is_empty() {
                    self.text += &" ".repeat(std::mem::take(&mut padding));
                    match tone.code().filter(|_| self.has_colour) {
                        Some(code) => self.text += &format!("\x1b[{code}m{line}\x1b[0m"),
                        None => self.text += line,
                    }
                }
                padding += width.saturating_sub(length(line)) + GAP;
            }
            self.text.push('\n');
        }
    }
}

fn length(text: &str) -> usize {
    text.chars().count()
}

/// Breaks at a space where there is one.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        // GitHub's runner obeys a line that begins with `::`.
        let guard = if rest.starts_with("::") { "\\" } else { "" };
        let end = match rest.char_indices().nth(width.saturating_sub(guard.len()).max(1)) {
            None => rest.len(),
            Some((limit, ' ')) => limit,
            Some((limit, _)) => rest[..limit].rfind(' ').unwrap_or(limit),
        };
        lines.push(format!("{guard}{}", rest[..end].trim_end()));
        rest = rest[end..].trim_start();
    }
    lines
}

/// A message may have a sentence for each of a hundred nodes.
pub fn brief(message: &str) -> String {
    let Some((limit, _)) = message.char_indices().nth(BRIEF) else { return message.into() };
    let end = message[..limit].rfind(". ").map_or(limit, |at| at + 1);
    format!("{} (--output json has the rest.)", &message[..end])
}

/// `1 machine`, `2 machines`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(has_colour: bool, text: &str) -> String {
        let (mut page, mut table) = (Page::new(has_colour), Table::new(&["NAME", "UNUSED", "STATE"]));
        table.row([plain(text), plain(""), Tone::Bad.cell("stuck")]);
        table.line(4, Tone::Plain, text);
        page.table(2, &table);
        page.finish()
    }

    #[test]
    fn columns_line_up_with_and_without_colour() {
        assert_eq!(written(false, "a"), "  NAME  STATE\n  a     stuck\n    a\n");
        assert!(written(true, "a").contains("  a     \x1b[31mstuck\x1b[0m\n"));
    }

    #[test]
    fn a_long_message_ends_with_a_whole_sentence() {
        let cut = brief(&"pvé1: is full. ".repeat(100));
        assert!(cut.ends_with("is full. (--output json has the rest.)") && length(&cut) < BRIEF + 40, "{cut}");
        assert_eq!(brief("One. Two."), "One. Two.");
    }

    #[test]
    fn any_text_fits_whole_and_stays_text() {
        let page = written(false, &format!("{} \x1b[2J\n##[error] {}", "é".repeat(250), "::stop ".repeat(40)));
        assert!(page.lines().all(|line| length(line) <= WIDTH && !line.trim_start().starts_with("::")), "{page}");
        assert!(!page.contains('\x1b') && !page.contains("##["), "{page}");
        assert_eq!((page.matches('é').count(), page.matches("::stop").count()), (500, 80));
    }
}
