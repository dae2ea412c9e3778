//! The ELF files that a process has loaded, read from its memory: their files may be in a container, or replaced since.

use std::cell::OnceCell;
use std::ops::Range;

use memline_layout::requests::FILE_PREFIX;
use memline_unwind::{CallFrameInfo, Rule};
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::FileHeader;
use object::{NativeEndian as Native, pod};

use crate::target::Memory;
use crate::{Error, Target};

const PAGE_BYTES: u64 = 4096;
/// More than this of a dynamic section or of call-frame information is not believed.
const MAX_TABLE_BYTES: u64 = 256 << 20;

/// What a file's code may be doing that matters to a call of `dlopen`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// glibc, whose allocator may be in use.
    CLibrary,
    Loader,
    /// A library that replaces `malloc`.
    Allocator,
    /// An executable that defines `malloc`. Its allocator cannot be told from the rest of its code.
    ProgramWithAllocator,
    Recorder,
    Other,
}

/// A loaded file.
pub(crate) struct Module {
    pub(crate) role: Role,
    /// Whether it stays until the process ends or execs.
    is_permanent: bool,
    bias: u64,
    segments: Vec<ProgramHeader64<Native>>,
    /// Its `.eh_frame_hdr` and its `.eh_frame`, once they have been read.
    unwind_tables: [OnceCell<Option<Vec<u8>>>; 2],
}

/// The files of one program of a process.
pub(crate) struct Modules {
    pub(crate) memory: Memory,
    all: Vec<Module>,
    /// The writable mappings, among which are the stacks.
    writable: Vec<Range<u64>>,
    auxiliary_vector: Vec<u8>,
}

impl Modules {
    pub(crate) fn read(target: &Target) -> Result<Self, Error> {
        let memory = target.memory()?;
        let read =
            |name| target.read(name).map_err(|cause| target.explain("read the process's mappings", cause));
        let (auxiliary_vector, maps) = (read("auxv")?, read("maps")?);
        let pairs =
            auxiliary_vector.as_chunks().0.as_chunks().0.iter().map(|pair| pair.map(u64::from_ne_bytes));
        let program_headers =
            pairs.into_iter().find(|&[key, _]| key == libc::AT_PHDR).map_or(0, |[_, value]| value);
        let (mut all, mut writable) = (Vec::new(), Vec::new());
        for line in String::from_utf8_lossy(&maps).lines() {
            let [range, access, offset, _, _, path] = Vec::from_iter(line.splitn(6, ' '))[..] else {
                continue;
            };
            let number = |text| u64::from_str_radix(text, 16).unwrap_or(0);
            let (start, end) =
                range.split_once('-').map_or((0, 0), |(start, end)| (number(start), number(end)));
            let (path, is_private) = (path.trim_start(), access.ends_with('p'));
            writable.extend(access.contains('w').then_some(start..end));
            // Reading a device's memory may do anything.
            let is_file =
                (path.starts_with('/') && !path.starts_with("/dev/")) || path.starts_with("/dev/shm/");
            if number(offset) == 0 && is_private && access.starts_with('r') && (is_file || path == "[vdso]") {
                all.extend(Module::at(&memory, start, path, program_headers));
            }
        }
        // A file that is only mapped to be read has the same first page as a loaded one.
        let is_executable = |start: u64| {
            String::from_utf8_lossy(&maps).lines().any(|line| {
                line.starts_with(&format!("{:08x}-", start / PAGE_BYTES * PAGE_BYTES))
                    && line.contains(" r-xp ")
            })
        };
        all.retain(|module| {
            module.role == Role::Other || module.code().next().is_some_and(|it| is_executable(it.start))
        });
        Ok(Self { memory, all, writable, auxiliary_vector })
    }

    /// Whether `target` still runs the program that these were read from.
    pub(crate) fn are_current(&self, target: &Target) -> bool {
        target.read("auxv").is_ok_and(|vector| vector == self.auxiliary_vector)
    }

    pub(crate) fn with_role(&self, role: Role) -> impl Iterator<Item = &Module> {
        self.all.iter().filter(move |module| module.role == role)
    }

    pub(crate) fn containing(&self, address: u64) -> Option<&Module> {
        self.all.iter().find(|module| module.code().any(|code| code.contains(&address)))
    }

    /// Whether all of `range` is in one writable mapping.
    pub(crate) fn is_writable(&self, range: Range<u64>) -> bool {
        self.writable.iter().any(|mapping| mapping.start <= range.start && range.end <= mapping.end)
    }

    /// The address of glibc's function `name`. A second glibc, from `dlmopen`, lies lower than the first.
    pub(crate) fn c_function(&self, name: &str) -> Option<u64> {
        self.with_role(Role::CLibrary)
            .filter_map(|module| module.symbol(&self.memory, name))
            .last()
            .map(|it| it.start)
    }

    /// The address of the function `name` of a recorder that `memline` has put into the process.
    pub(crate) fn recorder_function(&self, name: &str) -> Option<u64> {
        self.with_role(Role::Recorder)
            .filter_map(|module| module.symbol(&self.memory, name))
            .last()
            .map(|it| it.start)
    }

    /// The address of `bytes` of executable memory that nothing uses, after the end of some code and in the same page.
    pub(crate) fn spare_code(&self, bytes: usize) -> Option<u64> {
        let ends =
            self.all.iter().filter(|module| module.is_permanent).flat_map(Module::code).map(|code| code.end);
        ends.map(|end| (end, end.next_multiple_of(PAGE_BYTES) - bytes as u64))
            .find(|&(end, start)| end <= start)
            .map(|it| it.1)
    }
}

impl Module {
    /// The file at `path` whose first page is at `start`, if it is an ELF file of 64 bits.
    fn at(memory: &Memory, start: u64, path: &str, program_headers: u64) -> Option<Self> {
        let page = memory.array::<{ PAGE_BYTES as usize }>(start)?.to_vec();
        let segments =
            FileHeader64::<Native>::parse(&page[..]).ok()?.program_headers(Native, &page[..]).ok()?.to_vec();
        let first = segments.iter().find(|segment| segment.p_type.get(Native) == elf::PT_LOAD)?;
        let bias = start.wrapping_sub(first.p_vaddr.get(Native) / PAGE_BYTES * PAGE_BYTES);
        let mut module = Self {
            role: Role::Other,
            is_permanent: false,
            bias,
            segments,
            unwind_tables: Default::default(),
        };
        let is_program = module.ranges(elf::PT_LOAD).any(|(range, _)| range.contains(&program_headers));
        let name = path.rsplit('/').next()?;
        let defines = |name| module.symbol(memory, name).is_some();
        module.role = if ["libc", "libpthread", "libdl"].iter().any(|stem| {
            name.strip_prefix(stem).is_some_and(|rest| rest.starts_with(".so.") || rest.starts_with("-2."))
        }) {
            Role::CLibrary
        } else if defines("_rtld_global") {
            Role::Loader
        } else if name.starts_with(FILE_PREFIX) {
            Role::Recorder
        } else if defines("malloc") {
            if is_program { Role::ProgramWithAllocator } else { Role::Allocator }
        } else {
            Role::Other
        };
        module.is_permanent = is_program || module.role == Role::Loader || name.starts_with("libc.so");
        Some(module)
    }

    fn ranges(&self, kind: elf::ProgramType) -> impl Iterator<Item = (Range<u64>, bool)> {
        self.segments.iter().filter(move |segment| segment.p_type.get(Native) == kind).map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr.get(Native));
            let is_code = segment.p_flags.get(Native).contains(elf::PF_X);
            (start..start.saturating_add(segment.p_memsz.get(Native)), is_code)
        })
    }

    fn code(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges(elf::PT_LOAD).filter_map(|(range, is_code)| is_code.then_some(range))
    }

    fn read(memory: &Memory, range: Range<u64>) -> Option<Vec<u8>> {
        memory.bytes(
            range.start,
            Some(range.end - range.start).filter(|&bytes| bytes < MAX_TABLE_BYTES)? as usize,
        )
    }

    /// The addresses of the symbol `name`, if the file's GNU hash table has it.
    pub(crate) fn symbol(&self, memory: &Memory, name: &str) -> Option<Range<u64>> {
        let dynamic = Self::read(memory, self.ranges(elf::PT_DYNAMIC).next()?.0)?;
        let entries: &[Dyn64<Native>] = pod::slice_from_all_bytes(&dynamic).ok()?;
        // The loader has added the bias to these, unless the section is read-only.
        let table = |tag| {
            let value = entries.iter().find(|entry| entry.d_tag.get(Native) == tag)?.d_val.get(Native);
            Some(if value < self.bias { value + self.bias } else { value })
        };
        let (hashes, symbols, strings) =
            (table(elf::DT_GNU_HASH)?, table(elf::DT_SYMTAB)?, table(elf::DT_STRTAB)?);
        let word =
            |index: u64| memory.array(hashes + 4 * index).map(|word| u64::from(u32::from_ne_bytes(word)));
        let (bucket_count, first_symbol, buckets) = (word(0)?, word(1)?, 4 + 2 * word(2)?);
        let hash = u64::from(elf::gnu_hash(name.as_bytes()));
        let mut index =
            Some(word(buckets + hash.checked_rem(bucket_count)?)?).filter(|&it| it >= first_symbol.max(1))?;
        loop {
            let link = word(buckets + bucket_count + index - first_symbol)?;
            if link | 1 == hash | 1 {
                let bytes = memory
                    .bytes(symbols + index * size_of::<Sym64<Native>>() as u64, size_of::<Sym64<Native>>())?;
                let (symbol, _) = pod::from_bytes::<Sym64<Native>>(&bytes).ok()?;
                let text = memory.bytes(strings + u64::from(symbol.st_name.get(Native)), name.len() + 1)?;
                if text.strip_suffix(&[0]) == Some(name.as_bytes())
                    && symbol.st_shndx.get(Native) != elf::SHN_UNDEF
                {
                    let start = self.bias.wrapping_add(symbol.st_value.get(Native));
                    return Some(start..start.saturating_add(symbol.st_size.get(Native)));
                }
            }
            (link & 1 == 0).then(|| index += 1)?;
        }
    }

    /// Whether [`Module::call_frame_info`] would have to read the process's memory.
    pub(crate) fn is_unread(&self) -> bool {
        self.unwind_tables[0].get().is_none()
    }

    pub(crate) fn call_frame_info(&self, memory: &Memory) -> Option<CallFrameInfo<'_, Rule>> {
        let index = self.ranges(elf::PT_GNU_EH_FRAME).next().map(|(range, _)| range);
        let index_bytes =
            self.unwind_tables[0].get_or_init(|| Self::read(memory, index.clone()?)).as_deref()?;
        let index_address = index?.start;
        CallFrameInfo::new(index_address, |address| {
            let read_entries = || {
                let (segment, _) = self.ranges(elf::PT_LOAD).find(|(range, _)| range.contains(&address))?;
                Self::read(memory, address..segment.end)
            };
            if address == index_address {
                Some(index_bytes)
            } else {
                self.unwind_tables[1].get_or_init(read_entries).as_deref()
            }
        })
    }
}
