//! The first `memline.toml`, with comments that explain it.

use std::fmt::Write;

use memline_analysis::Kind;
use memline_gate::{Aspect, Metric, Proposal, ProposedLimit, toml_string};

use super::amount;
use crate::terminal::{command_line, cut_end};

const ENDING: &str = r#"
# Other scopes: command, thread, module, function, region, and per = "node".
# [[budget]]
# function = "parse_*"
# heap.at_peak = "10 MiB"

# What is left at exit on purpose, by part of the name of a function, source file or library.
# [leaks]
# suppress = ["load_tables"]
# suppression_files = ["lsan.supp"]

# Also fail when a peak or a leak grows. `memline baseline PROFILE` saves the file.
# [baseline]
# file = "memline.baseline"
# tolerance = "5%"
"#;

/// The file for `proposals`, which come from a profile of `program`.
pub fn text(program: &str, proposals: &[Proposal]) -> String {
    let program = cut_end(&command_line(program.rsplit('/').take(1)), 90);
    let mut text = format!(
        "# Memory budgets, which `memline check PROFILE` holds each process to.\n# They leave some room above a run of {program}.\n"
    );
    for Proposal { scope, limits } in proposals {
        if scope.parts().is_empty() && proposals.iter().any(|other| other.scope.command.is_some()) {
            text.push_str("\n# Every program, so also one that was not in that run.");
        }
        text.push_str("\n[[budget]]\n");
        for (key, name) in scope.parts() {
            let _ = writeln!(text, "{key} = {}", toml_string(name));
        }
        for limit @ ProposedLimit { metric, figure, is_active, .. } in limits {
            let setting = format!("{}{metric} = {}", if *is_active { "" } else { "# " }, value(limit));
            let _ =
                writeln!(text, "{setting:31} # was {}{}", amount(metric.is_count(), *figure), remark(limit));
        }
    }
    text + ENDING
}

fn value(&ProposedLimit { metric, most, .. }: &ProposedLimit) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units
        .into_iter()
        .find(|&(bits, _)| most != 0 && most.trailing_zeros() >= bits && !metric.is_count())
    {
        Some((bits, unit)) => format!("\"{} {unit}\"", most >> bits),
        None => most.to_string(),
    }
}

fn remark(limit: &ProposedLimit) -> &'static str {
    match limit.metric {
        Metric::LOST if !limit.is_whole => "; the scan could not tell it all",
        _ if !limit.is_whole => " or more",
        Metric::Memory(_, Aspect::Lost | Aspect::Leaked) if limit.figure != 0 => {
            "; set it to 0 to see whose that is"
        }
        Metric::LOST => "; what no pointer leads to at exit",
        Metric::Memory(Kind::Heap, Aspect::Leaked) => "; lost or still reachable, without the runtimes' own",
        Metric::Memory(_, Aspect::Leaked) => ", without what the runtimes keep",
        Metric::Memory(..) => "",
        Metric::StackPeak => "; each thread",
        Metric::StackFrame => "; each function, whether it ran or not",
        _ => "",
    }
}
