//! Chooses the rule for a frame's address, from the best source that its code has.

use memline_layout::Unwinding;
use memline_unwind::{CallFrameInfo, FrameRule, Memory as _, Origin, ReturnSite, Rule, SiteReader, StackEnd};

use super::debug_frames;
use super::readable::Unconfirmed;
use crate::elf::{self, Object};
use crate::tracker::memory::Memory;

/// The call-frame information of `object`.
pub(super) fn call_frame_info(object: &Object) -> Option<CallFrameInfo<'static, Rule>> {
    CallFrameInfo::new(object.unwind_index()?, |address| object.bytes_from(address))
}

/// The rule for `pc` in the code of `object`, unless a frame pointer has led there and it is no return address.
/// Only for the recorder's own stack.
pub(super) fn in_module(
    object: &Object,
    origin: Origin,
    pc: u64,
    memory: &Memory,
) -> Option<(Rule, Unwinding)> {
    let (address, info) = (pc.wrapping_sub(1), call_frame_info(object));
    let site = ReturnSite::read(pc, |address| word_at(object, address));
    // Code that can only be executed is given the benefit of the doubt.
    let follows_call = Rule::follows_call(&site) || object.bytes_from(address).is_none();
    let is_base = match origin {
        // `makecontext` and its like put a function's first address at the base of a stack.
        Origin::Exact if !follows_call && info.as_ref().is_some_and(|info| info.starts_function(pc)) => true,
        Origin::Exact | Origin::FramePointer { .. } => Rule::is_fiber_base(&site),
        Origin::Signal => false,
    };
    let whole = (Rule::last(StackEnd::Complete), Unwinding::EhFrame);
    if is_base {
        return Some(whole);
    }
    let described = info.map(|info| info.rule(pc)).filter(|rule| rule.end() != Some(StackEnd::NoUnwindInfo));
    // A signal handler returns to code that no call precedes.
    if matches!(origin, Origin::FramePointer { .. }) && !follows_call && described != Some(Rule::GENERAL) {
        return None;
    }
    let (rule, unwinding) = match described {
        Some(rule) => (rule, Unwinding::EhFrame),
        // The dynamic loader's entry point, from which constructors run, has no call-frame information.
        None if elf::runtime().loader.contains(pc) => whole,
        None => match debug_frames::rule(object, address, memory) {
            Some(rule) => (rule, Unwinding::DebugFrame),
            None => (Rule::by_frame_pointer(StackEnd::NoUnwindInfo), Unwinding::FramePointer),
        },
    };
    let rule = match origin {
        Origin::FramePointer { end } => rule.after_frame_pointer().unwrap_or(Rule::last(end)),
        _ => rule,
    };
    Some((rule, unwinding))
}

/// The word at `address` in `object`, with zeros for what lies beyond its segment.
fn word_at(object: &Object, address: u64) -> Option<u64> {
    Some(object.bytes_from(address)?.iter().take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte)))
}

/// The rule for `pc` in generated code. An interpreter's return addresses there follow no call.
pub(super) fn in_generated_code(origin: Origin, pc: u64) -> (Rule, Unwinding) {
    // Only code that is known to be running cannot be unmapped while it is read.
    let site = (origin == Origin::Exact).then(|| ReturnSite::read(pc, |address| Unconfirmed.read(address)));
    match site.as_ref().and_then(Rule::of_trampoline) {
        Some(rule) => (rule, Unwinding::Epilogue),
        None => (Rule::by_frame_pointer(StackEnd::GeneratedCode), Unwinding::FramePointer),
    }
}
