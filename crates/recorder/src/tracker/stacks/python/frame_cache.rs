//! Gives each of Python's frames its id in the log: one for each function, file and line.
//!
//! Threads read the cache without a lock, and add to it under the registry's. Names are logged when they are first met, so
//! that they outlast their code objects and any kill.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use memline_layout::{BlindSpot, FrameId, Record, TextId};
use memline_unwind::extend_fingerprint;
use memline_unwind::python::{Call, LineCursor, RawFrame, Span, Text};

use super::interpreter::Reader;
use super::running_call::{bytes_of, line_of};
use super::{freed_code, word};
use crate::os::lock::Lock;
use crate::os::pages::Zeroable;
use crate::tracker::Resources;
use crate::tracker::keyed::Keyed;
use crate::tracker::registry::Tables;
use crate::tracker::tables::SharedTable;

const FIRST_CAPACITY: usize = 1024;
/// A cache of this size is emptied when it is full, since a program that keeps compiling code leaves dead entries.
const MAX_CAPACITY: usize = 256 << 10;
/// A longer name or path is cut.
const MAX_TEXT_BYTES: u64 = 4096;
/// A table of lines with more bytes than this is worth one of the cursors.
const LARGE_TABLE_BYTES: u64 = 1024;
const CURSORS: usize = 16;

#[repr(C, align(16))]
struct Entry {
    /// A hash of the frame and of its code's generation, or 0. It is stored last.
    tag: AtomicU64,
    frame: AtomicU32,
}

// SAFETY: integers.
unsafe impl Zeroable for Entry {}

/// A hash table with linear probing, at most half full.
pub struct FrameCache {
    entries: SharedTable<Entry>,
    resources: Resources,
    /// Only taken inside the registry's lock.
    logged: Lock<Logged>,
}

/// What is needed to add to the cache.
struct Logged {
    entry_count: usize,
    /// By each text's hash and length.
    texts: Keyed<TextId>,
    text_count: u32,
    /// By the function and file, and by the line and whether the frame is an entry.
    frames: Keyed<FrameId>,
    /// Places in large tables of lines, each with its code object and that one's generation.
    cursors: [((u64, u64), LineCursor); CURSORS],
}

/// The first entry from the home of `tag` on that is empty or has it, with what it has.
#[inline(always)]
fn probe(entries: &[Entry], tag: u64) -> (&Entry, u64) {
    let mut index = (tag >> 32) as usize;
    loop {
        let entry = &entries[index & (entries.len() - 1)];
        let found = entry.tag.load(Acquire);
        if found == tag || found == 0 {
            return (entry, found);
        }
        index += 1;
    }
}

impl Entry {
    fn set(&self, tag: u64, frame: u32) {
        self.frame.store(frame, Release);
        self.tag.store(tag, Release);
    }
}

impl FrameCache {
    /// An empty cache.
    pub fn new(resources: Resources) -> Option<Self> {
        let (texts, frames) = (Keyed::new(resources.memory), Keyed::new(resources.memory));
        let logged = Logged { entry_count: 0, texts, text_count: 0, frames, cursors: Default::default() };
        Some(Self {
            entries: SharedTable::new(resources.memory, FIRST_CAPACITY)?,
            resources,
            logged: Lock::new(logged),
        })
    }

    /// The id of `frame`.
    ///
    /// # Safety
    /// The frame must be on the calling thread's stack, in the interpreter of `reader`.
    #[inline(always)]
    pub unsafe fn id(&self, reader: &Reader, frame: &RawFrame) -> Result<FrameId, BlindSpot> {
        let generation = freed_code::generation(frame.code());
        let tag = frame.hash(generation) | 1;
        let (entry, found) = probe(self.entries.get(), tag);
        let id = FrameId(entry.frame.load(Relaxed));
        // The entry may have been emptied or reused meanwhile.
        fence(Acquire);
        if found == tag && entry.tag.load(Relaxed) == tag {
            return Ok(id);
        }
        // SAFETY: passed on to the caller.
        unsafe { self.add(reader, frame, generation, tag) }
    }

    /// # Safety
    /// The frame must be on the calling thread's stack, in the interpreter of `reader`.
    #[cold]
    #[inline(never)]
    unsafe fn add(
        &self,
        reader: &Reader,
        frame: &RawFrame,
        generation: u64,
        tag: u64,
    ) -> Result<FrameId, BlindSpot> {
        // SAFETY: the frame keeps its code object alive, and that keeps its names and lines.
        let call = reader.layout.call(frame, reader.code_type, &|address| unsafe { word(address) });
        let is_entry = reader.layout.is_entry(frame);
        let add = |tables: &mut Tables, logged: &mut Logged| {
            if logged.frames.at_or_above((0, 0)).is_none() {
                tables.append(&Record::Python { minor_version: reader.minor_version })?;
            }
            // SAFETY: the frame keeps all that the call describes alive.
            let (function, file, line) = unsafe {
                match call {
                    Some(call) => (
                        logged.text(tables, call.function)?,
                        logged.text(tables, call.file)?,
                        logged.line(reader, &call, (frame.code(), generation)),
                    ),
                    None => (TextId::NONE, TextId::NONE, 0),
                }
            };
            let key =
                (u64::from(function.0) << 32 | u64::from(file.0), u64::from(line) << 1 | u64::from(is_entry));
            let id = match logged.frames.get(key) {
                Some(known) => known.get(),
                None => {
                    let id = tables.add_frame(&Record::PythonFrame {
                        function,
                        file,
                        line,
                        is_entry: is_entry.into(),
                    })?;
                    logged.frames.insert(key, id).map(|()| id)?
                }
            };
            self.make_room(&mut logged.entry_count)?;
            probe(self.entries.get(), tag).0.set(tag, id.0);
            Ok(id)
        };
        self.resources.registry.with(|tables| self.logged.with_signals(|logged| add(tables, logged)))
    }

    /// Makes room for one more entry, and adds it to the `count`.
    fn make_room(&self, count: &mut usize) -> Result<(), BlindSpot> {
        match self.entries.get() {
            entries if *count < entries.len() / 2 => {}
            entries if entries.len() == MAX_CAPACITY => {
                entries.iter().for_each(|entry| entry.tag.store(0, Relaxed));
                *count = 0;
            }
            _ => self.entries.grow(|old, new| {
                for (entry, tag) in
                    old.iter().map(|entry| (entry, entry.tag.load(Relaxed))).filter(|it| it.1 != 0)
                {
                    probe(new, tag).0.set(tag, entry.frame.load(Relaxed));
                }
            })?,
        }
        *count += 1;
        Ok(())
    }
}

impl Logged {
    /// The id of `text`, which is logged if it is new.
    ///
    /// # Safety
    /// Its string must be alive.
    unsafe fn text(&mut self, tables: &mut Tables, Text { width, data }: Text) -> Result<TextId, BlindSpot> {
        // SAFETY: passed on to the caller.
        let characters = unsafe { bytes_of(Span { length: data.length.min(MAX_TEXT_BYTES), ..data }) };
        let (words, rest) = characters.as_chunks();
        let words =
            words.iter().map(|&word| u64::from_ne_bytes(word)).chain(rest.iter().map(|&byte| byte.into()));
        let key = (words.fold(width.into(), extend_fingerprint), characters.len() as u64);
        if let Some(known) = self.texts.get(key) {
            return Ok(known.get());
        }
        tables.append(&Record::Text { width, characters })?;
        self.text_count += 1;
        let id = TextId(self.text_count - 1);
        self.texts.insert(key, id).map(|()| id)
    }

    /// The line of `call`, whose `code` is given with its generation.
    ///
    /// # Safety
    /// The code object must be alive.
    unsafe fn line(&mut self, reader: &Reader, call: &Call, code: (u64, u64)) -> u32 {
        let mut new = LineCursor::default();
        let cursor = if call.lines.length < LARGE_TABLE_BYTES {
            &mut new
        } else {
            let known = self.cursors.iter().position(|cursor| cursor.0 == code);
            self.cursors[..=known.unwrap_or(CURSORS - 1)].rotate_right(1);
            if known.is_none() {
                self.cursors[0] = (code, new);
            }
            &mut self.cursors[0].1
        };
        // SAFETY: passed on to the caller.
        unsafe { line_of(call, reader.layout.line_format, cursor) }
    }
}
