//! Every ELF file that the process has loaded, with what lets `memline` find it again.
//!
//! The list is the recorder's own, and is read without a lock. A forked child logs the one that it inherits: it may
//! not take the loader's lock, and need not ask the kernel about any file again.

use core::cell::LazyCell;
use core::ffi::CStr;
use core::fmt::Write;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::{ModuleFile, ModuleId};
use memline_unwind::extend_fingerprint;
use rustix::fs::{self, CWD};

use super::generated;
use super::outer::Mounts;
use crate::AllSources;
use crate::elf::{self, Object};
use crate::os::arch::page_bytes;
use crate::os::once::{Linked, List};
use crate::os::pages::Text;
use crate::tracker::Sources;
use crate::tracker::memory::Memory;
use crate::tracker::process::{self, Process};
use crate::tracker::registry::Tables;

struct Entry {
    identity: u64,
    file: ModuleFile<'static>,
    older: List<Entry>,
}

impl Linked for Entry {
    fn older(&self) -> &List<Self> {
        &self.older
    }
}

static ENTRIES: List<Entry> = List::new();
/// How many objects the loader had ever loaded when we last looked.
static SEEN_LOADS: AtomicU64 = AtomicU64::new(0);

/// A hash of `object`. It leaves the load address out, so a library that is loaded again and again keeps its sites.
pub fn identity(object: &Object) -> u64 {
    let bytes = object.name().to_bytes().iter().chain(object.build_id()).map(|&byte| u64::from(byte));
    bytes.chain(object.segments().iter().map(|segment| segment.p_memsz)).fold(1, extend_fingerprint)
}

/// The file of the object with this [`identity`], if it is listed.
fn find(identity: u64) -> Option<ModuleFile<'static>> {
    ENTRIES.iter().find(|entry| entry.identity == identity).map(|entry| entry.file)
}

/// The file of `object`, which is listed first if need be. Only for the recorder's own stack.
pub fn find_or_add(object: &Object, memory: &Memory) -> Option<ModuleFile<'static>> {
    find(identity(object)).or_else(|| add(object, Mounts::if_different().as_ref(), memory))
}

/// The id of `object` in `process`. Only for the recorder's own stack.
pub fn module_of(process: &Process, object: &Object) -> Option<ModuleId> {
    let file = || find_or_add(object, process.memory);
    process.resources.registry.with_signals(|tables| tables.module(identity(object), file)).ok()
}

/// Lists `object`, given the process's `mounts` if they are not those of `memline run`. Only for the recorder's own stack.
fn add(object: &Object, mounts: Option<&Mounts>, memory: &Memory) -> Option<ModuleFile<'static>> {
    let (identity, build_id) = (identity(object), object.build_id());
    let address = Some(object.code_range().start).filter(|&start| start != 0).unwrap_or(object.range().start);
    let mut buffer = [0; libc::PATH_MAX as usize];
    let path = file_of(object, address, &mut buffer);
    // With no build-id, the size and time must show later that the file is still the same.
    let status = build_id.is_empty().then(|| fs::stat(path).ok()).flatten();
    let file = ModuleFile {
        path: memory.keep_bytes(path.to_bytes())?,
        outer_path: mounts.and_then(|mounts| mounts.outer_path(path, identity, memory)).unwrap_or_default(),
        build_id: memory.keep_bytes(build_id)?,
        size_bytes: status.map_or(0, |status| status.st_size as u64),
        modified_ns: status.map_or(0, |status| status.st_mtime * 1_000_000_000 + status.st_mtime_nsec as i64),
        is_recorder: elf::runtime().recorder.contains(address),
        is_executable: object.name().is_empty(),
        driver_api: AllSources::driver_in(object).map_or(0, |api| api as u8),
    };
    ENTRIES.push(memory.keep(Entry { identity, file, older: List::new() })?);
    Some(file)
}

/// Empties the list, whose paths may lead through the live directory of an earlier session.
pub fn forget_loaded() {
    ENTRIES.copy_from(&List::new());
}

/// Logs what a new image begins with: the files that it `has_inherited`, or those that came with the program.
/// Only for the first hooked call.
pub fn log_loaded(process: &Process, has_inherited: bool) {
    if has_inherited {
        let log = |tables: &mut Tables| {
            ENTRIES.iter().try_for_each(|entry| tables.module(entry.identity, || Some(entry.file)).map(drop))
        };
        return process.resources.registry.with_signals(log).unwrap_or_else(|cause| process.file.mark(cause));
    }
    SEEN_LOADS.store(elf::first_load_count(), Relaxed);
    log_new(process, elf::link_maps().filter_map(|map| Object::containing(map.inner_address())));
}

/// Logs the files that have been loaded since the last call. It takes the lock of `dl_iterate_phdr`.
#[cold]
pub fn notice_loads() {
    if let Some(process) = process::profiled() {
        elf::for_each_new_object(&SEEN_LOADS, |object| log_new(process, [*object].into_iter()));
    }
}

fn log_new(process: &Process, objects: impl Iterator<Item = Object>) {
    let logged = process.own_stacks.run(|| {
        let mounts = LazyCell::new(Mounts::if_different);
        objects.filter(|object| !object.is_vdso()).try_for_each(|object| {
            if generated::has_frames() && generated::may_be_in(object.range().start..object.range().end) {
                elf::note_unload();
            }
            let identity = identity(&object);
            let file = || find(identity).or_else(|| add(&object, mounts.as_ref(), process.memory));
            process.resources.registry.with_signals(|tables| tables.module(identity, file)).map(drop)
        })
    });
    logged.flatten().unwrap_or_else(|cause| process.file.mark(cause));
}

/// A path to the file of `object` that holds outside this process and its current directory.
pub fn file_of<'a>(object: &Object, address: u64, buffer: &'a mut [u8]) -> &'a CStr {
    let name = object.name().to_bytes();
    if name.starts_with(b"/") && !name.starts_with(b"/proc/") && !name.starts_with(b"/dev/fd/") {
        return object.name();
    }
    let mut read_link = |link: &CStr| {
        fs::readlinkat_raw(CWD, link, &mut *buffer).ok().filter(|&length| length < buffer.len())
    };
    let length = mapping_link(object, address)
        .and_then(|link| read_link(link.as_c_str()))
        .or_else(|| name.is_empty().then(|| read_link(c"/proc/self/exe"))?);
    match length {
        Some(length) => {
            let kept = buffer[..length].strip_suffix(b" (deleted)").map_or(length, <[u8]>::len);
            buffer[kept] = 0;
            CStr::from_bytes_until_nul(buffer).unwrap_or_default()
        }
        None if name.is_empty() => elf::executed_path(),
        None => object.name(),
    }
}

/// The link in `/proc` to the file that is mapped for the segment at `address`.
fn mapping_link(object: &Object, address: u64) -> Option<Text> {
    let segment = object.segment_with(address)?;
    let (start, page) = (object.start_of(segment), page_bytes() as u64);
    let (first, end) = (start / page * page, (start + segment.p_filesz).next_multiple_of(page));
    let mut link = Text::for_path()?;
    write!(link, "/proc/self/map_files/{first:x}-{end:x}").ok()?;
    Some(link)
}
