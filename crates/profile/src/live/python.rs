//! Turns the Python frames of a live file into those of a profile.

use memline_layout::TextId;
use rustc_hash::FxHashMap;

use super::python_scopes::Scopes;
use crate::{IdVec, InterpretedFrame};

/// From this minor version, code objects have their qualified names.
const FIRST_WITH_QUALIFIED_NAMES: u8 = 11;
/// A larger source file is not read.
const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// The names that an image has logged.
#[derive(Default)]
pub(super) struct PythonNames {
    texts: IdVec<TextId, String>,
    /// For each file that has been looked for, if the interpreter gives only plain names.
    scopes: Option<FxHashMap<TextId, Scopes>>,
}

impl PythonNames {
    pub(super) fn set_version(&mut self, minor: u8) {
        self.scopes = (minor < FIRST_WITH_QUALIFIED_NAMES).then(FxHashMap::default);
    }

    /// Adds the text whose code points are in `characters`, each in `width` bytes.
    pub(super) fn add_text(&mut self, width: u8, characters: &[u8]) {
        let character =
            |bytes: &[u8]| char::from_u32(bytes.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte)));
        let points = characters.chunks_exact(width.clamp(1, 4).into());
        self.texts
            .push(points.map(|bytes| character(bytes).unwrap_or(char::REPLACEMENT_CHARACTER)).collect());
    }

    /// The frame with these parts. A `line` of 0 is none.
    pub(super) fn frame(
        &mut self,
        function: TextId,
        file: TextId,
        line: u32,
        is_entry: bool,
    ) -> InterpretedFrame {
        let [name, path] = [function, file].map(|id| self.texts.get(id).cloned().unwrap_or_default());
        let scopes =
            self.scopes.as_mut().map(|scopes| scopes.entry(file).or_insert_with(|| read_scopes(&path)));
        let function = scopes.and_then(|scopes| scopes.qualify(&name, line)).unwrap_or(name);
        InterpretedFrame { function, file: path, line: Some(line).filter(|&line| line != 0), is_entry }
    }
}

fn read_scopes(path: &str) -> Scopes {
    let is_source = std::fs::metadata(path)
        .is_ok_and(|status| status.is_file() && (1..=MAX_SOURCE_BYTES).contains(&status.len()));
    let source = is_source.then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    Scopes::of(&String::from_utf8_lossy(&source))
}
