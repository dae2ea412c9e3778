//! What a processor must supply for its code to be read.

use std::ops::Range;

use super::{Registers, Table, Value};
use crate::convention::Convention;
use crate::image::Image;
use crate::pieces::Piece;

pub(crate) trait Processor: Copy {
    const CONVENTION: &'static Convention;
    const NOTHING_KNOWN: Self::Values;
    /// One for each general register, by DWARF number.
    type Values: Copy + PartialEq + AsMut<[Value]> + AsRef<[Value]>;
    type Reader<'c>: Reader<'c, Self>;

    /// Outlines each instruction of `piece` in turn, whether or not a path leads to it.
    fn outline(image: &Image, piece: &Piece, note: impl FnMut(u64, Outline));

    /// Notes the calls, jumps and taken addresses in `bytes`, which lie at `address`, each with its last byte's address.
    fn transfers(bytes: &[u8], address: u64, note: &mut dyn FnMut(u64, Transfer));

    /// Whether the frame pointer certainly leads to the caller of the function with these `bytes`, which lie at `entry`,
    /// during the call whose last byte is at `call`.
    fn keeps_frame_pointer(bytes: &[u8], entry: u64, call: u64) -> bool;

    /// The length of the filler at `address`, if that is what lies there. It is never 0.
    fn padding(image: &Image, address: u64) -> Option<u64>;

    /// The GOT slot through which the PLT entry at `stub` jumps.
    fn slot_of_stub(image: &Image, stub: u64) -> Option<u64>;
}

/// Interprets the instructions of one function, a block at a time.
pub(crate) trait Reader<'c, P: Processor> {
    /// Starts at a function's entry.
    fn new(image: &'c Image<'c>, entry: u64) -> Self;

    fn start_block(&mut self, address: u64);

    /// The address of the next instruction.
    fn address(&self) -> u64;

    /// Applies the next instruction, which lies in `piece`.
    fn step(&mut self, piece: &Piece, registers: &mut Registers<P>) -> Flow;

    /// The values that the last instruction took up, if they could be addresses of functions.
    fn taken(&self, registers: &Registers<P>) -> [Value; 2];

    /// How far down the function reaches, given how far it moves the stack pointer.
    fn reach(&self, frame: i64) -> i64;
}

/// What one instruction says about other addresses.
pub(crate) enum Outline {
    Plain,
    Call(u64),
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    /// It takes the address of data, or reads there.
    Reference(u64),
    /// It reads a constant that lies among the instructions.
    Literal(Range<u64>),
    /// The linker moved the instruction that was here to this place, from which a jump leads back.
    Patch(Range<u64>),
}

/// How one instruction passes control to other code, or makes that possible.
pub(crate) enum Transfer {
    Call(Destination),
    /// A jump, conditional or not. One that is plainly a `switch` is left out.
    Jump(Destination),
    /// It computes this address relative to its own.
    Address(u64),
    /// It has this constant, which is an address only in code that is not position-independent.
    Constant(u64),
}

/// The operand of a call or a jump.
#[derive(Clone, Copy)]
pub(crate) enum Destination {
    Address(u64),
    /// The pointer at this address.
    Slot(u64),
    /// An entry of the table of pointers at this address.
    Table(u64),
    Unknown,
}

/// Where a path goes after one instruction.
pub(crate) enum Flow {
    Next,
    /// On, after an instruction that may be filler.
    Padding,
    /// On, with a stack pointer that is not known.
    LostStack,
    /// On, with a return address that is not the caller's.
    Redirected,
    /// The registers are already as the callee leaves them.
    Call(Value),
    /// On, or to `target`, where the register of this number is then known to have this value.
    Branch {
        target: u64,
        proves: Option<(usize, Value)>,
    },
    /// To `target`, which may have been looked up in `table`.
    Jump {
        target: Value,
        table: Option<Table>,
    },
    Return {
        result: Value,
    },
    Stop,
    Undecodable,
}
