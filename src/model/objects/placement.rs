//! Selectors, taints and the other rules that say where a pod may run.

use std::str::FromStr;

use super::Node;
use crate::model::{Labels, List, Text, Timestamp};

api_structs! {
    #[derive(Eq, Hash)]
    Selector {
        match_labels: Labels,
        match_expressions: List<Requirement>,
    }

    #[derive(Eq, Hash)]
    Requirement {
        key: Text,
        operator: Text,
        values: List<Text>,
    }

    #[derive(Eq, Hash)]
    NodeSelector {
        node_selector_terms: List<NodeSelectorTerm>,
    }

    #[derive(Eq, Hash)]
    NodeSelectorTerm {
        match_expressions: List<Requirement>,
        match_fields: List<Requirement>,
    }

    /// Only the required rules: a preference never keeps a pod off a node.
    Affinity {
        node_affinity: Option<NodeAffinity>,
        pod_affinity: Option<PodAffinity>,
        pod_anti_affinity: Option<PodAffinity>,
    }

    NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
    }

    PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: List<PodAffinityTerm>,
    }

    PodAffinityTerm {
        label_selector: Option<Selector>,
        namespaces: List<Text>,
        namespace_selector: Option<Selector>,
        topology_key: Text,
    }

    TopologySpreadConstraint {
        max_skew: i32,
        topology_key: Text,
        when_unsatisfiable: Text,
        label_selector: Option<Selector>,
        min_domains: Option<i32>,
        node_affinity_policy: Text,
        node_taints_policy: Text,
        match_label_keys: List<Text>,
    }

    Taint {
        key: Text,
        value: Text,
        effect: Text,
        /// Kept because a patch replaces the whole list, and must not change another's taint.
        time_added: Option<Timestamp>,
    }

    #[derive(Eq, Hash)]
    Toleration {
        key: Text,
        operator: Text,
        value: Text,
        effect: Text,
    }
}

impl Selector {
    /// An empty selector matches everything.
    pub fn matches(&self, labels: &Labels) -> bool {
        labels.include(&self.match_labels)
            && self.match_expressions.iter().all(|requirement| requirement.holds(labels.get(&requirement.key)))
    }

    /// The labels that a match must have, for an index: each with the values that will do, or with none if any will.
    pub fn required(&self) -> impl Iterator<Item = (&Text, &[Text])> {
        let rules = self.match_expressions.iter().filter_map(|rule| match rule.operator.as_str() {
            "In" => Some((&rule.key, &*rule.values)),
            "Exists" => Some((&rule.key, &[][..])),
            _ => None,
        });
        self.match_labels.required().chain(rules)
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a label selector: write it as `pool=gpu`, `pool!=gpu`, `pool in (a,b)`, `pool` or `!pool`")]
pub struct BadSelector(Text);

/// Writes the syntax of `kubectl -l`.
impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions = self.match_expressions.iter().map(|Requirement { key, operator, values }| {
            let set = values.iter().map(Text::as_str).collect::<Vec<_>>().join(",");
            match (operator.as_str(), values.len()) {
                ("Exists", _) => key.to_string(),
                ("DoesNotExist", _) => format!("!{key}"),
                ("In", 1) => format!("{key}={set}"),
                ("NotIn", 1) => format!("{key}!={set}"),
                (operator, _) => format!("{key} {} ({set})", operator.to_lowercase()),
            }
        });
        f.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}

/// A `serde(with)` module for selectors written as people type them.
pub mod typed_selectors {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::Selector;

    pub fn serialize<S: Serializer>(selectors: &[Selector], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(selectors.iter().map(Selector::to_string))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Selector>, D::Error> {
        Vec::<String>::deserialize(deserializer)?.iter().map(|text| text.parse().map_err(de::Error::custom)).collect()
    }
}

/// Reads the syntax of `kubectl -l`.
impl FromStr for Selector {
    type Err = BadSelector;

    fn from_str(text: &str) -> Result<Self, BadSelector> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let match_expressions = terms
            .map(requirement)
            .collect::<Option<_>>()
            .ok_or_else(|| BadSelector(crate::model::text::excerpt(text)))?;
        Ok(Self { match_expressions, ..Self::default() })
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    let term = term.trim();
    let (key, operator, values) = if let Some((head, set)) = term.strip_suffix(')').and_then(|t| t.split_once('(')) {
        match head.trim().split_once(char::is_whitespace).map(|(key, word)| (key, word.trim()))? {
            (key, "in") => (key, "In", set.split(',').collect()),
            (key, "notin") => (key, "NotIn", set.split(',').collect()),
            _ => return None,
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, "NotIn", vec![value])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, "In", vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, "DoesNotExist", vec![])
    } else {
        (term, "Exists", vec![])
    };
    let plain = |word: &&str| word.trim().chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    (!key.trim().is_empty() && plain(&key) && values.iter().all(plain)).then(|| Requirement {
        key: key.trim().into(),
        operator: operator.into(),
        values: values.iter().map(|value| value.trim().into()).collect(),
    })
}

impl Requirement {
    pub fn holds(&self, value: Option<&Text>) -> bool {
        let listed = value.is_some_and(|value| self.values.contains(value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(found, bound)| found > bound),
            "Lt" => numbers().is_some_and(|(found, bound)| found < bound),
            _ => false,
        }
    }
}

impl NodeSelector {
    /// Terms are alternatives, and an empty one matches nothing.
    pub fn matches(&self, node: &Node) -> bool {
        self.node_selector_terms.iter().any(|term| {
            !(term.match_expressions.is_empty() && term.match_fields.is_empty())
                && term.match_expressions.iter().all(|rule| rule.holds(node.metadata.labels.get(&rule.key)))
                && term.match_fields.iter().all(|rule| rule.key == "metadata.name" && rule.holds(Some(node.name())))
        })
    }
}

impl Taint {
    pub fn new(key: &str, effect: &str) -> Self {
        Self { key: key.into(), effect: effect.into(), ..Self::default() }
    }

    /// The taint that the scheduler reads a cordon as.
    pub fn cordon() -> Self {
        Self::new("node.kubernetes.io/unschedulable", "NoSchedule")
    }

    pub fn keeps_pods_off(&self) -> bool {
        self.effect == "NoSchedule" || self.effect == "NoExecute"
    }
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn selectors_read_as_in_kubectl() {
        let labels: Labels = [("pool", Text::new("gpu")), ("zone", Text::new("a"))].into_iter().collect();
        for (text, matches) in [
            ("pool=gpu", true),
            ("pool==gpu, zone in (b, a)", true),
            ("pool!=gpu", false),
            ("zone notin (a),pool", false),
            ("!spot,disk!=ssd", true),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), matches, "{text}");
        }
        for text in ["", "a,,b", "a in (b", "a like (b)", "a=b=c"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_typed_selector_never_selects_by_default(text in "[a-c=!(), in]{0,16}") {
            prop_assert!(!text.parse::<Selector>().is_ok_and(|selector| selector.is_empty()));
        }

        #[test]
        fn a_selector_selects_by_every_term_and_prints_back(
            terms in prop::collection::vec((0..7, "[a-c]", "[x-z]", "[x-z]"), 1..4),
            labels in prop::collection::btree_map("[a-c]", "[x-z]", 0..3),
        ) {
            let (spelt, holds): (Vec<String>, Vec<bool>) = terms.iter().map(|(form, key, one, other)| {
                let found = labels.get(key);
                match form {
                    0 => (key.clone(), found.is_some()),
                    1 => (format!("!{key}"), found.is_none()),
                    2 => (format!("{key}={one}"), found == Some(one)),
                    3 => (format!(" {key} == {one}"), found == Some(one)),
                    4 => (format!("{key}!={one}"), found != Some(one)),
                    5 => (format!("{key} in ({one}, {other})"), found == Some(one) || found == Some(other)),
                    _ => (format!("{key} notin({one},{other})"), found != Some(one) && found != Some(other)),
                }
            }).unzip();
            let selector: Selector = spelt.join(",").parse().unwrap();
            let labels: Labels = labels.into_iter().map(|(key, value)| (key, value.into())).collect();
            prop_assert_eq!(selector.matches(&labels), !holds.contains(&false));
            prop_assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
        }
    }
}
