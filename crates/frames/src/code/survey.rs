//! One straight pass over all instructions, for the facts that no single function shows.

use rustc_hash::FxHashSet;

use super::{Outline, Processor};
use crate::address_set::AddressSet;
use crate::image::Image;
use crate::pieces::{ControlFlow, Piece, PieceKind, Pieces};

pub(crate) struct Survey {
    instructions: AddressSet,
    jump_targets: AddressSet,
    call_targets: AddressSet,
    /// What lies among the instructions and is not run in that place.
    data: AddressSet,
    patches: FxHashSet<u64>,
    /// Addresses that code takes. A jump table ends where the next of them begins.
    referenced: FxHashSet<u64>,
    /// Pairs of pieces, by start, where the first jumps into the second as no tail call would.
    inner_jumps: FxHashSet<(u64, u64)>,
}

impl Survey {
    pub fn new<P: Processor>(image: &Image, pieces: &Pieces) -> Self {
        let empty = AddressSet::new(image);
        let mut survey = Self {
            instructions: empty.clone(),
            jump_targets: empty.clone(),
            call_targets: empty.clone(),
            data: empty,
            patches: FxHashSet::default(),
            referenced: FxHashSet::default(),
            inner_jumps: FxHashSet::default(),
        };
        for range in &image.mapped_data {
            survey.data.insert_range(range.clone());
        }
        for piece in pieces.iter().filter(|piece| piece.kind != PieceKind::Data) {
            P::outline(image, piece, |address, outline| survey.note(address, outline, piece, pieces));
        }
        survey
    }

    fn note(&mut self, address: u64, outline: Outline, piece: &Piece, pieces: &Pieces) {
        if self.is_data(address) {
            return;
        }
        self.instructions.insert(address);
        match outline {
            Outline::Plain => {}
            Outline::Call(target) => self.call_targets.insert(target),
            Outline::Jump(target) | Outline::Branch(target) => {
                self.jump_targets.insert(target);
                if !piece.range.contains(&target)
                    && let Some(other) = pieces.at(target)
                    && (target != other.range.start || matches!(outline, Outline::Branch(_)))
                    && target != piece.range.end
                {
                    self.inner_jumps.insert((piece.range.start, other.range.start));
                }
            }
            Outline::Reference(target) => _ = self.referenced.insert(target),
            // Data that is mistaken for such an instruction must not hide another function's code.
            Outline::Literal(range) => {
                let is_described =
                    |other: &Piece| other.kind == PieceKind::Function && other.range != piece.range;
                if !pieces.at(range.start).is_some_and(is_described) {
                    self.data.insert_range(range);
                }
            }
            Outline::Patch(range) => {
                self.patches.insert(range.start);
                self.data.insert_range(range);
            }
        }
    }

    pub(super) fn is_data(&self, address: u64) -> bool {
        self.data.contains(address)
    }

    pub(super) fn is_instruction(&self, address: u64) -> bool {
        self.instructions.contains(address)
    }

    pub(super) fn is_jump_target(&self, address: u64) -> bool {
        self.jump_targets.contains(address)
    }

    pub(super) fn is_referenced(&self, address: u64) -> bool {
        self.referenced.contains(&address)
    }
}

impl ControlFlow for Survey {
    fn is_patch(&self, address: u64) -> bool {
        self.patches.contains(&address)
    }

    fn is_called(&self, address: u64) -> bool {
        self.call_targets.contains(address)
    }

    fn jumps_into(&self, from_piece: u64, into_piece: u64) -> bool {
        self.inner_jumps.contains(&(from_piece, into_piece))
    }
}
