//! The user's suppressions, which are LeakSanitizer's patterns.

use memline_analysis::{CallTree, Finder, FrameId, IdVec, NamedFrame, Presence, Presences, Sought, StackId};
use memline_runtimes::builtin_suppressions::matches;

/// What LeakSanitizer's reports put before the names of the C library's functions.
const INTERNAL_PREFIXES: [&str; 2] = ["__GI_", "interceptor_"];

/// The function in which a program gives LeakSanitizer suppressions of its own.
const PROGRAMS_ORIGIN: &str = "__lsan_default_suppressions";

/// A user's suppression.
#[derive(Clone)]
pub(super) struct Pattern {
    pub(super) text: String,
    /// Its `FILE:LINE`.
    pub(super) origin: String,
    /// The pattern for the function's own name, if the text has one of the internal prefixes.
    public: Option<String>,
}

impl Pattern {
    pub(super) fn new(text: &str, origin: String) -> Self {
        let public = INTERNAL_PREFIXES.iter().find_map(|prefix| {
            let (before, name) = text.split_once(prefix)?;
            (before.trim_matches(['^', '_', '*']).is_empty() && !name.trim_matches(['*', '$']).is_empty())
                .then(|| format!("^{name}"))
        });
        Self { text: text.to_owned(), origin, public }
    }

    /// The patterns in the `text` of a program's own suppressions. The user cannot mend it, so other lines are passed over.
    pub(super) fn of_program(text: &str) -> Vec<Self> {
        let patterns =
            text.split(['\n', '\r']).filter_map(|line| Some(line.trim().strip_prefix("leak:")?.trim()));
        patterns.filter(|text| !text.is_empty()).map(|text| Self::new(text, PROGRAMS_ORIGIN.into())).collect()
    }

    /// Names that memline does not show count only for a pattern that was plainly written for them. Otherwise `string`
    /// would cover every template that returns one, and `alloc` every block.
    fn matches(&self, frame: &NamedFrame) -> bool {
        let (text, aliases) = (self.text.as_str(), || frame.aliases.iter().map(String::as_str));
        let with_return_type = || Some(format!("{} {}", frame.return_type?, frame.function?));
        [frame.function, frame.file, Some(frame.module_path)]
            .into_iter()
            .flatten()
            .any(|name| matches(text, name))
            || (text.contains(' ') && with_return_type().is_some_and(|name| matches(text, &name)))
            || (text.trim_start_matches('^').starts_with('_') && aliases().any(|name| matches(text, name)))
            || frame.function.into_iter().chain(aliases()).any(|name| self.matches_public(name))
    }

    fn matches_public(&self, name: &str) -> bool {
        self.public.as_ref().is_some_and(|public| matches(public, name))
    }

    /// Whether it is for the allocator called `name`, which is LeakSanitizer's innermost frame.
    fn matches_allocator(&self, name: &str) -> bool {
        self.matches_public(name) || (self.text.contains("operator new") && matches(&self.text, name))
    }

    /// Whether it is for a file of machine code, so that inlining cannot hide what it is for.
    fn is_for_module(&self, stacks: &CallTree) -> bool {
        self.text.contains(".so")
            || self.text.starts_with("/lib")
            || stacks.module_paths().any(|path| matches(&self.text, path))
    }
}

/// Where some patterns match in the stacks of one profile.
pub(super) struct Matches {
    patterns: Vec<Pattern>,
    /// `None` if there are no patterns.
    presences: Option<Presences>,
    /// For each code address, the first pattern that matches one of its frames.
    by_frames: IdVec<FrameId, Option<usize>>,
    /// For each code address, the first pattern that matches the allocator which it calls.
    by_allocator: IdVec<FrameId, Option<usize>>,
}

impl Matches {
    pub(super) fn new(patterns: Vec<Pattern>, stacks: &CallTree) -> Self {
        let first = |is_match: &dyn Fn(&Pattern, FrameId) -> bool| {
            let first_at = |code| patterns.iter().position(|pattern| is_match(pattern, code));
            stacks.map_frames(first_at)
        };
        let mut finder = Finder::new(stacks);
        let is_inlinable = |pattern: &&Pattern| {
            pattern.public.is_none()
                && !pattern.text.contains("operator new")
                && !pattern.is_for_module(stacks)
        };
        for pattern in patterns.iter().filter(is_inlinable) {
            finder.expect(Sought::Pattern, |frame| pattern.matches(frame));
        }
        let is_match = |frame: &NamedFrame| patterns.iter().any(|pattern| pattern.matches(frame));
        Self {
            presences: (!patterns.is_empty()).then(|| finder.search(is_match)),
            by_frames: first(&|pattern, code| stacks.frames_at(code).any(|frame| pattern.matches(&frame))),
            by_allocator: first(&|pattern, code| {
                stacks.allocator_at(code).is_some_and(|name| pattern.matches_allocator(name))
            }),
            patterns,
        }
    }

    /// Whether a pattern matches a frame that was active in `stack`.
    pub(super) fn presence(&self, stack: StackId) -> Presence {
        self.presences.as_ref().map_or(Presence::Absent, |presences| presences.of(stack))
    }

    /// The first pattern that covers `stack`, if one certainly does.
    pub(super) fn certain(&self, stack: StackId, stacks: &CallTree) -> Option<&Pattern> {
        let by_frames = || stacks.certain_frame_ids(stack).filter_map(|code| self.by_frames[code]).min();
        let by_frames = (self.presence(stack) == Presence::Present).then(by_frames).flatten();
        Some(&self.patterns[by_frames.or_else(|| self.by_allocator[stacks.frame_ids(stack).next()?])?])
    }
}
