//! What each launcher tells a process about its rank and its job.

use memline_process::environment::value;
use memline_profile::{Launcher, Rank};

const RANK: &str = "MEMLINE_RANK";
const RANKS: &str = "MEMLINE_RANKS";
/// No job is larger, and a list of missing ranks must fit in memory.
pub(crate) const MAX_RANKS: u32 = 1 << 24;
/// Slurm numbers its own steps, such as a batch script or an interactive shell, from here. Some versions print
/// them as negative numbers.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The user's own variables make no sense.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{RANK} must be `none` or a whole number below {RANKS}, which is at most {MAX_RANKS}")]
pub struct BadRank;

/// Looks a variable up.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// One launcher's variables. Of those for a rank or a size, the first that is set counts.
struct Convention {
    launcher: Launcher,
    rank: &'static [&'static str],
    size: &'static [&'static str],
    /// Together these name the job.
    job: &'static [&'static str],
}

const CONVENTIONS: [Convention; 8] = {
    use Launcher::*;
    type Names = &'static [&'static str];
    const fn of(launcher: Launcher, rank: Names, size: Names, job: Names) -> Convention {
        Convention { launcher, rank, size, job }
    }
    [
        of(Explicit, &[RANK], &[RANKS], &[]),
        // Each node counts its own restarts, so TORCHELASTIC_RESTART_COUNT is no part of the id.
        of(Torchrun, &["RANK"], &["WORLD_SIZE"], &["TORCHELASTIC_RUN_ID"]),
        of(OpenMpi, &["OMPI_COMM_WORLD_RANK"], &["OMPI_COMM_WORLD_SIZE"], &["PMIX_NAMESPACE"]),
        of(Pmi, &["PMI_RANK", "PMI_ID"], &["PMI_SIZE"], &["I_MPI_HYDRA_UUID"]),
        of(Pmix, &["PMIX_RANK"], &[], &["PMIX_NAMESPACE"]),
        of(Pals, &["PALS_RANKID"], &[], &["PALS_APID"]),
        of(Flux, &["FLUX_TASK_RANK"], &["FLUX_JOB_SIZE"], &["FLUX_JOB_ID"]),
        of(
            Slurm,
            &["SLURM_PROCID"],
            &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
            &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        ),
    ]
};

impl Convention {
    fn rank(&self, variables: Variables) -> Option<Rank> {
        let number = |names: &[&str]| names.iter().find_map(|name| variables(name))?.parse::<u32>().ok();
        let is_at_work = match self.launcher {
            // RANK is too common a name to mean anything by itself.
            Launcher::Torchrun => variables("TORCHELASTIC_RUN_ID").is_some(),
            // A batch script has a rank and a size too, and is the only one of its kind.
            Launcher::Slurm => match variables("SLURM_STEP_ID") {
                Some(step) => step.parse().is_ok_and(|step: u32| step < FIRST_SPECIAL_STEP),
                None => variables("SLURM_STEP_NUM_TASKS").is_some() || variables("SLURM_JOB_ID").is_none(),
            },
            _ => true,
        };
        let rank = number(self.rank).filter(|&rank| is_at_work && rank < MAX_RANKS)?;
        let count = number(self.size).filter(|&count| rank < count && count <= MAX_RANKS);
        Some(Rank { launcher: self.launcher.into(), number: rank, count })
    }
}

/// The launchers that give a rank, from the innermost outward.
fn layers(variables: Variables) -> impl Iterator<Item = (&'static Convention, Rank)> {
    CONVENTIONS.iter().filter_map(|convention| Some((convention, convention.rank(variables)?)))
}

/// The launchers that started this very process.
///
/// PMI and PMIx are protocols, and the launcher that speaks one may say more in its own variables. Hydra does not
/// count as such: it runs inside others' allocations, whose variables its ranks merely inherit.
fn speakers(variables: Variables) -> impl Iterator<Item = (&'static Convention, Rank)> {
    let is_protocol = layers(variables).next().is_some_and(|(convention, _)| match convention.launcher {
        Launcher::Pmi => variables("MPI_LOCALRANKID").is_none(),
        launcher => launcher == Launcher::Pmix,
    });
    layers(variables).take(if is_protocol { usize::MAX } else { 1 })
}

/// The rank that `variables` give a process, if any.
pub fn find_rank(variables: Variables) -> Result<Option<Rank>, BadRank> {
    let Some(explicit) = variables(RANK) else {
        let mut ranks = speakers(variables).map(|(_, rank)| rank);
        return Ok(ranks.next().map(|first| {
            let from_speaker =
                || ranks.filter(|rank| rank.number == first.number).find_map(|rank| rank.count);
            Rank { count: first.count.or_else(from_speaker), ..first }
        }));
    };
    if explicit == "none" {
        return Ok(None);
    }
    let is_whole = |rank: &Rank| rank.count.is_some() == variables(RANKS).is_some();
    CONVENTIONS[0].rank(variables).filter(is_whole).map(Some).ok_or(BadRank)
}

/// The rank that these `NAME=value` entries give a process, if any.
pub fn rank_among(entries: &[impl AsRef<[u8]>]) -> Option<Rank> {
    let variable = |name: &str| {
        let found = entries.iter().find_map(|entry| value(entry.as_ref(), name));
        found.filter(|value| !value.is_empty()).map(|value| String::from_utf8_lossy(value).into_owned())
    };
    find_rank(&variable).ok()?
}

/// The id that the launcher gives the job, if it gives one.
pub fn job_id(variables: Variables) -> Option<String> {
    speakers(variables).find_map(|(convention, _)| {
        let parts: Vec<_> = convention.job.iter().filter_map(|name| variables(name)).collect();
        (!parts.is_empty()).then(|| parts.join("."))
    })
}

#[cfg(test)]
mod tests {
    use memline_process::environment::LAUNCHER_VARIABLES;

    use super::*;
    use memline_profile::Launcher::*;

    const STEP: &str =
        "SLURM_PROCID=7 SLURM_NTASKS=64 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_ID=900 SLURM_STEP_ID=2";

    fn variables(text: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            Some(text.split(' ').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?.into())
        }
    }

    /// The rank that those variables give which the recorder logs.
    fn logged_rank(text: &str) -> Option<Rank> {
        let is_logged =
            |entry: &&str| LAUNCHER_VARIABLES.iter().any(|name| value(entry.as_bytes(), name).is_some());
        rank_among(&text.split(' ').filter(is_logged).collect::<Vec<_>>())
    }

    #[track_caller]
    fn assert_gives(text: &str, (launcher, number, count): (Launcher, u32, Option<u32>), job: Option<&str>) {
        let rank = Some(Rank { launcher: launcher.into(), number, count });
        assert_eq!(logged_rank(text), rank);
        assert_eq!(find_rank(&variables(text)), Ok(rank));
        assert_eq!(job_id(&variables(text)).as_deref(), job);
    }

    #[test]
    fn each_launcher_wins_over_all_that_may_have_started_it() {
        let inward = [
            (STEP, (Slurm, 7, Some(8)), Some("900.2")),
            ("FLUX_TASK_RANK=6 FLUX_JOB_SIZE=9 FLUX_JOB_ID=ƒ2a", (Flux, 6, Some(9)), Some("ƒ2a")),
            ("PALS_RANKID=5 PALS_LOCAL_SIZE=6 PALS_APID=a-b", (Pals, 5, None), Some("a-b")),
            ("PMIX_RANK=4 PMIX_NAMESPACE=77", (Pmix, 4, None), Some("77")),
            ("PMI_RANK=3 PMI_SIZE=10 MPI_LOCALRANKID=0", (Pmi, 3, Some(10)), None),
            ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=11", (OpenMpi, 2, Some(11)), Some("77")),
            (
                "RANK=1 WORLD_SIZE=12 TORCHELASTIC_RUN_ID=x TORCHELASTIC_RESTART_COUNT=3",
                (Torchrun, 1, Some(12)),
                Some("x"),
            ),
            ("MEMLINE_RANK=0 MEMLINE_RANKS=13", (Explicit, 0, Some(13)), None),
        ];
        let mut all = String::new();
        for (added, rank, job) in inward {
            all = format!("{all} {added}");
            assert_gives(&all, rank, job);
        }
    }

    #[test]
    fn a_launcher_that_speaks_a_protocol_adds_what_that_lacks() {
        assert_gives(&format!("{STEP} PMI_RANK=7 PMI_SIZE=8"), (Pmi, 7, Some(8)), Some("900.2"));
        assert_gives(&format!("{STEP} PMIX_RANK=7 PMIX_NAMESPACE=s"), (Pmix, 7, Some(8)), Some("s"));
        assert_gives(&format!("{STEP} PMI_ID=7 MPI_LOCALRANKID=0"), (Pmi, 7, None), None);
    }

    #[test]
    fn a_task_of_slurm_needs_no_step_id_where_it_cannot_be_a_batch_script() {
        assert_gives("SLURM_PROCID=0 SLURM_NTASKS=4", (Slurm, 0, Some(4)), None);
        assert_gives("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=9", (Slurm, 0, Some(4)), Some("9"));
    }

    #[test]
    fn a_batch_script_a_stray_rank_and_an_opt_out_are_no_ranks() {
        let batch = "SLURM_PROCID=0 SLURM_NTASKS=64 SLURM_JOB_ID=900";
        let shell = format!("{batch} SLURM_STEP_ID=4294967290");
        let newer_shell = format!("{batch} SLURM_STEP_ID=-6 SLURM_STEP_NUM_TASKS=1");
        for text in
            [batch, &shell, &newer_shell, "RANK=1 WORLD_SIZE=2", "PMI_RANK=x", "PMI_RANK=1 MEMLINE_RANK=none"]
        {
            assert_eq!((find_rank(&variables(text)), logged_rank(text)), (Ok(None), None), "{text}");
        }
    }

    #[test]
    fn the_users_own_variables_must_make_sense() {
        for text in ["-1", "first", "99999999", "2 MEMLINE_RANKS=2", "0 MEMLINE_RANKS=4000000000"] {
            assert_eq!(find_rank(&variables(&format!("MEMLINE_RANK={text}"))), Err(BadRank), "{text}");
        }
    }
}
