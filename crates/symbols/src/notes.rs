//! Collects the problems met while naming one module.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::Path;

use crate::elf::{Elf, OpenError};

/// A build tree that was deleted would otherwise give a note for each of thousands of `.dwo` files.
const MAX_LISTED: usize = 8;

/// Lookups take `&self` and can meet new problems, hence the cell.
#[derive(Default)]
pub(crate) struct Notes(RefCell<Vec<String>>);

impl Notes {
    pub fn add(&self, note: String) {
        let mut notes = self.0.borrow_mut();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn other_build(&self, path: &Path) {
        self.add(format!("passed over {}, which is from another build", path.display()));
    }

    pub fn damaged(&self, path: &Path, error: impl Display) {
        self.add(format!("the debug information in {} is damaged ({error})", path.display()));
    }

    /// Opens a place where a debug file may be. Finding nothing there is normal and is not noted.
    pub fn open_candidate(&self, path: &Path) -> Option<Elf> {
        match Elf::open(path) {
            Ok(elf) => return Some(elf),
            Err(OpenError::Unreadable(reason)) if !path.is_dir() => {
                self.add(format!("passed over {} ({reason})", path.display()));
            }
            Err(_) => {}
        }
        None
    }

    pub fn list(&self) -> Vec<String> {
        let notes = self.0.borrow();
        if notes.len() <= MAX_LISTED + 1 {
            return notes.clone();
        }
        let rest = format!("{} more problems are not listed", notes.len() - MAX_LISTED);
        notes[..MAX_LISTED].iter().cloned().chain([rest]).collect()
    }
}
