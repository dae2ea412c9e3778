//! Everything that depends on x86-64's instructions and its System V calling convention.

mod decode;
mod far_addresses;
mod frame_pointer;
mod reader;
mod red_zone;
mod registers;
mod transfers;

use object::elf;

use crate::code::{Outline, Processor, Transfer, Value};
use crate::convention::{Convention, Fill};
use crate::image::Image;
use crate::pieces::Piece;

const RETURN_ADDRESS_BYTES: i64 = 8;

#[derive(Clone, Copy)]
pub(crate) struct X86_64;

impl Processor for X86_64 {
    const CONVENTION: &'static Convention = &Convention {
        name: "x86-64",
        return_address_bytes: RETURN_ADDRESS_BYTES,
        stack_pointer: gimli::X86_64::RSP,
        vendor: gimli::Vendor::Default,
        signal_lead_bytes: 1,
        // The vector registers take 2.5 KiB of this with AVX-512.
        lazy_binding_bytes: 4096,
        fill,
    };
    const NOTHING_KNOWN: Self::Values = [Value::Unknown; 16];
    type Values = [Value; 16];
    type Reader<'c> = reader::Interpreter<'c>;

    fn outline(image: &Image, piece: &Piece, note: impl FnMut(u64, Outline)) {
        decode::outline(image, piece, note);
    }

    fn transfers(bytes: &[u8], address: u64, note: &mut dyn FnMut(u64, Transfer)) {
        transfers::transfers(bytes, address, note);
    }

    fn keeps_frame_pointer(bytes: &[u8], entry: u64, call: u64) -> bool {
        frame_pointer::is_kept(bytes, entry, call)
    }

    fn padding(image: &Image, address: u64) -> Option<u64> {
        decode::padding(image, address)
    }

    fn slot_of_stub(image: &Image, stub: u64) -> Option<u64> {
        decode::slot_of_stub(image, stub)
    }
}

fn fill(relocation: elf::RelocationType) -> Option<Fill> {
    match relocation {
        elf::R_X86_64_RELATIVE => Some(Fill::Address),
        elf::R_X86_64_IRELATIVE => Some(Fill::Resolved),
        elf::R_X86_64_GLOB_DAT => Some(Fill::Symbol),
        elf::R_X86_64_JUMP_SLOT => Some(Fill::SymbolAtFirstCall),
        _ => None,
    }
}
