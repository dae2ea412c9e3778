//! The thread that tells recorders how to patch the allocators in their files.

use std::collections::BTreeMap;

use memline_layout::patches::Step;
use memline_profile::{LiveDirectory, identity};

/// Plans that have been made ahead, by the build-ids of their files.
pub type Plans = BTreeMap<Vec<u8>, Vec<Step>>;

/// Starts to answer the recorders of `live`, until this process ends. If that fails, they leave their allocators unseen and say so.
pub fn start(live: &LiveDirectory, ready: Plans) {
    let Ok(requests) = live.take_requests() else { return };
    let plan = move |module: &memline_profile::Module| {
        ready.get(&module.build_id).cloned().unwrap_or_else(|| memline_patches::plan(&identity(module)))
    };
    let _ = std::thread::Builder::new().spawn(move || requests.answer(plan));
}
