//! Call stacks by their names, small enough to draw.
//!
//! A large profile has millions of calls. The heaviest are kept, and a site that leaves them is *folded*: its
//! middle frames become one mark. It keeps its heavy callers, its owner and its innermost frame, so no total of
//! theirs changes.

mod planter;
mod tree;
mod weights;

use memline_analysis::{Api, Backing, CallTree, DeviceId, Frame, Kind, Site, Totals};
use memline_symbols::spelling::shorten;
use rustc_hash::FxHashMap;
use serde::Serialize;

pub(crate) use self::planter::Planter;
pub(crate) use self::tree::Tree;

/// The node outside every stack.
pub(crate) const ROOT: u32 = 0;

/// What sort of code a call is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Code,
    Runtime,
    /// No code: it stands for frames that are not there.
    Mark,
}

/// A line of code that makes a call.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Call {
    /// The function's whole name, or the address of one that has none.
    pub(crate) function: String,
    /// The same, shortened.
    pub(crate) name: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
    pub(crate) module: String,
    pub(crate) role: Role,
}

impl Call {
    fn new(frame: &Frame) -> Self {
        let function = function_name(frame);
        Self {
            name: shorten(&function),
            function,
            file: frame.file.map(str::to_owned),
            line: frame.line,
            module: frame.module().to_owned(),
            role: if frame.is_runtime() { Role::Runtime } else { Role::Code },
        }
    }

    fn mark(text: &str) -> Self {
        let (function, name) = (text.to_owned(), text.to_owned());
        Self { function, name, file: None, line: None, module: String::new(), role: Role::Mark }
    }
}

/// The name of a frame's function, or its address if it has none.
pub(crate) fn function_name(frame: &Frame) -> String {
    frame.function.map_or_else(|| format!("{}+{:#x}", frame.module(), frame.offset), str::to_owned)
}

/// What sets a site apart within its kind.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tag {
    backing: Option<Backing>,
    device: Option<DeviceId>,
    driver: Option<Api>,
}

impl Tag {
    fn of(site: &Site, stacks: &CallTree) -> Self {
        Self { backing: site.backing, device: site.device, driver: stacks.driver_of(site) }
    }

    /// Such as `file`, `cuda 0` or `opencl driver`.
    pub(crate) fn text(self) -> String {
        let parts = [
            self.backing.map(|backing| backing.name().to_owned()),
            self.device.map(|device| device.to_string()),
            self.driver.map(|api| format!("{} driver", api.name())),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// A site, or several that were folded together.
pub(crate) struct Leaf {
    /// Its innermost node.
    pub(crate) node: u32,
    /// The call that is answerable for it.
    pub(crate) owner: u32,
    pub(crate) kind: Kind,
    pub(crate) tag: Tag,
    /// Its place in [`Forest::region_paths`].
    pub(crate) regions: u32,
    pub(crate) site_count: u64,
    pub(crate) totals: Totals,
}

/// The stacks of one or more analyses. A node has a higher number than its parent.
pub(crate) struct Forest {
    pub(crate) calls: Vec<Call>,
    /// For each node, its caller's.
    pub(crate) parents: Vec<u32>,
    /// For each node, its place in `calls`.
    pub(crate) node_calls: Vec<u32>,
    pub(crate) leaves: Vec<Leaf>,
    /// Nestings of regions, outermost first.
    pub(crate) region_paths: Vec<Vec<String>>,
    /// How many sites were folded.
    pub(crate) folded_sites: u64,
    call_numbers: FxHashMap<Call, u32>,
    children: FxHashMap<(u32, u32), u32>,
}

impl Forest {
    pub(crate) fn new() -> Self {
        Self {
            calls: vec![Call::mark("all")],
            parents: vec![ROOT],
            node_calls: vec![0],
            leaves: Vec::new(),
            region_paths: Vec::new(),
            folded_sites: 0,
            call_numbers: FxHashMap::default(),
            children: FxHashMap::default(),
        }
    }

    fn call(&mut self, call: Call) -> u32 {
        *self.call_numbers.entry(call).or_insert_with_key(|call| {
            self.calls.push(call.clone());
            self.calls.len() as u32 - 1
        })
    }

    fn child(&mut self, parent: u32, call: u32) -> u32 {
        *self.children.entry((parent, call)).or_insert_with(|| {
            self.parents.push(parent);
            self.node_calls.push(call);
            self.parents.len() as u32 - 1
        })
    }

    /// The calls of `node`, from the innermost outward.
    pub(crate) fn path(&self, node: u32) -> impl Iterator<Item = u32> {
        let nodes = std::iter::successors(Some(node), |&node| Some(self.parents[node as usize]));
        nodes.take_while(|&node| node != ROOT).map(|node| self.node_calls[node as usize])
    }
}
