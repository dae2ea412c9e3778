//! Writes a program's own text as a cell of a CSV, so that a spreadsheet keeps it as text.

/// With digits these make a date or a time, as in `dec1` and `5 am`. Three letters are enough.
const DATE_WORDS: &str =
    "january february march april may june july august september october november december am pm";

/// Gives `push` the pieces of the cell for `text`, with RFC 4180's quoting.
pub fn push_text<E>(text: &[u8], mut push: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
    let quote: &[u8] = if text.iter().any(|byte| b",\"\r\n;\t".contains(byte)) { b"\"" } else { b"" };
    push(quote)?;
    push(if would_be_misread(text) { b"'" } else { b"" })?;
    for chunk in text.utf8_chunks() {
        for piece in chunk.valid().as_bytes().split_inclusive(|&byte| byte == b'"') {
            push(piece)?;
            push(if piece.ends_with(b"\"") { b"\"" } else { b"" })?;
        }
        // One byte that is not UTF-8 would have a strict reader refuse the whole file.
        push(if chunk.invalid().is_empty() { b"" } else { "\u{fffd}".as_bytes() })?;
    }
    push(quote)
}

/// Whether a spreadsheet would take `label` for a formula, a number, a date or a truth value. A label that
/// starts with an apostrophe gets one too, so that dropping the first always gives the label back.
fn would_be_misread(label: &[u8]) -> bool {
    let trimmed = label.trim_ascii();
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || b".,:/%$()eE+- ".contains(byte);
    label.first().is_some_and(|first| b"\t\r".contains(first))
        || trimmed.first().is_some_and(|first| b"=+-@'".contains(first))
        || (trimmed.iter().all(is_numeric)
            && trimmed.iter().any(u8::is_ascii_digit)
            && !trimmed[0].is_ascii_alphabetic())
        || is_like_a_date(trimmed)
        || [&b"true"[..], b"false"].iter().any(|word| trimmed.eq_ignore_ascii_case(word))
}

fn is_like_a_date(label: &[u8]) -> bool {
    let is_date_word = |word: &[u8]| {
        DATE_WORDS.split(' ').map(str::as_bytes).any(|name| {
            word.len() >= name.len().min(3)
                && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        })
    };
    let words = label.split(|byte| byte.is_ascii_digit() || b".,:/- ".contains(byte));
    label.iter().any(u8::is_ascii_digit) && words.filter(|word| !word.is_empty()).all(is_date_word)
}
