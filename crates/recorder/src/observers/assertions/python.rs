//! The lines of Python that an assertion names. They are spelt out when a stack is first met, since their code may not last.

use core::fmt::Write;

use memline_runtimes::python::Installed;

use crate::os::pages::Text;
use crate::tracker::keyed::Keyed;
use crate::tracker::memory::Memory;
use crate::tracker::stacks::RunningCall;

const MAX_LINE_BYTES: usize = 8 << 10;
/// The owner, and its callers.
const KEPT_LINES: usize = 4;

/// One line of one function.
pub(super) struct Line {
    /// As `function  file:line`.
    pub(super) text: &'static [u8],
    /// Whether it is in a package or in the standard library.
    is_installed: bool,
}

/// What is kept of a Python stack. All zero bytes make one with no lines.
#[derive(Clone, Copy, Default)]
pub(super) struct PythonLines {
    /// The user's own lines, innermost first. A stack that has none has its innermost lines here.
    pub(super) own: [Option<&'static Line>; KEPT_LINES],
    /// The line of a library that the first of those has called.
    pub(super) via: Option<&'static Line>,
}

impl PythonLines {
    /// The lines of `calls`, which come innermost first. `known` has each line that has been spelt out before.
    pub(super) fn of(
        calls: impl Iterator<Item = RunningCall>,
        known: &mut Keyed<&'static Line>,
        memory: &Memory,
    ) -> Self {
        let mut line = |call: RunningCall| {
            let key = (call.id.into(), 0);
            known
                .get(key)
                .map(|line| line.get())
                .or_else(|| spell(&call, memory).filter(|&line| known.insert(key, line).is_ok()))
        };
        let (mut lines, mut innermost, mut own_count) = (Self::default(), Self::default(), 0);
        for (depth, line) in calls.filter_map(&mut line).enumerate() {
            innermost.own.get_mut(depth).map(|place| place.replace(line));
            match (line.is_installed, lines.own.get_mut(own_count)) {
                (_, None) => break,
                (false, Some(place)) => (*place, own_count) = (Some(line), own_count + 1),
                (true, _) if own_count == 0 => lines.via = Some(line),
                (true, _) => {}
            }
        }
        if own_count == 0 { innermost } else { lines }
    }

    /// A number that is equal for stacks with the same owner, or 0 if there is no Python stack.
    pub(super) fn owner(&self) -> usize {
        self.own[0].map_or(0, |line| core::ptr::from_ref(line) as usize)
    }
}

fn spell(call: &RunningCall, memory: &Memory) -> Option<&'static Line> {
    let mut text = Text::with_capacity(MAX_LINE_BYTES)?;
    call.write_function(&mut text).and(text.write_str("  ")).ok()?;
    let file_start = text.as_c_str().count_bytes();
    call.write_file(&mut text).ok()?;
    let file = str::from_utf8(&text.as_c_str().to_bytes()[file_start..]).ok()?;
    let is_installed = Installed::at(file).is_some() || memline_runtimes::python::is_launcher_path(file);
    write!(text, ":{}", call.line()).ok()?;
    memory.keep(Line { text: memory.keep_bytes(text.as_c_str().to_bytes())?, is_installed })
}
