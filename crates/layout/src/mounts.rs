//! Mount tables.
