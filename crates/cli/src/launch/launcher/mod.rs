//! What the launcher that started this `memline run`, if one did, says about the job.

mod slurm;

use std::os::fd::RawFd;

use memline_job::{BadRank, Job};
use memline_profile::{Launcher, Rank};

use memline_sampler::parent_of;

/// Open MPI's job id has only 16 bits that differ between runs. This is random, and the same for all ranks.
const OPEN_MPI_KEY: &str = "OMPI_MCA_orte_precondition_transports";
/// More wrappers than this between a launcher and its rank are not looked through.
const MAX_ANCESTORS: usize = 32;

/// This process's place in a job.
pub struct Membership {
    /// Its rank.
    pub rank: Rank,
    /// The job.
    pub job: Job,
    /// A short id for the job, which all its ranks find alike.
    pub id: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

impl Membership {
    /// Finds it, in the job that the user may have given a `name`.
    pub fn find(name: Option<&str>) -> Result<Option<Self>, BadRank> {
        let Some(rank) = memline_job::find_rank(&variable)?.filter(|&rank| !is_merely_inherited(rank)) else {
            return Ok(None);
        };
        let given = memline_job::job_id(&variable);
        let clue = match rank.launcher() {
            Launcher::OpenMpi => variable(OPEN_MPI_KEY),
            // torchrun's id outlasts a restart, and its workers mostly meet at a new port each time.
            Launcher::Torchrun => variable("MASTER_PORT"),
            Launcher::Pmi if given.is_none() => hydra_control_port(),
            _ => None,
        };
        let port = clue.as_deref().and_then(|address| Some(address.rsplit_once(':')?.1));
        let id = name.or(given.as_deref()).or(port).unwrap_or("job").to_owned();
        // Open MPI's key guards its traffic, so the profile gets only a checksum.
        let checksum = clue.as_ref().map(|clue| crc32fast::hash(clue.as_bytes()).to_string());
        let key = [name, given.as_deref(), checksum.as_deref()].map(Option::unwrap_or_default).join("\n");
        Ok(Some(Self { rank, job: Job::new(key, rank.count), id }))
    }
}

/// Whether `rank` is one that Slurm gave to an interactive shell or left to a batch script, itself or through PMI.
fn is_merely_inherited(rank: Rank) -> bool {
    let is_from_slurm = |task: &slurm::Task| {
        let original = |name: &str| task.original(name);
        match rank.launcher() {
            Launcher::Slurm => true,
            Launcher::Pmi | Launcher::Pmix => {
                memline_job::find_rank(&original) == Ok(Some(rank))
                    && memline_job::job_id(&original) == memline_job::job_id(&variable)
            }
            _ => false,
        }
    };
    slurm::Task::first(&variable).is_some_and(|task| task.has_no_fellows() && is_from_slurm(&task))
}

/// Hydra has no job id. But on every host, its proxy is told the one `HOST:PORT` at which `mpiexec` listens.
fn hydra_control_port() -> Option<String> {
    let parents = std::iter::successors(parent_of(std::process::id()), |&pid| parent_of(pid));
    parents.take(MAX_ANCESTORS).find_map(|pid| {
        let command = String::from_utf8(std::fs::read(format!("/proc/{pid}/cmdline")).ok()?).ok()?;
        let mut words = command.split('\0');
        words.next().filter(|program| program.contains("pmi_proxy"))?;
        words.skip_while(|&word| word != "--control-port").nth(1).map(str::to_owned)
    })
}

/// Whether the launcher must see a rank die of its signal. Hydra leaves the ranks on other hosts running for
/// ever if one merely exits with 128 + N.
pub(super) fn heeds_signals() -> bool {
    variable("PMI_FD").or_else(|| variable("PMI_PORT")).is_some()
}

/// The program's connection to its launcher. When that closes on a rank that has not left MPI, Hydra kills
/// the whole job at once. So `memline run` holds it open until it has stored how the rank ended.
pub(super) fn connection() -> Option<RawFd> {
    variable("PMI_FD")?.parse().ok()
}
