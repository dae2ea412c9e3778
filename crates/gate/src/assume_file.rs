//! Reads the TOML file of `--assume`.

use std::num::NonZeroU64;

use memline_frames::{Assumptions, Pattern};
use memline_input::{Content, Document, Mistake, Value, whole_number};

/// The facts that `file` states.
pub fn assumptions(file: &Document) -> Result<Assumptions, Mistake> {
    let mut assumptions = Assumptions::default();
    for (key, value) in &file.toml()? {
        match &**key.get_ref() {
            "external" => assumptions.external = table(file, value, size)?,
            "indirect" => assumptions.indirect = table(file, value, targets)?,
            "recursion" => assumptions.recursion = table(file, value, depth)?,
            "dynamic" => assumptions.dynamic = table(file, value, size)?,
            "lazy_binding" => assumptions.lazy_binding_bytes = Some(size(file, value)?),
            _ => {
                return Err(
                    file.unknown_key(key, &["external", "indirect", "recursion", "dynamic", "lazy_binding"])
                );
            }
        }
    }
    Ok(assumptions)
}

fn table<T>(
    file: &Document,
    value: &Value,
    read: fn(&Document, &Value) -> Result<T, Mistake>,
) -> Result<Vec<(Pattern, T)>, Mistake> {
    let Content::Table(table) = value.get_ref() else {
        return Err(file.mistake(value.span(), "expected a [table] with a line for each function"));
    };
    (table.iter())
        .map(|(name, value)| match value.get_ref() {
            _ if name.get_ref() == "lazy_binding" => {
                Err(file.mistake(name.span(), "lazy_binding goes above the first [table]"))
            }
            Content::Table(_) => {
                Err(file.mistake(name.span(), "expected NAME = VALUE; a name with a dot goes in quotes"))
            }
            _ => Ok((Pattern::new(name.get_ref(), Some(name.span())), read(file, value)?)),
        })
        .collect()
}

fn size(file: &Document, value: &Value) -> Result<u64, Mistake> {
    file.scalar(value, memline_input::size)
}

fn depth(file: &Document, value: &Value) -> Result<NonZeroU64, Mistake> {
    let depth = whole_number(value.get_ref()).and_then(NonZeroU64::new);
    depth.ok_or_else(|| file.mistake(value.span(), "expected a number of calls, 1 or more"))
}

fn targets(file: &Document, value: &Value) -> Result<Vec<Pattern>, Mistake> {
    let target =
        |value: &Value| match value.get_ref() {
            Content::String(name) => Ok(Pattern::new(name, Some(value.span()))),
            _ => Err(file
                .mistake(value.span(), "expected the functions that it calls, such as [\"on_*\", \"free\"]")),
        };
    Document::items(value).iter().map(target).collect()
}
