//! Tells where the calls of a file lead, and by which jumps its functions can leave a stack.
//!
//! A function that ends in a tail call is gone from the stack while its callee runs. Functions are decoded as they are
//! asked about. Only the questions about pointers need a pass over the whole file.

mod disassembly;
mod dynamic;
mod extents;
mod index;

use std::path::Path;
use std::sync::Arc;

use memline_symbols::elf::Elf;
use rustc_hash::FxHashMap;

use self::disassembly::Disassembly;
pub use self::dynamic::DynamicSymbols;
use self::index::Index;
use crate::code::{Destination, Transfer};

/// Where a call or a jump leads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// To this address of the same file.
    Local(u64),
    /// To whatever the loader binds to this dynamic symbol.
    Import(Arc<str>),
    /// To an address that is only known at run time.
    Pointer,
}

/// A tail call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Jump {
    /// The last byte of the instruction.
    pub svma: u64,
    /// Where it leads.
    pub to: Callee,
}

/// One function, and the ways in which it hands over to others.
#[derive(Debug, Default)]
pub struct Exits {
    /// Where its parts start: its own code, and the cold code that it jumps to.
    pub parts: Vec<u64>,
    /// The tail calls in those parts.
    pub jumps: Vec<Jump>,
}

self_cell::self_cell!(
    struct Loaded {
        owner: Elf,
        #[covariant]
        dependent: Disassembly,
    }
);

/// The calls and jumps of one file.
pub struct Calls {
    loaded: Loaded,
    /// The calls of each part that was asked about, by their last byte.
    calls: FxHashMap<u64, Vec<(u64, Destination)>>,
    exits: FxHashMap<u64, Arc<Exits>>,
    index: Option<Index>,
}

impl Calls {
    /// The calls of the file at `path`, if it has code for a known processor.
    pub fn open(path: &Path) -> Option<Self> {
        let loaded = Loaded::try_new(Elf::open(path).ok()?, |file| Disassembly::read(file).ok_or(())).ok()?;
        Some(Self { loaded, calls: FxHashMap::default(), exits: FxHashMap::default(), index: None })
    }

    fn code(&self) -> &Disassembly<'_> {
        self.loaded.borrow_dependent()
    }

    /// The start of the function, or of the cold part of one, that holds `svma`.
    pub fn part_at(&self, svma: u64) -> Option<u64> {
        self.code().extents.at(svma).map(|extent| extent.start)
    }

    /// The target of the call whose last byte is at `svma`. Where there is none, as under a signal, it is a pointer.
    pub fn callee_at(&mut self, svma: u64) -> Callee {
        let code = self.loaded.borrow_dependent();
        let Some(extent) = code.extents.at(svma) else { return Callee::Pointer };
        let calls = self.calls.entry(extent.start).or_insert_with(|| {
            let mut calls = Vec::new();
            code.transfers(extent, &mut |site, transfer| {
                if let Transfer::Call(destination) = transfer {
                    calls.push((site, destination));
                }
            });
            calls
        });
        let found = calls.binary_search_by_key(&svma, |&(site, _)| site);
        found.map_or(Callee::Pointer, |index| code.callee(calls[index].1))
    }

    /// Whether the frame pointer certainly leads to the function's caller, during the call whose last byte is at `svma`.
    pub fn keeps_frame_pointer(&self, svma: u64) -> bool {
        let code = self.code();
        code.extents.at(svma).is_some_and(|extent| code.keeps_frame_pointer(extent, svma))
    }

    /// The function that is entered at `entry`.
    pub fn exits(&mut self, entry: u64) -> Arc<Exits> {
        let code = self.loaded.borrow_dependent();
        self.exits.entry(entry).or_insert_with(|| Arc::new(code.exits(entry))).clone()
    }

    /// The entries of the dynamic symbol `name`, in each version. A function that a resolver chooses has none.
    pub fn export(&self, name: &str) -> impl Iterator<Item = u64> {
        let Disassembly { exports, image, .. } = self.code();
        let symbols = exports.get(name).into_iter().flatten().map(|&index| &image.symbols[index]);
        symbols.filter(|symbol| !symbol.is_resolver).map(|symbol| symbol.address)
    }

    /// The dynamic symbols of the function at `entry`.
    pub fn exported_names(&self, entry: u64) -> impl Iterator<Item = &str> {
        let symbols = self.code().image.symbols_at(entry).iter();
        symbols.filter(|symbol| symbol.is_exported).map(|symbol| symbol.name)
    }

    /// The address of `main`, if it has a symbol.
    pub fn main(&self) -> Option<u64> {
        self.code().image.symbols.iter().find(|symbol| symbol.name == "main").map(|symbol| symbol.address)
    }

    fn index(&mut self) -> &Index {
        self.index.get_or_insert_with(|| self.loaded.with_dependent(Index::new))
    }

    /// The parts that jump to `target`, which if it is local is the start of a part.
    pub fn jumping_to(&mut self, target: &Callee) -> &[u64] {
        self.index().jumpers.get(target).map_or(&[], Vec::as_slice)
    }

    /// The imports that some part jumps to.
    pub fn tail_called_imports(&mut self) -> Vec<Callee> {
        self.index().jumpers.keys().filter(|target| matches!(target, Callee::Import(_))).cloned().collect()
    }

    /// Whether the file takes the address of its function at `entry`, other than through a dynamic symbol.
    pub fn is_address_taken(&mut self, entry: u64) -> bool {
        self.index().taken.contains(&entry)
    }
}
