//! The launchers of jobs.

/// What started a rank. Launchers start one another, and each comes before those that may have started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Launcher {
    /// The user, with `MEMLINE_RANK`.
    Explicit = 0,
    /// PyTorch's `torchrun`.
    Torchrun = 1,
    /// Open MPI's `mpirun`.
    OpenMpi = 2,
    /// MPICH's Hydra, Intel MPI, or another that speaks PMI.
    Pmi = 3,
    /// One that speaks PMIx.
    Pmix = 4,
    /// Cray's PALS.
    Pals = 5,
    /// Flux.
    Flux = 6,
    /// Slurm's `srun`.
    Slurm = 7,
}
