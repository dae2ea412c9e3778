//! The shape of an index of live blocks, which `memline run` reads out of the process.
//!
//! The index maps a block's address to a value, at a cost that follows the number of blocks. Addresses are divided into
//! *spans* of 8 KiB. Each span in which a block starts has a table of [`Slot`]s, in no order that a reader needs. A radix
//! tree of three levels leads from an address to the span's [`SpanState`], which says where that table is.
//!
//! The *root* is [`MAX_REGIONS`] words with the address of each region that holds tables, and then [`TOP_ENTRIES`]
//! pointers to directories. A directory has [`DIRECTORY_ENTRIES`] pointers to leaves, and a leaf has [`LEAF_ENTRIES`] states.

/// The index holds addresses of up to this many bits.
pub const ADDRESS_BITS: u32 = 48;
/// A directory covers this many bits of address.
pub const DIRECTORY_BITS: u32 = 35;
/// A leaf covers this many bits of address.
pub const LEAF_BITS: u32 = 22;
/// A span covers this many bits of address.
pub const SPAN_BITS: u32 = 13;
/// Blocks start at multiples of this.
pub const BLOCK_ALIGNMENT: u64 = 8;

/// The number of pointers to directories in the root.
pub const TOP_ENTRIES: usize = 1 << (ADDRESS_BITS - DIRECTORY_BITS);
/// The number of pointers to leaves in a directory.
pub const DIRECTORY_ENTRIES: usize = 1 << (DIRECTORY_BITS - LEAF_BITS);
/// The number of [`SpanState`]s in a leaf.
pub const LEAF_ENTRIES: usize = 1 << (LEAF_BITS - SPAN_BITS);

/// The most regions that hold tables.
pub const MAX_REGIONS: usize = 1 << (32 - TableId::OFFSET_BITS);
/// The greatest size of a region.
pub const MAX_REGION_BYTES: usize = TableId::UNIT_BYTES << TableId::OFFSET_BITS;

/// The number of slots in a table of each size class. Class 0 is no table.
pub const CAPACITIES: [u16; 18] =
    [0, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536];

/// Where a table is: its region, and its offset there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableId(u32);

impl TableId {
    const OFFSET_BITS: u32 = 25;
    const UNIT_BYTES: usize = 32;

    /// The table that starts `offset` bytes into region number `region`.
    pub fn new(region: usize, offset: usize) -> Self {
        debug_assert!(
            region < MAX_REGIONS && offset < MAX_REGION_BYTES && offset.is_multiple_of(Self::UNIT_BYTES)
        );
        Self(((region << Self::OFFSET_BITS) | (offset / Self::UNIT_BYTES)) as u32)
    }

    /// The number of the table's region.
    #[inline(always)]
    pub fn region(self) -> usize {
        (self.0 >> Self::OFFSET_BITS) as usize
    }

    /// How many bytes into its region the table starts.
    #[inline(always)]
    pub fn offset(self) -> usize {
        self.0 as usize % (1 << Self::OFFSET_BITS) * Self::UNIT_BYTES
    }
}

/// A span's word in its leaf. From the low end it has the [`TableId`] in 32 bits, the table's size class in 5 and the
/// number of live slots in 11. The recorder coordinates threads in the top 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanState(pub u64);

impl SpanState {
    /// Adding this to a state counts one more live slot.
    pub const ONE_LIVE: u64 = 1 << 37;
    /// The first bit that readers ignore.
    pub const FIRST_PRIVATE_BIT: u32 = 48;

    /// Where the span's table is. This means nothing in class 0.
    #[inline(always)]
    pub fn table(self) -> TableId {
        TableId(self.0 as u32)
    }

    /// The table's place in [`CAPACITIES`].
    #[inline(always)]
    pub fn class(self) -> usize {
        (self.0 >> 32) as usize % 32
    }

    /// The number of slots in the table.
    #[inline(always)]
    pub fn capacity(self) -> usize {
        CAPACITIES.get(self.class()).map_or(0, |&capacity| capacity.into())
    }

    /// The number of live slots in a hash table. A direct table's are not counted.
    #[inline(always)]
    pub fn live(self) -> usize {
        (self.0 % (1 << Self::FIRST_PRIVATE_BIT) / Self::ONE_LIVE) as usize
    }

    /// The same state with another table, which has this many `live` slots.
    pub fn with_table(self, table: TableId, class: usize, live: usize) -> Self {
        let private = self.0 >> Self::FIRST_PRIVATE_BIT << Self::FIRST_PRIVATE_BIT;
        Self(private | (live as u64 * Self::ONE_LIVE) | (class as u64) << 32 | u64::from(table.0))
    }
}

/// One word of a table: a key in the low 11 bits, and a value above it.
///
/// A slot that was never used is 0. A slot with a key and the value 0 is *dead*: its block has been freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub u64);

impl Slot {
    const KEY_BITS: u32 = 11;
    /// A value has up to this many bits.
    pub const VALUE_BITS: u32 = 64 - Self::KEY_BITS;

    /// The slot for the block at `address`.
    #[inline(always)]
    pub fn new(address: u64, value: u64) -> Self {
        debug_assert!(value >> Self::VALUE_BITS == 0 && address.is_multiple_of(BLOCK_ALIGNMENT));
        Self((value << Self::KEY_BITS) | (address % (1 << SPAN_BITS) / BLOCK_ALIGNMENT + 1))
    }

    /// Tells the blocks of one span apart. Only a slot that was never used has the key 0.
    #[inline(always)]
    pub fn key(self) -> u64 {
        self.0 % (1 << Self::KEY_BITS)
    }

    /// How many bytes into its span a used slot's block starts.
    pub fn offset(self) -> u64 {
        self.key().saturating_sub(1) * BLOCK_ALIGNMENT
    }

    /// The value, or 0 unless the slot is live.
    #[inline(always)]
    pub fn value(self) -> u64 {
        self.0 >> Self::KEY_BITS
    }
}

/// A value in the heap's index: the number of the row that counted the block, and below that the block's size.
///
/// A size that does not fit is given as 0. The slot for the address [`HeapValue::SIZE_SLOT_OFFSET`] bytes into that block then has
/// the size as its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapValue(pub u64);

impl HeapValue {
    const SIZE_BITS: u32 = 25;
    /// How far into a huge block the address is whose slot has the size.
    pub const SIZE_SLOT_OFFSET: u64 = 32;

    /// The value for a block of `size` bytes that `row` has counted.
    #[inline(always)]
    pub fn new(row: u32, size: u64) -> Self {
        Self(u64::from(row) << Self::SIZE_BITS | if size >> Self::SIZE_BITS == 0 { size } else { 0 })
    }

    /// The number of the row.
    #[inline(always)]
    pub fn row(self) -> u32 {
        (self.0 >> Self::SIZE_BITS) as u32
    }

    /// The block's size, unless a second slot has it.
    #[inline(always)]
    pub fn size(self) -> Option<u64> {
        Some(self.0 % (1 << Self::SIZE_BITS)).filter(|&size| size != 0)
    }
}

const _: () = assert!(
    crate::MAX_FILE_BYTES / crate::Row::BYTES as u64 <= 1 << (Slot::VALUE_BITS - HeapValue::SIZE_BITS)
);

/// How many blocks of `size` bytes a sampled block stands for. One in that many is counted, at random.
#[inline]
pub fn weight(size: u64, sample_bytes: u64) -> u64 {
    if size >= sample_bytes { 1 } else { sample_bytes.div_ceil(size.max(1)) }
}
