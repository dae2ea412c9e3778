//! Sizes and counts.

/// Why some text is not a size or a count.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumberError {
    /// It is not a number with a known unit.
    #[error("expected a size, such as 4096, 64KiB or \"1.5 MiB\"")]
    NotASize,
    /// It is not a whole number.
    #[error("expected a whole number with no unit, such as 1_000")]
    NotACount,
    /// It has a minus sign. The word is `size` or `count`.
    #[error("a {0} cannot be negative")]
    Negative(&'static str),
    /// It has a point and no unit. In much of the world, 8.192 is eight thousand.
    #[error("a number of bytes must be whole, and written without separators")]
    FractionOfAByte,
    /// It does not fit in 64 bits.
    #[error("the size is too large")]
    TooLarge,
    /// It has a comma, and this is its likely spelling without one.
    #[error("a comma is ambiguous; did you mean `{0}`?")]
    Comma(String),
    /// It has a comma that may as well be a decimal point as a separator of thousands.
    #[error("a comma is ambiguous; write `{decimal}` or `{grouped}`")]
    AmbiguousComma {
        /// Its spelling with a decimal point.
        decimal: String,
        /// Its spelling with an underscore.
        grouped: String,
    },
}

/// `4096`, `1_000_000`, `64KiB` or `1.5 k`, in any letter case. As in coreutils, `K` and `KiB` are 1024 and `kB`
/// is 1000. A fraction of a byte is dropped.
pub fn size(text: &str) -> Result<u64, NumberError> {
    let text = plain(text, "size")?.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.')).unwrap_or(text.len()));
    let scale: u128 = match unit.trim_start().as_bytes() {
        b"" | b"b" | b"byte" | b"bytes" => 1,
        [prefix, rest @ ..] => {
            let power =
                (1..).zip(b"kmgt").find(|&(_, known)| known == prefix).ok_or(NumberError::NotASize)?.0;
            match rest {
                b"" | b"i" | b"ib" => 1024_u128.pow(power),
                b"b" => 1000_u128.pow(power),
                _ => return Err(NumberError::NotASize),
            }
        }
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if scale == 1 && !fraction.is_empty() {
        return Err(NumberError::FractionOfAByte);
    }
    let digits: u64 = format!("{whole}{fraction}").parse().map_err(|_| NumberError::NotASize)?;
    let divisor = 10_u128.checked_pow(fraction.len() as u32).ok_or(NumberError::NotASize)?;
    u64::try_from(u128::from(digits) * scale / divisor).map_err(|_| NumberError::TooLarge)
}

/// A whole number with no unit, such as `1000` or `1_000_000`.
pub fn count(text: &str) -> Result<u64, NumberError> {
    plain(text, "count")?.parse().map_err(|_| NumberError::NotACount)
}

/// `text` without its underscores, unless it is negative or has a comma, which means different things to different people.
fn plain(text: &str, noun: &'static str) -> Result<String, NumberError> {
    let text = text.trim();
    if text.starts_with(['-', '\u{2212}']) {
        return Err(NumberError::Negative(noun));
    }
    if let Some((_, rest)) = text.split_once(',').filter(|_| text.starts_with(|c: char| c.is_ascii_digit())) {
        let (decimal, grouped) = (text.replace(',', "."), text.replace(',', "_"));
        let is_grouped = rest.bytes().take_while(u8::is_ascii_digit).count() == 3;
        let has_unit = text.ends_with(char::is_alphabetic);
        return Err(match (is_grouped, has_unit && !rest.contains([',', '.'])) {
            (true, true) => NumberError::AmbiguousComma { decimal, grouped },
            (true, false) => NumberError::Comma(grouped),
            (false, _) => NumberError::Comma(decimal),
        });
    }
    Ok(text.replace('_', ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let sizes = ["200MiB", "200 mib", "1.5G", "1_000_000", " 2 kB ", "1\u{a0}K"].map(size);
        assert_eq!(sizes, [200 << 20, 200 << 20, 3 << 29, 1_000_000, 2000, 1024].map(Ok));
    }

    #[test]
    fn a_doubtful_number_is_refused_with_its_likely_spelling() {
        for (text, hint) in [
            ("1,5 GiB", "did you mean `1.5 GiB`?"),
            ("1,000,000", "did you mean `1_000_000`?"),
            ("1,024 KiB", "write `1.024 KiB` or `1_024 KiB`"),
            ("-4 KiB", "cannot be negative"),
            ("8.192", "must be whole"),
            ("4 KiBs", "expected a size"),
        ] {
            assert!(size(text).is_err_and(|error| error.to_string().contains(hint)), "{text}");
        }
        assert_eq!((count("1_000"), count("1k").is_err()), (Ok(1000), true));
    }
}
