//! Function names and source lines for the addresses in a profile.

use std::collections::BTreeMap;

use super::Module;

/// What is known about the modules of a profile.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Names {
    /// The names in each module.
    #[prost(message, repeated, tag = "1")]
    pub modules: Vec<ModuleNames>,
}

/// How much a module's files told, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Detail {
    /// The module's files have not been read.
    NotLookedUp = 0,
    /// No file of that build was found.
    Unavailable = 1,
    /// Only exported functions have names.
    ExportsOnly = 2,
    /// Functions have names, and there are no lines.
    Functions = 3,
    /// There is debug information.
    Lines = 4,
}

/// What is known about one module.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ModuleNames {
    /// The module.
    #[prost(message, required, tag = "1")]
    pub module: Module,
    /// How much its files told.
    #[prost(enumeration = "Detail", tag = "2")]
    pub detail: i32,
    /// Why it is unavailable, or what was wrong with its debug files.
    #[prost(string, repeated, tag = "3")]
    pub notes: Vec<String>,
    /// The frames at each address that has been looked up.
    #[prost(btree_map = "uint64, message", tag = "4")]
    pub addresses: BTreeMap<u64, InlineFrames>,
    /// Entry points of other allocators that it calls, such as `mallocx`.
    #[prost(string, repeated, tag = "5")]
    pub allocator_imports: Vec<String>,
    /// Functions which show that an allocator is linked into it.
    #[prost(string, repeated, tag = "6")]
    pub allocator_definitions: Vec<String>,
    /// What lies between its calls and the frames that they led to, by [`Link::key`]. A plain call has no entry.
    #[prost(btree_map = "uint64, message", tag = "7")]
    pub links: BTreeMap<u64, Link>,
    /// The jumps through pointers in those of its functions that a pointer can lead to. Of many, only those on a stack.
    #[prost(uint64, repeated, tag = "8")]
    pub pointer_jumps: Vec<u64>,
    /// Whether its machine code was wanted and could not be read, so that its tail calls are unknown.
    #[prost(bool, tag = "9")]
    pub lacks_code: bool,
    /// The variables in which a leak scan's chains begin or that a ledger found resident, by the addresses at which they start.
    #[prost(btree_map = "uint64, message", tag = "10")]
    pub variables: BTreeMap<u64, Variable>,
    /// Whether rustc compiled some of it, so that it has Rust's standard library.
    #[prost(bool, tag = "11")]
    pub has_rust: bool,
    /// Whether a source file of its functions was at hand, so that the user built it, even if it lies among installed packages.
    #[prost(bool, tag = "12")]
    pub has_local_sources: bool,
}

/// A global or static variable.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Variable {
    /// The demangled name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its size.
    #[prost(uint64, tag = "2")]
    pub size_bytes: u64,
}

impl Variable {
    /// The name of the one of `variables` that holds `svma`, and the offset of that in it.
    pub fn around(variables: &BTreeMap<u64, Self>, svma: u64) -> Option<(&str, u64)> {
        let (start, variable) = variables.range(..=svma).next_back()?;
        (svma - start < variable.size_bytes).then(|| (variable.name.as_str(), svma - start))
    }
}

/// The frames at one address, innermost first. All but the last are inlined.
#[derive(Clone, PartialEq, prost::Message)]
pub struct InlineFrames {
    /// The frames, or none if nothing is known of the address.
    #[prost(message, repeated, tag = "1")]
    pub frames: Vec<SourceFrame>,
    /// Functions that share their machine code with the last frame's.
    #[prost(string, repeated, tag = "2")]
    pub folded: Vec<String>,
    /// Whether the address is in a unit with debug information, which says nothing of its function.
    #[prost(bool, tag = "3")]
    pub lacks_inlined_calls: bool,
    /// The allocator that is called here, such as `malloc`. It is in no stack.
    #[prost(string, optional, tag = "4")]
    pub allocator: Option<String>,
    /// Whether the function's instructions show that its frame pointer leads to its caller from here. This is only
    /// worked out for a frame that was left that way.
    #[prost(bool, tag = "30")]
    pub keeps_frame_pointer: bool,
}

/// A function, and a line in it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SourceFrame {
    /// The demangled name.
    #[prost(string, optional, tag = "1")]
    pub function: Option<String>,
    /// The source file.
    #[prost(string, optional, tag = "2")]
    pub file: Option<String>,
    /// The line.
    #[prost(uint32, optional, tag = "3")]
    pub line: Option<u32>,
    /// Other names of the same function.
    #[prost(string, repeated, tag = "4")]
    pub aliases: Vec<String>,
    /// The return type, where it is part of the mangled name.
    #[prost(string, optional, tag = "5")]
    pub return_type: Option<String>,
    /// Identical functions that the compiler may have replaced with this one.
    #[prost(string, repeated, tag = "6")]
    pub identical: Vec<String>,
}

/// The functions that ran between a call and the next frame of a stack, and left by tail calls.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Link {
    /// The address of the call.
    #[prost(uint64, tag = "1")]
    pub svma: u64,
    /// The functions that certainly ran in between, outermost first.
    #[prost(message, repeated, tag = "2")]
    pub restored: Vec<TailCalls>,
    /// The functions that may have run in between.
    #[prost(message, repeated, tag = "3")]
    pub possible: Vec<TailCalls>,
    /// Whether a pointer may have been followed on the way.
    #[prost(bool, tag = "4")]
    pub through_pointer: bool,
    /// Which of several folded functions the next frame was called as.
    #[prost(message, optional, tag = "5")]
    pub called_as: Option<CalledAs>,
}

/// Jumps in one module. In [`Link::restored`] they are those of one function, which took one of them.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct TailCalls {
    /// The [`Module::key`] of the module that holds the jumps.
    #[prost(fixed64, tag = "1")]
    pub module: u64,
    /// The addresses of the jumps, each of which has its [`InlineFrames`].
    #[prost(uint64, repeated, tag = "2")]
    pub svmas: Vec<u64>,
    /// Which of several folded functions the jumps' function was called as.
    #[prost(message, optional, tag = "3")]
    pub called_as: Option<CalledAs>,
}

/// The function that the source names in a call.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct CalledAs {
    /// Its demangled name.
    #[prost(string, tag = "1")]
    pub function: String,
    /// Whether it is known to have a definition of its own, and so to be no alias of another function.
    #[prost(bool, tag = "2")]
    pub is_defined: bool,
    /// The functions that were inlined into it, if it was folded into another.
    #[prost(string, repeated, tag = "3")]
    pub inlined: Vec<String>,
}

impl Module {
    /// The number by which stored names refer to this build.
    pub fn key(&self) -> u64 {
        let stamp = [self.size_bytes.to_le_bytes(), self.modified_ns.to_le_bytes()];
        fnv1a([&self.path, &self.build_id, stamp.as_flattened()].into_iter().flatten())
    }
}

impl Link {
    /// The key for the call at `svma` and the next frame: its [`Module::key`] and address, or `None` for an allocator.
    pub fn key(svma: u64, next: Option<(u64, u64)>) -> u64 {
        let (module, next_svma) = next.unwrap_or_default();
        fnv1a([svma, module, next_svma].map(u64::to_le_bytes).as_flattened())
    }
}

/// The 64-bit FNV-1a hash. Keys are part of the file format, so they cannot depend on a library's choice.
fn fnv1a<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, step)
}

impl ModuleNames {
    /// Adds what `other` knows about the same module. Where both know an address, the more detailed wins.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        if other.detail >= self.detail {
            std::mem::swap(self, &mut other);
        }
        for (svma, frames) in other.addresses {
            self.addresses.entry(svma).or_insert(frames);
        }
        for (key, link) in other.links {
            self.links.entry(key).or_insert(link);
        }
        for (svma, variable) in other.variables {
            self.variables.entry(svma).or_insert(variable);
        }
        self.has_rust |= other.has_rust;
        self.has_local_sources |= other.has_local_sources;
        self.pointer_jumps.extend(other.pointer_jumps);
        self.pointer_jumps.sort_unstable();
        self.pointer_jumps.dedup();
        if self.allocator_imports.is_empty() && self.allocator_definitions.is_empty() {
            self.allocator_imports = other.allocator_imports;
            self.allocator_definitions = other.allocator_definitions;
        }
    }
}
