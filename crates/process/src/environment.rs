//! The environment variables that carry the recorder from a process to its descendants.

/// Where glibc's `execvp` looks when `PATH` is not set.
pub const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// The dynamic loader's list of libraries to load first. The recorder must lead it.
pub const PRELOAD: &str = "LD_PRELOAD";

/// The directory for live files. Without it, or [`ADDED`], the recorder records nothing.
pub const LIVE: &str = "MEMLINE_LIVE";

/// The directory for live files, in place of [`LIVE`], for a program whose parent left the recorder out of its environment. The new image
/// takes this variable and the recorder's entry in [`PRELOAD`] out again before `main`.
pub const ADDED: &str = "MEMLINE_ADDED";

/// The variables by which launchers tell a process its place in a job. Each image logs those that it has.
pub const LAUNCHER_VARIABLES: &[&str] = &[
    "MEMLINE_RANK",
    "MEMLINE_RANKS",
    "TORCHELASTIC_RUN_ID",
    "RANK",
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK",
    "PMI_ID",
    "PMI_SIZE",
    "MPI_LOCALRANKID",
    "PMIX_RANK",
    "PALS_RANKID",
    "FLUX_TASK_RANK",
    "FLUX_JOB_SIZE",
    "SLURM_PROCID",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_NTASKS",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];

/// The value in a `NAME=value` entry, if the entry is for `name`.
pub fn value<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// What follows `library` in a preload list that it leads: nothing, or a separator and the others.
pub fn after_first<'a>(list: &'a [u8], library: &[u8]) -> Option<&'a [u8]> {
    list.strip_prefix(library).filter(|rest| matches!(rest.first(), None | Some(b':' | b' ')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_only_in_whole() {
        assert_eq!(value(b"MEMLINE_LIVE=/a=b", LIVE), Some(&b"/a=b"[..]));
        assert_eq!(value(b"MEMLINE_LIVELY=1", LIVE), None);
    }

    #[test]
    fn a_library_leads_a_list_only_as_a_whole_entry() {
        assert_eq!(after_first(b"/m.so", b"/m.so"), Some(&b""[..]));
        assert_eq!(after_first(b"/m.so b.so", b"/m.so"), Some(&b" b.so"[..]));
        assert_eq!(after_first(b"/m.so.1", b"/m.so"), None);
        assert_eq!(after_first(b"b.so:/m.so", b"/m.so"), None);
    }
}
