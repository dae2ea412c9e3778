//! Where a command's result goes: to the file that `-o` names, or to standard output.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::Context;

/// Writes `text` to `output`, or to standard output. Its styles are kept only for a terminal.
pub fn print(text: &str, output: Option<&Path>) -> anyhow::Result<()> {
    let write = |mut out: Box<dyn Write>| out.write_all(text.as_bytes()).and_then(|()| out.flush());
    match output {
        Some(path) => std::fs::File::create(path)
            .and_then(|file| write(Box::new(anstream::AutoStream::auto(file))))
            .with_context(|| format!("cannot write {}", path.display())),
        None => printed(write(Box::new(anstream::stdout().lock()))),
    }
}

/// What a write to standard output means for the command. A verdict stands although the reader has left.
pub fn printed(result: io::Result<()>) -> anyhow::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the report"),
    }
}

/// The room that text for `output` has.
pub fn screen(output: Option<&Path>) -> memline_render::text::Screen {
    if output.is_some() {
        memline_render::text::Screen::UNBOUNDED
    } else {
        crate::console::screen(io::stdout())
    }
}
