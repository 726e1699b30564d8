//! What to say of a misspelt name.

use crate::model::text::nearest;

/// The end of a sentence about a name that is not among the known ones.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, known.into_iter()).map(|nearest| format!(": did you mean `{nearest}`?")).unwrap_or_default()
}
