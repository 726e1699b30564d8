//! The settings that k3s and RKE2 publish in each Node's annotations, held against a release.

use std::collections::BTreeMap;

use futures::StreamExt;
use serde_json::{Map, Value};

use crate::checks::{Fix, Id, Severity, data};
use crate::cluster::{ApiPath, Cluster};
use crate::drivers::k3s::check_setting;
use crate::drivers::ssh::NodeFindings;
use crate::model::{Node, Text, Version};

const AT_ONCE: usize = 16;
/// The annotations are written when the service starts.
const THEN: &str = " Then restart the service, or waive this: upkeel sees only the settings that it was started with.";

/// It can hold credentials, so the store does not keep it, and no value is shown.
#[derive(Default)]
pub struct Arguments {
    /// Those of the config files too, with each flag and each value a word.
    words: Vec<String>,
    environment: Map<String, Value>,
}

pub fn are_published(node: &Node) -> bool {
    node.metadata.annotations.iter().any(|(key, _)| key.ends_with(".io/node-args"))
}

pub async fn read(cluster: &Cluster, nodes: Vec<Text>) -> Vec<(Text, anyhow::Result<Arguments>)> {
    let read = |node: Text| async move {
        let found = cluster.get(&ApiPath::node(&node)).await;
        (node, found.map_err(anyhow::Error::from).and_then(|found| Arguments::of(&found.unwrap_or_default())))
    };
    futures::stream::iter(nodes).map(read).buffered(AT_ONCE).collect().await
}

impl Arguments {
    fn of(node: &Value) -> anyhow::Result<Self> {
        let annotation = |name| {
            let of = |product| node["metadata"]["annotations"][format!("{product}.io/{name}")].as_str();
            of("k3s").or(of("rke2"))
        };
        // The parser's own message could quote a value.
        let broken = |_| anyhow::anyhow!("its node-args or node-env annotation is not what k3s writes");
        Ok(Self {
            words: serde_json::from_str(annotation("node-args").unwrap_or("[]")).map_err(broken)?,
            environment: serde_json::from_str(annotation("node-env").unwrap_or("{}")).map_err(broken)?,
        })
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let next = self.words.iter().skip(1).map(String::as_str).chain([""]);
        self.words.iter().zip(next).filter_map(|(word, next)| {
            let flag = word.strip_prefix("--")?;
            Some(flag.split_once('=').unwrap_or((flag, next)))
        })
    }

    pub fn has_external_datastore(&self) -> bool {
        self.environment.keys().any(|name| name.ends_with("_DATASTORE_ENDPOINT"))
    }

    pub fn check_own(&self, findings: &mut NodeFindings, node: &Text, to: &Version) {
        let profile = self.environment.get("RKE2_CIS_PROFILE").and_then(Value::as_str).map(|name| ("profile", name));
        let in_force: BTreeMap<&str, &str> = profile.into_iter().chain(self.pairs()).collect();
        in_force.into_iter().for_each(|setting| check_setting(findings, node, setting, to, THEN));
    }

    pub fn check_components(&self, findings: &mut NodeFindings, node: &Text, to: &Version) {
        for (key, argument) in self.pairs() {
            let (id, component) = match key.strip_suffix("-arg") {
                Some("kubelet") => (Id::KubeletFlagRemoved, "kubelet"),
                Some("kube-controller") => (Id::SettingRefused, "kube-controller-manager"),
                Some(component) if component.starts_with("kube-") => (Id::SettingRefused, component),
                _ => continue,
            };
            let (name, value) = argument.split_once('=').unwrap_or((argument, ""));
            let flag = format!("--{}", name.trim_start_matches('-').trim_end_matches('+'));
            for refusal in data::refusals(component, &flag, value).iter().filter(|refusal| refusal.minor <= to.minor) {
                let title = format!("{component} of {to} would not start with {}", refusal.what);
                let evidence = format!("{key} sets it, and it is {}", refusal.why());
                let fix = format!("Remove {} from {key}, in the node's config or its service.{THEN}", refusal.what);
                findings.add(node, Severity::Blocker, id.clone(), &title, &evidence, Fix::advice(fix));
            }
        }
    }
}
