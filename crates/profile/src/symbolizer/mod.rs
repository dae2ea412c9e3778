//! Finds names for the addresses in images, once for each module and address.

mod links;
mod module;
mod routes;

use std::collections::BTreeMap;

use memline_symbols::Locator;
use prost::bytes::Bytes;
use prost::{DecodeError, Message};
use rustc_hash::FxHashMap;

use self::module::{KnownModule, KnownModuleId, ModuleFiles};
use crate::call_edges::{CallEdge, CallEdges};
use crate::{
    IdVec, Image, InlineFrames, Link, Module, ModuleId, ModuleNames, Names, RootKind, Stacks, Status,
    Unwinding, Variable, identity,
};

/// [`Names`], with the frames of each address left as they are stored.
#[derive(Message)]
pub(crate) struct PackedNames {
    #[prost(message, repeated, tag = "1")]
    modules: Vec<PackedModule>,
}

/// A [`ModuleNames`] whose entries are not yet decoded.
#[derive(Message)]
struct PackedModule {
    #[prost(message, required, tag = "1")]
    module: Module,
    #[prost(int32, tag = "2")]
    detail: i32,
    #[prost(string, repeated, tag = "3")]
    notes: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    addresses: Vec<PackedEntry>,
    #[prost(string, repeated, tag = "5")]
    allocator_imports: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    allocator_definitions: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    links: Vec<PackedEntry>,
    #[prost(uint64, repeated, tag = "8")]
    pointer_jumps: Vec<u64>,
    #[prost(bool, tag = "9")]
    lacks_code: bool,
    #[prost(message, repeated, tag = "10")]
    variables: Vec<PackedEntry>,
    #[prost(bool, tag = "11")]
    has_rust: bool,
    #[prost(bool, tag = "12")]
    has_local_sources: bool,
}

/// An entry of one of the maps of [`ModuleNames`].
#[derive(Message)]
struct PackedEntry {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(bytes = "bytes", tag = "2")]
    bytes: Bytes,
}

/// The names found so far, and the files that they come from.
pub struct Symbolizer<'a> {
    /// `None` leaves addresses for `memline symbolize`.
    locator: Option<Locator>,
    status: Status<'a>,
    ids: FxHashMap<Module, KnownModuleId>,
    modules: IdVec<KnownModuleId, KnownModule>,
    /// Rises whenever something is learned.
    revision: u64,
}

impl<'a> Symbolizer<'a> {
    /// A symbolizer that finds files through `locator`. Without one it only checks modules for allocators.
    pub fn new(locator: Option<Locator>, status: Status<'a>) -> Self {
        Self { locator, status, ids: FxHashMap::default(), modules: IdVec::default(), revision: 0 }
    }

    /// Adds names that were found before.
    pub(crate) fn absorb(&mut self, names: Names) {
        self.revision += 1;
        for mut names in names.modules {
            let Some(&id) = self.ids.get(&names.module) else {
                self.insert(names);
                continue;
            };
            let known = &mut self.modules[id].names;
            // This way round, the work does not grow with all that the ranks before have added.
            if known.detail == names.detail {
                known.addresses.extend(std::mem::take(&mut names.addresses));
                names.addresses = std::mem::take(&mut known.addresses);
                known.links.extend(std::mem::take(&mut names.links));
                names.links = std::mem::take(&mut known.links);
                known.variables.extend(std::mem::take(&mut names.variables));
                names.variables = std::mem::take(&mut known.variables);
            }
            known.absorb(names);
        }
    }

    /// Adds the names of a file, and decodes only those that are new. The ranks of a job have nearly the same.
    pub(crate) fn absorb_packed(&mut self, packed: PackedNames) -> Result<(), DecodeError> {
        for packed in packed.modules {
            let known = self.ids.get(&packed.module).map(|&id| &self.modules[id].names);
            let known = known.filter(|known| known.detail >= packed.detail);
            let names = ModuleNames {
                addresses: unpack::<InlineFrames>(packed.addresses, known.map(|known| &known.addresses))?,
                links: unpack::<Link>(packed.links, known.map(|known| &known.links))?,
                variables: unpack::<Variable>(packed.variables, known.map(|known| &known.variables))?,
                module: packed.module,
                detail: packed.detail,
                notes: packed.notes,
                allocator_imports: packed.allocator_imports,
                allocator_definitions: packed.allocator_definitions,
                pointer_jumps: packed.pointer_jumps,
                lacks_code: packed.lacks_code,
                has_rust: packed.has_rust,
                has_local_sources: packed.has_local_sources,
            };
            self.absorb(Names { modules: vec![names] });
        }
        Ok(())
    }

    /// A number that stays the same for as long as [`Symbolizer::names`] does.
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    fn insert(&mut self, names: ModuleNames) -> KnownModuleId {
        self.revision += 1;
        let module = names.module.clone();
        let id = self.modules.push(KnownModule::new(names));
        self.ids.insert(module, id);
        id
    }

    /// Names every frame and root of `image`, and finds the tail calls between its frames.
    pub(crate) fn name_all(&mut self, image: &Image) {
        let stacks = &image.stacks;
        self.name(stacks, CallEdges::default().find_new(stacks, stacks.next_node()));
        self.name_roots(image);
    }

    /// Names the variables in which the chains of the leak scan of `image` begin.
    pub(crate) fn name_roots(&mut self, image: &Image) {
        let ids = image.stacks.map_modules(|module| self.id_of(module));
        let Some(mut files) = self.files() else { return };
        for (_, chain) in image.leak_scan.iter().flat_map(|scan| scan.chains()) {
            if let (Some(RootKind::Static), Some(&module)) = (chain.root, ids.get(ModuleId(chain.owner))) {
                files.name_variable_at(module, chain.address);
            }
        }
    }

    /// Finds the modules of the static data in the ledgers of `image`, and names the large variables there.
    pub(crate) fn name_static_data(&mut self, Image { stacks, observed, .. }: &mut Image) {
        /// A variable of at least this size is sure to be found.
        const STRIDE_BYTES: usize = 128 << 10;
        let mut stretches = observed.ledgers.iter_mut().flat_map(|ledger| &mut ledger.static_data).peekable();
        let Some(_) = stretches.peek() else { return };
        let file_name = |module: &Module| {
            let path = identity(module).path;
            Some(std::fs::canonicalize(&path).unwrap_or(path).file_name()?.as_encoded_bytes().to_vec())
        };
        let (file_names, ids) =
            (stacks.map_modules(file_name), stacks.map_modules(|module| self.id_of(module)));
        for stretch in stretches {
            let module = file_names.ids().find(|&id| file_names[id].as_ref() == Some(&stretch.file_name));
            stretch.module = module.map(|id| id.0);
            if let Some((module, mut files)) = module.zip(self.files()) {
                let svmas =
                    (stretch.svma..stretch.svma.saturating_add(stretch.size_bytes)).step_by(STRIDE_BYTES);
                svmas.for_each(|svma| files.name_variable_at(ids[module], svma));
            }
        }
    }

    /// The files of the modules, unless names are left for later.
    fn files(&mut self) -> Option<ModuleFiles<'_>> {
        let Self { locator, status, modules, revision, .. } = self;
        Some(ModuleFiles { locator: locator.as_ref()?, status: *status, modules, revision })
    }

    /// Notes the modules of `stacks`, names the frames of its `edges`, and finds the tail calls along those.
    pub(crate) fn name(&mut self, stacks: &Stacks, edges: Vec<CallEdge>) {
        let ids = stacks.map_modules(|module| self.id_of(module));
        let Some(mut files) = self.files() else { return };
        let new_frames = edges.iter().filter(|edge| edge.callee.is_none());
        for (frame, (module, svma)) in
            new_frames.filter_map(|edge| Some((edge.caller, stacks.address(edge.caller)?)))
        {
            files.frames_at(ids[module], svma);
            if stacks.unwinding(frame) == Unwinding::FramePointer {
                files.check_frame_pointer(ids[module], svma);
            }
        }
        links::find(files, stacks, &ids, &edges);
    }

    fn id_of(&mut self, module: &Module) -> KnownModuleId {
        self.ids.get(module).copied().unwrap_or_else(|| {
            let allocators = memline_symbols::allocator_symbols(&identity(module));
            self.insert(ModuleNames {
                module: module.clone(),
                allocator_imports: allocators.imported,
                allocator_definitions: allocators.defined,
                has_rust: memline_symbols::has_rust(&identity(module)),
                ..ModuleNames::default()
            })
        })
    }

    /// Closes the files of modules, and keeps the names that were found.
    pub(crate) fn close_files(&mut self) {
        let Some(locator) = &self.locator else { return };
        self.modules.iter_mut().for_each(|module| module.close_files(locator));
    }

    /// Everything found so far.
    pub(crate) fn names(&self) -> Names {
        Names { modules: self.modules.iter().map(KnownModule::finished).collect() }
    }
}

/// Decodes those of `entries` that are not among the `known`.
fn unpack<T: Message + Default>(
    entries: Vec<PackedEntry>,
    known: Option<&BTreeMap<u64, T>>,
) -> Result<BTreeMap<u64, T>, DecodeError> {
    let new = entries.into_iter().filter(|entry| known.is_none_or(|known| !known.contains_key(&entry.key)));
    new.map(|entry| Ok((entry.key, T::decode(entry.bytes)?))).collect()
}
