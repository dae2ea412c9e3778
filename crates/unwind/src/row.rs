//! One row of the table that call-frame information (CFI) describes, and the evaluation of its rules.

use gimli::{
    BaseAddresses, CfaRule, Encoding, EndianSlice, Evaluation, EvaluationResult, EvaluationStorage,
    Expression, FrameDescriptionEntry, Location, NativeEndian, OperationIter, Piece, Register, RegisterRule,
    Section, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};

use crate::{Memory, RegisterSet};

pub(crate) type Bytes<'a> = EndianSlice<'a, NativeEndian>;
pub(crate) type Operations<'a> = OperationIter<Bytes<'a>>;

/// Bounds the loops that an expression may hold.
const MAX_OPERATIONS: u32 = 1000;

/// Has gimli keep its tables in arrays, and so allocate nothing.
pub(crate) struct Inline;

impl UnwindContextStorage<usize> for Inline {
    type Rules = [(Register, RegisterRule<usize>); 48];
    type Stack = [UnwindTableRow<usize, Self>; 6];
}

impl<'a> EvaluationStorage<Bytes<'a>> for Inline {
    type Stack = [Value; 32];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 1];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// What the call-frame information says at one address.
pub struct Row<'a> {
    rules: &'a UnwindTableRow<usize, Inline>,
    /// The section that holds its expressions.
    section: &'a [u8],
    encoding: Encoding,
    return_column: Register,
    pub(crate) is_signal_frame: bool,
}

/// Gives `use_row` the row that `entry` of `section` has for `address`, if it has one.
pub(crate) fn with_row<'a, T>(
    section: &(impl UnwindSection<Bytes<'a>> + Section<Bytes<'a>>),
    bases: &BaseAddresses,
    entry: &FrameDescriptionEntry<Bytes<'a>>,
    address: u64,
    use_row: impl FnOnce(&Row) -> T,
) -> Option<T> {
    let mut context = UnwindContext::<usize, Inline>::new_in();
    Some(use_row(&Row {
        rules: entry.unwind_info_for_address(section, bases, &mut context, address).ok()?,
        section: section.reader().slice(),
        encoding: entry.cie().encoding(),
        return_column: entry.cie().return_address_register(),
        is_signal_frame: entry.is_signal_trampoline(),
    }))
}

impl<'a> Row<'a> {
    fn expression(&self, UnwindExpression { offset, length }: UnwindExpression<usize>) -> Option<Bytes<'a>> {
        Some(Bytes::new(self.section.get(offset..)?.get(..length)?, NativeEndian))
    }

    pub(crate) fn cfa(&self) -> &CfaRule<usize> {
        self.rules.cfa()
    }

    pub(crate) fn register(&self, register: Register) -> Option<RegisterRule<usize>> {
        self.rules.register(register)
    }

    pub(crate) fn return_address(&self) -> Option<RegisterRule<usize>> {
        self.register(self.return_column)
    }

    pub(crate) fn operations(&self, expression: UnwindExpression<usize>) -> Option<Operations<'a>> {
        Some(Expression(self.expression(expression)?).operations(self.encoding))
    }

    pub(crate) fn caller_of<S: RegisterSet>(&self, frame: &S, memory: &mut impl Memory) -> Option<S> {
        let cfa = match *self.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                frame.get(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None, frame, memory)?,
        };
        let mut caller = *frame;
        caller.set(S::SP, Some(cfa));
        caller.set(S::PC, None);
        for (register, rule) in self.rules.registers() {
            let value = match *rule {
                RegisterRule::Undefined | RegisterRule::Architectural => None,
                RegisterRule::SameValue => frame.get(*register),
                RegisterRule::Offset(offset) => memory.read(cfa.wrapping_add_signed(offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => frame.get(other),
                RegisterRule::Expression(expression) => {
                    self.evaluate(expression, Some(cfa), frame, memory).and_then(|slot| memory.read(slot))
                }
                RegisterRule::ValExpression(expression) => {
                    self.evaluate(expression, Some(cfa), frame, memory)
                }
                RegisterRule::Constant(value) => Some(value),
            };
            caller.set(*register, value);
        }
        // A link register is used up by the return: the caller's own is only known if it has saved it.
        let pc = memory.without_signature(caller.get(self.return_column)?);
        caller.set(self.return_column, None);
        caller.set(S::PC, Some(pc));
        Some(caller)
    }

    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
        cfa: Option<u64>,
        frame: &impl RegisterSet,
        memory: &mut impl Memory,
    ) -> Option<u64> {
        let mut evaluation = Evaluation::<_, Inline>::new_in(self.expression(expression)?, self.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate().ok()?;
        loop {
            state = match state {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(frame.get(register)?)).ok()?
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory.read(address)?)).ok()?
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
