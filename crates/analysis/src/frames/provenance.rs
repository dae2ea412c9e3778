//! Tells the frames of an interpreter, of its standard library and of installed packages from the user's own.

use memline_profile::{Frame, FrameId, ModuleId};
use memline_runtimes::python::{self, EVALUATION_LOOP, Installed};
use rustc_hash::FxHashSet;

use super::CallTree;
use crate::text::file_name;

/// What a frame's place says of whose it is, beyond what its names say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provenance {
    /// Nothing.
    #[default]
    Unknown,
    /// The interpreter's own code, which runs or imports the program's. Reports fold it away.
    Interpreter,
    /// Python's standard library.
    StandardLibrary,
    /// A package or a library that was installed, and not built from sources that are at hand.
    Package,
}

impl CallTree {
    /// Gives every frame its [`Provenance`].
    pub(super) fn find_provenances(&mut self) {
        let has_python = self.infos.iter().any(|info| info.is_interpreted());
        let loops = self.all_frames().filter(|&frame| self.infos[frame].function() == Some(EVALUATION_LOOP));
        let interpreters: FxHashSet<_> =
            loops.filter_map(|frame| self.module_of(frame)).filter(|_| has_python).collect();
        let prefixes =
            interpreters.iter().filter(|&&module| memline_runtimes::is_python(self.module_name(module)));
        let prefixes = prefixes.filter_map(|&module| python::prefix_of(&self.modules[module].path));
        let library_folders: Vec<_> = prefixes.map(|prefix| format!("{prefix}/lib/")).collect();
        let by_module = self.modules.map(|module| match Installed::at(&module.path) {
            Some(Installed::Standard(_)) if has_python => Provenance::Interpreter,
            _ if module.has_local_sources => Provenance::Unknown,
            Some(_) => Provenance::Package,
            None if memline_runtimes::frameworks::is_torch(file_name(&module.path))
                || library_folders.iter().any(|folder| module.path.starts_with(folder)) =>
            {
                Provenance::Package
            }
            None => Provenance::Unknown,
        });
        let provenances = self.map_frames(|id| match self.stacks.frame(id) {
            Frame::Native { module, .. } if interpreters.contains(&module) => self.in_interpreter(id, module),
            Frame::Native { module, .. } => by_module[module],
            Frame::Interpreted(frame) => match Installed::at(&frame.file) {
                Some(installed) if installed.is_loader() => Provenance::Interpreter,
                Some(Installed::Standard(_)) => Provenance::StandardLibrary,
                Some(Installed::Package(_)) => Provenance::Package,
                None if python::is_written_by_tool(&frame.function, &frame.file, frame.line.unwrap_or(0)) => {
                    Provenance::StandardLibrary
                }
                None => Provenance::Unknown,
            },
            // Under `-X perf` a trampoline repeats each Python frame.
            Frame::Generated(frame)
                if has_python && frame.function.as_ref().is_some_and(|name| name.starts_with("py::")) =>
            {
                Provenance::Interpreter
            }
            Frame::Generated(_) => Provenance::Unknown,
        });
        self.infos
            .iter_mut()
            .zip(provenances.iter())
            .for_each(|(info, &provenance)| info.provenance = provenance);
    }

    /// The provenance of a `frame` in a `module` that has an interpreter, and perhaps the program that embeds it.
    fn in_interpreter(&self, frame: FrameId, module: ModuleId) -> Provenance {
        let function = self.frames_at(frame).last().unwrap_or_default();
        let is_interpreters = memline_runtimes::is_python(self.module_name(module))
            || python::is_interpreters(function.function, function.file);
        if is_interpreters { Provenance::Interpreter } else { Provenance::Unknown }
    }
}
