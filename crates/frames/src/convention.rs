//! The facts about a processor's ABI that matter outside the reading of its instructions.

use object::elf;

use crate::cfi::Cfa;

pub(crate) struct Convention {
    pub name: &'static str,
    /// What a call puts on the stack, and so the depth at which a function starts.
    pub return_address_bytes: i64,
    pub stack_pointer: gimli::Register,
    /// Whose extensions the unwind rules use.
    pub vendor: gimli::Vendor,
    /// How far before a signal trampoline glibc starts its unwind entry.
    pub signal_lead_bytes: u64,
    /// Covers glibc's lazy binding, which saves registers and then searches for the symbol, all on the
    /// caller's stack.
    pub lazy_binding_bytes: u64,
    pub fill: fn(elf::RelocationType) -> Option<Fill>,
}

/// What a dynamic relocation has the loader write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fill {
    Address,
    Resolved,
    Symbol,
    SymbolAtFirstCall,
    /// One of the loader's functions that find a thread-local variable.
    TlsDescriptor,
}

impl Convention {
    pub fn cfa_at_entry(&self) -> Cfa {
        Cfa::Offset { register: self.stack_pointer, bytes: self.return_address_bytes }
    }
}
