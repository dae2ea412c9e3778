//! Call stacks by their names, small enough to draw.
//!
//! A large profile has millions of calls. The heaviest are kept, and a site that leaves them is *folded*: its
//! middle frames become one mark. It keeps its heavy callers, its owner and its innermost frame, so no total of
//! theirs changes.

mod builder;
mod cost_tree;
mod weights;

use memline_analysis::{Api, Backing, CallTree, DeviceId, IdVec, Kind, Language, NamedFrame, Site, Totals};
use memline_symbols::spelling::shorten;
use rustc_hash::FxHashMap;
use serde::Serialize;

pub(crate) use self::builder::Builder;
pub(crate) use self::cost_tree::{Branch, CostTree};

memline_ids::index_types! {
    /// A call in [`PrunedCallTree::calls`].
    #[derive(Serialize)]
    pub(crate) CallId;
    /// A node of a [`PrunedCallTree`]: a call together with all of its callers.
    #[derive(Serialize)]
    pub(crate) PrunedNodeId;
    /// A leaf in [`PrunedCallTree::leaves`].
    #[derive(Serialize)]
    pub(crate) LeafId;
    /// A nesting of regions in [`PrunedCallTree::region_paths`].
    #[derive(Serialize)]
    pub(crate) RegionLabelsId;
}

/// The node outside every stack.
const ROOT: PrunedNodeId = PrunedNodeId(0);

/// The mark outside a stack that was cut short.
const OUTER_FRAMES_MISSING: &str = "(outer frames missing)";
/// The mark inside the stack of a branch.
const SMALLER_CALLEES: &str = "(smaller callees)";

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
    /// `function`, shortened.
    pub(crate) name: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
    pub(crate) module: String,
    pub(crate) role: Role,
    #[serde(rename = "python", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_python: bool,
}

impl Call {
    fn new(frame: &NamedFrame) -> Self {
        let function = function_name(frame);
        Self {
            name: shorten(&function),
            function,
            file: frame.file.map(str::to_owned),
            line: frame.line,
            module: frame.module().to_owned(),
            role: if frame.is_plumbing() { Role::Runtime } else { Role::Code },
            is_python: frame.language == Language::Python,
        }
    }

    /// What is equal for the lines of one function, and differs for functions of one name in several files.
    fn identity(&self) -> (String, String) {
        (self.function.clone(), self.file.as_ref().unwrap_or(&self.module).clone())
    }

    fn mark(text: &str) -> Self {
        let (function, name) = (text.to_owned(), text.to_owned());
        Self {
            function,
            name,
            file: None,
            line: None,
            module: String::new(),
            role: Role::Mark,
            is_python: false,
        }
    }
}

/// The name of a frame's function, or its address if it has none.
pub(crate) fn function_name(frame: &NamedFrame) -> String {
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
    pub(crate) node: PrunedNodeId,
    /// The call that is answerable for it.
    pub(crate) owner: CallId,
    pub(crate) kind: Kind,
    pub(crate) tag: Tag,
    pub(crate) regions: RegionLabelsId,
    pub(crate) site_count: u64,
    pub(crate) totals: Totals,
    pub(crate) is_branch: bool,
}

/// The stacks of one or more analyses. A node has a higher number than its parent.
pub(crate) struct PrunedCallTree {
    pub(crate) calls: IdVec<CallId, Call>,
    /// For each node, the node of its caller.
    pub(crate) parents: IdVec<PrunedNodeId, PrunedNodeId>,
    /// For each node, its innermost call.
    pub(crate) node_calls: IdVec<PrunedNodeId, CallId>,
    pub(crate) leaves: IdVec<LeafId, Leaf>,
    /// Nestings of regions, outermost first.
    pub(crate) region_paths: IdVec<RegionLabelsId, Vec<String>>,
    /// How many sites were folded.
    pub(crate) folded_sites: u64,
    call_ids: FxHashMap<Call, CallId>,
    children: FxHashMap<(PrunedNodeId, CallId), PrunedNodeId>,
}

impl PrunedCallTree {
    pub(crate) fn new() -> Self {
        Self {
            calls: vec![Call::mark("all")].into(),
            parents: vec![ROOT].into(),
            node_calls: vec![CallId(0)].into(),
            leaves: IdVec::default(),
            region_paths: IdVec::default(),
            folded_sites: 0,
            call_ids: FxHashMap::default(),
            children: FxHashMap::default(),
        }
    }

    fn call(&mut self, call: Call) -> CallId {
        *self.call_ids.entry(call).or_insert_with_key(|call| self.calls.push(call.clone()))
    }

    fn child(&mut self, parent: PrunedNodeId, call: CallId) -> PrunedNodeId {
        *self.children.entry((parent, call)).or_insert_with(|| {
            self.parents.push(parent);
            self.node_calls.push(call)
        })
    }

    /// The calls of `node`, from the innermost outward.
    pub(crate) fn path(&self, node: PrunedNodeId) -> impl Iterator<Item = CallId> {
        let nodes = std::iter::successors(Some(node), |&node| Some(self.parents[node]));
        nodes.take_while(|&node| node != ROOT).map(|node| self.node_calls[node])
    }
}
