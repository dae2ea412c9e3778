//! Decodes `/proc/PID/pagemap`.

/// An entry of `/proc/PID/pagemap`.
#[derive(Clone, Copy)]
pub struct PagemapEntry(pub u64);

impl PagemapEntry {
    /// Whether a page is mapped there. It may be the zero page, which a read maps and RSS leaves out.
    pub fn is_present(self) -> bool {
        self.0 & 1 << 63 != 0
    }

    /// Whether it is a page of a file or of shared memory.
    pub fn is_backed(self) -> bool {
        self.0 & 1 << 61 != 0
    }

    /// Whether no other mapping has it. The zero page never is.
    pub fn is_exclusive(self) -> bool {
        self.0 & 1 << 56 != 0
    }

    /// Whether it is in swap, on a device, or being moved. It may also be a guard, before Linux 6.15.
    pub fn is_swapped(self) -> bool {
        self.0 & (1 << 58 | 1 << 62) == 1 << 62
    }

    /// Whether it may be a guard from `MADV_GUARD_INSTALL`. Linux 6.13 and 6.14 show one only as swapped out.
    pub fn may_be_guard(self) -> bool {
        self.0 & (1 << 58 | 1 << 62) != 0
    }
}
