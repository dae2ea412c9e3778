//! Containers and sandboxes.

mod overlay;
mod podman;
mod sandboxes;
mod seccomp;
mod survivors;
