//! Finds the chunks of a live file, and reads what is published in them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{Ordering, fence};

use memline_layout::{
    ARENAS, CHUNK_UNIT_BYTES, ChunkHeader, DEVICES, LOG, MAX_FILE_BYTES, PROCESS_LOG, REGIONS, ROWS,
    SEGMENT_BYTES, SPANS, THREADS,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Overwritten;

/// More unused units in a row than the chunks of any number of killed threads could explain.
const MAX_UNUSED_UNITS: u32 = 1 << 16;

/// A chunk, and how much of it has been read.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub(super) writer: u64,
    offset: u64,
    capacity_bytes: u64,
    consumed_bytes: u64,
}

impl Chunk {
    /// Reads into `buffer` what has been published and not consumed.
    fn read_rest(&self, file: &File, buffer: &mut Vec<u8>) -> Result<(), Overwritten> {
        let used = header_at(file, self.offset)?.used_bytes;
        if !(self.consumed_bytes..=self.capacity_bytes).contains(&used) {
            return Err(Overwritten);
        }
        buffer.resize((used - self.consumed_bytes) as usize, 0);
        Ok(read_in_order(file, buffer, self.offset + ChunkHeader::BYTES as u64 + self.consumed_bytes)?)
    }
}

/// The chunks found so far, in the order of the file.
#[derive(Default)]
pub(super) struct Chunks {
    /// Where the search goes on, or 0 before it has begun.
    next_offset: u64,
    logs: Vec<Chunk>,
    pub(super) rows: Vec<Chunk>,
    pub(super) spans: Vec<Chunk>,
    pub(super) threads: Vec<Chunk>,
    pub(super) regions: Vec<Chunk>,
    pub(super) arenas: Vec<Chunk>,
    pub(super) devices: Vec<Chunk>,
}

impl Chunks {
    /// Finds the new chunks before `end_offset`. One that has not been begun may yet be, so it ends the
    /// search unless the image `has_ended`.
    pub(super) fn scan(&mut self, file: &File, end_offset: u64, has_ended: bool) -> Result<(), Overwritten> {
        self.next_offset = self.next_offset.max(CHUNK_UNIT_BYTES);
        let mut unused_units = 0;
        while self.next_offset < end_offset.min(MAX_FILE_BYTES) {
            let header = header_at(file, self.next_offset)?;
            if header.length_bytes == 0 {
                if !has_ended {
                    return Ok(());
                }
                unused_units += 1;
                if unused_units > MAX_UNUSED_UNITS || header.used_bytes != 0 {
                    return Err(Overwritten);
                }
                self.next_offset += CHUNK_UNIT_BYTES;
                continue;
            }
            // The length is stored last, but the copy that showed it may have read the other words earlier.
            let header = if has_ended { header } else { header_at(file, self.next_offset)? };
            if header.length_bytes > SEGMENT_BYTES || !header.length_bytes.is_multiple_of(CHUNK_UNIT_BYTES) {
                return Err(Overwritten);
            }
            let capacity_bytes = header.length_bytes - ChunkHeader::BYTES as u64;
            let chunk =
                Chunk { writer: header.writer, offset: self.next_offset, capacity_bytes, consumed_bytes: 0 };
            match header.content {
                LOG => self.logs.push(chunk),
                ROWS => self.rows.push(chunk),
                SPANS => self.spans.push(chunk),
                THREADS => self.threads.push(chunk),
                REGIONS => self.regions.push(chunk),
                ARENAS => self.arenas.push(chunk),
                DEVICES => self.devices.push(chunk),
                _ => return Err(Overwritten),
            }
            self.next_offset += header.length_bytes;
            unused_units = 0;
        }
        Ok(())
    }

    /// How many bytes of the file the chunks found so far cover.
    pub(super) fn scanned_bytes(&self) -> u64 {
        self.next_offset
    }

    /// Gives `apply` the writer of each log and what is new in it, and says whether it has consumed it all.
    ///
    /// `apply` returns how many bytes it has consumed. It stops at a record that depends on another log, and gets the rest
    /// of that writer's log again once the others have moved on.
    pub(super) fn read_logs(
        &mut self,
        file: &File,
        mut apply: impl FnMut(u64, &[u8]) -> Result<usize, Overwritten>,
    ) -> Result<bool, Overwritten> {
        // The other logs depend on the process's. The sort is stable, so each writer's chunks stay in order.
        self.logs.sort_by_key(|chunk| chunk.writer != PROCESS_LOG);
        let newest: FxHashMap<_, _> = self.logs.iter().map(|chunk| (chunk.writer, chunk.offset)).collect();
        let (mut buffer, mut earlier_stalls) = (Vec::new(), None::<FxHashSet<u64>>);
        loop {
            let (mut stalls, mut has_advanced) = (FxHashSet::default(), false);
            for chunk in &mut self.logs {
                // Only a stalled log is read again, since a busy one would never be done.
                let is_due = earlier_stalls.as_ref().is_none_or(|stalls| stalls.contains(&chunk.writer));
                if is_due && !stalls.contains(&chunk.writer) {
                    chunk.read_rest(file, &mut buffer)?;
                    let consumed_bytes = apply(chunk.writer, &buffer)?;
                    chunk.consumed_bytes += consumed_bytes as u64;
                    has_advanced |= consumed_bytes != 0;
                    stalls.extend((consumed_bytes < buffer.len()).then_some(chunk.writer));
                }
            }
            // A chunk is closed once its writer has begun another.
            self.logs.retain(|chunk| stalls.contains(&chunk.writer) || newest[&chunk.writer] == chunk.offset);
            if stalls.is_empty() || !has_advanced {
                return Ok(stalls.is_empty());
            }
            earlier_stalls = Some(stalls);
        }
    }
}

/// Gives `visit` each entry of `N` bytes that is published in `chunks`.
pub(super) fn for_each_entry<const N: usize>(
    chunks: &[Chunk],
    file: &File,
    mut visit: impl FnMut(&[u8; N]),
) -> Result<(), Overwritten> {
    for_each_numbered(chunks, file, |_, bytes| visit(bytes))
}

/// As [`for_each_entry`], with each entry's place in the file, in entries.
pub(super) fn for_each_numbered<const N: usize>(
    chunks: &[Chunk],
    file: &File,
    mut visit: impl FnMut(usize, &[u8; N]),
) -> Result<(), Overwritten> {
    let mut buffer = Vec::new();
    for chunk in chunks {
        chunk.read_rest(file, &mut buffer)?;
        let first = (chunk.offset as usize + ChunkHeader::BYTES) / N;
        (first..).zip(buffer.as_chunks().0).for_each(|(number, bytes)| visit(number, bytes));
    }
    Ok(())
}

/// Each entry that is published in `chunks`, as `decode` reads it.
pub(super) fn entries<T, const N: usize>(
    chunks: &[Chunk],
    file: &File,
    decode: fn(&[u8; N]) -> T,
) -> Result<Vec<T>, Overwritten> {
    let mut entries = Vec::new();
    for_each_entry(chunks, file, |bytes| entries.push(decode(bytes))).map(|()| entries)
}

/// Reads from a file that a running process stores to. Later reads see all that it had stored before these bytes.
///
/// The words of one read come in no order, and on aarch64 a system call does not order one read after another.
pub(super) fn read_in_order(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset).inspect(|()| fence(Ordering::Acquire))
}

fn header_at(file: &File, offset: u64) -> Result<ChunkHeader, Overwritten> {
    let mut bytes = [0; ChunkHeader::BYTES];
    read_in_order(file, &mut bytes, offset)?;
    Ok(ChunkHeader::from_bytes(&bytes))
}
