//! Requests to the MPI in use, through the function in `memline_testkit_mpi.h` that the program compiled.

use std::ffi::c_int;
use std::ptr::null;

use crate::Error;
use crate::layouts::{Base, Bounds, Constructor, Datatypes, Order, Unit};

/// The bytes of an `MPI_Datatype`.
pub(super) type Handle = usize;

/// What the kit asks of MPI. `memline_testkit_mpi.h` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
enum Operation {
    Predefined,
    Measure,
    Commit,
    Free,
    Rank,
    Contiguous,
    Duplicate,
    Resized,
    Vector,
    HVector,
    IndexedBlock,
    HIndexedBlock,
    Indexed,
    HIndexed,
    SubarrayC,
    SubarrayFortran,
    Structure,
}

/// `memline_testkit_request`.
#[repr(C)]
pub(super) struct Request {
    operation: Operation,
    count: c_int,
    length: c_int,
    handle: Handle,
    stride: i64,
    bounds: Bounds,
    lengths: *const c_int,
    indices: *const c_int,
    sizes: *const c_int,
    offsets: *const i64,
    members: *const Handle,
}

impl Request {
    fn new(operation: Operation, handle: Handle) -> Self {
        let (lengths, indices, sizes, offsets, members) = (null(), null(), null(), null(), null());
        let bounds = Bounds { lower: 0, extent: 0 };
        Self {
            operation,
            count: 0,
            length: 0,
            handle,
            stride: 0,
            bounds,
            lengths,
            indices,
            sizes,
            offsets,
            members,
        }
    }
}

/// What the header's function returns when MPI is not running.
const NOT_RUNNING: c_int = -1;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Mpi(unsafe extern "C" fn(*mut Request) -> c_int);

impl Mpi {
    /// Its lists must be alive, and as long as its count.
    fn ask(self, mut request: Request) -> Result<Request, Error> {
        // SAFETY: every request is built in this module, beside its lists.
        match unsafe { self.0(&raw mut request) } {
            0 => Ok(request),
            NOT_RUNNING => {
                Err(Error::Mpi("MPI is not running: use pools between MPI_Init and MPI_Finalize".into()))
            }
            code => {
                Err(Error::Mpi(format!("MPI gave error {code} for the operation {:?}", request.operation)))
            }
        }
    }

    pub(super) fn rank(self) -> Result<c_int, Error> {
        Ok(self.ask(Request::new(Operation::Rank, 0))?.count)
    }

    pub(super) fn free(self, handle: Handle) -> Result<(), Error> {
        self.ask(Request::new(Operation::Free, handle)).map(drop)
    }

    fn bounds(self, handle: Handle) -> Result<Bounds, Error> {
        Ok(self.ask(Request::new(Operation::Measure, handle))?.bounds)
    }

    /// Commits a type, or frees it if that fails.
    fn commit(self, handle: Handle) -> Result<Handle, Error> {
        Ok(self.ask(Request::new(Operation::Commit, handle)).inspect_err(|_| _ = self.free(handle))?.handle)
    }

    /// A predefined type, or a new struct.
    pub(super) fn base(self, base: &Base) -> Result<Handle, Error> {
        let (mut members, mut lengths, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
        for member in &base.members {
            members.push(
                self.ask(Request { count: member.index as c_int, ..Request::new(Operation::Predefined, 0) })?
                    .handle,
            );
            lengths.push(member.count as c_int);
            offsets.push(member.offset as i64);
        }
        if !base.is_struct() {
            return Ok(members[0]);
        }
        let (count, lengths, offsets) = (members.len() as c_int, lengths.as_ptr(), offsets.as_ptr());
        let request = Request {
            count,
            lengths,
            offsets,
            members: members.as_ptr(),
            ..Request::new(Operation::Structure, 0)
        };
        self.commit(self.ask(request)?.handle)
    }

    fn derive(self, constructor: &Constructor, child: Handle) -> Result<Handle, Error> {
        let new = |operation| Request::new(operation, child);
        let by_unit = |unit: &Unit, children, bytes| new(if *unit == Unit::Bytes { bytes } else { children });
        let mut indices = Vec::new();
        let mut listing = |displacements: &[i64], request: Request| {
            if matches!(request.operation, Operation::IndexedBlock | Operation::Indexed) {
                indices.extend(displacements.iter().map(|&displacement| displacement as c_int));
            }
            Request {
                count: displacements.len() as c_int,
                indices: indices.as_ptr(),
                offsets: displacements.as_ptr(),
                ..request
            }
        };
        let request = match constructor {
            &Constructor::Contiguous { length } => Request { length, ..new(Operation::Contiguous) },
            Constructor::Duplicate => new(Operation::Duplicate),
            &Constructor::Resized { lower, extent } => {
                Request { bounds: Bounds { lower, extent }, ..new(Operation::Resized) }
            }
            &Constructor::Vector { unit, blocks, length, stride } => Request {
                count: blocks,
                length,
                stride,
                ..by_unit(&unit, Operation::Vector, Operation::HVector)
            },
            Constructor::IndexedBlock { unit, length, displacements } => {
                let request = by_unit(unit, Operation::IndexedBlock, Operation::HIndexedBlock);
                listing(displacements, Request { length: *length, ..request })
            }
            Constructor::Indexed { unit, lengths, displacements } => {
                let request = by_unit(unit, Operation::Indexed, Operation::HIndexed);
                listing(displacements, Request { lengths: lengths.as_ptr(), ..request })
            }
            Constructor::Structure { lengths, displacements } => {
                listing(displacements, Request { lengths: lengths.as_ptr(), ..new(Operation::Structure) })
            }
            Constructor::Subarray { sizes, subsizes, starts, order } => Request {
                count: sizes.len() as c_int,
                sizes: sizes.as_ptr(),
                lengths: subsizes.as_ptr(),
                indices: starts.as_ptr(),
                ..new(if *order == Order::C { Operation::SubarrayC } else { Operation::SubarrayFortran })
            },
        };
        Ok(self.ask(request)?.handle)
    }
}

/// MPI's side of a chain. It holds only the outermost type, which keeps those inside it alive.
pub(super) struct Builder {
    mpi: Mpi,
    base: Handle,
    derived: Option<Handle>,
}

impl Builder {
    pub(super) fn new(mpi: Mpi, base: Handle) -> Self {
        Self { mpi, base, derived: None }
    }

    /// The committed type, unless the chain is only its base.
    pub(super) fn finish(mut self) -> Result<Option<Handle>, Error> {
        self.derived.take().map(|handle| self.mpi.commit(handle)).transpose()
    }

    fn replace(&mut self, derived: Option<Handle>) -> Result<(), Error> {
        std::mem::replace(&mut self.derived, derived).map_or(Ok(()), |old| self.mpi.free(old))
    }
}

impl Datatypes for Builder {
    fn restart(&mut self, _: Bounds) -> Result<Bounds, Error> {
        self.replace(None)?;
        self.mpi.bounds(self.base)
    }

    fn wrap(&mut self, constructor: &Constructor, _: Bounds) -> Result<Bounds, Error> {
        let handle = self.mpi.derive(constructor, self.derived.unwrap_or(self.base))?;
        self.replace(Some(handle))?;
        self.mpi.bounds(handle)
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        let _ = self.replace(None);
    }
}
