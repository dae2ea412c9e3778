//! How to tell whose a file of a Python program is: the user's, a package's or the standard library's.

/// The folders that installers put packages in.
const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];
/// The modules of the standard library that only import or start other code.
const LOADERS: [&str; 4] = ["importlib._bootstrap", "importlib._bootstrap_external", "zipimport", "runpy"];
/// The script that an installer writes for a package's command has no more lines than this.
const MAX_LAUNCHER_LINES: u32 = 40;
/// The folders of CPython's source tree.
const SOURCE_FOLDERS: [&str; 6] = ["Objects", "Python", "Modules", "Parser", "Include", "Programs"];

/// The function that runs Python's frames.
pub const EVALUATION_LOOP: &str = "_PyEval_EvalFrameDefault";
/// What Python calls the code at the top of a file.
pub const MODULE_CODE: &str = "<module>";

/// Where a source file or an extension module is installed, each with its path from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Installed<'a> {
    /// In the standard library.
    Standard(&'a str),
    /// Among the packages.
    Package(&'a str),
}

impl<'a> Installed<'a> {
    /// Where the file at `path` is installed, if it is.
    pub fn at(path: &'a str) -> Option<Self> {
        if let Some(name) = path.strip_prefix("<frozen ") {
            return Some(Self::Standard(name.trim_end_matches('>')));
        }
        if let Some((_, rest)) = PACKAGE_FOLDERS.iter().find_map(|folder| path.rsplit_once(folder)) {
            return Some(Self::Package(rest));
        }
        let (before, after) = path.rsplit_once("/python3")?;
        let (version, rest) = after.split_once('/')?;
        let is_version = version.starts_with('.') || version.ends_with(".zip");
        (is_version && (before.ends_with("/lib") || before.ends_with("/lib64")))
            .then(|| Self::Standard(rest.strip_prefix("lib-dynload/").unwrap_or(rest)))
    }

    fn path(self) -> &'a str {
        let (Self::Standard(path) | Self::Package(path)) = self;
        path
    }

    /// The name by which its package or module is imported, such as `torch`.
    pub fn library(self) -> &'a str {
        self.path().split(['/', '.']).next().unwrap_or_default()
    }

    /// Whether it only imports or starts other code.
    pub fn is_loader(self) -> bool {
        matches!(self, Self::Standard(path) if LOADERS.contains(&path.trim_end_matches(".py")))
    }

    /// The parts of its dotted name, such as `torch`, `nn` and `functional`.
    pub fn import_path(self) -> impl Iterator<Item = &'a str> {
        let separator =
            if self.path().contains('/') || self.path().ends_with(".py") || self.path().contains(".so") {
                '/'
            } else {
                '.'
            };
        self.path().split(separator).filter_map(|part| part.split('.').next())
    }
}

/// Whether a line of Python was written by a tool: a method of a data class, or the script of a package's command.
pub fn is_written_by_tool(function: &str, file: &str, line: u32) -> bool {
    let is_launcher = function == MODULE_CODE && line <= MAX_LAUNCHER_LINES && is_launcher_path(file);
    is_launcher || function.starts_with("__create_fn__") || file.starts_with("<attrs generated")
}

/// Whether `file` is where an installer puts the script of a package's command.
pub fn is_launcher_path(file: &str) -> bool {
    file.rsplit_once('/').is_some_and(|(folder, name)| folder.ends_with("/bin") && !name.ends_with(".py"))
}

/// The folder whose `lib` has the libraries that were installed with the interpreter at `path`, as in a conda environment.
pub fn prefix_of(path: &str) -> Option<&str> {
    let (folder, _) = path.rsplit_once('/')?;
    folder.strip_suffix("/bin").or_else(|| folder.strip_suffix("/lib"))
}

/// Whether a function in a file that has an interpreter linked into it is likely to be that interpreter's.
pub fn is_interpreters(function: Option<&str>, source: Option<&str>) -> bool {
    match (function, source) {
        (Some("main"), _) => false,
        (Some(name), Some(source)) => {
            name.trim_start_matches('_').starts_with("Py") && !name.contains("::")
                || source.rsplit('/').skip(1).take(2).any(|folder| SOURCE_FOLDERS.contains(&folder))
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_place_gives_its_library() {
        for (path, library, is_package) in [
            ("/v/lib/python3.12/site-packages/torch/nn/functional.py", "torch", true),
            ("/usr/lib/python3/dist-packages/six.py", "six", true),
            ("/v/lib/python3.12/site-packages/numpy.libs/libopenblas.so", "numpy", true),
            ("/opt/conda/lib/python3.13t/json/decoder.py", "json", false),
            ("/usr/lib64/python3.9/lib-dynload/_json.cpython-39-x86_64-linux-gnu.so", "_json", false),
            ("<frozen os>", "os", false),
        ] {
            let installed = Installed::at(path).unwrap();
            assert_eq!(
                (installed.library(), matches!(installed, Installed::Package(_))),
                (library, is_package)
            );
        }
        for path in ["/home/a/python3.11/job.py", "/home/a/lib/python3-tools/job.py", "<string>", "job.py"] {
            assert_eq!(Installed::at(path), None);
        }
    }
}
