//! A slot's cache of what is known about each return address.

use memline_layout::Record;
use memline_unwind::{CallFrameInfo, Code, CodeMap, FrameRule, RegisterSet, Registers, Rule, StackEnd};

use super::Tables;
use super::own_stack::OwnStack;
use super::readable::Unconfirmed;
use crate::live::Log;
use crate::loader::{self, Object};
use crate::memory::{Memory, Table};
use crate::pages::Zeroable;

const FIRST_CAPACITY: usize = 256;
const NOT_LOGGED: u32 = u32::MAX;

#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Entry {
    /// The return address, complemented so that 0 marks an empty place.
    not_pc: u64,
    code: Code,
    module: u32,
    /// Its number in the log.
    logged: u32,
}

// SAFETY: integers, and a `Code`, which may be all zero.
unsafe impl Zeroable for Entry {}

/// A hash table with linear probing, at most a quarter full so that a second probe is rare.
pub struct CodeCache {
    entries: Table<Entry>,
    count: usize,
    logged_count: u32,
}

impl CodeCache {
    /// An empty cache.
    pub fn new(memory: &'static Memory) -> Option<Self> {
        Some(Self { entries: Table::new(memory, FIRST_CAPACITY)?, count: 0, logged_count: 0 })
    }

    /// Forgets every address.
    pub fn clear(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.not_pc = 0);
        self.count = 0;
    }

    /// The entry for `pc`, or the empty place where it belongs.
    #[inline(always)]
    fn place(&mut self, pc: u64) -> &mut Entry {
        let mask = self.entries.len() - 1;
        let mut index = (pc ^ pc >> 13) as usize;
        loop {
            // SAFETY: the length is a power of two, so a masked index is within it.
            let entry = unsafe { &mut *self.entries.as_mut_ptr().add(index & mask) };
            if entry.not_pc == !pc || entry.not_pc == 0 {
                return entry;
            }
            index += 1;
        }
    }

    fn insert(&mut self, entry: Entry) -> Option<()> {
        if self.count >= self.entries.len() / 4 {
            let larger = self.entries.twice_as_large()?;
            for old in core::mem::replace(&mut self.entries, larger).iter().filter(|old| old.not_pc != 0) {
                *self.place(!old.not_pc) = *old;
            }
        }
        *self.place(!entry.not_pc) = entry;
        self.count += 1;
        Some(())
    }
}

impl Tables {
    /// The log's number for the code at `pc`, which is logged first if need be.
    /// The inner `None` is for an address in no module.
    #[inline(always)]
    pub(super) fn logged_code(&mut self, pc: u64, log: &mut Log) -> Option<Option<u32>> {
        let next_number = self.codes.logged_count;
        let entry = self.codes.place(pc);
        if entry.not_pc == 0 {
            return Some(None);
        }
        if entry.logged != NOT_LOGGED {
            return Some(Some(entry.logged));
        }
        let svma = entry.code.key.wrapping_sub(self.modules.identity(entry.module));
        log.append(&Record::Code { module: entry.module, svma })?;
        entry.logged = next_number;
        self.codes.logged_count += 1;
        Some(Some(next_number))
    }
}

/// Answers from the cache, and fills it.
pub struct Resolver<'a> {
    /// The cache, and the modules that its entries refer to.
    pub tables: &'a mut Tables,
    /// Where a new module is announced.
    pub log: &'a mut Log,
    /// The stack to look rules up on, unless the thread is already there.
    pub own_stack: Option<&'a mut OwnStack>,
}

impl CodeMap for Resolver<'_> {
    #[inline(always)]
    fn code(&mut self, pc: u64) -> Code {
        let entry = self.tables.codes.place(pc);
        if entry.not_pc != 0 { entry.code } else { self.look_up(pc) }
    }
}

impl Resolver<'_> {
    #[cold]
    #[inline(never)]
    fn look_up(&mut self, pc: u64) -> Code {
        let nowhere = |end| Code { key: 0, rule: Rule::last(end) };
        if Registers::is_signal_return(pc, &mut Unconfirmed) {
            return Code { key: 0, rule: Rule::GENERAL };
        }
        let address = pc.wrapping_sub(1);
        // This is not cached: generated code comes and goes, and a library may be loaded there later.
        let Some(object) = Object::containing(address) else {
            return nowhere(if pc == 0 { StackEnd::Complete } else { StackEnd::GeneratedCode });
        };
        let Self { tables, log, own_stack } = self;
        let mut learn = || {
            loader::watch(&object);
            let module = tables.modules.number_of(&object, log)?;
            let key = tables.modules.identity(module).wrapping_add(address.wrapping_sub(object.bias));
            let rule =
                call_frame_info(&object).map_or(Rule::last(StackEnd::NoUnwindInfo), |info| info.rule(pc));
            let rule = rule.end().map_or(rule, |end| Rule::last(true_end(end, pc)));
            let code = Code { key, rule };
            tables.codes.insert(Entry { not_pc: !pc, code, module, logged: NOT_LOGGED }).map(|()| code)
        };
        let learned = match own_stack {
            Some(own_stack) => own_stack.run(learn),
            None => learn(),
        };
        learned.unwrap_or(nowhere(StackEnd::BadFrame))
    }
}

/// The call-frame information of `object`.
pub fn call_frame_info(object: &Object) -> Option<CallFrameInfo<'static>> {
    CallFrameInfo::new(object.unwind_index()?, |address| object.bytes_from(address))
}

/// The dynamic loader's entry point, from which constructors run, has no call-frame information.
pub fn true_end(end: StackEnd, pc: u64) -> StackEnd {
    if end == StackEnd::NoUnwindInfo && loader::runtime().loader.contains(pc) {
        StackEnd::Complete
    } else {
        end
    }
}
