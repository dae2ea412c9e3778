//! The back end of this process, its open devices, and blocks of their memory.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use memline_accelerator::{self as accelerator, Accelerator, Api, MemoryKind};

use crate::Error;
use crate::environment::variable;

const BACKEND_VARIABLE: &str = "MEMLINE_TESTKIT_BACKEND";

pub(crate) struct Device {
    pub(crate) api: Api,
    index: usize,
    accelerator: Accelerator,
}

/// The API, and how many devices it has.
type Backend = (Api, usize);

/// Devices stay open between buffers: a context is slow to make, and MPI may have come to rely on it.
static OPEN: Mutex<(Option<Backend>, Vec<Arc<Device>>)> = Mutex::new((None, Vec::new()));
/// The process that chose the back end. A forked child must leave the drivers alone.
static OWNER: AtomicU32 = AtomicU32::new(0);

impl Device {
    /// Device `number`, modulo how many there are.
    pub(crate) fn get(number: i32) -> Result<Arc<Self>, Error> {
        let (backend, devices) = &mut *OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let device = match *backend {
            Some((api, count)) => {
                let index = index_of(number, count);
                if let Some(device) = devices.iter().find(|device| device.index == index) {
                    return Ok(device.clone());
                }
                let failed = |error| {
                    Error::Unavailable(format!("cannot open device {index} of {}: {error}", api.name()))
                };
                Self::open(api, index).map_err(failed)?
            }
            None => {
                let (device, count) = Self::first_that_works(number)?;
                *backend = Some((device.api, count));
                OWNER.store(std::process::id(), Ordering::Relaxed);
                // SAFETY: it is a function of this library. Being the later, it runs before the driver's own handlers.
                unsafe { libc::atexit(close_at_exit) };
                device
            }
        };
        devices.push(device.clone());
        Ok(device)
    }

    fn open(api: Api, index: usize) -> Result<Arc<Self>, accelerator::Error> {
        Ok(Arc::new(Self { api, index, accelerator: Accelerator::open(api, index)? }))
    }

    fn first_that_works(number: i32) -> Result<(Arc<Self>, usize), Error> {
        let (named, mut reasons) = (variable(BACKEND_VARIABLE), String::new());
        for api in Api::ALL.into_iter().filter(|api| named.as_ref().is_none_or(|name| name == api.name())) {
            let open = |count| Self::open(api, index_of(number, count)).map(|device| (device, count));
            match Accelerator::count(api).and_then(open) {
                Ok(found) => return Ok(found),
                Err(error) => reasons += &format!("\n  {}: {error}", api.name()),
            }
        }
        Err(match named {
            Some(name) if reasons.is_empty() => {
                let known = Api::ALL.map(Api::name).join(", ");
                Error::Malformed(format!("{BACKEND_VARIABLE} is {name:?}, but must be one of {known}"))
            }
            Some(_) => Error::Unavailable(format!(
                "the back end that {BACKEND_VARIABLE} names does not work{reasons}"
            )),
            None => Error::Unavailable(format!("no GPU back end works{reasons}")),
        })
    }

    /// Copies, and waits for that.
    ///
    /// # Safety
    /// Both must have `bytes`, in this device's memory or the host's.
    pub(crate) unsafe fn copy(&self, source: *const u8, target: *mut u8, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for both.
        unsafe { self.accelerator.copy(source, target, bytes) }.map_err(|error| {
            Error::Unavailable(format!("cannot copy {bytes} bytes through {}: {error}", self.api.name()))
        })
    }
}

/// The name of `kind`, as a profile has it.
pub(crate) fn kind_name(kind: MemoryKind) -> String {
    format!("{kind:?}").to_lowercase()
}

fn index_of(number: i32, count: usize) -> usize {
    i64::from(number).rem_euclid(count.max(1) as i64) as usize
}

/// Closes the devices of `api`. One that still has blocks closes with the last of them.
pub(crate) fn close(api: Api) {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner).1.retain(|device| device.api != api);
}

/// Leaves nothing of the kit's for a profile to call leaked.
extern "C" fn close_at_exit() {
    if OWNER.load(Ordering::Relaxed) == std::process::id()
        && let Ok(mut open) = OPEN.try_lock()
    {
        open.1 = Vec::new();
    }
}

/// Memory of a device's, with an address.
pub(crate) struct Block {
    _buffer: accelerator::Buffer,
    pub(crate) device: Arc<Device>,
    pub(crate) start: *mut u8,
    pub(crate) bytes: usize,
    pub(crate) kind: MemoryKind,
}

// SAFETY: `start` points into the buffer, which may go to any thread.
unsafe impl Send for Block {}

impl Block {
    pub(crate) fn new(device: Arc<Device>, kind: MemoryKind, bytes: usize) -> Result<Self, Error> {
        let failed = |error| {
            let (kind, api, index) = (kind_name(kind), device.api.name(), device.index);
            Error::Unavailable(format!(
                "cannot allocate {bytes} bytes of {kind} memory on device {index} of {api}: {error}"
            ))
        };
        // An empty buffer needs an address of its own too.
        let mut buffer = device.accelerator.allocate(kind, bytes.max(1)).map_err(failed)?;
        let start = buffer.address().map_err(failed)?;
        Ok(Self { _buffer: buffer, device, start, bytes, kind })
    }

    pub(crate) fn zero(&self) -> Result<(), Error> {
        if self.kind != MemoryKind::Device {
            // SAFETY: the host can address these kinds.
            unsafe { self.start.write_bytes(0, self.bytes) };
            return Ok(());
        }
        let zeros = vec![0u8; self.bytes.min(4 << 20)];
        (0..self.bytes).step_by(zeros.len().max(1)).try_for_each(|done| {
            // SAFETY: both have that many bytes.
            unsafe {
                self.device.copy(
                    zeros.as_ptr(),
                    self.start.wrapping_add(done),
                    zeros.len().min(self.bytes - done),
                )
            }
        })
    }
}
