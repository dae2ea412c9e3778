//! Where a logged peak of RSS comes from.

/// How a process learned of another's peak RSS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeakSource {
    /// The `ru_maxrss` of a child that it waited for. That takes in the child's earlier images, the memory that
    /// `vfork` lent it, and the children that it waited for in turn.
    Child = 1,
    /// The `ru_maxrss` of a child that is known to have waited for none.
    OnlyChild = 2,
    /// The highest `ru_maxrss` of all the children that it had waited for, after one more.
    AllChildren = 3,
    /// `VmHWM`, before it opened the process's `clear_refs`, through which that can be reset.
    BeforeClearing = 4,
}

impl PeakSource {
    /// The source with this `number`.
    pub fn from_number(number: u32) -> Option<Self> {
        [Self::Child, Self::OnlyChild, Self::AllChildren, Self::BeforeClearing]
            .into_iter()
            .find(|&source| source as u32 == number)
    }
}
