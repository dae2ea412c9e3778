//! Containers and sandboxes.

mod overlay;
