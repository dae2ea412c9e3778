//! Says who keeps a culprit's blocks, and what hangs from them.

use memline_analysis::{Kind, Root, Site, StackId};

use crate::{Location, Subject};

/// How many steps of a chain a culprit keeps.
const MAX_STEPS: usize = 3;

/// A shortest chain of pointers from a root to a block that is still reachable.
#[derive(Clone, Debug)]
pub struct Keeper {
    /// The stable name of the root's kind.
    pub kind: &'static str,
    /// The root in words, such as `the global cache+8 in libdb.so`.
    pub root: String,
    /// If the root is a mapping, the line that made it.
    pub mapping: Option<Location>,
    /// The owners of the blocks on the way, each with how many blocks in a row are its.
    pub through: Vec<(Location, u32)>,
    /// How many more blocks lie on the way.
    pub omitted_blocks: u32,
}

/// Indirectly lost blocks of one owner.
#[derive(Clone, Debug)]
pub struct IndirectlyLost {
    /// Their bytes.
    pub bytes: u64,
    /// How many there are.
    pub blocks: u64,
    /// The line that is answerable, and then its callers.
    pub locations: Vec<Location>,
}

impl Keeper {
    /// Who keeps the blocks of `site`, if any are still reachable.
    pub(super) fn of(subject: &Subject, site: &Site) -> Option<Self> {
        let chain = subject.analysis.chain_of(site)?;
        let owner = |stack: StackId| subject.locations(&Site::bare(Kind::Heap, stack)).swap_remove(0);
        let (steps, omitted_blocks) = chain.steps(&subject.owners, MAX_STEPS);
        Some(Self {
            kind: chain.root.code(),
            root: chain.root.to_string(),
            mapping: if let Root::Mapping(stack) = chain.root { Some(owner(stack)) } else { None },
            through: steps.into_iter().map(|(stack, blocks)| (owner(stack), blocks)).collect(),
            omitted_blocks,
        })
    }
}
