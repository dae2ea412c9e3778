//! What a warning is: its kind, its message, and its bearing on a process.

mod kinds;

use std::sync::Arc;

pub use self::kinds::{Figures, Reach, Warning};

/// A warning about a profile, in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The warning.
    pub warning: Warning,
    /// The cause and the remedy.
    pub message: String,
}

impl Notice {
    /// The message without the remedy, which is its last clause.
    pub fn cause(&self) -> &str {
        self.message.rsplit_once("; ").map_or(&self.message, |(cause, _)| cause)
    }
}

/// A warning, as it bears on one process.
#[derive(Clone, Debug)]
pub struct Caveat {
    /// The warning.
    pub warning: Warning,
    /// The message of its [`Notice`].
    pub message: Arc<str>,
    /// The path of the file that holds the allocator or runtime, if it is about one.
    pub file: Option<String>,
    /// The most bytes that it can have hidden at any one time, if there is a bound.
    pub hidden_bytes: Option<u64>,
}

impl Warning {
    pub(crate) fn notice(self, message: impl Into<String>) -> Notice {
        Notice { warning: self, message: message.into() }
    }
}
