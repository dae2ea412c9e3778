//! Finds the allocators that an ELF file carries, and plans how the recorder is to patch their entries.
//!
//! An allocator is planned whole or not at all. One that is left out stays unseen, and reports say so.

#![forbid(unsafe_code)]

mod aarch64;
mod apis;
mod code;
mod instances;
mod obstacle;
mod stretch;
mod tensors;
mod x86_64;

use std::ops::Range;
use std::path::Path;

use memline_layout::patches::{Action, MAX_STEPS, SIGNS_OF_ALLOCATOR, Step};
use memline_symbols::elf::Elf;
use memline_symbols::{Locator, ModuleIdentity};
use object::{Object, ObjectSymbol};

use self::code::Code;
use self::instances::Instance;
use self::obstacle::Obstacle;

/// The steps that patch each allocator in `module` of which that is certain to be safe and complete.
pub fn plan(module: &ModuleIdentity) -> Vec<Step> {
    // The program is waiting, so no server is asked for debug files.
    let Ok(files) = Locator::with_variables(Vec::new(), None, |_| None).with_symbols(module) else {
        return Vec::new();
    };
    let Some(code) = Code::new(&files.0, files.1.as_ref()) else { return Vec::new() };
    let (instances, mut steps) = (instances::find(&code), Vec::new());
    // A report knows an allocator by its file, so its copies there are all patched or none.
    for copies in instances.chunk_by(|one, other| one.allocator == other.allocator) {
        let planned: Result<Vec<_>, _> = copies.iter().map(|copy| steps_of(&code, copy)).collect();
        steps.extend(planned.into_iter().flatten().flatten());
    }
    steps.extend(tensors::steps(&code).into_iter().flatten());
    if steps.len() <= MAX_STEPS { steps } else { Vec::new() }
}

/// The build-id and the [`plan`] of the file at `path`, if a recorder would ask for that.
pub fn plan_ahead(path: &Path) -> Option<(Vec<u8>, Vec<Step>)> {
    let file = Elf::open(path).ok().filter(|file| !file.build_id().is_empty())?;
    let is_sign = |symbol: object::Symbol| {
        symbol.name_bytes().is_ok_and(|name| SIGNS_OF_ALLOCATOR.iter().any(|sign| sign.to_bytes() == name))
    };
    file.object().dynamic_symbols().any(is_sign).then_some(())?;
    let build_id = file.build_id().to_vec();
    Some((build_id.clone(), plan(&ModuleIdentity { path: path.to_owned(), build_id, stamp: None })))
}

fn steps_of(code: &Code, instance: &Instance) -> Result<Vec<Step>, Obstacle> {
    instance.check_whole(code)?;
    let unpatched = |action, range: &Range<u64>| Step {
        allocator: Some(instance.allocator),
        signature: apis::plain(action),
        svma: range.start,
        other_svma: range.end,
        detour: Default::default(),
    };
    let mut steps: Vec<Step> = Vec::new();
    for (function, signature) in &instance.entries {
        // A caller may count on such a leaf function to keep registers, which a hook would not. The allocator's own library
        // is only called by its exports, whose importers the recorder sees.
        if signature.action == Action::TellUsableSize {
            steps.extend((!instance.is_whole_file).then(|| unpatched(Action::TellUsableSize, &(0..0))));
            continue;
        }
        // Aliases share their code, and the one that may throw decides how that is called.
        if let Some(alias) = steps.iter_mut().find(|step| step.svma == function.svma) {
            if signature.action == Action::AllocateOrThrow && alias.signature.action == Action::Allocate {
                alias.signature = *signature;
            }
            continue;
        }
        let other_svma = if signature.action == Action::DestroyHeap { instance.heap_visitor_svma } else { 0 };
        let detour = (code.machine.detour)(code.entry_of(function))?;
        steps.push(Step {
            allocator: Some(instance.allocator),
            signature: *signature,
            svma: function.svma,
            other_svma,
            detour,
        });
    }
    steps.extend(instance.mapping_code.iter().map(|range| unpatched(Action::MapMemory, range)));
    Ok(steps)
}
