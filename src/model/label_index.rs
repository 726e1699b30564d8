//! What has a label, without trying each.

use std::collections::HashMap;

use super::{Labels, Text};

/// Places in a list, by a label's key, with its value and without.
pub struct LabelIndex<'a>(HashMap<(&'a Text, Option<&'a Text>), Vec<usize>>);

impl<'a> LabelIndex<'a> {
    pub fn of(labelled: impl Iterator<Item = (usize, &'a Labels)>) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for (place, labels) in labelled {
            let entries = labels.iter().flat_map(|(key, value)| [(key, None), (key, Some(value))]);
            entries.for_each(|entry| index.entry(entry).or_default().push(place));
        }
        Self(index)
    }

    /// With no value, any will do.
    pub fn having(&'a self, key: &'a Text, value: Option<&'a Text>) -> &'a [usize] {
        self.0.get(&(key, value)).map_or(&[], Vec::as_slice)
    }

    /// Those that have the rarest of these labels, and how many they are. Each label has the values that will do, or
    /// none if any will. `None` if no label is required.
    pub fn candidates(
        &'a self,
        required: impl Iterator<Item = (&'a Text, &'a [Text])>,
    ) -> Option<(usize, impl Iterator<Item = usize>)> {
        let having = |(key, values): (&'a Text, &'a [Text])| -> Vec<&[usize]> {
            let values = values.iter().map(Some).chain(values.is_empty().then_some(None));
            values.map(|value| self.having(key, value)).collect()
        };
        let count = |lists: &Vec<&[usize]>| lists.iter().map(|list| list.len()).sum::<usize>();
        let rarest = required.map(having).min_by_key(count)?;
        Some((count(&rarest), rarest.into_iter().flatten().copied()))
    }
}
