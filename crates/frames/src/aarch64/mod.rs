//! Everything that depends on the A64 instructions and Arm's procedure call standard.

mod decode;
mod instruction;
mod outline;
mod probes;
mod reader;
mod registers;
mod switches;
mod transfers;

use object::elf;

use crate::code::{Outline, Processor, Transfer, Value};
use crate::convention::{Convention, Fill};
use crate::image::Image;
use crate::pieces::Piece;

#[derive(Clone, Copy)]
pub(crate) struct Aarch64;

impl Processor for Aarch64 {
    const CONVENTION: &'static Convention = &Convention {
        name: "aarch64",
        return_address_bytes: 0,
        stack_pointer: gimli::AArch64::SP,
        vendor: gimli::Vendor::AArch64,
        signal_lead_bytes: 0,
        // Only the argument registers are saved: a function that takes SVE registers is bound at load time.
        lazy_binding_bytes: 2048,
        fill,
    };
    const NOTHING_KNOWN: Self::Values = [Value::Unknown; 31];
    type Values = [Value; 31];
    type Reader<'c> = reader::Interpreter<'c>;

    fn outline(image: &Image, piece: &Piece, note: impl FnMut(u64, Outline)) {
        outline::outline(image, piece, note);
    }

    fn transfers(bytes: &[u8], address: u64, note: &mut dyn FnMut(u64, Transfer)) {
        transfers::transfers(bytes, address, note);
    }

    /// A frame record may lie anywhere in its frame, so even one that is kept leaves the caller's stack pointer open.
    fn keeps_frame_pointer(_: &[u8], _: u64, _: u64) -> bool {
        false
    }

    fn padding(image: &Image, address: u64) -> Option<u64> {
        outline::padding(image, address)
    }

    fn slot_of_stub(image: &Image, stub: u64) -> Option<u64> {
        outline::slot_of_stub(image, stub)
    }
}

fn fill(relocation: elf::RelocationType) -> Option<Fill> {
    match relocation {
        elf::R_AARCH64_RELATIVE => Some(Fill::Address),
        elf::R_AARCH64_IRELATIVE => Some(Fill::Resolved),
        elf::R_AARCH64_GLOB_DAT => Some(Fill::Symbol),
        elf::R_AARCH64_JUMP_SLOT => Some(Fill::SymbolAtFirstCall),
        elf::R_AARCH64_TLSDESC => Some(Fill::TlsDescriptor),
        _ => None,
    }
}
