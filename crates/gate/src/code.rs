//! Finds the files whose machine code `stack.frame` and `stack.worst_case` are about.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use memline_analysis::Process;
use memline_frames::{Function, StackAnalysis};
use memline_profile::{Image, Module};
use rustc_hash::FxHashMap;

use crate::{Doubt, Place, Scope};

/// Where a distribution's programs and libraries are. They are not the user's to mend.
const INSTALLED: [&str; 7] = ["/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib/", "/lib64/", "/bin/", "/sbin/"];

/// The files that a profile's processes had loaded.
#[derive(Default)]
pub struct Modules {
    files: FxHashMap<Module, u32>,
    /// The numbers of the files of each image, by its host, process and start.
    images: FxHashMap<(String, u32, u64), Vec<u32>>,
}

impl Modules {
    /// Adds those of one image.
    pub fn add(&mut self, image: &Image) {
        // The kernel's vDSO has a name and no file.
        let modules = image
            .stacks
            .modules()
            .iter()
            .filter(|module| !module.is_recorder && module.path.starts_with(b"/"));
        let numbers = modules.map(|module| {
            let next = self.files.len() as u32;
            *self.files.entry(module.clone()).or_insert(next)
        });
        self.images.insert((image.host.clone(), image.pid, image.started_ns), numbers.collect());
    }

    /// The files that any of `processes` had loaded.
    fn of(&self, processes: &[&Process]) -> Vec<&Module> {
        let of_process =
            |process: &&Process| self.images.get(&(process.host.clone(), process.pid, process.started_ns));
        let numbers: BTreeSet<_> = processes.iter().filter_map(of_process).flatten().collect();
        self.files.iter().filter(|(_, number)| numbers.contains(number)).map(|(module, _)| module).collect()
    }
}

/// Reads ELF files.
pub trait CodeReader {
    /// The frames in the very builds of `modules`, in their order, or why they cannot be had.
    fn analyse(&self, modules: &[Module]) -> Result<StackAnalysis, String>;
    /// The source file and line of the function at `address`.
    fn source(&self, module: &Module, address: u64) -> Option<(String, Option<u32>)>;
}

/// Some files, analysed together.
pub(crate) struct Files {
    pub(crate) modules: Vec<Module>,
    pub(crate) analysis: StackAnalysis,
}

/// A file's path and build id.
type Build = (Vec<u8>, Vec<u8>);

/// The machine code of a profile, read when a limit first needs it.
pub struct Code<'a> {
    modules: &'a Modules,
    reader: &'a dyn CodeReader,
    known: BTreeMap<Vec<Build>, Result<Rc<Files>, String>>,
}

pub(crate) fn path_of(module: &Module) -> String {
    String::from_utf8_lossy(&module.path).into_owned()
}

impl<'a> Code<'a> {
    /// The code of `modules`.
    pub fn new(modules: &'a Modules, reader: &'a dyn CodeReader) -> Self {
        Self { modules, reader, known: BTreeMap::new() }
    }

    /// The user's own files among those of `processes`, or else their executables; and the scope's modules.
    pub(crate) fn files(&mut self, processes: &[&Process], scope: &Scope) -> Result<Rc<Files>, Doubt> {
        let mut modules = self.modules.of(processes);
        let is_own =
            |module: &Module| !INSTALLED.iter().any(|start| module.path.starts_with(start.as_bytes()));
        let has_own = modules.iter().any(|module| is_own(module));
        let is_named =
            |module: &Module| scope.module.as_ref().is_some_and(|name| name.matches_module(&path_of(module)));
        modules
            .retain(|module| is_named(module) || if has_own { is_own(module) } else { module.is_executable });
        // One build may have been loaded under several paths.
        modules.sort_by_key(|module| (!is_named(module), &module.path, &module.build_id));
        let mut builds = BTreeSet::new();
        modules.retain(|module| match module.build_id.is_empty() {
            true => builds.insert((&module.path, module.modified_ns)),
            false => builds.insert((&module.build_id, 0)),
        });
        let key = modules.iter().map(|module| (module.path.clone(), module.build_id.clone())).collect();
        let files = self.known.entry(key).or_insert_with(|| {
            let modules: Vec<_> = modules.into_iter().cloned().collect();
            Ok(Rc::new(Files { analysis: self.reader.analyse(&modules)?, modules }))
        });
        files.clone().map_err(|problem| Doubt::new("no_code", problem))
    }

    pub(crate) fn place(&self, files: &Files, function: &Function) -> Place {
        let module = &files.modules[function.file];
        let (file, line) = self.reader.source(module, function.address).unzip();
        let module = path_of(module).rsplit('/').next().map(str::to_owned);
        Place { function: function.name.clone(), file, line: line.flatten(), module }
    }
}
