//! Decodes one function at a time, and tells its tail calls from its other jumps.

use memline_symbols::elf::Elf;
use object::{Architecture, Object};
use rustc_hash::FxHashMap;

use super::extents::{Extent, Extents};
use super::{Callee, Exits, Jump};
use crate::aarch64::Aarch64;
use crate::code::{Destination, Processor, Transfer};
use crate::convention::Convention;
use crate::image::{Image, SectionRole, Slot};
use crate::x86_64::X86_64;

type Note<'n> = &'n mut dyn FnMut(u64, Transfer);

/// The parts of a [`Processor`] that are needed here.
struct Machine {
    convention: &'static Convention,
    transfers: fn(&[u8], u64, Note),
    keeps_frame_pointer: fn(&[u8], u64, u64) -> bool,
    slot_of_stub: fn(&Image, u64) -> Option<u64>,
}

impl Machine {
    fn of(file: &Elf) -> Option<Self> {
        match file.object().architecture() {
            Architecture::X86_64 => Some(Self::new::<X86_64>()),
            Architecture::Aarch64 if file.object().is_little_endian() => Some(Self::new::<Aarch64>()),
            _ => None,
        }
    }

    fn new<P: Processor>() -> Self {
        Self {
            convention: P::CONVENTION,
            transfers: P::transfers,
            keeps_frame_pointer: P::keeps_frame_pointer,
            slot_of_stub: P::slot_of_stub,
        }
    }
}

pub(super) struct Disassembly<'a> {
    pub image: Image<'a>,
    pub extents: Extents<'a>,
    /// Places in the image's symbols. A name may have several versions.
    pub exports: FxHashMap<&'a str, Vec<usize>>,
    machine: Machine,
}

impl<'a> Disassembly<'a> {
    pub fn read(file: &'a Elf) -> Option<Self> {
        let machine = Machine::of(file)?;
        let image = Image::read(file, machine.convention).ok()?;
        let mut exports = FxHashMap::<_, Vec<_>>::default();
        for (index, symbol) in image.symbols.iter().enumerate().filter(|(_, symbol)| symbol.is_exported) {
            exports.entry(symbol.name).or_default().push(index);
        }
        Some(Self { extents: Extents::read(file, &image), image, exports, machine })
    }

    fn bytes_of(&self, extent: Extent) -> &[u8] {
        let bytes = self.image.bytes_from(extent.start);
        &bytes[..(bytes.len() as u64).min(extent.end - extent.start) as usize]
    }

    pub fn transfers(&self, extent: Extent, note: Note) {
        (self.machine.transfers)(self.bytes_of(extent), extent.start, note);
    }

    pub fn keeps_frame_pointer(&self, extent: Extent, call: u64) -> bool {
        (self.machine.keeps_frame_pointer)(self.bytes_of(extent), extent.start, call)
    }

    pub fn callee(&self, destination: Destination) -> Callee {
        let slot = match destination {
            Destination::Address(stub) if self.image.role_at(stub) == Some(SectionRole::Stubs) => {
                (self.machine.slot_of_stub)(&self.image, stub)
            }
            Destination::Address(address) => return Callee::Local(address),
            Destination::Slot(slot) if self.image.role_at(slot) == Some(SectionRole::Slots) => Some(slot),
            _ => None,
        };
        match slot.and_then(|slot| self.image.pointer_at(slot)) {
            Some(Slot::Import { name, .. }) => Callee::Import(name.into()),
            Some(Slot::Address(address)) if self.image.role_at(address) == Some(SectionRole::Code) => {
                Callee::Local(address)
            }
            _ => Callee::Pointer,
        }
    }

    pub fn exits(&self, entry: u64) -> Exits {
        let mut exits = Exits::default();
        let mut pending = Vec::from_iter(self.extents.at(entry));
        while let Some(extent) = pending.pop() {
            if exits.parts.contains(&extent.start) {
                continue;
            }
            exits.parts.push(extent.start);
            let jumps = self.jumps_out_of(extent);
            let Some(has_frame) = jumps.first().map(|_| self.extents.frame_in(extent)) else { continue };
            for jump in jumps {
                let part = if let Callee::Local(target) = jump.to { self.extents.at(target) } else { None };
                match part {
                    Some(part)
                        if has_frame(jump.svma)
                            || jump.to != Callee::Local(part.start)
                            || self.is_cold(part) =>
                    {
                        pending.push(part)
                    }
                    // A `switch`, a computed `goto` or a `longjmp`.
                    None if jump.to == Callee::Pointer && has_frame(jump.svma) => {}
                    _ => exits.jumps.push(jump),
                }
            }
        }
        exits
    }

    fn jumps_out_of(&self, extent: Extent) -> Vec<Jump> {
        let is_inside = |address| (extent.start..extent.end).contains(&address);
        let mut jumps = Vec::new();
        self.transfers(extent, &mut |svma, transfer| match transfer {
            Transfer::Jump(Destination::Address(target)) if is_inside(target) => {}
            Transfer::Jump(Destination::Table(table))
                if matches!(self.image.pointer_at(table), Some(Slot::Address(case)) if is_inside(case)) => {}
            Transfer::Jump(destination) => jumps.push(Jump { svma, to: self.callee(destination) }),
            _ => {}
        });
        jumps
    }

    fn is_cold(&self, part: Extent) -> bool {
        let symbols = self.image.symbols_at(part.start);
        symbols.iter().any(|symbol| symbol.name.split('.').skip(1).any(|mark| mark == "cold"))
    }
}
