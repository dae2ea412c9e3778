//! One module's names, and its files, each of which is opened when it is first needed.

use std::path::{Path, PathBuf};

use memline_frames::{Calls, DynamicSymbols};
use memline_symbols::{Locator, Symbols};
use rustc_hash::FxHashSet;

use crate::{Detail, IdVec, InlineFrames, ModuleNames, SourceFrame, Status, Variable, identity};

/// The kernel's own module has no file. Its code is on a stack only when a signal interrupts it.
const VDSO: &[u8] = b"linux-vdso.so.1";
/// A module's sources are taken to be elsewhere once so many have not been found.
const MAX_SOURCE_SEARCHES: u32 = 32;

memline_ids::index_types! {
    /// A module that a symbolizer has met, in any process image.
    pub(super) KnownModuleId;
}

/// A module's names so far. Each file is `None` until it has been tried, and `Some(None)` if that failed.
pub(super) struct KnownModule {
    pub names: ModuleNames,
    /// Its [`Module::key`](crate::Module::key).
    pub key: u64,
    /// Whether it is a language's runtime or an accelerator's driver.
    pub is_runtime: bool,
    /// The keys of the links that have been looked for.
    pub examined: FxHashSet<u64>,
    source_searches_left: u32,
    path: Option<Option<PathBuf>>,
    symbols: Option<Option<Symbols>>,
    calls: Option<Option<Calls>>,
    dynamic: Option<Option<DynamicSymbols>>,
}

impl KnownModule {
    pub fn new(names: ModuleNames) -> Self {
        let module = &names.module;
        let name = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        Self {
            key: module.key(),
            is_runtime: module.driver_api != 0
                || memline_runtimes::is_runtime_module(&String::from_utf8_lossy(name)),
            source_searches_left: if memline_runtimes::is_installed(&String::from_utf8_lossy(&module.path)) {
                0
            } else {
                MAX_SOURCE_SEARCHES
            },
            names,
            examined: FxHashSet::default(),
            path: None,
            symbols: None,
            calls: None,
            dynamic: None,
        }
    }

    /// Looks for the `source` of one of its functions, if that can tell whether the user built it.
    fn note_source(&mut self, source: Option<&str>) {
        let is_own = |source: &&str| {
            source.starts_with('/') && !memline_runtimes::SOURCES.iter().any(|part| source.contains(part))
        };
        if let Some(source) = source.filter(is_own).filter(|_| self.source_searches_left != 0) {
            self.names.has_local_sources |= Path::new(source).exists();
            self.source_searches_left =
                if self.names.has_local_sources { 0 } else { self.source_searches_left - 1 };
        }
    }

    /// Closes its files, unless they could not be opened again because the module has been deleted or rebuilt.
    pub fn close_files(&mut self, locator: &Locator) {
        let is_open = matches!(self.symbols, Some(Some(_))) || matches!(self.calls, Some(Some(_)));
        if is_open && locator.binary_path(&identity(&self.names.module)).is_ok() {
            if let Some(Some(symbols)) = self.symbols.take_if(|symbols| symbols.is_some()) {
                self.names.notes = symbols.notes();
            }
            self.calls.take_if(|calls| calls.is_some());
        }
    }

    /// Its names, with the problems that have come up so far.
    pub fn finished(&self) -> ModuleNames {
        let mut names = self.names.clone();
        if let Some(Some(symbols)) = &self.symbols {
            names.notes = symbols.notes();
        }
        names
    }
}

/// The modules of a symbolizer, with what it takes to open their files.
pub(super) struct ModuleFiles<'n> {
    pub locator: &'n Locator,
    pub status: Status<'n>,
    pub modules: &'n mut IdVec<KnownModuleId, KnownModule>,
    pub revision: &'n mut u64,
}

impl ModuleFiles<'_> {
    /// The file with the machine code of `module`.
    pub fn path(&mut self, module: KnownModuleId) -> Option<PathBuf> {
        let KnownModule { names, path, .. } = &mut self.modules[module];
        path.get_or_insert_with(|| self.locator.binary_path(&identity(&names.module)).ok()).clone()
    }

    pub fn symbols(&mut self, module: KnownModuleId) -> Option<&Symbols> {
        let KnownModule { names, symbols, .. } = &mut self.modules[module];
        *self.revision += u64::from(symbols.is_none());
        symbols.get_or_insert_with(|| open(self.locator, names, self.status)).as_ref()
    }

    pub fn calls(&mut self, module: KnownModuleId) -> Option<&mut Calls> {
        if self.modules[module].calls.is_none() {
            let calls = self.path(module).and_then(|path| Calls::open(&path));
            let known = &mut self.modules[module];
            // Names that were found before the file went came with their tail calls.
            known.names.lacks_code =
                calls.is_none() && known.symbols.is_some() && known.names.module.path != VDSO;
            known.calls = Some(calls);
        }
        self.modules[module].calls.as_mut()?.as_mut()
    }

    pub fn dynamic_symbols(&mut self, module: KnownModuleId) -> Option<&DynamicSymbols> {
        if self.modules[module].dynamic.is_none() {
            self.modules[module].dynamic =
                Some(self.path(module).and_then(|path| DynamicSymbols::open(&path)));
        }
        self.modules[module].dynamic.as_ref()?.as_ref()
    }

    /// Looks up the variable that holds `svma` in `module`, if that has not been.
    pub fn name_variable_at(&mut self, module: KnownModuleId, svma: u64) {
        if Variable::around(&self.modules[module].names.variables, svma).is_none()
            && let Some((name, svmas)) = self.symbols(module).and_then(|symbols| symbols.variable_at(svma))
        {
            let variable = Variable { name, size_bytes: svmas.end - svmas.start };
            self.modules[module].names.variables.insert(svmas.start, variable);
            *self.revision += 1;
        }
    }

    /// Works out whether the function at `svma` in `module` keeps a frame pointer there.
    pub fn check_frame_pointer(&mut self, module: KnownModuleId, svma: u64) {
        if self.frames_at(module, svma).is_some_and(|found| !found.keeps_frame_pointer)
            && self.calls(module).is_some_and(|calls| calls.keeps_frame_pointer(svma))
            && let Some(found) = self.frames_at(module, svma)
        {
            found.keeps_frame_pointer = true;
            *self.revision += 1;
        }
    }

    /// What is at `svma` in `module`, which is looked up if it has not been.
    pub fn frames_at(&mut self, module: KnownModuleId, svma: u64) -> Option<&mut InlineFrames> {
        let KnownModule { names, is_runtime, .. } = &self.modules[module];
        if !names.module.is_recorder && !names.addresses.contains_key(&svma) {
            let may_fold = !is_runtime;
            let location = self.symbols(module)?.location_at(svma, may_fold);
            let frames = location.frames.into_iter().map(|(frame, others)| SourceFrame {
                function: frame.function,
                file: frame.file,
                line: frame.line,
                aliases: others.aliases,
                return_type: others.return_type,
                identical: others.identical,
            });
            let found = InlineFrames {
                frames: frames.collect(),
                folded: location.folded,
                lacks_inlined_calls: location.lacks_inlined_calls,
                ..InlineFrames::default()
            };
            self.modules[module].note_source(found.frames.last().and_then(|frame| frame.file.as_deref()));
            self.modules[module].names.addresses.insert(svma, found);
            *self.revision += 1;
        }
        self.modules[module].names.addresses.get_mut(&svma)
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
        Some(memline_symbols::Detail::ExportsOnly) => Detail::ExportsOnly,
        Some(memline_symbols::Detail::Functions) => Detail::Functions,
        Some(memline_symbols::Detail::Lines) => Detail::Lines,
    });
    opened
}
