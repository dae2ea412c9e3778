//! The hand-over from the thread that samples a run to the one that stores it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{LiveName, Machine, Observed};

/// What has been sampled from outside, and is not yet part of an image.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Pending {
    /// By the image's start, and then its process.
    #[prost(btree_map = "string, message", tag = "1")]
    pub(crate) images: BTreeMap<String, Observed>,
    #[prost(message, required, tag = "2")]
    pub(crate) machine: Machine,
    /// When the run began.
    #[prost(uint64, tag = "3")]
    pub(crate) origin_ns: u64,
}

/// Where a sampler on another thread leaves what it finds.
#[derive(Clone, Default)]
pub struct Observations(Arc<Mutex<Pending>>);

impl Observations {
    pub(crate) fn new(pending: Pending) -> Self {
        Self(Arc::new(Mutex::new(pending)))
    }

    /// Drops what is known of an image that has been stored.
    pub(crate) fn forget(&self, name: LiveName) {
        self.pending(|pending| pending.images.remove(&key(name)));
    }

    pub(crate) fn pending<T>(&self, work: impl FnOnce(&mut Pending) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Lets `work` change what is known of one image.
    pub fn of_image<T>(&self, name: LiveName, work: impl FnOnce(&mut Observed) -> T) -> T {
        self.pending(|Pending { images, origin_ns, .. }| {
            work(images.entry(key(name)).or_insert_with(|| Observed::new(*origin_ns, name.started_ns)))
        })
    }

    /// Nothing yet of a program that began at `started_ns`.
    pub fn blank(&self, started_ns: u64) -> Observed {
        self.pending(|pending| Observed::new(pending.origin_ns, started_ns))
    }

    /// Lets `work` change what is known of the run as a whole.
    pub fn of_machine<T>(&self, work: impl FnOnce(&mut Machine) -> T) -> T {
        self.pending(|pending| work(&mut pending.machine))
    }

    /// Sets the time from which timelines count.
    pub fn begin_at(&self, origin_ns: u64) {
        self.pending(|pending| pending.origin_ns = origin_ns);
    }
}

fn key(name: LiveName) -> String {
    Machine::image_key(name.started_ns, name.pid)
}
