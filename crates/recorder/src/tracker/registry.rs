//! Gives a process's modules, frames and allocators their ids, by logging each in the process's one shared log.

use memline_layout::{AllocatorId, AllocatorInfo, BlindSpot, FrameId, ModuleFile, ModuleId, Record};

use super::keyed::Keyed;
use super::live::{LiveFile, Log};
use super::memory::Memory;
use crate::os::lock::Lock;

/// The tables of a process, under their lock.
pub type Registry = Lock<Tables>;

/// What has been logged so far.
pub struct Tables {
    log: Log,
    /// By each module's hash.
    modules: Keyed<ModuleId>,
    module_count: u32,
    frame_count: u32,
    allocator_count: u32,
}

/// Logs `record`, which takes the next of `count` ids.
fn append(log: &mut Log, count: &mut u32, record: &Record) -> Result<u32, BlindSpot> {
    log.append(record)?;
    *count += 1;
    Ok(*count - 1)
}

impl Tables {
    /// Empty tables.
    pub fn new(file: &'static LiveFile, memory: &'static Memory) -> Self {
        let (log, modules) = (Log::of_process(file), Keyed::new(memory));
        Self { log, modules, module_count: 0, frame_count: 0, allocator_count: 0 }
    }

    /// The id of the module with this hash. A new one's `file` is asked for, and logged.
    pub fn module(
        &mut self,
        identity: u64,
        file: impl FnOnce() -> Option<ModuleFile<'static>>,
    ) -> Result<ModuleId, BlindSpot> {
        if let Some(known) = self.modules.get((identity, 0)) {
            return Ok(known.get());
        }
        let file = file().ok_or(BlindSpot::OutOfMemory)?;
        let id = ModuleId(append(&mut self.log, &mut self.module_count, &Record::Module { file })?);
        self.modules.insert((identity, 0), id).map(|()| id)
    }

    /// Logs a `record` that a later frame may refer to.
    pub fn append(&mut self, record: &Record) -> Result<(), BlindSpot> {
        self.log.append(record)
    }

    /// Logs `frame`, which is a record that takes the next [`FrameId`].
    pub fn add_frame(&mut self, frame: &Record) -> Result<FrameId, BlindSpot> {
        append(&mut self.log, &mut self.frame_count, frame).map(FrameId)
    }

    /// Logs an allocator.
    pub fn add_allocator(&mut self, info: AllocatorInfo) -> Result<AllocatorId, BlindSpot> {
        append(&mut self.log, &mut self.allocator_count, &Record::Allocator { info }).map(AllocatorId)
    }
}
