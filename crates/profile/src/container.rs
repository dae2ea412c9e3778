//! The envelope around every file of a profile: a magic, a version, a checksum and a compressed message.

use std::io::{self, Read, Write};
use std::path::Path;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::Error;

const MAGIC: &[u8; 8] = b"memline\0";
/// Rises only when an older reader would misread a file. New fields do not change it.
const VERSION: u32 = 1;
/// A message that unpacks to more than this is refused.
pub(crate) const MAX_MESSAGE_BYTES: u64 = 4 << 30;
/// The fastest of zstd's usual levels: the user is waiting.
const COMPRESSION_LEVEL: i32 = 1;

/// The bytes of a file that holds `message`.
pub(crate) fn encode(message: &impl Message) -> io::Result<Vec<u8>> {
    Ok(seal(&[&zstd::bulk::compress(&message.encode_to_vec(), COMPRESSION_LEVEL)?]))
}

/// The bytes of a file whose zstd frame consists of `parts`.
fn seal(parts: &[&[u8]]) -> Vec<u8> {
    let mut checksum = crc32fast::Hasher::new();
    parts.iter().for_each(|part| checksum.update(part));
    [&[&MAGIC[..], &VERSION.to_le_bytes(), &checksum.finalize().to_le_bytes()], parts].concat().concat()
}

/// Makes a file from parts of its message, each of which is compressed as it comes.
///
/// Protocol Buffers reads messages that follow each other as one, and joins their repeated fields.
pub(crate) struct StreamEncoder {
    zstd: zstd::Encoder<'static, Vec<u8>>,
    message_bytes: u64,
}

impl StreamEncoder {
    pub(crate) fn new() -> io::Result<Self> {
        let mut zstd = zstd::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?;
        zstd.include_contentsize(false)?;
        Ok(Self { zstd, message_bytes: 0 })
    }

    /// Adds the fields of `part` to the message.
    pub(crate) fn append(&mut self, part: &impl Message) -> io::Result<()> {
        self.append_encoded(&part.encode_to_vec())
    }

    /// Adds a field with number `tag`, which holds one message with the fields of all `parts`.
    pub(crate) fn append_field(&mut self, tag: u32, parts: &[impl Message]) -> io::Result<()> {
        let mut start = Vec::new();
        encode_key(tag, WireType::LengthDelimited, &mut start);
        encode_varint(parts.iter().map(|part| part.encoded_len() as u64).sum(), &mut start);
        self.append_encoded(&start)?;
        parts.iter().try_for_each(|part| self.append(part))
    }

    /// Adds fields that have been encoded to the message.
    pub(crate) fn append_encoded(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.message_bytes += bytes.len() as u64;
        self.zstd.write_all(bytes)
    }

    /// The bytes of the file.
    pub(crate) fn finish(self) -> io::Result<Vec<u8>> {
        // The frame must state the message's size, which was unknown when zstd wrote the frame's header. That header is
        // a magic number, a descriptor and a window size. The descriptor's top bits announce a size of 8 bytes after them.
        const HAS_SIZE: u8 = 0b11 << 6;
        let frame = self.zstd.finish()?;
        let [a, b, c, d, descriptor, window, ref blocks @ ..] = frame[..] else {
            unreachable!("a zstd frame has a header");
        };
        Ok(seal(&[&[a, b, c, d, descriptor | HAS_SIZE, window], &self.message_bytes.to_le_bytes(), blocks]))
    }
}

/// The message in `bytes`, which were read from `path`.
pub(crate) fn decode<M: Message + Default>(bytes: &[u8], path: &Path) -> Result<M, Error> {
    let damaged = |reason: &str| Error::Damaged { path: path.to_owned(), reason: reason.to_owned() };
    let (head, body) = bytes.split_first_chunk::<16>().ok_or_else(|| damaged("it is cut short"))?;
    let [.., version, checksum] = head.as_chunks().0 else { unreachable!("sixteen bytes are four words") };
    if !head.starts_with(MAGIC) {
        return Err(damaged("it does not start as memline's files do"));
    }
    match u32::from_le_bytes(*version) {
        VERSION => {}
        0 => return Err(damaged("it has no version")),
        version => return Err(Error::TooNew { path: path.to_owned(), version }),
    }
    if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
        return Err(damaged("its checksum is wrong, so it was cut short or changed"));
    }
    let length = zstd::zstd_safe::get_frame_content_size(body)
        .ok()
        .flatten()
        .ok_or_else(|| damaged("it is cut short"))?;
    if length > MAX_MESSAGE_BYTES {
        return Err(damaged("it would unpack to more than 4 GiB"));
    }
    let mut message = Vec::new();
    zstd::Decoder::with_buffer(body)
        .and_then(|decoder| decoder.take(length).read_to_end(&mut message))
        .map_err(|error| damaged(&error.to_string()))?;
    M::decode(prost::bytes::Bytes::from(message)).map_err(|error| damaged(&error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Run;

    fn sample() -> (Run, Vec<u8>) {
        let run =
            Run { host: "node1".into(), pid: 412, command: vec![b"./solver".to_vec()], ..Run::default() };
        let bytes = encode(&run).unwrap();
        (run, bytes)
    }

    #[test]
    fn a_message_reads_back() {
        let (run, bytes) = sample();
        assert_eq!(decode::<Run>(&bytes, Path::new("a")).unwrap(), run);
    }

    #[test]
    fn a_message_in_parts_reads_back_as_one() {
        let word = |length| Run { command: vec![vec![b'x'; length]], ..Run::default() };
        let mut encoder = StreamEncoder::new().unwrap();
        [word(3 << 20), sample().0, word(1)].iter().for_each(|part| encoder.append(part).unwrap());
        let run: Run = decode(&encoder.finish().unwrap(), Path::new("a")).unwrap();
        assert_eq!((run.pid, Vec::from_iter(run.command.iter().map(Vec::len))), (412, vec![3 << 20, 8, 1]));
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_refused() {
        let (_, bytes) = sample();
        for length in 0..bytes.len() {
            assert!(decode::<Run>(&bytes[..length], Path::new("a")).is_err(), "cut to {length}");
        }
        for bit in 0..bytes.len() * 8 {
            let mut changed = bytes.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(decode::<Run>(&changed, Path::new("a")).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_later_version_asks_for_a_newer_memline() {
        let (_, mut bytes) = sample();
        bytes[8] = 2;
        assert!(matches!(decode::<Run>(&bytes, Path::new("a")), Err(Error::TooNew { version: 2, .. })));
    }
}
