//! Call stacks, and the modules that their code is in.

use memline_layout::FIRST_NODE;
use memline_unwind::StackEnd;

/// A loaded ELF file, with what identifies its build.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Module {
    /// Where it was loaded from.
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    /// Its build-id, or nothing.
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    /// The file's size if it has no build-id and could be examined; otherwise 0.
    #[prost(uint64, tag = "3")]
    pub size_bytes: u64,
    /// When that file was last modified.
    #[prost(int64, tag = "4")]
    pub modified_ns: i64,
    /// Whether it is memline's own library.
    #[prost(bool, tag = "5")]
    pub is_recorder: bool,
    /// Whether it is the main program.
    #[prost(bool, tag = "6")]
    pub is_executable: bool,
    /// The number of the [`Api`](crate::Api) whose loader or driver it is, or 0.
    #[prost(uint32, tag = "7")]
    pub driver_api: u32,
    /// Where `memline run` found it, if the process had other mounts and that was not `path`; otherwise nothing.
    #[prost(bytes = "vec", tag = "8")]
    pub outer_path: Vec<u8>,
}

/// Call stacks, as a forest in columns. Equal paths may appear more than once.
///
/// Nodes are numbered from [`Stacks::FIRST_NODE`]. A lower number is a root: it is no frame, and says
/// why the stacks that grow from it end there.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Stacks {
    /// The modules. Those of an image are all that it had loaded, whether or not a stack passes through them.
    #[prost(message, repeated, tag = "1")]
    pub modules: Vec<Module>,
    /// For each code address, its module.
    #[prost(uint32, repeated, tag = "2")]
    pub code_modules: Vec<u32>,
    /// For each code address, a place inside the call instruction, as the ELF file states it.
    #[prost(uint64, repeated, tag = "3")]
    pub code_svmas: Vec<u64>,
    /// For each node, its code address.
    #[prost(uint32, repeated, tag = "4")]
    pub node_codes: Vec<u32>,
    /// For each node, its own number less its caller's.
    #[prost(uint32, repeated, tag = "5")]
    pub node_distances: Vec<u32>,
}

/// What a node number stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// A frame.
    Frame {
        /// Its code address.
        code: u32,
        /// The next node outward.
        caller: u32,
    },
    /// The end of a stack.
    Root(StackEnd),
}

impl Stacks {
    /// The number of the first node that is a frame.
    pub const FIRST_NODE: u32 = FIRST_NODE;

    /// The number that the next node will get.
    pub fn next_node(&self) -> u32 {
        FIRST_NODE + self.node_codes.len() as u32
    }

    /// Adds a frame and returns its number.
    pub fn push(&mut self, code: u32, caller: u32) -> u32 {
        let node = self.next_node();
        self.node_codes.push(code);
        self.node_distances.push(node - caller);
        node
    }

    /// Node number `node`, which must exist.
    #[inline]
    pub fn node(&self, node: u32) -> Node {
        match node.checked_sub(FIRST_NODE).map(|index| index as usize) {
            Some(index) => {
                Node::Frame { code: self.node_codes[index], caller: node - self.node_distances[index] }
            }
            None => Node::Root(StackEnd::ALL.get(node as usize).copied().unwrap_or(StackEnd::BadFrame)),
        }
    }

    /// The code addresses from `node` outward.
    pub fn codes(&self, mut node: u32) -> impl Iterator<Item = u32> + Clone {
        std::iter::from_fn(move || match self.node(node) {
            Node::Frame { code, caller } => {
                node = caller;
                Some(code)
            }
            Node::Root(_) => None,
        })
    }

    /// The module and address of code address number `code`, which must exist.
    pub fn place(&self, code: u32) -> (&Module, u64) {
        (&self.modules[self.code_modules[code as usize] as usize], self.code_svmas[code as usize])
    }

    pub(super) fn is_sound(&self) -> bool {
        self.code_modules.len() == self.code_svmas.len()
            && self.node_codes.len() == self.node_distances.len()
            && self.code_modules.iter().all(|&module| (module as usize) < self.modules.len())
            && self.node_codes.iter().all(|&code| (code as usize) < self.code_svmas.len())
            && self
                .node_distances
                .iter()
                .zip(FIRST_NODE..)
                .all(|(distance, node)| (1..=node).contains(distance))
    }
}
