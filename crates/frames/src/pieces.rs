//! Divides all of a file's code into pieces, and tells functions from the cold parts split off them.
//!
//! The pieces tile the code sections, so that no instruction escapes a gate for lack of a description.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::cfi::{Cfa, Fde};
use crate::image::{Image, SectionRole};

pub(crate) struct Piece {
    pub range: Range<u64>,
    pub kind: PieceKind,
    /// Where this function's cold part starts.
    pub cold_part: Option<u64>,
    rules: Vec<(u64, Cfa)>,
    /// The start of the piece that `.eh_frame` describes just before this one.
    described_after: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PieceKind {
    Function,
    /// Code that a function jumps to with its frame in place.
    ColdPart,
    /// Neither unwind information nor a symbol's size covers it: padding, or any number of functions.
    Undescribed,
    Data,
}

/// What a pass over all instructions shows of how pieces are entered.
pub(crate) trait ControlFlow {
    /// Whether some instruction calls `address`.
    fn is_called(&self, address: u64) -> bool;

    /// Whether a linker's patch for a processor's erratum starts at `address`.
    fn is_patch(&self, address: u64) -> bool;

    /// Whether the piece that starts at `from_piece` jumps into that at `into_piece` as no tail call would.
    fn jumps_into(&self, from_piece: u64, into_piece: u64) -> bool;
}

pub(crate) struct Pieces(Vec<Piece>);

impl Piece {
    fn new(range: Range<u64>, kind: PieceKind) -> Self {
        Self { range, kind, cold_part: None, rules: Vec::new(), described_after: None }
    }

    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    pub fn cfa_at(&self, address: u64) -> Option<Cfa> {
        self.rules[..self.rules.partition_point(|&(from, _)| from <= address)].last().map(|&(_, rule)| rule)
    }

    pub fn rules(&self) -> impl Iterator<Item = Cfa> {
        self.rules.iter().map(|&(_, rule)| rule)
    }
}

impl Pieces {
    /// Every described piece counts as a function until [`find_cold_parts`](Self::find_cold_parts).
    pub fn new(image: &Image, described: Vec<Fde>) -> Self {
        let mut claims = BTreeMap::new();
        let mut previous = None;
        for Fde { range, is_signal_frame, rules } in described {
            let described_after = previous.replace(range.start).filter(|_| !is_signal_frame);
            let lead = if is_signal_frame { image.convention.signal_lead_bytes } else { 0 };
            let range = range.start.saturating_add(lead)..range.end;
            claim(
                &mut claims,
                image,
                Piece { rules, described_after, ..Piece::new(range, PieceKind::Function) },
            );
        }
        for symbol in &image.symbols {
            let range = symbol.address..symbol.address.saturating_add(symbol.size);
            claim(&mut claims, image, Piece::new(range, PieceKind::Function));
        }
        for range in &image.data_in_code {
            claim(&mut claims, image, Piece::new(range.clone(), PieceKind::Data));
        }

        let mut pieces = Vec::new();
        let mut claims = claims.into_values().peekable();
        for section in image.sections.iter().filter(|section| section.role == SectionRole::Code) {
            let Range { start: mut next, end } = section.range();
            while let Some(piece) = claims.next_if(|piece| piece.range.start < end) {
                pieces.push(Piece::new(next..piece.range.start, PieceKind::Undescribed));
                next = piece.range.end;
                pieces.push(piece);
            }
            pieces.push(Piece::new(next..end, PieceKind::Undescribed));
        }
        pieces.retain(|piece| !piece.range.is_empty());
        Self(pieces)
    }

    pub fn find_cold_parts(&mut self, image: &Image, survey: &impl ControlFlow) {
        for index in 0..self.0.len() {
            let piece = &self.0[index];
            let start = piece.range.start;
            if piece.kind != PieceKind::Function || survey.is_called(start) {
                continue;
            }
            let is_cold = match image.symbols_at(start) {
                [] => piece.described_after.is_some_and(|owner| {
                    piece.cfa_at(start).is_some_and(|rule| rule != image.convention.cfa_at_entry())
                        || survey.jumps_into(owner, start)
                }),
                symbols => {
                    symbols.iter().all(|symbol| symbol.name.split('.').skip(1).any(|mark| mark == "cold"))
                }
            };
            if is_cold || survey.is_patch(start) {
                if let Some(owner) = piece.described_after.and_then(|owner| self.index_at(owner)) {
                    self.0[owner].cold_part = Some(start);
                }
                self.0[index].kind = PieceKind::ColdPart;
            }
        }
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        let index = self.0.partition_point(|piece| piece.range.start <= address).checked_sub(1)?;
        self.0[index].range.contains(&address).then_some(index)
    }

    pub fn at(&self, address: u64) -> Option<&Piece> {
        self.index_at(address).map(|index| &self.0[index])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Piece> {
        self.0.iter()
    }
}

/// Adds as much of the piece as is free, provided that it starts in free code.
fn claim(claims: &mut BTreeMap<u64, Piece>, image: &Image, mut piece: Piece) {
    let start = piece.range.start;
    let is_taken = claims.range(..=start).next_back().is_some_and(|(_, other)| other.range.end > start);
    if is_taken || piece.range.is_empty() || image.role_at(start) != Some(SectionRole::Code) {
        return;
    }
    let section_end = start + image.bytes_from(start).len() as u64;
    let next = claims.range(start..).next().map_or(section_end, |(&next, _)| next);
    piece.range.end = piece.range.end.min(section_end).min(next);
    claims.insert(start, piece);
}
