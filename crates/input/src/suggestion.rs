//! Suggests the word that was meant.

/// How alike a word must be, from 0 to 1, to be offered in place of an unknown one.
const MIN_SIMILARITY: f64 = 0.6;

/// The one of `known` that `word` is most likely a misspelling of.
pub fn nearest<T: AsRef<str>>(word: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let word = word.to_lowercase();
    let likeness =
        |name: T| (strsim::normalized_damerau_levenshtein(&name.as_ref().to_lowercase(), &word), name);
    let alike = known.into_iter().map(likeness).filter(|&(similarity, _)| similarity >= MIN_SIMILARITY);
    alike.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
