//! Writes jumps over the entries of the allocators that a loaded file carries.
//!
//! This happens while no other thread can be in that file's code: at the first hooked call, or before the loader runs the file.
//! In a file that is already running, `memline attach` writes them, and has every thread stopped meanwhile.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::patches::{Action, SIGNS_OF_ALLOCATOR, Step};
use memline_layout::{BlindSpot, HeapAllocator, Record};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::entries::Entry;
use super::plans::Plan;
use crate::elf::{self, AddressRange, LinkMap, Object};
use crate::os::arch::{self, page_bytes};
use crate::os::once::{Linked, List};
use crate::os::pages::Zeroable;
use crate::sources::heap;
use crate::tracker::process::Process;
use crate::tracker::{stacks, thread_state};

/// A file that has been patched at one address. If it is unloaded and comes back there, it gets the same entries.
struct Patched {
    identity: u64,
    bias: u64,
    /// One for each step that is patched, in order.
    entries: &'static [Entry],
    /// Where the jump to each of those goes, and the bytes that were there.
    sites: &'static [Site],
    mapping_code: &'static [AddressRange],
    older: List<Self>,
}

type Code = [u8; arch::JUMP_BYTES];

#[derive(Clone, Copy)]
struct Site {
    address: u64,
    original: Code,
}

// SAFETY: integers.
unsafe impl Zeroable for Site {}

/// An entry of a loaded allocator that is, or is to be, patched.
pub struct CodeChange {
    /// Where the bytes are.
    pub address: u64,
    /// What is there now.
    pub current: Code,
    /// What the file has.
    pub original: Code,
    /// The jump to the hook.
    pub jump: Code,
}

impl Linked for Patched {
    fn older(&self) -> &List<Self> {
        &self.older
    }
}

static PATCHED: List<Patched> = List::new();

impl Patched {
    fn is(&self, object: &Object) -> bool {
        self.bias == object.bias() && self.identity == stacks::identity(object)
    }
}

/// The entries of the files that have been prepared and are still loaded. One that other code has patched is left out.
pub fn code_changes() -> impl Iterator<Item = CodeChange> {
    let object_of =
        |file: &Patched| Object::containing(file.sites.first()?.address).filter(|object| file.is(object));
    PATCHED.iter().filter_map(move |file| Some((file, object_of(file)?))).flat_map(|(file, object)| {
        file.sites.iter().zip(file.entries).filter_map(move |(&Site { address, original }, entry)| {
            let (current, jump) = (
                *object.bytes_from(address)?.first_chunk()?,
                arch::jump(address, ptr::from_ref(entry) as u64),
            );
            [original, jump].contains(&current).then_some(CodeChange { address, current, original, jump })
        })
    })
}

/// Takes every jump out.
///
/// # Safety
/// The process must have no other thread, and this one must not be in a signal handler.
pub unsafe fn remove_jumps_alone() {
    for CodeChange { address, original, .. } in code_changes().filter(|change| change.current == change.jump)
    {
        let site = address as usize;
        // SAFETY: passed on to the caller. These are the file's own bytes.
        let _ = unsafe { elf::write_jumps(site..site + arch::JUMP_BYTES, [(site, original)].into_iter()) };
    }
}

/// Whether the code at `address` is what maps memory for a patched allocator.
pub fn is_mapping_code(address: u64) -> bool {
    let mut files = PATCHED.iter().filter(|file| file.mapping_code.iter().any(|code| code.contains(address)));
    files.any(|file| Object::containing(address).is_some_and(|object| file.is(&object)))
}

/// The exports of allocators' libraries that tell of a block's slack.
const SLACK_FUNCTIONS: [&[u8]; 8] = [
    b"nallocx",
    b"sallocx",
    b"mi_usable_size",
    b"mi_good_size",
    b"mi_expand",
    b"tc_malloc_size",
    b"tc_nallocx",
    b"scalable_msize",
];

/// Patches the allocators in the object of `map`, if it has any. If it `is_running`, they are only prepared.
pub fn notice(process: &'static Process, map: &'static LinkMap, is_running: bool) {
    let [import, exports @ ..] = SIGNS_OF_ALLOCATOR;
    let mut may_carry = exports.iter().any(|name| map.symbols().find_function(name).is_some());
    elf::for_each_import(map, |name| match name.to_bytes() {
        _ if name == import => may_carry = true,
        b"malloc_usable_size" if elf::runtime().executable_has_malloc => heap::note_slack_use(),
        name if SLACK_FUNCTIONS.contains(&name) => heap::note_slack_use(),
        _ => {}
    });
    if may_carry && !map.is_recorder() && arch::allows_trampolines() {
        let _ = process
            .own_stacks
            .run(|| patch(process, &Object::by_iteration(map.inner_address())?, is_running));
    }
}

fn is_patched(step: &Step) -> bool {
    !matches!(step.signature.action, Action::MapMemory | Action::TellUsableSize)
}

fn patch(process: &'static Process, object: &Object, is_running: bool) -> Option<()> {
    let plan = Plan::of(stacks::find_or_add(object, process.memory)?)?;
    let steps = plan.steps().filter(is_patched);
    // Tensors lie in device memory, which an attached recorder does not follow.
    (!elf::runtime().is_injected || steps.clone().all(|step| step.allocator.is_some())).then_some(())?;
    let site = |step: &Step| object.bias().wrapping_add(step.svma) + u64::from(step.detour.offset);
    let sites = steps.clone().map(|step| site(&step)).min()?
        ..steps.clone().map(|step| site(&step)).max()? + arch::JUMP_BYTES as u64;
    // A debugger's breakpoint, or an earlier patch, is not to be moved.
    let is_intact = |step: Step| {
        object.bytes_from(site(&step)).is_some_and(|code| code.starts_with(&step.detour.replaced))
            || (is_running && code_changes().any(|change| change.address == site(&step)))
    };
    let segment =
        object.segment_with(sites.start).filter(|segment| segment.p_flags == libc::PF_R | libc::PF_X)?;
    (steps.clone().all(is_intact) && ptr::eq(object.segment_with(sites.end - 1)?, segment)).then_some(())?;

    let patched = PATCHED.iter().find(|file| file.is(object)).or_else(|| prepare(process, object, &plan))?;
    let entries = steps.clone().zip(patched.entries);
    let jumps = entries
        .clone()
        .map(|(step, entry)| (site(&step) as usize, arch::jump(site(&step), ptr::from_ref(entry) as u64)));
    if !is_running {
        // SAFETY: the sites are in one segment of code, no other thread is in it, no call returns to the replaced bytes, and each
        // entry does what they did.
        unsafe { elf::write_jumps(sites.start as usize..sites.end as usize, jumps) }.ok()?;
    }
    for (step, entry) in entries {
        elf::notice_patch(object.bias().wrapping_add(step.svma) as usize, entry.original());
    }
    let allocators =
        steps.filter_map(|step| step.allocator).map(HeapAllocator::bit).reduce(|set, bit| set | bit)?;
    super::note_hook();
    if plan.steps().any(|step| step.signature.action == Action::TellUsableSize) {
        heap::note_slack_use();
    }
    if !elf::has_unseen_malloc() {
        process.file.header.blind_spots.fetch_and(!BlindSpot::OwnAllocator.bit(), Relaxed);
    }
    thread_state::log(&Record::Patched { module: stacks::module_of(process, object)?, allocators })
        .then_some(())
}

/// Makes the entries that `plan` needs for `object`.
fn prepare(process: &Process, object: &Object, plan: &Plan) -> Option<&'static Patched> {
    let (steps, inner) = (
        plan.steps().filter(is_patched),
        plan.steps().filter(|step| step.signature.action == Action::MapMemory),
    );
    let (bias, count) = (object.bias(), steps.clone().count());
    let mapping_code = process.memory.kept_slice::<AddressRange>(inner.clone().count())?;
    for (range, step) in mapping_code.iter_mut().zip(inner) {
        *range = (bias.wrapping_add(step.svma)..bias.wrapping_add(step.other_svma)).into();
    }
    let sites = process.memory.kept_slice::<Site>(count)?;
    for (site, step) in sites.iter_mut().zip(steps.clone()) {
        let address = bias.wrapping_add(step.svma) + u64::from(step.detour.offset);
        *site = Site { address, original: *object.bytes_from(address)?.first_chunk()? };
    }
    let bytes = (count * size_of::<Entry>()).next_multiple_of(page_bytes());
    let first = map_near(object.code_range(), bytes)?.cast::<Entry>();
    // SAFETY: the mapping is new, has room for them all, and is only kept once each has been written.
    let entries = unsafe {
        let write = |(index, step)| {
            Entry::new(&step, bias, first.add(index).as_ptr() as u64)
                .map(|entry| first.add(index).write(entry))
        };
        let protect =
            |()| mm::mprotect(first.as_ptr().cast(), bytes, MprotectFlags::READ | MprotectFlags::EXEC).ok();
        if steps.enumerate().try_for_each(write).and_then(protect).is_none() {
            let _ = mm::munmap(first.as_ptr().cast(), bytes);
            return None;
        }
        arch::publish_code(core::slice::from_raw_parts(first.as_ptr().cast(), count * size_of::<Entry>()));
        core::slice::from_raw_parts(first.as_ptr(), count)
    };
    process.memory.list((first.as_ptr() as u64..first.as_ptr() as u64 + bytes as u64).into());
    let patched = Patched {
        identity: stacks::identity(object),
        bias,
        entries,
        sites,
        mapping_code,
        older: List::new(),
    };
    process.memory.pin();
    process.memory.keep(patched).inspect(|patched| PATCHED.push(patched))
}

/// Maps `bytes` within a jump of all the code of a `file`. It looks below the file first, since the break grows above an executable.
fn map_near(file: AddressRange, bytes: usize) -> Option<NonNull<u8>> {
    let gaps = (16..31).map(|bits| bytes as u64 + (1 << bits));
    let hints = gaps
        .clone()
        .filter_map(|gap| file.start.checked_sub(gap))
        .chain(gaps.rev().map(|gap| file.end + gap));
    hints.map(|hint| hint as usize / page_bytes() * page_bytes()).find_map(|hint| {
        // SAFETY: a new mapping affects nothing else, since the address is only a hint.
        unsafe {
            let start =
                mm::mmap_anonymous(hint as _, bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
                    .ok()?;
            if [file.start, file.end].iter().all(|end| end.abs_diff(start as u64) < arch::JUMP_REACH_BYTES) {
                return NonNull::new(start.cast());
            }
            let _ = mm::munmap(start, bytes);
            None
        }
    })
}
