//! `memline baseline`.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use memline_gate::Snapshot;
use memline_profile::Store;
use memline_render::terminal::escape;

use super::gate::{self, Gate};
use crate::{console, values};

const DEFAULT_FILE: &str = "memline.baseline";

/// The arguments of `memline baseline`.
#[derive(clap::Args)]
#[command(after_help = "\
The file serves wherever an old profile does.

Examples:
  memline baseline old.profile -o memline.baseline
  memline check new.profile --baseline memline.baseline
  memline diff memline.baseline new.profile")]
pub struct Arguments {
    /// The profile whose figures later runs are held to
    #[arg(value_hint = clap::ValueHint::DirPath)]
    profile: PathBuf,
    /// The file to write or update [default: the budget file's, or memline.baseline]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The budget file, for its suppressions and its [baseline] [default: memline.toml, in this folder or above]
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
}

pub fn execute(Arguments { profile, output, budget }: Arguments) -> anyhow::Result<u8> {
    let gate = Gate::read(budget.or_else(gate::find_budget).as_deref(), &[])?;
    let path = output.or_else(|| gate.baseline_path()).unwrap_or_else(|| DEFAULT_FILE.into());
    // A link stays a link.
    let target = path.canonicalize().or_else(|_| std::path::absolute(&path))?;
    let old = target.is_file().then(|| values::document(&target)).transpose()?;
    ensure!(
        !target.exists()
            || old.as_ref().is_some_and(|old| old.text().is_empty() || Snapshot::is_saved_in(old)),
        "{} is not a saved baseline, so it is not replaced",
        path.display()
    );
    let tolerances = gate.budget.tolerances.clone().unwrap_or_default();
    let text = gate.with_subject(&Store::open(&profile)?, true, |subject, code| {
        let mut snapshot = Snapshot::new(subject, code, &tolerances.metrics());
        match old.filter(|old| !old.text().is_empty()).map(|old| Snapshot::open(&old)) {
            Some(Ok(old)) => {
                snapshot.keep_steady_rss(&old, &tolerances);
                if gate.budget.has_separate_runs {
                    snapshot.keep_others(old);
                }
            }
            // A damaged baseline is replaced, unless other programs' figures would go with it.
            Some(Err(mistake)) if gate.budget.has_separate_runs => return Err(mistake.into()),
            _ => {}
        }
        match (&snapshot.flaw, snapshot.unknown_among(&tolerances)) {
            (Some(doubt), _) => bail!("a baseline needs the exact profile of a whole run: {}", doubt.message),
            (_, Some((metric, program))) => {
                bail!(
                    "the {metric} of {program} is unknown; `memline check PROFILE --max {metric}=0` says why"
                )
            }
            (None, None) => Ok(snapshot.save()),
        }
    })??;
    super::sdk::replace(&target, text.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))?;
    console::print(&format!("The baseline is in {}.\n", escape(&path.to_string_lossy())));
    Ok(0)
}
