//! The walker of Python's frames, against a model of a thread that calls, returns and resumes generators.

use std::collections::HashMap;

use memline_unwind::python::{FrameWalker, Layout, RawFrame, WalkedFrame};
use proptest::prelude::*;

const CAPACITY: usize = 24;

/// A frame: one of a few places in memory, so that places are reused at other depths, and one of a few code objects.
type Frame = (u64, u64);

/// The memory of a `stack`, outermost first. Nothing else can be read.
fn memory_of(layout: &Layout, stack: &[Frame]) -> (u64, HashMap<u64, u64>) {
    let (mut words, mut previous) = (HashMap::new(), 0);
    for &(place, code) in stack {
        let address = 0x1000 * (place + 1);
        words.insert(address + (layout.frame_owner.unwrap() & !7), 0);
        words.insert(address + layout.frame_instruction, 0);
        words.insert(address + layout.frame_code, code * 8);
        words.insert(address + layout.frame_previous, std::mem::replace(&mut previous, address));
    }
    (previous, words)
}

proptest! {
    #[test]
    fn each_stack_is_found_whatever_came_before_and_nothing_else_is_read(
        changes in prop::collection::vec((0..6usize, prop::collection::vec((0..40u64, 1..4u64), 0..9), 0..200usize), 1..60),
    ) {
        let layout = Layout::of(13, false).unwrap();
        let (mut frames, mut fresh) = ([WalkedFrame::default(); CAPACITY], [RawFrame::default(); CAPACITY]);
        let mut walker = FrameWalker::new(&layout, &mut frames, &mut fresh);
        let (mut stack, mut fingerprints) = (Vec::<Frame>::new(), HashMap::new());
        for (returns, calls, changed) in changes {
            stack.truncate(stack.len().saturating_sub(returns));
            for call in calls {
                if stack.iter().all(|frame| frame.0 != call.0) {
                    stack.push(call);
                }
            }
            if let Some(frame) = stack.get_mut(changed) {
                frame.1 += 1;
            }
            let (innermost, words) = memory_of(&layout, &stack);
            let name = |frame: &RawFrame| Ok::<_, ()>(frame.code() as u32 / 8);
            let fingerprint = walker.capture(innermost, &|address| words[&address], name).unwrap();

            let kept = &stack[stack.len().saturating_sub(CAPACITY)..];
            let expected = (Vec::from_iter(kept.iter().map(|frame| frame.1 as u32)), stack.len() > CAPACITY);
            prop_assert_eq!(&(Vec::from_iter(walker.frames().map(|frame| frame.0)), walker.is_cut()), &expected);
            prop_assert!(fingerprints.iter().all(|(other, &known)| (*other == expected) == (known == fingerprint)));
            fingerprints.insert(expected, fingerprint);
        }
    }
}
