//! Looks at every k3s or RKE2 node, and at the files meant for it.

use std::collections::{BTreeMap, BTreeSet};

use super::air_gap::Release;
use super::steps::{arch_of, snapshot_host_of};
use super::{K3sDriver, PREFLIGHT};
use crate::checks::Severity;
use crate::drivers::Preflight;
use crate::drivers::ssh::{Facts, Findings};
use crate::drivers::steps::nodes_of;
use crate::model::{Node, Snapshot, Text, Version};
use crate::plan::Hop;

impl K3sDriver {
    pub(super) async fn look(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        let Some(to) = &hop.to else { return Preflight::default() };
        let is_windows = |node: &&Node| node.metadata.labels.is("kubernetes.io/os", "windows");
        let (windows, nodes): (Vec<&Node>, Vec<&Node>) = nodes_of(snapshot, hop).partition(is_windows);
        let script = |node: &&Node| {
            let args = [&to.to_string(), arch_of(node), self.source(), &node.status.node_info.kubelet_version];
            ((*node).into(), self.script(PREFLIGHT).args(args))
        };
        let (mut findings, facts) = self.nodes.preflight(snapshot, nodes.iter().map(script).collect()).await;
        for node in windows {
            let (title, fix) = ("upkeel cannot upgrade Windows nodes", "Leave them out with --skip.");
            findings.add(node.name(), Severity::Blocker, "installation-unknown", title, "it runs Windows", fix);
        }
        facts.iter().for_each(|(node, facts)| findings.add_refused_settings(node, facts, to, Findings::remove_it));
        if let Some(host) = snapshot_host_of(snapshot, hop) {
            check_datastore(&mut findings, host, facts.get(host.name()));
        }
        self.check_files(&mut findings, &nodes, &facts, to).await;
        findings.into()
    }

    /// Reads `--artifacts` once for each architecture. It is empty without that flag.
    async fn releases<'a>(&self, nodes: &[&'a Node], to: &Version) -> BTreeMap<&'a str, anyhow::Result<Release>> {
        let mut releases = BTreeMap::new();
        let Some(folder) = &self.artifacts else { return releases };
        for arch in nodes.iter().map(|node| arch_of(node)).collect::<BTreeSet<_>>() {
            let release = async { Release::find(folder, self.product, to, arch).await?.verified(arch).await };
            releases.insert(arch, release.await);
        }
        releases
    }

    async fn check_files(&self, findings: &mut Findings, nodes: &[&Node], facts: &BTreeMap<Text, Facts>, to: &Version) {
        let releases = self.releases(nodes, to).await;
        for node in nodes {
            let fact = |key| facts.get(node.name())?.get(key);
            let release = releases.get(arch_of(node));
            let fault = match (release, fact("method").zip(fact("role"))) {
                (Some(Err(error)), _) => Some(format!("{error:#}")),
                (Some(Ok(release)), Some((method, role))) => {
                    release.files_for(method, role).err().map(|e| e.to_string())
                }
                _ => None,
            };
            let brings_images = matches!(release, Some(Ok(release)) if !release.images.is_empty());
            if let Some(fault) = fault {
                let title = format!("--artifacts does not hold {} {to} for every node", self.product);
                let fix = "Put the release's files and its sha256sum-ARCH.txt there, with the names that they have.";
                findings.add(node.name(), Severity::Blocker, "artifacts-unusable", &title, &fault, fix);
            } else if fact("air-gapped").is_some() && !brings_images {
                let title = "Nodes load their images from archives, and none is brought for the new version";
                let fix = "Unless a registry has the new images, add the release's image archive to --artifacts DIR.";
                findings.add(node.name(), Severity::Warning, "images-missing", title, "agent/images has archives", fix);
            }
        }
    }
}

/// What the API does not show: a datastore named only in the service's environment, or an etcd too old to ask.
fn check_datastore(findings: &mut Findings, host: &Node, facts: Option<&Facts>) {
    let why = match facts.and_then(|facts| facts.get("datastore")) {
        Some("external") => "its datastore is elsewhere",
        Some("etcd") if host.version().is_some_and(|version| version.minor < 20) => "it has no etcd-snapshot command",
        _ => return,
    };
    let title = "upkeel cannot take a datastore snapshot";
    findings.add(host.name(), Severity::Warning, "no-snapshot", title, why, "Back up the datastore before arming.");
}
