//! Immutable collections that replicas can share, and that read `null` as empty.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Text;

#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub struct List<T>(Arc<[T]>);

impl<T> List<T> {
    /// Takes the other's storage if the contents are the same.
    pub fn share(&mut self, other: &Self)
    where
        T: PartialEq,
    {
        if self == other {
            *self = other.clone();
        }
    }
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        if items.is_empty() { Self::default() } else { Self(items.into()) }
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::<Vec<T>>::deserialize(deserializer)?.map(Self::from).unwrap_or_default())
    }
}

/// A small map, sorted by key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Map<V>(List<(Text, V)>);

pub type Labels = Map<Text>;

impl<V> Map<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.0.iter().find(|(k, _)| *k == key).map(|(_, value)| value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn share(&mut self, other: &Self)
    where
        V: PartialEq,
    {
        self.0.share(&other.0);
    }

    /// A copy with `key` set, or removed for `None`.
    pub fn with(&self, key: &str, value: Option<V>) -> Self
    where
        V: Clone,
    {
        self.0.iter().filter(|(k, _)| *k != key).cloned().chain(value.map(|value| (key.into(), value))).collect()
    }
}

impl Labels {
    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|found| *found == value)
    }

    /// Whether a selector made of these other labels matches.
    pub fn include(&self, others: &Self) -> bool {
        others.iter().all(|(key, value)| self.is(key, value))
    }

    /// As a selector's requirements, for a [`super::LabelIndex`].
    pub fn required(&self) -> impl Iterator<Item = (&Text, &[Text])> {
        self.iter().map(|(key, value)| (key, std::slice::from_ref(value)))
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(List::default())
    }
}

impl<K: Into<Text>, V> FromIterator<(K, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut entries: Vec<(Text, V)> = entries.into_iter().map(|(key, value)| (key.into(), value)).collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self(entries.into())
    }
}

impl<V: Serialize> Serialize for Map<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<V>(PhantomData<V>);
        impl<'de, V: Deserialize<'de>> de::Visitor<'de> for Entries<V> {
            type Value = Map<V>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }
            fn visit_unit<E>(self) -> Result<Map<V>, E> {
                Ok(Map::default())
            }
            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Map<V>, A::Error> {
                std::iter::from_fn(|| map.next_entry::<Text, V>().transpose()).collect()
            }
        }
        deserializer.deserialize_any(Entries(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_map_reads_as_a_sorted_one_would_from_any_order(
            entries in prop::collection::hash_map("[a-c]{0,3}", any::<i8>(), 0..8),
        ) {
            let map: Map<i8> = serde_json::from_str(&serde_json::to_string(&entries).unwrap()).unwrap();
            let sorted = std::collections::BTreeMap::from_iter(&entries);
            prop_assert_eq!(serde_json::to_string(&map).unwrap(), serde_json::to_string(&sorted).unwrap());
            prop_assert!(entries.iter().all(|(key, value)| map.get(key) == Some(value)));
        }
    }
}
