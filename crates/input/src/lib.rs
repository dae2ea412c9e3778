//! Reads what people write: sizes, and files whose mistakes are shown in their lines. Nothing here does I/O.

#![forbid(unsafe_code)]

mod document;
mod numbers;
mod suggestion;

pub use document::{Document, Key, Mistake, Value, whole_number};
pub use numbers::{NumberError, count, size};
pub use suggestion::nearest;
pub use toml::de::{DeTable as Table, DeValue as Content};
