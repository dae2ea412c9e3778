//! Numbers as people read them.

/// A size to three figures, such as `24.1 MiB`.
pub fn bytes(bytes: u64) -> String {
    let mut value = bytes as f64;
    for unit in ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
        if value < 1023.5 {
            let decimals = if unit == "B" || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
            return format!("{value:.decimals$} {unit}");
        }
        value /= 1024.0;
    }
    unreachable!("a u64 is at most 16 EiB")
}

/// A time to three figures or so, such as `1.25 s` or `40 ms`.
pub fn time(nanoseconds: u64) -> String {
    match nanoseconds as f64 / 1e9 {
        seconds @ ..0.9995 => format!("{:.0} ms", seconds * 1000.0),
        seconds @ ..9.995 => format!("{seconds:.2} s"),
        seconds @ ..99.95 => format!("{seconds:.1} s"),
        seconds => format!("{} s", count(seconds.round() as u64)),
    }
}

/// A time that may be far below a millisecond.
pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..0.0009995 => format!("{:.0} µs", seconds * 1e6),
        _ => time((seconds * 1e9) as u64),
    }
}

/// A whole number with its thousands separated, such as `3,402,112`.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// A count and its noun, such as `1 block` or `2 processes`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

/// A size and its blocks, such as `1.50 KiB in 3 blocks`.
pub fn in_blocks(size: u64, blocks: u64) -> String {
    format!("{} in {}", bytes(size), counted(blocks, "block"))
}

/// A share in whole percent. Only nothing is `0%`, and only everything is `100%`.
pub fn percent(part: u64, whole: u64) -> String {
    match (100.0 * part as f64 / whole.max(1) as f64).round() {
        ..1.0 if part != 0 => "<1%".into(),
        100.0.. if part < whole => "99%".into(),
        share => format!("{share}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_three_figures_and_binary_units() {
        let sizes = [0, 1023, 1024, 10 * 1024 - 1, 150 * 1024, (1 << 20) - 1, 3 << 29, u64::MAX].map(bytes);
        assert_eq!(
            sizes,
            ["0 B", "1023 B", "1.00 KiB", "10.0 KiB", "150 KiB", "1.00 MiB", "1.50 GiB", "16.0 EiB"]
        );
    }

    #[test]
    fn counts_are_grouped_and_agree_with_their_nouns() {
        assert_eq!([0, 999, 1000, 3_402_112].map(count), ["0", "999", "1,000", "3,402,112"]);
        assert_eq!([counted(1, "block"), counted(2, "process")], ["1 block", "2 processes"]);
    }

    #[test]
    fn rounding_never_claims_none_or_all() {
        assert_eq!(
            [0, 1, 500, 999, 1000].map(|part| percent(part, 1000)),
            ["0%", "<1%", "50%", "99%", "100%"]
        );
    }
}
