//! Reads `memline.toml`. Every key is either understood or refused.

use std::collections::BTreeMap;
use std::ops::Range;

use memline_input::{Content, Document, Key, Mistake, Value};

use crate::{Aspect, Budget, Limit, Metric, Name, Scope, Tolerance, Tolerances};

const SCOPE_KEYS: [&str; 6] = ["command", "thread", "module", "function", "region", "per"];
const BASELINE_KEYS: [&str; 3] = ["file", "tolerance", "metrics"];
const LEAK_KEYS: [&str; 3] = ["suppress", "suppression_files", "builtin"];
const FRAME_KEYS: [&str; 1] = ["assume"];
const TOP_KEYS: [&str; 5] = ["budget", "baseline", "leaks", "frames", "separate_runs"];

/// A metric that a table names, where it does so, and the value that it gives.
pub(crate) type Setting<'v, 'a> = (Metric, Range<usize>, &'v Value<'a>);

impl Budget {
    /// The budget in `file`.
    pub fn parse(file: &Document) -> Result<Self, Mistake> {
        let mut budget = Self::default();
        for (key, value) in &file.toml()? {
            match &**key.get_ref() {
                "budget" => {
                    for table in Document::items(value) {
                        budget.limits.extend(limits(file, table)?);
                    }
                }
                "baseline" => budget.read_baseline(file, value)?,
                "leaks" => budget.read_leaks(file, value)?,
                "separate_runs" => budget.has_separate_runs = boolean(file, value)?,
                "frames" => {
                    for (key, value) in file.entries(value)? {
                        match &**key.get_ref() {
                            "assume" => budget.assume_file = Some(file.string(value)?.to_owned()),
                            _ => return Err(unknown_key(file, key, &FRAME_KEYS)),
                        }
                    }
                }
                name if SCOPE_KEYS.contains(&name) || settings(file, key, value, &[]).is_ok() => {
                    return Err(file.mistake(key.span(), "this needs a line `[[budget]]` above it"));
                }
                _ => return Err(unknown_key(file, key, &TOP_KEYS)),
            }
        }
        Ok(budget)
    }

    fn read_baseline(&mut self, file: &Document, table: &Value) -> Result<(), Mistake> {
        let (mut general, mut named) = (None, BTreeMap::new());
        let comparable = |metric, span| match metric {
            Metric::Memory(_, Aspect::AtPeak | Aspect::Growth) => {
                Err(file.mistake(span, "a baseline is of whole processes; use `peak`"))
            }
            _ => Ok(metric),
        };
        for (key, value) in file.entries(table)? {
            match &**key.get_ref() {
                "file" => self.baseline_file = Some(file.string(value)?.to_owned()),
                "tolerance" => {
                    general = Some((file.scalar(value, |text| Tolerance::parse(text, None))?, value.span()))
                }
                "metrics" if Document::items(value).is_empty() => {
                    return Err(file.mistake(value.span(), "expected metrics, such as [\"heap.peak\"]"));
                }
                "metrics" => {
                    for name in Document::items(value) {
                        named.entry(comparable(file.scalar(name, str::parse)?, name.span())?).or_insert(None);
                    }
                }
                _ => {
                    for (metric, span, value) in settings(file, key, value, &BASELINE_KEYS)? {
                        let own = file.scalar(value, |text| Tolerance::parse(text, Some(metric)))?;
                        named.insert(comparable(metric, span)?, Some(own));
                    }
                }
            }
        }
        let mut takers = named.iter().filter(|(_, own)| own.is_none()).map(|(metric, _)| metric);
        match general.clone() {
            Some((_, span)) if !named.is_empty() && takers.clone().next().is_none() => {
                let message = "this applies to nothing, since each metric named here has its own; list others in `metrics`";
                return Err(file.mistake(span, message));
            }
            Some((Tolerance::Amount(1..), span)) if takers.any(|metric| metric.is_count()) => {
                return Err(file.mistake(span, "a size cannot be the tolerance of a count of allocations"));
            }
            _ => {}
        }
        let general = general.map_or(Tolerance::DEFAULT, |(tolerance, _)| tolerance);
        self.tolerances = Some(match named.is_empty() {
            true => Tolerances::usual(general),
            false => {
                let metrics = named.into_iter().map(|(metric, own)| (metric, own.unwrap_or(general)));
                Tolerances { metrics: metrics.collect(), are_named: true }
            }
        });
        Ok(())
    }

    fn read_leaks(&mut self, file: &Document, table: &Value) -> Result<(), Mistake> {
        for (key, value) in file.entries(table)? {
            match &**key.get_ref() {
                "suppress" => {
                    for pattern in Document::items(value) {
                        self.suppressions.add(file.string(pattern)?, file, pattern.span())?;
                    }
                }
                "suppression_files" => {
                    for path in Document::items(value) {
                        self.suppression_files.push(file.string(path)?.to_owned());
                    }
                }
                "builtin" => self.suppressions.without_builtin = !boolean(file, value)?,
                _ => return Err(unknown_key(file, key, &LEAK_KEYS)),
            }
        }
        Ok(())
    }
}

fn boolean(file: &Document, value: &Value) -> Result<bool, Mistake> {
    value
        .get_ref()
        .as_bool()
        .ok_or_else(|| file.mistake(value.span(), "expected true or false, without quotes"))
}

/// The mistake of a `key` that belongs in another table, if it does.
fn misplaced(file: &Document, key: &Key) -> Option<Mistake> {
    let homes: [(&[&str], _); 5] = [
        (&SCOPE_KEYS, "under `[[budget]]`"),
        (&BASELINE_KEYS, "under `[baseline]`"),
        (&LEAK_KEYS, "under `[leaks]`"),
        (&FRAME_KEYS, "under `[frames]`"),
        (&["separate_runs"], "at the top of the file, above any table"),
    ];
    let (_, home) = homes.into_iter().find(|(keys, _)| keys.contains(&&**key.get_ref()))?;
    Some(file.mistake(key.span(), format!("`{}` belongs {home}", key.get_ref())))
}

fn unknown_key(file: &Document, key: &Key, known: &[&str]) -> Mistake {
    misplaced(file, key).unwrap_or_else(|| file.unknown_key(key, known))
}

/// The limits of one `[[budget]]`.
fn limits(file: &Document, table: &Value) -> Result<Vec<Limit>, Mistake> {
    let (mut scope, mut found) = (Scope::default(), Vec::new());
    for (key, value) in file.entries(table)? {
        let name = || match value.get_ref() {
            Content::Array(_) => {
                Err(file.mistake(value.span(), "expected one name or glob; \"{a,b}\" matches either"))
            }
            _ => Name::new(file.string(value)?)
                .map(Some)
                .map_err(|problem| file.mistake(value.span(), problem)),
        };
        match &**key.get_ref() {
            "command" => scope.command = name()?,
            "thread" => scope.thread = name()?,
            "module" => scope.module = name()?,
            "function" => scope.function = name()?,
            "region" => scope.region = name()?,
            "per" => {
                scope.per_node = match value.get_ref().as_str() {
                    Some(unit @ ("node" | "process")) => unit == "node",
                    _ => return Err(file.mistake(value.span(), "expected \"node\" or \"process\"")),
                };
            }
            _ => found.extend(settings(file, key, value, &SCOPE_KEYS)?),
        }
    }
    if found.is_empty() {
        return Err(
            file.mistake(table.span(), "this budget has no limit; add one such as heap.peak = \"200 MiB\"")
        );
    }
    found.sort_by_key(|(_, span, _)| span.start);
    let limit = |(metric, span, value): Setting| {
        scope.admit(metric).map_err(|problem| file.mistake(span.clone(), problem))?;
        let most = file.scalar(value, |text| metric.value(text))?;
        Ok(Limit { metric, scope: scope.clone(), most, origin: file.file_and_line(span) })
    };
    found.into_iter().map(limit).collect()
}

/// The metrics under `key`, as in `heap.peak = 1` or `"heap.peak" = 1`. `others` are the table's other keys.
pub(crate) fn settings<'v, 'a>(
    file: &Document,
    key: &Key,
    value: &'v Value<'a>,
    others: &[&str],
) -> Result<Vec<Setting<'v, 'a>>, Mistake> {
    let setting = |name: &str, span: Range<usize>, value| match name.parse::<Metric>() {
        Ok(metric) => Ok((metric, span, value)),
        Err(_) if misplaced(file, key).is_some() || memline_input::nearest(name, others).is_some() => {
            Err(unknown_key(file, key, others))
        }
        Err(problem) if name.contains('.') || problem.nearest.is_some() => Err(file.mistake(span, problem)),
        Err(_) => {
            let message = format!(
                "unknown key `{name}`; expected a metric such as heap.peak, or one of {}",
                others.join(", ")
            );
            Err(file.mistake(span, message))
        }
    };
    if value.get_ref().as_table().is_none_or(|table| table.is_empty()) {
        return Ok(vec![setting(key.get_ref(), key.span(), value)?]);
    }
    let inner = |(inner, value): (&Key, _)| {
        // TOML remembers only the first place of an outer key.
        let outer = file.text()[..inner.span().start].strip_suffix(&format!("{}.", key.get_ref()));
        let span = outer.map_or(inner.span().start, str::len)..inner.span().end;
        setting(&format!("{}.{}", key.get_ref(), inner.get_ref()), span, value)
    };
    file.entries(value)?.into_iter().map(inner).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Budget, Mistake> {
        Budget::parse(&Document::new("memline.toml".into(), text.as_bytes()))
    }

    #[test]
    fn every_way_to_write_a_limit_gives_its_value_and_line() {
        let text = "\u{feff}[[budget]]\r\nheap.peak = \"200 mib\"\r\n\"gpu.peak\" = '1.5G'\r\nheap.leaked = 0x10\r\n\
                    rss = { peak = \"200MiB\" }\r\n[budget.stack]\r\nframe = 1_000_000\r\n";
        let limits = parse(text).unwrap().limits;
        let shown: Vec<_> =
            limits.iter().map(|limit| format!("{} {} {}", limit.origin, limit.metric, limit.most)).collect();
        let expected = [
            "memline.toml:2 heap.peak 209715200",
            "memline.toml:3 gpu.peak 1610612736",
            "memline.toml:4 heap.leaked 16",
            "memline.toml:5 rss.peak 209715200",
            "memline.toml:7 stack.frame 1000000",
        ];
        assert_eq!(shown, expected);
    }

    #[test]
    fn a_mistake_shows_its_line_and_the_likely_remedy() {
        for (lines, remedy) in [
            ("[[budget]]\nheap.peek = 1", "did you mean `heap.peak`?"),
            ("[[budget]]\nheap.peak = 1\nheap.leaks = 0", "did you mean `heap.leaked`?"),
            ("[[budget]]\nheap_peak = 1", "did you mean `heap.peak`?"),
            ("[[budget]]\nheap = 1", "did you mean `heap.peak`?"),
            ("[[budget]]\nheap.peak = 1\nregoin = 'a'", "did you mean `region`?"),
            ("[[budgets]]", "did you mean `budget`?"),
            ("heap.peak = 1", "needs a line `[[budget]]`"),
            ("[[budget]]", "has no limit"),
            ("[[budget]]\nheap.peak = -1", "cannot be negative"),
            ("[[budget]]\nheap.peak = 1.5", "must be whole"),
            ("[[budget]]\nheap.peak = true", "expected a size"),
            ("[[budget]]\nheap.peak = \"1,5 GiB\"", "did you mean `1.5 GiB`?"),
            ("[[budget]]\nheap.peak = 200 MiB # room", "go in quotes: \"200 MiB\""),
            ("[[budget]]\nheap.peak = 1.5G", "go in quotes: \"1.5G\""),
            ("[[budget]]\nheap.peak = 1,5 GiB", "did you mean `1.5 GiB`?"),
            ("[[budget]]\nrank = 0", "or one of command, thread"),
            ("[[budget]]\nheap.peak = 1\nsuppress = ['a']", "belongs under `[leaks]`"),
            ("[leaks]\nseparate_runs = true", "belongs at the top"),
            ("[leaks]\nsuppressions = ['a']", "did you mean `suppress"),
            ("[[budget]]\nheap.allocations = '1 KiB'", "with no unit"),
            ("[[budget]]\nfunction = 'f'\nheap.peak = 1", "`heap.at_peak`"),
            ("[[budget]]\nthread = 't'\nheap.leaked = 1", "not measured by `thread`"),
            ("[[budget]]\nper = 'node'\ncommand = 'a'\nrss.peak = 1", "cannot be divided by `command`"),
            ("[[budget]]\nper = 'host'", "expected \"node\""),
            ("[baseline]\ntolerence = '5%'", "did you mean `tolerance`?"),
            ("[baseline]\ntolerance = 5", "such as \"5%\""),
            ("[baseline]\ntolerance = '-5%'", "such as \"5%\""),
            ("[baseline]\nrss.peak = '9%'\ntolerance = '5%'", "applies to nothing"),
            ("[baseline]\nmetrics = ['heap.allocations']\ntolerance = '1 KiB'", "a size cannot be"),
            ("[baseline]\nmetrics = ['heap.pea']", "did you mean `heap.peak`?"),
            ("[leaks]\nsupress = ['a']", "did you mean `suppress`?"),
        ] {
            let message = parse(lines).err().unwrap_or_else(|| panic!("{lines} was accepted")).to_string();
            let last = format!("{} | {}", lines.lines().count(), lines.lines().last().unwrap());
            assert!(message.contains(remedy) && message.contains(&last), "{message}");
        }
    }

    #[test]
    fn named_metrics_replace_the_usual_ones_and_may_have_their_own_tolerance() {
        let limits = |text: &str| -> Vec<_> {
            let held = parse(text).unwrap().tolerances.unwrap().metrics;
            held.iter().map(|(metric, tolerance)| format!("{metric} {}", tolerance.limit(1000))).collect()
        };
        assert_eq!(
            limits("[baseline]\ntolerance = '0.5 %'")[..4],
            ["heap.lost 1005", "heap.peak 1005", "heap.leaked 1005", "mapped.peak 1005"]
        );
        assert_eq!(
            limits("[baseline]\nmetrics = ['heap.peak']\nheap.allocations = 3\nrss.peak = '1 KiB'"),
            ["heap.peak 1050", "heap.allocations 1003", "rss.peak 2024"]
        );
    }
}
