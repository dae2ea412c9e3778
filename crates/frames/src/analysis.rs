//! Runs the stages of an analysis in order, and answers questions about the result.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;

use memline_ids::IdVec;
use memline_symbols::elf::Elf;
use memline_symbols::{Detail, Locator, ModuleIdentity};

use crate::assumptions::Assumptions;
use crate::error::{FileProblem, FramesError};
use crate::findings::{File, Function, LimitCheck, Share, Step, Unknown};
use crate::graph::{EdgeKind, Graph};
use crate::longest::LongestPaths;
use crate::module::Module;
use crate::names::{Names, Pattern};
use crate::{FileId, FunctionId, open};

/// The frames and worst cases of all functions in a set of files.
pub struct StackAnalysis {
    files: IdVec<FileId, File>,
    functions: IdVec<FunctionId, Function>,
    notes: Vec<String>,
    graph: Graph,
    longest: LongestPaths,
    is_recursive: IdVec<FunctionId, bool>,
}

impl StackAnalysis {
    /// Reads the files. `locator` finds the debug files that name the functions of stripped ones.
    ///
    /// # Errors
    /// When a file cannot be analysed, the files are for different processors, or an assumption names no function.
    pub fn new(paths: &[PathBuf], assumptions: &Assumptions, locator: &Locator) -> Result<Self, FramesError> {
        let about = |path: &std::path::Path, problem| FramesError::File { path: path.to_owned(), problem };
        let (mut opened, mut seen) = (Vec::new(), BTreeSet::new());
        // `libfoo.so*` names one file several times over.
        for path in paths.iter().filter(|&path| seen.insert(path.canonicalize().unwrap_or(path.clone()))) {
            opened.push(open::open(path).map_err(|problem| about(path, problem))?);
        }
        let (mut files, mut modules, mut names, mut notes) =
            (IdVec::default(), IdVec::default(), Vec::new(), Vec::new());
        for file in &opened {
            let module = Module::read(file).map_err(|problem| about(file.path(), problem))?;
            let found = module.image.convention.name;
            let expected = modules.first().unwrap_or(&module).image.convention.name;
            if found != expected {
                let first = opened[0].path().to_owned();
                return Err(about(file.path(), FileProblem::OtherArchitecture { found, first, expected }));
            }
            let is_complete = name_functions(file, &module, locator, &mut names, &mut notes);
            files.push(File { path: file.path().to_owned(), lacks_names: !is_complete });
            modules.push(module);
        }
        let mut graph = Graph::link(&modules, names);
        let loader_bytes = modules.first().map_or(0, |module| module.image.convention.lazy_binding_bytes);
        notes.extend(
            assumptions.apply(&mut graph, loader_bytes).map_err(|error| with_hint_on_names(error, &files))?,
        );

        let longest = LongestPaths::find(&graph.edges(), &graph.nodes.map(|node| node.reach_bytes));
        let mut is_recursive = graph.nodes.map(|_| false);
        for group in &longest.groups {
            group.members.iter().for_each(|&member| is_recursive[member] = group.is_recursive);
        }
        let mut analysis = Self { files, functions: IdVec::default(), notes, graph, longest, is_recursive };
        analysis.functions = analysis.list_functions(&modules);
        Ok(analysis)
    }

    fn list_functions(&self, modules: &IdVec<FileId, Module>) -> IdVec<FunctionId, Function> {
        let mut unknowns = self.graph.nodes.map(|_| [false; 4]);
        for group in &self.longest.groups {
            let reached = Unknown::ALL.map(|kind| {
                group.members.iter().any(|&member| {
                    let mut callees = self.graph.nodes[member].edges.iter();
                    self.is_cause(member, kind) || callees.any(|edge| unknowns[edge.to][kind as usize])
                })
            });
            group.members.iter().for_each(|&member| unknowns[member] = reached);
        }
        let found = (modules.enumerated())
            .flat_map(|(file, module)| module.functions.iter().map(move |function| (file, function)));
        (self.graph.nodes.ids().zip(found))
            .map(|(node, (file, (&address, found)))| Function {
                name: self.graph.nodes[node].names.shown().to_owned(),
                id: node,
                file,
                address,
                frame_bytes: self.graph.nodes[node].frame_bytes,
                is_dynamic: self.is_cause(node, Unknown::Dynamic),
                has_unwind_info: found.has_unwind_info,
                worst_case_bytes: self.longest.bytes(node),
                unknown: Unknown::ALL.into_iter().filter(|&kind| unknowns[node][kind as usize]).collect(),
            })
            .collect()
    }

    fn is_cause(&self, id: FunctionId, kind: Unknown) -> bool {
        let node = &self.graph.nodes[id];
        match kind {
            Unknown::Recursion => self.is_recursive[id],
            Unknown::Indirect => node.indirect_held_bytes.is_some(),
            Unknown::Dynamic => node.is_dynamic || node.is_undecodable,
            Unknown::External => node.is_external,
        }
    }

    /// The files, each once, in the order given.
    pub fn files(&self) -> &IdVec<FileId, File> {
        &self.files
    }

    /// Every function, by file and address.
    pub fn functions(&self) -> &IdVec<FunctionId, Function> {
        &self.functions
    }

    /// Things worth telling the user that change no figure, one clause each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The functions that the patterns select, the deepest worst case first.
    ///
    /// # Errors
    /// When one of the patterns selects none.
    pub fn entries(&self, patterns: &[Pattern]) -> Result<Vec<&Function>, FramesError> {
        let mut nodes = BTreeSet::new();
        for pattern in patterns {
            let selected = pattern.select(self.graph.names().take(self.functions.len()));
            nodes.extend(selected.map_err(|error| with_hint_on_names(error, &self.files))?);
        }
        let mut entries: Vec<_> = nodes.into_iter().map(|node| &self.functions[node]).collect();
        entries.sort_by_key(|entry| Reverse(entry.worst_case_bytes));
        Ok(entries)
    }

    /// The chain of calls from `entry` that uses its worst case.
    pub fn path(&self, entry: &Function) -> Vec<Step<'_>> {
        let links: Vec<_> = self.longest.path(entry.id).collect();
        let below = links.iter().skip(1).map(|link| link.bytes).chain([0]);
        (links.iter().zip(below))
            .map(|(link, below)| {
                let node = &self.graph.nodes[link.node];
                let function = self.functions.get(self.graph.original(link.node));
                let bytes = link.bytes - below;
                let share = match link.next {
                    _ if function.is_none() => Share::Assumed,
                    Some((EdgeKind::Rounds, _)) => Share::Recursion,
                    Some(_) if bytes == 0 => Share::TailCall,
                    None if bytes > node.frame_bytes => Share::FrameAndRedZone,
                    _ => Share::Frame,
                };
                Step { name: node.names.shown(), function, bytes, share }
            })
            .collect()
    }

    /// The functions below `entry` that give it this kind of unknown, the nearest first.
    pub fn causes(&self, entry: &Function, kind: Unknown) -> Vec<&str> {
        let mut is_seen = self.graph.nodes.map(|_| false);
        let mut pending = VecDeque::from([entry.id]);
        let (mut causes, mut listed) = (Vec::new(), BTreeSet::new());
        while let Some(id) = pending.pop_front() {
            if std::mem::replace(&mut is_seen[id], true) {
                continue;
            }
            let node = &self.graph.nodes[id];
            if self.is_cause(id, kind) && listed.insert(node.names.shown()) {
                causes.push(node.names.shown());
            }
            pending.extend(node.edges.iter().map(|edge| edge.to));
        }
        causes
    }

    /// Holds every function's frame to a limit.
    pub fn limit_frames(&self, limit_bytes: u64) -> LimitCheck<'_> {
        LimitCheck::new(limit_bytes, self.functions.iter().collect(), |function| {
            (function.frame_bytes, function.is_dynamic)
        })
    }

    /// Holds the worst case of each entry to a limit, or of every function if there are no entries.
    pub fn limit_worst_cases<'a>(&'a self, limit_bytes: u64, entries: &[&'a Function]) -> LimitCheck<'a> {
        let held = if entries.is_empty() { self.functions.iter().collect() } else { entries.to_vec() };
        LimitCheck::new(limit_bytes, held, |function| {
            (function.worst_case_bytes, !function.unknown.is_empty())
        })
    }
}

/// Appends the names of the module's functions, and returns whether more than its exports have any.
fn name_functions(
    file: &Elf,
    module: &Module,
    locator: &Locator,
    names: &mut Vec<Names>,
    notes: &mut Vec<String>,
) -> bool {
    // Debug files are looked for beside the real file, not beside a link to it.
    let path = file.path().canonicalize().unwrap_or_else(|_| file.path().to_owned());
    let identity = ModuleIdentity { path, build_id: file.build_id().to_vec(), stamp: file.stamp() };
    let debug = if file.has_symtab() { None } else { locator.open(&identity).ok() };
    let file_name = file.path().file_name().unwrap_or_default().to_string_lossy();
    for &address in module.functions.keys() {
        names.push(match module.image.symbols_at(address) {
            [] => {
                let debug = debug.as_ref().filter(|debug| debug.detail() > Detail::ExportsOnly);
                let name = debug.and_then(|debug| debug.frames_at(address).pop()?.function);
                Names::new([name.unwrap_or_else(|| format!("{file_name}+{address:#x}")).as_str()])
            }
            symbols => Names::new(symbols.iter().map(|symbol| symbol.name)),
        });
    }
    notes.extend(debug.iter().flat_map(|debug| debug.notes()));
    file.has_symtab() || debug.is_some_and(|debug| debug.detail() > Detail::ExportsOnly)
}

fn with_hint_on_names(mut error: FramesError, files: &[File]) -> FramesError {
    if let FramesError::NoMatch { hint: hint @ None, .. } = &mut error {
        *hint = Some(match files.iter().find(|file| file.lacks_names) {
            Some(file) => {
                format!("{} is stripped, so only its exported functions have names", file.path.display())
            }
            None => "it may have been inlined, or be in a file that was not given".to_owned(),
        });
    }
    error
}
