//! The blocks of an accelerator's memory that a C program holds. It knows them only by their addresses.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memline_accelerator::MemoryKind;

use crate::Error;
use crate::memory::devices::{Block, Device, kind_name};

/// Host memory is `malloc`'s, and is not here.
static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

fn blocks() -> MutexGuard<'static, BTreeMap<usize, Block>> {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a block for the program, and gives its address.
pub(super) fn hold(block: Block) -> *mut u8 {
    let start = block.start;
    blocks().insert(start as usize, block);
    start
}

/// What is at an address, in place of the block that was expected.
#[derive(Debug)]
pub(super) enum WrongBlock {
    OtherKind(MemoryKind),
    Unknown,
}

impl fmt::Display for WrongBlock {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherKind(kind) => write!(out, "{} memory", kind_name(*kind)),
            Self::Unknown => write!(out, "no live buffer of the kit's"),
        }
    }
}

/// Gives up the block at `address`, which must be of `kind`, or says what is there. With no kind, there must be none.
pub(super) fn take(address: *const u8, kind: Option<MemoryKind>) -> Result<Option<Block>, WrongBlock> {
    let mut blocks = blocks();
    match blocks.get(&(address as usize)).map(|block| block.kind) {
        found if found == kind || address.is_null() => {}
        Some(found) => return Err(WrongBlock::OtherKind(found)),
        None => return Err(WrongBlock::Unknown),
    }
    let block = blocks.remove(&(address as usize));
    if blocks.is_empty() {
        // An emptied map keeps its root.
        *blocks = BTreeMap::new();
    }
    Ok(block)
}

/// The device and the kind of the block that holds `address`, if there is one. It must have `bytes` from there on.
pub(super) fn owner(address: *const u8, bytes: usize) -> Result<Option<(Arc<Device>, MemoryKind)>, Error> {
    let (blocks, address) = (blocks(), address as usize);
    let last = blocks.range(..=address).next_back();
    // An empty block has an address too.
    let Some((start, block)) = last.filter(|(start, block)| address - **start < block.bytes.max(1)) else {
        return Ok(None);
    };
    let room = block.bytes - (address - start);
    if bytes > room {
        return Err(Error::Range(format!(
            "{bytes} bytes are needed at {address:#x}, but the buffer ends after {room}"
        )));
    }
    Ok(Some((block.device.clone(), block.kind)))
}
