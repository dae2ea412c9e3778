//! Where the elements of a layout lie.
//!
//! MPIs disagree about the padding in an extent, and one level's extent places the next level's blocks. So the MPI
//! in use is asked for each level's lower bound and extent. All else follows from the constructors.

use std::ops::ControlFlow;

use super::constructor::{Block, Constructor, volume};
use super::{Base, MAX_BYTES};
use crate::Error;

/// A stretch of bytes, from a datatype's origin.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Bounds {
    pub(crate) lower: i64,
    pub(crate) extent: i64,
}

/// An MPI, which builds the chain beside the kit. It is told the bounds that no padding would give, and answers
/// with its own.
pub(crate) trait Datatypes {
    /// Starts again from the base type.
    fn restart(&mut self, unpadded: Bounds) -> Result<Bounds, Error>;
    fn wrap(&mut self, constructor: &Constructor, unpadded: Bounds) -> Result<Bounds, Error>;
}

/// For layouts that no MPI will see.
pub(super) struct NoMpi;

impl Datatypes for NoMpi {
    fn restart(&mut self, unpadded: Bounds) -> Result<Bounds, Error> {
        Ok(unpadded)
    }

    fn wrap(&mut self, _: &Constructor, unpadded: Bounds) -> Result<Bounds, Error> {
        Ok(unpadded)
    }
}

pub(super) fn overflow() -> Error {
    Error::Range("its size overflows".into())
}

impl Bounds {
    fn new(lower: i128, extent: i128) -> Result<Self, Error> {
        let fits = lower.abs().max(extent.abs()) <= MAX_BYTES.into();
        fits.then_some(Self { lower: lower as i64, extent: extent as i64 }).ok_or_else(overflow)
    }

    /// What holds these bounds for every child in `blocks`.
    fn over(self, blocks: impl Iterator<Item = Block>, child_extent: i64) -> Result<Self, Error> {
        let (mut first, mut last) = (i128::MAX, i128::MIN);
        for Block { offset, length } in blocks {
            let reach = i128::from((length - 1).max(0)) * i128::from(child_extent);
            Self::new(offset, reach)?;
            if length > 0 {
                (first, last) = (first.min(offset + reach.min(0)), last.max(offset + reach.max(0)));
            }
        }
        Self::new(first + i128::from(self.lower), last - first + i128::from(self.extent))
    }
}

/// The measures of one datatype of a chain.
#[derive(Clone, Copy, Debug)]
pub(super) struct Measures {
    pub(super) bounds: Bounds,
    /// What MPI calls the true bounds.
    pub(super) data: Bounds,
    /// How many of the base type it holds.
    pub(super) elements: i64,
    /// Whether an array of it is an array of the base type.
    is_dense: bool,
}

/// A base type and the constructors around it, innermost first.
#[derive(Debug)]
pub(super) struct Chain {
    base: Measures,
    pub(super) levels: Vec<(Constructor, Measures)>,
}

impl Chain {
    pub(super) fn new(base: &Base, mpi: &mut dyn Datatypes) -> Result<Self, Error> {
        let bounds = mpi.restart(Bounds { lower: 0, extent: base.extent() as i64 })?;
        let data = Bounds { lower: 0, extent: base.span() as i64 };
        Ok(Self { base: Measures { bounds, data, elements: 1, is_dense: true }, levels: Vec::new() })
    }

    fn at(&self, depth: usize) -> &Measures {
        depth.checked_sub(1).map_or(&self.base, |level| &self.levels[level].1)
    }

    pub(super) fn top(&self) -> &Measures {
        self.at(self.levels.len())
    }

    /// Adds a level. After [`Error::Range`] nothing has changed.
    pub(super) fn wrap(&mut self, constructor: Constructor, mpi: &mut dyn Datatypes) -> Result<(), Error> {
        constructor.validate().map_err(|reason| Error::Range(reason.to_string()))?;
        let (child, count) = (self.top(), constructor.blocks());
        let extent = child.bounds.extent;
        let step = if constructor.is_regular() { (count - 1).max(1) } else { 1 };
        let blocks = || (0..count).step_by(step).map(|index| constructor.block(index, extent));
        let children = if constructor.is_regular() {
            count as i64 * constructor.block(0, extent).length
        } else {
            blocks().map(|block| block.length).sum()
        };
        let elements =
            children.checked_mul(child.elements).filter(|&all| all <= MAX_BYTES).ok_or_else(overflow)?;
        let data = child.data.over(blocks(), extent)?;
        let unpadded = match &constructor {
            Constructor::Resized { lower, extent } => Bounds::new((*lower).into(), (*extent).into()),
            Constructor::Subarray { sizes, .. } => {
                Bounds::new(0, i128::from(volume(sizes).ok_or_else(overflow)?) * i128::from(extent))
            }
            _ => child.bounds.over(blocks(), extent),
        }?;
        let bounds = mpi.wrap(&constructor, unpadded)?;
        let is_dense = child.is_dense
            && children.checked_mul(extent) == Some(bounds.extent)
            && (1..if constructor.is_regular() { count.min(2) } else { count }).all(|index| {
                let [last, next] = [index - 1, index].map(|index| constructor.block(index, extent));
                last.offset + i128::from(last.length) * i128::from(extent) == next.offset
            });
        self.levels.push((constructor, Measures { bounds, data, elements, is_dense }));
        Ok(())
    }

    /// The data of an array of `count` of the outermost type.
    pub(super) fn data_of(&self, count: i64) -> Result<Bounds, Error> {
        self.top().data.over([Block { offset: 0, length: count }].into_iter(), self.top().bounds.extent)
    }

    /// Visits each array of the base type in an array of `count` of the type at `depth`.
    fn walk<B>(
        &self,
        depth: usize,
        origin: i64,
        count: i64,
        visit: &mut impl FnMut(usize, usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let measures = self.at(depth);
        if measures.is_dense {
            return visit((origin + measures.data.lower) as usize, (count * measures.elements) as usize);
        }
        let (constructor, child_extent) = (&self.levels[depth - 1].0, self.at(depth - 1).bounds.extent);
        let blocks = constructor.blocks();
        for origin in (0..count).map(|copy| origin + copy * measures.bounds.extent) {
            for Block { offset, length } in (0..blocks).map(|index| constructor.block(index, child_extent)) {
                if length > 0 {
                    self.walk(depth - 1, origin + offset as i64, length, visit)?;
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// How a layout came about, so that it can be made again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub(super) seed: i32,
    /// Where the pool's random numbers stood, unless it was made from a description.
    pub(super) index: Option<usize>,
}

/// An array of one datatype, placed in a buffer. It displays as its description.
#[derive(Debug)]
pub struct Layout {
    pub(super) base: Base,
    pub(super) chain: Chain,
    pub(super) type_count: i64,
    pub(super) data: Bounds,
    pub(super) origin: Origin,
}

impl Layout {
    /// The size of the buffer that it needs.
    pub fn buffer_bytes(&self) -> usize {
        (self.data.extent + self.data.lower.max(0)) as usize
    }

    /// Where in the buffer the first datatype has its origin. That is the address to give to MPI.
    pub fn buffer_offset(&self) -> usize {
        (-self.data.lower).max(0) as usize
    }

    /// How many of the outermost datatype it holds. That is the count to give to MPI.
    pub fn type_count(&self) -> usize {
        self.type_count as usize
    }

    /// How many of the base type it holds.
    pub fn count(&self) -> usize {
        (self.type_count * self.chain.top().elements) as usize
    }

    /// The bytes from one element of the base type to the next, within a run.
    pub fn base_extent(&self) -> usize {
        self.chain.base.bounds.extent as usize
    }

    /// Visits the elements in the order in which they travel, as runs: an offset in the buffer, and a count of the
    /// base type.
    pub fn for_each_run(&self, mut visit: impl FnMut(usize, usize)) {
        let _ = self.try_for_each_run(|offset, count| {
            visit(offset, count);
            ControlFlow::<()>::Continue(())
        });
    }

    pub(super) fn try_for_each_run<B>(
        &self,
        mut visit: impl FnMut(usize, usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.chain.walk(self.chain.levels.len(), self.buffer_offset() as i64, self.type_count, &mut visit)
    }
}
