//! Serves the calls of a patched allocator.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;

use memline_layout::patches::{Action, Signature, Step, TRAMPOLINE_BYTES};
use memline_layout::{BlindSpot, HeapAllocator};

use super::Resized;
use crate::elf;
use crate::os::arch::{self, Call, Caller, Decision, Then, ThrowingCall, private_stub};
use crate::sources::{accelerators, heap};
use crate::tracker::sampler::{self, Inside};
use crate::tracker::{process, stacks, thread};

/// What a patched function jumps to. It is executable, and lies within a jump of its file.
#[repr(C, align(64))]
pub struct Entry {
    /// Goes on to a hook, which is given this entry.
    code: [u8; arch::DETOUR_BYTES],
    /// Does what the function did before it was patched.
    trampoline: [u8; TRAMPOLINE_BYTES],
    signature: Signature,
    /// The allocator, unless the function is for tensors.
    allocator: Option<HeapAllocator>,
    /// The address of the step's [other function](Step::other_svma), or 0.
    helper: u64,
}

private_stub!(observer hook => serve);
private_stub!(throwing throwing_hook => before_throwing, after_throwing, when_thrown);

impl Entry {
    /// The entry that will be at `address`, for `step` of a file with this `bias`.
    pub fn new(step: &Step, bias: u64, address: u64) -> Option<Self> {
        let hook = if step.signature.action == Action::AllocateOrThrow { throwing_hook } else { hook };
        let trampoline_svma = (address + core::mem::offset_of!(Self, trampoline) as u64).wrapping_sub(bias);
        Some(Self {
            code: arch::detour_to(hook as usize),
            trampoline: arch::trampoline(&step.detour, trampoline_svma.cast_signed())?,
            signature: step.signature,
            allocator: step.allocator,
            helper: if step.other_svma == 0 { 0 } else { bias.wrapping_add(step.other_svma) },
        })
    }

    /// The address at which the function can be called as it was.
    pub fn original(&self) -> usize {
        self.trampoline.as_ptr() as usize
    }

    /// The bytes that a call with these `arguments` asks for.
    #[inline(always)]
    fn size(&self, arguments: &[usize]) -> usize {
        let argument = |number: u8| arguments.get(usize::from(number)).copied();
        argument(self.signature.size).unwrap_or(0).saturating_mul(argument(self.signature.count).unwrap_or(1))
    }
}

unsafe extern "C" fn serve(call: &Call) -> Decision {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
    // SAFETY: an entry's code passes that entry.
    let (entry, &Call { arguments: [a, b, c, d, e, f, ..], caller, .. }) =
        (unsafe { &*(call.number as *const Entry) }, call);
    let Entry { signature: Signature { action, subject, .. }, allocator, .. } = *entry;
    let Some(allocator) = allocator else {
        return match action {
            // SAFETY: the program's own call, and the plan has the function that gives a chunk's size.
            Action::AllocateTensor => unsafe {
                accelerators::xla::allocate(call, entry.original(), entry.helper as usize)
            },
            _ => accelerators::xla::free(call, entry.original()),
        };
    };
    let subject = call.arguments.get(usize::from(subject)).copied().unwrap_or(0);
    if sampler::is_inside() {
        // A handler of the program's may free a block of its own from there.
        if action == Action::Free {
            super::count_free(subject);
        }
        return Decision(entry.original(), Then::Jump);
    }
    if elf::runtime().loader.contains(caller.return_address()) {
        notice_loader(action, subject);
    }
    // SAFETY: the program's own call. Each of these functions takes up to six arguments in registers, and returns one word.
    let real = || unsafe { transmute::<usize, Function>(entry.original())(a, b, c, d, e, f) };
    let result = match action {
        Action::Allocate => super::allocate(allocator, entry.size(&call.arguments), caller, real),
        Action::Free => super::free(subject, real),
        // Some of these may throw, which no Rust frame must see.
        Action::Unfollowed => {
            process::mark(BlindSpot::UnfollowedAllocatorCall);
            return Decision(entry.original(), Then::Jump);
        }
        // SAFETY: as above.
        _ => unsafe { serve_rarer(entry, allocator, call, subject, &real) },
    };
    Decision(result, Then::Return)
}

/// # Safety
/// `real` must make the program's `call` of `entry`, which has this `subject`.
#[inline(never)]
unsafe fn serve_rarer(
    entry: &Entry,
    allocator: HeapAllocator,
    call: &Call,
    subject: usize,
    real: &dyn Fn() -> usize,
) -> usize {
    let (action, size, caller) = (&entry.signature.action, entry.size(&call.arguments), call.caller);
    let resize =
        |outcome: &dyn Fn(usize) -> Resized| super::resize(allocator, subject, caller, real, outcome);
    // SAFETY: this is only asked of a control, whose name is a C string.
    let discards_arena =
        || subject != 0 && is_arenas_end(unsafe { CStr::from_ptr(subject as *const c_char) });
    match action {
        Action::Resize => return resize(&|new| Resized::by_realloc(new, size)),
        Action::ResizeOrFree => {
            return resize(&|new| {
                if new == 0 { Resized::Refused { size, is_freed: true } } else { Resized::To(new, size) }
            });
        }
        Action::ResizeWithExtra => {
            let most = size.saturating_add(call.arguments[2]);
            return resize(&|got| {
                if got < size { Resized::Unchanged } else { Resized::To(subject, got.min(most)) }
            });
        }
        // SAFETY: the heap is the program's own, and is about to be destroyed by this thread.
        Action::DestroyHeap if entry.helper != 0 => unsafe { count_heaps_end(entry.helper, subject) },
        Action::Control if !discards_arena() => {}
        Action::DestroyHeap | Action::Control => process::mark(BlindSpot::UnfollowedAllocatorCall),
        _ => {}
    }
    let inside = Inside::enter();
    let result = real();
    drop(inside);
    match (action, result as c_int) {
        (Action::AllocateInto, 0) => {
            // SAFETY: on success the function has stored a block there.
            super::count(allocator, unsafe { *(subject as *const usize) }, size, caller)
        }
        (Action::AllocateInto, libc::ENOMEM) => super::count(allocator, 0, size, caller),
        (Action::AllocateString, _) if result != 0 && subject == 0 => {
            // SAFETY: the function has returned a C string.
            super::count(allocator, result, unsafe { CStr::from_ptr(result as _) }.count_bytes() + 1, caller)
        }
        _ => {}
    }
    result
}

/// Whether jemalloc's control of this `name` frees all the blocks of an arena.
fn is_arenas_end(name: &CStr) -> bool {
    let name = name.to_bytes();
    name.starts_with(b"arena.") && (name.ends_with(b".reset") || name.ends_with(b".destroy"))
}

/// Counts the end of each block in one of mimalloc's heaps.
///
/// # Safety
/// `visit_blocks` must be that mimalloc's `mi_heap_visit_blocks`, and `heap` one that the calling thread owns.
unsafe fn count_heaps_end(visit_blocks: u64, heap: usize) {
    type Visitor = extern "C" fn(usize, usize, u64, u64, usize) -> bool;
    extern "C" fn visit(_heap: usize, _area: usize, block: u64, bytes: u64, _: usize) -> bool {
        // A block that was to be aligned may start anywhere in the one that mimalloc has for it.
        let start = |process: &process::Process| {
            process
                .blocks
                .get(block)
                .map(|_| block)
                .or_else(|| process.blocks.last_in(block..=block + bytes - 1))
        };
        process::current()
            .filter(|_| block != 0 && bytes != 0)
            .and_then(start)
            .into_iter()
            .for_each(heap::freeing);
        true
    }
    let _inside = Inside::enter();
    // SAFETY: that is its type, and the caller vouches for the heap.
    unsafe {
        transmute::<u64, unsafe extern "C" fn(usize, bool, Visitor, usize) -> bool>(visit_blocks)(
            heap, true, visit, 0,
        )
    };
}

/// Where the executable has `malloc`, the loader's calls to that tell of loads and unloads.
#[cold]
#[inline(never)]
fn notice_loader(action: Action, subject: usize) {
    if action == Action::Free {
        elf::notice_free(subject as u64);
    } else if elf::is_adding() {
        accelerators::notice_libraries();
        stacks::notice_loads();
        super::notice_loads();
    }
}

extern "C" fn before_throwing(call: &mut ThrowingCall, entry: &'static Entry) -> Decision {
    if sampler::is_inside() {
        return Decision(entry.original(), Then::Jump);
    }
    thread::current().pending_new.set((entry.size(&call.arguments), call.caller));
    // SAFETY: `saved` has room for two words.
    unsafe { call.saved.as_mut_ptr().cast::<(&Entry, Inside)>().write((entry, Inside::enter())) };
    Decision(entry.original(), Then::Call)
}

extern "C" fn after_throwing(call: &mut ThrowingCall, block: usize) -> usize {
    // SAFETY: `before_throwing` stored them before it asked for the call.
    let (entry, inside) = unsafe { call.saved.as_ptr().cast::<(&Entry, Inside)>().read() };
    drop(inside);
    entry
        .allocator
        .inspect(|&allocator| super::count(allocator, block, entry.size(&call.arguments), call.caller));
    block
}

/// The personality routine of the stub.
extern "C" fn when_thrown(
    _version: c_int,
    actions: c_int,
    _class: u64,
    _: *mut c_void,
    _: *mut c_void,
) -> c_int {
    arch::pass_exception(actions, || {
        sampler::forget_gap();
        let (size, caller): (usize, Caller) = thread::current().pending_new.get();
        if !heap::is_inner(caller) {
            heap::refused(size as u64, caller);
        }
    })
}
