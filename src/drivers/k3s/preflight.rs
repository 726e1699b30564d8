//! Looks at every k3s or RKE2 node, and at the files meant for it.

use std::collections::BTreeMap;
use std::path::Path;

use super::air_gap::Release;
use super::steps::{arch_of, snapshot_host};
use super::{K3sDriver, PREFLIGHT};
use crate::checks::Severity;
use crate::drivers::Preflight;
use crate::drivers::ssh::{Facts, Findings};
use crate::drivers::steps::nodes_of;
use crate::model::{Node, Role, Snapshot, Text, Version};
use crate::plan::Hop;

impl K3sDriver {
    pub(super) async fn look(&self, snapshot: &Snapshot, hop: &Hop, to: &Version) -> Preflight {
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
        facts.iter().for_each(|(node, facts)| findings.add_removed_kubelet_flags(node, facts, to));
        let moves_a_server = nodes.iter().any(|node| node.role() != Role::Worker);
        if let Some(host) = snapshot_host(snapshot).filter(|_| moves_a_server) {
            check_datastore(&mut findings, host, facts.get(host.name()));
        }
        self.check_files(&mut findings, &nodes, &facts, to).await;
        findings.into()
    }

    async fn check_files(&self, findings: &mut Findings, nodes: &[&Node], facts: &BTreeMap<Text, Facts>, to: &Version) {
        let mut releases: BTreeMap<&str, Result<Release, String>> = BTreeMap::new();
        for node in nodes {
            let (arch, facts) = (arch_of(node), facts.get(node.name()).cloned().unwrap_or_default());
            let mut brings_images = false;
            if let Some(folder) = &self.artifacts {
                if !releases.contains_key(arch) {
                    releases.insert(arch, self.verified(folder, to, arch).await.map_err(|error| format!("{error:#}")));
                }
                let fault = match (releases.get(arch), facts.get("method").zip(facts.get("role"))) {
                    (Some(Ok(release)), installed) => {
                        brings_images = !release.images.is_empty();
                        installed
                            .and_then(|(method, role)| release.files_for(method, role).err())
                            .map(|e| e.to_string())
                    }
                    (other, _) => other.and_then(|failed| failed.clone().err()),
                };
                if let Some(fault) = fault {
                    let title = format!("--artifacts does not hold {} {to} for every node", self.product);
                    let fix =
                        "Put the release's files and its sha256sum-ARCH.txt there, with the names that they have.";
                    findings.add(node.name(), Severity::Blocker, "artifacts-unusable", &title, &fault, fix);
                    continue;
                }
            }
            if facts.get("air-gapped").is_some() && !brings_images {
                let title = "Nodes load their images from archives, and none is brought for the new version";
                let fix = "Unless a registry has the new images, add the release's image archive to --artifacts DIR.";
                findings.add(node.name(), Severity::Warning, "images-missing", title, "agent/images has archives", fix);
            }
        }
    }

    async fn verified(&self, folder: &Path, to: &Version, arch: &str) -> anyhow::Result<Release> {
        let release = Release::find(folder, self.product, to, arch).await?;
        release.verify(arch).await.map(|()| release)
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
