//! Works out what lies between each pair of neighbouring frames, and stores it with the caller's names.

use std::collections::BTreeMap;
use std::rc::Rc;

use memline_frames::{Callee, Jump};
use memline_symbols::Called;
use rustc_hash::FxHashSet;

use super::module::{KnownModuleId, ModuleFiles};
use super::routes::{Goal, Hop, Route, Router, is_allocator};
use crate::call_edges::CallEdge;
use crate::{CalledAs, IdVec, Link, ModuleId, Stacks, TailCalls};

/// A file that is on no stack is searched for tail calls only up to this size. Programs load large ones by the dozen.
const MAX_QUIET_FILE_BYTES: u64 = 512 << 10;

/// A file's jumps through pointers are all named if it has at most this many functions with one, since naming each may
/// mean reading another unit of DWARF. Otherwise only those of the functions on a stack are.
const MAX_POINTER_JUMPERS: usize = 100;

/// A module, and an address in it.
type Address = (KnownModuleId, u64);

/// Finds the links along those `edges` of `stacks` that have not been looked at. `ids` has the symbolizer's id
/// for each of its modules.
pub(super) fn find(
    mut files: ModuleFiles,
    stacks: &Stacks,
    ids: &IdVec<ModuleId, KnownModuleId>,
    edges: &[CallEdge],
) {
    let address = |frame| stacks.address(frame).map(|(module, svma)| (ids[module], svma));
    let addresses = |edge: &CallEdge| {
        Some((edge.outer.and_then(address), address(edge.caller)?, edge.callee.and_then(address)))
    };
    let mut edges: Vec<_> = edges.iter().filter_map(addresses).collect();
    edges.retain(|&(_, (module, svma), callee)| {
        let next = callee.map(|(module, svma)| (files.modules[module].key, svma));
        let (key, known) = (Link::key(svma, next), &mut files.modules[module]);
        !known.names.links.contains_key(&key) && known.examined.insert(key)
    });
    if edges.is_empty() {
        return;
    }

    let on_stacks: FxHashSet<_> =
        stacks.map_frames(address).iter().flatten().map(|&(module, _)| module).collect();
    let mut loaded = ids.to_vec();
    loaded.retain(|&module| !files.modules[module].names.module.is_recorder);
    let mut searched = loaded.clone();
    searched.retain(|&module| {
        !files.modules[module].is_runtime
            && (on_stacks.contains(&module) || is_small_and_own(&mut files, module))
    });
    let executable = loaded.iter().copied().find(|&module| files.modules[module].names.module.is_executable);
    let mut linker = Linker { router: Router::new(files, loaded, searched.clone()), executable };
    searched.into_iter().for_each(|module| linker.note_few_pointer_jumps(module));
    for (outer, caller, callee) in edges {
        let is_plain = |link: &Link| *link == Link { svma: caller.1, ..Link::default() };
        if let Some(link) = linker.link(outer, caller, callee).filter(|link| !is_plain(link)) {
            let files = &mut linker.router.files;
            let key = Link::key(caller.1, callee.map(|(module, svma)| (files.modules[module].key, svma)));
            files.modules[caller.0].names.links.insert(key, link);
            *files.revision += 1;
        }
    }
}

fn is_small_and_own(files: &mut ModuleFiles, module: KnownModuleId) -> bool {
    !memline_runtimes::is_installed(&String::from_utf8_lossy(&files.modules[module].names.module.path))
        && files
            .path(module)
            .and_then(|path| path.metadata().ok())
            .is_some_and(|file| file.len() <= MAX_QUIET_FILE_BYTES)
}

struct Linker<'n> {
    router: Router<'n>,
    executable: Option<KnownModuleId>,
}

impl Linker<'_> {
    /// What lies between the call at `svma` of `module` and its `callee`, if the machine code shows a way there.
    fn link(
        &mut self,
        outer: Option<Address>,
        (module, svma): Address,
        callee: Option<Address>,
    ) -> Option<Link> {
        let files = &mut self.router.files;
        let calls = files.calls(module)?;
        let call = Jump { svma, to: calls.callee_at(svma) };
        let goal = match callee {
            Some((module, svma)) => Goal::Part(module, files.calls(module)?.part_at(svma)?),
            None => {
                let part = calls.part_at(svma)?;
                self.note_pointer_jumps(module, part);
                self.note_allocator(module, &call);
                Goal::Allocator
            }
        };
        let route = self.route(outer, module, &call, goal)?;

        let mut link = Link { svma, through_pointer: route.through_pointer, ..Link::default() };
        // The jumps that lead straight to the next function of the route, while there is only one route.
        let mut way_in = Some((module, std::slice::from_ref(&call))).filter(|_| route.possible.is_empty());
        for hop in &route.certain {
            self.note_pointer_jumps(hop.module, hop.entry);
            let svmas = self.named_jumps(hop);
            let called_as = way_in.and_then(|way_in| self.called_as(way_in, (hop.module, svmas[0])));
            link.restored.push(TailCalls {
                module: self.router.files.modules[hop.module].key,
                svmas,
                called_as,
            });
            way_in = way_in.map(|_| (hop.module, &hop.jumps[..]));
        }
        link.called_as = way_in.zip(callee).and_then(|(way_in, callee)| self.called_as(way_in, callee));
        let mut possible = BTreeMap::<_, Vec<_>>::new();
        for hop in &route.possible {
            let svmas = self.named_jumps(hop);
            possible.entry(self.router.files.modules[hop.module].key).or_default().extend(svmas);
        }
        link.possible.extend(possible.into_iter().map(|(module, svmas)| TailCalls {
            module,
            svmas,
            called_as: None,
        }));
        Some(link)
    }

    fn route(
        &mut self,
        outer: Option<Address>,
        module: KnownModuleId,
        call: &Jump,
        goal: Goal,
    ) -> Option<Rc<Route>> {
        let known = &self.router.files.modules[module];
        if call.to == Callee::Pointer && known.is_runtime {
            let is_loader = known.names.module.path.windows(8).any(|part| part == b"ld-linux");
            // The loader has the allocator itself in a pointer, and the C library has `main`.
            if is_loader && goal == Goal::Allocator {
                return None;
            }
            if [Some((module, call.svma)), outer]
                .into_iter()
                .flatten()
                .any(|address| self.starts_program(address))
                && let Some(executable) = self.executable
                && let Some(main) = self.router.files.calls(executable).and_then(|calls| calls.main())
                && let Some(route) = self.router.route(executable, &Callee::Local(main), goal)
            {
                return Some(route);
            }
        }
        self.router.route(module, &call.to, goal).or_else(|| {
            // Something unforeseen led to the next frame, such as lazy binding or a retpoline. Nothing is certain.
            let route =
                (goal != Goal::Allocator).then(|| self.router.route(module, &Callee::Pointer, goal))??;
            let possible = [&route.certain[..], &route.possible].concat();
            Some(Rc::new(Route { certain: Vec::new(), possible, through_pointer: true }))
        })
    }

    fn starts_program(&mut self, (module, svma): Address) -> bool {
        let function = self
            .router
            .files
            .frames_at(module, svma)
            .and_then(|found| found.frames.last()?.function.as_deref());
        function.is_some_and(|name| name.starts_with("__libc_start_"))
    }

    /// The addresses of the jumps of `hop`, each of which gets its names.
    fn named_jumps(&mut self, hop: &Hop) -> Vec<u64> {
        for jump in &hop.jumps {
            self.router.files.frames_at(hop.module, jump.svma);
            self.note_allocator(hop.module, jump);
        }
        hop.jumps.iter().map(|jump| jump.svma).collect()
    }

    fn note_allocator(&mut self, module: KnownModuleId, jump: &Jump) {
        if let Callee::Import(name) = &jump.to
            && is_allocator(name)
            && let Some(found) = self.router.files.frames_at(module, jump.svma)
        {
            found.allocator.get_or_insert_with(|| Called::through_symbol(name).function);
        }
    }

    fn note_few_pointer_jumps(&mut self, module: KnownModuleId) {
        let files = &mut self.router.files;
        if memline_runtimes::is_installed(&String::from_utf8_lossy(&files.modules[module].names.module.path))
        {
            return;
        }
        let parts = files.calls(module).map(|calls| calls.jumping_to(&Callee::Pointer));
        for part in parts.filter(|parts| parts.len() <= MAX_POINTER_JUMPERS).unwrap_or_default().to_vec() {
            self.note_pointer_jumps(module, part);
        }
    }

    /// Notes the jumps through pointers of the function at `entry`, if it can itself be called through one.
    fn note_pointer_jumps(&mut self, module: KnownModuleId, entry: u64) {
        let files = &mut self.router.files;
        let is_runtime = files.modules[module].is_runtime;
        let Some(calls) = files.calls(module).filter(|_| !is_runtime) else { return };
        let exits = calls.exits(entry);
        let mut jumps = exits.jumps.iter().filter(|jump| jump.to == Callee::Pointer).peekable();
        if jumps.peek().is_some() && self.router.is_address_taken(module, entry) {
            let files = &mut self.router.files;
            for jump in jumps {
                let known = &mut files.modules[module].names.pointer_jumps;
                if let Err(index) = known.binary_search(&jump.svma) {
                    known.insert(index, jump.svma);
                    files.frames_at(module, jump.svma);
                }
            }
        }
    }

    /// The name by which all of `jumps` call the function around `callee`, if that says more than its own names do.
    fn called_as(&mut self, (module, jumps): (KnownModuleId, &[Jump]), callee: Address) -> Option<CalledAs> {
        let files = &mut self.router.files;
        if files.modules[callee.0].is_runtime {
            return None;
        }
        let found = files.frames_at(callee.0, callee.1)?;
        let (own, is_folded) = (found.frames.last()?, !found.folded.is_empty());
        let own_count = 1 + own.aliases.len();
        let names: Vec<_> =
            [own.function.as_ref()?].into_iter().chain(&own.aliases).chain(&found.folded).cloned().collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let mut called = jumps.iter().map(|jump| match &jump.to {
            Callee::Local(_) => files.symbols(module)?.called_at(jump.svma, &names),
            Callee::Import(_) if !is_folded => None,
            Callee::Import(name) => {
                Some(Called::through_symbol(name)).filter(|called| names.contains(&called.function.as_str()))
            }
            Callee::Pointer => None,
        });
        let mut first = called.next()??;
        if !called.all(|other| other.as_ref() == Some(&first)) {
            return None;
        }
        let is_own = names[..own_count].contains(&first.function.as_str());
        if !(is_own || first.is_defined) {
            first = files.symbols(callee.0)?.defined_near(callee.1, &first.function).unwrap_or(first);
        }
        let function = if is_own { names[0].to_owned() } else { first.function };
        (is_folded || !is_own).then_some(CalledAs {
            function,
            is_defined: first.is_defined,
            inlined: first.inlined,
        })
    }
}
