//! Finds names for the addresses in images, once for each module and address.

use memline_binary::{Locator, Symbols};
use prost::bytes::Bytes;
use prost::{DecodeError, Message};
use rustc_hash::FxHashMap;

use crate::{Detail, Module, ModuleNames, Names, Place, SourceFrame, Stacks, Status, identity};

/// The kernel's own module has no file. Its code is on a stack only when a signal interrupts it.
const VDSO: &[u8] = b"linux-vdso.so.1";

/// [`Names`], with the frames of each place left as they are stored.
#[derive(Message)]
pub(crate) struct PackedNames {
    #[prost(message, repeated, tag = "1")]
    modules: Vec<PackedModule>,
}

/// The fields of [`ModuleNames`].
#[derive(Message)]
struct PackedModule {
    #[prost(message, required, tag = "1")]
    module: Module,
    #[prost(int32, tag = "2")]
    detail: i32,
    #[prost(string, repeated, tag = "3")]
    notes: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    places: Vec<PackedPlace>,
    #[prost(string, repeated, tag = "5")]
    allocator_imports: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    allocator_definitions: Vec<String>,
}

/// An entry of [`ModuleNames::places`].
#[derive(Message)]
struct PackedPlace {
    #[prost(uint64, tag = "1")]
    svma: u64,
    #[prost(bytes = "bytes", tag = "2")]
    bytes: Bytes,
}

struct Known {
    names: ModuleNames,
    /// Opened when the first address needs it.
    symbols: Option<Option<Symbols>>,
}

/// The names found so far, and the files that they come from.
pub struct Namer<'a> {
    /// `None` leaves addresses for `memline symbolize`.
    locator: Option<Locator>,
    status: Status<'a>,
    numbers: FxHashMap<Module, usize>,
    modules: Vec<Known>,
    /// Rises whenever something is learned.
    revision: u64,
}

impl<'a> Namer<'a> {
    /// A namer that finds files through `locator`. Without one it only checks modules for allocators.
    pub fn new(locator: Option<Locator>, status: Status<'a>) -> Self {
        Self { locator, status, numbers: FxHashMap::default(), modules: Vec::new(), revision: 0 }
    }

    /// Adds names that were found before.
    pub(crate) fn absorb(&mut self, names: Names) {
        self.revision += 1;
        for mut names in names.modules {
            let Some(&number) = self.numbers.get(&names.module) else {
                self.insert(names);
                continue;
            };
            let known = &mut self.modules[number].names;
            // This way round, the work does not grow with all that the ranks before have added.
            if known.detail == names.detail {
                known.places.extend(std::mem::take(&mut names.places));
                names.places = std::mem::take(&mut known.places);
            }
            known.absorb(names);
        }
    }

    /// Adds the names of a file, and decodes only those that are new. The ranks of a job have nearly the same.
    pub(crate) fn absorb_packed(&mut self, packed: PackedNames) -> Result<(), DecodeError> {
        for PackedModule { module, detail, notes, places, allocator_imports, allocator_definitions } in
            packed.modules
        {
            let known = self.numbers.get(&module).map(|&number| &self.modules[number].names);
            let known = known.filter(|known| known.detail >= detail);
            let is_known = |svma| known.is_some_and(|known| known.places.contains_key(&svma));
            let new = places.into_iter().filter(|place| !is_known(place.svma));
            let places = new
                .map(|place| Ok((place.svma, Place::decode(place.bytes)?)))
                .collect::<Result<_, DecodeError>>()?;
            let names =
                ModuleNames { module, detail, notes, places, allocator_imports, allocator_definitions };
            self.absorb(Names { modules: vec![names] });
        }
        Ok(())
    }

    /// A number that stays the same for as long as [`Namer::names`] does.
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    fn insert(&mut self, names: ModuleNames) -> usize {
        self.revision += 1;
        self.numbers.insert(names.module.clone(), self.modules.len());
        self.modules.push(Known { names, symbols: None });
        self.modules.len() - 1
    }

    /// Names the code addresses of `stacks` from number `first_code` on.
    pub(crate) fn name(&mut self, stacks: &Stacks, first_code: usize) {
        let numbers: Vec<_> = stacks.modules.iter().map(|module| self.number_of(module)).collect();
        let Some(locator) = &self.locator else { return };
        for (&module, &svma) in stacks.code_modules.iter().zip(&stacks.code_svmas).skip(first_code) {
            let Known { names, symbols } = &mut self.modules[numbers[module as usize]];
            if names.module.is_recorder || names.places.contains_key(&svma) {
                continue;
            }
            self.revision += u64::from(!matches!(symbols, Some(None)));
            if let Some(symbols) = symbols.get_or_insert_with(|| open(locator, names, self.status)) {
                let frames = symbols.frames_at(svma).into_iter();
                let frames = frames.map(|frame| SourceFrame {
                    function: frame.function,
                    file: frame.file,
                    line: frame.line,
                });
                names.places.insert(svma, Place { frames: frames.collect() });
            }
        }
    }

    fn number_of(&mut self, module: &Module) -> usize {
        self.numbers.get(module).copied().unwrap_or_else(|| {
            let allocators = memline_binary::allocator_symbols(&identity(module));
            self.insert(ModuleNames {
                module: module.clone(),
                allocator_imports: allocators.imported,
                allocator_definitions: allocators.defined,
                ..ModuleNames::default()
            })
        })
    }

    /// Everything found so far.
    pub(crate) fn names(&self) -> Names {
        let finished = |known: &Known| {
            let mut names = known.names.clone();
            if let Some(Some(symbols)) = &known.symbols {
                names.notes = symbols.notes();
            }
            names
        };
        Names { modules: self.modules.iter().map(finished).collect() }
    }
}

fn open(locator: &Locator, names: &mut ModuleNames, status: Status) -> Option<Symbols> {
    if names.module.path == VDSO {
        names.set_detail(Detail::ExportsOnly);
        return None;
    }
    let identity = identity(&names.module);
    status(&format!("reading the symbols of {}", identity.path.file_name().unwrap_or_default().display()));
    let opened = locator.open(&identity).inspect_err(|error| names.notes = vec![error.to_string()]).ok();
    names.set_detail(match opened.as_ref().map(Symbols::detail) {
        None => Detail::Unavailable,
        Some(memline_binary::Detail::ExportsOnly) => Detail::ExportsOnly,
        Some(memline_binary::Detail::Functions) => Detail::Functions,
        Some(memline_binary::Detail::Lines) => Detail::Lines,
    });
    opened
}
