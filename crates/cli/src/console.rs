//! What memline says on standard error: messages, and progress during long work.

use std::io::Write;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget};
use memline_render::terminal::escape;
use memline_render::text::Screen;

/// Work that ends sooner than this shows no progress.
pub const PATIENCE: Duration = Duration::from_millis(500);

/// Prints styled text. A failure is ignored: there is nowhere left to report it.
pub fn print(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Prints an error with its causes.
pub fn error(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(escape).collect();
    print(&format!("memline: {}\n", lines.join("\n")));
}

/// How much room the text for `stream` has.
pub fn screen(stream: impl AsFd) -> Screen {
    let size = rustix::termios::tcgetwinsize(stream).ok().filter(|size| size.ws_col != 0);
    size.map_or(Screen::UNBOUNDED, |size| Screen { columns: size.ws_col.into(), rows: size.ws_row.into() })
}

/// How wide the text for `stream` may be.
pub fn columns(stream: impl AsFd) -> usize {
    screen(stream).columns
}

/// A line that says what is being done. It is hidden until it is shown, and always off a terminal.
pub struct Progress(ProgressBar);

impl Progress {
    /// A hidden line.
    pub fn new() -> Self {
        let bar = ProgressBar::new_spinner();
        bar.set_draw_target(ProgressDrawTarget::hidden());
        Self(bar)
    }

    /// Says what is being done now.
    pub fn set(&self, activity: &str) {
        self.0.set_message(format!("memline: {}", escape(activity)));
    }

    /// Starts drawing the line.
    pub fn show(&self) {
        self.0.set_draw_target(ProgressDrawTarget::stderr());
        self.0.enable_steady_tick(Duration::from_millis(100));
    }

    /// Takes the line away.
    pub fn clear(&self) {
        self.0.finish_and_clear();
    }

    /// Does `work`, showing what it says about itself if it takes long.
    pub fn during<T>(work: impl FnOnce(&(dyn Fn(&str) + Sync)) -> T) -> T {
        let progress = &Self::new();
        let (working, done) = mpsc::channel::<()>();
        let result = std::thread::scope(|scope| {
            scope.spawn(move || {
                if done.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                    progress.show();
                }
            });
            let _working = working;
            work(&|activity| progress.set(activity))
        });
        progress.clear();
        result
    }
}
