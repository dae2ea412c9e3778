//! Tells NVTX and Kokkos that the recorder is their tool.

use std::path::Path;

use anyhow::bail;
use memline_layout::{Annotation, Annotations};

use crate::os;

/// The variable by which each library finds its tool. Kokkos has read the last since version 3.7, and the other before.
const VARIABLES: [(Annotation, &str); 3] = [
    (Annotation::Nvtx, "NVTX_INJECTION64_PATH"),
    (Annotation::Kokkos, "KOKKOS_PROFILE_LIBRARY"),
    (Annotation::Kokkos, "KOKKOS_TOOLS_LIBS"),
];

fn variables(annotations: Annotations) -> impl Iterator<Item = &'static str> {
    VARIABLES.into_iter().filter(move |&(annotation, _)| annotations.has(annotation)).map(|(_, name)| name)
}

/// Fails if another tool has been set up for one of `annotations`, since each library takes only one.
pub fn require_vacant(annotations: Annotations) -> anyhow::Result<()> {
    for name in variables(annotations) {
        if let Some(tool) = std::env::var_os(name).filter(|tool| !tool.is_empty()) {
            bail!("--annotations needs {name}, which is set to {}; unset it for this run", tool.display());
        }
    }
    Ok(())
}

/// Has the programs that are started from now on report their `annotations` to the recorder in `library`.
pub(super) fn point_at(library: &Path, annotations: Annotations) {
    variables(annotations).for_each(|name| os::set_variable(name, library.as_os_str()));
}
