//! What the general registers hold at one point, as far as stack depths and the targets of jumps need it.

use super::value::MAX_DEPTH;
use super::{Processor, Value};
use crate::cfi::Cfa;

#[derive(Clone)]
pub(crate) struct Registers<P: Processor> {
    /// The stack pointer's place is unused: it always has a depth.
    values: P::Values,
    pub depth: i64,
    /// The stack pointer last moved by a push, as it does for arguments.
    pub has_pushed: bool,
}

/// The instruction gave the stack pointer a value that is not known. The depth is left as it was.
pub(crate) struct LostStack;

impl<P: Processor> Registers<P> {
    const STACK_POINTER: usize = P::CONVENTION.stack_pointer.0 as usize;

    pub fn at_depth(depth: i64) -> Self {
        Self { values: P::NOTHING_KNOWN, depth, has_pushed: false }
    }

    /// `number` is DWARF's. Nothing is known of a register that is not a general one.
    pub fn read(&self, number: usize) -> Value {
        if number == Self::STACK_POINTER {
            return Value::Stack(self.depth);
        }
        self.values.as_ref().get(number).copied().unwrap_or(Value::Unknown)
    }

    pub fn write(&mut self, number: usize, value: Value) -> Result<(), LostStack> {
        if number == Self::STACK_POINTER {
            let Value::Stack(depth) = value else { return Err(LostStack) };
            (self.depth, self.has_pushed) = (depth, false);
        } else {
            self.assume(number, value);
        }
        Ok(())
    }

    /// Like `write`, but never moves the stack pointer.
    pub fn assume(&mut self, number: usize, value: Value) {
        if let Some(place) = self.values.as_mut().get_mut(number) {
            *place = value;
        }
    }

    /// Takes a frame register's value from the unwind rule, where the instructions have not given one.
    pub(super) fn learn(&mut self, rule: Option<Cfa>) {
        if let Some(Cfa::Offset { register, bytes }) = rule
            && !matches!(self.read(register.0.into()), Value::Stack(_))
        {
            self.assume(register.0.into(), Value::stack(Some(bytes)));
        }
    }

    /// Keeps what holds on both paths, and says whether anything was lost. The depth is left alone.
    pub(super) fn join(&mut self, other: &Self) -> bool {
        let before = self.values;
        for (value, &other) in self.values.as_mut().iter_mut().zip(other.values.as_ref()) {
            *value = value.join(other);
        }
        self.values != before
    }
}

/// The depth that an unwind rule gives, if it counts from the stack pointer.
pub(super) fn stated_depth<P: Processor>(rule: Option<Cfa>) -> Option<i64> {
    match rule? {
        Cfa::Offset { register, bytes: bytes @ 0..MAX_DEPTH } if register == P::CONVENTION.stack_pointer => {
            Some(bytes)
        }
        _ => None,
    }
}
