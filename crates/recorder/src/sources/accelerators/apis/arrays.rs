//! The sizes of arrays and images, from their descriptors. A driver adds padding that it does not disclose.

const LAYERED_OR_CUBE: u32 = 0x01 | 0x04;
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

/// An array's dimensions. One that it lacks is 0.
#[derive(Clone, Copy)]
pub struct Shape {
    pub extent: [u64; 3],
    /// Unlike the extent, these do not halve from level to level.
    pub layers: u64,
    pub element_bits: u64,
    pub levels: u32,
}

impl Shape {
    /// A shape as CUDA and HIP give it. A sparse array has no memory of its own.
    pub fn with_flags([width, height, depth]: [u64; 3], bits: u64, levels: u32, flags: u32) -> Self {
        let (depth, layers) = if flags & LAYERED_OR_CUBE == 0 { (depth, 0) } else { (0, depth) };
        let element_bits = if flags & SPARSE_OR_DEFERRED == 0 { bits } else { 0 };
        Self { extent: [width, height, depth], layers, element_bits, levels }
    }

    /// The bytes of all its elements.
    pub fn bytes(&self) -> u64 {
        let longest = self.extent.into_iter().fold(1, u64::max);
        let level_bytes = |level| {
            let lengths = self.extent.map(|length| length >> level).into_iter().chain([self.layers]);
            lengths.fold(self.element_bits, |bits, length| bits.saturating_mul(length.max(1))).div_ceil(8)
        };
        (0..self.levels.clamp(1, longest.ilog2() + 1)).map(level_bytes).fold(0, u64::saturating_add)
    }
}

/// The bits in an element of a `CUarray_format`, which HIP numbers alike.
pub fn cuda_bits(format: u32, channels: u64) -> Option<u64> {
    Some(match format {
        0x01 | 0x08 => 8 * channels,
        0x02 | 0x09 | 0x10 => 16 * channels,
        0x03 | 0x0a | 0x20 => 32 * channels,
        // Normalised integers of 8 and 16 bits, in 1, 2 and 4 channels.
        0xc0..=0xcb => [8, 16, 32, 16, 32, 64][(format - 0xc0) as usize % 6],
        // Compressed blocks.
        0x91 | 0x92 | 0x97 | 0x98 => 4,
        0x93..=0x9e => 8,
        // Video.
        0x53 | 0x59 | 0xb0 => 12,
        0x51 | 0x55 | 0x5b | 0xa2 | 0xa5 => 16,
        0x54 | 0x57 | 0x5a | 0x5d | 0x9f | 0xa1 | 0xb2 | 0xb4 => 24,
        0x50 | 0x52 | 0x56 | 0x5c | 0xa3 | 0xa4 | 0xa6..=0xa9 => 32,
        0x58 | 0x5e | 0xb3 | 0xb5 => 48,
        0xb1 => 64,
        _ => return None,
    })
}

/// The bits in an element of a `ze_image_format_layout_t`.
pub fn level_zero_bits(layout: u32) -> Option<u64> {
    Some(match layout {
        0 | 14 | 28 | 31 | 32 | 37 => 8,
        15 | 35 | 36 => 12,
        1 | 3 | 11..=13 | 16..=19 | 24 | 29 | 30 | 38 | 39 => 16,
        21 | 23 | 25 | 40..=43 => 24,
        44 => 48,
        45 => 96,
        2 | 4 | 5 | 9 | 10 | 20 | 22 | 26 | 27 | 34 => 32,
        6 | 7 | 33 => 64,
        8 => 128,
        _ => return None,
    })
}

/// The bits in an element of a `cl_image_format`. Only a refused image needs this, so a rare one is guessed.
pub fn opencl_bits([order, channel_type]: [u32; 2]) -> u64 {
    let channels = match order {
        0x10b0 | 0x10b1 | 0x10b8 | 0x10b9 | 0x10bd => 1,
        0x10b2 | 0x10b3 | 0x10ba => 2,
        _ => 4,
    };
    match channel_type {
        0x10d0 | 0x10d2 | 0x10d7 | 0x10da => 8 * channels,
        0x10d1 | 0x10d3 | 0x10d8 | 0x10db | 0x10dd => 16 * channels,
        0x10d9 | 0x10dc | 0x10de => 32 * channels,
        0x10d4 | 0x10d5 => 16,
        _ => 32,
    }
}
