//! Lines of styled text that fit a terminal.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

use crate::terminal;

pub(super) const STRONG: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();
pub(super) const ALERT: Style = AnsiColor::Yellow.on_default().bold();
pub(super) const PASSED: Style = AnsiColor::Green.on_default().bold();
pub(super) const FAILED: Style = AnsiColor::Red.on_default().bold();
pub(super) const PLACE: Style = AnsiColor::Cyan.on_default();

const PROSE_COLUMNS: usize = 100;
const PLACE_COLUMNS: usize = 36;

/// The room that a report has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Screen {
    /// Lines are cut to this width, except in full listings.
    pub columns: usize,
    /// The default report drops its lesser parts to fit this height.
    pub rows: usize,
}

impl Screen {
    /// A pipe or a file, for which nothing is cut or dropped. No name or command line is as long as this.
    pub const UNBOUNDED: Self = Self { columns: 1 << 24, rows: usize::MAX };
}

/// `text` in `style`.
pub(super) fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// How much a line is needed. When a page is too long, the least needed go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    ThirdCaller,
    Allocations,
    SecondCaller,
    Threads,
    /// The blocks on the way from a root.
    Steps,
    LeftAtExit,
    Timeline,
    Regions,
    Always,
}

/// A report being written.
pub struct Page {
    lines: Vec<(Need, String)>,
    need: Need,
    columns: usize,
}

impl Page {
    /// An empty page for a terminal of `columns`. Nothing useful fits in fewer than 60.
    pub fn new(columns: usize) -> Self {
        Self { lines: Vec::new(), need: Need::Always, columns: columns.max(60) }
    }

    /// The width of the page.
    pub fn columns(&self) -> usize {
        self.columns
    }

    fn is_unbounded(&self) -> bool {
        self.columns == Screen::UNBOUNDED.columns
    }

    /// The width at which sentences are wrapped.
    pub(super) fn prose_columns(&self) -> usize {
        if self.is_unbounded() { PROSE_COLUMNS } else { self.columns }
    }

    /// The most room that a file and a line take beside a function.
    pub(super) fn place_columns(&self) -> usize {
        if self.is_unbounded() { self.columns } else { PLACE_COLUMNS }
    }

    /// Adds a line, which the caller has made fit.
    pub fn line(&mut self, line: impl Display) {
        self.lines.push((self.need, format!("{line}\n")));
    }

    /// Adds an empty line.
    pub fn gap(&mut self) {
        self.line("");
    }

    /// Starts a section.
    pub fn heading(&mut self, heading: &str) {
        self.gap();
        self.line(styled(STRONG, heading));
    }

    /// Adds `text` after `label`, over as many lines as it needs.
    pub fn paragraph(&mut self, label: &str, style: Style, text: &str) {
        for (index, line) in terminal::wrap(text, self.prose_columns() - label.len() - 1).iter().enumerate() {
            let lead = if index == 0 { styled(style, label) } else { " ".repeat(label.len()) };
            self.line(format_args!("{lead} {line}"));
        }
    }

    /// Has `write` add lines that are needed no more than `need`.
    pub(super) fn optional(&mut self, need: Need, write: impl FnOnce(&mut Self)) {
        let outer = self.need;
        self.need = need.min(outer);
        write(self);
        self.need = outer;
    }

    /// Drops optional lines until there are at most `rows`, and says whether a whole section went.
    pub(super) fn fit(&mut self, rows: usize) -> bool {
        let mut lost_section = false;
        while let Some(least) = self
            .lines
            .iter()
            .map(|&(need, _)| need)
            .min()
            .filter(|&least| least != Need::Always && self.lines.len() > rows)
        {
            self.lines.retain(|&(need, _)| need != least);
            lost_section |= !matches!(least, Need::ThirdCaller | Need::SecondCaller | Need::Steps);
        }
        lost_section
    }

    /// The text.
    pub fn finish(self) -> String {
        self.lines.into_iter().map(|(_, line)| line).collect()
    }
}
