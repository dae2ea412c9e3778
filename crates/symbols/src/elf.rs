//! One parsed ELF file: its sections, and the links that lead to its other debug files.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, Reader, RunTimeEndian};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

pub use crate::mapping::map_regular_file;

/// Deflate cannot pass 1032 to 1, and DWARF under zstd or xz stays far below that. A larger claim is
/// damage, and believing it would exhaust memory.
const MAX_COMPRESSION_RATIO: u64 = 1032;

const NS_PER_SECOND: i64 = 1_000_000_000;

type Contents = Box<dyn AsRef<[u8]> + Send + Sync>;
type ObjectFile<'a> = object::File<'a>;

self_cell::self_cell!(
    struct Parsed {
        owner: Contents,
        #[covariant]
        dependent: ObjectFile,
    }
);

/// An ELF file, mapped and parsed.
pub struct Elf {
    parsed: Parsed,
    path: PathBuf,
    /// `None` for an image unpacked from another file.
    stamp: Option<FileStamp>,
}

/// What stands in for a build-id when a module has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileStamp {
    /// The length of the file in bytes.
    pub size: u64,
    /// The modification time, counted from the Unix epoch.
    pub modified_ns: i64,
}

/// Why a module cannot be named. Each message is a clause that follows the module's path.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Neither the module nor a debug file for it was found.
    #[error("the file is missing")]
    Missing,
    /// A file is there, but it is another build.
    #[error("the file is not the build that was profiled")]
    Changed,
    /// Something is there, but it cannot be read as ELF, or cannot be checked against the profile.
    #[error("the file cannot be used: {0}")]
    Unreadable(String),
}

impl FileStamp {
    /// Archives and some file systems drop the fraction of a second, so only whole seconds count.
    pub(crate) fn matches(self, other: Self) -> bool {
        self.size == other.size
            && self.modified_ns.div_euclid(NS_PER_SECOND) == other.modified_ns.div_euclid(NS_PER_SECOND)
    }
}

/// The contents of `.gnu_debuglink`.
pub(crate) struct DebugLink<'a> {
    pub name: &'a Path,
    pub crc: u32,
}

/// Names the file into which dwz moved the DWARF that several modules share.
pub(crate) struct SupplementLink<'a> {
    pub path: &'a Path,
    pub id: &'a [u8],
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SectionError {
    #[error(transparent)]
    Elf(#[from] object::Error),
    #[error(transparent)]
    Dwarf(#[from] gimli::Error),
    #[error(transparent)]
    Xz(#[from] std::io::Error),
    #[error("a compressed section claims an impossible size")]
    ImpossibleSize,
}

impl Elf {
    /// Maps and parses the file at `path`.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let (map, metadata) = map_regular_file(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => OpenError::Missing,
            _ => OpenError::Unreadable(error.to_string()),
        })?;
        let modified_ns =
            metadata.mtime().saturating_mul(NS_PER_SECOND).saturating_add(metadata.mtime_nsec());
        Self::parse(Box::new(map), path, Some(FileStamp { size: metadata.len(), modified_ns }))
            .map_err(|_| OpenError::Unreadable("damaged or not in ELF format".into()))
    }

    fn parse(contents: Contents, path: &Path, stamp: Option<FileStamp>) -> object::Result<Self> {
        let parsed = Parsed::try_new(contents, |contents| object::File::parse((**contents).as_ref()))?;
        Ok(Self { parsed, path: path.to_owned(), stamp })
    }

    /// The parsed headers and tables.
    pub fn object(&self) -> &object::File<'_> {
        self.parsed.borrow_dependent()
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's size and time, or `None` for an image that was unpacked from another file.
    pub fn stamp(&self) -> Option<FileStamp> {
        self.stamp
    }

    /// The file's byte order.
    pub fn endian(&self) -> RunTimeEndian {
        if self.object().is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big }
    }

    /// The GNU build-id, which is empty if the file has none.
    pub fn build_id(&self) -> &[u8] {
        self.object().build_id().ok().flatten().unwrap_or_default()
    }

    /// The checksum of the whole file, as `.gnu_debuglink` states it.
    pub(crate) fn crc(&self) -> u32 {
        crc32fast::hash((**self.parsed.borrow_owner()).as_ref())
    }

    pub(crate) fn has_dwarf(&self) -> bool {
        self.sections_named(".debug_info").next().is_some()
    }

    /// Whether it has a `.symtab` with any symbol.
    pub fn has_symtab(&self) -> bool {
        self.object().symbols().next().is_some()
    }

    /// The sections of this name that have contents, counting GNU's older `.zdebug_*` spelling.
    pub fn sections_named<'a>(&'a self, name: &str) -> impl Iterator<Item = object::Section<'a, 'a>> {
        self.object().sections().filter(move |section| {
            let found = section.name().unwrap_or_default();
            (found == name || found.strip_prefix(".z").is_some_and(|rest| Some(rest) == name.get(1..)))
                && section.file_range().is_some_and(|(_, size)| size > 0)
        })
    }

    /// The uncompressed contents of a section; empty if there is none of this name.
    pub(crate) fn section(&self, name: &str) -> Result<Cow<'_, [u8]>, SectionError> {
        self.sections_named(name).next().map_or(Ok(Cow::default()), |section| uncompressed(&section))
    }

    pub(crate) fn debug_link(&self) -> Option<DebugLink<'_>> {
        let (name, crc) = self.object().gnu_debuglink().ok()??;
        Some(DebugLink { name: path_from_bytes(name), crc })
    }

    pub(crate) fn supplement_link(&self) -> Option<SupplementLink<'_>> {
        match self.object().gnu_debugaltlink() {
            Ok(Some((path, id))) => Some(SupplementLink { path: path_from_bytes(path), id }),
            _ => self.debug_sup().filter(|link| !link.path.as_os_str().is_empty()),
        }
    }

    /// The id by which a [`SupplementLink`] refers to this file.
    pub(crate) fn supplement_id(&self) -> &[u8] {
        self.debug_sup().map_or_else(|| self.build_id(), |link| link.id)
    }

    /// DWARF 5's form of the link. The supplement has the section too, with the same id and no path.
    fn debug_sup(&self) -> Option<SupplementLink<'_>> {
        let data = self.sections_named(".debug_sup").next()?.data().ok()?;
        let after_version_and_flag = data.get(3..)?;
        let mut reader = EndianSlice::new(after_version_and_flag, self.endian());
        let path = path_from_bytes(reader.read_null_terminated_slice().ok()?.slice());
        let id_len = usize::try_from(reader.read_uleb128().ok()?).ok()?;
        Some(SupplementLink { path, id: reader.slice().get(..id_len)? })
    }

    /// Unpacks MiniDebugInfo: an xz-compressed ELF image with the symbols that `.dynsym` lacks.
    pub(crate) fn mini_debug_info(&self) -> Result<Option<Self>, SectionError> {
        let packed = self.section(".gnu_debugdata")?;
        if packed.is_empty() {
            return Ok(None);
        }
        let mut image = Vec::new();
        lzma_rust2::XzReader::new(&*packed, false)
            .take(packed.len() as u64 * MAX_COMPRESSION_RATIO)
            .read_to_end(&mut image)?;
        Ok(Some(Self::parse(Box::new(image), &self.path, None)?))
    }
}

pub(crate) fn uncompressed<'a>(section: &object::Section<'a, '_>) -> Result<Cow<'a, [u8]>, SectionError> {
    let stored = section.compressed_data()?;
    if stored.uncompressed_size / MAX_COMPRESSION_RATIO > stored.data.len() as u64 {
        return Err(SectionError::ImpossibleSize);
    }
    Ok(stored.decompress()?)
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Whether `symbol` is a function that its file defines.
pub fn is_defined_function(symbol: &object::Symbol) -> bool {
    symbol.kind() == SymbolKind::Text && !symbol.is_undefined()
}

/// A symbol's `name` without its version. `.symtab` spells a versioned symbol `fopen@@GLIBC_2.2.5`.
pub fn without_version(name: &str) -> &str {
    name.split_once('@').map_or(name, |(name, _)| name)
}
