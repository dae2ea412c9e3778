//! Measures stacks: threads' marks from the run, and frames and worst cases from the machine code.

use std::rc::Rc;

use memline_analysis::{Process, Thread};
use memline_frames::{Function, Pattern};
use memline_symbols::spelling::source_name;

use super::{Concern, Holder, Reading};
use crate::code::{Files, path_of};
use crate::processes::title;
use crate::{Doubt, Metric, Name, Reason, Scope};

pub(super) fn marks<'a>(processes: &[&'a Process], scope: &Scope) -> Result<Vec<Reading<'a>>, Doubt> {
    let is_selected = |process: &Process, thread: &Thread| {
        (scope.thread.as_ref()).is_none_or(|name| {
            name.matches(&thread.name) || (name.text() == "main" && thread.tid == process.pid)
        })
    };
    let has_any = |process: &&Process| process.threads.iter().any(|thread| is_selected(process, thread));
    if let Some(name) = scope.thread.as_ref().filter(|_| !processes.iter().any(has_any)) {
        let names = processes.iter().flat_map(|process| &process.threads).map(|thread| thread.name.as_str());
        return Err(Doubt::no_match(name, "thread", names));
    }
    let (concern, mut readings) = (Concern::new(Metric::StackPeak, scope), Vec::new());
    for &process in processes {
        let doubt = |message| Doubt::new(Reason::LowerBound, message);
        for thread in process.threads.iter().filter(|thread| is_selected(process, thread)) {
            let early = || {
                doubt(format!(
                    "the mark of thread `{}` of {} is only a lower bound",
                    thread.name,
                    title(process)
                ))
            };
            let reading = Reading::exact(Holder::Thread(process, thread), thread.peak_bytes);
            // A signal leaves no time to measure, so a dismissed worker is held to its last sample, with a note.
            let is_early = thread.lower_bound && !process.is_dismissed;
            readings.push(concern.widen(reading.or_higher(is_early.then(early)), process));
        }
        // The threads that are left out of a long list are those with the lowest marks.
        if process.dropped_threads != 0 && scope.thread.is_some() {
            let lost = doubt(format!("{} had too many threads to keep all their names", title(process)));
            let most = process.threads.iter().map(|thread| thread.peak_bytes).max();
            readings.push(Reading { most, ..Reading::unknown(Holder::Process(process), lost) });
        }
        readings.extend(
            concern.shortfall(process).map(|doubt| Reading::unknown(Holder::Process(process), doubt)),
        );
    }
    Ok(readings)
}

pub(super) fn functions<'a>(
    files: &Rc<Files>,
    metric: Metric,
    scope: &Scope,
) -> Result<Vec<Reading<'a>>, Doubt> {
    let paths: Vec<_> = files.modules.iter().map(path_of).collect();
    let is_in_module: Vec<_> =
        paths.iter().map(|path| scope.module.as_ref().is_none_or(|name| name.matches_module(path))).collect();
    if let Some(name) = scope.module.as_ref().filter(|_| !is_in_module.contains(&true)) {
        return Err(Doubt::no_match(
            name,
            "file that was loaded",
            paths.iter().filter_map(|path| path.rsplit('/').next()),
        ));
    }
    let all = files.analysis.functions();
    let selected = match &scope.function {
        Some(name) => named(files, name)?,
        None => all.iter().collect(),
    };
    let reading = |function: &Function| {
        let holder = Holder::Function(files.clone(), function.id);
        let (figure, unknown) = match metric {
            Metric::StackFrame => {
                (function.frame_bytes, Vec::from_iter(function.is_dynamic.then_some("dynamic")))
            }
            _ => (function.worst_case_bytes, function.unknown.iter().map(|unknown| unknown.name()).collect()),
        };
        let doubt = || {
            let message = format!(
                "the figure of `{}` is only a lower bound ({}); `memline frames` has the causes, \
                 and `assume` under [frames] names a file that settles them",
                function.name,
                unknown.join(", ")
            );
            Doubt::new(Reason::UnknownWorstCase, message)
        };
        Reading::exact(holder, figure).or_higher((!unknown.is_empty()).then(doubt))
    };
    Ok(selected.into_iter().filter(|function| is_in_module[function.file.index()]).map(reading).collect())
}

/// The functions that `memline frames` finds by `name`, and those that their source calls so.
fn named<'f>(files: &'f Files, name: &Name) -> Result<Vec<&'f Function>, Doubt> {
    let all = files.analysis.functions().iter();
    let mut found: Vec<_> = all.filter(|function| name.matches(&source_name(&function.name))).collect();
    match files.analysis.entries(&[Pattern::new(name.text(), None)]) {
        Err(error) if found.is_empty() => return Err(Doubt::new(Reason::NoMatch, error.to_string())),
        entries => found.extend(entries.unwrap_or_default()),
    }
    found.sort_by_key(|function| function.id);
    found.dedup_by_key(|function| function.id);
    Ok(found)
}
