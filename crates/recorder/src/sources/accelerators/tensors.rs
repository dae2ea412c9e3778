//! Tensors: the blocks that a framework's cache hands out on a device.
//!
//! A framework may make a million a second, so their lock leaves signals alone. No signal handler can use such a cache, which
//! has a lock of its own.

use core::cell::Cell;

use memline_layout::{AllocatorInfo, BlindSpot, Framework, MemoryKind};

use super::devices::Device;
use super::owners;
use crate::os::arch::Caller;
use crate::os::lock::Lock;
use crate::os::zeroed_thread_local;
use crate::tracker::allocator::Allocator;
use crate::tracker::keyed::Keyed;
use crate::tracker::memory::Memory;
use crate::tracker::record::{self, Allocation, Amount, Refusal};
use crate::tracker::thread_state::{self, ThreadState};

zeroed_thread_local! {
    fn is_in_tensor_call() -> Cell<bool> = "memline_in_tensor_call";
}

/// One framework's cache on one device.
#[derive(Clone, Copy)]
pub struct Cache {
    /// The device.
    pub device: Device,
    allocator: &'static Allocator,
}

#[derive(Clone, Copy)]
struct Tensor {
    allocation: Allocation,
    bytes: u64,
    device: Device,
}

struct Tables {
    /// By the framework, and the number that it knows each by.
    caches: Keyed<Cache>,
    /// By address.
    tensors: Keyed<Tensor>,
    /// The last request and its size, if it was refused and nothing has been granted since.
    last_refusal: Option<(Refusal, u64)>,
}

/// The tensors of a process. A forked child starts afresh.
pub struct Tensors(Lock<Tables>);

impl Tensors {
    /// The tensors of a process that has made none.
    pub fn new(memory: &'static Memory) -> Self {
        Self(Lock::new(Tables {
            caches: Keyed::new(memory),
            tensors: Keyed::new(memory),
            last_refusal: None,
        }))
    }
}

/// Has `work` change the tables. A handler that interrupts this, and exits through the framework's destructors, is not counted.
fn with_tables<T>(work: impl FnOnce(&mut Tables, &mut ThreadState) -> Option<T>) -> Option<T> {
    let mut state = thread_state::enter()?;
    let process = state.process;
    if is_in_tensor_call().replace(true) {
        process.file.mark(BlindSpot::UnfollowedCall);
        return None;
    }
    let result = process.sources.tensors.0.with_signals(|tables| work(tables, &mut state));
    is_in_tensor_call().set(false);
    result
}

impl Tables {
    fn remove(&mut self, state: &mut ThreadState, address: u64) -> Option<()> {
        let Tensor { allocation, bytes, device } = self.tensors.remove((0, address))?;
        record::record_free(state, allocation, Amount::block(bytes), false);
        device.change(MemoryKind::Tensor, bytes.wrapping_neg());
        Some(())
    }
}

/// Counts the end of the tensor at `address`, if there is one. No other thread may have been given that address yet.
pub fn freeing(address: u64) {
    with_tables(|tables, state| tables.remove(state, address));
}

impl Cache {
    /// The cache that `framework` knows by `number`, if it has been added.
    pub fn find(framework: Framework, number: u64) -> Option<Self> {
        with_tables(|tables, _| tables.caches.get((framework as u64, number)).map(Cell::get))
    }

    /// Adds a cache on `device`, in the place of any that `framework` knew by `number`.
    pub fn add(framework: Framework, number: u64, device: Device) -> Option<Self> {
        with_tables(|Tables { caches, .. }, state| {
            let (process, key) = (state.process, (framework as u64, number));
            let info = AllocatorInfo {
                device: device.number,
                framework: Some(framework),
                ..AllocatorInfo::of_kind(MemoryKind::Tensor)
            };
            caches.remove(key);
            let allocator = process.memory.keep(Allocator::new(process.resources, info));
            let cache = allocator.map(|allocator| Self { device, allocator }).ok_or(BlindSpot::OutOfMemory);
            cache
                .and_then(|cache| caches.insert(key, cache).map(|()| cache))
                .map_err(|cause| process.file.mark(cause))
                .ok()
        })
    }

    /// Counts a new tensor of `bytes` at `address`.
    pub fn allocated(self, address: u64, bytes: u64, caller: Caller) {
        with_tables(|tables, state| {
            let (file, Self { device, allocator }) = (state.process.file, self);
            // The program has made room, and asked again.
            if let Some((refusal, _)) = tables.last_refusal.take().filter(|&(_, refused)| bytes >= refused) {
                refusal.withdraw(state);
            }
            if tables.remove(state, address).is_some() {
                file.mark(BlindSpot::UnfollowedCall);
            }
            let allocation = record::record_alloc(state, allocator, Amount::block(bytes), caller, ()).ok()?;
            device.change(MemoryKind::Tensor, bytes);
            tables
                .tensors
                .insert((0, address), Tensor { allocation, bytes, device })
                .map_err(|cause| file.mark(cause))
                .ok()
        });
    }

    /// Counts a request for `bytes` that the framework has given up on, while it had `reserved_bytes`, or 0 if that is not known.
    pub fn refused(self, bytes: u64, reserved_bytes: u64, caller: Caller) {
        with_tables(|tables, state| {
            let refusal = record::record_refusal(state, self.allocator, bytes, caller)?;
            tables.last_refusal = Some((refusal, bytes));
            let rivals = tables.tensors.values().filter(|tensor| tensor.device.number == self.device.number);
            owners::log(
                state,
                refusal.largest_at?,
                [bytes, reserved_bytes],
                rivals.map(|it| (it.allocation, it.bytes)),
            )
        });
    }
}
