//! Tells from a program's file whether the recorder can be preloaded into it.

use memline_layout::PreloadBlocker;

#[cfg(target_arch = "x86_64")]
const THIS_MACHINE: u16 = 62;
#[cfg(target_arch = "aarch64")]
const THIS_MACHINE: u16 = 183;
const ELF_CLASS_64: u8 = 2;
const PT_INTERP: u32 = 3;
const FILE_HEADER_BYTES: usize = 64;
const PROGRAM_HEADER_BYTES: usize = 56;
/// This much of the end of a loader's path holds its name.
const LOADER_NAME_BYTES: usize = 32;

/// How much of the start of a file to read. It holds a script's first line, and the headers of a usual ELF file.
pub const HEAD_BYTES: usize = 2048;

/// The interpreter named by a script that starts with `head`.
pub fn interpreter(head: &[u8]) -> Option<&[u8]> {
    head.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()
}

/// The blocker in the file at `path`, which starts with `head` and has the permission bits `mode`.
///
/// `read` fills a buffer from an offset beyond that. Tools such as patchelf move the headers to the file's end.
pub fn blocker_in_file<E>(
    path: &[u8],
    head: &[u8],
    mode: u32,
    read: impl Fn(&mut [u8], u64) -> Result<(), E>,
) -> Option<PreloadBlocker> {
    let read = |bytes: &mut [u8], offset: u64| {
        let Some(known) = head.get(offset as usize..).and_then(|rest| rest.get(..bytes.len())) else {
            return read(bytes, offset);
        };
        bytes.copy_from_slice(known);
        Ok(())
    };
    blocker_in_elf(path, read).or((mode & 0o6000 != 0).then_some(PreloadBlocker::Privileged))
}

fn blocker_in_elf<E>(path: &[u8], read: impl Fn(&mut [u8], u64) -> Result<(), E>) -> Option<PreloadBlocker> {
    let (mut head, mut entry) = ([0; FILE_HEADER_BYTES], [0; PROGRAM_HEADER_BYTES]);
    read(&mut head, 0).ok().filter(|()| head.starts_with(b"\x7fELF"))?;
    if head[4] != ELF_CLASS_64 || u16::from_ne_bytes(field(&head, 18)?) != THIS_MACHINE {
        return Some(PreloadBlocker::OtherMachine);
    }
    let table = u64::from_ne_bytes(field(&head, 32)?);
    for index in 0..u64::from(u16::from_ne_bytes(field(&head, 56)?)) {
        read(&mut entry, table.checked_add(index * PROGRAM_HEADER_BYTES as u64)?).ok()?;
        if u32::from_ne_bytes(field(&entry, 0)?) == PT_INTERP {
            let (start, length) =
                (u64::from_ne_bytes(field(&entry, 8)?), u64::from_ne_bytes(field(&entry, 32)?));
            let mut buffer = [0; LOADER_NAME_BYTES];
            let tail = buffer.get_mut(..length.min(LOADER_NAME_BYTES as u64) as usize)?;
            read(tail, start.checked_add(length - tail.len() as u64)?).ok()?;
            return is_musl_loader(tail).then_some(PreloadBlocker::OtherLibc);
        }
    }
    // A loader that is run by hand has none of its own.
    Some(if is_musl_loader(path) { PreloadBlocker::OtherLibc } else { PreloadBlocker::Static })
}

fn is_musl_loader(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"ld-musl"))
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
