//! Filtering a list: every word that was typed must be somewhere in a row's text, in either case. `pool=` and `zone=`
//! take a whole name, since `pool=web` must not select `web-db` for an upgrade.

use memchr::memmem::Finder;

/// A row's text, made once so that each key of a filter costs only a search.
#[derive(Debug)]
pub struct SearchText(String);

impl SearchText {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        Self(String::from_iter(parts).to_lowercase() + " ")
    }
}

#[derive(Default)]
pub struct Filter {
    typed: String,
    words: Vec<Finder<'static>>,
}

impl Filter {
    pub fn new(typed: &str) -> Self {
        let finder = |word: &str| match word.split_once('=') {
            Some(("pool" | "zone", name)) if !name.is_empty() => Finder::new(&format!(" {word} ")).into_owned(),
            _ => Finder::new(word).into_owned(),
        };
        let words = typed.to_lowercase().split_whitespace().map(finder).collect();
        Self { typed: typed.trim().into(), words }
    }

    pub fn typed(&self) -> &str {
        &self.typed
    }

    pub fn is_on(&self) -> bool {
        !self.words.is_empty()
    }

    pub fn passes(&self, row: &SearchText) -> bool {
        self.words.iter().all(|word| word.find(row.0.as_bytes()).is_some())
    }

    /// The rows that pass, given their texts in the same order.
    pub fn apply<'a, T>(&self, rows: &'a [T], texts: &[SearchText]) -> impl Iterator<Item = &'a T> {
        rows.iter().zip(texts).filter(|(_, text)| self.passes(text)).map(|(row, _)| row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_row_passes_if_it_has_every_word_in_either_case(row in "[abÉ ]{0,8}", words in prop::collection::vec("[abé]{1,2}", 0..3)) {
            let has_all = words.iter().all(|word| row.replace('É', "é").contains(word.as_str()));
            prop_assert_eq!(Filter::new(&words.join("  ").to_uppercase()).passes(&SearchText::of([row.as_str()])), has_all);
        }
    }
}
