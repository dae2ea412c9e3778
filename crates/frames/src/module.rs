//! Finds every function of one file.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;

use memline_symbols::elf::Elf;
use object::{Architecture, Object};

use crate::aarch64::Aarch64;
use crate::address_set::AddressSet;
use crate::body::Body;
use crate::cfi;
use crate::code::{Processor, Survey, SurveyedCode, read_body};
use crate::error::FileProblem;
use crate::image::{Image, Slot};
use crate::pieces::{Piece, PieceKind, Pieces};
use crate::x86_64::X86_64;

pub(crate) struct Module<'a> {
    pub image: Image<'a>,
    /// By address.
    pub functions: BTreeMap<u64, DecodedFunction<'a>>,
    /// What each IFUNC resolver may return, by the resolver's address. Empty where that is not known.
    pub choices: BTreeMap<u64, Vec<Slot<'a>>>,
}

pub(crate) struct DecodedFunction<'a> {
    pub body: Body<'a>,
    pub has_unwind_info: bool,
}

impl<'a> Module<'a> {
    pub fn read(file: &'a Elf) -> Result<Self, FileProblem> {
        match file.object().architecture() {
            Architecture::X86_64 => Self::read_as::<X86_64>(file),
            Architecture::Aarch64 if file.object().is_little_endian() => Self::read_as::<Aarch64>(file),
            Architecture::Aarch64 => Err(FileProblem::Architecture("big-endian aarch64".into())),
            Architecture::Unknown => Err(FileProblem::Architecture("an unknown processor".into())),
            other => Err(FileProblem::Architecture(format!("{other:?}").to_lowercase())),
        }
    }

    fn read_as<P: Processor>(file: &'a Elf) -> Result<Self, FileProblem> {
        let image = Image::read(file, P::CONVENTION)?;
        let mut pieces = Pieces::new(&image, cfi::read(file, P::CONVENTION.vendor)?);
        let survey = Survey::new::<P>(&image, &pieces);
        pieces.find_cold_parts(&image, &survey);

        let mut search = Search {
            code: SurveyedCode {
                image: &image,
                pieces: &pieces,
                survey: &survey,
                processor: PhantomData::<P>,
            },
            functions: BTreeMap::new(),
            choices: BTreeMap::new(),
            read: AddressSet::new(&image),
        };
        let of_kind = |kind| pieces.iter().filter(move |piece| piece.kind == kind);
        for piece in of_kind(PieceKind::Function) {
            search.add(Slot::Address(piece.range.start));
        }
        for symbol in &image.symbols {
            if pieces.at(symbol.address).is_some_and(|piece| piece.kind != PieceKind::ColdPart) {
                let slot = if symbol.is_resolver { Slot::Resolved } else { Slot::Address };
                search.add(slot(symbol.address));
            }
        }
        // What is left is reached only through pointers, if at all. It has frames all the same.
        for piece in of_kind(PieceKind::Undescribed).chain(of_kind(PieceKind::ColdPart)) {
            search.add_unread(piece);
        }
        let Search { functions, choices, .. } = search;
        if functions.is_empty() {
            return Err(FileProblem::NoCode);
        }
        Ok(Self { image, functions, choices })
    }
}

struct Search<'c, 'a, P> {
    code: SurveyedCode<'c, 'a, P>,
    functions: BTreeMap<u64, DecodedFunction<'a>>,
    choices: BTreeMap<u64, Vec<Slot<'a>>>,
    read: AddressSet,
}

impl<'a, P: Processor> Search<'_, 'a, P> {
    /// Reads a function, and all that it leads to.
    fn add(&mut self, first: Slot<'a>) {
        let mut pending = BTreeSet::from([first]);
        while let Some(target) = pending.pop_first() {
            match target {
                Slot::Address(address) if !self.functions.contains_key(&address) => {
                    let mut body = read_body(self.code, address, false);
                    pending.extend(body.calls.iter().filter_map(|call| call.target));
                    for range in std::mem::take(&mut body.ranges) {
                        self.read.insert_range(range);
                    }
                    let has_unwind_info = self.code.pieces.at(address).is_some_and(Piece::has_rules);
                    self.functions.insert(address, DecodedFunction { body, has_unwind_info });
                }
                Slot::Resolved(resolver) if !self.choices.contains_key(&resolver) => {
                    let choices = read_body(self.code, resolver, true).choices;
                    pending.extend(choices.iter().copied().chain([Slot::Address(resolver)]));
                    self.choices.insert(resolver, choices);
                }
                _ => {}
            }
        }
    }

    fn add_unread(&mut self, piece: &Piece) {
        let mut next = piece.range.start;
        while next < piece.range.end {
            if self.read.contains(next) {
                next += 1;
                continue;
            }
            let Some(start) = self.code.skip_padding(next..piece.range.end) else { return };
            if !self.read.contains(start) {
                self.add(Slot::Address(start));
                // This is probably data, and one function that says so is enough.
                if self.functions[&start].body.is_undecodable {
                    return;
                }
            }
            next = start + 1;
        }
    }
}
