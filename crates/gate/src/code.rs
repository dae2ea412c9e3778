//! Finds the files whose machine code `stack.frame` and `stack.worst_case` are about.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use memline_analysis::{CallTree, Process};
use memline_frames::{Function, StackAnalysis};
use memline_profile::Module;
use memline_symbols::OpenError;

use crate::{Doubt, Location, Reason, Scope};

/// Where a distribution's programs and libraries are. They are not the user's to mend.
const INSTALLED: [&str; 7] = ["/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib/", "/lib64/", "/bin/", "/sbin/"];

/// Why the machine code of a profile cannot be analysed.
#[derive(Debug, thiserror::Error)]
pub enum CodeError {
    /// The build that was profiled is not to be found.
    #[error("frames are read from the build that was profiled; at {}, {cause}", path.display())]
    BuildMissing {
        /// Where the process loaded it from.
        path: PathBuf,
        /// What is there now.
        cause: OpenError,
    },
    /// A file is unfit for analysis, or the assume file does not match it. A message that shows a line is cut.
    #[error("{}", format!("{:#}", .0).lines().take(2).map(str::trim).collect::<Vec<_>>().join(" "))]
    Analysis(Box<dyn std::error::Error + Send + Sync>),
    /// Two modules are one file.
    #[error("one file was loaded under two paths; give the budget a `command`")]
    LoadedTwice,
}

/// Reads ELF files.
pub trait CodeReader {
    /// The frames in the very builds of `modules`, in their order, or why they cannot be had.
    fn analyse(&self, modules: &[Module]) -> Result<StackAnalysis, CodeError>;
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
pub struct MachineCode<'a> {
    reader: &'a dyn CodeReader,
    known: BTreeMap<Vec<Build>, Result<Rc<Files>, Doubt>>,
}

pub(crate) fn path_of(module: &Module) -> String {
    String::from_utf8_lossy(&module.path).into_owned()
}

impl<'a> MachineCode<'a> {
    /// Nothing is read yet.
    pub fn new(reader: &'a dyn CodeReader) -> Self {
        Self { reader, known: BTreeMap::new() }
    }

    /// The user's own files among those of `processes`, or else their executables; and the scope's modules.
    pub(crate) fn files(
        &mut self,
        stacks: &CallTree,
        processes: &[&Process],
        scope: &Scope,
    ) -> Result<Rc<Files>, Doubt> {
        let loaded: BTreeSet<_> = processes.iter().flat_map(|process| &process.modules).collect();
        let mut modules: Vec<_> = loaded.into_iter().map(|&id| stacks.module(id)).collect();
        // The kernel's vDSO has a name and no file.
        modules.retain(|module| !module.is_recorder && module.path.starts_with(b"/"));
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
            let analysis = self
                .reader
                .analyse(&modules)
                .map_err(|error| Doubt::new(Reason::NoCode, error.to_string()))?;
            Ok(Rc::new(Files { analysis, modules }))
        });
        files.clone()
    }

    pub(crate) fn location(&self, files: &Files, function: &Function) -> Location {
        let module = &files.modules[function.file.index()];
        let (file, line) = self.reader.source(module, function.address).unzip();
        let module = path_of(module).rsplit('/').next().map(str::to_owned);
        Location { function: function.name.clone(), file, line: line.flatten(), module }
    }
}
