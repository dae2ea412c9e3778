//! The thread of `memline run` that tells recorders how to patch the allocators in their files.

use memline_profile::{LiveDirectory, identity};

/// Starts to answer the recorders of `live`, until this process ends. If that fails, they leave their allocators unseen and say so.
pub(super) fn start(live: &LiveDirectory) {
    let Ok(requests) = live.take_requests() else { return };
    let _ = std::thread::Builder::new()
        .spawn(move || requests.answer(|module| memline_patches::plan(&identity(module))));
}
