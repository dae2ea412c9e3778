//! The streams of chunks in the live file.

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::{BlindSpot, CHUNK_UNIT_BYTES, ChunkHeader, LOG, ROWS, Record, Row};

use super::file::{Chunk, LiveFile, RowId, SharedRow, Writer};

/// A chunk is committed whole. So a new one has a small part of the size of those before it, up to this size: a short
/// process stays small, many threads leave little unused, and a busy thread makes few calls.
const MAX_CHUNK_BYTES: u64 = 256 << 10;

/// A series of chunks with one writer.
struct Stream {
    file: &'static LiveFile,
    content: u64,
    writer: Writer,
    chunk: Option<Chunk>,
    used_bytes: usize,
    /// The size of all chunks so far.
    total_bytes: u64,
}

impl Stream {
    fn new(file: &'static LiveFile, content: u64, writer: Writer) -> Self {
        Self { file, content, writer, chunk: None, used_bytes: 0, total_bytes: 0 }
    }

    /// Has `fill` write the next `bytes`, given their address and offset, and then publishes them.
    #[inline(always)]
    fn extend<T>(&mut self, bytes: usize, fill: impl FnOnce(NonNull<u8>, u64) -> T) -> Result<T, BlindSpot> {
        while self.chunk.as_ref().is_none_or(|chunk| chunk.body.len() - self.used_bytes < bytes) {
            self.begin_chunk(bytes)?;
        }
        let chunk = self.chunk.as_ref().ok_or(BlindSpot::FileLimit)?;
        // SAFETY: the chunk has room from there on.
        let start = unsafe { chunk.body.cast::<u8>().add(self.used_bytes) };
        let result = fill(start, chunk.body_offset + self.used_bytes as u64);
        self.used_bytes += bytes;
        chunk.header.used_bytes.store(self.used_bytes as u64, Release);
        Ok(result)
    }

    #[cold]
    fn begin_chunk(&mut self, room_bytes: usize) -> Result<(), BlindSpot> {
        let needed = ((ChunkHeader::BYTES + room_bytes) as u64).next_multiple_of(CHUNK_UNIT_BYTES);
        let bytes =
            needed.max((self.total_bytes / 32).next_multiple_of(CHUNK_UNIT_BYTES).min(MAX_CHUNK_BYTES));
        self.chunk = Some(self.file.reserve(bytes, self.content, self.writer)?);
        self.used_bytes = 0;
        self.total_bytes += bytes;
        Ok(())
    }
}

/// Where a thread state gets new rows.
pub struct RowSupply(Stream);

impl RowSupply {
    /// The supply of `writer`.
    pub fn new(file: &'static LiveFile, writer: Writer) -> Self {
        Self(Stream::new(file, ROWS, writer))
    }

    /// A row of zeros, but for its first word, which is `site`.
    pub fn take(&mut self, site: u64) -> Result<(RowId, &'static SharedRow), BlindSpot> {
        self.0.extend(Row::BYTES, |start, offset| {
            // SAFETY: the place is zeroed, aligned and stays mapped, and a row is atomic words.
            let row: &SharedRow = unsafe { start.cast().as_ref() };
            row.site.store(site, Relaxed);
            RowId::new((offset / Row::BYTES as u64) as u32).map(|id| (id, row)).ok_or(BlindSpot::FileLimit)
        })?
    }
}

/// Where the process gets entries of type `T`, which are atomic words.
pub struct EntrySupply<T>(Stream, PhantomData<T>);

impl<T> EntrySupply<T> {
    /// The supply of chunks with this `content`.
    ///
    /// # Safety
    /// All zero bytes must be a valid `T`, aligned to no more than a chunk's header.
    pub unsafe fn new(file: &'static LiveFile, content: u64) -> Self {
        Self(Stream::new(file, content, Writer::PROCESS), PhantomData)
    }

    /// An entry of zeros.
    pub fn take(&mut self) -> Option<&'static T> {
        // SAFETY: the place is zeroed and stays mapped, and `new` has been promised that this is a `T`.
        self.0.extend(size_of::<T>(), |start, _| unsafe { start.cast().as_ref() }).ok()
    }
}

/// A log of records.
pub struct Log(Stream);

impl Log {
    /// The log of `writer`.
    pub fn new(file: &'static LiveFile, writer: Writer) -> Self {
        Self(Stream::new(file, LOG, writer))
    }

    /// The log that the threads of a process share, under a lock.
    pub fn of_process(file: &'static LiveFile) -> Self {
        Self::new(file, Writer::PROCESS)
    }

    /// Appends `record`, which is far smaller than a segment. Nobody would read it in a private file.
    #[inline]
    pub fn append(&mut self, record: &Record) -> Result<(), BlindSpot> {
        if !self.0.file.is_shared {
            return Ok(());
        }
        self.0.extend(record.encoded_bytes(), |mut cursor, _| {
            // SAFETY: the pieces add up to the length for which the stream made room.
            record.encode(|piece| unsafe {
                cursor.copy_from_nonoverlapping(NonNull::from(piece).cast(), piece.len());
                cursor = cursor.add(piece.len());
            });
        })
    }
}
