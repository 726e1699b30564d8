//! What `cluster.yml` would make `rke up` do.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;

use super::drain::{self, DrainInput};
use crate::checks::data::{self, RefusedSetting};
use crate::checks::{Finding, Fix, Id, Severity};
use crate::drivers::blocker;
use crate::model::text::{count, some_of};
use crate::model::{Node, ObjectRef, Snapshot, Text, Version, encoding};

/// Each key under `services`, and the program that it runs.
const SERVICES: [(&str, &str); 6] = [
    ("etcd", "etcd"),
    ("kube-api", "kube-apiserver"),
    ("kube-controller", "kube-controller-manager"),
    ("scheduler", "kube-scheduler"),
    ("kubelet", "kubelet"),
    ("kubeproxy", "kube-proxy"),
];

/// Only these fields are read: the file also holds keys and passwords.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClusterFile {
    pub kubernetes_version: Option<Text>,
    nodes: Option<Vec<Host>>,
    upgrade_strategy: Option<Strategy>,
    system_images: Option<Images>,
    services: Value,
    rotate_certificates: Option<serde::de::IgnoredAny>,
    rotate_encryption_key: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Host {
    address: Option<String>,
    internal_address: Option<String>,
    hostname_override: Option<String>,
    role: Option<Vec<Text>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Strategy {
    max_unavailable_worker: Value,
    max_unavailable_controlplane: Value,
    drain: Option<bool>,
    node_drain_input: Option<DrainInput>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Images {
    kubernetes: Option<Text>,
}

impl Host {
    fn names(&self) -> impl Iterator<Item = String> {
        let names = [&self.hostname_override, &self.address, &self.internal_address];
        names.into_iter().flatten().map(|name| name.to_ascii_lowercase())
    }
}

/// A host is this node if it has any of them.
fn names_of(node: &Node) -> impl Iterator<Item = String> {
    let annotations = &node.metadata.annotations;
    let recorded = ["rke.cattle.io/external-ip", "rke.cattle.io/internal-ip"].map(|key| annotations.get(key));
    let addresses = node.status.addresses.iter().map(|entry| &entry.address);
    [node.name()].into_iter().chain(recorded.into_iter().flatten()).chain(addresses).map(|it| it.to_ascii_lowercase())
}

/// RKE's own arithmetic: a percentage is rounded down, and then raised to 1. `None` for what it would refuse.
fn at_once(limit: &Value, default: &str, hosts: usize) -> Option<usize> {
    let written = match limit {
        Value::Null => default.to_owned(),
        Value::String(text) if text.is_empty() => default.to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let number = written.strip_suffix('%').unwrap_or(&written).parse::<usize>().ok().filter(|number| *number > 0)?;
    let limit = if written.ends_with('%') { number.saturating_mul(hosts) / 100 } else { number };
    Some(limit.min(hosts).max(1))
}

impl ClusterFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(bytes).with_context(|| format!("{} is not a cluster file", path.display()))
    }

    fn parse(bytes: impl Into<Vec<u8>>) -> anyhow::Result<Self> {
        let decoded = encoding::decode(bytes.into());
        anyhow::ensure!(!decoded.is_malformed, "it is not UTF-8 text");
        // As rke does, this reads the first document alone, and lets a key be given twice.
        let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
        let first = serde_saphyr::read_with_options(&mut decoded.text.as_bytes(), options).next();
        // The parser's own message quotes the lines around the fault.
        first.context("it is empty")?.map_err(|error| match error.location() {
            Some(place) => anyhow::anyhow!("line {} cannot be understood", place.line()),
            None => anyhow::anyhow!("it is not a YAML map"),
        })
    }

    fn hosts(&self) -> &[Host] {
        self.nodes.as_deref().unwrap_or_default()
    }

    pub fn findings(&self, snapshot: &Snapshot, to: &Version, rke: &Version) -> Vec<Finding> {
        let nodes = [self.unlisted(snapshot), self.additions(snapshot), self.drains(snapshot, rke)];
        [self.pace(), self.pinned_image(to), self.other_work()]
            .into_iter()
            .chain(nodes)
            .flatten()
            .chain(self.refused_settings(to))
            .collect()
    }

    fn pace(&self) -> Option<Finding> {
        let strategy = self.upgrade_strategy.as_ref();
        let limits = [
            ("controlplane", strategy.map(|it| &it.max_unavailable_controlplane), "1"),
            ("worker", strategy.map(|it| &it.max_unavailable_worker), "10%"),
        ];
        let too_fast = |(role, limit, default): (&str, Option<&Value>, &str)| {
            let hosts = self.hosts().iter().filter(|host| host.role.iter().flatten().any(|it| *it == role)).count();
            let limit = limit.unwrap_or(&Value::Null);
            let written = if limit.is_null() { format!("{default} by default") } else { limit.to_string() };
            match at_once(limit, default, hosts) {
                Some(1) => None,
                Some(many) => Some(format!("max_unavailable_{role} is {written}: {many} of {hosts} nodes at once")),
                None => Some(format!("max_unavailable_{role} is {written}, which rke refuses")),
            }
        };
        let evidence: Vec<String> = limits.into_iter().filter_map(too_fast).collect();
        let fix = "upgrade_strategy:\n  max_unavailable_controlplane: 1\n  max_unavailable_worker: 1";
        (!evidence.is_empty())
            .then(|| blocker(Id::Rke1Pace, "rke up would not go one node at a time", evidence, Fix::advice(fix)))
    }

    fn pinned_image(&self, to: &Version) -> Option<Finding> {
        let image = self.system_images.as_ref()?.kubernetes.as_ref().filter(|image| !image.is_empty())?;
        (Version::of_image(image).as_ref() != Some(to)).then(|| {
            let evidence = format!("system_images.kubernetes is {image}, and it overrides kubernetes_version");
            let fix = "Remove system_images from the cluster file, or take it from `rke config --system-images`.";
            blocker(
                Id::Rke1Version,
                format!("The cluster file pins images that are not {to}"),
                [evidence],
                Fix::advice(fix),
            )
        })
    }

    fn unlisted(&self, snapshot: &Snapshot) -> Option<Finding> {
        let listed = BTreeSet::from_iter(self.hosts().iter().flat_map(Host::names));
        let unlisted = snapshot.nodes.iter().filter(|node| !names_of(node).any(|name| listed.contains(&name)));
        let objects: Vec<ObjectRef> = unlisted.map(|node| ObjectRef::node(node.name())).collect();
        let title = format!("rke up would remove {} from the cluster", count(objects.len(), "node"));
        let evidence = format!("the cluster file does not list {}", some_of(&objects, 5));
        let fix = "Use this cluster's own file (`cluster-file` under [drivers.rke1]), or add the nodes to it.";
        (!objects.is_empty())
            .then(|| Finding { objects, ..blocker(Id::Rke1Nodes, title, [evidence], Fix::advice(fix)) })
    }

    fn additions(&self, snapshot: &Snapshot) -> Option<Finding> {
        let joined = BTreeSet::from_iter(snapshot.nodes.iter().flat_map(names_of));
        let new = self.hosts().iter().filter(|host| !host.names().any(|name| joined.contains(&name)));
        let new: Vec<Text> = new.filter_map(|host| host.address.as_ref()).map(Text::new).collect();
        (!new.is_empty()).then(|| Finding {
            evidence: vec![format!("the cluster file lists {}, and the cluster has no such node", some_of(&new, 5))],
            fix: Fix::advice(
                "Take them out of the cluster file, or add them first in an `rke up` at the present version.",
            ),
            ..Finding::new(Id::Rke1NewNodes, Severity::Blocker, "rke up would also add nodes")
        })
    }

    /// With either of these, `rke up` does that and returns.
    fn other_work(&self) -> Option<Finding> {
        let encrypts = self.services["kube-api"]["secrets_encryption_config"]["enabled"] == true;
        let (key, work) = match self.rotate_encryption_key {
            _ if self.rotate_certificates.is_some() => ("rotate_certificates", "the certificates"),
            Some(true) if encrypts => ("rotate_encryption_key", "the encryption key"),
            _ => return None,
        };
        let title = format!("rke up would rotate {work}, and not upgrade");
        let fix = Fix::advice(format!("Remove {key} from the cluster file."));
        Some(blocker(Id::Rke1Files, title, [format!("{key} is set")], fix))
    }

    fn drains(&self, snapshot: &Snapshot, rke: &Version) -> Option<Finding> {
        let strategy = self.upgrade_strategy.as_ref();
        let input = strategy.and_then(|strategy| strategy.node_drain_input.as_ref());
        drain::finding(snapshot, rke, strategy.is_some_and(|strategy| strategy.drain == Some(true)), input)
    }

    /// rke hands each service's extra arguments to its component as they are.
    pub fn refused_settings(&self, to: &Version) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (service, component) in SERVICES {
            let id = if component == "kubelet" { Id::KubeletFlagRemoved } else { Id::SettingRefused };
            for list in ["extra_args", "extra_args_array"] {
                let place = format!("services.{service}.{list}");
                let refused = refusals_in(component, &self.services[service][list]);
                findings.extend(refused.into_iter().filter(|refusal| refusal.minor <= to.minor).map(|refusal| {
                    let (what, minor) = (&refusal.what, refusal.minor);
                    let title = format!("From 1.{minor} {component} would not start with {what}");
                    let evidence = format!("{place} sets {what}, which is {}", refusal.why());
                    blocker(
                        id.clone(),
                        title,
                        [evidence],
                        Fix::advice(format!("Remove {what} from {place} in the cluster file.")),
                    )
                }));
            }
        }
        findings
    }

    pub fn pins_images(&self) -> bool {
        self.system_images.as_ref().and_then(|images| images.kubernetes.as_ref()).is_some_and(|it| !it.is_empty())
    }
}

/// `arguments` maps each flag's name to a value, or to a list of them.
fn refusals_in(component: &str, arguments: &Value) -> BTreeSet<RefusedSetting> {
    let mut refusals = BTreeSet::new();
    for (name, values) in arguments.as_object().into_iter().flatten() {
        for value in values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice) {
            refusals.extend(data::refusals(component, &format!("--{name}"), value.as_str().unwrap_or_default()));
        }
    }
    refusals
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn is_too_fast(workers: usize, strategy: &str) -> bool {
        let nodes: String = (0..workers).map(|n| format!("- address: w{n}\n  role: [worker]\n")).collect();
        ClusterFile::parse(format!("nodes:\n{nodes}{strategy}")).unwrap().pace().is_some()
    }

    #[test]
    fn the_pace_is_worked_out_as_rke_does() {
        let limit = |value| format!("upgrade_strategy:\n  max_unavailable_worker: {value}\n");
        assert!(!is_too_fast(19, ""));
        assert!(is_too_fast(20, ""));
        assert!(is_too_fast(20, "upgrade_strategy: null"));
        for (value, too_fast) in [("1", false), ("\"1\"", false), ("5%", false), ("2", true), ("0", true), ("x", true)]
        {
            assert_eq!(is_too_fast(20, &limit(value)), too_fast, "{value}");
        }
        assert!(!is_too_fast(1, &limit("5")));
    }

    #[test]
    fn a_file_as_rke_config_writes_it_is_read() {
        let text = "\u{feff}# c\r\nnodes:\r\n- address: 127.0.0.9\r\n  port: \"22\"\r\n  internal_address: \"\"\r\n  \
                    hostname_override: 101\r\n  labels: {}\r\nkubernetes_version: \"\"\r\nsystem_images:\r\n  \
                    kubernetes: \"\"\r\nupgrade_strategy: null\r\ndns: null\r\n";
        let file = ClusterFile::parse(text).unwrap();
        assert_eq!(file.hosts()[0].hostname_override.as_deref(), Some("101"));
        assert_eq!(file.pinned_image(&Version::new(1, 24, 9)), None);
    }

    #[test]
    fn a_broken_file_is_named_by_line_and_not_quoted() {
        let error = format!("{:#}", ClusterFile::parse("password: hunter2\nnodes: {a: [}\n").unwrap_err());
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }

    proptest! {
        #[test]
        fn the_pace_is_too_fast_exactly_when_rke_would_take_two_workers(
            (workers, control_plane) in (0..45usize, 0..4usize),
            (number, unit, quote) in (1..12usize, "%?", "|\"|'"),
        ) {
            let roles = [vec!["worker"; workers], vec!["controlplane, etcd"; control_plane]].concat();
            let nodes: String = roles.iter().map(|role| format!("- {{address: a, role: [{role}]}}\n")).collect();
            let text = format!("upgrade_strategy:\n  max_unavailable_worker: {quote}{number}{unit}{quote}\nnodes:\n{nodes}");
            let allows_two = if unit.is_empty() { number >= 2 } else { number * workers >= 200 };
            prop_assert_eq!(ClusterFile::parse(text.as_str()).unwrap().pace().is_some(), allows_two && workers >= 2);
        }

        #[test]
        fn no_damage_makes_the_error_quote_the_file(place in 0..70usize, damage in r#"[\[\]{}:&*!|>'"%@\n\t -]{1,3}"#) {
            let mut text = String::from("password: hunter2\nnodes:\n- address: hunter2\n  role: [hunter2]\ndns: hunter2\n");
            text.insert_str(place, &damage);
            let error = ClusterFile::parse(text.as_str()).err().map(|error| format!("{error:#}")).unwrap_or_default();
            prop_assert!(!error.contains("hunter"), "{error}");
        }
    }
}
