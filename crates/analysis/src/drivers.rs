//! The host memory that accelerators' drivers take, and the caches of frameworks.

use std::collections::BTreeSet;

use crate::text::{file_name, text};
use crate::{Api, CallTree, Kind, Notice, Site, Sites, Warning};

/// Frameworks that allocate from a cache of their own: part of a library's name, and how to see past the cache.
const FRAMEWORKS: [(&[&str], &str, &str); 2] = [
    (&["libc10_cuda", "libc10_hip", "libc10_xpu"], "PyTorch", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
    (&["xla_cuda_plugin", "xla_rocm_plugin", "xla_extension"], "JAX", "XLA_PYTHON_CLIENT_ALLOCATOR=platform"),
];

impl CallTree {
    /// The API whose driver took the host memory of `site` for itself, directly or through other libraries.
    pub fn driver_of(&self, site: &Site) -> Option<Api> {
        (self.has_drivers && matches!(site.kind, Kind::Heap | Kind::Mapped)).then_some(())?;
        let modules =
            self.frame_ids(site.stack).filter_map(|frame| Some(self.module(self.module_of(frame)?)));
        // A driver also calls back into the program.
        modules
            .take_while(|module| !module.is_executable)
            .find_map(|module| Api::from_number(module.driver_api.into()))
    }
}

/// Says that the sites of a framework are those of its cache.
pub(crate) fn about_frameworks(sites: &Sites, stacks: &CallTree) -> impl Iterator<Item = Notice> {
    let frames = sites.of_kinds(Kind::is_part_of_gpu).flat_map(|site| stacks.frame_ids(site.stack));
    let modules: BTreeSet<_> = frames.filter_map(|frame| stacks.module_of(frame)).collect();
    let paths: Vec<_> = modules.into_iter().map(|module| text(&stacks.module(module).path)).collect();
    let has = move |part: &&str| paths.iter().any(|path| file_name(path).contains(part));
    FRAMEWORKS.into_iter().filter(move |(parts, ..)| parts.iter().any(&has)).map(|(_, name, setting)| {
 Warning::FrameworkCache.notice(format!(
            "{name} keeps accelerator memory in a cache: a site is where the cache grew, not a tensor, and what is left at exit is no leak; to see each tensor, set {setting}"
        ))
    })
}
