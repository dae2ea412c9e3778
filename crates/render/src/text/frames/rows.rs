//! Lays out rows of a size, a function and remarks in aligned columns.

use memline_frames::{File, Function, Report};
use memline_symbols::spelling::shorten;

use crate::terminal::{cut_end, cut_start, escape, width};
use crate::text::page::{ALERT, FAINT, Page, styled};
use crate::units::count;

/// Remarks give way before a name gets shorter than this.
const MIN_NAME_COLUMNS: usize = 30;

#[derive(Default)]
pub(super) struct Row {
    pub bytes: u64,
    pub is_lower_bound: bool,
    /// Safe for a terminal, as are the remarks.
    pub name: String,
    pub remarks: Vec<String>,
    pub is_over: bool,
}

impl Row {
    pub fn of(report: &Report, function: &Function, bytes: u64, is_lower_bound: bool) -> Self {
        let (files, name) = (report.analysis.files(), function_name(&function.name));
        let file =
            Some(file_name(&files[function.file])).filter(|file| files.len() > 1 && !name.starts_with(file));
        Self { bytes, is_lower_bound, name, remarks: file.into_iter().collect(), is_over: false }
    }

    pub fn held_to(mut self, limit: Option<u64>) -> Self {
        if let Some(limit) = limit.filter(|&limit| self.bytes > limit) {
            self.is_over = true;
            self.remarks.insert(0, format!("{} over", count(self.bytes - limit)));
        }
        self
    }
}

pub(super) fn write(page: &mut Page, rows: &[Row]) {
    let widest = |measure: fn(&Row) -> usize| rows.iter().map(measure).max().unwrap_or(0);
    let size_columns = widest(|row| count(row.bytes).len()).max(6);
    let rest = page.columns() - size_columns - 6;
    let for_names = rest.saturating_sub(widest(|row| width(&row.remarks.join(", ")))).max(MIN_NAME_COLUMNS);
    let name_columns = widest(|row| width(&row.name)).min(for_names);
    for row in rows {
        let size =
            format!("{:>size_columns$}{}", count(row.bytes), if row.is_lower_bound { '+' } else { ' ' });
        let size = if row.is_over { styled(ALERT, size) } else { size };
        let name = cut_start(&row.name, name_columns);
        if row.remarks.is_empty() {
            page.line(format_args!("  {size} {name}"));
        } else {
            let remarks = styled(FAINT, cut_end(&row.remarks.join(", "), rest.saturating_sub(name_columns)));
            page.line(format_args!(
                "  {size} {name}{:gap$}  {remarks}",
                "",
                gap = name_columns - width(&name)
            ));
        }
    }
}

pub(super) fn function_name(name: &str) -> String {
    // Shortening drops what is in brackets, which can be all that there is.
    let short = shorten(name);
    escape(if short.is_empty() { name } else { &short })
}

pub(super) fn file_name(file: &File) -> String {
    escape(&file.path.file_name().unwrap_or_default().to_string_lossy())
}

/// As many of `names` as fit in about `columns`, and a count of the others.
pub(super) fn some_of(names: &[String], columns: usize) -> String {
    let mut text = cut_start(names.first().map_or("", String::as_str), columns);
    for (listed, name) in names.iter().enumerate().skip(1) {
        if width(&text) + 2 + width(name) > columns {
            return format!("{text} and {} more", count((names.len() - listed) as u64));
        }
        text.extend([", ", name]);
    }
    text
}
