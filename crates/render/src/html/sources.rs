//! The source lines around each call.

use std::collections::{BTreeMap, BTreeSet};

use super::ReadSource;
use crate::pruned_tree::{Call, Role};

const CONTEXT_LINES: u32 = 3;
const MAX_LINE_CHARACTERS: usize = 200;

/// Lines by file and number.
pub(super) type Sources = BTreeMap<String, BTreeMap<u32, String>>;

/// The lines around those of `calls` that are not the runtime's, from the files that `read` can give.
pub(super) fn gather(calls: &[Call], read: ReadSource) -> Sources {
    let mut wanted = BTreeMap::<&str, BTreeSet<u32>>::new();
    for call in calls.iter().filter(|call| call.role == Role::Code) {
        if let (Some(file), Some(line)) = (&call.file, call.line) {
            let around = line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES);
            wanted.entry(file).or_default().extend(around);
        }
    }
    let excerpt = |(file, numbers): (&str, BTreeSet<u32>)| {
        let text = read(file)?;
        let lines = (1..).zip(text.lines()).filter(|(number, _)| numbers.contains(number));
        let cut = lines.map(|(number, line)| (number, line.chars().take(MAX_LINE_CHARACTERS).collect()));
        Some((file.to_owned(), cut.collect()))
    };
    wanted.into_iter().filter_map(excerpt).collect()
}
