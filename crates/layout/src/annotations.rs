//! The interfaces through which a program may already describe itself to other tools.

/// A way to annotate a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Annotation {
    /// NVIDIA's tools extension.
    Nvtx,
    /// AMD's counterpart of NVTX.
    Roctx,
    /// Kokkos's regions, and the names of its views.
    Kokkos,
}

/// A set of [`Annotation`]s, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Annotations(pub u64);

impl Annotations {
    /// Whether `annotation` is in the set.
    pub const fn has(self, annotation: Annotation) -> bool {
        self.0 & 1 << annotation as u32 != 0
    }
}

impl FromIterator<Annotation> for Annotations {
    fn from_iter<Each: IntoIterator<Item = Annotation>>(each: Each) -> Self {
        Self(each.into_iter().fold(0, |set, annotation| set | 1 << annotation as u32))
    }
}
