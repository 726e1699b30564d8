//! What to say of a misspelt name.

/// The end of a sentence about a name that is not among the known ones.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = known.into_iter().min_by_key(|known| strsim::damerau_levenshtein(&name.to_lowercase(), known));
    nearest.map(|nearest| format!(": did you mean `{nearest}`?")).unwrap_or_default()
}
