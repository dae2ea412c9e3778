//! MPI's datatype constructors. Each places blocks, which are arrays of the type inside it: its child.

use std::fmt;

use super::MAX_BYTES;

/// What a stride or a displacement counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unit {
    Children,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    C,
    Fortran,
}

#[derive(Clone, Debug)]
pub(crate) enum Constructor {
    Contiguous { length: i32 },
    Duplicate,
    Resized { lower: i64, extent: i64 },
    Vector { unit: Unit, blocks: i32, length: i32, stride: i64 },
    IndexedBlock { unit: Unit, length: i32, displacements: Vec<i64> },
    Indexed { unit: Unit, lengths: Vec<i32>, displacements: Vec<i64> },
    Subarray { sizes: Vec<i32>, subsizes: Vec<i32>, starts: Vec<i32>, order: Order },
    Structure { lengths: Vec<i32>, displacements: Vec<i64> },
}

pub(super) struct Block {
    /// In bytes. No product of a constructor's parameters overflows this.
    pub(super) offset: i128,
    pub(super) length: i64,
}

/// The product of a subarray's dimensions, unless it is too great.
pub(super) fn volume(sizes: &[i32]) -> Option<i64> {
    sizes
        .iter()
        .try_fold(1i64, |product, &size| product.checked_mul(size.into()))
        .filter(|&all| all <= MAX_BYTES)
}

/// Why MPI would refuse a constructor.
#[derive(Debug)]
pub(super) enum Invalid {
    Negative,
    Empty,
    StepOverflow,
    OutsideArray,
    SizeOverflow,
}

impl fmt::Display for Invalid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Negative => "a count or a length is negative",
            Self::Empty => "it holds no elements",
            Self::StepOverflow => "a stride or a displacement overflows an int",
            Self::OutsideArray => "the subarray is not inside its array",
            Self::SizeOverflow => "its size overflows",
        })
    }
}

impl Constructor {
    /// Says why MPI would refuse it, if it would. The other methods rely on this.
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let ensure = |holds: bool, reason| if holds { Ok(()) } else { Err(reason) };
        let lengths_of = |lengths: &[i32]| {
            ensure(lengths.iter().all(|&length| length >= 0), Invalid::Negative)?;
            ensure(lengths.iter().any(|&length| length > 0), Invalid::Empty)
        };
        let steps = |unit: Unit, steps: &[i64]| {
            let fit = unit == Unit::Bytes || steps.iter().all(|&step| i32::try_from(step).is_ok());
            ensure(fit, Invalid::StepOverflow)
        };
        match self {
            Self::Contiguous { length } => lengths_of(&[*length]),
            Self::Duplicate | Self::Resized { .. } => Ok(()),
            Self::Vector { unit, blocks, length, stride } => {
                lengths_of(&[*blocks]).and(lengths_of(&[*length])).and(steps(*unit, &[*stride]))
            }
            Self::IndexedBlock { unit, length, displacements } => {
                lengths_of(&[*length]).and(steps(*unit, displacements))
            }
            Self::Indexed { unit, lengths, displacements } => {
                lengths_of(lengths).and(steps(*unit, displacements))
            }
            Self::Structure { lengths, .. } => lengths_of(lengths),
            Self::Subarray { sizes, subsizes, starts, .. } => {
                let is_inside = |((&size, &subsize), &start): ((&i32, &i32), &i32)| {
                    subsize > 0 && start >= 0 && start.checked_add(subsize).is_some_and(|end| end <= size)
                };
                ensure(sizes.iter().zip(subsizes).zip(starts).all(is_inside), Invalid::OutsideArray)?;
                ensure(volume(sizes).is_some(), Invalid::SizeOverflow)
            }
        }
    }

    pub(super) fn blocks(&self) -> usize {
        match self {
            Self::Contiguous { .. } | Self::Duplicate | Self::Resized { .. } => 1,
            Self::Vector { blocks, .. } => *blocks as usize,
            Self::IndexedBlock { displacements, .. }
            | Self::Indexed { displacements, .. }
            | Self::Structure { displacements, .. } => displacements.len(),
            Self::Subarray { subsizes, order, .. } => {
                order.fastest_first(subsizes.len()).skip(1).map(|axis| subsizes[axis] as usize).product()
            }
        }
    }

    /// Whether its blocks are all alike and its first and last are the outermost.
    pub(super) fn is_regular(&self) -> bool {
        matches!(self, Self::Vector { .. } | Self::Subarray { .. })
    }

    /// Block number `index`, in the order of the type map.
    pub(super) fn block(&self, index: usize, child_extent: i64) -> Block {
        let (unit, offset, length) = match self {
            Self::Contiguous { length } => (Unit::Bytes, 0, *length),
            Self::Duplicate | Self::Resized { .. } => (Unit::Bytes, 0, 1),
            Self::Vector { unit, length, stride, .. } => {
                (*unit, index as i128 * i128::from(*stride), *length)
            }
            Self::IndexedBlock { unit, length, displacements } => {
                (*unit, displacements[index].into(), *length)
            }
            Self::Indexed { unit, lengths, displacements } => {
                (*unit, displacements[index].into(), lengths[index])
            }
            Self::Structure { lengths, displacements } => {
                (Unit::Bytes, displacements[index].into(), lengths[index])
            }
            Self::Subarray { sizes, subsizes, starts, order } => {
                let (mut rest, mut offset, mut pitch, mut row) = (index as i64, 0, 1, None);
                for axis in order.fastest_first(sizes.len()) {
                    let mut coordinate = i64::from(starts[axis]);
                    if row.is_some() {
                        coordinate += rest % i64::from(subsizes[axis]);
                        rest /= i64::from(subsizes[axis]);
                    }
                    row.get_or_insert(subsizes[axis]);
                    offset += coordinate * pitch;
                    pitch *= i64::from(sizes[axis]);
                }
                (Unit::Children, offset.into(), row.unwrap_or(0))
            }
        };
        let scale = if unit == Unit::Bytes { 1 } else { child_extent.into() };
        Block { offset: offset * scale, length: length.into() }
    }
}

impl Order {
    fn fastest_first(self, dimensions: usize) -> impl Iterator<Item = usize> {
        (0..dimensions).map(move |axis| if self == Self::C { dimensions - 1 - axis } else { axis })
    }
}
